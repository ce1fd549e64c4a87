"""Qwen Code: every `QWEN.md`, then every `AGENTS.md`, from just above the repository down, and then rules."""

import os

from msgspec.structs import replace

from cuecard.instructions import markdown
from cuecard.instructions.front_matter import FrontMatter
from cuecard.other_agents.predictions.agent import Miss, Piece, body_of, front
from cuecard.other_agents.predictions.gemini import GeminiFamily
from cuecard.other_agents.predictions.inventory import InstructionFile
from cuecard.other_agents.predictions.options import Settings
from cuecard.other_agents.predictions.rule_folders import ALWAYS, Arrival, RuleFolderAgent

_NAMES = ("QWEN.md", "AGENTS.md")
_LOCAL, _RULES = ".qwen/QWEN.local.md", ".qwen/rules"


class Qwen(GeminiFamily, RuleFolderAgent):
    title = "Qwen Code"
    version = "0.24.4"
    reads = (*_NAMES, _LOCAL, _RULES)
    imports_itself = False
    stops_at = "the directory above the repository's root, or the home directory outside a repository"

    def start(self) -> None:
        environment, home, find = self.environment, self.environment.in_home(".qwen"), self.disk.find
        layers = [self.settings(home, "settings.json"), self.settings(environment.cwd, ".qwen/settings.json")]
        self.names = Settings(layers).texts("context", "fileName") or list(_NAMES)
        walk = environment.walk(os.path.dirname(environment.repo or environment.home or "/"))
        seen: dict[str, str] = {}
        for name in self.names:
            self.sent += self.expanded(self.unseen(self.found([home], [name]), seen), "the global file")
            paths = self.unseen(self.found(walk, [name]), seen)
            self.sent += self.expanded(paths, "on the walk down to here")
        self.sent += self.expanded(self.found([environment.repo], [_LOCAL]), "at the repository's root")
        for folder in (find(home, "rules"), find(environment.root, _RULES)):
            self.keep(self.rules(folder, environment.root))

    def why_not(self, file: InstructionFile) -> Miss:
        if file.name in _NAMES and file.name not in self.names:
            return Miss("is left out of context.fileName", f'add "{file.name}" to it in .qwen/settings.json')
        if file.name in (_LOCAL, _RULES) and file.directory:
            return self.because_it(f"reads {file.name} only at the repository's root")
        return super().why_not(file)

    def mode(self, file: FrontMatter) -> Arrival:
        return file.items("paths") or ALWAYS

    def rule(self, path: str, base: str) -> list[Piece]:
        """Return a rule without its comments. It waits for a path even if every path will do."""
        if not (pieces := super().rule(path, base)):
            return []
        file = front(self.disk, path)
        piece = replace(pieces[0], spans=body_of(path, "rule", file, markdown.comments(file.body)))
        if file.items("paths") and not piece.when:
            piece = replace(piece, reason="when it works on any file", when=bool)
        return [piece]

    def anchored(self, pattern: str) -> str:
        """Anchor a glob as Qwen does, where `*.py` matches at the root only."""
        return pattern if "/" in pattern or pattern == "**" else f"/{pattern}"
