"""What proxies and local servers do to a stream is understood, however the stream is cut up."""

import json

import pytest

from cuecard.models.errors import ModelError
from cuecard.models.messages import Thinking, text_of
from cuecard.models.repair import without_reasoning
from support.conversations import result
from support.server import Cut, Raw

ARGUMENTS = '{"path": {"path": "}{"}}'


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def stream(*events):
    return Raw([*events, {"choices": [{"finish_reason": "stop"}]}, "[DONE]"])


def call(*fragments):
    functions = [{"name": "read"}, *({"arguments": each} for each in fragments)]
    return [delta(tool_calls=[{"index": 0, "function": each}]) for each in functions]


def cuts(text):
    return [list(text), *([text[:at], text[at:]] for at in range(len(text)))]


@pytest.fixture
def chat(chat_on):
    return chat_on("openai-completions")


@pytest.mark.parametrize(
    ("text", "thought", "answer"),
    [
        ("\n<think>a <b</thin</think>\n\nFour <think>", "a <b</thin", "Four <think>"),
        ("<think></think>Four", "", "Four"),
        (" <thing>Four</think>", "", " <thing>Four</think>"),
        ("<thi", "", "<thi"),
    ],
)
@pytest.mark.parametrize("api", ["openai-completions", "ollama-chat"])
async def test_reasoning_in_tags_at_the_start(chat_on, server, api, text, thought, answer):
    chat = chat_on(api)
    for pieces in cuts(text):
        lines = [*({"message": {"content": each}} for each in pieces), {"done": True}]
        own = Raw([json.dumps(line).encode() + b"\n" for line in lines])
        server.script.append(own if api == "ollama-chat" else stream(*(delta(content=p) for p in pieces)))
        reply = await chat.send("Go")
        thinking = "".join(part.thinking for part in reply.content if isinstance(part, Thinking))
        shown = "".join(event.text for event in chat.events if event.kind == "text")
        assert (thinking, text_of(reply), shown) == (thought, answer, answer), pieces


async def test_reasoning_in_tags_goes_back_in_them(chat, server):
    server.script.append(stream(delta(content="<think>Hm.</think>Four.")))
    await chat.send("Go")
    await chat.send("Why?")
    assert server.requests[1].messages[-2]["content"] == "<think>Hm.</think>\n\nFour."


async def test_repeated_arguments_count_once(chat, server):
    growing = [ARGUMENTS[:at] for at in range(1, len(ARGUMENTS) + 1)]
    others = [["{}", ARGUMENTS], [ARGUMENTS, "\n", ARGUMENTS, "{}"], [*ARGUMENTS[:9], ARGUMENTS]]
    for fragments in [*cuts(ARGUMENTS * 2), growing, *others]:
        server.script.append(stream(*call(*fragments)))
        chat.messages.clear()
        assert [each.arguments for each in (await chat.send("Go")).calls] == [json.loads(ARGUMENTS)]


def whole_calls(api, *calls):
    """Make a stream of calls, each an id and a path."""
    events = []
    for index, (id, path) in enumerate(calls):
        function = {"name": "read", "arguments": json.dumps({"path": path})}
        item = {"type": "function_call", "call_id": id, **function}
        block = {"type": "tool_use", "id": id, "name": "read", "input": {"path": path}}
        part = {"functionCall": {"id": id, "name": "read", "args": {"path": path}}}
        events += {
            "openai-completions": [delta(tool_calls=[{"index": index, "id": id, "function": function}])],
            "openai-responses": [{"type": "response.output_item.done", "output_index": 0, "item": item}],
            "anthropic-messages": [
                {"type": "content_block_start", "content_block": block},
                {"type": "content_block_stop"},
            ],
            "google-generative-ai": [{"candidates": [{"content": {"parts": [part]}}]}],
        }[api]
    return Raw([*events, "[DONE]"])


async def test_a_call_that_comes_twice_under_one_id_counts_once(chat_on, server, api):
    server.script.append(whole_calls(api, ("c1", "a"), ("c1", "a"), ("c1", "b"), ("c2", "a")))
    reply = await chat_on(api).send("Go")
    assert [each.arguments["path"] for each in reply.calls] == ["a", "b", "a"]


