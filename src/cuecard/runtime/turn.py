"""The turn loop: send the conversation, run the calls in the reply, and go round until there are none."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import aclosing, nullcontext
from itertools import groupby

import msgspec
from msgspec import Struct

from cuecard.base.files import printable
from cuecard.extension import events
from cuecard.extension.decisions import Blocked
from cuecard.extension.results import Output, StopReason, TurnResult
from cuecard.extension.tools import CUECARD
from cuecard.instructions.catalog import Trigger
from cuecard.instructions.documents import attached_names, separated, wrapper
from cuecard.models.errors import EmptyReply, ModelError
from cuecard.models.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage, text_of
from cuecard.models.repair import without_reasoning
from cuecard.models.streaming import StreamingMessage
from cuecard.runtime import compaction, pipeline, requests
from cuecard.runtime.commands import with_inline_commands_run
from cuecard.runtime.conversation import Conversation, PendingCall
from cuecard.runtime.delivery import BY_TRIGGER, Arrival, Holds, instructions_message, is_new, message_from
from cuecard.runtime.guards import require_working_guards
from cuecard.runtime.prompt import reminders, set_up_turn
from cuecard.runtime.triggers import TriggerWatcher, answered_yes
from cuecard.sessions.history import INTERRUPTED, swap_images

_WARN_AT, _STOP_AT = 3, 10  # failures of one and the same call
_STOPPED = "Your reply was stopped, and none of its calls ran, because it matched these rules of the user's."
_MATCHED = "Your last reply matched these rules of the user's. Follow them from here on."
_REPEATING = f"The same call has now failed {_WARN_AT} times. Try another way, or tell the user why not."
_GO_ON = "Your reply was empty. Go on with the task or, if it is done, tell the user the outcome."
_REFUSED_IMAGE = "[The provider refused this image.]"
_INTERRUPTED = Output.of(INTERRUPTED, is_error=True, status="interrupted")


class _Reply(Struct, frozen=True):
    message: AssistantMessage
    fired: list[Trigger]  # the triggered rules that it matched
    stopped: bool  # by one of them


class Turn:
    """Runs from one message of the user's until the agent stops."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._messages: list[Message] = []
        self._repeats, self._sent_back, self._edits_seen = _Repeats(), 0, 0
        self.result = TurnResult(stop_reason="aborted")  # unless it gets further

    async def run(self, message: UserMessage | None) -> None:
        """Fill in `result`. Raises ConfigError or SessionError for what the user must mend.

        With no message, the turn answers what extensions have sent.
        """
        conversation = self._conversation
        conversation.ending = None
        conversation.bind_loop()
        try:
            if message:
                await conversation.guard(events.BeforePrompt(text_of(message)))
        except Blocked as reason:
            self.result = TurnResult(stop_reason="blocked", error=f"the message was blocked: {reason}")
            return
        try:
            await conversation.emit(events.AgentStart())
            if not message:
                conversation.history.repair()
                await self._sync_instructions()
            self.result.stop_reason = await self._steps([message] if message else [])
        finally:
            await conversation.emit(events.AgentEnd(tuple(self._messages)))

    async def _steps(self, incoming: list[UserMessage]) -> StopReason:
        conversation, steps = self._conversation, 0
        results: list[ToolResult] = []
        while True:
            await conversation.emit(events.StepStart())
            await self._prepare(incoming)
            await require_working_guards(conversation)  # now that the instruction files have been read
            reply = await _Step(conversation, self._save, follows_results=bool(results)).ask()
            results = await self._run_calls(reply.message)
            reply.fired.extend(await answered_yes(conversation, reply.message))
            await self._deliver_triggered(reply)
            await conversation.emit(events.StepEnd(reply.message, tuple(results)))
            steps += 1
            if reply.message.stop_reason in ("error", "length"):
                self.result.error = reply.message.error_message
                return "error" if reply.message.stop_reason == "error" else "length"
            finished, is_last = not (results or reply.fired), steps == conversation.config.max_steps
            incoming = [] if is_last or conversation.ending else await self._take_incoming(finished)
            finished = finished and not incoming and not await self._is_sent_back(reply.message)
            if conversation.ending:
                self.result.error = conversation.ending[1] or None
                return conversation.ending[0]
            if finished or is_last:
                return "stop" if finished else "max_steps"

    async def _prepare(self, incoming: list[UserMessage]) -> None:
        """Add all that the next request must have: changed instructions, extensions' messages, the user's."""
        conversation = self._conversation
        for message in incoming:
            self._sent_back = 0
            conversation.history.repair()
            await self._sync_instructions(text_of(message))
            message = await with_inline_commands_run(conversation, message)
            await self._flush_outbox()
            await self._add(message)
            await self._deliver(self._for_attachments(message))
        if self._edits_seen != conversation.shared.instruction_edits:
            # In the middle of a turn, a rebuild would drop the reasoning that led to its calls.
            policy = conversation.config.context.updates.replace("auto", "append")
            await self._sync_instructions(policy=policy)
        for reminder in list(reminders(conversation, conversation.history)):
            await self._add(reminder)
        await self._flush_outbox()

    async def _sync_instructions(self, text: str = "", policy: str = "") -> None:
        conversation = self._conversation
        self._edits_seen = conversation.shared.instruction_edits
        setup = set_up_turn(conversation, conversation.history, text, policy)
        requests.check_prompt_fits(conversation, setup.prompt_state)
        conversation.thread.set_prompt(setup.prompt_state, setup.rebuilt)
        for notice in setup.notices:
            conversation.notify(notice, "info", "instructions")
        for message in setup.messages:
            await self._add(message)

    def _for_attachments(self, message: UserMessage) -> list[Arrival]:
        """Find the instructions of attached files. The model edits those unread, and would be held."""
        conversation = self._conversation
        paths = map(conversation.context(CUECARD).path, attached_names(text_of(message)))
        if not (files := [path for path in paths if os.path.isfile(path)]):
            return []
        governing = conversation.instructions.governing_each(files)
        for notice in governing.notices:
            conversation.warn_once(notice, "instructions")
        return [Arrival(item.document, printable(item.paths[0])) for item in governing.items]

    async def _deliver(self, arrivals: Iterable[Arrival]) -> None:
        conversation, delivered = self._conversation, self._conversation.history.delivered
        if new := [each for each in arrivals if is_new(each.document, delivered)]:
            await self._add(instructions_message(new, delivered))
        for arrival in new:
            line = f"{arrival.document.path} arrived, for {arrival.via}"
            conversation.notify(conversation.shorten(line), "info", "instructions")

    async def _flush_outbox(self) -> None:
        while self._conversation.outbox:
            await self._add(self._conversation.outbox.pop(0))

    async def _run_calls(self, reply: AssistantMessage) -> list[ToolResult]:
        """Run a reply's calls, and then deliver the instructions that they called for."""
        if not reply.calls:
            return []
        conversation = self._conversation
        holds = Holds(dict(conversation.history.delivered))
        results = await self._answer_each_call(reply, holds)
        await self._deliver(holds.arrivals.values())
        failures = self._repeats.count(reply.calls, results)
        if failures == _WARN_AT:
            conversation.outbox.append(message_from([wrapper(_REPEATING)], "extension"))
        elif failures >= _STOP_AT:
            conversation.ending = "error", f"the model made the same failing call {failures} times"
        return results

    async def _answer_each_call(self, reply: AssistantMessage, holds: Holds) -> list[ToolResult]:
        """Run the calls in order, or side by side where their tools allow, and give every one a result."""
        conversation = self._conversation
        calls = [pipeline.receive(conversation, request, holds) for request in reply.calls]
        results: dict[int, ToolResult] = {}

        def record(index: int, output: Output) -> None:
            results[index] = pipeline.message_of(calls[index].request, output)
            self._save(results[index])

        async def answer(index: int, is_first: bool) -> None:
            pending, output = calls[index], _INTERRUPTED
            skip = self._reason_to_skip(reply, pending, is_first=is_first)
            await conversation.emit(pipeline.start_event(conversation, pending))
            id, name = pending.request.id, pending.name
            try:
                if skip:
                    output = Output.of(f"Not run: {skip}", is_error=True, status="skipped")
                else:
                    output = await pipeline.process(conversation, pending)
            finally:
                output = pending.output_if_stopped or output
                record(index, output)
                await conversation.emit(events.ToolExecutionEnd(id, name, output, output.is_error))
                await conversation.announce(results[index])

        def group_of(index: int) -> int:
            return -1 if calls[index].tool and calls[index].tool.concurrent else index

        try:
            for _, group in groupby(range(len(calls)), group_of):
                await _side_by_side([answer(index, not results) for index in group])
        except asyncio.CancelledError:
            for index in range(len(calls)):
                if index not in results:
                    record(index, _INTERRUPTED)
                    await conversation.announce(results[index])
            raise
        return [results[index] for index in range(len(calls))]

    def _reason_to_skip(self, reply: AssistantMessage, pending: PendingCall, *, is_first: bool) -> str | None:
        inbox = self._conversation.inbox
        if reply.stop_reason == "length":
            return "the reply was cut off at the output limit."
        if self._conversation.ending:
            return "the turn is ending."
        if is_first or not inbox.steering or inbox.interrupt_mode != "immediate":
            return None
        parts = pipeline.checked_parts(self._conversation, pending.request)
        if pending.tool and not pending.tool.gives_way and all(part.read_only for part in parts):
            return None
        return "the user has sent a new message."

    async def _deliver_triggered(self, reply: _Reply) -> None:
        if not reply.fired:
            return
        rules = tuple({"name": trigger.name, "path": trigger.document.path} for trigger in reply.fired)
        await self._conversation.emit(events.RuleTriggered(rules))
        arrivals = [Arrival(trigger.document, BY_TRIGGER) for trigger in reply.fired]
        await self._add(instructions_message(arrivals, {}, lead=_STOPPED if reply.stopped else _MATCHED))
        why = f"as the reply matched its condition{'; trying again' if reply.stopped else ''}"
        for trigger in reply.fired:
            path = self._conversation.shorten(trigger.document.path)
            self._conversation.notify(f"{path} arrived, {why}", "info", "instructions")

    async def _take_incoming(self, finished: bool) -> list[UserMessage]:
        allowed: list[UserMessage] = []
        while not allowed and (taken := self._conversation.inbox.take(finished=finished)):
            for message in taken:
                try:
                    await self._conversation.guard(events.BeforePrompt(text_of(message)))
                    allowed.append(message)
                except Blocked as reason:
                    self._conversation.notify(f"a queued message was blocked: {reason}", "warning")
        return allowed

    async def _is_sent_back(self, reply: AssistantMessage) -> bool:
        """Run the `before_stop` hooks, and queue what they have for the model."""
        conversation = self._conversation
        event, texts = events.BeforeStop(text_of(reply), self._sent_back), []
        for hook in conversation.hooks(event.type):
            async with pipeline.tracking(conversation, None, None) if hook.writes else nullcontext():
                texts.append(await conversation.collect(hook, event))
        if not any(texts) or conversation.ending:
            return False
        if self._sent_back == events.MAX_CONTINUED:
            warning = f"hooks sent the turn back {self._sent_back} times in a row, so it ends"
            conversation.notify(warning, "warning")
            return False
        self._sent_back += 1
        conversation.outbox.append(message_from(separated(texts), "extension"))
        return True

    async def _add(self, message: Message) -> None:
        self._save(message)
        await self._conversation.announce(message)

    def _save(self, message: Message) -> None:
        self._conversation.thread.add(message)
        self._messages.append(message)
        if isinstance(message, AssistantMessage):
            self.result.text = text_of(message)


