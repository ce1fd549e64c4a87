"""The words of a command: what each stands for."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, product
from pathlib import Path

from msgspec import Struct

MAX_VALUES = 500  # that one word may stand for

Variables = Mapping[str, Sequence[str]]  # a loop's variable has several values

_SPECIAL = ("?", "$", "!", "#")  # variables that hold a number
_COMMON = r"""
    \\(?P<escaped>.) | \$(?P<name>[A-Za-z_]\w*|[?$!\#]) | \$\{(?P<braced>\w+)\} | (?P<quote>")
  | (?P<number>\$\(\([\d\ +*/%-]+\)\)) | (?P<pwd>\$\(pwd\)|`pwd`) | (?P<dollar>\$(?=[\s/.,:)|]|$))
  | (?P<temporary>\$\(mktemp(?:\ -d)?\))
"""
_UNQUOTED = rf"""(?axs)
    '(?P<literal>[^']*)' | \$'(?P<ansi>[^'\\]*)' | (?P<bare>[^\s'"\\$`|&;()<>]+) | {_COMMON}"""
# `document` is "$(cat <<'EOF' ... EOF)", which is how models write a commit message.
_QUOTED = rf"""(?axs) (?P<literal>[^"\\$`]+|\$(?=")) |
    \$\(cat\ <<\ ?'(?P<end>\w+)'\n (?P<document>(?>(?:(?!(?P=end))[^\n]*\n)*)) (?P=end)\n[\ \t]*\) |
    {_COMMON}"""


class Word(Struct, frozen=True):
    """One word of a command."""

    source: str  # as it was typed
    values: tuple[str, ...] = ()  # without quotes; none if only running the command would settle it
    globs: tuple[str, ...] = ()  # the same as patterns, if the shell matches them against files
    is_plain: bool = False  # its one value, or what that matches, is just what the program is given
    variables: tuple[str, ...] = ()  # the names of those that it uses

    @property
    def text(self) -> str:
        """Its value, or its source if it does not have exactly one."""
        return self.values[0] if len(self.values) == 1 else self.source

    def expand(self, directory: Path) -> list[str]:
        """Return its values and the files that they match. More than MAX_VALUES means that there are more."""
        if not self.globs:
            return list(dict.fromkeys(self.values))
        found = chain.from_iterable(_matches(pattern, directory) for pattern in self.globs)
        return list(dict.fromkeys([*self.values, *islice(found, MAX_VALUES)]))


def literal(text: str) -> Word:
    return Word(text, (text,), is_plain=True)


def read_word(source: str, variables: Variables) -> Word:
    """Resolve a word. It is read here and not from the syntax tree, which splits some words wrongly."""
    if re.fullmatch(r"[\w./:,=+@-]+", source):
        return literal(source)
    pieces: list[Sequence[tuple[str, bool]]] = []  # for each piece, its choices and whether they are bare
    position, is_quoted, is_plain, names = 0, False, True, list[str]()
    if source.startswith("~"):
        if not (source + "/").startswith("~/") or "HOME" not in variables:
            return Word(source)
        pieces.append([(home, False) for home in variables["HOME"]])
        position = 1
    while position < len(source):
        found = re.compile(_QUOTED if is_quoted else _UNQUOTED).match(source, position)
        if not found or not found.lastgroup:
            return Word(source)
        position, kind, text = found.end(), found.lastgroup, found[found.lastgroup]
        if kind == "quote":
            is_quoted = not is_quoted
        elif kind in ("name", "braced", "pwd"):
            name = "PWD" if kind == "pwd" else text
            values = ["0"] if name in _SPECIAL else variables.get(name)
            if values is None:
                return Word(source)
            names.append(name)
            is_split = not is_quoted and len(values[0].split()) != 1
            is_plain &= name not in _SPECIAL and len(values) == 1 and not is_split
            pieces.append([(value, not is_quoted) for value in values])
        else:
            is_plain &= kind not in ("number", "temporary")
            pieces.append([(_piece(kind, text, is_quoted), kind == "bare")])
    if is_quoted:
        return Word(source)
    return _join(source, list(islice(product(*pieces), MAX_VALUES)), is_plain, tuple(names))


def _piece(kind: str, text: str, is_quoted: bool) -> str:
    if kind == "escaped":
        return "" if text == "\n" else "\\" + text if is_quoted and text not in '$`"\\' else text
    if kind == "temporary":
        return "/tmp/tmp.0"
    return "0" if kind == "number" else text.rstrip("\n") if kind == "document" else text


def _join(
    source: str, choices: list[tuple[tuple[str, bool], ...]], is_plain: bool, names: tuple[str, ...]
) -> Word:
    values = ["".join(text for text, _ in choice) for choice in choices]
    bare = "".join(text for choice in choices for text, is_bare in choice if is_bare)
    has_braces = "{" in bare and ("," in bare or ".." in bare)
    globs = []
    if re.search(r"[*?\[]", bare):
        globs = ["".join(text if is_bare else glob.escape(text) for text, is_bare in c) for c in choices]
    if has_braces:
        values, globs = expand_braces(values), expand_braces(globs)
    has_odd_class = re.search(r"\[[:^=.]", bare)  # which Python matches otherwise
    return Word(source, tuple(values), tuple(globs), is_plain and not has_braces and not has_odd_class, names)


def spread(word: Word) -> list[Word]:
    """Turn a word such as `src/{a,b}.py` into the words that bash makes of it."""
    simple = r"[\w./*-]*(?:\{[\w./*-]*(?:,[\w./*-]*)+\}[\w./*-]*)+"
    if not (1 < len(word.values) <= MAX_VALUES and re.fullmatch(simple, word.source)):
        return [word]
    return [read_word(value, {}) for value in word.values if value]


def expand_braces(texts: list[str]) -> list[str]:
    import bracex

    long_range = r"\{(-?\d+)\.\.-?\d{4,}(?:\.\.-?\d+)?\}|\{(-?\d{4,})\.\.[\d.-]+\}"  # its start stands for it
    expanded = (bracex.iexpand(re.sub(long_range, r"\1\2", text), limit=0) for text in texts)
    try:
        return list(islice(chain.from_iterable(expanded), MAX_VALUES + 1))
    except RecursionError:
        return []


def _matches(pattern: str, directory: Path) -> Iterator[str]:
    yield from glob.iglob(pattern, root_dir=directory)
    parent, name = os.path.split(pattern)
    if parent and not glob.has_magic(name):  # in `touch s*/new`, only the folder can match
        yield from (f"{folder}/{name}" for folder in glob.iglob(parent, root_dir=directory))
