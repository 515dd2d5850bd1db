"""Receipts: the record that a run of samples is done, and all that is needed to finish the output from it."""

from __future__ import annotations

import json
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.schema.batches import Indices

# Checksum of the rest; then the first and the end position, samples, and the sizes of the JSON and notes.
_HEAD = struct.Struct("<6Q")
RECEIPT_BYTES_OF_A_SAMPLE = 16
"""Its size and its checksum."""


@dataclass(frozen=True)
class Receipt:
    """The record of one finished chunk: its positions, sizes, checksums and rejected samples."""

    start: int
    stop: int
    """Positions in the plan. Those in between are either stored or in `rejects`."""
    sizes: Indices
    checksums: NDArray[np.uint64]
    notes: bytes
    counts: dict[str, int]
    rejects: list[tuple[str, str]]
    """The key and the reason."""
    classes: tuple[int, int] | None
    """The first and the last class, if the run is sorted by class."""

    def to_bytes(self, plan: str) -> bytes:
        """Its checksum is seeded by the plan's fingerprint, so no other plan accepts it."""
        facts = json.dumps([self.counts, self.rejects, self.classes]).encode()
        head = _HEAD.pack(0, self.start, self.stop, len(self.sizes), len(facts), len(self.notes))
        arrays = self.sizes.astype("<i8").tobytes() + self.checksums.astype("<u8").tobytes()
        body = b"".join((head[8:], arrays, facts, self.notes))
        return _sealed(body, plan) + body

    def vouches_for(self, payloads: Sequence[bytes | memoryview]) -> bool:
        return np.array_equal(checksums_of(payloads), self.checksums)


def checksums_of(payloads: Sequence[bytes | memoryview]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, payloads), np.uint64, len(payloads))


def _sealed(body: bytes, plan: str) -> bytes:
    return xxhash.xxh3_64_digest(body, xxhash.xxh3_64_intdigest(plan.encode()))


def read_receipts(journal: IO[bytes], plan: str) -> Iterator[Receipt]:
    """The receipts of a journal, up to the first that is torn, damaged or another plan's."""
    left = journal.seek(0, 2)
    journal.seek(0)
    while len(head := journal.read(_HEAD.size)) == _HEAD.size:
        _, start, stop, count, facts_size, notes_size = _HEAD.unpack(head)
        size = 16 * count + facts_size + notes_size
        left -= _HEAD.size + size
        if left < 0:
            return
        body = journal.read(size)
        if _sealed(head[8:] + body, plan) != head[:8]:
            return
        counts, rejects, classes = json.loads(body[16 * count : 16 * count + facts_size])
        yield Receipt(
            start,
            stop,
            np.frombuffer(body, "<i8", count),
            np.frombuffer(body, "<u8", count, 8 * count),
            body[size - notes_size :],
            counts,
            [(key, reason) for key, reason in rejects],
            classes and (classes[0], classes[1]),
        )


@dataclass
class Tally:
    """The sum of consecutive receipts."""

    position: int = 0
    """Where in the plan the next receipt starts."""
    samples: int = 0
    skipped: int = 0
    bytes: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    first_reject: tuple[str, str] | None = None
    _classes: tuple[int, int] | None = None
    _mixed: bool = False

    def add(self, receipt: Receipt) -> None:
        samples = len(receipt.sizes)
        self.extend(
            Tally(
                receipt.stop,
                samples,
                len(receipt.rejects),
                int(receipt.sizes.sum()),
                Counter(receipt.counts),
                next(iter(receipt.rejects), None),
                receipt.classes,
                receipt.classes is None and samples > 0,
            )
        )

    def extend(self, later: Tally) -> None:
        self.position = later.position
        self.samples += later.samples
        self.skipped += later.skipped
        self.bytes += later.bytes
        self.counts.update(later.counts)
        self.first_reject = self.first_reject or later.first_reject
        self._mixed |= later._mixed
        if later._classes:
            first, last = self._classes or (later._classes[0], later._classes[0])
            self._mixed |= later._classes[0] < last
            self._classes = first, later._classes[1]

    def to_json(self) -> dict[str, Any]:
        return {name.lstrip("_"): value for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Tally:
        reject, classes = content["first_reject"], content["classes"]
        return cls(
            int(content["position"]),
            int(content["samples"]),
            int(content["skipped"]),
            int(content["bytes"]),
            Counter(dict(content["counts"])),
            reject and (reject[0], reject[1]),
            classes and (classes[0], classes[1]),
            bool(content["mixed"]),
        )

    @property
    def sorted_by_class(self) -> bool:
        return not self._mixed and self._classes is not None and self._classes[0] != self._classes[1]
