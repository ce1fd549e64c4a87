"""What one turn has done to the files that directives are about. It is plain data, so a hook can save it."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from msgspec import Struct, field
from msgspec.structs import replace

from cuecard.base import diffs
from cuecard.base.files import MIB, inside
from cuecard.bundled.directives.evaluate import Evaluation, Granted, Violation, errors_in, unformatted
from cuecard.bundled.directives.finding import content_of, decoded
from cuecard.bundled.directives.provenance import Content, Provenance, Taken, is_committed, stashed_lines
from cuecard.instructions.directives import Directive
from cuecard.instructions.globs import PathSet
from cuecard.workspace.change import Change, change_between
from cuecard.workspace.effects import Effects

_MAX_READ = 32 * MIB  # a larger file is known by its size and time
_WIPED = "lost an edit of the user's, which no commit or stash holds"


class FileHistory(Struct):
    """One file in a turn. The model's own change is the difference between `start` and `left`."""

    start: Content  # the file as it would be now without the model
    left: Content  # as the last call left it
    users: Content  # as the user last had it
    digest: str = ""  # of `left`
    starts: dict[str, Content] = {}  # by the digest of each version so far, which a stash may bring back
    excused: dict[str, set[str]] = {}  # by digest: the keys of the directives whose `except=` allows it
    is_ignored: bool = True  # by git, and no file tool has written it
    is_broken: bool = False  # the last call left it in violation
    may_be_users: bool = False

    def write(self, content: Content) -> None:
        """Go to a version that the model made."""
        self._go(content, self.start)

    def take(self, how: str, content: Content) -> None:
        """Go to a version that someone else made. What remains of the model's change stays the model's."""
        if how == "commit":
            self._go(content, content)
        else:
            excused = self.excused.get(self.digest, set())
            self._go(content, _without_own_change(self.start, self.left, content))
            self.excused.setdefault(self.digest, set()).update(excused)

    def catch_up(self, content: Content) -> None:
        """Take in what was saved between calls. A formatter must not clear a file's violation."""
        if content == self.left:
            return
        if self.left == self.users:
            self.users = content
        if self.is_broken:
            self.write(content)
        else:
            self.take("merge", content)

    def _go(self, content: Content, start: Content) -> None:
        self.left, self.digest = content, _digest(content)
        self.start = self.starts.setdefault(self.digest, start)


