"""One conversation in an editor: a Session of its own, whose events become the session's updates."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import acp
from acp import schema

from cuecard.base.errors import ConfigError
from cuecard.extension import events
from cuecard.extension.context import Context
from cuecard.extension.decisions import Approval, ApprovalAnswer, Question
from cuecard.extension.results import TurnResult
from cuecard.extension.rig import Busy, CommandError, Rig
from cuecard.hosts.acp import updates
from cuecard.hosts.acp.updates import update
from cuecard.hosts.attachments import check_attachment
from cuecard.hosts.commands import Commands, chosen_model, load, todos
from cuecard.hosts.output import retry_line, tell
from cuecard.hosts.wire import Json, encode, present
from cuecard.loader.flags import Flags
from cuecard.models.messages import Image, Text
from cuecard.models.requests import THINKING_LEVELS
from cuecard.sessions.reader import SessionReader

FAILED = -32603
_ENDINGS = {"length": "max_tokens", "max_steps": "max_turn_requests", "aborted": "cancelled"}
_EDITORS_OWN = ("new", "clear", "resume")  # they would put another conversation behind this session's id
_CANNOT_ASK = (acp.RequestError, ConnectionError, ValueError)
_DEFAULT_MODE = "Make changes, asking first where the approval settings say so"
_MAX_UNSEEN = 200
_BACKLOG = 2**16  # bytes that the editor has not read; above it, a call's progress is not reported


class _EditorCommands(Commands):
    async def new(self, ctx: Context, args: str) -> str:
        raise CommandError("in an editor, sessions are started and opened with its own controls")

    clear = resume = new


class EditorSession:
    """Listeners cannot wait, so updates go straight into the pipe's buffer, and each step waits for that."""

    def __init__(self, flags: Flags, editor: acp.Client, pipe: asyncio.StreamWriter, *, shows_notices: bool):
        self._editor, self._pipe, self._shows_notices = editor, pipe, shows_notices
        self._waiting: list[Json] = []  # until `begin`
        self._unseen: deque[str] = deque(maxlen=_MAX_UNSEEN)  # notices that wait for a turn to be shown in
        self._calls: dict[tuple[str, str], str] = {}  # the editor's id for each running call
        self._numbers = count(1)
        self._turn: asyncio.Task[TurnResult] | None = None
        self._is_kept = False  # whether the present prompt has become a part of the conversation
        self._starting: asyncio.Task[None] | None = None
        self.loader = load(flags, self._show, [self._setup], _EditorCommands)
        self.session, self.id = self.loader.session, self.loader.session.id
        self.session.connect(self._ask, self._question)
        # The last update of each kind. The editor starts with no plan, and gets the pickers in a response.
        self._known = {each["sessionUpdate"]: each for each in (update("plan", entries=[]), *self._picked())}

    def begin(self) -> None:
        """Start sending updates, and let servers connect while the user types."""
        self._starting = asyncio.create_task(self._start())
        for waiting in self._waiting:
            self._send(waiting)
        self._show_state()

    async def replay(self, path: Path) -> None:
        self.begin()
        for each in updates.replayed(self.session, SessionReader(path).transcript(), self._new_id):
            self._send(each)
            await self._drain()

    async def aclose(self) -> None:
        self.cancel()
        if self._starting:
            self._starting.cancel()
        await asyncio.gather(*filter(None, [self._turn, self._starting]), return_exceptions=True)
        await self.session.aclose()

    async def prompt(self, text: str, images: Sequence[Image], attached: Sequence[Path]) -> str:
        """Run a turn, and return the protocol's stop reason."""
        if self._turn:
            raise Busy
        self._is_kept = False
        self._turn = turn = asyncio.create_task(self._submit(text, images, attached))
        try:
            while self._unseen:
                self._send(updates.shown(self._unseen.popleft()))
            await asyncio.gather(turn, return_exceptions=True)
            reply = TurnResult(stop_reason="aborted") if turn.cancelled() else turn.result()
            if reply.stop_reason in ("blocked", "violation"):
                self._notify(reply.error or "the message was blocked", "error")
        finally:
            self._turn = None
            self._show_state()
        if reply.stop_reason == "error":
            raise acp.RequestError(FAILED, reply.error or "the turn failed")
        if reply.stop_reason == "blocked" and not self._is_kept:
            return "refusal"  # this tells the editor to forget the prompt and all that came after it
        return _ENDINGS.get(reply.stop_reason, "end_turn")

    def cancel(self) -> None:
        """Stop the turn. Unlike `Session.abort`, this also ends a slash command, or the wait for servers."""
        if self._turn and not self._turn.cancelling():
            self._turn.cancel()

    def _setup(self, rig: Rig) -> None:
        rig.on("turn_start", lambda ctx, event: self._drain())

    async def _start(self) -> None:
        await self.session.start()
        self._show_state()  # servers may have added commands

    async def _submit(self, text: str, images: Sequence[Image], attached: Sequence[Path]) -> TurnResult:
        if self._starting:
            await asyncio.shield(self._starting)
        try:
            for path in attached:
                await check_attachment(self.session.context, path)
        except CommandError as error:
            return TurnResult(stop_reason="blocked", error=str(error))
        return await self.session.submit(text, images)

    # Pickers

    def modes(self) -> Json:
        """Give the modes in their older form, for editors that have no configuration options."""
        listed = [{"id": "default", "name": "Default", "description": _DEFAULT_MODE}]
        listed += ({"id": m.id, "name": m.name, "description": m.description} for m, _ in self.session.modes)
        return {"currentModeId": next(iter(self.session.active_modes), "default"), "availableModes": listed}

    def options(self) -> list[Json]:
        modes, choices = self.modes(), self.session.choices
        # An editor that shows these options no longer shows `modes`, so the mode is among them.
        mode = _picker("mode", "mode", modes["currentModeId"], [])
        mode["options"] = [{"value": each.pop("id"), **each} for each in modes["availableModes"]]
        refs = [model.ref for model in self.loader.workspace.providers.usable()]
        model, levels = _picker("model", "model", choices.model or "none", refs), self._levels()
        thinking = _picker("thinking", "thought_level", choices.thinking or "default", levels)
        return [mode, model, thinking] if levels else [mode, model]

    def choose(self, option: str, value: str) -> None:
        """Set an option. Raises CommandError, which is Busy for a change of model during a turn."""
        session = self.session
        if option == "mode":
            _check("mode", value, [each["id"] for each in self.modes()["availableModes"]])
            for mode, _ in session.modes:
                session.set_mode(mode.id, mode.id == value)
        elif option == "thinking":
            _check("thinking level", value, ["default", *THINKING_LEVELS])
            session.set_thinking(value if value in THINKING_LEVELS else None)
        else:
            _check("option", option, ["mode", "model", "thinking"])
            if session.busy:
                raise Busy
            try:
                session.set_model(value)
            except ConfigError as error:
                raise CommandError(str(error)) from None
        self._show_state()

    def _levels(self) -> list[str]:
        """List the model's levels: none if it does not think, and all if we do not know which it takes."""
        if not ((model := chosen_model(self.session)) and model.reasoning):
            return []
        taken = {*(model.compat.thinking_levels or THINKING_LEVELS), *model.compat.reasoning_effort_map}
        return ["default", *(level for level in THINKING_LEVELS if level in taken)]

    def _picked(self) -> tuple[Json, Json]:
        mode = update("current_mode_update", currentModeId=self.modes()["currentModeId"])
        return mode, update("config_option_update", configOptions=self.options())

    # Questions

    async def _ask(self, approval: Approval) -> ApprovalAnswer:
        """Ask the editor about a call. A subagent's calls are not shown, so each gets its own entry."""
        running = self._calls.get((approval.call_id, approval.tool))
        call = updates.call_to_approve(approval, self.session.context.redact)
        if not running:
            call["title"] = f"Allow a subagent to {call['title']}"
        options = [
            ("allow_once", "allow_once", "Allow"),
            *((f"allow_{o.value}", "allow_always", f"{o.label}, {o.note}") for o in approval.options),
            ("reject_once", "reject_once", "Refuse"),
        ]
        id, choice = running or self._new_entry(call), ""
        try:
            choice = await self._choice(id, call, options)
        except _CANNOT_ASK as error:
            return ApprovalAnswer(False, f"the editor could not ask ({error})")
        finally:
            allowed = choice.startswith("allow_")
            if not running:  # no event will end this entry
                self._send(updates.call_changed(id, "completed" if allowed else "failed"))
            elif allowed:
                self._send(updates.call_changed(id, "in_progress"))
        return ApprovalAnswer(allowed, option=choice.removeprefix("allow_") if allowed else "")

    async def _question(self, question: Question) -> str | None:
        """Put an extension's question as a request for permission, which is the only dialog there is."""
        if not (choices := question.choices):
            return None
        detail = [updates.content(Text(question.detail))] if question.detail else None
        id = self._new_entry(call := present(title=question.text, kind="other", content=detail))
        options = [(c.value, "reject_once" if c.value == "no" else "allow_once", c.label) for c in choices]
        try:
            return await self._choice(id, call, options) or None
        except _CANNOT_ASK:
            return None
        finally:
            self._send(updates.call_changed(id, "completed"))

    async def _choice(self, id: str, call: Json, options: Sequence[tuple[str, Any, str]]) -> str:
        """Return the chosen option's id. It is empty if the question was dismissed, which ends the turn."""
        asked = schema.ToolCallUpdate(tool_call_id=id, status="pending", **call)
        offered = [schema.PermissionOption(option_id=o, kind=kind, name=name) for o, kind, name in options]
        answer = await self._editor.request_permission(self.id, asked, offered)
        if isinstance(answer.outcome, schema.AllowedOutcome):
            return answer.outcome.option_id
        self.cancel()
        await asyncio.sleep(0)  # so that it takes effect before the reply's next call
        return ""

    def _new_entry(self, call: Json) -> str:
        self._send(update("tool_call", toolCallId=(id := self._new_id()), status="pending", **call))
        return id

    def _new_id(self) -> str:
        """Make an id for a call, since some models use the same ids again in every reply."""
        return f"call-{next(self._numbers)}"

    # Updates

    def _show(self, event: events.Event) -> None:
        send = self._send
        match event:
            case events.MessageUpdate(assistant_message_event=change) if change.delta:
                if kind := {"text_delta": "message", "thinking_delta": "thought"}.get(change.type):
                    send(updates.said(change.delta, kind))
            case events.TitleChanged():
                send(update("session_info_update", title=event.title))
            case events.InputOffered():
                send(updates.shown(f"Your message was:\n{event.text}"))
            case events.ToolExecutionStart():
                id = self._calls[event.tool_call_id, event.tool_name] = self._new_id()
                send(updates.call_started(id, event, self.session.context.cwd))
            case events.ToolExecutionUpdate() if self._pipe.transport.get_write_buffer_size() < _BACKLOG:
                if running := self._calls.get((event.tool_call_id, event.tool_name)):
                    send(updates.call_changed(running, None, event.partial_result))
            case events.ToolExecutionEnd():
                if running := self._calls.pop((event.tool_call_id, event.tool_name), None):
                    send(updates.call_ended(running, event.result))
                self._send_if_new(self._plan())
            case events.CommandOutput():
                send(updates.said(event.text) if event.syntax == "markdown" else updates.shown(event.text))
            case events.Notice():
                self._notify(event.message, event.level)
            case events.AutoRetryStart():
                self._notify(retry_line(event), "warning")
            case events.AutoCompactionStart():
                self._notify("compacting the conversation", "info")
            case events.AgentStart():
                self._is_kept = True
                self._show_state()
            case events.StepEnd() if window := self.session.model.context_window:
                send(update("usage_update", used=self.session.tokens, size=window))

    def _notify(self, text: str, level: events.Level) -> None:
        tell(text, level)  # editors keep stderr as a log
        if self._shows_notices:
            self._send(update("notice", severity=level, title=text or "(empty)"))
        elif self._turn:
            self._send(updates.shown(f"cuecard: {text}"))
        else:
            self._unseen.append(f"cuecard: {text}")

    def _show_state(self) -> None:
        commands = [
            {"name": each.name, "description": each.description, "input": {"hint": "arguments"}}
            for each in self.session.list_commands()
            if each.name not in _EDITORS_OWN or each.source != "builtin"
        ]
        listed = update("available_commands_update", availableCommands=commands)
        self._send_if_new(self._plan(), *self._picked(), listed)

    def _plan(self) -> Json:
        steps = [
            {"content": t.content, "priority": "medium", "status": t.status} for t in todos(self.session)
        ]
        return update("plan", entries=steps)

    def _send_if_new(self, *states: Json) -> None:
        for state in states:
            if state != self._known.get(state["sessionUpdate"]):
                self._known[state["sessionUpdate"]] = state
                self._send(state)

    def _send(self, update: Json) -> None:
        if not self._starting:
            self._waiting.append(update)
        elif not self._pipe.is_closing():
            params = {"sessionId": self.id, "update": update}
            self._pipe.write(encode({"jsonrpc": "2.0", "method": "session/update", "params": params}) + b"\n")

    async def _drain(self) -> None:
        with suppress(ConnectionError):  # the editor has gone
            await self._pipe.drain()


def _picker(id: str, category: str, current: str, values: list[str]) -> Json:
    listed = [{"value": each, "name": each} for each in (values if current in values else [current, *values])]
    return present(
        type="select", id=id, name=id.title(), category=category, currentValue=current, options=listed
    )


def _check(what: str, value: str, known: list[str]) -> None:
    if value not in known:
        raise CommandError(f"there is no {what} {value!r}; the {what}s are {', '.join(known)}")
