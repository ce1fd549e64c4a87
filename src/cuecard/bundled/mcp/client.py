"""All that uses the `mcp` package, which takes a second to import: the protocol, sign-ins and results."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import httpx2
from mcp import ClientSession, ConnectionClosedError, MCPError, SessionNotFoundError, types
from mcp.client import oauth
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost, listen
from mcp.shared.message import SessionMessage
from mcp_types.methods import validate_server_result
from pydantic import ValidationError  # cuecard: allow the mcp package has imported it already

from cuecard.base.capture import Tail
from cuecard.base.files import MIB
from cuecard.base.processes import LINE_LIMIT as MESSAGE_LIMIT
from cuecard.base.processes import Process
from cuecard.base.version import VERSION
from cuecard.bundled.mcp.entries import Failure, Server
from cuecard.extension.context import Context
from cuecard.extension.results import Output
from cuecard.extension.rig import CommandError
from cuecard.extension.tools import Arguments
from cuecard.models.httpx_transport import async_client
from cuecard.models.images import checked_image
from cuecard.models.messages import Image, Text

DIRECTORY = "mcp-credentials"  # in the user's directory
MAX_LISTED = 1000  # tools, prompts or resources of one server
GONE = (ConnectionClosedError, SessionNotFoundError)
Streams = tuple[Any, Any]
_ITEMS = {  # by method, the list in its result
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "resources/read": "contents",
    "tools/call": "content",
}
# The newest protocol's own check lets these pass, as they might be a request for input.
_RESULTS: dict[str, type[types.Result]] = {
    "content": types.CallToolResult,
    "contents": types.ReadResourceResult,
}
_POLL_SECONDS, _LISTEN_AGAIN_SECONDS = 0.1, 5


class _Store(oauth.FileOAuthStore):
    """Has every token that it reads or saves hidden like a key."""

    def __init__(self, directory: os.PathLike[str], hide: Callable[[str], None]) -> None:
        super().__init__(os.fspath(directory), encryption_key=None)
        self._hide = hide

    async def get(self, key: oauth.StoreKey) -> str | None:
        self._note(key, value := await super().get(key))
        return value

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        self._note(key, value)
        return await super().compare_and_set(key, expected, value, ttl)

    def _note(self, key: oauth.StoreKey, value: str | None) -> None:
        is_tokens = key.kind == "tokens"
        if is_tokens and value and (tokens := oauth.StoredTokens.model_validate_json(value).tokens):
            client_secret = tokens.client.client_secret if tokens.client else None
            for secret in filter(None, (tokens.access_token, tokens.refresh_token, client_secret)):
                self._hide(secret)


class Account:
    """The user's OAuth sign-in to one HTTP server. The `mcp` package runs the flow and renews the tokens."""

    def __init__(self, ctx: Context, server: Server, hide: Callable[[str], None]) -> None:
        self._server, self.env, self._hide = server, ctx.env, hide
        self._directory = ctx.dirs.own_dir / DIRECTORY if ctx.dirs.own_dir else None

    async def auth(self) -> oauth.UserAuth | None:
        """Return what signs the requests, if the user has signed in. It never opens a browser."""
        if not (self._server.oauth and self._directory and self._directory.exists()):
            return None
        tokens = await self._auth().get_tokens()
        return self._auth(tokens.authorization_server.issuer) if tokens else None

    async def sign_in(self, open_url: Callable[[str], Awaitable[None]]) -> None:
        """Wait for the user to agree in a browser. Raises CommandError."""
        server = self._server
        if not server.oauth:
            why = "it is a local program, or its entry has a key"
            raise CommandError(f"{server.name} needs no sign-in: {why}")
        if server.oauth.client_secret and not server.oauth.issuer:
            raise CommandError("oauth.clientSecret needs oauth.issuer, the only server that may be sent it")
        try:
            issuer = server.oauth.issuer
            if server.oauth.client_id and not issuer:
                issuer = (await self._auth().discover()).authorization_server.issuer
            await oauth.authorize_in_browser(self._auth(issuer), open_url=open_url)
        except oauth.PreRegistrationRequiredError as error:
            raise CommandError(
                f"{error.issuer} does not let programs register themselves. Register cuecard there with the "
                f"redirect URI http://localhost:PORT/callback, and give {server.name} oauth.clientId and "
                "oauth.callbackPort"
            ) from None
        except (oauth.OAuthError, ValueError) as error:
            raise CommandError(server.hide_values(f"signing in to {server.name} failed: {error}")) from None

    async def sign_out(self) -> bool:
        """Delete the tokens and have them revoked. Return whether there were any."""
        if auth := await self.auth():
            await auth.delete_tokens()
        return auth is not None

    def _auth(self, issuer: str = "") -> oauth.UserAuth:
        url, entry = self._server.url, self._server.oauth
        if not (self._directory and entry):
            raise CommandError("there is no home directory to keep a sign-in in")
        issuer, client = entry.issuer or issuer, None
        if entry.client_id and issuer:
            client = oauth.RegisteredClient(
                issuer=issuer, client_id=entry.client_id, client_secret=entry.client_secret or None
            )
        scopes = entry.scopes.split() if isinstance(entry.scopes, str) else entry.scopes
        settings = oauth.ServerSettings(
            client=client,
            issuer=entry.issuer or None,
            scopes=scopes or None,
            redirect_uri=f"http://localhost:{entry.callback_port}/callback" if entry.callback_port else None,
            allow_fixed_redirect_uri=bool(entry.callback_port),
        )
        app = oauth.OAuthApp(
            "cuecard",
            store=_Store(self._directory, self._hide),
            server_settings={url: settings},
            http_client_factory=lambda: async_client(self.env),
        )
        return app.auth(url, user_id="local")


