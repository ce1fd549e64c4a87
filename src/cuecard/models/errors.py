"""A failed request, and what each kind of refusal means."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

MAX_CAUSE = 600  # characters of a server's own words in a message

_OVERFLOW = (
    r"prompt (is )?too long|input is too long|context[ _]length[ _]exceeded|request_too_large"
    r"|maximum (context|prompt) length|exceeds? (the )?(\w+ )?context (window|size|limit|length)"
    r"|exceed_context_size|input token count.*exceeds|reduce the length of the messages"
    r"|greater than the context length|exceeded model token limit"
    r"|prompt exceeds max length|context window exceed|maximum allowed input length"
    r"|longer than the model.?s context length|token count of \d+ exceeds the limit"
    r"|configured context size is|range of input length should be"
)
_BUSY = r"overloaded|rate.?limit|slow_down|resource_exhausted"
_TRANSIENT = rf"{_BUSY}|api_error|server_error|timeout|unavailable|internal|provider returned error"
_LASTING = r"invalid|authenticat|permission|not.found|(un|not.)supported|policy|safety|filter|moderat|billing"
# These come as a 429, but waiting a minute does not help.
_USED_UP = r"insufficient_quota|usage_limit_exceeded|PerDay|Daily|-per-day|\blimit: 0(?![.\d]*\d)"
# The server could not read a call that the model wrote. Another sample will differ.
_BAD_SAMPLE = r"tool_use_failed|output_parse_failed|error parsing tool call|failed to parse tool call"
# How OpenAI, Anthropic and Gemini point at a tool's definition: by name or by its place in the list.
_TOOL = (
    r"(?:schema|parameters) for (?:function|tool) '([\w-]+)'"
    r"|function_?declarations\[(\d+)\]|\btools[.\[](\d+)\]?\.(?!function_?declarations)"
)

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}

# The part of a request that a 400 objects to, where the caller can send it again without that part.
Refused = Literal["api", "path", "summary", "reasoning", "image", "tool", "output"]
_REFUSALS: dict[Refused, str] = {
    "api": r"(use|only supported in) (the )?/?v1/responses",
    "summary": r"reasoning\.summary|verified to generate reasoning summaries",
    "reasoning": r"invalid .?signature|thinking.? blocks?\b|thought.?signature|encrypted.content",
    # The word alone, and not within a name, in a message that is not about a tool's definition.
    "image": r"(?s)\A(?!.*(schema|\bfunction(?!.?(call|response))|\btools[.\[]))"
    r".*(?<![\w-])(images?|image_url|input_image)(?![\w-])",
}


class ModelError(Exception):
    """A request failed. The text names the endpoint and the cause, and holds no key."""

    overflow = False  # the conversation does not fit the model's window
    retry_after: float | None = None  # seconds, when the server named a wait
    busy = False  # the server is overloaded or limits our rate, so a retry should wait longer
    refused: Refused | None = None
    tool: str | int | None = None  # the refused tool's name, or its place in the request
    affordable = 0  # the output tokens that the account's balance covers

    def __init__(self, message: str, *, status: int | None = None, retryable: bool = False) -> None:
        super().__init__(message)
        self.status, self.retryable = status, retryable


class MalformedEvent(ModelError):
    """One event of a stream could not be read."""


class EmptyReply(ModelError):
    """The model ended its reply with neither text nor a call."""


def declined(reason: str) -> ModelError:
    return ModelError(f"the provider ended the reply ({reason})")


def stream_error(error: object, *, has_begun: bool = True) -> ModelError:
    """Return the error that a server reported after it had answered 200.

    A server that has begun a stream has accepted the request, so its fault may pass unless it says otherwise.
    """
    whole = msgspec.json.encode(error).decode()
    code = error.get("code") if isinstance(error, dict) else None
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    may_pass = re.search(_TRANSIENT, whole, re.I) or (has_begun and not re.search(_LASTING, whole, re.I))
    is_transient = is_retryable(status) if status else bool(may_pass)
    return _classify(f"the server reported an error: {_words(error)}", whole, status, is_transient, {})


def http_error(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """Return the error for a response that is not a stream of events."""
    whole = body.decode(errors="replace")
    if 300 <= status < 400:
        target = headers.get("location", "").partition("?")[0]
        return ModelError(f"HTTP {status}: redirected to {target}; correct the base URL", status=status)
    try:
        payload = msgspec.json.decode(whole)
    except (msgspec.DecodeError, RecursionError):
        payload = _page_summary(whole)
    if status < 300:
        if isinstance(payload, dict) and payload.get("error"):
            return stream_error(payload["error"], has_begun=False)
        return ModelError(f"expected a stream of events, but got {_words(payload)}; check the base URL")
    is_transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_retryable(status))
    message = f"HTTP {status}: {_words(payload) or 'no reason given'}"
    return _classify(message, whole, status, is_transient, headers)


def is_retryable(status: int) -> bool:
    """Say whether a request that got this HTTP status may succeed if it is sent again."""
    return status in (408, 409, 429) or (status >= 500 and status not in (501, 505))


def _classify(
    message: str, whole: str, status: int | None, is_transient: bool, headers: Mapping[str, str]
) -> ModelError:
    error = ModelError(message, status=status, retryable=True)
    error.retry_after = _wait(headers, whole)
    if re.search(_BAD_SAMPLE, whole, re.I):  # first, since the rest quotes what the model wrote
        return error
    overflow = status == 413 or (status != 429 and bool(re.search(_OVERFLOW, whole[:4000], re.I)))
    error.overflow = overflow
    error.retryable = is_transient and not overflow and not re.search(_USED_UP, whole)
    error.busy = status in (429, 503, 529) or bool(re.search(_BUSY, whole[:4000], re.I))
    if status in (400, 404, 415, 422) and not overflow:
        parts = (part for part, words in _REFUSALS.items() if re.search(words, message[:4000], re.I))
        error.refused = next((part for part in parts if status != 404 or part == "api"), None)
    if status in (400, 422) and not overflow and (found := re.search(_TOOL, message[:4000], re.I)):
        error.refused, error.tool = "tool", found[1] or int(found[2] or found[3])
    if status == 402 and (found := re.search(r"can only afford (\d{1,9})", message)):
        error.refused, error.affordable = "output", int(found[1])
    if status in (404, 405) and not (error.refused or "model" in message.lower()):
        error.refused = "path"
    return error


def _words(payload: Any) -> str:
    """Return the sentence for people in an error body, wherever this server puts it."""
    while True:
        if isinstance(payload, list) and payload:
            payload = payload[0]
        elif isinstance(payload, dict) and (
            inner := payload.get("message") or payload.get("error") or payload.get("detail")
        ):
            metadata = payload.get("metadata")  # OpenRouter keeps the upstream provider's words here
            if isinstance(metadata, dict) and isinstance(metadata.get("raw"), str):
                return f"{inner}: {metadata['raw']}"
            payload = inner
        else:
            return payload if isinstance(payload, str) else msgspec.json.encode(payload).decode()


def _page_summary(text: str) -> str:
    if not text.lstrip().startswith("<"):
        return text
    title = re.search(r"<(?:title|h1)[^<>]*>([^<]+)", text, re.I)
    return f"an HTML page ({title[1].strip()})" if title else "an HTML page"


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    number = r"\d{1,12}(?:\.\d+)?"
    if re.fullmatch(number, milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if re.fullmatch(number, value := headers.get("retry-after", "")):
        return float(value)
    if value:
        import email.utils
        import time

        try:
            return max(0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
        except (ValueError, OverflowError):
            return None
    amount = rf"({number}) ?(ms|s|m|h) ?"  # Groq writes 7m12.5s
    named = re.search(rf'(?:"retryDelay":\s*"|(?:try again|retry) in )((?:{amount})+)', body, re.I)
    if not named:
        return None
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(amount, named[1].lower()))
