"""Skills and commands. Like agent types, they are called by name, and the nearest of a name wins."""

import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from cuecard.base.files import printable
from cuecard.base.paths import ProjectPaths
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.discover.reader import apply_switches
from cuecard.instructions.documents import Document, FileCommand
from cuecard.instructions.front_matter import plain_key
from cuecard.instructions.options import Options
from cuecard.instructions.resolve.dedupe import document, skip_as_repeat, text_key
from cuecard.instructions.sources import HIDDEN, estimate_tokens

# Keys that only describe a file, and so are not reported as ignored.
_DESCRIPTIVE = (
    *("name", "description", "title", "argumenthint", "license", "metadata", "version", "author"),
    *("tags", "category", "compatibility", "homepage", "color", "$schema"),
)

_GUARD_KEYS = ("allowed-tools", "disallowed-tools", "hooks")
_COMMAND_KEYS = (*_GUARD_KEYS, "arguments", "parameters", "disable-model-invocation")

DESCRIPTION_LIMIT = 1024  # the Agent Skills specification's
LARGE_CATALOG = 10_000  # characters
_SKILL_KEYS = (
    *_GUARD_KEYS,
    "arguments",
    "hide",
    "disable-model-invocation",
    "user-invocable",
    "when_to_use",
)


def settle_name(candidate: Candidate, *, declared: bool = True) -> None:
    """Settle its name, with no space or slash in it, so that an address or a command can hold it."""
    name = (candidate.front.text("name") if declared else "") or candidate.name
    prefix = f"{candidate.plugin.name}:" if candidate.plugin else ""
    candidate.name = prefix + "-".join(name.removeprefix(prefix).replace("/", " ").split())


