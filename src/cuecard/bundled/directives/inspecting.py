"""Directives in the commands that inspect a project: `rules`, the report, `why` and `check`."""

import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from cuecard.base.errors import ConfigError
from cuecard.base.files import inside, real
from cuecard.base.git import Git, GitError
from cuecard.base.style import Style, count, first_few, one_line, visible
from cuecard.bundled.directives import FIRED, IN_FORCE, finding, running, wording
from cuecard.bundled.directives.enforcer import Enforcer
from cuecard.bundled.directives.evaluate import FILE_VERBS, WAIVABLE, Evaluation, Run, Violation, waiver_in
from cuecard.bundled.directives.ledger import read_once
from cuecard.extension.command_line import CommandLine
from cuecard.extension.context import Context
from cuecard.extension.inspection import CheckRequest, Problem, Table, WhyRequest
from cuecard.instructions.directives import Directive
from cuecard.instructions.nested import ignored_among
from cuecard.instructions.sources import FAILED
from cuecard.sessions.reader import SessionReader
from cuecard.workspace import history, syntax
from cuecard.workspace.change import Change, change_between
from cuecard.workspace.effects import Effects
from cuecard.workspace.text_files import readable

NONE = 'No instruction file has a directive, such as <!-- cuecard: deny "pip *" -->. /enforce proposes some.'
_FLAGS = {"check": "--run", "require": "--run", "review": "--review"}  # which these verbs wait for


class SessionFacts(Struct, frozen=True):
    """What a session recorded about directives."""

    arrivals: Mapping[str, str]  # by path: the request in which a file first arrived, where that is on record
    state: Mapping[str, Any]


class Row(Struct, frozen=True):
    directive: Directive
    active: bool
    reason: str
    fired: int


def _facts_of(session: SessionReader) -> SessionFacts:
    arrivals, prompt = dict[str, str](), None
    for request, sent in session.replay():
        paths = list(sent.delivered)
        if sent.prompt_state and sent.prompt_state.latest is not prompt:
            prompt = sent.prompt_state.latest
            paths += [source.path for source in prompt.sources if source.status == "loaded"]
        for path in paths:
            arrivals.setdefault(path, request.label)
    return SessionFacts(arrivals, session.state)


def _rows_of_past(ctx: Context, session: SessionReader) -> list[Row]:
    """List the directives on a session's record, and today's from files that it never got to.

    Sessions of 0.2.0 have on record only which directives fired.
    """
    facts = _facts_of(session)
    recorded = msgspec.convert(facts.state.get(IN_FORCE) or [], list[Directive])
    found = {(each.path, each.key): each for each in recorded}  # a sentence that moved has its last line
    for each in finding.everywhere(ctx.instructions):
        has_arrived = each.scope.arrives == "always" or each.scope.delivering_file in facts.arrivals
        if not has_arrived or (not recorded and FIRED + each.key in facts.state):
            found.setdefault((each.path, each.key), each)
    return _rows(ctx, [facts], directives=list(found.values()))


def _rows(
    ctx: Context,
    sessions: Sequence[SessionFacts],
    enforcer: Enforcer | None = None,
    directives: list[Directive] | None = None,
) -> list[Row]:
    enforcer, rows = enforcer or Enforcer(arrived=set(sessions[0].arrivals if len(sessions) == 1 else ())), []
    if directives is None:
        directives = [*finding.everywhere(ctx.instructions), *enforcer.kept]
    for directive in dict.fromkeys(directives):
        obstacle = directive.error or running.why_untrusted(directive, ctx.instructions.options.trusted)
        obstacle = obstacle or (syntax.why_unavailable() if directive.verb == "forbid-code" else "")
        obstacle = obstacle or ("" if enforcer.applies(directive) else "applies once its file has arrived")
        notes = [
            obstacle or "in force",
            *(f"{g} matches no file" for g in finding.unmatched_globs(directive)),
        ]
        if directive in enforcer.kept:
            notes.append("a tool call removed it, and it holds until /reload")
        fired = [label for each in sessions for label in each.state.get(FIRED + directive.key) or ()]
        if sessions and not directive.error:
            notes += _what_happened(directive, sessions, fired)
        rows.append(Row(directive, not obstacle, "; ".join(notes), len(fired)))
    return rows


