"""Changes to several files that are planned first, shown to the guards as plain calls, and saved together."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.diffs import common_ends
from cuecard.base.files import real
from cuecard.base.redaction import HIDDEN_KEY
from cuecard.extension.context import Context
from cuecard.extension.decisions import SubCall
from cuecard.extension.results import FileChange, Output, ToolError
from cuecard.extension.toolkit.edits import changed_lines, may_quote, require_encodable
from cuecard.extension.toolkit.files import change_of, decode, load, named_path, require_unnumbered
from cuecard.extension.toolkit.saving import PartlySaved, Write, present_content, save_all, saved_output
from cuecard.extension.toolkit.seen import require_seen
from cuecard.extension.tools import Arguments, Tool, tool_from
from cuecard.workspace.text_files import TextFile, readable


class FileSection(Protocol):
    """The part of a tool's input that is about one file."""

    path: str
    destination: str


Section = TypeVar("Section", bound=FileSection)


class Splice(Struct, frozen=True):
    """Lines from `start` up to `end`, counted from 0, and those that take their place."""

    start: int
    end: int
    lines: Sequence[str]  # without line endings


class Draft(Struct):
    """One file, as it is on disk and as the plan would leave it."""

    name: str
    data: bytes | None  # on disk
    original: TextFile | None
    file: TextFile | None  # None once it is deleted, or before it is made
    is_whole: bool = False  # the model wrote all of it
    mode: int | None = None  # of the file that it was moved from

    @property
    def new_data(self) -> bytes | None:
        return self.file.encode(self.file.text) if self.file else None

    def diff(self, ctx: Context) -> FileChange:
        before = self.original.text if self.original else None
        return change_of(ctx, self.name, before, self.file.text if self.file else "")


