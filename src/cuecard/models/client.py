"""Sends a request, and streams its reply into a draft, with retries."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from msgspec import Struct

from cuecard.base.redaction import hide, query_of, to_hide
from cuecard.models.apis import api_of
from cuecard.models.errors import MAX_CAUSE, EmptyReply, MalformedEvent, ModelError, http_error
from cuecard.models.http import MAX_ERROR_BYTES, Connection, EventSplitter, Pool
from cuecard.models.messages import AssistantMessage
from cuecard.models.model import Model
from cuecard.models.requests import Request
from cuecard.models.streaming import Delta, StreamingMessage

MAX_WAIT = 60  # seconds before a retry. A server that asks for more is reported instead


class Retry(Struct, frozen=True):
    """Retry number `attempt` of `max_attempts` follows in `delay` seconds."""

    attempt: int
    max_attempts: int
    delay: float
    reason: str
    dropped: AssistantMessage  # what had come of the failed reply
    charged: float | None  # dollars for it, if the provider said


class Client(Pool):
    """Any number of streams may run at once. `env` names proxies and certificate authorities."""

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env)
        self._cutting: set[str] = set()  # the models that the user has been warned about

    async def stream(
        self,
        model: Model,
        request: Request,
        draft: StreamingMessage,
        *,
        retries: bool = True,
        retry_empty: bool = True,
    ) -> AsyncGenerator[Delta | Retry, None]:
        """Fill `draft`, yielding each change, or raise ModelError.

        No call runs before its reply is whole, so a fault at any point can be retried. The draft
        is empty again after a `Retry`. Without `retry_empty`, an EmptyReply is left to the caller.
        """
        draft.model = model  # a refusal may have changed its API since the draft was made
        allowed, attempt, renewed = model.limits.retries if retries else 0, 0, False
        while True:
            try:
                if model.authorize:
                    model = await model.authorize(model, False)
                async with aclosing(self._attempt(model, request, draft, attempt >= allowed)) as deltas:
                    async for delta in deltas:
                        yield delta
                self._check_count(model, request, draft)
                return
            except ModelError as error:
                # Bedrock answers 403 to a token that has expired.
                if error.status in (401, 403) and model.authorize and not renewed and not draft.pieces:
                    renewed, fresh = True, await model.authorize(model, True)
                    if credentials(fresh) != credentials(model):
                        model = fresh
                        continue
                attempt += 1
                delay = _backoff(model, attempt, error) if error.retry_after is None else error.retry_after
                error.tool = _odd_tool(request, error.tool)
                error.args = (_explain(model, request, error),)
                if isinstance(error, EmptyReply) and not retry_empty:
                    raise
                if not error.retryable or delay > MAX_WAIT or attempt > allowed:
                    raise
                reason = str(error)
                dropped = draft.message("error", reason, error.status)
            draft.end_all()
            for delta in draft.take_deltas():
                yield delta
            retry = Retry(attempt, allowed, delay, reason, dropped, draft.charged)
            draft.reset()
            yield retry
            await asyncio.sleep(delay)

    def _check_count(self, model: Model, request: Request, draft: StreamingMessage) -> None:
        """Warn if the server counted so few tokens that it must have dropped part of the request."""
        sent, counted = request.text_tokens, draft.usage.prompt
        if 0 < counted < min(sent * 0.75, sent - 500) and model.ref not in self._cutting:
            self._cutting.add(model.ref)
            advice = model.window_advice or "Set its contextWindow in models.yml to the size in force."
            draft.notices.append(
                f"{model.ref} counted {counted:,} input tokens of about {sent:,} sent, "
                f"so the server may have cut the request and lost instructions. {advice}"
            )

    async def _attempt(
        self, model: Model, request: Request, draft: StreamingMessage, is_last: bool
    ) -> AsyncGenerator[Delta, None]:
        api, ended, headers = api_of(model), False, request.headers | credentials(model)
        damage: MalformedEvent | None = None
        async with (
            self.request(request.url, headers, request.body, model.limits) as response,
            aclosing(_events(response, draft)) as events,
        ):
            async for data in events:
                ended = data == b"[DONE]"  # Chat Completions ends so, and gateways add it to the other APIs
                try:
                    if not ended and data.startswith((b"{", b"[")):  # else it is a proxy's keep-alive
                        ended = api.feed(draft, data)
                except MalformedEvent as error:
                    if not is_last:
                        raise
                    damage = error
                for delta in draft.take_deltas():
                    yield delta
                if ended:
                    break
        if ended and data == b"[DONE]" and model.api != "openai-completions":
            # A gateway adds the mark to a stream that broke off too, and these APIs end each part themselves.
            ended = all(piece.ended for piece in draft.pieces)
        draft.end_all()
        _check_complete(draft, ended, damage)
        for delta in draft.take_deltas():
            yield delta
        draft.drop_repeated_calls()


async def _events(response: Connection, draft: StreamingMessage) -> AsyncGenerator[bytes, None]:
    splitter = EventSplitter(json_lines="ndjson" in response.headers.get("content-type", ""))
    opening, has_events, chunk = b"", False, b"?"  # the opening says what came, if it was not events
    while chunk:
        try:
            chunk = await response.read()
        except ModelError:
            if draft.stop_reason:  # the reply is whole: only its trailer is lost
                return
            raise
        for data in splitter.feed(chunk) if chunk else splitter.finish():
            has_events = True
            yield data
        if not has_events and len(opening) < MAX_ERROR_BYTES:
            opening = (opening + chunk).lstrip()
    if opening and not has_events and not opening.startswith((b":", b"data:", b"event:")):
        raise http_error(response.status, response.headers, opening)


def _odd_tool(request: Request, refused: str | int | None) -> str | None:
    """Name the tool that a refusal points at, unless it is the first: then the fault may be in them all."""
    others = (name for place, name in enumerate(request.tools) if place and refused in (place, name))
    return next(others, None)


def _check_complete(draft: StreamingMessage, ended: bool, damage: MalformedEvent | None) -> None:
    """Raise unless the reply is whole. With no retry left, text with a gap is kept, but never a call."""
    has_calls = any(piece.kind == "toolcall" for piece in draft.pieces)
    if damage:
        if has_calls or not (draft.has_text and (ended or draft.stop_reason)):
            raise damage
        draft.notices.append(f"{damage}, so part of the reply may be missing")
    if not (ended or draft.stop_reason):
        cause = "the stream ended before the reply was complete" if draft.pieces else "the reply was empty"
        raise ModelError(cause, retryable=True)
    draft.stop_reason = draft.stop_reason or "stop"
    if not (draft.has_text or has_calls or draft.stop_reason == "length"):
        raise EmptyReply("the reply was empty", retryable=True)


def credentials(model: Model) -> dict[str, str]:
    """Return the headers that are added only on sending: the key, and the user's own."""
    headers = {}
    if model.key:
        name = "authorization" if model.bearer else api_of(model).KEY_HEADER
        headers[name] = f"Bearer {model.key}" if name == "authorization" else model.key
    return headers | {name.lower(): value for name, value in model.headers.items()}


