"""Commands: the read-only list, files that they reach, and text that hides what it runs."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import Agent
from cuecard.workspace.shell.patterns import allows
from cuecard.workspace.shell.script import parse
from support.agents import bash

READ_ONLY = [
    "ls -la",
    "cat a.txt | head -3 | wc -l",
    "cd sub && ls",
    "git status --short && git --no-pager diff HEAD -- a.txt",
    "git log --oneline -5 2>/dev/null",
    "grep -rn word sub",
    "grep -rn word . --include=*.txt",
    "rg word",
    "sed -n 1,5p a.txt",
    "find . -name '*.txt'",
    "cat *.txt",
    "cat .env.example",
    "git -C sub status",
    "git diff $(git merge-base main HEAD)",
    "git log $(git rev-list --max-parents=0 HEAD)..HEAD",
    "awk 'NR<10' a.txt | awk -F: '$1 > 2 || /a|b/ {print $1}'",
    "sed -n '/a/,/b/p; s|a|/|g' a.txt",
    "command -v uv || echo $?",
    'ls "$PWD" sub/{a,b}.txt',
    "cd sub && git status",
]
NOT_READ_ONLY = [
    "ls > list.txt",
    "cat ../outside.txt",
    "cat out/outside.txt",
    "cd .. && ls",
    "ls ~",
    "cat /etc/hostname",
    "cat .env",
    "cat .e*",
    "cat < .env",
    "cat key-link",
    "grep -r word .",
    "grep -rm 1 word",
    "grep -r --max-count 1 sub",
    "rg --hidden --no-ignore word",
    "rg --type sh --no-ignore word",
    "git -C .. status",
    "git -c core.pager=true log",
    "git diff --output=x",
    "git diff --out=x",
    "git diff --no-index a.txt ../outside.txt",
    "git branch new",
    "git stash",
    "find . -delete",
    "find . -exec true {} +",
    "sort -o x a.txt",
    "sort -uo x a.txt",
    "uniq a.txt x",
    "sed -i 1d a.txt",
    "sed -n 'w x' a.txt",
    "rg --pre true word",
    "echo $SOME_KEY",
    "env",
    "PAGER=true git log",
    "./ls",
    "ls $(true)",
    "echo .env | xargs cat",
    "true & ls",
    "ls 'unclosed",
    "git diff $(echo --output=x)",
    "git diff $(git rev-parse --output=x)",
    "cat $(echo ../outside.txt)",
    "echo $(touch x)",
    "echo $(< .env)",
    "echo $(cat .env)",
    "echo ${x:=a}",
    "sort {-o,x} a.txt",
    "grep {word,../outside.txt}",
    "grep .e*",
    "awk '{print > \"x\"}' a.txt",
    "awk 'BEGIN {system(\"true\")}'",
    "awk 'BEGIN {print ENVIRON[\"A\"]}'",
    "awk 1 .env",
    "wc .env",
    "grep -r --binary-files text sub",
    "false && cd sub; cat ../outside.txt",
    "while cd sub/..; do ls; break; done",
    "cd - && ls",
]


@pytest.fixture
def project(box):
    files = ["a.txt", "sub/b.txt", ".env", ".env.example", "../outside.txt"]
    box.write(dict.fromkeys(files, "word\n") | {".gitignore": ".env\nkey-link\n"})
    box.path("out").symlink_to("..")
    box.path("key-link").symlink_to(".env")


@pytest.mark.parametrize("command", READ_ONLY + NOT_READ_ONLY)
async def test_the_read_only_list(project, configure, fate, command):
    configure(readOnlyCommands=True)
    assert await fate(bash(command)) == ("runs" if command in READ_ONLY else "asks")


async def test_git_is_not_read_only_where_a_bare_repository_could_name_programs(box, configure, fate):
    configure(readOnlyCommands=True)
    assert await fate(bash("git status")) == "runs"
    box.write({"HEAD": "ref: refs/heads/main\n"})
    assert await fate(bash("git status")) == "asks"


async def test_read_only_commands_alone_ask_where_nobody_has_opted_in(configure, fate):
    configure(allow=["Bash(touch *)"])
    assert [await fate(bash("ls")), await fate(bash("touch a | tail -1"))] == ["asks", "runs"]


async def test_a_recursion_asks_about_git_config_only_if_that_holds_a_credential(box, configure, fate):
    configure(readOnlyCommands=True)
    box.git("remote", "add", "origin", "git@example.test:a/b.git")
    assert await fate(bash("grep -r word .")) == "runs"
    box.git("remote", "set-url", "origin", "https://me:dummy@example.test/b.git")
    assert await fate(bash("grep -r word .")) == "asks"


@pytest.mark.parametrize("is_on", [True, False])
async def test_plan_mode_lets_read_only_commands_through_if_they_are_on(box, server, configure, is_on):
    configure(readOnlyCommands=is_on, allow=["Bash"])
    box.write({"a.txt": "", "../outside.txt": ""})
    server.script += [bash("ls"), bash("touch b"), bash("cat ../outside.txt")]
    async with Agent() as agent:
        await agent.ask("/plan Look around")
    assert ["plan mode is on" in request.text[-1] for request in server.requests[1:]] == [
        not is_on,
        True,
        True,
    ]


async def test_a_read_only_command_is_not_held_for_instructions(box, configure, fate):
    configure(allow=["Bash"])
    box.write({"sub/AGENTS.md": "Be careful.\n", "sub/a.txt": "word\n"})
    await fate(bash("cat sub/a.txt"))
    assert fate.told == "word"
    await fate(bash("touch sub/a.txt"))
    assert fate.told.startswith("Held")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("touch a > out.txt", "runs"),
        ("touch a > ../out.txt", "asks"),
        ("touch a > .git/config", "asks"),
        ("touch a >> .cuecard/config.yml", "asks"),
        ("touch a > .envrc", "asks"),
        ("touch ../a", "asks"),
        ("touch .claude/settings.json", "asks"),
        ("touch a > gen/x", "denied"),
        ("cd gen && touch x", "denied"),
        ("touch {a,gen/x}", "denied"),
        ("sh -c 'echo > gen/x'", "denied"),
        ("sed -i s/a/b/ gen/*", "denied"),
        ("cp a.txt gen", "denied"),
        ("rm -r .", "denied"),
    ],
)
async def test_what_an_allowed_command_writes(box, configure, fate, command, expected):
    configure(allow=["Bash(touch *)"], deny=["Edit(gen/**)"])
    box.write({"gen/old": "", "a.txt": ""})
    assert await fate(bash(command)) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("grep -r word .", "denied"),
        ("grep -r word . --exclude-dir=dist", "runs"),
        ("grep -r word . --exclude=*.js", "runs"),
        ("git grep word", "runs"),
        ("rg word", "runs"),
        ("rg -g '*.js' word", "denied"),
        ("git show HEAD:dist/a.js", "denied"),
        ("git show :0:dist/a.js", "denied"),
        ("git show 'HEAD@{2020-01-01 10:00}:dist/a.js'", "denied"),
        ('git show "$(git rev-parse HEAD):dist/a.js"', "denied"),
        ("git -C src show HEAD:dist/a.js", "denied"),
        ("git -C src show HEAD:../dist/a.js", "denied"),
        ("git -C src show HEAD:./a.txt", "runs"),
        ("git log -L1,2:dist/a.js", "denied"),
        ("git log -L :main:dist/a.js", "denied"),
        ("git annotate dist/a.js", "denied"),
        ("grep -f dist/a.js a.txt", "denied"),
        ("F=dist/a.js; cat $F", "denied"),
    ],
)
async def test_a_search_is_refused_only_if_it_would_reach_a_denied_file(
    box, configure, fate, command, expected
):
    configure("yolo", deny=["Read(/dist/**)"])
    box.write({"src/a.txt": ""})
    box.write({"dist/a.js": "word", "a.txt": "word", ".gitignore": "dist\n"})
    assert await fate(bash(command)) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sudo -u nobody git push", "denied"),
        ("git -C . push", "denied"),
        ("bash -lc 'true; git push'", "denied"),
        ("bash <<EOF\ngit push\nEOF", "denied"),
        ('bash <<<"git push"', "denied"),
        ("echo 'git push' | sh", "asks"),
        ("git pu\\\nsh", "asks"),
        ("git $(echo push)", "asks"),
        ("git push 'unclosed", "asks"),
        ("echo 'git push'", "runs"),
        ("echo 'unclosed", "runs"),
    ],
)
async def test_a_denial_holds_in_yolo_however_the_command_is_put(configure, fate, command, expected):
    configure("yolo", deny=["Bash(git push *)"])
    assert await fate(bash(command)) in {expected, "denied" if expected == "asks" else expected}


async def test_a_rule_as_claude_code_saves_it_with_escaped_parentheses(configure, fate):
    configure(allow=[r"Bash(expr '\(1\)' : '\\w')"])
    assert await fate(bash(r"expr '(1)' : '\w'")) == "runs"


async def test_a_denial_with_a_pasted_no_break_space_holds(configure, fate):
    configure("yolo", deny=["Bash(touch\u00a0*)"])
    assert await fate(bash("touch a")) == "denied"


async def test_a_very_long_command_asks(configure, fate):
    configure(allow=["Bash(echo *)"])
    assert await fate(bash("echo " + "a " * 6000)) == "asks"


PIECES = [
    *[
        "ok",
        "ok",
        "ok",
        "bad",
        "x",
        ";",
        "&&",
        "|",
        "&",
        "(",
        ")",
        "`",
        "'",
        '"',
        "\\",
        "#",
        "$",
        "$(",
        "{",
        "}",
        "<",
        "<<",
        "<<<",
        "=",
        "!",
        "EOF",
        "$x",
        "*",
        "time",
        "if",
        "then",
        "fi",
    ]
]


def all_parts_match(patterns, script):
    parts = [part for part in script.parts if not part.is_inner]
    return parts and not script.obstacle and all(any(allows(p, part) for p in patterns) for part in parts)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, " ", " ", " ", " ", "\n", "\\\n", "\r", "\t"]), max_size=8))
def test_bash_runs_nothing_else_in_a_command_that_a_pattern_allows(tmp_path_factory, pieces):
    command, folder = "ok " + "".join(pieces), tmp_path_factory.getbasetemp()
    if all_parts_match(["ok *"], parse(command, folder)):
        prelude = "ok() { :; }; command_not_found_handle() { echo RAN >&9; }; exec 9>&1\n"
        argv = [shutil.which("bash"), "-c", prelude + command]
        done = subprocess.run(argv, cwd=folder, env={"PATH": "/nowhere"}, capture_output=True, input=b"")
        assert b"RAN" not in done.stdout, command
