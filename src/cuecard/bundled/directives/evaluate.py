"""The one evaluator, from directives and changes to violations. It runs nothing."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial

from msgspec import Struct

from cuecard.base import diffs
from cuecard.bundled.directives.finding import decoded, is_by_product
from cuecard.instructions.directives import Directive
from cuecard.instructions.globs import PathSet
from cuecard.workspace import syntax
from cuecard.workspace.change import Change
from cuecard.workspace.history import Commit

PER_FILE = ("protect", "forbid", "forbid-code")  # the verbs that one file can break
WAIVABLE = ("forbid", "forbid-code", "review")
FILE_VERBS = (*PER_FILE, "update", "commit", "check", "require", "review")  # those that are about changes
_SEARCH_SECONDS = 2  # for one search, since a project's expression may backtrack without end
_TOO_SLOW = "cannot be searched: the expression is too slow"
_COMMENT_MARK = r"(?:#|//|/\*|\(\*|<!--|--|;|%|^\s*[*'])"
_WAIVER = r"(?i)\bcuecard:\s*allow\b[\s:,]*(.*)"
_COMMENT_END = r"\s*(?:\*/\}?|\*\)|-->|#\}|--%>)\s*$"

# The paths and reasons of the new waivers that count. None is all.
Granted = Container[tuple[str, str]] | None


class Violation(Struct, frozen=True):
    directive: Directive
    evidence: str  # completes the file's name, as in "was modified"
    path: str = ""  # the changed file, or nothing for a command or a commit
    line: int | None = None
    output: str = ""  # of a check
    may_be_users: bool = False  # the change appeared while a command ran that is not known to make it
    was_not_run: bool = False  # the check itself could not run, which the model cannot mend

    @property
    def identity(self) -> tuple[str, str, str]:
        """What stays the same when its line moves."""
        return self.directive.key, self.path, self.evidence


class Run(Struct, frozen=True):
    """A command of `check` or `require` that is to be run."""

    directive: Directive
    files: Collection[str]  # the changed ones
    staging: Sequence[str] = ()  # the commands that first stage files, on a copy of git's index


def not_run(directive: Directive, cause: str) -> Violation:
    return Violation(directive, f"it could not be checked: {cause}", was_not_run=True)


def errors_in(found: Iterable[Violation]) -> list[Violation]:
    return [each for each in found if not each.directive.is_warning]


def warnings_in(found: Iterable[Violation]) -> list[Violation]:
    return [each for each in found if each.directive.is_warning]


class Evaluation:
    """Some changes, one for each file, as some directives see them."""

    def __init__(self, directives: Iterable[Directive], changes: Iterable[Change], granted: Granted = None):
        self.changes, self._granted = {str(change.path): change for change in changes}, granted
        every = PathSet(self.changes)
        self._listed = PathSet(path for path, change in self.changes.items() if not change.is_ignored)
        # The changed files that each directive is about. Only `protect` is about those that git ignores.
        self.scopes = {d: d.among(every if d.verb == "protect" else self._listed) for d in directives}
        self._text_of = cache(lambda path: _split(self.changes[path].after()))

    def files(self, *verbs: str) -> set[str]:
        """Return the changed files that some directive with one of these verbs is about."""
        return set[str]().union(*(paths for each, paths in self.scopes.items() if each.verb in verbs))

    def targets(self) -> set[str]:
        """Return the changed files that some `update` asks for."""
        return set[str]().union(*(d.targets_among(self._listed) for d in self.scopes if d.verb == "update"))

    def watched(self) -> set[str]:
        """Return the changed files on which a verdict may depend."""
        return self.files(*PER_FILE, "update", "check", "require", "review") | self.targets()

    def violations(self, commits: Sequence[Commit] = ()) -> list[Violation]:
        """Judge by each verb that needs neither a program nor a model."""
        judges = {
            "protect": self._protected,
            "forbid": self._forbidden,
            "forbid-code": self._forbidden_code,
            "update": self._not_updated,
        }
        found: list[Violation] = []
        for directive, covered in self.scopes.items():
            if directive.verb in WAIVABLE:
                covered -= {directive.path}  # the sentence itself often spells out what it forbids
            if directive.verb == "commit":
                found += filter(None, (bad_message(directive, commit) for commit in commits))
            elif covered and directive.verb in judges:
                found += judges[directive.verb](directive, covered)
        return found

    def not_reviewed(self, cause: str) -> list[Violation]:
        return [
            not_run(each, cause) for each, paths in self.scopes.items() if paths and each.verb == "review"
        ]

    def _protected(self, directive: Directive, covered: frozenset[str]) -> Iterator[Violation]:
        for path in sorted(covered):
            if not (self.changes[path].is_ignored and is_by_product(path, directive)):
                yield Violation(directive, f"was {self.changes[path].status}", path)

    def _not_updated(self, directive: Directive, covered: frozenset[str]) -> Iterator[Violation]:
        targets = directive.targets_among(self._listed)
        if covered - targets and all(self.changes[path].status == "deleted" for path in targets):
            evidence = f"changed, and {' or '.join(directive.words)} did not"
            yield Violation(directive, evidence, min(covered - targets))

    def _forbidden(self, directive: Directive, covered: frozenset[str]) -> Iterator[Violation]:
        """Find the added lines that match. One that matched before it was moved or reformatted is old."""
        (expression,), (added, removed) = directive.words, self._lines
        search, rewrapped = _searcher(expression), cache(_rewrapped)
        # One search of all the lines settles most expressions, but these marks would see a line's neighbours.
        by_line = any(mark in expression for mark in ("\\A", "\\Z", "\\z", "(?!", "(?<!"))
        try:
            if not (by_line or _searcher(expression, re.MULTILINE)(self._added_text)):
                return
            matches = [
                (*place, line) for place, line in added.items() if place[0] in covered and search(line)
            ]
            gone = (line for path, line in removed if matches and path in covered and search(line))
            old = Counter(map(unformatted, gone))
            for path, number, line in matches:
                is_old = self._is_waived(path, number) or _take(old, unformatted(line))
                if not (is_old or (old and number in rewrapped(self.changes[path], search))):
                    yield Violation(directive, f"adds: {line.strip()[:300]}", path, number)
        except TimeoutError:
            yield Violation(directive, _TOO_SLOW, min(covered))

    def _forbidden_code(self, directive: Directive, covered: frozenset[str]) -> Iterator[Violation]:
        """Find the matches that are new. One that was moved, wrapped anew or edited inside is not."""
        paths = sorted(filter(syntax.language_of, covered))
        try:
            sides = {path: _matches(directive, self.changes[path]) for path in paths}
        except syntax.CannotSearch as error:
            yield not_run(directive, str(error))
            return
        added = self._lines[0]
        old = Counter(unformatted(match.text) for before, _ in sides.values() for match in before)
        for path, (before, after) in sides.items():
            touched = {match for match in after if any((path, number) in added for number in match.lines)}
            # Those that stand as they were take their share of the old ones first.
            for match in sorted(after, key=touched.__contains__):
                first, last = match.lines[0], match.lines[-1]
                is_new = not _take(old, unformatted(match.text)) and match in touched
                is_new &= (path, first) in added or len(after) > len(before)
                if is_new and not (self._is_waived(path, first) or self._is_waived(path, last)):
                    yield Violation(directive, f"adds: {match.text.splitlines()[0][:300]}", path, first)

    def is_written(self, path: str, number: int) -> bool:
        """Say whether a line is new and not waived. One that was only moved or reformatted is not new."""
        line = self._lines[0].get((path, number))
        return not (line is None or unformatted(line) in self._removed_texts or self._is_waived(path, number))

    def _is_waived(self, path: str, number: int) -> bool:
        lines = self._text_of(path)
        is_below_comment = number > 1 and re.match(rf"\s*\{{?{_COMMENT_MARK}", lines[number - 2])
        for at in (number, number - 1) if is_below_comment else (number,):
            if reason := waiver_in("".join(lines[at - 1 : at])):
                is_new = (path, reason) in self.new_waivers and (path, at) in self._lines[0]
                if not is_new or self._granted is None or (path, reason) in self._granted:
                    return True
        return False

    @cached_property
    def new_waivers(self) -> set[tuple[str, str]]:
        """The path and the reason of each waiver that was not only moved, or left on an altered line."""
        added, removed = self._lines
        found = [(path, reason) for (path, _), line in added.items() if (reason := waiver_in(line))]
        surplus = Counter(reason for _, reason in found) - Counter(waiver_in(line) for _, line in removed)
        return {(path, reason) for path, reason in found if surplus[reason]}

    @cached_property
    def _lines(self) -> tuple[dict[tuple[str, int], str], list[tuple[str, str]]]:
        """The added lines by path and number, and the removed ones with their paths. Indentation aside."""
        added, removed = dict[tuple[str, int], str](), []
        for path in sorted(self.files(*WAIVABLE)):
            old, lines = _split(self.changes[path].before()), _split(self.changes[path].after())
            earlier = Counter(map(str.strip, old))
            # Most lines occur as often as before, and need no closer look.
            differing = {text for text, _ in earlier.items() ^ Counter(map(str.strip, lines)).items()}
            numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip() in differing)
            added |= {(path, number): line for number, line in numbered if not _take(earlier, line.strip())}
            removed += [
                (path, line) for line in old if line.strip() in differing and _take(earlier, line.strip())
            ]
        return added, removed

    @cached_property
    def _added_text(self) -> str:
        return "\n".join(self._lines[0].values())

    @cached_property
    def _removed_texts(self) -> set[str]:
        return {unformatted(line) for _, line in self._lines[1]}


def bad_message(directive: Directive, commit: Commit) -> Violation | None:
    search = _searcher(expression := directive.words[0])
    is_for_all = not directive.globs and directive.scope.arrives == "always"
    if commit.is_worded_by_git or not (is_for_all or any(map(directive.covers, commit.paths))):
        return None
    try:
        if search(commit.subject) or search(commit.message):
            return None
        fault = f"does not match `{expression}`"
    except TimeoutError:
        fault = _TOO_SLOW
    return Violation(directive, f'the message of commit {commit.id[:7]}, "{commit.subject[:200]}", {fault}')


def waiver_in(line: str) -> str:
    """Return the reason of the waiver that a line's comment holds, or nothing."""
    if not (found := re.search(_WAIVER, line)) or not re.search(_COMMENT_MARK, line[: found.start()]):
        return ""
    reason = re.sub(_COMMENT_END, "", found[1][:500]).strip()
    return reason if re.search(r"\w", reason) else ""


