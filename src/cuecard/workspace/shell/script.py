"""Split a shell command into its parts: the simple commands that it may run, wherever they stand."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, dropwhile, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.redaction import is_key_variable, is_secret_name, url_passwords
from cuecard.workspace.shell import git
from cuecard.workspace.shell.command import MERGES, PATCHERS, SHELLS, Command
from cuecard.workspace.shell.files import FileAccess, Operand, file_operands
from cuecard.workspace.shell.words import MAX_VALUES, Word, literal, read_word, spread

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_LENGTH = 10_000  # characters, less here-documents; no pattern allows a longer command
_MAX_DIRECTORIES = 6  # in one of which a part may run
_MAX_NESTING = 8  # of `sh -c` and `eval`

# A program and its arguments, with nothing for the shell to work out, unless it starts with one of these.
_PLAIN = r"[\w./][\w./-]*(?: [\w./:,=+@-]+)*"
_SHELLS_OWN = "case cd coproc declare do done elif else esac export fi for function if in local popd pushd"
_SHELLS_OWN += " readonly select then typeset unset unsetenv until while"
_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
# Variables that change how a program prints or which target it builds, but not what code it runs.
_HARMLESS_VARIABLE = (
    r"(?:CI|COLUMNS|FORCE_COLOR|LANG|LC_ALL|NO_COLOR|TERM|TZ|NODE_ENV|RUST_BACKTRACE|RUST_LOG|CGO_ENABLED|GOARCH"
    r"|GOOS|PYTHONDONTWRITEBYTECODE|PYTHONUNBUFFERED|PYTEST_DISABLE_PLUGIN_AUTOLOAD)=[\w.,:=-]*"
)
_OWN_DIRECTORY = {"subshell", "command_substitution", "process_substitution"}
_JOINED = {"pipeline", "redirected_statement", "heredoc_redirect"}
_SIMPLE = {"command", "declaration_command", "unset_command", "test_command"}
_OBSTACLES = {
    "&": "a background job",
    "c_style_for_statement": "a for loop",
    "case_statement": "a case statement",
    "compound_statement": "a group of commands",
    "for_statement": "a for loop",
    "function_definition": "a function",
    "process_substitution": "a process substitution",
    "subshell": "a subshell",
}


class Redirect(Struct, frozen=True):
    target: Word
    writes: bool
    appends: bool


class Part(Struct, dict=True):
    """One simple command. It has no words if it is only a redirect, as at the end of a loop."""

    command: Command
    directories: tuple[Path, ...]  # where it runs, and then where it still is if a `cd` failed
    is_inner: bool = False  # it stands in the text that `sh -c` or `eval` is given
    assignments: list[Word] = []  # the NAME=VALUE words before the program
    redirects: list[Redirect] = []
    statement: str = ""  # the pipeline that it stands in, with any here-document
    input: str | None = None  # the text of its here-document or here-string
    is_substituted: bool = False  # it stands in `$(...)`
    piped_from: str = ""  # the commands before it in its pipeline
    new_folders: frozenset[str] = frozenset()  # those that the parts before it make

    @property
    def words(self) -> Sequence[Word]:
        return self.command.words

    @property
    def needed_assignments(self) -> list[str]:
        """The NAME=VALUE words that an allow rule must spell out."""
        sources = (word.source for word in self.assignments)
        return list(dropwhile(lambda source: re.fullmatch(_HARMLESS_VARIABLE, source), sources))

    @cached_property
    def commands(self) -> list[Command]:
        """Its command, and all that this may start."""
        return self.command.with_all_it_starts()

    @cached_property
    def accesses(self) -> list[FileAccess]:
        """The files that it names, and what it does to each. It may run git."""
        found: list[FileAccess] = []
        for word, access in self.file_operands(self.commands):
            names = word.expand(access.path)
            paths = (access.path / name for name in names if name not in ("", *_DEVICES) and "\0" not in name)
            found += (replace(access, path=path, is_partial=len(names) > MAX_VALUES) for path in paths)
        return found

    def file_operands(self, commands: Sequence[Command]) -> Iterator[Operand]:
        """Yield the words that name files, in its redirects and in some commands that it runs."""
        for directory in self.directories:
            for each in self.redirects:
                access = FileAccess(directory, "write" if each.writes else "read", is_redirect=True)
                yield each.target, replace(access, destroys=each.writes and not each.appends)
            for command in commands:
                yield from file_operands(command, directory, self.new_folders)


class Script(Struct):
    """A command as a whole."""

    text: str
    parts: list[Part] = []
    is_understood: bool = True  # if not, it may have parts that are not listed
    obstacle: str = ""  # the first thing in it that keeps a pattern from allowing it, such as "a subshell"
    is_plain: bool = False  # it is one command, whose words stand for themselves

    @property
    def carries_files(self) -> bool:
        """Whether it runs a merge, a patch or an archiver, whose files `carried` finds."""
        carriers = (*MERGES, *PATCHERS, "tar", "zip", "unzip")
        return any(command.name in carriers for part in self.parts for command in part.commands)

    def accesses(self, cwd: Path) -> Iterator[FileAccess]:
        """Yield what each part names, and the files that git is asked about since no word names them."""
        for part in self.parts:
            yield from part.accesses
            for command in (command for command in part.commands if command.program == "git"):
                for directory in (git.directory_of(command, each) for each in part.directories):
                    for path, is_lost in git.rewritten(command.without_git_options(), directory, cwd).items():
                        yield FileAccess(path, "write", destroys=is_lost)


def parse(command: str, cwd: Path = Path(), env: Mapping[str, str] | None = None) -> Script:
    """Split a command into its parts. `cwd` and `env` settle relative paths and variables."""
    if part := _plain_part(command, cwd):
        return Script(command, [part], is_plain=True)
    reader = _Reader(Script(command), cwd, env or {})
    reader.read(command)
    if not reader.script.is_understood:
        reader.script.obstacle = "syntax that cannot be read with certainty"
    elif len(command) - sum(len(part.input or "") for part in reader.script.parts) > MAX_LENGTH:
        reader.script.obstacle = f"more than {MAX_LENGTH:,} characters"
    return reader.script


def _plain_part(text: str, cwd: Path) -> Part | None:
    """Read a command such as `pytest -q tests`, for which the parser need not be loaded."""
    if len(text) > MAX_LENGTH or not re.fullmatch(_PLAIN, text, re.ASCII):
        return None
    part = Part(Command([literal(word) for word in text.split()]), (cwd,), statement=text)
    holds_more = any(command.inline_script is not None for command in part.commands)
    return None if holds_more or part.command.program in _SHELLS_OWN.split() else part


def background_command(text: str) -> str | None:
    """Return the command of `COMMAND &`, unless a part of it would be waited for, as in `make; server &`."""
    source = text.encode(errors="replace")
    root = syntax_tree(source)
    nodes = root.children[:-1] if root.children and text_of(root.children[-1]) == "disown" else root.children
    if root.has_error or not nodes or len(nodes) % 2 or any(node.type != "&" for node in nodes[1::2]):
        return None
    command = source[: nodes[-1].start_byte].decode().strip()
    # These two are there to outlive the shell, and `setsid` would outlive the session too.
    return re.sub(r"^(?:(?:nohup|setsid) +(?!-))+", "", command)


def is_one_chain(text: str) -> bool:
    """Say whether all of a command is joined by `&&` and `|`, so that none of it runs after `false &&`."""
    root = syntax_tree(text.encode(errors="replace"))
    nodes = list(root.named_children)
    if root.has_error or len(nodes) != 1:
        return False
    for node in nodes:  # it grows as it is read
        if node.type in ("list", *_JOINED):
            nodes += node.children
    return all(node.type != "||" for node in nodes)


class _Reader:
    def __init__(self, script: Script, cwd: Path, env: Mapping[str, str]) -> None:
        self.script = script
        self._directories: tuple[Path, ...] = (cwd,)
        self._previous = cwd
        self._variables = {name: [value] for name, value in env.items() if name not in ("_", "OLDPWD")}
        self._variables["PWD"] = [str(cwd)]
        self._new_folders = frozenset[str]()
        self._nesting = 0

    def read(self, text: str) -> None:
        source = text.encode(errors="replace")
        root = syntax_tree(source)
        self.script.is_understood &= not root.has_error and "\0" not in text
        substitution_end = loop_end = 0  # of the outermost ones that have been entered
        sure, feeders = set(_sure_to_run(root)), dict[int, str]()
        redirects: dict[int, list[Node]] = {}  # by the node that they apply to
        # Each node comes with its statement. A list of paths is where to go back to after a subshell.
        stack: list[tuple[Node, str] | list[Path]] = [(root, "")]
        while stack:
            item = stack.pop()
            if isinstance(item, list):
                self._go(*item)
                continue
            node, statement = item
            self.script.is_understood &= not is_misread(node, source)
            if node.type in _OWN_DIRECTORY:
                stack.append(list(self._directories))
                sure.update(_sure_to_run(node))
            if node.type == "pipeline":
                feeders.update(_feeders(node, source))
            if node.type == "while_statement":
                loop_end = max(loop_end, node.end_byte)
            if node.type in _OBSTACLES:
                self._note_obstacle(_OBSTACLES[node.type])
            if node.type == "command_substitution":
                substitution_end = max(substitution_end, node.end_byte)
                if node.children[0].type != "$(" or child_of_type(node, "file_redirect"):
                    self._note_obstacle("a command substitution")
            if node.type == "redirected_statement":
                redirects.setdefault(_redirected(node).id, []).extend(_redirects_of(node))
            if node.type in _SIMPLE or node.id in redirects:
                part = Part(Command([]), self._directories, is_inner=self._nesting > 0)
                part.statement = statement or text_of(node)
                part.is_substituted = node.start_byte < substitution_end
                part.piped_from, part.new_folders = feeders.get(node.id, ""), self._new_folders
                self._add_part(part, node, redirects.get(node.id, []))
                if part.command.program in ("cd", "pushd", "popd"):
                    self._change_directory(part, is_sure=node.id in sure, repeats=node.start_byte < loop_end)
            elif node.type in ("variable_assignment", "for_statement"):
                self._assign(node)
            if node.type == "string" and read_word(text_of(node), {"HOME": [""]}).is_plain:
                continue  # it holds no command, unless the `cat` of a quoted here-document
            statement = (statement or text_of(node)) if node.type in _JOINED else ""
            stack.extend((child, statement) for child in reversed(node.children))

    def _add_part(self, part: Part, node: Node, redirects: list[Node]) -> None:
        children = _leaves(node) if node.type == "test_command" else node.children
        arguments = []
        for child in children if node.type in _SIMPLE else ():
            if child.type.endswith("_redirect"):
                redirects = [*redirects, child]
            elif child.type == "variable_assignment" and node.type == "command":
                part.assignments += self._words([child])
            else:
                arguments.append(child)
        for redirect in redirects:
            arguments += self._redirect(redirect, part)
        if node.type == "test_command":
            part.command = Command([self._word([n]) if n.is_named else literal(n.type) for n in arguments])
        else:
            arguments.sort(key=lambda argument: argument.start_byte)
            typed = self._words(arguments)
            for redirect in filter(_follows_lost_dash, redirects):
                before = _adjacent([each for each in arguments if each.start_byte < redirect.start_byte])
                typed.insert(len(before), literal("-"))
            part.command = Command([each for word in typed for each in spread(word)])
        self.script.parts.append(part)
        if part.command.program == "mkdir":
            made = [self._directories[0] / word.text for word in part.command.operands]
            self._new_folders |= {os.path.normpath(each) for path in made for each in (path, *path.parents)}
        for command in part.commands:
            if (script := command.inline_script) is not None:
                self._read_inner(script)
            elif command.program in SHELLS and part.input is not None:
                self._read_inner(part.input)

    def _redirect(self, node: Node, part: Part) -> list[Node]:
        """Add a redirect to its part. Return the arguments after it, which the tree counts as its own."""
        if node.type == "heredoc_redirect":
            body = child_of_type(node, "heredoc_body")
            part.input = text_of(body) if body else ""
            if not is_quoted_heredoc(node) and (not body or re.search(r"[$`\\]", text_of(body))):
                self._note_obstacle("a here-document whose delimiter is not quoted")
            return node.children_by_field_name("argument")
        operator = next((child.type for child in node.children if not child.is_named), "")
        groups = _adjacent([child for child in node.named_children if child.type != "file_descriptor"])
        if groups and not operator.endswith("-"):
            (target,) = self._words(groups.pop(0))
            is_descriptor = operator.endswith("&") and re.fullmatch(r"\d+|-", target.text)
            if node.type == "herestring_redirect":
                part.input = target.text if target.values else target.source.strip("\"'")
            elif not is_descriptor:
                part.redirects.append(Redirect(target, ">" in operator, ">>" in operator))
        return [child for group in groups for child in group]

    def _assign(self, node: Node) -> None:
        if node.parent and node.parent.type == "command":
            return  # it holds for that command alone
        if not (node.parent and node.parent.type == "declaration_command"):
            self._note_obstacle("a variable")
        if name := node.child_by_field_name("name") or node.child_by_field_name("variable"):
            words = self._words(node.children_by_field_name("value"))
            self._variables.pop(text_of(name), None)
            if all(word.values for word in words):
                is_loop, here = node.type == "for_statement", self._directories[0]
                values = (word.expand(here) if is_loop else word.values for word in words)
                self._variables[text_of(name)] = list(chain.from_iterable(values)) or [""]

    def _change_directory(self, part: Part, *, is_sure: bool, repeats: bool) -> None:
        """Follow a `cd`. Where it may fail or be skipped, the directory before it stays possible too."""
        named = (word for word in part.words[1:] if not re.match("-.", word.text))
        target = next(named, None) or read_word("~", self._variables)
        goes_back = part.command.program == "popd" or target.text == "-"
        moved, stayed = list[str](), list[str]()
        for here in self._directories:
            there = self._previous if goes_back else here / (target.expand(here) or ["."])[-1]
            moved.append(os.path.normpath(there))
            if not (is_sure and os.path.isdir(there)):
                stayed.append(str(here))
        directories = list(dict.fromkeys(moved + stayed))
        if repeats or directories[_MAX_DIRECTORIES:] or not target.is_plain or "CDPATH" in self._variables:
            self._note_obstacle("a cd that cannot be followed")
        self._previous = self._directories[0]
        self._go(*map(Path, directories[:_MAX_DIRECTORIES]))

    def _go(self, *directories: Path) -> None:
        self._directories = directories
        self._variables["PWD"] = list(map(str, directories))

    def _read_inner(self, text: str) -> None:
        if self._nesting == _MAX_NESTING:
            self.script.is_understood = False
            return
        directories = self._directories
        self._nesting += 1
        self.read(text)
        self._nesting -= 1
        self._go(*directories)

    def _words(self, nodes: Sequence[Node]) -> list[Word]:
        return [self._word(group) for group in _adjacent(nodes)]

    def _word(self, nodes: Sequence[Node]) -> Word:
        source = "".join(map(text_of, nodes))
        word = outline = read_word(source, self._variables)
        if not word.values:  # a substitution's commands are parts of their own, so try it without them
            text = "".join(map(_without_substitutions, nodes))
            outline = read_word(text, dict.fromkeys(["HOME", "PWD", *re.findall(r"\w+", text)], ("x",)))
        if not outline.values or (len(outline.values) > 1 and len(spread(word)) == 1):
            self._note_obstacle(f"the word {source[:40]}, whose value the shell works out")
        for name in filter(self._may_hold_a_secret, outline.variables):
            self._note_obstacle(f"the variable {name}, which may hold a secret")
        return word

    def _may_hold_a_secret(self, name: str) -> bool:
        is_named_so = name != "PWD" and (is_key_variable(name) or is_secret_name(name))
        return is_named_so or any(map(url_passwords, self._variables.get(name, ())))

    def _note_obstacle(self, obstacle: str) -> None:
        if not self._nesting:
            self.script.obstacle = self.script.obstacle or obstacle


def _sure_to_run(block: Node) -> Iterator[int]:
    """Yield the ids of a block's commands that run, in its own shell, before whatever follows them does."""
    statements = block.named_children
    # With each node: whether it starts its statement, and whether all that follows is joined to it by &&.
    stack = [(node, True, index == len(statements)) for index, node in enumerate(statements, 1)]
    while stack:
        node, is_first, is_chained = stack.pop()
        if node.type in ("list", "redirected_statement"):
            is_chained &= not child_of_type(node, "||")
            stack += ((child, is_first and not n, is_chained) for n, child in enumerate(node.children))
        elif is_first or is_chained:
            yield node.id


