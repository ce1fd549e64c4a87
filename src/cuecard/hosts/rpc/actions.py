"""The commands that change something. A function's parameters are its command's fields."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from cuecard.bundled.tools.bash import run_for_user
from cuecard.hosts.rpc.connection import Connection
from cuecard.hosts.rpc.frames import Refusal, client_image
from cuecard.hosts.rpc.host_tools import Definition
from cuecard.hosts.rpc.queries import branch_points, model_json
from cuecard.hosts.rpc.turns import Queue
from cuecard.hosts.wire import Json, present
from cuecard.models.messages import AssistantMessage, ToolCall, text_of
from cuecard.models.requests import ThinkingLevel
from cuecard.runtime import commands, compaction
from cuecard.runtime.inbox import Mode
from cuecard.runtime.loop import Reply


class Attached(Struct, frozen=True):
    data: str


def negotiate_protocol(rpc: Connection, protocol_version: Literal[1, 2]) -> Json:
    rpc.peer.framer.version = protocol_version
    return {"protocolVersion": protocol_version}


async def prompt(
    rpc: Connection,
    frame: Json,
    message: str,
    images: Sequence[Attached] = (),
    streaming_behavior: Queue | None = None,
) -> Json | None:
    runtime = rpc.runtime
    pictures = [client_image(image.data, f"images[{index}]") for index, image in enumerate(images)]
    if not (message.strip() or pictures):
        raise Refusal("the message is empty")
    if frame["type"] == "abort_and_prompt":
        await abort(rpc)
    if found := commands.find(runtime, message):
        try:
            outcome = await commands.run(runtime, *found)
        finally:
            rpc.apply_choices()
        rpc.announce_commands()
        if isinstance(outcome, Reply):
            if outcome.error:
                raise Refusal(outcome.error)
            if pictures:
                rpc.peer.notify("the images were not used, since the command sends nothing to a model")
            return {"agentInvoked": False}
        message = outcome.text
    rpc.turns.accept(commands.compose(runtime, message, pictures), streaming_behavior, frame)
    return None


async def steer(rpc: Connection, frame: Json, message: str, images: Sequence[Attached] = ()) -> Json | None:
    return await prompt(rpc, frame, message, images, "steer")


async def follow_up(
    rpc: Connection, frame: Json, message: str, images: Sequence[Attached] = ()
) -> Json | None:
    return await prompt(rpc, frame, message, images, "followUp")


async def abort_and_prompt(
    rpc: Connection, frame: Json, message: str, images: Sequence[Attached] = ()
) -> Json | None:
    return await prompt(rpc, frame, message, images)


async def abort(rpc: Connection) -> None:
    await rpc.cancel_jobs(bash=False)
    await rpc.turns.stop()


async def new_session(rpc: Connection) -> Json:
    await rpc.stop_all()
    await rpc.loader.open_session(None)
    return {"cancelled": False}


async def switch_session(rpc: Connection, session_path: str) -> Json:
    path = rpc.loader.workspace.store.find(session_path)  # before a turn is stopped for nothing
    await rpc.stop_all()
    await rpc.loader.open_session(str(path))
    return {"cancelled": False}


async def branch(rpc: Connection, entry_id: str) -> Json:
    runtime = rpc.runtime
    if (index := branch_points(runtime.history.messages).get(entry_id)) is None:
        raise Refusal(f"no message of the user's has the entryId {entry_id!r}; see get_branch_messages")
    *before, chosen = runtime.history.messages[: index + 1]
    state = runtime.record.state
    await new_session(rpc)
    for name, value in state.items():  # such as plan mode
        runtime.record.keep(name, value)
    for message in before:
        runtime.thread.add(message)
    return {"text": text_of(chosen), "cancelled": False}


def set_model(rpc: Connection, provider: str, model_id: str) -> Json:
    _must_be_idle(rpc)
    models = rpc.runtime.loadout.models()
    model = models.with_key(models.resolve(f"{provider}/{model_id}"))
    rpc.runtime.set_model(model.ref)
    return model_json(model)


def set_thinking_level(rpc: Connection, level: ThinkingLevel) -> None:
    rpc.runtime.set_thinking(level)


def set_steering_mode(rpc: Connection, mode: Mode) -> None:
    rpc.runtime.inbox.steering_mode = mode


def set_follow_up_mode(rpc: Connection, mode: Mode) -> None:
    rpc.runtime.inbox.follow_up_mode = mode


def set_interrupt_mode(rpc: Connection, mode: Literal["immediate", "wait"]) -> None:
    rpc.runtime.inbox.interrupt_mode = mode


def set_auto_compaction(rpc: Connection, enabled: bool) -> None:
    rpc.auto_compaction = enabled
    rpc.apply_choices()


def set_auto_retry(rpc: Connection, enabled: bool) -> None:
    rpc.auto_retry = enabled
    rpc.apply_choices()


def set_session_name(rpc: Connection, name: str) -> None:
    if not name.strip():
        raise Refusal("a session's name cannot be empty")
    rpc.runtime.record.name(rpc.runtime.hide_keys(name.strip()))


def set_host_tools(rpc: Connection, tools: list[Definition]) -> Json:
    rpc.host_tools.replace(rpc.runtime.loadout.registry, tools)
    rpc.apply_choices()
    return {"toolNames": [tool.name for tool in tools]}


async def compact(rpc: Connection, custom_instructions: str = "") -> Json:
    _must_be_idle(rpc)
    runtime, before = rpc.runtime, _calls(rpc)
    async with runtime.working():
        done = await compaction.compact(runtime, custom_instructions)
        kept = {call.id for call in _calls(rpc)}
        gone = [call for call in before if call.id not in kept and "path" in call.arguments]

        def paths(*tools: str) -> list[str]:
            return sorted({str(call.arguments["path"]) for call in gone if call.name in tools})

        return {
            "summary": done.summary,
            "shortSummary": done.summary.partition("\n")[0][:200],
            "firstKeptEntryId": next(iter(branch_points(runtime.history.messages)), ""),
            "tokensBefore": done.tokens_before,
            "details": {"readFiles": paths("read"), "modifiedFiles": paths("write", "edit")},
        }
    raise Refusal("compaction was stopped, and nothing was changed")


async def bash(rpc: Connection, command: str) -> Json:
    try:
        ran = await run_for_user(rpc.runtime.context, command)
    except asyncio.CancelledError:
        ran = None
    output = ran.output if ran else ""
    lines = len(output.removesuffix("\n").split("\n")) if output else 0
    truncated = bool(ran and ran.truncated)
    return present(
        output=output,
        exitCode=ran.status if ran else None,
        cancelled=not ran,
        truncated=truncated,
        workingDir=str(rpc.runtime.context.cwd),
        totalLines=None if truncated else lines,
        totalBytes=ran.size if ran else 0,
        outputLines=lines,
        outputBytes=len(output.encode()),
    )


async def abort_bash(rpc: Connection) -> None:
    await rpc.cancel_jobs(bash=True)


def _must_be_idle(rpc: Connection) -> None:
    if rpc.busy:
        raise Refusal("a turn or a compaction is running; wait for it, or abort it", "session_busy")


def _calls(rpc: Connection) -> list[ToolCall]:
    return [call for m in rpc.runtime.history.messages if isinstance(m, AssistantMessage) for call in m.calls]


COMMANDS = (
    *(negotiate_protocol, prompt, steer, follow_up, abort_and_prompt, abort),
    *(new_session, switch_session, branch, compact, bash, abort_bash),
    *(set_model, set_thinking_level, set_steering_mode, set_follow_up_mode, set_interrupt_mode),
    *(set_auto_compaction, set_auto_retry, set_session_name, set_host_tools),
)
