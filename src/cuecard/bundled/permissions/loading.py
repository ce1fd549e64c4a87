"""Read the rules of all files and flags, put them in force as far as they are trusted, and list each file."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from cuecard.base.data_files import JsonFile, parse_data
from cuecard.base.errors import ConfigError, FileError
from cuecard.base.files import printable
from cuecard.base.style import close_names, count
from cuecard.bundled.permissions import saved, translations
from cuecard.bundled.permissions.guard_file import LISTS, GuardFile
from cuecard.bundled.permissions.policy import Permissions
from cuecard.extension.rig import Rig
from cuecard.extension.run_info import RunInfo, SettingsFile
from cuecard.extension.trust import TRUST_REMEDY, USER_TRUST_REMEDY, trust_request
from cuecard.instructions.options import switched_off
from cuecard.instructions.sources import BROKEN_GUARD, NEEDS_TRUST, SWITCHED_OFF, Source, TrustRequest
from cuecard.workspace.agent_settings import IGNORE_FILES, GuardPath
from cuecard.workspace.rules import (
    IGNORE_LINE,
    PATH_TOOLS,
    UNCONFINED,
    VERDICTS,
    Origin,
    Rule,
    parse_rule,
    split_rules,
)

_READ_ONLY = "readOnlyCommands"


def load(rig: Rig, permissions: Permissions) -> None:
    """Read all files and flags. That is done once, so a guard that a call removes stays in force."""
    files = permissions.files = [file for file in _files(rig.run_info) if not _is_switched_off(rig, file)]
    sole = next((f for f in files if f.is_administrators and f.get("allowManagedPermissionRulesOnly")), None)
    permissions.add(rule for rule in _from_flags(rig.run_info) if not (sole and rule.verdict == "allow"))
    for file in files:
        if sole and not file.is_administrators:
            file.drop_allows(f"{sole.path} keeps to itself")
        _lift_sandbox_if_told(rig, file)
        requests = _trust_requests(file)
        untrusted = {request for request in dict.fromkeys(requests.values()) if not rig.trust(request)}
        waiting = {entry for entry, request in requests.items() if request in untrusted}
        in_force = [rule for rule in file.rules if rule.verdict != "allow" or rule.text not in waiting]
        permissions.add(in_force)
        permissions.untrusted += (r for r in file.rules if r.verdict == "allow" and r.text in waiting)
        if file.read_only_commands is not None and _READ_ONLY not in waiting:
            permissions.read_only_commands = file.read_only_commands
        if file.starts_in_plan:
            rig.start_in_mode("plan")
        if file.forbids_yolo:
            rig.forbid_yolo(file.origin.name)
        rig.source(_source(file, in_force, len(waiting)))


def load_package(rig: Rig, found: GuardPath, permissions: Permissions) -> None:
    """Read and list a file that a call has reached. A rule for all files covers only the package's."""
    if (file := _read_guard_file(found)) and not _is_switched_off(rig, file):
        _lift_sandbox_if_told(rig, file)
        rig.source(_source(file, file.rules, 0))
        permissions.files.append(file)
        on_paths = [rule for rule in file.rules if rule.tool in (*PATH_TOOLS, IGNORE_LINE)]
        permissions.add(replace(rule, pattern=rule.pattern or "*") for rule in on_paths)
        permissions.of_packages += (rule for rule in file.rules if rule not in on_paths)


def _lift_sandbox_if_told(rig: Rig, file: GuardFile) -> None:
    """Where no sandbox can start, as in many containers, this is the only way to run commands unattended."""
    if rig.run_info.flags.get("skip_broken_guards") and not file.is_administrators:
        for rule in [rule for rule in file.rules if rule.tool == UNCONFINED]:
            file.rules.remove(rule)
            file.note(rule.line, f"{rule.text} is lifted by --skip-broken-guards", loses_denials=False)


def _is_switched_off(rig: Rig, file: GuardFile) -> bool:
    if file.provider == "native" or file.is_administrators:
        return False
    info, name = rig.run_info, file.origin.name
    if off := switched_off(info.options, info.dirs, file.path, file.provider, []):
        rig.source(Source(name, file.provider, file.kind, "skipped", off.reason, code=SWITCHED_OFF))
    return bool(off)