def _feeders(pipeline: Node, source: bytes) -> Iterator[tuple[int, str]]:
    """Yield the id of each command that reads from a pipe, with the text of the commands before it."""
    first = pipeline.children[0]
    start = _redirected(first).start_byte if first.type == "redirected_statement" else first.start_byte
    for pipe, node in pairwise(pipeline.children):
        if pipe.type in ("|", "|&"):  # after a here-document, the pipeline starts with it
            yield _redirected(node).id, source[start : pipe.start_byte].decode(errors="replace") or "cat"


def _without_substitutions(node: Node) -> str:
    if node.type == "command_substitution":
        return "${_}"
    text = node.text or b""
    for child in reversed(node.children if node.type in ("command_name", "concatenation", "string") else ()):
        start, end = child.start_byte - node.start_byte, child.end_byte - node.start_byte
        text = text[:start] + _without_substitutions(child).encode() + text[end:]
    return text.decode(errors="replace")


def _redirected(node: Node) -> Node:
    """Find what a statement's redirects apply to. The tree hangs them on a whole list or pipeline."""
    while True:
        if node.type in ("list", "pipeline", "negated_command"):
            node = node.named_children[-1]
        elif node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            node = body
        else:
            return node


def _redirects_of(node: Node) -> list[Node]:
    found = [child for child in node.children if child.type.endswith("_redirect")]
    heredoc = child_of_type(node, "heredoc_redirect")
    return found + (_redirects_of(heredoc) if heredoc else [])


