"""The seams: all that an extension's `setup(rig)` can add. Registering a name again replaces it in place."""

import copy
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, cast, get_args

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.processes import Launch
from cuecard.base.redaction import to_hide
from cuecard.extension.context import Context, FileUse
from cuecard.extension.decisions import ApprovalMode, ApprovalOption, Decision
from cuecard.extension.events import CheckedCall, Kind, event_names
from cuecard.extension.inspection import CheckRequest, Diagnosis, Problem, Table, WhyRequest
from cuecard.extension.registry import Command, Hook, Mode, Registered, Registry, Section
from cuecard.extension.results import FileChange
from cuecard.extension.run_info import RunInfo
from cuecard.extension.tools import Arguments, Owner, Tool, tool_from
from cuecard.instructions.sources import Source, TrustRequest
from cuecard.sessions.reader import SessionReader
from cuecard.workspace.effects import Access

Function = TypeVar("Function", bound=Callable[..., Any])
Shape = TypeVar("Shape")
MaybeAsync: TypeAlias = Shape | Awaitable[Shape]
Answer = Decision | Literal["allow", "ask", "deny"] | None


class CommandError(Exception):
    """A slash command cannot do what was asked. The message is for the user."""


class Busy(CommandError):
    def __init__(self) -> None:
        super().__init__("a turn is running; wait for it, or stop it")


class Submit(Struct, frozen=True):
    """What a slash command returns to start a turn."""

    text: str


