"""Judges what commands did to protected files, and takes back what has no right to stay.

A mount can guard only a file that exists, and would leave a checkout half done. So a protected file that git
tracks stays writable, a copy of it is held, and it is compared afterwards, as are those that appear.
"""

import fcntl
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from cuecard.base.diffs import unified_diff
from cuecard.base.files import MIB, Unreadable, entries, inside, read_bytes
from cuecard.base.style import first_few
from cuecard.base.writing import make_private_directory, write_atomic
from cuecard.bundled.sandbox.boundary import Finding
from cuecard.bundled.sandbox.git import Checkouts
from cuecard.extension.context import Context
from cuecard.workspace.snapshots.versions import Stamp, parents, settled_stamp, stamp_of

_SHOWN = 20_000  # characters of a change, in a question
_NAMED = 10  # files, in a message


class Content(NamedTuple):
    mode: int
    data: bytes  # for a link, its target
    stamp: Stamp = ()  # in place of `data`, for what is too large to hold or is no ordinary file


class Alteration(NamedTuple):
    """A protected file that is not as it was."""

    path: str
    root: str  # the protected file or folder that it is, or lies in
    before: Content | None
    after: Content | None

    @property
    def verb(self) -> str:
        return "made" if not self.before else "changed" if self.after else "deleted"

    def diff(self) -> str:
        old, new = (each.data.decode(errors="replace") if each else "" for each in (self.before, self.after))
        return f"--- {self.path}\n+++ {self.path}\n{unified_diff(old, new)[:_SHOWN]}"


class ProtectedFiles:
    """Holds the protected files that running commands can write to, as they should be."""

    def __init__(self, ctx: Context, checkouts: Checkouts, is_denied: Callable[[str], bool]) -> None:
        self._ctx, self._checkouts, self._is_denied = ctx, checkouts, is_denied
        self._known: dict[str, tuple[str, Content]] = {}  # each with its root
        self._read: dict[str, tuple[Stamp, Content]] = {}
        self._seen: dict[Content, set[str]] = {}  # the versions that the user has had, and where
        self.foreign: set[Alteration] = set()  # so that git is asked once while a change awaits the user
        self.made: set[str] = set()  # by commands, so that later ones may remove them

    def roots(self, found: Iterable[str], *, can_write: Callable[[str], bool]) -> set[str]:
        """Return the protected paths, with what their links lead to.

        A link that a command may have made is not followed, or all that is behind it would seem new.
        """
        roots = set()
        for path in filter(os.path.lexists, found):
            if (target := os.path.realpath(path)) == path:
                roots.add(path)
                continue
            link = next(filter(os.path.islink, (*reversed([*parents(path)]), path)), path)
            roots.add(link)
            if not can_write(link) or self._known.get(link) == (link, self._content(link)):
                roots.add(target)
        return roots

    def to_lock(self, root: str, opened: Collection[str], ways: Collection[str]) -> Iterator[str]:
        """List what to make read-only of a root, so that `opened`, below `ways`, stays writable."""
        if root in ways and not os.path.islink(root):
            for entry in entries(root).values():
                yield from self.to_lock(entry.path, opened, ways)
        elif not os.path.islink(root):
            content = self._content(root)
            if content and (root not in opened or content.stamp):
                yield root

    def watch(
        self, roots: Iterable[str], can_write: Callable[[str], bool], was_watched: Callable[[str], bool]
    ) -> None:
        """Note the files that a new command can write to. Those that others could already are not new."""
        self._known = {path: each for path, each in self._known.items() if was_watched(path)}
        for path, (root, content) in self._scan(roots, can_write).items():
            if not was_watched(path):
                self.accept(Alteration(path, root, None, content))

    def alterations(self, roots: Iterable[str], can_write: Callable[[str], bool]) -> list[Alteration]:
        known = {path: each for path, each in self._known.items() if can_write(path)}
        earlier = {root for root, _ in known.values()}
        now = self._scan({*roots, *filter(_has_no_link_above, earlier)}, can_write)
        found = []
        for path in sorted(known.keys() | now.keys()):
            before, after = (each[path][1] if path in each else None for each in (known, now))
            if before != after:
                found.append(Alteration(path, (now.get(path) or known[path])[0], before, after))
        return found

    def accept(self, change: Alteration) -> None:
        if change.after:
            self._known[change.path] = change.root, change.after
            self._seen.setdefault(change.after, set()).add(change.path)
        else:
            self._known.pop(change.path, None)

    def take_back(self, changes: Collection[Alteration]) -> Iterator[Finding]:
        """Undo changes. Any may be the user's own save, so the files are kept whole, and never quoted."""
        if not changes:
            return
        base, kept, done = os.path.commonpath([os.path.dirname(each.root) for each in changes]), "", []
        with suppress(OSError):
            if any(change.after for change in changes):
                session = self._ctx.session  # an unsaved one's storage would end with this process
                kept = tempfile.mkdtemp(prefix="cuecard-taken-back-", dir=session.path and session.storage())
        for change in sorted(changes, key=lambda each: bool(each.before)):  # first clear the way
            try:
                self._take_back(change, kept and os.path.join(kept, os.path.relpath(change.path, base)))
                done.append(f"{change.path} ({change.verb})")
            except OSError as error:
                self.accept(change)
                yield Finding(f"{change.path} was {change.verb}, and that cannot be taken back: {error}.")
        if done:
            text = f"Changes to protected files were taken back: {first_few(done, _NAMED)}."
            if kept and entries(kept):
                # Not quoted, since a path is shown from ~, which the shell leaves as it is within quotes.
                source, target = (re.sub(r"[^\w/.-]", r"\\\g<0>", path) for path in (kept, base))
                text += (
                    " If they are wanted, as the user's own save or a merge's result is, run this outside "
                    f"the sandbox before the next commit: cp -RP {source}/. {target}"
                )
            yield Finding(text)

    def is_own(self, change: Alteration) -> bool:
        """Say whether a file is now as an old commit has it, or as the user had it."""
        path, checkout = change.path, self._checkouts.holding(change.path)
        if not change.after:
            # What a package's own files guard has gone with the package.
            is_package_gone = not os.path.lexists(os.path.dirname(change.root)) and not self._is_denied(path)
            return path in self.made or is_package_gone or bool(checkout and checkout.once_lacked(path))
        places = self._seen.get(change.after, set())
        if path in places or (not change.before and os.path.basename(path) in map(os.path.basename, places)):
            return True
        if not checkout or stat.S_ISDIR(change.after.mode):
            return False
        try:
            data = read_bytes(path, 64 * MIB) if change.after.stamp else change.after.data
        except Unreadable:
            return False
        return checkout.once_had(path, data, is_new=not change.before)

    def _take_back(self, change: Alteration, kept: str) -> None:
        path, folder = change.path, os.path.dirname(change.path)
        if not _has_no_link_above(path):
            raise OSError("a link now stands in the way")
        if change.before and change.before.stamp:
            raise OSError("no copy of it was held")
        _unlock(folder)
        if change.after and not _move(path, kept):
            # As on a full disk. Under another name it is not lost, and nothing runs it.
            os.rename(path, aside := f"{path}.{time.time_ns()}.refused")
            if inside(aside, change.root):
                self.accept(Alteration(aside, change.root, None, self._content(aside)))
        if change.before:
            os.makedirs(folder, exist_ok=True)
            with suppress(OSError):
                os.rmdir(path)
            if stat.S_ISLNK(change.before.mode):
                os.symlink(change.before.data, os.fsencode(path))
            else:
                write_atomic(path, change.before.data, change.before.mode)
        else:
            with suppress(OSError):
                for each in (each for each in parents(path) if inside(each, change.root)):
                    os.rmdir(each)

    def _scan(self, roots: Iterable[str], can_write: Callable[[str], bool]) -> dict[str, tuple[str, Content]]:
        found = {}
        pending = [(root, root) for root in sorted(roots)]  # so that the outermost root is the last to be set
        while pending:
            root, path = pending.pop()
            if can_write(path) and (content := self._content(path)):
                if stat.S_ISDIR(content.mode):
                    if not os.access(path, os.R_OK | os.X_OK):  # or a command could hide a file in it
                        _unlock(path)
                    pending += ((root, entry.path) for entry in entries(path).values())
                else:
                    found[path] = root, content
        return found

    def _content(self, path: str) -> Content | None:
        try:
            status = os.lstat(path)
            stamp, known = stamp_of(status), self._read.get(path)
            if known and known[0] == stamp:
                return known[1]
            content = Content(status.st_mode, b"", stamp)
            if stat.S_ISLNK(status.st_mode):
                content = Content(status.st_mode, os.readlink(os.fsencode(path)))
            elif stat.S_ISREG(status.st_mode):
                with suppress(Unreadable):
                    content = Content(status.st_mode, read_bytes(path, MIB))
        except OSError:
            return None
        if settled_stamp(status):
            self._read[path] = stamp, content
        return content


