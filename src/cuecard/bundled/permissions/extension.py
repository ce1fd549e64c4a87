"""Registers the permissions. Unless a file or flag holds some, nothing more is loaded at the start."""

import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.base.callbacks import run_in_thread
from cuecard.extension.context import Context, FileUse
from cuecard.extension.decisions import ApprovalOption, Decision
from cuecard.extension.events import ApprovalNeeded, CheckedCall
from cuecard.extension.file_commands import guarded_documents
from cuecard.extension.inspection import CheckRequest, Problem, WhyRequest
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo
from cuecard.extension.services import PermissionRules
from cuecard.instructions.sources import TrustRequest
from cuecard.workspace.agent_settings import GuardPath
from cuecard.workspace.effects import Effects

if TYPE_CHECKING:
    from cuecard.bundled.permissions.policy import Permissions


def setup(rig: Rig) -> None:
    feature = _Feature(rig)
    if _has_rules(rig.run_info):
        from cuecard.bundled.permissions.loading import load

        load(rig, permissions := feature.load())
        if permissions.rules.rules:
            rig.adapt(permissions.remove_denied_tools)
            rig.on("agent_start", feature.warn_of_idle_rules)
    rig.provide(PermissionRules, feature.load)
    rig.policy(feature.policy)
    rig.withhold(feature.withheld)
    rig.find_trust(_trust_requests)
    rig.command("permissions", feature.command, reserved=True)
    rig.explain(feature.explain)
    rig.check(feature.problems)
    if rig.run_info.host.interactive:
        rig.approval_option(feature.always)
    if rig.run_info.host.printing:
        rig.on("approval_needed", feature.note_refusal)


class _Feature:
    """The handlers. Each imports only the module that it needs."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._permissions: Permissions | None = None
        self._packages = rig.run_info.packages
        self._searching = threading.Lock()

    def load(self) -> "Permissions":
        from cuecard.bundled.permissions.policy import Permissions

        if not self._permissions:
            self._permissions = Permissions(self._rig.run_info)
            if self._rig.run_info.host.printing:
                self._rig.on("session_end", self._permissions.list_refusals)
        return self._permissions

    async def policy(self, ctx: Context, call: CheckedCall) -> Decision | None:
        effects = call.effects
        if effects.command is None or (effects.is_quick and not effects.is_confined):
            self._meet(found for path in effects.places for found in self._packages.above(path))
        else:
            await run_in_thread(lambda: self._meet(self._reached_by_command(ctx, effects)))
        if self._permissions or effects.command is not None or guarded_documents(ctx):
            return await self.load().policy(ctx, effects)
        return None

    def _reached_by_command(self, ctx: Context, effects: Effects) -> Iterator[GuardPath]:
        for path in effects.places:
            yield from self._packages.above(path)
        # Where it is not known what a command will open, every denial is needed beforehand.
        is_open = effects.is_confined or (effects.script and effects.script.carries_files)
        searched = [each.path for each in (*effects.accesses, *effects.reaches) if each.recursion]
        for folder in [ctx.root] if is_open else searched:
            yield from self._packages.below(folder)

    def _meet(self, files: Iterable[GuardPath]) -> None:
        """Put in force the restrictions of the packages that a call is the first to reach."""
        with self._searching:  # a call beside this one must not take a directory for done before it is
            for found in files:
                from cuecard.bundled.permissions.loading import load_package

                load_package(self._rig, found, self.load())

    def withheld(self, path: Path, use: FileUse) -> str | None:
        if use != "user-import":
            self._meet(self._packages.above(path))
        return self._permissions.withheld(path, use) if self._permissions else None

    async def command(self, ctx: Context, args: str) -> str | None:
        """List the permissions: /permissions [allow PERMISSION | remove [PERMISSION]]"""
        from cuecard.bundled.permissions.explaining import run_command

        return await run_command(self.load(), ctx, args)

    def explain(self, ctx: Context, request: WhyRequest) -> Iterable[str]:
        from cuecard.bundled.permissions.explaining import explain

        if request.path:
            self._meet(self._packages.above(request.path))
        return explain(self.load(), ctx, request)

    def problems(self, ctx: Context, request: CheckRequest) -> Iterable[Problem]:
        from cuecard.bundled.permissions.checks import problems

        self._meet(self._packages.below(ctx.root))
        return problems(self.load(), ctx)

    def warn_of_idle_rules(self, ctx: Context, event: object) -> None:
        from cuecard.bundled.permissions.checks import warn_of_idle_rules

        warn_of_idle_rules(self.load(), ctx)

    def always(self, ctx: Context, call: CheckedCall, why: Decision) -> ApprovalOption | None:
        from cuecard.bundled.permissions.suggestions import always

        return always(self.load(), ctx, call.effects, why)

    def note_refusal(self, ctx: Context, event: ApprovalNeeded) -> None:
        from cuecard.bundled.permissions.suggestions import note_refusal

        note_refusal(self.load(), ctx, event)


def _has_rules(info: RunInfo) -> bool:
    return bool(
        any(info.flags.get(flag) for flag in ("allow", "deny"))
        or any(_may_hold_rules(*setting) for file in info.settings_files for setting in file.values.items())
        or (info.dirs.own_dir and os.path.lexists(info.dirs.own_dir / "permissions.json"))
        or info.guard_files()
    )


def _may_hold_rules(key: str, value: object) -> bool:
    """Say so of a misplaced or misspelt setting too, so that it is reported."""
    has_lists = isinstance(value, dict) and ("deny" in value or "approval" in value)
    return has_lists or key in ("permissions", "allow", "ask", "deny", "bash")


def _trust_requests(ctx: Context, thorough: bool) -> Iterable[TrustRequest]:
    from cuecard.bundled.permissions.grants import request_for

    return filter(None, (request_for(ctx, document) for document in guarded_documents(ctx)))
