"""The `debug` tool: its arguments, what they mean to the guards, and what each action does."""

import asyncio
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from cuecard.base.files import Unreadable, read_text, real
from cuecard.base.framing import PeerError
from cuecard.bundled.debug import views
from cuecard.bundled.debug.adapters import Adapters
from cuecard.bundled.debug.session import Breakpoints, Place, Session
from cuecard.extension.context import Context
from cuecard.extension.events import CheckedCall, Event
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import Answer, Rig
from cuecard.extension.tools import Arguments, tool_from

Action = Literal[
    "launch",
    "set_breakpoint",
    "remove_breakpoint",
    "continue",
    "step_over",
    "step_in",
    "step_out",
    "pause",
    "stack_trace",
    "variables",
    "evaluate",
    "output",
    "terminate",
]
MAX_WAIT = 600  # seconds
_STEPS = {"continue": "continue", "step_over": "next", "step_in": "stepIn", "step_out": "stepOut"}


def register(rig: Rig) -> None:
    debugger = Debugger(rig)
    tool = tool_from(
        debugger.debug,
        access="exec",
        paths=lambda ctx, given: [given[name] for name in ("program", "cwd", "file") if given.get(name)],
        kind="execute",
        standard=True,
        is_offered=debugger.has_adapter,
        title=_title,
        command=_command,
        read_only=lambda ctx, given: given["action"] not in _STEPS and not _runs_new_code(given),
    )
    rig.add_tool(replace(tool, check=lambda given: _complete(tool.check(given))))
    rig.policy(debugger.allow_what_was_approved)
    rig.on("session_end", debugger.end_session)


def _complete(given: Arguments) -> Arguments:
    if given["action"] == "launch" and bool(given.get("program")) == bool(given.get("module")):
        raise ToolError("launch needs either `program`, or `module` for a Python module.")
    if given["action"] == "evaluate" and not given.get("expression", "").strip():
        raise ToolError("evaluate needs `expression`.")
    return given


def _runs_new_code(given: Arguments) -> bool:
    """Say whether a call needs a command's approval. Stepping only goes on with what was approved."""
    is_conditional = given["action"] == "set_breakpoint" and bool(given.get("condition"))
    return given["action"] in ("launch", "evaluate") or is_conditional


def _command(given: Arguments) -> str | None:
    """Return the shell command that would run the same program, for the rules about commands to judge."""
    if given.get("action") != "launch":
        return None
    program = str(given.get("program") or "")
    if given.get("module"):
        start = ["python", "-m", given["module"]]
    elif program.endswith((".py", ".go")):
        start = ["python", program] if program.endswith(".py") else ["go", "run", program]
    else:
        start = [program if "/" in program else f"./{program}"]
    return shlex.join(map(str, [*start, *(given.get("args") or ())]))


def _title(given: Arguments) -> str:
    place = f"{given['file']}:{given.get('line')}" if given.get("file") else given.get("function")
    condition = given.get("condition") and f"if {given['condition']}"
    words = (given.get("action"), _command(given), place, condition, given.get("expression"))
    return " ".join(map(str, filter(None, words)))


