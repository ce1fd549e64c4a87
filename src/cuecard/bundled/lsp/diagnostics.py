"""Tells the model of the errors that its edits add: with the result if they come in time, or else later."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from cuecard.base.files import FILE_LIMIT
from cuecard.base.framing import PeerError
from cuecard.base.style import count
from cuecard.bundled.lsp.protocol import ERROR, Diagnostic, Document, Lines, text_of, text_on_disk
from cuecard.bundled.lsp.servers import MAX_OPEN_FILES, Instance, Pool
from cuecard.extension.context import Context
from cuecard.extension.events import AfterToolCall, Event, StepEnd
from cuecard.extension.results import Change, ToolError
from cuecard.extension.toolkit.pages import first_rows

RESULT_SECONDS = 1  # the longest that a call's result waits, however many files it changed
STOP_SECONDS = 10  # the longest that the end of a turn waits
MAX_SHOWN = 20
_LISTEN_SECONDS = 30  # what a server publishes later than this is not blamed on the edit
_MAX_MESSAGE = 400


class Check:
    """One file on one server, and the errors that the model already knows of or did not cause."""

    def __init__(self, instance: Instance, path: Path, before: str | None) -> None:
        self.instance, self.path = instance, path
        self.text = ""  # as the last edit left it
        self.task: asyncio.Task[None] | None = None
        self._before = before  # until the server has said what was wrong with it
        self._known: list[tuple[str, str]] = []  # each error's wording, and its line's text
        self._document: Document | None = None
        self._listens_until = 0.0

    def start(self, ctx: Context, text: str) -> None:
        self.cancel()
        self.text, self._document = text, None
        self.task = asyncio.create_task(self._run(ctx))

    def cancel(self) -> None:
        if self.task:
            self.task.cancel()

    def take_new_errors(self) -> list[Diagnostic]:
        """Return the errors that are not yet known, if the file is still as the server saw it."""
        found = self._document.diagnostics if self._document else None
        if found is None or time.monotonic() > self._listens_until:
            return []
        errors = [each for each in found if each.level == ERROR]
        signatures = _signatures(errors, self.text)
        with suppress(ToolError):  # the file has gone
            if signatures != self._known and text_on_disk(self.path) == self.text:
                known, self._known = self._known, signatures
                return [errors[index] for index in _unmatched(signatures, known)]
        return []

    async def _run(self, ctx: Context) -> None:
        try:
            async with self.instance.synced(leave=self.path) as client:
                if self._before is not None:
                    found = await client.diagnose(self.path, client.show(self.path, self._before)) or []
                    self._known = _signatures([each for each in found if each.level == ERROR], self._before)
                    self._before = None
                document = client.open(self.path)
            if document.text == self.text:
                self._document, self._listens_until = document, float("inf")
                await client.diagnose(self.path, document)
                self._listens_until = time.monotonic() + _LISTEN_SECONDS
        except PeerError as error:
            ctx.warn_once(f"the language server {self.instance.server.name} {error}")
        except ToolError:  # the file has gone, or is no longer text
            pass


class EditChecks:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._checks: dict[tuple[str, str, Path], Check] = {}  # by conversation, server and file
        self._calls: dict[str, tuple[object, float]] = {}  # each conversation's last call, and its deadline
        self._too_slow: set[Instance] = set()  # the end of a turn has waited for these in vain
        self._unshown: list[str] = []  # lines for the user, kept until the step's calls have been shown

    async def after_edit(self, ctx: Context, event: AfterToolCall) -> str | None:
        checks = [check for change in event.changes for check in await self._start(ctx, change)]
        call, deadline = self._calls.get(ctx.subagent, (None, 0))
        if call is not ctx.call:  # a call of several edits comes here once for each
            deadline = time.monotonic() + RESULT_SECONDS
            self._calls[ctx.subagent] = ctx.call, deadline
        await _wait(checks, deadline - time.monotonic())
        return self._report(ctx, checks)

    def send_late(self, ctx: Context, event: Event) -> None:
        if text := self._report(ctx, self._of(ctx)):
            ctx.send(text)
        self._tell_user(ctx)

    def after_step(self, ctx: Context, event: StepEnd) -> None:
        if event.tool_results:  # otherwise the turn is ending, and `finish` reports the errors
            self.send_late(ctx, event)

    async def finish(self, ctx: Context, event: Event) -> str | None:
        """Wait for the last edits' errors, so that the model does not stop with one that it has not seen."""
        checks = self._of(ctx)
        await _wait([check for check in checks if check.instance not in self._too_slow], STOP_SECONDS)
        self._too_slow = {check.instance for check in checks if check.task and not check.task.done()}
        text = self._report(ctx, checks)
        self._tell_user(ctx)
        return text

    def clear(self, ctx: Context, event: Event) -> None:
        while self._checks:
            self._checks.popitem()[1].cancel()

    def _report(self, ctx: Context, checks: Sequence[Check]) -> str | None:
        found: dict[tuple[Path, str], list[tuple[str, Diagnostic]]] = {}
        for check in checks:
            for error in check.take_new_errors():
                found.setdefault((check.path, check.text), []).append((check.instance.server.name, error))
        rows = [
            row for (path, text), each in found.items() for row in describe(ctx.shorten(path), text, each)
        ]
        if not rows:
            return None
        summary = f"{count(len(rows), 'new error')} in {', '.join(ctx.shorten(path) for path, _ in found)}"
        self._unshown.append(summary)
        return "\n".join([f"{summary} after your edit:", *first_rows(rows, MAX_SHOWN)])

    def _tell_user(self, ctx: Context) -> None:
        while self._unshown:
            ctx.notify(self._unshown.pop(0))

    def _of(self, ctx: Context) -> list[Check]:
        return [check for (owner, _, _), check in self._checks.items() if owner == ctx.subagent]

    async def _start(self, ctx: Context, change: Change) -> list[Check]:
        path, old, new = change.path, change.before(), change.after()
        is_unknown = new is None or (old is None and change.status == "modified")
        if is_unknown or max(len(old or b""), len(new or b"")) > FILE_LIMIT or ctx.withheld(path, "search"):
            return []
        try:
            before, after = None if old is None else text_of(old, path), text_of(new or b"", path)
        except ToolError:
            return []
        checks = []
        for instance in await self._pool.open(ctx, self._pool.catalog.servers_for(path)):
            check = self._checks.pop(key := (ctx.subagent, instance.server.name, path), None)
            if not (check and check.instance is instance and check.text in (before, after)):
                if check:
                    check.cancel()
                check = Check(instance, path, before)
            if check.text != after:
                check.start(ctx, after)
            self._checks[key] = check
            checks.append(check)
        while len(self._checks) > 4 * MAX_OPEN_FILES:
            self._checks.pop(next(iter(self._checks))).cancel()
        return checks


