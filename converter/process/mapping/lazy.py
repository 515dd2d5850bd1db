"""The samples that a function gets: dicts whose images are decoded only when it looks at them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash
from numpy.lib.mixins import NDArrayOperatorsMixin

from converter.errors import SampleError
from converter.readers.python.snapshots import is_pil


class LazyValue:
    """A source's cell, and the value that it becomes on demand. A bad cell raises only then."""

    def __init__(self, field: str, cell: Any, load: Callable[[], Any]) -> None:
        self.field, self.cell, self._load = field, cell, load
        self.is_loaded = False
        self._value: Any = None
        self._digest: bytes | None = None

    def value(self) -> Any:
        if not self.is_loaded:
            self._value, self.is_loaded = self._load(), True
            if isinstance(self._value, np.ndarray):
                self._form, self._digest = (self._value.shape, self._value.dtype), _digest(self._value)
        return self._value

    def was_decoded_to(self, value: Any) -> bool:
        """By content, since the function may have edited the array in place."""
        if self._digest is None:
            return False
        if is_pil(value) and value.mode == "RGB" and value.size[::-1] == self._form[0][:2]:
            value = np.asarray(value)
        is_alike = isinstance(value, np.ndarray) and (value.shape, value.dtype) == self._form
        return is_alike and _digest(value) == self._digest


def _digest(pixels: np.ndarray[Any, Any]) -> bytes:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(pixels).data)


def raising(error: SampleError) -> Callable[[], Any]:
    def load() -> Any:
        raise error

    return load


class StandIn(NDArrayOperatorsMixin):
    """What a copy of a sample holds in place of a lazy value. It acts as that value, once it is used."""

    def __init__(self, lazy: LazyValue) -> None:
        object.__setattr__(self, "lazy", lazy)

    lazy: LazyValue

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.lazy.value())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.lazy.value(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.lazy.value(), name, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            keywords["out"] = tuple(map(loaded, keywords["out"]))
        return getattr(ufunc, method)(*map(loaded, inputs), **keywords)

    def __getitem__(self, index: Any) -> Any:
        return self.lazy.value()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.lazy.value()[index] = value

    def __len__(self) -> int:
        return len(self.lazy.value())

    def __repr__(self) -> str:
        return repr(self.lazy.value())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.lazy.value().__reduce_ex__(protocol)


def loaded(value: Any) -> Any:
    return value.lazy.value() if type(value) is StandIn else value


class SampleWithStandIns(dict[str, Any]):
    """`{**sample}` and `dict(sample)` copy the stand-ins, so they decode nothing."""

    def __getitem__(self, name: str) -> Any:
        return loaded(super().__getitem__(name))

    def get(self, name: str, default: Any = None) -> Any:
        return loaded(super().get(name, default))

    def pop(self, name: str, *default: Any) -> Any:
        return loaded(super().pop(name, *default))

    def setdefault(self, name: str, default: Any = None) -> Any:
        return loaded(super().setdefault(name, default))

    def values(self) -> Any:
        return self._all_loaded().values()

    def items(self) -> Any:
        return self._all_loaded().items()

    def copy(self) -> SampleWithStandIns:
        return type(self)(super().items())

    def __or__(self, other: Any) -> Any:
        merged = self.copy()
        merged.update(other)
        return merged

    def _all_loaded(self) -> dict[str, Any]:
        return {name: self[name] for name in self}


class SampleWithArrays(SampleWithStandIns):
    """Its copies get real arrays, which OpenCV and PyTorch insist on."""

    def __iter__(self) -> Iterator[str]:
        # A dict that has this method is copied through `__getitem__`.
        return super().__iter__()
