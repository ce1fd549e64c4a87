"""Time `cuecard compare` and `cuecard check`, whole processes, on two generated repositories.

python benchmarks/other_agents.py [--runs 5] [--keep DIR]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CUECARD = str(Path(sys.executable).with_name("cuecard"))
SIZES = {"usual": (5_000, 50), "large": (100_000, 1_000)}  # files, and instruction files among them


def prose(topic: str) -> str:
    """Like a real instruction file: about 4 KB, with a few `@words` that are not imports."""
    lines = (f"- In `{topic}`, step {n} is reviewed by its owners before merging.\n" for n in range(50))
    ending = "Ask @platform about @scope/tools, and see [the readme](/README.md).\n"
    return f"# {topic}\n\n{''.join(lines)}\n```sh\nmake {topic}\n```\n\n{ending}"


def instruction_files(total: int, packages: list[str]) -> dict[str, str]:
    """Four in ten are AGENTS.md, three a CLAUDE.md that imports one, two scoped rules and one a skill."""
    tenth = total // 10
    files = {f"{d}/AGENTS.md".lstrip("/"): prose(d or "root") for d in ["", *packages][: 4 * tenth]}
    files |= {f"{d}/CLAUDE.md".lstrip("/"): "@AGENTS.md\n" for d in ["", *packages][: 3 * tenth]}
    for n in range(tenth):
        glob = f"{packages[-n]}/**/*.py" if n % 10 else f"**/gone{n}/*.rs"
        files[f".claude/rules/r{n}.md"] = f'---\npaths: ["{glob}"]\n---\n{prose(f"claude{n}")}'
        files[f".cursor/rules/r{n}.mdc"] = f"---\nglobs: {glob}\n---\n{prose(f'cursor{n}')}"
        files[f".agents/skills/s{n}/SKILL.md"] = (
            f"---\nname: s{n}\ndescription: Job {n}\n---\n{prose(f's{n}')}"
        )
    return files


def build(repo: Path, files: int, instructions: int, env: dict[str, str]) -> None:
    packages = [f"area{n % 20}/package{n}" for n in range(files // 200)]
    contents = {"README.md": "# Example\n", **instruction_files(instructions, packages)}
    for n in range(files - len(contents)):
        contents[f"{packages[n % len(packages)]}/src/part{n // len(packages) % 10}/file{n}.py"] = ""
    for directory in {os.path.dirname(name) for name in contents}:
        (repo / directory).mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        (repo / name).write_text(text)
    for command in (["init", "-q"], ["add", "-A"]):
        subprocess.run(["git", *command], cwd=repo, env=env, check=True)


def measure(command: str, repo: Path, env: dict[str, str], runs: int) -> str:
    walls, cpus = [], []
    for _ in range(runs + 1):  # the first warms the caches
        before, start = os.times(), time.perf_counter()
        subprocess.run([CUECARD, command], cwd=repo, env=env, stdout=subprocess.DEVNULL, check=True)
        walls.append(time.perf_counter() - start)
        cpus.append(sum(os.times()[2:4]) - sum(before[2:4]))
    wall, cpu = statistics.median(walls[1:]), statistics.median(cpus[1:])
    return f"{command:8} median {wall:.2f} s, best {min(walls):.2f} s, CPU {cpu:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="build the repositories here once, and leave them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        env = {"HOME": f"{scratch}/home", "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        for name, (files, instructions) in SIZES.items():
            repo = (args.keep or Path(scratch)) / name
            if not repo.exists():
                build(repo, files, instructions, env)
            print(f"{files:,} files, {instructions:,} of them instructions")
            for command in ("compare", "check"):
                print(f"  {measure(command, repo, env, args.runs)}", flush=True)


if __name__ == "__main__":
    main()
