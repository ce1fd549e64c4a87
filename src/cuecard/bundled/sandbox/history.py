"""Keeps a repository's commits from being destroyed by commands that must be able to write to it.

Git never rewrites an object or a reference in place, so hard links make a copy that costs next to nothing.
It lies in the git directory, where links always work, and commands see it as an empty folder.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cuecard.base.files import entries, inside
from cuecard.base.git import NO_HOOKS, GitError
from cuecard.base.style import first_few
from cuecard.bundled.sandbox.boundary import Finding
from cuecard.bundled.sandbox.git import LiteralGit
from cuecard.bundled.sandbox.guarded_files import Tree

KEPT = "SANDBOX_HEAD"  # like ORIG_HEAD, it is no branch; git keeps what its reflog names, for 30 days
COPY_PREFIX = "cuecard-copy-"
_TIPS = ("rev-list", "--no-walk", "--ignore-missing", "--all", "--reflog")
_CHECK_OBJECTS = ("rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin")
# Submodules have copies of their own. What decides which programs git runs is guarded otherwise, and must
# not be reachable through another session's copy, nor come back from a forged one.
_NOT_COPIED = re.compile(
    rf"(modules|hooks|{COPY_PREFIX}[^/]*)(/.*)?|.*\.lock"
    r"|(worktrees/[^/]+/)?(config|config\.worktree|commondir)"
)


class History:
    def __init__(self, git_dir: str, env: Mapping[str, str]) -> None:
        self._dir, self._objects = git_dir, f"{git_dir}/objects"
        self.git = LiteralGit(git_dir, {**env, "GIT_DIR": git_dir})
        self._remove_abandoned_copies()
        self.copy = tempfile.mkdtemp(prefix=COPY_PREFIX, dir=git_dir)
        self._lock = os.open(self.copy, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._refs = os.open(f"{git_dir}/refs", os.O_RDONLY)  # while it is open, no new folder gets its inode
        self._tree = Tree(git_dir, self._is_copied)
        self.tips: set[str] = set()  # every commit that a reference or a reflog names
        self._is_stale = True
        self.update()

    def update(self) -> None:
        """Take the repository as it is now."""
        self._apply(*self._tree.changes())
        if self._is_stale:
            with suppress(GitError):
                self.tips = set(self.git.lines(*_TIPS))
            self._is_stale = False

    def restore_if_deleted(self) -> Iterator[Finding]:
        """Put the whole repository back if a folder is gone that git never removes. It runs no git."""
        for name, entry in entries(f"{self.copy}/worktrees").items():
            # `git worktree remove` drops its record even if it could not delete the worktree.
            if not os.path.exists(f"{self._dir}/worktrees/{name}/HEAD"):
                with suppress(OSError):
                    if os.path.isfile(dot_git := Path(entry.path, "gitdir").read_text().strip()):
                        os.makedirs(f"{self._dir}/worktrees", exist_ok=True)
                        self._restore(entry.path)
                        worktree = os.path.dirname(dot_git)
                        yield Finding(f"Git's record of the worktree {worktree} has been put back.")
        with suppress(OSError):
            is_same = os.path.samestat(os.fstat(self._refs), os.stat(f"{self._dir}/refs"))
            if is_same and os.path.isdir(self._objects) and os.path.getsize(f"{self._dir}/HEAD"):
                return
        self._restore(self.copy)
        os.close(self._refs)
        self._refs = os.open(f"{self._dir}/refs", os.O_RDONLY)
        yield Finding(f"The repository {self._dir} was deleted, and has been put back.")

    def keep_commits(self, *, quietly: bool = False) -> Iterator[Finding]:
        """Put back the objects that earlier commits need, and keep those that nothing names any more."""
        found, gone = self._tree.changes()
        if any(inside(path, self._objects) for path in gone) and not self._is_whole():
            self._restore(f"{self.copy}/objects")
            gone = {path for path in gone if not os.path.lexists(path)}
            yield Finding(f"Commits were deleted from {self._dir} for good, and have been put back.")
        self._apply(found, gone)
        if not self._is_stale:
            return
        with suppress(GitError):
            earlier, self.tips, self._is_stale = self.tips, set(self.git.lines(*_TIPS)), False
            lost = self._unreachable(earlier - self.tips)
            for commit in lost:
                self.git.run(*NO_HOOKS, "update-ref", "--create-reflog", "-m", "dropped", KEPT, commit)
            if lost and not quietly:
                names = first_few([commit[:12] for commit in lost])
                yield Finding(f"No branch or stash holds {names} any more; `git reflog {KEPT}` does.", False)

    def close(self) -> None:
        shutil.rmtree(self.copy, ignore_errors=True)
        os.close(self._lock)
        os.close(self._refs)

    def _is_copied(self, path: str) -> bool:
        return not _NOT_COPIED.fullmatch(path[len(self._dir) + 1 :])

    def _apply(self, found: Mapping[str, bool], gone: Iterable[str]) -> None:
        changed = sorted(filter(self._is_copied, gone), reverse=True)
        for path in changed:
            _remove(self.copy + path.removeprefix(self._dir))
        for path in filter(self._is_copied, found):  # folders come before what they hold
            if _link(path, self.copy + path.removeprefix(self._dir), is_folder=found[path]):
                changed.append(path)
        if any(not (inside(path, self._objects) or path.endswith("/index")) for path in changed):
            self._is_stale = True

    def _restore(self, part: str) -> None:
        """Put back a copy, or a folder of one."""
        copy = f"{self._dir}/{os.path.relpath(part, self._dir).partition('/')[0]}"
        for folder, folders, names in os.walk(part):
            target = self._dir + folder.removeprefix(copy)
            folders[:] = [name for name in folders if self._is_copied(f"{target}/{name}")]
            _link(folder, target, is_folder=True)
            for name in names:
                if self._is_copied(f"{target}/{name}"):
                    _link(f"{folder}/{name}", f"{target}/{name}", is_folder=False)
            if os.path.dirname(target) == f"{self._dir}/worktrees":
                with suppress(FileExistsError), open(f"{target}/commondir", "x") as file:
                    file.write("../..\n")

    def _is_whole(self) -> bool:
        try:
            self.git.run(*_CHECK_OBJECTS, stdin=self.tips)
        except GitError:
            return False
        return True

    def _unreachable(self, commits: set[str]) -> list[str]:
        """List those commits that git could now delete, less any that another of them keeps."""
        if not commits:
            return []
        options = ("--parents", "--ignore-missing", "--stdin", "--not", "--all", "--reflog")
        rows = [row.split() for row in self.git.lines("rev-list", *options, stdin=commits)]
        parents = {parent for row in rows for parent in row[1:]}
        return [row[0] for row in rows if row[0] not in parents]

    def _remove_abandoned_copies(self) -> None:
        """Clear up after sessions that were killed, perhaps just as a command had deleted the repository."""
        for name, entry in entries(self._dir).items():
            if (
                name.startswith(COPY_PREFIX)
                and not entry.is_symlink()
                and os.path.exists(f"{entry.path}/HEAD")
            ):
                handle = os.open(entry.path, os.O_RDONLY)
                with suppress(OSError):
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if not _is_repository(self._dir):
                        self._restore(entry.path)
                    shutil.rmtree(entry.path)
                os.close(handle)


def _is_repository(git_dir: str) -> bool:
    return all(os.path.exists(f"{git_dir}/{name}") for name in ("HEAD", "objects", "refs"))


def has_history(git_dir: str) -> bool:
    """Say whether a git directory has commits of its own to keep, as a worktree's has not."""
    has_copy = any(name.startswith(COPY_PREFIX) for name in entries(git_dir))
    return (has_copy or _is_repository(git_dir)) and os.access(git_dir, os.W_OK)


def _link(source: str, target: str, *, is_folder: bool) -> bool:
    """Make `target` the same as `source`, and say whether it was not. Raises OSError, as on a full disk."""
    if is_folder:
        if os.path.islink(target) or not os.path.isdir(target):
            _remove(target)
            os.mkdir(target)
        return False
    try:
        status = os.lstat(source)
        if os.path.lexists(target):
            if os.path.samestat(status, os.lstat(target)):
                return False
            _remove(target)
        try:
            os.link(source, target, follow_symlinks=False)
        except OSError:  # another user's file, or a file system without links
            shutil.copy2(source, target, follow_symlinks=False)
    except (FileNotFoundError, shutil.SpecialFileError):  # git has just removed it
        return False
    return True


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