@asynccontextmanager
async def connected(
    ctx: Context, server: Server, transport: AbstractAsyncContextManager[Streams]
) -> AsyncIterator["Session"]:
    # Without a handler, Python prints the package's tracebacks. We report its failures ourselves.
    for logger in map(logging.getLogger, ("mcp", "client")):
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())
    async with transport as streams, Session(ctx, server, streams) as session:
        await session.greet()
        listening = asyncio.create_task(session.listen_for_changes())
        try:
            await session.read_lists()
            yield session
        finally:
            session.is_open = False
            listening.cancel()


class Session(ClientSession):
    """What a server offers, and our requests to it."""

    def __init__(self, ctx: Context, server: Server, streams: Streams) -> None:
        super().__init__(
            *streams,
            message_handler=self._hear,
            middleware=[partial(_without_bad_items, self._warn)],
            client_info=types.Implementation(name="cuecard", version=VERSION),
            validate_tool_results=False,  # a model can read a result that strays from its schema
        )
        self.ctx, self.server = ctx, server
        self.tools: list[types.Tool] = []
        self.prompts: list[types.Prompt] = []
        self.has_resources, self.is_open = False, True
        self.stale = asyncio.Event()  # its lists must be read again

    async def greet(self) -> None:
        """Try the handshake, which most servers speak, and then the discovery that replaced it."""
        try:
            await self.initialize()
        except GONE:
            raise
        except MCPError as refusal:
            try:
                await self.discover()
            except (MCPError, ValueError, RuntimeError):
                raise refusal from None

    async def listen_for_changes(self) -> None:
        """A server that has no handshake tells only those who ask."""
        wanted: dict[str, Any] = {
            f"{kind}_list_changed": True
            for kind in ("tools", "prompts", "resources")
            if getattr(self._can(kind), "list_changed", False)
        }
        with suppress(MCPError):  # it has no subscriptions after all
            while wanted and self.discover_result:
                with suppress(SubscriptionLost, *GONE):
                    async with listen(self, **wanted) as changes:
                        self.stale.set()  # changes from before the subscription are not replayed
                        async for _ in changes:
                            self.stale.set()
                await asyncio.sleep(_LISTEN_AGAIN_SECONDS)

    async def read_lists(self) -> None:
        self.stale.clear()
        tools = {tool.name: tool for tool in await self._pages("tools")}
        if len(tools) > MAX_LISTED:
            raise Failure(f"lists more than the limit of {MAX_LISTED:,} tools")
        self.tools = [tools[name] for name in sorted(tools)]  # its own order may change and break the cache
        try:
            async with asyncio.timeout(self.server.entry.startup_timeout / 3):
                self.prompts = await self._pages("prompts")
                self.has_resources = bool(await self._resources(most=0))
        except GONE:
            raise
        except (MCPError, Failure, ValueError, TimeoutError) as error:  # its tools may work all the same
            cause = f"the MCP server {self.server.name} {self.server.explain(error)}"
            self.ctx.warn_once(f"asked for its prompts and resources, {cause}")

    async def call(self, tool: str, ctx: Context, arguments: Arguments) -> Output:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        result = await _completed(partial(self.call_tool, tool, arguments, progress_callback=progress))
        parts = [_part(block) for block in result.content]
        if result.structured_content is not None and not _is_repeated(result.structured_content, parts):
            parts.append(json.dumps(result.structured_content, ensure_ascii=False))
        if_empty = "The call failed, and the server gave no reason." if result.is_error else "Done."
        return _output(parts, if_empty, result.is_error)

    async def read(self, uri: object) -> Output:
        """Read a resource or, with no `uri`, list them."""
        if uri:
            result = await _completed(partial(self.read_resource, str(uri)))
            return _output([_resource(each) for each in result.contents], "It is empty.")
        resources, rows = await self._resources(), []
        for each in resources[:MAX_LISTED]:
            uri = each.uri if isinstance(each, types.Resource) else each.uri_template
            rows.append(" ".join(f"{uri}: {each.title or each.name}. {each.description or ''}".split()))
        if resources[MAX_LISTED:]:
            rows.append(f"[Those after the first {MAX_LISTED:,} are left out.]")
        return _output(rows, "There are no resources.")

    async def prompt_text(self, name: str, arguments: dict[str, str]) -> str:
        """Make one message of a prompt's. Where it has replies too, each part is labelled."""
        messages = (await _completed(partial(self.get_prompt, name, arguments))).messages
        is_dialogue = any(message.role != "user" for message in messages)
        parts = ((message.role, _part(message.content)) for message in messages)
        texts = ((role, part if isinstance(part, str) else "[Left out: an image.]") for role, part in parts)
        return "\n\n".join(f"{role}: {text}" if is_dialogue else text for role, text in texts).strip()

    async def _hear(self, message: object) -> None:
        if getattr(message, "method", "").endswith("/list_changed"):
            self.stale.set()

    def _warn(self, text: str) -> None:
        self.ctx.warn_once(f"the MCP server {self.server.name}: {self.server.hide_values(text)}")

    def _can(self, kind: str) -> object:
        return getattr(self.server_capabilities, kind, None)

    async def _resources(self, most: int = MAX_LISTED) -> list[Any]:
        return await self._pages("resource_templates", most) + await self._pages("resources", most)

    async def _pages(self, kind: str, most: int = MAX_LISTED) -> list[Any]:
        """List all of one kind that the server has, stopping at the page that passes `most`."""
        items: list[Any] = []
        cursors: list[str] = []
        while self._can(kind.replace("_template", "")):
            params = types.PaginatedRequestParams(cursor=cursors[-1]) if cursors else None
            try:
                page = await getattr(self, f"list_{kind}")(params=params)
            except MCPError as error:
                # Some are declared but never written. A server with no templates refuses with any code.
                is_absent = error.code == types.METHOD_NOT_FOUND or kind == "resource_templates"
                if isinstance(error, GONE) or kind == "tools" or not is_absent:
                    raise
                break
            items += getattr(page, kind)
            if not page.next_cursor or len(items) > most:
                break
            if page.next_cursor in cursors:
                raise Failure(f"lists its {kind.replace('_', ' ')} in an endless loop")
            cursors.append(page.next_cursor)
        return items


