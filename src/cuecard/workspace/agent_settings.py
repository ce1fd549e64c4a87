"""Find the files that hold guards: other agents' settings, and ignore files, wherever they lie."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from cuecard.base.data_files import JsonFile, YamlFile, read_settings
from cuecard.base.files import Unreadable, entries, inside, read_text
from cuecard.base.paths import AGENT_DIRS, ProjectPaths, main_checkout

# Other tools' ignore files, all in gitignore syntax, each with its name in `disabledProviders`.
IGNORE_FILES = {
    ".aiexclude": "gemini",
    ".aiignore": "junie",
    ".augmentignore": "augment",
    ".clineignore": "cline",
    ".cursorignore": "cursor",
    ".geminiignore": "gemini",
    ".kiroignore": "kiro",
    ".qwenignore": "qwen",
    ".rooignore": "roo",
}
_OPENCODE = ("opencode.json", "opencode.jsonc")
_CODEX = ("config.toml", "hooks.json", "rules/*.rules")
_GEMINI = ("settings.json", "policies/*.toml")
_KIRO = ("hooks/*.json", "hooks/*.kiro.hook")
_MANAGED = ("managed-settings.json", "managed-settings.d/*.json")
# By a name in a project's directory: the provider, and the files in it if it is a folder.
_IN_A_DIRECTORY: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(AGENT_DIRS, ("native", ("config.yaml", "config.yml"))),
    ".claude": ("claude", ("settings.json", "settings.local.json")),
    ".codex": ("codex", _CODEX),
    ".cursor": ("cursor", ("cli.json", "hooks.json")),
    ".gemini": ("gemini", _GEMINI),
    ".github": ("github", ("hooks/*.json",)),
    ".kiro": ("kiro", _KIRO),
    ".opencode": ("opencode", _OPENCODE),
    **dict.fromkeys(_OPENCODE, ("opencode", ())),
    **{name: (provider, ()) for name, provider in IGNORE_FILES.items()},
}
GUARD_NAMES = _IN_A_DIRECTORY.keys()
_IN_A_TOOLS_HOME = {
    "claude": ("settings.json",),
    "codex": _CODEX,
    "cursor": ("cli-config.json", "hooks.json"),
    "gemini": _GEMINI,
    "kiro": _KIRO,
    "opencode": _OPENCODE,
}
# By provider: an administrator's folder on Linux and on macOS, and the files in it.
_MAC = "/Library/Application Support"
_ADMINISTRATORS = {
    "claude": ("claude-code", f"{_MAC}/ClaudeCode", _MANAGED),
    "codex": ("codex", "/etc/codex", (*_CODEX, "requirements.toml")),
    "gemini": ("gemini-cli", f"{_MAC}/GeminiCli", _GEMINI),
    "opencode": ("opencode", f"{_MAC}/opencode", _OPENCODE),
}
# Most of these tools' settings files hold no guard. One without such a word is not even parsed.
_SIGNS = {
    "codex": r'hooks|forbidden|prompt|read-only|decision\s*+=\s*+(?!"allow")',
    "cursor": r"hooks|permissions",
    "gemini": r"(?i)hooks|tools|exclude|allowed|\bplan\b|yolo|decision",
    "github": r"hooks",
    "kiro": r"(?i)preToolUse",
    "opencode": r"permission|tools",
    "native": r"perm|tools|bash|hooks",
}
_OTHER_PROJECTS = frozenset((".git", "node_modules", "site-packages", ".venv", "venv", "__pycache__"))

# "walk" is from the repository's root to the working directory. A "package" is any directory that is neither
# on the walk nor above it. Files there and above only restrict.
Place = Literal["administrator", "user", "above", "walk", "package"]


class GuardPath(Struct, frozen=True, dict=True):
    """A file that may hold guards. It is read and parsed once for all features, which raises FileError."""

    path: Path
    provider: str
    place: Place
    directory: Path | None = None  # that it belongs to, unless it is the user's or an administrator's

    @cached_property
    def text(self) -> str:
        return read_settings(self.path)

    @cached_property
    def content(self) -> JsonFile | YamlFile:
        """For any settings file but one in TOML."""
        if self.provider == "native":
            return YamlFile(self.path, self.text)
        return JsonFile(self.path, self.text, jsonc=True)

    @property
    def is_users(self) -> bool:
        """Whether it lies outside the project, so that the project has no say in it."""
        return self.place not in ("walk", "package")

    @property
    def only_restricts(self) -> bool:
        return self.place in ("above", "package")

    @property
    def holds_only_hooks(self) -> bool:
        return self.path.name == "hooks.json" or self.path.parent.name == "hooks"


def find_guard_files(dirs: ProjectPaths, env: Mapping[str, str]) -> list[GuardPath]:
    """List an administrator's files, the user's, and those from the root down to the working directory.

    Claude Code reads `settings.json` in the working directory alone. We read it all the way up, so that
    starting in a subdirectory does not drop the repository's guards.
    """
    found: list[GuardPath] = []
    for provider, (name, on_mac, names) in _ADMINISTRATORS.items():
        roots = filter(None, ("/etc", env.get("CUECARD_ETC")))
        for folder in (*(os.path.abspath(f"{root}/{name}") for root in roots), on_mac):
            found += (GuardPath(path, provider, "administrator") for path in _existing(folder, names))
    homes = {**dirs.tool_homes, "kiro": dirs.home and dirs.home / ".kiro"}
    for provider, names in _IN_A_TOOLS_HOME.items():
        if home := homes.get(provider):
            found += (GuardPath(path, provider, "user") for path in _existing(str(home), names))
    main = main_checkout(dirs.repo) if dirs.repo else None
    account = None if dirs.home else os.path.realpath(env.get("HOME", "/"))
    for directory in reversed((dirs.cwd, *dirs.cwd.parents)):
        if directory in dirs.walk:  # the loader reads our own settings there
            found += (each for each in guard_files_in(directory, dirs, "walk") if each.provider != "native")
        elif not (main and inside(directory, main)) and str(directory) != account:
            found += guard_files_in(directory, dirs, "above")
    firsts: dict[Path, GuardPath] = {}
    for each in found:
        if each.directory or _may_hold_guards(each):
            firsts.setdefault(each.path, each)
    return list(firsts.values())


def guard_files_in(
    directory: Path, dirs: ProjectPaths, place: Place = "package", names: Iterable[str] = _IN_A_DIRECTORY
) -> Iterator[GuardPath]:
    """Yield one directory's files. `names` are its entries, where those have been listed already."""
    for name in names:
        if name in _IN_A_DIRECTORY and os.access(f"{directory}/{name}", os.F_OK, follow_symlinks=False):
            provider, inner = _IN_A_DIRECTORY[name]
            if inner and dirs.is_users(directory / name):
                continue
            paths = _existing(f"{directory}/{name}", inner) if inner else [directory / name]
            yield from filter(_may_hold_guards, (GuardPath(p, provider, place, directory) for p in paths))


