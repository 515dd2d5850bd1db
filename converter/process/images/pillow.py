"""Decoding with Pillow: its image objects, and the file formats that have no module of their own."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from converter.errors import ConverterError, SampleError
from converter.process.images.picture import (
    Colour,
    Picture,
    Pixels,
    check_memory,
    check_size,
    flatten,
)
from converter.storage.formats.exif import read_orientation

# Named one by one, so that no other plugin ever sees a dataset's bytes. Image.open is bypassed because
# its pixel limit is a global of the host program; ours is checked by Picture.
_PLUGINS = {
    "AVIF": "Avif",
    "BMP": "Bmp",
    "GIF": "Gif",
    "JPEG 2000": "Jpeg2K",
    "PBM": "Ppm",
    "TIFF": "Tiff",
    "WebP": "WebP",
}
_LOSSY_FORMATS = frozenset(["JPEG", "MPO", "AVIF", "HEIF"])
_BITS_PER_SAMPLE = 258


@contextmanager
def decoding(kind: str, size: tuple[int, int] = (0, 0)) -> Iterator[None]:
    """Pillow and its libraries report a bad file with errors of every class."""
    try:
        yield
    except ConverterError:
        raise
    except Image.DecompressionBombError as error:
        raise SampleError(
            f"the {kind} is past Pillow's limit ({error})", "Shrink it, or save it as PNG."
        ) from None
    except Exception as error:
        check_memory(error, size)
        detail = str(error).strip() or type(error).__name__
        cause = f"the {kind} is damaged or of a kind that cannot be decoded ({detail})"
        raise SampleError(cause, "Copy the file again, or save it as PNG or JPEG.") from None


def open_file(data: bytes, kind: str) -> Picture:
    name, stream = _PLUGINS[kind], io.BytesIO(data)

    def read_or_fail(size: int) -> bytes:
        block = stream.read(size)
        if not block:
            raise _truncated(kind)
        return block

    # No end marker behind the start of the coded data.
    if kind == "JPEG 2000" and data.rfind(b"\xff\xd9") <= data.find(b"\xff\x93"):
        raise _truncated(kind)
    lossy, canvas = _inspect_webp(data) if kind == "WebP" else (False, (0, 0))
    with decoding(kind, canvas):
        image = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(stream)
    if kind not in ("AVIF", "WebP"):
        # Training scripts often set LOAD_TRUNCATED_IMAGES, with which Pillow fills in what is missing.
        image.load_read = read_or_fail
    picture = _DeepPicture(image, kind, data) if kind in ("AVIF", "JPEG 2000") else PillowPicture(image, kind)
    picture.lossy |= lossy
    return picture


def _truncated(kind: str) -> SampleError:
    return SampleError(f"the {kind} is truncated", "Copy or download the file again.")


def _inspect_webp(data: bytes) -> tuple[bool, tuple[int, int]]:
    """Whether the first frame is lossy, and the size of the canvas, which Pillow allocates on opening."""
    position, canvas = 12, None
    for _ in range(16):
        kind, content = data[position : position + 4], position + 8
        if kind in (b"VP8 ", b"VP8L", b""):
            break
        if kind == b"VP8X":
            width, height = (int.from_bytes(data[content + at : content + at + 3], "little") for at in (4, 7))
            canvas = height + 1, width + 1
            check_size(*canvas)
        length = 16 if kind == b"ANMF" else int.from_bytes(data[position + 4 : content], "little")
        position = content + length + length % 2
    # A frame states its sides in 14 bits each.
    sides = int.from_bytes(
        data[content + 6 : content + 10] if kind == b"VP8 " else data[content + 1 : content + 5], "little"
    )
    frame = (sides >> (16 if kind == b"VP8 " else 14)) & 0x3FFF, sides & 0x3FFF
    return kind == b"VP8 ", canvas or frame


class PillowPicture(Picture):
    def __init__(self, image: Image.Image, kind: str = "image") -> None:
        exif = image.info.get("exif")
        # Pillow turns a TIFF itself.
        orientation = read_orientation(exif) if isinstance(exif, bytes) and image.format != "TIFF" else None
        lossy = image.format in _LOSSY_FORMATS
        super().__init__(image.height, image.width, orientation=orientation or 1, lossy=lossy)
        self._image, self._kind = image, kind
        self.is_grey = image.mode in ("1", "L", "F") or image.mode.startswith("I")

    def exact(self) -> NDArray[Any]:
        with decoding(self._kind, self.stored_size):
            image = self._image
            if image.mode in ("P", "PA"):
                image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            # Pillow spreads grey of 2 and 4 bits over 0 to 255.
            spread = 255 // self._white() if image.mode == "L" else 1
            return _values(image) // spread if spread > 1 else _values(image)

    def ids(self) -> NDArray[Any]:
        if self._image.mode not in ("P", "PA"):
            return self.exact()
        with decoding(self._kind, self.stored_size):
            return _values(self._image)

    def palette(self) -> NDArray[np.uint8] | None:
        if self._image.mode not in ("P", "PA"):
            return None
        with decoding(self._kind, self.stored_size):
            colours = self._image.getpalette()
        return np.array(colours, np.uint8).reshape(-1, 3) if colours else None

    def shown(self, background: Colour) -> Pixels:
        with decoding(self._kind, self.stored_size):
            image = self._image
            if image.mode.startswith(("I", "F")):
                return self.in_8_bits(_values(image), self._white())
            grey = image.mode in ("1", "L", "LA", "La")
            mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
            return flatten(_values(image if image.mode == mode else image.convert(mode)), background)

    def as_rgbx(self) -> NDArray[np.uint8] | None:
        with decoding(self._kind, self.stored_size):
            if self._image.mode != "RGB" or self._image.has_transparency_data:
                return None
            return np.frombuffer(self._image.tobytes("raw", "RGBX"), np.uint8).reshape(*self.stored_size, 4)

    def _white(self) -> int:
        depth: int = getattr(self._image, "tag_v2", {}).get(_BITS_PER_SAMPLE, (16,))[0]
        return (1 << min(depth, 16)) - 1


class _DeepPicture(PillowPicture):
    """Pillow rescales these formats' values, so exact ones come from imagecodecs."""

    def __init__(self, image: Image.Image, kind: str, data: bytes) -> None:
        super().__init__(image, kind)
        self._data = data

    def exact(self) -> NDArray[Any]:
        import imagecodecs

        with decoding(self._kind, self.stored_size):
            if self._kind == "AVIF":
                return np.asarray(imagecodecs.avif_decode(self._data, index=0))
            return np.asarray(imagecodecs.jpeg2k_decode(self._data))

    def shown(self, background: Colour) -> Pixels:
        # The depth of the first channel, in the header of JPEG 2000's code stream.
        at = self._data.find(b"\xff\x4f\xff\x51") + 42 if self._kind != "AVIF" else None
        bits = 8 if at is None else (int.from_bytes(self._data[at : at + 1], "big") & 0x7F) + 1
        if bits > 8:
            return flatten(self.in_8_bits(self.exact(), (1 << min(bits, 16)) - 1), background)
        if isinstance(self.pixel_range, tuple) and (values := self.exact()).itemsize > 1:
            opaque = int(values[..., -1].max()) if values.shape[2:] in ((2,), (4,)) else None
            return flatten(self.in_8_bits(values, opaque and (1 << opaque.bit_length()) - 1), background)
        return super().shown(background)

    def as_rgbx(self) -> None:
        return None


def _values(image: Image.Image) -> NDArray[Any]:
    values = np.asarray(image)
    # Pillow's booleans are bytes of 0 and 255.
    return np.asarray(values.view(np.uint8) != 0) if image.mode == "1" else values
