"""Keeps withheld files out of what git prints, by giving them a diff driver of our own.

Git takes them for binary in diffs, logs and searches, through pipes and scripts too, and shows the rest.
Such a diff is no whole patch, so the driver stops a command at the moment when it would save one.
"""

import asyncio
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import Unreadable, inside, read_bytes, real, temporary_beside
from cuecard.base.git import Git, GitError, as_variables, listed_names
from cuecard.base.processes import Launch
from cuecard.base.secret_files import is_secret_file, name_patterns
from cuecard.base.writing import Scratch
from cuecard.extension.context import Context
from cuecard.extension.decisions import Decision
from cuecard.extension.events import AfterToolCall, CheckedCall
from cuecard.extension.results import ToolError
from cuecard.extension.rig import Rig
from cuecard.extension.services import PermissionRules, SandboxFolders
from cuecard.workspace.effects import Effects

if TYPE_CHECKING:
    from cuecard.workspace.shell.command import Command
    from cuecard.workspace.shell.script import Part

_OURS = "cuecard-withheld"  # the driver, and an attribute that no repository overrides
_DEPTH = 16  # folders above a file, as far as which an ignore file's exceptions are followed
_MAX_SEARCHED = 100  # of the files that a call has written
_ADVICE = "which is withheld from git's output. To set changes aside, use git stash."
# Git runs these with the file's name. Each command has a session of its own, which is all that they end.
_STOP = (
    f'echo "Stopped here: the saved diff would lack the changes to ${{1#*/git-blob-*/}}, {_ADVICE} '
    """To save the rest, leave that file out, as by -- . ':!FILE'" >&2; pkill -s 0; kill 0"""
)
_LOG_ENDINGS = (".log", ".out")
# A file is a log if it is named so, or if it takes the errors too and does not start with a diff.
_UNLESS_SAVED = (
    "[ -f /dev/stdout ] || return 0; case $(readlink /proc/$$/fd/1) in *.log|*.out) return 0;; esac; "
    "[ /dev/stdout -ef /dev/stderr ] && ! head -n 1 /proc/$$/fd/1 2>&1 | grep -q 'diff --git' && return 0"
)
# Through a pipe, a script may still save it. Neither `git apply` nor `patch` accepts this hunk.
_LEAVE_OUT = r"printf '%s\n' " + '"diff --git a/$1 b/$1" "--- a/$1" "+++ b/$1" "@@ -? +? @@ It is withheld."'
_LEFT_OUT = rb"(?m)^diff --git \w/.* \w/(.+)\n(?:[a-z+-].*\n){1,6}(?:Binary files |@@ -\? )"
_HUNKS = r"(?m)^(diff --git \w/.* \w/(.+)\n(?:[a-z].*\n){1,6})--- .*\n"
_HUNKS += r"(?:(?!diff --git |commit [\da-f]{7}).*\n?)+"  # with --word-diff, a line may start with anything


def setup(rig: Rig) -> None:
    output = GitOutput()
    rig.policy(output.policy)
    rig.wrap_commands(output.wrap)
    rig.on("after_tool_call", _drop_withheld_hunks, writes=False)
    rig.on("after_tool_call", output.explain_stop, writes=False)
    rig.on("after_tool_call", _warn_of_partial_patch, writes=False)
    rig.on("session_end", output.close, writes=False)


