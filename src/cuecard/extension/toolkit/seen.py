"""What the model has seen of each file, so that no tool overwrites anything else.

The record travels in the conversation's tool results. It therefore survives a resume, goes with the messages
that an undo or a compaction removes, and is a subagent's own.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cuecard.base.files import printable, real
from cuecard.extension.context import Context
from cuecard.extension.results import ToolError
from cuecard.extension.services import Changes
from cuecard.extension.toolkit.files import decode
from cuecard.instructions.documents import attribute
from cuecard.models.messages import AssistantMessage, Message, ToolResult, is_typed, text_of

_MAX_DIFFERENCE = 4000  # characters


class SeenRange(Struct, frozen=True, omit_defaults=True):
    """Lines `first` to `last` of one version of a file, which has `total` lines."""

    path: str
    digest: str
    first: int = 1
    last: int = 0
    total: int = 0
    is_written: bool = False  # the model wrote it, so it counts before the result has reached the model


def read_details(ctx: Context, name: str, data: bytes, first: int, last: int, total: int) -> dict[str, Any]:
    """Return the `details` for a result that shows these lines of a file, each of them whole."""
    return details_of([SeenRange(_key(ctx.path(name)), _digest(data), first, last, total)])


def details_of(ranges: Sequence[SeenRange]) -> dict[str, Any]:
    return {"seen": msgspec.to_builtins(ranges)}


def after_saving(ctx: Context, name: str, before: bytes | None, after: bytes, *, is_whole: bool) -> SeenRange:
    """Record a version that the model made. After a partial edit it knows no more than it did before."""
    is_known = is_whole or not before or _first_unseen_line(ctx, name, before) is None
    return SeenRange(_key(ctx.path(name)), _digest(after), total=0 if is_known else 1, is_written=True)


def has_changed(ctx: Context, name: str, data: bytes) -> bool:
    """Say whether the model has looked at this file, and it held something else then."""
    latest = next(_seen_ranges(ctx, name), None)
    return latest is not None and latest[0].digest != _digest(data)


def require_seen(ctx: Context, name: str, data: bytes, edit: str = "edit") -> None:
    """Raise ToolError unless the model has seen all of `data`, the content that it is about to replace.

    `edit` names the way to change only a part.
    """
    if not data or "read" not in ctx.tool_names or (line := _first_unseen_line(ctx, name, data)) is None:
        return
    digest = _digest(data)
    if line > 1:
        raise ToolError(
            f"{name} was not written, as you have not seen it from line {line} on. "
            f"Read the rest with offset={line}, or use {edit}."
        )
    if any(s.digest == digest and s.first == 1 and not s.is_written for s, _ in _seen_ranges(ctx, name)):
        raise ToolError(
            f"{name} was not written, as read cannot show all that it holds. "
            f"Use {edit} or, if it is to be replaced, delete it first."
        )
    earlier = [each for each in _seen_ranges(ctx, name) if each[0].digest != digest]
    whole = next((each for each in earlier if each[0].first == 1 and each[0].last >= each[0].total), None)
    if whole or has_changed(ctx, name, data):
        difference = _difference(ctx, name, data, *whole) if whole else ""
        raise ToolError(
            f"{name} was not written, as it has changed since you saw it. Someone else's work may be in it. "
            f"Read it again and keep those changes, or use {edit}.{difference}"
        )
    raise ToolError(
        f"{name} was not written, as you have not seen all that it holds. Read it first, or use {edit}."
    )


def _first_unseen_line(ctx: Context, name: str, data: bytes) -> int | None:
    digest, line = _digest(data), 1
    for seen in sorted((s for s, _ in _seen_ranges(ctx, name) if s.digest == digest), key=lambda s: s.first):
        if seen.first <= line:
            line = max(line, seen.last + 1)
            if line > seen.total:
                return None
    return None if _is_quoted(ctx, name, data) else line


def _seen_ranges(ctx: Context, name: str) -> Iterator[tuple[SeenRange, ToolResult]]:
    """Yield them newest first, except for reads in the present reply, which the model has not seen yet."""
    path, has_arrived = _key(ctx.path(name)), False
    for message in reversed(ctx.messages):
        has_arrived |= isinstance(message, AssistantMessage)
        if isinstance(message, ToolResult):
            for entry in reversed(message.details.get("seen", ())):
                if entry["path"] == path and (has_arrived or entry.get("is_written")):
                    yield msgspec.convert(entry, SeenRange), message


def _is_quoted(ctx: Context, name: str, data: bytes) -> bool:
    """Say whether the model got the exact text as an attachment, or as a command's whole output."""
    try:
        text = _as_shown(ctx, name, data).removesuffix("\n")
    except ToolError:
        return False
    attached = f'{attribute(Path(name).name)}">\n{text}\n</'
    has_arrived = False
    for message in reversed(ctx.messages):
        has_arrived |= isinstance(message, AssistantMessage)
        if isinstance(message, ToolResult) and has_arrived and text_of(message) == text:
            return True
        if is_typed(message) and attached in text_of(message):
            return True
    return False


def _difference(ctx: Context, name: str, data: bytes, seen: SeenRange, result: Message) -> str:
    """Show what has changed since the model saw the whole file, if that version can still be had."""
    from cuecard.base.diffs import unified_diff

    if not seen.is_written:
        earlier = "".join(f"{line}\n" for line in re.findall(r"(?m)^\d+[\t:](.*)$", text_of(result)))
    elif (changes := ctx.service(Changes)) and (stored := changes.content(ctx, seen.digest)) is not None:
        earlier = _as_shown(ctx, name, stored).removesuffix("\n") + "\n"
    else:
        return ""
    diff = unified_diff(earlier, _as_shown(ctx, name, data).removesuffix("\n") + "\n")
    if len(diff) > _MAX_DIFFERENCE:
        diff = diff[:_MAX_DIFFERENCE].rpartition("\n")[0] + "\n[More has changed.]"
    return f" The difference:\n{diff}" if diff else ""


def _as_shown(ctx: Context, name: str, data: bytes) -> str:
    return ctx.redact(decode(data, name).plain)


def _key(path: Path) -> str:
    return printable(real(path))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
