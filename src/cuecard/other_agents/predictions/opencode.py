"""OpenCode: one name for the whole walk, nearest file first, then whatever `instructions` lists."""

import os

from cuecard.other_agents.predictions.agent import Piece, SimulatedAgent
from cuecard.other_agents.predictions.disk import Disk, per_disk
from cuecard.other_agents.predictions.inventory import InstructionFile
from cuecard.other_agents.predictions.options import Settings, inline_settings

_CONFIGS = ("opencode.json", "opencode.jsonc")
_NO_CLAUDE = ("OPENCODE_DISABLE_CLAUDE_CODE", "OPENCODE_DISABLE_CLAUDE_CODE_PROMPT")
_NO_PROJECT = "OPENCODE_DISABLE_PROJECT_CONFIG"
_LIST_IT = 'list it under "instructions" in opencode.json'


class Opencode(SimulatedAgent):
    title = "OpenCode"
    version = "1.19.5"
    reads = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
    stops_at = "the repository's root"

    def start(self) -> None:
        environment = self.environment
        no_claude = next(filter(environment.switch, _NO_CLAUDE), "")
        no_project = environment.switch(_NO_PROJECT)
        self.names = [name for name in self.reads if not (no_claude and name == "CLAUDE.md")]
        home, walk = environment.user("opencode"), environment.walk(environment.repo)[::-1]

        reasons = {self._global(home, no_claude): "the global file"}  # by path, so each file loads once
        if no_claude:
            for path in self.found(walk, ["CLAUDE.md"]):
                self.switch_off(path, no_claude)
        for path in self._project(walk, no_project):
            reasons.setdefault(path, "between here and the root")
        walk = () if no_project else walk
        for pattern in self._instructions(home, walk):
            for path in self._matches(pattern, walk or ((home,) if home else ())):
                reasons.setdefault(path, "listed under `instructions`")
        self.sent += [piece for path, reason in reasons.items() for piece in self.whole(path, reason)]

    def enter(self, directory: str) -> list[Piece]:
        path = self.first(directory, self.names)  # here the name is picked afresh
        if any(piece.path == path for piece in self.sent):
            return []
        return self.whole(path, self.on_entering(directory))

    def on_read(self, path: str) -> list[Piece]:
        return [piece for piece in reversed(super().on_read(path)) if piece.path != path]

    def remedy_for(self, file: InstructionFile) -> str:
        return _LIST_IT

    def _global(self, home: str | None, no_claude: str) -> str | None:
        own = self.first(home, ["AGENTS.md"])
        claudes = self.first(self.environment.in_home(".claude"), ["CLAUDE.md"])
        if own and claudes:
            self.hide(claudes, own)
        elif no_claude:
            self.switch_off(claudes, no_claude)
            return own
        return own or claudes

    def _project(self, walk: tuple[str, ...], is_off: bool) -> list[str]:
        """Return every file of the first name that any directory has."""
        chosen: list[str] = []
        for name in self.names:
            paths = [path for directory in walk if (path := self.first(directory, [name]))]
            for path in paths:
                if is_off:
                    self.switch_off(path, _NO_PROJECT)
                elif chosen:
                    self.block(path, chosen[0], _LIST_IT, "reads one name along the whole walk")
            chosen = chosen or paths
        return [] if is_off else chosen

    def _instructions(self, home: str | None, walk: tuple[str, ...]) -> list[str]:
        env = self.environment.env
        layers = Settings(self.settings(home, name) for name in ("config.json", *_CONFIGS))
        if env.get("OPENCODE_CONFIG"):
            layers.append(self.settings_at(env["OPENCODE_CONFIG"]))
        layers += [self.settings(directory, name) for directory in reversed(walk) for name in _CONFIGS]
        layers += [self.settings(directory, f".opencode/{name}") for directory in walk for name in _CONFIGS]
        if (inline := inline_settings(env.get("OPENCODE_CONFIG_CONTENT", ""), ".json")) is None:
            self.doubts.append("OpenCode: OPENCODE_CONFIG_CONTENT is not JSON; predicting without it")
        self.not_modelled("OPENCODE_CONFIG_DIR", env.get("OPENCODE_CONFIG_DIR"))
        return Settings([*layers, inline or {}]).gathered("instructions")

    def _matches(self, pattern: str, directories: tuple[str, ...]) -> list[str]:
        if pattern.startswith(("http://", "https://")) or "{env:" in pattern or "{file:" in pattern:
            self.not_modelled("a URL or a substitution under `instructions`")
            return []
        if pattern.startswith(("/", "~/")):
            directory, pattern = os.path.split(self.environment.absolute(pattern))
            directories = (directory,)
        elif "**" in pattern and ".." in pattern.split("/"):  # it could search the whole disk
            self.not_modelled("`**` with `..` under `instructions`")
            return []
        elif "**" in pattern and not self.environment.repo:  # it would search the whole disk
            self.not_modelled("`**` under `instructions`, above a directory that is in no repository,")
            directories = directories[:1]
        return [path for directory in directories for path in _glob(self.disk, directory, pattern)]


@per_disk
def _glob(disk: Disk, directory: str, pattern: str) -> list[str]:
    from wcmatch import _wcparse, glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.NODIR
    try:
        names = glob.glob(pattern, root_dir=directory, flags=flags) if disk.sees(directory) else []
    except _wcparse.PatternLimitException:
        names = []
    return sorted(os.path.normpath(os.path.join(directory, name)) for name in names)
