"""Versions of files, and the changes between them."""

import hashlib
import os
import stat
import time
from collections.abc import Container, Iterable, Iterator
from typing import Literal, TypeVar

from msgspec import Struct

from cuecard.base.files import MIB, Unreadable, read_bytes
from cuecard.workspace.change import Status

MAX_FILE_SIZE = 10 * MIB
MAX_BYTES = 256 * MIB  # that are copied at one time, the smallest files first

NotKept = Literal[
    "too-large",
    "unreadable",
    "converted",
    "missing",
    "past-total",
    "too-many",
    "worktree",
    "cache",
    "history",
]
Stamp = tuple[int, ...]
T = TypeVar("T")

NOT_KEPT_REASONS: dict[NotKept, str] = {
    "too-large": f"it is over {MAX_FILE_SIZE // MIB} MiB, so no copy was kept",
    "unreadable": "it could not be read, so no copy was kept",
    "converted": "git holds only a converted form of it, so no exact copy was kept",
    "missing": "the saved copy is missing or damaged",
    "past-total": f"it is past the first {MAX_BYTES // MIB} MiB of files, so no copy was kept",
    "too-many": "it is too large a folder, so no copy was kept",
    "worktree": "it is another worktree, so no copy was kept",
    "history": "it is a repository's history, so no copy was kept",
    "cache": "it is a cache, so no copy was kept",
}


class Version(Struct, frozen=True, omit_defaults=True):
    """One state of a file, a symbolic link or a folder that is left out. A link's content is its target."""

    mode: int  # as in `st_mode`
    digest: str  # the content's SHA-256; if it is not kept, any text that tells versions apart
    not_kept: NotKept | None = None

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Transition(Struct, frozen=True):
    """A file's passage from one version to another. None means that there is no file."""

    path: str  # absolute
    before: Version | None
    after: Version | None

    @property
    def status(self) -> Status:
        return "added" if self.before is None else "deleted" if self.after is None else "modified"

    @property
    def inverse(self) -> "Transition":
        return Transition(self.path, self.after, self.before)


class Head(Struct, frozen=True):
    """What is checked out."""

    commit: str  # empty before the first commit
    branch: str  # empty when HEAD is detached


class GitChange(Struct, omit_defaults=True):
    """What changed in a repository itself. A pair is the state before and the state after."""

    root: str
    branches: dict[str, tuple[str, str]] = {}  # their commits; empty where there was no such branch
    tags: dict[str, tuple[str, str]] = {}
    added_stashes: dict[str, str] = {}  # their messages, by commit
    dropped_stashes: dict[str, str] = {}
    operation: tuple[str, str] | None = None  # such as a merge that is in progress
    staged: dict[str, tuple[list[str], list[str]]] = {}  # by name, its "MARK MODE OBJECT STAGE" entries


class Comparison(Struct, omit_defaults=True):
    """What changed between two moments. Paths are absolute."""

    changes: list[Transition] = []
    added_directories: list[str] = []
    deleted_directories: list[str] = []
    folder_modes: dict[str, tuple[int, int]] = {}  # before and after; 0 where there was no folder
    head: tuple[Head, Head] | None = None  # before and after, if it moved
    git: list[GitChange] = []
    is_exact: bool = False  # we wrote these files ourselves, and did not find them by comparing
    # Some of the paths in `changes`:
    ignored: set[str] = set()  # by git
    appeared: set[str] = set()  # while a command ran that does not name them
    moved_in: set[str] = set()  # their content is new here, but older than the command
    settings: set[str] = set()  # a repository's own, which an undo restores but which are no part of the work

    def __bool__(self) -> bool:
        has_folders = self.added_directories or self.deleted_directories or self.folder_modes
        return bool(self.changes or has_folders or self.head or self.git)

    def extend(self, later: "Comparison") -> None:
        """Add the files of a later comparison, with their marks."""
        self.changes += later.changes
        self.ignored |= later.ignored
        self.appeared |= later.appeared
        self.settings |= later.settings

    def follow_with(self, later: "Comparison") -> None:
        """Make this one comparison with the one that came straight after it."""
        self.extend(later)
        self.changes = net_changes(self.changes)
        self.added_directories += later.added_directories
        self.deleted_directories += later.deleted_directories
        join_pairs(self.folder_modes, later.folder_modes)
        self.moved_in |= later.moved_in
        self.git += later.git
        if later.head:
            self.head = (self.head or later.head)[0], later.head[1]

    def split_off(self, paths: set[str]) -> "Comparison":
        """Move what changed at these paths, on disk and in the index, into a comparison of its own."""
        part = Comparison([change for change in self.changes if change.path in paths])
        part.ignored, part.settings = self.ignored & paths, self.settings & paths
        part.folder_modes = {path: self.folder_modes.pop(path) for path in paths & self.folder_modes.keys()}
        self.changes = [change for change in self.changes if change.path not in paths]
        for each in self.git:
            if names := [name for name in each.staged if f"{each.root}/{name}" in paths]:
                part.git.append(GitChange(each.root, staged={name: each.staged.pop(name) for name in names}))
        return part

    def paths_on_disk(self) -> set[str]:
        """Return the files that changed, and the folders that only got another mode."""
        return {change.path for change in self.changes} | set(self.changed_modes())

    def changed_modes(self) -> list[str]:
        return [path for path, modes in self.folder_modes.items() if all(modes)]

    def staged_paths(self) -> set[str]:
        return {f"{each.root}/{name}" for each in self.git for name in each.staged}

    def added_ignored(self) -> set[str]:
        return {change.path for change in self.changes if not change.before and change.path in self.ignored}


