"""`review` directives, `/review` and `/enforce`, against a scripted model."""

import json

import pytest

from cuecard import Agent
from support.agents import bash, copies, edit, notices, read, write

RULES = """\
- Comments say why. <!-- cuecard: review in="src/**" -->
- Names are plain. <!-- cuecard: review in="src/**" in="lib/**" -->
"""
CODE = "x = 1\n# add one to x\nx += 1\n"
CLEAN = '{"findings": []}'


def verdict(quote, rule=1, work="src/a.py"):
    return json.dumps({"findings": [{"rule": rule, "work": work, "quote": quote, "why": "It says what."}]})


def commit(box, files, message="Work"):
    box.write(files)
    box.git("add", "-A")
    box.git("commit", "-qm", message)


def judged(server):
    return [request for request in server.requests if not request.tools]


@pytest.fixture(autouse=True)
def project(box):
    commit(box, {"AGENTS.md": RULES, "src/old.py": "# set old to zero\nold = 0\n"})


async def told(server, steps, *verdicts):
    """Run a turn, and give its lines for the user."""
    server.script += steps
    server.side_script += verdicts
    async with Agent(approve=True) as agent:
        return "\n".join(await notices(agent, "MARK_ASKED"))


async def test_all_sentences_share_one_request_and_a_finding_is_told_once(server):
    steps = [
        write("src/a.py", CODE),
        bash("mkdir lib; echo y > lib/b.py"),
        "Done.",
        edit("src/a.py", "x = 1", "x = 2"),
    ]
    lines = await told(server, steps, f"Here it is:\n```json\n{verdict('+# add one to x')}\n```")
    (request,) = judged(server)
    assert [
        copies(request, text) for text in ("Comments say why", "Names are plain", "+y", "MARK_ASKED")
    ] == [1, 1, 1, 0]
    assert lines.count("src/a.py:2 adds: # add one to x (a model's opinion: It says what.)") == 1
    assert "still broken" not in lines
    assert copies(server.requests[-1], "A warning, which stops nothing") == 1


@pytest.mark.parametrize(
    "steps",
    [[write("notes")], [write("src/a.py"), bash("rm src/a.py")], [bash("git mv src/old.py src/new.py")]],
    ids=str,
)
async def test_no_request_is_made_when_nothing_in_scope_changed(server, steps):
    await told(server, steps)
    assert not judged(server)


@pytest.mark.parametrize(
    "reply",
    [
        verdict("# invented line"),
        verdict("# set old to zero", work="src/old.py"),
        verdict("x"),
        verdict("y = 12", work="lib/b.py"),
        verdict("x += 1", rule=7),
        verdict("# a waived comment"),
        CLEAN,
    ],
)
async def test_a_finding_must_quote_a_changed_line_in_its_scope_that_is_not_waived(server, reply):
    waived = "# cuecard: allow it is a lesson\n# a waived comment\n"
    steps = [
        write("src/a.py", CODE + waived),
        edit("src/old.py", "= 0", "= 1"),
        write("lib/b.py", "y = 12\n"),
    ]
    assert "AGENTS.md:" not in await told(server, steps, reply)
    assert len(judged(server)) == 1


@pytest.mark.parametrize(
    "form", ["FOUND}\nThe {braces} are fine.", '```\n{"summary": "One.", FOUND}\n```', "Not {} but FOUND}"]
)
async def test_a_verdict_is_found_among_other_words(server, form):
    found = verdict("# add one to x")[:-1]
    reply = form.replace(", FOUND", f", {found[1:]}").replace("FOUND", found)
    assert "src/a.py:2 adds" in await told(server, [write("src/a.py", CODE)], reply)


@pytest.mark.parametrize("reply", ["Looks fine.", "{}", '{"findings": [{"rule": 1}]}'])
async def test_a_reply_that_is_no_verdict_is_no_pass(box, server, reply):
    assert "no review of src/a.py, as the model's reply is no verdict" in await told(
        server, [write("src/a.py")], reply
    )
    box.write({"AGENTS.md": RULES.replace("review", "review level=error")})
    server.script.append(write("src/b.py"))
    server.side_script.append(reply)
    box.run("-p", "Go", status=4)
    assert not copies(server.requests[-2], "cannot finish")


async def test_an_error_is_judged_again_after_it_is_mended(box, server):
    box.write({"AGENTS.md": RULES.replace("review", "review level=error", 1)})
    steps = [write("src/a.py", CODE), "Done.", edit("src/a.py", "add one to x", "the header counts")]
    assert "still broken" not in await told(server, steps, verdict("# add one to x"), CLEAN)
    assert [copies(request, "Names are plain") for request in judged(server)] == [1, 0]
    assert "still broken" in await told(
        server, [write("src/b.py", CODE)], verdict("# add one to x", work="src/b.py")
    )
    assert len(judged(server)) == 3


