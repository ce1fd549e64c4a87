"""What the user has agreed that each project may do, tied to the content that asked."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, inside, printable, read_text
from cuecard.base.paths import ProjectPaths
from cuecard.base.writing import write_private
from cuecard.instructions.sources import TrustRequest

FORMAT_VERSION = 1
_EVERY_PROJECT = "(user)"  # in place of a project's path, for what holds in all of them
TRUST_REMEDY = "read it, then run `cuecard trust`"
USER_TRUST_REMEDY = "read it, then run `cuecard trust --user`"


class UserTrustRequest(TrustRequest, frozen=True):
    """A request from another tool's user file. It holds in every project, and needs `trust --user`."""


def trust_request(
    path: Path, what: str, content: bytes, *, user: bool = False, whole_file: str = ""
) -> TrustRequest:
    """Make a request that is tied to `content`. `what` completes the file's name, as in "runs make".

    What an earlier release stored for the `whole_file` holds until that changes.
    """
    kind = UserTrustRequest if user else TrustRequest
    former = hashlib.sha256(whole_file.encode()).hexdigest() if whole_file else ""
    return kind(printable(path), what, hashlib.sha256(content).hexdigest(), former)


_Answers = dict[str, list[TrustRequest]]  # by project


class _File(Struct, omit_defaults=True):
    version: int
    projects: _Answers  # what is granted
    refused: _Answers = {}


class TrustStore:
    """Matches by file and content alone, so that rewording a request takes nobody's trust away.

    What is granted in one worktree of a repository holds for the same file and content in all of them.
    """

    def __init__(self, dirs: ProjectPaths) -> None:
        self._dirs, self._project = dirs, printable(dirs.root)
        self._checkouts = [printable(checkout) for checkout in dirs.checkouts]
        self._index(_read(dirs))

    def __contains__(self, request: object) -> bool:
        if not isinstance(request, TrustRequest) or self.is_refused(request):
            return False
        digests = (request.digest, request.former_digest)
        return any((self._scope(request), request.path, digest) in self._granted for digest in digests)

    def __bool__(self) -> bool:
        """Say whether anything at all is granted here."""
        return bool(self._granted)

    def is_refused(self, request: TrustRequest | None) -> bool:
        return request is not None and (self._scope(request), request.path, request.digest) in self._refused

    def grant(self, requests: Iterable[TrustRequest]) -> None:
        """Add to what is granted, since another directory of the project may ask for other things."""
        self._answer(requests, is_yes=True)

    def refuse(self, requests: Iterable[TrustRequest]) -> None:
        """Remember a no, so that it is not asked for again until it changes."""
        self._answer(requests, is_yes=False)

    def revoke(self, *, user: bool = False) -> list[TrustRequest]:
        """Forget every answer, and return what was granted."""
        file = _read(self._dirs)
        scopes = [_EVERY_PROJECT] if user else self._checkouts
        refused = [each for scope in scopes for each in file.refused.pop(scope, [])]
        granted = [each for scope in scopes for each in file.projects.pop(scope, [])]
        if granted or refused:
            _write(self._dirs, file)
        self._index(file)
        return granted

    def _answer(self, requests: Iterable[TrustRequest], *, is_yes: bool) -> None:
        file = _read(self._dirs)
        same, other = (file.projects, file.refused) if is_yes else (file.refused, file.projects)
        for request in requests:
            scope, request = self._scope(request), replace(request, former_digest="")
            for checkout in self._checkouts if scope == self._project else [scope]:
                key = _moved(request.path, scope, checkout), request.digest
                if checkout in other:
                    other[checkout] = [old for old in other[checkout] if (old.path, old.digest) != key]
            kept = [
                old for old in same.get(scope, ()) if (old.path, old.what) != (request.path, request.what)
            ]
            same[scope] = [*kept, request]
            if scope == self._project:
                # A copy outlasts this worktree, unless the main checkout has a version of its own.
                main = self._checkouts[0]
                copy = replace(request, path=_moved(request.path, self._project, main))
                shared = same.setdefault(main, [])
                if all((old.path, old.what) != (copy.path, copy.what) for old in shared):
                    shared.append(copy)
        _write(self._dirs, file)
        self._index(file)

    def _scope(self, request: TrustRequest) -> str:
        return _EVERY_PROJECT if isinstance(request, UserTrustRequest) else self._project

    def _index(self, file: _File) -> None:
        self._granted, self._refused = self._keys(file.projects), self._keys(file.refused)

    def _keys(self, answers: _Answers) -> set[tuple[str, str, str]]:
        return {(_EVERY_PROJECT, each.path, each.digest) for each in answers.get(_EVERY_PROJECT, ())} | {
            (self._project, _moved(each.path, checkout, self._project), each.digest)
            for checkout in self._checkouts
            for each in answers.get(checkout, ())
        }


def _moved(path: str, checkout: str, other: str) -> str:
    """Return the place of a checkout's file in another checkout."""
    return other + path.removeprefix(checkout) if inside(path, checkout) else path


def _read(dirs: ProjectPaths) -> _File:
    if not (dirs.own_dir and os.path.lexists(path := dirs.own_dir / "trust.json")):
        return _File(FORMAT_VERSION, {})
    try:
        file = msgspec.json.decode(read_text(path).text, type=_File)
    except (Unreadable, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}. Mend or delete it, then run `cuecard trust` again.") from None
    if file.version > FORMAT_VERSION:
        raise ConfigError(f"{path} is in format {file.version}, from a newer cuecard. Upgrade to use it.")
    return file


def _write(dirs: ProjectPaths, file: _File) -> None:
    if not dirs.own_dir:
        raise ConfigError("there is no home directory to keep trust in")
    write_private(dirs.own_dir / "trust.json", msgspec.json.format(msgspec.json.encode(file)) + b"\n")
