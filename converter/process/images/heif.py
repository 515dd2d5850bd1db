"""Decoding HEIC and HEIF, with the `heic` extra."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, UsageError, require
from converter.process.images.picture import Colour, Picture, Pixels, flatten, unmultiply
from converter.process.images.pillow import decoding


def open_file(data: bytes, kind: str) -> Picture:
    try:
        pillow_heif = require("pillow_heif", "heic", "a HEIC image")
    except UsageError as error:
        # One stray photograph can then be named, or skipped.
        raise SampleError(str(error)) from None
    with decoding(kind):
        file = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        return _HeifPicture(file[file.primary_index])


class _HeifPicture(Picture):
    """libheif turns the picture itself, and the EXIF orientation only repeats what it has done."""

    def __init__(self, image: Any) -> None:
        super().__init__(image.size[1], image.size[0], lossy=True)
        self._image = image

    def exact(self) -> NDArray[Any]:
        with decoding("HEIF", self.stored_size):
            values = np.array(self._image)
        if values.shape[:2] != self.stored_size:
            raise SampleError("the HEIF's size is not the one in its header", "Save it as PNG or JPEG.")
        return values

    def shown(self, background: Colour) -> Pixels:
        channels = self.in_8_bits(self.exact(), (1 << self._image.info["bit_depth"]) - 1)
        return flatten(unmultiply(channels) if self._image.premultiplied_alpha else channels, background)
