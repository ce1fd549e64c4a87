"""What has no copy is asked about, an undo removes no only copy, and it says what stays."""

import asyncio
import os
import resource
import subprocess
import threading
import time
from contextlib import closing

import pytest

from cuecard import Agent
from cuecard.bundled.changes.restore import apply_restore, plan_restore
from cuecard.workspace.effects import Effects
from cuecard.workspace.snapshots.scanner import Scanner
from support.agents import bash, edit, read, write
from support.file_trees import read_tree
from support.server import Call

LINES = "".join(f"line {number}\n" for number in range(1, 21))
LARGE = "truncate -s 11M"
GIT = "git -c user.name=T -c user.email=t@example.invalid"


@pytest.fixture(autouse=True)
def committed(project):
    project.commit({"a.txt": LINES, "b.txt": "b\n", ".gitignore": "*.db\ndata/\nnode_modules/\n"})


async def undone(server, *steps):
    """Run a turn and undo it. Return what the user is told, and what the model is told next."""
    server.script += steps
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        told = (await agent.ask("/undo")).text
        await agent.ask("Next")
    return told, "\n".join(server.requests[-1].text)


def git(box, *arguments):
    return subprocess.run(["git", *arguments], env=box.env, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("setup", "command", "lost"),
    [
        (f"{LARGE} dev.db", "rm dev.db", "dev.db"),
        (f"{LARGE} dev.db", "echo > dev.db", "dev.db"),
        (f"mkdir d; {LARGE} d/big; touch -r /bin d/big; git add d; git commit -qm d", "rm -r d", "big"),
        (f"{LARGE} dev.db", "git clean -fdx", "dev.db"),
        (f"mkdir ~/old; {LARGE} ~/old/big", "rm -r ~/old", "big"),
        ("mkdir data; cd data; seq 1001 | xargs touch", "rm -r data", "data"),
        ("git init -q in", "rm -rf in", "in/.git"),
        ("", "rm -rf .git", ".git"),
        (f"git clone -q . ~/other; {LARGE} ~/other/b.txt", "git -C ~/other reset --hard", "b.txt"),
        ("git clone -q . ~/other; echo >> ~/other/b.txt", "git -C ~/other reset --hard", None),
        (f"{LARGE} dev.db", "echo >> dev.db", None),
        (f"{LARGE} dev.db", "mv dev.db old.db", None),
        ("echo 1 > dev.db", "git clean -fdx", None),
        ("mkdir data; cd data; seq 1001 | xargs touch", "rm data/7", None),
        (f"mkdir node_modules; {LARGE} node_modules/x", "rm -r node_modules", None),
        ("touch .git/index.lock", "rm .git/index.lock", None),
    ],
)
async def test_a_command_that_destroys_what_is_not_kept_asks(box, server, project, setup, command, lost):
    def allow_all(rig):
        rig.policy(lambda ctx, call: "allow")

    project.shell(setup)
    server.script.append(bash(command))
    asked = []
    async with Agent(approve=asked.append, extensions=[allow_all]) as agent:
        await agent.ask("Go")
    reasons = [each.reason for each in asked if each.code == "no-copy"]
    assert [f"{lost} (" in reason for reason in reasons] == ([True] if lost else [])


@pytest.mark.parametrize("can_track", [True, False])
def test_the_sandbox_asks_when_nothing_can_be_tracked(box, server, can_track):
    if not can_track:
        box.write({".git/index": "damaged"})
    server.script.append(bash("sh -c 'echo > $0' c"))
    done = box.run("-p", "Go", "--sandbox", status=None)
    if "cannot start" in done.stderr:
        pytest.skip("the sandbox cannot start here")
    assert (box.path("c").exists(), "cannot be undone" in server.requests[-1].text[-1]) == (
        can_track,
        not can_track,
    )


async def test_what_a_command_names_outside_the_project_comes_back(box, server):
    box.write({"~/Downloads/logo.svg": "<svg/>", "~/notes/a": "mine\n", "~/.profile": "mine\n"})
    start = read_tree(box.home, skip=(".git", ".cuecard"))
    await undone(server, bash("mv ~/Downloads/logo.svg .; rm -r ~/notes; echo > ~/.profile; mkdir -p ~/x/y"))
    assert read_tree(box.home, skip=(".git", ".cuecard")) == start


