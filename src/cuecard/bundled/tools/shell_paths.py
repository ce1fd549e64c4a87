"""The paths that a shell command names, as far as they can be known without running it.

Naming too many costs the model one more look at its rules; naming too few lets it act without them.
"""

import os
import re
import shlex
from collections.abc import Mapping
from itertools import islice, product
from pathlib import Path

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, Node, Parser

_MOST_VALUES = 500  # that one word may stand for, through braces, globs and loops
_MAKERS = {"touch", "mkdir", "tee", "cp", "mv", "ln", "install", "rsync", "truncate"}
_PRINTERS = {"echo", "printf", "exit", "return", "sleep", "kill"}  # their arguments are never files
_SHELLS = {"sh", "bash", "zsh", "dash"}
_OWN_DIRECTORY = {"subshell", "command_substitution", "process_substitution"}


class Named(Struct):
    paths: list[Path] = []
    incomplete: bool = False  # it has words that only running it would settle


def paths_in(command: str, cwd: Path, env: Mapping[str, str]) -> Named:
    reader = _Reader(cwd, env)
    reader.read(command)
    return reader.named


class _Reader:
    def __init__(self, cwd: Path, env: Mapping[str, str]) -> None:
        self.named = Named()
        self._cwd = self._previous = cwd
        self._variables = {name: [value] for name, value in env.items()}
        self._parser = Parser(Language(tree_sitter_bash.language()))

    def read(self, script: str) -> None:
        root = self._parser.parse(script.encode(errors="replace")).root_node
        self.named.incomplete |= root.has_error
        stack: list[Node | Path] = [root]  # a path is the directory to go back to after a subshell
        while stack:
            node = stack.pop()
            if isinstance(node, Path):
                self._cwd = node
                continue
            if node.type in _OWN_DIRECTORY:
                stack.append(self._cwd)
            self._visit(node)
            stack.extend(reversed(node.named_children))

    def _visit(self, node: Node) -> None:
        if node.type == "command":
            self._command(node)
        elif node.type == "file_redirect":
            if not any(child.type in (">&", "<&") for child in node.children):
                for target in node.children_by_field_name("destination"):
                    self._name(self._words(target), certain=True)
        elif node.type in ("variable_assignment", "for_statement") and (
            name := node.child_by_field_name("name") or node.child_by_field_name("variable")
        ):
            values = [self._expand(value) for value in node.children_by_field_name("value")]
            self._variables.pop(_text(name), None)
            if None not in values:
                self._variables[_text(name)] = [word for words in values for word in words or ()] or [""]

    def _command(self, node: Node) -> None:
        name = node.child_by_field_name("name")
        program = "".join((self._expand(name.children[0]) or [])[:1]) if name and name.children else ""
        if program in _PRINTERS:
            return
        words = [
            word for argument in node.children_by_field_name("argument") for word in self._words(argument)
        ]
        if program in ("cd", "pushd", "popd"):
            target = next((word for word in words if word == "-" or not word.startswith("-")), "~")
            moved = self._previous if program == "popd" or target == "-" else self._path(target)
            self._previous, self._cwd = self._cwd, moved
            self.named.paths.append(moved)
            return
        programs = {os.path.basename(word) for word in (program, *words[:3])}  # past sudo, env and the like
        flag = next((n for n, word in enumerate(words) if re.fullmatch(r"-[a-z]*c", word)), None)
        if program == "eval":
            self.read(" ".join(words))
        elif programs & _SHELLS and flag is not None and words[flag + 1 :]:
            here = self._cwd
            self.read(words[flag + 1])
            self._cwd = here
        else:
            self._name([program] if "/" in program else [], certain=False)
            self._name(words, certain=bool(programs & _MAKERS))
            if program in ("cp", "mv", "ln") and len(words) > 1 and os.path.isdir(self._path(words[-1])):
                self._name(
                    [f"{words[-1]}/{os.path.basename(w)}" for w in words[:-1] if w[:1] != "-"], certain=True
                )

    def _name(self, words: list[str], *, certain: bool) -> None:
        for word in words:
            if word.startswith("-") or re.match(r"\w+=", word):  # --output=FILE, of=FILE
                word = word.partition("=")[2]
            if not word or "://" in word or "\n" in word or "\0" in word or len(word) > 1024:
                continue
            path = self._path(word)
            has_extension = re.search(r"\.[A-Za-z]\w*$", word) and " " not in word
            is_in_a_folder = "/" in word and os.path.isdir(self._path(word.partition("/")[0] or "/"))
            if certain or has_extension or is_in_a_folder or os.path.lexists(path):
                self.named.paths.append(path)

    def _path(self, word: str) -> Path:
        if (word + "/").startswith("~/"):
            word = self._variables.get("HOME", ["~"])[0] + word[1:]
        return self._cwd / word

    def _words(self, node: Node) -> list[str]:
        """What an argument stands for: itself, and whatever it matches as a pattern."""
        words = self._expand(node)
        if words is None:
            self.named.incomplete = True
            known = re.match(r"""["']?([\w./-]+/)""", _text(node))  # such as the folder of `gen/$name`
            return [known[1]] if known else []
        if node.type in ("raw_string", "string") and "$" not in _text(node):
            return words
        return [match for word in words for match in self._matches(word)]

    def _matches(self, word: str) -> list[str]:
        if not re.search(r"[*?\[{]", word):
            return [word]
        import glob

        import bracex

        patterns = list(islice(bracex.iexpand(word, limit=0), _MOST_VALUES))
        found = (match for pattern in patterns for match in glob.iglob(pattern, root_dir=self._cwd))
        matches = [*patterns, *islice(found, _MOST_VALUES)]
        self.named.incomplete |= len(matches) > _MOST_VALUES
        return matches

    def _expand(self, node: Node) -> list[str] | None:
        """The values of a word once quotes and known variables are resolved; None if it must be run."""
        text = _text(node)
        match node.type:
            case "word":
                return [re.sub(r"\\(.)", r"\1", text)]
            case "raw_string" | "ansi_c_string":
                return [text[text.index("'") + 1 : -1]]
            case "string" if "$" not in text and "`" not in text and len(text) > 1 and text.endswith('"'):
                return ["".join(shlex.split(text))]
            case "string" | "concatenation":
                parts = [self._expand(child) for child in node.children if child.type != '"']
                known = [part for part in parts if part is not None]
                if len(known) < len(parts):
                    return None
                return ["".join(choice) for choice in islice(product(*known), _MOST_VALUES)]
            case "simple_expansion" | "expansion":
                name = text.strip("${} ")
                if name in ("?", "$", "!", "#", ""):
                    return ["0"]
                return [str(self._cwd)] if name == "PWD" else self._variables.get(name)
            case "command_substitution":
                return [str(self._cwd)] if text in ("$(pwd)", "`pwd`") else None
            case "process_substitution" | "arithmetic_expansion":
                return ["0"]
        return [text]


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
