"""Pi: one file a directory from `/` down, after its system prompt files."""

import os

from cuecard.other_agents.predictions.agent import Piece, SimulatedAgent

_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


class Pi(SimulatedAgent):
    title = "Pi"
    version = "1.10.0"
    reads = (*_NAMES, ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md")
    stops_at = "the working directory, for .pi/"

    def start(self) -> None:
        home = self.environment.in_home(".pi/agent")
        if home and (moved := self.environment.env.get("PI_CODING_AGENT_DIR")):
            home = self.environment.absolute(moved)
        self.args.has("--approve", "-a")
        trusted = not self.args.has("--no-approve", "-na")
        self.sent += self._prompt_file(home, "SYSTEM.md", "system", "--system-prompt", trusted)
        self.sent += self._prompt_file(home, "APPEND_SYSTEM.md", "append", "--append-system-prompt", trusted)

        users = self.first(home, _NAMES)
        chosen = {directory: self.first(directory, _NAMES) for directory in self.environment.ancestors}
        if self.args.has("--no-context-files", "-nc"):
            for path in (users, *chosen.values()):
                self.switch_off(path, "--no-context-files")
            return
        main, own = self.environment.main_checkout, chosen.get(self.environment.root)
        if main and own and chosen[main] == os.path.join(main, os.path.basename(own)):
            self.miss(chosen.pop(main), "belongs to the main checkout, and this worktree has its own")

        # Of several ways to one file, the global one wins, then the nearest.
        paths = self.unseen(filter(None, (users, *reversed(chosen.values()))), {})
        self.sent += self.whole(users, "the global file")
        for path in reversed(paths):
            if path != users:
                self.sent += self.whole(path, "at or above the working directory")

    def _prompt_file(self, home: str | None, name: str, kind: str, flag: str, trusted: bool) -> list[Piece]:
        project, users = self.find(self.environment.cwd, f".pi/{name}"), self.find(home, name)
        values = self.args.values(flag)
        files = {users: "the global file"} if users else {}
        if project and (trusted or values):
            files = {project: "in the working directory (if you trust the project in Pi)"} | files
        else:
            self.miss(project, "needs trust, which --no-approve refuses")
        return self.prompt_file(kind, flag, values[-1:] if kind == "system" else values, files)
