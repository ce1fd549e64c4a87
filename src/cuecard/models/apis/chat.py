"""OpenAI Chat Completions, and the many servers that copy it."""

from itertools import groupby
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from cuecard.models.apis import wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.errors import ModelError, declined, stream_error
from cuecard.models.messages import AssistantMessage, Image, Text, ToolCall, ToolResult
from cuecard.models.model import Model
from cuecard.models.repair import Accepts, Turn
from cuecard.models.requests import Request, RequestInput
from cuecard.models.streaming import TAGGED, StreamingMessage

KEY_HEADER = "authorization"
ACCEPTS = Accepts(images_in_results=False, reasoning_last=True)
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def encode(model: Model, given: RequestInput, steps: list[Step]) -> Request:
    compat = model.compat
    level = wire.thinking_level(model, given) if compat.supports_reasoning_effort else None
    effort = level and wire.effort(model, level, wire.OPENAI_EFFORTS)
    head = {
        "model": model.id,
        "stream": True,
        "stream_options": {"include_usage": True} if compat.supports_usage_in_streaming else None,
        compat.max_tokens_field: wire.output_limit(model, given),
        "reasoning_effort": None if effort == "disabled" else effort,
        "thinking": {"type": effort} if effort == "disabled" else None,  # DeepSeek's switch
        "prompt_cache_key": wire.cache_key(model, given),
        "tools": tools(given),
    }
    steps = [wire.system_messages(model, given), *steps]
    return wire.request(model, "/chat/completions", head, "messages", steps)


def tools(given: RequestInput) -> list[Json] | None:
    return [{"type": "function", "function": asdict(tool)} for tool in given.tools] or None


def items(model: Model, turn: Turn) -> list[Json]:
    if isinstance(turn, list):
        return [_result(model, result) for result in turn]
    if isinstance(turn, AssistantMessage):
        return [_reply(model, turn)]
    if Image in map(type, turn.content):
        return [{"role": "user", "content": [_part(part) for part in turn.content]}]
    return [{"role": "user", "content": wire.joined(turn.content)}]


def _result(model: Model, result: ToolResult) -> Json:
    name = {"name": result.tool_name} if model.compat.requires_tool_result_name else {}
    content = wire.joined(result.content)
    return {"role": "tool", "tool_call_id": result.tool_call_id, **name, "content": content}


def _part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": wire.data_url(part)}}


def _reply(model: Model, message: AssistantMessage) -> Json:
    reply: Json = {"role": "assistant", "content": wire.joined(message.content) or None}
    for part in message.content:
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": wire.to_json(part.arguments).decode()}
            call = {"id": part.id, "type": "function", "function": function}
            if part.signature:
                call["extra_content"] = {"google": {"thought_signature": part.signature}}
            reply.setdefault("tool_calls", []).append(call)
        elif not isinstance(part, Text):  # reasoning goes back the way that it came
            kept = wire.stored(part.signature)
            if details := kept.get("details"):
                reply["reasoning_details"] = details
            elif part.signature == TAGGED:
                reply["content"] = f"<think>{part.thinking}</think>\n\n{reply['content'] or ''}"
            elif (field := kept.get("field")) in REASONING_FIELDS:
                reply[field] = reply.get(field, "") + part.thinking
    if model.compat.requires_reasoning_content:
        reply.setdefault("reasoning_content", "")
    return reply


class Function(Struct):
    name: str | None = None
    arguments: str | Json | None = None


class Call(Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: Json | None = None


class _Chunked(Struct):
    """One item of the list that Mistral sends as `content` while it reasons."""

    text: str | None = None
    thinking: "list[_Chunked] | None" = None


class Delta(Struct):
    content: str | list[_Chunked] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[Call] | None = None


class _Choice(Struct):
    delta: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(wire.Event):
    choices: list[_Choice] | None = None
    usage: wire.Counts | None = None
    x_groq: "_Chunk | None" = None  # Groq puts its usage and errors in here


def feed(draft: StreamingMessage, data: bytes) -> bool:
    chunk = wire.parse(data, _Chunk)
    inner, choice = chunk.x_groq or chunk, chunk.choices[0] if chunk.choices else _Choice()
    if counts := chunk.usage or inner.usage:
        wire.count(draft, counts)
    if error := inner.error or choice.error:
        raise stream_error(error)
    if choice.delta:
        write(draft, choice.delta)
        for call in choice.delta.tool_calls or ():
            write_call(draft, call)
    if choice.finish_reason:
        _finish(draft, choice.finish_reason)
    return False


def write(draft: StreamingMessage, delta: Delta) -> None:
    """Write a delta's reasoning and text."""
    draft.reasoning_details += delta.reasoning_details or ()
    for field in REASONING_FIELDS:
        if thought := getattr(delta, field):
            draft.write("thinking", 0, thought)
            draft.open("thinking", 0).signature = f'{{"field":"{field}"}}'
            break  # some servers send the same text under two names
    content = delta.content or delta.refusal or []
    for item in content if isinstance(content, list) else [_Chunked(content)]:
        for inner in item.thinking or ():
            draft.write("thinking", 0, inner.text)
        if item.text:
            draft.end("thinking", 0)
            draft.write_content(item.text)


def write_call(draft: StreamingMessage, call: Call) -> None:
    """Add a fragment to its call, by index. Some servers give every call the same index, or none."""
    draft.end("thinking", 0)
    function, key = call.function or Function(), call.index
    if function.name and (begun := draft.find("toolcall", key)):
        is_another = call.id != begun.given_id if begun.given_id and call.id else key is None
        if is_another:
            draft.end("toolcall", key)
    piece = draft.open("toolcall", key, call.id, function.name)
    piece.tool = piece.tool or function.name or ""
    match call.extra_content:
        case {"google": {"thought_signature": str(signature)}} if signature:
            piece.signature = signature
    whole = function.arguments
    draft.write("toolcall", key, wire.to_json(whole).decode() if isinstance(whole, dict) else whole)


def _finish(draft: StreamingMessage, reason: str) -> None:
    if reason == "content_filter":
        raise declined(reason)
    if reason in ("error", "abort", "network_error", "insufficient_system_resource"):
        raise ModelError(f"the server failed during the reply ({reason})", retryable=True)
    draft.stop_reason = "length" if reason in ("length", "model_length") else "stop"
    if draft.reasoning_details:
        thoughts = [piece for piece in draft.pieces if piece.kind == "thinking"]
        piece = thoughts[0] if thoughts else draft.open("thinking", 0)
        piece.signature = wire.to_json({"details": _whole_details(draft.reasoning_details)}).decode()


def _whole_details(fragments: list[Json]) -> list[Json]:
    """Join the neighbouring fragments of each block of reasoning text."""
    details: list[Json] = []
    for (kind, _), run in groupby(fragments, lambda item: (item.get("type"), item.get("index"))):
        items = list(run)
        if kind not in ("reasoning.text", "reasoning.summary"):
            details += items
            continue
        field = kind.removeprefix("reasoning.")
        whole = {name: value for item in items for name, value in item.items() if value not in (None, "")}
        details.append(whole | {field: "".join(str(item.get(field) or "") for item in items)})
    return details
