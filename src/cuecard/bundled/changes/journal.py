"""A session's turns and what they changed, kept as an append-only file of JSON lines."""

import json
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from cuecard.base.files import entries
from cuecard.base.writing import json_line, make_private_directory, private
from cuecard.models.messages import Message, ToolResult, is_typed, typed_text
from cuecard.sessions.entries import SessionError
from cuecard.workspace.snapshots.store import ContentStore
from cuecard.workspace.snapshots.versions import Comparison, Head, Transition

UNFINISHED = "a call had not ended when cuecard last looked"
_DURING_A_JOB = "changed between calls while a job ran, so perhaps by you"
_UNRECORDED = "it ran before cuecard kept track of changes"


class Entry(Struct, frozen=True, omit_defaults=True):
    """A line of the journal."""


class TurnStarted(Entry, frozen=True, tag="turn"):
    timestamp: int  # of the user's message, which it identifies
    text: str
    project: str


class Changed(Entry, frozen=True, tag="changed"):
    comparison: Comparison
    uncertain: bool = False  # it may well be someone else's
    doubt: str = _DURING_A_JOB  # why, if so


class Untracked(Entry, frozen=True, tag="untracked"):
    """Files may have changed without a record."""

    reason: str


class Watching(Entry, frozen=True, tag="watching"):
    """Found in journals of 0.2.0, around each writing call. One that was left open was cut off."""

    is_open: bool


class Restoring(Entry, frozen=True, tag="restoring"):
    """These steps are about to be taken. It is written first, so a redo also covers an interrupted undo."""

    steps: Comparison
    is_undo: bool = True  # those of a redo or a recovery belong to no turn


class Rewound(Entry, frozen=True, tag="rewound"):
    turn: int
    files: bool
    chat: bool
    conversation: str = ""  # the digest of the messages as they were, in the store


class Redone(Entry, frozen=True, tag="redone"):
    pass


class Forked(Entry, frozen=True, tag="forked"):
    """This is a new session, which has only the first `turns` turns."""

    turns: int


AnyEntry = TurnStarted | Changed | Untracked | Watching | Restoring | Rewound | Redone | Forked


class RecordedTurn(Struct, frozen=True):
    number: int
    position: int  # in the journal
    timestamp: int
    text: str
    project: str

    def index_in(self, messages: Sequence[Message]) -> int | None:
        """Find the message that began this turn."""
        for index, message in enumerate(messages):
            if message.timestamp == self.timestamp and is_typed(message):
                return index
        return None


class Record(Struct, frozen=True):
    """What one call changed, or the reason why that is not known."""

    turn: int
    position: int
    comparison: Comparison
    uncertain: str = ""  # why it may be someone else's
    untracked: str = ""


class Undo(Struct, frozen=True):
    """All that a redo needs."""

    entry: Rewound
    turns: list[RecordedTurn]
    records: list[Record]
    steps: list[Comparison]


