"""A denial holds for the files that a merge, a patch or an archive carries."""

import subprocess

import pytest

from support.agents import bash

PREPARE = """
git add -A; git commit -qm start
for name in vault/a open/b; do
    side=$(dirname $name)
    git checkout -qb $side main; echo new > $name; git commit -qam $side
    git diff main > ../$side.patch; tar czf ../$side.tgz $name; git archive -o ../$side.zip HEAD $side
done
git checkout -q main; echo stashed > vault/a; git stash -q
"""
IN_A_DOCUMENT = "patch -p1 <<'END'\n--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-old\n+new\nEND"


@pytest.fixture(autouse=True)
def project(box, configure):
    box.write({"vault/a": "old\n", "open/b": "old\n", "~/.gitconfig": "[user]\nname=a\nemail=a@b\n"})
    subprocess.run(["sh", "-ec", PREPARE], cwd=box.repo, env=box.env, check=True)
    configure("yolo", deny=["Read(./vault/**)"])


@pytest.mark.parametrize(
    "command",
    [
        "git merge -m text {}",
        "cd open && git rebase {}",
        "git cherry-pick {}",
        "git apply ../{}.patch",
        "git -C open apply ../../{}.patch",
        "patch -p1 < ../{}.patch",
        "patch -p1 -i ../{}.patch",
        "tar xzf ../{}.tgz",
        "mkdir -p out && tar -x --file ../{}.tgz",
        "unzip -o ../{}.zip",
        "tar cfz ../out.tgz {}",
        "tar -C {} -cf - .",
        "zip -r ../out.zip {}",
    ],
)
async def test_one_that_carries_a_denied_file_is_refused_and_another_runs(box, fate, command):
    assert [await fate(bash(command.format(side))) for side in ("vault", "open")] == ["denied", "runs"]
    assert box.path("vault/a").read_text() == "old\n"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (IN_A_DOCUMENT.format("vault/a"), "denied"),
        (IN_A_DOCUMENT.format("open/b"), "runs"),
        ("patch vault/a ../open.patch", "denied"),
        ("patch -d vault < ../open.patch", "denied"),
        ("tar xf ../open.tgz --strip-components 1 -C vault", "denied"),
        ("git stash pop", "denied"),
        ("git pull . vault", "asks"),
        ("git branch -f open vault && git merge open", "asks"),
        ("cat ../vault.patch | git apply", "asks"),
        ("cp ../vault.patch ../open.patch; git apply ../open.patch", "asks"),
        ("cat ../vault.tgz | tar xz", "asks"),
        ("git ls-files | tar cf ../out.tar -T -", "asks"),
        ("tar cf ../out.tar --exclude ./vault .", "asks"),
        ("zip -r ../out.zip . -x 'vault/*'", "asks"),
        ("cat ../vault.tgz | tar xz -C open", "runs"),
        ("tar cf ../out.tar --exclude vault .", "runs"),
        ("tar tf ../vault.tgz; git apply --check ../vault.patch; git merge --abort; git stash list", "runs"),
    ],
)
async def test_it_asks_only_where_a_denied_file_could_be_among_them(box, fate, command, expected):
    assert await fate(bash(command)) == expected
    assert box.path("vault/a").read_text() == "old\n"


@pytest.mark.parametrize(
    "command",
    [
        "git checkout -b new && git merge {}",
        "git switch {} && git rebase main && git switch main",
        "git commit --allow-empty -m text && git merge {}",
        "git rebase --onto {} main",
        "git pull --ff-only origin {}",
        "git fetch && git rebase origin/{}",
    ],
)
async def test_a_merge_after_other_parts_asks_only_if_a_side_differs_in_a_denied_file(box, fate, command):
    box.git("remote", "add", "-f", "origin", str(box.repo))
    assert [await fate(bash(command.format(side))) for side in ("vault", "open")] == ["asks", "runs"]


async def test_commits_that_are_yet_to_be_fetched_ask_only_under_a_denial_of_edits(configure, fate):
    assert await fate(bash("git pull")) == "runs"
    configure("yolo", deny=["Edit(./vault/**)"])
    assert [await fate(bash(each)) for each in ("git pull", "git fetch && git merge")] == ["asks", "asks"]


async def test_changes_are_set_aside_and_brought_back_unless_a_stash_holds_a_denied_file(box, fate):
    command = bash("echo 1 >> open/b; git stash && sh -c true; git stash pop")
    assert await fate(command) == "asks"
    box.git("stash", "drop")
    assert await fate(command) == "runs"


async def test_the_files_that_git_lists_in_one_folder_are_not_those_of_another(fate):
    fates = [await fate(bash(f"wc -l $(git ls-files {path})")) for path in ("open", "vault", ".")]
    assert fates == ["runs", "denied", "asks"]


async def test_a_packages_denial_holds_before_any_call_has_named_the_package(box, configure, fate):
    configure("yolo")
    box.write({"vault/.claude/settings.json": '{"permissions": {"deny": ["Edit(./a)"]}}'})
    assert await fate(bash("git merge vault")) == "denied"
