"""Writes a session as it happens. Each thing is saved before it takes effect."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cuecard.base.files import printable
from cuecard.base.paths import repository_root
from cuecard.models.messages import Bill, Message
from cuecard.models.model import Model, cost_of_attempts
from cuecard.sessions import entries
from cuecard.sessions.deltas import to_pieces
from cuecard.sessions.entries import FORMAT_VERSION, MAIN, CacheBreak, Choices, Entry, Header, UsageEntry
from cuecard.sessions.history import History, PromptState, swap_images
from cuecard.sessions.log import Log
from cuecard.sessions.reader import SessionReader
from cuecard.sessions.snapshots import Snapshot, cache_break


class SessionWriter:
    """What the threads of one session share. With no directory, nothing is written."""

    def __init__(self, cwd: Path, directory: Path | None, id: str | None = None) -> None:
        self.id = id or os.urandom(6).hex()
        self.header = Header(FORMAT_VERSION, self.id, printable(cwd))
        self.log = Log(directory / f"{self.id}.jsonl") if directory else None
        self.title = ""
        self.choices = Choices()
        self.state: dict[str, object] = {}
        self.spent: list[UsageEntry] = []
        self.problems: list[str] = []
        self.main = Thread(self, MAIN)
        self._counts: Counter[str] = Counter()
        self._stored: set[str] = set()
        self.images: dict[str, str] = {}  # id by data
        if self.log and not id:
            self.log.add(self.header)

    @classmethod
    def resume(cls, cwd: Path, path: Path, *, save: bool = True) -> "SessionWriter":
        record = cls(cwd, path.parent if save else None, path.stem)
        past = SessionReader(path, record.log.take_over(record.header) if record.log else None)
        record.title, record.choices, record.state = past.title, past.choices, past.state
        record.spent, record.problems = list(past.spent.values()), past.problems
        if repository_root(Path(past.cwd)) != repository_root(cwd):
            record.problems.append(f"this session began in {past.cwd}, and goes on with the files of {cwd}")
        record._stored = {*past.prompts, *past.tools}
        record.images = {data: id for id, data in past.images.items()}
        for label in (*past.requests, *past.spent):
            series, _, number = label.partition(".")[0].rpartition("-")
            if number.isdecimal():
                record._counts[series] = max(record._counts[series], int(number))
        record.main.history, record.main.last = past.history(), past.last_sent()
        if calls := record.main.history.repair():
            record.problems.append(f"tool calls left without a result are marked as interrupted: {calls}")
        return record

    def thread(self, series: str) -> "Thread":
        """Start a thread for a subagent or a side request, such as "task-2" or "title-1"."""
        return Thread(self, f"{series}-{self.number(series)}")

    def number(self, series: str) -> int:
        self._counts[series] += 1
        return self._counts[series]

    def choose(self, choices: Choices, *, wait: bool = False) -> None:
        """Save the choices. With `wait`, they go only with what follows, so a mistyped flag is not kept."""
        if choices != self.choices:
            self._note(choices, wait)
            self.choices = choices

    def set_title(self, title: str) -> None:
        self._note(entries.Title(title))
        self.title = title

    def save_state(self, name: str, value: object) -> None:
        self._note(entries.State(name, value))
        self.state[name] = value

    def record_usage(self, label: str, model: Model, bills: Sequence[Bill]) -> None:
        """Record what the attempts at a request used, if anything. No price is looked up: that is slow."""
        if used := tuple((usage, charged) for usage, charged in bills if usage.total or charged):
            tokens = sum([usage for usage, _ in used[1:]], used[0][0])
            dollars = cost_of_attempts(model, used, look_up=False)
            self.spent.append(UsageEntry(label, model.ref, tokens, dollars, used if used[1:] else ()))
            self.write(self.spent[-1])

    def write(self, entry: Entry) -> None:
        if self.log:
            self.log.write(entry)

    def close(self) -> None:
        if self.log:
            self.log.close()

    def _note(self, entry: Entry, wait: bool = False) -> None:
        """Write an entry, or queue it until the first message, so that an unused session leaves no file."""
        if self.log:
            (self.log.write if self.log.started and not wait else self.log.add)(entry)

    def store(self, kind: Callable[[str, Any], Entry], value: object) -> str:
        """Put a prompt, tools or an image in the log, unless it is there, and return its id."""
        data = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
        if (id := hashlib.sha256(data).hexdigest()[:16]) not in self._stored and self.log:
            self.log.add(kind(id, value))
            self._stored.add(id)
        return id

    def store_image(self, data: str) -> str:
        if self.log and data not in self.images:
            self.images[data] = self.store(entries.StoredImage, data)
        return self.images.get(data, data)


class Thread:
    """One conversation in a session: its history, and the saving of each change to it."""

    def __init__(self, record: SessionWriter, name: str) -> None:
        self.record, self.name = record, name
        self.history = History()
        self.last: Snapshot | None = None
        self._steps = 0

    def add(self, message: Message) -> None:
        self.record.write(entries.MessageEntry(swap_images(message, self.record.store_image), self.name))
        self.history.add(message)

    def set_prompt(self, state: PromptState, rebuilt: bool) -> None:
        if state == self.history.prompt_state and not rebuilt:
            return
        if (record := self.record).log:
            sent, latest = (record.store(entries.StoredPrompt, each) for each in (state.sent, state.latest))
            tools = record.store(entries.StoredTools, state.tools)
            record.write(entries.PromptEntry(sent, latest, tools, state.model, rebuilt, self.name))
        self.history.set_prompt(state, rebuilt)

    def replace_messages(self, messages: Sequence[Message]) -> None:
        stored = tuple(swap_images(message, self.record.store_image) for message in messages)
        self.record.write(entries.CompactionEntry(stored, self.name))
        self.history.replace(messages)

    def rewind(self, messages: Sequence[Message]) -> None:
        """Make earlier messages the conversation again. The next turn builds its system prompt afresh."""
        if self.history.prompt_state:
            self.replace_messages(messages)
            # Context updates in the messages may no longer match the system prompt, so they must go.
            self.set_prompt(replace(self.history.prompt_state, latest=self.history.prompt_state.sent), True)
        elif self.history.messages:  # a fork that has sent no request yet
            self.replace_messages(messages)
        else:
            for message in messages:
                self.add(message)

    def next_label(self) -> str:
        if self.name == MAIN:
            return str(self.record.number(MAIN))
        self._steps += 1
        return f"{self.name}.{self._steps}"

    def record_request(self, request: Snapshot) -> CacheBreak | None:
        """Put a request on record, and say if it does not extend the one before."""
        last, body = self.last, request.body
        broken = cache_break(last, request) if last else None
        if self.record.log:
            entry = entries.RequestEntry(
                label=request.label,
                model=request.model,
                sha256=hashlib.sha256(body).hexdigest(),
                size=len(body),
                body=to_pieces(last.body if last else b"", body, self.record.images),
                base=last.label if last else None,
                thinking=request.thinking,
                window=request.window,
                cache_break=broken,
                thread=self.name,
            )
            self.record.write(entry)
        self.last = request
        return broken
