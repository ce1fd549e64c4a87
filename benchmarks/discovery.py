"""What finding the instructions costs, as a repository grows: python benchmarks/discovery.py

Each figure is the best of several runs in this process, on trees made in a temporary directory.
"""

import datetime
import subprocess
import tempfile
import timeit
from pathlib import Path

from cuecard.base.paths import locate
from cuecard.inspection.survey import survey
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.options import Options
from cuecard.instructions.render import Facts, render

TEXT = "Keep each function short, and name it for what it does.\n" * 20


def repository(root, name, files):
    repo = root / name
    subprocess.run(["git", "init", "-q", "--template=", str(repo)], check=True)
    for path, text in files:
        (repo / path).parent.mkdir(parents=True, exist_ok=True)
        (repo / path).write_text(text)
    return repo


def large_tree():
    for package in range(1000):
        folder = f"packages/{package // 40}/{package}"
        yield f"{folder}/AGENTS.md", f"Package {package}.\n{TEXT}"
        yield from ((f"{folder}/src/{n}.py", "") for n in range(100))


def rules(count):
    for n in range(count):
        yield f".cursor/rules/{n}.mdc", f'---\nglobs: ["src/{n}/**/*.{{ts,tsx}}"]\n---\nRule {n}.\n{TEXT}'


def skills(count):
    for n in range(count):
        yield f".agents/skills/s{n}/SKILL.md", f"---\nname: s{n}\ndescription: Does task {n}.\n---\n{TEXT}"


def start(repo):
    instructions = Instructions(locate(repo, repo.parent, {}), Options())
    render(instructions, Facts(date=datetime.date.today()), {})
    return instructions


def show(label, action, repeat=20):
    milliseconds = min(timeit.repeat(action, number=1, repeat=repeat)) * 1000
    print(f"{label:<64}{milliseconds:9.2f} ms")
    return milliseconds


def main(root):
    empty, large = repository(root, "empty", []), repository(root, "large", large_tree())
    show("prompt, empty repository", lambda: start(empty))
    show("prompt, 100,000 files and 1,000 nested instruction files", lambda: start(large))
    instructions = start(large)
    show("  what governs a path: nothing", lambda: instructions.governing([large / "packages/0/new/a.py"]))
    show("  what governs a path: one file", lambda: instructions.governing([large / "packages/0/1/src/a.py"]))
    show("  what governs every file in a folder", lambda: instructions.governing_each([], [large]), repeat=3)
    show("  the survey that listings add", lambda: survey(start(large)), repeat=3)
    for files in (rules, skills):
        costs = []
        for count in (100, 1000):
            repo = repository(root, f"{files.__name__}{count}", files(count))
            costs.append(show(f"prompt, {count:,} {files.__name__}", lambda repo=repo: start(repo)))
        print(f"  ten times the {files.__name__} cost {costs[1] / costs[0]:.1f} times as much")
    many = repository(root, "many", rules(5000))
    instructions, paths = start(many), [many / f"src/{n}/a.ts" for n in range(400)]
    show("what governs 400 paths, with 5,000 scoped rules", lambda: instructions.governing_each(paths), 5)
    show("  and every file in their folder", lambda: instructions.governing_each([], [many / "src"]), 5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch).resolve())
