"""Local copies of remote files, in a folder of bounded size that the processes of a machine share.

An entry is a folder whose name tells the files, their versions and their size, so it is never stale. Its
users hold a shared lock on it, and only an entry without users is removed. The kernel drops the locks of a
process that is killed. A copy is compared with its checksum each time it is taken into use.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Executor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from converter.errors import printable
from converter.storage.failures import StorageError
from converter.storage.random_file import RandomFile, changed

_PART_BYTES = 8 << 20
_ENTRY = re.compile(r"[0-9a-f]{32}-(\d+)")
_DISK_LEFT_FREE = 0.02


class Original(NamedTuple):
    location: str
    size: int
    version: int | str


class Copy(NamedTuple):
    """A checked copy of some files, as any process of the machine can find it."""

    path: str
    """Of the first file."""
    made: int
    """Tells it from an earlier copy at that path."""

    def distrust(self) -> None:
        """Have it fetched again before its next use."""
        with suppress(OSError):
            (Path(self.path).parent.parent / "checksum").write_bytes(b"")


class Cache:
    """A folder of local copies, which evicts those that are not in use."""

    def __init__(self, folder: str | os.PathLike[str] | None, size: int) -> None:
        self.size = size
        private = Path(tempfile.gettempdir(), f"converter-cache-{os.getuid()}")
        # A folder of our own within the user's, so that nothing else is ever removed.
        self.folder = private if folder is None else Path(folder).expanduser().absolute() / "converter-cache"
        with self.reporting():
            self.folder.mkdir(0o700 if folder is None else 0o777, parents=True, exist_ok=True)
            if folder is None and self.folder.lstat().st_uid != os.getuid():
                raise PermissionError(errno.EACCES, "it belongs to another user")

    def reserve(self, originals: Sequence[Original]) -> CacheEntry | None:
        """None if the entries that are in use leave no room."""
        size = sum(each.size for each in originals)
        # Without a version, nothing tells whether an earlier copy is still right.
        known = [(*each, each.version or os.urandom(8)) for each in originals]
        folder = self.folder / f"{xxhash.xxh3_128_hexdigest(ascii(known).encode())}-{size}"
        with self.reporting(), self._exclusive():
            if not folder.is_dir() and not self._make_room(size):
                return None
            (folder / "files").mkdir(parents=True, exist_ok=True)
            os.utime(folder)
            return CacheEntry(self, folder, originals)

    def remove_unused(self) -> None:
        with self._exclusive():
            for entry in self._entries():
                _remove(entry)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                printable(
                    f"The cache in {self.folder} cannot be written: {error.strerror or error}. Give "
                    "cache_dir= a folder on a local disk with room, or give a smaller cache_size."
                )
            ) from error

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with _locked(self.folder / "lock", fcntl.LOCK_EX):
            yield

    def _entries(self) -> dict[Path, int]:
        matches = map(_ENTRY.fullmatch, os.listdir(self.folder))
        return {self.folder / match[0]: int(match[1]) for match in matches if match}

    def _make_room(self, size: int) -> bool:
        entries, disk = self._entries(), shutil.disk_usage(self.folder)
        # Checkpoints may go to the same disk.
        free = disk.free - min(_DISK_LEFT_FREE * disk.total, disk.free / 2)
        lacking = size - min(self.size - sum(entries.values()), free)
        for entry in sorted(entries, key=os.path.getmtime) if lacking > 0 else ():
            if _remove(entry) and (lacking := lacking - entries[entry]) <= 0:
                break
        return lacking <= 0


class CacheEntry:
    """A copy in use. It stays in the cache until it is released."""

    def __init__(self, cache: Cache, folder: Path, originals: Sequence[Original]) -> None:
        self._cache, self._folder = cache, folder
        self._files = {folder / "files" / each.location.rpartition("/")[2]: each for each in originals}
        self._use = ExitStack()
        self._use.enter_context(_locked(folder / "users", fcntl.LOCK_SH))

    def release(self) -> None:
        self._use.close()

    def fill(self, threads: Executor, stop: threading.Event) -> Copy:
        """Fetch the files, unless they are there and sound. It waits for another process that does so."""
        with self._cache.reporting(), ExitStack() as stack:
            while not _try_lock(stack, self._folder / "writer"):
                if stop.wait(0.01):
                    raise CancelledError
            checksum = self._folder / "checksum"
            if not self._matches(checksum):
                checksum.write_bytes(b"")
                try:
                    self._fetch(threads, stop)
                except OSError as error:
                    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                        raise
                    self._cache.remove_unused()
                    self._fetch(threads, stop)
                checksum.write_bytes(self._digest())
            first = next(iter(self._files))
            return Copy(str(first), first.stat().st_mtime_ns)

    def _matches(self, checksum: Path) -> bool:
        try:
            return (recorded := checksum.read_bytes()) != b"" and recorded == self._digest()
        except FileNotFoundError:
            return False

    def _digest(self) -> bytes:
        digest = xxhash.xxh3_128()
        for path in self._files:
            with path.open("rb", buffering=0) as file:
                while piece := file.read(1 << 20):
                    digest.update(piece)
        return digest.hexdigest().encode()

    def _fetch(self, threads: Executor, stop: threading.Event) -> None:
        for path, original in self._files.items():
            source = RandomFile(original.location)
            if not source.is_as_listed(original.size, original.version):
                raise changed(original.location)
            # Another process may still use the old one, and must never open half of the new.
            path.unlink(missing_ok=True)
            partial = self._folder / "partial"
            partial.write_bytes(b"")
            starts = range(0, source.size, _PART_BYTES)
            parts = [threads.submit(_copy_part, source, partial, start, stop) for start in starts]
            try:
                for part in parts:
                    part.result()
            finally:
                wait([part for part in parts if not part.cancel()])
            source.check_unchanged()
            partial.rename(path)


def _copy_part(source: RandomFile, path: Path, start: int, stop: threading.Event) -> None:
    if stop.is_set():
        raise CancelledError
    data = source.read(start, min(_PART_BYTES, source.size - start))
    with path.open("r+b") as file:
        file.seek(start)
        file.write(data)


def _remove(entry: Path) -> bool:
    with ExitStack() as stack:
        if not _try_lock(stack, entry / "users"):
            return False
        # An idle worker may still have it open, which would keep its space.
        for file in entry.glob("files/*"):
            os.truncate(file, 0)
        shutil.rmtree(entry)
        return True


def _try_lock(stack: ExitStack, path: Path) -> bool:
    try:
        stack.enter_context(_locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


@contextmanager
def _locked(path: Path, kind: int) -> Iterator[None]:
    with path.open("a+b") as file:
        fcntl.flock(file, kind)
        try:
            yield
        finally:
            # Closing would not end it while a process lives that was forked in the meantime.
            fcntl.flock(file, fcntl.LOCK_UN)
