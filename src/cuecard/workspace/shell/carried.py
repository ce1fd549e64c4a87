"""Find the files that a merge, a patch or an archive carries. No word names them, so its content is read.

Where that cannot be done beforehand, any file in the folder could be among them.
"""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.files import MIB, read_bytes, real
from cuecard.base.git import Git, GitError
from cuecard.workspace.shell.command import MERGES, PATCHERS, Command
from cuecard.workspace.shell.files import MAX_FILES, FileAccess, Recursion, plain_globs
from cuecard.workspace.shell.git import directory_of, is_same_repository, repository_of
from cuecard.workspace.shell.read_only import is_listed, is_plain_writer
from cuecard.workspace.shell.script import Part, Script
from cuecard.workspace.shell.words import Word, literal

_MAX_ARCHIVE = 200 * MIB  # when it is unpacked; a larger one takes too long to list
_BRINGS_NOTHING = {"--abort", "--check", "--continue", "--dry-run", "--quit", "--skip"}
_FETCHES = ("git fetch", "git pull", "git remote")
_RENAMES_MEMBERS = r"--(?:transform|xform|one-top-level|absolute-names)|-P$"
_ONLY_NAMES = ("-z", "--name-only", "--no-renames", "--no-relative", "--")
_IN_A_PATCH = (
    r"(?m)^(?:(?:---|\+\+\+|\*\*\*|Index:) |diff --git (?=\S+ \S+$))([^\t\n]+)|^(?:rename|copy) \w+ (.+)"
)


def carried_by(script: Script, cwd: Path) -> Iterator[FileAccess]:
    for index, part in enumerate(script.parts):
        for command in part.commands:
            for directory in part.directories:
                yield from _of_command(command, directory, script.parts[: index + 1], cwd)


def _of_command(command: Command, directory: Path, parts: Sequence[Part], cwd: Path) -> Iterator[FileAccess]:
    """`parts` ends with the command's own."""
    if command.program == "git":
        directory = directory_of(command, directory)
    command = _with_dashes(command) if command.program == "tar" else command.without_git_options()
    name, options = command.name, command.options
    folders = [directory / word.text for word in command.values_of("-C" if name == "tar" else "-d")]
    top, below = folders[-1] if folders else directory, Recursion()
    if name == "zip" or (name == "tar" and options & {"-c", "-r", "-u"}):
        yield from _packed(command, directory, folders)
        return
    if (name == "tar" and "-x" in options) or (name == "unzip" and not options & {"-l", "-t"}):
        names = _members(command, directory, parts)
    elif name in PATCHERS:
        names = _patched(command, directory, parts)
    elif name in MERGES:
        top, below = repository_of(directory) or directory, Recursion(skips_ignored=True)
        names = _merged(command, directory, cwd)
    else:
        return
    if options & _BRINGS_NOTHING or (name == "git stash" and command.texts[2:3] not in (["pop"], ["apply"])):
        return
    is_settled = all(is_listed(part, cwd) or is_plain_writer(part) for part in parts[:-1])
    is_plain = all(word.is_plain for word in command.words)
    try:
        known = list(islice(names, MAX_FILES)) if is_settled and is_plain else None
    except Exception:  # each format fails in ways of its own
        known = None
    anywhere = FileAccess(top, "write", recursion=below, is_named=False)
    if known is not None and len(known) < MAX_FILES:
        yield from (FileAccess(top / each, "write") for each in dict.fromkeys(known) if each)
    elif name in MERGES and (possible := _possibly_merged(name, directory, parts, cwd)) is not None:
        yield from (FileAccess(top / each, "write", is_certain=False) for each in possible)
        if name != "git stash" and any(each.name in _FETCHES for part in parts for each in part.commands):
            yield replace(anywhere, is_fetched=True)
    else:
        yield anywhere


def _with_dashes(command: Command) -> Command:
    """Respell `tar cfz a.tgz` as `tar -c -f a.tgz -z`."""
    if not re.fullmatch("[A-Za-z]+", "".join(command.texts[1:2])):
        return command
    words, rest = [command.words[0]], iter(command.words[2:])
    for letter in command.texts[1]:
        words += literal(f"-{letter}"), *islice(rest, int(letter in "CITXf"))
    return Command([*words, *rest])


def _packed(command: Command, directory: Path, folders: list[Path]) -> Iterator[FileAccess]:
    archives, sources = command.values_of("-f"), command.operands
    if command.name == "zip":  # the words after -x are patterns to leave out
        given = Command(list(takewhile(lambda word: word.text != "-x", command.words))).operands
        archives, sources = given[:1], given[1:]
    yield from (FileAccess(directory / word.text, "write") for word in archives if word.text != "-")
    excluded = tuple(word.text for word in command.values_of("--exclude"))
    below = Recursion(skipped_names=plain_globs(excluded), skipped_folders=plain_globs(excluded))
    takes_all = below.skipped_names == excluded and not command.options & {"-x", "-X", "--exclude-from"}
    for folder in folders or [directory]:
        if command.options & {"-T", "-@"} or not all(word.values for word in sources):
            yield FileAccess(folder, "read", recursion=below, is_named=False)
        for name in (name for word in sources for name in word.expand(folder)):
            yield FileAccess(folder / name, "read", recursion=below, is_named=takes_all)


