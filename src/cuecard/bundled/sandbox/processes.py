"""Follows confined commands on Linux, and stops those from which a file is no longer hidden.

A mount guards a file, and not its name. When the user saves by renaming a new file over the old one, Linux
drops the mount, and nothing can keep a running program from that name in a folder that it may write to.
"""

import os
import re
import signal
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuecard.base.files import entries
from cuecard.workspace.snapshots.versions import Stamp, parents, stamp_at

_GIT_GRACE_SECONDS = 0.2


class Processes:
    """Those of one command. Bubblewrap writes the id of the first to the file `info`."""

    def __init__(self, info: int, hidden: Collection[str], locked: Collection[str]) -> None:
        self._info: int | None = info
        self._lock = threading.RLock()
        self._hidden = {path: stamp_at(path) for path in hidden}
        self.folders = {folder for path in hidden for folder in parents(path)}
        self.names = {name for path in hidden for name in path.split("/")}
        self._locked = {path: stamp_at(path) for path in locked}
        self.exposed: list[str] = []  # the hidden paths for which they were stopped

    def count_written(self) -> int | None:
        """Count the bytes that they have written to files, those that ended included."""
        total, pending = 0, [pid] if (pid := self._first()) else []
        try:
            while pending:
                counts = Path(f"/proc/{(pid := pending.pop())}/io").read_text()
                total += int(re.findall(r"(?m)^write_bytes: (\d+)", counts)[0])
                pending += _children(pid)
        except OSError:
            return None
        return total

    def stop_if_exposed(self) -> None:
        with self._lock, suppress(OSError):
            if (pid := self._first()) and (exposed := _unmounted(pid, self._hidden)):
                self.exposed += exposed
                _stop_all(pid)

    def newly_writable(self) -> list[str]:
        """List the read-only paths that have lost their mounts since the last time."""
        with self._lock, suppress(OSError):
            if pid := self._first():
                return _unmounted(pid, self._locked)
        return []

    @property
    def has_ended(self) -> bool:
        return self._info is None

    def wait(self) -> None:
        """Wait until the last is dead, which is a moment after bubblewrap itself exits."""
        with self._lock:
            pid, self._info = self._first(), None
        if pid:
            _wait_for(pid, time.monotonic() + 1)

    def _first(self) -> int | None:
        told = b"" if self._info is None else os.pread(self._info, 4096, 0)
        return int(found[1]) if (found := re.search(rb'"child-pid": *(\d+)', told)) else None


def _children(pid: int) -> Iterator[int]:
    for thread in entries(f"/proc/{pid}/task").values():
        yield from map(int, Path(f"{thread.path}/children").read_text().split())


def _wait_for(pid: int, deadline: float) -> None:
    with suppress(OSError):  # conda's Pythons have no `os.pidfd_open` to wait with
        while b") Z" not in Path(f"/proc/{pid}/stat").read_bytes() and time.monotonic() < deadline:
            time.sleep(0.0005)


def _stop_all(first: int) -> None:
    """Kill them. While the others are frozen, git gets a moment to remove its locks."""
    pending, gits, deadline = [first], [], time.monotonic() + _GIT_GRACE_SECONDS
    while pending and time.monotonic() < deadline:
        pid = pending.pop()
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_bytes() == b"git\n":
                gits.append(pid)
            os.kill(pid, signal.SIGSTOP)
            pending += _children(pid)
    for pid in gits:
        with suppress(OSError):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
    for pid in gits:
        _wait_for(pid, deadline)
    os.kill(first, signal.SIGKILL)  # which ends all the others


def _unmounted(pid: int, stamps: dict[str, Stamp]) -> list[str]:
    """Take out and return the paths that have changed, and on which a process has no mount now."""
    if not (changed := [path for path, stamp in stamps.items() if stamp_at(path) not in (stamp, ())]):
        return []
    rows = os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()).split("\n")[:-1]
    mounts = {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row.split(" ")[4]) for row in rows}
    for path in (lost := sorted(set(changed) - mounts)):
        del stamps[path]
    return lost


class Lookout:
    """Has each command checked the moment that something new gets the name of a path that it must not see."""

    def __init__(self) -> None:
        self._watched: list[Processes] = []
        self._inotify: Any = None
        self._is_closed = False

    def watch(self, processes: Processes) -> None:
        """With no inotify to be had, they are checked only when the sandbox next looks at what they did."""
        from inotify_simple import INotify  # it is installed only on Linux

        if processes.folders:
            self._watched = [processes, *(each for each in self._watched if not each.has_ended)]
            with suppress(OSError):
                if not self._inotify:
                    self._inotify = INotify()
                    threading.Thread(target=self._follow, daemon=True).start()
                self._add_watches(processes)

    def close(self) -> None:
        self._is_closed = True

    def _add_watches(self, processes: Processes) -> None:
        from inotify_simple import flags

        for folder in processes.folders:
            with suppress(OSError):
                self._inotify.add_watch(folder, flags.CREATE | flags.MOVED_TO)

    def _follow(self) -> None:
        with self._inotify:
            while not self._is_closed:
                names = {event.name for event in self._inotify.read(timeout=500)}  # an overflow's is empty
                for processes in self._watched:
                    if not (processes.has_ended or names.isdisjoint(processes.names)):
                        self._add_watches(processes)  # a folder on the way may be a new one
                        processes.stop_if_exposed()
