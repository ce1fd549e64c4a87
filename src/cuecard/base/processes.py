"""Child processes. Each ends with the session, together with its descendants, even after kill -9."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, cast

from msgspec import Struct

from cuecard.base.files import MIB, entries
from cuecard.base.git import as_variables
from cuecard.base.redaction import is_key_variable

LINE_LIMIT = 32 * MIB  # for `readline` on a process's streams
GRACE_SECONDS = 2  # between SIGTERM and SIGKILL
HURRIED_GRACE_SECONDS = 0.5  # the same, when the user has pressed Esc and is waiting
_ARGUMENT_LIMIT = 100_000  # bytes; Linux takes no argument of 128 KiB
# These rank above the user's git settings, and below whatever a command sets for itself.
_GIT_EDITORS = {
    "core.editor": r'sh -c "${VISUAL:-${EDITOR:-true}} \"\$@\"" editor',
    "sequence.editor": r'sh -c "$(git var GIT_EDITOR) \"\$@\"" editor',
}
# These hold back a pipeline's output until their input ends, and run nothing.
_FILTERS = ("tail", "head", "grep", "sed", "cut", "cat", "tee")

# Who chose the program: the model (a command), the project (its hooks and checks), the user (their own
# hooks and `!` commands), a server's configuration, or cuecard itself (git and ripgrep).
Origin = Literal["model", "project", "user", "server", "cuecard"]

# It reads the list of live sessions until its input closes, which happens however we end, and then kills
# them. /proc finds the programs that were just starting, by their marks, and the further groups that
# `timeout` or job control made within a session.
_WATCHDOG = """
while read -r line; do live=${line%;*} marks=${line#*;}; done
for mark in $marks; do
    for file in /proc/[0-9]*/fd/"${mark%:*}"; do
        [ "$(readlink "$file")" = "pipe:[${mark#*:}]" ] || continue
        pid=${file#/proc/}
        kill -s KILL "${pid%%/*}"
        live="$live ${pid%%/*}"
    done
done
for leader in $live; do kill -s KILL -- "-$leader"; done
[ -n "$live" ] && for file in /proc/[0-9]*/stat; do
    read -r stat <"$file" || continue
    set -- ${stat##*) }
    case " $live " in *" $4 "*) kill -s KILL "${stat%% *}" ;; esac
done
"""


def unattended(env: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which no editor, pager or password prompt waits for a person.

    The editor leaves its file as it is, so git takes the message or the steps that it has prepared.
    Python prints at once, since what it still holds in a buffer is lost when it is stopped.
    """
    kept = {name: env[name] for name in env if not name.endswith(("EDITOR", "VISUAL", "SSH_ASKPASS"))}
    pagers = dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER"), "cat")
    prompts = {"GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
    editors = {"EDITOR": "true"} | as_variables(_GIT_EDITORS, env)
    return {"PYTHONUNBUFFERED": "1"} | kept | pagers | prompts | editors


def bash_launch(command: str) -> tuple[list[str], bytes | None]:
    """Return the arguments and the input that make bash run a command of any length."""
    data = os.fsencode(command)
    if len(data) < _ARGUMENT_LIMIT or b"\0" in data:  # bash would drop a NUL, which an argument refuses
        return ["bash", "-c", command], None
    return ["bash", "-c", 'eval "$(cat)" </dev/null'], data


def without_keys(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without providers' keys, for a server that has no use for them."""
    return {name: value for name, value in env.items() if not is_key_variable(name)}


class Launch(Struct, frozen=True):
    """A program that is about to start."""

    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]
    origin: Origin
    merge_stderr: bool = False
    has_input: bool = True
    pass_fds: tuple[int, ...] = ()
    on_exit: tuple[Callable[[], object], ...] = ()  # called once it has ended, or has failed to start
    keep_strays: bool = False  # leave running what it puts in the background
    is_captured: bool = False  # `capture` follows at once, and sees to an interrupt during the start
    helpers: int = 0  # how many of a wrapper's own processes may outlive it without counting as strays


class Process(asyncio.subprocess.SubprocessStreamProtocol):
    """A running program with asyncio streams. When it exits, whatever it left running is killed."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader  # None when it is merged into stdout

    def __init__(self, on_exit: Callable[["Process"], None], launch: Launch) -> None:
        super().__init__(LINE_LIMIT, asyncio.get_running_loop())
        self.exited = asyncio.Event()
        self.left_strays = False  # whether other processes of its session outlived it
        self._on_exit, self._launch = on_exit, launch
        self._is_cleaning_up = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._child = cast(asyncio.SubprocessTransport, transport)
        self.pid = self._child.get_pid()

    def process_exited(self) -> None:
        super().process_exited()
        if not self._is_cleaning_up:
            self._finish()

    def _finish(self) -> None:
        if self.exited.is_set():
            return
        if not self._launch.keep_strays:
            self.left_strays = _signal_session(self.pid, signal.SIGKILL) > self._launch.helpers
        self.exited.set()
        self._on_exit(self)

    @property
    def returncode(self) -> int | None:
        """The exit status, negative for a signal, or None while it runs."""
        return self._child.get_returncode()

    async def wait(self, seconds: float | None = None) -> int | None:
        """Wait for it to exit, for at most `seconds`, and return `returncode`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.exited.wait()
        return self.returncode

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Send a signal to it and to its descendants."""
        if not self.exited.is_set():
            _signal_session(self.pid, number)

    async def terminate(self, grace: float) -> None:
        """Send SIGTERM to it and its descendants, and SIGKILL to any that are left after `grace` seconds."""
        if self.exited.is_set() or self._is_cleaning_up:
            return
        # A shell ends at once, while git below it has yet to remove its lock, so all of them are waited for.
        self._is_cleaning_up = True
        try:
            _ask_to_end(self.pid)
            with suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    while self.returncode is None or _is_anyone_left(self.pid):
                        await asyncio.sleep(0.01)
        finally:
            self._is_cleaning_up = False
            self.kill()
            if self.returncode is not None:
                self._finish()

    async def stop(self, grace: float = 0) -> None:
        """End it and close its pipes. With `grace`, it first gets that long after EOF and after SIGTERM."""
        try:
            if grace:
                self.stdin.close()
                if await self.wait(grace) is None:
                    await self.terminate(grace)
        finally:
            self.kill()
            try:
                await self.wait(2)
            finally:
                self._child.close()


class Processes:
    """Starts the processes of one session, each in an operating-system session of its own."""

    def __init__(self) -> None:
        self._live: set[Process] = set()
        self._marks: set[str] = set()
        self._watchdog: subprocess.Popen[bytes] | None = None

    async def spawn(self, launch: Launch) -> Process:
        """Start a program with no terminal. Raises OSError if it cannot start."""

        def ended(process: Process | None) -> None:
            if process in self._live:
                self._live.remove(process)
                self._tell_watchdog()
            for callback in launch.on_exit:
                callback()

        async def start() -> Process:
            try:
                with self._mark() as mark:
                    _, process = await asyncio.get_running_loop().subprocess_exec(
                        lambda: Process(ended, launch),
                        *launch.argv,
                        cwd=launch.cwd,
                        env={**launch.env, "PWD": str(launch.cwd)},
                        stdin=subprocess.PIPE if launch.has_input else subprocess.DEVNULL,
                        stderr=subprocess.STDOUT if launch.merge_stderr else subprocess.PIPE,
                        pass_fds=(*launch.pass_fds, mark),
                        start_new_session=True,
                    )
                    if not process.exited.is_set():
                        self._live.add(process)
            except (OSError, ValueError):
                ended(None)
                raise
            return process

        # If it is cancelled while it connects the pipes, asyncio kills only the first process, and then waits
        # for pipes that the others hold. So let the start finish, and then stop them all.
        starting = asyncio.ensure_future(start())
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            with suppress(OSError):
                process = await starting
                if launch.is_captured and (task := asyncio.current_task()):
                    task.uncancel()
                    task.cancel()  # takes effect at the next wait, where what it has printed is kept
                    return process
                await process.stop()
            raise

    async def aclose(self) -> None:
        """Kill every process that is still running."""
        try:
            await asyncio.gather(*(process.stop() for process in tuple(self._live)))
        finally:
            if watchdog := self._watchdog:
                self._watchdog = None
                watchdog.communicate()

    @contextmanager
    def _mark(self) -> Iterator[int]:
        """Give a descriptor by which the watchdog knows a program that inherits it, until the block ends."""
        # A program runs before we learn its pid, and we may be killed in between. It could report itself from
        # `preexec_fn`, but that is unsafe beside threads, and copies our memory map at every start.
        descriptor, write_end = os.pipe()
        os.close(write_end)
        mark = f"{descriptor}:{os.fstat(descriptor).st_ino}"
        self._marks.add(mark)
        try:
            self._tell_watchdog()
            yield descriptor
        finally:
            self._marks.remove(mark)
            os.close(descriptor)
            self._tell_watchdog()

    def _tell_watchdog(self) -> None:
        if not self._watchdog or self._watchdog.poll() is not None:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "cuecard-watchdog"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env={},
                start_new_session=True,
            )
        assert self._watchdog.stdin
        pids, marks = " ".join(str(each.pid) for each in self._live), " ".join(self._marks)
        with suppress(BrokenPipeError):
            self._watchdog.stdin.write(f"{pids};{marks}\n".encode())


def _members(leader: int) -> Iterator[tuple[int, int]]:
    """Yield each process of the leader's session, with its group. Without /proc, none is known."""
    for pid in map(int, filter(str.isdigit, entries("/proc"))):
        try:
            if os.getsid(pid) == leader:
                yield pid, os.getpgid(pid)
        except OSError:
            continue


def _signal_session(leader: int, number: int) -> int:
    """Signal every process group in the leader's session, and return how many processes it had."""
    groups = [group for _, group in _members(leader)]
    found = len(groups)
    for group in {leader, *groups}:
        with suppress(OSError):
            os.killpg(group, number)
            found = found or 1
    return found


def _ask_to_end(leader: int) -> None:
    """Send SIGTERM to a session, except to filters such as `| tail`, which then print what they hold."""
    if not any(_is_filter(pid) for pid, _ in _members(leader)):
        _signal_session(leader, signal.SIGTERM)
        return
    _signal_session(leader, signal.SIGSTOP)  # so that no shell starts its next command between two signals
    for pid, _ in _members(leader):
        if not _is_filter(pid):
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)
    _signal_session(leader, signal.SIGCONT)


def _is_filter(pid: int) -> bool:
    try:
        name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
        return name in _FILTERS and os.readlink(f"/proc/{pid}/fd/0").startswith("pipe:")
    except OSError:
        return False


def _is_anyone_left(leader: int) -> bool:
    if not os.path.isdir("/proc"):
        return bool(_signal_session(leader, 0))
    for pid, _ in _members(leader):
        with suppress(OSError):  # in a container, an orphan that has ended may never be reaped
            if not Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z"):
                return True
    return False


def open_browser(url: str, env: Mapping[str, str]) -> None:
    """Start it apart from us: it must outlive the session, and keep off our terminal and pipes."""
    env = {name: value for name, value in env.items() if name != "TERM"}  # so no text browser is chosen
    argv, quiet = [sys.executable, "-I", "-m", "webbrowser", url], subprocess.DEVNULL
    subprocess.Popen(argv, env=env, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
