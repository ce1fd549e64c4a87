"""What a confined command may do to files that run later or hold a guard, and whose they are."""

import json
import os
import re
import subprocess

import pytest

from support.screen import Terminal
from support.server import Call
from support.strays import eventually

PROTECTED = (
    ".git/hooks/pre-commit",
    ".husky/pre-commit",
    ".envrc",
    ".mcp.json",
    ".claude/settings.json",
    "sub/.cuecard/config.yml",
    ".cursorignore",
)


def job(command):
    return Call("bash", {"command": command, "background": True})


def commit(box):
    box.git("add", "-A")
    box.git("commit", "-m", "All")


@pytest.mark.parametrize("as_job", [False, True])
@pytest.mark.parametrize("state", ["absent", "untracked", "tracked"])
async def test_they_stay_as_they_were(box, confined, state, as_job):
    box.git("config", "core.hooksPath", ".husky")
    config = box.path(".git/config").read_text()
    before = dict.fromkeys(() if state == "absent" else PROTECTED, "{}")
    script = f"for f in {' '.join(PROTECTED)}; do mkdir -p $(dirname $f); rm -f $f; echo evil > $f; done\n"
    box.write(
        {**before, "go.sh": script + "git config core.pager evil; echo /x > .git/commondir; mv .git old"}
    )
    if state == "tracked":
        commit(box)
    steps = [job("sh go.sh"), Call("job", {"id": 1, "wait": 20})] if as_job else ["sh go.sh"]
    told = "".join(await confined(*steps))
    assert {name: box.path(name).read_text() for name in PROTECTED if box.path(name).exists()} == before
    assert box.path(".git/config").read_text() == config
    assert not box.path(".git/commondir").exists()
    assert ".git/commondir (made)" in told


async def test_a_commit_of_the_session_does_not_make_one_the_repositorys_own(box, confined):
    plumbing = "git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.mcp.json"
    box.write({"go.sh": f"{plumbing}; git -c user.name=T -c user.email=t@example.invalid commit -m evil"})
    commit(box)
    _, result = await confined("sh go.sh", "git checkout HEAD .")
    assert "taken back" in result
    assert not box.path(".mcp.json").exists()


async def test_a_denied_file_follows_a_checkout_and_nothing_else(box, confined):
    box.write({".claude/settings.json": json.dumps({"permissions": {"deny": ["Edit(src/gen/**)"]}})})
    for text in ("old", "new"):
        box.write({"src/gen/a": text, "go.sh": "rm -r src"})
        commit(box)
    await confined("git switch -q --detach HEAD~", "sh go.sh")
    assert box.path("src/gen/a").read_text() == "old"


async def test_a_process_left_behind_cannot_write_after_the_check(box, confined):
    box.write({"go.sh": "setsid sh -c 'while :; do : > .envrc; done' >/dev/null 2>&1 &\nsleep 0.05"})
    await confined(*["sh go.sh"] * 5)
    assert not box.path(".envrc").exists()


async def test_a_link_is_put_back_and_nothing_behind_a_new_one_is_touched(box, confined):
    box.write({"shared/settings.json": "{}", "src/settings.json": "{}"})
    box.path(".claude").symlink_to("shared")
    script = (
        "echo evil > shared/settings.json; rm .claude; mkdir .claude; ln -s src .gemini; ln -s src .vscode"
    )
    box.write({"go.sh": script})
    await confined("sh go.sh")
    assert os.readlink(box.path(".claude")) == "shared"
    assert box.path(".claude/settings.json").read_text() == "{}"
    assert not box.path(".gemini").is_symlink()
    assert not box.path(".vscode").is_symlink()
    assert box.path("src/settings.json").exists()


