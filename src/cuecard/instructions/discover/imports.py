"""Find a document's `@path` imports, and warn of what looks like an import and cannot be one."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from cuecard.base.paths import ProjectPaths
from cuecard.instructions import markdown
from cuecard.instructions.candidate import Candidate

# The `@` comes before the look at what precedes it, since a pattern with a literal start is found faster.
_TOKEN = r"@(?<!\S@)((?:\\ |[^\s`@<>\"|*]){1,1024})"
# Anything but what may precede the `@` of an address or a version. `_@a.md_` is emphasis.
_LOOSE_TOKEN = (
    r"@(?<![A-Za-z0-9./\\@+%=$-]@)(?<![A-Za-z0-9]_@)"
    r"(\"[^\"\n]{1,1024}\"|(?:\\ |[^\s`@<>\"|*]){1,1024})"
)
_PATH_END = (
    r"\][(\[]|[，。、；：（）「」“”’—]|(?:(?<=\.md)|(?<=\.mdc)|(?<=\.txt))(?=[^A-Za-z0-9./#_-]|_+\W*$)"
)

IMPORT_LIMIT = 1000  # different `@words` looked up for one file
FILE_NAME = r"(?i)[^{$]*\.(?:md|mdc|mdx|markdown|rst|txt)|(?:\.\.?|~)/[^{$]*\.\w+"
_KIRO_FILE = r"#\[\[file:([^\]\n]{1,1024})\]\]"
_REST_OF_NAME = r"(?: [\w./()-]{1,80}){1,6}?(?<=\.md)"  # of a path whose spaces are not escaped
_DIRECTIVE = r"@(?:import|include|file)[ :(]+[\"']?([^\s\"')]{1,1024}\.mdc?)\b"
_GLOB = r"@[\w./-]{0,200}\*[\w./*-]{0,200}\.mdc?\b"


def mentions(text: str, *, loose: bool = False) -> Iterator[tuple[int, int, str]]:
    """Yield each token's start and end, and the path that it names.

    `loose` adds the tokens that markup or punctuation touches, as in `**@a.md**` and `[@a.md](a.md)`.
    """
    if "@" not in text or not (token := re.compile(_LOOSE_TOKEN if loose else _TOKEN)).search(text):
        return
    for match in token.finditer(markdown.prose(text, html=False)):
        if match[1][0] == '"':
            yield match.start(), match.end(), match[1][1:-1]
            continue
        written = match[1]
        is_bare = written.isascii() and "]" not in written and written.endswith((".md", ".md."))
        if loose and not is_bare:
            written = re.split(_PATH_END, written, maxsplit=1)[0]
        written = written.rstrip(".,;:!?)]}'。、")
        if path := written.partition("#")[0].replace("\\ ", " "):
            yield match.start(), match.start(1) + len(written), path


def imports_of(importer: Candidate, dirs: ProjectPaths) -> list[tuple[int, int, Path]]:
    """List, in order, the part of the body that each import replaces, and its file."""
    body, found = importer.front.body, []
    names: set[str] = set()
    kiros = re.finditer(_KIRO_FILE, body) if importer.format.provider == "kiro" else ()
    for start, end, name in chain(mentions(body, loose=True), ((*m.span(), m[1].strip()) for m in kiros)):
        if name in names:
            continue
        if len(names) == IMPORT_LIMIT:
            importer.warn(f"has over {IMPORT_LIMIT:,} different @words; the rest are not imported")
            break
        names.add(name)
        path = _locate(name, importer, dirs)
        if not path and (rest := re.compile(_REST_OF_NAME).match(body, end)):
            path, end = _locate(name + rest[0], importer, dirs), rest.end()
        if path and body[start] == "@" and body[start - 1 : start].strip():
            # Inside emphasis, brackets or a link, the name stays and the text follows the line.
            line_end = body.find("\n", end)
            start = end = len(body) if line_end < 0 else line_end
        if path:
            found.append((start, end, path))
        elif not importer.status and len(importer.notices) < 10:
            _warn_if_meant(importer, start, name, dirs)
    return sorted(found, key=lambda item: item[:2])


def _warn_if_meant(importer: Candidate, start: int, name: str, dirs: ProjectPaths) -> None:
    body = importer.front.body
    is_kiro = body[start] == "#"
    written = f"#[[file:{name}]]" if is_kiro else f"@{name}"
    if directive := re.compile(_DIRECTIVE).match(body, start):
        written, problem = directive[1], f"no agent reads that form; write @{directive[1]}"
    elif glob := re.compile(_GLOB).match(body, start):
        written, problem = glob[0], "an import takes no wildcard; import each file"
    elif "/" in name and any(os.path.isdir(path) for path in _places(name, importer, dirs)):
        problem = "that is a directory; import each file"
    elif is_kiro or (re.fullmatch(FILE_NAME, name) and (dirs.home or not name.startswith("~/"))):
        problem = "there is no such file" + ("; write its path with /" if "\\" in name else "")
    else:
        return
    line = importer.front.line + body.count("\n", 0, start)
    importer.warn(f"imports {written} on line {line}, but {problem}")


def _locate(name: str, importer: Candidate, dirs: ProjectPaths) -> Path | None:
    places = _places(name, importer, dirs)
    return next((Path(path) for path in places if os.path.lexists(path) and not os.path.isdir(path)), None)


def _places(name: str, importer: Candidate, dirs: ProjectPaths) -> Iterator[str]:
    roots: list[Path | str | None] = [os.path.dirname(importer.real)]
    if name.startswith("~/"):
        name, roots = name[2:], [dirs.home]
    elif not importer.is_user_owned:
        roots += [importer.base, dirs.repo]
    for root in dict.fromkeys(str(root) for root in roots if root):
        yield os.path.normpath(os.path.join(root, name))
