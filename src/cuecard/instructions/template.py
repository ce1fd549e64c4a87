"""Handlebars templates with omp's helpers, rendered to spans, with a bound on work and a line for each error.

The engine deals in plain strings, so a value prints as a numbered marker, and its own spans replace
the marker afterwards. That is also why a value is never expanded a second time.
"""

import operator
import re
import time
from collections.abc import Callable, Iterator, Mapping
from html import escape
from typing import Any

import msgspec
from dotpromptz_handlebars import Handlebars, HelperOptions

from cuecard.base.errors import FileError
from cuecard.base.files import TOTAL_LIMIT
from cuecard.instructions.documents import Document, without_final_newlines
from cuecard.instructions.spans import Span, Spans, joined

TIME_LIMIT = 2  # seconds
WORK_LIMIT = 256 * 1024 * 1024  # turns of all loops, times the template's length

_TAG = r"(?s)(?<!\\)\{\{~?(?:!--.*?(?:--~?\}\}|\Z)|(.*?)(?:~?\}\}|\Z))"
_LENGTH = r"""("[^"]*"|'[^']*')|(?<![^\s({=~])([\w@./\[\]-]+)\.length(?![\w.-])"""
_FAILURES = (ValueError, TypeError, LookupError, RecursionError, OverflowError)
_COMPARISONS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le}


class _Broken(Exception):
    """Its arguments are the cause, and the line in the text that the engine got."""


class Traced(str):
    """A value that helpers see as its text, and that prints as its marker."""

    tracer: "Tracer"
    spans: Spans
    owner: object

    def __str__(self) -> str:
        self.tracer.values.append(self)
        return f"\0{len(self.tracer.values) - 1}\0"

    def rewritten(self, text: str) -> "Traced":
        """Trace other text to the same source, such as this text escaped."""
        origin = self.spans[0] if self.spans else Span("", "template")
        return self.tracer.trace((Span(text, origin.source, origin.path),), self.owner)


class Tracer:
    def __init__(self) -> None:
        self.values: list[Traced] = []  # each under the number in its marker
        self.printed: set[object] = set()  # the owners of the values that reached the output

    def trace(self, spans: Spans, owner: object = None) -> Traced:
        value = Traced(joined(spans))
        value.tracer, value.spans, value.owner = self, tuple(span for span in spans if span.text), owner
        return value

    def render(self, template: Document, variables: Mapping[str, Any], source: str | None = None) -> Spans:
        """Raises FileError."""
        literals = _Literals(template)
        try:
            output = _run_engine(template.text if source is None else source, variables)
        except _Broken as error:
            cause, line = error.args
            raise FileError(template.path, literals.line + line - 1, f"broken template: {cause}") from None
        parts = output.split("\0")
        values = [self.values[int(number)] for number in parts[1::2] if number.isdigit()]
        if len(parts) != 2 * len(values) + 1:
            raise FileError(template.path, 1, "broken template: a helper was given another's output")
        if len(output) + sum(map(len, values)) > TOTAL_LIMIT:
            raise FileError(template.path, 1, "broken template: it prints more than 16 MiB")
        self.printed = {value.owner for value in values}
        spans = list(literals.spans(parts[0]))
        for value, text in zip(values, parts[2::2], strict=True):
            spans += (*value.spans, *literals.spans(text))
        return without_final_newlines(tuple(spans))


def render_command(command: Document, filled: Spans, args: str, words: list[str]) -> Spans:
    """Render a command's template. `filled` is its text with the `$` placeholders replaced."""
    tracer = Tracer()

    def typed(text: str) -> Traced:
        return tracer.trace((Span(text, "user"),))

    source = "".join(span.text if span.path else str(typed(span.text)) for span in filled)
    variables = {"args": [typed(word) for word in words], "arguments": typed(args), "ARGUMENTS": typed(args)}
    return tracer.render(command, variables, source)