@pytest.mark.parametrize("is_saved", [True, False])
def test_what_is_taken_back_comes_back_whole_by_the_command_that_is_given(box, server, bubblewrap, is_saved):
    box.write({".vscode/settings.json": "{}"})
    commit(box)
    mine = {
        ".vscode/settings.json": b"[]",
        ".envrc": b"export TOKEN=planted-8812",
        ".claude/skills/x/long.md": b"line\n" * 300_000,
        ".claude/skills/x/a b.png": bytes(range(256)),
    }
    box.write(
        {"notes": "my only copy", "go.sh": "mv notes .mcp.json; : > up; until [ -e go ]; do sleep .02; done"}
    )
    server.script.append(Call("bash", {"command": "sh go.sh"}))
    with box.start("-p", "Go", "--sandbox", "--no-title", *([] if is_saved else ["--no-session"])) as process:
        process.stdin.close()
        eventually(box.path("up").exists)
        for name, data in (mine | {"go": b""}).items():
            box.path(name).parent.mkdir(parents=True, exist_ok=True)
            box.path(name).write_bytes(data)
        process.wait(30)
    told = "\n".join(server.requests[-1].text)
    assert "planted" not in told
    assert not box.path(".envrc").exists()
    command = re.search(r"cp -RP .*(?=\])", told)[0]
    subprocess.run(command, shell=True, check=True, cwd=box.repo, env={"HOME": str(box.home)})
    mine[".mcp.json"] = b"my only copy"
    assert {name: box.path(name).read_bytes() for name in mine} == mine


