"""The hooks around a session, a message, a turn, a compaction and a question."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from msgspec.structs import replace

from cuecard.base.capture import Limits
from cuecard.base.files import MIB, size_of
from cuecard.base.processes import Launch, Origin
from cuecard.bundled.hooks import runner
from cuecard.bundled.hooks.hook import claude_name, scripts_of
from cuecard.bundled.hooks.runner import Answer, Runner, as_notice, contexts, ending, origin_of, refusal
from cuecard.extension import events
from cuecard.extension.context import Context
from cuecard.extension.decisions import Blocked, Choice, Question
from cuecard.extension.rig import Rig
from cuecard.extension.services import SandboxFolders, TrustedPrograms
from cuecard.instructions.spans import Spans, joined
from cuecard.instructions.tool_names import agent_names
from cuecard.models.messages import Message, UserMessage, text_of

IDLE_SECONDS = 60
# Our reasons, as Claude Code's `source` of a start and `reason` of an end.
_SOURCES = {"new": "clear", "reload": "resume"}
_END_REASONS = {"new": "clear", "resume": "resume"}


class SessionHooks:
    def __init__(self, running: Runner) -> None:
        self._runner = running
        self._unmet: list[str] = []  # why the turn must not pass for a success
        self._environment = Environment(running.configuration.env)
        self._protected = 0  # how many hooks' scripts are
        self._first_before_compaction: Message | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    def register(self, rig: Rig) -> None:
        handlers = {
            "session_start": self._start,
            "message_end": self._protect_scripts,
            "before_prompt": self._prompt,
            "before_stop": self._stop,
            "before_compaction": self._compact,
            "turn_start": self._after_compaction,
            "approval_needed": self._question,
            "agent_end": self._wait_for_input,
            "session_end": self._end,
        }
        for event, handler in handlers.items():
            rig.on(event, handler, writes=False)  # type: ignore[arg-type]
        rig.wrap_commands(self._environment.apply)

    async def _start(self, ctx: Context, event: events.SessionStart) -> None:
        self._protect_scripts(ctx, event)
        await self._run_start_hooks(ctx, _SOURCES.get(event.reason, event.reason))

    def _protect_scripts(self, ctx: Context, event: events.Event) -> None:
        """Make an edit of a hook's script ask. A skill's hooks may be met at any time."""
        hooks = self._runner.configuration.active()
        if (new := hooks[self._protected :]) and (trusted := ctx.service(TrustedPrograms)):
            scripts = (script.path for hook in new for script in scripts_of(hook, ctx.cwd, ctx.env))
            trusted.protect(cache(lambda: list(scripts)))
        self._protected = len(hooks)

    async def _run_start_hooks(self, ctx: Context, source: str) -> None:
        hooks = self._runner.matching(ctx, "SessionStart", source)
        answers: list[Answer] = []
        for origin in dict.fromkeys(map(origin_of, hooks)):
            async with self._environment.file(ctx, origin) as path:
                chosen = [hook for hook in hooks if origin_of(hook) == origin]
                answers += await self._runner.run(ctx, chosen, {"source": source}, {"CLAUDE_ENV_FILE": path})
        _show_objections(ctx, answers)
        said = {text_of(message) for message in ctx.messages if isinstance(message, UserMessage)}
        if joined(spans := contexts(ctx, answers)) not in said:
            ctx.send(spans)

    async def _prompt(self, ctx: Context, event: events.BeforePrompt) -> None:
        if ctx.depth:
            return
        self._stop_waiting()
        self._unmet.clear()
        hooks = self._runner.matching(ctx, "UserPromptSubmit")
        answers = await self._runner.run(ctx, hooks, {"prompt": event.text})
        question = "A hook could not check your message. Send it anyway?"
        why = refusal(ctx, answers) or ending(ctx, answers)
        if why := why or await self._unexcused(ctx, answers, question, "drop the message"):
            raise Blocked(why)
        ctx.send(contexts(ctx, answers))

    async def _stop(self, ctx: Context, event: events.BeforeStop) -> Spans:
        """A turn fails if one of its hooks, or a subagent's, could not check it or objects to the last."""
        name = "SubagentStop" if ctx.depth else "Stop"
        answers: list[Answer] = []
        if hooks := self._runner.matching(ctx, name, *agent_names(ctx.subagent_kind)):
            fields = {"stop_hook_active": event.continued > 0, "last_assistant_message": event.text}
            async with ctx.tracking():
                answers = await self._runner.run(ctx, hooks, fields)
        question = "A hook could not check the work. Accept it anyway?"
        if why := await self._unexcused(ctx, answers, question, "count the turn as failed"):
            self._unmet.append(why)
        if event.continued == events.MAX_CONTINUED and (why := refusal(ctx, answers)):
            self._unmet.append(f"after {event.continued} more tries, {as_notice(ctx, why)}")
        if self._unmet and not ctx.depth:
            ctx.end_turn("violation", "\n".join(self._unmet))
            self._unmet.clear()
        elif why := ending(ctx, answers):
            ctx.notify(why)
        else:
            return runner.objections(ctx, answers, "sent the turn back", "The work is not finished.")
        return ()

    async def _unexcused(self, ctx: Context, answers: list[Answer], question: str, if_not: str) -> str:
        """Ask about each hook that has failed, and describe the first that the user does not do without."""
        choices = (
            Choice("yes", "Yes", "this once"),
            runner.GIVE_UP,
            Choice("no", "No", if_not),
        )
        for answer in (each for each in answers if each.failure and not self._runner.skips_failures):
            reply = await ctx.ask(Question(question, choices, fault := runner.failure_of(ctx, answer)))
            if reply == "always":
                self._runner.given_up.add(answer.hook.identity)
            elif reply != "yes":
                return f"{fault}. Mend that hook, or go on without it by --skip-broken-guards."
        return ""

    async def _compact(self, ctx: Context, event: events.BeforeCompaction) -> None:
        trigger = "auto" if event.automatic else "manual"
        fields = {"trigger": trigger, "custom_instructions": event.focus}
        answers = await self._runner.run(ctx, self._runner.matching(ctx, "PreCompact", trigger), fields)
        if why := refusal(ctx, answers) or ending(ctx, answers):
            raise Blocked(why)
        if not ctx.depth:
            self._first_before_compaction = ctx.messages[0]

    async def _after_compaction(self, ctx: Context, event: events.StepStart) -> None:
        if not ctx.depth and (first := self._first_before_compaction):
            self._first_before_compaction = None
            if first not in ctx.messages[:1]:  # or else it failed
                await self._run_start_hooks(ctx, "compact")

    def _question(self, ctx: Context, event: events.ApprovalNeeded) -> None:
        if event.can_ask:
            name = claude_name(event.call.effects)
            self._notify(ctx, "permission_prompt", f"cuecard needs your permission to use {name}")

    def _wait_for_input(self, ctx: Context, event: events.AgentEnd) -> None:
        if ctx.can_ask and not ctx.depth:
            notice = ("idle_prompt", "cuecard is waiting for your input")
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._notify, ctx, *notice)

    def _stop_waiting(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()

    def _notify(self, ctx: Context, kind: str, message: str) -> None:
        if hooks := self._runner.matching(ctx, "Notification", kind):
            self._runner.start(self._runner.run(ctx, hooks, {"message": message, "notification_type": kind}))

    async def _end(self, ctx: Context, event: events.SessionEnd) -> None:
        self._stop_waiting()
        self._first_before_compaction = None
        if event.reason != "reload":
            reason = _END_REASONS.get(event.reason, "other")
            hooks = self._runner.matching(ctx, "SessionEnd", reason)
            _show_objections(ctx, await self._runner.run(ctx, hooks, {"reason": reason}))
        await self._runner.finish(ctx)


def _show_objections(ctx: Context, answers: list[Answer]) -> None:
    """Tell the user what hooks said about an event that cannot be blocked."""
    if why := refusal(ctx, answers):
        ctx.notify(as_notice(ctx, why), "warning")


# Prints the environment, an empty entry, and the environment after the file.
_COMPARE = r'env -0; printf "\0"; . "$1" >&2; env -0'
_LIMITS = Limits(60, 4 * MIB, 4 * MIB)


class Environment:
    """Variables for the model's commands: the settings' `env`, and what hooks write to CLAUDE_ENV_FILE."""

    def __init__(self, from_settings: dict[str, str]) -> None:
        self._changes: dict[str, str | None] = {**from_settings}  # None for a variable that was unset

    @asynccontextmanager
    async def file(self, ctx: Context, origin: Origin) -> AsyncIterator[str]:
        """Give a file for hooks to write to, and then run it once, with no more rights than they had."""
        import tempfile

        is_confined = origin == "project" and ctx.approval_mode == "sandbox"
        sandbox = ctx.service(SandboxFolders) if is_confined else None
        parent = await sandbox.temporary_directory(ctx) if sandbox else None
        with tempfile.TemporaryDirectory(prefix="cuecard-", dir=parent, ignore_cleanup_errors=True) as folder:
            yield (path := f"{folder}/environment.sh")
            if size_of(path):
                await self._load(ctx, path, origin)

    def apply(self, ctx: Context, launch: Launch) -> Launch:
        return replace(launch, env=self._changed(launch)) if launch.origin == "model" else launch

    def _changed(self, start: Launch | Context) -> dict[str, str]:
        return {name: value for name, value in {**start.env, **self._changes}.items() if value is not None}

    async def _load(self, ctx: Context, path: str, origin: Origin) -> None:
        argv = ["bash", "-c", _COMPARE, "bash", path]
        done = await ctx.run(argv, _LIMITS, origin=origin, env=self._changed(ctx), merge_stderr=False)
        before, _, after = done.output.partition(b"\0\0")
        if done.failed or not after:
            warning = f"what a hook wrote to CLAUDE_ENV_FILE did not run to its end. {done.ending}"
            ctx.notify(warning.strip(), "warning")
            return
        old, new = _variables(before), _variables(after)
        self._changes |= {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}


def _variables(listing: bytes) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in os.fsdecode(listing).split("\0") if entry)
