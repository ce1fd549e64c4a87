"""The fixed lists of commands that change nothing, and of those that touch only the files they name."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from cuecard.base.files import inside
from cuecard.base.git import Git, GitError
from cuecard.workspace.shell.command import Command
from cuecard.workspace.shell.files import FileAccess
from cuecard.workspace.shell.git import directory_of, is_same_repository
from cuecard.workspace.shell.script import Part, Script
from cuecard.workspace.shell.words import Word

_ANY_OPTIONS = "basename cat cmp column comm cut dirname echo false head nl paste pwd readlink realpath rev"
_ANY_OPTIONS += " seq sleep stat tac tail tr true uname which whoami exit id nproc od type"
# For each program, the short and long options that write, run something, follow links, or read a file
# that is not one of its operands.
_PROGRAMS = dict.fromkeys(_ANY_OPTIONS.split(), "") | {
    **dict.fromkeys(("grep", "egrep", "fgrep"), "fR file exclude-from dereference-recursive"),
    "diff": "Xl exclude-from from-file to-file paginate",
    "du": "XL exclude-from files0-from dereference",
    "jq": "fL from-file rawfile slurpfile library-path run-tests",
    "ls": "L dereference",
    "rg": "fzL file pre pre-glob hostname-bin search-zip follow ignore-file",
    "sort": "oT output compress-program temporary-directory files0-from random-source",
    "tree": "olRH fromfile gitfile infofile",
    **dict.fromkeys(("md5sum", "sha1sum", "sha256sum"), "c check"),
    "uniq": "",
    "wc": " files0-from",
}
_FIND_EFFECTS = r"-(?:exec|ok|delete|fprint|fls|files0-from|follow|L)"
# sed's commands less those that read, write or run something: e, r, w, and the flags e and w of s.
_SED_REGEX = r"(?>(?:\\.|\[\^?\]?(?:\[:\w+:\]|(?!{0})[^][\n])*\]|(?!{0})[^\\[\n])*)"
_SED_ADDRESS = rf"(?:[\d$+~]+|/{_SED_REGEX.format('/')}/I?)"
_SED_SCRIPT = rf"""(?x)(?>(?:[\s;]*+(?>(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?)?)\ *+!?\ *+(?:
        [{{}}] | [aic](?:\\\n)?(?>(?:\\(?s:.)|[^\\\n])*)
      | (?:[dDgGhHnNpPqx=] | s(?P<d>[/|\#,:@!%~]){_SED_REGEX.format("(?P=d)")}(?P=d)
           (?>(?:\\(?s:.)|(?!(?P=d))[^\\\n])*)(?P=d)[gpiImM\d]*+)(?=\ *(?:[;\n}}]|\Z))
    ))+)[\s;]*"""
# By these an awk program reads, writes or runs something. `>` and `|` do so only after a `print`.
_AWK_EFFECTS = r"system|getline|ENVIRON|ARG[VC]|SYMTAB|PROCINFO|extension|@|\\\n"
# Commits' ids can be neither options nor paths.
_COMMIT_IDS = (
    r'"?(?>(?:\$\(git (?:merge-base|rev-parse|rev-list)(?: (?:--short|--max-parents=0|-n ?1|\w[\w/~^-]*))+\)'
    r'|[\w~^]|\.\.)+)"?'
)
_TEST_OPERATOR = r"(?s)-[edfrswxLnz]|[^-].*"  # -v and -eq evaluate their operands
_VERSIONS = ("python --version", "python3 --version", "node --version", "node -v", "git --version")

_GIT_READERS = "blame cat-file describe diff grep log ls-files ls-tree merge-base rev-list rev-parse"
_GIT_READERS += " check-ignore shortlog show show-ref status"
_GIT_EFFECTS = "output ext-diff textconv filters no-index open-files-in-pager contents exclude-from help"
_GIT_EFFECTS += " text binary"  # these and -a print the files that `-diff` withholds
_GIT_EFFECTS += " batch batch-command"  # these print the objects that their input names
_GIT_LISTS = (
    r"branch(?: (?:-[arv]+|--all|--remotes|--list|--show-current))*|tag(?: -l| --list)?|stash (?:list|show)"
    r"|(?:branch(?: -[ar])?|tag) (?:--list|--contains|--merged|--no-merged)(?: [^\s-]\S*)?"
    r"|remote(?: -v| get-url \w+)?|worktree list|reflog|config(?: --get)? user\.(?:name|email)"
)

# Programs that write only to their operands, each with the options under which that holds.
_PLAIN_WRITERS = {
    "cp": "-f -n -r -t -v",
    "mkdir": "-p -v",
    "mv": "-f -n -t -v",
    "rm": "-f -r -v",
    "rmdir": "-v",
    "sed": "-i -e -n -E",
    "tee": "-a",
    "touch": "-c",
}
_READS_UNNAMED_FILES = ("git", "rg", "python", "python3", "node")  # such as their settings


def is_read_only(script: Script, cwd: Path) -> bool:
    """Say whether a whole command changes nothing. Whether it may read its files is another question."""
    return (
        bool(script.parts)
        and not script.obstacle
        and all(is_listed(part, cwd) for part in script.parts)
        and not any(access.action == "write" for part in script.parts for access in part.accesses)
    )


def names_all_its_files(script: Script, cwd: Path) -> bool:
    """Say whether a command's accesses list every file that it reads or writes."""
    for part in script.parts:
        program = part.command.without_harmless_wrappers()[-1].program
        compares_folders = program == "diff" and any(os.path.isdir(each.path) for each in part.accesses)
        if program in _READS_UNNAMED_FILES or compares_folders:
            return False
    is_known = all(is_listed(part, cwd) or is_plain_writer(part) for part in script.parts)
    return is_known and not script.obstacle and sees_the_disk_as_it_is(script)


