"""Rules with bad front matter, rules that never arrive, and globs that match nothing."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property

from cuecard.inspection.check.project import Project, line_of
from cuecard.inspection.findings import Finding
from cuecard.inspection.gaps import finding
from cuecard.instructions import front_matter
from cuecard.instructions.agents.claude_files import scope
from cuecard.instructions.agents.inventory import InstructionFile
from cuecard.instructions.files import Unreadable
from cuecard.instructions.front_matter import FrontMatter
from cuecard.instructions.globs import compile_globs, split_list

_OWNERS = {
    ".claude": "claude",
    ".cursor": "cursor",
    ".omp": "omp",
    ".github": "copilot",
    ".windsurf": "windsurf",
    ".devin": "windsurf",
}
_MANUAL_BY_DEFAULT = {  # and what would change that
    **dict.fromkeys((".cuecard", ".cursor"), "`alwaysApply: true`, `globs` or a description"),
    **dict.fromkeys((".windsurf", ".devin"), "`trigger`"),
    ".github": "`applyTo`",
}
_SCOPES = ("globs", "paths", "applyTo")
_TRIGGERS = ("always_on", "glob", "model_decision", "manual")
_WHEN = (*_SCOPES, "alwaysApply", "trigger", "description", "condition", "ttsr_trigger", "astCondition")
_WILDCARD = r"\[.*?\]|[*?]"


def faults(project: Project) -> Iterator[Finding]:
    search = _Search(project)
    for file, text in project.texts:
        if file.kind not in ("rule", "sticky") or os.path.basename(file.path).lower().startswith("readme."):
            continue
        try:
            head = front_matter.parse(text)
            globs = split_list(glob for key in _SCOPES for glob in head.items(key))
            compile_globs(globs)
        except Unreadable as error:
            yield project.finding("bad-front-matter", "error", file.path, 1, str(error), "make it smaller")
            continue
        if broken := list(_bad_front_matter(project, file, text, head)):
            yield from broken
        elif dead := _dead(project, file, head):
            # Another file may import it, or tell the model to read it.
            if not search.is_named_elsewhere(file):
                yield dead
        elif globs and (file.provider == "claude" or not head.flag("alwaysApply")):
            yield from _unmatched(project, search, file, text, globs)


def front_matter_faults(project: Project, path: str, head: FrontMatter) -> Iterator[Finding]:
    for problem in head.problems:
        what, _, remedy = problem.partition("; ")
        line = head.line if "second block" in what else 1
        yield project.finding("bad-front-matter", "error", path, line, what, remedy or "write it as YAML")


def _bad_front_matter(
    project: Project, file: InstructionFile, text: str, head: FrontMatter
) -> Iterator[Finding]:
    yield from front_matter_faults(project, file.path, head)
    allowed = {"alwaysApply": ("true", "false"), "trigger": _TRIGGERS if file.provider == "windsurf" else ()}
    for key, words in allowed.items():
        if words and (word := head.text(key)) and word.lower() not in words:
            problem, remedy = f"has `{key}: {word[:40]}`", f"make it one of {', '.join(words)}"
            yield project.finding("bad-front-matter", "error", file.path, line_of(text, key), problem, remedy)
    if (
        file.provider == "claude"
        and head.items("globs")
        and not head.get("paths")
        and not head.flag("alwaysApply")
    ):
        problem = "has `globs`, which Claude Code ignores, so the rule is always on"
        line = line_of(text, "globs")
        yield project.finding("bad-front-matter", "warning", file.path, line, problem, "call the key `paths`")


def _dead(project: Project, file: InstructionFile, head: FrontMatter) -> Finding | None:
    folder = file.name.partition("/")[0]
    if not head.body.strip():
        return project.finding("dead-rule", "warning", file.path, 1, "has no text", "write it, or remove it")
    if owner := _OWNERS.get(folder):
        prediction = project.started(owner, file.directory)
        miss = prediction.agent.missed.get(file.path)
        if owner == "claude" and not file.path.endswith(".md"):
            miss = prediction.agent.why_not(file)
        if miss and miss.cause not in ("choice", "repeat"):
            message = f"{project.site.show(file.path)} never arrives: {miss.reason}"
            return finding(prediction, "dead-rule", "error", file.path, message, miss.remedy or "remove it")
    if file.kind == "rule" and folder in _MANUAL_BY_DEFAULT and not any(head.items(key) for key in _WHEN):
        problem = "does not say when it applies, so it arrives only when you name it"
        remedy = f"add {_MANUAL_BY_DEFAULT[folder]} to its front matter"
        return project.finding("dead-rule", "warning", file.path, 1, problem, remedy)
    return None


def _unmatched(
    project: Project, search: "_Search", file: InstructionFile, text: str, globs: tuple[str, ...]
) -> Iterator[Finding]:
    """A rule none of whose globs match, and any glob for a directory that is not there."""
    wanted = [glob for glob in globs if not glob.startswith("!")]
    bases = dict.fromkeys((file.directory, project.root))  # tools differ on where a nested rule's start
    covers = None
    if file.provider == "claude":
        if not (limit := scope(project.disk, file.path, file.directory)):
            return
        bases, covers = {file.directory: None}, limit.covers
    idle = [glob for glob in wanted if not any(search.matches(base, glob, covers) for base in bases)]
    # What git ignores, such as build output, can be there all the same.
    starts = {glob: re.split(r"[*?\[{]", glob)[0] for glob in idle}
    idle = [g for g in idle if not any(project.is_elsewhere(f"{base}/{starts[g]}") for base in bases)]
    if len(idle) < len(wanted):
        folders = {glob: os.path.dirname(starts[glob]) for glob in idle}
        idle = [g for g in idle if all(project.is_missing(f"{base}/{folders[g]}") for base in bases)]
    if idle:
        fate = ", so the rule never arrives" if len(idle) == len(wanted) else ""
        problem = f"has {'a glob that matches' if len(idle) == 1 else 'globs that match'} no file{fate}: "
        remedy = "correct or remove it"
        if covers and idle[0].startswith("./"):
            remedy = "drop the leading ./, which Claude Code does not match"
        line = text.count("\n", 0, max(text.find(idle[0]), 0)) + 1
        yield project.finding("unmatched-glob", "warning", file.path, line, problem + ", ".join(idle), remedy)


class _Search:
    """Finds a match among many files by looking for a glob's literal parts in one long string."""

    def __init__(self, project: Project) -> None:
        self.project = project

    @cached_property
    def _haystack(self) -> str:
        return "\0".join(["", *self.project.names, ""])

    @cached_property
    def _lower(self) -> str:
        return self._haystack.lower()

    @cached_property
    def _named(self) -> dict[str, set[str]]:
        """Each file name in any instruction file, and the files that have it."""
        found: dict[str, set[str]] = {}
        for file, text in self.project.texts:
            for name in re.findall(r"(?<![\w.-])[\w.-]+\.mdc?\b", text) if ".md" in text else ():
                found.setdefault(name, set()).add(file.path)
        return found

    def is_named_elsewhere(self, file: InstructionFile) -> bool:
        return bool(self._named.get(os.path.basename(file.path), set()) - {file.path})

    def matches(self, base: str, glob: str, covers: Callable[[str], bool] | None) -> bool:
        root, compiled = self.project.root, compile_globs([glob])
        prefix = f"{base}/"[len(root) + 1 :]
        haystack = self._lower if covers else self._haystack  # Claude Code ignores case
        for segments in compiled.included:
            literals = [part for segment in segments for part in re.split(_WILDCARD, segment) if part]
            literals = [part.lower() if covers else part for part in (*literals, f"\0{prefix}")]
            for name in _holding(haystack, literals):
                if (
                    covers(f"{base}/{name[len(prefix) :]}")
                    if covers
                    else compiled.matches(name[len(prefix) :])
                ):
                    return True
        return False


def _holding(haystack: str, literals: list[str]) -> Iterator[str]:
    """The names that hold every one of `literals`. Each search skips ahead to where that one is next."""
    start = 0
    while True:
        for literal in literals:
            at = haystack.find(literal, start, -1)
            if at < 0:
                return
            if (begins := haystack.rfind("\0", start, at + 1)) > start:
                start = begins
                break
        else:
            end = haystack.index("\0", start + 1)
            yield haystack[start + 1 : end]
            start = end
