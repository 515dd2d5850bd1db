"""Decoding with Pillow: its image objects, and the file formats other than JPEG and PNG."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from converter.errors import ConverterError, SampleError
from converter.formats.exif import read_orientation
from converter.prepare.images.picture import Colour, Picture, Pixels, flatten, to_8_bits

# Named one by one, so that no other plugin ever sees a dataset's bytes. Image.open is bypassed because
# its pixel limit is a global of the host program; ours is checked by Picture.
_PLUGINS = {
    "AVIF": "Avif", "BMP": "Bmp", "GIF": "Gif", "JPEG 2000": "Jpeg2K", "PNM": "Ppm", "TIFF": "Tiff", "WebP": "WebP",
}  # fmt: skip
_LOSSY_FORMATS = frozenset(["JPEG", "MPO", "AVIF", "HEIF"])
_BITS_PER_SAMPLE = 258


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Pillow and its libraries report a bad file with errors of every class."""
    try:
        yield
    except (ConverterError, MemoryError):
        raise
    except Exception as error:
        detail = str(error).strip() or type(error).__name__
        cause = f"the {kind} is damaged or of a kind that cannot be decoded ({detail})"
        raise SampleError(cause, "Copy the file again, or save it as PNG or JPEG.") from None


def open_file(data: bytes, kind: str) -> Picture:
    name = _PLUGINS[kind]
    with decoding(kind):
        image = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(io.BytesIO(data))
        return PillowPicture(image, kind)


class PillowPicture(Picture):
    def __init__(self, image: Image.Image, kind: str = "image") -> None:
        exif = image.info.get("exif")
        # Pillow turns a TIFF itself.
        orientation = read_orientation(exif) if isinstance(exif, bytes) and image.format != "TIFF" else None
        lossy = image.format in _LOSSY_FORMATS
        super().__init__(image.height, image.width, orientation=orientation or 1, lossy=lossy)
        self._image, self._kind = image, kind

    def exact(self) -> NDArray[Any]:
        with decoding(self._kind):
            image = self._image
            if image.mode in ("P", "PA"):
                image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            return _values(image)

    def ids(self) -> NDArray[Any]:
        with decoding(self._kind):
            return _values(self._image)

    def shown(self, background: Colour) -> Pixels:
        with decoding(self._kind):
            image = self._image
            if image.mode.startswith(("I", "F")):
                depth = getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, (16,))[0]
                return to_8_bits(_values(image), min(depth, 16))
            grey = image.mode in ("1", "L", "LA", "La")
            mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
            return flatten(_values(image if image.mode == mode else image.convert(mode)), background)


def _values(image: Image.Image) -> NDArray[Any]:
    values = np.asarray(image)
    # Pillow's booleans are bytes of 0 and 255.
    return values.view(np.uint8) != 0 if image.mode == "1" else values
