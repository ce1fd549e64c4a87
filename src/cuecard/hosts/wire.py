"""Events and messages in omp's JSON shapes. Each field is named here, so nothing internal leaks out."""

import json
from contextlib import suppress
from typing import Any

from msgspec.structs import astuple

from cuecard.base.errors import ConfigError
from cuecard.extension import events
from cuecard.extension.results import Output
from cuecard.extension.rig import CommandError
from cuecard.models import messages
from cuecard.models.images import checked_image
from cuecard.models.messages import AssistantMessage, Image, Message, Usage, UserMessage, text_of
from cuecard.models.model import cost
from cuecard.runtime.session import Session

Json = dict[str, Any]

_LINE_BREAKS = "\x85\u2028\u2029"  # JSON allows them bare, but many readers split lines at them
# The fields that go out. An event that is not here is only for extensions.
_FIELDS: dict[type, str] = {
    messages.Text: "text",
    messages.Thinking: "thinking",
    messages.Image: "data mimeType",
    messages.ToolCall: "id name arguments",
    messages.AssistantMessage: "api provider model stopReason errorMessage errorStatus",
    messages.ToolResult: "toolCallId toolName isError",
    events.AgentStart: "",
    events.AgentEnd: "messages",
    events.StepStart: "",
    events.StepEnd: "message toolResults",
    events.MessageStart: "message",
    events.MessageUpdate: "",
    events.MessageEnd: "message",
    events.ToolExecutionStart: "toolCallId toolName args",
    events.ToolExecutionUpdate: "toolCallId toolName args partialResult",
    events.ToolExecutionEnd: "toolCallId toolName result isError",
    events.Notice: "level message source",
    events.CommandOutput: "text",
    events.InputOffered: "text",
    events.AutoRetryStart: "attempt maxAttempts delayMs errorMessage discarded",
    events.AutoRetryEnd: "success attempt",
    events.AutoCompactionStart: "reason",
    events.AutoCompactionEnd: "errorMessage",
    events.RuleTriggered: "rules",
    events.ModelChanged: "model",
    events.ThinkingLevelChanged: "thinkingLevel",
}


def encode(value: object) -> bytes:
    """Return one line of JSON, without its newline."""
    text = json.dumps(value, default=str, ensure_ascii=False, separators=(",", ":"))
    for character in _LINE_BREAKS:
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text.encode(errors="replace")  # a file's name need not be UTF-8


def event_json(session: Session, event: events.Event) -> Json | None:
    """Convert an event, or give None for one that only extensions see. An update holds just its change."""
    if type(event) not in _FIELDS:
        return None
    fields = {name: _value(session, value) for name, value in public(event).items()}
    match event:
        case events.MessageUpdate():
            fields["assistantMessageEvent"] = _change(event)
        case events.MessageStart(message=AssistantMessage()):
            fields["message"]["content"] = []  # the updates bring it
        case events.AgentEnd():
            fields |= {"isTerminal": True, "yielded": True}
        case events.AutoCompactionStart():
            fields["action"] = "context-full"
        case events.AutoCompactionEnd(error_message=error):
            fields |= {"action": "context-full", "aborted": error == "interrupted", "willRetry": False}
    return fields


def message_json(session: Session, message: Message) -> Json:
    content = [public(part) for part in message.content]
    match message:
        case UserMessage(kind="typed"):
            fields: Json = {"role": "user", "content": content, "attribution": "user"}
        case UserMessage(kind="summary"):
            fields = {"role": "compactionSummary", "summary": text_of(message)}
        case UserMessage(kind="shell"):
            fields = present(role="bashExecution", cancelled=False, **message.details)
        case UserMessage():
            fields = {"role": "custom", "customType": message.kind, "content": content, "display": False}
        case AssistantMessage():
            fields = public(message) | {"content": content, "usage": _usage(session, message)}
        case _:
            fields = public(message) | {"content": content}
    return fields | {"timestamp": message.timestamp}


def public(struct: Any) -> Json:
    """Return the tag of an event, a message or a part, and those of its fields that go out."""
    config, names = struct.__struct_config__, _FIELDS[type(struct)].split()
    fields = dict(zip(struct.__struct_encode_fields__, astuple(struct), strict=True))
    return {config.tag_field: config.tag} | present(**{name: fields[name] for name in names})


def present(**fields: object) -> Json:
    """Return the fields that have a value: omp leaves the others out, and its clients expect that."""
    return {name: value for name, value in fields.items() if value is not None}


def client_image(data: str, name: str) -> Image:
    """Check a client's image, so that one which a provider would reject stays out of the conversation."""
    try:
        return checked_image(data)
    except ValueError as reason:
        raise CommandError(f"{name} {reason}") from None


def _change(update: events.MessageUpdate) -> Json:
    change = update.assistant_message_event
    fields: Json = {"type": change.type, "contentIndex": change.content_index}
    if change.type.endswith("_delta"):
        fields["delta"] = change.delta
    elif change.type == "toolcall_end":
        fields["toolCall"] = public(update.draft.part(change.content_index))
    elif change.type.endswith("_end"):
        fields["content"] = update.draft.pieces[change.content_index].text
    return fields


def _value(session: Session, value: object) -> Any:
    match value:
        case tuple():
            return [_value(session, each) for each in value]
        case UserMessage() | AssistantMessage() | messages.ToolResult():
            return message_json(session, value)
        case Output():
            details = present(summary=value.summary or None, status=value.status or None)
            if changes := [{"path": change.path, "diff": change.diff} for change in value.diffs]:
                details |= changes[0] | ({"diffs": changes} if changes[1:] else {})
            return {"content": [public(part) for part in value.content], "details": details}
    return value


def _usage(session: Session, message: AssistantMessage) -> Json:
    """Price usage from the model's own settings alone, since looking a price up would hold up the turn."""
    usage = message.usage
    shares = {
        "input": Usage(input=usage.input),
        "output": Usage(output=usage.output),
        "cacheRead": Usage(cache_read=usage.cache_read),
        "cacheWrite": Usage(cache_write=usage.cache_write),
    }
    model = None
    if usage.total:
        with suppress(ConfigError):  # a resumed session may name a provider that is gone
            model = session.config.models().resolve(f"{message.provider}/{message.model}")
    dollars = {name: (model and cost(model, share, look_up=False)) or 0 for name, share in shares.items()}
    tokens = {name: share.total for name, share in shares.items()}
    return tokens | {"totalTokens": usage.total, "cost": dollars | {"total": sum(dollars.values())}}
