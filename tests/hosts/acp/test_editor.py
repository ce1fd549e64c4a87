"""The installed command, driven by the official package's client."""

import asyncio
import json
import signal
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import RequestError, schema

from support.sandbox import CUECARD
from support.screen import Terminal
from support.server import KEY, Call, Length, ModelServer, Stall, Status, Think, extends
from support.strays import running

SHOP = str(Path(__file__).parents[2] / "bundled/mcp/shop.py")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
NOISY = """
import os, sys
from cuecard import Blocked

def guard(ctx, event):
    if "forbidden" in event.text:
        raise Blocked("not that word")

def setup(rig):
    print("noise from Python")
    os.system("echo noise from a child; cat")
    rig.on("before_prompt", guard)
"""


class Editor:
    def __init__(self):
        self.wire = []  # every message from the agent, in order
        self.answers = []  # to requests for permission; None leaves one unanswered
        self.questions = []

    def observe(self, event):
        if event.direction == "incoming":
            self.wire.append(event.message)

    async def session_update(self, session_id, update, **_):
        pass

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(tool_call)
        answer = self.answers.pop(0)
        if answer is None:
            await asyncio.Future()
        if answer == "cancelled":
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome())
        option = next(option for option in options if option.kind == answer)
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=option.option_id))

    async def new(self, cwd, servers=()):
        return (await self.agent.new_session(cwd=str(cwd), mcp_servers=list(servers))).session_id

    async def say(self, session, *blocks):
        prompt = [
            schema.TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks
        ]
        return (await self.agent.prompt(session_id=session, prompt=prompt)).stop_reason

    def updates(self, session, *kinds):
        sent = (message["params"] for message in self.wire if message.get("method") == "session/update")
        own = [schema.SessionNotification.model_validate(p).update for p in sent if p["sessionId"] == session]
        return [update for update in own if update.session_update in kinds]

    def text(self, session, kind="agent_message_chunk"):
        return "".join(getattr(update.content, "text", "") for update in self.updates(session, kind))


