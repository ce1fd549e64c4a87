"""The terminal's slash commands: pickers for the built-in ones, and /show, /copy and /quit."""

import time
from collections import Counter

from cuecard.base.callbacks import run_in_thread
from cuecard.base.style import close_names, count, one_line, short, table
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice
from cuecard.extension.events import CommandOutput
from cuecard.extension.rig import CommandError, Rig
from cuecard.extension.services import Editor
from cuecard.hosts.commands import Commands, error_line, save_request
from cuecard.hosts.terminal import keys
from cuecard.hosts.terminal.consent import ask_for_trust
from cuecard.hosts.terminal.console import Console
from cuecard.hosts.terminal.question import Picker
from cuecard.hosts.terminal.results import Result
from cuecard.hosts.terminal.text import clip
from cuecard.inspection import sources
from cuecard.instructions.formats import PROVIDERS
from cuecard.instructions.sources import SWITCHED_OFF, Source
from cuecard.loader.loader import Loader
from cuecard.models.messages import AssistantMessage, text_of
from cuecard.runtime.session import Session


def completed_command(session: Session, text: str) -> str:
    """Complete the start of a command, and refuse a typo so that it does not become a paid request."""
    if not (text.startswith("/") and text[1:].replace("-", "").isalnum()):
        return text
    names = [f"/{command.name}" for command in session.list_commands(fresh=True)]
    starts = [text] if text in names else [name for name in names if name.startswith(text)]
    if len(starts) == 1:
        return starts[0]
    close = starts or close_names(text, names)
    hint = f"did you mean {' or '.join(close)}?" if close else "/help lists them"
    raise CommandError(f"{text} is not a command; {hint}")


async def pick_model(console: Console) -> None:
    session, models = console.session, console.loader.workspace.providers.usable()
    choices = [
        Choice(model.ref, model.ref, f"{model.context_window:,} tokens" if model.context_window else "")
        for model in models
    ]
    title = "Which model? /model PROVIDER/ID takes any other."
    if name := await console.screen.ask(Picker(title, choices, session.choices.model)):
        console.view.answer(await Commands(console.loader).switch_model(session.context, name))
        if not console.loader.workspace.settings.model_roles.default:
            console.view.say("`/model --save` makes it the one to start with")


def _switches(console: Console, found: tuple[Source, ...]) -> tuple[list[Choice], set[str]]:
    """Return a row for each file and each provider, and the names of those that are off."""
    workspace, shorten = console.loader.workspace, console.session.context.shorten
    dirs, switches = workspace.dirs, workspace.options.switches
    off = {s.value for s in switches if s.key == "disabledProviders"}
    off |= {source.path for source in found if source.code == SWITCHED_OFF}
    choices = []
    for source in sorted(found, key=lambda source: (source.kind == "settings", source.path)):
        status = "off" if source.path in off else source.status
        tokens = f"{source.tokens:,}" if source.tokens else "-"
        label = f"{status:<8} {tokens:>6}  {short(source.path, dirs.cwd, dirs.home)}"
        choices.append(Choice(source.path, label, shorten(sources.full_reason(source))))
    files = Counter(source.provider for source in found if source.kind != "settings")
    for name in PROVIDERS:
        if files[name] or name in off:
            label = f"{'off' if name in off else 'on':<15}  provider {name}"
            choices.append(Choice(name, label, count(files[name], "file")))
    return choices, off


