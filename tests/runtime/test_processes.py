"""The programs that cuecard starts end with it, whenever it is killed."""

import os
import signal

import pytest

from cuecard import Agent
from cuecard.base.capture import Limits
from support.agents import bash
from support.strays import eventually, running, running_in

# `/die TURNS SCRIPT` starts a script, gives the event loop that many turns, and kills cuecard. If the script
# has been started by then, it is first given time to get going.
DIE = """
import asyncio, os, signal, time
from cuecard.base.capture import Limits

async def die(ctx, args):
    turns, script = args.split(" ", 1)
    starting = asyncio.ensure_future(ctx.spawn(["sh", "-c", script]))
    for _ in range(int(turns)):
        await asyncio.sleep(0)
    time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)

async def leave(ctx, args):
    await ctx.run(["sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $! > ../left"], Limits(20), keep_strays=True)
    await die(ctx, args)

def setup(rig):
    rig.command("die", die)
    rig.command("leave", leave)
"""


def test_a_command_ends_when_cuecard_is_killed(box, server):
    server.script.append(bash("echo $$ > ../pid; exec sleep 60"))
    with box.start("-p", "Go", "--auto-approve") as process:
        process.stdin.close()
        eventually(lambda: box.path("../pid").exists() and box.path("../pid").read_text())
        process.kill()
    eventually(lambda: not running([int(box.path("../pid").read_text())]))


@pytest.mark.parametrize(
    "script", ["exec env -i sleep 60 >/dev/null 2>&1", "timeout 60 sleep 60; :", "sleep 60 & exit"]
)
def test_a_program_ends_when_cuecard_is_killed_while_starting_it(box, server, script):
    box.write({"~/.cuecard/extensions/die.py": DIE})
    for turns in range(1, 8):
        box.run("-p", f"/die {turns} echo >> ../ran; {script}", status=-signal.SIGKILL)
        eventually(lambda: not running_in(box.repo))
    assert box.path("../ran").exists()


def test_what_was_left_running_on_purpose_survives_a_kill_during_a_later_start(box, server):
    box.write({"~/.cuecard/extensions/die.py": DIE})
    box.run("-p", "/leave 2 exec sleep 61", status=-signal.SIGKILL)
    left = int(box.path("../left").read_text())
    eventually(lambda: [line.strip() for line in running_in(box.repo)] == ["sleep 60"])
    os.kill(left, signal.SIGKILL)


async def test_run_takes_each_option_that_its_signature_names(box):
    async def greet(ctx, args):
        return (await ctx.run(["cat"], Limits(5), input=b"hello", has_input=True)).text

    async with Agent(extensions=[lambda rig: rig.command("greet", greet)]) as agent:
        assert (await agent.ask("/greet")).text == "hello"
