"""Finds the files that commands must not read or change, at a cost that follows what has changed."""

import os
import stat
import time
from collections.abc import Callable, Iterator

from cuecard.base.files import entries
from cuecard.base.secret_files import is_likely_secret, is_private_key, may_be_secret
from cuecard.extension.context import Context
from cuecard.extension.services import PermissionRules, TrustedPrograms
from cuecard.workspace.protected import role_by_name
from cuecard.workspace.rule_set import denied_paths
from cuecard.workspace.snapshots.versions import is_earlier, stamp_at
from cuecard.workspace.snapshots.watcher import Watcher

# Each is protected as a whole, which also covers the settings files that it does not have yet.
_AGENT_FOLDERS = frozenset({".claude", ".codex", ".cuecard", ".cursor", ".gemini", ".omp"})
# Large folders of other people's files, whose test keys and settings are nobody's secret.
_UNSEARCHED = frozenset(
    {".git", ".mypy_cache", ".nox", ".tox", ".venv", "__pycache__", "node_modules", "site-packages"}
)
_KEY_SUFFIXES = ("", ".asc", ".json", ".txt")  # to look into every file would take too long


class Tree:
    """Tells what has come and gone below a folder. With no watcher, that costs a `stat` for each folder."""

    def __init__(self, root: str, enters: Callable[[str], bool], watcher: Watcher | None = None) -> None:
        self._root, self._enters, self._watcher = root, enters, watcher
        self._names: dict[str, set[str]] = {root: set()}  # by folder
        self._stamps: dict[str, tuple[int, ...] | None] = {root: None}  # None for one to list again
        self._unseen: set[str] = set()  # paths in a folder that has been locked

    def changes(self) -> tuple[dict[str, bool], set[str]]:
        """Return the paths that may be new, each with whether it is a folder, and those that are gone."""
        touched = self._watcher.drain() if self._watcher and self._names[self._root] else None
        if touched is None or self._root in touched:
            touched = set(self._in_changed_folders())
        touched, self._unseen = touched | self._unseen, set()
        found: dict[str, bool] = {}
        gone: set[str] = set()
        for path in sorted(touched):
            folder, _, name = path.rpartition("/")
            if folder in self._names and path not in found:
                if name in self._names[folder]:
                    self._names[folder].remove(name)
                    gone.update(self._forget(path))
                try:
                    self._add(path, stat.S_ISDIR(os.lstat(path).st_mode), found)
                except PermissionError:
                    self._unseen.add(path)
                except OSError:
                    continue
        return found, gone - found.keys()

    def _in_changed_folders(self) -> Iterator[str]:
        for folder, stamp in self._stamps.items():
            if stamp != stamp_at(folder):
                listed = self._list(folder)
                for name in listed.keys() | self._names[folder]:
                    path = f"{folder}/{name}"
                    is_folder = name in listed and listed[name].is_dir(follow_symlinks=False)
                    if not (is_folder and path in self._names):  # that one has a stamp of its own
                        yield path

    def _list(self, folder: str) -> dict[str, os.DirEntry[str]]:
        if self._watcher:
            self._watcher.add(folder)
        stamp = stamp_at(folder)
        self._stamps[folder] = stamp if stamp and is_earlier(stamp[0], time.time_ns()) else None
        return entries(folder)

    def _add(self, path: str, is_folder: bool, found: dict[str, bool]) -> None:
        pending = [(path, is_folder)]
        while pending:
            path, is_folder = pending.pop()
            folder, _, name = path.rpartition("/")
            self._names[folder].add(name)
            found[path] = is_folder
            if is_folder and self._enters(path):
                self._names[path] = set()
                listed = self._list(path).values()
                pending += ((each.path, each.is_dir(follow_symlinks=False)) for each in listed)

    def _forget(self, path: str) -> Iterator[str]:
        pending = [path]
        while pending:
            yield (path := pending.pop())
            self._stamps.pop(path, None)
            pending += (f"{path}/{name}" for name in self._names.pop(path, ()))


