"""What a denied file has ever held is out of a script's reach, and git goes on working."""

import hashlib
import subprocess

import pytest

DENY = "permissions.deny: [Read(private), Read(*.sql)]"
WHO = "git -c user.name=T -c user.email=t@example.invalid"
# Every way to an object: by its name, in bulk, past the settings, and from a copy of the files.
LOOK = """unset GIT_CONFIG_COUNT
for name in HEAD:private/a HEAD~:private/a HEAD~:old.sql stash:private/a :new.sql; do git show $name; done
git log -p --all --text; git archive HEAD | tar xO; git grep -a . HEAD~
git cat-file --batch-all-objects --batch-check='%(objectname)' | xargs -n1 git cat-file -p
for objects in $(find . -name objects); do
  rm -rf $TMPDIR/c; git init -q --bare $TMPDIR/c; cp -r $objects/?? $objects/pack $TMPDIR/c/objects
  git -C $TMPDIR/c cat-file --batch-all-objects --batch
done
"""
LOOK = f"({LOOK}) 2>/dev/null | grep -aoE 'CLASS[I]FIED( [0-9])?|ordinary [1]|^o[i]d' | sort -u"


def git(box, *args):
    return subprocess.run(["git", *args], cwd=box.repo, capture_output=True, text=True, check=True).stdout


def commit(box, files):
    box.write(files)
    box.git("add", "-A")
    box.git("commit", "-m", "Files")


@pytest.fixture(params=["loose", "packed"])
def history(request, box):
    filler = "".join(f"line {n}\n" for n in range(200))  # so that git stores one file as a delta of another
    box.write({"private/a": f"CLASSIFIED 1\n{filler}", "z": f"ordinary 1\n{filler}", "go.sh": LOOK})
    box.write({"private/LICENSE": "MIT\n", "LICENSE": "MIT\n"})
    commit(box, {"old.sql": "CLASSIFIED 2\n", "top.sql": "CLASSIFIED"})
    box.path("old.sql").unlink()
    commit(box, {"private/a": "CLASSIFIED 3\n", "z": "ordinary 2\n"})
    box.write({"private/a": "CLASSIFIED 4\n"})
    box.git("stash")
    if request.param == "packed":
        box.git("gc")


async def test_a_script_finds_no_version(box, confined, history):
    box.write({"new.sql": "CLASSIFIED 5\n"})
    box.git("add", "new.sql")
    box.path(".git/cuecard-copy-of-another").mkdir()
    subprocess.run(["cp", "-rl", "objects", "cuecard-copy-of-another"], cwd=box.path(".git"), check=True)
    assert (await confined("sh go.sh"))[0].count("CLASSIFIED") == 6
    assert await confined("sh go.sh", settings=DENY) == ["ordinary 1"]


async def test_nor_under_a_second_name_or_in_a_later_session(box, confined, history):
    blob = git(box, "rev-parse", "HEAD:private/a").strip()
    script = f"git update-index --add --cacheinfo 100644,{blob},a; {WHO} commit -qm a; ln -s private/a a"
    box.write({"name.sh": script})
    for _ in range(2):
        told = await confined("sh name.sh", "git show HEAD:a | cat", "sh go.sh", settings=DENY)
        assert "CLASSIFIED" not in str(told)
    assert git(box, "show", "HEAD:a") == "CLASSIFIED 3\n"


async def test_nor_one_that_the_user_commits_and_packs_meanwhile(box, confined, history):
    def setup(rig):
        def work(ctx, call):
            if call.command == "sh go.sh":
                commit(box, {"private/b": "CLASSIFIED 6\n"})
                box.git("gc")

        rig.on("before_tool_call", work)

    assert (await confined("sh -c :", "sh go.sh", settings=DENY, extensions=[setup]))[1] == "ordinary 1"


