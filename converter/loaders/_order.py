"""The order of an epoch, and how it is dealt out to the ranks.

Each sample comes exactly once, and all ranks take the same number of steps. Samples are named here by their
places in the loader's `indices`. Every rank works out the whole deal, so the ranks need not talk.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.loaders._buckets import Buckets
from converter.loaders._random import earlier_equals
from converter.schema.batches import Indices


class Deal(NamedTuple):
    """What may differ between a run and the one that resumes it."""

    ranks: int
    batch_size: int
    drop_last: bool
    window: int
    """How many groups a rank draws from at a time."""


@dataclass(frozen=True)
class Steps:
    places: Indices
    starts: Indices
    sizes: Indices
    """These two have a row for each step and a column for each rank, and tell its part of `places`."""
    buckets: Indices

    def __len__(self) -> int:
        return len(self.sizes)

    def batch(self, step: int, rank: int) -> Indices:
        start = self.starts[step, rank]
        return self.places[start : start + self.sizes[step, rank]]

    def served(self, steps: int) -> Indices:
        """The places that the first steps of all ranks hold."""
        starts, sizes = self.starts[:steps].ravel(), self.sizes[:steps].ravel()
        return self.places.take(np.repeat(starts - _starts(sizes), sizes) + np.arange(sizes.sum()))


@dataclass(frozen=True)
class Order:
    indices: Indices
    is_shuffled: bool
    groups: Indices | None = None
    """For each place its shard or page, if few of those are to be needed at a time."""
    buckets: Buckets | None = None
    dataset: str = ""
    """The identity of the dataset that the indices point into."""

    @cached_property
    def repeats(self) -> Indices | None:
        """For each place, how often its index is listed before it. None if none is listed twice."""
        repeats = earlier_equals(self.indices)
        return repeats if repeats.any() else None

    @cached_property
    def makings(self) -> dict[str, str]:
        """A checksum of each thing that decides the order, apart from the seed."""
        return {
            "dataset": self.dataset,
            "indices": _checksum([self.indices]),
            "order": _checksum(
                [np.array([self.is_shuffled]), *([] if self.groups is None else [self.groups])]
            ),
            "buckets": _checksum(self.buckets.identity() if self.buckets else []),
        }

    def length(self, deal: Deal) -> int:
        """The steps of a whole epoch."""
        counts = [len(self.indices)]
        if self.buckets:
            counts = np.bincount(self._buckets_of(np.arange(len(self.indices)), deal)).tolist()
        return sum(_step_count(count, deal) for count in counts)

    def steps(self, places: Indices, deal: Deal, random: np.random.Generator) -> Steps:
        places = random.permutation(places) if self.is_shuffled else places
        turns = None
        if self.groups is not None:
            places, turns = self._by_group(places, random)
        buckets = self._buckets_of(places, deal)
        members = [np.flatnonzero(buckets == bucket) for bucket in range(buckets.max(initial=0) + 1)]
        sizes = [_batch_sizes(len(own), deal) for own in members]
        members = [own[: size.sum()] for own, size in zip(members, sizes, strict=True)]
        times = np.arange(len(places), dtype=np.float64)
        if turns is None:
            starts = [_starts(size) for size in sizes]
        else:
            # Each rank takes a run of whole groups, so that a machine reads little more than its own share.
            starts = [_starts(size.T).T for size in sizes]
            ranks = np.full(len(places), -1)
            for own, size in zip(members, sizes, strict=True):
                ranks[own] = np.repeat(np.arange(deal.ranks), size.sum(axis=0))
            if self.is_shuffled:
                times = _times(turns, ranks, deal.window, random)
            members = [own[np.lexsort((times[own], ranks[own]))] for own in members]
        offsets = _starts(np.array([len(own) for own in members]))
        firsts = np.concatenate([start + offset for start, offset in zip(starts, offsets, strict=True)])
        dealt = np.concatenate(members)
        # The steps of the buckets take turns, as their first samples do.
        ordered = np.argsort(times[dealt[firsts[:, 0]]], kind="stable")
        of_step = np.repeat(np.arange(len(sizes)), [len(size) for size in sizes])
        return Steps(places[dealt], firsts[ordered], np.concatenate(sizes)[ordered], of_step[ordered])

    def _by_group(self, places: Indices, random: np.random.Generator) -> tuple[Indices, Indices]:
        """The places group after group, and for each the turn of its group."""
        assert self.groups is not None
        used, turns = np.unique(self.groups[places], return_inverse=True)
        if not self.is_shuffled:
            return places, turns
        turns = random.permutation(len(used))[turns]
        ordered = np.argsort(turns, kind="stable")
        return places[ordered], turns[ordered]

    def _buckets_of(self, places: Indices, deal: Deal) -> Indices:
        if self.buckets is None:
            return np.zeros(len(places), np.int64)
        return self.buckets.nearest(places, least=1 if deal.drop_last else deal.ranks)


def _checksum(parts: list[NDArray[Any]]) -> str:
    digests = [xxhash.xxh3_64_digest(np.ascontiguousarray(part).data) for part in parts]
    return xxhash.xxh3_64_hexdigest(b"".join(digests))


def _times(turns: Indices, ranks: Indices, window: int, random: np.random.Generator) -> NDArray[np.float64]:
    """When each sample is due. A window slides over a rank's groups, and one enters as another ends."""
    times = random.random(len(turns))
    by_rank = np.argsort(ranks, kind="stable")
    for own in np.split(by_rank, np.flatnonzero(np.diff(ranks[by_rank])) + 1) if len(turns) else ():
        turn = turns[own] - turns[own].min()
        last = turn.max()
        # Neighbouring ranks go opposite ways, so both need the group that they share at the same time.
        turn = last - turn if ranks[own[0]] % 2 else turn
        enters, ends = np.maximum(turn + 1 - window, 0), np.minimum(turn + 1, max(last + 2 - window, 1))
        times[own] = enters + times[own] * (ends - enters)
    return times


def _step_count(count: int, deal: Deal) -> int:
    whole, rest = divmod(count, deal.ranks * deal.batch_size)
    return whole + (rest > 0 and not deal.drop_last)


def _batch_sizes(count: int, deal: Deal) -> Indices:
    """A row for each step. A batch is empty only where there are fewer samples than batches."""
    sizes = np.full((_step_count(count, deal), deal.ranks), deal.batch_size, np.int64)
    rest = count % (deal.ranks * deal.batch_size)
    if rest and not deal.drop_last:
        sizes[-1] = (rest + np.arange(deal.ranks)[::-1]) // deal.ranks
        if len(sizes) > 1 and deal.batch_size > 1:
            sizes[-2, rest:] -= 1
            sizes[-1, rest:] += 1
    return sizes


def _starts(sizes: Indices) -> Indices:
    return np.asarray(sizes.cumsum().reshape(sizes.shape) - sizes)
