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

from cuecard.base.git import Git, GitError, listed_objects
from cuecard.base.paths import repository_root
from cuecard.bundled.directives.finding import content_of
from cuecard.workspace import history
from cuecard.workspace.change import Change
from cuecard.workspace.history import Commit, FileEdit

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
# A version that came from the repository: as a commit holds it, or merged into the file.
Taken = tuple[Literal["commit", "merge"], Content]


class Provenance(Struct):
    """What one turn has done to the repository. It is plain data, so a hook can save it."""

    root: str = ""  # empty outside a repository, and until the turn's first command
    tips: list[str] = []  # before the latest command: HEAD, and then every ref
    started: int = 0  # when that command began
    worktrees: set[str] = set()
    old_stashes: list[str] = []
    made: set[str] = set()  # the ids of the model's commits, stashes included
    committed: set[str] = set()  # the files in those of them that are on a branch
    has_moved: bool = False  # whether the latest command changed any ref
    just_written: set[str] = set()  # the files in which its own commits hold new work

    def before_command(self, repository: Path | None) -> None:
        self.has_moved, self.just_written, self.started = False, set(), int(time.time())
        with suppress(GitError):
            if repository:
                is_first, self.tips = not self.root, _tips(str(repository))
                self.root = str(repository)
                if is_first:
                    self.old_stashes, self.worktrees = _stashes(self.root), _worktrees(self.root)

    def after_command(self) -> list[Commit]:
        """Find the commits that the command has made, and return those on a branch that it also worded."""
        with suppress(GitError):
            if self.root and _tips(self.root) != self.tips:
                self.has_moved = True
                self.worktrees |= _worktrees(self.root)
                if new := self._new_commits():
                    return self._worded_among(history.with_paths(self.root, new))
        return []

    def _new_commits(self) -> list[Commit]:
        old = [f"^{tip}" for tip in (*self.tips, *self.old_stashes) if tip]
        recent = f"--since=@{self.started - 1}"
        # Only the reflog has a commit that the same command went on to rebase.
        unseen = history.commits(self.root, ["HEAD", *old], "--all", "--reflog", recent)
        new = {commit.id for commit in unseen if commit.committed >= self.started} - self.made
        if new and (fetched := _fetched(self.root)):
            # A commit that was made here and pushed comes back with the next fetch.
            new -= self._listed([*fetched, *old], recent) - self._listed(["HEAD"], *_MADE_HERE, recent)
        self.made |= new
        on_branches = new and new & self._listed(["HEAD", *old], "--branches")
        return [commit for commit in unseen if commit.id in on_branches]

    def _worded_among(self, new: list[Commit]) -> list[Commit]:
        """Tell new work and new messages from what a rebase, a cherry-pick or an amendment carried over."""
        since, worded = f"--since=@{min(commit.authored for commit in new) - 1}", []
        earlier = history.commits(self.root, ["HEAD", *filter(None, self.tips)], "--reflog", since)
        originals = {(each.authored, each.subject): each for each in earlier if each.id not in self.made}
        for commit in new:
            original = originals.get((commit.authored, commit.subject))
            if original and commit.message.startswith(original.message):  # trailers may have been added
                is_new_work = original.parents == commit.parents  # an amendment
            else:
                is_new_work = not commit.message.startswith(('Revert "', 'Reapply "'))
                worded.append(commit)
            self.committed.update(commit.paths)
            if is_new_work:
                self.just_written.update(commit.paths)
        return worded

    def is_standing(self, commit: Commit) -> bool:
        """Say no for what was amended or reset away, and for another worktree's, which may be anyone's."""
        with suppress(GitError):
            tips = Git(self.root).lines("for-each-ref", "--format=%(objectname)%(worktreepath)", "refs/heads")
            here = ["HEAD", *(tip for tip in tips if "/" not in tip)]
            return commit.id in self._listed(here, f"--since=@{commit.committed - 1}")
        return True

    def left_branches(self) -> dict[str, list[FileEdit]]:
        """List what the model's commits did on each branch that is not checked out, the oldest first."""
        found: dict[str, list[FileEdit]] = {}
        query = ("for-each-ref", "--format=%(objectname) %(refname:lstrip=2) %(worktreepath)", "refs/heads")
        if not self.committed:
            return found
        with suppress(GitError):
            for row in Git(self.root).lines(*query):
                tip, name, worktree = row.split(" ", 2)
                if tip in self.made and not worktree:
                    ahead = history.commits(self.root, [tip, "^HEAD"], "--topo-order", "--reverse")
                    edits = history.file_edits(self.root, (each.id for each in ahead if each.id in self.made))
                    found[name] = [edit for edit in edits if edit.path in self.committed]
        return found

    def contents(self, edits: Iterable[FileEdit]) -> dict[str, bytes]:
        """Return both sides of each edit, by their ids."""
        with suppress(GitError):
            return history.blobs(self.root, _versions(edits))
        return {}

    def stashed_files(self) -> set[str]:
        """Return the files in the stashes that the model has made."""
        with suppress(GitError):
            own = [id for id in _stashes(self.root) if id in self.made]
            return {edit.path for edit in _stashed_edits(self.root, own)}
        return set()

    def _listed(self, revisions: list[str], *options: str) -> set[str]:
        return {commit.id for commit in history.commits(self.root, revisions, *options)}

    def taken(self, changes: Mapping[str, Change], users: Mapping[str, Content]) -> dict[str, Taken]:
        """Find which of a command's changes came from a repository.

        `users` has the versions that the user had in the tree, which a stash may merge back in.
        """
        gone = tuple(f"{folder}/" for folder in self.worktrees if not os.path.exists(f"{folder}/.git"))
        found, by_root, root_of = dict[str, Taken](), dict[Path, dict[str, Change]](), cache(repository_root)
        for path, change in changes.items():
            if path.startswith(gone):
                found[path] = "commit", change.after()
            elif root := root_of(change.path.parent):
                by_root.setdefault(root, {})[path] = change
        for root, own in by_root.items():
            with suppress(GitError):  # without an answer, the change counts as the model's
                found |= _Search(self, str(root)).taken(own, users)
        return found

    def uncommitted(self, versions: Mapping[str, Content]) -> set[str]:
        """Return the files whose version differs from the commit at which the command started."""
        with suppress(GitError):
            if own := [path for path in versions if str(repository_root(Path(path).parent)) == self.root]:
                tree = history.tree_of(self.root, self.tips[0])
                return {path for path in own if tree.get(path) not in self.ids(versions[path])}
        return set()

    def tree_at_start(self) -> dict[str, str]:
        """Return the id of each file in the commit at which the command started."""
        with suppress(GitError):
            return history.tree_of(self.root, self.tips[0])
        return {}

    def differing_from_head(self) -> set[str]:
        from cuecard.workspace.snapshots.repository import ComparisonError
        from cuecard.workspace.snapshots.standalone import changes_since_merge_base

        with suppress(ComparisonError):
            if self.root:
                return {str(each.path) for each in changes_since_merge_base(Path(self.root), "HEAD")[1]}
        return set()

    def is_kept(self, path: str, version: bytes, now: Content) -> bool:
        """Say whether a version is in a commit or a stash, or has been merged into the file as it is now."""
        with suppress(GitError):
            search = _Search(self, self.root)
            edits = search.edits([path], _stashes(self.root))[path]
            return not self.ids(version).isdisjoint(_versions(edits)) or search.is_merge(edits, version, now)
        return True

    def ids(self, content: Content) -> set[str]:
        """Return the ids under which git may store content: as it is, with LF line ends, or through LFS."""
        if content is None:
            return set()
        digest = hashlib.sha256(content).hexdigest()
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n"
        forms = {content, content.replace(b"\r\n", b"\n"), pointer.encode()}
        return {history.blob_id(form, filter(None, self.tips)) for form in forms}


