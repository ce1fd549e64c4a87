"""The files that only listings look for: off the walk, above the boundary, misnamed, or not supported."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from glob import glob
from itertools import islice
from pathlib import Path

from msgspec import structs

from cuecard.base.files import entries, inside, printable
from cuecard.base.paths import AGENT_DIRS, ProjectPaths, main_checkout
from cuecard.instructions import formats
from cuecard.instructions.candidate import Plugin
from cuecard.instructions.catalog import Instructions, merged, sources_of
from cuecard.instructions.discover import listing
from cuecard.instructions.discover.listing import FOLDER_LIMIT, renaming
from cuecard.instructions.formats import TOOL_FOLDERS
from cuecard.instructions.nested import MAX_DIRECTORIES, Nested
from cuecard.instructions.sources import NEAR_MISS, OUTSIDE, UNSUPPORTED, Source
from cuecard.workspace.agent_settings import GUARD_NAMES, IGNORE_FILES, GuardPath, guard_files_in

_Tree = dict[Path, list[str]]  # the notable names in each directory that has any
_READ = {*formats.MARKERS, *GUARD_NAMES}
_NEAR_MISS = re.compile(
    r"(?i)(?:(?P<context>agents?|claude|gemini)(?P<variant>\.local|\.override)?(?:\.md)?\.(?:md|txt|markdown)"
    r"|(?P<prompt>system|system_template|append_system|rules|personality|title_system)\.md(?:\.txt)?"
    r"|(?P<skill>skills?\.md)|(?P<copilot>copilot[-_]instructions?\.md)|(?P<instructions>.*\.instructions\.md)"
    r"|(?P<mdc>.*\.mdc)|\.?(?P<legacy>cursor|windsurf|cline)[-_]?rules?(?:\.md|\.txt)?)\Z"
)

_Table = dict[str, tuple[str, str, str, str]]  # by pattern: the provider, the kind, the reason and the remedy
_IMPORT = "import it from AGENTS.md"
_CODE = ("native", "extension", "omp's code is not run", "write it in Python, in .cuecard/extensions/")
_OWN_PROMPT = "system", "changes its own tool's base prompt, not cuecard's", "copy it to .cuecard/"
_REVIEWS = "context", "guides only its own tool's code reviews", _IMPORT
_STYLE = "claude", "personality", "output styles are not read", "copy it to .cuecard/PERSONALITY.md"
_OMP: _Table = {"extensions/*": _CODE, "hooks/*": _CODE, "tools/*": _CODE}
_CLAUDE: _Table = {"output-styles/*.md": _STYLE}
_ALLOWS = "only allows, and another tool's allow permissions are not used"
_ONLY_ALLOWS = "codex", "permissions", _ALLOWS, "write them under `permissions` in config.yml"
_NO_USE = "opencode", "settings", "names no instructions, servers or restrictions", ""
_AGENT_FOLDER = "native", "context", "only the user's .omp has an agent folder", "move it up to .omp/"
_ENDPOINTS = "native", "settings", "endpoints come only from the user's files", "move it to ~/.cuecard/"
_IN_A_DIRECTORY: _Table = {
    **{f".omp/{pattern}": row for pattern, row in _OMP.items()},
    **{f".claude/{pattern}": row for pattern, row in _CLAUDE.items()},
    ".gemini/system.md": ("gemini", *_OWN_PROMPT),
    ".pi/*SYSTEM.md": ("pi", *_OWN_PROMPT),
    ".pi/agent/*SYSTEM.md": ("pi", *_OWN_PROMPT),
    ".pi/agent/AGENTS.md": ("pi", "context", "only pi reads it", "import it from ~/.cuecard/AGENTS.md"),
    ".roo/system-prompt-*": ("roo", *_OWN_PROMPT),
    ".continue/rules/*.y*ml": ("continue", "rule", "rules in YAML are not read", "write it in Markdown"),
}
_IN_A_PROJECT: _Table = {
    ".codex/rules/*.rules": _ONLY_ALLOWS,
    ".opencode/opencode.json*": _NO_USE,
    ".cuecard/models.y*ml": _ENDPOINTS,
    ".omp/models.y*ml": _ENDPOINTS,
    ".omp/agent/*.md": _AGENT_FOLDER,
    ".cursor/BUGBOT.md": ("cursor", *_REVIEWS),
    ".gemini/styleguide.md": ("gemini", *_REVIEWS),
    ".kilocodemodes": ("kilo", "agent", "Kilo's old modes are not read", "move each to .kilo/agents/NAME.md"),
    ".kiro/hooks/*": ("kiro", "hooks", "it is no hook before a call, so it is not applied", ""),
    "CONVENTIONS.md": ("aider", "context", "no `read:` in .aider.conf.yml names it", _IMPORT),
    "replit.md": ("none", "context", "only Replit reads this name", _IMPORT),
    ".hermes.md": ("none", "context", "only Hermes reads this name", _IMPORT),
    ".idx/airules.md": ("none", "context", "only Firebase Studio reads this name", _IMPORT),
}
_IN_A_PLUGIN: _Table = {
    "CLAUDE.md": ("claude", "context", "a plugin's CLAUDE.md is not loaded, by Claude Code either", ""),
    "hooks/hooks.json": ("claude", "hooks", "it holds no hook that runs here", ""),
    ".lsp.json": ("claude", "settings", "a plugin's language servers are not started", ""),
    "bin": ("claude", "extension", "a plugin's programs are not added to PATH", ""),
    "output-styles/*.md": _STYLE,
}
# What a dot-directory's folder of each name is likely to hold.
_FOLDERS = {
    "rule": ("rules", "rule", "steering", "instructions", "guidelines", "guides", "standards"),
    "context": ("context", "memories", "memory", "knowledge", "microagents", "checks", "checklists"),
    "command": ("commands", "command", "prompts", "workflows", "recipes", "playbooks"),
    "agent": ("agents", "subagents", "droids", "modes", "chatmodes", "personas"),
    "skill": ("skills",),
}
_KINDS = {name: kind for kind, names in _FOLDERS.items() for name in names}
_DEPTH = 2  # as in `.gemini/extensions/NAME/agents/`
_NOT_SEARCHED = ("node_modules", "worktrees", "ISSUE_TEMPLATE")
_CONTEXT_NAMES = ("agents.md", "claude.md", "instructions.md", "rules.md", "guidelines.md", "context.md")


def survey(instructions: Instructions, also: Iterable[Source] = ()) -> tuple[Source, ...]:
    """Return what `instructions.sources` leaves out, because a run has no need to look there."""
    dirs, nested = instructions.dirs, instructions.nested
    # The search enters ignored directories too, to say what is not delivered.
    walk = nested.walk({str(nested.region)}, skip_ignored=False)
    tree = {Path(d): names for d, listed in islice(walk, MAX_DIRECTORIES) if (names := _notable(listed))}
    below = {directory: names for directory, names in tree.items() if directory not in dirs.walk}
    folders = nested.folders(sorted(d for d, names in below.items() if not formats.MARKERS.isdisjoint(names)))
    found = [source for folder in folders for source in sources_of(folder.candidates, folder.imported)]
    taken = (source for source in (*instructions.sources, *found) if source.status != "skipped")
    in_use = {os.path.realpath(source.path): source.path for source in taken}
    found += _above(dirs)
    for directory, _ in islice(walk, 1):
        reason = f"not searched, nor are others: listings stop at {MAX_DIRECTORIES:,} directories"
        found.append(Source(printable(directory), "native", "context", "skipped", reason))
    for folder, names in below.items():
        found += map(_guard_row, guard_files_in(folder, dirs, "package", sorted(names)))
    for miss in (*_near_misses(tree, nested, dirs), *also):
        if link := in_use.get(os.path.realpath(miss.path)):
            miss = structs.replace(miss, reason=f"a duplicate: the same file as {link}", remedy="")
        found.append(miss)
    found = [*unsupported(dirs, instructions.plugins), *found]
    skills = (s.path for s in (*instructions.sources, *found) if s.kind == "skill" and s.provider != "none")
    skill_folders = {os.path.dirname(os.path.realpath(path)) for path in skills if path.endswith("/SKILL.md")}
    found += unknown_formats(_dot_folders(tree, nested, dirs), skill_folders, dirs)
    known = {source.path for source in instructions.sources}
    return merged(source for source in found if source.path not in known)


def _notable(names: Iterable[str]) -> list[str]:
    """List the names that some tool may read, or that come close."""
    return [name for name in names if name[0] == "." or name in _READ or _NEAR_MISS.match(name)]


def _dot_folders(tree: _Tree, nested: Nested, dirs: ProjectPaths) -> list[Path]:
    """List the folders in which some tool may keep its files, the user's as well as the project's."""
    dotted = [d / name for d in tree for name in tree[d] if name[0] == "." and os.path.isdir(d / name)]
    ignored = nested.ignored({folder.parent for folder in dotted} - set(dirs.walk))
    found = {folder for folder in dotted if folder.parent not in ignored}
    for directory in filter(None, [*(d for d in dirs.walk if not inside(d, nested.region)), dirs.home]):
        found.update(directory / name for name in entries(directory) if name[0] == ".")
    if dirs.home:
        found.update(dirs.home / ".config" / name for name in entries(dirs.home / ".config"))
        found.update(home for home in (*dirs.tool_homes.values(), *dirs.user_dirs) if home != dirs.home)
    return sorted(folder for folder in found if folder.name != ".git")


def _near_misses(tree: _Tree, nested: Nested, dirs: ProjectPaths) -> Iterator[Source]:
    homes = [*dirs.user_dirs, *dirs.tool_homes.values(), *([dirs.home / ".omp"] if dirs.home else [])]
    tree = {d: list(entries(d)) for d in (*homes, *dirs.walk) if d not in tree} | tree
    suspects = {d / name: match for d in tree for name in tree[d] if (match := _NEAR_MISS.match(name))}
    ignored = nested.ignored({path.parent for path in suspects if inside(path, nested.region)})
    for path, match in sorted(suspects.items()):
        is_expected = path.parent in (*dirs.walk, *homes) or path.parent.name in formats.MARKERS
        # Elsewhere, `docs/gemini.md` or `docs/rules.md` is a page about the subject.
        is_page = match["prompt"] or path.name in ("agent.md", "claude.md", "gemini.md", "skills.md")
        if path.parent not in ignored and not os.path.isdir(path) and (is_expected or not is_page):
            kind, remedy = _diagnosis(path, match)
            reason = "a near miss: no format has this name in this place"
            yield Source(printable(path), "none", kind, "skipped", reason, 0, remedy, code=NEAR_MISS)


def _guard_row(file: GuardPath) -> Source:
    there = "what it permits or runs holds for a session that starts there"
    reason = f"what it restricts holds once a call reaches its directory; {there}"
    kind = "ignore" if file.path.name in IGNORE_FILES else "permissions"
    return Source(printable(file.path), file.provider, kind, "deferred", reason)


def _diagnosis(path: Path, match: re.Match[str]) -> tuple[str, str]:
    """Return what the file was probably meant to be, and how to make it that."""
    if match["context"]:
        stem = match["context"].upper().replace("AGENT", "AGENTS").replace("SS", "S")
        name = f"{stem}{(match['variant'] or '').lower()}.md"
        if name not in formats.MARKERS:
            return "context", renaming(path, "AGENTS.md", ", AGENTS.override.md or CLAUDE.local.md")
        return "context", renaming(path, name) if name != path.name else "move it to ~/.cuecard/AGENTS.md"
    if match["prompt"]:
        name = f"{match['prompt'].upper()}.md"
        kind = next(row.kind for row in formats.AGENT_DIR if row.location == name)
        if path.parent.name in AGENT_DIRS and name != path.name:
            return kind, renaming(path, name)
        return kind, f"move it to .cuecard/{name} in the project or the home directory"
    if match["skill"]:
        if path.parent.parent.name == "skills" and path.name != "SKILL.md":
            return "skill", renaming(path, "SKILL.md")
        return "skill", "move it to .agents/skills/NAME/SKILL.md"
    if match["copilot"]:
        return "context", "move it to .github/copilot-instructions.md"
    if match["legacy"]:
        return "rule", renaming(path, f".{match['legacy'].lower()}rules")
    return "rule", "move it into .cursor/rules/" if match["mdc"] else "move it into .github/instructions/"


def _above(dirs: ProjectPaths) -> Iterator[Source]:
    outside = [directory for directory in reversed(dirs.cwd.parents) if directory not in dirs.walk]
    main = main_checkout(dirs.repo) if dirs.repo else None
    for directory in outside:
        setting = f"`discovery.boundary: {'home' if dirs.home and inside(directory, dirs.home) else 'root'}`"
        for candidate in listing.in_directory(directory, dirs):
            if main and inside(directory, main):
                candidate.skip("belongs to the main checkout, and this worktree has its own copy")
            elif dirs.home is None:
                continue  # the user's files are left out, and these may be theirs
            else:
                reason = f"above the boundary of the walk; {setting} loads it"
                candidate.skip(reason, f"set {setting}", OUTSIDE)
            candidate.notices.clear()
            yield candidate.source()


def unsupported(dirs: ProjectPaths, plugins: Iterable[Plugin]) -> Iterator[Source]:
    tables = [(d, _IN_A_DIRECTORY | _IN_A_PROJECT) for d in dirs.walk if d != dirs.home]
    tables += ((plugin.root, _IN_A_PLUGIN) for plugin in plugins)
    if dirs.home:
        tables += [(dirs.home, _IN_A_DIRECTORY), (dirs.user_dirs[-1], _OMP if dirs.user_dirs[1:] else {})]
        tables.append((dirs.tool_homes["claude"], _CLAUDE))
        tables.append((dirs.tool_homes["codex"], {"rules/*.rules": _ONLY_ALLOWS}))
    for directory, table in tables:
        for pattern, (provider, kind, reason, remedy) in table.items():
            for name in sorted(glob(pattern, root_dir=directory)):
                if not name.endswith("README.md"):
                    path = printable(Path(directory, name))
                    yield Source(path, provider, kind, "skipped", reason, 0, remedy, code=UNSUPPORTED)


def unknown_formats(
    dot_folders: Iterable[Path], skill_folders: Collection[str], dirs: ProjectPaths
) -> Iterator[Source]:
    """Yield the Markdown files that no format claims, but that lie where a tool might keep instructions."""
    for folder in dot_folders:
        reason = "an unknown format: no tool that cuecard knows reads this place"
        # Below the user's own folders lie caches and logs, so only a project's are searched in depth.
        depth = _DEPTH if folder.name in TOOL_FOLDERS and not dirs.is_users(folder / "any") else 0
        found = _likely(folder, skill_folders, depth)
        if folder.name == ".claude-plugin":
            reason, folder = "belongs to a plugin that is not enabled from here", folder.parent
            found = ((p, kind) for kind in ("command", "agent") for p in _markdown(folder / f"{kind}s", ()))
        for path, kind in found:
            why, remedy = reason, _IMPORT if kind in ("rule", "context") else f"move it to .cuecard/{kind}s/"
            if any(part.startswith(".") for part in path.relative_to(folder).parts):
                why = "is passed over, as its name or its folder's starts with a dot"
                remedy = "remove the dot"
            elif kind == "skill" and path.name == "SKILL.md":
                remedy = printable(f"move its folder to .cuecard/skills/{path.parent.name}")
            elif kind == "skill":
                is_among_skills = any(row.kind == "skill" and row.holds(str(path)) for row in formats.PROJECT)
                home = path.parent if is_among_skills else ".cuecard/skills"
                why, remedy = "a skill needs a folder", printable(f"move it to {home}/{path.stem}/SKILL.md")
            yield Source(printable(path), "none", kind, "skipped", why, 0, remedy, code=UNSUPPORTED)


def _likely(folder: Path, skill_folders: Collection[str], depth: int) -> Iterator[tuple[Path, str]]:
    is_dotted = folder.name.startswith(".")
    if is_dotted and (kind := _KINDS.get(folder.name[1:])) and folder.name not in TOOL_FOLDERS:
        yield from ((path, kind) for path in _markdown(folder, skill_folders))  # such as `.rules/`
    # Markdown in `.github` is mostly written for people.
    is_a_tools = folder.name in (*TOOL_FOLDERS, ".ai") and folder.name != ".github"
    for name, entry in sorted(entries(folder).items()):
        kind = _KINDS.get(name.lower().partition("-")[0])
        if name == "tasks" and os.path.isdir(folder / "agents"):  # elsewhere, it is a to-do list
            kind = "command"
        if kind and os.path.isdir(entry.path):
            yield from ((path, kind) for path in _markdown(folder / name, skill_folders))
        elif _is_markdown(name) and (is_a_tools or name.lower().endswith(_CONTEXT_NAMES)):
            yield folder / name, "context"
        elif depth and entry.is_dir(follow_symlinks=False) and name not in _NOT_SEARCHED:
            yield from _likely(folder / name, skill_folders, depth - 1)


def _markdown(top: Path, skill_folders: Collection[str]) -> Iterator[Path]:
    """Yield the Markdown files below `top`. What lies in a skill's folder belongs to that skill."""
    for directory, folders, names in islice(os.walk(top), FOLDER_LIMIT):
        folders[:] = sorted(name for name in folders if name not in ("node_modules", ".git"))
        if "SKILL.md" in names:
            folders.clear()
            names = [] if os.path.realpath(directory) in skill_folders else ["SKILL.md"]
        yield from (Path(directory, name) for name in sorted(names) if _is_markdown(name))


def _is_markdown(name: str) -> bool:
    return name.lower().endswith((".md", ".mdc")) and name.lower() not in ("readme.md", "changelog.md")