class Debugger:
    """Debugs one program at a time."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._adapters, self._breakpoints = rig, Adapters(rig), Breakpoints()
        self._has_adapter = False
        self._session: Session | None = None  # it stays after the program's end, for its output
        self._adapter_name = ""
        self._lock = asyncio.Lock()  # subagents share the program

    def has_adapter(self, ctx: Context) -> bool:
        self._has_adapter = self._has_adapter or bool(self._adapters.installed())
        if not self._has_adapter:
            ctx.warn_once("the debugger is on, but no adapter is installed, such as debugpy, gdb or dlv")
        return self._has_adapter

    def allow_what_was_approved(self, ctx: Context, call: CheckedCall) -> Answer:
        is_ours = call.tool_name == "debug" and self._rig.owns_tool("debug")
        return "allow" if is_ours and not _runs_new_code(call.args) else None

    async def end_session(self, ctx: Context, event: Event) -> None:
        await self.end(ctx)
        self._session, self._breakpoints = None, Breakpoints()

    async def debug(
        self,
        ctx: Context,
        action: Annotated[Action, Meta(extra_json_schema={"type": "string"})],  # some APIs insist on a type
        args: Annotated[tuple[Any, ...], Meta(extra_json_schema={"items": {"type": "string"}})] = (),
        program: str = "",
        module: str = "",
        adapter: str = "",
        cwd: str = "",
        file: str = "",
        function: str = "",
        condition: str = "",
        expression: str = "",
        line: int | None = None,
        frame_id: int = 0,
        variable_ref: int = 0,
        timeout: float = 30,
    ) -> Output | str:
        """Debug one program. launch starts `program` (a file) or a Python `module`, stopped on entry.
        A breakpoint is `file` and `line`, or `function`. continue and the steps wait up to `timeout` seconds,
        then show the place and the local variables."""
        async with self._alone(ctx):
            if action == "set_breakpoint":
                return await self._set_breakpoint(ctx, _place_of(ctx, file, line, function), condition)
            if action == "remove_breakpoint":
                return await self._remove_breakpoint(ctx, _place_of(ctx, file, line, function))
            if action == "launch":
                await self._launch(ctx, program, module, list(map(str, args)), adapter, cwd)
            if not ((session := self._session) and session.has_launched):
                raise ToolError("No program is being debugged. Use launch first.")
            if action == "output":
                text, dropped = session.take_output(whole=True)
                note = f"[The first {dropped:,} characters were not kept.]\n" if dropped else ""
                return note + text or "[No output.]"
            if action == "terminate":
                await self.end(ctx)
                return f"The program has ended.\n{views.new_output(ctx, session)}".rstrip()
            if action in ("stack_trace", "variables", "evaluate"):
                return await _inspect(ctx, session, action, frame_id, variable_ref, expression)
            if action == "pause" and self._live and not session.stop:
                await session.request("pause", {"threadId": await session.thread_id()})
            # A stop that the model has not seen is shown first.
            if action in _STEPS and session.stop and session.stop is session.shown_stop:
                await session.resume(_STEPS[action])
            await session.wait(min(timeout, MAX_WAIT))
            return await views.state(ctx, session)

    @asynccontextmanager
    async def _alone(self, ctx: Context) -> AsyncIterator[None]:
        """Give sole use of the program. Name an adapter that fails, and release one that has ended."""
        async with self._lock:
            try:
                yield
            except PeerError as error:
                output = views.new_output(ctx, self._session) if self._session else ""
                told = f"The debug adapter {self._adapter_name} {error}\n{output}"
                raise ToolError(told.rstrip()) from None
            finally:
                if (session := self._session) and (session.has_ended or session.connection.failure):
                    await self.end(ctx)

    async def end(self, ctx: Context) -> None:
        if self._session:
            ctx.status(None)
            await self._session.end()

    @property
    def _live(self) -> Session | None:
        return self._session if self._session and not self._session.has_ended else None

    async def _launch(
        self, ctx: Context, file: str, module: str, args: list[str], name: str, at: str
    ) -> None:
        cwd, program = real(ctx.path(at)), real(ctx.path(file)) if file else None
        if program and not os.path.exists(program):
            raise ToolError(f"{program} does not exist. `program` is a file; its arguments go in `args`.")
        adapter = self._adapters.choose(name, program)
        arguments: dict[str, Any] = {"program": str(program)} if program else {"module": module}
        arguments |= {"request": "launch", "args": args, "cwd": str(cwd)}
        defaults = adapter.entry.launch_defaults
        if adapter.name == "debugpy" and (python := self._adapters.python(cwd)):
            defaults = {"python": str(python)} | defaults
        if adapter.name == "dlv":  # by default it leaves the built program in the project
            defaults = {"output": str(ctx.session.storage() / "debug-build")} | defaults
            if program and program.is_file() and program.suffix != ".go":
                defaults["mode"] = "exec"
        await self.end(ctx)
        self._session, self._adapter_name = None, adapter.name
        session = self._session = await Session.start(ctx, adapter, cwd)
        try:
            await session.launch(defaults | arguments, self._breakpoints)
        except BaseException:
            session.connection.close("was stopped")
            raise
        ctx.status(f"debugging {module or file}")

    async def _set_breakpoint(self, ctx: Context, place: Place, condition: str) -> str:
        if place[0]:
            try:
                total = len(read_text(place[0]).text.removesuffix("\n").split("\n"))
            except Unreadable as error:
                raise ToolError(f"{ctx.shorten(place[0])} {error}.") from None
            if not 1 <= place[1] <= total:
                raise ToolError(f"{ctx.shorten(place[0])} has no line {place[1]}; its last is {total}.")
        placed = await self._breakpoints.set(self._live, place, condition)
        if not placed:
            return f"The next launch will have a breakpoint at {_name_of(ctx, place)}."
        if not placed.verified:
            cause = placed.message.strip().rstrip(".") or "that code is not loaded yet"
            return f"The breakpoint at {_name_of(ctx, place)} is not in force: {cause}."
        moved = f", moved to line {placed.line}" if place[0] and placed.line not in (None, place[1]) else ""
        return f"Breakpoint set at {_name_of(ctx, place)}{moved}."

    async def _remove_breakpoint(self, ctx: Context, place: Place) -> str:
        if await self._breakpoints.remove(self._live, place):
            return f"Removed the breakpoint at {_name_of(ctx, place)}."
        others = ", ".join(_name_of(ctx, each) for each in self._breakpoints.conditions) or "none"
        raise ToolError(f"There is no breakpoint at {_name_of(ctx, place)}. The breakpoints are: {others}.")


async def _inspect(ctx: Context, session: Session, action: str, frame: int, reference: int, code: str) -> str:
    if not session.stop:
        state = "has ended" if session.has_ended else "is running. Use pause first"
        raise ToolError(f"The program {state}.")
    if action == "stack_trace":
        return await views.stack_trace(ctx, session)
    if action == "variables" and reference:
        return "\n".join(await views.variables(ctx, session, reference))
    if not (known := await views.frames(session)):
        raise ToolError("There is no stack yet. Set a breakpoint, and continue.")
    frame = frame or known[0].id  # 0 is how many models say "the top frame", or leave the argument out
    if action == "variables":
        return "\n".join(await views.local_variables(ctx, session, frame))
    # In the context "repl", gdb would take the expression for one of its own commands.
    context = "repl" if session.adapter.name == "debugpy" else "watch"
    value = await session.request("evaluate", {"expression": code, "frameId": frame, "context": context})
    text = value.result + views.reference_note(value.variables_reference)
    return "\n".join(filter(None, [text, views.new_output(ctx, session)])) or "Done."


def _place_of(ctx: Context, file: str, line: int | None, function: str) -> Place:
    if file and line is not None:
        return real(ctx.path(file)), line
    if function:
        return None, function
    raise ToolError("Give `file` and `line`, or `function`.")


def _name_of(ctx: Context, place: Place) -> str:
    return f"{ctx.shorten(place[0])}:{place[1]}" if place[0] else str(place[1])
