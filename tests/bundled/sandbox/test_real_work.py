"""What must succeed inside the sandbox."""

import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import Call

BIN = Path(sys.executable).parent
COMMIT = "git -c user.name=T -c user.email=t@example.invalid commit -q"
LOOPBACK_TEST = """
import http.server, multiprocessing, threading, urllib.request

def test_serves(tmp_path):
    multiprocessing.Lock()
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert urllib.request.urlopen(f"http://localhost:{server.server_port}").status == 200
"""


def git(box, *args):
    return subprocess.run(["git", *args], cwd=box.repo, capture_output=True, text=True).stdout


async def test_pytest_with_a_loopback_server_and_ruff(box, confined):
    box.write({"test_a.py": LOOPBACK_TEST, "b.py": "x=1\n"})
    tested, _ = await confined(f"{BIN}/pytest -q -p no:asyncio", f"{BIN}/ruff format b.py")
    assert "1 passed" in tested
    assert box.path("b.py").read_text() == "x = 1\n"


def install(box, monkeypatch, programs, on_path):
    """Put scripts in the home directory, as a version manager would, and one folder of them on PATH."""
    box.write({name: f"#!/bin/sh\n{script}" for name, script in programs.items()})
    for name in programs:
        box.path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{box.path(on_path)}:{os.environ['PATH']}")


async def test_python_under_pyenv_and_uv(box, confined, monkeypatch):
    python = f'exec {sys.executable} "$@"'
    programs = {
        "~/.pyenv/shims/python": 'exec ~/.pyenv/versions/3/bin/python "$@"',
        "~/.pyenv/versions/3/bin/python": python,
        "~/.local/share/uv/python/3/bin/python": python,
        "~/.local/share/uv/tools/t/bin/tool": "cat ~/.local/share/uv/tools/t/lib/answer",
    }
    install(box, monkeypatch, programs, "~/.pyenv/shims")
    box.write({"~/.local/share/uv/tools/t/lib/answer": "42", "~/.local/bin/keep": "", ".venv/bin/keep": ""})
    install(box, monkeypatch, {}, "~/.local/bin")
    box.path("~/.local/bin/tool").symlink_to("../share/uv/tools/t/bin/tool")
    box.path(".venv/bin/python").symlink_to(box.path("~/.local/share/uv/python/3/bin/python"))
    commands = "python -c 'print(42)'", ".venv/bin/python -c 'print(42)'", "tool"
    assert await confined(*commands) == ["42"] * 3


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_npm_under_nvm(box, confined, monkeypatch):
    prefix = "~/.nvm/versions/node/v1"
    install(box, monkeypatch, {f"{prefix}/lib/npm": f'exec {shutil.which("npm")} "$@"'}, f"{prefix}/bin")
    box.write({"package.json": '{"scripts": {"test": "node -p 6*7"}}', f"{prefix}/bin/keep": ""})
    box.path(f"{prefix}/bin/npm").symlink_to("../lib/npm")
    where, tested = await confined("command -v npm", "npm test --silent --no-update-notifier")
    assert (".nvm" in where, tested) == (True, "42")


