"""Makes any history, and any tools, acceptable to the model that is about to read them.

Each repair depends only on the messages before it, so a longer history repairs to a longer list with
the same beginning, and the provider's cache holds.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeGuard, TypeVar

from msgspec import Struct
from msgspec.structs import replace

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
from cuecard.models.requests import ToolSpec

IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
Schema = dict[str, Any]
Turn = UserMessage | AssistantMessage | list[ToolResult]  # a reply's results go together

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_MAX_DEPTH = 4  # a schema may refer to itself
_NO_RESULT = ToolResult("", "", (Text("The call has no result."),), True, timestamp=0)
_M = TypeVar("_M", bound=Message)


class Accepts(Struct, frozen=True):
    """Where the APIs differ on what a history may hold."""

    image_types: frozenset[str] = IMAGE_TYPES
    images_in_results: bool = True
    images_in_errors: bool = True
    signed_blank_text: bool = False
    reasoning_last: bool = False  # a reply that ends with reasoning
    parameter_name: str = ""  # a pattern that the names of a tool's parameters must match


def without_reasoning(message: _M) -> _M:
    """Remove a message's reasoning and signatures, which are bound to the request that led to them."""
    if not isinstance(message, AssistantMessage):
        return message
    kept = (replace(part, signature=None) for part in message.content if not isinstance(part, Thinking))
    return replace(message, content=tuple(kept))


def note(text: str) -> UserMessage:
    return UserMessage((Text(text),), timestamp=0)


def steps(messages: Sequence[Message]) -> list[Sequence[Message]]:
    """Cut a history before each reply that says anything, so each part is what one request added.

    The first has no reply.
    """
    cuts = (at for at, message in enumerate(messages) if _speaks(message))
    return [messages[start:end] for start, end in pairwise([0, *cuts, len(messages)])]


class Repairer:
    """Makes the steps of one history, in order, into what one model may be sent."""

    def __init__(self, model: Model, accepts: Accepts) -> None:
        self._model, self._accepts = model, accepts
        self._call_ids: set[str] = set()
        self.notices: dict[str, None] = {}  # about the images that are left out, in order

    def repair(self, step: Sequence[Message]) -> list[Turn]:
        model = self._model
        turns = list(self._exchange(step[0], step[1:])) if step and _speaks(step[0]) else []
        for message in step:
            if isinstance(message, UserMessage):
                turns.append(UserMessage(self._readable(message.content, "(empty message)"), timestamp=0))
        if turns and isinstance(turns[-1], AssistantMessage):
            turns.append(note("Continue."))  # some APIs refuse to end with the model's own words
        if model.compat.requires_alternating_roles:  # some chat templates insist on a word in between
            noted = AssistantMessage((Text("Noted."),), model.api, model.provider, model.id, "stop", Usage())
            for at in range(len(turns) - 1, 0, -1):
                if isinstance(turns[at], UserMessage) and not isinstance(turns[at - 1], AssistantMessage):
                    turns.insert(at, noted)
        return turns

    def _exchange(self, reply: AssistantMessage, later: Sequence[Message]) -> Iterator[Turn]:
        """Yield a reply, then one result for each of its calls, then the images that those may not hold."""
        waiting: dict[str, list[ToolResult]] = {}  # they are recorded as they finish, not in the calls' order
        for result in later:
            if not isinstance(result, ToolResult):
                break
            waiting.setdefault(result.tool_call_id, []).append(result)
        parts, results, accepts = self._resendable(reply), [], self._accepts
        moved: list[Text | Image] = []
        for at, call in enumerate(parts):
            if not isinstance(call, ToolCall):
                continue
            answer = found.pop(0) if (found := waiting.get(call.id)) else _NO_RESULT
            # A model can call any name, but a history may not hold just any.
            name = call.name if _plain(call.name, 64) else re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64]
            parts[at] = call = replace(call, id=self._call_id(reply, call.id), name=name or "unnamed")
            content = self._readable(answer.content, "(no output)")
            may_stay = accepts.images_in_results and (accepts.images_in_errors or not answer.is_error)
            if not may_stay and (images := [part for part in content if isinstance(part, Image)]):
                texts = [part for part in content if isinstance(part, Text)]
                content = (*texts, Text("[The image follows the tool results.]"))
                moved += [Text(f"From {call.name} (call {call.id}):"), *images]
            results.append(replace(answer, tool_call_id=call.id, tool_name=call.name, content=content))
        yield replace(reply, content=tuple(parts))
        if results:
            yield results
        if moved:
            yield UserMessage(tuple(moved))

    def _wrote(self, reply: AssistantMessage) -> bool:
        return f"{reply.provider}/{reply.model}" == self._model.ref and reply.api == self._model.api

    def _resendable(self, reply: AssistantMessage) -> list[Text | Thinking | ToolCall]:
        """Return a reply's parts, without what would be refused."""
        is_whole = reply.stop_reason not in ("aborted", "error")
        if not (is_whole and self._model.compat.replay_reasoning and self._wrote(reply)):
            reply = without_reasoning(reply)
        parts = []
        for part in reply.content:
            may_be_blank = isinstance(part, Thinking) or self._accepts.signed_blank_text
            if _says_something(part) or (part.signature and may_be_blank):
                parts.append(part)
        while isinstance(parts[-1], Thinking) and not self._accepts.reasoning_last:
            parts.pop()
        return parts

    def _call_id(self, reply: AssistantMessage, call_id: str) -> str:
        if self._model.compat.requires_mistral_tool_ids:
            fits = len(call_id) == 9 and call_id.isascii() and call_id.isalnum()
        else:  # a server gets its own ids back; 40 characters is the least that any API allows
            fits = _plain(call_id, 40) or (call_id != "" and self._wrote(reply))
        number = len(self._call_ids)
        while not fits or call_id in self._call_ids:
            call_id, fits, number = f"c{number:08}", True, number + 1
        self._call_ids.add(call_id)
        return call_id

    def _readable(self, content: tuple[Text | Image, ...], if_empty: str) -> tuple[Text | Image, ...]:
        parts = (self._viewable(part) if isinstance(part, Image) else part for part in content)
        return tuple(filter(_says_something, parts)) or (Text(if_empty),)

    def _viewable(self, image: Image) -> Text | Image:
        """Put a note in place of an image that the model cannot see."""
        if not self._model.images:
            reason = f"{self._model.ref} is not set up to take images"
            remedy = "; if it does, set `input: [text, image]` for it in models.yml"
        elif image.mime_type not in self._accepts.image_types:
            reason, remedy = f"{self._model.ref} does not take {image.mime_type}", ""
        else:
            return image
        self.notices[f"an image was not sent: {reason}{remedy}"] = None
        return Text(f"[An image is left out here: {reason}.]")


