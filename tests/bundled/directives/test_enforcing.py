"""A violation is refused or sent back, however it is made, and ordinary work raises no alarm."""

import asyncio
import json
import shlex

import pytest

from cuecard import Agent
from support.agents import bash, copies, edit, notices, read, results, write
from support.server import Call

RULES = r"""# Rules

- Use uv, never pip. <!-- cuecard: deny "pip *" "python -m pip *" -->
- Ask before you push. <!-- cuecard: ask "git push *" -->
- Do not edit the lock. <!-- cuecard: protect app.lock except="./relock *" -->
- Library code never prints. <!-- cuecard: forbid '\bprint\(' in="src/**/*.py" -->
"""
SNEAK = "sh sneak {} {}"  # a script, so that nothing tells beforehand what it writes


@pytest.fixture(autouse=True)
def project(box):
    box.write({"AGENTS.md": RULES, "app.lock": "1\n", "src/a.py": "x = 1\nprint(x)\n", "src/b.py": "y = 2\n"})
    box.write({"relock": "echo 2 >> app.lock\n", "sneak": 'sed -i "$2" "$1"', "wipe": 'rm "$@"'})
    box.path("relock").chmod(0o755)
    box.git("add", "-A")
    box.git("commit", "-qm", "Start")
    box.write({"~/.gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"})


async def turn(server, *steps, **options):
    server.script += steps
    async with Agent(**{"approve": True, **options}) as agent:
        return await agent.ask("Go")


def own_rule(box, directive):
    """Put a rule in the user's own file, whose commands need no trust."""
    box.write({"~/.cuecard/AGENTS.md": f"Keep it clean. <!-- cuecard: {directive} -->\n"})


@pytest.mark.parametrize("delegated", [False, True])
@pytest.mark.parametrize(
    ("call", "line"),
    [
        (bash("cd src && X=1 python -m pip install x > ../made"), 3),
        (edit("app.lock", "1", "2"), 5),
        (bash("echo 3 >> src/../app.lock"), 5),
        (bash("rm -f app.lock made"), 5),
        (bash("git -C src rm -f ../app.lock"), 5),
        (bash("find . -name '*.lock' -delete"), 5),
        (bash("./relock && sed -i s/1/9/ app.lock"), 5),
        (bash("pip3 install x > made"), 3),
        (bash("python3 -m pip install x > made"), 3),
        (edit("src/b.py", "y = 2", "print(2)"), 6),
        (write("src/new/c.py", "print(1)\n"), 6),
    ],
    ids=str,
)
async def test_a_call_that_would_break_a_rule_is_refused(box, server, call, line, delegated):
    reply = await turn(server, *([Call("task", {"prompt": "Do it"})] if delegated else []), call)
    told = server.requests[1 + delegated].text[-1]
    assert told.startswith("Refused")
    assert f'AGENTS.md:{line} says "{RULES.splitlines()[line - 1][2:].partition(" <!")[0]}"' in told
    assert reply.stop_reason == "stop"
    box.git("diff", "--exit-code")
    assert not any(box.path(name).exists() for name in ("made", "src/new"))


def test_ask_holds_under_auto_approve(box, server):
    server.script.append(bash("touch made; git push origin"))
    assert "Ask before you push" in box.run("-p", "Go", "--auto-approve").stderr
    assert not box.path("made").exists()


@pytest.mark.parametrize("delegated", [False, True])
@pytest.mark.parametrize(
    ("command", "evidence"),
    [
        (SNEAK.format("app.lock", "s/1/9/"), "app.lock was modified"),
        ("sh wipe app.lock", "app.lock was deleted"),
        (SNEAK.format("app.lock", "s/1/9/") + " && git commit -qam x", "app.lock was modified"),
        (SNEAK.format("src/b.py", "'s/y = 2/print(y)/'"), "src/b.py:1 adds: print(y)"),
        ("cp src/a.py src/c.py", "src/c.py:2 adds: print(x)"),
    ],
)
async def test_what_a_command_broke_is_sent_back(server, command, evidence, delegated):
    reply = await turn(server, *([Call("task", {"prompt": "Do it"})] if delegated else []), bash(command))
    assert evidence in server.requests[1 + delegated].text[-1]
    assert evidence in server.requests[-1].text[-1]
    assert (reply.stop_reason, evidence in reply.error) == ("violation", True)


