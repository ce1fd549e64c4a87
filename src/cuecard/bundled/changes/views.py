"""A session's changes as people and programs read them: lists, totals and patches."""

import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from pathlib import Path

from cuecard.base.diffs import refined_changes
from cuecard.base.files import inside, printable
from cuecard.base.git import Git, GitError
from cuecard.base.style import count, one_line, table
from cuecard.bundled.changes.journal import Journal, Record, changes_in, head_move_in, joined, uncertain_paths
from cuecard.bundled.changes.restore import Restore, why_missing
from cuecard.extension.context import Context
from cuecard.extension.inspection import Table
from cuecard.sessions.reader import SessionReader
from cuecard.sessions.store import storage_of
from cuecard.workspace.snapshots import history
from cuecard.workspace.snapshots.repository import WITHOUT_REPOSITORY
from cuecard.workspace.snapshots.store import ContentStore
from cuecard.workspace.snapshots.versions import Head, Transition, Version, net_changes, runs_by_path

_APPEARED = "changed while a command ran"
_FEW_FILES = 10

Namer = Callable[[str], str]  # spells an absolute path for the user


def rows(journal: Journal) -> list[dict[str, object]]:
    """Return the JSON rows, one for each file and turn."""
    found: list[dict[str, object]] = []
    for turn, records in journal.records_by_turn().items():
        marked = {"uncertain": uncertain_paths(records).keys(), "appeared": joined(records).appeared}
        for change in net_changes(changes_in(records)):
            row = {"path": printable(change.path), "status": change.status, "turn": turn}
            found.append(row | {mark: True for mark, paths in marked.items() if change.path in paths})
    return found


def totals(changes: Sequence[Transition], store: ContentStore) -> str:
    """Sum changes up, as in "3 files changed, +41 -7"."""
    files = f"{count(len(net_changes(changes)), 'file')} changed"
    added, removed = _count_lines(changes, store)
    return f"{files}, +{added:,} -{removed:,}" if added or removed else files


def overview(records: Sequence[Record], store: ContentStore, root: str, name: Namer) -> str:
    """List the changed files, with whatever is not known, and then show the diff."""
    changes, uncertain = changes_in(records), uncertain_paths(records)
    net, appeared, listed = net_changes(changes), joined(records).appeared, []
    sources = _renames(net)
    moved = set(sources.values())
    for change in (change for change in net if change.path not in moved):
        note = uncertain.get(change.path) or why_not_shown(change, store)
        note = _noted(note or (_APPEARED if change.path in appeared else ""))
        if source := sources.get(change.path):
            listed.append(("  renamed", f"{name(source)} → {name(change.path)}", note))
        else:
            listed.append((f"  {change.status}", name(change.path), note))
    lines = [totals(changes, store), table(listed)] if listed else ["No file has been changed."]
    lines += gaps(records)
    if head := head_move_in(records):
        lines.append(f"HEAD moved {_describe_move(head)}.")
    try:
        diff = patch(changes, store, root, for_people=True).decode(errors="replace").replace("\r\n", "\n")
    except (GitError, OSError) as error:
        diff = f"The diff cannot be shown: {error}"
    return "\n".join([*lines, "", diff]).rstrip("\n")


def gaps(records: Sequence[Record]) -> list[str]:
    """Say which turns may have changed more than is on record, and why."""
    turns: dict[str, dict[int, None]] = {}
    for record in records:
        if record.untracked:
            turns.setdefault(record.untracked, {})[record.turn] = None
    return [
        f"Not all changes of turn {', '.join(map(str, numbers))} are known: {one_line(reason)}."
        for reason, numbers in turns.items()
    ]


def _renames(changes: Sequence[Transition]) -> dict[str, str]:
    """Map each added file to a deleted one with the same content."""
    deleted = {change.before.digest: change.path for change in changes if change.before and not change.after}
    added = ((change.path, change.after.digest) for change in changes if change.after and not change.before)
    return {path: deleted.pop(digest) for path, digest in added if digest in deleted}


def marks(restore: Restore, path: str) -> str:
    marked = {"later edits are kept": restore.merged, _APPEARED: restore.appeared}
    return "; ".join(mark for mark, paths in marked.items() if path in paths)


