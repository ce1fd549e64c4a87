"""Judge a tool call by the rules: deny beats ask, which beats allow. `Permissions` holds one run's rules."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import inside, real
from cuecard.base.style import count, one_line
from cuecard.bundled.permissions.grants import granted_rules
from cuecard.extension.context import Context, FileUse
from cuecard.extension.decisions import EDITS, Decision
from cuecard.extension.run_info import RunInfo
from cuecard.extension.services import Changes
from cuecard.extension.tools import Tool
from cuecard.workspace.effects import Effects
from cuecard.workspace.rule_set import RuleSet, Use
from cuecard.workspace.rules import (
    IGNORE_LINE,
    OUTSIDE,
    PATH_TOOLS,
    UNCONFINED,
    VERDICTS,
    Restriction,
    Rule,
    Verdict,
    host_of,
    matches_call,
    matches_url,
)

if TYPE_CHECKING:
    from cuecard.bundled.permissions.commands import JudgedCommand
    from cuecard.bundled.permissions.guard_file import GuardFile

ONLY_READS = Decision("allow", "only reads", "read-only")
_KEEP_TO_IGNORE_FILES = ("read", "grep")


def judge(ctx: Context, effects: Effects, rules: RuleSet, command: "JudgedCommand | None") -> Decision | None:
    """Return what the rules say, or None to leave the call to the approval mode. It reads the disk."""
    doubt = None
    for verdict in ("deny", "ask"):
        for found in _restrictions(effects, rules, command, verdict):
            if found.is_certain:
                return _decision(ctx, effects, found)
            doubt = doubt or found
    if doubt:
        return _decision(ctx, effects, doubt)
    allowing = command.allowing_rules() if command else _allowing_rules(ctx, effects, rules)
    if allowing:
        return Decision("allow", ctx.shorten(f"is allowed by {' and '.join(map(str, allowing))}"), "rule")
    return None


def use_of(effects: Effects) -> Use:
    return "read" if effects.is_read_only or effects.access == "read" else "write"


def _restrictions(
    effects: Effects, rules: RuleSet, command: "JudgedCommand | None", verdict: Verdict
) -> Iterator[Restriction]:
    for rule in (rule for rule in rules.of(verdict) if matches_call(rule, effects)):
        host = host_of(effects.url or "")
        yield Restriction(rule, f"fetches from {host}" if rule.tool == "webfetch" else f"uses {effects.tool}")
    if command:
        yield from command.restrictions(verdict)
    else:
        use, is_ignorable = use_of(effects), verdict == "deny" and effects.tool in _KEEP_TO_IGNORE_FILES
        for path in effects.paths:
            if found := rules.restricting(verdict, path, use) or (is_ignorable and rules.ignoring(path)):
                yield Restriction(found, f"{use}s {path}")
    for rule in rules.of(verdict, OUTSIDE):
        for path in effects.reads if rule.pattern == "read" else effects.writes:
            if not (rules.is_ours(path) or effects.skill):
                yield Restriction(rule, f"{rule.pattern}s {path}")


def _allowing_rules(ctx: Context, effects: Effects, rules: RuleSet) -> list[Rule]:
    """Return the rules that cover the call, or all of its paths that the approval mode would ask about."""
    if whole := next((rule for rule in rules.of("allow") if matches_call(rule, effects)), None):
        return [whole]
    use = use_of(effects)
    is_free = use == "read" or ctx.approval_mode != "always-ask"
    paths = [path for path in effects.paths if not (is_free and rules.is_in_project(path))]
    found = [rules.allowing(path, use) or (rules.directory_of(path) if is_free else None) for path in paths]
    return list(dict.fromkeys(filter(None, found))) if all(found) and effects.access != "exec" else []


def _decision(ctx: Context, effects: Effects, found: Restriction) -> Decision:
    rule, named = found.rule, ctx.shorten(str(found.rule))
    what = ctx.shorten(found.what) if rule.tool in (*PATH_TOOLS, IGNORE_LINE) else found.what
    if not found.is_certain:
        reason = f"{what}, and so may run into the {rule.verdict} permission {named}"
        return Decision("ask", reason, "rule", remedy="if it is written more plainly")
    if rule.verdict == "ask":
        scope = "" if effects.command or effects.paths else str(effects.args)
        reason = f"{what}, which matches the ask permission {named}"
        if rule.tool == UNCONFINED:
            remedy = "with --sandbox or, where that cannot start, with --skip-broken-guards"
            return Decision("ask", reason, "unconfined", scope, remedy)
        return Decision("ask", reason, "rule", scope, "by removing that permission")
    guard = "the ignore pattern" if rule.is_ignore_line else "the deny permission"
    return Decision("deny", f"this call {what}, which matches {guard} {named}.{found.advice}", "rule", named)


class Permissions:
    """What the files and flags say, which `loading` fills in, and what the session has added."""

    def __init__(self, info: RunInfo) -> None:
        self._dirs, self._is_interactive = info.dirs, info.host.interactive
        self.files: list[GuardFile] = []
        self.rules = RuleSet((), info.dirs)
        self.untrusted: list[Rule] = []  # allow permissions that wait for trust
        self.of_packages: list[Rule] = []  # those that name no path, and so hold for calls made there
        self.read_only_commands = info.host.interactive or info.host.printing
        self._logs: set[Path] = set()  # the temporary files to which commands have sent their output
        self._refusals: dict[str, str] = {}  # for each call that did not run, what would let it

    def add(self, rules: Iterable[Rule]) -> None:
        self.rules = self.rules.adding(rules)

    def rules_now(self, ctx: Context, more: Iterable[Rule] = ()) -> RuleSet:
        """Return the rules that hold in this mode, with those that a skill or command in use grants."""
        rules = self.rules.adding((*granted_rules(ctx), *more))
        return rules.without_yielding_asks if ctx.approval_mode == "yolo" else rules

    def command(self, ctx: Context, effects: Effects, rules: RuleSet) -> "JudgedCommand | None":
        if effects.script is None:
            return None
        from cuecard.bundled.permissions.commands import JudgedCommand

        return JudgedCommand(effects, rules, ctx, self._logs)

    def judge(self, ctx: Context, effects: Effects, more: Iterable[Rule] = ()) -> Decision | None:
        rules = self.rules_now(ctx, more)
        decision = judge(ctx, effects, rules, self.command(ctx, effects, rules))
        return decision or (ONLY_READS if self.only_reads(ctx, effects) else None)

    async def policy(self, ctx: Context, effects: Effects) -> Decision | None:
        places = [real(path) for path in effects.places] if self.of_packages else []
        there = (r for r in self.of_packages if any(inside(p, real(r.origin.base or "/")) for p in places))
        rules = self.rules_now(ctx, there)
        would_ask = ctx.approval_mode != "yolo" and not effects.is_confined and effects.command is not None
        if not rules.rules and not (would_ask and self.read_only_commands):
            return None
        decide = partial(self._decide, ctx, effects, rules, would_ask)
        decision: Decision | None = decide() if effects.is_quick else await run_in_thread(decide)
        if decision and decision.code == EDITS:
            changes = ctx.service(Changes)
            return decision if changes and await changes.is_undoable(ctx, effects) else None
        if decision and decision.verdict == "deny":
            self.note_refusal(ctx, effects, f"denied by {decision.scope}")
        return decision

    def _decide(self, ctx: Context, effects: Effects, rules: RuleSet, would_ask: bool) -> Decision | None:
        command = self.command(ctx, effects, rules)
        decision = judge(ctx, effects, rules, command)
        if not (command and would_ask):
            return decision
        if not decision and self.read_only_commands:
            if command.only_reads():
                decision = ONLY_READS
            elif self._is_interactive and command.only_edits():
                decision = Decision("allow", "does no more than the file tools do unasked", EDITS)
        is_allowed = decision and decision.verdict == "allow"
        self._logs |= {path for path in command.logs if is_allowed or not os.path.exists(path)}
        return decision

    def withheld(self, path: Path, use: FileUse) -> str | None:
        rules = self.rules.users_own if use == "user-import" else self.rules
        if rule := rules.restricting("deny", path, "read"):
            return f"it matches the deny permission {rule}"
        if use in ("search", "attachment") and (rule := rules.ignoring(path)):
            return f"it matches the ignore pattern {rule}"
        if use in ("search", "unasked-attachment") and (rule := rules.restricting("ask", path, "read")):
            return f"it matches the ask permission {rule}"
        return None

    def remove_denied_tools(self, ctx: Context, tools: dict[str, Tool]) -> None:
        """Leave out of the request each tool that is denied by its bare name."""
        bare = [rule for rule in self.rules.of("deny") if rule.pattern is None]
        if not bare:
            return
        for name, tool in list(tools.items()):
            effects = Effects(name, {}, tool.access, ctx.cwd, {}, is_edit=tool.is_edit, aliases=tool.aliases)
            if any(matches_call(rule, effects) for rule in bare):
                del tools[name]

    def note_refusal(self, ctx: Context, effects: Effects, remedy: str) -> None:
        about = effects.url or ", ".join(map(ctx.shorten, effects.paths))
        self._refusals[one_line(effects.command or f"{effects.tool} {about}".strip(), 80)] = remedy

    def list_refusals(self, ctx: Context, event: object) -> None:
        if self._refusals:
            listed = "; ".join(f"`{call}` ({remedy})" for call, remedy in self._refusals.items())
            ctx.notify(f"refused {count(len(self._refusals), 'call')}: {listed}", "warning")

    # `PermissionRules`, for other features

    def url_verdict(self, url: str, ctx: Context) -> Decision | None:
        rules = self.rules_now(ctx)
        matching = (rule for verdict in VERDICTS for rule in rules.of(verdict, "webfetch"))
        rule = next((rule for rule in matching if matches_url(rule, url)), None)
        return Decision(rule.verdict, f"matches {rule}", "rule") if rule else None

    def only_reads(self, ctx: Context, effects: Effects) -> bool:
        command = self.read_only_commands and self.command(ctx, effects, self.rules)
        return bool(command and command.only_reads())
