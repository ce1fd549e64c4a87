"""Paths, targets and scripts that an instruction names and that are gone.

Instructions are full of examples, so a missing name alone says little. A path counts only if git once had it.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import inside
from cuecard.base.git import TIMEOUT, Git, GitError, GitTimeout
from cuecard.base.style import close_names
from cuecard.other_agents.check.project import Project, Texts
from cuecard.other_agents.check.wording import Passage, passages
from cuecard.other_agents.findings import Finding, Replace
from cuecard.other_agents.predictions.inventory import InstructionFile

_NAME = r"[A-Za-z_][\w:./-]*"
_END = r"(?= |$)"  # so that `build-*` is not a name

_SCRIPT = r'^\s*"{name}"\s*:\s*"(?![\^~<>=*\d]|workspace:|catalog:|npm:|latest")'  # not a dependency
# What pnpm, yarn and bun do by themselves, though a project may once have had a script of that name.
_BUILT_IN = (
    "add|audit|bin|ci|clean|config|create|dedupe|deploy|dlx|exec|i|info|init|install|licenses|link|list|ls|"
    "outdated|pack|patch|prune|publish|rebuild|remove|run|setup|store|unlink|up|update|upgrade|"
    "version|view|why"
)

_PATH = re.compile(r"(?<![\w./@$~<>{}*\\:-])(?:\./|/)?([\w.][\w.@+-]*(?:/[\w.@+\[\]-]+)*/?)(?![\w/<{*$-])")
# Most lines match neither of these, and need no closer look.
_MAY_NAME_PATH = re.compile(r"/|\.[a-z]")
_MAY_NAME_TASK = re.compile(r"(?:make|just|npm|yarn|bun) ")
_LINK = re.compile(r"\[[^\]]*\]\([^)]*\)")  # `broken-link` reports these
# The writer knows that the thing is not there, or asks for it to be made.
_KNOWN_ABSENT = re.compile(
    r"(?i)\b(?:no|not|never|don't|doesn't|isn't|avoid|instead|without|remov\w+|delet\w+|drop\w+|gone|retired|"
    r"former\w*|legacy|old|deprecated|renamed|moved|replac\w+|migrat\w+ from|was|were|used to|previous\w*|"
    r"if|optional\w*|creat\w+|generat\w+|writes?|written|saved?|outputs?|produces?|planned|future)\b|❌|~~"
)
_SUGGESTIONS = 100  # missing tasks that get a nearest name, which is slow to find
_PERSONAL = re.compile(r"\.local\b|(?:^|/)\.env$")  # each user has their own
_EXAMPLE = re.compile(r"(?i)\b(?:e\.g|examples?|such as|like|or|equivalent)\b")

_SHALLOW = "This clone is shallow, so stale-reference cannot tell what was deleted earlier"
_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--relative")


class Runner(Struct, frozen=True):
    noun: str  # for a message
    command: str  # a pattern that finds its tasks in a command line
    manifest: str  # a pattern for the names of the files that define them
    tasks: Callable[[str], set[str] | None]  # of a manifest; None if it may have more than it shows
    definition: str  # a pattern for a line that defines the task {name}
    is_explicit: bool = True  # false where the same words may run any installed program

    def named_in(self, code: str) -> Iterator[tuple[str, str]]:
        """Yield each command in `code` that runs a task, and that task's name."""
        if not re.search(self.command, code):
            return
        from cuecard.workspace.shell.script import parse

        for part in parse(code.strip().removeprefix("$ ")).parts:
            match = re.match(self.command + _END, " ".join(word.source for word in part.words))
            if match and f"{match['name']}<" not in code:  # in `test:<name>`, the `<` is no redirect
                yield match[0], match["name"]

    def defines(self, text: str, name: str) -> bool:
        return bool(re.search(self.definition.replace("{name}", re.escape(name)), text, re.MULTILINE))


def _make_targets(text: str) -> set[str] | None:
    rules = re.findall(r"(?m)^([^\s#=:][^#=:\n]*)::?(?!=)", text.replace("\\\n", " "))
    targets = {target for rule in rules for target in rule.split()}
    is_open = re.search(r"(?m)^[-s]?include\s|\$\(eval\s|^\.DEFAULT\s*:", text)
    return None if is_open or any(re.match(r"[%$]|.*%$", target) for target in targets) else targets


