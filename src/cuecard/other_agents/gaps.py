"""What matters in one agent's prediction: text that it cuts, misses or repeats.

Findings are about the project's own files, and never quote a file that lies outside it.
"""

from collections.abc import Iterable, Iterator, Sequence

from cuecard.base.files import Unreadable, inside
from cuecard.base.style import first_few
from cuecard.instructions import markdown
from cuecard.other_agents.findings import Finding, Severity
from cuecard.other_agents.predictions.agent import UNRECORDED, Piece, SimulatedAgent, files_in, front
from cuecard.other_agents.predictions.disk import Disk, SimulatedEnvironment, per_disk
from cuecard.other_agents.predictions.inventory import GENERAL, in_directory, is_template

NEAR_COPY = 0.9  # of a file's text: with this much arriving from elsewhere, it is not missed
LARGE_REPEAT = 400  # characters: from here on, half a file repeated is worth a word
_MAX_HEADINGS = 8
_MARKUP = "`~-|:=*_{}()[]; "  # a line of only these says nothing

_SIGNS = {
    "omp": (".omp",),
    "codex": (".codex",),
    "claude": ("CLAUDE.md", ".claude"),
    "gemini": ("GEMINI.md", ".gemini/settings.json"),  # a review bot has `.gemini/` too
    "opencode": ("opencode.json", "opencode.jsonc", ".opencode"),
    "pi": (".pi",),
    "cursor": (".cursor", ".cursorrules"),
    "copilot": (".github/copilot-instructions.md", ".github/instructions"),
    "cline": (".clinerules", ".cline"),
    "windsurf": (".windsurf", ".windsurfrules", ".devin/rules"),
    "riffer": (".riffer",),
    "qwen": ("QWEN.md", ".qwen"),
}


def cuts(agent: SimulatedAgent, where: str = "") -> Iterator[Finding]:
    """Report the files that an agent cuts short. `where` is such as " when started in pkg"."""
    disk, top = agent.disk, agent.environment.top
    for path, cut in agent.cuts.items():
        if inside(path, top):
            message = f"{agent.title} cuts {agent.show(path)} at line {cut.line}{where}: {cut.reason}"
            headings = markdown.headings(disk.text(path)) if inside(disk.real(path), top) else []
            if lost := [f'"{title[:80]}"' for line, title in headings if line >= cut.line]:
                message += f". Lost headings: {first_few(lost, _MAX_HEADINGS)}"
            yield finding(agent, "cut", "error", path, message, cut.remedy, cut.line)


def unread(
    agent: SimulatedAgent, directory: str, pieces: Sequence[Piece], where: str = ""
) -> Iterator[Finding]:
    """Yield the general instructions of `directory` that are not among `pieces`.

    `AGENTS.md` is meant for every agent. Another tool's file counts only where this agent gets nothing.
    """
    files, arriving = in_directory(agent.disk, directory), files_in(pieces)
    general = (f for name in GENERAL for f in files if f.name == name)
    file = next((f for f in general if statements(agent.disk, f.path)), None)
    if not file or file.path in agent.cuts or delivering_file(agent.disk, file.path, arriving):
        return
    own = [f.name for f in files if f.kind == "context" and f.path in arriving]
    if "AGENTS.override.md" in own or (own and file.name != "AGENTS.md"):
        return
    miss = agent.missed.get(file.path) or agent.why_not(file)
    if miss.cause != "choice":
        message = f"{agent.title} will not read {agent.show(file.path)}{where}, because {miss.because}"
        remedy = miss.remedy or agent.remedy_for(file)
        yield finding(agent, "never-read", "warning", file.path, message, remedy)


def repeats(agent: SimulatedAgent, where: str = "", among: str = "/") -> Iterator[Finding]:
    """Report text that is sent twice at the start, where one of the two files lies in `among`."""
    paths = files_in(agent.sent) if agent.version else []  # no documentation says what is done with repeats
    if not any(inside(path, among) for path in paths):
        return
    holders: dict[str, int] = {}  # the first file with each statement
    for at, path in enumerate(paths):
        mine = statements(agent.disk, path)
        earlier = sorted({holders[line] for line in mine.keys() & holders.keys()})
        holders.update(dict.fromkeys(mine.keys() - holders.keys(), at))
        if not inside(path, agent.environment.top):
            continue
        for other in (paths[before] for before in earlier):
            theirs = statements(agent.disk, other)
            shared = mine.keys() & theirs.keys()
            size, smaller = size_of(shared), min(size_of(mine), size_of(theirs))
            is_much = size == smaller or (size >= LARGE_REPEAT and size >= smaller / 2)
            if is_much and (inside(path, among) or inside(other, among)):
                what = f"the same {size:,} characters in {agent.show(other)} and in {agent.show(path)}"
                remedy = "keep the text in one of them"
                if other == path:
                    what, remedy = f"{agent.show(path)} twice", "import it in one place only"
                message, line = f"{agent.title} sends {what}{where}", min(mine[each] for each in shared)
                yield finding(agent, "sent-twice", "warning", path, message, remedy, line)
                break


def finding(
    agent: SimulatedAgent, code: str, severity: Severity, path: str, message: str, remedy: str, line: int = 1
) -> Finding:
    if not agent.version:
        message, severity = f"{message} ({UNRECORDED})", "warning"
    return Finding(code, severity, agent.show(path), line, message, remedy, agent.name)


def delivering_file(disk: Disk, path: str, arriving: Sequence[str], share: float = NEAR_COPY) -> str | None:
    """Return the file among `arriving` that is `path`, a link to it, or a copy of it."""
    real = disk.real(path)
    if same := next((other for other in arriving if disk.real(other) == real), None):
        return same
    mine = statements(disk, path)
    enough = share * size_of(mine)
    copies = (other for other in arriving if size_of(mine.keys() & statements(disk, other).keys()) >= enough)
    return next(copies, None) if mine else None


@per_disk
def statements(disk: Disk, path: str) -> dict[str, int]:
    """Return what a file says, with the line of each: not its headings, comments, imports or front matter."""
    try:
        file = front(disk, path)
    except Unreadable:
        return {}
    found: dict[str, int] = {}
    text = markdown.blanked(file.body, markdown.block_comments(file.body))
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(map(str.strip, lines), file.line):
        if line.strip(_MARKUP) and line[0] != "#" and not (line[0] == "@" and " " not in line):
            found.setdefault(line, number)
    return found


def size_of(lines: Iterable[str]) -> int:
    return sum(map(len, lines))


def agents_in_use(environment: SimulatedEnvironment, directories: Iterable[str]) -> list[str]:
    own = [directory for directory in directories if not is_template(environment, directory)]
    find = environment.disk.find
    return [agent for agent, names in _SIGNS.items() if any(find(d, name) for d in own for name in names)]
