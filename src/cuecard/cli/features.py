"""Runs the subcommands that features declare. `extension.command_line` says what each member does.

The runtime is imported only by the members that need it, since `cuecard hook` starts at every tool call.
"""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cuecard.base.style import style_for
from cuecard.cli.flags import base_flags
from cuecard.extension.command_line import CommandLine
from cuecard.extension.context import Context
from cuecard.extension.run_info import Host
from cuecard.hosts.output import show_notices, write_json, write_view
from cuecard.instructions.catalog import Instructions
from cuecard.loader.workspace import Workspace
from cuecard.sessions.store import Store

if TYPE_CHECKING:
    from cuecard.sessions.reader import SessionReader


def run(command: Callable[[CommandLine], int], args: Namespace) -> int:
    return command(_CommandLine(args))


class _CommandLine:
    def __init__(self, args: Namespace) -> None:
        self.args, self.style = args, style_for(sys.stdout)

    def context(self, cwd: Path | None = None) -> Context:
        from cuecard.hosts.commands import load

        flags = replace(base_flags(self.args), cwd=cwd or self.args.cwd, host=Host(run_code=False))
        return load(flags, show_notices).session.context

    def instructions(self, cwd: Path | None = None) -> Instructions:
        return Workspace(replace(base_flags(self.args), cwd=cwd or self.args.cwd)).instructions()

    def store(self) -> Store:
        from cuecard.cli.sessions import store_of

        return store_of(self.args)

    def session(self, name: str) -> "SessionReader":
        from cuecard.cli.sessions import open_past

        return open_past(self.args, name)

    def print(self, view: str) -> None:
        write_view(sys.stdout.buffer, view)

    def print_json(self, value: object) -> None:
        write_json(sys.stdout.buffer, value)
