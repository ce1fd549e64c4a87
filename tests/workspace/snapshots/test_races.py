"""The checks that protect a user's files when something changes at just the wrong moment."""

import os
import time
import zlib

from cuecard.bundled.changes.restore import apply_restore, plan_restore
from cuecard.workspace.snapshots.scanner import Scanner


def test_a_file_that_is_edited_after_the_plan_is_left(project, box):
    project.commit({"edited": "old\n", "deleted": "old\n"})
    project.run("echo model | tee edited added; rm deleted")
    plan = plan_restore(project.comparisons, project.store)
    mine = dict.fromkeys(("edited", "added", "deleted"), "mine\n")
    box.write(mine)
    result = apply_restore(plan, project.store)
    assert {name: box.path(name).read_text() for name in mine} == mine
    assert set(map(project.name, result.left)) == mine.keys()


def test_an_edit_in_the_same_instant_as_git_add_is_not_taken_for_the_staged_content(project, box):
    instant = "touch -d '2020-01-01 00:00'"
    project.shell(
        f"git config core.trustctime false; echo one > a; {instant} a; git add a;"
        f"echo two > a; {instant} a .git/index"
    )
    assert project.run("echo model > a") == {"a": "modified"}
    assert project.undo() == {}
    assert box.path("a").read_text() == "two\n"


def test_two_writes_within_one_tick_of_a_coarse_clock_are_told_apart(project, box, monkeypatch):
    box.write({"a": "one\n"})
    lstat, path = os.lstat, str(box.path("a"))
    status = lstat(path)  # the file system's clock stands still
    monkeypatch.setattr(os, "lstat", lambda name, **more: status if name == path else lstat(name, **more))
    monkeypatch.setattr(time, "time_ns", lambda: status.st_ctime_ns + 1000)
    assert project.run("echo two > a") == {"a": "modified"}


def test_a_file_that_is_made_just_before_its_folder_is_watched_is_the_users(project, box, monkeypatch):
    project.commit({"src/deep/a": "old\n"})
    time.sleep(0.05)  # a folder that is newer than this is listed again in any case
    watch = Scanner._watch

    def late(scanner, folders):
        if str(box.path("src/deep")) in folders and not box.path("src/deep/mine").exists():
            time.sleep(0.3)  # git has listed the folder by now
            box.write({"src/deep/mine": "mine\n"})
            time.sleep(0.05)
        watch(scanner, folders)

    monkeypatch.setattr(Scanner, "_watch", late)
    assert project.run("echo model > src/deep/mine") == {"src/deep/mine": "modified"}


def test_a_save_just_before_a_folder_is_watched_is_the_users(project, box, monkeypatch):
    project.commit({"a": "old\n"})
    project.shell("mkdir new; echo staged > new/b; git add new; git commit -qm new")
    time.sleep(1.1)  # a file that is as new as the index is looked at in any case
    project.shell("git status")
    watch = Scanner._watch

    def late(scanner, folders):
        if str(box.path("new")) in folders and box.path("new/b").read_text() == "staged\n":
            time.sleep(0.3)  # git would have compared the file by now
            box.write({"new/b": "saved by the user\n"})
        watch(scanner, folders)

    monkeypatch.setattr(Scanner, "_watch", late)
    project.run("echo model > new/b")
    project.undo()
    assert box.path("new/b").read_text() == "saved by the user\n"


def test_a_stored_copy_with_other_content_is_not_restored(project, box):
    project.commit({"a": "old\n"})
    project.run("echo model > a")
    (change,) = project.comparisons[0].changes
    (project.store.directory / change.before.digest).write_bytes(zlib.compress(b"other\n"))
    assert project.undo() == {"a": "the saved copy is missing or damaged"}
    assert box.path("a").read_text() == "model\n"
