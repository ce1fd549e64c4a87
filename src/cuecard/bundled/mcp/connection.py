"""One server, from its start to its end.

A task of its own holds it open, because the `mcp` package must close in the task that opened, and the
hooks that start and end a session run in different ones.

That package can start a process too, but it does not tell how the process ended, and leaves the process's
own children running. Starting it here also lets it warm up while the package is imported.
"""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from cuecard.base.callbacks import run_in_thread
from cuecard.base.capture import Tail
from cuecard.base.processes import Process, without_keys
from cuecard.bundled.mcp.entries import Failure, Server
from cuecard.extension.context import Context
from cuecard.extension.results import ToolError, start_failure

if TYPE_CHECKING:
    from cuecard.bundled.mcp.client import Session

_GRACE_SECONDS, _CLOSING_SECONDS = 1, 4
_KEPT_CHARACTERS, _LAST_LINES, _LAST_CHARACTERS = 8192, 5, 600

Result = TypeVar("Result")


async def import_client() -> None:
    await run_in_thread(lambda: import_module("cuecard.bundled.mcp.client"))  # it takes a second


class Connection:
    def __init__(
        self, ctx: Context, server: Server, changed: Callable[[], None], hide: Callable[[str], None]
    ) -> None:
        """Start at once. `changed` is called when it is ready, lists something new, or has failed."""
        self.server, self._ctx, self._changed, self._hide = server, ctx, changed, hide
        self.session: Session | None = None  # it has what the server offers
        self.has_worked = False
        self.failure = ""
        self.settled = asyncio.Event()  # it is ready, or never will be
        self._said = Tail(_KEPT_CHARACTERS)  # a process's stderr, and whatever on its stdout is not a message
        self._status: int | None = None  # only if the process ended by itself
        self._closing = False
        self._task = asyncio.create_task(self._live())
        self._task.add_done_callback(lambda _: self.settled.set())

    def close(self) -> asyncio.Task[None]:
        """Close the connection, in a task that goes on even if whoever waits for it is interrupted."""
        if not self._closing:
            self._closing = True
            self._task.cancel()
            asyncio.get_running_loop().call_later(_CLOSING_SECONDS, self._task.cancel)
        return self._task

    async def ask(self, request: Callable[["Session"], Awaitable[Result]]) -> Result:
        """Make a request. One that meets a lost session has not run, so it is made again in a new one."""
        from mcp import ConnectionClosedError, SessionNotFoundError

        subject, seconds = f"The MCP server {self.server.name}", self.server.entry.tool_timeout
        for _ in range(2):
            await self.settled.wait()
            if not (session := self.session) or not session.is_open:
                break
            try:
                async with asyncio.timeout(seconds):
                    return await request(session)
            except TimeoutError:
                raise ToolError(
                    f"{subject} gave no result in {seconds:g} s (toolTimeout), so the call was cancelled. "
                    "It may have run in part."
                ) from None
            except SessionNotFoundError:
                self._give_up(session)
            except ConnectionClosedError:
                session.stale.set()  # listing its tools again shows whether it is still there
                await asyncio.wait([self._task], timeout=_CLOSING_SECONDS)
                break
            except Exception as error:
                raise ToolError(f"{subject} {self.server.explain(error)}") from None
        raise ToolError(f"{subject} {self.failure or 'broke off the call'}")

    def _give_up(self, session: "Session") -> None:
        if session.is_open:
            session.is_open = False
            session.stale.set()
            self.settled.clear()

    async def _live(self) -> None:
        try:
            async with self._running() if self.server.argv else nullcontext() as process:
                await import_client()
                while True:
                    await self._serve(process)
        except Exception as error:
            if not self._closing:
                self.session, self.failure = None, self._explain(error)
                self._changed()

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Process]:
        server, env = self.server, without_keys(self._ctx.env) | self.server.env
        try:
            process = await self._ctx.spawn(server.argv, origin="server", cwd=server.cwd, env=env)
        except ToolError as error:
            raise Failure(f"could not start ({start_failure(error)})") from None

        async def drain() -> None:
            while data := await process.stderr.read(1 << 16):
                self._said.add(data)
                await asyncio.sleep(0)  # a full stream never waits, and would keep the loop to itself

        draining, has_failed = asyncio.create_task(drain()), False
        try:
            yield process
        except Failure:
            has_failed = True
            raise
        finally:
            try:
                self._status = await process.wait(_GRACE_SECONDS if process.stdout.at_eof() else 0)
                if self._status is not None:
                    await asyncio.wait([draining], timeout=_GRACE_SECONDS)
            finally:
                if has_failed:  # a request is waiting, so it gets no time to notice the end of its input
                    process.kill(signal.SIGTERM)
                await process.stop(_GRACE_SECONDS)
                draining.cancel()

    async def _serve(self, process: Process | None) -> None:
        """Hold one session, and return if the server forgets it."""
        from mcp import SessionNotFoundError

        from cuecard.bundled.mcp import client

        ctx, server, seconds = self._ctx, self.server, self.server.entry.startup_timeout
        account = client.Account(ctx, server, self._hide)
        transport = client.over_stdio(process, self._said) if process else client.over_http(server, account)
        try:
            async with asyncio.timeout(seconds) as limit, client.connected(ctx, server, transport) as session:
                self.session, self.has_worked = session, True
                while session.is_open:
                    limit.reschedule(None)
                    self.settled.set()
                    self._changed()
                    await session.stale.wait()
                    limit.reschedule(asyncio.get_running_loop().time() + seconds)
                    try:
                        if session.is_open:
                            await session.read_lists()
                    except SessionNotFoundError:
                        self._give_up(session)
        except TimeoutError:
            raise Failure(f"did not answer in {seconds:g} s (startupTimeout)") from None

    def _explain(self, error: Exception) -> str:
        if (status := self._status) is not None:
            ending = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
            error = Failure(ending)
        said = self.server.hide_values(self._said.text())
        lines = [line.strip() for line in said.split("\n") if line.strip()][-_LAST_LINES:]
        last_words = f"; its last words: {' | '.join(lines)[-_LAST_CHARACTERS:]}" if lines else ""
        return self.server.explain(error) + last_words
