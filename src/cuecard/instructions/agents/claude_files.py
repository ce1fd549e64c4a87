"""How Claude Code reads one file: what it strips, what it imports, and what `paths` covers."""

import re

from msgspec import Struct

from cuecard.instructions.agents import ignore, markdown
from cuecard.instructions.agents.disk import Disk
from cuecard.instructions.agents.pieces import front, spliced
from cuecard.instructions.files import inside
from cuecard.instructions.globs import split_list
from cuecard.instructions.spans import Spans

HOPS = 4
# The endings that it was seen to import, and none at all. `.mdc`, `.mdx` and `.markdown` are not among them.
_ENDINGS = """md txt text rst adoc org tex json yaml yml toml xml csv html css scss js mjs cjs jsx ts tsx
py pyi rb go rs java kt scala c h cpp hpp cs swift sh bash zsh ps1 ini cfg conf env properties sql graphql
proto vue svelte php lua r dart ex exs gradle cmake lock log diff"""
TEXT_ENDINGS = frozenset(["", *(f".{ending}" for ending in _ENDINGS.split())])

_IMPORT = re.compile(r"(?<![^\s*\[])@((?:~/|[\w./-])(?:\\ |[^\s*\]\\])*)")


class Scope(Struct, frozen=True):
    globs: tuple[str, ...]
    base: str
    patterns: tuple[ignore.Pattern, ...]

    def covers(self, path: str) -> bool:
        relative = path[len(self.base) :].lstrip("/").lower()
        return inside(path, self.base) and ignore.covers(self.patterns, relative)


def parsed(disk: Disk, path: str, kind: str) -> tuple[Spans, tuple[str, ...]]:
    """The text that is sent, if there is any, and the paths that it imports."""
    file = disk.once(front, path)
    edits = [(start, end, ()) for start, end in markdown.block_comments(file.body)]
    spans = spliced(path, kind, file.body, edits, file.line)
    has_text = any(span.text.strip() for span in spans)
    return spans if has_text else (), tuple(dict.fromkeys(written for _, written in imports(file.body)))


def imports(text: str) -> list[tuple[int, str]]:
    """Each `@path` in prose, with its offset."""
    found = _IMPORT.finditer(markdown.prose(text)) if "@" in text and _IMPORT.search(text) else ()
    paths = ((m.start(), m[1].partition("#")[0].replace("\\ ", " ").rstrip(".,;:!?)")) for m in found)
    return [(offset, path) for offset, path in paths if path]


def scope(disk: Disk, path: str, base: str) -> Scope | None:
    """What a rule is limited to. `paths` are lines of a `.gitignore`, in any case and less a final `/**`."""
    value = disk.once(front, path).fields.get("paths")
    globs = split_list(
        item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)
    )
    lines = [line for glob in globs if (line := glob.removesuffix("/**").lower())]
    return Scope(globs, base, ignore.patterns(lines)) if set(lines) - {"**"} else None
