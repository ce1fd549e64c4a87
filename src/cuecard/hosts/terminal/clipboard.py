"""Copying text, by the desktop's own program or else by asking the terminal."""

import binascii
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress

# Each with the variable that shows that its desktop is there.
_PROGRAMS = (
    ("", ["pbcopy"]),
    ("WAYLAND_DISPLAY", ["wl-copy"]),
    ("DISPLAY", ["xclip", "-selection", "clipboard"]),
    ("DISPLAY", ["xsel", "--clipboard", "--input"]),
)


def copy_by_program(data: bytes, env: Mapping[str, str]) -> bool:
    if env.get("SSH_CONNECTION"):  # the user's clipboard is on the other side
        return False
    quiet = subprocess.DEVNULL
    for variable, argv in _PROGRAMS:
        if (not variable or env.get(variable)) and shutil.which(argv[0], path=env.get("PATH")):
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(argv, input=data, env=env, stdout=quiet, stderr=quiet, timeout=3, check=True)
                return True
    return False


def osc_52(data: bytes) -> str:
    return f"\x1b]52;c;{binascii.b2a_base64(data, newline=False).decode()}\x07"
