"""Parses the command line, and runs the subcommand, whose module is imported only then.

`completion` and `template` are here too, since they only print and need no session.
"""

import argparse
import os
from functools import partial
from importlib import import_module
from pathlib import Path

from cuecard.base.errors import ConfigError
from cuecard.bundled.index import FEATURES

# By name: the module with its `configure_NAME` and `run_NAME`, and its line in the help.
# A feature's module holds one subcommand, so it has plain `configure` and `run`.
SUBCOMMANDS = {
    "prompt": ("cli.inspect", "Print the system prompt, or where each line of it comes from"),
    "sources": ("cli.inspect", "List every instruction file, with its status and the reason"),
    "why": ("cli.inspect", "Explain a file's status, what governs a path, or where text came from"),
    "dump": ("cli.inspect", "Print the body of a request, next or past, byte for byte"),
    "diff": ("cli.inspect", "Compare two requests, by source"),
    "report": ("cli.report", "Write an HTML report on the next request or a session"),
    "sessions": ("cli.sessions", "List, search, delete and prune saved sessions"),
    "models": ("cli.setup", "List the models that can be used now"),
    "login": ("cli.setup", "Save a key, sign in with ChatGPT, or choose a local server"),
    "logout": ("cli.logout", "Forget a saved key or sign-in"),
    "doctor": ("cli.setup", "Check the set-up; with --model, try that model"),
    "compare": ("cli.check", "Show what each agent loads here, side by side"),
    "check": ("cli.check", "Find faults in a repository's instructions, for CI"),
    "template": ("cli.parsers", "Print the source of the shipped base prompt"),
    "trust": ("cli.setup", "Grant what this project asks for"),
    "completion": ("cli.parsers", "Print a shell completion script"),
} | {
    command.name: (f"bundled.{command.module}", command.summary)
    for feature in FEATURES
    for command in feature.subcommands
}


def parser_for(name: str | None, parser: argparse.ArgumentParser | None = None) -> argparse.ArgumentParser:
    """Make the parser of a subcommand, or with None that of the agent itself."""
    module, summary = SUBCOMMANDS[name] if name else ("cli.agent", None)
    prog = f"cuecard {name}" if name else "cuecard"
    # Adding an argument makes a formatter, and one with no width imports shutil to ask the terminal for it.
    quick = partial(argparse.HelpFormatter, width=80)
    parser = parser or argparse.ArgumentParser(
        prog, description=summary, formatter_class=quick, allow_abbrev=False
    )
    parser.add_argument("--cwd", metavar="DIR", default=".", help="work as if started in DIR")
    command = import_module(f"cuecard.{module}")
    if module.startswith("bundled."):
        configure = command.configure
        handler = partial(import_module("cuecard.cli.features").run, command.run)
    else:
        configure, handler = (getattr(command, f"{verb}_{name or 'agent'}") for verb in ("configure", "run"))
    configure(parser)
    parser.formatter_class = argparse.HelpFormatter if name else argparse.RawDescriptionHelpFormatter
    parser.set_defaults(handler=handler, usage_error=parser.error)
    return parser


def _split_subcommand(argv: list[str]) -> tuple[str | None, list[str]]:
    """Return any subcommand and the other arguments. After -p or --mode, its name starts a message."""
    if argv and argv[0] in SUBCOMMANDS:
        return argv[0], argv[1:]
    own = argv[: argv.index("--")] if "--" in argv else argv
    if places := [index for index, word in enumerate(own) if word in SUBCOMMANDS]:
        parse = parser_for(None).parse_known_args
        args = parse([word for word in own if word not in ("-h", "--help")])[0]
        for index in places:
            is_first_word = parse(own[: index + 1])[0].message == [own[index]]  # and not a flag's value
            if is_first_word and not (args.print or args.mode):
                return own[index], argv[:index] + argv[index + 1 :]
    return None, argv


def run(argv: list[str]) -> int:
    """Parse the command line, and run what it asks for."""
    name, argv = _split_subcommand(argv)
    parser, rest = parser_for(name), list[str]()
    if "--" in argv and any(word.partition("=")[0] == "--as" for word in argv):
        argv, rest = argv[: argv.index("--")], argv[argv.index("--") + 1 :]
    args, unknown = parser.parse_known_args(argv)
    if unknown:  # such as words on both sides of a flag, which only this slower way can parse
        args = parser.parse_intermixed_args(argv)
    args.agent_args, args.cwd = rest, _directory(args.cwd)
    status: int = args.handler(args)
    return status


def _directory(name: str) -> Path:
    try:
        path = Path(os.path.realpath(os.path.expanduser(name)))
    except OSError:
        raise ConfigError("the working directory no longer exists") from None
    if not os.path.isdir(path):
        raise ConfigError(f"--cwd: {name} is not a directory")
    return path


def configure_completion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell to complete for")


def run_completion(args: argparse.Namespace) -> int:
    import shtab

    parser = parser_for(None)
    parser._actions[:] = [action for action in parser._actions if action.dest != "message"]
    subparsers = parser.add_subparsers()
    for name, (_, summary) in SUBCOMMANDS.items():
        parser_for(name, subparsers.add_parser(name, help=summary))
    completers = {"FILE": shtab.FILE, "PATH|TEXT": shtab.FILE, "DIR": shtab.DIRECTORY}
    for each in (parser, *subparsers.choices.values()):
        for action in each._actions:
            if completer := completers.get(str(action.metavar)):
                action.complete = completer  # type: ignore[attr-defined]
    print(shtab.complete(parser, args.shell))
    return 0


def configure_template(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--path", action="store_true", help="print where the file is instead")


def run_template(args: argparse.Namespace) -> int:
    from cuecard.instructions.formats import SHIPPED

    print(f"{SHIPPED}\n" if args.path else SHIPPED.read_text("utf-8"), end="")
    return 0