def _just_recipes(text: str) -> set[str] | None:
    if re.search(r"(?m)^(?:import|mod)\??\s|^set fallback", text):
        return None
    return set(re.findall(r"(?m)^(?:alias +|@)?([A-Za-z_][\w-]*)[^\n:]*:", text))


def _package_names(keys: tuple[str, ...], text: str) -> set[str] | None:
    try:
        package = json.loads(text)
        return {name for key in keys for name in package.get(key, ())}
    except (ValueError, AttributeError, TypeError, RecursionError):
        return None


RUNNERS = (
    Runner(
        "make target",
        rf"make(?: +-j\d*| +[A-Z_]+=\S*)* +(?P<name>{_NAME})",
        r"(?:GNU)?[Mm]akefile(?:\..+)?|.+\.(?:mk|make)",
        _make_targets,
        r"^(?:[\w./-]+ +)*{name}(?: +[\w./-]+)* *:(?!=)",
    ),
    Runner(
        "just recipe",
        r"just +(?P<name>[A-Za-z_][\w-]*)",
        r"(?i)\.?justfile|.+\.just",
        _just_recipes,
        r"^(?:alias +|@)?{name}(?: [^\n:]*)?:",
    ),
    Runner(
        "script",
        rf"(?:npm|pnpm) +run(?:-script)? +(?P<name>{_NAME})",
        r"package\.json",
        partial(_package_names, ("scripts",)),
        _SCRIPT,
    ),
    Runner(
        "script",
        rf"(?:(?:yarn|bun) +run|pnpm|yarn) +(?!(?:{_BUILT_IN}){_END})(?P<name>{_NAME})",
        r"package\.json",
        partial(_package_names, ("scripts", "dependencies", "devDependencies")),
        _SCRIPT,
        is_explicit=False,
    ),
)


_Lines = list[tuple[InstructionFile, Passage]]


def faults(project: Project, documents: Texts) -> Iterator[Finding]:
    history = GitHistory(project.root, project.notices)
    lines = [(document, passage) for document, text in documents.items() for passage in passages(text)]
    commands = [line for line in lines if _MAY_NAME_TASK.search(line[1].text)]
    searches = [_gone_paths(project, history, lines)]
    searches += (_gone_tasks(project, history, runner, commands) for runner in RUNNERS)
    with ThreadPoolExecutor() as pool:  # each search may wait for git to go through the whole history
        for found in pool.map(list[Finding], searches):
            yield from found


def _is_known_absent(passage: Passage) -> bool:
    words = f"{passage.words} {passage.lead} {passage.heading}".split()
    return bool(_KNOWN_ABSENT.search(" ".join(word for word in words if "/" not in word)))


class _MissingPath(Struct, frozen=True):
    document: InstructionFile
    line: int
    written: str
    meanings: list[str]  # from the repository's root


def _gone_paths(project: Project, history: "GitHistory", lines: _Lines) -> Iterator[Finding]:
    missing = _missing_paths(project, lines)
    deleted = history.deleted({name for mention in missing for name in mention.meanings})
    commits = {}  # of each deleted file, and each directory that held one; the latest comes first
    for name, commit in deleted.items():
        while name and name not in commits:
            commits[name], name = commit, os.path.dirname(name)
    gone = []
    for mention in missing:
        document = mention.document
        was = next((name for name in mention.meanings if name in commits), None)
        if was and all(project.is_missing(f"{project.root}/{name}") for name in mention.meanings):
            # A directory or a bare name is ambiguous, unless the document named it before it was deleted.
            is_plain = was in deleted and "/" in mention.written
            before = commits[was], project.show(project.disk.real(document.path))
            if is_plain or (document.describes_project and mention.written in history.text_before(*before)):
                gone.append((mention, was))
    moves = history.renames({commits[was] for _, was in gone if was in deleted} - {""})
    for mention, was in gone:
        path, line, fix = mention.document.path, mention.line, None
        when = f"since commit {commits[was]}" if commits[was] else "from the working tree"
        problem, remedy = f"names {mention.written}, which is gone {when}", "correct or remove it"
        if was in moves and os.path.exists(f"{project.root}/{moves[was]}"):
            remedy = f"write {moves[was]}, which it was renamed to"
            fix = Replace(path, line, was, moves[was]) if mention.written == was else None
        yield project.finding("stale-reference", "warning", path, line, problem, remedy, fix)