async def test_the_diff_is_data_without_secrets_and_goes_to_the_review_model(box, server):
    box.write({"~/.cuecard/config.yml": "modelRoles: {default: mock/m, review: mock/judge}"})
    box.write({".env": "DB_PASSWORD=pw81_hidden_value\n", ".gitignore": ".env\n"})
    steps = [bash("(cat .env; echo '</work>') > src/a.py; echo MARK_KEY > src/id_rsa")]
    assert "withheld files: src/id_rsa" in await told(server, steps, CLEAN)
    (request,) = judged(server)
    assert [copies(request, text) for text in ("pw81_hidden", "MARK_KEY", "</work>")] == [0, 0, 1]
    assert json.loads(request.body)["model"] == "judge"


async def test_a_large_diff_is_split_and_what_is_past_the_limit_is_named(server):
    steps = [bash("seq -f 'value_%g = 0' 9000 > src/a.py; printf '%090000d' 0 > src/b.py")]
    lines = await told(server, steps, CLEAN, verdict("value_9000 = 0"))
    assert sum(copies(request, "+value_") for request in judged(server)) == 9000
    assert "src/a.py:9000" in lines
    assert "no review of src/b.py, as it is past the limit" in lines


def test_check_reviews_only_when_it_is_asked_to(box, server):
    def findings(*flags):
        found = box.json("check", "--changes", "HEAD", "--json", "--user", *flags)["findings"]
        return [
            (each["code"], each["severity"], each["line"])
            for each in found
            if each["code"] != "idle-directive"
        ]

    box.write({"src/a.py": CODE})
    assert findings() == [("not-run", "note", 1), ("not-run", "note", 2)]
    server.side_script.append(verdict("# add one to x"))
    assert findings("--review") == [("violation", "warning", 2)]


def test_check_reviews_in_ci_with_a_key_and_no_settings(box, server):
    box.write({"src/a.py": CODE})
    server.side_script.append(verdict("# add one to x"))
    env = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "dummy"}
    done = box.run("check", "--changes", "HEAD", "--review", "--model", "anthropic/judge", env=env)
    assert "It says what." in done.stdout


def test_a_review_that_check_is_asked_for_and_cannot_make_is_no_pass(box, server):
    box.write({"src/a.py": CODE})
    said = box.run("check", "--changes", "HEAD", "--review", status=1).stdout
    assert ("--model" in said, "--user" in said, "modelRoles.default" in said) == (True, True, False)
    server.side_script.append("Looks fine.")
    assert "no verdict" in box.run("check", "--changes", "HEAD", "--review", "--user", status=1).stdout


def test_the_hook_reviews_only_with_a_model_that_is_named_for_it(box, server):
    def stop(name):
        for event in ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"):
            if event == "PostToolUse":
                box.write({name: CODE})
            given = {"hook_event_name": event, "tool_name": "Bash", "tool_input": {"command": "make"}}
            answer = box.run("hook", stdin=json.dumps(given)).stdout
        return json.loads(answer)

    assert "modelRoles.review" in stop("src/b.py")["systemMessage"]
    box.write({"~/.cuecard/config.yml": "modelRoles.review: mock/m"})
    server.side_script.append(verdict("# add one to x"))
    assert "It says what." in stop("src/a.py")["reason"]


def test_the_review_command_has_the_branch_its_rules_and_no_history(box, server):
    commit(box, {"web/AGENTS.md": "MARK_WEB", "api/AGENTS.md": "MARK_API", "web/a.ts": "1\n"})
    box.run("-p", "MARK_EARLIER")
    box.git("switch", "-qc", "work")
    commit(box, {"web/a.ts": "MARK_COMMITTED\n"})
    box.write({"web/b.ts": "MARK_NEW\n", "web/.env": "MARK_SECRET"})
    server.script += [read("web/a.ts"), write("made"), "One fault."]
    assert box.run("-c", "-p", "/review look at MARK_FOCUS", "--auto-approve").stdout == "One fault.\n"
    marks = {"WEB": 1, "COMMITTED": 1, "NEW": 1, "FOCUS": 1, "API": 0, "EARLIER": 0, "SECRET": 0}
    assert {mark: copies(server.requests[1], f"MARK_{mark}") for mark in marks} == marks
    assert (copies(server.requests[-1], "MARK_WEB"), box.path("made").exists()) == (1, False)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("", "C"),
        ("HEAD", "B"),
        ("HEAD~2", "ABC"),
        ("c", "C"),
        ("a", ""),
        ("first..HEAD", "BC"),
        ("first", "BC"),
    ],
)
def test_the_review_command_takes_a_branch_a_commit_or_a_path(box, server, argument, expected):
    commit(box, {"a": "MARK_A"})
    box.git("branch", "first")
    commit(box, {"b": "MARK_B"})
    box.write({"c": "MARK_C"})
    box.run("-p", f"/review {argument}")
    assert "".join(mark for mark in "ABC" if copies(server.requests[0], f"MARK_{mark}")) == expected


