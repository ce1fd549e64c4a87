"""What holds for one kind of file holds for all: encodings, files that are not files, and limits."""

import os
import subprocess
import sys

import pytest

from cuecard.base.files import MIB

HEAD = "---\ndescription: Café\npaths:\n  - src/**\n---\n"
PLAIN = ["AGENTS.md", "sub/AGENTS.md", "imported.md", ".omp/SYSTEM.md", ".omp/SYSTEM_TEMPLATE.md"]
PLAIN += [".omp/APPEND_SYSTEM.md", ".omp/PERSONALITY.md", ".omp/TITLE_SYSTEM.md"]
WITH_HEAD = [
    ".omp/RULES.md",
    ".claude/rules/r.md",
    ".omp/skills/s/SKILL.md",
    ".omp/commands/c.md",
    ".omp/agents/a.md",
]


@pytest.fixture(params=PLAIN + WITH_HEAD)
def name(request, box):
    box.write({"CLAUDE.md": "SOUND @imported.md" if request.param == "imported.md" else "SOUND"})
    box.path(request.param).parent.mkdir(parents=True, exist_ok=True)
    return request.param


def everything(run):
    found = run.instructions
    named = found.commands, found.agent_types, found.title_prompt
    return run.prompt, named, found.governing([run.box.path("src/a"), run.box.path("sub/a")])


def test_how_an_editor_saved_it_changes_nothing(box, start, name):
    text = (HEAD if name in WITH_HEAD else "") + "Café 語\n\nline\n"
    box.write({name: text})
    clean = everything(start())
    assert "Café 語" in repr(clean)
    windows = "\ufeff" + text.replace("\n", "\r\n")
    marked = (windows.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be"))
    for saved in (windows[1:], text.replace("\n", "\r"), *marked):
        box.write({name: saved})
        assert everything(start()) == clean


def test_latin_1_loads_with_a_notice(box, start, name):
    box.write({name: (HEAD + "Café").encode("latin-1")})
    source = start().source(name)
    assert source.status != "skipped"
    assert (
        source.notices[0]
        == f"{source.path} is not UTF-8, so characters were lost (first on line 2); save it as UTF-8"
    )


def oversized(path):
    with path.open("wb") as file:
        file.truncate(50_000_000)


def test_what_is_no_text_file_is_skipped_aloud_and_the_rest_load(box, start, name):
    makers = {
        "FIFO": os.mkfifo,
        "dangling link": lambda path: path.symlink_to("gone"),
        "link loop": lambda path: path.symlink_to(path.name),
        "device": lambda path: path.symlink_to("/dev/zero"),
        "50,000,000 bytes, over the limit of 4 MiB": oversized,
        "NUL bytes": lambda path: path.write_bytes("text".encode("utf-16-le")),
    }
    if name != "imported.md":  # `@name` of a directory is a mention
        makers["a directory"] = os.mkdir
    for reason, make in makers.items():
        box.path(name).unlink(missing_ok=True)
        make(box.path(name))
        run = start()
        assert reason in run.skipped(name)
        assert [notice.startswith(str(box.path(name))) for notice in run.notices] == [True]
        assert "SOUND" in run.text


def test_what_may_not_be_read_is_skipped_aloud(box, start, monkeypatch):
    box.write({"AGENTS.md": "MARK"})
    real_open = os.open

    def refusing(path, *args, **options):  # permissions do not stop root, who often runs the tests
        if str(path).endswith("AGENTS.md"):
            raise PermissionError(13, "Permission denied")
        return real_open(path, *args, **options)

    monkeypatch.setattr(os, "open", refusing)
    assert start().skipped("AGENTS.md") == "cannot be read: Permission denied"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize("name", WITH_HEAD)
@pytest.mark.parametrize(
    ("head", "reason"),
    [
        (BOMB, "expand"),
        ("a: " + "[" * 100 + "]" * 100 + "\n", "nested"),
        (f"a: {'x' * 70_000}\n", "64 KiB"),
    ],
    ids=["aliases", "nesting", "size"],
)
def test_front_matter_has_bounds(box, start, name, head, reason):
    box.write({name: f"---\n{head}---\nBODY"})
    run = start()
    assert reason in run.skipped(name)
    assert len(run.notices) == 1


def test_the_limit_on_all_files_spares_the_users_and_the_nearest(box, start):
    names = ["AGENTS.md", "a/AGENTS.md", "a/CLAUDE.md", "a/GEMINI.md", "~/.omp/agent/RULES.md"]
    box.write({name: name.ljust(4 * MIB, ".") for name in names})
    run = start("a")
    assert "16 MiB" in run.skipped(names[0])
    assert [run.source(name).status for name in names[1:]] == ["loaded"] * 4


@pytest.mark.parametrize("how", ["links", "imports"])
def test_many_ways_to_one_large_file_have_a_limit(box, start, how):
    box.write({"big.md": "---\nx: y\n---\n" + "x" * 3 * MIB + "\n", ".omp/rules/0.md": "first"})
    for n in range(1, 100):
        path = box.path(f".omp/rules/{n}.md")
        path.symlink_to("../../big.md") if how == "links" else path.write_text(f"{n} @big.md")
    assert "64 MiB" in start().notices[-1]


def test_a_rule_folder_that_links_to_itself(box, start):
    box.write({".claude/rules/a.md": "MARK"})
    box.path(".claude/rules/again").symlink_to(".")
    assert [source.status for source in start().prompt.sources] == ["loaded"]


def test_plain_files_import_no_heavy_library(box):
    box.write(
        {
            "AGENTS.md": "`a`\n```\nb\n```\n@x.md",
            "x.md": "X",
            ".cursor/rules/a.mdc": "---\nglobs: *.ts\n---\nA",
        }
    )
    box.write({".claude/skills/s/SKILL.md": '---\nname: s\ndescription: "Use for: this"\n---\nS'})
    script = """
import datetime, pathlib, sys
from cuecard.base import paths
from cuecard.instructions import catalog, options, render
found = catalog.Instructions(paths.locate(pathlib.Path.cwd(), None, {}), options.Options())
prompt = render.render(found, render.Facts(date=datetime.date.today()), {})
print(len(prompt.sources), len(found.governing([pathlib.Path("a.ts")]).documents))
print(*{"markdown_it", "regex", "dotpromptz_handlebars", "subprocess"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["4", "1"]
