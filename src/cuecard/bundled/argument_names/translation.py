"""Put a call into our names and shapes, and fit it to its tool's schema, where one reading is certain."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from cuecard.extension.tools import Arguments, Tool
from cuecard.instructions.tool_names import CLAUDE_GENERAL_AGENT, IN_CALLS, SAME_ARGUMENTS, TOOLS, folded
from cuecard.workspace.effects import is_url

# Remarks for the user, which change nothing about what a call does.
_REMARKS = ("description", "explanation", "justification", "instruction")
# The arguments of ours that the reshapers below look at. They see no other that the tool itself declares.
_RESHAPED = (
    "path",
    "offset",
    "limit",
    "command",
    "timeout",
    "background",
    "context",
    "ignore_case",
    "agent",
    "edits",
)


def translate(name: str, arguments: Arguments, tools: dict[str, Tool], cwd: Path) -> tuple[str, Arguments]:
    """Put a call into our names. What is not certain stays as it is, for the tool to refuse."""
    name = name if name in tools else _tool_name(name, tools)
    if not (tool := tools.get(name)):
        return name, arguments
    schema = tool.spec.parameters
    declared = schema.get("properties")
    if name not in TOOLS or not isinstance(declared, dict) or schema.get("additionalProperties"):
        return name, _Fitter(schema, is_closed=False).fit(arguments, schema)
    if name == "bash" and "apply_patch" in tools and (patch := _patch_in(arguments)):
        return "apply_patch", {"input": patch}
    given = {key: value for key, value in arguments.items() if value is not None}
    for key in [key for key in given if key not in declared]:
        if key in _REMARKS:
            del given[key]
        elif (ours := TOOLS[name].other_arguments.get(folded(key))) and ours not in given:
            given[ours] = given.pop(key)
    given = _Fitter(schema, is_closed=True).fit(given, schema)
    takes_words = name == "bash" and "array" in _kinds(declared.get("command", {}))
    if (reshape := _RESHAPERS.get(name)) and not takes_words:
        own = {key: given.pop(key) for key in list(given) if key in declared and key not in _RESHAPED}
        reshape(given, cwd)
        given |= own
    return name, given


def _tool_name(name: str, tools: dict[str, Tool]) -> str:
    wanted = folded(name.removeprefix("functions."))
    alike = [each for each in tools if folded(each) == wanted]
    alike = alike or [each for each in tools if each == IN_CALLS.get(wanted)]
    return alike[0] if len(alike) == 1 else name


def _patch_in(arguments: Arguments) -> str | None:
    """Return the patch of a command that only runs Codex's `apply_patch` program."""
    if arguments.keys() & {"workdir", "cwd"}:
        return None
    match arguments.get("command"):
        case ["apply_patch", str(patch)]:
            return patch
        case str(command) if command.lstrip().startswith("apply_patch"):
            from cuecard.workspace.shell.script import parse

            match parse(command).parts:
                case [part] if [word.text for word in part.words] == ["apply_patch"] and part.input:
                    return part.input.removesuffix("\n")
    return None


def _read(arguments: Arguments, cwd: Path) -> None:
    match arguments.get("view_range"):
        case [int(start), int(end)] if not arguments.keys() & {"offset", "end_line"}:
            del arguments["view_range"]
            arguments |= {"offset": start} | ({"end_line": end} if end >= 0 else {})
    first, last = arguments.get("offset", 1), arguments.get("end_line")
    if isinstance(first, int) and isinstance(last, int) and last >= first and "limit" not in arguments:
        arguments["limit"] = arguments.pop("end_line") - max(first, 1) + 1
    if is_url(str(arguments.get("path"))):
        arguments.pop("prompt", None)  # a question about the page, which the model can answer from the page


def _bash(arguments: Arguments, cwd: Path) -> None:
    match arguments.get("command"):
        case ["bash" | "/bin/bash" | "sh", "-c" | "-lc", str(script)]:
            arguments["command"] = script
        case [str(), *rest] as words if all(isinstance(word, str) for word in rest):
            if rest or not re.search(r"\s", words[0]):  # one string with spaces may be a whole command
                arguments["command"] = shlex.join(words)
    if isinstance(arguments.get("timeout_ms"), int | float) and "timeout" not in arguments:
        arguments["timeout"] = arguments.pop("timeout_ms") / 1000
    if arguments.get("background") is False:  # also where jobs are not offered
        del arguments["background"]
    keys = [key for key in ("workdir", "cwd", "working_directory", "dir_path") if key in arguments]
    if len(keys) == 1 and all(isinstance(arguments.get(key), str) for key in (keys[0], "command")):
        arguments["command"] = _in_directory(arguments["command"], arguments.pop(keys[0]), cwd)


def _in_directory(command: str, directory: str, cwd: Path) -> str:
    if cwd / directory == cwd:
        return command
    from cuecard.workspace.shell.script import is_one_chain

    is_in_home = directory.startswith("~/")
    place = f"~/{shlex.quote(directory[2:])}" if is_in_home else shlex.quote(str(cwd / directory))
    # `&&` binds only the first command of a list, and the others must not run somewhere else.
    return f"cd {place} {'&&' if is_one_chain(command) else '|| exit;'} {command}"


