"""The checks that take a program or a model: `check`, `require` and `review`."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cuecard.base.files import MIB
from cuecard.base.git import GitError, run_git
from cuecard.base.style import first_few, one_line
from cuecard.bundled.directives.evaluate import Granted, NewLines, Violation, covered_by, not_run
from cuecard.extension.context import Context
from cuecard.extension.results import ToolError, start_failure
from cuecard.extension.trust import TRUST_REMEDY, USER_TRUST_REMEDY, trust_request
from cuecard.instructions.directives import Directive
from cuecard.instructions.globs import PathSet
from cuecard.instructions.sources import TrustRequest
from cuecard.workspace.change import Change

FILES_PLACEHOLDER = r"""(["']?)\{files\}\1"""
_BATCH_BYTES = 100_000  # of file names in one run, well under any system's limit
_MAX_OUTPUT = 16 * MIB
_HEAD, _TAIL = 1000, 4000  # characters of output that the model gets
_NOT_STARTED = (126, 127)  # a shell's statuses for a program that it cannot run or find


def needed_trust(directive: Directive) -> TrustRequest | None:
    """Return what the user must grant before a directive's command runs, if anything."""
    if directive.verb not in ("check", "require") or directive.scope.owner == "user":
        return None
    (command,) = directive.words
    when = f"before `{directive.before[0]}`" if directive.before else "after changes"
    what = f"runs `{command}` {when}, and so code that the model can edit"
    return trust_request(
        Path(directive.path), what, command.encode(), user=directive.scope.owner != "project"
    )


def why_untrusted(directive: Directive, trusted: Container[TrustRequest]) -> str:
    if not (request := needed_trust(directive)) or request in trusted:
        return ""
    remedy = TRUST_REMEDY if directive.scope.owner == "project" else USER_TRUST_REMEDY
    return f"`{directive.words[0]}` does not run until it is trusted; {remedy}"


async def run_command(
    ctx: Context, directive: Directive, files: Iterable[str], timeout: float, staging: Sequence[str] = ()
) -> Violation | None:
    """Run a directive's command on the files that still exist. Anything but a pass is a violation.

    With `staging`, it is given a copy of git's index on which those commands have run.
    """
    # These import asyncio, which most hook events avoid.
    from cuecard.base.capture import Limits
    from cuecard.base.processes import Origin, unattended

    (command,), base = directive.words, directive.scope.base
    present = sorted(path for path in files if os.path.lexists(path))
    # The names are the shell's arguments, and never part of its text.
    script, uses_files = re.subn(FILES_PLACEHOLDER, '"$@"', command)
    batches = list(_batches(present, base)) if uses_files else [[]]
    env, limits = unattended(ctx.env), Limits(timeout, _MAX_OUTPUT)
    origin: Origin = "project" if directive.scope.owner == "project" else "user"
    try:
        with ExitStack() as stack:
            if staging:
                env["GIT_INDEX_FILE"] = stack.enter_context(_copy_of_index(base))
            for each in staging:  # the model wrote them, so the sandbox confines them
                await ctx.run(["bash", "-c", each], limits, origin="project", env=env)
            for batch in batches:
                argv = ["bash", "-c", script, "bash", *batch]
                done = await ctx.run(argv, limits, origin=origin, cwd=Path(base), env=env, as_displayed=True)
                if done.failed:
                    break
            else:
                return None
    except ToolError as error:
        return not_run(directive, f"`{command}` did not start: {start_failure(error)}")
    except (GitError, OSError) as error:
        return not_run(directive, f"git's index could not be copied: {error}")
    output = ctx.redact(done.text).strip()
    if done.status in _NOT_STARTED:
        return not_run(directive, f"`{command}` did not start: {one_line(output[-300:])}")
    if len(output) > _HEAD + _TAIL:
        output = f"{output[:_HEAD]}\n[…]\n{output[-_TAIL:]}"
    how = ", with GIT_INDEX_FILE set to what this call would stage" if staging else ""
    return Violation(directive, "", None, f"`{command}` failed{how}. {done.ending}", output)


@contextmanager
def _copy_of_index(directory: str) -> Iterator[str]:
    """Give the path of a copy of git's index. It lies beside the index, where the sandbox sees it."""
    import shutil
    import tempfile

    git_dir = os.fsdecode(run_git(directory, "rev-parse", "--absolute-git-dir")).removesuffix("\n")
    with tempfile.TemporaryDirectory(prefix="cuecard-index-", dir=git_dir) as folder:
        with suppress(FileNotFoundError):  # nothing has been staged yet
            shutil.copy2(f"{git_dir}/index", folder)
        yield f"{folder}/index"


def _batches(paths: list[str], base: str) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for path in paths:
        name = os.path.relpath(path, base)
        batch.append(f"./{name}" if name[0] in "-@+" else name)  # so that it is not read as an option
        if (size := size + len(os.fsencode(name)) + 11) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def review(
    ctx: Context, directives: Sequence[Directive], changes: Sequence[Change], granted: Granted = None
) -> list[Violation]:
    """Have a model judge changes by the sentences of `review` directives."""
    from cuecard.extension.judging import Work, judge
    from cuecard.extension.toolkit.diffs import diffs_of

    paths = PathSet(str(change.path) for change in changes if not change.is_ignored)
    scopes = [covered_by(directive, paths) for directive in directives]
    in_scope = frozenset[str]().union(*scopes)
    diffs = diffs_of(ctx, changes := [change for change in changes if str(change.path) in in_scope])
    if diffs.withheld:
        ctx.notify(f"the review leaves out withheld files: {first_few([*map(ctx.shorten, diffs.withheld)])}")
    names = {ctx.shorten(path): path for path in diffs.shown}
    works = [
        Work(name, diffs.shown[path], [index for index, scope in enumerate(scopes) if path in scope])
        for name, path in names.items()
    ]
    verdict = await judge(ctx, [directive.sentence for directive in directives], works)
    lines, found = NewLines(changes, granted), []
    for finding in sorted(verdict.findings, key=lambda finding: finding.rule):
        path, number, text = names[finding.work], finding.line.number, finding.line.text.strip()
        if number is None or (lines.is_new(path, number, text) and not lines.is_waived(path, number)):
            evidence = f"{'adds' if number else 'removes'}: {text[:300]} (a model's opinion: {finding.why})"
            found.append(Violation(directives[finding.rule], path, number, evidence))
    for directive, scope in zip(directives, scopes, strict=True):
        if missed := [name for name in verdict.unjudged if names[name] in scope]:
            found.append(
                not_run(directive, f"no review of {first_few(missed)}, as {verdict.unjudged[missed[0]]}")
            )
    return found
