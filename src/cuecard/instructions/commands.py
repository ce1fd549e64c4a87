"""Expand a command or a skill: its arguments, its inline shell commands and the files that it refers to.

Arguments are put in once, and stay text.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from cuecard.base.files import Unreadable, absolute, entries, inside, printable, read_text, real, size_of
from cuecard.base.paths import ProjectPaths
from cuecard.base.secret_files import is_secret_file
from cuecard.instructions.discover.imports import FILE_NAME, mentions
from cuecard.instructions.documents import (
    INLINE_COMMAND,
    Cutter,
    FileCommand,
    attachment,
    escape_closing_tags,
    separated,
    without_final_newlines,
)
from cuecard.instructions.formats import Syntax
from cuecard.instructions.spans import Span, Spans, joined

_WORD = r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\w+=)(?:"([^"]*)"|'([^']*)')(?!\S)|(\S+)"""

# Each form is one placeholder. The names of its groups say what it stands for.
_ALL = r"\$ARGUMENTS(?:\[(?P<index>\d{1,6})\]|\b)"
_NUMBER = r"\$(?P<number>0|[1-9]\d?)(?!\d|[.,]\d)|(?<=\\)\$\d"  # an amount such as \$1.50 may be escaped too
_SLICE = r"\$@(?:\[(?P<start>\d{1,6})(?::(?P<count>\d{0,6}))?\])?"
_NAME = r"\$(?P<name>[A-Za-z_]\w*)"
_VARIABLE = r"\$\{(?P<variable>\w+)\}"
_NUMBERED = (_ALL, _NUMBER, _SLICE)
_FORMS = {
    "plain": (_ALL, _VARIABLE),
    "named": (_ALL, _NAME),
    "numbered": _NUMBERED,
    "native": _NUMBERED,
    "claude": (*_NUMBERED, _VARIABLE, _NAME),
    "codex": (r"\$(?P<dollar>\$)", *_NUMBERED, _NAME),
    "kiro": (_ALL, r"\$\{(?:@|(?P<number>[1-9]\d?))\}"),
    "gemini": (r"\{\{args\}\}",),
    "copilot": (r"\$\{input:(?P<name>[\w-]+)(?::[^}\n]{0,200})?\}", _ALL, _VARIABLE),
    "goose": (r"\{\{ *(?P<name>\w+) *\}\}",),
}
_ESCAPE = r"(?P<escape>\\(?=\$))?"  # a backslash keeps any placeholder as it is written
# In an awk program, `$1` is a field.
_AWK = (
    r"""\b[gmn]?awk\b(?>(?:[^\n|`'"]|(?<=[=F])(?:'[^'\n]{0,40}'|"[^"\n]{0,40}")|(?<=-F )['"].['"]){0,80})"""
    r"""(?<=\s)('[^'`]*+'|"[^"`]*+")"""
)

PLACEHOLDER_LIMIT = 100  # in one inline command
_BACKTICKS = r"(?m)(?<![^\s(:])(?<!`` )!`([^`\n]+)`|^```![ \t]*\n((?:(?!```).*\n)+)```"
_WITH_BACKTICKS = ("claude", "native", "numbered")

COUNT_LIMIT = 50  # references in one command
SIZE_LIMIT = 256 * 1024  # bytes of all its files
Withheld = Callable[[Path], str | None]  # says why a guard keeps a file from the model
_COPILOT_FILE = r"\]\((?![a-z]+:|#)([^)\]\s#]{1,1024}+)[^)\]\n]{0,200}+\)|#file:([^\s`#]{0,1024}\w)"

_ARGUMENT_TAG = r"\{\{[^{}]{0,200}\b(?:args?|arguments|ARGUMENTS)\b"
_NEEDS_EDITOR = r"\$\{(?:file(?:Basename\w*|Dirname)?|selection|selectedText|input:[\w-]+)\b"


class Placeholder(Struct, frozen=True):
    start: int
    end: int
    value: str
    words: tuple[str, ...] | None  # the value as a shell should get it; None for an escaped `$`
    is_typed: bool = True


