"""One client's state, and what is asked of it: approvals, and calls of its own tools."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.style import visible
from cuecard.extension.context import Context
from cuecard.extension.decisions import Approval, ApprovalAnswer, Blocked
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import CommandError, Rig
from cuecard.extension.tools import Arguments, Tool
from cuecard.hosts.commands import load
from cuecard.hosts.rpc.peer import READY, Peer, Refusal
from cuecard.hosts.rpc.turns import Turns
from cuecard.hosts.wire import Json, client_image, encode, present
from cuecard.loader.flags import Flags
from cuecard.models.messages import Image, Text
from cuecard.models.requests import ToolSpec
from cuecard.runtime.session import Session

FIRST_ANSWER_SECONDS = 15.0
_REQUEST = "extension_ui_request"


class Dialogs:
    """Puts approvals to the client as omp's `select` dialog.

    The protocol has no way for a client to say whether it answers dialogs, and omp's own client does not.
    So the first one has a time limit, and what happens to it decides for the rest.
    """

    def __init__(self, peer: Peer, session: Session) -> None:
        self._peer, self._session = peer, session
        self._has_answered = False
        session.connect(self._ask)

    def answered(self, frame: Json) -> None:
        """Take the client's answer. Any, even a late or an unasked one, shows that it has dialogs."""
        self._has_answered = True
        self._session.connect(self._ask)
        self._peer.deliver(frame)

    async def _ask(self, approval: Approval) -> ApprovalAnswer:
        seconds = None if self._has_answered else FIRST_ANSWER_SECONDS
        dialog = present(
            type=_REQUEST,
            method="select",
            title=_question(approval),
            options=["Approve", "Deny"],
            timeout=seconds and round(seconds * 1000),
        )
        needs = f"this call {approval.reason}, which needs the user's approval"
        remedy = f"The user can allow it with --auto-approve, or with tools.approval.{approval.tool}: allow."
        try:
            with self._peer.request(dialog, {"type": _REQUEST, "method": "cancel"}) as answers:
                answer = await asyncio.wait_for(answers.get(), seconds)
        except Refusal as cause:
            raise Blocked(f"{needs}, but {cause}. {remedy}") from None
        except TimeoutError:
            if not self._has_answered:
                self._session.connect(None)
                self._peer.notify("an approval got no answer, so calls that need one are now refused at once")
            raise Blocked(f"{needs}, and the client gave no answer. {remedy}") from None
        return ApprovalAnswer(answer.get("value") == "Approve" and not answer.get("cancelled"))


def _question(approval: Approval) -> str:
    if change := approval.change:
        detail = f"Path: {change.path}\n{change.diff}"
    elif approval.command is not None:
        detail = f"Command: {approval.command}"
    else:
        detail = f"Arguments: {encode(approval.arguments).decode()}"
    return visible(f"Allow tool: {approval.tool}\nReason: {approval.who} {approval.reason}\n{detail}")


