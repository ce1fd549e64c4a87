"""Claude Code: the `CLAUDE.md` family and rules from `/` down, and `AGENTS.md` only where there is none."""

import os
import re
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import Unreadable, absolute, inside
from cuecard.instructions import markdown
from cuecard.instructions.discover.tool_settings import texts
from cuecard.instructions.globs import expand_braces, matches_whole, split_list
from cuecard.instructions.spans import Span, Spans
from cuecard.other_agents.predictions import ignore
from cuecard.other_agents.predictions.agent import (
    DOCUMENTS,
    Miss,
    Piece,
    SimulatedAgent,
    body_of,
    front,
    switched_off,
)
from cuecard.other_agents.predictions.disk import Disk, per_disk
from cuecard.other_agents.predictions.inventory import InstructionFile
from cuecard.other_agents.predictions.options import Settings, inline_settings

# The endings that it was seen to import, and none at all. `.mdc`, `.mdx` and `.markdown` are not among them.
_ENDINGS = """md txt text rst adoc org tex json yaml yml toml xml csv html css scss js mjs cjs jsx ts tsx
py pyi rb go rs java kt scala c h cpp hpp cs swift sh bash zsh ps1 ini cfg conf env properties sql graphql
proto vue svelte php lua r dart ex exs gradle cmake lock log diff"""
_TEXT_ENDINGS = frozenset(["", *(f".{ending}" for ending in _ENDINGS.split())])

_IMPORT = re.compile(r"@(?<![^\s*\[]@)((?:~/|[\w./-])(?:\\ |[^\s*\]\\])*)")
_APPROVED = " (if you approve imports from outside the working directory in Claude Code)"

_SHARED = ("CLAUDE.md", ".claude/CLAUDE.md")
_LOCAL = "CLAUDE.local.md"
_AGENTS = ("AGENTS.md", ".claude/AGENTS.md")
_BOTH = "claude-md-and-agents-md"
_SWITCH = "CLAUDE_CODE_DISABLE_CLAUDE_MDS"


class ClaudeReader:
    """The files that load at one time: at the start, or on entering a directory."""

    def __init__(self, agent: "Claude", earlier: dict[str, str] | None = None) -> None:
        self.agent, self.disk, self.is_later = agent, agent.disk, earlier is not None
        self.seen = dict(earlier or {})  # each file under its own path and its real one
        self.scoped: list[Piece] = []  # the rules that wait for a path
        self.in_project = False  # the user's own files import without a question

    def rules(self, folder: str | None, base: str, reason: str) -> list[Piece]:
        """List the rules that apply at once. A scoped one goes to `scoped`, but its imports do not wait."""
        pieces = []
        for path, waiting in _rules_in(self.disk, folder, base, self.agent.environment.home):
            if waiting and path not in self.seen and not self.agent.excludes:
                self.scoped.append(waiting)
                continue
            for piece in self.file(path, reason, "rule"):
                if limit := scope(self.disk, piece.path, base):
                    self.scoped.append(limit.applied_to(piece))
                    del self.seen[piece.path]  # an import can still bring it in
                    self.seen.pop(self.disk.real(piece.path), None)
                else:
                    pieces.append(piece)
        return pieces

    def file(self, path: str | None, reason: str, kind: str = "context", hops: int = 0) -> list[Piece]:
        """Return a file, and after it what it imports, depth first."""
        if not path:
            return []
        agent, real = self.agent, self.disk.real(path)
        if first := self.seen.get(path) or (None if self.is_later else self.seen.get(real)):
            agent.repeat(path, "is the same file as", first)
            return []
        if agent.excludes and matches_whole(path, agent.excludes):
            agent.switch_off(path, "claudeMdExcludes")
            return []
        if agent.read(path) is None:
            return []
        spans, imports = _parsed(self.disk, path, kind, agent.environment.home)
        self.seen[path] = self.seen[real] = path
        if not spans:
            agent.miss(path, "has no text outside front matter and comments")
            return []
        pieces = [Piece(path, kind, spans, reason)]
        for target in imports:
            pieces += self._import(target, path, hops)
        return pieces

    def _import(self, target: str, importer: str, hops: int) -> list[Piece]:
        agent = self.agent
        if agent.import_text(target, importer) is None:
            return []
        is_outside = not inside(self.disk.real(target), agent.environment.cwd)
        if os.path.splitext(target)[1].lower() not in _TEXT_ENDINGS:
            why = "but Claude Code does not import files with this ending"
        elif hops >= agent.hops:
            why = f"more than {agent.hops} imports deep"
        elif is_outside and self.is_later:
            why = "which loads later and so cannot leave the working directory"
        else:
            reason = agent.imported_by(importer) + (_APPROVED if is_outside and self.in_project else "")
            return self.file(target, reason, "import", hops + 1)
        agent.refuse_import(target, importer, why)
        return []


