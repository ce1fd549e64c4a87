"""What fills a request, by source. Sizes are bytes until they are shown, so that the parts add up."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from cuecard.base.paths import shorten
from cuecard.base.style import count, one_line, short, table, width
from cuecard.instructions.formats import SHIPPED
from cuecard.instructions.spans import Span
from cuecard.models.messages import AssistantMessage, Image, Message, Text, Thinking, ToolResult, text_of
from cuecard.models.requests import ToolSpec
from cuecard.sessions.snapshots import Snapshot, size_of, traced

Group = Literal["Base prompt", "Instructions", "Skills", "Tools", "MCP servers", "Messages", "Tool results"]
GROUPS: tuple[Group, ...] = get_args(Group)

_MARKS = dict(zip(GROUPS, "#@%+&=*", strict=True))
_BAR_WIDTH = 76
_NAME_WIDTH = 52
_ROWS_IN_A_GROUP = 8
_BASE_KINDS = ("template", "system", "personality", "environment", "compaction", "title")
_OUTPUT_KINDS = ("extension", "command-output")
# The arguments that say what a call is about. Others, such as `content`, may hold a file's text.
_SUBJECTS = ("command", "pattern", "path", "file_path", "filePath", "url", "query", "prompt", "action")
_ROLES = {"typed": "user", "update": "context update"}
_USER_KINDS = {"summary": "summary of earlier messages", "shell": "your shell commands"}


class TextOrigin(Struct, frozen=True):
    group: Group
    name: str
    is_file: bool = False  # then `name` is its path
    added_by: str | None = None  # the file of an extension, or the one that names an MCP server

    def shown(self, cwd: Path, home: Path | None) -> str:
        return short(self.name, cwd, home) if self.is_file else one_line(self.name)


Sizes = Counter[TextOrigin]
WRAPPERS = TextOrigin("Base prompt", "tags and preambles")
_REASONING, _CALLS = TextOrigin("Messages", "reasoning"), TextOrigin("Messages", "tool calls")


def origin_of(span: Span) -> TextOrigin:
    kind, _, name = span.source.partition(":")
    if kind == "wrapper":
        return WRAPPERS
    if kind == "user":
        return TextOrigin("Messages", "your messages")
    if kind == "extension" and name.startswith("mcp:"):
        return TextOrigin("MCP servers", f"{name.removeprefix('mcp:')}: instructions", added_by=span.path)
    if kind == "extension":
        return TextOrigin("Instructions", f"section {name}", added_by=span.path)
    group: Group = "Base prompt" if kind in _BASE_KINDS else "Skills" if kind == "skill" else "Instructions"
    if not span.path:
        return TextOrigin(group, "date and directory" if kind == "environment" else f"{kind} text")
    # By name, since the session may have been recorded by an installation that has gone.
    if span.path.endswith(f"/cuecard/instructions/{SHIPPED.name}"):
        return TextOrigin(group, "shipped template")
    return TextOrigin(group, span.path, is_file=True)


def span_sizes(spans: Iterable[Span]) -> Sizes:
    sizes = Sizes()
    for span in spans:
        sizes[origin_of(span)] += len(span.text.encode(errors="replace"))
    return sizes


def tool_sizes(tools: Iterable[ToolSpec]) -> Sizes:
    sizes = Sizes()
    for tool in tools:
        server, is_remote, _ = tool.name.partition("__")
        origin = TextOrigin("MCP servers", f"{server}: tools") if is_remote else TextOrigin("Tools", server)
        sizes[origin] += len(msgspec.json.encode(tool))
    return sizes


def message_sizes(message: Message) -> Sizes:
    spans = traced(message)
    if isinstance(message, ToolResult):  # its output and hooks' findings are no instructions
        spans = (span for span in spans if span.path and span.source.partition(":")[0] not in _OUTPUT_KINDS)
        own = TextOrigin("Tool results", message.tool_name)
    elif isinstance(message, AssistantMessage):
        own = TextOrigin("Messages", "replies")
    else:
        own = TextOrigin("Messages", _USER_KINDS.get(message.kind, "your messages"))
    sizes = span_sizes(spans)
    sizes[own] -= sizes.total()  # text that is traced to a file counts for that file
    origins = {Text: own, Thinking: _REASONING, Image: TextOrigin(own.group, "images")}
    for part in message.content:
        sizes[origins.get(type(part), _CALLS)] += size_of(part)
    return +sizes


def summarize(message: Message, cwd: Path, home: Path | None) -> tuple[str, str]:
    """Return who a message is from, and what it says. That is never a program's output."""
    if isinstance(message, ToolResult):
        return "error" if message.is_error else "result", message.tool_name
    if isinstance(message, AssistantMessage):
        calls = (f"→ {call.name} {_subject(call.arguments)}" for call in message.calls)
        return "assistant", shorten(" ".join([text_of(message), *calls]), cwd, home)
    if message.kind == "shell":
        text = f"! {message.details.get('command', '')}"
    elif message.kind in ("typed", "summary"):
        # As it was typed: a command may have filled in a program's output, and a mention a file's text.
        images = ("(image)" for part in message.content if isinstance(part, Image))
        text = " ".join([str(message.details.get("typed") or text_of(message)), *images])
    else:
        origins = dict.fromkeys(origin_of(span) for span in traced(message) if span.source != "wrapper")
        nameless = "(text from an extension)" if message.kind == "extension" else "(a removal)"
        text = ", ".join(origin.shown(cwd, home) for origin in origins) or nameless
    return _ROLES.get(message.kind, message.kind), shorten(text, cwd, home)


