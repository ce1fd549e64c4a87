"""The secrets that a run knows of, and the one function that hides them."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from cuecard.base import redaction, secret_files
from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import MIB, Unreadable, entries, inside, read_bytes, read_text, size_of
from cuecard.base.git import Git, GitError, join_names
from cuecard.base.paths import ProjectPaths, git_directory
from cuecard.base.redaction import Finder
from cuecard.workspace.effects import Effects

_QUICK_WALK, _LONG_WALK = 1000, 50_000  # entries
_LOOK_SECONDS = 0.2  # for which the known files are taken to be unchanged, unless a call has run
_SEARCH_SECONDS = 30  # between two searches of the whole project
_SETTLED = 50_000_000  # nanoseconds; a file's time may not show a change that follows sooner than this
_MAX_FROM_URLS = 100
_MAX_NAMED, _MAX_HOLDERS = 50, 200  # files
# Other people's files, whose test keys are nobody's secret.
_SKIPPED = frozenset({".git", ".tox", ".venv", "__pycache__", "node_modules", "site-packages", "venv"})

FileLister = Callable[[Path], list[str] | None]


class Secrets:
    """Knows the values in the environment and in files of credentials. A value once seen is never forgotten.

    `keys` gives the providers' and servers' keys, which are hidden without exception. Any other value is
    shown if the user agreed to that, if the model wrote it, or if an ordinary file held it in the commit at
    which the run began.
    """

    def __init__(
        self, dirs: ProjectPaths, env: Mapping[str, str], keys: Callable[[], Collection[str]]
    ) -> None:
        self._dirs, self._env, self._keys = dirs, env, keys
        self._git_dir = git_directory(dirs.repo) if dirs.repo else None
        self._reflog_size = size_of(f"{self._git_dir}/logs/HEAD") if self._git_dir else 0
        self._values: frozenset[str] = frozenset()
        self._finder: tuple[Collection[str], Collection[str], Finder] | None = None  # with what it finds
        self._ends: dict[str, list[str]] = {}  # of the values that the finder has
        self._shown: set[str] = set()
        self._judged: set[str] = set()  # the values that tracked files have been searched for
        self._stamps: dict[str, object] = {}  # each known file and folder, as it was when it was read
        self._lock = threading.RLock()
        self._looked = self._searched = -float("inf")
        self._search: threading.Thread | None = None

    def hide(
        self, text: str, paths: Sequence[Path | str] = (), written: Callable[[], str] = lambda: ""
    ) -> str:
        """Hide each secret. The text may come from `paths`, and `written` gives all that the model wrote."""
        if not text:
            return text
        if time.monotonic() > self._looked + _LOOK_SECONDS:
            self.look()
        keys, values = self._keys(), self._values
        if not self._finder or self._finder[0] != keys or self._finder[1] is not values:
            self._ends = redaction.by_ends({*keys, *values})
            self._finder = keys, values, Finder({*keys, *values, *self._ends})
        by_model = cache(written)
        text = redaction.hide_private_keys(text, lambda line: line in self._shown or line in by_model())
        in_urls = redaction.url_passwords(text)
        met = self._finder[2].find(text)
        known = {each for each in met if each in keys or each in values}
        for end in met:
            for value in self._ends.get(end, ()):
                if value not in self._shown:
                    known |= redaction.pieces(text, end, value)
        # A log may have a password on every line. Past the first ones, they are hidden only in their URLs.
        first = sorted(in_urls)[:_MAX_FROM_URLS]
        if doubtful := known.union(first).difference(keys, self._shown):
            self._shown.update(value for value in doubtful if redaction.holds(by_model(), value))
            self._judge(doubtful - self._shown, paths)
        # So are words, which code such as `https://me:access_token@host` has elsewhere too.
        found = known.union(value for value in first if not redaction.is_words(value))
        hidden = (value for value in found if value in keys or value not in self._shown)
        text = redaction.hide(sorted(hidden, key=len, reverse=True), text)
        return redaction.hide_in_urls(in_urls - found - self._shown, text)

    def show(self, path: Path) -> None:
        """Stop hiding what a file holds now, since the user has agreed to have it read."""
        with suppress(Unreadable):
            text = read_text(path, MIB).text
            self._shown |= secret_files.secrets_in(text, path) | redaction.url_passwords(text)
            self._shown.update(line[0] for line in redaction.private_key_lines(text))

    def carry_on_from(self, earlier: "Secrets") -> None:
        """Keep what was known before a reload, since a file of credentials may be gone by now."""
        self._values |= earlier._values
        self._shown, self._reflog_size = earlier._shown, earlier._reflog_size

    # Finding the values

    def look(self, paths: Sequence[Path] = ()) -> None:
        """Read the known files that have changed, and those in the folders of `paths`."""
        with self._lock:
            if not self._stamps:
                self._begin()
            for path in set(map(os.path.normpath, paths[:_MAX_NAMED])):
                if path not in self._stamps and secret_files.is_secret_file(path):
                    self._stamps[path] = None
                while self._dirs.work_dir_of(path):
                    if path not in self._stamps and os.path.isdir(path):
                        self._stamps[path] = None
                    path = os.path.dirname(path)
            for path in list(self._stamps):
                self._read(path)
            self._looked = time.monotonic()

    def search(self, list_files: FileLister | None = None, *, wait: bool = False) -> None:
        """Find the files of credentials in the work directories, in the background if those are large.

        `list_files` may know their files already, which spares asking git.
        """
        if time.monotonic() < self._searched + _SEARCH_SECONDS:
            return
        self._searched = time.monotonic()
        if not self._walk(map(str, self._dirs.work_dirs), _QUICK_WALK):
            self._search = threading.Thread(target=self._search_large_folders, args=[list_files], daemon=True)
            self._search.start()
            if wait:
                self._search.join()

    def search_for(self, effects: Effects, list_files: FileLister | None = None) -> bool:
        """Get ready for a call. Return whether its result may hold a value that only `search` finds."""
        self.look(effects.paths)
        if effects.declares_paths and effects.command is None and self._are_tracked(effects.paths):
            return False
        self.search(list_files)
        return True

    async def finish_search(self, text: str) -> None:
        """Wait for the search, unless `text` has no word that could be a secret."""
        if self._search and self._search.is_alive() and redaction.may_hold_secret(text):
            await run_in_thread(self._search.join)

    def _are_tracked(self, paths: Iterable[Path]) -> bool:
        """Say whether git's index names each of the files that exist. Asking git would take far longer."""
        import mmap

        names = [
            os.fsencode(os.path.relpath(path, self._dirs.repo)) for path in paths if os.path.exists(path)
        ]
        with (
            suppress(OSError, ValueError),
            open(f"{self._git_dir}/index", "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as index,
        ):
            # An entry's name follows its length, in two bytes.
            return all(index.find(len(name).to_bytes(2) + name + b"\0") >= 0 for name in names)
        return False

    def _begin(self) -> None:
        dirs = self._dirs
        self._values |= secret_files.secrets_of_variables(self._env)
        paths = [dirs.cwd, *(folder for folder in dirs.walk if dirs.project and inside(folder, dirs.project))]
        paths += (folder / ".env" for folder in dirs.cwd.parents)  # programs that load one look upwards
        if dirs.repo:
            paths += (dirs.checkouts[0], dirs.checkouts[0] / ".git" / "config")
        if home := dirs.home or self._env.get("HOME"):
            paths += (Path(home, name) for name in secret_files.HOME_FILES)
        self._stamps = dict.fromkeys(map(str, paths))

    def _read(self, path: str) -> None:
        """Take in a file's secrets, or those of the files directly in a folder, if it has changed."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return
        stamp = status.st_mtime_ns, status.st_size, status.st_ino
        if self._stamps.get(path) == stamp:
            return
        self._stamps[path] = stamp if abs(time.time_ns() - status.st_mtime_ns) > _SETTLED else None
        if os.path.isdir(path):
            self._add(f"{path}/{name}" for name in entries(path) if secret_files.may_be_secret(name))
            return
        with suppress(Unreadable):
            if new := secret_files.secrets_in(read_text(path, MIB).text, path) - self._values:
                self._values |= new

    def _add(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self._stamps and secret_files.is_likely_secret(path) and os.path.isfile(path):
                with self._lock:
                    if not self._stamps:
                        self._begin()
                    self._read(path)

    def _walk(self, tops: Iterable[str], budget: int) -> bool:
        """Look through folders, the shallowest first. Return whether the budget was enough."""
        folders = deque(tops)
        while folders and budget > 0:
            listed = entries(folders.popleft())
            budget -= len(listed) + 10
            self._add(entry.path for name, entry in listed.items() if secret_files.may_be_secret(name))
            folders += (
                entry.path
                for name, entry in listed.items()
                if entry.is_dir(follow_symlinks=False) and name not in _SKIPPED
            )
        return not folders

    def _search_large_folders(self, list_files: FileLister | None) -> None:
        for root in self._dirs.work_dirs:
            listing = b"./\0"
            if names := list_files and list_files(root):
                listing = join_names(names)
            else:
                with suppress(GitError):
                    listing = Git(root, self._env).run("ls-files", "-z", "-co", "--directory")
            self._add(f"{root}/{name}" for name in secret_files.hinted_names(listing))
            folders = (os.fsdecode(part.rpartition(b"\0")[2]) for part in listing.split(b"/\0")[:-1])
            untracked = (os.path.normpath(f"{root}/{name}") for name in folders)
            self._walk((path for path in untracked if os.path.basename(path) not in _SKIPPED), _LONG_WALK)

    # Values that the repository holds anyway

    def _judge(self, values: set[str], paths: Sequence[Path | str]) -> None:
        """Show the values that ordinary tracked files hold. Git is asked only once a value has turned up."""
        values = {value for value in values - self._judged if "\n" not in value and "\0" not in value}
        if not (values and (repo := self._dirs.repo) and (commit := self._first_commit())):
            return
        self._judged |= values
        with suppress(GitError):
            # A file that the text came from is the likeliest, and spares the search of all the others.
            self._show_held(values, commit, [os.path.relpath(p, repo) for p in paths if os.path.isfile(p)])
            if patterns := os.fsencode("\n".join(values - self._shown)):
                search = ("grep", "-lzIF", "--no-color", "--no-recurse-submodules", "-f", "-")
                holders = Git(repo, self._env).names(*search, stdin=patterns, ok=(0, 1))
                self._show_held(values, commit, holders)

    def _show_held(self, values: set[str], commit: str, names: Sequence[str]) -> None:
        repo = self._dirs.repo or self._dirs.cwd
        names = [name for name in names[:_MAX_HOLDERS] if not name.startswith("../") and "\n" not in name]
        if wanted := [f"{commit}:{name}" for name in names if not secret_files.is_secret_file(repo / name)]:
            text = Git(repo, self._env).text("cat-file", "--batch", stdin=wanted)
            self._shown.update(value for value in values if redaction.holds(text, value))

    def _first_commit(self) -> str | None:
        """Return the commit at which the run began, since a later one may hold what a command has leaked."""
        try:
            reflog = read_bytes(f"{self._git_dir}/logs/HEAD", 256 * MIB)[: self._reflog_size]
        except Unreadable:
            return "HEAD"
        fields = reflog.rstrip().rpartition(b"\n")[2].split()
        return fields[1].decode(errors="replace") if len(fields) > 1 else None
