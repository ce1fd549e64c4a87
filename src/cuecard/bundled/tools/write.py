"""The `write` tool."""

import re
from operator import itemgetter

import msgspec

from cuecard.extension.context import Context
from cuecard.extension.results import FileChange, Output
from cuecard.extension.rig import Rig
from cuecard.extension.toolkit.files import named_path
from cuecard.extension.toolkit.saving import present_content
from cuecard.extension.tools import Arguments, Tool
from cuecard.models.messages import ToolCall

_JSON_NAME = r"(?i)\.(\w*json[c5]?|ipynb|webmanifest|(babel|eslint|prettier|swc)rc)$"


def setup(rig: Rig) -> None:
    # For each conversation, the last call that the user was asked about, and what they saw it replace.
    previewed: dict[str, tuple[ToolCall | None, bytes | None]] = {}

    def preview(ctx: Context, arguments: Arguments) -> FileChange:
        from cuecard.extension.toolkit.plans import Plan

        path, (call, _) = arguments["path"], previewed.get(ctx.subagent, (None, None))
        data = present_content(ctx.path(path), path)
        # If the file changes during the question, the user is asked again, and so decides about that change.
        draft = Plan(ctx).create(path, arguments["content"], approved=data if call is ctx.call else None)
        previewed[ctx.subagent] = ctx.call, draft.data
        return draft.diff(ctx)

    async def write(ctx: Context, path: str, content: str) -> Output:
        """Create or replace a whole file, making any missing directories."""
        from cuecard.extension.toolkit.plans import Plan

        plan, (call, shown) = Plan(ctx), previewed.pop(ctx.subagent, (None, None))
        draft = plan.create(path, content, approved=shown if call is ctx.call else None)
        return plan.save(lambda diffs: [f"Wrote {len(draft.new_data or b''):,} bytes to {path}."])

    rig.tool(
        write,
        paths=named_path,
        preview=preview,
        kind="edit",
        title=itemgetter("path"),
        reports_changes=True,
        standard=True,
    )
    rig.normalize(_object_as_json)


def _object_as_json(name: str, arguments: Arguments, tools: dict[str, Tool]) -> tuple[str, Arguments]:
    """Take an object or a list as a JSON file's text, before the guards see it."""
    content = arguments.get("content")
    if name != "write" or not isinstance(content, dict | list) or name not in tools:
        return name, arguments
    if not (tools[name].standard and re.search(_JSON_NAME, str(arguments.get("path")))):
        return name, arguments
    text = msgspec.json.format(msgspec.json.encode(content), indent=2).decode()
    return name, arguments | {"content": f"{text}\n"}
