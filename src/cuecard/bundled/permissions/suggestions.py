"""What follows from a call that needs approval: the narrowest useful rule to save, or the flag to suggest."""

import os
import re
import shlex
from pathlib import Path

from cuecard.base.errors import ConfigError
from cuecard.base.files import printable, real
from cuecard.bundled.permissions import saved
from cuecard.bundled.permissions.commands import JudgedCommand
from cuecard.bundled.permissions.policy import Permissions, use_of
from cuecard.extension.context import Context
from cuecard.extension.decisions import ApprovalOption, Choice, Decision
from cuecard.extension.events import ApprovalNeeded
from cuecard.instructions.tool_names import to_claude_name
from cuecard.workspace.effects import Effects
from cuecard.workspace.rule_set import RuleSet, Use, escape
from cuecard.workspace.rules import EXACT_COMMAND, SESSION, Rule, host_of, parse_rule
from cuecard.workspace.shell.read_only import is_plain_writer
from cuecard.workspace.shell.script import Part

_MAX_LENGTH = 200  # of a rule that spells a command out


# The commands that do no more harm with other arguments: they test, check, build, or add something. A test
# runs the project's code, which the model can change anyway. Every other command is offered as it stands.
_HARMLESS = re.compile(
    r"""(?:
        pytest|unittest|jest|vitest|mocha|rspec|phpunit|ctest|playwright\ test|node\ --test
      | mypy|pyright|basedpyright|ty\ check|flake8|pylint|ruff\ (?:check|format)|black|isort|codespell
      | tsc|eslint|prettier|stylelint|biome\ (?:check|format|lint)|rubocop|shellcheck|golangci-lint\ run
      | pre-commit\ run|(?:cargo|go|dotnet|swift|deno|bun)\ (?:bench|build|check|clippy|fmt|lint|test|vet)
      | (?:npm|pnpm|yarn|bun)(?:\ run)?\ (?:build|check|format|lint|test|typecheck)(?::[\w:-]+)?
      | git\ (?:add|commit|mv|status)|gh\ (?:issue|pr|run)\ (?:checks|diff|list|status|view)
      | cat|echo|grep|head|ls|mkdir|pwd|tail|touch|wc|which|command\ -v
    )(?=\ |$)""",
    re.VERBOSE,
)
# What may stand before such a command.
_RUNNER = re.compile(
    r"(?:(?:npx|bunx|uvx|(?:uv|poetry|pipenv|pdm|hatch|pixi) run|(?:bundle|npm|pnpm) exec)"
    r"(?: (?:-[qy]|--(?:frozen|locked|no-install|no-sync|offline|quiet|yes)))* )?"
    r"(?:[\w.~/-]*/)?(?:python[\d.]* -m )?"
)


def suggest(ctx: Context, effects: Effects, rules: RuleSet) -> list[str]:
    """Return the rules to add, or none if no sensible rule would do."""
    if effects.command is not None:
        return _for_command(ctx, effects, rules)
    if effects.access == "read" and (url := effects.url):
        return [f"WebFetch(domain:{host})"] if re.fullmatch(r"[\w.:-]+", host := host_of(url)) else []
    if effects.access == "exec" or not effects.declares_paths:
        return [to_claude_name(effects.tool) if "__" in effects.tool else effects.tool]
    return list(dict.fromkeys(_for_path(ctx, path, use_of(effects), rules) for path in effects.paths))


def _for_command(ctx: Context, effects: Effects, rules: RuleSet) -> list[str]:
    command = JudgedCommand(effects, rules, ctx)
    verdicts = command.verdicts
    left = [each.part for each in verdicts if not (each.rule or each.is_read_only)]
    # Read-only parts need an allowed one beside them.
    if not left and not any(each.rule for each in verdicts):
        left = [each.part for each in verdicts if each.part.words and each.part.words[0].text != "cd"][:1]
    by_part = [f"Bash({_pattern(part)})" for part in left]
    for each in verdicts:
        if (access := each.unpermitted) and access.is_redirect and access.action == "write":
            by_part.append(_for_path(ctx, access.path, "write", rules))
    for texts in (list(dict.fromkeys(by_part)), [f"Bash({_exactly(command.script.text.strip())})"]):
        is_usable = texts and all(map(_is_usable, texts))
        if is_usable and JudgedCommand(effects, _with(rules, texts), ctx).allowing_rules():
            return texts
    return []


