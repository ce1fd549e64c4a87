"""What a prediction says beyond the order of its text: statuses, reasons, spans, notes and limits."""

import os
from pathlib import Path

import pytest

from cuecard.base.errors import ConfigError
from cuecard.instructions import formats
from cuecard.other_agents.predictions import AGENTS, predict
from cuecard.other_agents.predictions.inventory import KINDS
from cuecard.other_agents.why import why_later

DOCUMENTED = ("cursor", "windsurf", "riffer")
RECORDED = [name for name in AGENTS if name not in DOCUMENTED]


@pytest.fixture
def ask(box):
    return lambda agent, *args, cwd=".", env=None: predict(agent, box.path(cwd), box.home, env or {}, args)


def sources(box, prediction):
    return {os.path.relpath(s.path, box.repo): s for s in prediction.prompt.sources}


def statuses(box, prediction):
    return {name: source.status for name, source in sources(box, prediction).items()}


def test_an_unknown_agent_is_refused_with_the_choices(ask):
    with pytest.raises(ConfigError, match=r"'vim'.*codex"):
        ask("vim")


@pytest.mark.parametrize("agent", AGENTS)
def test_every_file_has_a_status_and_every_span_its_line(box, ask, agent):
    text = "---\r\nalwaysApply: true\r\n---\r\nOne\r\n\r\n<!-- aside -->\r\n\r\n@doc.md\r\nTwo\r\n"
    names = ["AGENTS.md", "GEMINI.md", "pkg/CLAUDE.md", ".cursor/rules/a.mdc", ".claude/rules/a.md"]
    box.write({name: text + name for name in names} | {"doc.md": "Three\nFour\n"})
    prediction = ask(agent)
    assert set(names) <= set(sources(box, prediction))
    assert all(source.reason for source in prediction.prompt.sources)
    assert prediction.prompt.spans
    for span in prediction.prompt.spans:
        lines = Path(span.path).read_text().split("\n")
        assert span.text.replace("\r", "") in "\n".join(lines[span.line - 1 :])
        assert lines[span.line - 1].endswith(span.text.replace("\r", "").partition("\n")[0])


def test_a_hidden_file_comes_with_the_reason_and_the_remedy(box, ask):
    box.write({"AGENTS.md": "Shared\n", "CLAUDE.md": "Mine\n"})
    source = sources(box, ask("claude"))["AGENTS.md"]
    assert (source.status, source.reason) == ("skipped", "CLAUDE.md exists")
    assert source.remedy == "add the line @AGENTS.md to CLAUDE.md"


def test_codex_cuts_at_a_byte_even_inside_a_character(box, ask):
    box.write({"AGENTS.md": "x" * 32_760, "pkg/AGENTS.md": "あ" * 20, "pkg/a/AGENTS.md": "Lost\n"})
    prediction = ask("codex", cwd="pkg/a")
    assert prediction.prompt.blocks[-1].text == "ああ\ufffd"
    assert statuses(box, prediction) == {
        "AGENTS.md": "loaded",
        "pkg/AGENTS.md": "cut",
        "pkg/a/AGENTS.md": "cut",
    }


def test_only_codex_keeps_a_bom_and_only_omp_changes_line_ends(box, ask):
    box.write(dict.fromkeys(["AGENTS.md", "GEMINI.md"], "\ufeffOne\r\nTwo\r\n"))
    special = {"codex": "\ufeffOne\r\nTwo\r\n", "omp": "One\nTwo\n"}
    for agent in RECORDED:
        assert ask(agent).prompt.text == special.get(agent, "One\r\nTwo\r\n")


def test_a_file_that_an_agent_would_garble_gets_a_notice(box, ask):
    box.write({"AGENTS.md": "Use tabs\n".encode("utf-16")})
    assert "not UTF-8" in sources(box, ask("codex"))["AGENTS.md"].notices[0]
    assert (ask("omp").prompt.text, sources(box, ask("omp"))["AGENTS.md"].notices) == ("Use tabs\n", ())


