"""Claude Code's plugins: which are enabled, and the skills, commands and agent types that they hold."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cuecard.base.data_files import read_data
from cuecard.base.errors import ConfigError
from cuecard.base.files import entries, inside, printable, real
from cuecard.base.paths import ProjectPaths
from cuecard.instructions import formats
from cuecard.instructions.candidate import Candidate, Plugin
from cuecard.instructions.discover import listing
from cuecard.instructions.discover.tool_settings import ToolSettings, read_tool_settings, texts, value_at
from cuecard.instructions.formats import Format
from cuecard.instructions.sources import FAILED

_MANIFEST = ".claude-plugin/plugin.json"
_ROW = Format("", "claude", "plugin")


class Plugins:
    """The plugins that are `enabled`, and a row in `skipped` for each of the others."""

    def __init__(self, all_settings: Sequence[ToolSettings], dirs: ProjectPaths) -> None:
        self.settings, self._dirs = all_settings, dirs
        self._store = dirs.tool_homes["claude"] / "plugins" if dirs.home else None
        self.enabled: list[Plugin] = []
        self.skipped: list[Candidate] = []
        choices: dict[str, tuple[bool, Path]] = {}  # by id: whether it is on, and the file that says so
        for settings in all_settings:
            if isinstance(listed := settings.get("enabledPlugins"), dict):
                choices |= {id: (bool(value), settings.path) for id, value in listed.items()}
        self.among_skills = dict(self._in_skill_folders())  # these need no installing
        roots = dict(self.among_skills)
        choices = {id: (True, root) for id, root in roots.items()} | choices
        roots |= self._installed() if choices.keys() - roots.keys() else {}
        for id, (is_on, file) in choices.items():
            if id in roots and is_on:
                self._enable(id, roots[id])
            elif id in roots:
                self._row(roots[id]).skip(f"the plugin {id} is switched off by `enabledPlugins` in {file}")
            elif is_on and self._store:
                reason = f"the plugin {id} is enabled in {file}, but is not installed for this project"
                self._row(self._store / "cache" / _plain(id)).skip(reason, "install it with Claude Code")

    def with_hooks(self) -> list[Plugin]:
        """List the plugins whose hooks apply. A project cannot switch off the user's own."""
        if not any(each.directory and each.get("enabledPlugins") for each in self.settings):
            return self.enabled
        users = Plugins([each for each in self.settings if not each.directory], self._dirs).enabled
        return self.enabled + [plugin for plugin in users if plugin.is_users and plugin not in self.enabled]

    def candidates(self) -> Iterator[Candidate]:
        for plugin in self.enabled:
            yield from _contents(plugin, self._dirs)
        yield from self.skipped

    def _in_skill_folders(self) -> Iterator[tuple[str, Path]]:
        folders = [self._store.parent / "skills"] if self._store else []
        folders += (directory / ".claude/skills" for directory in self._dirs.walk)
        for folder in filter(os.path.isdir, folders):
            for name in sorted(entries(folder)):
                if os.path.isfile(f"{folder}/{name}/{_MANIFEST}"):
                    yield f"{name}@skills-dir", folder / name

    def _installed(self) -> dict[str, Path]:
        """Return the root of each plugin that is installed for the user or, which wins, for this project."""
        listed = self._read(self._store / "installed_plugins.json").get("plugins") if self._store else None
        roots: dict[str, Path] = {}
        if not isinstance(listed, dict):
            return roots
        for id, installs in listed.items():
            for install in installs if isinstance(installs, list) else [installs]:
                for root in filter(os.path.isdir, texts(value_at(install, "installPath"))):
                    if install.get("scope") not in ("project", "local"):
                        roots.setdefault(id, Path(root))
                    elif any(
                        inside(self._dirs.cwd, real(each)) for each in texts(install.get("projectPath"))
                    ):
                        roots[id] = Path(root)
        return roots

    def _enable(self, id: str, root: Path) -> None:
        manifest = self._read(root / _MANIFEST)
        name = _plain(str(manifest.get("name") or id.partition("@")[0]))
        data = self._store and self._store / "data" / _plain(id)
        is_users = self._dirs.is_users(root) or not id.endswith("@skills-dir")
        self.enabled.append(Plugin(name, root, data, is_users, manifest))

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            return read_data(path) if os.path.lexists(path) else {}
        except ConfigError as error:
            self._row(path).skip(str(error), code=FAILED).notices.append(printable(f"{error}; it is skipped"))
            return {}

    def _row(self, path: Path) -> Candidate:
        self.skipped.append(Candidate(path, _ROW, self._dirs.cwd, True, listing.OTHER_TOOLS, path.name))
        return self.skipped[-1]


def claude_plugins(dirs: ProjectPaths) -> Plugins:
    return Plugins(read_tool_settings(dirs, ["claude"]), dirs)


def _contents(plugin: Plugin, dirs: ProjectPaths) -> Iterator[Candidate]:
    def make(path: Path, row: Format, name: str) -> Candidate:
        base = dirs.root
        return Candidate(path, row, base, plugin.is_users, listing.OTHER_TOOLS, name, plugin=plugin)

    for row in formats.PLUGIN:
        places = texts(plugin.manifest.get(row.location))
        # The manifest adds to the folder of skills, and replaces the other two.
        for place in [row.location, *places] if row.kind == "skill" or not places else places:
            path = Path(os.path.normpath(plugin.root / place))
            if not inside(path, plugin.root) or not os.path.exists(path):
                if place in places:
                    fault = f"names {place}, which is not in the plugin"
                    yield make(plugin.root / _MANIFEST, _ROW, plugin.name).skip(fault).warn(fault)
            elif row.kind == "skill" and os.path.isfile(path / "SKILL.md"):
                yield make(path / "SKILL.md", row, path.name)
            elif os.path.isfile(path):
                yield make(path, row, path.parent.name if row.kind == "skill" else path.stem)
            else:
                yield from listing.at(path, row, make)


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]", "-", name)
