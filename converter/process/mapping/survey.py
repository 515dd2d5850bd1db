"""Looking through a live function: its code, and the values, functions and models that it uses."""

from __future__ import annotations

import contextlib
import copyreg
import dis
import inspect
import os
import pickle
import random
import sys
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from converter.process.mapping.files import checksum_of_files
from converter.readers.python.snapshots import snapshot
from converter.readers.python.user_code import is_library

_BOOKKEEPING = ("__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__")
_HANDLERS = ("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH")
"""The instructions of `try` and `with`; the latter two up to Python 3.10."""


class Survey(pickle.Pickler):
    """Walks an object as pickling does, but into the user's code. What it writes is only ever hashed."""

    def __init__(self, function: Any) -> None:
        hashed = xxhash.xxh3_128()
        super().__init__(SimpleNamespace(write=hashed.update), protocol=4)
        self.generators: list[Any] = []
        """The random generators that it holds."""
        self.catches_errors = False
        try:
            self.dump(function)
        except RecursionError:
            # What cannot be seen whole must never pass for unchanged.
            hashed.update(os.urandom(16))
            self.catches_errors = True
        self.checksum = hashed.hexdigest()
        self.clear_memo()

    def persistent_id(self, value: Any) -> Any:
        # The order of a set changes from process to process.
        if type(value) not in (set, frozenset):
            return None
        return sorted(repr(each) if isinstance(each, (str, int)) else Survey(each).checksum for each in value)

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        # As the state of a remembered object, the parts may refer back to it.
        return str, (), self._parts_of(value) or None

    def _parts_of(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.catches_errors |= any(each.opname in _HANDLERS for each in dis.get_instructions(value))
            return value.co_code, value.co_consts, value.co_names
        if _is_generator(value):
            self.generators.append(value)
            return type(value).__qualname__
        if isinstance(value, ModuleType):
            return checksum_of_files(value) if _is_users(value) else value.__name__
        if isinstance(value, FunctionType):
            return _parts_of_function(value)
        if isinstance(value, type):
            members = {} if _is_library_class(value) else vars(value)
            own = [each for each in members.items() if each[0] not in _BOOKKEEPING]
            return value.__qualname__, value.__bases__, own
        return _parts_of_object(value)


def _is_generator(value: Any) -> bool:
    torch = sys.modules.get("torch")
    kinds = (np.random.Generator, np.random.RandomState, *([torch.Generator] if torch else []))
    return isinstance(value, kinds) or type(value) is random.Random


def _parts_of_object(value: Any) -> Any:
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        # Such as the cache around a model's loader, whose content is no part of the function.
        return [getattr(value, "__wrapped__", wrapped)]
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    with contextlib.suppress(Exception):
        if hasattr(value, "detach") and hasattr(value, "cpu"):
            return [snapshot(value)]
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
        return parts if isinstance(parts, str) else [*parts[:3], *(list(each or ()) for each in parts[3:5])]
    # A lock or an open file.
    return type(value).__qualname__


def _parts_of_function(function: FunctionType) -> Any:
    enclosed = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            enclosed.append(cell.cell_contents)
    if is_library(function.__code__.co_filename):
        return function.__qualname__, enclosed
    names = sorted(_names_in(function.__code__))
    named = _values_of(names, function.__globals__)
    modules = [each for each in (*named, *enclosed) if isinstance(each, ModuleType) and _is_users(each)]
    attributes = [_values_of(names, vars(module)) for module in modules]
    return function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, named, attributes


def _values_of(names: list[str], scope: dict[str, Any]) -> list[Any]:
    return [scope[name] for name in names if name in scope]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _is_library_class(kind: type) -> bool:
    home = sys.modules.get(kind.__module__)
    return home is not None and home.__name__ != "__main__" and not _is_users(home)


def _is_users(module: ModuleType) -> bool:
    return module.__name__ != "__main__" and not is_library(getattr(module, "__file__", None))
