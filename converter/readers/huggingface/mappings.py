"""Memory-mapped files, and letting go of the pages that they have brought in.

Those would otherwise count against the process until the whole dataset was resident. They stay in the
file cache, and come back when they are next read.
"""

import bisect
import ctypes
import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def map_file(path: str) -> Any:
    """The file as a buffer that holds no descriptor. None if its file system or a limit does not allow it."""
    try:
        with pa.memory_map(os.fsencode(path)) as file:
            return file.read_buffer()
    except OSError:
        return None


def release_pages(mapping: Any) -> None:
    """`mapping` comes from `map_file`."""
    if mapping is not None:
        _madvise(mapping.address, mapping.size, mmap.MADV_DONTNEED)


class Mappings:
    """The read-only file mappings that record batches lie in. Without Linux's /proc there are none."""

    def __init__(self, batches: Sequence[Any], files: Sequence[str]) -> None:
        # Holding the batches keeps these addresses from being given to anything else.
        self._batches = batches
        self._ranges = _mapped(files)
        self._touched: dict[int, set[tuple[int, int]]] = {}

    def release(self, numbers: Iterable[int]) -> None:
        if self._ranges:
            for start, stop in {span for number in numbers for span in self._spans(number)}:
                _madvise(start, stop - start, mmap.MADV_DONTNEED)

    def _spans(self, number: int) -> set[tuple[int, int]]:
        if number not in self._touched:
            addresses = [
                each.address for column in self._batches[number].columns for each in column.buffers() if each
            ]
            places = [(bisect.bisect(self._ranges, (address, 1 << 64)) - 1, address) for address in addresses]
            self._touched[number] = {
                self._ranges[place]
                for place, address in places
                if place >= 0 and address < self._ranges[place][1]
            }
        return self._touched[number]


def _mapped(files: Sequence[str]) -> list[tuple[int, int]]:
    wanted = {os.fsencode(os.path.realpath(name)) for name in files}
    try:
        lines = Path("/proc/self/maps").read_bytes().splitlines() if wanted else []
    except OSError:
        return []
    ranges = []
    for span, rights, *_, name in (line.split(maxsplit=5) for line in lines):
        if name in wanted and b"w" not in rights:
            start, stop = span.split(b"-")
            ranges.append((int(start, 16), int(stop, 16)))
    return ranges
