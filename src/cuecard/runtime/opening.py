"""The start of a turn: read everything again, and work out what the model must be told.

Nothing here changes a conversation, so `dump` and a real turn share it.
"""

import datetime
import hashlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from cuecard.instructions.candidate import printable
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.documents import wrapper
from cuecard.instructions.render import Facts, render
from cuecard.instructions.sources import Source
from cuecard.instructions.spans import Prompt, Span, Spans, joined
from cuecard.models.messages import Delivery, UserMessage
from cuecard.runtime import delivery
from cuecard.runtime.calling import FAILURES, describe
from cuecard.runtime.delivery import message_from
from cuecard.runtime.rig import Added, SectionFunction
from cuecard.sessions.history import Briefing, History
from cuecard.sessions.snapshots import message_tokens

if TYPE_CHECKING:
    from cuecard.runtime.runtime import Runtime

REBUILD_BELOW_TOKENS = 8000  # under this, losing the cache costs less than a second copy of a section
_ALWAYS_IN_SYSTEM = {"base", "sticky"}
_UPDATE = (
    "<context-update>\nThese sections of the system prompt have changed. Each replaces its earlier version.\n"
)


class Opening(Struct, frozen=True):
    briefing: Briefing
    rebuilt: bool
    messages: list[UserMessage]  # to go before the user's own
    notices: list[str]


def open_turn(runtime: "Runtime", history: History, text: str = "", *, rebuild: bool = False) -> Opening:
    instructions = runtime.read_instructions()
    prompt = system_prompt(runtime, instructions)
    tools = tuple(tool.spec for tool in runtime.tools.values())
    opening = _brief(runtime, history, Briefing(prompt, prompt, tools, runtime.model_name or ""), rebuild)
    _redeliver(runtime, instructions, history, text, opening)
    opening.messages.extend(_notes(runtime, history))
    return opening


def system_prompt(runtime: "Runtime", instructions: Instructions) -> Prompt:
    """The system prompt as the files and the extensions' sections stand now."""
    registry = runtime.loadout.registry
    sections = {name: _evaluate(runtime, name, added) for name, added in registry.sections.items()}
    tools = tuple((name, tool.spec.description) for name, tool in runtime.tools.items())
    facts = Facts(
        name=runtime.loadout.name, date=datetime.date.today(), model=runtime.model_name, tools=tools
    )
    prompt = render(instructions, facts, sections, map(_fit_to_store, registry.sources.values()))
    hidden = {c.document.path: name for name, c in instructions.commands.items() if name in registry.commands}
    prompt = replace(prompt, sources=tuple(_unless_hidden(source, hidden) for source in prompt.sources))
    for source in prompt.sources:
        for notice in source.notices:
            runtime.events.warn_once(notice, "instructions")
    return prompt


def _fit_to_store(source: Source) -> Source:
    notices = tuple(map(printable, source.notices))
    return replace(source, path=printable(source.path), reason=printable(source.reason), notices=notices)


def _unless_hidden(source: Source, hidden: dict[str, str]) -> Source:
    if source.path not in hidden:
        return source
    reason = f"/{hidden[source.path]} is a command of cuecard or of an extension"
    return replace(source, status="skipped", reason=reason, remedy="rename the file")


def _evaluate(runtime: "Runtime", name: str, added: Added[SectionFunction]) -> Spans:
    try:
        given: object = added.item(runtime.context)
        if given is None or isinstance(given, str):
            path = added.path and printable(added.path)
            return (Span(runtime.hide_keys(given), f"extension:{name}", path),) if given else ()
        if isinstance(given, tuple) and all(isinstance(span, Span) for span in given):
            return given
        if inspect.iscoroutine(given):
            given.close()  # or Python warns that nobody awaited it
        raise TypeError(
            f"a section must be a plain function that gives text or None, not {type(given).__name__}"
        )
    except FAILURES as error:
        runtime.events.warn_once(
            f"the section {name} is left out: {describe(error, added.path)}", "extension"
        )
        return ()


