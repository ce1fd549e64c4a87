"""Every file that some agent takes for instructions, so that a file which one misses can be named."""

import os
import re

from msgspec import Struct

from cuecard.instructions.agents.disk import Disk, project_files
from cuecard.instructions.agents.site import Site
from cuecard.instructions.files import inside

# The files that hold a directory's general instructions, the most widely read first.
GENERAL = {
    "AGENTS.md": "agents-md",
    "CLAUDE.md": "claude",
    ".claude/CLAUDE.md": "claude",
    "GEMINI.md": "gemini",
    ".github/copilot-instructions.md": "github",
}
_CONTEXT = GENERAL | {
    "AGENTS.override.md": "agents-md",
    "CLAUDE.local.md": "claude",
    ".claude/AGENTS.md": "claude",
    ".gemini/GEMINI.md": "gemini",
    ".agents/AGENTS.md": "agents",
    ".agent/AGENTS.md": "agents",
    ".omp/AGENTS.md": "native",
    ".cuecard/AGENTS.md": "native",
}
_RULES = {  # each is a folder or a single file
    ".cuecard/rules": "native",
    ".cuecard/RULES.md": "native",
    ".omp/rules": "native",
    ".omp/RULES.md": "native",
    ".agents/rules": "agents",
    ".agent/rules": "agents",
    ".claude/rules": "claude",
    ".cursor/rules": "cursor",
    ".cursorrules": "cursor",
    ".clinerules": "cline",
    ".cline/rules": "cline",
    ".windsurf/rules": "windsurf",
    ".devin/rules": "windsurf",
    ".windsurfrules": "windsurf",
    ".github/instructions": "github",
}
_PROMPTS = {".cuecard": "native", ".omp": "native", ".pi": "pi"}
_NAMES = (
    *((name, provider, "context") for name, provider in _CONTEXT.items()),
    *((name, provider, "rule") for name, provider in _RULES.items()),
    *((f"{folder}/SYSTEM.md", provider, "system") for folder, provider in _PROMPTS.items()),
    *((f"{folder}/APPEND_SYSTEM.md", provider, "append") for folder, provider in _PROMPTS.items()),
    (".gemini/system.md", "gemini", "system"),
)
_SPELLINGS = {name.lower(): name for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md")}
_USERS = {
    "native": ("AGENTS.md", "RULES.md", "rules", "SYSTEM.md", "APPEND_SYSTEM.md"),
    "codex": ("AGENTS.override.md", "AGENTS.md"),
    "claude": ("CLAUDE.md", "rules"),
    "gemini": ("GEMINI.md",),
    "opencode": ("AGENTS.md",),
    "github": ("copilot-instructions.md", "instructions"),
    "riffer": ("AGENTS.md",),
}
_KINDS = {"RULES.md": "rule", "rules": "rule", "instructions": "rule", "SYSTEM.md": "system"}
_KINDS |= {"APPEND_SYSTEM.md": "append"}

# What a directory must hold to be worth a look.
_SIGNS = sorted({name.partition("/")[0] for name, _, _ in _NAMES})
_SIGN = re.compile(f"/(?:{'|'.join(map(re.escape, _SIGNS))})(?:/|$)", re.IGNORECASE)


class Candidate(Struct, frozen=True):
    path: str
    directory: str  # the one that it speaks for; empty for the user's files
    name: str  # its file or folder within that directory, rightly spelled
    provider: str
    kind: str

    @property
    def is_misspelled(self) -> bool:
        return self.kind == "context" and not self.path.endswith(self.name)


def in_directory(disk: Disk, directory: str) -> tuple[Candidate, ...]:
    present = disk.entries(directory)
    found = [
        Candidate(path, directory, name, provider, kind)
        for name, provider, kind in _NAMES
        if name.partition("/")[0] in present
        for path in _files(disk, disk.find(directory, name), kind)
    ]
    for name in sorted(present):
        if (right := _SPELLINGS.get(name.lower())) and right != name:
            found.append(Candidate(present[name].path, directory, right, _CONTEXT[right], "context"))
    return tuple(found)


def of_user(site: Site) -> list[Candidate]:
    return [
        Candidate(path, "", name, provider, _KINDS.get(name, "context"))
        for provider, names in _USERS.items()
        for name in names
        for path in _files(site.disk, site.disk.find(site.user(provider), name), _KINDS.get(name, "context"))
    ]


def _files(disk: Disk, path: str | None, kind: str) -> list[str]:
    if path and kind == "rule" and os.path.isdir(path):
        return sorted(file for file in disk.listing(path, True) if file.endswith((".md", ".mdc")))
    return [path] if path else []


def directories_below(site: Site) -> list[str]:
    """The directories under `cwd` that may hold instructions, leaving out what git ignores."""
    return site.disk.once(_directories_below, site.cwd, site.home)


def around(site: Site) -> list[Candidate]:
    """The user's files, then those of each directory from `/` to `cwd`, and of those below it."""
    users = of_user(site)
    known = {file.path for file in users}
    directories = (*site.ancestors, *directories_below(site))
    return users + [f for d in directories for f in site.disk.once(in_directory, d) if f.path not in known]


def _directories_below(disk: Disk, top: str, home: str | None) -> list[str]:
    if inside(home or "/", top):  # not a project, and far too much to search
        return []
    found = set()
    for name in disk.once(project_files, top):
        if "." in name and (match := _SIGN.search(name)):
            found.add(f"{top}/{name[: match.start()]}")
    return sorted(found, key=lambda directory: directory.split("/"))
