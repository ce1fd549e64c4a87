"""config.yml: its shape, the checking of one file, how much of each file applies, and changing the user's."""

import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.data_files import YamlFile, merged, read_settings, with_plain_spaces, without_blanks
from cuecard.base.errors import ConfigError
from cuecard.base.files import absolute
from cuecard.base.paths import ProjectPaths
from cuecard.base.style import close_names
from cuecard.base.writing import write_private
from cuecard.bundled.index import FEATURES
from cuecard.extension.run_info import SettingsFile
from cuecard.extension.trust import TRUST_REMEDY, TrustStore, trust_request
from cuecard.instructions.formats import PROVIDERS
from cuecard.instructions.options import SkillSettings, Switch, TriggerSettings
from cuecard.instructions.sources import FAILED, NEEDS_TRUST, Source, TrustRequest
from cuecard.models.requests import ThinkingLevel
from cuecard.runtime.config import CompactionSettings, ContextSettings, ToolSettings


class Subtree(Struct, frozen=True):
    path: str
    providers: tuple[str, ...]


class Discovery(Struct, frozen=True):
    boundary: Literal["repo", "home", "root"] = "repo"


class ModelRoles(Struct, frozen=True):
    default: str | None = None
    smol: str | None = None  # writes titles
    review: str | None = None  # judges `review` directives and `question` rules, and runs /review


class TerminalSettings(Struct, frozen=True, rename="camel"):
    notify: Literal["bell", "desktop", "none"] = "bell"  # when a question waits, or a long turn ends
    long_turn: float = 10  # seconds
    title: bool = True  # whether the window's title is set


class Settings(Struct, frozen=True, rename="camel"):
    disabled_providers: tuple[str | Subtree, ...] = ()
    disabled_extensions: tuple[str, ...] = ()
    enabled_providers: tuple[Any, ...] = ()  # omp's; other tools' user files load here anyway
    personality: Literal["default", "friendly", "pragmatic", "none"] = "default"
    discovery: Discovery = Discovery()
    context: ContextSettings = ContextSettings()
    compaction: CompactionSettings = CompactionSettings()
    skills: SkillSettings = SkillSettings()
    ttsr: TriggerSettings = TriggerSettings()
    model_roles: ModelRoles = ModelRoles()
    default_thinking_level: ThinkingLevel | None = None
    tools: ToolSettings = ToolSettings()
    terminal: TerminalSettings = TerminalSettings()
    extension_settings: dict[str, Any] = {}  # never checked: extensions read it through ctx.settings


_NAMES = tuple(feature.name for feature in FEATURES)
_FEATURE_KEYS = tuple(key for feature in FEATURES for key in feature.settings)  # each checks its own
OWN_TRUST_KEYS = tuple(key for feature in FEATURES if feature.own_trust for key in feature.settings)
_FREE_FORM = (*OWN_TRUST_KEYS, "extensionSettings")
KNOWN_KEYS = (*Settings.__struct_encode_fields__, *_FEATURE_KEYS)
_SWITCHES = ("disabledProviders", "disabledExtensions")
# These need no trust, or their features judge which parts do.
_NEVER_WITHHELD = ("personality", "context", "compaction", "enabledProviders", *OWN_TRUST_KEYS)
_MODES = ("always-ask", "write", "sandbox", "yolo")  # the strictest first
# These lists also only switch files off, so without trust they apply to the project's own.
_NAMED_FILES = (("skills", "ignoredSkills", "skill"), ("ttsr", "disabledRules", "rule"))


def checked(raw: dict[Any, Any], file: SettingsFile) -> tuple[dict[str, Any], list[str]]:
    """Return a file's settings, and notices. In omp's file, what we do not know is omp's own business."""
    values, notices = dict[str, Any](), list[str]()
    for key, value in _by_first_key(raw).items():
        if key in ("disabledProviders", "disabledExtensions", "enabledProviders") and isinstance(value, str):
            value = [name.strip() for name in value.split(",")]
        if key in _FEATURE_KEYS:
            values[key] = value
            continue
        values = merged(values, validated_setting(key, value, Settings, file, notices))
        if file.is_ours and key in values:
            notices += (f"{_where(file, key)}: {typo}" for typo in _typo_warnings(key, values[key]))
    return values, notices


