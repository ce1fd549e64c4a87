"""Read the rules of all files and flags, put them in force as far as they are trusted, and list each file."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from cuecard.base.data_files import JsonFile, parse_data
from cuecard.base.errors import ConfigError, FileError
from cuecard.base.files import printable
from cuecard.base.style import count
from cuecard.bundled.permissions import saved, translations
from cuecard.bundled.permissions.policy import Fault, GuardFile, Permissions
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo, SettingsFile
from cuecard.extension.trust import TRUST_REMEDY, USER_TRUST_REMEDY, trust_request
from cuecard.instructions.discover.tool_settings import value_at
from cuecard.instructions.options import switched_off
from cuecard.instructions.sources import BROKEN_GUARD, NEEDS_TRUST, SWITCHED_OFF, Source, Status
from cuecard.workspace.agent_settings import IGNORE_FILES, GuardPath
from cuecard.workspace.rules import (
    DIRECTORY,
    IGNORE_LINE,
    OUTSIDE,
    PATH_TOOLS,
    UNCONFINED,
    VERDICTS,
    Origin,
    Rule,
    check_path_pattern,
    parse_rule,
    split_rules,
)

DIRECTORIES, READ_ONLY = "additionalDirectories", "readOnlyCommands"
_LISTS = (*VERDICTS, DIRECTORIES)
# By provider: the settings that restrict a session as a whole, each with the value that does so.
_STARTS_IN_PLAN = {
    "claude": (("permissions", "defaultMode"), "plan"),
    "gemini": (("general", "defaultApprovalMode"), "plan"),
}
_FORBIDS_YOLO = {
    "claude": (("permissions", "disableBypassPermissionsMode"), "disable"),
    "gemini": (("security", "disableYoloMode"), True),
}


def load(rig: Rig, permissions: Permissions) -> None:
    """Read all files and flags. That is done once, so a guard that a call removes stays in force."""
    info = rig.run_info
    files = [file for file in _files(info) if not _is_switched_off(rig, file)]
    rules, permissions.files = list(_from_flags(info)), files
    if sole := next((file for file in files if file.is_only_permitter), None):
        rules = [rule for rule in rules if rule.verdict != "allow"]
        for file in (file for file in files if not file.is_administrators):
            if any(rule.verdict == "allow" for rule in file.rules):
                file.rules = [rule for rule in file.rules if rule.verdict != "allow"]
                file.unused_keys.append(f"allow, which {sole.path} keeps to itself")
    for file in files:
        waiting = _untrusted(rig, file)
        in_force = [rule for rule in file.rules if rule.verdict != "allow" or rule.text not in waiting]
        rules += in_force
        permissions.untrusted += (r for r in file.rules if r.verdict == "allow" and r.text in waiting)
        if file.read_only_commands is not None and READ_ONLY not in waiting:
            permissions.read_only_commands = file.read_only_commands
        if file.starts_in_plan:
            rig.start_in_mode("plan")
        if file.forbids_yolo:
            rig.forbid_yolo(file.origin.name)
        rig.source(_source(file, in_force, len(waiting)))
    permissions.add(rules)


def load_package(rig: Rig, found: GuardPath, permissions: Permissions) -> None:
    """Read and list a file that a call has reached. A rule for all files covers only the package's."""
    if not (file := read_guard_file(found)) or _is_switched_off(rig, file):
        return
    rig.source(_source(file, file.rules, 0))
    permissions.files.append(file)
    on_paths = [rule for rule in file.rules if rule.tool in (*PATH_TOOLS, IGNORE_LINE)]
    permissions.add(replace(rule, pattern=rule.pattern or "*") for rule in on_paths)
    permissions.of_packages += (rule for rule in file.rules if rule not in on_paths)


def _is_switched_off(rig: Rig, file: GuardFile) -> bool:
    info = rig.run_info
    if file.provider == "native" or file.is_administrators:
        return False
    if off := switched_off(info.options, info.dirs, file.path, file.provider, []):
        rig.source(
            Source(file.origin.name, file.provider, file.kind, "skipped", off.reason, code=SWITCHED_OFF)
        )
    return bool(off)


def trust_remedy(origin: Origin) -> str:
    return USER_TRUST_REMEDY if _holds_in_every_project(origin) else TRUST_REMEDY


