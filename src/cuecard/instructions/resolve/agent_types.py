"""The kinds of subagent that files describe, and the tools that each may use."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct, structs

from cuecard.instructions.candidate import Candidate
from cuecard.instructions.documents import Document
from cuecard.instructions.front_matter import FrontMatter, plain_key
from cuecard.instructions.globs import split_list
from cuecard.instructions.resolve.skills import (
    defer,
    named_document,
    nearest_of_each_name,
    settle_name,
    tool_rules,
)
from cuecard.instructions.spans import Span
from cuecard.instructions.tool_names import IN_LISTS

_TOOL_KEYS = (
    "tools",
    "disallowedTools",
    "disabled_tools",
    "permission",
    "readonly",
    "sandbox_mode",
    "groups",
    "permissionMode",
    "hooks",
)

_DISALLOWED = ("disallowedTools", "disabled_tools")
_READING = ("read", "grep", "glob")
_WRITING = ("edit", "write")
_ALIASES = {name: (ours,) for name, ours in IN_LISTS.items()} | {
    **dict.fromkeys(("readonly", "codebase", "codebaseretrieval"), _READING),
    **dict.fromkeys(("editfiles", "fswrite"), _WRITING),
}
# Names that stand for a group of tools in one format.
_GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "github": dict.fromkeys(("edit", "write"), _WRITING)
    | dict.fromkeys(("search", "grep", "glob"), _READING[1:]),
    "opencode": {"edit": _WRITING},
    "kilo": {"edit": _WRITING},
    "kiro": {
        "read": _READING,
        "fsread": _READING,
        "write": _WRITING,
        "@builtin": (*_READING, *_WRITING, "bash"),
    },
    "roo": {"read": _READING, "edit": _WRITING, "mcp": ("*__*",)},
}

_KEYS = (*_TOOL_KEYS, "model", "skills", "mode", "kind", "disable", "disable-model-invocation", "infer")


def _names_tool(name: str, tool: str) -> bool:
    """Say whether a name covers a tool: `webfetch` covers `web_fetch`, and `db` or `db__*` a server's."""
    name, tool = name.lower(), tool.lower()
    if name.startswith("plugin_") and "__" in tool:  # Claude Code puts a plugin's name before its server's
        name = re.sub(rf"^plugin_.+?_(?={re.escape(tool.partition('__')[0])}(?:__|$))", "", name)
    return name == tool.replace("_", "") or fnmatchcase(tool, name) or tool.startswith(f"{name}__")