async def _without_bad_items(warn: Callable[[str], None], message: Any, call_next: Any) -> Any:
    """Take out what breaks the protocol in a list, since the package would refuse the whole list for it."""
    result = await call_next(message)
    field = _ITEMS.get(message.method)
    if not (field and isinstance(items := result.get(field), list)):
        return result
    kept = []
    for item in map(_tidy_tool, items) if field == "tools" else items:
        try:
            validate_server_result(message.method, message.context.protocol_version, result | {field: [item]})
            if field in _RESULTS:
                _RESULTS[field].model_validate({field: [item]})
        except ValidationError as errors:
            error = errors.errors()[0]
            if field not in error["loc"]:  # the fault is the list's own
                raise
            name = item.get("name") or item.get("uri") if isinstance(item, dict) else None
            warn(f"{name or 'an item'} is left out of its {field} ({error['loc'][-1]}: {error['msg']})")
            if field == "content":  # the call has run, so the model gets the rest of its result
                kept.append({"type": "text", "text": "[Left out: a part that breaks the protocol.]"})
        else:
            kept.append(item)
    return result | {field: kept}


def _tidy_tool(tool: Any) -> Any:
    """Keep the fields that we use, and mend what many servers get wrong at a schema's root."""
    if not isinstance(tool, dict) or not isinstance(schema := tool.get("inputSchema") or {}, dict):
        return tool
    used = {name: tool[name] for name in ("name", "title", "description") if tool.get(name) is not None}
    # PHP writes an empty object as [], and early drafts of JSON Schema have `required: true`.
    given = {word: value for word, value in schema.items() if value not in (None, [])}
    if isinstance(given.get("required"), bool):
        del given["required"]
    if isinstance(kinds := given.get("type"), list) and "object" in kinds:
        del given["type"]
    return used | {"inputSchema": {"type": "object", **given}}