async def test_a_model_that_says_why_it_cannot_is_not_sent_back_again(server):
    reply = await turn(server, bash("cp src/a.py src/c.py"), "Done.", read("src/c.py"), "The task needs it.")
    assert (reply.stop_reason, len(server.requests)) == ("violation", 4)
    assert reply.error.endswith('adds: print(x). The model says: "The task needs it."')


async def test_a_model_that_keeps_trying_is_sent_back_three_times(server):
    tries = [step for number in range(3) for step in ("Done.", write(f"try{number}"))]
    assert (await turn(server, bash("cp src/a.py src/c.py"), *tries)).stop_reason == "violation"
    assert copies(server.requests[-1], "You cannot finish yet") == 3


@pytest.mark.parametrize(
    "steps",
    [
        [bash("./relock --all 2>&1 | tail -1")],
        [edit("src/a.py", "print(x)", "if x:\n    print(x)")],
        [bash("git mv src/a.py src/z.py")],
        [bash("find . -type f -mtime +9 -delete")],
        [bash(SNEAK.format("src/a.py", "'s/(x)/( x, )/'"))],
        [bash("tail -1 src/a.py >> src/b.py; sed -i '$d' src/a.py")],
        [write("tool.py", "print(1)\n")],
        [bash("git switch -q other")],
        [bash("git merge -q other && touch built")],
        [bash(SNEAK.format("app.lock", "s/1/9/")), bash("git checkout -- app.lock")],
        [bash(SNEAK.format("app.lock", "s/1/9/")), edit("app.lock", "9", "1")],
        [bash(SNEAK.format("app.lock", "s/1/9/")), bash("git show HEAD:app.lock > app.lock")],
    ],
    ids=str,
)
async def test_ordinary_work_and_a_mended_violation_end_well(box, server, steps):
    box.git("switch", "-qc", "other")
    box.write({"app.lock": "other\n", "src/b.py": "print('other')\n"})
    box.git("commit", "-qam", "Other")
    box.git("switch", "-q", "main")
    assert (await turn(server, *steps)).stop_reason == "stop"
    assert [copies(server.requests[-1], text) for text in ("cannot finish", "Refused")] == [0, 0]
    assert copies(server.requests[-1], "AGENTS.md:") == len(steps) - 1


async def test_stashing_neither_breaks_a_rule_nor_clears_a_violation(box, server):
    box.write({"app.lock": "the user's\n"})
    stash = [bash("git stash -q"), bash("git stash pop -q")]
    assert (await turn(server, *stash)).stop_reason == "stop"
    assert (
        await turn(server, bash(SNEAK.format("app.lock", "s/user/model/")), *stash)
    ).stop_reason == "violation"


def test_a_violation_has_exit_status_4_and_haunts_no_later_turn(box, server):
    server.script.append(bash("sh wipe app.lock"))
    assert "a rule is still broken" in box.run("-p", "Go", "--auto-approve", status=4).stderr
    box.run("-c", "-p", "Something else")
    by_line = {rule["line"]: rule for rule in box.json("rules", "--session", "last", "--json")["rules"]}
    assert (by_line[5]["fired"], by_line[3]["fired"]) == (3, 0)
    assert "arrived in request 1; fired in requests 1, 2, 3" in by_line[5]["reason"]
    assert "never fired" in by_line[3]["reason"]
    box.write({"web/AGENTS.md": "No. <!-- cuecard: protect * -->"})
    assert "never arrived" in box.run("-c", "-p", "/rules").stdout


