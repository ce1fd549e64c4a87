"""Registers the feature. All else is imported when it is first needed."""

from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec import Struct

from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import real
from cuecard.base.git import Git, GitError
from cuecard.bundled.changes import NOTE, STEERING, TRACKED_SINCE
from cuecard.extension import events
from cuecard.extension.context import Context
from cuecard.extension.decisions import Decision
from cuecard.extension.inspection import Diagnosis, Table
from cuecard.extension.rig import Rig
from cuecard.extension.services import Changes, Tracker
from cuecard.models.messages import AssistantMessage, is_typed
from cuecard.sessions.reader import SessionReader
from cuecard.sessions.store import storage_of
from cuecard.workspace.effects import Effects

if TYPE_CHECKING:
    from cuecard.bundled.changes.tracker import ChangeTracker

_COMMANDS = {
    "changes": "Show what this session has changed: /changes [TURN]",
    "undo": "Take back the last turn, both its files and its messages",
    "redo": "Restore what the last /undo or /rewind took back",
    "recover": "Bring back the files that an undo removed, even after new turns: /recover [N]",
    "rewind": "Go back to before an earlier turn: /rewind [TURN] [files|chat]",
    "fork": "Continue in a new session, from here or from before a turn: /fork [TURN]",
}


class Settings(Struct, frozen=True):
    watch: bool = True


def setup(rig: Rig) -> None:
    settings = rig.settings("changes", Settings)

    @cache
    def tracker() -> "ChangeTracker":
        from cuecard.bundled.changes.tracker import ChangeTracker

        return ChangeTracker(watch=settings.watch)

    async def begin(ctx: Context, event: events.AgentStart) -> None:
        if ctx.subagent:
            return
        log = ctx.session.path
        if tracker.cache_info().currsize or (log and storage_of(log).joinpath("changes/earlier").exists()):
            await tracker().begin_turn(ctx)
        if rig.run_info.host.interactive:
            tracker().prepare_soon(ctx)

    def begin_unattended(ctx: Context, event: events.MessageStart) -> None:
        # A run in which commands need approval seldom makes one, so its first look waits for a write.
        is_reply = isinstance(event.message, AssistantMessage)
        if is_reply and ctx.approval_mode in ("yolo", "sandbox") and not ctx.subagent:
            tracker().prepare_soon(ctx)

    async def judge(ctx: Context, call: events.CheckedCall) -> Decision | None:
        if call.command is None or ctx.approval_mode == "yolo" or call.read_only:
            return None
        return await _ask_without_copy(ctx, tracker(), call.effects)

    async def sum_up(ctx: Context, event: events.AgentEnd) -> None:
        if tracker.cache_info().currsize and not ctx.subagent:
            await tracker().catch_up(ctx)
            if rig.run_info.host.in_terminal:
                from cuecard.bundled.changes import commands

                await commands.announce_turn(ctx, tracker())

    def save_turns(ctx: Context, event: events.BeforeCompaction) -> None:
        if not ctx.subagent:  # their messages are about to go, and later turns must keep their numbers
            tracker().save(ctx)

    async def close(ctx: Context, event: events.SessionEnd) -> None:
        if tracker.cache_info().currsize:
            await tracker().close(ctx)

    async def command(name: str, ctx: Context, args: str) -> events.CommandOutput | str:
        from cuecard.bundled.changes import commands

        return await commands.run(name, ctx, tracker(), args)

    rig.provide(Tracker, tracker)
    rig.provide(Changes, tracker)
    rig.policy(judge)
    rig.report(_report)
    rig.diagnose(_diagnose)
    _record_turn_starts(rig)
    rig.on("agent_start", begin)
    rig.on("message_start", begin_unattended)
    rig.on("agent_end", sum_up)
    rig.on("before_compaction", save_turns)
    rig.on("session_forked", lambda ctx, event: tracker().inherit(ctx, event.storage))
    rig.on("session_end", close)
    for name, summary in _COMMANDS.items():
        rig.command(name, partial(command, name), summary, shortcut="Esc Esc" if name == "rewind" else "")


async def _ask_without_copy(ctx: Context, tracker: "ChangeTracker", effects: Effects) -> Decision | None:
    """Ask before a command that destroys what is not kept, whatever allows it otherwise."""
    destroyed = await run_in_thread(lambda: list(effects.destroys))
    if effects.is_confined and not all(ctx.dirs.work_dir_of(real(path)) for path in effects.writes):
        destroyed += effects.deletes  # what is moved to the sandbox's temporary folder goes with it
    if not destroyed and not effects.is_confined:
        return None
    remedy = "in the terminal, or with --auto-approve"
    if losses := await tracker.losses(ctx, effects, destroyed):
        path, why = losses[0]
        more = f" and {len(losses) - 1:,} more" if losses[1:] else ""
        reason = f"destroys what /undo cannot bring back: {ctx.shorten(path)} ({ctx.shorten(why)}){more}"
        return Decision("ask", reason, "no-copy", remedy=remedy)
    if effects.is_confined and tracker.problem:
        reason = f"cannot be undone, as {ctx.shorten(tracker.problem)}"
        return Decision("ask", reason, "no-copy", remedy=remedy)
    return None


def _record_turn_starts(rig: Rig) -> None:
    """Record which of the user's messages start a turn, since the messages themselves do not say."""
    is_in_turn = False

    def on_start(ctx: Context, event: events.AgentStart) -> None:
        nonlocal is_in_turn
        if not ctx.subagent:
            is_in_turn = False
            if note := ctx.state.pop(NOTE, None):
                ctx.send(note)

    def on_message(ctx: Context, event: events.MessageEnd) -> None:
        nonlocal is_in_turn
        message = event.message
        if ctx.subagent:
            return
        if isinstance(message, AssistantMessage):
            is_in_turn = bool(message.calls)
        elif is_typed(message):
            if is_in_turn:
                ctx.state[STEERING] = [*ctx.state.get(STEERING, ()), message.timestamp]
            ctx.state.setdefault(TRACKED_SINCE, message.timestamp)
            is_in_turn = True

    rig.on("agent_start", on_start)
    rig.on("message_end", on_message)


def _diagnose(ctx: Context) -> Diagnosis:
    try:
        return Diagnosis("git", "ok", Git(ctx.cwd).text("--version"))
    except GitError as error:
        fix = "Install git, or what commands change cannot be undone."
        return Diagnosis("git", "warning", str(error), fix)


def _report(ctx: Context, session: SessionReader | None) -> Table | None:
    from cuecard.bundled.changes.views import report_table

    return report_table(ctx, session) if session else None
