"""What the user has agreed that each project may do, tied to the content that asked."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from cuecard.instructions.errors import ConfigError
from cuecard.instructions.files import Unreadable, printable, read_text
from cuecard.instructions.place import Place
from cuecard.instructions.sources import Claim
from cuecard.loader.own_files import write_private

FORMAT_VERSION = 1
REMEDY = "read it, then run `cuecard trust`"


class _File(Struct):
    version: int
    projects: dict[str, list[Claim]]


class Grants(Struct, frozen=True):
    """By file and content alone, so that rewording what a claim asks for takes nobody's trust away."""

    contents: frozenset[tuple[str, str]]

    def __contains__(self, claim: object) -> bool:
        return isinstance(claim, Claim) and (claim.path, claim.digest) in self.contents


def claim(path: Path, what: str, content: bytes) -> Claim:
    return Claim(printable(path), what, hashlib.sha256(content).hexdigest())


def granted(place: Place) -> Grants:
    return Grants(frozenset((c.path, c.digest) for c in _read(place).projects.get(_project(place), ())))


def grant(place: Place, claims: Iterable[Claim]) -> None:
    """Add to what is granted, since another directory of the project may ask for other things."""
    file = _read(place)
    kept = {(c.path, c.what): c for c in (*file.projects.get(_project(place), ()), *claims)}
    file.projects[_project(place)] = list(kept.values())
    _write(place, file)


def revoke(place: Place) -> list[Claim]:
    file = _read(place)
    if claims := file.projects.pop(_project(place), []):
        _write(place, file)
    return claims


def _project(place: Place) -> str:
    return printable(place.project or place.cwd)


def _read(place: Place) -> _File:
    if not (place.own_dir and os.path.lexists(path := place.own_dir / "trust.json")):
        return _File(FORMAT_VERSION, {})
    try:
        file = msgspec.json.decode(read_text(path).text, type=_File)
    except (Unreadable, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}. Mend or delete it, then run `cuecard trust` again.") from None
    if file.version > FORMAT_VERSION:
        raise ConfigError(f"{path} is in format {file.version}, from a newer cuecard. Upgrade to use it.")
    return file


def _write(place: Place, file: _File) -> None:
    if not place.own_dir:
        raise ConfigError("there is no home directory to keep trust in")
    write_private(place.own_dir / "trust.json", msgspec.json.format(msgspec.json.encode(file)) + b"\n")
