"""Decoding JPEG with libjpeg-turbo, at a reduced scale where that is enough."""

import copy
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.process.images.picture import (
    Colour,
    DecodedPixels,
    Picture,
    Pixels,
    check_memory,
    without_inks,
)
from converter.storage.formats.jpeg import END_MARKER, Jpeg, damaged, truncated
from converter.storage.formats.jpeg_damage import looks_damaged

# TurboJPEG's complaints about files whose pixels are all there.
_HARMLESS = re.compile(
    "extraneous bytes|JFIF revision|Invalid SOS parameters|Unknown Adobe color|subsampling"
)
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_PADDING_BYTES = 16
_COLOURS = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_SEQUENTIAL_FRAMES, _SCAN, _RESTART_INTERVAL = (0xC0, 0xC1), 0xDA, 0xDD


class JpegPicture(Picture):
    """Left-over coded data is mostly a sign of damage. It is refused beside another sign, or if `strict`."""

    def __init__(self, data: bytes, header: Jpeg, *, strict: bool = False) -> None:
        super().__init__(
            header.height, header.width, orientation=header.orientation, lossy=not header.lossless
        )
        self.data = data if header.ended else data + END_MARKER
        self._header, self._strict = header, strict
        self._ordinary = header.precision == 8 and not header.lossless
        self._rows = header.height

    def upper_part(self, share: float) -> "JpegPicture":
        """The same picture, of which decoding may give no more than this share of the stored rows."""
        part = copy.copy(self)
        part._rows = min(math.ceil(share * self.stored_size[0]), self.stored_size[0])
        return part

    def exact(self) -> NDArray[Any]:
        return self._values(8)

    def shown(self, background: Colour) -> Pixels:
        return self._pixels(8)

    def reduced(
        self, background: Colour, at_least: tuple[float, float], *, quick: bool = False
    ) -> DecodedPixels:
        height, width = self.stored_size
        # Only these scales have SIMD code; the others take as long as a full decode, or longer.
        for eighths in (1, 2, 4) if self._ordinary and max(height, width) >= 16 else ():
            extent = (height * eighths / 8, width * eighths / 8)
            if extent[0] >= at_least[0] and extent[1] >= at_least[1]:
                pixels = self._pixels(eighths)
                return DecodedPixels(
                    pixels, self.stored_size if pixels.shape[:2] == self.stored_size else extent
                )
        return DecodedPixels(self._pixels(8, quick), self.stored_size)

    def check(self) -> None:
        """Read all of the coded data, which the smallest scale does as well as the full one."""
        self._values(1)

    def _pixels(self, eighths: int, quick: bool = False) -> Pixels:
        pixels = self.in_8_bits(self._values(eighths, quick), (1 << self._header.precision) - 1, alpha=False)
        return without_inks(pixels) if self._header.components == 4 else pixels

    def _values(self, eighths: int, quick: bool = False) -> NDArray[Any]:
        values = self._decode(eighths, quick) if self._ordinary else self._decode_unusual()
        # Adobe's programs, and all others after them, store the inks inverted.
        return (1 << self._header.precision) - 1 - values if self._header.components == 4 else values

    def _decode(self, eighths: int, quick: bool) -> NDArray[Any]:
        import simplejpeg

        colours = _COLOURS[self._header.components]
        if self._rows < self.stored_size[0] and (upper := self._decode_upper(eighths, quick)) is not None:
            return upper[..., 0] if colours == "GRAY" else upper
        height, width = (-(-side * eighths // 8) if eighths < 8 else 0 for side in self.stored_size)
        try:
            pixels = simplejpeg.decode_jpeg(
                self.data, colours, min_height=height, min_width=width, fastdct=quick
            )
        except ValueError as complaint:
            if not self._is_harmless(str(complaint)):
                raise self._failure(complaint) from None
            return self._decode_unusual()
        return np.asarray(pixels[..., 0] if colours == "GRAY" else pixels)

    def _decode_upper(self, eighths: int, quick: bool) -> NDArray[Any] | None:
        """The first rows alone, by stating a smaller height in the header. None where that fails."""
        import simplejpeg

        position = _height_position(self.data, self._header.components)
        width = self.stored_size[1]
        # With fewer pixels than this, simplejpeg may take another scale that gives as many.
        if position is None or width < 64 or is_doubtful(self.data, self._header):
            return None
        data = b"".join(
            [self.data[:position], self._rows.to_bytes(2, "big"), memoryview(self.data)[position + 2 :]]
        )
        rows, columns = (-(-side * eighths // 8) for side in (self._rows, width))
        pixels = np.empty((rows, columns, self._header.components), np.uint8)
        colours = _COLOURS[self._header.components]
        try:
            simplejpeg.decode_jpeg(
                data, colours, min_height=rows, min_width=columns, fastdct=quick, buffer=pixels
            )
        except ValueError as complaint:
            # This comes after the last row, for the rows that were left. Any other needs the whole file.
            if not str(complaint).endswith("extraneous bytes before marker 0xd9"):
                return None
        return pixels

    def _decode_unusual(self) -> NDArray[Any]:
        """At full scale, what simplejpeg refuses: 12 bits, lossless coding, odd sampling, harmless faults."""
        import imagecodecs

        try:
            return np.asarray(imagecodecs.jpeg8_decode(self.data))
        except (RuntimeError, ValueError) as error:
            raise self._failure(error) from None

    def _is_harmless(self, warning: str) -> bool:
        if not self._header.ended or not _HARMLESS.search(warning):
            return False
        left_over = _LEFT_OVER.search(warning)
        if left_over is None or int(left_over[1]) <= _PADDING_BYTES:
            return True
        # Junk between the first segments gets the same warning, and makes a file unportable.
        is_coded_data = self._header.portable or 0xD0 <= int(left_over[2], 16) <= 0xD9
        if not is_coded_data or not (self._strict or is_doubtful(self.data, self._header)):
            return True
        end = self.data.rfind(END_MARKER)
        return left_over[2] == "d9" and len(set(self.data[end - _PADDING_BYTES : end])) == 1

    def _failure(self, error: Exception) -> SampleError:
        if not self._header.ended or "premature end of jpeg" in str(error).lower():
            return truncated()
        check_memory(error, self.stored_size)
        return damaged(str(error).removeprefix("Corrupt JPEG data: "))


def is_doubtful(data: bytes, header: Jpeg) -> bool:
    """Whether the file must be decoded whole before it is trusted."""
    return not header.ended or looks_damaged(data, header.coded_start)


def check_jpeg(data: bytes, header: Jpeg) -> None:
    """Raises SampleError for the damage that a conversion finds by default, mostly without decoding."""
    if is_doubtful(data, header):
        JpegPicture(data, header).check()


def _height_position(data: bytes, components: int) -> int | None:
    """Where the header states the height, if the file is one baseline scan without restart markers."""
    position, found = 2, None
    while position + 5 < len(data) and data[position] == 0xFF and data[position + 1] != _RESTART_INTERVAL:
        if data[position + 1] == _SCAN:
            return found if data[position + 4] == components else None
        if data[position + 1] in _SEQUENTIAL_FRAMES:
            found = position + 5
        position += 2 + (data[position + 2] << 8 | data[position + 3])
    return None
