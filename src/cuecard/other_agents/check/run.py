"""One check of a repository, from its files to its findings."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from cuecard.base.files import printable
from cuecard.extension.inspection import Problem
from cuecard.other_agents.check import assertions, reach, references, rules, skills, stale, wording
from cuecard.other_agents.check.assertions import DEFAULT_PATH, Checks, ChecksReader
from cuecard.other_agents.check.project import Project
from cuecard.other_agents.findings import Finding, Fix, Rename, Severity
from cuecard.other_agents.predictions.disk import environment_at


class Report(Struct, frozen=True):
    root: str
    files: int  # instruction files checked
    assertions: int
    silenced: int
    findings: list[Finding]
    notes: list[str]

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    @property
    def fixes(self) -> list[Fix]:
        return [found.fix for found in self.findings if isinstance(found.fix, Fix)]

    def fails(self, strict: bool) -> bool:
        return bool(self.count("error") or (strict and self.count("warning")))


def check(
    cwd: Path,
    home: Path | None,
    env: Mapping[str, str],
    own: assertions.Own,
    *,
    checks_path: Path | None = None,
    agents: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    problems: Sequence[Problem] = (),
) -> Report:
    """Check a project. Without `home`, nothing outside the repository counts, nor what git ignores."""
    project = Project(environment_at(cwd, home, env if home else {}, fenced=home is None))
    path = str(checks_path or os.path.join(project.root, DEFAULT_PATH))
    checks = ChecksReader(path, project.root).read() if checks_path or os.path.lexists(path) else Checks()

    silenced = {code for s in checks.silences if not (s.agents or s.paths.patterns) for code in s.codes}
    others = list(_faults(project, agents or checks.agents, {*ignore, *silenced}))
    others += [
        Finding(p.code, p.severity, os.path.relpath(p.path, project.root), p.line or 1, p.message, p.fix)
        for p in problems
        if not _is_left_alone(project, p)
    ]
    every = list(dict.fromkeys([*others, *assertions.faults(project, checks, own)]))

    kept = [f for f in every if f.code not in ignore and not any(s.covers(f) for s in checks.silences)]
    kept.sort(key=lambda found: (found.path, found.line, found.code))
    findings = [_finished(project, found, checks.levels.get(found.code, found.severity)) for found in kept]
    notes = [*(note for agent in project.agents.values() for note in agent.doubts), *project.notices]
    files = len(project.files) + len(skills.paths(project))
    dropped = len(every) - len(kept)
    told = list(dict.fromkeys(map(printable, notes)))
    return Report(printable(project.root), files, len(checks.assertions), dropped, findings, told)


def _finished(project: Project, found: Finding, severity: Severity) -> Finding:
    if isinstance(found.fix, Rename) and _move_breaks_links(project, found.fix):
        found = found.with_fix(None)
    path, message, remedy = map(printable, (found.path, found.message, found.remedy))
    return structs.replace(found, severity=severity, path=path, message=message, remedy=remedy)


def _faults(project: Project, agents: Sequence[str] | None, silenced: set[str]) -> Iterator[Finding]:
    # A fault that shows from several starting directories is reported from the outermost.
    unique: dict[tuple[object, ...], Finding] = {}
    for found in reach.faults(project, agents):
        key = found.code, found.path, found.agent if found.code != "sent-twice" else ""
        unique.setdefault(key, found)
    yield from unique.values()
    yield from references.faults(project)
    yield from rules.faults(project)
    yield from rules.template_faults(project)
    yield from skills.faults(project)
    yield from skills.misplaced(project)
    texts = project.documents()
    yield from wording.drifted_copies(project, texts)
    yield from wording.not_imported(project, texts)
    if "stale-reference" not in silenced:  # searching a long history is slow
        yield from stale.faults(project, texts)


def _is_left_alone(project: Project, problem: Problem) -> bool:
    """Say whether it is in test data, or in a file that only `--user` counts, such as an ignored one."""
    path = str(problem.path)
    # A broken config.yml counts wherever it lies, since no other guard can be checked then.
    if problem.code == "violation" or (problem.code == "broken-guard" and path.endswith("/config.yml")):
        return False
    is_seen = project.disk.sees(path) or project.disk.sees(os.path.realpath(path))
    return not project.is_ours(path) or (not is_seen and os.path.lexists(path))


def _move_breaks_links(project: Project, move: Rename) -> bool:
    """Say whether moving a file would break a link or a reference to it, or a relative link in it."""
    is_linked = any(project.disk.real(f.path) == move.path != f.path for f in project.files)
    changes_folder = os.path.dirname(move.path) != os.path.dirname(move.to)
    has_links = re.search(r"\]\((?!\w+:|[#/])|(?<!\S)@\.", project.text(move.path) or "")
    return is_linked or project.is_named_elsewhere(move.path) or bool(changes_folder and has_links)
