"""The Language Server Protocol: the few types that cuecard reads, positions in a text, and a client.

`lsprotocol` has them all, but importing it takes 0.3 s and 17 MiB, which the first edit would pay. pygls
depends on it, and would also start servers itself, out of reach of `ctx.spawn`.
"""

import asyncio
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec
from msgspec import Struct

from cuecard.base.files import FILE_LIMIT, Unreadable, printable, read_bytes
from cuecard.base.framing import Connection, Message, PeerError
from cuecard.base.processes import Process
from cuecard.bundled.lsp.catalog import LANGUAGE_IDS, Server
from cuecard.extension.results import ToolError
from cuecard.extension.toolkit.files import decode
from cuecard.workspace.text_files import TextFile, readable

ERROR, WARNING = 1, 2
SYMBOL_KINDS = (
    "symbol file module namespace package class method property field constructor enum interface function "
    "variable constant string number boolean array object key null member struct event operator type"
)
REQUEST_SECONDS = 20
START_SECONDS = 60
_SHUTDOWN_SECONDS = 0.2
_REPUBLISH_SECONDS = 1  # the time that a server gets to publish what a change means for other files
QUIET_SECONDS = 0.25  # diagnostics that name no version count once the server has been quiet for this long
FLOOD = 50_000  # messages within ten seconds
_PUSH_SECONDS = 3  # an idle server that has published nothing by then has nothing new to say
_TRY_AGAIN = (-32800, -32801, -32802)  # the server cancelled the request, as it does while it loads
_CAPABILITIES = {
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {},
        "definition": {},
        "references": {},
        "rename": {},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
    },
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "symbol": {},
        "workspaceEdit": {"documentChanges": True},
        "didChangeWatchedFiles": {"dynamicRegistration": True, "relativePatternSupport": True},
    },
    "window": {"workDoneProgress": True},
}


class Position(Struct, frozen=True, order=True):
    line: int = 0  # from 0
    character: int = 0  # in UTF-16 units


class Range(Struct, frozen=True, order=True):
    start: Position = Position()
    end: Position = Position()


class Location(Struct, frozen=True, order=True):
    uri: str
    range: Range = Range()


class Diagnostic(Struct, frozen=True):
    range: Range
    message: str
    severity: int | None = None
    code: int | str | None = None

    @property
    def level(self) -> int:
        return self.severity or ERROR


class Published(Struct, frozen=True):
    uri: str
    diagnostics: list[Diagnostic]
    version: int | None = None


class DiagnosticReport(Struct, frozen=True):
    items: list[Diagnostic] = []


class Symbol(Struct, frozen=True, rename="camel"):
    """Covers the nested form, which has a `range`, and the flat one, which has a `location`."""

    name: str
    kind: int = 0
    range: Range | None = None
    selection_range: Range | None = None
    location: Location | None = None
    children: list["Symbol"] | None = None

    @property
    def span(self) -> Range:
        return self.range or (self.location.range if self.location else Range())

    @property
    def kind_name(self) -> str:
        names = SYMBOL_KINDS.split()
        return names[self.kind if 0 <= self.kind < len(names) else 0]


class TextEdit(Struct, frozen=True, rename="camel"):
    range: Range
    new_text: str


class DocumentEdit(Struct, frozen=True, rename="camel"):
    text_document: dict[str, Any] = {}
    edits: list[TextEdit] = []
    kind: str = ""  # "create", "rename" or "delete", if it is not an edit of text


class WorkspaceEdit(Struct, frozen=True, rename="camel"):
    changes: dict[str, list[TextEdit]] | None = None
    document_changes: list[DocumentEdit] | None = None


def path_of(uri: str) -> Path | None:
    """Return the file that a URI names. Servers differ in what they escape, so URIs are never compared."""
    parts = urlsplit(uri)
    return Path(os.fsdecode(unquote_to_bytes(parts.path))) if parts.scheme == "file" else None


class Lines:
    """A text, split where the protocol splits it."""

    def __init__(self, text: str) -> None:
        self.all = re.split(r"\r\n?|\n", text)
        self._starts = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", text)), len(text)]

    def line(self, number: int) -> str:
        """Return a line without its ending, counting from 0. One that does not exist is empty."""
        return self.all[number] if 0 <= number < len(self.all) else ""

    def position(self, line: int, column: int) -> Position:
        return Position(line, len(self.line(line)[:column].encode("utf-16-le", "surrogatepass")) // 2)

    def column(self, position: Position) -> int:
        units = self.line(position.line).encode("utf-16-le", "surrogatepass")[: 2 * position.character]
        return len(units.decode("utf-16-le", "surrogatepass"))

    def offset(self, position: Position) -> int:
        return self._starts[min(position.line, len(self.all))] + self.column(position)


def apply_edits(file: TextFile, edits: list[TextEdit]) -> str:
    """Apply edits whose ranges all refer to the file's present text. Raises ValueError if they overlap."""
    text, newline = file.text, file.newline
    lines, pieces, done = Lines(text), [], 0
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: edit.range):
        start, end = lines.offset(edit.range.start), lines.offset(edit.range.end)
        if not done <= start <= end:
            raise ValueError("its edits overlap")
        pieces += [text[done:start], re.sub(r"\r?\n", newline, edit.new_text)]
        done = end
    return "".join([*pieces, text[done:]])