def _has_no_link_above(path: str) -> bool:
    return os.path.realpath(folder := os.path.dirname(path)) == folder


def _move(path: str, target: str) -> bool:
    with suppress(OSError):
        if target:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            return bool(shutil.move(path, target))
    return False


def _unlock(folder: str) -> None:
    with suppress(OSError):
        if ~(mode := os.stat(folder).st_mode) & stat.S_IRWXU:
            os.chmod(folder, mode | stat.S_IRWXU)


class RunningMarker:
    """Notes on disk that confined commands are running, so that a later session can tell that this one died.

    Its owner keeps it locked. Its time is when the commands began.
    """

    def __init__(self, folder: Path | None, project: str) -> None:
        self._folder, self._prefix = folder, hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
        self._own: IO[bytes] | None = None

    def put(self) -> None:
        if self._folder and not self._own:
            with suppress(OSError):  # a full disk must not stop the command that would clear it
                make_private_directory(self._folder)
                self._own = tempfile.NamedTemporaryFile(dir=self._folder, prefix=self._prefix, buffering=0)  # noqa: SIM115
                fcntl.flock(self._own, fcntl.LOCK_EX)
                self._own.write(b"\0")

    def clear(self) -> None:
        if own := self._own:
            self._own = None
            with suppress(OSError):
                own.close()

    def take_abandoned(self) -> int | None:
        """Delete the markers of sessions that were killed, and return the earliest one's time."""
        times = []
        for path in self._folder.glob(f"{self._prefix}*") if self._folder else ():
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if file.read():  # an empty one is not locked yet
                    times.append(path.stat().st_mtime_ns)
                    path.unlink()
        return min(times, default=None)


def changed_since(roots: Iterable[str], since: int) -> Iterator[str]:
    for root in sorted(roots):
        below = (f"{folder}/{name}" for folder, _, names in os.walk(root) for name in names)
        for path in below if os.path.isdir(root) else [root]:
            with suppress(OSError):
                if os.lstat(path).st_mtime_ns >= since:
                    yield path
