"""The turn loop: send the conversation, run the calls in the reply, and go round until there are none."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from cuecard.instructions.catalog import Trigger
from cuecard.models.draft import Draft
from cuecard.models.errors import ModelError
from cuecard.models.messages import AssistantMessage, Message, Usage, UserMessage, text_of
from cuecard.runtime import compaction, events
from cuecard.runtime.calls import Calls
from cuecard.runtime.delivery import BY_TRIGGER, Arrival, instructions_message, is_new
from cuecard.runtime.opening import open_turn
from cuecard.runtime.requests import check_prompt_fits, prepare, send, too_large
from cuecard.runtime.rig import Blocked
from cuecard.runtime.triggers import Watcher
from cuecard.sessions.snapshots import message_tokens

if TYPE_CHECKING:
    from cuecard.runtime.runtime import Runtime

Ending = Literal["stop", "length", "max_steps", "aborted", "blocked", "error"]
_STOPPED = "Your reply was stopped, and none of its calls ran, because it matched these rules of the user's."
_MATCHED = "Your last reply matched these rules of the user's. Follow them from here on."


class Reply(Struct):
    """How a turn ended."""

    text: str = ""
    stop_reason: Ending = "stop"
    usage: Usage = Usage()  # of every request that the turn made, its subagents' too
    error: str | None = None


class Turn:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime, self._emit = runtime, runtime.events.emit
        self._messages: list[Message] = []
        self.reply = Reply()

    async def run(self, message: UserMessage) -> None:
        await self._emit(events.AgentStart())
        try:
            self.reply.stop_reason = await self._steps([message])
        except asyncio.CancelledError:
            self.reply.stop_reason = "aborted"
            raise
        finally:
            await self._emit(events.AgentEnd(tuple(self._messages)))

    async def _steps(self, incoming: list[UserMessage]) -> Ending:
        runtime, steps = self._runtime, 0
        while True:
            await self._emit(events.TurnStart())
            for message in incoming:
                await self._open(message)
            reply, fired, stopped = await self._ask()
            calls = await self._run_calls(reply)
            await self._deliver_triggered(fired, stopped)
            await self._emit(events.TurnEnd(reply, tuple(calls.results)))
            steps += 1
            if reply.stop_reason in ("error", "length"):
                self.reply.error = reply.error_message
                return "error" if reply.stop_reason == "error" else "length"
            finished = not (calls.results or fired)
            if steps == runtime.loadout.max_steps:
                return "stop" if finished else "max_steps"
            incoming = await self._take_incoming(finished)
            if finished and not incoming:
                return "stop"

    async def _open(self, message: UserMessage) -> None:
        """Each message of the user's goes after whatever has changed in the instructions."""
        runtime = self._runtime
        runtime.history.repair()
        opening = open_turn(runtime, runtime.history, text_of(message))
        check_prompt_fits(runtime, opening.briefing)
        runtime.thread.brief(opening.briefing, opening.rebuilt)
        for notice in opening.notices:
            runtime.events.notify(notice, "info", "instructions")
        for each in (*opening.messages, message):
            await self._add(each)

    async def _ask(self) -> tuple[AssistantMessage, list[Trigger], bool]:
        """The model's reply, the rules that it triggered, and whether they stopped it."""
        runtime = self._runtime
        draft = Draft(runtime.model)
        watcher, started, stopped = Watcher(runtime, draft), False, False
        try:
            if compaction.is_due(runtime):
                await self._compact("threshold")
            for may_compact in (runtime.loadout.compaction.enabled, False):
                try:
                    self._check_fits()
                    prepared = prepare(runtime, runtime.model, runtime.history)
                    async with aclosing(
                        send(runtime, runtime.thread, runtime.thread.next_label(), prepared, draft)
                    ) as deltas:
                        async for delta in deltas:
                            if not started:
                                started = True
                                await self._emit(events.MessageStart(draft.message()))
                            change = events.Change(f"{delta.kind}_{delta.phase}", delta.index, delta.text)
                            await self._emit(events.MessageUpdate(change, draft))
                            if stopped := watcher.must_stop(delta):
                                break
                    break
                except ModelError as error:
                    if not (
                        error.overflow and may_compact and not started and await self._compact("overflow")
                    ):
                        raise
            reply = draft.message("aborted", "stopped by a rule") if stopped else draft.message()
        except ModelError as error:
            reply = draft.message("error", runtime.hide_keys(str(error)), error.status)
        except asyncio.CancelledError:
            reply = draft.message("aborted", "interrupted by the user")
            await self._finish(reply, started, keep=True)
            await self._emit(events.TurnEnd(reply, ()))
            raise
        await self._finish(
            reply, started, keep=not stopped or runtime.loadout.triggers.context_mode == "keep"
        )
        return reply, watcher.hits, stopped

    async def _finish(self, reply: AssistantMessage, started: bool, keep: bool) -> None:
        if not started:
            await self._emit(events.MessageStart(reply))
        if keep:
            self._runtime.thread.add(reply)
            self._messages.append(reply)
            self.reply.text = text_of(reply)
        await self._emit(events.MessageEnd(reply))

    async def _run_calls(self, reply: AssistantMessage) -> Calls:
        runtime = self._runtime

        def reason_to_skip() -> str | None:
            if reply.stop_reason == "length":
                return "the reply was cut off at the output limit."
            if calls.results and runtime.inbox.steering and runtime.inbox.interrupt_mode == "immediate":
                return "the user has sent a new message."
            return None

        calls = Calls(runtime, self._add, reason_to_skip)
        await calls.run(reply.calls)
        delivered = runtime.history.delivered
        if arrivals := [
            arrival for arrival in calls.arrivals.values() if is_new(arrival.document, delivered)
        ]:
            await self._add(instructions_message(arrivals, delivered))
        for arrival in arrivals:
            line = f"{runtime.shorten(arrival.document.path)} arrived, for {runtime.shorten(arrival.via)}"
            runtime.events.notify(line, "info", "instructions")
        return calls

    async def _deliver_triggered(self, fired: Sequence[Trigger], stopped: bool) -> None:
        if not fired:
            return
        runtime = self._runtime
        await self._emit(
            events.TtsrTriggered(tuple({"name": t.name, "path": t.document.path} for t in fired))
        )
        arrivals = [Arrival(trigger.document, BY_TRIGGER) for trigger in fired]
        await self._add(instructions_message(arrivals, {}, lead=_STOPPED if stopped else _MATCHED))
        for trigger in fired:
            line = f"{runtime.shorten(trigger.document.path)} arrived, as the reply matched its condition"
            runtime.events.notify(f"{line}{'; trying again' if stopped else ''}", "info", "instructions")

    async def _take_incoming(self, finished: bool) -> list[UserMessage]:
        allowed: list[UserMessage] = []
        while not allowed and (taken := self._runtime.inbox.take(finished=finished)):
            for message in taken:
                try:
                    await self._runtime.events.guard(events.BeforePrompt(text_of(message)))
                    allowed.append(message)
                except Blocked as reason:
                    self._runtime.events.notify(f"a queued message was blocked: {reason}", "warning")
        return allowed

    async def _compact(self, reason: Literal["threshold", "overflow"]) -> bool:
        await self._emit(events.AutoCompactionStart(reason))
        failure: str | None = "interrupted"
        try:
            done = await compaction.compact(self._runtime)
            failure = None
            self._runtime.events.notify(
                f"compacted from {done.tokens_before:,} to about {done.tokens_after:,} tokens"
            )
        except (ModelError, compaction.NothingToCompact) as error:
            failure = str(error)
            self._runtime.events.notify(f"compaction failed, and nothing was lost: {error}", "warning")
        finally:
            await self._emit(events.AutoCompactionEnd(failure))
        return failure is None

    def _check_fits(self) -> None:
        history, window = self._runtime.history, self._runtime.model.context_window
        if window and history.briefing and (tokens := history.tokens) > window:
            spans, messages = history.briefing.sent.spans, message_tokens(history.messages)
            raise ModelError(too_large(self._runtime, "the request", tokens, spans, messages))

    async def _add(self, message: Message) -> None:
        self._runtime.thread.add(message)
        self._messages.append(message)
        await self._emit(events.MessageStart(message))
        await self._emit(events.MessageEnd(message))
