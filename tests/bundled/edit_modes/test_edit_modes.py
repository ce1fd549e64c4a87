"""`apply_patch` and hashline edits."""

import difflib
import json
import random
import re

import pytest

from cuecard import Agent, Blocked
from support.agents import read, results, write
from support.server import KEY, Call

CODE = "class A:\n    def f():\n        return 1\n\nclass B:\n    def f():\n        return 1\n"
LETTERS = "a\nb\nc\nd\ne\n"


def configure(box, settings):
    box.write({"~/.cuecard/config.yml": f"modelRoles: {{default: mock/m}}\n{settings}\n"})


def patch(*lines):
    return Call("apply_patch", {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])})


def tagged(operations, path="a"):
    """An edit with the last tag that the model was given for the file."""

    def call(request):
        header = re.findall(rf"\[{path}#[0-9A-F]{{4}}\]", "\n".join(request.text))[-1]
        return Call("edit", {"input": f"{header}\n{operations}"})

    return call


def after_a_change(box, text, step):
    def call(request):
        box.write({"a": text})
        return step(request)

    return call


@pytest.fixture
def patches(box, server):
    configure(box, "edit: {mode: patch}")


@pytest.fixture
def hashline(box, server):
    configure(box, "edit: {mode: hashline}")
    box.write({"a": LETTERS})


async def offered(model, **options):
    async with Agent(model=model, **options) as agent:
        tools = json.loads(await agent.dump("Hi"))["tools"]
    return {tool["name"]: list(tool["input_schema"]["properties"]) for tool in tools}


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ("gpt-5.5", "", "patch"),
        ("gpt-6-codex", "", "patch"),
        ("gpt-4.1", "", "replace"),
        ("gpt-oss-120b", "", "replace"),
        ("gpt-35-turbo", "", "replace"),
        ("gpt-5", "edit: {mode: replace}", "replace"),
        ("kimi", "edit: {mode: hashline, modelVariants: {KIMI: replace}}", "replace"),
        ("other", "edit: {mode: hashline, modelVariants: {kimi: replace}}", "hashline"),
        ("other", "edit: {mode: apply_patch}", "patch"),
    ],
)
async def test_each_model_gets_its_mode(box, model, settings, expected):
    configure(box, settings)
    tools = await offered(f"anthropic/{model}")
    assert ("apply_patch" in tools, "write" in tools) == (expected == "patch", expected != "patch")
    assert tools.get("edit", [None])[0] == {"patch": None, "hashline": "input", "replace": "path"}[expected]


async def test_an_extension_that_replaces_write_keeps_it():
    def write(path: str, content: str):
        """Write somewhere else."""

    tools = await offered("anthropic/gpt-5", extensions=[lambda rig: rig.tool(write)])
    assert ("write" in tools, "edit" in tools, "apply_patch" in tools) == (True, True, False)


async def test_a_patch_adds_updates_moves_and_deletes(box, server, patches):
    box.write({"a.py": CODE, "old.sh": "one\ntwo", "gone": "x\n"})
    box.path("old.sh").chmod(0o755)
    call = patch(
        *("*** Add File: new/b.py", "+x = 1", "+"),
        *(
            "*** Update File: a.py",
            "@@ class B:",
            "@@     def f():",
            "-        return 1",
            "+        return 2",
        ),
        *("*** Update File: old.sh", "*** Move to: bin/new.sh", " one", "-two", "+2", "*** End of File"),
        "*** Delete File: gone",
    )
    assert await results(server, call) == [
        "Added new/b.py.\nUpdated a.py.\n7\t        return 2\n"
        "Added bin/new.sh.\nDeleted old.sh.\nDeleted gone."
    ]
    assert box.path("a.py").read_text() == CODE[:-2] + "2\n"
    assert (box.path("new/b.py").read_text(), box.path("bin/new.sh").read_text()) == ("x = 1\n\n", "one\n2")
    assert box.path("bin/new.sh").stat().st_mode & 0o777 == 0o755
    assert not box.path("old.sh").exists()
    assert not box.path("gone").exists()


