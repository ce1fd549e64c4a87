"""Globs as rule files use them. bracex and wcmatch are imported when a glob first needs them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from cuecard.base.files import Unreadable, inside

EXPANSION_LIMIT = 1000
LENGTH_LIMIT = 4096
BRACE_LIMIT = 50

_TOO_MANY = f"has globs that expand to more than {EXPANSION_LIMIT:,} patterns"

_CHOICES = r"@\(([^()]*\|[^()]*)\)"
_BRACKETS = r"\[+[^][/]*\]"

_Segments = tuple[str, ...]


class Globs(Struct, frozen=True):
    patterns: tuple[str, ...] = ()  # as written
    included: tuple[_Segments, ...] = ()
    excluded: tuple[_Segments, ...] = ()

    @property
    def match_all(self) -> bool:
        return not self.excluded and any(set(glob) <= {"**", "*"} and "**" in glob for glob in self.included)

    def matches(self, relative: str) -> bool:
        """Say whether the globs cover a path, given from their base directory with `/` between its parts."""
        parts = _parts(relative)
        return any(_match(glob, parts) for glob in self.included) and not any(
            _match(glob, parts) for glob in self.excluded
        )

    def covers(self, base: Path | str, path: str) -> bool:
        """Say whether the globs cover an absolute path, which may lie outside `base`."""
        return inside(path, base) and self.matches(path[len(str(base)) :])

    def may_match_below(self, relative: str) -> bool:
        """Say whether the globs could cover some file in a folder, which is given as for `matches`."""
        parts = _parts(relative)
        if any(glob[-1] == "**" and _match(glob, parts) for glob in self.excluded):
            return False
        return any(_starts_with(glob, parts) for glob in self.included)


EVERY_PATH = Globs(("**",), (("**",),))


class PathSet:
    """Absolute paths to try many globs against. A glob is matched only where its plain text occurs."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._text = "\0" + "".join(f"{path}/\0" for path in paths)
        self._matching: dict[tuple[str, _Segments], frozenset[str]] = {}

    def below(self, base: str) -> frozenset[str]:
        return self._match(base, ("**",))

    def covered_by(self, globs: Globs, base: str) -> frozenset[str]:
        found = frozenset[str]().union(*(self._match(base, glob) for glob in globs.included))
        return found.difference(*(self._match(base, glob) for glob in globs.excluded)) if found else found

    def likely(self, base: str, glob: _Segments) -> Iterator[str]:
        """Yield the paths at or below `base` that hold all of the glob's plain text.

        Each search skips ahead to where its text is next, so most paths are never looked at.
        """
        top = os.path.join(base, *takewhile(set("*?[").isdisjoint, glob), "")
        texts = [f"\0{top}", *(text for segment in glob for text in _plain_texts(segment))]
        start = 0
        while True:
            for text in texts:
                if (at := self._text.find(text, start)) < 0:
                    return
                if (begins := self._text.rfind("\0", start, at + 1)) > start:
                    start = begins
                    break
            else:
                end = self._text.index("\0", start + 1)
                yield self._text[start + 1 : end - 1]
                start = end

    def _match(self, base: str, glob: _Segments) -> frozenset[str]:
        if (base, glob) not in self._matching:
            found = (path for path in self.likely(base, glob) if _match(glob, _parts(path[len(base) :])))
            self._matching[base, glob] = frozenset(found)
        return self._matching[base, glob]


def split_list(texts: Iterable[str]) -> tuple[str, ...]:
    """Split at the commas outside braces and parentheses, and never at a space."""
    found = []
    for text in texts:
        text = text.strip()
        if text.startswith("[") and text.endswith("]") and re.match(r"\[[\s\"'*]|\[[^\]]*,", text):
            text = text[1:-1]  # a flow list that YAML refused
        depth = start = 0
        for mark in re.finditer(r"[{}(),\n]", text):
            depth = max(0, depth + (mark[0] in "{(") - (mark[0] in "})"))
            if mark[0] in ",\n" and not depth:
                found.append(text[start : mark.start()])
                start = mark.end()
        found.append(text[start:])
    return tuple(item for text in found if (item := text.strip().strip("\"'“”‘’")))


