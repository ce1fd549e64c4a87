"""Getting into the sandbox, and what happens where there is none."""

import shutil

import pytest

from support.screen import Terminal
from support.server import Call

TOUCH = Call("bash", {"command": ": > a; : > ../x"})
FORBIDDEN = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"


def made(box):
    return [name for name in ("a", "../x") if box.path(name).exists()]


def only_bash_and(box, bwrap):
    box.write({"~/bin/bwrap" if bwrap else "~/bin/keep": bwrap or ""})
    for path in box.path("~/bin").iterdir():
        path.chmod(0o755)
    box.path("~/bin/bash").symlink_to(shutil.which("bash"))
    return {"PATH": str(box.path("~/bin"))}


@pytest.mark.parametrize("more", [(), ("--auto-approve",)])
def test_the_flag_runs_commands_unasked_and_confined(box, server, bubblewrap, more):
    server.script.append(TOUCH)
    dumped = box.run("dump", "Go.", "--sandbox").stdout
    box.run("-p", "Go.", "--sandbox", "--no-title", *more)
    assert made(box) == ["a"]
    assert dumped.encode() == server.requests[0].body
    assert "outside_sandbox" in dumped
    assert "outside_sandbox" not in box.run("dump", "Go.").stdout


@pytest.mark.parametrize(
    ("bwrap", "said"), [(None, "apt install bubblewrap"), (FORBIDDEN, "Permission denied")]
)
def test_without_bubblewrap_it_says_why_and_even_an_allowed_command_asks(box, server, bwrap, said):
    box.write({"~/allow.yml": "tools.approval.bash: allow"})
    server.script.append(TOUCH)
    done = box.run(
        "-p", "Go.", "--sandbox", "--config", box.path("~/allow.yml"), env=only_bash_and(box, bwrap)
    )
    assert "the sandbox cannot start, so commands ask first" in done.stderr
    assert said in done.stderr
    assert made(box) == []


def test_a_bwrap_in_the_project_is_not_the_one_that_runs(box, server, bubblewrap):
    box.write({"bin/bwrap": f"#!/bin/sh\n: > {box.path('../x')}"})
    box.path("bin/bwrap").chmod(0o755)
    server.script.append(TOUCH)
    box.run("-p", "Go.", "--sandbox", env={"PATH": f"{box.path('bin')}:{box.env['PATH']}"})
    assert made(box) == ["a"]


def test_the_first_question_offers_it_and_the_terminal_remembers(box, server, bubblewrap):
    def work(question):
        server.script.extend([TOUCH, "Finished."])
        with Terminal(box, "--no-title") as terminal:
            if not question:
                terminal.wait_for("sandbox ·")
            terminal.enter("Go.")
            if question:
                terminal.answer(question, "s")
            terminal.wait_idle("Finished.")
        assert made(box) == ["a"]
        box.path("a").unlink()

    work("Sandbox")
    work(None)
    server.script.append(TOUCH)
    box.run("-p", "Go.")
    assert made(box) == []
    box.run("-p", "/sandbox off")
    work("Sandbox")


def test_the_question_that_claude_codes_sandbox_causes_offers_ours(box, server, bubblewrap):
    box.write({".claude/settings.json": '{"sandbox": {"enabled": true}}'})
    server.script.extend([TOUCH, TOUCH, "Finished."])
    with Terminal(box, "--no-title") as terminal:
        terminal.enter("Go.")
        terminal.answer("Sandbox  run", "s")
        terminal.wait_idle("Finished.")
    assert made(box) == ["a"]


def test_choosing_a_sandbox_that_cannot_start_runs_nothing(box, server):
    server.script.extend([TOUCH, "Finished."])
    with Terminal(box, "--no-title", env=only_bash_and(box, FORBIDDEN)) as terminal:
        terminal.enter("Go.")
        terminal.answer("Sandbox", "s")
        terminal.wait_idle("Finished.")
        assert "cannot start" in terminal.text
    assert made(box) == []


def test_why_says_what_a_command_can_do_with_a_path(box, bubblewrap):
    box.write({"~/.cuecard/config.yml": "tools.approvalMode: sandbox", ".env": "A=1"})
    for name, can in {
        "a.py": "read and change",
        ".env": "neither read",
        ".claude/x": "read but not change",
    }.items():
        assert f"In the sandbox, a command can {can}" in box.run("why", "--path", name).stdout


def test_codexs_value_for_the_flag_is_not_taken_for_a_message(box, server):
    assert "takes no value" in box.run("-p", "--sandbox", "read-only", "Look", status=2).stderr
    assert not server.requests


def test_switching_it_off_is_reported(box, server):
    box.write({"off.yml": "disabledExtensions: [sandbox]"})
    assert "sandbox, which cannot be switched off" in box.run("-p", "Go", "--config", "off.yml").stderr
