"""The `edit` tool in omp's hashline mode: operations on the numbered lines of a tagged version of a file."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

import xxhash
from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.diffs import changes
from cuecard.base.files import MIB, real
from cuecard.extension.context import Context
from cuecard.extension.results import ToolError
from cuecard.extension.toolkit.edits import clipped, may_quote
from cuecard.extension.toolkit.plans import Draft, Plan, PlannedTool, Splice, lines_of
from cuecard.extension.tools import LineLabels, Tool
from cuecard.workspace.text_files import readable

_HEADING = re.compile(r"\[(.+)#([0-9A-Fa-f]{4})\]")
_OPERATION = re.compile(
    r"(?P<verb>PUT|CUT) +(?:(?P<side>[<>])(?P<line>\d{1,9}|(?<=>)\$)"
    r"|(?P<first>\d{1,9})(?:\.=(?P<last>\d{1,9}))?)"
    r"(?: +@(?P<register>[\w-]+))?(?P<colon>:)?"
)
_FORMS = "PUT N.=M:, PUT <N:, PUT >N:, PUT >$:, CUT N.=M, REM or MV PATH"
_SNAPSHOT_LIMIT, _ALL_SNAPSHOTS = 4 * MIB, 32 * MIB  # characters
_SHOWN = 30  # lines of a file, when its tag is stale

Registers = dict[str, list[str]]


class Operation(Struct):
    """Lines count from 1. An insertion has the line that it goes beside as both `first` and `last`."""

    verb: str  # PUT or CUT
    side: str  # of an insertion: "<", ">", or "$" for the file's end
    first: int
    last: int
    rows: list[str] | None  # None where the lines come from, or go to, the register
    register: str


class Section(Struct):
    path: str
    tag: str
    operations: list[Operation] = []
    removes: bool = False
    destination: str = ""


def tag_of(text: str) -> str:
    plain = "\n".join(line.rstrip(" \t\r") for line in text.split("\n"))
    return f"{xxhash.xxh32_intdigest(plain.encode(errors='surrogateescape')) & 0xFFFF:04X}"


def _add_operation(section: Section, line: str) -> list[str] | None:
    """Add an operation to its section, and return its rows to be filled. Raises ValueError for a mistake."""
    if line == "REM":
        section.removes = True
        return None
    if line.startswith("MV "):
        section.destination = line[3:].strip()
        return None
    if re.match(r"(PUT|CUT) +>?\d+\*", line):
        raise ValueError("blocks (N*) are not supported, so give the lines as N.=M")
    if not (found := _OPERATION.fullmatch(line)):
        raise ValueError(f"expected {_FORMS}, or after a PUT a row that starts with +")
    verb, side, beside, start, end, register, colon = found.groups("")
    if (verb == "CUT" and side) or (register and colon):
        raise ValueError(f"expected {_FORMS}")
    first = int(start or beside.replace("$", "0"))
    if (last := int(end or first)) < first:
        raise ValueError("the range ends before it starts")
    if verb == "PUT" and not (side or colon or register):
        raise ValueError("end it with a colon, or name a register")
    rows: list[str] | None = [] if colon and verb == "PUT" else None
    section.operations.append(Operation(verb, "$" if beside == "$" else side, first, last, rows, register))
    return rows


class Hashline(PlannedTool[Section]):
    name = "edit"
    description = (
        "Edit files by line, all or none. For each, write [PATH#TAG] as its latest result gave it, then "
        "operations. Numbers always refer to that version.\n"
        "PUT N.=M: replaces lines N to M; PUT <N: and PUT >N: insert before and after N; PUT >$: appends. "
        "Each is followed by the new lines, each after a +.\n"
        "CUT N.=M deletes. CUT N.=M @name, then PUT >N @name, moves lines. "
        "REM deletes the file; MV PATH moves it."
    )
    separator = ":"

    def __init__(self) -> None:
        labels = LineLabels(self.separator, "a colon", self.header)
        self._relabelled = cache(lambda with_labels: with_labels(labels))
        self._snapshots: dict[tuple[str, str], str] = {}  # by real path and tag, oldest first
        self._registers: Registers = {}

    def adapt(self, tools: dict[str, Tool]) -> None:
        """Take the place of `edit`, and have the tools that quote lines show tags and numbers for it."""
        tools["edit"] = self.tool
        for name, tool in tools.items():
            if tool.with_labels:
                tools[name] = replace(self._relabelled(tool.with_labels), owner=tool.owner)

    def header(self, ctx: Context, name: str, text: str) -> str:
        """Return the line that names this version of a file, and keep it in case its tag goes stale."""
        key = str(real(ctx.path(name))), tag_of(text)
        self._snapshots.pop(key, None)
        if len(text) <= _SNAPSHOT_LIMIT:
            self._snapshots[key] = text
        while sum(map(len, self._snapshots.values())) > _ALL_SNAPSHOTS:
            del self._snapshots[next(iter(self._snapshots))]
        return f"[{name}#{key[1]}]"

    def parse(self, input: str) -> list[Section]:
        """Return one section for each version of a file."""
        sections: dict[tuple[str, str], Section] = {}
        section, rows, blanks = None, None, 0  # `rows` are those of the PUT that is being read
        for number, line in enumerate(input.replace("\r\n", "\n").split("\n"), 1):
            if (bare := line.strip()) in ("", "*** Begin Patch", "*** End Patch"):
                blanks += not bare
                continue
            if line.startswith("+") and rows is not None:
                if rows:  # empty lines between two rows belong to the text
                    rows += [""] * blanks
                rows.append(line[1:])
            elif heading := _HEADING.fullmatch(bare):
                key, rows = (heading[1], heading[2].upper()), None
                section = sections.setdefault(key, Section(*key))
            else:
                try:
                    if not section:
                        raise ValueError("start with [PATH#TAG], as read gave it")
                    rows = _add_operation(section, bare)
                except ValueError as problem:
                    where = f"Line {number} of the input, {line[:80]!r}"
                    raise ToolError(f"{where}: {problem}. No file was changed.") from None
            blanks = 0
        if not sections:
            raise ToolError("The input is empty. Start with [PATH#TAG], as read gave it.")
        for each in sections.values():
            if any(operation.rows == [] for operation in each.operations):
                raise ToolError(f"A PUT for {each.path} has no rows that start with +. To delete, use CUT.")
            if each.removes and each.destination:
                raise ToolError(f"{each.path} cannot be both removed and moved.")
        return list(sections.values())

    def plan(self, ctx: Context, sections: list[Section]) -> Plan:
        plan, registers = Plan(ctx), dict(self._registers)
        files = Counter(real(ctx.path(section.path)) for section in sections)
        if twice := [section.path for section in sections if files[real(ctx.path(section.path))] > 1]:
            raise ToolError(f"{twice[0]} has two sections. Put its operations under one [PATH#TAG].")
        for section in sections:
            lines = lines_of(plan.file(section.path).text)
            plan.splice(section.path, list(_splices(section, lines, self._offset(plan, section), registers)))
            if section.removes:
                plan.delete(section.path)
            elif section.destination:
                plan.move(section.path, section.destination)
        registers.pop("", None)  # only the named ones last for later calls
        plan.on_saved = lambda: self._registers.update(registers)
        return plan

    def heading(self, ctx: Context, draft: Draft) -> str:
        return self.header(ctx, draft.name, draft.file.text) if draft.file else super().heading(ctx, draft)

    def _offset(self, plan: Plan, section: Section) -> int:
        """Return how far the lines that a section touches have moved since it was tagged."""
        text = plan.file(section.path).text
        tagged = self._snapshots.get((str(real(plan.ctx.path(section.path))), section.tag))
        # A tag has only 16 bits, so compare the tagged text itself if it is still kept.
        if tagged is None and tag_of(text) == section.tag:
            return 0
        if tagged is not None and _bare_lines(tagged) == _bare_lines(text):
            return 0
        if tagged is not None and not section.removes:
            offset = _common_offset(lines_of(tagged), lines_of(text), section.operations)
            if offset is not None:
                moved = f", {abs(offset)} line(s) {'lower' if offset > 0 else 'higher'}" if offset else ""
                plan.notes.append(f"The tag of {section.path} was stale. Its lines were found intact{moved}.")
                return offset
        raise ToolError(self._stale(plan.ctx, section, text))

    def _stale(self, ctx: Context, section: Section, text: str) -> str:
        problem = f"No file was changed: {section.path} is not the version #{section.tag}."
        # Keeping this version under the same tag would let a second try through with the old numbers.
        if not may_quote(ctx, section.path) or tag_of(text) == section.tag:
            return f"{problem} Read it again."
        lines = lines_of(readable(text))
        near = (
            range(max(each.first - 2, 1), min(each.last + 2, len(lines)) + 1) for each in section.operations
        )
        numbers = sorted({number for span in near for number in span[:_SHOWN]})[:_SHOWN]
        rows = (f"{number}:{clipped(lines[number - 1])}" for number in numbers)
        return "\n".join([f"{problem} It is now:", self.header(ctx, section.path, text), *rows])


def _bare_lines(text: str) -> list[str]:
    return [line.rstrip(" \t") for line in lines_of(text)]


def _splices(section: Section, lines: list[str], offset: int, registers: Registers) -> Iterator[Splice]:
    for each in section.operations:
        first, last = each.first + offset, each.last + offset
        if each.side == "$" or (each.side == "<" and first == 1 and not lines):
            start = end = len(lines)
        elif first < 1 or last > len(lines):
            wrong = each.first if first < 1 else each.last
            raise ToolError(f"No file was changed: {section.path} has no line {wrong}; it has {len(lines)}.")
        else:
            start, end = {"<": (first - 1, first - 1), ">": (last, last), "": (first - 1, last)}[each.side]
        if each.verb == "CUT":
            registers[each.register] = lines[start:end]
            yield Splice(start, end, [])
        elif (rows := each.rows or registers.get(each.register)) is not None:
            yield Splice(start, end, rows)
        else:
            missing = f"no CUT has filled @{each.register}" if each.register else "no CUT comes first"
            raise ToolError(f"No file was changed: a PUT has no colon and rows, and {missing}.")


def _common_offset(old: list[str], new: list[str], operations: list[Operation]) -> int | None:
    """Return the one distance by which all touched lines have moved unchanged, if that is sure."""
    moved_by: list[int | None] = []
    for went, came in changes(old, new):
        moved_by += [came.start - went.start] * (went.start - len(moved_by)) + [None] * len(went)
    moved_by += [len(new) - len(old)] * (len(old) - len(moved_by))
    offsets, counts = set[int | None](), Counter(old) | Counter(new)
    for operation in (each for each in operations if each.side != "$"):
        start, end = operation.first - 1, operation.last
        if start < 0 or end > len(old):
            return None
        offsets.update(moved_by[start:end])
        came_along = [
            moved_by[index] == moved_by[start] for index in (start - 1, end) if 0 <= index < len(old)
        ]
        is_repeated = all(counts[line] > 1 for line in old[start:end])
        if not (all(came_along) if is_repeated else any(came_along)):
            return None
    if len(offsets) > 1:
        return None
    return offsets.pop() if offsets else 0
