"""Calling users' functions, which may be plain or async.

asyncio is imported where it is used, since code that never starts a loop imports this too.
"""

import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

# An extension that calls sys.exit must not end the session.
FAILURES = (Exception, SystemExit)

T = TypeVar("T")


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function, and await its result if it is async."""
    result = function(*args)
    return await result if inspect.isawaitable(result) else result


async def run_in_thread(function: Callable[[], T]) -> T:
    """Run a function in a thread. Unlike asyncio's own, it cannot keep an interrupted process alive."""
    import asyncio

    loop = asyncio.get_running_loop()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def work() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = function(), None
        except FAILURES as error:
            outcome = None, error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: None if done.cancelled() else done.set_result(outcome))

    threading.Thread(target=work, daemon=True).start()
    result, error = await done
    if error:
        raise error
    return cast(T, await result if inspect.isawaitable(result) else result)


def describe(error: BaseException, path: str | None = None) -> str:
    """Describe an error in one line, with the line of the file `path` where it happened."""
    where, frame = "", error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename == path:
            where = f"{path}:{frame.tb_lineno}: "
        frame = frame.tb_next
    if isinstance(error, SyntaxError) and not where:
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    return f"{where or (f'{path}: ' if path else '')}{type(error).__name__}: {error}"


async def uninterrupted(work: Awaitable[T]) -> T:
    """Await work that must finish even if the caller is cancelled. The cancellation is raised afterwards."""
    import asyncio

    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
