"""Suggested models follow the account's own list, and a part of a name is enough."""

import pytest

from cuecard.base.errors import ConfigError
from cuecard.models.providers.catalog import SUGGESTED
from cuecard.models.providers.registry import Providers, with_provider
from support.server import KEY, Status

CLAUDE = "/".join(("anthropic", SUGGESTED["anthropic"][0]))


def data(*ids):
    return {"data": [{"id": each} for each in ids]}


def plan(*slugs):
    return {"models": [{"slug": each, "visibility": "hide" if "hid" in each else "list"} for each in slugs]}


def gemini(**methods):
    return {
        "models": [{"name": f"models/{n}", "supportedGenerationMethods": [m]} for n, m in methods.items()]
    }


@pytest.mark.parametrize(
    ("name", "page", "best"),
    [
        ("anthropic", data("claude-opus-9", "claude-sonnet-8-9", "claude-sonnet-8-10"), "claude-sonnet-8-10"),
        ("anthropic", data("claude-sonnet-9", f"{SUGGESTED['anthropic'][0]}-20270101"), None),
        ("anthropic", data("claude-sonnet-9") | {"has_more": True}, None),
        ("openai", data("gpt-9-luna", "gpt-9-sol-pro", "gpt-8.1-sol"), "gpt-8.1-sol"),
        ("openai", data("text-embedding-9", "babbage-002", "gpt-9-audio", "gpt-9-nova"), "gpt-9-nova"),
        ("openai", data("*"), None),
        ("openai", {"data": [None, {"id": 7}]}, None),
        ("openai", Status(500), None),
        ("chatgpt", plan("gpt-9-hid", "gpt-9-nova", "gpt-8-nova"), "gpt-9-nova"),
        (
            "google",
            gemini(**{"gemini-9-flash": "bidi", "gemini-8-flash": "generateContent"}),
            "gemini-8-flash",
        ),
    ],
)
async def test_a_suggestion_gives_way_to_the_best_that_the_account_has(box, server, client, name, page, best):
    server.pages["/v1/models"] = page
    box.write({"~/models.yml": f"providers: {{{name}: {{baseUrl: '{server.url}/v1', apiKey: {KEY}}}}}"})
    for _ in range(2):  # the second run has the list already
        providers = Providers([(box.path("~/models.yml"), True)], {}, (), box.path("~/own"))
        found = await providers.still_offered(f"{name}/{SUGGESTED[name][0]}", client)
        assert found == providers.default() == f"{name}/{best or SUGGESTED[name][0]}"
    assert len(server.lookups) == 1


def test_only_a_model_that_was_picked_for_the_user_is_replaced(box, server):
    box.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
    server.pages["/v1/models"] = data("claude-sonnet-9")
    assert (
        f"has no {CLAUDE}, so anthropic/claude-sonnet-9 is used" in box.run("-p", "Go", "--no-title").stderr
    )
    for name in (CLAUDE, "sonnet:high"):
        box.run("-p", "Go", "--no-title", "--model", name)
    sent = [request.json["model"] for request in server.requests]
    assert sent == ["claude-sonnet-9", SUGGESTED["anthropic"][0], "claude-sonnet-9"]
    assert [each["model"] for each in box.json("models", "--json")["models"]] == ["anthropic/claude-sonnet-9"]


def test_a_part_of_a_name_stands_for_the_accounts_model(box, server):
    box.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
    server.pages["/v1/models"] = data("claude-sonnet-9", "claude-opus-9")
    box.run("-p", "Go", "--model", "opus", "--no-title")
    assert [request.json["model"] for request in server.requests] == ["claude-opus-9"]

    box.path("~/.cuecard/cache/models.json").unlink()
    said = box.run("-p", "/model opus --save", "--model", CLAUDE).stdout
    assert "now anthropic/claude-opus-9" in said
    assert "anthropic/claude-opus-9" in box.path("~/.cuecard/config.yml").read_text()


def test_a_model_that_is_retired_within_the_day_costs_no_run(box, server):
    box.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
    gone = Status(404, {"error": {"message": "model: claude-sonnet-8"}})
    server.pages["/v1/models"] = data("claude-sonnet-8")
    box.run("-p", "Go", "--no-title")

    server.pages["/v1/models"] = data("claude-sonnet-9")
    server.script += [gone, "Done.", gone, gone]
    assert "so anthropic/claude-sonnet-9 is used" in box.run("-p", "Go", "--no-title").stderr
    box.run("-p", "Go", "--no-title", status=1)  # it is still listed, so the refusal is reported
    box.run("-p", "Go", "--no-title", "--model", "anthropic/claude-sonnet-8", status=1)
    assert [request.json["model"][-1] for request in server.requests] == ["8", "8", "9", "9", "8"]


def test_a_part_of_a_name_must_fit_one_model():
    providers = Providers([], {"ANTHROPIC_API_KEY": KEY, "OPENROUTER_API_KEY": KEY}, ())
    assert with_provider(providers, "Haiku") == "anthropic/claude-haiku-5-5"
    assert with_provider(providers, "sonnet", "anthropic/other") == CLAUDE
    assert with_provider(providers, "claude-sonnet-5") == "anthropic/claude-sonnet-5"
    with pytest.raises(ConfigError, match=f"Several models fit sonnet: write {CLAUDE} or openrouter/"):
        with_provider(providers, "sonnet")
