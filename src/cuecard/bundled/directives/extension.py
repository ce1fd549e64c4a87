"""Registers the feature. Until an instruction file holds a directive, nothing more is imported."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.base.files import MIB, Unreadable, read_bytes
from cuecard.bundled.directives import KEPT, DirectiveSettings, kept_file, with_imports
from cuecard.extension import events
from cuecard.extension.context import Context
from cuecard.extension.decisions import Decision
from cuecard.extension.inspection import CheckRequest, Problem, Table, WhyRequest
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.documents import may_hold_directives
from cuecard.instructions.formats import may_be_instructions
from cuecard.instructions.sources import FAILED, TrustRequest
from cuecard.models.messages import AssistantMessage, text_of
from cuecard.sessions.reader import SessionReader
from cuecard.workspace.change import Change

if TYPE_CHECKING:
    from cuecard.bundled.directives.session import SessionDirectives

_MAX_SEARCHED = 32 * MIB


def setup(rig: Rig) -> None:
    handlers, settings = _Events(rig.run_info), rig.settings("directives", DirectiveSettings)
    rig.provide(DirectiveSettings, lambda: settings)
    rig.find_broken_guards(handlers.faults)
    rig.policy(handlers.judge)
    rig.on("session_start", handlers.start)
    rig.on("reloaded", _let_go)
    rig.on("agent_start", handlers.begin_turn)
    rig.on("agent_end", handlers.after_turn)
    rig.on("turn_end", handlers.after_step)
    rig.on("message_start", handlers.before_message)
    rig.on("after_tool_call", handlers.after_call, writes=False)
    rig.on("before_stop", handlers.before_stop, writes=False)
    rig.command("rules", handlers.rules)
    rig.command("enforce", _enforce)
    rig.find_trust(_trust_requests)
    rig.check(_check)
    rig.explain(_explain)
    rig.report(_report)


def _let_go(ctx: Context, event: object) -> None:
    """Take a reload for the user's yes to the removals that they have been warned of."""
    ctx.state.pop(KEPT, None)
    if (path := kept_file(ctx.dirs)) and path.exists():
        path.unlink()


class _Events:
    """Passes events on to a SessionDirectives, which it makes once there may be something to enforce."""

    def __init__(self, run_info: RunInfo) -> None:
        self._run_info = run_info
        self._directives: SessionDirectives | None = None
        self._is_new_turn = True
        self._has_read_files = False  # a turn reads them before it adds its first message
        self._delivered: set[str] = set()
        self._unreadable: list[str] = []

    def start(self, ctx: Context, event: events.SessionStart) -> None:
        self._directives, self._delivered = None, set()

    def begin_turn(self, ctx: Context, event: events.AgentStart) -> None:
        self._is_new_turn |= not ctx.depth

    def before_message(self, ctx: Context, event: events.MessageStart) -> None:
        self._has_read_files |= not ctx.depth
        if isinstance(event.message, AssistantMessage):
            self._look_for_new(ctx)

    def faults(self, ctx: Context) -> list[str]:
        if not self._has_read_files:  # what is known is the last turn's, and may have been mended since
            return []
        self._look_for_new(ctx)
        return [*self._unreadable, *(self._directives.enforcer.faults() if self._directives else ())]

    def _look_for_new(self, ctx: Context) -> None:
        """Look for new directives, now that this turn's files have been read and delivered."""
        if self._is_new_turn:
            self._is_new_turn, self._delivered = False, set()
            self._unreadable = list(_unreadable_with_directives(ctx))
            if self._directives:
                self._directives.begin_turn(ctx)
            elif _any_on_the_walk(ctx):
                self._load(ctx)
        if new := ctx.delivered.keys() - self._delivered:
            self._delivered |= new
            arrived = (text_of(message) for message in ctx.messages if message.delivers)
            if self._directives or any(map(may_hold_directives, arrived)):
                self._load(ctx).note_arrivals(ctx)

    async def judge(self, ctx: Context, call: events.CheckedCall) -> Decision | None:
        """Judge a call by the known directives. One that a nested file governs is held until that arrives."""
        return await self._directives.judge(ctx, call) if self._directives else None

    async def after_call(self, ctx: Context, event: events.AfterToolCall) -> str | None:
        if event.call.read_only and event.call.command is None:
            return None
        # An edit is held until its instructions arrive, but a command may reach files that were never read.
        if not (self._directives or (event.call.kind != "edit" and _any_around(ctx, event.changes))):
            return None
        return await self._load(ctx).after_call(ctx, event)

    async def after_step(self, ctx: Context, event: events.StepEnd) -> None:
        if self._directives:
            await self._directives.after_step(ctx)

    async def after_turn(self, ctx: Context, event: events.AgentEnd) -> None:
        self._has_read_files &= bool(ctx.depth)
        if self._directives and not ctx.depth:
            await self._directives.after_turn(ctx)

    async def before_stop(self, ctx: Context, event: events.BeforeStop) -> str | None:
        return await self._directives.before_stop(ctx, event) if self._directives and not ctx.depth else None

    def rules(self, ctx: Context, args: str) -> str:
        """List the directives, whether each is in force, and how often it has fired"""
        from cuecard.bundled.directives import inspecting

        return inspecting.of_live_session(ctx, self._load(ctx).enforcer)

    def _load(self, ctx: Context) -> "SessionDirectives":
        if not self._directives:
            from cuecard.bundled.directives.session import SessionDirectives

            self._directives = SessionDirectives(ctx, self._run_info)
        return self._directives


