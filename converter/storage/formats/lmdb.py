"""LMDB's pages, as 64-bit little-endian machines write them in releases 0.9 and 1.0.

The library maps the file and trusts it, so a damaged one crashes the process, and a bucket cannot be read.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from converter.errors import DataError, printable
from converter.storage.random_file import RandomFile

DATA_FILE = "data.mdb"
_HEAD_BYTES = 32

_MAGIC = struct.pack("<I", 0xBEEFC0DE)
_PAGE_HEADER_BYTES = {1: 16, 3: 24}
"""By the version of the format."""
_META = struct.Struct("<24xI44x48s8xQ")
"""The size of a page, the main database, and the number of the transaction."""
_DATABASE = struct.Struct("<4xH26xQQ")
"""Flags, the number of entries, and the root page."""
_NODE = struct.Struct("<IHH")
"""A value's size, flags, and the key's size. In a branch the first two are a page's number."""
_BRANCH, _LEAF = 1, 2
_IN_OVERFLOW_PAGES, _IS_DATABASE = 1, 2
_SEVERAL_VALUES_A_KEY = 4
_PAGES_AT_ONCE = 256


class Value(NamedTuple):
    database: bytes | None
    """None for the main one."""
    key: bytes
    offset: int
    size: int


def is_lmdb(head: bytes) -> bool:
    return any(head.startswith(_MAGIC, at) and not any(head[:8]) for at in _PAGE_HEADER_BYTES.values())


def values(file: RandomFile) -> Iterator[Value]:
    """Where each value lies, as of the last transaction."""
    try:
        yield from _Pages(file).values()
    except (struct.error, ValueError) as error:
        raise DataError(
            f"{printable(file.location)} is cut short, damaged or no LMDB ({error}). Copy it again."
        ) from error


class _Pages:
    def __init__(self, file: RandomFile) -> None:
        self._file = file
        head = file.read(0, min(file.size, _HEAD_BYTES))
        self._header = head.find(_MAGIC)
        [self._version] = struct.unpack_from("<I", head, self._header + 4)
        if _PAGE_HEADER_BYTES.get(self._version) != self._header:
            raise ValueError("its first page is of no known version")
        first = self._meta(0)
        self._size = first[0]
        if self._size < 256 or self._size & self._size - 1 or self._size > 1 << 16:
            raise ValueError("the size of its pages is impossible")
        self._main = max(first, self._meta(self._size), key=lambda meta: meta[2])[1]
        self._seen = bytearray()

    def _meta(self, offset: int) -> tuple[int, bytes, int]:
        data = self._file.read(offset + self._header, _META.size)
        if not data.startswith(_MAGIC):
            raise ValueError("one of its first two pages is lost")
        return _META.unpack(data)

    def values(self) -> Iterator[Value]:
        return self._database(None, self._main)

    def _database(self, name: bytes | None, record: bytes) -> Iterator[Value]:
        flags, entries, root = _DATABASE.unpack(record)
        if flags & _SEVERAL_VALUES_A_KEY:
            raise DataError(
                f"{printable(self._file.location)} has several values for one key (dupsort), so its keys are "
                "no file names. Read it with lmdb, and pass the samples to converter.convert."
            )
        waiting = [root] if root != (1 << 64) - 1 else []
        while waiting:
            numbers, waiting[-_PAGES_AT_ONCE:] = sorted(waiting[-_PAGES_AT_ONCE:]), []
            offsets = list(map(self._visit, numbers))
            for number, page in zip(
                numbers, self._file.read_ranges(offsets, [self._size] * len(offsets)), strict=True
            ):
                kind, nodes = self._nodes(number, page)
                if kind == _BRANCH:
                    waiting += (int.from_bytes(page[at : at + 6], "little") for at in nodes)
                else:
                    entries -= len(nodes)
                    for at in nodes:
                        yield from self._leaf(name, page, number, at)
        if entries:
            raise ValueError("it does not have as many entries as it states")

    def _visit(self, number: int) -> int:
        """The offset of a page. Pages that lead in a circle would never end."""
        if (number + 1) * self._size > self._file.size:
            raise ValueError(f"page {number:,} lies past its end")
        self._seen += bytes(max(0, number // 8 + 1 - len(self._seen)))
        if self._seen[number // 8] & 1 << number % 8:
            raise ValueError(f"page {number:,} is used twice")
        self._seen[number // 8] |= 1 << number % 8
        return number * self._size

    def _nodes(self, number: int, page: bytes) -> tuple[int, list[int]]:
        flags, end = struct.unpack_from("<HH", page, self._header - 6)
        if int.from_bytes(page[:8], "little") != number or flags & 15 not in (_BRANCH, _LEAF):
            raise ValueError(f"page {number:,} is lost")
        # From release 1.0 on, places in a page count from the end of its header.
        base = self._header if self._version > 1 else 0
        places = struct.unpack_from(f"<{(base + end - self._header) // 2}H", page, self._header)
        return flags & 15, [base + place for place in places]

    def _leaf(self, name: bytes | None, page: bytes, number: int, at: int) -> Iterator[Value]:
        size, flags, key_size = _NODE.unpack_from(page, at)
        at += _NODE.size
        key = page[at : at + key_size]
        at += key_size + (key_size % 2 if self._version > 1 else 0)
        if flags == _IS_DATABASE and name is None:
            yield from self._database(key.rstrip(b"\0"), page[at : at + size])
            return
        if flags == _IN_OVERFLOW_PAGES:
            offset, end = struct.unpack_from("<Q", page, at)[0] * self._size + self._header, self._file.size
        else:
            offset, end = number * self._size + at, (number + 1) * self._size
        if flags > _IN_OVERFLOW_PAGES or offset + size > end:
            raise ValueError(f"a value of page {number:,} lies past the end")
        yield Value(name, key, offset, size)
