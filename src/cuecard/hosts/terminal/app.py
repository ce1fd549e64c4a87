"""Takes what the user types to the session, one line after another."""

import asyncio
import os
import re
import termios
import time
from collections import Counter, deque
from functools import partial
from typing import Any

from msgspec.structs import replace
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition

from cuecard.base.errors import ConfigError
from cuecard.base.style import count, short
from cuecard.base.version import VERSION
from cuecard.extension import events
from cuecard.extension.rig import CommandError
from cuecard.extension.run_info import Host
from cuecard.hosts.attachments import Attached, attach
from cuecard.hosts.commands import NO_KEYS, load
from cuecard.hosts.process import DONE, run_host
from cuecard.hosts.terminal import consent
from cuecard.hosts.terminal.commands import TerminalCommands, completed_command, pick_model
from cuecard.hosts.terminal.console import Console
from cuecard.hosts.terminal.input_line import Completions, InputHistory
from cuecard.hosts.terminal.keys import bind_keys
from cuecard.hosts.terminal.question import Picker
from cuecard.hosts.terminal.screen import Screen
from cuecard.hosts.terminal.text import clip, wrap
from cuecard.loader.flags import Flags
from cuecard.models.messages import ToolResult, UserMessage

_FRAME_SECONDS = 0.1
_TODO_ROWS = 8


def run(flags: Flags, *first_lines: str) -> int:
    if flags.env.get("TERM") == "dumb":
        raise ConfigError("this terminal cannot move its cursor (TERM=dumb); use `cuecard -p MESSAGE`")
    modes = termios.tcgetattr(0)

    def restore() -> None:
        termios.tcsetattr(0, termios.TCSANOW, modes)
        os.write(1, b"\x1b[?2004l\x1b[?25h\n")  # bracketed paste off, and the cursor on

    return run_host(lambda: Terminal(flags).run(*filter(None, map(str.strip, first_lines))), restore)


def _is_shell(text: str) -> bool:
    """Say whether a line is `!COMMAND`. Pasted Markdown that starts with an image is not."""
    return text.startswith("!") and not re.match(r"!\[(?! )", text)


