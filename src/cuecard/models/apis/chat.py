"""OpenAI Chat Completions, and the many servers that copy it."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from cuecard.models.apis import wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.errors import ModelError, declined, stream_error
from cuecard.models.messages import AssistantMessage, Image, Message, Text, ToolCall, ToolResult
from cuecard.models.model import Compat, Model
from cuecard.models.repair import Accepts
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


def items(model: Model, step: Sequence[Message]) -> list[Json]:
    return [_message(model.compat, message) for message in step]


def _message(compat: Compat, message: Message) -> Json:
    if isinstance(message, AssistantMessage):
        reply = _reply(message)
        if compat.requires_reasoning_content:
            reply.setdefault("reasoning_content", "")
        return reply
    if isinstance(message, ToolResult):
        name = {"name": message.tool_name} if compat.requires_tool_result_name else {}
        content = wire.joined(message.content)
        return {"role": "tool", "tool_call_id": message.tool_call_id, **name, "content": content}
    if wire.has_image(message.content):
        return {"role": "user", "content": [_part(part) for part in message.content]}
    return {"role": "user", "content": wire.joined(message.content)}


def _part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": wire.data_url(part)}}


def _reply(message: AssistantMessage) -> Json:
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
    return reply


class _Function(Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _Google(Struct):
    thought_signature: str | None = None


class _Extra(Struct):
    google: _Google | None = None


class _Call(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: _Extra | None = None


class _Chunked(Struct):
    """One item of the list that Mistral sends as `content` while it reasons."""

    text: str | None = None
    thinking: "list[_Chunked] | None" = None


class _Delta(Struct):
    content: str | list[_Chunked] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(wire.Bill):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: wire.CachedTokens | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: "_Chunk | None" = None  # Groq puts its usage and errors in here
    error: Any = None


class Decoder:
    def __init__(self, draft: StreamingMessage) -> None:
        self._draft = draft
        self._calls: dict[int | None, tuple[int, str | None]] = {}  # by index: the newest call's place and id
        self._details: list[Json] = []  # OpenRouter's signed reasoning, in fragments

    def feed(self, data: bytes) -> bool:
        chunk = wire.parse(data, _Chunk)
        inner = chunk.x_groq or chunk
        if error := chunk.error or inner.error:
            raise stream_error(error)
        if usage := chunk.usage or inner.usage:
            self._draft.charged = usage.dollars
            cached = usage.prompt_tokens_details or wire.CachedTokens()
            output = usage.completion_tokens or 0
            if usage.total_tokens and usage.prompt_tokens:  # xAI counts reasoning only in the total
                output = max(output, usage.total_tokens - usage.prompt_tokens)
            self._draft.usage = wire.usage_with_cache_inside(
                usage.prompt_tokens, output, cached.cached_tokens, cached.cache_write_tokens
            )
        for choice in (chunk.choices or [])[:1]:
            if choice.error:
                raise stream_error(choice.error)
            if choice.delta:
                self._write(choice.delta)
            if choice.finish_reason:
                self._finish(choice.finish_reason)
        return False

    def _write(self, delta: _Delta) -> None:
        draft = self._draft
        self._details += delta.reasoning_details or ()
        for field in REASONING_FIELDS:
            if thought := getattr(delta, field):
                draft.write("thinking", 0, thought)
                draft.open("thinking", 0).signature = f'{{"field":"{field}"}}'
                break  # some servers send the same text under two names
        content = delta.content or delta.refusal
        for item in content if isinstance(content, list) else [_Chunked(content)]:
            draft.write("thinking", 0, "".join(inner.text or "" for inner in item.thinking or ()))
            if item.text:
                draft.end("thinking", 0)
                draft.write_content(item.text)
        for call in delta.tool_calls or ():
            draft.end("thinking", 0)
            self._call(call)

    def _call(self, call: _Call) -> None:
        """Add a fragment to its call, by index. Some servers give every call the same index, or none."""
        draft, function = self._draft, call.function or _Function()
        key = self._calls.get(call.index)
        another = call.id != key[1] if key and key[1] and call.id else call.index is None
        if key is None or (function.name and another):
            key = self._calls[call.index] = (len(draft.pieces), call.id)
        piece = draft.open("toolcall", key, call.id, function.name)
        piece.tool = piece.tool or function.name or ""
        if call.extra_content and call.extra_content.google:
            piece.signature = call.extra_content.google.thought_signature or piece.signature
        whole = function.arguments
        draft.write("toolcall", key, wire.to_json(whole).decode() if isinstance(whole, dict) else whole)

    def _finish(self, reason: str) -> None:
        if reason == "content_filter":
            raise declined(reason)
        if reason in ("error", "network_error", "insufficient_system_resource"):
            raise ModelError(f"the server failed during the reply ({reason})", retryable=True)
        draft = self._draft
        draft.stop_reason = "length" if reason in ("length", "model_length") else "stop"
        if self._details:
            thoughts = [piece for piece in draft.pieces if piece.kind == "thinking"]
            piece = thoughts[0] if thoughts else draft.open("thinking", 0)
            piece.signature = wire.to_json({"details": _whole_details(self._details)}).decode()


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
