"""`prompt`, `sources`, `template`, `models` and the inspecting slash commands, with no model and no key."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from cuecard import Agent, load_prompt
from cuecard.cli.parsers import SUBCOMMANDS


@pytest.fixture(autouse=True)
def project(box):
    box.write({"AGENTS.md": "# 日本\n@more.md\nEnd\n", "more.md": "Imported\n", "sub/AGENTS.md": "Below"})
    box.write({"CLAUDE.md": "@AGENTS.md\n", "../AGENTS.md": "Above"})


def test_the_prompt_is_the_same_as_text_as_json_and_from_the_library(box):
    done, blocks = box.run("prompt"), box.json("prompt", "--json")["blocks"]
    assert (done.stdout, done.stderr) == (load_prompt().text + "\n", "")
    assert done.stdout == "\n\n".join(block["text"] for block in blocks) + "\n"
    for block in blocks:
        assert [span["start"] for span in block["spans"]] == [
            0,
            *(span["end"] for span in block["spans"][:-1]),
        ]
        assert block["spans"][-1]["end"] == len(block["text"])
    cited = [
        (Path(s["path"]).name, s["line"], blocks[1]["text"][s["start"] :][:3])
        for s in blocks[1]["spans"]
        if s["path"]
    ]
    assert ("more.md", 1, "Imp") in cited


def test_blame_puts_each_line_beside_its_file(box):
    box.write({"more.md": "Imported \x1b]0;title\x07\n"})
    rows = [
        [cell.strip() for cell in line.split("│")]
        for line in box.run("prompt", "--blame").stdout.splitlines()
    ]
    start = rows.index(["AGENTS.md:1", "# 日本"])
    assert rows[start + 1 : start + 3] == [
        ["more.md:1", r"Imported \x1b]0;title\x07"],
        ["AGENTS.md:3", "End"],
    ]


def test_sources_and_extensions_give_every_status(box):
    done = box.run("--cwd", box.repo, "sources", "--json", cwd="sub")
    found = {os.path.relpath(source["path"]): source for source in json.loads(done.stdout)["sources"]}
    assert {name: source["status"] for name, source in found.items() if name != "CLAUDE.md"} == {
        "AGENTS.md": "loaded",
        "more.md": "loaded",
        "sub/AGENTS.md": "deferred",
        "../AGENTS.md": "skipped",
    }
    assert ("discovery.boundary" in found["../AGENTS.md"]["reason"], done.stderr) == (True, "")
    assert box.run("-p", "/extensions").stdout == box.run("sources").stdout


def test_a_name_that_is_not_utf8_breaks_nothing(box, server):
    odd = os.fsdecode(b"caf\xe9")
    box.write({f"{odd}/AGENTS.md": "MARK_ODD", f"{odd}/.omp/config.yml": "personality: none"})
    assert "caf" in box.run("sources").stdout
    box.run("-p", odd, cwd=odd)
    assert box.run("dump", "--session", "last", cwd=odd).stdout.encode() == server.requests[0].body
    assert "MARK_ODD" in server.requests[0].system[0]


def test_the_shipped_template_given_back_changes_nothing(box):
    before = box.run("prompt").stdout
    box.write({"~/.cuecard/SYSTEM_TEMPLATE.md": box.run("template").stdout})
    assert box.run("prompt").stdout == before
    assert Path(box.run("template", "--path").stdout.strip()).read_text() == box.run("template").stdout


@pytest.mark.parametrize(
    ("model", "query"),
    [("anthropic/x", ".system[].text"), ("openai/x", '.messages[] | select(.role=="system") | .content')],
)
def test_a_dump_needs_no_key_and_holds_the_prompt_where_the_api_has_it(box, model, query):
    body = box.json("dump", "Hi", "--model", model)
    texts = (
        [block["text"] for block in body["system"]]
        if "system[" in query
        else [body["messages"][0]["content"]]
    )
    assert "\n\n".join(texts) == load_prompt().text


async def test_slash_dump_writes_the_last_body_to_a_private_file(box, server):
    async with Agent() as agent:
        await agent.ask("MARK_ASKED")
        text = (await agent.ask("/dump")).text
    path = Path(text.rpartition(": ")[2])
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (server.requests[0].body, 0o600)
    assert "MARK_ASKED" in text


def test_models_lists_what_can_be_used_now(box, server):
    box.write(
        {"~/.cuecard/models.yml": server.models_yml(contextWindow=9000, cost={"input": 2, "output": 8})}
    )
    listed = box.json("models", "--json", env={"ANTHROPIC_API_KEY": "dummy"})["models"]
    cost = {"input": 2, "output": 8}
    assert listed[0] == {"model": "mock/m", "api": "openai-completions", "contextWindow": 9000, "cost": cost}
    assert {each["model"].split("/")[0] for each in listed} == {"mock", "anthropic"}


def test_bash_completes_subcommands_and_flags(box):
    def complete(*words):
        script = box.run("completion", "bash").stdout
        line = f"COMP_WORDS=(cuecard {' '.join(words)}); COMP_CWORD={len(words)}"
        line += "; _shtab_cuecard; echo ${COMPREPLY[@]}"
        return subprocess.run(
            ["bash", "-c", f"{script}\n{line}"], capture_output=True, text=True
        ).stdout.split()

    assert set(complete("''")) >= set(SUBCOMMANDS)
    assert complete("prompt", "--bl") == ["--blame"]


def test_why_explains_what_another_agent_misses(box):
    box.write({"CLAUDE.md": "Other text"})
    assert "AGENTS.md:3" in box.run("why", "End", "--as", "claude").stdout
    assert "go after --" in box.run("prompt", "--as", "codex", "--no-rules", status=2).stderr


@pytest.mark.parametrize("whose", [(), ("--as", "codex")])
def test_why_takes_a_link_to_an_instruction_file_for_that_file(box, whose):
    box.write({"AGENTS.md": "Use tabs.\n"})
    box.path("notes").symlink_to("AGENTS.md")
    assert box.run("why", "notes", *whose).stdout.startswith(f"{box.path('AGENTS.md')}\n  loaded: ")
