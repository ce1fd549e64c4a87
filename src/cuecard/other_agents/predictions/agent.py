"""What every modelled agent has: a record of what it sends, defers and misses, and the steps they share."""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.data_files import parse_data
from cuecard.base.errors import ConfigError, FileError
from cuecard.base.files import MIB, TOTAL_LIMIT, TooLarge, Unreadable, decode, inside, printable, real
from cuecard.instructions import front_matter
from cuecard.instructions.front_matter import FrontMatter, Mistake
from cuecard.instructions.sources import Source, Status, estimate_tokens
from cuecard.instructions.spans import Block, Prompt, Span, Spans, joined
from cuecard.other_agents.predictions import inventory
from cuecard.other_agents.predictions.disk import Disk, SimulatedEnvironment, per_disk
from cuecard.other_agents.predictions.inventory import InstructionFile
from cuecard.other_agents.predictions.options import Arguments

Edit = tuple[int, int, Sequence[Span]]  # what stands in place of text[start:end]
Mention = tuple[str, tuple[int, int]]  # the file that an import names, and where the import stands

UNRECORDED = "from documentation, not recorded"
# Imports that look like this are worth a word when they fail. Other `@words` are mentions and packages.
DOCUMENTS = (".md", ".mdc", ".mdx", ".markdown", ".txt", ".rst")

# Why a file is missed: the user chose that, its text arrives anyway, an import is refused, or none of those.
Cause = Literal["choice", "repeat", "import", "other"]

# Flags that every agent has in some form, and that change no instruction.
_HARMLESS = ("-m", "-p", "--model", "--provider", "--print", "--json", "--verbose", "--skip-git-repo-check")


class Piece(Struct, frozen=True):
    """One entry of an agent's prompt: a file's text, less what the agent drops, plus what it imports."""

    path: str  # empty for text from a flag
    kind: str  # a source's kind, or "description" for a rule that is only named
    spans: Spans
    reason: str = ""
    imports: tuple["Piece", ...] = ()  # the files that `spans` has taken in, with repeats and no spans
    when: Callable[[str], bool] | None = None  # for a scoped rule: whether a path brings it

    @property
    def text(self) -> str:
        return joined(self.spans)

    @property
    def files(self) -> tuple["Piece", ...]:
        """Each file whose text it holds: its own, then its imports."""
        return (self, *self.imports) if self.path and self.kind != "description" else ()


def files_in(pieces: Iterable[Piece]) -> list[str]:
    """List the files whose text `pieces` hold, in order and with repeats."""
    return [file.path for piece in pieces for file in piece.files]


def description(path: str, text: str) -> Piece:
    return Piece(path, "description", (Span(text, "rule", path),))


def spliced(path: str, kind: str, text: str, edits: Iterable[Edit] = (), line: int = 1) -> Spans:
    """Return the spans of `text`, which starts on `line` of its file. Edits come in order."""
    spans: list[Span] = []
    at = 0
    for start, end, others in (*edits, (len(text), len(text), ())):
        if start > at:
            spans.append(Span(text[at:start], kind, printable(path), line))
        spans += others
        line += text.count("\n", at, end)
        at = end
    return tuple(spans)


@per_disk
def front(disk: Disk, path: str) -> FrontMatter:
    """Return a file's front matter, and its body with the line ends that it has on disk."""
    text = disk.text(path)
    if not text.startswith("---"):
        return FrontMatter({}, text)
    try:
        parsed = front_matter.parse(text.replace("\r\n", "\n"))
    except Unreadable as error:
        return FrontMatter({}, text, problems=(Mistake(str(error)),))
    return replace(parsed, body=text.split("\n", parsed.line - 1)[-1] if parsed.body else "")


def body_of(path: str, kind: str, file: FrontMatter, dropped: Iterable[tuple[int, int]] = ()) -> Spans:
    """Return the spans of what follows a file's front matter, less the `dropped` parts of that."""
    return spliced(path, kind, file.body, [(start, end, ()) for start, end in dropped], file.line)


