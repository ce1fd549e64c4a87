"""Decides which of a project's secrets are hidden, and lets git work beside files that it cannot open."""

import hashlib
import os
import re
import stat
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from cuecard.base.files import MIB, Unreadable, read_bytes
from cuecard.base.secret_files import holds_secret
from cuecard.base.style import first_few
from cuecard.bundled.sandbox.boundary import Finding
from cuecard.bundled.sandbox.git import Checkout, Checkouts
from cuecard.workspace.snapshots.versions import Stamp, stamp_at

_STATUS = struct.Struct(">10I")  # in an entry of git's index, before the object's id
_MODE_OFFSET = 24


def is_dotenv(path: str) -> bool:
    return bool(re.search(r"/\.env([.-][^/]*)?$|\.env$", path))


class Hiding:
    """A hidden file is covered by one that cannot be opened, so that no copy of it can hold anything else."""

    def __init__(self, folder: Path, checkouts: Checkouts) -> None:
        self._folder, self._checkouts = folder, checkouts
        self.edited: list[str] = []  # the hidden files that git would have to read, as `covers` last found
        self._holds_secret = cache(lambda path, stamp: holds_secret(path))
        self._written: dict[str, Stamp] = {}  # by commands, which therefore know what is in them
        self._covers: dict[Checkout, tuple[object, dict[str, str]]] = {}  # and what they were made for
        self._settled: dict[Checkout, Stamp] = {}  # the index, when it was found to miss no edit
        self._unchanged: set[tuple[str, Stamp, str]] = set()  # files that were found to have these ids

    def secrets_among(self, likely: Collection[str]) -> list[str]:
        """Choose which of the files that are named like secrets to hide."""
        tracked, chosen = self._checkouts.tracked(likely), []
        for path in likely:
            stamp, may_be_plain = stamp_at(path), path in tracked or path.endswith("/.npmrc")
            if self._written.get(path) != stamp and (not may_be_plain or self._holds_secret(path, stamp)):
                chosen.append(path)
        return chosen

    def note_written(self, paths: Iterable[str]) -> None:
        """Take note of the likely secrets that a command had in view when it ended.

        One stays in view if it holds none, or only what a commit does, as after `cp .env.example .env` or
        `git worktree add`. Any other may be one that the user has saved meanwhile.
        """
        for path in paths:
            if self._written.get(path) != (stamp := stamp_at(path)) and not os.path.islink(path):
                with suppress(Unreadable):
                    checkout, is_plain = self._checkouts.holding(path), not self._holds_secret(path, stamp)
                    if is_plain or (checkout and checkout.old_places(path, read_bytes(path, MIB))):
                        self._written[path] = stamp

    def covers(self, hidden: Collection[str], *, for_loaders: bool) -> dict[str, str]:
        """Return what to put over each hidden file that needs more than the backend's own cover.

        Programs that load `.env` go on without it if it is no regular file, so that is covered by a device.
        """
        covers = {path: os.devnull for path in hidden if for_loaders and is_dotenv(path)}
        self.edited = []
        for checkout, paths in self._checkouts.grouped(hidden).items():
            self._settle_index(checkout, checkout.tracked(paths))
            tracked = checkout.tracked(paths)
            files = {path: tracked[path] for path in paths if path in tracked and os.path.isfile(path)}
            made_for, made = self._covers.get(checkout, (None, {}))
            if made_for != _state(checkout, files):
                made = self._cover_tracked(checkout, files)
                self._covers[checkout] = _state(checkout, files), made
            covers = {path: cover for path, cover in covers.items() if path not in tracked} | made
            self.edited += (path for path in files if path not in made)
        return covers

    def left_behind(self, before: Mapping[str, str], locked: Collection[str]) -> Iterator[Finding]:
        """Name the files that git has changed in its index, but could not change on disk."""
        after = self._checkouts.tracked(locked)
        changed = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
        if changed:
            yield Finding(
                f"Git could not update {first_few(changed, 10)}, which commands cannot change. "
                "So the working tree is not as git's index says."
            )

    def not_staged(self, hidden: Iterable[str]) -> Iterator[Finding]:
        """Name the changes that git passes over with a mere warning, since it cannot enter their folder."""
        for checkout, folders in self._checkouts.grouped(filter(os.path.isdir, hidden)).items():
            if missed := sorted(checkout.unstaged(folders)):
                names = first_few(missed, 10)
                yield Finding(f"Git left out the changes to {names}, since the folder is hidden.")

    def close(self) -> None:
        for checkout, (_, covers) in self._covers.items():
            if covers:
                checkout.refresh_index()

    def _settle_index(self, checkout: Checkout, files: Iterable[str]) -> None:
        """Have git look at the hidden files that are of the same second as its index.

        Their status may not show an edit, so git reads such files before it writes a newer index. In the
        sandbox it cannot, and would never see the edit again.
        """
        if self._settled.get(checkout) == (stamp := stamp_at(checkout.index)):
            return
        second = _second_of(checkout.index)
        if second and second in map(_second_of, files):
            checkout.refresh_index("--force-write-index")
        elif time.time() > second + 2:
            self._settled[checkout] = stamp

    def _cover_tracked(self, checkout: Checkout, files: Mapping[str, str]) -> dict[str, str]:
        """Cover the files that are as the index has them, and tell the index of their covers.

        Git opens a file only if its status differs from the one in the index. That status is a mere cache:
        outside the sandbox it fits no more, so git compares the content, and finds it the same.
        """
        covers, keys = {}, {path: (path, stamp_at(path), object_id) for path, object_id in files.items()}
        doubtful = {path for path in files if keys[path] not in self._unchanged}
        self._unchanged.update(keys[path] for path in doubtful - checkout.unstaged(doubtful))
        for path in (path for path in files if keys[path] in self._unchanged):
            real = os.stat(path)
            cover = self._folder / f"cover-{files[path]}-{real.st_size}-{real.st_mode:o}"
            if not cover.exists():
                with cover.open("wb") as file:
                    file.truncate(real.st_size)
                cover.chmod(real.st_mode & stat.S_IXUSR)
                earlier = min(real.st_mtime, os.stat(checkout.index).st_mtime) - 1  # git doubts a newer one
                os.utime(cover, (earlier, earlier))
            covers[path] = str(cover)
        _record_statuses(checkout.index, {files[path]: os.stat(cover) for path, cover in covers.items()})
        return covers


