"""`bash(background=true)`, the `job` tool and `/jobs`."""

from functools import cache
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta
from msgspec.structs import replace

from cuecard.extension.context import Context
from cuecard.extension.events import SessionStart
from cuecard.extension.results import Output
from cuecard.extension.rig import Rig
from cuecard.extension.tools import Arguments, Tool, with_flag

if TYPE_CHECKING:
    from cuecard.bundled.jobs.jobs import Jobs


def setup(rig: Rig) -> None:
    sessions: list[Context] = []  # the user's own conversation, through which a subagent's job is shown too

    @cache
    def jobs() -> "Jobs":
        from cuecard.bundled.jobs.jobs import Jobs

        return Jobs(rig, lambda: sessions[-1])

    async def job(
        ctx: Context, id: int = 0, wait: Annotated[float, Meta(ge=0)] = 0, until: str = "", stop: bool = False
    ) -> Output:
        """Get a job's new output, or list jobs. Waits up to `wait` seconds for its end or text `until`."""
        return await jobs().attend(ctx, id, wait, until, stop)

    async def command(ctx: Context, args: str) -> str:
        """List the background jobs: /jobs, /jobs ID for its output, /jobs stop ID|all"""
        return await jobs().command(args.split())

    def adapt(ctx: Context, tools: dict[str, Tool]) -> None:
        if "job" not in tools or not rig.owns_tool("job"):
            return
        if not (bash := tools.get("bash")) or not bash.is_confinable:
            del tools["job"]
            return
        flagged = with_flag(bash, "background", "`background` starts a job, such as a server.")

        async def run(ctx: Context, arguments: Arguments) -> Output:
            if arguments.get("background"):
                return await jobs().start(ctx, arguments["command"])
            return await flagged.run(ctx, arguments)

        tools["bash"] = replace(flagged, run=run)

    def on_start(ctx: Context, event: SessionStart) -> None:
        sessions[:] = [ctx]

    rig.tool(job, "read", title=_title, reports_changes=True, standard=True, gives_way=True)
    rig.adapt(adapt)
    rig.normalize(_ampersand_as_job)
    rig.command("jobs", command)
    rig.on("session_start", on_start)


def _title(arguments: Arguments) -> str:
    return f"{'stop ' if arguments.get('stop') else ''}{arguments.get('id') or 'list'}"


def _ampersand_as_job(name: str, arguments: Arguments, tools: dict[str, Tool]) -> tuple[str, Arguments]:
    """Take `server &` as a job. Left to the shell, it would be killed as soon as it had started."""
    command = arguments.get("command")
    if name != "bash" or not isinstance(command, str) or not command.rstrip().endswith(("&", "disown")):
        return name, arguments
    if "job" not in tools or not tools["job"].standard:
        return name, arguments
    from cuecard.workspace.shell.script import background_command

    if (detached := background_command(command)) is None:
        return name, arguments
    return name, arguments | {"command": detached, "background": True}
