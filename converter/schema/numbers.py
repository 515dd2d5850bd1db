"""Numbers of any Python or NumPy kind as one dtype, or an error where that would change them."""

from __future__ import annotations

import math
import numbers
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError

# From here on float64 skips whole numbers.
_EXACT_BELOW = 2.0**53


def shown(value: object) -> str:
    """A value for a message, cut short."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"a number of {value.bit_length():,} bits"
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def to_array(value: Any, dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """`value` as `dtype`, and where it holds nulls. Only floats narrower than float64 are rounded to."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        nulls = np.ma.getmaskarray(value)
        return _cast(np.ma.filled(value, 0), dtype), nulls if nulls.any() else None
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise SampleError("it is not a regular array of numbers", "Store the field as json.") from None
    if array.dtype == np.float64 and array is not value and (np.abs(array) >= _EXACT_BELOW).any():
        # NumPy rounds large integers when they share a list with floats.
        array = np.array(value, dtype=object)
    if array.dtype.kind == "f" and dtype.kind in "biu" and (nulls := np.isnan(array)).any():
        # A column of whole numbers with gaps often comes as floats with NaN.
        return _cast(np.where(nulls, 0, array), dtype), nulls
    if array.dtype != object:
        return _cast(array, dtype), None
    items = array.ravel().tolist()
    if dtype.kind in "biu":
        items = [None if isinstance(item, float) and math.isnan(item) else item for item in items]
    nulls = np.array([item is None for item in items], dtype=bool).reshape(array.shape)
    if dtype.kind != "f" or not set(map(type, items)) <= {float, type(None)}:
        items = [0 if item is None else _plain_number(item, dtype) for item in items]
    wide = dtype if dtype.kind in "biu" else np.result_type(dtype, np.float64)
    return _cast(np.array(items, dtype=wide).reshape(array.shape), dtype), nulls if nulls.any() else None


def _plain_number(item: Any, dtype: np.dtype[Any]) -> Any:
    if getattr(item, "ndim", None) == 0:
        item = item.item()
    if not isinstance(item, numbers.Number) or (isinstance(item, complex) and dtype.kind != "c"):
        raise _no_number(item)
    number: Any = item
    if dtype.kind in "biu":
        if not isinstance(number, int) and not (math.isfinite(number) and number == int(number)):
            raise _not_whole(number)
        _check_range(int(number), dtype)
        return int(number)
    try:
        rounded = complex(number) if dtype.kind == "c" else float(number)
    except OverflowError:
        raise _too_large(number, dtype) from None
    if isinstance(number, int) and dtype == np.float64 and rounded != number:
        raise _inexact(number)
    return rounded


def _cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype == dtype:
        return array
    if not array.size:
        return np.empty(array.shape, dtype)
    kind = array.dtype.kind
    if kind not in "biuf" and (kind, dtype.kind) != ("c", "c"):
        raise _no_number(array.flat[0])
    if dtype.kind in "biu":
        if kind == "f" and (broken := ~np.isfinite(array) | (np.floor(array) != array)).any():
            raise _not_whole(array[broken][0])
        _check_range(int(array.min()), dtype)
        _check_range(int(array.max()), dtype)
        return array.astype(dtype)
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    if (overflowed := np.isinf(result) & ~np.isinf(array)).any():
        raise _too_large(array[overflowed][0], dtype)
    if kind in "iu" and dtype == np.float64:
        for number in array[np.abs(result) >= _EXACT_BELOW].tolist():
            if float(number) != number:
                raise _inexact(number)
    return result


def _check_range(number: int, dtype: np.dtype[Any]) -> None:
    if dtype.kind == "b":
        if number not in (0, 1):
            raise SampleError(f"{shown(number)} is neither true nor false", "Store the field as int.")
    elif not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        raise _too_large(number, dtype)


def _no_number(item: object) -> SampleError:
    return SampleError(
        f"{shown(item)} is not a real number", "Correct it, or store the field as text or json."
    )


def _not_whole(number: object) -> SampleError:
    return SampleError(f"{shown(number)} is not a whole number", "Correct it, or store the field as float64.")


def _too_large(number: object, dtype: np.dtype[Any]) -> SampleError:
    return SampleError(
        f"{shown(number)} does not fit {dtype}", "Store the field as a wider type, or as text."
    )


def _inexact(number: int) -> SampleError:
    return SampleError(f"a float would change {shown(number)}", "Store the field as int, or as text.")
