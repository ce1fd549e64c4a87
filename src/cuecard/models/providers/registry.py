"""Built-in providers, the user's models.yml files and what providers have told us, resolved to models."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.data_files import merged
from cuecard.base.errors import ConfigError
from cuecard.base.redaction import named_like_keys, query_of
from cuecard.base.style import close_names
from cuecard.models.apis import APIS
from cuecard.models.errors import ModelError, Refused
from cuecard.models.model import Model, Settings
from cuecard.models.providers import built_in, catalog
from cuecard.models.providers.built_in import BUILT_IN, BuiltIn, custom_headers
from cuecard.models.providers.catalog import SUGGESTED, Fields, family_name, known
from cuecard.models.providers.credentials import CredentialStore
from cuecard.models.providers.keys import CLOUDS, SIGN_IN, Keys
from cuecard.models.providers.models_file import DAY, HOUR, Learned, read_providers, topic

if TYPE_CHECKING:
    from cuecard.models.client import Client

_SECRET_VARIABLES = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    *(name for row in BUILT_IN.values() for name in row.key_names),
)
_FEWEST_TOKENS = 1000  # a reply that the balance limits to less is not worth asking for
# By API and what the server refused: the fields that put it right, and what the user is told.
_CORRECTIONS: dict[tuple[str, Refused | None], tuple[Fields, str]] = {
    ("openai-completions", "api"): ({"api": "openai-responses"}, "needs the Responses API, so that is used"),
    ("openai-responses", "summary"): (
        {"compat": {"supportsReasoningSummary": False}},
        "gives this account no summary of its reasoning, so none is asked for",
    ),
    ("ollama-chat", "path"): (
        {"api": "openai-completions"},
        "is not served on Ollama's own API, so Chat Completions is used, where a long request may be cut",
    ),
}


class _Provider(Struct):
    name: str
    row: BuiltIn  # a blank one, if it is the user's own
    origin: Path | None = None  # the last file that names it
    written: Fields = {}  # its fields in the files, less its models
    models: dict[str, Fields] = {}
    preset: Fields = {}  # its fields from `row` and the environment

    def get(self, field: str) -> Any:
        return self.written.get(field, self.preset.get(field, ""))

    @property
    def key(self) -> str | None:
        """Its `apiKey`, which may be blank, or None if it is to be sent no key."""
        return None if self.get("auth") == "none" else str(self.get("apiKey") or "")

    @property
    def list_topic(self) -> str:
        return topic("list", self.get("baseUrl"), self.name)


class Providers:
    """`files` are the user's models.yml files, lowest rank first, each with whether it is ours or omp's.

    `directory` is the user's own, which has the saved keys and what was learned about models.
    """

    def __init__(
        self,
        files: Sequence[tuple[Path, bool]],
        env: Mapping[str, str],
        disabled: Collection[str],
        directory: Path | None = None,
    ) -> None:
        self.notices: list[str] = []
        self.keys = Keys(env, CredentialStore(directory))
        self._env, self._disabled, self._learned = env, disabled, Learned(directory)
        self._providers: dict[str, _Provider] = {}
        self._resolved: dict[str, Model] = {}  # a step asks for its model several times
        self._mended: dict[str, Fields] = {}  # by model, what refusals have changed for this run only
        for path, ours in files:
            self._read(path, ours)
        for name, row in BUILT_IN.items():
            provider = self._providers.setdefault(name, _Provider(name, row))
            is_moved = any("baseUrl" in each for each in (provider.written, *provider.models.values()))
            provider.row = row.at_users_address() if is_moved else row
            provider.preset = built_in.from_environment(name, provider.row, env)
        self.built_in = {name: self._providers[name].row for name in BUILT_IN}

    @property
    def names(self) -> list[str]:
        return sorted(name for name in self._providers if name not in self._disabled)

    def resolve(self, ref: str) -> Model:
        """Return the model for `provider/id`. It runs no command, and a missing key is no error yet."""
        if ref not in self._resolved:
            model = self._model(*self._split(ref))
            self._resolved[ref] = replace(model, **self._mended.get(model.ref, {}))
        return self._resolved[ref]

    def with_key(self, model: Model) -> Model:
        """Return the model ready to be sent to, or raise ConfigError. The first call may run a command."""
        provider = self._providers[model.provider]
        written = provider.written.get("headers", {}) | provider.models.get(model.id, {}).get("headers", {})
        model = replace(model, headers=custom_headers(provider.name, self._env))
        return self.keys.fill_in(model, provider.key, written, has_account=provider.row.has_account)

    def has_key(self, name: str) -> bool:
        """Say whether a provider's key is at hand, or comes from a command."""
        return bool(self.keys.origin(self._providers[name].key or "") or self.keys.store.get(name).key)

    def outranks_saved_key(self, name: str) -> str | None:
        """Name the variable or file that decides a provider's key, so that a saved one is not used."""
        written = self._providers[name].key
        return "models.yml" if written is None else self.keys.origin(written)

    def usable(self) -> list[Model]:
        """List the listed and suggested models whose provider has a key or needs none. It asks no server."""
        models = []
        for name, provider in self._providers.items():
            if name in self._disabled:
                continue
            for model_id in self._ids(provider):
                try:
                    model = self.resolve(f"{name}/{model_id}")
                except ConfigError as error:
                    if provider.origin and str(error) not in self.notices:
                        self.notices.append(str(error))
                    continue
                if not self._needs_key(provider) or self.has_key(name):
                    models.append(model)
        return models

    def default(self) -> str | None:
        """Return the model to use when none is chosen: that of the first built-in provider with a key."""
        keyed = (name for name in SUGGESTED if name not in self._disabled and self.has_key(name))
        return next(map(self.suggested, keyed), None)

    def suggested(self, name: str) -> str | None:
        """Return a provider's first model in models.yml, or else the one that we suggest."""
        return f"{name}/{ids[0]}" if (ids := self._ids(self._providers[name])) else None

    async def still_offered(self, ref: str, client: "Client", *, again: bool = False) -> str:
        """Return a suggested model or, if the account no longer has it, the best one that it does have.

        The account is asked once a day. Raises ConfigError if there is no key.
        """
        provider, model_id = self._split(ref)
        if provider.models or provider.row.route:  # the user's choice, or a cloud with no list
            return ref
        if again or not self._learned[provider.list_topic].is_current:
            from cuecard.models.providers.lookup import served_ids

            served = await served_ids(client, await run_in_thread(partial(self.with_key, self.resolve(ref))))
            # After a failure, which gives none, the last list serves for an hour.
            self._learned.add(provider.list_topic, DAY if served else HOUR, ids=served)
        ids = self._ids(provider)
        return f"{provider.name}/{catalog.successor(model_id, ids) or ids[0]}" if ids else ref

    def secrets(self) -> set[str]:
        """Return every key that is known so far, whether or not its provider is in use."""
        return self._written_secrets.union(self.keys.fetched, self.keys.store.secrets())

    async def look_up(
        self, model: Model, client: "Client", *, load: bool = True, again: bool = False
    ) -> None:
        """Ask about a model that is in neither our table nor models.yml. A failure only leaves it unknown.

        `load` lets a local server load the model to learn its window. `again` ignores an earlier answer.
        """
        provider, key = self._providers[model.provider], topic("look-up", model.base_url, model.id)
        is_listed = model.id in provider.models or "contextWindow" in provider.written
        is_known = is_listed or (known(model.id).get("contextWindow") and not provider.row.local)
        if is_known or (self._learned[key].is_current and not again):
            return
        from cuecard.models.providers.lookup import ask_provider, from_price_list

        facts: Fields = {}
        if not (provider.row.route or _host(model.base_url) == "api.openai.com"):  # these describe no models
            try:
                keyed = await run_in_thread(partial(self.with_key, model))
            except ConfigError:  # reported later, when a request is sent
                return
            facts = await ask_provider(client, keyed, load=load)
        seconds = DAY if facts else HOUR
        if provider.row.local:  # it may be started again with another window, so each turn asks
            seconds = 5 if load else 0
        elif not (model.context_window or "contextWindow" in facts):
            facts |= await run_in_thread(partial(from_price_list, model))
        self._learned.add(key, seconds, facts, save=not provider.row.local)
        self._resolved.clear()

    def correct(self, model: Model, error: ModelError) -> str | None:
        """Change how a model is asked, if a refusal says how. Return what changed, for the user."""
        ref, provider = model.ref, self._providers[model.provider]
        if error.status in (400, 404) and self._learned[provider.list_topic].is_current:
            self._learned.add(provider.list_topic, 0)  # the model may have been retired since it was listed
        self._resolved.clear()
        mended = self._mended.setdefault(ref, {})
        if isinstance(error.tool, str) and error.tool not in model.refused_tools:
            mended["refused_tools"] = model.refused_tools | {error.tool}
            return f"the tool {error.tool} is left out, as its definition was refused by {error}"
        if error.affordable >= _FEWEST_TOKENS:
            limit = error.affordable * 9 // 10  # each request lowers the balance
            mended["max_tokens"] = min(limit, model.max_tokens or limit)
            return f"the balance for {ref} is low, so replies are limited to {limit:,} tokens until /reload"
        if not (found := _CORRECTIONS.get((model.api, error.refused))):
            return None
        key = topic("refusal", model.base_url, model.id)
        self._learned.add(key, DAY, found[0], save=not provider.row.local)
        return None if self.resolve(ref) == model else f"{ref} {found[1]}"  # models.yml outranks a lesson

    def _split(self, ref: str) -> tuple[_Provider, str]:
        name, _, model_id = ref.strip().partition("/")
        if not (name and model_id):
            matches = [f"{each.name}/{name}" for each in self._providers.values() if name in each.models]
            example = f", such as {matches[0]}" if matches else f". The providers are {', '.join(self.names)}"
            raise ConfigError(f"The model {ref!r} must be written as PROVIDER/ID{example}.")
        if name in self._disabled:
            raise ConfigError(f"The provider {name!r} is switched off by disabledProviders.")
        if name not in self._providers:
            others = ", ".join(self.names)
            raise ConfigError(f"Unknown provider {name!r}. Use one of {others}, or add it to models.yml.")
        return self._providers[name], model_id

    def _model(self, provider: _Provider, model_id: str) -> Model:
        fields = self._fields(provider, model_id)
        key, key_name = self.keys.read(provider.key or "")
        # A cloud takes its tokens as a bearer's. Only Azure's own keys, for Claude, go as Anthropic's do.
        is_cloud_token = bool(provider.row.route) and key_name != "AZURE_OPENAI_API_KEY"
        is_asked_for = msgspec.convert(provider.get("authHeader") or False, bool, strict=False)
        return Model(
            provider.name,
            model_id,
            fields.get("api", "openai-completions"),
            fields["baseUrl"],
            name=fields.get("name") or model_id,
            key=key,
            key_name=key_name,
            images="image" in fields.get("input", ()),
            bearer=is_asked_for or is_cloud_token or key_name == "ANTHROPIC_AUTH_TOKEN",
            window_advice=provider.row.window_advice,
            **asdict(msgspec.convert(fields, Settings, strict=False)),
        )

    def _fields(self, provider: _Provider, model_id: str) -> Fields:
        """Merge all that is known of a model. The list of layers is in order of rank, lowest first."""
        name, row = provider.name, provider.row
        written = merged(provider.written, provider.models.get(model_id, {}))
        family = family_name(written.get("basedOn") or model_id)
        preset = provider.preset | (row.route(self._env, family) if row.route else {})
        api, url = (preset | written).get("api", "openai-completions"), (preset | written).get("baseUrl", "")
        where = f"{provider.origin}: providers.{name}" if provider.origin else f"The provider {name!r}"
        if api not in APIS:
            raise ConfigError(f"{where}: the api {api!r} is not one of {', '.join(APIS)}.")
        if not (host := _host(url)):
            field = f"baseUrl (or {row.url_names[0]})" if row.url_names else "baseUrl"
            raise ConfigError(f"{where}: {field} must be an http:// or https:// URL with no login in it.")
        if api == "ollama-chat" and (window := written.get("contextWindow")):  # Ollama can be asked for one
            preset = merged(preset, {"compat": {"extraBody": {"options": {"num_ctx": int(float(window))}}}})
        lessons = (self._learned[topic(kind, url, model_id)].fields for kind in ("look-up", "refusal"))
        usual = known(family), built_in.host_defaults(name, host, model_id, family)
        return reduce(merged, [*usual, preset, *map(msgspec.to_builtins, lessons), written])

    def _read(self, path: Path, ours: bool) -> None:
        providers, unknown = read_providers(path)
        for name, fields in providers.items():
            provider = self._providers.setdefault(name, _Provider(name, BuiltIn()))
            for listed in fields.pop("models", []):
                model = provider.models[listed["id"]] = merged(provider.models.get(listed["id"], {}), listed)
                if len(missing := {"input", "output"}.difference(model.get("cost", ()))) == 1:
                    self.notices.append(
                        f"{path}: the cost of {model['id']} has no `{missing.pop()}`, so 0 is used"
                    )
            if "apiKey" in fields:
                fields.setdefault("auth", "apiKey")
            provider.written, provider.origin = merged(provider.written, fields), path
        if ours:
            self.notices += [f"{path}: unknown key {key}" for key in unknown]

    def _ids(self, provider: _Provider) -> list[str]:
        """List a provider's models in models.yml, and then those that we suggest."""
        listed = self._learned[provider.list_topic].ids
        plan = listed if provider.name == SIGN_IN else ()  # a plan's list is short, and made for a picker
        suggested = catalog.current(SUGGESTED.get(provider.name, ()), listed)
        return list(dict.fromkeys([*provider.models, *suggested, *plan]))

    def _needs_key(self, provider: _Provider) -> bool:
        name, has_account = provider.name, provider.row.has_account
        # Guess whether a credential library would find an account. Vertex resolves only with a project.
        is_set_up = name != "bedrock" or any(map(self._env.get, ("AWS_PROFILE", "AWS_ACCESS_KEY_ID")))
        if has_account and name in CLOUDS and is_set_up:
            return False
        return bool(provider.key or (has_account and name == SIGN_IN))

    @cached_property
    def _written_secrets(self) -> set[str]:
        written = [name for name in _SECRET_VARIABLES if name in self._env]
        for provider in self._providers.values():
            for fields in (provider.preset | provider.written, *provider.models.values()):
                named = [*fields.get("headers", {}).items(), *query_of(fields.get("baseUrl", ""))]
                written += named_like_keys([("key", fields.get("apiKey", "")), *named])
        found = {key for value in written if (key := self.keys.read(str(value))[0])}
        return found | set(named_like_keys(custom_headers("anthropic", self._env).items()))


