"""What cuecard asks the user: may this call run, is this project trusted, and what an extension asks."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from cuecard.base.callbacks import run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.base.paths import shorten
from cuecard.base.style import Style, count
from cuecard.extension.decisions import Approval, ApprovalAnswer, Choice, Question
from cuecard.extension.trust import UserTrustRequest
from cuecard.hosts.terminal.console import Console
from cuecard.hosts.terminal.question import Dialog, Picker, TextDialog
from cuecard.hosts.terminal.results import diff_rows, patch_rows
from cuecard.hosts.terminal.text import exact, fold, fold_at_spaces, wrap
from cuecard.hosts.wire import encode
from cuecard.instructions.sources import TrustRequest

_SURELY_IN_SIGHT = 10  # rows; of a longer call, the question says how many there are
_KEPT_LIVE = 5  # rows; a longer call goes into the scrollback


async def approve(console: Console, approval: Approval) -> ApprovalAnswer:
    """The whole call is shown. A short command stays with the question, and all else in the scrollback."""
    screen, width = console.screen, console.screen.width
    rows = await run_in_thread(lambda: _call_rows(console, approval, width))
    size = f" It takes {count(len(rows), 'row')} above." if len(rows) > _SURELY_IN_SIGHT else ""
    choices = [Choice("yes", "Yes"), *approval.options, Choice("no", "No", "and say why, if you like")]
    question = Dialog(f"{approval.who} {approval.reason}.{size} Allow it?", choices)
    if approval.change or len(rows) > _KEPT_LIVE:
        console.view.rows(rows)
    else:
        question.subject = partial(_call_rows, console, approval)
    console.view.release_notices()
    console.attention.question_waits(f"Allow {approval.tool} {approval.title}?")
    answer = await screen.ask(question)
    if not (question.subject or approval.subagent):
        console.view.shown_calls.add(approval.call_id)
    if answer is None:
        return ApprovalAnswer(False)
    if answer != "no":
        return ApprovalAnswer(True, option=answer)
    return ApprovalAnswer(False, await _typed(console, "Tell the model why, or what to do instead.") or "")


async def _typed(console: Console, title: str) -> str | None:
    answer = await console.screen.ask(TextDialog(title))
    return answer and console.screen.pastes.expanded(answer)


def _call_rows(console: Console, approval: Approval, width: int) -> list[str]:
    style, arguments = console.screen.style, dict(approval.arguments)
    title, lines, diff = approval.tool, [], []
    if change := approval.change:
        path = shorten(Path(change.path), console.session.dirs.cwd, console.session.dirs.home)
        title += f" {path}{' (a new file)' if change.before is None else ''}"
        diff = list(diff_rows(change.diff, width, style)) or [style.dim("  No line changes.")]
    else:
        if approval.command is not None:
            lines = approval.command.split("\n")
            arguments = {name: value for name, value in arguments.items() if value != approval.command}
        for name, value in arguments.items():
            text = value if isinstance(value, str) else encode(value).decode()
            first, *others = text.split("\n")
            lines += [f"({name}) {first}", *(f"  {line}" for line in others)]
    rows = [f"{style.yellow('?')} {style.bold(row)}" for row in fold(exact(title), width - 2)]
    for line in lines:
        rows += _with_gutter(fold_at_spaces(exact(line), width - 4), style)
    return rows + diff


def _with_gutter(rows: Iterable[str], style: Style) -> list[str]:
    """Mark the rows of one line, so that the model's text cannot imitate cuecard's own."""
    return [f"  {style.yellow('┆' if index else '│')} {row}" for index, row in enumerate(rows)]


async def ask_for_trust(console: Console) -> None:
    """Ask about all that is not trusted yet: first the project's requests, then other tools' user files."""
    await _ask_for_trust(console, "This project asks for more than instructions", users=False)
    await _ask_for_trust(console, "Your settings for other tools ask for this, in every project", users=True)
    try:
        await console.session.require_working_guards()
    except ConfigError:
        console.screen.close()
        await asyncio.Future()  # until the terminal ends this task, so that no waiting message is sent


async def _ask_for_trust(console: Console, title: str, *, users: bool) -> None:
    loader = console.loader
    # A grant can bring more into reach, such as a trusted import's own imports.
    while requests := [
        request
        for request in loader.session.trust_requests()
        if isinstance(request, UserTrustRequest) == users
        and not (request in loader.workspace.trusted or loader.workspace.trusted.is_refused(request))
    ]:
        answer = await _ask_about(console, title, requests)
        answers: dict[TrustRequest, str | None] = dict.fromkeys(requests, answer)
        if answer == "choose":
            for number, request in enumerate(requests, 1):
                answers[request] = await _ask_about(console, f"{number} of {len(requests)}", [request])
        if granted := [request for request in requests if answers[request] == "yes"]:
            loader.workspace.trusted.grant(granted)
        if refused := [request for request in requests if answers[request] == "no"]:
            loader.workspace.trusted.refuse(refused)
        if granted or refused:
            await loader.reload()
        if None in answers.values():  # dismissed, so it is asked again at the next start
            return


async def _ask_about(console: Console, title: str, requests: list[TrustRequest]) -> str | None:
    style = console.screen.style
    rows = [f"{style.yellow('?')} {style.bold(title)}"]
    for request in requests:
        line = exact(f"{console.session.context.shorten(request.path)} {request.what}")
        rows += _with_gutter(wrap(line, console.screen.width - 4), style)
    console.view.rows(rows)
    choices = [Choice("yes", "Yes", "until it changes"), Choice("no", "No", "and do not ask again")]
    if requests[1:]:
        choices.append(Choice("choose", "Choose", "one by one"))
    return await _on_record(console, Dialog("Trust it?", choices))


async def ask(console: Console, question: Question) -> str | None:
    """Put an extension's question to the user."""
    screen = console.screen
    console.view.release_notices()
    console.attention.question_waits(question.text)
    if question.syntax == "diff":
        console.view.rows(patch_rows(question.detail, screen.width, screen.style))
    elif question.detail:
        lines = (fold_at_spaces(exact(line), screen.width - 4) for line in question.detail.split("\n"))
        console.view.rows(row for line in lines for row in _with_gutter(line, screen.style))
    if not question.choices:
        return await _typed(console, question.text)
    if question.is_list:
        return await screen.ask(Picker(question.text, question.choices))
    asked = Dialog(question.text, question.choices, gives_way=question.gives_way)
    return await (_on_record(console, asked) if question.detail else screen.ask(asked))


async def _on_record(console: Console, question: Dialog) -> str | None:
    """Ask about rows in the scrollback, and leave the answer under them."""
    answer = await console.screen.ask(question)
    label = next((choice.label for choice in question.choices if choice.value == answer), "No answer")
    console.view.say(f"{question.title} {label}")
    return answer