class GitOutput:
    def __init__(self) -> None:
        self._scratch = Scratch()
        self._lasting: asyncio.Future[bytes] | None = None  # the attributes that are the same for every call
        self._lists: list[tuple[str, list[str], bool]] = []  # what the rules withhold
        self._listed = ""  # and its attributes
        self._marks: set[Path] = set()  # the files that the driver makes when it stops a command

    def _prepare(self, repo: Path, env: Mapping[str, str]) -> "asyncio.Future[bytes]":
        self._lasting = self._lasting or asyncio.ensure_future(run_in_thread(lambda: _lasting(repo, env)))
        return self._lasting

    async def policy(self, ctx: Context, call: CheckedCall) -> Decision | None:
        if not (ctx.dirs.repo and call.command):
            return None
        self._prepare(ctx.dirs.repo, ctx.env)  # git is asked while the call waits for its snapshot
        # Git needs its objects in the sandbox, so hiding a file there does not hide a committed copy.
        if call.effects.is_confined and await _prints_any_file(call.effects):
            reason = "makes git print files even if they are withheld"
            return Decision("ask", reason, "secret", remedy="without -a, --binary or a file's hash")
        return None

    async def wrap(self, ctx: Context, launch: Launch) -> Launch:
        if launch.origin != "model" or not (repo := ctx.dirs.repo):
            return launch
        calls = [part.effects for part in ctx.parts]
        lines = await asyncio.shield(self._prepare(repo, ctx.env))
        permissions = ctx.service(PermissionRules)
        if permissions and (lists := permissions.rules.withheld_patterns) != self._lists:
            listed = (_attributes(f"cuecard-{number}", repo, *each) for number, each in enumerate(lists))
            self._lists, self._listed = lists, "".join(chain.from_iterable(listed))
        lines += os.fsencode(self._listed + "".join(_shown(ctx, repo, calls)))
        sandbox = ctx.service(SandboxFolders) if any(effects.is_confined for effects in calls) else None
        try:
            folder = (sandbox and await sandbox.temporary_directory(ctx)) or self._scratch.folder("git")
            settings = _naming(_saved(Path(folder), lines), _project_folders(ctx, repo, calls))
        except OSError as error:
            raise ToolError(f"It did not run, as git cannot be told what to withhold: {error}") from None
        settings[f"diff.{_OURS}.binary"] = "true"
        self._marks.add(mark := Path(folder, ".git-stopped"))
        for effects in calls:
            if not (effects.is_read_only or await _prints_any_file(effects)):
                settings |= _against_partial_patches(ctx, effects, mark)
        env = {**launch.env, **as_variables(settings, launch.env)}
        if any(map(_pipes_a_diff, calls)) and (names := await run_in_thread(lambda: _outranked(repo, env))):
            raise ToolError(
                f"It did not run, as the `diff` attribute of {names[0]} would let that withheld file through "
                "the pipe. Run git with no pipe, or give it the files to show after `--`."
            )
        return replace(launch, env=env)

    def explain_stop(self, ctx: Context, event: AfterToolCall) -> str | None:
        """The driver's own words are lost where a command's errors go to a file, or to a program."""
        for mark in self._marks:
            with suppress(OSError):
                mark.unlink()
                if _ADVICE not in event.result.text:
                    return f"Git stopped a command because its saved diff would lack a file {_ADVICE}"
        return None

    def close(self, ctx: Context, event: object) -> None:
        self._scratch.remove()


def _gits(effects: Effects) -> "list[tuple[Part, Command]]":
    parts = effects.script.parts if effects.script else ()
    return [(part, command) for part in parts for command in part.commands if command.program == "git"]


def _diffs(effects: Effects) -> "Iterator[tuple[Part, Command]]":
    for part, command in _gits(effects):
        has_patches = command.name == "git log" and command.options & {"-p", "-u", "--patch"}
        shows_stash = command.name == "git stash" and "show" in command.texts
        if command.name in ("git diff", "git show") or has_patches or shows_stash:
            yield part, command


async def _prints_any_file(effects: Effects) -> bool:
    from cuecard.workspace.shell.read_only import prints_any_file

    gits = [command for _, command in _gits(effects)]
    return bool(gits and await run_in_thread(lambda: any(prints_any_file(c, effects.cwd) for c in gits)))


# Diffs that are saved


def _against_partial_patches(ctx: Context, effects: Effects, mark: Path) -> dict[str, str]:
    """Set up the driver. Its `command` shares git's output, and so sees whether that is a file."""
    stop = f"touch {shlex.quote(str(mark))}; {_STOP}"
    if _saves_a_diff(ctx, effects):
        return {f"diff.{_OURS}.{key}": f"f() {{ {stop}; }}; f" for key in ("command", "textconv")}
    return {f"diff.{_OURS}.command": f"f() {{ {_LEAVE_OUT}; {_UNLESS_SAVED}; {stop}; }}; f"}


def _saves_a_diff(ctx: Context, effects: Effects) -> bool:
    """Say whether a command's own text shows that a diff is saved or applied."""
    parts = effects.script.parts if effects.script else ()
    for part, command in _diffs(effects):
        if _is_whole(ctx, part, command):
            continue
        # What a substitution has caught may turn up in any part.
        is_caught = part.is_substituted or "<(" in (effects.command or "")
        takers = [each for each in parts if is_caught or each.statement == part.statement or not each.words]
        is_written = any(access.action == "write" for each in takers for access in each.accesses)
        fed = (command for each in parts if is_caught or each.piped_from for command in each.commands)
        is_applied = any(each.name in ("git apply", "patch") for each in fed)
        if is_written or is_applied or "--output" in command.options:
            return True
    return False


