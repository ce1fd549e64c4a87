"""`cuecard [MESSAGE]`: the agent itself, in whichever host is asked for."""

import sys
from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.style import close_names
from cuecard.base.version import VERSION
from cuecard.cli.flags import add_shared_flags, flags_from, message_from
from cuecard.cli.parsers import SUBCOMMANDS

_SUMMARY = "A terminal agent that delivers every instruction and can show every request."


def configure_agent(parser: ArgumentParser) -> None:
    parser.usage = "cuecard [OPTIONS] [MESSAGE]\n       cuecard COMMAND [OPTIONS]"
    listing = "".join(f"\n  {name:<12}{summary}" for name, (_, summary) in SUBCOMMANDS.items())
    parser.description = f"{_SUMMARY}\n\ncommands (each has its own --help):{listing}"
    parser.epilog = (
        "exit status: 0 done, 1 failed, 2 usage or configuration, 3 cut short, 4 violation, 130 interrupted"
    )
    add = parser.add_argument
    add("message", nargs="*", metavar="MESSAGE", help="the first message, or a slash command")
    add("-p", "--print", action="store_true", help="answer MESSAGE, with piped input appended, and exit")
    modes = "text: as -p; json: one event a line; rpc: omp's protocol; acp: for editors"
    add("--mode", choices=("text", "json", "rpc", "acp"), help=modes)
    add("--output-schema", metavar="FILE", type=Path, help="with -p: print only JSON that fits this schema")
    add("--worktree", metavar="NAME", help="work in a git worktree and branch of this name, made if need be")
    add("--login", action="store_true", help="run `cuecard login` instead; editors add this to their command")
    add("--version", action="version", version=f"cuecard {VERSION}")
    add_shared_flags(parser)


def run_agent(args: Namespace) -> int:
    if args.login:
        from cuecard.cli.setup import set_up

        return set_up(args)
    if not (args.print or args.mode):
        _refuse_near_subcommand(args)
    if args.output_schema and (args.mode or ("text" if args.print else "")) != "text":
        args.usage_error("--output-schema needs -p")
    in_terminal = not (args.print or args.mode) and sys.stdin.isatty() and sys.stdout.isatty()
    first_lines = [" ".join(args.message)]
    if in_terminal and args.resume is True:
        args.resume, first_lines = None, ["/resume", *first_lines]
    flags = replace(flags_from(args, save=True), worktree=args.worktree)
    if args.mode in ("rpc", "acp"):
        if args.message:
            args.usage_error(f"--mode {args.mode} takes its messages on standard input")
        return int(import_module(f"cuecard.hosts.{args.mode}.server").run(flags))
    if in_terminal:
        from cuecard.hosts.terminal import app, first_run

        first_run.offer(flags)
        return app.run(flags, *first_lines)
    from cuecard.hosts.printing import run_json, run_text

    if not (text := message_from(args.message)).strip():
        args.usage_error("there is no message: give one as an argument, or pipe one in")
    return run_json(flags, text) if args.mode == "json" else run_text(flags, text, args.output_schema)


def _refuse_near_subcommand(args: Namespace) -> None:
    """Refuse a word that is nearly a subcommand, so that a typo does not become a paid request."""
    if len(args.message) != 1 or len(args.message[0].split()) != 1 or args.message[0].startswith("/"):
        return
    word = args.message[0]
    if word == "help":
        args.usage_error("did you mean `cuecard --help`?")
    if close := close_names(word.lower(), SUBCOMMANDS, cutoff=0.72):
        args.usage_error(f"did you mean `cuecard {close[0]}`? To send {word!r} as a message, use -p.")
