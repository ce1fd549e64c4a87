"""A report on the next request, or on every request of a saved session, as one self-contained page.

Users' text is only ever in its JSON, which the scripts show as text nodes.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from string import Template
from typing import Any

from msgspec import Struct, to_builtins

from cuecard.base.style import one_line
from cuecard.base.version import VERSION
from cuecard.extension.inspection import Table
from cuecard.inspection.context import span_sizes
from cuecard.inspection.costs import Pricer
from cuecard.inspection.report.tables import ReportTables, arrivals
from cuecard.models.messages import AssistantMessage, Message, Usage, now_ms
from cuecard.sessions.entries import CacheBreak, RequestEntry
from cuecard.sessions.history import PromptState
from cuecard.sessions.reader import SessionReader
from cuecard.sessions.snapshots import Snapshot

Data = dict[str, Any]
# A request, with the prompt in force, its thread's messages, and how many of those it held.
_Step = tuple[RequestEntry, PromptState | None, list[Message], int]

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("dom", "requests", "timeline", "treemap", "lines", "prompt", "tables", "main")  # one scope
_TITLE, _CAUSE = 100, 300  # characters of a title, and of an error
_OUTSIDE = "it leads outside the project, so the details are left out"


class Contents(Struct, frozen=True, rename="camel"):
    """What one request holds, as indexes into the tables."""

    system: int
    tools: int
    last_message: int | None  # a link


class RequestRow(Struct, rename="camel", omit_defaults=True):
    label: str
    model: str
    time: int
    contents: Contents | None  # None where damage to the log has taken its prompt
    thread: str = ""
    window: int | None = None
    usage: Usage | None = None  # None if the provider reported none
    cost: float | None = None
    cache_break: CacheBreak | None = None
    is_answered: bool = False  # whether the log has a whole reply
    failure: str | None = None
    arrivals: list[str] = []  # the instructions that are new in it


def of_next(
    tables: ReportTables, request: Snapshot, comparison: Struct, problems: list[str], extras: Sequence[Table]
) -> str:
    """Report on the next request. `comparison` is what `cuecard compare --json` prints."""
    last = tables.chain(None, map(tables.note, request.messages))
    contents = Contents(tables.system(request.prompt), tables.tools(request.tools), last)
    only = RequestRow("next", one_line(request.model), now_ms(), contents, window=request.window)
    data = {"requests": [only], "chosen": 0, "comparison": _comparison(to_builtins(comparison), tables)}
    return _page(tables, f"The next request in {tables.cwd.name or '/'}", problems, extras, data)


def of_session(
    tables: ReportTables, past: SessionReader, chosen: str, price: Pricer, extras: Sequence[Table]
) -> str:
    """Report on a saved session. The page opens on the request labelled `chosen`."""
    # A history only appends to its list, and any other change makes a new one. So these stay true.
    steps = [(sent, then.prompt_state, then.messages, len(then.messages)) for sent, then in past.replay()]
    # The reply in a place belongs to the last request from there. One that was sent again has none.
    latest = {(id(messages), length): sent for sent, _, messages, length in steps}
    rows, at = list(_rows(steps, tables)), 0
    for number, (row, (sent, _, messages, length)) in enumerate(zip(rows, steps, strict=True)):
        at = number if sent.label == chosen else at
        if spent := past.spent.get(sent.label):
            row.usage, row.cost = spent.usage, price(spent)
        if broken := sent.cache_break:
            row.cache_break = CacheBreak(tables.cause(broken.cause), broken.tokens)
        reply = messages[length] if length < len(messages) and latest[id(messages), length] is sent else None
        if isinstance(reply, AssistantMessage) and reply.error_message:
            # Its addresses go, as a report gets passed on and an endpoint may be private.
            error = re.sub(r"(?: at )?https?://\S*[^\s:,.]", "", reply.error_message)
            row.failure = tables.excerpt(tables.sentence(error), _CAUSE)
        elif isinstance(reply, AssistantMessage):
            row.is_answered = True
    title = past.title or tables.first_words or f"Session {past.id}"
    data = {"requests": rows, "chosen": at, "session": one_line(past.id)}
    return _page(tables, title, past.problems, extras, data)


def _rows(steps: list[_Step], tables: ReportTables) -> Iterator[RequestRow]:
    """Yield what each request held. Each message and each prompt is looked at once."""
    notes: dict[int, int] = {}  # by identity, as messages and prompts cannot be hashed
    prompts: dict[tuple[int, ...], tuple[int, int]] = {}
    chains: dict[int, tuple[int, int | None]] = {}  # by list of messages: how many are done, and their link
    met: set[tuple[str, int, int]] = set()  # thread, note and time; a compaction keeps all three
    for sent, state, messages, length in steps:
        row = RequestRow(one_line(sent.label), one_line(sent.model), sent.timestamp, None)
        row.thread, row.window = one_line(sent.thread), sent.window
        if state:
            if (key := (id(state.sent), id(state.latest), id(state.tools))) not in prompts:
                prompts[key] = tables.system(state.prompt), tables.tools(state.tools)
            done, link = chains.get(id(messages), (0, None))
            for message in messages[done:length]:
                if id(message) not in notes:
                    notes[id(message)] = tables.note(message)
                link = tables.chain(link, [note := notes[id(message)]])
                if (sent.thread, note, message.timestamp) not in met:
                    met.add((sent.thread, note, message.timestamp))
                    row.arrivals += arrivals(message, tables.cwd, tables.home)
            chains[id(messages)] = length, link
            if link is None and (rest := sent.size - span_sizes(state.sent.spans).total()) > 0:
                link = tables.chain(None, [tables.unlogged(rest)])
            row.contents = Contents(*prompts[key], link)
        yield row


def _comparison(comparison: Data, tables: ReportTables) -> Data:
    def cell(found: Data) -> list[str]:
        reason = tables.sentence(found["reason"] or _OUTSIDE)
        if twin := found["same_as"]:
            return ["same", f"its text arrives through {tables.path(twin)}; the file itself: {reason}"]
        return [found["status"], reason]

    agents, files = comparison["agents"], comparison["files"]
    return {
        "agents": [{key: a[key] for key in ("title", "version", "tokens", "later_tokens")} for a in agents],
        "files": [[tables.path(row["path"]), list(map(cell, row["agents"].values()))] for row in files],
        "findings": [
            [found["severity"], tables.sentence(found["message"]), tables.sentence(found["remedy"])]
            for found in comparison["findings"]
        ],
        "notes": [tables.sentence(note) for agent in agents for note in agent["notes"]],
    }


def _extra(table: Table, tables: ReportTables) -> Table:
    """Make an extension's table safe to show, with each row as wide as its headings."""
    columns = tuple(map(one_line, table.columns))
    padded = ((*row, *[""] * len(columns))[: len(columns)] for row in table.rows)
    rows = tuple(tuple(tables.sentence(str(cell)) for cell in row) for row in padded)
    return Table(one_line(table.title), columns, rows, tables.sentence(table.note))


def _page(
    tables: ReportTables, title: str, problems: Sequence[str], extras: Sequence[Table], data: Data
) -> str:
    def read(name: str) -> str:
        return (_ASSETS / name).read_text("utf-8")

    data = data | tables.as_json() | {"version": VERSION, "title": tables.excerpt(title, _TITLE)}
    data["problems"] = [tables.sentence(problem) for problem in problems]
    data["extras"] = [_extra(table, tables) for table in extras]
    style, script = read("report.css"), "\n".join(read(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    # With no "<" in it, nothing in the data can end its element or start a comment.
    text = json.dumps(_hidden(to_builtins(data), tables.hide_keys), ensure_ascii=False, separators=(",", ":"))
    return Template(read("page.html")).substitute(
        policy=policy, style=style, script=script, data=text.replace("<", "\\u003c")
    )


def _hidden(value: object, hide_keys: Callable[[str], str]) -> object:
    """Hide the keys in every text, before JSON's escapes could disguise one."""
    match value:
        case str():
            return hide_keys(value)
        case dict():
            return {key: _hidden(item, hide_keys) for key, item in value.items()}
        case list() | tuple():
            return [_hidden(item, hide_keys) for item in value]
    return value


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
