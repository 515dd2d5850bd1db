"""The structure of a JPEG file: its size, whether it is whole, and whether it may be copied as it is.

FFCV ignores its decoder's errors and hands out whatever its buffer held before. So everything that makes
libjpeg give up is caught here, without decoding. This runs for every copied image, and is kept cheap.
"""

import re
import struct
from functools import lru_cache
from operator import mul
from typing import NamedTuple

from converter.errors import SampleError
from converter.storage.formats.exif import might_turn, read_orientation

SIGNATURE = b"\xff\xd8\xff"
END_MARKER = b"\xff\xd9"

_BASELINE, _EXTENDED, _PROGRESSIVE, _LOSSLESS, _ARITHMETIC, _ARITHMETIC_PROGRESSIVE = (
    b"\xc0\xc1\xc2\xc3\xc9\xca"
)
_HUFFMAN, _CONDITIONING, _END, _SCAN, _QUANTISATION, _RESTART_INTERVAL = b"\xc4\xcc\xd9\xda\xdb\xdd"
_LINE_COUNT, _JFIF, _EXIF, _COMMENT = b"\xdc\xe0\xe1\xfe"
_PROGRESSIVE_FRAMES = (_PROGRESSIVE, _ARITHMETIC_PROGRESSIVE)
_FRAMES = frozenset([_BASELINE, _EXTENDED, _PROGRESSIVE, _LOSSLESS, _ARITHMETIC, _ARITHMETIC_PROGRESSIVE])
_UNSUPPORTED_FRAMES = frozenset(b"\xc5\xc6\xc7\xcb\xcd\xce\xcf\xde\xf7")
_WITHOUT_LENGTH = frozenset(b"\x00\x01\xd0\xd1\xd2\xd3\xd4\xd5\xd6\xd7\xff")

# Grey, colour from 4:4:4 to 4:1:1, and FFmpeg's spellings of these. TurboJPEG has no name for any other.
_USUAL_SAMPLING = frozenset(
    bytes.fromhex(factors)
    for factors in "11 21 12 22 111111 211111 121111 221111 411111 121212 212121 221212 222121".split()  # noqa: SIM905
)
_NEXT_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# What libjpeg writes for baseline colour behind the notes, and so what most of the world's JPEGs hold.
_DC_TABLE, _AC_TABLE = rb"\xff\xc4(..%s.{16})([\0-\x0f]{1,16})", rb"\xff\xc4(..%s.{16})([^\xff]{1,256})"
_COMMON_TABLES = re.compile(
    rb"\xff\xdb\0\x43\0.{64}\xff\xdb\0\x43\x01.{64}"
    rb"\xff\xc0\0\x11\x08(....)\x03\x01[\x11\x12\x21\x22]\0\x02\x11\x01\x03\x11\x01"
    + (_DC_TABLE % rb"\0" + _AC_TABLE % rb"\x10" + _DC_TABLE % rb"\x01" + _AC_TABLE % rb"\x11")
    + rb"\xff\xda\0\x0c\x03\x01\0\x02\x11\x03\x11\0\x3f\0",
    re.DOTALL,
)
_FRAME_SIZE = struct.Struct(">BHH")
_CODE_SPACE = [1 << (16 - bits) for bits in range(1, 17)]
# No Huffman code is shorter than a bit, and each block of 64 pixels has one.
_MOST_PIXELS_A_BYTE = 1024
# Each scan is a pass over the whole image, so a small file of very many would decode for hours.
_MAX_SCANS = 500
_MAX_SEGMENTS = 1 << 16

# The tables that a file defines or needs are bits of one number, 16 for each kind.
_DC, _AC, _QUANTISERS = 0, 16, 32

_REMEDY = "Copy or download the file again."


class Jpeg(NamedTuple):
    height: int
    width: int
    """As stored, before the orientation is applied."""
    components: int
    precision: int
    orientation: int
    progressive: bool
    lossless: bool
    portable: bool
    """FFCV and MXNet both decode the file to its stored pixels. Its orientation is not considered."""
    ended: bool
    """False if the end marker is missing. Only decoding can tell whether anything else is."""
    coded_start: int
    """The offset of the first scan's data."""


class _Components(NamedTuple):
    """What a frame header says beside the size."""

    ids: bytes
    quantisers: int
    """The table bits that the components need."""
    usual: bool


def parse_jpeg(data: bytes) -> Jpeg:
    """Read the headers and check that the file is whole. Raises only SampleError."""
    if not data.startswith(SIGNATURE):
        raise SampleError("the file is not a JPEG")
    try:
        return _walk(data)
    except (IndexError, struct.error):
        raise truncated() from None


def truncated() -> SampleError:
    return SampleError("the JPEG is truncated", _REMEDY)


def damaged(how: str) -> SampleError:
    return SampleError(f"the JPEG is damaged ({how})", _REMEDY)


