"""The protocol's commands. A function's parameters are its command's fields."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from cuecard.base.callbacks import run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.extension.results import TurnResult
from cuecard.hosts.rpc.connection import Definition, RpcSession
from cuecard.hosts.rpc.peer import Refusal
from cuecard.hosts.rpc.turns import Queue
from cuecard.hosts.wire import Json, client_image, encode, message_json, present
from cuecard.models.messages import AssistantMessage, ToolCall, ToolResult, Usage, is_typed, text_of
from cuecard.models.model import Model, Price
from cuecard.models.requests import ThinkingLevel
from cuecard.runtime.conversation import QueueMode
from cuecard.runtime.session import Session

_PAGE_BYTES = 768 * 2**10
_QUEUES: dict[str, Queue] = {"steer": "steer", "follow_up": "followUp"}  # by the command that implies one


async def get_state(rpc: RpcSession) -> Json:
    session, inbox = rpc.session, rpc.session.inbox
    await session.start()  # MCP servers bring tools and instructions
    # Files are not read again within a turn.
    request = (session.busy and session.last_request) or session.next_request(encode=False)
    prompt, tools, tokens = request.prompt, request.tools, session.tokens or request.tokens
    model = _chosen_model(session)
    return present(
        model=model and model_json(model),
        thinkingLevel=session.choices.thinking,
        isStreaming=rpc.turns.running,
        isCompacting=rpc.turns.relay.compacting or (session.busy and not rpc.turns.running),
        isSettled=not rpc.busy,
        hasPendingAsyncWork=False,
        steeringMode=inbox.steering_mode,
        followUpMode=inbox.follow_up_mode,
        interruptMode=inbox.interrupt_mode,
        **_session(session),
        sessionName=session.title or None,
        autoCompactionEnabled=session.config.compaction.enabled,
        messageCount=len(session.messages),
        queuedMessageCount=len(inbox),
        todoPhases=[],
        fastModeEnabled=False,
        fastModeActive=False,
        systemPrompt=[text for block in prompt.blocks if (text := block.text)],
        dumpTools=[{"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools],
        contextUsage=_context_usage(tokens, model),
    ) | {"tokensPerSecond": None}


def get_messages(rpc: RpcSession) -> Json:
    return {"messages": [message_json(rpc.session, each) for each in rpc.session.messages]}


def get_messages_page(
    rpc: RpcSession, cursor: str = "", limit: Annotated[int, Meta(ge=1, le=256)] = 100
) -> Json:
    session, messages = rpc.session, rpc.session.messages
    if rpc.busy:
        raise Refusal("messages cannot be paged while the conversation is changing", "session_busy")
    ends = "-".join(str(message.timestamp) for message in (*messages[:1], *messages[-1:]))
    version = f"{session.id}-{len(messages)}-{ends}"
    made_for, _, offset = (cursor or f"{version}:0").rpartition(":")
    if made_for != version or not offset.isdecimal() or len(offset) > 9 or int(offset) > len(messages):
        raise Refusal("the cursor is not one of this conversation as it now stands", "stale_cursor")
    start, size, page = int(offset), 0, list[Json]()
    for message in messages[start : start + limit]:
        shown = message_json(session, message)
        size += len(encode(shown))
        if page and size > _PAGE_BYTES:
            break
        page.append(shown)
    end = start + len(page)
    following = f"{version}:{end}" if end < len(messages) else None
    return present(messages=page, totalMessages=len(messages), nextCursor=following)


def get_last_assistant_text(rpc: RpcSession) -> Json:
    replies = (m for m in reversed(rpc.session.messages) if isinstance(m, AssistantMessage))
    return {"text": next(filter(None, map(text_of, replies)), None)}


def get_branch_messages(rpc: RpcSession) -> Json:
    messages, points = rpc.session.messages, branch_points(rpc.session)
    return {"messages": [{"entryId": id, "text": text_of(messages[index])} for id, index in points.items()]}


def get_available_models(rpc: RpcSession) -> Json:
    models = {model.ref: model for model in rpc.loader.workspace.providers.usable()}
    if chosen := _chosen_model(rpc.session):  # it need not be a listed one
        models.setdefault(chosen.ref, chosen)
    return {"models": [model_json(model) for model in models.values()]}


def get_available_commands(rpc: RpcSession) -> Json:
    return {"commands": rpc.slash_commands(fresh=not rpc.session.busy)}


def get_session_stats(rpc: RpcSession) -> Json:
    session, messages, spent = rpc.session, rpc.session.messages, rpc.session.spent
    usage = sum((each.usage for each in spent), Usage())
    tokens = session.tokens or session.next_request(encode=False).tokens
    return _session(session) | {
        "userMessages": len(branch_points(session)),
        "assistantMessages": sum(isinstance(message, AssistantMessage) for message in messages),
        "toolCalls": len(_calls(rpc)),
        "toolResults": sum(isinstance(message, ToolResult) for message in messages),
        "totalMessages": len(messages),
        "tokens": msgspec.to_builtins(usage) | {"reasoning": 0, "total": usage.total},
        "cost": sum(rpc.loader.price(each) or 0 for each in spent),
        "premiumRequests": 0,
        "contextUsage": _context_usage(tokens, _chosen_model(session)),
    }


def branch_points(session: Session) -> dict[str, int]:
    """Return where each of the user's own messages is, by an id that a later message does not change."""
    messages = session.messages
    typed = [(i, m) for i, m in enumerate(messages) if is_typed(m)]
    return {f"{message.timestamp:x}-{number}": index for number, (index, message) in enumerate(typed)}


