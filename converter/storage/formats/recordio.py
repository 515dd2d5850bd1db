"""MXNet's RecordIO, and how further fields ride in our records.

A record of ours is: header | float32 labels | image | further values | their u32 sizes | trailer.
Stock readers stop at the end of the image. The header's `id2` holds `record_checksum`.

The manifest's `layout` has `image` and `label` (the names of the fields that stock readers see; a null
`label` marks the header's label as a dummy), `bytes` (the size of the `.rec`), `records` (xxh3-64 hex of
all `id2`, as little-endian u64) and `idx` and `lst` (xxh3-64 hex of those files).
"""

import re
import struct
from collections.abc import Sequence

import numpy as np
import xxhash

MAGIC = 0xCED7230A
MAGIC_BYTES = struct.pack("<I", MAGIC)
FRAME = struct.Struct("<II")
"""The magic, and `flag << LENGTH_BITS | length`."""
LENGTH_BITS = 29
MAX_RECORD_BYTES = (1 << LENGTH_BITS) - 1
WHOLE, FIRST, MIDDLE, LAST = range(4)
HEADER = struct.Struct("<IfQQ")
"""How many labels follow, the label if none does, id, id2."""
TRAILER = struct.Struct("<I8s")
"""How many further values there are, and TRAILER_MAGIC."""
TRAILER_MAGIC = b"cvtfield"
NO_OBJECT = (-1.0, 0.0, 0.0, 1.0, 1.0)
"""Stands in a detection label without objects, which ImageDetIter would refuse."""

_LST_UNSAFE = re.compile("[\\\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|^\\s|\\s$")
_LST_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")


def side_file(rec: str, suffix: str) -> str:
    """`.idx`, `.lst` or `.manifest.json` in place of the last suffix, which is where Gluon looks."""
    return re.sub(r"(?<=[^/])\.[^./]*$", "", rec) + suffix


def frame(*pieces: bytes) -> bytes:
    """The record made of `pieces` as it lies in the file: split at each magic on a multiple of 4."""
    size = sum(map(len, pieces))
    whole = b"".join((FRAME.pack(MAGIC, size & MAX_RECORD_BYTES), *pieces, bytes(-size % 4)))
    # NumPy searches several times faster than `find`, but takes microseconds to start.
    if size < 4096 and whole.find(MAGIC_BYTES, FRAME.size) < 0:
        return whole
    is_magic = np.frombuffer(whole, "<u4", size // 4, FRAME.size) == MAGIC
    if not is_magic.any():
        return whole
    record = whole[FRAME.size : FRAME.size + size]
    cuts = (np.flatnonzero(is_magic) * 4).tolist()
    starts, ends = [0, *(cut + 4 for cut in cuts)], [*cuts, len(record)]
    flags = [FIRST, *[MIDDLE] * (len(cuts) - 1), LAST]
    return b"".join(_frame_part(flag, record[a:b]) for flag, a, b in zip(flags, starts, ends, strict=True))


def _frame_part(flag: int, data: bytes) -> bytes:
    return b"".join((FRAME.pack(MAGIC, flag << LENGTH_BITS | len(data)), data, bytes(-len(data) % 4)))


def unframe(data: bytes, skip: int = 0) -> bytes | None:
    """The record that `data` frames, from byte `skip` on; None unless it is exactly one sound record."""
    parts: list[bytes] = []
    position = 0
    while position + FRAME.size <= len(data):
        magic, word = FRAME.unpack_from(data, position)
        flag, start = word >> LENGTH_BITS, position + FRAME.size
        end = start + (word & MAX_RECORD_BYTES)
        position = end + -end % 4
        if magic != MAGIC or flag not in ((MIDDLE, LAST) if parts else (WHOLE, FIRST)) or end > len(data):
            return None
        if flag in (WHOLE, LAST):
            if position < len(data):
                return None
            return MAGIC_BYTES.join([*parts, data[start:end]])[skip:] if parts else data[start + skip : end]
        parts.append(data[start:end])
    return None


def record_checksum(header: bytes, body: bytes | memoryview) -> int:
    """Of a record without its `id2`. `body` is all that follows the 24 bytes of the header."""
    return xxhash.xxh3_64_intdigest(body, xxhash.xxh3_64_intdigest(header[:16]))


def pack_trailer(values: Sequence[bytes]) -> bytes:
    sizes = struct.pack(f"<{len(values)}I", *map(len, values))
    return b"".join((*values, sizes, TRAILER.pack(len(values), TRAILER_MAGIC)))


def split_trailer(payload: bytes) -> tuple[bytes, list[bytes]] | None:
    """The image and the further values, or None if `payload` does not end in a whole trailer."""
    if len(payload) < TRAILER.size or not payload.endswith(TRAILER_MAGIC):
        return None
    count, _ = TRAILER.unpack_from(payload, len(payload) - TRAILER.size)
    sizes_start = len(payload) - TRAILER.size - 4 * count
    if sizes_start < 0:
        return None
    sizes = struct.unpack_from(f"<{count}I", payload, sizes_start)
    position = sizes_start - sum(sizes)
    if position < 0:
        return None
    image, values = payload[:position], []
    for size in sizes:
        values.append(payload[position : position + size])
        position += size
    return image, values


def escape_key(key: str) -> str:
    """A key as the last column of a `.lst`: `\\uXXXX` for whatever would break the line."""
    return _LST_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", key)


def unescape_key(text: str) -> str:
    return _LST_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
