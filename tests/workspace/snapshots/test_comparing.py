"""What a comparison finds, and that undoing it gives the same bytes back."""

import hashlib
import os
import time

import pytest

from cuecard.workspace.snapshots.repository import ComparisonError
from cuecard.workspace.snapshots.standalone import (
    changes_since_merge_base,
    changes_since_snapshot,
    save_snapshot,
)
from support.file_trees import read_stamps, read_tree

FILES = {"a.txt": "one\ntwo\n", "src/b.py": "b = 1\n", ".gitignore": "*.log\nbuild/\n"}
EDIT = "echo more >> a.txt"
A_MODIFIED = {"a.txt": "modified"}
LARGE = "head -c 11000000 /dev/zero"

# What the user did first, what the agent runs, and what must be found.
CASES = {
    "nothing": ("echo x > loose", "cat a.txt; touch a.txt loose", {}),
    "same size": ("", "printf 'ONE\\ntwo\\n' > a.txt", A_MODIFIED),
    "rename": ("", "mv src lib", {"src/b.py": "deleted", "lib/b.py": "added"}),
    "mode": ("", "chmod +x a.txt", A_MODIFIED),
    "private file": ("chmod 600 a.txt", EDIT, A_MODIFIED),
    "links": ("ln -s a.txt l", "ln -sfn src l; ln -s nowhere m", {"l": "modified", "m": "added"}),
    "file to link": ("", "ln -sf src/b.py a.txt", A_MODIFIED),
    "file to directory": (
        "",
        "rm a.txt; mkdir a.txt; echo > a.txt/c",
        {"a.txt": "deleted", "a.txt/c": "added"},
    ),
    "directory to link": (
        "",
        "mv src lib; ln -s lib src",
        {"src": "added", "src/b.py": "deleted", "lib/b.py": "added"},
    ),
    "binary": ("printf '\\0\\1\\377' > bin", "printf '\\0\\2' > bin", {"bin": "modified"}),
    "odd names": (
        "echo > $'a\\nb'; echo > ':(x)*'; git add -A",
        "echo x | tee $'a\\nb' ':(x)*' $'caf\\xe9' ':!new' ./-rf",
        {"a\nb": "modified", ":(x)*": "modified", "caf\udce9": "added", ":!new": "added", "-rf": "added"},
    ),
    "empty directories": (
        "mkdir -p kept gone/deep",
        "echo > kept/c; mkdir -p x/y; rm -r gone",
        {"kept/c": "added"},
    ),
    "emptied directory": ("rm src/b.py", "rmdir src", {}),
    "directory made again": ("rm -r src", "mkdir src", {}),
    "the user's edit": ("echo mine >> a.txt", "git checkout -q a.txt", A_MODIFIED),
    "the user's deletion": ("rm a.txt", "git checkout -q a.txt", {"a.txt": "added"}),
    "untracked": ("mkdir d; echo mine > d/c", "git clean -fdq", {"d/c": "deleted"}),
    "stash": ("echo mine >> a.txt", "git stash -q", A_MODIFIED),
    "commit": ("", f"{EDIT}; git commit -qam x", A_MODIFIED),
    "intent to add": ("echo mine > c; git add -N c", "echo > c", {"c": "modified"}),
    "assume unchanged": ("git update-index --assume-unchanged a.txt; echo mine >> a.txt", EDIT, A_MODIFIED),
    "skip worktree": ("git update-index --skip-worktree a.txt; echo mine >> a.txt", EDIT, A_MODIFIED),
    "sparse": ("git sparse-checkout set --sparse-index other", EDIT, A_MODIFIED),
    "split index": ("git update-index --split-index --index-version 4", EDIT, A_MODIFIED),
    "locked index": ("touch .git/index.lock", EDIT, A_MODIFIED),
    "no repository": ("rm -rf .git", f"{EDIT}; echo > new.log; rm new.log", A_MODIFIED),
    "no commit": (
        "rm -rf .git; git init -q; git add src",
        f"{EDIT}; rm src/*",
        A_MODIFIED | {"src/b.py": "deleted"},
    ),
    "sha256": ("rm -rf .git; git init -q --object-format=sha256; git add -A", EDIT, A_MODIFIED),
    "merge in progress": (
        "git checkout -qb x; echo x > a.txt; git commit -qam x; git checkout -q main; echo y > a.txt;"
        "git commit -qam y; git merge x || true",
        "git checkout --theirs a.txt; git add a.txt",
        A_MODIFIED,
    ),
    "nested repository": (
        "git init -q in; cd in; echo 1 > c; echo 2 > d; git add c; git commit -qm c",
        "echo > in/c; rm in/d",
        {"in/c": "modified", "in/d": "deleted"},
    ),
    "nested with no commit": ("git init -q in; echo 1 > in/c", "echo > in/c", {"in/c": "modified"}),
    "submodule": (
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q ../lib;git commit -qm lib",
        "echo > lib/a.txt",
        {"lib/a.txt": "modified"},
    ),
    "deleted submodule": (
        "git init -q ../lib; (cd ../lib; echo 1 > c; git add c; git commit -qm c);"
        "git -c protocol.file.allow=always submodule add -q ../lib",
        "rm -rf lib",
        {"lib/.git": "deleted", "lib/c": "deleted"},
    ),
    "autocrlf": (
        "git config core.autocrlf true; rm a.txt; git checkout -q a.txt",
        "echo > a.txt",
        A_MODIFIED,
    ),
    "crlf to lf": (
        "echo '*.txt eol=crlf' > .gitattributes; rm a.txt; git checkout -q a.txt",
        "printf 'one\\ntwo\\n' > a.txt",
        A_MODIFIED,
    ),
    "filter": (
        "git config filter.up.clean 'tr a-z A-Z'; echo '*.txt filter=up' > .gitattributes;"
        "git add --renormalize .; git add -A",
        EDIT,
        A_MODIFIED,
    ),
    "tracked but ignored": (
        "echo 1 > kept.log; git add -f kept.log",
        "echo > kept.log",
        {"kept.log": "modified"},
    ),
    "no longer ignored": (
        "mkdir build; echo 1 | tee build/c x.log",
        "rm .gitignore",
        {".gitignore": "deleted"},
    ),
    "ignored files": (
        "mkdir -m 700 build; echo 1 | tee build/c x.log",
        "git clean -fdxq; echo 2 > x.log",
        {"build/c": "deleted", "x.log": "modified"},
    ),
    "moved to an ignored place": (
        "",
        "mkdir build; mv a.txt build",
        {"a.txt": "deleted", "build/a.txt": "added"},
    ),
    "moved within an ignored place": (
        "mkdir build; echo 1 > build/c",
        "mv build/c build/d",
        {"build/c": "deleted", "build/d": "added"},
    ),
    "large file moved": (f"{LARGE} > big", "mkdir d; mv big d", {"big": "deleted", "d/big": "added"}),
    "large committed file moved": (
        f"{LARGE} > big; touch -t 202001010000.01 big; git add big; git commit -qm big",
        "mv big moved",
        {"big": "deleted", "moved": "added"},
    ),
    "large folder moved": (
        "mkdir build; cd build; seq 1001 | xargs touch",
        "mv build out",
        {"build": "deleted", "out": "added"},
    ),
    "small part of a large folder": (
        "mkdir -p build/many; echo 1 > build/c; cd build/many; seq 1001 | xargs touch",
        "rm build/c",
        {"build/c": "deleted"},
    ),
    "folders swapped": (
        "mkdir -p x/in y/in; echo 1 > x/in/c; echo 2 > y/in/c; git add x y; git commit -qm x",
        "mv x t; mv y x; mv t y",
        {"x/in/c": "modified", "y/in/c": "modified"},
    ),
    "moved repository": (
        "git init -q in; cd in; echo 1 > c; git add c; git commit -qm c",
        "mv in out",
        {"in/.git": "deleted", "in/c": "deleted", "out/.git": "added", "out/c": "added"},
    ),
    "removed worktree": (
        "git worktree add -q wt; echo mine >> a.txt",
        "git worktree remove wt; git checkout -q .",
        A_MODIFIED | {f"wt/{name}": "deleted" for name in (*FILES, ".git")},
    ),
    "staged and collected": (
        "echo mine >> a.txt; touch -d yesterday a.txt; git add a.txt",
        "git reset -q --hard; git gc -q --prune=now",
        A_MODIFIED,
    ),
    "private file deleted": ("chmod 600 src/b.py; git status", "rm -r src", {"src/b.py": "deleted"}),
    "settings that trust less": (
        "git config core.trustctime false; git config core.checkstat minimal; cp -p a.txt ../old; sleep 1.1",
        "printf 'ONE\\ntwo\\n' > a.txt; touch -r ../old a.txt",
        A_MODIFIED,
    ),
    "newly ignored": ("echo 1 > c", "echo c >> .gitignore", {".gitignore": "modified"}),
    "ignored file moved": ("echo secret > x.log", "mv x.log c", {"x.log": "deleted", "c": "added"}),
    "ignored directory moved": (
        "mkdir build; echo 1 > build/c",
        "mv build out",
        {"build/c": "deleted", "out/c": "added"},
    ),
}


