"""The one runner of git."""

import subprocess

import pytest

from cuecard.base.git import Git, GitError, list_files, listed_objects


def git(box, *arguments):
    subprocess.run(["git", *arguments], cwd=box.repo, env=box.env, check=True, capture_output=True)


def test_a_program_that_the_repository_names_is_not_run(box):
    box.write({"a": "", "~/spy": f"#!/bin/sh\ntouch {box.root}/ran\n"})
    box.path("~/spy").chmod(0o755)
    git(box, "add", "a")
    git(box, "config", "core.fsmonitor", str(box.path("~/spy")))
    assert list_files(box.repo) == ["a"]
    assert not (box.root / "ran").exists()


def test_nothing_is_fetched_even_if_the_repository_allows_it(box):
    git(box, "config", "protocol.file.allow", "always")
    with pytest.raises(GitError, match="not allowed"):
        Git(box.repo).run("ls-remote", f"file://{box.repo}")


def test_a_missing_git_is_an_error_with_the_cause(box):
    with pytest.raises(GitError, match="could not be started"):
        Git(box.repo, {"PATH": str(box.root)}).run("--version")


def test_asking_gives_nothing_where_running_fails(box):
    with pytest.raises(GitError, match="git failed"):
        Git(box.repo).run("rev-parse", "no-such-branch")
    assert Git(box.repo).ask("rev-parse", "no-such-branch") == ""


def test_the_index_and_a_tree_list_the_same_objects_whatever_the_names(box):
    names = ["a b", "line\nend", f"{'0' * 40} 0\tlike-a-row"]
    box.write(dict.fromkeys(names, ""))
    runner = Git(box.repo, box.env)
    runner.run("add", "--", *names)
    expected = [(runner.text("hash-object", "--stdin"), name) for name in sorted(names)]
    assert listed_objects(runner.text("ls-files", "-z", "--stage")) == expected
    assert listed_objects(runner.text("ls-tree", "-z", runner.text("write-tree"))) == expected
