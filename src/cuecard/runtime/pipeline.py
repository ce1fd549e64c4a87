"""The one path of every tool call, whether the tool is bundled, an extension's or an MCP server's.

`process` lists the steps. The functions below it stand in the order in which a call meets them.
"""

import asyncio
import copy
import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cuecard.base.callbacks import FAILURES, call, describe, run_in_thread, uninterrupted
from cuecard.base.capture import Finished
from cuecard.base.files import Unreadable, inside, printable, read_text, real
from cuecard.base.processes import HURRIED_GRACE_SECONDS
from cuecard.base.redaction import HIDDEN_KEY, hide_within
from cuecard.base.writing import Scratch
from cuecard.extension.decisions import Blocked, SubCall
from cuecard.extension.events import AfterToolCall, CheckedCall, ToolExecutionStart
from cuecard.extension.results import Change, Output, RefusedCall, ToolError, traces_of
from cuecard.extension.services import Tracker
from cuecard.extension.tools import Arguments, Tool
from cuecard.instructions.catalog import Governed
from cuecard.instructions.documents import wrapper
from cuecard.instructions.formats import may_be_instructions
from cuecard.instructions.spans import Span, Spans, joined
from cuecard.models.messages import Image, Text, ToolCall, ToolResult, Trace
from cuecard.runtime.conversation import Conversation, PendingCall
from cuecard.runtime.delivery import Arrival, Holds, is_new
from cuecard.runtime.guards import Rewritten, ask_user, refuse_denied, run_before_hooks
from cuecard.sessions.entries import SessionError
from cuecard.workspace.effects import Effects

HELD = "Held: this call did not run. Read the instructions that follow, then decide whether to make it again."
_STOPPED = "[Interrupted: the user stopped it here. It has run in part, so check before repeating it.]"
_MAX_ADDITION = 10_000  # characters from one hook
_QUICK_DIFF = 20_000  # characters of a file; a longer one is compared in a thread
_STORED_DIFF = 20_000  # characters
_FEW_PATHS = 8  # for more, the search for their instructions is worth a thread
# Such as `path`, `filePath`, `relative_path`, `files` and `outputDir`.
_PATH_ARGUMENT = re.compile(
    r"(?:.*[_-]|.*[a-z](?=[A-Z]))?(?i:(?:file|dir)?(?:path|file|filename|dir|folder)s?|director(?:y|ies))"
    r"|source|destination|src|dest|dst"
)


class Held(Exception):
    """A call must wait until the model has read the instructions that govern it."""


def receive(conversation: Conversation, request: ToolCall, holds: Holds | None = None) -> PendingCall:
    """Resolve aliases of the tool's and the arguments' names. The call is not checked yet."""
    name, args, tools = request.name, request.arguments, conversation.offered_tools
    for normalizer in conversation.registry.normalizers:
        name, args = normalizer.item(name, args, tools)
    return PendingCall(request, name, args, holds, tools.get(name))  # type: ignore[arg-type]


async def process(conversation: Conversation, pending: PendingCall) -> Output:
    """Take a call to its result. The caller then records it, and only then announces it."""
    steps = (
        _validate,
        _describe,
        _protect_hidden_values,
        refuse_denied,
        _hold_for_instructions,
        run_before_hooks,
        ask_user,
        _run_and_find_changes,
        _learn_secrets,
        _run_after_hooks,
        _find_instructions_for_changes,
    )
    try:
        for step in steps:
            await call(step, conversation, pending)
    except asyncio.CancelledError:
        if pending.output.status == "interrupted":
            await _finish_stopped(conversation, pending)
        raise
    except Rewritten:
        return await process(conversation, pending)
    except FAILURES as error:
        pending.output = _failure(pending, error)
        if isinstance(error, Blocked):
            args, reason = conversation.shown_args(pending), conversation.redact(str(error))
            conversation.shared.refused.append(RefusedCall(pending.name, args, reason))
    return await _redact_and_truncate(conversation, pending)


