"""Skills, commands and agent types. They are called by name, and the nearest of a name wins."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from cuecard.base.files import printable
from cuecard.base.paths import ProjectPaths
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.discover.reader import apply_switches
from cuecard.instructions.documents import Document, FileCommand
from cuecard.instructions.front_matter import FrontMatter, plain_key
from cuecard.instructions.globs import split_list
from cuecard.instructions.options import Options
from cuecard.instructions.resolve.dedupe import document, skip_as_repeat, text_key
from cuecard.instructions.sources import HIDDEN, estimate_tokens
from cuecard.instructions.spans import Span
from cuecard.instructions.tool_names import GROUPS, IN_LISTS, READING, WRITING

# Keys that only describe a file, and so are not reported as ignored.
_DESCRIPTIVE = (
    *("name", "description", "title", "argumenthint", "license", "metadata", "version", "author"),
    *("tags", "category", "compatibility", "homepage", "color", "$schema"),
)

_DISALLOWED = ("disallowedTools", "disabled_tools")
_COMMAND_KEYS = ("allowed-tools", "disallowed-tools", "hooks", "arguments", "disable-model-invocation")
_USED_KEYS = {
    "command": (*_COMMAND_KEYS, "parameters"),
    "skill": (*_COMMAND_KEYS, "hide", "user-invocable", "when_to_use"),
    "agent": (
        *("tools", "groups", *_DISALLOWED, "permission", "permissionMode", "readonly", "sandbox_mode"),
        *("hooks", "model", "skills", "mode", "kind", "disable", "disable-model-invocation", "infer"),
    ),
}

DESCRIPTION_LIMIT = 1024  # the Agent Skills specification's
LARGE_CATALOG = 10_000  # characters


def _settle_name(candidate: Candidate, *, declared: bool = True) -> None:
    """Settle its name, with no space or slash in it, so that an address or a command can hold it."""
    name = (candidate.front.text("name") if declared else "") or candidate.name
    prefix = f"{candidate.plugin.name}:" if candidate.plugin else ""
    candidate.name = prefix + "-".join(name.removeprefix(prefix).replace("/", " ").split())


def _nearest_of_each_name(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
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
            reason = f"hidden by {winner.shown}, which has the same name"
            candidate.skip(reason, "give it another name", HIDDEN)


def _defer(candidate: Candidate, description: str, reason: str) -> Document:
    """Return its document, which names each front matter key that is neither used nor merely descriptive."""
    known = {*_DESCRIPTIVE, *map(plain_key, _USED_KEYS[candidate.kind])}
    unknown = (key for key, value in candidate.front.fields.items() if value and plain_key(key) not in known)
    if ignored := tuple(map(printable, unknown)):
        reason += f"; cuecard ignores its {', '.join(ignored)}"
    candidate.decide("deferred", reason)
    found = structs.replace(document(candidate), description=description, ignored_keys=ignored)
    if candidate.kind != "agent":
        allowed, denied = (
            _tool_rules(candidate.with_variables(" ".join(candidate.front.items(key))))
            for key in ("allowed-tools", "disallowed-tools")
        )
        found = structs.replace(found, allowed_tools=allowed).with_guards(disallowed=denied)
    hooks = candidate.front.get("hooks")
    return found.with_guards(hooks=hooks, variables=candidate.variables) if hooks else found


def _tool_rules(text: str) -> tuple[str, ...]:
    """Split a list of rules at the commas and spaces outside parentheses."""
    return tuple(re.findall(r"""[^\s,()\[\]"']+(?:\((?>(?:[^()]++|\([^()]*\))*)\)?)?""", text))


def _opening(candidate: Candidate, length: int) -> str:
    """Return the start of its first line, which stands in for a description."""
    return candidate.front.body.strip().partition("\n")[0].lstrip("# ")[:length]


