"""Telling a source's format by its content, without importing any heavy reader."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any

from converter import storage
from converter.dataset.detect.unread import needs_a_recipe, unread_format
from converter.errors import DataError, printable
from converter.readers import hdf5
from converter.readers.arrays import NPY_MAGIC, PICKLE_REMEDY, is_idx
from converter.readers.webdataset.members import holds_samples
from converter.storage.formats import beton, lmdb, recordio, tar, tfrecord
from converter.storage.formats.loose import FOLDER_MANIFEST
from converter.storage.formats.signatures import has_image_suffix, image_suffix
from converter.storage.trees.folders import folder_tree
from converter.storage.trees.lmdbs import is_named_like_lmdb
from converter.storage.trees.tar_files import TAR_SUFFIXES, find_tars
from converter.storage.unpacking import decompressed_head

HUB = "hf://"

_HUGGING_FACE_MARKS = ("state.json", "dataset_dict.json")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".txt", ".lst")
_OTHER_ARCHIVES = (b"7z\xbc\xaf", b"Rar!")
_NUMBERED = re.compile(r"(^|[-_.])[0-9]+\.t[a-z.0-9]+$|shard|part", re.IGNORECASE)
_TFRECORD_NAME = re.compile(
    r"(\.(tfrec(ords?)?|tfr|records?)([-_.]\d+(-of-\d+)?)?|-\d+-of-\d+)(\.gz)?$", re.IGNORECASE
)
# A folder is judged by a bounded part of it.
_NAMES_PROBED = 20_000
_FOLDERS_PROBED = 48
_PICTURES_IN_A_README = 8


class Probe:
    """A look at a SOURCE, taken once for all formats."""

    def __init__(self, origin: Any) -> None:
        self.origin = origin
        self.path: str = origin if isinstance(origin, str) and not origin.startswith(HUB) else ""
        self.is_folder = bool(self.path) and storage.is_folder(self.path)
        if self.path and not self.is_folder and not storage.exists(self.path):
            hint = " For a dataset on the Hub, write hf://owner/name." if self.path.count("/") == 1 else ""
            if "*" in self.path:
                hint = " Leave a * unquoted for the shell, or write a range, as in 'train-{00..15}.tar'."
            raise DataError(f"{printable(self.path)} does not exist. Check the path.{hint}")

    @cached_property
    def head(self) -> bytes:
        """The first bytes of a file."""
        if not self.path or self.is_folder:
            return b""
        file = storage.RandomFile(self.path)
        return file.read(0, min(file.size, tar.BLOCK))

    @cached_property
    def unpacked_head(self) -> bytes:
        """The same, if the file is compressed as a whole, of what it holds."""
        return self.head and decompressed_head(storage.RandomFile(self.path), tar.BLOCK)

    @cached_property
    def data_files(self) -> list[str]:
        """Some paths within a folder. None at all if it holds images, which then are the data."""
        paths, images = [], 0
        for path in _some_files(self.path) if self.is_folder else ():
            if path in _HUGGING_FACE_MARKS:
                return [path]
            if not path.rpartition("/")[2].startswith("."):
                paths.append(path)
                images += has_image_suffix(path)
            if path == FOLDER_MANIFEST or images > _PICTURES_IN_A_README:
                return []
        return paths if not images or _is_repository(paths) else []


def _parquet_files(paths: list[str]) -> list[str]:
    return [each for each in paths if re.search(r"(?<!^metadata)(?<!/metadata)\.parquet$", each.lower())]


def _is_repository(paths: list[str]) -> bool:
    """Those on the Hub often show a few pictures in their README."""
    return "README.md" in paths and any("/" in path for path in _parquet_files(paths))


def _holds_tars(probe: Probe) -> bool:
    paths = probe.data_files
    return not _is_repository(paths) and any(
        each.lower().endswith(TAR_SUFFIXES) and each.count("/") < 2 for each in paths
    )


def is_named_like_tfrecord(path: str) -> bool:
    return _TFRECORD_NAME.search(path) is not None


def is_tfrecord(probe: Probe) -> bool:
    shards = islice(filter(is_named_like_tfrecord, probe.data_files), 3)
    heads = (Probe(storage.join(probe.path, path)).unpacked_head for path in shards)
    return any(tfrecord.record_size(head) is not None for head in chain([probe.unpacked_head], heads))


def is_beton(probe: Probe) -> bool:
    return probe.head.startswith(struct.pack("<H", beton.VERSION)) and not tar.is_tar(probe.head)


def is_recordio(probe: Probe) -> bool:
    is_empty = not probe.head and not probe.is_folder and probe.path.endswith(".rec")
    return is_empty or probe.head.startswith(recordio.MAGIC_BYTES)


def is_huggingface(probe: Probe) -> bool:
    if not isinstance(probe.origin, str):
        return any(kind.__module__.startswith("datasets.") for kind in type(probe.origin).__mro__)
    is_saved = any(mark in probe.data_files for mark in _HUGGING_FACE_MARKS)
    is_arrow = probe.head.startswith((b"ARROW1", b"\xff\xff\xff\xff")) and not tar.is_tar(probe.head)
    return not probe.path or is_saved or is_arrow


def is_parquet(probe: Probe) -> bool:
    if probe.is_folder:
        return bool(_parquet_files(probe.data_files)) and not _holds_tars(probe)
    return probe.head.startswith(b"PAR1") and not tar.is_tar(probe.head)


def is_webdataset(probe: Probe) -> bool:
    """Numbered tars are shards. Tars of images with other names are classes, as in ImageNet."""
    if not _holds_tars(probe):
        return tar.is_tar(probe.unpacked_head) and holds_samples(probe.path)
    tars = find_tars(probe.path)
    return holds_samples(tars[0]) or all(_NUMBERED.search(each.rpartition("/")[2]) for each in tars)


def is_archive(probe: Probe) -> bool:
    is_zip = probe.head.startswith(b"PK") and not probe.path.lower().endswith((".xlsx", ".npz", *_PICKLES))
    return is_zip or tar.is_tar(probe.unpacked_head) or _holds_tars(probe)


def is_array(probe: Probe) -> bool:
    is_npz = probe.head.startswith(b"PK") and probe.path.lower().endswith(".npz")
    return is_npz or probe.unpacked_head.startswith(NPY_MAGIC) or is_idx(probe.unpacked_head)


def is_hdf5(probe: Probe) -> bool:
    """The mark may also come after a block of the user's own."""
    is_named_so = bool(probe.head) and probe.path.lower().endswith((".h5", ".hdf5"))
    return is_named_so or probe.unpacked_head.startswith(hdf5.MAGIC)


