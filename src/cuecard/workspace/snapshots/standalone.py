"""Comparisons that need no session. Each raises `ComparisonError` with the cause if it cannot be made."""

import os
import shutil
import stat
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from cuecard.base.git import listed_names
from cuecard.workspace.change import Change
from cuecard.workspace.snapshots.baseline import Baseline, IndexCopy
from cuecard.workspace.snapshots.repository import ComparisonError, as_comparison_error, project_git
from cuecard.workspace.snapshots.scanner import Scanner
from cuecard.workspace.snapshots.store import ContentStore
from cuecard.workspace.snapshots.versions import Head, file_status, read_version

_SUBMODULE_MODE = 0o160000


def save_snapshot(root: Path, directory: Path) -> None:
    """Note the project's state in `directory`, for another process to compare with.

    Using the same directory again is quicker. The caller deletes it in the end.
    """
    roots, state, store = [os.path.realpath(root)], directory / "state", ContentStore(directory / "content")
    with suppress(ComparisonError), closing(Scanner.load(state, store)) as scanner:
        if scanner.roots == roots and not scanner.is_stale:
            scanner.look(is_recorded=False)
            scanner.save()
            return
    shutil.rmtree(state, ignore_errors=True)  # if this fails, nothing may compare with the old one
    with closing(Scanner(roots, state, store, [os.path.realpath(directory)])) as scanner:
        scanner.look(is_recorded=False)
        scanner.save()


def changes_since_snapshot(directory: Path) -> tuple[list[Change], tuple[Head, Head] | None]:
    """Return what has changed since `save_snapshot`, and HEAD before and after if it moved."""
    store = ContentStore(directory / "content")
    with closing(Scanner.load(directory / "state", store)) as scanner:
        comparison = scanner.look(is_recorded=True)
    return store.expose(comparison), comparison.head


@as_comparison_error()
def changes_since_merge_base(root: Path, ref: str) -> tuple[str, list[Change]]:
    """Return the merge base of `ref` and HEAD, and how the working tree differs from it.

    Untracked files count as added, unless they are ignored. Submodules and nested repositories are left out.
    """
    top = os.path.realpath(root)
    base = _merge_base(top, ref)
    with tempfile.TemporaryDirectory(prefix="cuecard-base-") as scratch:
        copy = IndexCopy.create(top, scratch)
        copy.refresh()
        fields = listed_names(copy.git.run("diff-index", "-z", "--raw", "--ignore-submodules", base, "--"))
        others = listed_names(copy.git.run("ls-files", "-z", "--others", "--exclude-standard"))
        earlier: dict[str, tuple[int | None, bytes | None]] = dict.fromkeys(others, (None, None))
        with closing(Baseline(copy)) as baseline:
            for summary, name in zip(fields[::2], fields[1::2], strict=True):
                text, _, object_id, *_ = summary[1:].split()
                is_file = (mode := int(text, 8)) not in (0, _SUBMODULE_MODE)
                earlier[name] = (mode, baseline.blob(object_id)) if is_file else (None, None)
    changes = (_change_from(f"{top}/{name}", *earlier[name]) for name in sorted(earlier))
    return base, list(filter(None, changes))


@as_comparison_error()
def uncommitted_files(top: Path) -> list[Path]:
    """List the tracked files that may differ from HEAD, and run none of the repository's programs."""
    query = ("diff-index", "-z", "--name-only", "--ignore-submodules", _merge_base(str(top), "HEAD"), "--")
    with tempfile.TemporaryDirectory(prefix="cuecard-base-") as scratch:
        return [top / name for name in listed_names(IndexCopy.create(str(top), scratch).git.run(*query))]


def _merge_base(top: str, ref: str) -> str:
    """Before the first commit, HEAD stands for the empty tree, so that a pre-commit hook can judge it too."""
    if ref == "HEAD" and not project_git(top).run("rev-parse", "--quiet", "--verify", "HEAD", ok=(0, 1)):
        return project_git(top).text("hash-object", "-t", "tree", os.devnull)
    if not (base := project_git(top).text("merge-base", "--end-of-options", ref, "HEAD", ok=(0, 1))):
        raise ComparisonError(f"{ref} and HEAD share no commit; if this is a shallow clone, fetch more of it")
    return base


def _change_from(path: str, mode: int | None, before: bytes | None) -> Change | None:
    """Compare a file with a committed one, whose mode is None if there was none."""
    status = file_status(path)
    if status is None:
        return None if mode is None else Change(Path(path), "deleted", lambda: before, mode_before=mode)
    if mode is None:
        return Change(Path(path), "added", after=lambda: read_version(path, status)[1])
    version, after = read_version(path, status)
    if before == after and not (mode ^ version.mode) & stat.S_IXUSR:
        return None
    return Change(Path(path), "modified", lambda: before, lambda: after, mode)
