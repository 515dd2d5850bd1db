"""Telling a dead server from the loss of our own network. Only another server's answer can."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from yarl import URL

from converter.errors import printable
from converter.storage.failures import StorageError

_REMEMBERED = 8
_SECONDS_BETWEEN_TESTS = 0.5
PATIENCE_SECONDS = 5.0


class Network:
    def __init__(self, answers: Callable[[URL], Awaitable[bool]], examples: Sequence[URL]) -> None:
        """`examples` are URLs from all over the table, which are asked until some server has answered."""
        self._answers, self._examples = answers, {url.origin(): url for url in examples}
        self._by_name: dict[URL, URL] = {}
        self._by_number: dict[URL, URL] = {}
        self._testing = asyncio.Lock()
        self._worked_at = 0.0
        self._lost: StorageError | None = None

    def note_answer(self, url: URL) -> None:
        # A server that is reached by its name shows that look-ups work too.
        host = url.raw_host or ""
        known = self._by_number if ":" in host or host.replace(".", "").isdecimal() else self._by_name
        known.pop(origin := url.origin(), None)
        known[origin] = url
        if len(known) > _REMEMBERED:
            del known[next(iter(known))]

    async def check(self, failed: URL, cause: str) -> None:
        """Return once a request that was sent after this call is answered, and otherwise raise."""
        called = time.monotonic()
        async with self._testing:
            first_test = time.monotonic()
            while self._worked_at < called and not self._lost:
                await asyncio.sleep(self._worked_at + _SECONDS_BETWEEN_TESTS - time.monotonic())
                started = time.monotonic()
                if await self._any_answers(failed):
                    self._worked_at = started
                elif started - first_test < PATIENCE_SECONDS:
                    await asyncio.sleep(PATIENCE_SECONDS / 4)
                else:
                    self._lost = _lost(failed, cause)
        if self._lost and self._worked_at < called:
            raise self._lost

    async def _any_answers(self, failed: URL) -> bool:
        known = self._by_name or self._by_number or self._examples
        urls = list(reversed(known.values())) or [failed]
        # The first usually settles it, and then no other is bothered.
        return await self._answers(urls[0]) or any(await asyncio.gather(*map(self._answers, urls[1:])))


def _lost(failed: URL, cause: str) -> StorageError:
    return StorageError(
        printable(
            f"{str(failed)[:300]} {cause}, and no other server of the table answers. Either this machine "
            "has no direct way to them, or they are down or want a long pause. Repeat the command later."
        )
    )
