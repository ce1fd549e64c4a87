"""Everything that the instruction files say, read once for a turn."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, structs

from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, inside, printable, read_text, real
from cuecard.base.paths import ProjectPaths
from cuecard.base.secret_files import is_secret_file
from cuecard.base.style import first_few
from cuecard.instructions.candidate import Candidate, Plugin
from cuecard.instructions.discover import listing
from cuecard.instructions.discover.plugins import Plugins
from cuecard.instructions.discover.reader import Reader
from cuecard.instructions.discover.tool_settings import read_tool_settings, with_settings_applied
from cuecard.instructions.documents import Document, FileCommand
from cuecard.instructions.globs import PathSet
from cuecard.instructions.nested import Nested
from cuecard.instructions.options import Options, PromptFlag
from cuecard.instructions.resolve.by_name import (
    AgentType,
    Skill,
    resolve_agent_types,
    resolve_commands,
    resolve_skills,
)
from cuecard.instructions.resolve.dedupe import note_cost
from cuecard.instructions.resolve.rules import Trigger
from cuecard.instructions.resolve.system_prompt_files import SystemPromptFiles, undecided
from cuecard.instructions.sources import Source, TrustRequest, estimate_tokens
from cuecard.instructions.spans import Span

__all__ = ["AgentType", "Document", "FileCommand", "Governed", "Governing", "Instructions", "Trigger"]

_KINDS = ("system", "template", "personality", "sticky", "rule", "context", "append", "import")
_STRENGTH = {"loaded": 2, "deferred": 1}


class Governed(Struct, frozen=True):
    """A document, and those of the given paths and folders that it governs, in the order given."""

    document: Document
    paths: tuple[Path, ...]


class Governing(Struct, frozen=True):
    items: list[Governed]  # outermost first
    notices: list[str]

    @property
    def documents(self) -> list[Document]:
        return [item.document for item in self.items]


class Instructions:
    """Making one reads the user's files and those of the walk. The rest are read as paths are named."""

    def __init__(self, dirs: ProjectPaths, options: Options) -> None:
        if options.system_prompt and options.system_template:
            raise ConfigError("give --system-prompt or --system-prompt-template, not both")
        options, flag_sources = _with_flag_files_reread(options)
        self.dirs, self.options = dirs, options
        # The candidates are the files behind `sources`, with their text and imports.
        self.candidates, self.plugins = _find_candidates(dirs, options)
        reader = Reader(dirs, options)
        reader.read_all(self.candidates)
        self.trust_requests = tuple(reader.trust_requests)

        files = self.system_files = SystemPromptFiles(self.candidates, options)
        self.title_prompt, self.triggers = files.title, tuple(files.triggers)
        self.skills = resolve_skills(undecided(self.candidates, "skill"), dirs, options)
        self.commands = resolve_commands(undecided(self.candidates, "command"))
        self.agent_types = resolve_agent_types(undecided(self.candidates, "agent"))
        if options.skill_settings.enable_skill_commands:
            self.commands |= {s.command.name: s.command for s in self.skills.values() if s.invocable}
        self.listed_skills = [skill.document for skill in self.skills.values() if skill.listed]
        catalog = sum(estimate_tokens(skill.description) for skill in self.listed_skills)
        note_cost([*self.candidates, *reader.imported.values()], catalog, dirs)

        self.candidates.sort(key=_listing_order)
        self.sources = merged((*flag_sources, *sources_of(self.candidates, reader.imported.values())))
        known = {candidate.path for candidate in self.candidates}
        self.nested = Nested(dirs, options, files.seen_texts, known, reader.spent, self.skills)

    def governing(self, paths: Iterable[Path]) -> Governing:
        """Find what must arrive before a tool call acts on `paths`, with each text once."""
        found = self.governing_each(paths)
        by_text: dict[str, Governed] = {}
        for item in found.items:
            by_text.setdefault(item.document.text.strip(), item)
        return Governing(list(by_text.values()), found.notices)

    def governing_each(self, paths: Iterable[Path], within: Iterable[Path] = ()) -> Governing:
        """Find what governs `paths`, and what could govern any file in the folders `within`.

        It reads the disk and may run git. It is safe to call from a worker thread.
        """
        paths, within = list(paths), list(within)
        given = [*paths, *within]
        files, folders = self._spellings(paths, 0), self._spellings(within, len(paths))
        nested = self.nested.around(files, folders)
        path_set = PathSet(files)
        found: dict[str, tuple[Document, set[int]]] = {}
        served: dict[str, set[int]] = {}  # by text: each path gets a text once
        for scoped in (*self.system_files.scoped, *(item for folder in nested for item in folder.scoped)):
            hits = set[int]().union(
                *map(files.__getitem__, scoped.governed(path_set)),
                *(indexes for folder, indexes in folders.items() if scoped.may_govern_below(folder)),
            )
            if hits:
                for document in scoped.documents:
                    known = served.setdefault(document.text.strip(), set())
                    if new := hits - known:
                        known |= new
                        found.setdefault(document.real or document.path, (document, set()))[1].update(new)
        items = [Governed(d, tuple(map(given.__getitem__, sorted(hits)))) for d, hits in found.values()]
        candidates = (c for folder in nested for c in (*folder.candidates, *folder.imported))
        return Governing(items, [notice for c in candidates for notice in c.notices])

    def _spellings(self, paths: list[Path], start: int) -> dict[str, set[int]]:
        """Number the paths from `start`, and list each both as written and with its links resolved."""
        spellings: dict[str, set[int]] = {}
        for index, path in enumerate(paths, start):
            if "\0" not in str(path):
                for spell in (os.path.normpath, os.path.realpath):
                    spellings.setdefault(spell(os.path.join(self.dirs.cwd, path)), set()).add(index)
        return spellings

    def open(self, address: str) -> Document:
        """Read `rule://NAME`, `skill://NAME` or `skill://NAME/file`. Raises LookupError."""
        scheme, _, rest = address.partition("://")
        if scheme == "rule":
            if rule := self._rule(rest):
                return rule
            raise LookupError(_unknown("rule", rest, self.system_files.addresses))
        if scheme != "skill":
            raise LookupError(f"{address} is not a rule:// or skill:// address")
        name, _, file = rest.partition("/")
        if not (skill := self.skill(name)):
            known = (n for n, skill in (self.nested.skills | self.skills).items() if skill.listed)
            raise LookupError(_unknown("skill", name, known))
        return skill.document if file in ("", "SKILL.md") else self._skill_file(skill, file)

    def skill(self, name: str) -> Skill | None:
        """Find a skill. For a name that is not known yet, this searches the directories off the walk."""
        if name not in self.skills and name not in self.nested.skills:
            self.nested.around((), [str(self.nested.region)])
        return self.skills.get(name) or self.nested.skills.get(name)

    def command(self, name: str) -> FileCommand | None:
        """Find what `/name` sends. A skill is also `/NAME`, where no command has that name."""
        if name in self.commands:
            return self.commands[name]
        short = name.removeprefix("skill:")
        skill = self.skill(short) if short != name else (self.nested.skills | self.skills).get(name)
        may_type = skill and skill.invocable and self.options.skill_settings.enable_skill_commands
        return skill.command if skill and may_type else None

    def _skill_file(self, skill: Skill, file: str) -> Document:
        name, path = skill.document.name, skill.directory / file
        if "\0" in file or not inside(real(path), real(skill.directory)):
            raise LookupError(f"skill://{name}/{file} leaves the skill's directory")
        if reason := self.options.why_withheld(path, is_user_owned=self.dirs.is_users(path)):
            raise LookupError(f"skill://{name}/{file} is withheld: {reason}")
        if is_secret_file(path):
            raise LookupError(f"skill://{name}/{file} may hold secrets; read it by its path, {path}")
        try:
            text = read_text(path).text
        except Unreadable as error:
            raise LookupError(f"skill://{name}/{file} {error}") from None
        return Document(printable(path), name, "skill-file", (Span(text, "skill", printable(path), 1),))

    def named_in(self, text: str) -> list[Document]:
        """List the rules that a message names, or has a keyword of, less those in the system prompt."""
        sent = {source.path for source in self.sources if source.status != "deferred"}
        names = re.findall(r"(?:(?<![^\s(])@|\brule://)([^\s`'\"]+)", text)
        rules = [self._rule(name.rstrip(".,;:!?)")) for name in names]
        for word, rule in self.system_files.keywords:
            if re.search(rf"(?i)(?<!\w){re.escape(word)}(?!\w)", text):
                rules.append(rule)
        return list({rule.path: rule for rule in rules if rule and rule.path not in sent}.values())

    def _rule(self, name: str) -> Document | None:
        addresses = self.nested.addresses | self.system_files.addresses
        if found := addresses.get(name) or addresses.get(re.sub(r"(\.instructions)?\.mdc?$", "", name)):
            return found
        if "/" not in name or "\0" in name:
            return None
        path = os.path.normpath(self.dirs.cwd / name)
        self.governing([Path(path)])  # it may be in a rule folder that no tool call has come near yet
        return {rule.path: rule for rule in (self.nested.addresses | addresses).values()}.get(path)


