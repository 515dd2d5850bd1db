"""Finding the function that `--map` names."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from functools import lru_cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from converter.errors import UsageError
from converter.process.mapping.files import SourceFiles
from converter.process.mapping.opened_files import OpenedFiles
from converter.process.mapping.survey import FunctionWalker
from converter.readers.python.user_code import described


class Function(NamedTuple):
    call: Callable[[Any], Any]
    checksum: str
    """Changes when the function does."""
    catches_errors: bool
    files: OpenedFiles
    """Those that its module read as it was loaded. The calls add theirs."""


def load_function(given: str | Callable[[Any], Any]) -> Function:
    """`given` is `FILE.py:NAME`, `MODULE:NAME` or the function itself."""
    if not isinstance(given, str):
        survey = FunctionWalker(given)
        return Function(given, survey.checksum, survey.catches_errors, OpenedFiles())
    place, _, name = given.rpartition(":")
    files = OpenedFiles()
    module = _module(place, files)
    try:
        function: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [key for key, each in vars(module).items() if getattr(each, "__module__", 0) == module.__name__]
        raise UsageError(f"{place} has no {name!r}. Give --map one of: {', '.join(own) or 'none'}.") from None
    if not callable(function) or isinstance(function, type):
        raise UsageError(f"{given} is not a function. Give --map one that takes a sample.")
    return Function(
        function, SourceFiles().checksum(module, name), FunctionWalker(function).catches_errors, files
    )


def importable_name(given: str | Callable[[Any], Any]) -> str:
    """The name by which other machines find the function."""
    if isinstance(given, str):
        return given
    module, name = sys.modules.get(getattr(given, "__module__", "")), getattr(given, "__name__", "")
    file = getattr(module, "__file__", None)
    if module is None or module.__name__ == "__main__" or not file or getattr(module, name, 0) is not given:
        raise UsageError(
            "A job folder holds only a function's name, so other machines cannot run this one. Put it in "
            "a file that they reach, and give map='FILE.py:NAME'."
        )
    return f"{module.__name__ if module.__package__ else os.path.abspath(file)}:{name}"


def _module(place: str, files: OpenedFiles) -> ModuleType:
    is_file = place.endswith(".py")
    if is_file and not os.path.isfile(place):
        raise UsageError(f"There is no file {place}. Check the path in --map.")
    # As under `python FILE.py` and `python -m MODULE`, the code can import its neighbours.
    if (folder := os.path.dirname(place) if is_file else os.getcwd()) not in sys.path:
        sys.path.append(folder)
    try:
        key = (place, Path(place).read_bytes()) if is_file else (place, None)
        if is_file and _load(*key)[1].have_changed():
            _load.cache_clear()
        module, read = _load(*key)
        files.include(read)
        return module
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}" if isinstance(error, SyntaxError) else described(error)
        raise UsageError(f"Cannot load {place} for --map: {cause}. Fix it, or check the name.") from error


@lru_cache(maxsize=1)
def _load(place: str, source: bytes | None) -> tuple[ModuleType, OpenedFiles]:
    """A file runs once for each content. An import would miss an edit, in a notebook or within a second."""
    with (files := OpenedFiles()).listening():
        if source is None:
            return importlib.import_module(place), files
        module = sys.modules["_converter_map"] = ModuleType("_converter_map")
        module.__file__ = place
        exec(compile(source, place, "exec", dont_inherit=True), vars(module))
    return module, files
