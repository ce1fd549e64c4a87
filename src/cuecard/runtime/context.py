"""The `ctx` of a running session. `extension.context` says what each member does."""

import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import msgspec
from msgspec.structs import replace

from cuecard.base.callbacks import call
from cuecard.base.capture import Finished, Limits, capture
from cuecard.base.files import printable
from cuecard.base.processes import Launch, Process
from cuecard.extension import events
from cuecard.extension.context import Context, FileUse, LaunchOptions, Service, SessionControl, Subagent
from cuecard.extension.decisions import ApprovalMode, Question, SubCall
from cuecard.extension.results import CannotStart, Output, StopReason, ToolError, TurnResult, traces_of
from cuecard.extension.services import SandboxFolders
from cuecard.extension.tools import Owner
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.spans import Spans, joined
from cuecard.models.messages import Delivery, Message, Text, ToolCall, UserMessage, text_of
from cuecard.runtime import pipeline, requests
from cuecard.runtime.conversation import Conversation, PendingCall
from cuecard.runtime.delivery import Arrival, instructions_message, message_from
from cuecard.runtime.turn import Turn
from cuecard.sessions.writer import SessionWriter
from cuecard.workspace.change import Change


class LiveContext(Context):
    def __init__(
        self, session: SessionControl, conversation: Conversation, owner: Owner, pending: PendingCall | None
    ) -> None:
        self._conversation, self._shared = conversation, conversation.shared
        self._owner, self._pending = owner, pending
        config = conversation.config
        self.session, self.dirs, self.env, self.trust = session, config.dirs, config.env, config.trust
        self.call = pending.request if pending else None
        self.parts = pending.parts if pending else ()
        self.subagent, self.subagent_kinds = conversation.thread.name, conversation.kinds
        self.subagent_kind = conversation.subagent.kind if conversation.subagent else ""
        self.depth = len(conversation.kinds)

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._conversation.config.settings

    @property
    def model(self) -> str | None:
        return self._conversation.model_name

    def path(self, name: str) -> Path:
        path = super().path(name)
        sandbox = self.service(SandboxFolders) if self.approval_mode == "sandbox" else None
        return sandbox.locate(self, path) if sandbox else path

    def service(self, kind: type[Service]) -> Service | None:
        offer = self._conversation.registry.services.get(kind)
        return offer.item() if offer else None

    @property
    def state(self) -> MutableMapping[str, Any]:
        prefix = "" if self._owner.bundled else f"{self._owner.name}:"
        return _SavedState(self._conversation.thread.record, prefix)

    @property
    def messages(self) -> Sequence[Message]:
        return tuple(self._conversation.history.messages)

    @property
    def last_request(self) -> str:
        return last.label if (last := self._conversation.thread.last) else ""

    @property
    def instructions(self) -> Instructions:
        return self._conversation.instructions

    @property
    def delivered(self) -> Mapping[str, Delivery]:
        return self._conversation.history.delivered

    @property
    def tool_names(self) -> tuple[str, ...]:
        return tuple(self._conversation.allowed_tools)

    @property
    def result_limit(self) -> int:
        return self._conversation.result_limit

    def send(self, text: str | Spans, *, start_turn: bool = False) -> None:
        if spans := self._conversation.spans_from(text, self._owner):
            self._conversation.outbox.append(message := message_from(spans, "extension"))
            if start_turn:
                self._conversation.turn_starter = message
                self._conversation.publish(events.StatusChanged())

    def replace_result(self, text: str) -> None:
        if not (pending := self._pending):
            raise RuntimeError("only a hook on a tool call can replace its result")
        old, spans = pending.output, self._conversation.spans_from(text, self._owner)
        # The tool's `details` and `delivers` go, since the model no longer sees the text that they describe.
        new = Output.of(joined(spans), traces=traces_of(spans), is_error=old.is_error, changes=old.changes)
        pending.output = replace(new, summary=old.summary, ending=old.ending, diffs=old.diffs)

    def end_turn(self, stop_reason: StopReason, error: str) -> None:
        self._conversation.ending = stop_reason, self.redact(error)

    def notify(self, text: str, level: events.Level = "info") -> None:
        self._conversation.notify(str(text), level, self._notice_source)

    def warn_once(self, text: str) -> None:
        self._conversation.warn_once(text, self._notice_source)

    @property
    def _notice_source(self) -> str:
        return self._owner.name if self._owner.bundled else "extension"

    def progress(self, text: str) -> None:
        if pending := self._pending:
            args, report = self._conversation.shown_args(pending), Output.of(self.redact(text))
            update = events.ToolExecutionUpdate(pending.request.id, pending.name, args, report)
            self._conversation.publish(update)

    def status(self, text: str | None) -> None:
        self._shared.statuses[self._owner.name] = self.redact(text or "")
        self._conversation.publish(events.StatusChanged())

    @property
    def can_ask(self) -> bool:
        return self._shared.asker is not None

    async def ask(self, question: Question | str) -> str | None:
        question = Question(question) if isinstance(question, str) else question
        question = replace(question, text=self.redact(question.text), detail=self.redact(question.detail))
        async with self._shared.asking:
            return await self._shared.asker(question) if self._shared.asker else None

    @property
    def approval_mode(self) -> ApprovalMode:
        return self._conversation.approval_mode

    def set_approval_mode(self, mode: ApprovalMode) -> None:
        self._shared.approval_mode = mode
        self._conversation.publish(events.StatusChanged())

    def approval_setting(self, tool_name: str) -> str | None:
        return self._conversation.config.tools.approval.get(tool_name)

    def withheld(self, path: Path, use: FileUse) -> str | None:
        return self._conversation.registry.withheld(path, use)

    def redact(self, text: str) -> str:
        return self._conversation.redact(text, self._pending)

    def show_secrets(self, path: Path) -> None:
        self._conversation.config.secrets.show(path)

    async def spawn(self, argv: Sequence[str], **options: Unpack[LaunchOptions]) -> Process:
        return await self._start(replace(Launch(tuple(argv), self.cwd, self.env, "user"), **options))

    async def run(
        self,
        argv: Sequence[str],
        limits: Limits,
        *,
        input: bytes | None = None,
        progress: Callable[[str], None] | None = None,
        as_displayed: bool = False,
        on_interrupt: Callable[[Finished], None] | None = None,
        **options: Unpack[LaunchOptions],
    ) -> Finished:
        usual = Launch(tuple(argv), self.cwd, self.env, "user", merge_stderr=True, is_captured=True)
        launch = replace(replace(usual, **options), has_input=input is not None)
        process = await self._start(launch)
        if launch.origin == "model" and self._pending and not on_interrupt:
            on_interrupt = partial(pipeline.keep_printed, self._pending)
        scratch = self._shared.scratch
        # Hooks and `!` commands may print any secret. The pipeline sees to the model's commands.
        secrets = self._conversation.config.secrets if launch.origin in ("user", "project") else None
        if secrets:
            secrets.search()
        done = await capture(
            process, limits, scratch, input, progress, as_displayed=as_displayed, on_interrupt=on_interrupt
        )
        if secrets and done.output:
            secrets.look()
            await secrets.finish_search(done.text)
        return done

    async def _start(self, launch: Launch) -> Process:
        # The first to be registered is outermost, so that the sandbox encloses what later ones add.
        wrappers = reversed(self._conversation.registry.launch_wrappers)
        for wrap in self._conversation.bound(wrappers, self._pending):
            launch = await call(wrap, launch)
        try:
            return await self._shared.processes.spawn(launch)
        except ValueError:
            raise ToolError("A command cannot hold a NUL character.") from None
        except OSError as error:
            is_gone = not os.path.isdir(launch.cwd)
            cause = f"{launch.cwd} no longer exists" if is_gone else f"{error.filename}: {error.strerror}"
            raise CannotStart(cause) from None

    def tracking(self) -> AbstractAsyncContextManager[list[Change]]:
        return pipeline.tracking(self._conversation, self._pending, None)

    async def authorize(self, parts: Sequence[SubCall]) -> None:
        if not self._pending:
            raise RuntimeError("only a running tool can ask for changes to be authorized")
        await pipeline.authorize(self._conversation, self._pending, parts)

    async def call_tool(self, name: str, args: dict[str, Any]) -> Output:
        request = ToolCall(f"own-{os.urandom(4).hex()}", name, args)
        return await pipeline.process(self._conversation, pipeline.receive(self._conversation, request))

    async def ask_model(
        self,
        label: str,
        system: Spans,
        text: str,
        max_tokens: int,
        *,
        model: str | None = None,
        retry: bool = True,
    ) -> str:
        text = self.redact(text)
        reply = await requests.side_request(self._conversation, label, system, text, max_tokens, model, retry)
        return self.redact(text_of(reply))

    async def require_model(self) -> None:
        await requests.find_key(self._conversation, self._conversation.model)

    async def run_subagent(
        self, subagent: Subagent, listener: Callable[[str, events.Event], None]
    ) -> TurnResult:
        child = self._conversation.child(subagent)
        child.listen(lambda event: listener(child.thread.name, event))
        await requests.find_key(child, child.model)
        if governing := child.instructions.governing_each(subagent.paths).items:
            arrivals = [Arrival(each.document, printable(each.paths[0])) for each in governing]
            child.outbox.append(instructions_message(arrivals, {}))
        turn = Turn(child)
        await turn.run(UserMessage((Text(self.redact(subagent.prompt)),)))
        return turn.result


class _SavedState(MutableMapping[str, Any]):
    """The values whose names start with `prefix`. The log has no deletion, so None stands for it."""

    def __init__(self, record: SessionWriter, prefix: str) -> None:
        self._record, self._prefix = record, prefix

    def __getitem__(self, key: str) -> Any:
        if (value := self._record.state.get(self._prefix + key)) is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        # Through JSON, so that it is now what it will be after a resume.
        self._record.save_state(self._prefix + key, msgspec.json.decode(msgspec.json.encode(value)))

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = None

    def __iter__(self) -> Iterator[str]:
        names = [name for name, value in self._record.state.items() if value is not None]
        return (name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)
