"""A folder of images with a `metadata.jsonl`, as people browse it and `datasets` loads it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from converter.errors import DataError, SampleError, UsageError
from converter.schema.batches import Batch, Indices
from converter.schema.fields import Schema
from converter.schema.manifest import Manifest
from converter.storage.formats import loose
from converter.writers.base import DataLayout, Encoded, PlacedSamples, Writer
from converter.writers.folders import (
    MAX_DEPTH,
    SOURCE_NUMBERS,
    FileNames,
    Files,
    create_files,
    empty_folder,
    room_of_files,
    stored_payloads,
)

# The rule by which `datasets` finds splits in paths.
_SPLIT_WORD = re.compile(
    r"(^|[-._ 0-9/])(train(ing)?|val(id|idation)?|dev|test(ing)?|eval(uation)?)[-._ 0-9/]"
)
# Without this, `datasets` takes a class called bullet_train for a split and hides all the others.
_README = """---
configs:
- config_name: default
  data_files:
  - split: train
    path: "**"
---
Images written by converter. `metadata.jsonl` has a row for each sample.
"""


class FolderWriter(Writer):
    format = "imagefolder"
    encodings = loose.ENCODINGS
    is_folder = True
    copies_samples = True
    has_checksums = False

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        if schema.image is None:
            raise UsageError("A folder holds images, and this dataset has none. Write a .parquet instead.")
        self._columns = dict(zip(schema.names, loose.stored_names(schema), strict=True))
        self._pictures = sorted(schema.of_type("image", "mask"), key=lambda field: field != schema.image)

    def copy_bytes(self, payloads: Sequence[bytes]) -> int:
        return room_of_files(payloads, len(self._pictures))

    def refuse(self, batch: Batch) -> dict[int, SampleError]:
        return loose.unfit_masks(self.schema, batch.columns)

    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        """A line of JSON, then the files. Names are settled in `finish`, which sees them all."""
        values = {
            self._columns[field.name]: field.kind.to_json(batch.columns[field.name])
            for field in self.schema
            if field not in self._pictures
        }
        label = self.schema.label
        names = label.classes if label and label.type == "class" else None
        payloads = []
        for row, key in enumerate(batch.keys):
            if label and names and 0 <= (number := batch.columns[label.name][row]) < len(names):
                key = _below_class(key, names[number])
            files = [loose.image_file(batch.columns[field.name][row]) for field in self._pictures]
            line = [
                key,
                [(suffix, len(data)) for suffix, data in files],
                {c: v[row] for c, v in values.items()},
            ]
            payloads.append(b"".join([json.dumps(line).encode(), b"\n", *(data for _, data in files)]))
        return Encoded(payloads, b"")

    def finish(
        self,
        data: Path,
        layout: DataLayout,
        placed: Callable[[], Iterator[PlacedSamples]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        top = empty_folder(data)
        names, like_a_split = FileNames(top), ""
        with (top / "metadata.jsonl").open(
            "w", encoding="utf-8", errors="backslashreplace", newline=""
        ) as table:
            for payloads in stored_payloads(data, placed()):
                files: Files = []
                for payload in payloads:
                    table.write(json.dumps(self._row(payload, names, files), ensure_ascii=False) + "\n")
                create_files(top, files)
                like_a_split = like_a_split or next(filter(_SPLIT_WORD.search, dict(files)), "")
        (top / "README.md").write_text(_README)
        described = replace(manifest, layout={"file_names": _checksum(_listed_files(top, self.schema))})
        (top / loose.FOLDER_MANIFEST).write_bytes(described.to_bytes())
        self.warnings += names.warnings()
        if like_a_split:
            self.warnings.append(
                f"datasets takes names like '{like_a_split}' for splits when given data_dir. "
                f"Open this folder with load_dataset({dest!r}), which reads its README.md instead."
            )
        return [top]

    def _row(self, payload: bytes, names: FileNames, files: Files) -> dict[str, Any]:
        at = payload.index(b"\n") + 1
        key, pictures, row = json.loads(payload[:at])
        for field, (suffix, size) in zip(self._pictures, pictures, strict=True):
            path = names.claim(key, None if field == self._pictures[0] else field.name, suffix)
            files.append((path, memoryview(payload)[at : at + size]))
            row[self._columns[field.name]] = path
            at += size
        return {column: row[column] for column in self._columns.values()}


def written_files(folder: str) -> set[str]:
    """The files that converter wrote in a folder of images. Where in doubt, a file is left out."""
    top = Path(folder)
    try:
        manifest = Manifest.from_bytes((top / loose.FOLDER_MANIFEST).read_bytes(), folder)
        listed = list(_listed_files(top, manifest.schema))
        has_our_card = (top / "README.md").is_file() and (top / "README.md").read_text() == _README
    except (FileNotFoundError, DataError, ValueError, LookupError, TypeError):
        return set()
    files = {loose.FOLDER_MANIFEST, "metadata.jsonl"}
    if has_our_card:
        files.add("README.md")
    # People add rows for images of their own. The first release left only the number of rows to tell by.
    most = manifest.samples * len(manifest.schema.of_type("image", "mask"))
    if len(listed) <= most and manifest.layout.get("file_names") in (None, _checksum(listed)):
        files.update(listed)
    return files


def _listed_files(top: Path, schema: Schema) -> Iterator[str]:
    stored = zip(schema, loose.stored_names(schema), strict=True)
    columns = [column for field, column in stored if field.kind.is_picture]
    with (top / "metadata.jsonl").open("rb") as table:
        for row in map(json.loads, filter(bytes.strip, table)):
            yield from (str(row[column]) for column in columns)


def _checksum(paths: Iterable[str]) -> str:
    """The same for any order of the rows."""
    hashes = (xxhash.xxh3_64_intdigest(path.encode(errors="backslashreplace")) for path in paths)
    return f"{sum(hashes) % (1 << 64):016x}"


def _below_class(key: str, name: str) -> str:
    """Other tools take the top folders for the classes, so a split or a source's number may not lead."""
    *folders, file = key.split("/")
    places = (n for n, folder in enumerate(folders) if name in (folder, SOURCE_NUMBERS.sub("", folder)))
    inner = folders[next(places, -1) + 1 :]
    return "/".join([name.replace("/", "_"), *inner[1 - MAX_DEPTH :], file])
