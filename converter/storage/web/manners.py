"""What servers may ask of us: few requests at once, a pause, and to leave their images alone."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz

from converter._version import __version__

AGENT = "converter"
USER_AGENT = f"{AGENT}/{__version__} (downloads image datasets)"
FIRST_FOR_A_HOST, MOST_FOR_A_HOST = 8, 64
LONGEST_PAUSE = 120
_REFUSALS_TO_BELIEVE = 8
_OPT_OUTS = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_RULES_WITH_A_VALUE = {"max-snippet", "max-image-preview", "max-video-preview", "unavailable_after"}


def opt_out(headers: Iterable[str]) -> str | None:
    """The rule of `X-Robots-Tag` that forbids us. `googlebot: noindex` is for that robot alone."""
    for header in headers:
        agent = AGENT
        for rule in header.lower().split(","):
            name, colon, rest = map(str.strip, rule.partition(":"))
            if colon and name not in _RULES_WITH_A_VALUE and " " not in name:
                agent, rule = name, rest
            if agent in (AGENT, "*") and (found := _OPT_OUTS.intersection(rule.split()[:1])):
                return found.pop()
    return None


def retry_after(header: str) -> float | None:
    """In seconds."""
    if (date := parsedate_tz(header)) and date[0] <= 9999:
        return max(0, mktime_tz(date) - time.time())
    return float(header) if header.strip().replace(".", "", 1).isdecimal() else None


class Host:
    """The requests to one server.

    Its limit grows with each answer, and halves when the server says that it is busy.
    """

    def __init__(self) -> None:
        self._limit, self._running = FIRST_FOR_A_HOST, 0
        self._waiting = deque[asyncio.Future[None]]()
        self._paused_until = self._closed_until = 0.0
        self._refusals = 0

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)

    @property
    def is_closed(self) -> bool:
        """Whether it has asked, time and again, for a pause that is too long to wait for."""
        return self._refusals >= _REFUSALS_TO_BELIEVE and time.monotonic() < self._closed_until

    @property
    def is_idle(self) -> bool:
        return not self._running and time.monotonic() > max(self._paused_until, self._closed_until)

    @asynccontextmanager
    async def turn(self, is_urgent: bool = False) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.insert(0 if is_urgent else len(self._waiting), turn)
        self._admit()
        try:
            await turn
            while (left := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(left)
            yield
        finally:
            self._running -= not turn.cancelled()
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self._running < self._limit:
            if not (turn := self._waiting.popleft()).cancelled():
                self._running += 1
                turn.set_result(None)

    def note_answer(self) -> None:
        self._limit, self._refusals = min(self._limit + 1, MOST_FOR_A_HOST), 0

    def note_busy(self, seconds: float) -> None:
        self._limit = max(1, self._limit // 2)
        if seconds > LONGEST_PAUSE:
            self._closed_until, self._refusals = time.monotonic() + seconds, self._refusals + 1
        else:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)


class Hosts:
    """Only those in use are remembered, since a table may name millions."""

    def __init__(self) -> None:
        self._hosts: dict[str | None, Host] = {}
        self._most = 1024

    def __getitem__(self, name: str | None) -> Host:
        if name not in self._hosts:
            if len(self._hosts) >= self._most:
                self._hosts = {key: host for key, host in self._hosts.items() if not host.is_idle}
                self._most = 1024 + 2 * len(self._hosts)
            self._hosts[name] = Host()
        return self._hosts[name]
