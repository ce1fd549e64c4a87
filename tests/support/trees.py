"""Build a case (a JSON description of a directory tree) on disk.

Every path is relative to a temporary root, and HOME is ROOT/home.

    name       unique within its file
    files      {path: content}; content is a string or a list of strings and
               {"repeat": text, "times": n} parts; "{ROOT}" stands for the root
    dirs       empty directories
    git        directories to `git init`
    worktrees  {path: repository}; linked worktrees (they check out no files)
    symlinks   {link: target}
    cwd        where the agent starts
    expect     {agent: markers in the order they reach the model}
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NotRequired, TypedDict

RECORDINGS = Path(__file__).parents[2] / "conformance"
MARKER = re.compile(r"MARK_[A-Z0-9_]+")

# Any of these above the root would leak into a recording.
_STRAY = """.git agents.md agents.override.md claude.md claude.local.md gemini.md context.md opencode.json
opencode.jsonc .agent .agents .claude .clinerules .codex .cursor .cursorrules .env .gemini .github .omp
.opencode .pi .windsurf .windsurfrules"""


class Repeat(TypedDict):
    repeat: str
    times: int


Content = str | list[str | Repeat]


class Case(TypedDict):
    name: str
    files: dict[str, Content]
    dirs: NotRequired[list[str]]
    git: NotRequired[list[str]]
    worktrees: NotRequired[dict[str, str]]
    symlinks: NotRequired[dict[str, str]]
    cwd: str
    # The next four change how agents are run, not the tree; see conformance/record.py.
    agents: NotRequired[list[str]]
    env: NotRequired[dict[str, str]]
    args: NotRequired[list[str]]
    read: NotRequired[list[str]]
    expect: NotRequired[dict[str, list[str]]]


def load(path: Path) -> list[Case]:
    cases: list[Case] = json.loads(path.read_text(encoding="utf-8"))
    return cases


def save(path: Path, cases: list[Case]) -> None:
    """Write cases with one line per file and per agent, so that diffs are readable."""

    def field(key: str, value: object) -> str:
        if isinstance(value, dict) and value:
            rows = ",\n".join(f"   {json.dumps(k)}: {json.dumps(v)}" for k, v in value.items())
            return f'  "{key}": {{\n{rows}\n  }}'
        return f'  "{key}": {json.dumps(value)}'

    blocks = (" {\n" + ",\n".join(field(k, v) for k, v in case.items()) + "\n }" for case in cases)
    scratch = path.with_suffix(".tmp")
    scratch.write_text("[\n" + ",\n".join(blocks) + "\n]\n", encoding="utf-8")
    scratch.replace(path)


def render(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "".join(p if isinstance(p, str) else p["repeat"] * p["times"] for p in content)


def matches(case: Case, agent: str, seen: list[str]) -> bool:
    """Compare markers with the recording, ignoring order where it is not portable.

    Claude Code lists a rules directory unsorted, so with several rules in one directory
    the order depends on the file system that holds the tree.
    """
    expected = case.get("expect", {}).get(agent)
    owners = [name.partition(".claude/rules/")[0] for name in case["files"] if ".claude/rules/" in name]
    if expected and agent == "claude" and len(owners) > len(set(owners)):
        return sorted(seen) == sorted(expected)
    return seen == expected


def check_surroundings(root: Path) -> None:
    for parent in root.parents:
        if stray := [name for name in os.listdir(parent) if name.lower() in _STRAY.split()]:
            raise RuntimeError(f"{parent} holds {stray}, which agents would find; use another base")


def git(directory: Path, *args: str) -> None:
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    who = ["-c", "user.name=Case", "-c", "user.email=case@example.invalid"]
    subprocess.run(["git", *who, *args], cwd=directory, env=env, check=True, capture_output=True)


def mark_repositories(case: Case, root: Path) -> None:
    """Leave what `git init` and `git worktree add` would, as far as a prediction looks, in no time."""
    for repo in case.get("git", []):
        (root / repo / ".git").mkdir()
        (root / repo / ".git/config").write_text("[core]\n\tbare = false\n")
    for tree, repo in case.get("worktrees", {}).items():
        (root / tree).mkdir(parents=True)
        (root / tree / ".git").write_text(f"gitdir: {root / repo}/.git/worktrees/side\n")


def make_repositories(case: Case, root: Path) -> None:
    for repo in case.get("git", []):
        git(root / repo, "init", "-q", "-b", "main", "--template=")
        git(root / repo, "commit", "-q", "--allow-empty", "-m", f"Start {repo}")
    for n, (tree, repo) in enumerate(case.get("worktrees", {}).items()):
        git(root / repo, "worktree", "add", "-q", "-b", f"side{n}", str(root / tree))


def build(case: Case, root: Path, repositories=make_repositories) -> Path:
    """Create the tree under `root` and return the directory to start in."""
    root = root.resolve()

    def place(relative: str) -> Path:
        path = root / relative
        if not path.resolve().is_relative_to(root):
            raise ValueError(f"{case['name']}: {relative!r} leaves the root")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    for directory in ["home", *case.get("dirs", []), *case.get("git", [])]:
        place(directory).mkdir(exist_ok=True)
    repositories(case, root)
    for name, content in case["files"].items():
        place(name).write_bytes(render(content).replace("{ROOT}", str(root)).encode())
    for link, target in case.get("symlinks", {}).items():
        path = place(link)
        path.symlink_to(os.path.relpath(place(target), path.parent))
    cwd = place(case["cwd"])
    cwd.mkdir(exist_ok=True)
    return cwd


@contextmanager
def built(case: Case, base: Path | None = None) -> Iterator[Path]:
    """Yield a temporary root that holds the case and has no instruction file above it."""
    with tempfile.TemporaryDirectory(prefix="case-", dir=base, ignore_cleanup_errors=True) as name:
        root = Path(name).resolve()
        check_surroundings(root)
        build(case, root)
        yield root
