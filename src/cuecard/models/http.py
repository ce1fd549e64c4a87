"""HTTP/1.1 requests with streamed responses, on connections that are kept for the next step.

httptools frames the bodies. This stands in for httpx2, whose import and first client took 67 ms of CPU,
in a start of about 100 ms. What can wait uses httpx2, through `httpx_transport`.
"""

import asyncio
import codecs
import os
import re
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache, partial

import httptools
import msgspec

from cuecard.models.errors import ModelError, http_error
from cuecard.models.model import Model, RequestLimits
from cuecard.models.network import Address, CertificateStore, Route, route_to

MAX_IDLE_SECONDS = 60  # routers forget a quiet connection without telling either end
LINGER_SECONDS = 0.2  # how long the end of a response may trail its last event
MAX_HEAD_BYTES = 2**17
MAX_ERROR_BYTES = 2**16
MAX_EVENT_BYTES = 16 * 2**20
MAX_RESPONSE_BYTES = 256 * 2**20

_FRAMING = ("connection", "content-length", "transfer-encoding")
_NOT_HTTP = "the answer is not valid HTTP; check the base URL"
_CLOSED_EARLY = "the connection closed before the reply was complete"


class Dropped(ModelError):
    """The other end closed the connection."""


class Connection:
    """One socket, with one exchange at a time. The parser calls the `on_` methods."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self.writer, self._loop = reader, writer, asyncio.get_running_loop()
        self._used = time.monotonic()
        self.close = writer.transport.abort

    @property
    def is_usable(self) -> bool:
        # A timer that came due together with the last bytes has left its exception in the reader.
        is_closed = self._reader.at_eof() or self._reader.exception() or self.writer.is_closing()
        return not is_closed and time.monotonic() - self._used < MAX_IDLE_SECONDS

    async def send(self, line: str, headers: Mapping[str, str], body: bytes, limits: RequestLimits) -> None:
        """Send a request, and wait for the status and headers of its response."""
        lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        text, names = "".join(lines).replace("\t", " "), "".join(headers)
        if not (text.isascii() and text.isprintable()) or " " in names or ":" in names:
            raise ModelError("the key or a header holds a character that HTTP does not allow")
        self.writer.write("\r\n".join([*lines, "", ""]).encode() + body)
        self._limits, self._deadline = limits, time.monotonic() + limits.reply_timeout
        self.status = self._size = 0
        self._has_ended = self._is_damaged = self._may_stay_open = False
        self._body: list[bytes] = []
        self.on_body = self._body.append
        rest = b""
        while self.status < 200:  # an interim response, such as 100 Continue, comes before the real one
            rest = await self._read_head(rest)
        self._begin_body()
        self._parse(rest)

    async def _read_head(self, data: bytes) -> bytes:
        """Take in a status line and headers, and return the bytes after them."""
        while not (end := re.search(rb"\n\r?\n", data := data.lstrip())):
            if len(data) > MAX_HEAD_BYTES or not b"HTTP/".startswith(data[:5]):
                raise ModelError(_NOT_HTTP)
            if not (more := await self._wait_for_bytes()):
                raise Dropped(_CLOSED_EARLY, retryable=True)
            data += self._counted(more)
        first, *lines = re.sub(r"\r?\n[ \t]+", " ", data[: end.start()].decode("latin-1")).split("\n")
        if not (found := re.match(r"HTTP/(\d\.\d) (\d{3})\b", first)):
            raise ModelError(_NOT_HTTP)
        self._is_old, self.status = found[1] < "1.1", int(found[2])
        self.headers: dict[str, str] = {}
        for line in lines:
            name, _, value = line.partition(":")
            name, value = name.strip().lower(), value.strip()
            if name == "content-length":  # gateways repeat it. Lengths that differ stay, and are refused
                value = ",".join(set(f"{value},{self.headers.get(name, value)}".replace(" ", "").split(",")))
            self.headers[name] = value
        return data[end.end() :]

    def _begin_body(self) -> None:
        """Give httptools just the headers that frame the body, since it refuses what many servers write."""
        self._parser = httptools.HttpResponseParser(self)
        # Only a server that passes requests on is endangered by these, and home-made servers need them.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        framing = "".join(f"{name}: {self.headers[name]}\r\n" for name in _FRAMING if name in self.headers)
        self._parse(f"HTTP/{'1.0' if self._is_old else '1.1'} {self.status}\r\n{framing}\r\n".encode())
        if self._is_damaged:
            raise ModelError(_NOT_HTTP)
        # Some servers compress although they are asked not to. 47 has zlib tell the two formats apart.
        is_compressed = self.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        self._gzip = zlib.decompressobj(47) if is_compressed else None

    def on_message_begin(self) -> None:
        if self._has_ended:
            raise ValueError("a second response to one request")

    def on_message_complete(self) -> None:
        self._has_ended, self._may_stay_open = True, self._parser.should_keep_alive()

    async def read(self) -> bytes:
        """Return the next piece of the response's body; empty at its end."""
        if not (gzip := self._gzip):
            return await self._read_raw()
        while data := gzip.unconsumed_tail or await self._read_raw():
            try:
                if plain := gzip.decompress(data, 2**20):
                    return self._counted(plain)
            except zlib.error:
                raise ModelError("the response is not valid gzip", retryable=True) from None
        return b""

    async def read_promptly(self, seconds: float, most: int = MAX_ERROR_BYTES) -> bytes:
        """Return as much of the body as comes in that time, stopping at the piece that passes `most`."""
        body, self._deadline = bytearray(), time.monotonic() + seconds
        with suppress(ModelError):
            while len(body) < most and (chunk := await self.read()):
                body += chunk
        return bytes(body)

    async def rewind(self) -> bool:
        """Make ready for another request, if the response has ended or does so at once."""
        if not self._has_ended:
            await self.read_promptly(LINGER_SECONDS)
        self._used = time.monotonic()
        return self._has_ended and self._may_stay_open and not self._is_damaged

    async def _read_raw(self) -> bytes:
        while not (self._body or self._has_ended):
            await self._receive()
        data = b"".join(self._body)
        self._body.clear()
        return data

    async def _receive(self) -> None:
        """Parse what comes next. Damage is raised by the call after, so that all before it can be read."""
        if not self._is_damaged and (data := await self._wait_for_bytes()):
            self._parse(self._counted(data))
        elif self.headers.keys() & {"content-length", "transfer-encoding"}:
            raise Dropped(_CLOSED_EARLY, retryable=True)
        else:  # a body of no stated length ends with the connection
            self._has_ended, self._may_stay_open = True, False

    def _parse(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._is_damaged = True

    async def _wait_for_bytes(self) -> bytes:
        stall, left = self._limits.stall_timeout, self._deadline - time.monotonic()
        timer = self._loop.call_later(min(stall, left), self._reader.set_exception, TimeoutError())
        try:
            if left > 0:  # a stream that always has more never waits, so no timer could end it
                return await self._reader.read(2**16)
        except TimeoutError:
            if stall < left:
                cause = f"nothing came for {stall:g} s (limits.stallTimeout)"
                raise ModelError(cause, retryable=True) from None
        except OSError as error:
            raise Dropped(f"the connection broke ({_reason(error)})", retryable=True) from None
        finally:
            timer.cancel()
        allowed = f"{self._limits.reply_timeout:g} s (limits.replyTimeout)"
        raise ModelError(f"the reply did not end within {allowed}")

    def _counted(self, data: bytes) -> bytes:
        self._size += len(data)
        if self._size > MAX_RESPONSE_BYTES:
            raise ModelError(f"the response passed the limit of {MAX_RESPONSE_BYTES >> 20} MiB")
        return data


class Pool:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._route_to, self._trust = cache(partial(route_to, env)), CertificateStore(env)
        self._idle: dict[Address, list[Connection]] = {}
        self._busy: set[Connection] = set()
        self._early: dict[Address, asyncio.Task[None]] = {}  # the connections that are being made early

    def connect_early(self, model: Model) -> None:
        """Start the look-up and the TLS handshake for a request that is about to come."""

        async def connect() -> None:
            with suppress(ModelError):
                self._usable(route).append(await self._connect(route, model.limits))

        with suppress(ModelError):  # the request will meet the same fault, and report it
            route = self._route_to(model.base_url)
            if route.server.secure and not self._usable(route) and route.server not in self._early:
                self._early[route.server] = task = asyncio.ensure_future(connect())
                task.add_done_callback(lambda _: self._early.pop(route.server))

    @asynccontextmanager
    async def request(
        self, url: str, headers: Mapping[str, str], body: bytes, limits: RequestLimits
    ) -> AsyncIterator[Connection]:
        """POST the body, or GET if it is empty. Any status but a success raises ModelError."""
        route = self._route_to(url)
        line = f"{'POST' if body else 'GET'} {route.target}"
        headers = {**route.headers, **headers, **({"content-length": str(len(body))} if body else {})}
        if early := self._early.get(route.server):
            await asyncio.wait([early])
        while True:
            was_idle = bool(idle := self._usable(route))
            connection, is_kept = idle.pop() if idle else await self._connect(route, limits), False
            self._busy.add(connection)
            try:
                try:
                    await connection.send(line, headers, body, limits)
                except Dropped:
                    if was_idle:  # a server may close an idle one at any time
                        continue
                    raise
                if connection.status >= 300:  # the status already says that it failed, so the wait is short
                    raise http_error(connection.status, connection.headers, await connection.read_promptly(5))
                yield connection
                is_kept = await connection.rewind()
                return
            finally:
                self._busy.discard(connection)
                if is_kept:
                    idle.append(connection)
                else:
                    connection.close()

    async def aclose(self) -> None:
        for task in self._early.values():
            task.cancel()
        for connection in self._busy.union(*self._idle.values()):
            connection.close()
        await asyncio.sleep(0)  # the loop closes the sockets on its next pass

    def _usable(self, route: Route) -> list[Connection]:
        """Return a server's idle connections, of which the last can be used."""
        idle = self._idle.setdefault(route.server, [])
        while idle and not idle[-1].is_usable:
            idle.pop().close()
        return idle

    async def _connect(self, route: Route, limits: RequestLimits) -> Connection:
        way = f" through the proxy {route.proxy}" if route.proxy else ""
        is_secure = route.server.secure or (route.proxy and route.proxy.secure)
        while True:
            context = self._trust.context if is_secure else None
            try:
                async with asyncio.timeout(limits.connect_timeout):
                    return await _open(route, context)
            except ssl.SSLCertVerificationError as error:
                if not (context and self._trust.widen(context)):
                    cause = f"its certificate was refused ({error.verify_message})"
                    raise ModelError(f"{cause}; SSL_CERT_FILE names the authorities to trust") from None
            except ssl.SSLError as error:
                raise ModelError(f"TLS failed{way} ({error.reason}); is it an https server?") from None
            except TimeoutError:
                waited = f"{limits.connect_timeout:g} s (limits.connectTimeout)"
                raise ModelError(f"cannot connect{way} within {waited}", retryable=True) from None
            except (OSError, UnicodeError) as error:
                raise ModelError(f"cannot connect{way} ({_reason(error)})", retryable=True) from None


async def _open(route: Route, context: ssl.SSLContext | None) -> Connection:
    server, proxy, first = route.server, route.proxy, route.proxy or route.server
    streams = await asyncio.open_connection(
        first.host,
        first.port,
        ssl=context if first.secure else None,
        # Without this a network with broken IPv6 would use up the time allowed.
        happy_eyeballs_delay=None if first.host == "127.0.0.1" else 0.25,
    )
    connection = Connection(*streams)
    if proxy and context and server.secure:
        try:
            headers = {"host": str(server), **route.login}
            await connection.send(f"CONNECT {server}", headers, b"", RequestLimits())
            if (status := connection.status) >= 300:
                raise ModelError(f"the proxy {first} answered HTTP {status}", retryable=status >= 500)
            await connection.writer.start_tls(context, server_hostname=server.host)
        except BaseException:
            connection.close()
            raise
    return connection


def _reason(error: Exception) -> str:
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    if "Connect call failed" in str(error):  # asyncio joins the failures of a name's addresses into one text
        return "no address of that name accepted the connection"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


class EventSplitter:
    """Splits a stream into the data of each server-sent event or, with `json_lines`, into its lines."""

    def __init__(self, *, json_lines: bool = False) -> None:
        self._end, self._prefix = (b"\n", b"") if json_lines else (b"\n\n", b"data:")
        self._rest = bytearray()  # the event that has not ended
        self._after_cr = self._has_begun = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")  # the second half of a CRLF
        self._after_cr, searched = chunk.endswith(b"\r"), max(len(self._rest) - 1, 0)
        self._rest += chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if len(self._rest) > MAX_EVENT_BYTES:
            raise ModelError(f"an event passed the limit of {MAX_EVENT_BYTES >> 20} MiB")
        if self._rest.find(self._end, searched) < 0:
            return []
        *ended, self._rest[:] = bytes(self._rest).removeprefix(codecs.BOM_UTF8).split(self._end)
        events, prefix = [], self._prefix
        for event in ended:
            lines = [line[len(prefix) :] for line in event.split(b"\n") if line.startswith(prefix)]
            data = b"\n".join(lines).strip()
            if b"error" in event:
                if failure := re.search(rb"(?m)^(?:event: ?error$|error:(.+))", event):
                    data = _as_error(failure[1] or data)
                elif self._has_begun and re.match(rb'\s*\{\s*"error"', event):  # JSON in place of an event
                    data = event.strip()
            if data:
                events.append(data)
                self._has_begun = True
        return events

    def finish(self) -> list[bytes]:
        """List the last event, if the server ended its line but left out the blank one after it."""
        return self.feed(b"\r") if self._rest.endswith(b"\n") else []


def _as_error(data: bytes) -> bytes:
    """Rewrite an event that only its name marks as a failure, so that its data says so too."""
    try:
        said = msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        said = data.decode(errors="replace")
    if isinstance(said, dict) and said.get("error"):
        return data
    return msgspec.json.encode({"error": said or "no reason given"})
