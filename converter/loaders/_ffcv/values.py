"""Fields other than images. They are read by their exact size, in Python, into memory of their own."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from ffcv.pipeline.operation import Operation
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.formats.values import unpack_value
from converter.loaders._ffcv.files import Files
from converter.loaders._ffcv.images import FramingDecoder
from converter.loaders._ffcv.kernels import BLANK_DRAW, uniform
from converter.loaders._ffcv.operation import BadSample, Epochal, shared_with_training, thin
from converter.prepare.images import Geometry, fit_boxes, fit_mask
from converter.schema import Field


class Request(NamedTuple):
    """One batch, as FFCV asks for it."""

    indices: NDArray[Any]
    storage: tuple[Any, ...]
    """The mapped file or the loaded pages, pointers, sizes, and with pages their slots."""
    epoch: int

    def chances(self, seed: int) -> NDArray[np.float64]:
        """A number in [0, 1) for each sample, to decide whether its text is blanked."""
        return np.array([uniform(seed, self.epoch, index, BLANK_DRAW) for index in self.indices.tolist()])


Read: TypeAlias = Callable[[Request], Any]
"""Gives a field's item for a batch: an array, a list, or a tuple of arrays."""


class StorageDecoder(Operation):  # type: ignore[misc]
    """Hands FFCV's storage on to `ReadValues`, since a decoder must compile and text does not."""

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        return previous_state, None

    def generate_code(self) -> Callable[..., Any]:
        return thin(lambda indices, memory, cells, storage: storage)


class ReadValues(Epochal):
    def __init__(self, read: Read, device: torch.device) -> None:
        super().__init__()
        self._read, self._device = read, device

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        return replace(previous_state, jit_mode=False), self.epoch_buffer()

    def generate_code(self) -> Callable[..., Any]:
        def read_values(storage: Any, epoch: Any, indices: Any) -> Any:
            return self._tensors(self._read(Request(indices, storage, epoch.shape[-1])))

        read_values.with_indices = True  # type: ignore[attr-defined]
        return read_values

    def _tensors(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return shared_with_training(torch.from_numpy(item).to(self._device))
        if isinstance(item, (list, tuple)) and item and isinstance(item[0], np.ndarray):
            return type(item)(map(self._tensors, item))
        return item


def reader_of(files: Files, field: Field) -> Read:
    """The values as they are stored."""
    cells = files.cells(field.name)
    if field.type in ("class", "int", "float", "bool"):
        dtype = np.dtype(bool if field.type == "bool" else field.dtype or cells.dtype)
        return lambda request: cells[request.indices].astype(dtype)
    if field.type == "array":
        return _array_reader(files, field)

    def read(request: Request) -> list[Any]:
        spans = cells[request.indices]
        packed = _read_spans(request, field, spans["ptr"].tolist(), spans["size"].tolist())
        values = [unpack_value(field, data.tobytes()) for data in packed]
        for index, value in zip(request.indices, values, strict=True):
            if isinstance(value, SampleError):
                raise BadSample(index, field.name, value.cause)
        return [np.array(value) for value in values] if field.type == "ragged" else values

    return read


def _array_reader(files: Files, field: Field) -> Read:
    cells, shape = files.cells(field.name), field.shape or ()
    # Our float16 is stored as int16, and FFCV's writer takes big-endian arrays.
    order = files.reader.handlers[files.stored_names[field.name]].dtype.byteorder
    dtype = np.dtype(field.dtype).newbyteorder(">" if order == ">" else "<")
    size = math.prod(shape) * dtype.itemsize

    def read(request: Request) -> NDArray[Any]:
        pointers = cells[request.indices].tolist()
        items = np.concatenate(_read_spans(request, field, pointers, [size] * len(pointers))).view(dtype)
        return items.reshape(-1, *shape).astype(field.dtype, copy=False)

    return read


def _read_spans(
    request: Request, field: Field, pointers: list[int], sizes: list[int]
) -> list[NDArray[np.uint8]]:
    memory, slots = np.asarray(request.storage[0]), request.storage[-1]
    spans = []
    for index, pointer, size in zip(request.indices, pointers, sizes, strict=True):
        if memory.ndim == 1:
            span = memory[pointer : pointer + size]
        else:
            page, start = divmod(pointer, memory.shape[1])
            span = memory[slots[page], start : start + size] if page < len(slots) else np.empty(0, np.uint8)
        if len(span) != size:
            raise BadSample(index, field.name, "its value lies outside the file")
        spans.append(span)
    return spans


def utf8_reader(read: Read, field: Field) -> Read:
    """For the bytes fields in which FFCV's writer holds text."""

    def read_text(request: Request) -> list[str]:
        texts = []
        for index, data in zip(request.indices, read(request), strict=True):
            try:
                texts.append(data.decode())
            except UnicodeDecodeError as error:
                remedy = "Leave the field out with fields=, if it is no text."
                raise BadSample(index, field.name, f"it is not UTF-8 text ({error})", remedy) from None
        return texts

    return read_text


def follower(read: Read, field: Field, image: FramingDecoder) -> Read:
    """A mask or boxes, cropped, padded and mirrored as their image is."""

    def read_fitted(request: Request) -> Any:
        fitted = []
        changes = image.geometries(request.indices, request.epoch)
        for index, value, (geometry, flipped) in zip(request.indices, read(request), changes, strict=True):
            try:
                fitted.append(_follow(field, value, geometry, flipped))
            except SampleError as error:
                raise BadSample(index, field.name, error.cause, error.remedy) from None
        if field.type == "mask":
            return np.stack(fitted, dtype=np.int64, casting="unsafe")
        return fitted

    return read_fitted


def _follow(field: Field, value: NDArray[Any], geometry: Geometry, flipped: bool) -> NDArray[Any]:
    if field.boxes is None:
        return fit_mask(value, geometry)[:, :: -1 if flipped else 1]
    boxes = np.array(fit_boxes(value, field.boxes, geometry))
    if not flipped or not boxes.size:
        return boxes
    rows, width = np.atleast_2d(boxes), geometry.size[1]
    if field.boxes == "mxnet":
        real = rows[:, 0] >= 0
        rows[real, 1], rows[real, 3] = 1 - rows[real, 3], 1 - rows[real, 1]
        return boxes
    near, far = rows[:, 0].astype(np.float64), rows[:, 2].astype(np.float64)
    mirrored = [width - near - far, far] if field.boxes == "xywh" else [width - far, width - near]
    if boxes.dtype.kind != "f":
        limits = np.iinfo(boxes.dtype)
        if np.min(mirrored) < limits.min or np.max(mirrored) > limits.max:
            raise SampleError(f"the mirrored boxes do not fit into {boxes.dtype}", "Store them as float32.")
    rows[:, 0], rows[:, 2] = mirrored
    return boxes
