"""Directives: comments in instruction files that turn a written rule into a check."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from cuecard.base.paths import ProjectPaths
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.sources import DUPLICATE

# Keys of `ctx.state`.
IN_FORCE = "directives.in_force"  # every directive that the session has had
KEPT = "directives.kept"  # the directives that a tool call removed
ENTRIES = "directives.entries"  # the files that its turns have changed for an `update`
ORIGINS = "directives.origins"  # the versions of protected files that its turns have made
FIRED = "directives.fired:"  # with a key: the labels of the requests in which that directive fired


class DirectiveSettings(Struct, frozen=True):
    timeout: float = 600  # seconds, for one run of a command


def kept_file(dirs: ProjectPaths) -> Path | None:
    """Say where the directives that a tool call removed are recorded for the project's later sessions."""
    project = dirs.root
    return dirs.own_dir and dirs.own_dir.joinpath("directives", *project.parts[1:], "kept.json")


def with_imports(candidate: Candidate, seen: set[Path]) -> Iterator[Candidate]:
    """Yield a file and all that it imports. A duplicate counts, since it may govern another directory."""
    if candidate.path not in seen and (candidate.status != "skipped" or candidate.code == DUPLICATE):
        seen.add(candidate.path)
        yield candidate
        for item in candidate.imports:
            yield from with_imports(item.target, seen)
