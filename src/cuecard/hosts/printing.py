"""One prompt and no questions: `cuecard -p` prints the reply, and `--mode json` every event."""

import sys
from collections.abc import Callable, Sequence
from contextlib import aclosing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cuecard.base.files import printable
from cuecard.base.style import one_line, style_for, visible
from cuecard.extension import events
from cuecard.extension.results import TurnResult
from cuecard.extension.run_info import Host
from cuecard.hosts.output import call_line, ending_notice, retry_line, tell, write_text, write_view
from cuecard.hosts.process import CUT_SHORT, DONE, FAILED, INTERRUPTED, VIOLATION, claim_stdout, run_host
from cuecard.loader.extensions import Setup
from cuecard.loader.flags import Flags
from cuecard.loader.loader import Loader
from cuecard.models.messages import AssistantMessage, text_of
from cuecard.runtime.conversation import Listener
from cuecard.runtime.session import Session
from cuecard.sessions.entries import FORMAT_VERSION

_HELD = "held until the model has read its instructions"
_STATUSES = {
    "stop": DONE,
    "length": CUT_SHORT,
    "max_steps": CUT_SHORT,
    "violation": VIOLATION,
    "aborted": INTERRUPTED,
}


def run_text(flags: Flags, text: str, schema: Path | None = None) -> int:
    out = claim_stdout()
    last: AssistantMessage | None = None

    def listen(event: events.Event) -> None:
        nonlocal last
        match event:
            case events.Notice():
                tell(event.message, event.level)
            case events.AutoRetryStart():
                tell(retry_line(event))
            case events.ToolExecutionStart():
                _progress(f"→ {call_line(event.tool_name, event.title)}")
            case events.ToolExecutionEnd(is_error=True, result=result):
                why = one_line(result.footer.strip() or result.text.strip().partition("\n")[0], 300)
                _progress(f"  {_HELD if result.status == 'held' else why}")
            case events.CommandOutput():
                write_text(out, event.text)
            case events.MessageEnd(message=AssistantMessage() as message):
                last = message
                if message.stop_reason == "toolUse" and (said := text_of(message).strip()):
                    _progress(visible(said))
            case events.RuleTriggered() if last and last.stop_reason == "aborted":
                last = None
            case events.AgentEnd() if last and last.stop_reason != "toolUse" and not schema:
                write_text(out, text_of(last))  # here, so that an interrupt keeps what was streamed

    if not schema:
        return _run(lambda: _load(flags, text, listen), text)
    from cuecard.hosts.typed_output import TypedOutput, shape_of_file

    typed = TypedOutput(shape_of_file(schema))

    def print_value(result: TurnResult) -> None:
        typed.finish(result)
        if result.stop_reason == "stop":
            write_text(out, msgspec.json.encode(result.output).decode())

    return _run(lambda: _load(flags, text, listen, [typed.setup]), text, print_value)


def run_json(flags: Flags, text: str) -> int:
    from datetime import UTC, datetime

    from cuecard.hosts.wire import encode, event_json

    out = claim_stdout()

    def start() -> Session:
        def listen(event: events.Event) -> None:
            if isinstance(event, events.Notice) and event.level != "info":
                tell(event.message, event.level)
            if line := event_json(session, event):
                write_view(out, encode(line).decode())

        session = _load(flags, text)
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        header = {"type": "session", "version": FORMAT_VERSION, "id": session.id, "timestamp": now}
        write_view(out, encode(header | {"cwd": printable(session.dirs.cwd)}).decode())
        session.listen(listen)
        return session

    return _run(start, text)


def _load(flags: Flags, text: str, listener: Listener | None = None, setups: Sequence[Setup] = ()) -> Session:
    flags = replace(flags, host=Host(printing=True))
    if not text.startswith("/"):  # the one message is no command, so the built-in ones need not be imported
        return Loader(flags, listener, setups).session
    from cuecard.hosts.commands import load

    return load(flags, listener, setups).session


def _run(
    start: Callable[[], Session], text: str, finish: Callable[[TurnResult], None] = lambda _: None
) -> int:
    """Submit one message, and turn how it ended into an exit status."""

    async def main() -> int:
        async with aclosing(start()) as session:
            finish(reply := await session.submit(text))
            if notice := ending_notice(reply, session.config.max_steps):
                tell(notice.message, notice.level)
            return _STATUSES.get(reply.stop_reason, FAILED)

    if (status := run_host(main)) == INTERRUPTED:
        tell("interrupted")
    return status


def _progress(text: str) -> None:
    print(style_for(sys.stderr).dim(text), file=sys.stderr, flush=True)
