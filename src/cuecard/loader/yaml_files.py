"""Settings files: YAML in, a mapping out, or an error with the file and line."""

from pathlib import Path
from typing import Any

from cuecard.instructions.errors import ConfigError


def read_mapping(path: Path) -> dict[str, Any]:
    import yaml

    if not path.exists():
        return {}
    try:
        value = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: {error}") from None
    return value or {}
