"""Finds the programs that lsp.json and dap.json describe. Language servers and the debugger share this."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from cuecard.base.data_files import JsonFile, YamlFile
from cuecard.base.errors import ConfigError
from cuecard.base.files import absolute, inside
from cuecard.base.paths import ProjectPaths
from cuecard.base.style import close_names
from cuecard.extension.run_info import RunInfo
from cuecard.instructions.options import switched_off
from cuecard.instructions.sources import FAILED, SWITCHED_OFF, Source

_LOCAL_BINS = ("node_modules/.bin", ".venv/bin", "venv/bin")


class Program(Struct, frozen=True, kw_only=True, rename="camel"):
    """The fields that a server's and an adapter's entry have in common."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    file_types: tuple[str, ...] = ()  # suffixes, with or without their dot, or whole file names
    root_markers: tuple[str, ...] = ()
    disabled: bool = False

    def handles(self, path: Path) -> bool:
        name = f".{path.name.lower()}"
        return any(name.endswith(f".{kind.lower().lstrip('.*')}") for kind in self.file_types)


Entry = TypeVar("Entry", bound=Program)


class ProgramFile(Struct, frozen=True):
    """One lsp.json or dap.json."""

    path: Path
    is_users: bool
    entries: dict[str, dict[str, Any]]  # by name, as they are written
    options: dict[str, Any]  # what stands beside the entries


def find_files(dirs: ProjectPaths, stem: str) -> list[Path]:
    """List the agent directories' files such as lsp.json, lowest rank first."""
    names = (f"{stem}.yml", f"{stem}.yaml", f".{stem}.json", f"{stem}.json")
    folders = (*reversed(dirs.user_dirs), *dirs.project_dirs)
    return [folder / name for folder in folders for name in names if os.path.lexists(f"{folder}/{name}")]


def read_files(
    run_info: RunInfo, stem: str, key: str, shape: type[Program]
) -> tuple[list[ProgramFile], list[Source]]:
    """Read the files that `find_files` lists. Also return a row of `sources` for each unusable one."""
    dirs, files, skipped = run_info.dirs, [], []
    for path in find_files(dirs, stem):
        row = partial(Source, str(path), "native", stem, "skipped")
        if off := switched_off(run_info.options, dirs, path, "native", (stem,)):
            skipped.append(row(off.reason, code=SWITCHED_OFF))
            continue
        try:
            files.append(_read_file(path, dirs.is_users(path), key, shape))
        except ConfigError as error:
            skipped.append(row(str(error), notices=(f"{error}; the file is left out",), code=FAILED))
    return files, skipped


def unknown_keys(file: ProgramFile, shape: type[Program]) -> tuple[str, ...]:
    """Report misspelt keys in our own files. omp's may have keys that we do not use, but none like ours."""
    known = shape.__struct_encode_fields__
    return tuple(
        f"{file.path}: {name}: unknown setting {key}"
        for name, entry in file.entries.items()
        for key in entry
        if key not in known and (".omp" not in file.path.parts or close_names(key, known, cutoff=0.8))
    )


def overridden(entry: Entry, written: Mapping[str, Any]) -> Entry:
    """Return the entry with the written fields in place of its own."""
    return msgspec.convert(msgspec.to_builtins(entry) | written, type(entry), strict=False)


def find_on_path(command: str, dirs: ProjectPaths, env: Mapping[str, str]) -> Path | None:
    """Find a command by its name on PATH, or by its own path from the project's root."""
    import shutil

    written = absolute(command, dirs.root, dirs.home) if "/" in command else command
    found = shutil.which(written, path=env.get("PATH", os.defpath))
    return Path(os.path.abspath(found)) if found else None


def find_in_project(command: str, start: Path, dirs: ProjectPaths) -> Path | None:
    """Find a command among the project's own packages, such as in .venv/bin, at or above `start`."""
    import shutil

    folders = (f"{directory}/{name}" for directory in upwards(start, dirs) for name in _LOCAL_BINS)
    found = None if "/" in command else shutil.which(command, path=os.pathsep.join(folders))
    return Path(found) if found else None


def upwards(start: Path, dirs: ProjectPaths) -> Iterable[Path]:
    """List `start` and its parents, as far as they are in the project."""
    project = dirs.project
    return [each for each in (start, *start.parents) if inside(each, project)] if project else []


def _read_file(path: Path, is_users: bool, key: str, shape: type[Program]) -> ProgramFile:
    file = JsonFile(path) if path.suffix == ".json" else YamlFile(path)
    if isinstance(file, JsonFile) and file.repeated_keys:
        raise ConfigError(f"{path}: the key {file.repeated_keys[0]} is given twice, so one would be lost")
    document = file.values
    options: dict[str, Any] = {
        name: document.pop(name) for name in ("$schema", "idleTimeoutMs") if name in document
    }
    entries = document.get(key, document)
    if not (isinstance(entries, dict) and all(isinstance(entry, dict) for entry in entries.values())):
        raise ConfigError(f'{path}: it must have the form {{"{key}": {{"NAME": {{…}}}}}}')
    written = {}
    for name, entry in entries.items():
        written[str(name)] = {field: value for field, value in entry.items() if value is not None}
        try:
            overridden(shape(), written[str(name)])
        except (ValueError, TypeError) as error:
            line = file.line_of(key, name) if key in document else file.line_of(name)
            raise ConfigError(f"{path}:{line}: {name}: {str(error).replace('$.', '')}") from None
    return ProgramFile(path, is_users, written, options)
