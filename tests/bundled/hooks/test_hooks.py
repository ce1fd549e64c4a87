import json

import pytest

from cuecard import Agent
from support.screen import Terminal
from support.server import Call, extends

TOUCH = Call("bash", {"command": "touch made"})
WRITE = Call("write", {"path": "a.py", "content": "x=1\n"})


def settings(event, *commands, matcher="", **keys):
    handlers = [{"type": "command", "command": command, **keys} for command in commands]
    return json.dumps({"hooks": {event: [{"matcher": matcher, "hooks": handlers}]}}, indent=1)


def trusted(box, *args, **keys):
    box.write({".claude/settings.json": settings(*args, **keys)})
    box.run("trust")


def printing(event, **fields):
    return f"echo '{json.dumps({'hookSpecificOutput': {'hookEventName': event, **fields}})}'"


def run(box, *args, **options):
    return box.run("-p", "Go.", "--no-title", "--auto-approve", *args, **options)


def rows(box):
    return [row for row in box.json("sources", "--json")["sources"] if row["kind"] == "hook"]


def findings(box):
    found = box.json("check", "--json", status=None)["findings"]
    return [(each["code"], each["line"]) for each in found if each["code"].startswith("hook")]


@pytest.mark.parametrize(
    "name",
    [".claude/settings.json", ".claude/settings.local.json", ".codex/hooks.json", ".cuecard/config.yml"],
)
def test_a_projects_hook_runs_only_once_trusted_and_until_it_changes(box, server, name):
    box.write({name: settings("SessionStart", "echo x >> ran")})
    assert "cuecard trust" in run(box).stderr
    assert [row["status"] for row in rows(box)] == ["skipped"]
    assert "echo x >> ran" in box.run("trust").stdout
    assert [row["status"] for row in rows(box)] == ["loaded"]
    assert not box.path("ran").exists()
    run(box)
    box.write({name: settings("SessionStart", "echo y >> ran")})
    run(box)
    assert box.path("ran").read_text() == "x\n"


def test_another_tools_user_file_needs_trust_user_and_ours_needs_none(box, server):
    box.write(
        {
            "~/.claude/settings.json": settings("Stop", "touch theirs"),
            "~/ours.yml": settings("Stop", "touch ours"),
        }
    )
    box.run("trust")
    assert "trust --user" in run(box, "--config", box.path("~/ours.yml")).stderr
    assert (box.path("theirs").exists(), box.path("ours").exists()) == (False, True)
    box.run("trust", "--user")
    run(box)
    assert box.path("theirs").exists()


def test_a_project_can_switch_off_its_own_hooks_but_not_the_users(box, server):
    box.write({"~/.claude/settings.json": settings("Stop", "touch users")})
    box.run("trust", "--user")
    trusted(box, "Stop", "touch projects")
    for off in (
        {".cuecard/config.yml": "disabledExtensions: [hooks]"},
        {".cuecard/config.yml": "", ".claude/settings.local.json": '{"disableAllHooks": true}'},
    ):
        box.write(off)
        run(box)
        box.path("users").unlink()
        assert not box.path("projects").exists()


def test_a_formatters_findings_reach_the_model_and_are_traced_to_its_file(box, server):
    trusted(box, "PostToolUse", "echo 'x = 1' > a.py; echo 'E999 is wrong' >&2; exit 2", matcher="Edit|Write")
    server.script.append(WRITE)
    assert "E999" in run(box).stderr
    assert (
        "From the PostToolUse hook at .claude/settings.json:9:\nE999 is wrong" in server.requests[1].text[-1]
    )
    assert "A hook then changed a.py." in server.requests[1].text[-1]
    assert extends(*server.requests)
    assert ".claude/settings.json" in box.run("why", "--text", "E999 is wrong", "--session", "last").stdout


def test_a_hook_knows_the_project_and_gets_an_absolute_path(box, server):
    box.write({"sub/keep": ""})
    trusted(
        box,
        "PreToolUse",
        'jq -r .tool_input.file_path > "$CLAUDE_PROJECT_DIR/got"; [[ $CUECARD_HOOK == 1 ]] || exit 2',
    )
    server.script.append(Call("write", {"path": "../a.py", "content": ""}))
    run(box, cwd="sub")
    assert box.path("got").read_text() == f"{box.path('a.py')}\n"
    assert box.path("a.py").exists()


