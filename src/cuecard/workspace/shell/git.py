"""What git's commands do to the working tree. Where pathspecs or ignore files decide, git is asked.

If it fails to answer, the command would fail too.
"""

import codecs
import os
import re
from contextlib import suppress
from pathlib import Path

from cuecard.base.git import Git, listed_names
from cuecard.workspace.shell.command import Command
from cuecard.workspace.shell.words import Word, literal


def directory_of(command: Command, directory: Path) -> Path:
    """Follow the `-C` options of a git command."""
    for each in command.arguments:
        if each.option == "-C" and each.is_leading and each.value:
            directory /= each.value.text
    return directory


def is_same_repository(directory: Path, cwd: Path) -> bool:
    """Say whether git finds the session's repository there. Another's settings can name programs to run."""
    if "\0" in str(directory):
        return False
    found = {repository_of(Path(os.path.realpath(each))) for each in (directory, cwd)}
    return len(found) == 1 and not any(each and os.path.lexists(each / "HEAD") for each in found)


def repository_of(directory: Path) -> Path | None:
    folders = (directory, *directory.parents)
    return next((each for each in folders if any(os.path.lexists(each / n) for n in (".git", "HEAD"))), None)


def restored(command: Command, directory: Path) -> list[Word]:
    """Return the paths that `git checkout` or `git restore` writes over. A branch's name is none."""
    if command.name == "git restore":
        return [] if "-S" in command.options and "-W" not in command.options else command.operands
    if "--" in command.texts:
        return command.after_dashes
    return [word for word in command.operands if word.globs or os.path.lexists(directory / word.text)]


def removed(command: Command, directory: Path) -> list[Word]:
    """Return what `git rm` or `git clean` removes."""
    operands = command.operands
    if not all(word.values for word in operands):
        return operands
    paths = [name for word in operands for name in word.expand(directory)]
    if command.name == "git rm":
        names = listed_names(Git(directory).ask("ls-files", "-z", "--", *paths)) if paths else []
        return list(map(literal, names)) or operands
    flags = [each.option for each in command.arguments if each.option in ("-d", "-f", "-x", "-X")]
    flags += (f"--exclude={word.text}" for word in command.values_of("-e"))
    listing = os.fsencode(Git(directory).ask("clean", "-n", *flags, "--", *paths))
    lines = re.findall(rb"(?m)^Would remove (.+)", listing)
    unquoted = (codecs.escape_decode(line[1:-1])[0] if line.startswith(b'"') else line for line in lines)
    return [literal(os.fsdecode(name)) for name in unquoted]


def rewritten(command: Command, directory: Path, cwd: Path) -> dict[Path, bool]:
    """Find the files that `checkout`, `restore`, `switch -f`, `reset --hard` or `stash` sets back.

    With each comes whether it holds changes that are thrown away.
    """
    subcommand, options = command.name.removeprefix("git "), command.options
    operands, sources, paths = command.operands, command.values_of("-s"), list[Word]()
    if subcommand == "stash":
        verb = operands[0].text if operands and command.texts[2] != "--" else "push"
        if verb not in ("push", "save"):
            return {}
        paths = [word for word in operands if verb == "push" and word.text != verb]
    elif subcommand in ("checkout", "restore") and (paths := restored(command, directory)):
        sources += [word for word in operands if word not in paths]
    elif subcommand == "reset" and "--hard" in options:
        sources = operands
    elif subcommand not in ("checkout", "switch") or "-f" not in options:
        return {}
    if not is_same_repository(directory, cwd):
        return dict.fromkeys(_uncommitted_elsewhere(directory), subcommand != "stash")
    names = ["--", *(name for word in paths for name in word.expand(directory) or ["."])]
    top = directory / Git(directory).ask("rev-parse", "--show-cdup")
    is_from_index = paths and not sources and subcommand != "stash" and "-S" not in options
    comparison = ["diff-files"] if is_from_index else ["diff-index", "HEAD"]
    changed = _differing(top, directory, *comparison, *names)
    if subcommand == "stash" and options & {"-u", "-a"}:
        ignored = [] if "-a" in options else ["--exclude-standard"]
        changed += listed_names(
            Git(directory).ask("ls-files", "-zo", "--full-name", *ignored, *(names if paths else [":/"]))
        )
    commits = [word.text for word in sources if word.is_plain and not word.text.startswith("-")]
    older = _differing(top, directory, "diff-index", commits[0], *names) if commits else []
    return {top / name: False for name in older} | {top / name: subcommand != "stash" for name in changed}


def _uncommitted_elsewhere(directory: Path) -> list[Path]:
    from cuecard.workspace.snapshots.repository import ComparisonError
    from cuecard.workspace.snapshots.standalone import uncommitted_files

    with suppress(ComparisonError, ValueError):  # then the command fails too
        if top := repository_of(Path(os.path.realpath(directory))):
            return uncommitted_files(top)
    return []


def _differing(top: Path, directory: Path, command: str, *arguments: str) -> list[str]:
    """List the files in a diff, less those that were only touched. No filter of the repository's is run."""
    fields = listed_names(Git(directory).ask(command, "-z", "--raw", "--no-abbrev", *arguments))
    entries = {name: status.split() for status, name in zip(fields[::2], fields[1::2], strict=True)}
    files = [name for name, (old, new, *_) in entries.items() if old == f":{new}" and new.startswith("100")]
    hashes = Git(top).ask("hash-object", "--no-filters", "--", *files).split() if files else []
    touched = {name for name, now in zip(files, hashes, strict=False) if now == entries[name][2]}
    return [name for name in entries if name not in touched]