@pytest.mark.parametrize(("setup", "command", "expected"), CASES.values(), ids=CASES)
def test_a_command_is_compared_and_undone(project, setup, command, expected):
    project.commit(FILES)
    project.shell(setup)
    start = read_tree(project.root)
    assert project.run(command) == expected
    repository = read_stamps(project.root / ".git") if (project.root / ".git").exists() else None
    assert project.undo() == {}
    assert read_tree(project.root) == start
    assert repository is None or read_stamps(project.root / ".git") == repository


def test_new_ignored_files_are_marked_and_left(project, box):
    project.commit(FILES)
    box.write({"~/.config/git/ignore": "*.swp\n", ".git/info/exclude": "mine\n"})
    own_rules = "mkdir .cache; echo '*' > .cache/.gitignore; echo > .cache/c"
    found = project.run(f"mkdir build; echo | tee build/c x.log a.swp mine plain; {own_rules}")
    assert set(project.undo()) == found.keys() - {"plain"}
    assert (box.path("x.log").exists(), box.path("plain").exists()) == (True, False)


def test_a_changed_rule_for_ignoring_applies_at_once(project):
    project.commit(FILES)
    project.run("echo 1 > a.tmp")
    project.run("echo '*.tmp' >> .gitignore; echo '!c.tmp' >> .gitignore; echo 2 | tee b.tmp c.tmp")
    assert list(project.undo()) == ["b.tmp"]