class _Literals:
    """Finds the lines of the template that a piece of its output came from."""

    def __init__(self, template: Document) -> None:
        self._template, self._source = template, template.text
        self._at, self.line = 0, (template.spans[0].line or 1) if template.spans else 1

    def spans(self, text: str) -> Iterator[Span]:
        kind, path = self._template.kind, self._template.path
        if text and (line := self._find(text)):
            yield Span(text, kind, path, line)
        else:  # tags have dropped out of it, or a helper wrote it
            yield from (
                Span(piece, kind, path, self._find(piece)) for piece in re.findall(r".+\n*|\n+", text)
            )

    def _find(self, text: str) -> int | None:
        reach = len(text) + 20_000  # so that a miss costs little, however long the template
        if (at := self._source.find(text, self._at, self._at + reach)) >= 0:
            self.line += self._source.count("\n", self._at, at)
        elif (at := self._source.rfind(text, max(self._at - reach, 0), self._at + len(text))) >= 0:
            self.line -= self._source.count("\n", at, self._at)  # a loop went back to an earlier line
        else:
            return None
        line = self.line
        self._at, self.line = at + len(text), line + text.count("\n")
        return line


def _run_engine(source: str, variables: Mapping[str, Any]) -> str:
    _check_structure(source)
    engine = Handlebars(escape_html=False)
    engine.unregister_helper("log")  # it prints to stdout
    for name, helper in _HELPERS.items():
        engine.register_helper(name, helper)
    source = re.sub(_TAG, _with_length_helper, source)
    try:
        return engine.compile(source)(_metered(variables, len(source)))
    except _FAILURES as error:
        raise _Broken(str(error), _line_of(str(error), source, engine)) from None


def _tags(source: str) -> Iterator[tuple[re.Match[str], str, int]]:
    line, at = 1, 0
    for tag in re.finditer(_TAG, source):
        line, at = line + source.count("\n", at, tag.start()), tag.start()
        yield tag, (tag[1] or "!").strip(), line


def _block_name(body: str) -> str:
    return next(iter(body[1:].split()), "")


def _check_structure(source: str) -> None:
    opened: list[tuple[str, int]] = []
    for tag, body, line in _tags(source):
        name = _block_name(body)
        if not tag[0].endswith("}}") or (not body.startswith(("!", "{")) and "\n" in body and "{{" in body):
            raise _Broken("a tag is never closed", line)
        if re.match(r">|#\s*[>*]", body):
            raise _Broken("partials are not supported", line)
        if body.startswith(("#", "^")):
            opened.append((name, line))
        elif body.startswith("/") and not opened:
            raise _Broken(f"{{{{/{name}}}}} closes nothing", line)
        elif body.startswith("/") and (block := opened.pop())[0] != name:
            raise _Broken(f"{{{{/{name}}}}} does not close the {{{{#{block[0]}}}}} of line {block[1]}", line)
    if opened:
        raise _Broken(f"{{{{#{opened[-1][0]}}}}} is never closed", opened[-1][1])


def _line_of(message: str, source: str, engine: Handlebars) -> int:
    """Find an error's line, which the engine does not give, by the tag that fails the same way alone."""
    for tag, body, line in _tags(source):
        closing = f"{{{{/{_block_name(body)}}}}}" if body.startswith(("#", "^")) else ""
        try:
            engine.compile(tag[0] + closing)({})
        except _FAILURES as error:
            if str(error) == message:
                return line
    return 1


def _with_length_helper(tag: re.Match[str]) -> str:
    """Rewrite `xs.length` as `(len xs)`, since the engine has no `.length`."""
    text = re.sub(_LENGTH, lambda m: m[1] or f"(len {m[2]})", tag[0]) if ".length" in tag[0] else tag[0]
    return re.sub(r"^(\{+~?\s*)\((len \S+)\)(?=\s*~?\})", r"\1\2", text)


def _metered(variables: Mapping[str, Any], size: int) -> Any:
    """Return a copy whose lists and maps count their loops, since nested loops could run for ever."""
    deadline, work = time.monotonic() + TIME_LIMIT, 0

    def spend(turns: int) -> None:
        nonlocal work
        work += turns * size
        if work > WORK_LIMIT or time.monotonic() > deadline:
            raise _Broken("its loops do too much work", 1)

    class List(list[Any]):
        def __iter__(self) -> Iterator[Any]:
            spend(len(self))
            return super().__iter__()

    class Map(dict[str, Any]):
        def items(self) -> Any:
            spend(len(self))
            return super().items()

    def copy(value: Any) -> Any:
        if isinstance(value, Mapping):
            return Map({key: copy(item) for key, item in value.items()})
        return List(map(copy, value)) if isinstance(value, list) else value

    return copy(variables)