def trust_remedy(origin: Origin) -> str:
    holds_in_every_project = origin.is_users and not origin.name.endswith(saved.NAME)
    return USER_TRUST_REMEDY if holds_in_every_project else TRUST_REMEDY


def _trust_requests(file: GuardFile) -> dict[str, TrustRequest]:
    """Map each entry that permits something to what must be trusted first, if anything must."""
    entries = list(dict.fromkeys(rule.text for rule in file.rules if rule.verdict == "allow"))
    if file.read_only_commands:
        entries.append(_READ_ONLY)
    if file.origin.is_users and file.provider == "native":
        return saved.requests(file.path, file.rules) if file.path.name == saved.NAME else {}
    if file.origin.is_users:  # another tool's file: each entry is trusted by itself, in every project
        return {
            text: trust_request(file.path, f"allows {text}", text.encode(), user=True) for text in entries
        }
    # Tied to the entries alone, so that a new denial or hook does not take the grant away.
    request = trust_request(file.path, f"allows {', '.join(entries)}", "\0".join(sorted(entries)).encode())
    return dict.fromkeys(entries, request)


def _source(file: GuardFile, in_force: list[Rule], waiting: int) -> Source:
    name, notices = file.origin.name, tuple(map(file.describe, file.faults))
    code = (
        BROKEN_GUARD if any(fault.loses_denials for fault in file.faults) else NEEDS_TRUST if waiting else ""
    )
    source = partial(Source, name, file.provider, file.kind, notices=notices, code=code)
    if file.is_unreadable:
        return source("skipped", notices[0])
    if file.kind == "ignore":
        patterns = count(len(in_force), "pattern")
        return source("loaded", f"{patterns} for files that read, grep and attachments leave out")
    counts = ((verdict, sum(rule.verdict == verdict for rule in in_force)) for verdict in VERDICTS)
    wait = f"{count(waiting, 'allow permission')} will not apply until trusted"
    facts = {
        ", ".join(count(number, f"{verdict} permission") for verdict, number in counts if number): in_force,
        f"sets {_READ_ONLY}": file.read_only_commands is not None and not waiting,
        "starts sessions in plan mode": file.starts_in_plan,
        "forbids the mode yolo": file.forbids_yolo,
        f"not applied: {', '.join(file.unused)}": file.unused,
        wait: waiting,
    }
    reason = "; ".join(fact for fact, holds in facts.items() if holds) or "it has no permissions"
    remedy = trust_remedy(file.origin) if waiting else ""
    if remedy == TRUST_REMEDY:  # a file of the user's would be mentioned in every project
        notices += (f"{name}: {wait}; {remedy}",)
    return source("skipped" if waiting and not in_force else "loaded", reason, remedy=remedy, notices=notices)


def _from_flags(info: RunInfo) -> Iterator[Rule]:
    for verdict in ("deny", "allow"):
        origin = Origin(f"--{verdict}", is_users=True)
        for value in info.flags.get(verdict) or ():
            try:
                yield from (parse_rule(text, verdict, origin) for text in split_rules(value))
            except ValueError as error:
                raise ConfigError(f"--{verdict}: {error}") from None


def _files(info: RunInfo) -> Iterator[GuardFile]:
    for file in map(_read_config, info.settings_files):
        if file.rules or file.faults or file.read_only_commands is not None:
            yield file
    if rules := saved.read(info.dirs):
        yield GuardFile(saved.path_of(info.dirs), "native", rules[0].origin, rules=rules)
    yield from filter(None, map(_read_guard_file, info.guard_files()))


