"""Running language servers: starting them with the user's trust, and keeping them in step with the disk."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from cuecard.base.callbacks import run_in_thread
from cuecard.base.files import FILE_LIMIT, entries
from cuecard.base.framing import PeerError
from cuecard.base.processes import without_keys
from cuecard.bundled.lsp.catalog import PACKAGE_FOLDERS, Catalog, Server
from cuecard.bundled.lsp.protocol import Client
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice, Question
from cuecard.extension.events import Event
from cuecard.extension.results import ToolError, start_failure
from cuecard.instructions.sources import TrustRequest

MAX_STARTS = 3  # of one server that keeps failing
_CHOICES = (
    Choice("yes", "Yes", "in this project, until its command changes"),
    Choice("no", "No", "and do not ask again"),
)
MAX_OPEN_FILES = 50
CREATED, CHANGED, DELETED = 1, 2, 3
ENTRY_LIMIT = 100_000
_GENERATED = (*PACKAGE_FOLDERS, "__pycache__", "target")

Stamps = dict[str, tuple[int, ...]]


class Instance:
    """One run of a server. It starts in a task of its own, so that an interrupt cannot stop it halfway."""

    def __init__(self, ctx: Context, server: Server, attempt: int) -> None:
        self.server, self.attempt = server, attempt
        self.failure = ""  # words that follow the server's name, such as "was stopped"
        self.last_used = time.monotonic()
        self._client: Client | None = None
        self._stamps: Stamps | None = None
        self._lock = asyncio.Lock()
        self._starting = asyncio.create_task(self._start(ctx))

    @property
    def state(self) -> str:
        return self.failure or ("running" if self._starting.done() else "starting")

    @asynccontextmanager
    async def synced(self, leave: Path | None = None) -> AsyncIterator[Client]:
        """Give sole use of the server, once it knows of every change on disk. Raises PeerError.

        The open file `leave` keeps its old text, for a caller that wants to compare.
        """
        await asyncio.wait([self._starting])
        async with self._lock:
            if self.failure or not self._client:
                raise PeerError(self.failure)
            await self._sync(self._client, leave)
            try:
                yield self._client
            finally:
                self.last_used = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        is_busy = self._lock.locked() or not self._starting.done()
        return 0 if is_busy else time.monotonic() - self.last_used

    async def any_file(self) -> Path | None:
        """Pick a file to open if none is, since some servers load the project only for an open file."""
        await asyncio.wait([self._starting])
        if not self._client or self._client.documents:
            return None
        small = (name for name, stamp in (self._stamps or {}).items() if stamp and stamp[-1] < FILE_LIMIT)
        files = filter(self.server.entry.handles, map(Path, small))
        return min(files, key=lambda path: "src" not in path.parts, default=None)

    async def stop(self) -> None:
        self.failure = self.failure or "was stopped"
        self._starting.cancel()
        await asyncio.wait([self._starting])
        if self._client:
            await self._client.stop()

    async def _start(self, ctx: Context) -> None:
        server = self.server

        def fail(why: str) -> None:
            if not self.failure:
                self.failure = why
                ctx.warn_once(f"the language server {server.name} {why}")

        try:
            self._stamps = await run_in_thread(lambda: _scan(server))
            if self._stamps is None:
                ctx.warn_once(
                    f"{ctx.shorten(server.root)} has over {ENTRY_LIMIT:,} files, so the language "
                    f"server {server.name} hears only of changes to the files that it has open"
                )
            env = without_keys(ctx.env) | server.entry.env
            # It can run the project's code, so a sandbox must confine it like the project's hooks.
            process = await ctx.spawn(server.argv, origin="project", cwd=server.root, env=env)
            client = self._client = Client(server, process, lambda: fail(client.connection.failure))
            await client.initialize()
        except ToolError as error:
            fail(f"could not start ({start_failure(error)})")
        except PeerError as error:
            client.connection.close(str(error))

    async def _sync(self, client: Client, leave: Path | None) -> None:
        if (old := self._stamps) is not None:
            new = self._stamps = await run_in_thread(lambda: _scan(self.server))
            if changed := _differences(old, new or old):
                client.files_changed(changed)
        for path in list(client.documents)[:-MAX_OPEN_FILES]:
            client.close_document(path)
        for path in [path for path in client.documents if path != leave]:
            try:
                client.open(path)
            except ToolError:
                client.close_document(path)


class Pool:
    """Starts servers when they are first useful, asking for trust, and starts them again after a crash."""

    def __init__(self, catalog: Catalog, interactive: bool) -> None:
        self.catalog, self._interactive = catalog, interactive
        self._running: dict[object, Instance] = {}
        self._asking = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(
        self, ctx: Context, installed: Sequence[Server], *, linters: bool = True
    ) -> list[Instance]:
        """Return the best main server of those given that may run, and then the linters."""
        wanted = [server for server in installed if linters or not server.entry.is_linter]
        async with self._asking:
            preferred = _best(each for each in wanted if not ctx.trust.is_refused(each.trust))
            requests = [each.trust for each in preferred if each.trust and each.trust not in ctx.trust]
            if requests and await self._is_declined(ctx, requests):
                # A no also covers the servers that could stand in, or each edit would ask about another.
                ctx.trust.refuse(each.trust for each in wanted if each.trust and each.trust not in ctx.trust)
        allowed = (server for server in wanted if not server.trust or server.trust in ctx.trust)
        return [self._ensure_running(ctx, server) for server in _best(allowed)]

    async def stop(self, ctx: Context, event: Event) -> None:
        instances, self._running = self._running.values(), {}
        self.catalog.started.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(instance.stop() for instance in instances))

    def describe(self, ctx: Context) -> str:
        rows = []
        for server in self.catalog.known:
            if instance := self._running.get(server.key):
                state = instance.state
            elif server.trust and server.trust not in ctx.trust:
                state = "needs trust"
            else:
                state = "not started"
            where = ctx.shorten(server.root) + (f", with {ctx.shorten(server.venv)}" if server.venv else "")
            rows.append(f"{server.name} ({ctx.shorten(server.executable)}) in {where}: {state}")
        rows += map(ctx.shorten, self.catalog.missing())
        return "\n".join(rows) or "No language server is installed for this project. Name one in lsp.json."

    async def _is_declined(self, ctx: Context, requests: list[TrustRequest]) -> bool:
        """Ask for trust where somebody can be asked, and save a yes."""
        lines = [ctx.shorten(f"{request.path} {request.what}") for request in requests]
        if not (self._interactive and ctx.can_ask):
            for line in lines:
                ctx.warn_once(f"{line}; it does not start until you run `cuecard trust`")
            return False
        text = "Start language servers, so that the model sees its errors and can follow symbols?"
        if await ctx.ask(Question(text, _CHOICES, "\n".join(lines))) != "yes":
            return True
        ctx.trust.grant(requests)
        return False

    def _ensure_running(self, ctx: Context, server: Server) -> Instance:
        old = self._running.get(server.key)
        if old and (not old.failure or old.attempt == MAX_STARTS):
            if old.failure:
                ctx.warn_once(f"the language server {server.name} keeps failing, so it is off until /reload")
            return old
        self.catalog.started[server.key] = server
        instance = self._running[server.key] = Instance(ctx, server, old.attempt + 1 if old else 1)
        task = asyncio.create_task(self._retire(old, instance))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return instance

    async def _retire(self, old: Instance | None, new: Instance) -> None:
        """Release the server that failed, and stop its successor once that has been idle for too long."""
        if old:
            await old.stop()
        limit = self.catalog.idle_seconds
        while limit > 0 and not new.failure:
            if new.idle_seconds >= limit:
                del self._running[new.server.key]
                await new.stop()
            else:
                await asyncio.sleep(limit - new.idle_seconds)


def _best(servers: Iterable[Server]) -> list[Server]:
    """Keep the first main server, and the first version of each linter's entry."""
    chosen: dict[str, Server] = {}
    for server in servers:
        chosen.setdefault(server.name if server.entry.is_linter else "", server)
    return [chosen[name] for name in sorted(chosen)]


