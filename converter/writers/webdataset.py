"""A WebDataset shard: a tar in which the files of a sample share a key and follow one another."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path

from converter.errors import SampleError
from converter.schema.batches import Batch, Column, Indices
from converter.schema.fields import Field, Schema
from converter.schema.manifest import Manifest
from converter.storage.formats import loose, tar
from converter.writers.base import DataLayout, Encoded, PlacedSamples, Writer


class WebDatasetWriter(Writer):
    format = "webdataset"
    encodings = loose.ENCODINGS
    has_checksums = False

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._stems = [f"{stem}." if stem else "" for stem in loose.member_stems(schema)]

    def layout(self, planned: int) -> DataLayout:
        return DataLayout(tar.BLOCK)

    def table_bytes(self, samples: int, notes_bytes: int) -> int:
        return notes_bytes + 8 * tar.BLOCK

    def refuse(self, batch: Batch) -> dict[int, SampleError]:
        return loose.unfit_masks(self.schema, batch.columns)

    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        # Members are named by position, because the library ends a key at its first dot and refuses repeats.
        files = [_files(field, batch.columns[field.name]) for field in self.schema]
        payloads = [
            b"".join(
                part
                for stem, (suffix, data) in zip(self._stems, sample, strict=True)
                for part in (
                    tar.header(f"{position:09d}.{stem}{suffix}", len(data)),
                    data,
                    tar.padding(len(data)),
                )
            )
            for position, *sample in zip((positions + self.first_id).tolist(), *files, strict=True)
        ]
        return Encoded(payloads, "".join(json.dumps(key) + "\n" for key in batch.keys).encode())

    def finish(
        self,
        data: Path,
        layout: DataLayout,
        placed: Callable[[], Iterator[PlacedSamples]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        keys_size = sum(len(run.notes) for run in placed())
        described = manifest.to_bytes()
        with data.open("r+b") as file:
            file.write(tar.header(loose.TAR_MARK, 0))
            file.seek(layout.end)
            file.write(tar.header(loose.TAR_KEYS, keys_size))
            file.writelines(run.notes for run in placed())
            file.write(tar.padding(keys_size) + tar.header(loose.TAR_MANIFEST, len(described)))
            file.write(described + tar.padding(len(described)) + tar.END)
            file.truncate()
        return [data]


def _files(field: Field, column: Column) -> list[tuple[str, bytes]]:
    if field.kind.is_picture:
        return [loose.image_file(value) for value in column]
    return [(field.kind.suffix, field.kind.to_file(value)) for value in column]
