"""What restricts applies from any file, wherever it lies and whichever tool it was written for."""

import json

import pytest

from cuecard import Agent
from support.agents import bash, read, results, write
from support.server import Call


def denying(*rules, **more):
    return json.dumps({"permissions": {"deny": rules, **more}})


def opencode(**permission):
    return {"opencode.json": json.dumps({"permission": permission})}


def gemini(**settings):
    return {".gemini/settings.json": json.dumps(settings)}


def cursor(*rules):
    return {".cursor/cli.json": denying(*rules)}


def sandbox(enabled=True, **keys):
    return {".claude/settings.json": json.dumps({"sandbox": {"enabled": enabled, **keys}})}


CODEX = {
    ".codex/rules/a.rules": """
prefix_rule(pattern=["git", ["push", "pull"]], decision="forbidden", justification="No.")
prefix_rule(pattern=["git"], decision="prompt")
prefix_rule(pattern=["touch"])
"""
}
POLICY = {
    "~/.gemini/policies/a.toml": """
rule = [
  {toolName = "run_shell_command", commandPrefix = ["touch a"], decision = "allow", priority = 9},
  {toolName = "run_shell_command", commandPrefix = "touch", decision = "deny", priority = 1},
  {toolName = "write_file", argsPattern = "x", decision = "deny"},
]
"""
}
OMP = {
    ".omp/config.yml": "bash.patterns: [{match: touch a, approval: allow}, {match: touch *, approval: deny}]"
}
AGENTS = {
    "opencode.json": json.dumps(
        {
            "agent": {
                "build": {"permission": {"bash": {"touch *": "deny"}}},
                "plan": {"tools": {"edit": False}},
            }
        }
    )
}
INSIDE = {".claude/settings.json": denying(blockWritesOutsideWorkingDirectories=True)}
ONLY_GIT = opencode(bash={"*": "deny", "git *": "allow", "git push *": "deny"})
ONLY_DOCS = opencode(edit={"*": "deny", "docs/*.md": "allow"})


