"""The seams: what an extension's `setup(rig)` can add. The same name replaces in place."""

import copy
import inspect
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_args

from msgspec import Struct

from cuecard.instructions.sources import Source
from cuecard.instructions.spans import Spans
from cuecard.runtime.context import Context
from cuecard.runtime.events import event_names
from cuecard.runtime.tools import Access, Tool, tool_from

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
SectionFunction = Callable[[Context], str | Spans | None]


class Blocked(Exception):
    """Raised by a `before_prompt` or `before_tool_call` hook, with the reason."""


class CommandError(Exception):
    """A slash command cannot do what was asked. The message is for the user."""


class Busy(CommandError):
    def __init__(self) -> None:
        super().__init__("a turn is running; wait for it, or stop it")


class Submit(Struct, frozen=True):
    """What a command returns to start a turn."""

    text: str


class Added(Struct, Generic[Item], frozen=True):
    """Something in the registry, and the extension that put it there."""

    item: Item
    by: str
    path: str | None


class Registry(Struct):
    sections: dict[str, Added[SectionFunction]] = {}
    notes: dict[str, Added[SectionFunction]] = {}
    tools: dict[str, Added[Tool]] = {}
    commands: dict[str, Added[Callable[[Context, str], Any]]] = {}
    hooks: dict[str, tuple[Added[Callable[[Context, Any], Any]], ...]] = {}
    sources: dict[str, Source] = {}  # files that are not instructions: settings, extensions, MCP servers

    def install(self, setup: Callable[["Rig"], object], name: str, path: str | None = None) -> None:
        """Run an extension. If it raises, nothing that it added stays."""
        before = [copy.copy(getattr(self, field)) for field in self.__struct_fields__]
        try:
            if inspect.iscoroutinefunction(setup):
                raise TypeError("setup(rig) cannot be async; do async work in a session_start hook")
            setup(Rig(self, name, path))
        except BaseException:
            for field, value in zip(self.__struct_fields__, before, strict=True):
                setattr(self, field, value)
            raise


class Rig:
    def __init__(self, registry: Registry, name: str, path: str | None = None) -> None:
        self._registry, self._by = registry, (name, path)

    def prompt(self, name: str, fn: Callable[[Context], str | None]) -> None:
        """Add a section to the system prompt. `fn(ctx)` gives its text, or None, at every turn."""
        self._add_section(name, fn)

    def tool(self, fn: Function, access: Access = "write") -> Function:
        """Add a tool, whose name, description and schema come from the function.

        `access` is the most that a call can do.
        """
        if access not in get_args(Access):
            raise ValueError(f"access is {access!r}; it must be read, write or exec")
        self._add_tool(tool_from(fn, access=access))
        return fn

    def command(self, name: str, fn: Callable[[Context, str], Any]) -> None:
        """Add `/name`. What `fn(ctx, args)` returns is shown to the user; its docstring is its help."""
        self._registry.commands[_name(name.removeprefix("/"), "command")] = Added(fn, *self._by)

    def on(self, event: str, fn: Callable[[Context, Any], Any]) -> None:
        """Call `fn(ctx, event)`. `before_prompt` and `before_tool_call` hooks may raise `Blocked`."""
        if event not in event_names():
            raise ValueError(f"there is no event {event!r}; the events are {', '.join(event_names())}")
        self._registry.hooks[event] = (*self._registry.hooks.get(event, ()), Added(fn, *self._by))

    # Bundled extensions use the seams below too, but they are not yet a promise to users.

    def _add_tool(self, tool: Tool) -> None:
        """Add a tool that has its own schema, or that says which paths a call names."""
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.spec.name):
            raise ValueError(f"{tool.spec.name!r} cannot name a tool: use 1 to 64 letters, digits, _ or -")
        self._registry.tools[tool.spec.name] = Added(tool, *self._by)

    def _add_section(self, name: str, fn: SectionFunction) -> None:
        """A section that may give spans, so that its text is traced to files."""
        self._registry.sections[_name(name, "section")] = Added(fn, *self._by)

    def _add_note(self, name: str, fn: SectionFunction) -> None:
        """Like a section, but sent as a message whenever it changes, so that the cache holds."""
        self._registry.notes[name] = Added(fn, *self._by)

    def _add_source(self, name: str, source: Source) -> None:
        self._registry.sources[name] = source


def _name(name: str, what: str) -> str:
    if not re.fullmatch(r"[\w:.-]+", name):
        raise ValueError(f"{name!r} cannot name a {what}: use letters, digits and _ : . -")
    return name
