"""Events and messages in omp's JSON shapes. Each field is named here, so nothing internal leaks out."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from cuecard.base.errors import ConfigError
from cuecard.extension import events
from cuecard.extension.results import Output
from cuecard.extension.rig import CommandError
from cuecard.models.images import checked_image
from cuecard.models.messages import (
    AssistantMessage,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    text_of,
)
from cuecard.models.model import cost
from cuecard.runtime.session import Session

Json = dict[str, Any]

_LINE_BREAKS = "\x85\u2028\u2029"  # JSON allows them bare, but many readers split lines at them


def encode(value: object) -> bytes:
    """Return one line of JSON, without its newline."""
    text = json.dumps(value, default=str, ensure_ascii=False, separators=(",", ":"))
    for character in _LINE_BREAKS:
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text.encode(errors="replace")  # a file's name need not be UTF-8


def event_json(session: Session, event: events.Event) -> Json | None:
    """Convert an event, or give None for one that only extensions see. An update holds just its change."""
    fields: Json
    match event:
        case events.MessageUpdate():
            fields = {"assistantMessageEvent": _change(event)}
        case events.MessageStart(message=AssistantMessage() as message):
            fields = {"message": message_json(session, message) | {"content": []}}  # the updates bring it
        case events.MessageStart() | events.MessageEnd():
            fields = {"message": message_json(session, event.message)}
        case events.StepEnd():
            results = messages_json(session, event.tool_results)
            fields = {"message": message_json(session, event.message), "toolResults": results}
        case events.AgentEnd():
            fields = {"messages": messages_json(session, event.messages), "isTerminal": True, "yielded": True}
        case events.ToolExecutionStart():
            fields = _call(event) | {"args": event.args}
        case events.ToolExecutionUpdate():
            fields = _call(event) | {"args": event.args, "partialResult": _output(event.partial_result)}
        case events.ToolExecutionEnd():
            fields = _call(event) | {"result": _output(event.result), "isError": event.is_error}
        case events.CommandOutput():
            fields = {"text": event.text}
        case events.AutoCompactionStart():
            fields = {"reason": event.reason, "action": "context-full"}
        case events.AutoCompactionEnd(error_message=error):
            fields = present(
                action="context-full", aborted=error == "interrupted", willRetry=False, errorMessage=error
            )
        case (
            events.AgentStart()
            | events.StepStart()
            | events.Notice()
            | events.InputOffered()
            | events.AutoRetryStart()
            | events.AutoRetryEnd()
            | events.RuleTriggered()
            | events.ModelChanged()
            | events.ThinkingLevelChanged()
        ):
            fields = msgspec.to_builtins(event)
        case _:
            return None
    return {"type": event.type, **fields}


def messages_json(session: Session, messages: Iterable[Message]) -> list[Json]:
    return [message_json(session, message) for message in messages]


def message_json(session: Session, message: Message) -> Json:
    content = [part_json(part) for part in message.content]
    fields: Json
    match message:
        case AssistantMessage():
            fields = present(
                role="assistant",
                content=content,
                api=message.api,
                provider=message.provider,
                model=message.model,
                stopReason=message.stop_reason,
                usage=_usage(session, message),
                errorMessage=message.error_message,
                errorStatus=message.error_status,
            )
        case ToolResult():
            fields = {"role": "toolResult", **_call(message), "content": content, "isError": message.is_error}
        case UserMessage(kind="typed"):
            fields = {"role": "user", "content": content, "attribution": "user"}
        case UserMessage(kind="summary"):
            fields = {"role": "compactionSummary", "summary": text_of(message)}
        case UserMessage(kind="shell"):
            fields = present(role="bashExecution", cancelled=False, **message.details)
        case _:
            fields = {"role": "custom", "customType": message.kind, "content": content, "display": False}
    return fields | {"timestamp": message.timestamp}


def present(**fields: object) -> Json:
    """Return the fields that have a value: omp leaves the others out, and its clients expect that."""
    return {name: value for name, value in fields.items() if value is not None}


def client_image(data: str, name: str) -> Image:
    """Check a client's image, so that one which a provider would reject stays out of the conversation."""
    try:
        return checked_image(data)
    except ValueError as reason:
        raise CommandError(f"{name} {reason}") from None


def part_json(part: Text | Thinking | Image | ToolCall) -> Json:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Thinking():
            return {"type": "thinking", "thinking": part.thinking}
        case Image():
            return {"type": "image", "data": part.data, "mimeType": part.mime_type}
        case ToolCall():
            return {"type": "toolCall", "id": part.id, "name": part.name, "arguments": part.arguments}


def _change(update: events.MessageUpdate) -> Json:
    change = update.assistant_message_event
    fields: Json = {"type": change.type, "contentIndex": change.content_index}
    if change.type.endswith("_delta"):
        fields["delta"] = change.delta
    elif change.type == "toolcall_end":
        fields["toolCall"] = part_json(update.draft.part(change.content_index))
    elif change.type.endswith("_end"):
        fields["content"] = update.draft.pieces[change.content_index].text
    return fields


def _call(
    about: events.ToolExecutionStart | events.ToolExecutionUpdate | events.ToolExecutionEnd | ToolResult,
) -> Json:
    return {"toolCallId": about.tool_call_id, "toolName": about.tool_name}


def _output(output: Output) -> Json:
    details: Json = present(summary=output.summary or None, status=output.status or None)
    if changes := [{"path": change.path, "diff": change.diff} for change in output.diffs]:
        details |= changes[0] | ({"diffs": changes} if changes[1:] else {})
    return {"content": [part_json(part) for part in output.content], "details": details}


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
