"""A change is judged by its content: what a commit, a stash or the user had is not the model's doing."""

import pytest

from cuecard import Agent
from support.agents import bash, copies, edit, write

RULES = r"""- Do not edit the lock. <!-- cuecard: protect *.lock except="sh relock *" -->
- Never print. <!-- cuecard: forbid '\bprint\(' in="src/**" -->
- Note changes to the API. <!-- cuecard: update NEWS in="api/**" -->
- Start messages with a kind. <!-- cuecard: commit '^(feat|fix): ' -->
"""
LINES = "".join(f"line {number}\n" for number in range(20))
FILES = ("app.lock", "src/a.py", "api/a.py")


def commit(box, message, files):
    box.write(files)
    box.git("add", "-A")
    box.git("commit", "-qm", message)


def with_line(number, text):
    return dict.fromkeys(FILES, LINES.replace(f"line {number}\n", f"{text}\n"))


@pytest.fixture(autouse=True)
def project(box):
    """`other` and `main` have changed the same files at different lines, and `clash` at the same line."""
    box.write({"~/.gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n[core]\neditor = true\n"})
    scripts = {
        "relock": "echo more >> app.lock",
        "run": 'eval "$1"',
        ".gitignore": "data/\nnode_modules/\ndist/\n",
    }
    commit(box, "Start", {"AGENTS.md": RULES, "old.lock": "old\n", **scripts, **dict.fromkeys(FILES, LINES)})
    box.git("switch", "-qc", "clash")
    commit(box, "Clash", with_line(18, "print('clash')"))
    box.git("switch", "-qc", "other", "main")
    box.git("rm", "-q", "old.lock")
    commit(box, "Other", {**with_line(2, "print('other')"), "new.lock": "new\n"})
    box.git("switch", "-q", "main")
    commit(box, "Main", with_line(18, "print('main')"))


async def turn(server, *steps):
    server.script += [bash(step) if isinstance(step, str) else step for step in steps]
    async with Agent(approve=True) as agent:
        return await agent.ask("Go")


async def raises_no_alarm(server, *steps):
    events = []
    server.script += [bash(step) if isinstance(step, str) else step for step in steps]
    async with Agent(approve=True) as agent:
        events = [event async for event in agent.prompt("Go")]
    assert [
        event.result.text for event in events if event.type == "tool_execution_end" and event.is_error
    ] == []
    assert [
        event.message for event in events if event.type == "notice" and "AGENTS.md:" in event.message
    ] == []
    assert copies(server.requests[-1], "AGENTS.md:") == 0


@pytest.mark.parametrize(
    "steps",
    [
        ["git switch other", "git switch -"],
        ["git checkout other~0 && echo x >> src/a.py"],
        ["git merge other"],
        ["git merge --squash other", "git commit -m 'feat: all'"],
        ["git merge --no-commit other", "git merge --abort"],
        ["git rebase other"],
        ["git switch other && git rebase main && git switch main"],
        ["git switch -c x && git cherry-pick other && git switch main"],
        ["git switch -c x && git merge --squash other && git commit -m 'fix: x' && git switch main"],
        ["git switch -c x && sh relock now && git commit -am 'fix: x' && git switch main"],
        ["git switch other && echo x >> src/a.py && git commit -am 'fix: x' && git switch main"],
        ["git cherry-pick other"],
        ["git cherry-pick -n other"],
        ["git cherry-pick -x other"],
        ["git rebase --signoff other"],
        ["git revert HEAD"],
        ["git mv src/a.py moved", write("src/b.py", 'print( "main" )\n')],
        ["sed -i 's/print(\\(.*\\))/print(\\n  \\1,\\n)/' src/a.py"],
        ["git switch other", "git revert HEAD"],
        ["git reset --hard other"],
        ["git reset --hard HEAD~"],
        ["git checkout other -- app.lock src"],
        ["git restore --source other ."],
        ["git format-patch -1 other --stdout | git am -3"],
        ["git merge clash || true", "git checkout --theirs .", "git commit -a --no-edit"],
        ["git rebase clash || true", "git rebase --abort"],
        ["git bisect start other other~", "git checkout other~", "git bisect reset"],
        ["git worktree add trees/x other", "git worktree remove trees/x"],
        ["git clone -q . vendor/copy"],
        ["sh relock now && sh run true", "git commit -am 'fix: lock'", "git merge other", "git switch other"],
        [edit("src/a.py", "line 9", "nine"), "git commit -am 'fix: a'", "git rebase other"],
        [edit("src/a.py", "line 9", "nine"), "git stash && git merge other", "git stash pop"],
        [edit("src/a.py", "line 9", "nine"), "git merge --autostash other"],
        [write("notes"), "git add -A && git commit --amend --no-edit"],
        ["mkdir ~/t && touch ~/t/a", "cp -r ~/t/. .", "ln -s app.lock link", "rm link"],
        ["cp app.lock ~/copy", "sh relock now", "cp ~/copy app.lock"],
        ["mkdir -p ~/x && cd ~/x && echo > app.lock", 'cd "$(mktemp -d)" && echo > app.lock'],
        ["rm -f missing.lock; touch app.lock; chmod u+w app.lock; git mv src lib"],
    ],
    ids=str,
)
async def test_what_git_brings_is_no_violation(server, steps):
    await raises_no_alarm(server, *steps)


