"""Ollama's own chat API. Unlike its copy of OpenAI's, it can be told never to cut a request."""

from msgspec.structs import replace

from cuecard.models.apis import chat, wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.messages import AssistantMessage, Image, Message, Thinking, ToolResult, Usage
from cuecard.models.model import Model
from cuecard.models.repair import IMAGE_TYPES, Accepts, Turn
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


def items(model: Model, turn: Turn) -> list[Json]:
    return [_message(result) for result in turn] if isinstance(turn, list) else [_message(turn)]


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


class _Chunk(wire.Event):
    message: chat.Delta | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0


def feed(draft: StreamingMessage, data: bytes) -> bool:
    chunk = wire.parse(data, _Chunk)
    if chunk.message:
        chat.write(draft, chunk.message)
        for call in chunk.message.tool_calls or ():  # each comes whole
            chat.write_call(draft, call)
            draft.end("toolcall", call.index)
    if chunk.done:
        draft.usage = Usage(chunk.prompt_eval_count, chunk.eval_count)
        draft.stop_reason = "length" if chunk.done_reason == "length" else "stop"
    return chunk.done
