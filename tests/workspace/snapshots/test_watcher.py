"""The watcher may only narrow the scan: with it and without it, a look finds the same."""

import errno
import os
import random
import subprocess
import sys
from contextlib import closing

import pytest

from cuecard.workspace.snapshots.scanner import Scanner
from cuecard.workspace.snapshots.store import ContentStore
from support.projects import Project

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the watcher")

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/f", "g", "g/h", "out", "out/i", "node_modules", "node_modules/j"]
COMMANDS = [
    "mkdir -p $(dirname {0}); echo $RANDOM > {0}",
    "echo more >> {0}",
    "rm -rf {0}",
    "rm -rf {0}; mkdir -p {0}",
    "mv {0} {1}",
    "mv {0} t; mv {1} {0}; mv t {1}",
    "mv {0} ../away; echo x >> ../away/a; mv ../away {1}",
    "cp -r {0} {1}",
    "ln -sfn $PWD/{0} {1}",
    "chmod +x {0}",
    "chmod 700 {0}",
    "git checkout -q .",
    "git clean -fdq",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PYTEST_SEEDS", "6"))))
def test_both_find_the_same(box, seed):
    rng, store = random.Random(seed), ContentStore(box.root / "store")
    Project(box).commit(dict.fromkeys(["a", "d/a", "d/e/f"], "one\n") | {".gitignore": "out\nnode_modules\n"})
    first, second = (Scanner([str(box.repo)], box.root / name, store) for name in ("first", "second"))
    with closing(first), closing(second):
        first.watch()
        for scanner in (first, second):
            scanner.look(is_recorded=False)
        for _ in range(30):
            command = "; ".join(rng.choice(COMMANDS).format(*rng.sample(NAMES, 2)) for _ in range(3))
            subprocess.run(["bash", "-c", command], env=box.env, capture_output=True)
            watched, scanned = (scanner.look(is_recorded=True) for scanner in (first, second))
            assert (watched.changes, watched.ignored) == (scanned.changes, scanned.ignored), command
            assert watched.folder_modes == scanned.folder_modes, command
            assert sorted(watched.added_directories) == sorted(scanned.added_directories), command
            assert sorted(watched.deleted_directories) == sorted(scanned.deleted_directories), command
        assert (first.is_watching, second.is_watching) == (True, False)


def test_the_scan_takes_over_when_the_watches_run_out(box, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with closing(Project(box, watch=True)) as project:
        project.commit({"a": "one\n"})
        project.run("true")
        monkeypatch.setattr("inotify_simple.INotify.add_watch", refuse)
        project.run("mkdir d")
        assert project.run("echo > d/b; echo > a") == {"a": "modified", "d/b": "added"}
