"""The language servers that cuecard knows or that lsp.json names, which are installed, and which need trust.

Nothing starts here.
"""

import fnmatch
import os
import shlex
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from cuecard.base.data_files import merged
from cuecard.base.files import MIB, Unreadable, entries, inside, printable, read_bytes, real, size_of
from cuecard.extension.run_info import RunInfo
from cuecard.extension.toolkit.programs import (
    Program,
    ProgramFile,
    find_in_project,
    find_on_path,
    overridden,
    read_files,
    unknown_keys,
    upwards,
)
from cuecard.extension.trust import trust_request
from cuecard.instructions.sources import Source, TrustRequest

PACKAGE_FOLDERS = ("node_modules", "site-packages", "venv")
_FOLDERS_PER_LEVEL = 200


class ServerEntry(Program, frozen=True, kw_only=True):
    """One server, with the fields of an entry in lsp.json."""

    language_id: str = ""
    init_options: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    is_linter: bool = False  # it only adds diagnostics, beside the file's main server


def _entry(command: str, file_types: str, root_markers: str, **fields: Any) -> ServerEntry:
    program, *args = command.split()
    fields |= {"file_types": tuple(file_types.split()), "root_markers": tuple(root_markers.split())}
    return ServerEntry(command=program, args=tuple(args), **fields)


_PYTHON = "pyproject.toml setup.py setup.cfg requirements.txt Pipfile"
_SCRIPTS = ".ts .tsx .mts .cts .js .jsx .mjs .cjs"
_NODE = "tsconfig.json jsconfig.json package.json"
_GRADLE = "pom.xml build.gradle build.gradle.kts settings.gradle settings.gradle.kts"

# A file's main server is the first of these that is installed. The names are omp's, so its files apply.
SERVERS = {
    "basedpyright": _entry("basedpyright-langserver --stdio", ".py .pyi", f"{_PYTHON} pyrightconfig.json"),
    "pyright": _entry("pyright-langserver --stdio", ".py .pyi", f"{_PYTHON} pyrightconfig.json"),
    "ty": _entry("ty server", ".py .pyi", f"{_PYTHON} ty.toml"),
    # By default it indexes in the background without a word, and meanwhile gives partial references.
    "pyrefly": _entry("pyrefly lsp --indexing-mode lazy-blocking", ".py .pyi", f"{_PYTHON} pyrefly.toml"),
    "pylsp": _entry("pylsp", ".py", _PYTHON),
    "ruff": _entry("ruff server", ".py .pyi", "pyproject.toml ruff.toml .ruff.toml", is_linter=True),
    "denols": _entry("deno lsp", _SCRIPTS, "deno.json deno.jsonc", init_options={"enable": True}),
    "typescript-native": _entry("tsc --lsp --stdio", _SCRIPTS, _NODE),
    # Its syntax-only helper answers while the project loads, and would rename within one file only.
    "typescript-language-server": _entry(
        "typescript-language-server --stdio",
        _SCRIPTS,
        _NODE,
        init_options={"tsserver": {"useSyntaxServer": "never"}, "disableAutomaticTypingAcquisition": True},
    ),
    "biome": _entry("biome lsp-proxy", f"{_SCRIPTS} .css", "biome.json biome.jsonc", is_linter=True),
    "svelte": _entry("svelteserver --stdio", ".svelte", "svelte.config.js svelte.config.mjs"),
    "gopls": _entry("gopls serve", ".go", "go.mod go.work"),
    "rust-analyzer": _entry("rust-analyzer", ".rs", "Cargo.toml"),
    "clangd": _entry(
        "clangd", ".c .h .cc .cpp .cxx .hh .hpp .m .mm", "compile_commands.json compile_flags.txt .clangd"
    ),
    "zls": _entry("zls", ".zig", "build.zig"),
    "sourcekit-lsp": _entry("sourcekit-lsp", ".swift", "Package.swift"),
    "jdtls": _entry("jdtls", ".java", _GRADLE),
    "kotlin-lsp": _entry("kotlin-lsp --stdio", ".kt .kts", _GRADLE),
    "metals": _entry("metals", ".scala .sbt", "build.sbt"),
    "ruby-lsp": _entry("ruby-lsp", ".rb .rake", "Gemfile"),
    "solargraph": _entry("solargraph stdio", ".rb .rake", "Gemfile .solargraph.yml"),
    "intelephense": _entry("intelephense --stdio", ".php", "composer.json"),
    "lua-language-server": _entry("lua-language-server", ".lua", ".luarc.json .luarc.jsonc"),
    "dartls": _entry("dart language-server --protocol=lsp", ".dart", "pubspec.yaml"),
    "elixirls": _entry("elixir-ls", ".ex .exs", "mix.exs"),
    "gleam": _entry("gleam lsp", ".gleam", "gleam.toml"),
    "hls": _entry("haskell-language-server-wrapper --lsp", ".hs", "cabal.project stack.yaml *.cabal"),
    "ocamllsp": _entry("ocamllsp", ".ml .mli", "dune-project"),
    "terraformls": _entry("terraform-ls serve", ".tf .tfvars", ".terraform .terraform.lock.hcl"),
    "nixd": _entry("nixd", ".nix", "flake.nix default.nix"),
}

