"""Directives in `cuecard check`: those that are faulty, and with `--changes` those that a branch breaks."""

import sys
from itertools import groupby
from pathlib import Path
from typing import Literal

from cuecard.base.errors import ConfigError
from cuecard.base.files import inside, real
from cuecard.base.git import GitError
from cuecard.base.style import visible
from cuecard.bundled.directives import finding, running, wording
from cuecard.bundled.directives.enforcer import Enforcer
from cuecard.bundled.directives.evaluate import FILE_VERBS, Evaluation, Run, Violation
from cuecard.extension.context import Context
from cuecard.extension.inspection import CheckRequest, Problem
from cuecard.instructions.directives import Directive
from cuecard.instructions.nested import ignored_among
from cuecard.workspace import history

_FLAGS = {"check": "--run", "require": "--run", "review": "--review"}  # which these verbs wait for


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
    except (ComparisonError, GitError) as error:
        raise ConfigError(f"--changes {request.changes}: {error}") from None
    if not request.user:  # an ignored file, such as CLAUDE.local.md, would make the answer differ by machine
        holders = {real(each.scope.delivering_file) for each in known} - {change.path for change in changes}
        ignored = ignored_among([file for file in holders if inside(file, ctx.root)], ctx.dirs)
        known = [each for each in known if real(each.scope.delivering_file) not in ignored]
    # `before=` is about the moment of a command, which a branch does not have.
    seen = Evaluation((d for d in Enforcer(known).in_force(*FILE_VERBS) if not d.before), changes)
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
            found.append(Problem("not-run", "note", Path(files[0].path), None, message, "see that it did"))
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
