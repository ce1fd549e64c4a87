"""The lines of a session log. Users keep them, so only add to docs/reference/session-format.md."""

from typing import Any

from msgspec import Struct, field

from cuecard.base.errors import ConfigError
from cuecard.instructions.options import PromptFlag
from cuecard.instructions.spans import Prompt
from cuecard.models.messages import Bill, Message, Usage, now_ms
from cuecard.models.requests import ThinkingLevel, ToolSpec

FORMAT_VERSION = 1
MAIN = ""  # the thread of the user's own conversation; a subagent's is "task-N"


class SessionError(Exception):
    """A session cannot be found, read or written. The message names the file and the cause."""


class NotSaved(SessionError, ConfigError):
    """The user has named a session, or a request in one, that does not exist."""


class Line(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Header(Line, frozen=True, tag="session"):
    version: int
    id: str
    cwd: str
    timestamp: int = field(default_factory=now_ms)


class Choices(Line, frozen=True, tag="choices"):
    """What a resumed session keeps. The model is only a name: its endpoint is looked up afresh."""

    model: str | None = None
    thinking: ThinkingLevel | None = None
    system_prompt: PromptFlag | None = None
    system_template: PromptFlag | None = None
    append: PromptFlag | None = None


class Title(Line, frozen=True, tag="title"):
    title: str


class State(Line, frozen=True, tag="state"):
    """A value that a feature keeps across a resume, such as plan mode."""

    name: str
    value: Any


class MessageEntry(Line, frozen=True, tag="message"):
    message: Message
    thread: str = MAIN


class CompactionEntry(Line, frozen=True, tag="compaction"):
    """The whole context from here on, so that it depends on no earlier message."""

    messages: tuple[Message, ...]
    thread: str = MAIN


class StoredPrompt(Line, frozen=True, tag="prompt"):
    id: str
    prompt: Prompt


class StoredTools(Line, frozen=True, tag="tools"):
    id: str
    tools: tuple[ToolSpec, ...]


class StoredImage(Line, frozen=True, tag="image"):
    id: str
    data: str


class PromptEntry(Line, frozen=True, tag="briefing"):
    """Which stored prompt is sent, and which one the files last gave. Updates make up the difference."""

    sent: str
    latest: str
    tools: str
    model: str
    rebuilt: bool
    thread: str = MAIN


class ImagePiece(Struct, frozen=True):
    image: str


Piece = tuple[int, int] | str | ImagePiece  # (offset, length) in the base, new text, or a stored image


class CacheBreak(Struct, frozen=True):
    cause: str
    tokens: int


class RequestEntry(Line, frozen=True, tag="request"):
    label: str
    model: str
    sha256: str
    size: int
    body: tuple[Piece, ...]
    base: str | None = None  # the label of the request that `body` copies from
    thinking: ThinkingLevel | None = None
    window: int | None = None
    cache_break: CacheBreak | None = None
    thread: str = MAIN
    timestamp: int = field(default_factory=now_ms)


class UsageEntry(Line, frozen=True, tag="usage"):
    label: str
    model: str
    usage: Usage
    cost: float | None = None  # dollars, where the provider or the model's own settings gave a price
    attempts: tuple[Bill, ...] = ()  # if there were several, so that each can be priced later


Entry = (
    Header
    | Choices
    | Title
    | State
    | MessageEntry
    | CompactionEntry
    | StoredPrompt
    | StoredTools
    | StoredImage
    | PromptEntry
    | RequestEntry
    | UsageEntry
)
