"""Plan mode. It is told in a message and enforced by a guard, so the prompt cache holds."""

from cuecard.runtime.context import Context
from cuecard.runtime.events import BeforeToolCall
from cuecard.runtime.rig import Blocked, Busy, CommandError, Rig, Submit
from cuecard.runtime.runtime import Runtime

_ON = (
    "<plan-mode>\nPlan mode is on. Read and search as you need, but change nothing: other calls are refused. "
    "End with a plan for the user to accept: the steps, the files that they touch, and any open questions.\n"
    "</plan-mode>"
)
_OFF = "<plan-mode>\nPlan mode is off. You may make changes again.\n</plan-mode>"


def setup(rig: Rig) -> None:
    rig._add_note("plan", _note)
    rig.on("before_tool_call", _guard)
    rig.command("plan", _command)


def is_planning(runtime: Runtime) -> bool:
    return bool(runtime.record.state.get("plan"))


def set_planning(runtime: Runtime, on: bool) -> None:
    if on != is_planning(runtime):
        runtime.record.keep("plan", on)


def _note(ctx: Context) -> str | None:
    if is_planning(ctx.runtime):
        return _ON
    return _OFF if "plan" in ctx.runtime.history.delivered else None


def _guard(ctx: Context, event: BeforeToolCall) -> None:
    if event.access != "read" and is_planning(ctx.runtime):
        raise Blocked("plan mode is on, so nothing is changed or run until the user types /plan accept.")


def _command(ctx: Context, args: str) -> str | Submit:
    """Plan before changing anything: /plan [TASK], /plan accept, /plan off"""
    runtime = ctx.runtime
    if runtime.busy:
        raise Busy
    if args == "accept" and not is_planning(runtime):
        raise CommandError("plan mode is off, so there is no plan to accept")
    if args == "accept":  # a missing model or key must not leave the mode off and the plan unsent
        runtime.loadout.models().with_key(runtime.model)
    set_planning(runtime, args not in ("accept", "off"))
    if args == "off":
        return "Plan mode is off."
    if args in ("", "on"):
        return "Plan mode is on: nothing is changed until /plan accept. /plan off leaves it."
    return Submit("I accept the plan. Carry it out." if args == "accept" else args)
