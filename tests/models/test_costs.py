"""From each API's count of tokens, or the provider's own charge, to `/cost` and the report."""

import re
import sys

import pytest

from cuecard import Agent
from cuecard.models.messages import Usage
from cuecard.models.model import Model, cost
from support.server import KEY, Raw, Reply

PRICE = {"input": 2, "output": 0, "cacheRead": 0.2, "cacheWrite": 2.5}


@pytest.fixture
def total(box, server):
    """Run one turn, and give the last row of `/cost`, once the report is seen to have the same dollars."""

    def total(api, *replies, **fields):
        box.write({"~/.cuecard/models.yml": server.models_yml(api, **fields)})
        server.script += replies
        box.run("-p", "Go", "--model", "mock/m", "--no-title")
        row = box.run("-p", "/cost", "-c").stdout.splitlines()[-1].split()[1:]
        box.run("report", "--session", "last", "-o", "report.html")
        reported = re.search(r'"cost": ?([\d.]+)', box.path("report.html").read_text())
        assert f"${float(reported[1]):.4f}" == row[-1]
        return row

    return total


def test_cache_reads_and_writes_are_priced_apart(total, api):
    written = 0 if api == "google-generative-ai" else 40_000  # Gemini counts no writes
    *counts, _, dollars = total(api, Reply(input=10_000, cached=200_000, written=written), cost=PRICE)
    assert (counts, dollars) == (["10,000", "200,000", f"{written:,}"], "$0.1600" if written else "$0.0600")


@pytest.mark.parametrize("api", ["openai-completions", "openai-responses"])
def test_what_the_provider_charged_outranks_a_price_and_every_attempt_counts(total, api):
    assert total(api, Reply([], cost=0.01), Reply(cost=0.0234), cost=PRICE)[-1] == "$0.0334"


@pytest.mark.parametrize(
    "charge",
    [
        {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
        {"cost": 0.21, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.2}},
        {"cost_in_usd_ticks": 2_100_000_000},
    ],
)
def test_each_form_of_a_charge(total, charge):
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop"}
    reply = Raw([{"choices": [choice], "usage": {"prompt_tokens": 9, **charge}}])
    assert total("openai-completions", reply)[-1] == "$0.2100"


def test_a_charge_on_messages(total):
    text = {"type": "content_block_start", "content_block": {"type": "text", "text": "Hi"}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"cost": 0.21}}
    assert total("anthropic-messages", Raw([text, end]), cost=PRICE)[-1] == "$0.2100"


def test_reasoning_that_only_the_total_counts_is_output(total):
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 4000}
    row = total("openai-completions", Raw([{"choices": [choice], "usage": usage}]), cost={"output": 10})
    assert row[-2:] == ["3,000", "$0.0300"]


async def test_attempts_are_priced_later_and_do_not_add_up_to_a_price_step(box, server, monkeypatch):
    haiku = Model("anthropic", "claude-haiku-5-5", "anthropic-messages", "https://api.anthropic.com")
    one = cost(haiku, Usage(80_000))
    assert cost(haiku, Usage(160_000)) > 2 * one

    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    entry = f"providers: {{anthropic: {{baseUrl: '{server.url}', limits: {{retryDelay: 0}}}}}}"
    box.write({"~/.cuecard/models.yml": entry})
    server.script += [Reply([], input=80_000), Reply(input=80_000)]
    async with Agent(model=haiku.ref) as agent:
        with monkeypatch.context() as turn:
            turn.setitem(sys.modules, "genai_prices", None)  # so that its slow import would fail the turn
            assert (await agent.ask("Go")).text == "Done."
        box.write({"~/.cuecard/models.yml": ""})  # prices go by address, and /cost sends nothing
        await agent.ask("/reload")
        total = (await agent.ask("/cost")).text.split()[-1]
    assert float(total.lstrip("$")) == pytest.approx(2 * one, rel=0.02)