class Document(Struct):
    """One version of an open file, and what the server has said about that version."""

    text: str
    version: int
    was_clean: bool = False  # the last report was empty, and some servers do not repeat such a report
    pulled: list[Diagnostic] | None = None
    pushed: list[Diagnostic] | None = None
    settles_at: float = 0  # when `pushed` starts to count

    @property
    def diagnostics(self) -> list[Diagnostic] | None:
        """All that is known, or None if the server has not reported on this version yet."""
        pushed = self.pushed if time.monotonic() >= self.settles_at else None
        if pushed is None and self.pulled is None:
            return None
        return list(dict.fromkeys([*(self.pulled or ()), *(pushed or ())]))


class Client:
    def __init__(self, server: Server, process: Process, on_close: Callable[[], None]) -> None:
        self.server = server
        self.capabilities: dict[str, Any] = {}
        self.documents: dict[Path, Document] = {}  # the least recently used comes first
        self.connection = Connection(process, self._receive, on_close)
        self.connection.open()
        self._versions = count(1)  # shared by all documents, so that a reopened one never repeats a number
        self._changed_at = 0.0
        self._has_reported = False  # its first report can take far longer than the others
        self._working: set[str | int] = set()  # the tokens of work in progress, such as indexing
        self._window_start, self._window_count = 0.0, 0

    async def initialize(self) -> None:
        params = {
            "processId": None,  # in a sandbox, it could not see ours and would exit
            "clientInfo": {"name": "cuecard"},
            "rootUri": self.server.root.as_uri(),
            "workspaceFolders": _folders(self.server),
            "capabilities": _CAPABILITIES,
            "initializationOptions": self.server.entry.init_options,
        }
        answer = await self.request("initialize", params, dict[str, Any], START_SECONDS)
        self.capabilities = answer.get("capabilities") or {}
        self.notify("initialized", {})
        self.notify("workspace/didChangeConfiguration", {"settings": self.server.entry.settings})

    def offers(self, feature: str) -> bool:
        return self.capabilities.get(f"{feature}Provider") not in (None, False)

    async def request(
        self, method: str, params: Message | None, shape: Any, seconds: float = REQUEST_SECONDS
    ) -> Any:
        """Return the result as `shape`. Raises PeerError."""
        for pause in (0.1, 0.3, 1, 3, 0):
            id = self.connection.next_id()
            try:
                reply = await self.connection.request(id, _message(method, params) | {"id": id}, seconds)
            except (asyncio.CancelledError, PeerError):
                self.notify("$/cancelRequest", {"id": id})
                raise
            error = reply.get("error")
            if not (isinstance(error, dict) and error.get("code") in _TRY_AGAIN):
                break
            await asyncio.sleep(pause)
        if error:
            raise PeerError(f"answered: {error.get('message') if isinstance(error, dict) else error}")
        try:
            return msgspec.convert(reply.get("result"), shape)
        except msgspec.ValidationError as problem:
            raise PeerError(f"gave an answer to {method} that cannot be read ({problem})") from None

    def notify(self, method: str, params: Message | None) -> None:
        self.connection.send(_message(method, params))

    def show(self, path: Path, text: str) -> Document:
        """Make `text` the server's view of a file, opening the file if need be."""
        old = self.documents.pop(path, None)
        if old and old.text == text:
            self.documents[path] = old
            return old
        version = next(self._versions)
        self._changed_at = time.monotonic()
        was_clean = bool(old and (old.was_clean if old.pushed is None else not old.pushed))
        document = self.documents[path] = Document(text, version, was_clean)
        if old:
            changes = {"contentChanges": [{"text": text}]}
            self.notify("textDocument/didChange", about(path, version=version) | changes)
        else:
            suffix = path.suffix[1:].lower() or path.name.lower()
            language = self.server.entry.language_id or LANGUAGE_IDS.get(suffix, suffix)
            self.notify("textDocument/didOpen", about(path, version=version, languageId=language, text=text))
        return document

    def files_changed(self, changed: Mapping[Path, int]) -> None:
        self._changed_at = time.monotonic()
        changes = [{"uri": path.as_uri(), "type": kind} for path, kind in changed.items()]
        self.notify("workspace/didChangeWatchedFiles", {"changes": changes})

    def open(self, path: Path) -> Document:
        """Show the server a file as it is on disk. Raises ToolError."""
        old, document = self.documents.get(path), self.show(path, text_on_disk(path))
        sync = self.capabilities.get("textDocumentSync")
        # Some servers run their slower checks only when they hear that the text is saved.
        if old is not document and isinstance(sync, dict) and sync.get("save") not in (None, False):
            self.notify("textDocument/didSave", about(path) | {"text": document.text})
        return document

    def close_document(self, path: Path) -> None:
        if self.documents.pop(path, None):
            self.notify("textDocument/didClose", about(path))

    async def diagnose(self, path: Path, document: Document) -> list[Diagnostic] | None:
        """Return the diagnostics of this version of an open file, or None if the server gives none."""
        if not self.offers("diagnostic"):
            await self._wait_for_push(document)
        if self.offers("diagnostic"):  # it may have registered that meanwhile
            report = await self.request("textDocument/diagnostic", about(path), DiagnosticReport | None)
            if self.documents.get(path) is document:
                document.pulled = report.items if report else []
        return document.diagnostics

    async def diagnose_afresh(self, path: Path) -> list[Diagnostic] | None:
        """Diagnose a file, allowing for a report that a change to another file has outdated."""
        if not self.offers("diagnostic"):
            await asyncio.sleep(self._changed_at + _REPUBLISH_SECONDS - time.monotonic())
        document = self.documents[path]
        found = await self.diagnose(path, document)
        return [] if found is None and document.was_clean else found

    async def stop(self) -> None:
        """Give the server a moment to end by itself, so that it can save its caches."""
        try:
            with suppress(PeerError):
                await self.request("shutdown", None, Any, _SHUTDOWN_SECONDS)
                self.notify("exit", None)
                await self.connection.until(lambda: False, _SHUTDOWN_SECONDS)
        finally:
            await self.connection.aclose()

    async def finish_loading(self) -> bool:
        """Wait for work such as indexing, during which answers may be partial. Returns whether it ended."""
        await self.connection.until(lambda: not self._working, REQUEST_SECONDS)
        return not self._working

    async def _wait_for_push(self, document: Document) -> None:
        def is_known() -> bool:
            return document.diagnostics is not None or self.offers("diagnostic")

        await self.connection.until(is_known, _PUSH_SECONDS if self._has_reported else REQUEST_SECONDS)
        self._has_reported = True
        if self._working:  # what it has said so far may be only the errors of syntax
            await self.finish_loading()
            await self.connection.until(is_known, _PUSH_SECONDS)

    def _receive(self, message: Message) -> None:
        self._count_message()
        method, params = message.get("method"), message.get("params")
        if method is None:
            self.connection.resolve(message["id"], message)
        elif "id" in message:
            answer = _answer(self.server, method, params)
            self.connection.send({"jsonrpc": "2.0", "id": message["id"], **answer})
            if method == "client/registerCapability":
                added = {each["method"] for each in message["params"]["registrations"]}
                if "textDocument/diagnostic" in added:
                    self.capabilities["diagnosticProvider"] = True
        elif method == "textDocument/publishDiagnostics":
            self._take_diagnostics(msgspec.convert(params, Published))
        elif method == "$/progress":
            match params:
                case {"token": token, "value": {"kind": "begin"}}:
                    self._working.add(token)
                case {"token": token, "value": {"kind": "end"}}:
                    self._working.discard(token)

    def _count_message(self) -> None:
        if (now := time.monotonic()) > self._window_start + 10:
            self._window_start, self._window_count = now, 0
        self._window_count += 1
        if self._window_count > FLOOD:
            self.connection.close(f"sent over {FLOOD:,} messages in ten seconds")

    def _take_diagnostics(self, published: Published) -> None:
        path = path_of(published.uri)
        document = self.documents.get(path) if path else None
        if document and published.version in (None, document.version):
            document.pushed = published.diagnostics
            document.settles_at = time.monotonic() + QUIET_SECONDS if published.version is None else 0


