"""What stands behind `converter.loaders.gluon`. Importing this imports mxnet and guards its batching."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, UsageError
from converter.loaders._annotations import padded
from converter.loaders._arguments import Arguments
from converter.loaders._dataset import SampleDataset
from converter.loaders._samples import LoadedSamples
from converter.loaders._views import PerView
from converter.process import numpy_bool  # noqa: F401
from converter.schema.fields import Field
from converter.schema.types import type_of_value

# isort: split
import mxnet as mx

_SCALARS: dict[str, Any] = {"class": np.int32, "int": np.int64, "bool": np.bool_}
_WIDER = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
"""MXNet has no arrays of these types."""


class RaggedArray(np.ndarray[Any, Any]):
    """An array whose shape differs from sample to sample, and which is batched as a list."""

    padding: int | None = None
    """If set, it is padded with this to the longest in its batch instead."""


class JsonList(list[Any]):
    """A JSON list, which is batched whole and not as numbers."""


class NamedItems(dict[str, Any]):
    """A sample or a batch with `as_dict=True`. Any other dict is a JSON value."""


class GluonDataset(SampleDataset, mx.gluon.data.Dataset):  # type: ignore[misc]
    def __init__(self, arguments: Arguments) -> None:
        super().__init__(LoadedSamples(arguments))
        self._label = self.schema.label
        for field in self._samples.fields:
            if field.type == "array" and np.dtype(field.dtype).kind == "c":
                raise UsageError(
                    f"MXNet has no complex numbers, and there is {field}. Leave it out with fields=."
                )

    def __repr__(self) -> str:
        return f"<gluon.dataset {self._samples}>"

    def __getitem__(self, index: SupportsIndex) -> Any:
        (row,) = self._samples.rows([index])
        try:
            items = list(map(self._item, self._samples.fields, row))
        except SampleError as error:
            raise error.at(self.key(index)) from None
        if self._samples.task_label is not None:
            items.append(np.int64(self._samples.task_label))
        if self._samples.as_dict:
            return NamedItems(zip(self._samples.names, items, strict=True))
        return items[0] if len(items) == 1 else tuple(items)

    def _item(self, field: Field, value: Any) -> Any:
        if isinstance(value, PerView):
            return PerView(self._item(field, each) for each in value)
        if field.type == "image":
            return _image(value)
        if field.type == "mask":
            return _widened(field, value, "int32")
        if field.type == "array":
            return _widened(field, value, _WIDER.get(value.dtype.name, value.dtype.name))
        if field.kind.is_array or (field.kind.is_opaque and isinstance(value, np.ndarray)):
            return self._ragged(field, value)
        if field.type == "json" or field.kind.is_opaque:
            return JsonList(value) if isinstance(value, list) else value
        if field.type == "float":
            # Gluon's losses refuse a float64 label beside float32 predictions.
            return (
                np.float32(value) if field.dtype == "float32" or field == self._label else np.float64(value)
            )
        return _SCALARS[field.type](value) if field.type in _SCALARS else value

    def _ragged(self, field: Field, value: NDArray[Any]) -> RaggedArray:
        padding = self._samples.columns.paddings.get(field.name)
        if padding is not None:
            value = _widened(field, value, _WIDER.get(value.dtype.name, value.dtype.name))
        ragged = value.view(RaggedArray)
        ragged.padding = padding
        return ragged


def _image(value: Any) -> Any:
    """From our float32 array, or from whatever `image_transform` gave."""
    if isinstance(value, (tuple, list)):
        return PerView(map(_image, value))
    if isinstance(value, mx.nd.NDArray):
        return value
    pixels = np.asarray(value)
    return (mx.np if mx.is_np_array() else mx.nd).array(pixels, dtype=pixels.dtype)


def _widened(field: Field, value: NDArray[Any], dtype: str) -> NDArray[Any]:
    result = value.astype(dtype, copy=False)
    if not np.can_cast(value.dtype, dtype) and ((result != value) | ((result < 0) != (value < 0))).any():
        raise SampleError(
            f"its values do not fit into MXNet's {dtype}", "Leave it out with fields=.", field=field.name
        )
    return result


# Gluon offers no way to register a type, and its default batching fails on text and silently scrambles
# a 48x32 image beside a 32x48 one. So it is wrapped. Whatever it batched correctly, it batches as before.
_LOADING = mx.gluon.data.dataloader
_STOCK = (_LOADING.default_batchify_fn, _LOADING.default_mp_batchify_fn)


def _batchify(values: Sequence[Any], in_worker: bool) -> Any:
    if isinstance(values[0], NamedItems):
        return NamedItems({name: _batchify([each[name] for each in values], in_worker) for name in values[0]})
    if isinstance(values[0], PerView):
        return tuple(_batchify(view, in_worker) for view in zip(*values, strict=True))
    if isinstance(values[0], RaggedArray) and values[0].padding is not None:
        return _STOCK[in_worker](padded(values, values[0].padding))
    if any(value is None or isinstance(value, (str, bytes, dict, RaggedArray, JsonList)) for value in values):
        return list(values)
    if type_of_value(values[0]):
        return list(values)
    shapes = sorted({value.shape for value in values if isinstance(value, (mx.nd.NDArray, np.ndarray))})
    if len(shapes) > 1:
        raise UsageError(
            f"One batch cannot hold the shapes {shapes[0]} and {shapes[-1]}. "
            "Give the dataset a size=, or resize its images in a transform."
        )
    return _STOCK[in_worker](values)


def batchify(values: Sequence[Any]) -> Any:
    return _batchify(values, in_worker=False)


def batchify_in_worker(values: Sequence[Any]) -> Any:
    return _batchify(values, in_worker=True)


_LOADING.default_batchify_fn, _LOADING.default_mp_batchify_fn = batchify, batchify_in_worker
