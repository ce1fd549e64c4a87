"""Why was this file ignored, what governs this path, and where did this sentence come from?"""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import Unreadable, absolute, inside, read_text
from cuecard.extension.inspection import WhyRequest
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.sources import Source
from cuecard.instructions.spans import Prompt, Span, Spans, joined

MATCH_LIMIT = 20

_GOVERNING = ("context", "rule", "sticky")
_RULE_FOLDERS = r"rules[\w-]*|instructions|steering|guidelines|microagents"
_IN_TOOL_FOLDER = rf"(.*)/\.(?:clinerules(?:/.*)?|[\w-]+(?:/(?:{_RULE_FOLDERS})(?:/.*)?)?)"
# What starts a quote, an item or a heading; a link's target; and a comment or an inline tag. Each pattern
# starts with a fixed character, which makes its search many times quicker than one of all together.
_MARKUP = (
    (r"\n[ \t>]*+(?:[-+*]|#+|\d+[.)])[ \t]+(?:\[[ x]\] )?", "\n"),
    (r"\]\([^()\n]*+\)", ""),
    (r"<(?:!--[^<\n]*?--|/?(?:b|i|u|em|strong|code|kbd))>", ""),
)
_MARKS = {**dict.fromkeys("*_`~\\[]<>", ""), "‘": "'", "’": "'", "“": '"', "”": '"'}

_Reading = Callable[[str], str]


class Subject(Struct, frozen=True):
    """A request to ask about: the next, a past one, or another agent's."""

    prompt: Prompt
    later: Spans = ()  # the instructions in its messages
    is_past: bool = False  # then no file is read, as it may have changed
    instructions: Instructions | None = None  # for the next request, as are `guards`
    guards: Callable[[WhyRequest], Iterable[str]] | None = None  # what they say of a path or a command
    governed: Callable[[str], str] | None = None  # how another agent's prediction explains a path


def why(asked: str, mode: Literal["auto", "path", "text", "command"], subject: Subject, cwd: Path) -> str:
    """Explain a file, a path, a text or a command."""
    guards = subject.guards or (lambda _: ())
    if mode == "command":
        return "\n".join(guards(WhyRequest(command=asked)))
    if mode != "text" and asked and "\0" not in asked:
        path = absolute(asked, cwd, os.path.expanduser("~"))
        answer = "\n\n".join(_status(source, subject) for source in _sources_at(path, subject.prompt))
        if answer or mode == "path" or os.path.lexists(path):
            answer = answer or (subject.governed(path) if subject.governed else _governed(path, subject))
            return "\n".join([answer, *guards(WhyRequest(Path(path)))])
    return _origin(asked, subject, may_be_path=mode == "auto")


def _sources_at(path: str, prompt: Prompt) -> list[Source]:
    spellings = path, os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    real = os.path.realpath(path)
    exact = [source for source in prompt.sources if source.path in spellings]
    return exact or [source for source in prompt.sources if os.path.realpath(source.path) == real]


def _status(source: Source, subject: Subject) -> str:
    lines = [source.path, f"  {source.status}: {source.reason}"]
    cost = f", about {source.tokens:,} tokens" if source.tokens else ""
    lines.append(f"  kind: {source.kind}, provider: {source.provider}{cost}")
    for number, block in enumerate(subject.prompt.blocks):
        if span := next((span for span in block.spans if span.path == source.path), None):
            lines.append(f"  {'listed ' if source.status == 'deferred' else ''}in {_position(number, span)}")
    if any(span.path == source.path for span in subject.later):
        lines.append("  It has arrived, in a message.")
    lines += (f"  note: {notice}" for notice in source.notices if source.reason not in notice)
    if source.remedy:
        lines.append(f"  To change that, {source.remedy}.")
    return "\n".join(lines)


def _position(number: int, span: Span) -> str:
    return f"block {number} of the system prompt" + (f", section {span.section}" if span.section else "")


def _governed(path: str, subject: Subject) -> str:
    sources = subject.prompt.sources
    reasons = {source.path: source.reason for source in sources}
    loaded = {source.path for source in sources if source.status in ("loaded", "cut")}
    nearby = [s for s in sources if s.kind in _GOVERNING and inside(path, _home_of(s.path))]
    groups = {"In the system prompt": [p for p in _paths(subject.prompt.spans) if p in loaded]}
    if subject.instructions:
        documents = subject.instructions.governing([Path(path)]).documents
        arriving = _paths(span for document in documents for span in document.spans)
        groups["Arrives when a tool call names it"] = [entry(p, reasons.get(p, "")) for p in arriving]
    else:
        arriving = [p for p in _paths(subject.later) if p in reasons]
        groups["Arrived in messages"] = [entry(p, reasons[p]) for p in arriving]
        waiting = (s for s in nearby if s.status == "deferred" and s.path not in arriving)
        groups["Deferred, in its directory or above"] = [entry(s.path, s.reason) for s in waiting]
    skipped = (source for source in nearby if source.status == "skipped")
    groups["Skipped, in its directory or above"] = [entry(s.path, s.reason, s.remedy) for s in skipped]
    answer = governs(path, groups)
    return answer if any(groups.values()) else f"{answer}\n\nNo instruction file governs it."