class Arguments:
    """What was typed after a command. With None, the model opened a skill, and only variables are filled."""

    def __init__(self, command: FileCommand, typed: str | None, variables: Mapping[str, str]) -> None:
        self._command, self._variables = command, {**variables, **command.variables}
        self._is_typed, self.text = typed is not None, (typed or "").strip()
        self._matches = list(re.finditer(_WORD, self.text))
        self.words = ["".join(filter(None, match.groups())) for match in self._matches]
        self._taken: set[int] = set()  # the words that have found a place
        self.placeholders = list(self._find(command.document.text))

    @property
    def unused(self) -> str:
        """What was typed or piped and has no place in the text. It follows the text."""
        kept, at = [], 0
        for match in (self._matches[index] for index in sorted(self._taken)):
            kept.append(self.text[at : match.start()].strip())
            at = match.end()
        return " ".join(filter(None, (*kept, self.text[at:].strip())))

    def _find(self, text: str) -> Iterator[Placeholder]:
        syntax = self._command.syntax
        matches = list(_outside_awk(re.finditer(f"{_ESCAPE}(?:{'|'.join(_FORMS[syntax])})", text), text))
        live = [match.groupdict() for match in matches if not match["escape"]]
        numbers = {int(groups["number"]) for groups in live if groups.get("number")}
        self._first = 0 if 0 in numbers and syntax == "claude" else 1  # the number of the first argument
        self._last = next(n for n in range(self._first, 101) if n not in numbers) - 1
        self._named = self._by_name([groups["name"] for groups in live if groups.get("name")])
        for match in matches:
            groups = {name: value for name, value in match.groupdict().items() if value is not None}
            if "escape" in groups:
                if self._is_placeholder(groups):
                    yield Placeholder(*match.span(), match[0][1:], None, is_typed=False)
            elif "dollar" in groups:
                yield Placeholder(*match.span(), "$", None, is_typed=False)
            elif "variable" in groups:
                if value := self._variables.get(groups["variable"]):
                    yield Placeholder(*match.span(), value, (value,), is_typed=False)
            elif self._is_typed and (found := self._value(match, groups)):
                yield Placeholder(*match.span(), *found)

    def _is_placeholder(self, groups: dict[str, str]) -> bool:
        """Say whether a match is ours to fill in. The backslash of a shell's own `\\$HOME` must stay."""
        name = groups.get("name") or groups.get("variable")
        known = (*self._variables, *self._command.parameters, *self._named)
        return name is None or name in known or ("name" in groups and self._command.syntax == "copilot")

    def _value(self, match: re.Match[str], groups: dict[str, str]) -> tuple[str, tuple[str, ...]] | None:
        """Return the text and the words that take the match's place. None leaves it as it is written."""
        syntax = self._command.syntax
        if "name" in groups:
            value = self._named.get(groups["name"])
            return None if value is None else (value, (value,))
        if "index" in groups:
            return self._take(int(groups["index"]), 1)
        if "number" in groups:
            number = int(groups["number"])
            if number < self._first:
                return None
            # One of an unbroken run, `$1 $2 $3`, is an optional argument. A lone `$6` is more likely a price.
            is_optional = self.words and number <= self._last and syntax != "claude"
            return self._take(number - self._first, 1) or (("", ()) if is_optional else None)
        if "start" in groups:
            return self._take(max(int(groups["start"]) - 1, 0), int(groups.get("count") or 0)) or ("", ())
        is_quoted = match.string[match.start() - 1 : match.end() + 1] == '"$@"'
        if match[0] == "$@" and syntax != "native" and (not self.words or (is_quoted and syntax == "claude")):
            return None  # a shell's or a Makefile's own
        self._taken.update(range(len(self.words)))
        return self.text, (self.text,) if syntax == "gemini" else tuple(self.words)

    def _take(self, first: int, count: int) -> tuple[str, tuple[str, ...]] | None:
        """Take `count` words from `first` on, or with 0 all the rest."""
        words = self.words[first:][: count or None]
        self._taken.update(range(first + len(words) if words else 0))
        return (" ".join(words), tuple(words)) if words else None

    def _by_name(self, used: list[str]) -> dict[str, str]:
        """Match the words to named placeholders: `NAME=value` by its name, and the others in order."""
        command = self._command
        declared = dict.fromkeys(used) if command.syntax == "copilot" else command.parameters
        may_name = set(used) if command.syntax in ("codex", "named") else declared.keys() & set(used)
        values: dict[str, str] = {}
        for index, word in enumerate(self.words):
            name, equals, value = word.partition("=")
            if equals and name in may_name:
                values[name] = value
                self._taken.add(index)
        free = (index for index in range(len(self.words)) if index not in self._taken)
        for name, index in zip([name for name in declared if name not in values], free, strict=False):
            values[name] = self.words[index]
            self._taken.update([index] if name in may_name else [])
        return {name: default for name, default in declared.items() if default is not None} | values


