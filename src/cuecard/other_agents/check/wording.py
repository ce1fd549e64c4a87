"""Findings about what instructions say: a document that must always be read, and copies that have drifted."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from cuecard.base.style import count
from cuecard.instructions import markdown
from cuecard.instructions.resolve.dedupe import near_copies
from cuecard.other_agents.check.project import Project, Texts
from cuecard.other_agents.findings import Finding
from cuecard.other_agents.gaps import delivering_file, statements
from cuecard.other_agents.predictions.inventory import InstructionFile

_CODE_SPAN = re.compile(r"`([^`]+)`")
_ITEM = re.compile(r"[-*+] |\d+[.)] |[|#]")  # or a row, or a heading
_FENCE = re.compile(r"(?:```|~~~)+\s*([\w-]*)")
_SHELLS = ("", "sh", "bash", "zsh", "shell", "console", "fish", "powershell", "ps1", "cmd")
_LONGEST = 2000  # characters; a longer line is data, not an instruction

_FILE = r"[\w./-]+\.md\b"
_READ = r"\b(?:read|consult|review|load)\b"
_VERB = re.compile(f"(?i)(?=[rcl])(?:{_READ}|reading)")  # the first letters are there for speed
_ANY_WORK = (
    r"before (?:you )?(?:(?:do(?:ing)?|start(?:ing)?|begin(?:ning)?|mak(?:e|ing)) )?"
    r"(?:anything(?: else)?|(?:(?:any|every|each|all) )?(?:work|tasks?|changes?|sessions?)"
    r"|start(?:ing)?|begin)"
    r"(?=\s*(?:$|[,:.;!*_]|(?:in|on|to) th(?:is|e) (?:repo|project|codebase)))"
)
_ALWAYS = re.compile(
    rf"(?i)\balways {_READ}|\b{_ANY_WORK}|\bat the (?:start|beginning) of (?:every|each|any|a new) "
    rf"(?:session|task|conversation)|\bmust (?:first )?{_READ}|{_READ} \S+ first\b|\brequired reading\b"
)
_CONDITION = re.compile(
    rf"(?i)\b(?:when(?:ever)?|if|unless|while|after|only|not|never|don't|needed|relevant|(?!{_ANY_WORK})before)\b"
    r"|^\W*for\b|^\||→"
)
_IMPORTERS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "QWEN.md")

_SMALLEST_COPY = 200  # characters in common
# A copy is expected to name its own tool, and that tool's files. The first letters are there for speed.
_TOOLS = re.compile(
    r"(?i)(?=[(./acgjkoqrw])"
    r"(?:\(claude\.ai/code\)|copilot-instructions|/(?:rules|steering|instructions)\b|\.mdc?\b|"
    r"\b(?:claude(?: code)?|codex(?: cli)?|gemini(?: cli)?|(?:github )?copilot|"
    r"cursor|cline|windsurf|qwen(?: code)?|opencode|kiro|roo|junie|warp|github|agents?)\b)"
)
# A relative link differs with the copy's place, and a formatter may give a block of code its language.
_FORM = re.compile(r"\]\([^)]*\)|^(?:```|~~~).*")


class Passage(Struct, frozen=True):
    """One line of prose, or of a block of shell commands."""

    number: int
    text: str
    is_code: bool
    heading: str  # the nearest one above it
    lead: str  # the line that introduces its list or block, or that its sentence began on

    @property
    def code(self) -> list[str]:
        """What is written as code: the line of a block, or the spans in backticks."""
        return [self.text.partition(" #")[0]] if self.is_code else _CODE_SPAN.findall(self.text)

    @property
    def words(self) -> str:
        """What is not written as code."""
        return self.text.partition(" #")[2] if self.is_code else _CODE_SPAN.sub(" ", self.text)


def passages(text: str) -> Iterator[Passage]:
    """Yield passages, less comments and blocks in other languages, which show code and ask for nothing."""
    kinds = {start: kind for kind, start, _ in markdown.blocks(text)}
    offset, heading, lead, language = 0, "", "", ""
    for number, whole in enumerate(text.split("\n"), 1):
        kind, offset, line = kinds.get(offset), offset + len(whole) + 1, whole.strip()
        if not line or kind == "comment" or len(line) > _LONGEST:
            continue
        if kind != "code":
            language = ""
            if line.startswith("#"):
                heading, lead = line, ""
            yield Passage(number, line, False, heading, lead)
            if not _ITEM.match(line):
                lead = "" if line.endswith((".", "!", "?")) else line
        elif fence := _FENCE.match(line):
            language = fence[1].lower()
        elif language in _SHELLS and not line.startswith("#"):
            yield Passage(number, line, True, heading, lead)


def not_imported(project: Project, documents: Texts) -> Iterator[Finding]:
    """Report a document that must always be read. Unless it is imported, the model may choose not to."""
    # What arrives some other way, or is `never-read`'s to report.
    arriving = [d.path for d in documents if d.describes_project]
    for document, text in documents.items():
        if document.kind != "context" or not document.path.endswith(_IMPORTERS) or not _VERB.search(text):
            continue
        lines: dict[str, int] = {}  # where each file is first demanded
        for passage in passages(text):
            for path in _demanded(project, document, passage):
                lines.setdefault(path, passage.number)
        for path, number in lines.items():
            if not delivering_file(project.disk, path, arriving):
                problem = f"tells the agent always to read {project.show(path)}, but does not import it"
                line = f"@{os.path.relpath(path, os.path.dirname(project.disk.real(document.path)))}"
                remedy = f"add the line {line}, so that it arrives without the model's help"
                yield project.finding("not-imported", "note", document.path, number, problem, remedy)


def _demanded(project: Project, document: InstructionFile, passage: Passage) -> Iterator[str]:
    """Yield the documents that a line names in a sentence, or in a list, that demands them on every task."""
    if passage.is_code or ".md" not in passage.text:
        return
    for sentence in re.split(r"(?<=[.!?;])\s+", re.sub(r"\[[^\]]*\]\(([^)]*)\)", r"\1", passage.text)):
        demand = f"{passage.lead} {sentence}"
        verb = _VERB.search(demand)
        if not verb or not _ALWAYS.search(demand) or any(map(_CONDITION.search, (demand, passage.heading))):
            continue
        for name in re.findall(_FILE, demand[max(verb.end(), len(passage.lead)) :]):
            paths = (os.path.normpath(f"{base}/{name}") for base in (document.directory, project.root))
            if path := next((path for path in paths if project.text(path)), None):
                yield path


def drifted_copies(project: Project, documents: Texts) -> Iterator[Finding]:
    by_directory: dict[str, list[InstructionFile]] = {}
    for document, text in documents.items():
        if document.kind != "import" and len(text) >= _SMALLEST_COPY:
            by_directory.setdefault(document.directory, []).append(document)
    for together in (each for each in by_directory.values() if len(each) > 1):
        said = {document: _comparable_lines(project, document) for document in together}
        lines = {document: each.keys() for document, each in said.items()}
        for original, *copies in near_copies(lines, _SMALLEST_COPY, _may_be_copies):
            if drifted := [copy for copy in copies if lines[copy] != lines[original]]:
                mine, theirs, source = said[drifted[0]], said[original], project.show(original.path)
                problem = f"is a copy of {source}, but {_differences(mine, theirs, source)}"
                if drifted[1:]:
                    problem += f". Also different: {', '.join(project.show(d.path) for d in drifted[1:])}"
                number = min((mine[line] for line in mine.keys() - theirs.keys()), default=1)
                remedy = "keep the shared text in one file, and import it or link to it from the others"
                yield project.finding("drifted-copy", "note", drifted[0].path, number, problem, remedy)


def _differences(mine: dict[str, int], theirs: dict[str, int], source: str) -> str:
    extra = mine.keys() - theirs.keys()
    differences = [f"has {count(len(extra), 'line')} of its own"] if extra else []
    if lacking := [number for line, number in theirs.items() if line not in mine]:
        differences.append(f"lacks {count(len(lacking), 'line')} (the first is {source}:{min(lacking)})")
    return " and ".join(differences)


def _comparable_lines(project: Project, document: InstructionFile) -> dict[str, int]:
    """Return a file's statements with their lines, less what may differ between faithful copies."""
    lines = reversed(statements(project.disk, document.path).items())
    plain = ((_TOOLS.sub("", _FORM.sub("", line)), number) for line, number in lines)
    return {words: number for line, number in plain if (words := " ".join(re.findall(r"\w+", line)))}


def _may_be_copies(one: InstructionFile, other: InstructionFile) -> bool:
    """Say whether two files may be copies. Like files of one tool are variants, as for each language."""
    if one.name == other.name:
        return False
    return (one.describes_project and other.describes_project) or _stem(one) == _stem(other)


def _stem(document: InstructionFile) -> str:
    return os.path.basename(document.path.removesuffix("/SKILL.md")).partition(".")[0]