def _grep(arguments: Arguments, cwd: Path) -> None:
    arguments.pop("-n", None)  # lines are always numbered
    if arguments.get("output_mode") in ("content", "files_with_matches"):
        arguments["files_only"] = arguments.pop("output_mode") != "content"
    if isinstance(arguments.get("case_sensitive"), bool) and "ignore_case" not in arguments:
        arguments["ignore_case"] = not arguments.pop("case_sensitive")
    for side in ("-A", "-B"):  # lines on both sides include those that were asked for
        if isinstance(arguments.get(side), int) and isinstance(arguments.get("context", 0), int):
            arguments["context"] = max(arguments.pop(side), arguments.get("context", 0))


def _task(arguments: Arguments, cwd: Path) -> None:
    if arguments.get("agent") == CLAUDE_GENERAL_AGENT:
        del arguments["agent"]


def _edit(arguments: Arguments, cwd: Path) -> None:
    edits = arguments.get("edits")
    for each in edits if isinstance(edits, list) else ():
        if isinstance(each, dict) and "replaceAll" in each:
            each.setdefault("replace_all", each.pop("replaceAll"))


_RESHAPERS = {"read": _read, "bash": _bash, "grep": _grep, "task": _task, "edit": _edit}
_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": (int, float), "boolean": bool}
_TYPES |= {"array": list, "object": dict, "null": type(None)}
_MAX_DEPTH = 6


class _Fitter:
    """Renames and reshapes arguments. `is_closed` says that the tool takes none but those in its schema."""

    def __init__(self, root: Any, is_closed: bool) -> None:
        self._root, self._is_closed = root, is_closed

    def fit(self, value: Any, schema: Any, depth: int = 0) -> Any:
        choices = self._choices(schema)
        kinds = [kind for choice in choices for kind in _kinds(choice)]
        if depth > _MAX_DEPTH or not all(map(_kinds, choices)):
            return value
        if depth and not any(_is(value, kind) for kind in kinds):
            value = _reshaped(value, kinds)
        fitting = [choice for choice in choices if any(_is(value, kind) for kind in _kinds(choice))]
        if len(fitting) == 1 and isinstance(value, list):
            return [self.fit(item, fitting[0].get("items"), depth + 1) for item in value]
        if len(fitting) == 1 and isinstance(value, dict) and isinstance(fitting[0].get("properties"), dict):
            return self._fit_object(value, fitting[0], depth)
        return value

    def _fit_object(self, given: Arguments, schema: dict[str, Any], depth: int) -> Arguments:
        properties, fitted = schema["properties"], dict[str, Any]()
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        is_closed = self._is_closed or schema.get("additionalProperties") is False
        # Where a tool may take further arguments, a name could be meant as it is.
        is_open = not is_closed and (schema.get("additionalProperties") or "patternProperties" in schema)
        for name, value in given.items():
            if name not in properties:
                free = [each for each in properties if given.get(each) is None and each not in fitted]
                needed = [each for each in free if each in required]
                alike = [each for each in (needed if is_open else free) if folded(each) == folded(name)]
                alike = alike or [each for each in (free if is_closed else needed) if _is_synonym(name, each)]
                name = alike[0] if len(alike) == 1 else name
            if value is not None or name in required or self._takes_null(properties.get(name), is_closed):
                fitted[name] = self.fit(value, properties.get(name), depth + 1)
        return fitted

    def _takes_null(self, schema: Any, is_closed: bool) -> bool:
        if schema is None:
            return not is_closed
        choices = self._choices(schema)
        return any(not _kinds(each) or "null" in _kinds(each) or each.get("nullable") for each in choices)

    def _choices(self, schema: Any) -> list[dict[str, Any]]:
        schema = self._resolved(schema)
        union = schema.get("anyOf") or schema.get("oneOf")
        return list(map(self._resolved, union)) if isinstance(union, list) else [schema]

    def _resolved(self, schema: Any) -> dict[str, Any]:
        if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
            from referencing import Registry, Resource
            from referencing.exceptions import Unresolvable

            with suppress(Unresolvable, TypeError, ValueError):  # then the argument stays as it is
                schema = Registry().resolver_with_root(Resource.opaque(self._root)).lookup(reference).contents
        return schema if isinstance(schema, dict) else {}


def _is_synonym(first: str, second: str) -> bool:
    return any({folded(first), folded(second)} <= set(names.split()) for names in SAME_ARGUMENTS)


def _kinds(schema: dict[str, Any]) -> list[str]:
    given = schema.get("type")
    return [str(kind) for kind in (given if isinstance(given, list) else [given]) if str(kind) in _TYPES]


def _is(value: object, kind: str) -> bool:
    return isinstance(value, _TYPES[kind]) and isinstance(value, bool) == (kind == "boolean")


def _reshaped(value: Any, kinds: list[str]) -> Any:
    """Read a value that came as JSON in a string, or without the list around it."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            parsed = msgspec.json.decode({"True": "true", "False": "false"}.get(value, value))
            if any(_is(parsed, kind) for kind in kinds if kind != "null"):
                return parsed
            if isinstance(parsed, dict) and "array" in kinds:
                return [parsed]
    # A string with a comma or a space may be several items, and one with a bracket may be broken JSON.
    is_one_item = isinstance(value, dict) or (isinstance(value, str) and re.fullmatch(r"[^\s,\[{]+", value))
    return [value] if "array" in kinds and is_one_item else value
