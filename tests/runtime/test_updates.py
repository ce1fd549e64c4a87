"""Changes during a conversation take effect on the next turn, and the user is told how."""

import time

import pytest

from cuecard import Agent
from support.agents import copies, notices
from support.server import Think, extends

LONG = "word " * 7000  # past the size at which `auto` stops rebuilding


def policy(box, updates):
    box.write({".cuecard/config.yml": f"context:\n  updates: {updates}\n"})


@pytest.mark.parametrize(
    ("updates", "first", "appends"),
    [("auto", "Hi", False), ("auto", LONG, True), ("rebuild", LONG, False), ("append", "Hi", True)],
    ids=["auto-short", "auto-long", "rebuild", "append"],
)
async def test_an_edit_is_sent_by_the_policy(box, any_api, updates, first, appends):
    policy(box, updates)
    box.write({"AGENTS.md": "Same\nMARK_OLD\n"})
    any_api.script.append([Think("Hmm"), "Yes."])
    async with Agent(model="mock/m") as agent:
        await agent.ask(first)
        box.write({"AGENTS.md": "Same\nMARK_NEW\n"})
        dumped, told = await agent.dump("Go"), await notices(agent)
        assert await notices(agent) == []
    before, after, later = any_api.requests
    assert dumped == after.body
    assert (extends(before, after), extends(after, later)) == (appends, True)
    assert (copies(later, "MARK_OLD"), copies(later, "MARK_NEW")) == (appends, 1)
    assert ("<context-update>" in "".join(after.text)) == appends
    assert (
        told[0]
        == f"AGENTS.md changed: {'sent as a context update' if appends else 'the system prompt was rebuilt'}"
    )
    if not appends:
        assert "AGENTS.md:2 changed" in told[1]
        assert b"c2lnbmVk" not in after.body  # the start of every signature


async def test_sticky_rules_always_rebuild_and_then_no_stale_update_is_left(box, server):
    policy(box, "append")
    box.write({"AGENTS.md": "MARK_1"})
    async with Agent() as agent:
        await agent.ask("One")
        box.write({"AGENTS.md": "MARK_2"})
        await agent.ask("Two")
        box.write({"AGENTS.md": "MARK_3", ".omp/RULES.md": "MARK_STICKY"})
        assert ".omp/RULES.md is new" in (await notices(agent))[0]
    last = server.requests[-1]
    assert "MARK_STICKY" in last.system[0]
    assert [copies(last, f"MARK_{n}") for n in (1, 2, 3)] == [0, 0, 1]


async def test_a_deleted_file_a_section_and_midnight_are_appended(box, server, monkeypatch):
    policy(box, "append")
    box.write({"AGENTS.md": "Notes"})
    branch = ["main"]
    try:
        monkeypatch.setenv("TZ", "WEST+12")
        time.tzset()
        async with Agent(extensions=[lambda rig: rig.prompt("branch", lambda ctx: branch[0])]) as agent:
            await agent.ask("One")
            box.path("AGENTS.md").unlink()
            branch[0] = "fix</section>"
            monkeypatch.setenv("TZ", "EAST-12")  # always the next day
            time.tzset()
            (told,) = await notices(agent)
    finally:
        monkeypatch.delenv("TZ")
        time.tzset()
    update = server.requests[-1].text[-2]
    assert extends(*server.requests)
    assert '<section name="agents_md" removed="true"/>' in update
    assert update.count("</section>") == 2
    assert "Current date: " in update
    assert all(part in told for part in ("AGENTS.md is gone", "the section branch changed", "the date"))


async def test_reload_swaps_whole_or_keeps_the_old(box, server):
    extension = "def setup(rig):\n    rig.prompt('x', lambda ctx: 'MARK_{}')\n"
    box.write({"~/.cuecard/extensions/x.py": extension.format(1)})
    async with Agent() as agent:
        box.write({"~/.cuecard/extensions/x.py": extension.format(2) + "    1 / 0\n"})
        with pytest.raises(Exception, match=r"nothing was reloaded: .*x\.py:3: ZeroDivisionError"):
            await agent.ask("/reload")
        assert b"MARK_1" in await agent.dump("Go")
        box.write({"~/.cuecard/extensions/x.py": extension.format(3)})
        await agent.ask("/reload")
        assert b"MARK_3" in await agent.dump("Go")
