"""What shows the session's state: the status line, the approval mode, the window's title and the bell."""

import asyncio
import time

from cuecard.base.callbacks import run_in_thread
from cuecard.base.style import one_line
from cuecard.extension.decisions import ApprovalMode
from cuecard.extension.services import TodoItem
from cuecard.hosts.commands import chosen_model, todos
from cuecard.hosts.terminal.screen import Screen
from cuecard.hosts.terminal.text import clip
from cuecard.inspection.costs import dollars, total_cost
from cuecard.loader.loader import Loader
from cuecard.runtime.compaction import THRESHOLD
from cuecard.sessions.entries import UsageEntry

_TODO_MARKS = {"completed": "✓", "in_progress": "▸", "pending": "○"}
_APPROVAL_MODES = {"yolo": "auto-approve", "sandbox": "sandbox", "always-ask": "always ask"}
_MODES: dict[ApprovalMode, str] = {
    "always-ask": "always ask: edits and commands ask first",
    "write": "edits in the project run unasked, and commands ask first",
    "sandbox": "sandbox: commands run unasked, confined to the project",
    "yolo": "auto-approve: everything runs unasked · Shift-Tab again to pass it by",
}
_SHOWN_SECONDS = 3
_YOLO_DELAY = 1  # so that no call slips through while the user only passes that mode
_WATCHING_SECONDS = 3
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


class Status:
    """The line under the input. Its figures are worked out at events, and not for each frame."""

    def __init__(self, loader: Loader, screen: Screen) -> None:
        self._loader, self._session, self._screen = loader, loader.session, screen
        self._looked_up: dict[UsageEntry, float | None] = {}
        self._context = self._cost = self._flash = self._session_id = ""
        self._nearly_full = False
        self._todos: list[TodoItem] = []
        self._pending_yolo: asyncio.TimerHandle | None = None

    def refresh(self) -> None:
        tokens, spent, self._todos = self._session.tokens, self._session.spent, todos(self._session)
        window = (model := chosen_model(self._session)) and model.context_window
        share = f" ({100 * tokens // window or '<1'}% of {_brief(window)})" if window else ""
        self._context = f"{_brief(tokens)} tokens{share}" if tokens else ""
        self._nearly_full = bool(window and tokens > 0.9 * THRESHOLD * window)
        if self._session.id != self._session_id:
            self._session_id, self._cost = self._session.id, ""
        if spent and not self._unpriced():
            total = total_cost(spent, lambda each: self._looked_up.get(each, each.cost))
            self._cost = "cost unknown" if total is None else dollars(total)
        self._screen.app.invalidate()

    async def look_up_prices(self) -> None:
        """Price the new requests in a thread, since the first look-up is slow."""
        self.refresh()
        if unpriced := self._unpriced():
            price = self._loader.price
            self._looked_up |= await run_in_thread(lambda: {each: price(each) for each in unpriced})
        self.refresh()

    def flash(self, text: str, seconds: float) -> None:
        self._flash = text
        self._screen.app.invalidate()
        if text:
            asyncio.get_running_loop().call_later(seconds, self.flash, "", 0)

    def rows(self) -> list[str]:
        session, style = self._session, self._screen.style
        model = ":".join(filter(None, [session.choices.model or "no model", session.choices.thinking]))
        modes = [f"{mode.name.lower()} mode" for mode, is_on in session.modes if is_on]
        mode = " · ".join(modes) or _APPROVAL_MODES.get(session.context.approval_mode, "")
        parts = [mode, *session.statuses, model, self._context, self._cost, session.title]
        row = clip(self._flash or " · ".join(filter(None, parts)), self._screen.width - 2)
        lead = len(row if self._flash or self._nearly_full else mode)
        return [f"  {style.yellow(row[:lead])}{style.dim(row[lead:])}"]

    def todo_rows(self, height: int) -> list[str]:
        """Draw the model's steps while any is left. A long list is cut around the present one."""
        todos, style, width = self._todos, self._screen.style, self._screen.width
        left = [index for index, item in enumerate(todos) if item.status != "completed"]
        if not left:
            return []
        present = next((index for index in left if todos[index].status == "in_progress"), left[0])
        room = len(todos) if len(todos) <= height else height - 1
        start = max(min(present - 1, len(todos) - room), 0)
        paints = {"completed": style.dim, "in_progress": style.bold}
        rows = [""]
        for item in todos[start : start + room]:
            row = clip(f"  {_TODO_MARKS[item.status]} {item.content}", width)
            rows.append(paints.get(item.status, str)(row))
        if room < len(todos):
            total = f"  … {len(todos) - len(left)} of {len(todos)} done, {len(todos) - room} not shown"
            rows.append(style.dim(clip(total, width)))
        return rows

    def next_mode(self) -> None:
        """Step through the approval modes, with plan and its like after `write`."""
        session = self._session
        declared = {mode.id: f"{mode.name} mode: {mode.description}".lower() for mode, _ in session.modes}
        order: list[str] = list(_MODES)
        order[2:2] = declared
        active = session.active_modes
        current = "yolo" if self._pending_yolo else active[-1] if active else session.context.approval_mode
        chosen = order[(order.index(current) + 1) % len(order)]
        if self._pending_yolo:
            self._pending_yolo.cancel()
        for id in active:
            session.set_mode(id, False)
        if chosen == "yolo":
            self._pending_yolo = asyncio.get_running_loop().call_later(_YOLO_DELAY, self._set_mode, "yolo")
        elif chosen in _MODES:
            self._set_mode(chosen)
        else:
            session.set_mode(chosen, True)
        self.flash(_MODES[chosen] if chosen in _MODES else declared[chosen], _SHOWN_SECONDS)

    def _set_mode(self, mode: ApprovalMode) -> None:
        self._pending_yolo = None
        self._session.context.set_approval_mode(mode)

    def _unpriced(self) -> list[UsageEntry]:
        return [s for s in self._session.spent if s.cost is None and s not in self._looked_up]