@pytest.mark.parametrize("command", ["git -C ~/other checkout .", "cd ~/other/sub && git reset --hard"])
async def test_what_git_discards_in_another_repository_comes_back(box, server, project, command):
    project.shell("git clone -q . ~/other; mkdir ~/other/sub; echo mine >> ~/other/b.txt")
    await undone(server, bash(command))
    assert box.path("~/other/b.txt").read_text() == "b\nmine\n"


def test_listing_what_git_discards_in_another_repository_runs_none_of_its_filters(box, project):
    project.shell("git clone -q . ~/other; cd ~/other; echo '* filter=x' > .gitattributes")
    project.shell("cd ~/other; git config filter.x.clean 'touch ~/ran; cat'; touch -d 2020-01-01 .git/index")
    box.write({"~/other/a.txt": "mine\n"})
    effects = Effects.of_command(f"git -C {box.path('~/other')} reset --hard", box.repo, {})
    assert (effects.destroys, box.path("~/ran").exists()) == ((box.path("~/other/a.txt"),), False)


@pytest.mark.parametrize(
    ("command", "lost"),
    [("rm -rf .git", ".git"), ("rm -rf .git; git init", ".git"), ("rm -rf in", "in/.git")],
)
async def test_a_deleted_history_is_named(server, project, command, lost):
    project.shell("git clone -q . in")
    for text in await undone(server, bash(command)):
        assert f" left {lost} (it is a repository's history" in " ".join(text.split())


async def test_a_file_in_a_deleted_repositorys_place_makes_way(box, server, project):
    project.shell("git clone -q . in")
    await undone(server, bash("rm -rf in; echo new > in"))
    assert box.path("in/a.txt").read_text() == LINES


async def test_a_deleted_submodule_is_one_again(box, server, project):
    project.shell("git clone -q . ~/lib; git -c protocol.file.allow=always submodule add -q ~/lib lib")
    await undone(server, bash("rm -rf lib"))
    assert git(box, "-C", "lib", "rev-parse", "--show-toplevel") == f"{box.path('lib')}\n"


def test_a_patch_leaves_out_a_new_worktrees_link(box, server):
    server.script.append(bash("git worktree add -q wt"))
    box.run("-p", "Go", "--auto-approve")
    patch = box.run("changes", "--patch").stdout
    assert ("wt/a.txt" in patch, "wt/.git " in patch) == (True, False)


async def test_a_copy_that_keeps_its_sources_time_is_deleted(box, server):
    os.utime(box.path("a.txt"), (1e9, 1e9))
    await undone(server, bash("cp -a a.txt copy.txt"))
    assert not box.path("copy.txt").exists()


@pytest.mark.parametrize("script", ["cp -p a.txt b.txt", "cp -p a.txt untracked src", "cp -a src copy"])
async def test_a_scripts_copies_of_the_projects_own_files_leave_no_litter(box, server, project, script):
    project.commit({"src/d.txt": "d\n", "copy.sh": script})
    project.shell("echo mine > untracked; touch -t 200101010000 a.txt untracked src/*")
    start = project.shell("git status --short --ignored")
    await undone(server, bash("sh copy.sh"))
    assert project.shell("git status --short --ignored") == start


async def test_a_folder_that_was_moved_in_stays_whole_though_the_project_has_some_of_it(box, server, project):
    box.write({"~/lib/same.txt": LINES, "~/lib/own.txt": "own\n", "fetch.sh": "mv ~/lib ."})
    project.shell("touch -t 200101010000 ~/lib/*")
    await undone(server, bash("sh fetch.sh"))
    assert sorted(os.listdir(box.path("lib"))) == ["own.txt", "same.txt"]


async def test_a_copy_that_the_turn_made_does_not_excuse_deleting_the_original(box, server):
    box.write({"~/logo.svg": "<svg/>", "fetch.sh": "mv ~/logo.svg ."})
    os.utime(box.path("~/logo.svg"), (1e9, 1e9))
    await undone(server, bash("cp ~/logo.svg copy.svg"), bash("sh fetch.sh"))
    assert box.path("logo.svg").exists()


