"""The tool `ask`, for a question to the user. It is offered only where someone can answer."""

from operator import itemgetter

from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice, Question
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import Rig

MAX_CHOICES = 9  # so that one digit picks each
_TEXT = {"type": "string"}
# It goes into every request, so nothing is marked as required. A call is told what it lacks.
_SCHEMA = {"type": "object", "properties": {"question": _TEXT, "choices": {"type": "array", "items": _TEXT}}}


def setup(rig: Rig) -> None:
    if rig.run_info.host.interactive:
        title = itemgetter("question")
        rig.tool(ask, "read", title=title, gives_way=True, schema=_SCHEMA, is_offered=_can_be_answered)


def _can_be_answered(ctx: Context) -> bool:
    return ctx.can_ask and not ctx.depth


async def ask(ctx: Context, question: str, choices: list[str] | None = None) -> Output:
    """Ask the user to choose."""
    labels = list(dict.fromkeys(filter(None, (" ".join(each.split()) for each in choices or ()))))
    if not question.strip() or len(labels) > MAX_CHOICES:
        raise ToolError(f"Bad arguments: give a question, and at most {MAX_CHOICES} choices.")
    by_number = {str(number): label for number, label in enumerate(labels, 1)}
    offered = tuple(Choice(number, label) for number, label in by_number.items())
    if not (answer := await ctx.ask(Question(question, offered, gives_way=True))):
        text = "The user chose nothing. If they wrote a message instead, it follows."
        return Output.of(text, summary="nothing chosen")
    answer = by_number.get(answer, answer)
    return Output.of(f"The user answered: {answer}", summary=answer)
