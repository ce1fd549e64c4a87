"""The built-in slash commands, and `load`, which makes a session that has them.

A new command is a method of `Commands`, named in its `setup`. A host that does one in its own way, or has
more, passes a subclass to `load`.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from cuecard.base.callbacks import run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.base.files import Unreadable, absolute
from cuecard.base.paths import repository_root
from cuecard.base.style import Style, count, one_line, short, table
from cuecard.base.version import VERSION
from cuecard.extension.context import Context
from cuecard.extension.events import CommandOutput, Event
from cuecard.extension.results import ToolError
from cuecard.extension.rig import Busy, CommandError, Rig
from cuecard.extension.services import TodoItem, TodoList
from cuecard.instructions.sources import SWITCHED_OFF, Source
from cuecard.instructions.spans import Prompt
from cuecard.loader.extensions import Setup
from cuecard.loader.flags import Flags
from cuecard.loader.loader import Loader, split_level
from cuecard.loader.settings import save_default_model
from cuecard.models.errors import ModelError
from cuecard.models.model import Model
from cuecard.models.providers.registry import near_name, with_provider
from cuecard.models.requests import THINKING_LEVELS
from cuecard.runtime.commands import CommandInfo
from cuecard.runtime.session import Session
from cuecard.sessions.entries import SessionError
from cuecard.sessions.snapshots import Snapshot
from cuecard.workspace.change import Change
from cuecard.workspace.text_files import TextFile

if TYPE_CHECKING:
    from cuecard.inspection.why import Subject

# Their messages are written for the user. Any other is a fault of ours.
EXPECTED_ERRORS = (ConfigError, SessionError, CommandError, ModelError, ToolError, OSError)
_TITLE_LIMIT = 200
# For /help. Only the order is kept here. A command that is not named is still listed.
_GROUPS = {
    "Daily": "plan diff undo review model compact new resume status",
    "Turns": "changes redo recover rewind fork show copy stop jobs",
    "Session": "rename clear thinking cost remember memory quit",
    "Instructions": "init extensions why prompt context dump rules enforce",
    "Setup": "permissions sandbox mcp lsp reload help",
}
NO_KEYS = (
    "No provider has a key. Run `cuecard login`; or set ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY "
    "or OPENROUTER_API_KEY; or name a local model, as ollama/ID or llama.cpp/ID."
)


def error_line(session: Session, error: BaseException) -> str:
    kind = "" if isinstance(error, EXPECTED_ERRORS) else f"internal error: {type(error).__name__}: "
    return session.context.redact(f"{kind}{error}")


def chosen_model(session: Session) -> Model | None:
    """Return the session's model, unless none is chosen or it cannot be resolved."""
    with suppress(ConfigError):
        return session.model
    return None


def todos(session: Session) -> list[TodoItem]:
    """Return the steps that the model has set itself, fit to be shown."""
    ctx, todo_list = session.context, session.context.service(TodoList)
    return [TodoItem(ctx.redact(step.content), step.status) for step in todo_list(ctx)] if todo_list else []


def next_request_and_sources(session: Session) -> tuple[Snapshot, Prompt]:
    """Return the next request, and its prompt with the files that only a search of the tree finds."""
    from cuecard.inspection.sources import prompt_of
    from cuecard.inspection.survey import survey
    from cuecard.other_agents.predictions import read_by_others

    request = session.next_request(encode=False)
    listed = {source.path for source in request.prompt.sources}
    found = survey(session.instructions, read_by_others(session.dirs, session.config.env))
    return request, prompt_of(request, [source for source in found if source.path not in listed])


def next_subject(session: Session) -> "Subject":
    """Return the next request, as `why` needs to know it."""
    from cuecard.inspection.why import Subject

    request, prompt = next_request_and_sources(session)
    return Subject(prompt, request.later, instructions=session.instructions, guards=session.explanations)


