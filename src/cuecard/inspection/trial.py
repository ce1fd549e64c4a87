"""A small real exchange that shows what works with a model, for `cuecard doctor --model`."""

import binascii
import io
from collections.abc import AsyncIterator, Callable, Sequence

from cuecard.extension.inspection import Diagnosis
from cuecard.models.apis import encode
from cuecard.models.client import Client
from cuecard.models.errors import ModelError
from cuecard.models.messages import (
    AssistantMessage,
    Image,
    Message,
    Text,
    Thinking,
    ToolResult,
    UserMessage,
    text_of,
)
from cuecard.models.model import Model
from cuecard.models.repair import note
from cuecard.models.requests import RequestInput, ThinkingLevel, ToolSpec
from cuecard.models.streaming import StreamingMessage

MAX_TOKENS = 4096  # room for the smallest thinking budget, and an answer
CACHE_LINES = 600  # about 6,000 tokens: no provider needs more before it caches

_SYSTEM = "You are being tested. Do as each message says, in as few words as you can."
_CODE = "4721"
_TOOL = ToolSpec(
    "door_code",
    "Return the code of a door.",
    {"type": "object", "properties": {"door": {"type": "string"}}, "required": ["door"]},
)


class Trial:
    """`correct(model, error)` returns the model changed to suit a refusal, or None."""

    def __init__(
        self, client: Client, model: Model, correct: Callable[[Model, ModelError], Model | None]
    ) -> None:
        self._client, self._model, self._correct = client, model, correct

    async def run(self) -> AsyncIterator[Diagnosis]:
        """Yield each check as it ends. If not even text works, nothing more is tried."""
        checks = {
            "text": self._text,
            "tool call": self._tool_call,
            "thinking": self._thinking,
            "image": self._image,
            "cache": self._cache,
        }
        for name, check in checks.items():
            try:
                diagnosis = await check(name)
            except ModelError as error:
                diagnosis = Diagnosis(name, "error", str(error), _fix(name, error))
            yield diagnosis
            if name == "text" and diagnosis.status == "error":
                return

    async def _text(self, name: str) -> Diagnosis:
        reply = await self._ask([note("Say hello.")])
        if not reply.usage.total:
            fix = "Sizes will be estimates, and no cost is shown."
            return Diagnosis(name, "warning", f"{_quoted(reply)}, with no count of tokens", fix)
        return Diagnosis(name, "ok", f"{_quoted(reply)}, for {reply.usage.total:,} tokens")

    async def _tool_call(self, name: str) -> Diagnosis:
        messages: list[Message] = [note("Call door_code for the front door, then tell me the code.")]
        reply = await self._ask(messages, [_TOOL])
        if not reply.calls:
            fix = "Choose a model trained for tools. llama-server needs --jinja, and vLLM a tool parser."
            return Diagnosis(name, "error", f"it made no call, and said {_quoted(reply)}", fix)
        messages += [reply, *(ToolResult(call.id, call.name, (Text(_CODE),), False) for call in reply.calls)]
        if _CODE not in text_of(await self._ask(messages, [_TOOL])):
            fix = "The model may be too small for an agent, or its chat template may drop tool results."
            return Diagnosis(name, "warning", "it made the call, but did not repeat the result", fix)
        return Diagnosis(name, "ok", "it made the call and read the result")

    async def _thinking(self, name: str) -> Diagnosis:
        if not self._model.reasoning:
            fix = "If it does, set `reasoning: true` in models.yml."
            return Diagnosis(name, "skipped", "not known to reason", fix)
        # With a tool on offer and a second request, since that is what providers refuse.
        messages: list[Message] = [note("How many primes lie between 100 and 130? Use no tool.")]
        reply = await self._ask(messages, [_TOOL], "high")
        await self._ask([*messages, reply, note("Thank you.")], [_TOOL], "high")
        if not any(isinstance(part, Thinking) for part in reply.content):
            return Diagnosis(name, "warning", "the level was accepted, but no reasoning came back")
        return Diagnosis(name, "ok", "reasoning came back, and the conversation went on after it")

    async def _image(self, name: str) -> Diagnosis:
        if not self._model.images:
            fix = "If it does, set `input: [text, image]` in models.yml."
            return Diagnosis(name, "skipped", "not known to take images", fix)
        question = UserMessage((Text("What colour is this? Give one word."), _green_square()))
        if "green" not in text_of(reply := await self._ask([question])).lower():
            fix = "The server may drop images. If so, set `input: [text]` in models.yml."
            return Diagnosis(name, "warning", f"shown a green square, it said {_quoted(reply)}", fix)
        return Diagnosis(name, "ok", "it named the colour of a square")

    async def _cache(self, name: str) -> Diagnosis:
        if self._model.window_advice:
            return Diagnosis(name, "skipped", "a local server does not charge for tokens")
        lines = min(CACHE_LINES, (self._model.context_window or 10**6) // 25)
        filler = "\n".join(f"Line {number} is here only to take up room." for number in range(lines))
        messages: list[Message] = [note("Say one.")]
        messages += [await self._ask(messages, system=filler), note("Say two.")]
        usage = (await self._ask(messages, system=filler)).usage
        if not usage.cache_read:
            fix = "Each step may be charged in full. A cache can lag, so try again; a gateway may have none."
            return Diagnosis(name, "warning", "the second request read nothing from the cache", fix)
        return Diagnosis(name, "ok", f"{usage.cache_read:,} of {usage.prompt:,} tokens came from the cache")

    async def _ask(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        thinking: ThinkingLevel | None = None,
        system: str = "",
    ) -> AssistantMessage:
        request = RequestInput([_SYSTEM, system], messages, tools, thinking, "cuecard-doctor", MAX_TOKENS)
        while True:
            draft, body = StreamingMessage(self._model), encode(self._model, request)
            try:
                async for _ in self._client.stream(self._model, body, draft, retries=False):
                    pass
            except ModelError as error:
                if not (corrected := self._correct(self._model, error)):
                    raise
                self._model = corrected
            else:
                return draft.message()


def _fix(check: str, error: ModelError) -> str:
    if error.status in (401, 403):
        return "Give a key that may use this model."
    if error.status == 404:
        return "Check the model's id, and the provider's address."
    if error.retryable:
        return "Try again later." if error.status else "Check that the server is running, and any proxy."
    return {
        "tool call": "Choose a model that takes tools, or run with --no-tools.",
        "thinking": "In models.yml, list its levels in `compat.thinkingLevels`, or set `reasoning: false`.",
        "image": "Set `input: [text]` for it in models.yml.",
        "cache": "If the error names cache_control, set `compat.supportsCacheControl: false` in models.yml.",
    }.get(check, "If the error names a field, `compat.extraBody` in models.yml can set it or remove it.")


def _quoted(reply: AssistantMessage) -> str:
    text = " ".join(text_of(reply).split())
    return f'"{text[:60]}{"…" if len(text) > 60 else ""}"'


def _green_square() -> Image:
    import PIL.Image

    PIL.Image.new("RGB", (128, 128), "green").save(file := io.BytesIO(), "PNG")
    return Image(binascii.b2a_base64(file.getvalue(), newline=False).decode(), "image/png")