def _walk(data: bytes) -> Jpeg:
    size = len(data)
    position = 2
    layout = orientation = None
    process = precision = height = width = tables = scans = coded_start = 0
    portable = ended = True
    begun: set[int] = set()
    for _ in range(_MAX_SEGMENTS):
        marker = data[position + 1]
        if data[position] != 0xFF or marker in _WITHOUT_LENGTH:
            # libjpeg skips padding and junk between segments, but MXNet's own search for the size does not.
            portable = portable and scans > 0
            position = _find_marker(data, position + 1)
            continue
        if marker == _QUANTISATION and layout is None and (common := _read_common(data, position)):
            return Jpeg(common[0], common[1], 3, 8, orientation or 1, False, False, portable, True, common[2])
        if marker == _END:
            if layout is None or not scans:
                raise damaged("it holds no image data")
            if not begun.issuperset(layout.ids):
                raise truncated()
            break
        start = position + 4
        position += 2 + (data[position + 2] << 8 | data[position + 3])
        if position > size:
            raise truncated()
        if position < start:
            raise damaged("a segment has an impossible length")

        if marker == _HUFFMAN:
            tables |= _huffman_tables(data[start:position])
        elif marker == _QUANTISATION:
            tables |= _quantisation_tables(data, start, position)
        elif marker >= _JFIF:
            if marker == _EXIF and not scans and not data.startswith(b"http:", start):
                block = data[start:position]
                found = read_orientation(block) if block.startswith(b"Exif") else None
                if orientation is None and found is not None:
                    orientation = found
                elif found != 1 and might_turn(block):
                    portable = False
            elif marker >= 0xF0 and marker != _COMMENT:
                raise _unknown_marker(marker)
        elif marker in _FRAMES:
            if layout is not None:
                raise damaged("it has two frame headers")
            process = marker
            layout = _layout(data[start + 5 : position])
            precision, height, width = _FRAME_SIZE.unpack_from(data, start)
            if not height or not width:
                raise damaged("its header gives no size")
            if precision not in (8, 12) and not (process == _LOSSLESS and 2 <= precision <= 16):
                raise damaged(f"it claims {precision} bits a sample")
        elif marker == _SCAN:
            if layout is None:
                raise damaged("image data comes before the frame header")
            ids, needed, begins = _scan(data[start:position], process, layout.ids)
            # A Motion-JPEG frame has no Huffman tables. FFCV would decode it with those of the image before.
            portable = portable and not needed & ~tables
            scans, coded_start = scans + 1, coded_start or position
            if (
                scans == 1
                and process <= _LOSSLESS
                and height * width >= (size - position) * _MOST_PIXELS_A_BYTE
            ):
                raise truncated()
            if scans > _MAX_SCANS:
                raise SampleError(f"the JPEG has more than {_MAX_SCANS} scans, which is the limit")
            only = scans == 1 and ids == layout.ids and process not in _PROGRESSIVE_FRAMES
            # Coded data never holds the end marker, and thumbnails lie behind us.
            if only and data.endswith(END_MARKER, position):
                break
            following = _NEXT_MARKER.search(data, position)
            if following is None and only and process <= _EXTENDED and precision == 8:
                ended = False
                break
            if following is None:
                raise truncated()
            begun.update(ids if begins else b"")
            position = following.start()
        elif marker == _RESTART_INTERVAL:
            if position - start != 2:
                raise damaged("its restart interval has a wrong length")
        elif marker == _CONDITIONING:
            _check_conditioning(data[start:position])
        elif marker != _LINE_COUNT:
            raise _unknown_marker(marker)
    else:
        raise SampleError(f"the JPEG has more than {_MAX_SEGMENTS:,} segments, which is the limit")
    assert layout is not None
    if layout.quantisers & ~tables and process != _LOSSLESS:
        raise damaged("a quantisation table is missing")
    return Jpeg(
        height,
        width,
        len(layout.ids),
        precision,
        orientation or 1,
        process in _PROGRESSIVE_FRAMES,
        process == _LOSSLESS,
        portable and layout.usual and precision == 8 and process != _LOSSLESS,
        ended,
        coded_start,
    )


def _read_common(data: bytes, position: int) -> tuple[int, int, int] | None:
    """A short cut: the size and `coded_start`, if all from `position` on is valid and laid out as usual."""
    found = _COMMON_TABLES.match(data, position)
    if found is None or not data.endswith(END_MARKER):
        return None
    size, dc0, dc0_symbols, ac0, ac0_symbols, dc1, dc1_symbols, ac1, ac1_symbols = found.groups()
    height, width = size[0] << 8 | size[1], size[2] << 8 | size[3]
    if (
        _symbol_count(dc0) == len(dc0_symbols)
        and _symbol_count(ac0) == len(ac0_symbols)
        and _symbol_count(dc1) == len(dc1_symbols)
        and _symbol_count(ac1) == len(ac1_symbols)
        and 0 < height * width < (len(data) - found.end()) * _MOST_PIXELS_A_BYTE
    ):
        return height, width, found.end()
    return None