def resolve_commands(candidates: Sequence[Candidate]) -> dict[str, FileCommand]:
    for candidate in candidates:
        _settle_name(candidate, declared=candidate.format.syntax == "copilot")
    commands = {}
    for candidate in _nearest_of_each_name(candidates):
        reason = f"a command: sent when you type /{candidate.name}"
        found = _defer(candidate, candidate.description or _opening(candidate, 60), reason)
        commands[found.name] = _command(candidate, found)
    for name, command in list(commands.items()):  # a/b.md is /a:b, and /b where that is free
        short = name.rpartition(":")[2]
        commands.setdefault(short, structs.replace(command, name=short))
    return commands


def _command(candidate: Candidate, found: Document) -> FileCommand:
    name, source = (f"skill:{found.name}", "skill") if found.kind == "skill" else (found.name, "file")
    description, syntax = " ".join(found.description.split()), candidate.format.syntax
    return FileCommand(name, description, source, found, syntax, _parameters(candidate), candidate.variables)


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
    settings = options.skill_settings
    for skill in candidates:
        _settle_name(skill)
        apply_switches(skill, dirs, options)  # again, now that its name is known
        if skill.status:
            continue
        if any(fnmatchcase(skill.name, glob) for glob in settings.ignored_skills):
            skill.skip("switched off by `skills.ignoredSkills`", f"remove {skill.name} from that setting")
        elif not any(fnmatchcase(skill.name, glob) for glob in settings.include_skills or ["*"]):
            skill.skip("is not in `skills.includeSkills`", f"add {skill.name} to that setting")
    return list(_nearest_of_each_name(candidates))


def skill_of(candidate: Candidate) -> Skill:
    front = candidate.front
    description = front.text("description")
    if not description:
        candidate.warn("has no description, so its first line stands in; add one to its front matter")
    elif len(description) > DESCRIPTION_LIMIT:
        candidate.warn(
            f"has a description of {len(description):,} characters; the specification allows 1,024"
        )
    description = f"{description or _opening(candidate, 200)} {front.text('when_to_use')}".strip()
    name, is_hidden = printable(candidate.name), front.flag("hide") or front.flag("disable-model-invocation")
    if unlisted_by := "its front matter" if is_hidden else candidate.unlisted_by:
        reason = f"a skill kept out of the catalog by {unlisted_by}: sent when you type /skill:{name}"
    else:
        cost = estimate_tokens(f"{name}: {' '.join(description.split())}")
        reason = f"a skill: listed in the catalog ({cost} tokens), and read as skill://{name}"
    if candidate.path.parent.name not in (candidate.name, candidate.name.rpartition(":")[2]):
        reason += "; its name differs from its folder's, so some editors skip it"
    command = _command(candidate, _defer(candidate, description, reason))
    return Skill(command, candidate.path.parent, not unlisted_by, front.flag("user-invocable") is not False)


class AgentType(Struct, frozen=True):
    name: str
    description: str
    document: Document
    tools: tuple[str, ...] | None  # None for all of its parent's
    disallowed_tools: tuple[str, ...]
    model: str | None = None
    skills: tuple[str, ...] = ()  # the names of the skills that it starts with

    def allows(self, tool: str) -> bool:
        """Say whether a subagent of this type gets the tool of that name."""
        is_listed = self.tools is None or any(_names_tool(name, tool) for name in self.tools)
        return is_listed and not any(_names_tool(name, tool) for name in self.disallowed_tools)

    def unknown_tools(self, tools: Sequence[str]) -> list[str]:
        """List the names in its list that name none of these tools."""
        return [name for name in self.tools or () if not any(_names_tool(name, t) for t in tools)]


