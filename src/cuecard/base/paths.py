"""The directories of a run: its project, those searched above it, and the user's own."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, absolute, entries, inside, read_bytes, read_text, real

AGENT_DIRS = (".omp", ".cuecard")  # the later one wins
# A path starts a word, or follows the quote, bracket or `=` that comes before the word's first slash.
_BEFORE_A_PATH = r"""(?<!\S)((?:[^\s/]*(?:[(\[>=]|:"))?["'`]?)"""
_NOT_A_NAME = re.compile(r"""[\s"'`)~]|$""")


class ProjectPaths(Struct, frozen=True):
    """Every path here is absolute. `cwd`, `home`, `repo` and the walk have their links resolved."""

    cwd: Path
    home: Path | None  # None leaves the user's files out
    repo: Path | None
    project: Path | None  # None in the home directory and above it
    walk: tuple[Path, ...]  # outermost first
    own_dir: Path | None
    user_dirs: tuple[Path, ...]  # ours first; they need not exist
    tool_homes: dict[str, Path]  # by provider: where each other tool keeps the user's files
    added: tuple[Path, ...] = ()  # by --add-dir, with their links resolved

    @property
    def root(self) -> Path:
        """The project, or the working directory where there is none."""
        return self.project or self.cwd

    @property
    def work_dirs(self) -> tuple[Path, ...]:
        """Where the model may work. Trust, settings, hooks and servers come from the project alone."""
        return (self.project, *self.added) if self.project else self.added

    def work_dir_of(self, path: str | Path) -> Path | None:
        """Return the first of `work_dirs` that holds `path` as it is spelled."""
        return next((folder for folder in self.work_dirs if inside(path, folder)), None)

    def adding(self, folders: Iterable[Path]) -> "ProjectPaths":
        """Return these paths with more directories to work in. One that is covered already is left out."""
        dirs = self
        for folder in sorted(map(real, folders)):
            if not os.path.isdir(folder):
                raise ConfigError(f"--add-dir: {folder} is not a directory")
            if inside(self.home or "/", folder):
                raise ConfigError(f"--add-dir: {folder} holds the whole home directory; name a folder in it")
            if not dirs.work_dir_of(folder):
                dirs = replace(dirs, added=(*dirs.added, folder))
        return dirs

    @property
    def project_dirs(self) -> tuple[Path, ...]:
        """The project's agent directories that exist now, outermost first and ours after omp's."""
        folders = (directory / name for directory in self.walk for name in AGENT_DIRS)
        return tuple(folder for folder in folders if os.path.isdir(folder) and not self.is_users(folder))

    @property
    def checkouts(self) -> tuple[Path, ...]:
        """The project's root in each worktree of its repository, which share what the user has chosen.

        The first is the main one, and outlasts the others, so new choices are stored under its name.
        """
        return checkouts_of(self.root) if self.root == self.project == self.repo else (self.root,)

    def in_checkouts(self, path: Path) -> tuple[Path, ...]:
        """Return the place of `path` in each of `checkouts`. A path outside the project has only its own."""
        if not inside(path, self.root):
            return (path,)
        return tuple(checkout / path.relative_to(self.root) for checkout in self.checkouts)

    def directory_of(self, settings: Path) -> Path | None:
        """Return the directory that a settings file belongs to, if it is in a project's agent directory."""
        folder = settings.parent
        is_projects = folder.name in AGENT_DIRS and folder.is_absolute() and not self.is_users(folder)
        return folder.parent if is_projects else None

    def is_users(self, path: Path) -> bool:
        """Say whether the user owns `path` as spelled: a project's link into the home is the project's."""
        if any(inside(path, folder) for folder in self.user_dirs):
            return True
        if self.home is None or not inside(path, self.home):
            return False
        parts = path.parts[len(self.home.parts) :]
        if len(parts) <= 1:
            return True
        # A clone or worktree that some tool keeps in its dot-directory is still a project.
        if self.repo and len(self.repo.parts) > len(self.home.parts) + 1 and inside(path, self.repo):
            return False
        return parts[0].startswith(".")


def locate(
    cwd: Path,
    home: Path | None,
    env: Mapping[str, str],
    *,
    boundary: Literal["repo", "home", "root"] = "repo",
    profile: str | None = None,
) -> ProjectPaths:
    cwd = real(cwd)
    if not os.path.isdir(cwd):
        raise ConfigError(f"{cwd}: no such directory")
    home = home and real(home)
    # Without the user's files, the home directory still ends the walk and is still no project.
    account = home or (real(Path(env["HOME"])) if env.get("HOME") else None)
    repo = repository_root(cwd)
    project = next((d for d in (repo, cwd) if d and not inside(account or Path("/"), d)), None)
    walk = _walk(cwd, repo, account, boundary)
    if home is None:
        return ProjectPaths(cwd, None, repo, project, tuple(d for d in walk if d != account), None, (), {})
    own_dir = _from_variable(env, "CUECARD_HOME", home) or home / ".cuecard"
    user_dirs = tuple(dict.fromkeys((own_dir, _omp_dir(home, env, profile))))
    return ProjectPaths(cwd, home, repo, project, walk, own_dir, user_dirs, _tool_homes(home, env))


def repository_root(start: Path) -> Path | None:
    """Return the nearest directory at or above `start` that holds a `.git` directory or file."""
    return next((d for d in (start, *start.parents) if os.path.exists(d / ".git")), None)


def main_checkout(repo: Path) -> Path | None:
    """Return the checkout that `repo` is a worktree of. A bare repository has none."""
    try:
        git_dir = real(repo / read_text(repo / ".git").text.removeprefix("gitdir:").strip())
        common = git_dir.parent.parent
        if git_dir.parent.name != "worktrees" or common.name != ".git":
            return None
        is_bare = "bare=true" in read_text(common / "config").text.replace(" ", "")
    except Unreadable:
        return None
    return None if is_bare else common.parent


def checkouts_of(repo: Path) -> tuple[Path, ...]:
    """List a repository's main checkout, or its own folder if it is bare, and then its worktrees.

    A worktree and its repository must name each other, or a downloaded folder could claim another's trust.
    """
    git_dir = git_directory(repo)
    is_linked = git_dir.parent.name == "worktrees"
    common = git_dir.parent.parent if is_linked else git_dir
    linked = []
    for name in sorted(entries(common / "worktrees")):
        entry = common / "worktrees" / name
        if (link := _named_in(entry / "gitdir")) and git_directory(link.parent) == entry:
            linked.append(link.parent)
    if not is_linked:
        return (repo, *linked) if _main_of(common) == repo else (repo,)
    return (_main_of(common), *linked) if repo in linked else (repo,)


def git_directory(repo: Path) -> Path:
    """Return the folder with a checkout's HEAD and index."""
    return _named_in(repo / ".git") or real(repo / ".git")


def _named_in(file: Path) -> Path | None:
    """Return the path in one of git's one-line files that point elsewhere."""
    try:
        return real(file.parent / os.fsdecode(read_bytes(file)).removeprefix("gitdir:").strip())
    except (Unreadable, ValueError):
        return None


def _main_of(common: Path) -> Path:
    """Return the checkout of a git directory. A submodule's is named in its settings."""
    with suppress(Unreadable):
        if found := re.search(r"(?m)^\s*worktree = (.+)", read_text(common / "config").text):
            return main if git_directory(main := real(common / found[1])) == common else common
    return common.parent if common.name == ".git" else common


def _walk(cwd: Path, repo: Path | None, home: Path | None, boundary: str) -> tuple[Path, ...]:
    root = Path(cwd.anchor)
    top = home if home and boundary != "root" and inside(cwd, home) else root
    if repo and (boundary == "repo" or inside(top, repo)):
        top = repo
    walk = [d for d in reversed((cwd, *cwd.parents)) if inside(d, top)]
    if repo and top != repo and (main := main_checkout(repo)):
        walk = [d for d in walk if inside(d, repo) or not inside(d, main)]
    return tuple(walk)


def _from_variable(env: Mapping[str, str], variable: str, home: Path) -> Path | None:
    return Path(os.path.abspath(absolute(value, "", home))) if (value := env.get(variable)) else None


def _omp_dir(home: Path, env: Mapping[str, str], profile: str | None) -> Path:
    root = home / (env.get("PI_CONFIG_DIR") or ".omp")
    profile = profile or env.get("OMP_PROFILE") or env.get("PI_PROFILE") or "default"
    if profile == "default":
        return _from_variable(env, "PI_CODING_AGENT_DIR", home) or root / "agent"
    if "/" in profile or profile in (".", ".."):
        raise ConfigError(f"the profile {profile!r} must be a plain name, not a path")
    return root / "profiles" / profile / "agent"


def _tool_homes(home: Path, env: Mapping[str, str]) -> dict[str, Path]:
    return {
        "codex": _from_variable(env, "CODEX_HOME", home) or home / ".codex",
        "claude": _from_variable(env, "CLAUDE_CONFIG_DIR", home) or home / ".claude",
        "gemini": (_from_variable(env, "GEMINI_CLI_HOME", home) or home) / ".gemini",
        "opencode": (_from_variable(env, "XDG_CONFIG_HOME", home) or home / ".config") / "opencode",
        "github": home / ".copilot",
        "cursor": home / ".cursor",
        "windsurf": home / ".codeium" / "windsurf",
        "cline": home / "Documents" / "Cline",
        "agents": home,
        "riffer": home / ".riffer",
    }


def shorten(text: str | Path, cwd: Path, home: Path | None) -> str:
    """Spell a path, or each path in a sentence, from the working directory or the home directory."""
    prefixes = {f"{home}/": "~/"} if home and home.name else {}
    if cwd.name:
        if str(text) == str(cwd):
            return "."
        prefixes = {f"{cwd}/": ""} | {old: new for old, new in prefixes.items() if home != cwd}
    if not prefixes:
        return str(text)

    def shortened(found: re.Match[str]) -> str:
        # Without "./", the directory itself would vanish, and a folder named "~" would pass for the home.
        needs_dot = _NOT_A_NAME.match(found.string, found.end())
        return found[1] + (prefixes[found[2]] or ("./" if needs_dot else ""))

    start = "^()" if isinstance(text, Path) else _BEFORE_A_PATH
    return re.sub(f"{start}({'|'.join(map(re.escape, prefixes))})(?!/)", shortened, str(text))


def is_agent_or_git_file(path: Path, dirs: ProjectPaths) -> bool:
    """Say whether a path is in an agent directory or `.git`, by its spelling or its target, in any case."""
    project, target = dirs.root, real(path)
    roots = ((each, project if inside(each, project) else dirs.work_dir_of(each)) for each in (path, target))
    within = (each.relative_to(root).parts for each, root in roots if root)
    if any(part.lower() in (*AGENT_DIRS, ".git") for parts in within for part in parts):
        return True
    folders = (*dirs.user_dirs, *dirs.project_dirs, *(root / ".git" for root in (project, *dirs.added)))
    return any(inside(target, real(folder)) and not inside(project, real(folder)) for folder in folders)
