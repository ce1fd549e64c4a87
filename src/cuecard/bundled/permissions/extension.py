"""Registers the permissions. Unless a file or flag holds some, nothing more is loaded at the start."""

import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import inside, real
from cuecard.extension.context import Context, FileUse
from cuecard.extension.decisions import ApprovalOption, Decision
from cuecard.extension.events import ApprovalNeeded, CheckedCall
from cuecard.extension.in_use import guarded_documents
from cuecard.extension.inspection import CheckRequest, Problem, WhyRequest
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo
from cuecard.extension.services import PermissionRules
from cuecard.extension.tools import Tool
from cuecard.instructions.sources import TrustRequest
from cuecard.workspace.agent_settings import GuardPath
from cuecard.workspace.effects import Effects

if TYPE_CHECKING:
    from cuecard.bundled.permissions.policy import Permissions
    from cuecard.workspace.rules import Rule


def setup(rig: Rig) -> None:
    feature = _Feature(rig)
    if _has_rules(rig.run_info) and feature.load().rules.rules:
        rig.on("agent_start", feature.warn_of_idle_rules)
    rig.provide(PermissionRules, feature.load)
    rig.policy(feature.policy)
    rig.withhold(feature.withheld)
    rig.adapt(feature.adapt)
    rig.find_trust(_trust_requests)
    rig.command("permissions", feature.command, reserved=True)
    rig.explain(feature.explain)
    rig.check(feature.problems)
    if rig.run_info.host.interactive:
        rig.approval_option(feature.always)
    if rig.run_info.host.printing:
        rig.on("approval_needed", feature.note_refusal)
        rig.on("session_end", feature.list_refusals)


class _Feature:
    """The handlers. Each imports only the module that it needs."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._permissions: Permissions | None = None
        self._packages = rig.run_info.packages
        self._package_rules: list[Rule] = []  # those that name no path, and so hold for calls made there
        self._searching = threading.Lock()

    def load(self) -> "Permissions":
        from cuecard.bundled.permissions.policy import Permissions

        self._permissions = self._permissions or Permissions(self._rig)
        return self._permissions

    async def policy(self, ctx: Context, call: CheckedCall) -> Decision | None:
        effects = call.effects
        if effects.command is None:
            self._meet(found for path in effects.paths for found in self._packages.above(path))
        else:
            await run_in_thread(lambda: self._meet(self._reached_by_command(ctx, effects)))
        # Any call but a read loads the files, so that they are read before a call can have changed them.
        if self._permissions or call.access != "read" or call.command is not None or guarded_documents(ctx):
            return await self.load().policy(ctx, effects, self._rules_where(effects))
        return None

    def _reached_by_command(self, ctx: Context, effects: Effects) -> Iterator[GuardPath]:
        for path in effects.places:
            yield from self._packages.above(path)
        # The sandbox needs every denial beforehand, since it cannot know what a command will open.
        folders = [ctx.root] if effects.is_confined else [a.path for a in effects.accesses if a.recursion]
        for folder in folders:
            yield from self._packages.below(folder)

    def _meet(self, files: Iterable[GuardPath]) -> None:
        """Put in force the restrictions of the packages that a call is the first to reach."""
        with self._searching:  # a call beside this one must not take a directory for done before it is
            for found in files:
                from cuecard.bundled.permissions.loading import load_package

                permissions = self.load()
                rules = load_package(self._rig, found, permissions.loaded)
                on_paths = [rule for rule in rules if rule.tool in ("read", "edit") or rule.is_ignore_line]
                permissions.rules = permissions.rules.adding(on_paths)
                self._package_rules += (rule for rule in rules if rule not in on_paths)

    def _rules_where(self, effects: Effects) -> "list[Rule]":
        places = [real(path) for path in effects.places] if self._package_rules else []
        return [r for r in self._package_rules if any(inside(p, real(r.origin.base or "/")) for p in places)]

    def withheld(self, path: Path, use: FileUse) -> str | None:
        if use != "user-import":
            self._meet(self._packages.above(path))
        return self._permissions.withheld(path, use) if self._permissions else None

    def adapt(self, ctx: Context, tools: dict[str, Tool]) -> None:
        if self._permissions:
            self._permissions.remove_denied_tools(ctx, tools)

    def list_refusals(self, ctx: Context, event: object) -> None:
        if self._permissions:
            self._permissions.list_refusals(ctx)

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
    settings = (file.values for file in info.settings_files)
    return bool(
        any(info.flags.get(flag) for flag in ("allow", "deny"))
        or any(
            key.lower().startswith(("perm", "tools", "deny", "ask", "bash"))
            for keys in settings
            for key in keys
        )
        or (info.dirs.own_dir and os.path.lexists(info.dirs.own_dir / "permissions.json"))
        or info.guard_files()
    )


def _trust_requests(ctx: Context, thorough: bool) -> Iterable[TrustRequest]:
    from cuecard.bundled.permissions.grants import request_for

    return filter(None, (request_for(ctx, document) for document in guarded_documents(ctx)))