def test_a_cache_is_neither_copied_nor_reported(project):
    project.commit({".gitignore": "node_modules\nenv\n"})
    project.shell("mkdir -p node_modules/x env; echo 1 | tee node_modules/x/a env/pyvenv.cfg")
    assert project.run("echo 2 > node_modules/x/a; rm -r env") == {}


def test_what_the_user_changes_between_commands_is_not_reported(project, box):
    project.commit(FILES)
    project.run(EDIT)
    box.write({"src/b.py": "mine\n", "new": "mine\n"})
    assert project.run("true") == {}


@pytest.mark.parametrize("ignores_case", ["true", "false"])
def test_directories_that_were_quiet_are_looked_at_again(project, box, ignores_case):
    project.commit({"a/b/c": "", "a/d/e": "", "f/g": ""})
    project.shell(f"git config core.ignorecase {ignores_case}; echo > a/d/mine")
    steps = {
        "echo > a/b/new": {"a/b/new": "added"},
        "rm a/d/mine; echo > f/new": {"a/d/mine": "deleted", "f/new": "added"},
        "rm -r a/b": {"a/b/c": "deleted", "a/b/new": "deleted"},
        "mkdir a/b; echo > a/b/again": {"a/b/again": "added"},
    }
    for number, (command, expected) in enumerate(steps.items()):
        box.write({f"f/users-{number}": ""})
        time.sleep(0.03)  # until the directories' times can be trusted
        assert project.run(command) == expected


