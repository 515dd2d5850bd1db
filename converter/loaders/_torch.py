"""What stands behind `converter.loaders.torch`. Importing this imports torch."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Sampler
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from converter.errors import UsageError
from converter.loaders._arguments import checked_choice, checked_whole
from converter.loaders._samples import Samples
from converter.schema import Field


class Sample(tuple[Any, ...]):
    """A sample with items that differ in shape from one sample to the next, and are batched as lists."""

    listed: frozenset[int] = frozenset()


def _collate_samples(batch: list[Sample], *, collate_fn_map: Any = None) -> list[Any]:
    return [
        list(column) if position in batch[0].listed else collate(column, collate_fn_map=collate_fn_map)
        for position, column in enumerate(zip(*batch, strict=True))
    ]


# This table is how PyTorch lets a type say how it is batched.
default_collate_fn_map[Sample] = _collate_samples


class TorchDataset(Dataset[Any]):
    def __init__(self, samples: Samples, transform: Callable[[torch.Tensor], Any] | None) -> None:
        self._samples, self._transform = samples, transform
        self.schema, self.classes = samples.data.schema, samples.data.classes
        self.fields = [field.name for field in samples.fields]
        self.task_label = samples.task_label
        self._listed = frozenset(
            n for n, field in enumerate(samples.fields) if field.type in ("json", "ragged")
        )

    @cached_property
    def targets(self) -> list[Any] | None:
        """Each sample's main label, as in torchvision; None for label-free data. No image is read."""
        labels = self._samples.labels()
        return None if labels is None else list(labels.tolist())

    def balanced(self, count: int, seed: int = 0) -> TorchDataset:
        """A random subset with as many of each class as of any other, until a class runs out."""
        return TorchDataset(self._samples.balanced(count, seed), self._transform)

    def key(self, index: SupportsIndex) -> str:
        """What a person can find a sample by."""
        return self._samples.data.key(self._samples.position(index))

    def __repr__(self) -> str:
        return f"<torch.dataset {self._samples}>"

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self._sample(self._samples.rows([index])[0])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """DataLoader asks for a batch at once, which takes fewer reads."""
        if type(self).__getitem__ is not TorchDataset.__getitem__:
            return [self[index] for index in indices]
        return list(map(self._sample, self._samples.rows(indices)))

    def _sample(self, row: list[Any]) -> Any:
        items = list(map(self._item, self._samples.fields, row))
        if self.task_label is not None:
            items.append(self.task_label)
        if not self._listed:
            return items[0] if len(items) == 1 else tuple(items)
        sample = Sample(items)
        sample.listed = self._listed
        return sample

    def _item(self, field: Field, value: Any) -> Any:
        if field.type == "image":
            image = torch.from_numpy(value)
            return self._transform(image) if self._transform else image
        if field.type == "mask":
            return torch.from_numpy(value.astype(np.int64))
        if field.type in ("array", "ragged"):
            return torch.from_numpy(value)
        return np.float32(value) if field.dtype == "float32" else value


def mix(
    datasets: Sequence[Any],
    batch_sizes: int | Sequence[int],
    shuffle: bool,
    seed: int,
    until: str,
    **options: Any,
) -> DataLoader[Any]:
    datasets = list(datasets)
    given = (
        list(batch_sizes)
        if isinstance(batch_sizes, (Sequence, np.ndarray))
        else [batch_sizes] * len(datasets)
    )
    sizes = [checked_whole("batch_sizes", size, 1) for size in given]
    if not datasets or len(sizes) != len(datasets):
        raise UsageError(
            f"There are {len(datasets)} datasets and {len(sizes)} batch sizes. Give one for each."
        )
    for number, data in enumerate(datasets):
        if not len(data):
            raise UsageError(f"Dataset {number} is empty. Leave it out.")
    _check_alike(datasets, compare_items="collate_fn" not in options)
    to_longest = checked_choice("until", until, ("longest", "shortest")) == "longest"
    sampler = MixedBatches(
        list(map(len, datasets)), sizes, shuffle, checked_whole("seed", seed, 0), to_longest
    )
    return DataLoader(_Joined(datasets), batch_sampler=sampler, **options)


class _Joined(ConcatDataset[Any]):
    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        samples = []
        for number, run in itertools.groupby(
            indices, lambda index: bisect.bisect(self.cumulative_sizes, index)
        ):
            data, start = self.datasets[number], self.cumulative_sizes[number - 1] if number else 0
            own = [index - start for index in run]
            samples += (
                data.__getitems__(own) if isinstance(data, TorchDataset) else [data[each] for each in own]
            )
        return samples


