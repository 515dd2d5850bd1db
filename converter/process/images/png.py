"""Decoding PNG with libpng, which unlike Pillow keeps 16-bit colour."""

import io
import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.process.images.picture import Colour, Picture, Pixels, check_memory, flatten
from converter.storage.formats.png import GREY, PALETTE, RGB, damaged, parse_png

# imagecodecs logs this for every interlaced file, which it then decodes correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())
_LAST_FILTER = 4


class PngPicture(Picture):
    def __init__(self, data: bytes) -> None:
        self.data, self.header = data, parse_png(data)
        super().__init__(self.header.height, self.header.width, orientation=self.header.orientation)
        self.is_grey = self.header.colour == GREY

    def exact(self) -> NDArray[Any]:
        header, values = self.header, self._decode()
        # A colour that is marked as transparent comes back as an alpha channel, which the file does not have.
        if header.colour == RGB:
            return values[..., :3]
        if header.colour != GREY:
            return values
        grey = values[..., 0] if values.ndim == 3 else values
        return grey // (255 // ((1 << header.depth) - 1)) if header.depth < 8 else grey

    def ids(self) -> NDArray[Any]:
        if self.header.colour != PALETTE:
            return self.exact()
        from PIL.PngImagePlugin import PngImageFile

        from converter.process.images.pillow import decoding

        with decoding("PNG", self.stored_size):
            return np.asarray(PngImageFile(io.BytesIO(self.header.essence())))

    def palette(self) -> NDArray[np.uint8] | None:
        if self.header.colour != PALETTE:
            return None
        colours = next((chunk[8:-4] for chunk in self.header.needed if bytes(chunk[4:8]) == b"PLTE"), b"")
        if not colours or len(colours) % 3:
            raise damaged("its palette is missing or cut short")
        return np.frombuffer(colours, np.uint8).reshape(-1, 3)

    def shown(self, background: Colour) -> Pixels:
        return flatten(self.in_8_bits(self._decode()), background)

    def can_be_kept(self) -> bool:
        """Whether the file is plain and its rows are all there. Inflating them is a third of a decode."""
        import imagecodecs

        header = self.header
        if not header.plain:
            return False
        row = 1 + header.width * (1 if header.colour == GREY else 3)
        try:
            rows = imagecodecs.deflate_decode(b"".join(header.stream), out=header.height * row)
        except (RuntimeError, ValueError):
            return False
        return len(rows) == header.height * row and max(rows[::row]) <= _LAST_FILTER

    def _decode(self) -> NDArray[Any]:
        import imagecodecs

        try:
            return np.asarray(imagecodecs.png_decode(self.header.essence()))
        except (RuntimeError, ValueError) as error:
            check_memory(error, self.stored_size)
            raise damaged(str(error)) from None
