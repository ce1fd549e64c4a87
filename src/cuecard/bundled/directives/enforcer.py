"""The one driver of directives: which are in force, what they say about each call, and what they run.

A running session and `cuecard hook` only pass it their events and report its answers. It is plain data, so
the hook can save it between events.
"""

import os
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, read_bytes
from cuecard.base.writing import write_private
from cuecard.bundled.directives import finding, kept_file
from cuecard.bundled.directives.evaluate import (
    FILE_VERBS,
    PER_FILE,
    WAIVABLE,
    Evaluation,
    Granted,
    Run,
    Violation,
    bad_message,
    errors_in,
    warnings_in,
)
from cuecard.bundled.directives.ledger import Ledger, read_once
from cuecard.bundled.directives.provenance import Taken
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.directives import Directive
from cuecard.workspace.change import Change, change_between
from cuecard.workspace.effects import Effects
from cuecard.workspace.history import Commit

if TYPE_CHECKING:
    from cuecard.bundled.directives.shell import ShellCommand

_MAX_SENT_BACK = 3  # times in one turn

Runner = Callable[[Run], Awaitable[Violation | None]]
Reviewer = Callable[[Evaluation], Awaitable[list[Violation]]]


class Objection(Struct, frozen=True):
    """Why a call must not run, or must ask first."""

    verdict: Literal["deny", "ask"]
    violations: list[Violation]
    question: str = "needs a yes, as"  # stands between "This call" and the rule


class Turn(Struct):
    """What has been asked, run and said in one turn."""

    of_jobs: Ledger | None = None  # what changed between calls, since it first started a job
    commits_of_jobs: list[Commit] = []  # all that have been made since then
    asked: dict[str, tuple[list[str], list[str]]] = {}  # by path: the waivers and removals put to the user
    bad_commits: list[tuple[Commit, Violation]] = []
    due: dict[str, set[str]] = {}  # by key: the files that changed since a command last ran
    failed: dict[str, tuple[Violation, set[str]]] = {}  # by key: how its last run failed, and on what
    untried: set[str] = set()  # the keys of failed commands to run again, since a later call may have helped
    reviewed: list[str] = []  # the digests of the files as they were last reviewed
    opinions: list[Violation] = []  # what that review found
    warned: set[tuple[str, str, str]] = set()
    sent_back: int = 0
    sent_back_for: set[str] = set()  # the keys of directives
    has_acted: bool = False  # since it was last sent back, the model has made a call that may write


