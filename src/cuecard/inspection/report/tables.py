"""Whatever the requests of a report share is stored here once, and is referred to by its index."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from cuecard.base.files import Unreadable, read_text
from cuecard.base.paths import shorten
from cuecard.base.style import one_line, short, visible
from cuecard.inspection import context
from cuecard.inspection.context import Sizes, TextOrigin, summarize
from cuecard.inspection.sources import full_reason, prompt_of
from cuecard.instructions import front_matter
from cuecard.instructions.sources import Source
from cuecard.instructions.spans import Prompt, Span
from cuecard.models.messages import Message, UserMessage
from cuecard.models.requests import ToolSpec
from cuecard.sessions.snapshots import Snapshot, traced

_INSTRUCTIONS = ("context", "rule", "sticky", "skill", "import")  # and not, say, a file that a skill attaches
_LEFT_OUT = "(left out of the report)"

K = TypeVar("K", bound=Hashable)
Pairs = tuple[tuple[int, int], ...]  # (origin, bytes)
Run = tuple[int, int, int | None]  # a span: (origin, text, line)
_BRIEF = 160  # characters of a message


def instructions_in(message: Message) -> Iterator[Span]:
    """Yield the spans of a message that delivers instructions. Any other text in it gives way to a remark."""
    is_update = isinstance(message, UserMessage) and message.kind == "update"
    if is_update or message.delivers:
        for span in traced(message):
            # Text without a line was filled in, unless it is a rule's description.
            is_a_files = span.source in _INSTRUCTIONS and (span.line or span.source == "rule")
            is_kept = is_update or is_a_files or span.source == "wrapper"
            yield span if is_kept else Span(_LEFT_OUT, span.source)


def arrivals(message: Message, cwd: Path, home: Path | None) -> list[str]:
    """Return what a message changes in the instructions, in a few words each."""
    if isinstance(message, UserMessage) and message.kind == "update":
        return [f"context update: {summarize(message, cwd, home)[1]}"]
    return [
        f"{short(each.path, cwd, home)} {'arrived' if each.digest else 'was withdrawn'}"
        for each in message.delivers
    ]


class Index(dict[K, int]):
    """Gives each distinct value an index, in the order of first use."""

    def __missing__(self, key: K) -> int:
        self[key] = len(self)
        return self[key]


class System(Struct, frozen=True):
    blocks: tuple[tuple[Run, ...], ...]
    statuses: tuple[int, ...]
    sizes: Pairs


class Note(Struct, frozen=True, omit_defaults=True):
    """A message in brief. Only instructions that it carries are given whole."""

    role: str
    brief: str
    sizes: Pairs
    spans: tuple[Run, ...] = ()
    statuses: tuple[int, ...] = ()


class ReportTables:
    def __init__(self, cwd: Path, home: Path | None, hide_keys: Callable[[str], str]) -> None:
        self.cwd, self.home, self.hide_keys = cwd, home, cache(hide_keys)
        self._origins, self._texts = Index[TextOrigin](), Index[str]()
        self._statuses, self._systems, self._tools = Index[Source](), Index[System](), Index[Pairs]()
        self._notes = Index[Note]()
        self._imports: set[TextOrigin] = set()
        self._descriptions: dict[Span, int | None] = {}
        # A conversation is a chain of (earlier link, note), so each request adds only its new messages.
        self._links = Index[tuple[int | None, int]]()

    def system(self, prompt: Prompt) -> int:
        blocks = tuple(self._runs(block.spans) for block in prompt.blocks)
        statuses = tuple(self._statuses[source] for source in prompt.sources)
        return self._systems[System(blocks, statuses, self._pairs(context.span_sizes(prompt.spans)))]

    def tools(self, tools: Sequence[ToolSpec]) -> int:
        return self._tools[self._pairs(context.tool_sizes(tools))]

    def note(self, message: Message) -> int:
        role, words = summarize(message, self.cwd, self.home)
        brief, spans = self.excerpt(words, _BRIEF), self._runs(instructions_in(message))
        statuses = tuple(self._statuses[source] for source in _statuses_in(message))
        return self._notes[Note(role, brief, self._pairs(context.message_sizes(message)), spans, statuses)]

    def unlogged(self, size: int) -> int:
        """Return the one message of a title or compaction request, which only the request's body holds."""
        sizes = self._pairs(Sizes({TextOrigin("Messages", "the conversation, as text"): size}))
        return self._notes[Note("user", "(the conversation, as text)", sizes)]

    def chain(self, link: int | None, notes: Iterable[int]) -> int | None:
        for note in notes:
            link = self._links[link, note]
        return link

    @property
    def first_words(self) -> str:
        return next((note.brief for note in self._notes if note.role == "user"), "")

    def excerpt(self, text: str, limit: int) -> str:
        """Cut a text short. Keys are hidden first, as the cut could disguise one."""
        words = self.hide_keys(text).split(maxsplit=limit)[:limit]
        return one_line(" ".join(words)[: limit + 1], limit)

    def sentence(self, text: str) -> str:
        return one_line(shorten(text, self.cwd, self.home))

    def cause(self, text: str) -> str:
        """Word a cache break's cause, with the line of a description, which only its file can tell."""
        for span, line in self._descriptions.items():
            if line and text.startswith(f"{span.path} "):
                return self.sentence(text.replace(str(span.path), f"{span.path}:{line}", 1))
        return self.sentence(text)

    def path(self, path: str) -> str:
        return short(path, self.cwd, self.home)

    def as_json(self) -> dict[str, Any]:
        return {
            "directory": one_line(_from_home(f"{self.cwd}/", self.home)[:-1]),
            "groups": context.GROUPS,
            "origins": [self._origin(origin) for origin in self._origins],
            "texts": [visible(text) for text in self._texts],
            "statuses": [self._status(source) for source in self._statuses],
            "systems": list(self._systems),
            "tools": list(self._tools),
            "notes": list(self._notes),
            "links": list(self._links),
        }

    def _status(self, source: Source) -> dict[str, Any]:
        reason = self.sentence(full_reason(source))
        problems = (self.sentence(notice.removeprefix(f"{source.path} ")) for notice in source.notices)
        file = {"path": self.path(source.path), "status": source.status, "kind": one_line(source.kind)}
        untold = [problem for problem in problems if problem not in reason]
        return file | {"reason": reason, "tokens": source.tokens, "problems": untold}

    def _origin(self, origin: TextOrigin) -> dict[str, Any]:
        return {
            "group": context.GROUPS.index(origin.group),
            "name": origin.shown(self.cwd, self.home),
            "isFile": origin.is_file,
            "addedBy": origin.added_by and self.path(origin.added_by),
            "isImport": origin in self._imports,
            "isWrapper": origin == context.WRAPPERS,
        }

    def _runs(self, spans: Iterable[Span]) -> tuple[Run, ...]:
        runs = []
        for span in spans:
            origin = context.origin_of(span)
            if span.source == "import":
                self._imports.add(origin)
            # Our own paths lose the home directory, since a report gets passed on.
            is_ours = span.source in ("wrapper", "environment")
            text = _from_home(span.text, self.home) if is_ours else span.text
            runs.append((self._origins[origin], self._texts[text], self._line(span)))
        return tuple(runs)

    def _line(self, span: Span) -> int | None:
        if span.line or not span.path or span.source not in ("skill", "rule", "agent"):
            return span.line
        if span not in self._descriptions:
            self._descriptions[span] = _description_line(span.path, span.text)
        return self._descriptions[span]

    def _pairs(self, sizes: Sizes) -> Pairs:
        return tuple((self._origins[origin], size) for origin, size in sizes.items())


def _from_home(text: str, home: Path | None) -> str:
    return shorten(text, Path("/"), home)


def _description_line(path: str, sent: str) -> int | None:
    """Return where a file has the description that was sent, if it still does. A log does not record that."""
    try:
        text = read_text(path).text
        description = " ".join(front_matter.parse(text).text("description").split())
    except Unreadable:
        return None
    return front_matter.line_of(text, "description") if description and description in sent else None


def _statuses_in(message: Message) -> Sequence[Source]:
    """List the statuses of the files that a message delivers or withdraws."""
    if not message.delivers:
        return ()
    withdrawn = [Source(each.path, "", "", "skipped", "") for each in message.delivers if not each.digest]
    return prompt_of(Snapshot("", "", Prompt((), ()), (), (message,)), withdrawn).sources
