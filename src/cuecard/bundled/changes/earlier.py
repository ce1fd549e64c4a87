"""Keeps a session's earlier state on disk, ahead of each command, and finds it again after a kill."""

import asyncio
import os
import shutil
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from cuecard.base.git import GitTimeout
from cuecard.bundled.changes.journal import Journal
from cuecard.workspace.snapshots.repository import ComparisonError, NoRoom
from cuecard.workspace.snapshots.scanner import Scanner
from cuecard.workspace.snapshots.versions import Comparison, GitChange

T = TypeVar("T")

HEARTBEAT = 1  # seconds
_NO_PROJECT = "the home directory is not a project"


class EarlierState:
    """A scanner and the one thread in which it works, so that looks happen in the order of asking.

    While a command runs, a marker lies in `directory`, and its time is kept up to date. A marker that is
    found later says that the command was cut off, and about when.
    """

    def __init__(self, journal: Journal, roots: Sequence[str], excluded: Sequence[str], watch: bool) -> None:
        self.directory, self._marker, self._store = journal.earlier_directory, journal.marker, journal.store
        self._roots, self._excluded, self._watch = roots, excluded, watch
        self.scanner: Scanner | None = None
        self.problem = ""  # why the project is not tracked; what a call names may be all the same
        self._is_too_slow = self._is_closing = False
        self._thread = ThreadPoolExecutor(1, "changes")
        self._heartbeat: asyncio.TimerHandle | None = None

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work))

    def refresh_soon(self) -> None:
        """Look at everything in the background, so that a turn's first command need not."""
        self._thread.submit(self.refresh, everywhere=True)

    def refresh(self, *, everywhere: bool = False) -> None:
        """Take the project as it is for the state to compare with."""
        scanner = self.scanner
        if scanner and not (scanner.is_broken or self.problem or (everywhere and scanner.is_stale)):
            with suppress(ComparisonError):
                scanner.look(is_recorded=False, everywhere=everywhere)
                return
        if self._roots and not self._is_too_slow:
            try:
                self._start(self._roots)
                self.problem = ""
                return
            except ComparisonError as error:
                # After a timeout, every later command would wait as long.
                self.problem, self._is_too_slow = str(error), isinstance(error.__cause__, GitTimeout)
        self.problem = self.problem or _NO_PROJECT
        with suppress(ComparisonError):
            self._start(())

    def keep(self, paths: Collection[str], with_content: Collection[str]) -> None:
        """Add what a call names, and put the state on disk."""
        if self.scanner:
            try:
                self.scanner.follow(paths, with_content)
                self.scanner.save()
            except ComparisonError as error:
                self.give_up(str(error))

    def give_up(self, problem: str) -> None:
        """Drop the scanner. What it has saved stays."""
        if self.scanner:
            self.scanner.close()
        self.scanner, self.problem = None, problem

    def mark_running(self) -> None:
        self.stop_heartbeat()
        self._heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT, self.mark_running)
        try:
            self._marker.touch(0o600)
        except OSError as error:
            self.problem = f"{self.directory} cannot be written: {error.strerror}"

    def stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()

    async def close(self) -> None:
        """End the thread. The state stays on disk if a command's end is not recorded."""
        self._is_closing = True
        self.stop_heartbeat()
        if self.scanner:
            self.scanner.is_stopped = True
        await self.run(lambda: self.give_up("the session has ended"))
        self._thread.shutdown()
        if not self._marker.exists():
            shutil.rmtree(self.directory, ignore_errors=True)

    def _start(self, roots: Sequence[str]) -> None:
        self.give_up(self.problem)
        shutil.rmtree(self.directory, ignore_errors=True)
        self.scanner = scanner = Scanner(roots, self.directory, self._store, self._excluded)
        scanner.is_stopped = self._is_closing
        try:
            if self._watch and roots:
                scanner.watch()
            scanner.look(is_recorded=False)
        except ComparisonError:
            self.scanner = None
            scanner.delete()
            raise


def left_behind(journal: Journal) -> tuple[Comparison, set[str]]:
    """Compare with the state that a run left, and name the files that changed well after it had stopped.

    Raises NoRoom if trying again may help, and otherwise ComparisonError.
    """
    stopped_at = journal.marker.stat().st_mtime if journal.marker.exists() else None
    try:
        scanner = Scanner.load(journal.earlier_directory, journal.store)
    except ComparisonError as error:
        if stopped_at or isinstance(error, NoRoom):
            raise
        return Comparison(), set()
    try:
        found = scanner.look(is_recorded=True) if stopped_at else Comparison()
        found.git += take_staged(scanner)
    finally:
        scanner.close()

    def is_late(path: str) -> bool:
        with suppress(OSError):  # to bring back a file that is gone can harm nobody
            return bool(stopped_at and os.lstat(path).st_ctime > stopped_at + 5 * HEARTBEAT)
        return False

    changed = found.paths_on_disk()
    later = set(filter(is_late, changed))
    if any(is_late(f"{history.repository.git_dir}/index") for history in scanner.histories):
        later |= found.staged_paths() - changed
    return found, later


def take_staged(scanner: Scanner | None) -> list[GitChange]:
    return [change for history in scanner.histories for change in history.take_staged()] if scanner else []
