"""One model at one endpoint, and all that is known about it."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from cuecard.models.messages import Bill, Usage
from cuecard.models.requests import ThinkingLevel

Seconds = Annotated[float, Meta(gt=0, le=1e6)]
Dollars = Annotated[float, Meta(ge=0)]
Tokens = Annotated[int, Meta(gt=0)]


class Price(Struct, frozen=True, rename="camel"):
    """Dollars for a million tokens. Cached tokens with no price of their own cost as much as input."""

    input: Dollars = 0
    output: Dollars = 0
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class Compat(Struct, frozen=True, rename="camel"):
    """How a server departs from the API that it speaks. docs/reference/models-yml.md has each field."""

    extra_body: dict[str, Any] = {}
    reasoning_effort_map: dict[ThinkingLevel, str] = {}
    thinking_levels: tuple[ThinkingLevel, ...] = ()  # those that the model takes; empty if unknown
    thinking_style: Literal["effort", "budget"] = "effort"
    replay_reasoning: bool = True
    supports_cache_control: bool = True
    supports_prompt_cache_key: bool = False
    supports_developer_role: bool = False
    supports_eager_tool_input_streaming: bool = False
    supports_multiple_system_messages: bool = True
    supports_reasoning_effort: bool = True
    supports_reasoning_summary: bool = True
    supports_usage_in_streaming: bool = True
    max_tokens_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    max_tools: Annotated[int, Meta(gt=0)] | None = None
    requires_alternating_roles: bool = False
    requires_mistral_tool_ids: bool = False
    requires_reasoning_content: bool = False
    requires_tool_result_name: bool = False
    requires_tools_in_input: bool = False


class RequestLimits(Struct, frozen=True, rename="camel"):
    """How long to wait for a server, and how often to try it."""

    connect_timeout: Seconds = 20
    stall_timeout: Seconds = 300  # with no byte received
    reply_timeout: Seconds = 3600  # for one whole reply
    retries: Annotated[int, Meta(ge=0, le=100)] = 3
    retry_delay: Annotated[float, Meta(ge=0)] = 1  # the first wait; it doubles


class Settings(Struct, frozen=True, kw_only=True, rename="camel"):
    """The fields of a model that are just as models.yml gives them."""

    context_window: Tokens | None = None
    compact_at: Tokens | None = None  # a size below the window past which tokens cost more
    max_tokens: Tokens | None = None
    reasoning: bool = False  # whether it takes a thinking level
    cost: Price | None = None
    compat: Compat = Compat()
    limits: RequestLimits = RequestLimits()


class Model(Settings, frozen=True):
    provider: str
    id: str
    api: str
    base_url: str
    name: str = ""
    key: str | None = None
    key_name: str | None = None  # the variable to set, for messages
    headers: dict[str, str] = {}  # they may hold keys, so they too are added only on sending
    images: bool = False
    bearer: bool = False  # send the key as `Authorization: Bearer`, whatever the API
    window_advice: str = ""  # how the user can widen the window, on a server of their own
    refused_tools: frozenset[str] = frozenset()  # those whose definitions the server has refused
    # For credentials that expire: returns the model with current ones. The flag says that it was refused.
    authorize: Callable[["Model", bool], Awaitable["Model"]] | None = None

    @property
    def compaction_window(self) -> int | None:
        """The size that compaction keeps a conversation under."""
        return min(filter(None, (self.context_window, self.compact_at)), default=None)

    @property
    def ref(self) -> str:
        return f"{self.provider}/{self.id}"

    def __repr__(self) -> str:
        return f"Model({self.ref!r}, api={self.api!r})"

    def __rich_repr__(self) -> Iterator[Any]:  # type: ignore[override]
        """List the fields to print, without the key, which Struct's own list would have."""
        yield self.ref
        yield "api", self.api


def cost(model: Model, usage: Usage, *, look_up: bool = True) -> float | None:
    """Return the dollars for one request, or None if unknown.

    A model with no price of its own is looked up in genai-prices, which takes a third of a second to import.
    Pass `look_up=False` wherever someone is waiting.
    """
    if price := model.cost:
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input if price.cache_write is None else price.cache_write
        cached = usage.cache_read * read + usage.cache_write * write
        return (usage.input * price.input + usage.output * price.output + cached) / 1e6
    if not look_up:
        return None
    import genai_prices

    cache = {"cache_read_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    tokens = genai_prices.Usage(input_tokens=usage.prompt, output_tokens=usage.output, **cache)
    try:  # by address and not by name: a gateway or a local server has other prices
        return float(genai_prices.calc_price(tokens, model.id, provider_api_url=model.base_url).total_price)
    except (LookupError, ValueError):
        return None


def cost_of_attempts(model: Model, bills: Sequence[Bill], *, look_up: bool = True) -> float | None:
    """Add up what the provider charged for each attempt at a request, or else the model's price for it.

    Each is priced alone, since their sum may pass a step in the price.
    """
    costs = [cost(model, usage, look_up=look_up) if paid is None else paid for usage, paid in bills]
    return None if None in costs else sum(filter(None, costs))