class Journal:
    """The turns and changes that stand now, worked out from the entries so far.

    It lies in the session's storage directory, beside the content that it refers to.
    """

    def __init__(self, storage: Path) -> None:
        self.directory = storage / "changes"
        self.store = ContentStore(self.directory / "content")
        self.earlier_directory = self.directory / "earlier"
        self.marker = self.earlier_directory / "running"  # it is there until a command's end is recorded
        self.everything: list[Comparison] = []  # also what has been undone, and the undos themselves
        self.all_undos: list[Undo] = []  # also those that can no longer be redone
        self.project = ""  # in which the first turn ran
        self.turns: list[RecordedTurn] = []
        self.records: list[Record] = []
        self.undos: list[Undo] = []
        self._steps: list[Comparison] = []
        self._timestamps: set[int] = set()
        self._count = 0
        self._unwritten = b""
        self._path = self.directory / "journal"
        self._load(self._path)

    @property
    def has_unfinished_undo(self) -> bool:
        return bool(self._steps)

    def add(self, entry: AnyEntry) -> None:
        """Add an entry, which reaches the disk with the next `save`."""
        self._apply(entry)
        self._unwritten += json_line(entry)

    def save(self) -> None:
        """Write the new entries. After an OSError, the next call goes on where this one stopped."""
        if not self._unwritten:
            return
        if not self.directory.exists():
            make_private_directory(self.directory)
        with open(self._path, "ab", buffering=0, opener=private) as file:
            while self._unwritten:
                self._unwritten = self._unwritten[file.write(self._unwritten) :]

    def share_with(self, storage: Path) -> None:
        """Give another session this record. The content is linked, so it takes no more room."""
        other = Journal(storage)
        make_private_directory(other.store.directory)
        for name in entries(self.store.directory):
            source, target = self.store.directory / name, other.store.directory / name
            try:
                os.link(source, target)
            except OSError:  # the file system has no hard links
                shutil.copy(source, target)
        shutil.copy(self._path, other._path)

    def add_turns(
        self, messages: Sequence[Message], project: str, steering: Collection[int], tracked_since: int | None
    ) -> None:
        """Add the turns that have begun since the last entry. Done late, it spares turns that change nothing.

        `steering` has the timestamps of messages that the user sent in the middle of a turn.
        """
        is_untracked = False
        for message in messages:
            if is_typed(message):
                if message.timestamp not in self._timestamps and message.timestamp not in steering:
                    self.add(TurnStarted(message.timestamp, typed_text(message), project))
                    is_untracked = tracked_since is None or message.timestamp < tracked_since
            elif is_untracked and isinstance(message, ToolResult):
                self.add(Untracked(_UNRECORDED))
                is_untracked = False

    def records_since(self, turn: RecordedTurn) -> list[Record]:
        return [record for record in self.records if record.position > turn.position]

    def records_by_turn(self) -> dict[int, list[Record]]:
        by_turn: dict[int, list[Record]] = {}
        for record in sorted(self.records, key=lambda record: record.turn):
            by_turn.setdefault(record.turn, []).append(record)
        return by_turn

    def _load(self, path: Path) -> None:
        try:
            data = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise SessionError(f"cannot read the record of changes {path}: {error.strerror}") from None
        for number, line in enumerate(data.splitlines(), 1):
            try:
                self._apply(msgspec.convert(json.loads(line), AnyEntry))
            except (ValueError, IndexError, RecursionError):
                self._apply(Untracked(f"line {number} of {path} is damaged"))
        if not data.endswith(b"\n") and data:
            self._unwritten = b"\n"

    def _apply(self, entry: AnyEntry) -> None:
        self._count += 1
        match entry:
            case TurnStarted(timestamp, text, project):
                self.turns.append(RecordedTurn(len(self.turns) + 1, self._count, timestamp, text, project))
                self._timestamps.add(timestamp)
                self.project = self.project or project
                self.undos, self._steps = [], []
            case Changed(comparison, uncertain, doubt):
                self.records.append(
                    Record(len(self.turns), self._count, comparison, doubt if uncertain else "")
                )
                self.everything.append(comparison)
            case Untracked(reason):
                self.records.append(Record(len(self.turns), self._count, Comparison(), untracked=reason))
            case Watching(is_open=True):
                self._apply(Untracked(UNFINISHED))
            case Watching() if self.turns:
                ended = {r.position for r in self.records_since(self.turns[-1]) if r.untracked == UNFINISHED}
                self.records = [record for record in self.records if record.position not in ended]
            case Restoring(steps, is_undo):
                self.everything.append(steps)
                if is_undo:
                    self._steps.append(steps)
            case Rewound():
                turns, records = self._cut(entry.turn, files=entry.files, chat=entry.chat)
                self.undos.append(Undo(entry, turns, records, self._steps))
                self.all_undos.append(self.undos[-1])
                self._steps = []
            case Redone():
                undo = self.undos.pop()
                self.all_undos.pop()
                self._timestamps.update(turn.timestamp for turn in undo.turns)
                self.turns += undo.turns
                self.records = sorted(self.records + undo.records, key=lambda record: record.position)
            case Forked(kept):
                if kept < len(self.turns):
                    self._cut(kept + 1, files=True, chat=True)
                self.undos, self._steps = [], []

    def _cut(self, number: int, *, files: bool, chat: bool) -> tuple[list[RecordedTurn], list[Record]]:
        """Remove and return the turns from `number` on, their records, or both."""
        first = self.turns[number - 1]
        turns = self.turns[number - 1 :] if chat else []
        records = self.records_since(first) if files else []
        del self.turns[len(self.turns) - len(turns) :], self.records[len(self.records) - len(records) :]
        self._timestamps.difference_update(turn.timestamp for turn in turns)
        return turns, records


def joined(records: Sequence[Record]) -> Comparison:
    whole = Comparison()
    for record in records:
        whole.extend(record.comparison)
    return whole


def changes_in(records: Sequence[Record]) -> list[Transition]:
    """Return the changes that are shown: all but git's settings, and ignored files that commands made."""
    whole, made = joined(records), {path for each in records for path in each.comparison.added_ignored()}
    changes = [change for change in whole.changes if change.path not in whole.settings]
    first = {change.path: change for change in reversed(changes)}
    return [change for change in changes if change.path not in made or first[change.path].before]


def uncertain_paths(records: Sequence[Record]) -> dict[str, str]:
    """Return the paths that someone else may well have changed, each with the reason."""
    return {
        path: each.uncertain
        for each in records
        if each.uncertain
        for path in each.comparison.paths_on_disk() | each.comparison.staged_paths()
    }


def head_move_in(records: Sequence[Record]) -> tuple[Head, Head] | None:
    moves = [record.comparison.head for record in records if record.comparison.head]
    return (moves[0][0], moves[-1][1]) if moves else None
