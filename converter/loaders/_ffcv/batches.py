"""Batches whose images are decoded by the compiled kernels, and which FFCV's operations may change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ffcv import transforms

from converter.errors import UsageError
from converter.loaders._arguments import Arguments
from converter.loaders._batches import BatchMaker
from converter.loaders._buffers import Buffers
from converter.loaders._ffcv.canvases import Bytes, Undecodable, canvas_bytes, decode_stored
from converter.loaders._ffcv.files import BetonFiles, sizes_in
from converter.loaders._ffcv.kernels import look_up
from converter.loaders._ffcv.operation_checks import check_operations
from converter.loaders._ffcv.operations import FfcvOperations
from converter.loaders._ffcv.stored import BetonBatch
from converter.loaders._framing import Placements
from converter.loaders._normalizer import Canvases, Empty, Normalizer
from converter.loaders._views import optional_size
from converter.process.images import geometry
from converter.schema.fields import SCALAR_DTYPES, Field


class _CompiledNormalizer(Normalizer):
    def __init__(self, arguments: Arguments, device: torch.device) -> None:
        super().__init__(arguments, device)
        table = torch.from_numpy((np.arange(256, dtype=np.float32) - self.shift[:, 0]) / self.divisor[:, 0])
        # The kernel only moves the values, so it takes them as whole numbers. numba has no float16.
        self._table = table.to(self.dtype).view(torch.uint8).numpy().view(f"u{self.dtype.itemsize}")

    def fill(self, canvases: Canvases, images: torch.Tensor) -> None:
        output = images.permute(0, 2, 3, 1) if self.channels_last else images
        rows = output.reshape(len(images), -1).view(torch.uint8).numpy().view(self._table.dtype)
        look_up(
            np.ascontiguousarray(canvases).reshape(len(images), -1), self._table, self.channels_last, rows
        )

    def packed(self, canvases: Canvases, empty: Empty) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(canvases))


class FfcvBatchMaker(BatchMaker):
    _normalizer = _CompiledNormalizer
    operations: dict[str, list[FfcvOperations]]  # type: ignore[assignment]

    def __init__(self, files: BetonFiles, arguments: Arguments) -> None:
        self.files, self._memory = files, Buffers()
        self._stored_sizes: dict[str, geometry.Size] = {}
        super().__init__(files.data, arguments)
        paged = {field.name for field in self.schema if field.type not in SCALAR_DTYPES}
        self.reads_whole_samples = paged <= self.columns.needed()
        """Only then are checksums compared, as in the other loaders."""
        native = [(field, each.native) for field in self.fields for each in self.operations[field.name]]
        check_operations(self.schema, native, bool(arguments.mixup))
        if arguments.buckets is None:
            self.check_size(optional_size(self.size))

    def forget_code(self) -> None:
        for operations in self.operations.values():
            for each in operations:
                each.forget_code()

    def image_shape(self, image: Field, size: geometry.Size | None) -> tuple[int, int, int]:
        """That of the first view."""
        canvas = self.framings(image, size)[0].size
        assert canvas is not None
        return 3, *self.operations[image.name][0].checked_canvas(canvas)

    @property
    def image_dtype(self) -> torch.dtype:
        return self._normalizers[0].dtype

    def check_size(self, size: geometry.Size | None) -> None:
        for field in self.fields:
            framings = self.framings(image, size) if (image := self.image_of(field)) else []
            if field.type == "image":
                for framing, operations in zip(framings, self.operations[field.name], strict=True):
                    assert framing.size is not None
                    operations.checked_canvas(framing.size)

    def _canvases(self, batch: BetonBatch, field: Field, placements: Sequence[Placements]) -> list[Bytes]:
        if self.device.type == "cuda":
            memory = torch.empty(canvas_bytes(placements), dtype=torch.uint8, pin_memory=True).numpy()
        else:
            memory = self._memory.borrow(canvas_bytes(placements))
        batch.check_images(field)
        try:
            return decode_stored(batch.storage, batch.cells(field), placements, memory)
        except Undecodable as error:
            raise error.at(batch.key(error.row), field.name) from None

    def _largest(self, label: Field) -> int:
        return int(self.files.cells(label.name).max(initial=0))

    def _operations(self, field: Field, given: Sequence[Any]) -> FfcvOperations:
        return FfcvOperations(self.files, field, given)

    def _label_of(self, operation: Any) -> Field | None:
        is_for_label = isinstance(operation, (transforms.LabelMixup, transforms.MixupToOneHot))
        return self.schema.label if is_for_label else None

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