def trust_requests_below(instructions: Instructions) -> tuple[TrustRequest, ...]:
    """Return what the files off the walk need trust for, beyond `instructions.trust_requests`."""
    folders = instructions.nested.around((), [str(instructions.nested.region)])
    found = dict.fromkeys(request for folder in folders for request in folder.trust_requests)
    return tuple(request for request in found if request not in instructions.trust_requests)


def sources_of(candidates: Iterable[Candidate], imported: Iterable[Candidate]) -> list[Source]:
    """List the candidates as sources, less any file that only skipped files import."""
    imported = [target for target in imported if target.reason]
    for target in imported:
        target.status = target.status or "skipped"
    return [candidate.source() for candidate in (*candidates, *imported)]


def merged(sources: Iterable[Source]) -> tuple[Source, ...]:
    """Keep one status for each path: loaded before deferred, and deferred before skipped."""
    by_path: dict[str, Source] = {}
    for source in sources:
        first = by_path.setdefault(source.path, source)
        if first is not source:
            best = max(first, source, key=lambda s: _STRENGTH.get(s.status, 0))
            notices = first.notices or source.notices if best.status == "skipped" else best.notices
            by_path[source.path] = structs.replace(
                best, provider=first.provider, kind=first.kind, notices=notices
            )
    return tuple(by_path.values())


