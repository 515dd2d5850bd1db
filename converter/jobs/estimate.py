"""Estimating a conversion's size and time from a sample of it."""

from __future__ import annotations

import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from converter.jobs.chunks import trial_chunks
from converter.jobs.parts import Span
from converter.jobs.plan import Plan
from converter.jobs.receipts import RECEIPT_BYTES_OF_A_SAMPLE
from converter.jobs.workers import worker_count
from converter.schema.batches import Indices

THOROUGH = 600
"""Samples that put the size within a few percent."""
_MOST_WEIGHED = 200_000
_BYTES_KEPT_OF_A_SAMPLE = 1 << 16


@dataclass(frozen=True)
class Estimate:
    """The size and the time that a conversion is expected to take."""

    bytes: int
    work_bytes: int
    """The data and its receipts, before the output is finished."""
    finish_bytes: int
    """What finishing adds to that, at its peak."""
    lasting_bytes: int
    """What is left of both in the end."""
    seconds: float
    counts: dict[str, int]
    samples: int
    bad: int
    rejects: list[tuple[str, str]]
    """Those among the samples that were tried."""


def estimate(plan: Plan, tries: int, within: Span | None = None) -> Estimate:
    """Convert about `tries` samples in memory, from all or from `within`, and scale up to the whole plan.

    Heavy samples are tried more often, and the output's size is fitted as a line in the input's: that is
    exact for copied images, whose size is their input's, and sound for resized ones, whose size is not.
    """
    length = plan.source.length
    assert length
    # A model takes long over each sample, and gives the same size for all.
    tries = min(tries, 4 * (plan.rows_per_task or tries))
    start, stop = within or (0, length)
    candidates = np.linspace(start, stop - 1, min(stop - start, _MOST_WEIGHED)).round().astype(np.int64)
    weights = plan.source.estimated_bytes(candidates).clip(0).astype(np.float64) + 1
    picked, stands_for = _pick(weights, tries)
    stands_for *= length / stands_for.sum()

    receipts, seconds, payloads = [], [], list[bytes]()
    for chunk, its_seconds in trial_chunks(plan, candidates[picked]):
        receipts.append(chunk.receipt)
        seconds.append(its_seconds)
        payloads += (payload[:_BYTES_KEPT_OF_A_SAMPLE] for payload in chunk.payloads)

    sizes = np.array([receipt.sizes.sum() for receipt in receipts], dtype=np.int64)
    spread = weights[picked] - stands_for @ weights[picked] / length
    slope = (stands_for * spread) @ sizes / max(float((stands_for * spread) @ spread), 1)
    payload = max(0, stands_for @ sizes + slope * (length * weights.mean() - stands_for @ weights[picked]))
    notes = stands_for @ [len(receipt.notes) for receipt in receipts]
    counts: Counter[str] = Counter()
    for receipt, share in zip(receipts, stands_for.tolist(), strict=True):
        counts.update({name: count * share for name, count in receipt.counts.items()})
    # The first try pays for imports.
    typical_seconds = np.minimum(seconds, sorted(seconds)[int(0.95 * (len(seconds) - 1))])
    data, tables = int(payload * _slack(plan, sizes, stands_for)), plan.writer.table_bytes(length, int(notes))
    if plan.writer.copies_samples:
        finish = lasting = int(data * plan.writer.copy_bytes(payloads) / max(1, sum(map(len, payloads))))
    else:
        # The notes become side files, or tables that are first put together in temporary files.
        finish, lasting = tables + int(notes), data + max(tables, int(notes))
    return Estimate(
        bytes=data + tables,
        work_bytes=data + int(notes) + RECEIPT_BYTES_OF_A_SAMPLE * length,
        finish_bytes=finish,
        lasting_bytes=lasting,
        seconds=float(stands_for @ typical_seconds) / worker_count(plan),
        counts={name: round(count) for name, count in counts.items()},
        samples=round(float(stands_for @ [len(receipt.sizes) for receipt in receipts])),
        bad=round(float(stands_for @ [len(receipt.rejects) for receipt in receipts])),
        rejects=[reject for receipt in receipts for reject in receipt.rejects],
    )


def _pick(weights: NDArray[np.float64], tries: int) -> tuple[Indices, NDArray[np.float64]]:
    """Which to try, and for how many each stands."""
    if len(weights) <= tries:
        return np.arange(len(weights)), np.ones(len(weights))
    chances = np.minimum(1, tries * (weights / weights.mean() + 1) / (2 * len(weights)))
    # Random points keep a pattern in the source, such as every other image being a PNG, from misleading.
    chance, ends = random.Random(0), np.cumsum(chances)
    points = [step + chance.random() for step in range(max(1, int(ends[-1])))]
    is_picked = chances == 1
    is_picked[np.searchsorted(ends[:-1], points)] = True
    return np.flatnonzero(is_picked), 1 / chances[is_picked]


def _slack(plan: Plan, sizes: Indices, stands_for: NDArray[np.float64]) -> float:
    """How much the layout adds to samples like these, as a factor."""
    like_these, count = sizes, round(stands_for.sum())
    if count > len(sizes):
        like_these = np.array(
            random.Random(0).choices(sizes.tolist(), stands_for.tolist(), k=min(count, 2000))
        )
    layout = plan.writer.layout(0)
    start = layout.end
    layout.place(like_these)
    return (layout.end - start) / max(1, int(like_these.sum()))