def _subject(arguments: Mapping[str, object]) -> str:
    """Return the first line of what a call is about. The rest of a command may be a here-document."""
    return str(next((arguments[name] for name in _SUBJECTS if name in arguments), "")).partition("\n")[0]


def tokens(size: int) -> int:
    return (size + 3) // 4


def as_text(snapshot: Snapshot, cwd: Path, home: Path | None) -> str:
    sizes = span_sizes(snapshot.prompt.spans) + tool_sizes(snapshot.tools)
    for message in snapshot.messages:
        sizes.update(message_sizes(message))
    groups = {group: Sizes({o: n for o, n in sizes.items() if o.group == group}) for group in GROUPS}
    groups = {group: members for group, members in groups.items() if members}
    used = sizes.total()
    whole = max(used, 4 * (snapshot.window or 0), 1)

    def row(name: str, size: int) -> list[str]:
        return [name, f"{tokens(size):,}", f"{size / whole:.1%}"]

    rows = []
    for group, members in groups.items():
        rows.append(row(f"{_MARKS[group]} {group}", members.total()))
        ranked = members.most_common()
        shown = ranked if len(ranked) <= _ROWS_IN_A_GROUP + 1 else ranked[:_ROWS_IN_A_GROUP]
        rows += (row(f"    {_tail(origin.shown(cwd, home), _NAME_WIDTH)}", size) for origin, size in shown)
        if rest := ranked[len(shown) :]:
            rows.append(row(f"    {count(len(rest), 'other')}", sum(size for _, size in rest)))
    if whole > used:
        rows.append(row(". Free", whole - 4 * tokens(used)))
    bar = _bar({_MARKS[group]: members.total() for group, members in groups.items()}, whole)
    return f"{_headline(snapshot, tokens(used))}\n{bar}\n\n{table(rows, '<>>')}"


def _headline(snapshot: Snapshot, used: int) -> str:
    model = _tail(one_line(snapshot.model), 78) or "No model is chosen"
    if not snapshot.window:
        return f"{model}\nAbout {used:,} tokens (bytes / 4). The window is unknown."
    share = used / snapshot.window
    return f"{model}\nAbout {used:,} of {snapshot.window:,} tokens (bytes / 4): {share:.0%} of the window."


def _bar(sizes: dict[str, int], whole: int) -> str:
    """Draw a bar in which every group gets a mark, however small it is."""
    cells = {mark: max(1, round(size * _BAR_WIDTH / whole)) for mark, size in sizes.items()}
    spare = _BAR_WIDTH - sum(cells.values())
    if cells and (spare < 0 or sum(sizes.values()) == whole):
        cells[max(cells, key=cells.__getitem__)] += spare
    return f"[{''.join(mark * n for mark, n in cells.items()).ljust(_BAR_WIDTH, '.')}]"


def _tail(name: str, columns: int) -> str:
    if width(name) <= columns:
        return name
    return "…" + next(name[-n:] for n in range(columns, 0, -1) if width(name[-n:]) < columns)
