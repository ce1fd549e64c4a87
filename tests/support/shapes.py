"""Whether an API would accept a request: its official SDK's types, and its rules on histories."""

import json
import re
import types
import typing
from collections.abc import Iterable
from functools import cache

import typing_extensions


def check_request(api, body):
    request = json.loads(body)
    _CHECKS[api](request)


@cache
def _fields(shape):
    hints = typing_extensions.get_type_hints(shape, include_extras=True)
    required = {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}
    return hints, required


def fits(value, shape):
    """Stricter than pydantic, which allows unknown keys and leaves an Iterable unchecked."""
    origin, args = typing.get_origin(shape), typing.get_args(shape)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, args[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in args)
    if origin in (typing.Literal, typing_extensions.Literal):
        return any(type(value) is type(option) and value == option for option in args)
    if typing_extensions.is_typeddict(shape):
        hints, required = _fields(shape)
        known = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return known and all(fits(item, hints[name]) for name, item in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, args[1]) for item in value.values())
    if isinstance(origin, type) and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(item, args[0]) for item in value)
    return shape is object or type(value) is shape


def _anthropic(request):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    assert fits(request, MessageCreateParamsStreaming), request
    messages, ids, asked = request["messages"], [], []
    assert messages[0]["role"] == messages[-1]["role"] == "user"
    for message in messages:
        blocks = message["content"]
        assert "thinking" not in blocks[-1]["type"]
        assert [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"] == asked
        nested = [inner for block in blocks for inner in block.get("content", [])]
        assert all(block["text"].strip() for block in blocks + nested if block["type"] == "text")
        calls = [block for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[\w-]{1,64}", call[key], re.A) for call in calls for key in ("id", "name"))
        asked = [call["id"] for call in calls]
        ids += asked
    assert len(ids) == len(set(ids))
    assert json.dumps(request).count('"cache_control"') <= 4


def _chat(request):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    asked = []
    for message in request["messages"]:
        message.pop("reasoning_content", None)  # not OpenAI's: it goes only to a server that sent it
        if message["role"] == "tool":
            assert message["tool_call_id"] == asked.pop(0)
            continue
        assert not asked
        assert message["content"] or message["tool_calls"]
        asked = [call["id"] for call in message.get("tool_calls", [])]
        for call in message.get("tool_calls", []):
            assert 0 < len(call["id"]) <= 40
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
    assert not asked
    assert fits(request, CompletionCreateParamsStreaming), request


def _responses(request):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    assert fits(request, ResponseCreateParamsStreaming), request
    items = request["input"]
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    assert calls == [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    assert len(calls) == len(set(calls))
    for before, item in zip(items, [*items[1:], {}], strict=True):
        if before.get("type") == "reasoning":
            assert "id" in item
        elif "id" in item and item["type"] != "reasoning":
            assert "id" in before


def _gemini(request):
    from google.genai import types as genai

    assert request.keys() <= {"generationConfig", "tools", "systemInstruction", "contents"}
    shapes = [(genai.GenerationConfig, request.get("generationConfig", {}))]
    shapes += [(genai.Tool, tool) for tool in request.get("tools", [])]
    shapes += [(genai.Content, item) for item in [request.get("systemInstruction", {}), *request["contents"]]]
    for shape, value in shapes:
        shape.model_validate_json(json.dumps(value))  # these forbid unknown keys
    asked = []
    assert request["contents"][0]["role"] == request["contents"][-1]["role"] == "user"
    for content in request["contents"]:
        parts = content["parts"]
        assert parts
        assert all(part.get("text") != "" or part["thoughtSignature"] for part in parts)
        assert [part["functionResponse"]["name"] for part in parts if "functionResponse" in part] == asked
        calls = [part for part in parts if "functionCall" in part]
        assert not calls or calls[0]["thoughtSignature"]
        asked = [part["functionCall"]["name"] for part in calls]


_CHECKS = {
    "anthropic-messages": _anthropic,
    "openai-completions": _chat,
    "openai-responses": _responses,
    "google-generative-ai": _gemini,
}
