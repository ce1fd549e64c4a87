"""What the sandbox needs to know of git: which files decide what it runs, and what a repository holds.

Git runs outside the sandbox here, and only where those files are known to be unchanged or harmless.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from cuecard.base.files import Unreadable, absolute, entries, inside, read_bytes
from cuecard.base.git import NO_HOOKS, Git, GitError, listed_objects
from cuecard.workspace.history import blob_id
from cuecard.workspace.snapshots.versions import stamp_at

_CONTROLS = ("commondir", "config", "config.worktree", "hooks")
# What git's everyday commands and editors write, and mere preferences. Many other settings name a program.
_PLAIN_SETTING = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|remote\..+\.(url|fetch|tagopt)"
    r"|branch\..+\.(remote|merge|rebase|description|vscode-merge-base)|submodule\..+\.(url|active)"
    r"|core\.(autocrlf|eol|quotepath)|pull\.(rebase|ff)|remote\..+\.gh-resolved|(advice|color)\..+"
)
_STAGED = ("ls-files", "-z", "--stage")
_NAMING_FILES = ("core.excludesfile", "core.attributesfile", "commit.template", "init.templatedir")


class LiteralGit(Git):
    def __init__(self, folder: str, env: Mapping[str, str]) -> None:
        # A command could make a replacement, so as to pass a new commit for an old one.
        super().__init__(folder, env, "--no-replace-objects", "--literal-pathspecs")

    def files_of_settings(self) -> tuple[list[str], list[str]]:
        """Return the files that its settings come from, with `core.hooksPath`, and those that they name."""
        fields = self.ask("config", "--list", "--show-origin", "-z").split("\0")
        settings = dict(field.partition("\n")[::2] for field in fields[1::2])
        origins = {origin.removeprefix("file:") for origin in fields[::2] if origin.startswith("file:")}
        users = (self.env.get("XDG_CONFIG_HOME") or "~/.config") + "/git"

        def paths(*names: str | None) -> list[str]:
            return [absolute(name, self.folder, self.env.get("HOME")) for name in names if name]

        named = paths(f"{users}/ignore", f"{users}/attributes", *map(settings.get, _NAMING_FILES))
        return paths(*origins, settings.get("core.hookspath")), named


def outer_repository(git: Git) -> str | None:
    """Return the repository outside a folder that names it as a worktree or a submodule.

    A `.git` file alone proves nothing: it could point at any repository, to make that one writable.
    """
    if not (git_dir := _pointed_to(f"{git.folder}/.git")) or git.folder not in named_checkouts(git_dir):
        return None
    named = git.ask("rev-parse", "--git-common-dir")
    common = os.path.realpath(os.path.join(git.folder, named))
    return common if named and inside(git_dir, common) else None


def pointed_repositories(dot_gits: Collection[str]) -> dict[str, str]:
    """Map the repositories that only `.git` files lead to, such as a bare one, each to a working tree."""
    found: dict[str, str] = {}
    for dot_git in sorted(dot_gits, key=len, reverse=True):  # the topmost wins, if it has files checked out
        if (git_dir := _pointed_to(dot_git)) and not any(inside(git_dir, each) for each in dot_gits):
            common = os.path.realpath(os.path.join(git_dir, _text(f"{git_dir}/commondir")))
            if common not in found or os.path.exists(f"{git_dir}/index"):
                found[common] = os.path.dirname(dot_git)
    return found


def named_checkouts(git_dir: str) -> list[str]:
    """Return the working tree that a submodule's or a worktree's git directory names, if it does."""
    named = re.findall(r"(?m)^\s*worktree\s*=\s*(.+)", _text(f"{git_dir}/config"))
    named += filter(None, [os.path.dirname(_text(f"{git_dir}/gitdir"))])
    return [os.path.realpath(os.path.join(git_dir, name)) for name in named]


def git_dirs(top: str) -> Iterator[str]:
    """List a git directory, and those of its worktrees and submodules."""
    if os.path.islink(top) or not os.path.isdir(top):
        return
    yield top
    pending = [f"{top}/worktrees", f"{top}/modules"]
    while pending:
        for entry in entries(pending.pop()).values():
            if os.path.exists(f"{entry.path}/HEAD"):
                yield from git_dirs(entry.path)
            elif entry.is_dir(follow_symlinks=False):  # a submodule's name may have slashes
                pending.append(entry.path)


def control_files(git_dir: str) -> Iterator[str]:
    """List what decides which programs git runs."""
    yield from filter(os.path.lexists, (f"{git_dir}/{name}" for name in _CONTROLS))
    yield from (hook.path for hook in entries(f"{git_dir}/hooks").values() if hook.is_symlink())


def is_harmless(
    path: str, before: bytes, after: bytes, known_dirs: Collection[str], env: Mapping[str, str]
) -> bool:
    """Say whether a control file is as git's everyday commands leave it. `before` is empty for a new one."""
    folder, name = os.path.split(path)
    if name in ("config", "config.worktree") and folder in known_dirs:
        try:
            query = ("config", "--file", "-", "--list", "-z")
            old, new = (set(Git("/", env).names(*query, stdin=content)) for content in (before, after))
        except GitError:
            return False
        plain = _PLAIN_SETTING + (r"|core\.worktree" if "/modules/" in path and not before else "")
        changed = {setting.partition("\n")[0] for setting in old ^ new}
        replaced = changed & {setting.partition("\n")[0] for setting in old}
        # Where the user's pushes go must stay as it is.
        return all(re.fullmatch(plain, key) for key in changed) and not any(".url" in key for key in replaced)
    if name == "commondir":
        return os.path.basename(os.path.dirname(folder)) == "worktrees" and after.strip() == b"../.."
    if name == ".git":
        return _pointed_to(path) in known_dirs
    return name.endswith(".sample")


