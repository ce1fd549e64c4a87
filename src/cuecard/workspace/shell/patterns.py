"""Match commands against the patterns of `Bash(...)` rules, such as `git push *`."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, product

from cuecard.workspace.shell.command import SHELLS, Argument, Command
from cuecard.workspace.shell.script import Part, Script
from cuecard.workspace.shell.wildcards import text_matches
from cuecard.workspace.shell.words import MAX_VALUES, literal


def find_match(pattern: str, script: Script, excepted: Sequence[str] = ()) -> str | None:
    """Return the first command in a script that a pattern matches, as a deny or ask rule would.

    It looks into substitutions and `sh -c`, and passes over each part that one of `excepted` matches. A
    pattern that holds `|`, `&&` or `;` is tried on the whole text too.
    """
    for part in script.parts:
        if (found := match_part(pattern, part)) and not any(match_part(each, part) for each in excepted):
            return found
    whole = " ".join(script.text.split())
    if not re.search(r"[|;&]", pattern) or any(text_matches(each, whole) for each in excepted):
        return None
    return whole if text_matches(pattern, whole) else None


def match_part(pattern: str, part: Part) -> str | None:
    """Return the command that a part runs, if a pattern matches it by its text or by its meaning.

    It looks past variables, quotes, runners, the program's directory and version, and the order and
    grouping of options.
    """
    whole = " ".join(word.source for word in (*part.assignments, *part.words))
    if part.assignments and text_matches(pattern, whole):
        return whole
    gits = (command.without_git_options() for command in part.commands if command.program == "git")
    for command in (*part.commands, *gits):
        if found := next((text for text in _spellings(command) if text_matches(pattern, text)), None):
            return found
        if _means_the_same(pattern, command):
            return str(command)
    return None


def might_match(pattern: str, script: Script) -> bool:
    """Say whether a script that cannot be fully read has all the words of a pattern somewhere in it."""
    is_readable = all(word.values for part in script.parts for word in part.words[:2])
    piped = (command for part in script.parts if part.piped_from for command in part.commands)
    runs_its_input = any(command.program in SHELLS and not command.operands for command in piped)
    if script.is_understood and is_readable and not runs_its_input:
        return False
    text = re.sub(r"""\\\n|['"\\]""", "", script.text)
    words = re.findall(r"[\w.-]+", pattern)
    return all(re.search(rf"(?<![\w-]){re.escape(word)}", text) for word in words)


def could_become(pattern: str, part: Part) -> bool:
    """Say whether a part may match a pattern once the shell has worked out its words."""
    wanted = _as_command(pattern)
    wanted_verb = next((wanted.texts[each.index] for each in wanted.arguments if not each.option), "*")
    for command in part.commands:
        if all(word.values for word in command.words):
            continue
        if not wanted.words or not command.words[0].values:
            return True
        if _names_program(wanted, command):
            first = next(iter(command.arguments), None)
            verb = first.value if first and not first.option else None
            if not (verb and verb.values) or text_matches(wanted_verb, verb.text):
                return True
    return False


def allows(pattern: str, part: Part) -> bool:
    """Say whether an allow rule covers one part. It looks past harmless variables and wrappers only."""
    forms = part.command.without_harmless_wrappers()
    if "*" in pattern and forms[-1].runs_anything:
        return False
    for before in (part.needed_assignments, [word.source for word in part.assignments]):
        for program, *arguments in (form.words for form in forms if form.words):
            for name in {program.source, program.source if " " in program.text else program.text}:
                if text_matches(pattern, " ".join([*before, name, *(word.source for word in arguments)])):
                    return True
    return False


def _spellings(command: Command) -> Iterator[str]:
    words = command.words
    yield str(command)
    yield " ".join([command.program, *(word.source for word in words[1:])])
    for values in islice(product(*(word.values or [word.source] for word in words)), MAX_VALUES):
        yield " ".join(values)
        yield " ".join([values[0].rpartition("/")[2], *values[1:]])


@lru_cache(maxsize=1024)
def _as_command(pattern: str) -> Command:
    """Split a pattern, with a `*` of its own at the end if more may follow. No words if it is no command."""
    try:
        texts = shlex.split(re.sub(r":\*$", " *", pattern.strip()))
    except ValueError:
        return Command(())
    if not texts or re.search(r"[*=/]", texts[0]) or re.search(r"[|;&<>]", pattern):
        return Command(())
    if texts[-1] != "*" and texts[-1].endswith("*"):
        texts[-1:] = [texts[-1][:-1] if re.fullmatch(r"-\w+\*", texts[-1]) else texts[-1], "*"]
    return Command(tuple(map(literal, texts)))


def _names_program(wanted: Command, command: Command) -> bool:
    """Say whether a command's program is the pattern's, perhaps with a version: `pip3.12`, `prisma@5`."""
    if not command.program.startswith(wanted.program):
        return command.program in ("pip", "python") and wanted.program == f"{command.program}3"
    version = command.program.removeprefix(wanted.program)
    return bool(wanted.words and re.fullmatch(r"[-.]?\d[\d.]*|(?:@|==).+|", version))


def _means_the_same(pattern: str, command: Command) -> bool:
    """Say whether a command has a pattern's options, anywhere, and its other words, in their places."""
    model = _as_command(pattern)
    if not _names_program(model, command):
        return False
    values = [literal(value) for word in command.words[1:] for value in word.values or [word.source]]
    wanted, given = model.arguments, Command([model.words[0], *values]).arguments
    options = [each for each in wanted if each.option]
    if not all(any(_is_same_option(option, each) for each in given) for option in options):
        return False
    others = {each.option for each in given} - {each.option for each in wanted} - {"", "--"}
    return ("*" in pattern or not others) and _has_operands(wanted, given)


def _is_same_option(wanted: Argument, given: Argument) -> bool:
    if not text_matches(wanted.option, given.option) or (wanted.is_leading and not given.is_leading):
        return False
    return not (wanted.value and given.value) or text_matches(wanted.value.text, given.value.text)


def _has_operands(wanted: Sequence[Argument], given: Sequence[Argument]) -> bool:
    """Match the operands in order. One that may be an option's value may also stand with that option."""
    operands = [each for each in given if not each.option]
    values = {(option, value) for option, value, _ in _with_values(given)}
    bound = {index for option, value, index in _with_values(wanted) if (option, value) in values}
    if any(each.value and (each.option, each.value.text) not in values for each in _unsure(wanted, given)):
        return False
    places = _past_values({0}, operands)  # how many operands the pattern may have used up
    for each in wanted:
        text = each.value.text if each.value else ""
        if text == "*" and places:
            places = set(range(min(places), len(operands) + 1))
        elif not each.option:
            rest = ((place, operands[place].value) for place in places if place < len(operands))
            after = {place + 1 for place, word in rest if word and text_matches(text, word.text)}
            places = _past_values(after | places if each.index in bound else after, operands)
    return len(operands) in places


def _unsure(wanted: Sequence[Argument], given: Sequence[Argument]) -> list[Argument]:
    """List the pattern's options that hold a value, as `--env=prod`, which the command gives apart."""
    apart = {each.option for each in given if each.option and not each.value}
    return [each for each in wanted if each.option in apart and each.value and "*" not in each.value.text]


def _with_values(arguments: Sequence[Argument]) -> Iterator[tuple[str, str, int]]:
    """Yield each option that has a value or may have one, with that value and its place."""
    option = ""
    for each in arguments:
        option = each.option or option
        if each.value and (each.option or each.is_doubtful):
            yield option, each.value.text, each.index


def _past_values(places: set[int], operands: Sequence[Argument]) -> set[int]:
    for place, operand in enumerate(operands):
        if place in places and operand.is_doubtful:
            places.add(place + 1)
    return places
