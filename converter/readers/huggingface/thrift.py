"""The little of Parquet's Thrift metadata that is read here. Field numbers are those of parquet.thrift.

pyarrow does not show page headers, and it aborts the process when asked about a damaged column chunk.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from converter import storage

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_ROW_GROUPS = 4
_CODECS = {0: "UNCOMPRESSED", 1: "SNAPPY", 2: "GZIP", 4: "BROTLI", 6: "ZSTD"}


class ColumnChunk(NamedTuple):
    start: int
    stored_size: int
    size: int
    values: int
    nulls: int | None
    codec: str | None
    """None for one that only pyarrow reads."""
    encodings: tuple[int, ...]


def varint(data: bytes, at: int) -> tuple[int, int]:
    """A number of seven bits a byte, and where it ends."""
    if (number := data[at]) < 0x80:
        return number, at + 1
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return number, at
    raise ValueError("a number is too long")


def read_struct(data: bytes, at: int, until: int | None = None) -> tuple[dict[int, Any], int]:
    """The fields by number, and where they end or the value of `until` begins. IndexError if cut short."""
    fields: dict[int, Any] = {}
    number = 0
    while head := data[at]:
        kind, at = head & 15, at + 1
        if head > 15:
            number += head >> 4
        else:
            number, at = _value(data, at, _I16)
        if number == until:
            return fields, at
        fields[number], at = (kind == _TRUE, at) if kind in (_TRUE, _FALSE) else _value(data, at, kind)
    return fields, at + 1


def _list_head(data: bytes, at: int) -> tuple[int, int, int]:
    count, kind = divmod(data[at], 16)
    count, at = varint(data, at + 1) if count == 15 else (count, at + 1)
    if count > len(data) - at:
        raise IndexError("a list is cut short")
    return count, kind, at


def _value(data: bytes, at: int, kind: int) -> tuple[Any, int]:
    """Text and floats are stepped over."""
    if _I16 <= kind <= _I64:
        zigzag, at = varint(data, at)
        return zigzag >> 1 ^ -(zigzag & 1), at
    if kind == _STRUCT:
        return read_struct(data, at)
    if kind == _BINARY:
        size, at = varint(data, at)
        return None, at + size
    if kind in (_LIST, _SET):
        count, kind, at = _list_head(data, at)
        items = []
        for _ in range(count):
            item, at = _value(data, at, kind)
            items.append(item)
        return items, at
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return None, at + (8 if kind == _DOUBLE else 1)
    raise ValueError("its metadata is malformed")


def column_chunks(file: storage.RandomFile) -> Iterator[list[ColumnChunk]]:
    """Those of each row group."""
    size = int.from_bytes(file.read(file.size - 8, 4), "little")
    footer = file.read(file.size - 8 - size, size)
    try:
        count, _, at = _list_head(footer, read_struct(footer, 0, until=_ROW_GROUPS)[1])
        for _ in range(count):
            group, at = read_struct(footer, at)
            yield [_column_chunk(chunk[3]) for chunk in group[1]]
    except (TypeError, AttributeError, LookupError, RecursionError) as error:
        raise ValueError("its footer is malformed") from error


def _column_chunk(fields: dict[int, Any]) -> ColumnChunk:
    data_page, dictionary_page = int(fields[9]), int(fields.get(11, 0))
    return ColumnChunk(
        start=dictionary_page if 0 < dictionary_page < data_page else data_page,
        stored_size=int(fields[7]),
        size=int(fields[6]),
        values=int(fields[5]),
        nulls=fields.get(12, {}).get(3),
        codec=_CODECS.get(fields[4]),
        encodings=tuple(map(int, fields[2])),
    )
