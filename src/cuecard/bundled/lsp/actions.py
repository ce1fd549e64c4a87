"""What the `lsp` tool does for each action."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

from cuecard.base.files import inside, real
from cuecard.base.framing import Message, PeerError
from cuecard.base.style import count, first_few
from cuecard.bundled.lsp.catalog import Server
from cuecard.bundled.lsp.diagnostics import describe
from cuecard.bundled.lsp.protocol import (
    WARNING,
    Client,
    Diagnostic,
    Lines,
    Location,
    Position,
    Symbol,
    TextEdit,
    WorkspaceEdit,
    about,
    apply_edits,
    path_of,
    text_on_disk,
)
from cuecard.bundled.lsp.servers import Instance, Pool
from cuecard.extension.context import Context
from cuecard.extension.results import Output, ToolError
from cuecard.extension.toolkit.edits import require_encodable
from cuecard.extension.toolkit.pages import first_rows
from cuecard.extension.toolkit.plans import Plan
from cuecard.workspace.text_files import readable

MAX_ROWS = 200
MAX_RENAMED_FILES = 500
_MAX_LINE = 200
_FUNCTIONS = ("function", "method", "constructor")
_Nested = tuple[tuple[str, ...], Symbol]


async def run(
    ctx: Context, pool: Pool, action: str, file: str, symbol: str, line: int | None, new_name: str
) -> Output:
    if action == "symbols" and (file == "*" or ctx.path(file).is_dir()):
        return await _search_project(ctx, pool, symbol)
    if file == "*":
        raise ToolError(f"{action} needs `file`. To find a symbol's file, use the action symbols.")
    if action == "rename" and not new_name:
        raise ToolError("Give `new_name`.")
    text = text_on_disk(path := real(ctx.path(file)))
    instances = await _open(ctx, pool, pool.catalog.servers_for(path), file, linters=action == "diagnostics")
    if action == "diagnostics":
        return await _diagnostics(ctx, instances, path, text)
    async with _ready(instances[0], "documentSymbol" if action == "symbols" else action, path) as client:
        if action == "symbols":
            return _listing(await _outline_rows(client, path), "symbol")
        position = await _find_position(client, path, symbol, line, exact=action == "rename")
        place = about(path) | {"position": position}
        if action != "rename":
            return await _look_up(ctx, client, action, place)
        places = await _plan_rename(plan := Plan(ctx), client, place | {"newName": new_name})
    await ctx.authorize(plan.parts)
    summary = f"{count(sum(places.values()), 'place')} in {count(len(places), 'file')}"
    files = ", ".join(f"{name} ({number})" for name, number in places.items())
    told = f"Renamed {symbol} to {new_name}, at {summary}: {files}."
    return plan.save(lambda diffs: [told], summary=summary)


async def _open(
    ctx: Context, pool: Pool, servers: Sequence[Server], subject: str, *, linters: bool = False
) -> list[Instance]:
    if instances := await pool.open(ctx, servers, linters=linters):
        return instances
    if any(linters or not server.entry.is_linter for server in servers):
        raise ToolError(f"The user has not trusted the language server for {subject} (`cuecard trust`).")
    raise ToolError(f"No language server that can do this is installed for {subject}.")


@asynccontextmanager
async def _ready(instance: Instance, feature: str = "", path: Path | None = None) -> AsyncIterator[Client]:
    """Give the server once it has the file open and has loaded the project."""
    try:
        async with instance.synced() as client:
            if feature and not client.offers(feature):
                raise PeerError(f"does not offer {feature}")
            if path:
                client.open(path)
            if not await client.finish_loading():
                raise PeerError("is still loading the project, so its answer could be incomplete")
            yield client
    except PeerError as error:
        raise ToolError(f"The language server {instance.server.name} {str(error).rstrip('.')}.") from None


async def _look_up(ctx: Context, client: Client, action: str, place: Message) -> Output:
    if action == "hover":
        hover = await client.request("textDocument/hover", place, Message | None) or {}
        parts = contents if isinstance(contents := hover.get("contents", ""), list) else [contents]
        text = "\n".join(str(part.get("value", "") if isinstance(part, dict) else part) for part in parts)
        return Output.of(text.strip() or "The server knows nothing about it.")
    params = place | ({"context": {"includeDeclaration": True}} if action == "references" else {})
    found = await client.request(f"textDocument/{action}", params, Location | list[Location] | None)
    locations = [found] if isinstance(found, Location) else sorted(found or ())
    return _listing(_rows_of(ctx, ((each, "") for each in locations)), action.removesuffix("s"))


async def _outline_rows(client: Client, path: Path) -> list[str]:
    """List a file's symbols, without the variables inside functions."""
    rows, functions = [], set()
    for outer, symbol in await _outline(client, path):
        if symbol.kind_name in _FUNCTIONS:
            functions.add((*outer, symbol.name))
        elif outer in functions and symbol.kind_name != "class":
            continue
        first, last = symbol.span.start.line + 1, symbol.span.end.line + 1
        lines = f"{first}-{last}" if last > first else first
        rows.append(f"{'  ' * len(outer)}{symbol.kind_name} {symbol.name}: {lines}")
    return rows