def _listing_order(candidate: Candidate) -> tuple[int, bool, int]:
    kind = _KINDS.index(candidate.kind) if candidate.kind in _KINDS else len(_KINDS) + len(candidate.kind)
    is_last = candidate.kind == "context" and candidate.format.provider == "native" and candidate.rank >= 0
    return kind, is_last, candidate.rank


def _with_flag_files_reread(options: Options) -> tuple[Options, list[Source]]:
    fresh, sources = {}, []
    for field, kind in (("system_prompt", "system"), ("system_template", "template"), ("append", "append")):
        flag: PromptFlag | None = getattr(options, field)
        if not flag or not flag.path:
            continue
        try:
            read = read_text(flag.path)
            text, problem = read.text, read.problem
        except Unreadable as error:
            text, problem = flag.text, f"{error}, so the text saved from {flag.flag} is used"
        path = printable(flag.path)
        fresh[field] = PromptFlag(text, path, flag.flag)
        notices = (f"{path} {problem}",) if problem else ()
        sources.append(
            Source(path, "flag", kind, "loaded", f"given by {flag.flag}", estimate_tokens(text), "", notices)
        )
    return structs.replace(options, **fresh), sources


def _unknown(kind: str, name: str, names: Iterable[str]) -> str:
    known = sorted(names)
    choices = f"The {kind}s are: {first_few(known, 50)}" if known else f"There are no {kind}s"
    return f"There is no {kind} named {name!r}. {choices}."


def _find_candidates(dirs: ProjectPaths, options: Options) -> tuple[list[Candidate], list[Plugin]]:
    """Return the candidates, each path once, and the enabled plugins."""
    found, all_settings = listing.on_the_walk(dirs, options), read_tool_settings(dirs)
    plugins = Plugins(all_settings, dirs)
    # The skills of a plugin that lies among the skills are the plugin's, and go by its name.
    for root in plugins.among_skills.values():
        found = [each for each in found if each.path.parent == root or not inside(each.path, root)]
    found += plugins.candidates()
    found = with_settings_applied(found, all_settings, dirs)
    unique: dict[Path, Candidate] = {}
    for candidate in found:
        unique.setdefault(candidate.path, candidate)
    return list(unique.values()), plugins.enabled
