"""Arrow arrays as NumPy arrays and Python lists.

These work on the buffers: pyarrow's own conversions import pandas, or build an object for each value.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.schema.batches import Indices

_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_LARGE = (pa.large_string(), pa.large_binary())
_WIDENED = dict.fromkeys(_TEXTS, pa.large_string()) | dict.fromkeys(
    (pa.binary(), pa.binary_view()), pa.large_binary()
)


def storage_type(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def value_type(kind: Any) -> Any:
    """The type of the arrays that `plain` gives."""
    kind = storage_type(kind)
    return storage_type(kind.value_type) if pa.types.is_dictionary(kind) else kind


def plain(array: Any) -> Any:
    """`array` without its extension type or dictionary."""
    if isinstance(array.type, pa.BaseExtensionType):
        return plain(array.storage)
    return plain(array.dictionary_decode()) if pa.types.is_dictionary(array.type) else array


def without_views(array: Any) -> Any:
    """`array` with offsets in place of the views that Polars writes, for which pyarrow has few functions."""
    if pa.types.is_dictionary(array.type) and is_view(array.type.value_type):
        array = looked_up_views(array)
    return _cast(array, _simpler_type(array.type, keep_dictionaries=True))


def looked_up_views(array: Any) -> Any:
    """Decodes a dictionary of views. pyarrow could only do that after casting all its entries."""
    entries = array.dictionary
    buffers = entries.buffers()
    views = pa.Array.from_buffers(pa.binary(16), len(entries), buffers[:2], offset=entries.offset)
    return pa.Array.from_buffers(entries.type, len(array), views.take(array.indices).buffers() + buffers[2:])


def simplified(array: Any) -> Any:
    """`array` without views and dictionaries at any depth, so that its `nbytes` are those of its own rows."""
    kind = _simpler_type(array.type, keep_dictionaries=False)
    return array if kind is None else _cast(without_views(array), kind)


def _cast(array: Any, kind: Any) -> Any:
    return array if kind is None or kind == array.type else array.cast(kind)


def _simpler_type(kind: Any, keep_dictionaries: bool) -> Any:
    """None if there is nothing to change."""
    kind = storage_type(kind)
    if pa.types.is_dictionary(kind):
        values = _simpler_type(kind.value_type, keep_dictionaries)
        if keep_dictionaries:
            return None if values is None else pa.dictionary(kind.index_type, values)
        # Once decoded, the values may outgrow 32-bit offsets.
        return _WIDENED.get(kind.value_type, kind.value_type) if values is None else values
    if not kind.num_fields:
        return _WIDENED[kind] if is_view(kind) else None
    fields = [kind.field(index) for index in range(kind.num_fields)]
    changes = [_simpler_type(field.type, keep_dictionaries) for field in fields]
    if all(change is None for change in changes):
        return None
    fields = [each if new is None else each.with_type(new) for each, new in zip(fields, changes, strict=True)]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    return pa.large_list(fields[0]) if is_list(kind) else None


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_blob(kind: Any) -> bool:
    """Whether it is text or bytes that lie end to end behind offsets."""
    return kind in (pa.string(), pa.binary(), *_LARGE)


def is_view(kind: Any) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))


def is_text(kind: Any) -> bool:
    return kind in _TEXTS


def is_bytes(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def number_dtype(kind: Any) -> str | None:
    if pa.types.is_boolean(kind):
        return "bool"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    return str(kind) if pa.types.is_integer(kind) else None


def offset_dtype(kind: Any) -> np.dtype[Any]:
    return np.dtype("<i8" if pa.types.is_large_list(kind) or kind in _LARGE else "<i4")


def _bits(buffer: Any, array: Any) -> NDArray[np.bool_]:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def numbers(array: Any, dtype: str | None = None) -> NDArray[Any]:
    """A view of an array's numbers, with anything at all where it is null."""
    dtype = dtype or number_dtype(array.type)
    if not len(array):
        return np.empty(0, dtype)
    if dtype == "bool":
        return _bits(array.buffers()[1], array)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def nulls(array: Any) -> NDArray[np.bool_]:
    return ~_bits(array.buffers()[0], array) if array.null_count else np.zeros(len(array), bool)


