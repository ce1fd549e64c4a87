"""Reads everything again, and works out what the model must be told.

Nothing here changes a conversation's messages, so `dump` and a real turn share it.
"""

import datetime
import hashlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.callbacks import FAILURES, describe
from cuecard.base.files import printable
from cuecard.extension.registry import Registered, Section
from cuecard.instructions.documents import wrapper
from cuecard.instructions.render import Facts, render
from cuecard.instructions.sources import HIDDEN, Source, condensed
from cuecard.instructions.spans import Prompt, Span, Spans, joined
from cuecard.models.messages import Delivery, UserMessage
from cuecard.runtime import delivery
from cuecard.runtime.conversation import Conversation
from cuecard.sessions.history import History, PromptState
from cuecard.sessions.snapshots import message_tokens

REBUILD_BELOW_TOKENS = 8000  # under this, losing the cache costs less than a second copy of a section
_ALWAYS_IN_SYSTEM = {"base", "sticky"}
_LEAD = "These sections of the system prompt have changed. Each replaces its earlier version."

Sections = dict[str, list[Span]]


class TurnSetup(Struct, frozen=True):
    """What a turn must do before the user's message."""

    prompt_state: PromptState
    rebuilt: bool
    messages: list[UserMessage]
    notices: list[str]


def set_up_turn(conversation: Conversation, history: History, text: str = "", policy: str = "") -> TurnSetup:
    """Work out what must come before the user's `text`. `policy` overrides `context.updates`."""
    prompt = system_prompt(conversation)
    tools = tuple(tool.spec for tool in conversation.offered_tools.values())
    fresh = PromptState(prompt, prompt, tools, conversation.model_name or "")
    policy = policy or conversation.config.context.updates
    setup = _sync_system_prompt(history, fresh, policy, conversation.shorten)
    _redeliver(conversation, history, text, setup)
    setup.messages.extend(reminders(conversation, history))
    return setup


def system_prompt(conversation: Conversation, *, fresh: bool = True) -> Prompt:
    """Build the system prompt as it stands now. `fresh` reads the instruction files again."""
    registry = conversation.registry
    instructions = conversation.read_instructions() if fresh else conversation.instructions
    sections = {name: _evaluate(conversation, name, section) for name, section in registry.sections.items()}
    if conversation.subagent:
        sections["subagent"] = conversation.subagent.role
    tools = tuple((name, tool.spec.description) for name, tool in conversation.offered_tools.items())
    name, today = conversation.config.name, datetime.date.today()
    facts = Facts(name=name, date=today, model=conversation.model_name, tools=tools)
    prompt = render(instructions, facts, sections, map(_fit_to_store, registry.sources.values()))
    commands = instructions.commands.values()
    taken = {name for name, command in registry.commands.items() if command.reserved}
    free = {command.document.path for command in commands if command.name not in taken}
    hidden = {c.document.path: c.name for c in commands if c.document.path not in free}
    prompt = replace(prompt, sources=tuple(_unless_hidden(source, hidden) for source in prompt.sources))
    for notice in condensed(notice for source in prompt.sources for notice in source.notices):
        conversation.warn_once(notice, "instructions")
    return prompt


def reminders(conversation: Conversation, history: History) -> Iterator[UserMessage]:
    """Yield a message for each reminder whose text the model does not have."""
    for name, reminder in conversation.registry.reminders.items():
        if spans := _evaluate(conversation, name, reminder):
            digest = hashlib.sha256(joined(spans).encode()).hexdigest()[:16]
            if history.delivered.get(name) != (sent := Delivery(name, digest, delivery.BY_REMINDER)):
                yield delivery.message_from(spans, "instructions", [sent])


def _evaluate(conversation: Conversation, name: str, section: Registered[Section]) -> Spans:
    try:
        given: object = section.item(conversation.context(section.owner))
        spans = conversation.spans_from(given, section.owner, name)
        if spans or given in (None, "", ()):
            return spans
        if inspect.iscoroutine(given):
            given.close()  # or Python warns that nobody awaited it
        raise TypeError(f"a section must give text or None, without await, not {type(given).__name__}")
    except FAILURES as error:
        cause = describe(error, section.owner.path)
        conversation.warn_once(f"the section {name} is left out: {cause}", "extension")
        return ()


