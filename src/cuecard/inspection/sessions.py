"""Saved sessions as a list, and one conversation as Markdown."""

import time
from collections.abc import Sequence

import msgspec

from cuecard.base.style import Style, one_line, table
from cuecard.models.messages import AssistantMessage, Image, Message, Text, Thinking, ToolResult
from cuecard.sessions.snapshots import Snapshot
from cuecard.sessions.store import Listed


def as_text(sessions: Sequence[Listed], style: Style, *, with_directory: bool = False) -> str:
    if not sessions:
        return "No saved sessions."
    with_directory = with_directory or len({each.cwd for each in sessions}) > 1  # as in several worktrees
    rows = [[style.bold(title) for title in ("ID", "UPDATED", "MESSAGES", "DIRECTORY", "TITLE")]]
    for each in sessions:
        updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.updated))
        found = style.dim(f"  {one_line(each.match, 70)}") if each.match not in ("", each.title) else ""
        title = one_line(each.title, 70) + found
        rows.append([style.cyan(one_line(each.id)), updated, str(each.messages), one_line(each.cwd), title])
    return table([row if with_directory else row[:3] + row[4:] for row in rows], "<<>")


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
                arguments = part.malformed or msgspec.json.encode(part.arguments).decode()
                parts.append(f"Call: {part.name} {arguments}")
    return "\n\n".join(parts) + "\n"
