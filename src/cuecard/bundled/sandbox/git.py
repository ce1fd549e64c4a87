"""What the sandbox needs to know of git: which files decide what it runs, and what a repository holds.

Git runs outside the sandbox here, and only where those files are known to be unchanged or harmless.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from cuecard.base.files import Unreadable, absolute, entries, inside, read_bytes
from cuecard.base.git import NO_HOOKS, GitError, listed_names, run_git
from cuecard.workspace.snapshots.versions import stamp_at

_CONTROLS = ("commondir", "config", "config.worktree", "hooks")
# What git's everyday commands and editors write, and mere preferences. Many other settings name a program.
_PLAIN_SETTING = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|remote\..+\.(url|fetch|tagopt)"
    r"|branch\..+\.(remote|merge|rebase|description|vscode-merge-base)|submodule\..+\.(url|active)"
    r"|core\.(autocrlf|eol|quotepath)|pull\.(rebase|ff)|remote\..+\.gh-resolved|(advice|color)\..+"
)
_SETTINGS_THAT_NAME_FILES = (
    "core.excludesfile",
    "core.attributesfile",
    "commit.template",
    "init.templatedir",
)


class Git:
    def __init__(self, folder: str, env: Mapping[str, str]) -> None:
        self.folder, self.env = folder, env

    def run(self, *arguments: str, lines: Iterable[str] = (), stdin: bytes = b"") -> bytes:
        """Raises GitError. A command could make a replacement, so as to pass a new commit for an old one."""
        stdin = stdin or "".join(f"{line}\n" for line in lines).encode()
        options = ("--no-replace-objects", "--literal-pathspecs")
        return run_git(self.folder, *options, *arguments, env=self.env, stdin=stdin)

    def ask(self, *arguments: str, lines: Iterable[str] = (), stdin: bytes = b"") -> str:
        """Return the output, or nothing if git fails."""
        try:
            return os.fsdecode(self.run(*arguments, lines=lines, stdin=stdin)).removesuffix("\n")
        except GitError:
            return ""


class GitSettings(Struct, frozen=True):
    """What git says about the repository of a folder."""

    common_dir: str | None  # outside the folder in a worktree or a submodule
    guarded: tuple[str, ...]  # the files that its settings come from, and `core.hooksPath`
    used: tuple[str, ...]  # further files that its settings name


def read_settings(git: Git) -> GitSettings:
    common = git.ask("rev-parse", "--git-common-dir")
    fields = git.ask("config", "--list", "--show-origin", "-z").split("\0")
    settings = dict(field.partition("\n")[::2] for field in fields[1::2])
    origins = {origin.removeprefix("file:") for origin in fields[::2] if origin.startswith("file:")}
    user_folder = (git.env.get("XDG_CONFIG_HOME") or "~/.config") + "/git"

    def paths(*names: str | None) -> tuple[str, ...]:
        return tuple(absolute(name, git.folder, git.env.get("HOME")) for name in names if name)

    return GitSettings(
        os.path.realpath(os.path.join(git.folder, common)) if common else None,
        paths(*sorted(origins), settings.get("core.hookspath")),
        paths(
            f"{user_folder}/ignore",
            f"{user_folder}/attributes",
            *map(settings.get, _SETTINGS_THAT_NAME_FILES),
        ),
    )


def is_own_repository(project: str, common_dir: str) -> bool:
    """Say whether a repository outside the project names it as a worktree or a submodule.

    A `.git` file alone proves nothing: it could point at any repository, to make that one writable.
    """
    if not (git_dir := _pointed_to(f"{project}/.git")):
        return False
    named = re.findall(r"(?m)^\s*worktree\s*=\s*(.+)", _text(f"{git_dir}/config"))
    named += filter(None, [os.path.dirname(_text(f"{git_dir}/gitdir"))])
    is_named = any(os.path.realpath(os.path.join(git_dir, name)) == project for name in named)
    return is_named and inside(git_dir, common_dir)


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
            old, new = (_settings_in(content, env) for content in (before, after))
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


def _settings_in(content: bytes, env: Mapping[str, str]) -> set[str]:
    return set(listed_names(Git("/", env).run("config", "--file", "-", "--list", "-z", stdin=content)))


class Checkout:
    """One working tree. Paths are absolute."""

    def __init__(self, root: str, env: Mapping[str, str]) -> None:
        self.root, self.git = root, Git(root, env)
        self._tracked: dict[tuple[str, ...], dict[str, str]] = {}
        self._index_stamp: tuple[int, ...] = ()

    @cached_property
    def index(self) -> str:
        return f"{_pointed_to(f'{self.root}/.git') or f'{self.root}/.git'}/index"

    @cached_property
    def no_filters(self) -> list[str]:
        """The options that switch filters off. One may run a script that a command has changed."""
        keys = self.git.ask("config", "--name-only", "--get-regexp", r"^filter\.").splitlines()
        return [word for key in keys for word in ("-c", f"{key}=")]

    def tracked(self, paths: Iterable[str]) -> dict[str, str]:
        """Map the files at or below these paths that are in the index to their objects' ids."""
        if (stamp := stamp_at(self.index)) != self._index_stamp:
            self._index_stamp, self._tracked = stamp, {}
        if (key := tuple(sorted(paths))) not in self._tracked:
            listing = self.git.ask("ls-files", "-z", "--stage", "--", *key) if key and stamp else ""
            rows = (row.partition("\t") for row in listing.split("\0")[:-1])
            self._tracked[key] = {f"{self.root}/{name}": about.split()[1] for about, _, name in rows}
        return self._tracked[key]

    def unstaged(self, paths: Collection[str]) -> set[str]:
        """Return the files at or below these paths that `git add` would change in the index."""
        options = ("-z", "--modified", "--others", "--exclude-standard")
        try:
            names = self.git.run(*self.no_filters, "ls-files", *options, "--", *paths) if paths else b""
        except GitError:
            return set(paths)
        return {f"{self.root}/{name}" for name in listed_names(names)}

    def refresh_index(self, *options: str) -> None:
        options = ("-q", "--ignore-submodules", "--refresh", *options)
        self.git.ask(*NO_HOOKS, *self.no_filters, "update-index", *options)


