"""Tell what a command wrote from what it only took out of the repository, by content and not by git's verbs.

Commits that appear while one of the model's commands runs are the model's, unless they were fetched. Every
other commit and stash is old, and what it holds is not the model's doing.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from cuecard.base.git import GitError, listed_names, run_git
from cuecard.workspace import history
from cuecard.workspace.history import Commit

MAX_COMMITS = 5000  # the latest, in which a version is looked for
_MAX_MERGED = 60  # a file's latest versions, between which a merged change is looked for
_MAX_PATHSPECS = 30  # for more, a whole listing is quicker
# The entries of a reflog that made a commit, as opposed to moving to one.
_MADE_HERE = (
    "--walk-reflogs",
    "--extended-regexp",
    r"--grep-reflog=^(commit|cherry-pick|revert|am)[ :]|^[^:]*\((pick|reword|squash|fixup|continue)\):",
)

Content = bytes | None  # None where there is no file


class Taken(Struct, frozen=True):
    """A version that came from the repository: as a commit holds it, or merged into the file."""

    how: Literal["commit", "merge"]
    content: Content


class MadeCommit(Struct):
    commit: Commit
    paths: tuple[str, ...]
    has_others_message: bool  # as when a rebase, a cherry-pick or an amendment kept an old commit's
    may_be_users: bool  # it appeared while a command ran that is not known to run git


class Provenance(Struct):
    """What one turn has done to the repository. It is plain data, so a hook can save it."""

    root: str = ""  # empty outside a repository, and until the turn's first command
    tips: list[str] = []  # before the latest command: HEAD, and then every ref
    started: int = 0  # when that command began
    worktrees: list[str] = []
    old_stashes: list[str] = []
    made: set[str] = set()  # the ids of the model's commits, stashes included
    commits: list[MadeCommit] = []
    has_moved: bool = False  # whether the latest command changed any ref
    just_written: set[str] = set()  # the files in which its own commits hold new work

    def before_command(self, repository: Path | None) -> None:
        self.has_moved, self.just_written, self.started = False, set(), int(time.time())
        with suppress(GitError):
            if repository:
                is_first, self.tips = not self.root, _tips(str(repository))
                self.root = str(repository)
                if is_first:
                    self.old_stashes = _stashes(self.root)
                    self.worktrees = _worktrees(self.root)

    def after_command(self, *, runs_git: bool) -> list[MadeCommit]:
        """Find the commits that the command has made, and return those that are on a branch."""
        found: list[MadeCommit] = []
        with suppress(GitError):
            if self.root and _tips(self.root) != self.tips:
                self.has_moved = True
                self.worktrees = list({*self.worktrees, *_worktrees(self.root)})
                found = self._new_commits(runs_git)
        self.commits += found
        return found

    def _new_commits(self, runs_git: bool) -> list[MadeCommit]:
        root = self.root
        old = [f"^{tip}" for tip in (*self.tips, *self.old_stashes) if tip]
        recent = f"--since=@{self.started - 1}"
        # Only the reflog has a commit that the same command went on to rebase.
        unseen = history.commits(root, ["HEAD", *old], "--all", "--reflog", recent)
        if unseen and (fetched := _fetched(root)):
            # A commit that was made here and pushed comes back with the next fetch.
            others = {commit.id for commit in history.commits(root, [*fetched, *old], recent)}
            others -= {commit.id for commit in history.commits(root, ["HEAD"], *_MADE_HERE, recent)}
            unseen = [commit for commit in unseen if commit.id not in others]
        new = [commit for commit in unseen if commit.committed >= self.started and commit.id not in self.made]
        self.made |= {commit.id for commit in new}
        if not new:
            return []
        on_branches = {commit.id for commit in history.commits(root, ["HEAD", *old], "--branches")}
        new = [commit for commit in new if commit.id in on_branches]
        since = f"--since=@{min((commit.authored for commit in new), default=self.started) - 1}"
        earlier = history.commits(root, filter(None, ["HEAD", *self.tips]), "--reflog", since)
        originals = {(each.authored, each.subject): each for each in earlier if each.id not in self.made}
        paths, found = history.paths_of(root, [commit.id for commit in new]), []
        for commit in new:
            original = originals.get((commit.authored, commit.subject))
            if original and not commit.message.startswith(original.message):  # trailers may have been added
                original = None
            found.append(MadeCommit(commit, tuple(paths[commit.id]), bool(original), not runs_git))
            is_amendment = original and original.parents == commit.parents
            if is_amendment or not (original or commit.message.startswith(('Revert "', 'Reapply "'))):
                self.just_written.update(paths[commit.id])
        return found

    def standing(self, made: Sequence[MadeCommit]) -> list[MadeCommit]:
        """Leave out what was amended or reset away, and another worktree's commits, which may be anyone's."""
        if not made:
            return []
        with suppress(GitError):
            branches = run_git(
                self.root, "for-each-ref", "--format=%(objectname)%(worktreepath)", "refs/heads"
            )
            here = ["HEAD", *(line for line in os.fsdecode(branches).splitlines() if "/" not in line)]
            since = f"--since=@{min(each.commit.committed for each in made) - 1}"
            reachable = {commit.id for commit in history.commits(self.root, here, since)}
            return [each for each in made if each.commit.id in reachable]
        return list(made)

    def taken(
        self, changes: Mapping[str, tuple[Content, Content]], users: Mapping[str, bytes]
    ) -> dict[str, Taken]:
        """Find which of a command's changes, given as before and after, came from a repository.

        `users` has the versions that the user had in the tree, which a stash may merge back in.
        """
        found: dict[str, Taken] = {}
        gone = tuple(f"{folder}/" for folder in self.worktrees if not os.path.exists(f"{folder}/.git"))
        by_root: dict[str, dict[str, tuple[Content, Content]]] = {}
        root_of = cache(_root_of)
        for path, sides in changes.items():
            if path.startswith(gone):
                found[path] = Taken("commit", sides[1])
            elif root := root_of(os.path.dirname(path)):
                by_root.setdefault(root, {})[path] = sides
        for root, own in by_root.items():
            with suppress(GitError):  # without an answer, the change counts as the model's
                found |= _Search(self, root).taken(own, users)
        return found

    def uncommitted(self, versions: Mapping[str, bytes]) -> set[str]:
        """Return the files whose version differs from the commit at which the command started."""
        if versions and self.root:
            with suppress(GitError):
                tree, search = history.tree_of(self.root, self.tips[0]), _Search(self, self.root)
                own = (path for path in versions if _root_of(os.path.dirname(path)) == self.root)
                return {path for path in own if tree.get(path) not in search.ids(versions[path])}
        return set()

    def is_kept(self, path: str, version: bytes, now: Content) -> bool:
        """Say whether a version is in a commit or a stash, or has been merged into the file as it is now."""
        search = _Search(self, self.root)
        with suppress(GitError):
            edits = search.edits([path], _stashes(self.root))[path]
            held = {id for edit in edits for id in (edit.before, edit.after)}
            return not held.isdisjoint(search.ids(version)) or search.is_merge(edits, version, now, None)
        return True


class _Search:
    """Looks for versions of files in one repository: the project's, or one that lies inside it."""

    def __init__(self, turn: Provenance, root: str) -> None:
        self._turn, self._root, self._is_nested = turn, root, root != turn.root

    def taken(
        self, changes: Mapping[str, tuple[Content, Content]], users: Mapping[str, bytes]
    ) -> dict[str, Taken]:
        # Git stores whatever it checks out or merges, so most changes are settled by this one question.
        ids = {
            path: self.ids(before if after is None else after) for path, (before, after) in changes.items()
        }
        stored = history.held_among(self._root, set[str]().union(*ids.values()))
        found, unsettled = {}, []
        for path, (before, after) in changes.items():
            if _has_conflict(after) and not _has_conflict(before) and path in self._unmerged:
                found[path] = Taken("merge", after)
            elif not stored.isdisjoint(ids[path]):
                if self._is_at_head(path, after) and path not in self._committed_in_turn:
                    found[path] = Taken("commit", after)
                elif self._is_merged_so_far(path, after):
                    found[path] = Taken("merge", after)
                else:
                    unsettled.append(path)
        for path, all_edits in self.edits(unsettled, self._turn.old_stashes).items():
            (before, after), made = changes[path], self._turn.made
            edits = [edit for edit in all_edits if edit.commit not in made]
            if after is None:  # every file was once absent, so only a commit that deleted this version counts
                is_held = any(not edit.after and edit.before in ids[path] for edit in edits)
                is_written = any(not edit.after and edit.commit in made for edit in all_edits)
            else:
                is_held = any(not ids[path].isdisjoint((edit.before, edit.after)) for edit in edits)
                is_written = True
            is_written &= path in self._turn.just_written
            # A rebase or a merge has committed a version that no old commit holds.
            is_replayed = self._turn.has_moved and self._is_at_head(path, after) and not is_written
            if is_held:
                found[path] = Taken("commit", after)
            elif is_replayed or self.is_merge(edits, before, after, users.get(path)):
                found[path] = Taken("merge", after)
        return found | self._checked_out_first(
            {path: changes[path] for path in changes.keys() - found.keys()}
        )

    def _is_at_head(self, path: str, content: Content) -> bool:
        if content is None:  # if no ref has moved, it is an untracked file that was deleted
            return path not in self._head and (self._turn.has_moved or self._is_nested)
        return self._head.get(path) in self.ids(content)

    def _is_merged_so_far(self, path: str, content: Content) -> bool:
        """Say whether git left a file like this when it stopped at a conflict, or short of a revert."""
        if not (tree := self._stopped_at):
            return False
        return path not in tree if content is None else tree.get(path) in self.ids(content)

    def _checked_out_first(self, changes: Mapping[str, tuple[Content, Content]]) -> dict[str, Taken]:
        """Find the versions that a command checked out and then changed, as in `git pull && make format`."""
        if not changes or self._is_nested or not self._turn.has_moved:
            return {}
        earlier = history.tree_of(self._root, self._turn.tips[0])
        moved = {
            path: self._head[path]
            for path, (before, _) in changes.items()
            if self._head.get(path, earlier.get(path)) != earlier.get(path)
            and path not in self._committed_in_turn
            and (earlier[path] in self.ids(before) if path in earlier else before is None)
        }
        contents = history.blobs(self._root, moved.values())
        return {path: Taken("commit", contents[id]) for path, id in moved.items() if id in contents}

    def edits(self, paths: Sequence[str], stashes: Iterable[str]) -> dict[str, list[history.FileEdit]]:
        """List what the latest commits and these stashes did to each file, the newest first."""
        found: dict[str, list[history.FileEdit]] = {path: [] for path in paths}
        if not paths:
            return found
        query = ("--ignore-missing", "--branches", "--tags", "--remotes", "--stdin")
        tips = "\n".join(filter(None, ["HEAD", *self._turn.tips[:1], *stashes, *_fetched(self._root)]))
        latest = run_git(self._root, "rev-list", f"-{MAX_COMMITS}", *query, stdin=f"{tips}\n".encode())
        names = [os.path.relpath(path, self._root) for path in paths] if len(paths) <= _MAX_PATHSPECS else []
        for edit in history.file_edits(self._root, latest.decode().split(), "-m", "--", *names):
            if edit.path in found:
                found[edit.path].append(edit)
        return found

    def is_merge(
        self, edits: Sequence[history.FileEdit], before: Content, after: Content, users: Content
    ) -> bool:
        """Say whether a change adds and removes just the lines by which two known versions differ."""
        if before is None or after is None or not (difference := _weight(after) - _weight(before)):
            return False
        ids = list(dict.fromkeys(id for edit in edits for id in (edit.after, edit.before) if id))
        versions = [*history.blobs(self._root, ids[:_MAX_MERGED]).values(), *([users] if users else [])]
        weights = set(map(_weight, versions))
        return any(weight + difference in weights for weight in weights)

    def ids(self, content: Content) -> set[str]:
        return _ids(content, any(len(tip) == 64 for tip in self._turn.tips[:2]))

    @cached_property
    def _committed_in_turn(self) -> set[str]:
        return {path for each in self._turn.commits for path in each.paths}

    @cached_property
    def _head(self) -> dict[str, str]:
        return history.tree_of(self._root, "HEAD")

    @cached_property
    def _stopped_at(self) -> dict[str, str]:
        has_stopped = self._unmerged or history.commits(self._root, ["REVERT_HEAD"], "-1")
        return history.tree_of(self._root, "AUTO_MERGE") if has_stopped else {}

    @cached_property
    def _unmerged(self) -> set[str]:
        entries = listed_names(run_git(self._root, "ls-files", "-z", "--unmerged"))
        return {os.path.join(self._root, entry.partition("\t")[2]) for entry in entries}


