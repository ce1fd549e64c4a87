"""The state of one conversation, the user's own or a subagent's, and how its events reach listeners.

The rest of the runtime is functions of a `Conversation`.
"""

import asyncio
import copy
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from cuecard.base.callbacks import FAILURES, call, describe
from cuecard.base.errors import ConfigError
from cuecard.base.files import printable
from cuecard.base.paths import shorten
from cuecard.base.processes import Processes
from cuecard.base.redaction import hide_within
from cuecard.base.writing import Scratch
from cuecard.extension import events
from cuecard.extension.context import Context, Subagent
from cuecard.extension.decisions import Approval, ApprovalAnswer, ApprovalMode, Blocked, Decision, Question
from cuecard.extension.events import CheckedCall, Event, Level
from cuecard.extension.registry import Callback, Hook, Registry
from cuecard.extension.results import Change, Output, RefusedCall, StopReason, redact_spans
from cuecard.extension.tools import Owner, Tool
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.spans import Span, Spans
from cuecard.models.apis import Encoder
from cuecard.models.messages import AssistantMessage, Message, ToolCall, UserMessage
from cuecard.models.model import Model
from cuecard.models.requests import ThinkingLevel
from cuecard.runtime.config import RuntimeConfig
from cuecard.runtime.delivery import Holds
from cuecard.sessions.history import History
from cuecard.sessions.snapshots import message_tokens
from cuecard.sessions.writer import Thread

if TYPE_CHECKING:
    from cuecard.models.client import Client

Listener = Callable[[Event], None]
Approver = Callable[[Approval], Awaitable[ApprovalAnswer]]
Asker = Callable[[Question], Awaitable[str | None]]
QueueMode = Literal["one-at-a-time", "all"]

NO_MODEL = (
    "no model is chosen. Run `cuecard login`, pass --model PROVIDER/ID, or set modelRoles.default in "
    "~/.cuecard/config.yml. `cuecard models` lists those that can be used now."
)
MAX_RESULT, MIN_RESULT = 50_000, 1000  # characters in one tool result
_STEP_SHARE = 0.6  # of the window, for all the results of one step


class Inbox(Struct):
    """What the user says while a turn runs."""

    steering: list[UserMessage] = []  # sent after the current step
    follow_ups: list[UserMessage] = []  # sent when the agent would otherwise stop
    steering_mode: QueueMode = "one-at-a-time"
    follow_up_mode: QueueMode = "one-at-a-time"
    interrupt_mode: Literal["immediate", "wait"] = "immediate"  # whether steering skips the calls left

    def take(self, *, finished: bool) -> list[UserMessage]:
        queue, mode = self.steering, self.steering_mode
        if finished and not queue:
            queue, mode = self.follow_ups, self.follow_up_mode
        taken = queue[: None if mode == "all" else 1]
        del queue[: len(taken)]
        return taken

    def drain(self) -> list[UserMessage]:
        """Take all that was never sent, for the host to hand back."""
        waiting, self.steering, self.follow_ups = self.steering + self.follow_ups, [], []
        return waiting

    def __len__(self) -> int:
        return len(self.steering) + len(self.follow_ups)


class PendingCall(Struct):
    """A tool call on its way through the pipeline. Each step fills in the fields that later steps need."""

    request: ToolCall  # as the model made it
    name: str
    args: dict[str, Any]
    holds: Holds | None  # None for a call that an extension makes
    tool: Tool = None  # type: ignore[assignment]  # the first step stops a call that has none
    call: CheckedCall = None  # type: ignore[assignment]  # set by the second step
    parts: list[CheckedCall] = []  # what guards judge: `call` itself, or each change within it
    decisions: list[tuple[CheckedCall, Decision]] = []  # what they have said of each part
    rewritten_by: list[tuple[Hook, Decision | None]] = []
    awaits_search: bool = False  # its result may hold a secret from anywhere in the project
    output: Output = Output(())
    output_if_stopped: Output | None = None  # what a command had printed when the user stopped it
    changes: list[Change] = []
    additions: list[Spans] = []  # from `after_tool_call` hooks


