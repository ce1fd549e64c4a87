"""Run a task with an installed `cuecard`, outside the checkout, against a loopback server."""

import sys
import tempfile
from pathlib import Path

from support import sandbox
from support.server import Call, ModelServer

sandbox.CUECARD = sys.argv[1]
script = [
    Call("write", {"path": "hello.txt", "content": "hello\n"}),
    Call("bash", {"command": "cp hello.txt copy.txt"}),
    "Both are there.",
]
with tempfile.TemporaryDirectory() as root, ModelServer(script) as server:
    box = sandbox.Sandbox(Path(root).resolve())
    box.write({"~/.cuecard/models.yml": server.models_yml(), "AGENTS.md": "The code word is PELICAN.\n"})
    done = box.run("-p", "Make two files", "--model", "mock/m", "--auto-approve")
    assert done.stdout == "Both are there.\n", done
    assert box.path("copy.txt").read_text() == "hello\n"
    assert "PELICAN" in server.requests[0].system[0]
    assert box.run("dump", "--session", "last").stdout.encode() == server.requests[-1].body
    box.run("report", "--session", "last")  # its page and scripts are package data
    assert "PELICAN" in box.path("cuecard-report.html").read_text()
print(f"ok: {sys.argv[1]} ran a task")
