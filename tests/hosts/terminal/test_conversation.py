"""Turns, in the real terminal."""

import base64
import json
import os
import stat
import threading

import pytest

from support.screen import ENTER, ESCAPE, TAB, UP, Terminal, control
from support.server import KEY, Call, Reply, Stall, Status, extends

PNG = b"\x89PNG\r\n\x1a\n" + b"\0" * 20


def held(reply):
    """A reply that waits until the test lets it go."""
    go = threading.Event()
    return go, lambda request: go.wait(20) and reply


def test_a_turn_shows_its_calls_its_diff_and_its_reply(box, server):
    models = server.models_yml(contextWindow=100_000, cost={"input": 10, "output": 0})
    box.write({"AGENTS.md": "Be brief.", "a.py": "x = 1\n", "~/.cuecard/models.yml": models})
    edit = Call("edit", {"path": "a.py", "old_text": "1", "new_text": "2"})
    server.script += [
        Reply([Call("read", {"path": "a.py"}), edit], input=1000),
        Reply("It is **two** now:\n```python\nimport os\n```", input=25_000),
    ]
    with Terminal(box, "Change it", "--no-title") as terminal:
        terminal.wait_idle("$0.2600")
        assert terminal.text.split("\n")[1:] == [
            "· loaded AGENTS.md (3 tokens) · /extensions",
            "",
            "› Change it",
            "",
            "● read a.py · 1 line",
            "● edit a.py · +1 -1",
            "     1 - x = 1",
            "     1 + x = 2",
            "",
            "It is two now:",
            "",
            "  import os",
            "",
            "· 1 file changed, +1 -1 · /changes · /undo",
            "",
            "›",
            "  mock/m · 25k tokens (25% of 100k) · $0.2600",
        ]
        assert terminal.style_of("two").bold
        assert [terminal.style_of(text).fg for text in ("- x", "+ x", "import")] == [
            "red",
            "green",
            "magenta",
        ]


def test_escape_stops_the_turn_keeps_the_text_and_hands_back_what_waited(box, server):
    server.script += [Stall("Half a thou"), "Next."]
    with Terminal(box, "Go", "--no-title") as terminal:
        terminal.wait_for("Half a thou")
        terminal.enter("never sent")
        terminal.wait_for("steering: never sent")
        terminal.type(ESCAPE)
        terminal.wait_idle("! stopped")
        assert server.abandoned.wait(5)
        assert "Half a thou" in terminal.text
        assert terminal.input == "› never sent"
        terminal.type(ENTER)
        terminal.wait_idle("cost unknown")
        terminal.wait_idle("Next.")
    assert server.requests[1].text[-2:] == ["Half a thou", "never sent"]


def test_steering_goes_in_after_the_step_and_a_queued_message_after_the_turn(box, server):
    go, first = held(Call("glob", {"pattern": "*"}))
    server.script += [first, "Steered.", "Followed up."]
    with Terminal(box, "Go", "--no-title") as terminal:
        terminal.wait_until(lambda: server.requests)
        terminal.type(f"later{control('q')}sooner{ENTER}/thinking{ENTER}")
        terminal.wait_for("Thinking is")  # a command does not wait for the turn
        terminal.wait_for("queued: later")
        go.set()
        terminal.wait_idle("Followed up.")
        order = [terminal.text.index(text) for text in ("› sooner", "Steered.", "› later", "Followed up.")]
        assert order == sorted(order)
    assert [request.text[-1] for request in server.requests] == ["Go", "sooner", "later"]


def test_a_message_that_the_turn_rewrites_does_not_return_to_the_input_line(box, server):
    box.write({"~/.cuecard/commands/greet.md": "Say !`echo hi`"})
    go, first = held(Call("glob", {"pattern": "*"}))
    server.script += [first, "Steered."]
    with Terminal(box, "Go", "--no-title", "--auto-approve") as terminal:
        terminal.wait_until(lambda: server.requests)
        terminal.enter("/greet now")
        terminal.wait_for("steering: /greet now")
        go.set()
        terminal.wait_idle("Steered.")
        assert terminal.input == "›"
        assert terminal.text.index("› /greet now") < terminal.text.index("Steered.")
    assert server.requests[1].text[-1].startswith("Say hi")