def nearest_of_each_name(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    by_name: dict[str, Candidate] = {}
    for candidate in candidates:
        if candidate.status:
            continue
        winner = by_name.setdefault(candidate.name, candidate)
        if winner is candidate:
            yield candidate
        elif text_key(winner) == text_key(candidate):
            skip_as_repeat(candidate, winner)
        else:
            candidate.skip(
                f"hidden by {winner.shown}, which has the same name", "give it another name", HIDDEN
            )


def named_document(candidate: Candidate, description: str, used_keys: Collection[str]) -> Document:
    """Return its document, which names each front matter key that is neither used nor merely descriptive."""
    known = {*_DESCRIPTIVE, *map(plain_key, used_keys)}
    ignored = (
        printable(k) for k, value in candidate.front.fields.items() if value and plain_key(k) not in known
    )
    found = structs.replace(document(candidate), description=description, ignored_keys=tuple(ignored))
    if candidate.kind != "agent":
        allowed, denied = (
            tool_rules(candidate.with_variables(" ".join(candidate.front.items(key))))
            for key in ("allowed-tools", "disallowed-tools")
        )
        found = structs.replace(found, allowed_tools=allowed).with_guards(disallowed=denied)
    hooks = candidate.front.get("hooks")
    return found.with_guards(hooks=hooks, variables=candidate.variables) if hooks else found


def tool_rules(text: str) -> tuple[str, ...]:
    """Split a list of rules at the commas and spaces outside parentheses."""
    return tuple(re.findall(r"""[^\s,()\[\]"']+(?:\((?>(?:[^()]++|\([^()]*\))*)\)?)?""", text))


def defer(candidate: Candidate, found: Document, reason: str) -> None:
    ignored = f"; cuecard ignores its {', '.join(found.ignored_keys)}" if found.ignored_keys else ""
    candidate.decide("deferred", reason + ignored)


def opening(candidate: Candidate, length: int) -> str:
    """Return the start of its first line, which stands in for a description."""
    return candidate.front.body.strip().partition("\n")[0].lstrip("# ")[:length]


def resolve_commands(candidates: Sequence[Candidate]) -> dict[str, FileCommand]:
    for candidate in candidates:
        settle_name(candidate, declared=candidate.format.syntax == "copilot")
    commands = {}
    for candidate in nearest_of_each_name(candidates):
        found = named_document(candidate, candidate.description or opening(candidate, 60), _COMMAND_KEYS)
        defer(candidate, found, f"a command: sent when you type /{found.name}")
        commands[found.name] = file_command(candidate, found, found.name, "file")
    for name, command in list(commands.items()):  # a/b.md is /a:b, and /b where that is free
        short = name.rpartition(":")[2]
        commands.setdefault(short, structs.replace(command, name=short))
    return commands


def file_command(
    candidate: Candidate, found: Document, name: str, source: Literal["file", "skill"]
) -> FileCommand:
    description = " ".join(found.description.split())
    return FileCommand(
        name, description, source, found, candidate.format.syntax, _parameters(candidate), candidate.variables
    )


def _parameters(candidate: Candidate) -> dict[str, str | None]:
    """Read Claude Code's `arguments`, which are empty unless typed, or a recipe's `parameters`."""
    if isinstance(listed := candidate.front.get("parameters"), list):
        items = (item for item in listed if isinstance(item, dict))
        return {str(item.get("key")): str(item["default"]) if "default" in item else None for item in items}
    return dict.fromkeys(" ".join(candidate.front.items("arguments")).replace(",", " ").split(), "")


class Skill(Struct, frozen=True):
    command: FileCommand
    directory: Path
    listed: bool
    invocable: bool

    @property
    def document(self) -> Document:
        return self.command.document


def resolve_skills(candidates: Sequence[Candidate], dirs: ProjectPaths, options: Options) -> dict[str, Skill]:
    winners = usable_skills(candidates, dirs, options)
    skills = {skill.document.name: skill for skill in map(skill_of, winners)}
    listed = [skill.document for skill in skills.values() if skill.listed]
    catalog = "".join(f"- {found.name}: {found.description}\n" for found in listed)
    if len(catalog) > LARGE_CATALOG:
        cost = f"about {estimate_tokens(catalog):,} tokens to every request"
        winners[0].notices.append(
            f"the catalog of {len(listed)} skills, such as those in {Path(winners[0].shown).parent.parent}, "
            f"adds {cost}; skills.ignoredSkills leaves some out"
        )
    return dict(sorted(skills.items()))


def usable_skills(candidates: Sequence[Candidate], dirs: ProjectPaths, options: Options) -> list[Candidate]:
    """Name the candidates, and return those that are neither switched off nor hidden."""
    for candidate in candidates:
        settle_name(candidate)
        apply_switches(candidate, dirs, options)  # again, now that its name is known
        _apply_skill_settings(candidate, options)
    return list(nearest_of_each_name(candidates))


def _apply_skill_settings(skill: Candidate, options: Options) -> None:
    settings = options.skill_settings
    if skill.status:
        return
    if any(fnmatchcase(skill.name, glob) for glob in settings.ignored_skills):
        skill.skip("switched off by `skills.ignoredSkills`", f"remove {skill.name} from that setting")
    elif settings.include_skills and not any(fnmatchcase(skill.name, g) for g in settings.include_skills):
        skill.skip("is not in `skills.includeSkills`", f"add {skill.name} to that setting")


def skill_of(candidate: Candidate) -> Skill:
    front = candidate.front
    description = front.text("description")
    if not description:
        candidate.warn("has no description, so its first line stands in; add one to its front matter")
    elif len(description) > DESCRIPTION_LIMIT:
        candidate.warn(
            f"has a description of {len(description):,} characters; the specification allows 1,024"
        )
    description = f"{description or opening(candidate, 200)} {front.text('when_to_use')}".strip()
    found = named_document(candidate, description, _SKILL_KEYS)
    is_hidden = front.flag("hide") or front.flag("disable-model-invocation")
    if unlisted_by := "its front matter" if is_hidden else candidate.unlisted_by:
        reason = f"a skill kept out of the catalog by {unlisted_by}: sent when you type /skill:{found.name}"
    else:
        cost = estimate_tokens(f"{found.name}: {' '.join(found.description.split())}")
        reason = f"a skill: listed in the catalog ({cost} tokens), and read as skill://{found.name}"
    if candidate.path.parent.name not in (candidate.name, candidate.name.rpartition(":")[2]):
        reason += "; its name differs from its folder's, so some editors skip it"
    defer(candidate, found, reason)
    command = file_command(candidate, found, f"skill:{found.name}", "skill")
    return Skill(command, candidate.path.parent, not unlisted_by, front.flag("user-invocable") is not False)
