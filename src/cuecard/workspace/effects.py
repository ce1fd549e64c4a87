"""What one tool call does. Every guard reads this description, so that no two can disagree about a call.

Each fact is worked out when it is first asked for, and then kept. Only a call that runs a command loads the
shell parser.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cuecard.instructions.tool_names import CLAUDE_GENERAL_AGENT, GENERAL_AGENT

if TYPE_CHECKING:
    from cuecard.workspace.shell.files import FileAccess
    from cuecard.workspace.shell.script import Script

Access = Literal["read", "write", "exec"]  # the most that a call can do
OUTSIDE_SANDBOX = "outside_sandbox"  # the argument by which a command asks to run unconfined


class Effects:
    """The description of one call, made from its arguments and from what its tool declares.

    Paths are absolute, with links and `..` as the model wrote them. A folder stands for what is in it.
    """

    def __init__(
        self,
        tool: str,
        args: Mapping[str, Any],
        access: Access,
        cwd: Path,
        env: Mapping[str, str],
        *,
        paths: Sequence[Path] = (),
        declares_paths: bool = False,
        command: str | None = None,
        read_only: bool | None = None,
        is_edit: bool = False,
        in_sandbox_mode: bool = False,
        aliases: Sequence[str] = (),
    ) -> None:
        self.tool, self.args, self.cwd = tool, args, cwd
        self.aliases = aliases  # as in `Tool.aliases`
        self.access: Access = access
        self.command = command  # the shell text that it runs
        self.declares_paths = declares_paths  # if not, `paths` were guessed from its arguments' names
        self.is_edit = is_edit  # it changes files as `edit` and `write` do
        # In sandbox mode, a command that can be confined either is, or asks to run outside.
        self.leaves_sandbox = in_sandbox_mode and bool(args.get(OUTSIDE_SANDBOX))
        self.is_confined = in_sandbox_mode and not self.leaves_sandbox
        self._env, self._paths, self._read_only = env, tuple(paths), read_only

    @classmethod
    def of_command(cls, command: str, cwd: Path, env: Mapping[str, str]) -> "Effects":
        """Describe a command as a call of `bash`."""
        return cls("bash", {"command": command}, "exec", cwd, env, command=command)

    @classmethod
    def of_file(cls, tool: str, path: Path, cwd: Path) -> "Effects":
        """Describe a call of `read`, `edit` or `write` on one file."""
        access: Access = "read" if tool == "read" else "write"
        args = {"path": str(path)}
        return cls(tool, args, access, cwd, {}, paths=[path], declares_paths=True, is_edit=access == "write")

    @cached_property
    def script(self) -> "Script | None":
        """The commands in it."""
        if self.command is None:
            return None
        from cuecard.workspace.shell.script import parse

        return parse(self.command, self.cwd, self._env)

    @cached_property
    def accesses(self) -> "tuple[FileAccess, ...]":
        """Each file that its commands are known to touch, and how. It may run git."""
        return tuple(self.script.accesses(self.cwd)) if self.script else ()

    @cached_property
    def reaches(self) -> "tuple[FileAccess, ...]":
        """Where the files lie that its commands touch without naming them, as after xargs."""
        if self.script is None:
            return ()
        from cuecard.workspace.shell.unnamed import reaches_of

        return tuple(reach for part in self.script.parts for reach in reaches_of(part))

    @cached_property
    def reads(self) -> tuple[Path, ...]:
        """The files that it is known to read."""
        return tuple(dict.fromkeys(self._known("read")))

    @cached_property
    def writes(self) -> tuple[Path, ...]:
        """The files that it is known to make, change or delete."""
        return tuple(dict.fromkeys(self._known("write")))

    @cached_property
    def deletes(self) -> tuple[Path, ...]:
        """Those of `writes` that a command removes, or moves away."""
        return tuple(dict.fromkeys(access.path for access in self.accesses if access.deletes))

    @cached_property
    def destroys(self) -> tuple[Path, ...]:
        """What exists now and a command is known to delete or write over. It may run git."""
        accesses = (*self.accesses, *self.reaches)
        return tuple(dict.fromkeys(path for access in accesses for path in access.destroyed()))

    @cached_property
    def is_quick(self) -> bool:
        """Whether it is a plain command that names no file, so that judging it needs no thread."""
        if not (self.script and self.script.is_plain) or "git" in self.script.text:
            return False
        return not (self.script.carries_files or self.accesses or self.reaches)

    @cached_property
    def paths(self) -> tuple[Path, ...]:
        """Every path that it may concern. For a command, that includes generous guesses."""
        if self.script is None:
            return self._paths
        from cuecard.workspace.shell.guesses import guess_paths

        return tuple(dict.fromkeys([*self._paths, *guess_paths(self.script), *self.writes]))

    @cached_property
    def places(self) -> tuple[Path, ...]:
        """Its paths, and the directories in which its commands run."""
        parts = self.script.parts if self.script else ()
        return (*self.paths, *(directory for part in parts for directory in part.directories))

    @cached_property
    def is_read_only(self) -> bool:
        """Whether it is known to change nothing, whatever its tool can do."""
        if self._read_only is not None:
            return self._read_only
        if self.script is None:
            return self.access == "read"
        from cuecard.workspace.shell.read_only import is_read_only

        return is_read_only(self.script, self.cwd)

    @cached_property
    def is_complete(self) -> bool:
        """Whether `reads` and `writes` are all that it touches. If not, it may touch anything."""
        if self.script is None:
            return self.declares_paths and self.access != "exec" and (self.is_edit or self.is_read_only)
        from cuecard.workspace.shell.read_only import names_all_its_files

        return names_all_its_files(self.script, self.cwd)

    @cached_property
    def url(self) -> str | None:
        """The web address that it is given."""
        named = (self.args.get(name) for name in ("url", "path"))
        return next((url for url in named if isinstance(url, str) and is_url(url.lstrip())), None)

    @property
    def skill(self) -> str | None:
        """The skill that it reads, or reads a file of."""
        path = str(self.args.get("path"))
        if self.tool != "read" or not path.startswith("skill://"):
            return None
        return path.removeprefix("skill://").partition("/")[0]

    @property
    def agent_type(self) -> str | None:
        """The type of the subagent that it starts."""
        if self.tool != "task":
            return None
        name = str(self.args.get("agent") or GENERAL_AGENT)
        return GENERAL_AGENT if name == CLAUDE_GENERAL_AGENT else name

    def _known(self, action: str) -> Iterator[Path]:
        if self.declares_paths and self.access == action:
            yield from self._paths
        yield from (access.path for access in self.accesses if access.action == action)


def is_url(text: str) -> bool:
    return bool(re.match(r"(?i)https?://", text))
