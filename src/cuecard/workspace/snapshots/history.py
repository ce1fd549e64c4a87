"""Follows a repository's HEAD, references, index and settings, and puts back what was staged or stashed."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from cuecard.base import files
from cuecard.base.git import GitError, join_names
from cuecard.workspace.snapshots import versions
from cuecard.workspace.snapshots.baseline import copy_index
from cuecard.workspace.snapshots.repository import Repository, project_git, staged_names
from cuecard.workspace.snapshots.store import ContentStore
from cuecard.workspace.snapshots.versions import Comparison, GitChange, Head, Stamp, join_pairs, stamp_at

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_KINDS = ("refs/heads", "refs/tags")
_FAILED = (0, 1, 128)  # a command may have deleted the repository
_SUBMODULE = "160000"
_EMPTY_FILE = ("e69de29bb2d1d6434b8b", "473a0f4c3be8a93681a2")  # how its id starts, in SHA-1 and SHA-256
_MARKS = {"--assume-unchanged": "hs", "--skip-worktree": "Ss"}  # as `ls-files -v` shows them
_INTENDED = "N"  # our own mark, for an entry of `git add -N`


class IndexEntry(Struct):
    name: str
    mark: str
    mode: str
    object: str
    stage: str


class References(Struct):
    head: Head
    targets: dict[str, str]  # of the branches and tags, by their full names
    stashes: dict[str, str]  # their messages, by commit, the oldest first
    operation: str


class History(Struct):
    """Git is asked only when a file that could hold a reference has changed."""

    repository: Repository
    directory: str  # for copies of the index and the settings
    stamps: list[Stamp] = []
    references: References | None = None
    index_stamp: Stamp = ()
    index: str = ""  # the latest copy; empty if there is no index
    unread: list[tuple[str, str]] = []  # the copies from before and after commands
    settings: dict[str, tuple[Stamp, versions.Version | None]] = {}  # by path

    def look(self, found: Comparison, store: ContentStore | None) -> None:
        """Add what has changed since the last look. For the index, that waits for `take_staged`.

        Only a look that is recorded has a `store`.
        """
        if os.path.isdir(self.repository.git_dir):  # a submodule's stays when its folder is moved or emptied
            self._compare_settings(found, store if self.references else None)
        if not os.path.lexists(f"{self.repository.root}/.git"):
            return
        self._copy_index(is_recorded=bool(store))
        if (stamps := self._stamps()) == self.stamps:
            return
        old, new = self.references, self._read_references()
        self.references, self.stamps = new, stamps
        if not old or old == new:
            return
        if old.head != new.head:
            found.head = found.head or (old.head, new.head)
        change = GitChange(
            self.repository.root,
            branches=_differences(old.targets, new.targets, "refs/heads/"),
            tags=_differences(old.targets, new.targets, "refs/tags/"),
            added_stashes={id: text for id, text in new.stashes.items() if id not in old.stashes},
            dropped_stashes={id: text for id, text in old.stashes.items() if id not in new.stashes},
            operation=None if old.operation == new.operation else (old.operation, new.operation),
        )
        found.git.append(change)

    def take_staged(self) -> list[GitChange]:
        """Return what commands have done to the index. It reads all of it, so once in a turn is enough."""
        pairs, self.unread, root, changes = self.unread, [], self.repository.root, []
        for pair in pairs:
            if all(os.path.exists(copy) for copy in pair if copy):
                with suppress(GitError):
                    old, new = (_index_rows(root, copy) if copy else set() for copy in pair)
                    names = {row.partition("\t")[2] for row in old ^ new}
                    before, after = _entries(old, names), _entries(new, names)
                    changes.append(
                        GitChange(root, staged={name: (before[name], after[name]) for name in names})
                    )
        self._delete_unused(copy for pair in pairs for copy in pair)
        return [change for change in changes if change.staged]

    def _compare_settings(self, found: Comparison, store: ContentStore | None) -> None:
        own, shared = self.repository.git_dir, os.path.realpath(self.repository.common_dir)
        paths = {f"{shared}/{name}" for name in ("config", "info/exclude", "info/attributes")}
        paths |= {f"{own}/config.worktree", f"{own}/info/sparse-checkout", *self.settings}
        if not os.path.islink(hooks := f"{shared}/hooks"):  # or they are files like any others
            paths.update(f"{hooks}/{name}" for name in files.entries(hooks) if not name.endswith(".sample"))
        for path in paths:
            (stamp, before), status = self.settings.get(path, ((), None)), versions.file_status(path)
            if not (status or before) or (status and versions.stamp_of(status) == stamp):
                continue
            copies = ContentStore(Path(self.directory, "settings"))
            after, content = versions.read_version(path, status) if status else (None, None)
            if content is not None:
                copies.put(content)
            self.settings[path] = versions.settled_stamp(status) if status else (), after
            if store and before != after:
                for data in (data for data in (copies.get(before), content) if data is not None):
                    store.put(data)
                found.changes.append(versions.Transition(path, before, after))
                found.settings.add(path)

    def _copy_index(self, is_recorded: bool) -> None:
        if stamp_at(f"{self.repository.git_dir}/index") == self.index_stamp:
            return
        earlier, copy = self.index, f"{self.directory}/index-{os.urandom(6).hex()}"
        self.index_stamp = copy_index(self.repository, copy)
        self.index = copy if self.index_stamp else ""
        if is_recorded:
            follows = self.unread and self.unread[-1][1] == earlier
            self.unread.append((self.unread.pop()[0] if follows else earlier, self.index))
        self._delete_unused([earlier])

    def _delete_unused(self, copies: Iterable[str]) -> None:
        for copy in set(copies) - {"", self.index, *(each for pair in self.unread for each in pair)}:
            with suppress(OSError):
                os.unlink(copy)

    def _stamps(self) -> list[Stamp]:
        own, shared = self.repository.git_dir, self.repository.common_dir
        paths = [f"{own}/{name}" for name in ("HEAD", "reftable/tables.list", *_OPERATIONS)]
        paths += (f"{shared}/{name}" for name in ("packed-refs", "reftable/tables.list", "logs/refs/stash"))
        paths += (folder for kind in _KINDS for folder, _, _ in os.walk(f"{shared}/{kind}"))
        return list(map(stamp_at, paths))

    def _read_references(self) -> References:
        git, commits, head = project_git(self.repository.root), {}, None
        query = ("for-each-ref", "--format=%(HEAD)%(objectname) %(refname)", *_KINDS, "refs/stash")
        for row in git.lines(*query, ok=_FAILED):
            commit, name = row[1:].split(" ", 1)
            commits[name] = commit
            if row.startswith("*"):
                head = Head(commit, name.removeprefix("refs/heads/"))
        if not head:
            commit = git.text("rev-parse", "-q", "--verify", "HEAD", ok=_FAILED)
            head = Head(commit, git.text("symbolic-ref", "-q", "--short", "HEAD", ok=_FAILED))
        stashes = _stashes(self.repository.root) if commits.pop("refs/stash", None) else {}
        begun = (verb for name, verb in _OPERATIONS.items() if stamp_at(f"{self.repository.git_dir}/{name}"))
        return References(head, commits, stashes, next(begun, ""))


def _differences(old: dict[str, str], new: dict[str, str], kind: str) -> dict[str, tuple[str, str]]:
    names = sorted({name for name, _ in old.items() ^ new.items() if name.startswith(kind)})
    return {name.removeprefix(kind): (old.get(name, ""), new.get(name, "")) for name in names}


def joined(changes: Iterable[GitChange]) -> list[GitChange]:
    """Return one change for each repository, from its first state to its last."""
    by_root: dict[str, GitChange] = {}
    for change in changes:
        net = by_root.setdefault(change.root, GitChange(change.root))
        join_pairs(net.branches, change.branches)
        join_pairs(net.tags, change.tags)
        join_pairs(net.staged, change.staged)
        net.added_stashes |= change.added_stashes
        for commit, text in change.dropped_stashes.items():
            if net.added_stashes.pop(commit, None) is None:
                net.dropped_stashes[commit] = text
        if change.operation:
            net.operation = (net.operation or change.operation)[0], change.operation[1]
    return list(by_root.values())


def reversal(change: GitChange, *, has_new_head: bool) -> tuple[GitChange, list[str]]:
    """Return what takes a change back, and the names that were staged again since. Raises GitError."""
    root, names = change.root, {name for name, (old, new) in change.staged.items() if old != new}
    if names and has_new_head:  # what went into a commit stays with it
        names &= set(staged_names(root))
    now = _entries(_index_rows(root), names) if names else {}
    staged = {
        name: (now[name], change.staged[name][0]) for name in names if now[name] == change.staged[name][1]
    }
    present = _stashes(root) if change.dropped_stashes else {}
    stashes = {commit: text for commit, text in change.dropped_stashes.items() if commit not in present}
    left = [name for name in names if now[name] not in change.staged[name]]
    return GitChange(root, added_stashes=stashes, staged=staged), left


def apply(change: GitChange) -> None:
    """Store stashes and set entries of the index, as `reversal` gave them. Raises GitError."""
    git = project_git(change.root)
    for commit, text in change.added_stashes.items():
        git.run("update-ref", "--create-reflog", "-m", text, "refs/stash", commit)
    if not change.staged:
        return
    entries = [IndexEntry(name, *row.split()) for name, (_, rows) in change.staged.items() for row in rows]
    wanted = [entry for entry in entries if entry.mark != _INTENDED]
    needed = [entry.object for entry in wanted if entry.mode != _SUBMODULE]
    if b"missing" in git.run("cat-file", "--batch-check", stdin=needed):
        raise GitError("git no longer holds what was staged")
    # Mode 0 removes all the stages of a name.
    rows = [f"0 {now[0].split()[2]} 0\t{name}" for name, (now, _) in change.staged.items() if now]
    rows += (f"{entry.mode} {entry.object} {entry.stage}\t{entry.name}" for entry in wanted)
    git.run("update-index", "-z", "--index-info", stdin=join_names(rows))
    for option, marks in _MARKS.items():
        if names := [entry.name for entry in wanted if entry.mark in marks]:
            git.run("update-index", option, "-z", "--stdin", stdin=join_names(names))
    if intended := {entry.name: int(entry.mode, 8) for entry in entries if entry.mark == _INTENDED}:
        _intend_to_add(change.root, intended)


def _intend_to_add(root: str, modes: dict[str, int]) -> None:
    """Only `git add` makes such entries. It gets stand-ins, since the files may not be back yet."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="cuecard-index-") as folder:
        for name, mode in modes.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(mode):
                path.symlink_to("nowhere")
            else:
                path.touch(mode)
        add = ("add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
        project_git(root).run(f"--work-tree={folder}", "--literal-pathspecs", *add, stdin=join_names(modes))


def _stashes(root: str) -> dict[str, str]:
    listed = project_git(root).names("log", "-z", "-g", "--format=%H %gs", "refs/stash", "--", ok=_FAILED)
    return {commit: text for commit, _, text in (row.partition(" ") for row in listed[::-1])}


def _index_rows(root: str, index: str = "") -> set[str]:
    """List the entries, each as "MARK MODE OBJECT STAGE", a tab and its name."""
    git = project_git(root, index)
    rows = set(git.names("ls-files", "-z", "-v", "--stage"))
    # The listing shows what `git add -N` has announced as an empty file. Only a diff tells the two apart.
    if empty := [row for row in rows if row.startswith(_EMPTY_FILE, 9)]:
        nothing = git.text("hash-object", "-t", "tree", os.devnull)
        query = ("diff-index", "--cached", "-z", "--name-only", "--ita-invisible-in-index", nothing)
        added = set(git.names(*query))
        intended = {row for row in empty if row.partition("\t")[2] not in added}
        rows = rows - intended | {_INTENDED + row[1:] for row in intended}
    return rows


def _entries(rows: Iterable[str], names: set[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in names}
    for entry, _, name in sorted(parts for row in rows if (parts := row.partition("\t"))[2] in names):
        found[name].append(entry)
    return found
