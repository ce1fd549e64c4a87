"""Front matter as people write it: YAML where that parses, and key by key where it does not.

Every scalar stays text, so `no` and `1.10` mean what was typed.
"""

import re
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from cuecard.base.data_files import parse_data
from cuecard.base.errors import FileError
from cuecard.base.files import Unreadable, printable

SIZE_LIMIT = 64 * 1024

Value = str | list["Value"] | dict[str, "Value"]

_OPENING = r"(?:[ \t]*\n)*---[ \t]*\n"
_CLOSING = r"(?m)^---[ \t]*$\n?"
_KEY = r"[\"']?([A-Za-z_][\w.-]*)[\"']?[ \t]*:"

_DATA_DEPTH = 20
_BODY_KEYS = ("instructions", "developer_instructions", "prompt")


class Mistake(Struct, frozen=True):
    """Something in front matter that the user should mend."""

    what: str  # completes the file's name
    remedy: str = ""
    line: int = 1

    def __str__(self) -> str:
        return f"{self.what}; {self.remedy}" if self.remedy else self.what


class FrontMatter(Struct, frozen=True):
    fields: dict[str, Value]  # under the keys as written
    body: str
    line: int = 1  # where the body starts
    problems: tuple[Mistake, ...] = ()
    written: dict[str, str] = {}  # each value's own text

    def get(self, *keys: str) -> Value | None:
        """Return the value of the first key present.

        `alwaysApply`, `always-apply` and `always_apply` are one.
        """
        key = self._find(keys)
        return None if key is None else self.fields[key]

    def text(self, *keys: str) -> str:
        if (key := self._find(keys)) is None:
            return ""
        value = self.fields[key]
        return (value if isinstance(value, str) else self.written.get(key, "")).strip()

    def flag(self, *keys: str) -> bool | None:
        word = self.text(*keys).lower()
        return True if word in ("true", "yes", "on") else False if word in ("false", "no", "off") else None

    def items(self, *keys: str) -> list[str]:
        """Return a list's texts, or one text as a list."""
        value = self.get(*keys)
        texts = value if isinstance(value, list) else [self.text(*keys)]
        return [text for text in texts if isinstance(text, str) and text]

    @property
    def lost_words(self) -> Mistake | None:
        """A problem if YAML took the end of the description for a comment, as in `Fixes bug #12`."""
        written = self.written.get(self._find(("description",)) or "", "")
        comment = re.search(r"(?:\A|\S[ \t]+|\n[ \t]+(?=#\S))(#.*)", written)
        if not comment or written[0] in "\"'>|" or comment[1].strip() in self.text("description"):
            return None
        what = f"loses `{comment[1][:40]}` from its description, as a YAML comment"
        return Mistake(what, "put the text in quotes")

    def _find(self, keys: tuple[str, ...]) -> str | None:
        spellings = {plain_key(key): key for key in self.fields}
        return next((spellings[plain] for key in keys if (plain := plain_key(key)) in spellings), None)


def parse(text: str) -> FrontMatter:
    """Split a file's text. Raises Unreadable for front matter past a limit."""
    opening = re.match(_OPENING, text)
    if not opening:
        return FrontMatter({}, text)
    closing = re.compile(_CLOSING).search(text, opening.end())
    if not closing:
        unclosed = Mistake("has front matter that is never closed", "end it with ---")
        has_key = re.compile(r"\s*" + _KEY).match(text, opening.end())
        return FrontMatter({}, text, problems=(unclosed,) if has_key else ())
    head, body = text[opening.end() : closing.start()], text[closing.end() :]
    if head.strip() and not re.search(r"(?m)^[ \t]*" + _KEY + r"|\A[\s#]*\Z|\A#[^\n]*\n\Z", head):
        return FrontMatter({}, text)  # prose between two horizontal rules
    if len(head.encode()) > SIZE_LIMIT:
        raise Unreadable(f"has {len(head.encode()):,} bytes of front matter, over the limit of 64 KiB")
    written, strays = _entries(head)
    fields, problems = _yaml(head.replace("\xa0", " ")), []
    if not isinstance(fields, dict):
        fields = {key: _lenient(value) for key, value in written.items()}
        if strays:
            problems.append(Mistake(f"has a front matter line that is not `key: value`: {strays[0][:60]}"))
    keys = Counter(re.findall(r"(?m)^" + _KEY, head))
    for key in (key for key in keys if keys[key] > 1):
        problems.append(Mistake(f"has `{key}` twice in its front matter, and only the last counts"))
    line = text.count("\n", 0, closing.end()) + 1
    if re.match(_OPENING + r"(?:description|globs|alwaysApply|paths|applyTo|trigger|name):", body):
        what = "has a second block of front matter, which is sent as text"
        problems.append(Mistake(what, "merge it into the first", line))
    return FrontMatter(fields, body, line, tuple(problems), {k: v.strip() for k, v in written.items()})