def _tools_of(agent: Candidate, front: FrontMatter) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Return the tools that it is limited to (None for all), and those that it may not have."""
    provider = agent.format.provider
    written = front.get("tools", "groups")
    listed = split_list(_plain_items(front))
    allowed = [tool for name in listed for tool in _ours(name, provider)]
    # `LS` is less than `glob`, so to forbid it is not to forbid that.
    refused = (name for name in _refused(front) if plain_key(name) not in ("ls", "find", "multiedit"))
    denied = tuple(dict.fromkeys(tool for name in refused for tool in _ours(name, provider)))
    if isinstance(written, dict):  # OpenCode's switches, which leave the other tools on unless `*` is off
        allowed = [tool for name, on in written.items() if on == "true" for tool in _ours(name, provider)]
        allowed += [] if written.get("*") == "false" else ["*"]
    has_all = "*" in allowed or written in (None, "")
    if (
        front.flag("readonly")
        or front.text("sandbox_mode") == "read-only"
        or front.text("permissionMode") == "plan"
    ):
        allowed, has_all = [tool for tool in _READING if has_all or tool in allowed], False
    return None if has_all else tuple(dict.fromkeys(t for t in allowed if t not in denied)), denied


def _limits(agent: Candidate, front: FrontMatter) -> dict[str, Any]:
    """Gather the limits within tools, such as `Bash(git diff:*)`, which become permission rules."""
    listed = tool_rules(" ".join(_plain_items(front)))
    whole = {tool for name in listed if "(" not in name for tool in _ours(name, agent.format.provider)}
    only: dict[str, list[str]] = {}
    for found in filter(None, (re.fullmatch(r"(.+?)\((.+)\)", name) for name in listed)):
        tools = _ours(found[1], agent.format.provider)
        if whole.isdisjoint(tools):
            tool = "Edit" if tools[0] in _WRITING else found[1] if tools[0] == "webfetch" else tools[0]
            only.setdefault(tool, []).extend(re.split(r"\s*,\s*", found[2]))
    disallowed = [name for name in tool_rules(" ".join(front.items(*_DISALLOWED))) if "(" in name]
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
    permissions = front.get("permission")
    if isinstance(permissions, dict):
        for name, answer in permissions.items():
            if answer in ("deny", {"*": "deny"}):
                refused.append(name)
    if "*" in refused:
        return [tool for tool in (*_WRITING, "bash", "task", "*__*") if _is_not_granted(permissions, tool)]
    return refused


def _is_not_granted(permissions: object, tool: str) -> bool:
    name = "edit" if tool in _WRITING else tool
    return not isinstance(permissions, dict) or permissions.get(name, "deny") == "deny"


def _ours(written: str, provider: str) -> tuple[str, ...]:
    name = written.partition("(")[0].strip()
    if name.startswith("mcp__"):
        return (name[5:],)
    if provider == "gemini" and (server_tool := re.fullmatch(r"mcp_([^_]+)(?:_(.+))?", name)):
        return (f"{server_tool[1]}__{server_tool[2] or '*'}",)
    if known := _GROUPS.get(provider, {}).get(plain_key(name)) or _ALIASES.get(plain_key(name)):
        return known
    group, _, member = name.removeprefix("@").partition("/")
    if member and group in ("read", "edit", "search", "execute", "agent"):  # VS Code's `edit/editFiles`
        return _ours(group, provider)
    return (f"{group}__{member}" if member else group.lower(),)


class AgentType(Struct, frozen=True):
    name: str
    description: str
    document: Document
    tools: tuple[str, ...] | None  # None for all of its parent's
    model: str | None
    disallowed_tools: tuple[str, ...] = ()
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
        settle_name(candidate)
        _skip_if_no_subagent(candidate)
    types = {found.name: found for found in map(_agent_type, nearest_of_each_name(candidates))}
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
    front = candidate.front
    allowed, denied = _tools_of(candidate, front)
    found = named_document(candidate, candidate.description, _KEYS)
    found = found.with_guards(**_limits(candidate, front))
    spans = (structs.replace(span, text=candidate.with_variables(span.text)) for span in found.spans)
    found = structs.replace(found, spans=tuple(spans))
    defer(candidate, found, f"an agent type: the prompt of a `{found.name}` subagent")
    model = next(iter(split_list(front.items("model"))), "inherit")
    skills = split_list(front.items("skills"))
    return AgentType(
        found.name, found.description, found, allowed, None if model == "inherit" else model, denied, skills
    )


def _modes(candidate: Candidate) -> Iterator[AgentType]:
    """Yield Roo's modes, of which one file holds several."""
    listed = candidate.front.get("customModes")
    if not isinstance(listed, list):
        return
    for mode in (FrontMatter(each, "") for each in listed if isinstance(each, dict)):
        if name := "-".join(mode.text("slug").split()):
            text = "\n\n".join(filter(None, (mode.text("roleDefinition"), mode.text("customInstructions"))))
            description = mode.text("whenToUse") or mode.text("description") or mode.text("name")
            spans = (Span(text, "agent", candidate.shown),)
            found = Document(candidate.shown, name, "agent", spans, description, candidate.real, "roo")
            if "fileRegex" in str(mode.get("groups")):  # no rule takes a regular expression
                found = found.with_guards(unclear=["Edit"])
            allowed, denied = _tools_of(candidate, mode)
            yield AgentType(name, description, found, allowed, None, denied)
