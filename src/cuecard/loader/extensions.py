"""Sets up the extensions: the bundled ones, installed packages, agent directories' files, and `-e`."""

import os
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.callbacks import FAILURES, describe
from cuecard.base.data_files import read_settings
from cuecard.base.errors import ConfigError, FileError
from cuecard.base.files import FILE_LIMIT, entries
from cuecard.bundled.index import FEATURES
from cuecard.extension.registry import Registry
from cuecard.extension.rig import Rig
from cuecard.extension.tools import CUECARD, Owner
from cuecard.extension.trust import TRUST_REMEDY, trust_request
from cuecard.instructions.options import switched_off
from cuecard.instructions.sources import BROKEN_GUARD, FAILED, NEEDS_TRUST, SWITCHED_OFF, Source
from cuecard.loader.workspace import Workspace

ENTRY_POINTS = "cuecard.extensions"
Setup = Callable[[Rig], object]


class Extension(Struct, frozen=True):
    name: str
    source: Source
    get_setup: Callable[[], Setup] | None = None  # runs its code; None for one that is skipped
    is_named: bool = False  # by `-e` or in code, so the run may be counting on it as a guard

    def skipped(self, reason: str, *notices: str, code: str = "", remedy: str = "") -> "Extension":
        source = replace(self.source, status="skipped", reason=reason, remedy=remedy, code=code)
        return replace(self, source=replace(source, notices=notices), get_setup=None)


def install_all(workspace: Workspace, commands: Setup, setups: Sequence[Setup]) -> None:
    """Fill the workspace's registry. `setups` are the host's and the embedder's, and run last."""
    off = workspace.switched_off("disabledExtensions")
    rig_for = partial(Rig, workspace.registry, workspace.run_info)
    for feature in FEATURES:
        if feature.always or feature.own_switch or feature.name not in off:
            module = import_module(f"cuecard.bundled.{feature.module}")
            module.setup(rig_for(Owner(feature.name, bundled=True)))
    if kept := [feature.name for feature in FEATURES if feature.always and feature.name in off]:
        warning = f"disabledExtensions has {', '.join(kept)}, which cannot be switched off"
        rig_for(CUECARD).on("session_start", lambda ctx, event: ctx.warn_once(warning))
    commands(rig_for(CUECARD))
    for extension in _discover(workspace):
        if extension.get_setup and not workspace.flags.host.run_code:
            extension = extension.skipped("no code is run here")
        _install(workspace, extension)
    for setup in setups:
        if (getattr(setup, "__module__", None) or "").startswith("cuecard."):
            setup(rig_for(CUECARD))
            continue
        name = getattr(setup, "__name__", "extension")
        path = getattr(getattr(setup, "__code__", None), "co_filename", "")
        _install(workspace, Extension(name, _loaded(path, "given in code"), partial(_setup_of, setup), True))
    _check_tool_names(workspace.registry, workspace.flags.tools or ())


def failures(registry: Registry) -> list[str]:
    """List what went wrong in the extensions that raised."""
    sources = (source for source in registry.sources.values() if source.kind == "extension")
    return [source.reason for source in sources if source.code in (FAILED, BROKEN_GUARD)]


def _install(workspace: Workspace, extension: Extension) -> None:
    """Run an extension, and list it. If it fails, it is left out whole."""
    name, path = extension.name, extension.source.path
    rig = Rig(workspace.registry, workspace.run_info, Owner(name, path))
    try:
        if extension.get_setup:
            rig.install(extension.get_setup())
    except FAILURES as error:
        failure, code = describe(error, path), BROKEN_GUARD if extension.is_named else FAILED
        notice = f"the extension {name} is left out: {failure}"
        extension = extension.skipped(f"it failed: {failure}", notice, code=code)
    rig.source(extension.source, str(len(workspace.registry.sources)))


def _check_tool_names(registry: Registry, names: Sequence[str]) -> None:
    """Refuse a name that no tool has. A server's tools are checked only once it has started."""
    has_servers = any(source.kind == "mcp" for source in registry.sources.values())
    for name in names:
        if name not in registry.tools and not (has_servers and "__" in name):
            raise ConfigError(f"there is no tool named {name}; the tools are {', '.join(registry.tools)}")