@pytest.mark.parametrize(
    ("files", "call", "expected"),
    [
        (CODEX, bash("git pull"), "denied"),
        (CODEX, bash("git status"), "asks"),
        (CODEX, bash("touch a"), "runs"),
        ({".codex/rules/a.rules": 'prefix_rule(pattern=X, decision="forbidden")'}, bash("touch a"), "asks"),
        ({"~/.codex/config.toml": 'sandbox_mode = "read-only"'}, write("a"), "asks"),
        (cursor("Shell(touch)"), bash("touch a"), "denied"),
        (cursor("Shell(git:push*)"), bash("git push -f"), "denied"),
        (cursor("Shell(git:push*)"), bash("git status"), "runs"),
        (cursor("Write(**/*.key)"), write("x/a.key"), "denied"),
        (ONLY_GIT, bash("git status"), "runs"),
        (ONLY_GIT, bash("git push"), "denied"),
        (ONLY_GIT, bash("git status; touch a"), "denied"),
        (ONLY_GIT, bash("git status $(touch a)"), "denied"),
        (ONLY_DOCS, write("docs/deep/a.md"), "runs"),
        (ONLY_DOCS, write("docs/a.py"), "denied"),
        (ONLY_DOCS, write("a.md"), "denied"),
        (opencode(read={"private/*": "deny"}), read("private/x/a"), "denied"),
        (opencode(**{"*": "deny", "read": "allow"}), read("a"), "runs"),
        (opencode(**{"*": "deny", "read": "allow"}), write("a"), "denied"),
        (opencode(edit="ask"), write("a"), "asks"),
        (opencode(bash="ask"), bash("touch a"), "runs"),
        (opencode(task={"*": "deny", "scout": "allow"}), Call("task", {"prompt": "Go"}), "denied"),
        ({".opencode/opencode.jsonc": '{"tools": {"write": false,}}'}, write("a"), "denied"),
        (gemini(tools={"exclude": ["run_shell_command(touch)"]}), bash("touch a"), "denied"),
        (gemini(tools={"exclude": ["run_shell_command(touch)", "read_many_files"]}), read("a"), "runs"),
        (gemini(tools={"core": ["read_file", "run_shell_command(git)"]}), bash("git status"), "runs"),
        (gemini(tools={"core": ["read_file", "run_shell_command(git)"]}), bash("touch a"), "denied"),
        (gemini(tools={"confirmationRequired": ["write_file"]}), write("a"), "asks"),
        (gemini(tools={"exclude": ["write_files"]}), write("a"), "denied"),
        (AGENTS, bash("touch a"), "denied"),
        (AGENTS, write("a"), "runs"),
        (sandbox(filesystem={"denyRead": ["./vault"]}), bash("cat vault/a"), "denied"),
        (sandbox(filesystem={"denyRead": ["./vault"], "allowRead": ["./vault/a"]}), read("vault/a"), "asks"),
        (sandbox(filesystem={"denyRead": ["~/"], "allowRead": ["."]}), bash("cat vault/a"), "runs"),
        (sandbox(filesystem={"denyWrite": ["vault"]}), bash("touch vault/b"), "denied"),
        (sandbox(False, filesystem={"denyWrite": ["vault"]}), bash("touch vault/b"), "runs"),
        (sandbox(allowUnsandboxedCommands=False), bash("touch a"), "asks"),
        (sandbox(allowUnsandboxedCommands=False), bash("ls"), "runs"),
        (sandbox(), bash("touch a"), "asks"),
        (sandbox(), write("a"), "runs"),
        (sandbox(excludedCommands=["touch"]), bash("ls; touch a"), "runs"),
        (sandbox(excludedCommands=["touch"]), bash("touch a; mkdir b"), "asks"),
        (INSIDE, bash("touch ../a"), "asks"),
        (INSIDE, bash("touch a; ls .."), "runs"),
        (OMP, bash("touch a"), "runs"),
        (OMP, bash("touch b"), "denied"),
        (POLICY, bash("touch a"), "runs"),
        (POLICY, bash("touch b"), "denied"),
        (POLICY, write("a"), "asks"),
        ({"~/work/.claude/settings.json": denying("Bash(touch *)")}, bash("touch a"), "denied"),
        ({"~/work/.cuecard/config.yml": denying("Edit(a)")}, write("a"), "denied"),
        ({".claude/settings.json": denying("Write(./a)")}, write("a"), "denied"),
        ({".claude/settings.json": denying(defaultMode="plan")}, write("a"), "denied"),
        ({".cuecard/config.yml": "tools: {approvalMode: always-ask}"}, write("a"), "asks"),
        ({".cuecard/config.yml": "tools.approval: {write: deny, read: allow}"}, write("a"), "denied"),
        ({".cuecard/config.yml": "tools.approval: {write: deny, read: allow}"}, read("../a"), "asks"),
        ({"svc/.cursorignore": "vault/"}, read("svc/vault/a"), "denied"),
        ({"svc/.claude/settings.json": denying("Read(./vault/**)")}, read("svc/vault/a"), "denied"),
        ({"svc/.claude/settings.json": denying("Read(vault/**)")}, bash("grep -r x ."), "denied"),
        ({"svc/.claude/settings.json": denying("Read(vault/**)")}, bash("ls svc; cat vault/a"), "runs"),
        ({"svc/.claude/settings.json": denying("Edit")}, write("svc/a"), "denied"),
        ({"svc/.claude/settings.json": denying("Edit")}, bash("ls svc; touch a"), "runs"),
        ({"svc/.claude/settings.json": denying("Bash(touch *)")}, bash("cd svc && touch a"), "denied"),
        ({"svc/.claude/settings.json": denying("Bash(touch *)")}, bash("touch a"), "runs"),
    ],
    ids=lambda value: str(value)[:60],
)
async def test_a_restriction_applies_without_trust(box, configure, fate, files, call, expected):
    configure(allow=["Bash"])
    box.write({"svc/vault/a": "x", "vault/a": "x", **files})
    assert await fate(call) == expected, fate.told


def test_a_command_that_claude_code_would_confine_runs_unasked_only_in_the_sandbox(box, server):
    box.write(sandbox())
    server.script.append(bash("touch a"))
    box.run("-p", "Go", "--auto-approve")
    assert "The user can allow it with --sandbox" in server.requests[-1].text[-1]
    assert not box.path("a").exists()
    assert "sandbox.enabled" not in box.run("why", "--sandbox", "--command", "touch a").stdout


def test_a_run_that_has_no_sandbox_can_go_on_without_it_and_keeps_the_denials(box, server):
    box.write(sandbox(filesystem={"denyWrite": ["./b"]}))
    server.script += [bash("touch a"), bash("touch b")]
    done = box.run("-p", "Go", "--auto-approve", "--skip-broken-guards")
    assert (box.path("a").exists(), box.path("b").exists()) == (True, False)
    assert "sandbox.enabled is lifted by --skip-broken-guards" in done.stderr


async def test_a_file_off_the_walk_permits_nothing_even_after_trust(box, fate):
    allowing = denying(allow=["Bash"])
    box.write({"~/work/.claude/settings.json": allowing, "svc/.claude/settings.json": allowing})
    box.run("trust")
    box.run("trust", "--user")
    assert await fate(bash("cd svc && python3 -V")) == "asks"