async def test_a_file_that_a_script_moved_in_stays(box, server):
    box.write({"~/logo.svg": "<svg/>", "fetch.sh": "mv ~/logo.svg .; echo > made"})
    os.utime(box.path("~/logo.svg"), (1e9, 1e9))
    told, sent = await undone(server, bash("sh fetch.sh"), bash("mv logo.svg icon.svg"))
    assert (box.path("icon.svg").exists(), box.path("made").exists()) == (True, False)
    assert ("only copy" in told, "icon.svg" in sent) == (True, True)


@pytest.mark.parametrize(
    ("script", "place"),
    [
        ("mv ~/own new; echo more >> new", "new"),
        ("mv ~/own new; cat new; echo more >> new", "new"),
        ("mv ~/own b.txt; cat b.txt; echo more >> b.txt", ".cuecard-kept/b.txt"),
        ("cp -p ~/own new; rm ~/own; echo more >> new", "new"),  # which is how mv crosses file systems
    ],
)
def test_a_file_that_a_script_moved_in_and_edited_stays(box, project, script, place):
    project.shell("echo own > ~/own; sleep 0.05")
    project.run(f"{script}; echo > made")
    assert list(project.undo()) == [place]
    assert (box.path(place).read_text(), box.path("b.txt").read_text()) == ("own\nmore\n", "b\n")


@pytest.mark.parametrize("name", ["a.txt", "untracked"])
@pytest.mark.parametrize("script", ["mv {0} new; echo more >> new", "echo more >> {0}", "sed -i 1d {0}"])
def test_the_projects_own_file_is_not_taken_for_one_that_was_moved_in(box, project, name, script):
    project.shell("echo mine > untracked; sleep 0.05")
    start = read_tree(box.repo)
    project.run("touch untracked")  # so that its stamp is too new to be trusted
    project.run(script.format(name))
    assert (project.undo(), read_tree(box.repo)) == ({}, start)


@pytest.mark.parametrize(
    ("before", "command"),
    [
        ("true", "chmod +x a.txt"),
        ("true", "chmod 600 a.txt"),
        ("chmod +x a.txt", "chmod -x a.txt"),
        ("chmod +x a.txt", "rm a.txt"),
        ("git update-index --chmod=+x a.txt", "chmod +x a.txt"),
    ],
)
def test_a_mode_comes_back_though_git_is_told_to_ignore_modes(box, project, before, command):
    project.shell(f"git config core.fileMode false; {before}; touch -t 200101010000 a.txt")
    project.shell("git commit -qam Mode --allow-empty")
    mode = box.path("a.txt").stat().st_mode
    assert list(project.run(command)) == ["a.txt"]
    assert (project.undo(), box.path("a.txt").stat().st_mode) == ({}, mode)


async def test_what_was_made_from_a_file_with_no_copy_stays(box, server, project):
    project.shell(f"{LARGE} rows.csv")
    told, _ = await undone(server, bash("gzip rows.csv"), write("notes"))
    assert (box.path("rows.csv.gz").exists(), box.path("notes").exists()) == (True, False)
    assert "over 10 MiB" in told


async def test_a_popped_stash_is_put_back(box, server, project):
    project.shell("echo mine >> a.txt; git stash push -qm 'my work'")
    stashes = git(box, "stash", "list")
    await undone(server, bash("git stash pop"))
    assert (git(box, "stash", "list"), box.path("a.txt").read_text()) == (stashes, LINES)


async def test_the_turns_staging_is_taken_back_and_the_users_stays(box, server, project):
    def user_stages(request):
        project.shell("echo 1 > later; git add later")
        return bash("echo > new; git add new")

    project.shell("echo staged >> b.txt; git add b.txt; echo more >> b.txt")
    server.script += [bash("git mv a.txt c.txt"), bash("git add b.txt"), user_stages]
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        end = git(box, "status", "--short")
        await agent.ask("/undo")
        assert git(box, "status", "--short") == "MM b.txt\nA  later\n"
        await agent.ask("/redo")
        assert git(box, "status", "--short") == end


