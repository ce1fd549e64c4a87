"""One program under one debug adapter: the protocol's types, the program's run, and its breakpoints."""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from cuecard.base.capture import Tail
from cuecard.base.display import displayed
from cuecard.base.framing import Connection, Message, PeerError
from cuecard.base.processes import Process, unattended
from cuecard.bundled.debug.adapters import PORT, Adapter
from cuecard.extension.context import Context

REQUEST_SECONDS = 30
LAUNCH_SECONDS = 120  # some adapters compile the program first
OUTPUT_LIMIT = 128 * 1024  # characters
_END_SECONDS = 1

Place = tuple[Path, int] | tuple[None, str]  # a file and a line, or a function


class Shape(Struct, frozen=True, rename="camel"):
    """A type of the protocol, with only the fields that cuecard reads."""


class SourceFile(Shape, frozen=True):
    path: str = ""


class Frame(Shape, frozen=True):
    id: int
    name: str = ""
    line: int = 0
    source: SourceFile | None = None


class Variable(Shape, frozen=True):
    """A variable, or a scope of them."""

    name: str = ""
    value: str = ""
    variables_reference: int = 0
    presentation_hint: object = None  # a scope's is a word


class Placed(Shape, frozen=True):
    """What became of a breakpoint."""

    verified: bool = False
    line: int | None = None
    message: str = ""


class Stop(Shape, frozen=True):
    reason: str = ""
    thread_id: int | None = None
    description: str | None = None
    text: str | None = None


class Filter(Shape, frozen=True):
    filter: str
    default: bool | None = None


class Answer(Shape, frozen=True):
    """The body of any response. Each request fills in fields of its own."""

    threads: list[Frame] = []  # of which only the `id` is read
    stack_frames: list[Frame] = []
    scopes: list[Variable] = []
    variables: list[Variable] = []
    breakpoints: list[Placed] = []
    result: str = ""
    variables_reference: int = 0
    exception_breakpoint_filters: list[Filter] | None = None
    supports_configuration_done_request: bool | None = None


