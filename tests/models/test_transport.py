"""Connections: keep-alive, TLS and proxies, all on loopback."""

import asyncio
import base64
import gzip
import socket
import subprocess
import sys
import time
import zlib
from contextlib import aclosing, closing, suppress

import httpx2
import pytest
from msgspec.structs import replace

from cuecard.models.client import Client
from cuecard.models.errors import ModelError
from cuecard.models.http import LINGER_SECONDS
from cuecard.models.httpx_transport import async_client
from cuecard.models.messages import text_of
from cuecard.models.network import Address, proxy_for
from support.certificates import self_signed
from support.conversations import Chat, mock_model
from support.screen import Terminal
from support.server import KEY, ModelServer

CHAT = "openai-completions"


@pytest.fixture
def secure(box):
    """A server with a certificate of its own for localhost and model.test, which is in ~/ca.pem."""
    with ModelServer(tls=self_signed(box)) as server:
        yield server


async def ask(box, server, url, times=1, **env):
    async with aclosing(Client(env)) as client:
        chat = Chat(client, mock_model(box, server, CHAT, baseUrl=url))
        return [text_of(await chat.send("Go")) for _ in range(times)]


async def listen(handle):
    listener = await asyncio.start_server(handle, "127.0.0.1", 0)
    return listener, listener.sockets[0].getsockname()[1]


async def test_a_connection_closed_while_idle_is_replaced_without_a_retry(chat_on, server):
    chat = chat_on(CHAT)
    await chat.send("Go")
    server.hang_up()
    await chat.send("Again")
    assert (chat.retries, len({request.connection for request in server.requests})) == ([], 2)


async def test_nothing_is_listening(box, server):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match=r"/chat/completions: cannot connect \(Connection refused\)"):
            await ask(box, server, f"http://127.0.0.1:{held.getsockname()[1]}")


async def test_a_server_that_does_not_speak_http(box, server):
    async def greet(reader, writer):
        writer.write(b"SSH-2.0-test\r\n\r\n")
        with suppress(OSError):
            await reader.read()
        writer.close()

    listener, port = await listen(greet)
    async with listener:
        with pytest.raises(ModelError, match="not valid HTTP"):
            await ask(box, server, f"http://127.0.0.1:{port}")
        with pytest.raises(ModelError, match="is it an https server"):
            await ask(box, server, f"https://127.0.0.1:{port}")


EVENT = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\n\n'
OK, SIZED = b"HTTP/1.1 200 OK\r\n", b"content-length: %d\r\n\r\n%s" % (len(EVENT), EVENT)
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n%x \r\n%s\r\n0\r\nx-trailer: 1\r\n\r\n" % (len(EVENT), EVENT)


async def answering(answer, connections, *, close=False):
    async def serve(reader, writer):
        connections.append(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(head.rpartition(b"content-length:")[2]))
                writer.write(answer)
                if close:
                    writer.close()
        writer.close()

    return await listen(serve)


LENGTH = b"%d" % len(EVENT)
FRAMINGS = {
    "sized": (OK + SIZED, 1),
    "chunked": (OK + CHUNKED, 1),
    "interim": (b"HTTP/1.1 103 Early Hints\r\ncontent-encoding: gzip\r\n\r\n" + OK + SIZED, 1),
    "bare LF": ((OK + SIZED).replace(b"\r\n", b"\n"), 1),
    "no reason": (b"HTTP/1.1 200\r\n" + SIZED, 1),
    "length twice": (OK + b"CONTENT-LENGTH: %s\r\n" % LENGTH + SIZED, 1),
    "list of lengths": (OK + b"Content-Length: %s, %s\r\n\r\n" % (LENGTH, LENGTH) + EVENT, 1),
    "folded": (OK + b"Via: a,\r\n\tcontent-length: 1\r\n" + CHUNKED.replace(b": ", b":\r\n ", 1), 1),
    "odd bytes in a header": (OK + b"X-Trace: \x01\x85\xff\r\n" + SIZED, 1),
    "to be closed": (OK + b"Connection: close\r\n" + SIZED, 2),
    "answered twice": (OK + SIZED + OK + SIZED, 2),
    "until closed": (b"HTTP/1.0 200 OK\r\n\r\n" + EVENT, 2),
    "gzip": (b"HTTP/1.0 200 OK\r\nContent-Encoding: GZIP\r\n\r\n" + gzip.compress(EVENT), 2),
    "deflate": (b"HTTP/1.0 200 OK\r\nContent-Encoding: deflate\r\n\r\n" + zlib.compress(EVENT), 2),
}


