"""A zip as a tree. `zipfile` reads its directory; members are fetched by range, so threads can share it."""

from __future__ import annotations

import bz2
import posixpath
import stat
import struct
import zipfile
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from converter import storage
from converter.errors import DataError, SampleError, printable
from converter.formats.signatures import HEAD_BYTES
from converter.limits import MAX_SAMPLE_BYTES
from converter.readers.archives.catalogue import Catalogue
from converter.readers.imagefolder.trees import Facts, IndexedTree
from converter.readers.shards import unreadable
from converter.records import Indices

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2)
_ENCRYPTED, _UTF8 = 0x1, 0x800
_MAX_LINK_BYTES = 4096
_MAX_SNIFFED_BYTES = 1 << 27


class ZipTree(IndexedTree):
    def __init__(self, file: storage.RandomFile) -> None:
        super().__init__(file.location)
        self._file = file
        catalogue, self._members = _directory(file.location, file.size, file.version)
        self.warnings = catalogue.warnings

    def _index(self, folder: str) -> tuple[list[str], dict[str, Facts]]:
        return _directory(self.location, self._file.size, self._file.version)[0].index(folder)

    def head(self, path: str, facts: Facts) -> bytes:
        [data] = self.read([path], [facts[0]], [facts[2]]) if facts[0] <= _MAX_SNIFFED_BYTES else [b""]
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
        magic, name_size, extra_size = _LOCAL_HEADER.unpack_from(data)
        start = _LOCAL_HEADER.size + name_size + extra_size
        if method == zipfile.ZIP_STORED:
            content = data[start : start + packed_size]
        else:
            unpacker = zlib.decompressobj(-15) if method == zipfile.ZIP_DEFLATED else bz2.BZ2Decompressor()
            content = unpacker.decompress(memoryview(data)[start : start + packed_size], size + 1)
        if magic == b"PK\x03\x04" and len(content) == size and zlib.crc32(content) == checksum:
            return content
    except (struct.error, zlib.error, OSError):
        pass
    return SampleError("it is damaged within the zip", "Download or copy the zip again.")


# Finding the splits and listing one of them would otherwise each read the directory.
@lru_cache(maxsize=1)
def _directory(location: str, size: int, version: int | str) -> tuple[Catalogue, Indices]:
    """The catalogue, and for each member its offset, span, packed size, method and checksum."""
    try:
        with storage.open_stream(location) as stream, zipfile.ZipFile(stream) as archive:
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
    for place, info in enumerate(listed):
        path = _name(info)
        if info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS:
            cause = "has a password" if info.flag_bits & _ENCRYPTED else "is compressed in a rare way"
            raise DataError(f"{printable(location)} {cause}. Unpack it, and give the folder.")
        if path.endswith("/"):
            catalogue.add_folder(path)
        elif stat.S_ISLNK(info.external_attr >> 16) and info.file_size <= _MAX_LINK_BYTES:
            [target] = _read(storage.RandomFile(location), members[[place]], [info.file_size])
            target = target if isinstance(target, bytes) else b""
            links[path] = posixpath.join(posixpath.dirname(path), target.decode(errors="surrogateescape"))
        else:
            catalogue.add_file(path, (min(info.file_size, 1 << 62), info.CRC, place))
    catalogue.close(links)
    return catalogue, members


def _name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so, and some Windows tools write backslashes."""
    name = info.filename.replace("\\", "/")
    try:
        return name if info.flag_bits & _UTF8 or name.isascii() else name.encode("cp437").decode()
    except UnicodeError:
        return name
