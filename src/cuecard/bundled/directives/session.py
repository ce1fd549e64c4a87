"""Connects the enforcer to a running session. Subagents share it with their parent."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.style import one_line
from cuecard.bundled.directives import ENTRIES, FIRED, IN_FORCE, KEPT, finding, running, wording
from cuecard.bundled.directives.enforcer import FILE_VERBS, Enforcer
from cuecard.bundled.directives.evaluate import Granted, Violation, not_run
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice, Decision, Question
from cuecard.extension.events import MAX_CONTINUED, AfterToolCall, BeforeStop, CheckedCall
from cuecard.extension.run_info import RunInfo
from cuecard.extension.services import Changes
from cuecard.instructions.directives import Directive
from cuecard.instructions.sources import TrustRequest
from cuecard.models.messages import UserMessage
from cuecard.workspace.change import Change
from cuecard.workspace.effects import Effects

_FEW_CHANGES = 20  # more are judged in a thread


class SessionDirectives:
    def __init__(self, ctx: Context, timeout: float, run_info: RunInfo) -> None:
        self._timeout, self._in_terminal = timeout, run_info.host.in_terminal
        self._skips_broken = bool(run_info.flags.get("skip_broken_guards"))
        self.enforcer = Enforcer(kept=msgspec.convert(ctx.state.get(KEPT, []), list[Directive]))
        self.enforcer.ledger.entries = dict(ctx.state.get(ENTRIES, {}))
        self._on_record = dict.fromkeys(msgspec.convert(ctx.state.get(IN_FORCE, []), list[Directive]))
        self.begin_turn(ctx)

    def begin_turn(self, ctx: Context) -> None:
        self._judged: set[Path] = set()  # the files whose changes have been seen
        self._earlier_parts: list[Change] = []  # what those of this call changed
        self._running: Effects | None = None  # a call that may write, until its step has ended
        self._asked: set[TrustRequest] = set()
        self._forget_ended_jobs(ctx)
        present = finding.on_the_walk(ctx.instructions)
        self._renew_kept(ctx, present)
        self.enforcer.begin_turn(present)
        self.note_arrivals(ctx)

    def faults(self) -> list[str]:
        return self.enforcer.faults()

    def _renew_kept(self, ctx: Context, present: Sequence[Directive]) -> None:
        for warning in self.enforcer.share_kept(ctx.instructions, present):
            ctx.warn_once(ctx.shorten(warning))
        if self.enforcer.kept or KEPT in ctx.state:
            ctx.state[KEPT] = self.enforcer.kept

    def note_arrivals(self, ctx: Context) -> None:
        enforcer = self.enforcer
        typed = (m for m in reversed(ctx.messages) if isinstance(m, UserMessage) and m.kind == "typed")
        commands = [trace.path for trace in next(typed, UserMessage(())).traces if trace.path]
        enforcer.arrived |= {*ctx.delivered, *commands}
        enforcer.learn(
            finding.around(ctx.instructions, {path for path in ctx.delivered if path.startswith("/")})
        )
        self._put_on_record(ctx)
        faults = enforcer.faults()  # unless they are skipped, these stop the turn with a message of their own
        for each in enforcer.known:
            if each.error and (self._skips_broken or each.fault not in faults):
                ctx.warn_once(f"{each.fault}, so it is not in force")
        if any(each.verb in FILE_VERBS for each in enforcer.known) and not ctx.service(Changes):
            ctx.warn_once("the feature `changes` is off, so directives cannot see what commands change")

    async def judge(self, ctx: Context, call: CheckedCall) -> Decision | None:
        enforcer, effects = self.enforcer, call.effects
        self._running = None if call.read_only else effects
        self._forget_ended_jobs(ctx)
        if not call.read_only:  # so that they are not mixed with the call's own
            await self._take_changes_of_jobs(ctx)
        # Edits are judged together at the last part, when the earlier guards have passed them all.
        parts = ctx.parts if call is ctx.parts[-1] else []
        if effects.command is not None:
            parts = [call]
        objection = enforcer.judge(ctx.instructions, [part.effects for part in parts])
        if objection:
            self._count(ctx, objection.violations)
        if objection and objection.verdict == "deny":
            return Decision("deny", wording.refusal(objection.violations, ctx.shorten), "directive")
        enforcer.watch(ctx.instructions, effects)
        if effects.command is not None and (refusal := await self._run_ahead(ctx, effects)):
            return Decision("deny", refusal, "directive")
        if not objection:
            return None
        reason = f"{objection.question} {wording.rule(objection.violations[0].directive, ctx.shorten)}"
        scope = "" if effects.command else "; ".join(wording.for_user(objection.violations, ctx.shorten))
        return Decision("ask", reason, "directive", scope, remedy="in the terminal")

    async def _run_ahead(self, ctx: Context, call: Effects) -> str | None:
        """Run what must pass before a command, and word the refusal if it does not."""
        failures = await self.enforcer.run_ahead(partial(self._run, ctx), call)
        if text := self._tell(ctx, "", [each for each in failures if each.directive.is_warning]):
            ctx.send(text)
        errors = await self._without_skipped(
            ctx, [each for each in failures if not each.directive.is_warning]
        )
        self._count(ctx, errors)
        return wording.refusal(errors, ctx.shorten) if errors else None

    async def after_call(self, ctx: Context, event: AfterToolCall) -> str | None:
        """Judge a call's changes together, when the event for its last part comes."""
        self._earlier_parts += event.changes
        if event.call is not ctx.parts[-1]:
            return None
        changes, self._earlier_parts = self._earlier_parts, []
        found = await self._record(ctx, changes, event.call.effects)
        return self._tell(ctx, wording.BROKEN, await self._ask_whose(ctx, found))

    async def _ask_whose(self, ctx: Context, found: list[Violation]) -> list[Violation]:
        """Ask about changes that may be the user's, and return the violations that then remain."""
        doubts = [each for each in found if each.may_be_users]
        # A program that starts us with --auto-approve may be unable to answer, and would wait for ever.
        is_attended = ctx.can_ask and (self._in_terminal or ctx.approval_mode != "yolo")
        if not is_attended or all(each.directive.is_warning for each in doubts):
            return found
        choices = (
            Choice("command", "The command's", "have it put right"),
            Choice("mine", "Mine", "leave it"),
        )
        detail = ctx.redact(wording.rules_and_evidence(doubts, ctx.shorten))
        answer = await ctx.ask(
            Question("This appeared while a command ran. Whose change is it?", choices, detail)
        )
        if answer not in ("command", "mine"):
            return found
        self.enforcer.ledger.settle({each.path for each in doubts}, are_users=answer == "mine")
        if answer == "mine":
            return [each for each in found if not each.may_be_users]
        return [replace(each, may_be_users=False) for each in found]

    async def after_turn(self, ctx: Context) -> None:
        """Judge what an interrupted call changed, and say if some changes could not be seen."""
        if not self.enforcer.known or not (tracker := ctx.service(Changes)):
            return
        if self._running:
            changes = [change for change in tracker.this_turn(ctx) if change.path not in self._judged]
            self._count(ctx, found := await self._record(ctx, changes, self._running))
            for line in wording.for_user(found, ctx.shorten):
                ctx.notify(f"the interrupted call broke a rule: {line}", "warning")
        reason = tracker.untracked_reason()
        if reason and self.enforcer.in_force(*FILE_VERBS):
            ctx.warn_once(
                f"directives were not checked against what commands changed, as {ctx.shorten(reason)}"
            )
        for folder in tracker.left_out():
            if any(directive.covers(f"{folder}/any") for directive in self.enforcer.in_force("protect")):
                ctx.warn_once(
                    f"{ctx.shorten(folder)} is too large to track, so `protect` misses what scripts do there"
                )

    async def _record(self, ctx: Context, changes: Sequence[Change], call: Effects) -> list[Violation]:
        instructions, kept = ctx.instructions, len(self.enforcer.kept)
        self._judged |= {change.path for change in changes}
        self._running = None

        def record() -> list[Violation]:
            return self.enforcer.record(instructions, changes, call)

        found = await run_in_thread(record) if changes[_FEW_CHANGES:] else record()
        self._put_on_record(ctx)
        if self.enforcer.kept[kept:]:
            self._renew_kept(ctx, ())
        return found

    async def after_step(self, ctx: Context) -> None:
        self._running = None
        failures = await self.enforcer.run_due(partial(self._run, ctx), is_ending=False)
        if text := self._tell(ctx, wording.ADVICE, failures):
            ctx.send(text)

    async def before_stop(self, ctx: Context, event: BeforeStop) -> str | None:
        await self._take_changes_of_jobs(ctx)
        self._report_jobs(ctx)
        if ctx.can_ask and not self.enforcer.ledger.sent_back:
            await self._ask_whose(ctx, self.enforcer.ledger.missing_updates(self.enforcer.in_force("update")))
        ending = await self.enforcer.conclude(
            partial(self._run, ctx), partial(self._review, ctx), may_go_on=event.continued < MAX_CONTINUED
        )
        self._show(ctx, ending.warnings)
        if ending.for_model:
            self._show(ctx, [each for each in ending.errors if not each.was_not_run])
            return wording.sent_back(_unquoted_if_withheld(ctx, ending.for_model), ctx.shorten)
        if errors := await self._without_skipped(ctx, ending.errors):
            self._count(ctx, errors)
            has_replied = self.enforcer.ledger.sent_back and not self.enforcer.ledger.has_acted
            reason = f'. The model says: "{one_line(event.text, 300)}"' if has_replied and event.text else ""
            ctx.end_turn("violation", wording.still_broken(errors, ctx.shorten) + reason)
        return None

    async def _take_changes_of_jobs(self, ctx: Context) -> None:
        tracker = ctx.service(Changes)
        if self.enforcer.ledger.of_jobs and tracker and (changes := await tracker.take_uncertain(ctx)):
            await run_in_thread(lambda: self.enforcer.record_uncertain(changes))

    def _report_jobs(self, ctx: Context) -> None:
        """What changed during a job may be the user's, so the model is not sent back for it."""
        doubts = self.enforcer.broken_by_jobs()
        for line in wording.for_user(doubts, ctx.shorten):
            ctx.warn_once(f"a job may have broken a rule: {line}")
        # Where nobody reads the warning, what is still broken must not pass for success.
        errors = [each for each in doubts if not each.directive.is_warning]
        if errors and not ctx.can_ask:
            self._count(ctx, errors)
            ctx.end_turn("violation", wording.still_broken(errors, ctx.shorten))

    def _forget_ended_jobs(self, ctx: Context) -> None:
        tracker = ctx.service(Changes) if self.enforcer.jobs else None
        if not (tracker and tracker.has_running_job):
            self.enforcer.jobs.clear()

    async def _run(
        self, ctx: Context, directive: Directive, files: set[str], staging: list[str]
    ) -> Violation | None:
        if (request := running.needed_trust(directive)) and not ctx.is_trusted(request):
            await self._ask_for_trust(ctx, request)
            if ctx.is_refused(request):
                ctx.warn_once(
                    f"{directive.place}: `{directive.words[0]}` does not run, as you have refused it"
                )
                return None
            if not ctx.is_trusted(request):
                return not_run(directive, running.why_untrusted(directive, ()))
        ctx.status(f"running {directive.words[0]}")
        try:
            async with ctx.tracking():  # so that an undo takes back what it changes
                return await running.run_command(ctx, directive, files, self._timeout, staging)
        finally:
            ctx.status(None)

    async def _ask_for_trust(self, ctx: Context, request: TrustRequest) -> None:
        if request in self._asked or ctx.is_refused(request):
            return
        self._asked.add(request)
        choices = (Choice("yes", "Yes", "until the command changes"), Choice("no", "No", "go on without it"))
        answer = await ctx.ask(Question("Trust it?", choices, f"{ctx.shorten(request.path)} {request.what}"))
        if answer == "yes":
            ctx.grant_trust(request)
        elif answer == "no":
            ctx.refuse_trust(request)

    async def _review(
        self, ctx: Context, directives: list[Directive], changes: list[Change], granted: Granted
    ) -> list[Violation]:
        ctx.status("reviewing the changes")
        try:
            return await running.review(ctx, directives, changes, granted)
        finally:
            ctx.status(None)

    async def _without_skipped(self, ctx: Context, errors: list[Violation]) -> list[Violation]:
        """Ask whether to go on without the checks that cannot run, and return the errors that then remain."""
        if not (stuck := [each for each in errors if each.was_not_run]):
            return errors
        detail = ctx.redact("\n".join(wording.for_user(stuck, ctx.shorten)))
        if self._skips_broken:
            ctx.warn_once(detail)
        else:
            choices = (Choice("yes", "Yes", "for this session"), Choice("no", "No", "count it as failed"))
            if await ctx.ask(Question("A check cannot run. Go on without it?", choices, detail)) != "yes":
                return errors
        self.enforcer.skipped |= {each.directive.key for each in stuck}
        return [each for each in errors if not each.was_not_run]

    def _tell(self, ctx: Context, lead: str, found: Sequence[Violation]) -> str | None:
        self._show(ctx, found := self.enforcer.untold(found), is_advice=lead == wording.ADVICE)
        return wording.for_model(lead, _unquoted_if_withheld(ctx, found), ctx.shorten) or None

    def _show(self, ctx: Context, found: Sequence[Violation], *, is_advice: bool = False) -> None:
        self._count(ctx, found)
        for line in wording.for_user([each for each in found if each.directive.is_warning], ctx.shorten):
            ctx.notify(line, "warning")
        errors = [each for each in found if not each.directive.is_warning]
        for line in wording.for_user(errors, ctx.shorten, quote=False):
            if is_advice:
                ctx.notify(f"not passing yet: {line}")
            else:
                ctx.notify(f"sent back: {line}", "warning")

    def _count(self, ctx: Context, found: Sequence[Violation]) -> None:
        self._put_on_record(ctx)
        for key in dict.fromkeys(FIRED + each.directive.key for each in found if not each.was_not_run):
            ctx.state[key] = [*ctx.state.get(key, ()), ctx.last_request]

    def _put_on_record(self, ctx: Context) -> None:
        if not self._on_record.keys() >= set(self.enforcer.known):
            self._on_record |= dict.fromkeys(self.enforcer.known)
            ctx.state[IN_FORCE] = list(self._on_record)
        if self.enforcer.ledger.entries != ctx.state.get(ENTRIES, {}):
            ctx.state[ENTRIES] = self.enforcer.ledger.entries


def _unquoted_if_withheld(ctx: Context, found: Sequence[Violation]) -> list[Violation]:
    return [
        replace(each, evidence="adds such a line")
        if each.line and ctx.withheld(Path(each.path), "search")
        else each
        for each in found
    ]
