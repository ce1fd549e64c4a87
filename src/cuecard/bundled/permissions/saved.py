"""The rules that the user has saved by answering Always, for each project, in ~/.cuecard/permissions.json."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from cuecard.base.data_files import JsonFile
from cuecard.base.errors import ConfigError
from cuecard.base.files import printable
from cuecard.base.paths import ProjectPaths
from cuecard.base.writing import write_private
from cuecard.bundled.permissions.policy import Permissions
from cuecard.extension.context import Context
from cuecard.extension.trust import trust_request
from cuecard.instructions.sources import TrustRequest
from cuecard.workspace.rule_set import RuleSet
from cuecard.workspace.rules import Origin, Rule, parse_rule
from cuecard.workspace.shell.wildcards import allows_any_program

FORMAT_VERSION = 1
NAME = "permissions.json"


class _Saved(msgspec.Struct):
    version: int = FORMAT_VERSION
    projects: dict[str, list[str]] = {}


def path_of(dirs: ProjectPaths) -> Path:
    if not dirs.own_dir:
        raise ConfigError("there is no home directory to keep permissions in")
    return dirs.own_dir / NAME


def read(dirs: ProjectPaths) -> list[Rule]:
    """Read this project's rules. Raises ConfigError for a broken file."""
    if not (dirs.own_dir and os.path.lexists(path := path_of(dirs))):
        return []
    content, origin, rules = JsonFile(path), Origin(printable(path), is_users=True), []
    saved = _checked(content).projects
    for project in map(printable, dirs.checkouts):
        for index, text in enumerate(saved.get(project, ())):
            line = content.line_of("projects", project, index)
            try:
                rules.append(parse_rule(text, "allow", origin, line))
            except ValueError as error:
                raise ConfigError(f"{path}:{line}: {error}") from None
    return rules


def requests(path: Path, rules: Iterable[Rule]) -> dict[str, TrustRequest]:
    """Ask for trust in each rule that lets any program run, which 0.2.0 saved without saying so."""
    return {
        rule.text: trust_request(path, f"allows {rule.text}, and so any program", rule.text.encode())
        for rule in rules
        if rule.tool == "bash" and allows_any_program(rule.pattern or "")
    }


def update(
    permissions: Permissions,
    ctx: Context,
    add: Sequence[str] = (),
    remove: Sequence[str] = (),
) -> None:
    """Change this project's rules, with effect at once. The user chose those to add, so they are trusted."""
    path, projects = path_of(ctx.dirs), [printable(checkout) for checkout in ctx.dirs.checkouts]
    saved = _checked(JsonFile(path)) if os.path.lexists(path) else _Saved()
    texts = dict.fromkeys([*(text for each in projects for text in saved.projects.pop(each, ())), *add])
    if kept := [text for text in texts if text.strip() not in remove]:
        saved.projects[projects[0]] = kept
    write_private(path, json.dumps(msgspec.to_builtins(saved), indent=2).encode() + b"\n")
    rules, name = read(ctx.dirs), printable(path)
    needed = requests(path, rules)
    for text in needed.keys() & add:
        ctx.trust.grant([needed[text]])
    waiting = [rule for rule in rules if rule.text in needed and needed[rule.text] not in ctx.trust]
    others = (rule for rule in permissions.rules.rules if rule.origin.name != name)
    permissions.rules = RuleSet((*others, *(rule for rule in rules if rule not in waiting)), ctx.dirs)
    permissions.untrusted = [rule for rule in permissions.untrusted if rule.origin.name != name] + waiting


def _checked(content: JsonFile) -> _Saved:
    try:
        saved = msgspec.convert(content.values, _Saved)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{content.path}: {error}. Mend or delete it.") from None
    if saved.version > FORMAT_VERSION:
        raise ConfigError(
            f"{content.path} is in format {saved.version}, from a newer cuecard. Upgrade to use it."
        )
    return saved
