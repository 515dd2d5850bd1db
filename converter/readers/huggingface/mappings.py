"""Letting go of the pages that a live dataset's memory-mapped files have brought in.

They would otherwise count against the process until the whole dataset was resident.
"""

import bisect
import ctypes
import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


class Mappings:
    """The read-only file mappings that record batches lie in. Without Linux's /proc there are none."""

    def __init__(self, batches: Sequence[Any], files: Sequence[str]) -> None:
        # Holding the batches keeps these addresses from being given to anything else.
        self._batches = batches
        self._ranges = _mapped(files)
        self._madvise = ctypes.CDLL(None).madvise
        self._madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        self._touched: dict[int, set[tuple[int, int]]] = {}

    def release(self, numbers: Iterable[int]) -> None:
        """The pages stay in the file cache, and come back when they are next read."""
        if self._ranges:
            for start, stop in {span for number in numbers for span in self._spans(number)}:
                self._madvise(start, stop - start, mmap.MADV_DONTNEED)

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
