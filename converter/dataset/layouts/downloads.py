"""What img2dataset writes as files: numbered folders, which are batches of a download and no classes."""

import json
import re
from dataclasses import dataclass
from typing import Any

from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.image_table import Files, ImageTable
from converter.dataset.layouts.images import list_images
from converter.dataset.layouts.walk import stem
from converter.errors import SampleError, counted
from converter.schema.batches import Indices
from converter.schema.fields import Field

_BATCH = re.compile("[0-9]{5,}")


def recognise(folder: Folder) -> str | None:
    folders, _, others = folder.look(folder.top)
    folders = [name for name in folders if name != "_tmp"]
    if not folders or not all(map(_BATCH.fullmatch, folders)):
        return None
    first, inner = folders[0], folder.look(f"{folder.top}{folders[0]}/")
    has_records = {f"{first}_stats.json", f"{first}.parquet"} & set(others)
    is_named_for_it = all(
        name.startswith(first) and f"{stem(name)}.json" in inner.others for name in inner.images[:4]
    )
    return (
        "its numbered folders are batches of a download"
        if inner.images and (has_records or is_named_for_it)
        else None
    )


def read(folder: Folder) -> ImageTable:
    records = [name for name in folder.look(folder.top).others if name.endswith("_stats.json")]
    images = Files(folder.tree, list_images(folder, folder.top, annotations=(".json", ".parquet")))
    failed = folder.remember(images.listing, "failed", lambda: sum(_failed(folder, name) for name in records))
    table = ImageTable(folder, images)
    table.add_captions(folder.options)
    if folder.tree.holds(f"{stem(images.listing.paths(images.listing.ends[:1] - 1)[0])}.json"):
        table.add("json", Field("json", "json"), _Records(images))
    if failed:
        table.warnings.append(
            f"By img2dataset's records, {counted(failed, 'download')} failed. "
            "They have no file, and are no samples."
        )
    return table


def _failed(folder: Folder, name: str) -> int:
    try:
        record = json.loads(folder.peek(folder.top + name))
        return int(record["count"]) - int(record["successes"])
    except (ValueError, KeyError, TypeError):
        return 0


@dataclass
class _Records:
    """The `.json` beside each image."""

    images: Files

    def take(self, rows: Indices) -> list[Any]:
        paths, tree = [f"{stem(key)}.json" for key in self.images.keys(rows)], self.images.tree
        infos = tree.look_up(paths)
        read = tree.read(paths, [each[0] for each in infos], [each[2] for each in infos])
        return [None if info[0] < 0 else _parsed(data) for info, data in zip(infos, read, strict=True)]


def _parsed(data: bytes | SampleError) -> Any:
    try:
        return data if isinstance(data, SampleError) else json.loads(data)
    except (ValueError, RecursionError) as error:
        return SampleError(f"its .json is not valid ({error})", "Mend or remove it.")
