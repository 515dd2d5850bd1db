"""A folder of images with a `metadata.jsonl`, as people browse it and `datasets` loads it."""

from __future__ import annotations

import json
import re
import shutil
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import xxhash

from converter import storage
from converter.errors import DataError, SampleError, UsageError, printable
from converter.schema.batches import Batch, Indices
from converter.schema.fields import Schema
from converter.schema.manifest import Manifest
from converter.storage.formats import loose
from converter.storage.formats.signatures import IMAGE_SUFFIXES
from converter.writers.base import Encoded, Layout, Placed, Writer

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"\\|?*\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]')
# Windows' devices, and names that mean something to those who read the folder.
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?|metadata\.(csv|tsv|jsonl|parquet)|readme\.md|(state|dataset_dict)\.json"
    r"|@eadir|\$recycle\.bin|lost\+found|system volume information",
    re.IGNORECASE,
)
_SPLIT_WORD = re.compile(
    r"(^|[-._ 0-9/])(train(ing)?|val(id|idation)?|dev|test(ing)?|eval(uation)?)[-._ 0-9/]"
)
_SOURCE_NUMBERS = re.compile("^([0-9]+:)+")
_MAX_NAME_BYTES = 160
_MAX_DEPTH = 5
_BLOCK_BYTES = 4096
_FILES_AT_ONCE = 256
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
        """A file takes whole blocks, which counts when images are small."""
        files = len(self._pictures)
        return sum(max(len(each) + files * _BLOCK_BYTES // 2, files * _BLOCK_BYTES) for each in payloads)

    def refuse(self, batch: Batch) -> dict[int, SampleError]:
        return loose.unfit_masks(self.schema, batch.columns)

    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        """A line of JSON, then the files. Names are settled in `finish`, which sees them all."""
        values = {
            self._columns[field.name]: loose.column_to_json(field, batch.columns[field.name])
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
        layout: Layout,
        placed: Callable[[], Iterator[Placed]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        top = data.with_name("folder")
        shutil.rmtree(top, ignore_errors=True)
        top.mkdir()
        names = _Names(top)
        stored = storage.RandomFile(str(data))
        with (top / "metadata.jsonl").open(
            "w", encoding="utf-8", errors="backslashreplace", newline=""
        ) as table:
            for run in placed():
                for start in range(0, len(run.sizes), _FILES_AT_ONCE):
                    part = slice(start, start + _FILES_AT_ONCE)
                    files: list[tuple[str, memoryview]] = []
                    for payload in stored.read_ranges(run.offsets[part].tolist(), run.sizes[part].tolist()):
                        table.write(json.dumps(self._row(payload, names, files), ensure_ascii=False) + "\n")
                    storage.gather(lambda file: _create(top / file[0], file[1]), files)
        (top / "README.md").write_text(_README)
        described = replace(manifest, layout={"file_names": _checksum(_listed_files(top, self.schema))})
        (top / loose.FOLDER_MANIFEST).write_bytes(described.to_bytes())
        self.warnings += names.warnings(dest)
        return [top]

    def _row(self, payload: bytes, names: _Names, files: list[tuple[str, memoryview]]) -> dict[str, Any]:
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
    columns = [column for field, column in stored if field.type in ("image", "mask")]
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
    places = (n for n, folder in enumerate(folders) if name in (folder, _SOURCE_NUMBERS.sub("", folder)))
    inner = folders[next(places, -1) + 1 :]
    return "/".join([name.replace("/", "_"), *inner[1 - _MAX_DEPTH :], file])


def _create(path: Path, data: memoryview) -> None:
    with path.open("xb") as file:
        file.write(data)


class _Names:
    """Paths that stay below the folder, and differ even on a disk that ignores case."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._taken: dict[str, int] = {}
        self._folders: dict[tuple[str, str], str] = {}
        self._renamed = 0
        self._first_renamed = self._like_a_split = ""

    def claim(self, key: str, field: str | None, suffix: str) -> str:
        *folders, name = key.split("/")
        stem, dot, given = name.rpartition(".")
        if not dot or f".{given.lower()}" not in IMAGE_SUFFIXES:
            stem = name
        elif field is None and (given.lower(), suffix) in ((suffix, suffix), ("jpeg", "jpg")):
            suffix = given
        stem = stem if field is None else f"{stem}.{field}"
        parent = ""
        for folder in [each for each in folders if each not in ("", ".")][-_MAX_DEPTH:]:
            if (parent, folder) not in self._folders:
                self._folders[parent, folder] = self._free(parent + _safe(folder), "") + "/"
                (self._top / self._folders[parent, folder]).mkdir()
            parent = self._folders[parent, folder]
        path = self._free(parent + _safe(stem), f".{suffix}")
        if path != "/".join([*folders, f"{stem}.{suffix}"]):
            self._renamed += 1
            self._first_renamed = self._first_renamed or f"'{printable(key)}' is '{path}'"
        if not self._like_a_split and _SPLIT_WORD.search(path):
            self._like_a_split = path
        return path

    def _free(self, stem: str, suffix: str) -> str:
        first = _folded(stem + suffix)
        for number in count(self._taken.get(first, 0) + 1):
            path = stem + suffix if number == 1 else f"{stem}~{number}{suffix}"
            if _folded(path) not in self._taken:
                break
        self._taken |= {_folded(path): 1, first: number}
        return path

    def warnings(self, dest: str) -> Iterator[str]:
        if self._renamed:
            yield f"Unsafe or taken file names were changed ({self._renamed:,}): {self._first_renamed}."
        if self._like_a_split:
            yield (
                f"datasets takes names like '{self._like_a_split}' for splits when given data_dir. "
                f"Open this folder with load_dataset({dest!r}), which reads its README.md instead."
            )


def _safe(name: str) -> str:
    name = _UNSAFE.sub("_", name).replace("/", "_").encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    # Readers pass over names that begin with a dot or two underscores, and Windows drops a closing dot.
    name = re.sub("^_+", "_", re.sub("^[. ]+|[. ]+$", "_", name)) or "_"
    return f"_{name}" if _RESERVED.fullmatch(name) else name


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).casefold())
