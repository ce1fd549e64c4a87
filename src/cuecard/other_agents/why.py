"""What governs a path for another agent: what it has from the start, and what reading the path adds."""

from pathlib import Path

from cuecard.base.files import inside
from cuecard.inspection.why import entry, governs
from cuecard.other_agents.predictions.agent import SimulatedAgent, files_in


def why_later(agent: SimulatedAgent, path: str | Path) -> str:
    sources = {source.path: source for source in agent.prompt.sources}
    nearby = (f.path for f in agent.around.values() if f.directory and inside(path, f.directory))
    missed = (s for s in map(sources.get, nearby) if s and s.status in ("skipped", "cut"))
    arriving = agent.later([Path(path)]).sources
    at_start = list(dict.fromkeys(files_in(agent.sent)))
    groups = {
        "Sent at the start": at_start,
        "Added when it reads this path, in this order": [entry(s.path, s.reason) for s in arriving],
        "Missed or cut, in its directory or above": [entry(s.path, s.reason, s.remedy) for s in missed],
    }
    answer = governs(path, groups, f" for {agent.label} {agent.version}".rstrip())
    if arriving:
        return answer
    return f"{answer}\n\n{'Reading it adds nothing.' if at_start else 'No instruction file reaches it.'}"
