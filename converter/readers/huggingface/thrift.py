"""A Parquet page's header, which pyarrow does not show. It is a struct in Thrift's compact protocol."""

from typing import Any

_TRUE, _FALSE, _I16, _I64, _BINARY, _STRUCT = 1, 2, 4, 6, 8, 12


def varint(data: bytes, at: int) -> tuple[int, int]:
    """A number of seven bits a byte, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return number, at
    raise ValueError("a number is too long")


def _signed(data: bytes, at: int) -> tuple[int, int]:
    zigzag, at = varint(data, at)
    return zigzag >> 1 ^ -(zigzag & 1), at


def read_struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """The numbers, flags and structs by field number, and where they end. IndexError if cut short."""
    fields: dict[int, Any] = {}
    number = 0
    while data[at]:
        step, kind = divmod(data[at], 16)
        number, at = (number + step, at + 1) if step else _signed(data, at + 1)
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        elif _I16 <= kind <= _I64:
            fields[number], at = _signed(data, at)
        elif kind == _STRUCT:
            fields[number], at = read_struct(data, at)
        elif kind == _BINARY:
            size, at = varint(data, at)
            at += size
        else:
            raise ValueError("a page's header is malformed")
    return fields, at + 1
