"""Confines commands on macOS with Seatbelt, through `sandbox-exec`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.processes import Launch
from cuecard.bundled.sandbox.boundary import Boundary, SandboxError, failure_of
from cuecard.workspace.snapshots.versions import parents

PROGRAM = "/usr/bin/sandbox-exec"

# What ordinary programs need. Of two rules that match, the later one wins.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow file-read* sysctl-read user-preference-read ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (literal "/dev/dtracehelper")
  (subpath "/dev/fd"))
(allow file-write* (require-all (regex #"^/dev/ttys[0-9]+") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+"))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.logd")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.cfprefsd.agent")
  (global-name "com.apple.cfprefsd.daemon")
  (local-name "com.apple.cfprefsd.agent")
  (global-name "com.apple.FSEvents"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"""
_NETWORK = """\
(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.trustd.agent"))
"""


class Seatbelt:
    """Raises SandboxError unless a command can be confined on this machine."""

    caches: Sequence[str] = ()
    private: Sequence[str] = ()  # commands have only $TMPDIR, which the file tools reach by the same name

    def __init__(self, folder: Path) -> None:
        if said := failure_of(command_line(("/usr/bin/true",), Boundary(str(folder), ()))):
            raise SandboxError(f"{PROGRAM} failed, as it does inside another sandbox: {said}")

    def wrap(self, launch: Launch, boundary: Boundary) -> tuple[Launch, None]:
        return replace(launch, argv=command_line(launch.argv, boundary)), None

    def close(self) -> None:
        """Do nothing: Seatbelt keeps no state between commands."""


def command_line(argv: Sequence[str], boundary: Boundary) -> tuple[str, ...]:
    """Build the command. Paths go in as parameters, so that no file's name can be read as a rule."""
    parameters: dict[str, str] = {}

    def rule(start: str, match: str, paths: Iterable[str]) -> str:
        names = [parameters.setdefault(path, f"PATH_{len(parameters)}") for path in paths]
        filters = " ".join(f'({match} (param "{name}"))' for name in names)
        return f"({start} {filters})\n" if filters else ""  # with no filter, it would match everything

    profile = _BASE + (_NETWORK if boundary.network else "")
    profile += rule("allow network-bind network-inbound network-outbound", "subpath", [boundary.temp])
    # Only the content is denied, so a hidden file keeps its status, by which git knows that it is unchanged.
    for path, access in boundary.layers().items():
        profile += rule(f"{'deny' if access == 'none' else 'allow'} file-read-data", "subpath", [path])
        profile += rule(f"{'allow' if access == 'write' else 'deny'} file-write*", "subpath", [path])
    # `getcwd` may read each folder on the way, which shows the names in them and nothing else.
    ways = {folder for path in boundary.writable for folder in parents(path)}
    profile += rule("allow file-read-data", "literal", sorted(ways))
    profile += rule("deny file-write-unlink", "literal", [*boundary.pinned(), *boundary.writable])
    definitions = (f"-D{name}={path}" for path, name in parameters.items())
    return (PROGRAM, "-p", profile, *definitions, "--", *argv)
