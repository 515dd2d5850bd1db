"""Single large values, such as images, from a Parquet column.

This is the one kind of Parquet column that pyarrow does not read for us. Each worker would have to start at
the top of a row group, and would hold about three copies of a page, which pyarrow's own defaults make 1,024
images large. Here a value costs about its own size, wherever it lies.

The CPU time and peak memory of converting 4,000 photographs (474 MB) with 8 workers:

    Row groups                             pyarrow 27         Here
    1,000 rows in one page of Snappy       13.3 s, 3,050 MB   5.0 s, 770 MB
    100 rows in one page of Snappy          6.0 s, 1,230 MB   4.5 s, 750 MB
    100 MB in small pages (datasets 5.2)    6.3 s,   810 MB   3.5 s, 810 MB
"""

import bisect
import zlib
from collections.abc import Iterator
from typing import Any

from converter import storage
from converter.readers.huggingface.page_bytes import PageBytes, page_bytes
from converter.readers.huggingface.thrift import read_struct, varint

# From parquet.thrift: page types, and the fields of PageHeader.
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_TYPE, _SIZE, _STORED_SIZE, _CRC, _DATA_HEADER, _V2_HEADER = 1, 2, 3, 4, 5, 8
_PLAIN, _RLE, _BY_DICTIONARY = 0, 3, (2, 8)
_KNOWN_ENCODINGS = {"PLAIN", "RLE", "BIT_PACKED", "PLAIN_DICTIONARY", "RLE_DICTIONARY"}
_KNOWN_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "BROTLI", "ZSTD"}
LEAST_VALUE_BYTES = 4096
_LEAST_CHUNK_BYTES = 2 << 20
_CHECKED_AT_ONCE = 1 << 22


def is_paged(chunk: Any) -> bool:
    """Whether a column chunk of bytes, given by its metadata, is worth reading here and in a known form."""
    is_known = {"RLE"} <= set(chunk.encodings) <= _KNOWN_ENCODINGS and chunk.compression in _KNOWN_CODECS
    least = max(_LEAST_CHUNK_BYTES, LEAST_VALUE_BYTES * chunk.num_values)
    return bool(is_known and chunk.total_uncompressed_size >= least)


class _PlainValues:
    """Values that lie end to end, each behind its length."""

    def __init__(self, content: PageBytes, start: int) -> None:
        self._content, self._starts = content, [start]
        self._last = -1, b""

    def __getitem__(self, number: int) -> bytes:
        starts = self._starts
        while len(starts) < number + 2:
            starts.append(starts[-1] + 4 + int.from_bytes(self._content.read(starts[-1], 4), "little"))
        if self._last[0] != number:
            self._last = (
                number,
                self._content.read(starts[number] + 4, starts[number + 1] - starts[number] - 4),
            )
        return self._last[1]


