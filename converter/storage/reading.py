"""Reading whole files."""

import os
import stat
from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from converter.errors import DataError, SampleError
from converter.schema.limits import MAX_SAMPLE_BYTES
from converter.storage.failures import (
    check_folders_above,
    holds_a_readable_file,
    may_be_the_files_fault,
    source_gone,
    storage_error,
)
from converter.storage.latency import gather
from converter.storage.locations import is_url, stamp
from converter.storage.random_file import RandomFile
from converter.storage.remote import read_start

_FEW_FILES = 8
_last_named = ""
"""A file that a table named and that was there, by which the loss of its folders shows."""


class _Lost(NamedTuple):
    """A file that is gone, locked or changed. Whose fault that is depends on the files around it."""

    error: SampleError


def read_file(location: str, limit: int = MAX_SAMPLE_BYTES) -> bytes:
    file = RandomFile(location)
    if file.size > limit:
        raise DataError(f"{location} has {file.size:,} bytes; the limit for such a file is {limit:,}.")
    return file.read(0, file.size)


def read_files(
    locations: Sequence[str], sizes: Sequence[int | None] | None = None, *, named_in: str | None = None
) -> list[bytes | SampleError]:
    """The files of samples, with an error in place of each that is itself at fault.

    Failing storage, or a source that has gone, raises StorageError. `sizes` are those of a listing, if it has
    any. Files that no listing has seen may never have existed: then `named_in` is the folder of the table
    that names them, and that shows whether the source is still there.
    """
    listed = list(zip(locations, [None] * len(locations) if sizes is None else sizes, strict=True))
    found = gather(_read_listed, listed)
    lost = {
        location: each.error for location, each in zip(locations, found, strict=True) if type(each) is _Lost
    }
    if named_in is None:
        _check_listed(lost, len(locations))
    else:
        _check_named(lost, locations, named_in)
    return [each.error if isinstance(each, _Lost) else each for each in found]


def _check_listed(lost: dict[str, SampleError], asked: int) -> None:
    for folder, location in {os.path.dirname(each): each for each in lost}.items():
        if not holds_a_readable_file(folder):
            raise source_gone(f"{location}: {lost[location].cause}. All else in {folder} is lost too")
    if len(lost) > max(_FEW_FILES, asked // 2):
        location, error = next(iter(lost.items()))
        raise source_gone(f"{len(lost):,} of {asked:,} files are lost, such as {location}: {error.cause}")


def _check_named(lost: dict[str, SampleError], locations: Sequence[str], named_in: str) -> None:
    global _last_named
    _last_named = next((each for each in locations if each not in lost), _last_named)
    if lost and not holds_a_readable_file(named_in):
        raise source_gone(f"{next(iter(lost))} is lost, as is all else in {named_in}")
    for location in filterfalse(is_url, lost):
        check_folders_above(location, _last_named)


def _read_listed(listed: tuple[str, int | None]) -> bytes | SampleError | _Lost:
    location, size = listed
    if size is not None and not 0 <= size <= MAX_SAMPLE_BYTES:
        return _unreadable(size)
    try:
        data = _read_remote(location, size) if is_url(location) else _read_local(location, size)
    except OSError as error:
        if not may_be_the_files_fault(location, error):
            raise storage_error(location, error) from error
        cause = error.strerror or "there is no such file"
        return _Lost(SampleError(f"the file cannot be read ({cause})", "Restore it, or fix its permissions."))
    if isinstance(data, bytes) and size not in (None, len(data)):
        return _Lost(
            SampleError("the file changed after it was listed", "Run again once nothing writes to it.")
        )
    return data


def _unreadable(size: int) -> SampleError:
    if size < 0:
        return SampleError("it is a broken link, or not a regular file", "Fix or remove it.")
    return SampleError(f"the file has {size:,} bytes; the limit is {MAX_SAMPLE_BYTES:,}", "Remove it.")


def _read_local(path: str, size: int | None) -> bytes | SampleError:
    # Opening a named pipe would otherwise wait for a writer.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if size is None:
            status = os.fstat(descriptor)
            size = status.st_size if stat.S_ISREG(status.st_mode) else -1
            if not 0 <= size <= MAX_SAMPLE_BYTES:
                return _unreadable(size)
        # One byte more than listed shows whether the file has grown.
        data = os.read(descriptor, size + 1)
        while len(data) < size and (more := os.read(descriptor, size + 1 - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def _read_remote(url: str, size: int | None) -> bytes | SampleError:
    data = read_start(url, (size or MAX_SAMPLE_BYTES) + 1)
    if len(data) > MAX_SAMPLE_BYTES:
        return _unreadable(stamp(url)[0])
    if size not in (None, len(data)) and stamp(url)[0] == size:
        raise OSError(f"the server sent {len(data):,} bytes of a file that has {size:,}")
    return data
