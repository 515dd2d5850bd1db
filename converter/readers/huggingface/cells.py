"""An Arrow array as the cells of its field."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from converter import storage
from converter.errors import SampleError
from converter.readers.huggingface import arrays
from converter.readers.huggingface.json_values import json_values
from converter.readers.huggingface.zipped import ZIPPED, read_member
from converter.schema.batches import Column
from converter.schema.fields import Field
from converter.storage.formats.values import unpack_value


@dataclass(frozen=True)
class ImagePaths:
    """Reads the images that a dataset gives by path."""

    folder: str = ""
    allowed: Sequence[str] | None = None
    """The folders that paths may point into. None allows any."""

    def __call__(self, path: str) -> bytes:
        if not self.allows(path):
            raise SampleError(
                f"its image {path!r} lies outside the dataset's folder",
                "If you trust the dataset, add --allow-outside-paths.",
            )
        location, member = self._located(path)
        if "\0" in location:
            raise SampleError(f"its image's path {path!r} is not valid", "Fix it.")
        if member is None:
            [data] = storage.read_files([location], named_in=self.folder or os.sep)
        else:
            data = read_member(location, member)
        if isinstance(data, SampleError):
            raise SampleError(f"its image is given by the path {path!r}, and {data.cause}", data.remedy)
        return data

    def allows(self, path: str) -> bool:
        if self.allowed is None:
            return True
        location = self._located(path)[0]
        inside = any(location.startswith(_normalised(each).rstrip("/") + "/") for each in self.allowed)
        return inside and "::" not in location

    def _located(self, path: str) -> tuple[str, str | None]:
        """The file, and the member if that is a zip."""
        # A saved dataset's backslashes come from Windows.
        path = path.replace("\\", "/") if self.folder else path
        zipped = ZIPPED.fullmatch(path)
        path, member = (zipped["archive"], zipped["member"]) if zipped else (path, None)
        location = path if storage.is_url(path) or path[:1] == "/" else storage.join(self.folder, path)
        # Links inside the folder are the owner's and are followed.
        return location if self.allowed is None else _normalised(location), member


def _normalised(location: str) -> str:
    scheme, mark, path = location.partition("://") if storage.is_url(location) else ("", "", location)
    return scheme + mark + posixpath.normpath(path)


def to_cells(field: Field, array: Any, feature: Any, paths: ImagePaths) -> Column:
    array = arrays.plain(array)
    if pa.types.is_null(array.type):
        return [None] * len(array)
    if field.kind.is_picture:
        return _images(array, paths)
    if field.type == "json":
        try:
            return json_values(array, feature)
        except SampleError:
            return [_json_value(array.slice(row, 1), feature) for row in range(len(array))]
    if field.kind.is_array:
        return _arrays(field, array)
    if not field.kind.scalar:
        blobs = arrays.blobs(array)
        return (
            blobs
            if field.kind.is_text
            else [unpack_value(field, each) if type(each) is bytes else each for each in blobs]
        )
    numbers = arrays.numbers(array)
    if array.null_count or (numbers.dtype == np.uint64 and (numbers >> np.uint64(63)).any()):
        return arrays.with_nulls(array, numbers.tolist())
    return numbers.astype(field.kind.scalar)


def files_with_paths(array: Any) -> list[Any]:
    """A column of `struct<bytes, path>`, as `datasets` gives it undecoded."""
    array = arrays.plain(array)
    if pa.types.is_null(array.type):
        return [None] * len(array)
    members = {each.name: arrays.plain(array.field(each.name)) for each in array.type}
    columns = [
        [None] * len(each) if pa.types.is_null(each.type) else arrays.blobs(each) for each in members.values()
    ]
    return arrays.with_nulls(
        array, [dict(zip(members, row, strict=True)) for row in zip(*columns, strict=True)]
    )


def _json_value(array: Any, feature: Any) -> Any:
    try:
        return json_values(array, feature)[0]
    except SampleError as error:
        return error


def _images(array: Any, paths: ImagePaths) -> list[Any]:
    is_struct = pa.types.is_struct(array.type)
    data = arrays.plain(array.field("bytes")) if is_struct else array
    cells = arrays.blobs(data) if arrays.is_bytes(data.type) else [None] * len(array)
    names = arrays.plain(array.field("path")) if is_struct else array
    if (data.null_count or not arrays.is_bytes(data.type)) and arrays.is_text(names.type):
        listed = arrays.with_nulls(array, arrays.blobs(names))
        rows = [row for row, name in enumerate(listed) if cells[row] is None and name is not None]
        for row, cell in zip(
            rows, storage.gather(lambda row: _fetched(paths, listed[row]), rows), strict=True
        ):
            cells[row] = cell
    return arrays.with_nulls(array, cells)


def _fetched(paths: ImagePaths, path: str | SampleError) -> bytes | SampleError:
    try:
        return paths(path) if isinstance(path, str) else path
    except SampleError as error:
        return error


def _arrays(field: Field, array: Any) -> Column:
    whole = arrays.block(array)
    if whole is not None and field.kind.is_dense:
        whole = _typed(field, whole.copy())
        if whole.shape[1:] == field.shape:
            return whole
    return [_one_array(field, array.slice(row, 1)) for row in range(len(array))]


def _one_array(field: Field, row: Any) -> Any:
    """A row that is no block stays nested lists, for the next step to fill in, retype or refuse."""
    block = arrays.block(row)
    if block is None:
        return _json_value(row, None)
    value = _typed(field, block[0].copy())
    if not value.size and field.shape and value.ndim == len(field.shape):
        # Lists inside an empty list have no length of their own.
        shape = [side or max(declared, 0) for side, declared in zip(value.shape, field.shape, strict=True)]
        return value.reshape(shape) if 0 in shape else value
    return value


def _typed(field: Field, block: NDArray[Any]) -> NDArray[Any]:
    """Arrow has no complex numbers, so converter stores each as a pair."""
    if np.dtype(field.dtype).kind != "c":
        return block
    return block.reshape(*block.shape[:-1], 2).view(np.dtype(field.dtype))[..., 0]
