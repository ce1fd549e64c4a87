"""Keeps from commands the versions of denied files that a repository holds.

Git packs many objects into one file, so commands get a pack of their own that lacks those versions. It will
not commit beside a file whose object is missing, so each has a stand-in, in an alternate store.
"""

import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from cuecard.base.errors import ConfigError
from cuecard.base.files import MIB, Unreadable, entries, read_bytes
from cuecard.base.git import GitError, listed_objects
from cuecard.base.writing import write_private
from cuecard.bundled.sandbox.boundary import existing
from cuecard.bundled.sandbox.git import LiteralGit
from cuecard.bundled.sandbox.guarded_files import GuardedFiles
from cuecard.bundled.sandbox.history import COPY_PREFIX, History
from cuecard.workspace.history import blob_id
from cuecard.workspace.snapshots.versions import stamp_at

_LOOSE_LIMIT = 500  # each needs a mount of its own
_BATCH = 2000  # commits, which git compares well within its time


class _Search(Struct):
    """How far the history has been searched. It is saved, since a long one takes a while."""

    ids: set[str] = set()
    tips: set[str] = set()
    shallow: tuple[int, ...] = ()  # the stamp of the file that cuts the history short


class DeniedObjects:
    """Those of the working tree `root`. Searches are saved in `memory`, and stand-ins in `folder`."""

    def __init__(
        self, history: History, root: str, files: GuardedFiles, folder: Path, memory: Path | None
    ) -> None:
        self._history, self._git, self._root, self._files = history, history.git, root, files
        self._folder, self._objects = folder, os.path.realpath(f"{self._git.folder}/objects")
        name = hashlib.sha256(ascii((self._git.folder, root, files.withheld)).encode()).hexdigest()[:32]
        self._saved, self._search = memory and memory / name, _Search()
        with suppress(Unreadable, ValueError):
            if self._saved:
                self._search = msgspec.json.decode(read_bytes(self._saved, 64 * MIB), type=_Search)
        self._has_failed = False
        self._made_for: object = None
        self._unpacked: set[str] = set()  # left out of the commands' pack, since they were loose
        self._hidden: set[str] = set()
        self._covers: dict[str, str | None] = {}
        self._view = folder

    def covers(self, staged: Iterable[str], *, for_display: bool) -> dict[str, str | None]:
        """Map each path to hide to what lies over it. If git cannot tell which, all objects are hidden.

        A stand-in cannot be opened. For a command that only prints, it is instead a binary file that says
        that it is withheld, so that git goes on to the rest of a diff.
        """
        with suppress(GitError):
            if not self._has_failed:
                self._has_failed = True  # so that a search which takes too long is not made for each command
                self._update(self._history.tips, set(staged))
                self._has_failed = False
        if not (self._hidden or self._has_failed):
            return {}
        copies = Path(self._git.folder).glob(f"{COPY_PREFIX}*")  # other sessions' have the same objects
        covers, loose = self._covers | dict.fromkeys(map(str, copies)), self._hidden & _loose(self._objects)
        if self._has_failed or len(loose) + len(covers) > _LOOSE_LIMIT:
            return covers | {self._objects: None}
        info = self._stand_ins(for_display)
        covers |= {f"{self._objects}/{_place(each)}": f"{info}/withheld/{_place(each)}" for each in loose}
        return covers | {f"{self._objects}/info": info}

    def _update(self, tips: set[str], staged: set[str]) -> None:
        search, shallow = self._search, stamp_at(f"{self._git.folder}/shallow")
        done = search.tips if search.shallow == shallow else set()
        if tips - done or staged - search.ids:
            ids = {*search.ids, *staged, *self._in_commits(tips, done)}
            self._search = search = _Search(ids, tips, shallow)
            with suppress(ConfigError):
                if self._saved:
                    write_private(self._saved, msgspec.json.encode(search))
        state = search.ids, entries(f"{self._objects}/pack").keys()
        if search.ids and (state != self._made_for or not self._unpacked <= _loose(self._objects)):
            self._hidden = search.ids - {blob_id(b"", search.ids), *self._in_open_files(search.ids)}
            self._covers = self._repack() if self._hidden else {}
            self._made_for = state

    def _in_commits(self, tips: set[str], done: set[str]) -> Iterator[str]:
        """Yield every version that a denied name has had, since a command could give one a second name."""
        revisions = (*tips, *(f"^{tip}" for tip in done))
        commits = self._git.lines("rev-list", "--ignore-missing", "--stdin", stdin=revisions)
        options = ("--stdin", "-r", "-c", "-z", "--raw", "--root", "--no-renames", "--no-commit-id")
        for start in range(0, len(commits), _BATCH):
            fields = self._git.names("diff-tree", *options, stdin=commits[start : start + _BATCH])
            denied = set(filter(self._is_denied, set(fields[1::2])))
            changes = zip(fields[::2], fields[1::2], strict=True)
            ids = (about.split()[-2] for about, name in changes if name in denied)
            yield from (each for each in ids if each.strip("0"))  # a deletion's is all zeros

    def _in_open_files(self, ids: Collection[str]) -> Iterator[str]:
        """Yield the versions that commands can read anyway. The index alone proves nothing: they write it."""
        env = {name: value for name, value in self._git.env.items() if name != "GIT_DIR"}
        for object_id, name in listed_objects(LiteralGit(self._root, env).ask("ls-files", "-z", "--stage")):
            if object_id in ids and not self._is_denied(name):
                with suppress(Unreadable):
                    if os.path.realpath(path := f"{self._root}/{name}") == path:
                        yield blob_id(read_bytes(path, MIB), ids)

    def _repack(self) -> dict[str, str | None]:
        """Pack all that is neither hidden nor loose, and return what else must be covered.

        A command could name a store that is hidden from it, by a link or as an alternate, to have it packed.
        So only the repository's own packs are taken, from the copy, where commands can put no link.
        """
        store = f"{self._history.copy}/objects"
        if any(path.is_symlink() for path in (Path(store), Path(store, "pack"), *Path(store).glob("pack/*"))):
            raise GitError("its objects lie elsewhere")
        git = LiteralGit(self._git.folder, {**self._git.env, "GIT_OBJECT_DIRECTORY": store})
        listing = "--batch-check=%(objectname) %(objectsize)"
        rows = git.lines("cat-file", "--batch-all-objects", "--unordered", listing)
        sizes = {object_id: int(size) for object_id, size in map(str.split, rows)}
        self._view = Path(tempfile.mkdtemp(dir=self._folder))  # a job may still be using the last one
        (pack := self._view / "pack").mkdir()
        self._unpacked = _loose(store)
        left_out = self._hidden | self._unpacked
        kept = (each for each in sizes if each not in left_out)
        git.run(
            "pack-objects", "-q", "--local", "--window=0", "--delta-base-offset", f"{pack}/pack", stdin=kept
        )
        for name in ("info", "pack"):
            os.makedirs(f"{self._objects}/{name}", exist_ok=True)
        others = re.findall(r"(?m)^alternate: (.+)", self._git.ask("count-objects", "-v"))
        small = (each for each in self._hidden if sizes.get(each, MIB) < 1024)
        pointers = re.findall(r"(?m)^oid sha256:(\w{64})$", self._git.ask("cat-file", "--batch", stdin=small))
        others += (f"{self._git.folder}/lfs/objects/{each[:2]}/{each[2:4]}/{each}" for each in pointers)
        return {f"{self._objects}/pack": str(pack), **dict.fromkeys(existing(others))}

    def _stand_ins(self, for_display: bool) -> str:
        """Return the folder that takes the place of `objects/info`."""
        info = self._view / ("display" if for_display else "closed")
        if not (info / "alternates").exists():
            for object_id in self._hidden:
                (path := info / "withheld" / _place(object_id)).parent.mkdir(parents=True, exist_ok=True)
                text = b"\0A permission denies reading %b.\n" % object_id.encode()
                path.write_bytes(zlib.compress(b"blob %d\0%b" % (len(text), text)))
                path.chmod(0o444 if for_display else 0)
            (info / "alternates").write_text("info/withheld\n")
        return str(info)

    def _is_denied(self, name: str) -> bool:
        return self._files.denies_reading(f"{self._root}/{name}")


def _loose(store: str) -> set[str]:
    folders = (name for name in entries(store) if len(name) == 2)
    return {folder + name for folder in folders for name in entries(f"{store}/{folder}")}


def _place(object_id: str) -> str:
    return f"{object_id[:2]}/{object_id[2:]}"
