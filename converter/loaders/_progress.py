"""How far an epoch has come. A few numbers tell it, since the order can be worked out again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from converter.errors import UsageError
from converter.loaders._order import Deal, Order, Steps

_VERSION = 1


@dataclass(frozen=True)
class Progress:
    epoch: int
    seed: int
    samples: int
    makings: dict[str, str]
    runs: tuple[tuple[Deal, int], ...] = ()
    """The steps taken, under each deal in turn. A new deal shares out what the earlier ones have left."""
    is_finished: bool = False

    @property
    def batches(self) -> int:
        return sum(taken for _, taken in self.runs)

    def check(self, order: Order, seed: int) -> None:
        """Between epochs anything may change."""
        if not self.runs or self.is_finished:
            return
        causes = {
            "dataset": "another dataset, or one whose samples lie in another order",
            "indices": f"other indices ({self.samples:,} samples; this loader has {len(order.indices):,})",
            "order": "another order, which shuffle, order, os_cache and cache_dir decide",
            "buckets": "other aspect buckets",
        }
        # Only the first is named, since each changes those after it.
        found = [cause for name, cause in causes.items() if self.makings.get(name) != order.makings[name]][:1]
        found += [f"seed={self.seed}, where this loader has seed={seed}"] * (self.seed != seed)
        if found:
            raise UsageError(
                f"This state was saved within an epoch with {', and with '.join(found)}. Make the loader as "
                f"it was then, or start afresh with set_epoch({self.epoch + 1})."
            )

    def remaining(self, order: Order, deal: Deal) -> tuple[Steps, int]:
        """The steps under this deal, and the first that is still to be taken."""
        earlier, first = self.runs, 0
        if earlier and earlier[-1][0] == deal:
            earlier, first = earlier[:-1], earlier[-1][1]
        places = np.arange(0 if self.is_finished else len(order.indices))
        for number, (old, taken) in enumerate(earlier):
            served = order.steps(places, old, self._random(number)).served(taken)
            places = np.setdiff1d(places, served, assume_unique=True)
        return order.steps(places, deal, self._random(len(earlier))), first

    def after_step(self, deal: Deal, is_last: bool) -> Progress:
        runs = self.runs if self.runs and self.runs[-1][0] == deal else (*self.runs, (deal, 0))
        return replace(self, runs=(*runs[:-1], (deal, runs[-1][1] + 1)), is_finished=is_last)

    def _random(self, run: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.epoch, run])

    def to_state(self) -> dict[str, Any]:
        runs = [[list(deal), taken] for deal, taken in self.runs]
        return {
            "version": _VERSION,
            **vars(self),
            "makings": dict(self.makings),
            "runs": runs,
            "batches": self.batches,
        }

    @classmethod
    def from_state(cls, state: Any) -> Progress:
        try:
            progress = msgspec.convert(state, cls)
            numbers = [progress.epoch, *(min(each[0], each[1], each[3], n) - 1 for each, n in progress.runs)]
            if state.get("version") != _VERSION or min(numbers) < 0:
                raise ValueError("it was changed, or is from another version of converter")
        except (ValueError, msgspec.ValidationError) as error:
            raise UsageError(
                f"This is not a loader's state: {error}. Give what state_dict() returned."
            ) from None
        return progress