def _scan(server: Server) -> Stamps | None:
    """Stamp the server's files below its root. Returns None if there are too many to look at.

    Stamps are compared before each request. The system's file events would come too late for a request that
    directly follows a command.
    """
    root, entry = server.root, server.entry
    endings = (*(kind.lstrip("*") for kind in entry.file_types), *entry.root_markers)
    stamps: Stamps = {}
    folders, seen = [str(root)], 0
    while folders:
        listing = entries(folders.pop())
        if (seen := seen + len(listing)) > ENTRY_LIMIT:
            return None
        for name, item in listing.items():
            with suppress(OSError):
                if item.is_dir(follow_symlinks=False):
                    if name[0] != "." and name not in _GENERATED:
                        folders.append(item.path)
                elif name.endswith(endings):
                    status = item.stat()
                    stamps[item.path] = status.st_mtime_ns, status.st_ctime_ns, status.st_size
    # Installing a package changes what an import means. The packages' names are enough to show that.
    for folder in (root / "node_modules", *(server.venv.glob("lib/*/site-packages") if server.venv else ())):
        stamps |= {item.path: () for item in entries(folder).values()}
    return stamps


def _differences(old: Stamps, new: Stamps) -> dict[Path, int]:
    changed = {path: CHANGED if path in old else CREATED for path in new if old.get(path) != new[path]}
    changed |= dict.fromkeys(old.keys() - new.keys(), DELETED)
    return {Path(path): kind for path, kind in changed.items()}
