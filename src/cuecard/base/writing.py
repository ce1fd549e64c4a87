"""Writing files: whole or not at all, for their owner alone, or to a temporary directory."""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

import msgspec

from cuecard.base.errors import ConfigError
from cuecard.base.files import MIB, entries, real, size_of, temporary_beside

KEPT_OUTPUT_LIMIT = 128 * MIB
_PREFIX = "cuecard-scratch-"


def json_line(value: object) -> bytes:
    """Encode a record of ours for a file of JSON lines."""
    import json  # unlike msgspec, it can write a file name that is not UTF-8

    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode() + b"\n"


def write_atomic(path: Path | str, data: bytes, mode: int | None = None) -> None:
    """Put a new file in place of `path`, so that a kill or a full disk leaves the old one whole.

    It keeps the old file's owner and, unless `mode` is given, its mode. A link is replaced, so pass
    `real(path)` to write through one. Raises OSError.
    """
    old = os.lstat(path) if os.path.lexists(path) else None
    if old and mode is None and stat.S_ISREG(old.st_mode):
        mode = old.st_mode
    with temporary_beside(path) as temporary:
        with open(temporary, "xb", opener=None if mode is None else private) as file:
            file.write(data)
            file.flush()  # a write after the change of mode would clear the set-user-ID bit
            if old:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
            if mode is not None:
                with suppress(PermissionError):  # a file system such as FAT has no modes
                    os.fchmod(file.fileno(), stat.S_IMODE(mode))
        temporary.replace(path)


def write_private(path: Path, data: bytes) -> None:
    """Write a file whole or not at all, with mode 0600, and through a link such as a dotfile manager's."""
    target = real(path)
    try:
        make_private_directory(target.parent)
        write_atomic(target, data, 0o600)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def private(path: str | Path, flags: int) -> int:
    """Open a file for `open(opener=...)`, giving a new one mode 0600."""
    return os.open(path, flags, 0o600)


def make_private_directory(path: Path) -> None:
    for directory in reversed([path, *path.parents]):
        if not directory.exists():
            directory.mkdir(mode=0o700, exist_ok=True)


class Scratch:
    """A private temporary directory, such as for output that is too long to send.

    It is made on first use, when those that killed runs left behind are removed too.
    """

    def __init__(self) -> None:
        self._directory: Path | None = None
        self._lock = -1
        self._outputs: list[Path] = []
        self._count = 0

    def folder(self, name: str) -> Path:
        """Return a subdirectory that lasts until `remove`."""
        path = self._root() / name
        path.mkdir(exist_ok=True)
        return path

    def new_output(self) -> Path:
        """Create an empty file for output. The oldest ones are deleted once all pass the limit."""
        while sum(size_of(str(path)) for path in self._outputs) > KEPT_OUTPUT_LIMIT:
            self._outputs.pop(0).unlink(missing_ok=True)
        self._count += 1
        path = self._root() / f"output-{self._count}.txt"
        path.touch(0o600)
        self._outputs.append(path)
        return path

    def save_output(self, text: str) -> Path | None:
        """Save text in a new output file. Return None if the disk has no room for it."""
        path = None
        try:
            path = self.new_output()
            path.write_text(text, "utf-8", "replace")
        except OSError:
            if path:
                path.unlink(missing_ok=True)
            return None
        return path

    def holds_output(self, path: Path) -> bool:
        return path in self._outputs

    def remove(self) -> None:
        if self._directory:
            import shutil

            shutil.rmtree(self._directory, ignore_errors=True)
            os.close(self._lock)
            self._directory, self._outputs = None, []

    def _root(self) -> Path:
        if not self._directory:
            import tempfile

            _remove_leftovers(tempfile.gettempdir())
            # It gets its name only once it is locked, so that no other run takes it for a leftover.
            fresh = Path(tempfile.mkdtemp(prefix="cuecard-")).resolve()
            self._lock = os.open(fresh, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            self._directory = fresh.rename(fresh.with_name(fresh.name.replace("cuecard-", _PREFIX)))
        return self._directory


def _remove_leftovers(parent: str) -> None:
    """Remove this user's scratch directories that no running process has locked."""
    import shutil

    for name, entry in entries(parent).items():
        if name.startswith(_PREFIX):
            with suppress(OSError):
                handle = os.open(entry.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.fstat(handle).st_uid == os.getuid():
                        shutil.rmtree(entry.path)
                finally:
                    os.close(handle)
