"""Slash commands from files. Arguments are put in once, and stay text."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from cuecard.instructions.documents import Cutter, Document, separated, without_final_newlines
from cuecard.instructions.spans import Span, Spans

_PLACEHOLDER = r"\$(?:ARGUMENTS\b|@(?:\[(\d{1,6})(?::(\d{0,6}))?\])?|([1-9]\d?)(?!\d|[.,]\d))"
_WORD = r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)"""
_ARGUMENT_TAG = r"\{\{[^{}]{0,200}\b(?:args?|arguments|ARGUMENTS)\b"


class FileCommand(Struct, frozen=True):
    name: str
    description: str
    source: Literal["file", "skill"]
    document: Document
    templated: bool = False  # in an agent directory, Handlebars tags may use the arguments

    def expand(self, args: str) -> Spans:
        """The message to send. Raises ConfigError for a broken template."""
        args = args.strip()
        typed = _typed(args)
        if self.source == "skill":
            return separated((self.document.wrapped(), typed))
        words = [a or b or c for a, b, c in re.findall(_WORD, args)]
        spans = without_final_newlines(self.document.spans)
        filled = tuple(piece for span in spans for piece in _filled(span, args, words))
        if self.templated and re.search(_ARGUMENT_TAG, self.document.text):
            from cuecard.instructions.template import render_command

            return render_command(self.document, filled, args, words)
        return separated((filled, _typed(_unused(self.document.text, args))))


def _typed(text: str) -> Spans:
    return (Span(text, "user"),) if text else ()


def _unused(text: str, args: str) -> str:
    """What was typed or piped after the last word that a placeholder takes. It follows the text."""
    ends, taken = [0, *(word.end() for word in re.finditer(_WORD, args))], 0
    for start, count, only in re.findall(_PLACEHOLDER, text):
        if not (only or count):
            return ""
        if (first := int(only or start)) < len(ends):
            taken = max(taken, min(first - 1 + int(count or 1), len(ends) - 1))
    return args[ends[taken] :].strip()


def _filled(span: Span, args: str, words: list[str]) -> Iterator[Span]:
    text = Cutter(span)
    for match in re.finditer(_PLACEHOLDER, span.text):
        yield from text.take(match.start())
        text.take(match.end())
        first, count = (match[3], "1") if match[3] else (match[1], match[2])
        if first:
            chosen = words[max(int(first) - 1, 0) :]
            yield from _typed(" ".join(chosen[: int(count)] if count else chosen))
        else:
            yield from _typed(args)
    yield from text.take(len(span.text))