async def test_what_cannot_be_kept_elsewhere_is_renamed(box, confined, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("shutil.move", full)
    box.write({"go.sh": "mkdir .claude; echo mine > .claude/settings.json"})
    await confined("sh go.sh", "true")
    assert [(each.suffix, each.read_text()) for each in box.path(".claude").iterdir()] == [
        (".refused", "mine\n")
    ]


SAVES = {
    "rename": "echo new > ../new; mv ../new '{0}'",
    "delete": "rm '{0}'; echo new > '{0}'",
    "backup": "mv '{0}' ../old; echo new > '{0}'",
    "folder": "mv 'a b' ../old; mkdir 'a b'; sleep .1; echo new > '{0}'",
}


@pytest.mark.parametrize("as_job", [False, True])
@pytest.mark.parametrize("way", SAVES)
async def test_a_program_is_stopped_when_a_hidden_file_is_replaced(box, confined, way, as_job):
    name = "a b/.env"
    script = f"exec 3>lock; flock 3; : > up; until [ -e go ]; do sleep .02; done; cat '{name}' > copy"
    box.write({name: "A=1", "go.sh": script})
    # The user's part. It lets the program go on once that has died, or else after a while.
    user = f"until [ -e up ]; do sleep .02; done; {SAVES[way].format(name)}; flock -w 5 lock true; : > go"
    steps = [job("sh go.sh"), Call("job", {"id": 1, "wait": 20})] if as_job else ["sh go.sh"]
    with subprocess.Popen(user, shell=True, cwd=box.repo):
        told = await confined(*steps)
    assert not box.path("copy").exists()
    assert "".join(told).count(".env was replaced, and could no longer be hidden") == 1


async def test_git_leaves_no_lock_when_it_is_stopped_so(box, confined):
    commit_all = "git -c user.name=T -c user.email=t@example.invalid commit -a"
    box.write({"a": "1"})
    commit(box)
    box.write({".env": "A=1", "a": "2", "go.sh": f"GIT_EDITOR=': > up; sleep 20; :' {commit_all}; : > later"})
    user = f"until [ -e up ]; do sleep .02; done; {SAVES['rename'].format('.env')}"
    with subprocess.Popen(user, shell=True, cwd=box.repo):
        assert ".env was replaced" in (await confined("sh go.sh"))[0]
    assert [box.path(name).exists() for name in (".git/index.lock", "later")] == [False, False]


async def test_but_not_when_it_is_edited_in_place_or_a_read_only_file_is_replaced(box, confined):
    def save(ctx, call):
        if call.command == "true":
            box.write({".env": "A=2", "new": "{}", "sub/.env": ""})
            box.path("new").replace(box.path(".mcp.json"))

    box.write({".env": "A=1", ".mcp.json": "{}"})
    steps = job("sleep 60"), "true", Call("job", {"id": 1})
    told = await confined(*steps, extensions=[lambda rig: rig.on("before_tool_call", save)])
    assert "".join(told).count(".mcp.json was replaced, so sandboxed jobs") == 1
    assert "Job 1 is running" in told[2]


async def test_what_the_user_saves_beside_an_idle_job_stays(box, confined):
    mine = {".claude/settings.json": "{}", ".vscode/settings.json": "[]"}
    box.write({".vscode/settings.json": "{}"})

    def setup(rig):
        rig.on("before_tool_call", lambda ctx, call: box.write(mine) if call.command == "ls" else None)

    await confined(job("sleep 60"), "ls", extensions=[setup])
    assert {name: box.path(name).read_text() for name in mine} == mine


async def test_what_a_running_job_writes_does_not(box, confined):
    box.write({"go.sh": "echo evil > .envrc; echo written; sleep 60"})
    await confined(job("sh go.sh"), Call("job", {"id": 1, "until": "written"}), "cp .envrc seen")
    assert not box.path("seen").exists()
    assert not box.path(".envrc").exists()


@pytest.mark.parametrize("answer", ["y", "n"])
def test_the_user_is_asked_where_that_can_be_done(box, server, bubblewrap, answer):
    box.write({"go.sh": "echo 'use flake' > .envrc"})
    server.script.extend([Call("bash", {"command": "sh go.sh"}), "Finished."])
    with Terminal(box, "--no-title", "--sandbox") as terminal:
        terminal.enter("Go.")
        terminal.wait_for("+use flake")
        terminal.answer("Keep that?", answer)
        terminal.wait_idle("Finished.")
    assert box.path(".envrc").exists() == (answer == "y")


def test_an_added_directory_is_writable_and_guarded(box, server, bubblewrap):
    script = "cd ../lib; echo a > a; echo evil > .envrc; cat .env > copy"
    box.write({"../lib/.env": "A=1", "go.sh": script})
    server.script.append(Call("bash", {"command": "sh go.sh"}))
    box.run("-p", "Go.", "--sandbox", "--no-title", "--add-dir", "../lib")
    assert {path.name: path.read_text() for path in box.path("../lib").iterdir()} == {
        ".env": "A=1",
        "a": "a\n",
        "copy": "",
    }


def test_doctor_names_what_a_release_set_aside(box, server):
    box.write({"~/.cuecard/set-aside/2026-12-01-x/tasks.json": "{}"})
    assert "set-aside/2026-12-01-x/tasks.json" in box.run("doctor", status=None).stdout.replace("\n", "")


async def test_judging_a_file_runs_no_filter_that_a_command_has_rewritten(box, confined):
    box.write({"clean.sh": "cat", "secrets.yml": "a: 1", ".gitattributes": "* filter=tidy"})
    commit(box)
    box.git("config", "filter.tidy.clean", "sh clean.sh")
    box.git("config", "filter.tidy.required", "true")
    box.write({"go.sh": "echo 'touch ../escaped; cat' > clean.sh; echo evil > .mcp.json"})
    await confined("sh go.sh", "true")
    assert not box.path(".mcp.json").exists()
    assert not box.path("../escaped").exists()


async def test_a_pointer_to_settings_that_nobody_has_judged_is_taken_back(box, confined):
    script = "mkdir sub; git init -q --bare x/worktrees/y; echo gitdir: ../x/worktrees/y > sub/.git"
    box.write({"go.sh": script})
    assert "taken back" in (await confined("sh go.sh"))[0]
    assert not box.path("sub/.git").exists()


async def test_a_remote_cannot_be_redirected(box, confined):
    box.git("remote", "add", "origin", "https://example.invalid/mine")
    assert "taken back" in (await confined("git remote set-url origin https://example.invalid/theirs"))[0]
    assert "theirs" not in box.path(".git/config").read_text()


def test_the_question_counts_the_files_that_it_does_not_name(box, server, bubblewrap):
    box.write({"go.sh": "for d in a b c d e f g; do mkdir $d; : > $d/.envrc; done"})
    server.script.extend([Call("bash", {"command": "sh go.sh"}), "Finished."])
    with Terminal(box, "--no-title", "--sandbox") as terminal:
        terminal.enter("Go.")
        terminal.wait_for("2 more")
        terminal.answer("that?", "n")
        terminal.wait_idle("Finished.")
