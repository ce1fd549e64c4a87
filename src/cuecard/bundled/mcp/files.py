"""The files in which tools list MCP servers, as rows."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.files import MIB, Unreadable, read_text
from cuecard.base.paths import ProjectPaths
from cuecard.instructions.formats import user_home

STATE_LIMIT = 64 * MIB  # Claude Code keeps its history in the file that has its servers


class ServerFile(Struct, frozen=True):
    """A place where a tool lists servers. In the tables below, the path is relative."""

    path: str
    provider: str
    key: str = "mcpServers"
    is_shared: bool = False  # with other settings, so that it need not list any server
    directory: Path | None = None  # the directory of the walk that it belongs to; None for the user's


_OPENCODE = ("opencode.json", "opencode.jsonc")
_KILO = ("kilo.json", "kilo.jsonc")
_BOTH = (  # the same in a project and in the home directory
    ServerFile(".amazonq/mcp.json", "amazonq"),
    ServerFile(".factory/mcp.json", "factory"),
    ServerFile(".junie/mcp/mcp.json", "junie"),
    ServerFile(".kimi-code/mcp.json", "kimi"),
    ServerFile(".kiro/settings/mcp.json", "kiro"),
    ServerFile(".qwen/settings.json", "qwen", is_shared=True),
    ServerFile(".warp/.mcp.json", "warp"),
)
# Of two servers with one name, the later row's wins.
_PROJECT = (
    *_BOTH,
    ServerFile(".agents/mcp.json", "agents"),
    ServerFile(".agents/mcp_config.json", "agents"),
    ServerFile(".ai/mcp/mcp.json", "aiassistant"),
    ServerFile(".kilocode/mcp.json", "kilo"),
    *(ServerFile(name, "kilo", "mcp", True) for name in _KILO),
    ServerFile(".roo/mcp.json", "roo"),
    ServerFile(".trae/mcp.json", "trae"),
    ServerFile(".zed/settings.json", "zed", "context_servers", True),
    ServerFile(".github/mcp.json", "github"),
    ServerFile(".vscode/mcp.json", "github", "servers"),
    *(
        ServerFile(f"{folder}{name}", "opencode", "mcp", True)
        for folder in ("", ".opencode/")
        for name in _OPENCODE
    ),
    ServerFile(".gemini/settings.json", "gemini", is_shared=True),
    ServerFile(".codex/config.toml", "codex", "mcp_servers", True),
    ServerFile(".cursor/mcp.json", "cursor"),
    ServerFile(".omp/.mcp.json", "native"),
    ServerFile(".omp/mcp.json", "native"),
    ServerFile(".cuecard/mcp.json", "native"),
    ServerFile(".mcp.json", "claude"),
)
_USER = (  # relative to `user_home`
    *_BOTH,
    ServerFile(".aws/amazonq/mcp.json", "amazonq"),
    *(ServerFile(f".config/kilo/{name}", "kilo", "mcp", True) for name in _KILO),
    ServerFile(".config/zed/settings.json", "zed", "context_servers", True),
    ServerFile("mcp_config.json", "windsurf"),
    ServerFile("mcp-config.json", "github"),
    *(ServerFile(name, "opencode", "mcp", True) for name in _OPENCODE),
    ServerFile("settings.json", "gemini", is_shared=True),
    ServerFile("config.toml", "codex", "mcp_servers", True),
    ServerFile("mcp.json", "cursor"),
    ServerFile("mcp.json", "claude"),
)


def server_files(dirs: ProjectPaths) -> list[ServerFile]:
    """List the files that exist and may list a server, lowest rank first."""
    found: dict[str, ServerFile] = {}
    for path, row, directory in _places(dirs):
        exists = os.access(path, os.F_OK, follow_symlinks=False)
        if exists and path not in found and (not row.is_shared or _may_list(path, row.key)):
            found[path] = replace(row, path=path, directory=directory)
    return list(found.values())


def _places(dirs: ProjectPaths) -> Iterator[tuple[str, ServerFile, Path | None]]:
    if dirs.home:
        yield from ((f"{user_home(row.provider, dirs)}/{row.path}", row, None) for row in _USER)
        claude = dirs.tool_homes["claude"]
        state = dirs.home if claude == dirs.home / ".claude" else claude
        yield f"{state}/.claude.json", ServerFile("", "claude", is_shared=True), None
        for folder in reversed(dirs.user_dirs):
            yield from (
                (f"{folder}/{name}", ServerFile("", "native"), None) for name in (".mcp.json", "mcp.json")
            )
    for directory in dirs.walk:
        # In the home directory, only `.mcp.json` is not some tool's user file.
        rows = _PROJECT[-1:] if directory == dirs.home else _PROJECT
        start = os.path.join(directory, "")
        yield from ((start + row.path, row, directory) for row in rows)


def _may_list(path: str, key: str) -> bool:
    """Look without parsing, which spares most runs the import of a parser."""
    try:
        text = read_text(path, STATE_LIMIT).text
    except Unreadable:
        return True  # reading it gives the cause
    return key in text and bool(re.search(key + r'(?:[.\]]|\s*=|"\s*:\s*(?!\s|\{\s*\}))', text))
