"""Telling a source's format by its content, without importing any reader."""

import glob
import os
import struct
from typing import Any

from converter import storage
from converter.errors import DataError
from converter.formats import beton, recordio

_HUGGING_FACE_MARKS = {"state.json", "dataset_dict.json"}


def detect_format(origin: Any, forced: str | None = None) -> str:
    if not isinstance(origin, str):
        is_hugging_face = any(kind.__module__.startswith("datasets.") for kind in type(origin).__mro__)
        return forced or ("huggingface" if is_hugging_face else "python")
    if origin.startswith("hf://"):
        return "huggingface"
    if storage.is_folder(origin):
        return forced or _folder_format(origin)
    if not storage.exists(origin):
        hint = " For a dataset on the Hub, write hf://owner/name." if origin.count("/") == 1 else ""
        raise DataError(f"{origin} does not exist. Check the path.{hint}")
    return forced or _file_format(origin)


def _folder_format(folder: str) -> str:
    names = _names(folder)
    if _HUGGING_FACE_MARKS & set(names) or _holds_parquet(folder, names):
        return "huggingface"
    return "imagefolder"


def _names(folder: str) -> list[str]:
    return [entry.name for entry in storage.scan(folder)] if storage.is_url(folder) else os.listdir(folder)


def _holds_parquet(folder: str, names: list[str]) -> bool:
    if any(name.endswith(".parquet") and name != "metadata.parquet" for name in names):
        return True
    return not storage.is_url(folder) and "data" in names and any(glob.iglob("data/*.parquet", root_dir=folder))


def _file_format(location: str) -> str:
    file = storage.RandomFile(location)
    head = file.read(0, min(file.size, 512))
    if head.startswith(recordio.MAGIC_BYTES) or (not head and location.endswith(".rec")):
        return "recordio"
    if head.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        return "huggingface"
    if head.startswith(struct.pack("<H", beton.VERSION)):
        return "beton"
    raise DataError(
        f"{location} is {'in no format that converter reads' if head else 'empty'}. Give a folder of images, "
        "a .rec, a .beton, a Parquet file or a Hugging Face folder, or name the format with --from."
    )