def test_a_comparison_that_is_too_slow_is_an_error(project, box, monkeypatch):
    box.write({"~/bin/git": "#!/bin/sh\nexec sleep 30\n"})
    box.path("~/bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{box.home}/bin:{box.env['PATH']}")
    monkeypatch.setattr("cuecard.base.git.TIMEOUT", 0.1)
    with pytest.raises(ComparisonError, match="took more than"):
        project.run("true")


def test_a_write_through_one_hard_link_is_seen_in_the_other(project):
    project.commit(FILES)
    project.shell("ln a.txt src/same; git add -A; git commit -qm x")
    assert project.run(EDIT) == A_MODIFIED | {"src/same": "modified"}


def test_more_events_than_the_watcher_can_queue(project):
    project.commit(FILES)
    assert project.run(f"for n in $(seq 9000); do echo > x; echo > y; done; rm x y; {EDIT}") == A_MODIFIED


def test_a_linked_worktree(project):
    project.commit(FILES)
    project.shell("git worktree add -q ../other")
    project.root = project.root.with_name("other")
    assert project.run(f"{EDIT}; git commit -qam x") == A_MODIFIED
    assert project.comparisons[-1].head[1].branch == "other"
    assert project.undo() == {}
    assert (project.root / "a.txt").read_text() == FILES["a.txt"]


def test_nothing_of_the_repository_is_run_or_written(project, box):
    project.commit(FILES | {".gitattributes": "* filter=spy diff=spy merge=spy\n"})
    spy = box.root / "spy"
    box.write({spy: f"#!/bin/sh\ntouch {box.root}/ran\ncat\n"})
    spy.chmod(0o755)
    settings = (
        "filter.spy.clean",
        "filter.spy.smudge",
        "core.fsmonitor",
        "diff.spy.textconv",
        "merge.spy.driver",
    )
    project.shell(f"mkdir .git/hooks; cp {spy} .git/hooks/post-index-change; touch a.txt src/b.py")
    project.shell(";".join(f"git config {name} {spy}; git config --global {name} {spy}" for name in settings))
    repository = read_stamps(project.root / ".git")
    assert project.run(EDIT) == A_MODIFIED
    project.shell("sed -i s/one/mine/ a.txt")
    assert project.undo() == {}
    assert not (box.root / "ran").exists()
    assert read_stamps(project.root / ".git") == repository


def test_an_undo_needs_nothing_from_the_repository(project):
    project.commit(FILES)
    project.run(EDIT)
    project.shell("git commit -qa --amend -m x; git reflog expire --expire=now --all; git gc -q --prune=now")
    assert project.undo() == {}
    assert (project.root / "a.txt").read_text() == FILES["a.txt"]


def test_a_command_that_deletes_the_repository(project):
    project.commit(FILES)
    assert project.run(f"rm -rf .git; {EDIT}") == A_MODIFIED | {".git": "deleted"}
    assert "missing" in project.undo()["a.txt"]
    assert project.run("rm src/b.py") == {"src/b.py": "deleted"}


