"""Two requests compared by source: what came, went and changed, and what that does to the cache."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from cuecard.base.diffs import changes, common_ends
from cuecard.base.paths import shorten
from cuecard.base.style import Style, count, one_line, short, table, visible
from cuecard.inspection.context import TextOrigin, origin_of, summarize
from cuecard.inspection.sources import prompt_of
from cuecard.instructions.sources import Source, estimate_tokens
from cuecard.instructions.spans import Span, joined
from cuecard.models.messages import Message
from cuecard.models.requests import ToolSpec
from cuecard.sessions.history import is_update
from cuecard.sessions.snapshots import Snapshot, cache_break, message_tokens, tool_tokens, traced

_AROUND = 2  # unchanged lines on each side of a change
_MAX_LINES = 200  # of one source
_LONGEST_LINE = 400
_MAX_MESSAGES = 12


class _Text(Struct, frozen=True):
    """What a request holds of one source."""

    lines: list[str]
    numbers: list[int | None]  # of each line in its file
    tokens: int
    how: str = ""  # the way it was sent, if not in the system prompt

    def rows(self, sign: str, places: range, focus: int = 0) -> Iterator[tuple[str, int | None, str]]:
        """Yield some lines, cut short if they are long. `focus` is where the first of them differs."""
        for at in places:
            line = self.lines[at]
            start = max(0, min(focus - _LONGEST_LINE // 4, len(line) - _LONGEST_LINE))
            stop, focus = start + _LONGEST_LINE, 0
            excerpt = f"{'…' if start else ''}{line[start:stop]}{'…' if stop < len(line) else ''}"
            yield sign, self.numbers[at], excerpt


def as_text(before: Snapshot, after: Snapshot, cwd: Path, home: Path | None, style: Style) -> str:
    sections = {
        "Model": _model(before, after),
        "Instructions": _instructions(before, after, cwd, home, style),
        "Files with another status": _statuses(before, after, cwd, home),
        "Tools": _tools(before.tools, after.tools, style),
        "Messages": _messages(before.messages, after.messages, cwd, home, style),
    }
    parts = [f"{style.bold(name)}\n{body}" for name, lines in sections.items() if (body := "\n".join(lines))]
    if broken := cache_break(before, after):
        cause = one_line(shorten(broken.cause, cwd, home))
        cache = style.yellow(f"Cache: {cause}; about {broken.tokens:,} tokens fall out.")
    else:
        why = "The second request extends the first" if parts else "Nothing differs"
        cache = style.green(f"Cache: holds. {why}.")
    sizes = f"about {before.tokens:,} → {after.tokens:,} tokens ({after.tokens - before.tokens:+,})"
    return "\n\n".join([f"{style.bold(f'{_title(before)} → {_title(after)}')}: {sizes}\n{cache}", *parts])


def _title(snapshot: Snapshot) -> str:
    return "the next request" if snapshot.label == "next" else f"request {one_line(snapshot.label)}"


def _model(before: Snapshot, after: Snapshot) -> Iterator[str]:
    if before.model != after.model:
        yield one_line(f"  {before.model or 'none'} → {after.model or 'none'}")
    if before.thinking != after.thinking:
        yield f"  thinking: {before.thinking or 'default'} → {after.thinking or 'default'}"


def _instructions(
    before: Snapshot, after: Snapshot, cwd: Path, home: Path | None, style: Style
) -> Iterator[str]:
    for old, new in zip(_in_force(before), _in_force(after), strict=True):
        for origin in new | old:
            yield from _compared(origin.shown(cwd, home), old.get(origin), new.get(origin), style)


def _in_force(snapshot: Snapshot) -> tuple[dict[TextOrigin, _Text], dict[TextOrigin, _Text]]:
    """Return the latest text of each source: in the system prompt and its updates, and in other messages."""
    system_files, arrived = _texts(snapshot.prompt.spans), dict[TextOrigin, _Text]()
    for message in snapshot.messages:
        if is_update(message):
            system_files |= _texts(traced(message), "in a context update")
        elif message.delivers:
            if withdrawn := {delivery.path for delivery in message.delivers if not delivery.digest}:
                arrived = {origin: text for origin, text in arrived.items() if origin.name not in withdrawn}
            arrived |= _texts((span for span in traced(message) if span.source != "user"), "in a message")
    return system_files, arrived


def _texts(spans: Iterable[Span], how: str = "") -> dict[TextOrigin, _Text]:
    by_origin = defaultdict(list)
    for span in spans:
        if span.source != "wrapper":
            by_origin[origin_of(span)].append(span)
    return {origin: _text(own, how) for origin, own in by_origin.items()}


def _text(spans: Sequence[Span], how: str = "") -> _Text:
    lines: list[str] = []
    numbers: list[int | None] = []
    for span in spans:
        own = span.text.removesuffix("\n").split("\n")
        goes_on = bool(span.line and numbers and numbers[-1] == span.line)  # after an import within the line
        if goes_on:
            lines[-1] += own[0]
        lines += own[goes_on:]
        numbers += (span.line and span.line + at for at in range(goes_on, len(own)))
    return _Text(lines, numbers, estimate_tokens(joined(spans)), how)


def _compared(name: str, old: _Text | None, new: _Text | None, style: Style) -> Iterator[str]:
    if old and new and old.lines == new.lines:
        return
    verb = style.yellow("changed") if old and new else style.green("came") if new else style.red("went")
    old, new = old or _Text([], [], 0), new or _Text([], [], 0)
    how = f", {new.how}" if new.how else ""
    yield f"  {verb} {style.cyan(name)} {style.dim(f'({new.tokens - old.tokens:+,} tokens{how})')}"
    rows = _rows(old, new)
    paints = {"+": style.green, "-": style.red, " ": style.dim}
    for sign, number, line in islice(rows, _MAX_LINES):
        yield f"  {style.dim(f'{number or str():>6}')} {paints[sign](f'{sign} {visible(line)}'.rstrip(' '))}"
    if more := sum(sign != " " for sign, _, _ in rows):
        yield style.dim(f"  {'':>6} … and {count(more, 'more changed line')}")


def _rows(old: _Text, new: _Text) -> Iterator[tuple[str, int | None, str]]:
    found = changes(old.lines, new.lines)
    shown = 0  # lines of `new`
    for at, (went, came) in enumerate(found):
        start = max(shown, came.start - _AROUND)
        if at and start > shown:
            yield " ", None, "⋯"
        stop = min(came.stop + _AROUND, found[at + 1][1].start if at + 1 < len(found) else len(new.lines))
        focus = common_ends(old.lines[went[0]], new.lines[came[0]])[0] if went and came else 0
        yield from new.rows(" ", range(start, came.start))
        yield from old.rows("-", went, focus)
        yield from new.rows("+", came, focus)
        yield from new.rows(" ", range(came.stop, stop))
        shown = stop


def _statuses(before: Snapshot, after: Snapshot, cwd: Path, home: Path | None) -> Iterator[str]:
    """Yield what the text does not show: that a file is now skipped, and why, or waits, or has gone."""
    old, new = _by_path(before), _by_path(after)
    sent = {span.path for span in (*after.prompt.spans, *after.later)}
    for key in new | old:
        path, was, now = key[0], old.get(key), new.get(key)
        if was and not now and (path in sent or was.status != "loaded"):
            yield f"  {short(path, cwd, home)}: {was.status} → no longer found"
        elif now and (was and was.status) != now.status and not (now.status == "loaded" and path in sent):
            reason = one_line(shorten(now.reason, cwd, home))
            yield f"  {short(path, cwd, home)}: {was.status if was else 'new'} → {now.status} ({reason})"


def _by_path(snapshot: Snapshot) -> dict[tuple[str, int], Source]:
    """Index sources by path and occurrence, since a file is listed once for each MCP server in it."""
    seen, found = Counter[str](), {}
    for source in prompt_of(snapshot).sources:
        seen[source.path] += 1
        found[source.path, seen[source.path]] = source
    return found


def _tools(before: Sequence[ToolSpec], after: Sequence[ToolSpec], style: Style) -> Iterator[str]:
    def text(tool: ToolSpec) -> _Text:
        lines = [*tool.description.split("\n"), *json.dumps(tool.parameters, indent=2).split("\n")]
        return _Text(lines, [None] * len(lines), tool_tokens([tool]))

    old, new = ({tool.name: text(tool) for tool in side} for side in (before, after))
    for name in new | old:
        lines = _compared(one_line(name), old.get(name), new.get(name), style)
        yield from lines if name in old and name in new else islice(lines, 1)


def _messages(
    before: Sequence[Message], after: Sequence[Message], cwd: Path, home: Path | None, style: Style
) -> Iterator[str]:
    pairs = enumerate(zip(before, after, strict=False))
    same = next((at for at, (a, b) in pairs if a.content != b.content), min(len(before), len(after)))
    if same == len(before) == len(after):
        return
    yield style.dim(f"  {same:,} the same, {len(before) - same:,} went, {len(after) - same:,} came")
    rows = []
    for sign, messages in ((style.red("-"), before[same:]), (style.green("+"), after[same:])):
        if earlier := messages[:-_MAX_MESSAGES]:
            size = count(message_tokens(earlier), "token")
            rows.append([f"  {sign} …", count(len(earlier), "message"), size])
        for message in messages[-_MAX_MESSAGES:]:
            role, text = summarize(message, cwd, home)
            brief = one_line(" ".join(text[:_LONGEST_LINE].split()), 44)
            rows.append([f"  {sign} {role}", brief, count(message_tokens([message]), "token")])
    yield table(rows, "<<>")
