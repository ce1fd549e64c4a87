"""Encode, record, send: the one way that a request leaves."""

import hashlib
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.extension.events import AutoRetryEnd, AutoRetryStart
from cuecard.instructions.sources import estimate_tokens
from cuecard.instructions.spans import Block, Prompt, Spans
from cuecard.models.apis import encode
from cuecard.models.errors import ModelError
from cuecard.models.messages import AssistantMessage, Bill, Text, UserMessage, text_of
from cuecard.models.model import Model
from cuecard.models.requests import Request, RequestInput
from cuecard.models.streaming import Delta, StreamingMessage
from cuecard.runtime.conversation import Conversation
from cuecard.sessions.history import History, PromptState
from cuecard.sessions.snapshots import Snapshot, message_tokens, tool_tokens, traced
from cuecard.sessions.writer import Thread


async def find_key(conversation: Conversation, model: Model) -> None:
    """Get a model's key, or raise ConfigError, and ask about the model if it is unknown.

    Resolve the model again afterwards.
    """
    models = conversation.config.models()
    await run_in_thread(lambda: models.with_key(model))  # it may come from a slow command
    await models.look_up(model, conversation.shared.client)


async def correct(conversation: Conversation, model: Model, error: ModelError) -> bool:
    """Change how a model is asked, or which, if its refusal calls for that, and say whether to try again."""
    if told := conversation.config.models().correct(model, error):
        conversation.notify(told, "info")
    elif conversation.replace_retired_model and await conversation.replace_retired_model():
        await find_key(conversation, conversation.model)
        return True
    return bool(told)


def prepare(
    conversation: Conversation, model: Model, history: History, side_tokens: int | None = None
) -> tuple[Request, Snapshot]:
    """Encode a history. `side_tokens` marks a small side request, and limits its reply."""
    state, dirs = history.prompt_state, conversation.config.dirs
    assert state, "a turn is set up before it sends"
    thinking = None if side_tokens else conversation.thinking
    if thinking not in (None, "off") and not model.reasoning:
        cause = f"{model.ref} is not known to reason, so the thinking level is not sent"
        conversation.warn_once(f"{cause}; if it does, set `reasoning: true` for it in models.yml")
    cache_key = hashlib.sha256(bytes(dirs.root)).hexdigest()[:32]
    system = [block.text for block in state.sent.blocks]
    content = RequestInput(system, history.messages, state.tools, thinking, cache_key, side_tokens)
    request = (encode if side_tokens else conversation.encoder.encode)(model, content)
    snapshot = Snapshot("next", model.ref, state.prompt, state.tools, tuple(history.messages), thinking)
    return request, replace(snapshot, window=model.context_window, body=request.body)


async def send(
    conversation: Conversation,
    thread: Thread,
    model: Model,
    draft: StreamingMessage,
    *,
    side_tokens: int | None = None,
    retries: bool = True,
    retry_empty: bool = True,
) -> AsyncGenerator[Delta | AssistantMessage, None]:
    """Send a thread's history, stream the reply into `draft`, and record what every attempt cost.

    A message among the deltas is an attempt that failed, after which the draft starts again.
    """
    request, snapshot = prepare(conversation, model, thread.history, side_tokens)
    label = thread.name if side_tokens else thread.next_label()
    model = conversation.config.models().with_key(model)
    if broken := thread.record_request(replace(snapshot, label=label)):
        cause = conversation.shorten(broken.cause)
        conversation.notify(f"cache: {cause}; about {broken.tokens:,} tokens fell out", "info", "cache")
    for notice in request.notices:
        conversation.warn_once(notice)
    attempts, client = 0, conversation.shared.client
    bills: list[Bill] = []
    try:
        retries = retries and conversation.config.retries
        stream = client.stream(model, request, draft, retries=retries, retry_empty=retry_empty)
        async with aclosing(stream):
            async for item in stream:
                if isinstance(item, Delta):
                    if attempts:
                        await conversation.emit(AutoRetryEnd(True, attempts))
                        attempts = 0
                    yield item
                else:
                    bills.append((item.dropped.usage, item.charged))
                    yield item.dropped
                    attempts, delay_ms = item.attempt, round(item.delay * 1000)
                    reason, discarded = conversation.redact(item.reason), bool(text_of(item.dropped).strip())
                    retry = AutoRetryStart(attempts, item.max_attempts, delay_ms, reason, discarded)
                    await conversation.emit(retry)
        for notice in draft.notices:
            conversation.warn_once(notice)
    finally:
        if attempts:
            conversation.publish(AutoRetryEnd(False, attempts))
        thread.record.record_usage(label, model, [*bills, (draft.usage, draft.charged)])


async def side_request(
    conversation: Conversation,
    series: str,
    system: Spans,
    text: str,
    max_tokens: int,
    model_name: str | None = None,
    retries: bool = True,
) -> AssistantMessage:
    """Ask one question with no tools, outside the conversation but on its record. Raises ModelError."""
    model = conversation.config.models().resolve(model_name) if model_name else conversation.model
    await find_key(conversation, model)
    model = conversation.config.models().resolve(model.ref)
    thread, prompt = conversation.thread.record.thread(series), Prompt((Block(system),), ())
    thread.set_prompt(PromptState(prompt, prompt, (), model.ref), rebuilt=False)
    # The body holds the question, so the log need not hold it twice.
    thread.history.add(UserMessage((Text(conversation.redact(text)),)))
    draft, limit = StreamingMessage(model), min(max_tokens, model.max_tokens or max_tokens)
    deltas = send(conversation, thread, model, draft, side_tokens=limit, retries=retries)
    async with aclosing(deltas):
        async for _ in deltas:
            pass
    return draft.message()


def check_prompt_fits(conversation: Conversation, state: PromptState) -> None:
    """Refuse a system prompt that is larger than the window, since no compaction can shrink it."""
    window = conversation.model.context_window
    tokens = estimate_tokens(state.latest.text) + tool_tokens(state.tools)
    if window and tokens > window:
        raise ConfigError(_too_large(conversation, "the system prompt", tokens, state.latest.spans))


def check_request_fits(conversation: Conversation) -> None:
    history, window = conversation.history, conversation.model.context_window
    if window and history.prompt_state and (tokens := history.tokens) > window:
        arrived = tuple(span for message in history.messages for span in traced(message))
        talk = message_tokens(message for message in history.messages if not message.traces)
        spans = history.prompt_state.sent.spans + arrived
        raise ModelError(_too_large(conversation, "the request", tokens, spans, talk))


def _too_large(conversation: Conversation, what: str, tokens: int, spans: Spans, messages: int = 0) -> str:
    sizes: Counter[str] = Counter({"the messages": messages * 4})
    for span in spans:
        name = conversation.shorten(span.path) if span.path else span.source
        sizes[name] += len(span.text.encode(errors="replace"))
    largest = ", ".join(f"{name} ({size // 4:,})" for name, size in sizes.most_common(3) if size)
    model = conversation.model
    return (
        f"{what} is about {tokens:,} tokens, and the window of {model.ref} is "
        f"{model.context_window:,}, so nothing was sent. Its largest sources: {largest}. "
        f"{model.window_advice}"
    ).rstrip()
