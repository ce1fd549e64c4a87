"""Turn what other tools' files restrict into our rules. What they allow is never taken over.

An entry whose condition we cannot test asks for every call of its tool.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from math import prod
from typing import Any

from msgspec.structs import replace

from cuecard.base.style import close_names
from cuecard.bundled.permissions.guard_file import Entry, GuardFile
from cuecard.instructions.discover.tool_settings import value_at
from cuecard.instructions.tool_names import IN_GUARDS, IN_LISTS, WRITING, folded
from cuecard.workspace.rules import OUTSIDE, UNCONFINED, VERDICTS, Rule, Verdict

_MAX_ALTERNATIVES = 200  # that one of Codex's rules may stand for


def _call(text: str) -> tuple[str, str]:
    """Split `Tool(pattern)`. What has no such form comes back whole, and is then found to be no rule."""
    found = re.fullmatch(r"([\w*.-]+) ?\((.+)\)", text)
    return (found[1], found[2].strip()) if found else (text, "*")


def _prefix(words: str) -> str:
    return words if words.endswith("*") else f"{words} *"


def _mcp(server: str, tool: str = "*") -> str:
    return re.sub(r"[^\w*-]", "_", f"mcp__{server}__{tool}")


def _only_servers(names: Iterable[str], line: int | None) -> Entry:
    return Entry("deny", _mcp("*"), "*", line, tuple(map(_mcp, names)))


def _absolute(path: str) -> str:
    """Respell a path whose leading `/` is the file system's root, which for us is `//`."""
    return "//" + path.lstrip("/") if path.startswith("/") else path


def claude(file: GuardFile) -> Iterator[Entry]:
    """Read the keys beside Claude Code's rules."""
    file.starts_in_plan = file.get("permissions", "defaultMode") == "plan"
    file.forbids_yolo = file.get("permissions", "disableBypassPermissionsMode") == "disable"
    origin = replace(file.origin, yields_to_yolo=False)  # these confine a call in every mode there
    for use in ("read", "write"):
        if file.get("permissions", key := f"block{use.title()}sOutsideWorkingDirectories") is True:
            file.rules.append(Rule("ask", key, OUTSIDE, use, origin, file.line_of("permissions", key)))
    if file.get("sandbox", "enabled") is True:
        excluded = tuple(_prefix(name) for name, _ in file.texts("sandbox", "excludedCommands"))
        line = file.line_of("sandbox", "enabled")
        file.rules.append(Rule("ask", "sandbox.enabled", UNCONFINED, None, origin, line, excluded))
        files = partial(file.texts, "sandbox", "filesystem")
        reopened = [name.rstrip("/*") for name, _ in files("allowRead")]
        for name, line in files("denyRead"):
            folder = name.rstrip("/*")
            if folder in ("", "~", "/home", "/Users"):  # all outside the project, where paths ask anyway
                continue
            has_exception = any(each.startswith(f"{folder}/") for each in reopened)
            yield Entry("ask" if has_exception else "deny", "Read", _absolute(name), line)
        yield from (Entry("deny", "Edit", _absolute(name), line) for name, line in files("denyWrite"))
        for host, line in file.texts("sandbox", "network", "deniedDomains"):
            yield Entry("deny", "WebFetch", f"domain:{host}", line)
    for key in ("deniedMcpServers", "allowedMcpServers"):
        if isinstance(servers := file.get(key), list):
            names = [value_at(each, "serverName") for each in servers]
            if not all(names):  # some are given by their command or address
                yield Entry("ask", _mcp("*"), "*", file.line_of(key))
            if key == "deniedMcpServers":
                yield from (Entry("deny", _mcp(name), "*", file.line_of(key)) for name in names if name)
            elif all(names):
                yield _only_servers(names, file.line_of(key))