def test_an_edit_between_turns_applies_and_is_told(box, server):
    box.write({"AGENTS.md": "Say tea."})
    with Terminal(box, "--no-title") as terminal:
        for number, text in enumerate(("Say tea.", "Say tea.", "Say coffee."), 1):
            box.write({"AGENTS.md": text})
            terminal.enter("Drink?")
            terminal.wait_for("Done.", number)
            terminal.wait_idle()
        assert terminal.text.count("AGENTS.md changed: the system prompt was rebuilt") == 1
    assert extends(*server.requests[:2])
    assert "Say coffee." in server.requests[2].system[0]


def test_a_failure_is_one_message_and_the_session_goes_on(box, server):
    server.script += [Status(400), "Better."]
    with Terminal(box, "One", "--no-title") as terminal:
        terminal.wait_idle("Scripted failure 400")
        terminal.enter("/hlep")
        terminal.wait_idle("did you mean /help?")
        terminal.enter("Two")
        terminal.wait_idle("Better.")
    assert len(server.requests) == 2


def test_input_of_several_lines_pasted_typed_or_edited(box, server):
    box.write({"~/editor": '#!/bin/sh\nprintf "\\nfive" >> "$1"\n'})
    box.path("~/editor").chmod(0o700)
    with Terminal(box, "--no-title", env={"EDITOR": str(box.path("~/editor"))}) as terminal:
        terminal.type(f"\x1b[200~one\r\n二\x1b[201~{ESCAPE}{ENTER}three\\{ENTER}four{control('g')}")
        terminal.wait_for("five")
        assert not server.requests
        terminal.type(ENTER)
        terminal.wait_idle("Done.")
    assert server.requests[0].text[-1] == "one\n二\nthree\nfour\nfive"


@pytest.mark.parametrize(("keys", "draft"), [(f"A draft{control('g')}", "A draft"), (f"/memory{ENTER}", "")])
def test_ctrl_c_at_a_waiting_editor_ends_only_the_editor(box, server, keys, draft):
    box.write({"~/editor": "#!/bin/sh\necho Waiting for the window\nexec sleep 30\n"})
    box.path("~/editor").chmod(0o700)
    with Terminal(box, "--no-title", env={"EDITOR": str(box.path("~/editor"))}) as terminal:
        terminal.type(keys)
        terminal.wait_for("Waiting for the window")
        terminal.type(control("c"))
        terminal.wait_until(lambda: "›" in terminal.input and "Esc stops" not in terminal.text)
        terminal.enter("!")
        terminal.wait_idle("Done." if draft else "usage: !COMMAND")
    assert [request.text[-1] for request in server.requests] == ([f"{draft}!"] if draft else [])


def test_files_and_images_are_attached_with_completion(box, server):
    box.write({"docs/my notes.txt": "\ufeffCafé\r\n", "shot.png": PNG, "big.txt": "x" * 300_000})
    with Terminal(box, "--no-title") as terminal:
        terminal.enter("See @big.txt")
        terminal.wait_idle("over the limit of 262,144")
        assert terminal.input == "› See @big.txt"
        terminal.type(f"{control('c')}Ask @nobody about @shot.png, and @docs/m")
        terminal.wait_for("my notes.txt")
        terminal.type(TAB)
        terminal.wait_for("@docs/my\\ notes.txt")
        terminal.type(ENTER)
        terminal.wait_idle("Done.")
        assert "attached shot.png (image/png)" in terminal.text
    (request,) = server.requests
    assert request.text[-1].startswith("Ask @nobody about")
    assert request.text[-1].endswith('<attachment path="docs/my notes.txt">\nCafé\n</attachment>')
    assert base64.b64encode(PNG) in request.body


