"""A scratch home and repository, and the installed command run inside them."""

import json
import os
import subprocess
import sys
from pathlib import Path

CUECARD = str(Path(sys.executable).with_name("cuecard"))
SEARCH_PATH = os.environ["PATH"]


class Sandbox:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.repo = self.home / "work" / "repo"
        self.repo.mkdir(parents=True)
        (root / "tmp").mkdir()
        self.env = {
            "HOME": str(self.home),
            "PATH": SEARCH_PATH,
            "LANG": "C.UTF-8",
            "TMPDIR": str(root / "tmp"),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.git("init", "-q", "-b", "main", "--template=")

    def path(self, name):
        """`~/x` is in the home directory; any other relative name is in the repository."""
        name = str(name)
        return self.home / name[2:] if name.startswith("~/") else self.repo / name

    def write(self, files):
        for name, content in files.items():
            path = self.path(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def git(self, *args, cwd="."):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(
            ["git", *who, *args], cwd=self.path(cwd), env=self.env, check=True, capture_output=True
        )

    def run(self, *args, cwd=".", stdin="", env=None, status=0):
        """Run `cuecard ARGS`, and check its exit status (unless None) and that no traceback shows."""
        done = subprocess.run(
            [CUECARD, *map(str, args)],
            cwd=self.path(cwd),
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *args, **options):
        return json.loads(self.run(*args, **options).stdout)

    def start(self, *args, cwd=".", env=None, **options):
        """Start `cuecard ARGS` with pipes, for tests that signal it or talk to it."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = self.env | (env or {})
        return subprocess.Popen(
            [CUECARD, *map(str, args)], cwd=self.path(cwd), env=environment, **pipes | options
        )
