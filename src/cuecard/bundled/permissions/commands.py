"""Judge a shell command, part by part."""

import os
import stat
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from msgspec import Struct

from cuecard.base.files import real
from cuecard.base.paths import is_agent_or_git_file
from cuecard.extension.context import Context
from cuecard.extension.services import EditHooks
from cuecard.workspace.effects import Effects
from cuecard.workspace.protected import role_by_name
from cuecard.workspace.rule_set import RuleSet, Use, governing, locations, split_literal
from cuecard.workspace.rules import (
    EXACT_COMMAND,
    IGNORE_LINE,
    PATH_TOOLS,
    UNCONFINED,
    Restriction,
    Rule,
    Verdict,
    matches_call,
)
from cuecard.workspace.shell.files import FileAccess, TooManyFiles
from cuecard.workspace.shell.patterns import allows, could_become, find_match, might_match
from cuecard.workspace.shell.read_only import is_listed, is_plain_writer, sees_the_disk_as_it_is
from cuecard.workspace.shell.script import Part
from cuecard.workspace.shell.unnamed import reaches_of

_DIRECTIVE = "cuecard:"  # it starts a waiver too, about which `edit` asks


class PartVerdict(Struct, frozen=True):
    """Whether one part of a command may run unasked."""

    part: Part
    rule: Rule | None  # the allow rule that covers it
    is_read_only: bool
    unpermitted: FileAccess | None  # a file that it touches and that no rule or mode permits
    hindrance: str = ""  # why no pattern covers it, if that is not its program or one file

    @property
    def is_covered(self) -> bool:
        return bool(self.rule or self.is_read_only) and not self.unpermitted and not self.hindrance


