"""A prompt with the origin of each part: line by line for people, span by span for programs."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from cuecard.base.style import Style, short, visible, width
from cuecard.instructions.formats import SHIPPED
from cuecard.instructions.spans import Prompt, Span, joined

_WIDEST_LABEL = 44


def as_json(prompt: Prompt) -> dict[str, Any]:
    def tiles(spans: Sequence[Span]) -> Iterator[dict[str, Any]]:
        for span, end in zip(spans, accumulate(len(span.text) for span in spans), strict=True):
            if span.text:
                where = {"source": span.source, "path": span.path, "line": span.line}
                yield {"start": end - len(span.text), "end": end, **where}

    return {"blocks": [{"text": block.text, "spans": list(tiles(block.spans))} for block in prompt.blocks]}


def as_text(prompt: Prompt, cwd: Path, home: Path | None, style: Style) -> str:
    @cache
    def name(path: str) -> str:
        full = "(shipped template)" if Path(path).name == SHIPPED.name else short(path, cwd, home)
        return full if len(full) <= _WIDEST_LABEL else f"…{full[1 - _WIDEST_LABEL :]}"

    def label(span: Span) -> str:
        if span.path:
            return f"{name(span.path)}:{span.line}" if span.line else name(span.path)
        return "" if span.source == "wrapper" else f"({visible(span.source)})"

    blocks = [[(label(line), line) for line in _lines(block.spans)] for block in prompt.blocks]
    gutter = max((width(left) for rows in blocks for left, _ in rows), default=0)
    out = []
    for number, rows in enumerate(blocks):
        out.append(style.bold(f"{'─' * gutter}─┼─ block {number}"))
        for left, line in rows:
            shown = style.dim(visible(line.text)) if line.source == "wrapper" else visible(line.text)
            out.append(f"{style.cyan(left)}{' ' * (gutter - width(left))} │ {shown}".rstrip(" "))
    return "\n".join(out)


def _lines(spans: Sequence[Span]) -> Iterator[Span]:
    """Yield each line, with the origin of the part that has most to do with it."""
    lines: list[list[Span]] = [[]]
    for span in spans:
        for offset, (text, end) in enumerate(re.findall(r"(?!\Z)(.*)(\n?)", span.text)):
            lines[-1].append(Span(text, span.source, span.path, span.line and span.line + offset))
            if end:
                lines.append([])
    for parts in filter(None, lines):
        main = max(parts, key=lambda part: (bool(part.text), part.source != "wrapper", len(part.text)))
        yield Span(joined(parts), main.source, main.path, main.line)
