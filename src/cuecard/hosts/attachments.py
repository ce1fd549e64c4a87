"""A file that the user attaches to a message."""

import re

from cuecard.instructions.documents import attribute


def attachment(tag: str, path: str, text: str) -> str:
    """Its text inside `tag`, which nothing in that text can close."""
    text = re.sub(rf"(?i)<(?=\s*/\s*{tag})", r"<\\", text)
    return f'<{tag} path="{attribute(path)}">\n{text}\n</{tag}>'
