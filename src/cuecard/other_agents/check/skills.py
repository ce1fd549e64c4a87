"""Skills that break the Agent Skills specification, and skills and rules in the wrong place."""

import os
import re
from collections.abc import Iterator

from cuecard.base import yaml_loader
from cuecard.base.files import Unreadable
from cuecard.instructions import front_matter
from cuecard.instructions.front_matter import FrontMatter, line_of
from cuecard.other_agents.check.project import Project
from cuecard.other_agents.check.references import unreadable
from cuecard.other_agents.check.rules import front_matter_faults
from cuecard.other_agents.findings import Finding, Rename, Replace
from cuecard.other_agents.predictions.agent import front
from cuecard.other_agents.predictions.disk import ancestors

_LIMITS = {"name": 64, "description": 1024, "compatibility": 500}  # characters
_SKILL = re.compile(r"(?:^|/)skills/(?:.+/)?SKILL\.md$")
_LINKED = re.compile(r"(?:^|/)\.\w+/skills(?:/[^/]+)?$")  # a skill, or all of them, shared between tools

# These tools take `skills/NAME/SKILL.md` and nothing else, as conformance/skills.json shows.
FLAT_SKILLS = {".claude": "Claude Code", ".gemini": "Gemini CLI", ".omp": "omp", ".qwen": "Qwen Code"}
# These also search subfolders.
DEEP_SKILLS = {".github": "Copilot", ".opencode": "OpenCode"}
_IN_SKILL_FOLDER = re.compile(r"(?i)(?P<base>(?:.*/)?(?P<tool>\.\w+))/(?P<folder>skills?)/(?P<rest>.+\.md)")
_COPILOT = ".github/copilot-instructions.md"
# A pattern for the path from a project's directory, the right path, and the tool.
_RULES = (
    (r"\.cursor/(?:rule/)?([^/]+\.mdc)", r".cursor/rules/\1", "Cursor"),
    (r"\.cursor-?rules/(.+\.mdc)", r".cursor/rules/\1", "Cursor"),
    (r"\.cursorrules\.(?:md|txt)|\.cursor-rules|\.cursor/\.?cursorrules", ".cursorrules", "Cursor"),
    (r"\.claude/rule/(.+\.md)", r".claude/rules/\1", "Claude Code"),
    (r"\.windsurf/rule/(.+\.md)", r".windsurf/rules/\1", "Windsurf"),
    (r"\.github/(?:instruction/)?([^/]+\.instructions\.md)", r".github/instructions/\1", "Copilot"),
    (r"\.github/copilot(?:[_ ]?instructions|-instruction)\.md", _COPILOT, "Copilot"),
    (r"\.copilot-instructions\.md", _COPILOT, "Copilot"),
)


def paths(project: Project, pattern: re.Pattern[str] = _SKILL) -> list[str]:
    found = (f"{project.root}/{name}" for name in project.names if "skills" in name and pattern.search(name))
    return [path for path in found if project.is_ours(path) and os.path.lexists(path)]


def faults(project: Project) -> Iterator[Finding]:
    for path in paths(project, _LINKED):
        if not os.path.exists(path):
            yield from unreadable(project, path)
    skills = dict.fromkeys(paths(project))
    for path in skills:
        if any(f"{folder}/SKILL.md" in skills for folder in ancestors(path)[:-2]):
            continue  # a page of the skill above it, whatever its name
        yield from unreadable(project, path)
        if (text := project.text(path)) is not None:
            yield from _skill(project, path, text)


def _skill(project: Project, path: str, text: str) -> Iterator[Finding]:
    try:
        head = front_matter.parse(text)
    except Unreadable as error:
        yield project.finding("bad-front-matter", "error", path, 1, str(error), "make it smaller")
        return
    yield from front_matter_faults(project, path, text, head)
    if head.problems:
        return
    for key, problem, remedy in _breaches(head, os.path.basename(os.path.dirname(path))):
        yield project.finding("bad-skill", "warning", path, line_of(text, key), problem, remedy)
    if broken := _not_yaml(head, text):
        problem = f"has a {broken} that is not valid YAML, so strict agents skip the skill"
        fix = _quoting(path, text, line := line_of(text, broken))
        yield project.finding("bad-skill", "warning", path, line, problem, "put it in quotes", fix)


