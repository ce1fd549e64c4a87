"""The `ctx` that sections, tools, commands, policies and hooks are given."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, TypeVar, Unpack

from msgspec import Struct

from cuecard.base.paths import ProjectPaths, shorten
from cuecard.extension.decisions import ApprovalMode, Question, SubCall
from cuecard.extension.events import CheckedCall, Event, Level
from cuecard.extension.results import Change, Output, StopReason, TurnResult
from cuecard.extension.trust import TrustStore
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.spans import Spans
from cuecard.models.messages import Delivery, Message, ToolCall

if TYPE_CHECKING:  # these bring asyncio, which a command that only reads settings does without
    from cuecard.base.capture import Finished, Limits
    from cuecard.base.processes import Origin, Process

# Ways in which a file's text reaches the model. "user-import" is an import in one of the user's own files.
# A file that is withheld only as an "unasked-attachment" may be attached once the user has confirmed it.
FileUse = Literal["search", "attachment", "unasked-attachment", "import", "user-import"]
Service = TypeVar("Service")


class LaunchOptions(TypedDict, total=False):
    """Fields of a `Launch`. By default the program is the user's, with the session's `cwd` and `env`."""

    origin: "Origin"
    cwd: Path
    env: Mapping[str, str]
    merge_stderr: bool  # by default, only for `run`
    has_input: bool
    keep_strays: bool


class Subagent(Struct, frozen=True):
    """A child conversation to start. It shares its parent's guards and approvals, so it can do no more."""

    prompt: str
    kind: str  # the name that rules for one kind of agent go by
    role: Spans  # added to its system prompt
    tools: tuple[str, ...]
    model: str | None = None
    paths: tuple[Path, ...] = ()  # it starts with the instructions that govern these


class SessionControl(Protocol):
    """The user's own conversation and its record, also when a subagent asks."""

    @property
    def id(self) -> str: ...

    @property
    def path(self) -> Path | None:
        """The log, if the session is saved."""

    @property
    def title(self) -> str: ...

    @property
    def messages(self) -> Sequence[Message]: ...

    @property
    def busy(self) -> bool: ...

    @property
    def active_modes(self) -> list[str]:
        """The ids of the modes that are on, such as "plan"."""

    def rename(self, title: str) -> None: ...

    async def start(self) -> None:
        """Emit `session_start` if no turn has yet, so that `session_end` follows too."""

    def storage(self) -> Path:
        """Create and return a private directory that is deleted with the session."""

    def working(self) -> AbstractAsyncContextManager[None]:
        """Keep turns out while a command works. Raises Busy during one; Esc ends the block quietly."""

    def replace_messages(self, messages: Sequence[Message]) -> None:
        """Make these the conversation. Earlier requests stay on record."""

    async def fork(self, messages: Sequence[Message]) -> None:
        """Go on in a new session that starts with these messages and a copy of `ctx.state`.

        Call it within `working`.
        """

    def offer_input(self, text: str) -> None:
        """Put text in the user's input line, where the host has one."""


