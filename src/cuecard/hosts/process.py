"""What every host that owns the process needs: a stdout of its own, and an orderly end on a signal."""

import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import BinaryIO, TypeVar

T = TypeVar("T")
DONE, FAILED, CUT_SHORT, VIOLATION, INTERRUPTED = 0, 1, 3, 4, 130
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def claim_stdout() -> BinaryIO:
    """Return the real stdout. From here on, whatever else prints, in Python or below it, goes to stderr."""
    sys.stdout.flush()
    own = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return own


def claim_stdin() -> BinaryIO:
    """Return the real stdin.

    From here on, whatever else reads it, in Python or in a child, finds it empty.
    """
    own, empty = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    os.set_blocking(own, True)
    return os.fdopen(own, "rb")


def run_host(main: Callable[[], Awaitable[int]], restore: Callable[[], None] = lambda: None) -> int:
    """Run `main`. A signal cancels it, so that its clean-up runs; a second waits only for `restore`."""
    import asyncio  # a command that only claims stdout has no need of it

    async def supervise() -> int:
        loop, work = asyncio.get_running_loop(), asyncio.ensure_future(main())
        caught = 0

        def stop(number: int, frame: object) -> None:
            nonlocal caught
            if caught:
                with suppress(Exception):
                    restore()
                os._exit(128 + number)
            caught = number
            loop.call_soon_threadsafe(work.cancel)

        # Not the loop's own handlers, which cannot run while an extension blocks the loop.
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, lambda: None)  # wakes the loop, whichever thread gets it
                signal.signal(number, stop)
        try:
            return await work
        except asyncio.CancelledError:
            return 128 + (caught or signal.SIGINT)

    return asyncio.run(supervise())


def run_or_exit(main: Callable[[], Awaitable[T]]) -> T:
    """Return what `main` gives. If a signal stops it, exit with that signal's status."""
    results: list[T] = []

    async def keep_result() -> int:
        results.append(await main())
        return DONE

    if status := run_host(keep_result):
        sys.exit(status)
    return results[0]
