"""The hidden file in which a COCO or YOLO folder lists its files, and where each image came from."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from converter.errors import DataError
from converter.schema.manifest import Manifest

_NAME = ".converter-files.json"


class SplitRecord(NamedTuple):
    name_in_source: str
    keys: dict[str, str]
    """By the stem of each image's file."""


def write_record(top: Path, manifest: Manifest, splits: dict[str, SplitRecord]) -> None:
    files = sorted(path.relative_to(top).as_posix() for path in top.rglob("*") if path.is_file())
    layout = {"files": files, "splits": splits}
    (top / _NAME).write_bytes(replace(manifest, layout=layout).to_bytes())


def read_record(folder: str) -> Manifest | None:
    try:
        return Manifest.from_bytes(Path(folder, _NAME).read_bytes(), folder)
    except (FileNotFoundError, NotADirectoryError, DataError):
        return None


def listed_files(folder: str) -> set[str]:
    """What `--overwrite` may delete."""
    record = read_record(folder)
    return {_NAME, *record.layout.get("files", ())} if record else set()
