"""What each key does, over prompt_toolkit's Emacs bindings."""

import time
from collections.abc import Callable

from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.key_binding import KeyPressEvent
from prompt_toolkit.keys import Keys

from cuecard.hosts.terminal.console import Console

HELP = [
    ["Enter", "Send. During a turn, steer it: the message goes in after the current step"],
    ["Ctrl-Q", "During a turn, queue the message until the agent has finished"],
    ["Alt-Enter", "New line; so does Ctrl-J, or Enter after a backslash"],
    ["Esc", "Stop the turn, or close a list; so does Ctrl-C"],
    ["Tab", "Complete a command or a path"],
    ["Shift-Tab", "Switch to plan mode, and on through the approval modes"],
    ["↑ ↓ Ctrl-R", "Earlier input, and a search of it"],
    ["Ctrl-G", "Edit the input in $VISUAL or $EDITOR"],
    ["Ctrl-O", "Show the last result whole, and again for the one before"],
    ["Ctrl-V", "Attach the image on the clipboard"],
    ["Ctrl-D", "Quit"],
    ["@PATH", "Attach a file, its lines as @PATH:10-20, a folder or an image"],
    ["!COMMAND", "Run a command yourself; the model is told its output"],
]
BRIEF_HELP = "Esc interrupts · Shift-Tab plans · @PATH attaches · !COMMAND · /help keys"
_TWICE_SECONDS = 2
_DOUBLE_ESCAPE_SECONDS = 1


def bind_keys(console: Console, accept: Callable[[str, bool], None], interrupt: Callable[[], bool]) -> None:
    """`accept(text, steer)` takes an entered line. `interrupt()` says whether there was anything to stop."""
    screen, buffer, add = console.screen, console.screen.buffer, console.screen.keys.add
    pastes, view = screen.pastes, console.view
    typing, asking = ~is_searching, Condition(lambda: screen.question is not None)
    interrupted_at = escaped_at = 0.0
    opened = known = 0  # the result that Ctrl-O opened last, and how many there were then

    @add("enter", filter=typing)
    def enter(event: KeyPressEvent) -> None:
        question, state = screen.question, buffer.complete_state
        if question and question.enter():
            screen.clear_input()
        elif state and state.current_completion and not state.current_completion.text.startswith("/"):
            buffer.complete_state = None
            buffer.insert_text("" if buffer.document.char_before_cursor == "/" else " ")
        elif buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            send(event)

    @add("c-q", filter=typing)
    def send(event: KeyPressEvent) -> None:
        if text := buffer.text.strip():
            screen.clear_input(remember=True)
            accept(pastes.expanded(text), event.key_sequence[0].key != "c-q")

    @add("escape", "enter", filter=typing)
    @add("c-j", filter=typing)
    def new_line(event: KeyPressEvent) -> None:
        buffer.insert_text("\n")

    @add("escape", filter=typing)
    def escape(event: KeyPressEvent) -> None:
        nonlocal escaped_at
        is_second, escaped_at = time.monotonic() - escaped_at < _DOUBLE_ESCAPE_SECONDS, 0.0
        if buffer.complete_state:
            buffer.cancel_completion()
        elif interrupt() or buffer.text:
            return
        elif not is_second:
            escaped_at = time.monotonic()
        elif command := console.session.shortcuts.get("Esc Esc"):
            accept(command, False)

    @add("c-c", filter=typing)
    def control_c(event: KeyPressEvent) -> None:
        nonlocal interrupted_at
        if interrupt():
            return
        if buffer.text:
            screen.clear_input()
        elif time.monotonic() - interrupted_at < _TWICE_SECONDS:
            screen.close()
        else:
            interrupted_at = time.monotonic()
            console.status.flash("Ctrl-C again to quit", _TWICE_SECONDS)

    @add("tab", filter=typing & ~asking)
    def complete(event: KeyPressEvent) -> None:
        if (state := buffer.complete_state) and len(state.completions) == 1:
            buffer.apply_completion(state.completions[0])
            buffer.start_completion()  # into a directory
        elif state:
            buffer.complete_next()
        else:
            buffer.start_completion(insert_common_part=True)

    @add("down", filter=asking)
    @add("up", filter=asking)
    def move(event: KeyPressEvent) -> None:
        if screen.question:
            screen.question.move(1 if event.key_sequence[0].key == "down" else -1)

    @add("c-g", filter=typing)
    @add("c-x", "c-e", filter=typing)
    def edit(event: KeyPressEvent) -> None:
        buffer.text = pastes.expanded(buffer.text)
        console.spawn(console.edit_input())

    @add(Keys.BracketedPaste, filter=typing)
    def paste(event: KeyPressEvent) -> None:
        buffer.insert_text(pastes.shown(event.data, at_start=not buffer.document.text_before_cursor.strip()))

    def label_before_cursor() -> str:
        return pastes.label_ending(buffer.document.text_before_cursor)

    @add("backspace", filter=typing & Condition(lambda: bool(label_before_cursor())))
    def remove_label(event: KeyPressEvent) -> None:
        buffer.delete_before_cursor(len(label_before_cursor()))

    @add("c-v", filter=typing)
    def image(event: KeyPressEvent) -> None:
        console.spawn(console.paste_image())

    @add("c-o")
    def open_result(event: KeyPressEvent) -> None:
        nonlocal opened, known
        if not (results := view.results):
            view.say("no tool has run yet")
            return
        goes_back = event.is_repeat and known == len(results)
        opened, known = (opened - 1 if goes_back else -1) % len(results), len(results)
        view.open(results[opened])

    add("c-d", filter=typing & Condition(lambda: not buffer.text))(lambda _: screen.close())
    add("s-tab", filter=Condition(lambda: not buffer.complete_state))(lambda _: console.status.next_mode())
    add("c-z")(lambda _: screen.app.suspend_to_background())
