"""The statuses of the prompt files, context files and rules of the user and the walk."""

from collections.abc import Sequence

from cuecard.instructions.candidate import Candidate
from cuecard.instructions.documents import Document
from cuecard.instructions.options import Options, PromptFlag
from cuecard.instructions.resolve.dedupe import SeenTexts, document
from cuecard.instructions.resolve.rules import Rule, Scoped, Trigger, classify, trigger_of, when_it_arrives
from cuecard.instructions.sources import HIDDEN
from cuecard.instructions.spans import Span


class SystemPromptFiles:
    """What the system prompt holds, and the rules that wait for their moment."""

    def __init__(self, candidates: Sequence[Candidate], options: Options) -> None:
        self.seen_texts = SeenTexts()
        self._choose_bases(undecided(candidates, "system", "template"), options)
        self.append = _one(undecided(candidates, "append"), "appended to the system prompt", options.append)
        if options.append and options.append.text.strip():
            self.append = _from_flag(options.append, "append")
        self.personality = _one(undecided(candidates, "personality"), "the base prompt's personality")
        self.title = _one(undecided(candidates, "title"), "the system prompt of the title request")
        self.sticky = self._sticky(classify(undecided(candidates, "sticky"), options))
        self.context = self._context(hide_rivals(undecided(candidates, "context")))
        self.addresses = {found.name: found for found in self.sticky}  # by what follows `rule://`
        self.always: list[Document] = []
        self.described: list[Document] = []
        self.scoped: list[Scoped] = []
        self.triggers: list[Trigger] = []
        self.keywords: list[tuple[str, Document]] = []  # rules that arrive when a message has the word
        self._add_rules(classify(undecided(candidates, "rule"), options), options)

    def _choose_bases(self, files: list[Candidate], options: Options) -> None:
        """List the base prompts by precedence. A later one stands in for a broken template."""
        files.sort(key=lambda c: (c.rank < 0, c.kind == "template"))
        _one(files, "replaces the base prompt", flag := options.system_prompt or options.system_template)
        kind = "system" if options.system_prompt else "template"
        self.bases = [_from_flag(flag, kind)] if flag else [document(file) for file in files]
        self.project_bases = {file.shown for file in files if not (flag or file.is_user_owned)}
        for hidden in files[1:]:
            hidden.tokens = 0

    def _sticky(self, rules: list[Rule]) -> list[Document]:
        found, reason = [], "sticky: in the system prompt of every request"
        for winner in hide_rivals([rule.candidate for rule in rules]):
            winner.name = "RULES@project" if winner.rank >= 0 else "RULES"
            if not self.seen_texts.is_repeat(winner):
                found.append(self.seen_texts.admit(winner, "loaded", reason))
        return found[::-1]

    def _context(self, files: list[Candidate]) -> list[Document]:
        placed = []
        # In one directory the bare names come first, and the agent directory's file last.
        for file in sorted(files, key=lambda c: (-c.rank, c.format.provider == "native")):
            if not self.seen_texts.is_repeat(file):
                is_project = file.rank >= 0
                reason = f"context for {file.base}" if is_project else "the user's context, for every project"
                reason += f", named by {file.named_by}" if file.named_by else ""
                position = is_project and file.format.provider == "native", file.rank
                placed.append((position, self.seen_texts.admit(file, "loaded", reason)))
        return [found for _, found in sorted(placed, key=lambda pair: pair[0])]

    def _add_rules(self, rules: list[Rule], options: Options) -> None:
        seen_texts, taken = self.seen_texts, set(self.addresses)
        for rule in rules:  # of two with one name, the farther goes by its path
            if rule.candidate.name in taken:
                rule.candidate.name = rule.candidate.shown
            taken.add(rule.candidate.name)
        # Always-on rules go first, so that no other rule repeats what the system prompt holds.
        found: dict[Candidate, Document] = {}
        for rule in sorted(rules, key=lambda rule: rule.mode != "always"):
            candidate = rule.candidate
            if rule.mode != "triggered" and seen_texts.is_repeat(candidate):
                found[candidate] = document(candidate)
                candidate.tokens = 0
            elif rule.mode == "always":
                found[candidate] = seen_texts.admit(candidate, "loaded", f"always on: {rule.basis}")
            else:
                found[candidate] = SeenTexts(seen_texts).admit(candidate, "deferred", *when_it_arrives(rule))
        self.addresses |= {document.name: document for document in found.values()}
        for rule in sorted(rules, key=lambda rule: rule.candidate.rank):
            candidate, whole = rule.candidate, found[rule.candidate]
            if candidate.status == "skipped":
                continue
            self.keywords += ((word, whole) for word in rule.keywords)
            if rule.mode == "always":
                self.always.append(whole)
            elif rule.mode == "described":
                self.described.append(whole)
            elif rule.mode == "scoped":
                self.scoped.append(rule.scoped(whole, seen_texts))
            elif rule.condition:
                self.triggers.append(trigger_of(candidate, rule.condition, whole, options))


def undecided(candidates: Sequence[Candidate], *kinds: str) -> list[Candidate]:
    """List the undecided candidates, nearest first, and within a directory in the order of the formats."""
    return sorted((c for c in candidates if c.kind in kinds and not c.status), key=lambda c: -c.rank)


def hide_rivals(files: Sequence[Candidate]) -> list[Candidate]:
    """List the context or sticky files that are hidden neither by an override nor by a nearer one."""
    overrides = {c.path.parent: c for c in files if c.path.name == "AGENTS.override.md"}
    for file in files:
        if file.path.name == "AGENTS.md" and (override := overrides.get(file.path.parent)):
            file.skip(f"{override.shown} takes its place", f"remove {override.shown}", HIDDEN)
    native = [file for file in files if file.format.provider == "native" and not file.status]
    for is_project in (True, False):
        _hide_all_but_first([file for file in native if (file.rank >= 0) == is_project])
    return [file for file in files if not file.status]


def _hide_all_but_first(rivals: Sequence[Candidate]) -> None:
    for rival in rivals[1:]:
        remedy = f"move its text into {rivals[0].shown}, or remove that file"
        rival.skip(f"hidden by {rivals[0].shown}: only one applies", remedy, HIDDEN)


def _one(rivals: list[Candidate], reason: str, flag: PromptFlag | None = None) -> Document | None:
    """Return the first of the files of which only one applies, unless a flag replaces them all."""
    if flag:
        for rival in rivals:
            rival.skip(f"replaced by {flag.flag}", f"run without {flag.flag}")
    if flag or not rivals:
        return None
    _hide_all_but_first(rivals)
    rivals[0].decide("deferred" if rivals[0].kind == "title" else "loaded", reason)
    return document(rivals[0])


def _from_flag(flag: PromptFlag, kind: str) -> Document:
    spans = (Span(flag.text, kind, flag.path, 1 if flag.path else None),) if flag.text else ()
    return Document(flag.path or "", flag.flag, kind, spans)
