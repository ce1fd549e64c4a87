"""The wire formats. Each is one module, imported on first use, that fits `Api`."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from msgspec import Raw
from msgspec.structs import replace

from cuecard.models.apis.wire import Json, Step, thinking_level, to_json
from cuecard.models.messages import Image, Message, Text
from cuecard.models.model import Model
from cuecard.models.repair import Accepts, fit_tools, note, repair, steps, why_withheld
from cuecard.models.requests import Request, RequestInput, ToolSpec
from cuecard.models.streaming import StreamingMessage

APIS = {
    "anthropic-messages": "anthropic",
    "openai-completions": "chat",
    "openai-responses": "responses",
    "google-generative-ai": "gemini",
    "ollama-chat": "ollama",
}
_IMAGE_REMEDY = "; if it does, set `input: [text, image]` for it in models.yml"
_imported = cache(import_module)


class Decoder(Protocol):
    def feed(self, data: bytes) -> bool:
        """Write one event to the draft, or raise ModelError. True if it is the last."""


class Api(Protocol):
    KEY_HEADER: str
    ACCEPTS: Accepts
    Decoder: Callable[[StreamingMessage], Decoder]

    def items(self, model: Model, step: Sequence[Message]) -> list[Json]:
        """Encode one step's messages."""

    def encode(self, model: Model, given: RequestInput, steps: list[Step]) -> Request:
        """Return the whole request, around the encoded steps."""


def api_of(model: Model) -> Api:
    return cast(Api, _imported(f"{__name__}.{APIS[model.api]}"))


def encode(model: Model, given: RequestInput) -> Request:
    """Return the request for a conversation. Pure: it needs no key, and equal input gives equal bytes."""
    return Encoder().encode(model, given)


class Encoder:
    """Gives what `encode` does, but keeps the bytes of each step, so a step costs what it adds."""

    def __init__(self) -> None:
        self._start(None)

    def _start(self, model: Model | None) -> None:
        self._model = model
        self._messages: list[Message] = []
        self._steps: list[Step] = []
        self._call_ids: set[str] = set()
        self._withheld: dict[str, None] = {}  # the notices about images that are left out, in order
        self._characters = 0
        self._tools: Sequence[ToolSpec] = ()
        self._fitted: tuple[list[ToolSpec], list[str]] = [], []  # those tools as sent, and notices about them

    def encode(self, model: Model, given: RequestInput) -> Request:
        api, messages, done = api_of(model), list(given.messages), len(self._messages)
        opening, *later = steps(model, messages[done:], api.ACCEPTS)
        has_grown = model == self._model and messages[:done] == self._messages and not opening
        if not (has_grown and self._steps[0]):
            self._start(model)
            opening, *later = steps(model, messages, api.ACCEPTS)
            # Some APIs refuse a conversation that begins with a reply.
            self._add(model, opening, [note("(The conversation so far follows.)")] if later else [])
        for step in later:
            self._add(model, step, [])
        if tuple(given.tools) != self._tools:
            self._tools, self._fitted = tuple(given.tools), fit_tools(model, given.tools, api.ACCEPTS)
        tools, notices = self._fitted[0], [*self._fitted[1], *self._withheld]
        if (level := thinking_level(model, given)) and level != given.thinking:
            notices.append(f"{model.ref} has no thinking level {given.thinking}, so {level} is used")
        return replace(
            api.encode(model, replace(given, tools=tools), self._steps),
            notices=tuple(notices),
            text_tokens=(self._characters + sum(map(_characters, given.system))) // 4,
            tools=tuple([tool.name for tool in tools]),
        )

    def _add(self, model: Model, step: Sequence[Message], if_empty: list[Message]) -> None:
        api = api_of(model)
        for part in (part for message in step for part in message.content):
            if isinstance(part, Text):
                self._characters += _characters(part.text)
            elif isinstance(part, Image) and (reason := why_withheld(model, part, api.ACCEPTS)):
                remedy = "" if model.images else _IMAGE_REMEDY
                self._withheld[f"an image was not sent: {reason}{remedy}"] = None
        repaired = repair(model, step, api.ACCEPTS, self._call_ids) or if_empty
        self._steps.append([Raw(to_json(item)) for item in api.items(model, repaired)])
        self._messages += step


def _characters(text: str) -> int:
    return len(text) - text.count(" ")  # a run of spaces may be a single token