class _Search:
    """Looks for versions of files in one repository: the project's, or one that lies inside it."""

    def __init__(self, turn: Provenance, root: str) -> None:
        self._turn, self._root, self._is_nested = turn, root, root != turn.root
        self._tree = cache(lambda commit: history.tree_of(root, commit))

    def taken(self, changes: Mapping[str, Change], users: Mapping[str, Content]) -> dict[str, Taken]:
        turn, found, unsettled = self._turn, dict[str, Taken](), []
        # Git stores whatever it checks out or merges, so most changes are settled by this one question.
        ids = {path: turn.ids(each.after()) or turn.ids(each.before()) for path, each in changes.items()}
        stored = history.held_among(self._root, set[str]().union(*ids.values()))
        for path, change in changes.items():
            after, is_stored = change.after(), not stored.isdisjoint(ids[path])
            if _has_conflict(after) and not _has_conflict(change.before()) and path in self._unmerged:
                found[path] = "merge", after
            elif is_stored and self._is_at_head(path, after) and path not in turn.committed:
                found[path] = "commit", after
            elif is_stored and self._has_stopped and self._holds("AUTO_MERGE", path, after):
                found[path] = "merge", after
            elif is_stored:
                unsettled.append(path)
        for path, all_edits in self.edits(unsettled, turn.old_stashes).items():
            before, after = changes[path].before(), changes[path].after()
            edits = [edit for edit in all_edits if edit.commit not in turn.made]
            is_written = path in turn.just_written
            if after is None:  # every file was once absent, so only a commit that deleted this version counts
                is_held = any(not edit.after and edit.before in ids[path] for edit in edits)
                is_written &= any(not edit.after and edit.commit in turn.made for edit in all_edits)
            else:
                is_held = not ids[path].isdisjoint(_versions(edits))
            # A rebase or a merge has committed a version that no old commit holds.
            is_replayed = turn.has_moved and self._is_at_head(path, after) and not is_written
            if is_held or is_replayed or self.is_merge(edits, before, after, users.get(path)):
                found[path] = "commit" if is_held else "merge", after
        if turn.has_moved and not self._is_nested:
            # A command may have checked a version out and then changed it, as in `git pull && make format`.
            moved = {
                path: id
                for path in changes.keys() - found.keys() - turn.committed
                if (id := self._tree("HEAD").get(path)) not in (None, self._tree(turn.tips[0]).get(path))
                and self._holds(turn.tips[0], path, changes[path].before())
            }
            contents = history.blobs(self._root, filter(None, moved.values()))
            found |= {path: ("commit", contents[id]) for path, id in moved.items() if id in contents}
        return found

    def _holds(self, commit: str, path: str, content: Content) -> bool:
        id = self._tree(commit).get(path)
        return id is None if content is None else id in self._turn.ids(content)

    def _is_at_head(self, path: str, content: Content) -> bool:
        # If a file is gone and no ref has moved, it is an untracked one that was deleted.
        may_be = content is not None or self._turn.has_moved or self._is_nested
        return may_be and self._holds("HEAD", path, content)

    def edits(self, paths: Sequence[str], stashes: Iterable[str]) -> dict[str, list[FileEdit]]:
        """List what the latest commits and these stashes did to each file, the newest first."""
        found: dict[str, list[FileEdit]] = {path: [] for path in paths}
        if not paths:
            return found
        tips = ["HEAD", *_fetched(self._root), *filter(None, self._turn.tips[:1]), *stashes]
        latest = history.commits(self._root, tips, f"-{MAX_COMMITS}", "--branches", "--tags", "--remotes")
        names = [os.path.relpath(path, self._root) for path in paths] if len(paths) <= _MAX_PATHSPECS else []
        for edit in history.file_edits(self._root, (commit.id for commit in latest), "-m", "--", *names):
            if edit.path in found:
                found[edit.path].append(edit)
        return found

    def is_merge(self, edits: list[FileEdit], before: Content, after: Content, users: Content = None) -> bool:
        """Say whether a change adds and removes just the lines by which two known versions differ."""
        if before is None or after is None or not (difference := _weight(after) - _weight(before)):
            return False
        versions = history.blobs(self._root, _versions(edits)[:_MAX_MERGED]).values()
        weights = set(map(_weight, [*versions, users] if users else versions))
        return any(weight + difference in weights for weight in weights)

    @cached_property
    def _has_stopped(self) -> bool:
        """Whether git has stopped at a conflict or short of a revert, and noted the files as it left them."""
        has_stopped = self._unmerged or history.commits(self._root, ["REVERT_HEAD"], "-1")
        return bool(has_stopped and self._tree("AUTO_MERGE"))

    @cached_property
    def _unmerged(self) -> set[str]:
        listing = Git(self._root).text("ls-files", "-z", "--unmerged")
        return {os.path.join(self._root, name) for _, name in listed_objects(listing)}