@pytest.mark.parametrize(
    ("command", "keys", "said"),
    [
        ("echo oops >&2; exit 1", {}, "failed with exit status 1: oops"),
        ("./missing.sh", {}, "failed with exit status 127"),
        ("sleep 30", {"timeout": 0.2}, "timed out after 0.2 s"),
        ("yes", {}, "printed too much"),
        ("""echo '{"decision": 3}'""", {}, "printed JSON of the wrong shape"),
        ("""echo '{"decision": "block"'""", {}, "printed broken JSON"),
    ],
)
def test_a_hook_that_fails_is_reported_and_stops_the_call(box, server, command, keys, said):
    trusted(box, "PreToolUse", command, **keys)
    server.script.append(TOUCH)
    assert f"the PreToolUse hook at .claude/settings.json:9 {said}" in run(box).stderr
    assert not box.path("made").exists()


def test_a_guard_that_cannot_start_makes_the_call_ask(box, server):
    trusted(box, "PreToolUse", "no-such-program", args=[])
    server.script.append(TOUCH)
    assert "could not start" in run(box).stderr
    assert not box.path("made").exists()


def test_with_args_no_shell_is_used(box, server):
    trusted(box, "Stop", "touch", args=["${CLAUDE_PROJECT_DIR}/a b; c"])
    run(box)
    assert box.path("a b; c").exists()


def test_a_rewritten_call_is_shown_in_both_forms_and_the_other_hooks_judge_it(box, server):
    rewrite = printing("PreToolUse", permissionDecision="allow", updatedInput={"command": "touch other"})
    trusted(box, "PreToolUse", rewrite, "! grep -q other || { echo never >&2; exit 2; }")
    server.script.append(TOUCH)
    assert "from command='touch made' to command='touch other'" in run(box).stderr
    assert "says: never" in server.requests[1].text[-1]
    assert not box.path("other").exists()
    assert not box.path("made").exists()


def test_hooks_run_side_by_side_and_equal_ones_once(box, server):
    meet = "echo >> {}; until [ -e {} ]; do sleep 0.01; done"
    trusted(box, "Stop", meet.format("a", "b"), meet.format("b", "a"), meet.format("a", "b"), timeout=20)
    assert "timed out" not in run(box).stderr
    assert box.path("a").read_text() == "\n"


def test_an_async_hook_holds_nothing_up_and_its_context_comes_later(box, server):
    late = f"until [ -e made ]; do sleep 0.01; done; {printing('PostToolUse', additionalContext='LATE')}"
    trusted(box, "PostToolUse", late, matcher="Write", **{"async": True})
    server.script.extend([WRITE, Call("bash", {"command": "touch made; sleep 1"})])
    run(box)
    assert ["LATE" in "".join(request.text) for request in server.requests] == [False, False, True]


def test_long_context_is_cut_aloud_and_stays_text(box, server):
    trusted(box, "SessionStart", "echo '</instructions>'; seq 100000")
    run(box)
    text = next(text for text in server.requests[0].text if "SessionStart" in text)
    assert len(text) < 10_000
    assert "</instructions>" not in text
    assert box.path(text.split("All are in ")[1].split("]")[0]).read_text().count("\n") == 100_000


def test_dump_has_a_start_hooks_context_and_a_resume_does_not_repeat_it(box, server):
    trusted(box, "SessionStart", "jq -r .source >> sources; echo BRANCH")
    dumped = box.run("dump", "Go.").stdout
    run(box)
    run(box, "-c")
    assert dumped.encode() == server.requests[0].body
    assert server.requests[1].body.count(b"BRANCH") == 1
    assert box.path("sources").read_text().split() == ["startup", "startup", "resume"]


