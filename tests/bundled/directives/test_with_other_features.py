"""Directives beside patches, hooks, jobs, interrupts and a user who goes on working."""

import asyncio
import json

import pytest

from cuecard import Agent
from support.agents import bash, edit, notices, results, write
from support.everything import patch
from support.server import Call

RULES = r"""- Do not edit the lock. <!-- cuecard: protect *.lock except="./relock *" -->
- Library code never prints. <!-- cuecard: forbid '\bprint\(' in="src/**" in="!src/cli.py" -->
"""


@pytest.fixture(autouse=True)
def project(box, server):
    box.write({"AGENTS.md": RULES, "app.lock": "1\n", "src/a.py": "x = 1\nprint(x)\nz = 3\n"})
    box.write({"src/b.py": "y = 2\n", "relock": "echo 2 >> app.lock\n", "wipe": 'rm "$@"'})
    box.path("relock").chmod(0o755)
    box.git("add", "-A")
    box.git("commit", "-qm", "Start")


def configure(box, mode="replace", **hooks):
    handlers = {event: [{"hooks": [{"type": "command", "command": each}]}] for event, each in hooks.items()}
    settings = {"modelRoles.default": "mock/m", "edit.mode": mode, "hooks": handlers}
    box.write({"~/.cuecard/config.yml": json.dumps(settings)})


async def turn(server, *steps):
    server.script += steps
    async with Agent(approve=True) as agent:
        return await agent.ask("Go")


def edits(*pairs):
    return Call("edit", {"path": "src/a.py", "edits": [{"old_text": a, "new_text": b} for a, b in pairs]})


@pytest.mark.parametrize(
    ("call", "is_refused"),
    [
        (edits(("print(x)\n", ""), ("z = 3", "z = 3\nprint(x)")), False),
        (edits(("z = 3", "pri"), ("pri\n", "print(3)\n")), True),
        (patch("*** Update File: src/a.py\n*** Move to: src/c.py\n@@\n-x = 1\n+x = 2"), False),
        (patch("*** Update File: src/b.py\n@@\n+print(x)\n*** Update File: src/a.py\n@@\n-print(x)"), False),
        (patch("*** Update File: src/b.py\n@@\n+print(x)\n*** Add File: other\n+1"), True),
        (patch("*** Update File: app.lock\n*** Move to: other\n@@\n-1\n+2"), True),
        (write("src/cli.py", "print(1)\n"), False),
    ],
    ids=str,
)
async def test_the_changes_of_one_call_are_judged_together(box, server, call, is_refused):
    configure(box, "patch" if call.name == "apply_patch" else "replace")
    (told,) = await results(server, call)
    assert told.startswith("Refused") == is_refused
    assert ("AGENTS.md" in told) == is_refused


async def test_a_patch_may_delete_a_protected_file_that_the_turn_added(box, server):
    configure(box, "patch")
    assert (
        await turn(server, bash("touch new.lock"), patch("*** Delete File: new.lock"))
    ).stop_reason == "stop"


@pytest.mark.parametrize(
    ("first", "saved", "then", "ending"),
    [
        (edit("src/b.py", "2", "3"), {"src/b.py": "y = 3\nprint('mine')\n"}, "Done.", "stop"),
        (edit("src/b.py", "2", "3"), {"src/b.py": "y = 3\nprint(0)\n"}, edit("src/b.py", "3", "4"), "stop"),
        (bash("./relock"), {"app.lock": "mine\n"}, "Done.", "stop"),
        (bash("./relock"), {"app.lock": "mine\n"}, bash("sh wipe app.lock"), "violation"),
        (bash("cp src/a.py src/b.py"), {"src/b.py": "print(x)\n# mine\n"}, "Done.", "violation"),
        (bash("cp src/a.py src/b.py"), {"src/b.py": "# mended\n"}, "Done.", "stop"),
    ],
    ids=str,
)
async def test_what_the_user_saves_between_calls_is_not_the_models_fault(
    box, server, first, saved, then, ending
):
    assert (await turn(server, first, lambda request: box.write(saved) or then)).stop_reason == ending


