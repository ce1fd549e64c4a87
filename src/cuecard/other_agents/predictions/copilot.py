"""Copilot CLI: several tools' files in any letter case, each text once, and rules limited by a glob."""

import os
import re
from itertools import product

from msgspec.structs import replace

from cuecard.base.files import inside
from cuecard.instructions import markdown
from cuecard.instructions.front_matter import FrontMatter
from cuecard.other_agents.predictions.agent import Mention, Miss, Piece, description, front, switched_off
from cuecard.other_agents.predictions.inventory import InstructionFile
from cuecard.other_agents.predictions.rule_folders import ALWAYS, Arrival, RuleFolderAgent

_OWN = ".github/copilot-instructions.md"
_SHARED = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_ON_THE_WAY = (_OWN, "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md")
_ENDING = ".instructions.md"
_IMPORT = re.compile(r"(?<!\S)@([\w./-]*[\w-])")
_SWITCH = "--no-custom-instructions"


class Copilot(RuleFolderAgent):
    title = "Copilot CLI"
    version = "1.0.102"
    reads = (*_ON_THE_WAY, ".github/instructions", ".claude/rules")
    hops = 8

    def start(self) -> None:
        environment, home = self.environment, self.environment.user("github")
        self.is_off = self.args.has(_SWITCH)
        self.texts: dict[str, str] = {}  # the first context file with each text
        if self.is_off:
            return
        ends = list(dict.fromkeys((environment.root, environment.cwd)))
        places = [(home, "copilot-instructions.md"), *((end, _OWN) for end in ends)]
        places += product(ends, _SHARED)
        places += product(environment.walk(environment.root)[1:-1], _ON_THE_WAY)
        for directory, name in places:
            reason = "the global file" if directory == home else "between the root and here"
            self.sent += self._context(directory, name, reason, self.texts)
        self.keep(self.rules(self.find(home, "instructions"), environment.root, _ENDING))
        for end in ends:
            self.keep(self._rules_of(end))
        for name in filter(None, environment.env.get("COPILOT_CUSTOM_INSTRUCTIONS_DIRS", "").split(",")):
            for path in sorted(self.disk.listing(environment.absolute(name.strip()))):
                self.keep(self.rule(path, environment.root) if path.endswith(_ENDING) else [])
        # Its own rules that wait for a path are named in a table.
        for path in (piece.path for piece in self.waiting if piece.path.endswith(_ENDING)):
            if text := front(self.disk, path).text("description"):
                self.sent.append(description(path, text))

    def enter(self, directory: str) -> list[Piece]:
        if self.is_off:
            return []
        texts, reason = dict(self.texts), self.on_entering(directory)
        pieces = [piece for name in _ON_THE_WAY for piece in self._context(directory, name, reason, texts)]
        return pieces + [p if p.when else replace(p, reason=reason) for p in self._rules_of(directory)]

    def on_read(self, path: str) -> list[Piece]:
        below = [piece for d in reversed(self.environment.down_to(path)) for piece in self.enter(d)]
        return [piece for piece in (*below, *self.waiting) if not piece.when or piece.when(path)]

    def why_not(self, file: InstructionFile) -> Miss:
        if self.is_off and file.name in self.reads:
            return switched_off(_SWITCH)
        if file.name in self.reads and inside(file.directory or "/", self.environment.root):
            if file.name == ".claude/CLAUDE.md":
                habit = f"reads {file.name} neither at the root nor in the working directory"
                return self.because_it(habit, self.remedy_for(file))
            if file.kind == "rule":
                return self.because_it("reads no rules from between the root and the working directory")
        return super().why_not(file)

    def mode(self, file: FrontMatter) -> Arrival:
        return [glob for glob in file.items("applyTo", "paths") if glob != "*"] or ALWAYS

    def rule(self, path: str, base: str) -> list[Piece]:
        """Return a rule with its front matter, which is sent too."""
        return [replace(p, spans=self.whole(path, "", "rule")[0].spans) for p in super().rule(path, base)]

    def _rules_of(self, directory: str) -> list[Piece]:
        own = self.rules(self.find(directory, ".github/instructions"), directory, _ENDING)
        return own + self.rules(self.find(directory, ".claude/rules"), directory)

    def _context(self, directory: str | None, name: str, reason: str, texts: dict[str, str]) -> list[Piece]:
        path = self.find(directory, name)
        if directory and not path:
            entries = sorted(self.disk.entries(directory).items())
            path = next((entry.path for other, entry in entries if other.lower() == name.lower()), None)
        if not (pieces := self.whole(path, reason)):
            return []
        piece = pieces[0]
        if (first := texts.setdefault(piece.text.strip(), piece.path)) != piece.path:
            self.repeat(piece.path, "has the same text as", first)
            return []
        return [piece if name == "GEMINI.md" else self.with_imports(piece)]

    def mentions(self, path: str, text: str) -> list[Mention]:
        found = _IMPORT.finditer(markdown.prose(text))
        return [(self.environment.absolute(match[1], os.path.dirname(path)), match.span()) for match in found]

    def imports_within(self, chain: tuple[str, ...]) -> str:
        root = self.environment.root
        return root if inside(chain[-1], root) else os.path.dirname(chain[-1])
