"""How a file tool saves: under a lock, only over the content that it started from, and copy first."""

import fcntl
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import real
from cuecard.base.writing import write_atomic
from cuecard.extension.context import Context
from cuecard.extension.results import Output, ToolError
from cuecard.extension.services import Changes
from cuecard.extension.toolkit import seen
from cuecard.extension.toolkit.files import load
from cuecard.models.messages import Text
from cuecard.workspace.change import Change, change_between

_LOCK_WAIT = 2  # seconds; a save takes milliseconds, so a longer lock is some other program's


class Write(Struct, frozen=True):
    """One file's content before and after a call. None stands for no file."""

    name: str
    before: bytes | None
    after: bytes | None
    is_whole: bool = False  # the model wrote all of `after`, and not just a part
    mode: int | None = None  # if it is not to keep its own


class Saved(Struct, frozen=True):
    change: Change
    seen_range: seen.SeenRange | None
    note: str = ""  # a sentence for the model


class PartlySaved(ToolError):
    """Saving failed, and some files could not be put back, as on a full disk."""

    def __init__(self, message: str, saved: Sequence[Saved]) -> None:
        super().__init__(message)
        # Return this as the call's result. It records the changes, so that they can be undone.
        self.output = replace(saved_output(message, saved), is_error=True)


@contextmanager
def locked(*paths: Path) -> Iterator[None]:
    """Keep other cuecard processes from saving these files. Do not await within the block.

    The lock is on each file's directory, since a save replaces the file itself.
    """
    with ExitStack() as held:
        for directory in sorted({real(path).parent for path in paths}):
            with suppress(OSError):  # it does not exist yet, or its file system has no locks
                handle = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
                held.callback(os.close, handle)
                _wait_for_lock(handle)
        yield


def save_all(ctx: Context, writes: Sequence[Write]) -> list[Saved]:
    """Save every file or none: if one cannot be saved, put back those before it."""
    saved: list[Saved] = []
    with locked(*(ctx.path(write.name) for write in writes)):
        try:
            for write in writes:
                _require_unchanged(ctx, write)
            for write in writes:
                saved.append(save_file(ctx, write))
        except ToolError as error:
            pairs = zip(writes, saved, strict=False)
            if kept := [done for write, done in pairs if not _take_back(ctx, write, done)]:
                names = ", ".join(ctx.shorten(done.change.path) for done in kept)
                raise PartlySaved(f"{error} The changes to {names} could not be taken back.", kept) from None
            raise ToolError(f"{error} No file was changed.") from None
    return saved


def save_file(ctx: Context, write: Write) -> Saved:
    """Save one file, through any link. Call it within `locked`."""
    name, before, after = write.name, write.before, write.after
    path, note, seen_range = real(ctx.path(name)), "", None
    if before is not None and not write.is_whole and seen.has_changed(ctx, name, before):
        note = f"{name} had changed since you last saw it, and those changes are kept."
    if before is not None and after is not None and os.path.isfile(path) and path.stat().st_nlink > 1:
        note = f"{note} {name} was a hard link, and its other names keep the old content.".lstrip()
    if after is not None:
        seen_range = seen.after_saving(ctx, name, before, after, is_whole=write.is_whole)
    _require_unchanged(ctx, write)
    changes = ctx.service(Changes) if ctx.call else None
    mode = None if before is None else path.stat().st_mode
    new_directories = tuple(takewhile(lambda directory: not os.path.isdir(directory), path.parents))
    change = change_between(path, before, after, mode_before=mode, new_directories=new_directories)
    try:
        with changes.recording(ctx, change) if changes else nullcontext():
            _require_unchanged(ctx, write)  # again, since the copy takes time
            _write(path, write)
    except OSError as error:
        raise ToolError(
            f"{name} is unchanged, as no copy for /undo could be kept: {error.strerror}."
        ) from None
    return Saved(change, seen_range, note)


def saved_output(text: str, saved: Sequence[Saved], **fields: Any) -> Output:
    """Make the result of a call that saved these files."""
    details = seen.details_of([each.seen_range for each in saved if each.seen_range])
    return Output((Text(text),), details=details, changes=tuple(each.change for each in saved), **fields)


def present_content(path: Path, name: str) -> bytes | None:
    return load(path, name) if os.path.isfile(path) else None


def _require_unchanged(ctx: Context, write: Write) -> None:
    if present_content(ctx.path(write.name), write.name) != write.before:
        raise ToolError(f"{write.name} changed while this call ran, and was left alone. Try again.")


def _write(path: Path, write: Write) -> None:
    try:
        if write.after is None:
            path.unlink()
            return
        if os.path.lexists(path) and not stat.S_ISREG(path.stat().st_mode):
            raise ToolError(f"{write.name} is not a regular file.")
        if os.path.lexists(path) and not os.access(path, os.W_OK):
            raise ToolError(f"{write.name} is read-only.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, write.after, write.mode)
    except OSError as error:
        failure = "deleted" if write.after is None else "written, and is unchanged"
        raise ToolError(f"{write.name} could not be {failure}: {error.strerror}.") from None


def _take_back(ctx: Context, write: Write, saved: Saved) -> bool:
    try:
        save_file(ctx, Write(write.name, write.after, write.before, mode=saved.change.mode_before))
    except ToolError:
        return False
    return True


def _wait_for_lock(handle: int) -> None:
    deadline = time.monotonic() + _LOCK_WAIT
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.001)
