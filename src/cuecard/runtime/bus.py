"""Takes events to the host's listeners and to extensions' hooks."""

import asyncio
import copy
import threading
from collections.abc import Callable

from cuecard.runtime.calling import FAILURES, call, describe
from cuecard.runtime.context import Context
from cuecard.runtime.events import Event, Level, MessageUpdate, Notice
from cuecard.runtime.rig import Added, Blocked

Hook = Added[Callable[..., object]]


class Bus:
    def __init__(self, context: Context, parent: "Bus | None" = None) -> None:
        self.listeners: list[Callable[[Event], None]] = []
        self._unheard: list[Event] = []
        self._context = context
        self._told: set[str] = parent._told if parent else set()
        self._home: tuple[int, asyncio.AbstractEventLoop] | None = None
        self._observing: set[asyncio.Future[None]] = set()

    def listen(self, listener: Callable[[Event], None]) -> None:
        """The first listener also gets what was said before it came, so a host can greet first."""
        self.listeners.append(listener)
        while self._unheard:
            listener(self._unheard.pop(0))

    def bind(self) -> None:
        """Note the running loop, so that a tool's thread can publish too."""
        self._home = threading.get_ident(), asyncio.get_running_loop()

    async def emit(self, event: Event) -> None:
        """Tell the host, then wait for the hooks."""
        self._show(event)
        for hook in self._hooks(event):
            await self._observe(hook, event)

    def publish(self, event: Event) -> None:
        """The same, for code that cannot wait."""
        if self._home and self._home[0] != threading.get_ident():
            self._home[1].call_soon_threadsafe(self.publish, event)
            return
        self._show(event)
        # What a hook itself notifies must not come back to it for ever.
        if self._home and not (isinstance(event, Notice) and event.source == "extension"):
            for hook in self._hooks(event):
                task = asyncio.ensure_future(self._observe(hook, event))
                self._observing.add(task)
                task.add_done_callback(self._observing.discard)

    async def guard(self, event: Event) -> None:
        """Raise Blocked if a hook does, or if one fails: a broken guard must let nothing through."""
        for hook in self._hooks(event):
            try:
                await call(hook.item, self._context, _own_copy(event))
            except Blocked:
                raise
            except FAILURES as error:
                reason = f"the {event.type} hook of {hook.by} failed: {describe(error, hook.path)}"
                self.warn_once(reason, "extension")
                raise Blocked(reason) from None

    def notify(self, message: str, level: Level = "info", source: str = "cuecard") -> None:
        self.publish(Notice(level, self._context.runtime.hide_keys(message), source))

    def warn_once(self, message: str, source: str = "cuecard") -> None:
        """For faults that would otherwise be told again at every turn."""
        if message not in self._told:
            self._told.add(message)
            self.notify(message, "warning", source)

    def _show(self, event: Event) -> None:
        if not self.listeners:
            self._unheard.append(event)
        for listener in tuple(self.listeners):
            listener(event)

    def _hooks(self, event: Event) -> tuple[Hook, ...]:
        return self._context.runtime.loadout.registry.hooks.get(event.type, ())

    async def _observe(self, hook: Hook, event: Event) -> None:
        try:
            await call(hook.item, self._context, _own_copy(event))
        except FAILURES as error:
            self.warn_once(
                f"the {event.type} hook of {hook.by} failed: {describe(error, hook.path)}", "extension"
            )


def _own_copy(event: Event) -> Event:
    """So that no hook can rewrite a call or a request. An update's message is made afresh anyway."""
    return event if isinstance(event, MessageUpdate) else copy.deepcopy(event)
