"""Servers that are slow, crash or flood, and what they are told."""

import json
import time

import pytest

from cuecard import Agent
from support.agents import copies, edit, notices, results, write
from support.server import Call
from support.strays import eventually, running


def pids(box):
    return (box.root / "pids").read_text().split()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("cuecard.bundled.lsp.diagnostics.RESULT_SECONDS", 0.2)


@pytest.mark.parametrize(
    ("habit", "told"),
    [("crashes", "exited with status 1: out of cheese"), ("babbles", "sent a message that cannot be read")],
)
async def test_a_failing_server_is_reported_and_started_three_times(box, server, unruly, habit, told):
    unruly(habit)
    shown = []
    async with Agent() as agent:
        for number in range(5):
            server.script.append(write(f"{number}.txt"))
            shown += await notices(agent)
            assert box.path(f"{number}.txt").exists()
        assert told in (await agent.ask("/lsp")).text
    assert len(shown) == 2
    assert shown[0].startswith(f"the language server unruly {told}")
    assert "keeps failing" in shown[1]
    assert len(pids(box)) == 3
    assert not running(pids(box))


@pytest.mark.parametrize("habit", ["hangs", "floods"])
async def test_a_server_that_never_answers_blocks_no_edit(box, server, unruly, habit, monkeypatch):
    monkeypatch.setattr("cuecard.bundled.lsp.diagnostics.STOP_SECONDS", 1)
    unruly(habit)
    texts = await results(server, write("a.txt", "BAD\n"), write("b.txt", "BAD\n" * 500_000))
    assert [text.split()[0] for text in texts] == ["Wrote", "Wrote"]
    assert not running(pids(box))


async def test_ending_a_session_is_not_reported_as_a_failure(box, server, unruly, monkeypatch, caplog):
    monkeypatch.setattr("cuecard.bundled.lsp.diagnostics.STOP_SECONDS", 0.1)
    unruly("starts-slowly")
    await results(server, write("a.txt", "BAD\n"))
    assert "language server" not in caplog.text


@pytest.mark.parametrize("reply_seconds", [0, 1], ids=["after the last reply", "during it"])
async def test_late_errors_come_as_a_message_before_the_model_stops(box, server, unruly, reply_seconds):
    def finish(request):
        (box.root / "go").touch()
        time.sleep(reply_seconds)
        return "All done."

    unruly("dawdles")
    server.script += [write("a.txt", "fine\nBAD\n"), finish, "I will mend it."]
    async with Agent() as agent:
        assert (await agent.ask("Go")).text == "I will mend it."
    assert copies(server.requests[1], "a bad line") == 0
    assert (
        "1 new error in a.txt after your edit:\na.txt:2:1: error: a bad line (unruly)"
        in server.requests[2].text[-1]
    )


async def test_late_errors_about_text_that_is_gone_are_dropped(box, server, unruly):
    def user_mends_it(request):
        box.write({"a.txt": "fine\n"})
        (box.root / "go").touch()
        return "All done."

    unruly("dawdles")
    await results(server, write("a.txt", "BAD\n"), user_mends_it)
    assert len(server.requests) == 2


async def test_a_report_on_an_older_version_is_ignored(box, server, unruly):
    unruly("lags")
    box.write({"a.txt": "one\n"})
    await results(server, edit("a.txt", "one", "two"), edit("a.txt", "two", "two\nBAD"))
    assert copies(server.requests[-1], "a bad line") == copies(server.requests[-1], "a.txt:2:1") == 1


async def test_old_errors_are_not_blamed_on_an_edit_while_the_server_warms_up(
    box, server, unruly, monkeypatch
):
    monkeypatch.setattr("cuecard.bundled.lsp.protocol._PUSH_SECONDS", 0.2)
    unruly("wakes-late")
    box.write({"a.txt": "BAD before\none\n"})
    await results(server, edit("a.txt", "one", "BAD now"))
    assert copies(server.requests[-1], "a bad line") == copies(server.requests[-1], "a.txt:2:1") == 1


async def test_the_servers_own_requests_are_answered(box, server, unruly):
    unruly("none")
    await results(server, write("a.txt"), Call("lsp", {"action": "diagnostics", "file": "a.txt"}))
    heard = [json.loads(line) for line in (box.root / "heard").read_text().splitlines()]
    assert {each["id"]: each["result"] for each in heard if "result" in each} == {
        "a": [3],
        "b": {"applied": False},
    }


async def test_an_idle_server_stops_and_starts_again(box, server, unruly):
    def later(request):
        eventually(lambda: not running(pids(box)))
        return write("b.txt", "BAD\n")

    unruly("none", idleTimeoutMs=1000)
    box.write({"a.txt": ""})
    await results(server, Call("lsp", {"action": "diagnostics", "file": "a.txt"}), later)
    assert len(pids(box)) == 2
    assert copies(server.requests[-1], "b.txt:1:1") == 1


def replacing(first, last):
    return {
        "range": {"start": {"line": 0, "character": first}, "end": {"line": 0, "character": last}},
        "newText": "x",
    }


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (lambda uri: None, "found nothing to rename"),
        (lambda uri: {"changes": {uri: [replacing(0, 3), replacing(1, 2)]}}, "its edits overlap"),
        (lambda uri: {"changes": {uri: [replacing(0, 3)], "jar:x": []}}, "not a file"),
        (lambda uri: {"documentChanges": [{"kind": "delete", "uri": uri}]}, "move or delete files"),
        (lambda uri: {"changes": 3}, "cannot be read"),
    ],
)
async def test_an_unsound_rename_changes_nothing(box, server, unruly, answer, told):
    unruly("none")
    box.write({"a.txt": "one\n", box.root / "rename.json": json.dumps(answer(box.path("a.txt").as_uri()))})
    (result,) = await results(
        server, Call("lsp", {"action": "rename", "file": "a.txt", "symbol": "one", "new_name": "x"})
    )
    assert told in result
    assert box.path("a.txt").read_text() == "one\n"
