"""What other tools' settings say about instruction files: which to read, and which to pass over."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from cuecard.base.data_files import read_data
from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, absolute, entries, inside, printable
from cuecard.base.paths import ProjectPaths
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.discover.listing import FOLDER_LIMIT, OTHER_TOOLS
from cuecard.instructions.formats import Format, user_home
from cuecard.instructions.globs import compile_globs, matches_whole
from cuecard.instructions.sources import FAILED, UNSUPPORTED

_OPENCODE, _KILO = ("opencode.json", "opencode.jsonc"), ("kilo.json", "kilo.jsonc")
# By provider: its settings files in a project's directory, and those among the user's files.
_FILES: dict[str, tuple[Sequence[str], Sequence[str]]] = {
    "claude": ([".claude/settings.json", ".claude/settings.local.json"], ["settings.json"]),
    "codex": ([".codex/config.toml"], ["config.toml"]),
    "gemini": ([".gemini/settings.json"], ["settings.json"]),
    "qwen": ([".qwen/settings.json"], [".qwen/settings.json"]),
    "opencode": ([*_OPENCODE, *(f".opencode/{name}" for name in _OPENCODE)], _OPENCODE),
    "kilo": ([*_KILO, *(f".kilo/{name}" for name in _KILO)], [f".config/kilo/{name}" for name in _KILO]),
    "aider": ([".aider.conf.yml"], [".aider.conf.yml"]),
    "crush": (["crush.json", ".crush.json"], [".config/crush/crush.json"]),
    "github": ([".vscode/settings.json"], []),
}

_WILDCARD = r"[*?{]"
# The settings that list paths or globs, and those that give a name to look for in every directory.
_PATH_KEYS = {
    "opencode": ("instructions",),
    "kilo": ("instructions",),
    "aider": ("read",),
    "crush": ("options", "context_paths"),
}
_CONTEXT_NAME = (("context", "fileName"), ("contextFileName",))
_NAME_KEYS = {"gemini": _CONTEXT_NAME, "qwen": _CONTEXT_NAME, "codex": (("project_doc_fallback_filenames",),)}
# The settings that hold a prompt, a command or an agent type themselves.
_TEXT_KEYS = {
    "codex": ("developer_instructions", "model_instructions_file", "instructions"),
    "opencode": ("agent", "command"),
    "kilo": ("agent", "command"),
}
_VS_CODE = "github.copilot.chat.codeGeneration.instructions"


class ToolSettings(Struct, frozen=True):
    provider: str
    path: Path
    directory: Path | None  # the directory of the walk that it belongs to; None for the user's
    values: dict[str, Any]
    error: str = ""  # with the file and line

    def get(self, *keys: str) -> Any:
        return value_at(self.values, *keys)

    def items(self, *keys: str) -> list[Any]:
        """Return a list, or one value as a list."""
        value = self.get(*keys)
        return value if isinstance(value, list) else [] if value is None else [value]

    def texts(self, *keys: str) -> list[str]:
        return texts(self.get(*keys))


def value_at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def texts(value: Any) -> list[str]:
    """Return a setting that is one text or a list of them."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str) and item and "\0" not in item]


def read_tool_settings(dirs: ProjectPaths, providers: Collection[str] = _FILES) -> list[ToolSettings]:
    """Read the user's settings, then those of the walk, outermost first."""
    places: list[tuple[str, str, Path | None]] = []
    if dirs.home:
        places += ((p, f"{user_home(p, dirs)}/{name}", None) for p in providers for name in _FILES[p][1])
    places += ((p, os.path.join(d, name), d) for d in dirs.walk for p in providers for name in _FILES[p][0])
    found: dict[str, ToolSettings] = {}
    for provider, path, directory in places:
        if path not in found and os.path.isfile(path):
            try:
                found[path] = ToolSettings(provider, Path(path), directory, read_data(Path(path)))
            except ConfigError as error:
                found[path] = ToolSettings(provider, Path(path), directory, {}, str(error))
    return list(found.values())


def with_settings_applied(
    found: list[Candidate], all_settings: Sequence[ToolSettings], dirs: ProjectPaths
) -> list[Candidate]:
    """Add the files that settings name, and skip those of its own that each tool's settings switch off."""
    named = [candidate for settings in all_settings for candidate in _named_files(settings, dirs)]
    listed = {candidate.path for candidate in named}
    # Where Kilo's settings have a list, it sends no other rule.
    lists = {s.directory: s for s in all_settings if s.provider == "kilo" and "instructions" in s.values}
    for candidate in (*found, *named):
        is_kilos = candidate.format.location == ".kilo/rules" and not candidate.is_user_owned
        if is_kilos and candidate.base in lists and candidate.path not in listed:
            candidate.skip(f"is not among the `instructions` in {lists[candidate.base].path}", "add it there")
        for settings in all_settings:
            is_its_own = candidate.format.provider == settings.provider
            # A project's settings apply only to the project's files.
            if candidate.status or not is_its_own or (candidate.is_user_owned and settings.directory):
                continue
            if key := _switch(candidate, settings):
                candidate.skip(f"switched off by `{key}` in {settings.path}", "remove it from that setting")
            elif settings.get("skillOverrides", candidate.name) == "user-invocable-only":
                candidate.unlisted_by = f"`skillOverrides` in {settings.path}"
    return found + named


