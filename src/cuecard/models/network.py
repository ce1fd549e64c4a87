"""The one set-up of proxies and certificate authorities, from the usual variables."""

import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, quote, unquote, urlsplit

from msgspec import Struct

from cuecard.base.files import entries
from cuecard.models.errors import ModelError

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Address(Struct, frozen=True):
    host: str
    port: int
    secure: bool

    @classmethod
    def of(cls, url: SplitResult) -> "Address":
        secure = url.scheme == "https"
        return cls(url.hostname or "", url.port or (443 if secure else 80), secure)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Route(Struct, frozen=True):
    """How a request for one URL goes."""

    server: Address
    target: str  # of the request's first line
    headers: dict[str, str]
    proxy: Address | None
    login: dict[str, str]  # the headers for the proxy


def route_to(env: Mapping[str, str], url: str) -> Route:
    parts = urlsplit(url)
    proxy, login = proxy_for(server := Address.of(parts), env) or (None, {})
    target = quote(parts.path + (f"?{parts.query}" if parts.query else ""), "/%?&=:@+,;$", errors="replace")
    host = parts.netloc if parts.netloc.isascii() else parts.netloc.encode("idna").decode()
    headers = {"host": host, "user-agent": "cuecard", "accept-encoding": "identity"}
    if proxy and not server.secure:  # there is no tunnel, so the proxy reads the request itself
        target, headers = f"http://{host}{target}", headers | login
    return Route(server, target, headers, proxy, login)


def proxy_for(server: Address, env: Mapping[str, str]) -> tuple[Address, dict[str, str]] | None:
    """Return the proxy that the usual variables name, and its headers. A server on this machine has none."""
    names = [f"{scheme}_proxy" for scheme in ("https" if server.secure else "http", "all")]
    name = next((name for lower in names for name in (lower, lower.upper()) if env.get(name)), None)
    if name is None or _bypasses(server, env.get("no_proxy") or env.get("NO_PROXY") or ""):
        return None
    try:
        url = urlsplit(env[name] if "://" in env[name] else f"http://{env[name]}")
        address = Address.of(url)
    except ValueError:
        raise ModelError(f"{name} is not a URL") from None
    if url.scheme not in ("http", "https") or not address.host:
        raise ModelError(f"{name} must name an http:// or https:// proxy")
    if not url.username:
        return address, {}
    from base64 import b64encode

    login = b64encode(os.fsencode(f"{unquote(url.username)}:{unquote(url.password or '')}"))
    return address, {"proxy-authorization": f"Basic {login.decode()}"}


def _bypasses(server: Address, no_proxy: str) -> bool:
    from ipaddress import ip_address, ip_network

    for entry in ("localhost", "127.0.0.0/8", "::1", *no_proxy.lower().replace(",", " ").split()):
        name = entry.lstrip("*.")
        if entry == "*" or f".{server.host}".endswith(f".{name}") or f".{server}".endswith(f".{name}"):
            return True
        with suppress(ValueError):
            if ip_address(server.host) in ip_network(entry, strict=False):
                return True
    return False


class CertificateStore:
    """The certificate authorities, loaded when the first https request needs them.

    Parsing the system's bundle takes longer than the rest of a request. So where the system also has a
    directory of certificates, which OpenSSL reads one at a time, that is tried first, and the
    caller must `widen` after a refusal. A caller that cannot try again asks for the `whole` store.
    """

    def __init__(self, env: Mapping[str, str], *, whole: bool = False) -> None:
        self._env, self._whole = env, whole
        self._context: ssl.SSLContext | None = None
        self._partial = False

    @property
    def context(self) -> ssl.SSLContext:
        if self._context is None:
            self._context = self._chosen() or self._system_directory() or _whole_store()
        return self._context

    def widen(self, failed: ssl.SSLContext) -> bool:
        """Load the rest of the store, after a certificate was refused. Return False if there is no more."""
        if self._partial:
            self._context, self._partial = _whole_store(), False
        return self._context is not failed

    def _chosen(self) -> ssl.SSLContext | None:
        name = next((name for name in _BUNDLE_VARIABLES if self._env.get(name)), "")
        bundle, directory = self._env.get(name), self._env.get("SSL_CERT_DIR") or None
        if not (bundle or directory):
            return None
        try:
            return _context(bundle, directory)
        except OSError as error:
            raise ModelError(f"cannot load certificates from {bundle} ({name}): {error.strerror}") from None

    def _system_directory(self) -> ssl.SSLContext | None:
        directory = ssl.get_default_verify_paths().openssl_capath
        if self._whole or not any(name.endswith(".0") for name in entries(directory)):
            return None
        self._partial = True
        return _context(None, directory)


def _context(bundle: str | None, directory: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=bundle, capath=directory)
    # Python 3.13 sets this, and it refuses many companies' own authorities, which curl and browsers accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _whole_store() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
