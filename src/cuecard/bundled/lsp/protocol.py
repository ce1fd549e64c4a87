"""The few Language Server Protocol types that cuecard reads, and positions within a text.

`lsprotocol` has them all, but importing it takes 0.3 s and 17 MiB, which the first edit would pay. pygls
depends on it, and would also start servers itself, out of reach of `ctx.spawn`.
"""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from cuecard.workspace.text_files import TextFile

ERROR, WARNING = 1, 2
SYMBOL_KINDS = (
    "symbol file module namespace package class method property field constructor enum interface function "
    "variable constant string number boolean array object key null member struct event operator type"
)


class Position(Struct, frozen=True, order=True):
    line: int = 0  # from 0
    character: int = 0  # in UTF-16 units


class Range(Struct, frozen=True, order=True):
    start: Position = Position()
    end: Position = Position()


class Location(Struct, frozen=True, order=True):
    uri: str
    range: Range = Range()


class Diagnostic(Struct, frozen=True):
    range: Range
    message: str
    severity: int | None = None
    code: int | str | None = None

    @property
    def level(self) -> int:
        return self.severity or ERROR


class Published(Struct, frozen=True):
    uri: str
    diagnostics: list[Diagnostic]
    version: int | None = None


class DiagnosticReport(Struct, frozen=True):
    items: list[Diagnostic] = []


class Symbol(Struct, frozen=True, rename="camel"):
    """Covers the nested form, which has a `range`, and the flat one, which has a `location`."""

    name: str
    kind: int = 0
    range: Range | None = None
    selection_range: Range | None = None
    location: Location | None = None
    children: list["Symbol"] | None = None

    @property
    def span(self) -> Range:
        return self.range or (self.location.range if self.location else Range())

    @property
    def kind_name(self) -> str:
        names = SYMBOL_KINDS.split()
        return names[self.kind if 0 <= self.kind < len(names) else 0]


class TextEdit(Struct, frozen=True, rename="camel"):
    range: Range
    new_text: str


class DocumentEdit(Struct, frozen=True, rename="camel"):
    text_document: dict[str, Any] = {}
    edits: list[TextEdit] = []
    kind: str = ""  # "create", "rename" or "delete", if it is not an edit of text


class WorkspaceEdit(Struct, frozen=True, rename="camel"):
    changes: dict[str, list[TextEdit]] | None = None
    document_changes: list[DocumentEdit] | None = None


def path_of(uri: str) -> Path | None:
    """Return the file that a URI names. Servers differ in what they escape, so URIs are never compared."""
    parts = urlsplit(uri)
    return Path(os.fsdecode(unquote_to_bytes(parts.path))) if parts.scheme == "file" else None


class Lines:
    """A text, split where the protocol splits it."""

    def __init__(self, text: str) -> None:
        self.all = re.split(r"\r\n?|\n", text)
        self._starts = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", text)), len(text)]

    def line(self, number: int) -> str:
        """Return a line without its ending, counting from 0. One that does not exist is empty."""
        return self.all[number] if 0 <= number < len(self.all) else ""

    def position(self, line: int, column: int) -> Position:
        return Position(line, len(self.line(line)[:column].encode("utf-16-le", "surrogatepass")) // 2)

    def column(self, position: Position) -> int:
        units = self.line(position.line).encode("utf-16-le", "surrogatepass")[: 2 * position.character]
        return len(units.decode("utf-16-le", "surrogatepass"))

    def offset(self, position: Position) -> int:
        return self._starts[min(position.line, len(self.all))] + self.column(position)


def apply_edits(file: TextFile, edits: list[TextEdit]) -> str:
    """Apply edits whose ranges all refer to the file's present text. Raises ValueError if they overlap."""
    text, newline = file.text, file.newline
    lines, pieces, done = Lines(text), [], 0
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: edit.range):
        start, end = lines.offset(edit.range.start), lines.offset(edit.range.end)
        if not done <= start <= end:
            raise ValueError("its edits overlap")
        pieces += [text[done:start], re.sub(r"\r?\n", newline, edit.new_text)]
        done = end
    return "".join([*pieces, text[done:]])
