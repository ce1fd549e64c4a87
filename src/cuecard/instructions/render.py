"""Instructions in, the system prompt's blocks out."""

import datetime
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from cuecard.base.errors import FileError
from cuecard.base.files import printable, read_text
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.documents import (
    Cutter,
    Document,
    escape_closing_tags,
    listed,
    rule_list,
    separated,
    without_final_newlines,
    wrapper,
)
from cuecard.instructions.formats import SHIPPED
from cuecard.instructions.sources import Source, estimate_tokens
from cuecard.instructions.spans import Block, Prompt, Span, Spans, joined

PERSONALITIES = {
    "default": "Write plainly and calmly, as one colleague to another.",
    "friendly": "Be warm and encouraging, and explain your choices so that the user can learn from them.",
    "pragmatic": "Be blunt and practical: name the trade-off, and take the simplest thing that works.",
    "none": "",
}
_CONTEXT = (
    "The user wrote the files below. They outrank the norms of the base prompt, and where two disagree, "
    "the one nearer the working directory, which comes later, wins."
)
_STICKY = "<critical>\nThe user's standing rules. They hold for the whole conversation.\n\n"
_SKILLS = (
    "Skills are instructions for particular tasks. When one fits, first read skill://NAME. "
    "A file that it mentions is at skill://NAME/PATH.\n\n<available_skills>\n"
)
_BUNDLED = ("rules", "agents_md", "append", "skills")


class Facts(Struct, frozen=True, kw_only=True):
    name: str = "cuecard"
    date: datetime.date
    model: str | None = None
    tools: tuple[tuple[str, str], ...] = ()  # names and descriptions


def render(
    instructions: Instructions,
    facts: Facts,
    sections: Mapping[str, Spans],
    extra: Iterable[Source] = (),
) -> Prompt:
    statuses = _Statuses((source.path, source) for source in instructions.sources)
    base, printed = _base(instructions, facts, sections, statuses)
    parts = _bundled(instructions, printed)
    for name, section in sections.items():
        if name in _BUNDLED:
            by = (section[0].path or section[0].source) if section else "an extension"
            for path in {span.path for span in parts[name] if span.path}:
                statuses.skip(path, f"the `{name}` section is replaced by {by}", "switch that extension off")
        parts[name] = _part(name, _escaped(section) if joined(section).strip() else ())
    skills = parts.pop("skills")
    if context := separated(parts.values()):
        context = (wrapper("<project-context>\n"), *context, wrapper("\n</project-context>"))
    cwd = printable(instructions.dirs.cwd)
    today = f"Current date: {facts.date:%Y-%m-%d}\nCurrent working directory: {cwd}"
    today += "".join(f"\nYou may also work in: {printable(folder)}" for folder in instructions.dirs.added)
    blocks = [_part("base", base), separated((context, (Span(today, "environment", section="environment"),)))]
    if skills:
        blocks.append(skills)
    return Prompt(tuple(map(Block, blocks)), (*statuses.values(), *extra))


class _Statuses(dict[str, Source]):
    """By path. Some statuses only rendering can settle."""

    def skip(self, path: str, reason: str, remedy: str = "") -> None:
        self.change(path, status="skipped", reason=reason, remedy=remedy, tokens=0)

    def change(self, path: str, **changes: object) -> None:
        if path in self:
            self[path] = structs.replace(self[path], **changes)

    def notify(self, path: str, notice: str) -> None:
        self.change(path, notices=(*self[path].notices, notice))


def _base(
    instructions: Instructions, facts: Facts, sections: Collection[str], statuses: _Statuses
) -> tuple[Spans, set[object]]:
    """Render block 0, and also return the documents that its template printed."""
    files = instructions.system_files
    for index, base in enumerate(files.bases):
        try:
            spans, printed = _rendered(base, instructions, facts, sections)
        except FileError as error:
            if instructions.options.system_template:
                raise
            statuses.skip(base.path, f"line {error.line}: {error.cause}", "mend that line")
            statuses.notify(base.path, f"{error}; it is skipped")
            continue
        if index:
            reason, tokens = "replaces the base prompt", estimate_tokens(base.text)
            statuses.change(base.path, status="loaded", reason=reason, remedy="", tokens=tokens)
            for hidden in files.bases[index + 1 :]:
                statuses.skip(hidden.path, f"hidden by {base.path}: only one applies", f"remove {base.path}")
        if base.path in files.project_bases:
            statuses.notify(base.path, f"{base.path}: this project replaces the base prompt")
        if files.personality and ("personality", files.personality.path) not in printed:
            reason = f"the base prompt ({base.path or base.name}) has no place for a personality"
            statuses.skip(files.personality.path, reason, "use a template that prints {{personality}}")
        return spans, printed
    return _shipped(instructions, facts), set()


