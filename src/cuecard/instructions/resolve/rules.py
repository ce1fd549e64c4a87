"""When a rule applies, by its front matter and its format's defaults.

A triggered rule has a `condition` or an `astCondition`, which is matched against the reply as it streams, or
a `question`, which a model answers about the finished reply.
"""

import math
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct, structs

from cuecard.base.files import Unreadable, inside, read_text
from cuecard.instructions.candidate import Candidate
from cuecard.instructions.documents import Document
from cuecard.instructions.globs import EVERY_PATH, Globs, PathSet, compile_globs, split_list
from cuecard.instructions.options import InterruptMode, Options
from cuecard.instructions.resolve.dedupe import SeenTexts, skip_as_repeat, text_key

Mode = Literal["always", "scoped", "described", "manual", "triggered", "off"]
Stream = Literal["text", "thinking", "tool"]

REPEAT_LIMIT = 100_000  # `regex` writes counted repeats out in full when it compiles them

_SCOPE = r"(?i)(text|thinking|tool(?:call)?)|(?:tool:)?([\w-]+)(?:\((.*)\))?"

# The front matter keys that say when a rule applies, and what each of their words means.
_MODE_KEYS: dict[str, dict[str, Mode]] = {
    "trigger": {"always_on": "always", "glob": "scoped", "model_decision": "described", "manual": "manual"},
    "inclusion": {"always": "always", "fileMatch": "scoped", "auto": "described", "manual": "manual"},
    "type": {
        "always_apply": "always",
        "agent_requested": "described",
        "manual": "manual",
        "always": "always",
        "auto": "described",
    },
    "apply": {
        "always": "always",
        "by file patterns": "scoped",
        "by model decision": "described",
        "manually": "manual",
        "off": "off",
    },
}
_GLOB_KEYS = ("globs", "paths", "applyTo", "fileMatchPattern")


class Watch(Struct, frozen=True):
    kind: str
    tool: str = ""  # any, if empty
    globs: Globs = Globs()


class Condition(Struct, frozen=True):
    patterns: tuple[str, ...]
    code_patterns: tuple[str, ...]
    question: str  # with one, the patterns only choose what it is asked about
    scope: tuple[Watch, ...]
    globs: Globs
    base: Path

    def watches(self, kind: Stream, tool: str = "", paths: Sequence[Path] = ()) -> bool:
        return self._covers(self.globs, paths) and any(
            watch.kind == kind and watch.tool in ("", tool.lower()) and self._covers(watch.globs, paths)
            for watch in self.scope
        )

    def _covers(self, globs: Globs, paths: Sequence[Path]) -> bool:
        spellings = (spell(self.base / p) for p in paths for spell in (os.path.normpath, os.path.realpath))
        return not globs.patterns or any(globs.covers(self.base, path) for path in spellings)


class Trigger(Condition, frozen=True):
    """A condition, and the rule that it brings."""

    name: str
    document: Document
    interrupt_mode: str

    def interrupts(self, kind: Stream) -> bool:
        return self.interrupt_mode in ("always", "tool-only" if kind == "tool" else "prose-only")


def trigger_of(rule: Candidate, condition: Condition, found: Document, options: Options) -> Trigger:
    mode = rule.front.text("interruptMode") or options.ttsr.interrupt_mode
    if mode not in get_args(InterruptMode):
        rule.warn(f"has `interruptMode: {mode}`; it must be one of {', '.join(get_args(InterruptMode))}")
        mode = options.ttsr.interrupt_mode
    return Trigger(**structs.asdict(condition), name=found.name, document=found, interrupt_mode=mode)


def _condition(rule: Candidate, globs: Globs) -> Condition | None:
    """Return a rule's condition, or None if it has no usable one. Whatever is unusable is reported."""
    code, question = tuple(rule.front.items("astCondition")), rule.front.text("question")
    written = rule.front.items("condition", "ttsr_trigger")
    files = [text for text in written if _is_glob(text)]
    patterns = tuple(text for text in written if not _is_glob(text) and _compiles(text, rule))
    if not (patterns or files or code or question):
        return None
    scope = tuple(_scope(rule))
    if files:  # any edit or write of such a file
        scope += tuple(Watch("tool", tool, compile_globs(files)) for tool in ("edit", "write"))
    if not (patterns or code or question):
        patterns = ("(?s).",)
    return Condition(patterns, code, question, scope or (Watch("text"), Watch("tool")), globs, rule.base)


def _is_glob(text: str) -> bool:
    if re.search(r"[\\^$+|()\s]|\.\*(?!$)", text) or "*" not in text:
        return False
    return text.startswith("*.") or "/" in text


