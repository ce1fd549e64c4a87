"""The terminal itself: rows that go into the scrollback for good, and a live part under them."""

import asyncio
import io
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stderr, redirect_stdout

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.key_binding.key_processor import KeyProcessor
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import ConditionalContainer, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.processors import HighlightIncrementalSearchProcessor, TabsProcessor
from prompt_toolkit.layout.screen import Screen as Frame
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.widgets import SearchToolbar

from cuecard.base.style import style_for, visible
from cuecard.base.style import width as columns
from cuecard.extension.decisions import Choice
from cuecard.hosts.terminal.input_line import Excerpt, Pastes
from cuecard.hosts.terminal.question import Dialog, choice_rows
from cuecard.hosts.terminal.text import clip

_ESCAPE_SECONDS = 0.03  # how long Esc waits to see if it starts another key
_WRITING_SECONDS, _WRITING_ROWS = 0.03, 1000  # limits for one frame, so that keys are still read
_HOLD, _RELEASE = "\x1b[?2026h", "\x1b[?2026l"  # the terminal shows a frame whole, so nothing flickers


class Screen:
    """`activity(height)` gives the live rows above the input line, and `status()` those under it.

    No rule or box is drawn above the input line, since a narrowed window would rewrap it into litter.
    """

    def __init__(
        self, buffer: Buffer, activity: Callable[[int], list[str]], status: Callable[[], list[str]]
    ) -> None:
        self.buffer, self.keys, self.style = buffer, KeyBindings(), style_for(sys.stdout)
        self.pastes = Pastes()
        self._asked: list[Dialog] = []  # the last is in sight, and the others wait behind it
        self._activity, self._status = activity, status
        self._pending: deque[Iterator[str]] = deque()
        self._live: list[str] = []  # the rows above the input line
        self._last_frame: Frame | None = None
        # The size is read once for each frame, so that a resize cannot fall in the middle of one.
        self._measure = Vt100_Output.from_pty(sys.stdout).get_size
        self._size = self._measure()
        self._output = Vt100_Output(sys.stdout, lambda: self._size, enable_bell=False)
        self._output.enable_cpr = False  # nothing here needs the cursor's row, or should wait for it
        self.app: Application[None] = Application(
            self._layout(),
            key_bindings=self.keys,
            output=self._output,
            erase_when_done=True,
            before_render=self._before_frame,
            after_render=self._after_frame,
        )
        self.app.ttimeoutlen = _ESCAPE_SECONDS
        self.app.key_processor.after_key_press += self._time_next_key
        buffer.on_text_changed += lambda _: self.question.typed(buffer.text) if self.question else None

    @property
    def question(self) -> Dialog | None:
        return next((each for each in reversed(self._asked) if not each.answer.done()), None)

    @property
    def width(self) -> int:
        """The usable columns. The last is left out, since terminals differ on when a row wraps."""
        return max(self._size.columns - 1, 12)

    @property
    def height(self) -> int:
        return self._size.rows

    def write(self, rows: Iterable[str]) -> None:
        """Add safe rows to the scrollback, from the next frame on. This is thread-safe."""
        self._pending.append(iter(rows))
        self.app.invalidate()

    def send(self, sequence: str) -> None:
        try:
            self._output.write_raw(sequence)
            self._output.flush()
        except OSError:  # the window has gone, and no later write may fail the clean-up
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._output.fileno())

    def clear(self) -> None:
        """Scroll what is in the window away, so that it is still in the scrollback."""
        self.app.renderer.erase()
        self.flush()
        self.send("\n" * (self._size.rows - 1) + "\x1b[H")

    def clear_input(self, *, remember: bool = False) -> None:
        if remember:  # a label would mean nothing to a later run
            self.buffer.text = self.pastes.expanded(self.buffer.text)
        self.buffer.reset(append_to_history=remember)
        if self.question:
            self.question.typed("")

    def set_input(self, text: str) -> None:
        self.buffer.document = Document(self.pastes.collapsed(text))

    async def ask(self, question: Dialog) -> str | None:
        """Return the value chosen, or None if the question was dismissed."""
        self._asked.append(question)
        self.buffer.cancel_completion()
        question.typed(self.buffer.text)
        self.app.invalidate()
        try:
            return await question.answer
        finally:
            question.close()
            self._asked.remove(question)
            if self.question:
                self.question.reappear(self.buffer.text)
            self.app.invalidate()

    async def run(self) -> None:
        """Run until `close` or a hang-up, and leave the terminal as it was found."""
        try:
            with _Prints(self) as prints, redirect_stdout(prints), redirect_stderr(prints):
                await self.app.run_async(handle_sigint=False, set_exception_handler=False)
        except (EOFError, OSError):
            pass
        finally:
            self.flush()

    def close(self) -> None:
        if self.app.is_running and not self.app.is_done:
            self.app.exit()

    async def caught_up(self) -> None:
        """Wait until no rows wait for the scrollback."""
        while self._pending:
            await asyncio.sleep(0.005)

    def drop_backlog(self) -> None:
        self._pending.clear()

    def flush(self) -> None:
        while self._pending:
            self._write_some()

    def _write_some(self) -> None:
        rows, deadline = list[str](), time.monotonic() + _WRITING_SECONDS
        while self._pending and time.monotonic() < deadline and len(rows) < _WRITING_ROWS:
            if (row := next(self._pending[0], None)) is None:
                self._pending.popleft()
            else:
                rows.append(f"{row}\r\n")
        self.send("".join(rows))

    def _before_frame(self, _: object) -> None:
        self._output.write_raw(_HOLD)
        before, self._size = self._size, self._measure()
        if self._size.columns < before.columns and rewraps(os.environ):
            self._erase_rewrapped_rows()
        if self._pending:
            self.app.renderer.erase()
            self._write_some()
        last, self._live = self._live, self._above()
        # tmux remembers a row's greatest length unless it is erased whole, and rewraps by that.
        if any(columns(new) < columns(old) for old, new in zip(last, self._live, strict=False)):
            self.app.renderer.erase()

    def _after_frame(self, _: object) -> None:
        self._last_frame = self.app.renderer.last_rendered_screen
        self.send(_RELEASE)
        if self._pending:
            self.app.invalidate()

    def _erase_rewrapped_rows(self) -> None:
        """prompt_toolkit erases as many rows as it drew, but a narrowed window has made more of them."""
        if frame := self._last_frame:
            self.app.renderer.erase()
            self._output.write_raw("\r")
            self._output.cursor_up(rows_gained(frame, self.app.layout.current_window, self._size.columns))
            self._output.erase_down()

    def _time_next_key(self, keys: KeyProcessor) -> None:
        after_escape = [press.key for press in keys.key_buffer] == [Keys.Escape]
        self.app.timeoutlen = _ESCAPE_SECONDS if after_escape else 1

    def _layout(self) -> Layout:
        def rows(give: Callable[[], list[str]]) -> Window:
            return Window(FormattedTextControl(lambda: ANSI("\n".join(give()))), dont_extend_height=True)

        search = SearchToolbar(backward_search_prompt="search history: ", ignore_case=True)
        shown = [Excerpt(), HighlightIncrementalSearchProcessor(), TabsProcessor(char1=" ", char2=" ")]
        line = Window(
            BufferControl(self.buffer, shown, search_buffer_control=search.control, preview_search=True),
            height=lambda: Dimension(min=1, max=max(self._size.rows // 3, 1)),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=lambda row, wrap: "  " if row or wrap else ANSI(self.style.cyan("› ")),
        )
        below = ConditionalContainer(rows(self._below), ~is_searching)
        return Layout(HSplit([rows(lambda: self._live), line, search, below], align=VerticalAlign.TOP), line)

    def _above(self) -> list[str]:
        if self._pending:  # nothing may be asked, or shown out of order, before those rows are in sight
            return [*self._activity(1)[-2:], ""]
        room = max(self._size.rows - 4 - min(self.buffer.document.line_count, 8), 4)
        rows = self._activity(room)
        if question := self.question:
            subject = question.subject(self.width) if question.subject else []
            rows += ["", *subject, ""] if subject else [""]
            rows += question.rows(self.width, min(room - 1, 18), self.style)
            if subject and len(rows) > room:  # it does not fit, so show it in the scrollback
                question.subject = None
                self.write(["", *subject])
                return [""]
        return [*rows[-room:], ""]

    def _below(self) -> list[str]:
        if self.question and not self._pending:
            return [self.style.dim(clip(f"  {self.question.hint}", self.width))]
        if state := self.buffer.complete_state:
            choices = [Choice(c.text, c.display_text, c.display_meta_text) for c in state.completions]
            return choice_rows(choices, state.complete_index, self.width, 8, self.style)
        return self._status()


class _Prints(io.StringIO):
    """What an extension prints goes above the input line, and not through it."""

    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self._screen, self._partial = screen, ""

    def write(self, text: str) -> int:
        *lines, self._partial = (self._partial + text).split("\n")
        if lines:
            self._screen.write(map(visible, lines))
        return len(text)

    def fileno(self) -> int:
        return 2  # for a child process that is given sys.stderr

    def close(self) -> None:
        if self._partial:
            self.write("\n")


def rewraps(env: Mapping[str, str]) -> bool:
    """Say whether the terminal breaks its rows again when narrowed. All do but these, which cut them."""
    term = env.get("TERM", "")
    is_xterm = "XTERM_VERSION" in env and term.startswith("xterm")
    return not (is_xterm or term == "linux" or term.partition("-")[0] == "st")


def rows_gained(frame: Frame, input_line: Window, columns: int) -> int:
    """Count the rows that a frame gains above its cursor, when it is broken again at `columns`."""
    cursor = frame.get_cursor_position(input_line)
    ends = (
        max((x + cell.width for x, cell in frame.data_buffer[y].items() if cell.char.strip()), default=1)
        for y in range(cursor.y)
    )
    return sum((end - 1) // columns for end in ends) + max(cursor.x - 1, 0) // columns
