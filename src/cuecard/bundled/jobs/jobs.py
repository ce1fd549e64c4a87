"""Background commands, and how the model and the user see and control a session's."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from textwrap import shorten

from cuecard.base.capture import Tail
from cuecard.base.display import displayed
from cuecard.base.processes import GRACE_SECONDS, Process, bash_launch, unattended
from cuecard.base.style import count
from cuecard.extension.context import Context
from cuecard.extension.events import AgentEnd, Event
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import CommandError, Rig
from cuecard.extension.services import Changes
from cuecard.models.messages import AssistantMessage, is_typed

KEPT = 512 * 1024  # characters of output
_CHUNK = 1 << 16
MAX_RUNNING = 16
MAX_WAIT = 3600  # seconds
_KEPT_ENDED = 32
_START_SECONDS = 0.5  # long enough to see a mistyped command fail
_WAIT_FOR_TEXT = 60  # seconds, where `until` is given and `wait` is not
_MAX_RESULT, _MAX_NOTICE = 30_000, 2000  # characters of output
_USAGE = "use /jobs, /jobs ID, /jobs stop ID or /jobs stop all"


class Job:
    """One command, and how much of its output the model has read."""

    def __init__(self, id: int, title: str, process: Process, on_end: Callable[["Job"], None]) -> None:
        self.id, self.title = id, title
        self.is_running = True
        self.was_stopped = False
        self.waiters = 0  # calls that wait for it, and so will report its end
        self.is_watched = False  # the main agent has started it or looked at it in this turn
        self.was_watched = False  # in an earlier turn, and the user has said nothing since
        self.is_ready = False  # it has printed what the model last waited for, as a server does
        self.output = Tail(KEPT)
        self._process, self._started, self._ended = process, time.monotonic(), 0.0
        self._read_to = 0  # the output's size at the last read
        self._found_to = 0  # and when `until` was last found
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._follow(on_end))

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._started

    @property
    def failed(self) -> bool:
        return not (self.is_running or self.was_stopped) and self._process.returncode != 0

    @property
    def state(self) -> str:
        """Words that follow the job's name, such as "is running"."""
        status = self._process.returncode or 0
        if self.is_running:
            return "is running"
        if self.was_stopped:
            return "was stopped"
        return f"ended with exit status {status}" if status >= 0 else f"was ended by signal {-status}"

    @property
    def unread(self) -> str:
        return displayed(self.output.text(self._read_to))

    def take_output(self, limit: int) -> str:
        """Return what is new since the last time: at most its last `limit` characters."""
        lost = self.output.size - self._read_to - len(self.output.text(self._read_to))
        text = _last(unread := self.unread, limit)
        dropped, self._read_to = lost + len(unread) - len(text), self.output.size
        return f"[{dropped:,} earlier characters are left out.]\n{text}" if dropped else text

    async def wait(self, seconds: float, until: str = "") -> bool:
        """Wait until it ends, prints `until` or the time is up. Return whether it printed that.

        A server may have printed it before the model could ask, so all since the last such wait counts.
        """
        self.waiters += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self.is_running and not self._has_printed(until):
                        self._changed.clear()
                        await self._changed.wait()
        finally:
            self.waiters -= 1
        if found := self._has_printed(until):
            self._found_to = self.output.size
        if seconds:
            self.is_ready = found
        return found

    def _has_printed(self, text: str) -> bool:
        if not text:
            return False
        printed = self.output.text(self._found_to)
        return text in printed or text in displayed(printed)

    async def stop(self) -> None:
        if self.is_running:
            self.was_stopped = True
            await self._process.terminate(GRACE_SECONDS)
        await asyncio.wait([self._task])

    async def _follow(self, on_end: Callable[["Job"], None]) -> None:
        reader = asyncio.create_task(self._read())
        try:
            await self._process.wait()
            await asyncio.wait([reader], timeout=0.5)  # a process that left the session may hold the pipe
        finally:
            reader.cancel()
            await self._process.stop()
            self.is_running, self._ended = False, time.monotonic()
            self._changed.set()
        on_end(self)

    async def _read(self) -> None:
        while data := await self._process.stdout.read(_CHUNK):
            self.output.add(data)
            self._changed.set()
            if len(data) == _CHUNK and self._process.returncode is None:
                await asyncio.sleep(0.005)  # slows a flood, which would take a whole core from the session


