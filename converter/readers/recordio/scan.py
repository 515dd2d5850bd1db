"""Finding every record by following the frames. The `.rec` is believed, and its `.idx` is only a hint."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter, thread_time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.schema.batches import Indices
from converter.storage import RandomFile, is_url
from converter.storage.formats.recordio import (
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
_AHEAD = 4096

_Read = Callable[[int, int], bytes]
"""Takes a size and an offset, as `os.pread` does, and gives at least a head or else all that is left."""


@dataclass(frozen=True)
class Records:
    """In the file's order. Damaged stretches count, so that each can be named and skipped."""

    starts: Indices
    ends: Indices
    heads: NDArray[Any]

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, numbers: Indices) -> Records:
        return Records(self.starts[numbers], self.ends[numbers], self.heads[numbers])

    def with_missing(self, count: int) -> Records:
        """With `count` more records, which lay past the end of the file."""
        if not count:
            return self
        heads, ends = np.zeros(count, HEAD), np.full(count, self.ends[-1])
        heads["word"] = CUT << LENGTH_BITS
        return Records(np.append(self.starts, ends), np.append(self.ends, ends), np.append(self.heads, heads))

    @property
    def flags(self) -> NDArray[np.uint32]:
        return np.asarray(self.heads["word"] >> LENGTH_BITS)

    @property
    def lengths(self) -> Indices:
        return np.asarray(self.heads["word"] & MAX_RECORD_BYTES, np.int64)

    @property
    def sound(self) -> NDArray[np.bool_]:
        return self.flags <= FIRST

    def to_bytes(self) -> bytes:
        return np.append(self.starts, self.ends[-1]).astype("<i8").tobytes() + self.heads.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> Records:
        count = (len(data) - 8) // (8 + _HEAD_BYTES)
        bounds = np.frombuffer(data, "<i8", count + 1)
        return cls(bounds[:-1], bounds[1:], np.frombuffer(data, HEAD, count, 8 * count + 8))


def scan(file: RandomFile, hints: Indices) -> Records:
    """`hints` are sorted offsets at which records probably start."""
    walk = _Scan(file, hints)
    if is_url(file.location):
        return walk.run(walk.read, is_slow=True)
    with open(file.location, "rb", buffering=0) as local:
        return walk.run(partial(os.pread, local.fileno()), is_slow=False)


class _Scan:
    def __init__(self, file: RandomFile, hints: Indices) -> None:
        self.file, self.hints = file, hints
        self.offsets, self.heads = array("q"), bytearray()

    def run(self, read: _Read, is_slow: bool) -> Records:
        """Ask for one head after another while storage answers at once, and for many together if not."""
        position = 0
        while position < self.file.size:
            if is_slow:
                position = self._walk(position, self._read_ahead(position), _AHEAD)
            count, started = 2 if is_slow else 128, perf_counter() - thread_time()
            position = self._walk(position, read, count)
            is_slow = perf_counter() - thread_time() - started > count * _SLOW_SECONDS
        self.offsets.append(self.file.size)
        bounds = np.frombuffer(self.offsets, np.int64)
        return Records(bounds[:-1], bounds[1:], np.frombuffer(self.heads, HEAD))

    def read(self, size: int, offset: int) -> bytes:
        return self.file.read(offset, min(size, self.file.size - offset))

    def _read_ahead(self, position: int) -> _Read:
        ahead = self.hints[np.searchsorted(self.hints, position) :][:_AHEAD]
        starts = ahead[ahead <= self.file.size - _HEAD_BYTES].tolist()
        fetched = {}
        if starts[:1] == [position] and starts[-1] - position > len(starts) << 15:
            fetched = dict(
                zip(starts, self.file.read_ranges(starts, [_HEAD_BYTES] * len(starts)), strict=True)
            )
        return lambda _, offset: fetched.get(offset) or self.read(4 << 20, offset)

    def _walk(self, position: int, read: _Read, count: int) -> int:
        size, add_offset, heads, unpack = self.file.size, self.offsets.append, self.heads, FRAME.unpack_from
        window, window_start, stride = b"", position, MAX_RECORD_BYTES
        for _ in range(count):
            at = position - window_start
            head = window[at : at + _HEAD_BYTES] if at > 0 else b""
            if len(head) < _HEAD_BYTES:
                if position >= size:
                    break
                # Small records are read in bulk.
                window, window_start = read(_HEAD_BYTES if stride > 2048 else 1 << 16, position), position
                head = window[:_HEAD_BYTES].ljust(_HEAD_BYTES, b"\0")
            magic, word = unpack(head)
            if magic == MAGIC and word <= MAX_RECORD_BYTES and position + 8 + word <= size:
                add_offset(position)
                heads += head
                stride = (word + 11) & ~3
                position += stride
            elif magic == MAGIC and position + 8 <= size:
                position = self._follow_parts(position)
            else:
                position = self._recover(position)
        return position

    def _follow_parts(self, start: int) -> int:
        """Take a record in several parts, or one that overruns the file. Returns where the next starts."""
        position, length, head = start, 0, b""
        while position + FRAME.size <= self.file.size:
            data = self.read(_HEAD_BYTES, position)
            magic, word = FRAME.unpack_from(data)
            flag, size = divmod(int(word), 1 << LENGTH_BITS)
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
        rest = self.read(FRAME.size, position)
        if len(rest) < FRAME.size and MAGIC_BYTES.startswith(rest[:4]):
            return self._add_damage(position, self.file.size, CUT)
        if (
            self.offsets
            and FRAME.unpack_from(self.heads, len(self.heads) - _HEAD_BYTES)[1] >> LENGTH_BITS <= FIRST
        ):
            previous = self.offsets[-1]
            end = self._next_record(previous + 4)
            length = int.from_bytes(rest[4:], "little") & MAX_RECORD_BYTES
            is_start = end > position and (
                position + ((length + 11) & ~3) == end
                or (end == self.file.size and not any(rest))
                or self._hints_within(position, position + 1) != []
            )
            if not is_start:
                del self.offsets[-1], self.heads[-_HEAD_BYTES:]
                return self._add_damage(previous, end, BROKEN)
        return self._add_damage(position, self._next_record(position + 4), BROKEN)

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
        for offset in dict.fromkeys([start, *self._hints_within(start + 1, end)]):
            self._add(offset, flag << LENGTH_BITS)
        return end

    def _add(self, offset: int, word: int, head: bytes = b"") -> None:
        self.offsets.append(offset)
        self.heads += (FRAME.pack(MAGIC, word) + head).ljust(_HEAD_BYTES, b"\0")
