"""What the editor is sent, in the protocol's JSON shapes. Editors show text as Markdown."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cuecard.base.style import visible
from cuecard.extension.decisions import Approval
from cuecard.extension.events import ToolExecutionStart
from cuecard.extension.results import FileChange, Output
from cuecard.hosts.output import call_line
from cuecard.hosts.wire import Json, present, public
from cuecard.models import messages
from cuecard.models.messages import Image, Text
from cuecard.runtime.session import Session


def update(kind: str, /, **fields: object) -> Json:
    """Make an update. It is no model of the `acp` package's, which would cost too much for each token."""
    return present(sessionUpdate=kind, **fields)


def said(text: str, kind: str = "message") -> Json:
    return update(f"agent_{kind}_chunk", content={"type": "text", "text": text})


def shown(text: str) -> Json:
    """Make a message of our own words, set apart from the model's."""
    return said(f"\n\n{_fenced(text)}\n\n")


def call_started(id: str, call: ToolExecutionStart, cwd: Path) -> Json:
    path = call.args.get("path") if call.kind in ("read", "edit") else None
    is_file = isinstance(path, str) and "://" not in path and not path.startswith("~")
    return update(
        "tool_call",
        toolCallId=id,
        title=call_line(call.tool_name, call.title),
        kind=call.kind,
        status="in_progress",
        rawInput=call.args,
        locations=[{"path": str(cwd / str(path))}] if is_file else None,
    )


def call_changed(id: str, status: str | None, output: Output | None = None) -> Json:
    parts = output and [content(part) for part in output.diffs or output.content]
    return update("tool_call_update", toolCallId=id, status=status, content=parts)


def call_ended(id: str, output: Output) -> Json:
    return call_changed(id, "failed" if output.is_error else "completed", output)


def call_to_approve(approval: Approval, hide: Callable[[str], str]) -> Json:
    """Describe a call to approve. A title is cut short, so the content has all that would be allowed."""
    whole = approval.command or json.dumps(approval.arguments, indent=2, ensure_ascii=False, default=str)
    reason = {"type": "content", "content": public(Text(f"This call {approval.reason}."))}
    parts = [reason, content(approval.change or Text(hide(whole)))]
    return {"title": call_line(approval.tool, approval.title), "kind": approval.kind, "content": parts}


def content(part: Text | Image | FileChange) -> Json:
    if isinstance(part, FileChange):
        return present(type="diff", path=part.path, oldText=part.before, newText=part.after)
    block = Text(_fenced(part.text)) if isinstance(part, Text) else part
    return {"type": "content", "content": public(block)}


def replayed(session: Session, past: Iterable[messages.Message], new_id: Callable[[], str]) -> Iterator[Json]:
    """Yield a conversation as updates. Instructions that arrived in messages are not shown."""
    calls: dict[str, str] = {}
    has_spoken = False  # since the user did. Editors join the texts of such replies into one
    for message in past:
        match message:
            case messages.UserMessage(kind="summary"):
                yield shown("Earlier messages were compacted into a summary.")
            case messages.UserMessage(kind="typed" | "shell"):
                has_spoken = False
                yield from (update("user_message_chunk", content=public(each)) for each in message.content)
            case messages.AssistantMessage():
                if messages.text_of(message):
                    if has_spoken:
                        yield said("\n\n")
                    has_spoken = True
                for part in message.content:
                    if isinstance(part, messages.ToolCall):
                        calls[part.id] = new_id()
                        yield call_started(calls[part.id], session.describe(part), session.dirs.cwd)
                    else:
                        yield said(part.text) if isinstance(part, Text) else said(part.thinking, "thought")
            case messages.ToolResult() if id := calls.pop(message.tool_call_id, None):
                diffs = tuple(_past_change(**each) for each in message.details.get("diffs", ()))
                yield call_ended(id, Output(message.content, message.is_error, diffs=diffs))


def _past_change(path: str, diff: str) -> FileChange:
    """Rebuild the changed part of a file, since only its diff is on record."""
    lines = diff.split("\n")
    before, after = ("\n".join(line[1:] for line in lines if line[:1] in (" ", sign)) for sign in "-+")
    return FileChange(path, before, after)


def _fenced(text: str) -> str:
    """Fence a text so that it stays text, whatever Markdown it holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    body = visible(text.replace("\r\n", "\n")).rstrip("\n")
    return f"{fence}\n{body}\n{fence}"
