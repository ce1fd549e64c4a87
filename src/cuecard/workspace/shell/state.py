"""Commands whose only effect is on the shell itself, and so ends with it."""

import re

from cuecard.workspace.shell.script import Part, Script

_MOVES = {"cd", "pushd", "popd", "deactivate"}
# Given nothing but options, these only print.
_SETS = {"export", "unset", "declare", "typeset", "readonly", "alias", "unalias", "umask", "ulimit", "shopt"}
_LOADS = {"source", ".", "workon"}
_SWITCHES = {"nvm", "fnm", "rvm", "sdk", "conda", "mamba", "micromamba", "pyenv", "rbenv"}


def only_changes_the_shell(script: Script) -> bool:
    # A lone assignment is no part.
    is_something = bool(script.parts or re.match(r"\s*\w+\+?=", script.text))
    return is_something and script.is_understood and all(map(_changes_the_shell, script.parts))


def _changes_the_shell(part: Part) -> bool:
    if not part.words:
        return bool(part.assignments) and not part.redirects
    program, *rest = part.command.texts
    if program in _SWITCHES:
        return rest[:1] in (["use"], ["activate"], ["deactivate"], ["shell"])
    if program in _SETS or program in _LOADS:
        return any(not word.startswith("-") for word in rest)
    return program in _MOVES or (program == "set" and bool(rest))
