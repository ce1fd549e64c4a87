"""A reply while it streams: decoders write to it, and anyone may take a snapshot."""

import os
from collections.abc import Hashable
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cuecard.models.errors import ModelError
from cuecard.models.messages import AssistantMessage, StopReason, Text, Thinking, ToolCall, Usage, now_ms
from cuecard.models.model import Model

MAX_CHARACTERS = 8_000_000  # some ten times what any model can write in one reply
MAX_PARTS = 10_000
MAX_NESTING = 100  # of a call's arguments, which must be stored and sent again

TAGGED = '{"field":"<think>"}'  # the signature of reasoning that came within the text
_OPENING, _CLOSING = "<think>", "</think>"
_OBJECTS = msgspec.json.Decoder(dict[str, Any])
_MAX_HELD = 1000  # characters of white space before the opening tag

PartKind = Literal["text", "thinking", "toolcall"]


class Delta(Struct, frozen=True):
    kind: PartKind
    phase: Literal["start", "delta", "end"]
    index: int  # into the message's content
    text: str = ""
    tool: str = ""


class StreamingPart(Struct):
    """One part of the reply, as far as it has come."""

    kind: PartKind
    index: int
    chunks: list[str] = []
    signature: str | None = None
    redacted: bool = False
    id: str = ""  # of a call
    given_id: str | None = None  # the provider's id, which `id` replaces if it is not unique
    tool: str = ""
    namespace: str | None = None
    ended: bool = False
    latest: str = ""  # the last fragment
    is_cumulative: bool = True  # each fragment so far began with the one before

    @property
    def text(self) -> str:
        if len(self.chunks) != 1:
            self.chunks = ["".join(self.chunks)]
        return self.chunks[0]


