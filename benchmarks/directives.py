"""What directives cost: python benchmarks/directives.py"""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from cuecard import Agent
from cuecard.bundled.directives.evaluate import Evaluation
from cuecard.extension.results import Change
from cuecard.instructions.directives import Scope, parse_directives
from support.agents import bash, edit
from support.sandbox import Sandbox
from support.server import ModelServer

FORMS = (
    "protect gen{n}/** lock{n}.json",
    r"forbid '\bbanned{n}\(' in='src/**/*.py'",
    r"forbid '^\s*import old{n}\b'",
    "deny 'tool{n} *'",
)


def milliseconds(work, runs=11):
    def once():
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    return statistics.median(once() for _ in range(runs))


def rules(count):
    return "\n".join(f"- Rule {n}. <!-- cuecard: {FORMS[n % 4].format(n=n)} -->" for n in range(count))


def evaluation():
    """200 directives, and 1,000 files of 200 lines that each gain 20."""
    before = b"".join(b"    value_%d = compute(%d)\n" % (n, n) for n in range(200))
    after = (
        before + b"".join(b"    more_%d = compute(value_%d)\n" % (n, n) for n in range(19)) + b"banned1(x)\n"
    )
    changes = [
        Change(Path(f"/p/src/{n // 50}/{n}.py"), "modified", lambda: before, lambda: after)
        for n in range(1000)
    ]
    directives = list(parse_directives(rules(200), "/p/AGENTS.md", Scope("/p/AGENTS.md", "/p")))
    assert len(Evaluation(directives, changes).violations()) == 1000
    taken = milliseconds(lambda: Evaluation(directives, changes).violations())
    print(f"Evaluating 200 directives on 1,000 changed files: {taken:.0f} ms")


def cpu():
    return time.process_time() + sum(os.times()[2:4])


def step_cost(box, steps, first=(), settings=""):
    """The CPU time of one step, git's included, as the mean of `steps` that follow `first` in one turn."""
    marks = []

    def marked(step):
        return lambda request: marks.append(cpu()) or step

    async def run():
        async with Agent(approve=True) as agent:
            assert (await agent.ask("Go")).stop_reason == "stop"

    with ModelServer([*first, *steps[:1], *map(marked, [*steps[1:], "Done."])]) as server:
        config = f"modelRoles.default: mock/m\n{settings}\n"
        box.write({"~/.cuecard/models.yml": server.models_yml(), "~/.cuecard/config.yml": config})
        os.environ.clear()
        os.environ.update(box.env)
        os.chdir(box.repo)
        asyncio.run(run())
    box.git("checkout", "-q", ".")
    return (marks[-1] - marks[0]) * 1000 / (len(marks) - 1)


def steps(box):
    """2,000 files of 200 lines."""
    text = "".join(f"x{n} = call({n})  # some text\n" for n in range(200))
    box.write({f"src/{n // 50}/{n}.py": text for n in range(2000)})
    box.git("add", "-A")
    box.git("commit", "-qm", "Files")
    edits = [edit("src/0/0.py", f"x{n} =", f"z{n} =") for n in range(10, 60)]
    commands = [bash(f"echo y{n} = 1 >> src/0/0.py") for n in range(50)]
    wide = [bash("find src -name '*.py' | xargs sed -i 's/^x1 =/y1 =/'")]

    def report(label, calls, **options):
        print(
            f"{label}: {statistics.median(step_cost(box, calls, **options) for _ in range(3)):.1f} ms of CPU"
        )

    for kind, calls in (("An edit", edits), ("A command", commands)):
        report(f"{kind}, with the feature off", calls, settings="disabledExtensions: [directives]")
        report(f"{kind}, with no directives", calls)
    box.write({"AGENTS.md": rules(8)})
    report("An edit, with 8 directives", edits)
    report("An edit, with 8 directives, after a change to 2,000 files", edits, first=wide)
    report("A command, with 8 directives", commands)


def hook(box):
    box.write({"AGENTS.md": rules(8)} | {f"src/{n // 50}/{n}.py": "x = 1\n" for n in range(1000)})
    box.git("add", "-A")
    box.git("commit", "-qm", "Files")
    time.sleep(1)
    box.git("status")

    def send(name, tool="", **given):
        event = {"hook_event_name": name, "session_id": "s", "tool_name": tool, "tool_input": given}
        return milliseconds(lambda: box.run("hook", stdin=json.dumps(event)), 1)

    edit = {"file_path": str(box.path("src/0/0.py")), "old_string": "x", "new_string": "y"}
    events = {
        "a prompt": ("UserPromptSubmit", "", {}),
        "a refused command": ("PreToolUse", "Bash", {"command": "tool3 x"}),
        "before a command": ("PreToolUse", "Bash", {"command": "make"}),
        "after a command": ("PostToolUse", "Bash", {}),
        "before an edit": ("PreToolUse", "Edit", edit),
        "after an edit": ("PostToolUse", "Edit", edit),
        "the end of a turn": ("Stop", "", {}),
    }
    runs = [[send(name, tool, **given) for name, tool, given in events.values()] for _ in range(11)]
    for label, times in zip(events, zip(*runs, strict=True), strict=True):
        print(f"cuecard hook, {label}: {statistics.median(times):.0f} ms")


if __name__ == "__main__":
    evaluation()
    for measure in (hook, steps):
        with tempfile.TemporaryDirectory() as directory:
            measure(Sandbox(Path(directory).resolve()))