@asynccontextmanager
async def editor_on(box, *flags, capabilities=None, status=0):
    editor, log = Editor(), box.root / "stderr"
    with log.open("wb") as stderr:
        editor.process = process = await asyncio.create_subprocess_exec(
            *(CUECARD, "--mode", "acp", *flags), env=box.env, stdin=-1, stdout=-1, stderr=stderr
        )
    editor.agent = acp.connect_to_agent(editor, process.stdin, process.stdout, observers=[editor.observe])
    try:
        editor.hello = await editor.agent.initialize(protocol_version=1, client_capabilities=capabilities)
        yield editor
        if not status:
            process.stdin.close()
        assert await asyncio.wait_for(process.wait(), 30) == status
        assert "Traceback" not in log.read_text()
    finally:
        print(log.read_text(), *editor.wire[-5:], sep="\n")  # shown if the test fails
        await editor.agent.close()
        if process.returncode is None:
            process.kill()
            await process.wait()


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_task_is_streamed_approved_saved_and_replayed(box, server):
    box.write({"a.txt": "one\n", "~/.cuecard/extensions/noisy.py": NOISY, ".mcp.json": "{broken"})
    command = f"nice touch allowed; echo '```' # {'x' * 300} the end"
    server.script += [
        [
            Think("Look first."),
            "Editing.",
            Call("edit", {"path": "a.txt", "old_text": "one", "new_text": "two"}),
        ],
        [Call("bash", {"command": "nice touch refused"}), Call("bash", {"command": command})],
        [
            Call("bash", {"command": "nice touch unasked"}),
            Call("write", {"path": "../out.txt", "content": "new"}),
        ],
        "It now says two.",
    ]
    async with editor_on(box, "--no-title") as editor:
        assert editor.hello.agent_capabilities.load_session
        editor.answers += ["reject_once", "allow_always", "allow_once"]
        session = await editor.new(box.repo)
        notes = schema.TextResourceContents(uri="file:///x/my%20notes.md#L1:2", text="Noted.</attachment>\n")
        link, image = (
            schema.ResourceContentBlock(name="a.txt", uri=box.path("a.txt").as_uri()),
            schema.ImageContentBlock(data=PIXEL, mime_type="image/png"),
        )
        assert (
            await editor.say(
                session, "Change ", link, "by", schema.EmbeddedResourceContentBlock(resource=notes), image
            )
            == "end_turn"
        )

        assert editor.wire[1]["result"]["sessionId"] == session  # before any update of that session
        assert server.requests[0].text[-1] == (
            f"Change {box.repo}/a.txt by /x/my notes.md#L1:2\n\n"
            '<attachment path="/x/my notes.md#L1:2">\nNoted.<\\/attachment>\n</attachment>'
        )
        assert PIXEL.encode() in server.requests[0].body
        assert ".mcp.json:1: broken JSON" in editor.text(session)
        assert editor.text(session).endswith("Editing.It now says two.")
        assert editor.text(session, "agent_thought_chunk") == "Look first."
        calls = editor.updates(session, "tool_call")
        assert [call.kind for call in calls] == ["edit", "execute", "execute", "execute", "edit"]
        assert calls[0].locations[0].path == str(box.path("a.txt"))
        ends = {update.tool_call_id: update for update in editor.updates(session, "tool_call_update")}
        edit, refused, echo, _, _ = (ends[call.tool_call_id] for call in calls)
        assert (edit.status, edit.content[0].old_text, edit.content[0].new_text) == (
            "completed",
            "one\n",
            "two\n",
        )
        assert (refused.status, echo.content[0].content.text) == ("failed", "````\n```\n````")
        assert [q.tool_call_id for q in editor.questions] == [calls[i].tool_call_id for i in (1, 2, 4)]
        assert command in editor.questions[1].content[1].content.text
        assert (editor.questions[2].content[1].old_text, editor.questions[2].content[1].new_text) == (
            None,
            "new",
        )
        assert [box.path(name).exists() for name in ("refused", "unasked", "../out.txt")] == [
            False,
            True,
            True,
        ]
        assert await editor.say(session, "A forbidden word") == "refusal"
        assert "not that word" in editor.text(session)
        assert KEY not in json.dumps(editor.wire)

    async with editor_on(box, "--no-title") as editor:
        (saved,) = (await editor.agent.list_sessions(cwd=str(box.repo))).sessions
        assert (saved.session_id, saved.cwd, saved.title[:6]) == (session, str(box.repo), "Change")
        assert (await editor.agent.list_sessions(cwd=str(box.home))).sessions == []
        assert (await editor.agent.list_sessions()).sessions == [saved]
        with pytest.raises(RequestError, match="no saved session"):
            await editor.agent.load_session(cwd=str(box.repo), session_id="last", mcp_servers=[])
        for _ in range(2):  # the second time, it is open already
            editor.wire.clear()
            await editor.agent.load_session(cwd=str(box.repo), session_id=session, mcp_servers=[])
            assert "result" in editor.wire[-1]
            assert [u.content.type for u in editor.updates(session, "user_message_chunk")] == [
                "text",
                "image",
            ]
            assert editor.text(session) == "Editing.\n\nIt now says two."
            statuses = [update.status for update in editor.updates(session, "tool_call_update")]
            assert statuses == ["completed", "failed", "completed", "completed", "completed"]
        await editor.say(session, "Go on")
        assert extends(*server.requests[-2:])


