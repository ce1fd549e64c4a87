"""One request, next or past, with all that it was made from."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cuecard.instructions.sources import estimate_tokens
from cuecard.instructions.spans import Prompt, Span, Spans, joined
from cuecard.models.messages import Image, Message, Text, Thinking, ToolCall, UserMessage, is_typed, text_of
from cuecard.models.requests import ThinkingLevel, ToolSpec
from cuecard.sessions.deltas import shared_prefix
from cuecard.sessions.entries import CacheBreak

IMAGE_TOKENS = 1200  # about what providers charge for a screenshot


class Snapshot(Struct, frozen=True):
    label: str  # "3", "title-1", "task-1.2", or "next" for one not yet sent
    model: str
    prompt: Prompt
    tools: tuple[ToolSpec, ...]
    messages: tuple[Message, ...]
    thinking: ThinkingLevel | None = None
    window: int | None = None
    body: bytes = b""

    @property
    def later(self) -> Spans:
        """The instructions that arrived in messages, after the system prompt."""
        return tuple(span for message in self.messages for span in traced(message))

    @property
    def tokens(self) -> int:
        return estimate_tokens(self.prompt.text) + tool_tokens(self.tools) + message_tokens(self.messages)


def traced(message: Message) -> Iterator[Span]:
    """Yield a message's text as spans, if it has traces."""
    text, start = text_of(message) if message.traces else "", 0
    for trace in message.traces:
        yield Span(text[start : start + trace.length], trace.source, trace.path, trace.line)
        start += trace.length


def tool_tokens(tools: Iterable[ToolSpec]) -> int:
    return sum(len(msgspec.json.encode(tool)) for tool in tools) // 4


def message_tokens(messages: Iterable[Message]) -> int:
    return sum((size_of(part) + 3) // 4 for message in messages for part in message.content)


def size_of(part: Text | Thinking | Image | ToolCall) -> int:
    """Count the bytes of one part of a message, of which four make about a token."""
    if isinstance(part, Image):
        return IMAGE_TOKENS * 4
    if isinstance(part, ToolCall):
        return len(part.name.encode(errors="replace")) + len(msgspec.json.encode(part.arguments))
    return len((part.text if isinstance(part, Text) else part.thinking).encode(errors="replace"))


_COMPACTED = "the conversation was compacted"


def cache_break(before: Snapshot, after: Snapshot) -> CacheBreak | None:
    """Find the first difference, in the order that providers cache: model, tools, system prompt, messages."""
    if before.model != after.model:
        return CacheBreak(f"the model changed from {before.model} to {after.model}", before.tokens)
    if before.tools != after.tools:
        return CacheBreak(_tool_cause(before, after), before.tokens)
    old, new = before.prompt, after.prompt
    if old.blocks is not new.blocks and joined(old.spans) != joined(new.spans):
        text = joined(old.spans).encode()
        rest = text[shared_prefix(text, joined(new.spans).encode()) :].decode(errors="ignore")
        # A compaction also folds in the edits that had been sent as updates, at no further cost.
        cause = _COMPACTED if _is_compacted(before, after) else _prompt_cause(_lines(old), _lines(new))
        return CacheBreak(cause, estimate_tokens(rest) + message_tokens(before.messages))
    if before.thinking != after.thinking:
        cause = f"the thinking level changed to {after.thinking or 'the default'}"
        return CacheBreak(cause, message_tokens(before.messages))
    if after.messages[: len(before.messages)] == before.messages:
        return None
    pairs = enumerate(zip(before.messages, after.messages, strict=False))
    at = next((index for index, (a, b) in pairs if a.content != b.content), len(after.messages))
    if at >= len(before.messages):
        return None
    return CacheBreak(_message_cause(before, after, at), message_tokens(before.messages[at:]))


def _message_cause(before: Snapshot, after: Snapshot, at: int) -> str:
    """Say why the message at this index is no longer what was sent."""
    if _is_compacted(before, after):
        return _COMPACTED
    kept = {(type(message), message.timestamp) for message in after.messages}
    for message in before.messages[at:]:
        if is_typed(message) and (UserMessage, message.timestamp) not in kept:
            return "a turn was undone"
    if isinstance(was := before.messages[at], UserMessage) and was.kind == "update":
        return "context updates were folded into the system prompt"
    return f"reasoning, an image or output was taken out of message {at + 1}"


def _is_compacted(before: Snapshot, after: Snapshot) -> bool:
    first = after.messages[0] if after.messages else None
    is_summary = isinstance(first, UserMessage) and first.kind == "summary"
    return is_summary and before.messages[:1] != after.messages[:1]


def _tool_cause(before: Snapshot, after: Snapshot) -> str:
    old, new = ({tool.name: tool for tool in side.tools} for side in (before, after))
    for name in old | new:
        if name not in old or name not in new:
            return f"the tool {name} was {'added' if name in new else 'removed'}"
        if old[name] != new[name]:
            return f"the tool {name} changed"
    return "the order of the tools changed"


def _prompt_cause(old: list[Span], new: list[Span]) -> str:
    """Blame the first line that differs."""
    before, after = ([(line.path or line.source, line.text) for line in lines] for lines in (old, new))
    if before == after:
        return "the system prompt changed"
    at = next(at for at, (was, now) in enumerate(zip_longest(before, after)) if was != now)
    if at == len(after):
        return f"{_name(old[at])} was removed"
    origin, text = after[at]
    if at < len(before) and new[at].source == old[at].source == "environment":
        return "the date changed" if "date" in text.partition(":")[0] else "the directory changed"
    if at == len(before) or origin not in dict(before) or before[at] in after[at:]:
        return f"{_name(new[at])} was added"
    is_edit = origin == before[at][0] and after[at] not in before[at:]
    return f"{_name(new[at])} changed" if is_edit else f"{_name(old[at])} was removed"


def _lines(prompt: Prompt) -> list[Span]:
    """Split a prompt into lines, each with its number. A wrapper only comes and goes with what it holds."""
    return [
        replace(span, text=text, line=span.line and span.line + offset)
        for span in prompt.spans
        if span.source != "wrapper"
        for offset, text in enumerate(span.text.split("\n"))
        if text
    ]


def _name(span: Span) -> str:
    if span.path and not span.source.startswith("extension:"):
        return f"{span.path}:{span.line}" if span.line else span.path
    return f"the section {span.section}" if span.section else span.source
