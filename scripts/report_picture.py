"""Remake docs/images/report.png: run a session in a scratch home, report on it, and photograph the page.

    python scripts/report_picture.py [--keep DIR]

The command, its tools and its record are real. The model is the tests' scripted server, which also plays
the provider's cache. Needs the dev dependencies, and `chromium` on the PATH.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from cuecard.sessions.deltas import shared_prefix  # noqa: E402
from support.browser import chromium  # noqa: E402
from support.sandbox import Sandbox  # noqa: E402
from support.server import Call, ModelServer, Reply  # noqa: E402

AGENTS = """\
# Shop

An order service in Python, with a small web front end.

## Working here

- Run `make test` before you say that a change is done.
- Keep a change to one subject, and leave unrelated code alone.
- Money is a whole number of cents. Never use a float for it.
- Log the id of an order, and nothing about its customer.
- Ask before you add a dependency.

## Layout

- `api/` has the HTTP handlers, which hold no business rules.
- `orders/` has prices, discounts, refunds and stock.
- `web/` is the front end, and talks only to `api/`.

@docs/style.md
"""
STYLE = """\
## Style

- Name a function for what it gives, and a test for what it shows.
- Raise an error that says which order failed and why.
- Prefer a plain function to a class with one method.
- A comment says why. The code already says what.
- Write dates as YYYY-MM-DD, and keep times in UTC.
"""
API_RULE = """\
---
globs: api/**
---
# Handlers

- Check every field of a request before you touch the database.
- A handler that changes an order takes an idempotency key.
- Answer 409 when the order is in the wrong state, and 422 for a bad field.
- Never return a database error's own text to the client.
"""
MODULES = ("orders/refunds", "orders/prices", "orders/stock", "orders/discounts", "api/orders", "api/refunds")


def project():
    def module(name):
        return "".join(f"def {name}_{n}(order):\n    return order.total - {n}\n\n" for n in range(11))

    def skill(name, description):
        return (
            f"---\nname: {name}\ndescription: {description}\n---\nFollow the checklist in docs/{name}.md.\n"
        )

    return {
        "AGENTS.md": AGENTS,
        "CLAUDE.md": "Use the shell for searches.\n",
        "GEMINI.md": "Use the shell for searches.\n",
        "docs/style.md": STYLE,
        "web/AGENTS.md": "Components are functions, one to a file.\n",
        ".cursor/rules/handlers.mdc": API_RULE,
        ".cuecard/RULES.md": "Never edit a migration that has been released.\nNever push to main.\n",
        ".agents/skills/release/SKILL.md": skill(
            "release", "Cut a release: changelog, version, tag and deploy."
        ),
        ".agents/skills/migrate/SKILL.md": skill("migrate", "Write and rehearse a database migration."),
        "~/.cuecard/AGENTS.md": "Be brief. Show the diff, then say what you did not check.\n",
        "~/.cuecard/config.yml": "modelRoles:\n  default: mock/m\n",
        **{f"{name}.py": module(name.partition("/")[2]) for name in MODULES},
    }


def with_cache(server, reply):
    """Count as cached the longest start that the request shares with an earlier one."""

    def answer(request):
        shared = (shared_prefix(request.body, old.body) for old in server.requests[:-1])
        cached = max(shared, default=0) // 4
        return Reply(reply, input=len(request.body) // 4 - cached, cached=cached)

    return answer


def run_session(box, server):
    def read(name):
        return Call("read", {"path": f"{name}.py"})

    def edit(name, n):
        old = f"return order.total - {n}\n"
        return Call("edit", {"path": f"{name}.py", "old_text": old, "new_text": f"return order.due - {n}\n"})

    def turn(message, *replies):
        server.script += [with_cache(server, reply) for reply in replies]
        box.run("-p", message, "--auto-approve", *(["-c"] if server.requests else []))

    search = Call("grep", {"pattern": "total - [12]$"})
    turn(
        "Add partial refunds to orders",
        Call("glob", {"pattern": "**/*.py"}),
        *map(read, MODULES[:2]),
        search,
        *(edit(MODULES[0], n) for n in range(3)),
        "A refund can now be for part of an order. I have not touched the API yet.",
    )
    turn(
        "Does the stock count still hold?",
        Call("task", {"prompt": "Check whether a partial refund puts stock back."}),
        *map(read, MODULES[2:4]),
        "Stock is put back only by a whole refund.",
        edit(MODULES[2], 1),
        "It did not, so a partial refund now puts back the lines that it covers.",
    )
    box.write({"AGENTS.md": AGENTS.replace("`make test`", "`make test lint`")})
    turn(
        "Now expose it in the API",
        *map(read, MODULES[4:]),
        *(edit(MODULES[5], n) for n in range(4)),
        Call("bash", {"command": "grep -c order.due orders/*.py api/*.py"}),
        "POST /refunds takes an amount, and needs an idempotency key.",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="also copy both kinds of report to DIR")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as server:
        box = Sandbox(Path(scratch).resolve())
        prices = {"input": 3, "output": 15, "cacheRead": 0.3}
        box.write(project() | {"~/.cuecard/models.yml": server.models_yml(contextWindow=32000, cost=prices)})
        run_session(box, server)
        box.run("report", "--session", "last", "-o", box.root / "session.html")
        if keep:
            box.run("report", "-o", keep.absolute() / "next.html")
            shutil.copy(box.root / "session.html", keep)
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 900}, device_scale_factor=1.25)
            page.goto((box.root / "session.html").as_uri())
            page.locator("#sent").get_by_text("make test lint").click()
            page.evaluate("scrollTo(0, 0)")
            last = page.locator("#prompt").bounding_box()
            clip = {"x": 0, "y": 0, "width": 1280, "height": last["y"] + last["height"] + 14}
            page.screenshot(path=ROOT / "docs/images/report.png", full_page=True, clip=clip)


if __name__ == "__main__":
    main()
