"""Diffs of two texts, in time that grows with their size and no faster.

This is a patience diff, because difflib takes up to cubic time and a file may be megabytes long. On 4,000
alternating lines, difflib took 1,014 ms and this took 28 ms.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

Pair = tuple[int, int]
Change = tuple[range, range]  # the lines that went, and those that came in their place

_PASSES = 4  # each costs n log n; what is unmatched after them shows as removed and added
_CONTEXT = 2
_MANY_LINES = 200_000  # a longer text is compared a window at a time, since each line costs 500 bytes
_SMALL_GAP = 10_000  # pairs of lines; difflib gives the better match, but only so few are safe with it


def unified_diff(before: str, after: str) -> str:
    """Return the hunks that turn `before` into `after`, with two lines of context and no file header."""
    is_closed = all(text.endswith("\n") or not text for text in (before, after))
    old_lines, new_lines = (each_line(text.replace("\r\n", "\n"), is_closed) for text in (before, after))
    is_large = max(before.count("\n"), after.count("\n")) > _MANY_LINES
    size = _MANY_LINES // 4 if is_large else _MANY_LINES + 2
    old, new, parts, passed = list[str](), list[str](), list[str](), (0, 0)
    while True:
        old += islice(old_lines, size - len(old))
        new += islice(new_lines, size - len(new))
        hunks, ends = _hunks(old, new), (len(old), len(new))
        is_last = max(ends) < size
        if not is_last and hunks and hunks[-1][0][0].start > size // 2:
            went, came = hunks.pop()[0]  # the window may have cut through it, so it is left to the next
            ends = went.start - _CONTEXT, came.start - _CONTEXT
        parts += ("\n".join(_hunk(old, new, hunk, passed)) for hunk in hunks)
        if is_last:
            return "\n".join(parts)
        del old[: ends[0]], new[: ends[1]]
        passed = passed[0] + ends[0], passed[1] + ends[1]


def each_line(text: str, is_closed: bool = False) -> Iterator[str]:
    """Split at line feeds without holding every line. With `is_closed`, the last line feed starts no line."""
    start = 0
    while (end := text.find("\n", start + (1 << 16))) >= 0:
        yield from text[start:end].split("\n")
        start = end + 1
    yield from text[start:].split("\n")[: -1 if is_closed else None]


def numbered_rows(diff: str) -> Iterator[tuple[int, str]]:
    """Yield each row of a diff with the number that it has in the new text, or else that the next one has."""
    number = 1
    for row in filter(None, each_line(diff)):
        if row.startswith("@@"):
            number = max(int(row.split()[2].partition(",")[0]), 1)
        yield number, row
        number += row[0] in " +"


def _hunks(old: Sequence[str], new: Sequence[str]) -> list[list[Change]]:
    hunks: list[list[Change]] = []
    for change in refined_changes(old, new):
        if hunks and change[0].start - hunks[-1][-1][0].stop <= 2 * _CONTEXT:
            hunks[-1].append(change)
        else:
            hunks.append([change])
    return hunks


def refined_changes(old: Sequence[str], new: Sequence[str]) -> Iterator[Change]:
    """Yield the runs of lines that differ."""
    return (part for gap in changes(old, new) for part in _refined(old, new, gap))


def _refined(old: Sequence[str], new: Sequence[str], gap: Change) -> Iterator[Change]:
    """Match the repeated lines within a gap, which a patience diff leaves alone."""
    went, came = gap
    if min(len(went), len(came)) > 0 and 1 < len(went) * len(came) <= _SMALL_GAP:
        import difflib

        sides = old[went.start : went.stop], new[came.start : came.stop]
        for kind, a, b, c, d in difflib.SequenceMatcher(None, *sides, autojunk=False).get_opcodes():
            if kind != "equal":
                yield went[a:b], came[c:d]
    elif len(went) == len(came):
        yield from (
            (range(i, i + 1), range(j, j + 1)) for i, j in zip(went, came, strict=True) if old[i] != new[j]
        )
    else:
        yield gap


def _hunk(old: Sequence[str], new: Sequence[str], hunk: list[Change], passed: Pair) -> Iterator[str]:
    """Spell one hunk. `passed` counts the lines that came before `old` and `new`."""
    lead, trail = min(_CONTEXT, hunk[0][0].start), min(_CONTEXT, len(old) - hunk[-1][0].stop)
    spans = (range(n + hunk[0][i].start - lead, n + hunk[-1][i].stop + trail) for i, n in enumerate(passed))
    yield "@@ -{} +{} @@".format(*map(_position, spans))
    at = hunk[0][0].start - lead
    for went, came in hunk:
        yield from (f" {line}" for line in old[at : went.start])
        yield from (f"-{old[index]}" for index in went)
        yield from (f"+{new[index]}" for index in came)
        at = went.stop
    yield from (f" {line}" for line in old[at : at + trail])


def _position(span: range) -> str:
    """Spell lines as a hunk's heading does, where an empty range has the number of the line before it."""
    first = span.start + 1 if span else span.start
    return str(first) if len(span) == 1 else f"{first},{len(span)}"


def changes(old: Sequence[str], new: Sequence[str]) -> list[Change]:
    """Diff by patience: match the lines that occur once on each side, then work on the gaps between them."""
    gaps = [(range(len(old)), range(len(new)))]
    for _ in range(_PASSES):
        larger, gaps = gaps, [part for gap in gaps for part in _split(old, new, _trimmed(old, new, gap))]
        if gaps == larger:
            break
    return [gap for gap in (_trimmed(old, new, gap) for gap in gaps) if any(gap)]


def common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """Count the lines or characters that both start with, and of the rest those that both end with."""
    went, _ = _trimmed(old, new, (range(len(old)), range(len(new))))
    return went.start, len(old) - went.stop


def _trimmed(old: Sequence[str], new: Sequence[str], gap: Change) -> Change:
    went, came = gap
    most, head, tail = min(len(went), len(came)), 0, 0
    while head < most and old[went[head]] == new[came[head]]:
        head += 1
    while head + tail < most and old[went[-1 - tail]] == new[came[-1 - tail]]:
        tail += 1
    return went[head : len(went) - tail], came[head : len(came) - tail]


def _split(old: Sequence[str], new: Sequence[str], gap: Change) -> Iterator[Change]:
    went, came = gap
    in_old, in_new = Counter(old[i] for i in went), Counter(new[j] for j in came)
    unique = {new[j]: j for j in came if in_new[new[j]] == 1 == in_old[new[j]]}
    anchors = _longest_rising([(i, unique[old[i]]) for i in went if old[i] in unique])
    a, b = went.start, came.start
    for i, j in (*anchors, (went.stop, came.stop)):
        if a < i or b < j:
            yield range(a, i), range(b, j)
        a, b = i + 1, j + 1


def _longest_rising(pairs: list[Pair]) -> list[Pair]:
    tops: list[Pair] = []
    below: dict[Pair, Pair | None] = {}
    for pair in pairs:
        pile = bisect_left(tops, pair[1], key=lambda top: top[1])
        below[pair] = tops[pile - 1] if pile else None
        tops[pile : pile + 1] = [pair]
    run = tops[-1:]
    while run and (previous := below[run[-1]]):
        run.append(previous)
    return run[::-1]