async def save_request(session: Session) -> tuple[str, str]:
    """Write the last request's body to a file. Return the transcript, and a line that names that file."""
    import tempfile

    from cuecard.inspection.sessions import transcript

    await session.learn_model()
    request = session.last_request or session.next_request()
    text = transcript(request, session.messages)
    if not request.body:
        return text, "No model is chosen, so there is no request body to write."
    handle, path = tempfile.mkstemp(".json", "cuecard-request-")
    with os.fdopen(handle, "wb") as file:
        file.write(request.body)
    return text, f"LLM request JSON: {path}"


def _patch(change: Change, name: str) -> str:
    from cuecard.base.diffs import unified_diff

    before, after = change.before(), change.after()
    try:
        old, new = (TextFile.decode(data or b"").plain for data in (before, after))
    except Unreadable:
        return f"{name} is {change.status}, and is not text."
    is_whole = (before is not None or change.status == "added") and (
        after is not None or change.status == "deleted"
    )
    if not (is_whole and (hunks := unified_diff(old, new))):
        return f"{name} is {change.status}, with no lines to show."
    old, new = ("/dev/null" if data is None else name for data in (before, after))
    return f"--- {old}\n+++ {new}\n{hunks}"


class Commands:
    """Each method's docstring is its line in /help. Views are imported when they are asked for."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    @property
    def session(self) -> Session:
        return self.loader.session  # which does not exist yet when the commands are first registered

    def setup(self, rig: Rig) -> None:
        views = ("extensions", "why", "prompt", "context", "diff", "dump", "cost")
        changes = ("model", "thinking", "compact", "new", "resume", "reload")
        for name in (*views, *changes, "status", "rename", "help", "clear"):
            rig.command(name, getattr(self, name))

    def require_idle(self) -> None:
        if self.session.busy:
            raise Busy

    async def extensions(self, ctx: Context, args: str) -> str | None:
        """List every source, or switch one: /extensions [on|off PROVIDER|PATH]"""
        from cuecard.inspection import sources

        if not args:
            return sources.as_text(self.sources(), ctx.cwd, ctx.dirs.home, Style())
        verb, _, name = args.partition(" ")
        if verb not in ("on", "off", "enable", "disable") or not name.strip():
            raise CommandError("usage: /extensions [on|off PROVIDER|PATH]")
        return await self.switch_source(self.sources(), name.strip(), on=verb in ("on", "enable"))

    def sources(self) -> tuple[Source, ...]:
        return next_request_and_sources(self.session)[1].sources

    async def switch_source(self, found: Sequence[Source], name: str, *, on: bool) -> str:
        from cuecard.loader.switches import switch

        self.require_idle()
        workspace = self.loader.workspace
        done = switch(workspace, found, name, on=on)
        await self.loader.reload()
        if 0 < len(self.loader.workspace.options.switches) < len(workspace.options.switches):
            path, left = absolute(name, workspace.dirs.cwd, workspace.dirs.home), self.sources()
            if any(source.path == path and source.code == SWITCHED_OFF for source in left):
                return await self.switch_source(left, name, on=on)  # a second switch covers the file too
        return done

    def why(self, ctx: Context, args: str) -> str:
        """Explain a file's status, what governs a path, or where text came from: /why PATH|TEXT"""
        from cuecard.inspection.why import why

        if not args:
            raise CommandError("usage: /why PATH|TEXT")
        asked = args.removeprefix("--command ")
        return why(asked, "auto" if asked == args else "command", next_subject(self.session), ctx.cwd)

    def prompt(self, ctx: Context, args: str) -> str:
        """Show the system prompt, with the file and line of each part"""
        from cuecard.inspection import blame

        prompt = self.session.next_request(encode=False).prompt
        return blame.as_text(prompt, ctx.cwd, ctx.dirs.home, Style())

    async def context(self, ctx: Context, args: str) -> str:
        """Show what fills the window, or compare the last request with the next: /context [diff]"""
        from cuecard.inspection import context, diff

        if args not in ("", "diff"):
            raise CommandError("usage: /context [diff]")
        if args and not self.session.last_request:
            raise CommandError("no request has been sent yet")
        await self.session.start()  # MCP servers' tools fill the window too
        if args and (last := self.session.last_request):
            return diff.as_text(last, self.session.next_request(), ctx.cwd, ctx.dirs.home, Style())
        return context.as_text(self.session.next_request(), ctx.cwd, ctx.dirs.home)

    async def diff(self, ctx: Context, args: str) -> CommandOutput | str:
        """Show the uncommitted code, or all since a branch: /diff [BRANCH]"""
        from cuecard.workspace.snapshots.repository import ComparisonError
        from cuecard.workspace.snapshots.standalone import changes_since_merge_base

        if not ctx.dirs.repo:
            raise CommandError("this is no git repository; /changes shows what the session has changed")
        added = [root for folder in ctx.dirs.added if (root := repository_root(folder))]
        # A branch is the project's, and an added repository need not have it.
        starts = dict.fromkeys(added, "HEAD") | {ctx.dirs.repo: args or "HEAD"}

        def patches() -> list[str]:
            changes = (each for start in starts.items() for each in changes_since_merge_base(*start)[1])
            return [_patch(each, short(each.path, ctx.cwd, ctx.dirs.home)) for each in changes]

        try:
            text = "\n\n".join(await run_in_thread(patches))
        except ComparisonError as error:
            raise CommandError(str(error)) from None
        return CommandOutput(text, "diff") if text else f"Nothing differs from {args or 'the last commit'}."

    async def dump(self, ctx: Context, args: str) -> str:
        """Give the transcript, and write the last request's exact body to a private file"""
        return "\n".join(await save_request(self.session))

    def status(self, ctx: Context, args: str) -> str:
        """Show the session, its directories, model, approvals and cost"""
        from cuecard.inspection import costs

        session, model = self.session, chosen_model(self.session)
        window = model and model.context_window
        sources = session.system_prompt().sources
        loaded = {each.path for each in sources if each.status == "loaded" and each.kind != "settings"}
        rows = {
            "Session": " · ".join(filter(None, [session.id, session.title])),
            "Saved in": ctx.shorten(session.path) if session.path else "nowhere",
            "Directory": ", ".join(map(str, (ctx.cwd, *ctx.dirs.added))),
            "Model": ":".join(filter(None, [ctx.model or "none", session.choices.thinking])),
            "Approvals": " · ".join([ctx.approval_mode, *(f"{id} mode" for id in session.active_modes)]),
            "Loaded": f"{count(len(loaded), 'file')}, which /extensions lists",
            "Context": f"{session.tokens:,}{f' of {window:,}' if window else ''} tokens",
            "Cost": costs.dollars(costs.total_cost(session.spent, self.loader.price)),
            "Running": " · ".join(session.statuses),
            "Version": VERSION,
        }
        return table([[name, one_line(value)] for name, value in rows.items() if value])

    def rename(self, ctx: Context, args: str) -> str:
        """Give this session a title: /rename TITLE"""
        if not 0 < len(title := " ".join(args.split())) <= _TITLE_LIMIT:
            raise CommandError(f"usage: /rename TITLE, with at most {_TITLE_LIMIT} characters")
        self.session.rename(one_line(title))
        return f"This session is now called {self.session.title}."

    def cost(self, ctx: Context, args: str) -> str:
        """Show tokens and cost, for each request and in all"""
        from cuecard.inspection import costs

        return costs.as_text(self.session.spent, self.loader.price)

    async def model(self, ctx: Context, args: str) -> str | None:
        """Show the models that can be used, or switch: /model [PROVIDER/ID] [--save]"""
        if args:
            return await self.switch_model(ctx, args)
        usable = "".join(f"\n  {model.ref}" for model in self.loader.workspace.providers.usable())
        choices = f"/model PROVIDER/ID switches to any, such as:{usable}" if usable else NO_KEYS
        return f"{f'The model is {ctx.model}' if ctx.model else 'No model is chosen'}. {choices}"

    async def switch_model(self, ctx: Context, args: str) -> str:
        self.require_idle()
        providers, words = self.loader.workspace.providers, args.split()
        name, level = split_level(" ".join(word for word in words if word != "--save") or ctx.model or "")
        typed, name = name, with_provider(providers, name, ctx.model)
        self.session.set_model(name)
        if typed not in (name, name.partition("/")[2]):  # a part of a name stands for a current model
            self.session.suggested_model = name
            await self.session.check_suggested_model()
            name = ctx.model or name
        if near := near_name(providers, name):
            ctx.notify(f"{name} is not a model that cuecard knows; did you mean {near}?", "warning")
        if level:
            self.session.set_thinking(level)
        if "--save" not in words:
            return f"The model is now {ctx.model}."
        path = save_default_model(ctx.dirs, f"{name}:{level}" if level else name)
        return f"The model is now {ctx.model}, saved in {path}."

    def thinking(self, ctx: Context, args: str) -> str:
        """Show or set how hard the model thinks: /thinking [LEVEL]"""
        if args in THINKING_LEVELS:
            self.session.set_thinking(args)
        elif args:
            raise CommandError(f"the levels are {', '.join(THINKING_LEVELS)}")
        level = self.session.choices.thinking or "left to the provider"
        return f"Thinking is {level}. The levels are {', '.join(THINKING_LEVELS)}."

    async def compact(self, ctx: Context, args: str) -> str:
        """Summarise older messages to make room: /compact [WHAT TO KEEP]"""
        if not (done := await self.session.compact(args)):
            return "Compaction was stopped, and nothing was changed."
        return f"Compacted from {done.tokens_before:,} to about {done.tokens_after:,} tokens."

    async def new(self, ctx: Context, args: str) -> str:
        """Start a new session"""
        await self.loader.open_session(None)
        return "This is a new session."

    async def clear(self, ctx: Context, args: str) -> str:
        """Start a new session, as /new does; the terminal also clears its window"""
        return await self.new(ctx, args)

    async def resume(self, ctx: Context, args: str) -> str | None:
        """List saved sessions, or go on with one: /resume [ID]"""
        from cuecard.inspection import sessions

        if not args:
            return sessions.as_text(list(self.loader.workspace.store.listed()), Style())
        await self.loader.open_session(args)
        return f"Resumed {ctx.session.id}, with {count(len(ctx.messages), 'message')}."

    async def reload(self, ctx: Context, args: str) -> str | None:
        """Read settings, trust and extensions again"""
        await self.loader.reload()
        return "Settings and extensions were reloaded."

    def help(self, ctx: Context, args: str) -> str:
        """List the commands: /help [NAME]"""
        return self.help_text(args or "all")

    def help_text(self, topic: str) -> str:
        """Describe the command `topic`, or "all". With none, most are only named."""
        commands = self.session.list_commands()
        if topic not in ("", "all"):
            if not (named := [each for each in commands if each.name == topic.removeprefix("/")]):
                raise CommandError(f"there is no command /{one_line(topic.removeprefix('/'), 40)}")
            return _described(named)
        ours = {each.name: each for each in commands if each.source == "builtin"}
        yours = sorted((each for each in commands if each.source != "builtin"), key=lambda each: each.name)
        groups = {title: [ours.pop(n) for n in line.split() if n in ours] for title, line in _GROUPS.items()}
        groups |= {"Other": list(ours.values()), "Yours": yours}
        sections, brief = [], []
        for title, group in groups.items():
            if group and (topic or title in ("Daily", "Yours")):
                sections.append(f"{title}\n{_described(group)}")
            elif group:
                brief.append([title, " ".join(f"/{each.name}" for each in group)])
        if brief:
            sections.append(f"{table(brief)}\n/help NAME describes one, and /help all describes them all.")
        return "\n\n".join(sections)


def _described(commands: Sequence[CommandInfo]) -> str:
    return table([[f"/{one_line(each.name)}", one_line(each.description, 100)] for each in commands])


def load(
    flags: Flags,
    listener: Callable[[Event], None] | None = None,
    setups: Sequence[Setup] = (),
    commands: Callable[[Loader], Commands] = Commands,
) -> Loader:
    """Load a session with the built-in commands. Users' extensions load later, and so can replace them."""
    return Loader(flags, listener, setups, lambda loader, rig: commands(loader).setup(rig))
