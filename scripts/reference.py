"""Write the lists of flags, settings, finding codes and environment variables into docs/reference/.

Names, defaults, choices and the help of flags come from the code. What the code does not say in a sentence
comes from reference.yml, which must describe exactly what the code has. Only the text between a page's
`<!-- generated: NAME -->` and `<!-- end -->` is replaced.
"""

import argparse
import ast
import json
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import yaml

from cuecard.bundled.index import FEATURES
from cuecard.cli.parsers import SUBCOMMANDS, parser_for
from cuecard.loader.settings import KNOWN_KEYS, Settings
from cuecard.models.model import Compat, RequestLimits
from cuecard.other_agents.findings import CODES

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/cuecard"
PAGES = ROOT / "docs/reference"
MEANINGS = Path(__file__).with_suffix(".yml")
REGION = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)

Meanings = dict[str, Any]


def require_same(what: str, in_code: Iterable[str], described: Iterable[str]) -> None:
    missing, extra = sorted({*in_code} - {*described}), sorted({*described} - {*in_code})
    if missing:
        sys.exit(f"scripts/reference.yml must describe these {what}: {', '.join(missing)}")
    if extra:
        sys.exit(f"scripts/reference.yml describes {what} that the code lacks: {', '.join(extra)}")


def code_list(names: Iterable[object], last: str = "and") -> str:
    *others, final = (f"`{name}`" for name in names)
    return f"{', '.join(others)} {last} {final}" if others else final


def table(heads: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (heads, *rows))
    first, *rest = (f"| {line} |\n" for line in lines)
    return first + "|---" * len(heads) + "|\n" + "".join(rest)


def flag_row(action: argparse.Action) -> tuple[str, str]:
    value = ""
    if action.nargs != 0:
        value = str(action.metavar or action.dest.upper())
        value = {"?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}.get(str(action.nargs), value)
    names = [f"{flag} {value}".strip() for flag in action.option_strings] or [value]
    meaning = re.sub(r"^[a-z]", lambda first: first[0].upper(), f"{action.help}.")
    if action.choices and not all(choice in str(action.help) for choice in action.choices):
        meaning += f" It takes {code_list(action.choices, 'or')}."
    if isinstance(action, argparse._AppendAction) and action.default == [] and "repeated" not in meaning:
        meaning += " It may be repeated."
    return ", ".join(f"`{name}`" for name in names), meaning


def flag_rows(command: str | None) -> list[tuple[str, str]]:
    return [flag_row(action) for action in parser_for(command)._actions if action.dest not in ("help", "cwd")]


def command_line() -> dict[str, str]:
    heads, agents = ("Argument", "Meaning"), flag_rows(None)
    shared = [row for row in agents if row in flag_rows("prompt")]
    sections = []
    for name, (_, summary) in SUBCOMMANDS.items():
        rows, text = flag_rows(name), f"### `cuecard {name}`\n\n{summary}."
        if {*shared} <= {*rows}:
            rows = [row for row in rows if row not in shared]
            text += " It also takes the [shared flags](#shared-flags)."
        sections.append(f"{text}\n\n{table(heads, rows)}")
    return {
        "agent's flags": table(heads, (row for row in agents if row not in shared)),
        "shared flags": table(heads, shared),
        "commands": "\n".join(sections),
    }


def fields_of(shape: Any, prefix: str = "") -> Iterator[tuple[str, msgspec.inspect.Field]]:
    for field in shape.fields:
        if isinstance(field.type, msgspec.inspect.StructType):
            yield from fields_of(field.type, f"{prefix}{field.encode_name}.")
        else:
            yield prefix + field.encode_name, field


def setting_fields() -> dict[str, msgspec.inspect.Field]:
    """Gather the core's settings, and those that each feature reads with `rig.settings`."""
    fields = dict(fields_of(msgspec.inspect.type_info(Settings)))
    for feature in FEATURES:
        module = import_module(f"cuecard.bundled.{feature.module}")
        text = Path(str(module.__file__)).read_text()
        for key, shape in re.findall(r'rig\.settings\("(\w+)", (\w+)\)', text):
            imported = re.search(rf"from (\S+) import .*\b{shape}\b", text)  # perhaps within a function
            home = import_module(imported[1]) if imported else module
            fields |= fields_of(msgspec.inspect.type_info(getattr(home, shape)), f"{key}.")
    return fields


def setting_row(key: str, meaning: str, field: msgspec.inspect.Field | None) -> tuple[str, str, str]:
    default = ""
    if field and field.default not in (msgspec.NODEFAULT, None, ()):
        default = f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"
    kinds = getattr(field.type, "types", [field.type]) if field else []
    if choices := [value for kind in kinds for value in getattr(kind, "values", ())]:
        meaning += f" It takes {code_list(choices, 'or')}."
    return f"`{key}`", default, meaning


def settings(groups: Meanings) -> dict[str, str]:
    fields, described = setting_fields(), [key for group in groups.values() for key in group]
    # A feature such as `hooks` checks its own part of the file, so only its first key is known here.
    free_form = {*KNOWN_KEYS} - {key.partition(".")[0] for key in fields}
    firsts = {key: key.partition(".")[0] for key in described}
    require_same("settings", {*fields, *free_form}, (f if f in free_form else k for k, f in firsts.items()))
    sections = (
        f"### {title}\n\n"
        + table(("Key", "Default", "Meaning"), (setting_row(k, v, fields.get(k)) for k, v in group.items()))
        for title, group in groups.items()
    )
    optional = code_list(feature.name for feature in FEATURES if not feature.always)
    always = code_list(feature.name for feature in FEATURES if feature.always)
    features = f"These can be switched off: {optional}.\n\nThese cannot, because they are guards: {always}.\n"
    return {"settings": "\n".join(sections), "features": features}


def model_fields(name: str, shape: type, meanings: Meanings) -> dict[str, str]:
    fields = dict(fields_of(msgspec.inspect.type_info(shape)))
    require_same(f"fields of {name}", fields, meanings)
    rows = (setting_row(key, meaning, fields[key]) for key, meaning in meanings.items())
    return {name: table(("Field", "Default", "Meaning"), rows)}


def findings(meanings: Meanings) -> dict[str, str]:
    require_same("finding codes", CODES, meanings)
    sections = (f"### `{code}`\n\n{summary}. {meanings[code]}\n" for code, summary in CODES.items())
    return {"findings": "\n".join(sections)}


def variables_in(text: str) -> set[str]:
    """Find each string that is written like `A_VARIABLE`, and each `WORD` that is looked up in an `env`."""
    found = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Constant) and re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", str(node.value)):
            found.add(str(node.value))
    for lookup in re.findall(r'\b(?:env|environ|getenv)(?:\.get)?(?:[(\[]"\w+"|, \([^)]*\))', text):
        found.update(re.findall(r'"([A-Z]+)"', lookup))
    return found