def from_blobs(values: list[bytes | None], as_text: bool) -> Any:
    valid = np.packbits([value is not None for value in values], bitorder="little")
    marks = np.cumsum([0, *(len(value or b"") for value in values)], dtype=np.int64)
    buffers = list(map(pa.py_buffer, (valid, marks, b"".join(filter(None, values)))))
    return pa.Array.from_buffers(pa.large_string() if as_text else pa.large_binary(), len(values), buffers)


def with_nulls(array: Any, cells: list[Any]) -> list[Any]:
    if array.null_count:
        for row in np.flatnonzero(nulls(array)).tolist():
            cells[row] = None
    return cells


def offsets(array: Any) -> Indices:
    if pa.types.is_fixed_size_list(array.type):
        return np.arange(array.offset, array.offset + len(array) + 1) * int(array.type.list_size)
    if not len(array):
        return np.zeros(1, np.int64)
    marks = np.frombuffer(array.buffers()[1], offset_dtype(array.type), array.offset + len(array) + 1)
    return marks[array.offset :].astype(np.int64)


def unnest(array: Any) -> tuple[Any, Indices]:
    """The items of all the lists, and where each list begins and the last one ends."""
    marks = offsets(array)
    return plain(array.values.slice(marks[0], marks[-1] - marks[0])), marks - marks[0]


def block(array: Any) -> NDArray[Any] | None:
    """Nested lists of numbers as one array, if they have one shape and no nulls."""
    shape = [len(array)]
    while is_list(array.type) and not array.null_count:
        array, marks = unnest(array)
        lengths = np.diff(marks)
        if (lengths != lengths[:1]).any():
            return None
        shape.append(int(lengths[0]) if len(lengths) else 0)
    return None if array.null_count or not number_dtype(array.type) else numbers(array).reshape(shape)


def odd_lists(array: Any, items: int) -> list[int]:
    """The rows, nulls aside, whose nested lists do not hold `items` values in all."""
    inner = array = plain(array)
    marks = np.arange(len(array) + 1)
    while is_list(inner.type):
        inner, edges = unnest(inner)
        marks = edges[marks]
    return list(np.flatnonzero((np.diff(marks) != items) & ~nulls(array)).tolist())


def innermost_length(array: Any) -> int:
    """How many values the nested lists of a whole batch hold, which its header tells."""
    array = array.storage if isinstance(array.type, pa.BaseExtensionType) else array
    return innermost_length(array.values) if is_list(array.type) else len(array)


def list_axes(kind: Any) -> tuple[list[int], Any]:
    """The sizes of nested lists, -1 where the type states none, and the type of their items."""
    axes, kind = [], value_type(kind)
    while is_list(kind):
        axes.append(getattr(kind, "list_size", -1))
        kind = value_type(kind.value_type)
    return axes, kind


def blobs(array: Any) -> list[Any]:
    """Each value as `str` or `bytes`, whichever the type holds."""
    as_text = is_text(array.type)
    if not is_blob(array.type):
        array = array.cast(pa.large_binary())
    marks = offsets(array)
    data: Any = memoryview(array.buffers()[2] or b"")[marks[0] : marks[-1]]
    edges = (marks - marks[0]).tolist()
    spans = pairwise(edges)
    if not as_text and len(data) > 4096 * len(array):
        return with_nulls(array, [bytes(data[start:stop]) for start, stop in spans])
    data = bytes(data)
    if as_text and not data.isascii():
        return with_nulls(array, [_decoded(data[start:stop]) for start, stop in spans])
    data = data.decode() if as_text else data
    return with_nulls(array, [data[start:stop] for start, stop in spans])


def _decoded(data: bytes) -> str | SampleError:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return SampleError("its text is not UTF-8", "The file is damaged: copy or download it again.")
