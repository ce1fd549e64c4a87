"""A project whose commands are compared and undone."""

import os
import subprocess
import time

from cuecard.bundled.changes.restore import apply_restore, plan_restore
from cuecard.workspace.snapshots.scanner import Scanner
from cuecard.workspace.snapshots.store import ContentStore


class Project:
    """A repository whose commands are compared and undone, with no agent."""

    def __init__(self, box, watch=False):
        self.box, self.root, self.watch = box, box.repo, watch
        self.store = ContentStore(box.root / "store")
        self.comparisons = []
        self.scanner = None

    def shell(self, command):
        who = {f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")}
        env = self.box.env | who | {"EMAIL": "test@example.invalid"}
        argv = ["bash", "-ec", command]
        return subprocess.run(argv, cwd=self.root, env=env, check=True, capture_output=True).stdout

    def commit(self, files):
        """Commit files that are old enough for git to trust their index entries."""
        self.box.write(files)
        for name in files:
            os.utime(self.box.path(name), (time.time() - 60,) * 2)
        self.shell("git add -A; git commit -qm files")

    def run(self, command):
        """Run a command as the agent would, and return the status of each file that it changed."""
        if not self.scanner or self.scanner.is_broken:
            self.close()
            self.scanner = Scanner([str(self.root)], self.box.root / "earlier", self.store)
            if self.watch:
                self.scanner.watch()
        self.scanner.look(is_recorded=False)
        self.shell(command)
        self.comparisons.append(self.scanner.look(is_recorded=True))
        return {self.name(change.path): change.status for change in self.comparisons[-1].changes}

    def undo(self):
        """Undo every command, and return the reason for each file that was left."""
        result = apply_restore(plan_restore(self.comparisons, self.store), self.store)
        assert not result.failed
        return {self.name(path): reason for path, reason in result.left.items()}

    def close(self):
        if self.scanner:
            self.scanner.delete()

    def name(self, path):
        return os.path.relpath(path, self.root)
