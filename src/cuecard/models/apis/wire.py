"""What the wire formats share: JSON out, JSON in, and thinking levels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import getitem
from typing import Any, TypeVar

import msgspec

from cuecard.models.errors import MalformedEvent
from cuecard.models.messages import AssistantMessage, Image, Message, Text, ToolResult, Usage, UserMessage
from cuecard.models.model import Dollars, Model
from cuecard.models.requests import THINKING_LEVELS, Request, RequestInput, ThinkingLevel

Json = dict[str, Any]
Step = Sequence[Any]  # some of a request's messages, mostly encoded already
T = TypeVar("T")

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


def parse(data: bytes, shape: type[T]) -> T:
    """Parse one event of a stream. Fields that `shape` does not name are ignored."""
    try:
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            import json  # msgspec refuses half of a character, which a server that cuts by token may send

            return _convert(msgspec.json.decode(to_json(json.loads(data.decode(errors="replace")))), shape)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise MalformedEvent(f"the server sent a malformed event ({error})", retryable=True) from None


def _convert(event: Any, shape: type[T]) -> T:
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


def has_image(content: tuple[Text | Image, ...]) -> bool:
    return Image in map(type, content)


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def with_results_grouped(
    messages: Iterable[Message],
) -> Iterator[UserMessage | AssistantMessage | list[ToolResult]]:
    """Yield the messages, with each run of tool results as one list."""
    results: list[ToolResult] = []
    for message in messages:
        if isinstance(message, ToolResult):
            results.append(message)
            continue
        if results:
            yield results
            results = []
        yield message
    if results:
        yield results


class CachedTokens(msgspec.Struct):
    """The details of a prompt's tokens, in both of OpenAI's APIs."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _CostDetails(msgspec.Struct):
    upstream_inference_cost: Dollars | None = None


class Bill(msgspec.Struct):
    """The charge that some providers, such as OpenRouter, add to a reply's usage."""

    cost: Dollars | None = None
    is_byok: bool | None = None  # with the user's own key, `cost` is only the gateway's fee
    cost_details: _CostDetails | None = None
    cost_in_usd_ticks: Dollars | None = None  # xAI's, with ten billion to the dollar

    @property
    def dollars(self) -> float | None:
        if self.cost_in_usd_ticks:
            return self.cost_in_usd_ticks / 1e10
        upstream = (self.cost_details or _CostDetails()).upstream_inference_cost if self.is_byok else 0
        return None if self.cost is None or upstream is None else self.cost + upstream


def usage_with_cache_inside(
    prompt: int | None, output: int | None, read: int | None, write: int | None
) -> Usage:
    """Build the usage for an API that counts cached tokens as a part of the input."""
    read, write = read or 0, write or 0
    return Usage(max(0, (prompt or 0) - read - write), output or 0, read, write)
