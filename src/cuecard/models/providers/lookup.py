"""Asks a provider about a model that is not in our table. The answers are in the shape of models.yml."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from cuecard.models.apis import gemini, ollama, wire
from cuecard.models.client import Client, credentials
from cuecard.models.errors import ModelError
from cuecard.models.model import Model, RequestLimits
from cuecard.models.providers.catalog import Fields, family_name
from cuecard.models.requests import THINKING_LEVELS

WAIT_SECONDS = 3
LOAD_SECONDS = 300  # for Ollama to read a model from disk, which the first request would wait for anyway
MAX_BYTES = 16 * 2**20
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")

_Get = Callable[..., Awaitable[Any]]  # `_get`, for one server


async def ask_provider(client: Client, model: Model, *, load: bool = True) -> Fields:
    """Return what the provider says, which is nothing if it fails. `load` lets Ollama load the model."""
    facts = await _describe(partial(_get, client, model), model, load)
    if (images := facts.pop("images", None)) is not None:
        facts["input"] = ["text", "image"] if images else ["text"]
    return {name: value for name, value in facts.items() if value is not None}


async def served_ids(client: Client, model: Model) -> list[str]:
    """List an account's models, the newest or the provider's own choice first. It is empty on a failure."""
    path = "/models"
    if model.api == "anthropic-messages":
        path = "//v1/models?limit=1000"
    elif model.api == "google-generative-ai":
        path = f"{gemini.model_path(model).rpartition('/')[0]}?pageSize=1000"
    page = await _get(client, model, path)
    if _at(page, "has_more") or _at(page, "nextPageToken"):  # a part of the list shows nothing to be gone
        return []
    listed = [
        each
        for each in _objects(page, "data") or _objects(page, "models")
        if each.get("visibility", "list") == "list"  # a ChatGPT plan's
        and "generateContent" in str(each.get("supportedGenerationMethods", "generateContent"))
    ]
    listed.sort(key=lambda each: -(_count(each, "created") or 0))
    names = (each.get("slug") or each.get("id") or each.get("name") for each in listed)
    return [name.removeprefix("models/") for name in names if isinstance(name, str) and name.isprintable()]


def from_price_list(model: Model) -> Fields:
    """Return the window in genai-prices, which takes a third of a second to import."""
    import genai_prices

    usage = genai_prices.Usage(input_tokens=1)
    for name, url in ((model.id, model.base_url), (family_name(model.id), None)):
        with suppress(LookupError, ValueError):
            if window := genai_prices.calc_price(usage, name, provider_api_url=url).model.context_window:
                return {"contextWindow": window}
    return {}


async def _get(
    client: Client, model: Model, path: str, body: Fields | None = None, seconds: float = WAIT_SECONDS
) -> Any:
    """Fetch JSON, or None on a failure. A `path` that starts with `//` is below the server's root."""
    headers = ({"content-type": "application/json"} if body else {}) | credentials(model)
    if model.api == "anthropic-messages":
        headers.setdefault("anthropic-version", "2023-06-01")
    base = ollama.root_url(model.base_url) if path.startswith("//") else model.base_url
    url, data = wire.url(base, "/" + path.lstrip("/")), wire.to_json(body) if body else b""
    with suppress(ModelError, TimeoutError, ValueError, RecursionError):
        async with asyncio.timeout(seconds), client.request(url, headers, data, RequestLimits()) as response:
            return msgspec.json.decode(await response.read_promptly(seconds, MAX_BYTES))


async def _describe(get: _Get, model: Model, load: bool) -> Fields:
    if model.provider == "llama.cpp":
        found = await get("//props")
        window = _count(found, "default_generation_settings.n_ctx")
        return {"contextWindow": window, "images": _can(found, "modalities", "vision")}
    if model.provider == "lmstudio":
        found = _listed(await get("//api/v0/models"), model.id)
        window = _count(found, "loaded_context_length")
        return {"contextWindow": window, "images": found.get("type") == "vlm" or None}
    if model.provider == "ollama" or model.api == "ollama-chat":
        return await _ollama(get, model, load)
    if model.api == "anthropic-messages":
        return _from_anthropic(await get(f"//v1/models/{quote(model.id, '', errors='replace')}"))
    if model.api == "google-generative-ai":
        found = await get(gemini.model_path(model))
        return {"contextWindow": _count(found, "inputTokenLimit"), "reasoning": _can(found, "", "thinking")}
    # OpenRouter, Groq, Mistral and vLLM each add their own fields to OpenAI's list of models.
    found = _listed(page := await get("/models"), model.id) or _listed(page, model.id.rpartition(":")[0])
    window = next(filter(None, (_count(found, name) for name in _WINDOW_FIELDS)), None)
    if (images := _can(found, "architecture.input_modalities", "image")) is None:
        images = _can(found, "capabilities", "vision")
    if (reasoning := _can(found, "supported_parameters", "reasoning")) is None:
        reasoning = _can(found, "capabilities", "reasoning")
    return {"contextWindow": window, "images": images, "reasoning": reasoning}


def _from_anthropic(found: Any) -> Fields:
    def can(name: str) -> bool:
        return _at(found, f"capabilities.{name}.supported") is True

    facts = {"contextWindow": _count(found, "max_input_tokens"), "maxTokens": _count(found, "max_tokens")}
    if not _at(found, "capabilities"):
        return facts
    compat: Fields = {"thinkingStyle": "budget", "thinkingLevels": []}
    if can("thinking.types.adaptive"):
        off = ["off"] if can("thinking.types.disabled") else []
        compat = {"thinkingLevels": off + [level for level in THINKING_LEVELS if can(f"effort.{level}")]}
        if not off and can("thinking.types.between_tools"):
            compat["reasoningEffortMap"] = {"off": "between_tools"}
    return facts | {"images": can("image_input"), "reasoning": can("thinking"), "compat": compat}


async def _ollama(get: _Get, model: Model, load: bool) -> Fields:
    """Ask for the window in force too, which depends on the machine and is settled when the model loads."""
    shown, extra = await get("//api/show", {"model": model.id}), model.compat.extra_body
    can, name = partial(_can, shown, "capabilities"), model.id.lower()
    facts = {"images": can("vision"), "reasoning": can("thinking")}
    fields = {field: extra.get(field, value) for field, value in ollama.LOAD_FIELDS.items()}
    # With no prompt this only loads the model. It also undoes a size that another client has asked for.
    body = {"model": model.id, "options": extra.get("options"), **fields}
    if load and shown is not None and await get("//api/generate", body, LOAD_SECONDS) is not None:
        for loaded in _objects(await get("//api/ps"), "models"):
            if str(loaded.get("name")).lower() in (name, f"{name}:latest"):
                return facts | {"contextWindow": _count(loaded, "context_length")}
    return facts


def _at(value: Any, path: str) -> Any:
    for name in filter(None, path.split(".")):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _count(value: Any, path: str) -> int | None:
    return found if type(found := _at(value, path)) is int and 0 < found < 2**31 else None


def _can(value: Any, path: str, name: str) -> bool | None:
    """Look for a name in a list of abilities, or in an object of flags. None if neither is there to say."""
    if isinstance(listed := _at(value, path), list):
        return name in listed
    return flag if isinstance(flag := _at(listed, name), bool) else None


def _objects(value: Any, name: str) -> list[Fields]:
    found = _at(value, name)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _listed(page: Any, model_id: str) -> Fields:
    return next((each for each in _objects(page, "data") if each.get("id") == model_id), {})