def _host(url: str) -> str | None:
    """Return the host, or None unless a request can be sent there."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.port != 0 and "@" not in parts.netloc
        if not parts.netloc.isascii():
            parts.netloc.encode("idna")
    except ValueError:
        return None
    return parts.hostname if usable and " " not in parts.netloc else None


def with_provider(providers: Providers, name: str, present: str | None = None) -> str:
    """Complete a bare id, or a part of one that fits only one model. The present provider settles a tie."""
    if "/" in name or not name:
        return name
    usable, family = providers.usable(), name.partition("-")[0]
    exact = [model.ref for model in usable if model.id == name]
    parts = [model.ref for model in usable if name.lower() in model.id.lower()]
    kin = [f"{m.provider}/{name}" for m in usable if m.id.partition("-")[0] == family and known(name)]
    # A well-known id, such as claude-sonnet-5, is not a part of a newer model's.
    is_whole = bool(known(name).get("contextWindow"))
    found = list(dict.fromkeys(exact or (kin if is_whole else parts or kin)))
    own = (present or "").partition("/")[0]
    found = [ref for ref in found if ref.startswith(f"{own}/")] or found
    if found[1:]:
        raise ConfigError(f"Several models fit {name}: write {' or '.join(found)}.")
    return found[0] if found else name


def near_name(providers: Providers, ref: str) -> str | None:
    """Return the known model that an unknown one may be a typo for."""
    provider, _, model_id = ref.partition("/")
    listed = [model.id for model in providers.usable() if model.provider == provider]
    if model_id in listed or family_name(model_id) in catalog.known_ids():
        return None
    vendor, slash, bare = model_id.rpartition("/")
    listed += (vendor + slash + each for each in catalog.known_ids())
    close = close_names(model_id, listed, cutoff=0.8)
    return f"{provider}/{close[0]}" if close and not known(bare).get("contextWindow") else None
