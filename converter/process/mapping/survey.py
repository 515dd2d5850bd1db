"""Looking through a live function: its code, and the values, functions and models that it uses."""

from __future__ import annotations

import contextlib
import copyreg
import dis
import inspect
import os
import pickle
import sys
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from converter.process.mapping.files import SourceFiles
from converter.readers.python.held import enclosed_by, is_generator, is_users, named_by
from converter.readers.python.snapshots import snapshot
from converter.readers.python.user_code import is_library

_BOOKKEEPING = ("__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__")
_HANDLERS = {dis.opmap.get(name) for name in ("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH")}
"""The instructions of `try` and `with`; the latter two up to Python 3.10."""


class FunctionWalker(pickle.Pickler):
    """Walks an object as pickling does, but into the user's code. What it writes is only ever hashed."""

    def __init__(self, function: Any) -> None:
        hashed = xxhash.xxh3_128()
        super().__init__(SimpleNamespace(write=hashed.update), protocol=4)
        self._files = SourceFiles()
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
        return sorted(
            repr(each) if isinstance(each, (str, int)) else FunctionWalker(each).checksum for each in value
        )

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        # As the state of a remembered object, the parts may refer back to it.
        return str, (), self._parts_of(value) or None

    def _parts_of(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.catches_errors |= not _HANDLERS.isdisjoint(value.co_code[::2])
            return value.co_code, value.co_consts, value.co_names
        if is_generator(value):
            return type(value).__qualname__
        if isinstance(value, ModuleType):
            return self._files.checksum(value) if is_users(value) else value.__name__
        if isinstance(value, FunctionType):
            return _parts_of_function(value)
        if isinstance(value, type):
            members = {} if _is_library_class(value) else vars(value)
            own = [each for each in members.items() if each[0] not in _BOOKKEEPING]
            return value.__qualname__, value.__bases__, own
        return _parts_of_object(value)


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
    enclosed = enclosed_by(function)
    if is_library(function.__code__.co_filename):
        return function.__qualname__, enclosed
    return function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, *named_by(function)


def _is_library_class(kind: type) -> bool:
    home = sys.modules.get(kind.__module__)
    return home is not None and home.__name__ != "__main__" and not is_users(home)
