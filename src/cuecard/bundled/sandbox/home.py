"""The home directory as commands see it: hidden, but for the toolchains and their caches."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cuecard.base.files import entries, inside
from cuecard.base.paths import ProjectPaths
from cuecard.base.secret_files import is_likely_secret
from cuecard.bundled.sandbox.boundary import existing, inside_any
from cuecard.workspace.snapshots.versions import parents

# Where version managers keep what their shims and a project's virtual environment lead to.
_TOOLCHAINS = (
    *(".pyenv", ".python-version", ".local/share/uv/python", ".local/share/virtualenvs", ".virtualenvs"),
    *(".nvm", ".volta", ".local/share/fnm", ".local/share/pnpm", ".rustup", ".sdkman/candidates", ".rbenv"),
    *(".asdf", ".tool-versions", ".local/share/mise", ".config/mise/config.toml", ".conda/envs"),
)
_TOOLCHAIN_VARIABLES = (
    *("PYENV_ROOT", "UV_PYTHON_INSTALL_DIR", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("NVM_DIR", "RUSTUP_HOME", "JAVA_HOME", "GOROOT"),
)
_SIGNS_OF_A_TOOLCHAIN = {"lib", "libexec", "pyvenv.cfg"}  # beside its `bin`

# By the variable that moves it, where each cache usually is. An empty cache can stand in for these.
_REPLACEABLE_CACHES = {
    "npm_config_cache": ".npm",
    "GOCACHE": ".cache/go-build",
    "PIP_CACHE_DIR": ".cache/pip",
    "UV_CACHE_DIR": ".cache/uv",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
}
# These hold dependencies that a build needs, so they stay where they are even if they are read-only.
_OTHER_CACHES = {"CARGO_HOME": ".cargo", "GOMODCACHE": "go/pkg/mod", "GRADLE_USER_HOME": ".gradle", "": ".m2"}
# The rest of ~/.cache, such as a browser's, is no business of a command's.
_IN_CACHE_HOME = (
    *("pypoetry", "pipenv", "pre-commit", "node", "node-gyp", "pnpm", "yarn", "deno", "ms-playwright"),
    *("puppeteer", "Cypress", "ccache", "sccache", "bazelisk", "composer", "coursier", "zig"),
)

# These stay hidden within a folder that is revealed, unless the user names them.
_CREDENTIALS = (
    *(".aws", ".azure", ".docker", ".gnupg", ".kube", ".password-store", ".ssh", ".terraform.d"),
    *(".bash_history", ".zsh_history", ".claude.json", ".pi/agent", ".local/share/opencode/auth.json"),
    *(".cache/huggingface/stored_tokens", ".cache/huggingface/token", ".local/share/keyrings"),
    *(".config/gcloud", ".config/gh", ".config/git/credentials", ".config/github-copilot", ".config/op"),
    *(".gem/credentials", ".gradle/gradle.properties", ".m2/settings.xml", "Library/Keychains"),
)
_KEY_FILE_VARIABLES = ("AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "NETRC")
# An agent's own folder holds keys and past conversations, so only these parts of it are revealed.
_AGENT_FOLDERS = (".agents", ".claude", ".codex", ".cuecard", ".gemini", ".omp/agent")
_AGENT_FOLDER_PARTS = ("commands", "hooks", "plugins", "skills")


class Home:
    """It is worked out once, and from nothing that a confined command can write."""

    def __init__(self, dirs: ProjectPaths, env: Mapping[str, str]) -> None:
        self._env = env
        self.path = os.path.realpath(dirs.home or env.get("HOME") or os.path.expanduser("~"))
        moved = (dirs.tool_homes.get(tool) for tool in ("claude", "codex", "gemini"))
        usual = (f"{self.path}/{name}" for name in _AGENT_FOLDERS)
        self._agent_folders = {str(folder) for folder in (*usual, *dirs.user_dirs, *moved) if folder}
        self._cache_home = os.path.join(self.path, env.get("XDG_CACHE_HOME") or ".cache")
        self.revealed: set[str] = set()
        self.links: dict[str, str] = {}
        self._loose_secrets = list(self._secrets_in(self.path))

    def reveal(self, paths: Iterable[str]) -> None:
        """Reveal what these paths lead to, with the links on the way."""
        for path in filter(os.path.exists, paths):
            self.links |= _links_on_the_way(path)
            if not inside(self.path, target := os.path.realpath(path)) and target not in self.revealed:
                self.revealed.add(target)
                if inside(target, self.path) or os.path.basename(target) == ".cargo":
                    self._loose_secrets += self._secrets_in(target)

    def reveal_toolchains(self, search_path: str) -> None:
        folders = search_path.split(os.pathsep)
        linked = {os.path.dirname(target) for folder in folders for target in self._linked_programs(folder)}
        named = (self._env.get(name, "") for name in _TOOLCHAIN_VARIABLES)
        self.reveal(f"{self.path}/{name}" for name in _TOOLCHAINS)
        self.reveal(filter(self._is_in_home, (*named, sys.prefix, sys.base_prefix)))
        for folder in filter(self._is_in_home, (*folders, *sorted(linked))):
            self.reveal(self._toolchain_of(folder))
        self.reveal(f"{folder}/{part}" for folder in self._agent_folders for part in _AGENT_FOLDER_PARTS)

    def credentials(self) -> list[str]:
        """List where credentials are kept."""
        named = (self._env.get(name, "") for name in _KEY_FILE_VARIABLES)
        usual = (f"{self.path}/{name}" for name in _CREDENTIALS)
        files = filter(os.path.isfile, filter(os.path.isabs, named))
        return existing((*usual, *self._agent_folders, *self._loose_secrets, *files))

    def caches(self, writable: Sequence[str]) -> list[str]:
        """Reveal and list the caches that exist, less any that overlaps a folder where writes are real."""
        places = [self._place(*cache) for cache in (_REPLACEABLE_CACHES | _OTHER_CACHES).items()]
        places += (f"{self._cache_home}/{name}" for name in _IN_CACHE_HOME)
        self.reveal(places)
        return [place for place in existing(filter(os.path.isdir, places)) if not _overlaps(place, writable)]

    def cache_variables(self, writable: Sequence[str], temp: str) -> dict[str, str]:
        """Move each cache that commands cannot write to into the temporary directory."""
        moved = {}
        for variable, usual in (_REPLACEABLE_CACHES | {"XDG_CACHE_HOME": ".cache"}).items():
            place = os.path.realpath(self._place(variable, usual))
            is_read_only = place in self.revealed and place not in writable
            if is_read_only or not inside_any(place, writable):
                moved[variable] = f"{temp}/{usual}"
        return moved

    def private_cache(self, writable: Sequence[str]) -> str | None:
        """Return the place of ~/.cache, if a folder of the session's can be put there."""
        place = os.path.realpath(self._cache_home)
        is_ours = inside(place, self.path) and place == self._cache_home
        return place if is_ours and not _overlaps(place, writable) else None

    def _place(self, variable: str, usual: str) -> str:
        if usual.startswith(".cache/"):
            usual = self._cache_home + usual.removeprefix(".cache")
        return os.path.join(self.path, self._env.get(variable) or usual)

    def _is_in_home(self, path: str) -> bool:
        return os.path.isabs(path) and (inside(path, self.path) or inside(os.path.realpath(path), self.path))

    def _linked_programs(self, folder: str) -> Iterator[str]:
        """Find the programs of a folder on PATH that are links into the home directory, as pipx's are."""
        is_in_home = self._is_in_home(folder)
        for entry in entries(folder).values():
            if entry.is_symlink() and (is_in_home or inside(os.readlink(entry.path), self.path)):
                self.reveal([entry.path])
                if os.path.basename(os.path.dirname(target := os.path.realpath(entry.path))) == "bin":
                    yield target

    def _toolchain_of(self, folder: str) -> list[str]:
        """List what the programs in a folder need. Its parent may be a project, or hold anything."""
        parent = os.path.dirname(folder.rstrip("/"))
        names = entries(parent).keys()
        if names.isdisjoint(_SIGNS_OF_A_TOOLCHAIN):
            return [folder]
        if ".git" in names or os.path.realpath(parent) in (self.path, f"{self.path}/.local"):
            return [folder, *(f"{parent}/{name}" for name in _SIGNS_OF_A_TOOLCHAIN)]
        return [parent, f"{parent}/bin/python"]  # a virtual environment's interpreter lies elsewhere

    def _secrets_in(self, folder: str) -> Iterator[str]:
        files = (entry.path for entry in entries(folder).values() if os.path.isfile(entry.path))
        return filter(is_likely_secret, files)


def _overlaps(path: str, roots: Iterable[str]) -> bool:
    return any(inside(path, root) or inside(root, path) for root in roots)


def _links_on_the_way(path: str) -> dict[str, str]:
    """Map each link that is followed to reach a path, which exists, to its target."""
    links: dict[str, str] = {}
    for step in (path, *parents(path)):
        if os.path.islink(step):
            folder, target = os.path.realpath(os.path.dirname(step)), os.readlink(step)
            links[os.path.join(folder, os.path.basename(step))] = target
            links |= _links_on_the_way(os.path.join(folder, target))
    return links
