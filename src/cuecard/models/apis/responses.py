"""OpenAI Responses, used without state on the server: each request holds the whole conversation."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from cuecard.models.apis import wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.errors import declined, stream_error
from cuecard.models.messages import AssistantMessage, Image, Text, ToolCall
from cuecard.models.model import Model
from cuecard.models.repair import Accepts, Turn
from cuecard.models.requests import Request, RequestInput
from cuecard.models.streaming import PartKind, StreamingMessage

KEY_HEADER = "authorization"
ACCEPTS = Accepts()
MIN_OUTPUT_TOKENS = 16

_DELTAS: dict[str, PartKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "toolcall",
}


def encode(model: Model, given: RequestInput, steps: list[Step]) -> Request:
    level = wire.thinking_level(model, given) if model.compat.supports_reasoning_effort else None
    limit = wire.output_limit(model, given)
    summary = {"summary": "auto"} if model.compat.supports_reasoning_summary else {}
    # With `strict`, every optional parameter is made a required one.
    tools = [{"type": "function", **asdict(tool), "strict": False} for tool in given.tools]
    head = {
        "model": model.id,
        "stream": True,
        "store": False,
        "max_output_tokens": limit and max(limit, MIN_OUTPUT_TOKENS),
        "reasoning": level and {"effort": wire.effort(model, level, wire.OPENAI_EFFORTS), **summary},
        "include": ["reasoning.encrypted_content"] if model.reasoning else None,
        "prompt_cache_key": wire.cache_key(model, given),
        "tools": tools or None,
    }
    opening = wire.system_messages(model, given)
    if tools and model.compat.requires_tools_in_input:
        opening.insert(0, {"type": "additional_tools", "role": "developer", "tools": head.pop("tools")})
    return wire.request(model, "/responses", head, "input", [opening, *steps])


def items(model: Model, turn: Turn) -> list[Json]:
    if isinstance(turn, list):
        outputs = ({"call_id": result.tool_call_id, "output": _content(result.content)} for result in turn)
        return [{"type": "function_call_output", **output} for output in outputs]
    if isinstance(turn, AssistantMessage):
        return list(_reply(model, turn))
    return [{"role": "user", "content": _content(turn.content)}]


def _content(content: tuple[Text | Image, ...]) -> str | list[Json]:
    if Image not in map(type, content):
        return wire.joined(content)
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": wire.data_url(part), "detail": "auto"}
        for part in content
    ]


def _reply(model: Model, message: AssistantMessage) -> Iterator[Json]:
    """Encode a reply. An item's id ties it to the reasoning before it, so ids go back only with that."""
    reasoned = False
    for part in message.content:
        kept = wire.stored(part.signature)
        if isinstance(part, Text):
            item: Json = {"type": "message", "role": "assistant", "content": part.text}
            if reasoned and "id" in kept:
                content = [{"type": "output_text", "text": part.text, "annotations": []}]
                item |= {"content": content, "id": kept["id"], "status": "completed"}
            yield item | {"phase": kept["phase"]} if "phase" in kept else item
        elif isinstance(part, ToolCall):
            arguments = wire.to_json(part.arguments).decode()
            item = {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments}
            if part.namespace and (message.provider, message.model) == (model.provider, model.id):
                item["namespace"] = part.namespace
            yield item | {"id": kept["id"]} if reasoned and "id" in kept else item
        elif kept:
            reasoned = True
            yield {"type": "reasoning", **kept}


class _Text(Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | None = None
    phase: str | None = None
    content: list[_Text] | None = None
    summary: list[_Text] | None = None
    encrypted_content: str | None = None


class _Response(Struct):
    usage: wire.Counts | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(wire.Event):
    output_index: int | None = None
    summary_index: int | None = None
    item_id: str | None = None
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None


def feed(draft: StreamingMessage, data: bytes) -> bool:
    event = wire.parse(data, _Event)
    item = event.item or _Item()
    # llama.cpp numbers no items, and its calls have no id but `call_id`.
    key = event.item_id or item.id or item.call_id if event.output_index is None else event.output_index
    if (kind := _DELTAS.get(event.type)) and isinstance(event.delta, str):
        draft.write(kind, key, event.delta)
    elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
        draft.write("thinking", key, "\n\n")
    elif event.type == "response.output_item.added" and item.type == "function_call":
        draft.open("toolcall", key, item.call_id, item.name).namespace = item.namespace
    elif event.type == "response.output_item.done":
        _complete(draft, key, item)
    elif event.type in ("response.completed", "response.incomplete", "response.failed"):
        _finish(draft, event.type, event.response or _Response())
        return True
    return False


def _complete(draft: StreamingMessage, key: int | str | None, item: _Item) -> None:
    """Take in a finished item. Only it has all that must be sent back, and for some servers the text too."""
    kept: Json = {"id": item.id} if item.id else {}
    kind: PartKind
    if item.type == "function_call":
        kind, whole = "toolcall", item.arguments or ""
        call = draft.open(kind, key, item.call_id, item.name)
        call.tool, call.namespace = item.name or call.tool, item.namespace or call.namespace
    elif item.type == "message":
        kind, whole = "text", "".join(part.text or part.refusal or "" for part in item.content or ())
        kept |= {"phase": item.phase} if item.phase else {}
    elif item.type == "reasoning":
        kind, whole = "thinking", "\n\n".join(part.text or "" for part in item.summary or item.content or ())
        if kept := _reasoning(item):
            draft.open(kind, key)
    else:
        return
    streamed = piece.text if (piece := draft.find(kind, key)) else ""
    if whole.startswith(streamed):
        draft.write(kind, key, whole[len(streamed) :])
    elif piece and whole and kind == "toolcall":  # a fragment was lost or repeated on the way
        piece.chunks = [whole]
    if kept and (piece := draft.find(kind, key)):
        piece.signature = wire.to_json(kept).decode()
    draft.end(kind, key)


def _finish(draft: StreamingMessage, ending: str, response: _Response) -> None:
    if response.usage:
        wire.count(draft, response.usage)
    if response.error or ending == "response.failed":
        raise stream_error(response.error or "no reason given")
    if (reason := (response.incomplete_details or {}).get("reason")) == "content_filter":
        raise declined(reason)
    limit = draft.model.max_tokens  # llama.cpp calls a reply complete even when it was cut there
    cut = reason or ending == "response.incomplete" or (limit and draft.usage.output >= limit)
    draft.stop_reason = "length" if cut else "stop"


def _reasoning(item: _Item) -> Json:
    """Return what to send back. An id alone would name an item that the server was told not to store."""
    if not item.id or not (item.encrypted_content or item.content):
        return {}
    summary = [{"type": "summary_text", "text": part.text or ""} for part in item.summary or ()]
    if item.encrypted_content:
        return {"id": item.id, "summary": summary, "encrypted_content": item.encrypted_content}
    content = [{"type": "reasoning_text", "text": part.text or ""} for part in item.content or ()]
    return {"id": item.id, "summary": summary, "content": content}
