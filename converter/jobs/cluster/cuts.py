"""Cutting plans into parts of about equal work, and parts into pieces."""

from __future__ import annotations

import math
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


def cut(plans: Sequence[Plan], count: int | None, least: int) -> list[list[Piece]]:
    """Exactly `count` parts, of which some may be empty. Without a count, `least` or more."""
    curves = list(map(_Work, plans))
    total = sum(curve.total for curve in curves)
    count = count or _default_count(total, least, sum(curve.length for curve in curves))
    parts: list[list[Piece]] = [[] for _ in range(count)]
    before = 0.0
    for output, curve in enumerate(curves):
        borders = [0, *(curve.position(total * n / count - before) for n in range(1, count)), curve.length]
        for part, (start, stop) in enumerate(pairwise(borders)):
            first, last = curve.until(start), curve.until(stop)
            steps = math.ceil((last - first) / PIECE_WEIGHT)
            inner = [curve.position(first + (last - first) * step / steps) for step in range(1, steps)]
            for span in pairwise(sorted({start, stop, *(at for at in inner if start < at < stop)})):
                parts[part].append(Piece(part, len(parts[part]), output, *span))
        before += curve.total
    return parts


def share_out_shards(
    plans: Sequence[Plan], shard_bounds: Sequence[list[int]], count: int | None, least: int
) -> list[list[Piece]]:
    """Like `cut`, with a whole shard as each piece. No part is empty while there are shards enough."""
    shards: list[tuple[float, tuple[int, int, int]]] = []
    total = 0.0
    for output, (curve, bounds) in enumerate(zip(map(_Work, plans), shard_bounds, strict=True)):
        middles = [total + (first + last) / 2 for first, last in pairwise(curve.until_each(bounds))]
        shards += [(middle, (output, *span)) for middle, span in zip(middles, pairwise(bounds), strict=True)]
        total += curve.total
    count = count or _default_count(total, least, len(shards))
    parts: list[list[Piece]] = [[] for _ in range(count)]
    part = -1
    for number, (middle, shard) in enumerate(shards):
        due = max(int(middle / total * count), count - (len(shards) - number))
        part = min(due, part + 1, count - 1)
        parts[part].append(Piece(part, len(parts[part]), *shard))
    return parts


def _default_count(work: float, least: int, most: int) -> int:
    return min(most, _MOST_PARTS_BY_DEFAULT, max(least, math.ceil(work / _PART_WEIGHT)))


class _Work:
    """How the work adds up along a plan, judged by the weights of evenly spread samples."""

    def __init__(self, plan: Plan) -> None:
        self.length = length = plan.source.length or 0
        # A model's results can depend on its batches, which therefore are never cut.
        self._step = plan.rows_per_task or 1
        count = min(length, _MOST_WEIGHED)
        positions = np.arange(count + 1, dtype=np.int64) * length // count
        weights = plan.source.estimated_bytes(positions[:-1]).clip(0) + float(_WEIGHT_OF_ANY_SAMPLE)
        self._sums = np.concatenate([[0], np.cumsum(weights * np.diff(positions))])
        self._positions = positions.astype(np.float64)
        self.total = float(self._sums[-1])

    def until(self, position: int) -> float:
        return float(np.interp(position, self._positions, self._sums))

    def until_each(self, positions: list[int]) -> list[float]:
        return list(np.interp(positions, self._positions, self._sums))

    def position(self, work: float) -> int:
        exact = float(np.interp(work, self._sums, self._positions))
        return (
            self.length if exact >= self.length else min(self.length, round(exact / self._step) * self._step)
        )