def _beside_edits(ctx: Context, effects: Effects, rules: RuleSet) -> list[str]:
    """Return the rules for the rest of a command such as `sed -i … && pytest`, whose edits need none."""
    verdicts = JudgedCommand(effects, rules, ctx).verdicts
    left = (each.part for each in verdicts if not (each.rule or each.is_read_only))
    texts = list(dict.fromkeys(f"Bash({_pattern(part)})" for part in left if not is_plain_writer(part)))
    if not texts or not all(map(_is_usable, texts)):
        return []
    return texts if JudgedCommand(effects, _with(rules, texts), ctx).only_edits() else []


def _with(rules: RuleSet, texts: list[str]) -> RuleSet:
    return rules.adding(parse_rule(each, "allow", SESSION) for each in texts)


def _exactly(command: str) -> str:
    """Return a pattern for one command alone. There is none if its own `*` would become a wildcard."""
    return "" if "*" in command else command.replace("\\", "\\\\")


def _is_usable(rule: str) -> bool:
    return len(rule) <= _MAX_LENGTH and rule.isprintable() and rule != "Bash()"


def _pattern(part: Part) -> str:
    """Return a pattern for one part. There is none if what it does depends on its input, as for `sh`."""
    text = str(part.command.without_harmless_wrappers()[-1])
    runner = _RUNNER.match(text)
    if harmless := _HARMLESS.match(text, runner.end() if runner else 0):
        prefix = _exactly(" ".join([*part.needed_assignments, text[: harmless.end()]]))
        return prefix and f"{prefix} *"
    has_input = part.piped_from or part.input is not None or not all(each.writes for each in part.redirects)
    return "" if has_input else _exactly(" ".join([*part.needed_assignments, text]))


def _for_path(ctx: Context, path: Path, use: Use, rules: RuleSet) -> str:
    target, tool = real(path), "Read" if use == "read" else "Edit"
    if rules.is_in_project(target) and target.is_relative_to(ctx.root):
        return f"{tool}(/{escape(printable(target.relative_to(ctx.root)))})"
    folder, home = target if os.path.isdir(target) else target.parent, ctx.dirs.home
    is_too_wide = ctx.root.is_relative_to(folder) or folder == home
    named, rest = (target, "") if is_too_wide and target != folder else (folder, "/**")
    spelled = f"~/{named.relative_to(home)}" if home and home in named.parents else f"/{named}"
    return f"{tool}({escape(printable(spelled))}{rest})"


_LIFTED_BY_A_RULE = ("exec", "outside", "mode", "fetch")  # the codes of questions that allowing a call ends
_LIFTED_BY_YOLO = ("agent-files", "secret", "protected")


def always(permissions: Permissions, ctx: Context, effects: Effects, why: Decision) -> ApprovalOption | None:
    """Offer to save a rule. Questions about paths keep the usual "always", which lasts for the session."""
    if why.code not in ("exec", "fetch"):
        return None
    rules, parts = permissions.rules_now(ctx), effects.script.parts if effects.script else []
    texts = _beside_edits(ctx, effects, rules) if parts else []
    texts = texts or suggest(ctx, effects, rules)
    if any(map(_never_recurs, parts)) and not (texts and all(text.endswith(" *)") for text in texts)):
        return ApprovalOption(Choice("always", "Always"), None)

    def save() -> None:
        try:
            saved.update(permissions, ctx, add=texts)
        except ConfigError as error:
            permissions.rules = _with(permissions.rules, texts)
            ctx.notify(f"the permission holds only for this session: {error}", "warning")

    if texts:
        shown = " and ".join(f"`{text[5:-1] if text.startswith('Bash(') else text}`" for text in texts)
        return ApprovalOption(Choice("always", "Always", f"allow {shown} in this project"), save)
    if (command := effects.command) is None:
        return None
    choice = Choice("always", "Always", "allow exactly this command, in this session")
    rule = Rule("allow", f"Bash({command.strip()})", EXACT_COMMAND, command.strip(), SESSION)
    return ApprovalOption(choice, lambda: permissions.add([rule]))


def _never_recurs(part: Part) -> bool:
    return part.input is not None or (part.command.program == "sed" and "-i" in part.command.options)


def note_refusal(permissions: Permissions, ctx: Context, event: ApprovalNeeded) -> None:
    if event.can_ask:
        return
    if event.code in _LIFTED_BY_A_RULE:
        texts = suggest(ctx, event.call.effects, permissions.rules_now(ctx))
        if not texts and event.call.command:
            texts = ["Bash"]
        remedy = " ".join(f"--allow {shlex.quote(text)}" for text in texts) or "--auto-approve"
    elif event.code in _LIFTED_BY_YOLO:
        remedy = f"--auto-approve, since it {event.reason}"
    else:
        remedy = f"it {event.reason}"
    permissions.note_refusal(ctx, event.call.effects, remedy)
