"""The checks that take a program or a model: `check`, `require` and `review`."""

import os
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cuecard.base.capture import Finished, Limits
from cuecard.base.files import MIB
from cuecard.base.git import Git, GitError
from cuecard.base.processes import Origin, unattended
from cuecard.base.style import first_few, one_line
from cuecard.bundled.directives import DirectiveSettings
from cuecard.bundled.directives.evaluate import Evaluation, Run, Violation, not_run
from cuecard.extension.context import Context
from cuecard.extension.results import ToolError, start_failure
from cuecard.extension.trust import TRUST_REMEDY, USER_TRUST_REMEDY, trust_request
from cuecard.instructions.directives import Directive
from cuecard.instructions.sources import TrustRequest

FILES_PLACEHOLDER = r"""(["']?)\{files\}\1"""
_BATCH_BYTES = 100_000  # of file names in one run, well under any system's limit
_MAX_OUTPUT = 16 * MIB
_HEAD, _TAIL = 1000, 4000  # characters of output that the model gets
_STAGED = (
    " GIT_INDEX_FILE was set to what this call would stage. If that upsets it, stage in a call of its own."
)
_NOT_STARTED = (126, 127)  # a shell's statuses for a program that it cannot run or find


def needed_trust(directive: Directive) -> TrustRequest | None:
    """Return what the user must grant before a directive's command runs, if anything."""
    if directive.verb not in ("check", "require") or directive.scope.owner == "user":
        return None
    (command,), is_users = directive.words, directive.scope.owner != "project"
    when = f"before `{directive.before[0]}`" if directive.before else "after changes"
    what = f"runs `{command}` {when}, and so code that the model can edit"
    return trust_request(Path(directive.path), what, command.encode(), user=is_users)


def why_untrusted(directive: Directive, trusted: Container[TrustRequest]) -> str:
    if not (request := needed_trust(directive)) or request in trusted:
        return ""
    remedy = TRUST_REMEDY if directive.scope.owner == "project" else USER_TRUST_REMEDY
    return f"`{directive.words[0]}` does not run until it is trusted; {remedy}"


async def run_command(ctx: Context, run: Run) -> Violation | None:
    """Run a directive's command on the files that still exist. Anything but a pass is a violation."""
    directive, command = run.directive, run.directive.words[0]
    ctx.status(f"running {command}")
    try:
        done = await _first_failure(ctx, run)
    except ToolError as error:
        return not_run(directive, f"`{command}` did not start: {start_failure(error)}")
    except (GitError, OSError) as error:
        return not_run(directive, f"git's index could not be copied: {error}")
    finally:
        ctx.status(None)
    if not done:
        return None
    output = ctx.redact(done.text).strip()
    if done.status in _NOT_STARTED:
        return not_run(directive, f"`{command}` did not start: {one_line(output[-300:])}")
    if len(output) > _HEAD + _TAIL:
        output = f"{output[:_HEAD]}\n[…]\n{output[-_TAIL:]}"
    advice = _STAGED if run.staging else ""
    return Violation(directive, f"`{command}` failed. {done.ending}{advice}", output=output)


async def _first_failure(ctx: Context, run: Run) -> Finished | None:
    scope, settings = run.directive.scope, ctx.service(DirectiveSettings) or DirectiveSettings()
    env, limits = unattended(ctx.env), Limits(settings.timeout, _MAX_OUTPUT)
    origin: Origin = "project" if scope.owner == "project" else "user"
    # The names are the shell's arguments, and never part of its text.
    script, uses_files = re.subn(FILES_PLACEHOLDER, '"$@"', run.directive.words[0])
    with ExitStack() as stack:
        if run.staging:
            env["GIT_INDEX_FILE"] = stack.enter_context(_copy_of_index(scope.base))
        for each in run.staging:  # the model wrote them, so the sandbox confines them
            await ctx.run(["bash", "-c", each], limits, origin="project", env=env)
        for batch in _batches(run.files, scope.base) if uses_files else [[]]:
            argv = ["bash", "-c", script, "bash", *batch]
            done = await ctx.run(
                argv, limits, origin=origin, cwd=Path(scope.base), env=env, as_displayed=True
            )
            if done.failed:
                return done
    return None


@contextmanager
def _copy_of_index(directory: str) -> Iterator[str]:
    """Give the path of a copy of git's index. It lies beside the index, where the sandbox sees it."""
    import shutil
    import tempfile

    git_dir = Git(directory).text("rev-parse", "--absolute-git-dir")
    with tempfile.TemporaryDirectory(prefix="cuecard-index-", dir=git_dir) as folder:
        with suppress(FileNotFoundError):  # nothing has been staged yet
            shutil.copy2(f"{git_dir}/index", folder)
        yield f"{folder}/index"


def _batches(paths: Iterable[str], base: str) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for path in sorted(filter(os.path.lexists, paths)):
        name = os.path.relpath(path, base)
        batch.append(f"./{name}" if name[0] in "-@+" else name)  # so that it is not read as an option
        if (size := size + len(os.fsencode(name)) + 11) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def review(ctx: Context, seen: Evaluation) -> list[Violation]:
    """Have a model judge changes by the sentences of `review` directives."""
    from cuecard.extension.judging import Work, judge
    from cuecard.extension.toolkit.diffs import diffs_of

    scopes = {directive: paths for directive, paths in seen.scopes.items() if directive.verb == "review"}
    directives, diffs = list(scopes), diffs_of(ctx, [seen.changes[p] for p in sorted(seen.files("review"))])
    if diffs.withheld:
        ctx.notify(f"the review leaves out withheld files: {first_few([*map(ctx.shorten, diffs.withheld)])}")
    names = {ctx.shorten(path): path for path in diffs.shown}
    works = [
        Work(
            name, diffs.shown[path], [index for index, each in enumerate(directives) if path in scopes[each]]
        )
        for name, path in names.items()
    ]
    ctx.status("reviewing the changes")
    try:
        verdict, found = await judge(ctx, [directive.sentence for directive in directives], works), []
    finally:
        ctx.status(None)
    for finding in sorted(verdict.findings, key=lambda finding: finding.rule):
        path, number, text = names[finding.work], finding.line.number, finding.line.text.strip()
        if number is None or seen.is_written(path, number):
            evidence = f"{'adds' if number else 'removes'}: {text[:300]} (a model's opinion: {finding.why})"
            found.append(Violation(directives[finding.rule], evidence, path, number))
    for directive, paths in scopes.items():
        if missed := [name for name in verdict.unjudged if names[name] in paths]:
            cause = f"no review of {first_few(missed)}, as {verdict.unjudged[missed[0]]}"
            found.append(not_run(directive, cause))
    return found
