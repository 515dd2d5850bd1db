"""Many downloads at once, on a thread of their own. What arrives waits in temporary files."""

from __future__ import annotations

import asyncio
import os
import tempfile
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from converter.errors import OutputError, SampleError
from converter.storage.cores import deferred_interrupts, open_file_share
from converter.storage.web.client import Client, connected

_LEAST_AT_ONCE, _MOST_AT_ONCE = 64, 512
_SECONDS_OF_WORK = 4
"""No more are under way than have ended in this time, so that a slow line does not make all of them late."""
_DOWNLOADS_IN_A_FILE = 512


class _Spill:
    """It goes with the last of its downloads."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self.size = folder or tempfile.gettempdir(), 0
        try:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        except OSError as error:
            raise self._no_room(error) from error
        weakref.finalize(self, self._file.close)

    def append(self, piece: bytes) -> int:
        offset = self.size
        try:
            while self.size < offset + len(piece):
                self.size += os.pwrite(self._file.fileno(), piece[self.size - offset :], self.size)
        except OSError as error:
            raise self._no_room(error) from error
        return offset

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)

    def _no_room(self, error: OSError) -> OutputError:
        return OutputError(
            f"Downloads wait in {self._folder}, which cannot be written: {error.strerror}. Make room there, "
            "then repeat the command."
        )


class Download:
    __slots__ = ("_pieces", "_spill", "error", "is_done")

    def __init__(self, spill: _Spill) -> None:
        self._spill, self._pieces = spill, list[tuple[int, int]]()
        self.is_done = False
        self.error: Exception | None = None

    def restart(self) -> Download:
        self._pieces.clear()
        return self

    def write(self, piece: bytes) -> None:
        self._pieces.append((self._spill.append(piece), len(piece)))

    @property
    def size(self) -> int:
        return 0 if self.error else sum(size for _, size in self._pieces)

    def content(self) -> bytes:
        return b"".join([self._spill.read(*piece) for piece in self._pieces])


class Downloads:
    """The downloads that are under way. One thread starts them, and waits for `ended`."""

    def __init__(self, allows_private: bool, examples: Sequence[str], scratch: str | None) -> None:
        self._settings, self._scratch = (allows_private, examples), scratch
        self.ended = threading.Event()
        self._started = self._finished = 0
        self._endings = deque[float](maxlen=min(_MOST_AT_ONCE, open_file_share()))
        self._spills = weakref.WeakSet[_Spill]()
        self._tasks: set[asyncio.Task[None]] = set()

    def __enter__(self) -> Downloads:
        opened = Future[Client]()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(opened)), daemon=True)
        with deferred_interrupts():
            self._thread.start()
        self._client = opened.result()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        # A look-up cannot be cancelled, and is not worth waiting for.
        self._thread.join(2)

    @property
    def has_room(self) -> bool:
        running, endings = self._started - self._finished, self._endings
        if running >= (endings.maxlen or 0):
            return False
        is_recent = 0 < running <= len(endings) and endings[-running] > time.monotonic() - _SECONDS_OF_WORK
        return is_recent or running < _LEAST_AT_ONCE

    @property
    def bytes_held(self) -> int:
        return sum(spill.size for spill in self._spills)

    def start(self, link: str) -> Download:
        if self._started % _DOWNLOADS_IN_A_FILE == 0:
            self._spill = _Spill(self._scratch)
            self._spills.add(self._spill)
        self._started += 1
        download = Download(self._spill)
        self._loop.call_soon_threadsafe(self._begin, link, download)
        return download

    async def _serve(self, opened: Future[Client]) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        # Names are looked up in threads, and dead ones take seconds.
        self._loop.set_default_executor(ThreadPoolExecutor(_MOST_AT_ONCE))
        try:
            async with connected(*self._settings) as client:
                opened.set_result(client)
                await self._closing.wait()
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)
        except Exception as error:
            opened.set_exception(error)

    def _begin(self, link: str, download: Download) -> None:
        self._tasks.add(task := self._loop.create_task(self._fetch(link, download)))
        task.add_done_callback(self._tasks.discard)

    async def _fetch(self, link: str, download: Download) -> None:
        try:
            await self._client.fetch(link, download.restart)
        except Exception as error:
            # A copy, without the frames that its traceback would keep alive.
            download.error = error.at() if type(error) is SampleError else error
        download.is_done = True
        self._finished += 1
        self._endings.append(time.monotonic())
        self.ended.set()
