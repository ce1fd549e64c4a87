"""Registers the hooks. Unless a file, a plugin or a skill speaks of one, nothing more is imported."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from cuecard.base.errors import FileError
from cuecard.base.files import inside, real
from cuecard.extension.context import Context
from cuecard.extension.events import CheckedCall
from cuecard.extension.file_commands import guarded_documents
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo
from cuecard.instructions.sources import TrustRequest
from cuecard.workspace.agent_settings import IGNORE_FILES, GuardPath

if TYPE_CHECKING:
    from cuecard.bundled.hooks.configuration import Configuration
    from cuecard.bundled.hooks.hook import HookFile

# Besides two keys, the starts of the events' names, which may stand where `hooks` should be.
_SIGNS = ("hooks", '"env"', "Session", "UserPrompt", "ToolUse", "Stop", "PreCompact", "Notification")


def setup(rig: Rig) -> None:
    feature = _Feature(rig)
    if _has_hooks(rig.run_info):
        feature.start()
    rig.on("message_end", feature.add_documents, writes=False)  # by then the instructions have been read
    rig.policy(feature.add_packages)  # policies come before the hooks of the same call
    rig.find_trust(_trust_requests)


def _has_hooks(info: RunInfo) -> bool:
    files = info.guard_files()
    if any(file.values.get("hooks") for file in info.settings_files) or any(map(_may_hold_hooks, files)):
        return True
    plugins = info.plugins().with_hooks() if any(file.provider == "claude" for file in files) else ()
    return any("hooks" in each.manifest or os.path.lexists(each.root / "hooks") for each in plugins)


def _may_hold_hooks(file: GuardPath) -> bool:
    if file.holds_only_hooks or file.path.name in IGNORE_FILES:
        return file.holds_only_hooks
    try:
        return any(sign in file.text for sign in _SIGNS)
    except FileError:
        return False  # the permissions report it


class _Feature:
    def __init__(self, rig: Rig) -> None:
        self._rig, self._is_running = rig, False
        self._seen: set[object] = set()  # packages' files, and skills and agent types
        self._instructions: object = None  # those that were last looked through

    @cached_property
    def _configuration(self) -> "Configuration":
        from cuecard.bundled.hooks.configuration import Configuration

        rig, configuration = self._rig, Configuration(self._rig)
        rig.find_broken_guards(configuration.broken_in_use)
        if configuration.hooks or configuration.faults:
            from cuecard.bundled.hooks import inspection

            rig.check(lambda ctx, request: inspection.problems(ctx, configuration))
            rig.explain(lambda ctx, request: inspection.explain(ctx, request, configuration))
        return configuration

    def start(self) -> None:
        configuration, info = self._configuration, self._rig.run_info
        if (configuration.active() or configuration.env) and info.host.run_code and not self._is_running:
            from cuecard.bundled.hooks import runner, session_hooks, tool_hooks

            self._is_running = True
            running = runner.Runner(configuration, skips_failures=bool(info.flags.get("skip_broken_guards")))
            tool_hooks.ToolHooks(running).register(self._rig)
            session_hooks.SessionHooks(running).register(self._rig)

    def add_packages(self, ctx: Context, call: CheckedCall) -> None:
        for found in (each for each in self._rig.run_info.packages.found if each not in self._seen):
            if any(inside(real(place), real(found.directory or "/")) for place in call.effects.places):
                self._seen.add(found)
                if _may_hold_hooks(found):
                    self._configuration.add(self._configuration.read(found))
                    self.start()

    def add_documents(self, ctx: Context, event: object) -> None:
        if ctx.instructions is not self._instructions:
            self._instructions = ctx.instructions
            for file in (each for each in _in_documents(ctx) if each.document not in self._seen):
                self._seen.add(file.document)
                self._configuration.add([file])
                self.start()


def _in_documents(ctx: Context) -> Iterator["HookFile"]:
    for document in (each for each in guarded_documents(ctx) if "hooks" in each.guards):
        from cuecard.bundled.hooks.configuration import file_of

        yield file_of(ctx, document)


def _trust_requests(ctx: Context, thorough: bool) -> Iterator[TrustRequest]:
    for file in _in_documents(ctx):
        from cuecard.bundled.hooks.hook import Hook
        from cuecard.bundled.hooks.other_formats import read_any_format

        hooks = (each for each in read_any_format(file) if isinstance(each, Hook))
        yield from filter(None, (hook.trust_request for hook in hooks))