def _is_whole(ctx: Context, part: "Part", command: "Command") -> bool:
    """Say whether a diff can lack nothing, as it only lists files or keeps to some that are not withheld."""
    if command.options & {"--name-only", "--name-status", "--numstat", "--shortstat", "--stat"}:
        return command.options.isdisjoint(("-p", "-u", "--patch"))
    names = [word.text for word in command.operands]
    if "--" in command.texts:
        names = [word.text for word in command.after_dashes]
    elif command.name == "git show" and names and all(re.match(r"[\w/~^-]+:", name) for name in names):
        return True  # these are files, and not diffs
    paths = [directory / name for directory in part.directories for name in names]
    is_open = all(os.path.isfile(path) and not ctx.withheld(path, "search") for path in paths)
    return bool(paths) and is_open and "-C" not in command.options


def _warn_of_partial_patch(ctx: Context, event: AfterToolCall) -> str | None:
    """Say that a saved diff lacks a file, where the driver could not see that it was being saved."""
    if not ((repo := ctx.dirs.repo) and event.call.command):
        return None
    written = dict.fromkeys([*event.call.effects.writes, *(change.path for change in event.changes)])
    for saved in [path for path in written if path.suffix not in _LOG_ENDINGS][:_MAX_SEARCHED]:
        with suppress(Unreadable):
            names = re.findall(_LEFT_OUT, data) if b"diff --git " in (data := read_bytes(saved)) else ()
            for path in (repo / os.fsdecode(name) for name in names):
                if ctx.withheld(path, "search"):
                    lack = f"it lacks the changes to {ctx.shorten(path)}"
                    return f"{ctx.shorten(saved)} will not apply: {lack}, {_ADVICE}"
    return None


# Files for which a line such as `*.py diff=python` in `.gitattributes` outranks ours


def _drop_withheld_hunks(ctx: Context, event: AfterToolCall) -> None:
    if not ((repo := ctx.dirs.repo) and event.call.command and "diff --git " in event.result.text):
        return

    def shown(diff: re.Match[str]) -> str:
        path = repo / diff[2]
        if ctx.withheld(path, "search") and real(path) not in map(real, event.call.effects.reads):
            return f"{diff[1]}[This file is withheld.]\n"
        return diff[0]

    if (text := re.sub(_HUNKS, shown, event.result.text)) != event.result.text:
        ctx.replace_result(text)


def _pipes_a_diff(effects: Effects) -> bool:
    """Say whether a diff goes through a filter, after which `_drop_withheld_hunks` may not know it."""
    piped = {part.statement for part in effects.script.parts if part.piped_from} if effects.script else ()
    for part, command in _diffs(effects):
        # Files that it is limited to have been judged by the guards.
        names = [word.text for word in command.after_dashes]
        is_limited = names and all(os.path.isfile(part.directories[0] / name) for name in names)
        if part.statement in piped and not is_limited:
            return True
    return False


def _outranked(repo: Path, env: Mapping[str, str]) -> list[str]:
    wanted = (f":(attr:{_OURS})", f":(exclude,attr:diff={_OURS})", ":(exclude,attr:-diff)")
    return listed_names(Git(repo, env).ask("ls-files", "-z", "--", *wanted))


# The attributes


def _lasting(repo: Path, env: Mapping[str, str]) -> bytes:
    """Return the user's own attributes, since our file takes the place of theirs, and those of secrets."""
    own = b""
    with suppress(GitError, Unreadable):
        named = Git(repo, env).text("config", "--path", "--get", "core.attributesFile", ok=(0, 1))
        settings = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME', '')}/.config"
        own = read_bytes(repo / (named or f"{settings}/git/attributes"))
    secrets = "".join(
        f"{name} {'' if is_secret else '-'}cuecard-secret\n" for name, is_secret in name_patterns()
    )
    return own + f"\n[attr]{_OURS} diff={_OURS}\n[attr]cuecard-secret {_OURS}\n{secrets}".encode()


