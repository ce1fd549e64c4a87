"""Anthropic Messages."""

from urllib.parse import quote

from msgspec import Struct, json

from cuecard.models.apis import wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.errors import declined
from cuecard.models.messages import Image, Text, Thinking, ToolCall, ToolResult, Usage, UserMessage
from cuecard.models.model import Model
from cuecard.models.repair import Accepts, Turn
from cuecard.models.requests import Request, RequestInput, ThinkingLevel
from cuecard.models.streaming import StreamingMessage

KEY_HEADER = "x-api-key"
ACCEPTS = Accepts(images_in_errors=False, parameter_name=r"[a-zA-Z0-9_.-]{1,64}")
DEFAULT_MAX_TOKENS = 8192  # the API requires a figure
MIN_BUDGET = 1024
_ADAPTIVE = {"type": "adaptive", "display": "summarized"}


def encode(model: Model, given: RequestInput, steps: list[Step]) -> Request:
    system: list[Json] = [{"type": "text", "text": block} for block in given.system if block.strip()]
    _mark_for_cache(model, system[:1] + system[-1:])
    max_tokens = wire.output_limit(model, given) or DEFAULT_MAX_TOKENS
    # Without this, nothing of a long argument, such as a file's text, arrives until all of it is written.
    eager = {"eager_input_streaming": True} if model.compat.supports_eager_tool_input_streaming else {}
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters, **eager}
        for tool in given.tools
    ]
    head = {
        "model": model.id,
        "max_tokens": max_tokens,
        "stream": True,
        **_thinking(model, wire.thinking_level(model, given), max_tokens),
        "tools": tools or None,
        "system": system or None,
    }
    path = "/messages" if wire.base_ends_with(model, "/v1") else "/v1/messages"
    if wire.base_ends_with(model, "/publishers/anthropic"):  # Vertex takes the model in the path
        path = f"/models/{quote(model.id, '@', errors='replace')}:streamRawPredict"
        head |= {"model": None, "anthropic_version": "vertex-2023-10-16"}
    steps = [*steps[:-2], *(_with_marked_end(model, step) for step in steps[-2:] if step)]
    return wire.request(model, path, head, "messages", steps, {"anthropic-version": "2023-06-01"})


def _thinking(model: Model, level: ThinkingLevel | None, max_tokens: int) -> Json:
    if level is None:
        # A model that always thinks would otherwise do so in silence.
        levels = model.compat.thinking_levels
        always = model.reasoning and levels and "off" not in levels
        return {"thinking": _ADAPTIVE} if always and model.compat.thinking_style == "effort" else {}
    if model.compat.thinking_style == "budget":
        budget = min(wire.BUDGETS[level], max_tokens // 2)  # the rest is for the answer
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= MIN_BUDGET else {}
    effort = wire.effort(model, level, {"minimal": "low"})
    if effort == "off":
        return {"thinking": {"type": "disabled"}}
    if effort == "between_tools":  # the least thinking of a model that refuses "disabled"
        return {"thinking": {"type": effort}}
    return {"thinking": _ADAPTIVE, "output_config": {"effort": effort}}


def _mark_for_cache(model: Model, blocks: list[Json]) -> None:
    """Mark blocks for the cache.

    Four markers are allowed: the base prompt, the whole prompt, the last request's end, and this one's. A
    marker looks back only 20 blocks, so without the third a wide step would miss the cache.
    """
    if model.compat.supports_cache_control:
        for block in blocks:
            block["cache_control"] = {"type": "ephemeral"}


def _with_marked_end(model: Model, step: Step) -> Step:
    last = json.decode(step[-1])
    _mark_for_cache(model, last["content"][-1:])
    return [*step[:-1], last]


def items(model: Model, turn: Turn) -> list[Json]:
    if isinstance(turn, list):
        return [{"role": "user", "content": [_result(result) for result in turn]}]
    role = "user" if isinstance(turn, UserMessage) else "assistant"
    return [{"role": role, "content": [_block(part) for part in turn.content]}]


def _block(part: Text | Image | Thinking | ToolCall) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    if isinstance(part, Image):
        source = {"type": "base64", "media_type": part.mime_type, "data": part.data}
        return {"type": "image", "source": source}
    if part.redacted:
        return {"type": "redacted_thinking", "data": part.signature}
    return {"type": "thinking", "thinking": part.thinking, "signature": part.signature}


def _result(result: ToolResult) -> Json:
    failure = {"is_error": True} if result.is_error else {}
    content = [_block(part) for part in result.content]
    return {"type": "tool_result", "tool_use_id": result.tool_call_id, **failure, "content": content}


class _Fields(Struct):
    """A message, a block, a delta or the details of a stop: their fields do not clash."""

    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Json | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: "_Fields | None" = None
    category: str | None = None
    explanation: str | None = None
    usage: wire.Counts | None = None


class _Event(wire.Event):
    index: int = 0
    message: _Fields | str | None = None
    content_block: _Fields | None = None
    delta: _Fields | None = None
    usage: wire.Counts | None = None


def feed(draft: StreamingMessage, data: bytes) -> bool:
    event = wire.parse(data, _Event)
    if counts := event.message.usage if isinstance(event.message, _Fields) else event.usage:
        _count(draft, counts)
    fields = event.content_block or event.delta or _Fields()
    if event.type in ("content_block_start", "content_block_delta"):
        _write(draft, event.index, fields)
    elif event.type == "content_block_stop":
        for kind in ("text", "thinking", "toolcall"):
            draft.end(kind, event.index)
    elif (reason := fields.stop_reason) in ("refusal", "schema_enforcement_failed"):
        details = fields.stop_details or _Fields()
        raise declined(": ".join(filter(None, (reason, details.category, details.explanation))))
    elif reason:
        draft.stop_reason = "length" if reason in ("max_tokens", "model_context_window_exceeded") else "stop"
    return event.type == "message_stop"


def _write(draft: StreamingMessage, index: int, fields: _Fields) -> None:
    """Write the start of a block, or a delta."""
    draft.write("text", index, fields.text)
    draft.write("thinking", index, fields.thinking)
    if fields.signature or fields.type == "redacted_thinking":
        piece = draft.open("thinking", index)
        piece.signature, piece.redacted = fields.signature or fields.data, not fields.signature
    if fields.type == "tool_use":
        draft.open("toolcall", index, fields.id, fields.name)
        if fields.input:  # some servers give the arguments at a block's start
            draft.write("toolcall", index, wire.to_json(fields.input).decode())
    elif draft.find("toolcall", index):  # else it is for a tool that the provider runs
        draft.write("toolcall", index, fields.partial_json)


def _count(draft: StreamingMessage, counts: wire.Counts) -> None:
    """Update the usage. Its figures are running totals, and an event may leave some out."""
    old, draft.charged = draft.usage, counts.dollars
    draft.usage = Usage(
        old.input if counts.input_tokens is None else counts.input_tokens,
        counts.output_tokens or old.output,
        counts.cache_read_input_tokens or old.cache_read,
        counts.cache_creation_input_tokens or old.cache_write,
    )