def _brief(runtime: "Runtime", history: History, fresh: Briefing, rebuild: bool) -> Opening:
    """Keep the system prompt, rebuild it, or keep it and append what changed."""
    old = history.briefing
    if old is None:
        return Opening(fresh, bool(history.messages), [], [])
    before, after = _sections(old.latest), _sections(fresh.latest)
    changed = [name for name in after | before if joined(before.get(name, ())) != joined(after.get(name, ()))]
    policy = runtime.loadout.context.updates
    if changed and policy != "append":
        rebuild = rebuild or policy == "rebuild" or message_tokens(history.messages) < REBUILD_BELOW_TOKENS
    rebuild = (
        rebuild
        or bool(_ALWAYS_IN_SYSTEM & {*changed})
        or (old.model, old.tools) != (fresh.model, fresh.tools)
    )
    notices = []
    if changed:
        what = ", ".join(_changes(before, after, changed, runtime.shorten))
        notices.append(
            f"{what}: {'the system prompt was rebuilt' if rebuild else 'sent as a context update'}"
        )
    if rebuild:
        return Opening(fresh, True, [], notices)
    # With equal text the fresh spans are kept too: a line may have moved, or an import been renamed.
    sent = fresh.sent if old.sent.text == fresh.sent.text and old.sent != fresh.sent else old.sent
    return Opening(replace(fresh, sent=sent), False, [_update(after, changed)] if changed else [], notices)


def _sections(prompt: Prompt) -> dict[str, list[Span]]:
    sections = defaultdict(list)
    for span in prompt.spans:
        if span.section:
            sections[span.section].append(span)
    return dict(sections)


def _update(sections: dict[str, list[Span]], changed: list[str]) -> UserMessage:
    spans = [wrapper(_UPDATE)]
    for name in changed:
        if name in sections:
            spans += [wrapper(f'<section name="{name}">\n'), *sections[name], wrapper("\n</section>\n")]
        else:
            spans.append(wrapper(f'<section name="{name}" removed="true"/>\n'))
    return message_from([*spans, wrapper("</context-update>")], "update")


def _changes(
    before: dict[str, list[Span]],
    after: dict[str, list[Span]],
    changed: list[str],
    shorten: Callable[[str], str],
) -> Iterator[str]:
    """What changed, by file where there is one."""

    def by_origin(spans: list[Span]) -> dict[str, str]:
        texts: defaultdict[str, list[str]] = defaultdict(list)
        for span in spans:
            if span.source.startswith("extension:"):
                texts[f"the section {span.section}"].append(span.text)
            elif span.source == "environment":
                texts["the date or directory"].append(span.text)
            elif span.path and span.source != "wrapper":
                texts[shorten(span.path)].append(span.text)
        return {origin: "".join(parts) for origin, parts in texts.items()}

    for name in changed:
        old, new = by_origin(before.get(name, [])), by_origin(after.get(name, []))
        origins = [origin for origin in new | old if old.get(origin) != new.get(origin)]
        for origin in origins:
            yield f"{origin} {'is new' if origin not in old else 'changed' if origin in new else 'is gone'}"
        if not origins:
            yield f"the section {name} changed"


def _redeliver(
    runtime: "Runtime", instructions: Instructions, history: History, text: str, opening: Opening
) -> None:
    """Bring what arrived in earlier messages up to date, and add the rules that the user names."""
    delivered = history.delivered
    found = delivery.current(instructions, delivered.values())
    for document in instructions.named_in(text):
        found.setdefault(document.path, delivery.by_address(document))
    arrivals = [arrival for arrival in found.values() if delivery.is_new(arrival.document, delivered)]
    in_system = {source.path for source in opening.briefing.latest.sources if source.status == "loaded"}
    withdrawn = [
        old
        for path, old in delivered.items()
        if path not in found
        and path not in in_system
        and old.via not in (delivery.BY_TRIGGER, delivery.BY_NOTE)
    ]
    for arrival in arrivals:
        path = arrival.document.path
        opening.notices.append(
            f"{runtime.shorten(path)} {'changed: sent again' if path in delivered else 'arrived'}"
        )
    opening.notices.extend(f"{runtime.shorten(old.path)} is gone: withdrawn" for old in withdrawn)
    if arrivals or withdrawn:
        opening.messages.append(delivery.instructions_message(arrivals, delivered, withdrawn))


def _notes(runtime: "Runtime", history: History) -> Iterator[UserMessage]:
    for name, added in runtime.loadout.registry.notes.items():
        if spans := _evaluate(runtime, name, added):
            note = Delivery(name, hashlib.sha256(joined(spans).encode()).hexdigest()[:16], delivery.BY_NOTE)
            if history.delivered.get(name) != note:
                yield message_from(spans, "instructions", [note])
