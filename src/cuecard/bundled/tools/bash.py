"""The `bash` tool."""

import os
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from cuecard.base.capture import Limits
from cuecard.base.processes import bash_launch, unattended
from cuecard.extension.context import Context
from cuecard.extension.results import Output
from cuecard.extension.rig import Rig

DEFAULT_SECONDS, MAX_SECONDS = 120, 3600
_MAX_CHARS = 30_000


def setup(rig: Rig) -> None:
    command = itemgetter("command")
    rig.tool(
        bash, "exec", kind="execute", title=command, command=command, standard=True, max_chars=_MAX_CHARS
    )


async def bash(ctx: Context, command: str, timeout: Annotated[float, Meta(gt=0)] = DEFAULT_SECONDS) -> Output:
    limits, env = Limits(min(timeout, MAX_SECONDS)), unattended(ctx.env)
    argv, input = bash_launch(command)
    # A terminal would draw all the lines of such a file over one another.
    as_displayed = not any(_ends_lines_with_cr(path) for part in ctx.parts for path in part.effects.reads)
    done = await ctx.run(
        argv, limits, origin="model", env=env, input=input, progress=ctx.progress, as_displayed=as_displayed
    )
    lines = [done.text.removesuffix("\n")] if done.text.removesuffix("\n") else []
    if not done.failed and _only_changes_the_shell(ctx):
        lines.append("[Each call has a new shell, so this does not last. Join it to a command with `&&`.]")
    if done.strays and (done.status or 0) >= 0:  # after a signal, they may be the command's own
        advice = " To keep one running, set `background`." if "job" in ctx.tool_names else ""
        lines.append(f"[Its background jobs were stopped.{advice}]")
    if timeout > MAX_SECONDS:
        lines.append(f"[`timeout` is in seconds, and was capped at {MAX_SECONDS}.]")
    if done.stopped == "timeout" and timeout <= MAX_SECONDS:
        footer = f"[{done.ending} Give a longer timeout if it needs one.]"
    elif done.ending:
        footer = f"[{done.ending}]"
    else:
        footer = "" if lines else "[No output.]"
    return Output.of_lines(
        lines,
        footer,
        is_error=done.failed,
        ending=done.ending,
        lines=done.lines,
        omitted=done.omitted,
        saved=done.saved,
    )


def _ends_lines_with_cr(path: Path) -> bool:
    start = b""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(8192)
    return b"\r" in start[1:] and b"\n" not in start


def _only_changes_the_shell(ctx: Context) -> bool:
    from cuecard.workspace.shell.state import only_changes_the_shell

    return any(part.effects.script and only_changes_the_shell(part.effects.script) for part in ctx.parts)


bash.__doc__ = (
    f"Run a command on {os.uname().sysname}, in a new shell with no terminal or input. "
    "`timeout` is in seconds."
)
