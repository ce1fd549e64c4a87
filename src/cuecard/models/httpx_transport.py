"""Gives httpx2 the proxies and authorities that a model's request uses, for sign-ins, MCP and URLs.

Left to itself, httpx2 reads the process's environment and not the run's, ignores REQUESTS_CA_BUNDLE,
and fails on a SOCKS variable that no request would use.
"""

import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2

from cuecard.models.errors import ModelError
from cuecard.models.network import Address, CertificateStore, proxy_for


def async_client(env: Mapping[str, str], **options: Any) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=Transport(env), trust_env=False, **options)


class Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Chooses the way for each request. It serves one client, which may be of either kind."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env, self._trust = env, CertificateStore(env, whole=True)
        self._transports: dict[Address, Any] = {}

    def handle_request(self, request: httpx2.Request) -> Any:
        return self._transport_for(request, httpx2.HTTPTransport).handle_request(request)

    async def handle_async_request(self, request: httpx2.Request) -> Any:
        return await self._transport_for(request, httpx2.AsyncHTTPTransport).handle_async_request(request)

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    def _transport_for(self, request: httpx2.Request, kind: Any) -> Any:
        server = Address.of(urlsplit(str(request.url)))
        if server not in self._transports:
            try:
                proxy = self._proxy(*found) if (found := proxy_for(server, self._env)) else None
                # Plain HTTP gets a context that trusts nobody, so that no certificates are loaded for it.
                context = self._trust.context if server.secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            except ModelError as error:
                raise httpx2.ConnectError(str(error), request=request) from None
            self._transports[server] = kind(proxy=proxy, verify=context)
        return self._transports[server]

    def _proxy(self, address: Address, login: dict[str, str]) -> httpx2.Proxy:
        if address.secure:
            return httpx2.Proxy(f"https://{address}", headers=login, ssl_context=self._trust.context)
        return httpx2.Proxy(f"http://{address}", headers=login)
