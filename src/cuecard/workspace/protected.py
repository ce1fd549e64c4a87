"""The files whose change asks first: they run by themselves later, or they hold a guard."""

import os
from collections.abc import Mapping
from pathlib import Path

from cuecard.base.files import entries, real
from cuecard.base.git import Git
from cuecard.base.paths import ProjectPaths, repository_root
from cuecard.workspace.agent_settings import IGNORE_FILES

_SETTINGS = "holds an agent's settings"
_GIT_HOOK = "git runs as a hook"
# By name, at any depth. Each has what completes "…a file that".
_NAMED = {
    ".envrc": "direnv runs",
    **dict.fromkeys(IGNORE_FILES, "keeps other files from agents"),
    **dict.fromkeys(
        (".claude/hooks", ".cursor/hooks", ".github/hooks", ".kiro/hooks"), "an agent runs as a hook"
    ),
    **dict.fromkeys((".opencode/plugin", ".opencode/plugins", ".pi/extensions"), "an agent runs"),
    ".vscode/tasks.json": "an editor can run when the folder is opened",
    **dict.fromkeys(
        (
            *(".claude/settings.json", ".claude/settings.local.json", ".claude.json", ".mcp.json"),
            *(".codex/config.toml", ".codex/hooks.json", ".codex/rules", ".gemini/settings.json"),
            *(".cursor/cli.json", ".cursor/hooks.json", ".cursor/mcp.json", ".roo/mcp.json"),
            *(".vscode/mcp.json", ".vscode/settings.json", "opencode.json", "opencode.jsonc"),
        ),
        _SETTINGS,
    ),
}
_IN_HOME = (".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile", ".config/fish")
_USUAL_HOOKS = ("pre-commit", "commit-msg", "pre-push", "post-commit", "post-checkout")
# Hook managers' files, which say what the installed hooks run.
_HOOK_SETTINGS = (".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml")


def role_by_name(path: Path | str) -> str | None:
    """Say what a file does if its name shows it. In lower case, since `.ENVRC` is `.envrc` on macOS."""
    whole = f"/{os.path.normpath(path).lower()}/"
    return next((role for name, role in _NAMED.items() if f"/{name}/" in whole), None)


def protected_roles(dirs: ProjectPaths, env: Mapping[str, str] | None = None) -> dict[Path, str]:
    """Map each protected file or directory to what it does, whether or not it exists. It runs git."""
    named = (
        (directory / name, role) for directory in (*dirs.walk, *dirs.added) for name, role in _NAMED.items()
    )
    roles = {real(path): role for path, role in named}
    if dirs.home:
        roles |= {real(dirs.home / name): "a shell runs when it starts" for name in _IN_HOME}
        roles |= {real(dirs.home / name): "holds git's settings" for name in (".gitconfig", ".config/git")}
        roles[real(dirs.tool_homes["claude"] / "settings.json")] = _SETTINGS
    for repo in filter(None, {dirs.repo, *map(repository_root, dirs.added)}):
        roles |= dict.fromkeys(map(real, _git_hooks(repo, env)), _GIT_HOOK)
    return roles


def _git_hooks(repo: Path, env: Mapping[str, str] | None) -> list[Path]:
    """List the active hooks' directory, what its links lead to, and what its hooks are known to run."""
    folder = repo / (Git(repo, env).ask("rev-parse", "--git-path", "hooks") or ".git/hooks")
    hooks = [folder / name for name in entries(folder) if "." not in name]
    if real(folder) == repo:  # then only the hooks themselves can be meant
        return [repo / name for name in _USUAL_HOOKS]
    found = [folder, *hooks, *(repo / name for name in _HOOK_SETTINGS if hooks)]
    return [*found, folder.parent] if folder.name == "_" else found  # husky's hooks run those one level up
