"""From a batch's stored values to the items that the caller gets. Only the decoding differs between loaders.

An item is first prepared, which a worker process may do, and then finished on the device.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from converter.dataset.samples import Samples
from converter.errors import SampleError, UsageError
from converter.loaders._annotations import padded
from converter.loaders._arguments import Arguments, DefaultSize, Size
from converter.loaders._batch import StoredBatch
from converter.loaders._buffers import Buffers
from converter.loaders._columns import LoadedColumns
from converter.loaders._framing import Framing, Placements
from converter.loaders._mixup import Mixup
from converter.loaders._normalizer import Canvases, Empty, Normalizer
from converter.loaders._operations import Operations, given_operations
from converter.loaders._random import Draws
from converter.loaders._views import PerView, Views
from converter.process.images import geometry
from converter.schema.fields import Field


class BatchMaker(ABC):
    _normalizer = Normalizer

    def __init__(self, data: Samples, arguments: Arguments) -> None:
        self.schema, self.device = data.schema, _checked_device(arguments.device)
        self.views = Views(arguments, ("operations", "dtype", "channels_last"))
        self.columns = LoadedColumns(data, self.views, arguments)
        self.fields, self.image = self.columns.fields, self.columns.image
        self._as_dict, self._has_buckets = arguments.as_dict, arguments.buckets is not None
        self._size = int(arguments.size) if isinstance(arguments.size, DefaultSize) else arguments.size
        if self._has_buckets and "size" in arguments.image_arguments():
            raise UsageError("With buckets= each batch has its bucket's size. Leave out size.")
        self._normalizers = [self._normalizer(view.arguments, self.device) for view in self.views]
        self._buffers: dict[tuple[str, int], Buffers] = {}
        self._mixup = None
        if arguments.mixup not in (None, 0):
            self._mixup = Mixup(arguments, self.schema, self.fields, self._largest)
            if not all(each.dtype.is_floating_point for each in self._normalizers):
                raise UsageError("mixup needs images of a floating-point dtype.")
        given = given_operations(self.columns, self.views, arguments, self._label_of)
        self.operations = {
            field.name: [self._operations(field, each) for each in given[field.name]] for field in self.fields
        }

    @abstractmethod
    def _canvases(self, batch: Any, field: Field, placements: Sequence[Placements]) -> Sequence[Canvases]:
        """The decoded images of each view."""

    @abstractmethod
    def _largest(self, label: Field) -> int:
        """The largest value in the whole dataset."""

    def _operations(self, field: Field, given: Sequence[Any]) -> Operations:
        return Operations(field, given)

    def _label_of(self, operation: Any) -> Field | None:
        return None

    def _stored_size(self, image: Field) -> geometry.Size | None:
        """That of all images, if it is known beforehand."""
        return None

    def check_size(self, size: geometry.Size | None) -> None:  # noqa: B027
        """Raise if the loader cannot have this size."""

    @property
    def size(self) -> Size:
        """As the caller gave it. A pass keeps the size with which it began."""
        return self._size

    @size.setter
    def size(self, size: Size) -> None:
        if self._has_buckets:
            raise UsageError(
                "With buckets= each batch has its bucket's size. Make a loader with other buckets."
            )
        self.check_size(self.views.checked_new_size(size))
        self._size = size

    def prepared(
        self, batch: StoredBatch, field: Field, size: geometry.Size | None, empty: Empty | None = None
    ) -> Any:
        """`empty` gives the memory for large items."""
        image = self.image_of(field)
        framings = self.framings(image, size) if image else []
        if image and field.kind.is_picture:
            _check_one_size(batch, image, framings)
        if field.type == "image":
            placements = [batch.placements(field, framing) for framing in framings]
            column = self.views.item(self._canvases(batch, field, placements))
        else:
            column = self.columns.column(batch, field, framings)
        items = [
            self._prepared(batch, field, view, each, empty or self._own_memory(field, view))
            for view, each in enumerate(column if isinstance(column, PerView) else [column])
        ]
        return PerView(items) if isinstance(column, PerView) else items[0]

    def finished(self, prepared: Any, field: Field, draws: Draws) -> Any:
        if isinstance(prepared, PerView):
            return tuple(self._finished(field, *each, draws) for each in enumerate(prepared))
        return self._finished(field, 0, prepared, draws)

    def batch(self, prepared: Sequence[Any], draws: Draws, is_empty: bool) -> Any:
        items = {
            field.name: self.finished(_emptied(item) if is_empty else item, field, draws)
            for field, item in zip(self.fields, prepared, strict=True)
        }
        return items if self._as_dict else tuple(items.values())

    def image_of(self, field: Field) -> Field | None:
        return field if field.type == "image" else self.columns.image_of(field)

    def framings(self, image: Field, size: geometry.Size | None) -> list[Framing]:
        framings = []
        for view in self.views:
            framing = view.framing_at(size)
            if framing.size is None:
                framing = replace(framing, size=self._stored_size(image))
            elif self._has_buckets and not view.has_own_size:
                # A random crop keeps near the proportions of its bucket, as it otherwise does to a square.
                wideness = framing.size[1] / framing.size[0]
                framing = replace(framing, ratio=(framing.ratio[0] * wideness, framing.ratio[1] * wideness))
            framings.append(framing)
        return framings

    def _prepared(self, batch: StoredBatch, field: Field, view: int, column: Any, empty: Empty) -> Any:
        if field.type == "mask":
            _check_masks(batch, field, column)
            masks = empty((len(column), *column[0].shape), torch.int64)
            np.stack(column, out=masks.numpy(), casting="unsafe")
            return masks
        if field.name in self.columns.paddings:
            column = padded(column, self.columns.paddings[field.name])
        column = self.operations[field.name][view].run_native(column, batch.indices)
        if field.type == "image" and self.device.type != "cpu":
            return self._normalizers[view].packed(column, empty)
        if field.type == "image":
            return self._mixed(self._normalizers[view].on_cpu(column, empty), batch.draws)
        if self._mixup and field.name in self._mixup.classes:
            return self._mixup.labels(batch, field, np.asarray(column))
        return column

    def _finished(self, field: Field, view: int, item: Any, draws: Draws) -> Any:
        if field.type == "image" and self.device.type != "cpu":
            item = self._mixed(self._normalizers[view].on_device(item), draws)
        return self.operations[field.name][view].run_functions(self._tensors(item))

    def _mixed(self, images: torch.Tensor, draws: Draws) -> torch.Tensor:
        return self._mixup.images(draws, images) if self._mixup else images

    def _own_memory(self, field: Field, view: int) -> Empty:
        buffers = self._buffers.setdefault((field.name, view), Buffers())

        def empty(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
            memory = buffers.borrow(int(np.prod(shape)) * dtype.itemsize)
            return torch.from_numpy(memory).view(dtype).view(shape)

        return empty

    def _tensors(self, item: Any) -> Any:
        if isinstance(item, (np.ndarray, torch.Tensor)):
            return torch.as_tensor(item, device=self.device)
        if isinstance(item, (list, tuple)) and item and isinstance(item[0], np.ndarray):
            return type(item)(map(self._tensors, item))
        return item


def _emptied(item: Any) -> Any:
    return type(item)(map(_emptied, item)) if isinstance(item, tuple) else item[:0]


def _check_one_size(batch: StoredBatch, image: Field, framings: Sequence[Framing]) -> None:
    for framing in framings:
        if framing.size is None:
            sizes = batch.placements(image, framing).sources
            if row := int((sizes != sizes[0]).any(axis=1).argmax()):
                raise UsageError(
                    f"The images in {image.name!r} differ in size, as {batch.key(0)!r} and "
                    f"{batch.key(row)!r} do, so they cannot be batched as they are. Give size=."
                )


def _check_masks(batch: StoredBatch, field: Field, masks: Sequence[Any]) -> None:
    for row, mask in enumerate(masks):
        if mask.shape != masks[0].shape:
            cause = f"its shape is {mask.shape}, and another mask of its batch has {masks[0].shape}"
            raise SampleError(
                cause, "Store masks of one size, or with their images.", batch.key(row), field.name
            )


def _checked_device(device: Any) -> torch.device:
    try:
        return torch.empty(0, device=device if device is not None else "cpu").device
    except (RuntimeError, TypeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"device cannot be {device!r}: {cause}") from None
