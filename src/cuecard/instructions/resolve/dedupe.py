"""Send each text once, however it is reached, and tell the user what near copies cost."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from typing import TypeVar

from cuecard.base.files import printable
from cuecard.base.paths import ProjectPaths, shorten
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.discover.reader import IMPORT_DEPTH, REPEAT_LIMIT
from cuecard.instructions.documents import Cutter, Document, without_final_newlines, wrapper
from cuecard.instructions.sources import DUPLICATE, Status, estimate_tokens
from cuecard.instructions.spans import Span, Spans

LARGE_PROMPT = 20_000  # tokens
_SMALL = 50  # tokens; such a file is no near copy of anything

Key = TypeVar("Key")
_LIKENESS = 0.7  # the part of the longer text that the two must share
_SMALLEST = 300  # shared characters; a few lines in common cost little and prove nothing
_HOLDERS = 8  # texts that are remembered for each line, which keeps the work linear


class SeenTexts:
    """Records which file sends each text. A child sees its parent's records, but keeps its own apart."""

    def __init__(self, parent: "SeenTexts | None" = None, *, shares_limit: bool = True) -> None:
        self._parent = parent
        self._holders: dict[Hashable, Candidate] = {}
        self._root: SeenTexts = parent._root if parent and shares_limit else self
        self._imported = 0  # characters, counted at the root

    def holder(self, candidate: Candidate) -> Candidate | None:
        found = self._holders.get(candidate.real) or self._holders.get(text_key(candidate))
        return found or (self._parent.holder(candidate) if self._parent else None)

    def is_repeat(self, candidate: Candidate) -> bool:
        """Say whether a candidate's text is sent already, and if so skip it."""
        if holder := self.holder(candidate):
            skip_as_repeat(candidate, holder)
            return True
        rest = Cutter(Span(candidate.front.body, ""))
        for item in candidate.imports:
            holder = self.holder(item.target) if item.target.status != "skipped" else None
            if not holder or any(span.text.strip() for span in rest.take(item.start)):
                return False
            rest.take(item.end)
        if not holder or any(span.text.strip() for span in rest.take(len(candidate.front.body))):
            return False
        candidate.skip(f"a duplicate: it only imports {holder.shown}, which is sent already", code=DUPLICATE)
        return True

    def admit(self, candidate: Candidate, status: Status, reason: str, remedy: str = "") -> Document:
        """Return the candidate's text, with each import that is not sent already in its place."""
        candidate.decide(status, reason, remedy)
        return document(candidate, tuple(self._expand(candidate, 0, None)))

    def admit_apart(self, candidate: Candidate, reason: str) -> tuple[Document, ...]:
        """Admit a file for later delivery. Its imports follow as documents, so a shared one arrives once."""
        candidate.decide("deferred", reason)
        imports: list[Document] = []
        return (document(candidate, tuple(self._expand(candidate, 0, imports))), *imports)

    def _expand(self, candidate: Candidate, depth: int, apart: list[Document] | None) -> Iterator[Span]:
        self._holders[candidate.real] = self._holders[text_key(candidate)] = candidate
        body = Cutter(body_span(candidate))
        for item in candidate.imports:
            target = item.target
            if target.status == "skipped":
                continue
            if self._root._imported > REPEAT_LIMIT:
                candidate.warn("has imports that are skipped, because all imports together pass 64 MiB")
                break
            self._root._imported += len(target.front.body)
            if holder := self.holder(target):
                # Leave its status open, since a file that is sent at another time may import it too.
                if not target.reason:
                    target.reason, target.code = _repeat_reason(target, holder), DUPLICATE
                continue
            if depth == IMPORT_DEPTH:
                candidate.warn(f"imports {target.shown} more than {IMPORT_DEPTH} deep, so it is skipped")
                continue
            if target.status != "loaded":
                target.decide(candidate.status or "deferred", f"imported by {candidate.shown}")
            spans = tuple(self._expand(target, depth + 1, apart))
            if apart is None:
                yield from body.take(item.start)
                if item.start == item.end:
                    yield wrapper("\n\n")
                yield from _counted(target, without_final_newlines(spans))
                body.take(item.end)
            else:
                apart.append(document(target, spans))
        yield from body.take(len(candidate.front.body))


def text_key(candidate: Candidate) -> Hashable:
    # Equal text may still import different files, from different directories.
    return candidate.front.body.strip(), tuple(item.target.real for item in candidate.imports)


def skip_as_repeat(candidate: Candidate, holder: Candidate) -> None:
    candidate.skip(_repeat_reason(candidate, holder), code=DUPLICATE)


def _repeat_reason(candidate: Candidate, holder: Candidate) -> str:
    return f"a duplicate: the same {'file' if holder.real == candidate.real else 'text'} as {holder.shown}"