def _holds_in_every_project(origin: Origin) -> bool:
    return origin.is_users and not origin.name.endswith(saved.NAME)


def _from_flags(info: RunInfo) -> Iterator[Rule]:
    for verdict in ("deny", "allow"):
        origin = Origin(f"--{verdict}", is_users=True)
        for value in info.flags.get(verdict) or ():
            try:
                yield from (parse_rule(text, verdict, origin) for text in split_rules(value))
            except ValueError as error:
                raise ConfigError(f"--{verdict}: {error}") from None


def _files(info: RunInfo) -> Iterator[GuardFile]:
    for file in map(read_config, info.settings_files):
        if file.rules or file.faults or file.read_only_commands is not None:
            yield file
    if rules := saved.read(info.dirs):
        yield GuardFile(saved.path_of(info.dirs), "native", rules[0].origin, rules=rules)
    yield from filter(None, map(read_guard_file, info.guard_files()))


def _untrusted(rig: Rig, file: GuardFile) -> set[str]:
    """Ask for trust in what a file permits, and return the entries that have none yet."""
    if file.path.name == saved.NAME:
        return {text for text, each in saved.requests(file.path, file.rules).items() if not rig.trust(each)}
    entries = [rule.text for rule in file.rules if rule.verdict == "allow"]
    if file.read_only_commands:
        entries.append(READ_ONLY)
    entries = list(dict.fromkeys(entries))
    if not entries or (file.origin.is_users and file.provider == "native"):
        return set()
    if file.origin.is_users:  # another tool's file: each entry is trusted by itself, in every project
        requests = {
            entry: trust_request(file.path, f"allows {entry}", entry.encode(), user=True) for entry in entries
        }
        return {entry for entry, request in requests.items() if not rig.trust(request)}
    # Tied to the entries alone, so that a new denial or hook does not take the grant away.
    request = trust_request(file.path, f"allows {', '.join(entries)}", "\0".join(sorted(entries)).encode())
    return set() if rig.trust(request) else set(entries)


def _source(file: GuardFile, in_force: list[Rule], waiting: int) -> Source:
    name, notices = file.origin.name, tuple(map(file.describe, file.faults))
    code = NEEDS_TRUST if waiting else ""
    if any(fault.loses_denials for fault in file.faults):
        code = BROKEN_GUARD
    if file.is_unreadable:
        return Source(name, file.provider, file.kind, "skipped", notices[0], notices=notices, code=code)
    if file.kind == "ignore":
        reason = f"{count(len(in_force), 'pattern')} for files that read, grep and attachments leave out"
        return Source(name, file.provider, file.kind, "loaded", reason, notices=notices, code=code)
    counts = ((verdict, sum(rule.verdict == verdict for rule in in_force)) for verdict in VERDICTS)
    facts = [", ".join(count(number, f"{verdict} permission") for verdict, number in counts if number)]
    if file.read_only_commands is not None and not waiting:
        facts.append(f"sets {READ_ONLY}")
    if file.starts_in_plan:
        facts.append("starts sessions in plan mode")
    if file.forbids_yolo:
        facts.append("forbids the mode yolo")
    if file.unused_keys:
        facts.append(f"not applied: {', '.join(file.unused_keys)}")
    remedy = trust_remedy(file.origin) if waiting else ""
    if waiting:
        facts.append(f"{count(waiting, 'allow permission')} will not apply until trusted")
    if waiting and not _holds_in_every_project(file.origin):  # or it would be mentioned in each
        notices += (f"{name}: {facts[-1]}; {remedy}",)
    reason = "; ".join(filter(None, facts)) or "it has no permissions"
    status: Status = "skipped" if waiting and not in_force else "loaded"
    return Source(name, file.provider, file.kind, status, reason, remedy=remedy, notices=notices, code=code)


