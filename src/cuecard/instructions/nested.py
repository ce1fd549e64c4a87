"""Context files and rule folders off the walk, which arrive when a tool call names a path below them."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import entries, inside, printable
from cuecard.base.git import Git, GitError, join_names
from cuecard.base.paths import ProjectPaths, repository_root
from cuecard.instructions import formats
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.discover import listing
from cuecard.instructions.discover.reader import Reader
from cuecard.instructions.documents import Document, rule_list, separated, skill_list
from cuecard.instructions.options import Options
from cuecard.instructions.resolve.by_name import Skill, skill_of, usable_skills
from cuecard.instructions.resolve.dedupe import SeenTexts
from cuecard.instructions.resolve.rules import Scoped, classify, when_it_arrives
from cuecard.instructions.resolve.system_prompt_files import hide_rivals, undecided
from cuecard.instructions.sources import DUPLICATE, NEAR_MISS, OUTSIDE, TrustRequest

MAX_DIRECTORIES = 100_000  # in one search of the tree

_WIDE_LEVEL = 200  # directories; from here on, asking git what it ignores is cheaper than looking
_DELIVERED = ("context", "sticky", "rule", "skill")


class Folder(Struct, frozen=True):
    """What one directory off the walk holds."""

    candidates: list[Candidate]
    imported: list[Candidate]
    scoped: list[Scoped]
    trust_requests: tuple[TrustRequest, ...]


class Nested(Struct, eq=False):
    _dirs: ProjectPaths
    _options: Options
    _seen_texts: SeenTexts  # what the system prompt holds
    _known: set[Path]  # the files that already have their status
    _spent: int
    _walk_skills: Mapping[str, Skill]
    _ignored: dict[Path, bool] = {}
    addresses: dict[str, Document] = {}  # of the rules met so far
    skills: dict[str, Skill] = {}  # those met so far

    @property
    def region(self) -> Path:
        return self._dirs.root

    def around(self, paths: Iterable[str], within: Collection[str] = ()) -> list[Folder]:
        """Read the directories at and above `paths`, and those above and below the folders `within`."""
        directories, walk = set[str](), set(map(str, self._dirs.walk))
        for path in (*paths, *within):
            while path not in walk and path not in directories and self._region_of(path):
                directories.add(path)
                path = os.path.dirname(path)
        directories.discard(str(self.region))
        holding = {d for d in directories if listing.may_hold_any(d)} | self._marked_below(within)
        # A directory that is spelled through a link is also here by its real path, if that is in the project.
        holding = {d for d in holding - walk if os.path.realpath(d) == d and "/.git/" not in f"{d}/"}
        return self.folders(sorted(Path(d) for d in holding if not self.is_users(Path(d))))

    def _region_of(self, path: str | Path) -> Path | None:
        """Return the project, or the directory that was added to it, that holds a path."""
        return next((region for region in (self.region, *self._dirs.added) if inside(path, region)), None)

    def _marked_below(self, folders: Collection[str]) -> set[str]:
        """Search the folders for directories that hold a name of some format."""
        regions = map(str, (self.region, *self._dirs.added))
        tops = {region for region in regions if any(inside(region, folder) for folder in folders)}
        tops.update(filter(self._region_of, folders))
        walk = islice(self.walk(tops, skip_ignored=True), MAX_DIRECTORIES)
        return {directory for directory, found in walk if not formats.MARKERS.isdisjoint(found)}

    def walk(
        self, level: set[str], *, skip_ignored: bool
    ) -> Iterator[tuple[str, dict[str, os.DirEntry[str]]]]:
        """Yield each directory at or below those given, level by level, with its entries.

        `skip_ignored` only saves time: the caller may still get directories that git ignores.
        """
        searched: set[str] = set()
        while level:
            if skip_ignored and len(level) > _WIDE_LEVEL:
                level = level - set(map(str, self.ignored(map(Path, level))))
            searched |= level
            below: set[str] = set()
            for directory in sorted(level):
                yield directory, (found := entries(directory))
                folders = [entry for entry in found.values() if entry.is_dir(follow_symlinks=False)]
                below.update(entry.path for entry in folders if self._may_enter(entry))
            level = below - searched

    def _may_enter(self, entry: os.DirEntry[str]) -> bool:
        """Say whether a search of the tree goes into this folder."""
        if entry.name == ".git":
            return False
        if self._dirs.project:
            return True
        return entry.path not in ("/proc", "/sys", "/dev") and not self.is_users(Path(entry.path))

    def is_users(self, directory: Path) -> bool:
        """Say whether a directory is another program's dot-directory, in a run that starts at home."""
        return self._dirs.project is None and self._dirs.is_users(directory / "any")

    def ignored(self, directories: Iterable[Path]) -> set[Path]:
        directories = set(directories)
        by_region: dict[Path, list[Path]] = {}
        for directory in directories - self._ignored.keys():
            by_region.setdefault(self._region_of(directory) or self.region, []).append(directory)
        for top, new in by_region.items():  # an added directory may be in a repository of its own
            dirs = self._dirs
            if top != self.region:
                dirs = replace(dirs, cwd=top, repo=repository_root(top))
            found = ignored_among(new, dirs)
            self._ignored |= {directory: directory in found for directory in new}
        return {directory for directory in directories if self._ignored[directory]}

    def folders(self, directories: list[Path]) -> list[Folder]:
        """Read the directories afresh. They come outermost first."""
        taken: set[Path] = set()
        found = {}
        for directory in directories:
            candidates = listing.in_directory(directory, self._dirs)
            # `.claude/CLAUDE.md` is its parent's file, and not also the CLAUDE.md of `.claude`.
            if new := [c for c in candidates if c.path not in self._known and c.path not in taken]:
                found[directory] = new
                taken.update(candidate.path for candidate in new)
        ignored = self.ignored(found)
        return [self._folder(d, candidates, d in ignored) for d, candidates in found.items()]

    def _folder(self, directory: Path, candidates: list[Candidate], is_ignored: bool) -> Folder:
        start_there = f"start in {directory}"
        for candidate in candidates:
            if is_ignored:
                candidate.notices.clear()
                candidate.skip(
                    "is in a git-ignored directory, so it is somebody else's", start_there, OUTSIDE
                )
            elif directory.name in formats.TOOL_FOLDERS and candidate.format.location.startswith("."):
                reason = f"a near miss: it lies inside {directory.name}, where no tool looks for it"
                candidate.skip(reason, f"move it up to {directory.parent}", NEAR_MISS)
            elif candidate.kind not in _DELIVERED:
                candidate.skip("applies only to a run that starts in its directory or below", start_there)
        reader = Reader(self._dirs, self._options, self._spent)
        reader.read_all(candidates)
        scoped = self._resolve(directory, candidates)
        return Folder(candidates, list(reader.imported.values()), scoped, tuple(reader.trust_requests))

    def _resolve(self, directory: Path, candidates: list[Candidate]) -> list[Scoped]:
        seen_texts = SeenTexts(self._seen_texts, shares_limit=False)
        arrives = f"arrives when a tool call names a path in {directory}"
        hide_rivals(undecided(candidates, "sticky"))
        scoped = [
            Scoped(directory, seen_texts.admit_apart(candidate, arrives))
            for candidate in hide_rivals(undecided(candidates, "context"))
            if not seen_texts.is_repeat(candidate)
        ]
        rules = classify(undecided(candidates, "sticky", "rule"), self._options)
        described = []
        for rule in sorted(rules, key=lambda rule: rule.mode != "always"):
            candidate = rule.candidate
            if seen_texts.is_repeat(candidate):
                continue
            short_name, candidate.name = candidate.name, candidate.shown
            whole = SeenTexts(seen_texts).admit(candidate, "deferred", *when_it_arrives(rule))
            self.addresses[whole.name] = self.addresses[short_name] = whole
            if rule.mode == "always":
                scoped.append(Scoped(directory, seen_texts.admit_apart(candidate, arrives)))
            elif rule.mode == "described":
                candidate.reason = f"described: its description {arrives}"
                described.append(whole)
            elif rule.mode != "manual":
                if rule.condition:  # replies are watched only for the conditions known when the turn started
                    candidate.reason = f"{arrives}, without waiting for its condition"
                scoped.append(rule.scoped(whole, seen_texts))
        skills = skill_list(self._listed_skills(directory, candidates, arrives), printable(directory))
        if index := separated((rule_list(described), skills)):
            contents = Document(printable(directory), directory.name, "context", index)
            scoped.append(Scoped(directory, (contents,)))
        return scoped

    def _listed_skills(self, directory: Path, candidates: list[Candidate], arrives: str) -> list[Document]:
        """Take in the directory's skills. One whose name is taken goes by `DIRECTORY:NAME`."""
        listed = []
        for candidate in usable_skills(undecided(candidates, "skill"), self._dirs, self._options):
            outer = self._walk_skills.get(candidate.name)
            if outer and outer.document.text.strip() == candidate.front.body.strip():
                candidate.skip(f"a duplicate: the same text as {outer.document.path}", code=DUPLICATE)
                continue
            if (rival := outer or self.skills.get(candidate.name)) and rival.document.path != candidate.shown:
                region = self._region_of(directory) or Path("/")
                top = region if region == self.region else region.parent  # an added directory's name counts
                candidate.name = ":".join((*directory.relative_to(top).parts, candidate.name))
            skill = skill_of(candidate)
            self.skills[skill.document.name] = skill
            if skill.listed:
                candidate.reason = f"a skill, read as {skill.document.address}: its description {arrives}"
                listed.append(skill.document)
        return listed


def ignored_among(directories: Collection[Path], dirs: ProjectPaths) -> set[Path]:
    if not directories:
        return set()
    found = _ask_git(dirs.repo, {dirs.cwd, *directories} - {dirs.repo}, "--no-index") if dirs.repo else None
    if found is None or not dirs.repo:
        return {d for d in directories if "node_modules" in Path(os.path.relpath(d, dirs.cwd)).parts}
    # A directory that holds a tracked file is the project's, whatever the patterns say. Asking that is
    # slow in a large repository, and git refuses it for a path in a submodule.
    if found and (untracked := _ask_git(dirs.repo, found)) is not None:
        found = untracked
    # Someone who starts inside an ignored directory means to work there.
    return {d for d in found if dirs.cwd not in found or not inside(d, dirs.cwd)}


def _ask_git(repo: Path, directories: Collection[Path], *options: str) -> set[Path] | None:
    """Ask git which directories it ignores. Return None where git is missing or will not answer."""
    query = ("check-ignore", "--stdin", "-z", *options)
    try:
        return set(map(Path, Git(repo).names(*query, stdin=join_names(directories), ok=(0, 1))))
    except GitError:
        return None