class Jobs:
    """It is made when first needed, and only then follows the session's events."""

    def __init__(self, rig: Rig, session: Callable[[], Context]) -> None:
        self._session = session
        self._can_wake = rig.run_info.host.in_terminal  # it starts a turn for a job that has ended
        self._jobs: dict[int, Job] = {}
        self._compacted: list[Job] = []  # those that were running at the last compaction
        rig.on("session_end", self._stop_all)
        rig.on("agent_end", self._end_turn)
        rig.on("before_compaction", self._note_compaction)
        rig.reminder("jobs", self._reminder)

    @property
    def _running(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.is_running]

    async def start(self, ctx: Context, command: str) -> Output:
        if len(self._running) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} jobs are running, which is the limit. Stop one first.")
        # The trap keeps the job alive while anything that it put in the background is.
        argv, input = bash_launch(f"trap wait EXIT; {command}")
        env = unattended(ctx.env)
        process = await ctx.spawn(argv, origin="model", env=env, merge_stderr=True, has_input=bool(input))
        if input:
            process.stdin.write(input)
            process.stdin.close()
        # Counted in the session's record, so that after a resume no number means two jobs.
        ctx.state["jobs"] = id = ctx.state.get("jobs", 0) + 1
        title = shorten(ctx.redact(command), 80, placeholder=" …")
        self._jobs[id] = job = Job(id, title, process, partial(self._on_end, ctx))
        for old in [each for each in self._jobs.values() if not each.is_running][:-_KEPT_ENDED]:
            del self._jobs[old.id]
        if changes := ctx.service(Changes):
            changes.watch_job(lambda: job.is_running)
        self._show_status()
        await job.wait(_START_SECONDS)
        if self._can_wake and not ctx.depth:
            advice = " If you end your turn to wait for it, its end starts your next."
        else:
            advice = " To wait for it, call `job` with `wait`."
        return _report(ctx, job, advice if job.is_running else "")

    async def attend(self, ctx: Context, id: int, wait: float, until: str, stop: bool) -> Output:
        if not id and (wait or until or stop):
            if stop or len(meant := self._running or list(self._jobs.values())) != 1:
                raise ToolError(f"Give the job's `id`.\n{self._listing()}")
            id = meant[0].id
        if not id:
            return Output.of(self._listing(), summary=f"{len(self._running)} running")
        if not (job := self._jobs.get(id)):
            running = ", ".join(str(each.id) for each in self._running) or "none"
            raise ToolError(f"There is no job {id}; jobs end with the session. Running now: {running}.")
        was_found = await job.wait(min(wait or (_WAIT_FOR_TEXT if until else 0), MAX_WAIT), until)
        if stop:
            await job.stop()
        note = ""
        if until and job.is_running and not was_found:
            note = f" It has not printed {until!r}."
        elif until and job.is_running and self._can_wake:
            note = " Its end will now start no turn."
        return _report(ctx, job, note)

    async def command(self, words: list[str]) -> str:
        match words:
            case []:
                return self._listing()
            case ["stop", which]:
                jobs = self._running if which == "all" else [self._find(which)]
                rows = await asyncio.gather(*map(self._stop_for_user, jobs))
                return "\n".join(rows) or "No job is running."
            case [which]:
                job = self._find(which)
                return f"{_row(job)}\n{_last(displayed(job.output.text()), 4000).rstrip() or '[No output.]'}"
        raise CommandError(_USAGE)

    async def _stop_all(self, ctx: Context, event: Event) -> None:
        if running := self._running:
            await asyncio.gather(*(job.stop() for job in running))
            self._session().notify(f"stopped {'; '.join(map(_name, running))}")
        self._jobs.clear()

    def _end_turn(self, ctx: Context, event: AgentEnd) -> None:
        """Work out which jobs the model is left waiting for. After a turn that was cut short, none."""
        if ctx.depth:
            return
        last = event.messages[-1] if event.messages else None
        went_well = isinstance(last, AssistantMessage) and last.stop_reason == "stop"
        is_users = any(is_typed(each) for each in event.messages)
        for job in self._jobs.values():
            job.was_watched = went_well and (job.is_watched or (job.was_watched and not is_users))
            job.is_watched = False

    def _note_compaction(self, ctx: Context, event: Event) -> None:
        if not ctx.depth:
            self._compacted = self._running

    def _reminder(self, ctx: Context) -> str | None:
        """Name the running jobs whose start a summary may have replaced."""
        names = "; ".join(_name(job) for job in self._compacted if job.is_running)
        return f"Still running in the background: {names}." if names and not ctx.depth else None

    def _listing(self) -> str:
        return "\n".join(map(_row, self._jobs.values())) or "There are no jobs."

    def _find(self, word: str) -> Job:
        if not (job := self._jobs.get(int(word) if word.isdecimal() else 0)):
            raise CommandError(f"there is no job {word}; {_USAGE}")
        return job

    async def _stop_for_user(self, job: Job) -> str:
        if job.is_running:
            await job.stop()
            self._session().send(f"The user stopped {_name(job)}.")
        return _row(job)

    def _on_end(self, starter: Context, job: Job) -> None:
        self._show_status()
        if not job.waiters and not job.was_stopped:
            self._session().notify(f"{_name(job)} {job.state}", "warning" if job.failed else "info")
            text = f"Background {_name(job)} {job.state}."
            if len(job.unread) > _MAX_NOTICE:
                text += " Its output is waiting in the job tool."
            elif output := job.take_output(_MAX_NOTICE).rstrip():
                text += f" It printed:\n{output}"
            is_awaited = (job.is_watched or job.was_watched) and not job.is_ready
            self._session().send(text, start_turn=is_awaited)
            if starter.depth:  # it may have finished, which is why the main agent is told as well
                starter.send(text)

    def _show_status(self) -> None:
        self._session().status(count(len(self._running), "job") if self._running else None)


def _report(ctx: Context, job: Job, note: str) -> Output:
    job.is_watched |= not ctx.depth
    output = job.take_output(min(_MAX_RESULT, ctx.result_limit - 400)).removesuffix("\n")
    footer = f"[Job {job.id} {job.state}.{note}]"
    return Output.of_lines(
        [output] if output else [], footer, is_error=job.failed, summary=f"job {job.id} {job.state}"
    )


def _last(text: str, limit: int) -> str:
    tail = Tail(limit)
    tail.add(text)
    return tail.text()


def _name(job: Job) -> str:
    return f"job {job.id} ({job.title})"


def _row(job: Job) -> str:
    minutes, seconds = divmod(round(job.seconds), 60)
    state = job.state.removeprefix("is ").removeprefix("was ")
    return f"{job.id}  {minutes}:{seconds:02}  {state}  {job.title}"