class JudgedCommand:
    """One command, as the rules see it. Its methods read the disk, so call them in a thread."""

    def __init__(self, effects: Effects, rules: RuleSet, ctx: Context, logs: Collection[Path] = ()) -> None:
        """`logs` are the files in the temporary folder to which this session's commands sent their output."""
        assert effects.script, "the call runs no command"
        self.script, self._effects, self._logs = effects.script, effects, logs
        self._rules, self._ctx, self._dirs = rules, ctx, ctx.dirs

    def restrictions(self, verdict: Verdict) -> Iterator[Restriction]:
        """Yield the rules that the command matches, and those that it may match."""
        for rule in self._rules.of(verdict, "bash"):
            if rule.pattern and (found := find_match(rule.pattern, self.script, rule.exceptions)):
                yield Restriction(rule, f"runs `{found[:200]}`")
            elif rule.pattern and might_match(rule.pattern, self.script):
                yield Restriction(rule, "has text that cannot be read with certainty", is_certain=False)
        for access in self._effects.accesses:
            yield from self._on_files(verdict, access)
        if not self._effects.is_confined:
            for each in (*self._effects.reaches, *self._carried):
                yield from (self._on_files if each.is_named else self._on_unnamed_files)(verdict, each)
            for rule in self._rules.of(verdict, UNCONFINED):
                if not self._effects.is_read_only and not self._is_excepted(rule):
                    yield Restriction(rule, "runs outside a sandbox")

    @cached_property
    def _carried(self) -> list[FileAccess]:
        guards_paths = any(rule.verdict != "allow" and rule.tool in PATH_TOOLS for rule in self._rules.rules)
        if not (guards_paths and self.script.carries_files):
            return []
        from cuecard.workspace.shell.carried import carried_by

        return list(carried_by(self.script, self._dirs.cwd))

    def _is_excepted(self, rule: Rule) -> bool:
        """Say whether each part that does more than read is one of a rule's exceptions."""
        parts = [part for part in self.script.parts if not is_listed(part, self._dirs.cwd)]
        is_plain = bool(parts) and not self.script.obstacle
        return is_plain and all(any(allows(each, part) for each in rule.exceptions) for part in parts)

    def allowing_rules(self) -> list[Rule]:
        """Return the rules that together allow the command, or none if any part is left over."""
        if whole := self._whole_rule():
            return [whole]
        if self.script.obstacle or not all(verdict.is_covered for verdict in self.verdicts):
            return []
        return list(dict.fromkeys(verdict.rule for verdict in self.verdicts if verdict.rule))

    def only_reads(self) -> bool:
        """Say whether it is on the read-only list, and keeps to the files that may be read."""
        is_sound = (each.is_read_only and each.is_covered for each in self.verdicts)
        return self._effects.is_read_only and all(is_sound)

    def only_edits(self) -> bool:
        """Say whether each part that is neither allowed nor read-only does what `edit` would do unasked."""
        if self.script.obstacle or _DIRECTIVE in self.script.text or not sees_the_disk_as_it_is(self.script):
            return False
        others = [each for each in self.verdicts if not (each.rule and each.is_covered)]
        for each in others:
            is_tree_removal = each.part.command.program == "rm" and "-r" in each.part.command.options
            is_edit = is_plain_writer(each.part) and not is_tree_removal and not each.part.is_substituted
            if not (each.is_read_only or is_edit) or each.unpermitted or each.hindrance:
                return False
            if is_edit and self._reads_an_ignored_file(each.part):
                return False
        writes = [access for each in others for access in each.part.accesses if access.action == "write"]
        has_allowed_part = len(others) < len(self.verdicts)
        try:
            paths = [path for access in writes for path in (access.path, *access.below())]
        except TooManyFiles:
            return False
        is_free = (self._may_edit(path) or (has_allowed_part and path in self.logs) for path in paths)
        return bool(self._effects.writes) and all(is_free)

    @cached_property
    def verdicts(self) -> list[PartVerdict]:
        return [self._verdict(part) for part in self.script.parts if not part.is_inner]

    @cached_property
    def logs(self) -> set[Path]:
        """The files in the temporary folder to which it sends output, and that are nobody's work."""
        outputs = (
            access
            for part in self.script.parts
            for access in part.accesses
            if access.action == "write" and (access.is_redirect or part.command.program == "tee")
        )
        return {access.path for access in outputs if self._is_log(access)}

    def _is_log(self, access: FileAccess) -> bool:
        folders = {real("/tmp"), real(self._ctx.env.get("TMPDIR") or "/tmp")} - {self._dirs.home}
        if real(access.path.parent) not in folders or self._ctx.approval_mode == "always-ask":
            return False
        try:
            status = os.lstat(access.path)
        except OSError:
            return True
        is_ours = access.path in self._logs or (access.destroys and access.path.suffix in (".log", ".out"))
        is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
        return is_ours and is_plain and status.st_uid == os.getuid()

    def _verdict(self, part: Part) -> PartVerdict:
        reaches = list(reaches_of(part))
        patterns = () if part.is_substituted else self._rules.of("allow", "bash")
        rule = next((rule for rule in patterns if rule.pattern and allows(rule.pattern, part)), None)
        is_read_only = is_listed(part, self._dirs.cwd) and not self._reads_an_ignored_file(part)
        bounded = (reach for reach in reaches if reach.is_bounded)
        unpermitted = next(filterfalse(self._is_permitted, (*part.accesses, *bounded)), None)
        restricting = (each for each in self._rules.rules if each.tool == "bash" and each.verdict != "allow")
        hindrance = ""
        if not all(reach.is_bounded for reach in reaches):
            hindrance = "its files are not known"
        elif part.is_substituted and not is_read_only:
            hindrance = "it stands in a substitution, and does more than read"
        elif rule and not is_read_only:
            near = next((each for each in restricting if could_become(each.pattern or "*", part)), None)
            hindrance = f"it may turn out to match {near}" if near else ""
        return PartVerdict(part, rule, is_read_only, unpermitted, hindrance)

    def _reads_an_ignored_file(self, part: Part) -> bool:
        if not (patterns := self._rules.patterns("deny", IGNORE_LINE)):
            return False
        reads = [access for access in part.accesses if access.action == "read"]
        below = (patterns.match(os.path.normpath(path), False) for each in reads for path in each.below())
        try:
            return any(self._rules.ignoring(access.path) for access in reads) or any(below)
        except TooManyFiles:
            return True

    def _may_edit(self, path: Path) -> bool:
        """Say whether the file tools are offered, and would change this file without a question or a hook."""
        ctx, rules, tools = self._ctx, self._rules, ("edit", "write")
        settings = set(map(ctx.approval_setting, tools))
        if not set(tools) <= set(ctx.tool_names) or settings & {"prompt", "deny"}:
            return False
        # A file named HEAD can make its folder a repository, with settings that run programs.
        if path.name == "HEAD" or is_agent_or_git_file(path, ctx.dirs) or role_by_name(path):
            return False
        hooks = ctx.service(EditHooks)
        for edit in (Effects.of_file(tool, path, ctx.cwd) for tool in tools):
            is_restricted = any(rule.verdict != "allow" and matches_call(rule, edit) for rule in rules.rules)
            if is_restricted or (hooks and hooks.would_run_before(ctx, edit)):
                return False
        # `rm` and `mv` change a link itself, so it must lie inside as well as lead there.
        is_ours = rules.is_ours(path) and rules.is_ours(path.parent)
        return (is_ours and ctx.approval_mode != "always-ask") or bool(rules.allowing(path, "write"))

    def _whole_rule(self) -> Rule | None:
        """Find a rule for every command, or one that spells this one out."""
        rules, text = self._rules, self.script.text.strip()
        may_evade = not self.script.is_understood and any(rule.verdict != "allow" for rule in rules.rules)
        redirects = [access for access in self._effects.accesses if access.is_redirect]
        for rule in (*rules.of("allow", EXACT_COMMAND), *rules.of("allow", "bash")):
            if (rule.pattern is None and not may_evade) or (rule.pattern, rule.tool) == (text, EXACT_COMMAND):
                return rule
            if rule.pattern == text and "*" not in text and all(map(self._is_permitted, redirects)):
                return rule
        return None

    def _is_permitted(self, access: FileAccess) -> bool:
        path, use = access.path, _use(access)
        if access.is_partial or (use == "write" and is_agent_or_git_file(path, self._dirs)):
            return False
        is_edit_that_asks = use == "write" and access.is_redirect and self._ctx.approval_mode == "always-ask"
        if (self._rules.is_ours(path) and not is_edit_that_asks) or self._rules.allowing(path, use):
            return True
        return path in self.logs or (use == "read" and path in self._logs and self._is_log(access))

    def _on_files(self, verdict: Verdict, access: FileAccess) -> Iterator[Restriction]:
        tool, action = "edit" if access.action == "write" else "read", access.action
        rules = [] if action == "list" else list(self._rules.of(verdict, tool))
        bare = next((rule for rule in rules if rule.pattern is None), None)
        if rule := self._rules.restricting(verdict, access.path, _use(access)) or bare:
            verb = f"{action}s" if access.is_certain else f"may {action}"
            yield Restriction(rule, f"{verb} {os.path.normpath(access.path)}", access.is_certain)
        elif rules and not self._effects.is_confined:  # the sandbox guards what lies below
            advice = " Name the files to search, or use the grep tool." if tool == "read" else ""
            try:
                for path in access.below():
                    if rule := self._rules.matching(verdict, tool, path):
                        yield Restriction(rule, f"also {action}s {os.path.normpath(path)}", advice=advice)
            except TooManyFiles:
                yield Restriction(rules[0], f"{action}s more files than can be checked", is_certain=False)

    def _on_unnamed_files(self, verdict: Verdict, reach: FileAccess) -> Iterator[Restriction]:
        """Find a guarded file that could be among those of xargs, `find -exec` or a substitution."""
        # Others' commits neither show a file nor overwrite the user's work, so reading is not at stake.
        tools = ("edit",) if reach.is_fetched else governing(verdict, _use(reach))
        rules = [rule for tool in tools for rule in self._rules.of(verdict, tool)]
        if not rules or reach.action == "list":
            return
        what = f"{reach.action}s files that it does not name"
        for rule in rules:
            named = (Path(split_literal(*each)[0]) for each in locations(rule, self._dirs))
            lies_outside = (path.exists() and not self._rules.is_in_project(path) for path in named)
            if rule.pattern is None or (not reach.is_bounded and any(lies_outside)):
                yield Restriction(rule, what, is_certain=False)

        def restricting(path: Path) -> Rule | None:
            return next(filter(None, (self._rules.matching(verdict, tool, path) for tool in tools)), None)

        try:
            for path in reach.files():
                if found := restricting(path):
                    is_certain = reach.is_bounded and all(map(restricting, reach.files()))  # all are guarded
                    yield Restriction(found, f"{what}, such as {os.path.normpath(path)}", is_certain)
                    return
        except TooManyFiles:
            yield Restriction(rules[0], what, is_certain=False)


def _use(access: FileAccess) -> Use:
    return "write" if access.action == "write" else "read"
