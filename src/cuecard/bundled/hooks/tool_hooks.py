"""PreToolUse and PostToolUse."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from cuecard.base.files import printable, real
from cuecard.base.style import first_few
from cuecard.bundled.hooks import runner
from cuecard.bundled.hooks.hook import PERMISSION_REQUEST, Hook, claude_name, is_set_off
from cuecard.bundled.hooks.runner import Answer, Runner, as_notice, contexts
from cuecard.extension.context import Context
from cuecard.extension.decisions import ApprovalOption, Blocked, Decision, Rewrite
from cuecard.extension.events import AfterToolCall, CheckedCall
from cuecard.extension.results import Change
from cuecard.extension.rig import Rig
from cuecard.extension.services import EditHooks, PermissionRules
from cuecard.instructions.documents import separated, wrapper
from cuecard.instructions.spans import Spans
from cuecard.instructions.tool_names import from_claude_arguments, to_claude_arguments
from cuecard.workspace.effects import Effects

_NAMED_FILES = 10
_FAILED = "hook-failed"  # the code of a question about a call that a hook could not check


class ToolHooks:
    def __init__(self, running: Runner) -> None:
        self._runner = running
        self._rewriters: dict[tuple[str, str], Hook] = {}  # by conversation and call

    def register(self, rig: Rig) -> None:
        rig.on("before_tool_call", self._before, writes=False)
        rig.on("before_tool_call", self._after_rewrite, writes=False)
        rig.on("after_tool_call", self._after, writes=False)
        rig.approval_option(self._go_on_without)
        rig.provide(EditHooks, lambda: self)

    def would_run_before(self, ctx: Context, effects: Effects) -> bool:
        return any(is_set_off(hook, effects, ctx.dirs) for hook in self._runner.hooks(ctx, "PreToolUse"))

    def _go_on_without(self, ctx: Context, call: CheckedCall, why: Decision) -> ApprovalOption | None:
        if why.code != _FAILED:
            return None
        return ApprovalOption(runner.GIVE_UP, lambda: self._runner.given_up.add(why.scope))

    async def _before(self, ctx: Context, call: CheckedCall) -> Decision | Rewrite | None:
        self._rewriters.pop((ctx.subagent, call.tool_call_id), None)
        answers = await self._ask(ctx, call, self._hooks(ctx, "PreToolUse", call))
        for answer in answers:
            if answer.new_input is not None and answer.new_input != _input(ctx, call):
                args = from_claude_arguments(call.tool_name, answer.new_input)
                self._rewriters[ctx.subagent, call.tool_call_id] = answer.hook
                ctx.send(contexts(ctx, [answer]))
                ctx.notify(f"{ctx.shorten(answer.hook.name)} changed the call {_difference(call.args, args)}")
                return Rewrite(args, _decision(ctx, [answer]))
        ctx.send(contexts(ctx, answers))
        return _decision(ctx, answers)

    async def _after_rewrite(self, ctx: Context, call: CheckedCall) -> Decision | None:
        """Show a rewritten call to the other hooks, which have judged only the original."""
        if not (rewriter := self._rewriters.pop((ctx.subagent, call.tool_call_id), None)):
            return None
        others = [hook for hook in self._hooks(ctx, "PreToolUse", call) if hook.command != rewriter.command]
        answers = await self._ask(ctx, call, others)
        for answer in answers:
            if answer.new_input not in (None, _input(ctx, call)):
                answer.verdict = None if answer.verdict == "allow" else answer.verdict
                warning = f"{answer.hook.name} cannot change a call that another hook changed"
                ctx.notify(as_notice(ctx, warning), "warning")
        ctx.send(contexts(ctx, answers))
        return _decision(ctx, answers)

    async def _ask(self, ctx: Context, call: CheckedCall, hooks: Sequence[Hook]) -> list[Answer]:
        """Run PreToolUse hooks, and raise Blocked if one refuses."""
        answers = await self._runner.run(ctx, hooks, partial(_fields, ctx, call)) if hooks else []
        for answer in answers:
            if answer.new_input is not None and _is_codex_edit(answer.hook, call):
                answer.new_input, answer.failure = None, "rewrote a patch, which cuecard does not support"
            if self._runner.skips_failures:
                answer.failure = ""
        if why := runner.ending(ctx, answers):
            ctx.end_turn("blocked", why)
        if why := runner.refusal(ctx, answers) or why:
            ctx.send(contexts(ctx, answers))
            raise Blocked(why)
        return answers

    async def _after(self, ctx: Context, event: AfterToolCall) -> Spans:
        if event.is_error or not (hooks := self._hooks(ctx, "PostToolUse", event.call)):
            return ()

        def fields(hook: Hook) -> dict[str, Any]:
            given = _fields(ctx, event.call, hook)
            if hook.file.provider == "codex" and not event.call.effects.aliases:
                return given | {"tool_response": event.result.text}
            return given | {"tool_response": _response(given["tool_name"], given["tool_input"], event)}

        async with nullcontext(list[Change]()) if event.call.read_only else ctx.tracking() as changes:
            answers = await self._runner.run(ctx, hooks, fields)
        if why := runner.ending(ctx, answers):
            ctx.end_turn("blocked", why)
        for answer in answers:
            if answer.new_output is not None:
                ctx.replace_result(_text_of(answer.new_output) or "[No output.]")
        said = runner.objections(ctx, answers, "says", "It objects to this call, and gave no reason.")
        # The model's next edit must match the text as a formatter has left it.
        names = printable(first_few([ctx.shorten(change.path) for change in changes], _NAMED_FILES))
        return separated([said, (wrapper(f"A hook then changed {names}."),) if names else ()])

    def _hooks(self, ctx: Context, event: str, call: CheckedCall) -> list[Hook]:
        hooks = self._runner.hooks(ctx, event)
        if _patch_text(ctx) and call.effects is not ctx.parts[0].effects:  # Codex's hooks see it once, whole
            hooks = [hook for hook in hooks if hook.file.provider != "codex"]
        return [
            hook
            for hook in hooks
            if is_set_off(hook, call.effects, ctx.dirs)
            and (hook.handler.kind != PERMISSION_REQUEST or _claude_code_would_ask(ctx, call.effects))
        ]


def _claude_code_would_ask(ctx: Context, effects: Effects) -> bool:
    if ctx.approval_mode == "yolo" or effects.access == "read":
        return False
    decision = rules.judge(ctx, effects) if (rules := ctx.service(PermissionRules)) else None
    return not (decision and decision.verdict == "allow")


def _fields(ctx: Context, call: CheckedCall, hook: Hook) -> dict[str, Any]:
    """Describe a call as the hook's own tool would."""
    name, given = claude_name(call.effects), _input(ctx, call)
    if _is_codex_edit(hook, call):
        name, given = "apply_patch", {"command": _patch_text(ctx) or _as_patch(ctx, name, given)}
    elif hook.file.provider == "codex" and name == "Agent":
        name, given = "spawn_agent", {"message": given["prompt"], "agent_type": given["subagent_type"]}
    return {"tool_name": name, "tool_input": given, "tool_use_id": call.tool_call_id}


