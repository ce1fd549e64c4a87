"""The debug adapters: those that cuecard knows, those of dap.json, and the one that suits a program."""

import os
import shlex
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from cuecard.extension.results import ToolError
from cuecard.extension.rig import Rig
from cuecard.extension.toolkit.programs import (
    Program,
    ProgramFile,
    find_in_project,
    find_on_path,
    overridden,
    read_files,
    unknown_keys,
)
from cuecard.extension.trust import TRUST_REMEDY, trust_request
from cuecard.instructions.sources import NEEDS_TRUST, Source

PORT = "${port}"
_PYTHON, _NATIVE = "program.py", "program.c"  # stand-ins, for programs whose names do not show their kind


class AdapterEntry(Program, frozen=True, kw_only=True):
    """One adapter, with the fields of an entry in dap.json."""

    languages: tuple[str, ...] = ()
    launch_defaults: dict[str, Any] = field(default_factory=dict)
    attach_defaults: dict[str, Any] = field(default_factory=dict)
    connect_mode: Literal["stdio", "socket", "tcp"] = "stdio"


_COMPILED = (".c", ".cc", ".cpp", ".rs", ".zig")
ADAPTERS = {
    # With `subProcess`, a child process would wait for ever for a second debugger.
    "debugpy": AdapterEntry(
        command="debugpy-adapter",
        file_types=(".py",),
        launch_defaults={
            "stopOnEntry": True,
            "subProcess": False,
            "variablePresentation": {"special": "hide", "function": "hide", "class": "hide", "all": "inline"},
        },
    ),
    "lldb-dap": AdapterEntry(command="lldb-dap", file_types=_COMPILED, launch_defaults={"stopOnEntry": True}),
    "gdb": AdapterEntry(
        command="gdb",
        args=("-q", "-i", "dap"),
        file_types=_COMPILED,
        launch_defaults={"stopAtBeginningOfMainSubprogram": True},
    ),
    "dlv": AdapterEntry(
        command="dlv",
        args=("dap",),
        file_types=(".go",),
        connect_mode="socket",
        launch_defaults={"mode": "debug", "stopOnEntry": True, "outputMode": "remote"},
    ),
}


class Adapter(Struct, frozen=True):
    """An adapter that is installed."""

    name: str
    entry: AdapterEntry
    executable: Path


class Adapters:
    def __init__(self, rig: Rig) -> None:
        self._dirs, self._env = rig.run_info.dirs, rig.run_info.env
        self._entries = dict(ADAPTERS)
        files, skipped = read_files(rig.run_info, "dap", "adapters", AdapterEntry)
        for source in (*skipped, *(self._add(rig, file) for file in files)):
            rig.source(source)

    def installed(self) -> list[Adapter]:
        """List the adapters that can run, best first."""
        found = ((name, entry, self._find(entry.command)) for name, entry in self._entries.items())
        return [Adapter(name, entry, path) for name, entry, path in found if path and not entry.disabled]

    def choose(self, name: str, program: Path | None) -> Adapter:
        """Return the named adapter, or else the one for a program. None stands for a Python module."""
        installed, kind = self.installed(), _kind_of(program)
        for adapter in installed:
            if adapter.name == name or (not name and adapter.entry.handles(kind)):
                return adapter
        usable = {name: entry for name, entry in self._entries.items() if not entry.disabled}
        suited = [entry.command for entry in usable.values() if entry.handles(kind)]
        if name in usable:
            problem = f"The command {usable[name].command!r} of the adapter {name} was not found."
        elif name:
            problem = f"There is no debug adapter named {name}."
        elif suited:
            problem = f"This program needs {' or '.join(suited)}, which is not installed."
        else:
            problem = "No debug adapter is known for this kind of program."
        raise ToolError(f"{problem} Installed: {', '.join(each.name for each in installed) or 'none'}.")

    def python(self, cwd: Path) -> Path | None:
        """Find the interpreter that has the project's packages."""
        on_path = (find_on_path(name, self._dirs, self._env) for name in ("python3", "python"))
        return find_in_project("python", cwd, self._dirs) or next(filter(None, on_path), None)

    def _find(self, command: str) -> Path | None:
        beside_us = {"PATH": os.path.dirname(sys.executable)}  # from the extra `cuecard[debug]`
        return (
            find_in_project(command, self._dirs.cwd, self._dirs)
            or find_on_path(command, self._dirs, self._env)
            or find_on_path(command, self._dirs, beside_us)
        )

    def _add(self, rig: Rig, file: ProgramFile) -> Source:
        source = partial(Source, str(file.path), "native", "dap")
        named, notices = {}, list(unknown_keys(file, AdapterEntry))
        for name, written in file.entries.items():
            entry = overridden(self._entries.get(name, AdapterEntry()), written)
            if not (entry.command or entry.disabled):
                notices.append(f"{file.path}: {name} is left out: it needs a command")
                continue
            if "command" in written and not (entry.disabled or self._find(entry.command)):
                lost = f"the command {entry.command!r} of the adapter {name}"
                notices.append(f"{file.path}: {lost} was not found")
            named[name] = entry
        commands = [shlex.join([each.command, *each.args]) for each in named.values() if not each.disabled]
        what = f"runs the debug adapter {' and '.join(commands)}"
        request = trust_request(file.path, what, msgspec.json.encode(file.entries))
        if commands and not (file.is_users or rig.trust(request)):
            self._entries |= {name: entry for name, entry in named.items() if entry.disabled}
            reason = "a project's debug adapters do not run until they are trusted"
            notices.append(f"{file.path}: {reason}; {TRUST_REMEDY}")
            return source("skipped", reason, remedy=TRUST_REMEDY, notices=tuple(notices), code=NEEDS_TRUST)
        self._entries = named | {name: entry for name, entry in self._entries.items() if name not in named}
        reason = f"configures the debug adapters {', '.join(named)}" if named else "switches the debugger on"
        return source("loaded", reason, notices=tuple(notices))


def _kind_of(program: Path | None) -> Path:
    """Return a file name whose suffix says what the program is."""
    if program is None:
        return Path(_PYTHON)
    if os.path.isdir(program):
        return next(program.glob("*.go"), Path(_PYTHON) if (program / "__main__.py").exists() else program)
    first_line = b""
    if os.path.isfile(program):
        with suppress(OSError), program.open("rb") as file:
            first_line = file.readline(200)
    if first_line.startswith(b"#!") and b"python" in first_line:
        return Path(_PYTHON)
    return Path(_NATIVE) if first_line.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe")) else program
