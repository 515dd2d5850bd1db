"""Fetching one image, with its redirects and retries."""

from __future__ import annotations

import asyncio
import errno
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urljoin

import aiohttp
from yarl import URL

from converter.storage.failures import storage_error
from converter.storage.formats.signatures import HEAD_BYTES, image_kind
from converter.storage.web import addresses, manners
from converter.storage.web.failures import failure
from converter.storage.web.network import Network

MOST_BYTES = 64 << 20
SILENT_SECONDS = 10.0
"""For a server to answer, and between two pieces of its answer."""
_SLOWEST_BYTES_A_SECOND, _MOST_SECONDS = 20_000, 120
_MOST_REDIRECTS = 10
FIRST_PAUSE_SECONDS = 0.5
_REDIRECTS = (301, 302, 303, 307, 308)
_BUSY = (408, 429, 500, 502, 503, 504)
_OUR_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


class Body(Protocol):
    def write(self, piece: bytes) -> None: ...


@dataclass(eq=False)
class _MayPassError(Exception):
    """A failure that is the link's fault only if it stays, and other links work meanwhile."""

    kind: str
    cause: str
    tries: int = 2


@asynccontextmanager
async def connected(allows_private: bool, examples: Sequence[str]) -> AsyncIterator[Client]:
    def session(**settings: bool | float) -> aiohttp.ClientSession:
        """It knows no proxy, `.netrc` or cookie, so it cannot send a credential of the user's."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                # Its cache never forgets a host.
                use_dns_cache=False,
                resolver=aiohttp.ThreadedResolver(),
                socket_factory=None if allows_private else addresses.public_socket,
                **settings,  # type: ignore[arg-type]
            ),
            headers={"User-Agent": manners.USER_AGENT, "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_read=SILENT_SECONDS),
            trust_env=False,
        )

    async with session(keepalive_timeout=1) as main, session(force_close=True) as testing:
        yield Client(main, testing, examples)


class Client:
    """The HTTP client. It knows no proxy, `.netrc` or cookie, so it cannot send the user's credentials."""

    def __init__(
        self, session: aiohttp.ClientSession, testing: aiohttp.ClientSession, examples: Sequence[str]
    ) -> None:
        self._session, self._testing = session, testing
        self._hosts = manners.Hosts()
        urls = []
        for text in examples:
            with suppress(ValueError):
                urls.append(addresses.web_url(text))
        self._network = Network(self._answers, urls)

    async def fetch(self, link: str, new_body: Callable[[], Body]) -> None:
        """Raises SampleError if the link is at fault. Each try writes to a body of its own."""
        text, tries, redirects = link, 0, 0
        while redirects <= _MOST_REDIRECTS:
            try:
                url = addresses.web_url(text)
                location = await self._request(link, url, tries, new_body)
                if location is None:
                    return
                text, redirects = urljoin(str(url), location), redirects + 1
            except _MayPassError as error:
                tries += 1
                if error.kind != "server_busy" or tries >= error.tries:
                    await self._network.check(url, error.cause)
                if tries >= error.tries:
                    raise failure(error.kind, link, error.cause) from None
                await asyncio.sleep(_pause(tries - 1) if error.kind == "server_busy" else 0)
            except ValueError as error:
                what = "redirects to no" if redirects else "is no"
                raise failure("bad_url", repr(link), f"{what} web address ({error})") from None
        raise failure("dead_link", link, f"redirects more than {_MOST_REDIRECTS} times")

    async def _request(self, link: str, url: URL, tries: int, new_body: Callable[[], Body]) -> str | None:
        """Returns where it redirects to, if it does."""
        host = self._hosts[url.raw_host]
        async with host.turn():
            if host.is_closed:
                raise _MayPassError("server_busy", "is on a server that has asked for a long pause", 1)
            # Idle connections to thousands of hosts would use up the open files.
            headers = {} if host.has_queue else {"Connection": "close"}
            try:
                request = self._session.get(url, headers=headers, allow_redirects=False)
                async with await asyncio.wait_for(request, SILENT_SECONDS) as response:
                    self._check_not_busy(response, host, tries)
                    self._network.note_answer(url)
                    if response.status in _REDIRECTS and "Location" in response.headers:
                        return response.headers["Location"]
                    await _receive(link, response, new_body())
                    return None
            except asyncio.TimeoutError:
                raise _MayPassError("too_slow", "answers too slowly") from None
            except aiohttp.InvalidURL as error:
                raise ValueError("its host is not valid") from error
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
                raise _connection_failure(link, error) from None

    def _check_not_busy(self, response: aiohttp.ClientResponse, host: manners.Host, tries: int) -> None:
        if response.status not in _BUSY:
            host.note_answer()
            return
        asked = manners.retry_after(response.headers.get("Retry-After", ""))
        cause = f"answers HTTP {response.status}"
        if asked is None and response.status != 429:
            raise _MayPassError("server_busy", cause, 3)
        host.note_busy(_pause(tries) if asked is None else asked)
        if asked and asked > manners.LONGEST_PAUSE:
            raise _MayPassError("server_busy", f"{cause} with a long Retry-After", 1)
        raise _MayPassError("server_busy", cause, 5)

    async def _answers(self, url: URL) -> bool:
        """Over a new connection, and after a new look-up."""
        host = self._hosts[url.raw_host]
        with suppress(asyncio.TimeoutError, aiohttp.ClientError, OSError, ValueError):
            async with host.turn(is_urgent=True):
                if not host.is_closed:
                    request = self._testing.head(url, allow_redirects=False)
                    async with await asyncio.wait_for(request, SILENT_SECONDS) as response:
                        return response.status not in _BUSY
        return False


