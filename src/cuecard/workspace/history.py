"""Read a repository's commits, and what they changed. Each function raises GitError if git fails."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.git import Git, listed_objects
from cuecard.workspace.change import Change, change_between

_SUBMODULE = "160000"
_RAW_DIFF = ("diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--no-abbrev", "--always")
_WORDED_BY_GIT = re.compile(r'(?:Revert|Reapply) "|(?:fixup|squash|amend)! ')


class Commit(Struct, frozen=True):
    id: str
    parents: tuple[str, ...]
    authored: int  # in seconds since 1970, as is the next
    committed: int
    message: str
    paths: tuple[str, ...] = ()  # the files that it changed, once `with_paths` has added them

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def is_worded_by_git(self) -> bool:
        return len(self.parents) > 1 or bool(_WORDED_BY_GIT.match(self.message))


class FileEdit(Struct, frozen=True):
    """What one commit did to one file. A side is a blob's id, or empty where there was no file."""

    commit: str
    path: str  # absolute
    before: str
    after: str


def commits(root: str, revisions: Sequence[str], *options: str) -> list[Commit]:
    """List commits, the newest first. A revision that names nothing is passed over."""
    query = ("log", "-z", "--format=%H%n%P%n%at%n%ct%n%B", "--encoding=UTF-8", "--ignore-missing", *options)
    output, found = Git(root).run(*query, "--stdin", stdin=revisions), []
    for entry in output.decode(errors="replace").split("\0")[:-1]:
        id, parents, authored, committed, message = entry.split("\n", 4)
        found.append(
            Commit(id, tuple(parents.split()), int(authored or 0), int(committed or 0), message.strip())
        )
    return found


def file_edits(root: str, commit_ids: Iterable[str], *options: str) -> Iterator[FileEdit]:
    """List what commits did to files. A merge is left out, unless `options` has -m."""
    fields, commit = iter(Git(root).names("--literal-pathspecs", *_RAW_DIFF, *options, stdin=commit_ids)), ""
    for field in fields:
        if not field.startswith(":"):
            commit = field
            continue
        old_mode, new_mode, old, new, _ = field[1:].split()
        path = f"{root}/{next(fields)}"
        if _SUBMODULE not in (old_mode, new_mode):
            yield FileEdit(commit, path, old if old.strip("0") else "", new if new.strip("0") else "")


def with_paths(root: str, found: Sequence[Commit]) -> list[Commit]:
    paths: dict[str, list[str]] = {commit.id: [] for commit in found}
    for edit in file_edits(root, paths):
        paths[edit.commit].append(edit.path)
    return [replace(commit, paths=tuple(paths[commit.id])) for commit in found]


def changes_of(root: str, commit: str) -> list[Change]:
    edits = list(file_edits(root, [commit]))
    contents = blobs(root, {id for edit in edits for id in (edit.before, edit.after) if id})
    return [change_between(edit.path, contents.get(edit.before), contents.get(edit.after)) for edit in edits]


def tree_of(root: str, commit: str) -> dict[str, str]:
    """Return the id of each file in a commit, by its absolute path. A commit that is missing has none."""
    listing = Git(root).text("ls-tree", "-r", "-z", "--full-tree", commit, ok=(0, 128))
    return {f"{root}/{name}": id for id, name in listed_objects(listing)}


def blobs(root: str, ids: Iterable[str]) -> dict[str, bytes]:
    """Return the content of those blobs that the repository holds."""
    if not (wanted := list(ids)):
        return {}
    output, position, found = Git(root).run("cat-file", "--batch", "--buffer", stdin=wanted), 0, {}
    while position < len(output):
        start = output.index(b"\n", position) + 1
        id, *_, size = output[position:start].decode().split()
        position = start
        if size.isdigit():
            found[id], position = output[start : start + int(size)], start + int(size) + 1
    return found


def held_among(root: str, ids: Iterable[str]) -> set[str]:
    """Return those ids that the repository has an object for."""
    lines = Git(root).lines("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=ids)
    return {line for line in lines if not line.endswith("missing")}


def blob_id(content: bytes, others: Iterable[str]) -> str:
    """Return the id of a file's content, in the repository that has these other ids."""
    kind = "sha256" if len(next(iter(others), "")) == 64 else "sha1"
    return hashlib.new(kind, b"blob %d\0%b" % (len(content), content)).hexdigest()
