"""Levels, waivers, removals, and the verbs `update`, `commit`, `before=` and `forbid-code`."""

import subprocess

import pytest

from cuecard import Agent
from support.agents import bash, copies, edit, notices, read, results, write

WAIVED = "print(1)  # cuecard: allow this is the command's output\n"


@pytest.fixture
def ruled(box):
    """Commit some files, with one directive. It is the user's own, so a command in it needs no trust."""

    def commit(directive, files=(), where="~/.cuecard/AGENTS.md"):
        box.write({"~/.gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n", "keep": ""})
        box.write({where: f"- Mind this. <!-- cuecard: {directive} -->\n", **dict(files)})
        box.git("add", "-A")
        box.git("commit", "-qm", "Start")

    return commit


async def turn(server, *steps, approve=True):
    server.script += steps
    async with Agent(approve=approve) as agent:
        return await agent.ask("Go")


def found(box, *flags, ref="HEAD", status=1):
    findings = box.json("check", "--changes", ref, "--user", "--json", *flags, status=status)["findings"]
    return [(f["path"], f["line"], f["severity"]) for f in findings if f["code"] == "violation"]


@pytest.mark.parametrize(
    "directive",
    [
        "forbid TODO",
        "forbid-code TODO",
        "protect a.py",
        "update NEWS",
        "deny 'ls *'",
        "ask 'ls *'",
        "check false",
        "require false",
        "require false before='ls *'",
    ],
)
async def test_a_warning_is_told_once_and_stops_nothing(box, server, ruled, directive):
    ruled(f"{directive} level=warn")
    server.script += [write("a.py", "TODO\n"), bash("ls -a"), edit("a.py", "TODO", "TODO\nx"), bash("ls -a")]
    async with Agent(approve=True) as agent:
        events = [event async for event in agent.prompt("Go")]
    assert not any(event.is_error for event in events if event.type == "tool_execution_end")
    shown = [event for event in events if event.type == "notice" and "Mind this." in event.message]
    assert [event.level for event in shown] == ["warning"]
    assert copies(server.requests[-1], 'says "Mind this."') == 1


def test_a_warning_is_a_warning_in_check(box, ruled):
    ruled("forbid TODO level=warn")
    box.write({"a.py": "TODO\n"})
    assert found(box, status=0) == found(box, "--strict") == [("a.py", 1, "warning")]


@pytest.mark.parametrize("directive", [r"forbid 'print\('", "forbid-code 'print($$$)'"])
def test_a_waiver_covers_its_own_line_or_the_next(box, ruled, directive):
    ruled(directive)
    lines = [
        WAIVED,
        "print(2)\n",
        "  # cuecard: allow a banner\n",
        "print(3)\n",
        "print(4)  # cuecard: allow\n",
    ]
    box.write(
        {
            "a.py": "".join([*lines, "print('cuecard: allow no comment')\n"]).replace(
                "  # cuecard: allow a", "# cuecard: allow a"
            )
        }
    )
    box.write({"b.ts": "/* CueCard:\u00a0allow a banner */\r\nprint(5)\r\n"})
    assert [line for _, line, _ in found(box)] == [2, 5, 6]
    waivers = box.json("rules", "--json")["waivers"]
    assert [(each["line"], each["reason"]) for each in waivers] == [
        (1, "this is the command's output"),
        (3, "a banner"),
        (1, "a banner"),
    ]
    assert "a.py:3  a banner" in box.run("rules").stdout


@pytest.mark.parametrize("agrees", [True, False])
async def test_a_waiver_counts_only_if_the_user_agrees(box, server, ruled, agrees):
    ruled(r"forbid 'print\('")
    asked = []
    reply = await turn(
        server, write("a.py", WAIVED), approve=lambda call: asked.append(call.reason) or agrees
    )
    assert (reply.stop_reason, box.path("a.py").exists()) == ("stop", agrees)
    assert [reason[:13] for reason in asked] == ["adds a waiver"]


