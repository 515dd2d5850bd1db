"""Decoding a TIFF: with Pillow where that keeps the values, else with libtiff directly."""

import io
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL import TiffImagePlugin as tags

from converter.errors import AS_ARRAY, SampleError
from converter.process.images import pillow
from converter.process.images.geometry import turn
from converter.process.images.picture import (
    Colour,
    Picture,
    Pixels,
    check_size,
    flatten,
    unmultiply,
    without_inks,
)
from converter.schema.limits import MAX_PIXELS, MAX_SIDE

_SUBFILE_TYPE, _ORIENTATION, _IMAGE_DEPTH = 254, 274, 32997
_REDUCED_OR_MASK = 1 | 4
_WHITE_IS_ZERO, _GREY, _RGB, _CMYK = 0, 1, 2, 5
_COLOUR_CHANNELS = {_WHITE_IS_ZERO: 1, _GREY: 1, _RGB: 3, _CMYK: 4}
_NOT_ALPHA, _MULTIPLIED_ALPHA = (0,), (1,)
# As much as the largest image takes in 16-bit RGBA.
_MAX_BYTES = 8 * MAX_PIXELS


def open_file(data: bytes, kind: str) -> Picture:
    with pillow.decoding(kind):
        stream = io.BytesIO(data)
        page = _directory(stream)
        stream.seek(page.next)
        page.load(stream)
        if tags.IMAGEWIDTH not in page or tags.IMAGELENGTH not in page:
            raise SampleError("the TIFF is truncated or has no size", "Copy or download the file again.")
        picture = _TiffPicture(data, page)
        if len(pages := _pages(stream, page)) > 1:
            return _PageStack(data, picture, pages)
        return pillow.open_file(data, kind) if picture.suits_pillow() else picture


def _directory(stream: io.BytesIO) -> tags.ImageFileDirectory_v2:
    """An empty one, whose `next` is the first page."""
    stream.seek(0)
    header = stream.read(16)
    return tags.ImageFileDirectory_v2(header if b"+" in header[2:4] else header[:8])


def _pages(stream: io.BytesIO, first: tags.ImageFileDirectory_v2) -> list[int]:
    """The numbers of the pages, without thumbnails, overviews and transparency masks."""
    page, pages, seen = _directory(stream), [0], {first.offset}
    page.next = first.next
    while page.next and page.next not in seen and len(seen) <= MAX_SIDE:
        seen.add(page.next)
        stream.seek(page.next)
        page.load(stream)
        is_smaller = all(page.get(side, 0) < first[side] for side in (tags.IMAGELENGTH, tags.IMAGEWIDTH))
        if not is_smaller and not page.get(_SUBFILE_TYPE, 0) & _REDUCED_OR_MASK:
            pages.append(len(seen) - 1)
    return pages


class _PageStack(Picture):
    """Its values have the page as their first axis."""

    def __init__(self, data: bytes, first: "_TiffPicture", pages: list[int]) -> None:
        super().__init__(*first.size)
        self._data, self._first, self._pages = data, first, pages

    def exact(self) -> NDArray[Any]:
        values = [self._first.exact()]
        if values[0].nbytes * len(self._pages) > _MAX_BYTES:
            raise _too_large()
        with pillow.decoding("TIFF", self.stored_size):
            values += (self._first.page(number) for number in self._pages[1:])
        return np.stack([turn(each, self._first.orientation) for each in values])

    def ids(self) -> NoReturn:
        remedy = f"Keep all with {AS_ARRAY}, or save the page that you want as a file of its own."
        raise SampleError(
            f"the TIFF is a stack of {len(self._pages):,} pages or bands, not one image", remedy
        )

    def shown(self, background: Colour) -> Pixels:
        if self.pixel_range != "own":
            self.ids()
        first = pillow.open_file(self._data, "TIFF") if self._first.suits_pillow() else self._first
        first.pixel_range = "own"
        return turn(first.shown(background), first.orientation)


def _too_large() -> SampleError:
    cause = f"the TIFF is a volume, or past the limit of {_MAX_BYTES:,} bytes of pixels"
    return SampleError(cause, "Cut it into tiles or slices.")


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
            raise _too_large()

    def suits_pillow(self) -> bool:
        colours = _COLOUR_CHANNELS.get(self._meaning)
        # Only the newest imagecodecs unpacks samples that are not whole bytes.
        if colours is None or (self._channels == 1 and self._bits in (1, 2, 4, 12)):
            return True
        height, width = self.stored_size
        within_its_limit = height * width <= (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
        return self._bits == 8 and self._channels == colours and within_its_limit

    def exact(self) -> NDArray[Any]:
        return self.page(0)

    def page(self, number: int) -> NDArray[Any]:
        import imagecodecs

        with pillow.decoding("TIFF", self.stored_size):
            values = np.asarray(imagecodecs.tiff_decode(self._data, index=number))
            values = np.moveaxis(values, 0, -1) if self._planar and values.ndim == 3 else values
            return values.reshape(self.stored_size + (self._channels,) * (self._channels > 1))

    def shown(self, background: Colour) -> Pixels:
        colours, values = _COLOUR_CHANNELS[self._meaning], np.atleast_3d(self.exact())
        # OpenCV does not name the alpha of its RGBA.
        is_alpha = self._extra != _NOT_ALPHA and bool(self._extra or self._meaning == _RGB)
        has_alpha = self._channels == colours + 1 and is_alpha
        # An unnamed fourth band may be infrared. If it holds one value, it is padding.
        is_padded = self._channels == 4 == colours + 1 and values[..., 3].min() == values[..., 3].max()
        if values.dtype.kind == "c" or not (self._channels == colours + has_alpha or is_padded):
            cause = f"the TIFF has {self._channels} bands of {values.dtype.name}, which are not colours"
            raise SampleError(cause, f"Keep them exact with {AS_ARRAY}.")
        channels = self.in_8_bits(
            values[..., : colours + has_alpha], (1 << min(self._bits, 16)) - 1, has_alpha
        )
        colour = channels[..., :colours]
        if self._meaning == _CMYK:
            colour = without_inks(colour)
        elif self._meaning == _WHITE_IS_ZERO:
            colour = ~colour
        if not has_alpha:
            return flatten(colour, background)
        channels = np.dstack([colour, channels[..., -1]])
        return flatten(unmultiply(channels) if self._extra == _MULTIPLIED_ALPHA else channels, background)