class Session:
    def __init__(self, adapter: Adapter, process: Process) -> None:
        self.adapter = adapter
        self.stop: Stop | None = None  # None while the program runs
        self.shown_stop: Stop | None = None  # the last one that the model was told of
        self.exit_status: int | None = None
        self.has_launched = self.has_ended = False
        self._output, self._taken = Tail(OUTPUT_LIMIT), 0
        self._is_initialized = False
        self.connection = Connection(process, self._receive, lambda: None)

    @classmethod
    async def start(cls, ctx: Context, adapter: Adapter, cwd: Path) -> Self:
        """Start the adapter as a command of the model's, so that a sandbox confines it too."""
        entry, port = adapter.entry, _free_port() if adapter.entry.connect_mode != "stdio" else 0
        args = [arg.replace(PORT, str(port)) for arg in entry.args]
        if port and not any(PORT in arg for arg in entry.args):
            args.append(f"--listen=127.0.0.1:{port}")
        argv, env = [str(adapter.executable), *args], unattended(ctx.env) | entry.env
        process = await ctx.spawn(argv, origin="model", cwd=cwd, env=env, merge_stderr=bool(port))
        session = cls(adapter, process)
        try:
            if port:
                await session._connect(process, port)
            else:
                session.connection.open()
        except BaseException:
            await session.connection.aclose()
            raise
        return session

    async def launch(self, arguments: Message, breakpoints: "Breakpoints") -> None:
        hello = {"clientID": "cuecard", "adapterID": self.adapter.name, "pathFormat": "path"}
        offered = await self.request("initialize", hello | {"linesStartAt1": True, "columnsStartAt1": True})
        # Many adapters answer `launch` only once they are configured, and others fail it before that.
        launching = asyncio.create_task(self.request("launch", arguments, LAUNCH_SECONDS))
        try:
            await asyncio.sleep(0)  # so that it is sent first
            await self.connection.until(lambda: self._is_initialized or _failure(launching), LAUNCH_SECONDS)
            if not _failure(launching):
                await breakpoints.send_all(self)
                if usual := [
                    each.filter for each in offered.exception_breakpoint_filters or () if each.default
                ]:
                    await self.request("setExceptionBreakpoints", {"filters": usual})
                if offered.supports_configuration_done_request:
                    await self.request("configurationDone", {})
            await launching
            self.has_launched = True
        finally:
            if error := _failure(launching):
                raise error  # it says more than what then went wrong in configuring
            launching.cancel()

    async def request(self, command: str, arguments: Message, seconds: float = REQUEST_SECONDS) -> Answer:
        """Raises PeerError."""
        id = self.connection.next_id()
        message = {"seq": id, "type": "request", "command": command, "arguments": arguments}
        reply = await self.connection.request(id, message, seconds)
        if not reply.get("success"):
            match reply:
                case {"body": {"error": {"format": str(cause)}}} | {"message": str(cause)}:
                    raise PeerError(f"answered: {cause.strip()}")
            raise PeerError(f"refused {command}")
        try:
            return msgspec.convert(reply.get("body") or {}, Answer)
        except msgspec.ValidationError as problem:
            raise PeerError(f"gave an answer to {command} that cannot be read ({problem})") from None

    async def thread_id(self) -> int:
        if self.stop and self.stop.thread_id is not None:
            return self.stop.thread_id
        return next((each.id for each in (await self.request("threads", {})).threads), 1)

    async def resume(self, command: str) -> None:
        thread, stop = await self.thread_id(), self.stop
        self.stop = None  # before the request, since the next stop can come ahead of its answer
        try:
            await self.request(command, {"threadId": thread})
        except PeerError:
            self.stop = self.stop or stop
            if not self.has_ended:
                raise

    async def wait(self, seconds: float) -> None:
        """Wait until the program stops or ends, for at most `seconds`."""
        await self.connection.until(lambda: self.stop or self.has_ended, seconds)
        if self.has_ended:
            with suppress(PeerError):
                await self.connection.until(lambda: self.exit_status is not None, 0.1)

    def take_output(self, *, whole: bool = False) -> tuple[str, int]:
        """Return the output since the last call, and how many characters before it were not kept."""
        since, self._taken = 0 if whole else self._taken, self._output.size
        text = self._output.text(since)
        return displayed(text), self._output.size - since - len(text)

    async def end(self) -> None:
        try:
            with suppress(PeerError):
                await self.request("disconnect", {"terminateDebuggee": True}, _END_SECONDS)
        finally:
            self.stop, self.has_ended = None, True
            await self.connection.aclose()

    async def _connect(self, process: Process, port: int) -> None:
        for _ in range(200):
            with suppress(OSError):
                return self.connection.open(await asyncio.open_connection("127.0.0.1", port))
            if await process.wait(0.05) is not None:
                raise PeerError(await self.connection.describe_exit())
        raise PeerError(f"could not be reached on port {port}, as happens in a sandbox with no network")

    def _receive(self, message: Message) -> None:
        body = message.get("body") or {}
        match message.get("type"), message.get("event"):
            case "response", _:
                self.connection.resolve(message["request_seq"], message)
            case "request", _:  # such as for a terminal, or a second session
                about = {"request_seq": message["seq"], "command": message["command"], "success": False}
                self.connection.send({"seq": self.connection.next_id(), "type": "response", **about})
            case _, "initialized":
                self._is_initialized = True
            case _, "stopped":
                self.stop = msgspec.convert(body, Stop)
            case _, "exited":
                self.exit_status = body.get("exitCode")
            case _, "terminated":
                self.stop, self.has_ended = None, True
            case _, "output" if body.get("category") != "telemetry":
                self._output.add(str(body.get("output", "")))


def _failure(task: asyncio.Task[Answer]) -> BaseException | None:
    return task.exception() if task.done() and not task.cancelled() else None


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    return port


class Breakpoints:
    """They outlast a run, so that the next launch has them too."""

    def __init__(self) -> None:
        self.conditions: dict[Place, str] = {}  # empty for one that always stops
        self._moved: dict[Place, Place] = {}  # from where the adapter put one to where it was asked for

    async def set(self, session: Session | None, place: Place, condition: str) -> Placed | None:
        """Add a breakpoint, and return what the adapter made of it if a program is running."""
        earlier = dict(self.conditions)
        self.conditions[place] = condition
        try:
            return (await self._send(session, place[0])).get(place) if session else None
        except PeerError:
            self.conditions = earlier
            raise

    async def remove(self, session: Session | None, place: Place) -> bool:
        asked_for = place if place in self.conditions else self._moved.get(place, place)
        if self.conditions.pop(asked_for, None) is None:
            return False
        if session:
            await self._send(session, place[0])
        return True

    async def send_all(self, session: Session) -> None:
        for file in dict.fromkeys(file for file, _ in self.conditions):
            await self._send(session, file)

    async def _send(self, session: Session, file: Path | None) -> dict[Place, Placed]:
        """Send one file's breakpoints, or all of those on functions. The protocol has no smaller step."""
        places = [place for place in self.conditions if place[0] == file]
        listed: list[Message] = [{"line" if file else "name": place[1]} for place in places]
        for each, place in zip(listed, places, strict=True):
            if self.conditions[place]:
                each["condition"] = self.conditions[place]
        command = "setBreakpoints" if file else "setFunctionBreakpoints"
        arguments: Message = {"breakpoints": listed, **({"source": {"path": str(file)}} if file else {})}
        placed = dict(zip(places, (await session.request(command, arguments)).breakpoints, strict=False))
        self._moved |= {(file, each.line): place for place, each in placed.items() if file and each.line}
        return placed
