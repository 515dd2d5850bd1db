"""Writers: one module for each target format."""

from importlib import import_module
from typing import NamedTuple

from converter.errors import UsageError
from converter.writers.base import Writer

__all__ = ["WRITERS", "Writer", "writer_class"]


class _Target(NamedTuple):
    suffix: str | None
    module: str
    class_name: str


WRITERS = {
    "beton": _Target(".beton", "converter.writers.beton", "BetonWriter"),
    "recordio": _Target(".rec", "converter.writers.recordio", "RecordIOWriter"),
    "parquet": _Target(".parquet", "converter.writers.parquet", "ParquetWriter"),
    "npy": _Target(".npy", "converter.writers.npy", "NpyWriter"),
    "webdataset": _Target(".tar", "converter.writers.webdataset", "WebDatasetWriter"),
    "imagefolder": _Target(None, "converter.writers.imagefolder", "FolderWriter"),
}
_OTHER_NAMES = {"ffcv": "beton", "rec": "recordio", "folder": "imagefolder", "tar": "webdataset"}


def writer_class(dest: str, forced: str | None = None) -> type[Writer]:
    """The writer that `--to` names, or else the one for `dest`'s suffix."""
    if forced:
        target = WRITERS.get(_OTHER_NAMES.get(forced, forced))
        if target is None:
            raise UsageError(f"There is no target format {forced!r}. Choose from: {', '.join(WRITERS)}.")
    else:
        by_suffix = {each.suffix: each for each in WRITERS.values() if each.suffix}
        target = by_suffix.get("." + dest.rstrip("/").rpartition(".")[2].lower())
        if target is None:
            raise UsageError(
                f"Cannot tell the format of {dest}. End it in one of {', '.join(by_suffix)}, "
                "or give --to (--to folder writes a folder of images)."
            )
    writer: type[Writer] = getattr(import_module(target.module), target.class_name)
    return writer