async def test_sessions_in_two_directories_share_nothing(box, server):
    other = box.path("~/work/other")
    box.write({"AGENTS.md": "Speak of apples.", other / "AGENTS.md": "Speak of pears."})
    box.write({other / ".cuecard/commands/greet.md": "Say hello to $ARGUMENTS"})
    pids = schema.EnvVariable(name="SHOP_PIDS", value=str(box.root / "pids"))
    shop = schema.McpServerStdio(name="My shop", command=sys.executable, args=[SHOP, "stdio"], env=[pids])
    old = schema.SseMcpServer(name="old", url="http://example.invalid", headers=[])
    can = schema.ClientSessionCapabilities(notices=schema.NoticeCapabilities())
    async with editor_on(box, "--no-title", capabilities=schema.ClientCapabilities(session=can)) as editor:
        first, second = await editor.new(box.repo), await editor.new(other, [shop, old])
        await editor.agent.set_session_mode(session_id=first, mode_id="plan")
        server.script += [Stall("Half a pl")]
        stalled = asyncio.create_task(editor.say(first, "Think"))
        await until(lambda: editor.text(first) == "Half a pl")
        with pytest.raises(RequestError, match="a turn is running"):
            await editor.say(first, "Hurry")

        editor.answers += ["allow_once"]
        server.script += [[Call("My_shop__whoami", {}), Call("write", {"path": "b.txt", "content": "b"})]]
        assert await editor.say(second, "/greet Ann") == "end_turn"
        apples, pears = ("\n".join(server.requests[index].text) for index in (0, -1))
        assert ("apples" in apples, "pears" in apples, "apples" in pears) == (True, False, False)
        assert all(
            part in pears for part in ("pears", "Say hello to Ann", f" in {other} with", "Count before")
        )
        assert "My_shop__whoami" not in server.requests[0].tools
        assert (other / "b.txt").exists()
        assert "its type is sse" in editor.updates(second, "notice")[0].title
        assert not editor.updates(first, "notice")
        names = [
            {c.name for c in editor.updates(session, "available_commands_update")[-1].available_commands}
            for session in (first, second)
        ]
        assert names[1] - names[0] == {"greet"}
        assert names[0] & {"plan", "why", "new", "resume"} == {"plan", "why"}

        await editor.agent.cancel(session_id=first)
        assert await stalled == "cancelled"
        write = Call("write", {"path": "a.txt", "content": "a"})
        server.script += [write, "The plan.", write]
        await editor.say(first, "Plan it")
        assert not box.path("a.txt").exists()
        await editor.say(first, "/plan accept")
        assert box.path("a.txt").exists()
        assert [u.current_mode_id for u in editor.updates(first, "current_mode_update")] == [
            "plan",
            "default",
        ]

        children = (box.root / "pids").read_text().split()
        assert len(running(children)) == 2
        await editor.agent.close_session(session_id=second)
        await until(lambda: not running(children))  # a killed grandchild takes a moment to go


async def test_every_ending_leaves_the_session_usable(box, server):
    box.write({"~/.cuecard/models.yml": server.models_yml(contextWindow=100_000)})
    box.write({"~/work/broken/.cuecard/config.yml": "personality: [", "AGENTS.md": "Use tabs."})
    async with editor_on(box, "--max-steps", "3", status=128 + signal.SIGTERM) as editor:
        for cwd, cause in [
            ("work", "absolute"),
            (box.root / "no", "no such"),
            (box.home / "work/broken", "YAML"),
        ]:
            with pytest.raises(RequestError, match=cause):
                await editor.new(cwd)
        session = await editor.new(box.repo)
        server.script += [Status(401)]
        server.side_script += ["Going somewhere"]
        for block, cause in [
            ("Go", "HTTP 401"),
            ("/new", "its own controls"),
            ("/clear", "its own controls"),
            ("/model nobody/x", "nobody"),
            (" ", "empty"),
            (schema.ImageContentBlock(data="PHN2Zy8+", mime_type="image/svg+xml"), "is not a PNG"),
            (schema.AudioContentBlock(data="AAAA", mime_type="audio/wav"), "audio cannot"),
        ]:
            with pytest.raises(RequestError, match=cause):
                await editor.say(session, block)
        with pytest.raises(RequestError, match="no open session"):
            await editor.say("other", "Go")
        editor.process.stdin.write(b"not JSON\n")

        server.script += [Status(500), Length(), *[Call("glob", {"pattern": "*"})] * 3]
        assert [await editor.say(session, "Go") for _ in range(2)] == ["max_tokens", "max_turn_requests"]
        await until(lambda: editor.updates(session, "session_info_update"))
        assert editor.updates(session, "session_info_update")[0].title == "Going somewhere"
        assert "retry 1 of 2" in editor.text(session)
        assert editor.updates(session, "usage_update")[-1].size == 100_000
        await editor.say(session, "/extensions")
        assert "AGENTS.md" in editor.text(session)

        # A subagent's question, a question that the editor cancels, and one that it never answers.
        touch, write = (
            Call("bash", {"command": "nice touch made"}),
            Call("write", {"path": "late", "content": ""}),
        )
        editor.answers += ["allow_once", "cancelled", None]
        server.script += [Call("task", {"prompt": "Make it"}), touch, "Made.", [touch, write], touch]
        assert await editor.say(session, "Go") == "cancelled"
        assert (box.path("made").exists(), box.path("late").exists()) == (True, False)
        assert "subagent" in editor.questions[0].title
        waiting = asyncio.create_task(editor.say(session, "Go"))
        await until(lambda: len(editor.questions) == 3)
        await editor.agent.cancel(session_id=session)
        assert await waiting == "cancelled"
        last = {u.tool_call_id: u.status for u in editor.updates(session, "tool_call", "tool_call_update")}
        assert set(last.values()) == {"completed", "failed"}

        editor.answers += ["allow_once"]
        server.script += [Call("bash", {"command": "echo $$ > pid; echo going; exec sleep 600"})]
        turn = asyncio.create_task(editor.say(session, "Go"))
        await until(lambda: "```\\ngoing" in json.dumps(editor.wire))
        editor.process.terminate()
        with pytest.raises(ConnectionError):
            await turn
    assert not running([int(box.path("pid").read_text())])


