"""What we know of well-known models, in the shape of models.yml, which overrides it."""

from fnmatch import fnmatchcase
from typing import Any


def _row(window: int | None, output: int | None, style: str | None, **efforts: str) -> dict[str, Any]:
    """`efforts` gives the nearest level for each that the model lacks."""
    return {
        "contextWindow": window,
        "maxTokens": output,
        "reasoning": style is not None,
        "input": ["text", "image"],
        "compat": {"thinkingStyle": style or "effort", "reasoningEffortMap": efforts},
    }


_TEXT_ONLY = {"input": ["text"]}

# The first row with a matching pattern applies. A window is the most that may be sent.
_FAMILIES = {
    "claude-3*": _row(200_000, 4096, None),
    "claude-*-4-5 claude-*-4-5-* claude-sonnet-4-0 claude-sonnet-4-2025*": _row(200_000, 64_000, "budget"),
    "claude-opus-4-[01] claude-opus-4-1-* claude-opus-4-2025*": _row(200_000, 32_000, "budget"),
    "claude-*-4-6*": _row(1_000_000, 64_000, "effort", xhigh="high"),
    "claude-opus-4-[78]*": _row(1_000_000, 64_000, "effort"),
    "claude-*-5 claude-*-5-[1-5]": _row(1_000_000, 64_000, "effort", off="low"),
    "claude-*": _row(None, 32_000, "effort", off="low"),
    "gpt-4o gpt-4o-mini": _row(128_000, 16_384, None),
    "gpt-4.1*": _row(1_000_000, 32_768, None),
    "o3-mini": _row(200_000, None, "effort", off="low", minimal="low", xhigh="high", max="high") | _TEXT_ONLY,
    "o3 o4-mini": _row(200_000, None, "effort", off="low", minimal="low", xhigh="high", max="high"),
    "gpt-5 gpt-5-mini gpt-5-nano": _row(272_000, None, "effort", off="minimal", xhigh="high", max="high"),
    "gpt-5.1": _row(272_000, None, "effort", minimal="low", xhigh="high", max="high"),
    "gpt-5.2 gpt-5.4-mini gpt-5.4-nano": _row(272_000, None, "effort", minimal="low", max="xhigh"),
    "gpt-5.4 gpt-5.5": _row(872_000, None, "effort", minimal="low", max="xhigh"),
    "gpt-5.6-* gpt-6-* gpt-6.[1-3]-*": _row(922_000, None, "effort", minimal="low"),
    "gpt-5*-chat*": _row(None, None, None),
    "gpt-[5-9]*": _row(None, None, "effort", minimal="low"),
    "gemini-2.0-flash*": _row(1_000_000, None, None),
    "gemini-2.5-pro": _row(1_000_000, None, "budget", off="minimal"),
    "gemini-2.5-flash gemini-2.5-flash-lite": _row(1_000_000, None, "budget"),
    "gemini-3*-pro*": _row(1_000_000, None, "effort", off="low", minimal="low"),
    "gemini-3* gemini-4-*": _row(1_000_000, None, "effort"),
    "gemini-*": _row(None, None, "effort"),
}


def known(model_id: str) -> dict[str, Any]:
    """The facts for an id, such as `claude-opus-4-5` or a gateway's `anthropic/claude-opus-4.5`."""
    name = model_id.rpartition("/")[2].lower()
    if name.startswith("claude-"):
        name = name.replace(".", "-")
    for patterns, row in _FAMILIES.items():
        if any(name.startswith(p[:2]) and fnmatchcase(name, p) for p in patterns.split()):
            return row
    return {}
