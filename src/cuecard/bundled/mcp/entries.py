"""One entry of `mcpServers`: as another tool writes it, in our own form, and as it is run."""

import hashlib
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from cuecard.base.redaction import hide, named_like_keys, query_of, to_hide
from cuecard.instructions.sources import Source

_VARIABLE = r"\$\{(\w+)(?::-([^}]*))?\}"
_USER_INFO = r"(?<=://)[^/@\s]+@"
_HTTP = ("http", "streamable-http", "streamable_http", "streamableHttp")
_RENAMED = {
    **dict.fromkeys(("httpUrl", "serverUrl"), "url"),
    **dict.fromkeys(("disabledTools", "disabled_tools"), "excludeTools"),
    **dict.fromkeys(("enabled_tools", "tools"), "includeTools"),
    "environment": "env",
    "http_headers": "headers",
    "startup_timeout_sec": "startupTimeout",
    "tool_timeout_sec": "toolTimeout",
}
_MAX_CAUSE = 1200  # characters
_TYPES = {"local": "stdio", "remote": "http"}

Seconds = Annotated[float, Meta(gt=0, le=86_400)]
Word = str | int | bool  # YAML reads a bare 8080 or true as something other than text


class BadEntry(Exception):
    """The message is the cause. It quotes no value, since that may be a key."""


class Failure(Exception):
    """Why a server cannot be used. The message completes "The MCP server NAME…"."""


class OAuthEntry(Struct, frozen=True, rename="camel"):
    """For an authorization server that does not let programs register themselves."""

    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65_535)] = 0
    scopes: str | tuple[str, ...] = ()


class Entry(Struct, frozen=True, rename="camel"):
    type: str = ""
    command: str = ""
    args: tuple[Word, ...] = ()
    env: dict[str, Word] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, Word] = {}
    oauth: OAuthEntry | bool = True
    disabled: bool = False
    enabled: bool = True
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    startup_timeout: Seconds = 30
    tool_timeout: Seconds = 300

    @property
    def variables(self) -> list[str]:
        return sorted({name for name, _ in re.findall(_VARIABLE, msgspec.json.encode(self).decode())})

    @property
    def action(self) -> str:
        """What the user is asked to trust. Of headers and variables, it gives only the names."""
        if self.url:
            parts = [f"connects to {re.sub(_USER_INFO, '', self.url).partition('?')[0]}"]
        else:
            parts = [f"runs {shlex.join([self.command, *map(_text, self.args)])}"]
        parts += [f"in {self.cwd}"] if self.cwd else []
        parts += [f"setting {', '.join(self.env)}"] if self.env else []
        parts += [f"given your ${', $'.join(self.variables)}"] if self.variables else []
        return ", ".join(parts)


