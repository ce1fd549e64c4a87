"""Find the directives in the instruction files: as they are now, and as they were before some changes."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from cuecard.base.files import Unreadable, inside, walk_files
from cuecard.base.paths import locate
from cuecard.bundled.directives import with_imports
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.directives import Directive, Scope, parse_directives
from cuecard.instructions.discover.imports import mentions
from cuecard.instructions.documents import may_hold_directives
from cuecard.instructions.formats import may_be_instructions
from cuecard.instructions.globs import Globs, compile_globs
from cuecard.instructions.resolve.rules import classify
from cuecard.workspace.change import Change, change_between
from cuecard.workspace.snapshots.limits import is_cache
from cuecard.workspace.text_files import TextFile

_BUILD_OUTPUT = ("build", "coverage", "dist", "out", "target")
_MAX_COPIED = 2000  # files, to read an earlier state of the instructions


def on_the_walk(instructions: Instructions) -> list[Directive]:
    """Find those of the user's files, the flags, and the directories from the root to the working one."""
    options, base = instructions.options, str(instructions.nested.region)
    found = _of_candidates(instructions, instructions.candidates, is_nested=False)
    for flag in filter(None, (options.system_prompt, options.system_template, options.append)):
        path = flag.path or flag.flag
        found += parse_directives(flag.text, path, Scope(path, base, owner="user"))
    return found


def around(instructions: Instructions, paths: Iterable[str] | None) -> list[Directive]:
    """Find those of the nested files in the directories above `paths`."""
    return _of_candidates(instructions, nested(instructions, paths), is_nested=True)


def everywhere(instructions: Instructions) -> list[Directive]:
    """Find those of the whole project."""
    return on_the_walk(instructions) + around(instructions, None)


def nested(instructions: Instructions, paths: Iterable[str] | None = None) -> list[Candidate]:
    """List the files off the walk: those in the directories above `paths`, or else all."""
    within = [str(instructions.nested.region)] if paths is None else []
    return [each for folder in instructions.nested.around(paths or (), within) for each in folder.candidates]


def before(instructions: Instructions, changes: Sequence[Change]) -> list[Directive]:
    """Find the project's directives as they were before `changes`, if those touch any instruction file.

    The earlier files are laid out in a temporary directory, so that the ordinary loader can read them.
    """
    root, paths = str(instructions.nested.region), [str(change.path) for change in changes]
    changed = {path: change for path, change in zip(paths, changes, strict=True) if inside(path, root)}
    known = {source.path for source in instructions.sources}
    relevant = [path for path, each in changed.items() if path in known or _may_have_held_directives(each)]
    if not relevant:
        return []
    import tempfile

    present = (*instructions.candidates, *nested(instructions, paths))
    with tempfile.TemporaryDirectory(prefix="cuecard-rules-") as scratch:
        copy = os.path.realpath(scratch)
        if not _lay_out([*relevant, *(str(each.path) for each in present)], changed, root, copy):
            return []
        cwd = Path(copy, os.path.relpath(instructions.dirs.cwd, root))
        for directory in (cwd, Path(copy, ".git")):
            directory.mkdir(parents=True, exist_ok=True)
        options = replace(instructions.options, system_prompt=None, system_template=None, append=None)
        found = everywhere(Instructions(locate(cwd, None, {}), options))

    def moved(each: Directive) -> Directive:
        path, bringer, base = (root + name.removeprefix(copy) for name in (*each.files, each.scope.base))
        return replace(each, path=path, scope=replace(each.scope, delivering_file=bringer, base=base))

    return [moved(each) for each in found if not each.error]


def lost_by(
    instructions: Instructions, known: Sequence[Directive], proposed: Mapping[str, bytes]
) -> list[Directive]:
    """Find the directives that would be gone if instruction files had these contents."""
    if not proposed:
        return []

    def keys_with(contents: Mapping[str, bytes | None]) -> set[str]:
        files = {(each.path, each.scope) for each in known if each.path in contents}
        parsed = (parse_directives(decoded(contents[path]).plain, path, scope) for path, scope in files)
        return {each.key for directives in parsed for each in directives}

    def keys_loaded_with(contents: Mapping[str, bytes | None]) -> set[str]:
        """Go through the loader, since an import or front matter can switch a directive off too."""
        changes = [change_between(path, content, None) for path, content in contents.items()]
        return {each.key for each in before(instructions, changes)}

    present = {path: content_of(path) for path in proposed}
    lost = keys_with(present) - keys_with(proposed)
    with suppress(OSError):  # no room for a copy; a directive that goes unasked is kept in force
        lost |= keys_loaded_with(present) - keys_loaded_with(proposed)
    return [each for each in known if each.key in lost and not each.error]


def _may_have_held_directives(change: Change) -> bool:
    """Say whether a file may have held or imported a directive. An import can have any name."""
    if may_be_instructions(str(change.path)):
        return True
    is_prose = change.path.suffix.lower() in ("", ".md", ".mdx", ".markdown", ".txt", ".rst")
    return is_prose and may_hold_directives(decoded(change.before()).text)