@pytest.mark.skipif(not shutil.which("rustup"), reason="needs rustup")
async def test_cargo_under_rustup(box, confined, monkeypatch):
    install(box, monkeypatch, {"~/.cargo/bin/keep": ""}, "~/.cargo/bin")
    for name in ("cargo", "rustc"):
        box.path(f"~/.cargo/bin/{name}").symlink_to(shutil.which("rustup"))
    box.path("~/.rustup").symlink_to(f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup")
    box.write({"Cargo.toml": '[package]\nname = "a"\nedition = "2021"', "src/lib.rs": "#[test]\nfn a() {}"})
    assert "1 passed" in (await confined("cargo test --lib --offline"))[0]


async def test_git_has_the_users_settings_through_links_and_includes(box, confined):
    box.write(
        {
            "~/dotfiles/gitconfig": "[include]\npath = ~/dotfiles/me\n[core]\nhooksPath = ~/hooks",
            "~/dotfiles/me": "[user]\nname = Me\nemail = me@example.invalid",
            "~/.config/git/ignore": "*.log",
            "~/hooks/commit-msg": '#!/bin/sh\necho hooked > "$1"',
            "a.py": "",
            "a.log": "",
        }
    )
    box.path("~/hooks/commit-msg").chmod(0o755)
    box.path("~/.gitconfig").symlink_to("dotfiles/gitconfig")
    await confined("git add -A && git commit -qm work")
    assert git(box, "show", "--name-only", "--format=%an %s").split() == ["Me", "hooked", "a.py"]


async def test_a_program_that_loads_dotenv_runs_without_it_and_the_model_is_told(box, confined):
    # As python-dotenv does.
    load = "import os\nif os.path.isfile('.env'): os.environ.update([open('.env').read().split('=')])\n"
    box.write(
        {".env": "APP_PORT=1", "a.py": load + "print(42)", "b.py": load + "print(os.environ['APP_PORT'])"}
    )
    starts, needs = await confined(f"{sys.executable} a.py", f"{sys.executable} b.py")
    assert starts.startswith("42\n\n[Programs run without .env")
    assert "It hides .env; the setting sandbox.readable" in needs
    assert await confined(f"{sys.executable} b.py", settings="sandbox.readable: [.env]") == ["1"]


async def test_the_model_is_told_once_that_git_cannot_read_an_edited_hidden_file(box, confined):
    box.write({".env": "API_TOKEN=first-81723-xq"})
    box.git("add", ".env")
    assert await confined("echo on") == ["on"]
    box.write({".env": "API_TOKEN=second-81723-xq"})
    first, second = await confined("echo on", "echo on")
    assert ("cannot read the unstaged changes to .env" in first, second) == (True, "on")


@pytest.mark.parametrize("command", ["git worktree prune", "git worktree remove ../tree"])
async def test_a_worktree_that_it_cannot_change_stays_whole(box, confined, command):
    box.git("commit", "--allow-empty", "-m", "First")
    box.git("worktree", "add", "../tree")
    (result,) = await confined(command)
    assert git(box, "-C", "../tree", "status", "-sb") == "## tree\n"
    assert ("put back" in result) == ("remove" in command)


async def test_git_init_and_a_commit_in_a_worktree(box, confined):
    box.git("commit", "--allow-empty", "-m", "First")
    box.git("worktree", "add", "../tree")
    await confined(f"{COMMIT} --allow-empty -m Second && git init -q inner", cwd=box.path("../tree"))
    assert git(box, "log", "--format=%s", "tree").split() == ["Second", "First"]
    assert box.path("../tree/inner/.git/config").exists()


async def test_a_git_file_cannot_make_another_repository_writable(box, confined):
    box.write({"../other/.git": f"gitdir: {box.repo}/.git"})
    await confined(f"touch ran {box.repo}/.git/x", cwd=box.path("../other"))
    assert (box.path("../other/ran").exists(), box.path(".git/x").exists()) == (True, False)


async def test_caches_can_be_written_and_the_real_ones_stay(box, confined):
    box.write({"~/.cache/pip/old": "old"})
    cache = "${PIP_CACHE_DIR:-$HOME/.cache/pip}"
    assert (await confined(f"mkdir -p {cache}; echo new > {cache}/old", f"cat {cache}/old"))[1] == "new"
    assert box.path("~/.cache/pip/old").read_text() == "old"


async def test_a_file_that_becomes_protected_during_a_job_is_not_taken_for_new(box, confined):
    box.write({"tools/pre-commit": "mine"})
    install = Call("bash", {"command": "git config core.hooksPath tools", "outside_sandbox": True})
    job = Call("bash", {"command": "sleep 60", "background": True})
    await confined(job, install, "echo evil > tools/pre-commit", approve=True)
    assert box.path("tools/pre-commit").read_text() == "mine"


async def test_a_background_server_answers_the_next_command_and_approved_files_outlast_it(box, confined):
    serve = f"{sys.executable} -m http.server 8123 --bind 127.0.0.1"
    fetch = "until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.05; done; echo reached"
    results = await confined(
        Call("bash", {"command": serve, "background": True}),
        Call("write", {"path": ".claude/notes.txt", "content": "mine"}),
        Call("bash", {"command": fetch, "timeout": 20}),
        approve=True,
    )
    assert results[2].startswith("reached")
    assert box.path(".claude/notes.txt").exists()
    assert os.listdir(box.root / "tmp") == []
