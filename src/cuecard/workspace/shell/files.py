"""Find the files that a command's redirects and the usual file programs list, read or write.

What any other program does with its arguments is not known.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import walk_files
from cuecard.base.git import list_files
from cuecard.workspace.shell import git
from cuecard.workspace.shell.command import PACKERS, Command
from cuecard.workspace.shell.words import Word, literal

MAX_FILES = 50_000  # that are looked at below one directory


class TooManyFiles(Exception):
    """A glob or a recursion reaches more files than can be checked in a moment."""


class Recursion(Struct, frozen=True):
    names: tuple[str, ...] = ()  # if there are any, it takes only files named like these
    skipped_names: tuple[str, ...] = ()
    skipped_folders: tuple[str, ...] = ()
    skips_hidden: bool = False
    skips_ignored: bool = False  # by git
    names_folders: bool = False  # `names` also takes all that is in a folder of such a name

    def files_in(self, directory: Path) -> Iterator[Path]:
        listed = list_files(directory) if self.skips_ignored else []
        for count, relative in enumerate(listed or walk_files(directory, self._enters)):
            if count == MAX_FILES:
                raise TooManyFiles
            name = relative.rpartition("/")[2]
            is_skipped = _is_like(name, self.skipped_names) or (self.skips_hidden and "/." in f"/{relative}")
            names = [directory.name, *relative.split("/")] if self.names_folders else [name]
            if not is_skipped and (not self.names or any(_is_like(each, self.names) for each in names)):
                yield directory / relative

    def _enters(self, folder: str) -> bool:
        return not _is_like(os.path.basename(folder), self.skipped_folders)


def _is_like(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


Action = Literal["list", "read", "write"]

_PROGRAMS: dict[Action, str] = {
    "list": "cd pushd ls du stat find tree realpath readlink file test [ [[",
    "read": "cat head tail less more nl tac rev sort uniq cut paste column comm cmp diff base64 od xxd wc "
    "hexdump strings md5sum sha1sum sha256sum source . grep egrep fgrep rg sed awk jq zcat",
    "write": "tee touch mkdir rm rmdir unlink shred truncate chmod chown",
}
_ACTIONS = {program: action for action, programs in _PROGRAMS.items() for program in programs.split()}
_GREPS = ("grep", "egrep", "fgrep", "rg", "git grep")
_COPIERS = ("cp", "ln", "install", "rsync", "mv", "git mv")
_REMOVERS = ("rm", "rmdir", "unlink", "shred")
_GIT_READERS = ("git diff", "git show", "git log", "git blame", "git annotate", "git grep", "git cat-file")
_OUTPUT_OPTIONS = {"curl": "-o", "sort": "-o", "wget": "-O"}
_KNOWN = {*_ACTIONS, *_COPIERS, *_GIT_READERS, *PACKERS, *_OUTPUT_OPTIONS, "dd", "perl"}


class FileAccess(Struct, frozen=True):
    """A file or directory that a command touches."""

    path: Path
    action: Action
    is_redirect: bool = False
    is_partial: bool = False  # a glob has further matches, which are not listed
    recursion: Recursion | None = None  # how it also touches what lies below
    deletes: bool = False  # this write removes the file, or moves it away
    destroys: bool = False  # what the file holds now is lost
    source: Path | None = None  # what is copied or moved here
    is_named: bool = True  # if not, as after xargs, it touches only some of these files
    is_bounded: bool = True  # if not, the files that it touches may also lie anywhere else
    is_certain: bool = True  # if not, it may leave this file alone
    is_fetched: bool = False  # what it writes comes from commits that are yet to be fetched

    def below(self) -> Iterator[Path]:
        """Yield the files that a recursion reaches. Raises TooManyFiles if it cannot list them all."""
        if self.is_partial:
            raise TooManyFiles
        top = self.source or self.path
        if self.recursion and os.path.isdir(top):
            files = self.recursion.files_in(top)
            yield from (self.path / each.relative_to(top) for each in files) if self.source else files

    def files(self) -> Iterator[Path]:
        """Yield the file itself, or those below the directory. Raises TooManyFiles."""
        if os.path.isfile(self.path):
            yield self.path
        yield from self.below()

    def destroyed(self) -> list[Path]:
        """List what exists now and is known to be deleted or written over, so that a copy can be kept."""
        path = self.path
        if not (self.destroys and self.is_bounded and os.path.lexists(path)):
            return []
        if self.is_partial:  # the rest of a glob's matches lie beside this one
            return [path.parent]
        if not self.is_named or (self.source and os.path.isdir(path)):  # a copy destroys only namesakes
            try:
                return list(filter(os.path.lexists, self.files()))
            except TooManyFiles:
                return [path]
        return [path] if self.recursion or not os.path.isdir(path) or os.path.islink(path) else []


# A word, and what is done to the files that it names. The access's path is where the word starts from.
Operand = tuple[Word, FileAccess]


def file_operands(command: Command, directory: Path, new_folders: Collection[str] = ()) -> Iterator[Operand]:
    """Yield the words that name files. `new_folders` do not exist yet, but will when the command runs."""
    name = command.name
    if command.program == "git":
        if (there := git.directory_of(command, directory)) != directory:
            yield literal("."), FileAccess(there, "list")
        command, directory = command.without_git_options(), there
    if name in ("git checkout", "git restore"):
        yield from ((word, FileAccess(directory, "write")) for word in git.restored(command, directory))
    elif name in ("git rm", "git clean") and not command.options & {"-n", "--cached"}:
        for word in git.removed(command, directory):
            below = Recursion() if word.text.endswith("/") else None
            yield word, FileAccess(directory, "write", recursion=below, deletes=True, destroys=True)
    elif name in _KNOWN and not (name == "git mv" and "-n" in command.options):
        yield from _of_program(command, directory, new_folders)


def _of_program(command: Command, directory: Path, new_folders: Collection[str]) -> Iterator[Operand]:
    program, operands, options = command.name, command.operands, command.options
    recursion = _recursion(command) if _is_recursive(command) else None
    reading = FileAccess(directory, "read", recursion=recursion)
    overwriting = FileAccess(directory, "write", recursion=recursion, destroys=True)
    if program in _OUTPUT_OPTIONS:
        outputs = command.values_of(_OUTPUT_OPTIONS[program])
        yield from ((word, overwriting) for word in outputs if word.text != "-")
    if program in (*_GREPS, "sed", "awk"):
        yield from ((word, FileAccess(directory, "read")) for word in command.values_of("-f"))
    if program == "dd":
        for key, _, name in (word.text.partition("=") for word in operands):
            if key in ("if", "of"):
                yield literal(name), reading if key == "if" else overwriting
    elif program in _COPIERS:
        yield from _of_copy(command, reading, new_folders)
    elif program in PACKERS:
        yield from _of_packer(command, reading)
    elif program in ("sed", "perl") and "-i" in options:
        suffixes = [word.text for word in command.values_of("-i")]
        for word in _file_operands(command, [word for word in operands if word.text], directory):
            yield from ((word, reading), (word, overwriting))
            backups = (name + suffix for suffix in suffixes for name in word.expand(directory))
            yield from ((literal(name), overwriting) for name in backups)
    elif action := "read" if program in _GIT_READERS else _ACTIONS.get(program):
        deletes = program in _REMOVERS
        destroys = deletes or program == "truncate" or (program == "tee" and "-a" not in options)
        access = FileAccess(directory, action, recursion=recursion, deletes=deletes, destroys=destroys)
        yield from ((word, access) for word in _file_operands(command, operands, directory))


def _file_operands(command: Command, operands: list[Word], directory: Path) -> list[Word]:
    program = command.name
    if program in (*_GREPS, "sed", "awk", "jq", "perl") and not _names_its_pattern(command):
        operands = operands[1:]
    if program == "find":
        return find_roots(command)
    if program in _GIT_READERS:  # `$(git merge-base a b)` is no file
        stored = _stored_files(operands, directory)
        ranges = (literal(word.text.rpartition(":")[2]) for word in command.values_of("-L"))
        operands = [*(word for word in operands if word.values), *stored, *ranges]
    if program == "mkdir" and "-p" in command.options:
        parents = (parent for word in operands for name in word.values for parent in Path(name).parents)
        return [*(literal(str(each)) for each in parents if not os.path.lexists(directory / each)), *operands]
    if program in _GREPS and _is_recursive(command):
        names = (name for word in operands for name in word.expand(directory))
        is_named = any(not word.values for word in operands)
        if not (is_named or any(os.path.lexists(directory / name) for name in names)):  # or options' values
            return [*operands, literal(".")]
    return operands


def _stored_files(operands: list[Word], directory: Path) -> Iterator[Word]:
    """Yield the files of `HEAD:a`, `:2:a` or `$commit:a`, which start from the top unless spelled `./a`."""
    for text in (text for word in operands for text in word.values or [word.source.replace('"', "")]):
        if found := re.fullmatch(r"(?::\d|(?>(?:\{.*?\}|\(.*?\)|[^:])*)):/?([^$`]+)", text):
            is_from_here = found[1].startswith(("./", "../"))
            top = directory if is_from_here else git.repository_of(directory) or directory
            yield literal(str(top / found[1]))


def find_roots(command: Command) -> list[Word]:
    """Return the paths of a `find` command, which stand before its first test."""
    before = takewhile(lambda word: not re.match(r"-[a-z]{2}|[(!]", word.text), command.words[1:])
    return [word for word in before if not word.text.startswith("-")] or [literal(".")]


def _of_copy(command: Command, reading: FileAccess, new_folders: Collection[str]) -> Iterator[Operand]:
    program, operands, options = command.name, command.operands, command.options
    directory, folders = reading.path, command.values_of("-t")
    if len(operands + folders) < 2:
        return
    *sources, target = operands + folders[-1:]
    there = directory / target.text
    is_folder = folders or os.path.isdir(there) or os.path.normpath(there) in new_folders
    destroys = "-n" not in options and (program != "ln" or "-f" in options)
    writing = replace(reading, action="write", destroys=destroys)
    for word in sources:
        yield word, reading
    if not all(word.values for word in (*sources, target)):
        yield target, FileAccess(directory, "write")
    if program == "rsync" and any(option.startswith("--del") for option in options):
        yield target, writing
    for name in (name for word in sources for name in word.expand(directory)):
        is_content = program == "rsync" and name.endswith("/")
        goes_in = is_folder and not is_content and "-T" not in options
        copy = literal(os.path.join(target.text, os.path.basename(name.rstrip("/")))) if goes_in else target
        yield copy, replace(writing, source=directory / name)
    if program.endswith("mv"):
        yield from ((word, replace(reading, action="write", deletes=True)) for word in sources)


def _of_packer(command: Command, reading: FileAccess) -> Iterator[Operand]:
    """`gzip a` reads `a`, writes `a.gz` and removes `a`."""
    program, options = command.name, command.options
    suffix, unpacks = PACKERS[program], "un" in program or "-d" in options
    writing = replace(reading, action="write", destroys=True)
    for word in command.operands:
        yield word, reading
        if options.isdisjoint(("-c", "-l", "-t")):
            for name in word.expand(reading.path):
                yield literal(name.removesuffix(suffix) if unpacks else name + suffix), writing
            if "-k" not in options:
                yield word, replace(writing, deletes=True)


def _names_its_pattern(command: Command) -> bool:
    """Say whether an option gives the pattern or script, which otherwise is the first operand."""
    names = {"-f"} if command.program in ("jq", "awk") else {"-e", "-f", "--files"}
    return bool(names & command.options) or command.has_option("", "regexp", "expression", "file")


def _is_recursive(command: Command) -> bool:
    program = command.name
    if program in ("rg", "git grep", "mv", "git mv", "diff"):
        return True
    if program in _GREPS:
        return command.has_option("rRd", "recursive", "dereference-recursive", "directories")
    can_recurse = program in (*_COPIERS, *PACKERS, "rm", "chmod", "chown")
    return can_recurse and command.has_option("rRa", "recursive", "archive")


def _recursion(command: Command) -> Recursion:
    """Work out which files a search leaves out. Where its options are unusual, assume that it takes all."""
    program, options = command.name, command.options
    if program == "git grep":
        return Recursion(skips_ignored=not command.has_option("", "no-exclude-standard", "no-index"))
    if program == "rg":
        if any(re.match("--no-ignore|--iglob|--glob-|-u$|--unrestricted", option) for option in options):
            return Recursion()
        globs = (word.text for word in command.values_of("-g"))
        if wanted := tuple(glob for glob in globs if not glob.startswith("!")):  # it beats the ignore files
            return Recursion(names=plain_globs(wanted))
        return Recursion(skips_ignored=True, skips_hidden=options.isdisjoint(("-.", "-t", "--hidden")))
    if program not in _GREPS:
        return Recursion()
    names, excluded, folders = (
        tuple(word.text for word in command.values_of(option))
        for option in ("--include", "--exclude", "--exclude-dir")
    )
    if names and excluded:  # then their order decides
        return Recursion(skipped_folders=folders)
    return Recursion(plain_globs(names), plain_globs(excluded), folders)


def plain_globs(globs: tuple[str, ...]) -> tuple[str, ...]:
    """Return globs if all are simple enough to be read here as the program reads them."""
    return globs if all(re.fullmatch(r"[\w.*?-]+", glob) for glob in globs) else ()
