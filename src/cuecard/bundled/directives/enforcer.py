"""The one driver of directives: which are in force, what they say about each call, and what they run.

A running session and `cuecard hook` only pass it their events and report its answers. It is plain data, so
the hook can save it between events.
"""

import os
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, read_bytes
from cuecard.base.writing import write_private
from cuecard.bundled.directives import finding, kept_file
from cuecard.bundled.directives.evaluate import PER_FILE, WAIVABLE, Granted, NewLines, Violation
from cuecard.bundled.directives.ledger import Ledger, read_once, watched
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.directives import Directive
from cuecard.workspace.change import Change
from cuecard.workspace.effects import Effects
from cuecard.workspace.history import change_between

if TYPE_CHECKING:
    from cuecard.bundled.directives.shell import ShellCommand

FILE_VERBS = (*PER_FILE, "update", "commit", "check", "require", "review")  # those that are about changes
_MAX_SENT_BACK = 3  # times in one turn

# Runs one command on changed files, after the commands that stage them.
Runner = Callable[[Directive, set[str], list[str]], Awaitable[Violation | None]]
Reviewer = Callable[[list[Directive], list[Change], Granted], Awaitable[list[Violation]]]


class Objection(Struct, frozen=True):
    """Why a call must not run, or must ask first."""

    verdict: Literal["deny", "ask"]
    violations: list[Violation]
    question: str = "needs a yes, as"  # stands between "This call" and the rule


class Ending(Struct, frozen=True):
    """What remains when the model wants to stop."""

    errors: list[Violation]
    warnings: list[Violation]  # those that nobody has been told of
    for_model: list[Violation]  # if there are any, the turn goes on