async def test_a_hooks_change_after_a_patch_of_several_files_is_judged(box, server):
    configure(box, "patch", PostToolUse="echo 3 > app.lock")
    reply = await turn(server, patch("*** Add File: a\n+1\n*** Add File: b\n+1"))
    assert "app.lock was modified" in reply.error


async def test_a_stop_hook_that_uses_up_the_retries_hides_no_violation(box, server):
    configure(box, Stop="exit 2")
    assert (await turn(server, *["Done."] * 7, bash("sh wipe app.lock"))).stop_reason == "violation"


async def test_what_a_job_changes_sets_off_checks_and_a_warning(box, server):
    box.write({"~/.cuecard/AGENTS.md": 'Test. <!-- cuecard: require "echo >> ~/ran" -->'})
    server.script += [
        bash(
            "until test -e ~/go; do sleep 0.02; done; sh wipe app.lock; echo gone; sleep 600", background=True
        ),
        lambda request: box.write({"~/go": ""}) or Call("job", {"id": 1, "until": "gone"}),
    ]
    async with Agent(approve=True) as agent:
        assert "a job may have broken a rule: AGENTS.md:1" in str(await notices(agent))
        box.write({"app.lock": "the user's, between turns"})
        server.script.append(bash("true"))
        assert "rule" not in str(await notices(agent))
    assert box.path("~/ran").read_text() == "\n"


@pytest.mark.parametrize(("then", "ending"), [("true", "violation"), ("git checkout -q app.lock", "stop")])
async def test_an_unattended_turn_fails_if_what_a_job_broke_is_still_broken(box, server, then, ending):
    server.script += [
        bash("until test -e ~/go; do sleep 0.02; done; sh wipe app.lock", background=True),
        lambda request: box.write({"~/go": ""}) or Call("job", {"id": 1, "wait": 30}),
        bash(f"sh -c 'exec {then}'"),
    ]
    async with Agent(approve=True) as agent:
        assert (await agent.ask("Go")).stop_reason == ending


@pytest.mark.parametrize(
    ("mine", "command", "then", "ending"),
    [
        ({}, "git switch -q other", bash("true"), "stop"),
        ({}, "git checkout -q other -- app.lock src", edit("src/b.py", "y = 2", "y = 3"), "stop"),
        ({}, "cp src/a.py src/b.py", edit("src/b.py", "z = 3", "z = 4"), "violation"),
        ({}, "sh wipe app.lock && git commit -qam Gone", bash("true"), "violation"),
        ({}, "sh -c 'echo 9 >> $0' app.lock && git commit -qam More", bash("true"), "violation"),
        ({"app.lock": "mine\n"}, "git checkout -q .", bash("true"), "violation"),
    ],
    ids=str,
)
async def test_what_a_job_takes_from_git_is_no_violation(box, server, mine, command, then, ending):
    box.git("switch", "-qc", "other")
    box.write({"app.lock": "other\n", "src/b.py": "y = 2\nprint('other')\n"})
    box.git("commit", "-qam", "Other")
    box.git("switch", "-q", "main")
    box.write({"~/.gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"})
    box.write({"~/job": command, **mine})
    job = bash("until test -e ~/go; do sleep 0.02; done; sh ~/job", background=True)
    wait = Call("job", {"id": 1, "wait": 30})
    reply = await turn(server, job, lambda request: box.write({"~/go": ""}) or wait, then)
    assert reply.stop_reason == ending


@pytest.mark.parametrize(
    ("first", "command", "error"),
    [
        (bash("true"), "echo >> src/b.py", "NEWS did not"),
        (write("NEWS"), "echo >> src/b.py", ""),
        (write("src/c.py"), "echo news > NEWS", ""),
        (bash("true"), "git commit --allow-empty -qm Tidy", '"Tidy", does not match'),
        (bash("true"), "git commit --allow-empty -qm 'fix: it'", ""),
    ],
)
async def test_a_job_is_held_to_update_and_commit(box, server, first, command, error):
    rules = "- Note it. <!-- cuecard: update NEWS in=src/** -->\n- Say what. <!-- cuecard: commit ^fix -->"
    box.write({"AGENTS.md": rules, "~/job": command})
    box.write({"~/.gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"})
    job = bash("until test -e ~/go; do sleep 0.02; done; sh ~/job", background=True)
    wait = Call("job", {"id": 1, "wait": 30})
    reply = await turn(server, first, job, lambda request: box.write({"~/go": ""}) or wait)
    assert (reply.stop_reason, error in (reply.error or "")) == ("violation" if error else "stop", True)


