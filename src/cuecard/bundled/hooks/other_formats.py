"""Hooks that Cursor, Gemini CLI, Copilot and Kiro run before a call. We cannot, so those calls ask."""

import re
from collections.abc import Iterator
from typing import Any

from cuecard.bundled.hooks.hook import Fault, Handler, Hook, HookFile, read_hooks
from cuecard.instructions.sources import BROKEN_GUARD, UNSUPPORTED
from cuecard.instructions.tool_names import IN_GUARDS

APPLIED = ("claude", "codex", "native")  # the providers whose hooks have Claude Code's shape
_MCP = "mcp__.*"
# By event, in lower case: the one kind of call that it is about, or nothing if its matcher names the tools.
_BEFORE_A_CALL = {
    "beforeshellexecution": "Bash",
    "beforereadfile": "Read",
    "beforemcpexecution": _MCP,
    "beforetool": "",
    "pretooluse": "",
}
_THEIR_NAMES = {
    tool: f"{tool} {row.gemini} {row.in_other_hooks}" for tool, row in IN_GUARDS.items() if row.claude
}


def read_any_format(file: HookFile) -> Iterator[Hook | Fault]:
    return read_hooks(file) if file.provider in APPLIED else _read_other_hooks(file)


def _read_other_hooks(file: HookFile) -> Iterator[Hook | Fault]:
    if file.provider == "kiro" and not file.document:
        yield from _read_kiro(file)
        return
    events = file.hooks if isinstance(file.hooks, dict) else {}
    if not events or any(event.lower() not in _BEFORE_A_CALL for event in events):
        yield Fault(file.path, file.provider, None, "hooks in this format are not applied", UNSUPPORTED)
    for event in (event for event in events if event.lower() in _BEFORE_A_CALL):
        tool = _BEFORE_A_CALL[event.lower()]
        try:
            for number, entry in enumerate(events[event]):
                yield from _read_entry(file, tool, entry, file.line_of(event, number))
        except (AttributeError, TypeError, re.error):
            message = f"{event} must be a list of hooks, each with a regular expression as its matcher"
            yield file.fault([event], message, BROKEN_GUARD)


def _read_kiro(file: HookFile) -> Iterator[Hook | Fault]:
    """Read both of its formats: `trigger`, `matcher` and `action`, and the older `when` and `then`."""
    try:
        for number, entry in enumerate(file.hooks):
            when, action = entry.get("when", {}), entry.get("action") or entry["then"]
            trigger = entry.get("trigger") or when["type"]
            if "pretooluse" not in trigger.lower() or not entry.get("enabled", True):
                cause = "it is no enabled hook before a call, so it is not applied"
                yield file.fault([number], cause, UNSUPPORTED)
                continue
            tools = when.get("toolTypes") or [entry.get("matcher") or "*"]
            tools = [tools] if isinstance(tools, str) else tools
            matcher = "*" if {"*", "@builtin"} & {*tools} else "|".join(tools)
            yield from _read_entry(file, "", {**action, "matcher": matcher}, file.line_of(number))
    except (AttributeError, KeyError, TypeError, re.error):
        message = "each hook needs a trigger and an action, and a matcher must be a regular expression"
        yield Fault(file.path, file.provider, None, message, BROKEN_GUARD)


def _read_entry(file: HookFile, tool: str, entry: Any, line: int) -> Iterator[Hook]:
    matcher = "" if entry.get("matcher") in (None, "*") else entry["matcher"]
    pattern = re.compile(matcher, re.IGNORECASE)
    tools = [ours for ours, names in _THEIR_NAMES.items() if any(map(pattern.search, names.split()))]
    if pattern.search("mcp_server_tool") or re.search("(?i)mcp|@", matcher):  # Kiro writes @server/tool
        tools.append(_MCP)
    if not (tool or tools):
        return
    ours = tool or ("|".join(tools) if matcher else "")
    for each in entry.get("hooks", [entry]):
        action = next(filter(None, map(each.get, ("command", "bash", "powershell", "prompt"))), "(nothing)")
        handler = Handler(str(action), kind=file.provider)
        yield Hook(file, line, "PreToolUse", ours, handler, matcher if tool == "Bash" else "")
