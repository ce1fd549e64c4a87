"""`cuecard compare` and `cuecard check`, which look at a repository as every agent would."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.base.errors import FileError
from cuecard.base.files import absolute
from cuecard.base.style import count, one_line, style_for
from cuecard.extension.inspection import CheckRequest, Problem
from cuecard.extension.run_info import Host
from cuecard.instructions.catalog import Instructions
from cuecard.loader.flags import Flags
from cuecard.loader.workspace import Workspace
from cuecard.other_agents.compare import as_markdown, as_text, compare
from cuecard.other_agents.findings import CODES, pretty
from cuecard.other_agents.predictions import WITH_CUECARD

if TYPE_CHECKING:  # what only `check` needs is imported when it runs
    from cuecard.other_agents.check.run import Report

_NAMES = ", ".join(WITH_CUECARD)


def agent_names(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in WITH_CUECARD]:
        raise argparse.ArgumentTypeError(f"no agent is called {unknown[0]!r}; choose from {_NAMES}")
    return names


def _add_formats(parser: argparse.ArgumentParser, formats: Sequence[str], short: Sequence[str]) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--format", choices=formats, help="default: text")
    for name in short:
        add(f"--{name}", action="store_const", dest="format", const=name, help=f"short for --format {name}")


def configure_compare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show which instruction files each agent would load if started here, and the smallest change that "
        "mends each gap. Needs no key, and starts none of those agents."
    )
    default = "the first seven, and any other that this project has files for"
    columns = f"the columns, out of {_NAMES} (default: {default})"
    parser.add_argument("--agents", type=agent_names, metavar="A,B", help=columns)
    parser.add_argument("--no-user", action="store_true", help="leave out the files in your home directory")
    _add_formats(parser, ("text", "json", "markdown"), short=("json", "markdown"))


def run_compare(args: argparse.Namespace) -> int:
    home = None if args.no_user else Path.home()
    has_own = args.agents is None or "cuecard" in args.agents
    own = Workspace(Flags(cwd=args.cwd, home=home)).instructions() if has_own else None
    others = args.agents and [name for name in args.agents if name != "cuecard"]
    comparison = compare(args.cwd, home, os.environ, own, others)
    if args.format == "json":
        print(pretty(comparison))
    elif args.format == "markdown":
        print(as_markdown(comparison, home))
    else:
        print(as_text(comparison, home, style_for(sys.stdout)))
    return 0


def configure_check(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Find faults in the whole repository's instruction files, and test the assertions in "
        ".cuecard/checks.yml. Exits with 1 on an error, and 2 if that file is broken."
    )
    add, switch = parser.add_argument, partial(parser.add_argument, action="store_true")
    add("--assertions", metavar="FILE", help="default: .cuecard/checks.yml")
    in_use = "the agents in use (default: `agents` in that file, else those that have files here)"
    add("--agents", type=agent_names, metavar="A,B", help=in_use)
    silence = f"silence one kind of finding; may be repeated: {', '.join(CODES)}"
    add("--ignore", action="append", default=[], choices=CODES, metavar="CODE", help=silence)
    switch("--strict", help="exit with 1 on a warning too (never on a note)")
    user = "count your own files, settings and environment too; the answer then depends on the machine"
    switch("--user", help=user)
    changes = "also check the working tree's changes since the merge base with REF against the directives"
    add("--changes", metavar="REF", help=changes)
    switch("--run", help="with --changes: run `check` and `require` too")
    switch("--review", help="with --changes: have a model judge `review` too")
    add("--model", metavar="PROVIDER/ID", help="for --review, unless modelRoles.review is set")
    switch("--fix", help="make the fixes that lose nothing, show them, and check again")
    switch("--diff", help="with --fix: only show the fixes, as a patch")
    _add_formats(parser, ("text", "json", "github", "sarif"), short=("json",))


def run_check(args: argparse.Namespace) -> int:
    from cuecard.other_agents.check import views
    from cuecard.other_agents.check.run import check

    home = Path.home() if args.user else None
    if (args.run or args.review) and not args.changes:
        args.usage_error(f"{'--run' if args.run else '--review'} needs --changes")
    if args.diff and (not args.fix or args.format not in (None, "text")):
        args.usage_error("--diff needs --fix, and prints a patch in place of any other format")

    def own(directory: Path) -> Instructions:
        return Workspace(Flags(cwd=directory, home=home, env=os.environ if home else {})).instructions()

    path = args.assertions and Path(absolute(args.assertions, args.cwd, Path.home()))
    checked = partial(
        check, args.cwd, home, os.environ, own, checks_path=path, agents=args.agents, ignore=args.ignore
    )
    if args.fix:
        _fix(checked(), args)
    if args.diff:
        return 0
    report = checked(problems=_extensions_problems(args, home))
    for note in report.notes:
        print(one_line(note), file=sys.stderr)
    view = {"json": views.as_json, "github": views.as_github, "sarif": views.as_sarif}.get(args.format)
    print(view(report) if view else views.as_text(report, style_for(sys.stdout)))
    return int(report.fails(args.strict))


def _fix(report: "Report", args: argparse.Namespace) -> None:
    """Show each change once it is made, so that a failure leaves a true record."""
    from cuecard.other_agents.check.fixes import plan
    from cuecard.other_agents.check.views import as_diff

    out = sys.stdout if args.format in (None, "text") else sys.stderr
    changes = plan(report.fixes, report.root)
    for change in changes:
        if not args.diff:
            change.write()
        patch = change.diff(report.root)
        out.write(as_diff(patch, style_for(out)) if out.isatty() or not args.diff else patch)
    summary = f"{'Would change' if args.diff else 'Changed'} {count(len(changes), 'file')}."
    print(summary if changes else "Nothing can be fixed safely.", file=sys.stderr if args.diff else out)


def _extensions_problems(args: argparse.Namespace, home: Path | None) -> list[Problem]:
    from cuecard.hosts.commands import load
    from cuecard.hosts.process import run_or_exit

    async def main() -> list[Problem]:
        flags = Flags(cwd=args.cwd, home=home, model=args.model, host=Host(run_code=False))
        try:
            session = load(flags).session
        except FileError as error:
            if args.changes:
                raise
            message = f"no guard could be checked: {error}"
            return [Problem("broken-guard", "error", Path(error.path), error.line, message, "mend the file")]
        async with aclosing(session):
            return await session.problems(CheckRequest(args.changes, args.run, args.user, args.review))

    return run_or_exit(main)
