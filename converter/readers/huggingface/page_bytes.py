"""Ranges of a Parquet page's content, without holding all of a large one."""

from abc import ABC, abstractmethod

import pyarrow as pa

from converter import storage
from converter.readers.huggingface.thrift import varint

_SMALL_PAGE = 2 << 20
_BLOCK = 1 << 16
_REMOTE_WINDOW = 4 << 20


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _as_varint(number >> 7)


class PageBytes(ABC):
    size: int

    def read(self, start: int, size: int) -> bytes:
        if size < 0 or start + size > self.size:
            raise ValueError("a value lies outside its page")
        return self._read(start, size) if size else b""

    @abstractmethod
    def _read(self, start: int, size: int) -> bytes: ...


class _Uncompressed(PageBytes):
    """As they lie in the file. Remote storage is asked for a window at a time."""

    def __init__(self, file: storage.RandomFile, start: int, size: int) -> None:
        self._file, self._start, self.size = file, start, size
        self._ahead = _REMOTE_WINDOW if storage.is_url(file.location) else 0
        self._at, self._window = 0, b""

    def _read(self, start: int, size: int) -> bytes:
        if size >= self._ahead:
            return self._file.read(self._start + start, size)
        if not self._at <= start <= self._at + len(self._window) - size:
            self._window = self._file.read(self._start + start, min(self._ahead, self.size - start))
            self._at = start
        return self._window[start - self._at : start - self._at + size]


class _Decompressed(PageBytes):
    """Decompressed at once."""

    def __init__(self, stored: PageBytes, size: int, codec: str = "SNAPPY") -> None:
        self.size = size
        data = stored.read(0, stored.size)
        if not size:
            content = b""
        elif codec != "SNAPPY":
            content = pa.CompressedInputStream(pa.BufferReader(data), codec.lower()).read_buffer(size)
        else:
            # pyarrow would hand over `size` bytes even if it had filled fewer.
            content = pa.decompress(data, size, "snappy") if varint(data, 0)[0] == size else b""
        if len(content) != size:
            raise ValueError("a page has not the size that it states")
        self._content = memoryview(content)

    def _read(self, start: int, size: int) -> bytes:
        return bytes(self._content[start : start + size])


class _SnappyBlocks(PageBytes):
    """Snappy has no stream form, but its compressors pack each 64 kB by itself.

    Finding the blocks means stepping over every element. Compressed images give few, long ones; other data,
    and the rare compressor that reaches across blocks, are decompressed whole.
    """

    def __init__(self, stored: PageBytes, size: int) -> None:
        self._stored, self.size = stored, size
        self._starts = [varint(stored.read(0, min(stored.size, 10)), 0)[1]]
        self._elements = 0
        self._whole: _Decompressed | None = None
        self._last = -1, b""

    def _read(self, start: int, size: int) -> bytes:
        if self._whole is None:
            try:
                numbers = range(start // _BLOCK, (start + size - 1) // _BLOCK + 1)
                spans = [(self._block(number), start - number * _BLOCK) for number in numbers]
                return b"".join([memoryview(block)[max(at, 0) : at + size] for block, at in spans])
            except (OSError, ValueError, IndexError):
                self._whole = _Decompressed(self._stored, self.size)
        return self._whole.read(start, size)

    def _length(self, number: int) -> int:
        return min(_BLOCK, self.size - number * _BLOCK)

    def _block(self, number: int) -> bytes:
        if self._last[0] != number:
            while len(self._starts) < number + 2:
                self._starts.append(self._end_of(len(self._starts) - 1))
            start, stop = self._starts[number : number + 2]
            packed = _as_varint(self._length(number)) + self._stored.read(start, stop - start)
            self._last = number, pa.decompress(packed, self._length(number), "snappy", asbytes=True)
        return self._last[1]

    def _end_of(self, number: int) -> int:
        base, left = self._starts[number], self._length(number)
        data, at, elements = b"", 0, 0
        while left > 0:
            if at + 5 > len(data):
                base += at
                data, at = self._stored.read(base, min(2048, self._stored.size - base)), 0
            length, kind = divmod(data[at], 4)
            if kind:
                left -= (length & 7) + 4 if kind == 1 else length + 1
                at += (0, 2, 3, 5)[kind]
            else:
                extra = max(length - 59, 0)
                length = int.from_bytes(data[at + 1 : at + 1 + extra], "little") if extra else length
                left -= length + 1
                at += extra + length + 2
            elements += 1
        self._elements += elements
        if left or self._elements > 1000 * (number + 64):
            raise ValueError("the blocks are not worth finding")
        return base + at


def page_bytes(file: storage.RandomFile, start: int, stored_size: int, size: int, codec: str) -> PageBytes:
    if not (0 <= stored_size < 2**31 and 0 <= size < 2**31):
        raise ValueError("a page has an impossible size")
    stored = _Uncompressed(file, start, stored_size)
    if codec == "UNCOMPRESSED":
        return stored
    if codec == "SNAPPY" and size > _SMALL_PAGE:
        return _SnappyBlocks(stored, size)
    return _Decompressed(stored, size, codec)
