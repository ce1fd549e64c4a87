"""`cuecard report`."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.errors import ConfigError
from cuecard.base.style import one_line
from cuecard.base.writing import write_private
from cuecard.cli.flags import base_flags, flags_from, shell_path
from cuecard.cli.inspect import add_subject_flags, past_request, with_started_session
from cuecard.extension.events import Event, Notice
from cuecard.extension.run_info import Host
from cuecard.hosts.commands import load, next_request_and_sources
from cuecard.hosts.output import show_notices, tell, write_view
from cuecard.hosts.process import claim_stdout
from cuecard.inspection.report import page
from cuecard.inspection.report.tables import ReportTables
from cuecard.loader.loader import Loader
from cuecard.sessions.reader import SessionReader

DEFAULT_NAME = "cuecard-report.html"


def configure_report(parser: ArgumentParser) -> None:
    where = f"a file, a folder, or - for stdout (default: {DEFAULT_NAME} in the working directory)"
    parser.add_argument("-o", "--output", metavar="FILE", help=where)
    add_subject_flags(parser, agents=False)


def run_report(args: Namespace) -> int:
    out, target = claim_stdout(), None if args.output == "-" else _target(args)
    found = past_request(args)
    html = _session(args, *found) if found else _next_request(args)
    if target:
        write_private(target, html.encode(errors="replace"))
    write_view(out, one_line(str(target)) if target else html)
    return 0


def _target(args: Namespace) -> Path:
    target = shell_path(args.output or args.cwd)
    is_folder = not args.output or args.output.endswith("/") or target.is_dir()
    if is_folder:
        try:
            target.mkdir(exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make the folder {target}: {error.strerror}") from None
        target /= DEFAULT_NAME
    if not target.parent.is_dir():
        raise ConfigError(f"cannot write {target}: {target.parent} is not a directory")
    if target.exists() and not target.is_file():  # renaming over a device or a pipe would destroy it
        raise ConfigError(f"cannot write {target}: it is not a regular file")
    if is_folder and target.is_symlink():  # a clone could aim it at any file of the user's
        raise ConfigError(f"cannot write {target}: it is a link; remove it, or name a file with -o")
    return target


def _next_request(args: Namespace) -> str:
    from cuecard.other_agents.compare import compare

    problems: dict[str, None] = {}

    def listen(event: Event) -> None:
        show_notices(event)
        if isinstance(event, Notice) and event.level != "info":
            problems[event.message] = None

    def look(loader: Loader) -> str:
        session, dirs = loader.session, loader.workspace.dirs
        request, prompt = next_request_and_sources(session)
        for notice in (notice for source in prompt.sources for notice in source.notices):
            session.context.warn_once(notice)
        try:
            request = replace(request, window=session.model.context_window if session.choices.model else None)
        except ConfigError as error:
            session.context.warn_once(f"the window is unknown: {error}")
        comparison = compare(dirs.cwd, dirs.home, loader.flags.env, session.instructions, explain_users=True)
        tables, extras = ReportTables(dirs.cwd, dirs.home, session.context.redact), session.tables(None)
        return page.of_next(tables, replace(request, prompt=prompt), comparison, list(problems), extras)

    return with_started_session(flags_from(args), look, listen)


def _session(args: Namespace, past: SessionReader, label: str) -> str:
    """Render a saved session. The present settings give only unrecorded prices, and the keys to hide."""
    tables = partial(ReportTables, Path(past.cwd or "/"), Path.home())
    try:
        today = load(replace(base_flags(args), host=Host(run_code=False)))
        today.session.config.models()
    except ConfigError as error:
        tell(f"no price is looked up, and no key is searched for, as the settings are broken: {error}")
        return page.of_session(tables(str), past, label, lambda spent: spent.cost, ())
    extras, secrets = today.session.tables(past), today.workspace.secrets
    secrets.search(wait=True)  # for those that were shown by consent, or that an earlier release saved
    return page.of_session(tables(today.session.context.redact), past, label, today.price, extras)