class Ledger(Struct):
    files: dict[str, FileHistory] = {}
    provenance: Provenance = field(default_factory=Provenance)
    displaced: dict[str, bool] = {}  # by path: whether a protected edit that left the tree is lost
    doubted: set[str] = set()  # files in commits that were left on a branch, perhaps by the user
    granted: set[tuple[str, str]] = set()  # the path and reason of each waiver that the user agreed to
    # By path: the digest that a file had before the session changed it for an `update`.
    entries: dict[str, str] = {}
    stashed: dict[str, list[set[bytes]]] = {}  # by path: the lines that would bring such an entry back
    # By the digest of each version of a protected file that the session made: that of the user's version.
    origins: dict[str, str] = {}

    def for_next_turn(self) -> "Ledger":
        """Start afresh. An entry serves the later turns too, until it is committed."""
        left = {path for path in self._entered() if not is_committed(path, _on_disk(path) or b"")}
        following = Ledger(origins=self.origins)
        for path, before in self.entries.items():
            if path in left:
                following.entries[path] = before
            elif missing := [lines for lines in stashed_lines(path) if not _has_lines(path, lines)]:
                following.entries[path], following.stashed[path] = before, missing
        return following

    def _entered(self) -> list[str]:
        """List the files that still have what the session has written in them for an `update`."""
        away = {path for path, each in self.stashed.items() if not any(_has_lines(path, ls) for ls in each)}
        present = (path for path in self.entries if path not in away)
        return [path for path in present if _digest(_on_disk(path)) not in ("", self.entries[path])]

    # Recording

    def taken(self, changes: Mapping[str, Change]) -> dict[str, Taken]:
        """Find which of a command's changes came from a repository."""
        users = {path: self.files[path].users for path in changes if path in self.files}
        return self.provenance.taken(changes, users)

    def record(
        self, seen: Evaluation, taken: Mapping[str, Taken], call: Effects | None, excuses: dict[str, set[str]]
    ) -> set[str]:
        """Take note of changes, and return the model's own. `excuses` has those that pass, by key."""
        named = {os.path.realpath(path) for path in call.writes} if call else set()
        protected, own, replaced = seen.files("protect"), set[str](), {}
        for path, change in seen.changes.items():
            before, now = change.before(), change.after()
            is_named = bool(call and call.is_edit) or path in named or any(inside(path, f) for f in named)
            is_named &= not change.appeared
            if change.is_ignored and before is None and not is_named:
                before = now  # a by-product, such as a log
            if not (file := self.files.get(path)):
                file = self.files[path] = FileHistory(before, before, before)
                file.write(before)
            file.catch_up(before)
            if path in taken:
                file.take(*taken[path])
                is_replaced = path in protected and taken[path][0] == "commit"
                # To take back what an earlier turn did wipes nothing of the user's.
                if is_replaced and file.users is not None and self._origin(file.users) != file.digest:
                    replaced[path] = file.users
            is_own = now != file.left
            file.write(now)
            file.is_ignored &= change.is_ignored
            if is_own and not file.is_broken:
                file.may_be_users = not is_named
            file.excused.setdefault(file.digest, set()).update(key for key in excuses if path in excuses[key])
            if is_own and file.start != now and not file.is_ignored:
                own.add(path)
        self.displaced |= dict.fromkeys(self.provenance.uncommitted(replaced), False)
        for file in (self.files[path] for path in own & protected if self.files[path].digest):
            self.origins[file.digest] = self._origin(file.users)
        for path in own & seen.targets():
            self.entries.setdefault(path, _digest(self.files[path].start))
            self.stashed.pop(path, None)
        return own

    def replay_left(
        self, directives: Sequence[Directive], seen: Mapping[str, Change]
    ) -> Iterator[tuple["Ledger", dict[str, Change]]]:
        """Give the changes of each commit that the latest command left on a branch, and a ledger for them.

        It shares each file's `starts` and `excused` with this one, which so learns whose each version is.
        `seen` has what the command did to the tree.
        """
        provenance = self.provenance
        if not (covered := _covered(directives, provenance.just_written)):
            return
        branches = provenance.left_branches()
        at_start = provenance.tree_at_start() if branches else {}
        for edits in branches.values():
            blobs = provenance.contents(edits := [edit for edit in edits if edit.path in covered])
            for _, own in groupby(edits, lambda edit: edit.commit):
                aside, changes = Ledger(provenance=provenance), {}
                for edit in own:
                    path = edit.path
                    in_tree = seen[path].before() if path in seen else _on_disk(path)
                    if edit.after in (provenance.ids(in_tree) or {""}):
                        continue  # it only commits what was there
                    before = in_tree if edit.before == at_start.get(path, "") else blobs.get(edit.before)
                    if path not in self.files:
                        self.files[path] = FileHistory(in_tree, in_tree, in_tree, is_ignored=False)
                        self.files[path].write(in_tree)
                    elif path not in seen:
                        self.files[path].catch_up(in_tree)
                    aside.files[path] = replace(self.files[path])
                    aside.files[path].take("commit", before)
                    changes[path] = change_between(path, before, blobs.get(edit.after))
                yield aside, changes

    def record_stashed(self, updates: Sequence[Directive]) -> None:
        """Take note of entries that one command wrote and stashed, so that the tree never showed them."""
        if updates and self.provenance.has_moved and self.provenance.made:
            unseen = PathSet(self.provenance.stashed_files() - self.files.keys())
            for path in (path for each in updates for path in each.targets_among(unseen)):
                self.entries.setdefault(path, _digest(_on_disk(path)))

    def _origin(self, content: Content) -> str:
        return self.origins.get(digest := _digest(content), digest)

    def find_wiped(self, *, after_command: bool) -> set[str]:
        """Return the protected files whose uncommitted edit was lost just now, as by dropping a stash."""
        wiped = set()
        for path, was_lost in list(self.displaced.items()):
            file = self.files[path]
            if file.users is None or file.start == file.users:
                del self.displaced[path]
            elif after_command:
                self.displaced[path] = not self.provenance.is_kept(path, file.users, file.start)
                if self.displaced[path] and not was_lost:
                    wiped.add(path)
        return wiped

    def settle(self, paths: set[str], *, are_users: bool) -> None:
        """Take the user's word for whose these files' changes are."""
        if are_users:
            self.provenance.committed -= self.doubted & paths
        self.doubted -= paths
        for file in (self.files[path] for path in paths if path):
            file.may_be_users = False
            if are_users:
                file.start = file.users = file.starts[file.digest] = file.left
                file.is_broken = False
                self.origins.pop(file.digest, None)

    # Judging

    def has_changed(self, path: str) -> bool:
        file = self.files.get(path)
        return file is not None and (file.start != file.left or self.displaced.get(path, False))

    def judge_and_mark(self, directives: Sequence[Directive], paths: set[str]) -> list[Violation]:
        """Judge the files that a call changed, and note which of them it left broken."""
        found = self.violations(directives, paths)
        broken = {each.path for each in errors_in(found)}
        for path in paths & self.files.keys():
            self.files[path].is_broken = path in broken
        return found

    def violations(
        self,
        directives: Sequence[Directive],
        paths: Collection[str],
        proposed: Mapping[str, bytes] | None = None,
        granted: Granted = None,
    ) -> list[Violation]:
        """Judge some files as they are, or as a call proposes them. The rest add nothing to the cost."""
        changes = self.changes(paths, proposed) if directives else []
        found = Evaluation(directives, changes, granted := granted or self.granted).violations()
        if texts := {unformatted(each.evidence.removeprefix("adds: ")) for each in found if each.line}:
            donors = self.changes(path for path in self.files if path not in paths and self._had(path, texts))
            found = Evaluation(directives, [*changes, *donors], granted).violations() if donors else found
        lost = PathSet(path for path, is_lost in self.displaced.items() if is_lost and not proposed)
        for directive in (each for each in directives if each.verb == "protect"):
            flagged = {each.path for each in found if each.directive is directive}
            found += [Violation(directive, _WIPED, path) for path in directive.among(lost) - flagged]
        kept = []
        for each in (each for each in found if not each.path or each.path in paths):
            if file := self.files.get(each.path):
                digest = _digest(proposed[each.path]) if proposed else file.digest
                if each.directive.key in file.excused.get(digest, ()):
                    continue
                each = replace(each, may_be_users=file.may_be_users and not proposed)
            kept.append(each)
        return kept

    def violations_left(self, directives: Sequence[Directive]) -> list[Violation]:
        """Judge the model's latest version of each file on the branches that it has left."""
        if not (covered := _covered(directives, self.provenance.committed & self.files.keys())):
            return []
        found = []
        for branch, edits in self.provenance.left_branches().items():
            latest = {edit.path: edit for edit in edits if edit.path in covered}
            blobs, changes, excused = self.provenance.contents(latest.values()), [], {}
            for path, edit in latest.items():
                file, now = self.files[path], blobs.get(edit.after)
                excused[path] = file.excused.get(digest := _digest(now), ())
                if (start := file.starts.get(digest, now)) != now:
                    changes.append(change_between(path, start, now))
            for each in Evaluation(directives, changes, self.granted).violations():
                if each.path and each.directive.key not in excused[each.path]:
                    evidence = f"{each.evidence} (committed on the branch {branch})"
                    found.append(replace(each, evidence=evidence, may_be_users=each.path in self.doubted))
        return found

    def missing_updates(self, directives: Sequence[Directive]) -> list[Violation]:
        """Judge by `update`. If only changes that may be the user's call for one, each of those is named."""
        entered = PathSet(self._entered() if directives else ())
        unmet, found = [each for each in directives if not each.targets_among(entered)], []
        seen = Evaluation(unmet, self.changes(self.files) if unmet else [])
        for violation in seen.violations():
            causes = sorted(seen.scopes[violation.directive])
            if all(self.files[path].may_be_users for path in causes):
                found += [replace(violation, path=path, may_be_users=True) for path in causes]
            else:
                found.append(violation)
        return found

    def changes(self, paths: Iterable[str], proposed: Mapping[str, bytes] | None = None) -> list[Change]:
        """Return the model's own change to each file."""
        changes = []
        for path in paths:
            if file := self.files.get(path):
                file.catch_up(_on_disk(path))
                start, now, is_ignored = file.start, file.left, file.is_ignored
            elif proposed:
                start = now = content_of(path)
            else:
                continue
            if proposed:
                # Guards see a deletion as a write of nothing.
                is_taken_back = not proposed[path] and start is None and now is not None
                now, is_ignored = None if is_taken_back else proposed[path], False
                start = file.starts.get(_digest(now), start) if file else start
            if start != now:
                changes.append(change_between(path, start, now, is_ignored=is_ignored))
        return changes

    def _had(self, path: str, texts: Collection[str]) -> bool:
        """Say whether one of these lines may have been moved out of a file."""
        start = unformatted(decoded(self.files[path].start).plain)
        return any(text.rstrip(",") in start for text in texts)


