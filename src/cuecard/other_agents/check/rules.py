"""Rules with bad front matter, that never arrive or whose globs match nothing, and faults in templates."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cuecard.base.files import Unreadable, inside
from cuecard.instructions import front_matter
from cuecard.instructions.front_matter import FrontMatter, line_of
from cuecard.instructions.globs import PathSet, compile_globs, split_list
from cuecard.other_agents.check.project import Project
from cuecard.other_agents.findings import Finding, Rename, Replace
from cuecard.other_agents.gaps import finding
from cuecard.other_agents.predictions.claude import RulePaths, scope
from cuecard.other_agents.predictions.disk import Disk, files_below, per_disk, project_files
from cuecard.other_agents.predictions.inventory import InstructionFile

_FLAGS = "`alwaysApply: true`, `globs` or a description"
# By folder: the agent that it is for, and the front matter without which a rule there is manual.
_FOLDERS = {
    ".claude": ("claude", ""),
    ".omp": ("omp", ""),
    ".cuecard": ("", _FLAGS),
    ".cursor": ("cursor", _FLAGS),
    ".github": ("copilot", "`applyTo`"),
    **dict.fromkeys((".windsurf", ".devin"), ("windsurf", "`trigger`")),
}
_SCOPES = ("globs", "paths", "applyTo")
_TRIGGERS = ("always_on", "glob", "model_decision", "manual")
_CONDITIONS = ("condition", "ttsr_trigger", "astCondition", "question")
_WHEN = (*_SCOPES, "alwaysApply", "trigger", "description", *_CONDITIONS)

# What rendering fills in. In a template's source a `{{variable}}` stands there.
_FILLED_IN = re.compile(
    r"(?m)^Current date: \d{4}-|^Current working directory: /|^<(?:project_instructions|file) path=\"/"
)
# The frame of cuecard's or omp's prompt, which is a render if nothing in it is left to fill in.
_FRAME = re.compile(
    r"(?m)^<(?:project-context|available_skills|workstation|repo-rules|conventions)>"
    r"|^You are \S+, an agent that can take on any kind of task|^#+ (?:System Prompt$|Tool Inventory)"
)


def faults(project: Project) -> Iterator[Finding]:
    for file, text in project.texts.items():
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
            if not project.is_named_elsewhere(file.path):
                yield dead
        elif globs and (file.provider == "claude" or not head.flag("alwaysApply")):
            yield from _unmatched(project, file, text, globs)


def front_matter_faults(project: Project, path: str, text: str, head: FrontMatter) -> Iterator[Finding]:
    bad = partial(project.finding, "bad-front-matter")
    for problem in head.problems:
        yield bad("error", path, problem.line, problem.what, problem.remedy or "write it as YAML")
    if lost := head.lost_words:  # only a warning, as it may be meant as a comment
        yield bad("warning", path, line_of(text, "description"), lost.what, lost.remedy)


def _bad_front_matter(
    project: Project, file: InstructionFile, text: str, head: FrontMatter
) -> Iterator[Finding]:
    yield from front_matter_faults(project, file.path, text, head)
    bad = partial(project.finding, "bad-front-matter")
    allowed = {"alwaysApply": ("true", "false"), "trigger": _TRIGGERS if file.provider == "windsurf" else ()}
    for key, words in allowed.items():
        if words and (word := head.text(key)) and word.lower() not in words:
            problem, remedy = f"has `{key}: {word[:40]}`", f"make it one of {', '.join(words)}"
            yield bad("error", file.path, line_of(text, key), problem, remedy)
    needs_globs = head.items("globs") and not head.get("paths") and not head.flag("alwaysApply")
    if file.provider == "claude" and needs_globs:
        problem = "has `globs`, which Claude Code ignores, so the rule is always on"
        fix = Replace(file.path, line_of(text, "globs"), "globs:", "paths:")
        yield bad("warning", file.path, fix.line, problem, "call the key `paths`", fix)


def _dead(project: Project, file: InstructionFile, head: FrontMatter) -> Finding | None:
    owner, needed = _FOLDERS.get(file.name.partition("/")[0], ("", ""))
    says_when = any(head.items(key) for key in _WHEN)
    if not head.body.strip():
        return project.finding("dead-rule", "warning", file.path, 1, "has no text", "write it, or remove it")
    if owner:
        agent = project.started(owner, file.directory)
        miss = agent.missed.get(file.path)
        if owner == "claude" and not file.path.endswith(".md"):
            miss = agent.why_not(file)
        if miss and miss.cause not in ("choice", "repeat"):
            message = f"{project.show(file.path)} never arrives: {miss.reason}"
            found = finding(agent, "dead-rule", "error", file.path, message, miss.remedy or "remove it")
            # A file with no word on when it applies may be notes, which a new name would turn into a rule.
            is_meant = miss.right_path and says_when
            return found.with_fix(Rename(file.path, miss.right_path) if is_meant else None)
    if file.kind == "rule" and needed and not says_when:
        problem = "does not say when it applies, so it arrives only when you name it"
        if owner == "copilot":
            problem += " in an editor, and always in Copilot CLI"
        remedy = f"add {needed} to its front matter"
        return project.finding("dead-rule", "warning", file.path, 1, problem, remedy)
    return None


def _unmatched(project: Project, file: InstructionFile, text: str, globs: Sequence[str]) -> Iterator[Finding]:
    """Report a rule none of whose globs match, and any glob for a directory that is not there."""
    bases, claudes = {file.directory, project.root}, None  # tools differ on where a nested rule's globs start
    if file.provider == "claude":
        bases, claudes = {file.directory}, scope(project.disk, file.path, file.directory)
        if not claudes:
            return
    wanted = [glob for glob in globs if not glob.startswith("!")]
    idle = [glob for glob in wanted if not any(_may_match(project, base, glob, claudes) for base in bases)]
    if len(idle) < len(wanted):
        folders = {glob: os.path.dirname(_fixed_start(glob)) for glob in idle}
        idle = [g for g in idle if all(project.is_missing(f"{base}/{folders[g]}") for base in bases)]
    if not idle:
        return
    what = "a glob that matches" if len(idle) == 1 else "globs that match"
    effect = ", so the rule never arrives" if len(idle) == len(wanted) else ""
    problem, remedy = f"has {what} no file{effect}: {', '.join(idle)}", "correct or remove it"
    line, fix = text.count("\n", 0, max(text.find(idle[0]), 0)) + 1, None
    if claudes and idle[0].startswith("./"):
        remedy = "drop the leading ./, which Claude Code does not match"
        if idle[0][2:3].isalnum() and "/" in idle[0][2:]:  # it stays anchored, and stays plain YAML
            fix = Replace(file.path, line, idle[0], idle[0][2:])
    yield project.finding("unmatched-glob", "warning", file.path, line, problem, remedy, fix)


def _may_match(project: Project, base: str, glob: str, claudes: RulePaths | None) -> bool:
    # Claude Code ignores case, and finds `src/**` at any depth.
    spelling: Callable[[str], str] = str.lower if claudes else str
    globs = compile_globs([f"**/{glob.lower()}" if claudes else glob])
    covers = claudes.covers if claudes else partial(globs.covers, base)
    start = f"{base}/{_fixed_start(glob)}"
    top = base[len(project.root) :]  # the names are searched from the root, with a leading slash
    for folder in dict.fromkeys((os.path.dirname(start), base)):  # the first is small, and mostly enough
        names = _names_below(project.disk, project.root, folder, spelling)
        likely = (name for each in globs.included for name in names.likely(spelling(top or "/"), each))
        if any(covers(base + name[len(top) :]) for name in likely):
            return True
    return project.is_elsewhere(start)  # what git ignores, such as build output, can be there all the same


@per_disk
def _names_below(disk: Disk, root: str, folder: str, spelling: Callable[[str], str]) -> PathSet:
    names = project_files(disk, root)
    return PathSet(f"/{spelling(name)}" for name in names[files_below(names, folder[len(root) + 1 :])])


def _fixed_start(glob: str) -> str:
    return re.split(r"[*?\[{]", glob)[0]


def template_faults(project: Project) -> Iterator[Finding]:
    texts = project.texts.items()
    plain = [f for f, text in texts if f.kind == "system" and f.provider == "native" and text.strip()]
    for file, text in texts:
        if file.kind != "template":
            continue
        if hiding := [other for other in plain if inside(file.directory, other.directory)]:
            other = project.show(hiding[-1].path)
            problem = f"never applies, because {other} outranks it"
            yield project.finding("hidden-template", "error", file.path, 1, problem, "remove one of the two")
        if match := _FILLED_IN.search(text) or ("{{" not in text and _FRAME.search(text)):
            line = text.count("\n", 0, match.start()) + 1
            problem = "is a rendered prompt, so its date, paths, tools and rules are frozen as they were"
            remedy = "start again from the source that `cuecard template` prints"
            yield project.finding("pasted-render", "error", file.path, line, problem, remedy)
