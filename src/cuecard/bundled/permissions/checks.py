"""What `cuecard check` says about guard files: what is broken, and rules that do nothing."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cuecard.base.style import close_names
from cuecard.bundled.permissions.policy import Permissions
from cuecard.extension.context import Context
from cuecard.extension.file_commands import guarded_documents
from cuecard.extension.inspection import Problem
from cuecard.instructions.sources import condensed
from cuecard.instructions.tool_names import CLAUDE_TOOLS, PATH_RULE_FOR
from cuecard.workspace.rule_set import RuleSet, locations
from cuecard.workspace.rules import PATH_TOOLS, SESSION, Rule, parse_rule
from cuecard.workspace.shell.wildcards import text_matches

BROKEN, IDLE = "broken-guard", "idle-guard"

_SYSTEM_FOLDER = r"/(Users|home|etc|root|opt|usr|var|tmp)/"


def problems(permissions: Permissions, ctx: Context) -> Iterator[Problem]:
    files = [file for file in permissions.files if not file.origin.is_users]
    rules = [rule for file in files for rule in file.rules if not rule.tool.startswith("(")]
    restricting = [rule for rule in rules if rule.verdict != "allow"]
    for file in files:
        for fault in file.faults:
            if fault.loses_denials:
                yield Problem(BROKEN, "error", file.path, fault.line, fault.cause, "mend it")
            else:
                yield Problem(IDLE, "note", file.path, fault.line, fault.cause, "mend it")
    for rule in rules:
        if found := _why_idle(rule, ctx) or _why_shadowed(rule, restricting, ctx):
            cause, remedy = found
            yield Problem(IDLE, "note", Path(rule.origin.name), rule.line, f"{rule.text} {cause}", remedy)
    for document in guarded_documents(ctx):
        for text in document.allowed_tools:
            try:
                parse_rule(text, "allow", SESSION)
            except ValueError as error:
                yield Problem(IDLE, "note", Path(document.path), None, f"allowed-tools: {error}", "mend it")


def warn_of_idle_rules(permissions: Permissions, ctx: Context) -> None:
    """Warn of each restriction and each flag that does nothing, since the user is counting on it."""
    warnings = []
    for rule in permissions.rules.rules:
        is_flag = rule.origin.name.startswith("--")
        if (is_flag or rule.verdict != "allow") and not rule.tool.startswith("("):
            found = _why_idle(rule, ctx)
            if not found and is_flag and not _names_a_tool(rule, ctx):
                found = "names no tool", f"for a command, write Bash({rule.text} *)"
            if found:
                warnings.append(f"{ctx.shorten(rule.place)}: {rule.text} {found[0]}; {found[1]}")
    for warning in condensed(warnings):
        ctx.warn_once(warning)


def _why_idle(rule: Rule, ctx: Context) -> tuple[str, str] | None:
    """Return what is wrong with a rule by itself, and how to mend it."""
    tool, pattern, allows = rule.tool, rule.pattern or "", rule.verdict == "allow"
    if allows and tool.startswith("*"):
        return "allows nothing, since only deny and ask may name every tool or server", "name each one"
    if allows and pattern and tool in PATH_RULE_FOR:
        remedy = f"write {PATH_RULE_FOR[tool]}({pattern})"
        return "allows nothing: only Read and Edit permissions take paths", remedy
    if tool in PATH_TOOLS and re.search(r"\{.*,.*\}", pattern):
        return "has braces, which a gitignore pattern does not expand", "write one for each choice"
    if tool in PATH_TOOLS and (top := re.match(_SYSTEM_FOLDER, pattern)) and not (ctx.root / top[1]).exists():
        return "starts at the project's root, and not at the file system's", f"write /{pattern}"
    if tool == "webfetch" and pattern and not re.fullmatch(r"domain:[^/]+", pattern):
        return "names no domain", "write WebFetch(domain:HOST)"
    if tool == "bash" and re.search(r"\w:\*.", pattern):
        return "has `:*` before its end, where it needs a real colon", "write a space before the `*`"
    if allows and tool == "bash" and "*" in pattern and re.search(r" (?:&&|\|\||\|) ", pattern):
        return "never matches, since each part of a command is matched by itself", "write one for each part"
    if allows and pattern and "__" in tool:
        return "allows nothing, since an MCP tool is allowed with no pattern", "drop the parentheses"
    if not _names_a_tool(rule, ctx):
        known = {name.lower(): name for name in (*ctx.tool_names, *CLAUDE_TOOLS)}
        for close in close_names(rule.tool, known, cutoff=0.75):
            return "names no tool", f"did you mean {known[close]}?"
    return None


def _names_a_tool(rule: Rule, ctx: Context) -> bool:
    """MCP servers may not have started, so their names are taken on faith."""
    written = rule.text.partition("(")[0].strip().lower()
    known = {name.lower() for name in (*ctx.tool_names, *CLAUDE_TOOLS)}
    return bool({written, rule.tool} & known or re.search(r"\*|__", rule.tool))


def _why_shadowed(rule: Rule, restricting: Sequence[Rule], ctx: Context) -> tuple[str, str] | None:
    for stricter in restricting:
        if rule.verdict not in ("deny", stricter.verdict) and _covers(stricter, rule, ctx):
            kind = f"{stricter.verdict} permission"
            cause = f"never applies, since the {kind} {ctx.shorten(str(stricter))} covers it"
            return cause, f"remove it, or narrow the {kind}"
    return None


def _covers(stricter: Rule, rule: Rule, ctx: Context) -> bool:
    """Say whether one rule matches all that another does, by trying it on the other's own pattern."""
    is_edit_of_unreadable = (stricter.verdict, stricter.tool, rule.tool) == ("deny", "read", "edit")
    if not (stricter.names_tool(rule.tool) or (is_edit_of_unreadable and stricter.pattern)):
        return False
    if stricter.pattern is None or rule.pattern is None:
        return stricter.pattern is None
    if rule.tool not in PATH_TOOLS:
        return text_matches(stricter.pattern, re.sub(r":\*$", " *", rule.pattern))
    denials = RuleSet([stricter], ctx.dirs)
    samples = [Path(base, pattern.lstrip("/")) for base, pattern in locations(rule, ctx.dirs)]
    samples += [sample.parent / "*" / sample.name for sample in samples if "/" not in rule.pattern]
    inner = (sample / "*" if rule.pattern.endswith("/**") else sample for sample in samples)
    return bool(samples) and all(denials.matching(stricter.verdict, stricter.tool, path) for path in inner)