class Shared:
    """What a session's conversations share. A subagent thus never has more rights than its parent."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.approver: Approver | None = None  # None where the host cannot ask
        self.asker: Asker | None = None
        self.how_to_allow = "--auto-approve"
        self.approval_mode: ApprovalMode | None = None  # chosen during the session, over the setting
        self.always: set[tuple[str, str, str]] = set()  # the tool, reason and scope of each "always"
        self.skipped_guards: set[str] = set()  # the faults that the user has agreed to go on with
        self.refused: list[RefusedCall] = []  # in this turn
        self.asking = asyncio.Lock()  # one question at a time
        self.scratch, self.processes = Scratch(), Processes()
        self.statuses: dict[str, str] = {}  # each extension's part of the status line
        self.warnings: set[str] = set()  # those that were shown once
        self.patterns: dict[str, Any] = {}  # triggered rules' compiled conditions, or None if one timed out
        self.instruction_edits = 0  # how often a call has changed an instruction file
        self._env = env
        self._client: tuple[asyncio.AbstractEventLoop, Client] | None = None

    @property
    def client(self) -> "Client":
        """The connections to providers. An embedder may move to a new event loop, which needs its own."""
        loop = asyncio.get_running_loop()
        if not self._client or self._client[0] is not loop:
            from cuecard.models.client import Client  # a command that sends nothing needs no HTTP

            self._client = loop, Client(self._env)
        return self._client[1]

    async def aclose(self) -> None:
        try:
            await self.processes.aclose()
            if self._client:
                await self.client.aclose()
        finally:
            self.scratch.remove()


ContextFactory = Callable[["Conversation", Owner, PendingCall | None], Context]


class Conversation:
    def __init__(
        self, config: RuntimeConfig, thread: Thread, shared: Shared, make_context: ContextFactory
    ) -> None:
        self.config, self.thread, self.shared = config, thread, shared
        self.model_name: str | None = None
        self.thinking: ThinkingLevel | None = None
        self.subagent: Subagent | None = None
        self.kinds: tuple[str, ...] = ()  # of the subagents that enclose it, and then its own
        self.inbox = Inbox()  # from the user, during a turn
        self.outbox: list[UserMessage] = []  # from extensions, for the next request
        self.turn_starter: UserMessage | None = None  # one of those that should not wait for the user
        self.ending: tuple[StopReason, str] | None = None  # an extension's request to end the turn
        self.encoder = Encoder()
        self.replace_retired_model: Callable[[], Awaitable[bool]] | None = None  # says whether it did
        self._make_context = make_context
        self._read: tuple[int, Instructions] | None = None
        self._listeners: list[Listener] = []
        self._unheard: list[Event] = []
        self._loop: tuple[int, asyncio.AbstractEventLoop] | None = None  # with the id of its thread
        self._observing: set[asyncio.Future[object]] = set()
        self._owed: list[tuple[Hook, Event]] = []  # events that these hooks have yet to get
        self._is_catching_up = False

    def child(self, subagent: Subagent) -> "Conversation":
        child = Conversation(self.config, self.thread.record.thread("task"), self.shared, self._make_context)
        child.model_name, child.thinking = subagent.model or self.model_name, self.thinking
        child.subagent, child.kinds = subagent, (*self.kinds, subagent.kind)
        return child

    def context(self, owner: Owner, pending: PendingCall | None = None) -> Context:
        """Make the `ctx` for one extension, and for the call that it is serving."""
        return self._make_context(self, owner, pending)

    def bound(self, callbacks: Iterable[Callback], pending: PendingCall | None = None) -> list[partial[Any]]:
        """Give each registered function its extension's `ctx`, as its first argument."""
        return [partial(each.item, self.context(each.owner, pending)) for each in callbacks]

    # What it holds

    @property
    def registry(self) -> Registry:
        return self.config.registry

    @property
    def history(self) -> History:
        return self.thread.history

    @property
    def model(self) -> Model:
        if not self.model_name:
            raise ConfigError(NO_MODEL)
        return self.config.models().resolve(self.model_name)

    @property
    def allowed_tools(self) -> dict[str, Tool]:
        """The registered tools that `--tools`, or a subagent's own list, leaves."""
        tools, only = self.registry.tools, self.config.only_tools
        if self.subagent:
            return {name: tool for name, tool in tools.items() if name in self.subagent.tools}
        return {name: tool for name, tool in tools.items() if only is None or name in only or tool.pinned}

    @property
    def offered_tools(self) -> dict[str, Tool]:
        """The allowed tools, as extensions have adapted them for the next request."""
        tools = self.allowed_tools
        for name, tool in list(tools.items()):
            if tool.is_offered and not tool.is_offered(self.context(tool.owner)):
                del tools[name]
        for adapt in self.bound(self.registry.adapters):
            adapt(tools)
        return tools

    @property
    def approval_mode(self) -> ApprovalMode:
        mode = self.shared.approval_mode or self.config.tools.approval_mode
        if mode == "yolo" and (path := self.registry.yolo_forbidden_by):
            self.warn_once(f"{path} forbids the mode yolo, so calls ask as they do by default")
            return "write"
        return mode

    @property
    def unseen(self) -> list[Message]:
        """The messages since the model's last reply."""
        latest_first = reversed(self.history.messages)
        return list(takewhile(lambda message: not isinstance(message, AssistantMessage), latest_first))[::-1]

    @property
    def result_limit(self) -> int:
        """The most characters for the next tool result, so that a step's results fit the window together."""
        if not (window := self.model.context_window if self.model_name else None):
            return MAX_RESULT
        left = 4 * int(_STEP_SHARE * window - message_tokens(self.unseen))
        return max(MIN_RESULT, min(MAX_RESULT, window, left))

    @property
    def instructions(self) -> Instructions:
        """The instruction files as last read. They are read again once a call has changed one."""
        if self._read and self._read[0] == self.shared.instruction_edits:
            return self._read[1]
        return self.read_instructions()

    def read_instructions(self) -> Instructions:
        agent = self.subagent.kind if self.subagent else "main"
        self._read = self.shared.instruction_edits, self.config.read(agent, self.thread.record.choices)
        return self._read[1]

    # Text from outside

    def redact(self, text: str, pending: PendingCall | None = None) -> str:
        """Make text from outside fit to send and store: no secret, and nothing that UTF-8 cannot hold."""
        paths = pending.call.paths if pending and pending.call else ()
        text = self.config.secrets.hide(text, paths, self._written)
        return text if text.isascii() else printable(text)

    def shown_args(self, pending: PendingCall) -> dict[str, Any]:
        """Return a call's arguments for an event. A hook that has rewritten them may have added a secret."""
        return hide_within(pending.args, self.redact) if pending.rewritten_by else pending.args

    def _written(self) -> str:
        """Return the arguments of all the model's calls. What it wrote itself is no secret from it."""
        replies = (message for message in self.history.messages if isinstance(message, AssistantMessage))
        return "\n".join(str(each.arguments) for reply in replies for each in reply.calls)

    def spans_from(self, given: object, owner: Owner, name: str = "") -> Spans:
        """Trace an extension's text to it, and redact it. What is neither text nor spans is dropped."""
        if isinstance(given, str) and given:
            given = (Span(given, f"extension:{name or owner.name}", owner.path and printable(owner.path)),)
        if isinstance(given, tuple) and all(isinstance(span, Span) for span in given):
            return redact_spans(given, self.redact)
        return ()

    def shorten(self, text: str | Path) -> str:
        return shorten(text, self.config.dirs.cwd, self.config.dirs.home)

    # Events, for the host's listeners and for extensions' hooks

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Add a listener, and return what removes it. The first one also gets the events before it."""
        self._listeners.append(listener)
        while self._unheard:
            listener(self._unheard.pop(0))
        return lambda: self._listeners.remove(listener)

    def bind_loop(self) -> None:
        """Note the running loop, so that a tool's thread can publish too."""
        self._loop = threading.get_ident(), asyncio.get_running_loop()

    def hooks(self, event_type: str) -> tuple[Hook, ...]:
        return self.registry.hooks.get(event_type, ())

    async def emit(self, event: Event) -> None:
        """Tell the host, then wait for the hooks."""
        self._show(event)
        for hook in self.hooks(event.type):
            await self._observe(hook, event)

    async def announce(self, message: Message) -> None:
        await self.emit(events.MessageStart(message))
        await self.emit(events.MessageEnd(message))

    async def emit_to_all(self, event: Event) -> None:
        """Emit an event that no hook may miss. An abort stops only the hook that is running."""
        self._show(event)
        self._owed += [(hook, event) for hook in self.hooks(event.type)]
        await self.catch_up()

    async def catch_up(self) -> None:
        """Run the hooks that an abort kept `emit_to_all` from reaching."""
        if self._is_catching_up:
            return
        self._is_catching_up = True
        try:
            while self._owed:
                await self._observe(*self._owed.pop(0))
        finally:
            self._is_catching_up = False

    def publish(self, event: Event) -> None:
        """Emit an event from code that cannot wait."""
        if self._loop and self._loop[0] != threading.get_ident():
            self._loop[1].call_soon_threadsafe(self.publish, event)
            return
        self._show(event)
        # What a hook itself notifies must not come back to it for ever.
        if self._loop and not (isinstance(event, events.Notice) and event.source == "extension"):
            for hook in self.hooks(event.type):
                task = asyncio.ensure_future(self._observe(hook, event))
                self._observing.add(task)
                task.add_done_callback(self._observing.discard)

    async def guard(self, event: Event) -> None:
        """Raise Blocked if any hook refuses the event."""
        for hook in self.hooks(event.type):
            await self.ask_guard(hook, event)

    async def ask_guard(self, hook: Hook, event: Event, pending: PendingCall | None = None) -> object:
        with self.guarding(f"{event.type} hook", hook.owner):
            return await self._call(hook, event, pending)

    @contextmanager
    def guarding(self, what: str, owner: Owner) -> Iterator[None]:
        """Block if the guard that runs within fails, since a broken guard must let nothing through."""
        try:
            yield
        except Blocked:
            raise
        except FAILURES as error:
            raise Blocked(self._report(what, owner, error)) from None

    async def collect(self, hook: Hook, event: Event, pending: PendingCall | None = None) -> Spans:
        """Return the text that a hook has for the model, traced to its extension."""
        return self.spans_from(await self._observe(hook, event, pending), hook.owner)

    def notify(self, message: str, level: Level = "info", source: str = "cuecard") -> None:
        self.publish(events.Notice(level, self.redact(message), source))

    def warn_once(self, message: str, source: str = "cuecard") -> None:
        """Show a warning that would otherwise be repeated at every turn."""
        if message not in self.shared.warnings:
            self.shared.warnings.add(message)
            self.notify(message, "warning", source)

    def _show(self, event: Event) -> None:
        if not self._listeners:
            self._unheard.append(event)
        for listener in tuple(self._listeners):
            listener(event)

    async def _call(self, hook: Hook, event: Event, pending: PendingCall | None) -> object:
        # A user's hook gets a copy, so that it cannot change a call or a request in place.
        if not (hook.owner.bundled or isinstance(event, events.MessageUpdate)):
            event = copy.deepcopy(event)
        return await call(hook.function, self.context(hook.owner, pending), event)

    async def _observe(self, hook: Hook, event: Event, pending: PendingCall | None = None) -> object:
        try:
            return await self._call(hook, event, pending)
        except FAILURES as error:
            self._report(f"{event.type} hook", hook.owner, error)
            return None

    def _report(self, what: str, owner: Owner, error: BaseException) -> str:
        reason = f"the {what} of {owner.name} failed: {describe(error, owner.path)}"
        self.warn_once(reason, "extension")
        return reason
