"""Search code by its syntax, with ast-grep. That is the optional extra `syntax`."""

import os
from functools import cache
from importlib.util import find_spec

from msgspec import Struct

_SUFFIXES = {
    "bash": "sh bash",
    "c": "c",
    "cpp": "cpp cc cxx h hh hpp",
    "csharp": "cs",
    "css": "css",
    "dart": "dart",
    "elixir": "ex exs",
    "go": "go",
    "haskell": "hs",
    "hcl": "hcl tf",
    "java": "java",
    "javascript": "js jsx mjs cjs",
    "kotlin": "kt kts",
    "lua": "lua",
    "nix": "nix",
    "php": "php",
    "python": "py pyi",
    "ruby": "rb",
    "rust": "rs",
    "scala": "scala",
    "solidity": "sol",
    "swift": "swift",
    "tsx": "tsx",
    "typescript": "ts mts cts",
}
_LANGUAGES = {f".{suffix}": language for language, names in _SUFFIXES.items() for suffix in names.split()}
# On its own, a call in these languages is read as a conversion or a declaration, and would match nothing.
_AROUND_A_CALL = {"go": "func f() {{ {} }}", "c": "void f() {{ {}; }}", "cpp": "void f() {{ x = {}; }}"}


class CannotSearch(Exception):
    """The message says why, as a clause."""


class Match(Struct, frozen=True):
    lines: range  # counted from 1
    text: str


def language_of(path: str) -> str | None:
    return _LANGUAGES.get(os.path.splitext(path)[1].lower())


@cache
def why_unavailable() -> str:
    """Say how to install ast-grep, or return nothing if it is there."""
    if find_spec("ast_grep_py"):
        return ""
    return "it needs the extra `syntax`: install `cuecard[syntax]` in place of `cuecard`"


def search(pattern: str, text: str, path: str) -> list[Match]:
    """Find a pattern's matches in the text of a file, of which one in no known language has none.

    Raises CannotSearch without the extra, or if the pattern is not one piece of code in that language.
    """
    if not (language := language_of(path)):
        return []
    if cause := why_unavailable():
        raise CannotSearch(cause)
    from ast_grep_py import Pattern, SgRoot

    root = SgRoot(text, language).root()
    try:
        nodes = root.find_all(pattern=pattern)
        if not nodes and language in _AROUND_A_CALL and _is_call(pattern, language):
            context = _AROUND_A_CALL[language].format(pattern)
            call = Pattern(context=context, selector="call_expression", strictness="smart")
            nodes = root.find_all(pattern=call)
    except RuntimeError:
        raise CannotSearch(f"`{pattern}` is not one piece of {language} code") from None
    return [Match(range(n.range().start.line + 1, n.range().end.line + 2), n.text()) for n in nodes]


@cache
def _is_call(pattern: str, language: str) -> bool:
    from ast_grep_py import SgRoot

    code = pattern.strip().replace("$$$", "x").replace("$", "x")
    call = SgRoot(_AROUND_A_CALL[language].format(code), language).root().find(kind="call_expression")
    return call is not None and call.text() == code
