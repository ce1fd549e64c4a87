"""`cuecard changes`."""

import sys
from argparse import ArgumentParser
from contextlib import suppress
from functools import partial
from pathlib import Path

from cuecard.base.git import GitError
from cuecard.base.style import count, one_line, short, visible
from cuecard.bundled.changes import views
from cuecard.bundled.changes.journal import UNFINISHED, Journal, Untracked, changes_in
from cuecard.extension.command_line import CommandLine
from cuecard.sessions.entries import SessionError
from cuecard.sessions.log import lock
from cuecard.sessions.store import storage_of
from cuecard.workspace.snapshots.versions import net_changes


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--session", metavar="ID", default="last", help="the start of an id; the default is last"
    )
    parser.add_argument("--session-dir", metavar="DIR", help="look for sessions in DIR")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--patch", action="store_true", help="print only a patch, for git apply")
    form("--json", action="store_true", help="print JSON, with one row for each file and turn")
    form(
        "--export", metavar="DIR", type=Path, help="write every version that is kept into the new folder DIR"
    )


def run(cli: CommandLine) -> int:
    session = cli.session(cli.args.session)
    journal = Journal(storage_of(session.path))
    root = journal.project or session.cwd
    if journal.earlier_directory.exists():
        _recover(cli, journal, session.path)
    if cli.args.export:
        _export(cli, journal, root)
    elif cli.args.json:
        cli.print_json({"changes": views.rows(journal)})
        _warn(views.gaps(journal.records))
    elif cli.args.patch:
        _print_patch(journal, root)
    else:
        name = partial(short, cwd=cli.args.cwd, home=Path.home())
        text = visible(cli.context().redact(views.overview(journal.records, journal.store, root, name)))
        cli.print("\n".join(cli.style.for_patch_line(line)(line) for line in text.split("\n")))
    return 0


def _recover(cli: CommandLine, journal: Journal, log: Path) -> None:
    """Record what a command changed that was cut off, unless its session is still running."""
    from cuecard.bundled.changes.owners import Inboxes
    from cuecard.bundled.changes.tracker import recover

    with suppress(SessionError), open(lock(log), "rb"):
        recover(journal, Inboxes(cli.context().dirs.own_dir, log.stem))
    if journal.marker.exists():
        journal.add(Untracked(UNFINISHED))  # only to be shown, so it is not saved


def _export(cli: CommandLine, journal: Journal, root: str) -> None:
    folder = cli.args.cwd / cli.args.export
    try:
        written = views.export(journal, folder, root)
    except OSError as error:
        raise SessionError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    cli.print(f"Wrote {count(written, 'version')} to {one_line(str(folder))}.")
    _warn(views.gaps(journal.records))


def _print_patch(journal: Journal, root: str) -> None:
    changes = changes_in(journal.records)
    try:
        patch = views.patch(changes, journal.store, root)
    except GitError as error:
        raise SessionError(f"the patch cannot be made: {error}") from None
    sys.stdout.buffer.write(
        visible(patch.decode(errors="replace")).encode() if sys.stdout.isatty() else patch
    )
    left_out = ((change.path, views.why_not_shown(change, journal.store)) for change in net_changes(changes))
    _warn(
        [f"{one_line(path)} is left out: {why}" for path, why in left_out if why]
        + views.gaps(journal.records)
    )


def _warn(lines: list[str]) -> None:
    for line in lines:
        print(f"cuecard: {line}", file=sys.stderr)