def is_committed(path: str, content: bytes) -> bool:
    """Say whether HEAD has a file with these lines."""
    folder, name = os.path.split(path)
    try:
        return Git(folder).run("cat-file", "blob", f"HEAD:./{name}").splitlines() == content.splitlines()
    except GitError:
        return False


def stashed_lines(path: str) -> list[set[bytes]]:
    """Return the lines that each stash would add to a file."""
    with suppress(GitError):
        if top := repository_root(Path(path).parent):
            root = str(top)
            edits = _stashed_edits(root, _stashes(root), os.path.relpath(path, root))
            lines = {id: set(blob.splitlines()) for id, blob in history.blobs(root, _versions(edits)).items()}
            return [lines.get(edit.after, set()) - lines.get(edit.before, set()) for edit in edits]
    return []


def _stashed_edits(root: str, ids: list[str], *names: str) -> list[FileEdit]:
    if not ids:
        return []
    stashes = history.commits(root, ids, "--no-walk")
    # A stash's first parent is what it was made on, and its third holds the untracked files.
    pairs = [f"{each.id} {each.parents[0]}" for each in stashes]
    pairs += (id for each in stashes for id in each.parents[2:])
    return list(history.file_edits(root, pairs, "--", *names))


def _versions(edits: Iterable[FileEdit]) -> list[str]:
    return list(dict.fromkeys(id for edit in edits for id in (edit.after, edit.before) if id))


def _weight(content: bytes) -> int:
    """Sum a hash of each line, so that two changes of the same lines alter the sum by the same amount."""
    return sum(map(hash, content.splitlines()))


def _has_conflict(content: Content) -> bool:
    return b"\n>>>>>>> " in (content or b"")


def _tips(root: str) -> list[str]:
    """Return HEAD's commit, which is empty before the first, and then what every ref points to."""
    lines = Git(root).lines("show-ref", "--head", ok=(0, 1))
    tips = [line.partition(" ")[0] for line in lines]
    return tips if lines and lines[0].endswith(" HEAD") else ["", *tips]


def _stashes(root: str) -> list[str]:
    return Git(root).lines("rev-list", "--walk-reflogs", "refs/stash", "--", ok=(0, 128))


def _worktrees(root: str) -> set[str]:
    lines = Git(root).lines("worktree", "list", "--porcelain")
    return {line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")}


def _fetched(root: str) -> list[str]:
    """List what the last fetch brought. The name FETCH_HEAD stands only for the first of those."""
    content = content_of(os.path.join(root, Git(root).text("rev-parse", "--git-path", "FETCH_HEAD")))
    return [line.partition("\t")[0] for line in os.fsdecode(content or b"").splitlines()]
