"""Searching files, with ripgrep where it is installed and `git grep` elsewhere, and listing the matches."""

import os
import re
import shutil
from collections.abc import Callable
from functools import cache

from msgspec import Struct

from cuecard.base.capture import Finished, Limits
from cuecard.base.files import MIB
from cuecard.base.git import GIT
from cuecard.extension.context import Context
from cuecard.extension.results import Output, ToolError
from cuecard.extension.toolkit.files import decode, load
from cuecard.extension.tools import LineLabels

SECONDS = 60
MAX_CONTEXT = 50
MAX_MATCHES, MAX_FILES = 200, 500
_LINE_LIMIT = 400
_NOTES = 1500  # characters of a result that are kept free for its last row and the note after it
# Both end a file's name with NUL. Git gives a column only for a line that matches.
_RIPGREP_ROW = re.compile(rb"^([^\0\n]+)\0(\d+)(?:(:)|-)(.*)\n", re.MULTILINE)
_GIT_ROW = re.compile(rb"^([^\0\n]+)\0(\d+)\0(\d+\0)?(.*)\n", re.MULTILINE)


class Query(Struct, frozen=True):
    pattern: str
    path: str
    glob: str
    ignore_case: bool
    context: int
    files_only: bool


class Row(Struct, frozen=True):
    name: str  # from the working directory
    number: int = 0
    is_match: bool = True  # False for a line of context
    text: str = ""


async def search(ctx: Context, query: Query, labels: LineLabels) -> Output:
    rows, is_partial, is_plain = await _find(ctx, query)
    if not rows:
        return Output.of("No matches.", summary="no matches")
    (lines, shown), count = _listing(ctx, query, rows, labels), sum(row.is_match for row in rows)
    one, many = ("file", "files") if query.files_only else ("match", "matches")
    total, notes = f"{'over ' if is_partial else ''}{count:,} {many if count > 1 else one}", []
    if is_plain:
        notes.append("[The pattern is not a regular expression, so it was taken as text.]")
    if shown < count or is_partial:
        notes.append(f"[{shown} of {total}. Narrow the pattern, path or glob to see the rest.]")
    return Output.of_lines(lines, " ".join(notes), summary=total)


async def _find(ctx: Context, query: Query) -> tuple[list[Row], bool, bool]:
    """Return the rows, whether there were too many to finish, and whether the pattern was taken as text."""
    target = ctx.path(query.path)
    if os.path.isdir(target):
        directory, prefix, only = target, query.path, ""
    elif os.path.isfile(target):
        directory, prefix, only = target.parent, os.path.dirname(query.path), target.name
    else:
        raise ToolError(f"{query.path} is not a file or a directory.")
    has_ripgrep = shutil.which("rg", path=ctx.env.get("PATH"))

    async def run(*flags: str) -> Finished:
        options = [*flags, *_options(query)]
        argv = (_ripgrep if has_ripgrep else _git_grep)(query.glob, options, only)
        limits = Limits(SECONDS, 4 * MIB, 8 * MIB)
        done = await ctx.run(argv, limits, origin="cuecard", cwd=directory, merge_stderr=False)
        if done.stopped == "timeout":
            raise ToolError(f"The search took over {SECONDS} s. Narrow the path or the pattern.")
        return done

    done, failure = await run(), ""
    # For a line break or a look-around, ripgrep advises a flag, which the model has no way to pass.
    if has_ripgrep and re.search(rb"--(pcre2|multiline) flag", done.errors):
        spans_lines = re.search(r"\\n|\n", query.pattern)
        done = await run("--engine=auto", "--multiline" if spans_lines else "--no-multiline")
    if done.status not in (0, 1) and not done.stopped and not done.output:
        failure = ctx.redact(done.errors.decode(errors="replace")).strip()[:2000]
        done = await run("--fixed-strings")  # as for `total(`

    @cache
    def name_of(written: bytes) -> str | None:
        """Spell a file's name, unless a guard withholds it. A file that the call named has passed them."""
        name = os.fsdecode(written).removeprefix("./")
        reason = not only and ctx.withheld(directory / name, "search")
        name = name if prefix in ("", ".") else os.path.join(prefix, name)
        if reason:  # the model is not told, since a match would reveal what the file holds
            ctx.warn_once(f"grep leaves out {name}: {reason}")
        return None if reason else name

    if query.files_only:
        rows = [Row(name) for name in map(name_of, done.output.split(b"\0")[:-1]) if name]
    else:
        rows = [
            Row(name, int(found[2]), bool(found[3]), found[4].decode(errors="replace"))
            for found in (_RIPGREP_ROW if has_ripgrep else _GIT_ROW).finditer(done.output)
            if (name := name_of(found[1]))
        ]
    if not rows and failure:
        raise ToolError(f"The search failed: {failure}")
    if not rows and done.stopped:
        raise ToolError("The search found too much to show. Narrow the pattern, path or glob.")
    if not rows and only and done.output:
        raise ToolError(f"{query.path} matches, but is a binary file.")
    return rows, bool(done.stopped), bool(failure)


