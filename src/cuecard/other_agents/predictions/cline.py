"""Cline CLI: `AGENTS.md` and two folders of rules in the working directory, all always on, sorted by name."""

import os

from cuecard.other_agents.predictions.agent import Miss, Piece, SimulatedAgent, body_of, front
from cuecard.other_agents.predictions.inventory import InstructionFile

_ENDINGS = (".md", ".markdown", ".txt")
_FOLDERS = (".clinerules", ".cline/rules")


class Cline(SimulatedAgent):
    title = "Cline CLI"
    version = "3.0.76"
    reads = ("AGENTS.md", *_FOLDERS)

    def start(self) -> None:
        environment, find = self.environment, self.find
        self.rules: dict[str, Piece] = {}  # by name; a later one replaces an earlier one
        self._add(find(environment.cwd, "AGENTS.md"), "in the working directory", "Workspace AGENTS.md")
        for folder in _FOLDERS:
            self._add_all(find(environment.cwd, folder), "in the working directory")
        self._add(find(environment.in_home(".agents"), "AGENTS.md"), "the global file", "Global AGENTS.md")
        for folder in (".cline/rules", "Cline/Rules", "Documents/Cline/Rules"):
            self._add_all(environment.in_home(folder), "a global rule")
        self.sent += [self.rules[name] for name in sorted(self.rules)]

    def why_not(self, file: InstructionFile) -> Miss:
        if file.name in _FOLDERS and file.directory == self.environment.cwd:
            return self.because_it(f"reads only {', '.join(_ENDINGS)} files directly in {file.name}")
        if file.name in (".cursorrules", ".windsurfrules"):
            return self.because_it(f"does not read {file.name}, though Cline documents it for editors")
        return super().why_not(file)

    def _add_all(self, folder: str | None, reason: str) -> None:
        if folder and os.path.isfile(folder):
            self._add(folder, reason)
        elif folder:
            for name in sorted(self.disk.entries(folder), key=str.lower, reverse=True):
                self._add(f"{folder}/{name}" if name.endswith(_ENDINGS) else None, reason)

    def _add(self, path: str | None, reason: str, name: str = "") -> None:
        if not path or not self.whole(path, reason):
            return
        file, kind = front(self.disk, path), "context" if name else "rule"
        if file.flag("disabled"):
            self.switch_off(path, "`disabled` in its front matter")
        elif not file.body.strip():
            self.miss(path, "has no text after its front matter")
        else:
            name = (file.text("name") or name or os.path.splitext(os.path.basename(path))[0]).lower()
            if earlier := self.rules.get(name):
                self.hide(earlier.path, path, "give one of the two another name")
            self.rules[name] = Piece(path, kind, body_of(path, kind, file), reason)
