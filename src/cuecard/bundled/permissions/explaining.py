"""What `why` says about permissions, and `/permissions`, which lists, saves and removes them."""

from collections.abc import Iterator
from pathlib import Path

from cuecard.base.errors import ConfigError
from cuecard.base.style import count, one_line, table
from cuecard.bundled.permissions import saved
from cuecard.bundled.permissions.commands import JudgedCommand, PartVerdict
from cuecard.bundled.permissions.loading import trust_remedy
from cuecard.bundled.permissions.policy import ONLY_READS, Permissions
from cuecard.bundled.permissions.suggestions import suggest
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice, Decision, Question
from cuecard.extension.inspection import WhyRequest
from cuecard.extension.rig import CommandError
from cuecard.workspace.effects import Effects
from cuecard.workspace.rule_set import RuleSet
from cuecard.workspace.rules import SESSION, VERDICTS, Rule, parse_rule
from cuecard.workspace.shell.read_only import is_plain_writer


def explain(permissions: Permissions, ctx: Context, request: WhyRequest) -> Iterator[str]:
    if request.command is not None:
        yield from _command(permissions, ctx, request.command)
    elif request.path:
        yield from _path(permissions, ctx, request.path)
    for file in permissions.files:
        yield from (ctx.shorten(file.describe(fault)) for fault in file.faults if fault.loses_denials)


def _path(permissions: Permissions, ctx: Context, path: Path) -> Iterator[str]:
    for action, tool in (("Reading it", "read"), ("Changing it", "edit")):
        effects = Effects.of_file(tool, path, ctx.cwd)
        if decision := permissions.judge(ctx, effects):
            yield f"{action} {_outcome(decision)}"
        else:
            yield from _if_trusted(permissions, ctx, effects, action)


def _command(permissions: Permissions, ctx: Context, text: str) -> Iterator[str]:
    effects = Effects.of_command(text, ctx.cwd, ctx.env)
    effects.is_confined = ctx.approval_mode == "sandbox"
    command, setting = JudgedCommand(effects, permissions.rules, ctx), ctx.approval_setting("bash")
    decision = permissions.judge(ctx, effects)
    if setting == "deny" or (setting == "prompt" and not (decision and decision.verdict == "deny")):
        yield f"It {'is refused' if setting == 'deny' else 'asks first'}: tools.approval.bash is {setting}."
        return
    if decision and decision != ONLY_READS:
        yield f"It {_outcome(decision)}"
    elif setting == "allow" or ctx.approval_mode == "yolo":
        cause = "tools.approval.bash is allow" if setting else "the approval mode is yolo"
        yield f"No permission decides. It runs unasked, since {cause}."
    elif command.only_reads():
        is_default = all(file.read_only_commands is None for file in permissions.files)
        now = "now on" if decision else "now off"
        where = "by default in the terminal, in editors and under -p" if is_default else now
        yield f"It is read-only, so it runs unasked if permissions.readOnlyCommands is on: {where}."
    elif not effects.is_confined and command.only_edits():
        yield "It only edits files, so in the terminal and editors it runs unasked if it can be undone."
    else:
        cause = f", since it has {command.script.obstacle}" if command.script.obstacle else ""
        yield f"No permission allows it{cause}." + ("" if effects.is_confined else " It asks first.")
        yield from _if_trusted(permissions, ctx, effects, "It")
        if texts := suggest(ctx, effects, permissions.rules):
            yield f"To allow it, add {' and '.join(texts)} to permissions.allow."
    verdicts = command.verdicts
    is_telling = verdicts[1:] or any(each.unpermitted or each.hindrance for each in verdicts)
    if is_telling and not (decision and decision.verdict != "allow"):
        rows = [["", one_line(str(each.part.command), 60), _part_outcome(ctx, each)] for each in verdicts]
        yield from table(rows).split("\n")


def _part_outcome(ctx: Context, verdict: PartVerdict) -> str:
    if access := verdict.unpermitted:
        return ctx.shorten(f"{access.action}s {access.path}, which no pattern permits")
    if verdict.hindrance:
        return ctx.shorten(verdict.hindrance)
    if verdict.rule:
        return ctx.shorten(f"allowed by {verdict.rule}")
    if verdict.is_read_only:
        return "read-only"
    return "edits files" if is_plain_writer(verdict.part) else "no pattern matches"


