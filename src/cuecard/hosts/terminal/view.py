"""Events as rows: what is finished goes to the scrollback, and what is under way stays live."""

import re
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from msgspec import Struct

from cuecard.base.style import count, visible
from cuecard.extension import events
from cuecard.extension.results import FileChange
from cuecard.hosts.output import call_line, retry_line
from cuecard.hosts.terminal.results import TITLE_LIMIT, Result, ResultRows, patch_rows
from cuecard.hosts.terminal.screen import Screen
from cuecard.hosts.terminal.text import clip, marked, printed, reflow, wrap
from cuecard.models import messages
from cuecard.models.messages import Text, ToolResult
from cuecard.runtime.pipeline import message_of
from cuecard.runtime.session import Session

_MARKS = {"info": "·", "warning": "!", "error": "✗"}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SHELL = "!"  # the id of the user's own command
_REASONING = events.ToolExecutionStart("", "reasoning", {}, kind="think")
_ECHO_ROWS, _REPLAYED = 20, 20
MAX_IN_A_BLOCK = 6000  # characters
_FENCE = r"\s*(?:[-*+] +|\d+[.)] +)?(`{3,}(?=[^`]*$)|~{3,})(.*)"
_OPENS_BLOCK = r"[-*+] |\d+[.)] |#{1,6} |```|~~~"
_TABLE_RULE = r"(?=.*\|)[ |:]*-[ |:-]*"


class MarkdownBlock(Struct, frozen=True):
    source: str
    spaced: bool  # whether a blank line goes before it


class Splitter:
    """Cuts streamed Markdown into blocks, so that each is drawn once and only the last is redrawn.

    No block grows past a fixed size. That keeps the cost of a reply in proportion to its length.
    """

    def __init__(self) -> None:
        self._lines: list[str] = []  # the whole lines of the open block
        self._size = 0
        self._partial = ""
        self._head: list[str] = []  # what a later part of the open block must start with, to read the same
        self._fence = ""
        self._spaced = True
        self._done: list[MarkdownBlock] = []

    def feed(self, text: str) -> list[MarkdownBlock]:
        """Return the blocks that this text completes."""
        for piece in re.findall(r"[^\n]{1,1000}|\n", text):
            if piece == "\n":
                line, self._partial = self._partial.removesuffix("\r"), ""
                self._add(line)
            elif len(line := self._partial + piece) > MAX_IN_A_BLOCK:
                cut = line.rfind(" ", MAX_IN_A_BLOCK // 2) + 1 or len(line)
                self._add(line[:cut])
                self._partial = line[cut:]
            else:
                self._partial = line
        done, self._done = self._done, []
        return done

    def finish(self, text: str = "") -> list[MarkdownBlock]:
        done = self.feed(f"{text}\n")
        self._close()
        return done + self._done

    def tail(self, lines: int) -> MarkdownBlock:
        """Return the last lines of the unfinished block."""
        shown = self._lines if len(self._lines) <= lines else self._head + self._lines[-lines:]
        return MarkdownBlock(textwrap.dedent("\n".join([*shown, self._partial])), self._spaced)

    def _add(self, line: str) -> None:
        after_blank = bool(self._lines) and not self._lines[-1].strip()
        if not self._fence and line[:1].strip() and (after_blank or re.match(_OPENS_BLOCK, line)):
            self._close()
            self._spaced, self._head = self._spaced or after_blank or line[0] in "#`~", []
        elif self._size > MAX_IN_A_BLOCK and line.strip():
            self._close()
            self._lines, self._spaced = list(self._head), after_blank
        self._lines.append(line)
        self._size += len(line) + 1
        if self._fence:
            if line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0]):
                self._fence, self._head = "", []
        elif opening := re.match(_FENCE, line):
            self._fence, self._head = opening[1], [" " * opening.start(1) + opening[1] + opening[2][:40]]
        elif "|" not in line:
            self._head = []
        elif not self._head and len(line) < 1000 and re.fullmatch(_TABLE_RULE, line):
            self._head = self._lines[-2:]

    def _close(self) -> None:
        if (source := textwrap.dedent("\n".join(self._lines))).strip():
            self._done.append(MarkdownBlock(source, self._spaced))
            self._spaced = False
        self._lines, self._size = [], 0