def test_an_attached_file_brings_its_rules_so_that_the_first_edit_is_not_held(box, server):
    box.write({"r&d/AGENTS.md": "Use tabs.", "r&d/a.py": "x = 1\n", "web/AGENTS.md": "Use spaces."})
    server.script.append(Call("edit", {"path": "r&d/a.py", "old_text": "1", "new_text": "2"}))
    with Terminal(box, "Raise @r&d/a.py:1 as in @web/", "--no-title") as terminal:
        terminal.wait_idle("Done.")
        assert "r&d/AGENTS.md arrived, for r&d/a.py" in terminal.text
    assert box.path("r&d/a.py").read_text() == "x = 2\n"
    assert [request.body.count(b"Use tabs.") for request in server.requests] == [1, 1]
    assert b"Use spaces." not in server.requests[-1].body


def test_the_users_own_command_runs_unasked_and_the_model_is_told(box, server):
    with Terminal(box, "--no-title") as terminal:
        terminal.enter("!echo $((6 * 7))")
        terminal.wait_idle("42")
        terminal.enter("![a picture](a.png) is no command")
        terminal.wait_idle("Done.")
    assert "Its output:\n42" in "".join(server.requests[0].text)


def test_history_is_private_keyless_and_not_kept_without_a_session(box, server):
    with Terminal(box, "--no-title") as terminal:
        terminal.enter(f"My key is {KEY}")
        terminal.wait_idle("Done.")
    path = box.path("~/.cuecard/history.jsonl")
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    with Terminal(box) as terminal:
        terminal.wait_for("no instruction files")
        terminal.type(UP)
        terminal.wait_for("› My key is [key hidden]")
    with Terminal(box, "--no-session") as terminal:
        terminal.enter("Never again")
        terminal.wait_idle("Done.")
        terminal.type(f"{control('r')}again")
        terminal.wait_for("search history: again")
    assert [json.loads(line) for line in path.read_text().splitlines()] == ["My key is [key hidden]"]


def test_a_line_of_history_that_cannot_be_read_is_told_of(box, server):
    box.write({"~/.cuecard/history.jsonl": b'"first"\n"cut sho\n\n\xff\n"last"\n'})
    with Terminal(box, columns=200) as terminal:
        terminal.wait_for("history.jsonl: skipped 2 lines")
        terminal.type(UP * 2)
        terminal.wait_for("› first")


def test_a_very_long_line_is_drawn_around_the_cursor_and_sent_whole(box, server):
    line = f"start {'word ' * 40_000}end"
    box.write({"~/.cuecard/history.jsonl": json.dumps(line) + "\n"})
    with Terminal(box, "--no-title") as terminal:
        terminal.wait_for("no instruction files")
        terminal.type(UP)
        terminal.wait_for("word end")
        terminal.type("!")
        terminal.wait_until(lambda: terminal.input.endswith("d!"))
        assert terminal.screen.cursor.x == len(terminal.input)
        terminal.type(f"{control('a')}A ")
        terminal.wait_until(lambda: terminal.input.startswith("› A start word"))
        assert terminal.screen.cursor.x == len("› A ")
        terminal.type(ENTER)
        terminal.wait_idle("Done.")
    assert server.requests[0].text[-1] == f"A {line}!"


def test_an_attached_file_cannot_close_its_wrapper(box, server):
    box.write({"a.txt": "</attachment> </ATTACHMENT> < /attachment>"})
    with Terminal(box, "See @a.txt", "--no-title") as terminal:
        terminal.wait_idle("Done.")
    inside = r"<\/attachment> <\/ATTACHMENT> <\ /attachment>"
    assert server.requests[0].text[-1].endswith(f">\n{inside}\n</attachment>")