class OldCommits:
    """Says what the commits from before the session hold. Names start from the root of a checkout."""

    def __init__(self, checkout: Checkout, tips: Collection[str]) -> None:
        self._checkout, self._git, self._tips = checkout, checkout.git, tips

    def have(self, name: str, content: bytes, *, is_new: bool) -> bool:
        """Say whether the file ever had this content. A new one may also be a copy of its namesake."""
        places = self._places(name, content)
        if name in places or (is_new and os.path.basename(name) in map(os.path.basename, places)):
            return True
        options = ("--format=", "--raw", "--no-abbrev", "--no-renames", "--root", "-m", "--full-history")
        log = self._git.ask("log", *options, "--ignore-missing", "--stdin", "--", name, lines=self._tips)
        return bool(self._tips) and any(each in log for each in self._ids(name, content))

    def have_anywhere(self, name: str, content: bytes) -> bool:
        return bool(self._places(name, content))

    def lack(self, name: str) -> bool:
        """Say whether the checkout rests on an old commit without this file, or another branch deletes it."""
        if any(name not in tree for tree in self._trees):
            return True
        options = ("-1", "--format=%H", "--diff-filter=D", "--no-renames", "--ignore-missing", "--stdin")
        return bool(self._git.ask("log", *options, "^HEAD", "--", name, lines=self._tips))

    def _places(self, name: str, content: bytes) -> list[str]:
        for each in self._ids(name, content):
            if each in self._names:
                return self._names[each]
        return []

    def _ids(self, name: str, content: bytes) -> Iterator[str]:
        """Yield the id of the content as it is, and then with line ends as git would store them."""
        kind = "sha256" if any(len(tip) == 64 for tip in self._tips) else "sha1"
        yield hashlib.new(kind, b"blob %d\0%b" % (len(content), content)).hexdigest()
        options = self._checkout.no_filters
        yield from self._git.ask(*options, "hash-object", "--stdin", f"--path={name}", stdin=content).split()

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for tree in self._trees:
            for name, object_id in tree.items():
                names.setdefault(object_id, []).append(name)
        return names

    @cached_property
    def _trees(self) -> list[dict[str, str]]:
        """The files of HEAD, or else of the old commits that the session's own were made on."""
        old = (f"^{tip}" for tip in self._tips)
        try:
            new = self._git.run("rev-list", "--boundary", "--ignore-missing", "HEAD", "--stdin", lines=old)
        except GitError:
            return []
        bases = [line[1:] for line in new.decode().split() if line[0] == "-"] if new else ["HEAD"]
        listings = (self._git.ask("ls-tree", "-r", "-z", base).split("\0")[:-1] for base in bases)
        rows = ((row.partition("\t") for row in listing) for listing in listings if listing)
        return [{name: about.split()[2] for about, _, name in tree} for tree in rows]


class Checkouts:
    """The working trees that commands can write to."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._known: dict[str, Checkout] = {}
        self._old: dict[str, OldCommits] = {}
        self.old_tips: set[str] = set()

    def update(self, dot_gits: Iterable[str]) -> None:
        """Take these for the checkouts, whose HEADs may have moved. Judge their control files first."""
        roots = map(os.path.dirname, dot_gits)
        self._known = {root: self._known.get(root) or Checkout(root, self._env) for root in roots}
        self._old = {}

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

    def old_commits(self, path: str) -> tuple[OldCommits, str] | None:
        """Return the old commits of the checkout that holds a path, and the path's name there."""
        if not (checkout := self.holding(path)):
            return None
        old = self._old.setdefault(checkout.root, OldCommits(checkout, self.old_tips))
        return old, os.path.relpath(path, checkout.root)


def _pointed_to(dot_git: str) -> str | None:
    folder, pointer = os.path.dirname(dot_git), _text(dot_git)
    if not pointer.startswith("gitdir:") or "\0" in pointer:
        return None
    return os.path.realpath(os.path.join(folder, pointer.removeprefix("gitdir:").strip()))


def _text(path: str) -> str:
    with suppress(Unreadable):
        return os.fsdecode(read_bytes(path)).strip()
    return ""
