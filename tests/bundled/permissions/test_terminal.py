"""Saving and removing rules, switching the mode, attachments and broken guards, in the real terminal."""

import json

from cuecard.base.git import Git
from support.agents import bash
from support.screen import ENTER, Terminal

SHIFT_TAB = "\x1b[Z"


def list_tracked(box):
    return Git(box.repo).lines("ls-files")


def saved(box):
    return json.loads(box.path("~/.cuecard/permissions.json").read_text())["projects"]


def test_always_saves_a_rule_for_one_kind_of_command_until_it_is_removed(box, server):
    server.script += [bash("ls"), bash("touch a b c"), bash("git add a"), bash("git add b | tail")]
    server.script += [bash("git rm -q --cached a")]
    with Terminal(box, "Go", "--no-title") as terminal:
        terminal.answer("allow `git add *` in this project", "a")
        terminal.answer("allow `git rm -q --cached a` in this project", "y")
        terminal.wait_idle("Done.")
    assert saved(box) == {str(box.repo): ["Bash(git add *)"]}
    server.script += [bash("git add c"), "First.", bash("git add a")]
    with Terminal(box, "Go", "--no-title") as terminal:
        terminal.wait_idle("First.")
        terminal.enter("/permissions remove")
        terminal.wait_for("Remove which permission?")
        terminal.type(ENTER)
        terminal.wait_for("Bash(git add *) is removed.")
        terminal.enter("Again")
        terminal.wait_for("Allow it?")
    assert (list_tracked(box), saved(box)) == (["b", "c"], {})


def test_always_for_a_command_that_no_rule_fits_covers_that_command_alone(box, server):
    server.script += [bash("rm -rf *.tmp"), bash("rm -rf *.tmp"), bash("rm -rf keep.tmp a.tmp")]
    with Terminal(box, "Go", "--no-title") as terminal:
        terminal.answer("allow exactly this command, in this session", "a")
        terminal.wait_for("│ rm -rf keep.tmp")
        assert terminal.text.count("● bash rm -rf *.tmp") == 2
    assert not box.path("~/.cuecard/permissions.json").exists()


def test_the_command_lists_each_rule_with_its_place(box, server, claude):
    claude(deny=["Read(.env)"], allow=["Bash(make)"])
    box.run("-p", "/permissions allow Bash(npm test *)")
    rows = [" ".join(row.split()) for row in box.run("-p", "/permissions").stdout.splitlines()]
    assert rows[:3] == [
        "deny Read(.env) .claude/settings.json:4",
        "allow Bash(npm test *) ~/.cuecard/permissions.json:5",
        "allow Bash(make) .claude/settings.json:7 (not trusted; read it, then run `cuecard trust`)",
    ]
    assert (
        "comes from .claude/settings.json:4"
        in box.run("-p", "/permissions remove Read(.env)", status=1).stderr
    )


def test_shift_tab_switches_the_mode_and_passing_yolo_does_not_turn_it_on(box, server):
    with Terminal(box, "--no-title") as terminal:
        terminal.type(SHIFT_TAB * 4)
        terminal.wait_for("always ask")
        terminal.read(1.2)
        terminal.enter("/permissions")
        terminal.wait_for("The approval mode is always-ask")
        terminal.type(SHIFT_TAB * 4)
        terminal.wait_for("auto-approve · mock/m")
        server.script.append(bash("touch a"))
        terminal.enter("Go")
        terminal.wait_idle("Done.")
    assert box.path("a").exists()


def test_attaching_a_secret_asks_and_a_denied_file_is_refused(box, server, claude):
    claude(deny=["Read(vault)"])
    box.write({".env": "MARK_SECRET", "vault": "MARK_DENIED"})
    with Terminal(box, "--no-title") as terminal:
        terminal.enter("See @.env ")
        terminal.answer("Send .env to the model, although it may hold secrets?", "n")
        terminal.wait_for("nothing was sent")
        assert not server.requests
        terminal.enter(" ")  # the message is back in the input line
        terminal.answer("Send .env to the model", "y")
        terminal.wait_idle("Done.")
        terminal.enter("And @vault ")
        terminal.wait_for("Read(vault)")
    assert [b"MARK_SECRET" in request.body for request in server.requests] == [True]


def test_a_broken_guard_file_is_put_to_the_user_before_anything_is_sent(box, server):
    box.write({".claude/settings.json": '{"permissions": {"deny": ["Read(a)"}}'})
    with Terminal(box, "Go", "--no-title") as terminal:
        terminal.answer("Go on without it?", "n")
        assert terminal.exit_status() == 0
        assert "its denials are not in force" in " ".join(terminal.text.replace("┆", "").split())
    assert not server.requests
    with Terminal(box, "Go", "--no-title") as terminal:
        terminal.answer("Go on without it?", "y")
        terminal.wait_idle("Done.")