class Server(Struct, frozen=True):
    name: str
    source: Source
    entry: Entry  # as it is written; the fields below have its variables filled in
    argv: tuple[str, ...]  # empty for one that is reached over HTTP
    cwd: Path
    url: str
    env: dict[str, str]
    headers: dict[str, str]
    keys: list[str]  # the values that look like keys
    values: list[str]  # those and all the others that it is given
    oauth: OAuthEntry | None  # None where the user cannot sign in
    plugin: str = ""  # that it comes from

    def offers(self, tool: str) -> bool:
        """Say whether its entry lets the model have the tool of that name."""
        is_included = self.entry.include_tools is None or bool({tool, "*"} & set(self.entry.include_tools))
        return is_included and tool not in self.entry.exclude_tools

    def aliases(self, tool: str) -> tuple[str, ...]:
        """List a tool's names in rules and hooks, which are never cut and have no digest."""
        names = [f"plugin_{self.plugin}_{self.name}", self.name] if self.plugin else [self.name]
        return tuple(f"{_plain(name)}__{_plain(tool)}" for name in names)

    def hide_values(self, text: str) -> str:
        """Hide all that it was given, for a failure's report. Results need most of it, as paths and names."""
        return hide(self.values, text)

    def explain(self, error: BaseException) -> str:
        """Complete "The MCP server NAME…" for any error."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = str(error)
        if not isinstance(error, Failure):
            from mcp.client.oauth import AuthorizationRequiredError

            if isinstance(error, AuthorizationRequiredError):
                return f"needs you to sign in again, with /mcp login {self.name}"
            cause = f"failed: {' '.join(cause.split()) or type(error).__name__}"
        return self.hide_values(cause)[:_MAX_CAUSE]


def parse(raw: Any) -> Entry:
    if isinstance(raw, dict):
        raw = {key: value for key, value in raw.items() if value is not None}
    try:
        entry = msgspec.convert(raw, Entry, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadEntry(str(error).replace("$.", "")) from None
    if entry.disabled or not entry.enabled:
        return replace(entry, disabled=True)
    if entry.type not in ("", "stdio", *_HTTP):
        raise BadEntry(f"its type is {entry.type}, and only stdio and http (streamable HTTP) are supported")
    if bool(entry.command) == bool(entry.url):
        raise BadEntry("it needs either a command or a url")
    return entry


def resolve(name: str, source: Source, entry: Entry, base: Path, env: Mapping[str, str] | None) -> Server:
    """Fill in `${VAR}` and `${VAR:-default}` from `env`. With None, the entry is taken as it stands."""
    variables = {name: env[name] for name in entry.variables if name in env} if env else {}

    def value_of(found: re.Match[str]) -> str:
        if found[2] is None and found[1] not in variables:
            raise BadEntry(f"it needs the environment variable {found[1]}, which is not set")
        return variables.get(found[1]) or found[2] or ""

    def fill(word: Word) -> str:
        return _text(word) if env is None else re.sub(_VARIABLE, value_of, _text(word))

    url, headers = fill(entry.url), {key: fill(value).strip() for key, value in entry.headers.items()}
    if entry.url and not re.match("(?i)https?://", url):
        raise BadEntry("its url must start with http:// or https://")
    for key, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise BadEntry(f"its header {key} holds a character that HTTP does not allow")
    argv = tuple(map(fill, (entry.command, *entry.args))) if entry.command else ()
    own_env = {key: fill(value) for key, value in entry.env.items()}
    oauth = entry.oauth if isinstance(entry.oauth, OAuthEntry) else OAuthEntry()
    oauth = replace(oauth, client_id=fill(oauth.client_id), client_secret=fill(oauth.client_secret))
    has_login = "authorization" in map(str.lower, headers) or re.search(_USER_INFO, url)
    named = [*own_env.items(), *headers.items(), *variables.items(), *query_of(url)]
    named.append(("secret", oauth.client_secret))
    passwords = _passwords([url, *argv, *own_env.values()])
    return Server(
        name=name,
        source=source,
        entry=entry,
        argv=argv,
        cwd=base / fill(entry.cwd),
        url=url,
        env=own_env,
        headers=headers,
        keys=to_hide([*named_like_keys(named), *passwords]),
        values=to_hide([*(value for _, value in named), *passwords]),
        oauth=oauth if url and entry.oauth and not has_login else None,
    )


def written_keys(raw: Any, env: Mapping[str, str]) -> list[str]:
    """Find the keys in an entry that will not run. They are just as secret."""
    fields = raw if isinstance(raw, dict) else {}
    tables = (fields.get(name) for name in ("env", "headers", "environment", "http_headers", "oauth"))
    named = [(str(k), str(v)) for table in tables if isinstance(table, dict) for k, v in table.items()]
    url = str(fields.get("url", ""))
    values = [*named_like_keys([*named, *query_of(url)]), *_passwords([url, *(value for _, value in named)])]
    return [re.sub(_VARIABLE, lambda found: env.get(found[1]) or found[2] or "", value) for value in values]


def _passwords(texts: list[str]) -> list[str]:
    return [found.partition(":")[2][:-1] for text in texts for found in re.findall(_USER_INFO, text)]


def tool_prefix(server: str) -> str:
    """Return the start of a server's tool names. Gemini takes none that starts with a digit or a hyphen."""
    name = re.sub(r"^(?=[\d-])", "_", _plain(server))
    return f"{name if len(name) <= 32 else _with_digest(name, server, 32)}__"


def tool_name(server: str, tool: str) -> str:
    """Return `server__tool`. A name that must be changed to fit gets a digest, so that no two meet."""
    name = tool_prefix(server) + _plain(tool)
    return name if len(name) <= 64 and _plain(tool) == tool else _with_digest(name, tool, 64)


def _with_digest(name: str, original: str, limit: int) -> str:
    return f"{name[: limit - 7]}_{hashlib.sha256(original.encode(errors='replace')).hexdigest()[:6]}"


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _text(word: Word) -> str:
    return str(word).lower() if isinstance(word, bool) else str(word)


def translated(raw: Any, provider: str, variables: Mapping[str, str]) -> Any:
    """Put another tool's entry into our form, filling in that tool's `variables`. Raises BadEntry."""
    if not isinstance(raw, dict):
        return raw
    # Copilot's `tools` is a list of those to offer. Codex's is a table of settings for each.
    entry = {_RENAMED.get(k, k): v for k, v in raw.items() if k != "tools" or isinstance(v, list)}
    if isinstance(kind := entry.get("type"), str):
        entry["type"] = _TYPES.get(kind, kind)
    if isinstance(command := entry.get("command"), list) and command:  # OpenCode's
        entry |= {"command": command[0], "args": command[1:]}
    elif isinstance(command, dict):  # Zed's
        entry |= command | {"command": command.get("path")}
    if isinstance(headers := entry.setdefault("headers", {}), dict):  # Codex names its variables
        if isinstance(named := entry.get("env_http_headers"), dict):
            headers = headers | {header: f"${{{variable}}}" for header, variable in named.items()}
        token = entry.get("bearer_token_env_var")
        entry["headers"] = headers | ({"Authorization": f"Bearer ${{{token}}}"} if token else {})
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return {"disabled": True}
    if entry.get("envFile"):
        raise BadEntry("its envFile is not read; give the variables under env")

    def filled(value: Any, depth: int = 0) -> Any:
        if isinstance(value, dict) and depth < 2:
            return {key: filled(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list) and depth < 2:
            return [filled(item, depth + 1) for item in value]
        if not isinstance(value, str):
            return value
        if asked := re.search(r"\$\{(?:input|config|command|user_config)[:.][^}]*\}|\{file:", value):
            raise BadEntry(f"it needs {asked[0]}, which only its own tool fills in; use ${{VARIABLE}}")
        text = re.sub(r"\$?\{env:(\w+)\}", r"${\1}", value)
        if provider in ("gemini", "qwen"):
            text = re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)
        return re.sub(_VARIABLE, lambda found: variables.get(found[1], found[0]), text)

    return filled(entry)