def unformatted(code: str) -> str:
    """Drop what a formatter changes: white space, the kind of quote, and a comma before a closing bracket."""
    return re.sub(r",(?=[)\]}])", "", "".join(code.split())).replace("'", '"')


def _searcher(expression: str, flags: int = 0) -> Callable[[str], object]:
    import regex

    return partial(regex.compile(expression, flags).search, timeout=_SEARCH_SECONDS)


def _take(stock: Counter[str], text: str) -> bool:
    """Use up one of a text, if any is left."""
    if is_left := stock.get(text, 0) > 0:
        stock[text] -= 1
    return is_left


def _rewrapped(change: Change, search: Callable[[str], object]) -> set[int]:
    """Number the lines that a formatter has made by splitting or joining lines, of which one matched."""
    old, new, numbers = _split(change.before()), _split(change.after()), set[int]()
    for went, came in diffs.changes(old, new):
        before, after = old[went.start : went.stop], new[came.start : came.stop]
        if unformatted("".join(before)) == unformatted("".join(after)) and any(map(search, before)):
            numbers.update(index + 1 for index in came)
    return numbers


def _split(data: bytes | None) -> list[str]:
    text = decoded(data).plain
    return text.removesuffix("\n").split("\n") if text else []


def _matches(directive: Directive, change: Change) -> list[list[syntax.Match]]:
    """Search a file as it was, and as it is."""
    texts = (decoded(side).plain for side in (change.before(), change.after()))
    try:
        return [syntax.search(directive.words[0], text, str(change.path)) for text in texts]
    except syntax.CannotSearch:
        # A wide scope takes in other languages than the one that the pattern is written in.
        globs = directive.globs.patterns if directive.globs else ()
        if syntax.why_unavailable() or any(glob.endswith(change.path.suffix) for glob in globs):
            raise
        return [[], []]
