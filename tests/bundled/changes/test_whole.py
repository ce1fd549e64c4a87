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


@pytest.mark.parametrize("watch", ["true", "false"], ids=["watched", "scanned"])
@pytest.mark.parametrize(
    "commands",
    [
        ["chmod 700 src ."],
        ["echo more >> src/deep/b.txt; chmod -R a-w src"],
        ["chmod 700 ~/notes"],
        ["rm -r src"],
        ["rm -r src; mkdir src"],
        ["rm -r src", "mkdir -m 700 src"],
        ["mv src lib", "mkdir -m 700 private; chmod 711 lib"],
    ],
    ids=" | ".join,
)
async def test_a_folder_gets_its_mode_back(box, server, project, commands, watch):
    def modes():
        return sorted(project.shell("find . ~/notes -name .git -prune -o -printf '%m %p\\n'").splitlines())

    box.write({"~/.cuecard/config.yml": f"modelRoles.default: mock/m\nchanges.watch: {watch}\n"})
    project.shell("mkdir ~/notes; chmod 2770 src; chmod 777 src/deep")
    await undo_and_redo(server, modes, *map(bash, commands))


async def test_a_mode_that_the_user_has_set_since_stays_and_is_named(box, server):
    server.script.append(bash("chmod 777 src src/deep"))
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        box.path("src").chmod(0o700)
        told = (await agent.ask("/undo")).text
    assert box.path("src").stat().st_mode & 0o777 == 0o700
    assert ("src  (its mode has been changed since)" in told, "put back for 1 folder" in told) == (True, True)


@pytest.mark.parametrize(
    "command",
    [
        "git remote set-url origin ../elsewhere",
        "git remote remove origin; git config core.hooksPath hooks",
        "echo a.txt >> .git/info/exclude",
        "echo '* -text' > .git/info/attributes",
        "echo 'exit 1' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push; rm .git/hooks/pre-commit",
        "git config extensions.worktreeConfig true; git config --worktree user.name Other",
    ],
)
async def test_a_repositorys_settings_come_back(box, server, project, command):
    def settings():
        return project.shell("git config --list; cd .git; cat info/* hooks/*; ls -l hooks | cut -c-10")

    project.shell("git remote add origin ../mine; mkdir -p .git/hooks .git/info; touch .git/info/exclude")
    project.shell("echo mine > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
    assert ".git/" in await undo_and_redo(server, settings, bash(command))


async def test_a_later_setting_of_the_users_stays_and_no_hook_is_told_of_settings(box, server, project):
    def setup(rig):
        rig.on("after_tool_call", lambda ctx, event: told.extend(event.changes))

    told = []
    project.shell("git remote add origin ../mine")
    server.script.append(bash("git remote set-url origin ../elsewhere"))
    async with Agent(approve=True, extensions=[setup]) as agent:
        await agent.ask("Go")
        project.shell("git config pull.rebase true")
        await agent.ask("/undo")
    assert project.shell("git remote get-url origin; git config pull.rebase") == b"../mine\ntrue\n"
    assert not told


async def test_settings_that_would_break_the_repository_are_left_and_named(server, project):
    server.script.append(bash("rm -rf .git; git init --object-format=sha256; git add a.txt"))
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        assert "stored in another format" in (await agent.ask("/undo")).text
    assert project.shell("git rev-parse --show-object-format") == b"sha256\n"


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        ("", "git sparse-checkout set src"),
        ("git sparse-checkout set src", "git sparse-checkout set docs"),
        ("git sparse-checkout set docs", "git sparse-checkout add src"),
        ("git sparse-checkout set --sparse-index docs", "git sparse-checkout add src"),
    ],
)
async def test_a_sparse_checkout_gets_its_shape_back(box, server, project, setup, command):
    def shape():
        return project.shell("cat .git/info/sparse* || true; git status --short; git ls-files -v")

    project.commit({"docs/c.txt": "c\n"})
    project.shell(setup)
    await undo_and_redo(server, shape, bash(command))


@pytest.mark.parametrize("command", ["git mv lib other", "git submodule deinit -f lib"])
async def test_a_submodule_works_again_in_its_place(box, server, project, command):
    project.shell("git clone -q . ~/lib; git -c protocol.file.allow=always submodule add -q ~/lib lib")
    project.shell("git commit -qm Lib; echo mine >> lib/a.txt")
    settings = box.path(".git/modules/lib/config").read_text()
    server.script.append(bash(command))
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        await agent.ask("/undo")
    assert box.path(".git/modules/lib/config").read_text() == settings
    assert project.shell("git -C lib status --short") == b" M a.txt\n"