def _inputs(words: list[Word], directory: Path, parts: Sequence[Part]) -> list[Path]:
    """Find the files that some words name, or else the command's input. Raises ValueError if it cannot."""
    words = [word for word in words if word.text != "-"]
    words = words or [each.target for each in parts[-1].redirects if not each.writes]
    paths = [directory / name for word in words for name in word.expand(directory)]
    paths = [path for path in paths if os.path.isfile(path)]
    written = {real(each.path) for part in parts[:-1] for each in part.accesses if each.action == "write"}
    if len(paths) < max(len(words), 1) or not written.isdisjoint(map(real, paths)):
        raise ValueError("they are not there yet")
    return paths


def _members(command: Command, directory: Path, parts: Sequence[Part]) -> Iterator[str]:
    import tarfile
    import zipfile

    if command.name == "unzip":
        for path in _inputs(command.operands[:1], directory, parts):
            with zipfile.ZipFile(path) as packed:
                yield from map(os.path.basename if "-j" in command.options else str, packed.namelist())
        return
    is_renamed = any(re.match(_RENAMES_MEMBERS, option) for option in command.options)
    with tarfile.open(_inputs(command.values_of("-f"), directory, parts)[-1]) as members:
        for member in (member for member in members if not member.isdir()):
            if is_renamed or member.offset + member.size > _MAX_ARCHIVE:
                raise ValueError("its members' places are not known")
            yield _stripped(member.name, command.values_of("--strip-components"), 0)


def _patched(command: Command, directory: Path, parts: Sequence[Part]) -> Iterator[str]:
    is_git, levels = command.program == "git", command.values_of("-p")
    if not is_git and command.operands:  # then the patch's own names do not count
        yield from (word.text for word in (command.operands[0], *command.values_of("-o")))
        return
    words = command.operands if is_git else command.values_of("-i")
    text = parts[-1].input if not words else None
    text = text or b"\n".join(map(read_bytes, _inputs(words, directory, parts))).decode(errors="replace")
    # Git's own patches start from the top, wherever they are applied.
    starts = {directory, repository_of(directory) or directory} if is_git else {Path()}
    folder = "".join(word.text for word in command.values_of("--directory")[-1:])
    for prefixed, bare in re.findall(_IN_A_PATCH, text.replace("\r", "")):
        if '"' in prefixed + bare:
            raise ValueError("a name is quoted")
        names = [_stripped(each, levels, 1 if is_git else -1) for each in (prefixed, *prefixed.split())]
        if prefixed != "/dev/null":
            yield from (str(start / folder / name) for start in starts for name in (*names, bare) if name)


def _stripped(name: str, levels: list[Word], default: int) -> str:
    return "/".join(name.split("/")[int(levels[-1].text) if levels else default :]).lstrip("/")


def _merged(command: Command, directory: Path, cwd: Path) -> Iterator[str]:
    """Ask git which files the other side has changed."""
    name, commits = command.name, [word.text for word in command.operands]
    is_unclear = name == "git pull" or "--onto" in command.options or (name == "git rebase" and commits[1:])
    if is_unclear or any(re.match("-.", each) for each in commits) or not is_same_repository(directory, cwd):
        raise ValueError("the other side is not known")
    if name == "git stash":
        questions = [["stash", "show", "--include-untracked", *commits[1:]]]
    elif name in ("git merge", "git rebase"):
        sides = ("@{-1}" if each == "-" else each for each in commits or ["@{upstream}"])
        questions = [["diff", f"HEAD...{side}"] for side in sides]
    else:
        questions = [["show", "--format=", "--first-parent", "-m", *commits]]
    for question in questions:
        yield from Git(directory).names(*question, *_ONLY_NAMES)


def _possibly_merged(name: str, directory: Path, parts: Sequence[Part], cwd: Path) -> set[str] | None:
    """Narrow down a merge whose sides depend on the parts before it. None if it could change any file.

    It leaves a file alone that is the same in HEAD and in each commit that any of these parts names.
    """
    commands = [each for part in parts for each in part.commands if each.program == "git"]
    moves = [each for each in commands if each.name not in ("git add", "git commit")]
    is_plain = all(word.is_plain for each in moves for word in each.words)
    if name in ("git cherry-pick", "git revert") or not (is_plain and is_same_repository(directory, cwd)):
        return None
    git = Git(directory)
    try:
        if name == "git stash":  # what an earlier part sets aside is judged there
            stashes = git.lines("stash", "list", "--format=%H")
            questions = [["stash", "show", "--include-untracked", each] for each in stashes]
        else:
            given = (each.value.text for command in moves for each in command.arguments if each.value)
            named = {"@{-1}" if each == "-" else each for text in given for each in text.split(":")} - {""}
            remotes = (f"{remote}/{each}" for remote in named & {*git.lines("remote")} for each in named)
            sides = {*named, *remotes, *(f"{each}@{{upstream}}" for each in ("", *named))}
            commits = {git.ask("rev-parse", "--verify", "--end-of-options", f"{s}^{{commit}}") for s in sides}
            questions = [["diff", "HEAD", each] for each in commits if each]
        return {file for question in questions for file in git.names(*question, *_ONLY_NAMES)}
    except GitError:
        return None
