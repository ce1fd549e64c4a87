"""One permission, such as `Bash(pytest *)`: how it is read, and which calls it matches as a whole."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from cuecard.instructions.tool_names import IN_RULES, PATH_RULE_FOR, agent_names, our_argument
from cuecard.workspace.effects import Effects
from cuecard.workspace.shell.wildcards import text_matches

Verdict = Literal["allow", "ask", "deny"]
VERDICTS: tuple[Verdict, ...] = ("deny", "ask", "allow")  # the strictest first
PATH_TOOLS = ("read", "edit")  # those whose rules take a gitignore pattern
DIRECTORY = "(directory)"  # in place of a tool, for one of `additionalDirectories`
IGNORE_LINE = "(ignore)"  # likewise, for a line of an ignore file
EXACT_COMMAND = "(command)"  # likewise, for one command in which `*` is no wildcard
UNCONFINED = "(unconfined)"  # likewise, for a command that does more than read, outside the sandbox
OUTSIDE = "(outside)"  # likewise, for the paths outside the project; its pattern is "read" or "write"
MAX_WILDCARDS = 4  # in one name, and of `**`; matching more could take very long


class Origin(Struct, frozen=True):
    """A file or a flag that holds rules."""

    name: str  # the file's path, or the flag
    is_users: bool
    base: Path | None = None  # where `x` starts, if not in the working directory
    root: Path | None = None  # where `/x` starts, if not at the project's root
    yields_to_yolo: bool = False  # its `ask` rules do, as in Claude Code
    is_package: bool = False  # its rules hold only within `base`


SESSION = Origin("this session", is_users=True)  # of a rule that is not saved


class Rule(Struct, frozen=True):
    verdict: Verdict
    text: str  # as it was written
    tool: str  # our name for it, in lower case; it may hold `*`
    pattern: str | None  # what stands in the parentheses; None for every call of the tool
    origin: Origin
    line: int | None = None
    # What a rule that is translated from another tool's lets through: patterns, and the names of tools.
    exceptions: tuple[str, ...] = ()
    spared_tools: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        return f"{self.origin.name}:{self.line}" if self.line else self.origin.name

    @property
    def is_ignore_line(self) -> bool:
        return self.tool == IGNORE_LINE

    def __str__(self) -> str:
        return f"{self.text} ({self.place})"

    def names_tool(self, name: str) -> bool:
        return fnmatchcase(name.lower(), self.tool)


class Restriction(Struct, frozen=True):
    """A deny or ask permission that a call runs into."""

    rule: Rule
    what: str  # completes "This call…"
    is_certain: bool = True
    advice: str = ""


def parse_rule(text: str, verdict: Verdict, origin: Origin, line: int | None = None) -> Rule:
    """Read a rule. Raises ValueError, with what to write instead."""
    text = text.strip()
    found = re.fullmatch(r"([\w*.-]+) ?(?:\((.*)\))?", text, re.DOTALL)
    if not found:
        raise ValueError(f"`{text}` is not a permission; {_hint(text)}")
    tool, pattern = _tool_name(found[1]), found[2] and found[2].strip()
    if pattern == "":
        raise ValueError(f"`{text}` has nothing in its parentheses; for every call, write {found[1]}")
    if verdict != "allow" and tool in PATH_RULE_FOR and pattern and not re.match(r"\*$|[\w-]+:", pattern):
        tool = PATH_RULE_FOR[tool].lower()  # Claude Code never consults these, but what they mean is plain
    if tool in PATH_TOOLS and pattern:
        check_path_pattern(pattern)
    elif pattern == "*":
        pattern = None
    elif tool == "bash" and pattern:
        pattern = re.sub(r"\\([()\\])", r"\1", pattern)  # Claude Code escapes these when it saves a rule
        pattern = pattern.replace("\u00a0", " ")  # a rule pasted from a web page must still match
    return Rule(verdict, text, tool, pattern, origin, line)


def check_path_pattern(pattern: str) -> None:
    """Raise ValueError for a gitignore pattern that cannot be used."""
    names = pattern.split("/")
    if max(names.count("**"), *(len(re.findall(r"\*+", name)) for name in names)) > MAX_WILDCARDS:
        raise ValueError(
            f"`{pattern}` is over the limit of {MAX_WILDCARDS} `*` in a name, or {MAX_WILDCARDS} `**`"
        )
    if pattern.strip() == "!" or "\0" in pattern or (len(pattern) - len(pattern.rstrip("\\"))) % 2:
        raise ValueError(f"`{pattern}` is not a gitignore pattern")


def split_rules(text: str) -> list[str]:
    """Split a flag's value at the commas outside parentheses, and at a space after one."""
    rules, start, depth = [], 0, 0
    for index, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if not depth and (character == "," or text[index - 1 : index + 1] == ") "):
            rules.append(text[start:index])
            start = index + 1
    return [rule for rule in (*rules, text[start:]) if rule.strip()] or [text]


