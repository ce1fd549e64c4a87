"""Guess every path that a command may concern, so that the instructions for them can arrive first.

Naming too many costs the model one more look at its rules. For a path that is missed, they follow the call.
"""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path

from cuecard.workspace.shell.script import Script
from cuecard.workspace.shell.words import MAX_VALUES, Word

_MAKERS = {"touch", "mkdir", "tee", "cp", "mv", "ln", "install", "rsync", "truncate", "cd", "pushd"}
_PRINTERS = {"echo", "printf", "exit", "return", "sleep", "kill"}  # their arguments are no files
_SCRIPTED = r"python[\d.]*|node|bun|deno|perl|ruby|php|g?awk|patch|apply|xargs|(?:ba|z|da)?sh"
_PATH_IN_TEXT = r"(?<![\w./-])([\w.@+-]{0,255}(?:[/.][\w@+-]{1,255}|/\.\.?)+)"


def guess_paths(script: Script) -> list[Path]:
    found: list[Path] = []
    scanned: set[tuple[str, Path]] = set()
    for part in script.parts:
        has_inner_parts = any(command.inline_script is not None for command in part.commands)  # as `sh -c`
        for directory in part.directories:
            targets = _values((redirect.target for redirect in part.redirects), directory)
            found += _as_paths(targets, directory, is_certain=True)
            if part.command.program in _PRINTERS or has_inner_parts:
                continue
            words = _values(part.words, directory)
            programs = set(map(os.path.basename, words))  # all words, to see past `sudo` and `uv run`
            found += _in_arguments(words, directory, is_certain=not _MAKERS.isdisjoint(programs))
            is_scripted = any(re.fullmatch(_SCRIPTED, program) for program in programs)
            if is_scripted and (part.statement, directory) not in scanned:
                scanned.add((part.statement, directory))
                found += _in_text(part.statement, directory)
    return list(dict.fromkeys(found))


def _values(words: Iterable[Word], directory: Path) -> list[str]:
    """List what words stand for. Of one such as `gen/$name`, only the folder is known."""
    return [
        value
        for word in words
        for value in word.expand(directory) or re.findall(r"""^["']?([\w./-]+/)""", word.source) or [""]
    ]


def _in_arguments(words: list[str], directory: Path, *, is_certain: bool) -> Iterator[Path]:
    program, *arguments = words or [""]
    operands = [word for word in arguments if word and not word.startswith("-")]
    yield from _as_paths(arguments, directory, is_certain=is_certain)
    if "/" in program:
        yield from _as_paths([program], directory)
    for folder in (word for flag, word in pairwise(arguments) if flag == "-C"):  # git, make and tar
        inside = (os.path.join(folder, word) for word in operands if "/" in word or "." in word)
        yield from _as_paths(inside, directory)
    if program == "git":  # as in `git show HEAD:src/a.py`
        yield from _as_paths((word.partition(":")[2] for word in operands if "://" not in word), directory)
    removed = {"rm": operands, "mv": operands[:-1]}.get(program, [])
    for word in removed:  # these change all that a folder holds
        held = (Path(folder, name) for folder, _, names in os.walk(directory / word) for name in names)
        yield from islice(held, MAX_VALUES)


def _in_text(text: str, directory: Path) -> Iterator[Path]:
    """Take what looks like a path from an inline script, a patch or a piped list, which are not shell."""
    found = re.findall(_PATH_IN_TEXT, text)
    found += [word[2:] for word in found if word.startswith(("a/", "b/"))]  # as a patch writes them
    words = islice(dict.fromkeys(found), MAX_VALUES)
    return _as_paths((word for word in words if "/" in word or os.path.lexists(directory / word)), directory)


def _as_paths(words: Iterable[str], directory: Path, *, is_certain: bool = False) -> Iterator[Path]:
    """Yield the words that look like paths, or all of them if the program is known to take paths."""
    for word in words:
        if word.startswith("-") or re.match(r"\w+=", word):  # --output=FILE, of=FILE, -oFILE
            word = word.partition("=")[2] or ("" if is_certain or word.startswith("--") else word[2:])
        if not word or "://" in word or "\n" in word or "\0" in word or len(word) > 1024:
            continue
        has_extension = re.search(r"\.[A-Za-z]\w*$", word) and " " not in word
        is_in_a_folder = "/" in word and os.path.isdir(directory / (word.partition("/")[0] or "/"))
        if is_certain or has_extension or is_in_a_folder or os.path.lexists(directory / word):
            yield directory / word
