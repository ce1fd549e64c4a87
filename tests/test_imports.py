"""What the quick paths must not import. Nearly all of their time is spent importing."""

import json
import sys
from fnmatch import fnmatchcase

import pytest

from cuecard.bundled.index import FEATURES
from support.agents import read

# Any other library has to be imported by the function that needs it.
LIBRARIES = {"cuecard", "msgspec", "typing_extensions", "webencodings"}
SLOW = (
    "shutil",
    "tempfile",
    "json",
    "difflib",
    "random",
    "email",
    "html",
    "http",
    "importlib.metadata",
    "tomllib",
)
UNUSED = (
    "cuecard.inspection*",
    "cuecard.other_agents*",
    "cuecard.hosts.acp",
    "cuecard.hosts.commands",
    "cuecard.hosts.rpc",
    "cuecard.hosts.terminal",
    "cuecard.instructions.template",
    "cuecard.models.apis.anthropic",
    "cuecard.workspace.shell*",
)
# The modules that a feature with a folder may load, besides the one with its `setup`.
ALWAYS_NEEDED = {"mcp.files"}
LISTER = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before, file=open({path!r}, "w"), flush=True))
"""


@pytest.fixture
def imported_by(box):
    """Run the command, and give the modules that it has imported by its end."""
    listing = box.root / "modules"
    box.write({"AGENTS.md": "Be brief.\n", "~/site/sitecustomize.py": LISTER.format(path=str(listing))})

    def run(*args, **options):
        box.run(*args, env={"PYTHONPATH": str(box.path("~/site"))}, **options)
        return set(listing.read_text().split())

    return run


def libraries(modules):
    names = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    return {name for name in names if "cython" not in name and not name.startswith("_")}


def matching(modules, *patterns):
    return {name for name in modules if any(fnmatchcase(name, pattern) for pattern in patterns)}


def test_a_plain_run_imports_no_heavy_library_and_no_unused_feature(imported_by, server):
    modules = imported_by("-p", "Hello")
    assert len(server.requests) == 1
    assert libraries(modules) - LIBRARIES == {"httptools", "yaml"}
    assert not matching(modules, *SLOW, *UNUSED)
    loaded = {name.removeprefix("cuecard.bundled.") for name in matching(modules, "cuecard.bundled.*.*")}
    beyond_setup = loaded - {feature.module for feature in FEATURES} - matching(loaded, "tools.*")
    assert beyond_setup == ALWAYS_NEEDED


def test_a_read_needs_no_permission_rules_and_no_shell_parser(imported_by, server):
    server.script.append(read("AGENTS.md"))
    modules = imported_by("-p", "Hello")
    assert "Be brief." in server.requests[-1].text[-1]
    assert libraries(modules) - LIBRARIES == {"httptools", "yaml"}
    assert not matching(modules, *UNUSED, "*.permissions.policy")


def test_settings_without_hooks_need_none_of_their_code(box, imported_by, server):
    box.write({".claude/settings.json": '{"permissions": {"deny": ["Read(a)"]}}'})
    server.script.append(read("AGENTS.md"))
    modules = matching(imported_by("-p", "Hello"), "*.bundled.hooks.*", "*.bundled.sandbox.*")
    assert modules == {"cuecard.bundled.hooks.extension", "cuecard.bundled.sandbox.extension"}


def test_a_directorys_own_instructions_need_no_glob_library(imported_by, server, box):
    box.write({"web/AGENTS.md": "Use tabs.\n", "web/a.ts": ""})
    server.script.append(read("web/a.ts"))
    assert "wcmatch" not in libraries(imported_by("-p", "Hello"))
    assert "Use tabs." in "".join(server.requests[-1].text)


def test_showing_the_prompt_needs_no_http(imported_by, server):
    assert libraries(imported_by("prompt")) - LIBRARIES == {"yaml"}


def test_logging_out_needs_no_runtime(imported_by):
    modules = imported_by("logout")
    assert "cuecard.cli.logout" in modules
    assert not matching(modules, "asyncio", "cuecard.runtime.session")


def test_the_hook_needs_no_runtime(imported_by):
    event = {"hook_event_name": "UserPromptSubmit", "session_id": "s"}
    modules = imported_by("hook", stdin=json.dumps(event))
    assert "cuecard.bundled.directives.hook" in modules
    assert not matching(modules, "asyncio", "httptools", "cuecard.runtime.session")
