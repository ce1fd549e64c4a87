"""Runs hooks side by side, reads their answers, and tells the user what they say and how they fail."""

import asyncio
import hashlib
import json
import re
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from cuecard.base.capture import Finished, Limits
from cuecard.base.files import MIB, printable
from cuecard.base.processes import Origin
from cuecard.base.writing import write_private
from cuecard.bundled.hooks.configuration import Configuration
from cuecard.bundled.hooks.hook import EVENTS, GUARD_EVENTS, Hook
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice
from cuecard.extension.file_commands import documents_in_use
from cuecard.extension.results import ToolError, start_failure
from cuecard.instructions.documents import escape_closing_tags, separated, wrapper
from cuecard.instructions.spans import Span, Spans
from cuecard.instructions.tool_names import agent_names

GIVE_UP = Choice("always", "Always", "go on without that hook in this session")
_BLOCKING_STATUS = 2
_PLAIN_TEXT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_OBJECTION = r'"(decision|permissionDecision)":\s*"(block|deny|ask)"'
_TEXT_LIMIT = 9_500  # characters from one hook, which with their heading stay within the pipeline's limit
_OUTPUT_LIMIT = 16 * MIB
_NOTICE_LIMIT = 300
_GRACE_SECONDS = 1.5  # for hooks in the background, when the session ends
# Claude Code's `defer` hands the call back to its caller, who here is the user.
_SYNONYMS: dict[str | None, str] = {"approve": "allow", "defer": "ask", "block": "deny"}


class _ForEvent(Struct, rename="camel"):
    additional_context: str | None = None
    permission_decision: Literal["allow", "ask", "deny", "defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    updated_tool_output: Any = None
    updated_mcp_tool_output: Any = field(name="updatedMCPToolOutput", default=None)  # its older name


class _Printed(Struct, rename="camel"):
    goes_on: bool = field(name="continue", default=True)
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "allow", "block", "deny"] | None = None
    reason: str | None = None
    hook_specific_output: _ForEvent | None = None


class Answer(Struct):
    hook: Hook
    verdict: str | None = None  # "allow", "ask" or "deny", which is a block, whatever the event
    reason: str = ""
    context: str = ""  # for the model
    message: str = ""  # for the user
    ends_turn: str = ""  # why, if it does
    new_input: dict[str, Any] | None = None
    new_output: Any = None
    failure: str = ""  # completes the hook's name, as in "timed out"


def _read_answer(hook: Hook, done: Finished) -> Answer:
    if done.stopped == "timeout":
        return Answer(hook, failure=f"timed out after {done.limits.seconds:g} s")
    if done.stopped:
        return Answer(hook, failure="printed too much, and was stopped")
    text, errors = (data.decode("utf-8-sig", "replace").strip() for data in (done.output, done.errors))
    answer = _from_json(hook, text) if text.startswith("{") else None
    if answer is None:
        answer = Answer(hook)
        is_checked = hook.event in GUARD_EVENTS and not done.status
        if is_checked and re.match(r'\{\s*"', text):
            answer.failure = "printed broken JSON"
        elif hook.event in _PLAIN_TEXT_IS_CONTEXT:
            answer.context = "" if done.status else text
        elif is_checked and re.search(_OBJECTION, text):
            answer.failure = "printed other text before its JSON"
    if done.status == _BLOCKING_STATUS:
        reason = answer.reason if answer.verdict == "deny" else ""
        answer.verdict, answer.reason = "deny", reason or errors
    elif done.status and not answer.verdict:
        how = "failed with exit status" if done.status > 0 else "ended by signal"
        answer.failure = f"{how} {abs(done.status)}: {errors or text}".removesuffix(": ")
    return answer