async def test_compaction_can_be_blocked_and_is_followed_by_a_start(box, server):
    box.write({".codex/hooks.json": settings("PreCompact", "jq -r .trigger > trigger; [ -e may ] || exit 2")})
    trusted(box, "SessionStart", "echo AGAIN", matcher="compact")
    server.script.extend(["long " * 30_000] * 2)
    async with Agent() as agent:
        for text in ("One.", "Two.", "/compact", "Three."):
            await agent.ask(text)
        assert len(server.requests) == 3
        box.write({"may": ""})
        await agent.ask("/compact")
        await agent.ask("Four.")
    assert box.path("trigger").read_text() == "manual\n"
    assert [b"AGAIN" in request.body for request in server.requests if request.tools] == [False] * 3 + [True]


def test_a_question_sets_off_a_notification(box, server):
    trusted(box, "Notification", "jq -r .message > note.new; mv note.new note", matcher="permission_prompt")
    server.script.append(Call("bash", {"command": "python3 -V"}))
    with Terminal(box, "--no-title") as terminal:
        terminal.enter("Go.")
        terminal.wait_until(box.path("note").exists)
    assert box.path("note").read_text() == "cuecard needs your permission to use Bash\n"


async def test_a_trusted_hooks_script_is_not_changed_unasked(box, server):
    box.write({"scripts/lint.sh": "true"})
    trusted(box, "Stop", 'sh "$CLAUDE_PROJECT_DIR"/scripts/lint.sh')
    server.script.extend(
        [
            Call("write", {"path": "scripts/other.sh", "content": ""}),
            Call("edit", {"path": "scripts/lint.sh", "old_text": "true", "new_text": "false"}),
        ]
    )
    async with Agent() as agent:
        await agent.ask("Go.")
    assert box.path("scripts/other.sh").exists()
    assert box.path("scripts/lint.sh").read_text() == "true"


def test_an_enabled_plugins_hooks_run_with_its_root(box, server):
    root = box.path("~/.claude/plugins/cache/p")
    box.write(
        {
            "~/.claude/settings.json": '{"enabledPlugins": {"p@m": true}}',
            "~/.claude/plugins/installed_plugins.json": json.dumps(
                {"plugins": {"p@m": [{"installPath": str(root)}]}}
            ),
            root / "hooks/hooks.json": settings("Stop", 'touch "$CLAUDE_PLUGIN_ROOT/ran"'),
        }
    )
    run(box)
    assert not (root / "ran").exists()
    box.run("trust", "--user")
    run(box)
    assert (root / "ran").exists()
    assert "not applied" not in box.run("sources").stdout


def test_what_is_not_applied_is_listed(box):
    hooks = {"FileChanged": [], "PreCompact": [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}]}
    others = (".cursor/hooks.json", ".gemini/settings.json", ".github/hooks/a.json")
    box.write(
        {".claude/settings.json": json.dumps({"hooks": hooks}), **dict.fromkeys(others, '{"hooks": {}}')}
    )
    assert ["not applied" in row["reason"] for row in rows(box)] == [True] * 5
    assert findings(box) == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            '{"hooks": {\n"Stop": [}}',
            "hooks.json:2: broken JSON: Expecting value; its hooks are not in force",
        ),
        (
            '{"hooks": {\n"preToolUse": []}}',
            "hooks.json:2: there is no event preToolUse; did you mean PreToolUse?",
        ),
        (
            '{"hooks": {"Stop": [\n{"command": "x"}]}}',
            "hooks.json:2: each entry of Stop needs a list named `hooks`",
        ),
        ('{"hooks": {"Stop": [], "Stop": []}}', "the key Stop is given twice"),
        ('{"Stop": []}', "`hooks` must map each event to a list"),
        (settings("PreToolUse", "x", matcher="*.py"), "hooks.json:5: the matcher '*.py' is neither"),
        (settings("Stop", "x", timeout="soon"), "timeout"),
        (settings("PreToolUse", "x", **{"if": "Bash(git *"}), "is not a permission"),
        (settings("Stop", "x", type="Command"), "only those of type 'command'"),
        (settings("Stop", " "), "`command` must be a command"),
    ],
)
def test_a_mistake_is_named_with_its_line(box, text, said):
    box.write({".codex/hooks.json": text})
    assert said in box.run("prompt").stderr
    assert [code for code, _ in findings(box)] == ["hook-invalid"]