class StreamingMessage:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.notices: list[str] = []  # for the user, about the request or its reply
        self._started = now_ms()
        self.reset()

    def reset(self) -> None:
        """Forget a failed attempt, so that the next one starts empty."""
        self.usage = Usage()
        self.charged: float | None = None  # dollars, if the provider said
        self.stop_reason: Literal["stop", "length"] | None = None  # set once the provider has said why
        self.pieces: list[StreamingPart] = []
        self.reasoning_details: list[dict[str, Any]] = []  # OpenRouter's signed reasoning, in fragments
        self._open: dict[tuple[PartKind, Hashable], StreamingPart] = {}
        self._deltas: list[Delta] = []
        self._call_ids: set[str] = set()
        self._size = 0
        self._place: Literal["start", "reasoning", "after", "answer"] = "start"  # of `write_content`
        self._held = ""  # text that may be the start of a tag

    @property
    def has_text(self) -> bool:
        """Whether any of the answer has come, as opposed to reasoning or calls."""
        return any(piece.kind == "text" and piece.text.strip() for piece in self.pieces)

    def part(self, index: int) -> Text | Thinking | ToolCall:
        """Return one part as it is so far. A call has arguments only once it has ended."""
        piece = self.pieces[index]
        if piece.kind == "text":
            return Text(piece.text, piece.signature)
        if piece.kind == "thinking":
            return Thinking(piece.text, piece.signature, piece.redacted)
        if not piece.ended:
            return ToolCall(piece.id, piece.tool, {}, signature=piece.signature)
        is_cut = self.stop_reason == "length" and piece is self.pieces[-1] and not piece.text.strip()
        arguments = None if is_cut else _arguments_of(piece)
        malformed = (piece.text or "(cut off)") if arguments is None else None
        return ToolCall(piece.id, piece.tool, arguments or {}, malformed, piece.signature, piece.namespace)

    def message(
        self, stop_reason: StopReason | None = None, error: str | None = None, status: int | None = None
    ) -> AssistantMessage:
        """Return a snapshot. One that is aborted or failed keeps only its text and its signed reasoning."""
        pieces, model = self.pieces, self.model
        if stop_reason in ("aborted", "error"):
            pieces = [
                p for p in pieces if p.kind == "text" or (p.kind == "thinking" and p.ended and p.signature)
            ]
        elif stop_reason is None:
            # Servers disagree on how they report a reply with calls, so the content decides.
            calls = self.stop_reason == "stop" and self._call_ids
            stop_reason = "toolUse" if calls else self.stop_reason or "stop"
        parts = tuple(self.part(piece.index) for piece in pieces)
        message = AssistantMessage(parts, model.api, model.provider, model.id, stop_reason, self.usage)
        return replace(message, error_message=error, error_status=status, timestamp=self._started)

    # What follows is for decoders. A `key` is the API's own name for a part.

    def find(self, kind: PartKind, key: Hashable) -> StreamingPart | None:
        return self._open.get((kind, key))

    def open(
        self, kind: PartKind, key: Hashable, call_id: str | None = None, tool: str | None = None
    ) -> StreamingPart:
        """Return the open part of that kind and key, begun now if there is none."""
        if piece := self._open.get((kind, key)):
            return piece
        if len(self.pieces) >= MAX_PARTS:
            raise ModelError(f"the reply passed the limit of {MAX_PARTS:,} parts")
        piece = self._open[kind, key] = StreamingPart(kind, len(self.pieces), tool=tool or "")
        if kind == "toolcall":
            piece.given_id = call_id
            piece.id = call_id if call_id and call_id not in self._call_ids else f"call_{os.urandom(8).hex()}"
            self._call_ids.add(piece.id)
        self.pieces.append(piece)
        self._deltas.append(Delta(kind, "start", piece.index, tool=piece.tool))
        return piece

    def write(self, kind: PartKind, key: Hashable, text: str | None) -> None:
        if not text:
            return
        self._size += len(text)
        if self._size > MAX_CHARACTERS:
            raise ModelError(f"the reply passed the limit of {MAX_CHARACTERS:,} characters")
        piece = self.open(kind, key)
        piece.chunks.append(text)
        piece.latest, piece.is_cumulative = text, piece.is_cumulative and text.startswith(piece.latest)
        self._deltas.append(Delta(kind, "delta", piece.index, text, piece.tool))

    def write_content(self, text: str) -> None:
        """Write a reply's text, taking what stands in `<think>` tags at its start for reasoning."""
        text, self._held = self._held + text, ""
        if self._place == "start":
            if text.lstrip().startswith(_OPENING):
                self._place, text = "reasoning", text.lstrip().removeprefix(_OPENING)
                self.open("thinking", TAGGED).signature = TAGGED
            elif _OPENING.startswith(text.lstrip()) and len(text) < _MAX_HELD:
                self._held = text
                return
            else:
                self._place = "answer"
        if self._place == "reasoning":
            thought, closed, text = text.partition(_CLOSING)
            if not closed and (at := thought.rfind("<")) >= 0 and _CLOSING.startswith(thought[at:]):
                thought, self._held = thought[:at], thought[at:]
            self.write("thinking", TAGGED, thought)
            if closed:
                self.end("thinking", TAGGED)
                self._place = "after"
        if self._place == "after" and (text := text.lstrip()):
            self._place = "answer"
        self.write("text", 0, text)

    def end(self, kind: PartKind, key: Hashable) -> None:
        if piece := self._open.pop((kind, key), None):
            piece.ended = True
            self._deltas.append(Delta(kind, "end", piece.index, tool=piece.tool))

    def end_all(self) -> None:
        held, self._held = self._held, ""
        if self._place == "reasoning":
            self.write("thinking", TAGGED, held)
        elif held.strip():
            self.write("text", 0, held)
        for kind, key in list(self._open):
            self.end(kind, key)

    def drop_repeated_calls(self) -> None:
        """Keep one of each call that came twice under one id. This renumbers parts, so it comes last."""
        if len(self._call_ids) < 2:
            return
        first: dict[Hashable, StreamingPart] = {}
        for piece in self.pieces:
            key = (piece.given_id, piece.tool, piece.text) if piece.given_id else piece.index
            first.setdefault(key, piece)
        self.pieces = list(first.values())
        for index, piece in enumerate(self.pieces):
            piece.index = index

    def take_deltas(self) -> list[Delta]:
        deltas, self._deltas = self._deltas, []
        return deltas


def _arguments_of(piece: StreamingPart) -> dict[str, Any] | None:
    """Read a call's arguments, which a proxy may repeat: as whole copies, or a start and then the whole."""
    if (arguments := _arguments(piece.text)) is not None:
        return arguments
    is_restated = piece.is_cumulative or piece.latest.startswith(piece.text.removesuffix(piece.latest))
    return (is_restated and _arguments(piece.latest)) or None


def _arguments(text: str) -> dict[str, Any] | None:
    """Parse a JSON object or equal copies of one, or else give None. A tool with none often gets no text."""
    try:
        # `decode_lines` needs no line ends between the copies.
        copies: list[dict[str, Any]] = _OBJECTS.decode_lines(text.strip())
    except (msgspec.DecodeError, RecursionError):
        return None
    arguments, *others = [copy for copy in copies if copy] or [{}]  # some begin or end with an empty object
    level: list[Any] = [arguments]
    for _ in range(MAX_NESTING):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return arguments if all(copy == arguments for copy in others) else None
    return None
