"""Triggered rules: patterns matched against a reply as it streams, and questions about a finished one."""

import re
from collections import Counter
from collections.abc import Iterator
from textwrap import dedent

import msgspec
from msgspec import Struct

from cuecard.extension.events import CheckedCall
from cuecard.extension.tools import CUECARD
from cuecard.instructions.resolve.rules import Stream, Trigger
from cuecard.models.messages import AssistantMessage, Text, Thinking, ToolCall
from cuecard.models.streaming import Delta, StreamingMessage
from cuecard.runtime.conversation import Conversation
from cuecard.runtime.delivery import BY_TRIGGER
from cuecard.runtime.pipeline import checked_parts

MATCH_SECONDS = 0.25
_RECENT = 512  # characters searched again with each chunk; a longer match is found when its part ends
# Whether these match depends on text that may not have come yet.
_LOOKS_AHEAD = re.compile(r"\$|\\[bBZz]|\(\?!")
_LOOK_AHEAD_ROOM = 64


class _Output(Struct, frozen=True):
    """A part of a reply, or its latest text."""

    kind: Stream
    text: str  # of an edit, only what it brings
    name: str = ""
    call: CheckedCall | None = None
    start: int = 0  # where a match may begin
    is_whole: bool = True


class TriggerWatcher:
    """Watches one reply at a time."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._armed: list[Trigger] = []
        self._recent: dict[int, str] = {}
        self.hits: list[Trigger] = []

    def begin(self) -> None:
        """Start on a new reply."""
        self._armed = [each for each in _armed(self._conversation) if not each.question]
        self._recent, self.hits = {}, []

    def must_stop(self, delta: Delta, draft: StreamingMessage) -> bool:
        if not self._armed or delta.phase == "start":
            return False
        if delta.phase == "end":
            outputs = _outputs(self._conversation, draft.part(delta.index))
        elif delta.kind == "toolcall":  # its JSON escapes would hide a match, so it is checked whole
            return False
        else:
            before = self._recent.get(delta.index, "")[-_RECENT:]
            self._recent[delta.index] = text = before + delta.text
            # Starting at 1 keeps `^` from matching where the text was only cut.
            outputs = [_Output(delta.kind, text, start=int(len(before) == _RECENT), is_whole=False)]
        stop = False
        for output in outputs:
            for trigger in [each for each in self._armed if _concerns(self._conversation, each, output)]:
                self._armed.remove(trigger)
                self.hits.append(trigger)
                stop |= trigger.interrupts(output.kind)
        return stop


async def answered_yes(conversation: Conversation, reply: AssistantMessage) -> list[Trigger]:
    """Put the rules' questions about a finished reply to a model, all at once. They never stop a reply."""
    triggers = [each for each in _armed(conversation) if each.question]
    if not triggers or reply.stop_reason in ("aborted", "error"):
        return []
    from cuecard.extension.judging import Line, Work, judge

    works = []
    for output in (each for part in reply.content for each in _outputs(conversation, part)):
        asked = [index for index, each in enumerate(triggers) if _concerns(conversation, each, output)]
        if asked and output.text.strip():
            works.append(Work(output.name, [Line("+", line) for line in output.text.splitlines()], asked))
    verdict = await judge(conversation.context(CUECARD), [each.question for each in triggers], works)
    for cause in set(verdict.unjudged.values()):
        conversation.warn_once(f"a rule's question got no answer, as {cause}")
    return [triggers[index] for index in sorted({finding.rule for finding in verdict.findings})]


def _outputs(conversation: Conversation, part: Text | Thinking | ToolCall) -> list[_Output]:
    """Describe a finished part of a reply, with a patch split by file."""
    if isinstance(part, Text):
        return [_Output("text", part.text, "the reply")]
    if isinstance(part, Thinking):
        return [_Output("thinking", part.thinking, "the reasoning")]
    outputs = []
    for call in checked_parts(conversation, part):
        text, name = "\n".join(_strings(call.args)), f"a call of {call.tool_name}"
        if call.effects.is_edit and call.paths:
            text = _text_of(call, "content") or _text_of(call, "new_text")
            name = f"{call.tool_name} {conversation.shorten(call.paths[0])}"
        outputs.append(_Output("tool", text, name, call))
    return outputs


def _text_of(call: CheckedCall, argument: str) -> str:
    return str(call.args.get(argument) or "").encode(errors="replace").decode()


def _concerns(conversation: Conversation, trigger: Trigger, output: _Output) -> bool:
    """Say whether an output is in a rule's scope, and meets one of its conditions if it has any."""
    call, texts = output.call, [output.text]
    if not trigger.watches(output.kind, call.tool_name if call else "", call.paths if call else ()):
        return False
    if call and not trigger.question:
        texts = [*_strings(call.args), msgspec.json.encode(call.args, enc_hook=str).decode()]
    return (
        not (trigger.patterns or trigger.code_patterns)
        or any(
            _matches(conversation, trigger, each, text, output) for text in texts for each in trigger.patterns
        )
        or any(_matches_code(conversation, trigger, each, output) for each in trigger.code_patterns)
    )


def _matches_code(conversation: Conversation, trigger: Trigger, pattern: str, output: _Output) -> bool:
    """Search what an edit or a write brings, in its file's language. What an edit keeps is not new."""
    if not ((call := output.call) and call.effects.is_edit and call.paths):
        return False
    from cuecard.workspace import syntax

    def found(text: str) -> Counter[str]:
        matches = syntax.search(pattern, dedent(text), str(call.paths[0]))
        return Counter("".join(match.text.split()) for match in matches)

    try:
        return bool((new := found(output.text)) and new - found(_text_of(call, "old_text")))
    except syntax.CannotSearch as error:
        conversation.warn_once(f"{trigger.document.path}: its astCondition is not checked, as {error}")
        return False


def _matches(conversation: Conversation, trigger: Trigger, pattern: str, text: str, output: _Output) -> bool:
    import regex

    patterns = conversation.shared.patterns
    if pattern not in patterns:
        patterns[pattern] = regex.compile(pattern)
    try:
        found = (compiled := patterns[pattern]) and compiled.search(text, output.start, timeout=MATCH_SECONDS)
    except TimeoutError:
        patterns[pattern] = None
        conversation.warn_once(
            f"{trigger.document.path}: the condition {pattern!r} took over {MATCH_SECONDS} s to match, "
            "and is off until it is changed"
        )
        return False
    if not found:
        return False
    return output.is_whole or not _LOOKS_AHEAD.search(pattern) or found.end() + _LOOK_AHEAD_ROOM <= len(text)


def _armed(conversation: Conversation) -> list[Trigger]:
    return [each for each in conversation.instructions.triggers if _is_armed(conversation, each)]


def _is_armed(conversation: Conversation, trigger: Trigger) -> bool:
    """Say whether a rule may fire. One that has fired rests while it is in the context, or for a gap."""
    settings, document, steps = conversation.config.triggers, trigger.document, 0
    if document.path not in conversation.history.delivered:
        return True
    for message in reversed(conversation.history.messages):
        steps += isinstance(message, AssistantMessage)
        if any(
            (d.path, d.digest, d.via) == (document.path, document.digest, BY_TRIGGER)
            for d in message.delivers
        ):
            return settings.repeat_mode == "after-gap" and steps >= max(settings.repeat_gap, 1)
    return True


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
