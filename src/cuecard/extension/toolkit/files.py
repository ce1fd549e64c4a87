"""Finding and reading the file that a call names, with errors that the model can act on."""

import os
import re
from pathlib import Path

from cuecard.base.files import MIB, Unreadable, read_bytes, real
from cuecard.base.style import close_names
from cuecard.extension.context import Context
from cuecard.extension.results import FileChange, ToolError
from cuecard.extension.tools import Arguments
from cuecard.models.messages import ToolResult, text_of
from cuecard.workspace.text_files import TextFile, readable

FILE_LIMIT = 32 * MIB
_TAG = r"\[.+#[0-9A-F]{4}\]"  # the line above a file in hashline mode
_TABLES = ("", ".tsv", ".tab", ".csv", ".txt", ".dat", ".log", ".out", ".vcf", ".bed", ".conllu")


def change_of(ctx: Context, name: str, before: str | None, after: str) -> FileChange:
    """Make the change that the user sees."""
    path, old = ctx.path(name), before or ""
    shown, new = ctx.redact(readable(old)), ctx.redact(readable(after))
    if old and ctx.withheld(path, "search"):  # so the lines round a change are neither shown nor saved
        kept = set(shown.split("\n")) & set(new.split("\n")) - {""}
        shown, new = (
            "\n".join("…" if row in kept else row for row in text.split("\n")) for text in (shown, new)
        )
    return FileChange(str(real(path)), None if before is None else shown, new)


def require_unnumbered(ctx: Context, name: str, text: str) -> None:
    """Refuse a whole file's text that was copied from `read` together with its line numbers.

    A table may have the same look, so there the lines must also be ones that `read` has shown.
    """
    lines = [line for line in text.split("\n", 200)[:200] if line.strip()]
    numbered = {line for line in lines if re.match(r"\d+[\t:]", line)}
    is_tagged = bool(numbered and re.fullmatch(_TAG, lines[0]))
    if 2 * len(numbered) <= len(lines) and not is_tagged:
        return
    reads = (each for each in ctx.messages if isinstance(each, ToolResult) and _is_read(each))
    is_copied = any(not numbered.isdisjoint(text_of(each).split("\n")) for each in reads)
    is_code = Path(name).suffix.lower() not in _TABLES and text.startswith("1\t") and "\n2\t" in text
    if is_copied or is_code or is_tagged:
        raise ToolError(
            f"{name} was not written: its lines still start with the numbers that read puts before them. "
            "Send the text alone. If the numbers are meant, write the file with a command."
        )


def _is_read(result: ToolResult) -> bool:
    return any(not each.get("is_written") for each in result.details.get("seen", ()))


def named_path(ctx: Context, arguments: Arguments) -> list[Path]:
    """Check the argument `path`, and return it in the form that `Tool.paths` gives."""
    name = arguments.get("path", ".")
    if "\0" in name or not name:
        raise ToolError(f"{name!r} is not a path.")
    if re.match(r"(rule|skill)://", name):
        raise ToolError(f"{name} can only be given to `read`.")
    if not os.path.isdir(ctx.cwd):  # or a write would bring it back, without its instructions
        raise ToolError(f"The working directory {ctx.cwd} no longer exists.")
    path, target = ctx.path(name), real(ctx.path(name))
    # At a loop or an overlong path, `real` gives up, and approvals would judge some other file.
    if (os.path.exists(path) and not _is_same_file(path, target)) or real(target) != target:
        raise ToolError(f"{name} goes through a link that loops or cannot be followed.")
    return [path]


def search_title(arguments: Arguments) -> str:
    return f"{arguments['pattern']} {arguments.get('path') or ''}".rstrip()


def load(path: Path, name: str) -> bytes:
    try:
        return read_bytes(path, FILE_LIMIT)
    except Unreadable as error:
        raise ToolError(f"{name} {error}.{_similar(path)}") from None


def decode(data: bytes, name: str, advice: str = "") -> TextFile:
    try:
        return TextFile.decode(data)
    except Unreadable as error:
        raise ToolError(f"{name} {error}.{advice}") from None


def _is_same_file(path: Path, target: Path) -> bool:
    # Another process may replace the file between the two looks that one comparison takes.
    return path == target or (
        os.path.exists(target) and any(os.path.samefile(path, target) for _ in range(3))
    )


def _similar(path: Path) -> str:
    if os.path.lexists(path) or not os.path.isdir(path.parent):
        return ""
    close = close_names(path.name, os.listdir(path.parent)[:2000], most=3, cutoff=0.75)
    return f" Beside it: {', '.join(close)}." if close else ""
