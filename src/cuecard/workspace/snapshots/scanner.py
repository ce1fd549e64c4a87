"""Keeps the earlier state of some folders on disk, and finds what has changed since.

Every file is in one of three states: git holds it as it is, we hold a copy, or it is noted as not kept. A
look visits the paths that may have left their state. The watcher and the full scan differ only in which
paths those are.
"""

import json
import os
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from cuecard.base.files import entries, inside
from cuecard.base.git import GitError
from cuecard.base.writing import json_line, make_private_directory, private
from cuecard.workspace.snapshots import limits, origins
from cuecard.workspace.snapshots.baseline import Baseline, IndexCopy
from cuecard.workspace.snapshots.history import History
from cuecard.workspace.snapshots.repository import ComparisonError, as_comparison_error
from cuecard.workspace.snapshots.store import LARGE, ContentStore
from cuecard.workspace.snapshots.versions import (
    MAX_BYTES,
    MAX_FILE_SIZE,
    NOT_KEPT_REASONS,
    Comparison,
    NotKept,
    Stamp,
    Transition,
    Version,
    identity_of,
    is_history,
    is_within,
    parents,
    read_version,
    settled_stamp,
    stamp_of,
)
from cuecard.workspace.snapshots.watcher import Watcher

_SYSTEM = ("/dev", "/proc", "/sys")


class Known(Struct, frozen=True, array_like=True):
    """What was last seen at a path that git cannot give back."""

    version: Version | None = None
    stamp: Stamp = ()
    place: tuple[int, int] | None = None  # its offset and length among the copies, unless the store has it
    inode: int = 0  # which is known even while the stamp is not


class Folder(Struct, frozen=True, array_like=True):
    mode: int
    stamp: Stamp  # from before it was last listed


class Setup(Struct):
    roots: list[str]
    excluded: list[str]
    named: list[str]
    indexes: list[IndexCopy]
    histories: list[History]
    named_modes: dict[str, int] = {}


class Saved(Struct):
    """A line of the state file, with what has changed since the line before."""

    setup: Setup | None
    paths: dict[str, tuple[Known | None, Folder | None]]


class Look(Struct):
    """The work of one look."""

    is_recorded: bool
    found: Comparison = field(default_factory=Comparison)
    present: dict[str, os.stat_result | Version | None] = {}  # a Version is a folder that is left out
    splits: int = 0


