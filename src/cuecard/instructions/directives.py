"""Parse the `<!-- cuecard: VERB … -->` comments that turn a sentence into a check."""

import os
import re
import shlex
from functools import lru_cache
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from cuecard.base.files import Unreadable
from cuecard.instructions.discover.imports import mentions
from cuecard.instructions.globs import Globs, PathSet, compile_globs


class _Syntax(Struct, frozen=True):
    needs: str  # what follows the verb, if anything
    keys: tuple[str, ...]  # besides `level`, which every verb takes
    takes_several: bool = False


_VERBS = {
    "deny": _Syntax("a pattern", ("except",), takes_several=True),
    "ask": _Syntax("a pattern", ("except",), takes_several=True),
    "protect": _Syntax("a glob", ("except",), takes_several=True),
    "forbid": _Syntax("a regular expression", ("in",)),
    "forbid-code": _Syntax("a pattern", ("in",)),
    "update": _Syntax("a glob", ("in",), takes_several=True),
    "commit": _Syntax("a regular expression", ("in",)),
    "check": _Syntax("a command", ("in",)),
    "require": _Syntax("a command", ("in", "before")),
    "review": _Syntax("", ("in",)),
}
_LEVELS = {"warn": "warn", "warning": "warn", "error": "error"}
_MAX_SENTENCE = 600  # characters

