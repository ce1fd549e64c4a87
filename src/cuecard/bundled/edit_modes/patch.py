"""The `apply_patch` tool, which takes the format that OpenAI's models are trained on."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, islice, product

from cuecard.extension.context import Context
from cuecard.extension.results import ToolError
from cuecard.extension.toolkit.edits import LOOSE_NOTE, explain_miss, with_plain_punctuation
from cuecard.extension.toolkit.plans import Plan, PlannedTool, Splice, lines_of
from cuecard.workspace.patches import Chunk, PatchError, Section, parse


class ApplyPatch(PlannedTool[Section]):
    name = "apply_patch"
    description = (
        "Change files, all or none. Paths are followed by their lines:\n"
        "*** Begin Patch\n*** Add File: PATH\n+new line\n*** Delete File: PATH\n"
        "*** Update File: PATH\n*** Move to: PATH (optional)\n@@ an enclosing line (optional)\n"
        " context line\n-old line\n+new line\n*** End Patch\n"
        "Start each change with @@, and give it enough context to be unique."
    )

    def parse(self, input: str) -> list[Section]:
        try:
            return parse(input)
        except PatchError as error:
            raise ToolError(str(error)) from None

    def plan(self, ctx: Context, sections: list[Section]) -> Plan:
        plan = Plan(ctx, "`*** Update File` in apply_patch")
        for section in sections:
            if section.action == "Add File":
                rows = (row for chunk in section.chunks for row in chunk.rows)
                plan.create(section.path, "".join(f"{row[1:]}\n" for row in rows))
            elif section.action == "Delete File":
                plan.delete(section.path)
            else:
                plan.splice(section.path, list(_Placer(plan, section).splices()))
                if section.destination:
                    plan.move(section.path, section.destination)
        return plan


class _Placer:
    """Finds where the chunks of one section belong. Each is sought after the one before."""

    def __init__(self, plan: Plan, section: Section) -> None:
        self._plan, self._name, self._chunks = plan, section.path, section.chunks
        self._text = plan.file(section.path).text
        self._lines = lines_of(self._text)

    def splices(self) -> Iterator[Splice]:
        at = 0
        for chunk in (chunk for chunk in self._chunks if chunk.rows or chunk.anchors):
            at = self._place(chunk, at)
            for is_context, group in groupby(self._indented(chunk.rows, at), lambda row: row[0] == " "):
                rows = list(group)
                start, at = at, at + sum(row[0] != "+" for row in rows)
                if not is_context:
                    yield Splice(start, at, [row[1:] for row in rows if row[0] == "+"])

    def _place(self, chunk: Chunk, start: int) -> int:
        for anchor in chunk.anchors:
            start = self._find_anchor(anchor, start)
        old = [row[1:] for row in chunk.rows if row[0] != "+"]
        if not old:
            return start + 1 if chunk.anchors and not chunk.is_at_end else len(self._lines)
        if chunk.is_at_end:
            start = max(len(self._lines) - len(old), 0)
        if (at := next(_occurrences(self._lines, old, start), None)) is not None:
            return at
        # A chunk that is not exact, or is out of order, must fit in one place only.
        is_free = not (chunk.anchors or chunk.is_at_end)
        for (simplify, note), begin in product(_NEAR_MATCHES, (start, 0) if is_free else (start,)):
            lines, wanted = (list(map(simplify, side)) for side in (self._loose_lines, old))
            found = list(islice(_occurrences(lines, wanted, begin), 2))
            if len(found) == 1:
                if self._lines[found[0] : found[0] + len(old)] != old:
                    self._plan.notes.append(note)
                return found[0]
            if found:
                raise self._miss(f"could be at line {found[0] + 1} or {found[1] + 1}. Give more context.")
        where = f"from line {start + 1} on" if start else "there"
        new = "\n".join(row[1:] for row in chunk.rows if row[0] != "-")
        why = explain_miss(self._plan.ctx, self._name, self._text, "\n".join(old), new)
        raise self._miss(f"has lines, starting with {old[0][:80]!r}, that are not {where}. {why}".strip())

    def _indented(self, rows: list[str], at: int) -> list[str]:
        """Where a chunk is indented otherwise than the file, move its new lines as its old ones moved."""
        old = zip(
            (row for row in rows if row[0] != "+"), self._loose_lines[at : at + len(rows)], strict=False
        )
        pairs = [(row[0], _indent(_loosely(row[1:])), _indent(line)) for row, line in old if line]
        # Context often lacks the one space that marks it, so the lines that go are the better guide.
        moves = {(given, own) for sign, given, own in pairs if sign == "-"} or {
            (given, own) for _, given, own in pairs if f" {given}" != own
        }
        if all(given == own for given, own in moves):
            return rows
        return [self._moved(row, moves) if row[0] == "+" and row[1:].strip() else row for row in rows]

    def _moved(self, row: str, moves: set[tuple[str, str]]) -> str:
        indent = _indent(row[1:])
        choices = {own for given, own in moves if given == indent}
        if not choices and len(blanks := set(indent + "".join(map("".join, moves)))) == 1:
            widths = (len(indent) + len(own) - len(given) for given, own in moves)
            choices = {"".join(blanks) * max(width, 0) for width in widths}
        if len(choices) != 1:
            raise self._miss("is indented otherwise than the file. Give its lines as the file has them.")
        return f"+{choices.pop()}{row[1 + len(indent) :]}"

    def _find_anchor(self, anchor: str, start: int) -> int:
        wanted, lines = _loosely(anchor), self._loose_lines
        # Models repeat an anchor for a second change within the same function, so look back as well.
        for indexes in (range(start, len(lines)), range(min(start, len(lines)) - 1, -1, -1)):
            for fits in (str.__eq__, str.startswith):
                if (at := next((i for i in indexes if fits(lines[i].lstrip(), wanted)), None)) is not None:
                    return max(at, start)
        raise self._miss(f"comes after the line {anchor[:80]!r}, which is not there.")

    @cached_property
    def _loose_lines(self) -> list[str]:
        return list(map(_loosely, self._lines))

    def _miss(self, problem: str) -> ToolError:
        return ToolError(f"No file was changed. A change to {self._name} {problem}")


def _loosely(line: str) -> str:
    return with_plain_punctuation(line).rstrip(" \t")


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip(" \t"))


_NEAR_MATCHES = (
    (_loosely, LOOSE_NOTE),
    (lambda line: _loosely(line).lstrip(), "The match differed in indentation, so check the new lines."),
)


def _occurrences(lines: list[str], wanted: list[str], start: int) -> Iterator[int]:
    starts = range(start, len(lines) - len(wanted) + 1)
    return (at for at in starts if lines[at] == wanted[0] and lines[at : at + len(wanted)] == wanted)
