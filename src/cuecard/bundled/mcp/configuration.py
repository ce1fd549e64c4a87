"""The MCP servers that a workspace names, and the status of each. Nothing is started here."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.data_files import JsonFile, parse_data, read_settings
from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, inside, read_text
from cuecard.base.paths import ProjectPaths
from cuecard.bundled.mcp import entries
from cuecard.bundled.mcp.entries import Server
from cuecard.bundled.mcp.files import STATE_LIMIT, ServerFile
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo
from cuecard.extension.trust import TRUST_REMEDY, USER_TRUST_REMEDY, trust_request
from cuecard.instructions.candidate import Plugin
from cuecard.instructions.discover.tool_settings import ToolSettings
from cuecard.instructions.options import switched_off
from cuecard.instructions.sources import FAILED, HIDDEN, NEEDS_TRUST, SWITCHED_OFF, Source

EDITOR = "(editor)"  # stands where a file's path would


class ServerList(Struct, frozen=True):
    """One place that names servers."""

    path: str
    provider: str
    entries: Mapping[str, Any]
    base: Path  # where its commands run
    trust: Literal["project", "user"] | None = None  # the kind that its servers need
    text: str = ""  # the whole file, to which 0.1.0 and 0.2.0 tied the trust that they stored
    variables: Mapping[str, str] | None = None  # set where the entries may be in another tool's form
    problem: str = ""
    plugin: str = ""  # the name of the plugin that it belongs to


class _ClaudeState(Struct, rename="camel"):
    mcp_servers: dict[str, Any] = {}
    projects: "dict[str, _ClaudeState]" = {}


def server_lists(
    info: RunInfo, files: Sequence[ServerFile], plugins: Sequence[Plugin]
) -> Iterator[ServerList]:
    """Yield each list of servers, lowest rank first."""
    dirs = info.dirs
    for plugin in plugins:
        yield from _of_plugin(plugin, dirs)
    yield from (_of_file(file, dirs) for file in files)
    for file in info.settings_files:
        if listed := file.values.get("mcpServers"):
            base = dirs.directory_of(file.path) or dirs.cwd
            empty = ServerList(str(file.path), "native", {}, base, None if file.is_users else "project")
            if isinstance(listed, dict):
                yield replace(empty, entries=listed, text=file.text)
            else:
                where = f"{file.path}:{file.line_of('mcpServers')}"
                yield replace(empty, problem=f"{where}: mcpServers must map names to servers")
    yield ServerList(EDITOR, "native", info.flags.get("mcp_servers", {}), dirs.cwd)


def _of_file(file: ServerFile, dirs: ProjectPaths) -> ServerList:
    path, base = Path(file.path), file.directory or dirs.cwd
    empty = ServerList(str(path), file.provider, {}, base, "project" if file.directory else "user")
    if path.parent == dirs.own_dir or (file.directory and path.name == ".mcp.json" and dirs.is_users(path)):
        empty = replace(empty, trust=None)
    root = file.directory or dirs.root
    variables = {"workspaceFolder": str(root), "workspaceFolderBasename": root.name, "pathSeparator": "/"}
    variables |= {"workspaceRoot": str(root), "userHome": "${HOME}"}
    try:
        if path.name == ".claude.json":
            return replace(empty, entries=_of_claude(path, dirs), variables=variables)
        text = read_settings(path)
        return replace(empty, entries=_entries(_values(path, text), file), text=text, variables=variables)
    except ConfigError as error:
        return replace(empty, problem=str(error))


def _values(path: Path, text: str) -> dict[str, Any]:
    if path.suffix == ".toml":
        return parse_data(text, path)
    file = JsonFile(path, text, jsonc=True)
    if file.repeated_keys:
        raise ConfigError(f"{path}: the key {file.repeated_keys[0]} is given twice, so one would be lost")
    return file.values


def _entries(values: dict[str, Any], file: ServerFile) -> dict[str, Any]:
    may_lack = file.is_shared or not values.keys() - {"$schema", "inputs", "disabledServers"}
    listed = values.get(file.key, values.get("mcpServers", {} if may_lack else None))
    if not isinstance(listed, dict):
        raise ConfigError(f'{file.path}: it must have the form {{"{file.key}": {{"NAME": {{…}}}}}}')
    off = values.get("disabledServers")  # omp's
    return listed | {name: {"disabled": True} for name in listed if isinstance(off, list) and name in off}


def _of_claude(path: Path, dirs: ProjectPaths) -> dict[str, Any]:
    """Return the user's servers in Claude Code's state file: those for every project and for this one."""
    try:
        state = msgspec.json.decode(read_text(path, STATE_LIMIT).text, type=_ClaudeState)
    except (Unreadable, msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from None
    own = state.projects.get(str(dirs.root)) or _ClaudeState()
    return state.mcp_servers | own.mcp_servers


def _of_plugin(plugin: Plugin, dirs: ProjectPaths) -> Iterator[ServerList]:
    """Yield a plugin's lists. Its manifest may hold the servers, or name further files that do."""
    given = plugin.manifest.get("mcpServers") or []
    trust: Literal["project", "user"] = "user" if plugin.is_users else "project"
    empty = ServerList("", "claude", {}, dirs.cwd, trust, variables=plugin.variables, plugin=plugin.name)
    if isinstance(given, dict):
        yield replace(empty, path=str(plugin.root / ".claude-plugin/plugin.json"), entries=given)
    names = given if isinstance(given, list) else [given] if isinstance(given, str) else []
    for path in dict.fromkeys(os.path.normpath(plugin.root / str(name)) for name in (".mcp.json", *names)):
        if inside(path, plugin.root) and os.path.lexists(path):
            try:
                values = _values(Path(path), read_settings(path))
            except ConfigError as error:
                yield replace(empty, path=path, problem=str(error))
                continue
            listed = values.get("mcpServers", values)  # a plugin may leave the outer key out
            yield replace(empty, path=path, entries=listed if isinstance(listed, dict) else values)


