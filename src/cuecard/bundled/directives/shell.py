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
        self._script, self._parts = effects.script, effects.script.parts

    @property
    def runs_git(self) -> bool:
        return any(match_part("git *", part) for part in self._parts)

    def matches(self, directives: Sequence[Directive], *, or_might: bool = False) -> list[Violation]:
        """Try `deny` and `ask`. With `or_might`, a command that is too obscure to rule out counts too."""
        found = []
        for directive in directives:
            matched = self._find(directive.words, directive.excepted)
            if or_might and not self._find(directive.words) and self._might_match(directive.words):
                matched = self._script.text
            if matched:
                found.append(Violation(directive, f"`{matched}` matches `{directive.text}`"))
        return found

    def _find(self, patterns: Iterable[str], excepted: Sequence[str] = ()) -> str | None:
        return next(filter(None, (find_match(pattern, self._script, excepted) for pattern in patterns)), None)

    def _might_match(self, patterns: Iterable[str]) -> bool:
        """Say whether a pattern's words may be run. An unknown argument of another program is no reason."""
        commands = (command for part in self._parts for command in part.commands)
        runs_text = any(command.program in SHELLS or command.runs_anything for command in commands)
        return any(
            runs_text or not self._script.is_understood or any(could_become(each, p) for p in self._parts)
            for each in patterns
            if might_match(each, self._script)
        )

    # `before=`

    def is_awaited_by(self, directive: Directive) -> bool:
        return bool(self._find(directive.before)) or self._might_match(directive.before)

    def _up_to_awaited(self, directive: Directive) -> list[Part]:
        ends = (count for count, part in enumerate(self._parts, 1) if _is_any(directive.before, part))
        return self._parts[: max(ends, default=0)]

    def change_before(self, directive: Directive) -> str | None:
        """Return a part that may change files after a `before=` check has run, and before what it awaits."""
        for part in self._up_to_awaited(directive):
            is_known = is_listed(part, part.directories[0]) or _keeps_files(part) or _staging(part)
            redirects = any(each.is_redirect and each.action == "write" for each in part.accesses)
            if (redirects or not is_known) and not _is_any(
                (*directive.before, f"{directive.words[0]} *"), part
            ):
                return " ".join(part.command.texts) or part.statement
        return None

    def commits_twice(self, directive: Directive) -> bool:
        """Say whether a `before=` check awaits several commits, of which it could see only the last."""
        commits = (part for part in self._parts if match_part("git commit *", part))
        return sum(_is_any(directive.before, part) for part in commits) > 1

    def staging_before(self, directive: Directive) -> list[str]:
        """Spell the commands that stage what this one will have staged when a `before=` check is due."""
        found: list[str] = []
        for part in self._up_to_awaited(directive) or self._parts:
            directory = directory_of(part.command, part.directories[0])
            if (commands := _staging(part)) and is_same_repository(directory, Path(directive.scope.base)):
                if _is_any(directive.before, part):
                    commands += _unstaging(part)
                found += (f"cd {shlex.quote(str(directory))} && {command}" for command in commands)
        return found

    # Files

    def changes(self, directive: Directive) -> list[str]:
        """List the protected files that a part is known to change, unless `except=` matches that part."""
        found: list[str] = []
        for part, access in self._writes:
            if not _is_any(directive.excepted, part):
                found += filter(directive.covers, _reached(access, directive))
        return [path for path in dict.fromkeys(found) if not is_by_product(path, directive)]

    def may_lose(self, directive: Directive) -> bool:
        """Say whether a part is known to delete or rewrite a directive's file. Appending does neither."""
        for part, access in self._writes:
            appends = part.command.program == "tee" and part.command.has_option("a", "append")
            if not access.is_named or (not access.destroys if access.is_redirect else appends):
                continue
            for path in spellings(access.path):
                # A folder that goes whole takes along the files that its directives are about.
                is_reached = inside(directive.path, path) and not inside(directive.scope.base, path)
                if is_reached and (access.deletes or path == directive.path):
                    return True
        return False

    @cached_property
    def _writes(self) -> list[tuple[Part, FileAccess]]:
        """The writes that are certain."""
        found, is_lost = [], False  # it is lost after a `cd` to a place that only running it would settle
        for part in (replace(part, directories=part.directories[:1]) for part in self._parts):
            program = part.command.program
            is_lost |= program in ("cd", "pushd") and not all(word.values for word in part.words)
            found += [(part, reach) for reach in reaches_of(part) if reach.is_bounded and reach.destroys]
            for access in part.accesses:
                if access.action != "write" or (is_lost and inside(access.path, part.directories[0])):
                    continue
                if program in _MAY_CHANGE_NOTHING and not (access.is_redirect or access.deletes):
                    continue
                if os.path.lexists(access.path) or not (access.deletes or has_magic(access.path.name)):
                    found.append((part, access))
        return found