def _read_config(settings: SettingsFile) -> GuardFile:
    """Read `permissions` in a config.yml. As with any setting, a bad value in our own file is an error."""
    base = None if settings.is_users else settings.path.parents[1]
    origin = Origin(printable(settings.path), settings.is_users, base, base)
    file = GuardFile(settings.path, "native", origin, settings.values, settings.line_of)
    unknown = file.read_lists()
    if isinstance(is_on := unknown.pop(_READ_ONLY, None), bool | None):
        file.read_only_commands = is_on
    else:
        cause = f"permissions.{_READ_ONLY} must be true or false"
        file.note(file.line_of("permissions", _READ_ONLY), cause, loses_denials=False)
    if settings.is_ours and file.faults:
        raise ConfigError(file.describe(file.faults[0]))
    for key in unknown:
        cause = f"unknown setting permissions.{key}; the keys are {', '.join(LISTS)} and {_READ_ONLY}"
        file.note(file.line_of("permissions", key), cause, loses_denials=_is_like(key, "deny", "ask"))
    _find_misplaced(file)
    file.restrict(translations.omp(file))
    for name in (name for name in file.get("tools", "approval") or () if "(" in name):
        cause = f"tools.approval takes only a tool's name, so `{name}` does nothing; "
        cause += "put it in permissions.allow, permissions.ask or permissions.deny"
        file.note(file.line_of("tools", "approval", name), cause, loses_denials=False)
    return file


def _read_guard_file(found: GuardPath) -> GuardFile | None:
    """Read any file but our settings on the walk. Return None for one that turns out to hold no guard."""
    if found.holds_only_hooks:
        return None
    path, provider, place, base = found.path, found.provider, found.place, found.directory
    root = base or (path.parent if place == "user" and provider == "claude" else None)
    yields_to_yolo = provider != "native" and place != "administrator"
    origin = Origin(printable(path), found.is_users, base, root, yields_to_yolo, place == "package")
    file = GuardFile(path, provider, origin, is_administrators=place == "administrator")
    try:
        if path.name in IGNORE_FILES:
            file.kind = "ignore"
            file.read_ignore_lines(found.text)
        elif path.suffix == ".rules":
            file.restrict(translations.codex_rules(file, found.text))
        else:
            _read_settings(file, found)
    except FileError as error:
        file.note(error.line, f"{'' if error.line else 'it '}{error.cause}; its denials are not in force")
        file.is_unreadable = True
    if found.only_restricts:
        file.drop_allows(f"holds for a session that starts in {base}")
    if place == "package":
        file.starts_in_plan = file.forbids_yolo = False
    has_guards = file.rules or file.faults or file.starts_in_plan or file.forbids_yolo
    return file if has_guards or file.kind == "ignore" or provider == "claude" else None


def _read_settings(file: GuardFile, found: GuardPath) -> None:
    if file.path.suffix == ".toml":  # tomllib keeps no lines
        file.values = parse_data(found.text, file.path)
    else:
        file.values, file.line_of = found.content.values, found.content.line_of
        repeated = found.content.repeated_keys if isinstance(found.content, JsonFile) else ()
        for key in (key for key in ("permissions", "permission", "exclude", *VERDICTS) if key in repeated):
            cause = f"`{key}` is given twice, so the permissions of the first are not in force"
            file.note(file.line_of("permissions", key), cause, loses_denials=key != "allow")
    if file.provider in ("claude", "native"):
        for key in (key for key in file.read_lists() if _is_like(key, "deny", "ask")):
            cause = f"unknown setting permissions.{key}; the lists are allow, ask and deny"
            file.note(file.line_of("permissions", key), cause)
        _find_misplaced(file)
    if translate := translations.TRANSLATIONS.get(file.provider):
        file.restrict(translate(file))


def _find_misplaced(file: GuardFile) -> None:
    """Find rules that stand beside `permissions`, or under a name that is nearly that."""
    for key in file.values:
        if key in VERDICTS:
            cause = f"`{key}` belongs inside `permissions`, so its entries are not in force"
            file.note(file.line_of(key), cause, loses_denials=key != "allow")
        elif key != "permissions" and file.get(key, "deny") and _is_like(key, "permissions"):
            cause = f"`{key}` must be spelled `permissions`, so its entries are not in force"
            file.note(file.line_of(key), cause)


def _is_like(key: object, *names: str) -> bool:
    return bool(close_names(str(key).lower(), names, cutoff=0.6))
