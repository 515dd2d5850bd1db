"""The chunks of a PNG file: what it holds, and whether it is whole."""

import struct
import zlib
from typing import NamedTuple

from converter.errors import SampleError
from converter.storage.formats.exif import read_orientation

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6

_START = SIGNATURE + b"\0\0\0\rIHDR"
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
    plain: bool
    """8-bit grey or RGB in plain rows, with nothing that one decoder heeds and another ignores."""
    needed: list[memoryview]
    stream: list[memoryview]
    """The pieces of the compressed rows."""

    def essence(self) -> bytes:
        """The file without its notes and later frames, which decoders may stumble over."""
        return b"".join([*self.needed, _END_CHUNK])


def parse_png(data: bytes) -> Png:
    """Walk the chunks and check their checksums. Raises only SampleError."""
    if not data.startswith(_START):
        raise damaged("its header is missing")
    view = memoryview(data)
    position, orientation, plain, previous = len(SIGNATURE), 1, True, b""
    needed, stream = [view[:position]], list[memoryview]()
    while True:
        start = position + _CHUNK.size
        if start > len(data):
            raise _truncated()
        length, kind = _CHUNK.unpack_from(data, position)
        if kind == b"IEND":
            break
        end = start + length
        if end + 4 > len(data):
            raise _truncated()
        intact = zlib.crc32(view[start - 4 : end]) == int.from_bytes(data[end : end + 4], "big")
        if kind in _PIXEL_CHUNKS:
            if not intact:
                raise damaged(f"the checksum of its {kind.decode()} chunk is wrong")
            needed.append(view[position : end + 4])
            if kind == b"IDAT":
                plain = plain and (previous == kind or not stream)
                stream.append(view[start:end])
            elif kind == b"IHDR" and previous:
                raise damaged("it has two headers")
            elif kind != b"IHDR":
                plain = False
        else:
            plain = plain and intact and kind in _HARMLESS_CHUNKS
            if kind == b"eXIf" and intact:
                orientation = read_orientation(data[start:end]) or 1
        position, previous = end + 4, kind
    width, height, depth, colour, compression, filtering, interlace = _HEADER.unpack_from(data, len(_START))
    if depth not in _DEPTHS.get(colour, ()) or compression or filtering or interlace > 1:
        raise damaged("its header is invalid")
    if not stream:
        raise damaged("it holds no image data")
    plain = plain and depth == 8 and colour in (GREY, RGB) and not interlace
    plain = plain and data.startswith(_END_CHUNK, position)
    return Png(height, width, depth, colour, orientation, plain, needed, stream)


def pack_png(height: int, width: int, colour: int, stream: bytes) -> bytes:
    """An 8-bit file around a zlib stream of filtered rows."""
    header = _HEADER.pack(width, height, 8, colour, 0, 0, 0)
    parts = [SIGNATURE]
    for kind, content in ((b"IHDR", header), (b"IDAT", stream)):
        checksum = zlib.crc32(content, zlib.crc32(kind))
        parts += [_CHUNK.pack(len(content), kind), content, checksum.to_bytes(4, "big")]
    return b"".join([*parts, _END_CHUNK])


def _truncated() -> SampleError:
    return SampleError("the PNG is truncated", _REMEDY)


def damaged(how: str) -> SampleError:
    return SampleError(f"the PNG is damaged ({how})", _REMEDY)