@pytest.mark.parametrize(
    ("text", "lines", "expected"),
    [
        ("\ufeffa\r\nb\r\n", ["@@", " a", "+x", " b"], "\ufeffa\r\nx\r\nb\r\n"),
        ("it’s  \nb\n", [" it's", "-b", "+c"], "it’s  \nc\n"),
        ("a\n\nb\n", ["@@ -1,3 +1,3 @@", " a", "", "-b", "+c", ""], "a\n\nc\n"),
        ("a\nb\nc\n", ["@@", "-c", "+C", "@@", "-a", "+A"], "A\nb\nC\n"),
        ("x\nx\n", ["-x", "+y", "*** End of File"], "x\ny\n"),
        ("a\n", ["@@", "+b"], "a\nb\n"),
        ("", ["@@", "+b"], "b\n"),
        ("f:\n a\n b\n", ["@@ f:", "- a", "+ A", "@@ f:", "- b", "+ B"], "f:\n A\n B\n"),
        ("a\fb\nc\n", ["-c", "+d"], "a\fb\nd\n"),
        # With other indentation: the new lines move as the old ones did.
        (
            "    if a:\n        b\n",
            [" if a:", "-    b", "+    if c:", "+        b"],
            "    if a:\n        if c:\n            b\n",
        ),
        ("\tif a:\n\t\tb\n", ["     if a:", "-        b", "+        c"], "\tif a:\n\t\tc\n"),
        ("    a\n    b\n", [" a", "+c", " b"], "    a\n    c\n    b\n"),
        ("    a\n    b\n", ["    a", "+    c", "    b"], "    a\n    c\n    b\n"),
        ("    a\n    b\n", [" a", "-    b", "+    c"], "    a\n    c\n"),
    ],
)
async def test_patches_as_models_write_them(box, server, patches, text, lines, expected):
    box.write({"a": text})
    await results(server, patch("*** Update File: a", *lines))
    assert box.path("a").read_bytes() == expected.encode()


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        (
            ["*** Update File: b", "-t wo", "+2"],
            "differs only in white space from the text at line 2.\n2\ttwo",
        ),
        (["*** Update File: b", "@@ nowhere", "-two", "+2"], "'nowhere', which is not there"),
        (["*** Update File: b", "two"], "Line 6 of the patch"),
        (["*** Update File: b", "-one", "+1", "@@", "-one", "+2"], "overlap"),
        (["*** Update File: c", "-one", "+1"], "c does not exist"),
        (["*** Add File: b", "+new"], "Read it first, or use `*** Update File` in apply_patch"),
        (["*** Update File: b", "-\ttwo", "+    2"], "is indented otherwise than the file"),
        (["*** Add File: c.py", "+1\ta = 1", "+2\tb = 2"], "still start with the numbers"),
        (["*** Update File: a", "*** Move to: b"], "have not seen"),
        (["*** Delete File: link"], "is a link"),
        (["*** Add File: b/inside", "+new"], "could not be written"),
    ],
)
async def test_a_patch_that_fails_anywhere_changes_nothing(box, server, patches, lines, told):
    box.write({"a": "one\n", "b": "one\ntwo\n"})
    box.path("link").symlink_to("b")
    (text,) = await results(server, patch("*** Update File: a", "-one", "+1", *lines))
    assert told in text
    assert (box.path("a").read_text(), box.path("b").read_text()) == ("one\n", "one\ntwo\n")


async def test_a_patch_that_is_cut_off_is_refused(box, server, patches):
    (text,) = await results(server, Call("apply_patch", {"input": "*** Begin Patch\n*** Add File: a\n+half"}))
    assert "may be cut off" in text
    assert not box.path("a").exists()


async def test_hooks_see_a_patch_as_edits_and_writes_that_would_do_the_same(box, server, patches):
    box.write({"a.py": CODE, "gone": "x\n"})
    calls = []

    def guard(ctx, event):
        calls.append((event.tool_name, event.args))
        if event.args["path"] == "gone":
            raise Blocked("keep it")

    change = ["*** Update File: a.py", "@@ class B:", "-        return 1", "+        return 2"]
    call = patch(*change, "*** Add File: n", "+new", "*** Delete File: gone")
    assert await results(server, call, extensions=[lambda rig: rig.on("before_tool_call", guard)]) == [
        "Refused: keep it"
    ]
    (name, edit), *writes = calls
    assert (name, CODE.count(edit["old_text"])) == ("edit", 1)
    assert CODE.replace(edit["old_text"], edit["new_text"]) == CODE[:-2] + "2\n"
    assert writes == [
        ("write", {"path": "n", "content": "new\n"}),
        ("write", {"path": "gone", "content": ""}),
    ]
    assert box.path("a.py").read_text() == CODE