def _pause(tries: int) -> float:
    return FIRST_PAUSE_SECONDS * 2.0**tries


async def _receive(link: str, response: aiohttp.ClientResponse, body: Body) -> None:
    if response.status not in (200, 203):
        raise failure("dead_link", link, f"answers HTTP {response.status}")
    if rule := manners.opt_out(response.headers.getall("X-Robots-Tag", ())):
        raise failure("opted_out", link, f"has opted out with X-Robots-Tag: {rule}")
    started, head, size = time.monotonic(), b"", 0
    async for piece in response.content.iter_any():
        size += len(piece)
        if max(size, response.content_length or 0) > MOST_BYTES:
            raise failure("too_large", link, f"has more than {MOST_BYTES >> 20} MiB")
        head += piece[: HEAD_BYTES - len(head)]
        if len(head) == HEAD_BYTES and not image_kind(head):
            break
        if time.monotonic() - started > min(SILENT_SECONDS + size / _SLOWEST_BYTES_A_SECOND, _MOST_SECONDS):
            raise asyncio.TimeoutError
        body.write(piece)
    if not image_kind(head):
        is_page = response.content_type == "text/html" or head.lstrip().lower().startswith((b"<!", b"<html"))
        raise failure("not_an_image", link, "gives a web page" if is_page else "gives no image")


def _connection_failure(link: str, error: Exception) -> Exception:
    number = getattr(error, "errno", None)
    if isinstance(error, (aiohttp.ClientSSLError, aiohttp.ClientConnectorDNSError)):
        is_name = isinstance(error, aiohttp.ClientConnectorDNSError)
        return _MayPassError(
            "dead_link", "has an unknown host" if is_name else "has no valid TLS certificate"
        )
    if number == addresses.REFUSED:
        cause = "leads to a private or local address, which is fetched only with --allow-private-urls"
        return failure("private_address", link, cause)
    if number in _OUR_FAULTS:
        return storage_error(link[:300], OSError(number, os.strerror(number)))
    is_unreached = isinstance(error, aiohttp.ClientConnectorError)
    return _MayPassError("dead_link", "cannot be reached" if is_unreached else "gives a broken answer")
