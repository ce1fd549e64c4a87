"""The `glob` tool."""

import os
import re
from itertools import islice
from pathlib import Path

from cuecard.base.callbacks import run_in_thread
from cuecard.base.capture import FLOOD_LIMIT, Limits
from cuecard.base.files import walk_files
from cuecard.base.git import GIT, LIST_FILES, listed_names
from cuecard.base.style import count
from cuecard.extension.context import Context
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import Rig
from cuecard.extension.toolkit.files import named_path, search_title
from cuecard.extension.tools import Arguments

MAX_FILES = 500
_MAX_SEARCHED = 500_000


def setup(rig: Rig) -> None:
    rig.tool(glob, "read", paths=_paths, kind="search", title=search_title, standard=True)


async def glob(ctx: Context, pattern: str, path: str = ".") -> Output:
    """List the files that match, such as `**/*.py`, less git-ignored ones."""
    from wcmatch import glob as globs

    base, rest = _split(pattern, path)
    if not os.path.isdir(directory := ctx.path(base)):
        raise ToolError(f"{base} is not a directory.")
    names = await _tracked(ctx, directory) or await run_in_thread(lambda: _walk(directory, rest))
    matching = globs.globfilter(names, rest, flags=globs.GLOBSTAR | globs.BRACE | globs.DOTGLOB)
    found = sorted(name for name in set(matching) if os.path.lexists(directory / name))
    lines = [os.path.normpath(os.path.join(base, name)) for name in found[:MAX_FILES]]
    footer = ""
    if len(found) > MAX_FILES:
        footer = f"[{MAX_FILES} of {len(found):,} files. Narrow the pattern to see the rest.]"
    return Output.of_lines(lines or ["No files match."], footer, summary=count(len(found), "file"))


def _split(pattern: str, path: str) -> tuple[str, str]:
    """Move the pattern's fixed folders into the path, so that approvals see where it looks."""
    fixed = re.split(r"[*?\[{]", pattern)[0]
    folders = fixed[: fixed.rfind("/") + 1]
    base = folders if path == "." and folders else os.path.join(path, folders)
    return base, pattern[len(folders) :]


def _paths(ctx: Context, arguments: Arguments) -> list[Path]:
    return named_path(ctx, {"path": _split(arguments["pattern"], arguments.get("path", "."))[0]})


async def _tracked(ctx: Context, directory: Path) -> list[str]:
    """List what git knows: nothing outside a repository, or in an ignored directory."""
    try:
        argv, limits = (*GIT, *LIST_FILES), Limits(60, memory=FLOOD_LIMIT)  # `ctx.run` can be interrupted
        done = await ctx.run(argv, limits, origin="cuecard", cwd=directory, merge_stderr=False)
    except ToolError:
        return []
    names = listed_names(done.output)
    if done.status or done.stopped:
        return []
    # A submodule or a nested repository is listed as one name.
    for inner in [name for name in names if name != "./" and os.path.lexists(f"{directory}/{name}/.git")]:
        names.remove(inner)
        if not os.path.islink(directory / inner):
            names += (os.path.join(inner, name) for name in await _tracked(ctx, directory / inner))
    return names


def _walk(directory: Path, pattern: str) -> list[str]:
    def enters(folder: str) -> bool:
        may_match = "**" in pattern or folder.count("/") < pattern.count("/")
        return may_match and os.path.basename(folder) != ".git"

    if len(names := list(islice(walk_files(directory, enters), _MAX_SEARCHED + 1))) > _MAX_SEARCHED:
        raise ToolError(f"There are over {_MAX_SEARCHED:,} files to search. Narrow the path.")
    return names
