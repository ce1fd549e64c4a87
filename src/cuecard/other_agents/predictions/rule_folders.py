"""What the agents that keep rules in folders, with a mode in the front matter of each, have in common."""

from functools import partial

from msgspec.structs import replace

from cuecard.base.files import Unreadable, inside
from cuecard.instructions.front_matter import FrontMatter
from cuecard.instructions.globs import compile_globs, split_list
from cuecard.other_agents.predictions.agent import Piece, SimulatedAgent, body_of, description, front

ALWAYS, MANUAL = "always on", "only when you mention or attach it"
DESCRIBED = "only its description is sent; the model may ask for the rest"
Arrival = str | list[str]  # one of those three, or the globs that bring the rule


class RuleFolderAgent(SimulatedAgent):
    def mode(self, file: FrontMatter) -> Arrival:
        raise NotImplementedError

    def anchored(self, pattern: str) -> str:
        """Return one of its globs, in cuecard's dialect."""
        return pattern

    def keep(self, pieces: list[Piece]) -> None:
        """Sort what is found at the start into what is sent and what waits."""
        for piece in pieces:
            (self.waiting if piece.when else self.sent).append(piece)

    def files(self, directory: str | None, name: str) -> list[Piece]:
        if directory is None or not inside(directory, self.environment.root):
            reason = "the global file"
        elif inside(self.environment.cwd, directory):
            reason = "between the root and here"
        else:
            reason = f"when it works on a file in {self.show(directory)}"
        return self.whole(self.find(directory, name), reason)

    def rules(self, folder: str | None, base: str, ending: str = ".md") -> list[Piece]:
        pieces = []
        for path in sorted(self.disk.listing(folder)):
            if path.endswith(ending):
                pieces += self.rule(path, base)
            elif path.endswith((".md", ".mdc")):
                self.record(path, self.wrong_ending(path, ending))
        return pieces

    def rule(self, path: str, base: str) -> list[Piece]:
        if not self.whole(path, ""):
            return []
        file = front(self.disk, path)
        if not file.body.strip():
            self.miss(path, "has no text after its front matter")
            return []
        piece, mode = Piece(path, "rule", body_of(path, "rule", file), ALWAYS), self.mode(file)
        if isinstance(mode, list):
            return self._scoped(piece, split_list(mode), base)
        if mode != ALWAYS:
            piece = replace(piece, reason=mode, when=lambda _: False)
        return [description(path, file.text("description")), piece] if mode == DESCRIBED else [piece]

    def _scoped(self, piece: Piece, patterns: tuple[str, ...], base: str) -> list[Piece]:
        try:
            globs = compile_globs([self.anchored(pattern) for pattern in patterns])
        except Unreadable as error:
            self.miss(piece.path, str(error))
            return []
        if not patterns:
            self.miss(piece.path, "is limited to its globs, and has none", "add globs, or make it always on")
            return []
        if globs.match_all:
            return [piece]
        reason = f"when it works on a file that matches {', '.join(patterns)}"
        return [replace(piece, reason=reason, when=partial(globs.covers, base))]
