"""What helps with typing: completion, history, and short forms of pastes and long lines."""

import heapq
import os
import re
import shlex
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import msgspec
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import fragment_list_to_text
from prompt_toolkit.history import History
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput

from cuecard.base.callbacks import run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.base.files import walk_files
from cuecard.base.git import list_files
from cuecard.base.style import count, one_line
from cuecard.base.writing import make_private_directory, private, write_private
from cuecard.runtime.session import Session

_MAX_OFFERED, _MAX_FOUND = 500, 50  # names in a folder, and matches of a search
_FRESH_SECONDS = 5  # for which a listing is used again
_MAX_WALKED = 20_000  # files, outside a repository
KEPT_BYTES = 500_000  # of the history
_MAX_LINES, _MAX_CHARACTERS = 10, 1000  # of a paste that is shown as it is
_LABEL = r"\[(?:Paste|Image) #\d+[^\]\n]*\]"
_IMAGE_NAME = r"(?i).+\.(png|jpe?g|gif|webp)"
_PIECE = 3000  # characters; the cursor's piece is drawn, and one on each side


class Completions(Completer):
    """Offers commands and `@paths` as they are typed, and any other path on Tab."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._files: list[str] = []
        self._listed_at = float("-inf")

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        """After `@`, the names that start as typed come first, and then any file that has those letters."""
        word, offered = _last_word(document), set()
        for completion in self.get_completions(document, complete_event):
            offered.add(word[: len(word) + completion.start_position] + completion.text)
            yield completion
        if re.fullmatch(r"@(?!\.\.?/)[^/~\"'].{0,100}", word) and not (offered and word.endswith("/")):
            for path in await run_in_thread(lambda: self._search(word[1:].replace("\\ ", " "))):
                if (mention := f"@{_escaped(path)}") not in offered:
                    yield Completion(mention, -len(word), one_line(path))

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text, word = document.text_before_cursor[-1000:], _last_word(document)
        try:
            if re.fullmatch(r"/[\w:.-]*", text):
                yield from self._commands(text)
            elif word.startswith("@") or (word and complete_event.completion_requested):
                yield from self._paths(word.removeprefix("@"))
        except (OSError, ValueError, ConfigError):
            return  # what is half typed often names nothing

    def _search(self, letters: str) -> list[str]:
        """Find the files below the working directory by a few of their letters, the best match first."""
        dirs = self._session.dirs
        if time.monotonic() - self._listed_at > _FRESH_SECONDS:
            self._files = list_files(dirs.cwd)
            if not self._files and dirs.project:  # the home directory is never searched
                self._files = list(islice(walk_files(dirs.cwd, _is_searched), _MAX_WALKED))
            self._listed_at = time.monotonic()
        return [name for name in best_matches(letters, self._files) if os.path.exists(dirs.cwd / name)]

    def _commands(self, typed: str) -> Iterator[Completion]:
        for command in sorted(self._session.list_commands(), key=lambda command: command.name):
            if (name := f"/{command.name}").startswith(typed):
                yield Completion(name, -len(typed), one_line(name), one_line(command.description))

    def _paths(self, typed: str) -> Iterator[Completion]:
        folder, slash, start = typed.rpartition("/")
        wanted = start.replace("\\ ", " ").casefold()
        with os.scandir(self._session.context.path((folder + slash).replace("\\ ", " "))) as entries:
            names = sorted(
                f"{entry.name}/" if entry.is_dir() else entry.name
                for entry in entries
                if entry.name.casefold().startswith(wanted) and (wanted or entry.name[0] != ".")
            )
        for name in names[:_MAX_OFFERED]:
            yield Completion(_escaped(name), -len(start), one_line(name))


def _last_word(document: Document) -> str:
    return re.split(r"(?<!\\)[ \t\n]", document.text_before_cursor[-1000:])[-1]


def _escaped(path: str) -> str:
    return path.replace(" ", "\\ ")


def best_matches(letters: str, names: Iterable[str]) -> list[str]:
    """Rank the paths that have these letters in order. Letters that stand together, or in the name, win."""
    letters = letters.casefold()
    in_order = re.compile("".join(f"[^{each}]*+{each}" for each in map(re.escape, letters))).match

    def rank(path: str) -> tuple[bool | int | str, ...]:
        folded = path.casefold()
        name = folded.rpartition("/")[2]
        signs = (name.startswith(letters), letters in name, letters in folded, in_order(name))
        return (*(not sign for sign in signs), len(path), path)

    return heapq.nsmallest(_MAX_FOUND, {path for path in names if in_order(path.casefold())}, key=rank)


def _is_searched(folder: str) -> bool:
    name = os.path.basename(folder)
    return name[0] != "." and name != "node_modules"


class InputHistory(History):
    """One JSON string a line, in a private file. With no `path`, it lasts as long as the process."""

    def __init__(self, path: Path | None, session: Session) -> None:
        super().__init__()
        self._path, self._session = path, session

    def load_history_strings(self) -> Iterator[str]:
        unreadable = 0
        for line in reversed(self._newest()):
            try:
                yield msgspec.json.decode(line, type=str)
            except ValueError:
                if line.strip():
                    unreadable += 1
        if unreadable:
            lines = count(unreadable, "line")
            self._session.context.warn_once(f"{self._path}: skipped {lines}; each must be one JSON string")

    def store_string(self, string: str) -> None:
        if not (path := self._path):
            return
        try:
            make_private_directory(path.parent)
            with open(path, "ab", opener=private) as file:
                file.write(msgspec.json.encode(self._session.context.redact(string)) + b"\n")
            if path.stat().st_size > 2 * KEPT_BYTES:
                write_private(path, b"".join(self._newest()))
        except (OSError, ConfigError) as error:
            self._session.context.warn_once(f"input history is not being saved: {error}")

    def _newest(self) -> list[bytes]:
        if not (self._path and os.path.isfile(self._path)):
            return []
        try:
            data = self._path.read_bytes()
        except OSError as error:
            self._session.context.warn_once(f"input history cannot be read: {error}")
            return []
        lines = data[-KEPT_BYTES:].splitlines(keepends=True)
        return lines[1:] if len(data) > KEPT_BYTES else lines


class Pastes:
    """A long paste or an image stands in the input line as a short label, until the message is sent."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}  # by label

    def shown(self, text: str, *, at_start: bool) -> str:
        """Return what to put in the input line for a paste."""
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if paths := _dropped_images(text):
            return "".join(self.image(path) for path in paths)
        lines = text.rstrip("\n").count("\n") + 1
        is_command = at_start and text.lstrip().startswith("!")  # Enter would run it, so it must be seen
        if is_command or (lines <= _MAX_LINES and len(text) <= _MAX_CHARACTERS):
            return text
        size = count(lines, "line") if lines > 1 else count(len(text), "character")
        return self._label("Paste", size, text)

    def image(self, path: str) -> str:
        """Return a label that stands for attaching this file, and a space."""
        quote = "'" if '"' in path else '"'
        name = re.sub(r"[\[\]\n]", "", os.path.basename(path))
        return self._label("Image", name, f" @{quote}{path}{quote}") + " "

    def expanded(self, text: str) -> str:
        return re.sub(_LABEL, lambda found: self._texts.get(found[0], found[0]), text)

    def collapsed(self, text: str) -> str:
        for label, whole in reversed(self._texts.items()):
            text = text.replace(whole, label)
        return text

    def label_ending(self, text: str) -> str:
        """Return the label with which a text ends, or nothing."""
        return next((label for label in self._texts if text.endswith(label)), "")

    def _label(self, kind: str, about: str, text: str) -> str:
        label = f"[{kind} #{len(self._texts) + 1}: {about}]"
        self._texts[label] = text
        return label