def validated_setting(
    key: str, value: Any, shape: type, file: SettingsFile, notices: list[str]
) -> dict[str, Any]:
    """Check `{key: value}` against a Struct. A bad value is an error in our file, and left out of omp's."""
    values: dict[str, Any] = {}
    value = _nested(value, _defaults(shape).get(key))
    for name, one in _leaves(key, value):
        try:
            msgspec.convert(one, shape, strict=False)
        except msgspec.ValidationError as error:
            cause = str(error).partition(" - at `$")[0]
            problem = f"{_where(file, name)}: {name}: {cause}{_choices(shape, name)}"
            if file.is_ours:
                raise ConfigError(problem) from None
            notices.append(f"{problem}; it is ignored")
        else:
            values = merged(values, one)
    if file.is_ours:
        notices += (
            f"{_where(file, name)}: {_unknown(shape, name)}" for name in _unknown_keys(shape, key, value)
        )
    return values


def _by_first_key(raw: dict[Any, Any]) -> dict[str, Any]:
    """Gather the settings under their first key, however much of their name is written with dots."""
    values: dict[str, Any] = {}
    for key, value in raw.items():
        first, _, rest = str(key).partition(".")
        value = {rest: value} if rest else value
        if value is not None:
            values = merged(values, {first: value if first in _FREE_FORM else without_blanks(value)})
    return values


def _nested(value: Any, default: object) -> Any:
    """Nest a key written as `a.b` if `a` is a field of `default`. In a map, a dot is part of the key."""
    if not (isinstance(value, dict) and isinstance(default, Struct)):
        return value
    fields, values = _defaults(type(default)), dict[str, Any]()
    for key, item in value.items():
        first, _, rest = key.partition(".")
        if rest and first in fields:
            key, item = first, {rest: item}
        values = merged(values, {key: _nested(item, fields.get(key))})
    return values


