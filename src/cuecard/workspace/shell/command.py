"""A program with its arguments: its options and operands, and the commands that it starts."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise, takewhile

from msgspec import Struct

from cuecard.workspace.shell.wildcards import INTERPRETERS, RUNNERS
from cuecard.workspace.shell.words import Word, literal

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh"})
FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
MERGES = ("git merge", "git rebase", "git cherry-pick", "git revert", "git pull", "git stash")
PATCHERS = ("patch", "git apply", "git am")
PACKERS = {"gzip": ".gz", "gunzip": ".gz", "bzip2": ".bz2", "bunzip2": ".bz2", "xz": ".xz", "unxz": ".xz"}
_GREP = "-e|--regexp= -f|--file= -A|--after-context= -B|--before-context= -C|--context= -m|--max-count="
_UV = (
    "-p|--python= -w|--with= --with-editable= --with-requirements= --from= --project= --directory= "
    "--package= --extra= --group= --env-file= --index="
)
_NPM = "-g|--global -p|--package= -w|--workspace= -C|--prefix|--dir|--cwd= -F|--filter="
_COPY = "-r|-R|--recursive -a|--archive -f|--force -n|--no-clobber -v -t|--target-directory= -S|--suffix="
# The options that take a value, which end in `=`, and those that have several spellings.
_OPTIONS = {
    "awk": "-F= -v= -f|--file=",
    "column": "-s=",
    "curl": "-o|--output= -X|--request= -H|--header= -d|--data= -u|--user=",
    "cut": "-d|--delimiter= -f|--fields= -c= -b=",
    "env": "-u|--unset= -C|--chdir=",
    "exec": "-a=",
    "flock": "-w|--timeout= -E=",
    "git": "-C= -c= --git-dir= --work-tree= --namespace= --config-env=",
    "git add": "-A|--all -f|--force -u|--update",
    "git branch": "-d|--delete -f|--force",
    "git checkout": "-f|--force -b= -B= -m|--merge",
    "git clean": "-f|--force -n|--dry-run -e|--exclude=",
    "git commit": "-m|--message= -F|--file= -C= -c= --author= -n|--no-verify -a|--all --amend"
    " -i|--include -o|--only -s|--signoff -t|--template=",
    "git grep": _GREP,
    "git log": "-n|--max-count= -S= -G= -L= --grep= --author=",
    "git merge": "-m|--message= -F= -s|--strategy= -X|--strategy-option=",
    "git mv": "-f|--force -n|--dry-run",
    "git push": "-f|--force -d|--delete -u|--set-upstream -n|--dry-run -o|--push-option= --no-verify",
    "git reset": "--hard",
    "git restore": "-s|--source= -S|--staged -W|--worktree",
    "git rm": "-f|--force -n|--dry-run --cached",
    "git stash": "-m|--message= -u|--include-untracked -a|--all",
    "git switch": "-f|--force|--discard-changes -c= -C=",
    "ionice": "-c= -n=",
    "jq": "-f|--from-file --indent=",
    "just": "-f|--justfile= -d|--working-directory=",
    "kubectl": "-n|--namespace= --context= -f|--filename= -l|--selector= -o|--output= -c= -s= -v=",
    "make": "-C|--directory= -f|--file= -I= -o= -W=",
    "mkdir": "-p|--parents -v|--verbose -m|--mode=",
    "nice": "-n|--adjustment=",
    "paste": "-d=",
    "patch": "-p|--strip= -i|--input= -d|--directory= -o|--output= -r= -F= -B= -z=",
    "perl": "-e|-E= -I= -M=",
    "python": "-W= -X=",
    "rg": f"{_GREP} -g|--glob= --iglob= -t|--type= -T|--type-not= -r|--replace= -d|--max-depth= -E= -j= -M="
    " --max-columns= --max-filesize= --type-add= --sort= --sortr= --threads= --encoding= --engine= --color=",
    "rm": "-r|-R|--recursive -f|--force -v|--verbose",
    "sed": "-e|--expression= -f|--file= -i|--in-place -n|--quiet -E|-r|--regexp-extended",
    "sort": "-t= -k= -o|--output=",
    "stdbuf": "-i= -o= -e=",
    "tar": "-c|--create -r|--append -u|--update -x|--extract|--get -f|--file= -C|--directory="
    " -T|--files-from= -I= -X= --exclude= --strip-components|--strip=",
    "tee": "-a|--append",
    "timeout": "-k|--kill-after= -s|--signal=",
    "touch": "-d|--date= -r|--reference= -t=",
    "truncate": "-s|--size= -r|--reference=",
    "unzip": "-d= -P=",
    "watch": "-n|--interval=",
    "wget": "-O|--output-document=",
    "xargs": "-a|--arg-file= -d|--delimiter= -E= -I= -L= -n|--max-args= -P|--max-procs= -s=",
    **dict.fromkeys(("bunx", "npx", "bun", "npm", "pnpm", "yarn"), _NPM),
    **dict.fromkeys(PACKERS, "-c|--stdout -d|--decompress -k|--keep -l|--list -t|--test -r|--recursive"),
    **dict.fromkeys(("chmod", "chown"), "-R|--recursive"),
    **dict.fromkeys(("conda", "mamba", "micromamba"), "-n|--name= -p|--prefix="),
    **dict.fromkeys(("cp", "ln", "mv"), _COPY),
    **dict.fromkeys(("doas", "sudo"), "-u|--user= -g|--group= -C= -D|--chdir= -h= -p= -R= -T= -U="),
    **dict.fromkeys(
        ("egrep", "fgrep", "grep"),
        f"{_GREP} -r|--recursive -d|--directories= -D= --include= --exclude= --exclude-dir= --label="
        " --devices= --binary-files=",
    ),
    **dict.fromkeys(("git am", "git apply"), "-p= -C= --directory= --exclude= --include= --whitespace="),
    **dict.fromkeys(("head", "tail"), "-n|--lines= -c|--bytes="),
    **dict.fromkeys(("uv", "uvx"), _UV),
}
# Whatever the program, these take no value.
_FLAG = (
    r"-[qy]|--(?:no-.+|all.*|bare|debug|dry-run|force|frozen|global|literal-pathspecs|locked|offline|paginate"
    r"|quiet|recursive|silent|verbose|yes)"
)
_ONE_DASH = {"clang", "ffmpeg", "find", "gcc", "go", "java", "openssl", "terraform", "tofu", "xcodebuild"}

# These start an installed program too, but only if its name is not one of their own commands.
_PACKAGE_MANAGERS = {"bun", "pnpm", "yarn", "bun run", "pnpm run", "yarn run"}
_THEIR_COMMANDS = r"add|dlx|env|exec|install|link|ln|ls|node|npm|patch|rm|run|test|unlink|x"
_RUNNERS = RUNNERS | _PACKAGE_MANAGERS
# Wrappers that do not change what the command does, each with the arguments that it may have.
_DURATION = r"[\d.]+[smhd]?"
_HARMLESS = {
    "timeout": rf"(?:(?:-k ?{_DURATION}|-s ?\w+|--(?:kill-after|signal)=[\w.]+|--foreground) )*{_DURATION} ",
    "time": r"(?:-p )?",
    "nice": r"(?:-n ?-?\d+ |-\d+ )?",
    "stdbuf": r"(?:-[ioe] ?\w+ )+",
    **dict.fromkeys(("nohup", "command", "builtin", "noglob", "xargs"), ""),
}
_PIPED_ARGUMENTS = Word("…")  # stands for those that xargs adds
_MAX_FORMS = 64


class Argument(Struct, frozen=True):
    """An operand, or one option of a word such as `-rf`."""

    index: int  # of its word in the command
    option: str = ""  # in its first spelling; empty for an operand
    value: Word | None = None
    is_doubtful: bool = False  # this operand may be the value of the option before it
    is_leading: bool = False  # this option stands before the command or script that the program runs


class Command:
    """A program and its arguments. Each fact about them is worked out once."""

    def __init__(self, words: Sequence[Word]) -> None:
        self.words, self.texts = words, [word.text for word in words]
        self.program = os.path.basename(self.texts[0]) if words else ""

    def __str__(self) -> str:
        return " ".join(word.source for word in self.words)

    @cached_property
    def arguments(self) -> list[Argument]:
        program = self.program
        name = "python" if program.startswith("python") else program
        known = _known_options(name)
        found: list[Argument] = []
        is_leading = name in ("git", *SHELLS) or name in _RUNNERS or bool(re.fullmatch(INTERPRETERS, name))
        has_options, may_be_value = True, False
        rest = enumerate(self.words[1:], 1)
        for index, word in rest:
            if has_options and re.match(r"-[^\s=]+(?:=|$)|-\w", word.text):
                has_options = word.text != "--" or is_leading
                for option, takes_value, value in _options_in(word.text, program, known):
                    given = literal(value) if value else next(rest, (0, None))[1] if takes_value else None
                    found.append(Argument(index, option, given, is_leading=is_leading))
                    is_unsure = known is None or (option not in known and option.startswith("--"))
                    is_unsure |= program == "make" and option in ("-j", "-l")  # their values are optional
                    may_be_value = is_unsure and not (given or option == "--" or re.fullmatch(_FLAG, option))
                continue
            found.append(Argument(index, value=word, is_doubtful=may_be_value))
            if name.startswith("git push") and word.text.startswith("+"):  # this forces one branch
                found.append(Argument(index, "-f"))
            if not may_be_value and len(name) < 40:
                name = f"{name} {word.text}"
                if program == "git" and is_leading:
                    known = _known_options(name)
                elif is_leading and name not in _RUNNERS:  # the rest is another program's
                    known = None
                is_leading = name in _RUNNERS
            may_be_value = False
        return found

    @cached_property
    def operands(self) -> list[Word]:
        """Its words that are no options. Git's subcommand is not among them."""
        operands = [each.value for each in self.arguments if each.value and not each.option]
        return operands[1:] if self.program == "git" else operands

    @cached_property
    def options(self) -> set[str]:
        return {each.option for each in self.arguments if each.option}

    @property
    def after_dashes(self) -> list[Word]:
        """Its words after `--`."""
        return list(self.words[self.texts.index("--") + 1 :]) if "--" in self.texts else []

    def values_of(self, option: str) -> list[Word]:
        return [each.value for each in self.arguments if each.value and each.option == option]

    def has_option(self, letters: str, *names: str) -> bool:
        """Say whether it may have one of these short or long options. Long ones may be abbreviated."""
        for text in self.texts[1:]:
            if text.startswith("--"):
                given = text[2:].partition("=")[0]
                if given and any(name.startswith(given) for name in names):
                    return True
            elif text.startswith("-") and any(letter in text for letter in letters):
                return True
        return False

    def without_git_options(self) -> "Command":
        """Return a git command without the options before its subcommand, such as `-C DIR`."""
        if self.program != "git":
            return self
        start = next((each.index for each in self.arguments if not each.option), len(self.words))
        return self if start == 1 else Command([self.words[0], *self.words[start:]])

    @cached_property
    def name(self) -> str:
        """Its program, and git's subcommand too, as in `git diff`."""
        subcommand = self.without_git_options().texts[1:2] if self.program == "git" else []
        return " ".join([self.program, *subcommand])

    @property
    def inline_script(self) -> str | None:
        """The shell text that `eval` or `sh -c` is given."""
        if self.program == "eval":
            return " ".join(self.texts[1:])
        if self.program not in (*SHELLS, "su"):
            return None
        pairs = pairwise(word for word in self.words if word.text != "--")
        scripts = (word for flag, word in pairs if re.fullmatch(r"-[a-z]*c[a-z]*", flag.text))
        return next((word.text if word.values else word.source.strip("\"'") for word in scripts), None)

    @property
    def runs_anything(self) -> bool:
        """Whether it can run or delete so much that only a rule that spells it out may allow it."""
        if self.program == "find":
            return any(word.text in (*FIND_RUNS, "-delete") or not word.is_plain for word in self.words)
        return self.program in ("watch", "setsid", "ionice", "flock", "eval", "source", ".")

    def without_harmless_wrappers(self) -> "list[Command]":
        """Return itself, and then what is left as each harmless wrapper is taken off."""
        forms, words = [self], self.words
        while len(words) > 1 and (name := words[0].text) in _HARMLESS and len(forms) < _MAX_FORMS:
            options = re.match(_HARMLESS[name], "".join(f"{word.source} " for word in words[1:8]))
            rest = words[1 + options[0].count(" ") :] if options else ()
            if not rest or rest[0].text.startswith("-"):
                break
            words = [*rest, _PIPED_ARGUMENTS] if name == "xargs" else rest
            forms.append(Command(words))
        return forms

    def with_all_it_starts(self) -> "list[Command]":
        """Return itself and every command that it may start. Where that is unclear, there are too many."""
        forms = [self] if self.words else []
        for form in forms:  # it grows as it is read
            if len(forms) < _MAX_FORMS:
                forms += map(Command, filter(None, form.started()))
        return forms

    def started(self) -> Iterator[Sequence[Word]]:
        """Yield the words of each command that it may start directly."""
        name, words = self.program, self.words
        if name == "find":
            for index in (index for index, text in enumerate(self.texts) if text in FIND_RUNS):
                yield list(takewhile(lambda word: word.text not in (";", "+"), words[index + 1 :]))
        elif name.rstrip("0123456789.") in ("python", "pypy"):
            for index, text in enumerate(takewhile(lambda text: not text.endswith(".py"), self.texts)):
                if found := re.fullmatch(r"-[BEIOPSsu]*m([\w.]*)", text):
                    yield [literal(found[1]), *words[index + 1 :]] if found[1] else words[index + 1 :]
                    return
        elif name == "command" and self.texts[1:2] in (["-v"], ["-V"]):
            return
        elif _RUNNERS & {name, f"{name} run", f"{name} exec"}:
            yield from self._past_runner(name)

    def _past_runner(self, name: str) -> Iterator[Sequence[Word]]:
        skipped = 1 if name in ("direnv", "flock", "taskset") else 0  # a folder, a file or a mask comes first
        for each in (each for each in self.arguments if not each.option):
            text = self.texts[each.index]
            if f"{name} {text}" in _RUNNERS or f"{name} {text}" == "uv tool":
                name = f"{name} {text}"
            elif re.match(r"\w+=(?!=)|\d[\d.]*[smhd]?$", text):
                skipped -= name == "taskset"
            elif skipped > 0 and not each.is_doubtful:
                skipped -= 1
            else:
                is_its_own = name in _PACKAGE_MANAGERS and re.fullmatch(_THEIR_COMMANDS, text)
                if name in _RUNNERS and not is_its_own:
                    yield self.words[each.index :]
                if not each.is_doubtful:
                    return


