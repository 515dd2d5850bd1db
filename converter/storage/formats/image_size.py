"""An image's upright size from the first bytes of its file, for the formats where that is certain."""

import struct

from converter.storage.formats import jpeg, png
from converter.storage.formats.exif import read_orientation

_FRAMES = b"\xc0\xc1\xc2\xc3\xc9\xca"
_SCAN, _EXIF = b"\xda\xe1"
_SEGMENTS = frozenset([*_FRAMES, *b"\xc4\xcc\xdb\xdd\xfe", *range(0xE0, 0xF0)])
_LAST_UNTURNED_SIDES = 4


def size_in_head(head: bytes) -> tuple[int, int] | None:
    """Height and width. None if it takes more of the file to tell. The rest of the file is not checked."""
    try:
        if head.startswith(jpeg.SIGNATURE):
            return _jpeg_size(head)
        return _png_size(head) if head.startswith(png.SIGNATURE) else None
    except (IndexError, struct.error):
        return None


def _jpeg_size(head: bytes) -> tuple[int, int] | None:
    position, size, orientation = 2, None, None
    while head[position] == 0xFF and (marker := head[position + 1]) in _SEGMENTS:
        start = position + 4
        position += 2 + (head[position + 2] << 8 | head[position + 3])
        if marker in _FRAMES:
            size = struct.unpack_from(">HH", head, start + 1)
        elif marker == _EXIF and orientation is None and head.startswith(b"Exif", start):
            orientation = read_orientation(head[start:position])
    if size is None or 0 in size or head[position : position + 2] != bytes((0xFF, _SCAN)):
        return None
    return size if (orientation or 1) <= _LAST_UNTURNED_SIDES else size[::-1]


def _png_size(head: bytes) -> tuple[int, int] | None:
    """EXIF may lie behind the pixels, so the header alone gives only a square's size."""
    kind, width, height = struct.unpack_from(">4sII", head, 12)
    if kind != b"IHDR" or not width or not height:
        return None
    position = len(png.SIGNATURE)
    while width != height and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", head, position)
        if kind == b"eXIf":
            return None
        position += length + 12
    return height, width
