"""Drawing a share of each class, so that adding a sample changes the side of hardly any other."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.selection.copies import Codes
from converter.dataset.selection.labels import Mask
from converter.dataset.selection.order import hashed


def held_out(
    identities: Codes, classes: NDArray[Any], share: float, seed: int, *, spare: bool, exact: bool
) -> Mask:
    """Of each class, those with the lowest hashes: its share of them, rounded up or down.

    With `spare`, no class is taken whole. With `exact`, the total is its share too, rounded to the nearest.
    Without it the total is right on average, so that many small draws add up.
    """
    lots = hashed(identities, seed, "split")
    order = np.lexsort((lots, classes))
    _, starts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    ratio = Fraction(share).limit_denominator(1 << 20)
    quotas, rests = np.divmod(sizes * ratio.numerator, ratio.denominator)
    # Pareto sampling: a class is rounded up with about the chance of its rest, which favours no class size.
    chances = rests / ratio.denominator
    draws = (hashed(lots[order[starts + quotas]], seed, "rounding") >> np.uint64(11)) / (1 << 53)
    open_ = np.flatnonzero((rests > 0) & (quotas + spare < sizes))
    odds = (draws * (1 - chances))[open_] / ((1 - draws) * chances)[open_]
    due = int(len(lots) * ratio + Fraction(1, 2)) - quotas.sum() if exact else (odds < 1).sum()
    quotas[open_[np.argsort(odds, kind="stable")[:due]]] += 1
    taken = np.zeros(len(lots), bool)
    taken[order] = np.arange(len(lots)) < np.repeat(starts + quotas, sizes)
    return taken
