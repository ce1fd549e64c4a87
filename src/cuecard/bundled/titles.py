"""A saved session's title, from a small request of its own that no turn waits for."""

import asyncio
import re

from cuecard.base.errors import ConfigError
from cuecard.extension.context import Context
from cuecard.extension.events import AgentEnd, SessionEnd
from cuecard.extension.rig import Rig
from cuecard.instructions.spans import Span
from cuecard.models.errors import ModelError
from cuecard.models.messages import AssistantMessage, is_typed, typed_text
from cuecard.sessions.entries import SessionError

_PROMPT = (
    "Name the task in the user's message, for a list of saved sessions. Answer with a title of at most six "
    "words, in the user's language, and nothing else. Do not do the task. If there is no task, answer: none"
)
_MAX_TRIES = 3
_SECONDS = 60
_MAX_SENT = 2000  # characters of the message
_REPLY_TOKENS = 400  # room for a model that always reasons first


def setup(rig: Rig) -> None:
    if rig.run_info.host.interactive and not rig.run_info.flags.get("no_title"):
        titles = Titles()
        rig.on("agent_end", titles.offer)
        rig.on("session_end", titles.stop)


class Titles:
    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None
        self._tries = 0

    def offer(self, ctx: Context, event: AgentEnd) -> None:
        """Name the session after a turn that went well, if it still needs a name."""
        session, idle = ctx.session, not self._task or self._task.done()
        if ctx.depth or not session.path or session.title or not idle or self._tries >= _MAX_TRIES:
            return
        typed = [m for m in event.messages if is_typed(m)]
        replies = [m for m in event.messages if isinstance(m, AssistantMessage)]
        if typed and replies and replies[-1].stop_reason not in ("error", "aborted"):
            self._tries += 1
            self._task = asyncio.ensure_future(self._name(ctx, typed_text(typed[0])))

    async def stop(self, ctx: Context, event: SessionEnd) -> None:
        task, self._task, self._tries = self._task, None, 0
        if task:
            task.cancel()
            await asyncio.wait([task])

    async def _name(self, ctx: Context, text: str) -> None:
        try:
            document, model = ctx.instructions.title_prompt, ctx.settings.get("modelRoles", {}).get("smol")
            system = document.spans if document else (Span(_PROMPT, "title"),)
            message = f"<user>\n{text[:_MAX_SENT]}\n</user>"
            async with asyncio.timeout(_SECONDS):
                # Nobody waits for a title, so a retry would only be noise in a later turn.
                reply = await ctx.ask_model("title", system, message, _REPLY_TOKENS, model=model, retry=False)
            if (title := tidy(reply)) and not ctx.session.title:
                ctx.session.rename(title)
        except (ModelError, ConfigError, SessionError, TimeoutError) as error:
            self._tries = _MAX_TRIES
            ctx.notify(f"this session got no title: {str(error) or 'no answer'}")


def tidy(reply: str) -> str:
    """Return the title in a reply, or nothing if it holds none. One that is too long is refused, not cut."""
    line = re.sub(r"</?title\s*/?>", "", reply).strip().partition("\n")[0]
    title = re.sub(r"(?<![.!?])[.!?]$", "", line.strip("\"'“”‘’`*# \t\r"))
    is_title = re.search(r"\w", title) and title.lower() != "none"
    return title if is_title and len(title) <= 80 and len(title.split()) <= 12 else ""
