"""The providers that need no set-up, and what is known of their hosts, in the shape of models.yml."""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.errors import ConfigError
from cuecard.models.providers.catalog import Fields

# Many chat templates keep only the first system message, and the skills catalog would be lost in silence.
_LOCAL_COMPAT = {"maxTokensField": "max_tokens", "supportsMultipleSystemMessages": False}
_CHATGPT = {
    "api": "openai-responses",
    "compat": {
        "supportsDeveloperRole": True,
        "requiresToolsInInput": True,
        "extraBody": {"max_output_tokens": None},
    },
}
# Over Chat Completions, OpenAI refuses tools to these models while they reason, or does not serve them.
_RESPONSES_ONLY = ("gpt-5.[4-9]*", "gpt-[6-9]*", "*-codex*", "gpt-*-pro", "o[1-9]-pro")


class BuiltIn(Struct):
    url: str = ""
    url_names: tuple[str, ...] = ()
    key_names: tuple[str, ...] = ()
    fields: Fields = {}  # with no `api`, that is left to `host_defaults`
    window_advice: str = ""
    # For a cloud, whose address and API depend on the model: `route(env, family)` gives those fields.
    route: Callable[[Mapping[str, str], str], Fields] | None = None
    has_account: bool = False  # its credentials are a cloud account's or a sign-in's, and not an API key

    @property
    def local(self) -> bool:
        """Whether it is the user's own server, whose window is whatever it was started with."""
        return bool(self.window_advice)

    def at_users_address(self) -> "BuiltIn":
        """Return what an entry with its own `baseUrl` inherits, which is never an account."""
        return replace(self, key_names=(), route=None, has_account=False) if self.has_account else self


def _hosted(key_name: str, url: str, **fields: Any) -> BuiltIn:
    """Describe a provider whose variables are NAME_API_KEY and NAME_BASE_URL."""
    return BuiltIn(url, (key_name.replace("_API_KEY", "_BASE_URL"),), (key_name,), fields)


def _local(key_name: str, port: int, widening: str, **fields: Any) -> BuiltIn:
    row = _hosted(key_name, f"http://127.0.0.1:{port}", compat=_LOCAL_COMPAT, **fields)
    return replace(row, window_advice=f"To widen the window, {widening}.")


def _first_set(env: Mapping[str, str], *names: str) -> str:
    """Return the value of the first of these variables that is not blank."""
    return next(filter(None, (env.get(name, "").strip() for name in names)), "")


def aws_region(env: Mapping[str, str]) -> str:
    return _name(env, "bedrock", "AWS_REGION", "AWS_DEFAULT_REGION")


def _below(root: str, family: str) -> Fields:
    """Bedrock and Azure serve Claude and the other models side by side."""
    if family.startswith("claude"):
        return {"baseUrl": f"{root.rstrip('/')}/anthropic", "api": "anthropic-messages"}
    return {"baseUrl": f"{root.rstrip('/')}/openai/v1"}


