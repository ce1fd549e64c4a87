"""A list to choose from, shown above the input line and answered through it."""

import asyncio
import time
from collections.abc import Sequence

from msgspec import Struct

from cuecard.hosts.terminal.text import clip, wrap
from cuecard.inspection.style import Style
from cuecard.inspection.style import width as columns

SETTLE_SECONDS = 0.35  # keys that come sooner were typed before the question could be read


class Choice(Struct, frozen=True):
    value: str
    label: str
    note: str = ""


class Question:
    """It may appear while the user types, so no single key answers it, and nothing is chosen beforehand.

    An answer is a choice's value or first letter, or the arrow keys, and then Enter. Other text is a message.
    """

    keys = "a letter or ↑↓, then Enter"

    def __init__(self, title: str, choices: Sequence[Choice], *, gives_way: bool = False) -> None:
        self.title, self.choices = title, choices
        self.gives_way = gives_way  # whether sending a message dismisses it
        self.answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._listed = list(choices)
        self._index: int | None = None
        self._text = ""
        self._typed_ahead = False
        self._shown_at: float | None = None

    @property
    def _settled(self) -> bool:
        return self._shown_at is not None and time.monotonic() - self._shown_at >= SETTLE_SECONDS

    def close(self, value: str | None = None) -> None:
        if not self.answer.done():
            self.answer.set_result(value)

    def typed(self, text: str) -> None:
        """The input line has changed."""
        if not self._text:
            self._typed_ahead = not self._settled
        self._text = text
        self._index = None if self._typed_ahead else self._named()

    def move(self, step: int) -> None:
        if self._settled and self._listed:
            start = self._index if self._index is not None else -1 if step > 0 else 0
            self._index = (start + step) % len(self._listed)

    def enter(self) -> str | None:
        """What is to stay in the input line, or None if its text is not for this question."""
        is_answer = self._named() is not None
        if self._index is not None:
            self.close(self._listed[self._index].value)
            return "" if is_answer else self._text
        return "" if is_answer else None  # an answer that came too soon is no message either

    def rows(self, width: int, height: int, style: Style) -> list[str]:
        self._shown_at = self._shown_at or time.monotonic()
        title = [style.bold(row) for row in wrap(self.title, width)]
        choices = self._labelled()
        rows = title + choice_rows(choices, self._index, width, max(height - len(title) - 3, 3), style)
        if self._index is not None and (note := choices[self._index].note) not in "".join(rows[len(title) :]):
            rows += (style.dim(f"  {row}") for row in ["", *wrap(note, width - 2)[:2]])  # it was cut short
        return rows

    def _labelled(self) -> list[Choice]:
        return [Choice(c.value, f"{c.value[0]}  {c.label}", c.note) for c in self._listed]

    def _named(self) -> int | None:
        word = self._text.strip().lower()
        return next((i for i, c in enumerate(self._listed) if word in (c.value, c.value[0])), None)


class Picker(Question):
    """One that the user asked for. Typing narrows the list."""

    keys = "type to filter · ↑↓ · Enter · Esc closes"

    def __init__(self, title: str, choices: Sequence[Choice], start: str | None = None) -> None:
        super().__init__(title, choices)
        self._index = next((i for i, choice in enumerate(choices) if choice.value == start), 0)

    @property
    def _settled(self) -> bool:
        return True

    def typed(self, text: str) -> None:
        if text != self._text:
            words, self._text, self._index = text.casefold().split(), text, 0
            self._listed = [c for c in self.choices if all(word in c.label.casefold() for word in words)]

    def enter(self) -> str | None:
        if self._listed:
            self.close(self._listed[self._index or 0].value)
        elif self._text.startswith("/"):  # a command, typed as if the list were not there
            self.close()
            return None
        return ""

    def _labelled(self) -> list[Choice]:
        return self._listed or [Choice("", "Nothing matches.")]


class Blank(Question):
    """One whose answer is whatever is typed."""

    keys = "Enter sends it, even if empty"

    def __init__(self, title: str) -> None:
        super().__init__(title, ())

    def enter(self) -> str | None:
        self.close(self._text.strip())
        return ""


def choice_rows(
    choices: Sequence[Choice], index: int | None, width: int, height: int, style: Style
) -> list[str]:
    """As many as fit, around the one that is marked."""
    room = len(choices) if len(choices) <= height else max(height - 1, 1)
    first = max(0, min((index or 0) - room // 2, len(choices) - room))
    shown = choices[first : first + room]
    column = max((columns(choice.label) + 2 for choice in shown if choice.note), default=0)
    rows = []
    for number, choice in enumerate(shown, first):
        gap = " " * (column - columns(choice.label))
        row = clip(f"{choice.label}{gap}{choice.note}".rstrip(), width - 2)
        label, note = row[: len(choice.label)], style.dim(row[len(choice.label) :])
        rows.append(f"{style.cyan(f'❯ {label}')}{note}" if number == index else f"  {label}{note}")
    if room < len(choices):
        rows.append(style.dim(f"  {first + 1}–{first + room} of {len(choices):,}"))
    return rows