def _outside_awk(matches: Iterator[re.Match[str]], text: str) -> Iterator[re.Match[str]]:
    programs = [program.span(1) for program in re.finditer(_AWK, text)][::-1]
    for match in matches:
        while programs and programs[-1][1] <= match.start():
            programs.pop()
        is_field = programs and programs[-1][0] < match.start() and re.match(r"\$\d", match[0])
        if not is_field:
            yield match


def _inline_commands(text: str, syntax: Syntax) -> Iterator[tuple[slice, slice]]:
    """Yield where each stands in the text, and where its content does."""
    if syntax == "gemini":
        yield from _braced(text, "!")
    elif syntax in _WITH_BACKTICKS:
        for found in re.finditer(_BACKTICKS, text):
            yield slice(*found.span()), slice(*found.span(found.lastindex or 1))


def _braced(text: str, mark: str) -> Iterator[tuple[slice, slice]]:
    """Find Gemini's `!{…}` or `@{…}`, whose braces nest."""
    start, depth = 0, 0
    for brace in re.finditer(r"[{}]", text):
        at = brace.start()
        if depth:
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                yield slice(start, at + 1), slice(start + 2, at)
        elif brace[0] == "{" and text[at - 1 : at] == mark:
            start, depth = at - 1, 1


def _script(text: str, inner: slice, placeholders: Sequence[Placeholder]) -> str | None:
    """Return an inline command with each value quoted for its place, or None if a place allows no quoting."""
    if len(placeholders) > PLACEHOLDER_LIMIT:
        return None
    result, at = "", inner.start
    for item in placeholders:
        result += text[at : item.start]
        at = item.end
        quoted = item.value if item.words is None else shlex.join(item.words)
        if item.words is None or quoted == item.value:
            result += quoted
        elif "<<" in result or "`" in result or result.endswith("\\") or _is_in_comment(result):
            return None
        elif quote := _open_quote(result):
            result += f"{quote}{shlex.quote(item.value)}{quote}"
        else:
            result += quoted
    return (result + text[at : inner.stop]).strip()


def _is_in_comment(script: str) -> bool:
    return bool(re.search(r"(?:^|\s)#", script.rpartition("\n")[2]))


def _open_quote(script: str) -> str:
    """Return the quotation mark that is open at the end of `script`, if any. `$(` starts afresh."""
    stack, at = [""], 0
    while at < len(script):
        char, quote = script[at], stack[-1]
        if quote == "'":
            stack[-1] = "" if char == "'" else quote
        elif char == "\\":
            at += 1
        elif char == "(" and (not quote or script[at - 1] == "$"):
            stack.append("")
        elif char == ")" and not quote and stack[1:]:
            stack.pop()
        elif char == '"' or (char == "'" and not quote):
            stack[-1] = "" if quote else char
        at += 1
    return stack[-1]


def _attachments(
    command: FileCommand, spans: Spans, dirs: ProjectPaths, withheld: Withheld, problems: list[str]
) -> Spans:
    """Read each file that may go to the model unasked. For any other, the model has the `read` tool."""
    names = list(dict.fromkeys(_references(spans, command.syntax)))
    if names[COUNT_LIMIT:]:
        problems.append(f"has more than {COUNT_LIMIT} references; the rest are not attached")
    texts: dict[Path, str] = {}
    for name in names[:COUNT_LIMIT]:
        try:
            if (path := _locate(name, command, dirs, withheld)) and path not in texts:
                texts[path] = _content(path, SIZE_LIMIT - sum(map(len, texts.values())))
        except Unreadable as error:
            problems.append(f"refers to {name}, which {error}, so it is not attached")
    return separated(attachment(printable(path), text) for path, text in texts.items())


def _references(spans: Spans, syntax: Syntax) -> Iterator[str]:
    # `@$1` is the command's reference, but an `@` that the user typed is not.
    text = "".join(s.text if s.source in ("command", "skill") else s.text.replace("@", "\0") for s in spans)
    if syntax == "gemini":
        names = [text[inner].strip() for _, inner in _braced(text, "@")]
    elif syntax == "copilot":
        names = [link or name for link, name in re.findall(_COPILOT_FILE, text)]
    else:
        names = [name for _, _, name in mentions(text, loose=True)]
    return (name.removeprefix("\0").replace("\0", "@") for name in names)


