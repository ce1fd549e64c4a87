"""Finds the files that have hooks, decides which hooks may run, and lists each. Nothing is run here."""

import os
import shlex
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cuecard.base.data_files import JsonFile, parse_data
from cuecard.base.errors import FileError
from cuecard.base.files import printable
from cuecard.base.redaction import named_like_keys
from cuecard.bundled.hooks.hook import EVENTS, GUARD_EVENTS, Fault, Hook, HookFile
from cuecard.bundled.hooks.other_formats import APPLIED, read_any_format
from cuecard.extension.context import Context
from cuecard.extension.file_commands import documents_in_use
from cuecard.extension.rig import Rig
from cuecard.extension.trust import TRUST_REMEDY, USER_TRUST_REMEDY, trust_request
from cuecard.instructions.documents import Document
from cuecard.instructions.options import switched_off
from cuecard.instructions.sources import BROKEN_GUARD, FAILED, NEEDS_TRUST, OUTSIDE, SWITCHED_OFF, Source
from cuecard.workspace.agent_settings import IGNORE_FILES, GuardPath, Place


class Configuration:
    """The hooks of the settings files, and those of each package, skill or agent type that is added later."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._info = rig, rig.run_info
        self._root = self._info.dirs.root
        self.hooks: list[Hook] = []
        self.faults: list[Fault] = []
        self.env: dict[str, str] = {}  # from Claude Code's settings, as far as they are trusted
        self._claude: list[tuple[GuardPath, dict[str, Any]]] = []  # its files, each with what it says
        found = self._info.guard_files()
        files = [each for path in found for each in self.read(path)]
        if any(path.provider == "claude" and path.place in ("user", "walk") for path in found):
            files += self._in_plugins()
        self.add([*files, *self._in_our_settings()])

    def active(self) -> list[Hook]:
        return [hook for hook in self.hooks if hook.applies]

    def broken_in_use(self, ctx: Context) -> Iterator[str]:
        """Name the guarding hooks that cannot be read, of the skills and agent types that are in use."""
        if faults := [fault for fault in self.faults if fault.is_guard_in_use]:
            in_use = {ctx.cwd / document.path for document in documents_in_use(ctx)}
            yield from (f"{fault.path}: {fault.message}" for fault in faults if fault.path in in_use)

    def add(self, files: Iterable[HookFile | Fault]) -> None:
        for file in files:
            for item in [file] if isinstance(file, Fault) else read_any_format(file):
                if isinstance(item, Hook):
                    self._add_hook(self._judged(item))
                elif not self._switch(item.path, item.provider):
                    if item.code == BROKEN_GUARD and isinstance(file, HookFile) and file.document:
                        item = replace(item, code=FAILED, is_guard_in_use=True)
                    self._rig.source(item.source, f"fault {len(self.faults)}")
                    self.faults.append(item)

    def read(self, found: GuardPath) -> Iterator[HookFile | Fault]:
        path, provider = found.path, found.provider
        if path.name in IGNORE_FILES or path.suffix == ".rules" or provider == "opencode":
            return
        try:
            content = None if path.suffix == ".toml" else found.content
            values = content.values if content else parse_data(found.text, path)
        except FileError as error:
            if found.holds_only_hooks:  # a settings file is reported with its permissions
                yield _unreadable(path, provider, error)
            return
        if provider == "claude" and not found.only_restricts:
            self._claude.append((found, values))
            self._add_env(found, values.get("env"))
        hooks = values.get("hooks")
        if provider == "codex" and isinstance(hooks, dict):  # beside the events, it notes what it trusts
            hooks = {event: groups for event, groups in hooks.items() if event != "state"}
        if provider == "kiro":
            hooks = values.get("hooks", [values])  # in its older format, a file is one hook
        elif not _has_hooks(values) and (provider in APPLIED or "hooks" not in values):
            return
        if found.only_restricts and values.get("disableAllHooks") is True:
            return
        if isinstance(content, JsonFile):
            yield from _repeated_keys(content, provider)
        file = HookFile(path, provider, found.place, found.directory or self._root, hooks)
        yield replace(file, line_of=partial(content.line_of, "hooks")) if content else file

    def _in_our_settings(self) -> Iterator[HookFile]:
        for file in self._info.settings_files:
            if hooks := file.values.get("hooks"):
                root = self._info.dirs.directory_of(file.path) or self._root
                line_of = partial(file.line_of, "hooks")
                yield HookFile(file.path, "native", _place(file.is_users), root, hooks, line_of)

    def _in_plugins(self) -> Iterator[HookFile | Fault]:
        for plugin in self._info.plugins().with_hooks():
            given, place = plugin.manifest.get("hooks"), _place(plugin.is_users)
            names = [".claude-plugin/plugin.json"] if isinstance(given, dict) else []
            listed = given if isinstance(given, list) else [given]
            names += (name for name in listed if isinstance(name, str))
            paths = (plugin.root / os.path.normpath(name) for name in ("hooks/hooks.json", *names))
            for path in filter(os.path.lexists, dict.fromkeys(paths)):
                try:
                    content = JsonFile(path, jsonc=True)
                except FileError as error:
                    yield _unreadable(path, "claude", error)
                    continue
                if _has_hooks(content.values):
                    hooks, line_of = content.values.get("hooks"), partial(content.line_of, "hooks")
                    if isinstance(hooks, dict):  # a manifest may nest it
                        hooks = hooks.get("hooks", hooks)
                    yield from _repeated_keys(content, "claude")
                    yield HookFile(path, "claude", place, self._root, hooks, line_of, plugin.variables)

    def _add_env(self, found: GuardPath, written: object) -> None:
        """Take `env`, which can make a command run other code, and so needs trust."""
        info, path, is_managed = self._info, found.path, found.place == "administrator"
        if not (written and isinstance(written, dict)):
            return
        if not is_managed and switched_off(info.options, info.dirs, path, "claude", ()):
            return
        env = {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in written.items()}
        keys = named_like_keys(env.items())
        shown = ", ".join(name if v in keys else f"{name}={shlex.quote(v)}" for name, v in env.items())
        row = Source(printable(path), "claude", "settings", "loaded", f"sets {', '.join(env)} for commands")
        request = trust_request(path, printable(f"sets {shown}"), ascii(env).encode(), user=found.is_users)
        if is_managed or self._rig.trust(request):
            self.env |= env
            for key in keys:
                self._rig.secret(key)
        else:
            remedy, reason = _remedy(found.place), "its `env` is not set until it is trusted"
            row = replace(row, status="skipped", reason=reason, remedy=remedy, code=NEEDS_TRUST)
            if not found.is_users:  # the user's own file would be mentioned in every project
                row = replace(row, notices=(f"{row.path}: {reason}; {remedy}",))
        self._rig.source(row, "env")

    def _add_hook(self, hook: Hook) -> None:
        """List a hook, with one notice for all of a file's that wait for trust."""
        file, reason = hook.file, printable(f"line {hook.line} {hook.described(hook.occasion)}")
        row = Source(printable(file.path), file.provider, "hook", "loaded", reason)
        if hook.code:
            row = replace(row, status="skipped", code=hook.code)
        if hook.code == NEEDS_TRUST:
            row = replace(row, remedy=_remedy(file.place))
            if not any(each.code == NEEDS_TRUST and each.file.path == file.path for each in self.hooks):
                notice = f"{row.path}: its hooks do not run until they are trusted; {row.remedy}"
                row = replace(row, notices=(notice,))
        self._rig.source(row, str(len(self.hooks)))
        self.hooks.append(hook)

    def _judged(self, hook: Hook) -> Hook:
        """Note what keeps a hook from running, if anything does."""
        file = hook.file
        off = None if file.place == "administrator" else self._switch(file.path, file.provider)
        if off := off or self._disabled_by_claude(file):
            return replace(hook, code=SWITCHED_OFF, obstacle=f"it is {off}")
        if file.place == "package" and not hook.is_before_calls:
            return replace(hook, code=OUTSIDE, obstacle=f"only in a session that starts in {file.root}")
        if (request := hook.trust_request) and not self._rig.trust(request):
            meanwhile = ", so those calls ask" if file.place == "above" and hook.is_before_calls else ""
            return replace(hook, code=NEEDS_TRUST, obstacle=f"not until it is trusted{meanwhile}")
        return hook

    def _switch(self, path: Path, provider: str) -> str | None:
        provider = "" if provider == "native" else provider  # settings apply whatever is off
        switch = switched_off(self._info.options, self._info.dirs, path, provider, ("hooks",))
        return switch.reason if switch else None

    def _disabled_by_claude(self, file: HookFile) -> str | None:
        """Find a `disableAllHooks` that covers a file. It never covers those of someone who ranks higher."""
        reason, is_managed = None, file.place == "administrator"
        for found, values in self._claude:
            manages = found.place == "administrator"
            if manages and values.get("allowManagedHooksOnly") is True and not is_managed:
                return f"switched off by `allowManagedHooksOnly` in {found.path}"
            outranks = manages or (not is_managed and (found.is_users or not file.is_users))
            if "disableAllHooks" in values and file.provider == "claude" and outranks:
                is_off = values["disableAllHooks"] is True
                reason = f"switched off by `disableAllHooks` in {found.path}" if is_off else None
                if reason and found.is_users:
                    break
        return reason