def resolve_agent_types(candidates: Sequence[Candidate]) -> dict[str, AgentType]:
    of_modes = [candidate for candidate in candidates if candidate.format.location == ".roomodes"]
    candidates = [candidate for candidate in candidates if candidate not in of_modes]
    for candidate in candidates:
        _settle_name(candidate)
        _skip_if_no_subagent(candidate)
    types = {found.name: found for found in map(_agent_type, _nearest_of_each_name(candidates))}
    for candidate in of_modes:
        modes = {mode.name: mode for mode in _modes(candidate) if mode.name not in types}
        types |= modes
        if modes:
            candidate.decide("deferred", f"agent types: the prompts of the subagents {', '.join(modes)}")
        else:
            candidate.skip("has no `customModes` with a `slug` that is free")
    return types


def _skip_if_no_subagent(candidate: Candidate) -> None:
    front = candidate.front
    if not front.text("name") and not front.text("description"):
        candidate.skip("has no name or description, so it is no agent type", "add them as front matter")
    elif front.flag("disable"):
        candidate.skip("switched off by its `disable: true`", "remove that key")
    elif front.text("mode") == "primary":
        candidate.skip("has `mode: primary`, so it is no subagent", "make that `mode: all`")
    elif front.text("kind") == "remote":
        candidate.skip("is a remote agent, which cuecard does not call")
    elif candidate.format.provider == "github" and (
        front.flag("disable-model-invocation") or front.flag("infer") is False
    ):
        candidate.skip("its front matter keeps the model from starting it", "remove that key")


def _agent_type(candidate: Candidate) -> AgentType:
    front, reason = candidate.front, f"an agent type: the prompt of a `{candidate.name}` subagent"
    found = _defer(candidate, candidate.description, reason).with_guards(**_limits(candidate))
    spans = tuple(structs.replace(span, text=candidate.with_variables(span.text)) for span in found.spans)
    allowed, denied = _tools_of(front, found.provider)
    models, skills = split_list(front.items("model")), split_list(front.items("skills"))
    model = models[0] if models and models[0] != "inherit" else None
    found = structs.replace(found, spans=spans)
    return AgentType(found.name, found.description, found, allowed, denied, model, skills)


def _modes(candidate: Candidate) -> Iterator[AgentType]:
    """Yield Roo's modes, of which one file holds several."""
    if not isinstance(listed := candidate.front.get("customModes"), list):
        return
    for mode in (FrontMatter(each, "") for each in listed if isinstance(each, dict)):
        if name := "-".join(mode.text("slug").split()):
            text = "\n\n".join(filter(None, (mode.text("roleDefinition"), mode.text("customInstructions"))))
            description = mode.text("whenToUse") or mode.text("description") or mode.text("name")
            spans = (Span(text, "agent", candidate.shown),)
            found = Document(candidate.shown, name, "agent", spans, description, candidate.real, "roo")
            if "fileRegex" in str(mode.get("groups")):  # no rule takes a regular expression
                found = found.with_guards(unclear=["Edit"])
            yield AgentType(name, description, found, *_tools_of(mode, "roo"))


def _names_tool(name: str, tool: str) -> bool:
    """Say whether a name covers a tool: `webfetch` covers `web_fetch`, and `db` or `db__*` a server's."""
    name, tool = name.lower(), tool.lower()
    if name.startswith("plugin_") and "__" in tool:  # Claude Code puts a plugin's name before its server's
        name = re.sub(rf"^plugin_.+?_(?={re.escape(tool.partition('__')[0])}(?:__|$))", "", name)
    return name == tool.replace("_", "") or fnmatchcase(tool, name) or tool.startswith(f"{name}__")