@pytest.mark.parametrize("is_downloaded", [True, False])
def test_a_file_in_lfs(project, box, is_downloaded):
    content = b"picture" * 100
    name = hashlib.sha256(content).hexdigest()
    box.write({"~/pointer": f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 700\n"})
    project.shell("git config filter.lfs.clean 'cat >/dev/null; cat ~/pointer'")
    project.commit({".gitattributes": "*.png filter=lfs -text\n", "a.png": content})
    if is_downloaded:
        box.write({f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}": content})
    assert project.run("echo new > a.png") == {"a.png": "modified"}
    assert list(project.undo()) == ([] if is_downloaded else ["a.png"])
    assert box.path("a.png").read_bytes() == (content if is_downloaded else b"new\n")


def test_mixed_line_endings_that_git_normalised_are_not_guessed(project):
    project.commit({".gitattributes": "* text=auto\n", "a.txt": "one\r\ntwo\n"})
    project.run(EDIT)
    assert "converted" in project.undo()["a.txt"]


def test_a_large_file_is_listed_and_left(project):
    project.commit(FILES)
    assert project.run(f"{LARGE} > big; {LARGE} >> a.txt") == {"big": "added"} | A_MODIFIED
    assert set(project.undo().values()) == {"it is over 10 MiB, so no copy was kept"}
    assert sum(path.stat().st_size for path in project.store.directory.iterdir()) < 100


def test_files_that_were_only_touched_are_not_copied(project):
    project.commit({f"f{n}": f"{n}\n" for n in range(150)})
    project.shell("touch -d yesterday f*")
    assert len(project.run("sed -i s/$/x/ f1*")) == 61
    assert (project.scanner.directory / "copies").stat().st_size == 0
    assert project.undo() == {}
    assert (project.root / "f149").read_text() == "149\n"


def test_a_limit_costs_only_what_is_past_it(project, box, monkeypatch):
    project.commit(FILES)
    monkeypatch.setattr("cuecard.workspace.snapshots.scanner.MAX_BYTES", 1000)
    project.shell("seq 1000 > long; echo mine > short")
    found = project.run(f"mkdir d; (cd d; seq 5001 | xargs touch); rm long short; {EDIT}")
    assert found == {"d": "added", "long": "deleted", "short": "deleted"} | A_MODIFIED
    assert set(project.undo()) == {"d", "long"}
    assert box.path("short").read_text() == "mine\n"


def test_files_of_a_folder_that_has_shrunk_are_not_taken_for_new_ones(project, box):
    project.commit(FILES)
    project.shell("mkdir build; cd build; seq 1001 | xargs touch")
    assert project.run("rm build/1?*; echo > .gitignore") == {"build": "modified", ".gitignore": "modified"}


def test_rows_added_to_a_large_file_take_little_room(project, box):
    box.write({"data": os.urandom(1_000_000)})
    start = read_tree(project.root)
    for command in [
        "echo row >> data",
        "sed -i 1irow data",
        "echo row | dd of=data seek=99 conv=notrunc",
    ] * 2:
        project.run(command)
    assert sum(path.stat().st_size for path in project.store.directory.iterdir()) < 1_200_000
    assert project.undo() == {}
    assert read_tree(project.root) == start


def test_a_damaged_index_is_an_error(project, box):
    project.commit(FILES)
    box.write({".git/index": "damaged"})
    with pytest.raises(ComparisonError, match="index"):
        project.run(EDIT)


def test_a_snapshot_can_be_compared_by_another_process(project, box):
    project.commit(FILES)
    project.shell("echo mine > $'caf\\xe9'; git init -q in")
    for text in ("first", "second"):
        before = box.path("caf\udce9").read_bytes()
        save_snapshot(box.repo, box.root / "snapshot")
        project.shell(f"echo {text} | tee caf*; git commit -q --allow-empty -m x")
        (change,), head = changes_since_snapshot(box.root / "snapshot")
        assert (change.before(), change.after()) == (before, f"{text}\n".encode())
        assert head[0].commit != head[1].commit


def test_changes_since_the_merge_base(project, box):
    project.commit(FILES | {"same": "1\n"})
    project.shell(
        f"git checkout -qb topic; {EDIT}; echo > same; git commit -qam x; git checkout -q main;"
        "echo > theirs; git add -A; git commit -qm y; git checkout -q topic;"
        "rm src/b.py; echo 1 | tee same new x.log"
    )
    _, changes = changes_since_merge_base(box.repo, "main")
    assert [(project.name(c.path), c.status, c.before(), c.after()) for c in changes] == [
        ("a.txt", "modified", b"one\ntwo\n", b"one\ntwo\nmore\n"),
        ("new", "added", None, b"1\n"),
        ("src/b.py", "deleted", b"b = 1\n", None),
    ]
    with pytest.raises(ComparisonError, match="nowhere"):
        changes_since_merge_base(box.repo, "nowhere")