async def authorize(conversation: Conversation, pending: PendingCall, parts: Sequence[SubCall]) -> None:
    """Pass changes that a running tool has worked out through the steps that come before a run."""
    checked = [_checked_part(conversation, pending, part) for part in parts]
    inner = replace(pending, parts=checked, rewritten_by=[])
    for step in (refuse_denied, _hold_for_instructions, run_before_hooks, ask_user):
        await step(conversation, inner)
    pending.parts = checked


def checked_parts(conversation: Conversation, request: ToolCall) -> list[CheckedCall]:
    """Return a call as guards would see it, or as it was made if it is not valid."""
    pending = receive(conversation, request)
    try:
        _validate(conversation, pending)
        _describe(conversation, pending)
    except FAILURES:
        effects = Effects(pending.name, pending.args, "read", conversation.config.dirs.cwd, {})
        return [CheckedCall(request.id, pending.name, pending.args, effects)]
    return pending.parts


def start_event(conversation: Conversation, pending: PendingCall) -> ToolExecutionStart:
    tool, title = pending.tool, ""
    with suppress(*FAILURES):  # its arguments may be anything
        title = str(tool.title(pending.args)) if tool and tool.title else ""
    title = title or ", ".join(f"{name}={value!r}" for name, value in pending.args.items())
    title, kind = conversation.redact(title)[:2000], tool.kind if tool else "other"
    return ToolExecutionStart(pending.request.id, pending.name, pending.args, title, kind)


# Before the run


def _validate(conversation: Conversation, pending: PendingCall) -> None:
    if not pending.tool:
        names = ", ".join(conversation.offered_tools) or "none"
        raise ToolError(f"There is no tool named {pending.name!r}. The tools are: {names}.")
    if (malformed := pending.request.malformed) is not None:
        raise ToolError(f"The arguments are not a JSON object, so the call did not run: {malformed[:200]}")
    pending.args = pending.tool.check(pending.args)


def _describe(conversation: Conversation, pending: PendingCall) -> None:
    """Work out what the call does, and the parts that guards will judge."""
    tool = pending.tool
    pending.call = _checked(conversation, pending, tool, pending.args)
    parts = tool.parts(conversation.context(tool.owner, pending), pending.args) if tool.parts else None
    if parts is None:
        pending.parts = [pending.call]
    else:
        pending.parts = [_checked_part(conversation, pending, part) for part in parts]


def _checked_part(conversation: Conversation, pending: PendingCall, part: SubCall) -> CheckedCall:
    if not (tool := conversation.allowed_tools.get(part.tool_name)):
        raise ToolError(f"This call needs the tool {part.tool_name}, which is not allowed here.")
    checked = _checked(conversation, pending, tool, part.args)
    return replace(checked, preview=part.preview or checked.preview)


def _checked(conversation: Conversation, pending: PendingCall, tool: Tool, args: Arguments) -> CheckedCall:
    ctx = conversation.context(tool.owner, pending)
    named = tool.paths(ctx, args) if tool.paths else _named_like_paths(args)
    command = tool.command_in(args)
    effects = Effects(
        tool.spec.name,
        args,
        tool.access,
        ctx.cwd,
        ctx.env,
        paths=[ctx.cwd / name if isinstance(name, Path) else ctx.path(name) for name in named],
        declares_paths=tool.paths is not None,
        command=command,
        read_only=tool.read_only(ctx, args) if tool.read_only else None,
        is_edit=tool.is_edit,
        aliases=tool.aliases,
        in_sandbox_mode=ctx.approval_mode == "sandbox" and tool.is_confinable and command is not None,
    )
    preview = partial(tool.preview, ctx, args) if tool.preview else None
    return CheckedCall(pending.request.id, tool.spec.name, args, effects, tool.kind, preview)