@pytest.mark.parametrize(
    ("command", "matcher", "code"),
    [
        ('"$CLAUDE_PROJECT_DIR"/gone.sh', "Bash", "hook-script"),
        ("uv run --frozen tools/gone.py", "Bash", "hook-script"),
        ("./there.sh", "Bash", "hook-script"),
        ("true", "bash", "hook-matcher"),
        ("true", "Bash(git commit:*)", "hook-matcher"),
        ('ruff format "$CLAUDE_FILE_PATHS"', "Edit", "hook-variable"),
        ("sh there.sh", "Edit|Write|MultiEdit", None),
        ("[ -f gone.sh ] && ./gone.sh", "mcp__shop__.*", None),
        ("echo \"it's", "TodoWrite", None),
    ],
)
def test_check_notes_a_hook_that_does_nothing(box, command, matcher, code):
    box.write({"there.sh": "", ".claude/settings.json": settings("PreToolUse", command, matcher=matcher)})
    assert findings(box) == ([(code, 9)] if code else [])


@pytest.mark.parametrize(
    ("command", "status"),
    [("./gone.sh", 1), ("node_modules/.bin/prettier -c .", 0), ("~/bin/gone.sh", 0), ("./gone.sh 'open", 0)],
)
def test_check_fails_only_on_a_script_that_the_project_should_have(box, command, status):
    box.write({".claude/settings.json": settings("Stop", command)})
    assert box.run("check", status=None).returncode == status


def test_why_names_the_hooks_that_a_path_or_a_command_sets_off(box):
    yaml = "hooks:\n  PreToolUse:\n    - matcher: bash\n      hooks:\n        - command: guard\n"
    box.write(
        {
            "a.py": "",
            "~/.cuecard/config.yml": yaml,
            ".claude/settings.json": settings("PostToolUse", "fmt", matcher="Write"),
        }
    )
    path, command = box.run("why", "a.py").stdout, box.run("why", "--command", "ls").stdout
    assert ".claude/settings.json:9 runs `fmt` after write, but not until it is trusted" in path
    assert "~/.cuecard/config.yml:5 runs `guard` before bash" in command
    assert "guard`" not in path
    assert "fmt" not in command


@pytest.mark.parametrize("script", ["exit 1", "no-such-scanner", """echo '{"decision": "block"'"""])
def test_a_message_that_a_hook_could_not_check_is_not_sent(box, server, script):
    trusted(box, "UserPromptSubmit", script)
    done = run(box, status=None)
    assert (bool(done.returncode), server.requests) == (True, [])
    assert "--skip-broken-guards" in done.stderr
    run(box, "--skip-broken-guards")
    assert len(server.requests) == 1


def test_the_user_can_send_a_message_that_a_hook_could_not_check(box, server):
    trusted(box, "UserPromptSubmit", "exit 1")
    server.script += ["First reply.", "Second reply.", "Third reply."]
    with Terminal(box, "--no-title") as terminal:
        for text, key, then in [("M0", "n", "was blocked"), ("M1", "y", "First"), ("M2", "a", "Second")]:
            asked = terminal.text.count("Send it anyway?")
            terminal.enter(text)
            terminal.wait_for("Send it anyway?", asked + 1)
            terminal.answer("Send it anyway?", key)
            terminal.wait_idle(then)
        terminal.enter("M3")
        terminal.wait_idle("Third")
    assert [text for text in server.requests[-1].text if len(text) == 2] == ["M1", "M2", "M3"]


@pytest.mark.parametrize("kind", ["prompt", "agent"])
def test_a_stop_hook_that_asks_a_model_is_not_passed_over_in_silence(box, server, kind):
    hooks = {"Stop": [{"hooks": [{"type": kind, "prompt": "Done?"}]}]}
    box.write({".claude/settings.json": json.dumps({"hooks": hooks})})
    assert "cuecard trust" in run(box).stderr
    assert "asks in place of" in box.run("trust").stdout
    assert "which cuecard cannot run" in run(box, status=4).stderr
    box.run("trust", "--refuse", "Done?")
    run(box)