def _locate(name: str, command: FileCommand, dirs: ProjectPaths, withheld: Withheld) -> Path | None:
    """Find a reference's file. Raises Unreadable if it is missing, or may not be attached."""
    syntax, folder = command.syntax, Path(command.document.real).parent
    roots = [dirs.cwd, dirs.root]
    roots = [folder, *roots] if syntax == "copilot" else [*roots, folder]
    # `@docs` may be somebody's name, but `@docs/` is a folder.
    is_there = os.path.exists if "/" in name or syntax == "gemini" else os.path.isfile
    if not (path := next(filter(is_there, (Path(absolute(name, root, dirs.home)) for root in roots)), None)):
        if syntax == "gemini" or re.fullmatch(FILE_NAME, name):
            raise Unreadable("does not exist")
        return None
    if reason := withheld(path) or withheld(real(path)):
        raise Unreadable(f"is withheld ({reason})")
    if is_secret_file(path):
        raise Unreadable("may hold secrets")
    if not dirs.is_users(Path(command.document.path)) and not inside(real(path), dirs.project or folder):
        raise Unreadable("is outside the project")
    return path


def _content(path: Path, room: int) -> str:
    if os.path.isdir(path):
        if len(names := printable("\n".join(sorted(entries(path))))) <= room:
            return names
    elif size_of(str(path)) <= room and len(text := read_text(path).text) <= room:
        return text
    raise Unreadable(f"would pass the limit of {SIZE_LIMIT // 1024} KiB on a command's files")


class Expansion(Struct, frozen=True):
    spans: Spans
    notices: tuple[str, ...]


def expand(
    command: FileCommand, typed: str | None, dirs: ProjectPaths, withheld: Withheld, session_id: str
) -> Expansion:
    """Fill in a command. `typed` is None where the model opens a skill. Raises ConfigError if broken."""
    document, root = command.document, dirs.root
    variables = {"CLAUDE_SESSION_ID": session_id, "CLAUDE_PROJECT_DIR": printable(root)}
    if command.syntax == "copilot":
        variables = {"workspaceFolder": printable(root), "workspaceFolderBasename": printable(root.name)}
    arguments = Arguments(command, typed, variables)
    problems: list[str] = []
    spans, unused = tuple(_filled(command, arguments, problems)), arguments.unused
    if command.syntax == "native" and re.search(_ARGUMENT_TAG, document.text):
        from cuecard.instructions.template import render_command

        if any(span.source == INLINE_COMMAND for span in spans):
            problems.append("is a template, so its inline commands are not run")
        # As typed text, a command's arguments cannot become the template's tags.
        spans = tuple(Span(span.text, "user") if span.source == INLINE_COMMAND else span for span in spans)
        spans = render_command(document, without_final_newlines(spans), arguments.text, arguments.words)
        unused = ""
    attached = () if typed is None else _attachments(command, spans, dirs, withheld, problems)
    if command.syntax == "copilot" and (unfilled := re.findall(_NEEDS_EDITOR, joined(spans))):
        problems.append(f"has no value for {'}, '.join(dict.fromkeys(unfilled))}}}, which is sent as written")
    if document.ignored_keys:
        problems.append(f"has keys that cuecard ignores: {', '.join(document.ignored_keys)}")
    is_skill = command.source == "skill"
    body = structs.replace(document, spans=spans).wrapped() if is_skill else without_final_newlines(spans)
    message = separated((body, (Span(unused, "user"),) if unused else (), attached))
    return Expansion(message, tuple(f"{document.path} {problem}" for problem in problems))


def _filled(command: FileCommand, arguments: Arguments, problems: list[str]) -> Iterator[Span]:
    text = command.document.text
    waiting = arguments.placeholders[::-1]
    cutter = Cutter(command.document.spans[0] if text else Span("", ""))

    def filled(end: int) -> Iterator[Span]:
        while waiting and waiting[-1].start < end:
            item = waiting.pop()
            yield from cutter.take(item.start)
            cutter.take(item.end)
            origin = ("user", None) if item.is_typed else (command.document.kind, command.document.path)
            if item.value:
                yield Span(item.value, *origin)
        yield from cutter.take(end)

    for whole, inner in _inline_commands(text, command.syntax):
        yield from filled(whole.start)
        before = len(arguments.placeholders) - len(waiting)
        written = tuple(filled(whole.stop))
        inside = arguments.placeholders[before : len(arguments.placeholders) - len(waiting)]
        script = _script(text, inner, inside)
        span = Span(f"!`{script}`", INLINE_COMMAND, command.document.path)
        # An escaped closing tag would cut the command in two.
        if script and escape_closing_tags([span]) == (span,):
            yield span
        else:
            problems.append("has an inline command that cannot be quoted safely, so it is not run")
            yield from written
    yield from filled(len(text))
