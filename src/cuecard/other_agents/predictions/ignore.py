"""Patterns as `.gitignore` reads them. omp filters its rules by them, and Claude Code's `paths` are such."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from cuecard.base.files import Unreadable, inside
from cuecard.other_agents.predictions.disk import Disk, ancestors, per_disk

# Each line, with the longest text that a path must hold to match it. Few lines pass that test, and so
# pathspec, which takes 12 ms to import, is seldom needed.
Patterns = list[tuple[str, str]]


def patterns(lines: Iterable[str]) -> Patterns:
    return [(line, max(re.split(r"[*?/!\s]|[\[\\].*", line), key=len)) for line in lines if line]


def covers(among: Patterns, relative: str) -> bool:
    """Say whether a file, or a directory that leads to it, is matched."""
    leading = (relative[: slash.end()] for slash in re.finditer("/", relative))
    return any(_verdict(among, path) for path in (*leading, relative))


@per_disk
def is_ignored(disk: Disk, repo: str, path: str, is_directory: bool) -> bool:
    """Say whether the repository's ignore files match this very path, and not just a folder above it."""
    for directory in reversed([d for d in ancestors(path)[:-1] if inside(d, repo)]):
        relative = path[len(directory) :].lstrip("/")
        found = _verdict(_ignore_file(disk, directory), f"{relative}/" if is_directory else relative)
        if found is not None:
            return found
    return False


def _verdict(among: Patterns, relative: str) -> bool | None:
    """Return what the last pattern that matches this very path says. A directory's path ends in a slash."""
    for line, needed in reversed(among):
        match = needed in relative and (regex := _regex(line)) and regex.search(relative)
        # pathspec's one group marks the slash after a folder that matched.
        if match and (not match.lastgroup or match.end() == len(relative)):
            return not line.startswith("!")
    return None


@lru_cache(maxsize=4096)
def _regex(line: str) -> re.Pattern[str] | None:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    with suppress(ValueError, re.error):  # git skips a line that is no pattern
        return GitIgnoreSpecPattern(line).regex
    return None


@per_disk
def _ignore_file(disk: Disk, directory: str) -> Patterns:
    with suppress(Unreadable):
        return patterns(disk.text(os.path.join(directory, ".gitignore")).splitlines())
    return []
