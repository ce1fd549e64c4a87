"""/changes, /undo, /redo, /recover, /rewind and /fork, and the line that ends a turn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import msgspec

from cuecard.base.callbacks import run_in_thread, uninterrupted
from cuecard.base.style import count, first_few, one_line, short, table
from cuecard.bundled.changes import NOTE, views
from cuecard.bundled.changes import journal as entries
from cuecard.bundled.changes.journal import Record, RecordedTurn, Undo, changes_in, uncertain_paths
from cuecard.bundled.changes.restore import Restore, apply_restore, plan_restore
from cuecard.bundled.changes.tracker import ChangeTracker
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice, Question
from cuecard.extension.events import CommandOutput
from cuecard.extension.rig import CommandError
from cuecard.models.messages import Message, UserMessage
from cuecard.sessions.entries import MAIN
from cuecard.sessions.reader import SessionReader
from cuecard.workspace.snapshots.versions import Version, net_changes

_NOTHING_DONE = "Nothing was changed."
_MAX_LINES = 5_000  # of /changes, which scrolls by; `cuecard changes` can be paged
_MAX_NAMED = 20  # files in the note to the model
_YES, _NO = Choice("yes", "Yes"), Choice("no", "No")
_ALL = Choice("all", "All", "also take back the files that are left out of caution")
_LEAVE = Choice("leave", "Leave out", "pick a file that stays as it is")
_PARTS = {
    "both": Choice("both", "Both", "the files and the messages"),
    "files": Choice("files", "Files", "keep the messages"),
    "chat": Choice("chat", "Chat", "keep the files as they are"),
}


async def run(name: str, ctx: Context, tracker: ChangeTracker, args: str) -> CommandOutput | str:
    if args and name in ("undo", "redo"):
        instead = "; /rewind [TURN] [files|chat] does" if name == "undo" else ""
        raise CommandError(f"/{name} takes no arguments{instead}")
    command = None
    if name == "changes":  # which only looks, so it works during a turn too
        await tracker.catch_up(ctx)
        return await Commands(ctx, tracker).changes(args)
    async with ctx.session.working():
        if not await tracker.catch_up(ctx) and name in ("undo", "rewind"):
            raise CommandError(f"there is no room to record what the last command changed. {_NOTHING_DONE}")
        await getattr(command := Commands(ctx, tracker), name)(args)
    return command.outcome if command else _NOTHING_DONE


async def announce_turn(ctx: Context, tracker: ChangeTracker) -> None:
    changed, store = changes_in(tracker.turn_records), tracker.journal(ctx).store
    if net_changes(changed):
        totals = await run_in_thread(lambda: views.totals(changed, store))
        ctx.notify(f"{totals} · /changes · /undo")
    if left_out := [one_line(ctx.shorten(path)) for path in tracker.left_out()]:
        ctx.warn_once(f"too large to track, so /undo leaves it: {first_few(left_out, 3)}")


class Commands:
    """Serves one command. `outcome` is what to tell the user, even if they stop it after it has acted."""

    def __init__(self, ctx: Context, tracker: ChangeTracker) -> None:
        self._ctx, self._tracker, self._journal = ctx, tracker, tracker.journal(ctx)
        self._name = partial(short, cwd=ctx.cwd, home=ctx.dirs.home)
        self.outcome = _NOTHING_DONE

    async def changes(self, args: str) -> CommandOutput:
        ctx, journal = self._ctx, self._journal
        records = journal.records_by_turn().get(self._turn(args).number, []) if args else [*journal.records]
        text = await run_in_thread(lambda: views.overview(records, journal.store, str(ctx.root), self._name))
        if left_out := list(map(self._name, self._tracker.left_out())):
            text = f"Too large to track: {first_few(left_out, 3)}.\n{text}"
        lines = ctx.redact(text).split("\n")
        if len(lines) > _MAX_LINES and ctx.session.path:
            rest = count(len(lines) - _MAX_LINES, "more line")
            lines[_MAX_LINES:] = [f"[{rest}. `cuecard changes --session {ctx.session.id}` shows them all.]"]
        return CommandOutput("\n".join(lines), "diff")

    async def undo(self, args: str) -> None:
        await self.rewind("both")

    async def rewind(self, args: str) -> None:
        if not self._journal.turns:
            raise CommandError("there is no turn to take back")
        if not args and not self._ctx.can_ask:
            rows = table([(choice.label, choice.note) for choice in self._turn_choices()])
            self.outcome = (
                f"{rows}\n/rewind TURN goes back to before that turn. Add `files` or `chat` for one alone."
            )
        elif words := args.split() or await self._pick_turn():
            parts = [word for word in words if word in _PARTS]
            turns = [word for word in words if word not in _PARTS]
            if len(parts) > 1 or len(turns) > 1:
                raise CommandError("the form is /rewind [TURN] [files|chat]")
            turn = self._turn(*turns) if turns else self._journal.turns[-1]
            await self._take_back(turn, files="chat" not in parts, chat="files" not in parts)

    async def redo(self, args: str) -> None:
        ctx, journal = self._ctx, self._journal
        if journal.has_unfinished_undo:
            raise CommandError("the last undo did not finish; run it again, and then /redo")
        if not journal.undos:
            raise CommandError("there is nothing to redo; a new turn ends what /redo can restore")
        undo = journal.undos[-1]
        self._require_same_project(undo.turns or journal.turns[undo.entry.turn - 1 :])
        saved = journal.store.get(Version(0, undo.entry.conversation)) if undo.entry.chat else b""
        if saved is None:
            raise CommandError(f"the saved copy of the messages is missing or damaged. {_NOTHING_DONE}")
        messages = msgspec.json.decode(saved, type=list[Message]) if saved else []
        what = _span(undo.turns) if undo.turns else f"the files from turn {undo.entry.turn} on"

        def finish(done: Restore) -> list[str]:
            ctx.state.pop(NOTE, None)
            if undo.entry.chat:
                shell = [m for m in ctx.session.messages if isinstance(m, UserMessage) and m.kind == "shell"]
                ctx.session.replace_messages([*messages, *(m for m in shell if m not in messages)])
            journal.add(entries.Redone())
            return views.restore_outcome(f"Restored {what}", done, self._name)

        await self._restore(_steps_of(undo), f"Restore {what}?", finish)

    async def recover(self, args: str) -> None:
        """Bring back the files as they were before an undo, whatever turns have followed it."""
        undos = [undo for undo in reversed(self._journal.all_undos) if any(undo.steps)]
        if not undos:
            raise CommandError("no undo of this session has changed a file")
        if not (undo := {str(number): each for number, each in enumerate(undos, 1)}.get(args or "1")):
            raise CommandError(f"the form is /recover [N], from 1 for the latest undo up to {len(undos)}")
        self._require_same_project(undo.turns or self._journal.turns)

        def finish(done: Restore) -> list[str]:
            self._tell_model("The user has brought back undone changes to", done)
            return views.restore_outcome("Brought back", done, self._name)

        await self._restore(_steps_of(undo), "Bring back what that undo removed?", finish)

    async def fork(self, args: str) -> None:
        session = self._ctx.session
        if not session.messages:
            raise CommandError("there is no conversation to fork yet")
        turn = self._turn(args) if args else None
        way_back = f" `cuecard -r {session.id}` opens the old one." if session.path else ""
        await session.fork(self._messages_before(turn) if turn else session.messages)
        if turn:
            session.offer_input(turn.text)
        self.outcome = f"This is now the session {session.id}. The files stay as they are.{way_back}"

    # Turns

    def _turn(self, word: str) -> RecordedTurn:
        last = len(self._journal.turns)
        if not (word.isdecimal() and len(word) < 10 and 1 <= int(word) <= last):
            known = "no turn yet" if not last else "only turn 1" if last == 1 else f"turns 1 to {last}"
            raise CommandError(f"there is no turn {one_line(word, 40)}; this session has {known}")
        return self._journal.turns[int(word) - 1]

    async def _pick_turn(self) -> list[str]:
        """Ask for the arguments of /rewind."""
        ask, choices = self._ctx.ask, tuple(self._turn_choices())[::-1]
        if not (number := await ask(Question("Go back to before which turn?", choices, is_list=True))):
            return []
        if not changes_in(self._journal.records_since(self._turn(number))):
            return [number]
        part = await ask(Question("Take back what?", tuple(_PARTS.values())))
        return [number, part] if part in _PARTS else []

    def _turn_choices(self) -> Iterator[Choice]:
        by_turn = self._journal.records_by_turn()
        for turn in self._journal.turns:
            files = len(net_changes(changes_in(by_turn.get(turn.number, ()))))
            note = f"{count(files, 'file')} changed" if files else ""
            text = one_line(" ".join(turn.text[:500].split()), 60)
            yield Choice(str(turn.number), f"{turn.number}  {text}", note)

    def _messages_before(self, turn: RecordedTurn) -> Sequence[Message]:
        """Return the conversation as it was before `turn`. After a compaction, only the log has it."""
        messages, log = self._ctx.session.messages, self._ctx.session.path
        index = turn.index_in(messages)
        if log and (index is None or messages[0].timestamp > turn.timestamp):
            for sent, history in SessionReader(log).replay():
                if sent.thread == MAIN and (found := turn.index_in(history.messages)) is not None:
                    return history.messages[:found]
        if index is None:
            raise CommandError(
                f"the messages of turn {turn.number} are in a summary now, and no log has them. "
                f"/rewind {turn.number} files takes back its files."
            )
        return messages[:index]

    def _require_same_project(self, turns: Sequence[RecordedTurn]) -> None:
        for turn in turns:
            if turn.project != str(self._ctx.root):
                raise CommandError(
                    f"turn {turn.number} ran in {turn.project}, and this is another project. "
                    f"Resume the session there. {_NOTHING_DONE}"
                )

    # Restoring

    async def _take_back(self, turn: RecordedTurn, *, files: bool, chat: bool) -> None:
        session, journal = self._ctx.session, self._journal
        later, records = journal.turns[turn.number - 1 :], journal.records_since(turn) if files else []
        if files:
            self._require_same_project(later)
        messages = self._messages_before(turn) if chat else []
        with self._saving():
            saved = journal.store.put_verified(msgspec.json.encode(session.messages)) if chat else ""
        what = _span(later) if files and chat else f"the {'files' if files else 'messages'} of {_span(later)}"

        def finish(done: Restore) -> list[str]:
            if chat:
                session.replace_messages(messages)
                session.offer_input(turn.text)
            else:
                self._tell_model("The user has taken back your changes to", done)
            journal.add(entries.Rewound(turn.number, files, chat, saved))
            caveats = views.undo_caveats(records)
            if stays := "\n".join([*views.listing(done, [], self._name), *done.notes, *caveats]):
                self._leave_note(f"The user has undone earlier work of yours, but not all of it:\n{stays}")
            if self._tracker.has_running_job:
                caveats.append(
                    "A background job is still running, and may change files again. /jobs lists it."
                )
            return views.restore_outcome(f"Took back {what}", done, self._name) + caveats

        await self._restore(records, f"Take back {what}?", finish, is_undo=True)

    async def _restore(
        self,
        records: list[Record],
        question: str,
        finish: Callable[[Restore], list[str]],
        is_undo: bool = False,
    ) -> None:
        """Take back the files of `records`, if the user agrees. `finish` does the rest, and reports."""
        ctx, journal = self._ctx, self._journal

        async def carry_out(plan: Restore) -> None:
            journal.add(entries.Restoring(plan.steps, is_undo))
            with self._saving():  # before the steps are taken, so that what they replace can always be found
                journal.save()
            self._tracker.note_written(ctx, plan.steps)
            await run_in_thread(lambda: apply_restore(plan, journal.store))
            if plan.failed:
                ctx.notify(f"{count(len(plan.files), 'file')} restored or deleted")
                for path, cause in plan.failed.items():
                    ctx.notify(f"{self._name(path)} is as it was: {cause}", "warning")
                raise CommandError(
                    f"{count(len(plan.failed), 'file')} could not be written, so the messages stay. "
                    "Mend the cause and run the command again."
                )
            self.outcome = "\n".join(finish(plan))
            self._tracker.save(ctx)

        if plan := await self._approved_plan(records, question):
            await uninterrupted(carry_out(plan))

    async def _approved_plan(self, records: list[Record], question: str) -> Restore | None:
        """Plan the restore and, where the user can be asked, confirm it. If the plan changes, ask again."""
        leave, is_all = set[str](), False
        plan = await self._plan(records, leave, is_all)
        while self._ctx.can_ask and (preview := views.restore_preview(plan, self._name)):
            offered = {_YES: True, _ALL: plan.spared, _LEAVE: plan.files}
            choices = [choice for choice, is_offered in offered.items() if is_offered]
            detail = "\n".join(preview + views.undo_caveats(records))
            answer = await self._ctx.ask(Question(question, (*choices, _NO), detail))
            if answer not in [choice.value for choice in choices]:
                return None
            is_all |= answer == _ALL.value
            if answer == _LEAVE.value:
                leave |= await self._pick_file(plan)
            shown, plan = plan, await self._plan(records, leave, is_all)
            if plan == shown and answer != _LEAVE.value:
                break
        return plan

    async def _pick_file(self, plan: Restore) -> set[str]:
        paths = {str(number): step.path for number, step in enumerate(plan.files, 1)}
        choices = (Choice(key, self._name(path), views.marks(plan, path)) for key, path in paths.items())
        answer = await self._ctx.ask(Question("Leave out which file?", tuple(choices), is_list=True))
        return {paths[answer]} if answer in paths else set()

    async def _plan(self, records: list[Record], leave: set[str], is_all: bool) -> Restore:
        store, comparisons = self._journal.store, [r.comparison for r in records if is_all or not r.uncertain]
        with self._saving():
            plan = await run_in_thread(
                lambda: plan_restore(comparisons, store, leave=leave, spare=not is_all)
            )
        if not is_all:
            restored = {step.path for step in plan.steps.changes}
            for path, why in uncertain_paths(records).items():
                if path not in restored:
                    plan.left[path] = f"it {why}"
                    plan.spared.add(path)
        return plan

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"what would be replaced cannot be saved in {self._journal.directory}: {error.strerror}"
            raise CommandError(f"{cause}. {_NOTHING_DONE}") from None

    def _tell_model(self, opening: str, done: Restore) -> None:
        """Name the files that have changed, since the messages still say otherwise."""
        if names := [self._name(step.path) for step in done.files]:
            self._leave_note(f"{opening} {first_few(names, _MAX_NAMED)}.")

    def _leave_note(self, note: str) -> None:
        self._ctx.state[NOTE] = f"{self._ctx.state.get(NOTE, '')}\n{note}".lstrip()


def _steps_of(undo: Undo) -> list[Record]:
    return [Record(undo.entry.turn, 0, steps) for steps in undo.steps]


def _span(turns: Sequence[RecordedTurn]) -> str:
    return f"turn {turns[0].number}" if len(turns) == 1 else f"turns {turns[0].number} to {turns[-1].number}"