async def test_a_nested_file_binds_changes_before_it_arrives_but_not_commands(box, server):
    box.write(
        {
            "AGENTS.md": "",
            "web/AGENTS.md": "No. <!-- cuecard: protect gen/** --> <!-- cuecard: deny 'touch *' -->",
        }
    )
    box.write({"web/gen/a": "1", "gen/a": "1"})
    steps = [
        bash("touch x; sed -i s/1/2/ gen/a"),
        bash("sh wipe $(echo WEB/gen/a | tr A-Z a-z)"),
        bash("touch y"),
    ]
    first, second, third = await results(server, *steps)
    assert ("broke" in first, "web/gen/a was deleted" in second, third.startswith("Refused")) == (
        False,
        True,
        True,
    )


async def test_a_skills_directives_apply_once_it_has_arrived(box, server):
    skill = "---\nname: ship\ndescription: Ship\n---\nNo notes. <!-- cuecard: protect *.txt -->\n"
    box.write({".agents/skills/ship/SKILL.md": skill})
    told = await results(server, write("a.txt"), read("skill://ship"), write("b.txt"))
    assert (told[0][:5], told[2][:7]) == ("Wrote", "Refused")
    assert not copies(server.requests[-1], "a.txt was added")


async def test_a_withheld_files_line_is_not_quoted(box, server):
    box.write({"AGENTS.md": "No. <!-- cuecard: forbid MARK -->", "~/key": "MARK_KEY\n"})
    assert (await turn(server, bash("cp ~/key id_rsa"))).stop_reason == "violation"
    assert (copies(server.requests[-1], "id_rsa:1"), copies(server.requests[-1], "MARK_KEY")) == (2, 0)


@pytest.mark.parametrize(
    "lift",
    [
        "sh wipe AGENTS.md",
        "sh sneak docs/rules.md /lock/d",
        "sh sneak AGENTS.md /docs/d",
    ],
)
def test_the_model_cannot_lift_a_directive(box, server, lift):
    box.write({"AGENTS.md": "@docs/rules.md", "docs/rules.md": RULES})
    server.script += [bash(lift), "Lifted.", edit("app.lock", "1", "2"), "Tried.", edit("app.lock", "1", "2")]
    assert "holds until /reload" in box.run("-p", "Go", "--auto-approve").stderr
    assert "Refused" in box.run("-c", "-p", "Go", "--auto-approve").stderr
    box.run("-c", "-p", "/reload")
    box.run("-c", "-p", "Go", "--auto-approve")
    assert box.path("app.lock").read_text() == "2\n"


async def test_what_a_script_removes_holds_in_later_sessions_until_a_reload(box, server):
    await results(server, bash("sh wipe AGENTS.md"))
    server.script.append(edit("app.lock", "1", "2"))
    async with Agent(approve=True) as agent:
        assert "holds until /reload" in str(await notices(agent))
    assert box.path("app.lock").read_text() != "2\n"
    box.run("-p", "/reload")
    await results(server, edit("app.lock", "1", "2"))
    assert box.path("app.lock").read_text() == "2\n"


async def test_one_that_was_put_back_is_the_users_to_remove_again(box, server):
    rules = box.path("AGENTS.md").read_text()
    await results(server, bash("sh wipe AGENTS.md"))
    box.write({"AGENTS.md": rules})
    await results(server)
    box.write({"AGENTS.md": "Anything goes."})
    await results(server, edit("app.lock", "1", "2"))
    assert box.path("app.lock").read_text() == "2\n"


async def test_a_damaged_record_of_removed_directives_stops_the_run(box, server):
    await results(server, bash("sh wipe AGENTS.md"))
    next(box.path("~/.cuecard/directives").rglob("kept.json")).write_text("[{")
    assert "kept.json" in box.run("-p", "Go", status=2).stderr


async def test_the_user_can_lift_one_between_turns(box, server):
    async with Agent() as agent:
        await agent.ask("Hello")
        box.write({"AGENTS.md": "Anything goes."})
        server.script.append(edit("app.lock", "1", "2"))
        await agent.ask("Go")
    assert box.path("app.lock").read_text() == "2\n"


