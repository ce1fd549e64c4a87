"""The questions that directives ask, where someone can answer."""

from support.agents import bash, copies, write
from support.screen import Terminal


def test_each_proposal_can_be_chosen_and_is_then_enforced(box, server):
    box.write({"AGENTS.md": "# Rules\r\nUse uv.\r\nNo JavaScript.\r\n".encode("utf-16")})
    reply = 'AGENTS.md:2: deny "pip *"\nfails: pip install x\npasses: uv add x\n'
    server.side_script += [f"{reply}AGENTS.md:3: protect *.js\nfails: a.js\npasses: a.ts"]
    server.script.append(bash("pip install x"))
    with Terminal(box, "/enforce", "--no-title") as terminal:
        terminal.wait_for("It catches `pip install x`")
        terminal.answer("Add directive 1 of 2?", "y")
        terminal.answer("Add directive 2 of 2?", "n")
        terminal.wait_idle("Added 1 directive.")
        terminal.enter("Go")
        terminal.wait_idle("Done.")
    saved = '# Rules\r\nUse uv. <!-- cuecard: deny "pip *" -->\r\nNo JavaScript.\r\n'
    assert box.path("AGENTS.md").read_bytes() == saved.encode("utf-16")
    assert 'AGENTS.md:2 says "Use uv."' in server.requests[-1].text[-1]


def test_the_user_is_asked_whose_change_it_is(box, server):
    box.write({"AGENTS.md": "Never print. <!-- cuecard: forbid 'print' -->", "save": "echo print > $1"})
    server.script += [bash("sh save mine.py"), bash("sh save its.py"), bash("rm its.py")]
    with Terminal(box, "Go", "--no-title", "--auto-approve") as terminal:
        terminal.wait_for("mine.py:1")
        terminal.answer("Whose change is it?", "m")
        terminal.wait_for("its.py:1")
        terminal.answer("Whose change is it?", "c")
        terminal.wait_idle("Done.")
    assert [copies(server.requests[-1], text) for text in ("mine.py:1", "put it right", "cannot finish")] == [
        0,
        1,
        0,
    ]


def test_a_commit_that_appears_during_a_command_may_be_the_users(box, server):
    save = "git -c user.name=Me -c user.email=me@example.invalid commit --allow-empty -m Mine"
    box.write({"AGENTS.md": "Say the kind. <!-- cuecard: commit '^fix' -->", "save": save})
    server.script.append(bash("sh save"))
    with Terminal(box, "Go", "--no-title", "--auto-approve") as terminal:
        terminal.answer("Whose change is it?", "m")
        terminal.wait_idle("Done.")
    assert (len(server.requests), copies(server.requests[-1], "does not match")) == (2, 0)


def test_a_commit_that_appears_on_another_branch_may_be_the_users(box, server):
    box.write({"~/.gitconfig": "[user]\nname = Me\nemail = me@example.invalid\n"})
    save = "git switch -c x; echo print > mine.py; git add mine.py; git commit -m Mine; git switch main"
    box.write({"AGENTS.md": "Never print. <!-- cuecard: forbid 'print' -->", "save": save})
    box.git("commit", "-qm", "Start", "--allow-empty")
    server.script.append(bash("sh save"))
    with Terminal(box, "Go", "--no-title", "--auto-approve") as terminal:
        terminal.answer("Whose change is it?", "m")
        terminal.wait_idle("Done.")
    assert (len(server.requests), copies(server.requests[-1], "mine.py:1")) == (2, 0)


def test_a_change_of_the_users_during_a_command_calls_for_no_update(box, server):
    box.write({"AGENTS.md": "Note it. <!-- cuecard: update NEWS in=*.py -->", "save": "touch a.py b.py"})
    server.script.append(bash("sh save"))
    with Terminal(box, "Go", "--no-title", "--auto-approve") as terminal:
        terminal.answer("Whose change is it?", "m")
        terminal.wait_idle("Done.")
    assert len(server.requests) == 2


def test_a_check_that_cannot_run_asks(box, server):
    box.write({"~/.cuecard/AGENTS.md": 'Test. <!-- cuecard: require "no-such-program" -->'})
    server.script += [write("a"), "First.", write("b"), "Second.", write("c"), "Third."]
    with Terminal(box, "Go", "--no-title") as terminal:
        terminal.answer("Go on without it?", "n")
        terminal.wait_idle("a rule was not checked")
        terminal.enter("Again")
        terminal.wait_for("Second.")
        terminal.answer("Go on without it?", "y")
        terminal.wait_idle()
        terminal.enter("Once more")
        terminal.wait_idle("Third.")
    assert len(server.requests) == 6


def test_the_report_of_a_review_is_drawn_as_markdown(box, server):
    box.write({"a.py": "x = 1\n"})
    server.script.append("One **grave** fault.")
    with Terminal(box, "/review a.py", "--no-title") as terminal:
        terminal.wait_idle("One grave fault.")