def lines_of(text: str) -> list[str]:
    """Split as `read` numbers lines: at line feeds only, and without the endings."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


class Plan:
    def __init__(self, ctx: Context, edit: str = "edit") -> None:
        self.ctx, self._edit = ctx, edit  # how the model can change a part of a file
        self.parts: list[SubCall] = []  # each change, as the plain call that guards are shown
        self.notes: list[str] = []  # for the model
        self.on_saved: Callable[[], None] = lambda: None
        self._drafts: dict[str, Draft] = {}

    @property
    def changed(self) -> list[Draft]:
        """The files that differ. Deletions come last, so that a move never leaves neither file."""
        drafts = (draft for draft in self._drafts.values() if draft.new_data != draft.data)
        return sorted(drafts, key=lambda draft: draft.file is None)

    def file(self, name: str) -> TextFile:
        """Return a file as the plan has it so far. Raises ToolError if there is none."""
        if not (file := self._draft(name).file):
            load(self.ctx.path(name), name)  # raises, with the cause
            raise ToolError(f"{name} is deleted or moved earlier in this call.")
        return file

    def splice(self, name: str, splices: Sequence[Splice]) -> None:
        file, splices = self.file(name), sorted(splices, key=lambda each: (each.start, each.end))
        for first, second in pairwise(splices):
            if first.end > second.start:
                raise ToolError(f"Two changes to {name} overlap, at line {second.start + 1}.")
        lines = lines_of(file.text)
        if not (splices := [each for each in splices if list(each.lines) != lines[each.start : each.end]]):
            return
        require_encodable(file, name, "".join(line for each in splices for line in each.lines))
        edited = _spliced(file, splices)
        if lines:
            plain = file.plain
            for each in splices:
                arguments = _as_edit(name, plain, lines, each)
                self.parts.append(SubCall("edit", arguments, partial(self._preview, name, file, each)))
        else:
            self._note_write(name, file.text, edited)
        self._draft(name).file = replace(file, text=edited)

    def rewrite(self, name: str, text: str) -> None:
        """Give a file a new text. Guards see one edit, from the first line that changes to the last."""
        file = self.file(name)
        old, new = lines_of(file.text), lines_of(text)
        head, tail = common_ends(old, new)
        splice = Splice(head, len(old) - tail, new[head : len(new) - tail])
        preview = partial(change_of, self.ctx, name, file.text, text)
        self.parts.append(SubCall("edit", _as_edit(name, file.plain, old, splice), preview))
        self._draft(name).file = replace(file, text=text)

    def create(self, name: str, text: str, approved: bytes | None = None) -> Draft:
        """Make or replace a whole file. `approved` is content that the user has agreed to have replaced."""
        require_unnumbered(self.ctx, name, text)
        draft = self._replaceable(name, approved)
        old = draft.file or draft.original or TextFile()
        self._note_write(name, old.text if draft.file or draft.original else None, text)
        draft.file, draft.is_whole = replace(old, text=old.with_own_endings(text)), True
        return draft

    def delete(self, name: str) -> None:
        if os.path.islink(self.ctx.path(name)):
            raise ToolError(f"{name} is a link. Use a command to delete or move it.")
        self._note_write(name, self.file(name).text, "")
        self._draft(name).file = None

    def move(self, name: str, destination: str) -> None:
        source, file = self._draft(name), self.file(name)
        if self._draft(destination) is source:
            return
        if may_quote(self.ctx, destination) and not may_quote(self.ctx, name):
            raise ToolError(f"{name} is kept from you, and would not be as {destination}. Use a command.")
        draft = self._replaceable(destination)
        self._note_write(destination, draft.file.text if draft.file else None, file.text)
        self.delete(name)
        draft.file = file
        draft.mode = source.mode if source.data is None else self.ctx.path(name).stat().st_mode

    def save(self, report: Callable[[Sequence[FileChange]], Iterable[str]], **fields: Any) -> Output:
        """Save every file that differs, or none. `report` then gives the result's lines, from the diffs."""
        changed = self.changed
        writes = [Write(each.name, each.data, each.new_data, each.is_whole, each.mode) for each in changed]
        try:
            saved = save_all(self.ctx, writes)
        except PartlySaved as error:
            return error.output
        self.on_saved()
        notes = dict.fromkeys([*self.notes, *(each.note for each in saved if each.note)])
        diffs = tuple(draft.diff(self.ctx) for draft in changed)
        return saved_output("\n".join([*report(diffs), *notes]), saved, diffs=diffs, **fields)

    def _draft(self, name: str, advice: str = "") -> Draft:
        (path,) = named_path(self.ctx, {"path": name})
        if (key := str(real(path))) not in self._drafts:
            data = present_content(path, name)
            file = None if data is None else decode(data, name, advice)
            self._drafts[key] = Draft(name, data, file, file)
        return self._drafts[key]

    def _replaceable(self, name: str, approved: bytes | None = None) -> Draft:
        """Refuse a file with bytes that the model has not seen, and so could not write back."""
        if name.endswith("/") or os.path.isdir(self.ctx.path(name)):
            raise ToolError(f"{name} names a directory, not a file.")
        draft = self._draft(name, advice=" If it is to be replaced, delete it first.")
        if not (draft.data and (old := draft.original)):
            return draft
        if not old.is_unicode:
            raise ToolError(
                f"{name} is not UTF-8, so writing it would lose the bytes that you cannot see. "
                f"Use {self._edit}, or convert the file first."
            )
        if self.ctx.redact(old.text) != old.text:
            raise ToolError(
                f"{name} holds a key that you see as {HIDDEN_KEY}. "
                f"Use {self._edit}, and leave that part alone."
            )
        if draft.data != approved:
            require_seen(self.ctx, name, draft.data, self._edit)
        return draft

    def _note_write(self, name: str, before: str | None, after: str) -> None:
        preview = partial(change_of, self.ctx, name, before, after)
        self.parts.append(SubCall("write", {"path": name, "content": readable(after)}, preview))

    def _preview(self, name: str, file: TextFile, splice: Splice) -> FileChange:
        return change_of(self.ctx, name, file.text, _spliced(file, [splice]))


