"""Reads a repository without running any program that it names."""

import errno
import os
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import IO

from msgspec import Struct

from cuecard.base.git import NO_HOOKS, Git, GitError, GitProcess, listed_names

WITHOUT_REPOSITORY = {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}  # an environment for plain files
# In a sparse checkout, git otherwise drops the mark skip-worktree from each entry whose file is there now.
_MARKS_AS_STORED = ("-c", "sparse.expectFilesOutsideOfPatterns=true")

# These say how to read the working tree. None names a program, or makes git trust less of a file's status.
_COPIED_SETTINGS = (
    "core.attributesfile",
    "core.autocrlf",
    "core.excludesfile",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.symlinks",
)


class ComparisonError(Exception):
    """The project could not be compared. The message is the cause."""


class NoRoom(ComparisonError):
    """The disk is full, so the same comparison may work later."""


@contextmanager
def as_comparison_error() -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise ComparisonError(str(error)) from error
    except OSError as error:
        kind = NoRoom if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else ComparisonError
        raise kind(f"{error.filename or 'a copy cannot be kept'}: {error.strerror}") from None


class Repository(Struct):
    root: str
    git_dir: str
    common_dir: str  # differs from `git_dir` in a linked worktree
    object_format: str


def read_repository(root: str) -> tuple[Repository | None, dict[str, str]]:
    """Return the repository whose top is `root`, and the git settings that a comparison needs.

    A `.git` that git does not accept counts as none.
    """
    query = ("rev-parse", "--show-object-format", "--absolute-git-dir", "--git-common-dir")
    git = project_git(root)
    with git.start(*query) as places, git.start("config", "-z", "--list") as config:
        lines = os.fsdecode(places.output(ok=(0, 128))).split("\n")[:-1]
        settings = _needed_settings(root, listed_names(config.output(ok=(0, 128))))
    if not lines:
        return None, settings
    if len(lines) != 3:
        raise ComparisonError("the path of the repository has a line break in it")
    return Repository(root, lines[1], os.path.join(root, lines[2]), lines[0]), settings


def _needed_settings(root: str, entries: list[str]) -> dict[str, str]:
    user_dir = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git")
    settings = {"core.excludesfile": f"{user_dir}/ignore", "core.attributesfile": f"{user_dir}/attributes"}
    paths = list(settings)
    for entry in entries:
        name, has_value, value = entry.partition("\n")
        if name in _COPIED_SETTINGS:
            settings[name] = value if has_value else "true"
    return settings | {name: os.path.join(root, os.path.expanduser(settings[name])) for name in paths}


def project_git(root: str, index: str = "") -> Git:
    """Return git with the project's own configuration, but not its hooks. It must read no working file."""
    names = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
    env = {name: os.environ[name] for name in names if name in os.environ}
    env["GIT_DIR"] = os.path.join(root, ".git")
    if index:
        env["GIT_INDEX_FILE"] = index
    return Git(root, env, *NO_HOOKS, *_MARKS_AS_STORED)


def staged_names(root: str) -> list[str]:
    """List the files that differ between HEAD and the index. Before the first commit there are none."""
    query = ("diff-index", "--cached", "-z", "--name-only", "--no-renames", "HEAD", "--")
    return project_git(root).names(*query, ok=(0, 128))


class PrivateGit(Struct, frozen=True):
    """A git directory of our own, over the project's files.

    It reads no configuration but `settings`, so it knows of no hook, filter or file system monitor.
    """

    directory: str
    work_tree: str
    settings: dict[str, str]

    def create(self, common_dir: str | None, object_format: str) -> None:
        """Make the directory, borrowing the objects and the local rules of the repository, if any."""
        for name in ("objects/info", "refs", "info", "empty"):
            os.makedirs(f"{self.directory}/{name}")
        files = {"HEAD": "ref: refs/heads/main\n"}
        if object_format != "sha1":
            files["config"] = (
                f"[core]\nrepositoryformatversion=1\n[extensions]\nobjectformat={object_format}\n"
            )
        if common_dir:
            files["objects/info/alternates"] = f"{common_dir}/objects\n"
            for name in ("info/exclude", "info/attributes"):
                os.symlink(f"{common_dir}/{name}", f"{self.directory}/{name}")
        for name, text in files.items():
            with open(f"{self.directory}/{name}", "wb") as file:
                file.write(os.fsencode(text))

    def is_on(self, setting: str, *, default: bool) -> bool:
        return self.settings.get(setting, str(default)).lower() in ("true", "yes", "on", "1")

    def start(self, *arguments: str, into: IO[bytes] | None = None) -> AbstractContextManager[GitProcess]:
        # A command may have deleted a nested repository. All its files are then missing from an empty tree.
        is_there = os.path.isdir(self.work_tree) and not os.path.islink(self.work_tree)
        work_tree = self.work_tree if is_there else f"{self.directory}/empty"
        env = {"GIT_DIR": self.directory, "GIT_WORK_TREE": work_tree, "GIT_CONFIG_NOSYSTEM": "1"}
        env["GIT_FLUSH"] = str(int("--stdin" in arguments))  # only a pipe needs each answer at once
        options = [word for name, value in self.settings.items() for word in ("-c", f"{name}={value}")]
        return Git(work_tree, env, *options).start(*arguments, into=into)

    def run(self, *arguments: str, stdin: bytes = b"", ok: Container[int] = (0,)) -> bytes:
        with self.start(*arguments) as process:
            return process.output(stdin, ok=ok)

    def run_long(self, *arguments: str) -> bytes:
        """Run a command that prints megabytes. Through a pipe, it would keep waiting for us to read."""
        path = f"{self.directory}/output-{os.urandom(6).hex()}"
        with open(path, "w+b") as file, self.start(*arguments, into=file) as process:
            os.unlink(path)
            process.output()
            file.seek(0)
            return file.read()


class GitPipe:
    """A git process that answers one question after another, which costs far less than starting one."""

    def __init__(self, git: PrivateGit, *arguments: str) -> None:
        self._open = ExitStack()
        self.ask = self._open.enter_context(git.start(*arguments)).ask

    def close(self) -> None:
        with suppress(OSError):  # it has ended with a question unsent
            self._open.close()