def line_of(text: str, key: str) -> int:
    """Return the line of a front matter key in a file's text, or 1."""
    match = re.search(rf"(?m)^[ \t]*{key}[ \t]*:", text)
    return text.count("\n", 0, match.start()) + 1 if match else 1


def plain_key(key: str) -> str:
    """Return the one spelling of `alwaysApply`, `always-apply` and `always_apply`."""
    return key.replace("-", "").replace("_", "").lower()


def _entries(head: str) -> tuple[dict[str, str], list[str]]:
    """Return each top-level key with the text that follows it, and the lines that belong to no key."""
    found: dict[str, list[str]] = {}
    strays: list[str] = []
    current = strays
    lines = [line for line in head.replace("\xa0", " ").split("\n") if not line.startswith("#")]
    margin = next((line[: len(line) - len(line.lstrip())] for line in lines if line.strip()), "")
    for line in (line.removeprefix(margin) for line in lines):
        if key := re.match(_KEY, line):
            current = found[key[1]] = [line[key.end() :]]
        elif line.strip():
            (current if line[0] in " \t-]}" else strays).append(line)
    return {key: "\n".join(lines).rstrip() for key, lines in found.items()}, strays


def _lenient(text: str) -> Value:
    parsed = _yaml("key: " + text.replace("\t", "  "))
    if isinstance(parsed, dict):
        return parsed["key"]
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if all(line.startswith("- ") for line in lines):
        return [_unquoted(line[2:].strip()) for line in lines]
    return _unquoted(" ".join(lines))


def _unquoted(text: str) -> str:
    if text.startswith("*"):
        return re.split(r"\s#", text)[0].rstrip()  # a bare glob, perhaps with a comment
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted and text[0] not in text[1:-1].replace("\\" + text[0], "") else text


@lru_cache(maxsize=4096)  # the files are read again for every turn
def _yaml(text: str) -> Value | None:
    from cuecard.base import yaml_loader

    try:
        value: Value | None = yaml_loader.load(text, as_text=True)[1]
    except yaml_loader.Refused as error:
        raise Unreadable(f"has front matter that is nested or expands {error}") from None
    except yaml_loader.Broken:
        return None
    return value


def parse_data_file(text: str, path: Path) -> FrontMatter:
    """Read a command or an agent type in TOML, JSON or YAML as front matter and a body. Raises Unreadable."""
    try:
        data = parse_data(text, path)
    except FileError as error:
        cause = f"has a fault on line {error.line} ({error.cause})" if error.line else error.cause
        raise Unreadable(cause) from None
    fields = {str(key): _as_text(value, 1) for key, value in data.items() if value is not None}
    if path.name == ".roomodes":  # it holds several agent types
        return FrontMatter(fields, text)
    parts = [part for key in _BODY_KEYS if isinstance(part := fields.pop(key, None), str) and part.strip()]
    if not parts:
        raise Unreadable("has no `prompt`")
    start = text.find(parts[0].strip().partition("\n")[0])
    return FrontMatter(fields, "\n\n".join(parts).lstrip("\n"), text.count("\n", 0, max(start, 0)) + 1)


def _as_text(value: Any, depth: int) -> Value:
    if depth > _DATA_DEPTH:
        raise Unreadable(f"has values nested more than {_DATA_DEPTH} deep")
    if isinstance(value, dict):
        return {str(key): _as_text(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item, depth + 1) for item in value]
    return str(value).lower() if isinstance(value, bool) else "" if value is None else printable(value)