async def test_what_the_user_stages_long_after_a_kill_stays(box, server, project):
    project.shell("echo mine >> b.txt")
    server.script.append(bash("git rm -q a.txt; kill -9 $(cat ~/pid)"))
    with box.start("-p", "Go", "--auto-approve", stdin=subprocess.DEVNULL) as process:
        box.write({"~/pid": str(process.pid)})
        process.communicate()
    (marker,) = box.path("~/.cuecard").rglob("earlier/running")
    os.utime(marker, (time.time() - 60,) * 2)
    project.shell("echo > later; git add later b.txt")
    told = box.run("-c", "-p", "/undo").stdout
    assert (git(box, "status", "--short"), told.count("perhaps by you")) == ("M  b.txt\nA  later\n", 2)


async def test_a_conflicted_merge_is_taken_back_and_named(box, server, project):
    project.shell("git checkout -qb x; echo x > b.txt; git commit -qam x; git checkout -q main")
    project.shell("echo y > b.txt; git commit -qam y")
    told, sent = await undone(server, bash(f"{GIT} merge x"))
    assert git(box, "status", "--short") == ""
    assert ("merge stays in progress" in told, "merge stays in progress" in sent) == (True, True)


async def test_commits_branches_and_stashes_that_stay_are_named(box, server, project):
    project.shell("git branch old; echo mine >> b.txt")
    command = (
        f"{GIT} stash push -m aside; git branch -D old; git checkout -b side; {GIT} commit --allow-empty -m x"
    )
    for text in await undone(server, bash(command)):
        assert all(words in text for words in ("new branch side", "old stays deleted", "aside", "HEAD moved"))
    assert box.path("b.txt").read_text() == "b\nmine\n"


async def test_tags_that_stay_are_named(server, project):
    project.shell("git tag v1")
    told, _ = await undone(server, bash("git tag -d v1; git tag v2"))
    assert ("tag v1 stays deleted. It was at" in told, "new tag v2 stays" in told) == (True, True)


async def test_what_an_undo_removed_is_recovered_after_a_new_turn(box, server):
    server.script += [write("c", "first\n"), "Done.", write("d")]
    async with Agent(approve=True) as agent:
        for message in ("One", "/undo", "Two", "/recover"):
            assert not (await agent.ask(message)).error
        assert "the form is" in (await agent.ask("/recover 2")).error
    assert (box.path("c").read_text(), box.path("d").exists()) == ("first\n", True)


async def test_a_rename_is_shown_as_one(box, server):
    server.script.append(bash("git mv a.txt c.txt"))
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        view = (await agent.ask("/changes")).text
    assert ("renamed  a.txt → c.txt" in view, "rename to c.txt" in view, "line 7" in view) == (
        True,
        True,
        False,
    )


def test_a_file_tool_does_not_write_without_its_copy(box, server):
    box.write({"a.txt": (mine := f"mine\n{os.urandom(200_000).hex()}\n")})

    def fill_the_disk(request):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (150_000, 150_000))
        return edit("a.txt", mine[5:], "")

    server.script += [read("b.txt"), fill_the_disk]
    with box.start("-p", "Go", "--auto-approve", "--no-session") as process:
        process.communicate()
    assert "no copy for /undo" in server.requests[-1].text[-1]
    assert box.path("a.txt").read_text() == mine


@pytest.mark.parametrize(
    "others",
    [edit("a.txt", "line 2\n", "two\n"), bash("sed -i 's/line 2$/two/' a.txt")],
    ids=["tool", "command"],
)
async def test_two_sessions_each_undo_their_own_change_to_one_file(box, server, others):
    box.write({"slow.sh": "echo mine >> a.txt; touch ~/begun; until [ -e ~/done ]; do sleep 0.02; done"})
    server.script += [bash("sh slow.sh"), others, write("c"), bash("git add c"), "Done."]
    async with Agent(approve=True) as first, Agent(approve=True) as second:
        slow = asyncio.create_task(first.ask("Slow"))
        while not box.path("~/begun").exists():
            assert not slow.done(), slow.result()
            await asyncio.sleep(0.01)
        await second.ask("Quick")
        box.write({"~/done": ""})
        await slow
        await first.ask("/undo")
        assert (box.path("a.txt").read_text(), box.path("c").exists()) == (
            LINES.replace("line 2\n", "two\n"),
            True,
        )
        assert "A  c" in git(box, "status", "--short")
        await second.ask("/undo")
    assert (box.path("a.txt").read_text(), box.path("c").exists()) == (LINES, False)


