"""What each job costs at its usual size and at ten times that: python benchmarks/growth.py [--json FILE]

Commands are timed as whole processes, best of three, in a scratch home with a cleared environment.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from cuecard import Agent
from support.sandbox import Sandbox
from support.server import Call, ModelServer

LINE = "- Keep each function short, and name it for what it does.\n"


def timed(box, *args):
    return min(timeit.repeat(lambda: box.run(*args), number=1, repeat=3)) * 1000


def files(box, server, count):
    box.write({f"p{n // 100}/src/{n}.py": "" for n in range(count)})
    box.write({f"p{n}/AGENTS.md": f"Package {n}\n{LINE * 20}" for n in range(count // 100)})
    box.git("add", "-A")
    return {"`prompt`, ms": timed(box, "prompt"), "`sources`, ms": timed(box, "sources")}


def rules(box, server, count):
    box.write(
        {
            f".cursor/rules/{n}.mdc": f"---\nglobs: p{n}/**/*.ts\n---\nRule {n}\n{LINE * 20}"
            for n in range(count)
        }
    )
    return {"`prompt`, ms": timed(box, "prompt")}


def skills(box, server, count):
    skill = "---\nname: s{0}\ndescription: Does job {0}.\n---\n" + LINE * 20
    box.write({f".agents/skills/s{n}/SKILL.md": skill.format(n) for n in range(count)})
    return {"`prompt`, ms": timed(box, "prompt")}


def kilobytes(box, server, count):
    box.write({"AGENTS.md": LINE * (count * 1000 // len(LINE))})
    return {"`-p`, ms": timed(box, "-p", "Go")}


def steps(box, server, count):
    box.write({f"f{n}": f"File {n}\n{LINE * 8}" for n in range(count)})

    def forget(call):
        return lambda request: server.requests.clear() or call  # or the bodies fill gigabytes

    server.script += [forget(Call("read", {"path": f"f{n}"})) for n in range(count)]
    start = time.perf_counter()
    box.run("-p", "Read them all")
    running = (time.perf_counter() - start) * 1000
    (log,) = box.path("~/.cuecard/sessions").rglob("*.jsonl")
    return {
        "running, ms": running,
        "log, kB": log.stat().st_size / 1000,
        "`dump --session`, ms": timed(box, "dump", "--session", "last"),
        "`report`, ms": timed(box, "report", "--session", "last"),
        "resuming, ms": timed(box, "-c", "-p", "More"),
    }


def sessions(box, server, count):
    server.script += [Call("read", {"path": "."})] * 20
    box.run("-p", "Go")
    (log,) = box.path("~/.cuecard/sessions").rglob("*.jsonl")
    for n in range(count - 1):
        shutil.copy(log, log.with_stem(f"{n:012x}"))
    return {"`sessions`, ms": timed(box, "sessions"), "`-c`, ms": timed(box, "-c", "-p", "More")}


def agents(box, server, count):
    async def one():
        async with Agent() as agent:
            assert (await agent.ask("Go")).text == "Done."

    async def together():
        await asyncio.gather(*(one() for _ in range(count)))

    os.environ.update(box.env)
    os.chdir(box.repo)
    return {"a turn each, ms": min(timeit.repeat(lambda: asyncio.run(together()), number=1, repeat=3)) * 1000}


JOBS = {
    "files in the repository": (files, 10_000),
    "rules": (rules, 100),
    "skills": (skills, 100),
    "kB in an instruction file": (kilobytes, 400),
    "steps in a session": (steps, 200),
    "saved sessions": (sessions, 100),
    "agents in one process": (agents, 10),
}


def measure(job, count):
    with tempfile.TemporaryDirectory() as root, ModelServer() as server:
        box = Sandbox(Path(root).resolve())
        box.write(
            {
                "~/.cuecard/models.yml": server.models_yml(),
                "~/.cuecard/config.yml": "modelRoles.default: mock/m",
            }
        )
        try:
            return job(box, server, count)
        finally:
            os.chdir("/")


def main():
    parser = argparse.ArgumentParser(description="Measure how costs grow.")
    parser.add_argument("--json", type=lambda name: Path(name).resolve(), help="also write the results here")
    args = parser.parse_args()
    os.environ.clear()
    print("| Size | Measure | Usual | Ten times | Ratio |\n|---|---|--:|--:|--:|")
    ratios = {}
    for name, (job, count) in JOBS.items():
        usual, large = measure(job, count), measure(job, 10 * count)
        for what in usual:
            ratios[f"{name}: {what.partition(',')[0].strip('`')}"] = ratio = large[what] / usual[what]
            print(
                f"| {count:,} {name} | {what} | {usual[what]:,.0f} | {large[what]:,.0f} | {ratio:.1f} |",
                flush=True,
            )
    if args.json:
        args.json.write_text(json.dumps(ratios, indent=1) + "\n")


if __name__ == "__main__":
    main()
