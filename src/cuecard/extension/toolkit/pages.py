"""Showing a file or a web page as `read` does: text by the page, images, notebooks and PDFs."""

import io
import logging
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from cuecard.base.callbacks import run_in_thread
from cuecard.base.display import displayed
from cuecard.base.style import count
from cuecard.extension.context import Context
from cuecard.extension.results import Output, ToolError
from cuecard.extension.toolkit.files import decode
from cuecard.models.images import image_from, image_type
from cuecard.models.messages import Text

PAGE_LINES = 2000
_NOTES = 400  # characters of a result that are kept free for the notes around a page
PDF_SECONDS = 10  # after which no further page is begun
_OUTPUT_LINES, _OUTPUT_WIDTH = 20, 500  # of each of a cell's outputs

Source = str | list[str]


class Page(Struct, frozen=True):
    rows: list[str]
    summary: str
    footer: str = ""
    first: int = 1
    last: int = 0  # the last line that is shown whole
    total: int = 0

    def output(self, note: str = "", *, heading: str = "", **fields: Any) -> Output:
        rows = [heading, *self.rows] if heading else list(self.rows)
        if note:
            rows.append(note)
        return Output.of_lines(rows, self.footer, summary=self.summary, **fields)


def page_of(ctx: Context, text: str, name: str, offset: int, limit: int, separator: str = "") -> Page:
    """Cut out the lines that were asked for and fit. With a `separator`, they are numbered."""
    text = ctx.redact(text)
    if not text:
        return Page([], "empty", f"[{name} is empty.]")
    first, total = max(offset, 1), text.count("\n", 0, -1) + 1
    if first > total:
        raise ToolError(f"{name} has {total:,} lines, so offset {offset} is past its end.")
    start = 0
    for _ in range(first - 1):
        start = text.index("\n", start) + 1
    room = left = ctx.result_limit - _NOTES
    rows, notes = list[str](), list[str]()
    for number, line in enumerate(text[start : start + room + 1].split("\n"), first):
        left -= len(line) + len(str(number)) + 2
        if number > total or len(rows) == min(limit or PAGE_LINES, 5 * PAGE_LINES) or (left < 0 and rows):
            break
        if len(line) > room:
            notes.append(f"[Line {first} is cut at {room:,} characters. Use a command to see the rest.]")
        rows.append((f"{number}{separator}" if separator else "") + line[:room].removesuffix("\r"))
    last, footer = first + len(rows) - 1, ""
    if last < total:
        footer = f"[Lines {first}-{last} of {total}; {total - last} more. Continue with offset={last + 1}.]"
    summary = count(total, "line") if len(rows) == total else f"lines {first}-{last} of {total}"
    return Page(rows + notes, summary, footer, first, last - len(notes), total)


def first_rows(rows: list[str], limit: int) -> list[str]:
    """Cut a listing short, with a last row that says how many are missing."""
    return rows if len(rows) <= limit else [*rows[:limit], f"[{len(rows) - limit:,} more are left out.]"]


async def converted(ctx: Context, data: bytes, name: str, offset: int, limit: int) -> Output | None:
    """Show an image, a PDF or a notebook. Return None for anything else."""
    try:
        if image_type(data) and (image := await run_in_thread(lambda: image_from(data))):
            return Output((Text(f"The image {name}:"), image), summary=image.mime_type)
    except ValueError as error:
        raise ToolError(f"{name} {error}.") from None
    if data.startswith(b"%PDF-"):
        room = ctx.result_limit - _NOTES
        return await run_in_thread(lambda: _pdf_pages(data, name, offset, limit, room))
    if name.lower().endswith(".ipynb"):
        cells = _notebook_text(ctx.redact(decode(data, name).plain))
        if cells is not None:
            note = "[The file itself is JSON, with one string for each line of a cell.]"
            return page_of(ctx, cells, name, offset, limit).output(note)
    return None


class CellOutput(Struct):
    text: Source = ""
    data: dict[str, Any] = {}
    ename: str = ""
    evalue: str = ""


class Cell(Struct):
    cell_type: str
    source: Source = ""
    outputs: list[CellOutput] = []


class Notebook(Struct):
    cells: list[Cell]