async def _search_project(ctx: Context, pool: Pool, name: str) -> Output:
    if not name:
        raise ToolError("Give `file` to outline, or `symbol` to search the project for.")
    groups: dict[tuple[Path, str], list[Server]] = {}  # servers for one language stand in for each other
    for server in pool.catalog.known:
        groups.setdefault((server.root, server.entry.file_types[0]), []).append(server)
    instances = [each for group in groups.values() for each in await pool.open(ctx, group, linters=False)]
    found: list[Symbol] = []
    for instance in instances or await _open(ctx, pool, pool.catalog.known, "this project"):
        async with _ready(instance, "workspaceSymbol", await instance.any_file()) as client:
            found += await client.request("workspace/symbol", {"query": name}, list[Symbol] | None) or ()
    # Servers match loosely, and some search libraries too. Such matches count only if there is no other.
    found = [each for each in found if name.lower() in each.name.lower()] or found
    found = [each for each in found if _is_in_project(ctx, each)] or found
    found.sort(key=lambda each: each.name != name)
    labelled = ((each.location, f"{each.kind_name} {each.name}") for each in found if each.location)
    return _listing(_rows_of(ctx, labelled), "symbol")


def _is_in_project(ctx: Context, symbol: Symbol) -> bool:
    path = path_of(symbol.location.uri) if symbol.location else None
    return bool(path and inside(path, ctx.root))


async def _diagnostics(ctx: Context, instances: Sequence[Instance], path: Path, text: str) -> Output:
    found: list[tuple[str, Diagnostic]] = []
    failures: list[str] = []

    async def ask(instance: Instance) -> None:
        try:
            async with _ready(instance, path=path) as client:
                if (reported := await client.diagnose_afresh(path)) is None:
                    raise PeerError("has reported nothing on this file, so it may not have checked it")
            found.extend((instance.server.name, each) for each in reported if each.level <= WARNING)
        except ToolError as error:
            failures.append(str(error))

    await asyncio.gather(*map(ask, instances))
    if len(failures) == len(instances):
        raise ToolError(" ".join(failures))
    rows = describe(ctx.shorten(path), text, sorted(found, key=lambda pair: pair[0]))
    shown = [*(first_rows(rows, MAX_ROWS) or ["No errors or warnings."]), *failures]
    return Output.of("\n".join(shown), summary=count(len(rows), "problem"))


async def _plan_rename(plan: Plan, client: Client, params: Message) -> dict[str, int]:
    """Add a server's rename to the plan as ordinary edits. Return the number of places in each file."""
    # A server's own reading of a file may be older than ours, or may count a BOM. So each file that the
    # rename touches is shown to it, and it is asked again, until all positions refer to our texts.
    names: dict[Path, str] = {}
    while True:
        edits = _by_file(await client.request("textDocument/rename", params, WorkspaceEdit | None))
        if len(edits.keys() | names.keys()) > MAX_RENAMED_FILES:
            raise ToolError(f"The rename would change over {MAX_RENAMED_FILES} files, which is the limit.")
        if edits.keys() <= names.keys():
            break
        for path in edits.keys() - names.keys():
            text_on_disk(path)  # refuses a file that is too large for a server
            names[path] = plan.ctx.shorten(path)
            client.show(path, readable(plan.file(names[path]).text))
    places = {}
    for path in {real(path): path for path in sorted(edits)}.values():  # a link and its target are one file
        name, file = names[path], plan.file(names[path])
        require_encodable(file, name, "".join(edit.new_text for edit in edits[path]))
        try:
            text = apply_edits(file, edits[path])
        except ValueError as error:
            raise PeerError(f"gave a rename that cannot be applied to {name}: {error}") from None
        if text != file.text:
            plan.rewrite(name, text)
            places[name] = len(set(edits[path]))
    if not places:
        raise PeerError("found nothing to rename there")
    return places


def _by_file(answer: WorkspaceEdit | None) -> dict[Path, list[TextEdit]]:
    answer = answer or WorkspaceEdit()
    if any(each.kind for each in answer.document_changes or ()):
        raise PeerError("would have to move or delete files for this rename, which cuecard does not do")
    listed = [(str(each.text_document.get("uri")), each.edits) for each in answer.document_changes or ()]
    edits: dict[Path, list[TextEdit]] = {}
    for uri, file_edits in listed or (answer.changes or {}).items():
        if not (path := path_of(uri)):
            raise PeerError(f"would have to change {uri}, which is not a file")
        edits.setdefault(path, []).extend(file_edits)
    return edits


