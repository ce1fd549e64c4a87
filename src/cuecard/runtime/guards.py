"""Puts each part of a call to the settings, the policies and the hooks, and then to the user."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.callbacks import call, run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.base.files import real
from cuecard.base.paths import is_agent_or_git_file
from cuecard.base.redaction import hide_within
from cuecard.extension.decisions import (
    EDITS,
    Approval,
    ApprovalOption,
    Blocked,
    Choice,
    Decision,
    Question,
    Rewrite,
)
from cuecard.extension.events import ApprovalNeeded, CheckedCall
from cuecard.extension.results import FileChange, ToolError
from cuecard.instructions.sources import BROKEN_GUARD, condensed
from cuecard.runtime.conversation import Conversation, PendingCall

_BY_MODE = "mode"  # the code of a question that only `always-ask` raises


class Rewritten(Exception):
    """A hook has changed the call's arguments, so it must pass the guards again."""


async def require_working_guards(conversation: Conversation) -> None:
    """Raise ConfigError if a guard cannot be read, unless the user agrees to go on without it."""
    shared = conversation.shared
    if conversation.config.skip_broken_guards or not _broken_guards(conversation):
        return
    async with shared.asking:
        if not (faults := _broken_guards(conversation)):  # the answer came during the wait
            return
        detail = conversation.redact(conversation.shorten("\n".join(condensed(faults))))
        if not shared.asker:
            raise ConfigError(
                f"{'; '.join(detail.splitlines())}. Nothing runs while a guard cannot be read. "
                "Mend it, or go on without it by --skip-broken-guards."
            )
        choices = (Choice("yes", "Yes", "for this session"), Choice("no", "No", "stop, to mend it"))
        answer = await shared.asker(Question("A guard cannot be read. Go on without it?", choices, detail))
        if answer != "yes":
            raise ConfigError("stopped, since a guard cannot be read; mend it, then run /reload")
        shared.skipped_guards.update(faults)


def _broken_guards(conversation: Conversation) -> list[str]:
    broken = (each for each in list(conversation.registry.sources.values()) if each.code == BROKEN_GUARD)
    faults = [notice for source in broken for notice in source.notices]
    for find in conversation.bound(conversation.registry.broken_guard_finders):
        faults += find()
    return [fault for fault in dict.fromkeys(faults) if fault not in conversation.shared.skipped_guards]


async def refuse_denied(conversation: Conversation, pending: PendingCall) -> None:
    config = conversation.config
    for name in (pending.name, *(part.tool_name for part in pending.parts)):
        if config.tools.approval.get(name) == "deny":
            raise Blocked(f"the setting tools.approval.{name} is deny.")
    for part in pending.parts:
        for policy in config.registry.policies:
            with conversation.guarding("policy", owner := policy.owner):
                answer = await call(policy.item, conversation.context(owner, pending), part)
                _note(pending, part, _as_decision(answer, owner.name))
    try:
        await require_working_guards(conversation)  # the policies may have met a package's files just now
    except ConfigError as error:
        if conversation.shared.asker:  # or else the next step raises it
            conversation.ending = "blocked", str(error)
        raise Blocked(str(error)) from None


async def run_before_hooks(conversation: Conversation, pending: PendingCall) -> None:
    """Run the `before_tool_call` hooks. One that has rewritten this call is not asked again."""
    rewriters = [hook for hook, _ in pending.rewritten_by]
    for part in pending.parts:
        if pending.rewritten_by:  # only the last one has judged the present arguments
            _note(pending, part, pending.rewritten_by[-1][1])
        for hook in conversation.hooks(part.type):
            answer = None if hook in rewriters else await conversation.ask_guard(hook, part, pending)
            if isinstance(answer, Rewrite):
                if part is not pending.call:
                    raise Blocked("a hook rewrote one of this call's changes. Make each in its own call.")
                pending.args = answer.args
                pending.rewritten_by.append((hook, answer.decision))
                raise Rewritten
            _note(pending, part, answer if isinstance(answer, Decision) else None)


async def ask_user(conversation: Conversation, pending: PendingCall) -> None:
    """Return if the call may run, and raise Blocked if not."""
    shared = conversation.shared
    for part in pending.parts:
        reasons = _reasons_to_ask(conversation, pending, part)
        why = next((reason for reason in reasons if _always_key(part, reason) not in shared.always), None)
        if not why:
            continue
        reason = conversation.redact(why.reason)
        await conversation.emit(ApprovalNeeded(part, reason, why.code, shared.approver is not None))
        async with shared.asking:
            if _always_key(part, why) not in shared.always:  # it may have been given during the wait
                await _get_approval(conversation, pending, part, why)
        # A yes to `cat .env` is a wish to have it read. A yes to `source .env && make` is not.
        if part.read_only and why.code == "secret" and Path(why.scope) in map(real, part.effects.reads):
            conversation.config.secrets.show(Path(why.scope))


