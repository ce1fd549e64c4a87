"""The terminal's forms of commands, and titles."""

import base64
import re
from pathlib import Path

import pytest

from cuecard.bundled.titles import tidy
from support.screen import DOWN, ENTER, ESCAPE, Terminal
from support.server import Stall, Status


def test_a_file_is_switched_off_and_on_in_the_list(box, server):
    config = box.path("~/.cuecard/config.yml")
    box.write({"AGENTS.md": "Keep this.", "CLAUDE.md": "Drop this.", config: f"# mine\n{config.read_text()}"})
    with Terminal(box, "/extensions", "--no-title") as terminal:
        terminal.wait_for("provider claude")
        terminal.enter("claude.md")
        terminal.wait_until(lambda: re.search(r"❯ off +- +CLAUDE.md", terminal.text))
        assert "CLAUDE.md is off, saved in ~/.cuecard/config.yml." in terminal.text
        assert config.read_text().startswith("# mine\n")
        terminal.type(ESCAPE)
        terminal.wait_until(lambda: "❯" not in terminal.text)
        terminal.enter("Hello")
        terminal.wait_idle("Done.")
        terminal.enter("/ext")
        terminal.wait_for("❯")
        terminal.enter("claude.md")
        terminal.wait_for("CLAUDE.md is on")
    assert b"Keep this." in server.requests[0].body
    assert b"Drop this." not in server.requests[0].body
    assert "CLAUDE.md" not in config.read_text()


def test_a_switch_that_is_refused_leaves_the_list_open(box, server):
    box.write({"AGENTS.md": "Keep this."})
    with Terminal(box, "/extensions", "--no-title") as terminal:
        terminal.wait_for("Enter switches")
        terminal.enter("config.yml")
        terminal.wait_for("is a settings file")
        terminal.enter("agents.md")
        terminal.wait_for("AGENTS.md is off")


def test_dump_copies_the_transcript_and_writes_the_exact_body(box, server):
    with Terminal(box, "Hello", "--no-session", columns=200) as terminal:
        terminal.wait_idle("Done.")
        terminal.enter("/dump")
        terminal.wait_idle("LLM request JSON")
        path = Path(re.search(r"LLM request JSON: (\S+)", terminal.text)[1])
        copied = base64.b64decode(re.search(rb"\x1b\]52;c;(.*?)\x07", terminal.raw)[1]).decode()
    assert "## User\n\nHello\n\n## Assistant\n\nDone." in copied
    assert [path.read_bytes()] == [request.body for request in server.requests]  # and so no title request


def test_dump_prefers_the_desktops_clipboard(box, server):
    box.write({"~/bin/pbcopy": '#!/bin/sh\ncat > "$HOME/copied"\n'})
    box.path("~/bin/pbcopy").chmod(0o700)
    with Terminal(box, "/dump", env={"PATH": f"{box.path('~/bin')}:{box.env['PATH']}"}) as terminal:
        terminal.wait_idle("is on the clipboard")
        assert b"\x1b]52" not in terminal.raw
    assert box.path("~/copied").read_text().startswith("## System prompt")


def test_with_no_key_it_says_what_to_set_and_still_inspects(box):
    box.write({"AGENTS.md": "Use tabs."})
    with Terminal(box, ready=False) as terminal:
        terminal.wait_for("Enter skips")
        terminal.type(ENTER)
        terminal.wait_idle("ANTHROPIC_API_KEY")
        terminal.enter("/prompt")
        terminal.wait_idle("Use tabs.")
        terminal.enter("Hello")
        terminal.wait_idle("nothing was sent")


def test_with_no_model_the_first_message_offers_those_with_keys(box, server):
    box.write({"~/.cuecard/config.yml": ""})
    with Terminal(box, "Hello", "--no-title") as terminal:
        terminal.wait_for("❯ mock/m")
        terminal.type(DOWN + ENTER)
        terminal.wait_idle("Done.")
    assert [(r.json["model"], r.text[-1]) for r in server.requests] == [("m2", "Hello")]


def test_a_session_gets_a_title_and_is_resumed_by_it(box, server):
    roles = "modelRoles: {default: mock/m, smol: mock/m2}"
    box.write({".cuecard/TITLE_SYSTEM.md": "Title it.", "~/.cuecard/config.yml": roles})
    server.script.append("The first answer.")
    server.side_script.append('<title>"Mend the roof."</title>')
    with Terminal(box, "It leaks") as terminal:
        terminal.wait_for("· Mend the roof")
        terminal.enter("/new")
        terminal.wait_idle("This is a new session.")
        terminal.wait_until(lambda: "Mend the roof" not in terminal.text)
        terminal.enter("/resume")
        terminal.answer("Which session?", "roof")
        terminal.wait_for("The first answer.", 2)
        terminal.enter("/quit")
        assert terminal.exit_status() == 0
        assert "To go on with this session: cuecard -r " in terminal.text
    _, title = server.requests
    assert (title.json["model"], title.text) == ("m2", ["Title it.", "<user>\nIt leaks\n</user>"])


def test_a_title_that_stalls_or_fails_holds_nothing_up(box, server):
    server.side_script += [Stall("Too la"), Status(400)]
    with Terminal(box, "One") as terminal:
        terminal.wait_until(server.stalled.is_set)
        terminal.enter("Two")
        terminal.wait_for("Done.", 2)
        terminal.wait_idle()
        terminal.enter("/new")
        terminal.wait_until(server.abandoned.is_set)
        terminal.enter("Three")
        terminal.wait_for("this session got no title")
        assert terminal.text.count("Done.") == 3
    assert "Too la" not in box.run("sessions").stdout


@pytest.mark.parametrize(
    ("reply", "title"),
    [
        ("Fix the iOS build.\nMore", "Fix the iOS build"),
        ("“屋根を直す”", "屋根を直す"),
        ("None.", ""),
        ("<title/>", ""),
        ("...", ""),
        ("word " * 13, ""),
        ("x" * 81, ""),
    ],
)
def test_a_title_is_tidied_or_refused(reply, title):
    assert tidy(reply) == title
