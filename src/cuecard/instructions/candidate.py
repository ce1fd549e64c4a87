"""A file that might be an instruction: discovery fills in what it holds, and resolving gives it a status."""

from pathlib import Path
from typing import Any, Self

from msgspec import Struct, field

from cuecard.base.files import printable
from cuecard.instructions.formats import Format
from cuecard.instructions.front_matter import FrontMatter
from cuecard.instructions.sources import Source, Status


class Import(Struct, frozen=True):
    start: int  # of the `@path` in the importer's body; with an equal `end`, where the text is inserted
    end: int
    target: "Candidate"


class Plugin(Struct, frozen=True):
    """An enabled plugin of Claude Code's."""

    name: str
    root: Path
    data: Path | None  # where it keeps its own state
    is_users: bool  # installed for the user, as opposed to lying in the project
    manifest: dict[str, Any]

    @property
    def variables(self) -> dict[str, str]:
        paths = {"CLAUDE_PLUGIN_ROOT": self.root, "CLAUDE_PLUGIN_DATA": self.data}
        return {name: printable(path) for name, path in paths.items() if path}


class Candidate(Struct, eq=False):
    path: Path
    format: Format
    base: Path  # the directory that it governs, and that its globs start from
    is_user_owned: bool  # the user's own file, which needs no trust
    rank: int  # the higher, the nearer
    name: str
    named_by: str = ""  # the settings file that names it, which makes it need trust as an import does
    for_agent: str = ""  # the one agent that a rule is for, as in `rules-architect/`
    plugin: Plugin | None = None
    unlisted_by: str = ""  # the setting or file that keeps a skill out of the catalog

    real: str = ""  # the file behind any links
    origin: str = ""  # the path that its spans cite
    front: FrontMatter = field(default_factory=lambda: FrontMatter({}, ""))
    imports: list[Import] = []

    status: Status | None = None  # None until its status is decided
    reason: str = ""
    remedy: str = ""
    code: str = ""
    tokens: int = 0
    notices: list[str] = []

    @property
    def kind(self) -> str:
        return self.format.kind

    @property
    def shown(self) -> str:
        return printable(self.path)

    @property
    def description(self) -> str:
        is_jetbrains = self.format.provider == "aiassistant"
        return self.front.text("instructions" if is_jetbrains else "description")

    @property
    def variables(self) -> dict[str, str]:
        """The `${NAME}` variables whose values follow from where the file lies."""
        own = {"CLAUDE_SKILL_DIR": printable(self.path.parent)} if self.kind == "skill" else {}
        return own | (self.plugin.variables if self.plugin else {})

    @property
    def is_named(self) -> bool:
        """Whether another file chose this path, so that it may be any file at all."""
        return self.kind == "import" or bool(self.named_by)

    def with_variables(self, text: str) -> str:
        for name, value in self.variables.items():
            text = text.replace(f"${{{name}}}", value)
        return text

    def decide(self, status: Status, reason: str, remedy: str = "", code: str = "") -> None:
        self.status, self.reason, self.remedy, self.code = status, reason, remedy, code

    def skip(self, reason: str, remedy: str = "", code: str = "") -> Self:
        self.decide("skipped", reason, remedy, code)
        return self

    def refuse(self, reason: str, remedy: str = "", code: str = "") -> Self:
        """Skip it for something that the user should mend."""
        self.warn(f"{reason}, so it is skipped" + (f"; {remedy}" if remedy else ""))
        return self.skip(reason, remedy, code)

    def warn(self, problem: str) -> Self:
        if (notice := f"{self.shown} {printable(problem)}") not in self.notices[-20:]:
            self.notices.append(notice)
        return self

    def source(self) -> Source:
        assert self.status, f"{self.path} has no status"
        said = printable(self.reason), self.tokens, printable(self.remedy), tuple(self.notices)
        return Source(self.shown, self.format.provider, self.kind, self.status, *said, self.code)