def restore_preview(plan: Restore, name: Namer) -> list[str]:
    """List what a restore would do. The exceptions come last, next to the question."""
    steps = sorted(plan.files, key=lambda step: marks(plan, step.path))
    return [*listing(plan, steps, name, ("restore", "delete", "leave")), *_other_steps(plan), *plan.notes]


def restore_outcome(title: str, done: Restore, name: Namer) -> list[str]:
    """Say what a restore did. Of many files, only the exceptions are named."""
    steps, deleted = done.files, sum(step.after is None for step in done.files)
    counts = {"restored": len(steps) - deleted, "deleted": deleted, "left": len(done.left)}
    summary = ", ".join(f"{count(number, 'file')} {verb}" for verb, number in counts.items() if number)
    named = [step for step in steps if len(steps) <= _FEW_FILES or step.path in done.merged]
    lines = listing(done, named, name)
    return [f"{title}: {summary}." if summary else f"{title}.", *lines, *(done.notes or _other_steps(done))]


def listing(
    restore: Restore,
    steps: list[Transition],
    name: Namer,
    verbs: Sequence[str] = ("restored", "deleted", "left"),
) -> list[str]:
    """List steps, and the files that stay. Of many that share a reason, a few stand for all."""
    restored, deleted, left = (f"  {verb}" for verb in verbs)
    listed = [(restored if s.after else deleted, name(s.path), _noted(marks(restore, s.path))) for s in steps]
    by_reason: dict[str, list[str]] = {}
    for path, why in sorted(restore.left.items()):
        by_reason.setdefault(why, []).append(name(path))
    for why, names in by_reason.items():
        if len(names) > 2 * _FEW_FILES:
            names[_FEW_FILES:] = [count(len(names) - _FEW_FILES, "more file")]
        listed += [(left, each, _noted(why)) for each in names]
    return table(listed).splitlines()


def _other_steps(plan: Restore) -> list[str]:
    lines = []
    if folders := [path for path in plan.steps.changed_modes() if path not in plan.left]:
        lines.append(f"The mode is put back for {count(len(folders), 'folder')}.")
    for change in plan.steps.git:
        if change.staged:
            lines.append(f"The index is put back for {count(len(change.staged), 'file')}.")
        lines += (f"The stash {one_line(text)!r} is put back." for text in change.added_stashes.values())
    return lines


def undo_caveats(records: Sequence[Record]) -> list[str]:
    """Say what an undo of these records does not cover."""
    lines = [f"{gap} Those are not taken back." for gap in gaps(records)]
    if move := head_move_in(records):
        lines.append(f"HEAD moved {_describe_move(move)}, and stays: an undo restores files, not commits.")
    for change in history.joined(each for record in records for each in record.comparison.git):
        if move and move[0].branch == move[1].branch:  # the line about HEAD tells of it
            change.branches.pop(move[0].branch, None)
        lines += _reference_lines("branch", change.branches) + _reference_lines("tag", change.tags)
        lines += (f"The new stash {one_line(text)!r} stays." for text in change.added_stashes.values())
        if change.operation and (begun := change.operation[1]) and begun != change.operation[0]:
            lines.append(f"A {begun} stays in progress. `git {begun} --quit` ends it and changes no file.")
    return lines


def _reference_lines(kind: str, targets: dict[str, tuple[str, str]]) -> list[str]:
    """Name each one that was deleted or moved, with where it was. New ones can be many, as after a fetch."""
    lines, added = [], []
    for name, (old, new) in targets.items():
        if new and not old:
            added.append(f"The new {kind} {one_line(name)} stays, at {new[:8]}.")
        elif old != new:
            now = f"at {new[:8]}" if new else "deleted"
            lines.append(f"The {kind} {one_line(name)} stays {now}. It was at {old[:8]}.")
    if len(added) > _FEW_FILES:
        added[1:] = [f"So do {len(added) - 1:,} more."]
    return lines + added


def _noted(note: str) -> str:
    return f"({note})" if note else ""


def _describe_move(move: tuple[Head, Head]) -> str:
    before, after = (
        f"{head.commit[:8] or 'no commit'}{f' ({one_line(head.branch)})' if head.branch else ''}"
        for head in move
    )
    return f"from {before} to {after}"


