"""What every kind of image cell offers once its header is read, and the way from any depth to 8 bits."""

import mmap
import re
from abc import ABC, abstractmethod
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.process.images.depth import PixelRange, by_depth, to_8_bits
from converter.process.images.geometry import turn_size
from converter.schema.limits import MAX_PIXELS, MAX_SIDE

Pixels: TypeAlias = NDArray[np.uint8]
"""HxW grey or HxWx3 RGB."""
Colour: TypeAlias = tuple[int, int, int]

WHITE: Colour = (255, 255, 255)
_TILE = 256
_DECODER_BYTES = 64 << 20
_DECODER_BYTES_OF_A_PIXEL = 24


class DecodedPixels(NamedTuple):
    pixels: Pixels
    extent: tuple[float, float]
    """The picture's height and width in `pixels`. A scaled JPEG's last row and column lie partly outside."""


class Picture(ABC):
    """An image whose size is known. The methods decode it as it is stored, without turning it."""

    pixel_range: PixelRange = None
    is_clipped = False
    """Whether `shown` has met values outside that range."""
    is_grey = False
    """Whether its header shows that it has one channel, and no palette."""

    def __init__(self, height: int, width: int, *, orientation: int = 1, lossy: bool = False) -> None:
        check_size(height, width)
        self.stored_size = (height, width)
        self.size = turn_size(self.stored_size, orientation)
        self.orientation = orientation
        self.lossy = lossy

    @abstractmethod
    def exact(self) -> NDArray[Any]:
        """The file's own values and channels; for a palette, the colours."""

    def ids(self) -> NDArray[Any]:
        """Like `exact`, but for a palette the indices."""
        return self.exact()

    def palette(self) -> NDArray[np.uint8] | None:
        """The RGB of each index, if it has a palette."""
        return None

    def shown(self, background: Colour) -> Pixels:
        return flatten(self.in_8_bits(self.exact()), background)

    def in_8_bits(self, values: NDArray[Any], white: int | None = None, alpha: bool | None = None) -> Pixels:
        """`white` is the most that the file's depth holds. By default a 2nd or 4th channel is alpha."""
        if values.shape[2:] in ((2,), (4,)) if alpha is None else alpha:
            if values.dtype == np.uint8:
                return by_depth(values, white)
            return np.dstack(
                [self.in_8_bits(values[..., :-1], white, False), by_depth(values[..., -1], white)]
            )
        pixels, self.is_clipped = to_8_bits(values, white, self.pixel_range)
        return pixels

    def as_rgbx(self) -> NDArray[np.uint8] | None:
        """What `shown` gives, with an unused fourth channel. None unless the pixels lie so in memory."""
        return None

    def reduced(
        self, background: Colour, at_least: tuple[float, float], *, quick: bool = False
    ) -> DecodedPixels:
        """Like `shown`, but smaller where that saves time. `quick` also allows a rougher decode."""
        return DecodedPixels(self.shown(background), self.stored_size)


class ArrayPicture(Picture):
    def __init__(self, array: NDArray[Any]) -> None:
        if array.dtype.kind not in "buif":
            raise SampleError(
                f"an array of {array.dtype} is not an image", "Give uint8, uint16, bool or floats."
            )
        if array.ndim < 2 or array.shape[2:] not in ((), (1,), (2,), (3,), (4,)):
            channels_first = array.ndim == 3 and array.shape[0] in (1, 3, 4)
            remedy = "Move the channels last." if channels_first else "Store it with the type array."
            raise SampleError(f"an array of shape {array.shape} is not an HxW or HxWxC image", remedy)
        super().__init__(array.shape[0], array.shape[1])
        self._array, self.is_grey = array, array.shape[2:] in ((), (1,))

    def exact(self) -> NDArray[Any]:
        return self._array


def check_size(height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise SampleError(f"the image has no pixels (it is {width} wide and {height} high)")
    if height > MAX_SIDE or width > MAX_SIDE or height * width > MAX_PIXELS:
        raise SampleError(
            f"the image is {width:,} by {height:,} pixels; the limit is {MAX_PIXELS:,} in all "
            f"and {MAX_SIDE:,} a side",
            "Shrink it or cut it into tiles.",
        )


def check_memory(error: Exception, size: tuple[int, int] = (0, 0)) -> None:
    """Raise MemoryError unless a decoder's `error` can be blamed on its image, which has this size.

    Some decoders report a failed allocation just as they report damage. So ample memory is asked for too.
    """
    if isinstance(error, MemoryError) or re.search("(out of|insufficient) memory", str(error), re.IGNORECASE):
        raise MemoryError from error
    try:
        mmap.mmap(
            -1, _DECODER_BYTES + _DECODER_BYTES_OF_A_PIXEL * size[0] * size[1], mmap.MAP_PRIVATE
        ).close()
    except OSError:
        raise MemoryError from error


def flatten(channels: NDArray[np.uint8], background: Colour) -> Pixels:
    """Grey or RGB from one to four channels, with what is transparent laid over `background`."""
    if channels.ndim == 2 or channels.shape[2] == 3:
        return channels
    if channels.shape[2] == 1:
        return channels[..., 0]
    from PIL import Image

    image = Image.fromarray(channels)
    if channels.shape[2] == 2 and len(set(background)) == 1:
        canvas = Image.new("L", image.size, background[0])
    else:
        canvas, image = Image.new("RGB", image.size, background), image.convert("RGBA")
    canvas.paste(image, mask=image)
    return np.asarray(canvas)


def unmultiply(channels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Plain colours from ones that are multiplied by the alpha in the last channel."""
    colour, alpha = channels[..., :-1].astype(np.uint16), channels[..., -1:]
    plain = np.minimum((colour * 255 + alpha // 2) // np.maximum(alpha, 1), 255)
    return np.dstack([plain.astype(np.uint8), alpha])


def without_inks(inks: NDArray[np.uint8]) -> Pixels:
    """RGB from CMYK, by the plain formula: colour profiles are not applied."""
    from PIL import Image

    return np.asarray(Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes()).convert("RGB"))


def packed(pixels: Pixels) -> Pixels:
    """A contiguous form of a view. Left to itself, NumPy copies a turned one three bytes at a time."""
    if pixels.ndim == 2 or pixels.strides[1:] == (3, 1):
        return np.ascontiguousarray(pixels)
    copy: Pixels = np.empty(pixels.shape, np.uint8)
    for top, left in product(range(0, copy.shape[0], _TILE), range(0, copy.shape[1], _TILE)):
        rows, columns = slice(top, top + _TILE), slice(left, left + _TILE)
        for channel in range(3):
            copy[rows, columns, channel] = pixels[rows, columns, channel]
    return copy


def as_rgb(pixels: Pixels) -> Pixels:
    return np.stack([pixels] * 3, axis=2) if pixels.ndim == 2 else pixels
