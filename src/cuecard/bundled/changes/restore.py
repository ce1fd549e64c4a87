"""Takes changes back on disk, and keeps whatever anyone has done to those files since."""

import errno
import itertools
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import temporary_beside
from cuecard.base.git import Git, GitError
from cuecard.base.writing import write_atomic
from cuecard.workspace.snapshots import history
from cuecard.workspace.snapshots.repository import WITHOUT_REPOSITORY
from cuecard.workspace.snapshots.store import ContentStore
from cuecard.workspace.snapshots.versions import (
    NOT_KEPT_REASONS,
    Comparison,
    Transition,
    Version,
    file_status,
    identity_of,
    is_history,
    join_pairs,
    net_changes,
    parents,
    read_version,
    runs_by_path,
)

_ASIDE = ".cuecard-kept"
_GIT_FORMAT = rb"(?im)^\s*(objectformat|refstorage|partialclone|promisor)\s*=\s*(\S+)"
_GIT_FAILED = "The index and the stashes stay as they are: {}."


class CannotRestore(Exception):
    """A file must be left as it is. The message is the reason."""


class Restore(Struct):
    """What a restore would do, and later what it did. The store has all that it replaces or writes."""

    steps: Comparison
    merged: set[str] = set()  # files in which later edits are kept
    appeared: set[str] = set()  # files that the user may have changed, while a command ran
    left: dict[str, str] = {}  # files that stay, each with the reason
    spared: set[str] = set()  # those of them that the user may have deleted all the same
    set_aside: dict[str, str] = {}  # where a file goes that must both stay and make way
    notes: list[str] = []  # what cannot be taken back in a repository
    failed: dict[str, str] = {}  # by an error such as a full disk, so trying again may help

    @property
    def files(self) -> list[Transition]:
        """The steps that take a file back."""
        aside, kept = set(map(os.path.dirname, self.set_aside.values())), self.left | self.failed
        return [s for s in self.steps.changes if s.path not in kept and os.path.dirname(s.path) not in aside]


def plan_restore(
    comparisons: Sequence[Comparison], store: ContentStore, *, leave: Collection[str] = (), spare: bool = True
) -> Restore:
    """Work out how to take back `comparisons`, oldest first. Raises OSError if the store is full.

    With `spare`, what a command brought stays if it may be the only copy, or is new and git ignores it.
    """
    plan, changes = Restore(Comparison(is_exact=True)), [c for one in comparisons for c in one.changes]
    moves = _moves([each.inverse for each in net_changes(changes)])
    lost = []
    for path, runs in runs_by_path(changes).items():
        try:
            if path in leave:
                raise CannotRestore("you left it out")
            if path in moves:
                plan.steps.changes.append(moves[path])
            elif step := _step(path, runs, store):
                plan.steps.changes.append(step)
                if not _same_content(step.after, runs[0].before):
                    plan.merged.add(path)
        except CannotRestore as reason:
            plan.left[path] = str(reason)
            if runs[0].before and not runs[-1].after and store.get(runs[0].before) is None:
                lost.append(path)
    if spare:
        by_commands = [one for one in comparisons if not one.is_exact]
        _spare(plan, _must_stay(by_commands, plan.steps.changes, lost, store), store)
    plan.appeared = {path for one in comparisons for path in one.appeared}
    _plan_directories(comparisons, plan)
    _plan_repositories(comparisons, plan)
    return plan


def _step(path: str, runs: Sequence[Transition], store: ContentStore) -> Transition | None:
    if is_history(path) and not runs[0].before:
        raise CannotRestore("an undo never deletes a repository")
    if (folder := runs[-1].after or runs[0].before) and folder.is_folder:
        raise CannotRestore(why_missing(folder))
    current, content = _read(path)
    if content is not None:
        store.put_verified(content)
    target = current
    for change in reversed(runs):
        target = _take_back(change, target, store)
    if target == current:
        return None
    if not _same_content(current, target):  # the store must have both what is replaced and what is written
        old, new = (_content(version, store) if version else b"" for version in (current, target))
        if path.endswith(".git/config") and re.findall(_GIT_FORMAT, old) != re.findall(_GIT_FORMAT, new):
            raise CannotRestore("the repository is now stored in another format")
    return Transition(path, current, target)


