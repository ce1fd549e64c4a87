"""A private copy of a repository's index, which lists the files that git can give back exactly.

A file that matches its index entry needs no copy before a command: if the command changes it, its earlier
content is read from the repository afterwards. That is what keeps time and storage small in a large project.
"""

import os
import re
import shutil
import stat
import subprocess
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from cuecard.base.files import Unreadable, read_bytes
from cuecard.base.git import GitError, GitTimeout, listed_names
from cuecard.workspace.history import blob_id
from cuecard.workspace.snapshots.repository import (
    GitPipe,
    PrivateGit,
    Repository,
    read_repository,
    staged_names,
)
from cuecard.workspace.snapshots.versions import (
    MAX_FILE_SIZE,
    NotKept,
    Stamp,
    Version,
    digest_of,
    file_identity,
    parents,
    stamp_at,
    stamp_of,
)

T = TypeVar("T")

_REFRESH_AFTER = 100  # touched files; with more, it pays to let git find those that are unchanged
_TOUCHED = ("diff-files", "-z", "--name-only", "--ignore-submodules")
_FEW_FILES = 5_000
_FOLDERS_AT_ONCE = 1_000  # on one command line

# In the detailed listing, a NUL ends each name, and the details of that entry follow it.
_ENTRY = (
    rb"\n(?P<mode>\d+) (?P<object>\w+) \d\t(?P<name>[^\0]+)\0"
    rb"[^\0]*?mtime: (?P<seconds>\d+):(?P<nanoseconds>\d+)[^\0]*?ino: (?P<inode>\d+)"
    rb"[^\0]*?size: (?P<size>\d+)"
)
_SHORTEST_ENTRY = 100  # bytes
# An entry that git assumes unchanged, skips or is merging, or a submodule.
_UNWATCHED_ENTRY = r"\0(?:[^H] \d+|H 160000) [^\t]+\t([^\0]+)"
_CONVERTING_ATTRIBUTE = rb"\s(?:filter=(?!lfs\s)|working-tree-encoding=|ident\s)"
_HARMLESS_FILTERS = ("!filter", "-filter", "filter=lfs")
_LFS_POINTER = rb"version \S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n"


class IndexCopy(Struct):
    """What another process needs to use a baseline."""

    git: PrivateGit
    repository: Repository | None
    made_at: int
    source_stamp: Stamp = ()
    modes: dict[str, int] = {}  # those that are not the usual ones, since git records none
    has_modes: bool = False  # they have all been found

    @classmethod
    def create(cls, top: str, scratch: str) -> "IndexCopy":
        """Copy the index. Outside a repository it is empty."""
        repository, settings = read_repository(top)
        git = PrivateGit(f"{scratch}/git-{os.urandom(6).hex()}", top, settings)
        copy = cls(git, repository, int(time.time() - 0.02))
        if not repository:
            copy.git.create(None, "sha1")
            return copy
        copy.git.create(repository.common_dir, repository.object_format)
        copy.source_stamp = copy_index(repository, f"{copy.git.directory}/index")
        for shared in Path(repository.git_dir).glob("sharedindex.*"):
            shutil.copy(shared, copy.git.directory)
        return copy

    def refresh(self) -> None:
        """Update the entries of files that were touched or copied without a change to their content."""
        self.git.run("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh", ok=(0, 1))


def copy_index(repository: Repository, copy: str) -> Stamp:
    """Return the stamp of the index that was copied, or an empty one if nothing has been added yet."""
    if not os.path.exists(index := f"{repository.git_dir}/index"):
        return ()
    status = os.stat(index)
    shutil.copyfile(index, copy)
    # Git distrusts entries that are as new as the index itself, so the copy must be no newer.
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    return stamp_of(status)