class Scanner:
    """Paths are absolute, with links resolved. After a `ComparisonError`, only `close` can follow."""

    def __init__(
        self, roots: Sequence[str], directory: Path, store: ContentStore, excluded: Iterable[str] = ()
    ) -> None:
        """`directory` is the scanner's own. `excluded` are our files, which may lie inside a root."""
        self.roots, self.directory, self.store = list(roots), directory, store
        self.histories: list[History] = []
        self.looked_at = 0
        self.is_stopped = False  # another thread sets it, to cut a look short
        self._excluded = {*excluded, str(directory)}
        self._baselines: dict[str, Baseline] = {}
        self._known: dict[str, Known] = {}
        self._folders: dict[str, Folder] = {}  # those that are entered
        self._named: set[str] = set()  # followed for one call, though they lie in no entered folder
        self._named_modes: dict[str, int] = {}  # of folders that are followed without their content
        self._unwatched: set[str] = set()  # paths whose changes the watcher would miss
        self._watcher: Watcher | None = None
        self._unsaved: set[str] = set()
        self._saved_setup: object = None
        self._open_files = ExitStack()
        with as_comparison_error():
            make_private_directory(directory)
            self._copies = self._open_files.enter_context(open(directory / "copies", "a+b", opener=private))  # noqa: SIM115

    @classmethod
    def load(cls, directory: Path, store: ContentStore) -> "Scanner":
        """Go on from the last `save`, even one of a process that was killed."""
        try:
            lines = (directory / "state").read_bytes().split(b"\n")[:-1]
            saves = [msgspec.convert(json.loads(line), Saved) for line in lines]
            setup = [saved.setup for saved in saves if saved.setup][-1]
        except (OSError, ValueError, IndexError):
            raise ComparisonError(f"{directory} holds no snapshot") from None
        scanner = cls(setup.roots, directory, store, setup.excluded)
        scanner._named, scanner._named_modes = set(setup.named), setup.named_modes
        scanner.histories = setup.histories
        scanner.looked_at = (directory / "state").stat().st_mtime_ns
        for path, (known, folder) in {k: v for saved in saves for k, v in saved.paths.items()}.items():
            if known:
                scanner._known[path] = known
            if folder:
                scanner._folders[path] = folder
        with as_comparison_error():
            for copy in setup.indexes:
                scanner._baselines[copy.git.work_tree] = baseline = Baseline(copy)
                baseline.load()
        return scanner

    def watch(self) -> None:
        """Have a watcher narrow the looks. Call it before the first."""
        self._watcher = Watcher(*self.roots)

    @property
    def is_watching(self) -> bool:
        return bool(self._watcher and self._watcher.is_working)

    @property
    def is_stale(self) -> bool:
        """Whether a new scanner would need fewer copies, or know more."""
        has_clone = any(os.path.lexists(f"{path}/.git") for path in self.left_out())
        return has_clone or any(baseline.is_stale for baseline in self._baselines.values())

    @property
    def is_broken(self) -> bool:
        """Whether what it counts on, to give files back, has been deleted."""
        baselines = (each for top, each in self._baselines.items() if top in self._folders)
        return not os.path.exists(self._copies.name) or any(baseline.is_broken for baseline in baselines)

    def left_out(self) -> list[str]:
        """List the folders that are too large."""
        return sorted(path for path in self._unwatched if self._not_kept(path) == "too-many")

    def list_files(self, root: str) -> list[str]:
        """List the names below a root, with a slash after each folder that is left out."""
        names, start = list[str](), len(root) + 1
        for top, baseline in self._baselines.copy().items():  # another thread may be looking
            if top == root:
                names += baseline.names
            elif inside(top, root):
                names += (f"{top[start:]}/{name}" for name in baseline.names)
        for path, known in self._known.copy().items():
            if known.version and inside(path, root):
                names.append(f"{path[start:]}/" if known.version.is_folder else path[start:])
        return names

    @as_comparison_error()
    def look(self, *, is_recorded: bool, everywhere: bool = False) -> Comparison:
        """Bring the state up to date. If `is_recorded`, return what changed, with both sides in the store."""
        look, started = Look(is_recorded), time.time_ns()
        touched = self._watcher.drain() if self._watcher else None
        if not self.looked_at:
            self._visit_all(look, self.roots)
        elif touched is None or everywhere:
            self._visit_all(look, self._suspects() | self._with_all_below(touched or set()))
        else:
            folders = self._watcher.altered_folders if self._watcher else set()
            self._visit_all(look, self._with_all_below(touched) | folders | self._unwatched | self._named)
            # A file that has changed under one name has changed under the others, of which no event tells.
            if any(
                self._known.get(path, Known()).stamp != stamp for path, stamp in _hard_links(look).items()
            ):
                self._visit_all(look, self._suspects())
        self._compare(look)
        for path, mode in self._named_modes.items():
            if os.path.isdir(path) and (now := os.stat(path).st_mode) != mode:
                look.found.folder_modes[path], self._named_modes[path] = (mode, now), now
        for history in self.histories:
            history.look(look.found, self.store if is_recorded else None)
        self.looked_at = started
        return look.found

    @as_comparison_error()
    def follow(self, paths: Iterable[str], with_content: Collection[str]) -> None:
        """Keep these paths too, until `unfollow`. A folder that exists is kept only if in `with_content`."""
        look = Look(is_recorded=False)
        for path in sorted(paths):
            while not os.path.lexists(os.path.dirname(path)):
                path = os.path.dirname(path)
            is_covered = (
                path in self._named or path in self._folders or os.path.dirname(path) in self._folders
            )
            if is_covered or ".git" in path.split("/") or is_within(path, {*self._excluded, *_SYSTEM}):
                continue
            if os.path.isdir(path) and not os.path.islink(path):
                holds_ours = any(inside(each, path) for each in (*self.roots, *self._excluded))
                if path not in with_content or holds_ours or self._is_in_cache(path):
                    self._named_modes.setdefault(path, os.stat(path).st_mode)
                    continue
            self._named.add(path)
            self._visit(look, path)
        self._compare(look)

    def unfollow(self) -> None:
        self._named_modes = {}
        if self._named:
            for path in [path for path in (*self._known, *self._folders) if is_within(path, self._named)]:
                self._known.pop(path, None)
                self._folders.pop(path, None)
                self._unwatched.discard(path)
                self._unsaved.add(path)
            self._named = set()

    @as_comparison_error()
    def losses(self, paths: Collection[str], *, spares_caches: bool) -> set[tuple[str, str]]:
        """Return what could not be brought back if these paths were destroyed, with the reason for each."""
        folders, lost = set[str](), dict[str, NotKept]()
        if paths:
            held = (path for baseline in self._baselines.values() for path in baseline.too_large)
            lost = {path: "too-large" for path in held if path not in self._known and is_within(path, paths)}
        for path in paths:
            is_followed = path in self._named or os.path.dirname(path) in self._folders
            if path in self._folders:
                folders.add(path)
            elif ".git" in path.split("/"):
                if os.path.isdir(path) or not spares_caches:
                    lost[path] = "history"
            elif self._is_in_cache(path):
                lost[path] = "cache"
            elif why := self._not_kept(path):
                lost[path] = why
            elif not is_followed and not is_within(path, _SYSTEM) and (os.path.isfile(path) or entries(path)):
                lost[path] = "too-many" if os.path.isdir(path) else "unreadable"
        if folders:
            lost |= {
                path: why
                for path in self._known
                if (why := self._not_kept(path)) and is_within(path, folders)
            }
        return {
            (path, NOT_KEPT_REASONS[why]) for path, why in lost.items() if why != "cache" or not spares_caches
        }

    @as_comparison_error()
    def save(self) -> None:
        """Put the state on disk, for `load`."""
        indexes = [baseline.copy for baseline in self._baselines.values()]
        excluded, named = sorted(self._excluded), sorted(self._named)
        setup = Setup(self.roots, excluded, named, indexes, self.histories, self._named_modes)
        plain = msgspec.to_builtins(setup)
        if plain == self._saved_setup and not self._unsaved:
            return
        paths = {path: (self._known.get(path), self._folders.get(path)) for path in self._unsaved}
        saved = Saved(None if plain == self._saved_setup else setup, paths)
        self._copies.flush()
        with open(self.directory / "state", "ab", opener=private) as file:
            file.write(json_line(saved))
        self._unsaved, self._saved_setup = set(), plain

    def close(self) -> None:
        for baseline in self._baselines.values():
            baseline.close()
        if self._watcher:
            self._watcher.close()
        with suppress(OSError):  # the disk had no room for the last copies
            self._open_files.close()

    def delete(self) -> None:
        self.close()
        shutil.rmtree(self.directory, ignore_errors=True)

    # Which paths to visit

    def _suspects(self) -> set[str]:
        """List every path that may have changed, without the watcher's help."""
        paths = {*self.roots, *self._named, *self._known, *self._folders}
        for baseline in self._baselines.values():
            paths.update(baseline.touched())
        return paths

    def _with_all_below(self, touched: set[str]) -> set[str]:
        """Add what was in each folder that has been moved or replaced, which the watcher does not list."""
        if not (folders := {path for path in touched if path in self._folders}):
            return touched
        outermost = tuple(f"{path}/" for path in folders if folders.isdisjoint(parents(path)))
        paths = touched | {path for path in (*self._known, *self._folders) if path.startswith(outermost)}
        for folder in (path[:-1] for path in outermost):
            for top, baseline in self._baselines.items():
                if inside(folder, top) or inside(top, folder):
                    paths.update(baseline.files_below(max(folder, top, key=len)))
        return paths

    # What is there now

    def _visit_all(self, look: Look, paths: Iterable[str]) -> None:
        for path in sorted(paths):  # so that each folder comes before what is in it
            self._visit(look, path)

    def _visit(self, look: Look, path: str, limit: limits.Limit | None = None) -> None:
        """Note what is at a path. `limit` is one that a new folder above it is known to fit."""
        if self.is_stopped:
            raise ComparisonError("the session has ended")
        folder = path.rpartition("/")[0]
        if path in look.present or path in self._excluded:
            return
        is_start = path in self._named or path in self.roots
        status = None
        try:  # a path behind a link, or in a folder that is left out, counts as missing
            if folder in self._folders or (is_start and os.path.realpath(folder or "/") == (folder or "/")):
                status = os.lstat(path)
        except PermissionError:
            self._unwatched.add(path)
            return
        except OSError:
            status = None
        look.present[path] = None
        if status and stat.S_ISDIR(status.st_mode):
            self._visit_folder(look, path, status, limit)
            return
        if gone := self._folders.pop(path, None):
            look.found.deleted_directories.append(path)
            look.found.folder_modes[path] = gone.mode, 0
            self._unsaved.add(path)
        if status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            look.present[path] = status

    def _visit_folder(
        self, look: Look, path: str, status: os.stat_result, limit: limits.Limit | None
    ) -> None:
        baseline = self._baseline_of(path)
        if is_history(path):
            look.present[path] = Version(stat.S_IFDIR, identity_of(path, status), "history")
        elif folder := self._folders.get(path):
            if folder.stamp != stamp_of(status):
                self._list(look, path, None)
        elif path in self.roots and path not in self._baselines:
            self._open_repository(look, path)
        elif baseline and (path in baseline.folders or path == baseline.top):
            self._list(look, path, None)
        elif why := self._enter(look, path, status, limit, bool(baseline and baseline.is_ignored(path))):
            look.present[path] = Version(
                stat.S_IFDIR, identity_of(path, status) if why == "too-many" else why, why
            )

    def _enter(
        self, look: Look, path: str, status: os.stat_result, limit: limits.Limit | None, is_ignored: bool
    ) -> NotKept | None:
        """Enter a folder of which git holds nothing, or say why it is left out."""
        # One that has been left out stays so, even if it is moved, or its files would seem to be new.
        if (why := self._not_kept(path)) in ("too-many", "worktree", "cache"):
            return why
        as_left_out = Version(stat.S_IFDIR, identity_of(path, status), "too-many")
        if any(self._known[each].version == as_left_out for each in self.left_out()):
            return "too-many"
        is_linked = os.path.isfile(f"{path}/.git")  # a worktree or a submodule, whose objects lie elsewhere
        if (is_ignored or not self._baseline_of(path)) and limits.is_cache(path):
            return "cache"
        if is_ignored and is_linked:
            return "worktree"
        own = limits.IGNORED if is_ignored else limits.UNTRACKED
        if limit == limits.IGNORED_PART:
            own = limit
        is_full = max(len(self._known), len(look.present)) > limits.MAX_FILES
        is_counted = limit == own != limits.IGNORED_PART and not limits.is_cache(path)
        fits = is_counted or (not is_full and limits.fits(path, own))
        # A small repository is copied like any folder, since a command may delete its objects with it.
        is_repository = is_linked or (not fits and not is_ignored and os.path.isdir(f"{path}/.git"))
        if is_repository and not look.is_recorded:
            with suppress(GitError):  # if git cannot read it, it is a folder like any other
                self._open_repository(look, path)
                return None
            self._baselines.pop(path, None)
            self._folders = {name: each for name, each in self._folders.items() if not inside(name, path)}
        if fits:
            self._list(look, path, own)
        elif not is_full and look.splits < limits.MAX_SPLITS and len(entries(path)) <= limits.MAX_PARTS:
            look.splits += 1
            self._list(look, path, limits.IGNORED_PART if is_ignored else None)
        else:
            return "too-many"
        return None

    def _open_repository(self, look: Look, top: str) -> None:
        began = time.time_ns()
        self._baselines[top] = baseline = Baseline(IndexCopy.create(top, str(self.directory)))
        repository = baseline.copy.repository
        history = History(repository, str(self.directory)) if repository else None

        def note_folders() -> None:
            self._note_folder(top, began)
            for folder in sorted(baseline.folders - self._excluded):
                if folder.rpartition("/")[0] in self._folders:
                    self._note_folder(folder, began)
            if history:
                history.look(look.found, None)

        self._watch([top])
        self._visit_all(look, baseline.first_look(self._watch, note_folders))
        # Git may have listed a folder before it was watched. It also hides a name that differs only in case.
        hides_names = baseline.git.is_on("core.ignorecase", default=False)
        for folder in sorted({top, *baseline.folders} & self._folders.keys()):
            if folder == top or hides_names or not self._folders[folder].stamp:
                self._list(look, folder, None)
        baseline.find_modes()
        if history:
            self.histories.append(history)

    def _list(self, look: Look, folder: str, limit: limits.Limit | None) -> None:
        before = self._folders[folder].mode if folder in self._folders else 0
        if is_new := not before:
            look.found.added_directories.append(folder)
        self._watch([folder])
        self._note_folder(folder)
        if (now := self._folders.get(folder)) and now.mode != before:
            look.found.folder_modes[folder] = before, now.mode
        try:
            names = os.listdir(folder)
        except OSError:
            return
        # Git or the watcher tells of the files that git holds, unless their folder has been away.
        if (baseline := self._baseline_of(folder)) and not is_new:
            names = baseline.not_held(folder, names)
        for name in sorted(names):
            self._visit(look, f"{folder}/{name}", limit)

    def _watch(self, folders: Iterable[str]) -> None:
        if self._watcher:
            for folder in set(folders) - self._excluded:
                self._watcher.add(folder)

    def _note_folder(self, folder: str, since: int = 0) -> None:
        """Note a folder's stamp, unless it may have changed `since` it began to be listed."""
        with suppress(OSError):
            if stat.S_ISDIR((status := os.lstat(folder)).st_mode):
                # File systems that keep whole seconds, such as FAT, may not keep a folder's time at all.
                stamp = settled_stamp(status, since) if status.st_ctime_ns % 10**9 else ()
                self._folders[folder] = Folder(status.st_mode, stamp)
                self._unsaved.add(folder)

    def _baseline_of(self, path: str) -> Baseline | None:
        found = None
        for top, baseline in self._baselines.items():
            if f"{path}/".startswith(f"{top}/") and (not found or len(top) > len(found.top)):
                found = baseline
        return found

    def _not_kept(self, path: str) -> NotKept | None:
        known = self._known.get(path)
        return known.version.not_kept if known and known.version else None

    def _is_in_cache(self, path: str) -> bool:
        return any(self._not_kept(each) == "cache" for each in (path, *parents(path)))

    # How it differs from what was there

    def _compare(self, look: Look) -> None:
        room, found, earlier = MAX_BYTES, look.found, dict[str, Known | None]()
        for path, present in sorted(look.present.items(), key=lambda item: _size(item[1])):
            known, now, content = self._known.get(path), Known(), None
            if isinstance(present, Version):
                now = Known(present)
            elif present:
                if known and known.stamp == stamp_of(present):
                    continue
                if (room := room - _size(present)) < 0:
                    version = Version(present.st_mode, identity_of(path, present), "past-total")
                else:
                    version, content = read_version(path, present)
                now = Known(version, settled_stamp(present), inode=present.st_ino)
            elif known == now or (not known and path in self._folders and not self._is_listed(path)):
                continue
            if (change := self._replace(look, path, known, now, content)) and change.before != change.after:
                found.changes.append(change)
                earlier[path] = known
        self._unwatched.update(_hard_links(look))
        found.changes.sort(key=lambda change: change.path)
        found.moved_in = self._moved_in(look, earlier)
        for change in found.changes:
            if (baseline := self._baseline_of(change.path)) and baseline.is_ignored(change.path):
                found.ignored.add(change.path)

    def _moved_in(self, look: Look, earlier: dict[str, Known | None]) -> set[str]:
        """Return the changed files that came from outside, unless the project has each content anyway."""

        def time_and_inode(path: str) -> tuple[int | None, int | None]:
            if known := earlier[path]:
                return known.stamp[1] if known.stamp else None, known.inode % 2**32
            baseline = self._baseline_of(path)
            return baseline.time_and_inode(path) if baseline and baseline.holds(path) else (None, None)

        sources = {change.before.digest for change in look.found.changes if change.before}
        new = {c.path: c.after for c in look.found.changes if c.after and c.after.digest not in sources}
        files = {path: now for path in new if isinstance(now := look.present[path], os.stat_result)}
        if not (arrived := set(origins.from_elsewhere(files, earlier, time_and_inode, self.looked_at))):
            return arrived
        copied = {known.version.digest for known in self._known.values() if known.version and known.place}
        others = (new[path] for path in arrived if new[path].digest not in copied)
        # It is all or none, since a folder that was moved in must stay whole.
        return set() if origins.are_in_git(others, self.store, self._baselines.values()) else arrived

    def _is_listed(self, path: str) -> bool:
        baseline = self._baseline_of(os.path.dirname(path))
        return bool(baseline and baseline.lists(path))

    def _replace(
        self, look: Look, path: str, known: Known | None, now: Known, content: bytes | None
    ) -> Transition | None:
        """Make `now` the state of a path, and keep its content. In a recorded look, return the change."""
        if self.is_stopped:
            raise ComparisonError("the session has ended")
        before, earlier = known.version if known else None, None
        baseline = self._baseline_of(os.path.dirname(path))
        if look.is_recorded and not known and baseline and baseline.holds(path):
            before, earlier = baseline.earlier(path, now.version.mode if now.version else None)
        if known and before == now.version:
            now = Known(before, now.stamp, known.place, now.inode)
        elif (look.is_recorded and before != now.version) or (before and len(content or b"") >= LARGE):
            if known and known.place:
                self._copies.flush()
                earlier = os.pread(self._copies.fileno(), known.place[1], known.place[0])
            if earlier is not None:
                self.store.put(earlier)
            if content is not None:
                self.store.put(content, like=before)
        elif content is not None:
            now = Known(now.version, now.stamp, (self._copies.tell(), len(content)), now.inode)
            self._copies.write(content)
        if now.version or self._is_listed(path):
            self._known[path] = now
        else:
            self._known.pop(path, None)
        if self._not_kept(path) == "too-many":
            self._unwatched.add(path)
        elif not now.version:
            self._unwatched.discard(path)
        self._unsaved.add(path)
        return (
            Transition(path, _unless_cache(before), _unless_cache(now.version)) if look.is_recorded else None
        )


def _unless_cache(version: Version | None) -> Version | None:
    return None if version and version.not_kept == "cache" else version


def _size(present: os.stat_result | Version | None) -> int:
    """Return how many bytes a copy would take."""
    return present.st_size if isinstance(present, os.stat_result) and present.st_size <= MAX_FILE_SIZE else 0


def _hard_links(look: Look) -> dict[str, Stamp]:
    files = ((path, now) for path, now in look.present.items() if isinstance(now, os.stat_result))
    return {path: stamp_of(status) for path, status in files if status.st_nlink > 1}
