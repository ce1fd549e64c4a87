"""List the candidates that the formats name, in one directory or among the user's files."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path

from cuecard.base.files import absolute, entries
from cuecard.base.paths import ProjectPaths
from cuecard.instructions import formats
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.formats import ANY_FILE, Format
from cuecard.instructions.options import Options
from cuecard.instructions.sources import HIDDEN

FOLDER_LIMIT = 2000  # subfolders of one rule or command folder, which may be a link to anywhere
SKILL_DEPTH = 4  # folders that may group skills, as in `skills/ops/deploy/SKILL.md`

OTHER_TOOLS, _RIFFER, _USER_AGENT_DIR, _CUSTOM = -3, -2, -1, 10_000  # a project's rank is its depth

_LEFTOVERS = (".bak", ".log", ".tmp", ".cache", ".swp", ".orig", "~", "Thumbs.db")
_PROSE = ("", ".md", ".mdc", ".mdx", ".markdown", ".txt")

Make = Callable[[Path, Format, str], Candidate]


def on_the_walk(dirs: ProjectPaths, options: Options) -> list[Candidate]:
    """List the user's candidates and those of the walk. A path may come twice, and then the first counts."""
    found = list(_of_the_user(dirs, options))
    for directory in dirs.walk:
        found += in_directory(directory, dirs)
    return found


def may_hold_any(directory: str) -> bool:
    """Say whether a directory may hold instructions, at a cost that does not grow with its files."""
    return os.path.isdir(directory) and any(
        os.access(f"{directory}/{name}", os.F_OK, follow_symlinks=False) for name in formats.MARKERS
    )


def in_directory(directory: Path, dirs: ProjectPaths) -> list[Candidate]:
    def make(path: Path, row: Format, name: str) -> Candidate:
        return Candidate(path, row, directory, dirs.is_users(path), len(directory.parts), name)

    # `~/.omp` and `~/.cuecard` are not a project's agent directories.
    is_home = directory == dirs.home
    rows = (row for row in formats.PROJECT if not (is_home and row.provider == "native"))
    return list(listed(directory, rows, make))


def _of_the_user(dirs: ProjectPaths, options: Options) -> Iterator[Candidate]:
    base = dirs.root

    def make(path: Path, row: Format, name: str) -> Candidate:
        rank = {"native": _USER_AGENT_DIR, "riffer": _RIFFER, "custom": _CUSTOM}.get(row.provider)
        return Candidate(path, row, base, True, rank or OTHER_TOOLS, name)

    for folder in options.skill_settings.custom_directories:
        if os.path.isdir(root := Path(absolute(folder, base, dirs.home))):
            yield from _search(root, formats.CUSTOM_SKILLS, make)
        else:
            missing = make(root, formats.CUSTOM_SKILLS, root.name)
            yield missing.refuse("is not a directory", "correct skills.customDirectories")
    if dirs.home:
        for directory in dirs.user_dirs:
            yield from listed(directory, formats.AGENT_DIR, make)
        by_home: dict[Path, list[Format]] = {}
        for provider, rows in groupby(formats.USER, lambda row: row.provider):
            by_home.setdefault(formats.user_home(provider, dirs), []).extend(rows)
        for home, its_rows in by_home.items():
            yield from listed(home, its_rows, make)


def listed(directory: Path, rows: Iterable[Format], make: Make) -> Iterator[Candidate]:
    """Yield the candidates of these rows. Only folders that exist are opened, each of them once."""
    listings = {"": entries(directory)}

    def names_in(folder: str) -> dict[str, os.DirEntry[str]]:
        if folder not in listings:
            parent, _, name = folder.rpartition("/")
            listings[folder] = entries(directory / folder) if name in names_in(parent) else {}
        return listings[folder]

    for row in rows:
        folder, _, name = row.location.rpartition("/")
        if name in names_in(folder):
            rival = next(filter(_holds_a_file, (directory / each for each in row.replaced_by)), None)
            for candidate in at(directory / row.location, row, make):
                if rival:
                    reason = f"{rival} takes its place, as in its own tool"
                    candidate.skip(reason, f"move its text to {rival}", HIDDEN)
                yield candidate
        elif name[-1] == "*":
            for match in sorted(each for each in names_in(folder) if each.startswith(name[:-1])):
                for candidate in at(directory / folder / match, row, make):
                    candidate.for_agent = match[len(name) - 1 :]
                    yield candidate


