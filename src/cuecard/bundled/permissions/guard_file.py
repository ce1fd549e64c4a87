"""One file of guards, and how what it says becomes rules. A bad entry is noted, and the rest still count."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.errors import FileError
from cuecard.base.files import printable
from cuecard.instructions.discover.tool_settings import value_at
from cuecard.workspace.rules import (
    DIRECTORY,
    IGNORE_LINE,
    PATH_TOOLS,
    VERDICTS,
    Origin,
    Rule,
    Verdict,
    check_path_pattern,
    parse_rule,
)

LISTS = (*VERDICTS, "additionalDirectories")


class Fault(Struct, frozen=True):
    line: int | None
    cause: str
    loses_denials: bool


class Entry(Struct, frozen=True):
    """What another tool's file says of some calls. Of those that match a call, the last one wins."""

    verdict: Verdict
    tool: str  # as a rule of ours names it
    pattern: str = "*"
    line: int | None = None
    spared_tools: tuple[str, ...] = ()


class GuardFile(Struct):
    path: Path
    provider: str
    origin: Origin
    values: Mapping[str, Any] = {}
    line_of: Callable[..., int | None] = lambda *keys: None
    kind: str = "permissions"
    rules: list[Rule] = []
    faults: list[Fault] = []
    is_unreadable: bool = False
    unused: list[str] = []
    read_only_commands: bool | None = None
    starts_in_plan: bool = False
    forbids_yolo: bool = False
    is_administrators: bool = False

    def get(self, *keys: str) -> Any:
        return value_at(self.values, *keys)

    def texts(self, *keys: str) -> list[tuple[str, int | None]]:
        """Return a list of texts, each with its line. Raises FileError."""
        value = self.get(*keys)
        items = [] if value is None else value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise self.error(f"{'.'.join(keys)} must be a list of texts", self.line_of(*keys))
        return [(text.replace("\xa0", " ").strip(), self.line_of(*keys, n)) for n, text in enumerate(items)]

    def error(self, cause: str, line: int | None = None) -> FileError:
        return FileError(self.path, line or 1, cause)

    def note(self, line: int | None, cause: str, *, loses_denials: bool = True) -> None:
        self.faults.append(Fault(line, printable(cause), loses_denials))

    def describe(self, fault: Fault) -> str:
        return f"{self.origin.name}{f':{fault.line}' if fault.line else ''}: {fault.cause}"

    def drop_allows(self, why: str) -> None:
        if any(rule.verdict == "allow" for rule in self.rules):
            self.rules = [rule for rule in self.rules if rule.verdict != "allow"]
            self.unused.append(f"allow, which {why}")

    @contextmanager
    def _entry(self, line: int | None, what: str, *, loses_denials: bool = True) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.note(line, f"{error}; {what} is not in force", loses_denials=loses_denials)

    def read_ignore_lines(self, text: str) -> None:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip() and not line.startswith("#"):
                with self._entry(number, "that line"):
                    check_path_pattern(line)
                    self.rules.append(Rule("deny", line.strip(), IGNORE_LINE, line, self.origin, number))

    def read_lists(self) -> dict[str, Any]:
        """Read the lists in `permissions`, and return its other keys."""
        if not isinstance(lists := self.get("permissions") or {}, dict):
            cause = "`permissions` must hold lists named allow, ask and deny; its denials are not in force"
            self.note(self.line_of("permissions"), cause)
            return {}
        for key in (key for key in LISTS if lists.get(key) is not None):
            for index, entry in enumerate(lists[key] if isinstance(lists[key], list) else [lists[key]]):
                line = self.line_of("permissions", key, index)
                with self._entry(line, f"this {key} entry", loses_denials=key in ("deny", "ask")):
                    self.rules.append(self._rule(key, entry, line))
        return {key: value for key, value in lists.items() if key not in LISTS}

    def _rule(self, key: Any, entry: object, line: int | None) -> Rule:
        if not isinstance(entry, str) or "\0" in entry:
            raise ValueError(f"an entry of permissions.{key} must be text, in quotes if it holds `: `")
        text = printable(entry)
        if key in VERDICTS:
            return parse_rule(text, key, self.origin, line)
        return Rule("allow", f"the directory {text}", DIRECTORY, text, self.origin, line)

    def restrict(self, given: Iterable[Entry]) -> None:
        """Add a rule for each restriction, with the milder entries after it as its exceptions."""
        entries: list[Entry] = []
        try:
            entries += given
        except FileError as error:
            self.note(error.line, f"{error.cause}; that is not in force")
        for index, entry in enumerate(entries):
            milder = VERDICTS[VERDICTS.index(entry.verdict) + 1 :]
            later = [e.pattern for e in entries[index + 1 :] if e.tool == entry.tool and e.verdict in milder]
            if milder and "*" not in later:
                with self._entry(entry.line or 1, "that"):
                    self.rules += self._with_exceptions(entry, later)

    def _with_exceptions(self, entry: Entry, later: list[str]) -> Iterator[Rule]:
        parse = partial(parse_rule, verdict=entry.verdict, origin=self.origin, line=entry.line)
        rule = parse(entry.tool if entry.pattern == "*" and not later else f"{entry.tool}({entry.pattern})")
        text = f"{rule.text} except {', '.join(later or entry.spared_tools)}"
        if later and rule.tool not in PATH_TOOLS:
            yield replace(rule, text=text, pattern=entry.pattern, exceptions=tuple(later))
        else:
            yield replace(rule, text=text, spared_tools=entry.spared_tools) if entry.spared_tools else rule
            yield from (parse(f"{entry.tool}(!{pattern})") for pattern in later)