# Editors turn `--` into a dash. A comment that is never closed still matches, so that it is reported.
# `allow` is a waiver, which any file may hold.
_COMMENT = (
    rf"(?i)<!(?:--+|[–—])\s*cuecard\s*(?::(?!\s*allow\b)|(?=\s(?:{'|'.join(_VERBS)})\b))"
    r"((?>(?:(?!<!--|\n[ \t]*\n|(?:--|[–—])>)[\s\S]){0,8000}))((?:--|[–—])>)?"
)
_QUOTED = r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|[“„”][^“”]*[“”]|[‘’][^‘’]*’"""
_ITEM = r"[ \t>]*(?:[-*+]|\d+[.)]|#+)[ \t\xa0]+(?:\[[ x]\] )?"


class Scope(Struct, frozen=True):
    """What a directive takes from the file that brings it, which for an import is the importer."""

    delivering_file: str = field(name="carrier")  # saved sessions have it under that name
    base: str  # the directory that it governs
    globs: Globs | None = None  # a scoped rule's
    # With every request, with a path in its scope, when the model reads it, or only when it is asked for.
    arrives: Literal["always", "by-path", "by-description", "by-name"] = "always"
    owner: Literal["project", "user", "other-tool"] = "project"  # which says what trust it needs

    def covers(self, path: str) -> bool:
        return _covers(self.globs, self.base, path)


class Directive(Struct, frozen=True):
    path: str
    line: int
    sentence: str
    scope: Scope
    verb: str = ""
    words: tuple[str, ...] = ()  # the patterns, the globs, or the one expression or command
    excepted: tuple[str, ...] = ()  # the patterns of `except=`
    globs: Globs | None = None  # the files that it is about; None is all below `scope.base`
    error: str = ""  # why it cannot be used
    before: tuple[str, ...] = ()  # the patterns of `before=`
    level: Literal["error", "warn"] = "error"

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def files(self) -> tuple[str, str]:
        """The file that holds it, and the one that brings that."""
        return self.path, self.scope.delivering_file

    @property
    def fault(self) -> str:
        return f"{self.place}: {self.error}"

    @property
    def key(self) -> str:
        """What it checks. Moving or rewording its sentence leaves this the same."""
        globs = self.globs.patterns if self.globs else ()
        words = (self.sentence,) if self.verb == "review" else self.words
        # Saved sessions count firings by this text, so a further part is added only where it is set.
        further = [*self.before, "warn"] if self.is_warning else self.before
        return repr(
            (self.verb, words, self.excepted, globs, self.scope.base, self.error and self.place, *further)
        )

    @property
    def is_warning(self) -> bool:
        return self.level == "warn"

    @property
    def text(self) -> str:
        keyed = {
            "in": self.globs.patterns if self.globs and self.verb != "protect" else (),
            "except": self.excepted,
            "before": self.before,
            "level": () if self.level == _default_level(self.verb) else (self.level,),
        }
        pairs = (f"{key}={shlex.quote(value)}" for key, values in keyed.items() for value in values)
        return " ".join([self.verb, *map(shlex.quote, self.words), *pairs])

    @property
    def targets(self) -> list[tuple[str, Globs]]:
        """The files that `update` asks for, as globs with their directories. They may start with `../`."""
        by_base: dict[str, list[str]] = {}
        for word in self.words:
            up, glob = re.split(r"\A((?:\.\./)*)", word)[1:]
            base = os.path.normpath(os.path.join(self.scope.base, up))
            by_base.setdefault(base, []).append(f"/{glob}" if up else glob)
        return [(base, compile_globs(globs)) for base, globs in by_base.items()]

    def covers(self, path: str) -> bool:
        return _covers(self.globs, self.scope.base, path)

    def among(self, paths: PathSet) -> frozenset[str]:
        return paths.covered_by(self.globs, self.scope.base) if self.globs else paths.below(self.scope.base)

    def targets_among(self, paths: PathSet) -> frozenset[str]:
        return frozenset[str]().union(*(paths.covered_by(globs, base) for base, globs in self.targets))


def _default_level(verb: str) -> str:
    return "warn" if verb == "review" else "error"


def _covers(globs: Globs | None, base: str, path: str) -> bool:
    return globs.covers(base, path) if globs else path.startswith(os.path.join(base, ""))


@lru_cache(maxsize=256)  # the same files are asked about after every call
def parse_directives(text: str, path: str, scope: Scope, first_line: int = 1) -> tuple[Directive, ...]:
    """Find each directive that stands outside code. One that cannot be used has an `error`."""
    # To skip comments inside code, replace each with an `@` word and ask the scanner of imports.
    masked = re.sub(_COMMENT, _as_import, text)
    outside_code = {start - 2 for start, *_ in mentions(masked)}
    lines = re.sub(_COMMENT, lambda found: "\0\n" * found[0].count("\n") + "\0", text).split("\n")
    directives, index, offset = [], 0, 0
    for found in re.finditer(_COMMENT, text):
        if found.start() in outside_code:
            index, offset = index + text.count("\n", offset, found.start()), found.start()
            directive = Directive(path, first_line + index, _sentence(lines, index), scope)
            try:
                directives.append(_parsed(directive, found[1], is_closed=bool(found[2])))
            except (ValueError, Unreadable) as error:
                directives.append(replace(directive, error=f"this directive {error}"))
    return tuple(directives)


def _as_import(found: re.Match[str]) -> str:
    """Return an `@` word of the comment's length. An unclosed comment keeps its text, which may end code."""
    return f"x @{'x' * (len(found[0]) - 4)} " if found[2] else f"x @x {found[0][5:]}"


