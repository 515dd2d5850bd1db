"""Checksums that change when the user's function does, so that its old work is not mixed with new."""

from __future__ import annotations

import ast
import contextlib
import copyreg
import inspect
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from converter.formats.manifest import fingerprint
from converter.readers.python.snapshots import snapshot
from converter.user_code import is_library

_BOOKKEEPING = ("__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__")


def checksum_of_files(module: ModuleType, name: str = "") -> str:
    """Of a module's text, and that of the modules beside it that it imports. All machines agree on it."""
    first = Path(getattr(module, "__file__", None) or "")
    top = first.parents[module.__name__.count(".") + (first.stem == "__init__")] if first.name else first
    texts, waiting = {}, [first]
    while waiting:
        if (file := waiting.pop()) not in texts and file.is_file():
            texts[file] = file.read_bytes()
            if not is_library(str(file)):
                waiting += (each for each in _imported_by(file, top) if not is_library(str(each)))
    return fingerprint([name, [xxhash.xxh3_128_hexdigest(texts[file]) for file in sorted(texts)]])


def _imported_by(file: Path, top: Path) -> Iterator[Path]:
    """Where each module that the file imports would lie, if it were below `top`."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            places = [top.joinpath(*each.name.split(".")) for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = (file.parents[node.level - 1] if node.level else top).joinpath(
                *(node.module or "").split(".")
            )
            places = [base, *(base / each.name for each in node.names)]
        else:
            continue
        for place in places:
            yield from (Path(f"{place}.py"), place / "__init__.py")


def checksum_of_object(function: Any) -> str:
    """Of a live function's code, and of the values and functions that it names."""
    hashed = xxhash.xxh3_128()
    _Describer(SimpleNamespace(write=hashed.update), protocol=4).dump(function)
    return hashed.hexdigest()


class _Describer(pickle.Pickler):
    """Walks an object as pickling does, but into the user's code. What it writes is only ever hashed."""

    def persistent_id(self, value: Any) -> Any:
        # The order of a set changes from process to process.
        return sorted(map(checksum_of_object, value)) if type(value) in (set, frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        # As the state of a remembered object, the parts may refer back to it.
        return str, (), _parts_of(value) or None


def _parts_of(value: Any) -> Any:
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, ModuleType):
        return checksum_of_files(value) if _is_users(value) else value.__name__
    if isinstance(value, FunctionType):
        return _parts_of_function(value)
    if isinstance(value, type):
        members = {} if _is_library_class(value) else vars(value)
        return (
            value.__qualname__,
            value.__bases__,
            [each for each in members.items() if each[0] not in _BOOKKEEPING],
        )
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        # Such as the cache around a model's loader, whose content is no part of the function.
        return getattr(value, "__wrapped__", wrapped)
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


def _is_library_class(kind: type) -> bool:
    home = _home_of(kind)
    return home is not None and home.__name__ != "__main__" and not _is_users(home)


def _parts_of_function(function: FunctionType) -> Any:
    enclosed = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            enclosed.append(cell.cell_contents)
    if is_library(function.__code__.co_filename):
        return function.__qualname__, enclosed
    scope = function.__globals__
    named = [(name, scope[name]) for name in sorted(_names_in(function.__code__)) if name in scope]
    return function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, named


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _home_of(value: Any) -> ModuleType | None:
    name = getattr(value, "__module__", None)
    return sys.modules.get(name) if isinstance(name, str) else None


def _is_users(module: ModuleType) -> bool:
    return module.__name__ != "__main__" and not is_library(getattr(module, "__file__", None))