def _from_json(hook: Hook, text: str) -> Answer | None:
    try:
        printed = msgspec.convert(msgspec.json.decode(text), _Printed)
    except msgspec.ValidationError as error:
        return Answer(hook, failure=f"printed JSON of the wrong shape: {error}")
    except (msgspec.DecodeError, RecursionError):
        return None
    special = printed.hook_specific_output or _ForEvent()
    said, output = special.permission_decision or printed.decision, special.updated_tool_output
    return Answer(
        hook,
        verdict=_SYNONYMS.get(said, said),
        reason=special.permission_decision_reason or printed.reason or "",
        context=special.additional_context or "",
        message=printed.system_message or "",
        ends_turn="" if printed.goes_on else printed.stop_reason or "it gave no reason",
        new_input=special.updated_input,
        new_output=special.updated_mcp_tool_output if output is None else output,
    )


class Runner:
    def __init__(self, configuration: Configuration, *, skips_failures: bool) -> None:
        self.configuration, self.skips_failures = configuration, skips_failures
        self.given_up: set[str] = set()  # the hooks that failed, and that the user does without
        self._background: set[asyncio.Task[object]] = set()

    def hooks(self, ctx: Context, event: str) -> list[Hook]:
        hooks = [hook for hook in self.configuration.active() if hook.event == event]
        hooks = [hook for hook in hooks if not self._is_declined(ctx, hook)]
        if any(hook.file.document for hook in hooks):
            in_use = {None, *((document.path, document.guard_keys) for document in documents_in_use(ctx))}
            return [hook for hook in hooks if hook.file.document in in_use]
        return hooks

    def _is_declined(self, ctx: Context, hook: Hook) -> bool:
        awaited = hook.trust_request if hook.code else None
        return hook.identity in self.given_up or ctx.trust.is_refused(awaited)

    def matching(self, ctx: Context, event: str, *names: str) -> list[Hook]:
        return [hook for hook in self.hooks(ctx, event) if hook.matches(names)]

    async def run(
        self,
        ctx: Context,
        hooks: Sequence[Hook],
        fields: Mapping[str, Any] | Callable[[Hook], Mapping[str, Any]],
        env: Mapping[str, str] | None = None,
    ) -> list[Answer]:
        """Run equal hooks once, and return the answers of all but the `async` ones, in the files' order."""
        distinct: dict[object, Hook] = {}
        for hook in hooks:
            key = hook.command, hook.handler.kind, hook.file.provider == "codex", *hook.variables.values()
            distinct.setdefault(key, hook)
        waited_for = []
        for hook in distinct.values():
            running = self._run_one(ctx, hook, fields(hook) if callable(fields) else fields, env or {})
            if hook.handler.is_async:
                self.start(_send_context(ctx, running))
            else:
                waited_for.append(running)
        return await asyncio.gather(*waited_for)

    def start(self, work: Coroutine[Any, Any, object]) -> None:
        """Do work in the background, until the session ends."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def finish(self, ctx: Context) -> None:
        if self._background:
            _, late = await asyncio.wait(self._background, timeout=_GRACE_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
            if late:
                ctx.notify("a hook was still running in the background, and was stopped", "warning")

    async def _run_one(
        self, ctx: Context, hook: Hook, fields: Mapping[str, Any], env: Mapping[str, str]
    ) -> Answer:
        if cause := hook.why_it_cannot_run:
            return Answer(hook, failure=cause)
        event = {**_common_fields(ctx), "hook_event_name": hook.event, **fields}
        if hook.file.provider == "codex":
            event["model"] = (ctx.model or "").partition("/")[2]
        # Compact, as Claude Code writes it: scripts without jq match the text.
        text = json.dumps(event, ensure_ascii=False, separators=(",", ":"), default=str)
        if hook.handler.status_message:
            ctx.status(hook.handler.status_message)
        try:
            done = await ctx.run(
                hook.argv,
                Limits(hook.handler.timeout or EVENTS[hook.event], _OUTPUT_LIMIT, _OUTPUT_LIMIT),
                origin=origin_of(hook),
                cwd=hook.directory(ctx.cwd),
                env={**ctx.env, **self.configuration.env, **hook.variables, **env, "CUECARD_HOOK": "1"},
                merge_stderr=False,
                input=f"{ctx.redact(text)}\n".encode(errors="replace"),
                keep_strays=True,
            )
            answer = _read_answer(hook, done)
        except ToolError as error:
            answer = Answer(hook, failure=f"could not start: {start_failure(error)}.")
        finally:
            if hook.handler.status_message:
                ctx.status(None)
        if answer.failure:
            ctx.notify(as_notice(ctx, f"{hook.name} {answer.failure}"), "warning")
        if answer.message:
            ctx.notify(answer.message)
        return answer


def origin_of(hook: Hook) -> Origin:
    return "user" if hook.file.is_users else "project"


def as_notice(ctx: Context, text: str) -> str:
    line = " ".join(ctx.redact(ctx.shorten(text)).split())
    half = _NOTICE_LIMIT // 2
    return line if len(line) <= _NOTICE_LIMIT else f"{line[:half]} … {line[-half:]}"


def _for_model(ctx: Context, hook: Hook, text: str) -> Spans:
    """Put a hook's text under a heading that names the hook, and trace it to the hook's file."""
    if not text:
        return ()
    heading = wrapper(printable(f"From {ctx.shorten(hook.name)}:\n"))
    said = Span(_within_limit(ctx, text), "hook", printable(hook.file.path))
    return (heading, *escape_closing_tags([said]))


def contexts(ctx: Context, answers: Sequence[Answer]) -> Spans:
    return separated(_for_model(ctx, answer.hook, answer.context) for answer in answers)


def _within_limit(ctx: Context, text: str) -> str:
    """Keep the start and the end of a long text, and save the whole of it with the session."""
    if len(text := ctx.redact(text)) <= _TEXT_LIMIT:
        return text
    data = text.encode(errors="replace")
    write_private(saved := ctx.session.storage() / f"hook-{hashlib.sha256(data).hexdigest()[:12]}.txt", data)
    head, tail = text[: _TEXT_LIMIT * 2 // 3], text[-_TEXT_LIMIT // 4 :]
    left_out = len(text) - len(head) - len(tail)
    return f"{head}\n[{left_out:,} characters are left out. All are in {saved}]\n{tail}"


def ending(ctx: Context, answers: Sequence[Answer]) -> str:
    """Say why the turn must end, if a hook printed `"continue": false`."""
    first = next((each for each in answers if each.ends_turn), None)
    return f"{ctx.shorten(first.hook.name)} ended the turn: {first.ends_turn}" if first else ""


def objections(ctx: Context, answers: Sequence[Answer], verb: str, default: str) -> Spans:
    """Tell the user of the hooks that object to what is done. Return that, and all context, for the model."""
    texts = []
    for answer in (each for each in answers if each.verdict == "deny"):
        ctx.notify(as_notice(ctx, f"{answer.hook.name} {verb}: {answer.reason or default}"))
        texts.append(_for_model(ctx, answer.hook, answer.reason or default))
    return separated([*texts, contexts(ctx, answers)])


def failure_of(ctx: Context, answer: Answer) -> str:
    return as_notice(ctx, f"{answer.hook.name} {answer.failure}").rstrip(".")


def refusal(ctx: Context, answers: Sequence[Answer]) -> str:
    """Give the reasons of the hooks that block, each with its file and line."""
    return "\n".join(
        f"{ctx.shorten(each.hook.name)} says: {_within_limit(ctx, each.reason) or 'no.'}"
        for each in answers
        if each.verdict == "deny"
    )


async def _send_context(ctx: Context, running: Coroutine[Any, Any, Answer]) -> None:
    """Send an `async` hook's context to the model, and its reason too, since it is too late to block."""
    answer = await running
    text = "\n".join(filter(None, [answer.context, answer.reason if answer.verdict == "deny" else ""]))
    ctx.send(_for_model(ctx, answer.hook, text))


def _common_fields(ctx: Context) -> dict[str, str]:
    mode = "bypassPermissions" if ctx.approval_mode == "yolo" else "default"
    if "plan" in ctx.session.active_modes:
        mode = "plan"
    fields = {
        "session_id": ctx.session.id,
        "transcript_path": str(ctx.session.path or ""),
        "cwd": str(ctx.cwd),
        "permission_mode": mode,
    }
    if ctx.depth:
        fields |= {"agent_id": ctx.subagent, "agent_type": agent_names(ctx.subagent_kind)[0]}
    return fields