def _backoff(model: Model, attempt: int, error: ModelError) -> float:
    import random

    first = model.limits.retry_delay * (4 if error.busy else 1)
    jitter = random.uniform(0.75, 1)  # so that agents refused together do not return together
    return round(min(first * 2.0 ** (attempt - 1), MAX_WAIT / 2) * jitter, 3)


def _explain(model: Model, request: Request, error: ModelError) -> str:
    """Return one safe line. Servers quote a wrong key back, and may send control characters."""
    in_query = (value for _, value in query_of(model.base_url))
    cause = hide(to_hide([model.key or "", *model.headers.values(), *in_query]), str(error))
    cause = " ".join(cause.split())
    cause = "".join(filter(str.isprintable, cause[:MAX_CAUSE])) + ("…" if len(cause) > MAX_CAUSE else "")
    if error.status in (401, 403):
        cause += f" (check {model.key_name or 'the apiKey of this provider in models.yml'})"
    if error.status == 404 and model.api == "ollama-chat" and error.refused != "path":
        cause += f" (`ollama pull {model.id}` fetches it)"
    if "anthropic-workspace-id" in cause:
        cause += " (set ANTHROPIC_CUSTOM_HEADERS='anthropic-workspace-id: ID', or `headers` in models.yml)"
    if error.overflow and model.window_advice:
        cause += f". {model.window_advice}"
    if error.retry_after and error.retry_after > MAX_WAIT:
        cause += f" (the server asks for a wait of {error.retry_after:.0f} s)"
    return f"{model.ref} at {request.url.partition('?')[0]}: {cause}"