def sees_the_disk_as_it_is(script: Script) -> bool:
    """Say whether no part changes what a later one's words stand for, which were looked up before any ran."""
    has_new_names, has_removed_folder, relinked = False, False, list[str]()
    for part in script.parts:
        accesses = part.accesses
        targets = [redirect.target for redirect in part.redirects]
        has_glob = any(word.globs for word in (*part.words, *targets))
        if (has_new_names and has_glob) or any(access.is_partial for access in accesses):
            return False
        if has_removed_folder and part.command.program in ("cd", "cp", "mv"):
            return False
        places = [*part.directories, *(access.path for access in accesses)]
        if any(_passes_through(place, folder) for folder in relinked for place in places):
            return False
        written = [access for access in accesses if access.action == "write"]
        has_new_names |= not all(os.path.lexists(access.path) for access in written)
        has_removed_folder |= any(access.deletes and os.path.isdir(access.path) for access in written)
        relinked += (os.path.realpath(access.path) for access in written if _may_change_a_link(access))
    return True


def _may_change_a_link(access: FileAccess) -> bool:
    if access.deletes:
        return os.path.islink(access.path)
    source = access.source
    return bool(source and access.recursion and (os.path.islink(source) or os.path.isdir(source)))


def _passes_through(path: Path, folder: str) -> bool:
    return any(inside(os.path.realpath(each), folder) for each in (path, *path.parents))


def is_plain_writer(part: Part) -> bool:
    """Say whether a part's program, with its options, writes to its operands and does nothing else."""
    command = part.command
    program = command.texts[0] if command.words else ""
    if part.assignments or program not in _PLAIN_WRITERS or not _is_plain(part, command):
        return False
    if not command.options <= {"--", *_PLAIN_WRITERS[program].split()}:
        return False
    if program == "sed":
        return _edits_in_place(command)
    targets = command.values_of("-t") or command.operands[-1:]
    return program not in ("cp", "mv") or not any(word.globs for word in targets)


def _edits_in_place(command: Command) -> bool:
    suffixes = [word.text for word in command.values_of("-i")]
    if sys.platform == "darwin" and not suffixes:  # there, the suffix is the next word
        if command.texts[1:3] != ["-i", ""]:
            return False
        command = Command([*command.words[:2], *command.words[3:]])
    is_suffix_plain = all(re.fullmatch(r"[\w.~]+", suffix) for suffix in suffixes)
    return is_suffix_plain and _has_plain_sed_script(command)


def _has_plain_sed_script(command: Command) -> bool:
    scripts = command.values_of("-e") or command.operands[:1]
    return bool(re.fullmatch(_SED_SCRIPT, "\n".join(word.text for word in scripts)))


def is_listed(part: Part, cwd: Path) -> bool:
    """Say whether a part's program, with its options, is on the list. Its redirects may still write."""
    if part.needed_assignments:
        return False
    *wrapped, command = part.command.without_harmless_wrappers()
    if any(form.program == "nohup" for form in wrapped) or not _is_plain(part, command):
        return False
    if not command.words:
        return True
    if command.texts[0] == "git" and command.texts[1:2] not in ([], ["--version"]):
        is_ours = all(is_same_repository(directory_of(command, each), cwd) for each in part.directories)
        leading = {each.option for each in command.arguments if each.is_leading}
        return (
            is_ours
            and leading <= {"-C", "-P", "--no-pager"}
            and _is_git_listed(command.without_git_options())
            and not _names_a_blob(command, cwd)
        )
    return _is_program_listed(command) and not (command.program == "cd" and wrapped)


