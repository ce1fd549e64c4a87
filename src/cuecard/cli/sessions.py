"""`cuecard sessions`, and opening a saved session for the other subcommands."""

import os
import re
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from msgspec import to_builtins

from cuecard.base.errors import ConfigError
from cuecard.base.paths import locate
from cuecard.base.style import count, one_line, style_for
from cuecard.cli.flags import add_session_dir, base_flags
from cuecard.hosts.output import tell, write_json
from cuecard.inspection import sessions
from cuecard.sessions.entries import SessionError
from cuecard.sessions.reader import SessionReader
from cuecard.sessions.store import Store


def configure_sessions(parser: ArgumentParser) -> None:
    add = parser.add_argument
    actions = ("list", "search", "delete", "prune")
    add("action", nargs="?", choices=actions, default="list", help="the default is list")
    add("words", nargs="*", metavar="TEXT|ID", help="the text to search for, or the sessions to delete")
    add("--all", action="store_true", help="those of every directory, not only this one")
    add("--older-than", metavar="AGE", type=_days, help="prune those unused for so long: 90d, 12w or 1y")
    add("--yes", action="store_true", help="prune without asking")
    add("--json", action="store_true", help="print JSON")
    add_session_dir(add)


def run_sessions(args: Namespace) -> int:
    is_prune = args.action == "prune"
    if bool(args.words) != (args.action in ("search", "delete")) or (args.older_than is not None) != is_prune:
        args.usage_error("use `list`, `search TEXT`, `delete ID` or `prune --older-than AGE`")
    store = store_of(args)
    if is_prune:
        return _prune(store, args)
    if args.action == "delete":
        paths = dict.fromkeys(store.find(name) for name in args.words)
        for path in paths:
            store.delete(path)
            print(f"Deleted {one_line(path.stem)}")
        return 0
    found = list(store.listed(everywhere=args.all, text=" ".join(args.words)))
    if args.json:
        write_json(sys.stdout.buffer, {"sessions": to_builtins(found)})
    elif found:
        print(sessions.as_text(found, style_for(sys.stdout), with_directory=args.all))
    else:
        none = "No session has that text" if args.words else "No saved sessions"
        print(f"{none}{_only_here(args, 'in')}.")
    return 0


def _prune(store: Store, args: Namespace) -> int:
    """Delete the old sessions, once the user has seen them and said yes."""
    limit = time.time() - args.older_than * 86_400
    old, deleted, status = list(store.listed(everywhere=args.all, before=limit)), [], 0
    if old and not args.yes:
        print(sessions.as_text(old, style_for(sys.stderr), with_directory=args.all), file=sys.stderr)
        if not sys.stdin.isatty():
            raise ConfigError(f"nothing was deleted; --yes deletes {count(len(old), 'session')}, as listed")
        question = f"Delete {count(len(old), 'session')}, and what undo has kept? [y/N] "
        print(question, end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            old = []
    for each in old:
        try:
            if os.path.getmtime(each.path) < limit:  # it may have been resumed during the question
                store.delete(Path(each.path))
                deleted.append(each)
        except (SessionError, OSError) as error:
            tell(f"{each.id} is kept: {error}")
            status = 1
    if args.json:
        write_json(sys.stdout.buffer, {"sessions": to_builtins(deleted)})
    else:
        print(f"Deleted {count(len(deleted), 'session')}{_only_here(args, 'of')}.")
    return status


def _only_here(args: Namespace, word: str) -> str:
    return "" if args.all or args.session_dir else f" {word} this directory. --all looks in every one"


def _days(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,6}) ?(?:([dwy])(?:ays?|eeks?|ears?)?)?", text.lower())):
        raise ArgumentTypeError(f"{text!r} is not an age in days, weeks or years, such as 90d, 12w or 1y")
    return int(found[1]) * {"d": 1, "w": 7, "y": 365}[found[2] or "d"]


def store_of(args: Namespace) -> Store:
    """Return the saved sessions. It reads no settings, so it works whatever has become of the project."""
    flags = base_flags(args)
    return Store.at(locate(flags.cwd, flags.home, flags.env), flags.session_dir)


def open_past(args: Namespace, name: str) -> SessionReader:
    store = store_of(args)
    elsewhere = store.last_of_project() if name == "last" and not store.last() else None
    past = SessionReader(elsewhere or store.find(name))
    if elsewhere:
        latest = f"the latest of its repository: {past.id}, from {past.cwd}"
        tell(f"this directory has no session, so this is {latest}", "info")
    for problem in past.problems:
        tell(problem)
    return past