class Checkout(LiteralGit):
    """One working tree. Paths are absolute. `old_tips` name the commits from before the session."""

    def __init__(self, folder: str, env: Mapping[str, str], old_tips: Collection[str]) -> None:
        super().__init__(folder, env)
        self.index = f"{_pointed_to(f'{folder}/.git') or f'{folder}/.git'}/index"
        self.old_files: list[dict[str, str]] | None = None  # see `_old_trees`
        self._tips = old_tips
        self._tracked: dict[tuple[str, ...], dict[str, str]] = {}
        self._index_stamp: tuple[int, ...] = ()

    @cached_property
    def _no_filters(self) -> list[str]:
        """The options that switch filters off. One may run a script that a command has changed."""
        keys = self.ask("config", "--name-only", "--get-regexp", r"^filter\.").splitlines()
        return [word for key in keys for word in ("-c", f"{key}=")]

    def tracked(self, paths: Iterable[str]) -> dict[str, str]:
        """Map the files at or below these paths that are in the index to their objects' ids."""
        if (stamp := stamp_at(self.index)) != self._index_stamp:
            self._index_stamp, self._tracked = stamp, {}
        if (key := tuple(sorted(paths))) not in self._tracked:
            self._tracked[key] = self._listed(*_STAGED, "--", *key) if key and stamp else {}
        return self._tracked[key]

    def unstaged(self, paths: Collection[str]) -> set[str]:
        """Return the files at or below these paths that `git add` would change in the index."""
        options = ("-z", "--modified", "--others", "--exclude-standard")
        try:
            names = self.names(*self._no_filters, "ls-files", *options, "--", *paths) if paths else []
        except GitError:
            return set(paths)
        return {f"{self.folder}/{name}" for name in names}

    def refresh_index(self, *options: str) -> None:
        options = ("-q", "--ignore-submodules", "--refresh", *options)
        self.ask(*NO_HOOKS, *self._no_filters, "update-index", *options)

    def once_had(self, path: str, content: bytes, *, is_new: bool) -> bool:
        """Say whether an old commit gives a file this content. A new one may be a copy of its namesake."""
        places = self.old_places(path, content)
        if path in places or (is_new and os.path.basename(path) in map(os.path.basename, places)):
            return True
        log = self._old_log(path, "--format=", "--raw", "--no-abbrev", "--root", "-m", "--full-history")
        return bool(self._tips) and any(each in log for each in self._ids(path, content))

    def once_lacked(self, path: str) -> bool:
        """Say whether the checkout rests on an old commit without this file, or another branch deletes it."""
        is_absent = any(path not in tree for tree in self._old_trees())
        return is_absent or bool(self._old_log(path, "-1", "--format=%H", "--diff-filter=D", "^HEAD"))

    def old_places(self, path: str, content: bytes) -> list[str]:
        """List the files that have this content in the old commits that the checkout rests on."""
        for wanted in self._ids(path, content):
            files = (file for tree in self._old_trees() for file in tree.items())
            if places := [name for name, object_id in files if object_id == wanted]:
                return places
        return []

    def _old_log(self, path: str, *options: str) -> str:
        options = ("--no-renames", "--ignore-missing", "--stdin", *options)
        return self.ask("log", *options, "--", path, stdin=self._tips)

    def _ids(self, path: str, content: bytes) -> Iterator[str]:
        """Yield the id of the content as it is, and then with line ends as git would store them."""
        yield blob_id(content, self._tips)
        named = f"--path={os.path.relpath(path, self.folder)}"
        yield from self.ask(*self._no_filters, "hash-object", "--stdin", named, stdin=content).split()

    def _old_trees(self) -> list[dict[str, str]]:
        """Return the files of HEAD, or else of the old commits that the session's own were made on."""
        if self.old_files is None:
            old = (f"^{tip}" for tip in self._tips)
            try:
                new = self.lines("rev-list", "--boundary", "--ignore-missing", "HEAD", "--stdin", stdin=old)
            except GitError:
                return []
            bases = [line[1:] for line in new if line[0] == "-"] if new else ["HEAD"]
            self.old_files = [tree for base in bases if (tree := self._listed("ls-tree", "-z", "-r", base))]
        return self.old_files

    def _listed(self, *query: str) -> dict[str, str]:
        return {f"{self.folder}/{name}": object_id for object_id, name in listed_objects(self.ask(*query))}


