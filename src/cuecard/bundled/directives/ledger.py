"""What one turn has done to the files that directives are about. It is plain data, so a hook can save it."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from cuecard.base import diffs
from cuecard.base.files import MIB, inside
from cuecard.bundled.directives import evaluate
from cuecard.bundled.directives.evaluate import Granted, Violation, covered_by, targets_among, unformatted
from cuecard.bundled.directives.finding import content_of, decoded
from cuecard.bundled.directives.provenance import Content, MadeCommit, Provenance, Taken, is_committed
from cuecard.instructions.directives import Directive
from cuecard.instructions.globs import PathSet
from cuecard.workspace.change import Change
from cuecard.workspace.effects import Effects
from cuecard.workspace.history import change_between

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

    def take(self, taken: Taken) -> None:
        """Go to a version that someone else made. What remains of the model's change stays the model's."""
        if taken.how == "commit":
            self._go(taken.content, taken.content)
        else:
            excused = self.excused.get(self.digest, set())
            self._go(taken.content, _without_own_change(self.start, self.left, taken.content))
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
            self.take(Taken("merge", content))

    def _go(self, content: Content, start: Content) -> None:
        self.left, self.digest = content, _digest(content)
        self.start = self.starts.setdefault(self.digest, start)


class Ledger(Struct):
    files: dict[str, FileHistory] = {}
    provenance: Provenance = field(default_factory=Provenance)
    displaced: dict[str, bool] = {}  # by path: whether a protected edit that left the tree is lost
    jobs: list[str] = []  # the commands that ran in the background at some time in the turn
    of_jobs: "Ledger | None" = None  # what changed between calls, since the turn first started a job
    # By path: the digest that a file had before the session changed it for an `update`.
    entries: dict[str, str] = {}
    asked: dict[str, tuple[list[str], list[str]]] = {}  # by path: the waivers and removals put to the user
    granted: set[tuple[str, str]] = set()  # the path and reason of each waiver that the user agreed to
    due: dict[str, set[str]] = {}  # by key: the files that changed since a command last ran
    failed: dict[str, tuple[Violation, set[str]]] = {}  # by key: how its last run failed, and on what
    untried: set[str] = set()  # the keys of failed commands to run again, since a later call may have helped
    reviewed: list[str] = []  # the digests of the files as they were last reviewed
    opinions: list[Violation] = []  # what that review found
    warned: set[tuple[str, str, str]] = set()
    sent_back: int = 0
    sent_back_for: set[str] = set()  # the keys of directives
    has_acted: bool = False  # since it was last sent back, the model has made a call that may write

    def for_next_turn(self, jobs: list[str]) -> "Ledger":
        """Start afresh. An entry serves the later turns too, until it is committed."""
        entries = {
            path: self.entries[path] for path in self._entries() if not is_committed(path, _on_disk(path))
        }
        return Ledger(jobs=jobs, entries=entries)

    def _entries(self) -> list[str]:
        """List the files that still have what the session has written in them for an `update`."""
        return [
            path for path, without in self.entries.items() if _digest(_on_disk(path)) not in ("", without)
        ]

    # Recording

    def taken(self, changes: Sequence[Change]) -> dict[str, Taken]:
        """Find which of a command's changes came from a repository."""
        sides = {str(change.path): (change.before(), change.after()) for change in changes}
        users = {path: users for path in sides if path in self.files and (users := self.files[path].users)}
        return self.provenance.taken(sides, users)

    def record(
        self,
        directives: Sequence[Directive],
        changes: Sequence[Change],
        taken: Mapping[str, Taken],
        call: Effects | None,
        excuses: Mapping[str, Collection[str]],
    ) -> None:
        """Take note of a call's changes to watched files. `excuses` has those that pass, by key."""
        first = {str(change.path): change for change in changes}
        protected = watched([each for each in directives if each.verb == "protect"], changes)
        named = {os.path.realpath(path) for path in call.writes} if call else set()
        own, replaced = [], {}
        for path in sorted(first):
            before, now = first[path].before(), first[path].after()
            is_named = (
                bool(call and call.is_edit) or path in named or any(inside(path, folder) for folder in named)
            )
            is_named &= not first[path].appeared
            if first[path].is_ignored and before is None and not is_named:
                before = now  # a by-product, such as a log
            if not (file := self.files.get(path)):
                file = self.files[path] = FileHistory(before, before, before)
                file.write(before)
            file.catch_up(before)
            if path in taken:
                file.take(taken[path])
                if path in protected and file.users is not None and taken[path].how == "commit":
                    replaced[path] = file.users
            is_own = now != file.left
            file.write(now)
            file.is_ignored &= first[path].is_ignored
            if is_own and not file.is_broken:
                file.may_be_users = not is_named
            file.excused.setdefault(file.digest, set()).update(key for key in excuses if path in excuses[key])
            if is_own and file.start != now and not file.is_ignored:
                own.append(path)
        self.displaced |= dict.fromkeys(self.provenance.uncommitted(replaced), False)
        self.make_due(directives, own)
        for directive in (each for each in directives if each.verb == "update"):
            for path in targets_among(directive, PathSet(own)):
                self.entries.setdefault(path, _digest(self.files[path].start))

    def find_wiped(self, *, after_command: bool) -> set[str]:
        """Return the protected files whose uncommitted edit this call has lost, as by dropping a stash."""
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

    def make_due(self, directives: Sequence[Directive], changed: Iterable[str]) -> None:
        paths = PathSet(changed)
        for directive in directives:
            if directive.verb in ("check", "require") and (covered := covered_by(directive, paths)):
                self.due.setdefault(directive.key, set()).update(covered)

    def note_run(self, directive: Directive, failure: Violation | None, files: set[str]) -> None:
        self.due.pop(directive.key, None)
        self.untried.discard(directive.key)
        self.failed.pop(directive.key, None)
        if failure:
            self.failed[directive.key] = failure, files

    def put_to_user(
        self, paths: Iterable[str], waivers: Collection[tuple[str, str]], keys: list[str]
    ) -> None:
        """Note what an edit of these files asks for. If the edit then runs, the user has agreed."""
        self.asked |= {path: ([why for where, why in waivers if where == path], keys) for path in paths}

    def take_agreed(self, paths: Iterable[str]) -> set[str]:
        """Grant the waivers of an edit that has run, and return the keys of what it may remove."""
        removed = set[str]()
        for path in paths:
            reasons, keys = self.asked.pop(path, ((), ()))
            self.granted.update((path, reason) for reason in reasons)
            removed.update(keys)
        return removed

    def settle(self, paths: Iterable[str], *, are_users: bool) -> None:
        """Take the user's word for whose these files' changes are, and the commits that are in doubt."""
        for made in self.provenance.commits:
            made.has_others_message |= made.may_be_users and are_users
            made.may_be_users = False
        for file in (self.files[path] for path in paths if path):
            file.may_be_users = False
            if are_users:
                file.start = file.users = file.starts[file.digest] = file.left
                file.is_broken = False

    # Judging

    def has_changed(self, path: str) -> bool:
        file = self.files.get(path)
        return file is not None and (file.start != file.left or self.displaced.get(path, False))

    def uncommitted(self, directive: Directive) -> set[str]:
        """List the files in a directive's scope that this turn has changed, or that differ from HEAD."""
        from cuecard.workspace.snapshots.repository import ComparisonError
        from cuecard.workspace.snapshots.standalone import changes_since_merge_base

        paths = set(filter(self.has_changed, self.files))
        if "{files}" in directive.words[0] and self.provenance.root:
            with suppress(ComparisonError):
                paths |= {
                    str(each.path) for each in changes_since_merge_base(Path(self.provenance.root), "HEAD")[1]
                }
        return set(filter(directive.covers, paths))

    def changes_in_scope(self, directives: Sequence[Directive]) -> list[Change]:
        paths = PathSet(self.files)
        return self._changes(
            sorted(frozenset[str]().union(*(covered_by(each, paths) for each in directives)))
        )

    def judge_and_mark(self, directives: Sequence[Directive], paths: set[str]) -> list[Violation]:
        """Judge the files that a call changed, and note which of them it left broken."""
        found = self.violations(directives, paths)
        broken = {each.path for each in found if not each.directive.is_warning}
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
        granted = self.granted if granted is None else granted
        changes = self._changes(paths, proposed) if directives else []
        found = evaluate.violations(directives, changes, granted)
        if texts := {unformatted(each.evidence.removeprefix("adds: ")) for each in found if each.line}:
            donors = self._changes(
                path for path in self.files if path not in paths and self._had(path, texts)
            )
            found = evaluate.violations(directives, [*changes, *donors], granted) if donors else found
        if not proposed:
            flagged = {(each.directive, each.path) for each in found}
            found += [
                Violation(directive, path, None, _WIPED)
                for directive in directives
                for path, is_lost in self.displaced.items()
                if is_lost and directive.verb == "protect" and directive.covers(path)
                if (directive, path) not in flagged
            ]
        kept = []
        for each in found:
            if each.path and each.path not in paths:
                continue
            if file := self.files.get(each.path):
                digest = _digest(proposed[each.path]) if proposed else file.digest
                if each.directive.key in file.excused.get(digest, ()):
                    continue
                each = replace(each, may_be_users=file.may_be_users and not proposed)
            kept.append(each)
        return kept

    def bad_messages(self, directives: Sequence[Directive], commits: Sequence[MadeCommit]) -> list[Violation]:
        found = []
        for made in commits:
            if not made.has_others_message:
                for each in evaluate.bad_messages(directives, [(made.commit, made.paths)]):
                    found.append((made, replace(each, may_be_users=made.may_be_users)))
        standing = self.provenance.standing([made for made, _ in found])
        return [violation for made, violation in found if made in standing]

    def missing_updates(self, directives: Sequence[Directive]) -> list[Violation]:
        """Judge by `update`. If only changes that may be the user's call for one, each of those is named."""
        updates, found = [each for each in directives if each.verb == "update"], []
        updates = [each for each in updates if not targets_among(each, PathSet(self._entries()))]
        changes = self._changes(self.files) if updates else []
        for violation in evaluate.missing_updates(updates, changes):
            causes = [path for change in changes if violation.directive.covers(path := str(change.path))]
            if all(self.files[path].may_be_users for path in causes):
                found += [replace(violation, path=path, may_be_users=True) for path in causes]
            else:
                found.append(violation)
        return found

    def outstanding(self, directives: Sequence[Directive]) -> list[Violation]:
        """List all that the turn would end with, but for a review."""
        keys = {directive.key for directive in directives}
        found = self.violations([each for each in directives if each.verb in evaluate.PER_FILE], self.files)
        found += self.missing_updates(directives)
        found += self.bad_messages(directives, self.provenance.commits)
        return found + [failure for key, (failure, _) in self.failed.items() if key in keys]

    def _changes(self, paths: Iterable[str], proposed: Mapping[str, bytes] | None = None) -> list[Change]:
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


