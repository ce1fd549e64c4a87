"""Google's Gemini API."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from cuecard.models.apis import wire
from cuecard.models.apis.wire import Json, Step
from cuecard.models.errors import ModelError, declined
from cuecard.models.messages import Image, Text, Thinking, ToolCall, ToolResult, Usage, UserMessage
from cuecard.models.model import Model
from cuecard.models.repair import IMAGE_TYPES, Accepts, Turn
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
    path = f"{model_path(model)}:streamGenerateContent?alt=sse"
    return wire.request(model, path, head, "contents", steps)


def model_path(model: Model) -> str:
    """Return the model's path below the base URL, with the API's version unless the URL has one."""
    name = quote(model.id.removeprefix("models/"), errors="replace")
    if wire.base_ends_with(model, "/v1", "/v1beta", "/v1alpha", "/publishers/google"):
        return f"/models/{name}"
    unstable = any(word in name for word in ("-latest", "-preview", "-exp"))  # /v1 does not serve these
    return f"/{'v1beta' if unstable else 'v1'}/models/{name}"


def _thinking(model: Model, level: ThinkingLevel) -> Json:
    if model.compat.thinking_style == "effort":
        effort = wire.effort(model, level, {} if level in model.compat.thinking_levels else _USUAL_LEVELS)
        return {"includeThoughts": True, "thinkingLevel": effort.upper()}
    budget = min(wire.BUDGETS.get(wire.effort(model, level, {}), wire.BUDGETS[level]), MAX_BUDGET)
    return {"includeThoughts": budget > 0, "thinkingBudget": budget}


def items(model: Model, turn: Turn) -> list[Json]:
    if isinstance(turn, list):
        return [{"role": "user", "parts": [_response(model, result) for result in turn]}]
    parts = [_part(model, part) for part in turn.content]
    if calls := [part for part in parts if "functionCall" in part]:
        calls[0].setdefault("thoughtSignature", UNSIGNED)  # of parallel calls, only the first is signed
    return [{"role": "user" if isinstance(turn, UserMessage) else "model", "parts": parts}]


def _part(model: Model, part: Text | Image | Thinking | ToolCall) -> Json:
    if isinstance(part, Image):
        return {"inlineData": {"mimeType": part.mime_type, "data": part.data}}
    signed = {"thoughtSignature": part.signature} if part.signature else {}
    if isinstance(part, Text):
        return {"text": part.text, **signed}
    if isinstance(part, Thinking):
        return {"text": part.thinking, "thought": True, **signed}
    return {"functionCall": _named(model, part.id, part.name) | {"args": part.arguments}, **signed}


def _response(model: Model, result: ToolResult) -> Json:
    response = {"error" if result.is_error else "output": wire.joined(result.content)}
    return {"functionResponse": _named(model, result.tool_call_id, result.tool_name) | {"response": response}}


def _named(model: Model, call_id: str, name: str) -> Json:
    # Vertex has refused ids for the older models. From Gemini 3 on, a result without one may get no reply.
    if wire.base_ends_with(model, "/publishers/google") and model.id.startswith(("gemini-1", "gemini-2")):
        return {"name": name}
    return {"id": call_id, "name": name}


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
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    cached_content_token_count: int = 0  # they are a part of the prompt's


class _Chunk(wire.Event, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: Json | None = None


def feed(draft: StreamingMessage, data: bytes) -> bool:
    """The stream has no last event: it ends with the response."""
    chunk = wire.parse(data, _Chunk)
    if (usage := chunk.usage_metadata) and usage.prompt_token_count is not None:
        read = usage.cached_content_token_count
        output = usage.candidates_token_count + usage.thoughts_token_count
        draft.usage = Usage(max(0, usage.prompt_token_count - read), output, read)
    if blocked := (chunk.prompt_feedback or {}).get("blockReason"):
        raise declined(blocked)
    candidate = chunk.candidates[0] if chunk.candidates else _Candidate()
    for part in (candidate.content and candidate.content.parts) or ():
        _write(draft, part)
    match candidate.finish_reason:
        case "STOP":
            draft.stop_reason = "stop"
        case "MAX_TOKENS" | "CONTINUATION":
            draft.stop_reason = "length"
        case "MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" as reason:
            raise ModelError(f"the server could not read what the model wrote ({reason})", retryable=True)
        case reason if reason and reason != "FINISH_REASON_UNSPECIFIED":
            raise declined(reason)
    return False


def _write(draft: StreamingMessage, part: _Part) -> None:
    call = part.function_call
    kind: PartKind = "toolcall" if call else "thinking" if part.thought else "text"
    if not (call or part.text or part.thought_signature):
        return
    # A signature must go back on the very part that it came on, so that part is joined to no other.
    if part.thought_signature or not draft.find(kind, 0):
        draft.end_all()
    piece = draft.open(kind, 0, call.id, call.name) if call else draft.open(kind, 0)
    piece.signature = part.thought_signature
    draft.write(kind, 0, wire.to_json({} if call.args is None else call.args).decode() if call else part.text)
    if call or part.thought_signature:
        draft.end_all()