class Enforcer(Struct):
    known: list[Directive] = []  # it only grows during a turn, unless the user agrees to a removal
    kept: list[Directive] = []  # removed unasked, so in force until the user reloads
    damage: str = ""  # why those that other sessions have kept cannot be read
    skipped: set[str] = set()  # the keys of those that cannot run, and that the user goes on without
    arrived: set[str] = set()  # the files that the model, or any subagent, has been given
    jobs: list[str] = []  # the commands that may be running in the background
    ledger: Ledger = field(default_factory=Ledger)

    def share_kept(self, instructions: Instructions, present: Sequence[Directive] = ()) -> list[str]:
        """Share the removed directives with the project's other sessions, and drop those that are back.

        Returns the warnings for the user.
        """
        path, saved, self.damage = kept_file(instructions.dirs), list[Directive](), ""
        try:
            if path and path.exists():
                saved = msgspec.json.decode(read_bytes(path), type=list[Directive])
        except (Unreadable, msgspec.DecodeError) as error:
            self.damage = f"{path}: its directives cannot be read ({error}); /reload drops them"
        kept = {each.key: each for each in (*self.kept, *saved)}
        if kept:
            nested = finding.around(instructions, {f"{each.scope.base}/any" for each in kept.values()})
            for each in (*present, *nested):
                kept.pop(each.key, None)
        self.kept = list(kept.values())
        said = [
            f"a tool call removed the directive at {each.place}; it holds until /reload" for each in self.kept
        ]
        if path and not self.damage and kept.keys() != {each.key for each in saved}:
            try:
                write_private(path, msgspec.json.encode(self.kept))
            except ConfigError as error:
                said.append(f"later sessions will not know which directives were removed: {error}")
        return said

    def begin_turn(self, directives: Iterable[Directive]) -> None:
        self.known = list(dict.fromkeys([*directives, *self.kept]))
        self.ledger = self.ledger.for_next_turn(list(self.jobs))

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

    def judge(self, instructions: Instructions, parts: Sequence[Effects]) -> Objection | None:
        """Judge a call before it runs. It has several parts if it is a patch."""
        for part in parts:
            if self.known and part.command is not None and (found := self._judge_command(instructions, part)):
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
                return Objection(
                    "deny", [Violation(directive, path, None, "would be changed") for path in paths]
                )
        for directive in self._blocking("require"):
            if directive.before and (part := command.change_before(directive)):
                evidence = f"`{part}` may change files after the check has run"
                return Objection("deny", [Violation(directive, "", None, evidence)])
        if found := command.matches(self._blocking("ask", "deny"), or_might=True):
            return Objection("ask", found[:1])
        for directive in self.known:
            if not directive.error and command.may_lose(directive):
                doubt = Violation(directive, directive.path, None, "would be rewritten or deleted")
                return Objection("ask", [doubt], "may remove the directive where")
        return None

    def _judge_edits(self, instructions: Instructions, edits: Sequence[Effects]) -> Objection | None:
        """Judge what one call would add. Each edit has the arguments of `write` or `edit`.

        They are judged together, since one may take away the line that another adds.
        """
        spelled = [
            (name, edit.args) for edit in edits for path in edit.paths for name in finding.spellings(path)
        ]
        self.learn(finding.around(instructions, {path for path, _ in spelled}))
        ledger, judged, proposed = self.ledger, self.in_force("protect", *WAIVABLE), dict[str, bytes]()
        holders = {source.path for source in instructions.sources} | {each.path for each in self.known}
        for path, args in spelled:
            if self.known and (path in holders or any(directive.covers(path) for directive in judged)):
                before = proposed[path] if path in proposed else finding.content_of(path)
                proposed[path] = _edited(before, args)
        if not proposed:
            return None
        # A new waiver counts here, since the call will not run unless the user agrees to it.
        waivable = self.in_force(*WAIVABLE)
        added = NewLines(change_between(p, finding.content_of(p), proposed[p]) for p in proposed).new_waivers
        waivers = {(path, why): each for each in waivable for path, why in added if each.covers(path)}
        if found := self._added_by(proposed, ledger.granted | waivers.keys()):
            return Objection("deny", found)
        lost = finding.lost_by(
            instructions, self.known, {path: proposed[path] for path in holders & {*proposed}}
        )
        ledger.put_to_user(proposed, waivers, [directive.key for directive in lost])
        if lost:
            doubts = [
                Violation(directive, directive.path, directive.line, "would be removed") for directive in lost
            ]
            return Objection("ask", doubts, "removes the directive where")
        doubts = [
            Violation(each, path, None, f"would be waived: {why}") for (path, why), each in waivers.items()
        ]
        return Objection("ask", doubts, "adds a waiver, where") if doubts else None

    def _added_by(self, proposed: Mapping[str, bytes], granted: Granted) -> list[Violation]:
        """List the violations that these contents would add to those that the files have."""
        directives = self._blocking(*PER_FILE)
        found = [
            each for each in self.ledger.violations(directives, proposed, proposed, granted) if each.path
        ]
        searches = [each.directive for each in found if each.directive.verb != "protect"]
        present = self.ledger.violations(list(dict.fromkeys(searches)), proposed)
        already, added = Counter((each.directive, each.path, each.evidence) for each in present), []
        for each in found:
            identity = each.directive, each.path, each.evidence
            already[identity] -= 1
            if already[identity] < 0:
                added.append(replace(each, evidence=re.sub("^was ", "would be ", each.evidence)))
        return added

    def awaiting(self, call: Effects) -> list[Directive]:
        """List each `require` whose `before=` matches a command."""
        return [
            each for each in self.in_force("require") if each.before and _parsed(call).is_awaited_by(each)
        ]

    async def run_ahead(self, run: Runner, call: Effects) -> list[Violation]:
        """Run what must pass before a command, and return the failures."""
        failures = []
        for directive in self.awaiting(call):
            staging = _parsed(call).staging_before(directive)
            if failure := await run(directive, self.ledger.uncommitted(directive), staging):
                failures.append(failure)
            # The refusal has kept the rule, so only a check that could not run still counts at the end.
            self.ledger.note_run(directive, failure if failure and failure.was_not_run else None, set())
        return failures

    def watch(self, instructions: Instructions, call: Effects) -> None:
        """Note the state of the repository before a call that may change it."""
        if not call.is_edit and not call.is_read_only and any(each.verb in FILE_VERBS for each in self.known):
            self.ledger.provenance.before_command(instructions.dirs.repo)

    # After a call

    def record(self, instructions: Instructions, changes: Sequence[Change], call: Effects) -> list[Violation]:
        """Take note of a call, and return what it broke."""
        ledger, found = self.ledger, []
        command = _parsed(call) if call.command is not None and self.known else None
        if command:
            found += command.matches([each for each in self.in_force("deny", "ask") if each.is_warning])
        if call.is_read_only:
            return found
        ledger.has_acted = True
        ledger.untried |= ledger.failed.keys()
        is_job = bool(call.args.get("background") or call.args.get("run_in_background"))
        if is_job and not ledger.of_jobs:
            ledger.of_jobs = Ledger(provenance=deepcopy(ledger.provenance))
        if not call.is_edit:
            made = ledger.provenance.after_command(runs_git=command is not None and command.runs_git)
            found += ledger.bad_messages(self.in_force("commit"), made)
        if changes or not call.is_edit:
            found += self._record_changes(instructions, changes, call)
        if call.command and is_job:
            self.jobs.append(call.command)
            ledger.jobs.append(call.command)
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
        judged = watched([*self.known, *earlier], changes)
        holders = {path for each in earlier for path in (each.path, each.scope.delivering_file)}
        wanted = read_once(changes, judged | holders)
        taken = {} if call.is_edit else ledger.taken(wanted)
        agreed = ledger.take_agreed(paths) if call.is_edit else set()
        if earlier and taken:  # a directive that is gone on another branch was not removed
            earlier = self._before(instructions, [each for each in changes if str(each.path) not in taken])
        remaining = {directive.key for directive in (*present, *self.kept)}
        gone = [each for each in earlier if each.key not in remaining | agreed]
        self.kept += [each for each in gone if os.path.isdir(each.scope.base)]
        self.known = [each for each in self.known if each.key not in agreed - remaining]
        self.learn(gone)
        excuses = self._excuses(call, self.jobs, judged)
        # What was done before a skill or a rule arrived does not break it.
        excuses |= {each.key: judged for each in self.known if not self.applies(each)}
        ledger.record(self.known, [each for each in wanted if str(each.path) in judged], taken, call, excuses)
        return ledger.judge_and_mark(
            self.in_force(*PER_FILE), paths | ledger.find_wiped(after_command=not call.is_edit)
        )

    def _excuses(self, call: Effects | None, jobs: Sequence[str], paths: set[str]) -> dict[str, set[str]]:
        """Give, for the key of each `protect`, the changed files that its `except=` excuses."""
        excuses = {}
        for directive in self.in_force("protect"):
            if directive.excepted and (covered := set(filter(directive.covers, paths))):
                from cuecard.bundled.directives.shell import excused

                excuses[directive.key] = excused(directive, covered, call, jobs)
        return excuses

    def _before(self, instructions: Instructions, changes: Sequence[Change]) -> list[Directive]:
        try:
            return finding.before(instructions, changes)
        except OSError:  # no room for a copy of the earlier files, so go by what was known of them
            paths = {str(change.path) for change in changes}
            return [
                each for each in self.known if not paths.isdisjoint((each.path, each.scope.delivering_file))
            ]

    def record_uncertain(self, changes: Sequence[Change]) -> None:
        """Take note of what changed between calls. All since a job started counts as one long command."""
        turn = self.ledger
        if not (jobs := turn.of_jobs):
            return
        jobs.provenance.after_command(runs_git=False)
        jobs.due, jobs.granted = turn.due, turn.granted
        changes = read_once(changes, judged := watched(self.known, changes), is_latest=False)
        jobs.record(self.known, changes, jobs.taken(changes), None, self._excuses(None, turn.jobs, judged))
        for path in jobs.displaced.keys() & turn.files.keys():
            jobs.files[path].users = turn.files[path].users  # what the model wrote is no edit of the user's

    def broken_by_jobs(self) -> list[Violation]:
        if not (jobs := self.ledger.of_jobs):
            return []
        jobs.find_wiped(after_command=True)
        return [each for each in jobs.violations(self.in_force(*PER_FILE), jobs.files) if each.path]

    def due(self, *, is_ending: bool) -> list[tuple[Directive, set[str]]]:
        """List the commands to run now, each with its files."""
        ledger, found = self.ledger, []
        verbs = ("check", "require") if is_ending else ("check",)
        for directive in self.in_force(*verbs):
            key = directive.key
            if not directive.before and (key in ledger.due or (is_ending and key in ledger.untried)):
                failed_on = ledger.failed[key][1] if key in ledger.failed else set()
                found.append((directive, ledger.due.get(key, set()) | failed_on))
        return found

    async def run_due(self, run: Runner, *, is_ending: bool) -> list[Violation]:
        """Run the commands that are due, and return the failures that the model can mend."""
        failures = []
        for directive, files in self.due(is_ending=is_ending):
            self.ledger.note_run(directive, failure := await run(directive, files, []), files)
            if failure and not failure.was_not_run:
                failures.append(failure)
        return failures

    def untold(self, violations: Iterable[Violation]) -> list[Violation]:
        """Leave out the warnings that this turn has given already, and count the others as given."""
        told = self.ledger.warned
        found = [each for each in violations if (each.directive.key, each.path, each.evidence) not in told]
        told |= {
            (each.directive.key, each.path, each.evidence) for each in found if each.directive.is_warning
        }
        return found

    # At the end of the turn

    async def conclude(self, run: Runner, review: Reviewer, *, may_go_on: bool = True) -> Ending:
        """Make the last checks, and decide whether the model is sent back."""
        ledger = self.ledger
        await self.run_due(run, is_ending=True)
        found = ledger.outstanding(self.in_force(*FILE_VERBS))
        if not (may_go_on and self._is_worth_another_try(found)):  # the review waits for the finished work
            found += await self._review(review)
        found = self.untold(found)
        errors = [each for each in found if not each.directive.is_warning]
        warnings = [each for each in found if each.directive.is_warning]
        mendable = [each for each in found if not each.was_not_run]
        if may_go_on and self._is_worth_another_try(found):
            ledger.sent_back += 1
            ledger.sent_back_for |= {each.directive.key for each in mendable}
            ledger.has_acted = False
            return Ending(errors, warnings, mendable)
        has_only_warnings = all(each.directive.is_warning for each in mendable)
        return Ending(errors, warnings, mendable if may_go_on and has_only_warnings else [])

    def _is_worth_another_try(self, found: Sequence[Violation]) -> bool:
        """A model that was sent back, and only answered in words, has said why it cannot."""
        ledger = self.ledger
        keys = {each.directive.key for each in found if not (each.directive.is_warning or each.was_not_run)}
        is_new = bool(keys) and (ledger.has_acted or not keys <= ledger.sent_back_for)
        return is_new and ledger.sent_back < _MAX_SENT_BACK

    async def _review(self, review: Reviewer) -> list[Violation]:
        """Review once in a turn. Only a sentence of `level=error` is judged again, after further changes."""
        ledger, directives = self.ledger, self.in_force("review")
        changes = ledger.changes_in_scope(directives)
        state = [ledger.files[str(change.path)].digest for change in changes]
        if state != ledger.reviewed:
            if ledger.reviewed:
                directives = [directive for directive in directives if not directive.is_warning]
            ledger.opinions = (
                await review(directives, changes, ledger.granted) if directives and changes else []
            )
            ledger.reviewed = state
        return [
            replace(each, may_be_users=each.path in ledger.files and ledger.files[each.path].may_be_users)
            for each in ledger.opinions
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
