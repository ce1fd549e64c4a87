"""Tells a file that a command moved into the project, and so may be the only copy, from one that it made."""

import os
import struct
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache

from cuecard.workspace.snapshots.baseline import Baseline
from cuecard.workspace.snapshots.store import ContentStore
from cuecard.workspace.snapshots.versions import Version, is_earlier

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800  # Linux's, on every processor

# The time and the inode that a path had at the last look, where known. Git keeps only 32 bits of an inode.
TimeAndInode = Callable[[str], tuple[int | None, int | None]]


def from_elsewhere(
    new: Mapping[str, os.stat_result], changed: Collection[str], earlier: TimeAndInode, looked_at: int
) -> Iterator[str]:
    """Yield the files with new content that are older than the last look, and were not in the project."""
    own_inodes = cache(lambda: {earlier(path)[1] for path in changed})
    for path, status in new.items():
        modified, inode = earlier(path)
        present_inode = status.st_ino % 2**32
        if is_earlier(status.st_mtime_ns, looked_at):
            is_older = (modified, inode) != (status.st_mtime_ns, present_inode)
        elif inode == present_inode:
            is_older = False
        elif (born := _birth_time(path, status)) and is_earlier(born, looked_at):
            is_older = present_inode not in own_inodes()
        else:  # a move from another file system makes a new file, but gives it the old one's times
            is_older = is_earlier(status.st_atime_ns, looked_at)
        if is_older:
            yield path


def are_in_git(versions: Iterable[Version], store: ContentStore, baselines: Collection[Baseline]) -> bool:
    contents = map(store.get, versions)
    return all(data is not None and any(each.has_content(data) for each in baselines) for data in contents)


def _birth_time(path: str, status: os.stat_result) -> int:
    """Return when a file was made, which no edit or rename alters, or 0 if the system does not say."""
    if sys.platform != "linux":
        return int(getattr(status, "st_birthtime", 0) * 10**9)
    import ctypes  # Python has no call for statx

    statx, result = getattr(ctypes.pythonapi, "statx", None), ctypes.create_string_buffer(256)
    if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, result):
        return 0
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", result)  # stx_mask and stx_btime
    return int(seconds * 10**9 + nanoseconds) if known & _STATX_BTIME else 0
