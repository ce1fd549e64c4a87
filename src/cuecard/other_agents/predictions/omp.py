"""omp: one context file a directory out of many tools' names, rules from several tools, and no repeats."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from cuecard.base.files import inside
from cuecard.base.paths import locate
from cuecard.instructions import markdown
from cuecard.instructions.front_matter import FrontMatter
from cuecard.instructions.globs import split_list
from cuecard.other_agents.predictions.agent import (
    Mention,
    Miss,
    Piece,
    SimulatedAgent,
    body_of,
    description,
    front,
)
from cuecard.other_agents.predictions.disk import Disk, per_disk
from cuecard.other_agents.predictions.ignore import is_ignored
from cuecard.other_agents.predictions.inventory import InstructionFile
from cuecard.other_agents.predictions.options import Settings
from cuecard.other_agents.predictions.rule_folders import ALWAYS, DESCRIBED

_PROMPT_FOLDERS = {"native": ".omp", "claude": ".claude", "codex": ".codex", "gemini": ".gemini"}
_SHARED = (".agent", ".agents")  # the folders that agents have in common
_GLOBAL = ""  # the place in the walk that the one global file takes

_STICKY = ("RULES", "RULES@project")
_Offer = tuple[str, str | None, str]  # provider, path, name

_MARKS = re.compile(r"`+|(?<![^ \t])@([./~A-Za-z0-9_-]\S*)")
_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})")


class Omp(SimulatedAgent):
    title = "omp"
    version = "18.2.3"
    reads = (
        *("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"),
        *(".gemini/GEMINI.md", ".github/copilot-instructions.md"),
        *(".omp/AGENTS.md", ".omp/RULES.md", ".omp/SYSTEM.md", ".omp/APPEND_SYSTEM.md", ".omp/rules"),
        *(".agent/AGENTS.md", ".agents/AGENTS.md", ".agent/rules", ".agents/rules"),
        *(".cursor/rules", ".windsurf/rules", ".clinerules", ".github/instructions"),
    )
    stops_at = "for this file, the repository's root or the home directory"
    hops = 5

    def start(self) -> None:
        self._locate()
        self._configure()
        system = self._prompt_file("SYSTEM.md", "system", "--system-prompt")
        append = self._prompt_file("APPEND_SYSTEM.md", "append", "--append-system-prompt")
        context = self._context()
        rules = self._rules(system + append + context)
        self.sent = system + append + context + rules if system else rules + context + append

    def remedy_for(self, file: InstructionFile) -> str:
        if own := self.chosen.get(file.directory):
            return self.import_into(own, file.path)
        return super().remedy_for(file)

    def import_into(self, importer: str, path: str) -> str:
        return f"add the line @{os.path.relpath(path, os.path.dirname(importer))} to {self.show(importer)}"

    def why_not(self, file: InstructionFile) -> Miss:
        if file.directory and not self.cwd:
            return self.because_it("leaves the home directory for a temporary one", "pass --allow-home")
        if not file.directory and file.provider != "native":
            return self.because_it(f"reads it only if enabledProviders names {file.provider}")
        in_repo = file.directory in self.environment.walk(self.environment.repo)
        if in_repo and file.name in (".omp/AGENTS.md", ".omp/RULES.md"):
            return self.because_it("looks only in the nearest .omp/ that holds anything")
        if file.kind == "template":
            return self.because_it(f"does not read templates in {self.version}; later releases do")
        if file.name == ".clinerules" and inside(self.environment.cwd, file.directory):
            return self.because_it("reads only the nearest .clinerules")
        return super().why_not(file)

    def read(self, path: str, *, bom: bool = True) -> str | None:
        """Alone among the agents, omp knows UTF-16 by its BOM, and turns CRLF into LF."""
        if (text := super().read(path, bom=False)) is None:
            return None
        if (data := self.disk.data(path)).startswith(b"\xff\xfe"):
            text = data.decode("utf-16", errors="replace")
        return text.replace("\r\n", "\n")

    def mentions(self, path: str, text: str) -> list[Mention]:
        return [
            (self.environment.absolute(written, os.path.dirname(path)), (start, start + 1 + len(written)))
            for start, written in _imports(text)
        ]

    def user(self, provider: str) -> str | None:
        """Return where the user's files of a tool are, if omp is set to read them."""
        if provider == "native":
            return self.home
        wanted = provider in self.enabled or {"*", "all"} & set(self.enabled) or provider == "agents"
        is_moved = provider == "claude" and self.environment.env.get("CLAUDE_CONFIG_DIR")
        return self.environment.user(provider) if wanted or is_moved else None

    def allows(self, path: str, provider: str, identity: str) -> bool:
        if provider in self.disabled_providers:
            self.switch_off(path, f"disabledProviders: {provider}")
        elif identity in self.disabled_items:
            self.switch_off(path, f"disabledExtensions: {identity}")
        else:
            return True
        return False

    def _locate(self) -> None:
        environment, args = self.environment, self.args
        self.home = environment.user("native")
        if self.home and (profiles := args.values("--profile")):
            dirs = locate(environment.dirs.cwd, environment.dirs.home, environment.env, profile=profiles[-1])
            self.home = str(dirs.user_dirs[-1])
        stays = args.has("--allow-home") or environment.cwd != environment.home
        self.cwd = environment.cwd if stays else None
        self.ancestors = environment.ancestors[::-1] if stays else ()  # nearest first
        in_repo = environment.walk(environment.repo)
        # The nearest that holds anything. omp makes `~/.omp` on its first run, so that one is never empty.
        folders = (os.path.join(d, ".omp") for d in self.ancestors if d in in_repo)
        users = os.path.join(environment.home or "", ".omp")
        self.nearest = next((f for f in folders if f == users or self.disk.entries(f)), None)
        walk = environment.walk(environment.repo or environment.home)
        sharing = (d for d in self.ancestors if d in walk and d != environment.home)
        self.shared = self.found(sharing, _SHARED)

    def _configure(self) -> None:
        env = self.environment.env
        extra = [*filter(None, env.get("PI_CONFIG_FILES", "").split(":")), *self.args.values("--config")]
        layers = [self.settings(self.home, "config.yml"), self.settings(self.cwd, ".omp/config.yml")]
        settings = Settings([*layers, *map(self.settings_at, extra)])
        self.enabled = settings.texts("enabledProviders")
        self.disabled_providers = settings.texts("disabledProviders")
        self.disabled_items = settings.texts("disabledExtensions")
        self.disabled_items += [f"rule:{name}" for name in settings.texts("ttsr", "disabledRules")]
        providers = settings.get("disabledProviders")
        has_paths = isinstance(providers, list) and providers != self.disabled_providers
        self.not_modelled("an entry of disabledProviders for one path", has_paths)
        self.not_modelled("includeWorkspaceTree", settings.get("includeWorkspaceTree"))
        self.not_modelled("COPILOT_CUSTOM_INSTRUCTIONS_DIRS", env.get("COPILOT_CUSTOM_INSTRUCTIONS_DIRS"))
        self.not_modelled("PERSONALITY.md", self.find(self.home, "PERSONALITY.md"))

    def _prompt_file(self, name: str, kind: str, flag: str) -> list[Piece]:
        project = self.found([self.cwd], [f"{folder}/{name}" for folder in _PROMPT_FOLDERS.values()])
        files = dict.fromkeys(project, "in the working directory")
        for path in self.found(map(self.user, _PROMPT_FOLDERS), [name]):
            files.setdefault(path, "the global file")
        return self.prompt_file(kind, flag, self.args.values(flag)[-1:], files)

    def _context_files(self) -> Iterator[tuple[str, str | None, str | None, str]]:
        """Yield the provider, place in the walk, folder and name of each context file, strongest first."""
        cwd, home = self.cwd, self.environment.home
        yield "native", _GLOBAL, self.home, "AGENTS.md"
        yield "native", self.nearest and os.path.dirname(self.nearest), self.nearest, "AGENTS.md"
        yield "claude", _GLOBAL, self.user("claude"), "CLAUDE.md"
        yield "claude", cwd, cwd, ".claude/CLAUDE.md"
        for folder in self.shared:
            yield "agents", os.path.dirname(folder), folder, "AGENTS.md"
        for folder in self.found([self.user("agents")], _SHARED):
            yield "agents", _GLOBAL, folder, "AGENTS.md"
        yield "codex", _GLOBAL, self.user("codex"), "AGENTS.md"
        yield "gemini", _GLOBAL, self.user("gemini"), "GEMINI.md"
        yield "gemini", cwd, cwd, ".gemini/GEMINI.md"
        yield "opencode", _GLOBAL, self.user("opencode"), "AGENTS.md"
        yield "github", cwd, cwd, ".github/copilot-instructions.md"
        yield "github", _GLOBAL, self.user("github"), "copilot-instructions.md"
        repo = self.environment.repo
        passes_root = bool(repo and home and repo != home and inside(repo, home))
        walk = self.environment.walk(home)[1:] if passes_root else self.environment.walk(repo or home)
        for provider, name in (("agents-md", "AGENTS.md"), ("claude-md", "CLAUDE.md")):
            if cwd:
                for directory in walk:
                    if os.path.basename(directory).startswith("."):
                        skips = self.because_it("skips directories that start with a dot")
                        self.record(self.find(directory, name), skips)
                    else:
                        yield provider, directory, directory, name

    def _context(self) -> list[Piece]:
        self.chosen: dict[str | None, str] = {}
        for provider, place, folder, name in self._context_files():
            if not (path := self.find(folder, name)):
                continue
            identity = f"context-file:{'user' if place == _GLOBAL else 'project'}:{os.path.basename(name)}"
            if not self.allows(path, provider, identity) or (text := self.read(path)) is None:
                continue
            if not text and provider != "claude":  # only Claude's wins while empty
                self.miss(path, "is empty")
            elif (winner := self.chosen.setdefault(place, path)) != path:
                self.hide(path, winner, self.import_into(winner, path))
        pieces = self.whole(self.chosen.get(_GLOBAL), "the global file")
        for directory in self.environment.ancestors:
            pieces += self.whole(self.chosen.get(directory), "at or above the working directory")
        pieces = [self.with_imports(piece) for piece in pieces]
        return [p for at, p in enumerate(pieces) if not self._is_repeat(p, pieces[at + 1 :])]

    def _rules(self, sent: list[Piece]) -> list[Piece]:
        """List the always-on rules that `sent` does not already hold, then the descriptions of the others."""
        is_off = self.args.has("--no-rules")
        names: dict[str, str] = {}
        found: list[Piece] = []
        for provider, path, name in self._rule_files():
            if not path or not self.allows(path, provider, f"rule:{name}") or self.read(path) is None:
                continue
            file = front(self.disk, path)
            audience = split_list(file.items("agents"))
            if is_off or _word(file, "enabled") == "false":
                self.switch_off(path, "--no-rules" if is_off else "`enabled: false`")
            elif (first := names.setdefault(name, path)) != path:
                self.miss(path, f"{self.show(first)} has the same name, and comes first", "rename it")
            elif audience and not any(fnmatchcase("main", glob) for glob in audience):
                self.miss(path, "is for subagents only", cause="choice")
            else:
                found += self._sort(provider, path, name, file)
        bodies = [rule for rule in found if rule.kind == "rule" and not self._is_repeat(rule, sent)]
        return bodies + [rule for rule in found if rule.kind == "description"]

    def _sort(self, provider: str, path: str, name: str, file: FrontMatter) -> list[Piece]:
        """Return what is sent of a rule at the start, and record whether it waits or is missed."""
        file = replace(file, body=file.body.replace("\r\n", "\n"))
        spans = body_of(path, "rule", file, markdown.comments(file.body))
        is_always = name in _STICKY or _word(file, "alwaysApply") == "true"
        if provider == "github":
            is_always = bool({"*", "**", "**/*"} & set(split_list(file.items("applyTo"))))
        summary = file.text("description")
        if file.items("condition", "ttsr_trigger") or file.items("astCondition"):
            self.waiting.append(Piece(path, "rule", spans, "when the model's output meets its condition"))
        elif is_always and any(span.text.strip() for span in spans):
            return [Piece(path, "rule", spans, ALWAYS)]
        elif is_always:
            self.miss(path, "is empty")
        elif summary or provider == "github":  # omp makes up a description for those
            self.waiting.append(Piece(path, "rule", spans, DESCRIBED))
            return [description(path, summary)] if summary else []
        elif file.items("question"):
            self.waiting.append(Piece(path, "rule", spans, "from omp 18.3 on, when its question gets a yes"))
        else:
            reason = "omp sends nothing of a rule with no `alwaysApply: true`, description or condition"
            self.miss(path, reason, "add `alwaysApply: true` or a description to its front matter")
        return []

    def _rule_files(self) -> Iterator[_Offer]:
        yield from self._folder("native", self.find(self.cwd, ".omp/rules"))
        yield from self._folder("native", self.find(self.home, "rules"))
        yield "native", self.find(self.home, "RULES.md"), _STICKY[0]
        yield "native", self.find(self.nearest, "RULES.md"), _STICKY[1]
        for folder in (*self.shared, *map(self.environment.in_home, _SHARED)):
            yield from self._folder("agents", self.find(folder, "rules"))
        yield from self._folder("cursor", self.find(self.user("cursor"), "rules"))
        yield from self._folder("cursor", self.find(self.cwd, ".cursor/rules"))
        yield "windsurf", self.find(self.user("windsurf"), "memories/global_rules.md"), "global_rules"
        yield from self._folder("windsurf", self.find(self.cwd, ".windsurf/rules"), (".md",))
        cline = next(iter(self.found(self.ancestors, [".clinerules"])), None)
        if cline and os.path.isdir(cline):
            yield from self._folder("cline", cline, (".md",))
        else:
            yield "cline", cline, "clinerules"
        yield from self._folder("github", self.find(self.cwd, ".github/instructions"), (".instructions.md",))

    def _folder(
        self, provider: str, folder: str | None, endings: tuple[str, ...] = (".md", ".mdc")
    ) -> Iterator[_Offer]:
        repo = self.environment.repo
        for path in sorted(self.disk.listing(folder)):
            directory, name = os.path.split(path)
            ending = next((ending for ending in endings if name.endswith(ending)), None)
            if not name.endswith((".md", ".mdc")):
                continue
            if not ending or name.startswith("."):
                self.miss(path, f"omp reads only *{' and *'.join(endings)} here", "rename it")
            elif directory != folder and provider != "github":
                self.miss(path, "omp does not look in folders within a rules folder", "move it up")
            elif repo and is_ignored(self.disk, repo, path, False):
                self.miss(path, "omp skips rules that git ignores")
            else:
                yield provider, path, name.removesuffix(ending)

    def _is_repeat(self, piece: Piece, others: Sequence[Piece]) -> bool:
        """Say whether the paragraphs of `piece` stand, together and in order, in one of `others`."""
        for other in others:
            if _paragraphs(self.disk, piece.text) in _paragraphs(self.disk, other.text):
                for file in piece.files:
                    self.repeat(file.path, "has the same text as part or all of", other.path)
                return True
        return False