async def test_a_waiver_that_a_command_adds_counts_for_nothing(box, server, ruled):
    ruled(r"forbid 'print\('", {"a.py": WAIVED})
    assert (await turn(server, bash("sed s/1/2/ a.py > b.py"))).stop_reason == "violation"


async def test_an_old_waiver_outlasts_an_edit_of_its_line(box, server, ruled):
    ruled(r"forbid 'print\('", {"a.py": WAIVED + "# cuecard: allow a banner\nprint(2)\n"})
    steps = [edit("a.py", "(1)", "(3)"), edit("a.py", "(2)", "(4)")]
    assert (await turn(server, *steps, approve=False)).stop_reason == "stop"
    assert box.path("a.py").read_text() == WAIVED.replace("1", "3") + "# cuecard: allow a banner\nprint(4)\n"


@pytest.mark.parametrize(
    ("call", "asks"),
    [
        (edit("rules.md", "protect", "protect level=warn"), True),
        (edit("rules.md", " <!-- cuecard: protect gen -->", ""), True),
        (edit("AGENTS.md", "@rules.md", ""), True),
        (bash("sed -i 1d rules.md"), True),
        (bash("rm rules.md"), True),
        (edit("rules.md", "Mind this.", "Mind this well."), False),
        (edit("AGENTS.md", "See", "First.\nSee"), False),
        (bash("echo More. >> rules.md"), False),
    ],
    ids=str,
)
async def test_removing_a_directive_asks_first(box, server, ruled, call, asks):
    ruled("protect gen", {"AGENTS.md": "See @rules.md\n"}, where="rules.md")
    reasons = []
    await turn(server, call, approve=lambda call: reasons.append(call.reason) or call.code != "directive")
    assert any("the directive where" in reason for reason in reasons) == asks
    box.git("diff", "--quiet") if asks else box.git("commit", "-qam", "It changed")


async def test_a_removal_that_the_user_agreed_to_takes_effect(box, server, ruled):
    ruled("protect gen", where="AGENTS.md")
    server.script += [edit("AGENTS.md", "<!-- cuecard: protect gen -->", ""), write("gen")]
    async with Agent(approve=True) as agent:
        assert "/reload" not in str(await notices(agent))
    assert box.path("gen").exists()


@pytest.mark.parametrize(
    ("steps", "ending"),
    [
        ([write("notes")], "stop"),
        ([write("api/b.py")], "violation"),
        ([bash("rm api/a.py")], "violation"),
        ([write("api/b.py"), bash("rm NEWS")], "violation"),
        ([write("api/b.py"), bash("rm api/b.py")], "stop"),
        ([write("api/b.py"), "Done.", edit("NEWS", "old", "new")], "stop"),
        ([write("news/1.md"), write("api/b.py")], "stop"),
    ],
    ids=str,
)
async def test_update_ties_one_file_to_another(box, server, ruled, steps, ending):
    ruled("update NEWS news/* in=api/**", {"NEWS": "old\n", "api/a.py": ""})
    assert (await turn(server, *steps)).stop_reason == ending
    assert bool(found(box, status=None)) == (ending == "violation")


@pytest.mark.parametrize(
    ("first", "between", "then", "ending"),
    [
        ("echo new >> NEWS", "true", "true", "stop"),
        ("mkdir news; echo new > news/1.md", "true", "true", "stop"),
        ("echo new >> NEWS", "echo reworded > NEWS", "true", "stop"),
        ("echo new >> NEWS", "true", "git commit -qam All", "stop"),
        ("echo new >> NEWS; git commit -qam Note", "true", "true", "violation"),
        ("echo new >> NEWS", "git commit -qam Note", "true", "violation"),
        ("echo new >> NEWS", "git checkout -q NEWS", "true", "violation"),
        ("echo new >> NEWS", "true", "git stash -q", "violation"),
        ("echo new >> NEWS", "rm NEWS", "true", "violation"),
        ("true", "echo mine >> NEWS", "true", "violation"),
        ("echo new >> NEWS; git stash -q", "true", "git stash pop", "stop"),
        ("echo new >> NEWS", "git stash -q", "git stash pop; git commit -qam All", "stop"),
        ("mkdir news; echo new > news/1.md", "git stash -qu", "git stash pop", "stop"),
        ("echo new >> NEWS", "git stash -q", "true", "violation"),
        ("echo new >> NEWS", "git stash -q; echo x >> NEWS; git commit -qam X", "true", "violation"),
        ("echo new >> NEWS", "git stash -q; git stash apply; git commit -qam X", "true", "violation"),
    ],
)
async def test_an_earlier_turns_entry_serves_until_it_is_committed(
    box, server, ruled, first, between, then, ending
):
    ruled("update NEWS news/* in=api/**", {"NEWS": "old\n", "api/a.py": ""})
    server.script += [bash(first), "Done.", bash(f"echo 1 > api/b.py; {then}")]
    async with Agent(approve=True) as agent:
        await agent.ask("Go")
        subprocess.run(between, shell=True, check=True)
        assert (await agent.ask("Go on")).stop_reason == ending


