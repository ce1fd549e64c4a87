"""Listeners cannot wait and sending must, so one session's updates queue here, in order."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any

import acp
from acp import schema

_CHUNKS = (schema.AgentMessageChunk, schema.AgentThoughtChunk)
_LONGEST_CHUNK = 16_000


class Outbox:
    """While the editor is slow, text is merged and a call's progress keeps only its latest report."""

    def __init__(self, editor: acp.Client) -> None:
        self._editor = editor
        self._waiting: deque[Any] = deque()
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    def open(self, session_id: str) -> None:
        self._sender = asyncio.create_task(self._send(session_id))
        self._sender.add_done_callback(lambda _: self._emptied.set())

    def close(self) -> None:
        if self._sender:
            self._sender.cancel()

    def put(self, update: Any) -> None:
        last = self._waiting[-1] if self._waiting else None
        if (
            isinstance(last, _CHUNKS)
            and type(last) is type(update)
            and isinstance(last.content, schema.TextContentBlock)
            and len(last.content.text) < _LONGEST_CHUNK
        ):
            last.content.text += update.content.text
            return
        if _is_progress(update):
            same = update.tool_call_id
            self._waiting = deque(
                u for u in self._waiting if not (_is_progress(u) and u.tool_call_id == same)
            )
        self._waiting.append(update)
        self._filled.set()

    async def flush(self) -> None:
        while self._filled.is_set() and self._sender and not self._sender.done():
            self._emptied.clear()
            await self._emptied.wait()

    async def _send(self, session_id: str) -> None:
        with suppress(ConnectionError):  # the editor has gone
            while True:
                await self._filled.wait()
                while self._waiting:
                    await self._editor.session_update(session_id, self._waiting.popleft())
                self._filled.clear()
                self._emptied.set()


def _is_progress(update: Any) -> bool:
    return isinstance(update, schema.ToolCallProgress) and update.status is None
