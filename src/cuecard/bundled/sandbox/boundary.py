"""What one confined command may touch and see, in terms that suit both bubblewrap and Seatbelt."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from cuecard.base.files import inside
from cuecard.workspace.snapshots.versions import parents

PathAccess = Literal["none", "read", "write"]

# Wider than the names that are redacted, since a variable that is left out in error costs only a failure.
_KEY_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE)S?(_|$)|(^|_)(AUTH|PASS|PAT)(_|$)"
    r"|^OTEL_.*HEADERS$|_CUSTOM_HEADERS$",
    re.IGNORECASE,
)


class SandboxError(Exception):
    """The sandbox cannot start. The message says why, and what would help."""


class Finding(NamedTuple):
    """What the model and the user are told about a command."""

    text: str
    is_failure: bool = True  # the command did not have the effect that it would have had outside


class Boundary(Struct, frozen=True):
    """The limits of one command. Every path is absolute, exists, and has its links resolved."""

    temp: str  # the private temporary directory
    writable: tuple[str, ...]
    read_only: tuple[str, ...] = ()  # exceptions within what is writable
    hidden: tuple[str, ...] = ()
    revealed: tuple[str, ...] = ()  # exceptions within what is hidden, which are read-only
    own: tuple[str, ...] = ()  # the sandbox's folders within what is writable, which look empty
    covers: Mapping[str, str] = {}  # for a hidden file, the file that cannot be opened and lies over it
    links: Mapping[str, str] = {}  # those that lead to what is revealed, each with its target
    needed: tuple[str, ...] = ()  # must stay readable even if it lies in /tmp or /run
    network: bool = False

    def layers(self) -> dict[str, PathAccess]:
        """Map each path to what commands may do there. Parents come first, and the deepest decides."""
        access: dict[str, PathAccess] = dict.fromkeys(self.revealed, "read")
        access.update((path, "write") for path in (*self.writable, self.temp))
        access.update((path, "read") for path in self.read_only)
        access.update((path, "none") for path in (*self.hidden, *self.own))
        return dict(sorted(access.items()))

    def pinned(self) -> list[str]:
        """List the directories that must not be renamed, since a guarded path would move with them."""
        found = {parent for path in (*self.read_only, *self.hidden, *self.own) for parent in parents(path)}
        movable = (path for path in found if any(inside(path, root) for root in self.writable))
        return sorted(set(movable) - set(self.writable), reverse=True)


def access_to(path: str, layers: Mapping[str, PathAccess]) -> PathAccess:
    return next((layers[each] for each in (path, *parents(path)) if each in layers), "read")


def outermost(paths: Iterable[str]) -> list[str]:
    """Leave out each path that lies within another."""
    given = set(paths)
    return sorted(path for path in given if given.isdisjoint(parents(path)))


def existing(paths: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths if os.path.exists(path)]


def without_secrets(env: Mapping[str, str], *, network: bool, keep: Sequence[str] = ()) -> dict[str, str]:
    """Drop the variables that hold credentials. With no network, a proxy would only break loopback."""

    def is_dropped(name: str, value: str) -> bool:
        if name.upper().endswith("_PROXY") and not network:
            return True
        is_key = _KEY_NAME.search(name) and not name.startswith("GIT_CONFIG_KEY_")
        return bool(is_key or re.search(r"://[^/@\s]*:[^/@\s]+@", value))

    return {name: value for name, value in env.items() if name in keep or not is_dropped(name, value)}


def safe_search_path(env: Mapping[str, str], writable: Sequence[str]) -> str:
    """Return PATH without the folders into which a confined command could put a program."""
    return os.pathsep.join(
        folder
        for folder in env.get("PATH", os.defpath).split(os.pathsep)
        if os.path.isabs(folder)
        and not any(inside(folder, root) or inside(os.path.realpath(folder), root) for root in writable)
    )
