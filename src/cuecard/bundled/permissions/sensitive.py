"""Asks before a call reads a likely secret, or changes a file that runs by itself later or holds a guard."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import Unreadable, inside, read_bytes, real
from cuecard.base.paths import is_agent_or_git_file
from cuecard.base.secret_files import is_likely_secret, is_private_key, is_secret_file
from cuecard.extension.context import Context, FileUse
from cuecard.extension.decisions import Decision
from cuecard.extension.events import CheckedCall
from cuecard.extension.inspection import WhyRequest
from cuecard.extension.rig import Rig
from cuecard.extension.services import TrustedPrograms
from cuecard.workspace.effects import Effects
from cuecard.workspace.protected import protected_roles, role_by_name

if TYPE_CHECKING:
    from cuecard.workspace.shell.files import FileAccess

_GIT_CREDENTIAL = rb"(?i)https?://[^/\s]+@|extraheader|token|password"


class SensitiveFiles:
    def __init__(self) -> None:
        self._finders: set[Callable[[], Iterable[Path]]] = set()
        self._roles: dict[Path, str] = {}

    def protect(self, find: Callable[[], Iterable[Path]]) -> None:
        self._finders.add(find)

    @property
    def programs(self) -> set[Path]:
        return {real(path) for find in tuple(self._finders) for path in find()}

    async def policy(self, ctx: Context, call: CheckedCall) -> Decision | None:
        effects = call.effects
        if effects.access == "exec":
            self.forget()
        # In the sandbox a command cannot reach these files, and it asks before it runs outside.
        if effects.is_confined or effects.leaves_sandbox or _is_lifted(ctx, effects.tool):
            return None
        questions = Inspection(ctx, self, self._roles if effects.access != "exec" else {}).questions(effects)
        if effects.is_quick or (effects.command is None and (effects.access == "read" or not effects.paths)):
            return next(questions, None)  # a look at the names, quicker than a thread
        found: Decision | None = await run_in_thread(lambda: next(questions, None))
        return found

    def explain(self, ctx: Context, request: WhyRequest) -> Iterable[str]:
        if request.command is not None and (_is_lifted(ctx, "bash") or ctx.approval_mode == "sandbox"):
            return ()
        return () if ctx.approval_mode == "yolo" else Inspection(ctx, self, {}).explain(request)

    def forget(self) -> None:
        """Forget the protected files, since a command, or the user between turns, may install git hooks."""
        self._roles = {}


def setup(rig: Rig) -> None:
    sensitive = SensitiveFiles()
    rig.provide(TrustedPrograms, lambda: sensitive)
    rig.policy(sensitive.policy)
    rig.withhold(_withheld)
    rig.explain(sensitive.explain)
    rig.on("agent_start", lambda ctx, event: sensitive.forget())


def _is_lifted(ctx: Context, tool_name: str) -> bool:
    names = (tool_name, ctx.call.name if ctx.call else tool_name)
    return ctx.approval_mode == "yolo" or "allow" in map(ctx.approval_setting, names)


def _withheld(path: Path, use: FileUse) -> str | None:
    """Say why a likely secret is withheld. Imports are left to trust, and not judged here."""
    return "it may hold secrets" if use in ("search", "unasked-attachment") and is_secret_file(path) else None


class Inspection:
    """Looks at the files of one call. It reads the disk and may run git, so use it in a thread."""

    def __init__(self, ctx: Context, trusted: TrustedPrograms, roles: dict[Path, str]) -> None:
        self._ctx, self._trusted = ctx, trusted
        self._roles = roles  # filled when it is first needed, so that the caller can keep it

    def questions(self, effects: Effects) -> Iterator[Decision]:
        if effects.command is not None:
            for access in (*effects.accesses, *effects.reaches):
                yield from self._of_access(access)
        elif effects.declares_paths or effects.access != "exec":
            may_show = not effects.is_edit and effects.tool != "glob"  # also if it is a tool that writes
            for path in effects.paths:
                if effects.access != "read" and (role := self._role(path)):
                    yield self._changes(path, role)
                if may_show and is_secret_file(path) and os.path.isfile(path):
                    yield self._reads(path, "reads")

    def explain(self, request: WhyRequest) -> Iterator[str]:
        if request.command is not None:
            effects = Effects.of_command(request.command, self._ctx.cwd, self._ctx.env)
            if found := next(self.questions(effects), None):
                yield f"Whatever allows it, it asks first, since it {found.reason}."
        elif path := request.path:
            if is_secret_file(path):
                why = "a private key" if is_private_key(path) else "named like a file of secrets"
                yield f"Reading it asks first, since it is {why}. Searches skip it."
            if role := self._role(path):
                yield f"Changing it asks first, since it is a file that {role}."

    def _of_access(self, access: "FileAccess") -> Iterator[Decision]:
        from cuecard.workspace.shell.files import TooManyFiles

        path, is_named = access.path, access.is_named
        try:
            if access.action == "read":
                if is_named and is_secret_file(path) and os.path.isfile(path):
                    yield self._reads(path, "reads")
                verb, files = ("also reads", access.below()) if is_named else ("may read", access.files())
                yield from (self._reads(each, verb) for each in files if _holds_secrets(each))
            elif access.action == "write" and access.is_bounded:
                for each in [path] if is_named else access.files():
                    yield from self._of_write(each, access)
        except TooManyFiles:
            yield Decision("ask", "may touch more files than can be checked for secrets", "secret")

    def _of_write(self, path: Path, access: "FileAccess") -> Iterator[Decision]:
        target = real(path)
        if is_agent_or_git_file(path, self._ctx.dirs):
            example = "" if access.is_named else f", as in {self._ctx.shorten(os.path.normpath(path))}"
            yield Decision("ask", f"changes an agent directory or .git{example}", "agent-files", str(target))
        elif role := self._role(path):
            yield self._changes(path, role)
        elif access.is_named and access.recursion and not os.path.islink(path):
            below = (item for item in self._known_roles.items() if inside(item[0], target))
            yield from (self._changes(each, role) for each, role in below if os.path.lexists(each))

    def _role(self, path: Path) -> str | None:
        target = real(path)
        if role := role_by_name(path) or role_by_name(target):
            return role
        known = ((str(each).lower(), role) for each, role in self._known_roles.items())
        return next((role for each, role in known if inside(str(target).lower(), each)), None)

    @cached_property
    def _known_roles(self) -> dict[Path, str]:
        if not self._roles:
            self._roles.update(protected_roles(self._ctx.dirs, self._ctx.env))
        return self._roles | dict.fromkeys(self._trusted.programs, "you have trusted to run")

    def _reads(self, path: Path, verb: str) -> Decision:
        name = self._ctx.shorten(os.path.normpath(path))
        return Decision("ask", f"{verb} {name}, which may hold secrets", "secret", str(real(path)))

    def _changes(self, path: Path, role: str) -> Decision:
        name = self._ctx.shorten(os.path.normpath(path))
        return Decision("ask", f"changes {name}, a file that {role}", "protected", str(real(path)))


def _holds_secrets(path: Path) -> bool:
    """Judge a file that a recursion reaches. Most reach `.git/config`, so that is looked into."""
    if path.parts[-2:] == (".git", "config"):
        with suppress(Unreadable):
            return bool(re.search(_GIT_CREDENTIAL, read_bytes(path)))
    # Opening every file to look for a key would be slow, and a key that is printed is hidden anyway.
    return is_secret_file(path) if os.path.islink(path) else is_likely_secret(str(path))
