"""Reading whole files and ranges of files."""

import os
import weakref
from collections.abc import Sequence
from typing import IO, Any

from converter.errors import DataError, SampleError
from converter.limits import MAX_SAMPLE_BYTES
from converter.storage.latency import gather
from converter.storage.locations import is_url, stamp
from converter.storage.remote import with_retries

# Neighbouring ranges are fetched as one up to this size. Locally that pays only for small ones,
# because cutting them apart copies them again.
_LOCAL_SPAN = 1 << 16
_REMOTE_SPAN = 1 << 21
_GAP = 4096


def open_stream(location: str) -> IO[bytes]:
    """A seekable binary file, for libraries that want one."""
    if not is_url(location):
        return open(location, "rb")
    stream: IO[bytes] = with_retries(location, lambda system, path: system.open(path, "rb"))
    return stream


def read_file(location: str, limit: int = MAX_SAMPLE_BYTES) -> bytes:
    file = RandomFile(location)
    if file.size > limit:
        raise DataError(f"{location} has {file.size:,} bytes; the limit for such a file is {limit:,}.")
    return file.read(0, file.size)


def read_files(locations: Sequence[str], sizes: Sequence[int]) -> list[bytes | SampleError]:
    """Whole files whose sizes are known from a listing, with an error in place of each that fails."""
    return gather(_read_listed, list(zip(locations, sizes, strict=True)))


def _read_listed(listed: tuple[str, int]) -> bytes | SampleError:
    location, size = listed
    if size < 0:
        return SampleError("it is a broken link, or not a regular file", "Mend or remove it.")
    if size > MAX_SAMPLE_BYTES:
        return SampleError(f"the file has {size:,} bytes; the limit is {MAX_SAMPLE_BYTES:,}", "Remove it.")
    try:
        if is_url(location):
            # Without a range, s3fs first asks for the size, which doubles the requests.
            span = {"start": 0, "end": size + 1} if size and location.startswith("s3") else {}
            data: bytes = with_retries(location, lambda system, path: system.cat_file(path, **span))
        else:
            descriptor = os.open(location, os.O_RDONLY)
            try:
                # One byte more than listed shows whether the file has grown.
                data = os.read(descriptor, size + 1)
                while len(data) < size and (more := os.read(descriptor, size + 1 - len(data))):
                    data += more
            finally:
                os.close(descriptor)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        return SampleError(
            f"the file cannot be read ({error.strerror or error})", "Restore it, or its rights."
        )
    except OSError as error:
        # Failing storage is no fault of the sample, so it must not be skipped as one.
        raise DataError(f"Reading {location} failed: {error}. Check the storage and run again.") from error
    if len(data) != size:
        return SampleError("the file changed after it was listed", "Run again once the source is at rest.")
    return data


class RandomFile:
    """Ranged reads with no file position, so threads and forked processes can share it. It pickles."""

    def __init__(self, location: str) -> None:
        self.location = location if is_url(location) else os.path.abspath(location)
        self._descriptor: int | None = None
        self.version: int | str
        try:
            if is_url(location):
                self.size, self.version = stamp(location)
            else:
                # Opening a named pipe would otherwise wait for a writer.
                self._descriptor = os.open(location, os.O_RDONLY | os.O_NONBLOCK)
                weakref.finalize(self, os.close, self._descriptor)
                status = os.fstat(self._descriptor)
                self.size, self.version = status.st_size, status.st_mtime_ns
        except OSError as error:
            raise DataError(f"Cannot open {location}: {error.strerror or error}. Check the path.") from error

    def read(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes. A range outside the file is an error, before anything is allocated."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise self._cut_short(offset + size)
        data = self._read_some(offset, size) if size else b""
        while len(data) < size:
            more = self._read_some(offset + len(data), size - len(data))
            if not more:
                raise self._cut_short(offset + size)
            data += more
        return data

    def read_ranges(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """Many ranges, with neighbours fetched together and slow storage asked for several at once."""
        longest = _REMOTE_SPAN if self._descriptor is None else _LOCAL_SPAN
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

    def _read_some(self, offset: int, size: int) -> bytes:
        try:
            if self._descriptor is not None:
                return os.pread(self._descriptor, size, offset)
            span = {"start": offset, "end": offset + size}
            return bytes(with_retries(self.location, lambda system, path: system.cat_file(path, **span)))
        except OSError as error:
            raise DataError(f"Reading {self.location} failed: {error}. Check it and run again.") from error

    def _cut_short(self, wanted: int) -> DataError:
        return DataError(
            f"{self.location} is cut short or damaged: it points to byte {wanted:,} and has "
            f"{self.size:,}. Copy or convert it again."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.location, self.size, self.version)


def _reopen(location: str, size: int, version: int | str) -> RandomFile:
    file = RandomFile(location)
    if (file.size, file.version) != (size, version):
        raise DataError(f"{location} has changed since it was opened. Open it again.")
    return file
