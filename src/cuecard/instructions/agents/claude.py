"""Claude Code: the `CLAUDE.md` family and rules from `/` down, and `AGENTS.md` only where there is none."""

import os
import re
from typing import Any

from msgspec.structs import replace

from cuecard.instructions.agents import ignore, settings
from cuecard.instructions.agents.agent import Agent, Miss
from cuecard.instructions.agents.candidates import Candidate
from cuecard.instructions.agents.claude_files import HOPS, TEXT_ENDINGS, parsed, scope
from cuecard.instructions.agents.pieces import Piece
from cuecard.instructions.agents.settings import setting, texts
from cuecard.instructions.files import inside

_SHARED = ("CLAUDE.md", ".claude/CLAUDE.md")
_LOCAL = "CLAUDE.local.md"
_AGENTS = ("AGENTS.md", ".claude/AGENTS.md")
_BOTH = "claude-md-and-agents-md"
_APPROVED = " (if you approve imports from outside the working directory in Claude Code)"


class Claude(Agent):
    title = "Claude Code"
    version = "2.1.358"
    reads = (*_SHARED, _LOCAL, ".claude/rules", *_AGENTS)

    def start(self) -> None:
        site, home = self.site, self.site.user("claude")
        self._configure(home)
        self.seen: dict[str, str] = {}  # each file under its own path and its real one
        self.blocker: str | None = None  # the nearest file that turns `AGENTS.md` off
        self.in_project = False  # the user's own files import without a question
        if self.off:
            return
        if "user" in self.scopes:
            self.sent += self._load(self.disk.find(home, "CLAUDE.md"), "the global file", self.seen)
            self.sent += self._rules(self.disk.find(home, "rules"), site.cwd, self.seen, self.waiting)
        self.users_rules, self.in_project = len(self.waiting), True

        reason, main, root = "at or above the working directory", site.main_checkout, site.root
        walk = [d for d in site.ancestors if not (main and inside(d, main) and not inside(d, root))]
        found = {d: self._directory(d, reason, self.seen, self.waiting, d in walk) for d in site.ancestors}
        self.blocker = self._blocker([piece for pieces in found.values() for piece in pieces])
        known = {piece.text.strip(): piece.path for pieces in found.values() for piece in pieces}
        users = len(self.sent)
        for directory, pieces in found.items():
            self.sent += pieces
            if directory in walk:
                self.sent += self._agents_md(directory, reason, self.seen, self.blocker, known)
        self.texts = {piece.text.strip(): piece.path for piece in self.sent[users:]}

        added = self.args.values("--add-dir", greedy=True)
        for name in added if site.switch("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD") else ():
            self.sent += self._directory(site.absolute(name), "named by --add-dir", self.seen, [])

    def enter(self, directory: str) -> list[Piece]:
        if self.off:
            return []
        reason = f"when it reads a file in {self.site.show(directory)}"
        seen = dict(self.seen)
        scoped: list[Piece] = []
        pieces = self._directory(directory, reason, seen, scoped)
        known = self.texts | {piece.text.strip(): piece.path for piece in pieces}
        blocker = self.blocker or self._blocker(pieces)
        return pieces + scoped + self._agents_md(directory, reason, seen, blocker, known)

    def on_read(self, path: str) -> list[Piece]:
        if self.off:
            return []
        users = [piece for piece in self.waiting[: self.users_rules] if piece.when and piece.when(path)]
        pieces = users + super().on_read(path)
        # Each `AGENTS.md`, with its imports, comes after all the rest.
        last: dict[str, bool] = {}
        is_last = False
        for piece in pieces:
            is_last = is_last if piece.kind == "import" else piece.path.endswith("/AGENTS.md")
            last.setdefault(piece.path, is_last)
        return sorted(pieces, key=lambda piece: last[piece.path])

    def adopt(self, file: Candidate) -> str:
        if not self.blocker and file.name not in _AGENTS:  # a new CLAUDE.md would turn every AGENTS.md off
            return super().adopt(file)
        own = next(filter(None, (self.disk.find(file.directory, name) for name in _SHARED)), None)
        target = own or os.path.join(file.directory, "CLAUDE.md")
        line = f"the line @{os.path.relpath(file.path, os.path.dirname(target))}"
        return (
            f"add {line} to {self.site.show(own)}" if own else f"create {self.site.show(target)} with {line}"
        )

    def why_not(self, file: Candidate) -> Miss:
        if self.off and file.name in (*self.reads, "rules"):
            return Miss(f"is switched off by {self.off}")
        if file.name not in self.reads or file.is_misspelled or not file.directory:
            return super().why_not(file)
        if not file.path.endswith(".md"):
            return Miss("Claude Code reads only rules that end in .md", "rename it to end in .md")
        if self.site.main_checkout and not inside(file.directory, self.site.root):
            return Miss("belongs to the main checkout, not to this worktree")
        return Miss("is switched off by --setting-sources")

    def _configure(self, home: str | None) -> None:
        site, args = self.site, self.args
        args.has("-p")
        switch = "CLAUDE_CODE_DISABLE_CLAUDE_MDS"
        self.off = switch if site.switch(switch) else ""
        self.scopes = (args.values("--setting-sources") or ["user,project,local"])[-1].split(",")
        places = {
            "user": (home, "settings.json"),
            "project": (site.cwd, ".claude/settings.json"),
            "local": (site.cwd, ".claude/settings.local.json"),
        }
        files = {name: self.settings(*place) for name, place in places.items() if name in self.scopes}
        flags = [self._flag_settings(value) for value in args.values("--settings")]
        layers = [*files.values(), *flags]
        excludes = [glob for layer in layers for glob in texts(layer.get("claudeMdExcludes"))]
        self.excludes = ignore.patterns(f"/{glob}" for glob in excludes)  # matched against absolute paths
        modes = [  # a project's settings cannot choose this
            setting([files.get("user", {}), *flags], "pluginConfigs", plugin, "options", "instructionFiles")
            for plugin in ("cc-plugin-agents-md@builtin", "agents-md@builtin")
        ]
        self.both = _BOTH in modes
        if any(modes) and not self.both:
            self.not_modelled("this value of instructionFiles")
        if setting(layers, "outputStyle") not in (None, "default"):
            self.not_modelled("the setting outputStyle")
        if setting(layers, "env", switch):
            self.not_modelled(f"{switch} under the setting env")
        if home and self.disk.find("/etc", "claude-code"):
            self.not_modelled("the managed policy in /etc/claude-code")
        if home and self.disk.find(
            home, f"projects/{re.sub('[^A-Za-z0-9]', '-', site.root)}/memory/MEMORY.md"
        ):
            self.not_modelled("its automatic memory")
        for kind, flag in (("system", "--system-prompt"), ("append", "--append-system-prompt")):
            self.sent += self.given(flag, kind, args.values(flag)[-1:], or_file=False)
            for name in args.values(f"{flag}-file")[-1:]:
                self.sent += self.whole(site.absolute(name), f"named by {flag}-file", kind)

    def _flag_settings(self, value: str) -> dict[str, Any]:
        try:
            return settings.parse(value, ".json")
        except ValueError:
            return self.settings(*os.path.split(self.site.absolute(value)))

    def _directory(
        self, directory: str, reason: str, seen: dict[str, str], scoped: list[Piece], shared: bool = True
    ) -> list[Piece]:
        find, pieces = self.disk.find, []
        if shared and "project" in self.scopes:
            for name in _SHARED:
                pieces += self._load(find(directory, name), reason, seen)
            pieces += self._rules(find(directory, ".claude/rules"), directory, seen, scoped, reason)
        if "local" in self.scopes:
            pieces += self._load(find(directory, _LOCAL), reason, seen)
        return pieces

    def _blocker(self, pieces: list[Piece]) -> str | None:
        names = ("/CLAUDE.md", f"/{_LOCAL}")
        family = [piece.path for piece in pieces if piece.kind != "rule" and piece.path.endswith(names)]
        return family[-1] if family and not self.both else None

    def _agents_md(
        self, directory: str, reason: str, seen: dict[str, str], blocker: str | None, known: dict[str, str]
    ) -> list[Piece]:
        pieces = []
        for name in _AGENTS if "project" in self.scopes else ():
            if not (path := self.disk.find(directory, name)):
                continue
            if blocker and self.disk.real(path) not in seen:
                remedy = self.adopt(Candidate(path, directory, name, "agents-md", "context"))
                self.miss(path, f"{self.site.show(blocker)} exists", remedy)
            elif blocker:
                self.miss(path, f"is the same file as {self.site.show(seen[self.disk.real(path)])}")
            else:
                for piece in self._load(path, reason, seen):
                    if twin := known.get(piece.text.strip()):
                        self.miss(piece.path, f"has the same text as {self.site.show(twin)}")
                    else:
                        pieces.append(piece)
        return pieces

    def _rules(
        self, folder: str | None, base: str, seen: dict[str, str], scoped: list[Piece], reason: str = ""
    ) -> list[Piece]:
        """The rules that apply at once. A scoped one goes to `scoped`, but what it imports does not wait."""
        pieces = []
        for path in self.disk.listing(folder, True):
            loaded = self._load(path, reason or "a global rule", seen, "rule") if path.endswith(".md") else []
            for piece in loaded:
                if limit := self.disk.once(scope, piece.path, base):
                    why = f"when it reads a file that matches {', '.join(limit.globs)}"
                    scoped.append(replace(piece, reason=why, when=limit.covers))
                    del seen[piece.path]  # an import can still bring it in
                    seen.pop(self.disk.real(piece.path), None)
                else:
                    pieces.append(piece)
        return pieces

    def _load(
        self, path: str | None, reason: str, seen: dict[str, str], kind: str = "context", hops: int = 0
    ) -> list[Piece]:
        """A file, and after it what it imports, depth first."""
        if not path:
            return []
        real, is_later = self.disk.real(path), seen is not self.seen
        if first := seen.get(path) or (None if is_later else seen.get(real)):
            self.miss(path, f"is the same file as {self.site.show(first)}")
            return []
        if self.excludes and ignore.verdict(self.excludes, path):
            self.miss(path, "is switched off by claudeMdExcludes")
            return []
        if self.read(path) is None:
            return []
        spans, imports = self.disk.once(parsed, path, kind, self.site.home)
        seen[path] = seen[real] = path
        if not spans:
            self.miss(path, "has no text outside front matter and comments")
            return []
        pieces = [Piece(path, kind, spans, reason)]
        for target in imports:
            if self.import_text(target, path) is None:
                continue
            by = f"imported by {self.site.show(path)}"
            is_outside = not inside(self.disk.real(target), self.site.cwd)
            if os.path.splitext(target)[1].lower() not in TEXT_ENDINGS:
                self.miss(target, f"is {by}, but Claude Code does not import files with this ending")
            elif hops >= HOPS:
                self.miss(target, f"is {by}, more than {HOPS} imports deep")
            elif is_outside and is_later:
                self.miss(target, f"is {by}, which loads later and so cannot leave the working directory")
            else:
                asks = is_outside and self.in_project
                pieces += self._load(target, by + _APPROVED * asks, seen, "import", hops + 1)
        return pieces
