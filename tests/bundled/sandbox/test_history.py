"""Commits outlast whatever a confined command does."""

import subprocess

import pytest

from support.agents import bash
from support.strays import eventually


def git(box, *args):
    return subprocess.run(["git", *args], cwd=box.repo, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def commits(box):
    """Make a commit on main, one on a branch alone and a stash, and return their ids."""
    for branch in ("main", "side"):
        box.git("checkout", "-B", branch)
        box.write({"a": branch})
        box.git("add", "a")
        box.git("commit", "-m", branch)
    box.git("switch", "main")
    box.write({"a": "stashed"})
    box.git("stash")
    return git(box, "rev-parse", "main", "side", "stash").split()


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    "script",
    [
        "rm -rf .git",
        "rm -rf .git; git init",
        "rm -rf .git/objects/*",
        "find .git -type f -delete",
        "git branch -D side; git stash clear; git reflog expire --expire=now --all; git gc --prune=now",
    ],
)
async def test_they_are_put_back(box, confined, commits, script, is_packed):
    if is_packed:
        box.git("gc")
    box.write({"go.sh": script})
    (result,) = await confined("sh go.sh")
    assert "put back" in result
    box.git("gc", "--prune=now")
    assert [git(box, "show", f"{commit}:a") for commit in commits] == ["main", "side", "stashed"]
    assert git(box, "status", "-sb") == "## main\n?? go.sh\n"


async def test_a_dropped_stash_stays_in_a_reflog(box, confined, commits):
    (result,) = await confined("git stash drop")
    assert "git reflog SANDBOX_HEAD" in result
    assert "this call fail" not in result
    box.git("gc", "--prune=now")
    assert git(box, "show", "SANDBOX_HEAD:a") == "stashed"


async def test_one_that_an_earlier_command_made_is_kept_too(box, confined, commits):
    box.write({"go.sh": "rm -rf .git"})
    await confined(
        "git -c user.name=T -c user.email=t@example.invalid commit --allow-empty -m new", "sh go.sh"
    )
    assert git(box, "log", "--format=%s").split() == ["new", "main"]


def test_the_next_session_puts_back_what_a_killed_one_could_not(box, server, bubblewrap, commits):
    box.write({"go.sh": "rm -rf .git; : > done; sleep 600"})
    server.script.append(bash("sh go.sh"))
    with box.start("-p", "Go", "--sandbox", "--no-title") as process:
        process.stdin.close()
        eventually(box.path("done").exists)
        process.kill()
    box.run("-p", "Go", "--sandbox", "--no-title")
    assert git(box, "rev-parse", "main", "side", "stash").split() == commits
    assert not list(box.path(".git").glob("cuecard*"))


async def test_a_forged_copy_brings_no_settings(box, confined, commits):
    copy = ".git/cuecard-copy-x"
    box.write({f"{copy}/HEAD": "ref: refs/heads/main\n", f"{copy}/config": "[core]\npager = evil"})
    box.path(".git/HEAD").unlink()
    await confined("true")
    assert "evil" not in git(box, "config", "--local", "-l")


async def test_a_worktree_outlasts_the_deletion_of_its_repository(box, confined, commits):
    box.git("worktree", "add", "../tree", "side")
    box.write({"go.sh": "rm -rf .git"})
    await confined("sh go.sh")
    assert git(box, "-C", "../tree", "status", "-sb") == "## side\n"


async def test_git_asks_before_it_prints_what_it_cannot_withhold(box, confined):
    box.write({"private": "CLASSIFIED\n"})
    box.git("add", "private")
    box.git("commit", "-m", "Add data")
    blob = git(box, "rev-parse", "HEAD:private").strip()
    *refused, plain = await confined(
        f"git show {blob}",
        f"timeout 9 git cat-file -p {blob[:8]} | cat",
        f"echo {blob} | git cat-file --batch",
        "git log -p -a",
        "git --no-pager show --text",
        "git grep -ha . HEAD",
        "git branch -a; git log -Sdata --all; git show $(git rev-parse HEAD)",
        settings="permissions.deny: [Read(private)]",
    )
    assert [text for text in refused if "even if they are withheld" not in text] == []
    assert ("Add data" in plain, "CLASSIFIED" in plain) == (True, False)


async def test_a_diff_is_not_saved_without_a_withheld_file_here_either(box, confined, commits):
    box.write({".npmrc": "a=1\n"})
    box.git("add", ".npmrc")
    box.write({".npmrc": "a=2\n", "a": "edited"})
    refused, _ = await confined("git diff > p; git checkout .; git apply p", "git diff a > q")
    assert "would lack the changes to .npmrc" in refused
    assert "+edited" in box.path("q").read_text()


@pytest.mark.parametrize("layout", ["bare", "bare, with no pointer", "separate"])
async def test_a_repository_of_another_name_in_the_project_is_guarded_too(box, confined, commits, layout):
    if layout == "separate":
        box.git("init", "--separate-git-dir", "store")
    else:
        box.path(".git").rename(box.path("store"))
        box.git("--git-dir=store", "config", "core.bare", "true")
        box.git("--git-dir=store", "worktree", "add", "side", "side")
    if layout == "bare":
        box.write({".git": "gitdir: ./store\n"})
    box.write({"look.sh": "git --git-dir=store show side:a", "go.sh": "rm -rf store"})
    looked, removed = await confined("sh look.sh", "sh go.sh", settings="permissions.deny: [Read(a)]")
    assert "It hides from git what denied files have held" in looked
    assert "put back" in removed
    shown = [git(box, "--git-dir=store", "show", f"{commit}:a") for commit in commits]
    assert shown == ["main", "side", "stashed"]


async def test_commits_stay_in_view_when_the_user_drops_their_loose_copies(box, confined, commits):
    def tidy(ctx, call):
        if call.command == "git log --format=%H":
            box.git("prune-packed")

    box.git("repack")
    options = {"settings": "permissions.deny: [Read(a)]"}
    options["extensions"] = [lambda rig: rig.on("before_tool_call", tidy)]
    assert (await confined("sh -c :", "git log --format=%H", **options))[1] == commits[0]


@pytest.mark.parametrize("command", ["git log --oneline 2>&- | wc -l", "echo built"])
async def test_a_command_is_told_when_the_user_packs_commits_out_of_its_view(box, confined, commits, command):
    user = "until [ -e up ]; do sleep .02; done; git gc -q; : > go"
    box.write({"wait.sh": ": > up; until [ -e go ]; do sleep .02; done"})
    with subprocess.Popen(user, shell=True, cwd=box.repo):
        (told,) = await confined(f"sh wait.sh; {command}", settings="permissions.deny: [Read(a)]")
    assert "got new packs" in told
    assert ("this call fail" in told) == command.startswith("git")
