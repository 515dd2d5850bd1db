"""MATLAB's version 5 files, only as far as to search them for text."""

import struct
import zlib

_HEADER_BYTES = 128
_COMPRESSED = 15
_MOST_BYTES = 64 << 20


def plain_bytes(data: bytes) -> bytes:
    """The file's variables with their compression undone. Any other file comes back as it is."""
    if not data.startswith(b"MATLAB 5"):
        return data
    parts, at, room = [], _HEADER_BYTES, _MOST_BYTES
    while at + 8 <= len(data) and room > 0:
        kind, size = struct.unpack_from("<II", data, at)
        body = data[at + 8 : at + 8 + size]
        try:
            parts.append(zlib.decompressobj().decompress(body, room) if kind == _COMPRESSED else body)
        except zlib.error:
            break
        at, room = at + 8 + size, room - len(parts[-1])
    return b"".join(parts)
