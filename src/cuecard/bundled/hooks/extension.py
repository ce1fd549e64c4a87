"""Registers the hooks. Unless a file, a plugin or a skill speaks of one, nothing more is imported."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from cuecard.base.errors import FileError
from cuecard.base.files import inside, real
from cuecard.extension.context import Context
from cuecard.extension.events import CheckedCall
from cuecard.extension.in_use import guarded_documents
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo
from cuecard.instructions.documents import Document
from cuecard.instructions.sources import TrustRequest
from cuecard.workspace.agent_settings import IGNORE_FILES, GuardPath

if TYPE_CHECKING:
    from cuecard.bundled.hooks.configuration import Configuration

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
        self._packages: set[GuardPath] = set()  # the files that have been looked at
        self._instructions: object = None  # those whose skills and agent types have been

    @cached_property
    def _configuration(self) -> "Configuration":
        from cuecard.bundled.hooks.configuration import Configuration

        rig, configuration = self._rig, Configuration(self._rig)
        rig.find_broken_guards(configuration.broken_in_use)
        if configuration.entries or configuration.faults:
            from cuecard.bundled.hooks import inspection

            rig.check(lambda ctx, request: inspection.problems(ctx, configuration))
            rig.explain(lambda ctx, request: inspection.explain(ctx, request, configuration))
        return configuration

    def start(self) -> None:
        configuration, info = self._configuration, self._rig.run_info
        if (configuration.active() or configuration.env) and info.host.run_code and not self._is_running:
            from cuecard.bundled.hooks.runner import Runner
            from cuecard.bundled.hooks.session_hooks import SessionHooks
            from cuecard.bundled.hooks.tool_hooks import ToolHooks

            runner, self._is_running = Runner(configuration), True
            skips = bool(info.flags.get("skip_broken_guards"))
            ToolHooks(runner, skips_failures=skips).register(self._rig)
            SessionHooks(runner, skips_failures=skips).register(self._rig)

    def add_packages(self, ctx: Context, call: CheckedCall) -> None:
        for found in (each for each in self._rig.run_info.packages.found if each not in self._packages):
            if any(inside(real(place), real(found.directory or "/")) for place in call.effects.places):
                self._packages.add(found)
                if _may_hold_hooks(found):
                    self._configuration.add_package(found)
                    self.start()

    def add_documents(self, ctx: Context, event: object) -> None:
        if ctx.instructions is self._instructions:
            return
        self._instructions = ctx.instructions
        for document in _with_hooks(ctx):
            self._configuration.add_document(ctx, document)
            self.start()


def _with_hooks(ctx: Context) -> list[Document]:
    return [document for document in guarded_documents(ctx) if "hooks" in document.guards]


def _trust_requests(ctx: Context, thorough: bool) -> Iterator[TrustRequest]:
    for document in _with_hooks(ctx):
        from cuecard.bundled.hooks.configuration import file_of, request_for
        from cuecard.bundled.hooks.hook import Hook
        from cuecard.bundled.hooks.other_formats import read_any_format

        hooks = (each for each in read_any_format(file_of(ctx, document)) if isinstance(each, Hook))
        yield from filter(None, map(request_for, hooks))
