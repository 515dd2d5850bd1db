"""What the user's function or dataset holds: its random generators, and the paths that it names."""

from __future__ import annotations

import contextlib
import gc
import io
import logging
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from converter.readers.python.user_code import is_library

_MOST_ITEMS = 10_000
"""A longer container holds samples. Touching them would copy them into each worker."""


def held_by(owner: Any) -> Iterator[Any]:
    """Each object that `owner` can reach, nearest first. Of a library's code it sees only closures."""
    seen, waiting = {id(owner): owner}, deque([owner])
    while waiting:
        yield (value := waiting.popleft())
        for part in _parts_of(value):
            if id(part) not in seen:
                seen[id(part)] = part
                waiting.append(part)


def generators_of(owner: Any) -> list[Any]:
    return list(filter(is_generator, held_by(owner)))


def is_generator(value: Any) -> bool:
    # `isinstance` would ask a proxy for its class, and so run its code.
    kind, torch = type(value), sys.modules.get("torch")
    kinds = (np.random.Generator, np.random.RandomState, random.Random, *([torch.Generator] if torch else []))
    return issubclass(kind, kinds) and kind is not random.SystemRandom


def _parts_of(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        return _parts_of_function(value)
    if kind is CodeType:
        return list(value.co_consts)
    if issubclass(kind, (ModuleType, FrameType, logging.Logger, io.IOBase)):
        return []
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__]
    if kind in (list, tuple, dict, set, frozenset) and len(value) > _MOST_ITEMS:
        return []
    return gc.get_referents(value)


def _parts_of_function(function: FunctionType) -> list[Any]:
    own = enclosed_by(function)
    if is_library(function.__code__.co_filename):
        return own
    named, attributes = named_by(function)
    code = [function.__code__, function.__defaults__, function.__kwdefaults__]
    return [*own, *code, *named, *(each for values in attributes for each in values)]


def enclosed_by(function: FunctionType) -> list[Any]:
    enclosed = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            enclosed.append(cell.cell_contents)
    return enclosed


def named_by(function: FunctionType) -> tuple[list[Any], list[list[Any]]]:
    """The globals that a function names, and what it names of each of the user's modules."""
    names = sorted(_names_in(function.__code__))

    def among(scope: dict[str, Any]) -> list[Any]:
        return [scope[name] for name in names if name in scope]

    named = among(function.__globals__)
    modules = [each for each in (*named, *enclosed_by(function)) if isinstance(each, ModuleType)]
    return named, [among(vars(module)) for module in modules if is_users(module)]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def is_users(module: ModuleType) -> bool:
    return module.__name__ != "__main__" and not is_library(getattr(module, "__file__", None))