def _second_of(path: str) -> int:
    with suppress(OSError):
        return int(os.lstat(path).st_mtime)
    return 0


def _state(checkout: Checkout, files: Iterable[str]) -> object:
    return stamp_at(checkout.index), {path: stamp_at(path) for path in files}


def _record_statuses(index: str, statuses: Mapping[str, os.stat_result]) -> None:
    """Set the cached status in the entries that have these ids. If that fails, git asks for the files."""
    if not statuses or os.path.islink(index):
        return
    # This is the lock that git itself takes.
    with suppress(OSError), open(lock := f"{index}.lock", "xb") as file, ExitStack() as unlocking:
        unlocking.callback(os.unlink, lock)
        old, size = os.stat(index), len(next(iter(statuses))) // 2
        whole = Path(index).read_bytes()
        data = bytearray(whole[:-size])
        for object_id, status in statuses.items():
            for found in re.finditer(re.escape(bytes.fromhex(object_id)), whole):
                _record(data, found.start() - _STATUS.size, status)
        if data != whole[:-size]:
            file.write(data + hashlib.new("sha1" if size == 20 else "sha256", data).digest())
            file.flush()
            os.chmod(lock, stat.S_IMODE(old.st_mode))
            os.utime(lock, ns=(old.st_atime_ns, old.st_mtime_ns))  # by this git tells which entries to doubt
            os.replace(lock, index)
            unlocking.pop_all()


def _record(data: bytearray, start: int, status: os.stat_result) -> None:
    mode = int.from_bytes(data[start + _MODE_OFFSET : start + _MODE_OFFSET + 4])
    if start > 0 and mode in (0o100644, 0o100755):  # or the id stands in something other than an entry
        times = (*divmod(status.st_ctime_ns, 10**9), *divmod(status.st_mtime_ns, 10**9))
        fields = (*times, status.st_dev, status.st_ino, mode, status.st_uid, status.st_gid, status.st_size)
        _STATUS.pack_into(data, start, *(field & 0xFFFFFFFF for field in fields))