class TerminalCommands(Commands):
    """A method with no docstring keeps the built-in command's line in /help."""

    def __init__(self, console: Console, loader: Loader) -> None:
        super().__init__(loader)
        self.console = console  # which is not set up yet when the commands are first registered

    def setup(self, rig: Rig) -> None:
        super().setup(rig)
        rig.command("show", self.show)
        rig.command("copy", self.copy)
        rig.command("quit", self.quit, reserved=True)
        rig.provide(Editor, lambda: self.console.edit)

    def help(self, ctx: Context, args: str) -> str:
        """List the commands or the keys: /help [NAME|keys|all]"""
        shortcuts = table([*keys.HELP, *self.session.shortcuts.items()])
        if args == "keys":
            return shortcuts
        after = {"": f"\n{keys.BRIEF_HELP}", "all": f"\n\nKeys\n{shortcuts}"}
        return self.help_text(args) + after.get(args, "")

    async def reload(self, ctx: Context, args: str) -> None:
        self.console.view.answer(await super().reload(ctx, args) or "")
        await ask_for_trust(self.console)

    async def dump(self, ctx: Context, args: str) -> str:
        transcript, where = await save_request(self.session)
        return f"{await self.console.copy('The transcript', transcript)}\n{where}"

    async def clear(self, ctx: Context, args: str) -> str:
        done = await self.new(ctx, args)
        self.console.screen.clear()
        return f"{done} /resume goes back to an earlier one."

    async def model(self, ctx: Context, args: str) -> str | None:
        if args or self.session.busy or not self.loader.workspace.providers.usable():
            return await super().model(ctx, args)
        await pick_model(self.console)
        return None

    async def resume(self, ctx: Context, args: str) -> str | None:
        if args:
            return await super().resume(ctx, args)
        self.require_idle()
        store, choices = self.loader.workspace.store, []
        for each in await run_in_thread(lambda: list(store.listed())):
            if each.id != self.session.id:
                when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.updated))
                label = f"{when}  {one_line(each.title, 60)}"
                note = f"{count(each.messages, 'message')} · {each.id}"
                if each.cwd != str(ctx.cwd):  # as in another worktree
                    note += f" · {one_line(ctx.shorten(each.cwd))}"
                choices.append(Choice(each.id, label, note))
        if not choices:
            return "No other session is saved for this directory."
        id = await self.console.screen.ask(Picker("Which session?", choices))
        return await super().resume(ctx, id) if id else None

    async def extensions(self, ctx: Context, args: str) -> str | None:
        # The list stays open, so that each switch shows its effect.
        console, name = self.console, None
        while not (args or self.session.busy) and (found := self.sources()):
            choices, off = _switches(console, found)
            title = f"{sources.summary(found)}. Enter switches one off or on."
            if not (name := await console.screen.ask(Picker(title, choices, name))):
                return None
            try:
                console.view.show(CommandOutput(await self.switch_source(found, name, on=name in off)))
            except CommandError as error:
                console.view.say(error_line(self.session, error), "error")
        return await super().extensions(ctx, args)

    async def show(self, ctx: Context, args: str) -> None:
        """Open a call's whole result, a subagent's report or the model's reasoning: /show [NUMBER]"""
        view, screen = self.console.view, self.console.screen
        if not view.results:
            raise CommandError("no tool has run yet")

        def choice(result: Result) -> Choice:
            label = clip(f"{result.number:>3}  {ctx.shorten(result.heading)}", max(screen.width - 34, 20))
            return Choice(str(result.number), label, result.note())

        choices = map(choice, reversed(view.results))
        if number := args or await screen.ask(Picker("Show which result?", list(choices))):
            view.open(self._result(number))

    async def copy(self, ctx: Context, args: str) -> str:
        """Copy the last reply as Markdown, or a result that /show lists: /copy [NUMBER]"""
        if args:
            result = self._result(args)
            text = "\n".join(diff for _, diff in result.diffs) or result.text
            return await self.console.copy(f"Result {result.number}", text)
        replies = (text_of(each) for each in reversed(ctx.messages) if isinstance(each, AssistantMessage))
        if not (reply := next(filter(str.strip, replies), None)):
            raise CommandError("there is no reply to copy yet")
        return await self.console.copy("The last reply", reply)

    def quit(self, ctx: Context, args: str) -> None:
        """Leave cuecard"""
        self.console.screen.close()

    def _result(self, number: str) -> Result:
        for result in self.console.view.results:
            if str(result.number) == number:
                return result
        raise CommandError(f"there is no result {one_line(number, 40)}; /show lists them")
