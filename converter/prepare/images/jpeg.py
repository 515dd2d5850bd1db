"""Decoding JPEG with libjpeg-turbo, at a reduced scale where that is enough."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.formats.jpeg import END_MARKER, Jpeg, damaged, truncated
from converter.prepare.images.geometry import Size
from converter.prepare.images.picture import WHITE, Colour, Decoded, Picture, Pixels, flatten, to_8_bits

# libjpeg's warnings about files whose pixels are all there.
_HARMLESS = re.compile("extraneous bytes|unknown JFIF revision|Invalid SOS parameters|Unknown Adobe color")
_CUT_SHORT = re.compile("premature end", re.IGNORECASE)


class JpegPicture(Picture):
    def __init__(self, data: bytes, header: Jpeg) -> None:
        super().__init__(header.height, header.width, orientation=header.orientation, lossy=not header.lossless)
        self.data = data if header.ended else data + END_MARKER
        self.header = header
        self._ordinary = header.precision == 8 and not header.lossless

    def exact(self) -> NDArray[Any]:
        if not self._ordinary:
            return self._decode_deep()
        pixels = self._decode(8)
        # Adobe's programs, and all others after them, store the inks inverted.
        return ~pixels if self.header.components == 4 else pixels

    def shown(self, background: Colour) -> Pixels:
        if self._ordinary:
            return _without_inks(self._decode(8))
        return flatten(_without_inks(to_8_bits(self._decode_deep(), self.header.precision)), background)

    def reduced(self, background: Colour, at_least: Size) -> Decoded:
        height, width = self.stored_size
        if self._ordinary and min(height, width) >= 16:
            for eighths in (1, 2, 4):
                if height * eighths >= at_least[0] * 8 and width * eighths >= at_least[1] * 8:
                    extent = (height * eighths / 8, width * eighths / 8)
                    return Decoded(_without_inks(self._decode(eighths)), extent)
        return super().reduced(background, at_least)

    def check(self) -> None:
        """Read all of the coded data, which the smallest scale does as well as the full one."""
        self.reduced(WHITE, (1, 1))

    def _decode(self, eighths: int) -> NDArray[np.uint8]:
        from simplejpeg import decode_jpeg

        height, width = (-(-side * eighths // 8) for side in self.stored_size)
        colours = {1: "GRAY", 3: "RGB", 4: "CMYK"}[self.header.components]
        scale = {"min_height": height, "min_width": width} if eighths < 8 else {}
        try:
            try:
                pixels: NDArray[np.uint8] = decode_jpeg(self.data, colours, **scale)
            except ValueError as warning:
                if not self.header.ended or not _HARMLESS.search(str(warning)):
                    raise
                pixels = decode_jpeg(self.data, colours, strict=False, **scale)
        except ValueError as error:
            if not self.header.ended or _CUT_SHORT.search(str(error)):
                raise truncated() from None
            raise damaged(str(error).removeprefix("Corrupt JPEG data: ")) from None
        return pixels[..., 0] if colours == "GRAY" else pixels

    def _decode_deep(self) -> NDArray[Any]:
        import imagecodecs

        try:
            return np.asarray(imagecodecs.jpeg8_decode(self.data))
        except (RuntimeError, ValueError) as error:
            raise damaged(str(error)) from None


def _without_inks(pixels: NDArray[np.uint8]) -> Pixels:
    """RGB from inverted CMYK. Other pixels pass."""
    if pixels.shape[2:] != (4,):
        return pixels
    return ((pixels[..., :3] * pixels[..., 3:].astype(np.uint16) + 127) // 255).astype(np.uint8)
