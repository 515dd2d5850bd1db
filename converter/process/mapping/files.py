"""The checksum of the files that a function is written in, so that its old work is not mixed with new."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import xxhash

from converter.readers.python.user_code import is_library
from converter.schema.manifest import fingerprint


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
