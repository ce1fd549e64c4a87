"""The subcommands that show a request: the next, a past one, or another agent's.

Each imports only what its request needs: the runtime for the next, and the log for a past one.
"""

import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import aclosing
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from cuecard.base.style import style_for, visible
from cuecard.cli.flags import add_shared_flags, base_flags, flags_from, message_from
from cuecard.extension.events import Event, Notice
from cuecard.hosts.output import show_notices, tell, write_json, write_text, write_view
from cuecard.hosts.process import claim_stdout, run_or_exit
from cuecard.inspection import blame, sources
from cuecard.inspection.why import Subject, why
from cuecard.instructions.sources import condensed
from cuecard.loader.flags import Flags
from cuecard.other_agents.predictions import AGENTS, predict
from cuecard.sessions.snapshots import Snapshot

if TYPE_CHECKING:
    from cuecard.loader.loader import Loader
    from cuecard.sessions.reader import SessionReader

T = TypeVar("T")
_REQUEST = r"\d{1,6}|[a-z]+-[\d.]+|last|next"  # any other word is a session


def add_subject_flags(parser: ArgumentParser, *, agents: bool = True) -> None:
    group = parser.add_argument_group("which request (the default is the next)")
    whose = group.add_mutually_exclusive_group().add_argument
    whose("--session", metavar="ID", help='a saved session: the start of its id, or "last"')
    if agents:
        other = f"what another agent would send ({', '.join(AGENTS)}); its own flags go after --"
        whose("--as", dest="as_agent", choices=AGENTS, metavar="AGENT", help=other)
    labels = "with --session: a number from 1, or a label such as title-1; the default is the last"
    group.add_argument("--request", metavar="N", help=labels)
    add_shared_flags(parser)


def past_request(args: Namespace) -> "tuple[SessionReader, str] | None":
    if not args.session:
        if args.request:
            args.usage_error("--request needs --session")
        return None
    from cuecard.cli.sessions import open_past

    past = open_past(args, args.session)
    return past, past.request(args.request).label


def with_started_session(
    flags: Flags, look: "Callable[[Loader], T]", listener: Callable[[Event], None] = show_notices
) -> T:
    """Look at the next request with the MCP servers started, since their tools are in it."""
    from cuecard.hosts.commands import load

    async def main() -> T:
        loader = load(flags, listener)
        async with aclosing(loader.session):
            await loader.session.start()
            await loader.session.learn_model()
            return look(loader)

    return run_or_exit(main)


def _refuse_own_flags(args: Namespace) -> None:
    own = "system_prompt system_prompt_template append_system_prompt no_rules no_agents_md no_skills"
    if name := next((name for name in own.split() if getattr(args, name)), None):
        hint = "; another agent's own flags go after --" if args.as_agent else ""
        args.usage_error(f"--{name.replace('_', '-')} applies only to cuecard's next request{hint}")


def subject_of(args: Namespace, *, search: bool) -> Subject:
    """Load what the command is about. `search` adds the files that only a look through the tree finds."""
    if args.session or args.as_agent:
        _refuse_own_flags(args)
    if found := past_request(args):
        snapshot = found[0].snapshot(found[1])
        return Subject(sources.prompt_of(snapshot), snapshot.later, is_past=True)
    if args.as_agent:
        from cuecard.other_agents.why import why_later

        flags = base_flags(args)
        agent = predict(args.as_agent, flags.cwd, flags.home, flags.env, args.agent_args)
        for note in agent.notes:
            tell(note, "info")
        return Subject(agent.prompt, governed=partial(why_later, agent))
    from cuecard.hosts.commands import load, next_subject

    session = load(flags_from(args), show_notices).session
    if not search:
        return Subject(session.next_request(encode=False).prompt, guards=session.explanations)
    subject = next_subject(session)
    for notice in condensed(notice for source in subject.prompt.sources for notice in source.notices):
        session.context.warn_once(notice)
    return subject


def configure_prompt(parser: ArgumentParser) -> None:
    parser.add_argument("--blame", action="store_true", help="put each line's file and line beside it")
    parser.add_argument("--json", action="store_true", help="print blocks, and the spans that tile them")
    add_subject_flags(parser)


def run_prompt(args: Namespace) -> int:
    style, out = style_for(sys.stdout), claim_stdout()
    prompt = subject_of(args, search=False).prompt
    if args.json:
        write_json(out, blame.as_json(prompt))
    elif args.blame:
        write_view(out, blame.as_text(prompt, args.cwd, Path.home(), style))
    else:
        write_text(out, prompt.text)
    return 0