class Context(Protocol):
    """One conversation, as an extension sees it. In a subagent's calls it is the subagent's."""

    call: ToolCall | None  # the tool call being served, as the model made it
    parts: Sequence[CheckedCall]  # that call as guards see it: itself, or each change within it
    dirs: ProjectPaths
    env: Mapping[str, str]
    session: SessionControl
    trust: TrustStore  # ask the user before you save a yes or a no in it
    subagent: str  # a subagent's name, such as "task-2"; empty in the user's own conversation
    subagent_kind: str  # its type, such as "reviewer"
    subagent_kinds: tuple[str, ...]  # the types of the subagents that enclose it, and then its own
    depth: int  # 0 in the user's own conversation, 1 in its subagents, and so on

    # Where and with what

    @property
    def cwd(self) -> Path:
        return self.dirs.cwd

    @property
    def root(self) -> Path:
        return self.dirs.root

    @property
    def settings(self) -> Mapping[str, Any]:
        """The merged settings, as they are written."""

    @property
    def model(self) -> str | None:
        """The model's name, as PROVIDER/ID."""

    def path(self, name: str) -> Path:
        """Resolve a path as a model wrote it. `..` stays, since only the file system knows where it leads."""
        home = self.dirs.home
        return home / name[2:] if home and (name + "/").startswith("~/") else self.cwd / name

    def shorten(self, text: str | Path) -> str:
        """Spell the paths in a text as a person would type them."""
        return shorten(text, self.cwd, self.dirs.home)

    def service(self, kind: type[Service]) -> Service | None:
        """Return what another extension offers for an interface in `extension.services`, if one does."""

    # The conversation

    @property
    def state(self) -> MutableMapping[str, Any]:
        """JSON values that survive a resume. Each assignment is saved; changing a value in place is not."""

    @property
    def messages(self) -> Sequence[Message]: ...

    @property
    def last_request(self) -> str:
        """The label of this conversation's latest request, such as "12" or "task-1.3"."""

    @property
    def instructions(self) -> Instructions:
        """The instruction files, as they were last read."""

    @property
    def delivered(self) -> Mapping[str, Delivery]:
        """The instructions that arrived in messages and are still in the context, by path."""

    @property
    def tool_names(self) -> tuple[str, ...]:
        """The registered tools that this conversation may use, before any `rig.adapt`."""

    @property
    def result_limit(self) -> int:
        """The most characters that the next tool result may have. The pipeline truncates a longer one."""

    def send(self, text: str | Spans, *, start_turn: bool = False) -> None:
        """Queue a message for the model. It is delivered before the next request.

        With `start_turn`, the terminal makes that request as soon as it is idle and the user is not typing.
        """

    def replace_result(self, text: str) -> None:
        """Put this text in place of what the tool gave. It works only in an `after_tool_call` hook."""

    def end_turn(self, stop_reason: StopReason, error: str) -> None:
        """End the turn after the present step."""

    # The user

    def notify(self, text: str, level: Level = "info") -> None:
        """Show the user one line."""

    def warn_once(self, text: str) -> None:
        """Show a warning, unless this run has shown the same one."""

    def progress(self, text: str) -> None:
        """Show how a long call is going. Each report replaces the last."""

    def status(self, text: str | None) -> None:
        """Set this extension's part of the status line, or clear it."""

    @property
    def can_ask(self) -> bool: ...

    async def ask(self, question: Question | str) -> str | None:
        """Return the chosen value or the typed text. None if it was dismissed, or nobody can be asked."""

    # Guards

    @property
    def approval_mode(self) -> ApprovalMode: ...

    def set_approval_mode(self, mode: ApprovalMode) -> None:
        """Change the mode for the rest of this run."""

    def approval_setting(self, tool_name: str) -> str | None:
        """Return the setting `tools.approval.TOOL`: "allow", "deny", "prompt" or None."""

    def withheld(self, path: Path, use: FileUse) -> str | None:
        """Say why a guard keeps this file's text from the model, if one does."""

    def redact(self, text: str) -> str:
        """Hide the known secrets. Results are redacted anyway, so only code that cuts text needs this."""

    def show_secrets(self, path: Path) -> None:
        """Stop hiding a file's secrets, other than providers' keys. Ask the user first."""

    # Work

    async def spawn(self, argv: Sequence[str], **options: Unpack[LaunchOptions]) -> "Process":
        """Start a program that ends with the session at the latest. Raises ToolError if it cannot start."""

    async def run(
        self,
        argv: Sequence[str],
        limits: "Limits",
        *,
        input: bytes | None = None,
        progress: Callable[[str], None] | None = None,
        as_displayed: bool = False,
        on_interrupt: Callable[["Finished"], None] | None = None,
        **options: Unpack[LaunchOptions],
    ) -> "Finished":
        """Run a program to its end, or until it passes a limit. Raises ToolError if it cannot start.

        `as_displayed` gives the output as a terminal would leave it. If the user stops the program,
        `on_interrupt` gets what it had printed. For the model's own command, that is by default the result.
        """

    def tracking(self) -> AbstractAsyncContextManager[list[Change]]:
        """Track the files that a block changes. The list is filled when the block ends."""

    async def authorize(self, parts: Sequence[SubCall]) -> None:
        """Pass changes that a running tool has worked out through the holds, guards and approvals.

        Let what it raises propagate: the pipeline turns it into the call's result.
        """

    async def call_tool(self, name: str, args: dict[str, Any]) -> Output:
        """Make a call through the whole pipeline, but keep it out of the conversation."""

    async def ask_model(
        self,
        label: str,
        system: Spans,
        text: str,
        max_tokens: int,
        *,
        model: str | None = None,
        retry: bool = True,
    ) -> str:
        """Ask one question with no tools, on the record as `label-N`. Raises ModelError or ConfigError."""

    async def require_model(self) -> None:
        """Raise ConfigError unless a model is chosen and has its key."""

    async def run_subagent(self, subagent: Subagent, listener: Callable[[str, Event], None]) -> TurnResult:
        """Run a subagent to its end. `listener` gets its name and each of its events."""
