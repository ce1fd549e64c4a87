"""Turns, run beside the reading of commands. Every prompt that is accepted gets its closing frames."""

import asyncio
from typing import Literal

from msgspec.structs import replace

from cuecard.base.style import one_line
from cuecard.extension import events
from cuecard.extension.results import TurnResult
from cuecard.hosts.commands import error_line
from cuecard.hosts.output import ending_notice, tell
from cuecard.hosts.rpc.peer import BACKLOG, MAX_FRAME, Peer, Refusal, failure
from cuecard.hosts.wire import Json, event_json, message_json, present
from cuecard.models.errors import is_retryable
from cuecard.models.messages import AssistantMessage, Text, UserMessage, text_of
from cuecard.runtime.session import Session

_GROWTH = 1 / 16  # so that the copies add up to a fixed multiple of the reply
_CHARACTERS_A_SECOND = 100_000  # sets the longest wait: 10 ms in a reply of 1,000, and 1 s in one of 100,000


class Relay:
    """Sends the session's events as frames.

    Each `message_update` carries the whole reply so far, twice, so one for every token would be quadratic.
    Deltas are joined instead, until they add a set share to the reply or have waited long enough.
    """

    def __init__(self, peer: Peer, session: Session) -> None:
        self._peer, self._session = peer, session
        self.compacting = False
        self.ending: events.AgentEnd | None = None  # kept back until the session can take the next prompt
        self._messages = 0
        self._length = 0  # of the reply so far
        self._held: list[events.MessageUpdate] = []
        self._sent_length = 0
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.MessageUpdate) and event.assistant_message_event.type.endswith("_delta"):
            self._hold(event)
            return
        self._release()
        match event:
            case events.ToolExecutionUpdate() if self._peer.backlog > BACKLOG:
                return  # the next one replaces it
            case events.AgentEnd():
                self.ending = event
                return
            case events.MessageStart():
                self._messages, self._length, self._sent_length = self._messages + 1, 0, 0
            case events.AutoCompactionStart() | events.AutoCompactionEnd():
                self.compacting = isinstance(event, events.AutoCompactionStart)
            case events.Notice(level="warning" | "error"):
                tell(event.message, event.level)
        self.send(event)

    def send(self, event: events.Event) -> None:
        if not (frame := event_json(self._session, event)):
            return
        if isinstance(event, events.MessageUpdate):
            so_far = message_json(self._session, event.message)
            frame["message"] = frame["assistantMessageEvent"]["partial"] = so_far
        if event.type.startswith("message_"):
            frame["messageId"] = f"message-{self._messages}"
        self._peer.send(frame)

    def _hold(self, update: events.MessageUpdate) -> None:
        change = update.assistant_message_event
        if self._held and self._held[0].assistant_message_event.content_index != change.content_index:
            self._release()
        self._held.append(update)
        self._length += len(change.delta)
        if self._length - self._sent_length >= _GROWTH * self._length:
            self._release()
        elif not self._timer:
            wait = self._length / _CHARACTERS_A_SECOND
            self._timer = asyncio.get_running_loop().call_later(wait, self._release)

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        if held := self._held:
            joined = "".join(each.assistant_message_event.delta for each in held)
            change = replace(held[-1].assistant_message_event, delta=joined)
            self.send(replace(held[-1], assistant_message_event=change))
        self._held, self._sent_length, self._timer = [], self._length, None


Queue = Literal["steer", "followUp"]
MAX_QUEUED = 256


class Turns:
    def __init__(self, peer: Peer, session: Session) -> None:
        self._peer, self._session, self.relay = peer, session, Relay(peer, session)
        self._task: asyncio.Task[None] | None = None
        self._prompts: list[Json] = []  # the id and type of each command that is owed a `prompt_result`
        self._stopping = False

    @property
    def running(self) -> bool:
        return self._task is not None

    def accept(self, message: UserMessage, queue: Queue | None, command: Json) -> None:
        """Start a turn or, during one, put the message in `queue`."""
        session = self._session
        if self._task and queue:
            self._enqueue(message, queue)
        elif self._task:
            raise Refusal("a turn is running; give `streamingBehavior` as steer or followUp", "session_busy")
        elif session.busy:
            raise Refusal("a compaction or a command is running; wait for it, or abort it", "session_busy")
        else:
            self._task, self._stopping = asyncio.create_task(self._run(message)), False
        if command["type"] in ("prompt", "abort_and_prompt"):
            self._prompts.append({"id": command.get("id"), "type": command["type"]})

    async def stop(self) -> None:
        """Stop the turn, and return once the closing frames are sent."""
        if task := self._task:
            self._stopping = True
            await asyncio.sleep(0)  # a turn that has not begun cannot be aborted
            self._session.abort()
            await asyncio.wait([task])

    def _enqueue(self, message: UserMessage, queue: Queue) -> None:
        inbox = self._session.inbox
        parts = (part for each in (*inbox.steering, *inbox.follow_ups, message) for part in each.content)
        size = sum(len(part.text if isinstance(part, Text) else part.data) for part in parts)
        if len(inbox) >= MAX_QUEUED or size > MAX_FRAME:
            limit = f"{MAX_QUEUED} messages or {MAX_FRAME >> 20} MiB"
            raise Refusal(f"the queue is at its limit of {limit}", "session_busy")
        (inbox.steering if queue == "steer" else inbox.follow_ups).append(message)

    async def _run(self, message: UserMessage) -> None:
        inbox = self._session.inbox
        reply = await self._turn(message)
        # A message may come after the turn's last look at its inbox, while extensions' hooks still run.
        while reply.stop_reason == "stop" and inbox and not self._stopping:
            self.relay.send(self.relay.ending or events.AgentEnd(()))
            reply = await self._turn((inbox.steering or inbox.follow_ups).pop(0))
        for unsent in inbox.drain():
            self._peer.notify(f"the turn ended before this was sent: {one_line(text_of(unsent), 200)}")
        self._close(reply)

    async def _turn(self, message: UserMessage) -> TurnResult:
        self.relay.ending = None
        try:
            return await self._session.run_turn(message)
        except Exception as error:
            return TurnResult(stop_reason="blocked", error=error_line(self._session, error))

    def _close(self, reply: TurnResult) -> None:
        peer, ending = self._peer, self.relay.ending
        prompts, self._prompts, self._task, self.relay.ending = self._prompts, [], None, None
        notice = ending_notice(reply, self._session.config.max_steps)
        if notice and reply.stop_reason not in ("error", "length"):  # the last message itself shows those
            peer.notify(notice.message, notice.level)
        if reply.stop_reason == "blocked":
            for prompt in prompts:
                peer.send(failure(prompt["id"], prompt["type"], reply.error or ""))
        if not ending:  # clients of omp 18.2 wait for `agent_end` whatever happens
            self.relay.send(events.AgentStart())
        self.relay.send(ending or events.AgentEnd(()))
        outcome = _outcome(reply, ending) | {"agentInvoked": bool(ending), "sessionSettled": True}
        for prompt in prompts:
            peer.send(present(type="prompt_result", id=prompt["id"], **outcome))
        peer.send({"type": "session_settled"})


def _outcome(reply: TurnResult, ending: events.AgentEnd | None) -> Json:
    if reply.stop_reason not in ("error", "blocked", "violation"):
        return {"status": "aborted" if reply.stop_reason == "aborted" else "completed"}
    replies = [m for m in (ending.messages if ending else ()) if isinstance(m, AssistantMessage)]
    status = replies[-1].error_status if replies else None
    retryable = bool(status and is_retryable(status))
    return {"status": "error", "error": present(message=reply.error, retryable=retryable, httpStatus=status)}
