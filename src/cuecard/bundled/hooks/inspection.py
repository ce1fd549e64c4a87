"""What `check` and `why` say about hooks."""

import os
import re
from collections.abc import Iterator
from typing import Literal

from cuecard.base.files import inside
from cuecard.bundled.hooks.configuration import Configuration
from cuecard.bundled.hooks.hook import TOOL_EVENTS, Hook, is_set_off, names_for, scripts_of
from cuecard.extension.context import Context
from cuecard.extension.inspection import Problem, WhyRequest
from cuecard.instructions.sources import SWITCHED_OFF
from cuecard.instructions.tool_names import CLAUDE_TOOLS, TOOLS, to_claude_name
from cuecard.workspace.effects import Effects

_INSTALLED = {"node_modules", ".venv", "venv"}
_OCCASIONS = {
    "SessionStart": ("startup", "resume", "clear", "compact", "fork"),
    "PreCompact": ("manual", "auto"),
}
# Variables that hooks are often written to read, and that no agent sets.
_IMAGINED_VARIABLE = re.compile(r"\$\{?((?:CLAUDE_)?TOOL_(?:ARGS|INPUT|NAME|OUTPUT)\w*|CLAUDE_FILE_PATHS?)\b")


def problems(ctx: Context, configuration: Configuration) -> list[Problem]:
    """Find the project's hooks that do nothing, whether or not they are trusted."""
    found = [
        Problem("hook-invalid", "error", fault.path, fault.line, fault.message)
        for fault in configuration.faults
        if fault.is_mistake and not ctx.dirs.is_users(fault.path)
    ]
    for hook in configuration.hooks:
        is_projects = not (hook.file.is_users or ctx.dirs.is_users(hook.file.path))
        if is_projects and hook.handler.kind == "command" and hook.code != SWITCHED_OFF:
            found += _script_problems(ctx, hook)
            found += (
                Problem(code, "note", hook.file.path, hook.line, message, fix)
                for code, message, fix in _idle_parts(ctx, hook)
            )
    return found


def _script_problems(ctx: Context, hook: Hook) -> Iterator[Problem]:
    for script in scripts_of(hook, hook.file.root, ctx.env):
        path = script.path
        if script.is_certain and not os.path.exists(path):
            cause, fix = "does not exist", "add the script, or correct the path"
        elif script.is_program and os.path.isfile(path) and not os.access(path, os.X_OK):
            cause, fix = "is not executable", "run chmod +x on it"
        else:
            continue
        # What is installed differs between machines, so its absence here is no fault of the project's.
        is_projects = inside(path, ctx.root) and _INSTALLED.isdisjoint(path.relative_to(ctx.root).parts)
        message = f"this {hook.event} hook runs {ctx.shorten(path)}, which {cause}"
        level: Literal["error", "note"] = "error" if is_projects else "note"
        yield Problem("hook-script", level, hook.file.path, hook.line, message, fix)


def _idle_parts(ctx: Context, hook: Hook) -> Iterator[tuple[str, str, str]]:
    subject = f"this {hook.event} hook"
    if hook.event in TOOL_EVENTS and "__" not in hook.matcher:
        ours = (*(name for name, row in TOOLS.items() if row.claude), *ctx.tool_names)
        names = [each for name in ours for each in names_for(hook, to_claude_name(name), name)]
        if not hook.matches([*CLAUDE_TOOLS, *names, "mcp__server__tool"]):
            fix = 'write a name such as Bash or Edit|Write; a pattern such as Bash(git *) goes in "if"'
            yield "hook-matcher", f"the matcher {hook.matcher} names no tool, so {subject} never runs", fix
    if (occasions := _OCCASIONS.get(hook.event)) and not hook.matches(occasions):
        message = f"with the matcher {hook.matcher}, {subject} never runs"
        yield "hook-matcher", message, f"use {', '.join(occasions)}"
    for name in dict.fromkeys(_IMAGINED_VARIABLE.findall(hook.command)):
        if f"{name}=" not in hook.command:
            message = f"{subject} reads ${name}, which is never set"
            yield "hook-variable", message, "read the JSON on its input"


def explain(ctx: Context, request: WhyRequest, configuration: Configuration) -> Iterator[str]:
    """Name the hooks that a command, or a read or a change of a path, would set off."""
    calls = [Effects.of_file(tool, request.path or ctx.cwd, ctx.cwd) for tool in ("read", "edit", "write")]
    if request.command is not None:
        calls = [Effects.of_command(request.command, ctx.cwd, ctx.env)]
    for hook in (each for each in configuration.hooks if each.event in TOOL_EVENTS):
        if names := [each.tool for each in calls if is_set_off(hook, each, ctx.dirs)]:
            when = f"{'before' if hook.event == 'PreToolUse' else 'after'} {' or '.join(names)}"
            yield ctx.shorten(f"The hook at {hook.place} {hook.described(when)}.")