def _named_files(settings: ToolSettings, dirs: ProjectPaths) -> Iterator[Candidate]:
    """Yield the context files that the settings name. A settings file with a fault is a candidate too."""
    report = _candidate(settings.path, settings, dirs.cwd, dirs, "settings")
    if settings.error and settings.provider != "claude":  # its guards report that file
        report.skip(settings.error, code=FAILED)
        report.notices.append(printable(f"{settings.error}; the files that it names are left out"))
    for path, base in (*_by_name(settings, dirs), *_by_path(settings, dirs, report)):
        yield _candidate(path, settings, base, dirs, "context")
    keys = [key for key in _TEXT_KEYS.get(settings.provider, ()) if settings.get(key)]
    if any(value_at(item, "text") for item in settings.items(_VS_CODE)):
        keys.append(_VS_CODE)
    if keys:
        reason = f"holds instructions under `{'` and `'.join(keys)}`, which are not sent"
        report.skip(reason, "move them to AGENTS.md, or to a file in .cuecard/", UNSUPPORTED)
    if report.notices and not report.status:
        report.decide("loaded", "names instruction files")
    if report.status:
        yield report


def _candidate(path: Path, settings: ToolSettings, base: Path, dirs: ProjectPaths, kind: str) -> Candidate:
    # What the user's settings find in a project is still the project's.
    is_users = settings.directory is None and not inside(path, dirs.root)
    row = Format("", settings.provider, kind)
    rank = OTHER_TOOLS if is_users else len(base.parts)
    return Candidate(path, row, base, is_users, rank, path.name, printable(settings.path))


def _by_name(settings: ToolSettings, dirs: ProjectPaths) -> Iterator[tuple[Path, Path]]:
    """Yield each file, with the directory that it governs. So does `_by_path`."""
    names = [name for keys in _NAME_KEYS.get(settings.provider, ()) for name in settings.texts(*keys)]
    for directory in dirs.walk:
        paths = [path for name in names if os.path.isfile(path := absolute(name, directory, None))]
        if paths and settings.provider == "codex":  # it falls back on the first, where there is no AGENTS.md
            paths = [] if os.path.exists(directory / "AGENTS.md") else paths[:1]
        yield from ((Path(path), directory) for path in paths)
    if settings.provider == "gemini" and settings.directory is None:
        users = (user_home("gemini", dirs) / name for name in names)
        yield from ((path, dirs.cwd) for path in users if os.path.isfile(path))


def _by_path(settings: ToolSettings, dirs: ProjectPaths, report: Candidate) -> Iterator[tuple[Path, Path]]:
    patterns = settings.texts(*_PATH_KEYS[settings.provider]) if settings.provider in _PATH_KEYS else []
    patterns += (str(i["file"]) for i in settings.items(_VS_CODE) if isinstance(i, dict) and "file" in i)
    base = settings.directory or dirs.root
    for pattern in patterns:
        if re.match(r"https?://|.*\{(?:env|file):", pattern):
            report.warn("names a URL or a substitution, which is not followed; name a file instead")
            continue
        try:  # as a list, since a search that fails gives none of its files
            yield from [(path, base) for path in _matches(absolute(pattern, base, dirs.home), base, settings)]
        except Unreadable as error:
            report.warn(f"names {pattern}, which {error}")


def _matches(pattern: str, base: Path, settings: ToolSettings) -> Iterator[Path]:
    """Yield the files that an absolute path, folder or glob names. Raises Unreadable."""
    wildcard = re.compile(_WILDCARD).search(pattern, len(str(base)) if inside(pattern, base) else 0)
    if not wildcard and not os.path.isdir(pattern):
        if os.path.lexists(pattern):
            yield Path(pattern)
        elif settings.directory:  # the user's settings name files that only some projects have
            raise Unreadable("does not exist")
        return
    top = pattern[: pattern.rfind("/", 0, wildcard.start())] if wildcard else pattern
    if settings.directory and not inside(os.path.realpath(top), base):
        raise Unreadable("searches outside its own directory, so it is skipped; name each file")
    glob = pattern[len(top) + 1 :] or "**"
    globs, folders = compile_globs([glob]), [""]
    for folder in folders:  # grows as subfolders turn up
        if len(folders) > FOLDER_LIMIT:
            raise Unreadable(f"reaches more than {FOLDER_LIMIT:,} folders, so it is skipped; narrow it")
        for name, entry in sorted(entries(f"{top}/{folder}").items()):
            if name == "node_modules" or (name.startswith(".") and name not in glob):
                continue
            if not entry.is_dir(follow_symlinks=False):
                if globs.matches(folder + name) and os.path.isfile(entry.path):
                    yield Path(entry.path)
            elif "**" in glob or folder.count("/") < glob.count("/"):
                folders.append(f"{folder}{name}/")


def _switch(candidate: Candidate, settings: ToolSettings) -> str | None:
    path = str(candidate.path)
    if candidate.kind in ("context", "rule"):
        return "claudeMdExcludes" if matches_whole(path, settings.texts("claudeMdExcludes")) else None
    if candidate.kind != "skill":
        return None
    if settings.get("skillOverrides", candidate.name) == "off":
        return "skillOverrides"
    if candidate.name in settings.texts("skills", "disabled"):
        return "skills.disabled"
    off = (e for e in settings.items("skills", "config") if isinstance(e, dict) and e.get("enabled") is False)
    return "skills.config" if any(e.get("path") in (path, os.path.dirname(path)) for e in off) else None
