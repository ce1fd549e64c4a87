"""Which directories git ignores. What lies in them, such as `node_modules`, is somebody else's."""

import os
from collections.abc import Collection
from pathlib import Path

from cuecard.instructions.files import inside
from cuecard.instructions.place import Place


def ignored_among(directories: Collection[Path], place: Place) -> set[Path]:
    if not directories:
        return set()
    found = _ask_git(place.repo, [place.cwd, *directories]) if place.repo else None
    if found is None:
        return {d for d in directories if "node_modules" in Path(os.path.relpath(d, place.cwd)).parts}
    # Someone who starts inside an ignored directory means to work there.
    return {d for d in found if place.cwd not in found or not inside(d, place.cwd)}


def _ask_git(repo: Path, directories: list[Path]) -> set[Path] | None:
    """None where git is missing or will not answer."""
    import subprocess

    # A directory that holds a tracked file is the project's, whatever the patterns say; but git refuses
    # to consult its index about a path in a submodule, so then the patterns alone decide.
    for extra in ((), ("--no-index",)):
        try:
            done = subprocess.run(
                ["git", "-c", "core.fsmonitor=false", "check-ignore", "--stdin", "-z", *extra],
                input=b"".join(os.fsencode(d) + b"\0" for d in directories if d != repo),
                cwd=repo,
                capture_output=True,
                timeout=10,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        if done.returncode in (0, 1):
            return {Path(os.fsdecode(name)) for name in done.stdout.split(b"\0") if name}
    return None
