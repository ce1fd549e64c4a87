"""What flags and settings say about instructions, as plain values."""

import os
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, absolute, inside, printable, read_text, real
from cuecard.base.paths import ProjectPaths
from cuecard.instructions.sources import TrustRequest

InterruptMode = Literal["always", "prose-only", "tool-only", "never"]


class PromptFlag(Struct, frozen=True):
    """A prompt flag's text, and the file that it came from."""

    text: str
    path: str | None
    flag: str


class Switch(Struct, frozen=True):
    """One entry of `disabledProviders` or `disabledExtensions`."""

    key: Literal["disabledProviders", "disabledExtensions"]
    value: str
    file: str
    project_only: bool = False  # an untrusted project switches off only its own files
    under: str | None = None

    @property
    def reason(self) -> str:
        return f"switched off by `{self.key}: {self.value}` in {self.file}"

    @property
    def remedy(self) -> str:
        return f"remove {self.value} from {self.key} in {self.file}"


class SkillSettings(Struct, frozen=True, rename="camel"):
    enabled: bool = True
    enable_skill_commands: bool = True
    include_skills: tuple[str, ...] = ()
    ignored_skills: tuple[str, ...] = ()
    custom_directories: tuple[str, ...] = ()


class TriggerSettings(Struct, frozen=True, rename="camel"):
    enabled: bool = True
    builtin_rules: bool = True  # accepted for omp's sake; none are shipped
    disabled_rules: tuple[str, ...] = ()
    context_mode: Literal["discard", "keep"] = "discard"
    interrupt_mode: InterruptMode = "always"
    repeat_mode: Literal["once", "after-gap"] = "once"
    repeat_gap: int = 10


class Options(Struct, frozen=True):
    system_prompt: PromptFlag | None = None
    system_template: PromptFlag | None = None
    append: PromptFlag | None = None
    rules: bool = True
    context_files: bool = True
    skills: bool = True
    personality: str = "default"
    switches: tuple[Switch, ...] = ()
    skill_settings: SkillSettings = SkillSettings()
    ttsr: TriggerSettings = TriggerSettings()
    trusted: Container[TrustRequest] = frozenset()
    agent: str = "main"
    # Takes a file's text, and a list with its path. Secrets are the one thing never sent as written.
    hide_secrets: Callable[[str, list[str]], str] = lambda text, paths: text
    # Why a guard keeps a file from the model. The first has every denial and binds a project's imports and
    # links. The second has only the user's own denials, and binds the user's.
    withheld: Callable[[Path], str | None] = lambda path: None
    withheld_by_user: Callable[[Path], str | None] = lambda path: None

    def why_withheld(self, path: Path, *, is_user_owned: bool) -> str | None:
        """Ask the guards about a file, both as it is spelled and behind its links."""
        ask = self.withheld_by_user if is_user_owned else self.withheld
        return ask(path) or ask(real(path))


def given(flag: str, value: str, cwd: Path) -> PromptFlag:
    """Read a flag's value: text, `@file` or an existing path. A template is always a path."""
    path = absolute(value.removeprefix("@"), os.path.abspath(cwd), os.path.expanduser("~"))
    is_text = "\n" in value or not (value.startswith("@") or (value and os.path.lexists(path)))
    if not flag.endswith("template") and (is_text or (value[0] != "@" and os.path.isdir(path))):
        return PromptFlag(printable(value), None, flag)
    try:
        text = read_text(path).text
    except Unreadable as error:
        raise ConfigError(f"{flag}: {path} {error}") from None
    if flag.endswith("template") and not text.strip():
        raise ConfigError(f"{flag}: {path} is empty")
    return PromptFlag(text, path, flag)


def switched_off(
    options: Options, dirs: ProjectPaths, path: Path, provider: str, ids: Sequence[str]
) -> Switch | None:
    """Return the first switch that covers a file, by its provider, one of its ids, or its path."""
    for switch in options.switches:
        if switch.key == "disabledProviders":
            is_bare = path.name == "CLAUDE.md" and path.parent.name != ".claude"
            hit = switch.value == provider or (switch.value == "claude-md" and is_bare)
        else:
            hit = switch.value in ids or _names_path(switch, dirs, path)
        if hit and _applies(switch, dirs, path):
            return switch
    return None


def _holder(switch: Switch, dirs: ProjectPaths) -> Path:
    """Return the directory that a switch's relative paths start from."""
    return dirs.directory_of(Path(switch.file)) or dirs.root


def _names_path(switch: Switch, dirs: ProjectPaths, path: Path) -> bool:
    if "/" not in switch.value and switch.value != path.name:
        return False
    named = Path(absolute(switch.value, _holder(switch, dirs), dirs.home))
    return inside(path, named) or inside(path, real(named.parent) / named.name)


def _applies(switch: Switch, dirs: ProjectPaths, path: Path) -> bool:
    if switch.project_only:
        owned = any(d and inside(path, d) for d in (dirs.project, _holder(switch, dirs)))
        if not owned or dirs.is_users(path):
            return False
    if switch.under is None:
        return True
    under = real(absolute(switch.under, _holder(switch, dirs), dirs.home))
    return inside(dirs.cwd, under) or inside(path, under)
