"""Samples as NumPy values, for the Gluon and PyTorch datasets."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from converter.dataset import samples
from converter.errors import UsageError, counted, printable
from converter.loaders._arguments import Arguments, DefaultSize, checked_whole, warn
from converter.loaders._columns import LoadedColumns
from converter.loaders._epoch import Epoch
from converter.loaders._framing import Framing
from converter.loaders._pixels import Finisher, placed_pixels
from converter.loaders._random import earlier_equals
from converter.loaders._source import ReadSamples, all_values, open_source
from converter.loaders._views import ImageView, Views, optional_size
from converter.schema.batches import Indices
from converter.schema.fields import Field


class LoadedSamples:
    """It pickles, and threads and forked processes may share it."""

    def __init__(self, arguments: Arguments, view_keys: Sequence[str] = ()) -> None:
        arguments = replace(arguments, seed=arguments.seed or 0)
        self.views = Views(arguments, ("image_transform", *view_keys))
        task_label = arguments.task_label
        self.task_label = None if task_label is None else checked_whole("task_label", task_label, 0)
        self.data = open_source(arguments)
        self.columns = LoadedColumns(self.data, self.views, arguments)
        self.fields, self.as_dict = self.columns.fields, arguments.as_dict
        self.names = [field.name for field in self.fields] + ["task_label"] * (task_label is not None)
        """Of the items."""
        followers = [repr(field.name) for field in self.fields if self.data.schema.image_of(field)]
        if followers and any(view.arguments.image_transform for view in self.views):
            warn(f"{', '.join(followers)} will not follow image_transform, so it must not move any pixel.")
        self._finishers = [Finisher(view, followers) for view in self.views]
        needed = self.columns.needed()
        self._stored = samples.undecoded(
            self.data, (each for each in self.data.schema if each.name in needed)
        )
        is_random = self.columns.is_random or any(view.framing.is_random for view in self.views)
        self._length = len(self.data)
        self._chosen: Indices | None = None
        self._labels: NDArray[Any] | None = None
        self.size = arguments.size
        if isinstance(self.size, DefaultSize):
            self.size = None if all(map(_crops_for_itself, self.views)) else int(self.size)
        """As the caller gave it."""
        self.epoch = Epoch(optional_size(self.size), self._length, is_random)

    def __len__(self) -> int:
        return self._length

    def __str__(self) -> str:
        fields = ", ".join(map(str, self.fields))
        return printable(
            f"{counted(self._length, 'sample')}, {self.views.described(self.epoch.size)} ({fields})"
        )

    def position(self, index: SupportsIndex) -> int:
        """Where a sample lies in the source."""
        number = self._number(index)
        return number if self._chosen is None else int(self._chosen[number])

    def _number(self, index: SupportsIndex) -> int:
        number = operator.index(index)
        if not -self._length <= number < self._length:
            raise IndexError(f"There is no sample {number}: the dataset has {self._length:,}.")
        return number % self._length

    def rows(self, indices: Iterable[SupportsIndex], worker: int | None = None) -> list[list[Any]]:
        """For each index, a value for each field. `worker` is the id of a PyTorch worker."""
        numbers = np.array([self._number(index) for index in indices], np.int64)
        if not len(numbers):
            return []
        positions = numbers if self._chosen is None else self._chosen[numbers]
        size = self.epoch.size
        framings = [view.framing_at(size) for view in self.views]
        batch = ReadSamples(self._stored, self.epoch.draw(numbers, positions, worker))
        columns = [self._column(batch, field, framings) for field in self.fields]
        return [[_cell(column, row) for column in columns] for row in range(len(positions))]

    def _column(self, batch: ReadSamples, field: Field, framings: list[Framing]) -> Any:
        if field.type != "image":
            return self.columns.column(batch, field, framings)
        placements = [batch.placements(field, framing) for framing in framings]
        by_view = zip(*batch.map(field, placed_pixels, batch.pictures(field), *placements), strict=True)
        return self.views.item(finish(each) for finish, each in zip(self._finishers, by_view, strict=True))

    def labels(self) -> NDArray[Any] | None:
        """The main label of every sample, read without the images. None if there is no such label."""
        label = self.data.schema.label
        if self._labels is None and label is not None and label.type != "ragged":
            chosen = np.arange(self._length) if self._chosen is None else self._chosen
            self._labels = all_values(self.data, label, chosen)
        return self._labels

    def balanced(self, count: int, seed: int) -> LoadedSamples:
        """`count` samples, taken from the classes in turn, so that every prefix is balanced too."""
        count = checked_whole("count", count, 1)
        random = np.random.default_rng(checked_whole("seed", seed, 0))
        label, labels = self.data.schema.label, self.labels()
        if label is None or labels is None:
            labels = np.zeros(self._length, np.int64)
        elif label.type not in ("class", "int", "bool"):
            raise UsageError(f"A balanced subset needs one class for each sample, and the label is {label}.")
        shuffled = random.permutation(self._length)
        if label is not None and label.type == "class" and (labels >= 0).any():
            shuffled = shuffled[labels[shuffled] >= 0]
        if count > len(shuffled):
            raise UsageError(
                f"A subset of {count:,} is more than the {len(shuffled):,} samples there are for it."
            )
        _, classes, sizes = np.unique(labels[shuffled], return_inverse=True, return_counts=True)
        turns = earlier_equals(classes)
        # Within a turn the classes come in a random order, so that a common class has no better chance.
        picked = shuffled[np.lexsort((random.permutation(len(sizes))[classes], turns))[:count]]
        subset = copy.copy(self)
        subset._chosen = picked if self._chosen is None else self._chosen[picked]
        subset._length, subset._labels, subset.epoch = count, None, self.epoch.copy(count)
        return subset


def _cell(column: Any, row: int) -> Any:
    """One sample's part of a column, which may be a tuple of columns."""
    if isinstance(column, tuple):
        return type(column)(_cell(part, row) for part in column)
    return column[row]


def _crops_for_itself(view: ImageView) -> bool:
    """A torchvision transform gets the whole image, unless a size or a fit is asked for."""
    is_framed = view.framing.fit != "crop" or view.framing.crop_ratio != 1
    return view.arguments.image_transform is not None and not is_framed
