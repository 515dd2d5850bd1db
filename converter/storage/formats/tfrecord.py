"""TFRecord's frames, and the `tf.train.Example` within each. Neither needs TensorFlow or protobuf."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

HEADER = struct.Struct("<QI")
"""A record's length, and the checksum of that length. The record and its own checksum follow."""
CHECKSUM_BYTES = 4

Values: TypeAlias = tuple[bytes, ...] | NDArray[Any]
"""Byte strings, or a read-only array of float32 or int64."""
Example: TypeAlias = dict[str, Values]

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
_SMALL_ENTRY = 96


def checksum(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def record_size(head: bytes) -> int | None:
    """None unless `head` begins with a sound header."""
    if len(head) < HEADER.size:
        return None
    size, stated = HEADER.unpack_from(head)
    return size if checksum(head[:8]) == stated else None


def is_sound(record: bytes, stated: bytes) -> bool:
    return checksum(record) == int.from_bytes(stated[:CHECKSUM_BYTES], "little")


def parse_example(record: bytes) -> Example:
    """The features that have values. Raises ValueError for any other message."""
    example: Example = {}
    for number, kind, start, end in _fields(record, 0, len(record)):
        if (number, kind) != (1, _SIZED):
            is_sequence = (number, kind) == (2, _SIZED)
            raise ValueError("it is a SequenceExample" if is_sequence else "it is another kind of message")
        for _, _, first, last in _fields(record, start, end):
            # Most small features, such as a format or a label, recur byte for byte.
            name, values = (
                _small_entry(record[first:last])
                if last - first < _SMALL_ENTRY
                else _entry(record, first, last)
            )
            if len(values):
                example[name] = values
    return example


@lru_cache(maxsize=1 << 13)
def _small_entry(data: bytes) -> tuple[str, Values]:
    return _entry(data, 0, len(data))


def _entry(data: bytes, start: int, end: int) -> tuple[str, Values]:
    name = ""
    values: Values = ()
    for number, kind, first, last in _fields(data, start, end):
        if (number, kind) == (1, _SIZED):
            name = data[first:last].decode()
        elif (number, kind) == (2, _SIZED):
            for which, _, *span in _fields(data, first, last):
                values = _values(which, [data[a:b] for _, _, a, b in _fields(data, *span)])
        else:
            raise ValueError("it is another kind of message")
    if not name:
        raise ValueError("a feature has no name")
    return name, values


def _values(which: int, pieces: list[bytes]) -> Values:
    """Packed numbers are one piece, and others a piece each, of the same bytes."""
    if which == _BYTES_LIST:
        return tuple(pieces)
    if which not in (_FLOAT_LIST, _INT64_LIST):
        raise ValueError("a feature is of an unknown kind")
    data = b"".join(pieces)
    numbers = np.frombuffer(data, "<f4") if which == _FLOAT_LIST else _integers(data)
    numbers.flags.writeable = False
    return numbers


def _integers(data: bytes) -> NDArray[np.int64]:
    octets = np.frombuffer(data, np.uint8)
    if data.isascii():
        return octets.astype(np.int64)
    if data[-1] > 127:
        raise ValueError("a number is cut short")
    starts = np.flatnonzero(np.append(True, octets[:-1] < 128))
    places = np.arange(len(octets)) - np.repeat(starts, np.diff(starts, append=len(octets)))
    if places.max() > 9:
        raise ValueError("a number has more than 64 bits")
    shifted = (octets & 127).astype(np.uint64) << (7 * places).astype(np.uint64)
    return np.bitwise_or.reduceat(shifted, starts).view(np.int64)


def _fields(data: bytes, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number and the wire type of each field of a message, and where its value begins and ends."""
    while at < end:
        tag, start = _varint(data, at, end)
        if (kind := tag & 7) == _SIZED:
            size, start = _varint(data, start, end)
            at = start + size
        elif kind == _VARINT:
            at = _varint(data, start, end)[1]
        elif kind in (_FIXED32, _FIXED64):
            at = start + (4 if kind == _FIXED32 else 8)
        else:
            raise ValueError("it is not a protocol buffer")
        if at > end:
            raise ValueError("it is not a protocol buffer")
        yield tag >> 3, kind, start, at


def _varint(data: bytes, at: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while at < end and shift < 70:
        octet = data[at]
        at += 1
        value |= (octet & 127) << shift
        if octet < 128:
            return value, at
        shift += 7
    raise ValueError("it is not a protocol buffer")
