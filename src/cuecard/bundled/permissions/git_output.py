"""Keeps withheld files out of what git prints, by giving them the attribute `-diff`.

Git then takes them for binary in diffs, logs and searches, through pipes and scripts too, and shows the rest.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.capture import Limits
from cuecard.base.files import MIB, Unreadable, inside, read_bytes, real, temporary_beside
from cuecard.base.git import GitError, as_variables, listed_names, run_git
from cuecard.base.processes import Launch
from cuecard.base.secret_files import is_secret_file, name_patterns
from cuecard.base.writing import Scratch
from cuecard.extension.context import Context
from cuecard.extension.decisions import Decision
from cuecard.extension.events import AfterToolCall, CheckedCall
from cuecard.extension.results import ToolError
from cuecard.extension.rig import Rig
from cuecard.extension.services import PermissionRules, SandboxFolders

if TYPE_CHECKING:
    from cuecard.workspace.shell.script import Part, Script

_MARK = "cuecard-withheld"  # an attribute that no repository overrides
_LEFT_OUT = rb"(?m)^diff --git \w/.* \w/(.+)\n(?:[a-z].*\n){1,6}Binary files "
_HUNKS = r"(?m)^(diff --git \w/.* \w/(.+)\n(?:[a-z].*\n){1,6})--- .*\n"
_HUNKS += r"(?:(?!diff --git |commit [\da-f]{7}).*\n?)+"  # with --word-diff, a line may start with anything
_PRINTS_DIFFS = ("git diff *", "git show *", "git log -p *", "git log --patch *", "git stash show *")
_TRIAL = Limits(60, 64 * MIB, MIB)
_PLAIN = ("-c", "core.quotePath=false", "-c", "diff.noprefix=false", "-c", "color.diff=false")


def setup(rig: Rig) -> None:
    output = GitOutput()
    rig.policy(_ask_in_the_sandbox)
    rig.wrap_commands(output.wrap)
    rig.on("after_tool_call", _drop_withheld_hunks, writes=False)
    rig.on("after_tool_call", _warn_of_partial_patch, writes=False)
    rig.on("session_end", output.close, writes=False)


class GitOutput:
    def __init__(self) -> None:
        self._scratch = Scratch()
        self._own: bytes | None = None  # the user's own attributes
        self._by_name = b""

    async def wrap(self, ctx: Context, launch: Launch) -> Launch:
        if launch.origin != "model" or not (repo := ctx.dirs.repo):
            return launch
        if self._own is None:
            # Our file takes the place of the user's own, so it must hold theirs too.
            own = await run_in_thread(lambda: _users_attributes(repo, launch.env))
            self._own, self._by_name = own + b"\n", _lines(name_patterns())
        # Ignore files come first, so that their exceptions lift no other guard.
        rules = ctx.service(PermissionRules)
        ignored = _lines(_for_root(repo, rules.ignored_patterns() if rules else ()))
        lines = self._own + ignored + self._by_name + _lines(_patterns_for_call(ctx, repo))
        sandbox = ctx.service(SandboxFolders) if any(part.effects.is_confined for part in ctx.parts) else None
        try:
            folder = (sandbox and await sandbox.temporary_directory(ctx)) or self._scratch.folder("git")
            path = _saved(Path(folder), lines)
        except OSError as error:
            raise ToolError(f"It did not run, as git cannot be told what to withhold: {error}") from None
        variables = as_variables({"core.attributesFile": str(path)}, launch.env)
        env = {**launch.env, **variables}
        if _pipes_a_diff(ctx) and (names := await run_in_thread(lambda: _outranked(repo, env))):
            raise ToolError(
                f"It did not run, as the `diff` attribute of {names[0]} would let that withheld file through "
                "the pipe. Run git with no pipe, or give it the files to show after `--`."
            )
        await _refuse_partial_patch(ctx, repo, path)
        return replace(launch, env=env)

    def close(self, ctx: Context, event: object) -> None:
        self._scratch.remove()


async def _ask_in_the_sandbox(ctx: Context, call: CheckedCall) -> Decision | None:
    """Git needs its objects there, so hiding a file does not keep a committed copy from the model."""
    if not (ctx.dirs.repo and call.effects.is_confined and (script := call.effects.script)):
        return None
    from cuecard.workspace.shell.read_only import prints_any_file

    gits = [command for part in script.parts for command in part.commands if command.program == "git"]
    if gits and await run_in_thread(lambda: any(prints_any_file(command, ctx.cwd) for command in gits)):
        reason = "makes git print files even if they are withheld"
        return Decision("ask", reason, "secret", remedy="without -a, --binary or a file's hash")
    return None


async def _refuse_partial_patch(ctx: Context, repo: Path, attributes: Path) -> None:
    """Try each diff that is to be saved or applied. The rest of the command may discard what it lacks."""
    env = {**ctx.env, **as_variables({"core.attributesFile": str(attributes)}, ctx.env)}
    scripts = (script for call in ctx.parts if (script := call.effects.script) and "git" in script.text)
    for part in (part for script in scripts for part in _saved_diffs(script, ctx.cwd)):
        argv = ["git", *_PLAIN, *(name for word in part.words[1:] for name in word.values)]
        if os.path.isdir(folder := part.directories[0]):
            done = await ctx.run(argv, _TRIAL, origin="project", cwd=folder, env=env, merge_stderr=False)
            if path := _left_out(ctx, repo, done.output):
                raise ToolError(
                    f"It did not run, as the saved diff would lack the changes to {ctx.shorten(path)}, which "
                    "is withheld from git's output. To set changes aside, use `git stash`. To save the "
                    "rest, leave that file out, as by `-- . ':!FILE'`."
                )


def _saved_diffs(script: "Script", cwd: Path) -> Iterator["Part"]:
    """Yield, in a form that only prints, each git command whose diff goes to a file or is applied."""
    from cuecard.workspace.shell.command import Command
    from cuecard.workspace.shell.patterns import match_part
    from cuecard.workspace.shell.read_only import is_listed
    from cuecard.workspace.shell.words import literal

    for index, part in enumerate(script.parts):
        if not any(match_part(pattern, part) for pattern in _PRINTS_DIFFS):
            continue
        whole = part.command.without_harmless_wrappers()[-1].words
        words = [word for word in whole if not word.text.startswith("--output=")]
        takers = (each for each in script.parts if each.statement == part.statement or not each.words)
        is_saved = any(access.action == "write" for each in takers for access in each.accesses)
        is_applied = any(match_part(p, each) for p in ("git apply *", "patch *") for each in script.parts)
        if any(match_part("git add *", each) for each in script.parts[:index]):  # it has staged nothing yet
            words = [literal("HEAD") if word.text in ("--cached", "--staged") else word for word in words]
        trial = replace(part, command=Command(words), redirects=[])
        if (is_saved or is_applied or len(words) < len(whole)) and is_listed(trial, cwd):
            yield trial


def _left_out(ctx: Context, repo: Path, diff: bytes) -> Path | None:
    paths = (repo / os.fsdecode(name) for name in re.findall(_LEFT_OUT, diff))
    return next((path for path in paths if ctx.withheld(path, "search")), None)


def _pipes_a_diff(ctx: Context) -> bool:
    """Say whether a diff goes through a filter, after which `_drop_withheld_hunks` may not know it."""
    if not any(call.effects.script and not call.effects.script.is_plain for call in ctx.parts):
        return False
    from cuecard.workspace.shell.patterns import match_part

    return any(
        any(match_part(pattern, part) for pattern in _PRINTS_DIFFS)
        and not _names_only_files(part)
        and any(each.piped_from and each.statement == part.statement for each in script.parts)
        for call in ctx.parts
        if (script := call.effects.script)
        for part in script.parts
    )


def _names_only_files(part: "Part") -> bool:
    """Say whether a git command is limited to some files, which the guards have then judged."""
    texts = [word.text for word in part.words]
    names = texts[texts.index("--") + 1 :] if "--" in texts else []
    return bool(names) and all(os.path.isfile(part.directories[0] / name) for name in names)


def _outranked(repo: Path, env: Mapping[str, str]) -> list[str]:
    """List the withheld files to which the repository gives a `diff` attribute of its own."""
    with suppress(GitError):
        wanted = (f":(attr:{_MARK})", ":(exclude,attr:-diff)")
        return listed_names(run_git(repo, "ls-files", "-z", "--", *wanted, env=env))
    return []


def _drop_withheld_hunks(ctx: Context, event: AfterToolCall) -> None:
    """Cover the files for which a line such as `*.py diff=python` in `.gitattributes` outranks ours."""
    if not ((repo := ctx.dirs.repo) and "git" in (event.call.command or "")):
        return

    def shown(diff: re.Match[str]) -> str:
        path = repo / diff[2]
        if ctx.withheld(path, "search") and real(path) not in map(real, event.call.effects.reads):
            return f"{diff[1]}[This file is withheld.]\n"
        return diff[0]

    if (text := re.sub(_HUNKS, shown, event.result.text)) != event.result.text:
        ctx.replace_result(text)


def _warn_of_partial_patch(ctx: Context, event: AfterToolCall) -> str | None:
    """Say that a saved diff lacks a file, where its command could not be tried beforehand."""
    if not (ctx.dirs.repo and "git" in (event.call.command or "")):
        return None
    for saved in (access.path for access in event.call.effects.accesses if access.action == "write"):
        with suppress(Unreadable):
            if path := _left_out(ctx, ctx.dirs.repo, read_bytes(saved)):
                return (
                    f"{ctx.shorten(saved)} will not apply: it lacks the changes to {ctx.shorten(path)}, "
                    "which is withheld from git's output. To set changes aside, use `git stash`."
                )
    return None


def _users_attributes(repo: Path, env: Mapping[str, str]) -> bytes:
    with suppress(GitError, Unreadable):
        named = run_git(repo, "config", "--path", "--get", "core.attributesFile", env=env, ok=(0, 1))
        settings = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME', '')}/.config"
        return read_bytes(repo / (os.fsdecode(named).removesuffix("\n") or f"{settings}/git/attributes"))
    return b""


def _patterns_for_call(ctx: Context, repo: Path) -> Iterator[tuple[str, bool]]:
    """Yield what the rules withhold. A file that the call names has passed the guards, and is shown."""
    from cuecard.workspace.rule_set import escape

    if rules := ctx.service(PermissionRules):
        yield from _for_root(repo, rules.withheld_patterns())
    judged = (part.effects for part in ctx.parts if not part.effects.is_confined)  # the sandbox asks nothing
    for path in (real(path) for effects in judged for path in effects.reads):
        if (
            inside(path, repo)
            and os.path.isfile(path)
            and (is_secret_file(path) or ctx.withheld(path, "search"))
        ):
            yield "/" + escape(str(path.relative_to(repo))), False


def _for_root(repo: Path, patterns: Iterable[tuple[str, str]]) -> Iterator[tuple[str, bool]]:
    withheld: list[str] = []
    for base, written in patterns:
        if not (pattern := _from_root(repo, base, written.removeprefix("!"))):
            continue
        is_withheld, contents = not written.startswith("!"), f"{pattern.rstrip('/')}/**"
        if is_withheld:
            withheld.append(pattern)
        if is_withheld or not (written.endswith("/") or os.path.isdir(f"{base}/{written[1:]}")):
            yield from ((pattern, is_withheld), (contents, is_withheld))
        else:  # an exception for folders lifts no line that names the files in them
            yield contents, False
            yield from ((earlier, True) for earlier in withheld)


def _from_root(repo: Path, base: str, pattern: str) -> str | None:
    """Respell a line of a `.gitignore` in `base` for the repository's root, if it can match there."""
    from cuecard.workspace.rule_set import escape

    pattern = pattern.rstrip("/")
    whole = escape(base).rstrip("/") + ("/" + pattern.lstrip("/") if "/" in pattern else f"/**/{pattern}")
    root = escape(str(repo))
    if inside(whole, root):
        return whole.removeprefix(root) or "/"
    start, _, rest = whole.partition("/**/")
    return f"**/{rest}" if rest and inside(root, start) else None


def _lines(patterns: Iterable[tuple[str, bool]]) -> bytes:
    return b"".join(_line(*each) for each in patterns)


def _line(pattern: str, is_withheld: bool) -> bytes:
    quoted = re.sub(r'["\\]', r"\\\g<0>", pattern).replace("\n", "\\n")
    attributes = f"-diff {_MARK}" if is_withheld else f"!diff !{_MARK}"
    return os.fsencode(f'"{quoted}" {attributes}\n')


def _saved(folder: Path, lines: bytes) -> Path:
    """Save the lines unless they are there. In the sandbox's folder, a command may have changed the file."""
    path = folder / f".git-attributes-{hashlib.sha256(lines).hexdigest()[:12]}"
    with suppress(Unreadable):
        if not path.is_symlink() and read_bytes(path) == lines:
            return path
    with temporary_beside(path) as temporary:
        temporary.write_bytes(lines)
        temporary.replace(path)
    return path