# The protocol's name for a language, where that is not simply the file's suffix.
LANGUAGE_IDS = {
    suffix: language
    for language, suffixes in {
        "python": "py pyi",
        "typescript": "ts mts cts",
        "typescriptreact": "tsx",
        "javascript": "js mjs cjs",
        "javascriptreact": "jsx",
        "rust": "rs",
        "c": "h",
        "cpp": "cc cxx hh hpp",
        "objective-c": "m",
        "objective-cpp": "mm",
        "csharp": "cs",
        "kotlin": "kt kts",
        "scala": "sbt",
        "ruby": "rb rake",
        "elixir": "ex exs",
        "haskell": "hs",
        "ocaml": "ml mli",
        "terraform": "tf",
        "terraform-vars": "tfvars",
        "shellscript": "sh bash",
        "markdown": "md",
        "yaml": "yml",
    }.items()
    for suffix in suffixes.split()
}


class Definition(Struct, frozen=True):
    """A server's entry, and the file that last changed it, which is None for a built-in entry."""

    name: str
    entry: ServerEntry
    file: ProgramFile | None = None


class Server(Struct, frozen=True):
    """An installed server, and the directory that it would serve."""

    name: str
    entry: ServerEntry
    executable: Path
    root: Path
    trust: TrustRequest | None  # None for the user's own
    venv: Path | None = None  # the virtual environment of the files that it serves

    @property
    def key(self) -> tuple[object, ...]:
        """What tells running servers apart."""
        return self.name, self.root, self.trust, self.venv

    @property
    def argv(self) -> tuple[str, ...]:
        args = (str(os.getpid()) if arg == "$PID" else arg for arg in self.entry.args)
        return (str(self.executable), *args)


