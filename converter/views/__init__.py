"""Views: sources as the options shape them, with fields chosen, classes mapped, and samples joined and ordered."""

from __future__ import annotations

import os
from typing import Any

from converter.errors import UsageError
from converter.options import Options
from converter.readers import Source, list_splits, open_source

__all__ = ["as_origins", "open_view", "view_splits"]


def as_origins(source: Any) -> list[Any]:
    """The SOURCEs in what a user passed: one, or a list of several."""
    several = isinstance(source, (list, tuple)) and source and all(isinstance(x, (str, os.PathLike)) for x in source)
    return [os.fsdecode(x) if isinstance(x, os.PathLike) else x for x in (source if several else [source])]


def view_splits(origins: list[Any], options: Options) -> list[str]:
    return list_splits(origins[0], options)


def open_view(origins: list[Any], options: Options, listing: bytes | None = None, scratch: str | None = None) -> Source:
    if len(origins) > 1 or options.fields or options.shuffle is not None or options.limit:
        raise UsageError("Fields, orders and joins are not available.")
    return open_source(origins[0], options, listing)
