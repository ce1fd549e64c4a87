"""What an extension can learn about the run while it is being set up."""

from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from cuecard.base.paths import ProjectPaths
from cuecard.instructions.discover.plugins import Plugins
from cuecard.instructions.options import Options
from cuecard.instructions.sources import TrustRequest
from cuecard.workspace.agent_settings import GuardPath, Packages


class SettingsFile(Struct, frozen=True):
    """One config.yml with all that it says, whether or not that applies yet."""

    path: Path
    text: str
    values: Mapping[str, Any]
    is_users: bool  # the user's own file or one given by --config, which needs no trust
    is_ours: bool  # False for omp's, where keys that we do not know are no mistake
    line_of: Callable[..., int]  # of a setting, given as "a.b" or as its keys and indexes


class Host(Struct, frozen=True, kw_only=True):
    """What kind of program the run belongs to."""

    interactive: bool = False  # a person is there: the terminal, or an editor
    in_terminal: bool = False
    printing: bool = False  # under `-p`: one prompt, with notices on stderr
    run_code: bool = True  # False where only files are looked at, and nobody's code may run


class RunInfo(Struct, frozen=True, kw_only=True):
    """The directories, flags, settings and trust of one run."""

    dirs: ProjectPaths
    env: Mapping[str, str]
    host: Host
    flags: Mapping[str, Any]  # those that features declare, by name, such as "plan"
    only_tools: tuple[str, ...] | None  # from --tools
    options: Options  # for `switched_off`, and what else the settings say about instruction files
    settings_files: tuple[SettingsFile, ...]  # lowest rank first
    trusted: Container[TrustRequest]
    plugins: Callable[[], Plugins]  # Claude Code's, read once for all features
    guard_files: Callable[[], list[GuardPath]]  # those in force from the start, found once for all features
    packages: Packages  # the permissions search these, before any later feature judges a call
    # Merges one key from the files that apply into a Struct, or raises ConfigError with file and line.
    read_setting: Callable[[str, type[Any]], Any]