def _adjacent(nodes: Sequence[Node]) -> list[list[Node]]:
    """Group the nodes that touch, since bash reads them as one word."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _leaves(test: Node) -> list[Node]:
    """Flatten the expression of `[ ... ]` into its words."""
    found, stack = [], [test]
    while stack:
        node = stack.pop()
        if node is test or node.type.endswith("_expression"):
            stack.extend(reversed(node.children))
        else:
            found.append(node)
    return found


# Bash joins the words around a continuation that has no blank beside it, and tree-sitter does not.
_BLANKS = rb"(?:(?:\\\n)*[ \t](?:[ \t]|\\\n)*)?"
_BLANK_LINES = rb"(?:(?:\\\n)*[ \t\n](?:[ \t\n]|\\\n)*)?"
_ONE_LINE = {"command", "declaration_command", "file_redirect", "redirected_statement", "unset_command"}
_MANY_LINES = {"compound_statement", "do_group", "if_statement", "list", "pipeline", "program", "subshell"}
_HIDDEN_COMMAND = r"(?<!\\)(?:\\\\)*(?:`|\$\()"


@lru_cache(maxsize=8)
def syntax_tree(source: bytes) -> Node:
    """Parse a command. The latest trees are kept, since a call may be looked at before it is checked."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language())).parse(source).root_node


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def is_misread(node: Node, source: bytes) -> bool:
    """Say whether bash may read this node otherwise, although tree-sitter reports no error."""
    if node.type == "word":
        text = text_of(node)
        return text.startswith("\n") or bool(re.search(_HIDDEN_COMMAND, text))
    if node.type == "comment":
        return source[max(node.start_byte - 1, 0) : node.start_byte] not in b" \t\n;"
    if node.type == "heredoc_redirect":
        return _is_heredoc_misread(node, source)
    if node.type not in _ONE_LINE and node.type not in _MANY_LINES:
        return False
    blanks = _BLANKS if node.type in _ONE_LINE else _BLANK_LINES
    edges = [(child.start_byte, child.end_byte) for child in node.children]
    if edges[1:] and _follows_lost_dash(node.children[1]):
        edges[0] = (edges[0][0], edges[1][0])
    if node.type == "program":
        edges = [(0, 0), *edges, (len(source), len(source))]
    return not all(re.fullmatch(blanks, source[end:start]) for (_, end), (start, _) in pairwise(edges))


