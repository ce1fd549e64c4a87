"""Finds the files that have hooks, decides which hooks may run, and lists each. Nothing is run here."""

import os
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.data_files import JsonFile, YamlFile, parse_data
from cuecard.base.errors import FileError
from cuecard.base.files import printable
from cuecard.base.paths import AGENT_DIRS
from cuecard.base.redaction import named_like_keys
from cuecard.bundled.hooks.hook import EVENTS, Fault, Hook, HookFile
from cuecard.bundled.hooks.other_formats import APPLIED, read_any_format
from cuecard.extension.context import Context
from cuecard.extension.in_use import documents_in_use
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo
from cuecard.extension.trust import TRUST_REMEDY, USER_TRUST_REMEDY, trust_request
from cuecard.instructions.documents import Document
from cuecard.instructions.options import switched_off
from cuecard.instructions.sources import (
    BROKEN_GUARD,
    FAILED,
    NEEDS_TRUST,
    OUTSIDE,
    SWITCHED_OFF,
    Source,
    Status,
    TrustRequest,
)
from cuecard.workspace.agent_settings import IGNORE_FILES, GuardPath

_Settings = list[tuple[GuardPath, dict[str, Any]]]  # Claude Code's files, each with what it says


class Entry(Struct, frozen=True):
    hook: Hook
    code: str = ""  # why it does not run, as in `Source.code`
    obstacle: str = ""  # the same in words, which follow "but"
    remedy: str = ""


