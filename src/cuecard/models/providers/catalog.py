"""Well-known models: their facts, which models.yml overrides, those that we suggest, and their successors."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from cuecard.models.requests import THINKING_LEVELS

Fields = dict[str, Any]  # of a provider or a model, in the shape of models.yml

# Of the providers that have a key, the first gives the default model, which is its first.
SUGGESTED = {
    "anthropic": ("claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"),
    "openai": ("gpt-6.2-sol", "gpt-6-luna"),
    "chatgpt": ("gpt-6.2-sol", "gpt-6-luna"),
    "google": ("gemini-3.8-flash", "gemini-3.5-flash-lite"),
    "openrouter": ("anthropic/claude-sonnet-5.6", "openai/gpt-6.2-sol"),
    "deepseek": ("deepseek-flash", "deepseek-v4-pro"),
    "groq": ("openai/gpt-oss-120b",),
    "mistral": ("mistral-medium-latest", "mistral-large-latest"),
    "xai": ("grok-4.7",),
    "bedrock": ("global.anthropic.claude-sonnet-5-5",),
    "vertex": ("gemini-3.8-flash", "claude-sonnet-5-5"),
    "azure": ("gpt-6.2-sol",),
}
_NOT_FOR_CHAT = r"\*|embed|rerank|moderation|guard|whisper|tts|transcribe|audio|realtime|image|dall-e|ocr"
_VERSION = r"(?<![a-z\d])v?(\d+)(?![a-z\d])"


def _row(window: int | None, output: int | None, levels: str = "", **more: Any) -> Fields:
    """Describe a family. `levels` lists the thinking levels that it takes, and may hold ranges."""
    allowed: list[str] = []
    for first, _, last in (word.partition("..") for word in levels.split()):
        allowed += THINKING_LEVELS[THINKING_LEVELS.index(first) : THINKING_LEVELS.index(last or first) + 1]
    compat = {"thinkingLevels": allowed, "thinkingStyle": more.pop("style", "effort")}
    if off := more.pop("off", None):  # the server's word for no thinking, where that is not one of the levels
        compat["reasoningEffortMap"] = {"off": off}
    return {
        "contextWindow": window,
        "maxTokens": output,
        "reasoning": bool(allowed),
        "input": ["text"] if more.pop("text_only", False) else ["text", "image"],
        "compat": compat,
        **more,
    }


# `compactAt` is the size past which a request's input costs double or more.
_PRICE_STEP = {"compactAt": 272_000}

# The first row with a matching pattern applies. A window is the most that may be sent.
# A row with no window is a guess from the name, so the provider is asked as well.
_FAMILIES = {
    "claude-3*": _row(200_000, 4096),
    "claude-*-4-5 claude-sonnet-4 claude-sonnet-4-0": _row(200_000, 64_000, "off..max", style="budget"),
    "claude-opus-4 claude-opus-4-[01]": _row(200_000, 32_000, "off..max", style="budget"),
    "claude-*-4-6*": _row(1_000_000, 128_000, "off low..high max"),
    "claude-opus-4-[78]*": _row(1_000_000, 128_000, "off low..max"),
    "claude-opus-5 claude-sonnet-5": _row(1_000_000, 128_000, "off low..max"),
    "claude-haiku-5-5": _row(1_000_000, 128_000, "off low..max", compactAt=100_000),
    "claude-sonnet-5-5": _row(1_000_000, 128_000, "low..max", off="between_tools"),
    "claude-*-5 claude-*-5-[1-6]": _row(1_000_000, 128_000, "low..max"),
    "claude-*": _row(None, 32_000, "off low..max"),
    "gpt-4o gpt-4o-mini": _row(128_000, 16_384),
    "gpt-4.1*": _row(1_000_000, 32_768),
    "o3-mini": _row(200_000, None, "low..high", text_only=True),
    "o3 o3-pro o4-mini": _row(200_000, None, "low..high"),
    "gpt-5 gpt-5-mini gpt-5-nano": _row(272_000, None, "minimal..high"),
    "gpt-5-pro": _row(272_000, None, "high"),
    "gpt-5.1": _row(272_000, None, "off low..high"),
    "gpt-5.2 gpt-5.3-codex gpt-5.4-mini gpt-5.4-nano": _row(272_000, None, "off low..xhigh"),
    "gpt-5.2-pro": _row(272_000, None, "medium..xhigh"),
    "gpt-5.4 gpt-5.5": _row(872_000, None, "off low..xhigh", **_PRICE_STEP),
    "gpt-5.[45]-pro": _row(922_000, None, "medium..xhigh", **_PRICE_STEP),
    "gpt-5.6-cyber": _row(272_000, None, "low..max"),
    "gpt-5.6-* gpt-6-luna gpt-6-sol gpt-6.1-terra": _row(922_000, None, "off low..max", **_PRICE_STEP),
    "gpt-6-* gpt-6.[1-3]-*": _row(922_000, None, "low..max", **_PRICE_STEP),
    "gpt-5*-chat*": _row(None, None),
    "gpt-[5-9]*-pro": _row(None, None, "medium..xhigh"),
    "gpt-[5-9]*": _row(None, None, "low..xhigh"),
    "gpt-oss*": _row(None, None, "low..high", text_only=True),
    "gemini-2.0-flash*": _row(1_000_000, None),
    "gemini-2.5-pro": _row(1_000_000, None, "minimal..max", style="budget"),
    "gemini-2.5-flash gemini-2.5-flash-lite": _row(1_000_000, None, "off..max", style="budget"),
    "gemini-3-pro*": _row(1_000_000, None, "low high"),
    "gemini-4-hydrogen gemini-4-neon": _row(1_000_000, None, "low..xhigh"),
    "gemini-3-flash* gemini-3.[1-6]-flash*": _row(1_000_000, None, "minimal..high"),
    "gemini-3.1-pro*": _row(1_000_000, None, "low..high", compactAt=200_000),
    "gemini-3* gemini-4-*": _row(1_000_000, None, "low..high"),
    "gemini-*": _row(None, None, "low..high"),
    "deepseek-flash": _row(1_000_000, None, "low high max"),
    "deepseek-v4-pro": _row(1_000_000, None, "high max", text_only=True),
    "grok-4.3": _row(1_000_000, None, "off low..xhigh", compactAt=200_000),
    "grok-4.[5-7]": _row(500_000, None, "low..xhigh", compactAt=200_000),
    "mistral-large-latest mistral-large-4": _row(1_000_000, None, "low..high"),
    "mistral-medium-latest mistral-small-latest": _row(262_144, None, "off high"),
}


def family_name(model_id: str) -> str:
    """Return the id without what a gateway or cloud adds, such as a region, a date or a variant."""
    name = model_id.rpartition("/")[2].lower()
    name = name.rpartition("anthropic.")[2].rpartition("openai.")[2]
    if "-20" in name or ":" in name or "@" in name:  # most runs need not compile this
        name = re.sub(r"(-\d{8}|-\d{4}-\d\d-\d\d)?(-v\d+(?=:))?([@:].*)?$", "", name, count=1)
    return name.replace(".", "-") if name.startswith("claude-") else name


def known_ids() -> list[str]:
    """List the ids that the table spells out in full."""
    return [name for patterns in _FAMILIES for name in patterns.split() if not re.search(r"[*\[]", name)]


def known(model_id: str) -> Fields:
    """Return the facts for an id, such as `claude-opus-4-5` or a gateway's `anthropic/claude-opus-4.5`."""
    name = family_name(model_id)
    for patterns, row in _FAMILIES.items():
        for pattern in patterns.split():  # one that starts otherwise is not even compiled
            if name.startswith(pattern.partition("*")[0].partition("[")[0]) and fnmatchcase(name, pattern):
                return row
    return {}