def model_json(model: Model) -> Json:
    price = model.cost or Price()
    return {
        "id": model.id,
        "name": model.name,
        "api": model.api,
        "provider": model.provider,
        "baseUrl": model.base_url.partition("?")[0],  # a query may hold a key
        "reasoning": model.reasoning,
        "input": ["text", "image"] if model.images else ["text"],
        "cost": {name: price.input if p is None else p for name, p in msgspec.to_builtins(price).items()},
        "contextWindow": model.context_window or 0,
        "maxTokens": model.max_tokens or 0,
    }


def _chosen_model(session: Session) -> Model | None:
    try:
        return session.model if session.choices.model else None
    except ConfigError as error:
        session.context.warn_once(str(error))
        return None


def _session(session: Session) -> Json:
    return present(sessionId=session.id, sessionFile=str(session.path) if session.path else None)


def _context_usage(tokens: int, model: Model | None) -> Json:
    window = (model and model.context_window) or 0
    return {"tokens": tokens, "contextWindow": window, "percent": 100 * tokens / window if window else 0}


class ClientImage(Struct, frozen=True):
    data: str


def negotiate_protocol(rpc: RpcSession, protocol_version: Literal[1, 2]) -> Json:
    rpc.peer.framer.version = protocol_version
    return {"protocolVersion": protocol_version}


async def prompt(
    rpc: RpcSession,
    frame: Json,
    message: str,
    images: Sequence[ClientImage] = (),
    streaming_behavior: Queue | None = None,
) -> Json | None:
    session = rpc.session
    pictures = [client_image(image.data, f"images[{index}]") for index, image in enumerate(images)]
    if not (message.strip() or pictures):
        raise Refusal("the message is empty")
    if frame["type"] == "abort_and_prompt":
        await abort(rpc)
    if session.find_command(message):
        try:
            outcome = await session.run_command(message)
        finally:
            rpc.apply_choices()
        rpc.announce_commands()
        if isinstance(outcome, TurnResult):
            if outcome.error:
                raise Refusal(outcome.error)
            if pictures:
                rpc.peer.notify("the images were not used, since the command sends nothing to a model")
            return {"agentInvoked": False}
        message = outcome.text
    if not rpc.busy:
        await session.context.require_model()  # fail now, as the command's own response
    queue = _QUEUES.get(frame["type"], streaming_behavior)
    rpc.turns.accept(session.compose(message, pictures), queue, frame)
    return None


async def abort(rpc: RpcSession) -> None:
    await rpc.cancel_jobs(bash=False)
    await rpc.turns.stop()


async def new_session(rpc: RpcSession) -> Json:
    await rpc.stop_all()
    await rpc.loader.open_session(None)
    return {"cancelled": False}


async def switch_session(rpc: RpcSession, session_path: str) -> Json:
    path = rpc.loader.workspace.store.find(session_path)  # before a turn is stopped for nothing
    await rpc.stop_all()
    await rpc.loader.open_session(str(path))
    return {"cancelled": False}


async def branch(rpc: RpcSession, entry_id: str) -> Json:
    session = rpc.session
    if (index := branch_points(session).get(entry_id)) is None:
        raise Refusal(f"no message of the user's has the entryId {entry_id!r}; see get_branch_messages")
    *before, chosen = session.messages[: index + 1]
    await rpc.stop_all()
    async with session.working():
        await session.fork(before)
    return {"text": text_of(chosen), "cancelled": False}


