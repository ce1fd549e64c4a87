"""The two files that describe models: the user's models.yml, and the cache of what providers have said."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from cuecard.base.data_files import YamlFile, merged, without_blanks
from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, read_text
from cuecard.base.writing import write_private
from cuecard.models.model import Settings, Tokens
from cuecard.models.providers.catalog import Fields
from cuecard.models.requests import ThinkingLevel

DAY, HOUR = 24 * 3600, 3600


class _Entry(Settings, frozen=True, kw_only=True):
    """What a provider may set for all its models, and a model for itself."""

    api: str = ""
    base_url: str = ""
    headers: dict[str, str | int] = msgspec.field(default_factory=dict)
    input: tuple[str, ...] = ()


class _ModelEntry(_Entry, frozen=True):
    id: str
    name: str = ""
    based_on: str = ""  # the well-known model behind an id of the user's choosing


class _ProviderEntry(_Entry, frozen=True):
    api_key: str | int | None = None
    auth: Literal["apiKey", "none", "oauth"] = "apiKey"
    auth_header: bool = False
    models: tuple[_ModelEntry, ...] = ()


def read_providers(path: Path) -> tuple[dict[str, Fields], list[str]]:
    """Return each provider's fields as they are written, and the keys that mean nothing to us."""
    # In `extraBody`, null removes a field from the request.
    document = without_blanks(YamlFile(path).values, keep=["extraBody"]) if os.path.lexists(path) else {}
    unknown = [str(key) for key in document if key != "providers"]
    providers, where = document.get("providers", {}), "providers"
    try:
        for name, fields in msgspec.convert(providers, dict[str, Any]).items():
            where = f"providers.{name}"
            entry = msgspec.convert(fields, _ProviderEntry, strict=False)  # a number may be in quotes
            unknown += _unknown_keys(fields, entry, where)
    except msgspec.ValidationError as error:
        cause, _, inner = str(error).partition(" - at `$")
        raise ConfigError(f"{path}: {where}{inner.rstrip('`')}: {cause}") from None
    return providers, unknown


def _unknown_keys(written: Any, read: object, where: str) -> Iterator[str]:
    """Compare what was written with what was made of it."""
    if isinstance(read, tuple):
        for index, item in enumerate(read):
            yield from _unknown_keys(written[index], item, f"{where}[{index}]")
    elif isinstance(read, Struct):
        known = dict(zip(read.__struct_encode_fields__, msgspec.structs.astuple(read), strict=True))
        for key, value in written.items():
            if key in known:
                yield from _unknown_keys(value, known[key], f"{where}.{key}")
            else:
                yield f"{where}.{key}"


class _Compat(Struct, rename="camel", omit_defaults=True):
    thinking_levels: list[ThinkingLevel] | None = None
    thinking_style: Literal["effort", "budget"] | None = None
    supports_reasoning_summary: bool | None = None
    reasoning_effort_map: dict[ThinkingLevel, str] | None = None


class _Fields(Struct, rename="camel", omit_defaults=True):
    """The part of a model's entry in models.yml that can be learned: never an address or a command."""

    api: Literal["openai-completions", "openai-responses"] | None = None
    context_window: Tokens | None = None
    max_tokens: Tokens | None = None
    reasoning: bool | None = None
    input: list[str] | None = None
    compat: _Compat | None = None


class Lesson(Struct):
    fields: _Fields = msgspec.field(default_factory=_Fields)
    expires: float = 0
    ids: list[str] = []  # of a list: the account's models

    @property
    def is_current(self) -> bool:
        return self.expires > time.time()


class Learned:
    """What providers have said about their models, kept between runs so that each is asked once a day.

    The file is only a cache: if it cannot be read or written, the providers are asked again.
    """

    def __init__(self, directory: Path | None) -> None:
        self._path = directory / "cache" / "models.json" if directory else None
        self._lessons = self._read()

    def __getitem__(self, key: str) -> Lesson:
        """Return what is known. An old answer serves until there is a new one."""
        return self._lessons.get(key) or Lesson()

    def add(
        self,
        key: str,
        seconds: float,
        fields: Mapping[str, Any] = {},
        ids: Sequence[str] = (),
        *,
        save: bool = True,
    ) -> None:
        """Add to what is known, for `seconds`. Without `save`, the end of this run ends it too."""
        known = msgspec.convert(merged(msgspec.to_builtins(self[key].fields), dict(fields)), _Fields)
        self._lessons[key] = lesson = Lesson(known, time.time() + seconds, list(ids) or self[key].ids)
        if save and self._path:
            with suppress(ConfigError):
                write_private(self._path, msgspec.json.encode(self._read() | {key: lesson}))

    def _read(self) -> dict[str, Lesson]:
        try:
            text = read_text(self._path).text if self._path else "{}"
            lessons = msgspec.json.decode(text, type=dict[str, Lesson])
        except (Unreadable, msgspec.DecodeError, RecursionError):
            return {}
        # A refusal is forgotten, since the server or the account may have changed.
        return {
            key: each for key, each in lessons.items() if each.is_current or not key.startswith("refusal")
        }


def topic(kind: Literal["look-up", "refusal", "list"], base_url: str, name: str) -> str:
    """Return the key of a lesson about a model or, for a list, a provider."""
    return f"{kind} {base_url.partition('?')[0]} {name}"  # a query may hold a key