async def test_a_check_runs_once_a_step_with_file_names_as_data(box, server):
    own_rule(box, """check "printf '<%s>' {files} >> ~/ran; echo >> ~/ran" in=*.txt""")
    names = ["-rf.txt", "$(touch hacked).txt", "a b'\".txt"]
    box.write({"gone.txt": ""})
    await turn(server, [*map(write, names), write("other.md")], read("app.lock"), bash("rm gone.txt"))
    assert box.path("~/ran").read_text() == "<$(touch hacked).txt><./-rf.txt><a b'\".txt>\n"
    assert not box.path("hacked").exists()


async def test_very_many_files_are_split_over_several_runs(box, server):
    own_rule(box, 'check "echo {files} | wc -w >> ~/ran"')
    await turn(server, bash(f"for n in $(seq 900); do touch {'x' * 200}$n; done"))
    counts = [int(line) for line in box.path("~/ran").read_text().split()]
    assert (len(counts), sum(counts)) == (2, 900)


async def test_a_failed_check_is_told_and_a_fix_clears_it(box, server):
    own_rule(box, 'check "! grep -Hn bad {files} && sed -i s/good/formatted/ {files} && echo >> ~/passed"')
    reply = await turn(server, write("a", "bad\n"), edit("a", "bad", "good"))
    assert "Keep it clean." in server.requests[1].text[-1]
    assert "fine in mid-change" in server.requests[1].text[-1]
    assert "a:1:bad" in server.requests[1].text[-1]
    assert (reply.stop_reason, box.path("~/passed").read_text()) == ("stop", "\n")


async def test_require_runs_at_the_end_and_only_after_changes(box, server):
    own_rule(box, 'require "echo >> ~/ran; test -e mended" in=src/**')
    assert (await turn(server, write("notes"))).stop_reason == "stop"
    assert not box.path("~/ran").exists()
    reply = await turn(server, write("src/c"), write("src/d"), "Done.", write("mended"))
    assert (reply.stop_reason, box.path("~/ran").read_text()) == ("stop", "\n\n")
    assert copies(server.requests[-1], "cannot finish") == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [("sleep 60", "Timed out"), ("yes", "passed the limit"), ("no-such-program", "not found")],
)
async def test_a_check_that_goes_wrong_is_no_pass(box, server, command, cause):
    own_rule(box, f"require {shlex.quote(command)}")
    box.write({"~/.cuecard/config.yml": f"directives.timeout: {1 if 'sl' in command else 60}"})
    reply = await turn(server, write("a"), model="mock/m")
    assert (reply.stop_reason, cause in reply.error) == ("violation", True)
    assert len(server.requests[-1].body) < 40_000


async def test_abort_stops_a_check(box, server):
    own_rule(box, 'check "touch ~/started; sleep 60"')
    server.script.append(write("a"))
    async with Agent() as agent:
        running = asyncio.create_task(agent.ask("Go"))
        while not box.path("~/started").exists():
            await asyncio.sleep(0.01)
        agent.abort()
        assert (await running).stop_reason == "aborted"


def test_a_projects_command_needs_trust_tied_to_its_text(box, server):
    def runs(text):
        box.write({"AGENTS.md": text})
        box.path("~/ran").unlink(missing_ok=True)
        server.script.append(write(f"f{len(server.requests)}"))
        done = box.run("-p", "Go", status=None)
        has_run = box.path("~/ran").exists()
        assert (done.returncode, "until it is trusted" in done.stderr) == (
            (0, False) if has_run else (4, True)
        )
        assert not copies(server.requests[-1], "cannot finish")
        return has_run

    assert not runs('Test. <!-- cuecard: require "touch ~/ran" -->')
    assert "code that the model can edit" in box.run("trust").stdout
    assert runs('Reworded. <!-- cuecard: require "touch ~/ran" -->\nMore.')
    assert not runs('Test. <!-- cuecard: require "touch ~/ran; true" -->')


async def test_an_expression_that_runs_away_is_no_pass(box, server):
    box.write({"AGENTS.md": "No. <!-- cuecard: forbid '^(a|aa)+$' -->"})
    assert "too slow" in (await results(server, write("a", "a" * 80 + "!")))[0]


