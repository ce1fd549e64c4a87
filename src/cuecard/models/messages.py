"""A conversation, in no API's own shape. Session logs and RPC frames carry these as JSON."""

import time
from operator import add
from typing import Any, Literal, TypeGuard

from msgspec import Struct, field
from msgspec.structs import astuple


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class ContentPart(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A `signature` is opaque: only the API and model that issued it get it back."""


class Text(ContentPart, frozen=True, tag="text"):
    text: str
    signature: str | None = None


class Thinking(ContentPart, frozen=True, tag="thinking"):
    thinking: str
    signature: str | None = None
    redacted: bool = False


class Image(ContentPart, frozen=True, tag="image"):
    data: str  # base64
    mime_type: str


class ToolCall(ContentPart, frozen=True, tag="toolCall"):
    id: str
    name: str
    arguments: dict[str, Any]
    malformed: str | None = None  # what the model wrote, when it was not a JSON object
    signature: str | None = None
    namespace: str | None = None  # OpenAI refuses a call that comes back without the one that it gave


class Usage(Struct, frozen=True, rename="camel"):
    """Tokens as the provider counted them. `input` leaves out the cache; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, astuple(self), astuple(other)))


Bill = tuple[Usage, float | None]  # of one attempt at a request, with the dollars if the provider said


class Trace(Struct, frozen=True, omit_defaults=True):
    """Where the next `length` characters of a message's text came from."""

    length: int
    source: str
    path: str | None = None
    line: int | None = None


class Delivery(Struct, frozen=True, omit_defaults=True):
    """One version of an instruction that a message carries."""

    path: str
    digest: str
    via: str  # what brought it: a path that a call named, or a `rule://` or `skill://` address
    provider: str = ""
    same_as: str = ""  # the path of an equal instruction, if the message only points to that one's text


class BaseMessage(Struct, frozen=True, kw_only=True, rename="camel", tag_field="role", omit_defaults=True):
    """Only `content` is ever sent to a model; the rest is for the record."""

    timestamp: int = field(default_factory=now_ms)
    traces: tuple[Trace, ...] = ()
    delivers: tuple[Delivery, ...] = ()


UserKind = Literal["typed", "instructions", "update", "summary", "shell", "extension"]
StopReason = Literal["stop", "toolUse", "length", "aborted", "error"]


class UserMessage(BaseMessage, frozen=True, tag="user"):
    content: tuple[Text | Image, ...]
    kind: UserKind = "typed"
    # Of a shell command: its `command`, `output`, `exitCode` and `truncated`. Of a typed message: `typed`.
    details: dict[str, Any] = {}


class AssistantMessage(BaseMessage, frozen=True, tag="assistant"):
    content: tuple[Text | Thinking | ToolCall, ...]
    api: str
    provider: str
    model: str
    stop_reason: StopReason
    usage: Usage
    error_message: str | None = None
    error_status: int | None = None

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.content if isinstance(part, ToolCall)]


class ToolResult(BaseMessage, frozen=True, tag="toolResult"):
    tool_call_id: str
    tool_name: str
    content: tuple[Text | Image, ...]
    is_error: bool
    details: dict[str, Any] = {}  # what a host needs to show it again, such as a summary or a diff


Message = UserMessage | AssistantMessage | ToolResult


def text_of(message: Message) -> str:
    return "".join(part.text for part in message.content if isinstance(part, Text))


def is_typed(message: object) -> TypeGuard[UserMessage]:
    return isinstance(message, UserMessage) and message.kind == "typed"


def typed_text(message: UserMessage) -> str:
    """Return a message as the user typed it, before files were attached or a command was expanded."""
    return str(message.details.get("typed") or text_of(message))
