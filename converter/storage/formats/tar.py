"""Tar headers. `tarfile` takes several times as long for each, and keeps every member in memory."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from converter.errors import DataError, printable
from converter.storage import RandomFile, is_url

BLOCK = 512
END = bytes(2 * BLOCK)

_FIELDS = struct.Struct("100s24x12s12x8sc100s8s80x155s12x")
_EMPTY = bytes(BLOCK)
_MAX_EXTENSION_BYTES = 1 << 20
_PAX_RECORD = re.compile(rb"([0-9]{1,9}) ([^=]+)=")
_KINDS = {b"0": "file", b"\0": "file", b"7": "file", b"5": "folder", b"1": "hard link", b"2": "link"}


class TarMember(NamedTuple):
    name: str
    kind: str
    """file, folder, link, hard link or other."""
    offset: int
    size: int
    target: str = ""


def is_tar(head: bytes) -> bool:
    try:
        return len(head) >= BLOCK and _checksum(head[:BLOCK]) == _number(head[148:156])
    except ValueError:
        return False


def members(file: RandomFile, start: int = 0, end: int | None = None) -> Iterator[TarMember]:
    """The members of the tar that lies between two offsets of `file`."""
    end = file.size if end is None else end
    # A remote read costs the same for a header and for a megabyte.
    ahead = 1 << 22 if is_url(file.location) else 1 << 13
    window, window_start = b"", 0
    extended: dict[bytes, bytes] = {}
    at, closed, name = start, False, ""
    while at + BLOCK <= end:
        if at + BLOCK > window_start + len(window):
            window, window_start = file.read(at, min(ahead, end - at)), at
        header = window[at - window_start : at - window_start + BLOCK]
        at += BLOCK
        # Reading on past an end mark finds the rest of tars that were joined with cat.
        if header == _EMPTY:
            closed = True
            continue
        raw_name, raw_size, checksum, flag, target, magic, prefix = _FIELDS.unpack(header)
        try:
            if _checksum(header) != _number(checksum):
                raise ValueError
            size = int(extended[b"size"]) if b"size" in extended else _number(raw_size)
            if size < 0 or (flag in b"xLK" and size > _MAX_EXTENSION_BYTES):
                raise ValueError
        except ValueError:
            raise _damaged(file, f"has a damaged header at byte {at - BLOCK:,}") from None
        closed = False
        size = 0 if flag in b"123456" else size
        if at + size > end:
            break
        if flag == b"x":
            extended |= _pax(file.read(at, size))
        elif flag in b"LK":
            extended[b"path" if flag == b"L" else b"linkpath"] = file.read(at, size).rstrip(b"\0")
        elif flag != b"g":
            path = raw_name.partition(b"\0")[0]
            if prefix[0] and magic[:6] == b"ustar\0":
                path = prefix.partition(b"\0")[0] + b"/" + path
            kind = _KINDS.get(flag, "other")
            if extended:
                path, target = extended.get(b"path", path), extended.get(b"linkpath", target)
                if any(key.startswith(b"GNU.sparse") for key in extended):
                    path, kind = extended.get(b"GNU.sparse.name", path), "other"
                extended = {}
            name = _text(path)
            kind = "folder" if name.endswith("/") else kind
            yield TarMember(name, kind, at, size, _text(target) if flag in b"12" else "")
        at += size + -size % BLOCK
    if not closed:
        raise _damaged(file, f"is cut short after '{printable(name)}'" if name else "is cut short")


def _text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _checksum(header: bytes) -> int:
    # Adler-32's low half is 1 plus the sum of the bytes, and 256 bytes cannot reach its modulus.
    halves = (zlib.adler32(header[:148] + header[156:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF)
    return halves - 2 + 8 * ord(" ")


def _pax(data: bytes) -> dict[bytes, bytes]:
    records = {}
    at = 0
    while (match := _PAX_RECORD.match(data, at)) and at + int(match[1]) > match.end():
        at += int(match[1])
        records[match[2]] = data[match.end() : at - 1]
    return records


def _damaged(file: RandomFile, complaint: str) -> DataError:
    return DataError(f"{printable(file.location)} {complaint}. Download or copy it again.")


def header(name: str, size: int) -> bytes:
    """A file's header with no owner and no time. `name` has at most 100 ASCII characters."""
    count = b"%011o\0" % size if size < 1 << 33 else b"\x80" + size.to_bytes(11, "big")
    before = name.encode().ljust(100, b"\0") + b"0000644\0" + b"0000000\0" * 2 + count + b"00000000000\0"
    after = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
    return before + b"%06o\0 " % _checksum(before + bytes(8) + after) + after


def padding(size: int) -> bytes:
    return _EMPTY[: -size % BLOCK]