def _dropped_images(text: str) -> list[str]:
    """Return the paths of the images that a text names, if it is nothing else.

    Terminals paste a dropped file as it is, quoted or escaped for a shell, or as a file:// address.
    """
    if len(text) > _MAX_CHARACTERS or not re.match(r"""\s*["']?(/|~/|file://)""", text):
        return []
    readings = [[text.strip()]]
    with suppress(ValueError):
        readings.append(shlex.split(text))
    for names in readings:
        paths = [unquote(re.sub("^file://[^/]*", "", n)) if n.startswith("file:") else n for n in names]
        paths = [os.path.expanduser(path) for path in paths]
        if all(re.fullmatch(_IMAGE_NAME, path) and os.path.isfile(path) for path in paths):
            return paths
    return []


class Excerpt(Processor):
    """prompt_toolkit lays out a whole line at every key, so it is given only a part of a very long one."""

    def apply_transformation(self, line: TransformationInput) -> Transformation:
        text, document = fragment_list_to_text(line.fragments), line.document
        if (length := len(text)) <= 3 * _PIECE:
            return Transformation(line.fragments)
        if line.lineno == document.cursor_position_row:
            middle = document.cursor_position_col
        else:
            middle = length if line.lineno < document.cursor_position_row else 0
        start = max(middle // _PIECE - 1, 0) * _PIECE
        end = min(start + 3 * _PIECE, length)
        before, after = "…" if start else "", "…" if end < length else ""
        return Transformation(
            [("", before + text[start:end] + after)],
            source_to_display=lambda column: len(before) + min(max(column, start), end) - start,
        )
