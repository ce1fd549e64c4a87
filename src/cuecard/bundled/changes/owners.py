"""Works out whose a change is. Sessions tell each other what they write, through a folder of inboxes."""

import fcntl
import json
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from cuecard.base.files import entries, inside
from cuecard.base.writing import json_line, make_private_directory, private
from cuecard.workspace.snapshots.store import ContentStore
from cuecard.workspace.snapshots.versions import Comparison, Transition, is_within

_ABANDONED = 7 * 24 * 3600  # seconds; until then, a killed session may be resumed and want its inbox


class Running(Struct, tag=True):
    """An inbox's owner has started a command."""

    since: float
    roots: list[str]
    named: list[str]


class Written(Struct, tag=True):
    """Another session has changed some files."""

    since: int  # when it last saw their earlier versions, in nanoseconds
    store: str  # where it keeps their content
    changes: list[Transition]
    appeared: set[str]  # those of which it is not sure


class Inboxes:
    """A session has an inbox, and keeps it locked, only while it runs a command.

    All of it is a courtesy: if the folder cannot be used, a change merely counts as one that appeared.
    """

    def __init__(self, own_dir: Path | None, session: str) -> None:
        self._folder, self._name = own_dir / "running" if own_dir else None, session
        self._own: IO[bytes] | None = None
        self._reader: IO[bytes] | None = None

    def announce(self, roots: Sequence[str], named: Collection[str]) -> None:
        with suppress(OSError):
            if own := self._open():
                own.write(json_line(Running(time.time(), list(roots), list(named))))

    def take(self) -> list[Written]:
        """Return what others have written since the last call."""
        with suppress(OSError):
            if self._open() and self._reader:
                return [each for each in _parse(self._reader.read()) if isinstance(each, Written)]
        return []

    def close(self) -> None:
        if self._own and self._reader:
            with suppress(OSError):
                os.unlink(self._own.name)
            self._own.close()
            self._reader.close()
        self._own = None

    def post(self, comparison: Comparison, store: ContentStore, since: int) -> None:
        for inbox, running in self._others():
            places = {*running.roots, *running.named}
            if changes := [change for change in comparison.changes if is_within(change.path, places)]:
                with suppress(OSError):
                    inbox.write(json_line(Written(since, str(store.directory), changes, comparison.appeared)))

    def named_by_others(self, roots: Sequence[str]) -> set[str] | None:
        """Return what others' running commands name, or None if there is none in these folders."""
        found: set[str] | None = None
        for inbox, first in self._others():
            is_near = any(inside(a, b) or inside(b, a) for a in roots for b in first.roots)
            if is_near and _is_locked(inbox):
                later = (each for each in _parse(inbox.read()) if isinstance(each, Running))
                found = {*(found or ()), *(path for each in (first, *later) for path in each.named)}
        return found

    def _open(self) -> IO[bytes] | None:
        if self._folder and not self._own:
            if not self._folder.exists():
                make_private_directory(self._folder)
            path = self._folder / self._name
            own = open(path, "ab", buffering=0, opener=private)  # noqa: SIM115
            self._reader, self._own = open(path, "rb"), own  # noqa: SIM115
            fcntl.flock(own, fcntl.LOCK_EX)
        return self._own

    def _others(self) -> Iterator[tuple[IO[bytes], Running]]:
        if not self._folder:
            return
        for name, entry in entries(self._folder).items():
            if name == self._name:
                continue
            with suppress(OSError), open(os.open(entry.path, os.O_RDWR | os.O_APPEND), "r+b") as inbox:
                first = next(_parse(inbox.readline()), None)
                if isinstance(first, Running):
                    if time.time() - first.since < _ABANDONED or _is_locked(inbox):
                        yield inbox, first
                    else:
                        os.unlink(entry.path)


def without_others(
    found: Comparison, told: Sequence[Written], named: Collection[str], since: int, store: ContentStore
) -> set[str]:
    """Cut what other sessions wrote out of `found`. Return the paths whose owner is still in doubt.

    `since` is when the earlier versions in `found` were seen.
    """
    theirs: dict[str, list[tuple[Written, Transition]]] = {}
    for note in told:
        for change in note.changes:
            theirs.setdefault(change.path, []).append((note, change))
    own, doubtful = [], set()
    for change in found.changes:
        start = change.before
        for note, other in theirs.get(change.path, ()):
            if change.path in note.appeared:
                if not is_within(change.path, named):
                    doubtful.add(change.path)
            elif note.since < since or (start, change.after) == (other.before, other.after):
                start = other.after  # it began before our own state was taken, or it is the whole change
            elif _fetch(other, ContentStore(Path(note.store)), store):
                own.append(Transition(change.path, start, other.before))
                start = other.after
            else:
                doubtful.add(change.path)
        own.append(Transition(change.path, start, change.after))
    found.changes = [change for change in own if change.before != change.after]
    return doubtful


def _fetch(change: Transition, source: ContentStore, store: ContentStore) -> bool:
    """Copy both sides of another session's change, since ours lie before and after it."""
    for version in filter(None, (change.before, change.after)):
        if (content := source.get(version)) is None:
            return False
        try:
            store.put(content)
        except OSError:
            return False
    return True


def _is_locked(inbox: IO[bytes]) -> bool:
    try:
        fcntl.flock(inbox, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _parse(data: bytes) -> Iterator[Running | Written]:
    for line in data.splitlines():
        with suppress(ValueError):
            yield msgspec.convert(json.loads(line), Running | Written)