def join_pairs(net: dict[str, tuple[T, T]], later: dict[str, tuple[T, T]]) -> None:
    """Extend pairs of a state before and a state after, so that each goes from the first to the last."""
    for name, (before, after) in later.items():
        net[name] = net.get(name, (before,))[0], after


def runs_by_path(changes: Iterable[Transition]) -> dict[str, list[Transition]]:
    """Join each file's consecutive changes. A file has several runs if someone else changed it in between."""
    runs: dict[str, list[Transition]] = {}
    latest: dict[str, Transition] = {}
    for change in changes:
        if latest.get(change.path) == change:
            continue  # a file tool's change, which a command that ran beside it saw too
        latest[change.path] = change
        own = runs.setdefault(change.path, [])
        before = own.pop().before if own and own[-1].after == change.before else change.before
        if before != change.after:
            own.append(Transition(change.path, before, change.after))
    return {path: runs[path] for path in sorted(runs) if runs[path]}


def net_changes(changes: Iterable[Transition]) -> list[Transition]:
    """Return one change for each file, from its first version to its last."""
    net = (Transition(path, runs[0].before, runs[-1].after) for path, runs in runs_by_path(changes).items())
    return [change for change in net if change.before != change.after]


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def stamp_of(status: os.stat_result) -> Stamp:
    """Return the figures that change whenever a file does."""
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode


def settled_stamp(status: os.stat_result, moment: int = 0) -> Stamp:
    """Return the stamp, or an empty one if the file may have changed since a moment, by default now."""
    return stamp_of(status) if is_earlier(status.st_ctime_ns, moment or time.time_ns()) else ()


def is_earlier(file_time: int, moment: int) -> bool:
    """Say whether a file's time is surely before a moment, though file systems' clocks are coarse."""
    return moment - file_time > (20_000_000 if file_time % 10**9 else 2 * 10**9)


def identity_of(path: str, status: os.stat_result) -> str:
    """Return what stands for content that is not kept. A move leaves it as it is."""
    if is_history(path):  # its own time changes with every command of git's
        return f"{status.st_ino}-{stamp_at(f'{path}/description')[1:2]}"
    if stat.S_ISDIR(status.st_mode):
        return f"{status.st_ino}-{status.st_mtime_ns}"
    return file_identity(status.st_size, status.st_mtime_ns)


def file_identity(size: int, modified: int) -> str:
    return f"{size}-{modified}"


def is_history(path: str) -> bool:
    return path.endswith("/.git")


def parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, the nearest first, as far as they have a name."""
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path: str, places: Container[str]) -> bool:
    return path in places or any(parent in places for parent in parents(path))


def stamp_at(path: str) -> Stamp:
    """Return the stamp of the file at `path`, or an empty one if there is none."""
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return ()


def file_status(path: str) -> os.stat_result | None:
    """Return the status of a regular file or a link, and None for anything else or nothing."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None


def read_version(path: str, status: os.stat_result) -> tuple[Version, bytes | None]:
    """Read a file or a link. There is no content for one that is too large or unreadable."""
    identity = identity_of(path, status)
    if status.st_size > MAX_FILE_SIZE:
        return Version(status.st_mode, identity, "too-large"), None
    try:
        if stat.S_ISLNK(status.st_mode):
            data = os.fsencode(os.readlink(path))
            return Version(stat.S_IFLNK, digest_of(data)), data
        data = read_bytes(path, MAX_FILE_SIZE)
    except (OSError, Unreadable):
        return Version(status.st_mode, identity, "unreadable"), None
    return Version(status.st_mode, digest_of(data)), data