async def test_a_project_cannot_soften_the_users_denial_of_a_tool(box, fate):
    box.write({"~/.cuecard/config.yml": "modelRoles.default: mock/m\ntools.approval.write: deny"})
    box.write({".cuecard/config.yml": "tools.approval.write: prompt"})
    assert await fate(write("a")) == "denied"


async def test_a_search_leaves_out_what_a_package_denies(box, server):
    box.write({"svc/.claude/settings.json": denying("Read(vault/**)"), "svc/vault/a": "x1", "svc/b": "x2"})
    (told,) = await results(server, Call("grep", {"pattern": r"x\d"}))
    assert ("x1" in told, "x2" in told) == (False, True)


def test_a_packages_files_are_listed_and_a_broken_one_stops_the_call_that_reaches_it(box, server):
    box.write({"go/.claude/settings.json": '{"permissions": ', "go/.codex/hooks.json": "{}"})
    listed = [row["path"] for row in box.json("sources", "--json")["sources"] if row["status"] == "deferred"]
    assert listed == [str(box.path("go/.claude/settings.json")), str(box.path("go/.codex/hooks.json"))]
    assert "broken-guard" in box.run("check", status=1).stdout
    server.script += [write("a"), write("go/a")]
    assert "go/.claude/settings.json:1" in box.run("-p", "Go", status=2).stderr
    assert (box.path("a").exists(), box.path("go/a").exists()) == (True, False)


@pytest.mark.parametrize(
    "files",
    [
        {".codex/rules/a.rules": 'prefix_rule(pattern=["a"], decision="forbidden"'},
        {".codex/rules/a.rules": 'prefix_rule(pattern=["a"], decision="deny")'},
        cursor("Shell(rm"),
        opencode(edit="never"),
        gemini(tools={"exclude": {"a": 1}}),
        {".claude/settings.json": '{"permissions": {"denied": ["Read(a)"]}}'},
        {".claude/settings.json": '{"permission": {"deny": ["Read(a)"]}}'},
        {".cuecard/config.yml": "permisions: {deny: [Read(a)]}"},
    ],
    ids=str,
)
async def test_a_denial_that_cannot_be_read_stops_the_run(box, server, files):
    box.write(files)
    with pytest.raises(Exception, match="a guard cannot be read"):
        await results(server)


async def test_a_bad_entry_of_another_tools_takes_no_other_with_it(box, fate):
    box.write(cursor("Shell(rm", "Write(a)"))
    assert await fate(write("a"), skip_broken_guards=True) == "denied"


@pytest.mark.parametrize(
    "files",
    [
        {".roomodes": "customModes: [{slug: a, groups: [read, [edit, {fileRegex: md$}]]}]"},
        {
            ".kiro/agents/a.json": json.dumps(
                {"name": "a", "prompt": "Go", "toolsSettings": {"write": {"deniedPaths": ["b"]}}}
            )
        },
    ],
)
async def test_a_limit_that_cannot_be_translated_asks(box, server, files):
    box.write(files)
    asked = []
    await results(server, Call("task", {"prompt": "Go", "agent": "a"}), write("b"), approve=asked.append)
    assert [approval.tool for approval in asked] == ["write"]


@pytest.fixture
def managed(box, monkeypatch):
    """Write an administrator's settings for Claude Code, in a scratch folder."""
    monkeypatch.setenv("CUECARD_ETC", str(box.root / "etc"))
    box.env["CUECARD_ETC"] = str(box.root / "etc")
    return lambda name="managed-settings.json", **values: box.write(
        {box.root / "etc/claude-code" / name: json.dumps(values)}
    )


async def test_an_administrators_denials_and_hooks_cannot_be_switched_off(box, managed, fate):
    managed("managed-settings.d/10.json", permissions={"deny": ["Edit(a)"]})
    managed(hooks={"PreToolUse": [{"matcher": "Read", "hooks": [{"command": "exit 2"}]}]})
    off = "modelRoles.default: mock/m\ndisabledProviders: [claude]\ndisabledExtensions: [hooks]"
    box.write({"~/.cuecard/config.yml": off, "~/.claude/settings.json": '{"disableAllHooks": true}'})
    assert [await fate(call) for call in (write("a"), read("b"), write("b"))] == ["denied", "denied", "runs"]


async def test_an_administrator_can_forbid_yolo_and_other_allow_rules(configure, managed, fate):
    configure("yolo", allow=["Bash(python3 *)"])
    assert await fate(bash("python3 -V")) == "runs"
    managed(permissions={"disableBypassPermissionsMode": "disable"})
    assert [await fate(bash("python3 -V")), await fate(bash("perl -v"))] == ["runs", "asks"]
    managed("managed-settings.d/a.json", allowManagedPermissionRulesOnly=True)
    assert await fate(bash("python3 -V")) == "asks"


