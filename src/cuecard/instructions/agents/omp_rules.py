"""omp's rules: the first of a name wins, and only an always-on rule's text is sent."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from cuecard.instructions.agents import markdown, omp_text
from cuecard.instructions.agents.ignore import is_ignored
from cuecard.instructions.agents.pieces import Piece, front, spliced
from cuecard.instructions.front_matter import FrontMatter
from cuecard.instructions.globs import split_list
from cuecard.instructions.spans import Span

if TYPE_CHECKING:
    from cuecard.instructions.agents.omp import Omp

_STICKY = ("RULES", "RULES@project")
_Offer = tuple[str, str | None, str]  # provider, path, name


class Rules:
    def __init__(self, agent: "Omp") -> None:
        self.agent, self.disk = agent, agent.disk

    def collect(self, sent: list[Piece]) -> list[Piece]:
        """The always-on rules that `sent` does not already hold, then the descriptions of the others."""
        agent = self.agent
        is_off = agent.args.has("--no-rules")
        names: dict[str, str] = {}
        bodies: list[Piece] = []
        descriptions: list[Piece] = []
        for provider, path, name in self._offers():
            if not path or not agent.allows(path, provider, f"rule:{name}") or agent.read(path) is None:
                continue
            file = self.disk.once(front, path)
            if is_off or _word(file, "enabled") == "false":
                agent.miss(path, f"is switched off by {'--no-rules' if is_off else '`enabled: false`'}")
            elif (first := names.setdefault(name, path)) != path:
                agent.miss(path, f"{agent.site.show(first)} has the same name, and comes first", "rename it")
            elif (agents := split_list(file.items("agents"))) and not any(
                fnmatchcase("main", a) for a in agents
            ):
                agent.miss(path, "is for subagents only")
            else:
                self._sort(provider, path, name, file, bodies, descriptions)
        return [piece for piece in bodies if not omp_text.is_repeat(agent, piece, sent)] + descriptions

    def _sort(
        self, provider: str, path: str, name: str, file: FrontMatter, bodies: list[Piece], named: list[Piece]
    ) -> None:
        text = file.body.replace("\r\n", "\n")
        spans = spliced(path, "rule", text, [(*found, ()) for found in markdown.comments(text)], file.line)
        is_always = name in _STICKY or _word(file, "alwaysApply") == "true"
        if provider == "github":
            is_always = bool({"*", "**", "**/*"} & set(split_list(file.items("applyTo"))))
        description = file.text("description")
        if file.items("condition", "ttsr_trigger") or file.items("astCondition"):
            self.agent.waiting.append(
                Piece(path, "rule", spans, "when the model's output meets its condition")
            )
        elif is_always and any(span.text.strip() for span in spans):
            bodies.append(Piece(path, "rule", spans, "always on"))
        elif is_always:
            self.agent.miss(path, "is empty")
        elif description or provider == "github":  # omp makes up a description for those
            named += [Piece(path, "description", (Span(description, "rule", path),))] if description else []
            reason = "only its description is sent; the model may ask for the rest"
            self.agent.waiting.append(Piece(path, "rule", spans, reason))
        else:
            reason = "omp sends nothing of a rule with no `alwaysApply: true`, description or condition"
            self.agent.miss(path, reason, "add `alwaysApply: true` or a description to its front matter")

    def _offers(self) -> Iterator[_Offer]:
        agent, find = self.agent, self.disk.find
        yield from self._folder("native", find(agent.cwd, ".omp/rules"))
        yield from self._folder("native", find(agent.home, "rules"))
        yield "native", find(agent.home, "RULES.md"), _STICKY[0]
        yield "native", find(agent.nearest, "RULES.md"), _STICKY[1]
        users = [agent.site.in_home(name) for name in (".agent", ".agents")]
        for folder in (*agent.shared, *users):
            yield from self._folder("agents", find(folder, "rules"))
        yield from self._folder("cursor", find(agent.user("cursor"), "rules"))
        yield from self._folder("cursor", find(agent.cwd, ".cursor/rules"))
        yield "windsurf", find(agent.user("windsurf"), "memories/global_rules.md"), "global_rules"
        yield from self._folder("windsurf", find(agent.cwd, ".windsurf/rules"), (".md",))
        cline = next(filter(None, (find(directory, ".clinerules") for directory in agent.ancestors)), None)
        if cline and os.path.isdir(cline):
            yield from self._folder("cline", cline, (".md",))
        else:
            yield "cline", cline, "clinerules"
        yield from self._folder("github", find(agent.cwd, ".github/instructions"), (".instructions.md",))

    def _folder(
        self, provider: str, folder: str | None, endings: tuple[str, ...] = (".md", ".mdc")
    ) -> Iterator[_Offer]:
        agent, repo = self.agent, self.agent.site.repo
        for path in sorted(self.disk.listing(folder, True)):
            directory, name = os.path.split(path)
            ending = next((ending for ending in endings if name.endswith(ending)), None)
            if not name.endswith((".md", ".mdc")):
                continue
            if not ending or name.startswith("."):
                agent.miss(path, f"omp reads only *{' and *'.join(endings)} here", "rename it")
            elif directory != folder and provider != "github":
                agent.miss(path, "omp does not look in folders within a rules folder", "move it up")
            elif repo and self.disk.once(is_ignored, repo, path):
                agent.miss(path, "omp skips rules that git ignores")
            else:
                yield provider, path, name.removesuffix(ending)


def _word(file: FrontMatter, key: str) -> str:
    """A switch as it is written, since omp takes neither `"true"` nor `yes` for true."""
    plain = {name.replace("-", "").lower(): value for name, value in file.written.items()}
    return plain.get(key.lower(), "").partition(" #")[0].strip().lower()
