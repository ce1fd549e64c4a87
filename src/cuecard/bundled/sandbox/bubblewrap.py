"""Confines commands on Linux with bubblewrap.

Each command gets its own view of the files and its own processes. The commands of one session share a
private network, so that one can reach a server that another started, and private layers over the caches.
"""

import os
import shutil
import socket
import stat
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.files import inside
from cuecard.base.processes import Launch
from cuecard.bundled.sandbox.boundary import (
    Boundary,
    PathAccess,
    SandboxError,
    access_to,
    child_toward,
    failure_of,
    inside_any,
)
from cuecard.bundled.sandbox.processes import Lookout, Processes
from cuecard.workspace.snapshots.versions import parents

MOUNT_LIMIT = 2000  # bubblewrap takes 9,000 arguments, and its time grows with the square of the mounts

_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/run")  # where other programs keep their sockets
_INSTALL = "install it with `sudo apt install bubblewrap`, `sudo dnf install bubblewrap` or the like"
_ALLOW = (
    "bubblewrap needs user namespaces: on Ubuntu 24.04 and later, load the AppArmor profile "
    "bwrap-userns-restrict (docs/sandbox.md has the commands), and in a container, allow them or "
    "rely on the container instead"
)
# By machine: the architecture's number in seccomp, and the number of socket(2).
_SYSTEM_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}


class Bubblewrap:
    """Raises SandboxError unless a command can be confined on this machine."""

    def __init__(
        self, search_path: str, folder: Path, caches: Sequence[str], private_cache: str | None, network: bool
    ) -> None:
        program = shutil.which("bwrap", path=search_path)
        if not program:
            raise SandboxError(f"bubblewrap is not installed; {_INSTALL}")
        self._program, self._network = program, network
        self._namespaces: dict[str, int] = {}
        self._join: tuple[str, ...] = ()
        self._lookout = Lookout()
        self._empty = folder / "empty"
        self._empty.touch(0)
        self._own_cache = {private_cache: str(folder / "cache")} if private_cache else {}
        (folder / "cache").mkdir()
        self._replaced = [top for top in _SHARED_FOLDERS if os.path.isdir(top) and not os.path.islink(top)]
        self.private = [path for path in self._replaced if path != "/run"]  # show the temporary directory
        self.caches: Sequence[str] = ()  # those that commands can write to, without changing the real ones
        if nsenter := shutil.which("nsenter", path=search_path):
            # Layers need bubblewrap 0.11, and a file system that can hold them.
            for layered in dict.fromkeys([tuple(caches), ()]):
                with suppress(SandboxError, OSError):
                    self._share(nsenter, folder, layered)
                    self._try(folder)
                    self.caches = (*layered, *self._own_cache)
                    return
                self._leave()
        self._try(folder)
        self.caches = tuple(self._own_cache)

    def wrap(self, launch: Launch, boundary: Boundary) -> tuple[Launch, Processes]:
        mounts = list(self._mounts(boundary))
        if len(mounts) > MOUNT_LIMIT:
            raise SandboxError(
                f"it would have to guard {len(mounts):,} paths, over the limit of {MOUNT_LIMIT:,}; "
                "deny whole folders in place of patterns"
            )
        options = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"]
        options += ["--chdir", str(launch.cwd)]
        if not (self._join or self._network):
            options.append("--unshare-net")
        options += [word for mount in mounts for word in mount]
        # The environment is set inside, so that LD_PRELOAD and its like never act on bubblewrap itself.
        options += [word for name, value in launch.env.items() for word in ("--setenv", name, value)]
        if any("\0" in option for option in options):  # it would part one option into several
            raise SandboxError("a variable holds a NUL character")
        files = {"--info-fd": _unnamed_file(b"")}
        if program := _seccomp_filter():
            files["--seccomp"] = _unnamed_file(program)
        options += [word for option, file in files.items() for word in (option, str(file))]
        files["--args"] = _unnamed_file(b"".join(os.fsencode(option) + b"\0" for option in options))
        mounted = {mount[-1] for mount in mounts if mount}
        hidden, locked = mounted.intersection(boundary.hidden), mounted.intersection(boundary.read_only)
        processes = Processes(files["--info-fd"], hidden, locked)
        self._lookout.watch(processes)
        confined = replace(
            launch,
            argv=(*self._join, self._program, "--args", str(files["--args"]), "--", *launch.argv),
            env={},
            # Its first process stays for as long as any other does, and killing it ends them all.
            keep_strays=False,
            helpers=launch.helpers + 1,
            pass_fds=(*launch.pass_fds, *files.values()),
            on_exit=(processes.wait, *(partial(os.close, file) for file in files.values()), *launch.on_exit),
        )
        return confined, processes

    def close(self) -> None:
        self._lookout.close()
        self._leave()

    def _leave(self) -> None:
        for namespace in self._namespaces.values():
            os.close(namespace)
        self._namespaces, self._join = {}, ()

    def _mounts(self, boundary: Boundary) -> Iterator[tuple[str, ...]]:
        yield "--ro-bind", "/", "/"
        # A directory with a mount on it cannot be renamed, even once that mount is covered, as these soon
        # are. A mount that stayed in view would also stop files from being renamed into the directory.
        for path in boundary.pinned():
            yield "--tmpfs", path
        yield "--dev", "/dev", "--proc", "/proc"
        for path in self._replaced:
            yield ("--tmpfs", path) if path == "/run" else ("--bind", boundary.temp, path)
        layers = self._layers(boundary)
        links = [path for path in boundary.links if access_to(os.path.dirname(path), layers) == "none"]
        # The way to what is revealed can be passed but not listed, since a listing would leave things out.
        ways = {folder for path in (*layers, *links) for folder in parents(path)}
        sealed = []
        for path in sorted({*layers, *links, *ways}):
            if path in links and path not in layers:
                yield "--symlink", boundary.links[path], path
            elif path not in layers:
                if access_to(path, layers) == "none":
                    yield "--perms", "0111", "--dir", path
            elif layers[path] != "none":
                option = "--bind" if layers[path] == "write" else "--ro-bind-try"
                yield option, self._own_cache.get(path, path), path
            elif os.path.isdir(path) and path not in boundary.covers:
                # Git takes files in a folder that it cannot enter for unreadable, and not for deleted.
                mode = "0555" if path in boundary.own else "0111" if path in ways else "0"
                yield "--perms", mode, "--tmpfs", path
                sealed += ["--remount-ro", path]
            else:
                yield "--ro-bind", boundary.covers.get(path, str(self._empty)), path
        yield tuple(sealed)

    def _layers(self, boundary: Boundary) -> dict[str, PathAccess]:
        """Return the paths that need a mount, which are those that differ from what is around them."""
        needed = (*boundary.needed, *boundary.writable, boundary.temp)
        kept = {top for path in needed for folder in self._replaced if (top := child_toward(folder, path))}
        if boundary.network and inside(resolver := os.path.realpath("/etc/resolv.conf"), "/run"):
            kept.add(resolver)
        wanted: dict[str, PathAccess] = dict.fromkeys(kept, "read")
        wanted |= boundary.layers()
        wanted.update((cache, "write") for cache in self.caches if wanted.get(cache) != "none")
        for path in _listening_sockets():
            if not wanted.keys().isdisjoint(parents(path)) or not inside_any(path, (*self._replaced, "/dev")):
                wanted[path] = "none"
        layers: dict[str, PathAccess] = {}
        for path, access in sorted(wanted.items()):
            is_replaced = layers.keys().isdisjoint(parents(path)) and inside_any(path, self._replaced)
            if access == "write" or access != ("none" if is_replaced else access_to(path, layers)):
                layers[path] = access
        return layers

    def _share(self, nsenter: str, folder: Path, caches: Sequence[str]) -> None:
        """Create the session's namespaces. Open files keep them alive, so no process has to stay."""
        argv = [self._program, "--unshare-user", "--dev-bind", "/", "/"]
        flags = {"user": "--user", "mnt": "--mount"}
        if not self._network:
            argv.append("--unshare-net")
            flags["net"] = "--net"
        for number, cache in enumerate(caches):
            upper, work = folder / f"cache-{number}", folder / f"work-{number}"
            upper.mkdir()
            work.mkdir()
            argv += ["--overlay-src", cache, "--overlay", str(upper), str(work), cache]
        argv += ["/bin/sh", "-c", "echo $$; read -r line"]
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env={}) as holder:
            assert holder.stdout
            pid = holder.stdout.readline().strip()
            if not pid.isdigit():
                raise SandboxError("the namespaces could not be created")
            for kind in flags:
                self._namespaces[kind] = os.open(f"/proc/{int(pid)}/ns/{kind}", os.O_RDONLY)
        joins = (f"{flag}=/proc/{os.getpid()}/fd/{self._namespaces[kind]}" for kind, flag in flags.items())
        self._join = (nsenter, "--preserve-credentials", *joins, "--")

    def _try(self, folder: Path) -> None:
        """Run a command that does nothing, as any other would be run."""
        (temp := folder / "trial").mkdir(exist_ok=True)
        trial = Launch(("/bin/sh", "-c", ":"), Path("/"), {}, "cuecard")
        launch, _ = self.wrap(trial, Boundary(str(temp), (), network=self._network))
        try:
            if said := failure_of(launch.argv, launch.pass_fds):
                raise SandboxError(f"{said}; {_ALLOW}")
        finally:
            for callback in launch.on_exit:
                callback()


