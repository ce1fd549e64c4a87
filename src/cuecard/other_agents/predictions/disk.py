"""Where an agent is started, and one cached view of the file system that all agents of a command share.

Paths here are absolute strings: a check asks for millions, and `pathlib` would take most of its time.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, wraps
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

from cuecard.base import files
from cuecard.base.files import Unreadable, absolute, inside
from cuecard.base.git import LIST_FILES, Git, GitError
from cuecard.base.paths import ProjectPaths, locate, main_checkout
from cuecard.instructions.formats import user_home

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Disk:
    def __init__(self, within: str | None = None, without: str | None = None) -> None:
        """Show only the project files of `within`, and nothing directly in the directory `without`."""
        self.within, self.without = within, without
        self.results: dict[tuple[Any, ...], Any] = {}  # of the `per_disk` functions
        self.entries = cache(self._entries)
        self.find = cache(self._find)
        self.real = cache(self._real)
        self.is_file = cache(self._is_file)
        self.data = cache(self._data)
        self.listing = cache(lambda folder: tuple(self._walk(folder, set())) if folder else ())

    def text(self, path: str, *, bom: bool = False) -> str:
        """Return the text as these agents read it: UTF-8 whatever it holds, with CRLF. Some keep a BOM."""
        return self.data(path).decode("utf-8" if bom else "utf-8-sig", errors="replace")

    def sees(self, path: str) -> bool:
        if self.within is None:
            return True
        names = project_files(self, self.within)
        name = path[len(self.within) :].lstrip("/")
        at, below = bisect_left(names, name), files_below(names, name)
        is_known = name in ("", ".git", *names[at : at + 1]) or below.start < below.stop
        return is_known and inside(path, self.within)

    def _entries(self, directory: str) -> dict[str, os.DirEntry[str]]:
        real = self.real(directory)
        if directory == self.without or not self.sees(real):
            return {}
        found = files.entries(directory)
        return {n: entry for n, entry in found.items() if self.sees(f"{real}/{n}")} if self.within else found

    def _find(self, directory: str | None, name: str) -> str | None:
        """Return the path of `name` (which may have several parts) if anything has just that spelling."""
        for part in name.split("/"):
            entry = self.entries(directory).get(part) if directory else None
            directory = entry.path if entry else None
        return directory

    def _real(self, path: str) -> str:
        parent, name = os.path.split(path)
        if not name or name in (".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return os.path.join(self.real(parent), name)

    def _is_file(self, path: str) -> bool:
        return os.path.isfile(path) and self.sees(self.real(path))

    def _data(self, path: str) -> bytes:
        if not self.sees(self.real(path)):
            raise Unreadable("is not a file of the project")
        return files.read_bytes(path)

    def _walk(self, folder: str, entered: set[str]) -> Iterator[str]:
        """Yield the files in a folder at any depth, in the file system's order."""
        if self.real(folder) in entered:
            return
        entered.add(self.real(folder))
        for entry in self.entries(folder).values():
            if os.path.isdir(entry.path):
                yield from self._walk(entry.path, entered)
            else:
                yield entry.path


def per_disk(function: Callable[[Disk, *Args], T]) -> Callable[[Disk, *Args], T]:
    """Cache a function's results for as long as the disk that is its first argument lives."""

    @wraps(function)
    def cached(disk: Disk, /, *args: *Args) -> T:
        key = (function, *args)
        if key not in disk.results:
            disk.results[key] = function(disk, *args)
        return cast(T, disk.results[key])

    return cached


@per_disk
def project_files(disk: Disk, top: str) -> list[str]:
    """Return the sorted relative paths of what git does not ignore or, without git, of all but packages."""
    with suppress(GitError):
        return sorted(Git(top).names(*LIST_FILES))
    found, pending = [], [top]
    while pending:
        for name, entry in files.entries(pending.pop()).items():
            if not entry.is_dir(follow_symlinks=False):
                found.append(entry.path[len(top) :].lstrip("/"))
            elif name not in (".git", "node_modules", ".venv", "__pycache__"):
                pending.append(entry.path)
    return sorted(found)


def files_below(names: list[str], folder: str) -> slice:
    """Return where those of `project_files` are that lie in a folder. In their order, "0" follows "/"."""
    if not folder:
        return slice(0, len(names))
    return slice(bisect_left(names, f"{folder}/"), bisect_left(names, f"{folder}0"))


class SimulatedEnvironment:
    def __init__(
        self, disk: Disk, env: Mapping[str, str], dirs: ProjectPaths, home: str | None, cwd: str
    ) -> None:
        self.disk, self.env, self.cwd = disk, env, cwd
        self.dirs = dirs  # of the directory that the command was run in
        self.home = home  # known even when the user's files are left out, as it ends some walks
        self.top = str(dirs.root)  # the project, which paths in messages start from
        self.ancestors = ancestors(cwd)  # from `/` to `cwd`
        self.repo = self.nearest(".git")
        self.root = self.repo or cwd

    def at(self, directory: str) -> "SimulatedEnvironment":
        return SimulatedEnvironment(self.disk, self.env, self.dirs, self.home, directory)

    @property
    def main_checkout(self) -> str | None:
        """The main checkout, when this is a worktree that lies inside it."""
        main = main_checkout(Path(self.repo)) if self.repo else None
        return str(main) if main and inside(self.root, main) else None

    def nearest(self, *names: str) -> str | None:
        """Return the nearest directory at or above `cwd` that holds one of `names`."""
        find = self.disk.find
        return next((d for d in reversed(self.ancestors) for name in names if find(d, name)), None)

    def walk(self, top: str | None) -> tuple[str, ...]:
        """List the directories from `top` to `cwd`, or from `/` if `top` is not on the way."""
        return self.ancestors[self.ancestors.index(top) :] if top in self.ancestors else self.ancestors

    def down_to(self, path: str) -> tuple[str, ...]:
        """Return the directories below `cwd` that lead to the file `path`."""
        return ancestors(os.path.dirname(path))[len(self.ancestors) :] if inside(path, self.cwd) else ()

    def user(self, provider: str) -> str | None:
        """Return where a tool keeps the user's files, unless those are left out."""
        if self.dirs.home is None:
            return None
        return str(self.dirs.user_dirs[-1] if provider == "native" else user_home(provider, self.dirs))

    def in_home(self, name: str) -> str | None:
        return os.path.join(self.dirs.home, name) if self.dirs.home else None

    def absolute(self, written: str, base: str | None = None) -> str:
        return absolute(written, base or self.cwd, self.home)

    def switch(self, variable: str) -> bool:
        return self.env.get(variable, "").lower() in ("1", "true", "yes", "on")

    def show(self, path: str) -> str:
        """Return a path for a message: short, and the same from any directory of the project."""
        if inside(path, self.top):
            return path[len(self.top) :].lstrip("/") or "."
        return "~" + path[len(self.home) :] if self.home and inside(path, self.home) else path


def environment_at(
    cwd: Path, home: Path | None, env: Mapping[str, str], *, fenced: bool = False
) -> SimulatedEnvironment:
    """Simulate a start in `cwd`. A `fenced` one sees only the repository, so it is the same anywhere."""
    dirs = locate(cwd, home, env)
    account = os.path.realpath(named) if (named := home or env.get("HOME")) else None
    disk = Disk(within=str(dirs.root)) if fenced else Disk(without=None if home else account)
    return SimulatedEnvironment(disk, env, dirs, account, str(dirs.cwd))


def ancestors(directory: str) -> tuple[str, ...]:
    return ("/", *accumulate(f"/{part}" for part in directory.split("/") if part))
