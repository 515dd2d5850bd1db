"""Compiling FFCV operations, and keeping the result on disk where that is safe."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from ffcv.pipeline.compiler import Compiler

_LIBRARIES = ("builtins", "math", "numba", "numpy", "random")
_LARGEST_CACHED_ARRAY = 10**6
"""In bytes. numba refers to a larger constant by its address."""
_loaded: dict[tuple[CodeType, str], Any] = {}


def compiled(code: Any) -> Any:
    """What `Compiler.compile` gives. FFCV itself keeps nothing, and so compiles anew for each Loader."""
    if hasattr(code, "in_python"):  # Ours, which would only call back into Python.
        return code.in_python
    if not Compiler.is_enabled:
        return code
    constants = list(_constants(code))
    if not all(map(_is_plain, constants)):
        return Compiler.compile(code)
    parallel = bool(getattr(code, "is_parallel", False)) and Compiler.num_threads > 1
    data = [each.__name__ if isinstance(each, ModuleType) or callable(each) else each for each in constants]
    digest = hashlib.sha256(pickle.dumps([parallel, data])).hexdigest()[:16]
    if (code.__code__, digest) not in _loaded:
        # numba names its files and symbols after the function, so other constants need another name.
        code.__qualname__ = f"{code.__code__.co_name}_{digest}"
        options = {"fastmath": True, "nogil": True, "error_model": "numpy", "parallel": parallel}
        try:
            _loaded[code.__code__, digest] = numba.njit(code, cache=True, **options)
        except RuntimeError:  # The code has no file, or no folder for the cache can be written.
            _loaded[code.__code__, digest] = numba.njit(code, **options)
    return _loaded[code.__code__, digest]


def _constants(function: Any) -> Iterator[Any]:
    """All that numba would freeze into the compiled function."""
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    yield function.__defaults__
    yield from (
        function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__
    )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_plain(value: Any) -> bool:
    """Whether it is data or part of a library. The user's other code could change without our seeing it."""
    if isinstance(value, tuple):
        return all(_is_plain(each) and not callable(each) for each in value)
    if isinstance(value, np.ndarray):
        return value.nbytes <= _LARGEST_CACHED_ARRAY
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    if callable(value):
        # NumPy's `rand` is a method, which knows its module by its class.
        module = getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__
        return module.partition(".")[0] in _LIBRARIES and hasattr(value, "__name__")
    return value is None or isinstance(value, (int, float, str, np.generic))
