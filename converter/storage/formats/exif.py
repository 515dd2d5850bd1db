"""The one EXIF tag that changes what a picture looks like."""

import re
import struct

_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION_TAGS = {"<": b"\x12\x01", ">": b"\x01\x12"}
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}
_ENTRY_BYTES = 12
_TURNING_ENTRY = re.compile(rb"\x12\x01.{6}[\x02-\x08]\x00|\x01\x12.{6}\x00[\x02-\x08]", re.DOTALL)


def read_orientation(exif: bytes) -> int | None:
    """The orientation, 1 to 8, in an EXIF block: 1 if it states none, None if it is broken."""
    start = 0
    while exif.startswith(b"Exif\0", start):
        start += 6
    order = _BYTE_ORDERS.get(exif[start : start + 4])
    if order is None:
        return None
    try:
        directory = start + struct.unpack_from(order + "I", exif, start + 4)[0]
        first = directory + 2
        end = first + _ENTRY_BYTES * struct.unpack_from(order + "H", exif, directory)[0]
        entry = exif.find(_ORIENTATION_TAGS[order], first, end)
        while entry >= 0 and (entry - first) % _ENTRY_BYTES:
            entry = exif.find(_ORIENTATION_TAGS[order], entry + 1, end)
        if entry < 0:
            return 1
        kind, count = struct.unpack_from(order + "HI", exif, entry + 2)
        value: int = struct.unpack_from(order + _INTEGER_TYPES[kind], exif, entry + 8)[0]
    except (struct.error, KeyError):
        return None
    # Cameras without a tilt sensor write 0.
    return (value or 1) if count == 1 and 0 <= value <= 8 else None


def might_turn(exif: bytes) -> bool:
    """Whether a less careful reader could find an orientation in a block that we ignore."""
    return _TURNING_ENTRY.search(exif) is not None
