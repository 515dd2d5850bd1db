"""Signs of a lost disk block in a JPEG's coded data, found without decoding it.

Sound coded data looks random, except that each 0xFF is followed by 0 or by the next restart marker. Noise
breaks that rule, and zeros or text do not look random.
"""

import re

import numpy as np

from converter.storage.formats.jpeg import END_MARKER, SIGNATURE

_EMPTY_SECTOR = bytes(512)
_GAP, _STEP = 3584, 512
# Coded data of that length has nearly all 256 values, and text in any script far fewer.
_FEW_VALUES = 200
_FIRST_RESTART, _LAST_RESTART, _END = b"\xd0\xd7\xd9"
_BETWEEN_SCANS = b"\xc4\xcc\xda\xdb\xdd"
_MARKER = re.compile(rb"\xff[^\0]")
# Below the first, calling NumPy takes longer than the search. Above the second, its arrays leave the cache.
_THUMBNAIL, _BLOCK = 8 << 10, 192 << 10


def looks_damaged(data: bytes, start: int) -> bool:
    """`start` is that of the first scan's data. A few sound files look so too, and only decoding can tell."""
    end = _end_of_scans(data, _markers(data, start))
    if end < 0 or data.find(_EMPTY_SECTOR, start, end) >= 0:
        return True
    while start + _GAP <= end:
        found = data.rfind(0xFF, start, start + _GAP)
        if (
            found < 0
            and np.count_nonzero(np.bincount(np.frombuffer(data, np.uint8, _GAP, start))) < _FEW_VALUES
        ):
            return True
        # With these steps, one window lies within any 4,096 bytes that have no 0xFF.
        start = found + 1 if found >= 0 else start + _STEP
    return False


def _markers(data: bytes, start: int) -> list[int]:
    """The offset of each 0xFF that is not followed by 0."""
    if len(data) - start < _THUMBNAIL:
        return [found.start() for found in _MARKER.finditer(data, start)]
    values, markers = np.frombuffer(data, np.uint8), []
    for first in range(start, len(data) - 1, _BLOCK):
        block = values[first : first + _BLOCK + 1]
        is_marker = block[:-1] == 0xFF
        np.minimum(is_marker.view(np.uint8), block[1:], out=is_marker.view(np.uint8))
        markers += [first + offset for offset in is_marker.nonzero()[0].tolist()]
    return markers


def _end_of_scans(data: bytes, markers: list[int]) -> int:
    """The offset of the end marker, or -1 if a marker before it is out of place."""
    header_end, restart = 0, _FIRST_RESTART
    for at in markers:
        if at < header_end:
            continue
        marker = data[at + 1]
        if marker == restart:
            restart = _FIRST_RESTART if restart == _LAST_RESTART else restart + 1
        elif marker in _BETWEEN_SCANS:
            header_end, restart = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big"), _FIRST_RESTART
            if data[at + 2 : at + 3] > b"\x02":
                return -1
        elif marker == _END:
            # Noise may hold this marker too. Then the true one follows, and no further picture does.
            is_true = at + 2 == len(data) or not data.endswith(END_MARKER) or data.find(SIGNATURE, at) > 0
            return at if is_true else -1
        else:
            return -1
    return -1
