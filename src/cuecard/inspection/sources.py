"""The list of every candidate file and its status."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cuecard.base.paths import shorten
from cuecard.base.style import Style, count, one_line, short, table, width
from cuecard.instructions.sources import Source, Status, estimate_tokens
from cuecard.instructions.spans import Prompt, joined
from cuecard.sessions.snapshots import Snapshot, traced

_ORDER: tuple[Status, ...] = ("loaded", "cut", "deferred", "skipped")
_WITHDRAWN = "arrived, and was then withdrawn"


def prompt_of(snapshot: Snapshot, extra: Sequence[Source] = ()) -> Prompt:
    """Return a request's prompt, in which what arrived in a message counts as loaded."""
    sources = [*snapshot.prompt.sources, *extra]
    at = {source.path: index for index, source in enumerate(sources)}
    for message in snapshot.messages:
        for delivery in message.delivers:
            path, via = delivery.path, delivery.via
            if spans := [span for span in traced(message) if span.path == path]:
                if at.setdefault(path, len(sources)) == len(sources):
                    sources.append(Source(path, delivery.provider, spans[0].source, "loaded", ""))
                how = "as the reply matched its condition" if via == "trigger" else f"for {via}"
                known = replace(sources[at[path]], status="loaded", reason=f"arrived in a message, {how}")
                sources[at[path]] = replace(known, tokens=estimate_tokens(joined(spans)), remedy="")
            elif not delivery.digest and path in at:
                sources[at[path]] = replace(sources[at[path]], status="skipped", reason=_WITHDRAWN)
    return Prompt(snapshot.prompt.blocks, tuple(sources))


def full_reason(source: Source) -> str:
    is_told = not source.remedy or source.remedy.removeprefix("set ") in source.reason
    return source.reason if is_told else f"{source.reason}; {source.remedy}"


def as_json(sources: Sequence[Source]) -> dict[str, Any]:
    fields = ("path", "provider", "kind", "status", "reason", "remedy", "code", "tokens")
    return {"sources": [{name: getattr(source, name) for name in fields} for source in sources]}


def as_text(sources: Sequence[Source], cwd: Path, home: Path | None, style: Style, columns: int = 0) -> str:
    """Make a table. If it is wider than `columns`, each reason goes under its row."""
    if not sources:
        return "No instruction files here. Write an AGENTS.md, and it will be sent with every request."
    paint = {"loaded": style.green, "deferred": style.cyan, "cut": style.red, "skipped": style.yellow}
    rows = [[style.bold(title) for title in ("STATUS", "TOKENS", "PATH", "PROVIDER", "KIND", "REASON")]]
    for source in sorted(sources, key=lambda source: _ORDER.index(source.status)):
        reason = one_line(shorten(full_reason(source), cwd, home))
        tokens = f"{source.tokens:,}" if source.tokens else "-"
        status, path = paint[source.status](source.status), short(source.path, cwd, home)
        rows.append([status, tokens, path, source.provider, source.kind, reason])
    text = table([rows[0], *([*row[:-1], style.dim(row[-1])] for row in rows[1:])], "<>")
    if columns and max(map(width, text.split("\n"))) > columns:
        text = "\n".join(_stacked(rows, columns, style))
    return f"{text}\n\n{summary(sources)}"


def _stacked(rows: list[list[str]], columns: int, style: Style) -> Iterator[str]:
    leads = table([[*row[:2], "|"] for row in rows], "<>").split("\n")
    indent = " " * (width(leads[0]) - 1)
    room = max(columns - len(indent), 20)
    yield leads[0][:-1] + rows[0][2]
    for lead, (_, _, path, provider, kind, reason) in zip(leads[1:], rows[1:], strict=True):
        yield lead[:-1] + f"\n{indent}".join(path[at : at + room] for at in range(0, len(path), room))
        about = " · ".join(filter(None, [f"{provider} {kind}".strip(), reason]))
        yield from (indent + style.dim(row) for row in textwrap.wrap(about, room, break_on_hyphens=False))


def summary(sources: Sequence[Source]) -> str:
    counts = Counter(source.status for source in sources)
    tokens = sum(source.tokens for source in sources if source.status in ("loaded", "cut"))
    others = (f", {counts[status]:,} {status}" for status in _ORDER[1:] if counts[status])
    return f"{counts['loaded']:,} loaded (about {count(tokens, 'token')}){''.join(others)}"