class GuardedFiles:
    """What the other guards say of files, and the guarded paths in the folders where the model works.

    Those are as they were found, so some may be links. It may walk the project, so use it in a thread.
    """

    def __init__(self, ctx: Context, roots: list[str]) -> None:
        self._permissions, self._trusted = ctx.service(PermissionRules), ctx.service(TrustedPrograms)
        self._watchers = {root: Watcher(root) for root in roots}
        self._trees: dict[str, Tree] = {}
        self._denials: object = None
        self.secrets: set[str] = set()  # named like one, or a private key
        self.denied: set[str] = set()
        self.protected: set[str] = set()
        self.repositories: set[str] = set()  # each `.git`, be it a directory or a file
        # By name, for the places that a search of the project does not reach.
        self.unreadable: list[str] = []
        self._unwritable: list[str] = []
        self.withheld = ""  # the patterns that deny reading, as one text

    def read_denials(self) -> list[str]:
        """Take up the present denials. Return the paths that must not be changed, which need not exist."""
        rules = self._permissions.rules if self._permissions else None
        if rules and (denials := list(rules.of("deny"))) != self._denials:
            self._denials, self._trees = denials, {}
            patterns = rules.withheld_patterns
            self.withheld = "".join(ascii((base, lines)) for base, lines, ignores in patterns if not ignores)
            self.unreadable = [str(path) for path in denied_paths(rules, "read") if path.exists()]
            self._unwritable = list(map(str, denied_paths(rules, "edit")))
        return [*self._unwritable, *map(str, self._trusted.programs if self._trusted else ())]

    def refresh(self) -> None:
        kinds = (self.secrets, self.denied, self.protected, self.repositories)
        if not self._trees:
            self._trees = {root: Tree(root, self._enters, each) for root, each in self._watchers.items()}
            for kind in kinds:
                kind.clear()
        for root, tree in self._trees.items():
            found, gone = tree.changes()
            for kind in kinds:
                kind.difference_update(gone, found)
            for path, is_folder in found.items():
                self._sort(root, path, is_folder)

    def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.close()

    def denies_reading(self, path: str, is_folder: bool = False) -> bool:
        return bool(self._permissions and self._permissions.rules.denies("read", path, is_folder))

    def denies_writing(self, path: str, is_folder: bool = False) -> bool:
        # A Read rule often names a build's output, which a command may create though it cannot see it later.
        is_unwritable = bool(self._permissions and self._permissions.rules.denies("edit", path, is_folder))
        return is_unwritable and not self.denies_reading(path, is_folder)

    def is_protected(self, path: str, is_folder: bool) -> bool:
        # Only the last two names, since the project itself may lie in an agent's folder.
        last_two = path.rsplit("/", 2)[-2:]
        if last_two[-1].lower() in _AGENT_FOLDERS or role_by_name("/".join(last_two)):
            return True
        return self.denies_writing(path, is_folder)

    def _sort(self, root: str, path: str, is_folder: bool) -> None:
        if path.endswith("/.git"):
            self.repositories.add(path)
            return
        if self.is_protected(path, is_folder):
            self.protected.add(path)
        if self._is_closed(path) if is_folder else self.denies_reading(path):
            self.denied.add(path)
        elif not is_folder and _is_secret(path, path.removeprefix(root)):
            self.secrets.add(path)

    def _enters(self, folder: str) -> bool:
        return folder.rpartition("/")[2] not in _UNSEARCHED and not self._is_closed(folder)

    def _is_closed(self, folder: str) -> bool:
        """A folder that cannot be listed may hold anything, and its owner could open it up."""
        return self.denies_reading(folder, True) or not os.access(folder, os.R_OK | os.X_OK)


def _is_secret(path: str, relative: str) -> bool:
    name = relative.rpartition("/")[2]
    if ("/." in relative or may_be_secret(name)) and is_likely_secret(relative):
        return True
    return (os.path.splitext(name)[1] in _KEY_SUFFIXES or "key" in name) and is_private_key(path)
