"""Sign in with ChatGPT, as OpenAI documents it for open-source tools: OpenID Connect with PKCE."""

import secrets
import select
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qs, parse_qsl, urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import OAuth2Client
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from msgspec.structs import replace

from cuecard.base.errors import ConfigError
from cuecard.models.httpx_transport import Transport
from cuecard.models.providers.credentials import CredentialStore, Login, Token

PROVIDER = "chatgpt"
ISSUER = "https://auth.openai.com"
RESOURCE = "https://api.openai.com/v1"
PLAN_SCOPE = "chatgpt.tokens.use.direct"
SCOPES = f"openid profile email offline_access resource.invoke {PLAN_SCOPE}"
NEW_CLIENT = "dynamic_agent_client"  # asks OpenAI to register a client for this user
USUAL_PORT = 1455
WAIT_SECONDS = 600


def sign_in(store: CredentialStore, env: Mapping[str, str], show: Callable[[str], None]) -> Login:
    """Have `show` send the user to an address, wait for their browser to come back, and save the tokens."""
    issuer, failure = env.get("CUECARD_CHATGPT_ISSUER") or ISSUER, "The sign-in failed"
    with store.editing() as logins:
        saved = logins.get(PROVIDER, Login())
        saved = logins[PROVIDER] = replace(saved, host_id=saved.host_id or uuid.uuid4().urn)
    known, nonce = saved.client_id if saved.issuer == issuer else "", secrets.token_urlsafe(24)
    with _Listener() as listener:
        verifier = secrets.token_urlsafe(48)
        proof: dict[str, Any] = {
            "code_verifier": verifier,
            "redirect_uri": listener.uri,
            "resource": RESOURCE,
        }
        asked = {"scope": SCOPES, "nonce": nonce, "ext_agent_host_id": saved.host_id}
        asked |= {} if known else {"agent_name_hint": "cuecard"}
        with _oauth(env, issuer, known or NEW_CLIENT, failure) as (client, endpoints):
            url, state = client.create_authorization_url(
                endpoints["authorization_endpoint"], **proof, **asked
            )
        show(url)
        query = dict(parse_qsl(urlsplit(listener.wait(state)).query))
    if query.get("state") != state:
        raise ConfigError(f"{failure}: that address does not belong to this attempt.")
    if not (query.get("code") and (client_id := query.get("client_id") or known)):
        cause = query.get("error_description") or query.get("error") or "no code or client came back"
        raise ConfigError(f"{failure}: {cause}.")
    with _oauth(env, issuer, client_id, failure) as (client, endpoints):
        granted = client.fetch_token(
            endpoints["token_endpoint"], grant_type="authorization_code", code=query["code"], **proof
        )
        keys = KeySet.import_key_set(_get(client, endpoints["jwks_uri"]))
        claims = jwt.decode(granted["id_token"], keys, ["RS256", "ES256"]).claims
        expected = {"iss": endpoints["issuer"], "aud": client_id, "nonce": nonce}
        options: dict[str, Any] = {name: {"essential": True, "value": v} for name, v in expected.items()}
        jwt.JWTClaimsRegistry(leeway=300, exp={"essential": True}, **options).validate(claims)
        if PLAN_SCOPE not in granted.get("scope", "").split():
            raise ConfigError("The sign-in did not allow the use of your plan, which must be Plus or Pro.")
        login = _with_tokens(Login(issuer=issuer, client_id=client_id, host_id=saved.host_id), granted)
    with store.editing() as logins:
        login = logins[PROVIDER] = replace(login, account=str(claims.get("email", "")))
    return login