def read_once(changes: Sequence[Change], paths: set[str], *, is_latest: bool = True) -> dict[str, Change]:
    """Give one change for each of these files, with both sides read. The latest call's ends on the disk."""
    # A call and its hook may both have changed a file. The first change has what it was before.
    first, found = {str(change.path): change for change in reversed(changes)}, {}
    for path in sorted(paths & first.keys()):
        change = first[path]
        before, after = change.before(), None if is_latest else change.after()
        if after is None and (is_latest or change.status != "deleted"):
            after = _on_disk(path)
        if before is None and change.status != "added":  # too large to keep: it differs, but no line is new
            before = (after or b"") + b"\n"
        found[path] = change_between(
            path, before, after, is_ignored=change.is_ignored, appeared=change.appeared
        )
    return found


def _on_disk(path: str) -> Content:
    """Return a file's content as git would store it, which for a link is its target."""
    try:
        if os.path.islink(path):
            return os.fsencode(os.readlink(path))
        status = os.stat(path)
    except OSError:
        return None
    if status.st_size > _MAX_READ:
        return b"\0%d %d" % (status.st_size, status.st_mtime_ns)
    return content_of(path)


def _covered(directives: Iterable[Directive], paths: Iterable[str]) -> set[str]:
    every = PathSet(paths)
    return {path for directive in directives for path in directive.among(every)}