def _follows_lost_dash(redirect: Node) -> bool:
    """In `git commit -F - <<END`, tree-sitter leaves the `-` out of the tree."""
    statement, command = redirect.parent, redirect.prev_sibling
    if not (statement and command and command == statement.child_by_field_name("body")):
        return False
    start = statement.start_byte
    gap = (statement.text or b"")[command.end_byte - start : redirect.start_byte - start]
    return statement.type == "redirected_statement" and bool(re.fullmatch(rb" +- +", gap))


def child_of_type(node: Node, kind: str) -> Node | None:
    return next((child for child in node.children if child.type == kind), None)


def is_quoted_heredoc(node: Node) -> bool:
    """Say whether a here-document's text is taken as it stands."""
    start = child_of_type(node, "heredoc_start")
    return bool(start and re.search(r"""['"\\]""", text_of(start)))


def _is_heredoc_misread(node: Node, source: bytes) -> bool:
    start, body, end = (child_of_type(node, f"heredoc_{part}") for part in ("start", "body", "end"))
    name = start and re.fullmatch(rb"""(['"]?)\\?([\w.-]+)\1""", start.text or b"")
    if not (start and name and body and end):
        return True
    indent = rb"\t*" if node.children[0].type == "<<-" else b""
    last_line = re.compile(rb"\n%b%b(?=\n|\Z)" % (indent, re.escape(name[2]))).search(source, start.end_byte)
    if not last_line or last_line.end() != end.end_byte:
        return True
    if is_quoted_heredoc(node):
        return False
    seen = " ".join(text_of(child) for child in body.children if child.child_count)
    return len(re.findall(_HIDDEN_COMMAND, text_of(body))) > len(re.findall(_HIDDEN_COMMAND, seen))