def codex_rules(file: GuardFile, text: str) -> Iterator[Entry]:
    """Read `prefix_rule(…)` calls. Starlark has Python's syntax, and none of it is run."""
    import ast

    try:
        calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError) as error:
        cause = f"broken Starlark: {getattr(error, 'msg', error)}"
        raise file.error(cause, getattr(error, "lineno", None)) from None
    found = []
    for call in (call for call in calls if getattr(call.func, "id", "") == "prefix_rule"):
        given = dict(zip(("pattern", "decision"), call.args, strict=False))
        given |= {keyword.arg or "decision": keyword.value for keyword in call.keywords}
        decision = getattr(given["decision"], "value", None) if "decision" in given else "allow"
        if decision == "allow":
            continue
        if isinstance(decision, str) and decision not in ("forbidden", "prompt"):
            raise file.error(f"the decision {decision!r} is not allow, prompt or forbidden", call.lineno)
        try:
            pattern = ast.literal_eval(given["pattern"])
        except (KeyError, ValueError, TypeError):
            pattern = None
        found += _codex_prefix(pattern, decision, call.lineno)
    return iter(sorted(found, key=lambda entry: entry.verdict == "deny"))  # the strictest wins there


def _codex_prefix(pattern: Any, decision: object, line: int | None) -> list[Entry]:
    """Translate a list of words, each of which may be a list of alternatives."""
    verdict: Verdict = "deny" if decision == "forbidden" else "ask"
    with suppress(TypeError):
        words = [each if isinstance(each, list) else [each] for each in pattern]
        if words and prod(map(len, words)) <= _MAX_ALTERNATIVES:
            return [Entry(verdict, "Bash", f"{' '.join(choice)} *", line) for choice in product(*words)]
    return [Entry("ask", "Bash", "*", line)]  # the file works it out, so it could be any command


def codex(file: GuardFile) -> Iterator[Entry]:
    # An administrator's requirements may rule out running unasked and unconfined.
    needed = {"allowed_approval_policies": "never", "allowed_sandbox_modes": "danger-full-access"}
    file.forbids_yolo = any(isinstance(file.get(k), list) and v not in file.get(k) for k, v in needed.items())
    if file.get("sandbox_mode") == "read-only" or file.get("allowed_sandbox_modes") == ["read-only"]:
        yield Entry("ask", "Edit", "*", file.line_of("sandbox_mode"))  # Codex then asks before it writes
    if file.path.name != "requirements.toml":
        return
    for name, line in file.texts("permissions", "filesystem", "deny_read"):
        yield Entry("deny", "Read", _absolute(name), line)
    if isinstance(servers := file.get("mcp_servers"), dict):
        yield _only_servers(servers, None)
    try:
        rules = file.get("rules", "prefix_rules") or ()
        for rule in sorted(rules, key=lambda rule: rule["decision"] == "forbidden"):
            words = [each.get("token") or each.get("any_of") for each in rule["pattern"]]
            yield from _codex_prefix(words, rule["decision"], None)
    except (AttributeError, KeyError, TypeError):
        raise file.error("each of rules.prefix_rules needs a pattern and a decision") from None


def cursor(file: GuardFile) -> Iterator[Entry]:
    for text, line in file.texts("permissions", "deny"):
        tool, pattern = _call(text)
        match tool.lower():
            case "shell":
                program, _, arguments = pattern.partition(":")
                command = f"{program} {arguments}" if arguments else _prefix(program)
                yield Entry("deny", "Bash", command if command.strip("* ") else "*", line)
            case "read" | "write":
                yield Entry("deny", "Read" if tool.lower() == "read" else "Edit", _absolute(pattern), line)
            case "webfetch":
                yield Entry("deny", "WebFetch", f"domain:{pattern}", line)
            case "mcp":
                server, name, *_ = *re.split(r"\s*[:,]\s*", pattern), "*"
                yield Entry("deny", _mcp(server, name), "*", line)
            case _:
                yield Entry("deny", tool, pattern, line)


