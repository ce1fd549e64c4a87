"""Instructions that arrive in messages. What counts as delivered is read off the live context."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from cuecard.instructions.catalog import Instructions
from cuecard.instructions.documents import Document, attribute, wrapper
from cuecard.instructions.spans import Span, joined
from cuecard.models.messages import Delivery, Text, Trace, UserKind, UserMessage

BY_TRIGGER, BY_NOTE = "trigger", "note"  # the other values of `via` are paths and addresses

_PREAMBLE = "The user wrote these instructions, and they apply to what you are working on."
_REPLACING = " Each replaces any earlier version."


class Arrival(Struct, frozen=True):
    document: Document
    via: str

    @property
    def delivery(self) -> Delivery:
        return Delivery(self.document.path, self.document.digest, self.via, self.document.provider)


def message_from(spans: Sequence[Span], kind: UserKind, delivers: Iterable[Delivery] = ()) -> UserMessage:
    return UserMessage((Text(joined(spans)),), kind, traces=traces_of(spans), delivers=tuple(delivers))


def traces_of(spans: Iterable[Span]) -> tuple[Trace, ...]:
    return tuple(Trace(len(span.text), span.source, span.path, span.line) for span in spans)


def by_address(document: Document) -> Arrival:
    """A rule or skill that was asked for. A rule goes by its path, which no nearer rule can take over."""
    return Arrival(
        document, f"skill://{document.name}" if document.kind == "skill" else f"rule://{document.path}"
    )


def is_new(document: Document, delivered: Mapping[str, Delivery]) -> bool:
    known = delivered.get(document.path)
    return known is None or known.digest != document.digest


def instructions_message(
    arrivals: Sequence[Arrival],
    delivered: Mapping[str, Delivery],
    withdrawn: Sequence[Delivery] = (),
    lead: str = _PREAMBLE,
) -> UserMessage:
    replacing = any(arrival.document.path in delivered for arrival in arrivals)
    spans = [wrapper("<instructions>\n")]
    if arrivals:
        spans.append(wrapper(f"{lead}{_REPLACING if replacing else ''}\n"))
    twins = {old.digest: old.path for old in delivered.values()}
    for document in (arrival.document for arrival in arrivals):
        body = document.wrapped()
        # Text that the model has already is not sent again, but it must learn that it holds here too.
        if (twin := twins.setdefault(document.digest, document.path)) != document.path:
            same = f"{attribute(document.path)} says the same as {attribute(twin)}, and applies too."
            body = (Span(same, document.kind, document.path),)
        spans += [wrapper("\n"), *body, wrapper("\n")]
    for gone in withdrawn:
        spans.append(
            wrapper(f"\nThe instructions given earlier from {attribute(gone.path)} no longer apply.\n")
        )
    spans.append(wrapper("</instructions>"))
    delivers = [
        *(arrival.delivery for arrival in arrivals),
        *(Delivery(d.path, "", d.via) for d in withdrawn),
    ]
    return message_from(spans, "instructions", delivers)


def current(instructions: Instructions, deliveries: Iterable[Delivery]) -> dict[str, Arrival]:
    """By path: what would arrive today by the same ways that these did."""
    found: dict[str, Arrival] = {}
    for via in dict.fromkeys(delivery.via for delivery in deliveries):
        documents: Sequence[Document] = ()
        if via.startswith("/"):
            documents = instructions.governing([Path(via)]).documents
        elif via not in (BY_TRIGGER, BY_NOTE):
            try:
                documents = [instructions.open(via)]
            except LookupError:
                continue
        for document in documents:
            found.setdefault(document.path, Arrival(document, via))
    return found