async def test_a_finished_item_outranks_its_fragments(chat_on, server):
    item = {"type": "function_call", "call_id": "c", "name": "read", "arguments": ARGUMENTS}
    events = [
        {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": '{"path": "}{"}'},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
    ]
    server.script.append(Raw([*events, {"type": "response.completed"}]))
    assert (await chat_on("openai-responses").send("Go")).calls[0].arguments == json.loads(ARGUMENTS)


@pytest.mark.parametrize("fragments", [['{"a": 1}', '{"a": 2}'], ['{"a": ', '{"b": 1}'], ['{"a": 1}', "[]"]])
async def test_arguments_that_differ_are_not_guessed_at(chat, server, fragments):
    server.script.append(stream(*call(*fragments)))
    assert (await chat.send("Go")).calls[0].malformed == "".join(fragments)


async def test_an_odd_event_that_holds_nothing_of_the_reply_is_passed_over(chat, server):
    usage = {"prompt_tokens": "12", "completion_tokens": "many", "cost": {"total": 1}}
    odd = ["ping", "null", {"choices": [None]}, delta(content="B") | {"usage": usage}]
    server.script.append(stream(delta(content="A"), *odd))
    reply = await chat.send("Go")
    assert (text_of(reply), reply.usage.input, chat.retries) == ("AB", 12, [])


async def test_a_broken_event_in_every_attempt_costs_only_itself_but_no_call_runs(chat, server):
    server.script += [stream(delta(content="A"), '{"choi', delta(content="C"))] * 3
    assert (text_of(await chat.send("Go")), len(chat.retries)) == ("AC", 2)
    assert "part of the reply may be missing" in chat.draft.notices[0]

    first, *rest = call('{"path": "a', '"}')
    server.script += [stream(delta(content="A"), first, rest[0], '{"choi', rest[1])] * 3
    with pytest.raises(ModelError, match="malformed event"):
        await chat.send("Go")


async def test_a_namespace_goes_back_even_without_the_reasoning(chat_on, server):
    chat = chat_on("openai-responses")
    item = {"type": "function_call", "id": "f", "call_id": "call_ns", "name": "read", "namespace": "files"}
    done = {"type": "response.output_item.done", "output_index": 0, "item": item}
    server.script.append(Raw([done, {"type": "response.completed"}]))
    chat.messages[-1] = reply = without_reasoning(await chat.send("Go"))
    await chat.send(result(reply.calls[0], "A cat."))
    assert server.requests[1].messages[-2]["namespace"] == "files"


def test_hosts_withdraw_a_reply_that_is_tried_again(box, server):
    box.write({"~/.cuecard/models.yml": server.models_yml()})
    flags = ("Go", "--model", "mock/m", "--no-title")
    server.script += [Cut("The ans"), "The answer."] * 2
    done = box.run("-p", *flags)
    assert (done.stdout, "the unfinished reply is discarded" in done.stderr) == ("The answer.\n", True)

    events = [json.loads(line) for line in box.run("--mode", "json", *flags).stdout.splitlines()]
    replies = [
        (event["type"], event.get("discarded") or event["message"]["stopReason"])
        for event in events
        if event["type"] == "auto_retry_start"
        or (event["type"] == "message_end" and event["message"]["role"] == "assistant")
    ]
    assert replies == [("message_end", "error"), ("auto_retry_start", True), ("message_end", "stop")]
    assert len([event for event in events[-1]["messages"] if event["role"] == "assistant"]) == 1


@pytest.mark.parametrize(
    "failure",
    [
        b'event: error\ndata: {"message": "it broke"}\n\n',
        b"event:error\ndata:it broke\n\n",
        b'error: {"code": 500, "message": "it broke"}\n\n',
        b'{\n  "error": {"message": "it broke"}\n}\n\n',
        {"object": "error", "message": "it broke"},
        {"choices": [{"finish_reason": "abort"}]},
    ],
)
async def test_a_failure_before_the_end_mark_is_not_a_whole_reply(chat, server, failure):
    server.script += [Raw([delta(content="Hal"), failure, "[DONE]"]), "Whole."]
    assert text_of(await chat.send("Go")) == "Whole."
    [retry] = chat.retries
    assert ("(abort)" if "abort" in str(failure) else "error: it broke") in retry.reason


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("anthropic-messages", {"type": "content_block_delta", "delta": {"text": "Hal"}}),
        ("openai-responses", {"type": "response.output_text.delta", "delta": "Hal"}),
        ("google-generative-ai", {"candidates": [{"content": {"parts": [{"text": "Hal"}]}}]}),
    ],
)
async def test_a_gateways_end_mark_does_not_finish_a_part_that_was_cut(chat_on, server, api, event):
    server.script += [Raw([event, "[DONE]"]), "Whole."]
    assert text_of(await chat_on(api).send("Go")) == "Whole."