def _word(file: FrontMatter, key: str) -> str:
    """Return a switch as it is written, since omp takes neither `"true"` nor `yes` for true."""
    plain = {name.replace("-", "").lower(): value for name, value in file.written.items()}
    return plain.get(key.lower(), "").partition(" #")[0].strip().lower()


@per_disk
def _paragraphs(_: Disk, text: str) -> str:
    """Return the paragraphs between NULs, so that a run of them can be sought as text."""
    parts, in_fence = [], False
    for line in (line.rstrip() for line in text.split("\n")):
        in_fence ^= bool(_FENCE.match(line))
        parts.append(line if line or in_fence else "\0")
    return "\0" + "\0".join(filter(None, (p.strip() for p in "\n".join(parts).split("\0")))) + "\0"


def _imports(text: str) -> Iterator[tuple[int, str]]:
    """Yield each `@path` outside fences and backticks, with its offset."""
    fence, offset = "", 0
    for line in text.split("\n"):
        if mark := _FENCE.match(line):
            if not fence:
                fence = mark[1]
            elif mark[1].startswith(fence):
                fence = ""
        elif not fence and "@" in line:
            in_code = False
            for match in _MARKS.finditer(line):
                if match[1] and not in_code and (written := match[1].rstrip(".,;:!?)]}\"'")):
                    yield offset + match.start(), written
                in_code ^= len(re.findall("`+", match[0])) % 2 == 1
        offset += len(line) + 1