class RulePaths(Struct, frozen=True):
    reason: str
    base: str
    patterns: ignore.Patterns

    def covers(self, path: str) -> bool:
        relative = path[len(self.base) :].lstrip("/").lower()
        return inside(path, self.base) and ignore.covers(self.patterns, relative)

    def applied_to(self, piece: Piece) -> Piece:
        return replace(piece, reason=self.reason, when=self.covers)


@per_disk
def _rules_in(disk: Disk, folder: str | None, base: str, home: str | None) -> list[tuple[str, Piece | None]]:
    """List a folder's rules. One that just waits, with no link or import, comes ready for every start."""
    rules = dict.fromkeys(path for path in disk.listing(folder) if path.endswith(".md"))
    for path in rules:
        with suppress(Unreadable):
            spans, imports = _parsed(disk, path, "rule", home)
            if spans and not imports and disk.real(path) == path and (limit := scope(disk, path, base)):
                rules[path] = limit.applied_to(Piece(path, "rule", spans))
    return list(rules.items())


@per_disk
def _parsed(disk: Disk, path: str, kind: str, home: str | None) -> tuple[Spans, list[str]]:
    """Return the text that is sent, and the files that it imports, including missing documents."""
    file = front(disk, path)
    spans = body_of(path, kind, file, markdown.block_comments(file.body))
    base = os.path.dirname(disk.real(path))

    def targets(text: str) -> list[str]:
        names = (m[1].partition("#")[0].replace("\\ ", " ").rstrip(".,;:!?)") for m in _IMPORT.finditer(text))
        paths = (absolute(name, base, home) for name in dict.fromkeys(names) if name)
        return [target for target in paths if target.endswith(DOCUMENTS) or disk.is_file(target)]

    if not any(span.text.strip() for span in spans):
        return (), []
    # Most `@words` name no file, and then there is no need to tell prose from code.
    may_import = "@" in file.body and targets(file.body.replace("`", " "))
    return spans, targets(markdown.prose(file.body)) if may_import else []


@per_disk
def scope(disk: Disk, path: str, base: str) -> RulePaths | None:
    """Return a rule's limits. `paths` are lines of a `.gitignore`, in any case and less a final `/**`."""
    globs = split_list(texts(front(disk, path).fields.get("paths")))
    reason = f"when it reads a file that matches {', '.join(globs)}"
    try:
        lines = [line for glob in expand_braces(globs) if (line := glob.removesuffix("/**").lower())]
    except Unreadable:
        return RulePaths(reason, base, [])
    return RulePaths(reason, base, ignore.patterns(lines)) if set(lines) - {"**"} else None