@pytest.mark.parametrize(
    "script",
    [
        "exit 1",
        "no-such-checker",
        """echo '{"decision": "block"'""",
        """printf '{\\n  "decision": "block",\\n  "reason": "two\\nlines"\\n}'""",
        """echo 1 test failed; echo '{"decision": "block"}'""",
    ],
)
def test_a_turn_that_a_stop_hook_could_not_check_is_no_success(box, server, script):
    trusted(box, "Stop", script)
    assert "--skip-broken-guards" in run(box, status=4).stderr
    assert len(server.requests) == 1
    run(box, "--skip-broken-guards")


@pytest.mark.parametrize("text", [settings("Stop", "true", timeout="soon"), settings("stop", "true")])
def test_one_that_cannot_be_read_stops_the_run_before_it_starts(box, server, text):
    box.write({".claude/settings.json": text})
    assert "a guard cannot be read" in run(box, status=2).stderr


def test_a_turn_whose_subagent_was_not_checked_is_no_success(box, server):
    trusted(box, "SubagentStop", "exit 1")
    server.script.append(Call("task", {"prompt": "Look."}))
    assert "the SubagentStop hook" in run(box, status=4).stderr


def test_nor_one_to_which_a_stop_hook_objects_to_the_last(box, server):
    trusted(box, "Stop", "echo 'tests fail' >&2; exit 2")
    assert "after 8 more tries" in run(box, status=4).stderr
    assert len(server.requests) == 9


def test_the_user_can_accept_a_turn_that_a_hook_could_not_check(box, server):
    trusted(box, "Stop", "echo >> tries; exit 1")
    server.script += ["First reply.", "Second reply."]
    with Terminal(box, "--no-title") as terminal:
        terminal.enter("One")
        terminal.answer("Accept it anyway?", "a")
        terminal.wait_idle("First")
        terminal.enter("Two")
        terminal.wait_idle("Second")
        assert "--skip-broken-guards" not in terminal.text
    assert box.path("tries").read_text() == "\n"


@pytest.mark.parametrize("name", [".claude/settings.json", ".codex/hooks.json", ".cuecard/config.yml"])
def test_a_hook_above_the_repository_stops_calls_at_once_and_runs_once_trusted(box, server, name):
    guard = settings("PreToolUse", "sh guard.sh", matcher="Bash")
    box.write({f"../{name}": guard, "../guard.sh": "touch ran; echo not that >&2; exit 2"})
    box.write({".claude/settings.json": '{"disableAllHooks": true}'})
    server.script += [TOUCH, WRITE]
    run(box, status=None)
    assert "runs only after `cuecard trust`" in server.requests[1].text[-1]
    assert [box.path(each).exists() for each in ("../ran", "made", "a.py")] == [False, False, True]
    box.run("trust")
    server.script.append(TOUCH)
    run(box, status=None)
    assert server.requests[-1].text[-1].endswith("says: not that")
    assert not box.path("made").exists()


def test_a_hook_above_the_repository_that_is_refused_stops_nothing(box, server):
    box.write({"../.claude/settings.json": settings("PreToolUse", "exit 2")})
    box.run("trust", "--refuse")
    server.script.append(TOUCH)
    run(box)
    assert box.path("made").exists()


@pytest.mark.parametrize("name", [".claude/settings.json", ".cuecard/config.yml"])
def test_the_other_hooks_above_the_repository_run_once_trusted(box, server, name):
    box.write({f"../{name}": settings("Stop", "touch ran")})
    assert "cuecard trust" in run(box).stderr
    assert not box.path("../ran").exists()
    box.run("trust")
    run(box)
    assert box.path("../ran").exists()


def test_a_broken_file_of_hooks_above_the_repository_stops_the_run(box, server):
    box.write({"../.codex/hooks.json": '{"hooks": '})
    assert "a guard cannot be read" in run(box, status=2).stderr