def current(suggested: Sequence[str], listed: Sequence[str]) -> list[str]:
    """Return the suggestions as they stand for an account. `listed` has the provider's own choice first."""
    listed = [name for name in listed if not re.search(_NOT_FOR_CHAT, name)]
    if not (suggested and listed):
        return list(suggested)
    if found := [name for each in suggested if (name := successor(each, listed))]:
        return found
    maker = _line(suggested[0])[0]
    return [max(listed, key=lambda name: (bool(known(name)), _line(name)[:1] == [maker]))]


def successor(suggestion: str, listed: Sequence[str]) -> str | None:
    """Return the model itself if it is listed, perhaps with a date, or else the newest of its line."""
    if any(re.sub(r"-\d{8}$", "", name) == suggestion for name in listed):
        return suggestion
    line = [name for name in listed if _line(name) == _line(suggestion)]
    return max(line, key=lambda name: (_version(name), -len(name)), default=None)


def _line(name: str) -> list[str]:
    """Return the words of a name without its version: `claude-sonnet-5-6` is of the line Claude Sonnet."""
    return re.findall(r"[a-z\d]+", re.sub(_VERSION, "", family_name(name)))


def _version(name: str) -> list[int]:
    return [int(number[:9]) for number in re.findall(_VERSION, family_name(name))]
