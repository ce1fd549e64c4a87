"""One JSONL file: read whatever is whole, and append under a lock."""

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from cuecard.base.writing import make_private_directory, private
from cuecard.sessions.entries import FORMAT_VERSION, Entry, Header, PromptEntry, SessionError

OPENING = b'{"type":"session","version":'


class Contents(Struct):
    entries: list[Entry]
    problems: list[str]
    torn: bytes = b""  # a last line that was never finished


def read_log(path: Path) -> Contents:
    """Read without changing the file or taking its lock."""
    decode = msgspec.json.Decoder(Entry).decode
    contents = Contents([], [])
    try:
        with path.open("rb") as file:
            first = file.readline()
            # Matched as text, since a newer header may have another shape.
            if (found := re.search(rb'"version": *(\d{1,9})', first)) and int(found[1]) > FORMAT_VERSION:
                raise SessionError(
                    f"{path} is in session format {int(found[1])}, and this cuecard reads up to format "
                    f"{FORMAT_VERSION}. Upgrade cuecard to open it."
                )
            file.seek(0)
            for number, line in enumerate(file, 1):
                try:
                    contents.entries.append(decode(line))
                except (ValueError, RecursionError) as error:
                    if not line.endswith(b"\n"):
                        contents.torn = line
                        contents.problems.append(f"{path}:{number}: the last line is torn, and is left out")
                    elif line.strip():
                        contents.problems.append(f"{path}:{number}: a damaged line is left out ({error})")
    except OSError as error:
        raise SessionError(f"cannot read the session {path}: {error.strerror}") from None
    is_cut_header = OPENING.startswith(first[: len(OPENING)])
    if not (is_cut_header or any(isinstance(entry, Header | PromptEntry) for entry in contents.entries)):
        raise SessionError(f"{path} is not a session of cuecard's")
    return contents


class Log:
    """The writing end. Nothing reaches the disk until the first `write`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: int | None = None
        self._waiting: list[bytes] = []

    def take_over(self, header: Header) -> Contents:
        """Lock and read an existing log, and make it fit to append to."""
        try:
            file = self._open()
            contents = read_log(self.path)
            size = os.fstat(file).st_size - len(contents.torn)
            if contents.torn:
                aside = self.path.with_suffix(".torn")
                with open(aside, "ab", opener=private) as kept:
                    kept.write(contents.torn + b"\n")
                os.ftruncate(file, size)
                contents.problems[-1] += f"; it is set aside in {aside}"
            if size == 0:
                self.add(header)
            elif os.pread(file, 1, size - 1) != b"\n":
                self._waiting.append(b"\n")
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise self._unwritable(error) from None
            raise
        return contents

    @property
    def started(self) -> bool:
        return self._file is not None

    def add(self, entry: Entry) -> None:
        """Queue an entry that can wait for the next `write`."""
        self._waiting.append(msgspec.json.encode(entry) + b"\n")

    def write(self, entry: Entry) -> None:
        """Save the entry and all that wait, or none of them."""
        self.add(entry)
        size = None
        try:
            file = self._open()
            status = os.fstat(file)
            if not status.st_nlink:
                raise OSError(0, "the file was deleted during this run")
            size = status.st_size
            data = memoryview(b"".join(self._waiting))
            while data:
                data = data[os.write(file, data) :]
        except OSError as error:
            self._waiting.pop()
            if size is not None:
                with suppress(OSError):
                    os.ftruncate(file, size)
            raise self._unwritable(error) from None
        self._waiting.clear()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _open(self) -> int:
        if self._file is None:
            make_private_directory(self.path.parent)
            self._file = lock(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        return self._file

    def _unwritable(self, error: OSError) -> SessionError:
        return SessionError(
            f"cannot save the session to {self.path}: {error.strerror}. "
            "Mend that, or use --session-dir or --no-session."
        )


def lock(path: Path, flags: int = os.O_RDONLY) -> int:
    """Open a log for this process alone. The system drops the lock however the process ends."""
    file = private(path, flags)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(file)
        raise SessionError(f"the session {path} is in use by another process") from None
    return file
