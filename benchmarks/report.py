"""How `cuecard report`, its page and `cuecard diff` grow with the steps of a session.

    python benchmarks/report.py [STEPS...]

Each session is run for real against the scripted server, in turns of 50 steps, with AGENTS.md edited
before each turn. Figures are medians of five. Needs the dev dependencies, and `chromium` on the PATH.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.browser import chromium
from support.sandbox import Sandbox
from support.server import Call, ModelServer

TURN = 50
NOTES = "".join(f"- Note {n}: keep a change to one subject, and test it.\n" for n in range(200))
# Both end when the page has been laid out.
OPENED = "() => (document.body.offsetHeight, performance.now())"
STEPPED = """() => {
  const start = performance.now();
  document.querySelector("#previous").click();
  document.body.offsetHeight;
  return performance.now() - start;
}"""


def run_session(box, steps):
    with ModelServer() as server:
        box.write({"~/.cuecard/models.yml": server.models_yml(), "a.txt": "A line of text.\n" * TURN})
        for turn in range(steps // TURN):
            box.write({"AGENTS.md": f"{NOTES}Turn {turn}.\n"})
            reads = (Call("read", {"path": "a.txt", "offset": n, "limit": 5}) for n in range(1, TURN))
            server.script += [*reads, "Done."]
            box.run("-p", "Go on", "--model", "mock/m", "--no-title", *(["-c"] if turn else []))
            server.requests[:] = [None] * len(server.requests)  # their bodies would take gigabytes


def median(measure):
    return f"{statistics.median(measure() for _ in range(5)):,.0f} ms"


def command(box, *args):
    start = time.perf_counter()
    box.run(*args)
    return (time.perf_counter() - start) * 1000


def figures(steps, page):
    def opened():
        page.goto(report.as_uri())
        return page.evaluate(OPENED)

    with tempfile.TemporaryDirectory() as scratch:
        box = Sandbox(Path(scratch).resolve())
        report = box.path("cuecard-report.html")
        run_session(box, steps)
        return {
            "steps": f"{steps:,}",
            "diff": median(lambda: command(box, "diff")),
            "report": median(lambda: command(box, "report", "--session", "last")),
            "size": f"{report.stat().st_size // 1024:,} KiB",
            "page opens": median(opened),
            "another request": median(lambda: page.evaluate(STEPPED)),
        }


if __name__ == "__main__":
    with chromium() as browser:
        for steps in map(int, sys.argv[1:] or (200, 500, 2000)):
            print(", ".join(f"{name} {value}" for name, value in figures(steps, browser.new_page()).items()))
