"""Finds what each call changes and puts it in the journal. Other extensions get it as a service."""

import asyncio
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread, uninterrupted
from cuecard.base.files import real
from cuecard.bundled.changes import STEERING, TRACKED_SINCE
from cuecard.bundled.changes import journal as entries
from cuecard.bundled.changes.earlier import EarlierState, left_behind, take_staged
from cuecard.bundled.changes.journal import Journal, Record
from cuecard.bundled.changes.owners import Inboxes, without_others
from cuecard.extension.context import Context
from cuecard.extension.events import CheckedCall
from cuecard.models.messages import ToolCall
from cuecard.sessions.store import storage_of
from cuecard.workspace.change import Change
from cuecard.workspace.effects import Effects
from cuecard.workspace.snapshots.repository import ComparisonError, NoRoom
from cuecard.workspace.snapshots.store import ContentStore
from cuecard.workspace.snapshots.versions import Comparison, Transition, Version, is_within

_AT_ONCE = 0.05  # seconds
_ANOTHERS = "changed while another session ran a command, so perhaps by that"
_AFTER_THE_END = "changed after cuecard had stopped, so perhaps by you"


class RunningCall(Struct):
    """What a call is known to write. Of a hook or a check, nothing is known."""

    named: set[str] = set()
    with_content: set[str] = set()  # those that it may destroy together with all that is in them
    copies: set[str] = set()  # those that it copies from elsewhere
    is_complete: bool = False  # it writes no others
    found: Comparison = field(default_factory=Comparison)  # what has changed since it began

    @classmethod
    def of(cls, effects: Effects) -> "RunningCall":
        paths = effects.paths if effects.command is None else (*effects.writes, *effects.destroys)
        trees = (each.path for each in effects.accesses if each.action == "write" and each.recursion)
        copies = (
            each.path for each in effects.accesses if each.source and each.source not in effects.deletes
        )
        named = _resolved(paths) | set(map(os.path.realpath, paths))
        with_content = _resolved([*trees, *effects.deletes, *effects.destroys])
        return cls(named, with_content, _resolved(copies), effects.is_complete)


