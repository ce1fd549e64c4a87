"""The interfaces that one feature offers to others, through `rig.provide` and `ctx.service`.

`ctx.service` gives None while the feature that offers one is off or deleted.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import Struct

from cuecard.extension.decisions import Decision
from cuecard.extension.events import CheckedCall
from cuecard.workspace.change import Change
from cuecard.workspace.effects import Effects

if TYPE_CHECKING:
    from cuecard.extension.context import Context
    from cuecard.workspace.rule_set import RuleSet


class Tracker(Protocol):
    """Finds out what calls change. Calls of subagents may overlap. `call` is None for a hook or a check."""

    async def before(self, ctx: "Context", call: CheckedCall | None) -> object:
        """Note the project's state, and return what `after` needs."""

    async def after(self, ctx: "Context", call: CheckedCall | None, mark: Any) -> Sequence[Change]:
        """Return what has changed since `before`. It runs to its end even after an interrupt."""

    async def record(self, ctx: "Context", call: CheckedCall, changes: Sequence[Change]) -> None:
        """Take note of changes that a tool reported itself."""

    def list_files(self, root: Path) -> list[str] | None:
        """List the names below `root` as `before` saw them, if it did. Any thread may ask.

        A folder that was not entered ends with a slash.
        """


class Changes(Protocol):
    """The record of what the session's calls have changed in the project."""

    def this_turn(self, ctx: "Context") -> list[Change]:
        """Return one change for each file, from its content at the turn's start to its latest."""

    def untracked_reason(self) -> str | None:
        """Say why some of this turn's changes are not known, if so."""

    def left_out(self) -> list[str]:
        """List the folders that are too large to track."""

    def content(self, ctx: "Context", digest: str) -> bytes | None:
        """Return the kept content that has this SHA-256."""

    async def is_undoable(self, ctx: "Context", effects: Effects) -> bool:
        """Say whether tracking works, and all that a call is known to write or delete is kept."""

    def recording(self, ctx: "Context", change: Change) -> AbstractContextManager[None]:
        """Keep both sides of a change before the block makes it. Raises OSError if they cannot be kept."""

    @property
    def has_running_job(self) -> bool: ...

    def watch_job(self, is_running: Callable[[], bool]) -> None:
        """List what changes between calls as uncertain, for as long as this job runs."""

    async def take_uncertain(self, ctx: "Context") -> list[Change]:
        """Return what has changed between calls since this turn started a job, each change once.

        A job from an earlier turn does not count, or the user's edits between turns would be among them.
        """


class SandboxFolders(Protocol):
    """Where confined programs can write, besides the project."""

    async def temporary_directory(self, ctx: "Context") -> str | None:
        """Return the sandbox's temporary directory, or None if commands are not confined."""

    def locate(self, ctx: "Context", path: Path) -> Path:
        """Return where an absolute path of a confined command really lies, which differs in its /tmp."""


class PermissionRules(Protocol):
    """The allow, ask and deny rules that are in force."""

    rules: "RuleSet"  # those of the files and flags. It is replaced as more are read, as a package's are

    def url_verdict(self, url: str, ctx: "Context") -> Decision | None:
        """Say what the rules make of fetching a URL."""

    def judge(self, ctx: "Context", effects: Effects) -> Decision | None:
        """Say what the rules make of a call."""

    def only_reads(self, ctx: "Context", effects: Effects) -> bool:
        """Say whether a call is a read-only command that may run unasked, and so in plan mode too."""


class EditHooks(Protocol):
    """The hooks that judge calls. A command that edits must not be an unasked way past one on `Edit`."""

    def would_run_before(self, ctx: "Context", effects: Effects) -> bool: ...


class TrustedPrograms(Protocol):
    """The files that trusted hooks and servers run. Changing one asks first."""

    def protect(self, find: Callable[[], Iterable[Path]]) -> None:
        """Declare such files. `find` is not called until a call may change a file."""

    @property
    def programs(self) -> set[Path]:
        """All that are declared, with links resolved."""


class TodoItem(Struct, frozen=True):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class TodoList(Protocol):
    """The steps that the model has set itself. Hosts draw them."""

    def __call__(self, ctx: "Context") -> Sequence[TodoItem]: ...


class Editor(Protocol):
    """The user's text editor. Only the terminal offers it."""

    async def __call__(self, path: Path) -> None:
        """Open a file, and wait until the editor ends. Raises CommandError if it fails."""