def test_a_request_just_before_the_end_of_input_is_answered(box):
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    answer = box.json("--mode", "acp", stdin=json.dumps(request) + "\n")
    assert answer["result"]["agentInfo"]["name"] == "cuecard"


def test_a_turn_waits_for_an_editor_that_stops_reading_and_ends_when_it_leaves(box, server):
    def request(method, **params):
        process.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}) + "\n"
        )
        process.stdin.flush()

    server.script += [["word " * 100_000, Call("glob", {"pattern": "*"})]] * 20
    with box.start("--mode", "acp", "--no-title", text=True) as process:
        request("session/new", cwd=str(box.repo), mcpServers=[])
        session = json.loads(process.stdout.readline())["result"]["sessionId"]
        request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Go"}])
        while "agent_message_chunk" not in process.stdout.readline():
            assert process.poll() is None
        time.sleep(1)
        assert len(server.requests) == 1
        process.stdout.close()
        assert process.wait(30) == 0
        assert process.stderr.read() == ""
    assert len(server.requests) <= 2


async def test_an_undo_asks_in_the_editor(box, server):
    server.script += [Call("write", {"path": "a.txt", "content": "x\n"})]
    async with editor_on(box, "--no-title") as editor:
        session = await editor.new(box.repo)
        await editor.say(session, "Make it")
        await editor.say(session, "/fork")
        for answer in ("reject_once", "allow_once"):
            assert box.path("a.txt").exists()
            editor.answers.append(answer)
            await editor.say(session, "/undo")
        assert "Your message was:\nMake it" in editor.text(session)
    assert not box.path("a.txt").exists()


async def test_a_file_that_a_rule_denies_is_not_sent_although_the_editor_attaches_it(box, server):
    box.write({".claude/settings.json": '{"permissions": {"deny": ["Read(my notes.md)"]}}'})
    notes = schema.TextResourceContents(uri=box.path("my notes.md").as_uri() + "#L1:2", text="Private.")
    async with editor_on(box, "--no-title") as editor:
        session = await editor.new(box.repo)
        ending = await editor.say(session, "See", schema.EmbeddedResourceContentBlock(resource=notes))
        assert (ending, server.requests) == ("refusal", [])
        assert "Read(my notes.md)" in editor.text(session)


def picked(options):
    return {each.id: (each.current_value, [choice.value for choice in each.options]) for each in options}


