"""The other splits of a dataset that is given one split at a time, as `train.parquet` is to `val.parquet`.

Their class names count too, so that each command gives a class the same number.
"""

from __future__ import annotations

import os
from typing import Any

from converter.dataset.detect.neighbours import named_alike
from converter.options import Options

_COMPRESSED = (".gz", ".tgz", ".bz2", ".xz", ".zst")
"""A look at the labels in one would mean unpacking all of it."""


def siblings_of(origin: Any, options: Options) -> list[tuple[str, Options]]:
    """The SOURCE and the options with which each would be converted."""
    if not isinstance(origin, str):
        return []
    options = options.replace(split=None)
    if not options.labels:
        return [(each, options) for each in _others(origin) if not each.endswith(_COMPRESSED)]
    if len(options.labels) > 1:
        return []
    [table] = options.labels
    tables = _others(table if os.path.exists(table) else os.path.join(origin, table))
    folders = {_name(each): each for each in _others(origin)}
    return [(folders.get(_name(each), origin), options.replace(labels=(each,))) for each in tables]


def _others(location: str) -> list[str]:
    location = os.path.abspath(location)
    return [each for each in named_alike(location) if each != location]


def _name(location: str) -> str:
    return os.path.basename(location).partition(".")[0]