class Checkouts:
    """The working trees that commands can write to."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._known: dict[str, Checkout] = {}
        self.old_tips: set[str] = set()

    def update(self, dot_gits: Iterable[str]) -> None:
        """Take these for the checkouts, whose HEADs may have moved. Judge their control files first."""
        earlier, self._known = self._known, {}
        for root in map(os.path.dirname, dot_gits):
            self._known[root] = earlier.get(root) or Checkout(root, self._env, self.old_tips)
            self._known[root].old_files = None

    def holding(self, path: str) -> Checkout | None:
        roots = (root for root in self._known if inside(path, root) and not inside(path, f"{root}/.git"))
        return self._known.get(max(roots, key=len, default=""))

    def grouped(self, paths: Iterable[str]) -> dict[Checkout, list[str]]:
        groups: dict[Checkout, list[str]] = {}
        for path in paths:
            if checkout := self.holding(path):
                groups.setdefault(checkout, []).append(path)
        return groups

    def tracked(self, paths: Iterable[str]) -> dict[str, str]:
        groups = self.grouped(paths).items()
        return {path: found for checkout, group in groups for path, found in checkout.tracked(group).items()}


def _pointed_to(dot_git: str) -> str | None:
    folder, pointer = os.path.dirname(dot_git), _text(dot_git)
    if not pointer.startswith("gitdir:") or "\0" in pointer:
        return None
    return os.path.realpath(os.path.join(folder, pointer.removeprefix("gitdir:").strip()))


def _text(path: str) -> str:
    with suppress(Unreadable):
        return os.fsdecode(read_bytes(path)).strip()
    return ""
