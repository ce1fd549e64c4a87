"""What a report says: of the next request, or of every request of a saved session."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from cuecard import __version__
from cuecard.inspection import context
from cuecard.inspection.costs import Pricer
from cuecard.inspection.report.shelves import Contents, Shelves
from cuecard.inspection.style import one_line
from cuecard.instructions.spans import Prompt
from cuecard.models.messages import Message, Usage, now_ms
from cuecard.sessions.entries import CacheBreak, Sent
from cuecard.sessions.history import Briefing, History
from cuecard.sessions.past import Past
from cuecard.sessions.snapshots import Snapshot

if TYPE_CHECKING:
    from cuecard.inspection.compare import Comparison

Data = dict[str, Any]


class Request(Struct, frozen=True, rename="camel", omit_defaults=True):
    label: str
    model: str
    time: int
    contents: Contents | None  # None where damage to the log has taken its prompt
    thread: str = ""
    window: int | None = None
    usage: Usage | None = None  # None for one that got no answer
    cost: float | None = None
    cache_break: CacheBreak | None = None


def of_next(
    request: Snapshot,
    prompt: Prompt,
    comparison: "Comparison",
    problems: Sequence[str],
    cwd: Path,
    home: Path | None,
) -> Data:
    """`prompt` is the request's own, with the files that only a search of the tree finds."""
    shelves = Shelves(cwd, home)
    last = shelves.chain(None, map(shelves.note, request.messages))
    contents = Contents(shelves.system(prompt), shelves.tools(request.tools), last)
    only = Request("next", one_line(request.model), now_ms(), contents, window=request.window)
    data = _data(shelves, f"The next request in {cwd.name or '/'}", [only], 0, problems)
    return data | {"comparison": _comparison(comparison, shelves)}


def of_session(past: Past, chosen: str, price: Pricer, home: Path | None) -> Data:
    """The page opens on the request labelled `chosen`."""
    shelves = Shelves(Path(past.cwd or "/"), home)
    requests, at = list[Request](), 0
    for sent, contents in _Replay(shelves).through(past):
        spent, broken = past.spent.get(sent.label), sent.cache_break
        at = len(requests) if sent.label == chosen else at
        requests.append(
            Request(
                label=one_line(sent.label),
                model=one_line(sent.model),
                time=sent.timestamp,
                contents=contents,
                thread=one_line(sent.thread),
                window=sent.window,
                usage=spent.usage if spent else None,
                cost=price(spent) if spent else None,
                cache_break=CacheBreak(shelves.sentence(broken.cause), broken.tokens) if broken else None,
            )
        )
    title = past.title or shelves.first_words or f"Session {past.id}"
    return _data(shelves, title, requests, at, past.problems) | {"session": one_line(past.id)}


def _data(
    shelves: Shelves, title: str, requests: list[Request], chosen: int, problems: Sequence[str]
) -> Data:
    return {
        "version": __version__,
        "title": one_line(title, 100),
        "directory": shelves.directory,
        "problems": [shelves.sentence(problem) for problem in problems],
        "requests": requests,
        "chosen": chosen,
        **shelves.as_json(),
    }


class _Replay:
    """Goes through a session once, and looks at each message and each prompt once."""

    def __init__(self, shelves: Shelves) -> None:
        self._shelves = shelves
        # By identity, as these cannot be hashed. Each is kept, so that its id is not used again.
        self._notes: dict[int, tuple[Message, int]] = {}
        self._briefings: dict[tuple[int, ...], tuple[Briefing, int, int]] = {}
        self._threads: dict[str, tuple[list[Message], int, int | None]] = {}  # a list, its length, its link

    def through(self, past: Past) -> Iterator[tuple[Sent, Contents | None]]:
        for sent, history in past.replay():
            yield sent, self._contents(sent, history, history.briefing) if history.briefing else None

    def _contents(self, sent: Sent, history: History, briefing: Briefing) -> Contents:
        shelves, key = self._shelves, (id(briefing.sent), id(briefing.latest), id(briefing.tools))
        if key not in self._briefings:
            self._briefings[key] = briefing, shelves.system(briefing.prompt), shelves.tools(briefing.tools)
        link = self._last_link(sent.thread, history.messages)
        if link is None and (rest := sent.size - context.span_sizes(briefing.sent.spans).total()) > 0:
            link = shelves.chain(None, [shelves.unlogged(rest)])
        return Contents(*self._briefings[key][1:], link)

    def _last_link(self, thread: str, messages: list[Message]) -> int | None:
        known, length, link = self._threads.get(thread, ([], 0, None))
        if known is not messages:  # a history only appends to a list, and any other change makes a new one
            length, link = 0, None
        link = self._shelves.chain(link, map(self._note, messages[length:]))
        self._threads[thread] = messages, len(messages), link
        return link

    def _note(self, message: Message) -> int:
        if id(message) not in self._notes:
            self._notes[id(message)] = message, self._shelves.note(message)
        return self._notes[id(message)][1]


def _comparison(comparison: "Comparison", shelves: Shelves) -> Data:
    from cuecard.inspection.compare_views import word

    agents = [
        {"title": agent.title, "version": agent.version, "tokens": agent.tokens, "later": agent.later_tokens}
        for agent in comparison.agents
    ]
    files = [
        [
            shelves.path(row.path),
            [[word(cell), shelves.sentence(cell.reason)] for cell in row.agents.values()],
        ]
        for row in comparison.files
    ]
    findings = [
        [f.severity, shelves.sentence(f.message), shelves.sentence(f.remedy)] for f in comparison.findings
    ]
    notes = [shelves.sentence(note) for agent in comparison.agents for note in agent.notes]
    return {"agents": agents, "files": files, "findings": findings, "notes": notes}