def _notebook_text(text: str) -> str | None:
    """Return the cells with their outputs in brief, or None if this is not a notebook after all."""
    try:
        cells = msgspec.json.decode(text, type=Notebook).cells
    except (msgspec.DecodeError, RecursionError):
        return None
    lines: list[str] = []
    for number, cell in enumerate(cells, 1):
        lines += (f"[Cell {number}: {cell.cell_type}]", "".join(cell.source).rstrip("\n"))
        for output in cell.outputs:
            lines += _summary(output)
    return "\n".join(lines)


def _summary(output: CellOutput) -> Iterator[str]:
    others = ", ".join(kind for kind in output.data if kind != "text/plain")
    yield f"[Output; {others} is not shown]" if others else "[Output]"
    given = f"{output.ename}: {output.evalue}" if output.ename else output.data.get("text/plain", output.text)
    text = "".join(map(str, given)) if isinstance(given, list) else str(given)
    lines = displayed(text).splitlines()
    if len(lines) > _OUTPUT_LINES:
        half = _OUTPUT_LINES // 2
        lines[half:-half] = [f"[{len(lines) - _OUTPUT_LINES:,} lines are left out.]"]
    for line in lines:
        yield line if len(line) <= _OUTPUT_WIDTH else f"{line[:_OUTPUT_WIDTH]} [line cut]"


def _pdf_pages(data: bytes, name: str, offset: int, limit: int, room: int) -> Output:
    """Show up to `limit` pages from page `offset`, in `room` characters. No other page is parsed."""
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its remarks on odd files would reach the screen
    deadline, first, texts = time.monotonic() + PDF_SECONDS, max(offset, 1), list[str]()
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        total = len(pages)
        for number in range(first, total + 1)[: limit or None]:
            text = pages[number - 1].extract_text().strip() or "[No text. It may be a scanned image.]"
            text = "\n".join([f"[Page {number} of {total}]", text, *_annotations(pages[number - 1])])
            if (room := room - len(text) - 1) < 0 and texts:
                break
            texts.append(text)
            if time.monotonic() > deadline:
                break
    except pypdf.errors.FileNotDecryptedError:
        raise ToolError(f"{name} is a PDF that needs a password.") from None
    except Exception as error:  # a damaged file can fail anywhere in the parser
        raise ToolError(f"{name} is a PDF that cannot be read: {error}") from None
    if not texts:
        raise ToolError(f"{name} has {total:,} page(s). For a PDF, `offset` and `limit` count pages.")
    last = first + len(texts) - 1
    footer = f"[Continue with offset={last + 1}. For a PDF it counts pages.]" if last < total else ""
    return Output.of_lines(texts, footer, summary=f"pages {first}-{last} of {total}")


def _annotations(page: Any) -> list[str]:
    """List a page's form values and notes, which are drawn over its text and are no part of it."""
    rows = []
    for reference in page.annotations or ():
        if not isinstance(note := reference.get_object(), dict):
            continue
        if _entry(note, "/Subtype") == "/Widget":
            # A widget may be only the picture of a field, and a field may be a part of another.
            parent = _entry(note, "/Parent") or {}
            name = _entry(note, "/TU") or ".".join(str(_entry(n, "/T")) for n in (parent, note) if "/T" in n)
            value = _entry(note, "/V") or _entry(parent, "/V")
            rows.append(f"[Form field {name}: {_pdf_text(value) or '(empty)'}]")
        elif _entry(note, "/Subtype") != "/Popup" and (text := _pdf_text(_entry(note, "/Contents"))):
            author = _pdf_text(_entry(note, "/T"))
            rows.append(f"[Note{f' by {author}' if author else ''}: {text}]")
    return list(dict.fromkeys(rows))  # the buttons of one group each have the group's value


def _entry(dictionary: Any, key: str) -> Any:
    return dictionary[key] if key in dictionary else None  # noqa: SIM401 (pypdf's `get` follows no reference)


def _pdf_text(value: Any) -> str:
    from pypdf.generic import NameObject, StreamObject

    match value:
        case NameObject():  # the state of a box or a button
            return value.removeprefix("/")
        case str():
            return "\n".join(value.splitlines()).strip()
        case bytes():
            return value.decode(errors="replace")
        case StreamObject():
            return _pdf_text(value.get_data())
        case list():
            return ", ".join(_pdf_text(item.get_object()) for item in value)
        case dict():
            return "(signed)"
    return str(value) if isinstance(value, int | float) else ""