class _Step:
    """Gets one reply: makes room, sends the conversation, and watches the reply as it streams."""

    def __init__(
        self, conversation: Conversation, save: Callable[[Message], None], *, follows_results: bool
    ) -> None:
        self._conversation, self._watcher = conversation, TriggerWatcher(conversation)
        self._save, self._may_prompt = save, follows_results
        self._started = False  # whether the reply's `message_start` has been emitted

    async def ask(self) -> _Reply:
        """Get, save and announce one reply. A provider's failure is a reply with the stop reason "error"."""
        draft, stopped = StreamingMessage(self._conversation.model), False
        self._watcher.begin()
        try:
            stopped = await self._stream_and_recover(draft)
            message = draft.message("aborted", "stopped by a rule") if stopped else draft.message()
        except ModelError as error:
            message = draft.message("error", self._conversation.redact(str(error)), error.status)
        except asyncio.CancelledError:
            self._save(message := draft.message("aborted", "interrupted by the user"))
            await self._announce(message)
            await self._conversation.emit(events.StepEnd(message, ()))
            raise
        if not stopped or self._conversation.config.triggers.context_mode == "keep":
            self._save(message)
        await self._announce(message)
        return _Reply(message, self._watcher.hits, stopped)

    async def _announce(self, message: AssistantMessage) -> None:
        if not self._started:
            await self._conversation.emit(events.MessageStart(message))
        await self._conversation.emit(events.MessageEnd(message))

    async def _stream_and_recover(self, draft: StreamingMessage) -> bool:
        """Stream the reply. Where the provider refuses something that is ours to change, change it once."""
        conversation = self._conversation
        if compaction.is_due(conversation):
            await compaction.make_room(conversation, "threshold")
        tried = set()
        whole: list[Message] | None = None  # the messages, before anything was taken out of them
        try:
            while True:
                try:
                    return await self._stream(draft)
                except ModelError as error:
                    if isinstance(error, EmptyReply) and self._may_prompt:
                        await self._prompt_to_go_on(draft, error)
                        continue
                    kind = "overflow" if error.overflow else error.refused
                    if self._started or (kind, error.tool) in tried:
                        raise
                    tried.add((kind, error.tool))
                    if kind == "overflow":
                        is_mended = await compaction.make_room(conversation, "overflow")
                        whole = None if is_mended else whole
                    elif kind in ("image", "reasoning"):
                        messages = list(conversation.history.messages)
                        is_mended = _drop_refused_parts(conversation, error)
                        whole = whole or (messages if is_mended else None)
                    else:
                        is_mended = await requests.correct(conversation, conversation.model, error)
                    if not is_mended:
                        raise
        except BaseException:
            if whole and not self._started:  # taking those parts out did not help, so they were not the cause
                conversation.thread.replace_messages(whole)
            raise

    async def _prompt_to_go_on(self, draft: StreamingMessage, error: EmptyReply) -> None:
        """Ask for a reply. A model that has nothing to add to a result answers the same request alike."""
        await self._withdraw(draft.message("error", self._conversation.redact(str(error))))
        draft.reset()
        self._may_prompt = False
        self._conversation.notify("the reply was empty, so the model is asked to go on", "info")
        self._save(message := message_from([wrapper(_GO_ON)], "extension"))
        await self._conversation.announce(message)

    async def _withdraw(self, failed: AssistantMessage) -> None:
        """End an attempt as a failed reply, which is not saved."""
        if self._started:
            self._started = False
            await self._conversation.emit(events.MessageEnd(failed))
        self._watcher.begin()

    async def _stream(self, draft: StreamingMessage) -> bool:
        """Send the conversation, and return whether a triggered rule stopped the reply."""
        conversation, thread, model = self._conversation, self._conversation.thread, self._conversation.model
        requests.check_request_fits(conversation)
        deltas = requests.send(conversation, thread, model, draft, retry_empty=not self._may_prompt)
        async with aclosing(deltas):
            async for delta in deltas:
                if isinstance(delta, AssistantMessage):
                    await self._withdraw(delta)
                    continue
                if not self._started:
                    self._started = True
                    await conversation.emit(events.MessageStart(draft.message()))
                change = events.ReplyDelta(f"{delta.kind}_{delta.phase}", delta.index, delta.text)
                await conversation.emit(events.MessageUpdate(change, draft))
                if self._watcher.must_stop(delta, draft):
                    return True
        return False