def opencode(file: GuardFile) -> Iterator[Entry]:
    switches, permission = file.get("tools"), file.get("permission") or {}
    if isinstance(switches, dict):  # the older form
        for key, is_on in switches.items():
            name = "edit" if IN_LISTS.get(folded(key), (key,))[0] in WRITING else key
            yield from _opencode_key(name, "*", "allow" if is_on else "deny", file.line_of("tools", key))
    for key, answers in (permission if isinstance(permission, dict) else {"*": permission}).items():
        for pattern, answer in (answers if isinstance(answers, dict) else {"*": answers}).items():
            line = file.line_of("permission", key, pattern)
            if (answer := str(answer).strip().lower()) not in VERDICTS:
                raise file.error(f"permission.{key} must be allow, ask or deny", line)
            yield from _opencode_key(key, pattern.replace("\xa0", " "), answer, line)
    main = str(file.get("default_agent") or "build")  # the agent that a session there starts with
    if isinstance(agent := file.get("agent", main), dict):
        yield from opencode(replace(file, values=agent, line_of=partial(file.line_of, "agent", main)))


def _opencode_key(key: str, pattern: str, verdict: Verdict, line: int | None) -> Iterator[Entry]:
    tools = [tool for tool, row in IN_GUARDS.items() if row.opencode and fnmatchcase(row.opencode, key)]
    if key == "external_directory":  # all that lies outside the project asks anyway
        tools = ["Read"] if verdict == "deny" and pattern != "*" else []
    elif key == "*":
        tools.append("*__*")
    elif not tools and "_" in key and key != "doom_loop":  # SERVER_TOOL
        tools = [re.sub(r"[^\w*-]", "_", key).replace("_", "_*").replace("**", "*")]
        if verdict == "allow":  # a denial of all MCP's tools takes no exceptions, so they ask as usual
            yield Entry("allow", "*__*")
    for tool in tools:
        if pattern == "*" and verdict == "ask" and tool in ("Bash", "WebFetch", "*__*"):
            yield Entry("allow", tool)  # these ask here too, unless one of our own rules allows them
        elif pattern == "*" or tool in ("Bash", "Agent", "Skill"):
            yield Entry(verdict, tool, pattern, line)
        elif tool in ("Read", "Edit"):
            yield Entry(verdict, tool, _gitignore_pattern(pattern), line)
        elif verdict != "allow":
            yield Entry("ask", tool, "*", line)


def _gitignore_pattern(pattern: str) -> str:
    """Translate a pattern whose `*` also matches slashes."""
    pattern = re.sub(r"^\$HOME", "~", pattern)
    if "/" not in pattern:
        return pattern
    start = "" if pattern.startswith("~") else "/"
    return start + re.sub(r"(^|/)\*+(?:/\*+)*", r"\1**/*", pattern).replace("**/*/", "**/")


_GEMINI_TOOLS = {tool: row.gemini.split() for tool, row in IN_GUARDS.items() if row.gemini}
_GEMINI_VERDICTS: dict[str, Verdict] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_GEMINI_CONDITIONS = ("argsPattern", "commandRegex", "toolAnnotations", "subagent", "interactive")


def gemini(file: GuardFile) -> Iterator[Entry]:
    def listed(verdict: Verdict, *keys: str) -> Iterator[Entry]:
        for text, line in file.texts(*keys):
            name, prefix = _call(text)
            for tool in _gemini_tools(name):
                yield Entry(verdict, tool, _prefix(prefix) if tool == "Bash" else "*", line)

    file.starts_in_plan = file.get("general", "defaultApprovalMode") == "plan"
    file.forbids_yolo = file.get("security", "disableYoloMode") is True
    for keys in (("tools", "core"), ("coreTools",)):  # only these may be used
        if file.get(*keys) is not None:
            yield from (Entry("deny", tool, "*", file.line_of(*keys)) for tool in _GEMINI_TOOLS)
            yield from listed("allow", *keys)
    yield from _gemini_policies(file)
    yield from listed("ask", "tools", "confirmationRequired")
    yield from listed("deny", "tools", "exclude")
    yield from listed("deny", "excludeTools")
    for server, line in file.texts("mcp", "excluded"):
        yield Entry("deny", _mcp(server), "*", line)
    if allowed := file.texts("mcp", "allowed"):
        yield _only_servers((name for name, _ in allowed), file.line_of("mcp", "allowed"))


