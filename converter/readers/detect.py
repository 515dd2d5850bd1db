"""Telling a source's format by its content, without importing any reader."""

import os
import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any

from converter import storage
from converter.errors import DataError, printable
from converter.formats import beton, recordio, tar
from converter.formats.loose import FOLDER_MANIFEST
from converter.formats.signatures import has_image_suffix, image_suffix
from converter.readers.shards import find_shards, holds_samples, is_pattern

_HUGGING_FACE_MARKS = ("state.json", "dataset_dict.json")
_COMPRESSED = {b"\x1f\x8b": "gunzip", b"BZh": "bunzip2", b"\xfd7zXZ": "unxz", b"\x28\xb5\x2f\xfd": "unzstd"}
_OTHER_ARCHIVES = (b"7z\xbc\xaf", b"Rar!")
_NUMBERED = re.compile(r"(^|[-_.])[0-9]+\.tar$|shard|part", re.IGNORECASE)

# A folder is judged by a bounded part of it.
_NAMES_PROBED = 20_000
_FOLDERS_PROBED = 48
_PICTURES_IN_A_README = 8


def detect_format(origin: Any, forced: str | None = None) -> str:
    if not isinstance(origin, str):
        is_hugging_face = any(kind.__module__.startswith("datasets.") for kind in type(origin).__mro__)
        return forced or ("huggingface" if is_hugging_face else "python")
    if origin.startswith("hf://"):
        return "huggingface"
    if is_pattern(origin):
        return forced or "webdataset"
    if storage.is_folder(origin):
        return forced or _folder_format(origin)
    if not storage.exists(origin):
        hint = " For a dataset on the Hub, write hf://owner/name." if origin.count("/") == 1 else ""
        raise DataError(f"{printable(origin)} does not exist. Check the path.{hint}")
    # A zip or tar of a folder is an image folder too, to those who name the format.
    return "archive" if forced == "imagefolder" else forced or _file_format(origin)


def _folder_format(folder: str) -> str:
    images = 0
    has_readme = False
    parquet: list[str] = []
    tars: list[str] = []
    for path in _some_files(folder):
        name = path.rpartition("/")[2].lower()
        if path in _HUGGING_FACE_MARKS:
            return "huggingface"
        if path == FOLDER_MANIFEST:
            return "imagefolder"
        if name.startswith("."):
            continue
        has_readme |= path == "README.md"
        if has_image_suffix(name):
            images += 1
            if images > _PICTURES_IN_A_README:
                return "imagefolder"
        elif name.endswith(".parquet") and name != "metadata.parquet":
            parquet.append(path)
        elif name.endswith(".tar") and path.count("/") < 2:
            tars.append(path)
    # Repositories on the Hub often show a few pictures in their README.
    is_repository = has_readme and any("/" in path for path in parquet)
    if images and not is_repository:
        return "imagefolder"
    if tars and not is_repository:
        return _tars_format(folder)
    return "huggingface" if parquet else "imagefolder"


def _some_files(top: str) -> Iterator[str]:
    """Paths below `top`: first its own files, then those of its first few subfolders, depth first."""
    waiting = [""]
    for _ in range(_FOLDERS_PROBED):
        if not waiting:
            return
        folder = waiting.pop()
        try:
            entries = sorted(
                _entries(storage.join(top, folder)),
                key=lambda each: (each[0] not in _HUGGING_FACE_MARKS, each),
            )
        except OSError:
            # The reader reports it, with the remedy.
            continue
        yield from (folder + name for name, is_folder in entries if not is_folder)
        below = [f"{folder}{name}/" for name, is_folder in entries if is_folder and name[0] != "."]
        waiting += reversed(below[:16])


def _entries(folder: str) -> list[tuple[str, bool]]:
    if storage.is_url(folder):
        return [(entry.name, entry.is_folder) for entry in storage.scan(folder)]
    with os.scandir(folder) as entries:
        return [
            (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            for entry in islice(entries, _NAMES_PROBED)
        ]


def _tars_format(folder: str) -> str:
    """Numbered tars are shards. Tars of images with other names are classes, as in ImageNet."""
    shards = find_shards(folder)
    if holds_samples(shards[0]) or all(_NUMBERED.search(shard.rpartition("/")[2]) for shard in shards):
        return "webdataset"
    return "archive"


def _file_format(location: str) -> str:
    file = storage.RandomFile(location)
    head = file.read(0, min(file.size, 512))
    shown = printable(location)
    if tar.is_tar(head):
        return "webdataset" if holds_samples(location) else "archive"
    if head.startswith(recordio.MAGIC_BYTES) or (not head and location.endswith(".rec")):
        return "recordio"
    if head.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        return "huggingface"
    if head.startswith(struct.pack("<H", beton.VERSION)):
        return "beton"
    if head.startswith(b"PK") and not location.lower().endswith((".xlsx", ".npz")):
        return "archive"
    if tool := next((tool for magic, tool in _COMPRESSED.items() if head.startswith(magic)), None):
        raise DataError(
            f"{shown} is compressed as a whole, so its samples cannot be read one by one. "
            f"Run {tool} on it, and give the result: a plain .tar needs no further unpacking."
        )
    if head.startswith(_OTHER_ARCHIVES):
        raise DataError(
            f"{shown} is a 7z or RAR archive. Unpack it and give the folder, or use a zip or tar."
        )
    if head.startswith(b"\x93NUMPY"):
        raise DataError(
            f"{shown} is a NumPy array, which converter does not read. "
            f"Open it with np.load({location!r}, mmap_mode='r')."
        )
    if image_suffix(head):
        raise DataError(f"{shown} is one image. Give the folder that holds it.")
    if location.lower().endswith((".csv", ".tsv", ".jsonl", ".lst", ".xlsx")):
        raise DataError(
            f"{shown} is a table. Give the folder of images as SOURCE, and the table with --labels."
        )
    raise DataError(
        f"{shown} is {'in no format that converter reads' if head else 'empty'}. Give a folder, zip or tar "
        "of images, a .rec, a .beton, Parquet or a Hugging Face folder, or name the format with --from."
    )