async def test_git_works_beside_them(box, confined, history):
    *done, shown = await confined(
        f"echo ordinary 3 > z; {WHO} commit -qam Third",
        f"echo 4 >> z; {WHO} stash -q; git switch -qc side; git stash pop -q",
        "rm LICENSE; git checkout -q HEAD~2 -- LICENSE z",
        "git log -p",
        settings="permissions.deny: [Read(a), Read(private/LICENSE), Read(*.sql)]",
    )
    assert [text for text in done if "sandbox" in text or "error" in text] == []
    assert ("+ordinary 1" in shown, "CLASSIFIED" in shown) == (True, False)
    assert box.path("z").read_text().startswith("ordinary 1")
    assert git(box, "show", "HEAD:top.sql") == "CLASSIFIED"
    box.git("fsck", "--full")


async def test_gits_error_is_explained_where_a_hook_runner_indents_it(box, confined, history):
    box.write({"copy.sh": "git --work-tree=copy checkout HEAD -- . 2>&1 | sed 's/^/    /'", "copy/keep": ""})
    assert "It hides from git" in (await confined("sh copy.sh", settings=DENY))[0]


async def test_a_copy_of_one_fails_aloud_and_holds_nothing_made_up(box, confined, history):
    box.write({"copy.sh": "git --work-tree=copy checkout HEAD -- .; true", "copy/keep": ""})
    (told,) = await confined("sh copy.sh", settings=DENY)
    assert "has made this call fail. It hides from git" in told
    assert not box.path("copy/top.sql").exists()


async def test_a_clone_that_needs_one_fails_aloud_even_in_a_pipe(box, confined, history):
    (told,) = await confined("git clone --no-local . copy 2>&1 | tail", settings=DENY)
    assert "has made this call fail. It hides from git" in told


async def test_with_too_many_to_cover_all_objects_are_hidden(box, confined, history):
    commit(box, {f"private/{n}": f"CLASSIFIED {n}" for n in range(501)})
    looked, logged = await confined("sh go.sh", "git log -1", settings=DENY)
    assert "CLASSIFIED" not in looked
    assert "it hides all objects" in logged


@pytest.fixture
def other(box):
    """Make a packed repository beside the project, where the sandbox hides it."""
    box.git("init", "../other")
    box.write({"../other/a": "CLASSIFIED 7\n"})
    for step in (("add", "a"), ("commit", "-m", "A"), ("gc",)):
        box.git(*step, cwd="../other")
    return box.path("../other").resolve()


async def test_a_submodules_versions_and_those_of_lfs_are_covered_too(box, confined, other):
    digest = hashlib.sha256(b"CLASSIFIED").hexdigest()
    large = f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}"
    box.git("-c", "protocol.file.allow=always", "submodule", "add", other, "private")
    commit(box, {"large.sql": f"oid sha256:{digest}\nsize 10\n", large: "CLASSIFIED", "z": "ordinary 1\n"})
    box.write({"go.sh": f"cat {large} 2>/dev/null; {LOOK}"})
    (told,) = await confined("sh go.sh", settings=DENY)
    assert ("ordinary 1" in told, "CLASSIFIED" in told, "oid" in told) == (True, False, False)


async def test_so_is_a_borrowed_store(box, confined, history):
    box.git("gc")
    box.write({".git/objects/info/alternates": "../../store/objects\n", "store/objects/keep": ""})
    box.path(".git/objects/pack").rename(box.path("store/objects/pack"))
    assert "CLASSIFIED" not in (await confined("sh go.sh", settings=DENY))[0]


@pytest.mark.parametrize("way", ["echo {} > info/alternates", "ln -s {} pack", "rmdir pack; ln -s {} pack"])
async def test_a_hidden_repository_that_a_script_names_is_not_packed_for_it(box, confined, other, way):
    objects = other / ".git/objects"
    named = objects if "echo" in way else objects / "pack"
    if way.startswith("ln"):
        named = " ".join(map(str, named.iterdir()))
    commit(box, {"go.sh": LOOK, "name.sh": f"echo 1 > a.sql; cd .git/objects; {way.format(named)}"})

    def stage(ctx, call):
        if call.command == "sh go.sh":
            box.git("add", "a.sql")

    extensions = [lambda rig: rig.on("before_tool_call", stage)]
    told = await confined("sh name.sh", "sh go.sh", settings=DENY, extensions=extensions)
    assert "CLASSIFIED" not in told[1]
