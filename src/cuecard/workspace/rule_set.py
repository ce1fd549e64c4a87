"""The rules that are in force, and which of them matches a path."""

import glob
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from cuecard.base.files import absolute, inside, real
from cuecard.base.paths import ProjectPaths
from cuecard.workspace.effects import Effects
from cuecard.workspace.rules import (
    DIRECTORY,
    IGNORE_LINE,
    Origin,
    Rule,
    Verdict,
    is_about,
    matches_call,
    parse_rule,
)

Use = Literal["read", "write"]
_FILE, _FOLDER = "\uf8f0", "\uf8f1"  # marks for the end of a path, from a range that no script uses


def governing(verdict: Verdict, use: Use) -> tuple[str, ...]:
    """Name the tools whose deny or ask rules govern a use. What may not be read may not be written."""
    if use == "read":
        return ("read",)
    return ("edit", "read") if verdict == "deny" else ("edit",)


class RuleSet:
    def __init__(self, rules: Iterable[Rule], dirs: ProjectPaths) -> None:
        self.rules, self.dirs = tuple(rules), dirs
        self._patterns: dict[tuple[Verdict, str], PathPatterns | None] = {}

    def adding(self, rules: Iterable[Rule]) -> "RuleSet":
        more = tuple(rules)
        return RuleSet((*self.rules, *more), self.dirs) if more else self

    @cached_property
    def users_own(self) -> "RuleSet":
        return RuleSet((rule for rule in self.rules if rule.origin.is_users), self.dirs)

    @cached_property
    def without_yielding_asks(self) -> "RuleSet":
        """The rules that hold in yolo mode."""
        firm = (rule for rule in self.rules if rule.verdict != "ask" or not rule.origin.yields_to_yolo)
        return RuleSet(firm, self.dirs)

    @cached_property
    def withheld_patterns(self) -> list[tuple[str, list[str], bool]]:
        """What may not be read unasked: a folder, gitignore lines, and whether they are an ignore file's."""
        kinds = self.of("ask", "read"), self.of("deny", "read"), self.of("deny", IGNORE_LINE)
        groups = (group for kind in kinds for group in _grouped((r for r in kind if r.pattern), self.dirs))
        return [(base, lines, rules[0].is_ignore_line) for base, rules, lines in groups]

    def of(self, verdict: Verdict, tool: str | None = None) -> Iterator[Rule]:
        return (rule for rule in self.rules if rule.verdict == verdict and tool in (None, rule.tool))

    def restricting(self, verdict: Verdict, path: Path, use: Use) -> Rule | None:
        """Return the deny or ask rule on a path or on its target."""
        return next(filter(None, (self.matching(verdict, t, path) for t in governing(verdict, use))), None)

    def ignoring(self, path: Path) -> Rule | None:
        """Return the line of an ignore file that bars a path."""
        return self.matching("deny", IGNORE_LINE, path)

    def allowing(self, path: Path, use: Use) -> Rule | None:
        """Return the allow rule that covers both a path and its target. What may be edited may be read."""
        for tool in ("read", "edit") if use == "read" else ("edit",):
            if bare := next((rule for rule in self.of("allow", tool) if rule.pattern is None), None):
                return bare
            found = self._matches("allow", tool, path)
            if found and all(found):
                return found[0]
        return None

    def directory_of(self, path: Path) -> Rule | None:
        """Return the entry of `additionalDirectories` in which a path's target lies."""
        for rule in self.of("allow", DIRECTORY):
            folder = absolute(rule.pattern or "", rule.origin.base or self.dirs.cwd, self.dirs.home)
            if inside(real(path), real(folder)):
                return rule
        return None

    def is_in_project(self, path: Path) -> bool:
        return bool(self.dirs.work_dir_of(real(path)))

    def is_ours(self, path: Path) -> bool:
        """Say whether approvals count a path as part of the project."""
        return self.is_in_project(path) or bool(self.directory_of(path))

    def matching(self, verdict: Verdict, tool: str, path: Path) -> Rule | None:
        return next(filter(None, self._matches(verdict, tool, path)), None)

    def denies(self, tool: str, path: str, is_directory: bool) -> bool:
        """Judge a normalised path by its spelling alone, which is quick enough for a walk."""
        patterns = self.patterns("deny", tool)
        return bool(patterns and patterns.match(path, is_directory))

    def patterns(self, verdict: Verdict, tool: str) -> "PathPatterns | None":
        """Compile the rules of one kind. With none, the library is never loaded."""
        if (verdict, tool) not in self._patterns:
            rules = [rule for rule in self.of(verdict, tool) if rule.pattern]
            self._patterns[verdict, tool] = PathPatterns(rules, self.dirs) if rules else None
        return self._patterns[verdict, tool]

    def _matches(self, verdict: Verdict, tool: str, path: Path) -> list[Rule | None]:
        patterns = self.patterns(verdict, tool)
        if not patterns or "\0" in str(path):
            return []
        spellings = dict.fromkeys((os.path.normpath(path), os.path.realpath(path)))
        return [patterns.match(spelling, os.path.isdir(path)) for spelling in spellings]


