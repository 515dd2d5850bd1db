"""Finding the same picture twice, without comparing all pairs."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.reports.audit.detail import agree, sort_keys
from converter.schema.batches import Indices

MOST_BITS = 10
"""In how many of their 64 bits the perceptual hashes of near duplicates differ."""
# Hashes alone pair up plain pictures and ignore colour, so 8x8 miniatures must agree too, on the 0-255 scale.
_MEAN_DIFFERENCE, _LARGEST_DIFFERENCE = 3, 20
_ORDERS, _NEIGHBOURS = 64, 4
_BITS_OF_BYTE = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.uint64)
_ONES_IN_BYTE = _BITS_OF_BYTE.sum(axis=1).astype(np.uint8)


Details = Callable[[Indices], NDArray[Any]]
"""Gives a row of DETAIL for each of some samples, which are in ascending order."""


def groups_of(traits: NDArray[Any], details_of: Details) -> tuple[list[Indices], Indices]:
    """The groups of samples that show one picture, and a number for each sample that exact copies share."""
    _, firsts, content = np.unique(traits["digest"], return_index=True, return_inverse=True)
    pictures = np.flatnonzero(traits["height"][firsts])
    picture_of = np.arange(len(firsts))
    if len(pictures):
        hashes = traits["hash"][firsts[pictures]]
        layout = _alike(traits["miniature"][firsts[pictures]], close_pairs(hashes))
        shared = np.flatnonzero(np.bincount(layout)[layout] > 1)
        shared = shared[np.argsort(firsts[pictures[shared]])]
        if len(shared):
            samples = firsts[pictures[shared]]
            confirmed = _confirmed(traits[samples], details_of(samples), layout[shared])
            picture_of[pictures[shared]] = len(firsts) + confirmed
    group = picture_of[content]
    members = np.flatnonzero(np.bincount(group)[group] > 1)
    members = members[np.argsort(group[members], kind="stable")]
    groups = np.split(members, np.flatnonzero(np.diff(group[members])) + 1) if len(members) else []
    return sorted(groups, key=lambda each: each[0]), content


def _confirmed(traits: NDArray[Any], details: NDArray[Any], layout: Indices) -> Indices:
    """Of pictures that look like some other from afar, a number for each that its near duplicates share."""
    hashes = traits["hash"]

    def same(one: Indices, other: Indices) -> NDArray[np.bool_]:
        close = _ones(hashes[one] ^ hashes[other]) <= MOST_BITS
        close[close] = agree(details, one[close], other[close])
        return close

    # Thousands of forms may have one hash, which then does not bring a copy next to its original.
    pairs = chain(close_pairs(hashes), close_pairs(sort_keys(details, layout), 64))
    return _alike(traits["miniature"], pairs, same)


def _alike(
    miniatures: NDArray[np.uint8],
    pairs: Iterable[tuple[Indices, Indices]],
    confirm: Callable[[Indices, Indices], NDArray[np.bool_]] | None = None,
) -> Indices:
    """A number for each picture, shared by the pairs whose miniatures agree."""
    group = np.arange(len(miniatures))
    for one, other in pairs:
        apart = group[one] != group[other]
        one, other = one[apart], other[apart]
        difference = np.abs(miniatures[one].astype(np.int16) - miniatures[other])
        same = (difference.mean(axis=1) <= _MEAN_DIFFERENCE) & (difference.max(axis=1) <= _LARGEST_DIFFERENCE)
        if confirm:
            same[same] = confirm(one[same], other[same])
        group = join_groups(group, one[same], other[same])
    return group


def join_groups(group: Indices, one: Indices, other: Indices) -> Indices:
    """Union-find for many pairs at once. Before and after, a group's number is that of its first member."""
    while (apart := group[one] != group[other]).any():
        one, other = one[apart], other[apart]
        lower, higher = np.sort([group[one], group[other]], axis=0)
        group = group.copy()
        np.minimum.at(group, higher, lower)
        while ((joined := group[group]) != group).any():
            group = joined
    return group


def close_pairs(hashes: NDArray[np.uint64], most_bits: int = MOST_BITS) -> Iterator[tuple[Indices, Indices]]:
    """Pairs within `most_bits` of each other, some of them repeatedly.

    Sorted with their bits in a random order, close hashes are likely to lie close. So each is compared
    with a fixed number of neighbours in a fixed number of such orders, however many hashes there are.
    """
    random = np.random.RandomState(0)
    octets = np.ascontiguousarray(hashes).view(np.uint8).reshape(-1, 8).T.copy()
    for _ in range(_ORDERS):
        places = np.uint64(1) << random.permutation(64).astype(np.uint64).reshape(8, 8)
        shuffled = np.zeros(len(hashes), np.uint64)
        for octet, its_places in zip(octets, places, strict=True):
            shuffled |= (_BITS_OF_BYTE @ its_places).take(octet)
        order = np.argsort(shuffled, kind="stable")
        ordered = shuffled[order]
        for step in range(1, _NEIGHBOURS + 1):
            close = np.flatnonzero(_ones(ordered[step:] ^ ordered[:-step]) <= most_bits)
            yield order[close], order[close + step]


def _ones(numbers: NDArray[np.uint64]) -> NDArray[Any]:
    """How many bits of each are set."""
    if hasattr(np, "bitwise_count"):  # NumPy 2
        return np.asarray(np.bitwise_count(numbers))
    return np.asarray(_ONES_IN_BYTE[numbers.view(np.uint8).reshape(-1, 8)].sum(axis=1))