def watched(directives: Sequence[Directive], changes: Sequence[Change]) -> set[str]:
    """Return the changed files that some directive is about. Only `protect` is about ignored ones."""
    every = PathSet(str(change.path) for change in changes)
    listed = PathSet(str(change.path) for change in changes if not change.is_ignored)
    found = set[str]()
    for directive in directives:
        if directive.verb not in ("deny", "ask", "commit", ""):
            found |= covered_by(directive, every if directive.verb == "protect" else listed)
        if directive.verb == "update":
            found |= targets_among(directive, listed)
    return found


def read_once(changes: Sequence[Change], paths: Collection[str], *, is_latest: bool = True) -> list[Change]:
    """Give one change for each of these files, with both sides read. The latest call's ends on the disk."""
    found = []
    # A call and its hook may both have changed a file. The first change has what it was before.
    for path, change in {str(change.path): change for change in reversed(changes)}.items():
        if path in paths:
            before, after = change.before(), None if is_latest else change.after()
            if after is None and (is_latest or change.status != "deleted"):
                after = _on_disk(path)
            if (
                before is None and change.status != "added"
            ):  # too large to keep: it differs, but no line is new
                before = (after or b"") + b"\n"
            read = change_between(path, before, after, is_ignored=change.is_ignored)
            found.append(replace(read, appeared=change.appeared))
    return found


def _on_disk(path: str) -> Content:
    """Return a file's content as git would store it, which for a link is its target."""
    try:
        if os.path.islink(path):
            return os.fsencode(os.readlink(path))
        status = os.stat(path)
    except OSError:
        return None
    return (
        b"\0%d %d" % (status.st_size, status.st_mtime_ns) if status.st_size > _MAX_READ else content_of(path)
    )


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
