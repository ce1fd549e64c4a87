"""The wire formats. Each is one module, imported on first use, that fits `Api`."""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol, cast

from cuecard.models.draft import Draft
from cuecard.models.model import Model
from cuecard.models.requests import Conversation, Request

APIS = {
    "anthropic-messages": "anthropic",
    "openai-completions": "chat",
    "openai-responses": "responses",
    "google-generative-ai": "gemini",
}


class Decoder(Protocol):
    def feed(self, data: bytes) -> bool:
        """Write one event to the draft, or raise ModelError. True if it is the last."""


class Api(Protocol):
    KEY_HEADER: str
    Decoder: Callable[[Draft], Decoder]

    def encode(self, model: Model, conversation: Conversation) -> Request: ...


def api_of(model: Model) -> Api:
    return cast(Api, import_module(f"{__name__}.{APIS[model.api]}"))


def encode(model: Model, conversation: Conversation) -> Request:
    """The request for a conversation. Pure: it needs no key, and equal input gives equal bytes."""
    return api_of(model).encode(model, conversation)
