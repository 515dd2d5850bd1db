"""A zip as a tree. `zipfile` reads its directory; members are fetched by range, so threads can share it."""

from __future__ import annotations

import bz2
import io
import posixpath
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

import numpy as np

from converter import storage
from converter.errors import DataError, SampleError, printable
from converter.schema.batches import Indices
from converter.schema.limits import MAX_SAMPLE_BYTES, MAX_TEXT_RATIO, SMALL_TEXT_BYTES
from converter.storage.formats.signatures import HEAD_BYTES, image_kind
from converter.storage.random_file import stream_of
from converter.storage.text import decode_text
from converter.storage.trees.base import FileInfo
from converter.storage.trees.catalogue import ArchiveTree, Catalogue
from converter.storage.trees.tar_files import unreadable
from converter.storage.unpacking import UnpackedFile

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_CODE_PAGES = ("cp437", "cp850", "cp852", "cp866", "gbk", "shift_jis", "big5", "cp949")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2)
_ENCRYPTED, _UTF8 = 0x1, 0x800
_DAMAGE = (struct.error, zlib.error, OSError)
_MAX_LINK_BYTES = 4096
_MAX_SNIFFED_BYTES = 1 << 27
_SMALL_MEMBER = 1 << 24

_latest: dict[tuple[Any, ...], tuple[Catalogue, Indices]] = {}


class ZipTree(ArchiveTree):
    def __init__(self, file: storage.RandomFile, encoding: str | None) -> None:
        super().__init__(file.location)
        identity = file.location, file.size, file.version, encoding
        # Finding the splits and listing one of them would otherwise each read the directory.
        directory = _latest.get(identity) or _directory(file, encoding)
        _latest.clear()
        _latest[identity] = directory
        self._file, (self._names, self._members) = file, directory
        self.warnings = self._names.warnings

    def _catalogue(self) -> Catalogue:
        return self._names

    def open_listed(self, path: str, info: FileInfo) -> storage.RandomFile:
        if info[0] <= _SMALL_MEMBER:
            [data] = self.read([path], [info[0]], [info[2]])
            if isinstance(data, SampleError):
                raise DataError(f"Cannot read {self.name(path)}: {data}")
            return UnpackedFile(self.name(path), info[1], partial(io.BytesIO, data))
        offset, span, packed_size, method, _ = self._members[info[2]].tolist()
        if _is_dense(info[0], packed_size):
            with suppress(*_DAMAGE):
                if error := _too_dense(self._file.read(offset, span), info[0], packed_size, method):
                    raise DataError(f"Cannot read {self.name(path)}: {error}")
        return UnpackedFile(self.name(path), info[1], partial(_member_stream, self._file, info[2]))

    def head(self, path: str, info: FileInfo) -> bytes:
        [data] = self.read([path], [info[0]], [info[2]]) if info[0] <= _MAX_SNIFFED_BYTES else [b""]
        return data[:HEAD_BYTES] if isinstance(data, bytes) else b""

    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]:
        return _read(self._file, self._members[list(places)], sizes)


def _read(file: storage.RandomFile, members: Indices, sizes: Sequence[int]) -> list[bytes | SampleError]:
    errors = list(map(unreadable, sizes))
    spans = [0 if error else span for error, span in zip(errors, members[:, 1].tolist(), strict=True)]
    fetched = file.read_ranges(members[:, 0].tolist(), spans)
    return [
        error or _unpacked(data, size, *member)
        for error, data, size, member in zip(errors, fetched, sizes, members[:, 2:].tolist(), strict=True)
    ]


def _unpacked(data: bytes, size: int, packed_size: int, method: int, checksum: int) -> bytes | SampleError:
    try:
        if error := _too_dense(data, size, packed_size, method):
            return error
        content = _inflated(data, packed_size, method, size + 1)
        if data.startswith(b"PK\x03\x04") and len(content) == size and zlib.crc32(content) == checksum:
            return content
    except _DAMAGE:
        pass
    return SampleError("it is damaged within the zip", "Download or copy the zip again.")


def _is_dense(size: int, packed_size: int) -> bool:
    return size > max(SMALL_TEXT_BYTES, MAX_TEXT_RATIO * packed_size)