def read_config(settings: SettingsFile) -> GuardFile:
    """Read `permissions` in a config.yml. As with any setting, a bad value in our own file is an error."""
    base = None if settings.is_users else settings.path.parents[1]
    file = GuardFile(settings.path, "native", Origin(printable(settings.path), settings.is_users, base, base))
    values = settings.values.get("permissions", {})
    _read_lists(file, values, partial(settings.line_of, "permissions"))
    values = values if isinstance(values, dict) else {}
    if isinstance(is_on := values.get(READ_ONLY), bool | None):
        file.read_only_commands = is_on
    else:
        line = settings.line_of(f"permissions.{READ_ONLY}")
        file.faults.append(Fault(line, f"permissions.{READ_ONLY} must be true or false"))
    if settings.is_ours and file.faults:
        raise ConfigError(file.describe(file.faults[0]))
    for key in (key for key in values if key not in (*_LISTS, READ_ONLY)):
        cause = f"unknown setting permissions.{key}; the keys are {', '.join(_LISTS)} and {READ_ONLY}"
        file.faults.append(Fault(settings.line_of(f"permissions.{key}"), cause, _is_like(key, "deny", "ask")))
    _find_misplaced(file, settings.values, settings.line_of)
    _translate(file, translations.omp(settings.values, settings.path, settings.line_of))
    for name in (name for name in settings.values.get("tools", {}).get("approval", ()) if "(" in name):
        cause = f"tools.approval takes only a tool's name, so `{name}` does nothing; "
        cause += "put it in permissions.allow, permissions.ask or permissions.deny"
        file.faults.append(Fault(settings.line_of("tools", "approval", name), cause))
    return file


def read_guard_file(found: GuardPath) -> GuardFile | None:
    """Read any file but our settings on the walk. Return None for one that turns out to hold no guard."""
    path, base = found.path, found.directory
    root = base or (path.parent if found.place == "user" and found.provider == "claude" else None)
    origin = Origin(printable(path), found.is_users, base, root, is_package=found.place == "package")
    origin = replace(origin, yields_to_yolo=found.provider != "native" and found.place != "administrator")
    kind = "ignore" if path.name in IGNORE_FILES else "permissions"
    file = GuardFile(path, found.provider, origin, kind, is_administrators=found.place == "administrator")
    if found.holds_only_hooks:
        return None
    try:
        text = found.text
        if kind == "ignore":
            _read_ignore_lines(file, text.split("\n"))
        elif path.suffix == ".rules":
            _translate(file, translations.codex_rules(text, path))
        else:
            _read_settings(file, found)
    except FileError as error:
        file.rules = []
        return _unreadable(file, error)
    if found.only_restricts and any(rule.verdict == "allow" for rule in file.rules):
        file.rules = [rule for rule in file.rules if rule.verdict != "allow"]
        file.unused_keys.append(f"allow, which holds for a session that starts in {base}")
    if found.place == "package":
        file.starts_in_plan = file.forbids_yolo = False
    has_guards = file.rules or file.faults or file.starts_in_plan or file.forbids_yolo
    return file if has_guards or kind == "ignore" or found.provider == "claude" else None


def _read_settings(file: GuardFile, found: GuardPath) -> None:
    path, provider = file.path, file.provider
    if path.suffix == ".toml":
        values = parse_data(found.text, path)
        line_of: Callable[..., Any] = lambda *keys: None  # noqa: E731 (tomllib keeps no lines)
    else:
        content = found.content
        values, line_of = content.values, content.line_of
        for key in ("permissions", "permission", "exclude", *VERDICTS):
            if isinstance(content, JsonFile) and key in content.repeated_keys:
                cause = f"`{key}` is given twice, so the permissions of the first are not in force"
                file.faults.append(Fault(line_of("permissions", key), cause, key != "allow"))
    if provider in ("claude", "native"):
        lists = values.get("permissions") or {}
        _read_lists(file, lists, partial(line_of, "permissions"))
        _find_misplaced(file, values, line_of)
        for key in lists if isinstance(lists, dict) else ():
            if key not in _LISTS and _is_like(key, "deny", "ask"):
                cause = f"unknown setting permissions.{key}; the lists are allow, ask and deny"
                file.faults.append(Fault(line_of("permissions", key), cause, loses_denials=True))
    if translate := translations.TRANSLATIONS.get(provider):
        _translate(file, translate(values, path, line_of))
    file.starts_in_plan, file.forbids_yolo = (
        provider in table and value_at(values, *table[provider][0]) == table[provider][1]
        for table in (_STARTS_IN_PLAN, _FORBIDS_YOLO)
    )
    if provider == "codex":
        file.forbids_yolo = translations.codex_forbids_yolo(values)
    if provider == "claude":
        file.rules += _confinements(values, file.origin, line_of)
    file.is_only_permitter = file.is_administrators and values.get("allowManagedPermissionRulesOnly") is True


