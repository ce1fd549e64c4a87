"""The one way to run git, safe on a repository that the user has not trusted."""

import os
import re
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from subprocess import Popen

T = TypeVar("T")
Input = bytes | Iterable[str]  # as it is, or as lines

TIMEOUT = 20  # seconds, for each git process

# With either setting on, a repository's own configuration could name a program for git to run.
GIT = ("git", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false")
NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")  # for a command that would run one
LIST_FILES = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
_FIXED_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",  # a partial clone would fetch the objects that it lacks
    "GIT_OPTIONAL_LOCKS": "0",  # a query must not rewrite the index
    "LC_ALL": "C",
}


class GitError(Exception):
    """Git is missing, failed or did not answer. The message is the cause."""


class GitTimeout(GitError):
    """Git did not answer within `TIMEOUT`."""


class GitProcess:
    """A running git command. Several can run at once."""

    def __init__(self, process: "Popen[bytes]") -> None:
        self._process = process
        self.errors = b""

    def output(self, stdin: bytes = b"", *, ok: Container[int] = (0,)) -> bytes:
        """Send `stdin`, wait for the end and return stdout. An exit status outside `ok` is an error."""
        import threading

        # With a timeout of its own, `communicate` polls the process, which adds a millisecond or more.
        timer = threading.Timer(TIMEOUT, self._process.kill)
        timer.daemon, deadline = True, time.monotonic() + TIMEOUT
        timer.start()
        try:
            output, self.errors = self._process.communicate(stdin)
        finally:
            timer.cancel()
        if self._process.returncode in ok:
            return output or b""
        if time.monotonic() >= deadline:
            raise GitTimeout(f"git took more than {TIMEOUT} seconds")
        lines = self.errors.decode(errors="replace").strip().splitlines()
        cause = lines[-1] if lines else f"exit status {self._process.returncode}"
        raise GitError(f"git failed: {cause}")

    def ask(self, question: bytes, read: Callable[[BufferedReader], T]) -> T:
        """Put one question to a command that goes on running, such as `cat-file --batch`."""
        import select

        questions, answers = self._process.stdin, self._process.stdout
        assert questions
        assert isinstance(answers, BufferedReader)
        with suppress(BrokenPipeError):
            questions.write(question)
            questions.flush()
            waiting = select.poll()
            waiting.register(answers, select.POLLIN)
            if not waiting.poll(TIMEOUT * 1000):
                raise GitTimeout(f"git took more than {TIMEOUT} seconds")
            if answers.peek(1):
                return read(answers)
        raise GitError("git ended without an answer")


class Git:
    """Git in one folder, with `env` in place of our own environment, and `options` before each command.

    Each method but `ask` raises GitError, also for an exit status outside `ok`.
    """

    def __init__(self, folder: str | Path, env: Mapping[str, str] | None = None, *options: str) -> None:
        self.folder, self.env, self._options = str(folder), os.environ if env is None else env, options

    @contextmanager
    def start(self, *arguments: str, into: IO[bytes] | None = None) -> Iterator[GitProcess]:
        """Start a command, which is killed when the block ends.

        Output that goes `into` a file is written while nobody reads it, whereas a pipe soon fills.
        """
        import subprocess

        try:
            process = subprocess.Popen(
                [*GIT, *self._options, *arguments],
                cwd=self.folder,
                env={"PATH": os.environ.get("PATH", os.defpath), **self.env, **_FIXED_VARIABLES},
                stdin=subprocess.PIPE,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C ends the model's command, whose changes must still be found
            )
        except OSError as error:
            raise GitError(f"git could not be started: {error.strerror}") from None
        with process:
            try:
                yield GitProcess(process)
            finally:
                process.kill()

    def run(self, *arguments: str, stdin: Input = b"", ok: Container[int] = (0,)) -> bytes:
        given = stdin if isinstance(stdin, bytes) else os.fsencode("".join(f"{line}\n" for line in stdin))
        with self.start(*arguments) as process:
            return process.output(given, ok=ok)

    def text(self, *arguments: str, stdin: Input = b"", ok: Container[int] = (0,)) -> str:
        """Return the output without its last line end."""
        return os.fsdecode(self.run(*arguments, stdin=stdin, ok=ok)).removesuffix("\n")

    def lines(self, *arguments: str, stdin: Input = b"", ok: Container[int] = (0,)) -> list[str]:
        return os.fsdecode(self.run(*arguments, stdin=stdin, ok=ok)).split("\n")[:-1]

    def names(self, *arguments: str, stdin: Input = b"", ok: Container[int] = (0,)) -> list[str]:
        """Run a command that has `-z`."""
        return listed_names(self.run(*arguments, stdin=stdin, ok=ok))

    def ask(self, *arguments: str, stdin: Input = b"") -> str:
        """Return the output as `text` does, or nothing if git fails."""
        with suppress(GitError, ValueError):  # an argument may hold a NUL
            return self.text(*arguments, stdin=stdin)
        return ""


def list_files(directory: str | Path) -> list[str]:
    """List the files below `directory` that git does not ignore. Outside a repository there are none."""
    return listed_names(Git(directory).ask(*LIST_FILES))


def listed_names(output: bytes | str) -> list[str]:
    """Split what git prints under `-z` into names."""
    return os.fsdecode(output).split("\0")[:-1]


def listed_objects(output: str) -> list[tuple[str, str]]:
    """Return the id and the name in each row of `ls-tree -z` or `ls-files -z --stage`."""
    return re.findall(r"(\w{40,})(?: \d)?\t([^\0]+)", output)


def join_names(names: Iterable[str | Path]) -> bytes:
    """Join names as git reads them under `-z --stdin`."""
    return os.fsencode("\0".join([*map(str, names), ""]))


def as_variables(settings: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Spell settings as git's environment variables, after any that `env` has already."""
    given = env.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(count + len(settings))}
    for number, (key, value) in enumerate(settings.items(), count):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