def file_of(ctx: Context, document: Document) -> HookFile:
    """Describe the `hooks` in a skill's or an agent type's front matter."""
    path, hooks = ctx.cwd / document.path, document.guards["hooks"]
    if document.kind == "agent" and isinstance(hooks, dict):
        hooks = {"SubagentStop" if event == "Stop" else event: groups for event, groups in hooks.items()}
    provider = "native" if any(path.is_relative_to(folder) for folder in ctx.dirs.user_dirs) else "claude"
    if ".kiro" in path.parts and path.suffix == ".json":
        provider = "kiro"
    place, key = _place(ctx.dirs.is_users(path)), (document.path, document.guard_keys)
    variables = document.guards.get("variables", {})
    return HookFile(path, provider, place, ctx.root, hooks, variables=variables, document=key)


def _place(is_users: bool) -> Place:
    return "user" if is_users else "walk"


def _remedy(place: Place) -> str:
    return USER_TRUST_REMEDY if place == "user" else TRUST_REMEDY


def _has_hooks(values: dict[str, Any]) -> bool:
    """Say whether a file has hooks, or has events where `hooks` should be, which is then reported."""
    return bool(values.get("hooks") or values.keys() & EVENTS.keys())


def _unreadable(path: Path, provider: str, error: FileError) -> Fault:
    return Fault(path, provider, error.line, f"{error.cause}; its hooks are not in force", BROKEN_GUARD)


def _repeated_keys(file: JsonFile, provider: str) -> Iterator[Fault]:
    hooks = file.values.get("hooks")
    for key in dict.fromkeys(file.repeated_keys):
        if key in ("hooks", "matcher", "command") or (isinstance(hooks, dict) and key in hooks):
            message = f"the key {key} is given twice, so the first is lost"
            code = BROKEN_GUARD if key in ("hooks", *GUARD_EVENTS) else FAILED
            yield Fault(file.path, provider, None, message, code)