def _is_plain(part: Part, command: Command) -> bool:
    """Say whether no word of a part can turn into an option or a file that is not to be seen in it."""
    if not all(redirect.target.is_plain for redirect in part.redirects):
        return False
    words, program = command.words, command.texts[0] if command.words else ""
    if program in ("echo", "exit") or (program == "printf" and all(word.is_plain for word in words[:2])):
        return words[0].is_plain and (program != "printf" or not any(word.globs for word in words[:2]))
    if not all(program == "git" and re.fullmatch(_COMMIT_IDS, w.source) for w in words if not w.is_plain):
        return False
    matches = {word: names for word in words if word.globs and (names := _matched(word, part))}
    files = {word for word, _ in part.file_operands([command])} if matches else ()
    return all(word in files and not any(name.startswith("-") for name in matches[word]) for word in matches)


def _matched(word: Word, part: Part) -> set[str]:
    return {name for directory in part.directories for name in word.expand(directory)} - set(word.values)


def _is_program_listed(command: Command) -> bool:
    program, *arguments = command.texts
    operands = command.operands if program in ("cd", "awk", "uniq") else []
    match program:
        case "cd":
            return len(arguments) == 1 and len(operands) == 1 and arguments != ["-"] and not operands[0].globs
        case "find":
            return not any(re.match(_FIND_EFFECTS, argument) for argument in arguments)
        case "sed":
            return command.options <= {"-n", "-E", "-e"} and _has_plain_sed_script(command)
        case "awk" if operands:
            text = operands[0].text
            redirects = re.search(r">(?!=)|\|", text.partition("print")[2].replace("||", ""))
            is_quiet = not (redirects or re.search(_AWK_EFFECTS, text))
            are_operands_last = list(command.words[-len(operands) :]) == operands
            return is_quiet and command.options <= {"-F", "-v"} and are_operands_last
        case "command":
            return arguments[:1] in (["-v"], ["-V"])
        case "set":
            return bool(re.fullmatch(r"(?:-[eux]*(?:o pipefail|[eux]) ?)+", " ".join(arguments)))
        case "test" | "[" | "[[":
            return all(re.fullmatch(_TEST_OPERATOR, a) and a not in (">", ">>", "<") for a in arguments)
        case "printf":
            return bool(arguments) and not arguments[0].startswith("-") and "%n" not in arguments[0]
        case "date":
            return all(argument.startswith("+") or argument == "-u" for argument in arguments)
        case "uniq" if operands[1:] or "-" in arguments or any(word.globs for word in operands):
            return False  # a second file is its output
        case "jq" if any(re.search(r"\b(?:env|ENV|import|include)\b", argument) for argument in arguments):
            return False
    if program not in _PROGRAMS:
        return " ".join([program, *arguments]) in _VERSIONS
    letters, *names = _PROGRAMS[program].split(" ")
    return not command.has_option(letters, *names)


def prints_any_file(command: Command, cwd: Path) -> bool:
    """Say whether a git command prints files in a way that the attribute `-diff` does not stop."""
    plain = command.without_git_options()
    shows_stash = plain.name == "git stash" and "show" in plain.texts
    if not (shows_stash or plain.name in ("git cat-file", "git diff", "git grep", "git log", "git show")):
        return False
    has_a = any(re.match(r"-[^-SGLe]*a", text) for text in plain.texts)  # but not in a search's pattern
    return has_a or plain.has_option("", "text", "binary", "batch-command") or _names_a_blob(command, cwd)


def _names_a_blob(command: Command, cwd: Path) -> bool:
    """Say whether git is asked for a file by its hash, which tells no guard what file that is."""
    hashes = re.findall(r"(?im)(?:^|\.\.)([\da-f]{4,64})\b(?!:)", "\n".join(command.texts))
    with suppress(GitError):
        return bool(hashes) and b"blob" in Git(cwd).run("cat-file", "--batch-check", stdin=hashes).split()
    return True


def _is_git_listed(command: Command) -> bool:
    if (subcommand := command.name.removeprefix("git ")) in _GIT_READERS.split():
        letters = {"grep": "Oaf", "blame": "S", "ls-files": "X"}.get(subcommand, "Oa")
        return not command.has_option(letters, *_GIT_EFFECTS.split())
    return bool(re.fullmatch(_GIT_LISTS, " ".join(command.texts[1:])))