def is_lmdb(probe: Probe) -> bool:
    files = islice(filter(is_named_like_lmdb, probe.data_files), 3)
    heads = (Probe(storage.join(probe.path, path)).head for path in files)
    return any(map(lmdb.is_lmdb, chain([probe.head], heads))) or lmdb.DATA_FILE in probe.data_files


def is_table(probe: Probe) -> bool:
    return bool(probe.head) and probe.path.lower().endswith(_TABLES)


def url_table_files(paths: Iterable[str]) -> list[str]:
    return [each for each in paths if re.search(r"(?i)(^|/)[^./][^/]*\.(csv|tsv|jsonl)$", each)]


def is_folder_of_url_tables(probe: Probe) -> bool:
    paths = [each for each in probe.data_files if not re.search(r"(?i)(^|/)(readme|licen[cs]e)[^/]*$", each)]
    if not paths or url_table_files(paths) != paths:
        return False
    file = storage.RandomFile(storage.join(probe.path, paths[0]))
    head = file.read(0, min(file.size, 1 << 14)).replace(b"\0", b"")
    return re.search(rb"https?:\\?/", head) is not None


def is_object(probe: Probe) -> bool:
    return not isinstance(probe.origin, str)


def is_folder(probe: Probe) -> bool:
    return probe.is_folder and not _unread_format(probe)


def _unread_format(probe: Probe) -> str | None:
    if not probe.is_folder:
        return unread_format([probe.path], probe.head)
    # Scanners often give DICOM files no suffix.
    bare = [path for path in probe.data_files if not re.search(r"\.[a-zA-Z]\w*$", path)]
    is_mostly_bare = 2 * len(bare) > len(probe.data_files)
    head = b""
    with suppress(DataError):  # The reader reports it, with the remedy.
        head = Probe(storage.join(probe.path, bare[-1])).head if is_mostly_bare else b""
    found = unread_format(probe.data_files, head)
    # Frames or slices may lie beyond the part that was probed.
    return None if found and any(map(has_image_suffix, folder_tree(probe.path).files_within(8))) else found


def refusal(probe: Probe) -> DataError:
    """What to say of a file in no known format."""
    head, location = probe.head, probe.path
    if format := _unread_format(probe):
        return needs_a_recipe(location, format)
    if head.startswith(_OTHER_ARCHIVES):
        complaint = "is a 7z or RAR archive. Unpack it and give the folder, or use a zip or tar"
    elif head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")) or location.endswith(_PICKLES):
        complaint = f"is a pickle. {PICKLE_REMEDY.rstrip('.')}"
    elif location.lower().removesuffix(".gz").endswith((".tfrecord", ".tfrecords", ".tfrec", ".record")):
        complaint = "does not begin as a TFRecord does. Download it again; if it is in ZLIB, save it in GZIP"
    elif image_suffix(head):
        complaint = "is one image. Give the folder that holds it"
    elif location.lower().endswith((".yaml", ".yml")):
        complaint = "holds settings. For a YOLO dataset, give the folder that holds it"
    elif location.lower().endswith((".xlsx", ".xls")):
        complaint = "is a spreadsheet workbook. Save the sheet as CSV"
    elif location.lower().endswith((".gz", ".bz2", ".xz", ".zst")):
        complaint = "is compressed, and holds neither a tar nor an array. Unpack it, and give the result"
    else:
        complaint = (
            f"is {'in no format that converter reads' if head else 'empty'}. Give a folder, zip or tar of "
            "images, a .rec, a .beton, Parquet or a Hugging Face folder, or name the format with --from"
        )
    return DataError(f"{printable(location)} {complaint}.")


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
