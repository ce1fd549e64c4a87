"""Files that the user attaches to a message, by `@path` or through an editor."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import entries
from cuecard.base.git import list_files
from cuecard.base.style import count, one_line
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice, Question
from cuecard.extension.results import ToolError
from cuecard.extension.rig import CommandError
from cuecard.extension.toolkit.files import decode, load
from cuecard.extension.toolkit.pages import first_rows
from cuecard.instructions.documents import attachment
from cuecard.instructions.spans import joined
from cuecard.models.images import image_from
from cuecard.models.messages import Image

TEXT_LIMIT = 256 * 1024  # bytes in one file
FOLDER_LIMIT = 500  # names
_LINES = r"(?::|#)L?(\d{1,9})(?:-L?(\d{1,9}))?(?::\d+)?"  # a column may follow
_MENTION = r"""(?<![^\s(])@(?:(?:"([^"\n]+)"|'([^'\n]+)')([:#][L\d:-]+)?|((?:\\ |[^ \t\r\n])+))"""


async def check_attachment(ctx: Context, path: Path) -> None:
    """Raise CommandError if a guard bars a file, or if it asks about the file and gets no yes."""
    name = ctx.shorten(path)
    if reason := ctx.withheld(path, "attachment"):
        raise CommandError(f"nothing was sent: {name} cannot be attached: {ctx.shorten(reason)}")
    is_lifted = ctx.approval_mode == "yolo" or ctx.approval_setting("read") == "allow"
    if not is_lifted and (reason := ctx.withheld(path, "unasked-attachment")):
        text = f"Send {name} to the model, although {ctx.shorten(reason)}?"
        if await ctx.ask(Question(text, (Choice("yes", "Yes"), Choice("no", "No")))) != "yes":
            raise CommandError(f"nothing was sent, since {name} is not to be attached")
        ctx.show_secrets(path)


def attachment_text(path: str, text: str) -> str:
    return joined(attachment(path, text))


class Attached(Struct):
    typed: str
    text: str  # what was typed, then each text file
    images: list[Image] = []
    notes: list[str] = []  # a line for the user about each


async def attach(ctx: Context, typed: str) -> Attached:
    """Raises CommandError if a file cannot go whole."""
    attached = Attached(typed, typed)
    for name, lines in dict.fromkeys(_mentions(ctx, typed)):
        await check_attachment(ctx, path := ctx.path(name))
        add = _add_folder if os.path.isdir(path) else partial(_add_file, span=lines)
        try:
            await run_in_thread(partial(add, ctx, attached, name))  # an image may need scaling
        except ToolError as error:
            raise CommandError(f"nothing was sent: {error}") from None
        except ValueError as error:
            raise CommandError(f"nothing was sent: {name} {error}") from None
    return attached


def _mentions(ctx: Context, typed: str) -> Iterator[tuple[str, tuple[int, int] | None]]:
    """Yield each name, with its first and last line. One that is no file may name a rule, or a person."""
    for found in re.finditer(_MENTION, typed):
        name = (found[1] or found[2] or found[4].replace("\\ ", " ")) + (found[3] or "")
        for each in (name, name.rstrip(".,;:!?)")):
            # A folder needs a slash, or `@docs` could not be said in passing.
            if os.path.isfile(ctx.path(each)) or ("/" in each and os.path.isdir(ctx.path(each))):
                yield each, None
                break
            if (part := re.fullmatch(f"(.+?){_LINES}", each)) and os.path.isfile(ctx.path(part[1])):
                yield part[1], (int(part[2]), int(part[3] or part[2]))
                break


def _add_folder(ctx: Context, attached: Attached, folder: str) -> None:
    """Attach the names of a folder's files, less the ignored. Outside git, only its own entries."""
    path = ctx.path(folder)
    names = [name for name in list_files(path) if os.path.lexists(path / name)]
    if not names or len(names) > FOLDER_LIMIT:
        names = [f"{name}/" if each.is_dir() else name for name, each in entries(path).items()]
    names = sorted({one_line(name) for name in names if not ctx.withheld(path / name, "attachment")})
    listing = "\n".join(first_rows(names, FOLDER_LIMIT)) or "[It is empty.]"
    attached.text += "\n\n" + attachment_text(folder, listing)
    attached.notes.append(f"attached {folder} (a list of {count(len(names), 'name')})")


def _add_file(ctx: Context, attached: Attached, name: str, span: tuple[int, int] | None) -> None:
    data = load(path := ctx.path(name), name)
    if image := image_from(data):
        attached.images.append(image)
        attached.notes.append(f"attached {path.name} ({image.mime_type})")
        return
    file = decode(data, name)
    text, size = file.plain.removesuffix("\n"), len(data)
    if span:
        # A secret of several lines is known only while it is whole.
        (first, last), lines = span, ctx.redact(text).split("\n")
        if not 1 <= first <= min(last, len(lines)):
            raise ValueError(f"has {count(len(lines), 'line')}, so {first}-{last} names none")
        text = "\n".join(lines[first - 1 : last])
        name, size = f"{name}:{first}-{min(last, len(lines))}", len(text.encode())
    if size > TEXT_LIMIT:
        raise ValueError(
            f"has {size:,} bytes, over the limit of {TEXT_LIMIT:,}. "
            "Without the @, the model reads it in parts."
        )
    attached.text += "\n\n" + attachment_text(name, text)
    loss = "" if file.is_unicode else "; not UTF-8, so some bytes are lost"
    attached.notes.append(f"attached {name} ({count(len(text.splitlines()), 'line')}{loss})")
