"""Read `.cuecard/checks.yml`, and test whether its assertions hold."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import product
from pathlib import Path
from typing import Any, NoReturn
from unicodedata import normalize

from msgspec import Struct

from cuecard.base.data_files import YamlFile, read_settings
from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, inside
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.globs import Globs, compile_globs
from cuecard.instructions.sources import Source, estimate_tokens
from cuecard.instructions.spans import Spans, joined
from cuecard.other_agents.check.project import Project
from cuecard.other_agents.compare import own_prompt
from cuecard.other_agents.findings import CODES, SEVERITIES, Finding, Severity
from cuecard.other_agents.gaps import delivering_file
from cuecard.other_agents.predictions import WITH_CUECARD
from cuecard.other_agents.predictions.agent import SimulatedAgent, files_in

DEFAULT_PATH = ".cuecard/checks.yml"
SIZE_LIMIT = 256 * 1024

Own = Callable[[Path], Instructions]  # what cuecard loads when started in a directory


class Expectation(Struct, frozen=True):
    line: int
    arrives: bool
    is_file: bool
    value: str


class Assertion(Struct, frozen=True):
    agents: list[str]
    directories: list[str]  # absolute, as are the next
    touching: list[str]
    expectations: list[Expectation]
    max_tokens: int | None
    budget_line: int


class Silence(Struct, frozen=True):
    codes: list[str]  # each list is empty for "any"
    agents: list[str]
    paths: Globs

    def covers(self, found: Finding) -> bool:
        return (
            (not self.codes or found.code in self.codes)
            and (not self.agents or found.agent in self.agents)
            and (not self.paths.patterns or self.paths.matches(found.path))
        )


class Checks(Struct, frozen=True):
    path: str = ""
    agents: list[str] | None = None
    silences: list[Silence] = []
    assertions: list[Assertion] = []
    levels: dict[str, Severity] = {}  # by code


class ChecksReader:
    """Walks YAML's nodes, which know their lines. Every scalar is text."""

    def __init__(self, path: str, root: str) -> None:
        self.path, self.root = path, root

    def read(self) -> Checks:
        file = YamlFile(Path(self.path), read_settings(self.path, SIZE_LIMIT), as_text=True)
        fields = self._fields(file.node, ("agents", "ignore", "assert", "levels")) if file.values else {}
        agents = self._words(fields.get("agents"), WITH_CUECARD) if "agents" in fields else None
        silences = [self._silence(item) for item in self._items(fields.get("ignore"))]
        assertions = [self._assertion(item, agents) for item in self._items(fields.get("assert"))]
        given = self._fields(fields["levels"], tuple(CODES)) if self._items(fields.get("levels")) else {}
        levels = {code: self._choice(node, self._text(node), SEVERITIES) for code, node in given.items()}
        return Checks(self.path, agents, silences, assertions, levels)

    def _silence(self, node: Any) -> Silence:
        fields = {"code": node} if node.id == "scalar" else self._fields(node, ("code", "agent", "path"))
        if not any(map(self._items, fields.values())):
            self._fail(node, "this would silence everything; give a code, an agent or a path")
        try:
            paths = compile_globs([self._text(item) for item in self._items(fields.get("path"))])
        except Unreadable as error:
            self._fail(node, f"this {error}")
        codes = self._words(fields.get("code"), CODES)
        return Silence(codes, self._words(fields.get("agent"), WITH_CUECARD), paths)

    def _assertion(self, node: Any, default_agents: list[str] | None) -> Assertion:
        fields = self._fields(node, ("agents", "cwd", "touching", "arrives", "absent", "max_tokens"))
        agents = self._words(fields.get("agents"), WITH_CUECARD) or default_agents
        if not agents:
            self._fail(node, "name the agents, here or at the top of the file")
        directories = [self._path(item, is_directory=True) for item in self._items(fields.get("cwd"))]
        expectations = [
            self._expectation(item, key == "arrives")
            for key in ("arrives", "absent")
            for item in self._items(fields.get(key))
        ]
        budget, tokens = fields.get("max_tokens"), None
        if budget:
            digits = self._text(budget).replace(",", "").replace("_", "")
            if not (digits.isdecimal() and len(digits) < 12):
                self._fail(budget, "max_tokens must be a whole number")
            tokens = int(digits)
        elif not expectations:
            self._fail(node, "this asserts nothing; give arrives, absent or max_tokens")
        touching = [self._path(item) for item in self._items(fields.get("touching"))]
        line = (budget or node).start_mark.line + 1
        return Assertion(agents, directories or [self.root], touching, expectations, tokens, line)

    def _expectation(self, node: Any, arrives: bool) -> Expectation:
        fields = self._fields(node, ("file", "text"))
        if len(fields) != 1:
            self._fail(node, "give either `file: PATH` or `text: WORDS`")
        value = self._path(fields["file"]) if "file" in fields else self._text(fields["text"])
        return Expectation(node.start_mark.line + 1, arrives, "file" in fields, value)

    def _fields(self, node: Any, keys: tuple[str, ...]) -> dict[str, Any]:
        if node.id != "mapping":
            self._fail(node, f"expected `key: value`, where the key is one of {', '.join(keys)}")
        return {self._choice(key, self._text(key), keys): value for key, value in node.value}

    def _items(self, node: Any) -> list[Any]:
        """Return a list, or one item that stands for a list of one."""
        if node is None or node.value == "":
            return []
        return list(node.value) if node.id == "sequence" else [node]

    def _words(self, node: Any, choices: Collection[str]) -> list[str]:
        items = self._items(node)
        return [self._choice(i, word.strip(), choices) for i in items for word in self._text(i).split(",")]

    def _choice(self, node: Any, word: str, choices: Collection[str]) -> Any:
        if word not in choices:
            self._fail(node, f"{word[:60]!r} is not one of {', '.join(choices)}")
        return word

    def _path(self, node: Any, is_directory: bool = False) -> str:
        path = os.path.normpath(os.path.join(self.root, self._text(node).replace("\\", "/")))
        if not inside(path, self.root) or "\0" in path:
            self._fail(node, "paths start from the repository's root, and stay inside it")
        if is_directory and not os.path.isdir(path):
            self._fail(node, f"there is no directory {node.value}")
        return path

    def _text(self, node: Any) -> str:
        if node.id != "scalar" or not node.value.strip():
            self._fail(node, "expected text")
        return str(node.value)

    def _fail(self, node: Any, problem: str) -> NoReturn:
        raise ConfigError(f"{self.path}:{node.start_mark.line + 1}: {problem}")