def would_deny(text: str, effects: Effects, dirs: ProjectPaths) -> bool:
    """Say whether a rule would stop a call if it were a denial. Raises ValueError if it is no rule."""
    rule = replace(parse_rule(text, "allow", Origin("", is_users=False)), verdict="deny")  # its tool stays
    if matches_call(rule, effects):
        return True
    if not (rule.pattern and is_about(rule, effects)):
        return False
    if script := effects.script:
        from cuecard.workspace.shell.patterns import find_match

        return rule.tool == "bash" and bool(not script.is_understood or find_match(rule.pattern, script))
    rules = RuleSet([parse_rule(f"Read({rule.pattern})", "deny", rule.origin)], dirs)
    return any(rules.matching("deny", "read", path) for path in effects.paths)


def denied_paths(rules: RuleSet, tool: str) -> list[Path]:
    """List the outermost files and directories that a tool's deny rules match, with links resolved.

    A sandbox needs this, since it takes paths and not patterns. One that a rule names without a wildcard is
    listed even if it does not exist.
    """
    if not (patterns := rules.patterns("deny", tool)):
        return []
    root, candidates, needs_walk = str(rules.dirs.root), list[str](), False
    for rule in (rule for rule in rules.of("deny", tool) if rule.pattern):
        for base, pattern in locations(rule, rules.dirs):
            literal, rest = split_literal(base, pattern)
            is_anchored = "/" in pattern.rstrip("/")
            if not rest:
                candidates.append(literal)
            if is_anchored and "**" not in rest:
                candidates += glob.glob(glob.escape(literal) + rest, include_hidden=True)
            elif is_anchored and not (inside(literal, root) or inside(root, literal)):
                candidates += _walk(literal, patterns)
            else:
                needs_walk = True
    found = [path for path in candidates if patterns.match(path, not os.path.isfile(path))]
    if needs_walk and rules.dirs.project:
        found += _walk(root, patterns)
    paths = set(map(real, found))
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _walk(top: str, patterns: "PathPatterns") -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        denied = {name for name in folders if patterns.match(f"{folder}/{name}", True)}
        folders[:] = [name for name in folders if name not in denied and name != ".git"]
        yield from (f"{folder}/{name}" for name in denied)
        yield from (f"{folder}/{name}" for name in files if patterns.match(f"{folder}/{name}", False))


class PathPatterns:
    """The gitignore patterns of rules of one verdict.

    A `!pattern` makes an exception only to earlier rules of its own file.
    """

    def __init__(self, rules: Iterable[Rule], dirs: ProjectPaths) -> None:
        from pathspec import GitIgnoreSpec

        self._groups: list[tuple[str, list[Rule], GitIgnoreSpec, bool]] = []
        for base, of_base, lines in _grouped(rules, dirs):
            is_by_height = of_base[0].is_ignore_line and any(line.startswith("!") for line in lines)
            lines = [_folded(of_base[0], _for_itself(line) if is_by_height else line) for line in lines]
            spec = GitIgnoreSpec.from_lines(lines, backend="simple")
            self._groups.append((_folded(of_base[0], base), of_base, spec, is_by_height))

    def match(self, path: str, is_directory: bool) -> Rule | None:
        """Return the rule that matches a normalised absolute path, going by its spelling."""
        for base, rules, spec, is_by_height in self._groups:
            spelled = _folded(rules[0], path)
            if not (inside(spelled, base) and (relative := spelled[len(base) :].lstrip("/"))):
                continue
            tried = [f"{relative}/" if is_directory else relative]
            if is_by_height:  # as in git, no exception reaches into a folder that is listed
                tried = [relative[: slash.start()] + _FOLDER for slash in re.finditer("/", tried[0])]
                tried += [] if is_directory else [relative + _FILE]
            for found in map(spec.check_file, tried):
                if found.include and found.index is not None:
                    return rules[found.index]
        return None