async def test_a_patch_is_held_for_rules_and_limited_by_the_allowed_tools(box, server, patches):
    box.write({"gen/AGENTS.md": "Never edit here.", "gen/a": "x\n"})
    calls = patch("*** Update File: gen/a", "-x", "+y"), patch("*** Add File: n", "+y")
    held, refused = await results(server, *calls, tools=["read", "edit"])
    assert held.startswith("Held")
    assert "needs the tool write" in refused
    assert (box.path("gen/a").read_text(), box.path("n").exists()) == ("x\n", False)


async def test_a_failing_patch_quotes_no_file_that_the_user_refuses(box, server, patches):
    box.write({"~/private": "word=swordfish\n"})
    call = patch("*** Update File: ~/private", "-word=sword", "+x")
    assert await results(server, call, approve=lambda call: False) == ["Refused: the user said no."]


async def test_a_patch_that_fits_only_after_the_question_is_asked_about_again(box, server, patches):
    box.write({"~/notes": "other\n"})
    asked = []

    def approve(call):
        box.write({"~/notes": "x\n"})
        asked.append(call.arguments["new_text"])
        return len(asked) == 1

    await results(server, patch("*** Update File: ~/notes", "-x", "+y"), approve=approve)
    assert (asked, box.path("~/notes").read_text()) == (["", "y"], "x\n")


async def test_a_patch_sent_as_a_command_is_applied(box, server, patches):
    text = patch("*** Add File: a", "+x").arguments["input"]
    await results(server, Call("bash", {"command": f"apply_patch <<'EOF'\n{text}\nEOF\n"}), approve=False)
    assert box.path("a").read_text() == "x\n"


async def test_read_grep_and_edit_give_tags(box, server, hashline):
    box.write({"empty": ""})
    grep = Call("grep", {"pattern": "B"})
    first, edited, found, empty = await results(
        server, read("a"), tagged("PUT 2.=2:\n+B"), grep, read("empty")
    )
    assert re.fullmatch(r"\[a#[0-9A-F]{4}\]\n1:a\n2:b\n3:c\n4:d\n5:e", first)
    assert re.fullmatch(r"\[a#[0-9A-F]{4}\]\n2:B", edited)
    assert found == edited != first[:8] + "\n2:B"
    assert empty.startswith("[empty#5D05]")  # xxHash32 of nothing is 0x02CC5D05


@pytest.mark.parametrize(
    ("operations", "expected"),
    [
        ("PUT <1:\n+0\nPUT 2.=3:\n+x\n+\nPUT >4:\n+y\nPUT >$:\n+z", "0\na\nx\n\nd\ny\ne\nz\n"),
        ("PUT 5:\n+E\nCUT 1.=2", "c\nd\nE\n"),
        ("PUT <2:\n+x\nPUT 2.=2:\n+B\nPUT >2:\n+y", "a\nx\nB\ny\nc\nd\ne\n"),
        ("CUT 1.=2 @top\nPUT >4 @top", "c\nd\na\nb\ne\n"),
        ("CUT 5.=5\nPUT <1", "e\na\nb\nc\nd\n"),
    ],
)
async def test_line_operations_refer_to_the_tagged_text(box, server, hashline, operations, expected):
    await results(server, read("a"), tagged(operations))
    assert box.path("a").read_text() == expected


async def test_a_named_register_outlives_the_call_and_files_move_and_go(box, server, hashline):
    box.write({"b": "1\n"})
    steps = tagged("CUT 1.=2 @top"), tagged("PUT >1 @top\nMV c", "b"), tagged("REM")
    await results(server, [read("a"), read("b")], *steps)
    assert [path.name for path in box.repo.iterdir() if path.is_file()] == ["c"]
    assert box.path("c").read_text() == "1\na\nb\n"


@pytest.mark.parametrize(
    ("operations", "told"),
    [
        ("PUT 1.=3:\n+x\nCUT 3.=4", "overlap"),
        ("PUT 5.=6:\n+x", "has no line 6"),
        ("PUT 0.=1:\n+x", "has no line 0"),
        ("PUT 2.=2:\n+b", "change nothing"),
        ("PUT 2.=2:", "To delete, use CUT"),
        ("PUT 2.=2:\nB", "starts with +"),
        ("PUT 3.=2:\n+x", "ends before it starts"),
        ("PUT 2*:\n+x", "not supported"),
        ("PUT >1 @none", "no CUT has filled @none"),
    ],
)
async def test_a_bad_operation_is_explained(box, server, hashline, operations, told):
    assert told in (await results(server, read("a"), tagged(operations)))[-1]
    assert box.path("a").read_text() == LETTERS


