"""Subagents. A child shares its parent's instructions, guards, approvals and record, so it can do no more."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from cuecard.base.errors import ConfigError
from cuecard.base.style import one_line
from cuecard.extension import events
from cuecard.extension.context import Context, Subagent
from cuecard.extension.file_commands import expanded
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import CommandError, Rig
from cuecard.instructions.catalog import AgentType
from cuecard.instructions.documents import separated, wrapper
from cuecard.instructions.sources import TrustRequest
from cuecard.instructions.spans import Span, Spans
from cuecard.instructions.tool_names import EXPLORER_NAMES, READING

AT_ONCE = 4  # children of one parent; more wait their turn
MAX_DEPTH = 2
MAX_IN_A_TURN = 64
_GENERAL, _EXPLORER = "task", "explore"
_ROLE = (
    "You are a subagent. Another agent has handed you one task, and will see only your last message, "
    "so put all that it needs there."
)
_EXPLORING = " You can only read and search. Report what you find, with paths and line numbers."


class _Child(Struct, frozen=True):
    prompt: str
    deadline: asyncio.Timeout  # expiring it stops the subagent


def setup(rig: Rig) -> None:
    places: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(AT_ONCE))
    running: dict[str, _Child] = {}  # by name
    started = 0

    def count_afresh(ctx: Context, event: events.AgentStart) -> None:
        nonlocal started
        if not ctx.depth:
            started = 0
            places.clear()

    async def task(ctx: Context, prompt: str, agent: str = "") -> Output:
        """Hand a self-contained job to a subagent, which sees none of this conversation,
        and get its report. Calls in one reply run side by side. `agent` "explore" can only read."""
        nonlocal started
        if (started := started + 1) > MAX_IN_A_TURN:
            raise ToolError(f"The limit of {MAX_IN_A_TURN} subagents in one turn is reached.")
        kinds = ctx.instructions.agent_types
        if agent in EXPLORER_NAMES and agent not in kinds:
            agent = next((name for name in EXPLORER_NAMES if name in kinds), _EXPLORER)
        if agent not in (*kinds, "", _GENERAL, _EXPLORER):
            names = ", ".join(dict.fromkeys([_GENERAL, _EXPLORER, *kinds]))
            raise ToolError(f"There is no agent {agent!r}. Leave it out, or use one of: {names}.")
        subagent = _subagent(ctx, prompt, agent or _GENERAL)
        async with places[ctx.subagent]:
            return await _run(ctx, subagent, running)

    def stop(ctx: Context, args: str) -> None:
        """Stop a subagent, and let the turn go on: /stop [NAME|all]"""
        if not running:
            raise CommandError("no subagent is running; Esc stops the turn, and /jobs stop a job")
        names = list(running) if args == "all" or (not args and len(running) == 1) else [args]
        if names[0] not in running:
            rows = (f"\n{name}  {one_line(child.prompt, 60)}" for name, child in running.items())
            raise CommandError(f"give /stop all, or /stop with one of these names:{''.join(rows)}")
        for name in names:
            running.pop(name).deadline.reschedule(0)

    def title(args: dict[str, object]) -> str:
        return f"{args.get('agent') or ''} {args['prompt']}".strip()

    # It only reads, since each call of the child's is checked in its own right.
    rig.tool(task, "read", kind="think", title=title, concurrent=True, gives_way=True)
    rig.command("stop", stop)
    rig.on("agent_start", count_afresh)
    rig.prompt("subagents", _catalog)
    rig.find_trust(_trust_requests)


def _trust_requests(ctx: Context, thorough: bool) -> Iterator[TrustRequest]:
    return filter(None, (_model_request(ctx, kind) for kind in ctx.instructions.agent_types.values()))


def _model_request(ctx: Context, kind: AgentType) -> TrustRequest | None:
    """Return the trust that a project needs to choose a model. An alias such as `sonnet` needs none."""
    if not kind.model or "/" not in kind.model or ctx.dirs.is_users(ctx.cwd / kind.document.path):
        return None
    return TrustRequest(kind.document.path, f"chooses the model {kind.model}", kind.document.digest)


def _catalog(ctx: Context) -> Spans | None:
    kinds = ctx.instructions.agent_types
    if not kinds or "task" not in ctx.tool_names:
        return None
    lines: list[Spans] = [(wrapper("Kinds of subagent, for the `agent` argument of `task`:"),)]
    for _, kind in sorted(kinds.items()):
        text = f"{kind.name}: {' '.join(kind.description.split())}"
        lines.append((wrapper("- "), Span(text, "agent", kind.document.path)))
    return separated(lines, "\n")


def _subagent(ctx: Context, prompt: str, agent: str) -> Subagent:
    tools = tuple(name for name in ctx.tool_names if name != "task" or ctx.depth + 1 < MAX_DEPTH)
    role = Span(_ROLE, "extension:subagent")
    if kind := ctx.instructions.agent_types.get(agent):
        path = kind.document.path
        if unknown := kind.unknown_tools(ctx.tool_names):
            ctx.warn_once(f"{path}: there is no tool named {', '.join(unknown)}")
        if kind.document.ignored_keys:
            ctx.warn_once(f"{path} has keys that cuecard ignores: {', '.join(kind.document.ignored_keys)}")
        spans = separated(((role,), kind.document.spans, *_preloaded_skills(ctx, kind)))
        return Subagent(prompt, kind.name, spans, tuple(filter(kind.allows, tools)), _model(ctx, kind))
    if agent == _EXPLORER:
        role = Span(_ROLE + _EXPLORING, role.source)
        tools = tuple(name for name in tools if name in READING)
    return Subagent(prompt, agent, (role,), tools)


def _preloaded_skills(ctx: Context, kind: AgentType) -> Iterator[Spans]:
    plugin = kind.name.rpartition(":")[0]  # a plugin's agent type may use its skills' short names
    for name in kind.skills:
        if skill := ctx.instructions.skills.get(f"{plugin}:{name}") or ctx.instructions.skill(name):
            yield expanded(ctx, skill.command, None)
        else:
            ctx.warn_once(f"{kind.document.path}: there is no skill named {name}")


def _model(ctx: Context, kind: AgentType) -> str | None:
    request = _model_request(ctx, kind)
    if not kind.model or ("/" in kind.model and (not request or request in ctx.trust)):
        return kind.model
    why = "needs `cuecard trust`" if request else "is not written as PROVIDER/ID"
    ctx.warn_once(f"{kind.document.path}: its model {kind.model} {why}, so {ctx.model} is used")
    return None


async def _run(ctx: Context, subagent: Subagent, running: dict[str, _Child]) -> Output:
    calls: dict[str, events.ToolExecutionStart] = {}
    child, deadline = "", asyncio.timeout(None)

    def relay(name: str, event: events.Event) -> None:
        """Pass on the child's reads as progress. What it changes, runs or is refused stays in sight."""
        nonlocal child
        child = name
        match event:
            case events.AgentStart():
                running[name] = _Child(subagent.prompt, deadline)
            case events.ToolExecutionStart():
                calls[event.tool_call_id] = event
                ctx.progress(f"{event.tool_name} {event.title}"[:200])
            case events.ToolExecutionEnd() if call := calls.pop(event.tool_call_id, None):
                line, status = f"{name}: {call.tool_name} {call.title}"[:200], event.result.status
                if status == "refused":
                    ctx.notify(f"{line}: {event.result.text}", "warning")
                elif call.kind not in ("read", "search", "think") and not status:
                    ctx.notify(f"{line} failed" if event.is_error else line)
            case events.Notice():
                ctx.notify(f"{name}: {event.message}", event.level)
            case events.AutoRetryStart():
                ctx.notify(f"{name}: {event.error_message}; trying again", "warning")

    try:
        async with deadline:
            result = await ctx.run_subagent(subagent, relay)
    except ConfigError as error:
        raise ToolError(f"The subagent could not start: {error}") from None
    except TimeoutError:
        if not deadline.expired():
            raise
        raise ToolError("The user stopped this subagent. Whatever it had changed stays changed.") from None
    finally:
        running.pop(child, None)
    if result.stop_reason != "stop":
        cause = result.error or result.stop_reason
        raise ToolError(f"The subagent did not finish ({cause}). {result.text}".strip())
    return Output.of(result.text or "The subagent ended without a report.", summary=child)
