"""How Claude Code reads one file: what it strips, what it imports, and what `paths` covers."""

import os
import re

from msgspec import Struct

from cuecard.instructions.agents import ignore, markdown
from cuecard.instructions.agents.agent import DOCUMENTS
from cuecard.instructions.agents.disk import Disk
from cuecard.instructions.agents.pieces import front, spliced
from cuecard.instructions.agents.site import absolute
from cuecard.instructions.files import inside
from cuecard.instructions.globs import split_list
from cuecard.instructions.spans import Spans

HOPS = 4
# The endings that it was seen to import, and none at all. `.mdc`, `.mdx` and `.markdown` are not among them.
_ENDINGS = """md txt text rst adoc org tex json yaml yml toml xml csv html css scss js mjs cjs jsx ts tsx
py pyi rb go rs java kt scala c h cpp hpp cs swift sh bash zsh ps1 ini cfg conf env properties sql graphql
proto vue svelte php lua r dart ex exs gradle cmake lock log diff"""
TEXT_ENDINGS = frozenset(["", *(f".{ending}" for ending in _ENDINGS.split())])

_IMPORT = re.compile(r"@(?<![^\s*\[]@)((?:~/|[\w./-])(?:\\ |[^\s*\]\\])*)")


class Scope(Struct, frozen=True):
    globs: tuple[str, ...]
    base: str
    patterns: tuple[ignore.Pattern, ...]

    def covers(self, path: str) -> bool:
        relative = path[len(self.base) :].lstrip("/").lower()
        return inside(path, self.base) and ignore.covers(self.patterns, relative)


def parsed(disk: Disk, path: str, kind: str, home: str | None) -> tuple[Spans, list[str]]:
    """The text that is sent, if there is any, and the files that it imports or means to."""
    file = disk.once(front, path)
    edits = [(start, end, ()) for start, end in markdown.block_comments(file.body)]
    spans = spliced(path, kind, file.body, edits, file.line)
    base = os.path.dirname(disk.real(path))

    def targets(text: str) -> list[str]:
        names = (m[1].partition("#")[0].replace("\\ ", " ").rstrip(".,;:!?)") for m in _IMPORT.finditer(text))
        paths = (absolute(name, base, home) for name in dict.fromkeys(names) if name)
        return [target for target in paths if target.endswith(DOCUMENTS) or disk.is_file(target)]

    # Most `@words` name no file, and then there is no need to tell prose from code.
    imports = (
        targets(markdown.prose(file.body))
        if "@" in file.body and targets(file.body.replace("`", " "))
        else []
    )
    return spans if any(span.text.strip() for span in spans) else (), imports


def scope(disk: Disk, path: str, base: str) -> Scope | None:
    """What a rule is limited to. `paths` are lines of a `.gitignore`, in any case and less a final `/**`."""
    value = disk.once(front, path).fields.get("paths")
    globs = split_list(
        item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)
    )
    lines = [line for glob in globs if (line := glob.removesuffix("/**").lower())]
    return Scope(globs, base, ignore.patterns(lines)) if set(lines) - {"**"} else None