def test_an_entry_serves_a_resumed_session_but_no_other(box, server, ruled):
    ruled("update NEWS in=api/**", {"NEWS": "old\n", "api/a.py": ""})
    server.script += [edit("NEWS", "old", "new"), "Done.", write("api/b.py"), "Done.", write("api/c.py")]
    box.run("-p", "Go")
    box.run("-c", "-p", "Go on")
    box.run("-p", "Something else", status=4)


def test_a_package_may_ask_for_an_update_above_it(box, ruled):
    ruled("update ../NEWS", {"NEWS": "old\n"}, where="api/AGENTS.md")
    box.write({"api/a.py": "", "other/NEWS": ""})
    assert found(box) == [("api/a.py", 1, "error")]
    box.write({"NEWS": "new\n"})
    assert found(box, status=0) == []


def test_check_judges_each_message_since_the_merge_base(box, ruled):
    ruled("commit '^api: .{1,20}$' in=api/**", where="AGENTS.md")
    box.git("branch", "base")
    for name, message in (
        ("api/a", "api: short\n\nA body."),
        ("web/a", "Other"),
        ("api/b", "fixup! api: short"),
    ):
        box.write({name: ""})
        box.git("add", "-A")
        box.git("commit", "-qm", message)
    assert found(box, ref="base", status=0) == []
    box.git("commit", "-q", "--amend", "-m", "Tidy\n\napi: short")
    assert found(box, ref="base") == [("AGENTS.md", 1, "error")]


@pytest.mark.parametrize("directive", ["forbid 'TODO|^<<<<'", "protect src/**", "update NEWS in=src/**"])
def test_check_leaves_out_what_a_merge_in_progress_brings(box, ruled, directive):
    def commit(files):
        box.write(files)
        box.git("add", "-A")
        box.git("commit", "-qm", "Work")

    ruled(directive, {"src/both": "start\n", "src/gone": "old\n"}, where="AGENTS.md")
    box.git("switch", "-qc", "other")
    box.git("rm", "-q", "src/gone")
    commit({"src/both": "TODO theirs\n", "src/new": "TODO\n"})
    box.git("switch", "-q", "main")
    commit({"src/both": "TODO ours\n"})
    subprocess.run(["git", "merge", "other"], env=box.env, capture_output=True)
    assert [path for path, *_ in found(box)] == ["src/both"]  # for its conflict markers
    box.write({"src/both": "TODO ours\nTODO theirs\n"})
    assert found(box, status=0) == []
    box.write({"src/new": "TODO\nTODO mine\n"})
    assert [path for path, *_ in found(box)] == ["src/new"]


def test_check_searches_a_file_that_is_too_large_for_an_undo(box, ruled):
    ruled("forbid TODO")
    box.write({"large.txt": "x" * 11_000_000 + "\nTODO\n"})
    assert found(box) == [("large.txt", 2, "error")]


def test_check_says_when_git_lacks_a_files_earlier_content(box, ruled):
    ruled("forbid TODO", {"a": "TODO old\n"})
    blob = subprocess.check_output(["git", "rev-parse", "HEAD:a"], env=box.env, text=True).strip()
    box.path(f".git/objects/{blob[:2]}/{blob[2:]}").unlink()
    box.write({"a": "TODO old\nmore\n"})
    told = box.run("check", "--changes", "HEAD", "--user", status=2).stderr
    assert "lacks the earlier content of a" in told


