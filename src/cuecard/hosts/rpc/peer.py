"""The link to the client: frames within the protocol's limits, and the pipes that carry them."""

import asyncio
import binascii
import itertools
import json
import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, BinaryIO

from cuecard.extension.events import Level
from cuecard.extension.rig import CommandError
from cuecard.hosts.wire import Json, encode, present

# omp's client agrees to version 2 only if `ready` gives exactly these two numbers.
MAX_LINE = 2**20  # with its newline
MAX_FRAME = 64 * 2**20  # put together from chunks; also the longest line that we read
READY = {
    "type": "ready",
    "protocolVersion": 1,
    "supportedProtocolVersions": [1, 2],
    "maxFrameBytes": MAX_LINE,
    "maxReassembledFrameBytes": MAX_FRAME,
}
BACKLOG = 4 * 2**20  # bytes that the client has not read; above it, we wait
TOO_LARGE = "RPC response exceeded the transport limit"
_SLICE = 2**18
_SHRINKING = ((2**18, 1024), (2**15, 256), (2**11, 64), (2**8, 16))  # characters of a string, items of a list
_LONGEST_ID = 1024


class Refusal(CommandError):
    """A command cannot be carried out. Clients act on the `code`."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


def parse(line: bytes) -> Json:
    """Parse a line into an object whose `id`, if it has one, is fit to echo."""
    if len(line.removesuffix(b"\n")) > MAX_FRAME:
        raise Refusal(f"the line is over the limit of {MAX_FRAME >> 20} MiB")
    try:
        # JavaScript writes half a surrogate pair when it cuts a string. Encoding again replaces that.
        text = json.dumps(json.loads(line.decode("utf-8-sig")), ensure_ascii=False, allow_nan=False)
        frame = json.loads(text.encode(errors="replace"))
    except RecursionError:
        raise Refusal("the line is nested too deeply") from None
    except ValueError as error:
        raise Refusal(f"the line is not JSON in UTF-8: {error}") from None
    if not isinstance(frame, dict):
        raise Refusal("a command must be a JSON object")
    if not isinstance(id := frame.get("id"), str | int | None) or len(str(id)) > _LONGEST_ID:
        raise Refusal(f"`id` must be a string of at most {_LONGEST_ID:,} characters")
    return frame


def success(id: object, command: str, data: Json | None) -> Json:
    return present(id=id, type="response", command=command, success=True, data=data)


def failure(id: object, command: str, error: str, code: str | None = None) -> Json:
    error = error if len(error) <= 4000 else f"{error[:4000]}…"  # it may quote the command
    return present(id=id, type="response", command=command[:200], success=False, error=error, code=code)


class Framer:
    def __init__(self) -> None:
        self.version = 1
        self._chunked = 0

    @property
    def limit(self) -> int:
        """The largest frame that arrives whole."""
        return MAX_FRAME if self.version == 2 else MAX_LINE - 1

    def lines(self, frame: Json) -> Iterator[bytes]:
        data = encode(frame)
        if len(data) >= MAX_LINE and frame["type"] == "agent_end":  # `message_end` has brought each one
            data = encode(frame | {"messages": [], "messageCount": len(frame["messages"])})
        if len(data) > self.limit:
            data = self._smaller(frame)
        if len(data) < MAX_LINE:
            yield data + b"\n"
            return
        self._chunked += 1
        starts = range(0, len(data), _SLICE)
        for index, start in enumerate(starts):
            chunk = {
                "type": "rpc_chunk",
                "chunkId": f"rpc-{self._chunked}",
                "index": index,
                "count": len(starts),
                "byteLength": len(data),
                "data": binascii.b2a_base64(data[start : start + _SLICE], newline=False).decode(),
            }
            yield encode(chunk) + b"\n"

    def _smaller(self, frame: Json) -> bytes:
        if frame["type"] == "response":
            return encode(failure(frame.get("id"), frame["command"], TOO_LARGE))
        for characters, items in _SHRINKING:
            if len(data := encode(_shrunk(frame, characters, items))) <= self.limit:
                return data
        error = "the frame exceeded the transport limit"
        return encode({"type": "rpc_frame_error", "originalType": frame["type"], "error": error})


def _shrunk(value: Any, characters: int, items: int) -> Any:
    if isinstance(value, str) and len(value) > characters:
        return f"{value[:characters]}\n[{len(value) - characters:,} characters are left out of this frame]"
    if isinstance(value, dict):
        return {name: _shrunk(each, characters, items) for name, each in value.items()}
    if isinstance(value, list | tuple):
        kept = [_shrunk(each, characters, items) for each in value[:items]]
        note = {"type": "text", "text": f"[{len(value) - items:,} items are left out of this frame]"}
        return [*kept, note] if len(value) > items else kept
    return value


def read_line(source: BinaryIO) -> bytes:
    """Read a line, or nothing at the end. Of one over the limit, keep only enough to show that it is."""
    line = rest = source.readline(MAX_FRAME + 1)
    while rest and not rest.endswith(b"\n") and len(line) > MAX_FRAME:
        rest = source.readline(2**20)
    return line


class Peer:
    """The client: frames go to it, and some wait for its answer.

    Sending never waits, so `abort` and signals work under a slow reader. Producers wait for `room`.
    A thread does the writing, since the event loop cannot wait on a plain file.
    """

    def __init__(self, out: BinaryIO, on_broken: Callable[[], object]) -> None:
        self.framer, self._out, self._on_broken = Framer(), out, on_broken
        self._ids = (f"cuecard-{number}" for number in itertools.count(1))
        self._waiting: dict[str, asyncio.Queue[Json]] = {}
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        self._moved = asyncio.Event()
        self.backlog = 0
        self.broken = False
        threading.Thread(target=self._pump, args=[asyncio.get_running_loop()], daemon=True).start()

    def send(self, frame: Json) -> None:
        if not self.broken:
            for line in self.framer.lines(frame):
                self.backlog += len(line)
                self._lines.put(line)

    def notify(self, message: str, level: Level = "warning") -> None:
        self.send({"type": "notice", "level": level, "message": message, "source": "rpc"})

    @contextmanager
    def request(self, frame: Json, cancel: Json) -> Iterator[asyncio.Queue[Json]]:
        """Send `frame` and collect what answers it. Leaving with an exception sends `cancel`."""
        id = next(self._ids)
        frame = frame | {"id": id}
        if len(encode(frame)) > self.framer.limit:  # a shortened request would mean something else
            raise Refusal("it is too large to send to the client whole")
        self._waiting[id] = asyncio.Queue()
        self.send(frame)
        try:
            yield self._waiting[id]
        except BaseException:
            self.send(cancel | {"id": next(self._ids), "targetId": id})
            raise
        finally:
            del self._waiting[id]

    def deliver(self, answer: Json) -> None:
        """Pass an answer to whatever waits for it. One that has crossed with our cancel is dropped."""
        if answers := self._waiting.get(answer.get("id", "")):
            answers.put_nowait(answer)

    def fail_pending(self, line: bytes, cause: str) -> None:
        """Fail the request that an unreadable line seems to answer, since no other answer will come."""
        for id, answers in self._waiting.items():
            if any(f'"{id}"'.encode() in end for end in (line[:256], line[-256:])):
                answers.put_nowait({"type": "unreadable", "error": cause})

    async def room(self, most: int = BACKLOG) -> None:
        while self.backlog > most and not self.broken:
            self._moved.clear()
            await self._moved.wait()

    def reader_is_gone(self) -> bool:
        """Say whether the reader has closed the pipe, without writing to it."""
        watch = select.poll()
        watch.register(self._out, 0)
        return any(flags & (select.POLLERR | select.POLLHUP) for _, flags in watch.poll(0))

    def _pump(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                while True:
                    lines = [self._lines.get()]
                    while not self._lines.empty():
                        lines.append(self._lines.get())
                    self._write_all(b"".join(lines))
                    loop.call_soon_threadsafe(self._written, sum(map(len, lines)))
            except OSError:
                loop.call_soon_threadsafe(self._break)

    def _write_all(self, data: bytes) -> None:
        """Write past Python's buffer, whose lock would keep the process from ending while this waits."""
        left = memoryview(data)
        while left:
            try:
                left = left[os.write(self._out.fileno(), left) :]
            except BlockingIOError:
                select.select([], [self._out], [])

    def _written(self, size: int) -> None:
        self.backlog -= size
        self._moved.set()

    def _break(self) -> None:
        self.broken = True
        self._moved.set()
        self._on_broken()
