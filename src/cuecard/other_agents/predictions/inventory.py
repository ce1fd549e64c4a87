"""Every file that some agent takes for instructions, so that a file which one misses can be named."""

import os
import re

from msgspec import Struct

from cuecard.base.files import inside
from cuecard.instructions import formats
from cuecard.instructions.formats import Format
from cuecard.other_agents.predictions.disk import Disk, SimulatedEnvironment, per_disk, project_files

# The files that hold a directory's general instructions, the most widely read first.
GENERAL = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md")
KINDS = ("context", "rule", "sticky", "system", "template", "append")

# What cuecard reads, and what only others do.
_PROJECT = (
    *(row for row in formats.PROJECT if row.kind in KINDS),
    Format(".pi/SYSTEM.md", "pi", "system"),
    Format(".pi/APPEND_SYSTEM.md", "pi", "append"),
    Format(".gemini/system.md", "gemini", "system"),
)
_ON_REQUEST = tuple(row for row in formats.PROJECT if row.kind in ("command", "agent"))
_USER = tuple(row for row in (*formats.AGENT_DIR, *formats.USER) if row.kind in KINDS)
_SIGNS = {row.location.partition("/")[0] for row in _PROJECT}  # what makes a directory worth a look
_SPELLINGS = {row.location.lower(): row for row in _PROJECT if row.location in GENERAL}

# Folders whose files get copied into other projects, and speak for those.
_TEMPLATES = re.compile(
    r"(?i)/_*(?:assets|(?:[\w.]+[-_])?templates?|scaffolds?|skeletons?|boilerplates?|stubs|starters?|presets)_*/"
)


class InstructionFile(Struct, frozen=True):
    path: str
    directory: str  # the one that it speaks for; empty for the user's files
    name: str  # its file or folder within that directory, rightly spelled
    provider: str
    kind: str

    @property
    def is_misspelled(self) -> bool:
        return self.kind == "context" and not self.path.endswith(self.name)

    @property
    def describes_project(self) -> bool:
        """Whether it describes this project. A skill or a command may have been copied from another."""
        return self.kind in ("context", "rule", "sticky", "import")


@per_disk
def in_directory(disk: Disk, directory: str) -> list[InstructionFile]:
    present = _SIGNS & disk.entries(directory).keys()
    rows = (row for row in _PROJECT if row.location.partition("/")[0] in present)
    return [file for row in rows for file in _files(disk, directory, directory, row)]


def commands_and_agents(disk: Disk, directory: str) -> list[InstructionFile]:
    return [file for row in _ON_REQUEST for file in _files(disk, directory, directory, row)]


def misspelled(disk: Disk, directory: str) -> list[InstructionFile]:
    """List names in the wrong case. Use it only on the walk: `docs/gemini.md` is a page about the subject."""
    return [
        InstructionFile(entry.path, directory, row.location, row.provider, row.kind)
        for name, entry in sorted(disk.entries(directory).items())
        if (row := _SPELLINGS.get(name.lower())) and row.location != name
    ]


def is_template(environment: SimulatedEnvironment, directory: str) -> bool:
    """Say whether `directory` seems to hold files for other projects, going by its path from `cwd`."""
    cwd = environment.cwd
    return inside(directory, cwd) and bool(_TEMPLATES.search(f"{directory}/", len(cwd)))


def directories_below(environment: SimulatedEnvironment) -> list[str]:
    """List the directories under `cwd` that may hold instructions, leaving out what git ignores."""
    if inside(environment.home or "/", environment.cwd) and environment.cwd != environment.disk.within:
        return []  # not a project, and far too much to search
    return _directories_below(environment.disk, environment.cwd)


def around(environment: SimulatedEnvironment) -> dict[str, InstructionFile]:
    """Map the user's files by path, then those of each directory from `/` to `cwd`, and below it."""
    disk = environment.disk
    found = [file for row in _USER for file in _files(disk, environment.user(row.provider), "", row)]
    found += (file for d in environment.ancestors for file in (*in_directory(disk, d), *misspelled(disk, d)))
    found += (file for d in directories_below(environment) for file in in_directory(disk, d))
    unique: dict[str, InstructionFile] = {}
    for file in found:
        unique.setdefault(file.path, file)
    return unique


def _files(disk: Disk, folder: str | None, directory: str, row: Format) -> list[InstructionFile]:
    """List the files of one format that lie in `folder`, and speak for `directory`."""
    if not (top := disk.find(folder, row.location)):
        return []
    paths = [top]
    if row.suffixes and os.path.isdir(top):
        others, endings = tuple(f"{top}/{name}/" for name in row.without), (".md", ".mdc", *row.suffixes)
        paths = sorted(f for f in disk.listing(top) if f.endswith(endings) and not f.startswith(others))
    return [InstructionFile(path, directory, row.location, row.provider, row.kind) for path in paths]


@per_disk
def _directories_below(disk: Disk, top: str) -> list[str]:
    sign = re.compile(f"/(?:{'|'.join(map(re.escape, _SIGNS))})(?:/|$)")
    # Each sign starts with a dot or ends in .md, and looking for those is much quicker.
    likely = (name for name in project_files(disk, top) if "/." in name or ".md" in name)
    matches = filter(None, map(sign.search, likely))
    # What lies in a tool's own folder, such as `.claude/CLAUDE.md`, speaks for the directory above.
    names = {match.string[: match.start()] for match in matches}
    found = (f"{top}/{name}" for name in names if name.partition("/")[0] not in _SIGNS)
    return sorted(found, key=lambda directory: directory.split("/"))