def _brief(number: int) -> str:
    if number < 1000:
        return str(number)
    amount, unit = (number / 1e6, "M") if number >= 999_500 else (number / 1e3, "k")
    return f"{amount:.3g}{unit}" if amount >= 100 else f"{round(amount, 1):g}{unit}"


class Attention:
    """Calls a user who may be in another window: by the window's title, the bell or a desktop notice."""

    def __init__(self, loader: Loader, screen: Screen) -> None:
        self._loader, self._session, self._screen = loader, loader.session, screen
        self._title = ""  # as it was last set
        self._turn_began: float | None = None
        self._is_unseen = False  # a long turn has ended, and no key has been pressed since
        self._key_at = time.monotonic()
        screen.app.before_render += self._set_title
        screen.app.key_processor.before_key_press += self._note_key

    def turn_started(self) -> None:
        self._turn_began, self._is_unseen = time.monotonic(), False

    def turn_ended(self, *, was_stopped: bool) -> None:
        began, self._turn_began = self._turn_began, None
        is_long = began and time.monotonic() - began >= self._loader.workspace.settings.terminal.long_turn
        if is_long and not was_stopped:
            self._is_unseen = True
            self._call("The turn has ended")

    def question_waits(self, text: str) -> None:
        """Call the user, unless they have just pressed a key outside a turn and so are watching."""
        if self._turn_began or time.monotonic() - self._key_at > _WATCHING_SECONDS:
            self._call(text)

    def _call(self, why: str) -> None:
        how = self._loader.workspace.settings.terminal.notify
        if how == "desktop":
            notice = f"\x1b]9;{self._name()}: {one_line(self._session.context.redact(why), 200)}\x07"
            if self._loader.flags.env.get("TMUX"):
                notice = "\x1bPtmux;" + notice.replace("\x1b", "\x1b\x1b") + "\x1b\\"
            self._screen.send(notice)
        if how != "none":
            self._screen.send("\x07")

    def close(self) -> None:
        if self._title:
            self._screen.send(f"\x1b]2;\x07{_RESTORE_TITLE}")  # empty, where titles cannot be restored

    def _name(self) -> str:
        return f"cuecard · {one_line(self._session.title or self._session.dirs.cwd.name, 60)}"

    def _note_key(self, _: object) -> None:
        self._is_unseen, self._key_at = False, time.monotonic()

    def _set_title(self, _: object) -> None:
        marks = {"? ": self._screen.question, "● ": self._turn_began, "✓ ": self._is_unseen}
        mark = next((mark for mark, applies in marks.items() if applies), "")
        if self._loader.workspace.settings.terminal.title and (title := mark + self._name()) != self._title:
            self._screen.send(f"{'' if self._title else _SAVE_TITLE}\x1b]2;{title}\x07")
            self._title = title
