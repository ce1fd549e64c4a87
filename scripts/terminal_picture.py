"""Remake docs/images/terminal.png: work through a task in a pseudo-terminal, and photograph the window.

    python scripts/terminal_picture.py

The command, its tools and its rules are real. The model is the tests' scripted server, with made-up prices.
Needs the dev dependencies, and `chromium` on the PATH.
"""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import chromium  # noqa: E402
from support.sandbox import Sandbox  # noqa: E402
from support.screen import Terminal  # noqa: E402
from support.server import Call, ModelServer  # noqa: E402

OLD, NEW = "    return cents * (1 - percent / 100)", "    return cents * (100 - percent) // 100"
FILES = {
    "~/.cuecard/config.yml": "modelRoles:\n  default: scripted/demo\n",
    "AGENTS.md": "# Shop\n\nRun `python3 -m unittest` before you say that a change is done.\n",
    ".cursor/rules/money.mdc": "---\nglobs: orders/**\n---\nMoney is whole cents. Round a price down.\n",
    "orders/prices.py": f'def discounted(cents, percent):\n    """The price after a discount."""\n{OLD}\n',
    "test_prices.py": (
        "import unittest\nfrom orders.prices import discounted\n\n\nclass Prices(unittest.TestCase):\n"
        "    def test_whole_cents(self):\n        self.assertEqual(discounted(1999, 15), 1699)\n"
    ),
}
SCRIPT = [
    Call("read", {"path": "orders/prices.py"}),
    [
        "The division makes a float, and your rule for `orders/` wants **whole cents**, rounded down.",
        Call("edit", {"path": "orders/prices.py", "old_text": OLD, "new_text": NEW}),
    ],
    Call("bash", {"command": "python3 -m unittest"}),
    "Discounts now stay in whole cents, and the tests pass:\n\n"
    "```python\nassert discounted(1999, 15) == 1699  # it was 1699.15\n```",
]


def main():
    with tempfile.TemporaryDirectory() as root, ModelServer(SCRIPT, side_script=["Whole cents"]) as server:
        box = Sandbox(Path(root).resolve())
        models = server.models_yml(contextWindow=200_000, cost={"input": 3, "output": 15})
        models = models.replace("mock:", "scripted:").replace('"id": "m"', '"id": "demo"')
        box.write(FILES | {"~/.cuecard/models.yml": models})
        with Terminal(box, rows=40, columns=96) as terminal:
            terminal.enter("Discounted prices come out with fractions of a cent. Fix that.")
            terminal.answer("Allow it?", "y")
            terminal.wait_idle("· Whole cents")
            assert "\n  OK\n" in terminal.text, terminal.text
            assert root not in terminal.text
            window = terminal.html()
    with chromium() as browser:
        page = browser.new_page(device_scale_factor=2)
        page.set_content(window)
        page.locator("pre").screenshot(path=ROOT / "docs" / "images" / "terminal.png")


if __name__ == "__main__":
    main()
