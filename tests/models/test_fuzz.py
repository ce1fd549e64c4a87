"""Seeded property tests: any history is accepted, and any stream gives a reply or a ModelError."""

import copy
import json
import os
import random

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cuecard.models.apis import Encoder, api_of, encode
from cuecard.models.errors import ModelError, http_error
from cuecard.models.http import EventSplitter
from cuecard.models.messages import (
    AssistantMessage,
    Image,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from cuecard.models.model import Model
from cuecard.models.requests import RequestInput
from cuecard.models.streaming import StreamingMessage
from support.conversations import PICTURE, SYSTEM, TOOLS, user
from support.server import APIS, extends
from support.shapes import check_request
from support.streams import STREAMS, Answer, Call, Think, overloaded

ROUNDS = int(os.environ.get("CUECARD_FUZZ_ROUNDS", 600))
ODD = [
    None,
    True,
    -1,
    2**70,
    1.5,
    "",
    "x",
    "\ud83d",
    "error",
    [],
    [None],
    [{}],
    {},
    {"type": 1},
    {"error": {}},
]

texts = st.builds(Text, st.sampled_from(["", " \n", "words", "caf\udce9"]))
ids = st.sampled_from(["", "a", "a", "c00000001", "functions.read:0", "x" * 90, "é"])
seen = st.lists(texts | st.sampled_from([PICTURE, Image("Qk0=", "image/bmp")]), max_size=2).map(tuple)
thoughts = st.builds(Thinking, st.just("Hm."), st.sampled_from([None, "foreign"]), st.booleans())
calls = st.builds(
    ToolCall, ids, st.sampled_from(["read", "", "a b"]), st.just({}), signature=st.just("foreign")
)
replies = st.builds(
    AssistantMessage,
    st.lists(texts | thoughts | calls, max_size=4).map(tuple),
    st.sampled_from(APIS),
    st.just("other"),
    st.just("m"),
    st.sampled_from(["stop", "toolUse", "length", "aborted", "error"]),
    st.just(Usage()),
)
messages = (
    st.builds(UserMessage, seen) | replies | st.builds(ToolResult, ids, st.just("read"), seen, st.booleans())
)


def model_on(api):
    return Model("mock", "m", api, "http://127.0.0.1:9", images=True)


@pytest.mark.parametrize("api", APIS)
@given(st.lists(messages, max_size=8), st.lists(messages, max_size=4))
def test_any_history_is_accepted_and_only_grows(api, earlier, later):
    first = [*earlier, user("Go")]
    before, after = (
        encode(model_on(api), RequestInput(SYSTEM, m, TOOLS)) for m in (first, [*first, user("On"), *later])
    )
    check_request(api, after.body)
    assert b"foreign" not in after.body
    assert extends(before, after)


@pytest.mark.parametrize("api", APIS)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.lists(messages, min_size=3, max_size=9)), min_size=2, max_size=6)
)
def test_an_encoder_that_remembers_gives_the_same_bytes(api, changes):
    encoder, history = Encoder(), []
    for dropped, added in changes:
        history = [*history[: max(len(history) - dropped, 0)], *added]
        conversation = RequestInput(SYSTEM, history, TOOLS)
        assert encoder.encode(model_on(api), conversation) == encode(model_on(api), conversation)


def places(node):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield node, key
        yield from places(child)


def damaged(events, chance):
    events = json.loads(json.dumps(events))
    for _ in range(chance.randint(1, 4)):
        parent, key = chance.choice(list(places(events)))
        action = chance.random()
        if action < 0.25:
            del parent[key]
        elif action < 0.5:
            events.insert(chance.randrange(len(events)), copy.deepcopy(chance.choice(events)))
        else:
            parent[key] = copy.deepcopy(chance.choice(ODD))
    data = [json.dumps(event).encode() for event in events]
    if chance.random() < 0.2:
        index = chance.randrange(len(data))
        cut = chance.randrange(len(data[index]))
        data[index] = (
            data[index][:cut] + chance.choice([b"\xff", b"[" * 5000, b'"', b"\0"]) + data[index][cut:]
        )
    return data


def test_damaged_streams(api):
    model, chance, outcomes = model_on(api), random.Random(1), set()
    content, ending = STREAMS[api](
        Answer([Think("Hm."), "Some text.", Call("read", {"path": "a"})], 1, "m", 5, 5)
    )
    events = [event for event in content + ending if event != "[DONE]"]
    for _ in range(ROUNDS):
        draft = StreamingMessage(model)
        try:
            for data in damaged(events + [overloaded(api, "Busy")] * (chance.random() < 0.2), chance):
                api_of(model).feed(draft, data)
            draft.end_all()
            reply = draft.message()
        except ModelError as error:
            reply = draft.message("error", str(error))
        outcomes.add(reply.stop_reason)
        assert msgspec.json.decode(msgspec.json.encode(reply), type=AssistantMessage) == reply
        json.loads(encode(model, RequestInput(SYSTEM, [user("Go"), reply])).body)
    assert {"toolUse", "error"} <= outcomes


@pytest.mark.parametrize("depth", [101, 900, 5000])
def test_arguments_nested_too_deep_to_store_are_malformed(depth):
    draft = StreamingMessage(model_on(APIS[0]))
    draft.open("toolcall", 0, "a", "read")
    draft.write("toolcall", 0, '{"a":' * depth + "1" + "}" * depth)
    draft.end_all()
    assert draft.part(0).malformed


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 90)))
@example(b"\r\n", list(range(90)))
def test_events_do_not_depend_on_how_the_bytes_arrive(newline, cuts):
    stream = "\ufeffdata: é\n\n: comment\n\nevent: x\ndata:a\ndata:b\nid: 1\n\ndata:\n\ndata: last\n".encode()
    stream, cuts, splitter = stream.replace(b"\n", newline), sorted(set(cuts)), EventSplitter()
    chunks = filter(None, (stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)))
    events = [event for chunk in chunks for event in splitter.feed(chunk)] + splitter.finish()
    assert events == ["é".encode(), b"a\nb", b"last"]


@given(
    st.sampled_from([200, 400, 429]),
    st.text(),
    st.binary() | st.sampled_from(ODD).map(lambda v: json.dumps(v).encode()),
)
def test_any_error_response_gives_a_message(status, wait, body):
    error = http_error(status, {"retry-after": wait}, body)
    assert str(error).encode()
    assert error.retry_after is None or error.retry_after >= 0
