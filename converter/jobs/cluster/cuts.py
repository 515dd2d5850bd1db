"""Cutting plans into parts of about equal work, and parts into pieces."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from converter.jobs.cluster.folder import Piece
from converter.jobs.plan import Plan

PIECE_WEIGHT = 1 << 30
"""About the bytes of source in a piece: what is uploaded, and what is freed, in one go."""
_PART_WEIGHT = 2 << 30
_MOST_PARTS_BY_DEFAULT = 1000
_WEIGHT_OF_ANY_SAMPLE = 2000
_MOST_WEIGHED = 100_000


def cut(
    plans: Sequence[Plan], shard_bounds: Sequence[list[int]], count: int | None, least: int
) -> list[list[Piece]]:
    """Exactly `count` parts, of which some may be empty. Without a count, `least` or more."""
    curves = list(map(_Work, plans))
    total = sum(curve.total for curve in curves)
    if count is None:
        samples = sum(plan.source.length or 0 for plan in plans)
        count = min(samples, _MOST_PARTS_BY_DEFAULT, max(least, math.ceil(total / _PART_WEIGHT)))
    parts: list[list[Piece]] = [[] for _ in range(count)]
    before = 0.0
    for output, (curve, bounds) in enumerate(zip(curves, shard_bounds, strict=True)):
        borders = [0, *(curve.position(total * n / count - before) for n in range(1, count)), bounds[-1]]
        for part, (start, stop) in enumerate(pairwise(borders)):
            first, last = curve.until(start), curve.until(stop)
            steps = math.ceil((last - first) / PIECE_WEIGHT)
            inner = [curve.position(first + (last - first) * step / steps) for step in range(1, steps)]
            inner += bounds[bisect_right(bounds, start) : bisect_left(bounds, stop)]
            for span in pairwise(sorted({start, stop, *(at for at in inner if start < at < stop)})):
                parts[part].append(Piece(part, len(parts[part]), output, *span))
        before += curve.total
    return parts


class _Work:
    """How the work adds up along a plan, judged by the weights of evenly spread samples."""

    def __init__(self, plan: Plan) -> None:
        self._length = length = plan.source.length or 0
        # A model's results can depend on its batches, which therefore are never cut.
        self._step = plan.step.rows_per_task or 1
        count = min(length, _MOST_WEIGHED)
        positions = np.arange(count + 1, dtype=np.int64) * length // count
        weights = plan.source.estimated_bytes(positions[:-1]).clip(0) + float(_WEIGHT_OF_ANY_SAMPLE)
        self._sums = np.concatenate([[0], np.cumsum(weights * np.diff(positions))])
        self._positions = positions.astype(np.float64)
        self.total = float(self._sums[-1])

    def until(self, position: int) -> float:
        return float(np.interp(position, self._positions, self._sums))

    def position(self, work: float) -> int:
        exact = float(np.interp(work, self._sums, self._positions))
        return (
            self._length
            if exact >= self._length
            else min(self._length, round(exact / self._step) * self._step)
        )