def test_check_works_before_the_first_commit(box):
    box.write({"AGENTS.md": "Say the kind. <!-- cuecard: commit '^fix' -->"})
    assert found(box, status=0) == []


async def test_require_runs_ahead_of_a_command_and_not_at_the_end(box, server, ruled):
    ruled('require "echo {files} >> ~/ran; ! grep -l bad {files}" before="git commit *"', {"a": "", "b": ""})
    box.write({"a": "bad\n"})
    commit = bash("git add -A && git commit -qm Work")
    told = await results(server, commit, edit("a", "bad", "good"), commit, write("c", "bad"))
    assert [text.startswith("Refused") for text in told] == [True, False, False, False]
    assert "make any change in an earlier call" in told[0]
    assert box.path("~/ran").read_text() == "a\na\n"
    assert "runs `echo" in box.run("why", "--command", "git commit").stdout


@pytest.mark.parametrize("change", ["echo bad > a", "sh spoil.sh", "sed -i s/good/bad/ a"])
async def test_no_change_slips_in_between_a_check_and_its_command(box, server, ruled, change):
    ruled('require "! grep -q bad a" before="git commit *"', {"a": "good\n", "spoil.sh": "echo bad > a"})
    plain = "cd . && git status -s 2>&1 && git commit -qm Work --allow-empty; touch after"
    told = await results(server, bash(f"{change} && git commit -qam Work"), bash(plain))
    assert "may change files after the check has run" in told[0]
    assert (box.path("a").read_text(), box.path("after").exists()) == ("good\n", True)


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("git add -A && git commit -m Work", True),
        ("cd src && git add *.py && git commit -m Work", True),
        ("git -C src add . && git commit -m Work", True),
        ("git add $(ls src/*.py) && git commit -m Work", True),
        ("git commit -am Work", True),
        ("git commit -m Work src/bad.py", True),
        ("git commit --date now -m Work src/bad.py", True),
        ("git commit -m Work $(ls src/*.py)", True),
        ("ls src/* | git add --pathspec-from-file=- && git commit -m Work", True),
        ("git add good.py && git commit -m Work", False),
        ("git checkout -b fix && git add good.py && git commit -m Work", False),
        ("git switch -q -c fix && git commit -m Work good.py", False),
        ("git switch -c fix main && git commit -m Work good.py", True),
        ("git checkout -f -b fix && git commit -m Work good.py", True),
        ("git commit -m 'A change' good.py && git add -A", False),
    ],
)
async def test_a_check_sees_what_its_call_would_stage(box, server, ruled, command, is_refused):
    ruled('require "! git grep --cached MARK" before="git commit *"', {"src/bad.py": "", "good.py": ""})
    box.write({"src/bad.py": "MARK\n", "good.py": "fine\n"})
    index = box.path(".git/index").read_bytes()
    (told,) = await results(server, bash(command))
    assert told.startswith("Refused") == is_refused
    assert (box.path(".git/index").read_bytes() == index) == is_refused
    assert not list(box.path(".git").glob("cuecard*"))


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("git commit -m Work good.py", False),
        ("git add new && git commit -s -m Work new good.py", False),
        ("cd src && git commit -m Work -- ../good.py", False),
        ("git commit -m Work src", True),
        ("git commit -m Work --include good.py", True),
        ("git commit -im Work good.py", True),
        ("git commit --date now -m Work", True),
        ("git commit -t good.py -m Work", True),
        ("git commit -m Work good.py && git commit -m More", True),
    ],
)
async def test_a_commit_of_some_paths_is_checked_without_the_rest(box, server, ruled, command, is_refused):
    ruled('require "! git grep --cached MARK" before="git commit *"', {"src/bad.py": "", "good.py": ""})
    box.write({"src/bad.py": "MARK\n", "good.py": "fine\n", "new": ""})
    box.git("add", "src")
    (told,) = await results(server, bash(command))
    assert told.startswith("Refused") == is_refused