def _has_lines(path: str, lines: set[bytes]) -> bool:
    return lines.issubset((_on_disk(path) or b"").splitlines())


def _without_own_change(start: Content, left: Content, now: Content) -> Content:
    """Take the change from `start` to `left` out of `now`, which someone else has made from `left`."""
    if start == left or now is None or left is None:
        return now
    old, own, new = (_raw_lines(content) for content in (start or b"", left, now))
    own_changes = diffs.changes(old, own)
    added = {index for _, came in own_changes for index in came}
    removed = {came.start: old[went.start : went.stop] for went, came in own_changes}
    lines, at = list[str](), 0
    for went, came in (*diffs.changes(own, new), (range(len(own), len(own) + 1), range(0))):
        for index in range(at, went.stop):
            lines += removed.get(index, ())
            if index < went.start and index not in added:
                lines.append(own[index])
        theirs, replaced = new[came.start : came.stop], own[went.start : went.stop]
        # The model's lines stay its own when a formatter has gone over them.
        if not added.issuperset(went) or unformatted("".join(theirs)) != unformatted("".join(replaced)):
            lines += theirs
        at = went.stop
    return "".join(lines).encode("latin-1") if lines or start is not None else None


def _raw_lines(content: bytes) -> list[str]:
    return [line.decode("latin-1") for line in content.splitlines(keepends=True)]


def _digest(content: Content) -> str:
    return "" if content is None else hashlib.sha256(content).hexdigest()
