"""How a modelled agent is configured: its layers of settings, and its command line."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuecard.base.data_files import parse_data
from cuecard.base.errors import FileError
from cuecard.instructions.discover.tool_settings import texts, value_at


class Settings(list[dict[str, Any]]):
    """An agent's layers of settings, the weakest first."""

    def get(self, *keys: str) -> Any:
        """Return the value at a path of keys in the last layer that has one."""
        values = (value_at(layer, *keys) for layer in reversed(self))
        return next((value for value in values if value is not None), None)

    def texts(self, *keys: str, default: Sequence[str] = ()) -> list[str]:
        return list(default) if (value := self.get(*keys)) is None else texts(value)

    def gathered(self, *keys: str) -> list[str]:
        """List the texts of every layer, for a setting that adds up."""
        return [text for layer in self for text in texts(value_at(layer, *keys))]


def inline_settings(text: str, suffix: str) -> dict[str, Any] | None:
    """Return the settings that a flag or a variable spells out, or None if they do not parse."""
    with suppress(FileError):
        return parse_data(text, Path(f"settings{suffix}"))
    return None


class Arguments:
    """An agent's command line. Each question takes its flags out, so the rest can be reported."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)

    def has(self, *names: str) -> bool:
        before = len(self.words)
        self.words = [word for word in self.words if word not in names]
        return len(self.words) < before

    def values(self, *names: str, greedy: bool = False) -> list[str]:
        """List the value of each use of a flag. A `greedy` one takes every word up to the next flag."""
        found: list[str] = []
        rest, self.words = self.words, []
        while rest:
            name, equals, value = (word := rest.pop(0)).partition("=")
            if name in names and equals:
                found.append(value)
            elif name in names and rest:
                found.append(rest.pop(0))
                while greedy and rest and not rest[0].startswith("-"):
                    found.append(rest.pop(0))
            else:
                self.words.append(word)
        return found
