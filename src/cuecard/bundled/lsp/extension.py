"""Registers the feature. The code that talks to servers is imported only when a server is needed."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from cuecard.extension.context import Context
from cuecard.extension.events import AfterToolCall, Event
from cuecard.extension.results import Output
from cuecard.extension.rig import Rig
from cuecard.extension.toolkit.programs import find_files
from cuecard.extension.tools import Arguments, Tool
from cuecard.instructions.sources import TrustRequest

if TYPE_CHECKING:
    from cuecard.bundled.lsp.catalog import Catalog
    from cuecard.bundled.lsp.diagnostics import EditChecks
    from cuecard.bundled.lsp.servers import Pool

Action = Literal["definition", "references", "hover", "symbols", "diagnostics", "rename"]
_OTHER_NAMES = {"path": "file", "query": "symbol", "newName": "new_name"}
_TRUST_DEPTH = 3  # how far below the project's root `cuecard trust` looks for packages


def setup(rig: Rig) -> None:
    feature = LanguageServers(rig)
    if feature.is_configured:
        for source in feature.catalog.sources:
            rig.source(source)
    rig.tool(
        feature.lsp,
        "read",  # a rename has its edits authorized once it knows them
        paths=lambda ctx, arguments: [arguments["file"]] if arguments.get("file", "*") != "*" else [],
        kind="search",
        title=_title,
        read_only=lambda ctx, arguments: arguments["action"] != "rename",
        reports_changes=True,
        standard=True,
        is_offered=feature.is_useful,
    )
    rig.normalize(_normalize)
    rig.on("after_tool_call", feature.report_new_errors, writes=False)
    rig.command("lsp", feature.show)
    rig.find_trust(feature.trust_requests)


class LanguageServers:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.is_configured = bool(find_files(rig.run_info.dirs, "lsp"))

    @cached_property
    def catalog(self) -> "Catalog":
        from cuecard.bundled.lsp.catalog import Catalog

        return Catalog(self._rig.run_info)

    @cached_property
    def _pool(self) -> "Pool":
        from cuecard.bundled.lsp.servers import Pool

        self._rig.on("session_end", self._stop)
        return Pool(self.catalog, self._rig.run_info.host.interactive)

    @cached_property
    def _checks(self) -> "EditChecks":
        from cuecard.bundled.lsp.diagnostics import EditChecks

        checks = EditChecks(self._pool)
        self._rig.on("before_prompt", checks.send_late)
        self._rig.on("turn_end", checks.after_step)
        self._rig.on("before_stop", checks.finish, writes=False)
        return checks

    async def _stop(self, ctx: Context, event: Event) -> None:
        self._checks.clear(ctx, event)  # first, or a waiting check would report the stop as a failure
        await self._pool.stop(ctx, event)

    async def lsp(
        self,
        ctx: Context,
        action: Annotated[Action, Meta(extra_json_schema={"type": "string"})],  # some APIs insist on a type
        file: str = "*",
        symbol: str = "",
        line: int | None = None,
        new_name: str = "",
    ) -> Output:
        """Ask the language server about `symbol`, as written on `line` of `file`. rename edits every use.
        symbols outlines a file or, with no file, searches the project."""
        from cuecard.bundled.lsp.actions import run

        return await run(ctx, self._pool, action, file, symbol, line, new_name.strip())

    def is_useful(self, ctx: Context) -> bool:
        """Say whether a server that can navigate is installed, and is or could be trusted."""
        run_info = self._rig.run_info
        if "lsp" in (run_info.only_tools or ()):
            return True
        if not (self.is_configured or run_info.trusted or run_info.host.interactive):
            return False  # no server could run, so none is looked for
        for server in self.catalog.known:
            may_ask = run_info.host.interactive and not ctx.trust.is_refused(server.trust)
            if not server.entry.is_linter and (may_ask or not server.trust or server.trust in ctx.trust):
                return True
        return False

    async def report_new_errors(self, ctx: Context, event: AfterToolCall) -> str | None:
        if event.call.access != "write":
            return None
        servers = [server for change in event.changes for server in self.catalog.servers_for(change.path)]
        for change in event.changes:
            for problem in self.catalog.missing(change.path):
                ctx.warn_once(ctx.shorten(problem))
        return await self._checks.after_edit(ctx, event) if servers else None

    def show(self, ctx: Context, args: str) -> str:
        """Show the project's language servers, and the state of each."""
        return self._pool.describe(ctx)

    def trust_requests(self, ctx: Context, thorough: bool) -> list[TrustRequest]:
        """List what needs trust. At the start, a server deep in the tree is left to ask when useful."""
        servers = self.catalog.all_servers(_TRUST_DEPTH) if thorough else self.catalog.known
        return [server.trust for server in servers if server.trust]


def _normalize(name: str, arguments: Arguments, tools: dict[str, Tool]) -> tuple[str, Arguments]:
    """Take omp's `query`, and drop its `timeout`."""
    if name != "lsp" or name not in tools or not tools[name].standard:
        return name, arguments
    usual = {key: new for key, new in _OTHER_NAMES.items() if new not in arguments}
    return name, {usual.get(key, key): value for key, value in arguments.items() if key != "timeout"}


def _title(arguments: Arguments) -> str:
    words = [arguments.get(name) for name in ("action", "symbol")]
    if arguments.get("new_name"):
        words.append(f"to {arguments['new_name']}")
    if arguments.get("file", "*") != "*":
        words.append(f"in {arguments['file']}")
    return " ".join(map(str, filter(None, words)))