def _project_folders(ctx: Context, repo: Path, calls: Iterable[Effects]) -> list[Path]:
    """Return the folders to whose repositories the attributes are limited, or none if they hold in all.

    The repositories that a test suite makes are not the user's, and it needs their diffs as they are.
    """
    for effects in calls:
        for part, command in _gits(effects):
            from cuecard.workspace.shell.git import directory_of, is_same_repository

            is_here = all(is_same_repository(directory_of(command, each), repo) for each in part.directories)
            is_plain = effects.script and not effects.script.obstacle and not part.needed_assignments
            if not (is_here and is_plain) or "--git-dir" in command.options:
                return []
    main = ctx.dirs.checkouts[0]
    is_usual = os.path.isdir(main / ".git") and not os.path.islink(main / ".git")
    return [repo, main] if is_usual and not ctx.dirs.added and "GIT_DIR" not in ctx.env else []


def _naming(attributes: Path, folders: list[Path]) -> dict[str, str]:
    """Return the settings that name a file of attributes, for the repositories in some folders or for all."""
    if not folders:
        return {"core.attributesFile": str(attributes)}
    included = _saved(attributes.parent, os.fsencode(f"[core]\nattributesFile = {_quoted(str(attributes))}"))
    patterns = (re.sub(r"[*[\\\n]", "?", str(folder)) for folder in folders)
    return {f"includeIf.gitdir:{pattern}/.path": str(included) for pattern in patterns}


def _shown(ctx: Context, repo: Path, calls: Iterable[Effects]) -> Iterator[str]:
    """A file that the call names has passed the guards, and so is shown."""
    from cuecard.workspace.rule_set import escape

    judged = (effects for effects in calls if not effects.is_confined)  # the sandbox asks nothing
    for path in (real(path) for effects in judged for path in effects.reads):
        is_withheld = os.path.isfile(path) and (is_secret_file(path) or ctx.withheld(path, "search"))
        if is_withheld and inside(path, repo):
            yield _line("/" + escape(str(path.relative_to(repo))), f"-{_OURS}")


def _attributes(
    name: str, repo: Path, base: str, lines: Sequence[str], is_ignore_file: bool
) -> Iterator[str]:
    """Translate one list of gitignore patterns. It has its own macros, so that its exceptions lift no other.

    An attribute's pattern matches a file and never its folders. So one macro says whether the file itself is
    listed, and another whether a folder above it is. In an ignore file, an exception lifts nothing within a
    listed folder, so there the folder at each height has its own.
    """
    is_by_height = is_ignore_file and any(line.startswith("!") for line in lines)
    endings = ["/*" * height for height in range(_DEPTH if is_by_height else 1)]
    endings.append(endings[-1] + "/**")
    yield from (f"[attr]{name}-{height} {_OURS}\n" for height in range(len(endings)))
    for line in lines:
        if (pattern := _from_root(repo, base, line.removeprefix("!"))) is None:
            continue
        for height in range(1 if line.endswith("/") or not pattern else 0, len(endings)):
            if not line.startswith("!"):
                yield _line(pattern + endings[height], f"{name}-{height}")
            elif not is_by_height:
                yield _line(pattern + endings[height], f"-{name}-{height} -{name}-1")
            elif height < _DEPTH:
                yield _line(pattern + endings[height], f"-{name}-{height}")


def _from_root(repo: Path, base: str, pattern: str) -> str | None:
    """Respell a line of a `.gitignore` in `base` for the repository's root, if it can match there."""
    from cuecard.workspace.rule_set import escape

    pattern = pattern.rstrip("/")
    whole = escape(base).rstrip("/") + ("/" + pattern.lstrip("/") if "/" in pattern else f"/**/{pattern}")
    root = escape(str(repo))
    if inside(whole, root):
        return whole.removeprefix(root)
    start, _, rest = whole.partition("/**/")
    return f"**/{rest}" if rest and inside(root, start) else None


def _line(pattern: str, attributes: str) -> str:
    return f"{_quoted(pattern)} {attributes}\n"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def _saved(folder: Path, lines: bytes) -> Path:
    """Save the lines unless they are there. In the sandbox's folder, a command may have changed the file."""
    path = folder / f".git-attributes-{hash(lines):x}"
    with suppress(Unreadable):
        if not path.is_symlink() and read_bytes(path) == lines:
            return path
    with temporary_beside(path) as temporary:
        temporary.write_bytes(lines)
        temporary.replace(path)
    return path
