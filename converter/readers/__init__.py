"""Readers: one module or package for each source format."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any, cast

from converter import storage
from converter.errors import DataError, UsageError
from converter.formats.shards import SHARD_INDEX
from converter.options import Options
from converter.readers.base import Reader, Source
from converter.readers.detect import detect_format

__all__ = ["READERS", "Source", "list_splits", "open_source"]


# Imported on use: pyarrow alone takes longer than converting a small folder.
READERS = {
    "imagefolder": "converter.readers.imagefolder",
    "recordio": "converter.readers.recordio",
    "huggingface": "converter.readers.huggingface",
    "beton": "converter.readers.beton",
    "archive": "converter.readers.archives",
    "webdataset": "converter.readers.webdataset",
    "python": "converter.readers.python",
}
_OTHER_NAMES = {
    "folder": "imagefolder",
    "rec": "recordio",
    "zip": "archive",
    "hf": "huggingface",
    "parquet": "huggingface",
    "ffcv": "beton",
}


def list_splits(origin: Any, options: Options) -> list[str]:
    reader, origin = _reader_of(origin, options)
    return reader.splits(origin, options)


def open_source(origin: Any, options: Options, listing: bytes | None = None) -> Source:
    """Open a location or a live object as it is, at the split that `options` names."""
    reader, origin = _reader_of(origin, options)
    name = origin if isinstance(origin, str) else f"The {type(origin).__name__}"
    try:
        split = _chosen_split(name, reader.splits(origin, options), options.split)
        return reader.open_source(origin, options.replace(split=split), listing)
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error}. Check the path and its rights.") from error


def _chosen_split(name: str, splits: list[str], wanted: str | None) -> str | None:
    if wanted is None and len(splits) > 1:
        raise UsageError(
            f"{name} has the splits {', '.join(splits)}. Choose one with --split NAME (split= in Python), "
            "or convert them all by putting {split} in DEST."
        )
    if wanted is not None and wanted not in splits:
        remedy = f"Choose from: {', '.join(splits)}." if splits else "It has no splits: leave out --split."
        raise UsageError(f"{name} has no split {wanted!r}. {remedy}")
    return wanted or next(iter(splits), None)


def _holds_shards(origin: str) -> bool:
    if origin.startswith(("hf://", "http://", "https://")):
        return False
    try:
        return storage.exists(storage.join(origin, SHARD_INDEX))
    except PermissionError:
        # Without the right to list a bucket, that is S3's answer for a key that does not exist.
        return False


def _reader_of(origin: Any, options: Options) -> tuple[Reader, Any]:
    if isinstance(origin, os.PathLike):
        origin = os.fsdecode(origin)
    try:
        if isinstance(origin, str) and _holds_shards(origin):
            return cast(Reader, import_module("converter.readers.sharded")), origin
        name = detect_format(origin, options.from_ and _OTHER_NAMES.get(options.from_, options.from_))
    except OSError as error:
        raise DataError(f"Cannot read {origin}: {error}. Check the path and its rights.") from error
    if name not in READERS:
        raise UsageError(f"There is no source format {name!r}. Choose from: {', '.join(READERS)}.")
    return cast(Reader, import_module(READERS[name])), origin
