"""Finding the text that an edit replaces, explaining a miss, and listing the lines that changed."""

import heapq
import re
from collections.abc import Iterator
from itertools import groupby, islice, pairwise

from msgspec import Struct

from cuecard.base.diffs import changes, common_ends, numbered_rows
from cuecard.base.style import close_names, count
from cuecard.extension.context import Context
from cuecard.extension.results import FileChange, ToolError
from cuecard.workspace.text_files import TextFile, readable

LOOSE_NOTE = "The match differed in trailing space or typographic punctuation."
# Each group starts with the ASCII character that models write for the rest.
_LOOKALIKES = (
    "'\u2018\u2019\u201a\u201b",
    '"\u201c\u201d\u201e\u201f',
    "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    " \u00a0\u2007\u2009\u202f",
)
_TO_ASCII = {ord(character): group[0] for group in _LOOKALIKES for character in group[1:]}
_MAX_ROWS = 60
_MAX_RUN = 12  # of a longer run of new lines, which the model has just written, only the ends are shown


class Replaced(Struct, frozen=True):
    text: str
    count: int
    is_loose: bool = False


def with_plain_punctuation(text: str) -> str:
    """Turn typographic quotes, dashes and spaces into ASCII, one character for one."""
    return text if text.isascii() else text.translate(_TO_ASCII)


def require_encodable(file: TextFile, name: str, new: str) -> None:
    if not (new.isascii() or file.is_unicode):
        raise ToolError(f"{name} is not UTF-8, so only ASCII text can be put into it safely.")


def replace_text(ctx: Context, file: TextFile, name: str, old: str, new: str, everywhere: bool) -> Replaced:
    """Replace `old` in a file's text, whatever its line endings. Raises ToolError if it cannot."""
    old, new = (text.replace("\r\n", "\n") for text in (old, new))
    if not old:
        raise ToolError("old_text is empty. To create or replace a whole file, use write.")
    if old == new:
        raise ToolError("old_text and new_text are the same, so nothing would change.")
    require_encodable(file, name, new)
    pattern, usual = re.compile("\r?\n".join(map(re.escape, old.split("\n")))), file.newline
    if "\n" in old and "\r" in file.text:
        edited, matches = pattern.subn(lambda found: _with_newlines(new, found[0], usual), file.text)
    else:  # the same, without an object for each match
        edited, matches = file.text.replace(old, _with_newlines(new, old, usual)), file.text.count(old)
    if matches > 1 and not everywhere:
        raise ToolError(
            f"old_text occurs {matches} times in {name} (lines {_lines_of(pattern, file.text)}). "
            "Add more of the text around it, or set replace_all."
        )
    return Replaced(edited, matches) if matches else _replace_loosely(ctx, file, name, old, new)


def _replace_loosely(ctx: Context, file: TextFile, name: str, old: str, new: str) -> Replaced:
    plain, pattern = with_plain_punctuation(file.text), _loose_pattern(old)
    if not (old.strip() and (found := pattern.search(plain))):
        raise ToolError(f"old_text is not in {name}. {explain_miss(ctx, name, file.text, old, new)}".rstrip())
    if pattern.search(plain, found.start() + 1 + found[0].startswith("\r")):
        raise ToolError(
            f"old_text is not in {name} exactly, and nearly matches in several places "
            f"(lines {_lines_of(pattern, plain)}). Add more of the text around it."
        )
    actual = file.text[found.start() : found.end()]
    kept = _keeping_the_untouched(actual.replace("\r\n", "\n"), old, new)
    if (replacement := _with_newlines(kept, actual, file.newline)) == actual:
        raise ToolError(f"{name} has new_text there already, so nothing would change.")
    return Replaced(file.text[: found.start()] + replacement + file.text[found.end() :], 1, is_loose=True)


def _loose_pattern(old: str) -> re.Pattern[str]:
    *whole, last = with_plain_punctuation(old).split("\n")
    rows = [re.escape(line.rstrip(" \t")) + r"[ \t]*+\r?\n" for line in whole]
    if rows and not whole[0].strip(" \t"):  # starting at any space would make the search quadratic
        rows[0] = r"\r?\n"
    ending = re.escape(last)
    if last != (bare := last.rstrip(" \t")):
        ending = rf"(?:{ending}|{re.escape(bare)}[ \t]*+(?=\r?\n|\Z))"
    return re.compile("".join(rows) + ending)