def test_files_below_are_deferred_only_by_agents_that_load_them(box, ask):
    box.write({"pkg/AGENTS.md": "Below\n", "gen/AGENTS.md": "Ignored\n", ".gitignore": "gen/\n"})
    assert statuses(box, ask("opencode")) == {"pkg/AGENTS.md": "deferred"}
    assert statuses(box, ask("codex")) == {"pkg/AGENTS.md": "skipped"}
    assert ask("opencode").later([Path("pkg")]).text == "Below\n"


def test_a_file_of_every_format_is_noticed_in_a_directory_below(box, ask):
    rows = [row for row in formats.PROJECT if row.kind in KINDS and "*" not in row.location]
    names = [
        f"p{n}/{row.location}" + (f"/a{row.suffixes[0]}" if row.suffixes else "")
        for n, row in enumerate(rows)
    ]
    box.write(dict.fromkeys(names, "Below\n"))
    assert statuses(box, ask("codex")) == dict.fromkeys(names, "skipped")


def test_why_gives_the_order_of_what_a_read_adds(box, ask):
    box.write({"AGENTS.md": "Root\n", "a/AGENTS.md": "A\n", "a/b/CLAUDE.md": "B\n", "a/GEMINI.md": "G\n"})
    lines = why_later(ask("opencode"), box.path("a/b/x.py")).split("\n")
    listed = [os.path.relpath(line.strip(), box.repo) for line in lines if line.startswith("  /")]
    assert listed == ["AGENTS.md", "a/b/CLAUDE.md", "a/AGENTS.md", "a/GEMINI.md"]
    assert why_later(ask("pi"), box.path("a/x.py")).endswith("Reading it adds nothing.")


def test_what_rests_on_trust_is_marked(box, ask):
    box.write({"GEMINI.md": "G\n", ".pi/SYSTEM.md": "S\n"})
    assert "if you trust" in sources(box, ask("gemini"))["GEMINI.md"].reason
    assert "if you trust" in sources(box, ask("pi"))[".pi/SYSTEM.md"].reason


