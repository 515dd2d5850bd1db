"""Finding every record by following the frames. The `.rec` is believed, and its `.idx` is only a hint."""

from __future__ import annotations

from array import array
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.formats.recordio import (
    FIRST,
    FRAME,
    LAST,
    LENGTH_BITS,
    MAGIC,
    MAGIC_BYTES,
    MAX_RECORD_BYTES,
    MIDDLE,
    WHOLE,
)
from converter.records import Indices
from converter.storage import RandomFile

HEAD = np.dtype(
    [
        ("magic", "<u4"),
        ("word", "<u4"),
        ("count", "<u4"),
        ("label", "<f4"),
        ("id", "<u8"),
        ("id2", "<u8"),
        ("labels", "<f4", 2),
    ]
)
"""The first bytes of a record. Only as much of it means anything as the record is long."""

BROKEN, CUT = 4, 5
"""Beside the flags of a frame: a stretch that is no sound record, and one that the end of the file cuts."""

_HEAD_BYTES = HEAD.itemsize
_SLOW_SECONDS = 0.0002


class Records(NamedTuple):
    """In the file's order. Damaged stretches count, so that each can be named and skipped."""

    bounds: Indices
    """Where each record starts, and where the last one ends."""
    heads: NDArray[Any]

    @property
    def flags(self) -> NDArray[np.uint32]:
        return self.heads["word"] >> LENGTH_BITS

    @property
    def lengths(self) -> Indices:
        return (self.heads["word"] & MAX_RECORD_BYTES).astype(np.int64)

    @property
    def sound(self) -> NDArray[np.bool_]:
        return self.flags <= FIRST

    def to_bytes(self) -> bytes:
        return self.bounds.astype("<i8").tobytes() + self.heads.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Records:
        count = (len(data) - 8) // (8 + _HEAD_BYTES)
        return cls(np.frombuffer(data, "<i8", count + 1), np.frombuffer(data, HEAD, count, 8 * count + 8))


def unframe(data: bytes, skip: int = 0) -> bytes | None:
    """The record that `data` frames, from byte `skip` on; None unless it is exactly one sound record."""
    parts: list[bytes] = []
    position = 0
    while position + FRAME.size <= len(data):
        magic, word = FRAME.unpack_from(data, position)
        flag, start = word >> LENGTH_BITS, position + FRAME.size
        end = start + (word & MAX_RECORD_BYTES)
        position = end + -end % 4
        if magic != MAGIC or flag not in ((MIDDLE, LAST) if parts else (WHOLE, FIRST)) or end > len(data):
            return None
        if flag in (WHOLE, LAST):
            if position < len(data):
                return None
            return MAGIC_BYTES.join([*parts, data[start:end]])[skip:] if parts else data[start + skip : end]
        parts.append(data[start:end])
    return None


def scan(file: RandomFile, hints: Indices) -> Records:
    """`hints` are sorted offsets at which records probably start."""
    return _Scan(file, hints).run()