async def test_each_commit_that_a_check_awaits_needs_its_own_call(box, server, ruled):
    ruled('require "! git grep --cached MARK" before="git commit *"', {"a": ""})
    box.write({"a": "MARK\n"})
    box.git("add", "a")
    box.write({"a": "fine\n"})
    (told,) = await results(server, bash("git commit -m One && git commit -am Two"))
    assert (told.startswith("Refused"), "one commit in each call" in told) == (True, True)


async def test_a_check_ahead_of_a_push_lets_a_call_make_two_commits(server, ruled):
    ruled('require true before="git push *"')
    commit = "git commit --allow-empty -m Work"
    (told,) = await results(server, bash(f"{commit} && {commit} && git push"))
    assert not told.startswith("Refused")


async def test_staging_for_a_check_runs_nothing_that_another_repository_names(box, server, ruled):
    ruled('require false before="git commit *"')
    box.git("init", "-q", "other")
    box.git("-C", "other", "config", "filter.own.clean", "touch ~/ran; cat")
    box.write({"other/.gitattributes": "* filter=own\n"})
    (told,) = await results(server, bash("git -C other add -A && git commit -m Work"))
    assert (told.startswith("Refused"), box.path("~/ran").exists()) == (True, False)


async def test_staging_for_a_check_is_confined_as_the_call_would_be(box, server, ruled):
    if subprocess.run("bwrap --unshare-all --ro-bind / / true", shell=True).returncode:
        pytest.skip("bubblewrap does not work here")
    ruled('require "git ls-files > ~/staged; false" before="git commit *"')
    box.write({"~/.cuecard/config.yml": "modelRoles.default: mock/m\ntools.approvalMode: sandbox"})
    box.write({".env": "DB_PASSWORD=pw81_hidden_value\n", "new": ""})
    await turn(server, bash("git add new && git add .env && git commit -m Work"), approve=False)
    assert box.path("~/staged").read_text().split() == ["keep", "new"]


def test_a_require_that_lacks_trust_lets_no_command_through(box, server, ruled):
    ruled('require true before="touch *"', where="AGENTS.md")
    server.script.append(bash("touch made"))
    assert "cuecard trust" in box.run("-p", "Go", "--auto-approve", status=4).stderr
    assert not box.path("made").exists()
    server.script.append(bash("touch made"))
    box.run("-p", "Go", "--auto-approve", "--skip-broken-guards")
    assert box.path("made").exists()


async def test_deny_takes_exceptions_part_by_part(server, ruled):
    ruled('deny "touch *" except="touch -c *" except="touch ok*"')
    told = await results(server, *map(bash, ["touch no", "touch ok", "touch -c x", "touch ok; touch no"]))
    assert [text.startswith("Refused") for text in told] == [True, False, False, True]


@pytest.mark.parametrize(
    ("pattern", "name", "before", "after", "lines"),
    [
        ("print($$$)", "a.py", "", '"""print(1)"""\n# print(2)\nlog.print(3)\nprint(\n  4)\n', [4]),
        ("print($$$)", "a.py", "print('a', b)\n", 'if b:\n    print(\n        "a",\n        b,\n    )\n', []),
        ("print($$$)", "a.py", "print(1)\n", "print(1)\nprint(1)\n", [2]),
        ("print($$$)", "a.txt", "", "print(1)\n", []),
        ("with lock: $$$", "a.py", "with lock:\n    a()\n", "with lock:\n    a()\n    b()\n", []),
        ("run($$$, shell=True)", "a.py", "run(\n  a\n)\n", "run(\n  a,\n  shell=True\n)\n", [1]),
        ("$A as any", "a.tsx", "", "// as any\nlet a = <b>{c as any}</b>\n", [2]),
        ("$A as any", "a.py", "", "import a as any\n", []),
        ("fmt.Println($$$)", "a.go", "", "package a\nfunc f() {\n\tfmt.Println(1, 2)\n}\n", [3]),
        ("gets($A)", "a.c", "", "void f() {\n  if (gets(a)) {}\n}\n", [2]),
        ("$A.unwrap()", "a.rs", "", "fn f() { a.unwrap_or(1); }\nfn g() { a.unwrap(); }\n", [2]),
    ],
)
def test_forbid_code_finds_new_code_by_its_syntax(box, ruled, pattern, name, before, after, lines):
    ruled(f"forbid-code '{pattern}'", {name: before})
    box.write({name: after})
    assert [line for _, line, _ in found(box, status=None)] == lines


