"""The C functions that FFCV links, as numba sees them, and the way our kernels are compiled."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from ffcv.libffcv import lib
from llvmlite.binding import add_symbol  # type: ignore[import-untyped]
from numba.types import ExternalFunction, int32, intp, uint64

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(*, parallel: bool = False) -> Callable[[_Function], _Function]:
    """Compile without the GIL, and keep the result on disk so that only the first run waits."""

    def compiled(function: _Function) -> _Function:
        try:
            return cast(_Function, numba.njit(function, nogil=True, parallel=parallel, cache=True))
        except RuntimeError:  # No folder for the cache can be written.
            return cast(_Function, numba.njit(function, nogil=True, parallel=parallel))

    return compiled


def _linked(name: str, signature: Any) -> Any:
    # Called by name, not through ctypes: numba does not cache code that holds an address.
    add_symbol(f"converter_{name}", ctypes.cast(getattr(lib, name), ctypes.c_void_p).value)
    return ExternalFunction(f"converter_{name}", signature)


# TurboJPEG is called directly. FFCV's wrapper drops its errors and carries tables from image to image.
open_decompressor = _linked("tjInitDecompress", intp())
close_decompressor = _linked("tjDestroy", int32(intp))
read_header = _linked("tjDecompressHeader3", int32(intp, intp, uint64, intp, intp, intp, intp))
decompress = _linked("tjDecompress2", int32(intp, intp, uint64, intp, int32, int32, int32, int32, int32))
last_message = _linked("tjGetErrorStr2", intp(intp))
compare_text = _linked("strncmp", int32(intp, intp, uint64))