async def set_model(rpc: RpcSession, provider: str, model_id: str) -> Json:
    _must_be_idle(rpc)
    models = rpc.session.config.models()
    model = await run_in_thread(lambda: models.with_key(models.resolve(f"{provider}/{model_id}")))
    _must_be_idle(rpc)
    rpc.session.set_model(model.ref)
    return model_json(model)


def set_thinking_level(rpc: RpcSession, level: ThinkingLevel) -> None:
    rpc.session.set_thinking(level)


def set_steering_mode(rpc: RpcSession, mode: QueueMode) -> None:
    rpc.session.inbox.steering_mode = mode


def set_follow_up_mode(rpc: RpcSession, mode: QueueMode) -> None:
    rpc.session.inbox.follow_up_mode = mode


def set_interrupt_mode(rpc: RpcSession, mode: Literal["immediate", "wait"]) -> None:
    rpc.session.inbox.interrupt_mode = mode


def set_auto_compaction(rpc: RpcSession, enabled: bool) -> None:
    rpc.auto_compaction = enabled
    rpc.apply_choices()


def set_auto_retry(rpc: RpcSession, enabled: bool) -> None:
    rpc.auto_retry = enabled
    rpc.apply_choices()


def set_session_name(rpc: RpcSession, name: str) -> None:
    if not name.strip():
        raise Refusal("a session's name cannot be empty")
    rpc.session.rename(name.strip())


def set_host_tools(rpc: RpcSession, tools: list[Definition]) -> Json:
    rpc.host_tools.replace(tools)
    return {"toolNames": [tool.name for tool in tools]}


async def compact(rpc: RpcSession, custom_instructions: str = "") -> Json:
    _must_be_idle(rpc)
    session, before = rpc.session, _calls(rpc)
    if not (done := await session.compact(custom_instructions)):
        raise Refusal("compaction was stopped, and nothing was changed")
    kept = {call.id for call in _calls(rpc)}
    gone = [session.describe(call) for call in before if call.id not in kept]

    def paths(kind: str) -> list[str]:
        return sorted({str(call.args["path"]) for call in gone if call.kind == kind and "path" in call.args})

    return {
        "summary": done.summary,
        "shortSummary": done.summary.partition("\n")[0][:200],
        "firstKeptEntryId": next(iter(branch_points(session)), ""),
        "tokensBefore": done.tokens_before,
        "details": {"readFiles": paths("read"), "modifiedFiles": paths("edit")},
    }


async def bash(rpc: RpcSession, command: str) -> Json:
    printed = deque([""], maxlen=1)  # the last report of a stopped command is all its output
    try:
        ran = await rpc.session.run_shell(command, printed.append)
    except asyncio.CancelledError:
        ran = None
    output = ran.output if ran else printed[0]
    lines = len(output.removesuffix("\n").split("\n")) if output else 0
    truncated = bool(ran and ran.truncated)
    return present(
        output=output,
        exitCode=ran.status if ran else None,
        cancelled=not ran,
        truncated=truncated,
        workingDir=str(rpc.session.context.cwd),
        totalLines=None if truncated else lines,
        totalBytes=ran.size if ran else len(output.encode()),
        outputLines=lines,
        outputBytes=len(output.encode()),
    )


async def abort_bash(rpc: RpcSession) -> None:
    await rpc.cancel_jobs(bash=True)


def _must_be_idle(rpc: RpcSession) -> None:
    if rpc.busy:
        raise Refusal("a turn or a compaction is running; wait for it, or abort it", "session_busy")


def _calls(rpc: RpcSession) -> list[ToolCall]:
    return [call for m in rpc.session.messages if isinstance(m, AssistantMessage) for call in m.calls]


_HANDLERS: tuple[Callable[..., Any], ...] = (
    *(get_state, get_messages, get_messages_page, get_last_assistant_text, get_branch_messages),
    *(get_available_models, get_available_commands, get_session_stats),
    *(negotiate_protocol, prompt, abort, new_session, switch_session, branch, compact, bash, abort_bash),
    *(set_model, set_thinking_level, set_steering_mode, set_follow_up_mode, set_interrupt_mode),
    *(set_auto_compaction, set_auto_retry, set_session_name, set_host_tools),
)
COMMANDS = {handler.__name__: handler for handler in _HANDLERS}
COMMANDS |= dict.fromkeys(("steer", "follow_up", "abort_and_prompt"), prompt)
