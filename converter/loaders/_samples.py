"""Samples as NumPy values of one size, for the Gluon and PyTorch datasets."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from converter import samples
from converter.errors import SampleError, UsageError, printable
from converter.loaders import _arguments as arguments
from converter.prepare.images import Geometry, decode_rgb, fit_boxes, fit_mask, image_size, load_fitted
from converter.prepare.images import plan_geometry as plan
from converter.records import Indices
from converter.schema import Field
from converter.wording import counted


class Samples:
    """It pickles, and threads and forked processes may share it."""

    def __init__(
        self,
        source: Any,
        size: arguments.Size,
        fields: Sequence[str] | None,
        fit: str,
        normalize: arguments.Normalize,
        task_label: int | None,
        options: Mapping[str, Any],
    ) -> None:
        self._size = None if size is None else arguments.checked_size(size)
        self._fit = arguments.checked_choice("fit", fit, arguments.FITS)
        self._shift, self._divisor = arguments.channel_scaling(normalize)
        self.task_label = None if task_label is None else arguments.checked_whole("task_label", task_label, 0)
        self.data = _opened(source, options)
        schema = self.data.schema
        self.fields = arguments.chosen_fields(schema, fields)
        leaders = {field.name: arguments.leading_image(schema, field) for field in self.fields}
        self._leaders = {name: image.name for name, image in leaders.items() if image and self._size}
        needed = {*leaders, *self._leaders.values()}
        self._encoded = samples.undecoded(self.data, (field for field in schema if field.name in needed))
        self._length = len(self.data)
        self._chosen: Indices | None = None
        self._labels: NDArray[Any] | None = None

    def __len__(self) -> int:
        return self._length

    def __str__(self) -> str:
        size = "stored size" if self._size is None else f"{self._size[0]}x{self._size[1]} {self._fit}"
        return printable(f"{counted(self._length, 'sample')}, {size} ({', '.join(map(str, self.fields))})")

    def position(self, index: SupportsIndex) -> int:
        """Where a sample lies in the source."""
        number = operator.index(index)
        if not -self._length <= number < self._length:
            raise IndexError(f"There is no sample {number}: the dataset has {self._length:,}.")
        return number % self._length if self._chosen is None else int(self._chosen[number])

    def rows(self, indices: Iterable[SupportsIndex]) -> list[list[Any]]:
        """For each index, a value for each field."""
        positions = [self.position(index) for index in indices]
        rows = list(map(self._row, positions, self._encoded.read(positions)))
        for place, field in enumerate(self.fields):
            if field.type == "image":
                for row, planes in zip(rows, self._planes([row[place] for row in rows]), strict=True):
                    row[place] = planes
        return rows

    def labels(self) -> NDArray[Any] | None:
        """The main label of every sample, read without the images. None if there is no such label."""
        label = self.data.schema.label
        if self._labels is None and label is not None and label.type != "ragged":
            only = samples.undecoded(self.data, [label])
            chosen = np.arange(self._length) if self._chosen is None else self._chosen
            blocks = (only.read(chosen[at : at + 4096].tolist()) for at in range(0, len(chosen), 4096))
            self._labels = np.array([sample[label.name] for block in blocks for sample in block])
        return self._labels

    def balanced(self, count: int, seed: int) -> Samples:
        """`count` samples, taken from the classes in turn, so that every prefix is balanced too."""
        count = arguments.checked_whole("count", count, 1)
        random = np.random.default_rng(arguments.checked_whole("seed", seed, 0))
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
        turns = np.empty(len(shuffled), np.int64)
        turns[np.argsort(classes, kind="stable")] = np.arange(len(shuffled)) - np.repeat(
            sizes.cumsum() - sizes, sizes
        )
        # Within a turn the classes come in a random order, so that a common class has no better chance.
        picked = shuffled[np.lexsort((random.permutation(len(sizes))[classes], turns))[:count]]
        subset = copy.copy(self)
        subset._chosen = picked if self._chosen is None else self._chosen[picked]
        subset._length, subset._labels = count, None
        return subset

    def _row(self, position: int, sample: dict[str, Any]) -> list[Any]:
        row = []
        for field in self.fields:
            try:
                row.append(self._value(field, sample))
            except SampleError as error:
                raise error.at(self.data.key(position), field.name) from None
        return row

    def _value(self, field: Field, sample: dict[str, Any]) -> Any:
        value = sample[field.name]
        if field.type == "image":
            return (
                load_fitted(value, self._size, self._fit, quick=True)[0] if self._size else decode_rgb(value)
            )
        if field.name not in self._leaders:
            return value
        geometry: Geometry = plan(
            *image_size(sample[self._leaders[field.name]]), size=self._size, fit=self._fit
        )
        return fit_boxes(value, field.boxes, geometry) if field.boxes else fit_mask(value, geometry)

    def _planes(self, images: list[NDArray[np.uint8]]) -> Iterator[NDArray[np.float32]]:
        # One block for a batch gets huge pages, where an array for each image faults in 150 small ones.
        block, start = np.empty(sum(pixels.size for pixels in images), np.float32), 0
        for pixels in images:
            planes = block[start : (start := start + pixels.size)].reshape(3, *pixels.shape[:2])
            planes[:] = pixels.transpose(2, 0, 1)
            if self._shift.any():
                planes -= self._shift
            planes /= self._divisor
            yield planes


def _opened(source: Any, options: Mapping[str, Any]) -> samples.Samples:
    if options.get("on_error") == "skip":
        raise UsageError(
            'A dataset with a fixed length cannot skip samples. Convert it with on_error="skip".'
        )
    if "background" in options:
        raise UsageError("Transparency is shown on white here. For another colour, convert with background=.")
    if isinstance(source, samples.Samples) and not options:
        return source
    return samples.open_samples(source, **options)