def _listing(rows: list[str], noun: str) -> Output:
    found = sum(not row.startswith("[") for row in rows)
    return Output.of("\n".join(rows) or f"No {noun} was found.", summary=count(found, noun))


async def _find_position(
    client: Client, path: Path, symbol: str, line: int | None, *, exact: bool
) -> Position:
    """Find `symbol` in an open file. `name#2` is its second occurrence on the line.

    With no line, it is where the file defines the symbol or, unless `exact`, where it first mentions it.
    """
    name, _, nth = symbol.rpartition("#") if re.search(r".#[1-9]\d?$", symbol) else (symbol, "", "1")
    name = name.strip().removesuffix("()")
    if not (words := re.findall(r"[\w$]+", name)):
        raise ToolError("Give `symbol`: the name as it is written in the file.")
    lines = Lines(client.documents[path].text)
    # Of `Cart.total` or `def total`, the last word is meant, and the rest need not be written beside it.
    places = _occurrences(lines, name, words[-1]) or _occurrences(lines, words[-1], words[-1])
    if not places:
        raise ToolError(f"{name} does not occur in this file.")
    if line is None:
        defined = await _definitions(client, path, words, lines)
        if len(defined) > 1 or (exact and not defined and len(places) > 1):
            raise ToolError(f"Give `line`. {name} is on lines {_numbers(defined or places)}.")
        return (defined or places)[0]
    on_line = [place for place in places if place.line == line - 1]
    if len(on_line) < int(nth):
        raise ToolError(f"{symbol} is not on line {line}. {name} is on lines {_numbers(places)}.")
    return on_line[int(nth) - 1]


async def _outline(client: Client, path: Path) -> list[_Nested]:
    """List an open file's symbols in order, each with the names of those that enclose it."""

    def walk(symbols: list[Symbol] | None, outer: tuple[str, ...]) -> Iterator[_Nested]:
        for symbol in sorted(symbols or (), key=lambda symbol: symbol.span):
            yield outer, symbol
            yield from walk(symbol.children, (*outer, symbol.name))

    symbols = await client.request("textDocument/documentSymbol", about(path), list[Symbol] | None)
    return list(walk(symbols, ()))


def _rows_of(ctx: Context, found: Iterable[tuple[Location, str]]) -> list[str]:
    """Make a row for each location and its label. One with no label shows its line, where `read` could."""
    unique = {(each.uri, each.range.start.line, label): None for each, label in found}
    lines_of = cache(lambda path: Lines(text_on_disk(path)))
    rows, hidden = [], 0
    for uri, line, label in list(unique)[:MAX_ROWS]:
        if (path := path_of(uri)) and ctx.withheld(path, "search"):
            hidden += 1
            continue
        if path and not label and inside(real(path), ctx.root):
            with suppress(ToolError):
                label = ctx.redact(lines_of(path).line(line).strip())[:_MAX_LINE]
        rows.append(f"{ctx.shorten(path or uri)}:{line + 1}{': ' if label else ''}{label}")
    if hidden:
        rows.append(f"[{hidden:,} left out, in files that you may not read.]")
    if len(unique) > MAX_ROWS:
        rows.append(f"[{len(unique) - MAX_ROWS:,} more are left out.]")
    return rows


def _occurrences(lines: Lines, name: str, word: str) -> list[Position]:
    pattern, shift = re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])"), name.rindex(word)
    return [
        lines.position(number, found.start() + shift)
        for number, line in enumerate(lines.all)
        for found in list(pattern.finditer(line))[:100]
    ]


async def _definitions(client: Client, path: Path, words: list[str], lines: Lines) -> list[Position]:
    symbols = await _outline(client, path) if client.offers("documentSymbol") else []
    named = [(outer, symbol) for outer, symbol in symbols if symbol.name.rpartition(".")[2] == words[-1]]
    named = [(outer, symbol) for outer, symbol in named if list(outer[-1:]) == words[-2:-1]] or named
    places = _occurrences(lines, words[-1], words[-1])
    spans = (symbol.selection_range or symbol.span for _, symbol in named)
    firsts = (next((place for place in places if span.start <= place <= span.end), None) for span in spans)
    return [place for place in dict.fromkeys(firsts) if place]


def _numbers(places: Iterable[Position]) -> str:
    return first_few(list(dict.fromkeys(str(place.line + 1) for place in places)), 20)