class Configuration:
    """The hooks of the settings files, and those of each skill or agent type that is added later."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._info = rig, rig.run_info
        self.entries: list[Entry] = []
        self.faults: list[Fault] = []
        self.env: dict[str, str] = {}  # from Claude Code's settings, as far as they are trusted
        self._claude: _Settings = []
        self._documents: set[tuple[str, bytes]] = set()
        found = self._info.guard_files()
        files = [each for path in found for each in self._read(path)]
        if any(path.provider == "claude" and path.place in ("user", "walk") for path in found):
            files += _in_plugins(self._info)
        self._add([*files, *_in_our_settings(self._info)])

    def active(self) -> list[Hook]:
        return [entry.hook for entry in self.entries if not entry.code]

    def add_document(self, ctx: Context, document: Document) -> None:
        if (key := (document.path, document.guard_keys)) not in self._documents:
            self._documents.add(key)
            self._add([file_of(ctx, document)])

    def add_package(self, found: GuardPath) -> None:
        self._add(list(self._read(found)))

    def broken_in_use(self, ctx: Context) -> Iterator[str]:
        """Name the PreToolUse hooks that cannot be read, of the skills and agent types that are in use."""
        if faults := [fault for fault in self.faults if fault.is_guard_in_use]:
            in_use = {ctx.cwd / document.path for document in documents_in_use(ctx)}
            yield from (f"{fault.path}: {fault.message}" for fault in faults if fault.path in in_use)

    def _read(self, found: GuardPath) -> Iterator[HookFile | Fault]:
        path, provider, dirs = found.path, found.provider, self._info.dirs
        if path.name in IGNORE_FILES or path.suffix == ".rules" or provider == "opencode":
            return
        try:
            content = None if path.suffix == ".toml" else found.content
            values = content.values if content else parse_data(found.text, path)
        except FileError as error:
            # A settings file is reported with its permissions.
            if found.holds_only_hooks and found.place != "above":
                yield _unreadable(path, provider, error)
            return
        if provider == "claude" and not found.only_restricts:
            self._claude.append((found, values))
            self._add_env(found, values.get("env"))
        hooks = values.get("hooks")
        if provider == "codex" and isinstance(hooks, dict):  # beside the events, it notes what it trusts
            hooks = {event: groups for event, groups in hooks.items() if event != "state"}
        if provider == "kiro":
            hooks = values.get("hooks", [values])  # in its older format, a file is one hook
        elif not _has_hooks(values) and (provider in APPLIED or "hooks" not in values):
            return
        if found.place == "package" and values.get("disableAllHooks") is True:
            return
        if found.place == "above":
            yield Fault(
                path, provider, None, f"its hooks run in a session that starts in {found.directory}", OUTSIDE
            )
        else:
            root, line_of = found.directory or dirs.project or dirs.cwd, _lines(content)
            if isinstance(content, JsonFile):
                yield from _repeated_keys(content, provider)
            file = HookFile(path, provider, found.is_users, root, hooks, line_of)
            yield replace(
                file, is_administrators=found.place == "administrator", is_packages=found.place == "package"
            )

    def _add_env(self, found: GuardPath, written: object) -> None:
        """Take `env`, which can make a command run other code, and so needs trust."""
        info, path = self._info, found.path
        if not (written and isinstance(written, dict)):
            return
        env = {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in written.items()}
        keys = list(named_like_keys(list(env.items())))
        shown = ", ".join(
            name if value in keys else f"{name}={shlex.quote(value)}" for name, value in env.items()
        )
        row = Source(printable(path), "claude", "settings", "loaded", f"sets {', '.join(env)} for commands")
        request = trust_request(path, printable(f"sets {shown}"), ascii(env).encode(), user=found.is_users)
        if found.place != "administrator" and switched_off(info.options, info.dirs, path, "claude", ()):
            return
        if found.place == "administrator" or self._rig.trust(request):
            self.env |= env
            for key in keys:
                self._rig.secret(key)
        else:
            remedy = USER_TRUST_REMEDY if found.is_users else TRUST_REMEDY
            reason = "its `env` is not set until it is trusted"
            # The user's own file would be mentioned in every project.
            notices = () if found.is_users else (f"{row.path}: {reason}; {remedy}",)
            row = replace(
                row, status="skipped", reason=reason, remedy=remedy, notices=notices, code=NEEDS_TRUST
            )
        self._rig.source(row, "env")

    def _add(self, files: list[HookFile | Fault]) -> None:
        for file in files:
            for item in [file] if isinstance(file, Fault) else read_any_format(file):
                if isinstance(item, Hook):
                    self.entries.append(self._judge(item))
                elif not _switch(self._info, item.path, item.provider):
                    waits = item.code == BROKEN_GUARD and isinstance(file, HookFile) and file.document
                    self.faults.append(replace(item, code=FAILED, is_guard_in_use=True) if waits else item)
        for number, source in enumerate(_rows(self.entries)):
            self._rig.source(source, str(number))
        for number, fault in enumerate(self.faults):
            self._rig.source(_fault_row(fault), f"fault {number}")

    def _judge(self, hook: Hook) -> Entry:
        file = hook.file
        off = None if file.is_administrators else _switch(self._info, file.path, file.provider)
        if off := off or _disabled_by_claude(hook, self._claude):
            return Entry(hook, SWITCHED_OFF, f"it is {off}")
        if file.is_packages and (hook.event != "PreToolUse" or hook.handler.is_async):
            return Entry(hook, OUTSIDE, f"only in a session that starts in {file.root}")
        if not (request := request_for(hook)) or self._rig.trust(request):
            return Entry(hook)
        remedy = USER_TRUST_REMEDY if file.is_users else TRUST_REMEDY
        return Entry(hook, NEEDS_TRUST, "not until it is trusted", remedy)


def request_for(hook: Hook) -> TrustRequest | None:
    """Return what must be trusted. The user's own cuecard files and an administrator's need nothing.

    Nor do a package's, which never run.
    """
    file = hook.file
    if file.is_administrators or file.is_packages or (file.is_users and file.provider == "native"):
        return None
    return trust_request(file.path, printable(hook.action), ascii(hook.action).encode(), user=file.is_users)


def file_of(ctx: Context, document: Document) -> HookFile:
    """Describe the `hooks` in a skill's or an agent type's front matter."""
    path, guards = ctx.cwd / document.path, document.guards
    hooks = guards["hooks"]
    if document.kind == "agent" and isinstance(hooks, dict):
        hooks = {"SubagentStop" if event == "Stop" else event: groups for event, groups in hooks.items()}
    provider = "native" if any(path.is_relative_to(folder) for folder in ctx.dirs.user_dirs) else "claude"
    if ".kiro" in path.parts and path.suffix == ".json":
        provider = "kiro"
    file = HookFile(path, provider, ctx.dirs.is_users(path), ctx.root, hooks, lambda *keys: 1)
    key = document.path, document.guard_keys
    return replace(file, variables=guards.get("variables", {}), document=key)


def _switch(info: RunInfo, path: Path, provider: str) -> str | None:
    provider = "" if provider == "native" else provider  # settings apply whatever is off
    switch = switched_off(info.options, info.dirs, path, provider, ("hooks",))
    return switch.reason if switch else None


def _disabled_by_claude(hook: Hook, settings: _Settings) -> str | None:
    """Find a `disableAllHooks` that covers the hook. It never covers those of someone who ranks higher."""
    file, reason = hook.file, None
    for found, values in settings:
        is_managed = found.place == "administrator"
        if is_managed and values.get("allowManagedHooksOnly") is True and not file.is_administrators:
            return f"switched off by `allowManagedHooksOnly` in {found.path}"
        outranks = is_managed or (not file.is_administrators and (found.is_users or not file.is_users))
        if "disableAllHooks" in values and file.provider == "claude" and outranks:
            is_off = values["disableAllHooks"] is True
            reason = f"switched off by `disableAllHooks` in {found.path}" if is_off else None
            if reason and found.is_users:
                break
    return reason


def _rows(entries: list[Entry]) -> list[Source]:
    """Make a row for each hook, with one notice for all of a file's that wait for trust."""
    rows, noticed = [], set()
    for entry in entries:
        hook, path = entry.hook, printable(entry.hook.file.path)
        obstacle = f", but {entry.obstacle}" if entry.code else ""
        verb = "asks in place of" if hook.why_it_cannot_run and entry.code != OUTSIDE else "runs"
        reason = printable(f"line {hook.line} {verb} `{hook.short_command}` {hook.occasion}{obstacle}")
        status: Status = "skipped" if entry.code else "loaded"
        row = Source(path, hook.file.provider, "hook", status, reason, remedy=entry.remedy, code=entry.code)
        if entry.code == NEEDS_TRUST and path not in noticed:
            noticed.add(path)
            row = replace(
                row, notices=(f"{path}: its hooks do not run until they are trusted; {entry.remedy}",)
            )
        rows.append(row)
    return rows