async def test_a_stale_tag_is_recovered_where_its_lines_only_moved(box, server, hashline):
    step = after_a_change(box, f"mine\n{LETTERS}too\n", tagged("PUT 3.=3:\n+C"))
    assert (
        "stale. Its lines were found intact, 1 line(s) lower" in (await results(server, read("a"), step))[-1]
    )
    assert box.path("a").read_text() == "mine\na\nb\nC\nd\ne\ntoo\n"


@pytest.mark.parametrize(
    ("before", "now", "operations"),
    [
        (LETTERS, "a\nb\nmine\nd\ne\n", "PUT 3.=3:\n+C"),
        (LETTERS, "a\nb\nmine\nc\nd\ne\n", "CUT 2.=3"),
        (LETTERS, "a\nB\nc\nD\ne\n", "PUT 3.=3:\n+C"),
        ("a\n}\nb\n}\n", "a\n}\nB\n}\n", "PUT 2.=2:\n+C"),
        (LETTERS, f"{LETTERS}mine\n", "REM"),
    ],
)
async def test_otherwise_it_fails_and_shows_the_present_lines(box, server, hashline, before, now, operations):
    box.write({"a": before})
    _, refusal, again = await results(
        server, read("a"), after_a_change(box, now, tagged(operations)), read("a")
    )
    assert f"It is now:\n{again[:8]}" in refusal
    assert box.path("a").read_text() == now


async def test_another_version_with_the_same_tag_is_not_taken_for_the_one_that_was_read(
    box, server, hashline
):
    from cuecard.bundled.edit_modes.hashline import tag_of

    twin = next(text for n in range(10**6) if tag_of(text := f"{n}\n{LETTERS}") == tag_of(LETTERS))
    await results(server, read("a"), after_a_change(box, twin, tagged("PUT 3.=3:\n+C")))
    assert box.path("a").read_text() == twin.replace("c", "C")


async def test_a_file_that_was_read_with_a_tag_can_be_written(box, server, hashline):
    await results(server, read("a"), write("a"))
    assert box.path("a").read_text() == "new\n"


async def test_a_line_that_is_put_back_as_it_was_keeps_its_ending(box, server, hashline):
    box.write({"a": "a\r\nb\nc\n"})
    assert "change nothing" in (await results(server, read("a"), tagged("PUT 1.=1:\n+a")))[-1]
    assert box.path("a").read_bytes() == b"a\r\nb\nc\n"


async def test_a_triggered_rule_for_edits_sees_a_patch(box, server, patches):
    rule = "---\ncondition: 'print\\('\nscope: 'tool:edit(*.py)'\n---\nLog, never print."
    box.write({".cuecard/rules/quiet.md": rule, "a.py": "x\n"})
    await results(server, patch("*** Update File: a.py", "-x", "+print(x)"))
    assert "Log, never print." in server.requests[-1].text[-1]
    assert box.path("a.py").read_text() == "x\n"


def test_a_patch_can_be_undone(box, server, patches):
    box.write({"a": "one\n"})
    box.path("a").chmod(0o755)
    server.script.append(patch("*** Update File: a", "*** Move to: b", "-one", "+1", "*** Add File: c", "+x"))
    box.run("-p", "Go")
    assert box.path("b").read_text() == "1\n"
    box.run("-c", "-p", "/undo")
    files = [(each.name, each.read_text(), each.stat().st_mode & 0o777) for each in box.repo.glob("?")]
    assert files == [("a", "one\n", 0o755)]


async def test_any_diff_applies_as_a_patch(box, server, patches):
    chance, words = random.Random(16), ["", "}", "+x", "-y", "@@ z", "*** End Patch", *"abcdefgh"]
    expected, lines = {}, []
    for name in map(str, range(150)):
        old, new = ([*chance.choices(words, k=chance.randint(1, 9))] for _ in range(2))
        newline = chance.choice(["\n", "\r\n"])
        box.write({name: newline.join(old) + newline})
        expected[name] = (newline.join(new) + newline).encode()
        lines += [f"*** Update File: {name}", *list(difflib.unified_diff(old, new, n=9, lineterm=""))[2:]]
    await results(server, patch(*lines))
    assert {name: box.path(name).read_bytes() for name in expected} == expected


async def test_a_patch_does_not_replace_a_file_that_holds_a_hidden_key(box, server, patches):
    box.write({"a": f"KEY={KEY}\nDEBUG=0\n"})
    assert "holds a key" in (await results(server, read("a"), patch("*** Add File: a", "+DEBUG=1")))[-1]
    assert KEY in box.path("a").read_text()
