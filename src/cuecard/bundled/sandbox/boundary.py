"""What one confined command may touch and see, in terms that suit both bubblewrap and Seatbelt."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from cuecard.base.files import inside
from cuecard.workspace.effects import Effects
from cuecard.workspace.snapshots.versions import parents

PathAccess = Literal["none", "read", "write"]

# Wider than the names that are redacted, since a variable that is left out in error costs only a failure.
_KEY_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE)S?(_|$)|(^|_)(AUTH|PASS|PAT)(_|$)"
    r"|^OTEL_.*HEADERS$|_CUSTOM_HEADERS$",
    re.IGNORECASE,
)
_CONFIGURING = {
    "branch",
    "checkout",
    "config",
    "init",
    "pull",
    "push",
    "remote",
    "submodule",
    "switch",
    "worktree",
}
_STAGING = {"add", "commit", "diff", "log", "reset", "restore", "rm", "show", "status", "update-index"}
_GATHERING = {"7z", "cpio", "find", "git", "pax", "rsync", "tar", "zip"}


class SandboxError(Exception):
    """The sandbox cannot start. The message says why, and what would help."""


class Finding(NamedTuple):
    """What the model and the user are told about a command."""

    text: str
    is_failure: bool = True  # the command did not have the effect that it would have had outside


class Intent(NamedTuple):
    """What a command is seen to do. Where it does so unseen, as in a script, the sandbox is the stricter."""

    runs_git: bool
    configures_git: bool  # it may have to write `.git/config`
    pops_stash: bool  # so the stash that it drops is no loss
    only_stages: bool  # it runs git, and changes the index without meaning to change files
    stages_all: bool
    only_prints: bool
    gathers_files: bool  # it would pass over a device, or pack it, where it should fail

    @classmethod
    def of(cls, effects: Effects) -> "Intent":
        parts = effects.script.parts if effects.script else ()
        gits = (part.command.without_git_options() for part in parts if part.command.program == "git")
        commands = [command.texts[1:] for command in gits if command.words[1:]]
        verbs = {words[0] for words in commands}
        staging = (words[1:] for words in commands if words[0] in ("add", "commit"))
        return cls(
            runs_git=bool(verbs),
            configures_git=not verbs.isdisjoint(_CONFIGURING),
            pops_stash=["stash", "pop"] in (words[:2] for words in commands),
            only_stages=bool(verbs) and verbs <= _STAGING,
            stages_all=any(
                re.fullmatch(r"\.|--all|-[a-z]*[aAu][a-z]*", word) for each in staging for word in each
            ),
            only_prints=effects.is_read_only,
            gathers_files=any(part.command.program in _GATHERING for part in parts),
        )


class Boundary(Struct, frozen=True):
    """The limits of one command. Every path is absolute, exists, and has its links resolved."""

    temp: str  # the private temporary directory
    writable: tuple[str, ...]
    read_only: tuple[str, ...] = ()  # exceptions within what is writable
    hidden: tuple[str, ...] = ()
    revealed: tuple[str, ...] = ()  # exceptions within what is hidden, which are read-only
    own: tuple[str, ...] = ()  # the sandbox's folders and git's objects, which look empty unless covered
    covers: Mapping[str, str] = {}  # what lies over a path; for a hidden file, one that cannot be opened
    edited: tuple[str, ...] = ()  # the hidden files that git tracks, and that have unstaged changes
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
        movable = (path for path in found if inside_any(path, self.writable))
        return sorted(set(movable) - set(self.writable), reverse=True)


def inside_any(path: str, folders: Iterable[str]) -> bool:
    return any(inside(path, folder) for folder in folders)


def access_to(path: str, layers: Mapping[str, PathAccess]) -> PathAccess:
    return next((layers[each] for each in (path, *parents(path)) if each in layers), "read")


def outermost(paths: Iterable[str]) -> list[str]:
    """Leave out each path that lies within another."""
    given = set(paths)
    return sorted(path for path in given if given.isdisjoint(parents(path)))


def existing(paths: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths if os.path.exists(path)]


def child_toward(folder: str, path: str) -> str | None:
    """Return the entry of `folder` that is or holds `path`."""
    if path == folder or not inside(path, folder):
        return None
    return f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"


def failure_of(argv: Sequence[str], pass_fds: Sequence[int] = ()) -> str:
    """Try a backend on a command that does nothing, and return what it says if that fails."""
    try:
        done = subprocess.run(argv, env={}, pass_fds=pass_fds, input=b"", capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"{argv[0]} did not run: {error}") from None
    said = " ".join(done.stderr.decode(errors="replace").split())
    return (said or f"it ended with status {done.returncode}") if done.returncode else ""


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
    folders = filter(os.path.isabs, env.get("PATH", os.defpath).split(os.pathsep))
    outside = (folder for folder in folders if not inside_any(folder, writable))
    return os.pathsep.join(each for each in outside if not inside_any(os.path.realpath(each), writable))
