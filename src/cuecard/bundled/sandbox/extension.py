"""Registers the sandbox. Until it is switched on or asked about, nothing more is imported or done."""

import os
from functools import cache
from typing import TYPE_CHECKING

from cuecard.extension.context import Context
from cuecard.extension.rig import Rig
from cuecard.extension.services import SandboxFolders

if TYPE_CHECKING:
    from cuecard.bundled.sandbox.mode import SandboxMode


def setup(rig: Rig) -> None:
    @cache
    def mode() -> "SandboxMode":
        from cuecard.bundled.sandbox.mode import SandboxMode
        from cuecard.bundled.sandbox.settings import SandboxSettings

        return SandboxMode(rig.settings("sandbox", SandboxSettings))

    def is_used(ctx: Context) -> bool:
        """What was started in the sandbox is still watched after the user has left that mode."""
        return bool(mode.cache_info().currsize) or ctx.approval_mode == "sandbox"

    async def command(ctx: Context, args: str) -> str:
        """Run commands unasked but confined: /sandbox [on|off]"""
        return await mode().command(ctx, args)

    if any("sandbox" in file.values for file in rig.run_info.settings_files):
        from cuecard.bundled.sandbox.settings import SandboxSettings

        rig.settings("sandbox", SandboxSettings)  # so that a mistake in the setting is reported at the start
    if rig.run_info.host.interactive:
        from cuecard.bundled.sandbox.settings import choice_files

        rig.approval_option(lambda ctx, call, why: mode().offer(ctx, call, why) if call.command else None)
        if any(map(os.path.exists, choice_files(rig.run_info.dirs))):
            rig.default_approval_mode("sandbox")
    rig.wrap_commands(lambda ctx, launch: mode().wrap(ctx, launch) if is_used(ctx) else launch)
    rig.adapt(lambda ctx, tools: mode().adapt(ctx, tools) if is_used(ctx) else None)
    rig.policy(lambda ctx, call: mode().judge(ctx, call) if is_used(ctx) else None)
    rig.on("session_start", lambda ctx, event: is_used(ctx) and mode().prepare(ctx))
    rig.on("after_tool_call", lambda ctx, event: is_used(ctx) and mode().after_call(ctx, event), writes=False)
    rig.on("agent_start", lambda ctx, event: is_used(ctx) and mode().settle(ctx))
    rig.on("before_stop", lambda ctx, event: is_used(ctx) and mode().settle(ctx), writes=False)
    rig.on("session_end", lambda ctx, event: mode().end(ctx) if is_used(ctx) else None)
    rig.diagnose(lambda ctx: mode().diagnose(ctx))
    rig.explain(lambda ctx, request: mode().explain(ctx, request) if is_used(ctx) else ())
    rig.provide(SandboxFolders, mode)
    rig.command("sandbox", command, reserved=True)