def _paths(spans: Iterable[Span]) -> list[str]:
    return list(dict.fromkeys(span.path for span in spans if span.path))


def governs(path: str | Path, groups: dict[str, list[str]], for_whom: str = "") -> str:
    """Return a heading, and each group of entries that has any."""
    absent = "" if os.path.lexists(path) else " (which does not exist)"
    parts = ("\n  ".join([f"{title}:", *entries]) for title, entries in groups.items() if entries)
    return "\n\n".join([f"What governs {path}{absent}{for_whom}", *parts])


def entry(path: str, reason: str = "", remedy: str = "", indent: int = 6) -> str:
    return f"\n{' ' * indent}".join(filter(None, (path, reason, remedy and f"To change that, {remedy}.")))


def _home_of(path: str) -> str:
    """Return the directory that a file speaks for: `a` for both `a/AGENTS.md` and `a/.cursor/rules/x.mdc`."""
    folder = os.path.dirname(path)
    in_tool_folder = re.fullmatch(_IN_TOOL_FOLDER, folder)
    return in_tool_folder[1] or "/" if in_tool_folder else folder


def _origin(text: str, subject: Subject, *, may_be_path: bool) -> str:
    if not text.strip():
        return "Give a path, or some text to look for."
    # The text is sought as it is written, and then as it reads once rendered.
    # Any case and any wrapping of its lines will do, since people retype what they remember.
    words = {read: read(text.casefold()).split() for read in (str, _without_markup)}
    searches = [(re.compile(r"\s+".join(map(re.escape, words[read]))), read) for read in words if words[read]]
    prompt, is_past = subject.prompt, subject.is_past
    for pattern, read in searches:
        found = [
            f"{_cite(span, line)}\n  in {_position(number, span)}"
            for number, block in enumerate(prompt.blocks)
            for span, line in _matches(pattern, block.spans, read)
        ]
        found += (f"{_cite(*match)}\n  in a message" for match in _matches(pattern, subject.later, read))
        if found:
            return _listed("It comes from:", found)
    if not is_past and (found := _in_files(prompt, searches)):
        return _listed("It is not in the system prompt. It is in:", found)
    where = "nor in a message's instructions" if is_past else "nor in any instruction file that was found"
    answer = f"That text is not in the system prompt, {where}."
    if may_be_path and re.fullmatch(r"\S*[./]\S+", text):
        answer += "\nThere is no such file either; for what would govern a new one, use --path."
    return answer


def _without_markup(text: str) -> str:
    """Drop Markdown's marks and straighten quotes. Line ends stay, so that line numbers still hold."""
    text = f"\n{text}"
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    for mark, replacement in _MARKS.items():  # `translate` is slow on text that is not ASCII
        text = text.replace(mark, replacement)
    return text[1:]


def _matches(pattern: re.Pattern[str], spans: Spans, read: _Reading) -> Iterator[tuple[Span, int | None]]:
    spans = tuple(replace(span, text=read(span.text.casefold())) for span in spans)
    starts = [0, *accumulate(len(span.text) for span in spans)]
    for match in islice(pattern.finditer(joined(spans)), MATCH_LIMIT + 1):
        first, last = (bisect_right(starts, at) - 1 for at in (match.start(), match.end() - 1))
        index = next((i for i in range(first, last + 1) if spans[i].path), first)
        span = spans[index]
        yield span, span.line and span.line + span.text.count("\n", 0, max(match.start() - starts[index], 0))


def _cite(span: Span, line: int | None) -> str:
    if span.path:
        return f"{span.path}{f':{line}' if line else ''} ({span.source})"
    ours = {
        "wrapper": "cuecard's own framing",
        "environment": "the environment",
        "personality": "the `personality` setting",
        "system": "--system-prompt",
        "append": "--append-system-prompt",
    }
    return ours.get(span.source, span.source)


def _in_files(prompt: Prompt, searches: Sequence[tuple[re.Pattern[str], _Reading]]) -> list[str]:
    """Return what the first search to find anything finds. Each file is read once."""
    found: list[list[str]] = [[] for _ in searches]
    for source in prompt.sources:
        if source.kind in ("settings", "mcp"):  # they may hold keys, and are never prompt text
            continue
        with suppress(Unreadable):
            text = read_text(source.path).text.casefold()
            for (pattern, read), places in zip(searches, found, strict=True):
                if match := pattern.search(read(text)):
                    places.append(_in_file(source, match))
                if places:
                    break
    return next(filter(None, found), [])


def _in_file(source: Source, match: re.Match[str]) -> str:
    line = match.string.count("\n", 0, match.start()) + 1
    status = f"{source.status}: {source.reason}"
    if source.status == "loaded":
        status = "the file is loaded, but this part of it (its front matter, say) is not sent"
    return entry(f"{source.path}:{line}", status, source.remedy, indent=2)


def _listed(title: str, found: list[str]) -> str:
    found = list(dict.fromkeys(found))
    more = ["There are more; give a longer text."] if len(found) > MATCH_LIMIT else []
    return "\n\n".join((title, *found[:MATCH_LIMIT], *more))
