"""WebDataset shards: one tar, a folder of them, or a pattern such as `train-{000..123}.tar`."""

import posixpath
import re

from converter import storage
from converter.options import Options
from converter.readers.base import Source
from converter.readers.imagefolder.names import is_split, split_rank
from converter.readers.shards import Shards, find_shards
from converter.readers.webdataset.index import Index, index_shards
from converter.readers.webdataset.source import ShardSource


def splits(origin: str, options: Options) -> list[str]:
    return sorted(_by_split(origin).keys() - {""}, key=split_rank)


def open_source(origin: str, options: Options, listing: bytes | None = None) -> Source:
    shards = Shards.at(_by_split(origin)[options.split or ""])
    return ShardSource(shards, Index.from_bytes(listing) if listing else index_shards(shards))


def _by_split(origin: str) -> dict[str, list[str]]:
    """A folder has splits when every shard is named for one, as `train/0.tar` or `data-train-0.tar`."""
    shards = find_shards(origin)
    if not storage.is_folder(origin):
        return {"": shards}
    found: dict[str, list[str]] = {}
    for shard in shards:
        folder, name = posixpath.split(shard[len(origin.rstrip("/")) + 1 :])
        words = [folder] if is_split(folder) else list(filter(is_split, re.split("[^A-Za-z]+", name)))
        if not words:
            return {"": shards}
        found.setdefault(words[-1], []).append(shard)
    return found