@cache
def _known_options(name: str) -> dict[str, tuple[str, bool]] | None:
    """Map each spelling to the first, and to whether it takes a value. None for an unknown program."""
    if name not in _OPTIONS:
        return {} if name in ("command", "nohup", "time", *SHELLS) else None
    entries = ((entry.rstrip("=").split("|"), entry.endswith("=")) for entry in _OPTIONS[name].split())
    return {each: (spellings[0], takes_value) for spellings, takes_value in entries for each in spellings}


def _options_in(
    text: str, program: str, known: dict[str, tuple[str, bool]] | None
) -> Iterator[tuple[str, bool, str]]:
    """Yield the options of one word, each with whether it takes a value and the value that it holds."""
    is_group = known is not None or re.fullmatch(r"-\w{1,5}", text)
    known = known or {}
    if text.startswith("--") or program in _ONE_DASH or not is_group:
        name, equals, value = text.partition("=")
        longer = [each for each in known if len(name) > 3 and each.startswith(name) and not known[each][1]]
        option, takes_value = known.get(name) or (known[longer[0]] if len(longer) == 1 else (name, False))
        yield option, takes_value and not equals, value
        return
    for position, letter in enumerate(text[1:], 2):
        option, takes_value = known.get(f"-{letter}", (f"-{letter}", False))
        if takes_value or (option == "-i" and program in ("sed", "perl")):  # -i may hold a suffix
            yield option, takes_value, text[position:]
            return
        yield option, False, ""
