"""Bounded reading of regular files, whose failures come back as reasons, and small helpers for paths."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import IncrementalNewlineDecoder
from pathlib import Path

from msgspec import Struct

MIB = 1024 * 1024
FILE_LIMIT = 4 * MIB
TOTAL_LIMIT = 16 * MIB

_IRREGULAR = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}


class Unreadable(Exception):
    """A file that cannot be used. The message is the reason, without the path."""


class TooLarge(Unreadable):
    """A file past our limit, which another program may read all the same."""


class DecodedText(Struct, frozen=True):
    text: str  # with no BOM, and LF to end its lines
    problem: str = ""  # what the user should mend, without the path


def read_bytes(path: Path | str, limit: int = FILE_LIMIT) -> bytes:
    try:
        _check(os.stat(path), limit)  # before opening, because opening a device can have effects
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            size = _check(os.fstat(file.fileno()), limit)
            data = file.read(size + 1) or b""
            if len(data) > size:  # it is growing, or does not report its size
                data += file.read(limit) or b""
    except OSError as error:
        raise Unreadable(_explain(error, path)) from None
    except ValueError:
        raise Unreadable("is not a possible file name") from None
    if len(data) > limit:
        raise TooLarge(f"is over the limit of {limit / MIB:g} MiB a file")
    return data


def decode(data: bytes) -> DecodedText:
    """Read UTF-8, or UTF-16 with a BOM. Other bytes become U+FFFD, so that the rest still arrives."""
    import webencodings

    try:
        text, problem = webencodings.decode(data, "utf-8", errors="strict")[0], ""
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"is not UTF-8, so characters were lost (first on line {line}); save it as UTF-8"
        text = webencodings.decode(data, "utf-8")[0]
    if "\0" in text:
        raise Unreadable("holds NUL bytes, so it is binary, UTF-32, or UTF-16 with no BOM; save it as UTF-8")
    return DecodedText(IncrementalNewlineDecoder(None, translate=True).decode(text, final=True), problem)


def read_text(path: Path | str, limit: int = FILE_LIMIT) -> DecodedText:
    return decode(read_bytes(path, limit))


@contextmanager
def temporary_beside(path: Path | str) -> Iterator[Path]:
    """Yield an unused name, to write to and then rename over `path`. What is left there is removed."""
    temporary = Path(path).with_name(f".cuecard-{os.urandom(6).hex()}.tmp")
    try:
        yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()


def size_of(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0  # reading it gives the reason


def entries(directory: Path | str) -> dict[str, os.DirEntry[str]]:
    """Return a directory's entries by name, in the file system's order; none if it cannot be listed."""
    try:
        with os.scandir(directory) as found:
            return {entry.name: entry for entry in found}
    except (OSError, ValueError):
        return {}


def walk_files(top: Path | str, enters: Callable[[str], bool] = lambda folder: True) -> Iterator[str]:
    """Yield the files in `top`, and in the folders that `enters` accepts. Both are spelled from `top`."""
    start = len(os.path.join(top, ""))
    for folder, folders, files in os.walk(top):
        prefix = os.path.join(folder, "")[start:]
        folders[:] = sorted(name for name in folders if enters(prefix + name))
        yield from (prefix + name for name in files)


def printable(text: object) -> str:
    """Escape what is not UTF-8. File names may hold such bytes, but requests and JSON may not."""
    return str(text).encode(errors="backslashreplace").decode()


def real(path: Path | str) -> Path:
    """Return the absolute path with links resolved, as far as it exists."""
    return Path(os.path.realpath(path))


def absolute(written: str, base: Path | str, home: Path | str | None) -> str:
    """Resolve a path from a setting, flag or import, which may start with `~` or be relative to `base`."""
    if home and (written == "~" or written.startswith("~/")):
        return os.path.normpath(os.path.join(home, written[1:].lstrip("/")))
    return os.path.normpath(os.path.join(base, written))


def inside(path: Path | str, directory: Path | str) -> bool:
    """Say whether `path` is `directory` or lies below it, going by the spelling of two absolute paths."""
    return f"{path}/".startswith(str(directory).rstrip("/") + "/")


def _check(status: os.stat_result, limit: int) -> int:
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable(f"is {_IRREGULAR.get(stat.S_IFMT(status.st_mode), 'a device')}, not a regular file")
    if status.st_size > limit:
        raise TooLarge(f"is {status.st_size:,} bytes, over the limit of {limit / MIB:g} MiB a file")
    return status.st_size


def _explain(error: OSError, path: Path | str) -> str:
    if error.errno == errno.ELOOP:
        return "is a link loop"
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        return f"is a dangling link to {os.readlink(path)}" if os.path.islink(path) else "does not exist"
    return f"cannot be read: {error.strerror}"