class Rig:
    """An extension may keep its rig and register more later, as MCP does when a server answers."""

    def __init__(self, registry: Registry, run_info: RunInfo, owner: Owner) -> None:
        self._registry, self._owner = registry, owner
        self.run_info = run_info

    def install(self, function: Callable[["Rig"], object]) -> None:
        """Run a `setup(rig)` function. If it raises, nothing that it added stays."""
        registry = self._registry
        before = {field: copy.copy(getattr(registry, field)) for field in registry.__struct_fields__}
        try:
            if inspect.iscoroutinefunction(function):
                raise TypeError("setup(rig) cannot be async; do async work in a session_start hook")
            function(self)
        except BaseException:
            for field, value in before.items():
                setattr(registry, field, value)
            raise

    def for_file(self, path: str) -> "Rig":
        """Return a rig whose additions are traced to `path`, such as the file that names a server."""
        return Rig(self._registry, self.run_info, replace(self._owner, path=path))

    # What the model is told

    def prompt(self, name: str, fn: Section) -> None:
        """Add a section to the system prompt. `fn(ctx)` gives its text, its spans or None, at every turn."""
        self._registry.sections[_name(name, "section")] = Registered(fn, self._owner)

    def reminder(self, name: str, fn: Section) -> None:
        """Add text that is sent as a message whenever it changes, which keeps the prompt cache."""
        self._registry.reminders[_name(name, "reminder")] = Registered(fn, self._owner)

    # Tools

    def tool(
        self,
        fn: Function,
        access: Access = "write",
        *,
        paths: Callable[[Context, Arguments], Sequence[Path | str]] | None = None,
        preview: Callable[[Context, Arguments], FileChange | None] | None = None,
        kind: Kind = "other",
        title: Callable[[Arguments], str] | str | None = None,
        concurrent: bool = False,
        schema: dict[str, Any] | None = None,
        **traits: Any,
    ) -> Function:
        """Add a tool whose name, description and schema come from the function.

        `access` is the most that a call can do. `schema` replaces the one that the model is shown. The other
        keywords are fields of `Tool`, as are any `traits`.
        """
        if access not in get_args(Access):
            raise ValueError(f"access is {access!r}; it must be read, write or exec")
        if kind not in get_args(Kind):
            raise ValueError(f"kind is {kind!r}; it must be one of {', '.join(get_args(Kind))}")
        describe = (lambda arguments: title) if isinstance(title, str) else title
        traits |= {"paths": paths, "preview": preview, "kind": kind, "title": describe}
        self.add_tool(tool_from(fn, schema=schema, access=access, concurrent=concurrent, **traits))
        return fn

    def add_tool(self, tool: Tool) -> None:
        """Add a tool that has a schema of its own."""
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.spec.name):
            raise ValueError(f"{tool.spec.name!r} cannot name a tool: use 1 to 64 letters, digits, _ or -")
        self._registry.tools[tool.spec.name] = replace(tool, owner=self._owner)

    def remove_tool(self, name: str) -> None:
        self._registry.tools.pop(name, None)

    def has_tool(self, name: str) -> bool:
        return name in self._registry.tools

    def owns_tool(self, name: str) -> bool:
        """Say whether the tool of this name is the one that this extension added, and not a replacement."""
        return name in self._registry.tools and self._registry.tools[name].owner == self._owner

    def adapt(self, fn: Callable[[Context, dict[str, Tool]], None]) -> None:
        """Let `fn(ctx, tools)` change the tools that are offered, in place, such as to suit the model.

        It runs at every step, after `--tools` has chosen, so it must be quick and give the same each time.
        """
        self._registry.adapters.append(Registered(fn, self._owner))

    def normalize(self, fn: Callable[[str, Arguments, dict[str, Tool]], tuple[str, Arguments]]) -> None:
        """Let `fn(name, arguments, tools)` resolve aliases of tool and argument names, ahead of guards."""
        self._registry.normalizers.append(Registered(fn, self._owner))

    # Commands, hooks and modes

    def command(
        self,
        name: str,
        fn: Callable[[Context, str], Any],
        summary: str = "",
        *,
        reserved: bool = False,
        takes_message: bool = False,
        shortcut: Literal["", "Esc Esc"] = "",
    ) -> None:
        """Add `/name`. What `fn(ctx, args)` returns is shown. Its help is `summary`, or else its docstring.

        A user's command file of that name comes first, unless the name is `reserved` for a guard or for
        quitting. One that `takes_message` may pass its arguments on to the model, so the terminal attaches
        the files that they mention. The keys of `shortcut` run it from an empty input line.
        """
        name = _name(name.removeprefix("/"), "command")
        summary = summary or (inspect.getdoc(fn) or "").partition("\n")[0]
        self._registry.commands[name] = Command(fn, self._owner, summary, reserved, takes_message, shortcut)

    def remove_command(self, name: str) -> None:
        self._registry.commands.pop(name, None)

    def on(self, event: str, fn: Callable[[Context, Any], Any], *, writes: bool = True) -> None:
        """Call `fn(ctx, event)`. `before_prompt` and `before_tool_call` hooks may raise `Blocked`.

        What `after_tool_call` and `before_stop` hooks change is tracked. `writes=False` spares that cost.
        """
        if event not in event_names():
            raise ValueError(f"there is no event {event!r}; the events are {', '.join(event_names())}")
        self._registry.hooks[event] = (*self._registry.hooks.get(event, ()), Hook(fn, self._owner, writes))

    def mode(self, mode: Mode) -> None:
        self._registry.modes[mode.id] = Registered(mode, self._owner)

    def start_in_mode(self, id: str) -> None:
        """Start sessions in a mode that an earlier extension has declared, such as "plan"."""
        if mode := self._registry.modes.get(id):
            self._registry.modes[id] = replace(mode, item=replace(mode.item, starts_on=True))

    # Guards

    def policy(self, fn: Callable[[Context, CheckedCall], MaybeAsync[Answer]]) -> None:
        """Judge each call. The strictest answer wins, and the approval mode applies only if none answers."""
        self._registry.policies.append(Registered(fn, self._owner))

    def find_broken_guards(self, fn: Callable[[Context], Iterable[str]]) -> None:
        """Let `fn(ctx)` name the guards that cannot be read, each as "FILE:LINE: cause".

        Nothing goes on until the user agrees to do without them. It runs before each step and each call.
        """
        self._registry.broken_guard_finders.append(Registered(fn, self._owner))

    def approval_option(self, fn: Callable[[Context, CheckedCall, Decision], ApprovalOption | None]) -> None:
        """Let `fn(ctx, call, why_it_asks)` add a choice to the question about a call."""
        self._registry.approval_options.append(Registered(fn, self._owner))

    def withhold(self, fn: Callable[[Path, FileUse], str | None]) -> None:
        """Keep a file out of searches, attachments or imports, where `fn(path, use)` gives a reason."""
        self._registry.withholders.append(fn)

    def wrap_commands(self, fn: Callable[[Context, Launch], MaybeAsync[Launch]]) -> None:
        """Let `fn(ctx, launch)` change each program before it starts. Raising ToolError stops it."""
        self._registry.launch_wrappers.append(Registered(fn, self._owner))

    def default_approval_mode(self, mode: ApprovalMode) -> None:
        """Start in this mode in place of `write`. A flag, or a setting of another mode, comes first."""
        self._registry.default_approval_mode = mode

    def forbid_yolo(self, path: str) -> None:
        """Make the mode `yolo` ask as the default mode does, since this file says so."""
        self._registry.yolo_forbidden_by = path

    def secret(self, value: str) -> None:
        """Hide a value wherever a provider's key would be hidden."""
        self._registry.secrets.update(to_hide([value]))

    # Declarations

    def settings(self, key: str, shape: type[Shape]) -> Shape:
        """Read the setting `key` into a Struct whose fields all have defaults."""
        return cast(Shape, self.run_info.read_setting(key, shape))

    def source(self, source: Source, key: str = "") -> None:
        """List a file in `sources`, or update its row. Its notices are shown once."""
        self._registry.sources[f"{source.kind} {source.path} {key}"] = source

    def trust(self, request: TrustRequest) -> bool:
        """Declare something that needs trust, and return whether the user has granted it."""
        self._registry.trust_requests.append(request)
        return request in self.run_info.trusted

    def find_trust(self, fn: Callable[[Context, bool], Iterable[TrustRequest]]) -> None:
        """Declare requests that take work to find.

        `fn(ctx, thorough)` is called with False when the terminal starts, and True for `cuecard trust`.
        """
        self._registry.trust_finders.append(Registered(fn, self._owner))

    def provide(self, kind: type[Shape], get: Callable[[], Shape]) -> None:
        """Offer one of the interfaces in `extension.services`. `get` is called whenever it is wanted."""
        self._registry.services[kind] = Registered(get, self._owner)

    # Inspection

    def check(self, fn: Callable[[Context, CheckRequest], MaybeAsync[Iterable[Problem]]]) -> None:
        """Add findings to `cuecard check`."""
        self._registry.checks.append(Registered(fn, self._owner))

    def diagnose(self, fn: Callable[[Context], MaybeAsync[Diagnosis]]) -> None:
        """Add a line to `cuecard doctor`, such as whether a program that the extension needs is there."""
        self._registry.diagnosers.append(Registered(fn, self._owner))

    def explain(self, fn: Callable[[Context, WhyRequest], Iterable[str]]) -> None:
        """Add lines to `why PATH` and `why --command TEXT`."""
        self._registry.explainers.append(Registered(fn, self._owner))

    def report(self, fn: Callable[[Context, SessionReader | None], Table | None]) -> None:
        """Add a table to the HTML report of a saved session or, given None, of the next request."""
        self._registry.reporters.append(Registered(fn, self._owner))


def _name(name: str, what: str) -> str:
    if not re.fullmatch(r"[\w:.-]+", name):
        raise ValueError(f"{name!r} cannot name a {what}: use letters, digits and _ : . -")
    return name