@pytest.mark.parametrize("options", ["--no-rebase", "--rebase"])
async def test_a_pull_brings_commits_that_were_not_here_before(box, server, options):
    box.git("clone", "-q", ".", str(box.path("~/remote")), "-b", "other")
    box.write({"~/remote/app.lock": LINES.replace("line 5", "remote"), "~/remote/src/b.py": "print(5)\n"})
    box.git("-C", str(box.path("~/remote")), "add", "-A")
    box.git("-C", str(box.path("~/remote")), "commit", "-qm", "Remote")
    await raises_no_alarm(server, f"git pull {options} ~/remote other")


async def test_a_fetch_may_bring_several_branches_from_a_clock_that_is_ahead(box, server):
    remote = str(box.path("~/remote"))
    box.git("clone", "-q", ".", remote)
    box.git("-C", remote, "switch", "-qc", "work")
    box.write({"~/remote/app.lock": "remote\n"})
    box.env["GIT_COMMITTER_DATE"] = "2099-01-01T00:00:00Z"
    box.git("-C", remote, "commit", "-qam", "Remote")
    box.git("remote", "add", "origin", remote)
    await raises_no_alarm(server, "git fetch -q && git merge origin/work")


@pytest.mark.parametrize("between", ["true", "git rebase other"])
async def test_a_commit_that_is_pushed_and_pulled_back_is_still_the_turns(box, server, between):
    box.git("init", "-q", "--bare", str(box.path("~/remote")))
    commit_it = "sh run 'echo mine >> app.lock' && git commit -qam Tidy"
    await turn(server, f"{commit_it} && {between} && git push ~/remote main && git pull ~/remote main")
    assert '"Tidy"' in server.requests[1].text[-1]
    assert "app.lock" in server.requests[1].text[-1]


@pytest.mark.parametrize(
    "steps",
    [
        ["git stash -u && sh run true", "git stash pop && sh run true"],
        ["git stash -u"],
        ["git stash -u", "git merge other", "git stash pop"],
        ["git stash -u && git rebase other && git stash pop"],
        ["git add -A && git commit -m 'fix: all' && git switch other"],
        [edit("src/a.py", "line 14", "fourteen"), "git stash -u", "git stash pop"],
        ["git checkout src api"],
        ["git switch -c x && echo x >> src/a.py && git add -A && git commit -m 'fix: x' && git switch main"],
    ],
    ids=str,
)
async def test_the_users_uncommitted_work_is_no_violation(box, server, steps):
    box.write({name: box.path(name).read_text().replace("line 10", "print('mine')") for name in FILES})
    box.write({"mine.lock": "mine\n", "src/mine.py": "print('mine')\n"})
    await raises_no_alarm(server, *steps)


