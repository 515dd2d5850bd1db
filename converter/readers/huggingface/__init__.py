"""Hugging Face datasets: saved folders, Arrow and Parquet files, live objects and the Hub.

Files are read with pyarrow alone, because importing `datasets` takes longer than most conversions.
"""

from typing import Any

from converter.options import Options
from converter.readers.base import Source
from converter.readers.huggingface import hub, live
from converter.readers.huggingface.files import open_files
from converter.readers.huggingface.folders import find_files

__all__ = ["open_source", "splits"]


def splits(origin: Any, options: Options) -> list[str]:
    if not isinstance(origin, str):
        return live.splits(origin)
    if origin.startswith(hub.SCHEME):
        return hub.splits(origin, options)
    return [name for name in find_files(origin, options.config).splits if name]


def open_source(origin: Any, options: Options, listing: bytes | None = None) -> Source:
    if not isinstance(origin, str):
        return live.open_live(origin, options)
    if origin.startswith(hub.SCHEME):
        return hub.open_hub(origin, options)
    return open_files(origin, options, listing)
