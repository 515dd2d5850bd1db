"""From a batch's stored values to the items that the caller gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from converter.errors import UsageError
from converter.loaders._annotations import padded
from converter.loaders._arguments import Arguments, Size
from converter.loaders._buffers import Buffers
from converter.loaders._columns import Columns
from converter.loaders._ffcv.canvases import Bytes, Undecodable, canvas_bytes, decode_stored
from converter.loaders._ffcv.files import Files, sizes_in
from converter.loaders._ffcv.images import Normalizer
from converter.loaders._ffcv.mixup import Mixup
from converter.loaders._ffcv.operation_choice import chosen_operations
from converter.loaders._ffcv.operations import Operations
from converter.loaders._ffcv.stored import BetonBatch
from converter.loaders._framing import Framing
from converter.loaders._views import PerView, Views, optional_size
from converter.process.images import geometry
from converter.schema.fields import Field


class BatchMaker:
    def __init__(self, files: Files, arguments: Arguments) -> None:
        self.files, self.device = files, _checked_device(arguments["device"])
        self.views = Views(arguments, ("operations", "dtype", "channels_last"))
        self._columns = Columns(files.last, self.views, arguments)
        self.fields = self._columns.fields
        self._has_buckets = arguments["buckets"] is not None
        self._normalizers = [Normalizer(view.arguments, self.device) for view in self.views]
        self._canvases = Buffers()
        self._stored_sizes: dict[str, geometry.Size] = {}
        self._mixup = None
        if arguments["mixup"] not in (None, 0):
            self._mixup = Mixup(arguments["mixup"], arguments["seed"], files, self.fields)
            if not all(each.dtype.is_floating_point for each in self._normalizers):
                raise UsageError("mixup needs images of a floating-point dtype.")
        self._operations = chosen_operations(files, self._columns, self.views, arguments)
        self._check_size(optional_size(arguments["size"]))
        self._size: Size = arguments["size"]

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
        self._check_size(self.views.checked_new_size(size))
        self._size = size

    def forget_code(self) -> None:
        for operations in self._operations.values():
            for each in operations:
                each.forget_code()

    def item(self, batch: BetonBatch, field: Field, size: geometry.Size | None) -> Any:
        image = field if field.type == "image" else self._columns.image_of(field)
        framings = self._framings(image, size) if image else []
        if field.type == "image":
            column = self.views.item(self._images(batch, field, framings))
        else:
            column = self._columns.column(batch, field, framings)
        operations = self._operations[field.name]
        if isinstance(column, PerView):
            return tuple(self._finished(batch, field, *each) for each in zip(column, operations, strict=True))
        return self._finished(batch, field, column, operations[0])

    def image_shape(self, image: Field, size: geometry.Size | None) -> tuple[int, int, int]:
        """That of the first view."""
        canvas = self._framings(image, size)[0].size
        assert canvas is not None
        return 3, *self._operations[image.name][0].checked_canvas(canvas)

    @property
    def image_dtype(self) -> torch.dtype:
        return self._normalizers[0].dtype

    def _images(self, batch: BetonBatch, field: Field, framings: Sequence[Framing]) -> list[torch.Tensor]:
        placements = [batch.placements(field, framing) for framing in framings]
        try:
            views = decode_stored(batch.storage, batch.cells(field), placements, self._memory(placements))
        except Undecodable as error:
            raise error.at(batch.key(error.row), field.name) from None
        steps = zip(views, self._operations[field.name], self._normalizers, strict=True)
        return [
            normalize(operations.run_native(canvases, batch.indices))
            for canvases, operations, normalize in steps
        ]

    def _memory(self, placements: Any) -> Bytes:
        if self.device.type == "cuda":
            return torch.empty(canvas_bytes(placements), dtype=torch.uint8, pin_memory=True).numpy()
        return self._canvases.borrow(canvas_bytes(placements))

    def _finished(self, batch: BetonBatch, field: Field, column: Any, operations: Operations) -> Any:
        if field.type == "image":
            return operations.run_functions(self._mixup.images(batch, column) if self._mixup else column)
        if field.type == "mask":
            column = np.stack(column, dtype=np.int64, casting="unsafe")
        elif field.name in self._columns.paddings:
            column = padded(column, self._columns.paddings[field.name])
        column = operations.run_native(column, batch.indices)
        if self._mixup and field.name in self._mixup.classes:
            column = self._mixup.labels(batch, field, np.asarray(column))
        return operations.run_functions(self._tensors(column))

    def _tensors(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return torch.from_numpy(item).to(self.device)
        if isinstance(item, (list, tuple)) and item and isinstance(item[0], np.ndarray):
            return type(item)(map(self._tensors, item))
        return item

    def _framings(self, image: Field, size: geometry.Size | None) -> list[Framing]:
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

    def _stored_size(self, image: Field) -> geometry.Size:
        if image.name not in self._stored_sizes:
            sizes = sizes_in(self.files.cells(image.name)) if len(self.files) else np.ones((1, 2), np.int64)
            least, most = sizes.min(axis=0).tolist(), sizes.max(axis=0).tolist()
            if least != most:
                raise UsageError(
                    f"The images in {image.name!r} differ in size ({least[0]} to {most[0]} high, "
                    f"{least[1]} to {most[1]} wide), so they cannot be batched as they are. Give size=."
                )
            self._stored_sizes[image.name] = (least[0], least[1])
        return self._stored_sizes[image.name]

    def _check_size(self, size: geometry.Size | None) -> None:
        for field in self.fields:
            image = field if field.type == "image" else self._columns.image_of(field)
            framings = self._framings(image, size) if image else []
            if field.type == "image":
                for framing, operations in zip(framings, self._operations[field.name], strict=True):
                    assert framing.size is not None
                    operations.checked_canvas(framing.size)


def _checked_device(device: Any) -> torch.device:
    try:
        return torch.empty(0, device=device if device is not None else "cpu").device
    except (RuntimeError, TypeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"device cannot be {device!r}: {cause}") from None
