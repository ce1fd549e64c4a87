"""What the model is shown of a program: where it stands, its stack, its variables and its output."""

from contextlib import suppress
from pathlib import Path

from cuecard.base.files import Unreadable, inside, read_text, real
from cuecard.base.framing import PeerError
from cuecard.bundled.debug.session import Frame, Session
from cuecard.extension.context import Context
from cuecard.extension.results import Output
from cuecard.extension.toolkit.pages import first_rows

MAX_FRAMES, MAX_VARIABLES = 50, 100
_MAX_VALUE, _MAX_LINE, _MAX_NEW_OUTPUT = 200, 200, 2000


async def state(ctx: Context, session: Session) -> Output:
    """Say where the program stands, with its local variables and its new output."""
    if stop := session.stop:
        session.shown_stop = stop
        frame = next(iter(await frames(session)), None)
        rows = [summary := f"Stopped ({stop.reason}){f' at {_place(ctx, frame)}' if frame else ''}"]
        if stop.reason in ("exception", "signal"):
            rows.append(": ".join(filter(None, (stop.text, stop.description))))
        if frame:
            rows.append(_source_line(ctx, frame))
            with suppress(PeerError):  # before the program's own code, a frame may have no scope
                rows += ["Locals:", *(f"  {row}" for row in await local_variables(ctx, session, frame.id))]
    elif session.has_ended:
        status = "" if session.exit_status is None else f" with status {session.exit_status}"
        if not session.exit_status and session.shown_stop and session.shown_stop.reason == "signal":
            status = " after a signal"  # for which gdb gives the status 0
        rows = [summary := f"The program ended{status}."]
    else:
        rows = [summary := "The program is still running.", "Use continue to wait, pause or terminate."]
    return Output.of("\n".join(filter(None, [*rows, new_output(ctx, session)])), summary=summary.rstrip("."))


def new_output(ctx: Context, session: Session) -> str:
    text, dropped = session.take_output()
    text = ctx.redact(text).rstrip()
    if dropped or len(text) > _MAX_NEW_OUTPUT:
        return f"The end of its new output (the action output gives more):\n{text[-_MAX_NEW_OUTPUT:]}"
    return f"Output:\n{text}" if text else ""


async def frames(session: Session) -> list[Frame]:
    arguments = {"threadId": await session.thread_id(), "levels": MAX_FRAMES + 1}
    try:
        return (await session.request("stackTrace", arguments)).stack_frames
    except PeerError:
        if session.stop and session.stop.reason == "entry":  # Delve stops before there is any stack
            return []
        raise


async def stack_trace(ctx: Context, session: Session) -> str:
    found = await frames(session)
    rows = [f"frame_id {frame.id}: {_place(ctx, frame)}" for frame in found[:MAX_FRAMES]]
    if len(found) > MAX_FRAMES:
        rows.append("[Deeper frames are left out.]")
    return "\n".join(rows) or "There is no stack yet."


async def local_variables(ctx: Context, session: Session, frame_id: int) -> list[str]:
    scopes = (await session.request("scopes", {"frameId": frame_id})).scopes
    local = [scope for scope in scopes if scope.presentation_hint in ("arguments", "locals")]
    chosen = local or [scope for scope in scopes[:1] if scope.presentation_hint != "registers"]
    return await variables(ctx, session, *(scope.variables_reference for scope in chosen))


async def variables(ctx: Context, session: Session, *references: int) -> list[str]:
    rows = []
    for reference in references:
        for each in (await session.request("variables", {"variablesReference": reference})).variables:
            value = " ".join(ctx.redact(each.value).splitlines())
            value = value if len(value) <= _MAX_VALUE else f"{value[:_MAX_VALUE]}…"
            rows.append(f"{each.name} = {value}{reference_note(each.variables_reference)}")
    return first_rows(rows, MAX_VARIABLES) or ["(none)"]


def reference_note(reference: int) -> str:
    return f"  [variable_ref {reference}]" if reference else ""


def _place(ctx: Context, frame: Frame) -> str:
    if frame.source and frame.source.path:
        return f"{ctx.shorten(frame.source.path)}:{frame.line} in {frame.name}"
    return frame.name


def _source_line(ctx: Context, frame: Frame) -> str:
    """Quote the line that runs next, where `read` could do so without asking."""
    path = real(ctx.path(frame.source.path)) if frame.source and frame.source.path else Path("/")
    if frame.line > 0 and inside(path, ctx.root) and not ctx.withheld(path, "search"):
        with suppress(Unreadable, IndexError):
            line = read_text(path).text.split("\n")[frame.line - 1]
            return f"{frame.line}\t{ctx.redact(line)[:_MAX_LINE]}"
    return ""