def _compiles(pattern: str, rule: Candidate) -> bool:
    import regex

    counts = [(before, int(count)) for before, count in re.findall(r"(.)\{(\d{1,12})", pattern)]
    groups = math.prod(count or 1 for before, count in counts if before in ")}")
    try:
        if groups * max((count for before, count in counts if before not in ")}"), default=1) > REPEAT_LIMIT:
            raise ValueError(f"it repeats more than {REPEAT_LIMIT:,} times")
        regex.compile(pattern)
    except Exception as error:  # besides its own error, `regex` lets several built-in ones through
        rule.warn(f"has a condition that is not a usable regular expression, `{pattern[:80]}`: {error}")
        return False
    return True


def _scope(rule: Candidate) -> Iterator[Watch]:
    for word in split_list(rule.front.items("scope")):
        if not (match := re.fullmatch(_SCOPE, word)):
            rule.warn(f"has the scope `{word}`; it must be text, thinking, tool or tool:NAME(GLOB)")
        elif match[1]:
            yield Watch(match[1].lower().removesuffix("call"))
        else:
            tool = match[2].lower()
            yield Watch("tool", "" if tool == "tool" else tool, compile_globs(split_list([match[3] or ""])))


class Rule(Struct, frozen=True):
    candidate: Candidate
    mode: Mode
    globs: Globs
    basis: str  # why it has that mode
    condition: Condition | None = None
    contents: tuple[str, ...] = ()  # Continue's `regex`, which a file's text must match too
    keywords: tuple[str, ...] = ()  # words that bring it, when a message has one

    def scoped(self, whole: Document, sent: SeenTexts) -> "Scoped":
        file = self.candidate
        documents = SeenTexts(sent).admit_apart(file, file.reason) if file.imports else (whole,)
        globs = self.globs if self.globs.patterns else EVERY_PATH
        return Scoped(file.base, documents, globs, self.contents)


class Scoped(Struct, frozen=True):
    """Documents that arrive when a tool call names a path below `base` that the globs cover."""

    base: Path
    documents: tuple[Document, ...]
    globs: Globs = EVERY_PATH
    contents: tuple[str, ...] = ()

    def governed(self, paths: PathSet) -> frozenset[str]:
        found = paths.covered_by(self.globs, str(self.base))
        return frozenset(filter(self._has_contents, found)) if self.contents else found

    def _has_contents(self, path: str) -> bool:
        import regex

        try:
            text = read_text(path).text
            return any(regex.search(pattern, text, timeout=0.1) for pattern in self.contents)
        except Unreadable:
            return False
        except (TimeoutError, regex.error):
            return True  # a rule too many does less harm than one too few

    def may_govern_below(self, folder: str) -> bool:
        base = str(self.base)
        if inside(base, folder):
            return True
        return inside(folder, base) and self.globs.may_match_below(folder[len(base) :])


def classify(candidates: Iterable[Candidate], options: Options) -> list[Rule]:
    """List the rules that remain once the unusable, the excluded and the twins are skipped."""
    rules: dict[Hashable, Rule] = {}
    for candidate in candidates:
        try:
            rule = _rule(candidate, options)
        except Unreadable as error:
            candidate.refuse(str(error))
            continue
        if candidate.status:
            continue
        # One rule kept in several tools' formats is one rule, if it applies at the same times.
        when = {
            "always": candidate,  # `SeenTexts` finds their repeats, in the context files too
            "scoped": (rule.globs.included, rule.globs.excluded, candidate.base, rule.contents),
            "described": candidate.description,
            "manual": (candidate.name, rule.keywords),
            "triggered": rule.condition,
        }[rule.mode]
        if (twin := rules.setdefault((rule.mode, when, text_key(candidate)), rule)) is not rule:
            skip_as_repeat(candidate, twin.candidate)
    return list(rules.values())