class PagedColumn:
    """One column chunk with no lists in it. Damage raises ValueError or LookupError. For one thread."""

    def __init__(self, file: storage.RandomFile, chunk: Any, defined: int) -> None:
        """`defined` is the definition level of a value that is not null."""
        self._file, self._codec, self._defined = file, chunk.compression, defined
        self._total = chunk.num_values
        has_dictionary = 0 < (chunk.dictionary_page_offset or 0) < chunk.data_page_offset
        self._position = chunk.dictionary_page_offset if has_dictionary else chunk.data_page_offset
        self._end = self._position + chunk.total_compressed_size
        self._bounds = [0]
        self._pages: list[tuple[dict[int, Any], int]] = []
        self._dictionary_page: tuple[dict[int, Any], int] | None = None
        self._dictionary: _PlainValues | None = None
        self._current: tuple[int, _PlainValues, list[int | None]] | None = None

    def __getitem__(self, row: int) -> bytes | None:
        try:
            while self._bounds[-1] <= row:
                self._list_page()
            page = bisect.bisect(self._bounds, row) - 1
            if self._current is None or self._current[0] != page:
                self._current = None
                self._current = page, *self._open_page(*self._pages[page])
        except (TypeError, AttributeError, RecursionError) as error:
            raise ValueError("a page's header is malformed") from error
        _, values, places = self._current
        place = places[row - self._bounds[page]]
        return None if place is None else values[place]

    def _list_page(self) -> None:
        for size in (512, 1 << 14, 1 << 24):
            try:
                data = self._file.read(self._position, min(size, self._end - self._position))
                header, length = read_struct(data, 0)
                break
            except IndexError:
                continue
        else:
            raise ValueError("a page is missing")
        start = self._position + length
        self._position = start + header[_STORED_SIZE]
        if not start <= self._position <= self._end:
            raise ValueError("a page lies outside its column")
        if header[_TYPE] == _DICTIONARY:
            self._dictionary_page = header, start
        elif header[_TYPE] in (_DATA, _DATA_V2):
            count = header[_DATA_HEADER if header[_TYPE] == _DATA else _V2_HEADER][1]
            if not 0 <= count <= self._total - self._bounds[-1]:
                raise ValueError("a page has more values than its column")
            self._pages.append((header, start))
            self._bounds.append(self._bounds[-1] + count)

    def _content(
        self, header: dict[int, Any], start: int, skipped: int = 0, packed: bool = True
    ) -> PageBytes:
        stored = header[_STORED_SIZE]
        if _CRC in header:
            crc = 0
            for at in range(0, stored, _CHECKED_AT_ONCE):
                crc = zlib.crc32(self._file.read(start + at, min(_CHECKED_AT_ONCE, stored - at)), crc)
            if crc != header[_CRC] & 0xFFFFFFFF:
                raise ValueError("a page does not match its checksum")
        codec = self._codec if packed else "UNCOMPRESSED"
        return page_bytes(self._file, start + skipped, stored - skipped, header[_SIZE] - skipped, codec)

    def _open_page(self, header: dict[int, Any], start: int) -> tuple[_PlainValues, list[int | None]]:
        """Where the page's values are, and the place there of each row."""
        at, levels = 0, b""
        if header[_TYPE] == _DATA:
            count, encoding, level_encoding = (header[_DATA_HEADER][field] for field in (1, 2, 3))
            content = self._content(header, start)
            if self._defined:
                if level_encoding != _RLE:
                    raise ValueError("its nulls are in an unknown encoding")
                at = 4 + int.from_bytes(content.read(0, 4), "little")
                levels = content.read(4, at - 4)
        else:
            count, encoding, level_bytes, list_bytes = (header[_V2_HEADER][field] for field in (1, 4, 5, 6))
            content = self._content(header, start, list_bytes + level_bytes, header[_V2_HEADER].get(7, True))
            levels = self._file.read(start + list_bytes, level_bytes)
        present = [level == self._defined for level in _runs(levels, self._defined.bit_length(), count)]
        places: Iterator[int] = iter(range(count))
        values = _PlainValues(content, at)
        if encoding in _BY_DICTIONARY and any(present):
            data = content.read(at, content.size - at)
            values, places = self._dictionary_values(), iter(_runs(data[1:], data[0], sum(present)))
        elif encoding == _PLAIN:
            # Once a writer has given up on its dictionary, it does not return to it.
            self._dictionary = None
        elif any(present):
            raise ValueError("a page is in an unknown encoding")
        return values, [next(places) if is_present else None for is_present in present]

    def _dictionary_values(self) -> _PlainValues:
        if self._dictionary_page is None:
            raise ValueError("a dictionary is missing")
        self._dictionary = self._dictionary or _PlainValues(self._content(*self._dictionary_page), 0)
        return self._dictionary


def _runs(data: bytes, width: int, count: int) -> list[int]:
    """The first `count` numbers of Parquet's mix of repeated and bit-packed runs."""
    numbers: list[int] = []
    at, mask = 0, (1 << width) - 1
    while width and len(numbers) < count:
        head, at = varint(data, at)
        size = (head >> 1) * width if head & 1 else (width + 7) // 8
        if at + size > len(data):
            raise ValueError("a run is cut short")
        if head & 1:
            for group in range(at, at + size, width):
                bits = int.from_bytes(data[group : group + width], "little")
                numbers += [bits >> shift & mask for shift in range(0, 8 * width, width)]
        else:
            numbers += [int.from_bytes(data[at : at + size], "little")] * min(head >> 1, count)
        at += size
    return numbers[:count] if width else [0] * count
