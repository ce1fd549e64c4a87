"""A saved session, read back: its conversation, and every request that it sent."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from cuecard.models.messages import Message, ToolResult, UserMessage
from cuecard.sessions import entries as log
from cuecard.sessions.deltas import apply_pieces
from cuecard.sessions.entries import MAIN, NotSaved, RequestEntry, SessionError
from cuecard.sessions.history import History, PromptState, swap_images
from cuecard.sessions.log import Contents, read_log
from cuecard.sessions.snapshots import Snapshot

_E = TypeVar("_E")
_Threads = defaultdict[str, History]


class SessionReader:
    def __init__(self, path: Path, contents: Contents | None = None) -> None:
        contents = contents or read_log(path)
        self.path, self.problems, self._entries = path, contents.problems, contents.entries
        self.id = path.stem
        self.cwd = next((entry.cwd for entry in self._all(log.Header)), "")
        self.title = next((entry.title for entry in reversed(self._all(log.Title))), "")
        self.choices = next(reversed(self._all(log.Choices)), log.Choices())
        self.state: dict[str, object] = {entry.name: entry.value for entry in self._all(log.State)}
        self.requests = {entry.label: entry for entry in self._all(RequestEntry)}
        self.spent = {entry.label: entry for entry in self._all(log.UsageEntry)}
        self.images = {entry.id: entry.data for entry in self._all(log.StoredImage)}
        self.prompts = {entry.id: entry.prompt for entry in self._all(log.StoredPrompt)}
        self.tools = {entry.id: entry.tools for entry in self._all(log.StoredTools)}
        self._own = [sent for sent in self.requests.values() if sent.thread == MAIN]

    def _all(self, kind: type[_E]) -> list[_E]:
        return [entry for entry in self._entries if isinstance(entry, kind)]

    def request(self, label: str | None = None) -> RequestEntry:
        """Find a request by its label: by default, the last of the user's own conversation."""
        own = [sent.label for sent in self._own]
        if label is None and own:
            label = own[-1]
        if label in self.requests:
            return self.requests[label]
        others = [sent.label for sent in self.requests.values() if sent.thread != MAIN]
        labels = [f"{own[0]} to {own[-1]}", *others] if len(own) > 1 else own + others
        missing = f"has no request {label}; it has {', '.join(labels)}" if labels else "has no request"
        raise NotSaved(f"the session {self.id} {missing}")

    def first_request_from(self, timestamp: int) -> str | None:
        """Return the label of the conversation's first request at or after a message's time."""
        return next((sent.label for sent in self._own if sent.timestamp >= timestamp), None)

    def body(self, label: str | None = None) -> bytes:
        """Return the very bytes that were sent, checked against their hash."""
        chain = [wanted := self.request(label)]
        while (base := chain[-1].base) in self.requests and len(chain) <= len(self.requests):
            chain.append(self.requests[base])
        body = bytearray()
        for sent in reversed(chain):
            apply_pieces(body, sent.body, self.images)
            del body[sent.size :]  # so that a damaged log cannot double it at every step
        if hashlib.sha256(body).hexdigest() != wanted.sha256:
            cause = "does not match its hash: a line it needs is damaged"
            raise SessionError(f"{self.path}: request {wanted.label} {cause}")
        return bytes(body)

    def snapshot(self, label: str | None = None) -> Snapshot:
        """Return a request with its spans and statuses, but without its body."""
        wanted = self.request(label)
        for sent, history in self.replay():
            if sent is wanted and (state := history.prompt_state):
                history.repair()
                messages = tuple(history.messages)
                return Snapshot(
                    sent.label, sent.model, state.prompt, state.tools, messages, sent.thinking, sent.window
                )
        raise SessionError(f"{self.path}: the line with the prompt of request {wanted.label} is damaged")

    def history(self) -> History:
        """Return the user's conversation as it stood at the end."""
        threads: _Threads = defaultdict(History)
        for _ in self.replay(threads):
            pass
        return threads[MAIN]

    def transcript(self) -> list[Message]:
        """Return the user's whole conversation: with what was compacted, but without what was taken back."""
        messages: list[Message] = []
        seen: set[tuple[str, int]] = set()
        for entry in self._entries:
            if isinstance(entry, log.MessageEntry) and entry.thread == MAIN:
                messages.append(entry.message)
                seen.add(_identity(entry.message))  # a fork may begin with a summary
            elif isinstance(entry, log.CompactionEntry) and entry.thread == MAIN:
                kept = {_identity(message): message for message in entry.messages}
                summary = next((key for key in kept if key[0] == "summary"), None)
                if summary and summary not in seen:
                    seen.add(summary)
                    messages.append(kept[summary])
                    continue
                # A rewind. The user's shell commands from after its point are kept with it.
                while messages and ((last := _identity(messages[-1])) not in kept or last[0] == "shell"):
                    messages.pop()
                present = set(map(_identity, messages))
                messages += (message for key, message in kept.items() if key not in present)
        return [self._whole(message) for message in messages]

    def replay(self, threads: _Threads | None = None) -> Iterator[tuple[RequestEntry, History]]:
        """Yield each request, with its thread as it then stood, which changes as the iteration goes on."""
        threads = defaultdict(History) if threads is None else threads
        for entry in self._entries:
            match entry:
                case log.MessageEntry():
                    threads[entry.thread].add(self._whole(entry.message))
                case log.CompactionEntry():
                    threads[entry.thread].replace(map(self._whole, entry.messages))
                case log.PromptEntry():
                    try:
                        prompts = self.prompts[entry.sent], self.prompts[entry.latest]
                        prompt_state = PromptState(*prompts, self.tools[entry.tools], entry.model)
                    except KeyError:
                        threads[entry.thread].prompt_state = None
                    else:
                        threads[entry.thread].set_prompt(prompt_state, entry.rebuilt)
                case RequestEntry():
                    yield entry, threads[entry.thread]

    def last_sent(self) -> Snapshot | None:
        """Return what a resumed conversation's next request is compared with, unless damage has taken it."""
        try:
            return replace(self.snapshot(), body=self.body())
        except SessionError:
            return None

    def _whole(self, message: Message) -> Message:
        return swap_images(message, self.images.get)


def _identity(message: Message) -> tuple[str, int]:
    """Tell a message from the others, even after its images or reasoning were taken out."""
    if isinstance(message, ToolResult):
        return message.tool_call_id, message.timestamp
    return message.kind if isinstance(message, UserMessage) else "reply", message.timestamp
