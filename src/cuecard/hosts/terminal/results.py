"""Tool results and the model's reasoning: numbered, so that they can be opened later, and drawn as rows."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from cuecard.base.diffs import each_line
from cuecard.base.style import Style, count
from cuecard.base.style import width as columns
from cuecard.extension.events import ToolExecutionStart
from cuecard.extension.results import FileChange
from cuecard.hosts.output import call_line
from cuecard.hosts.terminal.screen import Screen
from cuecard.hosts.terminal.text import clip, exact, fold_at_spaces, printed, wrap
from cuecard.models.messages import ToolResult, text_of

TITLE_LIMIT = 600  # characters
_DIFF_ROWS = 40
_FAILED_LINES, _PASSED_LINES = 10, 3  # from the end of a command's output
_FIRST_ROWS = 6  # of a report or an error
_HEADING_ROWS = 3


class Result:
    """`diffs` are those of a live call, which may be too long to be saved with its message."""

    def __init__(
        self, number: int, call: ToolExecutionStart, message: ToolResult, diffs: Iterable[FileChange]
    ):
        text, details, traces = text_of(message), message.details, message.traces
        self.number, self.kind, self.title, self.is_error = number, call.kind, call.title, message.is_error
        self.heading = call_line(call.tool_name, call.title[:TITLE_LIMIT], TITLE_LIMIT)
        own = traces[0].length if traces and traces[0].source == "tool" else len(text)
        self.text, self.added = text[:own], text[own:]  # the tool's own, and what hooks then told the model
        saved = [(each["path"], each["diff"]) for each in details.get("diffs", ())]
        self.diffs = [(change.path, change.diff) for change in diffs] or saved
        # These are as in `Output`.
        self.status, self.summary = str(details.get("status", "")), str(details.get("summary", ""))
        self.footer, self.ending = str(details.get("footer", "")), str(details.get("ending", ""))
        self.line_count = lines if isinstance(lines := details.get("lines"), int) else 0

    def lines(self) -> list[str]:
        text = self.text.rstrip("\n").removesuffix(self.footer).strip("\n")
        return text.split("\n") if text else []

    def note(self) -> str:
        """Say in a few words how it went."""
        if self.status:
            return self.status
        if self.diffs:
            patch = "".join(f"\n{diff}" for _, diff in self.diffs)
            return " ".join(sign + str(patch.count("\n" + sign)) for sign in "+-")
        ending, total = self.ending.rstrip(".").lower(), max(self.line_count, len(self.lines()))
        size = count(total, "line") if total > 1 and (ending or not self.is_error) else ""
        return self.summary or " · ".join(filter(None, [ending, size]))


class ResultRows:
    def __init__(self, screen: Screen, shorten: Callable[[str], str]) -> None:
        self._screen, self._style, self._shorten = screen, screen.style, shorten

    def brief(self, result: Result, *, was_shown: bool = False) -> list[str]:
        """`was_shown` says that a question has put the command or the diff into the scrollback."""
        style = self._style
        under, is_whole = ([], True) if was_shown and result.diffs else self._excerpt(result)
        heading = result.heading
        if was_shown and result.kind == "execute":
            heading = f"{heading.partition(' ')[0]} (as above)"
        elif result.kind == "execute" and columns(heading) > (_HEADING_ROWS - 1) * (self._screen.width - 2):
            is_whole = False  # the command may be cut short
        note = " · ".join(filter(None, [result.note(), "" if is_whole else f"/show {result.number}"]))
        paint = style.yellow if result.status else style.red if result.is_error else style.green
        rows = 1 if result.kind == "think" else _HEADING_ROWS
        return [*self.heading(paint, heading, note, rows), *under]

    def reasoning(self, result: Result) -> list[str]:
        text, hint = " ".join(result.text[:1000].split()), f" · /show {result.number}"
        if clip(text, self._screen.width - 2) != text:
            text = clip(text, self._screen.width - 2 - len(hint)) + hint
        return [self._style.dim(f"∴ {text}")]

    def whole(self, result: Result) -> Iterator[str]:
        yield from self.heading(str, result.heading, result.note())
        if "\n" in result.title or len(result.heading) > self._screen.width // 2:
            yield from (self._style.dim(f"  {row}") for row in wrap(result.title, self._screen.width - 2))
        yield from self._diffs(result)
        for line in (result.added if result.diffs else result.text + result.added).strip("\n").splitlines():
            # A program's lines are left to the terminal to wrap, so that they can be copied.
            yield from wrap(line, self._screen.width) if result.kind == "think" else [printed(line)]

    def heading(self, paint: Callable[[str], str], line: str, note: str = "", rows: int = 1) -> list[str]:
        """Draw a call's name in bold, what it is about on at most `rows` rows, and a note."""
        style, room = self._style, self._screen.width - 2
        note = clip(f" · {note}", max(room * 2 // 3, 1)) if note else ""
        shown = list(fold_at_spaces(self._shorten(line), room))
        shown[rows - 1 :] = ["".join(shown[rows - 1 :])] if shown[rows - 1 :] else []
        if len(shown) < rows and columns(shown[-1] + note) > room:
            shown, note = [*shown, ""], note.lstrip()
        shown[-1] = clip(shown[-1], room - len(note))
        name, space, rest = shown[0].partition(" ")
        shown = [f"{paint('●')} {style.bold(name)}{space}{rest}", *(f"  {row}" for row in shown[1:])]
        return [*(row.rstrip() for row in shown[:-1]), shown[-1] + style.dim(note)]

    def _excerpt(self, result: Result) -> tuple[list[str], bool]:
        """Return the rows under a heading, and whether they hold all that a person would look for."""
        lines = result.lines()
        if result.diffs:
            rows = list(islice(self._diffs(result), _DIFF_ROWS + 1))
            is_whole = len(rows) <= _DIFF_ROWS
            return rows if is_whole else [*rows[:-1], self._style.dim("     …")], is_whole
        if result.status == "interrupted":  # only a command's own output has a footer
            rows, is_whole = self._end(lines if result.footer else [], _FAILED_LINES)
            return self._dimmed(rows), is_whole
        if result.status == "held":
            return self._dimmed(["until the model has read its instructions"]), True
        if result.status or (result.is_error and result.kind != "execute"):
            return self._problem(lines), True
        if result.kind == "think":
            return self._start([line for line in lines if line.strip()])
        if result.summary and result.kind != "execute":
            return [], True
        rows, is_whole = self._end(lines, _FAILED_LINES if result.is_error else _PASSED_LINES)
        return [f"  {row}".rstrip() for row in rows] if result.is_error else self._dimmed(rows), is_whole

    def _problem(self, lines: list[str]) -> list[str]:
        """Draw an error's first line. The rest is for the model, unless that line ends in a colon."""
        first = "".join(lines[:1]).removeprefix("Refused: ").removeprefix("Not run: ")
        return self._start([first, *lines[1:]] if first.endswith(":") else [first])[0]

    def _start(self, lines: list[str]) -> tuple[list[str], bool]:
        text = "\n".join(line[:2000] for line in lines[: _FIRST_ROWS + 1])
        rows = wrap(self._shorten(text), self._screen.width - 2)
        is_whole = len(rows) <= _FIRST_ROWS
        return self._dimmed(rows if is_whole else [*rows[: _FIRST_ROWS - 1], "…"]), is_whole

    def _end(self, lines: list[str], limit: int) -> tuple[list[str], bool]:
        shown = [self._shorten(printed(line[-2000:])).expandtabs(4) for line in lines[-limit:]]
        rows = [clip(line, self._screen.width - 2) for line in shown]
        is_whole = len(lines) <= limit and rows == shown
        return rows[1:] if rows[:1] == [""] else rows, is_whole

    def _dimmed(self, rows: list[str]) -> list[str]:
        return [self._style.dim(f"  {row}".rstrip()) for row in rows]

    def _diffs(self, result: Result) -> Iterator[str]:
        for path, diff in result.diffs:
            if result.diffs[1:]:
                yield self._style.bold(clip(f"  {self._shorten(path)}", self._screen.width))
            yield from diff_rows(diff, self._screen.width, self._style)


def diff_rows(diff: str, width: int, style: Style) -> Iterator[str]:
    if not diff:
        return
    old = new = 1
    for index, line in enumerate(each_line(diff)):
        if hunk := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
            old, new = int(hunk[1]), int(hunk[2])
            if index:
                yield style.dim("     …")
            continue
        sign, number = line[:1], str(old if line[:1] == "-" else new)
        paint = {"+": style.green, "-": style.red}.get(sign, style.dim)
        for row in fold_at_spaces(exact(line[1:]), width - 10):
            yield f"{style.dim(f'{number:>6}')} {paint(f'{sign} {row}')}"
            number = "┆"
        old, new = old + (sign != "+"), new + (sign != "-")


def patch_rows(patch: str, width: int, style: Style) -> Iterator[str]:
    """Colour a whole patch, with its headers."""
    # Git's own two lines add nothing where the usual pair of names follows.
    patch = re.sub(
        r"(?m)^diff --git .*\n((?:(?:new|deleted) file mode .*\n)?)index .*\n(?=--- )", r"\n\1", patch
    )
    for line in re.sub(r"\n{3,}", "\n\n", patch).strip("\n").split("\n"):
        paint, sign = style.for_patch_line(line), line[:1] if line[:1] in ("+", "-", " ") else ""
        for index, row in enumerate(fold_at_spaces(exact(line), width - 2)):
            yield paint(f"{sign}┆{row}" if index else row)
