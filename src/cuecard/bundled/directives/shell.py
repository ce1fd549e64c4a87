"""What a shell command means for the directives. Only a call that runs one loads this."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from glob import has_magic
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.files import inside
from cuecard.bundled.directives.evaluate import Violation
from cuecard.bundled.directives.finding import files_of, is_by_product, spellings
from cuecard.instructions.directives import Directive
from cuecard.workspace.effects import Effects
from cuecard.workspace.shell.command import SHELLS
from cuecard.workspace.shell.files import FileAccess, TooManyFiles
from cuecard.workspace.shell.git import directory_of, is_same_repository
from cuecard.workspace.shell.patterns import could_become, find_match, match_part, might_match
from cuecard.workspace.shell.read_only import is_listed
from cuecard.workspace.shell.script import Part, parse
from cuecard.workspace.shell.unnamed import reaches_of

# What these do to a file that exists may be no change at all, so it is judged afterwards, by content.
_MAY_CHANGE_NOTHING = ("mkdir", "touch", "chmod", "chown", "git")
# These leave the working tree as a check saw it.
_KEEP_FILES = ("git commit *", "git fetch *", "git push *", "git tag *")


class ShellCommand:
    def __init__(self, effects: Effects) -> None:
        assert effects.script, "the call runs no command"
        self._script = effects.script

    @property
    def runs_git(self) -> bool:
        return any(match_part("git *", part) for part in self._script.parts)

    def matches(self, directives: Sequence[Directive], *, or_might: bool = False) -> list[Violation]:
        """Try `deny` and `ask`. With `or_might`, a command that is too obscure to rule out counts too."""
        script, found = self._script, []
        for directive in directives:
            matched = next(
                filter(None, (find_match(p, script, directive.excepted) for p in directive.words)), None
            )
            if not matched and or_might and self._might_match(directive.words):
                is_let_through = any(find_match(pattern, script) for pattern in directive.words)
                matched = None if is_let_through else script.text
            if matched:
                found.append(Violation(directive, f"`{matched}` matches `{directive.text}`"))
        return found

    def is_awaited_by(self, directive: Directive) -> bool:
        before = directive.before
        return any(find_match(pattern, self._script) for pattern in before) or self._might_match(before)

    def change_before(self, directive: Directive) -> str | None:
        """Return a part that may change files after a `before=` check has run, and before what it awaits."""
        changing = None
        for part in self._script.parts:
            is_awaited = any(match_part(pattern, part) for pattern in directive.before)
            if is_awaited and changing:
                return " ".join(word.text for word in changing.words) or changing.statement
            is_known = is_listed(part, part.directories[0]) or any(match_part(p, part) for p in _KEEP_FILES)
            is_known |= bool(_staging(part))
            redirects = any(each.is_redirect and each.action == "write" for each in part.accesses)
            is_the_check = match_part(f"{directive.words[0]} *", part)
            if not (is_awaited or is_the_check) and (redirects or not is_known):
                changing = changing or part
        return None

    def staging_before(self, directive: Directive) -> list[str]:
        """Spell the commands that stage what this one will have staged when a `before=` check is due."""
        parts = list(self._script.parts)
        while parts and not any(match_part(pattern, parts[-1]) for pattern in directive.before):
            parts.pop()
        return [
            f"cd {shlex.quote(str(directory))} && {command}"
            for part in parts
            if (command := _staging(part))
            and is_same_repository(
                directory := directory_of(part.command, part.directories[0]), Path(directive.scope.base)
            )
        ]

    def changes(self, directive: Directive) -> list[str]:
        """List the protected files that a part is known to change, unless `except=` matches that part."""
        found: list[str] = []
        for part, access in self._writes:
            if not _is_excepted(directive, part):
                found += (
                    path
                    for path in _reached(access, directive)
                    if directive.covers(path) and not is_by_product(path, directive)
                )
        for part in (part for part in self._script.parts if not _is_excepted(directive, part)):
            found += (path for path in _among_unnamed(part, directive) if not is_by_product(path, directive))
        return list(dict.fromkeys(found))

    def may_lose(self, directive: Directive) -> bool:
        """Say whether a part is known to delete or rewrite a directive's file. Appending does neither."""
        for part, access in self._writes:
            appends = ">>" in (part.statement or self._script.text) if access.is_redirect else _is_tee_a(part)
            for path in spellings(access.path):
                # A folder that goes whole takes along the files that its directives are about.
                is_reached = inside(directive.path, path) and not inside(directive.scope.base, path)
                if is_reached and not appends and (access.deletes or path == directive.path):
                    return True
        return False

    def _might_match(self, patterns: Iterable[str]) -> bool:
        """Say whether a pattern's words may be run. An unknown argument of another program is no reason."""
        script = self._script
        commands = (command for part in script.parts for command in part.commands)
        runs_text = any(command.program in SHELLS or command.runs_anything for command in commands)
        return any(
            runs_text or not script.is_understood or any(could_become(pattern, part) for part in script.parts)
            for pattern in patterns
            if might_match(pattern, script)
        )

    @cached_property
    def _writes(self) -> list[tuple[Part, FileAccess]]:
        return list(self._certain_writes())

    def _certain_writes(self) -> Iterator[tuple[Part, FileAccess]]:
        is_lost = False  # after a `cd` to a place that only running it would settle
        for part in self._script.parts:
            program = part.command.program
            is_lost |= program in ("cd", "pushd") and not all(word.values for word in part.words)
            for access in replace(part, directories=part.directories[:1]).accesses:
                if access.action != "write" or (is_lost and inside(access.path, part.directories[0])):
                    continue
                if program in _MAY_CHANGE_NOTHING and not (access.is_redirect or access.deletes):
                    continue
                if os.path.lexists(access.path) or not (access.deletes or has_magic(access.path.name)):
                    yield part, access


