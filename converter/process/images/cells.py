"""Telling what an image cell holds, by its content."""

import re
import sys
from typing import Any

import numpy as np

from converter.errors import SampleError
from converter.process.images.depth import PixelRange
from converter.process.images.jpeg import JpegPicture
from converter.process.images.picture import ArrayPicture, Picture
from converter.process.images.png import PngPicture
from converter.schema.batches import Photograph
from converter.storage.formats import jpeg, png
from converter.storage.formats.signatures import image_kind

_SAVE_AS_PNG = "Save it as PNG or JPEG."
_LOOK_ALIKES = [
    (rb"\Z", "the file is empty", "Copy or download it again."),
    (rb"version https://git-lfs", "the file is a Git LFS pointer, not the image", "Run: git lfs pull"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head)",
        "the file is a web page",
        "Download the image again.",
    ),
    (rb"\s*(<\?xml.*)?<svg|%PDF|%!PS|\xc5\xd0\xd3\xc6", "the file is SVG, PDF or PostScript", _SAVE_AS_PNG),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "the file is JPEG XL, which is not supported", _SAVE_AS_PNG),
    (
        rb".{128}DICM",
        "the file is DICOM, which is not supported",
        "See the recipe 'DICOM' in docs/recipes.md.",
    ),
    (rb"", "the file is not an image, or its start is damaged", "Copy or download it again."),
]


def open_picture(cell: Any, pixel_range: PixelRange = None) -> Picture:
    """Read the header of file bytes, a PIL image or an array."""
    if isinstance(cell, Picture):
        return cell
    picture = _open_cell(cell)
    picture.pixel_range = pixel_range
    return picture


def _open_cell(cell: Any) -> Picture:
    if isinstance(cell, (bytes, bytearray, memoryview)):
        return _open_file(bytes(cell))
    if isinstance(cell, np.ndarray):
        return ArrayPicture(cell)
    if isinstance(cell, Photograph):
        picture = open_picture(cell.pixels)
        picture.lossy = True
        return picture
    if isinstance(cell, SampleError):
        raise cell
    if cell is None:
        raise SampleError("the image is missing (null)", "Add it to the source.")
    if "PIL.Image" in sys.modules and isinstance(cell, sys.modules["PIL.Image"].Image):
        from converter.process.images.pillow import PillowPicture

        return PillowPicture(cell)
    remedy = "Give an image file's bytes, a PIL image or an array."
    raise SampleError(f"a value of type {type(cell).__name__} is not an image", remedy)


def is_lossy(cell: Any) -> bool:
    try:
        return open_picture(cell).lossy
    except SampleError:
        return False


def _open_file(data: bytes) -> Picture:
    if data.startswith(jpeg.SIGNATURE):
        return JpegPicture(data, jpeg.parse_jpeg(data))
    if data.startswith(png.SIGNATURE):
        return PngPicture(data)
    kind = image_kind(data)
    # The 128 bytes before DICOM's mark are free, and may be the header of a TIFF that shows a part of it.
    if kind is None or (kind == "TIFF" and data.startswith(b"DICM", 128)):
        head = data[:512]
        raise next(SampleError(*words) for start, *words in _LOOK_ALIKES if re.match(start, head, re.DOTALL))
    # Imported on use, so that JPEG and PNG do not wait for Pillow.
    if kind == "HEIF":
        from converter.process.images.heif import open_file
    elif kind == "PNM":
        from converter.process.images.pnm import open_file
    elif kind == "TIFF":
        from converter.process.images.tiff import open_file
    else:
        from converter.process.images.pillow import open_file
    return open_file(data, kind)