def _fault_row(fault: Fault) -> Source:
    path, message = printable(fault.path), printable(fault.message)
    row = Source(
        path, fault.provider, "hook", "skipped", f"line {fault.line}: {message}" if fault.line else message
    )
    if not fault.is_mistake:
        return replace(row, code=fault.code)
    return replace(
        row, code=fault.code, notices=(f"{path}{f':{fault.line}' if fault.line else ''}: {message}",)
    )


def _in_our_settings(info: RunInfo) -> Iterator[HookFile]:
    dirs = info.dirs
    for file in info.settings_files:
        if hooks := file.values.get("hooks"):
            folder = file.path.parent
            is_projects = folder.name in AGENT_DIRS and not dirs.is_users(folder)
            root = folder.parent if is_projects else dirs.project or dirs.cwd
            yield HookFile(file.path, "native", file.is_users, root, hooks, partial(file.line_of, "hooks"))


def _in_plugins(info: RunInfo) -> Iterator[HookFile | Fault]:
    root = info.dirs.project or info.dirs.cwd
    for plugin in info.plugins().with_hooks():
        given = plugin.manifest.get("hooks")
        names = [name for name in (given if isinstance(given, list) else [given]) if isinstance(name, str)]
        names += [".claude-plugin/plugin.json"] if isinstance(given, dict) else []
        for name in dict.fromkeys(map(os.path.normpath, ["hooks/hooks.json", *names])):
            if not os.path.lexists(path := plugin.root / name):
                continue
            try:
                content = JsonFile(path, jsonc=True)
            except FileError as error:
                yield _unreadable(path, "claude", error)
                continue
            if _has_hooks(content.values):
                hooks = content.values.get("hooks")
                hooks = (
                    hooks.get("hooks", hooks) if isinstance(hooks, dict) else hooks
                )  # a manifest may nest it
                yield from _repeated_keys(content, "claude")
                yield HookFile(
                    path, "claude", plugin.is_users, root, hooks, _lines(content), plugin.variables
                )


def _has_hooks(values: dict[str, Any]) -> bool:
    """Say whether a file has hooks, or has events where `hooks` should be, which is then reported."""
    return bool(values.get("hooks") or values.keys() & EVENTS.keys())


def _lines(content: JsonFile | YamlFile | None) -> Callable[..., int]:
    return partial(content.line_of, "hooks") if content else lambda *keys: 1


def _unreadable(path: Path, provider: str, error: FileError) -> Fault:
    return Fault(path, provider, error.line, f"{error.cause}; its hooks are not in force", BROKEN_GUARD)


def _repeated_keys(file: JsonFile, provider: str) -> Iterator[Fault]:
    hooks = file.values.get("hooks")
    for key in dict.fromkeys(file.repeated_keys):
        if key in ("hooks", "matcher", "command") or (isinstance(hooks, dict) and key in hooks):
            code = BROKEN_GUARD if key in ("hooks", "PreToolUse") else FAILED
            yield Fault(
                file.path, provider, None, f"the key {key} is given twice, so the first is lost", code
            )
