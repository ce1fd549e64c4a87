"""An undo is whole: it covers the index's marks, folders' modes and a repository's settings too."""

import pytest

from cuecard import Agent
from support.agents import bash, write


@pytest.fixture(autouse=True)
def committed(project):
    project.commit({"a.txt": "a\n", "src/deep/b.txt": "b\n", "empty": "", ".gitignore": ".env\n*.log\n"})


async def undo_and_redo(server, state, *steps):
    """Check that an undo and a redo each bring back what `state` saw. Return what the undo said."""
    start = state()
    server.script += steps
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        assert (end := state()) != start
        told = (await agent.ask("/undo")).text
        assert state() == start, told
        await agent.ask("/redo")
        assert state() == end
    return told


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        ("echo mine > new; git add -N new", "git add -A"),
        ("echo mine > 'src/:*'; chmod +x src/:*; ln -s a.txt l; git add -N .", "git reset"),
        ("touch new; git add -N new", "git add new"),
        ("echo mine > new; git add -N new", "git mv new other"),
        ("touch new; git add new", "git rm -f new"),
        ("", "echo > new; git add -N new"),
        ("git update-index --assume-unchanged a.txt", "git rm --cached a.txt"),
        ("", "git update-index --skip-worktree a.txt"),
    ],
)
async def test_an_index_entry_comes_back_with_its_marks(box, server, project, setup, command):
    def index():
        return project.shell("git status --short; git ls-files -v --stage")

    project.shell(setup)
    await undo_and_redo(server, index, bash(command))


async def test_a_new_ignored_file_goes_if_a_file_tool_made_it_and_stays_if_a_command_did(box, server):
    server.script += [write(".env"), bash("echo > build.log")]
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        assert "build.log  (it is new, and git ignores it)" in (await agent.ask("/undo")).text
    assert (box.path(".env").exists(), box.path("build.log").exists()) == (False, True)