async def test_pickers_for_the_mode_the_model_and_thinking(box, server):
    async def choose(option, value):
        answer = await editor.agent.set_config_option(session_id=session, config_id=option, value=value)
        return picked(answer.config_options)

    box.write({"~/.cuecard/models.yml": server.models_yml(compat={"thinkingLevels": ["low", "high"]})})
    async with editor_on(box, "--no-title") as editor:
        opened = await editor.agent.new_session(cwd=str(box.repo), mcp_servers=[])
        session = opened.session_id
        assert picked(opened.config_options) == {
            "mode": ("default", ["default", "plan"]),
            "model": ("mock/m", ["mock/m", "mock/m2"]),
            "thinking": ("default", ["default", "low", "high"]),
        }
        for option, value in {"model": "mock/m2", "thinking": "high", "mode": "plan"}.items():
            assert (await choose(option, value))[option][0] == value
        for option, value in {"model": "nobody/x", "thinking": "hard", "mode": "x", "speed": "x"}.items():
            with pytest.raises(RequestError) as refusal:
                await choose(option, value)
            assert refusal.value.code == -32602

        server.script.append(Stall())
        turn = asyncio.create_task(editor.say(session, "Go"))
        await until(server.stalled.is_set)
        assert (server.requests[0].json["model"], server.requests[0].json["reasoning_effort"]) == (
            "m2",
            "high",
        )
        with pytest.raises(RequestError, match="a turn is running"):
            await choose("model", "mock/m")
        await editor.agent.cancel(session_id=session)
        await turn

        await editor.say(session, "/model mock/m")
        assert (
            picked(editor.updates(session, "config_option_update")[-1].config_options)["model"][0] == "mock/m"
        )
        loaded = await editor.agent.load_session(cwd=str(box.repo), session_id=session, mcp_servers=[])
        assert [value for value, _ in picked(loaded.config_options).values()] == ["plan", "mock/m", "high"]


async def test_an_editor_with_a_terminal_is_sent_to_log_in(box):
    async with editor_on(box) as editor:
        assert editor.hello.auth_methods == []
        await editor.new(box.repo)

    can = schema.ClientCapabilities(auth=schema.AuthCapabilities(terminal=True))
    with ModelServer(["Hello."]) as server:
        box.env["ANTHROPIC_BASE_URL"] = server.url
        async with editor_on(box, "--no-title", capabilities=can) as editor:
            with pytest.raises(RequestError) as refusal:
                await editor.new(box.repo)
            assert refusal.value.code == -32000

            (method,) = editor.hello.auth_methods
            with Terminal(box, "--mode", "acp", "--no-title", *method.args, ready=False) as terminal:
                for question, answer in (
                    ("reach a model", "1"),
                    ("Whose key", "anthropic"),
                    ("(hidden)", KEY),
                ):
                    terminal.wait_for(question)
                    terminal.enter(answer)
                assert terminal.exit_status() == 0

            session = await editor.new(box.repo)
            await editor.say(session, "Hi")
            assert "Hello." in editor.text(session)
        assert server.requests[-1].headers["x-api-key"] == KEY


async def test_a_turn_that_is_kept_is_never_called_a_refusal(box, server):
    box.write({"AGENTS.md": "- It must pass. <!-- cuecard: protect a.lock -->\n", "a.lock": "1"})
    server.script.append(Call("bash", {"command": "python3 -c \"open('a.' + 'lock', 'w')\""}))
    async with editor_on(box, "--auto-approve") as editor:
        session = await editor.new(box.repo)
        editor.answers.append("allow_once")  # the change is the command's
        assert await editor.say(session, "Go") == "end_turn"
        assert "a.lock" in editor.text(session).partition("still broken")[2]
        editor.wire.clear()
        await editor.agent.load_session(session_id=session, cwd=str(box.repo), mcp_servers=[])
        assert editor.text(session).startswith("Done.\n\nDone.")


async def test_a_replay_has_what_was_compacted_but_not_what_was_undone(box, server):
    async with editor_on(box) as editor:
        session = await editor.new(box.repo)
        for text in ("one " * 500, "two " * 500, "three ", "/compact", "four ", "/undo", "five "):
            await editor.say(session, text)
        editor.wire.clear()
        await editor.agent.load_session(session_id=session, cwd=str(box.repo), mcp_servers=[])
        words = editor.text(session, "user_message_chunk").split()
        assert words == ["one"] * 500 + ["two"] * 500 + ["three", "five"]
        assert editor.text(session).count("compacted into a summary") == 1


async def test_the_todo_list_is_a_plan_also_after_loading(box, server):
    todos = [{"content": "Read", "status": "completed"}, {"content": "Fix", "status": "in_progress"}]
    server.script.append(Call("todo", {"todos": todos}))
    async with editor_on(box, "--no-title") as first:
        await first.say(session := await first.new(box.repo), "Go")
    async with editor_on(box) as second:
        await second.agent.load_session(cwd=str(box.repo), session_id=session, mcp_servers=[])
    for editor in (first, second):
        (plan,) = editor.updates(session, "plan")
        assert [{"content": each.content, "status": each.status} for each in plan.entries] == todos