def _drop_refused_parts(conversation: Conversation, error: ModelError) -> bool:
    """Take out the reasoning or the images that would fail every later request too, if there are any."""
    messages = conversation.history.messages
    if error.refused == "reasoning":
        what, mended = "the earlier reasoning", [without_reasoning(message) for message in messages]
    else:
        accepted = 0  # the messages that a reply has followed
        for count, message in enumerate(messages, 1):
            if isinstance(message, AssistantMessage) and not message.error_message:
                accepted = count
        new = [swap_images(message, lambda data: None, _REFUSED_IMAGE) for message in messages[accepted:]]
        what, mended = "the new images", [*messages[:accepted], *new]
    if mended == messages:
        return False
    conversation.thread.replace_messages(mended)
    conversation.notify(f"{error}; trying again without {what}", "warning")
    return True


async def _side_by_side(work: Sequence[Coroutine[object, object, None]]) -> None:
    if len(work) == 1:
        await work[0]
        return
    try:
        async with asyncio.TaskGroup() as tasks:
            for each in work:
                tasks.create_task(each)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


class _Repeats:
    """Counts each call's failures since the last new call that succeeded, which counts as progress."""

    def __init__(self) -> None:
        self._failures: Counter[int] = Counter()
        self._successes: set[int] = set()

    def count(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> int:
        """Take note of a step, and return how often its most repeated failing call has failed."""
        keys = [hash((c.name, c.malformed, msgspec.json.encode(c.arguments, order="sorted"))) for c in calls]
        failed = {key for key, result in zip(keys, results, strict=True) if result.is_error}
        if progress := set(keys) - failed - self._successes:
            self._successes |= progress
            self._failures.clear()
        self._failures.update(failed)
        return max((self._failures[key] for key in failed), default=0)