class Baseline:
    """What git knows of the files below `top`. Paths are absolute, and names are relative to `top`."""

    def __init__(self, copy: IndexCopy) -> None:
        self.copy, self.git, self.top = copy, copy.git, copy.git.work_tree
        self.folders: set[str] = set()  # those that hold its files
        self.names: set[str] = set()  # of its files
        self._unsure: set[str] = set()  # names whose entries say nothing sure about the file's bytes
        self._recent: dict[str, int] = {}  # the change times of files that are as new as the copy
        self._entries: dict[str, re.Match[bytes]] = {}  # by path, those that have been looked up
        self._blobs: GitPipe | None = None
        self._ignored: GitPipe | None = None
        self._rule_files: dict[str, Stamp] = {}  # that `_ignored` may have read

    @property
    def is_stale(self) -> bool:
        """Whether the repository has moved on, and so may one day drop objects that the copy names."""
        git_dir = self.copy.repository.git_dir if self.copy.repository else f"{self.top}/.git"
        return stamp_at(f"{git_dir}/index") != self.copy.source_stamp

    @property
    def is_broken(self) -> bool:
        repository = self.copy.repository
        return bool(repository and not os.path.isdir(f"{repository.common_dir}/objects"))

    def first_look(self, watch: Callable[[Iterable[str]], None], meanwhile: Callable[[], None]) -> list[str]:
        """List all that git cannot give back. No new folder is entered.

        `watch` is given the folders before any file is compared. `meanwhile` is called while git compares,
        which takes longest.
        """
        if not self.copy.source_stamp:
            meanwhile()
            return []
        with self.git.start("ls-files", "-z", "--others", "--directory") as others:
            self._read_names(listing := self._list_entries())
            watch(self.folders)
            with self.git.start(*_TOUCHED) as tracked:
                self._find_unsure(listing)
                # Staged files are copied, since nothing but the index keeps their objects alive.
                self._unsure.update(staged_names(self.top))
                meanwhile()
                names, untracked = listed_names(tracked.output()), listed_names(others.output())
        if len(names) > _REFRESH_AFTER:
            self.copy.refresh()
            names = listed_names(self.git.run(*_TOUCHED))
        self._find_recent()
        paths = [f"{self.top}/{name.removesuffix('/')}" for name in (*names, *untracked, *self._unsure)]
        return paths + self._changed_recent()

    def load(self) -> None:
        """Go on from the first look of another process."""
        if self.copy.source_stamp:
            self._read_names(listing := self._list_entries())
            self._find_unsure(listing)
            self._find_recent()

    def _list_entries(self) -> str:
        return "\0" + os.fsdecode(self.git.run_long("ls-files", "-z", "-v", "--stage"))

    def _read_names(self, listing: str) -> None:
        self.names = set(own := re.findall(r"\t([^\0]+)", listing))
        while own := list({name.rpartition("/")[0] for name in own} - {""}):
            self.folders.update(f"{self.top}/{name}" for name in own)

    def _find_unsure(self, listing: str) -> None:
        if listing.count("\0H 100") != len(self.names):  # which is far quicker to tell
            self._unsure.update(re.findall(_UNWATCHED_ENTRY, listing))
        self._unsure.update(self._converted())

    def _find_recent(self) -> None:
        """Git compares whole seconds, so it would miss a new mode in the second in which a file was added."""
        if os.stat(f"{self.git.directory}/index").st_mtime >= self.copy.made_at:
            for recent in re.finditer(rb"\0  ctime: (%d):(\d+)" % self.copy.made_at, self._details):
                name = os.fsdecode(self._entry_before(recent.end())["name"])
                self._recent[f"{self.top}/{name}"] = int(recent[1]) * 10**9 + int(recent[2])

    @cached_property
    def _details(self) -> bytes:
        """All that git notes of each file. It is searched as it is, since to parse it would take too long."""
        return b"\n" + self.git.run_long("ls-files", "-z", "--stage", "--debug")

    def _entry_before(self, offset: int) -> re.Match[bytes]:
        """Return the last entry whose name ends before an offset in `_details`, or else the first."""
        end = max(self._details.rfind(b"\0", 0, offset), 0)
        if not (entry := re.compile(_ENTRY).search(self._details, self._details.rfind(b"\0", 0, end) + 1)):
            raise GitError("git did not describe its index")
        return entry

    def touched(self) -> list[str]:
        """List the files whose status no longer matches their entries. Their content still may."""
        names = listed_names(self.git.run(*_TOUCHED)) if self.names else []
        return [f"{self.top}/{name}" for name in names] + self._changed_recent()

    def lists(self, path: str) -> bool:
        return self._name(path) in self.names

    def holds(self, path: str) -> bool:
        """Say whether git can give this file back, as long as it matches its entry."""
        return (name := self._name(path)) in self.names and name not in self._unsure

    def not_held(self, folder: str, names: list[str]) -> list[str]:
        """Do as `holds` does, for all the entries of a folder."""
        start, listed, unsure = self._name(f"{folder}/"), self.names, self._unsure
        return [name for name in names if (whole := start + name) not in listed or whole in unsure]

    def files_below(self, folder: str) -> list[str]:
        names = self._sorted_names
        if folder != self.top:
            name = self._name(folder)
            names = names[bisect_left(names, f"{name}/") : bisect_left(names, f"{name}0")]  # "0" follows "/"
        return [f"{self.top}/{name}" for name in names]

    def _entry(self, path: str) -> re.Match[bytes]:
        if path not in self._entries:
            offsets = range(0, len(self._details) + _SHORTEST_ENTRY, _SHORTEST_ENTRY)
            name = os.fsencode(self._name(path))
            found = bisect_left(offsets, name, key=lambda at: self._entry_before(at)["name"])
            self._entries[path] = self._entry_before(offsets[found])
        return self._entries[path]

    def time_and_inode(self, path: str) -> tuple[int, int]:
        """Return what a file that git `holds` had. Git keeps only 32 bits of an inode."""
        entry = self._entry(path)
        return int(entry["seconds"]) * 10**9 + int(entry["nanoseconds"]), int(entry["inode"])

    def earlier(self, path: str, present_mode: int | None) -> tuple[Version, bytes | None]:
        """Return what a file that git `holds` was when it matched its entry."""
        entry = self._entry(path)
        mode = self.copy.modes.get(path) or self._earlier_mode(int(entry["mode"], 8), present_mode)
        if (size := int(entry["size"])) > MAX_FILE_SIZE:
            modified, _ = self.time_and_inode(path)
            return Version(mode, file_identity(size, modified), "too-large"), None
        blob = self.blob(entry["object"].decode())
        content = "missing" if blob is None else self._as_checked_out(blob, size)
        if isinstance(content, bytes):
            return Version(mode, digest_of(content)), content
        return Version(mode, entry["object"].decode(), content), None

    def has_content(self, content: bytes) -> bool:
        """Say whether git `holds` a file with these bytes."""
        return bool(self.names) and blob_id(content, self._held_objects) in self._held_objects

    @cached_property
    def _held_objects(self) -> set[str]:
        entries = re.findall(r" (\w+) \d\t([^\0]+)", self._list_entries())
        return {object_id for object_id, name in entries if name not in self._unsure}

    @cached_property
    def too_large(self) -> list[str]:
        """The files that git holds, but that are past the limit of what is kept."""
        found = (self._entry_before(size.end()) for size in re.finditer(rb"size: \d{8}", self._details))
        names = (os.fsdecode(entry["name"]) for entry in found if int(entry["size"]) > MAX_FILE_SIZE)
        return [f"{self.top}/{name}" for name in names]

    def blob(self, object_id: str) -> bytes | None:
        def read(output: BufferedReader) -> bytes | None:
            size = output.readline().rpartition(b" ")[2].strip()
            return output.read(int(size) + 1)[:-1] if size.isdigit() else None

        self._blobs = self._blobs or GitPipe(self.git, "cat-file", "--batch")
        return self._ask(self._blobs, f"{object_id}\n".encode(), read)

    def is_ignored(self, path: str) -> bool:
        folder = os.path.dirname(path)
        if self.lists(path) or os.path.realpath(folder) != folder:
            return False
        sources = [self.git.settings["core.excludesfile"], f"{self.git.directory}/info/exclude"]
        sources += (f"{parent}/.gitignore" for parent in parents(path) if len(parent) >= len(self.top))
        stamps = {source: stamp_at(source) for source in sources}
        if any(self._rule_files.get(source, stamp) != stamp for source, stamp in stamps.items()):
            self.close()
        self._rule_files |= stamps
        query = ("check-ignore", "-z", "--no-index", "--verbose", "--non-matching", "--stdin")
        self._ignored = self._ignored or GitPipe(self.git, *query)

        def read(output: BufferedReader) -> bool:
            answer = b""
            while answer.count(b"\0") < 4 and (more := output.read1()):
                answer += more
            return bool(re.match(rb"[^\0]+\0\d+\0[^!]", answer))  # the rule's file, line and pattern

        # Git would take a leading colon for pathspec magic.
        return bool(self._ask(self._ignored, os.fsencode(f"./{self._name(path)}\0"), read))

    def find_modes(self) -> None:
        """Note the files with unusual permissions. In a large project, no command waits for this.

        The exception is a project whose modes git ignores, since nothing else then says what is executable.
        """
        usual = [f"{self._usual_mode(recorded):o}" for recorded in (0o644, 0o755)]
        tests = ("-maxdepth", "1", "-type", "f", "!", "-perm", usual[0], "!", "-perm", usual[1], "-print0")
        folders = [self.top, *self.folders]

        def find(*wrapper: str) -> None:
            modes = {}
            for start in range(0, len(folders), _FOLDERS_AT_ONCE):
                command = [*wrapper, "find", *folders[start : start + _FOLDERS_AT_ONCE], *tests]
                with suppress(OSError):
                    for path in listed_names(subprocess.run(command, capture_output=True).stdout):
                        with suppress(OSError):
                            modes[path] = os.lstat(path).st_mode
            self.copy.modes, self.copy.has_modes = modes, True

        def in_background() -> None:
            # The first command that changes a committed file needs the details, and asks again if this fails.
            with suppress(GitError, OSError):
                _ = self._details
            find("nice")

        if len(self.names) > _FEW_FILES and self._records_modes:
            threading.Thread(target=in_background, daemon=True).start()
        elif self.names:
            find()

    def close(self) -> None:
        """End the git processes. They start again when they are needed."""
        for pipe in filter(None, (self._blobs, self._ignored)):
            pipe.close()
        self._blobs, self._ignored, self._rule_files = None, None, {}

    def _ask(self, pipe: GitPipe, question: bytes, read: Callable[[BufferedReader], T]) -> T | None:
        try:
            return pipe.ask(question, read)
        except GitTimeout:
            raise
        except GitError:  # a damaged object, or a folder that is gone, ends the process
            self.close()
            return None

    def _changed_recent(self) -> list[str]:
        return [path for path, changed in self._recent.items() if stamp_at(path)[:1] != (changed,)]

    def _name(self, path: str) -> str:
        return path[len(self.top) + 1 :]

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.names)

    @cached_property
    def _allowed(self) -> int:
        """What the umask lets through. A directory of our own shows it; threads cannot safely ask."""
        return os.stat(f"{self.git.directory}/refs").st_mode & 0o777

    def _earlier_mode(self, recorded: int, present: int | None) -> int:
        """Work out the mode of a file that matched its entry. Git records only whether it was executable."""
        if stat.S_ISLNK(recorded):
            return stat.S_IFLNK
        if present and stat.S_ISREG(present) and not self.copy.has_modes:
            is_same = (present ^ recorded) & stat.S_IXUSR == 0
            if is_same or not self._records_modes:
                return present
        return stat.S_IFREG | self._usual_mode(recorded)

    def _usual_mode(self, recorded: int) -> int:
        return self._allowed & (0o777 if recorded & stat.S_IXUSR and self._records_modes else 0o666)

    @property
    def _records_modes(self) -> bool:
        return self.git.is_on("core.filemode", default=True)

    def _as_checked_out(self, blob: bytes, size: int) -> bytes | NotKept:
        """Undo what git did to a file as it stored it. The size that the file had on disk tells what."""
        if len(blob) == size:
            return blob
        if (repository := self.copy.repository) and (pointer := re.fullmatch(_LFS_POINTER, blob)):
            name = pointer[1].decode()
            with suppress(Unreadable):
                path = f"{repository.common_dir}/lfs/objects/{name[:2]}/{name[2:4]}/{name}"
                if digest_of(data := read_bytes(path, MAX_FILE_SIZE)) == name:
                    return data
            return "converted"
        with_crlf = re.sub(rb"\r?\n", b"\r\n", blob)
        return with_crlf if len(with_crlf) == size else "converted"

    def _converted(self) -> list[str]:
        """Find the files that git stores through a conversion which `_as_checked_out` cannot reverse."""
        sources = [self.git.settings["core.attributesfile"], f"{self.git.directory}/info/attributes"]
        sources.append(".gitattributes")  # it applies even if it is not tracked
        nested = (f"{self._name(folder)}/.gitattributes" for folder in self.folders)
        sources += (name for name in nested if name in self.names)
        if not any(_names_a_conversion(os.path.join(self.top, source)) for source in sources):
            return []
        plain = [f":(exclude,attr:{driver} !working-tree-encoding !ident)" for driver in _HARMLESS_FILTERS]
        return listed_names(self.git.run("ls-files", "-z", "--", ".", *plain))


def _names_a_conversion(path: str) -> bool:
    try:
        return re.search(_CONVERTING_ATTRIBUTE, read_bytes(path) + b"\n") is not None
    except Unreadable:
        return False