def refreshed(store: CredentialStore, env: Mapping[str, str], previous: str | None) -> Token:
    """Renew the access token, unless another cuecard has just done so."""
    failure = "The ChatGPT sign-in could not be renewed (`cuecard login chatgpt` starts a new one)"
    with store.editing() as logins:
        login = logins.get(PROVIDER, Login())
        if not login.refresh_token:
            raise ConfigError("You are not signed in to ChatGPT: run `cuecard login chatgpt`.")
        if login.key == previous or not Token(login.key, login.expires).is_fresh:
            with _oauth(env, login.issuer, login.client_id, failure) as (client, endpoints):
                url = endpoints["token_endpoint"]
                granted = client.refresh_token(url, login.refresh_token, resource=RESOURCE)
                login = logins[PROVIDER] = _with_tokens(login, granted)
    return Token(login.key, login.expires)


def revoke(login: Login, env: Mapping[str, str]) -> None:
    """Tell OpenAI that the tokens are no longer wanted."""
    failure = "OpenAI was not told of the sign-out"
    with _oauth(env, login.issuer, login.client_id, failure) as (client, endpoints):
        url = endpoints["revocation_endpoint"]
        client.revoke_token(url, login.refresh_token, "refresh_token").raise_for_status()


def _with_tokens(login: Login, granted: Mapping[str, Any]) -> Login:
    return replace(
        login,
        key=granted["access_token"],
        refresh_token=granted.get("refresh_token") or login.refresh_token,
        expires=time.time() + float(granted["expires_in"]),
    )


@contextmanager
def _oauth(
    env: Mapping[str, str], issuer: str, client_id: str, failure: str
) -> Iterator[tuple[OAuth2Client, dict[str, str]]]:
    """Give a client and the issuer's endpoints. Any error becomes a ConfigError, led by `failure`."""
    try:
        with OAuth2Client(
            client_id,
            code_challenge_method="S256",
            headers={"user-agent": "cuecard"},
            timeout=30,
            transport=Transport(env),
            trust_env=False,
        ) as client:
            yield client, _get(client, f"{issuer}/.well-known/openid-configuration")
    except KeyError as missing:
        raise ConfigError(f"{failure}: the answer from {issuer} has no {missing}.") from None
    except (AuthlibBaseError, JoseError, httpx2.HTTPError, ValueError) as error:
        cause = str(error).partition("\n")[0].strip(": .") or type(error).__name__
        raise ConfigError(f"{failure}: {cause}.") from None


def _get(client: OAuth2Client, url: str) -> Any:
    return client.request("GET", url, withhold_token=True).raise_for_status().json()


class _Listener(TCPServer):
    """Waits on a loopback port for the browser to come back from a sign-in."""

    allow_reuse_address = True

    def __init__(self) -> None:
        try:
            super().__init__(("127.0.0.1", USUAL_PORT), _Redirect)
        except OSError:  # another program is signing in
            super().__init__(("127.0.0.1", 0), _Redirect)
        self.uri = f"http://127.0.0.1:{self.server_address[1]}/auth/callback"
        self.state = self.came_to = ""

    def wait(self, state: str) -> str:
        """Return the address that the browser asked for, or one that the user pastes, as over SSH."""
        self.state, deadline = state, time.monotonic() + WAIT_SECONDS
        sources: list[Any] = [self, sys.stdin]
        while not self.came_to:
            if not (ready := select.select(sources, [], [], max(0, deadline - time.monotonic()))[0]):
                raise ConfigError(f"The sign-in was not finished within {WAIT_SECONDS // 60} minutes.")
            if self in ready:
                self.handle_request()
            elif line := sys.stdin.readline():
                self.came_to = line.strip()
            else:
                sources.remove(sys.stdin)
        return self.came_to


class _Redirect(BaseHTTPRequestHandler):
    server: _Listener
    timeout = 1  # browsers open connections that they never use

    def do_GET(self) -> None:
        with suppress(OSError, ValueError):
            if parse_qs(urlsplit(self.path).query).get("state") != [self.server.state]:
                self.send_error(404)
                return
            self.server.came_to = self.path
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"You can go back to cuecard.\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing, since the address holds the code."""