def _tools_of(front: FrontMatter, provider: str) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Return the tools that it is limited to (None for all), and those that it may not have."""
    written = front.get("tools", "groups")
    allowed = [tool for name in split_list(_plain_items(front)) for tool in _ours(name, provider)]
    # `LS` is less than `glob`, so to forbid it is not to forbid that.
    refused = (name for name in _refused(front) if plain_key(name) not in ("ls", "find", "multiedit"))
    denied = tuple(dict.fromkeys(tool for name in refused for tool in _ours(name, provider)))
    if isinstance(written, dict):  # OpenCode's switches, which leave the other tools on unless `*` is off
        allowed = [tool for name, on in written.items() if on == "true" for tool in _ours(name, provider)]
        allowed += [] if written.get("*") == "false" else ["*"]
    has_all = "*" in allowed or written in (None, "")
    is_planner = front.text("permissionMode") == "plan"
    if is_planner or front.flag("readonly") or front.text("sandbox_mode") == "read-only":
        allowed, has_all = [tool for tool in READING if has_all or tool in allowed], False
    return None if has_all else tuple(dict.fromkeys(t for t in allowed if t not in denied)), denied


def _limits(agent: Candidate) -> dict[str, Any]:
    """Gather the limits within tools, such as `Bash(git diff:*)`, which become permission rules."""
    front = agent.front
    listed = _tool_rules(" ".join(_plain_items(front)))
    whole = {tool for name in listed if "(" not in name for tool in _ours(name, agent.format.provider)}
    only: dict[str, list[str]] = {}
    for found in filter(None, (re.fullmatch(r"(.+?)\((.+)\)", name) for name in listed)):
        tools = _ours(found[1], agent.format.provider)
        if whole.isdisjoint(tools):
            tool = "Edit" if tools[0] in WRITING else found[1] if tools[0] == "webfetch" else tools[0]
            only.setdefault(tool, []).extend(re.split(r"\s*,\s*", found[2]))
    disallowed = [name for name in _tool_rules(" ".join(front.items(*_DISALLOWED))) if "(" in name]
    disallowed += (name for name in split_list(front.items(*_DISALLOWED)) if name.startswith("mcp__"))
    # Kiro's limits are regular expressions and globs of its own, so the tools that have some ask.
    kiros = front.get("toolsSettings")
    limited = [name for name, v in kiros.items() if "denied" in str(v)] if isinstance(kiros, dict) else []
    unclear = [tool for name in limited for tool in _ours(name, "kiro")]
    return {"only": only, "disallowed": disallowed, "unclear": unclear, "permission": front.get("permission")}


def _plain_items(front: FrontMatter) -> list[str]:
    """List the listed names. Roo's `[edit, {fileRegex: …}]` is a limit in brackets."""
    written = front.get("tools", "groups")
    if isinstance(written, list):
        return [item if isinstance(item, str) else f"{next(iter(item), '')}()" for item in written]
    return [written] if isinstance(written, str) else []


def _refused(front: FrontMatter) -> list[str]:
    refused = [name for name in split_list(front.items(*_DISALLOWED)) if "(" not in name]
    if isinstance(switches := front.get("tools"), dict):
        refused += (name for name, on in switches.items() if on == "false" and name != "*")
    given = front.get("permission")
    answers = given if isinstance(given, dict) else {}
    refused += (name for name, answer in answers.items() if answer in ("deny", {"*": "deny"}))
    if "*" in refused:
        risky = (*WRITING, "bash", "task", "*__*")
        return [tool for tool in risky if answers.get("edit" if tool in WRITING else tool, "deny") == "deny"]
    return refused


def _ours(written: str, provider: str) -> tuple[str, ...]:
    name = written.partition("(")[0].strip()
    if name.startswith("mcp__"):
        return (name[5:],)
    if provider == "gemini" and (server_tool := re.fullmatch(r"mcp_([^_]+)(?:_(.+))?", name)):
        return (f"{server_tool[1]}__{server_tool[2] or '*'}",)
    if known := GROUPS.get(provider, {}).get(plain_key(name)) or IN_LISTS.get(plain_key(name)):
        return known
    group, _, member = name.removeprefix("@").partition("/")
    if member and group in ("read", "edit", "search", "execute", "agent"):  # VS Code's `edit/editFiles`
        return _ours(group, provider)
    return (f"{group}__{member}" if member else group.lower(),)