def _what_happened(directive: Directive, sessions: Sequence[SessionFacts], fired: list[str]) -> list[str]:
    holder, bringer = directive.files
    firsts = (each.arrivals.get(bringer, each.arrivals.get(holder)) for each in sessions)
    labels = [label for label in firsts if label is not None]
    if len(sessions) > 1:
        arrival, firing = f"arrived in {len(labels)} of {len(sessions)} sessions", count(len(fired), "time")
    else:
        arrival = "never arrived"
        if labels:
            arrival = f"arrived in request {labels[0]}" if labels[0] else "has arrived"
        requests = list(dict.fromkeys(fired))
        firing = f"in {'requests' if requests[1:] else 'request'} {first_few(requests, 10)}"
    return [arrival, f"fired {firing}" if fired else "never fired"]


def _waivers(ctx: Context, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Find the waivers in the files that a directive searches or reviews."""
    if not (waivable := [row.directive for row in rows if row.directive.verb in WAIVABLE]):
        return []
    options = ("--no-index", "--exclude-standard", "--no-color", "--no-column", "-IinzE")
    try:
        output = os.fsdecode(Git(ctx.root).run("grep", *options, "cuecard:.*allow", ok=(0, 1)))
    except GitError as error:
        ctx.notify(f"the waivers cannot be listed: {error}", "warning")
        return []
    return [
        {"path": str(ctx.root / name), "line": number, "reason": reason}
        for name, first, text in re.findall(r"([^\0]+)\0(\d+)\0(.*)\n", output)
        if any(each.covers(str(ctx.root / name)) for each in waivable)
        for number, line in enumerate(text.split("\r"), int(first))  # git takes a lone CR for no line end
        if (reason := waiver_in(readable(line)))
    ]


def _as_text(ctx: Context, rows: Sequence[Row], style: Style) -> str:
    blocks = []
    for row in rows:
        directive, paint = row.directive, style.green if row.active else style.yellow
        title = f"{style.bold(one_line(ctx.shorten(directive.place)))}  {one_line(directive.sentence, 300)}"
        check = [f"  {one_line(directive.text)}"] if directive.verb else []
        blocks.append("\n".join([title.rstrip(), *check, f"  {paint(one_line(row.reason))}"]))
    if waivers := _waivers(ctx, rows):
        lines = (
            one_line(f"{ctx.shorten(each['path'])}:{each['line']}  {each['reason']}") for each in waivers
        )
        blocks.append("\n  ".join([style.bold("Waivers"), *lines]))
    return "\n\n".join(blocks) or NONE


def _as_json(row: Row) -> dict[str, Any]:
    own = {name: getattr(row.directive, name) for name in ("path", "line", "verb", "sentence")}
    return own | {
        "active": row.active,
        "reason": row.reason,
        "fired": row.fired,
        "level": row.directive.level,
    }


def of_live_session(ctx: Context, enforcer: Enforcer) -> str:
    if (path := ctx.session.path) and path.exists():
        facts = _facts_of(SessionReader(path))
    else:
        loaded = [source.path for source in ctx.instructions.sources if source.status == "loaded"]
        facts = SessionFacts(dict.fromkeys([*loaded, *enforcer.arrived], ""), ctx.state)
    return _as_text(ctx, _rows(ctx, [facts] if ctx.last_request else [], enforcer), Style())


def report_table(ctx: Context, session: SessionReader | None) -> Table | None:
    if session and not (inside(ctx.root, session.cwd) or inside(session.cwd, ctx.root)):
        return None  # today's files here say nothing about another project's session
    rows = _rows_of_past(ctx, session) if session else _rows(ctx, [])
    cells = [(ctx.shorten(r.directive.place), r.directive.sentence, r.directive.text, r.reason) for r in rows]
    return Table("Directives", ("Place", "Rule", "Check", "State"), tuple(cells)) if rows else None


def explain(ctx: Context, request: WhyRequest) -> list[str]:
    enforcer = Enforcer(known=finding.on_the_walk(ctx.instructions))
    if request.command is not None:
        call = Effects.of_command(request.command, ctx.cwd, ctx.env)
        if not (objection := enforcer.judge(ctx.instructions, call, [])):
            return [
                one_line(f"The directive at {ctx.shorten(each.place)} runs `{each.words[0]}` first")
                for each in enforcer.awaiting(call)
            ]
        line, *_ = wording.for_user(objection.violations, ctx.shorten)
        outcome = "refuses it" if objection.verdict == "deny" else "asks first"
        return [f"But whatever the rules and the mode allow, a directive {outcome}: {line}"]
    enforcer.learn(finding.around(ctx.instructions, [path := str(request.path)]))
    covering = [each for each in enforcer.in_force(*FILE_VERBS) if each.covers(path)]
    return [one_line(f"The directive at {ctx.shorten(each.place)} applies: {each.text}") for each in covering]


# `check`


async def problems(ctx: Context, request: CheckRequest) -> list[Problem]:
    directives, found = finding.everywhere(ctx.instructions), []
    for each in directives:
        place = Path(each.path), each.line
        if each.error:
            found.append(Problem("bad-directive", "error", *place, each.error, "mend the comment"))
        for glob in finding.unmatched_globs(each):
            message, fix = f"this directive's glob {glob} matches no file", f"write it from {each.scope.base}"
            found.append(Problem("idle-directive", "note", *place, message, fix))
    return found + await _of_changes(ctx, directives, request) if request.changes else found


async def _of_changes(ctx: Context, directives: list[Directive], request: CheckRequest) -> list[Problem]:
    from cuecard.extension.judging import review_model
    from cuecard.workspace.snapshots.repository import ComparisonError
    from cuecard.workspace.snapshots.standalone import changes_since_merge_base

    try:
        base, changes = changes_since_merge_base(ctx.root, str(request.changes))
        known, root, commits = [*directives, *finding.before(ctx.instructions, changes)], str(ctx.root), []
        if any(each.verb == "commit" for each in known):
            commits = history.with_paths(root, history.commits(root, ["HEAD", f"^{base}"]))
        whole = Evaluation(known, changes)
        for change in (whole.changes[path] for path in sorted(whole.files(*WAIVABLE))):
            if change.status == "modified" and change.before() is None:
                remedy = f"in a partial clone, `git diff --stat {base[:12]}` fetches it"
                raise GitError(f"git lacks the earlier content of {ctx.shorten(change.path)}; {remedy}")
        watched = _without_merge(root, read_once(changes, whole.watched()))
    except (ComparisonError, GitError) as error:
        raise ConfigError(f"--changes {request.changes}: {error}") from None
    if not request.user:  # an ignored file, such as CLAUDE.local.md, would make the answer differ by machine
        holders = {real(each.scope.delivering_file) for each in known} - {change.path for change in changes}
        ignored = ignored_among([file for file in holders if inside(file, ctx.root)], ctx.dirs)
        known = [each for each in known if real(each.scope.delivering_file) not in ignored]
    # `before=` is about the moment of a command, which a branch does not have.
    seen = Evaluation((d for d in Enforcer(known).in_force(*FILE_VERBS) if not d.before), watched)
    broken = seen.violations(commits)
    if request.review and (request.user or ctx.model or review_model(ctx)):
        broken += await running.review(ctx, seen)
    elif request.review:
        broken += seen.not_reviewed(
            "no model is chosen; add --model PROVIDER/ID, or --user for your settings"
        )
    found = [_problem(ctx, each) for each in broken if not each.directive.excepted]
    for directive, group in groupby(broken, lambda each: each.directive):
        if commands := " or ".join(f"`{pattern}`" for pattern in directive.excepted):
            (line,) = wording.for_user(files := list(group), ctx.shorten)
            message = ctx.redact(f"{line}, and a diff does not show whether {commands} did that")
            fix = "make sure that it was not changed by hand"
            found.append(Problem("not-run", "note", Path(files[0].path), None, message, fix))
    for directive, covered in seen.scopes.items():
        if not (covered and (flag := _FLAGS.get(directive.verb))):
            continue
        if not (request.run if flag == "--run" else request.review):
            what = f"`{directive.words[0]}` was not run" if directive.words else "no model reviewed this rule"
            found.append(
                Problem("not-run", "note", Path(directive.path), directive.line, what, f"add {flag}")
            )
        elif flag == "--run" and (failure := await running.run_command(ctx, Run(directive, covered))):
            print(visible(failure.output), file=sys.stderr)  # a finding is one line
            found.append(_problem(ctx, failure, min(covered)))
    return found


def _without_merge(root: str, changes: Mapping[str, Change]) -> list[Change]:
    """Leave out what a merge in progress brings. In a file that it changes, either side's lines are old."""
    if not (theirs := history.tree_of(root, "MERGE_HEAD")):
        return list(changes.values())
    base = Git(root).text("merge-base", "HEAD", "MERGE_HEAD", ok=(0, 1))
    common = history.tree_of(root, base)
    brought = {path: theirs.get(path, "") for path in changes if theirs.get(path) != common.get(path)}
    contents = history.blobs(root, filter(None, brought.values()))
    own = [change for path, change in changes.items() if path not in brought]
    for path, id in brought.items():
        before, after = changes[path].before() or b"", changes[path].after() or b""
        both = [*before.splitlines(), *contents.get(id, b"").splitlines()]
        if not set(after.splitlines()) <= set(both):
            own.append(change_between(path, b"\n".join(both), after))
    return own


def _problem(ctx: Context, violation: Violation, changed: str = "") -> Problem:
    """Make a finding at the changed file, or at the directive if there is none."""
    directive, subject = violation.directive, "this file " if violation.path else ""
    message = ctx.redact(f"{wording.rule(directive, ctx.shorten)}, but {subject}{violation.evidence}")
    level: Literal["warning", "error"] = "warning" if directive.is_warning else "error"
    path, line, fix = Path(directive.path), directive.line, "follow the rule"
    if violation.was_not_run:  # what a flag has asked for is no pass at any level
        return Problem("not-run", "error" if directive.verb in _FLAGS else level, path, line, message)
    if violation.line:
        fix += ", or waive it in a comment: cuecard: allow REASON"
    if violation.path or changed:
        return Problem("violation", level, Path(violation.path or changed), violation.line, message, fix)
    return Problem("violation", level, path, line, message, fix)


# `rules`


def configure(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group().add_argument
    which("--session", metavar="ID", help='add what happened in a session: the start of its id, or "last"')
    which("--all", action="store_true", help="add what happened in all of this directory's sessions")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--session-dir", metavar="DIR", help="look for sessions in DIR")


def run(cli: CommandLine) -> int:
    if cli.args.session:
        session = cli.session(cli.args.session)
        ctx = cli.context(Path(session.cwd) if Path(session.cwd).is_dir() else None)
        rows = _rows_of_past(ctx, session)
    else:
        ctx, paths = cli.context(), cli.store().paths() if cli.args.all else []
        rows = _rows(ctx, [_facts_of(SessionReader(path)) for path in paths])
    for source in ctx.instructions.sources:
        if source.code == FAILED:
            name = ctx.shorten(source.path)
            ctx.notify(f"{name} {source.reason}, so no directive in it is in force", "warning")
    if cli.args.json:
        cli.print_json({"rules": list(map(_as_json, rows)), "waivers": _waivers(ctx, rows)})
    else:
        cli.print(_as_text(ctx, rows, cli.style))
    return 0
