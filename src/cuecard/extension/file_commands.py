"""Command files and skills in a conversation: expanding one, running its inline commands through the guards,
and finding which of those that bring rules or hooks are in use."""

from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar

from cuecard.extension.context import Context
from cuecard.extension.results import redact_spans
from cuecard.instructions.documents import INLINE_COMMAND, Document, FileCommand, escape_closing_tags
from cuecard.instructions.spans import Span, Spans
from cuecard.models.messages import AssistantMessage, Message, ToolResult, UserMessage

# The path of the file whose inline command is being judged, so that its `allowed-tools` can apply to it.
running_file: ContextVar[str | None] = ContextVar("running_file", default=None)


def expanded(ctx: Context, command: FileCommand, typed: str | None) -> Spans:
    """Fill in the arguments, variables and files. `typed` is None where the model opens a skill.

    Nothing runs yet. Raises ConfigError for a broken template.
    """
    from cuecard.instructions.commands import expand

    expansion = expand(
        command, typed, ctx.dirs, lambda path: ctx.withheld(path, "attachment"), ctx.session.id
    )
    for notice in expansion.notices:
        ctx.warn_once(notice)
    return redact_spans(expansion.spans, ctx.redact)


async def with_outputs(ctx: Context, spans: Iterable[Span]) -> Spans:
    """Put each inline command's output in its place. Each is a `bash` call, approved like any other."""
    result: list[Span] = []
    for span in spans:
        if span.source != INLINE_COMMAND:
            result.append(span)
            continue
        script = span.text.removeprefix("!`").removesuffix("`")
        token = running_file.set(span.path)
        try:
            output = await ctx.call_tool("bash", {"command": script})
        finally:
            running_file.reset(token)
        text = output.text.rstrip("\n")
        if output.is_error and output.ending is None:
            ctx.notify(f"{ctx.shorten(span.path or '')}: `{script}` did not run. {text}", "warning")
            text = f"[`{script}` did not run. {text}]"
        elif output.is_error:
            ctx.notify(f"{ctx.shorten(span.path or '')}: `{script}` failed", "warning")
        result += escape_closing_tags([Span(text, "command-output", span.path)])
    return tuple(result)


def guarded_documents(ctx: Context) -> list[Document]:
    found = ctx.instructions
    documents = [skill.document for skill in found.skills.values()]
    documents += (command.document for command in found.commands.values())
    documents += (kind.document for kind in found.agent_types.values())
    return list({(d.path, d.name): d for d in documents if d.allowed_tools or d.guard_keys}.values())


def documents_in_use(ctx: Context) -> list[Document]:
    """List the command that started this turn, the skills read in it, and each enclosing subagent's type."""
    if not (guarded := guarded_documents(ctx)):
        return []
    types = ctx.instructions.agent_types
    in_use = [types[kind].document for kind in ctx.subagent_kinds if kind in types]
    if path := running_file.get():  # its inline commands run before it is in the conversation
        return in_use + [document for document in guarded if document.path == path]
    for messages in (ctx.session.messages, ctx.messages) if ctx.depth else (ctx.messages,):
        in_use += _of_last_turn(ctx, messages)
    return in_use


def _of_last_turn(ctx: Context, messages: Sequence[Message]) -> Iterator[Document]:
    skills, succeeded = ctx.instructions.skills, set[str]()
    for message in reversed(messages):
        match message:
            case ToolResult(is_error=False):
                succeeded.add(message.tool_call_id)
            case AssistantMessage():
                for call in (call for call in message.calls if call.id in succeeded and call.name == "read"):
                    name = str(call.arguments.get("path")).removesuffix("/SKILL.md")
                    if name.startswith("skill://") and (skill := skills.get(name.removeprefix("skill://"))):
                        yield skill.document
            case UserMessage(kind="typed"):
                word = next(iter(message.details.get("typed", "").split(maxsplit=1)), "")
                if word.startswith("/") and (command := ctx.instructions.command(word[1:])):
                    yield command.document
                return