def _existing(folder: str, names: Iterable[str]) -> Iterator[Path]:
    if not os.path.isdir(folder):
        return
    for name in names:
        inner, is_pattern, suffix = name.partition("/*")
        if is_pattern:
            listed = sorted(entries(f"{folder}/{inner}"))
            yield from (Path(folder, inner, n) for n in listed if n.endswith(suffix) and n[0] != ".")
        elif os.path.lexists(f"{folder}/{name}"):
            yield Path(folder, name)


def _may_hold_guards(file: GuardPath) -> bool:
    if file.provider not in _SIGNS or file.path.name in (*IGNORE_FILES, "hooks.json", "requirements.toml"):
        return True
    try:
        return bool(re.search(_SIGNS[file.provider], read_text(file.path).text))
    except Unreadable:
        return os.path.exists(file.path)


class Packages:
    """Finds the guard files of other directories as calls reach them, so that a start searches no tree."""

    def __init__(self, dirs: ProjectPaths) -> None:
        self._dirs = dirs
        self.found: list[GuardPath] = []  # all that have been yielded
        self._seen = {str(directory) for directory in (dirs.cwd, *dirs.cwd.parents)}
        self._searched: list[str] = []
        if dirs.repo and (main := main_checkout(dirs.repo)):
            self._seen.add(str(main))

    def above(self, path: Path) -> Iterator[GuardPath]:
        """Yield the new files that may govern a path, by its spelling or by its target."""
        if path == self._dirs.cwd:
            return
        for directory in dict.fromkeys((os.path.abspath(path), os.path.realpath(path))):
            if not os.path.isdir(directory):
                directory = os.path.dirname(directory)
            while directory not in self._seen:
                yield from self._in(directory, _IN_A_DIRECTORY)
                directory = os.path.dirname(directory)

    def below(self, top: Path) -> Iterator[GuardPath]:
        """Yield the new files within a folder of the project."""
        if not inside(start := os.path.realpath(top), self._dirs.root):
            return
        if not any(inside(start, searched) for searched in self._searched):
            yield from self.above(top)
            for directory, folders, files in os.walk(start):
                if directory not in self._seen:
                    yield from self._in(directory, sorted(GUARD_NAMES & [*folders, *files]))
                folders[:] = [name for name in folders if name not in _OTHER_PROJECTS]
            self._searched.append(start)

    def _in(self, directory: str, names: Iterable[str]) -> list[GuardPath]:
        self._seen.add(directory)
        parts = directory.removeprefix(str(self._dirs.project)).split("/")
        if not names or not _OTHER_PROJECTS.isdisjoint(parts):
            return []
        files = list(guard_files_in(Path(directory), self._dirs, "package", names))
        self.found += files
        return files
