"""Leaves a well-formed call alone, and hands any other to the translation."""

from typing import Any

from cuecard.extension.rig import Rig
from cuecard.extension.tools import Arguments, Tool

_PLAIN: dict[str, Any] = {"string": str, "integer": int, "number": (int, float), "boolean": bool}


def setup(rig: Rig) -> None:
    def normalize(name: str, arguments: Arguments, tools: dict[str, Tool]) -> tuple[str, Arguments]:
        if name in tools and _is_plainly_right(arguments, tools[name]) and "apply_patch" not in tools:
            return name, arguments
        from cuecard.bundled.argument_names.translation import translate

        return translate(name, arguments, tools, rig.run_info.dirs.cwd)

    rig.normalize(normalize)


def _is_plainly_right(arguments: Arguments, tool: Tool) -> bool:
    properties = tool.spec.parameters.get("properties")
    return isinstance(properties, dict) and all(
        isinstance(schema := properties.get(name), dict)
        and isinstance(value, _PLAIN.get(str(schema.get("type")), ()))
        for name, value in arguments.items()
    )
