"""Samples from a `.rec`, with whatever its side files can be believed to add."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from converter import storage
from converter.errors import DataError, SampleError, field_option
from converter.readers.base import ImageFiles, Source
from converter.readers.recordio import names
from converter.readers.recordio.dialects import (
    Dialect,
    described_dialect,
    first_labels,
    guess_dialect,
    is_ours,
)
from converter.readers.recordio.index import IdxFile, Selection, parse_index, repeats, select
from converter.readers.recordio.scan import CUT, Records, scan
from converter.readers.recordio.values import REMEDY, unpack_labels, unpack_record
from converter.schema.batches import Batch, Indices
from converter.schema.decisions import Decision
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.schema.manifest import Manifest, fingerprint
from converter.storage.formats.recordio import (
    FRAME,
    HEADER,
    LENGTH_BITS,
    MAGIC_BYTES,
    WHOLE,
    side_file,
    unframe,
)
from converter.storage.text import EncodingError, decode_text
from converter.storage.uploads import next_version
from converter.storage.writing import read_if_present

_EXAMPLES = 16
_EXAMPLE_BYTES = 4 << 20
_LABELS = FRAME.size + HEADER.size

SIDE_SUFFIXES = (".idx", ".lst", ".manifest.json")


class RecordIOSource(Source):
    format = "recordio"
    length: int
    warnings: list[str]

    def __init__(
        self, location: str, listing: bytes | None = None, *, strict: bool = True, encoding: str | None = None
    ) -> None:
        """Unless `strict`, a manifest that does not match is only a fault, so that damage can be found."""
        self.location, self._strict, self._encoding = location, strict, encoding
        self.file = storage.RandomFile(location)
        self.warnings = []
        self.faults: list[str] = []
        """What is wrong with the side files. Most are warnings too."""
        self.side_files = {
            suffix: path
            for suffix in SIDE_SUFFIXES
            if (path := side_file(location, suffix)) != location and storage.exists(path)
        }
        self.paths = (location, *self.side_files.values())
        self._take_side_files_of_an_append()
        self._check_start()
        index = self._read_index()
        self._stamp = fingerprint([self.file.size, self.file.version]).encode()
        if listing and listing.startswith(self._stamp):
            self.records = Records.from_bytes(memoryview(listing)[len(self._stamp) :])
        else:
            self.records = scan(self.file, np.sort(index.offsets) if index else np.zeros(0, np.int64))
        selection = select(self.records, index, side_file(location, ".idx"))
        if selection.complaint:
            self._complain(selection.complaint, selection.is_fault)
        self.records = self.records.with_missing(selection.missing)
        self._report_damage()
        self.dialect = self._find_dialect(selection)
        self.warnings += self.dialect.warnings
        if self.dialect.is_sample is not None:
            kept = self.dialect.is_sample[selection.order]
            selection.order = selection.order[kept]
            selection.keys = None if selection.keys is None else selection.keys[kept]
        self.order, self.length = selection.order, len(selection.order)
        """The number in the file of each sample's record."""
        self._lines = self.order
        """Each sample's line among the keys, or -1."""
        self._keys = self._read_keys(selection)
        self.has_keys = self._keys is not None
        self.schema = self.manifest.schema if self.manifest else self.dialect.schema
        self.decisions = self.dialect.decisions
        content = xxhash.xxh3_128(self.manifest.to_bytes() if self.manifest else self._stamp)
        for part in (self.order.data, self._lines.data, self._keys.data if self._keys else b""):
            content.update(part)
        self.fingerprint = content.hexdigest()

    def _take_side_files_of_an_append(self) -> None:
        """In a bucket the `.rec` is replaced before them, and the append may have been killed in between."""
        path = self.side_files.get(".manifest.json")
        data = (
            read_if_present(next_version(path), MAX_MANIFEST_BYTES) if path and storage.is_url(path) else None
        )
        if data and Manifest.from_bytes(data, self.location).layout.get("bytes") == self.file.size:
            self.side_files = {suffix: next_version(each) for suffix, each in self.side_files.items()}

    def _complain(self, complaint: str, is_fault: bool) -> None:
        self.warnings.append(complaint)
        if is_fault:
            self.faults.append(complaint)

    def _check_start(self) -> None:
        if not self.file.size:
            raise DataError(
                f"{self.location} is empty. im2rec leaves such a file when it finds none of the images in "
                "its .lst; check the root folder that it was given, and write the file again."
            )
        has_company = ".idx" in self.side_files or ".manifest.json" in self.side_files
        if not has_company and self.file.read(0, min(self.file.size, 4)) != MAGIC_BYTES:
            raise DataError(f"{self.location} is not a RecordIO file: it does not start with a record.")

    def _read_index(self) -> IdxFile | None:
        if not (path := self.side_files.get(".idx")):
            return None
        try:
            index = parse_index(storage.read_file(path), path)
        except storage.StorageError:
            raise
        except DataError as error:
            self._complain(f"{path} is ignored, and all records are read in order: {_clause(error)}.", True)
            return None
        if not index.plain:
            self.faults.append(
                f"MXNet cannot read {path} as it is saved. Save it as plain KEY<TAB>OFFSET lines."
            )
        return index

    def _report_damage(self) -> None:
        sound = self.records.sound
        if not sound.any():
            raise DataError(f"{self.location} is cut short or damaged: it has no whole record. {REMEDY}")
        if not sound.all():
            self.warnings.append(
                f"{self.location} is {'cut short' if self._is_cut else 'damaged'}: {(~sound).sum():,} of its "
                "records cannot be read. Copy it again, or convert the rest with --on-error skip."
            )

    @property
    def _is_cut(self) -> bool:
        return bool(self.records.flags[-1] == CUT)

    def _find_dialect(self, selection: Selection) -> Dialect:
        path = self.side_files.get(".manifest.json")
        if path is None:
            return guess_dialect(self.records, self._examples(), self.location)
        manifest = Manifest.from_bytes(storage.read_file(path, MAX_MANIFEST_BYTES), path)
        if mismatch := self._mismatch(manifest, selection):
            examples = self._examples()
            if not any(map(is_ours, examples)):
                self._complain(f"{path} is left from an earlier .rec, and is ignored. Delete it.", True)
                return guess_dialect(self.records, examples, self.location)
            complaint = (
                f"{path} does not match {self.location}: {mismatch}. One is damaged, or they come from "
                "different runs. Copy both again, or convert again."
            )
            if self._strict:
                raise DataError(complaint)
            self.faults.append(complaint)
        self.manifest = manifest
        return described_dialect(manifest, path)

    def _mismatch(self, manifest: Manifest, selection: Selection) -> str | None:
        count, size = len(self.records), manifest.layout.get("bytes")
        if size != self.file.size and not (self._is_cut and count == manifest.samples):
            return f"it describes {size} bytes, and the file has {self.file.size}"
        if count != manifest.samples:
            return f"it describes {manifest.samples:,} records, and the file has {count:,}"
        if self.records.sound.all():
            if xxhash.xxh3_64_hexdigest(self.records.heads["id2"].tobytes()) != manifest.layout.get(
                "records"
            ):
                return "the checksums of the records differ"
        elif not self.is_as_written(".idx", manifest) or selection.is_fault:
            return "the file is damaged, and there is no sound .idx to tell its records by"
        return None

    def is_as_written(self, suffix: str, manifest: Manifest) -> bool:
        path = self.side_files.get(suffix)
        checksum = manifest.layout.get(suffix[1:])
        return path is not None and xxhash.xxh3_64_hexdigest(storage.read_file(path)) == checksum

    def _examples(self) -> list[bytes]:
        """Whole records from all over the file."""
        sound = np.flatnonzero(self.records.sound)
        picked = self.records.take(sound[:: max(len(sound) // _EXAMPLES, 1)])
        starts, sizes = picked.starts, picked.ends - picked.starts
        count = max(2, int(np.searchsorted(np.cumsum(sizes), _EXAMPLE_BYTES)))
        framed = self.file.read_ranges(starts[:count].tolist(), sizes[:count].tolist())
        return [record for record in map(unframe, framed) if record is not None]

    def _read_keys(self, selection: Selection) -> names.Keys | None:
        path = self.side_files.get(".lst")
        if path is None:
            return None
        try:
            data = storage.read_file(path)
            return (
                self._own_keys(data, path, self.manifest)
                if self.manifest
                else self._paths(data, path, selection)
            )
        except storage.StorageError:
            raise
        except DataError as error:
            if isinstance(error, EncodingError) and not self.manifest:
                raise
            complaint = f"{path} does not go with {self.location}, so samples are known by their numbers"
            self._complain(
                f"{complaint}: {_clause(error)}. The labels are the records' own.", bool(self.manifest)
            )
            return None

    def _own_keys(self, data: bytes, path: str, manifest: Manifest) -> names.Keys:
        if xxhash.xxh3_64_hexdigest(data) != manifest.layout.get("lst"):
            data = (
                decode_text(data, path, self._encoding)
                .replace("\r\n", "\n")
                .rstrip("\n")
                .encode(errors="replace")
                + b"\n"
            )
            if xxhash.xxh3_64_hexdigest(data) != manifest.layout.get("lst"):
                raise DataError("it was edited, or comes from another run")
        keys = names.Keys(data, escaped=True)
        if len(keys) <= self.order.max(initial=0):
            raise DataError("it has too few lines")
        return keys

    def _paths(self, data: bytes, path: str, selection: Selection) -> names.Keys:
        heads, sound = self.records.heads, self.records.sound[self.order]
        ids = heads["id"][self.order].astype(np.int64)
        if self.dialect.has_header and not repeats(ids[sound]):
            ids = np.where(sound, ids, -1 if selection.keys is None else selection.keys)
        elif selection.keys is not None:
            ids = selection.keys
        else:
            raise DataError("the records have no ids to find their lines by")
        text = decode_text(data, path, self._encoding)
        lines, label = names.parse_lines(text), self.dialect.label
        labels = first_labels(heads)[self.order] if label else None
        self._lines = names.matching_lines(lines, ids, labels, sound)
        if len(lines.ids) > len(self.records):
            self.warnings.append(
                f"{path} lists {len(lines.ids):,} images, and {self.location} has {len(self.records):,}. "
                "im2rec leaves out the images that it cannot read."
            )
        if label and label.type == "class" and (classes := names.class_names(lines)):
            self.dialect.label = replace(label, classes=classes)
            evidence = f"in {path} each label has a folder of its own"
            option = field_option("label:int")
            self.dialect.decisions.append(
                Decision("Folders name the classes", evidence, option, obvious=True)
            )
        return lines.paths

    def image_files(self, column: str) -> ImageFiles | None:
        label = self.schema.label
        if all(each.name == column or (each is label and each.kind.scalar) for each in self.schema):
            return ImageFiles(self.estimated_bytes, self._pieces, includes_header=True)
        return None

    def _pieces(self, indices: Indices, offsets: Indices, lengths: Indices) -> list[bytes]:
        """They end with the image, and are empty for a record that is not in one piece."""
        records = self.records.take(self.order[indices])
        if self.dialect.has_header:
            offsets = offsets + HEADER.size + 4 * records.heads["count"].astype(np.int64)
        sizes = np.minimum(lengths, records.lengths - offsets).clip(0) * (records.flags == WHOLE)
        starts = np.where(sizes > 0, records.starts + FRAME.size + offsets, 0)
        return self.file.read_ranges(starts.tolist(), sizes.tolist())

    def listing(self) -> bytes | None:
        return (
            self._stamp + self.records.take(np.flatnonzero(self.records.starts < self.file.size)).to_bytes()
        )

    def estimated_bytes(self, indices: Indices) -> Indices:
        numbers = self.order[indices]
        return self.records.ends[numbers] - self.records.starts[numbers]

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        numbers = self.order[indices]
        keys = self._keys_of(indices)
        if not columns:
            return Batch(keys, {})
        label_names = {field.name for field in (self.dialect.label, self.dialect.extras) if field}
        if label_names.issuperset(columns) and len(label_names) < len(self.schema):
            samples = self._read_labels(self.records.take(numbers))
        else:
            samples = self._read_whole(self.records.take(numbers))
        failed = {
            row: each.at(keys[row]) for row, each in enumerate(samples) if isinstance(each, SampleError)
        }
        return Batch(
            keys,
            {name: [failed.get(row) or each[name] for row, each in enumerate(samples)] for name in columns},
        )

    def _keys_of(self, indices: Indices) -> list[str]:
        if self._keys is None:
            return list(map(str, self.order[indices].tolist()))
        lines = self._lines[indices]
        keys = self._keys.take(np.maximum(lines, 0))
        for row in np.flatnonzero(lines < 0).tolist():
            keys[row] = str(self.order[indices[row]])
        return keys

    def _read_whole(self, records: Records) -> list[Any]:
        """Each sample's cells by name, or a SampleError."""
        sizes = (records.ends - records.starts) * records.sound
        samples: list[Any] = []
        for row, data in enumerate(self.file.read_ranges(records.starts.tolist(), sizes.tolist())):
            try:
                samples.append(unpack_record(self.dialect, data) if data else self._lost(records, row))
            except SampleError as error:
                samples.append(error)
        return samples

    def _read_labels(self, records: Records) -> list[Any]:
        """Labels without their images. The scan has seen the scalar ones already."""
        sizes = 4 * records.heads["count"].astype(np.int64)
        is_plain = (records.flags == WHOLE) & (HEADER.size + sizes <= records.lengths)
        others = iter(self._read_whole(records.take(np.flatnonzero(~is_plain))))
        rows = np.flatnonzero(is_plain & (sizes > 0))
        vectors = self.file.read_ranges((records.starts[rows] + _LABELS).tolist(), sizes[rows].tolist())
        labels = records.heads["label"].tolist()
        for row, vector in zip(rows.tolist(), vectors, strict=True):
            labels[row] = np.frombuffer(vector, "<f4")
        samples: list[Any] = []
        for plain, label in zip(is_plain.tolist(), labels, strict=True):
            try:
                samples.append(unpack_labels(self.dialect, label) if plain else next(others))
            except SampleError as error:
                samples.append(error)
        return samples

    def _lost(self, records: Records, row: int) -> SampleError:
        remedy = "Copy the file again, or convert the rest with --on-error skip."
        if records.heads["word"][row] >> LENGTH_BITS == CUT:
            return SampleError(
                f"its record is lost: the file is cut short at byte {self.file.size:,}", remedy
            )
        return SampleError(f"its record at byte {records.starts[row]:,} is damaged", remedy)


def _clause(error: Exception) -> str:
    return str(error).rstrip(".")