class Catalog:
    def __init__(self, run_info: RunInfo) -> None:
        self._dirs, self._env = run_info.dirs, run_info.env
        files, self.sources = read_files(run_info, "lsp", "servers", ServerEntry)
        self.idle_seconds = 0.0
        self._listings: dict[Path, tuple[int, set[str]]] = {}  # with each folder's time
        self.started: dict[object, Server] = {}  # in this session, by key
        self._missing: dict[str, tuple[ServerEntry, str]] = {}  # those that a file names, and not found
        # Every version of an entry is kept, so that the user's still runs while the project's is untrusted.
        self._definitions = [Definition(name, entry) for name, entry in SERVERS.items()]
        for file in files:
            self._add(file)
        self._definitions = [each for each in self._definitions if not each.entry.disabled]

    @property
    def known(self) -> list[Server]:
        """The servers of the working directory and of the packages next to it, and any that was started."""
        return list((self._nearby | self.started).values())

    @cached_property
    def _nearby(self) -> dict[object, Server]:
        return {server.key: server for server in self.all_servers(depth=1)}

    def servers_for(self, file: Path) -> list[Server]:
        """List the installed servers that handle a file, best first."""
        return self._servers_in(file.parent, [each for each in self._definitions if each.entry.handles(file)])

    def missing(self, file: Path | None = None) -> list[str]:
        """Describe the configured servers that were looked for in vain, or only those for one file."""
        return [problem for entry, problem in self._missing.values() if not file or entry.handles(file)]

    def all_servers(self, depth: int) -> Iterator[Server]:
        """List the servers of the working directory, then those of packages down to `depth`."""
        yield from self._servers_in(self._dirs.cwd, self._definitions)
        level = [self._dirs.project] if self._dirs.project else []
        for _ in range(depth):
            level = [
                Path(entry.path)
                for directory in level
                for name, entry in sorted(entries(directory).items())
                if entry.is_dir(follow_symlinks=False) and name[0] != "." and name not in PACKAGE_FOLDERS
            ][:_FOLDERS_PER_LEVEL]
            for directory in filter(self._may_be_root, level):
                yield from (s for s in self._servers_in(directory, self._definitions) if s.root == directory)

    def _names_in(self, directory: Path) -> Collection[str]:
        """List a folder again only if it has changed, since this runs after every edit."""
        try:
            changed = directory.stat().st_mtime_ns
        except OSError:
            return ()
        # A folder's time may not show a change that closely follows another.
        if self._listings.get(directory, (None,))[0] != changed or time.time_ns() - changed < 2 * 10**9:
            self._listings[directory] = changed, set(entries(directory))
        return self._listings[directory][1]

    def _may_be_root(self, directory: Path) -> bool:
        names = entries(directory).keys()
        return any(_has_marker(names, each.entry.root_markers) for each in self._definitions)

    def _servers_in(self, directory: Path, definitions: list[Definition]) -> list[Server]:
        # The working directory's own project comes first, so one server covers a whole workspace.
        places = sorted(upwards(directory, self._dirs), key=lambda place: not inside(self._dirs.cwd, place))
        listings = {place: self._names_in(place) for place in places} if definitions else {}
        found = []
        for definition in definitions:
            markers = definition.entry.root_markers
            roots = (place for place, names in listings.items() if _has_marker(names, markers))
            root = next(roots, None) if markers else self._dirs.project
            if root in listings and root and (server := self._locate(definition, root)):
                is_python = server.entry.handles(Path("a.py")) and not server.entry.is_linter
                venv = _nearest_venv(upwards(directory, self._dirs)) if is_python else None
                found.append(_using(server, venv) if venv else server)
        return found

    def _add(self, file: ProgramFile) -> None:
        notices, named, first = list(unknown_keys(file, ServerEntry)), [], []
        for name, written in file.entries.items():
            earlier = [each for each in self._definitions if each.name == name]
            entry = overridden(earlier[0].entry if earlier else ServerEntry(), written)
            if not (entry.disabled or (entry.command and entry.file_types)):
                notices.append(f"{file.path}: {name} is left out: it needs a command and fileTypes")
                continue
            named.append(name)
            first.append(Definition(name, entry, file))
            if not (file.is_users or entry.disabled):
                first += (each for each in earlier if each.file and each.file.is_users)
        self._definitions = first + [each for each in self._definitions if each.name not in named]
        if isinstance(idle := file.options.get("idleTimeoutMs"), int | float):
            self.idle_seconds = idle / 1000
        reason = f"configures the language servers {', '.join(named)}" if named else "names no server"
        self.sources.append(Source(str(file.path), "native", "lsp", "loaded", reason, notices=tuple(notices)))

    def _locate(self, definition: Definition, root: Path) -> Server | None:
        name, entry, file = definition.name, definition.entry, definition.file
        installed = find_on_path(entry.command, self._dirs, self._env)
        if file and file.is_users and installed and not self._is_projects(installed):
            return Server(name, entry, installed, root, None)
        executable = find_in_project(entry.command, root, self._dirs) or installed
        self._missing.pop(name, None)
        if not executable and file and "command" in file.entries[name]:
            lost = f"the command {entry.command!r} of the language server {name}"
            self._missing[name] = entry, f"{file.path}: {lost} was not found"
        if not executable or (entry.command == "tsc" and _predates_lsp(executable)):
            return None
        content = msgspec.json.encode([entry.args, entry.env, entry.init_options, entry.settings])
        content += os.fsencode(executable)
        if self._is_projects(executable):
            content += _fingerprint(executable)
        what = f"runs the language server {name} ({shlex.join([entry.command, *entry.args])})"
        if entry.env:
            what += f", setting {', '.join(entry.env)}"
        asker = file.path if file and not file.is_users else executable
        trust = trust_request(asker, f"{what}, which can run this project's code", content)
        return Server(name, entry, executable, root, trust)

    def _is_projects(self, executable: Path) -> bool:
        project = self._dirs.project
        return bool(project and (inside(executable, project) or inside(real(executable), project)))


def _nearest_venv(folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        found = [name for name, entry in entries(folder).items() if entry.is_dir()]
        for name in sorted(found, key=lambda name: (name != ".venv", name != "venv", name)):
            if os.path.isfile(f"{folder}/{name}/pyvenv.cfg"):
                return folder / name
    return None


def _using(server: Server, venv: Path) -> Server:
    """Tell a server of a virtual environment, unless its own settings name another."""
    python = printable(venv / "bin/python")
    settings: dict[str, Any] = {
        "python": {"pythonPath": python},
        "pylsp": {"plugins": {"jedi": {"environment": python}}},
    }
    env = {"VIRTUAL_ENV": str(venv)}
    if not server.trust:  # nobody has agreed to run the project's interpreter, so it gets only the packages
        packages = {"analysis": {"extraPaths": list(map(printable, venv.glob("lib/*/site-packages")))}}
        settings, env = {"python": packages, "basedpyright": packages}, {}
    settings, env = merged(settings, server.entry.settings), env | server.entry.env
    return replace(server, entry=replace(server.entry, settings=settings, env=env), venv=venv)


def _has_marker(names: Collection[str], markers: tuple[str, ...]) -> bool:
    return "." in markers or any(fnmatch.filter(names, m) if "*" in m else m in names for m in markers)


def _predates_lsp(tsc: Path) -> bool:
    """Say whether TypeScript is older than version 7, and so has tsserver.js and no --lsp."""
    return os.path.exists(real(tsc).parent.parent / "lib" / "tsserver.js")


def _fingerprint(executable: Path) -> bytes:
    """Return a script's text, since the model can edit it. Hashing a large binary would slow the start."""
    with suppress(Unreadable):
        return read_bytes(executable, MIB)
    return b"%d" % size_of(str(executable))
