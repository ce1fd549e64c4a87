"""Connects the enforcer to a running session. Subagents share it with their parent."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.style import one_line
from cuecard.bundled.directives import ENTRIES, FIRED, IN_FORCE, KEPT, ORIGINS, finding, running, wording
from cuecard.bundled.directives.enforcer import Enforcer
from cuecard.bundled.directives.evaluate import FILE_VERBS, Run, Violation, errors_in, not_run, warnings_in
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice, Decision, Question
from cuecard.extension.events import MAX_CONTINUED, AfterToolCall, BeforeStop, CheckedCall
from cuecard.extension.run_info import RunInfo
from cuecard.extension.services import Changes
from cuecard.instructions.directives import Directive
from cuecard.instructions.sources import TrustRequest
from cuecard.models.messages import UserMessage, is_typed
from cuecard.workspace.change import Change
from cuecard.workspace.effects import Effects

_FEW_CHANGES = 20  # more are judged in a thread
_WHOSE = (Choice("command", "The command's", "have it put right"), Choice("mine", "Mine", "leave it"))
_TRUST = (Choice("yes", "Yes", "until the command changes"), Choice("no", "No", "go on without it"))
_GO_ON = (Choice("yes", "Yes", "for this session"), Choice("no", "No", "count it as failed"))


class SessionDirectives:
    def __init__(self, ctx: Context, run_info: RunInfo) -> None:
        self._in_terminal = run_info.host.in_terminal
        self._skips_broken = bool(run_info.flags.get("skip_broken_guards"))
        self.enforcer = Enforcer(kept=msgspec.convert(ctx.state.get(KEPT, []), list[Directive]))
        self.enforcer.ledger.entries.update(ctx.state.get(ENTRIES, {}))
        self.enforcer.ledger.origins.update(ctx.state.get(ORIGINS, {}))
        self._had = msgspec.convert(ctx.state.get(IN_FORCE, []), list[Directive])
        self._saved: dict[str, object] = {IN_FORCE: self._had}
        self.begin_turn(ctx)

    def begin_turn(self, ctx: Context) -> None:
        self._judged: set[Path] = set()  # the files whose changes have been seen
        self._earlier_parts: list[Change] = []  # what those of this call changed
        self._running: Effects | None = None  # a call that may write, until its step has ended
        self._asked: set[TrustRequest] = set()
        self.enforcer.begin_turn(ctx.instructions, finding.on_the_walk(ctx.instructions))
        self.note_arrivals(ctx)

    def note_arrivals(self, ctx: Context) -> None:
        enforcer = self.enforcer
        typed = (m for m in reversed(ctx.messages) if is_typed(m))
        commands = [trace.path for trace in next(typed, UserMessage(())).traces if trace.path]
        enforcer.arrived |= {*ctx.delivered, *commands}
        enforcer.learn(finding.around(ctx.instructions, filter(os.path.isabs, ctx.delivered)))
        faults = enforcer.faults()  # unless they are skipped, these stop the turn with a message of their own
        for each in enforcer.known:
            if each.error and (self._skips_broken or each.fault not in faults):
                ctx.warn_once(f"{each.fault}, so it is not in force")
        if any(each.verb in FILE_VERBS for each in enforcer.known) and not ctx.service(Changes):
            ctx.warn_once("the feature `changes` is off, so directives cannot see what commands change")
        self._put_on_record(ctx)

    async def judge(self, ctx: Context, call: CheckedCall) -> Decision | None:
        enforcer, effects = self.enforcer, call.effects
        self._running = None if call.read_only else effects
        if not call.read_only:  # so that they are not mixed with the call's own
            await self._take_changes_of_jobs(ctx)
        # Edits are judged together at the last part, when the earlier guards have passed them all.
        edits = [part.effects for part in ctx.parts] if call is ctx.parts[-1] else []
        if objection := enforcer.judge(ctx.instructions, effects, edits):
            self._put_on_record(ctx, objection.violations)
            if objection.verdict == "deny":
                return Decision("deny", wording.refusal(objection.violations, ctx.shorten), "directive")
        enforcer.watch(ctx.instructions, effects)
        if failures := await enforcer.run_ahead(partial(self._run, ctx), effects):
            if text := self._tell(ctx, "", warnings_in(failures)):
                ctx.send(text)
            if errors := await self._without_skipped(ctx, errors_in(failures)):
                return Decision("deny", wording.refusal(errors, ctx.shorten), "directive")
        if not objection:
            return None
        reason = f"{objection.question} {wording.rule(objection.violations[0].directive, ctx.shorten)}"
        scope = "" if effects.command else "; ".join(wording.for_user(objection.violations, ctx.shorten))
        return Decision("ask", reason, "directive", scope, remedy="in the terminal")

    async def after_call(self, ctx: Context, event: AfterToolCall) -> str | None:
        """Judge a call's changes together, when the event for its last part comes."""
        self._earlier_parts += event.changes
        if event.call is not ctx.parts[-1]:
            return None
        changes, self._earlier_parts = self._earlier_parts, []
        found = await self._record(ctx, changes, event.call.effects)
        return self._tell(ctx, wording.BROKEN, await self._ask_whose(ctx, found))

    async def _record(self, ctx: Context, changes: Sequence[Change], call: Effects) -> list[Violation]:
        self._judged |= {change.path for change in changes}
        self._running, record = None, partial(self.enforcer.record, ctx.instructions, changes, call)
        return await run_in_thread(record) if changes[_FEW_CHANGES:] else record()

    async def _ask_whose(self, ctx: Context, found: list[Violation]) -> list[Violation]:
        """Ask about changes that may be the user's, and return the violations that then remain."""
        doubts = [each for each in found if each.may_be_users]
        # A program that starts us with --auto-approve may be unable to answer, and would wait for ever.
        if not errors_in(doubts) or (ctx.approval_mode == "yolo" and not self._in_terminal):
            return found
        question = "This appeared while a command ran. Whose change is it?"
        answer = await ctx.ask(Question(question, _WHOSE, wording.rules_and_evidence(doubts, ctx.shorten)))
        if answer not in ("command", "mine"):
            return found
        self.enforcer.settle(doubts, are_users=answer == "mine")
        left = (each for each in found if answer == "command" or not each.may_be_users)
        return [replace(each, may_be_users=False) for each in left]

    async def after_step(self, ctx: Context) -> None:
        self._running = None
        failures = await self.enforcer.run_due(partial(self._run, ctx), is_ending=False)
        if text := failures and self._tell(ctx, wording.ADVICE, failures):
            ctx.send(text)

    async def before_stop(self, ctx: Context, event: BeforeStop) -> str | None:
        enforcer, turn = self.enforcer, self.enforcer.turn
        await self._take_changes_of_jobs(ctx)
        # What changed during a job may be the user's, so the model is not sent back for it.
        for line in wording.for_user(doubts := enforcer.broken_by_jobs(), ctx.shorten):
            ctx.warn_once(f"a job may have broken a rule: {line}")
        # Where nobody reads that warning, what is still broken must not pass for success.
        unread = [] if ctx.can_ask else errors_in(doubts)
        if ctx.can_ask and not turn.sent_back:
            await self._ask_whose(ctx, enforcer.ledger.missing_updates(enforcer.in_force("update")))
        run, review = partial(self._run, ctx), partial(running.review, ctx)
        found, for_model = await enforcer.conclude(run, review, may_go_on=event.continued < MAX_CONTINUED)
        self._show(ctx, [*warnings_in(found), *errors_in(for_model)])
        if for_model:
            return wording.sent_back(_unquoted_if_withheld(ctx, for_model), ctx.shorten)
        if errors := await self._without_skipped(ctx, [*errors_in(found), *unread]):
            has_replied = turn.sent_back and not turn.has_acted and event.text
            reason = f'. The model says: "{one_line(event.text, 300)}"' if has_replied else ""
            ctx.end_turn("violation", wording.still_broken(errors, ctx.shorten) + reason)
        return None

    async def after_turn(self, ctx: Context) -> None:
        """Judge what an interrupted call changed, and say if some changes could not be seen."""
        if not self.enforcer.known or not (tracker := ctx.service(Changes)):
            return
        if self._running:
            changes = [change for change in tracker.this_turn(ctx) if change.path not in self._judged]
            self._put_on_record(ctx, found := await self._record(ctx, changes, self._running))
            for line in wording.for_user(found, ctx.shorten):
                ctx.notify(f"the interrupted call broke a rule: {line}", "warning")
        if (reason := ctx.shorten(tracker.untracked_reason() or "")) and self.enforcer.in_force(*FILE_VERBS):
            ctx.warn_once(f"directives were not checked against what commands changed, as {reason}")
        for folder in tracker.left_out():
            if any(directive.covers(f"{folder}/any") for directive in self.enforcer.in_force("protect")):
                name = ctx.shorten(folder)
                ctx.warn_once(f"{name} is too large to track, so `protect` misses what scripts do there")

    async def _take_changes_of_jobs(self, ctx: Context) -> None:
        if self.enforcer.jobs and (tracker := ctx.service(Changes)):
            is_running = tracker.has_running_job
            if changes := await tracker.take_uncertain(ctx):
                await run_in_thread(lambda: self.enforcer.record_uncertain(changes))
            if not is_running:
                self.enforcer.jobs.clear()

    async def _run(self, ctx: Context, run: Run) -> Violation | None:
        """Run a directive's command, if the user trusts it."""
        directive = run.directive
        if (request := running.needed_trust(directive)) and request not in ctx.trust:
            if request not in self._asked and not ctx.trust.is_refused(request):
                self._asked.add(request)
                detail = f"{ctx.shorten(request.path)} {request.what}"
                answer = await ctx.ask(Question("Trust it?", _TRUST, detail))
                if answer == "yes":
                    ctx.trust.grant([request])
                elif answer == "no":
                    ctx.trust.refuse([request])
            if ctx.trust.is_refused(request):
                ctx.warn_once(
                    f"{directive.place}: `{directive.words[0]}` does not run, as you have refused it"
                )
                return None
            if request not in ctx.trust:
                return not_run(directive, running.why_untrusted(directive, ()))
        async with ctx.tracking():  # so that an undo takes back what it changes
            return await running.run_command(ctx, run)

    async def _without_skipped(self, ctx: Context, errors: list[Violation]) -> list[Violation]:
        """Ask whether to go on without the checks that cannot run, and return the errors that then remain."""
        self._put_on_record(ctx, errors)
        if not (stuck := [each for each in errors if each.was_not_run]):
            return errors
        detail = "\n".join(wording.for_user(stuck, ctx.shorten))
        if self._skips_broken:
            ctx.warn_once(detail)
        elif await ctx.ask(Question("A check cannot run. Go on without it?", _GO_ON, detail)) != "yes":
            return errors
        self.enforcer.skipped |= {each.directive.key for each in stuck}
        return [each for each in errors if not each.was_not_run]

    def _tell(self, ctx: Context, lead: str, found: Sequence[Violation]) -> str | None:
        self._show(ctx, found := self.enforcer.untold(found), is_advice=lead == wording.ADVICE)
        return wording.for_model(lead, _unquoted_if_withheld(ctx, found), ctx.shorten) or None

    def _show(self, ctx: Context, found: Sequence[Violation], *, is_advice: bool = False) -> None:
        self._put_on_record(ctx, found)
        for line in wording.for_user(warnings_in(found), ctx.shorten):
            ctx.notify(line, "warning")
        for line in wording.for_user(errors_in(found), ctx.shorten, quote=False):
            if is_advice:
                ctx.notify(f"not passing yet: {line}")
            else:
                ctx.notify(f"sent back: {line}", "warning")

    def _put_on_record(self, ctx: Context, fired: Sequence[Violation] = ()) -> None:
        """Save what a resumed session and `rules` need, and show what the enforcer has to say."""
        enforcer = self.enforcer
        self._had = list(dict.fromkeys([*self._had, *enforcer.known]))
        now = {
            IN_FORCE: self._had,
            KEPT: list(enforcer.kept),
            ENTRIES: dict(enforcer.ledger.entries),
            ORIGINS: dict(enforcer.ledger.origins),
        }
        for key, value in now.items():
            if value != self._saved.get(key) and (value or key in ctx.state):
                ctx.state[key] = self._saved[key] = value
        for key in dict.fromkeys(FIRED + each.directive.key for each in fired if not each.was_not_run):
            ctx.state[key] = [*ctx.state.get(key, ()), ctx.last_request]
        while enforcer.notices:
            ctx.warn_once(ctx.shorten(enforcer.notices.pop(0)))


def _unquoted_if_withheld(ctx: Context, found: Sequence[Violation]) -> list[Violation]:
    withheld = {each.path for each in found if each.line and ctx.withheld(Path(each.path), "search")}
    return [replace(v, evidence="adds such a line") if v.line and v.path in withheld else v for v in found]