@pytest.mark.parametrize(
    ("agent", "files", "args", "words"),
    [
        ("codex", {}, ["--profile", "work"], "the flag --profile is not modelled"),
        ("codex", {".codex/config.toml": "= oops"}, [], "cannot use .codex/config.toml"),
        ("codex", {}, ["-c", "project_doc_max_bytes='9'"], "not a whole number"),
        ("claude", {".claude/settings.json": '{"outputStyle": "x"}'}, [], "outputStyle"),
        ("claude", {".claude/settings.json": "[" * 100_000}, [], "nests too deep"),
        ("gemini", {".gemini/settings.json": '{"context": {"importFormat": "flat"}}'}, [], "importFormat"),
        ("opencode", {"opencode.json": '{"instructions": ["https://example.invalid/a"]}'}, [], "a URL"),
        ("omp", {".omp/config.yml": "includeWorkspaceTree: true"}, [], "includeWorkspaceTree"),
        ("pi", {"AGENTS.md": "x" * (4 * 1024 * 1024 + 1)}, [], "over the limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_not_modelled_is_said(box, ask, agent, files, args, words):
    assert not [note for note in ask(agent, "--model", "m").notes if "/etc/" not in note]
    box.write(files)
    assert words in " ".join(ask(agent, *args).notes)


@pytest.mark.parametrize(
    ("agent", "variable", "name"),
    [
        ("codex", "CODEX_HOME", "AGENTS.md"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/GEMINI.md"),
        ("opencode", "XDG_CONFIG_HOME", "opencode/AGENTS.md"),
        ("pi", "PI_CODING_AGENT_DIR", "AGENTS.md"),
        ("omp", "PI_CODING_AGENT_DIR", "AGENTS.md"),
    ],
)
def test_a_variable_moves_the_global_file(box, ask, agent, variable, name):
    box.write({f"~/moved/{name}": "Moved\n"})
    assert ask(agent, env={variable: str(box.path("~/moved"))}).prompt.text == "Moved\n"


@pytest.mark.parametrize("agent", AGENTS)
def test_without_a_home_the_users_files_are_left_out(box, agent):
    box.write(dict.fromkeys(["~/.claude/CLAUDE.md", "~/.codex/AGENTS.md", "~/AGENTS.md"], "Mine\n"))
    assert predict(agent, box.repo, None, box.env).prompt.sources == ()


@pytest.mark.parametrize("agent", AGENTS)
def test_what_is_not_a_file_is_skipped_with_the_reason(box, ask, agent):
    os.mkfifo(box.path("AGENTS.md"))
    box.path("CLAUDE.md").symlink_to("CLAUDE.md")
    box.path("GEMINI.md").mkdir()
    box.path(".claude/rules").mkdir(parents=True)
    box.path(".claude/rules/loop").symlink_to(".")
    prediction = ask(agent)
    assert statuses(box, prediction) == dict.fromkeys(["AGENTS.md", "CLAUDE.md", "GEMINI.md"], "skipped")
    assert any(w in s.reason for s in prediction.prompt.sources for w in ("FIFO", "a directory"))


def test_imports_that_multiply_are_refused(box, ask):
    box.write({"GEMINI.md": "@a1.md " * 50} | {f"a{n}.md": f"@a{n + 1}.md " * 50 for n in range(1, 6)})
    with pytest.raises(ConfigError, match="past the limit of 16 MiB"):
        ask("gemini")


def test_no_program_named_by_the_repository_runs(box, ask):
    box.write({"hook.sh": "#!/bin/sh\ntouch ran\n", "pkg/AGENTS.md": "Below\n"})
    box.path("hook.sh").chmod(0o755)
    box.git("add", ".")
    box.git("config", "core.fsmonitor", "./hook.sh")
    assert statuses(box, ask("claude")) == {"pkg/AGENTS.md": "deferred"}
    assert not box.path("ran").exists()


def rule(head, body):
    return f"---\n{head}\n---\n{body}\n"


DOCUMENTED_TREE = {
    "AGENTS.md": "root\n",
    "CLAUDE.md": "claude\n",
    "src/AGENTS.md": "below\n",
    ".cursor/rules/a.mdc": rule("alwaysApply: true", "cursor-always"),
    ".cursor/rules/b.mdc": rule("globs: *.py", "cursor-glob"),
    ".cursor/rules/c.mdc": rule("description: cursor-description", "cursor-asked"),
    ".cursor/rules/d.mdc": "cursor-manual\n",
    ".cursor/rules/e.md": rule("alwaysApply: true", "wrong-ending"),
    ".windsurf/rules/a.md": rule("trigger: always_on", "windsurf-always"),
    ".windsurf/rules/b.md": rule("trigger: glob\nglobs: '*.py'", "windsurf-glob"),
    "~/.riffer/AGENTS.md": "riffer\n",
    "~/work/AGENTS.md": "above\n",
}
START_AND_LATER = {
    "cursor": ("cursor-always cursor-description root", "below cursor-glob"),
    "windsurf": ("windsurf-always root", "below windsurf-glob"),
    "riffer": ("riffer above root", ""),
}


@pytest.mark.parametrize("agent", DOCUMENTED)
def test_an_agent_known_from_documentation_follows_it_and_says_so(box, ask, agent):
    box.write(DOCUMENTED_TREE)
    prediction = ask(agent)
    texts = prediction.prompt.text, prediction.later([Path("src/a.py")]).text
    assert tuple(" ".join(text.split()) for text in texts) == START_AND_LATER[agent]
    assert "not recorded" in prediction.notes[0]
    assert all("not recorded" in source.reason for source in prediction.prompt.sources)


def test_windsurf_cuts_a_rule_at_its_limit(box, ask):
    box.write({".windsurf/rules/a.md": rule("trigger: always_on", "é" * 12_001)})
    assert ask("windsurf").prompt.text == "é" * 12_000
    assert statuses(box, ask("windsurf")) == {".windsurf/rules/a.md": "cut"}