def _quoting(path: str, text: str, line: int) -> Replace | None:
    """Return the fix for a value that is plain words on one line."""
    entry, following = [*text.split("\n"), ""][line - 1 : line + 1]
    value = entry.partition(":")[2].strip()
    if not value[:1].isalnum() or not re.match(r"[\w-]+:|---", following):
        return None
    return Replace(path, line, value, "'" + value.replace("'", "''") + "'")


def _breaches(head: FrontMatter, folder: str) -> Iterator[tuple[str, str, str]]:
    """Yield the key, what is wrong with it, and the remedy."""
    if absent := [key for key in ("name", "description") if not head.text(key)]:
        yield absent[0], f"has no {' and no '.join(absent)}", "add that to its front matter"
    name = head.text("name")
    if name and (name != name.lower() or not all(part.isalnum() for part in name.split("-"))):
        problem = f"has the name `{name[:70]}`, which is not lower-case letters, digits and single hyphens"
        yield "name", problem, "rename it, and its folder to match"
    elif name and name != folder:
        yield "name", f"has the name `{name[:70]}` in the folder `{folder}`", "make the two the same"
    for key, limit in _LIMITS.items():
        if (length := len(head.text(key))) > limit:
            yield key, f"has a {key} of {length:,} characters; the limit is {limit:,}", "shorten it"


def _not_yaml(head: FrontMatter, text: str) -> str | None:
    """Return the key at which a strict parser gives up on front matter that ours reads."""
    lines = text.split("\n")[: max(head.line - 2, 0)]
    try:
        yaml_loader.load("\n".join(lines), as_text=True)
    except yaml_loader.Broken as error:
        keys: list[str] = re.findall(r"(?m)^([\w-]+):", "\n".join(lines[: error.line]))
        return keys[-1] if keys else None
    return None


def misplaced(project: Project) -> Iterator[Finding]:
    for name in (name for name in project.names if "/." in name or name[0] == "."):
        path = f"{project.root}/{name}"
        found = _misplaced_skill(project, name) or _misplaced_rule(name)
        if not found or not project.is_ours(path) or not project.text(path):
            continue
        if project.is_named_elsewhere(path) or project.is_template(os.path.dirname(path)):
            continue
        tool, right = found
        problem = f"is not where {tool} looks, so it never arrives there"
        if not os.path.lexists(f"{project.root}/{right}"):
            is_folder = name.lower().endswith("/skill.md") and os.path.dirname(name) != os.path.dirname(right)
            remedy = f"move its folder to {os.path.dirname(right)}" if is_folder else f"move it to {right}"
            fix = None if is_folder else Rename(path, f"{project.root}/{right}")
            yield project.finding("misplaced", "warning", path, 1, problem, remedy, fix)
        elif project.text(f"{project.root}/{right}") != project.text(path):
            yield project.finding("misplaced", "warning", path, 1, problem, f"merge it with {right}")


def _misplaced_skill(project: Project, name: str) -> tuple[str, str] | None:
    """Return the tool that would not find this skill, and the path at which it would."""
    match = _IN_SKILL_FOLDER.fullmatch(name)
    if not match or not (tool := (FLAT_SKILLS | DEEP_SKILLS).get(match["tool"])):
        return None
    *folders, file = match["rest"].split("/")
    top = f"{project.root}/{match['base']}/{match['folder']}"
    above = ("/".join([top, *folders[:depth]]) for depth in range(1, len(folders) + (file != "SKILL.md")))
    if any(os.path.lexists(f"{folder}/SKILL.md") for folder in above):
        return None  # a page of another skill
    if not folders:
        if not project.text(path := f"{top}/{file}") or not front(project.disk, path).text("description"):
            return None  # a README, or notes
        return None if file == "SKILL.md" else (tool, f"{match['base']}/skills/{file[:-3]}/SKILL.md")
    is_in_folder = match["folder"] == "skills" or match["tool"] == ".opencode"
    is_found = file == "SKILL.md" and is_in_folder and (len(folders) == 1 or match["tool"] in DEEP_SKILLS)
    if is_found or file.lower() != "skill.md":
        return None
    return tool, f"{match['base']}/skills/{folders[-1]}/SKILL.md"


def _misplaced_rule(name: str) -> tuple[str, str] | None:
    for pattern, right, tool in _RULES:
        if match := re.search(f"(?<![^/])(?:{pattern})$", name):
            return tool, name[: match.start()] + match.expand(right)
    return None
