"""What a host drives. It has no writable fields, and gives out none of the runtime's parts."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.callbacks import call, describe
from cuecard.base.errors import ConfigError
from cuecard.base.paths import ProjectPaths
from cuecard.base.writing import make_private_directory
from cuecard.extension import events
from cuecard.extension.context import Context
from cuecard.extension.inspection import CheckRequest, Diagnosis, Problem, Table, WhyRequest
from cuecard.extension.registry import Mode
from cuecard.extension.results import TurnResult
from cuecard.extension.rig import Busy, Submit
from cuecard.extension.tools import CUECARD
from cuecard.instructions.catalog import Instructions, trust_requests_below
from cuecard.instructions.sources import TrustRequest
from cuecard.instructions.spans import Prompt
from cuecard.models.messages import Image, Message, Text, ToolCall, Usage, UserMessage, text_of
from cuecard.models.model import Model
from cuecard.models.requests import ThinkingLevel
from cuecard.runtime import commands, compaction, guards, pipeline, requests
from cuecard.runtime.config import RuntimeConfig
from cuecard.runtime.context import LiveContext
from cuecard.runtime.conversation import Approver, Asker, Conversation, Inbox, Listener, Shared
from cuecard.runtime.prompt import set_up_turn, system_prompt
from cuecard.runtime.turn import Turn
from cuecard.sessions.entries import Choices, UsageEntry
from cuecard.sessions.reader import SessionReader
from cuecard.sessions.snapshots import Snapshot
from cuecard.sessions.store import storage_of
from cuecard.sessions.writer import SessionWriter


class Session:
    def __init__(self, config: RuntimeConfig, record: SessionWriter) -> None:
        self._shared = Shared(config.env)
        self._conversation = Conversation(config, record.main, self._shared, partial(LiveContext, self))
        self._work: asyncio.Timeout | None = None  # what is changing the conversation; expiry aborts it
        self.suggested_model: str | None = None  # picked for the user, so it follows their account
        self._conversation.replace_retired_model = self.check_suggested_model
        self._shell_messages: list[UserMessage] = []  # they wait for that work to end
        self._starts_as: events.SessionReason | None = "resume" if record.main.history.messages else "startup"

    # What it is

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def path(self) -> Path | None:
        return self._record.log.path if self._record.log else None

    @property
    def title(self) -> str:
        return self._record.title

    @property
    def messages(self) -> Sequence[Message]:
        return tuple(self._conversation.history.messages)

    @property
    def tokens(self) -> int:
        """The size of the next request, or 0 before the first."""
        return self._conversation.history.tokens

    @property
    def spent(self) -> Sequence[UsageEntry]:
        return tuple(self._record.spent)

    @property
    def config(self) -> RuntimeConfig:
        return self._conversation.config

    @property
    def dirs(self) -> ProjectPaths:
        return self.config.dirs

    @property
    def choices(self) -> Choices:
        """The model, the thinking level and the prompt flags in force."""
        conversation = self._conversation
        return replace(self._record.choices, model=conversation.model_name, thinking=conversation.thinking)

    @property
    def model(self) -> Model:
        """Raises ConfigError if none is chosen, or if it cannot be resolved."""
        return self._conversation.model

    @property
    def busy(self) -> bool:
        return self._work is not None

    @property
    def wants_turn(self) -> bool:
        """Whether an extension has sent a message that `run_turn(None)` should deliver now."""
        return any(message is self._conversation.turn_starter for message in self._conversation.outbox)

    @property
    def active_modes(self) -> list[str]:
        return [mode.id for mode, is_on in self.modes if is_on]

    @property
    def modes(self) -> list[tuple[Mode, bool]]:
        """Each mode that an extension has declared, and whether it is on."""
        modes = self.config.registry.modes.values()
        return [(each.item, each.item.is_on(self._conversation.context(each.owner))) for each in modes]

    @property
    def statuses(self) -> list[str]:
        return [text for text in self._shared.statuses.values() if text]

    @property
    def inbox(self) -> Inbox:
        return self._conversation.inbox

    @property
    def context(self) -> Context:
        """A `ctx` for the host, which can thus do what an extension can."""
        return self._conversation.context(CUECARD)

    def describe(self, call: ToolCall) -> events.ToolExecutionStart:
        """Give a past call as it would be announced now."""
        return pipeline.start_event(self._conversation, pipeline.receive(self._conversation, call))

    # Connecting a host

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Send events to `listener`, and return what stops that."""
        return self._conversation.listen(listener)

    def connect(self, approver: Approver | None, asker: Asker | None = None, how_to_allow: str = "") -> None:
        """Say how the user is asked. Without an approver, calls that need one are refused."""
        self._shared.approver, self._shared.asker = approver, asker
        self._shared.how_to_allow = how_to_allow or self._shared.how_to_allow

    def notify(self, text: str, level: events.Level = "info", source: str = "cuecard") -> None:
        self._conversation.notify(text, level, source)

    async def start(self) -> None:
        """Let extensions connect to what they need. The first turn does this if the host has not."""
        self._conversation.bind_loop()
        await self._conversation.catch_up()
        if reason := self._starts_as:
            self._starts_as = None
            await self._conversation.emit_to_all(events.SessionStart(reason))

    def connect_early(self) -> None:
        """Start to connect to the model's provider, if it has a key, so that a request need not wait."""
        with suppress(ConfigError):  # reported when a request is made
            if self.config.models().has_key(self.model.provider):
                self._shared.client.connect_early(self.model)

    async def aclose(self) -> None:
        try:
            await self._end("exit")
        finally:
            try:
                await self._shared.aclose()
            finally:
                self._record.close()

    # Work

    async def submit(self, text: str, images: Sequence[Image] = (), typed: str | None = None) -> TurnResult:
        """Run a slash command, or a turn. Raises ConfigError or SessionError for what the user must mend."""
        # A command such as /server:prompt exists only once its extension has connected.
        if self._starts_as and re.match(r"/[^\s/]+:", text) and not self.find_command(text):
            await self.start()
        if self.find_command(text):
            outcome = await self.run_command(text)
            if not isinstance(outcome, Submit):
                return outcome
            text, typed = outcome.text, typed or text
        return await self.run_turn(self.compose(text, images, typed))

    async def run_turn(self, message: UserMessage | None) -> TurnResult:
        turn, spent = Turn(self._conversation), self._record.spent
        already = len(spent)
        async with self.working():
            self._conversation.turn_starter = None
            self.connect_early()
            await self.check_suggested_model()
            await requests.find_key(self._conversation, self.model)  # before anything is saved
            await self.require_working_guards()
            await self.start()
            self._shared.refused.clear()
            await turn.run(message and self._without_keys(message))
        if turn.result.stop_reason != "stop":
            self._conversation.turn_starter = None
        turn.result.usage = sum((each.usage for each in spent[already:]), Usage())
        turn.result.refused = tuple(self._shared.refused)
        return turn.result

    async def require_working_guards(self) -> None:
        """Raise ConfigError if a guard cannot be read, unless the user agrees to go on without it."""
        await guards.require_working_guards(self._conversation)

    async def run_shell(
        self, command: str, progress: Callable[[str], None] | None = None
    ) -> commands.ShellResult:
        """Run the user's own command. The model is told of it with the next request after any turn."""

        def keep(result: commands.ShellResult) -> None:
            self._shell_messages.append(result.message)
            self._add_shell_messages()

        keep(result := await commands.run_shell(self.context, command, progress, keep))
        return result

    async def compact(self, focus: str = "") -> compaction.Compaction | None:
        """Summarise the older messages. Return None if that was aborted."""
        async with self.working():
            await self.start()  # the new system prompt needs the MCP servers' sections
            return await compaction.compact(self._conversation, focus)
        return None

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Raise Busy if other work is running. `abort` ends the block quietly."""
        if self._work:
            raise Busy
        self._work = work = asyncio.timeout(None)
        try:
            async with work:
                yield
        except TimeoutError:
            if not work.expired():
                raise
        finally:
            self._work = None
            self._add_shell_messages()

    def abort(self) -> None:
        """Stop the turn at once, keeping what was streamed."""
        if self._work and not self._work.expired():
            self._work.reschedule(0)

    # Slash commands

    def list_commands(self, *, fresh: bool = False) -> list[commands.CommandInfo]:
        return commands.list_commands(self._conversation, fresh=fresh)

    def find_command(self, text: str) -> commands.CommandInfo | None:
        return commands.find_command(self._conversation, text)

    async def run_command(self, text: str) -> TurnResult | Submit:
        return await commands.run_command(self._conversation, text)

    def compose(self, text: str, images: Sequence[Image] = (), typed: str | None = None) -> UserMessage:
        return commands.compose(self._conversation, text, images, typed)

    @property
    def shortcuts(self) -> dict[str, str]:
        """The line that each shortcut stands for, unless a user's file has taken the command's name."""
        lines = {each.shortcut: f"/{name}" for name, each in self.config.registry.commands.items()}
        return {keys: line for keys, line in lines.items() if keys and self.find_command(line)}

    # Changes

    def choose(self, choices: Choices, *, wait: bool = False) -> None:
        """Adopt choices unchecked. With `wait` they are saved only along with whatever is saved next."""
        self._conversation.model_name, self._conversation.thinking = choices.model, choices.thinking
        self._record.choose(choices, wait=wait)

    def set_model(self, name: str) -> None:
        ref = self.config.models().resolve(name).ref
        self.choose(replace(self.choices, model=ref))
        self.suggested_model = None
        self._conversation.publish(events.ModelChanged(ref))

    async def check_suggested_model(self) -> bool:
        """Replace a model that was picked for the user if their account no longer has it, and say if so."""
        if not (old := self.suggested_model) or old != self.choices.model:
            return False
        new = await self.config.models().still_offered(old, self._conversation.shared.client)
        if new == old or self.choices.model != old:
            return False
        self.set_model(new)
        self.suggested_model = new
        self.notify(f"your account has no {old}, so {new} is used", "warning")
        return True

    def set_thinking(self, level: ThinkingLevel | None) -> None:
        self.choose(replace(self.choices, thinking=level))
        self._conversation.publish(events.ThinkingLevelChanged(level))

    def set_mode(self, id: str, on: bool) -> None:
        mode = self.config.registry.modes[id]
        mode.item.switch(self._conversation.context(mode.owner), on)
        self._conversation.publish(events.StatusChanged())

    def rename(self, title: str) -> None:
        self._record.set_title(self._conversation.redact(title))
        self._conversation.publish(events.TitleChanged(self.title))

    def replace_messages(self, messages: Sequence[Message]) -> None:
        self._conversation.thread.rewind(messages)
        self._conversation.outbox.clear()
        self._conversation.publish(events.ConversationReplaced())

    def offer_input(self, text: str) -> None:
        self._conversation.publish(events.InputOffered(text))

    def storage(self) -> Path:
        if not self.path:
            return self._shared.scratch.folder(self.id)
        make_private_directory(folder := storage_of(self.path))
        return folder

    def adjust(self, config: RuntimeConfig) -> None:
        """Change settings that no extension depends on, even during a turn."""
        self._conversation.config = config

    async def reload(self, config: RuntimeConfig) -> None:
        """Swap the settings and the extensions. The caller holds `working`, as for `switch` and `fork`."""
        await self._end("reload")
        self._conversation.config = config
        self._shared.statuses.clear()
        await self._conversation.emit_to_all(events.Reloaded())

    async def switch(self, record: SessionWriter, reason: events.SessionReason) -> None:
        """Go on with another record. A mode that is on stays on, since it may be a guard."""
        modes = self.active_modes
        await self._end(reason)
        self._record.close()
        self._conversation.thread = record.main
        self._conversation.outbox.clear()
        self._shared.always.clear()
        self.inbox.drain()
        for id in modes:
            self.set_mode(id, True)
        self._conversation.publish(events.ConversationReplaced())

    async def fork(self, messages: Sequence[Message]) -> None:
        record = SessionWriter(self.dirs.cwd, self.path.parent if self.path else None)
        record.choose(self.choices)
        for name, value in self._record.state.items():
            record.save_state(name, value)
        record.main.rewind(messages)
        storage = storage_of(self.path) if self.path else self.storage()
        await self.switch(record, "fork")
        await self._conversation.emit_to_all(events.SessionForked(storage))

    # Looking at it, which changes nothing

    @property
    def instructions(self) -> Instructions:
        return self._conversation.instructions

    @property
    def last_request(self) -> Snapshot | None:
        return self._conversation.thread.last

    def system_prompt(self, *, fresh: bool = True) -> Prompt:
        """Build the system prompt as the files stand now, and show their notices. Needs no model."""
        return system_prompt(self._conversation, fresh=fresh)

    def next_request(self, text: str = "", *, encode: bool = True) -> Snapshot:
        """Build the request that sending `text` would make now. With no model chosen, it has no body."""
        conversation, history = self._conversation, self._conversation.history.fork()
        history.repair()
        message = self.compose(text) if text else None
        setup = set_up_turn(conversation, history, text_of(message) if message else "")
        history.set_prompt(state := setup.prompt_state, setup.rebuilt)
        for each in (*setup.messages, *conversation.outbox, *filter(None, [message])):
            history.add(each)
        if encode and conversation.model_name:
            return requests.prepare(conversation, conversation.model, history)[1]
        messages = tuple(history.messages)
        return Snapshot("next", state.model, state.prompt, state.tools, messages, conversation.thinking)

    async def learn_model(self) -> None:
        """Ask the provider about an unknown model, as a turn would before it builds its request."""
        with suppress(ConfigError):  # reported later, when the request is built
            await self.config.models().look_up(self.model, self._shared.client, load=False)

    async def diagnoses(self) -> list[Diagnosis]:
        found = []
        for each in self.config.registry.diagnosers:
            try:
                found.append(await call(each.item, self._conversation.context(each.owner)))
            except Exception as error:
                found.append(Diagnosis(each.owner.name, "error", describe(error, each.owner.path)))
        return found

    def dump(self, text: str) -> bytes:
        """Return the body that sending `text` would send now."""
        if self.find_command(text):
            raise ConfigError(f"{text.split()[0]} runs here, and is not sent to a model")
        window, request = self.model.compaction_window, self.next_request(text)
        if window and request.tokens > compaction.THRESHOLD * window:
            self.notify("this is near the model's window, so a turn may compact or refuse it", "warning")
        if any(map(commands.has_inline_commands, request.messages[-1:])):
            self.notify("its inline commands are shown as written; a turn sends their output", "warning")
        return request.body

    def trust_requests(self, *, thorough: bool = False) -> list[TrustRequest]:
        """List all that needs trust, granted or not. `thorough` searches the whole tree."""
        if thorough:
            self._conversation.read_instructions()
        instructions, registry = self._conversation.instructions, self.config.registry
        found = [*registry.trust_requests, *instructions.trust_requests]
        for find in self._conversation.bound(registry.trust_finders):
            found += find(thorough)
        if thorough:
            found += trust_requests_below(instructions)
        return list(dict.fromkeys(found))

    async def problems(self, request: CheckRequest) -> list[Problem]:
        checks = self._conversation.bound(self.config.registry.checks)
        return [problem for check in checks for problem in await call(check, request)]

    def explanations(self, request: WhyRequest) -> list[str]:
        explainers = self._conversation.bound(self.config.registry.explainers)
        return [line for explain in explainers for line in explain(request)]

    def tables(self, past: SessionReader | None) -> list[Table]:
        reporters = self._conversation.bound(self.config.registry.reporters)
        return [table for report in reporters if (table := report(past))]

    def _add_shell_messages(self) -> None:
        while self._shell_messages and not self.busy:
            self._conversation.thread.add(self._shell_messages.pop(0))

    @property
    def _record(self) -> SessionWriter:
        return self._conversation.thread.record

    async def _end(self, reason: events.SessionReason) -> None:
        await self._conversation.catch_up()
        if self._starts_as is None:
            self._starts_as = "startup" if reason == "exit" else reason
            await self._conversation.emit_to_all(events.SessionEnd(reason))
        elif reason not in ("exit", "reload"):
            self._starts_as = reason

    def _without_keys(self, message: UserMessage) -> UserMessage:
        """Redact a message again, since a key that comes from a command was unknown when it was typed."""
        redact = self._conversation.redact
        content = tuple(Text(redact(p.text)) if isinstance(p, Text) else p for p in message.content)
        if content == message.content:
            return message
        details = {name: redact(text) for name, text in message.details.items()}
        return replace(message, content=content, details=details, traces=())