def _reasons_to_ask(
    conversation: Conversation, pending: PendingCall, part: CheckedCall
) -> Iterator[Decision]:
    """Yield every reason, the gravest first, since "always" answers only the one that was shown."""
    decisions = [decision for judged, decision in pending.decisions if judged is part]
    chosen = {conversation.config.tools.approval.get(name) for name in (pending.name, part.tool_name)}
    is_lifted = conversation.approval_mode == "yolo" or "allow" in chosen
    paths = part.paths if part.access != "exec" else ()
    if part.access == "write" and not is_lifted:
        for path in paths:
            if is_agent_or_git_file(path, conversation.config.dirs):
                yield Decision("ask", "changes an agent directory or .git", "agent-files", str(real(path)))
    yield from (decision for decision in decisions if decision.verdict == "ask")
    if "prompt" in chosen:
        yield Decision("ask", "is set to ask first", "setting", "*")
    allowing = {decision.code for decision in decisions if decision.verdict == "allow"}
    if is_lifted or allowing - {EDITS} or (allowing and not _may_guard_edits(conversation)):
        return
    if part.access == "exec":
        reason = "runs another program's code" if part.command is None else "runs a command"
        yield Decision("ask", reason, "exec", "*")
    yield from filter(None, (_outside(conversation, path, part.access) for path in paths))
    if conversation.approval_mode == "always-ask" and part.access == "write":
        yield Decision("ask", "changes something", _BY_MODE, "*")


def _may_guard_edits(conversation: Conversation) -> bool:
    """Say whether a user's extension judges calls. It may stop `edit` and know nothing of `sed -i`."""
    owners = [policy.owner for policy in conversation.registry.policies]
    owners += (hook.owner for hook in conversation.hooks("before_tool_call"))
    return not all(owner.bundled for owner in owners)


def _outside(conversation: Conversation, path: Path, access: str) -> Decision | None:
    dirs, target = conversation.config.dirs, real(path)
    if dirs.work_dir_of(target) or (access == "read" and conversation.shared.scratch.holds_output(target)):
        return None
    folder = str(target if target.is_dir() else target.parent)
    if dirs.project is None:
        return Decision("ask", "names a path, and the home directory is not a project", "outside", folder)
    return Decision("ask", "names a path outside the project", "outside", folder)


async def _get_approval(
    conversation: Conversation, pending: PendingCall, part: CheckedCall, why: Decision
) -> None:
    """Return once the user has approved the very change that will be made. Raise Blocked if not."""
    shared = conversation.shared
    if not shared.approver:
        remedy = why.remedy or f"with {shared.how_to_allow}, or with tools.approval.{part.tool_name}: allow"
        raise Blocked(
            f"this call {why.reason}, which needs the user's approval, and nobody can be asked here. "
            f"The user can allow it {remedy}."
        )
    tool = conversation.registry.tools.get(part.tool_name, pending.tool)
    options = _options(conversation, pending, part, why)
    redact = partial(conversation.redact, pending=pending)
    approval = Approval(
        part.tool_name,
        hide_within(part.args, redact),
        redact(why.reason),
        part.tool_call_id,
        change=await _preview(part, why, redact),
        subagent=conversation.thread.name,
        code=why.code,
        command=part.command and redact(part.command),
        title=redact(tool.title(part.args)) if tool.title else "",
        kind=part.kind,
        options=tuple(option.choice for option in options.values()),
    )
    while True:
        answer = await shared.approver(approval)
        if not answer.allow:
            raise Blocked(f"the user said no: {answer.reason}" if answer.reason else "the user said no.")
        if (picked := options.get(answer.option or "")) and picked.apply:
            await call(picked.apply)
        if (change := await _preview(part, why, redact)) == approval.change:
            return
        approval = replace(
            approval, change=change, reason="edits a file that changed while you were being asked"
        )


def _options(
    conversation: Conversation, pending: PendingCall, part: CheckedCall, why: Decision
) -> dict[str, ApprovalOption]:
    """List the ways to say yes for more than this call, by their values."""
    key = _always_key(part, why)
    scope = "" if key[2] == "*" else f": {key[2]}"
    always = Choice("always", "Always", f"in this session, when {part.tool_name} {why.reason}{scope}")
    options = {"always": ApprovalOption(always, lambda: conversation.shared.always.add(key))}
    for offer in conversation.bound(conversation.registry.approval_options, pending):
        if option := offer(part, why):
            options[option.choice.value] = option
    return {value: option for value, option in options.items() if option.apply}


def _always_key(part: CheckedCall, why: Decision) -> tuple[str, str, str]:
    scope = why.scope or part.command or ", ".join(map(str, part.paths)) or "*"
    return part.tool_name, why.code, scope


async def _preview(part: CheckedCall, why: Decision, redact: Callable[[str], str]) -> FileChange | None:
    try:
        change = await run_in_thread(part.preview) if part.preview else None
    except ToolError:
        # The error may quote the file, so the model gets it unasked only where it could read the file.
        if why.code == _BY_MODE:
            raise
        return None
    if not change:
        return None
    shown = change.redacted(redact)
    await run_in_thread(lambda: shown.diff)  # it is cached, so no host works it out on the loop
    return shown


def _as_decision(answer: object, name: str) -> Decision | None:
    match answer:
        case None | Decision():
            return answer
        case "allow":
            return Decision("allow")
        case "ask":
            return Decision("ask", f"is one that the extension {name} asks about")
        case "deny":
            return Decision("deny", f"the extension {name} denies this call.")
    raise TypeError(f'a policy must return "allow", "ask", "deny" or None, not {answer!r}')


def _note(pending: PendingCall, part: CheckedCall, decision: Decision | None) -> None:
    if decision and decision.verdict == "deny":
        raise Blocked(decision.reason)
    if decision:
        pending.decisions.append((part, decision))
