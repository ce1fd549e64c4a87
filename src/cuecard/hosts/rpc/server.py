"""The process: greet the client, answer each of its lines, and leave nothing running."""

import asyncio
import inspect
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO

import msgspec

from cuecard.base.callbacks import call, run_in_thread
from cuecard.hosts.commands import error_line
from cuecard.hosts.process import DONE, claim_stdin, claim_stdout, run_host
from cuecard.hosts.rpc.commands import COMMANDS
from cuecard.hosts.rpc.connection import RpcSession
from cuecard.hosts.rpc.peer import Peer, Refusal, failure, parse, read_line, success
from cuecard.hosts.wire import Json
from cuecard.loader.flags import Flags

_LAST_WORDS_SECONDS = 1  # after a signal, the client may no longer be reading
MAX_JOBS = 32
_ORDER_SECONDS = 1  # a slow command keeps its place in the order this long; then `abort` must get through


def run(flags: Flags) -> int:
    source, out = claim_stdin(), claim_stdout()
    return run_host(lambda: _serve(flags, source, out))


async def _serve(flags: Flags, source: BinaryIO, out: BinaryIO) -> int:
    peer = Peer(out, on_broken=lambda: conversation.cancel())
    rpc = RpcSession(flags, peer)
    conversation: asyncio.Task[None] = asyncio.create_task(_converse(rpc, source))
    try:
        await conversation
    except asyncio.CancelledError:
        if not peer.broken:
            raise
    finally:
        try:
            await rpc.stop_all()
        finally:
            await rpc.session.aclose()
        if conversation.cancelled():
            with suppress(TimeoutError):
                await asyncio.wait_for(peer.room(0), _LAST_WORDS_SECONDS)
    await peer.room(0)
    return 128 + signal.SIGPIPE if peer.broken else DONE


async def _converse(rpc: RpcSession, source: BinaryIO) -> None:
    rpc.greet()
    # One line at a time, and only while the client reads, so a flood waits in its pipe and not in memory.
    while line := await run_in_thread(lambda: read_line(source)):
        if not line.isspace():
            await _take(rpc, line)
        await rpc.peer.room()
    await rpc.turns.stop()
    while rpc.jobs and not rpc.peer.reader_is_gone():
        await asyncio.wait(rpc.jobs, timeout=0.2)


async def _take(rpc: RpcSession, line: bytes) -> None:
    """Give a line exactly one response. Commands take effect in the order in which they were sent."""
    try:
        frame = parse(line)
    except Refusal as error:
        rpc.peer.send(failure(None, "parse", str(error)))
        rpc.peer.fail_pending(line, str(error))
        return
    match frame:
        case {"type": "host_tool_result" | "host_tool_update"}:
            rpc.peer.deliver(frame)
        case {"type": "extension_ui_response"}:
            rpc.dialogs.answered(frame)
        case {"type": "bash" | "compact"}:
            await _start_job(rpc, frame, 0)
        case {"type": "set_model" | "prompt" | "steer" | "follow_up"} if not rpc.busy:
            await _start_job(rpc, frame, _ORDER_SECONDS)  # it may wait for a key command
        case {"type": str(), "message": str(text)} if rpc.session.find_command(text):
            await _start_job(rpc, frame, _ORDER_SECONDS)
        case {"type": str()}:
            await _answer(rpc, frame)
        case _:
            rpc.peer.send(failure(frame.get("id"), "parse", "a command needs a `type`, as a string"))


async def _start_job(rpc: RpcSession, frame: Json, seconds: float) -> None:
    if len(rpc.jobs) >= MAX_JOBS:
        error = f"{MAX_JOBS} commands are running, which is the limit"
        rpc.peer.send(failure(frame.get("id"), frame["type"], error, "session_busy"))
        return
    job = asyncio.create_task(_answer(rpc, frame))
    rpc.jobs[job] = frame["type"]
    job.add_done_callback(rpc.jobs.pop)
    await asyncio.wait([job], timeout=seconds)


async def _answer(rpc: RpcSession, frame: Json) -> None:
    id, command = frame.get("id"), frame["type"]
    given = {name: value for name, value in frame.items() if value is not None} | {"frame": frame}
    try:
        if not (handler := COMMANDS.get(command)):
            raise Refusal(f"Unknown command: {command}")
        try:
            arguments = msgspec.structs.astuple(msgspec.convert(given, _fields_of(handler)))
        except msgspec.ValidationError as error:
            raise Refusal(f"Bad {command} command: {error}") from None
        rpc.peer.send(success(id, command, await call(handler, rpc, *arguments)))
    except asyncio.CancelledError:
        rpc.peer.send(failure(id, command, "the command was aborted"))
        raise
    except Exception as error:
        code = error.code if isinstance(error, Refusal) else None
        rpc.peer.send(failure(id, command, error_line(rpc.session, error), code))


@cache
def _fields_of(handler: Callable[..., Any]) -> type[msgspec.Struct]:
    """Make a struct of a handler's parameters. One named `frame` gets the whole command."""
    _, *wanted = inspect.signature(handler).parameters.values()
    fields = [
        (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default) for p in wanted
    ]
    return msgspec.defstruct("Command", fields, rename="camel")
