"""Changes as the diffs that a reviewing model is shown."""

from collections.abc import Sequence

from msgspec import Struct

from cuecard.base.diffs import numbered_rows, unified_diff
from cuecard.base.files import Unreadable
from cuecard.extension.context import Context
from cuecard.extension.judging import Line
from cuecard.workspace.change import Change
from cuecard.workspace.text_files import TextFile


class Diffs(Struct):
    shown: dict[str, list[Line]] = {}  # by path
    withheld: dict[str, str] = {}  # by path: the reason
    moved: dict[str, str] = {}  # by new path: the old one, for a file whose content is the same
    without_text: list[str] = []  # binary or empty, or only its mode or line ends changed


def diffs_of(ctx: Context, changes: Sequence[Change]) -> Diffs:
    diffs = Diffs()
    gone = {change.before(): str(change.path) for change in changes if change.status == "deleted"}
    for change in changes:
        if change.status == "added" and (content := change.after()) and content in gone:
            diffs.moved[str(change.path)] = gone.pop(content)
    left_alone = {*diffs.moved, *diffs.moved.values()}
    for change in changes:
        if (path := str(change.path)) in left_alone:
            continue
        if reason := ctx.withheld(change.path, "search"):
            diffs.withheld[path] = reason
        elif lines := _lines(change):
            diffs.shown[path] = lines
        else:
            diffs.without_text.append(path)
    return diffs


def _lines(change: Change) -> list[Line]:
    try:
        before, after = (TextFile.decode(data or b"").plain for data in (change.before(), change.after()))
    except Unreadable:
        return []
    return [
        Line(" ", row) if row[0] == "@" else Line(row[0], row[1:], None if row[0] == "-" else number)
        for number, row in numbered_rows(unified_diff(before, after))
    ]
