"""Files that cannot be read, and imports and links that lead nowhere."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from cuecard.base.files import Unreadable, decode, inside
from cuecard.instructions import markdown
from cuecard.other_agents.check.project import Project
from cuecard.other_agents.findings import Finding, Replace
from cuecard.other_agents.gaps import finding
from cuecard.other_agents.predictions.agent import DOCUMENTS, files_in
from cuecard.other_agents.predictions.inventory import InstructionFile

_LINK = re.compile(r"\]\((?:mdc:)?([^\s()<>{}$*:#?]{1,1024})(?:#[^\s()]*)?\)")


def faults(project: Project) -> Iterator[Finding]:
    for file in project.files:
        yield from unreadable(project, file.path)
    followed = {project.disk.real(file.path) for file in project.texts}
    for file, text in project.texts.items():
        if file.kind in ("context", "rule", "sticky"):
            yield from _links(project, file, text)
        # Elsewhere `@name` points at a file without importing it, from wherever the tool likes.
        if file.kind == "context" or file.provider == "claude":
            yield from _imports(project, file, text, followed)
    yield from _refused_imports(project)


def unreadable(project: Project, path: str) -> Iterator[Finding]:
    real = project.disk.real(path)
    if os.path.islink(path) and not os.path.exists(path):
        if project.is_missing(real):
            problem = f"is a link to {os.readlink(path)}, which does not exist"
            remedy = "point it at a file, or remove it"
            yield project.finding("broken-link", "error", path, 1, problem, remedy)
    elif inside(real, project.root) and project.disk.sees(real):
        try:
            data = project.disk.data(path)
            file = decode(data)
        except Unreadable as error:
            yield project.finding("unreadable", "error", path, 1, str(error), "make it a UTF-8 text file")
            return
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            problem = "is UTF-16, which most agents send garbled"
            yield project.finding("unreadable", "error", path, 1, problem, "save it as UTF-8")
        elif file.problem:
            line = file.text.count("\n", 0, file.text.find("\ufffd")) + 1
            problem = "is not UTF-8, so characters were lost"
            yield project.finding("unreadable", "error", path, line, problem, "save it as UTF-8")


def _imports(project: Project, top: InstructionFile, text: str, followed: set[str]) -> Iterator[Finding]:
    pending = [(top.path, text)]
    while pending:
        path, text = pending.pop()
        folder = os.path.dirname(project.disk.real(path))
        bases = dict.fromkeys((folder, os.path.dirname(path)))  # agents differ, where it is a link
        line, at = 1, 0
        for start, _, written in project.mentions(text):
            if not _names_a_file(project, written, folder):
                continue
            line, at = line + text.count("\n", at, start), start
            targets = [os.path.normpath(os.path.join(base, written)) for base in bases]
            if target := next((t for t in targets if project.disk.is_file(t)), None):
                real = project.disk.real(target)
                if real not in followed and target.endswith(DOCUMENTS) and (inner := project.text(target)):
                    followed.add(real)
                    pending.append((target, inner))
            elif all(map(project.is_missing, targets)):
                remedy, fix = "correct the path, or put it in backticks if it is not an import", None
                for base in (top.directory, project.root):
                    if project.disk.is_file(meant := os.path.join(base, written)):
                        fix = Replace(path, line, f"@{written}", f"@{os.path.relpath(meant, folder)}")
                        remedy = f"write {fix.new}: it starts from this file"
                problem = f"imports @{written}, which does not exist"
                yield project.finding("broken-import", "error", path, line, problem, remedy, fix)


def _names_a_file(project: Project, written: str, base: str) -> bool:
    """Say whether a word names a file, and not a package, a handle, a placeholder or a user's own file."""
    if re.search(r"^[~/]|[{}\[$]|\.\.\.|path/to", written):
        return False
    folder, slash, _ = written.partition("/")
    is_in_folder = slash and os.path.splitext(written)[1] and folder in project.disk.entries(base)
    return bool(is_in_folder or written.endswith(DOCUMENTS) or written.startswith(("./", "../")))


def _refused_imports(project: Project) -> Iterator[Finding]:
    """Report files that exist, and that an agent declines to import: too deep, or of the wrong kind."""
    for file in project.files:
        is_importer = file.kind == "context" and file.provider in ("claude", "gemini")
        if not is_importer or "@" not in (project.text(file.path) or ""):
            continue
        agent = project.started(file.provider, file.directory)
        sent = set(files_in(agent.sent))
        for path, miss in agent.missed.items():
            is_refused = miss.cause == "import" and path.endswith(DOCUMENTS)
            if is_refused and path not in sent and project.text(path) is not None:
                message = f"{agent.title} leaves out {project.show(path)}: it {miss.reason}"
                remedy = "import it from the top file, under a name that ends in .md"
                yield finding(agent, "broken-import", "warning", path, message, remedy)


def _links(project: Project, file: InstructionFile, text: str) -> Iterator[Finding]:
    folders = [os.path.dirname(p) for p in (file.path, project.disk.real(file.path))]
    bases = dict.fromkeys([*folders, file.directory, project.root])  # a model tries them all

    def is_broken(match: re.Match[str]) -> bool:
        written = unquote(match[1])
        # Without an ending it may be a page of a site, or a placeholder.
        is_file = re.search(r"\.[a-z]\w{0,4}$", written) and not re.match(r"~|//|www\.|.*path/to", written)
        return bool(is_file) and all(project.is_missing(f"{base}/{written}") for base in bases)

    if not any(map(is_broken, _LINK.finditer(text))):  # telling prose from code is the slow part
        return
    prose, line, at = markdown.prose(text), 1, 0
    for match in filter(is_broken, _LINK.finditer(prose)):
        line, at = line + prose.count("\n", at, match.start()), match.start()
        problem, remedy = f"links to {unquote(match[1])}, which does not exist", "correct or remove the link"
        yield project.finding("broken-link", "warning", file.path, line, problem, remedy)
