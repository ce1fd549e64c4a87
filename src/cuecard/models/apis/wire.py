"""What the wire formats share: JSON out, JSON in, and thinking levels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import getitem
from typing import Any, TypeVar

import msgspec

from cuecard.models.errors import MalformedEvent, stream_error
from cuecard.models.messages import Image, Text, Usage
from cuecard.models.model import Dollars, Model
from cuecard.models.requests import THINKING_LEVELS, Request, RequestInput, ThinkingLevel
from cuecard.models.streaming import StreamingMessage

Json = dict[str, Any]
Step = Sequence[Any]  # some of a request's messages, mostly encoded already
E = TypeVar("E", bound="Event")

BUDGETS: Mapping[str, int] = {
    "off": 0,
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16384,
    "xhigh": 24576,
    "max": 32768,
}
# The fields of an event that hold nothing of the reply, so that an odd value in one can be dropped.
_ASIDE = r"usage|usageMetadata|\w+_count|reasoning_details|stop_details"
OPENAI_EFFORTS: Mapping[ThinkingLevel, str] = {"off": "none"}


def request(
    model: Model, path: str, head: Json, field: str, steps: list[Step], headers: Mapping[str, str] = {}
) -> Request:
    """Build a request without its None fields. The steps go last, so it begins as the one before."""
    fields = {name: value for name, value in (head | model.compat.extra_body).items() if value is not None}
    return Request(
        url(model.base_url, path),
        {"content-type": "application/json", "accept": "text/event-stream", **headers},
        to_json(fields | {field: list(chain(*steps))}),
    )


def url(base_url: str, path: str) -> str:
    """Join a base URL and a path, either of which may have a query."""
    base, _, base_query = base_url.partition("?")
    path, _, query = path.partition("?")
    query = "&".join(filter(None, (query, base_query)))
    return base.rstrip("/") + path + (f"?{query}" if query else "")


def base_ends_with(model: Model, *suffixes: str) -> bool:
    return model.base_url.partition("?")[0].rstrip("/").endswith(suffixes)


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        import json

        # A lone surrogate stands for a byte that is not UTF-8, and JSON cannot carry it.
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=msgspec.json.decode)
        return re.sub("[\ud800-\udfff]", "\ufffd", text).encode()


class Event(msgspec.Struct):
    """What an event of any API may have. Fields that a shape does not name are ignored."""

    type: str = ""
    object: Any = None
    error: Any = None


def parse(data: bytes, shape: type[E]) -> E:
    """Parse one event of a stream, and raise ModelError if it reports an error."""
    try:
        try:
            event = msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            event = _convert(_loosely(data), shape)
        if event.error or "error" in (event.type, event.object):
            raise stream_error(event.error or _loosely(data))
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise MalformedEvent(f"the server sent a malformed event ({error})", retryable=True) from None
    return event


def _loosely(data: bytes) -> Any:
    import json  # msgspec refuses half of a character, which a server that cuts by token may send

    return msgspec.json.decode(to_json(json.loads(data.decode(errors="replace"))))


def _convert(event: Any, shape: type[E]) -> E:
    """Convert an event, without each odd value that is null or holds nothing of the reply."""
    for _ in range(20):
        try:
            return msgspec.convert(event, shape, strict=False)
        except msgspec.ValidationError as error:
            names = re.findall(r"\w+", str(error).partition(" - at `$")[2])
            if not (names and ("got `null`" in str(error) or any(re.fullmatch(_ASIDE, n) for n in names))):
                raise
            *path, last = (int(name) if name.isdecimal() else name for name in names)
            del reduce(getitem, path, event)[last]
    return msgspec.convert(event, shape, strict=False)


def stored(signature: str | None) -> Json:
    """Return the fields that one of our decoders kept in a signature."""
    try:
        return msgspec.json.decode(signature or "{}", type=Json)
    except msgspec.DecodeError:  # a saved session can be edited
        return {}


def thinking_level(model: Model, given: RequestInput) -> ThinkingLevel | None:
    """Return the level asked for or, if the model lacks it, the nearest that it takes."""
    level, allowed = given.thinking, model.compat.thinking_levels
    if not (level and model.reasoning):
        return None
    if not allowed or level in allowed or level in model.compat.reasoning_effort_map:
        return level
    rank = THINKING_LEVELS.index
    # Someone who asks for a little thinking is not given none, and a tie goes to the cheaper level.
    return min(allowed, key=lambda n: (n == "off", abs(rank(n) - rank(level)), rank(n)))


def effort(model: Model, level: ThinkingLevel, usual: Mapping[ThinkingLevel, str]) -> str:
    """Return the server's word for a level: the model's own, else the API's usual one, else ours."""
    return model.compat.reasoning_effort_map.get(level) or usual.get(level, level)


def output_limit(model: Model, given: RequestInput) -> int | None:
    return min(filter(None, (given.max_tokens, model.max_tokens)), default=None)


def cache_key(model: Model, given: RequestInput) -> str | None:
    return given.cache_key[:64] or None if model.compat.supports_prompt_cache_key else None


def system_messages(model: Model, given: RequestInput) -> list[Json]:
    """Encode blocks 0 and 1 as one message, and the skills catalog as a second, for OpenAI's APIs."""
    blocks, compat = given.system, model.compat
    groups = (blocks[:2], blocks[2:]) if compat.supports_multiple_system_messages else (blocks,)
    role = "developer" if compat.supports_developer_role else "system"
    return [{"role": role, "content": text} for group in groups if (text := "\n\n".join(filter(None, group)))]


def joined(content: Iterable[object]) -> str:
    return "\n\n".join([part.text for part in content if isinstance(part, Text)])


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    upstream_inference_cost: Dollars | None = None


class Counts(msgspec.Struct):
    """A reply's `usage` in Anthropic's API and both of OpenAI's, whose names do not clash."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    input_tokens_details: _Details | None = None
    prompt_tokens_details: _Details | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    # The charge that some providers, such as OpenRouter, add.
    cost: Dollars | None = None
    is_byok: bool | None = None  # with the user's own key, `cost` is only the gateway's fee
    cost_details: _Details | None = None
    cost_in_usd_ticks: Dollars | None = None  # xAI's, with ten billion to the dollar

    @property
    def dollars(self) -> float | None:
        if self.cost_in_usd_ticks:
            return self.cost_in_usd_ticks / 1e10
        upstream = (self.cost_details or _Details()).upstream_inference_cost if self.is_byok else 0
        return None if self.cost is None or upstream is None else self.cost + upstream


def count(draft: StreamingMessage, counts: Counts) -> None:
    """Take in OpenAI's counts, in which cached tokens are a part of the input."""
    prompt = counts.prompt_tokens or counts.input_tokens or 0
    output = counts.completion_tokens or counts.output_tokens or 0
    if prompt and counts.total_tokens:  # xAI counts reasoning only in the total
        output = max(output, counts.total_tokens - prompt)
    cached = counts.prompt_tokens_details or counts.input_tokens_details or _Details()
    read, write = cached.cached_tokens or 0, cached.cache_write_tokens or 0
    draft.usage, draft.charged = Usage(max(0, prompt - read - write), output, read, write), counts.dollars