def _discover(workspace: Workspace) -> list[Extension]:
    """List the users' extensions in load order, each with its status. Runs none of them."""
    dirs, given = workspace.dirs, dict.fromkeys(workspace.flags.extension_files)
    folders = [*filter(None, [dirs.own_dir]), *(f for f in dirs.project_dirs if f.name == ".cuecard")]
    files = (f / "extensions" / name for f in folders for name in sorted(entries(f / "extensions")))
    named = set(map(os.path.realpath, given))
    found = (path for path in files if path.suffix == ".py" and os.path.realpath(path) not in named)
    return [*_installed(workspace), *(_found(workspace, path) for path in found), *map(_named, given)]


def _named(path: Path) -> Extension:
    try:
        text = read_settings(path, FILE_LIMIT)
    except FileError as error:
        raise ConfigError(f"-e: {error}") from None
    return Extension(path.stem, _loaded(path, "given by -e"), partial(_run, path, text), is_named=True)


def _found(workspace: Workspace, path: Path) -> Extension:
    is_users = workspace.dirs.is_users(path)
    reason = "the user's extension" if is_users else "the project's extension, trusted"
    extension = Extension(path.stem, _loaded(path, reason))
    if off := _why_off(workspace, path, path.stem):
        return extension.skipped(off, code=SWITCHED_OFF)
    try:
        text = read_settings(path, FILE_LIMIT)
    except FileError as error:
        return extension.skipped(f"it {error.cause}", str(error))
    if not is_users:
        request = trust_request(path, "runs Python code", text.encode())
        workspace.registry.trust_requests.append(request)
        if request not in workspace.trusted:
            reason = "a project's code does not run until it is trusted"
            notice = f"{path}: {reason}; {TRUST_REMEDY}"
            return extension.skipped(reason, notice, code=NEEDS_TRUST, remedy=TRUST_REMEDY)
    # What runs is the very text that was trusted, not the file read a second time.
    return replace(extension, get_setup=partial(_run, path, text))


def _loaded(path: Path | str, reason: str) -> Source:
    return Source(str(path), "native", "extension", "loaded", reason)


def _run(path: Path, text: str) -> Setup:
    module = types.ModuleType(f"cuecard_extension_{abs(hash(path)):x}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and typing look a class's module up there
    exec(compile(text, str(path), "exec", dont_inherit=True), module.__dict__)
    return _setup_of(module)


def _setup_of(loaded: Any) -> Setup:
    setup: Setup | None = getattr(loaded, "setup", None) if isinstance(loaded, types.ModuleType) else loaded
    if not callable(setup):
        raise TypeError("it has no setup(rig) function")
    return setup


def _installed(workspace: Workspace) -> Iterator[Extension]:
    for folder in _packages_with_extensions():
        from importlib.metadata import Distribution

        for point in Distribution.at(folder).entry_points.select(group=ENTRY_POINTS):
            source = _loaded(folder, f"the installed extension {point.name}")
            extension = Extension(point.name, source, partial(lambda p: _setup_of(p.load()), point))
            off = _why_off(workspace, folder, point.name, installed=True)
            yield extension.skipped(off, code=SWITCHED_OFF) if off else extension


def _packages_with_extensions() -> Iterator[Path]:
    """Yield the likely packages, since importlib.metadata takes a sixth of start-up to search them all."""
    # An empty entry, or the directory itself, would let a clone run code by shipping a dist-info folder.
    here = os.path.realpath(".")
    for directory in dict.fromkeys(entry for entry in sys.path if os.path.realpath(entry) != here):
        for name in sorted(entries(directory)):
            if name.endswith((".dist-info", ".egg-info")):
                with suppress(OSError), open(f"{directory}/{name}/entry_points.txt", "rb") as file:
                    if ENTRY_POINTS.encode() in file.read():
                        yield Path(directory, name)


def _why_off(workspace: Workspace, path: Path, name: str, *, installed: bool = False) -> str | None:
    if not workspace.flags.extensions:
        return "switched off by --no-extensions"
    if installed:  # even in a virtual environment inside the project, it is not the project's to switch off
        is_off = name in workspace.switched_off("disabledExtensions")
        return "switched off by disabledExtensions" if is_off else None
    ids = [name, f"extension-module:{name}"]
    switch = switched_off(workspace.options, workspace.dirs, path, "native", ids)
    return switch.reason if switch else None