def _rule(candidate: Candidate, options: Options) -> Rule:
    front, provider = candidate.front, candidate.format.provider
    keys = (*_GLOB_KEYS, "patterns") if provider == "aiassistant" else _GLOB_KEYS
    globs = compile_globs(split_list(text for key in keys for text in front.items(key)))
    if not globs.patterns and front.get("glob", "path", "pattern", "patterns", "files"):
        candidate.warn("has paths under a key that no format reads; call it `globs`")
    if any(re.search(r"[+!?*]\([^)]*\|", glob) for glob in globs.patterns):
        candidate.warn("has a glob such as `+(a|b)`, which is taken literally; write `{a,b}`")
    condition = None if candidate.format.default == "fixed" else _condition(candidate, globs)
    audience = split_list(front.items("agents"))
    if candidate.for_agent and candidate.for_agent.lower() != options.agent.lower():
        reason = f"is for the mode {candidate.for_agent}, so only a subagent of that type gets it"
        candidate.skip(reason, "move it to the rules for every mode")
    elif audience and not any(fnmatchcase(options.agent.lower(), glob.lower()) for glob in audience):
        reason = f"is for the agents {', '.join(audience)}, and this one is {options.agent}"
        candidate.skip(reason, f"add {options.agent} to its `agents`")
    elif condition and not options.ttsr.enabled:
        candidate.skip("switched off by `ttsr.enabled: false`", "remove that setting")
    elif condition and candidate.name in options.ttsr.disabled_rules:
        candidate.skip("switched off by `ttsr.disabledRules`", f"remove {candidate.name} from that setting")
    if condition:
        return Rule(candidate, "triggered", globs, "it has a condition", condition)
    if provider == "openhands" and (words := split_list(front.items("triggers"))):
        return Rule(candidate, "manual", globs, "it has triggers", keywords=words)
    mode, basis = _mode(candidate, globs)
    if provider == "continue" and (contents := front.items("regex")) and not front.flag("alwaysApply"):
        return Rule(candidate, "scoped", globs, "it has a regex", contents=tuple(contents))
    if mode == "off":
        candidate.skip(f"switched off, as {basis}", "change that in its front matter")
    if mode == "always" and globs.patterns and not globs.match_all:
        basis += ", so its globs have no effect"
    keywords = (f"#{candidate.name}",) if provider == "kiro" and mode != "always" else ()
    return Rule(candidate, mode, globs, basis, keywords=keywords)


def _mode(candidate: Candidate, globs: Globs) -> tuple[Mode, str]:
    front, row = candidate.front, candidate.format
    if row.default == "fixed":
        plain = f"that is what {candidate.path.name} is for"
        return "always", "its own tool sends every rule in that folder" if row.suffixes else plain
    if row.provider == "cline" and isinstance(front.get("paths"), list) and not globs.patterns:
        return "off", "its list of `paths` is empty, which is how Cline switches a rule off"
    if row.mode_key:
        declared = _declared_mode(candidate, row.mode_key, globs, is_own=True)
        return declared or ("always", f"it has no `{row.mode_key}` that says otherwise")
    if row.default == "always-if-plain" and not front.fields:
        return "always", "it has no front matter"
    always = front.flag("alwaysApply")
    if always is None and (word := front.text("alwaysApply")):
        candidate.warn(f"has `alwaysApply: {word[:40]}`; it must be true or false")
    if always:
        return "always", "it has alwaysApply: true"
    if declared := _declared_mode(candidate, "trigger", globs, is_own=row.provider == "windsurf"):
        return declared
    if globs.match_all and row.match_all_is_always:
        return "always", "its globs match every file"
    if globs.patterns:
        return "scoped", "it has globs"
    if row.default == "always" and always is None:
        return "always", "it has no paths"
    if front.text("description"):
        return "described", "it has a description"
    return "manual", "it has no `alwaysApply: true`, globs or description"


def _declared_mode(candidate: Candidate, key: str, globs: Globs, *, is_own: bool) -> tuple[Mode, str] | None:
    """Return the mode that `key` gives, if the rule has what that mode needs."""
    value, modes = candidate.front.text(key), _MODE_KEYS[key]
    mode = next((modes[word] for word in modes if word.lower() == value.lower()), None)
    if mode == "scoped" and not globs.patterns:
        candidate.warn(f"has `{key}: {value}` but no globs")
    elif mode == "described" and not candidate.description:
        candidate.warn(f"has `{key}: {value}` but no description")
    elif mode:
        return mode, f"it has {key}: {value}"
    elif value and is_own:
        candidate.warn(f"has `{key}: {value[:40]}`; it must be one of {', '.join(modes)}")
    return None


def when_it_arrives(rule: Rule) -> tuple[str, str]:
    """Return the reason and the remedy of a rule that is not always on."""
    address = f"rule://{rule.candidate.name}"
    if rule.condition and rule.condition.question:
        return f"triggered: arrives when a model answers yes to: {rule.condition.question}", ""
    if rule.condition:
        patterns = (*rule.condition.patterns, *rule.condition.code_patterns)
        return f"triggered: arrives when a reply matches {' or '.join(patterns)}", ""
    if rule.mode == "described":
        return f"described: listed, for the model to read as {address}", ""
    if rule.mode == "manual" and rule.keywords:
        return f"manual, as {rule.basis}: arrives when a message has {' or '.join(rule.keywords)}", ""
    if rule.mode == "manual":
        remedy = "give it `alwaysApply: true`, `globs` or a `description` in its front matter"
        if key := rule.candidate.format.mode_key:
            remedy = f"change its `{key}`"
        return f"manual, as {rule.basis}: arrives when a message names {address}", remedy
    where = f"{', '.join(rule.globs.patterns) or 'a file'} in {rule.candidate.base}"
    if rule.contents:
        return f"scoped: arrives when a tool call names {where} whose text matches its `regex`", ""
    note = " (every file, so it is nearly always on)" if rule.globs.match_all else ""
    return f"scoped: arrives when a tool call names {where}{note}", ""
