"""Random access to what lies compressed, or within another file."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from converter.errors import DataError, printable
from converter.storage.failures import StorageError
from converter.storage.formats.tfrecord import record_size
from converter.storage.random_file import RandomFile, stream_of

_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile)


def _zstandard(stream: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(stream, "zstd")


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _zstandard,
}


class Slice(RandomFile):
    """A range of another file."""

    def __init__(self, file: RandomFile, location: str, offset: int, size: int) -> None:
        self._file, self._offset, self._is_remote = file, offset, file._is_remote
        self.location, self.size, self.version = location, size, file.version

    def _read_some(self, offset: int, size: int) -> bytes:
        return self._file.read(self._offset + offset, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Slice, (self._file, self.location, self._offset, self.size)


class UnpackedFile(RandomFile):
    """A stream, copied in one pass into a temporary file that has no name and goes with the process."""

    def __init__(self, location: str, version: int | str, open_stream: Callable[[], IO[bytes]]) -> None:
        self.location, self.version, self._open_stream, self._is_remote = (
            location,
            version,
            open_stream,
            False,
        )
        try:
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._copy.close)
            with open_stream() as stream:
                shutil.copyfileobj(stream, self._copy, 1 << 20)
            self._copy.flush()
        except (*_DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise StorageError(
                    f"{printable(location)} must be unpacked to be read, which failed in "
                    f"{tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room for it."
                ) from error
            raise DataError(
                f"{printable(location)} is cut short or damaged ({printable(error)}). Download it again."
            ) from error
        self.size = self._copy.tell()

    def _read_some(self, offset: int, size: int) -> bytes:
        return os.pread(self._copy.fileno(), size, offset)

    def __reduce__(self) -> tuple[Any, ...]:
        return UnpackedFile, (self.location, self.version, self._open_stream)


_unpacked: weakref.WeakValueDictionary[tuple[Any, ...], UnpackedFile] = weakref.WeakValueDictionary()
_latest: list[RandomFile] = []
"""Kept, since detecting a format, finding the splits and reading each of them all open the same file."""


def decompressed(file: RandomFile) -> RandomFile:
    """The file itself, unless it is compressed as a whole."""
    if (decompressor := _decompressor(file)) is None:
        return file
    identity = file.location, file.size, file.version
    unpacked = _unpacked.get(identity) or UnpackedFile(
        file.location, file.version, partial(_open, decompressor, file)
    )
    _unpacked[identity], _latest[:] = unpacked, [unpacked]
    return unpacked


def decompressed_head(file: RandomFile, size: int) -> bytes:
    """The first bytes of what `decompressed` would give, without unpacking the rest."""
    if decompressor := _decompressor(file):
        try:
            with _open(decompressor, file) as stream:
                return bytes(stream.read(size))
        except (*_DAMAGE, OSError):
            pass  # It only begins like a compressed file.
    return file.read(0, min(file.size, size))


def _decompressor(file: RandomFile) -> Callable[[IO[bytes]], Any] | None:
    head = file.read(0, min(file.size, 262))
    # A plain tar begins with a file's name, which may be any text, and a TFRecord with any length.
    if head[257:] == b"ustar" or record_size(head) is not None:
        return None
    return next((each for magic, each in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def _open(decompressor: Callable[[IO[bytes]], Any], file: RandomFile) -> Any:
    return decompressor(stream_of(file))
