"""Files off the walk, and what governs a path."""

import os

import pytest

from cuecard.instructions.catalog import Instructions, trust_requests_below
from cuecard.instructions.options import Options


def test_they_arrive_outermost_first_once_and_siblings_stay_out(box, start):
    box.write(
        {"AGENTS.md": "ROOT", "web/AGENTS.md": "WEB", "web/CLAUDE.md": "@AGENTS.md", "api/AGENTS.md": "API"}
    )
    box.write({"web/ui/.claude/CLAUDE.md": "UI!", "web/ui/GEMINI.md": "ROOT", "web/ui/x/AGENTS.md": "WEB"})
    run = start()
    assert run.order("ROOT", "WEB", "API", "UI!") == ["ROOT"]
    assert run.source("web/AGENTS.md").status == "deferred"
    assert run.arriving("web/ui/x/new.ts", "web/1", "web/ui/.claude/settings.json") == ["WEB", "UI!"]
    assert run.arriving("web") == ["WEB"]
    assert run.arriving("a.txt", "website/a", "~/a", "/", "a\0b", "x" * 5000) == []


def test_a_sibling_package_governs_its_own_files(box, start):
    box.write({"api/AGENTS.md": "API", "web/AGENTS.md": "WEB", "~/work/other/AGENTS.md": "OTHER"})
    run = start("web")
    assert run.arriving("web/../api/a.py", "web/a.ts", "~/work/other/a") == ["API"]
    assert run.source("api/AGENTS.md").status == "deferred"


def test_a_path_spelled_through_a_link(box, start):
    box.write(
        {"gen/deep/a": "", "gen/AGENTS.md": "GEN", ".claude/rules/r.md": "---\npaths: gen/**\n---\nRULE"}
    )
    box.path("short").symlink_to("gen/deep")
    box.path("~/alias").symlink_to(box.repo)
    run = start()
    for spelling in ("short/a", "short/../new", "~/alias/gen/x"):
        assert run.arriving(spelling) == ["RULE", "GEN"]


def test_files_made_or_edited_since_loading_are_seen(box, start):
    run = start()
    assert run.arriving("new/a") == []
    for text in ("FIRST", "SECOND"):
        box.write({"new/AGENTS.md": text})
        assert run.arriving("new/a") == [text]


def test_rule_folders_arrive_by_their_modes(box, start):
    heads = {"ON": "alwaysApply: true", "TS": "globs: src/*.ts", "LONG": "description: Short", "HAND": "x: y"}
    box.write({f"web/.cursor/rules/{n.lower()}.mdc": f"---\n{head}\n---\n{n}" for n, head in heads.items()})
    run = start()
    address = f"rule://{box.path('web/.cursor/rules/long.mdc')}"
    assert run.instructions.open(address).text == "LONG"
    on, index = run.arriving("web/a.ts")
    assert (on, index.splitlines()[1:]) == ("ON", [f"- {address}: Short"])
    assert run.arriving("web/src/a.ts") == ["ON", "TS", index]
    assert {source.status for source in run.prompt.sources} == {"deferred"}


def test_an_import_that_two_files_share_is_one_document(box, start):
    box.write(
        {"a/AGENTS.md": "A @docs/style.md", "b/AGENTS.md": "B @../docs/style.md", "docs/style.md": "STYLE"}
    )
    assert start().arriving("a/x", "b/x") == ["A @docs/style.md", "STYLE", "B @../docs/style.md"]


def test_what_the_system_prompt_imports_does_not_arrive_again(box, start):
    box.write({"AGENTS.md": "@a/AGENTS.md, and see b/CLAUDE.md", "a/AGENTS.md": "AY!", "b/CLAUDE.md": "BEE"})
    run = start()
    assert (run.order("AY!", "BEE"), run.arriving("a/x", "b/x")) == (["AY!"], ["BEE"])