def _leaves(key: str, value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each value alone, with its dotted name, so that a bad one takes no other with it."""
    if isinstance(value, dict) and value and key not in _FREE_FORM:
        for inner, item in value.items():
            yield from ((f"{key}.{name}", {key: one}) for name, one in _leaves(inner, item))
    else:
        yield key, {key: value}


def _typo_warnings(key: str, value: Any) -> Iterator[str]:
    """Warn of names that are nearly ours. Others may well be an extension's or a model provider's."""
    known = {"disabledProviders": PROVIDERS, "disabledExtensions": (*_NAMES, "agents_md"), "tools": _NAMES}
    if key in known:
        for name in value.get("approval", ()) if key == "tools" else value:
            if isinstance(name, str) and name not in known[key]:
                for close in close_names(name.lower(), known[key], cutoff=0.85):
                    yield f"{name} names nothing; did you mean {close}?"


def _defaults(shape: Any) -> dict[str, Any]:
    return dict(zip(shape.__struct_encode_fields__, msgspec.structs.astuple(shape()), strict=True))


def _unknown_keys(shape: type, key: str, value: Any) -> list[str]:
    if key not in (defaults := _defaults(shape)):
        return [key]
    known = getattr(defaults[key], "__struct_encode_fields__", None)
    return [f"{key}.{name}" for name in value if name not in known] if known else []


def _unknown(shape: type, name: str) -> str:
    inner = (
        f"{k}.{n}" for k, v in _defaults(shape).items() for n in getattr(v, "__struct_encode_fields__", ())
    )
    close = close_names(name, [*KNOWN_KEYS, *inner])
    return f"unknown setting {name}" + (f"; did you mean {close[0]}?" if close else "")


def _choices(shape: type, name: str) -> str:
    """List the values that a setting takes, where they are a fixed few."""
    kind: Any = msgspec.inspect.type_info(shape)
    for part in re.split(r"\.|\[", name):
        fields = {field.encode_name: field.type for field in getattr(kind, "fields", ())}
        kind = fields.get(part) or getattr(kind, "value_type", None)
    values = [str(v) for each in getattr(kind, "types", [kind]) for v in getattr(each, "values", ())]
    return f" (it takes {', '.join(values)})" if values else ""


def _where(file: SettingsFile, name: str) -> str:
    return f"{file.path}:{file.line_of(name)}"


class Layer(Struct, frozen=True):
    """A settings file, and the `values` of it that apply."""

    file: SettingsFile
    values: dict[str, Any]
    switches: tuple[Switch, ...]
    source: Source
    trust_request: TrustRequest | None = None
    stricter: ToolSettings = ToolSettings("yolo")  # an untrusted file's `tools`, as far as they restrict


def user_layers(dirs: ProjectPaths) -> list[Layer]:
    files = ((path, folder == dirs.own_dir) for folder in reversed(dirs.user_dirs) for path in _files(folder))
    return [_layer(path, dirs, "the user's settings", ours=ours) for path, ours in files]


def flag_layers(dirs: ProjectPaths, paths: Sequence[Path]) -> list[Layer]:
    return [_layer(path, dirs, "given by --config", ours=True) for path in paths]


def project_layers(dirs: ProjectPaths, trusted: TrustStore, read: Sequence[Layer] = ()) -> list[Layer]:
    """List the layers along the walk. Those in `read` are not read again."""
    known = {layer.file.path: layer for layer in read}
    return [
        known.get(path)
        or _layer(path, dirs, "the project's settings", ours=folder.name == ".cuecard", trusted=trusted)
        for folder in dirs.project_dirs
        for path in _files(folder)
    ]


def combine(layers: Sequence[Layer]) -> tuple[dict[str, Any], Settings]:
    values: dict[str, Any] = {}
    for layer in layers:
        values = _tightened(merged(values, layer.values), layer.stricter)
    return values, msgspec.convert(values, Settings, strict=False)


def _tightened(values: dict[str, Any], stricter: ToolSettings) -> dict[str, Any]:
    """Apply those of a project's approvals that ask or refuse more than the present ones do."""
    present = msgspec.convert(values.get("tools", {}), ToolSettings, strict=False)
    tools: dict[str, Any] = {}
    if _MODES.index(stricter.approval_mode) < _MODES.index(present.approval_mode):
        tools["approvalMode"] = stricter.approval_mode
    approval = {name: how for name, how in stricter.approval.items() if present.approval.get(name) != "deny"}
    if approval:
        tools["approval"] = approval
    return merged(values, {"tools": tools}) if tools else values


def _restricting(tools: dict[str, Any]) -> dict[str, Any]:
    """Keep the part of `tools` that can permit nothing."""
    kept: dict[str, Any] = {"approvalMode": "always-ask"} if tools.get("approvalMode") == "always-ask" else {}
    approval = {name: how for name, how in tools.get("approval", {}).items() if how != "allow"}
    return kept | ({"approval": approval} if approval else {})


def _files(folder: Path) -> Iterator[Path]:
    return (path for name in ("config.yaml", "config.yml") if os.path.lexists(path := folder / name))


def _layer(
    path: Path, dirs: ProjectPaths, reason: str, *, ours: bool, trusted: TrustStore | None = None
) -> Layer:
    """Read one file. `trusted` is None for a file of the user's own."""
    row = partial(Source, str(path), "native", "settings")
    if trusted is not None and not os.path.isfile(path):  # a clone's oddity must not stop us
        cause = "is not a regular file"
        source = row("skipped", cause, notices=(f"{path} {cause}",), code=FAILED)
        return Layer(SettingsFile(path, "", {}, False, ours, lambda *_: 1), {}, (), source)
    document = YamlFile(path, text_keys=("defaultThinkingLevel",))
    file = SettingsFile(path, document.text, {}, trusted is None, ours, document.line_of)
    values, notices = checked(document.values, file)
    file = replace(file, values=values)
    gated = [key for key in values if key in KNOWN_KEYS and key not in _NEVER_WITHHELD]
    tools = values.get("tools", {})
    if "tools" in gated and _restricting(tools) == tools:
        gated.remove("tools")
    what = "; ".join("sets " + ", ".join(_asks(key, values[key])) for key in gated)
    content = ascii([(key, values[key]) for key in gated]).encode()
    request = trust_request(path, what, content, whole_file=document.text)
    asked = request if gated and trusted is not None else None
    if trusted is None or request in trusted:
        source = row("loaded", reason, notices=tuple(notices))
        return Layer(file, values, _switches(values, path, dirs, project_only=False), source, asked)

    switches = _switches(values, path, dirs, project_only=True)
    for key, name, kind in _NAMED_FILES:
        names = values.get(key, {}).pop(name, ())
        switches += tuple(Switch("disabledExtensions", f"{kind}:{n}", str(path), True) for n in names)
    withheld = ", ".join(key for key in gated if key not in _SWITCHES and values[key] != {})
    allowed = {key: value for key, value in values.items() if key not in (*gated, *OWN_TRUST_KEYS, "tools")}
    if withheld:
        reason = f"{withheld} will not apply until the project is trusted"
        notices.append(f"{path}: {reason}; {TRUST_REMEDY}")
    if switches:
        reason += "; without trust, its switches apply only to the project's own files"
    applies = switches or _restricting(tools) or any(key in values for key in _NEVER_WITHHELD)
    source = row("skipped" if withheld and not applies else "loaded", reason, notices=tuple(notices))
    if gated:
        source = replace(source, remedy=TRUST_REMEDY, code=NEEDS_TRUST)
    stricter = ToolSettings(tools.get("approvalMode", "yolo"), _restricting(tools).get("approval", {}))
    return Layer(file, allowed, switches, source, asked, stricter)


def _asks(name: str, value: Any) -> Iterator[str]:
    """List what the user would be agreeing to."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _asks(f"{name}.{key}", item)
    else:
        yield f"{name}: {', '.join(map(str, value)) if isinstance(value, list) else value}"


def _switches(
    values: dict[str, Any], path: Path, dirs: ProjectPaths, *, project_only: bool
) -> tuple[Switch, ...]:
    settings = msgspec.convert({key: values[key] for key in _SWITCHES if key in values}, Settings)
    switches = [
        Switch("disabledExtensions", name, str(path), project_only) for name in settings.disabled_extensions
    ]
    for entry in settings.disabled_providers:
        names, under = (entry,), None
        if isinstance(entry, Subtree):
            folder = absolute(entry.path, dirs.root, dirs.home)
            names, under = entry.providers, os.path.realpath(folder)  # type: ignore[assignment]
        switches += (Switch("disabledProviders", str(name), str(path), project_only, under) for name in names)
    return tuple(switches)


def edit_yaml(path: Path, change: Callable[[Any, str], str | None]) -> None:
    """Let `change(document, text)` change the document in place, or return the file's whole new text.

    Comments and layout are kept.
    """
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    text = with_plain_spaces(read_settings(path)) if os.path.lexists(path) else ""
    yaml, out = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(sequence=4, offset=2)
    try:
        document = yaml.load(text)
    except YAMLError:
        raise ConfigError(f"{path} is not valid YAML now, so it was not changed") from None
    if document is None:  # a file of comments alone, which ruamel would drop
        document = {}
        out.write(text.rstrip("\n") + "\n" if text.strip() else "")
    if not isinstance(document, dict):
        raise ConfigError(f"{path} does not hold a mapping now, so it was not changed")
    if (whole := change(document, text)) is None:
        yaml.dump(document, out)
    write_private(path, (out.getvalue() if whole is None else whole).encode())


def save_default_model(dirs: ProjectPaths, name: str) -> Path:
    """Set `modelRoles.default`, and return the file that now has it."""
    if not dirs.own_dir:
        raise ConfigError("there is no home directory to save that in")

    def change(document: Any, text: str) -> None:
        if "modelRoles.default" in document:  # a key may be written with dots
            document["modelRoles.default"] = name
        elif isinstance(document.get("modelRoles"), dict):
            document["modelRoles"]["default"] = name
        else:
            document["modelRoles"] = {"default": name}

    edit_yaml(path := dirs.own_dir / "config.yml", change)
    return path