@lru_cache(maxsize=4096)
def _symbol_count(start: bytes) -> int | None:
    """From a segment's length, table id and code counts: how many symbols follow, if the codes are valid."""
    counts = start[3:]
    total = sum(counts)
    return total if start[0] << 8 | start[1] == 19 + total and _is_prefix_code(counts) else None


def _is_prefix_code(counts: bytes) -> bool:
    space: int = sum(map(mul, counts, _CODE_SPACE))
    return space < 1 << 16


def _find_marker(data: bytes, position: int) -> int:
    found = _NEXT_MARKER.search(data, position)
    if found is None:
        raise truncated()
    return found.start()


def _unknown_marker(marker: int) -> SampleError:
    if marker in _UNSUPPORTED_FRAMES:
        cause = "the JPEG is hierarchical, JPEG-LS or arithmetic lossless, which libjpeg cannot decode"
        return SampleError(cause, "Save it as PNG or as an ordinary JPEG.")
    return damaged(f"it has the stray marker 0x{marker:02X}")


@lru_cache(maxsize=256)
def _layout(header: bytes) -> _Components:
    ids, sampling, quantisers = header[1::3], header[2::3], header[3::3]
    if not header or len(header) != 1 + 3 * header[0] or header[0] not in (1, 3, 4):
        raise damaged("its frame header has a wrong number of components")
    if any(not (1 <= factors >> 4 <= 4 and 1 <= factors & 15 <= 4) for factors in sampling):
        raise damaged("it has impossible sampling factors")
    if max(quantisers) > 3:
        raise damaged("a quantisation table is missing")
    needed = sum(1 << (_QUANTISERS + table) for table in set(quantisers))
    return _Components(ids, needed, sampling in _USUAL_SAMPLING and len(set(ids)) == len(ids))


@lru_cache(maxsize=256)
def _scan(header: bytes, process: int, frame_ids: bytes) -> tuple[bytes, int, bool]:
    """A scan's component ids, the Huffman tables that it needs, and whether it brings their first values."""
    if not header or len(header) != 4 + 2 * header[0] or not 1 <= header[0] <= 4:
        raise damaged("a scan header has a wrong length")
    ids, selectors = header[1:-3:2], header[2:-3:2]
    first, last, refines, shift = header[-3], header[-2], header[-1] >> 4, header[-1] & 15
    remaining = iter(frame_ids)
    if not all(each in remaining for each in ids):
        raise damaged("a scan's components are not those of the frame")
    needs_dc, needs_ac = True, process != _LOSSLESS
    if process in _PROGRESSIVE_FRAMES:
        band_is_valid = last == 0 if first == 0 else first <= last < 64 and len(ids) == 1
        if not band_is_valid or shift > 13 or refines not in (0, shift + 1):
            raise damaged("a progressive scan has impossible parameters")
        needs_dc, needs_ac = first == 0 and not refines, first > 0
    needed = 0
    if process <= _LOSSLESS:
        for selector in selectors:
            dc_table, ac_table = selector >> 4, selector & 15
            if (needs_dc and dc_table > 3) or (needs_ac and ac_table > 3):
                raise damaged("a scan names a Huffman table that cannot exist")
            needed |= needs_dc << (_DC + dc_table) | needs_ac << (_AC + ac_table)
    return ids, needed, needs_dc


@lru_cache(maxsize=64)
def _huffman_tables(segment: bytes) -> int:
    tables = position = 0
    while position < len(segment):
        which, counts = segment[position], segment[position + 1 : position + 17]
        symbols = position + 17
        position = symbols + sum(counts)
        if which & 0xEC or position > len(segment) or position - symbols > 256 or not _is_prefix_code(counts):
            raise damaged("a Huffman table is invalid")
        # A DC symbol above 15 is fatal to libjpeg except in lossless files, so that table does not count.
        if which >= _AC or max(segment[symbols:position], default=0) < 16:
            tables |= 1 << which
    return tables


def _quantisation_tables(data: bytes, position: int, end: int) -> int:
    tables = 0
    while position < end:
        which = data[position]
        position += 129 if which >> 4 else 65
        if which & 0x0C or position > end:
            raise damaged("a quantisation table is invalid")
        tables |= 1 << (_QUANTISERS + (which & 3))
    return tables


def _check_conditioning(segment: bytes) -> None:
    pairs = zip(segment[::2], segment[1::2], strict=False)
    if len(segment) % 2 or any(
        which >= 32 or (which < 16 and value & 15 > value >> 4) for which, value in pairs
    ):
        raise damaged("an arithmetic coding table is invalid")