class Terminal(Console):
    def __init__(self, flags: Flags) -> None:
        flags = replace(flags, host=Host(interactive=True, in_terminal=True))
        loader = load(flags, commands=partial(TerminalCommands, self))
        session, own_dir = loader.session, loader.session.dirs.own_dir
        buffer = Buffer(
            completer=Completions(session),
            history=InputHistory(own_dir / "history.jsonl" if own_dir and flags.save else None, session),
            complete_while_typing=Condition(lambda: not self.screen.question),
            tempfile_suffix=".md",
        )
        super().__init__(loader, Screen(buffer, self._activity, lambda: self.status.rows()))
        bind_keys(self, self.accept, self.interrupt)
        session.connect(partial(consent.approve, self), partial(consent.ask, self))
        self._lines: deque[str] = deque()  # entered, and waiting for the work before them to end
        self._posted: list[tuple[UserMessage, Attached, str]] = []  # in the running turn's inbox
        self._look_again = asyncio.Event()  # for a line, or for a turn that an extension wants
        buffer.on_text_changed += self._on_typing
        self._line_task: asyncio.Task[bool] | None = None
        self._busy_since = 0.0
        self._in_turn = self._turn_ran = self._was_stopped = False

    async def run(self, *first_lines: str) -> int:
        asyncio.get_running_loop().set_exception_handler(self._report_stray)
        self._lines += first_lines
        self.spawn(self._work())
        try:
            await self.screen.run()
        finally:
            with self.cleanup:
                for task in self.tasks:
                    task.cancel()
                await asyncio.gather(*self.tasks, return_exceptions=True)
                await self.session.aclose()
            self._say_goodbye()
            self.screen.flush()
        return DONE

    def _report_stray(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Report a failure outside our tasks only once, since the frame that shows it may fail too."""
        error = context.get("exception")
        self.session.context.warn_once(f"internal error: {error!r}" if error else context["message"])

    def _on_typing(self, buffer: Buffer) -> None:
        self._look_again.set()
        # Once for each message, at its first word's end, by when it is known not to be a command.
        if re.fullmatch(r"[^/!\s]\S* ", buffer.text) and not self.session.busy:
            self.session.connect_early()

    def accept(self, text: str, steer: bool) -> None:
        """Take a line that the user has entered."""
        if text == "/quit":  # it must not wait in the queue
            self.screen.close()
        elif self._in_turn and not _is_shell(text):
            self.spawn(self._during_turn(text, steer))
        else:
            self._lines.append(text)
            self._entered()

    def interrupt(self) -> bool:
        """Stop the work or close the question, and say if there was either."""
        if isinstance(question := self.screen.question, Picker):
            self.screen.clear_input()
            question.close()
        elif self.session.busy:
            self._was_stopped = True
            self.session.abort()
        elif question:
            question.close()
        elif self._line_task and self._line_task.done():  # only its output is still being drawn
            self.screen.drop_backlog()
            self.view.say("stopped; the rest was not drawn", "warning")
        elif self._line_task:
            self._line_task.cancel()
        else:
            return False
        return True

    async def _work(self) -> None:
        await asyncio.wait([self.spawn(self._greet())])
        while True:
            self.status.refresh()
            while not (self._lines or self._may_wake()):
                self._look_again.clear()
                await self._look_again.wait()
            shown = self.session.id
            went_well = await self._run_line(self._lines.popleft() if self._lines else None)
            self.session.inbox.drain()
            unsent, self._posted = [attached.typed for _, attached, _ in self._posted], []
            while self._lines and not went_well:
                unsent.append(self._lines.popleft())
            if unsent:
                self._restore(unsent)
            if self.session.id != shown:
                self.view.replay()
            if self._turn_ran:
                self.spawn(self.status.look_up_prices())  # in the background, so no turn waits
            if self._turn_ran and went_well:
                await self._offer_to_leave_modes()

    def _may_wake(self) -> bool:
        """Say whether to start a turn that the user has not asked for, as when an awaited job has ended."""
        return self.session.wants_turn and not (self.session.busy or self.screen.buffer.text)

    async def _offer_to_leave_modes(self) -> None:
        for mode, is_on in self.session.modes:
            question = mode.question if is_on and not self._lines else None
            if question and await consent.ask(self, replace(question, gives_way=True)) == "yes":
                self._lines.append(mode.on_yes)

    async def _run_line(self, line: str | None) -> bool:
        """Handle a line in a task of its own, so that Esc can stop a command as well as a turn."""
        self._busy_since, self._turn_ran, self._was_stopped = time.monotonic(), False, False
        self._line_task = task = self.spawn(self._handle(line))
        while not task.done():  # streamed text and the spinner are drawn at this pace
            if not self.screen.question:
                self.screen.app.invalidate()
            await asyncio.wait([task], timeout=_FRAME_SECONDS)
        await self.screen.caught_up()
        self._line_task = None
        self.attention.turn_ended(was_stopped=self._was_stopped)
        if task.cancelled():
            self.view.say("stopped", "warning")
            return False
        return not task.exception() and task.result()

    async def _handle(self, text: str | None) -> bool:
        """Run a line. Return False if it failed, so that the lines queued after it are held back."""
        if text is None:
            return self.ended(await self.session.run_turn(None))
        if _is_shell(text):
            self.view.echo(text)
            return await self._shell(text[1:].strip())
        attached = await self._prepare(text)
        self.view.echo(attached.typed, attached.notes)
        is_message = not self.session.find_command(attached.typed)
        if is_message and not self.session.choices.model:
            if self.loader.workspace.providers.usable():
                await pick_model(self)
            else:
                self.view.answer(f"No model is chosen. {NO_KEYS}")
            if not self.session.choices.model:
                self.view.say("nothing was sent; ↑ brings the message back", "warning")
                return False
        return self.ended(await self.session.submit(attached.text, attached.images, attached.typed))

    async def _during_turn(self, text: str, steer: bool) -> None:
        """Run a command at once, or add a message to the running turn."""
        attached = await self._prepare(text)
        if not self._in_turn:  # it has ended in the meantime
            self.accept(text, steer=steer)
        elif self.session.find_command(attached.typed):
            self.view.echo(attached.typed)
            self.ended(await self.session.submit(attached.typed))
        else:
            message = self.session.compose(attached.text, attached.images, attached.typed)
            (self.session.inbox.steering if steer else self.session.inbox.follow_ups).append(message)
            self._posted.append((message, attached, "steering" if steer else "queued"))
            self._entered()

    def _entered(self) -> None:
        self._look_again.set()
        self.screen.app.invalidate()  # no frames come by themselves while a question is open
        if (question := self.screen.question) and question.gives_way:
            question.close()

    async def _prepare(self, text: str) -> Attached:
        text = completed_command(self.session, text)
        if (command := self.session.find_command(text)) and not command.takes_message:
            return Attached(text, text)
        try:
            return await attach(self.session.context, text)
        except CommandError:
            self._restore([text])
            raise

    async def _shell(self, command: str) -> bool:
        if not command:
            raise CommandError("usage: !COMMAND")
        with self.view.shell(command) as report:
            async with self.session.working():
                report((await self.session.run_shell(command, report)).text)
                return True
        self.view.say("stopped", "warning")
        return False

    def _restore(self, texts: list[str]) -> None:
        """Put what was never sent back into the input line."""
        self.screen.set_input("\n".join(filter(None, [*texts, self.screen.buffer.text])))

    def _listen(self, event: events.Event) -> None:
        match event:
            case events.AgentStart():
                self._in_turn = self._turn_ran = True
                self.attention.turn_started()
            case events.AgentEnd():
                self._in_turn = False
            case events.StepEnd() | events.StatusChanged() | events.ConversationReplaced():
                self.status.refresh()
                self._look_again.set()
            case events.MessageEnd(message=ToolResult()):
                self.status.refresh()
            case events.CommandOutput(syntax="diff") if not self._in_turn:
                self.spawn(self.page(event.text))
                return
            case events.TitleChanged():
                self.spawn(self.status.look_up_prices())
            case events.InputOffered():
                self._restore([event.text])
            case events.MessageEnd(message=UserMessage(kind="typed")):
                self._echo_taken()
        self.view.show(event)

    def _echo_taken(self) -> None:
        """Show what was typed for the message that the turn has just added, if it was posted to that turn.

        The turn may have rewritten the message, so it is known by having left the inbox.
        """
        waiting = (*self.session.inbox.steering, *self.session.inbox.follow_ups)
        for index, (message, attached, _) in enumerate(self._posted):
            if not any(message is each for each in waiting):
                del self._posted[index]
                self.view.echo(attached.typed, attached.notes)
                return

    def _activity(self, height: int) -> list[str]:
        screen = self.screen
        rows = self.view.live(self._busy_since, height) if self._line_task and not screen.question else []
        if not screen.question:
            rows += self.status.todo_rows(max(min(height // 3, _TODO_ROWS), 3))
        waiting = [f"↳ {how}: {attached.typed}" for _, attached, how in self._posted]
        waiting += (f"↳ queued: {line}" for line in self._lines)
        if self.session.inbox.steering and self.view.is_delegating:
            waiting.append("  It waits until the subagent ends. /stop ends just the subagent.")
        return rows + [screen.style.dim(clip(f"  {row}", screen.width)) for row in waiting]

    async def _greet(self) -> None:
        session, view, style = self.session, self.view, self.screen.style
        cwd, home = session.dirs.cwd, session.dirs.home
        directory = "~" / cwd.relative_to(home) if home and cwd.is_relative_to(home) else cwd
        where = clip(f"{VERSION} · {directory} · /help", self.screen.width - 8)
        view.rows([f"{style.bold('cuecard')} {style.dim(where)}"], "steps")
        session.listen(self._listen)
        await consent.ask_for_trust(self)
        view.say(self._loaded())
        view.replay()
        try:
            session.model  # noqa: B018 (resolve it now, to report a fault before the user types)
        except ConfigError as error:
            view.say(str(error) if session.choices.model else self._no_model(), "warning")

    def _loaded(self) -> str:
        dirs, prompt = self.session.dirs, self.session.system_prompt(fresh=False)
        if not (sources := [source for source in prompt.sources if source.kind != "settings"]):
            return "no instruction files here; /init drafts an AGENTS.md"
        loaded = [source for source in sources if source.status == "loaded"]
        statuses = Counter(source.status for source in sources if source.status != "loaded")
        rest = f" ({count(sum(source.tokens for source in loaded), 'token')})"
        rest += "".join(f", {number:,} {status}" for status, number in sorted(statuses.items()))
        # `sources` also searches the directories below, and so may count more.
        rest += f"{' so far' if statuses else ''} · /extensions"
        paths = dict.fromkeys(source.path for source in loaded)  # one file may hold both rules and hooks
        names = ", ".join(short(path, dirs.cwd, dirs.home) for path in paths)
        fits = loaded and len(f"· loaded {names}{rest}") <= self.screen.width
        return f"loaded {names if fits else count(len(paths), 'file')}{rest}"

    def _no_model(self) -> str:
        advice = f"{NO_KEYS} /model PROVIDER/ID chooses one; /extensions, /why and /prompt need none."
        if usable := self.loader.workspace.providers.usable():
            advice = f"/model offers the {count(len(usable), 'model')} that you can use now."
        return f"No model is chosen. {advice}"

    def _say_goodbye(self) -> None:
        session, directory = self.session, self.loader.flags.session_dir
        if session.path and session.messages:
            command = f"cuecard -r {session.id}{f' --session-dir {directory}' if directory else ''}"
            rows = wrap(f"To go on with this session: {command}", self.screen.width)
            self.view.rows(map(self.screen.style.dim, rows))
