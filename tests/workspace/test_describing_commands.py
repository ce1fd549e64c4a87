"""What a command is known to do, without running it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard.workspace.effects import Effects
from cuecard.workspace.shell.script import background_command, is_one_chain, parse

PLAIN_WORDS = "ls sh -c eval sudo time cd export if done for in a=b a:b,c @x +1 ./x.sh . .. - -- 2 ="


@pytest.fixture
def describe(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "a").touch()
    return lambda command: Effects.of_command(command, tmp_path, {"HOME": str(tmp_path)})


@pytest.mark.parametrize(
    ("command", "reads", "writes", "deletes"),
    [
        ("cat a > ~/b", "a", "b", ""),
        ("cd sub && rm x", "", "sub/x", "sub/x"),
        ("mv a sub", "a", "sub/a a", "a"),
        ("cp a b", "a", "b", ""),
        ('for f in ?; do cat "$f"; done', "? a", "", ""),
        ("bash -ce 'touch b'", "", "b", ""),
    ],
)
def test_the_files_that_it_touches(tmp_path, describe, command, reads, writes, deletes):
    effects = describe(command)
    assert list(effects.reads) == [tmp_path / name for name in reads.split()]
    assert list(effects.writes) == [tmp_path / name for name in writes.split()]
    assert list(effects.deletes) == [tmp_path / name for name in deletes.split()]


@pytest.mark.parametrize("command", ["cat a | wc -l", "echo x > b", "mkdir d && touch d/x", "rm -rf sub"])
def test_all_is_known_of_a_plain_file_command(describe, command):
    assert describe(command).is_complete


@pytest.mark.parametrize(
    "command",
    [
        "make",
        "./rm a",
        "rm $(cat a)",
        "cat a | xargs rm",
        "cp -T a sub",
        "mv --backup a b",
        "git status",
        "mv sub d && rm d/x",
        "touch b && rm *",
        "PATH=. rm a",
    ],
)
def test_only_part_is_known_of_any_other(describe, command):
    assert not describe(command).is_complete


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nohup server --port 1 > log 2>&1 & disown", "server --port 1 > log 2>&1"),
        ("cd sub && server &", "cd sub && server"),
        ("make; server &", None),
        ("make\nserver &", None),
        ("echo # &", None),
        ("echo \\&", None),
    ],
)
def test_the_command_that_is_sent_to_the_background(text, expected):
    assert background_command(text) == expected


@pytest.mark.parametrize("text", ["a; b", "a\nb", "a || b", "a & b", "a && b || c > log", "a <<E || b\nE"])
def test_a_command_that_could_go_on_after_a_failed_cd_is_no_chain(text):
    assert not is_one_chain(text)


def test_separators_in_quotes_do_not_break_a_chain():
    assert is_one_chain("a 'x; y' && b | c")


@pytest.mark.parametrize(
    ("command", "lost"),
    [
        ("rm -r notes a; echo > b; echo >> dev.db; touch .gitignore", "a b notes"),
        ("mv a b", "b"),
        ("mv -n a b; cp a new; mkdir -p notes; chmod +x a", ""),
        ("cp -r copy/. notes", "notes/x.md"),
        ("gzip dev.db; gzip -k a; sed -i.bak s/a/b/ b", "b dev.db"),
        ("true | tee a | tee -a b; sort -o dev.db a", "a dev.db"),
        ("find . -name '*.md' -delete", "copy/x.md notes/x.md notes/y.md"),
        ("find notes -name 'y*' | sort | xargs rm", "notes/y.md"),
        ("git clean -f", "é.txt"),
        ("git clean -fdx", "dev.db notes é.txt"),
        ("git -C notes clean -fX -e '!y.md' .. -n", ""),
        ("git clean -fdX", "dev.db notes"),
        ("git checkout .", "a"),
        ("git restore --staged a; git checkout -b new; git reset; git rm --cached b", ""),
        ("cd copy && git reset --hard", "a"),
        ("git rm -r copy", "copy/x.md"),
    ],
)
def test_what_it_destroys(box, command, lost):
    box.write({"a": "", "b": "", "copy/x.md": "", ".gitignore": "dev.db\nnotes/\n"})
    box.git("add", "-A")
    box.git("commit", "-qm", "Start")
    box.write({"a": "changed", "dev.db": "", "notes/x.md": "", "notes/y.md": "", "é.txt": ""})
    destroys = Effects.of_command(command, box.repo, {}).destroys
    assert sorted(str(path.resolve().relative_to(box.repo)) for path in destroys) == lost.split()


@given(st.lists(st.sampled_from(PLAIN_WORDS.split()), min_size=1, max_size=4))
@settings(max_examples=400)
def test_a_plain_command_is_read_as_the_parser_reads_it(words):
    def facts(script):
        parts = [(part.command.texts, part.assignments, part.directories) for part in script.parts]
        return parts, script.obstacle, script.is_understood

    text = " ".join(words)
    assert not parse(f" {text}").is_plain
    assert facts(parse(text)) == facts(parse(f" {text}"))
