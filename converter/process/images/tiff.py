"""Decoding the first page of a TIFF: with Pillow where that keeps the values, else with libtiff directly."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL import TiffImagePlugin as tags

from converter.errors import SampleError
from converter.process.images import pillow
from converter.process.images.picture import (
    Colour,
    Picture,
    Pixels,
    check_size,
    flatten,
    to_8_bits,
    unmultiply,
    without_inks,
)
from converter.schema.limits import MAX_PIXELS

_ORIENTATION, _IMAGE_DEPTH = 274, 32997
_WHITE_IS_ZERO, _GREY, _RGB, _CMYK = 0, 1, 2, 5
_COLOUR_CHANNELS = {_WHITE_IS_ZERO: 1, _GREY: 1, _RGB: 3, _CMYK: 4}
_NOT_ALPHA, _MULTIPLIED_ALPHA = (0,), (1,)
# As much as the largest image takes in 16-bit RGBA.
_MAX_BYTES = 8 * MAX_PIXELS


def open_file(data: bytes, kind: str) -> Picture:
    with pillow.decoding(kind):
        stream = io.BytesIO(data)
        page = tags.ImageFileDirectory_v2(stream.read(16 if b"+" in data[2:4] else 8))
        stream.seek(page.next)
        page.load(stream)
        if tags.IMAGEWIDTH not in page or tags.IMAGELENGTH not in page:
            raise SampleError("the TIFF is truncated or has no size", "Copy or download the file again.")
        picture = _TiffPicture(data, page)
        return pillow.open_file(data, kind) if picture.suits_pillow() else picture


class _TiffPicture(Picture):
    def __init__(self, data: bytes, page: tags.ImageFileDirectory_v2) -> None:
        height, width = int(page[tags.IMAGELENGTH]), int(page[tags.IMAGEWIDTH])
        orientation = page.get(_ORIENTATION, 1)
        super().__init__(height, width, orientation=orientation if orientation in range(1, 9) else 1)
        self._data = data
        self._bits = int(max(page.get(tags.BITSPERSAMPLE, (1,))))
        self._channels = int(page.get(tags.SAMPLESPERPIXEL, 1))
        self.is_grey = self._channels == 1
        self._meaning = page.get(tags.PHOTOMETRIC_INTERPRETATION, _GREY)
        self._extra = tuple(page.get(tags.EXTRASAMPLES, ()))
        self._planar = page.get(tags.PLANAR_CONFIGURATION) == 2 and self._channels > 1
        tile = int(page.get(tags.TILELENGTH, 1)), int(page.get(tags.TILEWIDTH, 1))
        check_size(*tile)
        size = max(height * width, tile[0] * tile[1]) * self._channels * max(self._bits, 8) // 8
        if size > _MAX_BYTES or page.get(_IMAGE_DEPTH, 1) != 1:
            cause = f"the TIFF is a volume, or past the limit of {_MAX_BYTES:,} bytes of pixels"
            raise SampleError(cause, "Cut it into tiles or slices.")

    def suits_pillow(self) -> bool:
        colours = _COLOUR_CHANNELS.get(self._meaning)
        # Only the newest imagecodecs unpacks samples that are not whole bytes.
        if colours is None or (self._channels == 1 and self._bits in (1, 2, 4, 12)):
            return True
        height, width = self.stored_size
        within_its_limit = height * width <= (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
        return self._bits == 8 and self._channels == colours and within_its_limit

    def exact(self) -> NDArray[Any]:
        import imagecodecs

        with pillow.decoding("TIFF", self.stored_size):
            values = np.asarray(imagecodecs.tiff_decode(self._data, index=0))
            values = np.moveaxis(values, 0, -1) if self._planar and values.ndim == 3 else values
            return values.reshape(self.stored_size + (self._channels,) * (self._channels > 1))

    def shown(self, background: Colour) -> Pixels:
        colours, values = _COLOUR_CHANNELS[self._meaning], np.atleast_3d(self.exact())
        has_alpha = self._channels == colours + 1 and self._extra != _NOT_ALPHA
        if values.dtype.kind == "c" or not (
            self._channels == colours + has_alpha or self._channels == 4 == colours + 1
        ):
            cause = f"the TIFF has {self._channels} bands of {values.dtype.name}, which are no colours"
            raise SampleError(cause, "Keep them exact with --field '*' --field COLUMN:array.")
        channels = to_8_bits(values, (1 << min(self._bits, 16)) - 1)
        colour = channels[..., :colours]
        if self._meaning == _CMYK:
            colour = without_inks(colour)
        elif self._meaning == _WHITE_IS_ZERO:
            colour = ~colour
        if not has_alpha:
            return flatten(colour, background)
        channels = np.dstack([colour, channels[..., -1]])
        return flatten(unmultiply(channels) if self._extra == _MULTIPLIED_ALPHA else channels, background)