def _options(query: Query) -> list[str]:
    options = ["--null", "--color=never", "-e", query.pattern]
    if query.ignore_case:
        options.append("--ignore-case")
    if query.files_only:
        return [*options, "--files-with-matches"]
    return [*options, "--line-number", f"--context={min(query.context, MAX_CONTEXT)}"]


def _ripgrep(glob: str, options: list[str], only: str) -> list[str]:
    # A glob that matches folders too would make it enter the ignored ones.
    globs = [f"--glob={each}" for each in (glob, "!.git") if each.strip("*/")]
    program = ["rg", "--no-config", "--hidden", "--with-filename", "--sort=path"]
    return [*program, *globs, *options, "--", f"./{only}"]


def _git_grep(glob: str, options: list[str], only: str) -> list[str]:
    program = [*GIT, "-c", "grep.fullName=false", "grep", "--no-index", "--column", "-I", "-P"]
    if only:
        return [*program, *options, "--", f":(literal){only}"]
    return [*program, "--exclude-standard", *options, "--", *_pathspecs(glob)]


def _pathspecs(glob: str) -> list[str]:
    import bracex

    magic, glob = (":(glob,exclude)", glob[1:]) if glob.startswith("!") else (":(glob)", glob)
    return [f"{magic}{'' if '/' in each else '**/'}{each}" for each in bracex.expand(glob) if each]


def _listing(ctx: Context, query: Query, rows: list[Row], labels: LineLabels) -> tuple[list[str], int]:
    """List as many rows as fit, as grep does, and count their matches. A heading replaces the file's name."""
    lines, matches, room = list[str](), 0, ctx.result_limit - _NOTES
    previous, most = Row(""), MAX_FILES if query.files_only else MAX_MATCHES
    for row in rows:
        if room < 0 or (row.is_match and matches == most):
            break
        if query.files_only:
            lines.append(row.name)
        else:
            if labels.heading and row.name != previous.name:
                lines.append(_heading(ctx, row.name, labels.heading))
                room -= len(lines[-1])
            elif query.context and lines and (row.name, row.number - 1) != (previous.name, previous.number):
                lines.append("--")
            mark, text = ":" if row.is_match else "-", ctx.redact(row.text).removesuffix("\r")
            text = text if len(text) <= _LINE_LIMIT else f"{text[:_LINE_LIMIT]} [line cut]"
            lines.append(f"{'' if labels.heading else row.name + mark}{row.number}{mark}{text}")
        previous, matches, room = row, matches + row.is_match, room - len(lines[-1]) - 4
    return lines, matches


def _heading(ctx: Context, name: str, heading: Callable[[Context, str, str], str]) -> str:
    try:
        return heading(ctx, name, decode(load(ctx.path(name), name), name).text)
    except ToolError:  # it cannot be edited either
        return f"[{name}]"
