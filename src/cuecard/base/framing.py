"""JSON messages behind a Content-Length header, as language servers and debug adapters exchange them."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from cuecard.base.capture import Tail
from cuecard.base.files import MIB
from cuecard.base.processes import Process

MESSAGE_LIMIT = 32 * MIB
_BATCH = 100  # messages that are read before the rest of the program gets a turn

Message = dict[str, Any]


class PeerError(Exception):
    """The other program refused a request or failed. The message goes after its name, as in "exited"."""


class Connection:
    """Talks to a child process, through its standard streams or through a socket that it listens on."""

    def __init__(self, process: Process, receive: Callable[[Message], None], closed: Callable[[], None]):
        self.failure = ""  # why it is closed, once it is
        self._process, self._receive, self._closed = process, receive, closed
        self._writer = process.stdin
        self._replies: dict[int, asyncio.Future[Message | None]] = {}
        self._last_id = 0
        self._log = Tail(2000)
        self._tasks = [asyncio.create_task(self._keep_log())]

    def open(self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None) -> None:
        """Start reading. With a socket's `streams`, the process's stderr must be merged into its stdout."""
        reader, self._writer = streams or (self._process.stdout, self._process.stdin)
        self._tasks.append(asyncio.create_task(self._read(reader)))

    def next_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def send(self, message: Message) -> None:
        """Queue a message. This never waits, so a program that has stopped reading holds nothing up."""
        if self.failure or self._writer.is_closing():
            return
        if self._writer.transport.get_write_buffer_size() > MESSAGE_LIMIT:
            self.close("stopped reading its input")
            return
        body = msgspec.json.encode(message)
        self._writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    async def request(self, id: int, message: Message, seconds: float) -> Message:
        """Send a message, and wait until its answer is passed to `resolve`."""
        waiting: asyncio.Future[Message | None] = asyncio.get_running_loop().create_future()
        self._replies[id] = waiting
        try:
            self.send(message)
            async with asyncio.timeout(seconds):
                reply = None if self.failure else await waiting
        except TimeoutError:
            raise PeerError(f"did not answer within {seconds:g} s") from None
        finally:
            del self._replies[id]
        if reply is None:
            raise PeerError(self.failure)
        return reply

    async def until(self, is_done: Callable[[], object], seconds: float) -> None:
        """Wait for a state, for at most `seconds`. Raises PeerError if the program fails first."""
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline:
            if self.failure:
                raise PeerError(self.failure)
            await asyncio.sleep(0.005)

    def resolve(self, id: int, reply: Message | None) -> None:
        if (waiting := self._replies.get(id)) and not waiting.done():
            waiting.set_result(reply)

    def close(self, why: str) -> None:
        """Kill the process, and fail every request with this reason."""
        if not self.failure:
            self.failure = why
            self._process.kill()
            for id in self._replies:
                self.resolve(id, None)
            self._closed()

    async def aclose(self) -> None:
        self.close("was stopped")
        for task in self._tasks:
            task.cancel()
        self._writer.close()
        await self._process.stop()

    async def describe_exit(self) -> str:
        """Say how the process ended, with the last lines that it logged."""
        status = await self._process.wait(0.5)
        await asyncio.wait(self._tasks[:1], timeout=0.2)
        last = " ".join(line.strip() for line in self._log.text().splitlines()[-3:]).strip()
        how = "closed the connection" if status is None else f"exited with status {status}"
        return f"{how}: {last}" if last else how

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while not self.failure:
                for _ in range(_BATCH):
                    self._receive(await _read_message(reader))
                await asyncio.sleep(0.005)
        except (asyncio.IncompleteReadError, OSError):
            self.close(await self.describe_exit())
        except (
            asyncio.LimitOverrunError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
        ) as error:
            self.close(f"sent a message that cannot be read ({error})")

    async def _keep_log(self) -> None:
        stream = self._process.stderr or self._process.stdout
        with suppress(OSError):
            while data := await stream.read(MIB):
                self._log.add(data)
                await asyncio.sleep(0.005)


async def _read_message(reader: asyncio.StreamReader) -> Message:
    header = await reader.readuntil(b"\r\n\r\n")
    if not (length := re.search(rb"(?i)content-length: *(\d{1,12})", header)):
        raise ValueError("it has no Content-Length header")
    if int(length[1]) > MESSAGE_LIMIT:
        raise ValueError(f"it is over the limit of {MESSAGE_LIMIT // MIB} MiB")
    return msgspec.json.decode(await reader.readexactly(int(length[1])), type=Message)