class Enforcer(Struct):
    known: list[Directive] = []  # it only grows during a turn, unless the user agrees to a removal
    kept: list[Directive] = []  # removed unasked, so in force until the user reloads
    damage: str = ""  # why those that other sessions have kept cannot be read
    skipped: set[str] = set()  # the keys of those that cannot run, and that the user goes on without
    arrived: set[str] = set()  # the files that the model, or any subagent, has been given
    jobs: list[str] = []  # the commands that may be running in the background
    notices: list[str] = []  # warnings that the user has yet to be shown
    ledger: Ledger = field(default_factory=Ledger)
    turn: Turn = field(default_factory=Turn)

    def begin_turn(self, instructions: Instructions, present: list[Directive]) -> None:
        self._share_kept(instructions, present)
        self.known, self.ledger, self.turn = [], self.ledger.for_next_turn(), Turn()
        self.learn([*present, *self.kept])

    def _share_kept(self, instructions: Instructions, present: Sequence[Directive] = ()) -> None:
        """Share the removed directives with the project's other sessions, and drop those that are back."""
        path, saved, self.damage = kept_file(instructions.dirs), list[Directive](), ""
        try:
            if path and path.exists():
                saved = msgspec.json.decode(read_bytes(path), type=list[Directive])
        except (Unreadable, msgspec.DecodeError) as error:
            self.damage = f"{path}: its directives cannot be read ({error}); /reload drops them"
        kept = {each.key: each for each in (*self.kept, *saved)}
        nested = finding.around(instructions, {f"{each.scope.base}/any" for each in kept.values()})
        for each in (*present, *nested):
            kept.pop(each.key, None)
        self.kept = list(kept.values())
        for each in self.kept:
            self.notices.append(f"a tool call removed the directive at {each.place}; it holds until /reload")
        if path and not self.damage and kept.keys() != {each.key for each in saved}:
            try:
                write_private(path, msgspec.json.encode(self.kept))
            except ConfigError as error:
                self.notices.append(f"later sessions will not know which directives were removed: {error}")

    def learn(self, directives: Iterable[Directive]) -> None:
        self.known = list(dict.fromkeys([*self.known, *directives]))

    def applies(self, directive: Directive) -> bool:
        scope = directive.scope
        return (
            scope.arrives == "always"
            or (scope.arrives == "by-path" and directive.verb in FILE_VERBS and not directive.before)
            or (scope.arrives == "by-description" and bool(directive.globs))
            or scope.delivering_file in self.arrived
        )

    def in_force(self, *verbs: str) -> list[Directive]:
        """List the directives with these verbs, each once however many files repeat it."""
        found: dict[str, Directive] = {}
        for directive in self.known:
            if directive.verb in verbs and self.applies(directive):
                found.setdefault(directive.key, directive)
        return [directive for key, directive in found.items() if key not in self.skipped]

    def faults(self) -> list[str]:
        """Name the directives that cannot be read. One in a skill or manual rule waits until it is used."""
        broken = (each for each in self.known if each.error)
        faults = [each.fault for each in broken if each.scope.arrives != "by-name" or self.applies(each)]
        return [self.damage, *faults] if self.damage else faults

    def _blocking(self, *verbs: str) -> list[Directive]:
        return [directive for directive in self.in_force(*verbs) if not directive.is_warning]

    # Before a call

    def judge(self, instructions: Instructions, call: Effects, parts: Sequence[Effects]) -> Objection | None:
        """Judge a call before it runs, with the edits among its parts. It has several if it is a patch."""
        if self.known and call.command is not None and (found := self._judge_command(instructions, call)):
            return found
        edits = [part for part in parts if part.is_edit and not part.is_read_only]
        return self._judge_edits(instructions, edits) if edits else None

    def _judge_command(self, instructions: Instructions, effects: Effects) -> Objection | None:
        command = _parsed(effects)
        if found := command.matches(self._blocking("deny")):
            return Objection("deny", found[:1])
        self.learn(finding.around(instructions, map(str, effects.writes)))
        for directive in self._blocking("protect"):
            # A command may be restoring a file that the turn has changed, which is judged afterwards.
            if paths := [path for path in command.changes(directive) if not self.ledger.has_changed(path)]:
                return Objection("deny", [Violation(directive, "would be changed", path) for path in paths])
        for directive in self._blocking("require"):
            if directive.before and (part := command.change_before(directive)):
                evidence = f"`{part}` may change files after the check has run"
                return Objection("deny", [Violation(directive, evidence)])
            if directive.before and command.commits_twice(directive):
                evidence = "the check would see only the last commit, so make one commit in each call"
                return Objection("deny", [Violation(directive, evidence)])
        if found := command.matches(self._blocking("ask", "deny"), or_might=True):
            return Objection("ask", found[:1])
        for directive in self.known:
            if not directive.error and command.may_lose(directive):
                doubt = Violation(directive, "would be rewritten or deleted", directive.path)
                return Objection("ask", [doubt], "may remove the directive where")
        return None

    def _judge_edits(self, instructions: Instructions, edits: Sequence[Effects]) -> Objection | None:
        """Judge what one call would add. Each edit has the arguments of `write` or `edit`.

        They are judged together, since one may take away the line that another adds.
        """
        spelled = [(name, each) for each in edits for path in each.paths for name in finding.spellings(path)]
        self.learn(finding.around(instructions, {path for path, _ in spelled}))
        judged, proposed = self.in_force("protect", *WAIVABLE), dict[str, bytes]()
        holders = {source.path for source in instructions.sources} | {each.path for each in self.known}
        for path, edit in spelled:
            if self.known and (path in holders or any(directive.covers(path) for directive in judged)):
                before = proposed[path] if path in proposed else finding.content_of(path)
                proposed[path] = _edited(before, edit.args)
        if not proposed:
            return None
        # A new waiver counts here, since the call will not run unless the user agrees to it.
        seen = Evaluation(judged, (change_between(p, finding.content_of(p), proposed[p]) for p in proposed))
        waivers = {new: d for d in self.in_force(*WAIVABLE) for new in seen.new_waivers if d.covers(new[0])}
        if found := self._added_by(proposed, self.ledger.granted | waivers.keys()):
            return Objection("deny", found)
        lost = finding.lost_by(instructions, self.known, {p: proposed[p] for p in holders & proposed.keys()})
        for path in proposed:  # if the edit then runs, the user has agreed
            self.turn.asked[path] = [why for where, why in waivers if where == path], [d.key for d in lost]
        if doubts := [Violation(each, "would be removed", each.path, each.line) for each in lost]:
            return Objection("ask", doubts, "removes the directive where")
        doubts = [Violation(each, f"would be waived: {why}", path) for (path, why), each in waivers.items()]
        return Objection("ask", doubts, "adds a waiver, where") if doubts else None

    def _added_by(self, proposed: Mapping[str, bytes], granted: Granted) -> list[Violation]:
        """List the violations that these contents would add to those that the files have."""
        found = self.ledger.violations(self._blocking(*PER_FILE), proposed, proposed, granted)
        searches = [each.directive for each in found if each.directive.verb != "protect"]
        already, added = Counter(each.identity for each in self.ledger.violations(searches, proposed)), []
        for each in found:
            already[each.identity] -= 1
            if each.path and already[each.identity] < 0:
                added.append(replace(each, evidence=re.sub("^was ", "would be ", each.evidence)))
        return added

    def awaiting(self, call: Effects) -> list[Directive]:
        """List each `require` whose `before=` matches a call's command."""
        waiting = (each for each in self.in_force("require") if each.before and call.command is not None)
        return [each for each in waiting if _parsed(call).is_awaited_by(each)]

    async def run_ahead(self, run: Runner, call: Effects) -> list[Violation]:
        """Run what must pass before a command, and return the failures."""
        failures = []
        for directive in self.awaiting(call):
            self.turn.failed.pop(directive.key, None)
            files = set(filter(self.ledger.has_changed, self.ledger.files))
            if "{files}" in directive.words[0]:
                files |= self.ledger.provenance.differing_from_head()
            staging = _parsed(call).staging_before(directive)
            if failure := await run(Run(directive, set(filter(directive.covers, files)), staging)):
                failures.append(failure)
                # The refusal keeps the rule, so only a check that could not run still counts at the end.
                if failure.was_not_run:
                    self.turn.failed[directive.key] = failure, set()
        return failures

    def watch(self, instructions: Instructions, call: Effects) -> None:
        """Note the state of the repository before a call that may change it."""
        if not call.is_edit and not call.is_read_only and any(each.verb in FILE_VERBS for each in self.known):
            self.ledger.provenance.before_command(instructions.dirs.repo)

    # After a call

    def record(self, instructions: Instructions, changes: Sequence[Change], call: Effects) -> list[Violation]:
        """Take note of a call, and return what it broke."""
        turn, provenance = self.turn, self.ledger.provenance
        command = _parsed(call) if call.command is not None and self.known else None
        found = command.matches([d for d in self.in_force("deny", "ask") if d.is_warning]) if command else []
        if call.is_read_only:
            return found
        turn.has_acted = True
        turn.untried |= turn.failed.keys()
        if call.command and (call.args.get("background") or call.args.get("run_in_background")):
            self.jobs.append(call.command)
            turn.of_jobs = turn.of_jobs or Ledger(provenance=deepcopy(provenance))
        commits = [] if call.is_edit else provenance.after_command()
        if changes or not call.is_edit:
            found += self._record_changes(instructions, changes, call)
        for commit, directive in product(commits, self.in_force("commit")):
            if (bad := bad_message(directive, commit)) and provenance.is_standing(commit):
                found.append(bad := replace(bad, may_be_users=not (command and command.runs_git)))
                turn.bad_commits.append((commit, bad))
        return [each for each in found if not each.was_not_run]

    def _record_changes(
        self, instructions: Instructions, changes: Sequence[Change], call: Effects
    ) -> list[Violation]:
        ledger, paths = self.ledger, {str(change.path) for change in changes}
        self.known = [each for each in self.known if not (each.error and each.path in paths)]  # read anew
        self.learn(present := [*finding.on_the_walk(instructions), *finding.around(instructions, paths)])
        earlier = self._before(instructions, changes)
        if not (self.known or earlier):
            return []
        holders = {path for each in earlier for path in each.files}
        watched = read_once(changes, Evaluation([*self.known, *earlier], changes).watched() | holders)
        taken = {} if call.is_edit else ledger.taken(watched)
        if earlier and taken:  # a directive that is gone on another branch was not removed
            earlier = self._before(instructions, [each for each in changes if str(each.path) not in taken])
        agreed = set[str]()
        if call.is_edit:
            for path in paths & self.turn.asked.keys():
                reasons, keys = self.turn.asked.pop(path)
                ledger.granted.update((path, reason) for reason in reasons)
                agreed.update(keys)
        remaining = {directive.key for directive in (*present, *self.kept)}
        self.known = [each for each in self.known if each.key not in agreed - remaining]
        if gone := [each for each in earlier if each.key not in remaining | agreed]:
            self.learn(gone)
            self.kept += [each for each in gone if os.path.isdir(each.scope.base)]
            self._share_kept(instructions)
        self._enter(ledger, watched, taken, call)
        wiped = ledger.find_wiped(after_command=not call.is_edit)
        found = ledger.judge_and_mark(self.in_force(*PER_FILE), paths | wiped)
        return found if call.is_edit else found + self._record_unseen(watched, call)

    def _record_unseen(self, seen: Mapping[str, Change], call: Effects) -> list[Violation]:
        """Take note of what a command stashed, or committed on a branch that it then left."""
        ledger, directives = self.ledger, self.in_force(*PER_FILE)
        ledger.record_stashed(self.in_force("update"))
        written = set[str]()
        for aside, changes in ledger.replay_left(directives, seen):
            commit = Evaluation(self.known, changes.values())
            written |= aside.record(commit, aside.taken(changes), call, self._excuses(commit, call))
        if written and not (call.command is not None and _parsed(call).runs_git):
            ledger.doubted |= written
        return ledger.violations_left(directives) if written else []

    def _before(self, instructions: Instructions, changes: Sequence[Change]) -> list[Directive]:
        try:
            return finding.before(instructions, changes)
        except OSError:  # no room for a copy of the earlier files, so go by what was known of them
            return [each for each in self.known if any(str(change.path) in each.files for change in changes)]

    def _enter(
        self, ledger: Ledger, changes: dict[str, Change], taken: dict[str, Taken], call: Effects | None
    ) -> None:
        """Put changes in a ledger with their excuses, and make commands due for the model's own."""
        seen = Evaluation(self.known, changes.values())
        own = ledger.record(seen, taken, call, self._excuses(seen, call))
        for directive, covered in seen.scopes.items():
            if directive.verb in ("check", "require") and covered & own:
                self.turn.due.setdefault(directive.key, set()).update(covered & own)

    def _excuses(self, seen: Evaluation, call: Effects | None) -> dict[str, set[str]]:
        # What was done before a skill or a rule arrived does not break it.
        excuses = {each.key: set(seen.changes) for each in self.known if not self.applies(each)}
        for directive in self.in_force("protect"):
            if directive.excepted and (covered := seen.scopes[directive]):
                from cuecard.bundled.directives.shell import excused

                excuses[directive.key] = excused(directive, set(covered), call, self.jobs)
        return excuses

    def record_uncertain(self, changes: Sequence[Change]) -> None:
        """Take note of what changed between calls. All since a job started counts as one long command."""
        if jobs := self.turn.of_jobs:
            self.turn.commits_of_jobs += jobs.provenance.after_command()
            # An entry for an `update` serves whoever wrote it.
            jobs.entries, jobs.stashed = self.ledger.entries, self.ledger.stashed
            watched = read_once(changes, Evaluation(self.known, changes).watched(), is_latest=False)
            self._enter(jobs, watched, jobs.taken(watched), None)
            for path in jobs.displaced.keys() & self.ledger.files.keys():
                jobs.files[path].users = self.ledger.files[path].users  # the model's edit is not the user's

    def broken_by_jobs(self) -> list[Violation]:
        if not (jobs := self.turn.of_jobs):
            return []
        self.turn.commits_of_jobs += jobs.provenance.after_command()
        jobs.find_wiped(after_command=True)
        found = jobs.violations(self.in_force(*PER_FILE), jobs.files, granted=self.ledger.granted)
        met_by_calls = [each for each in self.in_force("update") if not self.ledger.missing_updates([each])]
        found += jobs.missing_updates(met_by_calls)
        found = [each for each in found if each.path]
        for commit, directive in product(self.turn.commits_of_jobs, self.in_force("commit")):
            if commit.id in self.ledger.provenance.made:  # a call made it, so it has been judged
                continue
            if (bad := bad_message(directive, commit)) and jobs.provenance.is_standing(commit):
                found.append(bad)
        return found

    def settle(self, doubts: list[Violation], *, are_users: bool) -> None:
        """Take the user's word for whose some changes and commits are."""
        self.ledger.settle({each.path for each in doubts}, are_users=are_users)
        left = (pair for pair in self.turn.bad_commits if not (are_users and pair[1] in doubts))
        self.turn.bad_commits = [(commit, replace(bad, may_be_users=False)) for commit, bad in left]

    def due(self, *, is_ending: bool) -> list[Directive]:
        """List the commands to run now."""
        if not is_ending:
            return [each for each in self.in_force("check") if each.key in self.turn.due]
        keys = self.turn.untried.union(self.turn.due)
        return [each for each in self.in_force("check", "require") if each.key in keys and not each.before]

    async def run_due(self, run: Runner, *, is_ending: bool) -> list[Violation]:
        """Run the commands that are due, and return the failures that the model can mend."""
        turn, failures = self.turn, []
        for directive in self.due(is_ending=is_ending):
            turn.untried.discard(key := directive.key)
            files = turn.due.pop(key, set()) | turn.failed.pop(key, (None, set[str]()))[1]
            if failure := await run(Run(directive, files)):
                turn.failed[key] = failure, files
                failures.append(failure)
        return [each for each in failures if not each.was_not_run]

    def untold(self, violations: Iterable[Violation]) -> list[Violation]:
        """Leave out the warnings that this turn has given already, and count the others as given."""
        found = [each for each in violations if each.identity not in self.turn.warned]
        self.turn.warned.update(each.identity for each in warnings_in(found))
        return found

    # At the end of the turn

    async def conclude(
        self, run: Runner, review: Reviewer, *, may_go_on: bool = True
    ) -> tuple[list[Violation], list[Violation]]:
        """Make the last checks. Return all that they find, and what the model is sent back for."""
        ledger, turn = self.ledger, self.turn
        await self.run_due(run, is_ending=True)
        found = ledger.violations(self.in_force(*PER_FILE), ledger.files)
        found += ledger.violations_left(self.in_force(*PER_FILE))
        found += ledger.missing_updates(self.in_force("update"))
        found += (bad for commit, bad in turn.bad_commits if ledger.provenance.is_standing(commit))
        found += (turn.failed[d.key][0] for d in self.in_force("check", "require") if d.key in turn.failed)
        if not (may_go_on and self._is_worth_another_try(found)):  # the review waits for the finished work
            found += await self._review(review)
        found = self.untold(found)
        mendable = [each for each in found if may_go_on and not each.was_not_run]
        if self._is_worth_another_try(mendable):
            turn.sent_back += 1
            turn.sent_back_for |= {each.directive.key for each in mendable}
            turn.has_acted = False
        elif errors_in(mendable):
            return found, []
        return found, mendable

    def _is_worth_another_try(self, found: Sequence[Violation]) -> bool:
        """A model that was sent back, and only answered in words, has said why it cannot."""
        keys = {each.directive.key for each in errors_in(found) if not each.was_not_run}
        is_new = bool(keys) and (self.turn.has_acted or not keys <= self.turn.sent_back_for)
        return is_new and self.turn.sent_back < _MAX_SENT_BACK

    async def _review(self, review: Reviewer) -> list[Violation]:
        """Review once in a turn. Only a sentence of `level=error` is judged again, after further changes."""
        ledger, turn, directives = self.ledger, self.turn, self.in_force("review")
        changes = ledger.changes(sorted(p for p in ledger.files if any(d.covers(p) for d in directives)))
        if (state := [ledger.files[str(change.path)].digest for change in changes]) != turn.reviewed:
            seen = Evaluation(
                self._blocking("review") if turn.reviewed else directives, changes, ledger.granted
            )
            turn.opinions = await review(seen) if seen.files("review") else []
            turn.reviewed = state
        return [
            replace(each, may_be_users=bool(each.path) and ledger.files[each.path].may_be_users)
            for each in turn.opinions
            if each.directive.key not in self.skipped
        ]


def _parsed(call: Effects) -> "ShellCommand":
    from cuecard.bundled.directives.shell import ShellCommand  # it loads the shell parser

    return ShellCommand(call)


def _edited(before: bytes | None, args: Mapping[str, Any]) -> bytes:
    """Predict a file's content after a call with the arguments of `write` or `edit`."""
    file = finding.decoded(before)
    # JSON can hold a lone surrogate, which no encoding can.
    given = (
        str(args.get(name, "")).encode(errors="replace").decode()
        for name in ("content", "old_text", "new_text")
    )
    content, old, new = map(file.with_own_endings, given)
    if "content" in args:
        return file.encode(content) if content else b""
    if old and old in file.text:
        return file.encode(file.text.replace(old, new, -1 if args.get("replace_all") else 1))
    # The tool may still match it loosely, and what matters is the lines that are new.
    lost = set(map(str.strip, old.splitlines()))
    added = (line for line in new.splitlines() if line.strip() not in lost)
    return file.encode(file.text + file.with_own_endings("".join(f"\n{line}" for line in added)))