async def test_a_file_that_another_sessions_command_names_is_left(box, server):
    def wait(name):
        return f"until [ -e ~/{name} ]; do sleep 0.02; done"

    box.write({"quick.sh": f"touch ~/go; {wait('written')}; echo > c"})
    server.script += [bash(f"touch ~/begun; {wait('go')}; echo > b.txt; touch ~/written; {wait('done')}")]
    server.script += [bash("sh quick.sh"), "Done."]
    async with Agent(approve=True) as first, Agent(approve=True) as second:
        slow = asyncio.create_task(first.ask("Slow"))
        while not box.path("~/begun").exists():
            assert not slow.done(), slow.result()
            await asyncio.sleep(0.01)
        await second.ask("Quick")
        box.write({"~/done": ""})
        await slow
        await second.ask("/undo")
        assert (box.path("b.txt").read_text(), box.path("c").exists()) == ("\n", False)
        await first.ask("/undo")
    assert box.path("b.txt").read_text() == "b\n"


async def test_a_command_and_an_edit_of_two_subagents_to_one_file_are_undone(box, server):
    def subagent(request):
        if request.text[-1] == "left":
            return bash("echo more >> a.txt; until grep -q two a.txt; do sleep 0.02; done")
        if request.text[-1] != "right":
            return "Done."
        deadline = time.monotonic() + 20
        while "more" not in box.path("a.txt").read_text() and time.monotonic() < deadline:
            time.sleep(0.01)
        return edit("a.txt", "line 2\n", "two\n")

    await undone(server, [Call("task", {"prompt": side}) for side in ("left", "right")], *[subagent] * 4)
    assert "two" in "".join(request.body.decode() for request in server.requests)
    assert box.path("a.txt").read_text() == LINES


@pytest.mark.parametrize("is_recorded", [False, True], ids=["before the command", "after it"])
@pytest.mark.parametrize("is_seen", [False, True])
async def test_an_edit_in_the_middle_of_a_look_is_undone(box, server, monkeypatch, is_recorded, is_seen):
    look, is_looking = Scanner.look, threading.Event()

    def slow_look(scanner, **options):
        if options != {"is_recorded": is_recorded} | ({} if is_recorded else {"everywhere": False}):
            return look(scanner, **options)
        found = None if is_seen else look(scanner, **options)
        is_looking.set()
        deadline = time.monotonic() + 10
        while "two" not in box.path("a.txt").read_text() and time.monotonic() < deadline:
            time.sleep(0.005)
        return look(scanner, **options) if is_seen else found

    def subagent(request):
        if request.text[-1] == "right" and is_looking.wait(10):
            return edit("a.txt", "line 2\n", "two\n")
        return bash("sed -i 's/line 20$/z/' a.txt") if request.text[-1] == "left" else "Done."

    monkeypatch.setattr(Scanner, "look", slow_look)
    await undone(server, [Call("task", {"prompt": side}) for side in ("left", "right")], *[subagent] * 4)
    assert is_looking.is_set()
    assert box.path("a.txt").read_text() == LINES


async def test_an_edit_starts_no_look_that_would_hide_another_subagents_command(box, server, monkeypatch):
    look, is_looking = Scanner.look, threading.Event()

    def slow_look(scanner, **options):
        is_looking.set()
        if not options["is_recorded"]:
            time.sleep(0.4)
        return look(scanner, **options)

    def subagent(request):
        if request.text[-1] == "right" and is_looking.wait(10):
            return edit("a.txt", "line 2\n", "two\n")
        return bash("echo more >> b.txt") if request.text[-1] == "left" else "Done."

    monkeypatch.setattr(Scanner, "look", slow_look)
    told, _ = await undone(
        server, [Call("task", {"prompt": side}) for side in ("left", "right")], *[subagent] * 4
    )
    assert ("2 files restored" in told, box.path("b.txt").read_text()) == (True, "b\n")


