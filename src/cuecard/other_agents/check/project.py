"""The repository under check: its files, its instruction files, and the agents started in it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property

from msgspec.structs import replace

from cuecard.base.files import Unreadable, decode, inside
from cuecard.instructions.discover.imports import mentions
from cuecard.other_agents.findings import Finding, Fix, Severity
from cuecard.other_agents.predictions import inventory, model_of
from cuecard.other_agents.predictions.agent import DOCUMENTS, SimulatedAgent
from cuecard.other_agents.predictions.disk import SimulatedEnvironment, ancestors, project_files
from cuecard.other_agents.predictions.ignore import is_ignored
from cuecard.other_agents.predictions.inventory import InstructionFile

# Instruction files in these are test data, or somebody else's.
_NOT_OURS = re.compile(r"/(?:_*(?:test-?)?fixtures?_*|test[-_]?data|node_modules|vendor|third[-_]party)/")

_TOOLS_SKILL = re.compile(r"((?:.*/)?)(\.\w+/skills)/.+/SKILL\.md")
_DOTTED_MENTION = re.compile(r"@(?:\\ |[^\s@])*\.\S")  # a text with none names no file by an `@word`

Texts = dict[InstructionFile, str]


class Project:
    def __init__(self, environment: SimulatedEnvironment) -> None:
        self.root, self.disk, self.show = environment.top, environment.disk, environment.show
        self.environment = environment.at(self.root)
        self.names = project_files(self.disk, self.root)  # every file of the repository, from its root
        below = inventory.directories_below(self.environment)
        self.directories = [self.root, *(d for d in below if self.is_ours(f"{d}/"))]
        self.files = [file for d in self.directories for file in inventory.in_directory(self.disk, d)]
        self.text = cache(self._text)
        self.mentions = cache(lambda text: list(mentions(text)) if _DOTTED_MENTION.search(text) else [])
        # Each readable instruction file. Of several links to one, the file itself is kept.
        self.texts = self._read_once(sorted(self.files, key=lambda f: self.disk.real(f.path) != f.path))
        self.notices: list[str] = []  # why a check may be incomplete
        self.agents: dict[tuple[str, str], SimulatedAgent] = {}  # by name and starting directory

    def is_ours(self, path: str) -> bool:
        return not _NOT_OURS.search(path, len(self.root))

    def started(self, agent: str, directory: str) -> SimulatedAgent:
        if (agent, directory) not in self.agents:
            self.agents[agent, directory] = model_of(agent)(self.environment.at(directory))
        return self.agents[agent, directory]

    def is_template(self, directory: str) -> bool:
        return inventory.is_template(self.environment, directory)

    def _text(self, path: str) -> str | None:
        """Return a file's text, unless it lies outside the repository: such text never reaches a finding."""
        with suppress(Unreadable):
            return decode(self.disk.data(path)).text if inside(self.disk.real(path), self.root) else None
        return None

    def _read_once(self, files: Iterable[InstructionFile]) -> Texts:
        """Read the files that can be read. Links to one file count once."""
        first: dict[str, InstructionFile] = {}
        for file in files:
            first.setdefault(self.disk.real(file.path), file)
        return {file: text for file in first.values() if (text := self.text(file.path)) is not None}

    def documents(self) -> Texts:
        """Return `texts`, their imports, and what is sent on request, less other projects' templates."""
        own = [file for file in self.texts if not self.is_template(file.directory)]
        found = self._read_once([*own, *self._on_request(), *self._imported(own)])
        return {file: text for file, text in found.items() if not self.is_template(file.directory)}

    def _imported(self, tops: list[InstructionFile]) -> Iterator[InstructionFile]:
        """Yield the text files that `tops` import, at any depth."""
        pending, seen = [top for top in tops if top.describes_project], set()
        while pending:
            importer = pending.pop()
            folder = os.path.dirname(self.disk.real(importer.path))
            for _, _, written in self.mentions(self.text(importer.path)):
                path = os.path.normpath(os.path.join(folder, written.replace("\0", "")))
                if path not in seen and path.endswith(DOCUMENTS) and self.text(path):
                    seen.add(path)
                    pending.append(replace(importer, path=path, kind="import"))
                    yield pending[-1]

    def _on_request(self) -> Iterator[InstructionFile]:
        """Yield skills, commands and agent types. Skills outside a tool's folder are for other projects."""
        for match in filter(None, map(_TOOLS_SKILL.fullmatch, (n for n in self.names if "/SKILL" in n))):
            if self.is_ours(path := f"{self.root}/{match[0]}"):
                yield InstructionFile(path, f"{self.root}/{match[1]}".rstrip("/"), match[2], "", "skill")
        for directory in self.directories:
            yield from inventory.commands_and_agents(self.disk, directory)

    def is_missing(self, path: str) -> bool:
        """Say whether nothing is at `path` in any checkout."""
        return not os.path.exists(path) and not self.is_elsewhere(path)

    def is_elsewhere(self, path: str) -> bool:
        """Say whether `path` is not the repository's to provide: outside it, ignored, or in a submodule."""
        if "\0" in path or not inside(path := self.disk.real(os.path.normpath(path)), self.root):
            return True
        steps = ancestors(path)[len(self.environment.ancestors) :]
        return any(step in self._submodules or is_ignored(self.disk, self.root, step, True) for step in steps)

    def is_named_elsewhere(self, path: str) -> bool:
        """Say whether another instruction file has this file's name in its text."""
        folder, name = os.path.split(path)
        if name.lower() == "skill.md":  # too common a name to say anything alone
            return any(f"{os.path.basename(folder)}/{name}" in text for text in self.texts.values())
        return bool(self._naming.get(name, set()) - {path})

    @cached_property
    def _naming(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for file, text in self.texts.items():
            if ".md" in text:
                for name in re.findall(r"(?<![\w.-])[\w.-]+\.mdc?\b", text):
                    found.setdefault(name, set()).add(file.path)
        return found

    @cached_property
    def _submodules(self) -> set[str]:
        listed = re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", self.text(f"{self.root}/.gitmodules") or "")
        return {f"{self.root}/{name}" for name in listed}

    def finding(
        self,
        code: str,
        severity: Severity,
        path: str,
        line: int,
        problem: str,
        remedy: str,
        fix: Fix | None = None,
    ) -> Finding:
        shown = self.show(path)
        return Finding(code, severity, shown, line, f"{shown} {problem}", remedy).with_fix(fix)
