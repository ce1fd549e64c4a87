"""The providers that need no set-up, and what is known of their hosts, in the shape of models.yml."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

Fields = dict[str, Any]


class BuiltIn(Struct):
    api: str | None  # None leaves it to `host_defaults`
    url: str
    url_names: tuple[str, ...]
    key_names: tuple[str, ...]
    suggested: tuple[str, ...] = ()  # what `cuecard models` lists
    local: bool = False


BUILT_IN = {
    "anthropic": BuiltIn(
        "anthropic-messages",
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY",),
        ("claude-sonnet-5-5", "claude-opus-5-5", "claude-haiku-5-5"),
    ),
    "openai": BuiltIn(
        None,
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL",),
        ("OPENAI_API_KEY",),
        ("gpt-5.5", "gpt-5.4-mini"),
    ),
    "google": BuiltIn(
        "google-generative-ai",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_BASE_URL", "GOOGLE_BASE_URL"),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("gemini-3.8-flash", "gemini-3.5-flash-lite"),
    ),
    "openrouter": BuiltIn(
        "openai-completions",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_BASE_URL",),
        ("OPENROUTER_API_KEY",),
        ("anthropic/claude-sonnet-5.5", "openai/gpt-5.5"),
    ),
    "ollama": BuiltIn(
        "openai-completions",
        "http://127.0.0.1:11434",
        ("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        ("OLLAMA_API_KEY",),
        local=True,
    ),
    "llama.cpp": BuiltIn(
        "openai-completions",
        "http://127.0.0.1:8080",
        ("LLAMA_CPP_BASE_URL",),
        ("LLAMA_CPP_API_KEY",),
        local=True,
    ),
}
# Many chat templates keep only the first system message, and the skills catalog would be lost in silence.
_LOCAL_COMPAT = {"maxTokensField": "max_tokens", "supportsMultipleSystemMessages": False}
# Over Chat Completions, OpenAI refuses tools to these models while they reason, or does not serve them.
_RESPONSES_ONLY = ("gpt-5.[6-9]*", "gpt-[6-9]*", "*-codex*", "*-pro")


def from_environment(built_in: BuiltIn, env: Mapping[str, str]) -> Fields:
    url = next(filter(None, (env.get(name, "").strip() for name in built_in.url_names)), built_in.url)
    key_name = next((name for name in built_in.key_names if env.get(name)), built_in.key_names[0])
    fields: Fields = {"baseUrl": url, "apiKey": key_name}
    if built_in.api:
        fields["api"] = built_in.api
    if not built_in.local:
        return fields
    if "://" not in url:  # OLLAMA_HOST is often a bare host
        url = f"http://{url}" if ":" in url else f"http://{url}:{urlsplit(built_in.url).port}"
    return fields | {
        "baseUrl": url.rstrip("/").removesuffix("/v1") + "/v1",
        "auth": "apiKey" if env.get(key_name) else "none",
        "compat": _LOCAL_COMPAT,
    }


def host_defaults(host: str, model_id: str) -> Fields:
    if host == "api.openai.com":
        responses = any(fnmatchcase(model_id, pattern) for pattern in _RESPONSES_ONLY)
        api = "openai-responses" if responses else "openai-completions"
        return {"api": api, "compat": {"supportsPromptCacheKey": True}}
    if host == "api.mistral.ai":
        quirks = {"requiresMistralToolIds": True, "requiresAlternatingRoles": True}
        return {"compat": {"maxTokensField": "max_tokens", **quirks}}
    if host == "openrouter.ai" and model_id.startswith("anthropic/"):  # these cache only when asked to
        return {"compat": {"extraBody": {"cache_control": {"type": "ephemeral"}}}}
    return {}