def _redeliver(conversation: Conversation, history: History, text: str, setup: TurnSetup) -> None:
    """Bring what arrived in earlier messages up to date, and add the rules that the user names."""
    instructions = conversation.instructions
    delivered, shorten = history.delivered, conversation.shorten
    found = delivery.current(instructions, delivered.values())
    for document in instructions.named_in(text):
        found.setdefault(document.path, delivery.by_address(document))
    in_system = {source.path for source in setup.prompt_state.latest.sources if source.status == "loaded"}
    gone = (old for path, old in delivered.items() if path not in found and path not in in_system)
    withdrawn = [old for old in gone if old.via not in (delivery.BY_TRIGGER, delivery.BY_REMINDER)]
    changed = {path for path, arrival in found.items() if delivery.is_new(arrival.document, delivered)}
    # A rule that only pointed to one of those needs its own text now.
    leaving = changed | {old.path for old in withdrawn}
    orphans = {path for path, old in delivered.items() if old.same_as in leaving}
    arrivals = [arrival for path, arrival in found.items() if path in changed or path in orphans]
    for path in (path for path in found if path in changed):
        setup.notices.append(f"{shorten(path)} {'changed: sent again' if path in delivered else 'arrived'}")
    setup.notices.extend(f"{shorten(old.path)} is gone: withdrawn" for old in withdrawn)
    if arrivals or withdrawn:
        setup.messages.append(delivery.instructions_message(arrivals, delivered, withdrawn))


def _fit_to_store(source: Source) -> Source:
    notices = tuple(map(printable, source.notices))
    return replace(source, path=printable(source.path), reason=printable(source.reason), notices=notices)


def _unless_hidden(source: Source, hidden: dict[str, str]) -> Source:
    if source.path not in hidden:
        return source
    reason = f"/{hidden[source.path]} is reserved, since cuecard's own command is a guard or quits"
    return replace(source, status="skipped", reason=reason, remedy="rename the file", code=HIDDEN)


# When the system prompt changes during a conversation: rebuild it, or keep it and append the change


def _sync_system_prompt(
    history: History, fresh: PromptState, policy: str, shorten: Callable[[str], str]
) -> TurnSetup:
    """Decide how the model learns of `fresh`. `policy` is a value of `context.updates`, or "force"."""
    old = history.prompt_state
    if old is None:
        return TurnSetup(fresh, bool(history.messages), [], [])
    before, after = _sections(old.latest), _sections(fresh.latest)
    changed = [name for name in after | before if joined(before.get(name, ())) != joined(after.get(name, ()))]
    what = ", ".join(line for name in changed for line in _changes(name, before, after, shorten))

    cache_is_lost = policy == "force" or (old.model, old.tools) != (fresh.model, fresh.tools)
    if cache_is_lost or (changed and not _may_append(policy, changed, history)):
        return TurnSetup(fresh, True, [], [f"{what}: the system prompt was rebuilt"] if changed else [])
    # With equal text the fresh spans are taken too: a line may have moved, or an import been renamed.
    has_moved = old.sent != fresh.sent and old.sent.text == fresh.sent.text
    kept = fresh if has_moved else replace(fresh, sent=old.sent)
    if not changed:
        return TurnSetup(kept, False, [], [])
    return TurnSetup(kept, False, [_update(after, changed)], [f"{what}: sent as a context update"])


def _may_append(policy: str, changed: list[str], history: History) -> bool:
    if policy == "rebuild" or _ALWAYS_IN_SYSTEM.intersection(changed):
        return False
    return policy == "append" or message_tokens(history.messages) >= REBUILD_BELOW_TOKENS


def _sections(prompt: Prompt) -> Sections:
    sections = defaultdict(list)
    for span in prompt.spans:
        if span.section:
            sections[span.section].append(span)
    return dict(sections)


def _update(sections: Sections, changed: list[str]) -> UserMessage:
    spans = [wrapper(f"<context-update>\n{_LEAD}\n")]
    for name in changed:
        if name in sections:
            spans += [wrapper(f'<section name="{name}">\n'), *sections[name], wrapper("\n</section>\n")]
        else:
            spans.append(wrapper(f'<section name="{name}" removed="true"/>\n'))
    return delivery.message_from([*spans, wrapper("</context-update>")], "update")


def _changes(name: str, before: Sections, after: Sections, shorten: Callable[[str], str]) -> Iterator[str]:
    """Say what changed in one section, by file where there is one."""
    old, new = _by_origin(before.get(name, [])), _by_origin(after.get(name, []))
    origins = [origin for origin in new | old if old.get(origin) != new.get(origin)]
    for origin in origins:
        status = "is new" if origin not in old else "changed" if origin in new else "is gone"
        yield f"{shorten(origin)} {status}"
    if not origins:
        yield f"the section {name} changed"


def _by_origin(spans: list[Span]) -> dict[str, str]:
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for span in spans:
        if span.source.startswith("extension:"):
            texts[f"the section {span.section}"].append(span.text)
        elif span.source == "environment":
            texts["the date or directory"].append(span.text)
        elif span.path and span.source != "wrapper":
            texts[span.path].append(span.text)
    return {origin: "".join(parts) for origin, parts in texts.items()}
