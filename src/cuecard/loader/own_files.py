"""Writing the few files that we keep besides sessions."""

import os
from contextlib import suppress
from pathlib import Path

from cuecard.instructions.errors import ConfigError
from cuecard.instructions.files import real
from cuecard.sessions.log import make_private_directory, private


def write_private(path: Path, data: bytes) -> None:
    """Whole or not at all, with mode 0600, and through a link such as a dotfile manager's."""
    target = real(path)
    temporary = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
    try:
        make_private_directory(target.parent)
        with open(temporary, "xb", opener=private) as file:
            file.write(data)
        temporary.replace(target)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            temporary.unlink()
