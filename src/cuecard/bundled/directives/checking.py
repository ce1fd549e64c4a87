"""Directives in `cuecard check`: those that are faulty, and with `--changes` those that a branch breaks."""

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from cuecard.base.errors import ConfigError
from cuecard.base.files import inside, real
from cuecard.base.git import GitError
from cuecard.base.style import visible
from cuecard.bundled.directives import evaluate, finding, running, wording
from cuecard.bundled.directives.enforcer import Enforcer
from cuecard.bundled.directives.evaluate import PER_FILE, Violation, covered_by
from cuecard.bundled.directives.inspecting import unmatched_globs
from cuecard.extension.context import Context
from cuecard.extension.inspection import CheckRequest, Problem
from cuecard.extension.judging import review_model
from cuecard.instructions.directives import Directive
from cuecard.instructions.globs import PathSet
from cuecard.instructions.nested import ignored_among
from cuecard.workspace import history
from cuecard.workspace.change import Change


async def problems(ctx: Context, request: CheckRequest, timeout: float) -> list[Problem]:
    directives = finding.everywhere(ctx.instructions)
    found = list(_faults(directives))
    if request.changes:
        found += await _violations(ctx, directives, request, timeout)
    return found


def _faults(directives: Sequence[Directive]) -> Iterator[Problem]:
    for each in directives:
        if each.error:
            yield Problem(
                "bad-directive", "error", Path(each.path), each.line, each.error, "mend the comment"
            )
        for glob in unmatched_globs(each):
            message, fix = f"this directive's glob {glob} matches no file", f"write it from {each.scope.base}"
            yield Problem("idle-directive", "note", Path(each.path), each.line, message, fix)


async def _violations(
    ctx: Context, directives: list[Directive], request: CheckRequest, timeout: float
) -> list[Problem]:
    from cuecard.workspace.snapshots.repository import ComparisonError
    from cuecard.workspace.snapshots.standalone import changes_since_merge_base

    try:
        base, changes = changes_since_merge_base(ctx.root, str(request.changes))
    except ComparisonError as error:
        raise ConfigError(f"--changes {request.changes}: {error}") from None
    known = [*directives, *finding.before(ctx.instructions, changes)]
    if not request.user:  # an ignored file, such as CLAUDE.local.md, would make the answer differ by machine
        holders = {real(each.scope.delivering_file) for each in known} - {change.path for change in changes}
        ignored = ignored_among([file for file in holders if inside(file, ctx.root)], ctx.dirs)
        known = [each for each in known if real(each.scope.delivering_file) not in ignored]
    enforcer = Enforcer(known=known)
    broken = evaluate.violations(enforcer.in_force(*PER_FILE), changes)
    broken += evaluate.missing_updates(enforcer.in_force("update"), changes)
    broken += _bad_messages(str(ctx.root), enforcer.in_force("commit"), base)
    if request.review and (reviews := enforcer.in_force("review")):
        broken += await _review(ctx, reviews, changes, request)
    found = [_problem(ctx, each) for each in broken if not each.directive.excepted]
    found += _unexplained(ctx, [each for each in broken if each.directive.excepted])
    return found + await _of_commands(ctx, enforcer, changes, request, timeout)


async def _review(
    ctx: Context, directives: list[Directive], changes: list[Change], request: CheckRequest
) -> list[Violation]:
    if request.user or ctx.model or review_model(ctx):
        return await running.review(ctx, directives, changes)
    paths = PathSet(str(change.path) for change in changes)
    cause = "no model is chosen; add --model PROVIDER/ID, or --user to take it from your settings"
    return [evaluate.not_run(each, cause) for each in directives if covered_by(each, paths)]


def _unexplained(ctx: Context, violations: list[Violation]) -> Iterator[Problem]:
    """Point to the changes that `except=` may excuse, since nothing here tells which command made them."""
    for directive, group in groupby(violations, lambda each: each.directive):
        (line,) = wording.for_user(found := list(group), ctx.shorten)
        commands = " or ".join(f"`{pattern}`" for pattern in directive.excepted)
        message = ctx.redact(f"{line}, and a diff does not show whether {commands} did that")
        yield Problem("not-run", "note", Path(found[0].path), None, message, "see that it was not by hand")


def _bad_messages(root: str, directives: Sequence[Directive], base: str) -> list[Violation]:
    if not directives:
        return []
    try:
        commits = history.commits(root, ["HEAD", f"^{base}"])
        paths = history.paths_of(root, [commit.id for commit in commits])
    except GitError as error:
        return [evaluate.not_run(directive, str(error)) for directive in directives]
    return evaluate.bad_messages(directives, [(commit, paths[commit.id]) for commit in commits])


async def _of_commands(
    ctx: Context, enforcer: Enforcer, changes: Sequence[Change], request: CheckRequest, timeout: float
) -> list[Problem]:
    """Run the commands that apply, and name each directive that applies but lacks its flag."""
    paths, found = PathSet(str(change.path) for change in changes), []
    for directive in enforcer.in_force("check", "require", "review"):
        # `before=` is about the moment of a command, which a branch does not have.
        if directive.before or not (files := covered_by(directive, paths)):
            continue
        place = Path(directive.path), directive.line
        if directive.verb == "review":
            if not request.review:
                found.append(
                    Problem("not-run", "note", *place, "no model reviewed this rule", "add --review")
                )
        elif not request.run:
            found.append(
                Problem("not-run", "note", *place, f"`{directive.words[0]}` was not run", "add --run")
            )
        elif failure := await running.run_command(ctx, directive, files, timeout):
            print(visible(failure.output), file=sys.stderr)  # a finding is one line
            found.append(_problem(ctx, failure, min(files)))
    return found


def _problem(ctx: Context, violation: Violation, changed: str = "") -> Problem:
    """Make a finding at the changed file, or at the directive if there is none."""
    directive, subject = violation.directive, "this file " if violation.path else ""
    message = ctx.redact(f"{wording.rule(directive, ctx.shorten)}, but {subject}{violation.evidence}")
    path, line = Path(violation.path or changed), violation.line
    if violation.was_not_run or not (violation.path or changed):
        path, line = Path(directive.path), directive.line
    code, fix = ("not-run", "") if violation.was_not_run else ("violation", "follow the rule")
    if violation.line and not violation.was_not_run:
        fix += ", or waive it in a comment: cuecard: allow REASON"
    # A check that a flag asked for, and that could not run, is no pass at any level.
    was_asked_for = violation.was_not_run and directive.verb in ("check", "require", "review")
    return Problem(
        code, "warning" if directive.is_warning and not was_asked_for else "error", path, line, message, fix
    )