async def test_a_skills_disallowed_tools_hold_until_the_next_message(box, server):
    box.write(
        {".claude/skills/audit/SKILL.md": "---\ndescription: d\ndisallowed-tools: Write Edit\n---\nGo."}
    )
    _, told = await results(server, read("skill://audit"), write("a"))
    assert "matches the deny permission Write (.claude/skills/audit/SKILL.md)" in told
    await results(server, write("a"))
    assert box.path("a").exists()


@pytest.mark.parametrize(
    ("folder", "limit"),
    [
        (".claude", "tools: Task, Bash(mkdir:*)"),
        (".claude", "disallowedTools: Bash(touch *)"),
        (".opencode", 'permission:\n  bash: {"*": deny, "mkdir *": allow}'),
    ],
)
async def test_an_agent_types_limits_hold_for_it_and_its_own_subagents_alone(box, server, folder, limit):
    box.write({f"{folder}/agents/a.md": f"---\nname: a\ndescription: d\n{limit}\n---\nHelp."})
    start, inner = Call("task", {"prompt": "Go", "agent": "a"}), Call("task", {"prompt": "Go"})
    steps = [start, bash("mkdir kept"), bash("touch own"), inner, bash("touch inner"), "Done.", "Done."]
    await results(server, *steps, bash("touch parent"))
    assert [box.path(name).exists() for name in ("kept", "own", "inner", "parent")] == [
        True,
        False,
        False,
        True,
    ]


async def test_an_extensions_tool_asks_as_the_file_tools_do(box, fate):
    def show(path: str) -> str:
        """Show a file."""
        return path

    box.write({".env": "DB_PASSWORD=hunter2hunter2\n", "a": ""})
    setup = [lambda rig: rig.tool(show, "read")]
    fates = [await fate(Call("show", {"path": path}), extensions=setup) for path in (".env", "../a", "a")]
    assert fates == ["asks", "asks", "runs"]


def test_five_bad_entries_of_one_kind_take_one_line(box):
    box.write(
        {".claude/settings.json": json.dumps({"permissions": {"allow": [f"Bash({n}" for n in range(5)]}})}
    )
    for command in ("prompt", "sources", "trust"):
        (line,) = box.run(command).stderr.splitlines()
        assert line.endswith("(and 4 more like it)")


def test_other_settings_files_are_listed(box):
    files = {".agents/mcp.json": '{"mcpServers": {"a": {"command": "x"}}}', ".opencode/opencode.json": "{}"}
    box.write(files)
    assert {row["path"] for row in box.json("sources", "--json")["sources"]} >= {
        str(box.path(n)) for n in files
    }


async def test_codexs_requirements_apply(box, managed, fate, configure):
    configure("yolo")
    requirements = """
allowed_approval_policies = ["on-request"]
permissions.filesystem.deny_read = ["./vault"]
rules.prefix_rules = [{pattern = [{token = "git"}, {any_of = ["gc", "log"]}], decision = "forbidden"}]
"""
    box.write({box.root / "etc/codex/requirements.toml": requirements, "vault/a": ""})
    calls = (bash("git log"), read("vault/a"), bash("touch a"), write("a"))
    assert [await fate(call) for call in calls] == ["denied", "denied", "asks", "runs"]


def test_a_saved_rule_that_allows_any_program_waits_for_trust(box, server):
    rules = ["Bash(command *)", "Bash(uv run python -)", "Bash(touch *)", "Bash(python a.py *)"]
    box.write({"~/.cuecard/permissions.json": json.dumps({"version": 1, "projects": {str(box.repo): rules}})})

    def made(*flags):
        server.script += [bash("command mkdir a"), bash("touch b")]
        said = box.run(*flags, "-p", "Go").stderr
        return box.path("a").exists(), box.path("b").exists(), said

    *ran, said = made()
    assert ran == [False, True]
    assert "2 allow permissions will not apply until trusted; read it, then run `cuecard trust`" in said
    assert "removed" in box.run("-p", "/permissions remove Bash(uv run python -)").stdout
    assert "allows Bash(command *), and so any program" in box.run("trust", "--show").stdout
    box.run("-p", "/permissions allow Bash(command *)")
    assert made()[0]


async def test_saving_a_rule_does_not_bring_back_one_that_waits_for_trust(box, server):
    box.write({"~/.cuecard/permissions.json": json.dumps({"projects": {str(box.repo): ["Bash(command *)"]}})})
    server.script += [bash("command mkdir a"), bash("env touch b")]
    async with Agent(approve=False) as agent:
        await agent.ask("/permissions allow Bash(env *)")
        await agent.ask("Go")
    assert (box.path("a").exists(), box.path("b").exists()) == (False, True)