def _is_codex_edit(hook: Hook, call: CheckedCall) -> bool:
    return hook.file.provider == "codex" and call.tool_name in ("edit", "write")


def _patch_text(ctx: Context) -> str:
    """Return the patch that the model wrote, if its call is one."""
    if not (ctx.call and ctx.call.name == "apply_patch" and ctx.parts):
        return ""
    return next((text for text in ctx.call.arguments.values() if isinstance(text, str)), "")


def _as_patch(ctx: Context, name: str, given: dict[str, Any]) -> str:
    """Write an edit as the patch that Codex would have made."""

    def marked(sign: str, key: str) -> list[str]:
        return [sign + line for line in str(given.get(key) or "").splitlines()]

    path = os.path.relpath(given["file_path"], ctx.cwd)
    if name == "Write":
        lines = [f"*** Add File: {path}", *marked("+", "content")]
    else:
        lines = [f"*** Update File: {path}", "@@", *marked("-", "old_string"), *marked("+", "new_string")]
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def _input(ctx: Context, call: CheckedCall) -> dict[str, Any]:
    """Give a call's arguments as Claude Code's `tool_input`, with an absolute path."""
    match claude_name(call.effects):
        case "WebFetch":
            return {"url": call.effects.url}
        case "Skill":
            return {"skill": call.args["path"].removeprefix("skill://")}
    given = to_claude_arguments(call.tool_name, call.args)
    if "file_path" in given and "file_path" not in call.args and "://" not in str(given["file_path"]):
        path = call.paths[0] if call.paths else ctx.path(str(given["file_path"]))
        given["file_path"] = str(real(path.parent) / path.name if ".." in path.parts else path)
    return given


def _response(name: str, given: dict[str, Any], event: AfterToolCall) -> object:
    """Give a result as `tool_response`, with those of Claude Code's fields that we have."""
    text, path = event.result.text, given.get("file_path")
    match name:
        case "Bash":
            return {"stdout": text, "stderr": "", "interrupted": False, "isImage": False}
        case "Read":
            return {"type": "text", "file": {"filePath": path, "content": text}}
        case "Write":
            is_new = any(change.status == "added" for change in event.changes)
            kind = "create" if is_new else "update"
            return {"type": kind, "filePath": path, "content": given.get("content")}
        case "Edit":
            old, new = given.get("old_string"), given.get("new_string")
            return {"filePath": path, "oldString": old, "newString": new, "replaceAll": given["replace_all"]}
    parts = [{"type": "text", "text": text}]
    return parts if name.startswith("mcp__") else {"content": parts}


def _text_of(response: object) -> str:
    """Find the text in a hook's own version of `tool_response`."""
    match response:
        case str():
            return response
        case list():
            return "\n".join(filter(None, map(_text_of, response)))
        case dict():
            return _text_of([response.get(key) for key in ("stdout", "stderr", "file", "content", "text")])
    return ""


def _decision(ctx: Context, answers: Sequence[Answer]) -> Decision | None:
    for answer in sorted(answers, key=lambda answer: answer.verdict != "ask"):
        if answer.verdict == "ask":
            because = answer.reason and f" ({as_notice(ctx, answer.reason)})"
            reason = f"is one that {ctx.shorten(answer.hook.name)} asks about{because}"
            return Decision("ask", reason, "hook", remedy="in the terminal, or by changing that hook")
        if answer.failure:
            reason = f"was not checked: {runner.failure_of(ctx, answer)}"
            remedy = "with --skip-broken-guards"
            if not answer.hook.why_it_cannot_run:
                remedy = f"by mending that hook, or {remedy}"
            return Decision("ask", reason, _FAILED, answer.hook.identity, remedy)
    return Decision("allow") if any(answer.verdict == "allow" for answer in answers) else None


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str:
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    before, after = (
        ", ".join(f"{key}={args[key]!r:.500}" for key in keys if key in args) for args in (old, new)
    )
    return f"from {before or 'the defaults'} to {after or 'the defaults'}"
