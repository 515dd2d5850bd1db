"""Any Arrow array in JSON's types, with nothing lost. docs/formats.md lists the forms."""

import json
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from converter.errors import SampleError
from converter.readers.huggingface import arrays
from converter.readers.python.snapshots import as_json, bytes_as_json, duration_text, snapshot

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def json_values(array: Any, feature: Any = None) -> list[Any]:
    """Raises SampleError. `feature` tells which strings hold JSON."""
    array = arrays.plain(array)
    kind = array.type
    feature = feature if isinstance(feature, (dict, list)) else {}
    if pa.types.is_null(kind):
        return [None] * len(array)
    if arrays.is_text(kind):
        texts = arrays.blobs(array)
        if error := next((text for text in texts if isinstance(text, SampleError)), None):
            raise error
        return (
            _each(_parsed, texts) if isinstance(feature, dict) and feature.get("_type") == "Json" else texts
        )
    if arrays.is_bytes(kind):
        return _each(bytes_as_json, arrays.blobs(array))
    if arrays.number_dtype(kind):
        values = arrays.numbers(array).tolist()
    elif arrays.is_list(kind) or pa.types.is_map(kind):
        items, marks = arrays.unnest(array)
        flat, edges = json_values(items, _inner(feature)), marks.tolist()
        values = [flat[start:stop] for start, stop in pairwise(edges)]
    elif pa.types.is_struct(kind):
        names = [field.name for field in kind]
        if len(set(names)) < len(names):
            raise SampleError("two members of a struct have the same name", "Rename one.")
        members = [json_values(array.field(name), _member(feature, name)) for name in names]
        rows = zip(*members, strict=True) if names else [()] * len(array)
        values = [dict(zip(names, row, strict=True)) for row in rows]
    elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        values = _times(array)
    else:
        return [as_json(snapshot(value)) for value in array.to_pylist()]
    return arrays.with_nulls(array, values)


def _each(change: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return [None if value is None else change(value) for value in values]


def _inner(feature: Any) -> Any:
    return next(iter(feature), None) if isinstance(feature, list) else feature.get("feature")


def _member(feature: Any, name: str) -> Any:
    return feature.get(name) if isinstance(feature, dict) else None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SampleError(f"it is not valid JSON ({error})", "Fix or remove it.") from None


def _times(array: Any) -> list[str]:
    kind = array.type
    ticks = arrays.numbers(array, f"int{kind.bit_width}").astype(np.int64)
    if pa.types.is_duration(kind):
        return [duration_text(tick, _DIGITS[kind.unit]) for tick in ticks.tolist()]
    if pa.types.is_date(kind):
        days = ticks if pa.types.is_date32(kind) else ticks // 86_400_000
        return list(np.datetime_as_string(days.view("M8[D]")).tolist())
    zone: Any = "UTC" if getattr(kind, "tz", None) else "naive"
    texts: list[str] = np.datetime_as_string(ticks.view(f"M8[{kind.unit}]"), timezone=zone).tolist()
    return [text.partition("T")[2] for text in texts] if pa.types.is_time(kind) else texts
