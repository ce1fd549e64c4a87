"""A user's text on its way to the model, and the tags that hold it."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, json, structs

from cuecard.instructions.formats import Syntax
from cuecard.instructions.spans import Span, Spans, joined

_TAGS = {"rule": "project_rule", "sticky": "project_rule", "skill": "skill_content"}
_OUR_TAGS = (
    "project_instructions|project_rule|project-context|critical|available_skills|skill_content"
    "|context-update|section|instructions"
)
# Not `html.escape`, whose module takes a millisecond of every start.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\n": "&#10;"})

# The source of a span that holds a shell command, as !`…`, and that is replaced by its output before sending.
INLINE_COMMAND = "inline-command"


class Document(Struct, frozen=True):
    path: str
    name: str
    kind: str
    spans: Spans
    description: str = ""
    real: str = ""  # the file behind any links
    provider: str = ""
    allowed_tools: tuple[str, ...] = ()  # a skill's or command's permission rules, such as `Bash(git add:*)`
    ignored_keys: tuple[str, ...] = ()  # of a skill's, command's or agent type's front matter
    guard_keys: bytes = b""  # the limits and hooks in that front matter, as JSON so that it can be hashed

    @property
    def guards(self) -> dict[str, Any]:
        return dict(json.decode(self.guard_keys)) if self.guard_keys else {}

    def with_guards(self, **guards: object) -> "Document":
        given = self.guards | {key: value for key, value in guards.items() if value}
        return structs.replace(self, guard_keys=json.encode(given)) if given else self

    @property
    def text(self) -> str:
        return joined(self.spans)

    @property
    def address(self) -> str:
        """What opens a rule or a skill. A rule whose name a nearer one has is named by its path."""
        return f"{'skill' if self.kind == 'skill' else 'rule'}://{self.name}"

    @property
    def lasting_address(self) -> str:
        """The same, but a rule goes by its path, which no nearer rule can take over."""
        return f"skill://{self.name}" if self.kind == "skill" else f"rule://{self.path}"

    @property
    def digest(self) -> str:
        """The same for two files with equal text, white space at the ends aside."""
        return hashlib.sha256(self.text.strip().encode(errors="replace")).hexdigest()

    def wrapped(self) -> Spans:
        tag = _TAGS.get(self.kind, "project_instructions")
        name = f' name="{attribute(self.name)}"' if self.kind == "skill" else ""
        closing = f"</{tag}>" if self.text.endswith("\n") else f"\n</{tag}>"
        opening = f'<{tag}{name} path="{attribute(self.path)}">\n'
        return (wrapper(opening), *escape_closing_tags(self.spans), wrapper(closing))


def may_hold_directives(text: str) -> bool:
    """Say whether a text is worth parsing for directives. It is here so that asking imports no parser."""
    return "<!" in text and "cuecard" in text.lower()


def wrapper(text: str) -> Span:
    return Span(text, "wrapper")


def attribute(text: str) -> str:
    return text.translate(_ENTITIES)


def attachment(path: str, text: str) -> Spans:
    """Wrap the text of a file that comes with a message."""
    body = escape_closing_tags([Span(text.rstrip("\n"), "attachment", path, 1)], "attachment")
    return (wrapper(f'<attachment path="{attribute(path)}">\n'), *body, wrapper("\n</attachment>"))


def attached_names(message: str) -> list[str]:
    """List the files that are attached to a message, less any line numbers, as in `a.py:3-9`."""
    if "<attachment" not in message:
        return []
    from html import unescape

    found = re.findall(r'(?m)^<attachment path="([^"\n]+)">$', message)
    return [unescape(re.sub(r"(:\d+-\d+|#L[\d:L-]+)$", "", name)) for name in found]


def escape_closing_tags(spans: Iterable[Span], tags: str = _OUR_TAGS) -> Spans:
    """Put a backslash, as a span of ours, into each closing tag that could end one of our wrappers."""
    spans = tuple(spans)
    text = joined(spans)
    if "<" not in text:
        return spans
    cuts = [match.start() + 1 for match in re.finditer(rf"(?i)<\s*/\s*(?:{tags})(?![\w-])", text)]
    return tuple(_with_backslashes(spans, cuts[::-1])) if cuts else spans


def _with_backslashes(spans: Spans, cuts: list[int]) -> Iterator[Span]:
    offset = 0
    for span in spans:
        cutter = Cutter(span)
        while cuts and cuts[-1] <= offset + len(span.text):
            yield from cutter.take(cuts.pop() - offset)
            yield Span("\\", "wrapper", section=span.section)
        yield from cutter.take(len(span.text))
        offset += len(span.text)


class Cutter:
    """Cuts a span into pieces from the front, each with its own line."""

    def __init__(self, span: Span) -> None:
        self._span, self._at, self._line = span, 0, span.line

    def take(self, end: int) -> Spans:
        piece = structs.replace(self._span, text=self._span.text[self._at : end], line=self._line)
        self._at = end
        self._line = self._line and self._line + piece.text.count("\n")
        return (piece,) if piece.text else ()


def without_final_newlines(spans: Spans) -> Spans:
    while spans and spans[-1].text.endswith("\n"):
        text = spans[-1].text.rstrip("\n")
        spans = (*spans[:-1], structs.replace(spans[-1], text=text)) if text else spans[:-1]
    return spans


def separated(parts: Iterable[Spans], separator: str = "\n\n") -> Spans:
    spans: list[Span] = []
    for part in filter(None, parts):
        spans += (wrapper(separator), *part) if spans else part
    return tuple(spans)


def listed(document: Document) -> Spans:
    """Return a rule's or a skill's line in a list.

    YAML may have folded the description, so it cites no line.
    """
    label = document.name if document.kind == "skill" else document.address
    line = f"{label}: {' '.join(document.description.split())}"
    return (wrapper("- "), *escape_closing_tags([Span(line, document.kind, document.path)]))


def skill_list(skills: Iterable[Document], directory: str) -> Spans:
    lines = separated(map(listed, skills), "\n")
    heading = f"Skills for work in {attribute(directory)}. When one fits, first read skill://NAME:\n"
    return (wrapper(heading), *lines) if lines else ()


def rule_list(rules: Iterable[Document]) -> Spans:
    lines = separated(map(listed, rules), "\n")
    heading = wrapper("Before work that one of these rules bears on, read it at its address:\n")
    return (heading, *lines) if lines else ()


class FileCommand(Struct, frozen=True):
    name: str
    description: str
    source: str  # "file" or "skill"
    document: Document
    syntax: Syntax = "plain"
    parameters: dict[str, str | None] = {}  # the named arguments that it declares, with their defaults
    variables: dict[str, str] = {}  # such as CLAUDE_SKILL_DIR
