"""The keys and sign-ins that `cuecard login` saves, and tokens that are fetched again when they expire."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from cuecard.base.data_files import read_settings
from cuecard.base.errors import ConfigError
from cuecard.base.writing import make_private_directory, private, write_private

COMMAND_SECONDS = 60  # long enough to unlock a password manager
MARGIN_SECONDS = 120  # a token this near its end is not used


class Login(Struct, frozen=True, rename="camel", omit_defaults=True):
    """An API key, or the tokens of a sign-in, whose `key` is the access token."""

    key: str = ""
    refresh_token: str = ""
    expires: float = 0
    issuer: str = ""
    client_id: str = ""
    host_id: str = ""  # names this installation to the issuer, and outlives a sign-out
    account: str = ""


class CredentialStore:
    """credentials.json, which only its owner can read."""

    def __init__(self, directory: Path | None) -> None:
        self.path = directory / "credentials.json" if directory else None
        self._seen: frozenset[str] = frozenset()
        self._read: tuple[object, dict[str, Login]] = None, {}

    def logins(self) -> dict[str, Login]:
        """Return what is saved now, by provider. Another cuecard may have changed it."""
        if not self.path:
            return {}
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise ConfigError(f"cannot read {self.path}: {error.strerror}") from None
        if self._read[0] != (version := (status.st_ino, status.st_mtime_ns, status.st_size)):
            try:
                logins = msgspec.json.decode(read_settings(self.path).strip() or "{}", type=dict[str, Login])
            except (msgspec.DecodeError, RecursionError) as error:
                raise ConfigError(f"{self.path}: {error}. Delete it and run `cuecard login` again.") from None
            self._seen |= {secret for each in logins.values() for secret in (each.key, each.refresh_token)}
            self._read = version, logins
        return self._read[1]

    def secrets(self) -> frozenset[str]:
        """Return every secret that the file has held in this run."""
        if self.path and os.access(self.path, os.F_OK):
            with suppress(ConfigError):  # reported later, when a key is needed
                self.logins()
        return self._seen

    def get(self, provider: str) -> Login:
        return self.logins().get(provider, Login())

    @contextmanager
    def editing(self) -> Iterator[dict[str, Login]]:
        """Give the logins to change, and save them. Other processes wait: a refresh token works once."""
        if not self.path:
            raise ConfigError("there is no home directory in which to keep a key")
        make_private_directory(self.path.parent)
        with open(self.path.with_suffix(".lock"), "ab", opener=private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._read = None, {}
            logins = dict(before := self.logins())
            yield logins
            if logins != before:
                write_private(self.path, msgspec.json.format(msgspec.json.encode(logins)) + b"\n")
                self._read = None, {}


class Token(Struct, frozen=True):
    value: str
    expires: float = float("inf")
    headers: dict[str, str] = {}  # that must go with it

    @property
    def is_fresh(self) -> bool:
        return self.expires - MARGIN_SECONDS > time.time()


class TokenSource:
    """`fetch(previous)` gives a token other than `previous` if it can. It may block, or raise ConfigError."""

    def __init__(self, fetch: Callable[[str | None], Token]) -> None:
        self.latest: Token | None = None
        self.issued: frozenset[str] = frozenset()  # every value so far, since all must be hidden
        self._fetch, self._lock = fetch, threading.Lock()

    def get(self, refused: str | None = None) -> Token:
        """Return a fresh token. Requests that are refused together share one renewal."""
        with self._lock:
            if not (self.latest and self.latest.is_fresh and self.latest.value != refused):
                self.latest = self._fetch(self.latest.value if self.latest else None)
                self.issued |= {self.latest.value}
            return self.latest


def from_command(command: str, env: Mapping[str, str], what: str) -> Token:
    """Run a command of models.yml. An error leaves out the command and its output, which may hold the key."""
    import subprocess

    try:
        done = subprocess.run(
            command,
            shell=True,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        failure = f"took over {COMMAND_SECONDS} s"
    except (OSError, ValueError):
        failure = "could not be started"
    else:
        if not done.returncode and done.stdout.strip():
            return Token(done.stdout.decode(errors="replace").strip())
        failure = f"ended with status {done.returncode}" if done.returncode else "printed nothing"
    raise ConfigError(f"{what} comes from a command in models.yml, which {failure}.")