def describe(name: str, text: str, found: Iterable[tuple[str, Diagnostic]]) -> list[str]:
    """Make one row for each diagnostic, given with its server's name, in the order of the file."""
    lines, rows = Lines(text), []
    for server, each in sorted(found, key=lambda pair: pair[1].range):
        place = f"{name}:{each.range.start.line + 1}:{lines.column(each.range.start) + 1}"
        message = " ".join(each.message.split())
        message = message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE].rpartition(' ')[0]}…"
        origin = server if each.code is None else f"{server} {each.code}"
        rows.append(f"{place}: {'error' if each.level == ERROR else 'warning'}: {message} ({origin})")
    return rows


async def _wait(checks: Iterable[Check], seconds: float) -> None:
    if seconds > 0 and (tasks := [check.task for check in checks if check.task]):
        await asyncio.wait(tasks, timeout=seconds)


def _signatures(errors: Iterable[Diagnostic], text: str) -> list[tuple[str, str]]:
    """Describe errors in a way that holds when lines are added above them."""
    lines = Lines(text)
    return [
        (re.sub(r"\bline \d+", "", f"{each.code} {each.message}"), lines.line(each.range.start.line).strip())
        for each in errors
    ]


def _unmatched(signatures: list[tuple[str, str]], known: list[tuple[str, str]]) -> list[int]:
    """Return the new errors' indexes. An old error is matched by its line, or else by its wording."""
    exact, unplaced = Counter(known), []
    for index, signature in enumerate(signatures):
        exact[signature] -= 1
        if exact[signature] < 0:
            unplaced.append(index)
    wordings, new = Counter(wording for wording, _ in exact.elements()), []
    for index in unplaced:
        wordings[signatures[index][0]] -= 1
        if wordings[signatures[index][0]] < 0:
            new.append(index)
    return new
