"""Ollama's own chat API. Unlike its copy of OpenAI's, it can be told never to cut a request."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cuecard.models.apis import chat, wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.errors import stream_error
from cuecard.models.messages import AssistantMessage, Image, Message, Thinking, ToolResult, Usage
from cuecard.models.model import Model
from cuecard.models.repair import IMAGE_TYPES, Accepts
from cuecard.models.requests import Request, RequestInput
from cuecard.models.streaming import StreamingMessage

KEY_HEADER = "authorization"
ACCEPTS = Accepts(IMAGE_TYPES - {"image/gif"}, images_in_results=False, reasoning_last=True)

# With `shift`, old messages are dropped once the reply fills the window. Ollama fixes it when it loads a
# model, and loads the model again for a request that differs, so every request must have these.
LOAD_FIELDS = {"shift": False}

# These stand at the top of a Chat Completions request, so that is where `extraBody` has them.
_SAMPLING = ("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty")


def root_url(base_url: str) -> str:
    """Return the server's address without the `/v1` of its OpenAI-compatible API."""
    base, mark, query = base_url.partition("?")
    return base.rstrip("/").removesuffix("/v1") + mark + query


def encode(model: Model, given: RequestInput, steps: list[Step]) -> Request:
    extra = dict(model.compat.extra_body)
    options = {name: extra.pop(name) for name in _SAMPLING if name in extra}
    if isinstance(extra.get("options"), dict):
        options |= extra.pop("options")
    if limit := wire.output_limit(model, given):
        options["num_predict"] = limit
    head = {
        "model": model.id,
        "stream": True,
        "truncate": False,  # or the oldest messages are dropped in silence
        **LOAD_FIELDS,
        "think": _think(model, given),
        "options": options or None,
        "tools": chat.tools(given),
    }
    steps = [wire.system_messages(model, given), *steps]
    model = replace(model, base_url=root_url(model.base_url), compat=replace(model.compat, extra_body=extra))
    return wire.request(model, "/api/chat", head, "messages", steps, {"accept": "application/x-ndjson"})


def _think(model: Model, given: RequestInput) -> str | bool | None:
    """Return the `think` field. Most models can only switch thinking on or off; a few take a level."""
    level = wire.thinking_level(model, given)
    if level is None:
        return None
    if level == "off":
        return False
    named = model.compat.thinking_levels or level in model.compat.reasoning_effort_map
    return wire.effort(model, level, {}) if named else True


def items(model: Model, step: Sequence[Message]) -> list[Json]:
    return [_message(message) for message in step]


def _message(message: Message) -> Json:
    fields: Json
    if isinstance(message, ToolResult):
        role, fields = "tool", {"tool_name": message.tool_name, "tool_call_id": message.tool_call_id}
    elif isinstance(message, AssistantMessage):
        calls = [{"id": c.id, "function": {"name": c.name, "arguments": c.arguments}} for c in message.calls]
        thinking = "".join(part.thinking for part in message.content if isinstance(part, Thinking))
        role, fields = "assistant", {"thinking": thinking, "tool_calls": calls}
    else:
        role, fields = "user", {"images": [part.data for part in message.content if isinstance(part, Image)]}
    present = {name: value for name, value in fields.items() if value}
    return {"role": role, "content": wire.joined(message.content), **present}


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Chunk(Struct):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


class Decoder:
    def __init__(self, draft: StreamingMessage) -> None:
        self._draft = draft

    def feed(self, data: bytes) -> bool:
        chunk, draft = wire.parse(data, _Chunk), self._draft
        if chunk.error:
            raise stream_error(chunk.error)
        message = chunk.message or _Message()
        if message.thinking:
            draft.write("thinking", 0, message.thinking)
            draft.open("thinking", 0).signature = '{"field":"thinking"}'  # only signed reasoning is sent back
        if message.content or message.tool_calls:
            draft.end("thinking", 0)
        draft.write_content(message.content or "")
        for call in message.tool_calls or ():  # each comes whole
            draft.open("toolcall", 0, call.id, call.function.name)
            draft.write("toolcall", 0, wire.to_json(call.function.arguments or {}).decode())
            draft.end("toolcall", 0)
        if chunk.done:
            draft.usage = Usage(chunk.prompt_eval_count, chunk.eval_count)
            draft.stop_reason = "length" if chunk.done_reason == "length" else "stop"
        return chunk.done