async def test_forbid_code_refuses_an_edit(server, ruled):
    ruled("forbid-code 'print($$$)'", {"a.py": "x = 1\n"})
    told = await results(server, edit("a.py", "1", "'print()'"), edit("a.py", "x =", "print(x)\nx ="))
    assert [text.startswith("Refused") for text in told] == [False, True]


def test_without_the_extra_forbid_code_is_a_check_that_cannot_run(box, server, ruled):
    ruled(
        "forbid-code 'print($$$)'",
        {"~/site/sitecustomize.py": "import sys\nsys.modules['ast_grep_py'] = None"},
    )
    box.env["PYTHONPATH"] = str(box.path("~/site"))
    server.script += [write("a.txt"), "Done.", write("a.py")]
    box.run("-p", "Go")
    assert "cuecard[syntax]" in box.run("-p", "Go", status=4).stderr
    assert len(server.requests) == 4
    assert "cuecard[syntax]" in box.run("check", "--changes", "HEAD", "--user", status=1).stdout
    assert not box.json("rules", "--json")["rules"][0]["active"]


async def test_a_described_rules_directive_holds_where_it_says(box, server):
    rule = "---\ndescription: Types\n---\n"
    rule += "No. <!-- cuecard: forbid any in=*.ts --> <!-- cuecard: forbid TODO -->\n"
    box.write({".cursor/rules/a.mdc": rule})
    told = await results(
        server, write("a.ts", "any"), write("b", "TODO"), read("rule://a"), write("c", "TODO")
    )
    assert [text.startswith("Refused") for text in told] == [True, False, False, True]


def test_a_past_session_keeps_its_own_directives(box, server, ruled):
    ruled('deny "touch *"', where="AGENTS.md")
    server.script.append(bash("touch a"))
    box.run("-p", "Go")
    box.write({"AGENTS.md": '- New. <!-- cuecard: deny "curl *" -->\n'})
    rows = box.json("rules", "--session", "last", "--json")["rules"]
    assert [(row["sentence"], row["fired"]) for row in rows] == [("Mind this.", 1)]


@pytest.mark.parametrize(
    ("command", "is_held"),
    [
        ('cd "$(git rev-parse --show-toplevel)" && grep -rn pip .', False),
        ('echo "$(date) the pipeline is done"', False),
        ('for f in $(ls); do cat "$f"; done | grep pip', False),
        ("$(echo pip) --version", True),
        ("echo pip --version | sh", True),
        ('eval "$(echo pip --version)"', True),
        ("bash <(echo pip --version)", True),
        ("env $(echo pip) --version", True),
    ],
)
def test_a_denied_word_holds_a_command_back_only_if_it_may_be_run(box, server, ruled, command, is_held):
    ruled('deny "pip *"')
    server.script.append(bash(command))
    box.run("-p", "Go", "--auto-approve")
    assert ("Refused" in server.requests[-1].text[-1]) == is_held


async def test_a_model_that_copies_old_code_is_told_how_to_move_it(server, ruled):
    ruled("forbid TODO", {"a": "TODO\n"})
    refused, _, moved = await results(server, write("b", "TODO\n"), bash("rm a"), write("b", "TODO\n"))
    assert "out of its old place first" in refused
    assert "Mind this" not in moved


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_a_waiver_is_listed_at_its_line_whatever_ends_the_lines(box, ruled, ending):
    ruled("forbid print", {"a.py": f"x = 1\n{WAIVED}y = 2\n".replace("\n", ending).encode()}, "AGENTS.md")
    assert box.run("rules").stdout.endswith("a.py:2  this is the command's output\n")