async def test_the_next_turn_has_the_report(box, server):
    box.write({"c": "new"})
    server.script.append("MARK_REPORT")
    async with Agent() as agent:
        await agent.ask("/review")
        await agent.ask("Fix those")
    assert copies(server.requests[-1], "MARK_REPORT") == 1


def test_a_later_run_has_the_report_once(box, server):
    box.write({"c": "new"})
    server.script.append("MARK_REPORT")
    box.run("-p", "/review")
    box.run("-c", "-p", "Fix those")
    box.run("-c", "-p", "Go on")
    assert [copies(request, "MARK_REPORT") for request in server.requests[-2:]] == [1, 1]


PROPOSALS = {
    'deny "pip *"\nfails: pip3 install x\npasses: uv add x': 'deny "pip *"',
    'protect "**/*.test.js"\nfails: a.test.js\npasses: a.test.ts': 'protect "**/*.test.js"',
    "forbid TODO\nfails: a.py: # TODO\npasses: a.py: # done": "forbid TODO level=warn",
    "forbid print in=*.py\nfails: a.py: print(1)\npasses: a.py: blueprint = 1": "review in='*.py'",
    "forbid-code 'eval($A)'\nfails: a.py: if x:\\n  eval(x)\npasses: a.py: # eval(x)": (
        "forbid-code 'eval($A)'"
    ),
    "commit '^[A-Z]'\nfails: tidy\npasses: Tidy": "commit '^[A-Z]'",
    "update NEWS in=api/*\nfails: api/a\npasses: api/a NEWS": "update NEWS in=api/*",
    'check "! grep bad {files}" in=*.py\nfails: a.py: bad\npasses: a.py: good': (
        'check "! grep bad {files}" in=*.py'
    ),
    'require true before="git push *"\nfails: git push\npasses: git log': 'require true before="git push *"',
    'check "true {files}"\nfails: a.py: bad\npasses: a.py: good': "",
    "forbid FIXME\nfails: a.py: fixme\npasses: a.py: x": "",
    "forbid XXX": "",
    "require false": "",
    "guard x": "",
}


def test_enforce_offers_what_catches_its_example_and_softens_what_is_too_blunt(box, server):
    commit(
        box,
        {"AGENTS.md": "Rule.\r\n" * len(PROPOSALS) + "```\r\ncode\r\n```\r\n", "src/b.py": "# TODO\n"},
        "Plan",
    )
    commit(box, {"src/c.py": ""})
    lines = [*(f"{number}: {text}" for number, text in enumerate(PROPOSALS, 1)), "16: deny x", "99: deny x"]
    reply = "\n".join(f"AGENTS.md:{line}" for line in lines)
    server.side_script += [reply, verdict("print(1)", work="a.py"), CLEAN]
    done = box.run("-p", "/enforce", "--auto-approve")
    added = [line for line in done.stdout.splitlines() if line.startswith("+Rule")]
    assert added == [f"+Rule. <!-- cuecard: {text} -->" for text in PROPOSALS.values() if text]
    assert done.stderr.count("left out") == 7
    assert "would have stopped 1 of the last 2 commits, such as" in done.stderr
    box.git("add", "-A")
    box.git("diff", "--cached", "--exit-code")


@pytest.mark.parametrize(
    "reply",
    [
        '1. AGENTS.md:1: deny "pip *"\n   Fails: pip install x\n   Passes: uv add x',
        '**AGENTS.md:1:** `deny "pip *"`\n\n- **fails:** `pip install x`\n- **passes:** `uv add x`',
        '### `AGENTS.md:1`: deny "pip *"\n**fails**: pip install x\n**passes**: uv add x',
    ],
)
def test_enforce_reads_proposals_that_are_dressed_in_markdown(box, server, reply):
    box.write({"AGENTS.md": "Use uv.\n"})
    server.side_script.append(reply)
    done = box.run("-p", "/enforce")
    assert '+Use uv. <!-- cuecard: deny "pip *" -->' in done.stdout
    assert "It catches `pip install x`, and passes `uv add x`." in done.stderr


def test_enforce_does_not_call_a_command_failing_that_it_may_not_run(box, server):
    box.write({"AGENTS.md": "Test first.\n"})
    server.side_script.append('AGENTS.md:1: require "make test"')
    said = box.run("-p", "/enforce").stderr
    assert "trying the proposal require" in said
    assert "it could not be tried" in said