async def test_a_commands_change_between_two_edits_of_another_subagent_is_undone(box, server):
    def wait(word):
        return f"until grep -q {word} a.txt; do sleep 0.02; done"

    def once_there_is(path, call):
        deadline = time.monotonic() + 20
        while not box.path(path).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return call

    def subagent(request):
        if request.text[-1] == "left":
            return bash(f"touch ~/begun; {wait('two')}; echo more >> a.txt; touch ~/added; {wait('nine')}")
        return once_there_is(*edits.pop(0)) if "right" in request.text and edits else "Done."

    edits = [
        ("~/begun", edit("a.txt", "line 2\n", "two\n")),
        ("~/added", edit("a.txt", "line 9\n", "nine\n")),
    ]
    await undone(server, [Call("task", {"prompt": side}) for side in ("left", "right")], *[subagent] * 5)
    assert (edits, box.path("a.txt").read_text()) == ([], LINES)


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([bash("sh fetch.sh b.txt")], ".cuecard-kept/b.txt"),
        ([bash("sh fetch.sh dev.db")], ".cuecard-kept/dev.db"),
        ([bash("rm b.txt"), bash("sh fetch.sh b.txt")], ".cuecard-kept/b.txt"),
        ([bash("sh fetch.sh logo.svg"), bash("mv logo.svg b.txt")], ".cuecard-kept/b.txt"),
        ([write("new.svg"), bash("sh fetch.sh new.svg")], "new.svg"),
    ],
)
async def test_a_file_that_was_moved_over_another_is_kept_beside_it(box, server, steps, kept):
    box.write({"~/logo.svg": "<svg/>", "fetch.sh": "mv ~/logo.svg $1", "dev.db": "mine\n"})
    os.utime(box.path("~/logo.svg"), (1e9, 1e9))
    start, status = read_tree(box.repo), git(box, "status", "--short")
    told, sent = await undone(server, *steps)
    assert box.path(kept).read_text() == "<svg/>"
    assert (kept in told, kept in sent) == (True, True)
    assert start.items() <= read_tree(box.repo).items()
    if "/" in kept:  # git sees nothing of the folder
        assert git(box, "status", "--short") == status


async def test_what_replaced_a_file_and_was_made_from_one_with_no_copy_is_kept(box, server, project):
    project.shell(f"{LARGE} rows.csv; echo old > rows.csv.gz")
    server.script += [bash("gzip -f rows.csv"), bash("echo >> a.txt")]
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        end = read_tree(box.repo)
        await agent.ask("/undo")
        assert box.path("rows.csv.gz").read_text() == "old\n"
        kept = read_tree(box.path(".cuecard-kept"), skip=(".gitignore",))
        assert kept == {"rows.csv.gz": end["rows.csv.gz"]}
        await agent.ask("/redo")
    assert read_tree(box.repo) == end


async def test_a_redo_leaves_what_was_set_aside_if_it_cannot_go_back(box, server):
    box.write({"~/logo.svg": "<svg/>", "fetch.sh": "mv ~/logo.svg b.txt"})
    os.utime(box.path("~/logo.svg"), (1e9, 1e9))
    server.script.append(bash("sh fetch.sh"))
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        await agent.ask("/undo")
        box.write({"b.txt": "mine\n"})
        await agent.ask("/redo")
    assert box.path(".cuecard-kept/b.txt").read_text() == "<svg/>"
    assert "kept" not in git(box, "status", "--short")


def test_an_only_copy_that_cannot_be_set_aside_stays_in_its_place(box, project):
    box.write({"~/logo.svg": "<svg/>"})
    os.utime(box.path("~/logo.svg"), (1e9, 1e9))
    with closing(project):
        project.run("mv ~/logo.svg b.txt")
    plan = plan_restore(project.comparisons, project.store)
    box.write({".cuecard-kept": "in the way"})
    assert "could not be set aside" in apply_restore(plan, project.store).left[str(box.path("b.txt"))]
    assert box.path("b.txt").read_text() == "<svg/>"