def _hint(text: str) -> str:
    if "(" in text:
        return "it must end with a closing parenthesis"
    if tool := re.fullmatch(r"([A-Z]\w+):\*", text):
        return f"for every call, write {tool[1]}"
    return f"for a command, write Bash({text or '…'})"


def _tool_name(written: str) -> str:
    name = written.lower()
    if not name.startswith("mcp__"):
        return IN_RULES.get(name, name)
    server, _, tool = name.removeprefix("mcp__").partition("__")
    # As the names of its tools have it.
    return re.sub(r"^(?=[\d-])|[^a-z\d_*-]", "_", f"{server}__{tool or '*'}")


_OWN_RULES = ("command", "path", "file_path", "url")  # arguments that `Tool(name:value)` cannot name


def matches_call(rule: Rule, effects: Effects) -> bool:
    """Match by a call's tool and arguments, and not by its paths or its command's parts."""
    if rule.verdict == "allow" and rule.tool.startswith("*"):
        return False
    if any(matches_call(replace(rule, pattern=each, exceptions=()), effects) for each in rule.exceptions):
        return False
    if any(is_about(replace(rule, tool=_tool_name(each)), effects) for each in rule.spared_tools):
        return False
    if rule.tool == "webfetch":
        # An allowed host must not let a tool run that can do more than read.
        url = effects.url if rule.verdict != "allow" or effects.access == "read" else None
        return url is not None and matches_url(rule, url)
    if rule.tool == "skill":
        return effects.skill is not None and text_matches(rule.pattern or "*", effects.skill)
    if not is_about(rule, effects):
        return False
    if rule.pattern is None:
        return True
    names = agent_names(effects.agent_type) if effects.agent_type else ()
    if any(text_matches(rule.pattern.lower(), name.lower()) for name in names):
        return True
    return rule.verdict != "allow" and _matches_argument(rule, effects)


def matches_url(rule: Rule, url: str) -> bool:
    if rule.pattern is None:
        return True
    kind, _, domain = rule.pattern.partition(":")
    return kind == "domain" and text_matches(_ascii_host(domain.strip()), host_of(url))


def host_of(url: str) -> str:
    try:
        return _ascii_host(urlsplit(url.strip()).hostname or "")
    except ValueError:
        return ""


def is_about(rule: Rule, effects: Effects) -> bool:
    """Say whether a rule concerns the tool of a call, whatever its pattern."""
    if rule.tool == "read" and (effects.url or effects.skill):
        return False
    return (
        rule.names_tool(effects.tool)
        or any(rule.names_tool(_tool_name(f"mcp__{alias}")) for alias in effects.aliases)
        or (rule.tool == "bash" and effects.command is not None)
        or (rule.tool == "edit" and effects.is_edit)
        or (rule.tool == "read" and effects.tool == "grep")
    )


def _matches_argument(rule: Rule, effects: Effects) -> bool:
    name, _, wanted = (rule.pattern or "").partition(":")
    if name not in effects.args:
        name = our_argument(effects.tool, name)
    is_prefix = rule.tool == "bash" and wanted == "*"  # `Bash(timeout:*)` is about the program
    if name not in effects.args or name in _OWN_RULES or is_prefix or rule.tool in PATH_TOOLS:
        return False
    value = effects.args[name]
    return text_matches(wanted, str(value).lower() if isinstance(value, bool) else str(value))


def _ascii_host(host: str) -> str:
    """Spell a host as it is looked up, so that no other spelling gets past a denial."""
    host = host.lower()
    try:
        return host.encode("idna").decode().rstrip(".")
    except UnicodeError:
        return host.rstrip(".")
