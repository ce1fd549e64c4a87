"""`--worktree NAME`: finds or makes a git worktree and branch of that name. Nothing here removes any work."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, inside, read_text, real
from cuecard.base.git import GIT, NO_HOOKS, Git, GitError, join_names
from cuecard.base.paths import ProjectPaths

FOLDER = ".cuecard/worktrees"  # in the main checkout
INCLUDE_FILE = ".worktreeinclude"


class Worktree(Struct, frozen=True):
    cwd: Path  # the working directory's place in it
    notice: str
    warnings: list[str]


def enter(dirs: ProjectPaths, name: str, env: Mapping[str, str]) -> Worktree:
    """Return the worktree of this name, made from the present commit if need be. Raises ConfigError."""
    if not dirs.repo or dirs.repo != dirs.project:
        raise ConfigError(f"--worktree needs a project that is a git repository, and {dirs.cwd} is in none")
    repo, main, warnings = dirs.repo, dirs.checkouts[0], list[str]()
    try:
        _check_name(repo, name, env)
        if root := _find(dirs, name, env):
            state = "working in the worktree"
        else:
            root = _make(repo, main / FOLDER / name, name, env)
            warnings += _copy_included(repo, root, env)
            state = "working, without your uncommitted changes, in the new worktree"
        branch = Git(root, env).text("rev-parse", "--abbrev-ref", "HEAD")
    except (GitError, OSError) as error:
        raise ConfigError(f"--worktree {name}: {error}") from None
    if not os.path.isdir(cwd := root / dirs.cwd.relative_to(repo)):
        warnings.append(
            f"the worktree has no {dirs.cwd.relative_to(repo)}, so the session starts at its root"
        )
        cwd = root
    place, quoted = shlex.quote(os.path.relpath(root, dirs.cwd)), shlex.quote(branch)
    if branch == "HEAD":
        return Worktree(cwd, f"{state} {place}", [*warnings, "the worktree is on no branch"])
    return Worktree(
        cwd,
        f"{state} {place}. Once its work is committed, `git merge {quoted}` brings it in, "
        f"and `git worktree remove {place} && git branch -d {quoted}` removes it",
        warnings,
    )


def _check_name(repo: Path, name: str, env: Mapping[str, str]) -> None:
    # Git prints a good name, after expanding such forms as @{-1}.
    printed = [] if "\0" in name else Git(repo, env).lines("check-ref-format", "--branch", name, ok=(0, 128))
    if printed != [name] or name == "@":
        raise ConfigError(f"--worktree: {name!r} cannot be the name of a branch")


def _find(dirs: ProjectPaths, name: str, env: Mapping[str, str]) -> Path | None:
    """Return our worktree of that name, whichever branch it is on by now, or else any that has the branch."""
    main, *linked = dirs.checkouts
    if (ours := main / FOLDER / name) in linked:
        return ours
    listing = Git(dirs.cwd, env).text("worktree", "list", "--porcelain")
    for index, block in enumerate(listing.split("\n\n")):
        first, *rest = block.split("\n")
        path = real(first.removeprefix("worktree "))
        if path == ours and not os.path.lexists(ours):  # its folder was deleted, and only git's note is left
            Git(dirs.cwd, env).run("worktree", "remove", str(ours))
        elif f"branch refs/heads/{name}" in rest:
            if not index:
                raise GitError(f"the main checkout, {main}, is on that branch; choose another name")
            if path in linked:
                return path
    return None


def _make(repo: Path, root: Path, name: str, env: Mapping[str, str]) -> Path:
    if real(root) != root:  # a clone could aim it anywhere
        raise GitError(f"{root} is reached through a link; remove that link")
    if not Git(repo, env).run("rev-parse", "--quiet", "--verify", "HEAD", ok=(0, 1)):
        raise GitError("the repository has no commit to start from")
    if os.path.lexists(root):
        raise GitError(f"{root} exists, and is not a worktree of this repository")
    _exclude_folder(repo, env)
    wanted = (f"refs/heads/{name}", f"refs/remotes/*/{name}")
    known = Git(repo, env).lines("for-each-ref", "--format=%(refname)", *wanted)
    target = [str(root), name] if any(ref.endswith(f"/{name}") for ref in known) else ["-b", name, str(root)]
    # Not by `Git`, since a checkout may be long and may need to fetch. Hooks are code, and need trust.
    command = [*GIT, *NO_HOOKS, "worktree", "add", "--quiet", *target]
    done = subprocess.run(command, cwd=repo, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise GitError(" ".join(done.stderr.decode(errors="replace").split()))
    return root


def _exclude_folder(repo: Path, env: Mapping[str, str]) -> None:
    """Keep the worktrees out of the main checkout's status, by a file that is not committed."""
    path, line = repo / Git(repo, env).text("rev-parse", "--git-path", "info/exclude"), f"/{FOLDER}/".encode()
    path.parent.mkdir(exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        if line not in file.read().splitlines():
            file.write(b"\n" + line + b"\n")


def _copy_included(repo: Path, root: Path, env: Mapping[str, str]) -> Iterator[str]:
    """Copy the ignored files that `.worktreeinclude` lists, and yield a warning for each that fails."""
    if not os.path.lexists(repo / INCLUDE_FILE):
        return
    try:
        lines = (line.rstrip() for line in read_text(repo / INCLUDE_FILE).text.split("\n"))
        patterns = [f"--exclude={line}" for line in lines if line and not line.startswith("#")]
        listed = Git(repo, env).names("ls-files", "-zoi", *patterns) if patterns else []
        files = join_names(f"./{name}" for name in listed if not name.endswith("/"))  # those are repositories
        ignored = Git(repo, env).names("check-ignore", "-z", "--stdin", stdin=files, ok=(0, 1))
    except (Unreadable, GitError) as error:
        yield f"no file was copied to the worktree: {repo / INCLUDE_FILE}: {error}"
        return
    for name in ignored:
        target = root / name
        try:
            if os.path.lexists(target) or not inside(real(target.parent), root):
                yield f"{os.path.normpath(name)} was not copied, since the branch has something in its place"
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(repo / name, target, follow_symlinks=False)
        except OSError as error:
            yield f"{os.path.normpath(name)} was not copied to the worktree: {error.strerror or error}"
