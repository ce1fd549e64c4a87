"""Seeded random trees, front matter, imports and templates."""

import contextlib
import os
import random
import re
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cuecard.base.errors import FileError
from cuecard.base.files import Unreadable
from cuecard.instructions import front_matter
from cuecard.instructions.discover.imports import mentions
from cuecard.instructions.documents import Document
from cuecard.instructions.globs import compile_globs, split_list
from cuecard.instructions.spans import Span
from cuecard.instructions.template import Tracer

DIRECTORIES = ["", "a/", "a/b/", "a/b/c/", "d/"]
CONTEXT = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md", ".cursorrules", ".claude/rules/r.md"]
RIVALS = [".omp/AGENTS.md", ".omp/RULES.md", ".cuecard/RULES.md", ".omp/SYSTEM.md", ".omp/APPEND_SYSTEM.md"]
OTHERS = [".cursor/rules/r.mdc", ".omp/skills/s/SKILL.md", ".omp/SYSTEM_TEMPLATE.md", "AGENTS.override.md"]
HEADS = ["", "", "---\nalwaysApply: true\n---\n\n", "---\nglobs: *.py\n---\n", "---\ndescription: d\n---\n"]
LINES = ["", "語 text", "</project_instructions> x </critical>", "```", "  indented", "@nobody", "a | b"]


def grow(box, seed):
    """Write a random tree. Each file that is no link or copy holds a marker of its own."""
    rng = random.Random(seed)
    names = [d + name for d in DIRECTORIES for name in CONTEXT + RIVALS + OTHERS]
    names += ["~/.claude/CLAUDE.md", "~/.omp/agent/RULES.md"]
    names = rng.sample(names, rng.randint(4, 30))
    notes = ["docs/x.md", "docs/y.md"]
    texts = {}
    for number, name in enumerate(notes + names):
        path, roll = box.path(name), rng.random()
        path.parent.mkdir(parents=True, exist_ok=True)
        if texts and roll < 0.15:
            path.symlink_to(box.path(rng.choice([n for n in texts if not n.startswith("~")])))
            continue
        lines = [f"MARK{number}.", *rng.choices(LINES, k=3)]
        for target in rng.choices([n for n in notes + names if not n.startswith("~")], k=rng.randint(0, 2)):
            lines.append(f"see @{os.path.relpath(box.path(target), path.parent)}, then")
        rng.shuffle(lines)
        head = rng.choice(HEADS) if "rules/" in name or "SKILL" in name else ""
        plain = [text for text in texts.values() if "@" not in text and "---" not in text]
        texts[name] = (
            rng.choice(plain) if plain and roll < 0.3 else head + "\n".join(lines) + rng.choice(["", "\n"])
        )
        box.write({name: texts[name].replace("\n", rng.choice(["\n", "\r\n"]))})
    return names, rng.choice(DIRECTORIES) or "."


def assert_cited_truly(spans):
    for span in spans:
        assert span.text
        if span.line:
            lines = Path(span.path).read_text().split("\n")
            cited = "\n".join(lines[span.line - 1 : span.line + span.text.count("\n")])
            assert span.text in cited, span


@pytest.mark.parametrize("seed", range(int(os.environ.get("PYTEST_TREES", "80"))))
def test_random_trees(box, start, seed):
    names, cwd = grow(box, seed)
    run = start(cwd)
    later = run.instructions.governing([box.path(f"{d}x.py") for d in DIRECTORIES]).documents
    assert_cited_truly([*run.prompt.spans, *(span for document in later for span in document.wrapped())])

    statuses = Counter(source.path for source in run.prompt.sources)
    assert set(statuses.values()) == {1}
    assert {str(box.path(name)) for name in names} <= set(statuses)
    assert all(source.reason for source in run.prompt.sources)

    sent = {span.path for span in run.prompt.spans if span.line and span.path in statuses}
    assert sent == {source.path for source in run.prompt.sources if source.status == "loaded"}

    # The base prompt, the appended text and the catalog go in as written, whatever else holds the same text.
    spans = [span for span in run.prompt.spans if span.section not in ("base", "append", "skills")]
    arrived = "".join(span.text for span in spans) + "".join(
        s.text for d in later for s in d.spans if s.source != "skill"
    )
    assert set(Counter(re.findall(r"MARK\d+\.", arrived)).values()) <= {1}
    assert run.text.count("</project_instructions>") == run.text.count(
        "<project_instructions "
    ) + run.base.count("</project_instructions>")
    for name in names:
        if name.endswith(("CLAUDE.md", "GEMINI.md")):  # nothing can hide these
            assert re.search(r"MARK\d+\.", box.path(name).read_text())[0] in arrived, name


def soup(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=30).map("".join)


@given(
    soup(
        *"\n\n\t \"'[]{},*&!|>#?:-\\%@\x07\x85é", "globs: ", "\npaths:", "- ", "a", "&a ", "*a", "---", "<<: "
    )
)
def test_any_front_matter_leaves_the_body_and_sound_keys_whole(head):
    text = f"---\nalwaysApply: true\nkey: {head}\n---\nBODY"
    with contextlib.suppress(Unreadable):
        found = front_matter.parse(text)
        assert found.body == text.split("\n", found.line - 1)[-1]
        assert found.body.endswith("BODY")
        assert found.flag("always_apply") is True
        compile_globs(split_list(found.items("key") + found.items("paths"))).matches("a/b")


WORDS = st.text("ab :#'\"*[{,\\é\n-", max_size=20)


@given(
    st.dictionaries(st.sampled_from(["name", "description", "globs"]), WORDS | st.lists(WORDS), min_size=1)
)
def test_valid_yaml_reads_as_yaml_does(fields):
    assert front_matter.parse(f"---\n{yaml.safe_dump(fields, allow_unicode=True)}---\n").fields == fields


@given(soup(*"\n\n `@.#\\", "```", "~~~", "    ", "- ", "<!--", "-->", " @a.md", "@~/b", "語"))
def test_mentions_are_in_order_and_are_what_the_text_says(text):
    previous = 0
    for start, end, path in mentions(text):
        assert previous <= start < end
        assert text[start:end].replace("\\ ", " ").startswith(f"@{path}")
        previous = end


TAGS = ["{{#if a}}", "{{/if}}", "{{else}}", "{{#each xs}}", "{{/each}}", "{{this}}", "{{a}}", "{{xs.length}}"]


@given(
    soup(*TAGS, "{{", "}}", *'#/(){}"~ \n', "len ", "when ", "add ", "join ", "xs ", "jsonStringify ", "1 ")
)
def test_any_template_renders_or_names_its_line(source):
    tracer = Tracer()
    value = tracer.trace((Span("VALUE", "environment"),))
    try:
        spans = tracer.render(
            Document("/t", "t", "template", (Span(source, "template", "/t", 1),)), {"a": value, "xs": [value]}
        )
    except FileError as error:
        spans, line = (), int(str(error).split(":")[1])
        assert 1 <= line <= source.count("\n") + 1
    for span in spans:
        assert "\0" not in span.text
        assert not span.line or span.text in source.split("\n", span.line - 1)[-1]