@pytest.mark.parametrize(("answer", "connections"), FRAMINGS.values(), ids=FRAMINGS)
async def test_each_way_to_frame_a_response(box, server, answer, connections):
    listener, port = await answering(answer, made := [], close=b"HTTP/1.0" in answer)
    async with listener:
        assert await ask(box, server, f"http://127.0.0.1:{port}", 2) == ["Hi", "Hi"]
    assert len(made) == connections


async def test_an_end_that_comes_as_the_wait_for_it_runs_out_costs_the_next_request_nothing(box, server):
    async def serve(reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(head.rpartition(b"content-length:")[2]))
                writer.write(OK + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(events), events))
                await asyncio.sleep(LINGER_SECONDS / 4)
                writer.write(b"0\r\n\r\n")
                time.sleep(LINGER_SECONDS)  # so the client's loop finds the bytes and its timer due together

    events = EVENT + b"data: [DONE]\n\n"
    listener, port = await listen(serve)
    async with listener, aclosing(Client({})) as client:
        chat = Chat(client, mock_model(box, server, CHAT, baseUrl=f"http://127.0.0.1:{port}"))
        assert [text_of(await chat.send("Go")) for _ in range(2)] == ["Hi", "Hi"]
    assert chat.retries == []


@pytest.mark.parametrize(
    "rest", [b"x-long: " + b"x" * 2**18, b"content-length: 1\r\n" + SIZED], ids=["endless", "two lengths"]
)
async def test_headers_that_cannot_be_used(box, server, rest):
    listener, port = await answering(OK + rest, [])
    async with listener:
        with pytest.raises(ModelError, match="not valid HTTP"):
            await ask(box, server, f"http://127.0.0.1:{port}")


@pytest.mark.parametrize("key", ["secret-one\nsecret-two", "secret-“quoted”"])
async def test_a_key_that_cannot_be_sent_is_not_shown(chat_on, key):
    chat = chat_on(CHAT)
    chat.model = replace(chat.model, key=key)
    with pytest.raises(ModelError, match="a character that HTTP does not allow") as caught:
        await chat.send("Go")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_tls_with_a_named_authority(box, secure, variable):
    url = f"https://localhost:{secure.port}/v1"
    assert await ask(box, secure, url, 2, **{variable: str(box.path("~/ca.pem"))}) == ["Done."] * 2
    assert len({request.connection for request in secure.requests}) == 1


async def test_certificates_are_checked(box, secure):
    with pytest.raises(ModelError, match=r"certificate was refused \(self.signed"):
        await ask(box, secure, f"https://localhost:{secure.port}/v1")
    with pytest.raises(ModelError, match="mismatch"):
        await ask(box, secure, f"{secure.url}/v1", SSL_CERT_FILE=str(box.path("~/ca.pem")))
    with pytest.raises(ModelError, match=r"absent\.pem \(SSL_CERT_FILE\)"):
        await ask(box, secure, f"{secure.url}/v1", SSL_CERT_FILE="absent.pem")
    assert secure.requests == []


async def test_an_authority_that_is_only_in_the_systems_bundle(box, secure, monkeypatch):
    monkeypatch.setenv(
        "SSL_CERT_FILE", str(box.path("~/ca.pem"))
    )  # OpenSSL sees this, and the client does not
    assert await ask(box, secure, f"https://localhost:{secure.port}/v1") == ["Done."]


