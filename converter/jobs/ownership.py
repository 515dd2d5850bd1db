"""Which files of an existing output converter wrote. Only those may be replaced."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator, Sequence

from converter import storage
from converter.dataset.format_table import writer_class
from converter.errors import ConverterError, OutputError, printable
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.schema.manifest import Manifest
from converter.storage.formats.shards import SHARD_INDEX, head_of, parse_index
from converter.storage.writing import read_if_present
from converter.writers.annotated.record import listed_files
from converter.writers.imagefolder import written_files

_MOST_NAMED = 3


def files_below(folder: str) -> Iterator[str]:
    """Relative paths. A link counts as a file, wherever it leads."""
    if storage.is_url(folder):
        entries = [(entry.name, entry.is_folder) for entry in storage.scan(folder)]
    else:
        with os.scandir(folder) as listed:
            entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in listed]
    for name, is_folder in entries:
        if is_folder:
            yield from (f"{name}/{path}" for path in files_below(storage.join(folder, name)))
        else:
            yield name


def foreign_files(folder: str, also_ours: Collection[str] = ()) -> list[str]:
    """The files below `folder` that no index of ours lists."""
    ours = _files_of_a_set(folder)
    if not ours and not storage.is_url(folder):
        ours = written_files(folder) or listed_files(folder)
    return sorted(set(files_below(folder)).difference(ours, also_ours))


def check_ours(folder: str, also_ours: Collection[str] = ()) -> None:
    if foreign := foreign_files(folder, also_ours):
        named = ", ".join(map(printable, foreign[:_MOST_NAMED]))
        if len(foreign) > _MOST_NAMED:
            named += f" and {len(foreign) - _MOST_NAMED:,} more"
        raise OutputError(
            f"{folder} is a folder that converter did not write, or one that was changed since: it holds "
            f"{named}. --overwrite deletes no such file. Move them away, or choose another DEST."
        )


def _files_of_a_set(folder: str) -> set[str]:
    location = storage.join(folder, SHARD_INDEX)
    index = read_if_present(location, MAX_MANIFEST_BYTES)
    if index is None:
        return set()
    try:
        shards = parse_index(index, location)
        side_files = writer_class(folder, json.loads(index)["format"]).side_files
    except ConverterError:
        return set()
    names = [shard.name for shard in shards]
    head = filter(None, [head_of(shards)])
    return {SHARD_INDEX, *head, *names, *(side for name in names for side in side_files(name))}


def are_our_side_files(sides: Sequence[str]) -> bool:
    """Whether the last of them is a manifest, which no other tool writes."""
    content = read_if_present(sides[-1], MAX_MANIFEST_BYTES) if sides else None
    try:
        return content is not None and bool(Manifest.from_bytes(content, sides[-1]))
    except ConverterError:
        return False