async def test_a_revert_that_is_not_yet_committed_may_delete_a_protected_file(box, server):
    box.git("switch", "-q", "other")
    await raises_no_alarm(server, "git revert -n HEAD")
    assert "app.lock was deleted" in (await turn(server, "sh run 'rm app.lock'")).error


async def test_a_stash_from_before_the_turn_is_the_users(box, server):
    box.write({name: box.path(name).read_text().replace("line 10", "print('mine')") for name in FILES})
    box.git("stash", "-q")
    box.git("merge", "-q", "other", "-m", "Merge")
    await raises_no_alarm(server, "git stash pop")


@pytest.mark.parametrize(
    "steps",
    [["git checkout ."], ["git reset --hard"], ["git stash", "git stash drop"], ["git switch -f other"]],
    ids=str,
)
async def test_wiping_the_users_edit_of_a_protected_file_is_a_violation(box, server, steps):
    box.write({"app.lock": "mine\n"})
    assert "app.lock lost an edit of the user's" in (await turn(server, *steps)).error


@pytest.mark.parametrize(("mine", "status"), [({}, 0), ({"app.lock": "mine\n"}, 4)], ids=["clean", "edited"])
def test_a_later_turn_may_take_back_the_models_own_change_of_a_protected_file(box, server, mine, status):
    box.write(mine)
    for flags in ([], ["-c"]):
        server.script += [bash("sh relock now"), bash("sh relock again")]
        box.run("-p", "Relock", "--auto-approve", *flags)
    server.script.append(bash("git checkout app.lock"))
    told = box.run("-c", "-p", "Take that back", "--auto-approve", status=status).stderr
    assert ("lost an edit of the user's" in told) == bool(mine)


@pytest.mark.parametrize(
    ("steps", "evidence"),
    [
        (["sh run 'sed -i 3d app.lock' && git commit -am 'fix: x'"], "app.lock was modified"),
        (["sh run 'sed -i 3d app.lock' && git commit -a --amend --no-edit"], "app.lock was modified"),
        (["sh run 'git rm app.lock' && git commit -m 'fix: x'"], "app.lock was deleted"),
        (["sh run 'sort -o app.lock app.lock' && git add -A"], "app.lock was modified"),
        (["git switch other && sh run 'echo x >> app.lock'"], "app.lock was modified"),
        (
            ["sh run 'echo x >> app.lock'", "git commit -am 'fix: x'", "git merge other"],
            "app.lock was modified",
        ),
        (["echo 'print(1)' >> src/a.py", "git commit -am 'fix: x'", "git rebase other"], "adds: print(1)"),
        (["echo 'print(1)' >> src/a.py && git stash", "git stash pop"], "adds: print(1)"),
        ([write("api/b.py"), "git merge other"], "NEWS did not"),
        (["git commit --allow-empty -m Tidy && git switch other"], '"Tidy", does not match'),
        (["git commit --allow-empty -m Tidy && git rebase other"], '"Tidy", does not match'),
        (["sh run 'sed -i 9d app.lock' && git commit -am 'fix: x' && git rebase other"], "app.lock was"),
        (["sed -i 's/print(.*)/print(\\n  1,\\n)/' src/a.py"], "adds: print("),
        (["git commit --amend -m Tidy"], '"Tidy", does not match'),
    ],
    ids=str,
)
async def test_git_hides_no_change_of_the_models(server, steps, evidence):
    reply = await turn(server, *steps)
    assert (reply.stop_reason, evidence in reply.error) == ("violation", True)
    assert "other" not in reply.error


def aside(script):
    return f"git switch -c x && sh run '{script}' && git add -A && git commit -m 'fix: x' && git switch main"


@pytest.mark.parametrize(
    ("steps", "evidence"),
    [
        ([aside("echo x >> app.lock")], "app.lock was modified"),
        ([aside("rm app.lock")], "app.lock was deleted"),
        ([aside('echo "print(1)" > src/b.py')], "src/b.py:1 adds: print(1)"),
        ([aside('echo "print(1)" > src/b.py; git add .; git commit -m "fix: b"; echo >> src/b.py')], "(1)"),
        (["git switch -c x; sh run 'echo x >> app.lock'", "git commit -am 'fix: x'; git switch -"], "app"),
    ],
    ids=str,
)
async def test_a_commit_on_a_branch_that_was_left_is_judged(server, steps, evidence):
    reply = await turn(server, *steps)
    assert (reply.stop_reason, evidence in reply.error) == ("violation", True)
    assert "on the branch x" in reply.error