_Helper = Callable[[list[Any], HelperOptions], Any]


def _inline(function: Callable[..., Any], arity: int) -> _Helper:
    return lambda args, _: function(*[*args, *[None] * arity][:arity])


def _branch(test: _Helper) -> _Helper:
    def helper(args: list[Any], options: HelperOptions) -> Any:
        holds = bool(test(args, options))
        return (options.fn() if holds else options.inverse()) if options.is_block else holds

    return helper


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _truthy(value: Any) -> bool:
    """Test a value as JavaScript does, where an empty list or map is true."""
    return isinstance(value, list | dict) or bool(value)


def _separator(value: Any, default: str) -> str:
    return value.replace("\\n", "\n").replace("\\t", "\t") if isinstance(value, str) else default


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _when(a: Any, op: Any, b: Any) -> bool:
    if op in ("==", "===", "!=", "!=="):
        return bool(a == b and isinstance(a, bool) == isinstance(b, bool)) == (op in ("==", "==="))
    if not (isinstance(a, str) and isinstance(b, str)):
        a, b = _number(a), _number(b)
    return bool(isinstance(op, str) and op in _COMPARISONS and _COMPARISONS[op](a, b))


def _number(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    try:
        return float(value or 0)
    except (TypeError, ValueError):
        return float("nan")


def _list(args: list[Any], options: HelperOptions) -> str:
    prefix, suffix = _text(options.hash.get("prefix")), _text(options.hash.get("suffix"))
    items = (prefix + options.fn(item) + suffix for item in _items(args and args[0]))
    return _separator(options.hash.get("join"), "\n").join(items)


def _table(args: list[Any], options: HelperOptions) -> str:
    rows = [f"| {options.fn(row).strip()} |" for row in _items(args and args[0])]
    if rows and (headers := _text(options.hash.get("headers"))):
        names = headers.split("|")
        rows[:0] = [f"| {' | '.join(names)} |", f"| {' | '.join('---' for _ in names)} |"]
    return "\n".join(rows)


def _xml(args: list[Any], options: HelperOptions) -> str:
    tag, body = _text(args[:1]), options.fn().strip()
    return f"<{tag}>\n{body}\n</{tag}>" if body else ""


def _escape_xml(value: Any) -> str:
    text = value if isinstance(value, str) else _text(value)
    text = escape(text, quote=False).replace('"', "&quot;")
    return value.rewritten(text) if isinstance(value, Traced) else text


def _json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(item)}" for key, item in value.items()) + "}"
    text = msgspec.json.encode(joined(value.spans) if isinstance(value, Traced) else value).decode()
    return str(value.rewritten(text)) if isinstance(value, Traced) else text


def _arg(args: list[Any], options: HelperOptions) -> Any:
    words = _items(options.data["root"].get("args"))
    return words[args[0] - 1] if args and isinstance(args[0], int) and 1 <= args[0] <= len(words) else None


_HELPERS: dict[str, _Helper] = {
    "list": _list,
    "join": _inline(lambda xs, sep: _separator(sep, ", ").join(map(_text, _items(xs))), 2),
    "when": _branch(_inline(_when, 3)),
    "ifAny": _branch(lambda args, _: any(map(_truthy, args))),
    "ifAll": _branch(lambda args, _: all(map(_truthy, args))),
    "has": _branch(_inline(lambda xs, x: x in (list(xs) if isinstance(xs, list | dict) else ()), 2)),
    "not": _inline(lambda a: not _truthy(a), 1),
    "default": _inline(lambda a, b: a if _truthy(a) else b, 2),
    "includes": _inline(lambda xs, x: x in _items(xs), 2),
    "len": _inline(lambda x: len(x) if isinstance(x, list | str) else 0, 1),
    "add": _inline(lambda a, b: _number(a) + _number(b), 2),
    "sub": _inline(lambda a, b: _number(a) - _number(b), 2),
    "pluralize": _inline(lambda n, one, many: f"{_text(n)} {_text(one if n == 1 else many)}", 3),
    "table": _table,
    "codeblock": lambda _, options: f"```{_text(options.hash.get('lang'))}\n{options.fn().strip()}\n```",
    "xml": _xml,
    "escapeXml": _inline(_escape_xml, 1),
    "jsonStringify": _inline(_json, 1),
    "arg": _arg,
}