def environment(groups: Meanings, not_read: str) -> dict[str, str]:
    found = {name for path in SOURCE.rglob("*.py") for name in variables_in(path.read_text())}
    listed = {name for group in groups.values() for names in group for name in names.split()}
    # A few names are put together as the program runs, so more may be listed than are found.
    missing = sorted(found - listed - {*not_read.split()})
    if missing:
        sys.exit(f"scripts/reference.yml must list these under environment or not read: {', '.join(missing)}")
    sections = []
    for title, group in groups.items():
        rows = ((", ".join(f"`{name}`" for name in names.split()), text) for names, text in group.items())
        sections.append(f"## {title}\n\n{table(('Variable', 'Effect'), rows)}")
    return {"environment": "\n".join(sections)}


def current_pages() -> dict[Path, str]:
    """Give each page of the reference as it should be."""
    meanings = yaml.safe_load(MEANINGS.read_text())
    regions = command_line() | settings(meanings["settings"]) | findings(meanings["findings"])
    regions |= model_fields("compat", Compat, meanings["compat"])
    regions |= model_fields("limits", RequestLimits, meanings["limits"])
    regions |= environment(meanings["environment"], meanings["not read"])
    pages = {
        page: REGION.sub(lambda found: f"{found[1]}\n{regions.pop(found[2])}\n{found[3]}", page.read_text())
        for page in sorted(PAGES.glob("*.md"))
    }
    if regions:
        sys.exit(f"no page of docs/reference has a place for: {', '.join(regions)}")
    return pages


if __name__ == "__main__":
    for page, text in current_pages().items():
        if page.read_text() != text:
            page.write_text(text)
            print(f"Wrote {page.relative_to(ROOT)}")
