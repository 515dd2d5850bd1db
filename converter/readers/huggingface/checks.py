"""Checking some rows of an Arrow file before they are used, since a damaged offset would crash pyarrow.

pyarrow's own full validation reads all of a nested column, whatever slice it is given, and refuses a whole
batch for one text that is not UTF-8.
"""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from converter.readers.huggingface import arrays

Fill = Callable[[Any, int, int], None]
"""Given a buffer and a range of its bytes, before they are looked at."""


def is_simple(kind: Any) -> bool:
    """Whether the bytes of neighbouring rows lie side by side, unlike those of dictionaries and views."""
    kind = arrays.storage_type(kind)
    if _has_children(kind):
        return all(is_simple(kind.field(index).type) for index in range(kind.num_fields))
    return bool(pa.types.is_null(kind) or _is_fixed_width(kind) or arrays.is_blob(kind))


def _has_children(kind: Any) -> bool:
    return bool(arrays.is_list(kind) or pa.types.is_struct(kind) or pa.types.is_map(kind))


def _is_fixed_width(kind: Any) -> bool:
    return bool(
        pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind)
    )


def lies_in(batch: Any, memory: Any) -> bool:
    """Whether pyarrow left the batch where it is stored, as it does unless that is compressed."""
    buffers = [buffer for column in batch.columns for buffer in column.buffers() if buffer]
    return all(0 <= buffer.address - memory.address < memory.size for buffer in buffers)


def check(array: Any, fill: Fill = lambda buffer, start, stop: None) -> None:
    """Raises ValueError if the slice points outside its buffers. Its batch has passed `validate()`.

    Of a simple type, `fill` is told every byte that the slice uses.
    """
    if isinstance(array.type, pa.BaseExtensionType):
        array = array.storage
    kind, buffers = array.type, array.buffers()
    start, stop = array.offset, array.offset + len(array)
    if start == stop or pa.types.is_null(kind):
        return
    fill(buffers[0], start // 8, (stop + 7) // 8)
    if _is_fixed_width(kind):
        fill(buffers[1], start * kind.bit_width // 8, (stop * kind.bit_width + 7) // 8)
    elif pa.types.is_struct(kind):
        for index in range(kind.num_fields):
            check(array.field(index), fill)
    elif pa.types.is_fixed_size_list(kind):
        check(array.values[start * kind.list_size : stop * kind.list_size], fill)
    elif _has_children(kind) or arrays.is_blob(kind):
        width = arrays.offset_dtype(kind).itemsize
        fill(buffers[1], start * width, (stop + 1) * width)
        marks = arrays.offsets(array)
        values = (buffers[2] or b"") if arrays.is_blob(kind) else array.values
        if marks[0] < 0 or marks[-1] > len(values) or (marks[1:] < marks[:-1]).any():
            raise ValueError("a value lies outside its buffer")
        if arrays.is_blob(kind):
            fill(buffers[2], int(marks[0]), int(marks[-1]))
        else:
            check(values[marks[0] : marks[-1]], fill)
    elif pa.types.is_dictionary(kind):
        # Decoding checks the indices.
        check(arrays.looked_up_views(array) if arrays.is_view(kind.value_type) else array.dictionary)
    elif arrays.is_view(kind):
        # As bytes and without nulls, because a cast follows the views of nulls too.
        views = pa.Array.from_buffers(pa.binary_view(), len(array), [None, *buffers[1:]], offset=start)
        views.validate(full=True)
    else:
        array.validate(full=True)
