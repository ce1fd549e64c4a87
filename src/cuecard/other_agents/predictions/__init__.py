"""What other agents would load: one module an agent, over the same view of the disk.

Nothing here starts those programs or runs code from the tree.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.base.errors import ConfigError
from cuecard.base.files import printable
from cuecard.base.paths import ProjectPaths
from cuecard.instructions.sources import Source

if TYPE_CHECKING:
    from cuecard.other_agents.predictions.agent import SimulatedAgent

# The names that `--as` and `--agents` take. Each is also the name of that agent's module.
CORE = ("omp", "codex", "claude", "gemini", "opencode", "pi")  # compared by default, and run on every case
AGENTS = (*CORE, "cursor", "copilot", "cline", "windsurf", "riffer", "qwen")
WITH_CUECARD = ("cuecard", *AGENTS)


def model_of(name: str) -> "type[SimulatedAgent]":
    if name not in AGENTS:
        raise ConfigError(f"there is no agent called {name!r}; choose from {', '.join(AGENTS)}")
    model: type[SimulatedAgent] = getattr(import_module(f"{__name__}.{name}"), name.capitalize())
    return model


def predict(
    agent: str, cwd: Path, home: Path | None, env: Mapping[str, str], args: Sequence[str] = ()
) -> "SimulatedAgent":
    """Start a model of `agent` in `cwd` with `args`. No `home` leaves the user's files out."""
    from cuecard.other_agents.predictions.disk import environment_at

    return model_of(agent)(environment_at(cwd, home, env), args)


def read_by_others(dirs: ProjectPaths, env: Mapping[str, str]) -> Iterator[Source]:
    """Yield, as skipped, the context files of the agents whose settings allow names that we do not read.

    The caller drops the files that have a status already.
    """
    for name in ("codex", "gemini", "opencode"):
        with suppress(ConfigError):  # its imports pass a limit, which `--as` reports
            agent = predict(name, dirs.cwd, dirs.home, env)
            reason = f"{agent.title} reads it, but no format of cuecard's has this name in this place"
            for path in (piece.path for piece in agent.sent if piece.kind == "context"):
                written = printable(agent.show(path)).replace(" ", "\\ ")
                remedy = f"add the line @{written} to AGENTS.md"
                yield Source(printable(path), name, "context", "skipped", reason, 0, remedy)
