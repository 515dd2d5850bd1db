"""The table of formats: what each is called, how it is known, and what reads and writes it.

Readers and writers are imported on use, since pyarrow alone takes longer than converting a small folder.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from converter.dataset.detect import containers as detection
from converter.dataset.detect.containers import Probe
from converter.errors import UsageError
from converter.options import Options
from converter.readers.base import Inventory
from converter.writers.base import Writer

Find = Callable[[Any, Options, bytes | None], Inventory]
"""Takes a SOURCE, the options, and in the workers of a job what `Source.listing` gave."""


@dataclass(frozen=True)
class Format:
    """One entry of `FORMATS`: how a format is recognised, read and written."""

    name: str
    aliases: tuple[str, ...] = ()
    suffix: str | None = None
    """By which DEST chooses it."""
    recognise: Callable[[Probe], bool] = lambda probe: False
    reader: Callable[[], Find] | None = None
    writer: Callable[[], type[Writer]] | None = None
    reads_patterns: bool = False
    """Whether the files of a brace pattern are one SOURCE. Otherwise each is a SOURCE of its own."""
    reads_objects: bool = False
    loader: str | None = None
    """What the printed code loads it with: ffcv, gluon or numpy."""


def _beton_reader() -> Find:
    from converter.readers.beton import find

    return find


def _recordio_reader() -> Find:
    from converter.readers.recordio import find

    return find


def _arrow_reader() -> Find:
    from converter.readers.huggingface import find

    return find


def _webdataset_reader() -> Find:
    from converter.readers.webdataset import find

    return find


def _tfrecord_reader() -> Find:
    from converter.dataset.detect.tfrecord import find

    return find


def _items_reader() -> Find:
    from converter.readers.python.items import find

    return find


def _objects_reader() -> Find:
    from converter.readers.python import find

    return find


def _folder_reader() -> Find:
    from converter.dataset.folders import find_in_folder

    return find_in_folder


def _archive_reader() -> Find:
    from converter.dataset.folders import find_in_archive

    return find_in_archive


def _lmdb_reader() -> Find:
    from converter.dataset.folders import find_in_tree
    from converter.storage.trees.lmdbs import LmdbTree

    return lambda origin, options, listing: find_in_tree(
        LmdbTree(origin), options.replace(from_=None), listing
    )


def _arrays_reader() -> Find:
    from converter.dataset.detect.arrays import find

    return find


def _table_reader() -> Find:
    from converter.dataset.folders import find_in_table

    return find_in_table


def _url_tables_reader() -> Find:
    from converter.dataset.download.tables import find

    return find


def _beton_writer() -> type[Writer]:
    from converter.writers.beton import BetonWriter

    return BetonWriter


def _recordio_writer() -> type[Writer]:
    from converter.writers.recordio import RecordIOWriter

    return RecordIOWriter


def _parquet_writer() -> type[Writer]:
    from converter.writers.parquet import ParquetWriter

    return ParquetWriter


def _npy_writer() -> type[Writer]:
    from converter.writers.npy import NpyWriter

    return NpyWriter


def _webdataset_writer() -> type[Writer]:
    from converter.writers.webdataset import WebDatasetWriter

    return WebDatasetWriter


def _folder_writer() -> type[Writer]:
    from converter.writers.imagefolder import FolderWriter

    return FolderWriter


def _coco_writer() -> type[Writer]:
    from converter.writers.annotated.coco import CocoWriter

    return CocoWriter


def _yolo_writer() -> type[Writer]:
    from converter.writers.annotated.yolo import YoloWriter

    return YoloWriter


# fmt: off
FORMATS = [
    # Its first bytes are a length, which may look like the mark of any other format.
    Format("tfrecord", ("tfrecords",), None, detection.is_tfrecord, _tfrecord_reader, reads_patterns=True),
    Format("beton", ("ffcv",), ".beton", detection.is_beton, _beton_reader, _beton_writer, loader="ffcv"),
    Format("recordio", ("rec",), ".rec", detection.is_recordio, _recordio_reader, _recordio_writer,
           loader="gluon"),
    Format("huggingface", ("hf",), None, detection.is_huggingface, _arrow_reader, reads_patterns=True,
           reads_objects=True),
    Format("parquet", (), ".parquet", detection.is_parquet, _arrow_reader, _parquet_writer,
           reads_patterns=True),
    Format("arrays", ("npy", "npz"), None, detection.is_array, _arrays_reader),
    Format("hdf5", ("h5",), None, detection.is_hdf5, _arrays_reader),
    Format("lmdb", (), None, detection.is_lmdb, _lmdb_reader),
    Format("table", ("csv", "jsonl", "txt"), None, detection.is_table, _table_reader),
    Format("tables", (), None, detection.is_folder_of_url_tables, _url_tables_reader),
    Format("npy", (), ".npy", writer=_npy_writer, loader="numpy"),
    Format("coco", writer=_coco_writer),
    Format("yolo", writer=_yolo_writer),
    Format("webdataset", ("tar",), ".tar", detection.is_webdataset, _webdataset_reader, _webdataset_writer,
           reads_patterns=True),
    Format("archive", ("zip", "tar"), None, detection.is_archive, _archive_reader),
    Format("items", reader=_items_reader),
    Format("python", (), None, detection.is_object, _objects_reader, reads_objects=True),
    Format("imagefolder", ("folder",), None, detection.is_folder, _folder_reader, _folder_writer),
]
"""In the order in which they are tried. The last takes any folder."""
# fmt: on


def formats_called(name: str) -> list[Format]:
    return [each for each in FORMATS if name.lower() in (each.name, *each.aliases)]


def is_read_back(name: str) -> bool:
    """Whether converter opens what it writes in this format. Any folder of images is read as one."""
    return any(each.reader or (each.writer and each.writer().is_folder) for each in formats_called(name))


def writer_class(dest: str, forced: str | None = None) -> type[Writer]:
    """The writer that `--to` names, or else the one for `dest`'s suffix."""
    suffix = "." + dest.rstrip("/").rpartition(".")[2].lower()
    for each in formats_called(forced) if forced else [each for each in FORMATS if each.suffix == suffix]:
        if each.writer:
            return each.writer()
    writable = [each for each in FORMATS if each.writer]
    if forced:
        names = ", ".join(each.name for each in writable)
        raise UsageError(f"There is no target format {forced!r}. Choose from: {names}.")
    raise UsageError(
        f"Cannot tell the format of {dest}. End it in one of "
        f"{', '.join(each.suffix for each in writable if each.suffix)}, "
        "or give --to (--to folder writes a folder of images)."
    )
