"""Anthropic Messages."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Struct, json

from cuecard.models.apis import wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.errors import declined, stream_error
from cuecard.models.messages import (
    AssistantMessage,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from cuecard.models.model import Model
from cuecard.models.repair import Accepts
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


def items(model: Model, step: Sequence[Message]) -> list[Json]:
    return [_message(item) for item in wire.with_results_grouped(step)]


def _thinking(model: Model, level: ThinkingLevel | None, max_tokens: int) -> Json:
    if level is None:
        # A model that always thinks would otherwise do so in silence.
        levels = model.compat.thinking_levels
        always = (
            model.reasoning and levels and "off" not in levels and model.compat.thinking_style == "effort"
        )
        return {"thinking": _ADAPTIVE} if always else {}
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


def _message(item: UserMessage | AssistantMessage | list[ToolResult]) -> Json:
    if isinstance(item, list):
        return {"role": "user", "content": [_result(result) for result in item]}
    role = "user" if isinstance(item, UserMessage) else "assistant"
    return {"role": role, "content": [_block(part) for part in item.content]}


def _block(part: Text | Image | Thinking | ToolCall) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    if isinstance(part, Image):
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": part.mime_type, "data": part.data},
        }
    if part.redacted:
        return {"type": "redacted_thinking", "data": part.signature}
    return {"type": "thinking", "thinking": part.thinking, "signature": part.signature}


def _result(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.tool_call_id}
    if result.is_error:
        block["is_error"] = True
    block["content"] = [_block(part) for part in result.content]
    return block


class _Usage(wire.Bill):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _StopDetails(Struct):
    category: str | None = None
    explanation: str | None = None


class _Fields(Struct):
    """A message, a block or a delta: their fields do not clash."""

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
    stop_details: _StopDetails | None = None
    usage: _Usage | None = None


class _Event(Struct):
    type: str = ""
    index: int = 0
    message: _Fields | str | None = None
    content_block: _Fields | None = None
    delta: _Fields | None = None
    usage: _Usage | None = None
    error: Any = None


class Decoder:
    def __init__(self, draft: StreamingMessage) -> None:
        self._draft = draft
        self._whole_inputs: dict[int, Json] = {}  # some servers give the arguments at a block's start

    def feed(self, data: bytes) -> bool:
        event, draft = wire.parse(data, _Event), self._draft
        if event.error or event.type == "error":
            raise stream_error(event.error or data.decode(errors="replace"))
        self._count(event.message.usage if isinstance(event.message, _Fields) else event.usage)
        if event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.type == "content_block_delta" and event.delta:
            self._write(event.index, event.delta)
        elif event.type == "content_block_stop":
            self._end(event.index)
        elif event.type == "message_delta" and event.delta and (reason := event.delta.stop_reason):
            if reason in ("refusal", "schema_enforcement_failed"):
                details = event.delta.stop_details or _StopDetails()
                raise declined(": ".join(filter(None, (reason, details.category, details.explanation))))
            draft.stop_reason = (
                "length" if reason in ("max_tokens", "model_context_window_exceeded") else "stop"
            )
        return event.type == "message_stop"

    def _start(self, index: int, block: _Fields) -> None:
        if block.type == "tool_use":
            self._draft.open("toolcall", index, block.id, block.name)
            self._whole_inputs[index] = block.input or {}
        elif block.type == "redacted_thinking":
            piece = self._draft.open("thinking", index)
            piece.signature, piece.redacted = block.data, True
        else:
            self._write(index, block)

    def _write(self, index: int, fields: _Fields) -> None:
        draft = self._draft
        draft.write("text", index, fields.text)
        draft.write("thinking", index, fields.thinking)
        if fields.signature:
            draft.open("thinking", index).signature = fields.signature
        if draft.find("toolcall", index):  # else it is for a tool that the provider runs
            draft.write("toolcall", index, fields.partial_json)

    def _end(self, index: int) -> None:
        draft = self._draft
        call, whole = draft.find("toolcall", index), self._whole_inputs.pop(index, None)
        if call and whole and not call.text:
            draft.write("toolcall", index, wire.to_json(whole).decode())
        for kind in ("text", "thinking", "toolcall"):
            draft.end(kind, index)

    def _count(self, usage: _Usage | None) -> None:
        """Update the usage. Its figures are running totals, and an event may leave some out."""
        if usage:
            old, self._draft.charged = self._draft.usage, usage.dollars
            self._draft.usage = Usage(
                old.input if usage.input_tokens is None else usage.input_tokens,
                usage.output_tokens or old.output,
                usage.cache_read_input_tokens or old.cache_read,
                usage.cache_creation_input_tokens or old.cache_write,
            )
