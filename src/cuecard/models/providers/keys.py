"""Finds each provider's key: in models.yml, the environment, the saved logins or a cloud's credentials."""

import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC
from functools import partial

from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.models.errors import ModelError
from cuecard.models.model import Model
from cuecard.models.providers.built_in import BUILT_IN, aws_region
from cuecard.models.providers.credentials import CredentialStore, Token, TokenSource, from_command

CLOUDS = {  # the built-in providers that have a credential library, and what to do if it finds none
    "bedrock": "Set AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE, or run `aws sso login`.",
    "vertex": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
}
SIGN_IN = "chatgpt"
AWS_SECONDS = 900  # a token dies with the credentials that signed it, and a role's last at least this long


class Keys:
    def __init__(self, env: Mapping[str, str], store: CredentialStore) -> None:
        self._env, self.store = env, store
        self._sources: dict[str, TokenSource] = {}

    @property
    def fetched(self) -> set[str]:
        """Every value that a command, a library or a sign-in has given."""
        return {value for source in list(self._sources.values()) for value in source.issued}

    def read(self, written: str) -> tuple[str | None, str | None]:
        """Return a value that needs no command, and the variable that it comes from or should."""
        if written.startswith("!"):
            return None, None
        if variable := re.fullmatch(r"\$\{?(\w+)\}?|([A-Z][A-Z0-9]*_[A-Z0-9_]+)", written):
            written = variable[1] or variable[2]
        if variable or written in self._env:
            return self._env.get(written, "").strip() or None, written
        return written.strip() or None, None

    def origin(self, written: str) -> str | None:
        """Name the variable or file that gives a key, if one does."""
        found, variable = self.read(written)
        return variable or "models.yml" if found or written.startswith("!") else None

    def fill_in(
        self, model: Model, key: str | None, headers: Mapping[str, object], *, has_account: bool
    ) -> Model:
        """Return the model with its credentials. `key` and `headers` are as written; None sends no key.

        Only the first call for a command or a library blocks. After that, `Model.authorize` renews them.
        """
        owner = f"the provider {model.provider!r}"
        values: dict[str | None, str | TokenSource] = {
            name: self._value(str(written), f"The header {name} of {owner}")
            for name, written in headers.items()
        }
        if key is not None:
            values[None], key_name = self._key(model, key, has_account)
            model = replace(model, key_name=key_name)
        sources = {name: value for name, value in values.items() if isinstance(value, TokenSource)}
        tokens = {name: source.latest or source.get() for name, source in sources.items()}
        tokens |= {name: Token(value) for name, value in values.items() if isinstance(value, str)}
        return replace(_with(model, tokens), authorize=partial(_renew, sources) if sources else None)

    def _key(self, model: Model, written: str, has_account: bool) -> tuple[str | TokenSource, str | None]:
        """Return the key or its source, and what the user should check if it is refused."""
        name, (found, variable) = model.provider, self.read(written)
        if found or written.startswith("!"):
            return self._value(written, f"The key for the provider {name!r}"), variable
        if has_account and name == SIGN_IN:
            return self._source(name, self._signed_in), f"your sign-in: `cuecard login {name}` renews it"
        if (saved := self.store.get(name)).key and not saved.issuer:
            return saved.key, f"the key that `cuecard login {name}` saved"
        if has_account and name in CLOUDS:
            source = self._source(name, lambda _: _from_cloud(name, self._env))
            return source, "that your account may use this model"
        if variable:
            remedy = f"set {variable}, or run `cuecard login {name}`"
            raise ConfigError(f"The key for the provider {name!r} is missing: {remedy}.")
        return "", None

    def _value(self, written: str, what: str) -> str | TokenSource:
        if written.startswith("!"):
            return self._source(written, lambda _: from_command(written[1:], self._env, what))
        found, variable = self.read(written)
        if variable and not found:
            raise ConfigError(f"{what} is missing: set {variable}.")
        return found or ""

    def _source(self, name: str, fetch: Callable[[str | None], Token]) -> TokenSource:
        return self._sources.setdefault(name, TokenSource(fetch))

    def _signed_in(self, previous: str | None) -> Token:
        login = self.store.get(SIGN_IN)
        if (token := Token(login.key, login.expires)).is_fresh and token.value != previous:
            return token
        from cuecard.models.providers.chatgpt import refreshed  # its libraries are slow to import

        return refreshed(self.store, self._env, previous)


def _with(model: Model, tokens: Mapping[str | None, Token]) -> Model:
    """Put tokens into a model. Each is named by its header, or None for the key."""
    headers = model.headers | {name: token.value for name, token in tokens.items() if name}
    if key := tokens.get(None):
        return replace(model, key=key.value or None, headers=key.headers | headers)
    return replace(model, headers=headers)


async def _renew(sources: Mapping[str | None, TokenSource], model: Model, refused: bool) -> Model:
    tokens = {}
    for name, source in sources.items():
        if source.latest and source.latest.is_fresh and not refused:
            tokens[name] = source.latest
            continue
        sent = model.headers[name] if name else model.key
        try:
            tokens[name] = await run_in_thread(partial(source.get, sent if refused else None))
        except ConfigError as error:
            raise ModelError(str(error)) from None
    return _with(model, tokens)


def _from_aws(env: Mapping[str, str]) -> Token:
    """Sign a Bedrock token with whatever AWS's usual chain finds: variables, a profile, SSO or a role."""
    from aws_bedrock_token_generator import provide_token

    return Token(provide_token(aws_region(env)), time.time() + AWS_SECONDS)


def _from_google(env: Mapping[str, str]) -> Token:
    """Get an access token from Google's application default credentials."""
    import google.auth
    from google.auth.transport.requests import Request

    credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    credentials.refresh(Request())  # type: ignore[no-untyped-call]
    expires = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else float("inf")
    quota = credentials.quota_project_id
    return Token(str(credentials.token), expires, {"x-goog-user-project": quota} if quota else {})


def _from_cloud(name: str, env: Mapping[str, str]) -> Token:
    try:
        return _from_aws(env) if name == "bedrock" else _from_google(env)
    except ImportError:
        missing = f"The key for the provider {name!r} is missing: set {BUILT_IN[name].key_names[0]}"
        raise ConfigError(
            f"{missing}, or install cuecard[{name}] to use the cloud's own credentials."
        ) from None
    except Exception as error:  # each library has many kinds of its own
        cause = " ".join(str(error.args[0] if error.args else error).split())[:300].rstrip(".")
        raise ConfigError(f"The provider {name!r} has no credentials: {cause}. {CLOUDS[name]}") from None
