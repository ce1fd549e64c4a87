"""The `memory` section, `/remember` and `/memory`, and the tools `remember` and `recall`."""

import fcntl
import os
import re
import unicodedata
from functools import partial
from operator import itemgetter
from pathlib import Path

from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import Unreadable, printable, read_bytes, read_text
from cuecard.base.paths import ProjectPaths
from cuecard.base.writing import make_private_directory, private
from cuecard.extension.context import Context
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import CommandError, Rig
from cuecard.extension.run_info import RunInfo
from cuecard.extension.services import Editor
from cuecard.instructions.documents import attribute, without_final_newlines, wrapper
from cuecard.instructions.options import switched_off
from cuecard.instructions.sources import FAILED, SWITCHED_OFF, Source, estimate_tokens
from cuecard.instructions.spans import Span, Spans
from cuecard.sessions.store import folder_name
from cuecard.workspace.text_files import TextFile

NOTE_LIMIT = 1000  # characters in one note of the model's
SIZE_LIMIT = 25_000  # bytes, past which the model can add no more; all of a longer file is still sent
_PREAMBLE = (
    "Notes from earlier sessions, some of them written by a model. They may be out of date, and "
    "wherever they disagree with the user's instructions, the instructions win."
)


def setup(rig: Rig) -> None:
    if not (own_dir := rig.run_info.dirs.own_dir):
        return
    path = _folder(own_dir / "memory", rig.run_info.dirs) / "MEMORY.md"
    was_there = False

    def section(ctx: Context) -> Spans | None:
        nonlocal was_there
        if not (was_there := was_there or os.path.lexists(path)):
            return None
        spans, source = _load(path, rig.run_info)
        rig.source(source)
        return spans

    async def remember(ctx: Context, text: str) -> Output:
        """Save one lasting fact about this project for later sessions."""
        note = _add(path, ctx.redact(text), by_model=True)
        if note:
            ctx.notify(f"remembered in {ctx.shorten(path)}: {note}")
        return Output.of("Saved." if note else "That is saved already.")

    async def recall(ctx: Context, words: str) -> Output:
        """Search this project's earlier sessions."""
        from cuecard.bundled.memory.recall import search

        return await run_in_thread(partial(search, ctx.dirs, ctx.session.path, words, ctx.redact))

    def remember_command(ctx: Context, args: str) -> str:
        """Save a note for this project's later sessions: /remember TEXT"""
        if not args.strip():
            raise CommandError("say what to remember: /remember TEXT")
        note = _add(path, ctx.redact(args), by_model=False)
        return f"Remembered in {ctx.shorten(path)}: {note}" if note else "That is remembered already."

    async def memory_command(ctx: Context, args: str) -> str:
        """Open this project's notes"""
        return await _show(ctx, path)

    rig.prompt("memory", section)
    rig.command("remember", remember_command)
    rig.command("memory", memory_command)
    if rig.run_info.host.interactive:
        title = itemgetter("text")
        rig.tool(remember, title=title, reports_changes=True, is_offered=lambda ctx: not ctx.depth)
        rig.tool(recall, "read", kind="search", title=itemgetter("words"))


def _folder(memories: Path, dirs: ProjectPaths) -> Path:
    """Return a project's folder. A repository's worktrees share one, unless one has notes of its own."""
    own = memories / folder_name(dirs.root)
    return own if os.path.isdir(own) else memories / folder_name(dirs.checkouts[0])


def _load(path: Path, run_info: RunInfo) -> tuple[Spans | None, Source]:
    """Return the section and the file's status. Its text is never searched for imports or directives."""
    name = printable(path)
    source = partial(Source, name, "native", "memory")
    if switch := switched_off(run_info.options, run_info.dirs, path, "native", ()):
        return None, source("skipped", f"switched off by {switch.key}", code=SWITCHED_OFF)
    try:
        file = read_text(path)
    except Unreadable as error:
        warnings = (f"{name} {error}; it is skipped",) if os.path.lexists(path) else ()
        return None, source("skipped", str(error), notices=warnings, code=FAILED)
    if not file.text.strip():
        return None, source("skipped", "is empty")
    problems = [file.problem] if file.problem else []
    if len(file.text.encode()) > SIZE_LIMIT:
        problems.append(
            f"is over {SIZE_LIMIT:,} bytes, and all of it goes into every request; /memory opens it"
        )
    notices = tuple(f"{name} {problem}" for problem in problems)
    spans = (
        wrapper(f'{_PREAMBLE}\n\n<memory path="{attribute(name)}">\n'),
        *without_final_newlines(
            (Span(re.sub(r"(?i)<(?=\s*/\s*memory\b)", r"<\\", file.text), "memory", name, 1),)
        ),
        wrapper("\n</memory>"),
    )
    return spans, source("loaded", "this project's memory", estimate_tokens(file.text), notices=notices)


def _add(path: Path, text: str, *, by_model: bool) -> str | None:
    """Append a note as one list item, and return it as it was written. Return None if it is there already."""
    note = _as_plain_note(text) if by_model else text.strip().replace("\n", "\n  ")
    try:
        make_private_directory(path.parent)
        if os.path.exists(path):
            read_bytes(path)  # refuses a FIFO or a device, on which opening could hang
        with open(path, "ab", opener=private) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            old = TextFile.decode(read_bytes(path))
            if f"\n- {note}\n" in f"\n{old.plain}\n":
                return None
            if by_model and len(f"{old.plain}- {note}\n".encode()) > SIZE_LIMIT:
                raise ToolError(
                    f"Not saved: {path} is full, at {SIZE_LIMIT:,} bytes. The user can prune it with /memory."
                )
            item = f"- {note}\n" if old.text[-1:] in ("", "\n") else f"\n- {note}\n"
            file.write(old.encode(old.with_own_endings(item)).removeprefix(old.bom))
    except Unreadable as error:
        raise ToolError(f"Not saved: {path} {error}.") from None
    except OSError as error:
        raise ToolError(f"Not saved: {path} cannot be written: {error.strerror}.") from None
    return note


async def _show(ctx: Context, path: Path) -> str:
    """Open the file where the host has an editor, and print it elsewhere."""
    name = ctx.shorten(path)
    if (editor := ctx.service(Editor)) and not ctx.session.busy:
        make_private_directory(path.parent)
        if not os.path.lexists(path):
            path.touch(0o600)
        await editor(path)
        return f"{name} is read again at the next turn."
    if not os.path.lexists(path):
        return f"There are no notes yet. /remember TEXT adds one to {name}."
    try:
        return f"{name}\n\n{read_text(path).text}".rstrip()
    except Unreadable as error:
        raise ToolError(f"{name} {error}") from None


def _as_plain_note(text: str) -> str:
    """Make a model's text one visible line with no directive or import, in case the file is imported."""
    visible = "".join(c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    note = " ".join(visible.split()).removeprefix("- ")
    if not note:
        raise ToolError("Not saved: the note is empty.")
    if len(note) > NOTE_LIMIT:
        raise ToolError(f"Not saved: a note may have {NOTE_LIMIT:,} characters, and this has {len(note):,}.")
    if "<!--" in note:
        raise ToolError("Not saved: a note cannot hold a directive, or any other HTML comment.")
    return re.sub(r"(?<![A-Za-z0-9\\])@(?=\S)", r"\\@", note)
