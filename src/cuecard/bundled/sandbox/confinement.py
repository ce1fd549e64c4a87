"""One session's sandbox: works out each command's boundary, and checks what the command has done."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import absolute, entries, inside
from cuecard.base.git import as_variables
from cuecard.base.paths import checkouts_of
from cuecard.base.processes import Launch
from cuecard.base.style import first_few
from cuecard.base.writing import Scratch
from cuecard.bundled.sandbox import git
from cuecard.bundled.sandbox.boundary import (
    Boundary,
    Finding,
    Intent,
    PathAccess,
    SandboxError,
    access_to,
    child_toward,
    existing,
    inside_any,
    outermost,
    safe_search_path,
    without_secrets,
)
from cuecard.bundled.sandbox.bubblewrap import Bubblewrap
from cuecard.bundled.sandbox.denied_objects import DeniedObjects
from cuecard.bundled.sandbox.guarded_files import GuardedFiles
from cuecard.bundled.sandbox.hiding import Hiding
from cuecard.bundled.sandbox.history import History, has_history
from cuecard.bundled.sandbox.home import Home
from cuecard.bundled.sandbox.processes import Processes
from cuecard.bundled.sandbox.protecting import Alteration, ProtectedFiles, RunningMarker, changed_since
from cuecard.bundled.sandbox.seatbelt import Seatbelt
from cuecard.bundled.sandbox.settings import SandboxSettings
from cuecard.extension.context import Context
from cuecard.workspace.protected import protected_roles
from cuecard.workspace.snapshots.versions import is_earlier, parents, stamp_at

_OPENED_LIMIT = 2000  # tracked protected files; with more, comparing them would slow every command
# Git would tidy up in the background, where it is killed, and would drop old commits on the way.
_GIT_SETTINGS = {"gc.auto": "0", "maintenance.auto": "false"}


class Run(Struct, eq=False):
    """A confined program, from its start until what it did has been settled."""

    boundary: Boundary
    layers: Mapping[str, PathAccess]
    intent: Intent | None  # None for a job, a hook or a server, which nobody waits for
    started: int
    locked: Sequence[str] = ()  # what it cannot change in the project
    entries: Mapping[str, str] = {}  # what git's index held for those
    packs: dict[str, set[str]] = {}  # those that git had, in each folder of which it sees only a copy
    processes: Processes | None = None  # where the system tells of them
    written: int | None = 0  # bytes to files, when all was last found in order
    has_ended: bool = False

    def can_write(self, path: str) -> bool:
        return access_to(path, self.layers) == "write"

    def count_written(self) -> int | None:
        """Count the bytes that a running job has written to files, if that is known."""
        is_job = not (self.intent or self.has_ended)
        return self.processes.count_written() if self.processes and is_job else None


class Sandbox:
    """Raises SandboxError if it cannot start. Its methods may be called from any thread."""

    def __init__(self, ctx: Context, settings: SandboxSettings) -> None:
        dirs, env = ctx.dirs, ctx.env
        if dirs.project is None:
            raise SandboxError("the home directory and those above it are no project; start in a project")
        if sys.platform not in ("linux", "darwin"):
            raise SandboxError(f"there is one for Linux and one for macOS, but none for {sys.platform}")
        self._dirs, self._project, self.settings = dirs, str(dirs.project), settings
        self._work_dirs = [str(folder) for folder in dirs.work_dirs]
        self._home = Home(dirs, env)
        self._readable = self._resolve(settings.readable)
        self._writable = (*self._work_dirs, *self._resolve(settings.writable))
        self.missing = [path for path in self._writable if not os.path.exists(path)]
        search_path = safe_search_path(env, self._writable)
        self._git_env = {**env, "PATH": search_path}
        self._named: set[str] = set()
        self._common_dirs: dict[str, str] = {}  # repositories that are no `.git` here, each with a worktree
        self._setting_files: list[str] = []
        self._read_git_settings()
        self._writable += tuple(self._common_dirs)
        self._home.reveal_toolchains(search_path)
        self._home.reveal(absolute(name, self._project, self._home.path) for name in settings.readable)
        self._marker = RunningMarker(dirs.own_dir and dirs.own_dir / "sandbox-running", self._project)
        self._scratch = Scratch()
        self._folder = self._scratch.folder("box")
        self.temp = str(self._scratch.folder("box/tmp"))
        real_writes = (*self._writable, str(self._folder))
        caches = outermost(self._home.caches(real_writes))
        self._backend: Bubblewrap | Seatbelt
        try:
            if os.uname().sysname == "Linux":
                own_cache = self._home.private_cache(real_writes)
                self._backend = Bubblewrap(search_path, self._folder, caches, own_cache, settings.network)
            else:
                self._backend = Seatbelt(self._folder)
        except BaseException:
            self._remove_files()
            raise
        self._variables = self._home.cache_variables((*self._writable, *self._backend.caches), self.temp)
        self._variables |= {"TMPDIR": self.temp, "CUECARD_SANDBOX": "1"}
        self._credentials = [path for path in self._home.credentials() if path not in self._readable]
        self._needed = (self._home.path, sys.prefix, sys.base_prefix, *env.get("PATH", "").split(os.pathsep))
        self.files = GuardedFiles(ctx, outermost(self._work_dirs))
        self.files.read_denials()
        self._checkouts = git.Checkouts(self._git_env)
        self._hiding = Hiding(self._folder, self._checkouts)
        self._protected = ProtectedFiles(ctx, self._checkouts, self.files.denies_writing)
        self._histories: dict[str, History] = {}
        self._denied_objects: dict[object, DeniedObjects] = {}
        self._git_dirs: set[str] = set()
        self._controls: set[str] = set()
        self._runs: list[Run] = []
        self._lock = threading.RLock()
        self._is_closed = False

    @property
    def is_busy(self) -> bool:
        """Whether a program is running, or what one did is not settled yet."""
        return bool(self._runs)

    def start(self, launch: Launch, intent: Intent | None) -> tuple[Launch, Run, list[Finding]]:
        """Confine a program. `inspect(run)` must follow its end. The findings are about other programs."""
        with self._lock:
            self.accept(self._refresh_settings())
            findings = self.inspect()[0]
            if not self._runs:
                self._refresh()
                self._checkouts.update(self.files.repositories)
            self._keep_histories()
            roots = self._roots()
            boundary = self._boundary(roots, intent)
            run = Run(boundary, boundary.layers(), intent, time.time_ns())
            run.locked = [path for path in (*boundary.hidden, *boundary.read_only) if self._is_work(path)]
            run.packs = {path: _packs_in(path) for path in boundary.own if path.endswith("/objects/pack")}
            if intent:
                run.entries = self._checkouts.tracked(run.locked)
            env = without_secrets(launch.env, network=self.settings.network, keep=self.settings.env)
            env |= self._variables | as_variables(_GIT_SETTINGS, env)
            self._protected.watch(roots, run.can_write, self._is_watched)
            launch, run.processes = self._backend.wrap(replace(launch, env=env), boundary)
            self._runs.append(run)
            self._marker.put()
            return launch, run, findings

    def inspect(self, ended: Run | None = None) -> tuple[list[Finding], list[Alteration]]:
        """Check what programs have done, and put right what cannot wait.

        Return what to tell, and the changes to protected files that only the user can allow. Pass those to
        `take_back` or `allow`.
        """
        with self._lock:
            if ended:
                ended.has_ended = True
                self._protected.foreign.clear()
            if not self._runs:
                return [], []
            self._drop_removed_histories()
            written = [run.count_written() for run in self._runs]
            findings = [each for history in self._histories.values() for each in history.restore_if_deleted()]
            findings += self._check_mounts(ended)
            findings += self._check_packs(ended)
            self._refresh()
            changes = self._protected.alterations(self._roots(), self._is_watched)
            users = [change for change in changes if not self._may_have_made(change.path)]
            self.allow(users)
            if users:
                names = first_few([change.path for change in users])
                text = f"{names} changed while a sandboxed job wrote nothing, and stays."
                findings.append(Finding(text, False))
            changes = [change for change in changes if change not in users]
            # Git could run one of its own files at any moment, and is about to be asked, so those come first.
            controls = [change for change in changes if self._is_control(change)]
            findings += self._protected.take_back(self._foreign(controls, self._is_harmless))
            if controls:
                self._refresh()
            self._checkouts.update(self.files.repositories)
            intent = ended and ended.intent
            for history in self._histories.values():
                findings += history.keep_commits(quietly=bool(intent and intent.pops_stash))
            others = (change for change in changes if change not in controls)
            foreign = self._foreign(others, self._protected.is_own)
            denied = [change for change in foreign if self.files.denies_writing(change.path)]
            findings += self._protected.take_back(denied)
            if ended and intent:
                findings += self._check_hidden(ended, intent)
            if not (unsettled := [change for change in foreign if change not in denied]):
                for run, count in zip(self._runs, written, strict=True):
                    run.written = count
                self._settle()
            return findings, unsettled

    def take_back(self, changes: Sequence[Alteration]) -> list[Finding]:
        """Undo these changes, as far as they still stand."""
        with self._lock:
            findings, standing = self.inspect()
            paths = {change.path for change in changes}
            findings += self._protected.take_back([change for change in standing if change.path in paths])
            if all(change.path in paths for change in standing):
                self._settle()
            return findings

    def allow(self, changes: Iterable[Alteration]) -> None:
        """Let these very changes stay."""
        with self._lock:
            for change in changes:
                self._protected.accept(change)

    def accept(self, paths: Iterable[str]) -> None:
        """Take these paths as they are now, since something outside the sandbox has written them."""
        with self._lock:
            if self._runs and (approved := set(paths)):
                self._refresh()
                changes = self._protected.alterations(self._roots(), self._is_watched)
                self.allow(each for each in changes if each.path in approved or each.root in approved)

    def left_by_killed_sessions(self) -> list[str]:
        """Name what such a session could not check. It stays, since the user may have made it since."""
        if (since := self._marker.take_abandoned()) is None:
            return []
        self._refresh()
        self._keep_histories()
        roots = outermost(filter(self._can_write, self._roots()))
        return [path for path in changed_since(roots, since) if not path.endswith(".sample")]

    def access(self, path: str) -> PathAccess:
        """Say what a command may do with a path, whose links are resolved."""
        self._refresh_settings()
        self._refresh()
        self._checkouts.update(self.files.repositories)
        access = access_to(path, self._boundary(self._roots(), None).layers())
        way = filter(self._can_write, (path, *parents(path)))
        is_protected = any(self.files.is_protected(each, each != path) or each in self._named for each in way)
        return "read" if access == "write" and is_protected else access

    def from_outside(self, path: str) -> str:
        """Return where a path that a command uses really lies, which differs in its /tmp."""
        return path if self.is_left_outside(path) else self._private(path) or path

    def is_left_outside(self, path: str) -> bool:
        """Say whether a path exists in the real /tmp, and not in the one that commands see."""
        private = self._private(path)
        return bool(private and os.path.lexists(path) and not os.path.lexists(private))

    def is_lasting(self, path: str) -> bool:
        """Say whether what a command writes at a path outlasts the session."""
        return inside_any(os.path.realpath(path), self._writable)

    def close(self) -> None:
        """Release everything, as soon as no program is running."""
        with self._lock:
            self._is_closed = True
            self._settle()

    def _private(self, path: str) -> str | None:
        """Return the place in the temporary directory that commands see in place of a path in /tmp."""
        needed = (*self._needed, *self._writable, *self._readable, self.temp)
        for folder in self._backend.private:
            if (top := child_toward(folder, path)) and not any(inside(each, top) for each in needed):
                return self.temp + path.removeprefix(folder)
        return None

    def _settle(self) -> None:
        self._runs = [run for run in self._runs if not run.has_ended]
        if self._runs:
            return
        self._marker.clear()
        if self._is_closed:
            self._hiding.close()
            self.files.close()
            self._backend.close()
            while self._histories:
                self._histories.popitem()[1].close()
            self._remove_files()

    def _remove_files(self) -> None:
        _unlock(str(self._folder))
        self._scratch.remove()

    # What is guarded

    def _read_git_settings(self) -> None:
        """What was protected once stays so, since a command can make git forget, as by spoiling its HEAD."""
        self._setting_files = []
        for folder in self._work_dirs:
            guarded, used = (runner := git.LiteralGit(folder, self._git_env)).files_of_settings()
            self._named.update(guarded)
            self._setting_files += (f"{folder}/.git/config", f"{folder}/.git/hooks")
            self._setting_files += filter(os.path.isfile, guarded)
            self._home.reveal((*guarded, *used))
            if common_dir := git.outer_repository(runner):
                self._common_dirs[common_dir] = folder
        self._named.update(map(str, protected_roles(self._dirs, self._git_env)))
        self._settings_stamp = [stamp_at(path)[1:] for path in self._setting_files]

    def _refresh_settings(self) -> set[str]:
        """Return the paths that have become protected."""
        earlier = set(self._named)
        self._named.update(self.files.read_denials())
        if self._settings_stamp != [stamp_at(path)[1:] for path in self._setting_files]:
            self._read_git_settings()
        return self._named - earlier

    def _refresh(self) -> None:
        self.files.refresh()
        if not self._runs:  # or else a `.git` file may be a command's, and not judged yet
            for common_dir, checkout in git.pointed_repositories(self.files.repositories).items():
                if self._can_write(common_dir):
                    self._common_dirs.setdefault(common_dir, checkout)
        tops = self.files.repositories.union(self._common_dirs)
        self._git_dirs = {git_dir for top in tops for git_dir in git.git_dirs(top)}
        controls = (path for git_dir in self._git_dirs for path in git.control_files(git_dir))
        self._controls = {*controls, *(tops - self._git_dirs)}

    def _roots(self) -> set[str]:
        found = self.files.protected | self._controls | self._named
        return self._protected.roots(found, can_write=self._is_watched)

    def _keep_histories(self) -> None:
        """Copy each repository as it is now, unless a command has made it, and so may remove it."""
        self._drop_removed_histories()
        for git_dir in self._git_dirs:
            if history := self._histories.get(git_dir):
                if not self._runs:
                    history.update()
            elif f"{git_dir}/config" not in self._protected.made and has_history(git_dir):
                self._histories[git_dir] = history = History(git_dir, self._git_env)
                self._checkouts.old_tips |= history.tips

    def _drop_removed_histories(self) -> None:
        """Forget the repositories that the user has removed. A command cannot remove the copy."""
        for git_dir, history in list(self._histories.items()):
            if not os.path.isdir(history.copy):
                self._histories.pop(git_dir).close()

    def _boundary(self, roots: Iterable[str], intent: Intent | None) -> Boundary:
        home, readable = self._home, existing(self._readable)
        likely = [path for path in self.files.secrets if not inside_any(path, readable)]
        denied = existing((*self.files.denied, *self.files.unreadable))
        in_project = outermost((*existing(self._hiding.secrets_among(likely)), *denied))
        hidden = [*in_project, *filter(os.path.exists, self._credentials)]
        if not inside_any(home.path, (*readable, *self._writable)):
            hidden += filter(os.path.isdir, {home.path} - {"/"})
        # Git would take a worktree that it cannot see for deleted, and prune it.
        worktrees = (f"{each}/.git" for folder in self._work_dirs for each in checkouts_of(Path(folder)))
        pointers = [path for path in worktrees if os.path.isfile(path) and not self._can_write(path)]
        revealed = (path for path in (*home.revealed, *readable, *pointers) if not self._can_write(path))
        read_only = list(self._to_lock(outermost(filter(self._can_write, roots)), intent))
        if self._can_write(str(self._folder)):
            read_only.append(str(self._folder))
        objects = dict(self._objects_to_hide(denied, for_display=bool(intent and intent.only_prints)))
        covers = {path: cover for path, cover in objects.items() if cover}
        if isinstance(self._backend, Bubblewrap):
            covers |= self._hiding.covers(in_project, for_loaders=not (intent and intent.gathers_files))
        return Boundary(
            temp=self.temp,
            writable=tuple(filter(os.path.exists, self._writable)),
            read_only=tuple(path for path in read_only if not inside_any(path, in_project)),
            hidden=tuple(hidden),
            revealed=tuple(path for path in revealed if not inside_any(path, denied)),
            own=(*objects, *(history.copy for history in self._histories.values())),
            covers=covers,
            edited=tuple(self._hiding.edited),
            links=home.links,
            needed=(*self._needed, *readable),
            network=self.settings.network,
        )

    def _objects_to_hide(self, denied: list[str], *, for_display: bool) -> Iterator[tuple[str, str | None]]:
        """Yield the paths that hold versions of denied files, each with what lies over it."""
        if not self.files.withheld:
            return
        for git_dir, history in self._histories.items():
            named = [self._common_dirs.get(git_dir), *git.named_checkouts(git_dir)]
            root = next(filter(None, named), os.path.dirname(git_dir))
            if (key := (git_dir, self.files.withheld)) not in self._denied_objects:
                memory = self._dirs.own_dir and self._dirs.own_dir / "sandbox-history"
                self._denied_objects[key] = DeniedObjects(history, root, self.files, self._folder, memory)
            checkout = self._checkouts.holding(root)
            staged = checkout.tracked(path for path in denied if inside(path, root)) if checkout else {}
            yield from self._denied_objects[key].covers(staged.values(), for_display=for_display).items()

    def _to_lock(self, roots: Sequence[str], intent: Intent | None) -> Iterator[str]:
        """List what to make read-only. A command that is waited for, and checked at once, gets more."""
        opened: set[str] = set()
        if intent:
            tracked = self._checkouts.tracked(roots)
            opened = self._protected.made | set(tracked if len(tracked) <= _OPENED_LIMIT else ())
            names = ("/.git", "/commondir", "/config.worktree")  # so that a worktree can be removed
            nested = (path for path in self._controls if os.path.dirname(path) not in self._work_dirs)
            pointers = (path for path in nested if path.endswith(names))
            opened.update(path for path in pointers if self.files.protected.isdisjoint(parents(path)))
            if intent.configures_git:
                opened.update(f"{git_dir}/config" for git_dir in self._git_dirs)
        ways = {folder for path in opened for folder in parents(path)}
        for root in roots:
            yield from self._protected.to_lock(root, opened, ways)

    # What programs have done

    def _is_watched(self, path: str) -> bool:
        return self._can_write(path) and any(run.can_write(path) for run in self._runs)

    def _may_have_made(self, path: str) -> bool:
        """Say whether a program can have written a file. A job that has written to none cannot."""
        runs = (run for run in self._runs if run.can_write(path))
        return any(run.written is None or run.count_written() != run.written for run in runs)

    def _is_control(self, change: Alteration) -> bool:
        return "/.git/" in f"{change.root}/" or inside_any(change.root, self._common_dirs)

    def _is_harmless(self, change: Alteration) -> bool:
        if not change.after:
            return change.path in self._protected.made or not os.path.lexists(os.path.dirname(change.root))
        before = change.before.data if change.before else b""
        is_file = not (change.after.stamp or os.path.islink(change.path))
        after = change.after.data
        return is_file and git.is_harmless(change.path, before, after, self._git_dirs, self._git_env)

    def _foreign(
        self, changes: Iterable[Alteration], may_stay: Callable[[Alteration], bool]
    ) -> list[Alteration]:
        """Accept the changes that may stay, and return the others."""
        foreign = []
        for change in changes:
            if change in self._protected.foreign or not may_stay(change):
                self._protected.foreign.add(change)
                foreign.append(change)
                continue
            self._protected.accept(change)
            if not change.before:
                self._protected.made.add(change.path)
        return foreign

    def _check_mounts(self, ended: Run | None) -> Iterator[Finding]:
        writable: set[str] = set()
        for run in self._runs:
            if run.processes and not run.has_ended:
                run.processes.stop_if_exposed()
                writable.update(() if run.intent else run.processes.newly_writable())
        for path in sorted(writable):
            text = f"{path} was replaced, so sandboxed jobs and servers can change it until they restart."
            yield Finding(text, False)
        if ended and ended.processes and (names := first_few(ended.processes.exposed)):
            yield Finding(
                f"{names} was replaced, and could no longer be hidden from a running program, which the "
                "sandbox has therefore stopped. Start it again."
            )

    def _check_packs(self, ended: Run | None) -> Iterator[Finding]:
        """Tell of programs whose copy of git's packs is out of date. A command is told when it ends."""
        for run in (each for each in self._runs if each is ended or not each.intent):
            for folder in [path for path, packs in run.packs.items() if _packs_in(path) - packs]:
                del run.packs[folder]
                yield Finding(
                    f"{folder} got new packs, as by `git gc` outside. Sandboxed programs that were running "
                    "then may miss commits, until they are started again. The repository itself is whole.",
                    bool(run.intent and run.intent.runs_git),
                )

    def _check_hidden(self, run: Run, intent: Intent) -> Iterator[Finding]:
        stamps = {path: stamp_at(path) for path in self.files.secrets if run.can_write(path)}
        newer = (path for path, stamp in stamps.items() if stamp and not is_earlier(stamp[0], run.started))
        self._hiding.note_written(newer)
        if not intent.only_stages:
            yield from self._hiding.left_behind(run.entries, run.locked)
        if intent.stages_all:
            yield from self._hiding.not_staged(filter(self._is_work, run.boundary.hidden))

    def _is_work(self, path: str) -> bool:
        return inside_any(path, self._work_dirs)

    def _can_write(self, path: str) -> bool:
        return any(inside(path, root) and path != root for root in self._writable)

    def _resolve(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(os.path.realpath(absolute(name, self._project, self._home.path)) for name in names)


def _packs_in(folder: str) -> set[str]:
    return {name for name in entries(folder) if name.endswith(".idx")}


def _unlock(folder: str) -> None:
    """Make a tree deletable. Overlays and Go's module cache leave directories that are not."""
    with suppress(OSError):
        os.chmod(folder, 0o700)
    for entry in entries(folder).values():
        if entry.is_dir(follow_symlinks=False):
            _unlock(entry.path)