def _confinements(values: dict[str, Any], origin: Origin, line_of: Callable[..., int]) -> Iterator[Rule]:
    """Ask about the calls that Claude Code's settings keep inside the project, or inside a sandbox."""
    origin = replace(origin, yields_to_yolo=False)  # they hold in every mode there
    for use in ("read", "write"):
        key = f"block{use.title()}sOutsideWorkingDirectories"
        if value_at(values, "permissions", key) is True:
            yield Rule("ask", key, OUTSIDE, use, origin, line_of("permissions", key))
    if value_at(values, "sandbox", "enabled") is True:
        excluded = value_at(values, "sandbox", "excludedCommands")
        names = map(str, excluded if isinstance(excluded, list) else ())
        patterns = tuple(name if "*" in name else f"{name} *" for name in names)
        yield Rule(
            "ask", "sandbox.enabled", UNCONFINED, None, origin, line_of("sandbox", "enabled"), patterns
        )


def _translate(file: GuardFile, entries: Iterator[translations.Entry]) -> None:
    """Add another tool's restrictions, as far as they can be read."""
    read: list[translations.Entry] = []
    faults: list[FileError] = []
    try:
        read += entries
    except FileError as error:
        faults.append(error)
    for each in (*translations.rules_from(read, file.origin), *faults):
        if isinstance(each, Rule):
            file.rules.append(each)
        else:
            file.faults.append(Fault(each.line, printable(f"{each.cause}; that is not in force"), True))


def _find_misplaced(file: GuardFile, values: Mapping[str, Any], line_of: Callable[..., int]) -> None:
    """Find rules that stand beside `permissions`, or under a name that is nearly that."""
    for key, value in values.items():
        if key in VERDICTS:
            cause = f"`{key}` belongs inside `permissions`, so its entries are not in force"
            file.faults.append(Fault(line_of(key), cause, key != "allow"))
        elif key != "permissions" and value_at(value, "deny") and _is_like(key, "permissions"):
            cause = f"`{key}` must be spelled `permissions`, so its entries are not in force"
            file.faults.append(Fault(line_of(key), cause, loses_denials=True))


def _is_like(key: object, *names: str) -> bool:
    import difflib

    return bool(difflib.get_close_matches(str(key).lower(), names, cutoff=0.6))


def _read_ignore_lines(file: GuardFile, lines: list[str]) -> None:
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.startswith("#"):
            try:
                check_path_pattern(line)
                file.rules.append(Rule("deny", line.strip(), IGNORE_LINE, line, file.origin, number))
            except ValueError as error:
                file.faults.append(Fault(number, f"{error}; that line is not in force", loses_denials=True))


def _read_lists(file: GuardFile, values: Any, line_of: Callable[..., int]) -> None:
    if not isinstance(values, dict):
        cause = "`permissions` must hold lists named allow, ask and deny; its denials are not in force"
        file.faults.append(Fault(line_of(), cause, loses_denials=True))
        return
    for key in _LISTS:
        entries = [] if values.get(key) is None else values[key]
        for index, entry in enumerate(entries if isinstance(entries, list) else [entries]):
            line = line_of(key, index)
            try:
                file.rules.append(_rule(key, entry, file.origin, line))
            except ValueError as error:
                cause = printable(f"{error}; this {key} entry is not in force")
                file.faults.append(Fault(line, cause, loses_denials=key in ("deny", "ask")))


def _rule(key: str, entry: object, origin: Origin, line: int) -> Rule:
    if not isinstance(entry, str) or "\0" in entry:
        raise ValueError(f"an entry of permissions.{key} must be text, in quotes if it holds `: `")
    verdict = next((verdict for verdict in VERDICTS if verdict == key), None)
    if verdict is None:
        return Rule("allow", f"the directory {printable(entry)}", DIRECTORY, printable(entry), origin, line)
    return parse_rule(printable(entry), verdict, origin, line)


def _unreadable(file: GuardFile, error: FileError) -> GuardFile:
    cause = printable(error.cause if error.line else f"it {error.cause}")
    file.faults.append(Fault(error.line, f"{cause}; its denials are not in force", loses_denials=True))
    file.is_unreadable = True
    return file