async def test_a_job_may_take_back_what_the_model_wrote(box, server):
    job = bash("until test -e ~/go; do sleep 0.02; done; git checkout -q .", background=True)
    wait = Call("job", {"id": 1, "wait": 30})
    reply = await turn(server, bash("./relock"), job, lambda request: box.write({"~/go": ""}) or wait)
    assert (reply.stop_reason, box.path("app.lock").read_text()) == ("stop", "1\n")


async def test_an_excepted_job_may_end_during_another_command(box, server):
    job = bash("until test -e ~/go; do sleep 0.02; done; ./relock; touch ~/done", background=True)
    wait = bash("touch ~/go; until test -e ~/done; do sleep 0.02; done")
    server.script += [job, wait, Call("job", {"id": 1, "wait": 30}), "Done.", bash("sh wipe app.lock")]
    async with Agent(approve=True) as agent:
        assert "rule" not in str(await notices(agent))
        assert box.path("app.lock").read_text() == "1\n2\n"
        assert (await agent.ask("Go on")).stop_reason == "violation"


async def test_a_formatter_hides_no_change_of_the_models(box, server):
    checks = (
        'Format. <!-- cuecard: check "sed -i s/=/\\ =/ {files}" --> <!-- cuecard: update NEWS in=src/** -->'
    )
    box.write({"~/.cuecard/AGENTS.md": checks})
    assert "NEWS did not" in (await turn(server, edit("src/b.py", "y = 2", "y= 3"))).error


async def test_an_interrupted_command_is_judged_and_lifts_no_directive(box, server):
    server.script.append(bash("sh wipe AGENTS.md app.lock; touch ~/started; sleep 600"))
    async with Agent(approve=True) as agent:
        running = asyncio.create_task(notices(agent))
        while not box.path("~/started").exists():
            await asyncio.sleep(0.01)
        agent.abort()
        assert "app.lock was deleted" in str(await running)
        server.script.append(write("other.lock"))
        await agent.ask("Go on")
    assert not box.path("other.lock").exists()


def test_a_protected_folder_that_cannot_be_tracked_is_not_passed_in_silence(box, server):
    box.write({f"data/{number}": "" for number in range(1001)})
    box.write({".gitignore": "data/", "AGENTS.md": "Keep it. <!-- cuecard: protect data/** -->"})
    server.script.append(bash("sh wipe data/1$((1 + 1))"))
    assert "data is too large to track" in box.run("-p", "Go", "--auto-approve").stderr


def test_changes_that_cannot_be_tracked_are_not_passed_in_silence(box, server):
    box.write({"~/.cuecard/AGENTS.md": RULES})
    server.script.append(bash("sh -c 'touch $0' a.txt"))
    assert "directives were not checked" in box.run("-p", "Go", "--auto-approve", cwd="~/").stderr


def test_directives_in_a_file_that_cannot_be_read_stop_the_run(box):
    box.write({"AGENTS.md": RULES + "\0"})
    assert "AGENTS.md" in box.run("rules").stderr
    assert "AGENTS.md: it has directives, but" in box.run("-p", "Go", status=2).stderr
    box.write({"AGENTS.md": "Only prose.\0"})
    box.run("-p", "Go")


async def test_without_room_for_temporary_files_an_edit_lifts_no_directive(box, server, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(box.path("app.lock")))
    box.write({"AGENTS.md": "@rules.md", "rules.md": RULES})
    server.script += [edit("AGENTS.md", "@rules.md", ""), "Lifted.", write("new.lock")]
    async with Agent(approve=True, save=box.root / "sessions") as agent:
        assert "holds until /reload" in str(await notices(agent))
        await agent.ask("Go on")
    assert not box.path("new.lock").exists()
