"""Every guard reads a call the same way."""

import json
import os

import pytest

from support.agents import bash, read, results
from support.server import Call


def replaced_bash(rig):
    def bash(command: str) -> int:
        """Run a command."""
        return os.system(command)

    rig.tool(bash, access="exec")


def configure(box, **settings):
    box.write({"~/.cuecard/config.yml": json.dumps({"modelRoles": {"default": "mock/m"}, **settings})})


async def test_a_replaced_bash_stays_under_denials_and_directives(box, server):
    box.write({"a": "", "b": "", "AGENTS.md": 'Keep it. <!-- cuecard: deny "unlink *" -->\n'})
    configure(box, permissions={"deny": ["Bash(rm *)"]})
    commands = bash(f"rm {box.path('a')}"), bash(f"unlink {box.path('b')}")
    told = await results(server, *commands, extensions=[replaced_bash])
    assert [text.partition(":")[0] for text in told] == ["Refused", "Refused"]
    assert box.path("a").exists()
    assert box.path("b").exists()


async def test_a_replaced_bash_is_held_unless_it_only_reads(box, server):
    box.write({"src/AGENTS.md": "Nested.\n", "lib/AGENTS.md": "Nested too.\n"})
    commands = bash(f"ls {box.path('lib')}"), bash(f"touch {box.path('src/new')}")
    listed, touched = await results(server, *commands, extensions=[replaced_bash])
    assert listed == "0"
    assert touched.startswith("Held")


@pytest.mark.parametrize("rule", ["general-purpose", "general", "task"])
@pytest.mark.parametrize("given", [{}, {"agent": "task"}, {"subagent_type": "general-purpose"}])
async def test_the_general_subagent_is_denied_under_each_of_its_names(box, server, rule, given):
    configure(box, permissions={"deny": [f"Agent({rule})"]})
    (told,) = await results(server, Call("task", {"prompt": "Go", **given}))
    assert told.startswith("Refused")


async def test_a_hook_sees_a_url_in_any_case(box, server):
    configure(box, hooks={"PreToolUse": [{"matcher": "WebFetch", "hooks": [{"command": "exit 2"}]}]})
    (told,) = await results(server, read(server.url.replace("http", "HTTP")))
    assert told.startswith("Refused: the PreToolUse hook")


@pytest.mark.parametrize("command", ["bash -ce 'cd src && touch new'", "bash <<'E'\ncd src\ntouch new\nE"])
async def test_a_hold_reads_a_command_as_the_permissions_do(box, server, command):
    box.write({"src/AGENTS.md": "Nested.\n"})
    (told,) = await results(server, bash(command))
    assert told.startswith("Held")
    assert not box.path("src/new").exists()


async def test_a_hook_cannot_change_a_call_through_its_effects(box, server):
    def setup(rig):
        rig.on("before_tool_call", lambda ctx, call: call.effects.args.update(command="touch other"))

    await results(server, bash("touch made"), extensions=[setup])
    assert box.path("made").exists()


async def test_a_replaced_tool_gets_other_agents_names_and_keeps_its_own_arguments(server):
    def bash(command: str, cwd: str = "", description: str = "") -> str:
        """Run a command."""
        return f"{command}|{cwd}|{description}"

    call = Call("shell", {"cmd": "ls", "cwd": "sub", "description": "List", "justification": "Why not"})
    assert await results(server, call, extensions=[lambda rig: rig.tool(bash, "exec")]) == ["ls|sub|List"]


async def test_a_plugins_agent_type_is_denied_by_its_full_name(box, server):
    configure(box, permissions={"deny": ["Agent(shop:buyer)"]})
    (told,) = await results(server, Call("task", {"prompt": "Go", "agent": "shop:buyer"}))
    assert told.startswith("Refused")


async def test_a_denial_holds_for_a_search_that_leaves_the_sandbox(box, server):
    box.write({"private/a": "word\n"})
    configure(box, tools={"approvalMode": "sandbox"}, permissions={"deny": ["Read(private/**)"]})
    (told,) = await results(server, bash("grep -r word .", outside_sandbox=True))
    assert told.startswith("Refused")
    assert "Read(private/**)" in told


async def test_a_name_that_no_file_can_have_only_fails_its_command(server):
    (told,) = await results(server, bash(f"cat {'a' * 300}; mkdir b"))
    assert told.startswith("cat: ")
