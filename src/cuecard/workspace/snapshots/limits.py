"""Tells caches, and folders that are too large to copy."""

import os

from msgspec import Struct

from cuecard.base.files import MIB, entries, size_of

# An ignored folder that is missing from here is merely copied, or else asked about.
_CACHES = {
    *("node_modules", "bower_components"),
    *(".next", ".nuxt", ".parcel-cache", ".svelte-kit", ".turbo", ".vite"),
    *("__pycache__", ".hypothesis", ".mypy_cache", ".nox", ".pytest_cache", ".ruff_cache", ".tox", ".venv"),
    *(".dart_tool", ".gradle", ".stack-work", ".zig-cache", "Pods", "_build"),
}
_CACHE_SIGNS = ("CACHEDIR.TAG", "pyvenv.cfg")


class Limit(Struct, frozen=True):
    entries: int
    size: int | None = None


UNTRACKED = Limit(5_000)
IGNORED = Limit(1_000, 50 * MIB)
IGNORED_PART = Limit(100, MIB)  # of an ignored folder that is too large as a whole
MAX_FILES = 30_000  # in all; past it, no further folder is entered
# A folder that is too large is split, so that its small parts are kept, if it has few enough entries.
MAX_PARTS, MAX_SPLITS = 30, 20


def is_cache(folder: str) -> bool:
    """Say whether a tool remakes this folder, if git ignores it."""
    name = os.path.basename(folder)
    return name in _CACHES or any(os.path.lexists(f"{folder}/{sign}") for sign in _CACHE_SIGNS)


def fits(folder: str, limit: Limit) -> bool:
    """Count what is below a folder, less caches and repositories' own files, and stop at the limit."""
    pending, count, size = [folder], 0, 0
    while pending:
        found = entries(pending.pop())
        if (count := count + len(found)) > limit.entries:
            return False
        for name, entry in found.items():
            if entry.is_dir(follow_symlinks=False):
                if name != ".git" and not is_cache(entry.path):
                    pending.append(entry.path)
            elif limit.size and (size := size + size_of(entry.path)) > limit.size:
                return False
    return True
