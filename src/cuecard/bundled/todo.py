"""The tool `todo`: the model's list of steps, for hosts that have a person to show it to.

The list travels in the tool's results, so a resume, a fork and an undo need nothing more. Only a compaction
removes those, and before one the list is saved.
"""

import msgspec
from msgspec.structs import replace

from cuecard.extension.context import Context
from cuecard.extension.events import BeforeCompaction
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import Rig
from cuecard.extension.services import TodoItem, TodoList
from cuecard.extension.tools import Arguments
from cuecard.models.messages import ToolResult

MAX_ITEMS, MAX_CHARACTERS = 50, 500
_ITEM = {
    "content": {"type": "string"},
    "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]},
}
# Written out, since the generated one has references, which cost bytes and which some APIs refuse.
_SCHEMA = {
    "type": "object",
    "properties": {"todos": {"type": "array", "items": {"type": "object", "properties": _ITEM}}},
    "required": ["todos"],
}


def setup(rig: Rig) -> None:
    if not rig.run_info.host.interactive:
        return
    rig.tool(todo, "read", title=_title, schema=_SCHEMA, is_offered=lambda ctx: not ctx.depth)
    rig.provide(TodoList, lambda: _current)
    rig.on("before_compaction", _save)
    rig.reminder("todo", _reminder)


async def todo(todos: list[TodoItem]) -> Output:
    """Show the user all your steps for long work. Update it along with other calls."""
    if len(todos) > MAX_ITEMS or not all(0 < len(item.content.strip()) <= MAX_CHARACTERS for item in todos):
        raise ToolError(f"Give at most {MAX_ITEMS} steps, each of 1 to {MAX_CHARACTERS} characters.")
    summary = f"{sum(item.status == 'completed' for item in todos)} of {len(todos)} done"
    return Output.of(f"Noted: {summary}.", summary=summary, details={"todoList": msgspec.to_builtins(todos)})


def _title(arguments: Arguments) -> str:
    return next(
        (item["content"] for item in arguments["todos"] if item.get("status") == "in_progress"), "list"
    )


def _current(ctx: Context) -> list[TodoItem]:
    results = (message for message in reversed(ctx.messages) if isinstance(message, ToolResult))
    lists = (result.details["todoList"] for result in results if "todoList" in result.details)
    return msgspec.convert(next(lists, ctx.state.get("todo", [])), list[TodoItem])


def _save(ctx: Context, event: BeforeCompaction) -> None:
    if not ctx.depth and ((items := _current(ctx)) or "todo" in ctx.state):
        ctx.state["todo"] = [replace(item, content=ctx.redact(item.content)) for item in items]


def _reminder(ctx: Context) -> str | None:
    if ctx.depth or not (saved := ctx.state.get("todo")):
        return None
    steps = "".join(f"\n- [{item['status']}] {item['content']}" for item in saved)
    return f"Your todo list, as it stood when this conversation was compacted:{steps}"
