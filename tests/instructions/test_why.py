"""`why`: a file's status, what governs a path, and where a sentence came from."""

import pytest

from cuecard.inspection.why import Subject, why
from cuecard.instructions.spans import Span


@pytest.fixture
def ask(box, start):
    box.write({"AGENTS.md": "# Notes\n@docs/style.md", "docs/style.md": "Style\nNever use\ntabs here."})
    box.write(
        {".cursor/rules/ts.mdc": "---\nglobs: *.ts\n---\nNo any.", ".cursor/rules/hand.mdc": "By hand."}
    )
    box.write({"web/AGENTS.md": "Web.", "web/a.ts": "", "api/AGENTS.md": "Api.", "Agents.md": "Lost words."})
    box.write({".gitignore": "vendor/", "vendor/AGENTS.md": "Theirs.", "vendor/a.c": ""})
    run = start()

    def ask(asked, mode="auto", instructions=run.instructions, later=()):
        subject = Subject(run.prompt, later, is_past=not instructions, instructions=instructions)
        return why(asked, mode, subject, box.repo).replace(f"{box.repo}/", "")

    return ask


def test_an_instruction_file_gets_its_status_and_a_remedy(ask):
    assert "deferred: manual" in ask(".cursor/rules/hand.mdc")
    assert "To change that, give it `alwaysApply: true`" in ask(".cursor/rules/hand.mdc")
    assert "merge it into AGENTS.md" in ask("Agents.md")
    assert "block 1 of the system prompt, section agents_md" in ask("web/../AGENTS.md")


def test_any_other_path_gets_what_governs_it(ask):
    system_files, _, arriving = ask("web/a.ts").partition("Arrives when")
    assert "\n  AGENTS.md\n  docs/style.md\n" in system_files
    assert arriving.index("ts.mdc") < arriving.index("web/AGENTS.md")
    assert "api/" not in arriving
    assert "git-ignored" in ask("vendor/a.c")
    assert "api/AGENTS.md" in ask("api/new.py", "path")
    assert "--path" in ask("api/new.py")


def test_text_gets_its_line_or_the_reason_for_its_absence(ask):
    assert "docs/style.md:2 (import)" in ask("never use tabs")
    assert "the environment" in ask("Current date")
    assert "ts.mdc:4\n  deferred: scoped" in ask("No any.")
    assert "Agents.md:1\n  skipped" in ask("Lost words")
    assert "not in the system prompt" in ask("web", "text")


def test_a_past_request_is_explained_without_the_files(box, ask):
    later = (Span("<x>", "wrapper"), Span("Web.", "context", str(box.path("web/AGENTS.md")), 1))
    box.path("web/AGENTS.md").unlink()
    assert "web/AGENTS.md:1 (context)\n  in a message" in ask("Web.", instructions=None, later=later)
    assert "It has arrived" in ask("web/AGENTS.md", instructions=None, later=later)
    assert "Arrived in messages:\n  web/AGENTS.md" in ask("web/a.ts", instructions=None, later=later)
    assert "ts.mdc" not in ask("No any.", instructions=None)


@pytest.mark.parametrize("name", ["AGENTS.md", "sub/AGENTS.md"])
@pytest.mark.parametrize(
    "written",
    [
        "- **Always** use `log_error()`, don't\n  print.",
        "> _Always_ use [log_error()](docs/log.md),\n> don’t print.",
        "1. Always <b>use</b> log\\_error(), <!-- why --> don't print.",
    ],
)
def test_a_sentence_is_found_without_its_markup(box, start, name, written):
    box.write({name: f"# Notes\n{written}\n"})
    run = start()
    answer = why("always use log_error(), don't print", "text", Subject(run.prompt), box.repo)
    assert f"{box.path(name)}:2" in answer