class _Received(Struct, frozen=True):
    """The user's text that one agent has, started in one directory, once it has touched some paths."""

    who: str
    spans: Spans
    whole: list[str]  # the files that arrive uncut
    sources: Callable[[], tuple[Source, ...]]  # only a failure needs them


def faults(project: Project, checks: Checks, own: Own) -> Iterator[Finding]:
    shown = project.show(checks.path)
    for assertion in checks.assertions:
        paths = [Path(path) for path in assertion.touching]
        touching = f" and touching {', '.join(map(project.show, assertion.touching))}" if paths else ""
        for name, directory in product(assertion.agents, map(project.disk.real, assertion.directories)):
            if name == "cuecard":
                received = _ours(project, own(Path(directory)), paths)
            else:
                received = _theirs(project.started(name, directory), paths)
            who = f"{received.who}, started in {project.show(directory)}{touching}"
            for line, problem, remedy in _failures(project, assertion, received):
                yield Finding("assertion", "error", shown, line, f"For {who}, {problem}", remedy, name)


def _theirs(agent: SimulatedAgent, paths: list[Path]) -> _Received:
    pieces = [*agent.sent, *agent.arriving(paths)]
    spans = tuple(span for piece in pieces for span in piece.spans)
    whole = [path for path in files_in(pieces) if path not in agent.cuts]
    return _Received(agent.label, spans, whole, lambda: agent.prompt.sources)


def _ours(project: Project, instructions: Instructions, paths: list[Path]) -> _Received:
    prompt = own_prompt(instructions)
    later = [span for document in instructions.governing(paths).documents for span in document.spans]
    loaded = {source.path for source in prompt.sources if source.status == "loaded"}
    spans = tuple(span for span in (*prompt.spans, *later) if span.path and project.disk.is_file(span.path))
    whole = [span.path for span in spans if span.path and (span in later or span.path in loaded)]
    return _Received("cuecard", spans, whole, lambda: prompt.sources)


def _failures(project: Project, assertion: Assertion, received: _Received) -> Iterator[tuple[int, str, str]]:
    text = _plain(joined(received.spans))
    for expected in assertion.expectations:
        if expected.is_file:
            yield from _file(project, expected, received)
        elif ((words := _plain(expected.value)) in text) != expected.arrives:
            problem = f'the text "{words}" {"does not arrive" if expected.arrives else "arrives"}'
            yield expected.line, problem, "ask `cuecard why --text`, with `--as` for another agent"
    sizes = Counter[str]()
    for span in received.spans:
        sizes[span.path or ""] += estimate_tokens(span.text)
    if (budget := assertion.max_tokens) is not None and sizes.total() > budget:
        named = ", ".join(f"{project.show(path)} ({size:,})" for path, size in sizes.most_common(3))
        problem = f"the instructions come to about {sizes.total():,} tokens, over the budget of {budget:,}"
        yield assertion.budget_line, problem, f"shorten the largest: {named}"


def _plain(text: str) -> str:
    """Normalise a text's white space, and how its accents are encoded."""
    return normalize("NFC", " ".join(text.split()))


def _file(project: Project, expected: Expectation, received: _Received) -> Iterator[tuple[int, str, str]]:
    path, shown = expected.value, project.show(expected.value)
    if not os.path.isfile(path):  # otherwise `absent` would always hold for a misspelled path
        yield expected.line, f"{shown} is not a file", "correct the path"
    elif expected.arrives and not delivering_file(project.disk, path, received.whole, share=1):
        source = next((source for source in received.sources() if source.path == path), None)
        is_quotable = source and project.text(path) is not None
        why = f" ({source.status}: {source.reason})" if source and is_quotable else ""
        remedy = "import it from a file that arrives"
        if source:
            remedy = source.remedy or "move its text, or add `touching`"
        yield expected.line, f"{shown} does not arrive whole{why}", remedy
    elif not expected.arrives:
        in_part = [span.path for span in received.spans if span.path and span.line]
        if project.disk.real(path) in map(project.disk.real, in_part):
            yield expected.line, f"{shown} arrives", "move it, or limit it with globs"