def _gemini_policies(file: GuardFile) -> Iterator[Entry]:
    try:
        rules = file.get("rule") or ()
        ranked = sorted(rules, key=lambda rule: (rule.get("priority", 0), rule["decision"] != "allow"))
        verdicts = [_GEMINI_VERDICTS[rule["decision"]] for rule in ranked]
    except (AttributeError, KeyError, TypeError):
        raise file.error("each [[rule]] needs a decision: allow, ask_user or deny") from None
    for rule, verdict in zip(ranked, verdicts, strict=True):
        is_unclear = any(key in rule for key in _GEMINI_CONDITIONS)
        if "default" not in rule.get("modes", ["default"]) or (is_unclear and verdict == "allow"):
            continue
        names, prefixes = map(replace(file, values=rule).texts, ("toolName", "commandPrefix"))
        is_shell = prefixes or "commandRegex" in rule
        for name, _ in names or [("run_shell_command" if is_shell else "*", None)]:
            server = rule.get("mcpName")
            for tool in [f"mcp__{server}__{name}"] if server else _gemini_tools(name):
                for pattern in [_prefix(prefix) for prefix, _ in prefixes] or ["*"]:
                    yield Entry("ask" if is_unclear else verdict, tool, pattern)


def _gemini_tools(name: str) -> list[str]:
    """List our tools for one of its names. One that we lack, such as `save_memory`, keeps its name."""
    if found := re.fullmatch(r"mcp_([^_]+)(?:_(.+))?", name):
        return [f"mcp__{found[1]}__{found[2] or '*'}"]
    ours = [tool for tool, names in _GEMINI_TOOLS.items() if any(fnmatchcase(each, name) for each in names)]
    if name == "*":
        return [*ours, "mcp__*__*"]
    known = [each for names in _GEMINI_TOOLS.values() for each in names]
    if not ours and (close := close_names(name, known, cutoff=0.85)):  # a slip of the hand
        return _gemini_tools(close[0])
    return ours or [name]


def omp(file: GuardFile) -> Iterator[Entry]:
    """Read `bash.patterns`, of which the first match wins."""
    patterns = file.get("bash", "patterns") or []
    verdicts: dict[str, Verdict] = {"allow": "allow", "prompt": "ask", "deny": "deny"}
    try:
        for index, each in reversed(list(enumerate(patterns))):
            pattern = " ".join(each["match"].split())
            yield Entry(verdicts[each["approval"]], "Bash", pattern, file.line_of("bash", "patterns", index))
    except (AttributeError, KeyError, TypeError):
        cause = "each of bash.patterns needs `match`, and an `approval` of allow, prompt or deny"
        raise file.error(cause, file.line_of("bash", "patterns")) from None


def native(file: GuardFile) -> Iterator[Entry]:
    """Read our own settings where they lie off the walk."""
    yield from omp(file)
    if file.get("tools", "approvalMode") == "always-ask":
        yield Entry("ask", "Edit", "*", file.line_of("tools", "approvalMode"))
    if isinstance(approval := file.get("tools", "approval"), dict):
        for tool, answer in approval.items():
            if answer in ("deny", "prompt"):
                line = file.line_of("tools", "approval", tool)
                yield Entry("deny" if answer == "deny" else "ask", tool, "*", line)


TRANSLATIONS = {each.__name__: each for each in (claude, codex, cursor, gemini, opencode, native)}
