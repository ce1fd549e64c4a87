"""Cursor, from its documentation: `.mdc` rules of four kinds, and `AGENTS.md` at the root and below."""

from cuecard.instructions.front_matter import FrontMatter
from cuecard.instructions.globs import split_list
from cuecard.other_agents.predictions.agent import Piece
from cuecard.other_agents.predictions.rule_folders import ALWAYS, DESCRIBED, MANUAL, Arrival, RuleFolderAgent


class Cursor(RuleFolderAgent):
    title = "Cursor"
    reads = ("AGENTS.md", ".cursor/rules", ".cursorrules")

    def start(self) -> None:
        self.keep(self.files(self.environment.root, ".cursorrules"))
        for directory in self.environment.walk(self.environment.root):
            self.keep(self.enter(directory))

    def enter(self, directory: str) -> list[Piece]:
        rules = self.rules(self.find(directory, ".cursor/rules"), directory, ".mdc")
        return rules + self.files(directory, "AGENTS.md")

    def mode(self, file: FrontMatter) -> Arrival:
        if file.flag("alwaysApply"):
            return ALWAYS
        return list(split_list(file.items("globs"))) or (DESCRIBED if file.text("description") else MANUAL)
