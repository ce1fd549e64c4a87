"""Find the files that a command may touch without naming them: by xargs, `find -exec` or a substitution."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from pathlib import Path

from msgspec.structs import replace

from cuecard.workspace.shell.command import FIND_RUNS, Command
from cuecard.workspace.shell.files import FileAccess, Recursion, file_operands, find_roots, plain_globs
from cuecard.workspace.shell.script import Part, parse
from cuecard.workspace.shell.words import Word, literal

_MAX_FILTERS = 8
_FIND_ACTIONS = (*FIND_RUNS, "-delete", "-print", "-print0")


def reaches_of(part: Part) -> Iterator[FileAccess]:
    """Yield the files among which those are that a part does not name, with what it does to them."""
    commands = part.commands + [each for command in part.commands for each in _with_unnamed(command, part)]
    words = [each.target for each in part.redirects] + [word for each in commands for word in each.words]
    if not all(word.values for word in words):
        for word, access in part.file_operands(commands):
            if not word.values:
                yield from _reaches(word, replace(access, is_named=False))


def _with_unnamed(command: Command, part: Part) -> Iterator[Command]:
    """Spell what xargs or find runs with a substitution in place of the files."""
    if command.program == "xargs":
        own = {each.option: each.value for each in command.arguments if each.is_leading}
        files = Word("$files" if "-a" in own else f"$({part.piped_from})")
        holes = [word.text for word in (own.get("-I"), literal("{}") if "-i" in own else None) if word]
    elif command.program == "find":
        files, holes = Word(f"$({command})"), ["{}"]
        if "-delete" in command.texts:
            yield Command([literal("rm"), files])
    else:
        return
    for started in command.started():
        filled = [files if any(hole in word.text for hole in holes) else word for word in started]
        yield from Command(filled if holes else [*started, files]).with_all_it_starts()


def _reaches(word: Word, access: FileAccess) -> list[FileAccess]:
    inner = re.fullmatch(r'("?)\$\((.*)\)\1', word.source, re.DOTALL)
    if listed := inner and _listed_by(inner[2], access.path):
        return [replace(access, path=path, recursion=below) for path, below in listed]
    # Of `logs/$name.txt`, the folder and the ending are known.
    folder = "".join(re.findall(r'^"?([\w./-]+/)', word.source))
    ending = re.search(r'(\.\w+)"?$', word.source)
    below = Recursion(names=(f"*{ending[1]}",) if ending else ())
    return [replace(access, path=access.path / folder, recursion=below, is_bounded=False)]


def _listed_by(text: str, directory: Path) -> list[tuple[Path, Recursion]]:
    """Say where the names that a pipeline prints come from. Nothing if that is not known."""
    if text.count("|") > _MAX_FILTERS:
        return []
    script = parse(text, directory)
    if script.obstacle or not script.parts or not all(word.is_plain for word in script.parts[0].words):
        return []
    lister, *filters = script.parts
    if not all(part.piped_from and _only_drops_lines(part.command) for part in filters):
        return []
    command = lister.command
    program, options = command.name, command.options
    if program == "find" and not any(re.match("-printf|-L|-follow", text) for text in command.texts):
        roots, below = find_roots(command), Recursion(_find_names(command.texts), names_folders=True)
    elif program == "git ls-files" and options <= {"-z", "-m", "--"}:
        globs = tuple(word.text for word in command.operands)
        is_by_ending = all(re.fullmatch(r"\*\.\w+", glob) for glob in globs)
        are_paths = globs and all(os.path.lexists(directory / glob) for glob in globs)
        roots = list(command.operands) if are_paths else [literal(".")]
        below = Recursion(globs if is_by_ending else (), skips_ignored=True)
    elif program == "git diff" and "--name-only" in options:
        roots, below = [literal(".")], Recursion(skips_ignored=True)
    elif program in ("grep", "rg", "git grep"):
        searched = file_operands(command, directory) if options & {"-l", "--files"} else ()
        return [
            (access.path / name, access.recursion or Recursion())
            for word, access in searched
            for name in word.expand(access.path)
        ]
    elif program in ("ls", "echo"):
        roots, below = list(command.operands), Recursion()
        names = (name for word in roots for name in word.expand(directory))
        if not roots or (program == "ls" and any(os.path.isdir(directory / name) for name in names)):
            roots.append(literal("."))  # ls prints a folder's files without the folder
    else:
        return []
    return [(directory / name, below) for word in roots for name in word.expand(directory)]


def _only_drops_lines(command: Command) -> bool:
    if command.program == "grep":
        return len(command.operands) == 1 and command.options <= {"-v", "-E", "-F", "-i", "-z"}
    is_filter = command.program in ("head", "tail", "sort", "uniq")
    return is_filter and not command.operands and "-c" not in command.options


def _find_names(texts: list[str]) -> tuple[str, ...]:
    """Return globs, one of which the name of each file that find acts on matches. None if any name may."""
    if "," in texts or any(before in ("!", "-not") and text == "(" for before, text in pairwise(texts)):
        return ()
    names = []
    for alternative in re.split("\0-or?\0", "\0".join(texts)):
        tests = list(takewhile(lambda text: text not in _FIND_ACTIONS, ["", *alternative.split("\0")]))
        triples = zip(tests, tests[1:], tests[2:], strict=False)
        found = [glob for before, test, glob in triples if test == "-name" and before not in ("!", "-not")]
        if not found and tests[-1] != "-prune":
            return ()
        names += found[:1] if tests[-1] != "-prune" else []
    return plain_globs(tuple(names))