def _parsed(directive: Directive, text: str, *, is_closed: bool) -> Directive:
    if not is_closed:
        raise ValueError("has no closing -->")
    verb, *written = _words(text) or [""]
    if (verb := verb.lower().rstrip(":")) not in _VERBS:
        raise ValueError(
            f"has {f'the verb {verb!r}' if verb else 'no verb'}; the verbs are {', '.join(_VERBS)}"
        )
    words, keyed = [], dict[str, list[str]]({key: [] for key in (*_VERBS[verb].keys, "level")})
    for word in written:
        if not (key := re.match(r"([a-z]*)=", word)):
            words.append(word)
        elif key[1] not in keyed:
            raise ValueError(f"has the key {key[0]}, but {verb} takes only {'=, '.join(keyed)}=")
        elif not (value := _unquoted(word[key.end() :])):
            raise ValueError(f"has nothing after {key[0]}")
        else:
            keyed[key[1]].append(value)
    _check_words(verb, words)
    if verb == "review" and not directive.sentence:
        raise ValueError("has no sentence to review by; put it on the line of one, or directly below")
    if (level := " and ".join(keyed["level"]) or _default_level(verb)).lower() not in _LEVELS:
        raise ValueError(f"has level={level}; give either warn or error")
    words = [_unquoted(word) for word in words]
    if verb in ("deny", "ask"):
        words = [_pattern(word) for word in words]
    elif verb in ("check", "require", "forbid-code"):
        words = [word.replace("\xa0", " ") for word in words]
    elif verb == "update":
        compile_globs(words)  # it raises for globs past a limit
    globs = directive.scope.globs if verb not in ("deny", "ask") else None
    if patterns := words if verb == "protect" else keyed.get("in"):
        globs = compile_globs(patterns)
    return replace(
        directive,
        verb=verb,
        words=tuple(words),
        excepted=tuple(map(_pattern, keyed.get("except", ()))),
        before=tuple(map(_pattern, keyed.get("before", ()))),
        globs=globs,
        level=_LEVELS[level.lower()],
    )


def _check_words(verb: str, words: list[str]) -> None:
    """Refuse what a shell would split in a way that its writer cannot have meant."""
    syntax = _VERBS[verb]
    if not syntax.needs:
        if words:
            raise ValueError(
                f"has {words[0]} after {verb}, which goes by the sentence; files are given by in="
            )
        return
    if not words or not all(_unquoted(word).strip() for word in words):
        raise ValueError(f"needs {syntax.needs} after {verb}")
    if words[1:] and (not syntax.takes_several or "*" in words):
        raise ValueError(f"takes {syntax.needs} as one word; put it in quotes")
    if verb == "forbid-code":  # ast-grep accepts such a pattern, and then matches nothing
        code = re.sub(_QUOTED, "", _unquoted(words[0]))
        if any(code.count(opening) != code.count(closing) for opening, closing in ("()", "[]", "{}")):
            raise ValueError("has a bracket without its partner; the pattern must be whole code")
    if verb in ("forbid", "commit"):
        import regex

        if words[0][0] not in "\"'“‘„" and "\\" in words[0]:
            raise ValueError("has a backslash outside quotes, where it is dropped; use single quotes")
        try:
            regex.compile(_unquoted(words[0]))
        except (regex.error, RecursionError) as error:
            raise ValueError(f"has a bad regular expression: {error}") from None


def _words(text: str) -> list[str]:
    """Split as a shell does, but keep the quotes, which tell `in=x` from the word "in=x"."""
    word = rf"""(?:{_QUOTED}|[^\s"'“”„‘’\\])+"""
    if re.sub(word, "", text).strip():
        raise ValueError("has a quote that is not closed")
    return re.findall(word, text)


def _unquoted(word: str) -> str:
    straight = re.sub(
        _QUOTED, lambda q: q[0] if q[0].isascii() or q[0][0] in "\"'\\" else shlex.quote(q[0][1:-1]), word
    )
    return "".join(shlex.split(straight))


def _pattern(word: str) -> str:
    """Return a pattern with plain spaces, and without the `Bash(...)` that may be pasted with it."""
    return re.sub(r"(?is)\Abash\((.*)\)\Z", r"\1", " ".join(word.split()))


def _sentence(lines: list[str], index: int) -> str:
    """Find the list item or paragraph that a comment is on, or below. NUL stands for each directive."""
    taken: list[str] = []
    for line in reversed(lines[max(index - 20, 0) : index + 1]):
        prose = re.sub(rf"\A{_ITEM}", "", line).replace("\0", " ").strip(" \t>|")
        if taken and (not prose or "\0" in line or line.startswith(("#", "```", "|"))):
            break
        if prose:
            taken.append(prose)
        if prose and re.match(_ITEM, line):
            break
    sentence = " ".join(" ".join(reversed(taken)).split())
    return sentence if len(sentence) <= _MAX_SENTENCE else f"…{sentence[-_MAX_SENTENCE:]}"
