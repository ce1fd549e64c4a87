"""prompt_toolkit lays out a whole line at every key, so it is given only a part of a very long one."""

from prompt_toolkit.formatted_text import StyleAndTextTuples, fragment_list_len
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput

_PIECE = 3000  # characters; the cursor's piece is drawn, and one on each side


class Excerpt(Processor):
    def apply_transformation(self, line: TransformationInput) -> Transformation:
        length, document = fragment_list_len(line.fragments), line.document
        if length <= 3 * _PIECE:
            return Transformation(line.fragments)
        if line.lineno == document.cursor_position_row:
            middle = document.cursor_position_col
        else:
            middle = length if line.lineno < document.cursor_position_row else 0
        start = max(middle // _PIECE - 1, 0) * _PIECE
        end = min(start + 3 * _PIECE, length)
        before, after = "…" if start else "", "…" if end < length else ""
        return Transformation(
            [("", before), *_between(line.fragments, start, end), ("", after)],
            source_to_display=lambda column: len(before) + min(max(column, start), end) - start,
        )


def _between(fragments: StyleAndTextTuples, start: int, end: int) -> StyleAndTextTuples:
    kept: StyleAndTextTuples = []
    offset = 0
    for style, text, *_ in fragments:
        if part := text[max(start - offset, 0) : max(end - offset, 0)]:
            kept.append((style, part))
        offset += len(text)
    return kept
