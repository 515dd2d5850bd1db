"""Writes a `.rec`, with `.idx`, `.lst` and manifest, that stock Gluon and ImageRecordIter read."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import SampleError, field_option
from converter.schema.batches import Batch, ImageEncodings, Indices
from converter.schema.fields import Schema
from converter.schema.manifest import Manifest
from converter.storage.formats import recordio
from converter.writers.base import DataLayout, Encoded, PlacedSamples, Writer, replace_start
from converter.writers.detection_label import BoxFields, detection_label

_SIDE_FILES = (".idx", ".lst", ".manifest.json")
# Only chooses whom to warn: nobody expects a caption to be the label.
_CAPTION = re.compile("text|caption|prompt|sentence|description", re.IGNORECASE)
_HEADER_START = struct.Struct("<IfQ")


class RecordIOWriter(Writer):
    format = "recordio"
    encodings = ImageEncodings(lossless="png", uncompressed="bmp")
    largest_sample = recordio.MAX_RECORD_BYTES
    needs_shuffling = True

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._image, self._label = schema.image, schema.label
        objects = BoxFields.of(schema)
        if objects and objects.boxes == self._label:
            self._label = None
        self._objects = None if self._label else objects
        """The header has these for MXNet's readers. They are further values too, which keeps them exact."""
        self._further = [field for field in schema if field not in (self._image, self._label)]
        doubt = self._doubt_about_the_objects(objects) if objects else self._doubt_about_the_label()
        if self._image and doubt:
            self.warnings.append(doubt)

    def match_headers(self, label: NDArray[np.float32]) -> None:
        """For an append to a file whose first record has this label. MXNet's readers need one kind."""
        if len(label) < 2:
            self._objects = None
        elif self._objects and label[1] == len(recordio.NO_OBJECT):
            self._objects = self._objects._replace(difficult=None)

    def _doubt_about_the_objects(self, objects: BoxFields) -> str | None:
        if self._label and self._label.boxes:
            return None
        if self._label:
            return (
                f"MXNet's own readers see {self._label.name!r} as the label, so ImageDetIter finds no boxes. "
                f"To give it {objects.boxes.name!r}, leave that field out with --field."
            )
        unused = [field for field in self._further if field.name in ("label", "labels") and not field.boxes]
        if objects.labels is None and unused:
            return (
                f"MXNet's own readers see class 0 for every box. If {unused[0].name!r} has their classes, "
                f"add: {field_option(f'labels={unused[0].name}')}"
            )
        return None

    def _doubt_about_the_label(self) -> str | None:
        """Stock readers see one label, so people must hear if it may not be the one that they mean."""
        kinds = ("class",) if self._label else ("int", "float", "bool", "text")
        others = [
            field
            for field in self._further
            if field.type in kinds and not field.follows and not _CAPTION.search(field.name)
        ]
        if (not others and "label" not in self.schema) or (self._label and self._label.name == "label"):
            return None
        seen = f"{self._label.name!r} as the label" if self._label else "the dummy label 0 for every image"
        if "label" in self.schema:
            return (
                f"The field label is of type {self.schema['label'].type}, so MXNet's own readers see {seen}. "
                f"To give them its classes, add: {field_option('label:class')}"
            )
        choice = f"label={others[0].name}{':class' if others[0].type == 'text' else ''}"
        return (
            f"No field is called label, so MXNet's own readers see {seen}. To make another field the label, "
            f"give for example: {field_option(choice)}"
        )

    @staticmethod
    def side_files(dest: str) -> list[str]:
        return [recordio.side_file(dest, suffix) for suffix in _SIDE_FILES]

    def refuse(self, batch: Batch) -> dict[int, SampleError]:
        field = self._objects.labels if self._objects else self._label
        if field is None:
            return {}
        name, column = field.name, batch.columns[field.name]
        if isinstance(column, np.ndarray) and not _changed_by_float32(column).any():
            return {}
        remedy = (
            f"To keep it exact, store it as a further field (--field '*' --field value={name}) "
            "or write a .beton"
        )
        if field.type == "float" or "float" in (field.dtype or ""):
            remedy += f"; to round it, give --field '*' --field {name}:float32"
        refused = {}
        for row, label in enumerate(map(np.atleast_1d, column)):
            if changed := label[_changed_by_float32(label)].tolist():
                cause = f"RecordIO holds labels as float32, which would change {changed[0]!r}"
                refused[row] = SampleError(cause, remedy + ".", field=name)
        return refused

    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        ids = (positions + self.first_id).tolist()
        starts, vectors, texts = self._labels(batch, ids)
        images = (
            [image.data for image in batch.columns[self._image.name]] if self._image else [b""] * len(batch)
        )
        columns = [
            field.kind.pack_column(batch.columns[field.name], compress_masks=True) for field in self._further
        ]
        trailers = map(recordio.pack_trailer, zip(*columns, strict=True)) if columns else [b""] * len(batch)

        payloads, checksums = [], []
        for start, vector, image, trailer in zip(starts, vectors, images, trailers, strict=True):
            body = vector + image + trailer
            checksums.append(recordio.record_checksum(start, body))
            payloads.append(recordio.frame(start + checksums[-1].to_bytes(8, "little"), body))
        keys = map(recordio.escape_key, batch.keys)
        lst = "".join(f"{id_}\t{text}\t{key}\n" for id_, text, key in zip(ids, texts, keys, strict=True))
        return Encoded(payloads, np.array([ids, checksums], dtype="<u8").tobytes() + lst.encode())

    def _labels(self, batch: Batch, ids: list[int]) -> tuple[list[bytes], list[bytes], list[str]]:
        """For each sample: its header up to `id2`, the label vector that follows it, and the `.lst` form."""
        field = self._label
        if self._objects and self._image:
            arrays = list(map(detection_label, self._objects.rows(batch, self._image)))
        elif field and not field.kind.scalar:
            arrays = list(map(detection_label if field.boxes else np.ravel, batch.columns[field.name]))
        else:
            labels = np.asarray(batch.columns[field.name] if field else np.zeros(len(batch)), "f4").tolist()
            starts = [_HEADER_START.pack(0, label, id_) for label, id_ in zip(labels, ids, strict=True)]
            return starts, [b""] * len(batch), [f"{label:.9g}" for label in labels]
        vectors = [array.real.astype("<f4") for array in arrays]
        starts = [_HEADER_START.pack(len(vector), 0, id_) for vector, id_ in zip(vectors, ids, strict=True)]
        texts = ["\t".join([f"{label:.9g}" for label in vector.tolist()]) for vector in vectors]
        return starts, [vector.tobytes() for vector in vectors], texts

    def finish(
        self,
        data: Path,
        layout: DataLayout,
        placed: Callable[[], Iterator[PlacedSamples]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        idx, lst, manifest_file = (data.with_name(data.name + suffix) for suffix in _SIDE_FILES)
        hashes = {name: xxhash.xxh3_64() for name in ("records", "idx", "lst")}
        with idx.open("wb") as idx_file, lst.open("wb") as lst_file:
            for number, run in enumerate(placed()):
                if number == 0:
                    run = _beginning_with_id_0(data, run)
                count = len(run.sizes)
                ids = np.frombuffer(run.notes, "<u8", count)
                pairs: Sequence[int] = np.stack([ids.astype(np.int64), run.offsets], axis=1).ravel().tolist()
                idx_lines, lst_lines = b"%d\t%d\n" * count % tuple(pairs), run.notes[16 * count :]
                idx_file.write(idx_lines)
                lst_file.write(lst_lines)
                hashes["records"].update(run.notes[8 * count : 16 * count])
                hashes["idx"].update(idx_lines)
                hashes["lst"].update(lst_lines)
        described = {
            "image": self._image.name if self._image else None,
            "label": self._label.name if self._label else None,
            "bytes": layout.end,
            **{name: hashed.hexdigest() for name, hashed in hashes.items()},
        }
        manifest_file.write_bytes(replace(manifest, layout=described).to_bytes())
        return [data, idx, lst, manifest_file]


def _beginning_with_id_0(data: Path, run: PlacedSamples) -> PlacedSamples:
    """Give the file's first record the id 0, and return its run. InsightFace's training begins there.

    Only now is it known which record is the first: samples may have been skipped, or this may be a shard.
    """
    count = len(run.sizes)
    numbers = np.frombuffer(run.notes, "<u8", 2 * count).copy()
    if numbers[0] == 0:
        return run
    with data.open("rb") as file:
        old = file.read(int(run.sizes[0]))
    record = recordio.unframe(old) or b""
    start, body = record[:8] + bytes(8), record[recordio.HEADER.size :]
    numbers[0], numbers[count] = 0, recordio.record_checksum(start, body)
    new = recordio.frame(start + numbers[count : count + 1].tobytes(), body)
    if len(new) != len(old):
        # One checksum in a billion holds the magic, which splits its record and would move all others.
        return run
    lst_lines = run.notes[16 * count :]
    notes = numbers.tobytes() + b"0" + lst_lines[lst_lines.index(b"\t") :]
    replace_start(data, old, new)
    return replace(run, notes=notes)


def _changed_by_float32(labels: NDArray[Any]) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        rounded = labels.real.astype(np.float32)
        # Comparing as floats alone would miss integers past 2**53, and as integers, a cast that saturates.
        same = (rounded.astype(labels.dtype) == labels) & (rounded.astype(np.float64) == labels)
    changed: NDArray[np.bool_] = ~same & (labels == labels)
    return changed
