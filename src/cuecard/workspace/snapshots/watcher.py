"""Tells which paths have been touched, so that a scan can pass over the rest."""

import errno
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path

from cuecard.base.files import inside

# Any other kind of file system may be written from another machine, of which the kernel hears nothing.
_LOCAL = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


class Watcher:
    """Watches the entries of the folders that it is given, each without its subfolders.

    The kernel queues an event before the write returns, so `drain` is complete the moment a command ends.
    Where there is no inotify, or the system's watches run out, `drain` always gives None.
    """

    def __init__(self, *roots: str) -> None:
        self._folders: dict[int, set[str]] = {}  # a folder that was moved has had several names
        self.altered_folders: set[str] = set()  # only in their mode or times, as the last `drain` found
        self._inotify = None
        if sys.platform == "linux" and all(map(_is_local, roots)):
            import ctypes

            import inotify_simple

            # Left to itself, the library runs ldconfig to find the C library, which is loaded already, and
            # at each of thousands of watches it hands Python's lock to another thread.
            inotify_simple._libc = ctypes.PyDLL(None, use_errno=True)
            self._flags = flags = inotify_simple.flags
            self._mask = int(
                (flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.CREATE | flags.DELETE)
                | (flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF | flags.DELETE_SELF)
                | (flags.ONLYDIR | flags.DONT_FOLLOW | flags.EXCL_UNLINK)
            )
            with suppress(OSError):
                self._inotify = inotify_simple.INotify()

    @property
    def is_working(self) -> bool:
        return self._inotify is not None

    def add(self, folder: str) -> None:
        """Watch a folder. Call it before listing the folder, and again if the folder has been replaced."""
        if self._inotify:
            try:
                self._folders.setdefault(self._inotify.add_watch(folder, self._mask), set()).add(folder)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                    self.close()

    def drain(self) -> set[str] | None:
        """Return the paths that were touched since the last call, or None if any may have been."""
        if not self._inotify:
            return None
        flags, touched, is_sure = self._flags, set[str](), True
        lost, own_attributes = int(flags.Q_OVERFLOW | flags.UNMOUNT), int(flags.ATTRIB | flags.ISDIR)
        self.altered_folders = set()
        for watch, mask, _, name in self._inotify.read(timeout=0):
            if mask & lost:
                is_sure = False
            else:
                paths = self.altered_folders if mask == own_attributes else touched
                paths.update(f"{path}/{name}" if name else path for path in self._folders.get(watch, ()))
        return touched if is_sure else None

    def close(self) -> None:
        if self._inotify:  # the kernel takes some milliseconds over it
            threading.Thread(target=self._inotify.close, daemon=True).start()
        self._inotify = None


def _is_local(root: str) -> bool:
    """Say whether the file system that holds `root`, and every one mounted below it, is a local one."""
    try:
        table = Path("/proc/self/mounts").read_text(errors="surrogateescape")
    except OSError:
        return False
    rows = (line.split(" ") for line in table.splitlines())
    kinds = {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[1]): row[2] for row in rows}
    holder = max((place for place in kinds if inside(root, place)), key=len, default="")
    return bool(holder) and all(
        kind in _LOCAL for place, kind in kinds.items() if place == holder or inside(place, root)
    )
