"""Everything that the extensions of one run have registered."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec import Struct

from cuecard.extension.context import Context, FileUse
from cuecard.extension.decisions import ApprovalMode, Question
from cuecard.extension.tools import Owner, Tool
from cuecard.instructions.sources import Source, TrustRequest
from cuecard.instructions.spans import Spans

Item = TypeVar("Item")
Section = Callable[[Context], str | Spans | None]


class Registered(Struct, Generic[Item], frozen=True):
    item: Item
    owner: Owner


Callback = Registered[Callable[..., Any]]


class Hook(Struct, frozen=True):
    function: Callable[[Context, Any], Any]
    owner: Owner
    writes: bool


class Command(Struct, frozen=True):
    function: Callable[[Context, str], Any]
    owner: Owner
    summary: str
    reserved: bool
    takes_message: bool
    shortcut: str


class Mode(Struct, frozen=True):
    """A way of working that hosts can show and switch, such as plan mode."""

    id: str
    name: str
    description: str
    is_on: Callable[[Context], bool]
    switch: Callable[[Context, bool], None]
    starts_on: bool = False
    reminder: str = ""  # shown when a session is resumed in this mode
    question: Question | None = None  # put to the user after each turn in this mode
    on_yes: str = ""  # the slash command that a yes stands for


class Registry(Struct):
    sections: dict[str, Registered[Section]] = {}
    reminders: dict[str, Registered[Section]] = {}
    tools: dict[str, Tool] = {}
    adapters: list[Callback] = []
    normalizers: list[Callback] = []
    commands: dict[str, Command] = {}
    hooks: dict[str, tuple[Hook, ...]] = {}
    modes: dict[str, Registered[Mode]] = {}
    policies: list[Callback] = []
    approval_options: list[Callback] = []
    withholders: list[Callable[[Path, FileUse], str | None]] = []
    default_approval_mode: ApprovalMode = "write"
    yolo_forbidden_by: str = ""  # a file
    launch_wrappers: list[Callback] = []
    services: dict[type, Callback] = {}
    secrets: set[str] = set()
    sources: dict[str, Source] = {}  # files that are not instructions: settings, extensions, servers, guards
    trust_requests: list[TrustRequest] = []
    trust_finders: list[Callback] = []
    broken_guard_finders: list[Callback] = []
    checks: list[Callback] = []
    diagnosers: list[Callback] = []
    explainers: list[Callback] = []
    reporters: list[Callback] = []

    def withheld(self, path: Path, use: FileUse) -> str | None:
        """Return the first guard's reason to keep this file from the model."""
        return next(filter(None, (withholder(path, use) for withholder in self.withholders)), None)
