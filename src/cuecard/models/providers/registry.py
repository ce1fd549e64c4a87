"""Built-in providers, the user's models.yml files and what providers have told us, resolved to models."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.data_files import merged
from cuecard.base.errors import ConfigError
from cuecard.base.redaction import named_like_keys, query_of
from cuecard.models.apis import APIS
from cuecard.models.errors import ModelError, Refused
from cuecard.models.model import Model
from cuecard.models.providers.built_in import (
    BUILT_IN,
    Fields,
    custom_headers,
    from_environment,
    host_defaults,
)
from cuecard.models.providers.catalog import family_name, known, known_ids
from cuecard.models.providers.credentials import CredentialStore
from cuecard.models.providers.keys import CLOUDS, SIGN_IN, Keys
from cuecard.models.providers.models_file import DAY, HOUR, Learned, ModelEntry, ProviderEntry, read_providers
from cuecard.models.providers.suggestions import SUGGESTED, current, successor

if TYPE_CHECKING:
    from cuecard.models.client import Client

_SECRET_VARIABLES = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    *(name for built_in in BUILT_IN.values() for name in built_in.key_names),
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
        self._written: dict[str, Fields] = {}  # each provider's fields in the files, less its models
        self._models: dict[str, dict[str, Fields]] = {}
        self._origins: dict[str, Path] = {}
        self._resolved: dict[str, tuple[Model, ModelEntry]] = {}  # a step asks for its model several times
        self._refused_tools: dict[str, frozenset[str]] = {}  # by model, for this run only
        self._affordable: dict[str, int] = {}
        for path, ours in files:
            self._read(path, ours)
        self.built_in = {
            name: row.at_users_address() if self._has_own_address(name) else row
            for name, row in BUILT_IN.items()
        }
        self._providers = {name: from_environment(name, row, env) for name, row in self.built_in.items()}
        for name, fields in self._written.items():
            self._providers[name] = merged(self._providers.get(name, {}), fields)

    @property
    def names(self) -> list[str]:
        return sorted(name for name in self._providers if name not in self._disabled)

    def resolve(self, ref: str) -> Model:
        """Return the model for `provider/id`. It runs no command, and a missing key is no error yet."""
        return self._resolve(ref)[0]

    def with_key(self, model: Model) -> Model:
        """Return the model ready to be sent to, or raise ConfigError. The first call may run a command."""
        name = model.provider
        written = {header: str(value) for header, value in self._resolve(model.ref)[1].headers.items()}
        model = replace(model, headers=custom_headers(name, self._env))
        return self.keys.fill_in(model, self._written_key(name), written, has_account=self._has_account(name))

    def has_key(self, name: str) -> bool:
        """Say whether a provider's key is at hand, or comes from a command."""
        return bool(self._given_key(name) or self.keys.store.get(name).key)

    def outranks_saved_key(self, name: str) -> str | None:
        """Name the variable or file that decides a provider's key, so that a saved one is not used."""
        return self._given_key(name) or ("models.yml" if self._written_key(name) is None else None)

    def usable(self) -> list[Model]:
        """List the listed and suggested models whose provider has a key or needs none. It asks no server."""
        models = []
        for name in dict.fromkeys([*self._models, *self._providers]):
            for model_id in self._ids(name):
                try:
                    model = self.resolve(f"{name}/{model_id}")
                except ConfigError as error:
                    is_users = name in self._origins and name not in self._disabled
                    if is_users and str(error) not in self.notices:
                        self.notices.append(str(error))
                    continue
                if not model.needs_key or self.has_key(name) or self._has_cloud_account(name):
                    models.append(model)
        return models

    def default(self) -> str | None:
        """Return the model to use when none is chosen: that of the first built-in provider with a key."""
        for name in SUGGESTED:
            if name not in self._disabled and self.has_key(name):
                return self.suggested(name)
        return None

    def suggested(self, name: str) -> str | None:
        """Return a provider's first model in models.yml, or else the one that we suggest."""
        return f"{name}/{ids[0]}" if (ids := self._ids(name)) else None

    async def still_offered(self, ref: str, client: "Client", *, again: bool = False) -> str:
        """Return a suggested model or, if the account no longer has it, the best one that it does have.

        The account is asked once a day. Raises ConfigError if there is no key.
        """
        model = self.resolve(ref)
        name, url = model.provider, self._providers[model.provider]["baseUrl"]
        if self._models.get(name) or self.built_in[name].route:  # the user's choice, or a cloud with no list
            return ref
        if again or not self._learned.is_current("list", url, name):
            from cuecard.models.providers.lookup import served_ids

            keyed = await run_in_thread(lambda: self.with_key(model))
            self._learned.add_ids(url, name, await served_ids(client, keyed))
        ids = self._ids(name)
        return f"{name}/{successor(model.id, ids) or ids[0]}" if ids else ref

    def secrets(self) -> set[str]:
        """Return every key that is known so far, whether or not its provider is in use."""
        return self._written_secrets.union(self.keys.fetched, self.keys.store.secrets())

    async def look_up(
        self, model: Model, client: "Client", *, load: bool = True, again: bool = False
    ) -> None:
        """Ask about a model that is in neither our table nor models.yml. A failure only leaves it unknown.

        `load` lets a local server load the model to learn its window. `again` ignores an earlier answer.
        """
        name, is_local = model.provider, _is_local(model)
        is_listed = model.id in self._models.get(name, {}) or "contextWindow" in self._written.get(name, {})
        if is_listed or (known(model.id).get("contextWindow") and not is_local):
            return
        if self._learned.is_current("look-up", model.base_url, model.id) and not again:
            return
        from cuecard.models.providers.lookup import ask_provider, from_price_list

        facts: Fields = {}
        is_cloud = name in self.built_in and self.built_in[name].route
        if not (is_cloud or _host(model.base_url) == "api.openai.com"):  # these do not describe their models
            try:
                keyed = await run_in_thread(lambda: self.with_key(model))
            except ConfigError:  # reported later, when a request is sent
                return
            facts = await ask_provider(client, keyed, load=load)
        seconds = DAY if facts else HOUR
        if is_local:  # it may be started again with another window, so each turn asks
            seconds = 5 if load else 0
        elif not (model.context_window or "contextWindow" in facts):
            facts |= await run_in_thread(lambda: from_price_list(model))
        self._learned.add("look-up", model.base_url, model.id, facts, seconds, save=not is_local)
        self._resolved.clear()

    def correct(self, model: Model, error: ModelError) -> str | None:
        """Change how a model is asked, if a refusal says how. Return what changed, for the user."""
        ref = model.ref
        if error.status in (400, 404):  # the model may have been retired since the account was last asked
            self._learned.expire_ids(self._providers[model.provider].get("baseUrl", ""), model.provider)
        if isinstance(error.tool, str) and error.tool not in model.refused_tools:
            self._refused_tools[ref] = model.refused_tools | {error.tool}
            self._resolved.clear()
            return f"the tool {error.tool} is left out, as its definition was refused by {error}"
        if error.affordable >= _FEWEST_TOKENS:
            limit = self._affordable[ref] = error.affordable * 9 // 10  # each request lowers the balance
            self._resolved.clear()
            return f"the balance for {ref} is low, so replies are limited to {limit:,} tokens until /reload"
        if not (found := _CORRECTIONS.get((model.api, error.refused))):
            return None
        self._learned.add("refusal", model.base_url, model.id, found[0], DAY, save=not _is_local(model))
        self._resolved.clear()
        if self.resolve(model.ref) == model:  # models.yml outranks what is learned
            return None
        return f"{model.ref} {found[1]}"

    def _resolve(self, ref: str) -> tuple[Model, ModelEntry]:
        if found := self._resolved.get(ref):
            return found
        name, model_id = self._split(ref)
        provider = msgspec.convert(self._providers[name], ProviderEntry, strict=False)
        entry, row = self._entry(name, model_id), self.built_in.get(name)
        key, key_name = self.keys.read(written := self._written_key(name) or "")
        # A cloud takes its tokens as a bearer's. Only Azure's own keys, for Claude, go as Anthropic's do.
        is_cloud_token = bool(row and row.route) and key_name != "AZURE_OPENAI_API_KEY"
        model = Model(
            name,
            model_id,
            entry.api,
            entry.base_url,
            name=entry.name or model_id,
            key=key,
            key_name=key_name,
            needs_key=bool(written or (name == SIGN_IN and self._has_account(name))),
            context_window=entry.context_window,
            max_tokens=min(filter(None, (entry.max_tokens, self._affordable.get(ref))), default=None),
            reasoning=entry.reasoning,
            images="image" in entry.input,
            cost=entry.cost,
            compat=entry.compat,
            limits=entry.limits,
            bearer=provider.auth_header or key_name == "ANTHROPIC_AUTH_TOKEN" or is_cloud_token,
            compact_at=entry.compact_at,
            window_advice=row.window_advice if row else "",
            refused_tools=self._refused_tools.get(ref, frozenset()),
        )
        self._resolved[ref] = model, entry
        return model, entry

    def _split(self, ref: str) -> tuple[str, str]:
        name, _, model_id = ref.strip().partition("/")
        if not (name and model_id):
            matches = [f"{other}/{name}" for other, models in self._models.items() if name in models]
            example = f", such as {matches[0]}" if matches else f". The providers are {', '.join(self.names)}"
            raise ConfigError(f"The model {ref!r} must be written as PROVIDER/ID{example}.")
        if name in self._disabled:
            raise ConfigError(f"The provider {name!r} is switched off by disabledProviders.")
        if name not in self._providers:
            others = ", ".join(self.names)
            raise ConfigError(f"Unknown provider {name!r}. Use one of {others}, or add it to models.yml.")
        return name, model_id

    def _entry(self, name: str, model_id: str) -> ModelEntry:
        """Merge all that is known of a model. The list of layers is in order of rank, lowest first."""
        written = merged(
            self._written.get(name, {}), self._models.get(name, {}).get(model_id, {"id": model_id})
        )
        family, row = family_name(written.get("basedOn") or model_id), self.built_in.get(name)
        preset = from_environment(name, row, self._env) if row else {}
        if row and row.route:
            preset |= row.route(self._env, family)
        fields = merged(preset, written)
        where = (
            f"{self._origins[name]}: providers.{name}" if name in self._origins else f"The provider {name!r}"
        )
        if (api := fields.get("api", "openai-completions")) not in APIS:
            raise ConfigError(f"{where}: the api {api!r} is not one of {', '.join(APIS)}.")
        if not (host := _host(fields.get("baseUrl", ""))):
            variable = f" (or {row.url_names[0]})" if row and row.url_names else ""
            raise ConfigError(
                f"{where}: baseUrl{variable} must be an http:// or https:// URL with no login in it."
            )
        if api == "ollama-chat" and (window := written.get("contextWindow")):  # Ollama can be asked for one
            preset = merged(preset, {"compat": {"extraBody": {"options": {"num_ctx": int(float(window))}}}})
        usual = merged(known(family), host_defaults(name if row else "", host, model_id, family))
        layers = [usual, preset, self._learned.fields(fields["baseUrl"], model_id), written]
        return msgspec.convert(reduce(merged, layers), ModelEntry, strict=False)

    def _read(self, path: Path, ours: bool) -> None:
        providers, unknown = read_providers(path)
        for name, fields in providers.items():
            models = self._models.setdefault(name, {})
            for model in fields.get("models", []):
                models[model["id"]] = merged(models.get(model["id"], {}), model)
                if len(missing := {"input", "output"} - {*(models[model["id"]].get("cost") or ())}) == 1:
                    self.notices.append(
                        f"{path}: the cost of {model['id']} has no `{missing.pop()}`, so 0 is used"
                    )
            own = {key: value for key, value in fields.items() if key != "models"}
            if "apiKey" in own:
                own.setdefault("auth", "apiKey")
            self._written[name] = merged(self._written.get(name, {}), own)
            self._origins[name] = path
        if ours:
            self.notices += [f"{path}: unknown key {key}" for key in unknown]

    def _ids(self, name: str) -> list[str]:
        """List a provider's models in models.yml, and then those that we suggest."""
        listed = self._learned.ids(self._providers[name].get("baseUrl", ""), name)
        plan = listed if name == SIGN_IN else ()  # a plan's list is short, and made for a picker
        suggested = current(SUGGESTED.get(name, ()), listed)
        return list(dict.fromkeys([*self._models.get(name, ()), *suggested, *plan]))

    def _has_own_address(self, name: str) -> bool:
        return any(
            "baseUrl" in each for each in (self._written.get(name, {}), *self._models.get(name, {}).values())
        )

    def _written_key(self, name: str) -> str | None:
        """Return a provider's `apiKey`, which may be blank, or None if it is to be sent no key."""
        fields = self._providers[name]
        return None if fields.get("auth") == "none" else str(fields.get("apiKey") or "")

    def _given_key(self, name: str) -> str | None:
        """Name the variable or file that gives a provider's key, if one does."""
        found, variable = self.keys.read(written := self._written_key(name) or "")
        return variable or "models.yml" if found or written.startswith("!") else None

    def _has_account(self, name: str) -> bool:
        return name in self.built_in and self.built_in[name].has_account

    def _has_cloud_account(self, name: str) -> bool:
        """Guess whether a credential library would find an account. Vertex resolves only with a project."""
        is_set_up = name != "bedrock" or any(map(self._env.get, ("AWS_PROFILE", "AWS_ACCESS_KEY_ID")))
        return name in CLOUDS and self._has_account(name) and is_set_up

    @cached_property
    def _written_secrets(self) -> set[str]:
        written = []
        for name, provider in self._providers.items():
            for fields in (provider, *self._models.get(name, {}).values()):
                query = query_of(str(fields.get("baseUrl", "")))
                named = [("key", fields.get("apiKey", "")), *fields.get("headers", {}).items(), *query]
                written += named_like_keys(named)
        written += (name for name in _SECRET_VARIABLES if name in self._env)
        found = {key for value in written if (key := self.keys.read(str(value))[0])}
        return found | set(named_like_keys(custom_headers("anthropic", self._env).items()))


def _is_local(model: Model) -> bool:
    """Say whether a server's window is whatever it was started with, so that each run must ask."""
    return model.provider in BUILT_IN and BUILT_IN[model.provider].local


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
    import difflib

    provider, _, model_id = ref.partition("/")
    listed = [model.id for model in providers.usable() if model.provider == provider]
    if model_id in listed or family_name(model_id) in known_ids():
        return None
    vendor, slash, bare = model_id.rpartition("/")
    close = difflib.get_close_matches(
        model_id, [*listed, *(vendor + slash + each for each in known_ids())], 1, 0.8
    )
    return f"{provider}/{close[0]}" if close and not known(bare).get("contextWindow") else None
