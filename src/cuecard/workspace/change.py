"""A change to one file, as tools report it and as comparisons find it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

Status = Literal["added", "modified", "deleted"]


class Change(Struct, frozen=True):
    """A file that a call added, modified or deleted.

    `before()` and `after()` give its bytes, or None where it did not exist or its content was not kept.
    """

    path: Path  # absolute
    status: Status
    before: Callable[[], bytes | None] = lambda: None
    after: Callable[[], bytes | None] = lambda: None
    mode_before: int | None = None
    new_directories: tuple[Path, ...] = ()  # those that were made to hold it
    is_ignored: bool = False  # by git; known only for what a command changed
    appeared: bool = False  # while a command ran that does not name it, so it may be the user's

    def __deepcopy__(self, memo: object) -> "Change":
        return self


def change_between(path: Path | str, before: bytes | None, after: bytes | None, **further: Any) -> Change:
    status: Status = "added" if before is None else "deleted" if after is None else "modified"
    return Change(Path(path), status, lambda: before, lambda: after, **further)