class View:
    def __init__(self, screen: Screen, session: Session) -> None:
        self._screen, self._style, self._session = screen, screen.style, session
        self._shorten, self._hide_keys = session.context.shorten, session.context.redact
        self.results: list[Result] = []  # all of this run, even those since compacted or undone
        self._result_rows = ResultRows(screen, self._shorten)
        self.shown_calls: set[str] = set()  # those that a question has just put into the scrollback
        self._kind = "start"  # of the last rows; a blank one goes between kinds
        self._reply = Splitter()
        # Most frames show the open block unchanged.
        self._tail_rows = lru_cache(1)(lambda source, width: list(self._painted(source)))
        self._thought: list[str] = []
        self._doing = "Working"
        self._running: dict[str, events.ToolExecutionStart] = {}
        self._progress: dict[str, str] = {}  # of the running calls, by id
        self._notices: list[events.Notice] = []  # about the running call, and so to go under its row

    def rows(self, rows: Iterable[str], kind: str = "") -> None:
        """Add rows lazily, after a blank one unless the rows before them were of the same `kind`."""
        self.release_notices()
        apart = self._kind != "start" and (not kind or kind != self._kind)
        self._screen.write(_after_a_blank(rows) if apart else rows)
        self._kind = kind

    def say(self, text: str, level: events.Level = "info") -> None:
        self.rows(self._said(text, level), "steps")

    def answer(self, text: str) -> None:
        """Show a slash command's output."""
        lines, width = visible(text).rstrip("\n").split("\n"), self._screen.width
        self.rows(row for line in lines for row in reflow(line, width))

    def echo(self, text: str, notes: Sequence[str] = ()) -> None:
        width, text = self._screen.width - 2, self._hide_keys(self._screen.pastes.collapsed(text))
        rows = wrap(text[: _ECHO_ROWS * width * 2], width)
        if len(rows) > _ECHO_ROWS:
            notes = [f"… {count(len(text), 'character')} in all", *notes]
        rows = [self._style.bold(row) for row in rows[:_ECHO_ROWS]]
        rows += (self._style.dim(row) for note in notes for row in wrap(note, width))
        self.rows(marked(self._style.cyan("›"), rows))

    def open(self, result: Result) -> None:
        self.rows(self._result_rows.whole(result))

    def replay(self) -> None:
        """Show the end of a resumed conversation. The results before that can still be opened."""
        past, calls = self._session.messages, dict[str, events.ToolExecutionStart]()
        if (earlier := len(past) - _REPLAYED) > 0:
            self.say(f"after {count(earlier, 'earlier message')}, which /dump copies")
        for index, message in enumerate(past):
            is_shown = index >= earlier
            if messages.is_typed(message) and is_shown:
                self.echo(messages.typed_text(message))
            elif isinstance(message, ToolResult) and (call := calls.pop(message.tool_call_id, None)):
                result = self._numbered(call, message)
                if is_shown:
                    self.rows(self._result_rows.brief(result), "steps")
            elif isinstance(message, messages.AssistantMessage):
                calls |= {call.id: self._session.describe(call) for call in message.calls}
                if is_shown:
                    self._thought = [p.thinking for p in message.content if isinstance(p, messages.Thinking)]
                    self._write(messages.text_of(message))
                    self._end_reply()

    def show(self, event: events.Event) -> None:
        match event:
            case events.MessageUpdate(assistant_message_event=change) if change.type.startswith("text"):
                self._doing = "Writing"
                self._write(change.delta if change.type == "text_delta" else "")
            case events.MessageUpdate(assistant_message_event=change) if change.type == "thinking_delta":
                self._doing = "Thinking"
                self._thought.append(change.delta)
            case events.MessageUpdate(assistant_message_event=change) if change.type == "toolcall_start":
                self._end_reply()
                self._doing = "Writing a tool call"
            case events.MessageEnd(message=messages.AssistantMessage()) | events.AgentEnd():
                self._end_reply()
            case events.ToolExecutionStart():
                self._running[event.tool_call_id] = event
            case events.ToolExecutionUpdate(tool_call_id=id) if id in self._running:
                self._progress[id] = event.partial_result.text
            case events.ToolExecutionEnd():
                self._end_call(event)
            case events.Notice() if any(call.kind != "think" for call in self._running.values()):
                self._notices.append(event)
            case events.Notice():
                self.say(event.message, event.level)
            case events.CommandOutput(syntax="diff"):
                self.rows(patch_rows(event.text, self._screen.width, self._style))
            case events.CommandOutput(syntax="markdown"):
                self._draw(Splitter().finish(event.text))
            case events.CommandOutput():
                self.answer(event.text if "\n" in event.text else self._shorten(event.text))
            case events.AutoRetryStart():
                self._end_reply()
                self.say(retry_line(event), "warning")
            case events.AutoCompactionStart():
                self._doing = "Compacting"
            case events.AutoCompactionEnd():
                self._doing = "Working"

    def live(self, since: float, height: int) -> list[str]:
        """Draw what is under way, for work that began at `since`."""
        style, width, block = self._style, self._screen.width, self._reply.tail(height)
        tail = self._tail_rows(block.source, width) if block.source.strip() else []
        rows = ["", *tail] if tail and block.spaced else [*tail]
        if self._running and self._kind != "steps":
            rows.append("")
        for id, call in self._running.items():
            rows += self._result_rows.heading(style.dim, call_line(call.tool_name, call.title[:TITLE_LIMIT]))
            lines = self._progress.get(id, "").strip().splitlines()[-3:]
            rows += (style.dim(f"  {clip(printed(line), width - 2)}") for line in lines)
        rows += (row for notice in self._notices[-5:] for row in self._said(notice.message, notice.level))
        if self._thought:
            recent = " ".join("".join(self._thought[-500:])[-2000:].split())
            rows += ["", *(style.dim(row) for row in wrap(recent, width)[-2:])]
        seconds = time.monotonic() - since
        elapsed = f"{seconds // 60:.0f}m {int(seconds % 60)}s" if seconds >= 60 else f"{int(seconds)}s"
        spinner = style.cyan(_SPINNER[int(seconds * 10) % len(_SPINNER)])
        return [*rows, "", f"{spinner} {style.dim(clip(f'{self._doing} {elapsed} · Esc stops', width - 2))}"]

    @property
    def is_delegating(self) -> bool:
        return any(call.kind == "think" for call in self._running.values())

    @contextmanager
    def shell(self, command: str) -> Iterator[Callable[[str], None]]:
        """Show the user's own command while it runs. The last text that is reported stays, whole."""
        self._running[_SHELL] = events.ToolExecutionStart(_SHELL, "!", {}, command)
        self._progress[_SHELL] = ""
        try:
            yield lambda text: self._progress.update({_SHELL: text})
        finally:
            del self._running[_SHELL]
            if text := self._progress.pop(_SHELL):
                self.rows(map(printed, text.rstrip("\n").split("\n")))
            self.release_notices()

    def _said(self, text: str, level: events.Level) -> list[str]:
        rows = wrap(self._shorten(text), self._screen.width - 2)
        return [self._style.for_level(level)(row) for row in marked(_MARKS[level], rows)]

    def release_notices(self) -> None:
        """Show the notices that wait for a call to end, since something else comes first."""
        notices, self._notices = self._notices, []
        for notice in notices:
            self.say(notice.message, notice.level)

    def _write(self, text: str) -> None:
        self._end_thought()
        self._draw(self._reply.feed(text))

    def _end_reply(self) -> None:
        self._draw(self._reply.finish())
        self._end_thought()
        self._reply, self._doing = Splitter(), "Working"

    def _end_thought(self) -> None:
        thought, self._thought = "".join(self._thought).strip(), []
        if thought:
            result = self._numbered(_REASONING, ToolResult("", "", (Text(thought),), False))
            self.rows(self._result_rows.reasoning(result), "steps")

    def _draw(self, blocks: list[MarkdownBlock]) -> None:
        for block in blocks:
            self._kind = "" if block.spaced else self._kind
            self.rows(self._painted(block.source), "reply")

    def _painted(self, source: str) -> Iterator[str]:
        """Draw Markdown, but only once the screen asks for its first row."""
        from cuecard.hosts.terminal.markdown import painter

        yield from painter(self._style.colour).rows(source, self._screen.width)

    def _numbered(self, call: events.ToolExecutionStart, message: ToolResult, *diffs: FileChange) -> Result:
        self.results.append(Result(len(self.results) + 1, call, message, diffs))
        return self.results[-1]

    def _end_call(self, event: events.ToolExecutionEnd) -> None:
        id = event.tool_call_id
        call = self._running.pop(id, events.ToolExecutionStart(id, event.tool_name, {}))
        self._progress.pop(id, None)
        message = message_of(messages.ToolCall(id, event.tool_name, {}), event.result)
        result = self._numbered(call, message, *event.result.diffs)
        notices, self._notices = self._notices, []
        rows = self._result_rows.brief(result, was_shown=id in self.shown_calls)
        self.rows(rows + [row for each in notices for row in self._said(each.message, each.level)], "steps")
        self.shown_calls.discard(id)


def _after_a_blank(rows: Iterable[str]) -> Iterator[str]:
    for index, row in enumerate(rows):
        if not index:
            yield ""
        yield row
