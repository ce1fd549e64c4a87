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

_PRINTERS = {"echo", "printf", "exit", "return", "sleep", "kill"}  # their arguments are no files
_SCRIPTED = r"(?:.*/)?(?:python[\d.]*|node|bun|deno|perl|ruby|php|g?awk|patch|apply|xargs|(?:ba|z|da)?sh)"
_PATH_IN_TEXT = r"(?<![\w./-])([\w.@+-]{0,255}(?:[/.][\w@+-]{1,255}|/\.\.?)+)"


def guess_paths(script: Script) -> Iterator[Path]:
    scanned: set[tuple[str, Path]] = set()
    for part in script.parts:
        for access in part.accesses:
            yield access.path
            if access.deletes:  # that changes all that a folder holds
                held = (Path(folder, name) for folder, _, names in os.walk(access.path) for name in names)
                yield from islice(held, MAX_VALUES)
        has_inner_parts = any(command.inline_script is not None for command in part.commands)  # as `sh -c`
        words = [] if has_inner_parts or part.command.program in _PRINTERS else part.words
        for directory in part.directories:
            texts = _values(words, directory)
            yield from _in_arguments(texts, directory)
            yield from _as_paths(_values((each.target for each in part.redirects), directory), directory)
            # All words count, to see past `sudo` and `uv run`.
            is_scripted = not script.is_plain and any(re.fullmatch(_SCRIPTED, text) for text in texts)
            if is_scripted and (part.statement, directory) not in scanned:
                scanned.add((part.statement, directory))
                yield from _in_text(part.statement, directory)


def _values(words: Iterable[Word], directory: Path) -> list[str]:
    """List what words stand for. Of one such as `gen/$name`, only the folder is known."""
    return [
        value
        for word in words
        for value in word.expand(directory) or re.findall(r"""^["']?([\w./-]+/)""", word.source) or [""]
    ]


def _in_arguments(words: list[str], directory: Path) -> Iterator[Path]:
    yield from _as_paths(words if words and "/" in words[0] else words[1:], directory)
    for folder in (word for flag, word in pairwise(words) if flag == "-C"):  # git, make and tar
        operands = (word for word in words[1:] if re.match(r"(?!-).*[/.]", word))
        yield from _as_paths((os.path.join(folder, word) for word in operands), directory)


def _in_text(text: str, directory: Path) -> Iterator[Path]:
    """Take what looks like a path from an inline script, a patch or a piped list, which are not shell."""
    found = re.findall(_PATH_IN_TEXT, text)
    found += [word[2:] for word in found if word.startswith(("a/", "b/"))]  # as a patch writes them
    words = islice(dict.fromkeys(found), MAX_VALUES)
    return _as_paths((word for word in words if "/" in word or os.path.lexists(directory / word)), directory)


def _as_paths(words: Iterable[str], directory: Path) -> Iterator[Path]:
    """Yield the words that look like paths."""
    for word in words:
        if word.startswith("-") or re.match(r"\w+=", word):  # --output=FILE, of=FILE, -oFILE
            word = word.partition("=")[2] or ("" if word.startswith("--") else word[2:])
        if not word or "://" in word or "\n" in word or "\0" in word or len(word) > 1024:
            continue
        has_extension = re.search(r"\.[A-Za-z]\w*$", word) and " " not in word
        is_in_a_folder = "/" in word and os.path.isdir(directory / (word.partition("/")[0] or "/"))
        if has_extension or is_in_a_folder or os.path.lexists(directory / word):
            yield directory / word