def _listening_sockets() -> set[str]:
    """Find the sockets of programs outside. A read-only mount does not stop a connection to one."""
    found = set()
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        for name in {line.rstrip(b"\n").partition(b" /")[2] for line in table} - {b""}:
            with suppress(OSError):
                path = "/" + os.fsdecode(name)
                if stat.S_ISSOCK(os.stat(path).st_mode):
                    found.add(os.path.realpath(path))
    return found


def _unnamed_file(data: bytes) -> int:
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        return os.dup(file.fileno())


def _seccomp_filter() -> bytes:
    """Build a filter that refuses sockets to a virtual machine's host, which no network namespace stops."""
    if not (numbers := _SYSTEM_CALLS.get(os.uname().machine)):
        return b""
    architecture, socket_call = numbers
    load, equals, at_least, answer = 0x20, 0x15, 0x35, 0x06
    allow, unsupported, io_uring_setup = 0x7FFF0000, 0x00050000 | 38, 425  # 38 is ENOSYS
    program = (  # operation, steps to skip if true, steps to skip if false, operand
        (load, 0, 0, 4),
        (equals, 0, 7, architecture),  # another architecture's calls have other numbers
        (load, 0, 0, 0),
        (at_least, 5, 0, 0x40000000),  # and so have x32's
        (equals, 4, 0, io_uring_setup),  # it can create sockets too
        (equals, 0, 2, socket_call),
        (load, 0, 0, 16),
        (equals, 1, 0, socket.AF_VSOCK),
        (answer, 0, 0, allow),
        (answer, 0, 0, unsupported),
    )
    return b"".join(struct.pack("HBBI", *step) for step in program)
