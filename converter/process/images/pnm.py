"""Decoding PGM and PPM. Pillow would rescale their values, and cut colour to 8 bits."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.process.images.picture import Colour, Picture, Pixels

_NUMBER = rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})"
_HEADER = re.compile(rb"P([2356])" + _NUMBER * 3 + rb"\s")
_MAX_HEADER_BYTES = 1 << 16
_REMEDY = "Copy or download the file again."


def open_file(data: bytes, kind: str) -> Picture:
    return _PnmPicture(data)


class _PnmPicture(Picture):
    def __init__(self, data: bytes) -> None:
        header = _HEADER.match(data, 0, _MAX_HEADER_BYTES)
        if header is None or not 0 < int(header[4]) <= 0xFFFF:
            raise SampleError("the PNM is damaged (its header is invalid)", _REMEDY)
        variant, width, height, self._white = map(int, header.groups())
        super().__init__(height, width)
        self._shape = (height, width, 3) if variant in (3, 6) else (height, width)
        self._data, self._start, self._text = data, header.end(), variant < 4

    def exact(self) -> NDArray[Any]:
        count, dtype = math.prod(self._shape), np.dtype(">u2" if self._white > 255 else "u1")
        start = self._start
        if self._text:
            values = _numbers(self._data[start:], self._white).astype(dtype)
        else:
            # A header written in text mode on Windows ends in two bytes.
            crlf = self._data[start - 1 : start + 1] == b"\r\n"
            start += crlf and len(self._data) - start == count * dtype.itemsize + 1
            values = np.frombuffer(self._data, dtype, (len(self._data) - start) // dtype.itemsize, start)
        if len(values) < count:
            raise SampleError("the PNM is truncated", _REMEDY)
        return values[:count].reshape(self._shape)

    def shown(self, background: Colour) -> Pixels:
        return self.in_8_bits(self.exact(), self._white)


def _numbers(text: bytes, white: int) -> NDArray[Any]:
    text = re.sub(rb"#[^\r\n]*", b"", text).strip()
    if not re.search(rb"[^\d\s]|\d{10}", text):
        values = np.fromstring(text, np.int64, sep=" ")
        if values.max(initial=0) <= white:
            return values
    raise SampleError(f"the PNM is damaged (it holds other things than numbers from 0 to {white})", _REMEDY)
