"""What a feature's own subcommand is given."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from cuecard.base.style import Style
from cuecard.extension.context import Context
from cuecard.instructions.catalog import Instructions
from cuecard.sessions.store import Store

if TYPE_CHECKING:
    from cuecard.sessions.reader import SessionReader


class CommandLine(Protocol):
    args: Namespace  # with `cwd`, and `usage_error(text)`, which exits
    style: Style  # of standard output

    def context(self, cwd: Path | None = None) -> Context:
        """Load the settings and the bundled features, in a session that is not saved and runs no code."""

    def instructions(self, cwd: Path | None = None) -> Instructions:
        """Read the settings and the instruction files alone, which is quicker than `context`."""

    def store(self) -> Store:
        """Return the saved sessions, by any `--session-dir` that the subcommand takes."""

    def session(self, name: str) -> "SessionReader":
        """Open a saved session by the start of its id, or "last". Raises ConfigError."""

    def print(self, view: str) -> None:
        """Print text that is already safe for a terminal."""

    def print_json(self, value: object) -> None: ...
