"""What each agent loads from one directory, side by side, as data, text and Markdown.

The result holds no instruction text.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Literal

from msgspec import Struct

from cuecard.base.files import Unreadable, inside
from cuecard.base.style import Style, count, one_line, short, table
from cuecard.base.version import VERSION
from cuecard.instructions.catalog import Instructions, sources_of
from cuecard.instructions.discover.imports import mentions
from cuecard.instructions.render import Facts, render
from cuecard.instructions.sources import Source, estimate_tokens
from cuecard.instructions.spans import Block, Prompt
from cuecard.other_agents import gaps
from cuecard.other_agents.findings import SEVERITIES, Finding
from cuecard.other_agents.predictions import CORE, inventory, model_of
from cuecard.other_agents.predictions.agent import UNRECORDED, SimulatedAgent
from cuecard.other_agents.predictions.disk import Disk, SimulatedEnvironment, environment_at, per_disk

CellStatus = Literal["loaded", "later", "cut", "missed"]
_STATUSES: dict[str, CellStatus] = {"deferred": "later", "cut": "cut", "skipped": "missed"}
_UNREACHED = Source("", "", "", "skipped", "nothing that it reads leads to this file")

_ALIKE_SHOWN = 3  # of one agent's findings of one kind
_FOLDED_FROM = 8  # rules of one folder that share their statuses


class Column(Struct, frozen=True):
    name: str
    title: str
    version: str | None  # None for an agent that is known from documentation only
    tokens: int  # of the user's text that is sent at the start
    later_tokens: int
    notes: Sequence[str]


class Cell(Struct, frozen=True):
    status: CellStatus
    tokens: int
    reason: str
    same_as: str | None = None  # for a missed file: the one that brings its text all the same


class Row(Struct, frozen=True):
    path: str
    agents: dict[str, Cell]


class Comparison(Struct, frozen=True):
    cwd: str
    agents: list[Column]
    files: list[Row]
    findings: list[Finding]


def compare(
    cwd: Path,
    home: Path | None,
    env: Mapping[str, str],
    own: Instructions | None = None,
    agents: Sequence[str] | None = None,
    *,
    explain_users: bool = False,
) -> Comparison:
    """Compare what agents load: by default the core six and any more in use, and with `own` cuecard too.

    `explain_users` gives reasons for the user's own files too, and not only for the project's.
    """
    environment = environment_at(cwd, home, env)
    disk, top = environment.disk, environment.top
    if agents is None:
        agents = list(dict.fromkeys([*CORE, *gaps.agents_in_use(environment, environment.walk(top))]))
    started = [model_of(name)(environment) for name in agents]
    prompts = {agent.name: agent.prompt for agent in started}
    columns = [_column(a.name, a.title, a.version, a.prompt, a.notes) for a in started]
    if own:
        prompts = {"cuecard": own_prompt(own, inventory.directories_below(environment))} | prompts
        columns.insert(0, _column("cuecard", "cuecard", VERSION, prompts["cuecard"], ()))

    # A row is a file that is the project's, or that some agent takes.
    nearby = inventory.around(environment)
    taken = dict.fromkeys(s.path for p in prompts.values() for s in p.sources if s.status != "skipped")
    rows = [Row(path, {}) for path in nearby | taken if path in taken or inside(path, top)]
    users = {path for path in nearby if explain_users and not inside(path, top)}
    for name, prompt in prompts.items():
        sources = {source.path: source for source in prompt.sources}
        by_text = {_identity(disk, s.path): s.path for s in reversed(prompt.sources) if s.status != "skipped"}
        for row in rows:
            source, twin = sources.get(row.path, _UNREACHED), None
            if source.status == "skipped":
                twin = by_text.get(_identity(disk, row.path)) or by_text.get(_stands_for(disk, row.path))
            # A reason can quote a file's front matter, which stays out if the file is not the project's.
            reason = source.reason if row.path in users or inside(disk.real(row.path), top) else ""
            row.agents[name] = Cell(_STATUSES.get(source.status, "loaded"), source.tokens, reason, twin)
    findings = [found for agent in started for found in _findings(agent)]
    findings += _out_of_reach(environment, [agent.label for agent in started if not agent.looks_below])
    findings.sort(key=lambda found: SEVERITIES.index(found.severity))
    return Comparison(environment.cwd, columns, rows, findings)


def own_prompt(own: Instructions, below: Sequence[str] = ()) -> Prompt:
    """Return the user's text in cuecard's prompt, and its files with those of the directories `below`."""
    known = {source.path for source in own.sources}
    folders = own.nested.folders([Path(directory) for directory in below])
    nested = (s for f in folders for s in sources_of(f.candidates, f.imported) if s.path not in known)
    weakest_first = sorted(nested, key=lambda source: source.status != "skipped")
    whole = render(own, Facts(date=date.today()), {}, weakest_first)
    sources = {s.path: s for s in whole.sources if s.kind in (*inventory.KINDS, "import")}
    return Prompt((Block(tuple(s for s in whole.spans if s.path in sources)),), tuple(sources.values()))


def _column(name: str, title: str, version: str, prompt: Prompt, notes: Sequence[str]) -> Column:
    tokens = sum(estimate_tokens(span.text) for span in prompt.spans)
    later = sum(source.tokens for source in prompt.sources if source.status == "deferred")
    return Column(name, title, version or None, tokens, later, notes)


@per_disk
def _identity(disk: Disk, path: str) -> Hashable:
    """Return a key that is equal for files that say the same."""
    return frozenset(gaps.statements(disk, path)) or disk.real(path)


@per_disk
def _stands_for(disk: Disk, path: str) -> Hashable:
    """Return what the first import says, for a file that has only imports."""
    if gaps.statements(disk, path):
        return None
    try:
        name = next((name for _, _, name in mentions(disk.text(path)) if "\0" not in name), None)
    except Unreadable:
        return None
    return name and frozenset(gaps.statements(disk, os.path.join(os.path.dirname(path), name)))


def _findings(agent: SimulatedAgent) -> Iterator[Finding]:
    environment = agent.environment
    yield from gaps.cuts(agent)
    for directory in environment.walk(environment.top):
        yield from gaps.unread(agent, directory, agent.sent + agent.waiting, " here")
    for directory, pieces in agent.entered.items():
        if agent.looks_below and not inventory.is_template(environment, directory):
            yield from gaps.unread(agent, directory, pieces + agent.sent)
    yield from gaps.repeats(agent)


def _out_of_reach(environment: SimulatedEnvironment, agents: list[str]) -> Iterator[Finding]:
    """Yield one finding for all the agents that never look below the working directory, and all the files."""
    below = (d for d in inventory.directories_below(environment) if not inventory.is_template(environment, d))
    files = [environment.show(f) for d in below if (f := environment.disk.find(d, "AGENTS.md"))]
    if files and agents:
        who = f"{', '.join(agents[:-1])} and {agents[-1]}" if agents[1:] else agents[0]
        what = f"{files[0]} or {count(len(files) - 1, 'other')} like it" if files[1:] else files[0]
        message = f"{who} will not read {what}, because nothing below the working directory is loaded"
        remedy = "start in the directory that you work in, or name each file in the AGENTS.md here"
        yield Finding("never-read", "warning", files[0], 1, message, remedy)


def as_text(comparison: Comparison, home: Path | None, style: Style) -> str:
    if not comparison.files:
        return "No agent finds an instruction file here. Most of them read AGENTS.md."
    paints = {"loaded": style.green, "later": style.cyan, "cut": style.red, "missed": style.yellow}
    rows = _grid(comparison, home, lambda word: paints.get(word, style.dim)(word))
    for at in (0, -2):
        rows[at] = [style.bold(cell) for cell in rows[at]]
    parts = [table(rows), style.dim("\n".join(_legend(comparison)))]
    if lines := advice(comparison):
        parts.append("\n".join([style.bold("What matters"), *(f"- {one_line(line)}" for line in lines)]))
    return "\n\n".join(parts)


def as_markdown(comparison: Comparison, home: Path | None) -> str:
    head, *rows = [[_escaped(cell) for cell in row] for row in _grid(comparison, home, str)]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in (["File", *head[1:]], ["---"] * len(head), *rows))
    parts = [grid, *map(_escaped, _legend(comparison))]
    if lines := advice(comparison):
        parts += ["**What matters**", "\n".join(f"- {_escaped(line)}" for line in lines)]
    return "\n\n".join(parts)


def word(cell: Cell) -> str:
    return "same" if cell.same_as else cell.status


def advice(comparison: Comparison) -> list[str]:
    """List each finding with its remedy. A long run of like ones is counted instead."""
    alike: dict[tuple[str | None, str], list[Finding]] = {}
    for found in comparison.findings:
        alike.setdefault((found.agent, found.code), []).append(found)
    lines: list[str] = []
    for group in alike.values():
        by_remedy = {found.remedy: found for found in reversed(group)}
        shown = [found for found in group if by_remedy[found.remedy] is found][:_ALIKE_SHOWN]
        lines += (f"{found.message}; {found.remedy}." for found in shown)
        if more := len(group) - len(shown):
            lines[-1] += f" Likewise {count(more, 'more file')}: --json lists them."
    return lines


def _grid(comparison: Comparison, home: Path | None, paint: Callable[[str], str]) -> list[list[str]]:
    columns, cwd = comparison.agents, Path(comparison.cwd)
    kinds = {r.path: (os.path.dirname(r.path), *map(word, r.agents.values())) for r in comparison.files}
    sizes, rows = Counter(kinds.values()), {}
    for path, kind in kinds.items():
        name = short(path, cwd, home)
        if sizes[kind] >= _FOLDED_FROM:
            name = f"{short(kind[0], cwd, home)}/ ({sizes[kind]} files)"
        rows[name, kind] = [name, *map(paint, kind[1:])]
    return [
        ["", *(column.name if column.version else f"{column.name}*" for column in columns)],
        *rows.values(),
        ["Tokens at the start", *(f"{column.tokens:,}" for column in columns)],
        ["Tokens later, at most", *(f"{column.later_tokens:,}" for column in columns)],
    ]


def _legend(comparison: Comparison) -> list[str]:
    lines = ["Tokens are estimates (bytes / 4). `cuecard why FILE --as AGENT` gives the reason for a cell."]
    if any(cell.same_as for row in comparison.files for cell in row.agents.values()):
        lines.append("same: the file is not read, but its text arrives through a link, an import or a copy.")
    if not all(column.version for column in comparison.agents):
        lines.append(f"* {UNRECORDED.capitalize()}.")
    return lines + [one_line(n) for c in comparison.agents for n in c.notes if not n.endswith(UNRECORDED)]


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&@$]", r"\\\g<0>", one_line(text))