def _if_trusted(permissions: Permissions, ctx: Context, effects: Effects, subject: str) -> Iterator[str]:
    untrusted = permissions.untrusted
    if untrusted and (decision := permissions.judge(ctx, effects, untrusted)) and decision.verdict == "allow":
        needed = next((r for r in untrusted if ctx.shorten(str(r)) in decision.reason), untrusted[0])
        named, remedy = ctx.shorten(str(needed)), trust_remedy(needed.origin)
        yield f"{subject} would be allowed by {named}, which is not trusted; {remedy}."


def _outcome(decision: Decision) -> str:
    if decision.verdict == "deny":
        return f"is refused: {decision.reason}"
    return f"asks first: this call {decision.reason}." if decision.verdict == "ask" else f"{decision.reason}."


_USAGE = "/permissions allow PERMISSION saves one for this project, and /permissions remove takes one back"


async def run_command(permissions: Permissions, ctx: Context, args: str) -> str | None:
    verb, _, text = args.strip().partition(" ")
    try:
        match verb:
            case "":
                return _listing(permissions, ctx)
            case "allow" if text.strip():
                rule = parse_rule(text, "allow", SESSION)
                saved.update(permissions, ctx, add=[rule.text])
                return f"{rule.text} is now allowed in this project."
            case "remove":
                return await _remove(permissions, ctx, text.strip())
    except (ValueError, ConfigError) as error:
        raise CommandError(str(error)) from None
    raise CommandError(f"usage: {_USAGE}")


def _listing(permissions: Permissions, ctx: Context) -> str:
    def row(rule: Rule, note: str = "") -> list[str]:
        return [rule.verdict, one_line(rule.text, 100), one_line(ctx.shorten(rule.place)) + note]

    in_force = (rule for verdict in VERDICTS for rule in permissions.rules.of(verdict))
    rows = [row(rule) for rule in in_force if not rule.is_ignore_line]
    rows += (row(rule, f" (not trusted; {trust_remedy(rule.origin)})") for rule in permissions.untrusted)
    files = permissions.files
    for file in (file for file in files if file.kind == "ignore"):
        rows.append(["ignore", count(len(file.rules), "pattern"), one_line(ctx.shorten(file.origin.name))])
    faults = [one_line(ctx.shorten(file.describe(each))) for file in files for each in file.faults]
    when = "" if permissions.read_only_commands else " only beside an allowed command"
    mode = f"The approval mode is {ctx.approval_mode}. Read-only commands run unasked{when}."
    return "\n".join([table(rows) or "There are no permissions.", *faults, "", mode, f"{_USAGE}."])


async def _remove(permissions: Permissions, ctx: Context, text: str) -> str | None:
    known = (*permissions.rules.rules, *permissions.untrusted)
    removable = [rule for rule in known if rule.origin == SESSION or rule.origin.name.endswith(saved.NAME)]
    if not text:
        if not removable:
            raise CommandError("no permission is saved for this project")
        if not ctx.can_ask:
            raise CommandError("say which permission: /permissions remove PERMISSION")
        choices = tuple(Choice(rule.text, one_line(rule.text, 100)) for rule in removable)
        if not (text := await ctx.ask(Question("Remove which permission?", choices, is_list=True)) or ""):
            return None
    named = [rule for rule in known if text in (rule.text, rule.pattern)]
    if found := [rule for rule in named if rule in removable]:
        if texts := [rule.text for rule in found if rule.origin != SESSION]:
            saved.update(permissions, ctx, remove=texts)
        permissions.rules = RuleSet((rule for rule in permissions.rules.rules if rule not in found), ctx.dirs)
        return f"{one_line(found[0].text, 100)} is removed."
    if named:
        raise CommandError(f"{text} comes from {ctx.shorten(named[0].place)}; remove it there, then /reload")
    raise CommandError(f"there is no permission {text}; /permissions lists them")