def excused(directive: Directive, paths: set[str], call: Effects | None, jobs: Sequence[str]) -> set[str]:
    """Return the changed files that `except=` excuses, by a part of the call or of a running job."""
    own = call.script.parts if call and call.script else []
    in_background = (part for job in jobs for part in parse(job).parts)
    if not any(_is_excepted(directive, part) for part in (*own, *in_background)):
        return set()
    if call and call.script:
        return paths - set(ShellCommand(call).changes(directive))
    return paths - {os.path.realpath(path) for path in (call.writes if call else ())}


def _reached(access: FileAccess, directive: Directive) -> Iterator[str]:
    """Yield a write's own file, or those in its folder that the directive may be about."""
    if not os.path.isdir(access.path) or (access.deletes and os.path.islink(access.path)):
        # The file behind a link stays when the link is deleted.
        link = os.path.join(os.path.realpath(access.path.parent), access.path.name)
        yield from [os.path.normpath(access.path), link] if access.deletes else spellings(access.path)
    elif access.deletes and access.recursion and directive.globs:
        yield from files_of(directive.scope.base, directive.globs, below=os.path.realpath(access.path))
    if access.source:
        with suppress(TooManyFiles):
            yield from map(os.path.realpath, access.below())


def _among_unnamed(part: Part, directive: Directive) -> Iterator[str]:
    """Yield the files that find or xargs may delete or rewrite, if whichever it takes is protected."""
    for reach in reaches_of(replace(part, directories=part.directories[:1])):
        if reach.is_bounded and reach.destroys:
            with suppress(TooManyFiles):
                if all(directive.covers(os.path.realpath(path)) for path in reach.files()):
                    yield from map(os.path.realpath, reach.files())


def _staging(part: Part) -> str:
    """Spell what a `git add` or a `git commit` stages as a `git add`, if that is known without running it."""
    if (name := part.command.name) not in ("git add", "git commit"):
        return ""
    command = part.command.without_git_options()
    given = command.words[2:] if name == "git add" else command.operands
    if not all(word.is_plain and not word.variables for word in given):
        return ""
    if name == "git commit" and not (given or "-a" in command.options):
        return ""
    return " ".join(["git add" if name == "git add" else "git add -u --", *(word.source for word in given)])


def _is_excepted(directive: Directive, part: Part) -> bool:
    return any(match_part(pattern, part) for pattern in directive.excepted)


def _is_tee_a(part: Part) -> bool:
    return part.command.program == "tee" and part.command.has_option("a", "append")