async def test_plain_requests_through_a_proxy(box, server):
    proxy = server.url.replace("//", "//me:p%40ss@")
    assert await ask(box, server, "http://model.test/v1", HTTP_PROXY=proxy) == ["Done."]
    [request] = server.requests
    assert (request.path, request.headers["host"]) == ("http://model.test/v1/chat/completions", "model.test")
    assert base64.b64decode(request.headers["proxy-authorization"].split()[1]) == b"me:p@ss"


async def test_tls_through_a_tunnel(box, secure):
    heads = []

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        if b"proxy-authorization" not in heads[-1]:
            writer.write(b"HTTP/1.1 407 Who?\r\n\r\n")
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    listener, port = await listen(tunnel)
    url, trust = "https://model.test/v1", str(box.path("~/ca.pem"))
    async with listener:
        assert (
            await ask(box, secure, url, 2, https_proxy=f"me:pw@127.0.0.1:{port}", SSL_CERT_FILE=trust)
            == ["Done."] * 2
        )
        [head] = heads
        with pytest.raises(ModelError, match="answered HTTP 407"):
            await ask(box, secure, url, ALL_PROXY=f"http://127.0.0.1:{port}")
    assert head.startswith(b"CONNECT model.test:443 ")
    assert KEY.encode() not in head
    assert "proxy-authorization" not in secure.requests[0].headers


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("a.model.test", "", False),
        ("a.model.test", "other.test, .model.test", True),
        ("a.model.test", "del.test", False),
        ("a.model.test", "a.model.test:443", True),
        ("a.model.test", "a.model.test:80", False),
        ("a.model.test", "*", True),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("localhost", "", True),
        ("127.0.0.1", "", True),
        ("::1", "", True),
    ],
)
def test_which_hosts_bypass_the_proxy(host, no_proxy, direct):
    env = {"HTTPS_PROXY": "http://proxy.test:3128", "NO_PROXY": no_proxy}
    assert (proxy_for(Address(host, 443, True), env) is None) == direct


async def test_httpx_takes_the_same_authorities_and_proxies(box, secure):
    secure.pages["/page"] = {"is": "here"}
    url, trust = f"https://localhost:{secure.port}/page", {"REQUESTS_CA_BUNDLE": str(box.path("~/ca.pem"))}
    async with async_client(trust | {"ALL_PROXY": "socks5://127.0.0.1:1"}) as client:
        assert (await client.get(url)).json() == {"is": "here"}
        with pytest.raises(httpx2.ConnectError, match="ALL_PROXY must name an http"):
            await client.get("http://model.test/")
    async with async_client({}) as client:
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            await client.get(url)


def test_a_socks_proxy_is_refused_by_name():
    with pytest.raises(ModelError, match="ALL_PROXY must name an http"):
        proxy_for(Address("model.test", 443, True), {"ALL_PROXY": "socks5://proxy.test"})


def test_nothing_slow_is_imported_before_it_is_needed():
    modules = "cuecard.models.client, cuecard.models.providers.registry"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"genai_prices", "truststore", "yaml", "email.utils", "cuecard.models.apis.chat"} & set(loaded)


def test_the_terminal_connects_while_the_user_types_and_sends_on_that_connection(box, secure):
    box.write({"~/.cuecard/models.yml": secure.models_yml().replace("127.0.0.1", "localhost")})
    env = {"SSL_CERT_FILE": str(box.path("~/ca.pem"))}
    with Terminal(box, "--model", "mock/m", "--no-title", env=env) as terminal:
        terminal.type("Hello the")
        terminal.wait_until(lambda: secure.sockets)
        early = set(secure.sockets)
        assert not secure.requests
        terminal.enter("re")
        terminal.wait_idle("Done.")
        assert secure.sockets == early
