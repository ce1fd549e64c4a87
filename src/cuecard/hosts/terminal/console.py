"""A session and the screen that shows it, with the background work and the clipboard."""

import asyncio
import binascii
import shutil
import signal
import subprocess
import tempfile
import traceback
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from prompt_toolkit.application import run_in_terminal

from cuecard.base.callbacks import run_in_thread
from cuecard.extension.results import TurnResult
from cuecard.extension.rig import CommandError
from cuecard.hosts.commands import EXPECTED_ERRORS, error_line
from cuecard.hosts.output import ending_notice
from cuecard.hosts.terminal.results import patch_rows
from cuecard.hosts.terminal.screen import Screen
from cuecard.hosts.terminal.status import Attention, Status
from cuecard.hosts.terminal.view import View
from cuecard.loader.loader import Loader

T = TypeVar("T")
# Each with the variable that shows that its desktop is there.
_PROGRAMS = (
    ("", ["pbcopy"]),
    ("WAYLAND_DISPLAY", ["wl-copy"]),
    ("DISPLAY", ["xclip", "-selection", "clipboard"]),
    ("DISPLAY", ["xsel", "--clipboard", "--input"]),
)


class Console:
    def __init__(self, loader: Loader, screen: Screen) -> None:
        self.loader, self.session, self.screen = loader, loader.session, screen
        self.view = View(screen, loader.session)
        self.status, self.attention = Status(loader, screen), Attention(loader, screen)
        self.tasks: set[asyncio.Task[Any]] = set()
        self.cleanup = ExitStack()  # closed when the terminal ends
        self.cleanup.callback(self.attention.close)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start background work. A failure is reported to the user, and ends nothing but that work."""
        self.tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._report)
        return task

    def _report(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if task.cancelled() or not (error := task.exception()):
            return
        if self.session.config.env.get("CUECARD_DEBUG") and not isinstance(error, EXPECTED_ERRORS):
            self.view.say(self.session.context.redact("".join(traceback.format_exception(error))), "error")
        else:
            self.view.say(error_line(self.session, error), "error")

    def ended(self, result: TurnResult) -> bool:
        """Say how a command or a turn ended, if that is not plain to see. Return whether it went well."""
        if result.stop_reason == "aborted":
            self.view.say("stopped", "warning")
        elif notice := ending_notice(result, self.session.config.max_steps):
            self.view.show(notice)
        return result.stop_reason == "stop"

    async def page(self, patch: str) -> None:
        """Show a patch, in the user's pager if it is taller than the window."""
        screen, env = self.screen, {"LESS": "FRX", **self.session.config.env}
        pager, rows = env.get("PAGER", "less"), patch_rows(patch, screen.width, screen.style)
        first = list(islice(rows, screen.height))
        if len(first) < screen.height or not shutil.which(pager.partition(" ")[0], path=env.get("PATH")):
            self.view.rows(chain(first, rows))
            return
        lines = (f"{row}\n".encode() for row in chain(first, rows))
        show = partial(subprocess.run, pager, shell=True, env=env)
        await screen.caught_up()
        with _ignoring_ctrl_c():
            await run_in_terminal(lambda: show(input=b"".join(lines)), in_executor=True)

    async def edit_input(self) -> None:
        with _ignoring_ctrl_c():
            await self.screen.buffer.open_in_editor()

    async def edit(self, path: Path) -> None:
        """Give the terminal to $VISUAL or $EDITOR until it ends."""
        env = self.session.config.env
        editor = env.get("VISUAL") or env.get("EDITOR") or "vi"
        # Through a shell, as git does, since the variable may hold arguments. Nothing else runs meanwhile.
        argv = ["/bin/sh", "-c", f'{editor} "$@"', editor, str(path)]
        with _ignoring_ctrl_c():
            status = await run_in_terminal(lambda: subprocess.call(argv, env=env))
        if status:
            advice = "$VISUAL or $EDITOR names your editor"
            raise CommandError(f"{editor} ended with status {status} on {path}; {advice}")

    async def copy(self, what: str, text: str) -> str:
        """Copy a text without its keys, and return a sentence on how that went."""
        data = self.session.context.redact(text).encode(errors="replace")
        if await run_in_thread(lambda: _copy_by_program(data, self.session.config.env)):
            return f"{what} is on the clipboard."
        self.screen.send(f"\x1b]52;c;{binascii.b2a_base64(data, newline=False).decode()}\x07")
        return f"{what} was sent to the clipboard, if this terminal allows it (OSC 52)."

    async def paste_image(self) -> None:
        """Save the clipboard's image until cuecard ends, and put its label in the input line."""
        folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cuecard-"))
        await run_in_thread(lambda: _save_image(f"{folder}/clipboard.png"))
        self.screen.buffer.insert_text(self.screen.pastes.image(f"{folder}/clipboard.png"))


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """Ctrl-C in a pager or an editor reaches us too, and must not end the session."""
    handler = signal.signal(signal.SIGINT, lambda number, frame: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _save_image(path: str) -> None:
    from PIL import Image, ImageGrab

    try:
        image = ImageGrab.grabclipboard()
    except (NotImplementedError, OSError) as error:
        raise CommandError(f"the clipboard cannot be read: {error}") from None
    if not isinstance(image, Image.Image):
        raise CommandError("the clipboard holds no image; your terminal's own key pastes text")
    image.save(path)


def _copy_by_program(data: bytes, env: Mapping[str, str]) -> bool:
    if env.get("SSH_CONNECTION"):  # the user's clipboard is on the other side
        return False
    quiet = subprocess.DEVNULL
    for variable, argv in _PROGRAMS:
        if (not variable or env.get(variable)) and shutil.which(argv[0], path=env.get("PATH")):
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(argv, input=data, env=env, stdout=quiet, stderr=quiet, timeout=3, check=True)
                return True
    return False
