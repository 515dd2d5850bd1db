"""Reading ranges of a file."""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Sequence
from typing import IO, Any

from converter.errors import DataError
from converter.storage import http
from converter.storage.cores import open_file_share
from converter.storage.failures import StorageError, may_be_the_files_fault, storage_error
from converter.storage.latency import gather
from converter.storage.locations import is_url, stamp
from converter.storage.remote import is_s3, read_range

# Neighbouring ranges are fetched as one up to this size. Locally that pays only for small ones,
# because cutting them apart copies them again.
_LOCAL_SPAN = 1 << 16
_REMOTE_SPAN = 1 << 21
_GAP = 4096
_MOST_BYTES_WITHOUT_RANGES = 64 << 20
_MOST_DOWNLOADS = 4


class _Descriptor:
    """Closed once nothing refers to it, so never under a thread that is reading."""

    def __init__(self, path: str) -> None:
        # Opening a named pipe would otherwise wait for a writer.
        self.number = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self.number)
        status = os.fstat(self.number)
        self.stamp = status.st_size, status.st_mtime_ns


class _Holders:
    """The files that hold something scarce, oldest first. It takes no lock, which a fork could strand."""

    def __init__(self) -> None:
        self._files: dict[int, weakref.ref[RandomFile]] = {}

    def add(self, file: RandomFile, most: int) -> None:
        files, key = self._files, id(file)
        files[key] = weakref.ref(file, lambda _: files.pop(key, None))
        for oldest in list(files)[:-most] if len(files) > most else ():
            if (reference := files.pop(oldest, None)) and (holder := reference()):
                holder.release()


_with_descriptors, _with_downloads = _Holders(), _Holders()


class RandomFile:
    """Ranged reads with no file position, so threads and forked processes can share it. It pickles.

    There may be any number of them: those beyond the process's limit are closed, and opened again when read.
    """

    def __init__(self, location: str) -> None:
        self._is_remote = is_url(location)
        self.location = location if self._is_remote else os.path.abspath(location)
        self._descriptor: _Descriptor | None = None
        self._download: bytes | None = None
        self.size: int
        self.version: int | str
        try:
            if self._is_remote:
                self.size, self.version = stamp(location)
                if not self.size and http.is_http(location):
                    # The server may just not have stated it.
                    self.size = len(self._downloaded())
            else:
                self.size, self.version = self._keep(_Descriptor(location)).stamp
        except OSError as error:
            if not may_be_the_files_fault(location, error):
                raise storage_error(location, error) from error
            raise DataError(f"Cannot open {location}: {error.strerror or error}. Check the path.") from error

    def read(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes. A range outside the file is an error, before anything is allocated."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DataError(
                f"{self.location} is cut short or damaged: it points to byte {offset + size:,} and has "
                f"{self.size:,}. Copy or convert it again."
            )
        data = b""
        while len(data) < size:
            more = self._read_some(offset + len(data), size - len(data))
            if not 0 < len(more) <= size - len(data):
                raise changed(self.location)
            data += more
        return data

    def read_ranges(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """Many ranges, with neighbours fetched together and slow storage asked for several at once."""
        longest = _REMOTE_SPAN if self._is_remote else _LOCAL_SPAN
        spans: list[list[int]] = []
        span_of_range = []
        for offset, size in zip(offsets, sizes, strict=True):
            if spans and 0 <= offset - spans[-1][1] <= _GAP and offset + size - spans[-1][0] <= longest:
                spans[-1][1] = offset + size
            else:
                spans.append([offset, offset + size])
            span_of_range.append(len(spans) - 1)
        fetched = gather(lambda span: self.read(span[0], span[1] - span[0]), spans)
        return [
            fetched[span][offset - spans[span][0] : offset - spans[span][0] + size]
            for span, offset, size in zip(span_of_range, offsets, sizes, strict=True)
        ]

    def is_as_listed(self, size: int, version: int | str) -> bool:
        """Other file systems than these word a version differently in a listing."""
        if self._is_remote and not is_s3(self.location):
            return self.size == size
        return (self.size, str(self.version).strip('"')) == (size, str(version).strip('"'))

    def check_unchanged(self) -> None:
        """After reading. Each of S3's answers has shown it already."""
        if not is_s3(self.location):
            now = RandomFile(self.location)
            if (now.size, now.version) != (self.size, self.version):
                raise changed(self.location)

    def release(self) -> None:
        """Free what the next read can get again."""
        self._descriptor = self._download = None

    def _read_some(self, offset: int, size: int) -> bytes:
        try:
            if not self._is_remote:
                descriptor = self._descriptor or self._reopened()
                return os.pread(descriptor.number, size, offset)
            if http.is_http(self.location):
                data = None if self._download else http.read_range(self.location, offset, size)
                return self._downloaded()[offset : offset + size] if data is None else data
            part = read_range(self.location, offset, offset + size)
            if part.version and self.version and part.version.strip('"') != str(self.version).strip('"'):
                raise changed(self.location)
            return part.data
        except IsADirectoryError as error:
            raise DataError(f"{self.location} is a folder, and a file is needed. Check the path.") from error
        except OSError as error:
            raise storage_error(self.location, error) from error

    def _keep(self, descriptor: _Descriptor) -> _Descriptor:
        self._descriptor = descriptor
        _with_descriptors.add(self, open_file_share())
        return descriptor

    def _reopened(self) -> _Descriptor:
        descriptor = _Descriptor(self.location)
        if descriptor.stamp != (self.size, self.version):
            raise changed(self.location)
        return self._keep(descriptor)

    def _downloaded(self) -> bytes:
        """All of a file whose server gives no ranges."""
        data = self._download
        if data is None and self.size <= _MOST_BYTES_WITHOUT_RANGES:
            data = http.read_whole(self.location, _MOST_BYTES_WITHOUT_RANGES)
        if data is None:
            raise StorageError(
                f"The server of {self.location} ignores Range requests, and the file is too large to hold "
                "in memory. Download it first, and convert the copy."
            )
        if self.size not in (0, len(data)):
            raise changed(self.location)
        self._download = data
        _with_downloads.add(self, _MOST_DOWNLOADS)
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.location, self.size, self.version)


def changed(location: str) -> StorageError:
    return StorageError(f"{location} has changed since it was opened. Open it again.")


def _unpickled(location: str, size: int, version: int | str) -> RandomFile:
    file = RandomFile(location)
    if (file.size, file.version) != (size, version):
        raise changed(location)
    return file


def open_stream(location: str) -> IO[bytes]:
    """A seekable binary file, for libraries that want one. Its failures are not taken for damage."""
    return stream_of(RandomFile(location))


def stream_of(file: RandomFile) -> IO[bytes]:
    return io.BufferedReader(_Stream(file), _REMOTE_SPAN if is_url(file.location) else io.DEFAULT_BUFFER_SIZE)


class _Stream(io.RawIOBase):
    def __init__(self, file: RandomFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("the position is before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._take(self._file.size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, most: int) -> bytes:
        size = min(most, self._file.size - self._position)
        data = self._file.read(self._position, size) if size > 0 else b""
        self._position += len(data)
        return data
