"""The `bash` tool. Hosts run the user's own `!command` through it too."""

import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from cuecard.models.messages import Text, UserMessage
from cuecard.runtime.context import Context
from cuecard.runtime.rig import Rig
from cuecard.runtime.tools import Arguments, Output, ToolError, tool_from

DEFAULT_SECONDS = 120
_KEPT = 30_000  # bytes of long output, three quarters of them from the end, where a failure is told


class Ran(Struct, frozen=True):
    output: str
    text: str  # the output, with notes on how it ended
    status: int | None
    failed: bool
    size: int
    truncated: bool


def setup(rig: Rig) -> None:
    async def bash(
        ctx: Context, command: str, timeout: Annotated[float, Meta(gt=0)] = DEFAULT_SECONDS
    ) -> Output:
        ran = await run_command(ctx, command, timeout)
        return Output.of(ran.text or "[No output.]", is_error=ran.failed)

    bash.__doc__ = (
        f"Run a bash command on {os.uname().sysname}, in a new shell in the working directory, with no "
        "terminal or input. `timeout` is in seconds. Background jobs end with the command."
    )
    rig._add_tool(tool_from(bash, access="exec", paths=_paths))


async def run_command(ctx: Context, command: str, timeout: float = DEFAULT_SECONDS) -> Ran:
    from cuecard.bundled.tools.processes import FLOOD_LIMIT, run

    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character.")
    done = await run(ctx, ["bash", "-c", command], ctx.cwd, timeout, progress=ctx.progress)
    kept = min(_KEPT, ctx.room)
    truncated = done.size > kept
    with done.output.open("rb") as file:
        if truncated:
            # Cut at line ends, which also keeps a key from being halved and so staying unhidden.
            head = file.read(kept // 4)
            head = head[: head.rfind(b"\n") + 1] or head
            file.seek(kept // 4 - kept, os.SEEK_END)
            tail = file.read()
            tail = tail[tail.find(b"\n", 0, -1) + 1 :]
            left_out = done.size - len(head) - len(tail)
            note = f"\n[{left_out:,} bytes are left out here. To see them, read or grep {done.output}]\n"
            data = head + note.encode() + tail
        else:
            data = file.read()
            done.output.unlink()
    output = ctx.runtime.hide_keys(data.decode(errors="replace"))
    lines = [output.removesuffix("\n")]
    if done.stopped == "timeout":
        lines.append(
            f"[Timed out after {timeout:g} s, and was stopped. Give a longer timeout if it needs one.]"
        )
    elif done.stopped == "flood":
        lines.append(f"[Stopped: its output passed the limit of {FLOOD_LIMIT >> 20} MiB.]")
    elif done.status:
        lines.append(
            f"[Exit status {done.status}.]" if done.status > 0 else f"[Ended by signal {-done.status}.]"
        )
    if done.strays:
        lines.append("[Its background jobs were stopped.]")
    text, failed = "\n".join(filter(None, lines)), bool(done.stopped or done.status)
    return Ran(output, text, done.status, failed, done.size, truncated)


def _paths(ctx: Context, arguments: Arguments) -> list[Path]:
    from cuecard.bundled.tools.shell_paths import paths_in

    named = paths_in(arguments["command"], ctx.cwd, ctx.runtime.loadout.env)
    if named.incomplete:
        ctx.runtime.events.warn_once(
            "a command works out some of its paths as it runs, so rules for those cannot arrive before it",
            "instructions",
        )
    return named.paths


async def run_for_user(ctx: Context, command: str, timeout: float = 24 * 3600) -> Ran:
    """The user's own command: it needs no approval, and the model is told of it with the next request."""
    ran = await run_command(ctx, command, timeout)
    command, status = ctx.runtime.hide_keys(command), None if (ran.status or 0) < 0 else ran.status
    text = f"I ran this command:\n{command}\n\nIts output:\n{ran.text or '[No output.]'}"
    details = {"command": command, "output": ran.output, "exitCode": status, "truncated": ran.truncated}
    ctx.runtime.add_aside(UserMessage((Text(text),), "shell", details))
    return ran