def configured_servers(
    rig: Rig, lists: Sequence[ServerList], settings: Sequence[ToolSettings]
) -> tuple[list[Server], list[Source]]:
    """Return the servers that may run, and the rows of the rest. Of two with one name, the later wins."""
    disabled = {name: each.path for each in settings for name in each.texts("disabledMcpjsonServers")}
    last = {(listed.trust, name): listed for listed in lists for name in listed.entries}
    servers: dict[str, Server] = {}
    skipped: dict[tuple[str, str], Source] = {}  # by file and name
    for listed in lists:
        if listed.problem:
            skipped[listed.path, ""] = _unreadable(rig.run_info, listed)
        for name, raw in listed.entries.items():
            server = _server(rig, listed, name, raw, last[listed.trust, name], disabled.get(name))
            if isinstance(server, Source):
                skipped[listed.path, name] = server
                # An untrusted file must not choose what is hidden, or it could hide the user's rules.
                keys = entries.written_keys(raw, rig.run_info.env) if listed.trust != "project" else []
            else:
                if earlier := servers.get(prefix := entries.tool_prefix(name)):
                    why = f"the MCP server {earlier.name} is replaced by {name} in {listed.path}"
                    row = replace(earlier.source, status="skipped", reason=why, code=HIDDEN)
                    skipped[row.path, earlier.name] = row
                servers[prefix], keys = server, server.keys
            for key in keys:
                rig.secret(key)
    for remedy in (TRUST_REMEDY, USER_TRUST_REMEDY):  # one line tells of all that wait for it
        if waiting := [place for place, row in skipped.items() if row.remedy == remedy]:
            first, paths = skipped[waiting[0]], ", ".join(dict.fromkeys(path for path, _ in waiting))
            several = f"{len(waiting)} MCP servers do not start until they are trusted"
            notice = f"{paths}: {several if waiting[1:] else first.reason}; {remedy}"
            skipped[waiting[0]] = replace(first, notices=(notice,))
    for (_, name), row in skipped.items():
        rig.source(row, name)
    return [servers[key] for key in sorted(servers)], list(skipped.values())


def _unreadable(info: RunInfo, listed: ServerList) -> Source:
    row = Source(listed.path, listed.provider, "mcp", "skipped", listed.problem, code=FAILED)
    if off := _why_off(info, listed, "mcp"):
        return replace(row, reason=off, code=SWITCHED_OFF)
    return replace(row, notices=(f"{listed.problem}; its MCP servers are left out",))


def _server(
    rig: Rig, listed: ServerList, name: str, raw: Any, winner: ServerList, disabled_in: Path | None
) -> Server | Source:
    """Return the server, or the row that says why it is skipped."""
    subject, info = f"the MCP server {name}", rig.run_info
    reason = f"{subject} gives its tools and instructions when a session starts"
    source = Source(listed.path, listed.provider, "mcp", "deferred", reason)

    def skipped(why: str, code: str = "", **more: Any) -> Source:
        return replace(source, status="skipped", reason=f"{subject} {why}", code=code, **more)

    if off := _why_off(info, listed, name):
        return skipped(f"is {off}", SWITCHED_OFF)
    if disabled_in and listed.trust == "project" and listed.provider == "claude":
        return skipped(f"is switched off by `disabledMcpjsonServers` in {disabled_in}")
    is_replaced = winner is not listed and not _why_off(info, winner, name)
    try:
        if listed.variables is not None:
            raw = entries.translated(raw, listed.provider, listed.variables)
        entry = entries.parse(raw)
        if entry.disabled:
            return skipped("is switched off in its own entry")
        if listed.trust:
            what, content = f"{subject} {entry.action}", ascii((name, raw)).encode()
            is_users = listed.trust == "user"
            request = trust_request(Path(listed.path), what, content, user=is_users, whole_file=listed.text)
            if is_replaced and request not in info.trusted:  # one that several files list needs trust once
                return skipped(f"is replaced by {name} in {winner.path}", HIDDEN)
            if not rig.trust(request):
                remedy = USER_TRUST_REMEDY if listed.trust == "user" else TRUST_REMEDY
                return skipped("does not start until it is trusted", NEEDS_TRUST, remedy=remedy)
        prefix = entries.tool_prefix(name)
        if info.only_tools is not None and not any(tool.startswith(prefix) for tool in info.only_tools):
            return skipped("is not started, as none of its tools is among those asked for")
        unknown = [key for key in raw if key not in entry.__struct_encode_fields__]
        # Other tools' files may hold keys of their own.
        if unknown and listed.variables is None and ".omp" not in Path(listed.path).parts:
            source = replace(source, notices=(f"{listed.path}: {subject}: unknown setting {unknown[0]}",))
        env = None if listed.path == EDITOR else info.env
        return replace(entries.resolve(name, source, entry, listed.base, env), plugin=listed.plugin)
    except entries.BadEntry as cause:
        if is_replaced:
            return skipped(f"is replaced by {name} in {winner.path}", HIDDEN)
        why = f"is left out: {cause}"
        return skipped(why, FAILED, notices=(f"{listed.path}: {subject} {why}",))


def _why_off(info: RunInfo, listed: ServerList, name: str) -> str | None:
    # The editor's list is judged as a file outside the project, which only the user can switch off.
    path = Path("/" + listed.path if listed.path == EDITOR else listed.path)
    provider = "" if listed.provider == "native" else listed.provider  # settings apply whatever is off
    switch = switched_off(info.options, info.dirs, path, provider, ("mcp", name, f"mcp:{name}"))
    return switch.reason if switch else None