def report_table(ctx: Context, session: SessionReader) -> Table | None:
    """Name the files that each turn changed. The report holds none of their content."""
    journal, listed = Journal(storage_of(session.path)), []
    turns: dict[object, str] = {
        turn.number: f"{turn.number}, from request {label}"
        for turn in journal.turns
        if (label := session.first_request_from(turn.timestamp))
    }
    for row in rows(journal):
        status = f"{row['status']}{' (uncertain)' if 'uncertain' in row else ''}"
        path = str(row["path"]).removeprefix(f"{journal.project}/")
        listed.append((turns.get(row["turn"], str(row["turn"])), ctx.shorten(path), status))
    note = " ".join(gaps(journal.records))
    return Table("Changed files", ("Turn", "File", "Change"), tuple(listed), note) if listed or note else None


def patch(
    changes: Iterable[Transition], store: ContentStore, root: str, *, for_people: bool = False
) -> bytes:
    """Return a patch that `git apply` takes in `root`. Files whose content was not kept are left out.

    It has every file's first run of changes, then every second run, so edits in between are not shown.
    """
    options, output = ["--find-renames"] if for_people else ["--binary"], b""
    if not (runs := runs_by_path(changes).values()):
        return output
    with tempfile.TemporaryDirectory(prefix="cuecard-diff-") as directory:
        settings = ("-c", "core.quotepath=false", "-c", "core.compression=0")
        git = Git(directory, WITHOUT_REPOSITORY | {"GIT_DIR": directory}, *settings).run
        git("init", "--bare", "--template=")
        for layer in zip_longest(*runs):
            git("fast-import", "--force", "--depth=0", stdin=_two_commits(filter(None, layer), store, root))
            output += git("diff-tree", "--patch", *options, "before", "after")
    return output


def _two_commits(changes: Iterable[Transition], store: ContentStore, root: str) -> bytes:
    """Spell what the files were and what they became, as `git fast-import` reads it."""
    start = b"commit refs/heads/%b\ncommitter <> 0 +0000\ndata 0\n"
    commits = bytearray(start % b"before"), bytearray(start % b"after")
    for change in changes:
        name = change.path.removeprefix(f"{root}/").lstrip("/")
        if ".git" in name.split("/") or not (contents := _contents(change, store)):
            continue  # `git apply` refuses a whole patch that names a `.git`
        quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
        for commit, version, content in zip(commits, (change.before, change.after), contents, strict=True):
            if version:
                mode = stat.S_IFLNK if version.is_link else 0o755 if version.mode & stat.S_IXUSR else 0o644
                commit += b'M %o inline "%b"\ndata %d\n%b\n' % (mode, quoted, len(content), content)
    return b"".join(commits)


def _count_lines(changes: Iterable[Transition], store: ContentStore) -> tuple[int, int]:
    """Return how many lines of text were added and how many were removed."""
    added = removed = 0
    for change in (run for runs in runs_by_path(changes).values() for run in runs):
        sides = _contents(change, store)
        if sides and not any(b"\0" in side for side in sides):
            old, new = (re.findall(r".*\n|.+", side.decode("latin-1")) for side in sides)
            for went, came in refined_changes(old, new):
                added, removed = added + len(came), removed + len(went)
    return added, removed


def why_not_shown(change: Transition, store: ContentStore) -> str | None:
    """Say why a patch leaves this change out, if it does."""
    for version in (change.before, change.after):
        if version and store.get(version) is None:
            return why_missing(version)
    return None


def _contents(change: Transition, store: ContentStore) -> tuple[bytes, bytes] | None:
    before, after = (store.get(version) if version else b"" for version in (change.before, change.after))
    return None if before is None or after is None else (before, after)


def export(journal: Journal, folder: Path, root: str) -> int:
    """Write each version that the session has kept as FILE.~N~, the oldest first. Return how many."""
    versions: dict[str, dict[str, Version]] = {}
    for change in (change for comparison in journal.everything for change in comparison.changes):
        for version in filter(None, (change.before, change.after)):
            versions.setdefault(change.path, {}).setdefault(version.digest, version)
    folder.mkdir(0o700, parents=True)
    written = 0
    for path, own in versions.items():
        name = path.removeprefix(f"{root}/") if inside(path, root) else f"outside-the-project{path}"
        contents = (content for content in map(journal.store.get, own.values()) if content is not None)
        for number, content in enumerate(contents, 1):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.~{number}~").write_bytes(content)
            written += 1
    return written