def _any_on_the_walk(ctx: Context) -> bool:
    """Say quickly whether a file read at the start may hold a directive."""
    options = ctx.instructions.options
    texts = [flag.text for flag in (options.system_prompt, options.system_template, options.append) if flag]
    has_kept = KEPT in ctx.state or bool((path := kept_file(ctx.dirs)) and path.exists())
    return has_kept or any(map(may_hold_directives, texts)) or _any_in(ctx.instructions.candidates)


def _unreadable_with_directives(ctx: Context) -> Iterator[str]:
    """Name the instruction files that failed to load, though a directive shows in their bytes."""
    for source in ctx.instructions.sources:
        if source.code == FAILED:
            with suppress(Unreadable):
                text = read_bytes(Path(source.path), _MAX_SEARCHED).replace(b"\0", b"").decode("latin-1")
                if may_hold_directives(text):
                    yield f"{source.path}: it has directives, but {source.reason}"


def _any_around(ctx: Context, changes: Sequence[Change]) -> bool:
    """Say quickly whether changed files may be under a directive, or may have held one."""
    paths = [str(change.path) for change in changes]
    if any(may_be_instructions(path) or path.endswith(".md") for path in paths):
        return True
    return _any_in(each for folder in ctx.instructions.nested.around(paths) for each in folder.candidates)


def _any_in(candidates: Iterable[Candidate]) -> bool:
    """Look through some files, and all that they import."""
    seen = set[Path]()
    return any(may_hold_directives(each.front.body) for top in candidates for each in with_imports(top, seen))


async def _check(ctx: Context, request: CheckRequest) -> list[Problem]:
    from cuecard.bundled.directives.inspecting import problems

    return await problems(ctx, request)


async def _enforce(ctx: Context, args: str) -> object:
    """Ask the model to propose directives for the project's written rules: /enforce [FILE]"""
    from cuecard.bundled.directives.proposing import enforce

    return await enforce(ctx, args)


def _trust_requests(ctx: Context, thorough: bool) -> Iterable[TrustRequest]:
    if not (thorough or _any_on_the_walk(ctx)):
        return ()
    from cuecard.bundled.directives import finding, running

    found = (finding.everywhere if thorough else finding.on_the_walk)(ctx.instructions)
    return filter(None, map(running.needed_trust, found))


def _explain(ctx: Context, request: WhyRequest) -> list[str]:
    from cuecard.bundled.directives.inspecting import explain

    return explain(ctx, request)


def _report(ctx: Context, session: SessionReader | None) -> Table | None:
    from cuecard.bundled.directives.inspecting import report_table

    return report_table(ctx, session)