def _route_bedrock(env: Mapping[str, str], family: str) -> Fields:
    root = _first_set(env, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL")
    return _below(root or f"https://bedrock-runtime.{aws_region(env)}.amazonaws.com", family)


def _route_vertex(env: Mapping[str, str], family: str) -> Fields:
    projects = ["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"]
    locations = ["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"]
    addresses = ["GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"]
    publisher, api = "google", "google-generative-ai"
    if family.startswith("claude"):
        publisher, api = "anthropic", "anthropic-messages"
        for names in (projects, locations, addresses):  # each maker's own variable comes first
            names.reverse()
    project = _name(env, "vertex", *projects)
    location = _name(env, "vertex", *locations) if _first_set(env, *locations) else "global"
    if location == "global":
        host = "aiplatform.googleapis.com"
    elif location in ("us", "eu"):
        host = f"aiplatform.{location}.rep.googleapis.com"
    else:
        host = f"{location}-aiplatform.googleapis.com"
    root = _first_set(env, *addresses).rstrip("/").removesuffix("/v1") or f"https://{host}"
    path = f"v1/projects/{project}/locations/{location}/publishers/{publisher}"
    return {"baseUrl": f"{root}/{path}", "api": api}


def _route_azure(env: Mapping[str, str], family: str) -> Fields:
    if not (endpoint := _first_set(env, "AZURE_OPENAI_ENDPOINT")):
        raise ConfigError("The provider 'azure' needs AZURE_OPENAI_ENDPOINT: https://NAME.openai.azure.com.")
    # The portal also shows whole addresses, with a deployment and an api-version in them.
    return _below(re.sub(r"(?<!/)/(openai|anthropic)([/?].*)?$", "", endpoint), family)


def _name(env: Mapping[str, str], provider: str, *variables: str) -> str:
    """Return a region or project. It becomes part of an address to which a credential is sent."""
    variable = next((name for name in variables if _first_set(env, name)), None)
    if not variable:
        raise ConfigError(f"The provider {provider!r} needs {' or '.join(variables)}.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", value := _first_set(env, variable)):
        raise ConfigError(f"{variable} is {value!r}; it may hold only small letters, digits and hyphens.")
    return value


BUILT_IN = {
    "anthropic": replace(
        _hosted("ANTHROPIC_API_KEY", "https://api.anthropic.com", api="anthropic-messages"),
        key_names=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    "openai": _hosted("OPENAI_API_KEY", "https://api.openai.com/v1"),
    "chatgpt": BuiltIn(
        "https://api.openai.com/v1", ("CUECARD_CHATGPT_BASE_URL",), (), _CHATGPT, has_account=True
    ),
    "google": BuiltIn(
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_BASE_URL", "GOOGLE_BASE_URL"),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        {"api": "google-generative-ai"},
    ),
    "openrouter": _hosted("OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", api="openai-completions"),
    "deepseek": _hosted("DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    "groq": _hosted(
        "GROQ_API_KEY", "https://api.groq.com", compat={"maxTools": 128, "supportsUsageInStreaming": False}
    ),
    "mistral": _hosted("MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    "xai": _hosted("XAI_API_KEY", "https://api.x.ai/v1"),
    "bedrock": BuiltIn(key_names=("AWS_BEARER_TOKEN_BEDROCK",), route=_route_bedrock, has_account=True),
    "vertex": BuiltIn(key_names=("CLOUDSDK_AUTH_ACCESS_TOKEN",), route=_route_vertex, has_account=True),
    "azure": BuiltIn(
        key_names=("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"), route=_route_azure, has_account=True
    ),
    "ollama": replace(
        _local("OLLAMA_API_KEY", 11434, "start Ollama with OLLAMA_CONTEXT_LENGTH=64000", api="ollama-chat"),
        url_names=("OLLAMA_BASE_URL", "OLLAMA_HOST"),
    ),
    "llama.cpp": _local("LLAMA_CPP_API_KEY", 8080, "start llama-server with a larger --ctx-size"),
    "lmstudio": _local("LM_STUDIO_API_KEY", 1234, "load the model in LM Studio with a larger context length"),
    "vllm": _local("VLLM_API_KEY", 8000, "start vLLM with a larger --max-model-len"),
}


def from_environment(name: str, row: BuiltIn, env: Mapping[str, str]) -> Fields:
    """Return a built-in provider's fields."""
    url = _first_set(env, *row.url_names) or row.url
    if row.local:
        url = _local_url(url, row.url)
    elif name == "groq":  # its SDK takes the variable without the path
        url = url.rstrip("/").removesuffix("/openai/v1") + "/openai/v1"
    fields = {"baseUrl": url, **row.fields}
    keys = [each for each in row.key_names if env.get(each, "").strip()]
    if not (keys or row.local):  # name the one that the user should set
        keys = [each for each in row.key_names if each.endswith("_API_KEY")] or list(row.key_names)
    if keys:
        fields["apiKey"] = keys[0]
    if name == "chatgpt" and row.has_account:  # the plan has paid, so the API's prices do not apply
        fields["cost"] = {}
    return fields


def custom_headers(name: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the headers in ANTHROPIC_CUSTOM_HEADERS, which has a `Name: value` on each line."""
    lines = env.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines() if name == "anthropic" else []
    pairs = (line.split(":", 1) for line in lines if ":" in line)
    return {header.strip(): value.strip() for header, value in pairs}


def _local_url(given: str, usual: str) -> str:
    """Complete an address as people write OLLAMA_HOST: perhaps with no scheme, host or port."""
    if "://" not in given:
        host, slash, path = given.partition("/")
        host = f"127.0.0.1{host}" if host.startswith(":") else host
        port = "" if ":" in host.rpartition("]")[2] else f":{urlsplit(usual).port}"
        given = f"http://{host}{port}{slash}{path}"
    return given.rstrip("/").removesuffix("/v1") + "/v1"


def host_defaults(provider: str, host: str, model_id: str, family: str) -> Fields:
    """Return what a host needs, under whatever name it is set up, or a built-in provider at any address."""
    if host == "api.openai.com" or (provider in ("azure", "bedrock") and not family.startswith("claude")):
        responses = any(fnmatchcase(family, pattern) for pattern in _RESPONSES_ONLY)
        api = "openai-responses" if responses else "openai-completions"
        return {"api": api, "compat": {"supportsPromptCacheKey": host == "api.openai.com", "maxTools": 128}}
    if host == "api.anthropic.com":
        return {"compat": {"supportsEagerToolInputStreaming": True}}
    if host == "api.mistral.ai" or provider == "mistral":
        quirks = {"requiresMistralToolIds": True, "requiresAlternatingRoles": True}
        return {"compat": {"maxTokensField": "max_tokens", "supportsUsageInStreaming": False, **quirks}}
    if host == "api.deepseek.com" or provider == "deepseek":
        thinking = {"requiresReasoningContent": True, "reasoningEffortMap": {"off": "disabled"}}
        return {"compat": {"maxTokensField": "max_tokens", **thinking}}
    if host == "openrouter.ai" and model_id.lstrip("~").startswith("anthropic/"):  # these cache only if asked
        return {"compat": {"extraBody": {"cache_control": {"type": "ephemeral"}}}}
    return {}