def about(path: Path, **fields: object) -> Message:
    """Make the parameters that name a file."""
    return {"textDocument": {"uri": path.as_uri(), **fields}}


def text_on_disk(path: Path) -> str:
    try:
        return text_of(read_bytes(path, FILE_LIMIT), path)
    except Unreadable as error:
        raise ToolError(f"{path} {error}.") from None


def text_of(data: bytes, path: Path) -> str:
    """Decode a file for a server. A byte that is not UTF-8 becomes one character, so positions still hold."""
    return readable(decode(data, str(path)).text)


def _message(method: str, params: Message | None) -> Message:
    return {"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params})


def _answer(server: Server, method: str, params: Any) -> Message:
    """Answer a request of the server's. Left unanswered, it might wait for ever."""
    match method:
        case "workspace/configuration":
            return {"result": [_setting(server, item.get("section")) for item in params["items"]]}
        case "workspace/workspaceFolders":
            return {"result": _folders(server)}
        case "workspace/applyEdit":  # every change must come from a call that the guards have seen
            return {"result": {"applied": False}}
    if method.startswith(("client/", "window/")) or method.endswith("/refresh"):
        return {"result": None}
    return {"error": {"code": -32601, "message": f"{method} is not supported"}}


def _folders(server: Server) -> list[Message]:
    return [{"uri": server.root.as_uri(), "name": printable(server.root.name)}]


def _setting(server: Server, section: str | None) -> Any:
    value: Any = server.entry.settings
    with suppress(LookupError, TypeError):
        for key in [section] if section in value else filter(None, str(section or "").split(".")):
            value = value[key]
        return value
    return {}