class Claude(SimulatedAgent):
    title = "Claude Code"
    version = "2.1.358"
    reads = (*_SHARED, _LOCAL, ".claude/rules", *_AGENTS)
    hops = 4

    def start(self) -> None:
        environment, home = self.environment, self.environment.user("claude")
        self._configure(home)
        self._prompt_flags()
        self.blocker: str | None = None  # the nearest file that turns `AGENTS.md` off
        if self.is_off:
            return
        self.reader = reader = ClaudeReader(self)
        if "user" in self.scopes:
            self.sent += reader.file(self.find(home, "CLAUDE.md"), "the global file")
            self.sent += reader.rules(self.find(home, "rules"), environment.cwd, "a global rule")
        self.users_rules = list(reader.scoped)

        reader.in_project = True
        project = self._walk()
        self.sent += project
        self.texts = _by_text(project)
        self.waiting = list(reader.scoped)

        added = self.args.values("--add-dir", greedy=True)
        if environment.switch("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"):
            for name in added:
                self.sent += self._directory(reader, environment.absolute(name), "named by --add-dir")

    def enter(self, directory: str) -> list[Piece]:
        if self.is_off:
            return []
        reader, reason = ClaudeReader(self, self.reader.seen), self.on_entering(directory)
        pieces = self._directory(reader, directory, reason)
        blocker = self.blocker or self._blocker(pieces)
        known = self.texts | _by_text(pieces)
        return pieces + reader.scoped + self._agents_md(reader, directory, reason, blocker, known)

    def on_read(self, path: str) -> list[Piece]:
        if self.is_off:
            return []
        pieces = [rule for rule in self.users_rules if rule.when and rule.when(path)] + super().on_read(path)
        # Each `AGENTS.md`, with its imports, comes after all the rest.
        goes_last: dict[str, bool] = {}
        in_agents_md = False
        for piece in pieces:
            if piece.kind != "import":
                in_agents_md = piece.path.endswith("/AGENTS.md")
            goes_last.setdefault(piece.path, in_agents_md)
        return sorted(pieces, key=lambda piece: goes_last[piece.path])

    def import_line(self, file: InstructionFile) -> tuple[str, str] | None:
        if not self.blocker and file.name not in _AGENTS:  # a new CLAUDE.md would turn every AGENTS.md off
            return None
        own = next(iter(self.found([file.directory], _SHARED)), os.path.join(file.directory, "CLAUDE.md"))
        return own, f"@{os.path.relpath(file.path, os.path.dirname(own))}"

    def why_not(self, file: InstructionFile) -> Miss:
        if self.is_off and file.name in (*self.reads, "rules"):
            return switched_off(_SWITCH)
        if file.name not in self.reads or file.is_misspelled or not file.directory:
            return super().why_not(file)
        if not file.path.endswith(".md"):
            return self.wrong_ending(file.path, ".md")
        if self.environment.main_checkout and not inside(file.directory, self.environment.root):
            return Miss("belongs to the main checkout, not to this worktree")
        return switched_off("--setting-sources")

    def _walk(self) -> list[Piece]:
        environment, reason = self.environment, "at or above the working directory"
        main, root = environment.main_checkout, environment.root
        of_main = {d for d in environment.ancestors if main and inside(d, main) and not inside(d, root)}
        found = {
            d: self._directory(self.reader, d, reason, only_local=d in of_main) for d in environment.ancestors
        }
        everything = [piece for pieces in found.values() for piece in pieces]
        self.blocker, known = self._blocker(everything), _by_text(everything)
        sent = []
        for directory, pieces in found.items():
            sent += pieces
            if directory not in of_main:
                sent += self._agents_md(self.reader, directory, reason, self.blocker, known)
        return sent

    def _directory(
        self, reader: ClaudeReader, directory: str, reason: str, only_local: bool = False
    ) -> list[Piece]:
        pieces = []
        if "project" in self.scopes and not only_local:
            for path in self.found([directory], _SHARED):
                pieces += reader.file(path, reason)
            pieces += reader.rules(self.find(directory, ".claude/rules"), directory, reason)
        if "local" in self.scopes:
            pieces += reader.file(self.find(directory, _LOCAL), reason)
        return pieces

    def _blocker(self, pieces: list[Piece]) -> str | None:
        names = ("/CLAUDE.md", f"/{_LOCAL}")
        family = [piece for piece in pieces if piece.kind != "rule" and piece.path.endswith(names)]
        family.sort(key=lambda piece: piece.kind != "import")  # name the importer, not its import
        return family[-1].path if family and not self.reads_both else None

    def _agents_md(
        self, reader: ClaudeReader, directory: str, reason: str, blocker: str | None, known: dict[str, str]
    ) -> list[Piece]:
        if "project" not in self.scopes:
            return []
        pieces = []
        for path in self.found([directory], _AGENTS):
            if not blocker:
                for piece in reader.file(path, reason):
                    if twin := known.get(piece.text.strip()):
                        self.repeat(piece.path, "has the same text as", twin)
                    else:
                        pieces.append(piece)
            elif first := reader.seen.get(self.disk.real(path)):
                self.repeat(path, "is the same file as", first)
            else:
                file = InstructionFile(path, directory, path[len(directory) :].lstrip("/"), "", "context")
                self.block(path, blocker, self.remedy_for(file))
        return pieces

    def _configure(self, home: str | None) -> None:
        environment, args = self.environment, self.args
        self.is_off = environment.switch(_SWITCH)
        self.scopes = (args.values("--setting-sources") or ["user,project,local"])[-1].split(",")
        places = {
            "user": (home, "settings.json"),
            "project": (environment.cwd, ".claude/settings.json"),
            "local": (environment.cwd, ".claude/settings.local.json"),
        }
        files = {name: self.settings(*place) for name, place in places.items() if name in self.scopes}
        flags = [inline_settings(v, ".json") or self.settings_at(v) for v in args.values("--settings")]
        settings, users = Settings([*files.values(), *flags]), Settings([files.get("user", {}), *flags])
        self.excludes = settings.gathered("claudeMdExcludes")
        plugins = ("cc-plugin-agents-md@builtin", "agents-md@builtin")  # a project cannot set their options
        modes = [users.get("pluginConfigs", plugin, "options", "instructionFiles") for plugin in plugins]
        self.reads_both = _BOTH in modes
        memory = f"projects/{re.sub('[^A-Za-z0-9]', '-', environment.root)}/memory/MEMORY.md"
        self.not_modelled("this value of instructionFiles", any(modes) and not self.reads_both)
        self.not_modelled("the setting outputStyle", settings.get("outputStyle") not in (None, "default"))
        self.not_modelled(f"{_SWITCH} under the setting env", settings.get("env", _SWITCH))
        self.not_modelled("the managed policy in /etc/claude-code", home and self.find("/etc", "claude-code"))
        self.not_modelled("its automatic memory", self.find(home, memory))

    def _prompt_flags(self) -> None:
        for kind, flag in (("system", "--system-prompt"), ("append", "--append-system-prompt")):
            for text in filter(None, self.args.values(flag)[-1:]):
                self.sent.append(Piece("", kind, (Span(text, kind),), flag))
            for name in self.args.values(f"{flag}-file")[-1:]:
                self.sent += self.whole(self.environment.absolute(name), f"named by {flag}-file", kind)


def _by_text(pieces: list[Piece]) -> dict[str, str]:
    return {piece.text.strip(): piece.path for piece in pieces}
