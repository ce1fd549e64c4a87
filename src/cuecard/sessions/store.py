"""Where sessions are kept: finding, listing, searching and deleting them."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf
from pathlib import Path

import msgspec
from msgspec import Struct

from cuecard.base.errors import ConfigError
from cuecard.base.paths import ProjectPaths, repository_root
from cuecard.models.messages import Message, is_typed, text_of
from cuecard.sessions.entries import MAIN, Header, MessageEntry, NotSaved, SessionError, Title
from cuecard.sessions.log import OPENING, lock


class Listed(Struct):
    id: str
    path: str
    updated: float  # seconds since 1970
    cwd: str = ""
    title: str = ""
    messages: int = 0
    match: str = ""  # the line that a search found


class Store(Struct, frozen=True):
    root: Path
    here: Path  # gets the new sessions of the working directory
    dirs: ProjectPaths | None = None  # None in a directory that the user has named

    @classmethod
    def at(cls, dirs: ProjectPaths, directory: Path | None) -> "Store":
        """Return the given directory itself, or else ours, which has a folder for each working directory.

        A worktree's folder is named after the main checkout's too, so it is found once the worktree has gone.
        """
        if directory:
            return cls(directory, directory)
        if not dirs.own_dir:
            raise ConfigError("without a home directory, sessions need a directory of their own")
        root, places = dirs.own_dir / "sessions", dict.fromkeys((dirs.in_checkouts(dirs.cwd)[0], dirs.cwd))
        return cls(root, root / "+".join(map(folder_name, places)), dirs)

    def paths(self, *, everywhere: bool = False) -> list[Path]:
        """List the logs of this directory in every worktree of its repository, newest first."""
        if everywhere:
            return newest_first(self._matching("*"))
        folders = {self.here}
        if self.dirs:
            main, *others = map(folder_name, self.dirs.in_checkouts(self.dirs.cwd))
            folders.update(self.root.glob(f"{main}*"), (self.root / name for name in others))
        return _logs_in(folders)

    def last(self) -> Path | None:
        """Return the latest log of this very directory. Another worktree's is about other files."""
        alone = [self.root / folder_name(self.dirs.cwd)] if self.dirs else []  # as before 0.3.0
        return next(iter(_logs_in({self.here, *alone})), None)

    def last_of_project(self) -> Path | None:
        """Return the latest log of any directory or worktree of this repository."""
        if not (dirs := self.dirs):
            return None
        return next((path for path in self.paths(everywhere=True) if began_in_project(path, dirs)), None)

    def find(self, name: str) -> Path:
        """Find a log by an id or the start of one, by its path, or as "last"."""
        if name == "last":
            if not (last := self.last()):
                raise NotSaved("no session is saved for this directory; see `cuecard sessions --all`")
            return last
        if name.endswith(".jsonl") and os.path.isfile(name):
            return Path(name).absolute()
        found = self._matching(f"{name}*") if re.fullmatch(r"[\w-]+", name) else []
        if len(found) == 1:
            return found[0]
        if found:
            raise NotSaved(f"{name!r} could be any of {', '.join(sorted(path.stem for path in found))}")
        raise NotSaved(f"no session in {self.root} has an id that starts with {name!r}")

    def listed(self, *, everywhere: bool = False, text: str = "", before: float = inf) -> Iterator[Listed]:
        """Describe the sessions that hold `text` and were last used `before` that time."""
        for path in (path for path in self.paths(everywhere=everywhere) if path.stat().st_mtime < before):
            row = _describe(path, text.casefold())
            if row.match or not text:
                yield row

    def delete(self, path: Path) -> None:
        if not _is_log(path):
            raise SessionError(f"{path} is not a session of cuecard's")
        held = lock(path)
        try:
            path.unlink()
            path.with_suffix(".torn").unlink(missing_ok=True)
            if storage_of(path).is_dir():
                import shutil

                shutil.rmtree(storage_of(path))
        finally:
            os.close(held)

    def _matching(self, pattern: str) -> list[Path]:
        own = [] if self.root == self.here else self.root.glob(f"*/{pattern}.jsonl")
        return [path for path in (*self.root.glob(f"{pattern}.jsonl"), *own) if _is_log(path)]


def storage_of(log: Path) -> Path:
    """Return the directory in which extensions keep a session's files. It need not exist."""
    return log.with_suffix(".files")


def folder_name(cwd: Path) -> str:
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', cwd.name)[:40]}-{hashlib.sha256(bytes(cwd)).hexdigest()[:12]}"


def _logs_in(folders: Iterable[Path]) -> list[Path]:
    return newest_first(path for folder in folders for path in folder.glob("*.jsonl") if _is_log(path))


def newest_first(logs: Iterable[Path]) -> list[Path]:
    return sorted(logs, key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _is_log(path: Path) -> bool:
    """Say whether a file is a log. A directory that the user names may hold other programs' files."""
    if not os.path.isfile(path):
        return False
    if re.fullmatch(r"[0-9a-f]{12}", path.stem):  # by our name for it, even if its first line is damaged
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING
    return False


def skim(path: Path) -> Iterator[Header | Title | Message]:
    """Yield a log's header and titles, and the user's conversation. Damage is reported when it is opened."""
    decode = msgspec.json.Decoder(Header | Title | MessageEntry).decode
    with path.open("rb") as file:
        for line in file:
            if line.startswith((b'{"type":"message"', b'{"type":"title"', b'{"type":"session"')):
                with suppress(ValueError):
                    if not isinstance(entry := decode(line), MessageEntry):
                        yield entry
                    elif entry.thread == MAIN:
                        yield entry.message


def began_in_project(path: Path, dirs: ProjectPaths) -> bool:
    """Say whether a session began in any directory or worktree of the repository, or else just here."""
    with suppress(OSError):
        if isinstance(header := next(skim(path), None), Header):
            if dirs.repo and dirs.repo == dirs.project:
                return repository_root(Path(header.cwd)) in dirs.checkouts
            return Path(header.cwd) == dirs.cwd
    return False


def _describe(path: Path, wanted: str) -> Listed:
    row = Listed(path.stem, str(path), path.stat().st_mtime)
    for entry in skim(path):
        if isinstance(entry, Header):
            row.cwd = entry.cwd
            continue
        if isinstance(entry, Title):
            text = row.title = entry.title
        else:
            row.messages += 1
            text = text_of(entry)
            if not row.title and is_typed(entry):
                row.title = text.strip().partition("\n")[0][:200]
        if wanted and not row.match and wanted in text.casefold():
            row.match = next((part for part in text.split("\n") if wanted in part.casefold()), text)[:200]
    return row
