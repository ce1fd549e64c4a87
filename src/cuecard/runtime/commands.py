"""What the user enters: a slash command that runs here, a message, or a `!command` of their own."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.callbacks import FAILURES, call, describe
from cuecard.base.capture import Finished, Limits
from cuecard.base.errors import ConfigError
from cuecard.base.processes import bash_launch, unattended
from cuecard.base.redaction import HIDDEN_KEY
from cuecard.extension.context import Context
from cuecard.extension.events import CommandOutput
from cuecard.extension.file_commands import expanded, with_outputs
from cuecard.extension.results import ToolError, TurnResult, traces_of
from cuecard.extension.rig import CommandError, Submit
from cuecard.extension.tools import CUECARD
from cuecard.instructions.documents import INLINE_COMMAND
from cuecard.instructions.spans import joined
from cuecard.models.errors import ModelError
from cuecard.models.messages import Image, Message, Text, UserMessage
from cuecard.runtime.conversation import Conversation
from cuecard.runtime.delivery import by_address, message_from
from cuecard.runtime.pipeline import without_middle
from cuecard.sessions.entries import SessionError
from cuecard.sessions.snapshots import traced

_SHELL_CHARS = 30_000
_SHELL_SECONDS = 24 * 3600


class CommandInfo(Struct, frozen=True):
    name: str
    description: str
    source: str  # "builtin", "extension", "file" or "skill"
    takes_message: bool = True  # its arguments may go to the model, so files can be attached to them


def list_commands(conversation: Conversation, *, fresh: bool = False) -> list[CommandInfo]:
    """List every command. `fresh` reads the command files again."""
    instructions = conversation.read_instructions() if fresh else conversation.instructions
    found = (find_command(conversation, f"/{name}") for name in conversation.registry.commands)
    own = {command.name: command for command in found if command}
    from_files = [each for each in instructions.commands.values() if each.name not in own]
    return [*own.values(), *(CommandInfo(each.name, each.description, each.source) for each in from_files)]


def find_command(conversation: Conversation, text: str) -> CommandInfo | None:
    """Return the command that `text` would run here. A user's file wins, unless the name is reserved."""
    name = _split(text)[0]
    if not (command := conversation.registry.commands.get(name)):
        return None
    if not command.reserved and name in conversation.instructions.commands:
        return None
    source = "builtin" if command.owner.bundled else "extension"
    return CommandInfo(name, command.summary, source, command.takes_message)


async def run_command(conversation: Conversation, text: str) -> TurnResult | Submit:
    """Run the command that `find_command` gives for `text`."""
    (name, args), redact = _split(text), conversation.redact
    command = conversation.registry.commands[name]
    conversation.bind_loop()
    queued = len(conversation.outbox)
    try:
        outcome = await call(command.function, conversation.context(command.owner), args)
    except (ConfigError, SessionError):
        raise
    except (CommandError, ModelError, ToolError) as error:
        return TurnResult(stop_reason="error", error=redact(str(error)))
    except FAILURES as error:
        return TurnResult(stop_reason="error", error=redact(describe(error, command.owner.path)))
    is_left = len(conversation.outbox) > queued and conversation.outbox[-1] is not conversation.turn_starter
    if is_left and not (command.owner.bundled or isinstance(outcome, Submit)):
        conversation.notify(f"/{name} left a message, which is waiting for the next request to the model")
    if outcome is None or isinstance(outcome, Submit):
        return outcome or TurnResult()
    output = outcome if isinstance(outcome, CommandOutput) else CommandOutput(str(outcome))
    await conversation.emit(output := replace(output, text=redact(output.text)))
    return TurnResult(output.text)


def compose(
    conversation: Conversation, text: str, images: Sequence[Image] = (), typed: str | None = None
) -> UserMessage:
    """Make the message for what the user entered. `typed` is that without the files attached to it."""
    if "\n" in text:  # it may have a log piped in or attached
        conversation.config.secrets.search()
    if (safe := conversation.redact(text)) != text and HIDDEN_KEY in safe:
        conversation.notify(f"a key in your message was replaced by {HIDDEN_KEY}", "warning")
    name, args = _split(safe)
    command = conversation.read_instructions().command(name) if name else None
    if command:
        delivers = [by_address(command.document).delivery] if command.source == "skill" else []
        message = message_from(expanded(conversation.context(CUECARD), command, args), "typed", delivers)
    else:
        if name[:1].isalpha():
            conversation.notify(f"/{name} is not a command, so it goes to the model as text", "warning")
        message = UserMessage((Text(safe),) if safe else ())
    typed = conversation.redact(typed or text)
    details = {"typed": typed} if command or typed != safe else {}
    details |= {"file": command.document.path} if command else {}
    return replace(message, content=(*message.content, *images), details=details)


def has_inline_commands(message: Message) -> bool:
    return any(trace.source == INLINE_COMMAND for trace in message.traces)


async def with_inline_commands_run(conversation: Conversation, message: UserMessage) -> UserMessage:
    """Complete a message that `compose` made from a file, just before it is sent."""
    if not has_inline_commands(message):
        return message
    spans = await with_outputs(conversation.context(CUECARD), traced(message))
    return replace(message, content=(Text(joined(spans)), *message.content[1:]), traces=traces_of(spans))


def _split(text: str) -> tuple[str, str]:
    found = re.match(r"/([^\s/]+)(?:\s+|$)", text)
    return (found[1], text[found.end() :].rstrip()) if found else ("", text)


class ShellResult(Struct, frozen=True):
    output: str
    text: str  # the output, with a note on how it ended
    status: int | None
    size: int
    truncated: bool
    message: UserMessage  # tells the model of it


async def run_shell(
    ctx: Context,
    command: str,
    progress: Callable[[str], None] | None,
    on_interrupt: Callable[[ShellResult], None],
) -> ShellResult:
    """Run the user's own `!command`, which needs no approval. If stopped, its last progress is its output."""

    def report(text: str) -> None:
        if progress:
            progress(ctx.redact(text))

    def interrupted(done: Finished) -> None:
        on_interrupt(result := _shell_result(ctx, command, done))
        report(result.output)

    argv, input = bash_launch(command)
    done = await ctx.run(
        argv,
        Limits(_SHELL_SECONDS),
        env=unattended(ctx.env),
        input=input,
        progress=report,
        as_displayed=True,
        on_interrupt=interrupted,
    )
    return _shell_result(ctx, command, done)


def _shell_result(ctx: Context, command: str, done: Finished) -> ShellResult:
    output, command, limit = ctx.redact(done.text), ctx.redact(command), min(_SHELL_CHARS, ctx.result_limit)
    if truncated := len(output) > limit or bool(done.omitted):
        output = without_middle(output, limit, done.omitted, done.saved)
    text = "\n".join(filter(None, [output.removesuffix("\n"), done.ending and f"[{done.ending}]"]))
    exit_code = None if (done.status or 0) < 0 else done.status
    details = {"command": command, "output": output, "exitCode": exit_code, "truncated": truncated}
    told = Text(f"I ran this command:\n{command}\n\nIts output:\n{text or '[No output.]'}")
    return ShellResult(
        output, text, done.status, done.size, truncated, UserMessage((told,), "shell", details)
    )
