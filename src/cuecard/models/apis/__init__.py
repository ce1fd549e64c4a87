"""The wire formats. Each is one module, imported on first use, that fits `Api`."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from msgspec import Raw
from msgspec.structs import replace

from cuecard.models.apis.wire import Json, Step, thinking_level, to_json
from cuecard.models.messages import Message, text_of
from cuecard.models.model import Model
from cuecard.models.repair import Accepts, Repairer, Turn, fit_tools, note, steps
from cuecard.models.requests import Request, RequestInput, ToolSpec
from cuecard.models.streaming import StreamingMessage

APIS = {
    "anthropic-messages": "anthropic",
    "openai-completions": "chat",
    "openai-responses": "responses",
    "google-generative-ai": "gemini",
    "ollama-chat": "ollama",
}
_imported = cache(import_module)


class Api(Protocol):
    KEY_HEADER: str
    ACCEPTS: Accepts

    def items(self, model: Model, turn: Turn) -> list[Json]:
        """Encode one turn, as one or more of the request's messages."""

    def encode(self, model: Model, given: RequestInput, steps: list[Step]) -> Request:
        """Return the whole request, around the encoded steps."""

    def feed(self, draft: StreamingMessage, data: bytes) -> bool:
        """Write one event of the reply to the draft, or raise ModelError. True if it is the last."""


def api_of(model: Model) -> Api:
    return cast(Api, _imported(f"{__name__}.{APIS[model.api]}"))


def encode(model: Model, given: RequestInput) -> Request:
    """Return the request for a conversation. Pure: it needs no key, and equal input gives equal bytes."""
    return Encoder().encode(model, given)


class Encoder:
    """Gives what `encode` does, but keeps the bytes of each step, so a step costs what it adds."""

    def __init__(self) -> None:
        self._basis: tuple[Model, Sequence[ToolSpec]] | None = None  # what the steps were encoded for
        self._messages: list[Message] = []
        self._steps: list[Step] = []

    def encode(self, model: Model, given: RequestInput) -> Request:
        api, messages, done = api_of(model), list(given.messages), len(self._messages)
        opening, *new = steps(messages[done:])
        is_same = (model, tuple(given.tools)) == self._basis and messages[:done] == self._messages
        if not is_same or opening or not self._steps[0]:  # it has not simply gained steps
            self._basis, self._steps, self._characters = (model, tuple(given.tools)), [], 0
            self._repairer, new = Repairer(model, api.ACCEPTS), steps(messages)
            self._tools, self._notices = fit_tools(model, given.tools, api.ACCEPTS)
        for step in new:
            turns = self._repairer.repair(step)
            if not turns and len(new) > 1:  # some APIs refuse a conversation that begins with a reply
                turns = [note("(The conversation so far follows.)")]
            self._steps.append([Raw(to_json(item)) for turn in turns for item in api.items(model, turn)])
            self._characters += _characters(map(text_of, step))
        self._messages, notices = messages, [*self._notices, *self._repairer.notices]
        if (level := thinking_level(model, given)) and level != given.thinking:
            notices.append(f"{model.ref} has no thinking level {given.thinking}, so {level} is used")
        return replace(
            api.encode(model, replace(given, tools=self._tools), self._steps),
            notices=tuple(notices),
            text_tokens=(self._characters + _characters(given.system)) // 4,
            tools=tuple(tool.name for tool in self._tools),
        )


def _characters(texts: Iterable[str]) -> int:
    return sum(len(text) - text.count(" ") for text in texts)  # a run of spaces may be a single token