def _moves(steps: Sequence[Transition]) -> dict[str, Transition]:
    """Find the pairs of steps that need no copy, since what is not kept has only to be moved."""
    sources = {step.before: step for step in steps if step.before and step.before.not_kept and not step.after}
    found: dict[str, Transition] = {}
    for step in steps:
        if step.after and not step.before and (source := sources.pop(step.after, None)):
            with suppress(OSError):
                is_same = identity_of(source.path, os.lstat(source.path)) == step.after.digest
                if is_same and not os.path.lexists(step.path):
                    found |= {source.path: source, step.path: step}
    return found


def _must_stay(
    by_commands: Sequence[Comparison], steps: Sequence[Transition], lost: list[str], store: ContentStore
) -> dict[str, str]:
    """Return the files whose present content the steps must not remove, each with the reason."""
    restored = {step.after.digest for step in steps if step.after}
    going = {s.path: s.before.digest for s in steps if s.before and s.before.digest not in restored}
    added = {change.path for one in by_commands for change in one.changes if not change.before}
    added -= {step.path for step in steps if step.after}
    ignored = {path for one in by_commands for path in one.ignored}
    reasons = dict.fromkeys(added & ignored, "it is new, and git ignores it")
    if lost:
        # It may have gone into any new file, or been packed into a binary one that the same command rewrote.
        data = {path for path in lost if not is_history(path)}
        beside = (c for one in by_commands if any(c.path in data for c in one.changes) for c in one.changes)
        heirs = added | {change.path for change in beside if b"\0" in (store.get(change.after) or b"")}
        heirs -= {folder for step in steps if step.after for folder in parents(step.path)}
        reasons |= dict.fromkeys(heirs, f"it may be all that is left of {os.path.basename(lost[0])}")
    moved_in = [change for one in by_commands for change in one.changes if change.path in one.moved_in]
    foreign = {change.path for change in moved_in} | {c.after.digest for c in moved_in if c.after}
    # A redo may be unable to put back a file that an undo set aside. Its whole folder then stays.
    foreign |= {os.path.dirname(p) for p in going if f"/{_ASIDE}" in p and not p.endswith("/.gitignore")}
    for path, digest in going.items():
        if not foreign.isdisjoint((path, digest, os.path.dirname(path))):
            reasons[path] = "it was moved or unpacked here, and may be the only copy"
    return {path: reason for path, reason in reasons.items() if path in going}


def _spare(plan: Restore, reasons: dict[str, str], store: ContentStore) -> None:
    """Leave these files. One that is in the way of an earlier file goes into a folder beside it."""
    steps, asides = plan.steps.changes, dict[str, Version | None]()
    for step in (step for step in steps if step.path in reasons):
        path = step.path
        if step.after:
            folder = _unused_name(f"{os.path.dirname(path)}/{_ASIDE}")
            path = plan.set_aside[step.path] = f"{folder}/{os.path.basename(path)}"
            # Git may ignore the file only in its own place, and it may hold a secret.
            asides.setdefault(f"{folder}/.gitignore", Version(0o100644, store.put_verified(b"*\n")))
            asides[path] = step.before
        plan.left[path] = reasons[step.path]
        plan.spared.add(path)
    plan.steps.changes = [Transition(path, None, version) for path, version in asides.items()]
    plan.steps.changes += (step for step in steps if step.path not in plan.left)