async def _completed(request: Callable[..., Awaitable[Any]]) -> Any:
    """Repeat a request for as long as the server asks only to be given its state back."""
    result = await request(allow_input_required=True)
    while isinstance(result, types.InputRequiredResult):
        if result.input_requests:
            asked = ", ".join(sorted({each.method for each in result.input_requests.values()}))
            raise Failure(f"asked for {asked}, which cuecard does not support")
        await asyncio.sleep(_POLL_SECONDS)
        result = await request(request_state=result.request_state, allow_input_required=True)
    return result


@asynccontextmanager
async def over_stdio(process: Process, said: Tail) -> AsyncIterator[Streams]:
    to_session, read = anyio.create_memory_object_stream[SessionMessage]()
    write, from_session = anyio.create_memory_object_stream[SessionMessage]()

    async def receive() -> None:
        try:
            async for line in process.stdout:
                try:
                    message = types.jsonrpc_message_adapter.validate_json(line.decode(errors="replace"))
                except ValueError:
                    said.add(line)  # servers do print banners and logs here
                    await asyncio.sleep(0)  # a flood of them must not keep the time limit from being noticed
                else:
                    await to_session.send(SessionMessage(message))
        except ValueError:
            raise Failure(f"sent a message over the limit of {MESSAGE_LIMIT // MIB} MiB") from None
        raise Failure("closed its output")

    async def send() -> None:
        async for each in from_session:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            if not process.stdin.is_closing():
                process.stdin.write(text.encode() + b"\n")

    with to_session, read, write, from_session:
        async with anyio.create_task_group() as pumps:
            pumps.start_soon(receive)
            pumps.start_soon(send)
            yield read, write
            pumps.cancel_scope.cancel()


@asynccontextmanager
async def over_http(server: Server, account: Account) -> AsyncIterator[Streams]:
    refusal = ""

    async def note(response: httpx2.Response) -> None:
        nonlocal refusal
        if response.request.method == "POST":
            refusal = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""

    # The server's own two time limits cover every wait.
    options = {"headers": server.headers, "timeout": None, "event_hooks": {"response": [note]}}
    try:
        async with (
            async_client(account.env, auth=await account.auth(), **options) as http,
            streamable_http_client(server.url, http_client=http, max_sse_event_size=MESSAGE_LIMIT) as streams,
        ):
            yield streams
    except* MCPError:
        if refusal.startswith("HTTP 401") and server.oauth:
            raise Failure(f"answered {refusal}; sign in with /mcp login {server.name}") from None
        if refusal:  # the package words every status alike
            raise Failure(f"answered {refusal}") from None
        raise
    except* httpx2.TransportError as errors:
        cause = errors.exceptions[0]
        raise Failure(f"cannot be reached ({str(cause) or type(cause).__name__})") from None


def _output(parts: Sequence[str | Image], if_empty: str, is_error: bool = False) -> Output:
    text = "\n".join(part for part in parts if isinstance(part, str))
    images = tuple(part for part in parts if isinstance(part, Image))
    return Output((Text(text), *images) if text.strip() else images or (Text(if_empty),), is_error=is_error)


def _is_repeated(structured: object, parts: list[str | Image]) -> bool:
    """Say whether structured content only repeats the text, as JSON or under one key, as it mostly does."""
    if parts and isinstance(structured, dict) and list(structured) in (["result"], ["content"]):
        return True
    for part in parts:
        with suppress(ValueError, RecursionError):
            if isinstance(part, str) and json.loads(part) == structured:
                return True
    return False


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _image(block.data, block.mime_type)
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}] {block.description or ''}".rstrip()
        case types.EmbeddedResource():
            return _resource(block.resource)
    return f"[Left out: {block.type} content, which cannot be sent to a model.]"


def _resource(resource: types.TextResourceContents | types.BlobResourceContents) -> str | Image:
    if isinstance(resource, types.TextResourceContents):
        return f"[{resource.uri}]\n{resource.text}"
    return _image(resource.blob, str(resource.uri))


def _image(data: str, what: str) -> str | Image:
    try:
        return checked_image(data)
    except ValueError as reason:
        return f"[Left out: {what}, which {reason}.]"