def _counted(candidate: Candidate, spans: Spans) -> Spans:
    """Give a file the size of its own text among `spans`. The names of its imports are not sent."""
    candidate.tokens = estimate_tokens("".join(span.text for span in spans if span.path == candidate.origin))
    return spans


def body_span(candidate: Candidate) -> Span:
    return Span(candidate.front.body, candidate.kind, candidate.origin, candidate.front.line)


def document(candidate: Candidate, spans: Spans | None = None) -> Document:
    if spans is None:
        spans = (body_span(candidate),) if candidate.front.body else ()
    _counted(candidate, spans)
    name, kind, provider = printable(candidate.name), candidate.kind, candidate.format.provider
    return Document(candidate.shown, name, kind, spans, candidate.description, candidate.real, provider)


def note_cost(candidates: Sequence[Candidate], catalog_tokens: int, dirs: ProjectPaths) -> None:
    """Mark each near copy among the loaded files, and give one of the files the notice."""
    by_file: dict[str, Candidate] = {}
    for candidate in candidates:
        if candidate.status == "loaded" and candidate.kind != "template":  # a template's size is not its cost
            by_file.setdefault(candidate.real, candidate)
    # The copy to keep is the project's, and then the first in the table of formats.
    loaded = sorted(by_file.values(), key=lambda c: c.is_user_owned)
    total = sum(candidate.tokens for candidate in loaded) + catalog_tokens
    texts = {
        each: set(map(str.strip, each.front.body.split("\n"))) for each in loaded if each.tokens > _SMALL
    }
    groups = [g for g in near_copies(texts, _SMALLEST) if len({each.front.body.strip() for each in g}) > 1]
    for first, *others in groups:
        for other in others:
            other.reason += f"; a near copy of {first.shown}"

    if copies := [other for _, *others in groups for other in others]:
        copy, original = (_short(each, dirs) for each in (groups[0][1], groups[0][0]))
        more = f" (one of {len(copies):,} such copies)" if copies[1:] else ""
        copies[0].notices.append(
            f"{copy} is a near copy of {original}{more}, at a cost of about "
            f"{sum(each.tokens for each in copies):,} of the {total:,} tokens of instructions in every "
            f"request; to send each text once, put {_switches(copies, candidates, dirs)} "
            "in .cuecard/config.yml"
        )
    elif total > max(LARGE_PROMPT, 2 * catalog_tokens):  # a large catalog has its own notice
        largest = max(loaded, key=lambda candidate: candidate.tokens)
        largest.notices.append(
            f"the instructions add about {total:,} tokens to every request, {largest.tokens:,} of them from "
            f"{largest.shown}; move what is seldom needed into a skill or a rule with `globs`, or switch "
            "files off with `disabledExtensions` (`cuecard sources` has each one's cost)"
        )


def _switches(copies: list[Candidate], candidates: Sequence[Candidate], dirs: ProjectPaths) -> str:
    """Return the settings that switch off just the copies: a whole provider where it has nothing else."""
    unwanted = set(copies)
    in_use = {c.format.provider for c in candidates if c.status != "skipped" and c not in unwanted}
    settings = {
        "disabledProviders": {c.format.provider: None for c in copies if c.format.provider not in in_use},
        "disabledExtensions": {_short(c, dirs): None for c in copies if c.format.provider in in_use},
    }
    return " and ".join(f"`{key}: [{', '.join(values)}]`" for key, values in settings.items() if values)


def _short(candidate: Candidate, dirs: ProjectPaths) -> str:
    return shorten(candidate.shown, dirs.root, dirs.home)


def near_copies(
    texts: Mapping[Key, Set[str]], smallest: int, may_pair: Callable[[Key, Key], bool] = lambda a, b: True
) -> list[list[Key]]:
    """Group the texts, given as sets of lines, that share most of their lines and `smallest` characters.

    Each group keeps the texts' order, and has at least two.
    """
    groups: dict[Key, list[Key]] = {}  # by first text
    sizes = {key: sum(map(len, lines)) for key, lines in texts.items()}
    holders: dict[str, list[Key]] = {}  # by line: the first texts that have it
    for key, lines in texts.items():
        likely = Counter(other for line in sorted(lines & holders.keys()) for other in holders[line])
        for other, _ in likely.most_common(_HOLDERS):
            shared = sum(map(len, lines & texts[other]))
            if shared >= max(smallest, _LIKENESS * max(sizes[key], sizes[other])) and may_pair(other, key):
                groups[other].append(key)
                break
        else:
            groups[key] = [key]
            for line in lines:
                if len(known := holders.setdefault(line, [])) < _HOLDERS:
                    known.append(key)
    return [group for group in groups.values() if len(group) > 1]
