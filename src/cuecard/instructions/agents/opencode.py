"""OpenCode: one name for the whole walk, nearest file first, then whatever `instructions` lists."""

import os
from typing import Any

from cuecard.instructions.agents import settings
from cuecard.instructions.agents.agent import Agent
from cuecard.instructions.agents.candidates import Candidate
from cuecard.instructions.agents.disk import Disk
from cuecard.instructions.agents.pieces import Piece
from cuecard.instructions.agents.settings import texts

_CONFIGS = ("opencode.json", "opencode.jsonc")


class OpenCode(Agent):
    title = "OpenCode"
    version = "1.19.5"
    reads = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
    stops_at = "the repository's root"

    def start(self) -> None:
        site, find = self.site, self.disk.find
        off = [f"OPENCODE_DISABLE_{what}" for what in ("CLAUDE_CODE", "CLAUDE_CODE_PROMPT", "PROJECT_CONFIG")]
        no_claude, no_project = next(filter(site.switch, off[:2]), ""), site.switch(off[2])
        self.names = [name for name in self.reads if not (no_claude and name == "CLAUDE.md")]
        home, walk = site.user("opencode"), site.walk(site.repo)[::-1]

        own = self.first(home, ["AGENTS.md"])
        claudes = self.first(site.in_home(".claude"), ["CLAUDE.md"])
        if own and claudes:
            self.hide(claudes, own)
        for path in (claudes, *(find(d, "CLAUDE.md") for d in walk)) if no_claude else ():
            self.miss(path, f"is switched off by {no_claude}")
        reasons = {own or (None if no_claude else claudes): "the global file"}

        winner = None
        for name in self.names:
            paths = [path for directory in walk if (path := self.first(directory, [name]))]
            for path in paths:
                if no_project:
                    self.miss(path, f"is switched off by {off[2]}")
                elif winner:
                    why = f"{site.show(winner)} exists, and OpenCode reads one name along the whole walk"
                    self.miss(path, why, 'list it under "instructions" in opencode.json')
                else:
                    reasons.setdefault(path, "between here and the root")
            winner = winner or next(iter(paths), None)

        walk = () if no_project else walk
        for pattern in self._instructions(home, walk):
            for path in self._matches(pattern, walk or ((home,) if home else ())):
                reasons.setdefault(path, "listed under `instructions`")
        self.sent += [piece for path, reason in reasons.items() for piece in self.whole(path, reason)]

    def enter(self, directory: str) -> list[Piece]:
        path = self.first(directory, self.names)  # here the name is picked afresh
        if any(piece.path == path for piece in self.sent):
            return []
        return self.whole(path, f"when it reads a file in {self.site.show(directory)}")

    def on_read(self, path: str) -> list[Piece]:
        return [piece for piece in reversed(super().on_read(path)) if piece.path != path]

    def adopt(self, file: Candidate) -> str:
        return 'list it under "instructions" in opencode.json'

    def _instructions(self, home: str | None, walk: tuple[str, ...]) -> list[str]:
        env = self.site.env
        layers: list[dict[str, Any]] = [self.settings(home, name) for name in ("config.json", *_CONFIGS)]
        if env.get("OPENCODE_CONFIG"):
            layers.append(self.settings(*os.path.split(self.site.absolute(env["OPENCODE_CONFIG"]))))
        layers += [self.settings(directory, name) for directory in reversed(walk) for name in _CONFIGS]
        layers += [self.settings(directory, f".opencode/{name}") for directory in walk for name in _CONFIGS]
        try:
            layers.append(settings.parse(env.get("OPENCODE_CONFIG_CONTENT", ""), ".json"))
        except ValueError:
            self.notes.append("OpenCode: OPENCODE_CONFIG_CONTENT is not JSON; predicting without it")
        if env.get("OPENCODE_CONFIG_DIR"):
            self.not_modelled("OPENCODE_CONFIG_DIR")
        return [pattern for layer in layers for pattern in texts(layer.get("instructions"))]

    def _matches(self, pattern: str, directories: tuple[str, ...]) -> list[str]:
        if pattern.startswith(("http://", "https://")) or "{env:" in pattern or "{file:" in pattern:
            self.not_modelled("a URL or a substitution under `instructions`")
            return []
        if pattern.startswith(("/", "~/")):
            directory, pattern = os.path.split(self.site.absolute(pattern))
            directories = (directory,)
        elif "**" in pattern and not self.site.repo:  # it would search the whole disk
            self.not_modelled("`**` under `instructions`, above a directory that is in no repository,")
            directories = directories[:1]
        return [path for directory in directories for path in self.disk.once(_glob, directory, pattern)]


def _glob(disk: Disk, directory: str, pattern: str) -> list[str]:
    from wcmatch import _wcparse, glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.NODIR
    try:
        names = glob.glob(pattern, root_dir=directory, flags=flags) if disk.sees(directory) else []
    except _wcparse.PatternLimitException:
        names = []
    return sorted(os.path.normpath(os.path.join(directory, name)) for name in names)
