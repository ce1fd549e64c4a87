"""Reads a command and its output, to tell when the sandbox stood in its way and which setting would help."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from cuecard.base.files import Unreadable, inside, read_text
from cuecard.base.style import first_few
from cuecard.bundled.sandbox.boundary import Boundary, Finding, access_to, inside_any, without_secrets
from cuecard.bundled.sandbox.confinement import Sandbox
from cuecard.bundled.sandbox.hiding import is_dotenv
from cuecard.extension.context import Context
from cuecard.extension.results import Output
from cuecard.workspace.effects import Effects

# These count even if the command succeeded, since `| tail` hides a failure.
_NO_WRITE = re.compile(r"Read-only file system|EROFS", re.IGNORECASE)
_LOCKED = re.compile(r"Device or resource busy|EBUSY", re.IGNORECASE)
# Git goes on after these, and often ends with status 0.
_GIT_HALF_DONE = re.compile(r"(?m)^(warning|error): .*: (Read-only file system|Device or resource busy)$")
_NO_OBJECT = re.compile(
    r"(?m)^ *(remote: )?(error|fatal): "
    r".*(unable to (open loose object|read)|Could not read [\da-f]{40}|bad object|/objects/)"
)
_NO_KEY = re.compile(r"(?m)^error: gpg failed to sign the data")
_NO_READ = re.compile(
    r"Permission denied|Operation not permitted|EACCES|EPERM|No such file|ENOENT", re.IGNORECASE
)
_NO_NETWORK = re.compile(
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN|ENOTFOUND|Temporary failure in name resolution"
    r"|(Could not|Couldn't|Failed to|unable to) resolve (host|address)|Name or service not known|dns error"
    r"|Failed to establish a new connection|nodename nor servname",
    re.IGNORECASE,
)
# This has many other causes, so it counts only if the command failed.
_REFUSED = re.compile(r"Connection refused|ECONNREFUSED|(not|n't|Failed to) connect|\.sock\b", re.IGNORECASE)
_SCANNED = 20_000  # characters at the end of the output


def likely_causes(ctx: Context, result: Output, boundary: Boundary, sandbox: Sandbox) -> Iterator[Finding]:
    """Say how the sandbox may have stopped a command, if the command or its output suggests that it did.

    A hidden path or variable merely seems not to be there, so a command that names one has failed.
    """
    text, failed, layers = result.text[-_SCANNED:], result.is_error, boundary.layers()
    effects, env = ctx.parts[0].effects, ctx.env

    def is_hidden(path: str) -> bool:
        if not os.path.exists(path) or inside_any(path, boundary.own):
            return False
        return access_to(os.path.realpath(path), layers) == "none" or sandbox.is_left_outside(path)

    wanted = map(os.path.normpath, (*map(str, effects.reads), *_looked_for(effects, boundary.writable)))
    read = [path for path in wanted if is_hidden(path) and path not in map(str, effects.writes)]
    suspects: list[str] = []
    if failed or _NO_READ.search(text):
        words = set(re.findall(r"[\w./@+-]+", text))
        names = {name for word in words for name in word.rstrip(".").split("/")}
        in_project = [path for path in boundary.hidden if inside_any(path, boundary.writable)]
        suspects += (path for path in in_project if os.path.basename(path) in names)
        suspects += (path for path in in_project if failed and not words.isdisjoint(_variables_in(path)))
        suspects += sorted(word for word in words if word.startswith("/") and is_hidden(word))
        named = map(os.path.normpath, effects.paths)
        suspects += (path for path in named if not inside(effects.cwd, path) and is_hidden(path))
    hidden = list(dict.fromkeys([*read, *suspects]))
    for path in hidden[:3]:
        remedy = "the setting sandbox.readable would show it"
        if sandbox.files.denies_reading(path, os.path.isdir(path)):
            remedy = "a permission denies reading it"
        yield Finding(f"It hides {path}; {remedy}.", path in read)
    if hidden[3:]:
        yield Finding(f"It also hides {first_few(hidden[3:], 1)}.", False)
    is_half_done = bool(_GIT_HALF_DONE.search(text))
    if _NO_WRITE.search(text) or (failed and "Operation not permitted" in text and not suspects):
        yield Finding(
            "It lets commands write only to the project, less its protected files, and to $TMPDIR; "
            "the setting sandbox.writable adds folders.",
            is_half_done,
        )
    if _LOCKED.search(text):
        yield Finding(
            "It keeps hidden and protected files, and the folders that hold them, in place.", is_half_done
        )
    if _NO_OBJECT.search(text) and any("/objects" in path for path in boundary.own):
        yield Finding(
            "It hides from git what denied files have held. Where many of those objects are loose, or the "
            "history cannot be searched, it hides all objects. The repository itself is whole."
        )
    if _NO_KEY.search(text):
        yield Finding("It hides the user's signing keys and their agent, so git cannot sign.")
    if not boundary.network and (_NO_NETWORK.search(text) or (failed and _REFUSED.search(text))):
        yield Finding(
            "It reaches no network, nor a server outside it; the setting sandbox.network would.", False
        )
    dropped = sorted(env.keys() - without_secrets(env, network=True, keep=sandbox.settings.env).keys())
    used = [name for name in dropped if re.search(rf"\$\{{?{re.escape(name)}\b", effects.command or "")]
    if missed := used or [name for name in dropped if failed and name in text]:
        yield Finding(f"It does not pass on {', '.join(missed)}; the setting sandbox.env would.", bool(used))


def _looked_for(effects: Effects, writable: Sequence[str]) -> Iterator[str]:
    """Yield the paths about which a command would get a wrong answer, and no error, if they are hidden."""
    for part in effects.script.parts if effects.script else ():
        program, folder = part.command.program, next(iter(part.directories), effects.cwd)
        for path in (path for word in part.words[1:] for path in word.expand(folder)):
            is_elsewhere = os.path.isabs(path) and not inside_any(path, writable)
            if program in ("test", "[", "[[") or (is_elsewhere and program not in ("echo", "printf")):
                yield os.path.join(folder, path)


def _variables_in(path: str) -> list[str]:
    with suppress(Unreadable):
        if is_dotenv(path):
            return re.findall(r"(?m)^(?:export )?([A-Z][A-Z0-9_]{2,})=", read_text(path).text)
    return []