class Miss(Struct, frozen=True):
    """Why an agent does not load a file, or the rest of one."""

    reason: str  # to follow the file's name in a table
    remedy: str = ""
    cause: Cause = "other"
    clause: str = ""  # the reason after "AGENT will not read FILE, because", unless that is "it " + reason
    right_path: str = ""  # where the file would be read, if that place is free
    line: int = 1  # the first that does not arrive whole

    @property
    def because(self) -> str:
        return self.clause or f"it {self.reason}"


def switched_off(by: str) -> Miss:
    return Miss(f"is switched off by {by}", cause="choice")


class SimulatedAgent:
    title: ClassVar[str]
    version: ClassVar[str] = ""  # the release that was recorded; empty if known from documentation only
    reads: ClassVar[tuple[str, ...]]  # the names that it looks for in a project's directories
    stops_at: ClassVar[str] = "the repository's root, or the working directory outside a repository"
    hops: ClassVar[int]  # how deep it follows imports

    def __init__(self, environment: SimulatedEnvironment, args: Sequence[str] = ()) -> None:
        self.environment, self.disk = environment, environment.disk
        self.find, self.show = self.disk.find, environment.show
        self.args = Arguments(args)
        self.name = type(self).__name__.lower()
        self.label = self.title if self.version else f"{self.title} ({UNRECORDED})"
        self.looks_below = type(self).enter is not SimulatedAgent.enter
        self.sent: list[Piece] = []  # at the start, in order
        self.waiting: list[Piece] = []  # known at the start, sent when a path or the model asks
        self.missed: dict[str, Miss] = {}
        self.cuts: dict[str, Miss] = {}
        self.doubts: list[str] = []  # what it met that is not modelled, or cannot be used
        self._imported = 0
        self._mentions = cache(self.mentions)  # one file may be imported thousands of times
        self.start()
        for flag in (word.partition("=")[0] for word in self.args.words if word.startswith("-")):
            self.not_modelled(f"the flag {flag}", flag not in _HARMLESS)

    # What each agent fills in.

    def start(self) -> None:
        raise NotImplementedError

    def enter(self, directory: str) -> list[Piece]:
        """Return what one directory below the working directory adds once a file in it is read."""
        return []

    def on_read(self, path: str) -> list[Piece]:
        """Return what reading `path` adds, in order, if nothing was read before."""
        below = [piece for directory in self.environment.down_to(path) for piece in self.enter(directory)]
        woken = [piece for piece in self.waiting if piece.when and piece.when(path)]
        return [piece for piece in below if not piece.when or piece.when(path)] + woken

    def mentions(self, path: str, text: str) -> list[Mention]:
        """List a file's imports, for an agent that puts each in its place."""
        return []

    def passes_over(self, target: str, chain: tuple[str, ...], imported: Container[str]) -> bool:
        """Say whether an import is left as written. `chain` leads from the top file to the importer."""
        return target == chain[0] or target in imported

    def imports_within(self, chain: tuple[str, ...]) -> str:
        """Return the directory that an import may not leave."""
        return "/"

    def remedy_for(self, file: InstructionFile) -> str:
        """Name the smallest change that brings it the text of a context file whose name it does not read."""
        if wanted := self.import_line(file):
            importer, line = wanted
            if self.find(*os.path.split(importer)):
                return f"add the line {line} to {self.show(importer)}"
            return f"create {self.show(importer)} with the line {line}"
        own = self.show(os.path.join(file.directory, "AGENTS.md"))
        if self.find(file.directory, "AGENTS.md"):
            return f"move what every agent should know into {own}"
        return f"link to it: {shlex.join(['ln', '-s', file.name, own])}"

    def import_line(self, file: InstructionFile) -> tuple[str, str] | None:
        """Return the file to add a line to, and that line, if one import would bring it a context file."""
        return None

    def why_not(self, file: InstructionFile) -> Miss:
        """Say why a file that `start` and `enter` never looked at is not loaded."""
        if not file.directory:
            return Miss(f"is a global file that {self.title} does not read")
        if file.name not in self.reads:
            remedy = self.remedy_for(file) if file.kind == "context" else ""
            reason = f"{self.title} does not read {file.name}"
            return Miss(reason, remedy, clause="it does not look for that name")
        if file.is_misspelled:
            reason = "names are case-sensitive on Linux"
            return self.misnamed(file.path, file.name, Miss(reason, clause=reason))
        start_there = f"start {self.title} in {self.show(file.directory)}"
        if not inside(self.environment.cwd, file.directory):
            return self.because_it("loads nothing from below the working directory", start_there)
        if file.directory not in self.environment.walk(self.environment.root):
            return Miss(f"is above the top of {self.title}'s walk: {self.stops_at}", start_there)
        return self.because_it(f"reads {file.name} only in the working directory", start_there)

    # Recording misses. The first reason given for a file stands, and a path of None is ignored.

    def miss(self, path: str | None, reason: str, remedy: str = "", cause: Cause = "other") -> None:
        self.record(path, Miss(reason, remedy, cause))

    def record(self, path: str | None, miss: Miss) -> None:
        if path:
            self.missed.setdefault(path, miss)

    def switch_off(self, path: str | None, by: str) -> None:
        self.record(path, switched_off(by))

    def hide(self, path: str, winner: str, remedy: str = "") -> None:
        self.block(path, winner, remedy or f"merge it into {self.show(winner)}", "reads that in its place")

    def block(self, path: str, blocker: str, remedy: str, habit: str = "") -> None:
        """Record that `path` is missed because `blocker` exists. `habit` is what the agent does then."""
        shown = self.show(blocker)
        # The bare name could be that of either file.
        is_elsewhere = "/" not in shown and "/" in self.show(path)
        reason = clause = f"{shown} exists{' at the root' if is_elsewhere else ''}"
        if habit:
            reason, clause = f"{reason}, and {self.title} {habit}", f"{reason}, and it {habit}"
        self.record(path, Miss(reason, remedy, clause=clause))

    def repeat(self, path: str, relation: str, first: str) -> None:
        self.miss(path, f"{relation} {self.show(first)}", cause="repeat")

    def refuse_import(self, path: str, importer: str, why: str) -> None:
        self.miss(path, f"is {self.imported_by(importer)}, {why}", cause="import")

    def cut(self, piece: Piece, kept: str, reason: str, remedy: str) -> Piece:
        """Return what is left of a piece whose text is cut down to `kept`."""
        line = piece.spans[0].line or 1
        self.cuts[piece.path] = Miss(reason, remedy, line=line + kept.count("\n"))
        return replace(piece, spans=spliced(piece.path, piece.kind, kept, line=line))

    def not_modelled(self, what: str, is_met: object = True) -> None:
        if is_met:
            self.doubts.append(f"{self.title}: {what} is not modelled, and may change what it loads")

    # Wording that the agents share.

    def because_it(self, habit: str, remedy: str = "") -> Miss:
        """Return a miss that comes from what the agent does, not from what the file is."""
        return Miss(f"{self.title} {habit}", remedy, clause=f"it {habit}")

    def misnamed(self, path: str, name: str, miss: Miss) -> Miss:
        """Add the remedy for a file that would be read as `name`. It never suggests overwriting one."""
        right = os.path.join(os.path.dirname(path), name)
        if self.find(os.path.dirname(path), name):
            return replace(miss, remedy=f"merge it into {self.show(right)}")
        return replace(miss, remedy=f"rename it to {name}", right_path=right)

    def wrong_ending(self, path: str, ending: str) -> Miss:
        """Return the miss of a rule whose name should have another ending."""
        stem = os.path.splitext(os.path.basename(path))[0].removesuffix(".instructions")
        return self.misnamed(path, stem + ending, self.because_it(f"reads only *{ending} here"))

    def imported_by(self, importer: str) -> str:
        return f"imported by {self.show(importer)}"

    def on_entering(self, directory: str) -> str:
        return f"when it reads a file in {self.show(directory)}"

    # Shared steps.

    def read(self, path: str, *, bom: bool = True) -> str | None:
        """Return a file's text. If it has none to give, note the reason and return None."""
        try:
            return self.disk.text(path, bom=bom)
        except Unreadable as error:
            self.not_modelled(f"{self.show(path)}, which {error},", isinstance(error, TooLarge))
            self.miss(path, str(error))
            return None

    def whole(
        self, path: str | None, reason: str, kind: str = "context", *, bom: bool = False
    ) -> list[Piece]:
        """Return a file just as it is, or nothing if it has no text."""
        if path is None or (text := self.read(path, bom=bom)) is None:
            return []
        if not text.strip():
            self.miss(path, "is empty")
            return []
        return [Piece(path, kind, spliced(path, kind, text), reason)]

    def found(self, directories: Iterable[str | None], names: Iterable[str]) -> list[str]:
        """List the paths that exist, directory by directory."""
        return [path for directory in directories for name in names if (path := self.find(directory, name))]

    def first(self, directory: str | None, names: Iterable[str]) -> str | None:
        """Return the first of `names` that is a file. It hides the others, even when it is empty."""
        winner = None
        for path in self.found([directory], names):
            if not self.disk.is_file(path):
                self.read(path)  # for the reason
            elif winner:
                self.hide(path, winner)
            else:
                winner = path
        return winner

    def unseen(self, paths: Iterable[str], seen: dict[str, str]) -> list[str]:
        """List the first way to each file. `seen` gathers those ways, by real path."""
        new = []
        for path in dict.fromkeys(paths):
            if (first := seen.setdefault(self.disk.real(path), path)) == path:
                new.append(path)
            else:
                self.repeat(path, "is the same file as", first)
        return new

    def prompt_file(
        self, kind: str, flag: str, values: Sequence[str], files: Mapping[str, str]
    ) -> list[Piece]:
        """Return what a flag gives, as text or by a file's name, or else the first of `files`.

        Each of those comes with the reason why it is read.
        """
        pieces = []
        for value in values:
            if os.path.isfile(path := self.environment.absolute(value)):
                pieces += self.whole(path, f"named by {flag}", kind)
            elif value:
                pieces.append(Piece("", kind, (Span(value, kind),), flag))
        for path, reason in files.items():
            if values:
                self.miss(path, f"{flag} takes its place")
            elif path != (winner := next(iter(files))):
                self.hide(path, winner)
            else:
                pieces += self.whole(path, reason, kind)
        return pieces

    def settings(self, directory: str | None, name: str) -> dict[str, Any]:
        path = self.find(directory, name)
        try:
            return parse_data(decode(self.disk.data(path)).text, Path(name)) if path else {}
        except (Unreadable, FileError) as error:
            shown, cause = self.show(path or name), getattr(error, "cause", error)
            self.doubts.append(f"{self.title}: cannot use {shown} ({cause}); predicting without it")
            return {}

    def settings_at(self, written: str) -> dict[str, Any]:
        """Return the settings in a file that a flag or a variable names."""
        return self.settings(*os.path.split(self.environment.absolute(written)))

    def with_imports(self, piece: Piece) -> Piece:
        """Put each file that `piece` imports in the place of its mention."""
        imports: list[Piece] = []
        imported: set[str] = set()

        def edits(chain: tuple[str, ...], text: str) -> Iterator[Edit]:
            if "@" not in text:
                return
            importer, top, is_deep = chain[-1], self.imports_within(chain), len(chain) > self.hops
            found = self._mentions(importer, text)
            # Past the last hop nothing is expanded, so one refusal for each file will do.
            for target, span in dict(found).items() if is_deep else found:
                if "\0" in target or self.passes_over(target, chain, imported):
                    continue
                if is_deep or not inside(self.disk.real(target), top):
                    why = f"more than {self.hops} imports deep" if is_deep else "from outside its repository"
                    if target.endswith(DOCUMENTS):
                        self.refuse_import(target, importer, why)
                elif (inner := self.import_text(target, importer)) is not None:
                    imported.add(target)
                    imports.append(Piece(target, "import", (), self.imported_by(importer)))
                    yield *span, spliced(target, "import", inner, edits((*chain, target), inner))

        spans = spliced(piece.path, piece.kind, piece.text, edits((piece.path,), piece.text))
        return replace(piece, spans=spans, imports=tuple(imports))

    def import_text(self, path: str, importer: str) -> str | None:
        """Return an imported file's text. Imports can multiply, so they are counted against a limit."""
        if "\0" in path:
            return None
        if not self.disk.is_file(path):
            if path.endswith(DOCUMENTS) and self.disk.sees(path):
                self.refuse_import(path, importer, "but is not a file")
            return None
        text = self.read(path)
        self._imported += max(len(text or ""), 512)
        if self._imported > TOTAL_LIMIT:
            raise ConfigError(
                f"{importer}: {self.title} would expand imports past the limit of {TOTAL_LIMIT // MIB} MiB"
            )
        return text

    # The prediction, as a prompt and its sources.

    @property
    def notes(self) -> list[str]:
        """What the user should know about how far to trust this prediction."""
        label = [] if self.version else [f"{self.title}: this prediction is {UNRECORDED}"]
        return list(dict.fromkeys(label + self.doubts))

    @cached_property
    def around(self) -> dict[str, InstructionFile]:
        return inventory.around(self.environment)

    @cached_property
    def entered(self) -> dict[str, list[Piece]]:
        """What each directory below could add later."""
        return {below: self.enter(below) for below in inventory.directories_below(self.environment)}

    @cached_property
    def prompt(self) -> Prompt:
        """The user's text that is sent at the start, and the status of every instruction file around."""
        sources = self._sources(self.sent, "loaded")
        deferred = self.waiting + [piece for pieces in self.entered.values() for piece in pieces]
        sources |= {p: s for p, s in self._sources(deferred, "deferred").items() if p not in sources}
        for path, cut in self.cuts.items():
            tokens = sources[path].tokens if path in sources else 0
            sources[path] = self._source(path, "cut", cut.reason, tokens, remedy=cut.remedy)
        for path in [*self.around, *self.missed]:
            if path not in sources:
                miss = self.missed.get(path) or self.why_not(self.around[path])
                sources[path] = self._source(path, "skipped", miss.reason, remedy=miss.remedy)
        return Prompt(tuple(Block(piece.spans) for piece in self.sent), tuple(sources.values()))

    def later(self, paths: Sequence[Path]) -> Prompt:
        """Return what reading `paths`, one after another, would add to the conversation, in order."""
        pieces = self.arriving(paths)
        sources = self._sources(pieces, "deferred")
        return Prompt(tuple(Block(piece.spans) for piece in pieces), tuple(sources.values()))

    def arriving(self, paths: Sequence[Path]) -> list[Piece]:
        arrived: dict[str, Piece] = {}
        at_start = {piece.path for piece in self.sent if piece.kind != "description"}
        for path in (Path(self.environment.cwd, path) for path in paths):
            # A directory stands for a file in it.
            file = real(path) / "file" if path.is_dir() else real(path.parent) / path.name
            for piece in self.on_read(str(file)):
                if piece.path not in at_start:
                    arrived.setdefault(piece.path, piece)
        return list(arrived.values())

    def _sources(self, pieces: Iterable[Piece], status: Status) -> dict[str, Source]:
        first: dict[str, Piece] = {}
        tokens = Counter[str | None]()
        for piece in (piece for piece in pieces if piece.files):
            for file in piece.files:
                first.setdefault(file.path, file)
            for span in piece.spans:
                tokens[span.path] += estimate_tokens(span.text)
        return {path: self._source(path, status, p.reason, tokens[path], p.kind) for path, p in first.items()}

    def _source(
        self, path: str, status: Status, reason: str, tokens: int = 0, kind: str = "import", remedy: str = ""
    ) -> Source:
        provider, kind = (file.provider, file.kind) if (file := self.around.get(path)) else (self.name, kind)
        notices = [f"{path} is cut: {reason}"] if status == "cut" else []
        if status in ("loaded", "cut") and self._is_garbled(path):
            notices.append(f"{path} is not UTF-8, which is how {self.title} reads it; save it as UTF-8")
        reason = printable(reason if self.version else f"{reason} ({UNRECORDED})")
        told = tuple(map(printable, notices))
        return Source(printable(path), provider, kind, status, reason, tokens, printable(remedy), told)

    def _is_garbled(self, path: str) -> bool:
        try:
            self.disk.data(path).decode()
        except UnicodeDecodeError:
            return any("\ufffd" in s.text for piece in self.sent for s in piece.spans if s.path == path)
        return False
