"""The checksum of the files that a function is written in, so that its old work is not mixed with new."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import xxhash

from converter.readers.python.user_code import is_library
from converter.schema.manifest import fingerprint

# Parsing a large package takes many seconds. This also matches comments, which only adds a file or two.
_IMPORT = re.compile(r"(?:from[ \t]+([.\w]+)[ \t]+)?import[ \t]*(\([^()]*\)|(?:\\\r?\n|[^\n#;])*)")


class SourceFiles:
    """Reads each source file once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, Path], tuple[str, list[Path]]] = {}

    def checksum(self, module: ModuleType, name: str = "") -> str:
        """Of a module's text, and that of the modules beside it that it imports. All machines agree on it."""
        first = Path(getattr(module, "__file__", None) or "")
        if not first.is_file():
            return fingerprint([name, []])
        top = first.parents[module.__name__.count(".") + (first.stem == "__init__")]
        digests, waiting = {}, [first]
        while waiting:
            if (file := waiting.pop()) not in digests:
                if (file, top) not in self._known:
                    self._known[file, top] = _read(file, top)
                digests[file], imported = self._known[file, top]
                waiting += imported
        return fingerprint([name, [digests[file] for file in sorted(digests, key=str)]])


def _read(file: Path, top: Path) -> tuple[str, list[Path]]:
    """A file's digest, and the user's files that it imports."""
    text = file.read_bytes()
    places = () if is_library(str(file)) else set(_imported_by(text.decode(errors="replace"), file, top))
    files = (each for place in places for each in (f"{place}.py", f"{place}/__init__.py"))
    imported = [Path(each) for each in files if os.path.isfile(each) and not is_library(each)]
    return xxhash.xxh3_128_hexdigest(text), imported


def _imported_by(text: str, file: Path, top: Path) -> Iterator[str]:
    """Where each module that the text imports would lie, if it were below `top`."""
    for origin, names in _IMPORT.findall(text):
        level = len(origin) - len(origin.lstrip("."))
        if level <= len(file.parents):
            base = os.path.join(file.parents[level - 1] if level else top, *filter(None, origin.split(".")))
            yield base
            yield from (os.path.join(base, *name.split(".")) for name in re.findall(r"\w[.\w]*", names))
