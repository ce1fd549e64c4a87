"""Where the start goes: python benchmarks/imports.py

Each row is a process that imports its libraries and all those above it. The best of 21, taken in turns.
"""

import subprocess
import sys
import time
from itertools import accumulate

from cuecard.bundled.index import FEATURES

SETUPS = " ".join(f"cuecard.bundled.{feature.module}" for feature in FEATURES)
ROWS = {
    "Nothing": "",
    "asyncio, with ssl and logging": "asyncio",
    "msgspec, argparse, pathlib and hashlib": "msgspec argparse pathlib hashlib",
    "httptools": "httptools",
    "PyYAML, which only a settings file or front matter needs": "yaml",
    "cuecard's own modules": f"cuecard.cli.agent cuecard.hosts.printing cuecard.models.client {SETUPS}",
}


def milliseconds(modules):
    code = f"import gc, os; gc.disable(); [__import__(name) for name in {modules}]; os._exit(0)"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return (time.perf_counter() - start) * 1000


if __name__ == "__main__":
    sets = list(accumulate(names.split() for names in ROWS.values()))
    runs = [[milliseconds(modules) for modules in sets] for _ in range(21)]
    print("| Imports | ms |\n|---|--:|")
    for name, times in zip(ROWS, zip(*runs, strict=True), strict=True):
        print(f"| {name} | {min(times):.0f} |")
