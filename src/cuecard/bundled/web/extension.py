"""Lets `read` take URLs, and asks about each host."""

from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.extension.context import Context
from cuecard.extension.decisions import Decision, SubCall
from cuecard.extension.events import CheckedCall
from cuecard.extension.results import Output
from cuecard.extension.rig import Rig
from cuecard.extension.services import PermissionRules
from cuecard.extension.toolkit.pages import PAGE_LINES, converted, page_of
from cuecard.extension.tools import Arguments, Tool
from cuecard.workspace.effects import is_url

if TYPE_CHECKING:
    from cuecard.bundled.web.fetching import Fetched


def setup(rig: Rig) -> None:
    web = Web()
    rig.adapt(web.adapt)
    rig.policy(web.policy)
    rig.on("session_end", lambda ctx, event: web.forget())


class Web:
    def __init__(self) -> None:
        self._approved: set[str] = set()  # hosts, with their ports
        self._last: tuple[str, Fetched] | None = None  # so that a long text's pages come from one version
        self._serves_read = True  # False if an extension's own `read` handles URLs as it likes

    def adapt(self, ctx: Context, tools: dict[str, Tool]) -> None:
        if read := tools.get("read"):
            self._serves_read = read.standard
            if read.standard:
                spec = replace(read.spec, description=f"{read.spec.description} Takes URLs.")
                tools["read"] = replace(read, spec=spec, run=partial(self._read, read))

    def policy(self, ctx: Context, call: CheckedCall) -> Decision | None:
        if call.tool_name != "read" or not self._serves_read or not is_url(url := call.args["path"]):
            return None
        if not (host := _host_of(url)):
            return Decision(
                "deny", "that URL is malformed, or has a user name or a backslash before its path."
            )
        rules = ctx.service(PermissionRules)
        if host in self._approved or ctx.approval_mode == "yolo" or (rules and rules.url_verdict(url, ctx)):
            return None
        remedy = f"with --allow 'WebFetch(domain:{urlsplit(url).hostname})'"
        return Decision("ask", f"fetches from {host}", "fetch", host, remedy)

    async def _read(self, read: Tool, ctx: Context, arguments: Arguments) -> Output:
        if not is_url(url := arguments["path"]):
            return await read.run(ctx, arguments)
        offset, limit = arguments.get("offset", 1), arguments.get("limit", PAGE_LINES)
        fetched = await self._fetch(ctx, url, may_reuse=offset > 1)
        if output := await converted(ctx, fetched.data, url, offset, limit):
            return output
        page = page_of(ctx, await run_in_thread(lambda: fetched.text), url, offset, limit)
        return page.output(f"[Redirected to {fetched.url}]" if fetched.url != url else "")

    async def _fetch(self, ctx: Context, url: str, *, may_reuse: bool) -> "Fetched":
        """Fetch a URL that the guards have passed. They judge each redirect to another host as well."""
        from cuecard.bundled.web.fetching import fetch

        async def before_redirect(source: str, target: str) -> None:
            if _host_of(target) != _host_of(source):
                await ctx.authorize([SubCall("read", {"path": target})])
                self._note_approval(ctx, target)

        self._note_approval(ctx, url)
        if not (may_reuse and self._last and self._last[0] == url):
            self._last = url, await fetch(url, ctx.env, before_redirect)
        return self._last[1]

    def forget(self) -> None:
        self._approved.clear()
        self._last = None

    def _note_approval(self, ctx: Context, url: str) -> None:
        rules = ctx.service(PermissionRules)
        # A mode or a skill's rule may end before the session does, so only the user's own yes is kept.
        if ctx.approval_mode != "yolo" and not (rules and rules.url_verdict(url, ctx)):
            self._approved.add(_host_of(url))


def _host_of(url: str) -> str:
    """Return the host with any port, or nothing if two readers of the URL could disagree about it."""
    try:
        parts = urlsplit(url)
        is_clear = (
            url.isprintable() and parts.hostname and parts.port != 0 and not set(parts.netloc) & set("@\\% ")
        )
    except ValueError:
        return ""
    return parts.netloc.lower() if is_clear else ""