def _unused_name(path: str) -> str:
    numbered = (f"{path}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))


def _plan_repositories(comparisons: Sequence[Comparison], plan: Restore) -> None:
    has_new_head = any(one.head and one.head[0].commit != one.head[1].commit for one in comparisons)
    for change in history.joined(each for one in comparisons for each in one.git):
        root = change.root
        change.staged = {
            name: pair for name, pair in change.staged.items() if f"{root}/{name}" not in plan.left
        }
        try:
            step, left = history.reversal(change, has_new_head=has_new_head)
        except GitError as error:
            plan.notes.append(_GIT_FAILED.format(error))
            continue
        if step.staged or step.added_stashes:
            plan.steps.git.append(step)
        if left:
            plan.notes.append(f"What has been staged since stays in the index: {', '.join(sorted(left))}.")


def _plan_directories(comparisons: Sequence[Comparison], plan: Restore) -> None:
    existed: dict[str, bool] = {}
    modes: dict[str, tuple[int, int]] = {}
    for comparison in comparisons:
        join_pairs(modes, comparison.folder_modes)
    for comparison in reversed(comparisons):
        existed |= dict.fromkeys(comparison.added_directories, False)
        existed |= dict.fromkeys(comparison.deleted_directories, True)
    needed = {os.path.dirname(step.path) for step in plan.steps.changes if step.after}
    needed.update(path for path, was_there in existed.items() if was_there)
    needed.update([str(parent) for path in needed for parent in Path(path).parents])
    plan.steps.added_directories = sorted(path for path in needed if not _is_real_directory(path))
    plan.steps.deleted_directories = sorted(existed.keys() - needed)
    for path, (before, after) in modes.items():
        now = os.lstat(path).st_mode if _is_real_directory(path) else 0
        if now == before or not (now or path in needed):
            continue
        if now in (after, 0):
            plan.steps.folder_modes[path] = now, before
        elif before and after and before != after:
            plan.left[path] = "its mode has been changed since"


def apply_restore(plan: Restore, store: ContentStore) -> Restore:
    """Carry out a plan, and note in it what fails. A file is replaced whole, and only if it is as planned."""
    moves = _moves(plan.steps.changes)
    sources = {step.before: step for step in moves.values() if step.before}
    for change in plan.steps.git:  # first, so that a stash is back before the files that came out of it go
        try:
            history.apply(change)
        except GitError as error:
            plan.notes.append(_GIT_FAILED.format(error))

    def attempt(step: Transition) -> None:
        try:
            if (aside := plan.set_aside.get(step.path)) and not _same_content(_read(aside)[0], step.before):
                raise CannotRestore("it could not be set aside, and may be the only copy")
            if step.path not in moves:
                _apply(step, store)
            elif step.after:
                _require_place(step)
                shutil.move(sources[step.after].path, step.path)
        except CannotRestore as reason:
            plan.left[step.path] = str(reason)
        except OSError as error:
            plan.failed[step.path] = error.strerror or str(error)

    modes = plan.steps.folder_modes
    # A folder that has been made read-only must first let its files change.
    _set_modes({path: now | stat.S_IRWXU for path, (now, _) in modes.items() if now}, plan)
    # Deletions come first, since a file may have to make way for a directory, or the other way round.
    for step in plan.steps.changes:
        if step.after is None:
            attempt(step)
    _remove_directories(plan.steps.deleted_directories)
    for directory in plan.steps.added_directories:
        with suppress(OSError):  # a file that needs it reports the error
            if _is_real_directory(os.path.dirname(directory)):
                os.mkdir(directory, modes.get(directory, (0, 0o777))[1] | stat.S_IRWXU)
    for step in plan.steps.changes:
        if step.after is not None:
            attempt(step)
    if moves:
        _remove_directories(plan.steps.deleted_directories)
    _set_modes({path: wanted or now for path, (now, wanted) in modes.items()}, plan)
    return plan


def _set_modes(modes: dict[str, int], plan: Restore) -> None:
    for path in sorted(modes, reverse=True):
        try:
            if _is_real_directory(path) and os.lstat(path).st_mode != modes[path]:
                os.chmod(path, stat.S_IMODE(modes[path]))
        except OSError as error:
            plan.left[path] = f"its mode cannot be set: {error.strerror}"


def _remove_directories(directories: Sequence[str]) -> None:
    for directory in reversed(directories):
        with suppress(OSError):  # it stays if it holds anything
            if _is_real_directory(directory):
                os.rmdir(directory)


def _read(path: str) -> tuple[Version | None, bytes | None]:
    """Read what is at `path` now. If a directory above it has become a link, it counts as missing."""
    try:
        status = file_status(path) if _is_real_directory(os.path.dirname(path)) else None
    except OSError as error:
        raise CannotRestore(f"it cannot be read: {error.strerror}") from None
    return read_version(path, status) if status else (None, None)


def _is_real_directory(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.digest == other.digest and one.is_link == other.is_link


def _take_back(change: Transition, current: Version | None, store: ContentStore) -> Version | None:
    """Return what `current` would be without `change`."""
    before, after = change.before, change.after
    if before is None or after is None or current is None:
        if _same_content(current, after):
            return before
        if _same_content(current, before):
            return current
        since = "deleted" if current is None else "created again" if after is None else "edited"
        raise CannotRestore(f"it has been {since} since")
    if _same_content(current, after):
        content = before
    elif _same_content(current, before) or _same_content(before, after):
        content = current
    else:
        content = _merge(current, after, before, store)
    mode = before.mode if current.mode == after.mode else current.mode
    return replace(content, mode=mode) if stat.S_IFMT(mode) == stat.S_IFMT(content.mode) else content


def _merge(current: Version, base: Version, target: Version, store: ContentStore) -> Version:
    """Apply the difference between `base` and `target` to `current`."""
    conflict = CannotRestore("it has been edited since, and the edits cannot be merged")
    if current.is_link or base.is_link or target.is_link:
        raise conflict
    sides = {"current": current, "base": base, "target": target}
    with tempfile.TemporaryDirectory(prefix="cuecard-merge-") as directory:
        for name, version in sides.items():
            Path(directory, name).write_bytes(_content(version, store))
        try:
            merged = Git(directory, WITHOUT_REPOSITORY).run("merge-file", "--stdout", "--quiet", *sides)
        except GitError:
            raise conflict from None
    return Version(current.mode, store.put_verified(merged))


def _content(version: Version, store: ContentStore) -> bytes:
    if (content := store.get(version)) is None:
        raise CannotRestore(why_missing(version))
    return content


def why_missing(version: Version) -> str:
    return NOT_KEPT_REASONS[version.not_kept or "missing"]


def _apply(step: Transition, store: ContentStore) -> None:
    path = step.path
    if _read(path)[0] != step.before or (step.before and step.before.not_kept and not step.after):
        raise CannotRestore("it has been edited since")
    if step.after is None:
        os.unlink(path)
    elif _same_content(step.before, step.after):
        os.chmod(path, stat.S_IMODE(step.after.mode))
    else:
        _require_place(step)
        _write(path, step.after, _content(step.after, store))


def _require_place(step: Transition) -> None:
    directory = os.path.dirname(step.path)
    if os.path.realpath(directory) != directory or any(map(os.path.isfile, parents(step.path))):
        raise CannotRestore("its directory has been replaced since")
    if step.before is None and os.path.lexists(step.path):
        raise CannotRestore("something else has taken its place since")


def _write(path: str, version: Version, content: bytes) -> None:
    """Put a version in place by a rename, so that an interrupt or a full disk leaves the file whole."""
    if version.is_link:
        with temporary_beside(path) as temporary:
            os.symlink(content, temporary)
            temporary.replace(path)
        return
    try:
        write_atomic(path, content, version.mode)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        Path(path).write_bytes(content)  # a container has this one file mounted, so it cannot be renamed over