class Definition(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    hidden: bool | None = None


class _ToolAnswer(Struct, frozen=True, rename="camel"):
    content: tuple[Text | Image, ...]
    details: Any = None
    is_error: bool | None = None


class HostTools:
    """Tools that the client defines and runs."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.tools: dict[str, Tool] = {}

    def setup(self, rig: Rig) -> None:
        """Register the client's tools. It runs again at each reload."""
        self._rig = rig
        for tool in self.tools.values():
            rig.add_tool(tool)

    def replace(self, definitions: Sequence[Definition]) -> None:
        """Replace all of the client's tools or, if one definition is unsound, none."""
        for name, count in Counter(definition.name for definition in definitions).items():
            if count > 1 or (self._rig.has_tool(name) and name not in self.tools):
                raise Refusal(f"there is already a tool named {name!r}")
        # "write" makes rules and plan mode hold them. The client needs no approval to run its own code.
        specs = (ToolSpec(d.name, d.description, d.parameters) for d in definitions if not d.hidden)
        tools = {spec.name: Tool(spec, partial(self._run, spec.name), "write", pinned=True) for spec in specs}
        old, self.tools = self.tools, tools
        try:
            self._rig.install(self.setup)
        except ValueError as error:
            self.tools = old
            raise Refusal(str(error)) from None
        for name in old.keys() - tools.keys():
            self._rig.remove_tool(name)

    async def _run(self, name: str, ctx: Context, arguments: Arguments) -> Output:
        call_id = ctx.call.id if ctx.call else ""
        call = {"type": "host_tool_call", "toolCallId": call_id, "toolName": name, "arguments": arguments}
        try:
            with self._peer.request(call, {"type": "host_tool_cancel"}) as answers:
                while (answer := await answers.get())["type"] == "host_tool_update":
                    ctx.progress(_output(answer, "partialResult").text)
            return _output(answer, "result")
        except CommandError as cause:
            raise ToolError(f"The call to {name} failed: {cause}.") from None


def _output(answer: Json, field: str) -> Output:
    try:
        result = msgspec.convert(answer.get(field), _ToolAnswer)
    except msgspec.ValidationError as error:
        raise Refusal(f"the client's `{field}` cannot be read: {answer.get('error') or error}") from None
    content = tuple(
        client_image(part.data, "the client's image") if isinstance(part, Image) else Text(part.text)
        for part in result.content
    )
    summary = result.details.get("summary", "") if isinstance(result.details, dict) else ""
    return Output(content or (Text("Done."),), bool(answer.get("isError") or result.is_error), str(summary))


class RpcSession:
    """The parts that serve one client. The commands' handlers work on this."""

    def __init__(self, flags: Flags, peer: Peer) -> None:
        self.peer, self.host_tools = peer, HostTools(peer)
        self.loader = load(flags, setups=[self.host_tools.setup, self._keep_pace])
        self.session = self.loader.session
        self.turns, self.dialogs = Turns(peer, self.session), Dialogs(peer, self.session)
        self.jobs: dict[asyncio.Task[None], str] = {}  # commands that run beside later ones, with their types
        self.auto_compaction: bool | None = None
        self.auto_retry: bool | None = None
        self._announced: list[Json] = []

    @property
    def busy(self) -> bool:
        """A turn counts from when it is accepted until its closing frames are sent."""
        return self.turns.running or self.session.busy

    def greet(self) -> None:
        # Read the instructions now, so that a fatal fault in them ends the process before any frame.
        self.session.list_commands(fresh=True)
        self.peer.send(READY)
        self.session.listen(self.turns.relay)
        self.announce_commands()

    def slash_commands(self, *, fresh: bool = False) -> list[Json]:
        listed = self.session.list_commands(fresh=fresh)
        return [{"name": c.name, "source": c.source, "description": c.description} for c in listed]

    def announce_commands(self) -> None:
        if (now := self.slash_commands()) != self._announced:
            self._announced = now
            self.peer.send({"type": "available_commands_update", "commands": now})

    def apply_choices(self) -> None:
        """Put what the client has set over the settings. A reload loses it, so this follows each."""
        config = self.session.config
        if self.auto_compaction is not None:
            config = replace(config, compaction=replace(config.compaction, enabled=self.auto_compaction))
        if self.auto_retry is not None:
            config = replace(config, retries=self.auto_retry)
        self.session.adjust(config)

    async def cancel_jobs(self, *, bash: bool) -> None:
        """Cancel either the `bash` commands or the others."""
        await asyncio.sleep(0)  # let new jobs start, or a cancelled one would send no response
        jobs = {job for job, kind in self.jobs.items() if (kind == "bash") == bash}
        if jobs := jobs - {asyncio.current_task()}:
            for job in jobs:
                job.cancel()
            await asyncio.wait(jobs)

    async def stop_all(self) -> None:
        await self.cancel_jobs(bash=False)
        await self.turns.stop()
        await self.cancel_jobs(bash=True)

    def _keep_pace(self, rig: Rig) -> None:
        """Make a turn go no faster than the client reads."""
        for event in ("turn_start", "message_update", "before_tool_call"):
            rig.on(event, lambda ctx, event: self.peer.room(), writes=False)
