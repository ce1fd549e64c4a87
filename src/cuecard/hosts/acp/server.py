"""The process: the requests that an editor can make, and the two pipes that carry them."""

import asyncio
import datetime
import logging
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import acp
from acp import RequestError, schema
from acp.connection import StreamDirection, StreamEvent
from acp.core import AgentSideConnection
from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.base.paths import locate
from cuecard.base.version import VERSION
from cuecard.extension.rig import Busy, CommandError
from cuecard.extension.run_info import Host
from cuecard.hosts.acp.session import FAILED, EditorSession
from cuecard.hosts.attachments import attachment_text
from cuecard.hosts.output import tell
from cuecard.hosts.process import DONE, claim_stdin, claim_stdout, run_host
from cuecard.hosts.wire import Json, client_image
from cuecard.loader.flags import Flags
from cuecard.loader.loader import Loader
from cuecard.models.messages import Image
from cuecard.sessions.entries import SessionError
from cuecard.sessions.store import Store

McpServer = schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer
INVALID_REQUEST, INVALID_PARAMS, NOT_FOUND, AUTH_REQUIRED = -32600, -32602, -32002, -32000
_LAST_ANSWERS_SECONDS = 0.1
# The editor adds these arguments to the command that it starts us with, and runs that in a terminal.
_LOGIN = schema.TerminalAuthMethod(
    id="login",
    name="Set up a model",
    description="Paste an API key, sign in with ChatGPT, or use a server on this machine",
    args=["--login"],
)


@contextmanager
def refusals() -> Iterator[None]:
    """Turn our errors into the protocol's, with the cause in the message, since editors show that."""
    try:
        yield
    except CommandError as error:
        raise RequestError(
            INVALID_REQUEST if isinstance(error, Busy) else INVALID_PARAMS, str(error)
        ) from None
    except (ConfigError, SessionError) as error:
        raise RequestError(FAILED, str(error)) from None


class EditorAgent:
    """The `acp` package finds the method for each request by its name."""

    def __init__(self, flags: Flags, pipe: asyncio.StreamWriter) -> None:
        self._flags, self._pipe = flags, pipe
        self.sessions: dict[str, EditorSession] = {}
        self._shows_notices = self._can_log_in = False

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    def observe(self, event: StreamEvent) -> None:
        """Release a session's updates once the editor has its id, since it drops those of an unknown one."""
        result = event.message.get("result") if event.direction == StreamDirection.OUTGOING else None
        if result and (session := self.sessions.get(result.get("sessionId"))):
            session.begin()

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        can = client_capabilities.session if client_capabilities else None
        self._shows_notices = bool(can and can.notices)
        auth = client_capabilities.auth if client_capabilities else None
        self._can_log_in = bool(auth and auth.terminal)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="cuecard", version=VERSION),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
            auth_methods=[_LOGIN] if self._can_log_in else [],
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[McpServer] = (), **_: Any) -> Json:
        with refusals():
            session = await self._open(cwd, mcp_servers, None)
        return {"sessionId": session.id, "modes": session.modes(), "configOptions": session.options()}

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[McpServer] = (), **_: Any
    ) -> Json:
        with refusals():
            saved = self._store(_directory(cwd)).paths(everywhere=True)
            if not (path := next((path for path in saved if path.stem == session_id), None)):
                raise RequestError(NOT_FOUND, f"no saved session has the id {session_id}")
            if session_id in self.sessions:  # it holds the log's lock
                await self.close_session(session_id)
            session = await self._open(cwd, mcp_servers, str(path))
            await session.replay(path)
        return {"modes": session.modes(), "configOptions": session.options()}

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        with refusals():
            store = self._store(_directory(cwd) if cwd else self._flags.cwd)
        rows = await run_in_thread(lambda: list(store.listed(everywhere=not cwd)))
        # Only a directory that the user has named mixes the sessions of several projects.
        here = str(Path(cwd).resolve()) if cwd and not (store.dirs or self._flags.worktree) else None
        listed = [
            schema.SessionInfo(
                session_id=row.id,
                cwd=cwd or row.cwd,
                title=row.title or None,
                updated_at=datetime.datetime.fromtimestamp(row.updated, datetime.UTC).isoformat(),
            )
            for row in rows
            if here in (None, row.cwd)
        ]
        return schema.ListSessionsResponse(sessions=listed)

    async def close_session(self, session_id: str, **_: Any) -> None:
        session = self._session(session_id)
        del self.sessions[session_id]
        await session.aclose()

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> Json:
        with refusals():
            return {"stopReason": await self._session(session_id).prompt(*_message(prompt))}

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self.sessions.get(session_id):
            session.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        await self.set_config_option("mode", session_id, mode_id)

    async def set_config_option(self, config_id: str, session_id: str, value: str | bool, **_: Any) -> Json:
        with refusals():
            (session := self._session(session_id)).choose(config_id, str(value))
        return {"configOptions": session.options()}

    async def _open(self, cwd: str, servers: Sequence[McpServer], resume: str | None) -> EditorSession:
        entries = {server.name: _entry(server) for server in servers}
        features = {**self._flags.features, "mcp_servers": entries}
        flags = replace(
            self._flags, cwd=_directory(cwd), features=features, resume=resume, host=Host(interactive=True)
        )
        session = EditorSession(flags, self._editor, self._pipe, shows_notices=self._shows_notices)
        try:
            session.session.system_prompt()  # to report faults in the instructions now
            if self._can_log_in and not resume:
                await _require_login(session.loader)
        except BaseException:
            await session.aclose()
            raise
        self.sessions[session.id] = session
        return session

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self.sessions:
            raise RequestError(NOT_FOUND, f"no open session has the id {session_id}")
        return self.sessions[session_id]

    def _store(self, cwd: Path) -> Store:
        flags = self._flags
        return Store.at(locate(cwd, flags.home, flags.env, profile=flags.profile), flags.session_dir)