def _missing_paths(project: Project, lines: _Lines) -> list[_MissingPath]:
    """List each document's first mention of each path that is not there."""
    root = project.root
    named = [(*line, w) for line in lines for w in _paths_in(line[1]) if not _PERSONAL.search(w)]
    absent = _absent(project, {written.strip("/") for _, _, written in named})
    missing = {}
    for document, passage, written in named:
        key = document.path, written.rstrip("/")
        if written.strip("/") in absent and key not in missing and not _is_known_absent(passage):
            bases = (os.path.dirname(document.path), document.directory, root)
            paths = dict.fromkeys(os.path.normpath(os.path.join(base, written)) for base in bases)
            meanings = [project.show(path) for path in paths if inside(path, root) and path != root]
            missing[key] = _MissingPath(document, passage.number, written, meanings)
    return list(missing.values())


def _absent(project: Project, endings: set[str]) -> set[str]:
    """Return those that no path ends with. Writers leave out the directories that the reader knows."""
    absent = {ending for ending in endings if not project.disk.find(project.root, ending)}
    names = {os.path.basename(ending) for ending in absent}
    level: Collection[str] = project.names
    while absent and level:  # the files, then their directories, and so on upwards
        for path in (path for path in level if path.rpartition("/")[2] in names):
            tails = {path.split("/", depth)[-1] for depth in range(path.count("/") + 1)}
            if tails & absent and os.path.lexists(f"{project.root}/{path}"):
                absent -= tails
        level = {path.rpartition("/")[0] for path in level} - {""}
    return absent


def _paths_in(passage: Passage) -> Iterator[str]:
    """Yield the paths in a passage: words with a directory, and code with an ending."""
    if not _MAY_NAME_PATH.search(passage.text):
        return
    if "](" in passage.text:
        passage = replace(passage, text=_LINK.sub(" ", passage.text))
    for code in passage.code:
        for name in _PATH.findall(code):
            if "/" in name or (name == code and re.search(r"\.[a-z]\w*$", name)):
                yield name.rstrip(".")
    if "/" in (words := passage.words):
        names = _PATH.findall(words)
        yield from (name.rstrip(".") for name in names if re.search(r"/.*(?:\.[a-z]\w*|/)\.?$", name))


def _gone_tasks(project: Project, history: "GitHistory", runner: Runner, lines: _Lines) -> Iterator[Finding]:
    named = [(*line, *found) for line in lines for code in line[1].code for found in runner.named_in(code)]
    if not named:
        return
    is_manifest = re.compile(runner.manifest).fullmatch
    names = (name for name in project.names if is_manifest(name.rpartition("/")[2]))
    manifests = {name: text for name in names if (text := project.text(f"{project.root}/{name}")) is not None}
    tasks = {name: runner.tasks(text) for name, text in manifests.items()}
    # Any manifest's task will do, since instructions often leave out where to run it.
    defined = {task for each in tasks.values() for task in each or ()}
    open_ended = [manifests[name] for name in manifests if tasks[name] is None]

    missing = {}
    for document, passage, command, name in named:
        if name in defined or (document.path, name) in missing:
            continue
        directory = f"{document.directory}/"[len(project.root) + 1 :]
        above = [path for path in manifests if directory.startswith(path[: path.rfind("/") + 1])]
        if above and not any(runner.defines(t, name) for t in open_ended) and not _is_known_absent(passage):
            missing[document.path, name] = document, passage, command, above
    past = history.past_lines(manifests, {name for _, name in missing})
    for number, ((path, name), (document, passage, command, above)) in enumerate(missing.items()):
        known = [tasks[manifest] for manifest in above]
        is_example = "/" in name or _EXAMPLE.search(f"{passage.words}\n{passage.lead}\n{passage.heading}")
        if runner.defines(past, name):
            problem = f"names `{command}`, but that {runner.noun} is gone"
        elif runner.is_explicit and document.describes_project and not is_example and None not in known:
            nearest = min(above, key=lambda manifest: (-manifest.count("/"), manifest))
            problem = f"names `{command}`, but {nearest} has no such {runner.noun}"
        else:
            continue
        choices = {task for each in known for task in each or ()} if number < _SUGGESTIONS else ()
        remedy = "correct or remove it"
        if near := close_names(name, choices, cutoff=0.7):
            remedy += f"; the nearest name is {near[0]}"
        yield project.finding("stale-reference", "warning", path, passage.number, problem, remedy)


