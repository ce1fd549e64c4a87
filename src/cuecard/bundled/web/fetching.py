"""One GET with its redirects, within limits on size and time, and its body as text or Markdown."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property

import httpx2
import webencodings
from msgspec import Struct

from cuecard.base.files import MIB
from cuecard.base.version import VERSION
from cuecard.extension.results import ToolError
from cuecard.models.httpx_transport import async_client

SIZE_LIMIT = 10 * MIB
HTML_LIMIT = 4 * MIB  # its tree takes some fifty times as much memory
SECONDS = 30  # for each request; a question to the user between two does not count
MAX_REDIRECTS = 10
_HEADERS = {
    "user-agent": f"cuecard/{VERSION}",
    "accept-encoding": "gzip",
    "accept": "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.5",
}


class Fetched(Struct, frozen=True, dict=True):
    url: str  # after any redirects
    data: bytes
    media_type: str
    charset: str | None

    @cached_property
    def text(self) -> str:
        data, charset, is_html = self.data, self.charset, "html" in self.media_type
        if is_html and not charset:  # HTML may declare its encoding itself
            declared = re.search(rb"(?i)<meta[^>]+charset=[\"']?([\w-]+)", data[:2048])
            charset = declared[1].decode() if declared else None
        text: str = webencodings.decode(data, webencodings.lookup(charset or "") or "utf-8")[0]
        if "\0" in text:
            raise ToolError(
                f"{self.url} is {self.media_type or 'binary'}, of {len(data):,} bytes, and not text."
            )
        if is_html and len(data) > HTML_LIMIT:
            raise ToolError(f"{self.url} is over the limit of {HTML_LIMIT // MIB} MiB for HTML.")
        return _markdown(text, self.url) if is_html else text


async def fetch(
    url: str, env: Mapping[str, str], before_redirect: Callable[[str, str], Awaitable[None]]
) -> Fetched:
    for _ in range(MAX_REDIRECTS + 1):
        try:
            async with asyncio.timeout(SECONDS):
                response, data = await _get(url, env)
        except TimeoutError:
            raise ToolError(f"{url} did not arrive within {SECONDS} s.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise ToolError(f"{url} could not be fetched: {str(error) or type(error).__name__}") from None
        if not response.next_request:
            if not response.is_success:
                raise ToolError(f"{url} answered {response.status_code} {response.reason_phrase}.")
            media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            return Fetched(url, data, media_type, response.charset_encoding)
        if (target := response.next_request.url).scheme not in ("http", "https"):
            raise ToolError(f"{url} redirects to {target}, which is not an http or https URL.")
        await before_redirect(url, str(target))
        url = str(target)
    raise ToolError(f"{url} is still a redirect after {MAX_REDIRECTS} of them.")


async def _get(url: str, env: Mapping[str, str]) -> tuple[httpx2.Response, bytes]:
    async with (
        async_client(env, timeout=None) as client,
        client.stream("GET", url, headers=_HEADERS) as response,
    ):
        data = bytearray()
        if response.is_success:
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > SIZE_LIMIT:
                    raise ToolError(f"{url} is over the limit of {SIZE_LIMIT // MIB} MiB.")
        return response, bytes(data)


def _markdown(html: str, url: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=url,
        extract_metadata=False,
        inline_data_media="alt_text_only",
        compact_tables=True,
        preprocessing=PreprocessingOptions(remove_forms=False),  # some sites put the whole page in one
    )
    result = convert(html, options)
    notes = dict.fromkeys(f"[Part of the page may be missing: {each.message}]" for each in result.warnings)
    text = "\n".join(filter(None, [(result.content or "").strip(), *notes]))
    return text or "[The page has no text. It may need JavaScript, which is not run.]"