def test_ignored_directories_are_somebody_elses_but_ignored_files_are_not(box, start):
    box.write(
        {".gitignore": "node_modules/\nCLAUDE.local.md\n.cursor/\n", "node_modules/p/AGENTS.md": "THEIRS"}
    )
    box.write(
        {"web/CLAUDE.local.md": "LOCAL", "web/.cursor/rules/a.mdc": "---\nalwaysApply: true\n---\nRULE"}
    )
    run = start()
    assert run.arriving("node_modules/p/a.js", "web/a") == ["LOCAL", "RULE"]
    assert "git-ignored" in run.skipped("node_modules/p/AGENTS.md")
    assert start("node_modules").arriving("node_modules/p/a.js") == ["THEIRS"]


def test_a_submodule_does_not_stop_git_from_answering(box, start):
    box.write({".gitignore": "out/", "out/AGENTS.md": "THEIRS", "lib/sub/AGENTS.md": "LIB"})
    box.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    assert start().arriving("lib/sub/a", "out/a") == ["LIB"]


def test_a_link_out_of_the_project_needs_trust_here_too(box, start):
    box.write({"~/notes.md": "NOTES", "web/a": ""})
    box.path("web/AGENTS.md").symlink_to(box.path("~/notes.md"))
    instructions = start().instructions
    governing = instructions.governing([box.path("web/a")])
    assert governing.documents == []
    assert "cuecard trust" in governing.notices[0]
    assert start(trusted=frozenset(trust_requests_below(instructions))).arriving("web/a") == ["NOTES"]


def test_starting_never_looks_below_the_working_directory(box, start, monkeypatch):
    box.write({"AGENTS.md": "ROOT", "web/AGENTS.md": "WEB"})
    place, listed, scandir = start().place, [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    monkeypatch.setattr("subprocess.Popen", lambda *args, **_: pytest.fail(f"ran {args}"))
    Instructions(place, Options())
    assert [path for path in listed if path.startswith(str(box.repo))] == [str(box.repo)]


def governed(box, instructions, paths=(), within=()):
    found = instructions.governing_each(map(box.path, paths), map(box.path, within))
    return {i.document.text: [str(p.relative_to(box.repo)) for p in i.paths] for i in found.items}


def test_each_document_comes_with_the_paths_that_it_governs(box, start):
    box.write({".claude/rules/ts.md": "---\npaths: ['*.ts', '!*.d.ts']\n---\nTS", "web/AGENTS.md": "WEB"})
    assert governed(box, start().instructions, ["b.ts", "web/a.py", "x.d.ts", "web/a.ts"]) == {
        "TS": ["b.ts", "web/a.ts"],
        "WEB": ["web/a.py", "web/a.ts"],
    }


def test_equal_text_in_two_directories_governs_each_of_them(box, start):
    box.write({"a/AGENTS.md": "SAME", "b/AGENTS.md": "SAME"})
    found = start().instructions.governing_each([box.path("a/x"), box.path("b/y")])
    assert [(item.document.path, item.paths) for item in found.items] == [
        (str(box.path("a/AGENTS.md")), (box.path("a/x"),)),
        (str(box.path("b/AGENTS.md")), (box.path("b/y"),)),
    ]


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        (".", ["API", "DEEP", "DOCS", "PY", "TOP"]),
        ("src", ["API", "DEEP", "PY", "TOP"]),
        ("src/api/new", ["API", "PY"]),
        ("vendor/lib", []),
    ],
)
def test_a_folder_brings_every_rule_that_could_govern_a_file_in_it(box, start, folder, expected):
    globs = {"API": "src/api/**/*.ts", "TOP": "src/*.md", "DOCS": "docs/**", "PY": "'*.py, !vendor/**'"}
    box.write(
        {f".claude/rules/{name}.md": f"---\npaths: {glob}\n---\n{name}" for name, glob in globs.items()}
    )
    box.write({"src/a/b/AGENTS.md": "DEEP", ".gitignore": "out", "src/out/AGENTS.md": "THEIRS"})
    assert governed(box, start().instructions, within=[folder]) == dict.fromkeys(expected, [folder])  # noqa: RUF024