def excused(directive: Directive, paths: set[str], call: Effects | None, jobs: Sequence[str]) -> set[str]:
    """Return the changed files that `except=` excuses, by a part of the call or of a running job."""
    scripts = filter(None, [call.script if call else None, *map(parse, jobs)])
    if not any(_is_any(directive.excepted, part) for script in scripts for part in script.parts):
        return set()
    if call and call.script:
        return paths - set(ShellCommand(call).changes(directive))
    return paths - {os.path.realpath(path) for path in (call.writes if call else ())}


def _reached(access: FileAccess, directive: Directive) -> Iterator[str]:
    """Yield a write's own file, or those in its folder that the directive may be about."""
    if not access.is_named:  # find or xargs takes only some of them, so each must be protected
        with suppress(TooManyFiles):
            if all(directive.covers(os.path.realpath(path)) for path in access.files()):
                yield from map(os.path.realpath, access.files())
        return
    if not os.path.isdir(access.path) or (access.deletes and os.path.islink(access.path)):
        # The file behind a link stays when the link is deleted.
        link = os.path.join(os.path.realpath(access.path.parent), access.path.name)
        yield from [os.path.normpath(access.path), link] if access.deletes else spellings(access.path)
    elif access.deletes and access.recursion and directive.globs:
        yield from files_of(directive.scope.base, directive.globs, below=os.path.realpath(access.path))
    if access.source:
        with suppress(TooManyFiles):
            yield from map(os.path.realpath, access.below())


def _keeps_files(part: Part) -> bool:
    """Say whether a part leaves the working tree as it is, as a new branch at the present commit does."""
    command = part.command.without_git_options()
    is_branching = (command.name, *command.options - {"-q"}) in (("git checkout", "-b"), ("git switch", "-c"))
    return (is_branching and not command.operands) or _is_any(_KEEP_FILES, part)


def _staging(part: Part) -> list[str]:
    """Spell what a part stages as `git add` commands. An add that only the shell can settle gives none."""
    command = part.command.without_git_options()
    given = command.words[2:] if command.name == "git add" else command.operands
    is_known = not part.piped_from and all(word.is_plain and not word.variables for word in given)
    if command.name == "git commit" and ("-a" in command.options or (given and not is_known)):
        return ["git add -u"]
    if command.name == "git commit":  # one by one, since an option's value may look like a path
        return [f"git add -u -- {word.source}" for word in given]
    if command.name == "git add" and is_known:
        return [" ".join(["git add", *(word.source for word in given)])]
    return []


def _unstaging(part: Part) -> list[str]:
    """Spell how `git commit PATH` leaves out whatever else is staged. In doubt, all of that stays."""
    command = part.command.without_git_options()
    has_path = any(not (each.option or each.is_doubtful) for each in command.arguments[1:])
    includes = "-i" in command.options or command.has_option("", "include")
    if command.name != "git commit" or includes or not has_path or _staging(part) == ["git add -u"]:
        return []
    paths = " ".join(word.source for word in command.operands)
    return [f'tree=$(git write-tree) && git reset -q -- :/ && git reset -q "$tree" -- {paths}']


def _is_any(patterns: Iterable[str], part: Part) -> bool:
    return any(match_part(pattern, part) for pattern in patterns)