async def _require_login(loader: Loader) -> None:
    """Ask the editor for its login step if no model at all can be reached."""
    try:
        if not loader.workspace.providers.usable():
            await loader.session.context.require_model()
    except ConfigError as error:
        raise RequestError(AUTH_REQUIRED, str(error)) from None


def _directory(cwd: str) -> Path:
    if not Path(cwd).is_absolute() or "\0" in cwd:
        raise CommandError(f"cwd must be an absolute path, unlike {cwd!r}")
    return Path(cwd)


def _entry(server: McpServer) -> dict[str, Any]:
    """Convert a server to an entry of `mcpServers`. The loader reports a type that we do not speak."""
    if isinstance(server, schema.McpServerStdio):
        return {"command": server.command, "args": server.args, "env": {v.name: v.value for v in server.env}}
    if isinstance(server, schema.HttpMcpServer):
        return {"url": server.url, "headers": {header.name: header.value for header in server.headers}}
    return {"type": server.type}


def _message(blocks: Sequence[Any]) -> tuple[str, list[Image], list[Path]]:
    """Return a prompt's text, its images, and the files whose content the editor has put into it.

    A file is named where the user mentioned it, and its text follows their words.
    """
    typed, attached, images = "", list[str](), list[Image]()
    for block in blocks:
        match getattr(block, "resource", block):
            case schema.TextContentBlock(text=text):
                typed = _joined(typed, text)
            case schema.ResourceContentBlock(uri=uri):
                typed = _joined(typed, _name(uri))
            case schema.TextResourceContents(uri=uri, text=text):
                typed = _joined(typed, _name(uri))
                attached.append(attachment_text(_name(uri), text))
            case schema.BlobResourceContents(uri=uri, blob=data):
                images.append(client_image(data, _name(uri)))
            case schema.ImageContentBlock(data=data):
                images.append(client_image(data, "an attachment"))
            case _:
                raise CommandError(f"{block.type} cannot be sent to a model")
    if not (typed.strip() or images):
        raise CommandError("the message is empty")
    uris = (urlsplit(block.resource.uri) for block in blocks if block.type == "resource")
    files = dict.fromkeys(Path(unquote(uri.path)) for uri in uris if uri.scheme == "file")
    return "\n\n".join([typed, *attached]), images, list(files)


def _joined(before: str, after: str) -> str:
    """Join two pieces of a sentence, which editors cut into blocks around each mention."""
    touching = before[-1:].strip() and after[:1].strip()
    return f"{before} {after}" if touching else before + after


def _name(uri: str) -> str:
    """Name a file by the path that tools take, with any selected lines, as in `/src/a.py#L3:9`."""
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


class _OneLine(logging.Handler):
    """Reports the `acp` package's errors in one line each, in place of tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if not isinstance(error, ConnectionError):
            tell(f"{record.getMessage()}: {error!r}" if error else record.getMessage(), "error")


def run(flags: Flags) -> int:
    for number in (0, 1):
        mode = os.fstat(number).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(number)):
            raise ConfigError("--mode acp talks to an editor, so its standard input and output must be pipes")
    logging.getLogger("acp").addHandler(_OneLine(logging.WARNING))
    shared = os.dup(0), os.dup(1)
    try:
        return run_host(lambda: _serve(flags))
    finally:
        for number in shared:  # asyncio leaves them non-blocking, which would upset a shell that shares them
            os.set_blocking(number, True)


async def _serve(flags: Flags) -> int:
    incoming, outgoing = await acp.stdio_streams()  # it takes copies of the two, which stay open
    claim_stdin().close()
    claim_stdout().close()
    outgoing.transport.set_write_buffer_limits(0)  # so that `drain` waits until all is written
    agent = EditorAgent(flags, outgoing)
    connection = AgentSideConnection(
        cast(acp.Agent, agent), outgoing, incoming, listening=False, observers=[agent.observe]
    )
    ends = [asyncio.create_task(connection.listen()), asyncio.create_task(outgoing.wait_closed())]
    try:
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        for session in agent.sessions.values():
            session.cancel()
        await asyncio.sleep(_LAST_ANSWERS_SECONDS)  # for requests that came just before the end of input
    finally:
        for end in ends:
            end.cancel()
        await asyncio.gather(*ends, return_exceptions=True)
        await connection.close()
        await asyncio.gather(*(session.aclose() for session in agent.sessions.values()))
        outgoing.close()
    return DONE