class ChangeTracker:
    """Serves one session at a time. `close` ends it, and the next use opens the present one."""

    def __init__(self, *, watch: bool) -> None:
        self._watch = watch
        self._session = ""
        self._earlier: EarlierState | None = None
        self._lock = asyncio.Lock()  # one look at a time, together with its record
        self._running: list[RunningCall] = []
        self._last_look: tuple[ToolCall | None, float] = None, 0  # the call that it served, and when
        self._is_prepared = False  # for this turn
        self._jobs: list[Callable[[], bool]] = []
        self._uncertain_from: int | None = None  # an index in `turn_records`, once the turn has started a job
        self._written: list[Transition] = []  # by file tools and undos, since the last look began
        self._others_wrote: set[str] = set()  # while commands of this turn ran
        self._recorded: list[Change] = []  # by `recording`, so that the tool's report adds nothing
        self.turn_records: list[Record] = []

    # The Changes service

    def this_turn(self, ctx: Context) -> list[Change]:
        return self._exposed(ctx, [record for record in self.turn_records if not record.uncertain])

    def untracked_reason(self) -> str | None:
        return next((record.untracked for record in self.turn_records if record.untracked), None)

    def content(self, ctx: Context, digest: str) -> bytes | None:
        return self._open(ctx).store.get(Version(0, digest))

    async def is_undoable(self, ctx: Context, effects: Effects) -> bool:
        losses = await self.losses(ctx, effects, effects.writes, spares_caches=False)
        return not losses and not self.problem

    @contextmanager
    def recording(self, ctx: Context, change: Change) -> Iterator[None]:
        planned = _stored([change], self._open(ctx).store)
        try:
            self.note_written(ctx, planned)
            self._add(ctx, entries.Changed(planned))
            self._journal.save()
            yield
        except BaseException:
            self._record_own(ctx, Comparison([each.inverse for each in planned.changes], is_exact=True))
            raise
        self._recorded.append(change)
        for each in planned.changes:  # a new file's mode is known only now
            with suppress(OSError):
                if each.after and (mode := os.stat(each.path).st_mode) != each.after.mode:
                    correction = Transition(each.path, each.after, replace(each.after, mode=mode))
                    self._record_own(ctx, Comparison([correction], is_exact=True))
        self.prepare_soon(ctx)

    def watch_job(self, is_running: Callable[[], bool]) -> None:
        self._jobs.append(is_running)
        if self._uncertain_from is None:
            self._uncertain_from = len(self.turn_records)

    @property
    def has_running_job(self) -> bool:
        return any(is_running() for is_running in self._jobs)

    async def take_uncertain(self, ctx: Context) -> list[Change]:
        if self._uncertain_from is None:
            return []
        await self.catch_up(ctx)
        records, self._uncertain_from = self.turn_records[self._uncertain_from :], len(self.turn_records)
        return self._exposed(ctx, [record for record in records if record.uncertain])

    # The Tracker protocol

    async def before(self, ctx: Context, call: CheckedCall | None) -> RunningCall:
        running = RunningCall.of(call.effects) if call else RunningCall()
        async with self._lock:
            self._open(ctx)
            self._inboxes.announce(_roots(ctx), running.named)
            earlier = await self._prepare(ctx, running)
            if earlier.scanner:
                earlier.mark_running()
            if earlier.problem:
                self._note_untracked(ctx, earlier.problem)
            self._running.append(running)
            return running

    async def after(self, ctx: Context, call: CheckedCall | None, mark: RunningCall) -> Sequence[Change]:
        async with self._lock:
            try:
                await self._compare(ctx)
            finally:
                self._running = [each for each in self._running if each is not mark]
            self._last_look = ctx.call, time.monotonic()
            earlier = self._state(ctx)
            if not self._running:
                earlier.stop_heartbeat()
            if earlier.scanner and self.save(ctx):
                if not self._running:
                    self._journal.marker.unlink(missing_ok=True)
                    earlier.scanner.unfollow()
                earlier.keep((), ())
            if not self._running and not self._jobs and not self._is_cut_off:
                self._inboxes.close()
        return self._journal.store.expose(mark.found)

    async def record(self, ctx: Context, call: CheckedCall, changes: Sequence[Change]) -> None:
        store, recorded = self._open(ctx).store, {id(change) for change in self._recorded}
        if not (changes := [change for change in changes if id(change) not in recorded]):
            return
        try:
            own = await run_in_thread(lambda: _stored(changes, store))
        except OSError as error:
            self._note_untracked(ctx, f"no copy could be kept in {store.directory}: {error.strerror}")
            return
        self._record_own(ctx, own)

    def list_files(self, root: Path) -> list[str] | None:
        scanner = self._earlier and self._earlier.scanner
        return scanner.list_files(str(root)) if scanner and str(root) in scanner.roots else None

    # For the feature's own hooks and commands

    @property
    def problem(self) -> str:
        """Why commands are not tracked, as of the last look."""
        return self._earlier.problem if self._earlier else ""

    def left_out(self) -> list[str]:
        return self._earlier.scanner.left_out() if self._earlier and self._earlier.scanner else []

    async def losses(
        self, ctx: Context, effects: Effects, paths: Iterable[Path], *, spares_caches: bool = True
    ) -> list[tuple[str, str]]:
        """Copy what a call names, and list what would still be lost with these paths, with the reasons."""
        places = [path for path in _resolved(paths) if os.path.lexists(path)]
        async with self._lock:
            earlier = await self._prepare(ctx, RunningCall.of(effects))
            if not (scanner := earlier.scanner):
                return [(path, earlier.problem) for path in places]
            return sorted(await earlier.run(lambda: scanner.losses(set(places), spares_caches=spares_caches)))

    def journal(self, ctx: Context) -> Journal:
        """Return the session's journal, with every turn so far."""
        journal, state = self._open(ctx), ctx.state
        steering, since = state.get(STEERING, ()), state.get(TRACKED_SINCE)
        journal.add_turns(ctx.session.messages, str(ctx.root), steering, since)
        return journal

    def save(self, ctx: Context) -> bool:
        journal = self.journal(ctx)
        try:
            journal.save()
        except OSError as error:
            ctx.warn_once(f"the record of changes cannot be saved in {journal.directory}: {error.strerror}")
            return False
        return True

    async def begin_turn(self, ctx: Context) -> None:
        async with self._lock:
            await self._recover(ctx)
        self.turn_records, self._recorded, self._others_wrote = [], [], set()
        self._uncertain_from, self._is_prepared = None, False

    def prepare_soon(self, ctx: Context) -> None:
        """Start the turn's first look, which then runs beside the model and the file tools."""
        self._open(ctx)
        # This look is not recorded, so it must not overlap a command, even one that is only about to start.
        is_busy = self._lock.locked() or self._running or self._jobs or self._is_cut_off
        if "bash" in ctx.tool_names and not self._is_prepared and not is_busy:
            self._is_prepared = True
            self._state(ctx).refresh_soon()

    async def catch_up(self, ctx: Context) -> bool:
        """Record what is outstanding: of a call that was cut off, a job, or the index. Say if all is."""
        async with self._lock:
            await self._recover(ctx)
            if not self._running:
                await self._compare_between_calls(ctx)
                await self._record_staged(ctx)
        return not self._is_cut_off

    def note_written(self, ctx: Context, written: Comparison) -> None:
        """Keep our next look, and other sessions, from taking these changes for a command's."""
        self._written += written.changes
        self._inboxes.post(written, self._journal.store, time.time_ns())

    def inherit(self, ctx: Context, storage: Path) -> None:
        """Give a fork the record of the turns that it has, from its parent's storage."""
        parent, messages = Journal(storage), ctx.session.messages
        if not messages or not parent.turns:
            return
        parent.share_with(ctx.session.storage())
        typed = [turn.number for turn in parent.turns if turn.index_in(messages) is not None]
        summarised = sum(turn.timestamp < messages[0].timestamp for turn in parent.turns)
        self._session = ""
        self._open(ctx).add(entries.Forked(max(typed, default=summarised)))
        self.save(ctx)

    async def close(self, ctx: Context) -> None:
        if self._earlier:
            await self._record_staged(ctx)
            await self._earlier.close()
            with suppress(OSError):  # they stay if they hold anything
                self._journal.directory.rmdir()
                self._journal.directory.parent.rmdir()
        if self._session and not self._is_cut_off:
            self._inboxes.close()
        self._session, self._earlier, self._is_prepared, self._last_look = "", None, False, (None, 0)

    def _open(self, ctx: Context) -> Journal:
        session, home = ctx.session, ctx.dirs.own_dir
        if self._session != session.id:
            # `storage()` would leave a directory behind for a session that is never saved.
            self._journal = Journal(storage_of(session.path) if session.path else session.storage())
            self._session, self._inboxes = session.id, Inboxes(home, session.id)
            self._is_cut_off = self._journal.earlier_directory.exists()
        return self._journal

    def _state(self, ctx: Context) -> EarlierState:
        if not self._earlier:
            journal = self._open(ctx)
            self._earlier = EarlierState(journal, _roots(ctx), _own_files(ctx, journal), self._watch)
        return self._earlier

    def _exposed(self, ctx: Context, records: Sequence[Record]) -> list[Change]:
        return self._open(ctx).store.expose(entries.joined(records))

    async def _prepare(self, ctx: Context, running: RunningCall) -> EarlierState:
        """Put the state of the project, and of all that a call names, on disk."""
        earlier = self._state(ctx)
        await self._recover(ctx)
        if self._is_cut_off:  # its earlier state must not be replaced
            earlier.problem = earlier.problem or "there is no room to record what an earlier command changed"
            return earlier
        await uninterrupted(self._compare(ctx) if self._running else self._compare_between_calls(ctx))
        # Without a watcher a look is dear, and the one just made for this call or its hook still holds.
        call, moment = self._last_look
        is_fresh = call is not None and call is ctx.call and time.monotonic() - moment < _AT_ONCE
        is_dear = bool(earlier.scanner and not earlier.scanner.is_watching)
        is_due = not self._running and not (is_fresh and is_dear)
        if not self.save(ctx):
            earlier.give_up(f"there is no room for the record in {self._journal.directory}")
            self._is_cut_off = self._journal.marker.exists()
            return earlier
        if self._is_cut_off:
            return earlier

        def work() -> None:
            if is_due:
                earlier.refresh(everywhere=not self._is_prepared)
            earlier.keep(running.named, running.with_content)

        if is_due:
            self._written = []
        await earlier.run(work)
        self._is_prepared, self._last_look = True, (ctx.call, time.monotonic())
        return earlier

    async def _recover(self, ctx: Context) -> None:
        """Record what a command changed whose end was not recorded, for a kill or a full disk."""
        self._open(ctx)
        if self._is_cut_off and not self._running:
            self._is_cut_off = not await run_in_thread(lambda: recover(self._journal, self._inboxes))

    async def _compare_between_calls(self, ctx: Context) -> None:
        jobs, self._jobs = self._jobs, [is_running for is_running in self._jobs if is_running()]
        if jobs:
            await self._compare(ctx)
            self.save(ctx)

    async def _compare(self, ctx: Context) -> None:
        """Record what has changed. Every running call gets it."""
        earlier = self._state(ctx)
        if not (scanner := earlier.scanner):
            return
        since = scanner.looked_at
        try:
            found, seen = Comparison(), -1
            while seen != len(self._written):  # a look may or may not see what a file tool writes meanwhile
                seen = len(self._written)
                found.follow_with(await earlier.run(lambda: scanner.look(is_recorded=True)))
        except ComparisonError as error:
            earlier.give_up(str(error))
            self._is_cut_off = self._journal.marker.exists()
            ctx.warn_once(f"what a command changed is not recorded yet, as {ctx.shorten(str(error))}")
            self.turn_records.append(Record(0, 0, Comparison(), untracked=str(error)))
            return
        self._without_own_writes(ctx, found)
        named = {path for call in self._running for path in call.named}
        is_complete = bool(self._running) and all(call.is_complete for call in self._running)
        doubtful = without_others(found, told := self._inboxes.take(), named, since, self._journal.store)
        self._others_wrote.update(change.path for note in told for change in note.changes)
        found.appeared = {change.path for change in found.changes if not is_within(change.path, named)}
        # What a known command moves in has its source among the changes, and a copy's source is still there.
        explained = named if is_complete else {path for call in self._running for path in call.copies}
        found.moved_in = {path for path in found.moved_in if not is_within(path, explained)}
        if found.appeared and (claimed := self._inboxes.named_by_others(scanner.roots)) is not None:
            doubtful |= {path for path in found.appeared if is_complete or is_within(path, claimed)}
        if not self._running:
            self._add(ctx, entries.Changed(found, uncertain=True))
            return
        self._add(ctx, entries.Changed(found.split_off(doubtful), uncertain=True, doubt=_ANOTHERS))
        self._add(ctx, entries.Changed(found))
        self._inboxes.post(found, self._journal.store, since)
        for call in self._running:
            call.found.extend(found)

    def _without_own_writes(self, ctx: Context, found: Comparison) -> None:
        """Leave out what a file tool wrote beside a command, since that is on record already."""
        written: dict[str, list[Transition]] = {}
        for each in self._written:
            written.setdefault(each.path, []).append(each)
        changes, too_early = {change.path: change for change in found.changes}, list[Transition]()
        self._written = []
        for path, own in written.items():
            first, last = own[0].before, own[-1].after
            change = changes.get(path, Transition(path, first, last))
            came_first = change.before not in (first, *(each.after for each in own))
            came_between = self._running and any(a.after != b.before for a, b in pairwise(own))
            if came_first or came_between:  # so the record must go back, and tell it all as one change
                too_early += (each.inverse for each in reversed(own))
                changes[path] = change if came_first else replace(change, before=first)
            else:
                changes[path] = replace(change, before=last)
        found.changes = [change for change in changes.values() if change.before != change.after]
        if self._running:
            self._add(ctx, entries.Changed(Comparison(too_early, is_exact=True)))

    async def _record_staged(self, ctx: Context) -> None:
        earlier = self._earlier
        if earlier and earlier.scanner and any(history.unread for history in earlier.scanner.histories):
            found = Comparison(git=await earlier.run(lambda: take_staged(earlier.scanner)))
            own = {change.path for change in entries.joined(self.turn_records).changes}
            found.split_off(self._others_wrote - own)  # whoever wrote a file will have staged it
            self._add(ctx, entries.Changed(found))
            self.save(ctx)

    def _record_own(self, ctx: Context, written: Comparison) -> None:
        self.note_written(ctx, written)
        self._add(ctx, entries.Changed(written))
        self.save(ctx)

    def _note_untracked(self, ctx: Context, reason: str) -> None:
        ctx.warn_once(f"/changes and /undo will miss what commands change, as {ctx.shorten(reason)}")
        self._add(ctx, entries.Untracked(reason))
        self.save(ctx)

    def _add(self, ctx: Context, entry: entries.AnyEntry) -> None:
        if isinstance(entry, entries.Changed) and not entry.comparison:
            return
        journal = self.journal(ctx)
        if journal.turns:  # a change before the first turn belongs to none, so it cannot be undone
            known = len(journal.records)
            journal.add(entry)
            self.turn_records += journal.records[known:]