def at(path: Path, row: Format, make: Make) -> Iterator[Candidate]:
    """Yield the candidates of a file or folder that exists."""
    if row.suffixes and os.path.isdir(path):
        yield from _search(path, row, make)
    elif row.suffixes and row.location != ".clinerules" and os.path.isfile(path):
        misplaced = make(path, row, path.name)
        yield misplaced.skip("is a file where a folder is expected", "make it a folder, or a link to one")
    elif not (row.location == ".rules" and os.path.isdir(path)):  # projects use that name for folders too
        yield make(path, row, path.name.removesuffix(".md").removeprefix("."))


def _holds_a_file(path: Path) -> bool:
    return os.path.isfile(path) or any(name[0] != "." for _, _, names in os.walk(path) for name in names)


def _search(root: Path, row: Format, make: Make) -> Iterator[Candidate]:
    """Yield the candidates in a folder and in its subfolders, the shallowest first."""
    of_skills = row.kind == "skill"
    folders, visited = [root], {os.path.realpath(root)}
    for folder in folders:  # grows as subfolders turn up
        if not os.access(folder, os.R_OK | os.X_OK):
            yield make(folder, row, folder.name).refuse("cannot be listed: Permission denied")
        may_descend = not of_skills or len(folder.parts) - len(root.parts) < SKILL_DEPTH
        for name, entry in sorted(entries(folder).items()):
            path = folder / name
            if of_skills and os.path.lexists(f"{entry.path}/SKILL.md"):
                yield make(path / "SKILL.md", row, name)
            elif name.startswith(".") or (folder == root and name in row.without):
                continue
            elif of_skills and (name == "node_modules" or not os.path.isdir(path)):
                if folder == root and not os.path.exists(path):
                    yield make(path, row, name)  # a dangling link, for which reading gives the reason
            elif (row.suffixes != ANY_FILE and name.endswith(row.suffixes)) or not os.path.isdir(path):
                yield _file(path, root, row, make)
            elif len(visited) > FOLDER_LIMIT:
                fault = f"has more than {FOLDER_LIMIT:,} subfolders; the rest are not searched"
                yield make(root, row, root.name).skip(fault).warn(fault)
                return
            elif may_descend and (target := os.path.realpath(path)) not in visited:
                visited.add(target)
                folders.append(path)


def _file(path: Path, root: Path, row: Format, make: Make) -> Candidate:
    suffix = next((suffix for suffix in row.suffixes if path.name.endswith(suffix)), None)
    name = path.parent.name if path.name == "RULE.md" else path.name.removesuffix(suffix or path.suffix)
    if row.kind == "command":
        name = ":".join((*path.parts[len(root.parts) : -1], name))
    candidate = make(path, row, name)
    if suffix is None and os.path.exists(path):
        can_rename = path.suffix in _PROSE and row.suffixes[-1].endswith(_PROSE[1:])
        remedy = renaming(path, path.stem + row.suffixes[-1]) if can_rename else ""
        candidate.skip(f"its name does not end in {' or '.join(row.suffixes)}", remedy)
    elif row.suffixes == ANY_FILE and path.name.endswith(_LEFTOVERS):
        candidate.skip("is a backup, a log or a temporary file, which its own tool skips too")
    return candidate


def renaming(path: Path, name: str, alternatives: str = "") -> str:
    """Return the remedy for a file that would be read as `name`. It never suggests overwriting one."""
    return f"merge it into {name}" if name in entries(path.parent) else f"rename it to {name}{alternatives}"
