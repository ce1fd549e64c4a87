"""A conversation as Markdown, for `/dump`."""

from collections.abc import Sequence

import msgspec

from cuecard.models.messages import AssistantMessage, Image, Message, Text, Thinking, ToolResult
from cuecard.sessions.snapshots import Snapshot


def transcript(request: Snapshot, messages: Sequence[Message]) -> str:
    parts = [f"## System prompt, block {n}\n\n{block.text}" for n, block in enumerate(request.prompt.blocks)]
    tools = ", ".join(tool.name for tool in request.tools) or "none"
    parts.append(f"## Configuration\n\nModel: {request.model or 'none'}\nTools: {tools}")
    for message in messages:
        if isinstance(message, ToolResult):
            parts.append(f"## Result of {message.tool_name}{' (error)' if message.is_error else ''}")
        else:
            parts.append("## Assistant" if isinstance(message, AssistantMessage) else "## User")
        for part in message.content:
            if isinstance(part, Text):
                parts.append(part.text)
            elif isinstance(part, Thinking):
                parts.append(f"(Thinking) {part.thinking}")
            elif isinstance(part, Image):
                parts.append(f"(An image, {part.mime_type})")
            else:
                parts.append(
                    f"Call: {part.name} {part.malformed or msgspec.json.encode(part.arguments).decode()}"
                )
    return "\n\n".join(parts) + "\n"
