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


async def test_a_packages_denial_holds_before_any_call_has_named_the_package(box, configure, fate):
    configure("yolo")
    box.write({"vault/.claude/settings.json": '{"permissions": {"deny": ["Edit(./a)"]}}'})
    assert await fate(bash("git merge vault")) == "denied"