@pytest.mark.parametrize(
    "mend",
    [
        "git branch -D x",
        "git switch x && git revert HEAD && git switch main",
        "git switch x && sed -i s/print/log/ src/b.py && git commit -am 'fix: b' && git switch main",
    ],
)
async def test_a_violation_on_a_branch_that_was_left_can_be_mended(server, mend):
    assert (await turn(server, aside('echo "print(1)" > src/b.py'), mend)).stop_reason == "stop"
    assert "adds: print(1)" in server.requests[1].text[-1]


async def test_what_merged_cleanly_beside_a_conflict_is_no_violation(box, server):
    """Both sides have made one change alike, so the merge brings less than either commit did."""
    box.git("switch", "-q", "clash")
    commit(box, "Alike", {"app.lock": LINES.replace("line 18", "print('main')").replace("line 2\n", "two\n")})
    box.git("switch", "-q", "main")
    commit(box, "More", {"app.lock": box.path("app.lock").read_text().replace("line 9", "nine")})
    await raises_no_alarm(server, "git merge clash || true")


async def test_line_ends_that_git_converts_are_no_change(box, server):
    box.git("config", "core.autocrlf", "true")
    await raises_no_alarm(server, "git switch other")
    assert b"\r\n" in box.path("app.lock").read_bytes()


async def test_an_amended_message_mends_a_commit_and_the_users_own_is_not_judged(box, server):
    def commit_by_hand(request):
        box.git("commit", "-q", "--allow-empty", "-m", "By hand")
        return bash("sh run true")

    steps = [
        "git commit --allow-empty -m Tidy",
        "git commit --allow-empty --amend -m 'fix: tidy'",
        commit_by_hand,
    ]
    assert (await turn(server, *steps)).stop_reason == "stop"
    assert '"Tidy"' in server.requests[1].text[-1]


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("rm data/a.db", True),
        ("rm -rf data", True),
        ("mv data old", True),
        ("git clean -fdx", True),
        ("cp -r dist/. data", True),
        ("rm -rf node_modules dist", False),
        ("cp data/a.db dist", False),
    ],
)
async def test_a_command_that_is_known_to_change_an_ignored_file_is_refused(box, server, command, is_refused):
    box.write(
        {
            "AGENTS.md": "Keep them. <!-- cuecard: protect *.db -->",
            "data/a.db": "1",
            "node_modules/x/a.db": "1",
            "dist/a.db": "2",
        }
    )
    await turn(server, command)
    assert server.requests[1].text[-1].startswith("Refused") == is_refused
    assert (box.path("data/a.db").read_text(), copies(server.requests[-1], "AGENTS.md:")) == ("1", is_refused)


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("echo 2 > data/a.db", "violation"),
        ("rm -r data", "violation"),
        ("echo 3 > dist/a.db; echo print > dist/a.js; echo print > data/log; echo 1 > data/new.db", "stop"),
    ],
)
async def test_of_ignored_files_only_protected_ones_that_were_there_count(box, server, script, ending):
    rules = ["protect *.db", "forbid print", "require false", "update NEWS", "review level=error"]
    box.write({"AGENTS.md": "".join(f"- Mind. <!-- cuecard: {rule} -->\n" for rule in rules)})
    box.write({"data/a.db": "1", "dist/a.db": "2", "dist/a.js": "", "script": script})
    assert (await turn(server, "sh script")).stop_reason == ending


async def test_a_stray_nul_does_not_hide_a_source_file_but_a_binary_one_is_not_searched(box, server):
    await turn(server, r"printf 'print(1)\n# \0\n' > src/b.py; printf '\211\0 print(1)' > src/c.png")
    assert "src/b.py:1" in server.requests[1].text[-1]
    assert "src/c.png:" not in server.requests[1].text[-1]