class MixedBatches(Sampler[list[int]]):
    """Batches with a fixed share from each dataset, as indices into all of them end to end."""

    def __init__(
        self, lengths: list[int], sizes: list[int], shuffle: bool, seed: int, to_longest: bool
    ) -> None:
        self._lengths, self._sizes, self._shuffle, self._seed = lengths, sizes, shuffle, seed
        self._needed = [math.ceil(length / size) for length, size in zip(lengths, sizes, strict=True)]
        self._batches = max(self._needed) if to_longest else min(self._needed)
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """For resuming. Otherwise each pass takes the next number."""
        self._epoch = epoch

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, since a DataLoader with workers makes an iterator that it never starts.
        epoch, self._epoch = self._epoch, self._epoch + 1
        orders = [
            self._order(number, epoch) + sum(self._lengths[:number]) for number in range(len(self._sizes))
        ]
        for batch in range(self._batches):
            parts = [
                order[batch * size : (batch + 1) * size]
                for order, size in zip(orders, self._sizes, strict=True)
            ]
            yield np.concatenate(parts).tolist()

    def _order(self, number: int, epoch: int) -> Any:
        """One pass over a dataset, or for one that runs out early, as many as fill every batch."""
        length, random = self._lengths[number], np.random.default_rng([self._seed, epoch, number])
        passes = (
            math.ceil(self._batches * self._sizes[number] / length)
            if self._needed[number] < self._batches
            else 1
        )
        orders = np.tile(np.arange(length), (passes, 1))
        return (random.permuted(orders, axis=1) if self._shuffle else orders).ravel()


def _check_alike(datasets: list[Any], compare_items: bool) -> None:
    layouts = [_layout(data) for data in datasets]
    named = [
        (number, _item_names(data)) for number, data in enumerate(datasets) if isinstance(data, TorchDataset)
    ]
    for number, layout in enumerate(layouts):
        if len(layout) != len(layouts[0]):
            remedy = "Give every dataset a task_label=, or choose the same fields= for each."
        elif compare_items and layout != layouts[0]:
            remedy = "Give every dataset the same size=, and fields= of the same types."
        else:
            continue
        raise _mismatch(datasets, layouts, 0, number, remedy)
    for number, names in named:
        first, first_names = named[0]
        # Two sources may call the same thing by different names, but the same name elsewhere is a mistake.
        if any(
            name in first_names and first_names.index(name) != position for position, name in enumerate(names)
        ):
            raise _mismatch(
                datasets, layouts, first, number, "Put the fields in the same order with fields=."
            )
        if (datasets[number].task_label is None) != (datasets[first].task_label is None):
            raise _mismatch(datasets, layouts, first, number, "Give every dataset a task_label=, or none.")


def _mismatch(datasets: list[Any], layouts: list[list[str]], one: int, other: int, remedy: str) -> UsageError:
    def yielded(number: int) -> str:
        data, layout = datasets[number], layouts[number]
        if isinstance(data, TorchDataset):
            layout = [f"{name!r}: {kind}" for name, kind in zip(_item_names(data), layout, strict=True)]
        return f"dataset {number} yields ({', '.join(layout)})"

    return UsageError(f"The datasets cannot share a batch: {yielded(one)}, but {yielded(other)}. {remedy}")


def _item_names(data: TorchDataset) -> list[str]:
    return data.fields + ["task_label"] * (data.task_label is not None)


def _layout(data: Any) -> list[str]:
    """What must agree for the first samples of two datasets to be batched."""
    sample = data[0]
    items = sample if isinstance(sample, (tuple, list)) else [sample]
    listed = getattr(sample, "listed", ())
    return ["listed" if position in listed else _kind(item) for position, item in enumerate(items)]


def _kind(item: Any) -> str:
    if isinstance(item, Mapping):
        return "{" + ", ".join(f"{name!r}: {_kind(item[name])}" for name in sorted(item, key=repr)) + "}"
    if isinstance(item, (tuple, list)):
        return f"[{', '.join(map(_kind, item))}]"
    if isinstance(item, (torch.Tensor, np.ndarray)):
        kind = f"{str(item.dtype).removeprefix('torch.')}{list(item.shape)}"
        return kind if isinstance(item, torch.Tensor) else f"NumPy {kind}"
    return type(item.item() if isinstance(item, np.generic) else item).__name__
