"""What stands behind `converter.loaders.torch`. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from converter.loaders._accelerate import follow_accelerate
from converter.loaders._annotations import padded
from converter.loaders._arguments import Arguments
from converter.loaders._dataset import SampleDataset
from converter.loaders._samples import LoadedSamples
from converter.loaders._shared_batches import stacked_for_sending
from converter.loaders._views import ImageView, PerView
from converter.schema.fields import Field


class Sample(tuple[Any, ...]):
    """A tuple that tells the default DataLoader how its items are batched."""

    listed: Mapping[int, int | None] = {}
    """The positions of the items that vary in shape, each with the value that pads it, or None for a list."""


class NamedSample(dict[str, Any]):
    """The same for `as_dict=True`, with names in place of positions."""

    listed: Mapping[str, int | None] = {}


def _collate_samples(batch: list[Sample], *, collate_fn_map: Any = None) -> list[Any]:
    columns = dict(enumerate(zip(*batch, strict=True)))
    return list(_collated(columns, batch[0].listed, collate_fn_map).values())


def _collate_named(batch: list[NamedSample], *, collate_fn_map: Any = None) -> dict[str, Any]:
    columns = {name: [sample[name] for sample in batch] for name in batch[0]}
    return _collated(columns, batch[0].listed, collate_fn_map)


def _collated(columns: Mapping[Any, Any], listed: Mapping[Any, Any], collate_fn_map: Any) -> dict[Any, Any]:
    return {
        key: _listed(column, listed[key]) if key in listed else _stacked(column, collate_fn_map)
        for key, column in columns.items()
    }


def _collate_views(batch: list[PerView], *, collate_fn_map: Any = None) -> tuple[Any, ...]:
    return tuple(_stacked(view, collate_fn_map) for view in zip(*batch, strict=True))


def _stacked(values: Sequence[Any], collate_fn_map: Any) -> Any:
    stacked = stacked_for_sending(values)
    return collate(values, collate_fn_map=collate_fn_map) if stacked is None else stacked


def _listed(values: Sequence[Any], padding: int | None) -> Any:
    if isinstance(values[0], PerView):
        return tuple(_listed(view, padding) for view in zip(*values, strict=True))
    if padding is None:
        return list(values)
    return torch.from_numpy(padded([value.numpy() for value in values], padding))


# This table is how PyTorch lets a type say how it is batched.
default_collate_fn_map.update(
    {Sample: _collate_samples, NamedSample: _collate_named, PerView: _collate_views}
)


class TorchDataset(SampleDataset, Dataset[Any]):
    def __init__(self, arguments: Arguments) -> None:
        super().__init__(LoadedSamples(arguments, ["transform"]))
        self.task_label = self._samples.task_label
        columns = self._samples.columns
        self._listed: dict[Any, int | None] = {
            field.name if arguments.as_dict else position: columns.paddings.get(field.name)
            for position, field in enumerate(columns.fields)
            if (field.type in ("json", "ragged") or field.kind.is_opaque) and not columns.is_text(field)
        }
        follow_accelerate()

    def __repr__(self) -> str:
        return f"<torch.dataset {self._samples}>"

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self._sample(self._rows([index])[0])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """DataLoader asks for a batch at once, which takes fewer reads."""
        if type(self).__getitem__ is not TorchDataset.__getitem__:
            return [self[index] for index in indices]
        return list(map(self._sample, self._rows(indices)))

    def _rows(self, indices: Sequence[SupportsIndex]) -> list[list[Any]]:
        worker = get_worker_info()
        return self._samples.rows(indices, worker.id if worker else None)

    def _sample(self, row: list[Any]) -> Any:
        items = list(map(self._item, self._samples.fields, row))
        if self.task_label is not None:
            items.append(self.task_label)
        if len(items) == 1 and not self._listed and not self._samples.as_dict:
            return items[0]
        names = self._samples.names
        sample = NamedSample(zip(names, items, strict=True)) if self._samples.as_dict else Sample(items)
        sample.listed = self._listed
        return sample

    def _item(self, field: Field, value: Any) -> Any:
        views = list(self._samples.views)
        if isinstance(value, PerView):
            return PerView(_tensor(field, each, view) for each, view in zip(value, views, strict=True))
        return _tensor(field, value, views[0])


def _tensor(field: Field, value: Any, view: ImageView) -> Any:
    if field.type == "image":
        image = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        return view.arguments.transform(image) if view.arguments.transform else image
    if field.type == "mask":
        return torch.from_numpy(value.astype(np.int64, order="C"))
    if field.kind.is_array:
        return torch.from_numpy(value)
    if isinstance(value, tuple) and not field.kind.is_opaque:
        ids, attention_mask, dropped = value
        return torch.from_numpy(ids), torch.from_numpy(attention_mask), bool(dropped)
    return np.float32(value) if field.dtype == "float32" else value
