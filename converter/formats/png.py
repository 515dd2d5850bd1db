"""The chunks of a PNG file: what it holds, and whether it is whole."""

import struct
import zlib
from typing import NamedTuple

from converter.errors import SampleError
from converter.formats.exif import read_orientation

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6

_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">IIBBBBB")
_DEPTHS = {GREY: (1, 2, 4, 8, 16), RGB: (8, 16), PALETTE: (1, 2, 4, 8), GREY_ALPHA: (8, 16), RGBA: (8, 16)}
_PIXEL_CHUNKS = frozenset([b"IHDR", b"PLTE", b"tRNS", b"IDAT"])
# Notes that neither OpenCV nor Pillow applies to pixels.
_HARMLESS_CHUNKS = frozenset(
    [b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"sBIT", b"bKGD", b"pHYs", b"tIME", b"tEXt", b"zTXt", b"iTXt"]
)
_END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
_REMEDY = "Copy or download the file again."


class Png(NamedTuple):
    height: int
    width: int
    depth: int
    colour: int
    orientation: int
    transparent: bytes | None
    """The content of the tRNS chunk."""
    plain: bool
    """8-bit grey or RGB, with nothing that one decoder heeds and another ignores."""
    essence: bytes
    """The file without its notes and later frames, which decoders may stumble over."""


def parse_png(data: bytes) -> Png:
    """Walk the chunks and check their checksums. Raises only SampleError."""
    if not data.startswith(SIGNATURE + b"\0\0\0\rIHDR"):
        raise damaged("its header is missing")
    view = memoryview(data)
    position, orientation, plain, has_pixels, has_notes = len(SIGNATURE), 1, True, False, False
    transparent = None
    kept = [view[:position]]
    while True:
        if position + _CHUNK.size > len(data):
            raise SampleError("the PNG is truncated", _REMEDY)
        length, kind = _CHUNK.unpack_from(data, position)
        if kind == b"IEND":
            plain = plain and data.startswith(_END_CHUNK, position)
            break
        start, end = position + _CHUNK.size, position + _CHUNK.size + length
        if end + 4 > len(data):
            raise SampleError("the PNG is truncated", _REMEDY)
        intact = zlib.crc32(view[start - 4 : end]) == int.from_bytes(data[end : end + 4], "big")
        if kind in _PIXEL_CHUNKS:
            if not intact:
                raise damaged(f"the checksum of its {kind.decode()} chunk is wrong")
            kept.append(view[position : end + 4])
            has_pixels = has_pixels or kind == b"IDAT"
            if kind == b"tRNS":
                transparent = data[start:end]
        else:
            has_notes = True
            plain = plain and intact and kind in _HARMLESS_CHUNKS
            if kind == b"eXIf" and intact:
                orientation = read_orientation(data[start:end]) or 1
        position = end + 4
    width, height, depth, colour, compression, filtering, interlace = _HEADER.unpack_from(data, 16)
    if depth not in _DEPTHS.get(colour, ()) or compression or filtering or interlace > 1:
        raise damaged("its header is invalid")
    if not has_pixels:
        raise damaged("it holds no image data")
    essence = b"".join([*kept, _END_CHUNK]) if has_notes or not plain else data
    plain = plain and depth == 8 and colour in (GREY, RGB) and transparent is None
    return Png(height, width, depth, colour, orientation, transparent, plain, essence)


def damaged(how: str) -> SampleError:
    return SampleError(f"the PNG is damaged ({how})", _REMEDY)
