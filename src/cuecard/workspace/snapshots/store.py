"""Keeps the content of files, each once under its digest."""

import os
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from cuecard.base.writing import make_private_directory, write_atomic
from cuecard.workspace.change import Change
from cuecard.workspace.snapshots.versions import Comparison, Version, digest_of, net_changes

LARGE = 256 * 1024  # bytes; a file of this size is stored as its difference from an earlier version
_BLOCK = 4096
_REACH = 16 * _BLOCK  # how far a block is looked for, from where the one before it was found
_DIFFERENCE = b"D"  # a whole copy starts with zlib's "x"

# The digest of a whole copy, and for each block its offset in that copy, or else its bytes.
Difference = tuple[str, list[int | bytes]]


class ContentStore:
    """A directory of compressed contents."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def put(self, data: bytes, like: Version | None = None) -> str:
        """Store `data`, whole or not at all, and return its digest. `like` is the version before it."""
        digest = digest_of(data)
        path = f"{self.directory}/{digest}"
        if os.path.exists(path):
            return digest
        if not os.path.exists(self.directory):
            make_private_directory(self.directory)
        if like and len(data) >= LARGE and (difference := self._difference(data, like.digest)):
            write_atomic(path, _DIFFERENCE + zlib.compress(msgspec.msgpack.encode(difference), 1), 0o600)
        else:
            write_atomic(path, zlib.compress(data, 1), 0o600)
        return digest

    def put_verified(self, data: bytes) -> str:
        """Store `data` as `put` does, replacing a damaged copy. Use it for what will be overwritten."""
        digest = digest_of(data)
        if self.get(Version(0, digest)) is None:
            (self.directory / digest).unlink(missing_ok=True)
        return self.put(data)

    def get(self, version: Version | None) -> bytes | None:
        """Return a version's content, or None if there is no intact copy."""
        if version is None or version.not_kept:
            return None
        with suppress(OSError, zlib.error, ValueError):
            _, data, blocks = self._read(version.digest)
            if blocks:
                data = b"".join(data[at : at + _BLOCK] if isinstance(at, int) else at for at in blocks)
            if digest_of(data) == version.digest:
                return data
        return None

    def expose(self, comparison: Comparison) -> list[Change]:
        """Return one change for each file, in the form that other extensions get."""
        return [
            Change(
                Path(change.path),
                change.status,
                partial(self.get, change.before),
                partial(self.get, change.after),
                change.before.mode if change.before else None,
                is_ignored=change.path in comparison.ignored,
                appeared=change.path in comparison.appeared,
            )
            for change in net_changes(comparison.changes)
            if change.path not in comparison.settings
            and not any(side and side.is_folder for side in (change.before, change.after))
        ]

    def _read(self, digest: str) -> tuple[str, bytes, list[int | bytes]]:
        """Return the digest and the bytes of a whole copy, and the blocks that make this content of it."""
        stored, blocks = (self.directory / digest).read_bytes(), list[int | bytes]()
        if stored.startswith(_DIFFERENCE):
            digest, blocks = msgspec.msgpack.decode(zlib.decompress(stored[1:]), type=Difference)
            stored = (self.directory / digest).read_bytes()
        return digest, zlib.decompress(stored), blocks

    def _difference(self, data: bytes, like: str) -> Difference | None:
        """Describe `data` by the whole copy behind `like`, unless more than half of it is new."""
        try:
            digest, base, _ = self._read(like)
        except (OSError, zlib.error, ValueError):
            return None
        blocks, shift, room = list[int | bytes](), 0, len(data) // 2
        for start in range(0, len(data), _BLOCK):
            block, at = data[start : start + _BLOCK], start + shift
            if not base.startswith(block, at):
                at = base.find(block, max(0, at - _REACH), at + _REACH)
            if at >= 0 and len(block) == _BLOCK:
                blocks.append(at)
                shift = at - start
            else:
                blocks.append(block)
                if (room := room - _BLOCK) < 0:
                    return None
        return digest, blocks