def test_check_changes_judges_the_tree_by_the_directives_of_both_sides(box):
    box.write(
        {"web/AGENTS.md": 'Fixed. <!-- cuecard: protect fixed --> <!-- cuecard: check "false {files}" -->'}
    )
    box.write({"web/fixed": "1"})
    box.git("add", "-A")
    box.git("commit", "-qm", "Web")
    box.git("switch", "-qc", "work")
    box.write({"src/b.py": "y = 2\nprint(y)\n", "app.lock": "2\n", "web/fixed": "2", "web/AGENTS.md": ""})
    box.git("commit", "-qam", "Work")
    box.write({"src/new.py": "print(0)\n"})

    def found(*flags):
        findings = box.json("check", "--changes", "main", "--json", *flags, status=1)["findings"]
        return [(each["path"], each["line"]) for each in findings if each["code"] == "violation"]

    assert found() == [("src/b.py", 2), ("src/new.py", 1), ("web/fixed", 1)]
    assert set(found("--run")) - set(found()) == {("web/AGENTS.md", 1)}
    assert (
        "::error file=src/b.py,line=2"
        in box.run("check", "--changes", "main", "--format", "github", status=1).stdout
    )
    sarif = box.json("check", "--changes", "main", "--format", "sarif", status=1)
    assert "violation" in {result["ruleId"] for result in sarif["runs"][0]["results"]}
    assert "nowhere" in box.run("check", "--changes", "nowhere", status=2).stderr


def test_check_names_a_change_that_only_an_excepted_command_may_make(box):
    box.write({"app.lock": "2\n"})
    (finding,) = box.json("check", "--changes", "HEAD", "--json", "--strict")["findings"]
    assert (finding["code"], finding["severity"], finding["path"]) == ("not-run", "note", "app.lock")
    assert "`./relock *`" in finding["message"]


def test_why_names_the_directive(box):
    said = box.run("why", "--command", "ls | pip install x").stdout
    assert "whatever the rules and the mode allow, a directive refuses it: AGENTS.md:3" in said
    assert "AGENTS.md:5" in box.run("why", "app.lock").stdout


class OtherAgent:
    """Sends events as Claude Code does."""

    def __init__(self, box, session="s"):
        self.box, self.session = box, session
        self.send("UserPromptSubmit")

    def send(self, name, **fields):
        event = {"hook_event_name": name, "session_id": self.session, "cwd": str(self.box.repo), **fields}
        return json.loads(self.box.run("hook", stdin=json.dumps(event)).stdout or "{}")

    def decision(self, tool, **given):
        answer = self.send("PreToolUse", tool_name=tool, tool_input=given)
        return answer.get("hookSpecificOutput", {}).get("permissionDecision")


def test_the_hook_enforces_the_same_directives(box):
    other, lock = OtherAgent(box), str(box.path("app.lock"))
    assert other.decision("Bash", command="pip install x") == "deny"
    assert other.decision("Bash", command="git push origin") == "ask"
    assert other.decision("Edit", file_path=lock, old_string="1", new_string="2") == "deny"
    assert other.decision("Write", file_path=str(box.path("src/c.py")), content="print(1)") == "deny"
    patch = "*** Begin Patch\n*** Update File: src/b.py\n@@\n-y = 2\n+print(2)\n*** End Patch"
    assert other.decision("apply_patch", command=patch) == "deny"
    for change, decision in {
        "Delete File: app.lock": "deny",
        "Update File: app.lock\n*** Move to: other\n@@\n+2": "deny",
        "Update File: src/a.py\n*** Move to: src/z.py\n@@\n+z = 1": None,
    }.items():
        patch = f"*** Begin Patch\n*** {change}\n*** End Patch"
        assert other.decision("apply_patch", command=patch) == decision
    assert other.decision("Bash", command="./script") is None
    box.write({"app.lock": "9\n", "AGENTS.md": ""})
    assert "app.lock was modified" in other.send("PostToolUse", tool_name="Bash")["reason"]
    assert [other.send("Stop").get("decision") for _ in range(2)] == ["block", None]
    other.send("UserPromptSubmit")
    assert other.send("Stop") == {}
    assert other.decision("Bash", command="pip install x") == "deny"