def _named_like_paths(value: object, is_path: bool = False) -> Iterator[str]:
    """Find the paths of a tool that declares none, by the names of its arguments."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _named_like_paths(item, bool(_PATH_ARGUMENT.fullmatch(str(name)[-80:])))
    elif isinstance(value, list):
        for item in value:
            yield from _named_like_paths(item, is_path)
    elif isinstance(value, Path):
        yield str(value)
    elif is_path and isinstance(value, str) and value and "\0" not in value and len(value) < 4096:
        yield value.removeprefix("file://")


def _protect_hidden_values(conversation: Conversation, pending: PendingCall) -> None:
    """Refuse a call that could write the marker to a file. Even a new file may later replace the real one."""
    if HIDDEN_KEY not in str(pending.args) or pending.call.read_only:
        return
    paths = [path for part in pending.parts for path in part.paths]
    is_refused = bool(paths) or any(part.command for part in pending.parts)
    for path in paths:
        with suppress(Unreadable):
            text = read_text(path).text
            if conversation.redact(text, pending).count(HIDDEN_KEY) > text.count(HIDDEN_KEY):
                is_refused = True
                break
            if HIDDEN_KEY in text:  # those very words, as a manual may have them
                is_refused = False
    if is_refused:
        raise ToolError(
            f"Where you see {HIDDEN_KEY}, the real text holds a key, so keep the marker out of the call. "
            "Edit only the other parts of a file, and copy one with `cp`."
        )


async def _hold_for_instructions(conversation: Conversation, pending: PendingCall) -> None:
    """Raise Held if the call can change something, and it or an earlier one lacks its instructions."""
    if not (holds := pending.holds):
        return
    writes = [part for part in pending.parts if not part.read_only]
    paths = [path for part in pending.parts for path in part.paths]
    # Commands name the working directory and its parents in passing, so only other folders count.
    folders = [
        path
        for part in writes
        for path in part.paths
        if os.path.isdir(path) and not inside(conversation.config.dirs.cwd, real(path))
    ]
    missing = await _missing_instructions(conversation, holds, paths, folders)
    for item in missing:
        via = printable(item.paths[0])
        if item.paths[0] in folders:
            via += "/"  # it stands for every file in that folder
        holds.arrivals.setdefault(item.document.path, Arrival(item.document, via))
    if writes and (missing or holds.is_holding):
        holds.is_holding = True
        raise Held


async def _missing_instructions(
    conversation: Conversation, holds: Holds, paths: Sequence[Path], folders: Sequence[Path] = ()
) -> list[Governed]:
    if not paths:
        return []
    search = partial(conversation.instructions.governing_each, dict.fromkeys(paths), folders)
    governing = await run_in_thread(search) if folders or len(paths) > _FEW_PATHS else search()
    for notice in governing.notices:
        conversation.warn_once(notice, "instructions")
    return [item for item in governing.items if is_new(item.document, holds.seen)]


# The run, and what it changes


async def _run_and_find_changes(conversation: Conversation, pending: PendingCall) -> None:
    """Run the tool. Its changes are known from its own report if it gives one, or else by comparing."""
    is_compared = not (pending.call.read_only or pending.tool.reports_changes)
    tracker = conversation.registry.services.get(Tracker)
    async with tracking(conversation, pending, pending.call) if is_compared else nullcontext():
        # Only now, since the tracker has just seen every file.
        list_files = tracker.item().list_files if tracker and is_compared else None
        pending.awaits_search = conversation.config.secrets.search_for(pending.call.effects, list_files)
        await _run(conversation, pending)
    if (changes := pending.output.changes) and tracker:
        ctx = conversation.context(tracker.owner, pending)
        await uninterrupted(tracker.item().record(ctx, pending.call, changes))
    pending.changes += changes
    # Ignored and untracked files are in no comparison, so the paths that were named count too.
    named = map(real, pending.call.paths) if is_compared else ()
    _note_instruction_edits(conversation, [*(change.path for change in changes), *named])


async def _run(conversation: Conversation, pending: PendingCall) -> None:
    ctx = conversation.context(pending.tool.owner, pending)
    try:
        # With a copy, no tool can change the call that is on record.
        pending.output = await pending.tool.run(ctx, copy.deepcopy(pending.args))
    except (Held, Blocked):  # from `authorize`, so nothing has run
        raise
    except FAILURES as error:
        pending.output = _failure(pending, error)


@asynccontextmanager
async def tracking(
    conversation: Conversation, pending: PendingCall | None, call: CheckedCall | None
) -> AsyncIterator[list[Change]]:
    """Compare the project before and after a block. `call` is None for a hook or a check."""
    changes: list[Change] = []
    if not (tracker := conversation.registry.services.get(Tracker)):
        yield changes
        return
    ctx = conversation.context(tracker.owner, pending)

    async def compare() -> None:
        changes.extend(await tracker.item().after(ctx, call, mark))
        if pending:
            pending.changes += changes
        _note_instruction_edits(conversation, [change.path for change in changes])

    mark = await tracker.item().before(ctx, call)
    try:
        yield changes
    finally:
        await uninterrupted(compare())


def _note_instruction_edits(conversation: Conversation, paths: Sequence[Path]) -> None:
    if paths:
        known = {source.path for source in conversation.instructions.sources}
        if any(path in known or may_be_instructions(path) for path in map(str, paths)):
            conversation.shared.instruction_edits += 1  # every conversation then reads the files again


# After the run


async def _learn_secrets(conversation: Conversation, pending: PendingCall) -> None:
    """Read what the call may have put into files of credentials, before its result goes anywhere."""
    secrets, output = conversation.config.secrets, pending.output
    if not (pending.call.read_only or pending.tool.is_edit):  # an edit writes only what the model knows
        secrets.look([*pending.call.paths, *(change.path for change in pending.changes)])
    if pending.awaits_search:
        await secrets.finish_search(output.text.removesuffix(output.footer))


async def _run_after_hooks(conversation: Conversation, pending: PendingCall) -> None:
    for hook in conversation.hooks("after_tool_call"):
        may_write = hook.writes and not all(part.read_only for part in pending.parts)
        async with tracking(conversation, pending, None) if may_write else nullcontext():
            for part in pending.parts:
                if spans := await conversation.collect(hook, _after_event(pending, part), pending):
                    pending.additions.append(spans)


def _after_event(pending: PendingCall, part: CheckedCall) -> AfterToolCall:
    """Give each part of a call the changes to its own files, and the last part also the rest."""
    changes = pending.changes
    if len(pending.parts) > 1:
        own, is_last = {real(path) for path in part.paths}, part is pending.parts[-1]
        named = {real(path) for each in pending.parts for path in each.paths} if is_last else own
        changes = [each for each in changes if each.path in own or (is_last and each.path not in named)]
    return AfterToolCall(part, pending.output, tuple(changes))


async def _find_instructions_for_changes(conversation: Conversation, pending: PendingCall) -> None:
    """Note the instructions for files that the call has changed without naming them."""
    if not (holds := pending.holds):
        return
    named = {path for part in pending.parts for path in part.paths if not os.path.isdir(path)}
    changed = [each.path for each in pending.changes if each.path not in named]
    for item in await _missing_instructions(conversation, holds, changed):
        names = tuple(map(conversation.shorten, item.paths))
        holds.arrivals.setdefault(item.document.path, Arrival(item.document, printable(item.paths[0]), names))


def _failure(pending: PendingCall, error: BaseException) -> Output:
    match error:
        case SessionError():
            raise error
        case Held():
            return Output.of(HELD, is_error=True, status="held")
        case Blocked():
            return Output.of(f"Refused: {error}", is_error=True, status="refused")
        case ToolError():
            return Output.of(str(error), is_error=True)
    cause = describe(error, pending.tool.owner.path if pending.tool else None)
    return Output.of(f"{pending.name} failed: {cause}", is_error=True)


# The result


async def _redact_and_truncate(conversation: Conversation, pending: PendingCall) -> Output:
    """Hide keys before cutting, so that no cut leaves half of one."""
    limit, scratch = conversation.result_limit, conversation.shared.scratch
    if pending.tool and pending.tool.max_chars:
        limit = min(limit, pending.tool.max_chars)
    output = _truncated(_redacted(conversation, pending), limit, scratch)
    if sum(len(each.before or "") + len(each.after) for each in output.diffs) > _QUICK_DIFF:
        await run_in_thread(lambda: [each.diff for each in output.diffs])
    additions = (_fitted(spans, min(limit, _MAX_ADDITION), scratch) for spans in pending.additions)
    return _with_additions(output, list(dict.fromkeys(additions)))


def keep_printed(pending: PendingCall, done: Finished) -> None:
    """Make the result of a call whose command the user has stopped."""
    if text := done.text.removesuffix("\n"):
        sizes = {"lines": done.lines, "omitted": done.omitted, "saved": done.saved}
        pending.output = Output.of_lines([text], _STOPPED, is_error=True, status="interrupted", **sizes)


async def _finish_stopped(conversation: Conversation, pending: PendingCall) -> None:
    """Pass a stopped command's output by the user's own hooks, which may hide a part, if they are quick."""
    with suppress(TimeoutError):
        async with asyncio.timeout(HURRIED_GRACE_SECONDS):
            for hook in conversation.hooks("after_tool_call"):
                if not hook.owner.bundled:
                    await conversation.collect(hook, _after_event(pending, pending.call), pending)
        output = await _redact_and_truncate(conversation, pending)
        pending.output_if_stopped = replace(output, status="interrupted")


def _redacted(conversation: Conversation, pending: PendingCall) -> Output:
    output, redact = pending.output, partial(conversation.redact, pending=pending)
    content = tuple(Text(redact(part.text)) if isinstance(part, Text) else part for part in output.content)
    traces = output.traces if content == output.content else ()
    drawn = {name: getattr(output, name) for name in ("summary", "footer", "ending", "details")}
    diffs = tuple(change.redacted(redact) for change in output.diffs)
    return replace(output, content=content, traces=traces, diffs=diffs, **hide_within(drawn, redact))


def _fitted(spans: Spans, limit: int, scratch: Scratch) -> Spans:
    if len(text := joined(spans)) <= limit:
        return spans
    cut = without_middle(text, limit, saved=scratch.save_output(text))
    return (Span(cut, spans[0].source, spans[0].path),)


def _truncated(output: Output, limit: int, scratch: Scratch) -> Output:
    """Keep the start and the end of a long result, and say where the whole of it is."""
    text = output.text
    if output.delivers or (len(text) <= limit and not output.omitted):
        return output
    saved = output.saved if output.omitted else scratch.save_output(text)
    images = (part for part in output.content if isinstance(part, Image))
    content = (Text(without_middle(text, limit, output.omitted, saved)), *images)
    return replace(output, content=content, traces=())


def without_middle(text: str, limit: int, omitted: int = 0, saved: Path | None = None) -> str:
    """Cut a text at line ends to about `limit`. Most is kept from the end, where a failure is told."""
    where = f" To see them, read or grep {saved}" if saved else ""
    room = max(min(limit, len(text) // 2 if omitted else limit) - len(where) - 50, 8)
    head, tail = text[: room // 4], text[room // 4 - room :]
    head = head[: head.rfind("\n") + 1] or head
    if (start := tail.find("\n") + 1) < len(tail) // 2:
        tail = tail[start:]
    left_out = omitted + len(text[len(head) : len(text) - len(tail)].encode(errors="replace"))
    return f"{head}\n[{left_out:,} bytes are left out here.{where}]\n{tail}"


def _with_additions(output: Output, additions: Sequence[Spans]) -> Output:
    """Put hooks' text after a tool's own, each part traced to where it came from."""
    if not additions:
        return output
    spans: list[Span] = [span for addition in additions for span in (wrapper("\n\n"), *addition)]
    images = (part for part in output.content if isinstance(part, Image))
    traces = (*(output.traces or (Trace(len(output.text), "tool"),)), *traces_of(spans))
    return replace(output, content=(Text(output.text + joined(spans)), *images), traces=traces)


def message_of(call: ToolCall, output: Output) -> ToolResult:
    """Make the message for a result, with what a host needs to draw it again."""
    drawn = {name: getattr(output, name) for name in ("summary", "status", "footer", "ending")}
    details: dict[str, Any] = {name: value for name, value in drawn.items() if value} | output.details
    if output.lines > output.text.count("\n") + 1:
        details["lines"] = output.lines
    diffs = [{"path": each.path, "diff": each.diff} for each in output.diffs]
    if diffs and sum(len(each["diff"]) for each in diffs) <= _STORED_DIFF:
        details["diffs"] = diffs
    return ToolResult(
        call.id,
        call.name,
        output.content,
        output.is_error,
        details,
        traces=output.traces,
        delivers=output.delivers,
    )