def configure_sources(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_subject_flags(parser)


def run_sources(args: Namespace) -> int:
    import shutil

    # In a pipe, each source stays on one line, unless COLUMNS says otherwise.
    columns = shutil.get_terminal_size((0, 0)).columns
    style, out = style_for(sys.stdout), claim_stdout()
    found = subject_of(args, search=True).prompt.sources
    if args.json:
        write_json(out, sources.as_json(found))
    else:
        write_view(out, sources.as_text(found, args.cwd, Path.home(), style, columns))
    return 0


def configure_why(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="+", metavar="PATH|TEXT", help="it is text unless the path exists")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--path", dest="mode", action="store_const", const="path", default="auto", help="take it as a path")
    kind("--text", dest="mode", action="store_const", const="text", help="take it as text")
    command = "take it as a shell command, and say which guard decides"
    kind("--command", dest="mode", action="store_const", const="command", help=command)
    add_subject_flags(parser)


def run_why(args: Namespace) -> int:
    out, asked = claim_stdout(), " ".join(args.words)
    if not asked.strip():
        args.usage_error("give a path or some text")
    if args.mode == "command" and (args.session or args.as_agent):
        args.usage_error("--command applies only to cuecard's next request")
    subject = subject_of(args, search=args.mode != "command")
    write_view(out, visible(why(asked, args.mode, subject, args.cwd)).rstrip("\n"))
    return 0


def configure_dump(parser: ArgumentParser) -> None:
    parser.add_argument(
        "message", nargs="*", metavar="MESSAGE", help="show what `cuecard -p MESSAGE` would send"
    )
    add_subject_flags(parser, agents=False)


def run_dump(args: Namespace) -> int:
    out = claim_stdout()
    if found := past_request(args):
        if args.message:
            args.usage_error("a past request takes no MESSAGE; for the next one of a session, use -r")
        body = found[0].body(found[1])
    else:
        flags, text = flags_from(args), message_from(args.message)
        body = with_started_session(flags, lambda loader: loader.session.dump(text))
    if out.isatty():
        write_text(out, body.decode())
    else:
        out.write(body)
        out.flush()
    return 0


def configure_diff(parser: ArgumentParser) -> None:
    parser.epilog = (
        "A side is a request (3, title-1, last or next), SESSION:REQUEST, or a SESSION alone for its last. "
        "Examples: `cuecard diff`, `cuecard diff 3 4`, `cuecard diff 9f2c:1 b07e:1`."
    )
    parser.add_argument("before", nargs="?", metavar="BEFORE", help="the first request; the default is last")
    parser.add_argument("after", nargs="?", metavar="AFTER", help="the second; the default is next")
    add = parser.add_argument_group("which session").add_argument
    which = 'for a side that names none: the start of an id, or "last" (the default)'
    add("--session", metavar="ID", help=which)
    add("--request", metavar="N", help="another way to give BEFORE")
    add_shared_flags(parser)


def run_diff(args: Namespace) -> int:
    from cuecard.cli.sessions import open_past
    from cuecard.inspection import diff

    style, out = style_for(sys.stdout), claim_stdout()
    words = [word for word in (args.request, args.before, args.after) if word is not None]
    if len(words) > 2:
        args.usage_error("--request stands for BEFORE, so give at most one more request")
    opened = cache(lambda name: open_past(args, name))
    session, sides = args.session or args.resume or "last", []
    for word in [*words, *["last", "next"][len(words) :]]:
        named, colon, label = word.rpartition(":")
        if not colon and not re.fullmatch(_REQUEST, word):
            named, label = word, "last"
        session = named or session
        sides.append((opened(session), label or "last"))
    before, after = (_snapshot(args, past, label) for past, label in sides)
    if (first := sides[0][0].id) != (second := sides[1][0].id):
        before = replace(before, label=f"{first}:{before.label}")
        after = replace(after, label=f"{second}:{after.label}")
    write_view(out, diff.as_text(before, after, args.cwd, Path.home(), style))
    return 0


def _snapshot(args: Namespace, past: "SessionReader", label: str) -> Snapshot:
    def tell_anew(event: Event) -> None:
        if not (isinstance(event, Notice) and event.message in past.problems):
            show_notices(event)

    if label == "next":
        flags = replace(flags_from(args), resume=str(past.path))
        return with_started_session(flags, lambda loader: loader.session.next_request(), tell_anew)
    return past.snapshot(past.request(None if label == "last" else label).label)