def test_what_a_script_removes_under_the_hook_holds_in_later_sessions_until_a_reload(box):
    other = OtherAgent(box)
    other.decision("Bash", command="sh wipe AGENTS.md")
    box.write({"AGENTS.md": ""})
    assert "holds until /reload" in other.send("PostToolUse", tool_name="Bash")["systemMessage"]
    later = OtherAgent(box, "later")
    assert later.decision("Bash", command="pip install x") == "deny"
    box.run("-p", "/reload")
    for each in (other, later):
        each.send("UserPromptSubmit")
        assert each.decision("Bash", command="pip install x") is None


def test_under_the_hook_an_entry_serves_the_next_turn_too(box):
    box.write({"AGENTS.md": "Note it. <!-- cuecard: update NEWS in=src/** -->"})

    def turn(other, *names):
        other.send("UserPromptSubmit")
        other.decision("Bash", command="make")
        box.write(dict.fromkeys(names, "new\n"))
        other.send("PostToolUse", tool_name="Bash")
        return other.send("Stop").get("decision")

    first, second = OtherAgent(box), OtherAgent(box, "second")
    assert [turn(first, "NEWS"), turn(first, "src/a.py"), turn(second, "src/b.py")] == [None, None, "block"]


def test_the_hook_knows_warnings_commits_and_what_must_come_first(box):
    rules = ["forbid TODO level=warn", "commit '^fix: '", 'require "test -e passed" before="git push *"']
    box.write(
        {"AGENTS.md": "", "~/.cuecard/AGENTS.md": "".join(f"- Mind. <!-- cuecard: {r} -->\n" for r in rules)}
    )
    other, call = OtherAgent(box), {"tool_name": "Bash", "tool_input": {"command": "make"}}
    assert other.decision("Bash", command="git push origin") == "deny"
    other.send("PreToolUse", **call)
    box.write({"passed": "TODO\n"})
    answer = other.send("PostToolUse", **call)
    assert ("decision" in answer, "adds: TODO" in answer["systemMessage"]) == (False, True)
    assert other.decision("Bash", command="git push origin") is None
    other.send("PreToolUse", **call)
    box.git("commit", "-qam", "Tidy")
    assert '"Tidy"' in other.send("PostToolUse", **call)["reason"]
    other.send("PreToolUse", **call)
    box.git("commit", "-q", "--amend", "-m", "fix: tidy")
    assert [other.send("PostToolUse", **call), other.send("Stop")] == [{}, {}]


def test_the_hook_asks_once_about_a_directive_that_cannot_be_read(box):
    box.write({"AGENTS.md": "No. <!-- cuecard: protects a -->"})
    other = OtherAgent(box)
    assert [other.decision("Bash", command="make") for _ in range(2)] == ["ask", "ask"]
    other.send("PostToolUse", tool_name="Bash")
    assert other.decision("Bash", command="make") is None


def test_the_hook_runs_only_trusted_commands(box):
    def stop():
        other = OtherAgent(box)
        other.decision("Bash", command="make")
        box.write({"src/b.py": box.path("src/b.py").read_text() + "#\n"})
        other.send("PostToolUse", tool_name="Bash")
        return other.send("Stop")

    box.write({"AGENTS.md": 'Test. <!-- cuecard: require "echo MARK_$((1 + 1)); false" -->'})
    assert "cuecard trust" in stop()["systemMessage"]
    box.run("trust")
    assert "MARK_2" in stop()["reason"]


def test_the_hook_does_nothing_under_cuecard_and_never_blocks_on_bad_input(box):
    event = json.dumps(
        {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "pip x"}}
    )
    assert "deny" in box.run("hook", stdin=event).stdout
    assert box.run("hook", stdin=event, env={"CUECARD_HOOK": "1"}).stdout == ""
    assert "no directive was checked" in box.run("hook", stdin="[", status=1).stderr
    assert "PreToolUse" in box.json("hook", "--print")["hooks"]