def compile_globs(patterns: Sequence[str]) -> Globs:
    """Compile globs, of which a leading `!` excludes. Raises Unreadable for globs past a limit."""
    expanded = expand_braces(patterns)
    included = tuple(_segments(glob) for glob in expanded if not glob.startswith("!"))
    excluded = tuple(_segments(glob[1:]) for glob in expanded if glob.startswith("!"))
    return Globs(tuple(patterns), (("**",),) if excluded and not included else included, excluded)


def expand_braces(patterns: Iterable[str]) -> list[str]:
    """Expand `{a,b}`, `{1..3}` and `@(a|b)`. Raises Unreadable for globs past a limit."""
    expanded: list[str] = []
    for pattern in patterns:
        if len(pattern) > LENGTH_LIMIT or pattern.count("{") + pattern.count("@(") > BRACE_LIMIT:
            raise Unreadable(f"has a glob of more than {LENGTH_LIMIT:,} characters or {BRACE_LIMIT} braces")
        # As braces, the choices count towards the limit. wcmatch's own `@(a|b)` can take exponential time.
        pattern = re.sub(_CHOICES, lambda found: "{" + found[1].replace("|", ",") + "}", pattern)
        pattern = re.sub(r"\{(\w+)\}", r"\1", pattern)  # people write `*.{ts}` for `*.ts`
        if "{" in pattern:
            import bracex

            try:
                expanded += bracex.expand(pattern, keep_escapes=True, limit=EXPANSION_LIMIT)
            except bracex.ExpansionLimitException:
                raise Unreadable(_TOO_MANY) from None
        else:
            expanded.append(pattern)
        if len(expanded) > EXPANSION_LIMIT:
            raise Unreadable(_TOO_MANY)
    return expanded


def matches_whole(path: str, patterns: Sequence[str]) -> bool:
    """Match a whole path, without the allowances of a rule's globs. Globs past a limit match nothing."""
    try:
        return any(_matcher(glob)(path) for glob in expand_braces(patterns))
    except Unreadable:
        return False


def _segments(glob: str) -> _Segments:
    glob = re.sub(r"\\([][()])", r"\1", glob).replace("\\", "/")
    segments = [] if "/" in glob.rstrip("/") else ["**"]  # a bare name matches at any depth
    for segment in glob.split("/"):
        if segment.startswith("**") and segment != "**":  # `**.cs` means `**/*.cs`
            segments += ["**", "*" + segment.lstrip("*")]
        elif segment not in ("", "."):
            segments.append(segment)
    if glob.endswith("/") or not segments or "*" not in segments[-1]:  # it may name a directory
        segments.append("**")
    return tuple(segments)


@lru_cache(maxsize=4096)
def _matcher(*globs: str, or_folder: bool = False) -> Callable[[str], bool]:
    from wcmatch import glob

    if or_folder:  # `a/**` matches `a` itself too
        globs += tuple(re.sub(r"(?:/\*\*)+$", "", each) for each in globs)
    return glob.compile(list(dict.fromkeys(globs)), flags=glob.GLOBSTAR | glob.DOTGLOB).match


def _match(glob: _Segments, parts: Sequence[str]) -> bool:
    if glob in ((), ("**",)):  # a directory's own files ask only this, and so need not import wcmatch
        return bool(glob) or not parts
    # The extra first segment lets a glob match the base directory, whose own path is empty.
    written, path = "/".join(("base", *glob)), "/".join(("base", *parts))
    literal = written
    if "[" in path:  # brackets that stand in the path too, as in a folder `[id]`, may be plain text
        literal = re.sub(_BRACKETS, lambda m: m[0].replace("[", "\\[") if m[0] in path else m[0], written)
    return _matcher(written, literal, or_folder=True)(path)


def _starts_with(glob: _Segments, parts: Sequence[str]) -> bool:
    """Say whether the glob could match a longer path that starts with `parts`."""
    depth = min(len(parts), glob.index("**") if "**" in glob else len(glob))
    return depth < len(glob) and _match(glob[:depth], parts[:depth])


def _parts(relative: str) -> list[str]:
    return [part for part in relative.split("/") if part not in ("", ".")]


def _plain_texts(segment: str) -> list[str]:
    """List the texts that every path which matches the segment must contain."""
    pieces = f"/{segment}/".partition("[")[0].replace("?", "*").split("*")
    return [piece for piece in pieces if len(piece) > 1]
