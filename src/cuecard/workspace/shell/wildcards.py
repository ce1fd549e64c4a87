"""What the text of a `Bash(...)` rule covers. It needs nothing else of this package."""

import re

# The words after these are another command.
_WRAPPERS = (
    "builtin chrt command coproc doas env exec flock ionice nice noglob nohup setsid stdbuf sudo taskset "
    "time busybox caffeinate ltrace parallel strace unbuffer xvfb-run timeout watch xargs "
    "bunx corepack cross-env npx pnpx uvx"
)
_WITH_RUN = "conda coverage dotenv hatch mamba micromamba pdm pipenv pipx pixi poetry rye uv"
RUNNERS = {
    *_WRAPPERS.split(),
    *(f"{name} run" for name in _WITH_RUN.split()),
    *(f"{name} exec" for name in ("bundle", "direnv", "npm", "pnpm", "yarn")),
    *("uv tool run", "bun x", "npm x", "pnpm dlx", "yarn dlx"),
}
INTERPRETERS = r"python[\d.]*|node|ruby|php|tsx|ts-node"


def text_matches(pattern: str, text: str) -> bool:
    """Match one command's text. `*` is any text, and `ls *` or `ls:*` also matches `ls` alone."""
    pattern = re.sub(r":\*$", " *", pattern.strip())
    first, *rest = pattern.split("*")
    if not rest:
        return text == pattern
    if rest == [""] and first.endswith(" ") and text == first[:-1]:
        return True
    # No regular expression, since one with many stars could take very long.
    position = len(first)
    for piece in rest[:-1]:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text.startswith(first) and text.endswith(rest[-1]) and position + len(rest[-1]) <= len(text)


def allows_any_program(pattern: str) -> bool:
    """Say whether a pattern leaves open what is run, as `command *` does, or `python -` with its input."""
    runner = rf"(?:\S*/)?(?:{'|'.join(RUNNERS)}) "
    program = rf"(?:\S*/)?(?:{INTERPRETERS}|perl|(?:ba|z|da|k)?sh)"
    return bool(re.fullmatch(rf"(?:{runner})*(?:{program}(?: -[su]?)*(?: \*)?|\*)", pattern))