def _for_itself(line: str) -> str:
    """Respell a line so that it matches a path with its mark, and nothing that merely lies below one."""
    return line.rstrip("/") + (_FOLDER if line.endswith("/") else f"[{_FILE}{_FOLDER}]")


def _grouped(rules: Iterable[Rule], dirs: ProjectPaths) -> Iterator[tuple[str, list[Rule], list[str]]]:
    """Yield each file's rules for each directory, and the lines that a `.gitignore` there would have."""
    for _, of_one_file in groupby(rules, lambda rule: rule.origin):
        located = [(rule, *each) for rule in of_one_file for each in locations(rule, dirs)]
        for base in dict.fromkeys(base for _, base, _ in located):
            here = [(rule, line) for rule, there, line in located if there == base]
            yield base, [rule for rule, _ in here], [line for _, line in here]


def locations(rule: Rule, dirs: ProjectPaths) -> Iterator[tuple[str, str]]:
    """Yield each directory from which a rule applies, with its pattern for a `.gitignore` there."""
    origin, written = rule.origin, rule.pattern or ""
    if rule.is_ignore_line:
        line = re.sub(r"(?<!\\) +$", "", written)
        yield str(origin.base), re.sub(r"(^!?|/)\*\*(?=/?$)", r"\1**/*", line)  # which is all that it matches
        return
    negation, written = ("!", written[1:]) if written.startswith("!") else ("", written)
    project, restricts = dirs.root, rule.verdict != "allow"
    if written.startswith("//"):
        bases, pattern = ["/"], written[1:]
    elif (written + "/").startswith("~/"):
        bases, pattern = [str(dirs.home)] if dirs.home else [], written[1:] or "/"
    elif written.startswith("/"):
        bases, pattern = [str(origin.root or project)], written
    else:
        # Starting in a subdirectory must not get round a denial.
        is_wide = restricts and not origin.is_package
        starts = (origin.base or project, dirs.cwd) if is_wide else (origin.base or dirs.cwd,)
        bases, pattern = list(dict.fromkeys(map(str, starts))), written.removeprefix("./") or "/"
    if pattern.endswith("/**"):
        # Claude Code takes `src/**` for the directory itself, and denies it at any depth.
        pattern = pattern[:-3] if restricts else "/" + pattern[:-3].lstrip("/")
    for base in bases:
        whole = os.path.normpath(os.path.join(base, pattern.lstrip("/")))
        if pattern.strip("/.") == "" or ".." in pattern.split("/"):
            yield "/", negation + _escaped_base(base, whole)
        else:
            yield base, negation + re.sub("^#", r"\\#", pattern)
        literal, rest = split_literal(base, pattern)
        if (target := os.path.realpath(literal)) != literal and (restricts or not inside(literal, project)):
            yield "/", negation + escape(target) + rest


def split_literal(base: str, pattern: str) -> tuple[str, str]:
    """Split a pattern into the path that its leading plain names spell, and the rest."""
    names = pattern.strip("/").split("/")
    count = next((index for index, name in enumerate(names) if re.search(r"[*?\[\\]", name)), len(names))
    return os.path.normpath(os.path.join(base, *names[:count])), "".join(f"/{n}" for n in names[count:])


def escape(path: str) -> str:
    return re.sub(r"[*?\[\\]| $", r"\\\g<0>", path)


def _escaped_base(base: str, whole: str) -> str:
    """Escape the part of an absolute pattern that comes from a directory's name."""
    shared = os.path.commonpath([base, whole])
    return escape(shared) + whole[len(shared) :] if whole != "/" else "/*"


def _folded(rule: Rule, text: str) -> str:
    """Fold a denial's case and accents, since macOS opens the same file for every such spelling."""
    return text if rule.verdict == "allow" else unicodedata.normalize("NFC", text.lower())
