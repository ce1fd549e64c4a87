"""What the hosts and subcommands print: events in a line each, text, views and JSON."""

import sys
from typing import BinaryIO

from cuecard.base.files import printable
from cuecard.base.style import one_line, style_for, visible
from cuecard.extension import events
from cuecard.extension.results import TurnResult


def call_line(name: str, title: str, limit: int = 160) -> str:
    """Describe a tool call by what it is about, such as `read src/a.py`."""
    return one_line(f"{name} {title}".strip(), limit)


def retry_line(event: events.AutoRetryStart) -> str:
    wait = f"{event.delay_ms / 1000:.1f} s"
    dropped = "the unfinished reply is discarded; " if event.discarded else ""
    return f"{event.error_message}; {dropped}retry {event.attempt} of {event.max_attempts} in {wait}"


def ending_notice(reply: TurnResult, max_steps: int | None) -> events.Notice | None:
    """Say why a turn ended early, unless the user stopped it."""
    match reply.stop_reason:
        case "length":
            return events.Notice("warning", "the reply was cut off at the model's output limit")
        case "max_steps":
            return events.Notice(
                "warning", f"stopped at --max-steps {max_steps}, before the task was finished"
            )
        case "error" | "blocked" | "violation":
            return events.Notice("error", reply.error or "the turn failed")
    return None


def tell(text: str, level: events.Level = "warning") -> None:
    print(style_for(sys.stderr).for_level(level)(f"cuecard: {one_line(text)}"), file=sys.stderr, flush=True)


def show_notices(event: events.Event) -> None:
    if isinstance(event, events.Notice):
        tell(event.message, event.level)


def write_text(out: BinaryIO, text: str) -> None:
    """Write text as it is to a pipe, and to a terminal with nothing that it would obey."""
    if text:
        write_view(out, (visible(text) if out.isatty() else text).removesuffix("\n"))


def write_json(out: BinaryIO, value: object) -> None:
    import json

    write_view(out, printable(json.dumps(value, indent=2, ensure_ascii=out.isatty())))


def write_view(out: BinaryIO, view: str) -> None:
    """Print a view, which is already safe for a terminal and may hold colours of its own."""
    out.write(view.encode(errors="replace") + b"\n")
    out.flush()