def _lay_out(paths: list[str], changed: dict[str, Change], root: str, copy: str) -> bool:
    """Copy the earlier content of files, and of all that they import. Say whether any has a directive."""
    seen, has_any = set[str](), False
    while paths and len(seen) < _MAX_COPIED:
        if (path := os.path.normpath(paths.pop())) in seen or not inside(path, root):
            continue
        seen.add(path)
        change = changed.get(path) or changed.get(os.path.realpath(path))
        if data := change.before() if change else content_of(path):
            target, text = Path(copy + path.removeprefix(root)), decoded(data).plain
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
            has_any |= may_hold_directives(text)
            paths += (os.path.join(os.path.dirname(path), name) for *_, name in mentions(text))
    return has_any


def content_of(path: str) -> bytes | None:
    """Return a regular file's bytes, or None."""
    try:
        return Path(path).read_bytes() if os.path.isfile(path) else None
    except OSError:
        return None


def decoded(data: bytes | None) -> TextFile:
    """Decode a file as the file tools do. A missing or binary one has no text."""
    with suppress(Unreadable):
        return TextFile.decode(data or b"")
    with suppress(Unreadable, UnicodeError):  # a stray NUL must not hide a source file from the checks
        return TextFile.decode((data or b"").decode().replace("\0", "").encode())
    return TextFile()


def files_of(base: str, globs: Globs, below: str = "") -> Iterator[str]:
    """Walk the files that globs cover, other than by-products."""

    def is_entered(folder: str) -> bool:
        is_wanted = globs.may_match_below(folder[len(base) :])
        return is_wanted and not folder.endswith("/.git") and not _holds_by_products(folder, globs)

    top = below if inside(below, base) else base
    if below and not (inside(base, below) or (top == below and is_entered(top))):
        return
    names = walk_files(top, lambda folder: is_entered(f"{top}/{folder}"))
    yield from (path for name in names if globs.covers(base, path := f"{top}/{name}"))


def unmatched_globs(directive: Directive) -> list[str]:
    """List a directive's own globs that no file matches now."""
    own = directive.targets if directive.verb == "update" else []
    if directive.globs and directive.globs != directive.scope.globs:
        own.append((directive.scope.base, directive.globs))
    included = ((base, glob) for base, globs in own for glob in globs.patterns if not glob.startswith("!"))
    return [glob for base, glob in included if not any(files_of(base, compile_globs([glob])))]


def is_by_product(path: str, directive: Directive) -> bool:
    """Say whether a file that git may ignore lies in a cache or a build's output, as copies of sources do."""
    folders = takewhile(lambda folder: folder != directive.scope.base, map(str, Path(path).parents))
    return any(_holds_by_products(folder, directive.globs or Globs()) for folder in folders)


def _holds_by_products(folder: str, globs: Globs) -> bool:
    """A folder that a glob names is meant, whatever it holds."""
    name = os.path.basename(folder)
    return (name in _BUILD_OUTPUT or is_cache(folder)) and not any(name in glob for glob in globs.included)


def spellings(path: Path) -> list[str]:
    """List a path's spellings, since a rule may name a link or the file behind it."""
    return list(dict.fromkeys([os.path.normpath(path), os.path.realpath(path)]))


def _of_candidates(
    instructions: Instructions, candidates: Iterable[Candidate], *, is_nested: bool
) -> list[Directive]:
    # Links and imports reach one file several times. The way by which the model gets it comes first.
    found: dict[object, Directive] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.status == "skipped"):
        holders = [each for each in with_imports(candidate, set()) if may_hold_directives(each.front.body)]
        if holders and (scope := scope_of(instructions, candidate, is_nested=is_nested)):
            for each in holders:
                own = scope if each.is_user_owned else replace(scope, owner="project")
                for directive in parse_directives(each.front.body, each.shown, own, each.front.line):
                    place = os.path.realpath(each.path), directive.line
                    found.setdefault((place, directive.error or directive.key, own.arrives), directive)
    return list(found.values())


def scope_of(instructions: Instructions, candidate: Candidate, *, is_nested: bool) -> Scope | None:
    scope = Scope(candidate.shown, str(candidate.base), arrives="by-path" if is_nested else "always")
    if candidate.is_user_owned:
        scope = replace(scope, owner="user" if candidate.format.provider == "native" else "other-tool")
    if candidate.kind in ("skill", "command", "agent"):
        return replace(scope, arrives="by-name")
    if candidate.kind != "rule":
        return scope
    for rule in classify([replace(candidate, status=None, notices=[])], instructions.options):
        globs = rule.globs if rule.globs.patterns else None
        if rule.mode == "always":
            return scope
        if rule.mode == "described":
            return replace(scope, arrives="by-description")
        return replace(scope, globs=globs, arrives="by-path" if rule.mode == "scoped" else "by-name")
    return None
