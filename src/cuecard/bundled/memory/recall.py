"""Searching what the user and the model said in a project's earlier sessions."""

import datetime
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cuecard.base.paths import ProjectPaths
from cuecard.base.style import count
from cuecard.extension.results import Output, ToolError
from cuecard.models.messages import AssistantMessage, is_typed, text_of, typed_text
from cuecard.sessions.store import Store, began_in_project, newest_first, skim

MAX_HITS, MAX_IN_A_SESSION = 20, 5
SECONDS = 10
_BEFORE, _AFTER = 200, 500  # characters around a match


def search(dirs: ProjectPaths, current: Path | None, words: str, redact: Callable[[str], str]) -> Output:
    """List the messages that have all the words, newest first."""
    if not (wanted := words.lower().split()):
        raise ToolError("Give the words to search for.")
    hits, note, deadline = list[str](), "", time.monotonic() + SECONDS
    for log in _logs(dirs, current):
        if len(hits) >= MAX_HITS or time.monotonic() > deadline:
            note = "[Older sessions were not searched. More words narrow the search.]"
            break
        found = [each for each in _said(log) if all(word in each[2].lower() for word in wanted)]
        for timestamp, who, text in reversed(found[-MAX_IN_A_SESSION:]):
            day = datetime.date.fromtimestamp(timestamp / 1000)
            hits.append(f"[{day}, session {log.stem}, {who}]\n{_excerpt(redact(text), wanted[0])}")
        if len(found) > MAX_IN_A_SESSION:
            hits[-1] += f"\n[{len(found) - MAX_IN_A_SESSION} earlier messages of that session match too.]"
    text = "\n\n".join(filter(None, [*hits, note])) or "No message of an earlier session has all those words."
    return Output.of(text, summary=count(len(hits), "message"))


def _logs(dirs: ProjectPaths, current: Path | None) -> Iterator[Path]:
    logs = set(Store.at(dirs, None).paths(everywhere=True))
    if current:  # --session-dir may have put it elsewhere
        logs.update(Store.at(dirs, current.parent).paths())
    return (log for log in newest_first(logs) if log != current and began_in_project(log, dirs))


def _said(log: Path) -> Iterator[tuple[int, str, str]]:
    """Yield each message's time, speaker and text.

    Results and attachments are left out, since they may hold a file that has been denied since.
    """
    with suppress(OSError):
        for message in skim(log):
            if isinstance(message, AssistantMessage):
                yield message.timestamp, "the agent", text_of(message)
            elif is_typed(message):
                yield message.timestamp, "the user", typed_text(message)


def _excerpt(text: str, word: str) -> str:
    at = max(text.lower().find(word), 0)
    start, end = max(at - _BEFORE, 0), at + _AFTER
    before, after = "…" if start > 0 else "", "…" if end < len(text) else ""
    return f"{before}{text[start:end].strip()}{after}"