def recover(journal: Journal, inboxes: Inboxes) -> bool:
    """Record what changed since the earlier state that a run left behind. Say whether there was room."""
    try:
        found, later = left_behind(journal)
        doubtful = without_others(found, inboxes.take(), (), 0, journal.store)
        found.appeared = {change.path for change in found.changes}
        added: list[entries.AnyEntry] = [
            entries.Changed(found.split_off(doubtful), uncertain=True, doubt=_ANOTHERS),
            entries.Changed(found.split_off(later), uncertain=True, doubt=_AFTER_THE_END),
            entries.Changed(found),
        ]
    except NoRoom:
        return False
    except ComparisonError as error:
        added = [entries.Untracked(str(error))]
    for entry in added:
        if journal.turns and (not isinstance(entry, entries.Changed) or entry.comparison):
            journal.add(entry)
    try:
        journal.save()
    except OSError:
        return False
    inboxes.close()
    shutil.rmtree(journal.earlier_directory, ignore_errors=True)
    return True


def _roots(ctx: Context) -> list[str]:
    return list(map(str, ctx.dirs.work_dirs))


def _own_files(ctx: Context, journal: Journal) -> list[str]:
    """Return the places where cuecard itself writes during a command, unless they hold the project."""
    storage, log = journal.directory.parent, ctx.session.path
    own = [storage, log, log.parent] if log else [storage, storage.parent]
    if home := ctx.dirs.own_dir:
        own += [home / "sessions", home / "running"]
    return [path for path in map(str, map(real, own)) if not is_within(str(ctx.root), [path])]


def _resolved(paths: Iterable[Path]) -> set[str]:
    """Resolve the links above each path. The path itself may be one."""
    return {os.path.normpath(os.path.join(real(path.parent), path.name)) for path in paths}


def _stored(changes: Sequence[Change], store: ContentStore) -> Comparison:
    """Put a tool's own account into the store."""
    comparison = Comparison(is_exact=True)
    for change in changes:
        mode = change.mode_before or stat.S_IFREG | 0o644
        before = after = None
        if change.status != "added":
            before = _kept(change.before(), mode, store, None)
        if change.status != "deleted":
            with suppress(OSError):
                mode = os.stat(change.path).st_mode
            after = _kept(change.after(), mode, store, before)
        if before != after:
            comparison.changes.append(Transition(os.path.realpath(change.path), before, after))
        comparison.added_directories += map(str, change.new_directories)
    return comparison


def _kept(data: bytes | None, mode: int, store: ContentStore, like: Version | None) -> Version:
    return Version(mode, "unknown", "missing") if data is None else Version(mode, store.put(data, like))