def _keeping_the_untouched(actual: str, old: str, new: str) -> str:
    """Return `new`, but with the file's own spelling of whatever it merely repeats from `old`."""
    own, before, after = (text.split("\n") for text in (actual, old, new))
    for went, came in reversed(changes(before, after)):
        lines = after[came.start : came.stop]
        if len(went) == len(came):
            lines = [_respelled(line, before[i], own[i]) for i, line in zip(went, lines, strict=True)]
        own[went.start : went.stop] = lines
    return "\n".join(own)


def _respelled(new: str, old: str, actual: str) -> str:
    """Where a new line starts or ends as the old one did, take those characters from the file's own line."""
    old, actual = old.rstrip(" \t"), actual.rstrip(" \t")
    if len(old) != len(actual):
        return new
    head, tail = common_ends(old, new)
    return actual[:head] + new[head : len(new) - tail] + actual[len(actual) - tail :]


def _with_newlines(new: str, replaced: str, usual: str) -> str:
    return new.replace("\n", "\r\n" if "\r\n" in replaced else "\n" if "\n" in replaced else usual)


def _lines_of(pattern: re.Pattern[str], text: str) -> str:
    starts = (found.start() for found in islice(pattern.finditer(text), 10))
    return ", ".join(str(text.count("\n", 0, start) + 1) for start in starts)


def explain_miss(ctx: Context, name: str, text: str, old: str, new: str) -> str:
    if not may_quote(ctx, name):
        return ""
    lines, wanted = readable(text).replace("\r\n", "\n").split("\n"), old.strip("\n").split("\n")
    bare, bare_wanted = (["".join(line.split()) for line in side] for side in (lines, wanted))

    def show(start: int) -> str:
        shown = enumerate(lines[start : start + min(len(wanted), 20)], start + 1)
        return "\n".join(f"{number}\t{clipped(line)}" for number, line in shown)

    joined = "\n".join(bare)
    if any(bare_wanted) and (at := joined.find("\n".join(bare_wanted))) >= 0:
        start = joined.count("\n", 0, at)
        return f"It differs only in white space from the text at line {start + 1}.\n{show(start)}"
    if all(re.match(r"\d+\t", line) for line in wanted):
        return "Leave out the line numbers that read puts before each line."
    if len(new) > 20 and new in text:
        return "The new text is there already, so this edit may have been made."
    anchor = max(bare_wanted, key=len)
    # difflib is slow, so it sees only the lines that have most pairs of characters in common.
    pairs = set(pairwise(anchor[:200]))
    likely = heapq.nlargest(20, bare[:20_000], key=lambda line: len(pairs.intersection(pairwise(line[:200]))))
    if close := close_names(anchor[:200], [line[:200] for line in likely]):
        at = next(number for number, line in enumerate(bare) if line[:200] == close[0])
        start = max(at - bare_wanted.index(anchor), 0)
        return f"The closest text is at line {start + 1}.\n{show(start)}"
    return "Nothing there is close to it. Read the file again."


def clipped(line: str, limit: int = 300) -> str:
    """Shorten a long line at a word's end, since half a key would escape redaction."""
    if len(line) <= limit:
        return line
    kept = line[:limit][::-1]
    return re.sub(r"^[\w./+=-]*", "", kept, flags=re.ASCII)[::-1] + " [line cut]"


def may_quote(ctx: Context, name: str) -> bool:
    """Say whether a file's text may appear in a result, since leave to edit is not leave to read."""
    return not ctx.withheld(ctx.path(name), "search")


def changed_lines(ctx: Context, change: FileChange, separator: str = "\t") -> list[str]:
    """Return the new lines, each after its number."""
    if change.before is None or not may_quote(ctx, change.path):
        return []
    rows = list(islice(_rows(change.diff, separator), _MAX_ROWS + 1))
    return rows if len(rows) <= _MAX_ROWS else [*rows[:_MAX_ROWS], "[More lines changed.]"]


def _rows(diff: str, separator: str) -> Iterator[str]:
    for is_change, group in groupby(numbered_rows(diff), lambda each: each[1].startswith(("+", "-"))):
        if not is_change:
            continue
        rows = list(group)
        if not (added := [(number, row[1:]) for number, row in rows if row[0] == "+"]):
            place = f"after line {rows[0][0] - 1}" if rows[0][0] > 1 else "at the start"
            yield f"[{count(len(rows), 'line')} removed {place}.]"
        half, is_long = _MAX_RUN // 2, len(added) > _MAX_RUN + 1
        for index, (number, line) in enumerate(added[:half] + added[-half:] if is_long else added):
            if is_long and index == half:
                yield f"[{len(added) - _MAX_RUN:,} more changed lines.]"
            yield f"{number}{separator}{clipped(line)}"