def is_committed(path: str, content: Content) -> bool:
    """Say whether HEAD has a file with this content."""
    if root := _root_of(os.path.dirname(path)):
        with suppress(GitError):
            return history.tree_of(root, "HEAD", os.path.relpath(path, root)).get(path) in _ids(content)
    return False


def _ids(content: Content, is_sha256: bool | None = None) -> set[str]:
    """Return the ids under which git may store content: as it is, with LF line ends, or through LFS."""
    if content is None:
        return set()
    digest = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n"
    forms = {content, content.replace(b"\r\n", b"\n"), pointer.encode()}
    algorithms = ("sha1", "sha256") if is_sha256 is None else ("sha256" if is_sha256 else "sha1",)
    return {
        hashlib.new(each, b"blob %d\0%s" % (len(form), form)).hexdigest()
        for form in forms
        for each in algorithms
    }


def _weight(content: bytes) -> int:
    """Sum a hash of each line, so that two changes of the same lines alter the sum by the same amount."""
    return sum(map(hash, content.splitlines()))


def _has_conflict(content: Content) -> bool:
    return b"\n>>>>>>> " in (content or b"")


def _root_of(folder: str) -> str:
    while not os.path.exists(f"{folder}/.git") and folder != "/":
        folder = os.path.dirname(folder)
    return folder.rstrip("/")


def _tips(root: str) -> list[str]:
    """Return HEAD's commit, which is empty before the first, and then what every ref points to."""
    lines = os.fsdecode(run_git(root, "show-ref", "--head", ok=(0, 1))).splitlines()
    has_head = bool(lines) and lines[0].endswith(" HEAD")
    return [*([] if has_head else [""]), *(line.partition(" ")[0] for line in lines)]


def _stashes(root: str) -> list[str]:
    return run_git(root, "rev-list", "--walk-reflogs", "refs/stash", "--", ok=(0, 128)).decode().split()


def _worktrees(root: str) -> list[str]:
    lines = os.fsdecode(run_git(root, "worktree", "list", "--porcelain")).splitlines()
    return [line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")]


def _fetched(root: str) -> list[str]:
    name = os.fsdecode(run_git(root, "rev-parse", "--git-path", "FETCH_HEAD")).rstrip("\n")
    try:
        return [line.partition(b"\t")[0].decode() for line in Path(root, name).read_bytes().splitlines()]
    except (OSError, UnicodeError):
        return []
