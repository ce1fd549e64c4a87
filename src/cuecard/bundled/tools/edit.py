"""The `edit` tool: one replacement in a file, or several that are all made or none."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import TypedDict, cast

from msgspec.structs import replace

from cuecard.base.style import count
from cuecard.extension.context import Context
from cuecard.extension.decisions import SubCall
from cuecard.extension.results import FileChange, Output, ToolError
from cuecard.extension.rig import Rig
from cuecard.extension.toolkit.files import change_of, decode, load, named_path
from cuecard.extension.toolkit.saving import Write, locked, save_file, saved_output
from cuecard.extension.tools import Arguments, tool_from
from cuecard.workspace.text_files import TextFile

_TEXT = {"type": "string"}
_PAIR = {"old_text": _TEXT, "new_text": _TEXT}
# Written out, since the generated one has references, which cost bytes and which some APIs refuse.
_SCHEMA = {
    "type": "object",
    "properties": {
        "path": _TEXT,
        **_PAIR,
        "replace_all": {"type": "boolean"},
        "edits": {"type": "array", "items": {"type": "object", "properties": _PAIR}},
    },
    "required": ["path"],
}


class _Pair(TypedDict):
    old_text: str
    new_text: str


class Replacement(_Pair, total=False):
    replace_all: bool


def setup(rig: Rig) -> None:
    traits = {"paths": named_path, "preview": _preview, "parts": _parts, "title": itemgetter("path")}
    tool = tool_from(edit, kind="edit", reports_changes=True, standard=True, schema=_SCHEMA, **traits)
    rig.add_tool(replace(tool, check=lambda arguments: _in_one_form(tool.check(arguments))))


async def edit(
    ctx: Context,
    path: str,
    old_text: str = "",
    new_text: str = "",
    replace_all: bool = False,
    edits: list[Replacement] | None = None,
) -> Output:
    """Replace exact text that occurs once, unless `replace_all`. `edits` makes several changes or none."""
    from cuecard.extension.toolkit.edits import LOOSE_NOTE, changed_lines

    edits = edits or [{"old_text": old_text, "new_text": new_text, "replace_all": replace_all}]
    with locked(ctx.path(path)):
        before = load(ctx.path(path), path)
        file = decode(before, path)
        edited, replaced, is_loose = _apply(ctx, file, path, edits)
        change = change_of(ctx, path, file.text, edited)
        saved = save_file(ctx, Write(path, before, file.encode(edited)))
    summary = f"Replaced {count(replaced, 'occurrence')} in {path}."
    sentences = filter(None, [summary, LOOSE_NOTE if is_loose else "", saved.note])
    text = "\n".join([" ".join(sentences), *changed_lines(ctx, change)])
    return saved_output(text, [saved], diffs=(change,))


def _in_one_form(arguments: Arguments) -> Arguments:
    """Give a call either `edits`, with several, or the arguments of one replacement."""
    single = {name: value for name, value in arguments.items() if name not in ("path", "edits")}
    edits = arguments.get("edits") or []
    if edits and single.get("old_text"):
        raise ToolError("Bad arguments: give either `old_text` and `new_text`, or `edits`.")
    if single.get("replace_all"):
        edits = [{"replace_all": True} | each for each in edits]
    if len(edits) > 1:
        return {"path": arguments["path"], "edits": edits}
    single = edits[0] if edits else single
    if missing := [f"`{name}`" for name in _PAIR if name not in single]:
        raise ToolError(f"Bad arguments: {' and '.join(missing)} must be given, or else `edits`.")
    return {"path": arguments["path"], **single}


def _parts(ctx: Context, arguments: Arguments) -> list[SubCall] | None:
    path, edits = arguments["path"], arguments.get("edits", ())
    return [
        SubCall("edit", {"path": path, **each}, partial(_preview_one, ctx, path, edits, index))
        for index, each in enumerate(edits)
    ] or None


def _preview(ctx: Context, arguments: Arguments) -> FileChange:
    return _preview_one(ctx, arguments["path"], [cast(Replacement, arguments)], 0)


def _preview_one(ctx: Context, path: str, edits: Sequence[Replacement], index: int) -> FileChange:
    file = decode(load(ctx.path(path), path), path)
    if len(edits) > 1:
        _apply(ctx, file, path, edits)  # nobody should approve a part of a call that will fail
    before, after = (_apply(ctx, file, path, edits[:end])[0] for end in (index, index + 1))
    return change_of(ctx, path, before, after)


def _apply(ctx: Context, file: TextFile, path: str, edits: Sequence[Replacement]) -> tuple[str, int, bool]:
    """Return the new text, the number of replacements, and whether any match was not exact."""
    from cuecard.extension.toolkit.edits import replace_text

    replaced, is_loose = 0, False
    for number, each in enumerate(edits, 1):
        old, new = each["old_text"], each["new_text"]
        try:
            done = replace_text(ctx, file, path, old, new, each.get("replace_all", False))
        except ToolError as error:
            which = f"Edit {number} of {len(edits)} failed, so none was made: " if len(edits) > 1 else ""
            raise ToolError(f"{which}{error}") from None
        file = replace(file, text=done.text)
        replaced += done.count
        is_loose |= done.is_loose
    return file.text, replaced, is_loose
