"""Google's Gemini API."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from cuecard.models.apis import wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.errors import ModelError, declined, stream_error
from cuecard.models.messages import (
    AssistantMessage,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from cuecard.models.model import Model
from cuecard.models.repair import IMAGE_TYPES, Accepts
from cuecard.models.requests import Request, RequestInput, ThinkingLevel
from cuecard.models.streaming import PartKind, StreamingMessage

KEY_HEADER = "x-goog-api-key"
UNSIGNED = "skip_thought_signature_validator"  # Google's stand-in, for a call that another model made
MAX_BUDGET = 24576
_USUAL_LEVELS: Mapping[ThinkingLevel, str] = {"off": "minimal", "xhigh": "high", "max": "high"}
ACCEPTS = Accepts(IMAGE_TYPES - {"image/gif"}, images_in_results=False, signed_blank_text=True)


def encode(model: Model, given: RequestInput, steps: list[Step]) -> Request:
    system = [{"text": block} for block in given.system if block.strip()]
    functions = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
        for tool in given.tools
    ]
    config: Json = {}
    if limit := wire.output_limit(model, given):
        config["maxOutputTokens"] = limit
    if level := wire.thinking_level(model, given):
        config["thinkingConfig"] = _thinking(model, level)
    head = {
        "generationConfig": config or None,
        "tools": [{"functionDeclarations": functions}] if functions else None,
        "systemInstruction": {"parts": system} if system else None,
    }
    return wire.request(model, f"{model_path(model)}:streamGenerateContent?alt=sse", head, "contents", steps)


def model_path(model: Model) -> str:
    """Return the model's path below the base URL, with the API's version unless the URL has one."""
    name = quote(model.id.removeprefix("models/"), errors="replace")
    if wire.base_ends_with(model, "/v1", "/v1beta", "/v1alpha", "/publishers/google"):
        return f"/models/{name}"
    unstable = any(word in name for word in ("-latest", "-preview", "-exp"))  # /v1 does not serve these
    return f"/{'v1beta' if unstable else 'v1'}/models/{name}"


def items(model: Model, step: Sequence[Message]) -> list[Json]:
    contents = [_content(item) for item in wire.with_results_grouped(step)]
    # Vertex has refused ids for the older models. From Gemini 3 on, a result without one may get no reply.
    if wire.base_ends_with(model, "/publishers/google") and model.id.startswith(("gemini-1", "gemini-2")):
        for part in (part for content in contents for part in content["parts"]):
            (part.get("functionCall") or part.get("functionResponse") or {}).pop("id", None)
    return contents


def _thinking(model: Model, level: ThinkingLevel) -> Json:
    if model.compat.thinking_style == "effort":
        effort = wire.effort(model, level, {} if level in model.compat.thinking_levels else _USUAL_LEVELS)
        return {"includeThoughts": True, "thinkingLevel": effort.upper()}
    budget = min(wire.BUDGETS.get(wire.effort(model, level, {}), wire.BUDGETS[level]), MAX_BUDGET)
    return {"includeThoughts": budget > 0, "thinkingBudget": budget}


def _content(item: UserMessage | AssistantMessage | list[ToolResult]) -> Json:
    if isinstance(item, list):
        return {"role": "user", "parts": [_response(result) for result in item]}
    parts = [_part(part) for part in item.content]
    if isinstance(item, UserMessage):
        return {"role": "user", "parts": parts}
    for part in parts:
        if "functionCall" in part:  # of parallel calls, only the first is signed
            part.setdefault("thoughtSignature", UNSIGNED)
            break
    return {"role": "model", "parts": parts}


def _part(part: Text | Image | Thinking | ToolCall) -> Json:
    if isinstance(part, Image):
        return {"inlineData": {"mimeType": part.mime_type, "data": part.data}}
    fields: Json
    if isinstance(part, Text):
        fields = {"text": part.text}
    elif isinstance(part, Thinking):
        fields = {"text": part.thinking, "thought": True}
    else:
        fields = {"functionCall": {"id": part.id, "name": part.name, "args": part.arguments}}
    if part.signature:
        fields["thoughtSignature"] = part.signature
    return fields


def _response(result: ToolResult) -> Json:
    response = {"error" if result.is_error else "output": wire.joined(result.content)}
    return {"functionResponse": {"id": result.tool_call_id, "name": result.tool_name, "response": response}}


class _Call(Struct):
    id: str | None = None
    name: str | None = None
    args: Any = None


class _Part(Struct, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None


class _Content(Struct):
    parts: list[_Part] | None = None


class _Candidate(Struct, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None


class _Usage(Struct, rename="camel"):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    cached_content_token_count: int | None = None


class _Feedback(Struct, rename="camel"):
    block_reason: str | None = None


class _Chunk(Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


class Decoder:
    """The stream has no last event: it ends with the response."""

    def __init__(self, draft: StreamingMessage) -> None:
        self._draft = draft

    def feed(self, data: bytes) -> bool:
        chunk = wire.parse(data, _Chunk)
        if chunk.error:
            raise stream_error(chunk.error)
        if (usage := chunk.usage_metadata) and usage.prompt_token_count is not None:
            output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            self._draft.usage = wire.usage_with_cache_inside(
                usage.prompt_token_count, output, usage.cached_content_token_count, 0
            )
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            raise declined(chunk.prompt_feedback.block_reason)
        for candidate in (chunk.candidates or [])[:1]:
            for part in (candidate.content and candidate.content.parts) or ():
                self._write(part)
            if candidate.finish_reason:
                self._finish(candidate.finish_reason)
        return False

    def _write(self, part: _Part) -> None:
        draft, call = self._draft, part.function_call
        kind: PartKind = "toolcall" if call else "thinking" if part.thought else "text"
        if not (call or part.text or part.thought_signature):
            return
        # A signature must go back on the very part that it came on, so that part is joined to no other.
        if part.thought_signature or not draft.find(kind, 0):
            draft.end_all()
        if call:
            piece = draft.open(kind, 0, call.id, call.name)
            draft.write(kind, 0, wire.to_json({} if call.args is None else call.args).decode())
        else:
            piece = draft.open(kind, 0)
            draft.write(kind, 0, part.text)
        piece.signature = part.thought_signature
        if call or part.thought_signature:
            draft.end_all()

    def _finish(self, reason: str) -> None:
        if reason in ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL"):
            raise ModelError(f"the server could not read what the model wrote ({reason})", retryable=True)
        if reason == "STOP":
            self._draft.stop_reason = "stop"
        elif reason in ("MAX_TOKENS", "CONTINUATION"):
            self._draft.stop_reason = "length"
        elif reason != "FINISH_REASON_UNSPECIFIED":
            raise declined(reason)
