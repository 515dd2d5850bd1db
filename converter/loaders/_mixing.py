"""Batches that hold a fixed share of each of several PyTorch datasets."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Sampler

from converter.errors import UsageError
from converter.loaders._arguments import checked_choice, checked_whole
from converter.loaders._order import Deal, Order, Steps
from converter.loaders._ranks import Sharing
from converter.loaders._torch import NamedSample, TorchDataset


def mix(
    datasets: Sequence[Any],
    batch_sizes: int | Sequence[int],
    shuffle: bool,
    seed: int,
    until: str,
    distributed: bool | None,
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
    sampler = MixedBatches(datasets, sizes, shuffle, checked_whole("seed", seed, 0), to_longest)
    loader = _MixedLoader(_MixedDatasets(datasets), batch_sampler=sampler, **options)
    # DataLoader takes no sampler beside a batch sampler.
    vars(loader)["sampler"] = _RanksBatches(sampler, Sharing(distributed))
    return loader


class _MixedDatasets(ConcatDataset[Any]):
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
        self, datasets: list[Any], sizes: list[int], shuffle: bool, seed: int, to_longest: bool
    ) -> None:
        lengths = list(map(len, datasets))
        self._ours = [data for data in datasets if isinstance(data, TorchDataset)]
        self._lengths, self._sizes, self._shuffle, self._seed = lengths, sizes, shuffle, seed
        self._to_longest, self._epoch = to_longest, 0

    def set_epoch(self, epoch: int) -> None:
        """For resuming. Otherwise each pass takes the next number."""
        self._epoch = epoch

    @property
    def sampler(self) -> MixedBatches:
        """Where Lightning and Accelerate look for `set_epoch`."""
        return self

    def __len__(self) -> int:
        return self.length(1)

    def __iter__(self) -> Iterator[list[int]]:
        return self.batches(Sharing(False))

    def length(self, ranks: int) -> int:
        needed = [
            math.ceil(length / (size * ranks))
            for length, size in zip(self._lengths, self._sizes, strict=True)
        ]
        return max(needed) if self._to_longest else min(needed)

    def batches(self, sharing: Sharing) -> Iterator[list[int]]:
        # A generator, since a DataLoader with workers makes an iterator that it never starts.
        epoch, self._epoch = self._epoch, self._epoch + 1
        if self._shuffle:
            sharing.check_seed(self._seed, f"mixed {self._lengths}", epoch)
        for data in self._ours:
            data.set_epoch(epoch)
        rank = sharing.rank()
        count = self.length(rank.ranks)
        dealt = [self._steps(number, epoch, count, rank.ranks) for number in range(len(self._sizes))]
        for step in range(count):
            batch = np.concatenate([steps.batch(step, rank.number) for steps in dealt])
            # A DataLoader cannot collate an empty batch, so the first dataset starts over.
            yield (batch if len(batch) else dealt[0].places[:1]).tolist()

    def _steps(self, number: int, epoch: int, count: int, ranks: int) -> Steps:
        """One pass over a dataset, or for one that runs out early, as many as fill `count` steps."""
        length, random = self._lengths[number], np.random.default_rng([self._seed, epoch, number])
        deal, room = Deal(ranks, self._sizes[number], False, 1), self._sizes[number] * ranks
        passes = math.ceil(count * room / length) if length <= (count - 1) * room else 1
        orders = np.tile(np.arange(length), (passes, 1))
        orders = random.permuted(orders, axis=1) if self._shuffle else orders
        indices = orders.ravel()[: count * room] + sum(self._lengths[:number])
        return Order(indices, False).steps(indices, deal, random)


class _RanksBatches(DistributedSampler[list[int]]):
    """This rank's batches. Its base class tells Lightning to add no sampler of its own."""

    def __init__(self, mixed: MixedBatches, sharing: Sharing) -> None:
        self._mixed, self._sharing = mixed, sharing

    def set_epoch(self, epoch: int) -> None:
        self._mixed.set_epoch(epoch)

    def __len__(self) -> int:
        return self._mixed.length(self._sharing.rank().ranks)

    def __iter__(self) -> Iterator[list[int]]:
        return self._mixed.batches(self._sharing)


class _MixedLoader(DataLoader[Any]):
    """Its `batch_sampler` has the whole epoch, since Accelerate deals that out to the ranks itself."""

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if isinstance(self.sampler, _RanksBatches) else self.batch_sampler


def _check_alike(datasets: list[Any], compare_items: bool) -> None:
    layouts = [_layout(data) for data in datasets]
    named = [
        (number, _item_names(data)) for number, data in enumerate(datasets) if isinstance(data, TorchDataset)
    ]
    for number, layout in enumerate(layouts):
        if len(layout) != len(layouts[0]):
            has_task = {getattr(datasets[each], "task_label", None) is not None for each in (0, number)}
            remedy = "Choose the same fields= for each."
            if len(has_task) > 1:
                remedy = "Give every dataset a task_label=, or choose the same fields= for each."
        elif compare_items and layout != layouts[0]:
            remedy = "Give every dataset the same size=, and fields= of the same types."
        else:
            continue
        raise _mismatch(datasets, layouts, 0, number, remedy)
    for number, names in named:
        first, first_names = named[0]
        if any(
            name in first_names and first_names.index(name) != position for position, name in enumerate(names)
        ):
            raise _mismatch(
                datasets, layouts, first, number, "Put the fields in the same order with fields=."
            )
        if (datasets[number].task_label is None) != (datasets[first].task_label is None):
            raise _mismatch(datasets, layouts, first, number, "Give every dataset a task_label=, or none.")
        for ours, theirs in zip(
            datasets[first]._samples.fields, datasets[number]._samples.fields, strict=True
        ):
            # Images are images by any name, but two numbers may be an id and a label.
            if compare_items and ours.name != theirs.name and not ours.type == theirs.type == "image":
                remedy = (
                    f"Choose the same fields= for each. If {theirs.name!r} means {ours.name!r}, rename it "
                    f'with converter.open(path, fields=[..., "{ours.name}={theirs.name}"]).'
                )
                raise _mismatch(datasets, layouts, first, number, remedy)


def _mismatch(datasets: list[Any], layouts: list[list[str]], one: int, other: int, remedy: str) -> UsageError:
    def yielded(number: int) -> str:
        data, layout = datasets[number], layouts[number]
        if isinstance(data, TorchDataset):
            layout = [f"{name!r}: {kind}" for name, kind in zip(_item_names(data), layout, strict=True)]
        return f"dataset {number} yields ({', '.join(layout)})"

    return UsageError(f"The datasets cannot share a batch: {yielded(one)}, but {yielded(other)}. {remedy}")


def _item_names(data: TorchDataset) -> list[str]:
    return data._samples.names


def _layout(data: Any) -> list[str]:
    """What must agree for the first samples of two datasets to be batched."""
    sample = data[0]
    if isinstance(sample, NamedSample):
        return [
            f"{name}={'listed' if name in sample.listed else _kind(item)}" for name, item in sample.items()
        ]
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