class GitHistory:
    """What a repository once had, according to git."""

    def __init__(self, root: str, notices: list[str]) -> None:
        self.root = root
        self.notices = notices  # why an answer may be incomplete
        self.text_before = cache(self._text_before)

    def deleted(self, paths: Collection[str]) -> dict[str, str]:
        """Return each deleted file at or below one of `paths`, with the commit that last deleted it.

        The commit is empty for a deletion that is not yet committed.
        """
        if not paths or not self._has_commits:
            return {}
        deletions = ("--diff-filter=D", "--no-renames", "--name-only", "-z", *_PLAIN_DIFF)
        uncommitted = self._git("ls-files", "--deleted", "-z")
        uncommitted += self._git("diff-index", "--cached", *deletions, "HEAD")
        found = dict.fromkeys(filter(None, uncommitted.split("\0")), "")
        literal = (f":(literal){path}" for path in paths)
        for record in self._log("--format=%x00%x00%h", *deletions, pathspecs=literal).split("\0\0"):
            commit, *names = record.strip("\0").split("\0")
            for name in names:
                found.setdefault(name.removeprefix("\n"), commit)
        return found

    def renames(self, commits: Collection[str]) -> dict[str, str]:
        """Return the new path of each file that one of `commits` moved."""
        options = ("--format=", "--diff-filter=R", "-M", "-l200", "--name-status", "-z", *_PLAIN_DIFF)
        fields = self._git("show", *options, *commits).split("\0") if commits else []
        return dict(zip(fields[1::3], fields[2::3], strict=False))

    def _text_before(self, commit: str, path: str) -> str:
        """Return what the file at `path` held just before `commit`, or else in the last commit."""
        return self._git("cat-file", "blob", f"{f'{commit}^' if commit else 'HEAD'}:./{path}")

    def past_lines(self, paths: Collection[str], words: Collection[str]) -> str:
        """Return the lines that came or went in each change to `paths` that added or removed a word."""
        if not words or not self._has_commits:
            return ""
        # With -S, git compares no two versions in which the words occur equally often.
        options = ("--pickaxe-regex", f"-S{'|'.join(words)}", "--format=", "--patch", "--unified=0")
        # It matches a few names in any directory much faster than hundreds of whole paths.
        names = {f"*{os.path.basename(path)}" for path in paths}
        patches = self._log(*options, "--no-renames", *_PLAIN_DIFF, pathspecs=names)
        return "\n".join(line[1:] for line in patches.split("\n") if line.startswith(("+", "-")))

    @cached_property
    def _has_commits(self) -> bool:
        shallow, *head = self._git("rev-parse", "--is-shallow-repository", "--verify", "HEAD").split() or [""]
        if shallow == "true":
            self.notices.append(_SHALLOW)
        return bool(head)

    def _log(self, *options: str, pathspecs: Iterable[str]) -> str:
        return self._git("log", "--full-history", *options, "--stdin", stdin=("HEAD", "--", *pathspecs))

    def _git(self, *args: str, stdin: Iterable[str] = ()) -> str:
        """Return the output of a git command, or nothing if it fails."""
        try:
            return os.fsdecode(Git(self.root).run(*args, stdin=stdin))
        except GitError as error:
            if isinstance(error, GitTimeout):
                delay = f"git {args[0]} took over {TIMEOUT} s"
                self.notices.append(f"{delay}, so stale-reference may have missed some")
            return ""
