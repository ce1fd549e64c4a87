"""Windsurf, from its documentation: rules chosen by `trigger`, each within a limit, and `AGENTS.md`."""

from cuecard.instructions.front_matter import FrontMatter
from cuecard.other_agents.predictions.agent import Piece
from cuecard.other_agents.predictions.rule_folders import ALWAYS, DESCRIBED, MANUAL, Arrival, RuleFolderAgent

GLOBAL_LIMIT, RULE_LIMIT = 6_000, 12_000  # characters
_FOLDERS = (".devin/rules", ".windsurf/rules")


class Windsurf(RuleFolderAgent):
    title = "Windsurf"
    reads = (*_FOLDERS, ".windsurfrules", "AGENTS.md")

    def start(self) -> None:
        users = self.files(self.environment.user("windsurf"), "memories/global_rules.md")
        self.keep([self.limited(piece, GLOBAL_LIMIT) for piece in users])
        self.keep(self.files(self.environment.root, ".windsurfrules"))
        for directory in self.environment.walk(self.environment.root):
            self.keep(self.enter(directory))

    def enter(self, directory: str) -> list[Piece]:
        rules = (p for folder in self.found([directory], _FOLDERS) for p in self.rules(folder, directory))
        return [self.limited(rule, RULE_LIMIT) for rule in rules] + self.files(directory, "AGENTS.md")

    def mode(self, file: FrontMatter) -> Arrival:
        if (trigger := file.text("trigger")) == "glob":
            return file.items("globs")
        return {"always_on": ALWAYS, "model_decision": DESCRIBED}.get(trigger, MANUAL)

    def limited(self, piece: Piece, limit: int) -> Piece:
        if len(piece.text) <= limit:
            return piece
        reason = f"only its first {limit:,} of {len(piece.text):,} characters fit {self.title}'s limit"
        return self.cut(piece, piece.text[:limit], reason, "shorten it or split it")
