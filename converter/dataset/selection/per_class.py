"""`--per-class`: a seeded subset of each class. With one seed, a smaller subset lies within a larger."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from converter.dataset.selection.labels import NO_CLASS, Mask, Memberships, any_label, lacking_label
from converter.dataset.selection.order import shuffle
from converter.errors import counted
from converter.readers.base import Source
from converter.schema.batches import Indices
from converter.schema.fields import Field, Schema


def label_for_subsets(schema: Schema, amount: int | str) -> Field | None:
    """None if there are no classes. A percentage is then one of all samples."""
    label = any_label(schema)
    if label and (label.type in ("class", "int", "bool", "text") or label.boxes == "mxnet"):
        return label
    if label and (label == schema.box_labels or (label.type == "array" and label.classes)):
        return label
    if isinstance(amount, int):
        raise lacking_label("--per-class N", schema)
    return None


def per_class(view: Source, chosen: Mask, amount: int | str, seed: int, warnings: list[str]) -> Mask:
    """A sample with several classes counts for each towards a number, and for its rarest in a percentage."""
    indices = np.flatnonzero(chosen)
    label = label_for_subsets(view.schema, amount)
    if label is None:
        samples, classes = indices.copy(), np.full(len(indices), NO_CLASS)
    else:
        samples, classes = memberships = Memberships.of(view, label, chosen)
        if isinstance(amount, str):
            samples, classes = indices.copy(), memberships.rarest(len(chosen))[indices]
    shuffle(indices, seed, "per class")
    ranks = np.zeros(len(chosen), np.int64)
    ranks[indices] = np.arange(len(indices))
    order = np.lexsort((ranks[samples], classes))
    values, starts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    wanted = _counts(sizes, amount)
    if short := int(((sizes < wanted) & (values != NO_CLASS)).sum()):
        some = counted(short, "class has", "classes have")
        warnings.append(f"{some} fewer than the {amount} samples of --per-class, and all of those are kept.")
    places = np.arange(len(order)) - np.repeat(starts, sizes)
    subset = np.zeros_like(chosen)
    subset[samples[order[places < np.repeat(wanted, sizes)]]] = True
    return subset


def _counts(sizes: Indices, amount: int | str) -> Indices:
    if isinstance(amount, int):
        return np.full(len(sizes), amount)
    share = Fraction(amount.removesuffix("%")) / 100
    return np.array([max(1, int(size * share + Fraction(1, 2))) for size in sizes.tolist()], np.int64)