def _too_dense(data: bytes, size: int, packed_size: int, method: int) -> SampleError | None:
    """Blank masks and arrays of zeros pack as well as that, but cost no more than their size."""
    if not _is_dense(size, packed_size) or not _is_text(_inflated(data, packed_size, method, HEAD_BYTES)):
        return None
    return SampleError(
        f"it is text that unpacks from {packed_size:,} to {size:,} bytes; the limit is {MAX_TEXT_RATIO} "
        "times its packed size",
        "If it is meant so, unpack the zip and give the folder.",
    )


def _inflated(data: bytes, packed_size: int, method: int, most: int) -> bytes:
    """`data` begins with the member's header."""
    start = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(data)[1:])
    if method == zipfile.ZIP_STORED:
        return data[start : start + packed_size]
    unpacker = zlib.decompressobj(-15) if method == zipfile.ZIP_DEFLATED else bz2.BZ2Decompressor()
    return unpacker.decompress(memoryview(data)[start : start + packed_size], most)


def _is_text(head: bytes) -> bool:
    has_controls = re.search(rb"[\x00-\x08]", head) and not head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return not has_controls and image_kind(head) is None


def _member_stream(file: storage.RandomFile, place: int) -> IO[bytes]:
    archive = zipfile.ZipFile(stream_of(file))
    return archive.open(sorted(archive.infolist(), key=lambda info: info.header_offset)[place])


def _directory(file: storage.RandomFile, encoding: str | None) -> tuple[Catalogue, Indices]:
    """The catalogue, and for each member its offset, span, packed size, method and checksum."""
    location, size = file.location, file.size
    try:
        with stream_of(file) as stream, zipfile.ZipFile(stream) as archive:
            listed = sorted(archive.infolist(), key=lambda info: info.header_offset)
        rows = [(info.header_offset, 0, info.compress_size, info.compress_type, info.CRC) for info in listed]
        members = np.array(rows, np.int64).reshape(-1, 5)
        if len(members) and (members[0, 0] < 0 or members[-1, 0] > size):
            raise ValueError("it points outside itself")
    except (zipfile.BadZipFile, ValueError, OverflowError, NotImplementedError, struct.error) as error:
        raise DataError(
            f"{printable(location)} is cut short, damaged or one part of several ({printable(error)}). "
            "Download it again, or unpack it and give the folder."
        ) from error
    # A member ends before the next begins, so that no two can share their bytes.
    longest = np.minimum(members[:, 2], MAX_SAMPLE_BYTES) + _LOCAL_HEADER.size + (2 << 16)
    members[:, 1] = np.minimum(np.diff(members[:, 0], append=size), longest)

    catalogue = Catalogue()
    links = {}
    names = _names(listed, location, encoding)
    for place, (path, info) in enumerate(zip(names, listed, strict=True)):
        if info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS:
            cause = "has a password" if info.flag_bits & _ENCRYPTED else "is compressed in a rare way"
            raise DataError(f"{printable(location)} {cause}. Unpack it, and give the folder.")
        if path.endswith("/"):
            catalogue.add_folder(path)
        elif stat.S_ISLNK(info.external_attr >> 16) and info.file_size <= _MAX_LINK_BYTES:
            [target] = _read(file, members[[place]], [info.file_size])
            target = target if isinstance(target, bytes) else b""
            links[path] = posixpath.join(posixpath.dirname(path), target.decode(errors="surrogateescape"))
        else:
            catalogue.add_file(path, (min(info.file_size, 1 << 62), info.CRC, place))
    catalogue.close(links)
    return catalogue, members


def _names(listed: list[zipfile.ZipInfo], location: str, encoding: str | None) -> list[str]:
    """A name that is not marked as UTF-8 may be that all the same, or in the code page of its maker."""
    names = [info.filename for info in listed]
    unmarked = [
        place
        for place, info in enumerate(listed)
        if not info.flag_bits & _UTF8 and not names[place].isascii()
    ]
    if unmarked:
        # All at once, since a short name in another encoding may be valid UTF-8 by chance.
        data = "\x01".join(listed[place].orig_filename for place in unmarked).encode("cp437")
        text = decode_text(data, f"The list of names in {location}", encoding, _CODE_PAGES)
        for place, name in zip(unmarked, text.split("\x01"), strict=False):
            names[place] = name
    # Some Windows tools write backslashes.
    return [name.replace("\\", "/") for name in names]