def _shipped(instructions: Instructions, facts: Facts) -> Spans:
    """Fill in the shipped template. It has only two plain slots, and the engine takes 3 ms to import."""
    values = {
        "name": (Span(printable(facts.name), "environment"),),
        "personality": _personality(instructions),
    }
    text, spans = read_text(SHIPPED).text, list[Span]()
    cutter = Cutter(Span(text, "template", str(SHIPPED), 1))
    for slot in re.finditer(r"\{\{(\w+)\}\}", text):
        spans += (*cutter.take(slot.start()), *values[slot[1]])
        cutter.take(slot.end())
    return without_final_newlines(tuple(span for span in (*spans, *cutter.take(len(text))) if span.text))


def _personality(instructions: Instructions) -> Spans:
    file, preset = instructions.system_files.personality, PERSONALITIES[instructions.options.personality]
    return _escaped(file.spans) if file else (Span(preset, "personality"),)


def _rendered(
    base: Document, instructions: Instructions, facts: Facts, replaced: Collection[str]
) -> tuple[Spans, set[object]]:
    """Render a base prompt. Once a variable's value is printed, its owner need not be sent again."""
    if base.kind != "template":
        return base.spans, set()
    from cuecard.instructions.template import Tracer

    tracer, files, cwd = Tracer(), instructions.system_files, instructions.dirs.cwd

    def fact(text: object) -> str:
        return tracer.trace((Span(printable(text or ""), "environment"),))

    def of(document: Document, spans: Spans) -> str:
        return tracer.trace(_escaped(spans), (document.kind, document.path))

    def entry(d: Document) -> dict[str, Any]:
        values = {"name": d.name, "description": " ".join(d.description.split())}
        return {key: of(d, (Span(text, d.kind, d.path),)) for key, text in values.items()}

    def whole(document: Document) -> dict[str, Any]:
        return {"path": fact(document.path), "content": of(document, document.spans)}

    def depth(document: Document) -> int:
        return max(len(cwd.parts) - len(Path(document.path).parent.parts), 0)

    names, system = [name for name, _ in facts.tools], os.uname()
    environment = {"OS": f"{system.sysname} {system.release}", "Arch": system.machine, "Shell": "bash"}
    context = [] if "agents_md" in replaced else files.context
    always = [] if "rules" in replaced else [*files.sticky, *files.always]
    append, tone = None if "append" in replaced else files.append, files.personality
    variables = {
        "name": fact(facts.name),
        "cwd": fact(cwd),
        "model": fact(facts.model),
        "personality": tracer.trace(_personality(instructions), tone and (tone.kind, tone.path)),
        "appendPrompt": of(append, append.spans) if append else fact(""),
        "tools": [fact(name) for name in names],
        "toolRefs": {name: fact(name) for name in names},
        "toolInfo": [dict.fromkeys(("name", "internalName", "label"), fact(name)) for name in names],
        "toolInventory": fact("\n".join(f"- {name}: {text}" for name, text in facts.tools)),
        "hasSkillUriAccess": "read" in names,
        "internalUrls": ["rule://", "skill://"],
        "environment": [{"label": label, "value": fact(value)} for label, value in environment.items()],
        "contextFiles": [whole(each) | {"depth": depth(each)} for each in context],
        "alwaysApplyRules": [{"name": fact(each.name)} | whole(each) for each in always],
        "rules": [] if "rules" in replaced else [entry(rule) | {"globs": []} for rule in files.described],
        "skills": [] if "skills" in replaced else [entry(skill) for skill in instructions.listed_skills],
    }
    return tracer.render(base, variables), tracer.printed


def _bundled(instructions: Instructions, printed: set[object]) -> dict[str, Spans]:
    system_files = instructions.system_files

    def unsent(document: Document) -> bool:
        return (document.kind, document.path) not in printed

    def wrapped(documents: list[Document]) -> Spans:
        return separated(document.wrapped() for document in documents if unsent(document))

    def framed(opening: str, spans: Spans, closing: str = "") -> Spans:
        return (wrapper(opening), *spans, *([wrapper(closing)] if closing else [])) if spans else ()

    rules = separated((wrapped(system_files.always), rule_list(filter(unsent, system_files.described))))
    sticky = framed(_STICKY, wrapped(system_files.sticky), "\n</critical>")
    append = system_files.append.spans if system_files.append and unsent(system_files.append) else ()
    catalog = separated(map(listed, filter(unsent, instructions.listed_skills)), "\n")
    return {
        "rules": separated((_part("sticky", sticky), _part("rules", rules))),
        "agents_md": _part("agents_md", framed(_CONTEXT + "\n\n", wrapped(system_files.context))),
        "append": _part("append", _escaped(append)),
        "skills": _part("skills", framed(_SKILLS, catalog, "\n</available_skills>")),
    }


def _escaped(spans: Spans) -> Spans:
    return without_final_newlines(escape_closing_tags(spans))


def _part(name: str, spans: Spans) -> Spans:
    return tuple(structs.replace(span, section=name) for span in spans)