def _speaks(message: Message) -> TypeGuard[AssistantMessage]:
    return isinstance(message, AssistantMessage) and any(map(_says_something, message.content))


def _says_something(part: Text | Image | Thinking | ToolCall) -> bool:
    return bool(part.text.strip()) if isinstance(part, Text) else not isinstance(part, Thinking)


def _plain(name: str, limit: int) -> bool:
    return len(name) <= limit and name.isascii() and name.replace("_", "").replace("-", "").isalnum()


def fit_tools(model: Model, tools: Sequence[ToolSpec], accepts: Accepts) -> tuple[list[ToolSpec], list[str]]:
    """Return the tools that can be sent, and a notice for the rest. One bad schema fails every request."""
    fitted, notices = [], []
    for tool in tools:
        if tool.name in model.refused_tools:
            continue  # the user was told at the refusal
        schema = tool.parameters
        if any(word in schema for word in ("$ref", *_COMBINATORS)):
            schema = _as_one_object(schema, schema, _MAX_DEPTH)
        names = _mapping(schema.get("properties")) if accepts.parameter_name else {}
        if refused := [name for name in names if not re.fullmatch(accepts.parameter_name, name)]:
            cause = f"{model.ref} does not allow a parameter named {refused[0]!r}"
            notices.append(f"the tool {tool.name} is left out: {cause}")
        else:
            fitted.append(replace(tool, parameters=_with_items(schema)))
    limit = model.compat.max_tools if model.api == "openai-completions" else None
    if limit and len(fitted) > limit:
        left_out = ", ".join(tool.name for tool in fitted[limit:])
        notices.append(f"{model.ref} takes {limit} tools at most, so these are left out: {left_out}")
        del fitted[limit:]
    return fitted, notices


def _with_items(node: Any) -> Any:
    """Give `items` to each array that lacks it. JSON Schema does not ask for that, but OpenAI does."""
    if isinstance(node, list):
        return [_with_items(item) for item in node]
    if not isinstance(node, dict):
        return node
    schema = dict(node)
    for word, value in node.items():
        if word in ("properties", "patternProperties", "$defs", "definitions") and isinstance(value, dict):
            schema[word] = {name: _with_items(inner) for name, inner in value.items()}
        elif word in ("items", "prefixItems", "additionalProperties", *_COMBINATORS):
            schema[word] = _with_items(value)
    if "array" in (node.get("type"), *_items(node.get("type"))):
        schema.setdefault("items", {})
    return schema


def _as_one_object(schema: Schema, root: Schema, depth: int) -> Schema:
    """Merge a schema's alternatives into one object that allows the properties of them all."""
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
        target = root
        for step in reference.split("/")[1:]:
            target = _mapping(target.get(step))
        beside = {key: value for key, value in schema.items() if key != "$ref" and value}
        schema = {key: value for key, value in (target | beside).items() if key != "$ref"}
    choices = {name: [shape] for name, shape in _mapping(schema.get("properties")).items()}
    required = [name for name in _items(schema.get("required")) if isinstance(name, str)]
    for word in _COMBINATORS:
        if not depth:
            break
        branches = [_as_one_object(_mapping(item), root, depth - 1) for item in _items(schema.get(word))]
        for branch in branches:
            for name, shape in branch["properties"].items():
                if shape not in choices.setdefault(name, []):
                    choices[name].append(shape)
            for name in branch["required"]:
                if word == "allOf" or all(name in other["required"] for other in branches):
                    required.append(name)
    properties = {
        name: shapes[0] if len(shapes) == 1 else {"anyOf": shapes} for name, shapes in choices.items()
    }
    kept = {key: value for key, value in schema.items() if key not in _COMBINATORS}
    return kept | {"type": "object", "properties": properties, "required": list(dict.fromkeys(required))}


def _mapping(value: object) -> Schema:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