class _Scan:
    def __init__(self, file: RandomFile, hints: Indices) -> None:
        self.file, self.hints = file, hints
        self.offsets, self.heads = array("q"), bytearray()
        self.fetched: dict[int, bytes] = {}
        self.slow_reads = 0

    def run(self) -> Records:
        size, offsets, heads, unpack = self.file.size, self.offsets, self.heads, FRAME.unpack_from
        position = window_start = 0
        window, stride = b"", MAX_RECORD_BYTES
        while position < size:
            at = position - window_start
            if not 0 <= at <= len(window) - _HEAD_BYTES:
                window_start, window, at = position, self._fetch(position, stride), 0
            magic, word = unpack(window, at)
            if magic == MAGIC and word <= MAX_RECORD_BYTES and position + 8 + word <= size:
                offsets.append(position)
                heads += window[at : at + _HEAD_BYTES]
                stride = (word + 11) & ~3
                position += stride
            elif magic == MAGIC and position + 8 <= size:
                position = self._follow_parts(position)
            else:
                position = self._recover(position)
        offsets.append(size)
        return Records(np.frombuffer(offsets, np.int64), np.frombuffer(heads, HEAD))

    def _fetch(self, position: int, stride: int) -> bytes:
        """At least a head's worth of bytes. Small records and slow storage are read in bulk."""
        left = self.file.size - position
        if left < _HEAD_BYTES:
            return self.file.read(position, left).ljust(_HEAD_BYTES, b"\0")
        if position in self.fetched:
            return self.fetched[position]
        if self.slow_reads >= 3:
            self.slow_reads -= 1
            ahead = self.hints[np.searchsorted(self.hints, position) :][:4096]
            starts = ahead[ahead <= self.file.size - _HEAD_BYTES].tolist()
            if stride < 1 << 16 or starts[:1] != [position]:
                return self.file.read(position, min(left, 8 << 20))
            self.fetched = dict(zip(starts, self.file.read_ranges(starts, [_HEAD_BYTES] * len(starts)), strict=True))
            return self.fetched[position]
        started = perf_counter()
        data = self.file.read(position, min(left, 1 << 16) if stride < 4096 else _HEAD_BYTES)
        self.slow_reads = self.slow_reads + 1 if perf_counter() - started > _SLOW_SECONDS else 0
        return data

    def _follow_parts(self, start: int) -> int:
        """Take a record in several parts, or one that overruns the file. Returns where the next starts."""
        position, length, head = start, 0, b""
        while position + FRAME.size <= self.file.size:
            data = self.file.read(position, min(_HEAD_BYTES, self.file.size - position))
            magic, word = FRAME.unpack_from(data)
            flag, size = word >> LENGTH_BITS, word & MAX_RECORD_BYTES
            if magic != MAGIC or flag not in ((WHOLE, FIRST) if position == start else (MIDDLE, LAST)):
                return self._add_damage(start, self._next_record(max(position, start + 4)), BROKEN)
            if position + FRAME.size + size > self.file.size:
                break
            joint = MAGIC_BYTES if position > start else b""
            head = (head + joint + data[FRAME.size :][:size])[: _HEAD_BYTES - FRAME.size]
            length += len(joint) + size
            position += (size + 11) & ~3
            if flag == LAST:
                if length > MAX_RECORD_BYTES:
                    return self._add_damage(start, position, BROKEN)
                self._add(start, FIRST << LENGTH_BITS | length, head)
                return position
        end = self._next_record(position + 4)
        return self._add_damage(start, end, CUT if end == self.file.size else BROKEN)

    def _recover(self, position: int) -> int:
        """No frame starts at `position`: it is damaged, or the length of the record before it is."""
        rest = self.file.read(position, min(FRAME.size, self.file.size - position))
        if len(rest) < FRAME.size and MAGIC_BYTES.startswith(rest[:4]):
            return self._add_damage(position, self.file.size, CUT)
        end = self._next_record(position + 4)
        length = int.from_bytes(rest[4:], "little") & MAX_RECORD_BYTES
        is_start = (
            not self.offsets
            or position + ((length + 11) & ~3) == end
            or (end == self.file.size and not any(rest))
            or self._hints_within(position, position + 1) != []
        )
        if is_start:
            return self._add_damage(position, end, BROKEN)
        previous = self.offsets.pop()
        del self.heads[-_HEAD_BYTES:]
        return self._add_damage(previous, self._next_record(previous + 4), BROKEN)

    def _next_record(self, position: int) -> int:
        """Writers split a record at the magic, so at a multiple of 4 it can only start a frame."""
        step = 256
        while self.file.size - position >= FRAME.size:
            words = np.frombuffer(self.file.read(position, min(step, self.file.size - position) & ~3), "<u4")
            found = np.flatnonzero((words[:-1] == MAGIC) & (words[1:] >> LENGTH_BITS <= FIRST))
            if len(found):
                return position + 4 * int(found[0])
            position += 4 * len(words) - 4
            step = min(4 * step, 4 << 20)
        return self.file.size

    def _hints_within(self, start: int, end: int) -> list[int]:
        low, high = np.searchsorted(self.hints, [start, end])
        return [hint for hint in self.hints[low:high].tolist() if hint % 4 == 0]

    def _add_damage(self, start: int, end: int, flag: int) -> int:
        for offset in (start, *self._hints_within(start + 1, end)):
            self._add(offset, flag << LENGTH_BITS)
        return end

    def _add(self, offset: int, word: int, head: bytes = b"") -> None:
        self.offsets.append(offset)
        self.heads += (FRAME.pack(MAGIC, word) + head).ljust(_HEAD_BYTES, b"\0")
