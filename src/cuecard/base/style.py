"""Plain-text building blocks for every view: safe text, a little colour, tables and short paths."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TextIO

from msgspec import Struct

# Control characters (but tab and newline), and the marks that reorder what a terminal shows.
_HIDDEN = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def visible(text: str) -> str:
    """Spell out what a terminal would otherwise obey."""
    return re.sub(_HIDDEN, lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int | None = None) -> str:
    text = visible(text).replace("\n", "\\n").replace("\t", " ")
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


class Style(Struct, frozen=True):
    colour: bool = False

    def _paint(self, code: int, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour and text else text

    def bold(self, text: str) -> str:
        return self._paint(1, text)

    def dim(self, text: str) -> str:
        return self._paint(2, text)

    def red(self, text: str) -> str:
        return self._paint(31, text)

    def green(self, text: str) -> str:
        return self._paint(32, text)

    def yellow(self, text: str) -> str:
        return self._paint(33, text)

    def cyan(self, text: str) -> str:
        return self._paint(36, text)

    def for_level(self, level: str) -> Callable[[str], str]:
        return {"info": self.dim, "warning": self.yellow, "error": self.red}[level]

    def for_patch_line(self, line: str) -> Callable[[str], str]:
        if line.startswith(("+++ ", "--- ")):
            return self.bold
        return {"+": self.green, "-": self.red, "@": self.cyan, " ": self.dim}.get(line[:1], self.bold)


def style_for(stream: TextIO) -> Style:
    return Style(stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")


def width(text: str) -> int:
    """Count the columns that a text takes on a terminal."""
    if text.replace("…", "").isascii() and "\x1b" not in text:  # our own mark of a cut takes one column
        return len(text)
    import wcwidth  # which takes 17 ms

    return wcwidth.width(text)


def table(rows: Sequence[Sequence[str]], align: str = "") -> str:
    """Lay out columns two spaces apart. `align` has a "<" or ">" for each; the default is "<"."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]

    def cell(index: int, text: str) -> str:
        gap = " " * (widths[index] - width(text))
        return gap + text if align[index : index + 1] == ">" else text + gap

    return "\n".join("  ".join(cell(*item) for item in enumerate(row)).rstrip() for row in rows)


def short(path: str | Path, cwd: Path, home: Path | None) -> str:
    """Return a path as a person would type it, safe to print."""
    path = Path(path)
    if not path.is_absolute():
        return one_line(str(path))
    if path.is_relative_to(cwd):
        relative = str(path.relative_to(cwd))
        return one_line(f"./{relative}" if relative.startswith("~") else relative)
    spellings = [str(path)]
    if home and path.is_relative_to(home):
        spellings = [str("~" / path.relative_to(home))]
    if os.path.commonpath([path, cwd]) not in ("/", str(home)):
        spellings.append(os.path.relpath(path, cwd))
    return one_line(min(spellings, key=len))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[str], most: int = 5) -> str:
    """List some names, and count the rest."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if names[most:] else listed


def close_names(word: str, names: Iterable[str], cutoff: float = 0.6, most: int = 1) -> list[str]:
    """List the names that `word` may be a slip for, the likeliest first."""
    import difflib  # a run without a slip has no need of it

    return difflib.get_close_matches(word, names, most, cutoff)
