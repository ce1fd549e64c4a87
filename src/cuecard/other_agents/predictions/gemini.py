"""Gemini CLI: every `GEMINI.md` from the repository's root down, sorted by path, with imports in place."""

import os
import re
from bisect import bisect
from codecs import BOM_UTF8
from collections.abc import Container, Sequence

from cuecard.other_agents.predictions.agent import Mention, Miss, Piece, SimulatedAgent
from cuecard.other_agents.predictions.inventory import InstructionFile
from cuecard.other_agents.predictions.options import Settings

_IMPORT = re.compile(r"@(?<![^ \t\r\n]@)([./A-Za-z][^ \t\r\n]*)")
_BACKTICKS = re.compile(r"(`{1,16}).*?\1", re.DOTALL)  # all that it takes for code

_TRUSTED = " (if you trust the folder in Gemini CLI)"


class GeminiFamily(SimulatedAgent):
    markers: Sequence[str] = (".git",)  # the names that make a directory the top of a project
    hops = 5
    imports_itself = True  # whether an import can lead back to the top file, once

    def top_of(self, directory: str) -> str:
        return self.environment.at(directory).nearest(*self.markers) or directory

    def expanded(self, paths: list[str], reason: str) -> list[Piece]:
        return [self.with_imports(piece) for path in paths for piece in self.whole(path, reason)]

    def mentions(self, path: str, text: str) -> list[Mention]:
        code = [edge for match in _BACKTICKS.finditer(text) for edge in match.span()]
        start = int(self.disk.data(path).startswith(BOM_UTF8))  # an import right after a BOM is missed
        return [
            (self.environment.absolute(match[1], os.path.dirname(path)), match.span())
            for match in _IMPORT.finditer(text, start)
            if bisect(code, match.start()) % 2 == 0
        ]

    def passes_over(self, target: str, chain: tuple[str, ...], imported: Container[str]) -> bool:
        return target in (chain[1:] if self.imports_itself else chain)

    def imports_within(self, chain: tuple[str, ...]) -> str:
        return self.disk.real(self.top_of(os.path.dirname(chain[0])))


class Gemini(GeminiFamily):
    title = "Gemini CLI"
    version = "0.72.0"
    reads = ("GEMINI.md",)

    def start(self) -> None:
        environment, home = self.environment, self.environment.user("gemini")
        layers = self.settings(home, "settings.json"), self.settings(environment.cwd, ".gemini/settings.json")
        settings = Settings(layers)
        self.names = list(dict.fromkeys([*settings.texts("context", "fileName"), *self.reads]))
        self.markers = settings.texts("context", "memoryBoundaryMarkers", default=self.markers)
        self.not_modelled("context.importFormat", settings.get("context", "importFormat") == "flat")
        extensions = home and self.disk.entries(f"{home}/extensions").keys() - {"extension-enablement.json"}
        self.not_modelled("the context of its extensions", extensions)
        self._system_prompt()

        others = [name for value in self.args.values("--include-directories") for name in value.split(",")]
        others += settings.gathered("context", "includeDirectories")
        starts = [environment.cwd, *(self.disk.real(environment.absolute(name)) for name in others)]
        walks = [d for start in starts for d in environment.at(start).walk(self.top_of(start)) if d != home]
        self.seen: dict[str, str] = {}  # by real path
        users = self.unseen(self.found([home], self.names), self.seen)
        project = self.unseen(self.found(walks, self.names), self.seen)
        self.sent += self.expanded(users, "the global file")
        self.sent += self.expanded(sorted(project), f"between the root and here{_TRUSTED}")

    def enter(self, directory: str) -> list[Piece]:
        paths = self.unseen(self.found([directory], self.names), dict(self.seen))
        return self.expanded(paths, self.on_entering(directory))

    def remedy_for(self, file: InstructionFile) -> str:
        if self.import_line(file):
            return super().remedy_for(file)
        return f'add "{file.name}" to context.fileName in .gemini/settings.json'

    def import_line(self, file: InstructionFile) -> tuple[str, str] | None:
        own = self.find(file.directory, "GEMINI.md")
        return (own, f"@./{file.name}") if own else None

    def why_not(self, file: InstructionFile) -> Miss:
        if file.name == ".gemini/system.md":
            return Miss("is read only in the working directory, with GEMINI_SYSTEM_MD=1")
        if file.name in self.names and file.directory and not file.is_misspelled:
            return Miss(f"is above the top of Gemini CLI's walk: {self.stops_at}")
        return super().why_not(file)

    def _system_prompt(self) -> None:
        value = self.environment.env.get("GEMINI_SYSTEM_MD", "").strip()
        if value.lower() not in ("", "0", "false"):
            path = self.environment.absolute(".gemini/system.md" if value.lower() in ("1", "true") else value)
            self.sent += self.whole(path, "named by GEMINI_SYSTEM_MD", "system")