def _spliced(file: TextFile, splices: Sequence[Splice]) -> str:
    """Apply splices that are in order. Other lines keep their bytes, and a last newline is not added."""
    newline, is_open = file.newline, bool(file.text) and not file.text.endswith("\n")
    ended = file.text + newline if is_open else file.text
    rows = [f"{row}\n" for row in ended.split("\n")[:-1]]
    for each in reversed(splices):
        rows[each.start : each.end] = (line + newline for line in each.lines)
    text = "".join(rows)
    return text.removesuffix(newline if text.endswith(newline) else "\n") if is_open else text


def _as_edit(name: str, text: str, lines: list[str], splice: Splice) -> Arguments:
    """Express a splice as the arguments of `edit`, with enough lines around it to occur once."""
    around = 0 if splice.lines and splice.end > splice.start else 1
    while True:
        head = lines[max(splice.start - around, 0) : splice.start]
        tail = lines[splice.end : splice.end + around]
        old = readable("\n".join([*head, *lines[splice.start : splice.end], *tail]))
        if around >= len(lines) or (old and text.find(old, text.find(old) + 1) < 0):
            new = readable("\n".join([*head, *splice.lines, *tail]))
            return {"path": name, "old_text": old, "new_text": new}
        around = 2 * around or 1


class PlannedTool(ABC, Generic[Section]):
    """A tool whose one argument describes changes to files. Guards see each as an `edit` or a `write`."""

    name: str
    description: str
    separator = "\t"  # between a line's number and its text

    @abstractmethod
    def parse(self, input: str) -> list[Section]:
        """Raises ToolError for bad syntax, and reads no file."""

    @abstractmethod
    def plan(self, ctx: Context, sections: list[Section]) -> Plan:
        """Work out the changes, and change nothing."""

    def heading(self, ctx: Context, draft: Draft) -> str:
        """Return the line that reports a saved file."""
        if not draft.file:
            return f"Deleted {draft.name}."
        return f"Added {draft.name}." if draft.data is None else f"Updated {draft.name}."

    @cached_property
    def tool(self) -> Tool:
        tool = tool_from(self._run, parts=self._parts, title=self._title, kind="edit", reports_changes=True)
        return replace(tool, spec=replace(tool.spec, name=self.name, description=self.description))

    def _paths(self, input: str) -> list[str]:
        return [path for section in self.parse(input) for path in (section.path, section.destination) if path]

    def _title(self, arguments: Arguments) -> str:
        return ", ".join(dict.fromkeys(self._paths(arguments["input"])))

    def _parts(self, ctx: Context, arguments: Arguments) -> list[SubCall]:
        paths = self._paths(arguments["input"])
        try:
            return self._plan_a_change(ctx, arguments["input"]).parts
        except ToolError as error:
            # The error may quote a file, so the model gets it only after the guards have passed that file.
            nothing = {"old_text": "", "new_text": ""}
            return [SubCall("edit", {"path": path, **nothing}, partial(_fail, error)) for path in paths]

    async def _run(self, ctx: Context, input: str) -> Output:
        def report(diffs: Sequence[FileChange]) -> Iterator[str]:
            for draft, diff in zip(plan.changed, diffs, strict=True):
                yield self.heading(ctx, draft)
                if draft.file:
                    yield from changed_lines(ctx, diff, self.separator)

        plan, judged = self._plan_a_change(ctx, input), [(part.tool_name, part.args) for part in ctx.parts]
        if [(part.tool_name, part.args) for part in plan.parts] != judged:  # a file has changed since
            await ctx.authorize(plan.parts)
        return plan.save(report)

    def _plan_a_change(self, ctx: Context, input: str) -> Plan:
        plan = self.plan(ctx, self.parse(input))
        if not plan.changed:
            raise ToolError("This would change nothing: the files are like that already.")
        return plan


def _fail(error: ToolError) -> NoReturn:
    raise error
