"""Samples that lie in several splits, as those of VOC's `trainval` do: the same key with the same values."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.dataset.selection.digests import digests
from converter.errors import counted, quote_names
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Indices

_PROBES = 8


def repeats(splits: Sequence[Source], compares_all: bool = False) -> list[NDArray[np.bool_]]:
    """For each split, the samples that an earlier one has.

    Unless it `compares_all`, the values of a few samples stand for all whose keys two splits share.
    """
    keys = cache(key_codes)
    found = [np.zeros(split.length or 0, bool) for split in splits]
    for (_, earlier), (place, later) in itertools.combinations(enumerate(splits), 2):
        if not _may_overlap(earlier, later):
            continue
        shared = np.intersect1d(keys(earlier), keys(later))
        spread = shared[:: max(1, len(shared) // _PROBES)]
        for some in (shared[:1], spread, shared)[: 2 + compares_all]:
            theirs, ours = (np.flatnonzero(np.isin(keys(each), some)) for each in (earlier, later))
            are_same = _are_among(later, ours, earlier, theirs)
            if not are_same.any():
                break
        else:
            found[place][ours[are_same] if compares_all else np.isin(keys(later), shared)] = True
    return found


def same_files(splits: Mapping[str, Source], name: str) -> list[str]:
    """A warning if the split `name` has just the samples of one before it."""
    own = splits[name]
    for other in itertools.takewhile(name.__ne__, splits):
        if own.length and own.length == splits[other].length and repeats([splits[other], own])[1].all():
            return [
                f"The splits {quote_names([other])} and {quote_names([name])} are the very same files "
                f"({counted(own.length, 'sample')}), so a score on one says nothing of unseen data. To hold "
                "some out, convert one of them, and divide the result with --val-share."
            ]
    return []


def key_codes(source: Source) -> NDArray[np.uint64]:
    keys = (key.encode(errors="surrogatepass") for batch in source.stream([]) for key in batch.keys)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, keys), np.uint64)


def _may_overlap(one: Source, other: Source) -> bool:
    if not one.length or not other.length or not one.schema.image or one.schema.image != other.schema.image:
        return False
    # All tables share their row numbers, and may have too many to go through.
    first = np.zeros(1, np.int64)
    return not one.read(first, []).keys[0].isdecimal() or bool(_are_among(other, first, one, first).all())


def _are_among(source: Source, rows: Indices, other: Source, its_rows: Indices) -> NDArray[np.bool_]:
    fields = [field for field in source.schema if field in other.schema.fields]

    def values(split: Source, some: Indices) -> list[tuple[str, bytes]]:
        batches = Picked(split, some).stream([field.name for field in fields])
        return [pair for batch in batches for pair in zip(batch.keys, digests(batch, fields), strict=True)]

    known = set(values(other, its_rows))
    return np.array([each in known for each in values(source, rows)], bool)
