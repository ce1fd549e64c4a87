"""The flags that the agent and the inspection commands share, and the message that they are given."""

import os
import re
import select
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any, get_args

import msgspec

from cuecard.base.errors import ConfigError
from cuecard.base.files import TOTAL_LIMIT, Unreadable, absolute, decode
from cuecard.bundled.index import FEATURES
from cuecard.hosts.output import tell
from cuecard.instructions.options import Options, PromptFlag, given
from cuecard.loader.flags import Flags
from cuecard.models.requests import ThinkingLevel

_FEATURE_FLAGS = [flag for feature in FEATURES for flag in feature.flags]


def add_shared_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="PROVIDER/ID", help="the model; the default is the setting modelRoles.default")
    add("--provider", metavar="NAME", help="the provider, when --model is only an id")
    add("--thinking", choices=get_args(ThinkingLevel), help="how hard the model thinks")

    group = parser.add_argument_group("instructions")
    base, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    text = "replace the base prompt with text, @FILE or a path"
    base("--system-prompt", metavar="TEXT", action="append", help=text)
    template = "replace it with a Handlebars template"
    base("--system-prompt-template", metavar="FILE", action="append", help=template)
    adding = "add text, @FILE or a path to the system prompt"
    add("--append-system-prompt", metavar="TEXT", action="append", help=adding)
    add("--no-rules", action="store_true", help="leave out RULES.md and every rule")
    add("--no-agents-md", action="store_true", help="leave out AGENTS.md and every other context file")
    add("--no-skills", action="store_true", help="leave out skills")

    add = parser.add_argument_group("settings and extensions").add_argument
    add_settings_flags(add)
    add("--no-extensions", action="store_true", help="leave out users' extensions, except those given by -e")
    add("-e", "--extension", metavar="FILE", action="append", default=[], help="load a Python extension")

    group = parser.add_argument_group("tools")
    tools, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    tools("--tools", metavar="NAMES", action="append", help="offer only these tools, such as read,grep")
    tools("--no-tools", action="store_true", help="offer no tools")
    add("--add-dir", metavar="DIR", action="append", default=[], help="work in DIR too, as in the project")
    add("--max-steps", metavar="N", type=_positive, help="stop a turn after N requests")
    add("--auto-approve", action="store_true", help="run every tool call without asking")
    add("--no-pty", action="store_true", help="accepted for omp's sake; commands never get a terminal")

    group = parser.add_argument_group("sessions")
    resume, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    last = "go on with this directory's latest session"
    resume("-c", "--continue", dest="resume", action="store_const", const="last", help=last)
    named = "go on with a session; the start of its id will do, and without one the terminal offers a list"
    resume("-r", "--resume", metavar="ID", nargs="?", const=True, help=named)
    add_session_dir(add)
    add("--no-session", action="store_true", help="save nothing")

    add = parser.add_argument_group("features").add_argument
    for flag in _FEATURE_FLAGS:
        if flag.metavar:
            add(flag.name, metavar=flag.metavar, action="append", default=[], help=flag.help)
        else:
            add(flag.name, action="store_true", help=flag.help)


def add_settings_flags(add: Any) -> None:
    add("--config", metavar="FILE", action="append", default=[], help="settings to apply over all others")
    add("--profile", metavar="NAME", help="use omp's profile NAME as the user's agent directory")


def add_session_dir(add: Any) -> None:
    add("--session-dir", metavar="DIR", help="keep sessions in DIR, not in ~/.cuecard/sessions")


def base_flags(args: Namespace) -> Flags:
    """Build the flags for a command that takes only a few of the shared ones."""
    directory = getattr(args, "session_dir", None)
    return Flags(
        cwd=args.cwd,
        home=Path.home(),
        profile=getattr(args, "profile", None),
        configs=tuple(_path(name, args.cwd) for name in getattr(args, "config", ())),
        session_dir=shell_path(directory) if directory else None,
    )


def flags_from(args: Namespace, *, save: bool = False) -> Flags:
    def prompt_flag(flag: str) -> PromptFlag | None:
        value, *more = getattr(args, flag[2:].replace("-", "_")) or [None]
        if more:
            args.usage_error(f"{flag} is given twice, and only one can apply")
        if value is None:
            return None
        is_in_shell = os.path.isfile(shell_path(value.removeprefix("@")))
        found = given(flag, value, Path.cwd() if is_in_shell else args.cwd)
        if not found.path and re.fullmatch(r"\S+\.(md|txt)", value):
            tell(f"{flag}: there is no file {value}, so the name itself is the text")
        elif found.path and not found.text.strip():
            tell(f"{flag}: {found.path} is empty")
        return found

    if args.resume is True:
        args.usage_error("-r needs an id outside the terminal; `cuecard sessions` lists them")
    for flag in (flag for flag in _FEATURE_FLAGS if getattr(args, flag.dest)):
        if words := {*flag.mistaken_values} & {*getattr(args, "message", ())[:1]}:
            args.usage_error(f"{flag.name} takes no value such as {words.pop()}; --help lists the flags")
    if args.provider and not args.model:
        args.usage_error("--provider needs --model")
    names = None if args.tools is None else tuple(" ".join(args.tools).replace(",", " ").split())
    return msgspec.structs.replace(
        base_flags(args),
        options=Options(
            system_prompt=prompt_flag("--system-prompt"),
            system_template=prompt_flag("--system-prompt-template"),
            append=prompt_flag("--append-system-prompt"),
            rules=not args.no_rules,
            context_files=not args.no_agents_md,
            skills=not args.no_skills,
        ),
        added_dirs=tuple(_path(name, args.cwd) for name in args.add_dir),
        extensions=not args.no_extensions,
        extension_files=tuple(_path(name, args.cwd) for name in args.extension),
        model=f"{args.provider}/{args.model}" if args.provider else args.model,
        thinking=args.thinking,
        tools=() if args.no_tools else names,
        max_steps=args.max_steps,
        auto_approve=args.auto_approve,
        features={flag.dest: getattr(args, flag.dest) for flag in _FEATURE_FLAGS},
        resume=args.resume,
        save=save and not args.no_session,
    )


def message_from(words: list[str]) -> str:
    """Return the words, then whatever is piped in."""
    if words and not sys.stdin.isatty() and not select.select([sys.stdin], [], [], 2)[0]:
        tell("waiting for standard input to end; give </dev/null if there is none", "info")
    data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(TOTAL_LIMIT + 1)
    if len(data) > TOTAL_LIMIT:
        raise ConfigError(f"standard input is over the limit of {TOTAL_LIMIT >> 20} MiB")
    if not data:
        return " ".join(words)
    try:
        piped = decode(data)
    except Unreadable as error:
        raise ConfigError(f"standard input {error}") from None
    if piped.problem:
        tell(f"standard input {piped.problem}")
    return "\n\n".join(part for part in (" ".join(words), piped.text) if part.strip())


def shell_path(name: str | Path) -> Path:
    """Resolve a flag's path as the shell would, which leaves `~` alone in `--flag=~/x`."""
    return Path(os.path.abspath(os.path.expanduser(name)))


def _path(name: str, cwd: Path) -> Path:
    """Find a file that a flag names: where the shell would find it, or else in --cwd."""
    return path if os.path.lexists(path := shell_path(name)) else Path(absolute(name, cwd, Path.home()))


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
