"""What each agent cuts, misses or repeats, started in each directory where the answer can differ."""

import os
from collections.abc import Iterator, Sequence

from cuecard.instructions.discover.imports import mentions
from cuecard.other_agents import gaps
from cuecard.other_agents.check.project import Project
from cuecard.other_agents.findings import AddLine, Finding, Fix, Rename
from cuecard.other_agents.predictions import CORE, inventory
from cuecard.other_agents.predictions.agent import SimulatedAgent, files_in


def faults(project: Project, named: Sequence[str] | None) -> Iterator[Finding]:
    """Yield what fails to reach the `named` agents or, with none, those that the repository has files for."""
    in_use = [name for name in named or () if name != "cuecard"]
    cutting = in_use
    if named is None:
        present = gaps.agents_in_use(project.environment, project.directories)
        # Copilot's and Cline's files may be meant for their editors, which have not been recorded.
        in_use = [name for name in present if name in (*CORE, "qwen")]
        # Codex needs no file but `AGENTS.md`, so its limit is checked in every repository.
        cutting = ["codex", *(name for name in present if name == "windsurf")]
    for directory in project.directories:
        where = "" if directory == project.root else f" when started in {project.show(directory)}"
        for name in dict.fromkeys([*in_use, *cutting]):
            agent = project.started(name, directory)
            if name in cutting:
                yield from gaps.cuts(agent, where)
            yield from gaps.repeats(agent, where, among=directory)
            if name in in_use and not project.is_template(directory):
                yield from _unread(project, agent, where)
    for file in inventory.misspelled(project.disk, project.root):
        if not project.disk.find(project.root, file.name):
            problem = "is not read on Linux, where names are case-sensitive"
            remedy, fix = f"rename it to {file.name}", Rename(file.path, f"{project.root}/{file.name}")
            yield project.finding("never-read", "warning", file.path, 1, problem, remedy, fix)


def _unread(project: Project, agent: SimulatedAgent, where: str) -> Iterator[Finding]:
    start, at_root = agent.environment.cwd, project.started(agent.name, project.root)
    for directory in agent.environment.walk(project.root):
        for found in gaps.unread(agent, directory, agent.sent, "" if directory == start else where):
            # Started at the root, the agent may read more settings, and so get the file after all.
            from_root = at_root.sent if directory == project.root else at_root.enter(directory)
            if (path := f"{project.root}/{found.path}") in agent.missed or path not in files_in(from_root):
                yield found.with_fix(_import(project, agent, directory, path, found.remedy))


def _import(project: Project, agent: SimulatedAgent, directory: str, path: str, remedy: str) -> Fix | None:
    """Return the line that brings the agent a file, if that is the remedy and it does no harm."""
    disk = project.disk
    file = next(file for file in inventory.in_directory(disk, directory) if file.path == path)
    if not (wanted := agent.import_line(file)) or remedy != agent.remedy_for(file):
        return None
    importer, line = wanted
    mine, theirs = gaps.statements(disk, path).keys(), gaps.statements(disk, importer).keys()
    would_repeat = (theirs and theirs <= mine) or gaps.size_of(mine & theirs) >= gaps.LARGE_REPEAT
    imports = (os.path.normpath(f"{directory}/{name}") for _, _, name in mentions(disk.text(path)))
    # A new CLAUDE.md switches off every AGENTS.md below it, unless one above has done that already.
    would_hide = not os.path.lexists(importer) and path not in project.started(agent.name, directory).missed
    is_in_a_skill = "/skills/" in directory[len(project.root) :]  # a new file would ship with it
    if would_repeat or would_hide or is_in_a_skill or importer in imports or project.is_elsewhere(importer):
        return None
    return AddLine(importer, line)
