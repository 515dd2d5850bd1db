"""What a `.beton` must be for FFCV's Loader to read it correctly, whoever wrote it."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from converter.errors import SampleError, counted
from converter.readers.beton import BetonSource
from converter.reports.verify.checks import NO_CHECKSUMS, Checks, Faults
from converter.reports.verify.result import Findings
from converter.schema.batches import Batch, Indices
from converter.storage.formats import beton, jpeg
from converter.storage.formats.signatures import image_suffix

_REMEDY = "Converting the file to a new .beton fixes this."


class BetonChecks(Checks):
    def __init__(self, location: str, deep: bool) -> None:
        source = BetonSource(location)
        super().__init__(source, deep)
        self._tables = source.tables
        self._empty_pointers = np.zeros(0, np.int64)
        self._damaged_tables = [name for name in self._tables.sections if not self._tables.is_intact(name)]
        if {"keys", "key_ends"}.intersection(self._damaged_tables):
            self._tables.has_keys = False

    @property
    def has_checksums(self) -> bool:
        return self._tables.manifest is not None

    @property
    def has_keys(self) -> bool:
        return self._tables.has_keys

    def before(self, findings: Findings) -> None:
        tables = self._tables
        if tables.manifest is None:
            self._check_foreign(findings)
            return
        for name in self._damaged_tables:
            findings.fail(tables.damaged(f"its table '{name}' does not match its checksum"))
        text = tables.manifest.to_bytes()
        end = tables.allocations_offset - beton.FOOTER.size
        stored = tables.file.read(max(end - len(text), 0), min(len(text), end) + beton.FOOTER.size)
        if stored != text + beton.FOOTER.pack(len(text), beton.FOOTER_MAGIC):
            findings.fail(tables.damaged("its manifest is not as it was written"))

    def _check_foreign(self, findings: Findings) -> None:
        tables = self._tables
        findings.warnings.append(NO_CHECKSUMS)
        for name, count in Counter(field.name for field in tables.stored).items():
            if count > 1:
                findings.fail(
                    f"{count} fields are stored as '{name}', which FFCV's Loader mixes up. {_REMEDY}"
                )
        for field in tables.stored:
            if field.dtype is not None and (field.dtype.name == "float16" or field.dtype.byteorder == ">"):
                findings.fail(
                    f"Field '{field.name}' is {field.dtype}, which FFCV's Loader cannot load. {_REMEDY}"
                )
        if not tables.paged:
            findings.warnings.append(f"It holds numbers alone, so FFCV needs os_cache=True. {_REMEDY}")
        empty = [self._empty_pointers]
        size = tables.file.size - tables.allocations_offset
        for chunk in tables.chunks(tables.allocations_offset, size, beton.ALLOCATION.itemsize):
            entries = np.frombuffer(chunk, beton.ALLOCATION)
            empty.append(entries["pointer"][entries["size"] == 0].astype(np.int64))
        self._empty_pointers = np.unique(np.concatenate(empty))

    def samples(self, indices: Indices, batch: Batch, counts: Counter[str]) -> Faults:
        faults = super().samples(indices, batch, counts)
        tables = self._tables
        if not tables.paged:
            return faults
        rows = tables.rows(indices)
        pointers, sizes, _ = tables.places(indices, rows)
        first, last = pointers // tables.page_size, (pointers + np.maximum(sizes - 1, 0)) // tables.page_size
        shadowed = np.zeros(sizes.shape, bool)
        if len(empty := self._empty_pointers):
            shadowed = (empty[np.searchsorted(empty, pointers) % len(empty)] == pointers) & (sizes > 0)
        for wrong, reason in (
            (shadowed, "it shares its pointer with an empty value, so FFCV can take its size for 0"),
            (first != last, "it crosses a page, so FFCV misreads it with os_cache=False"),
            (first != first[:, :1], "it lies in another page than its sample, which breaks QUASI_RANDOM"),
        ):
            for row, column in np.argwhere(wrong).tolist():
                faults.setdefault(
                    row, f"field '{tables.schema[tables.paged[column]].name}': {reason}. {_REMEDY}"
                )
        if tables.manifest is None:
            for position, field in enumerate(tables.schema):
                if field.type == "image":
                    self._check_images(field.name, tables.cells(rows, position), batch, faults, counts)
        return faults

    def _check_images(
        self, name: str, cells: Any, batch: Batch, faults: Faults, counts: Counter[str]
    ) -> None:
        sizes = zip(cells["height"].tolist(), cells["width"].tolist(), strict=True)
        for row, (data, size) in enumerate(zip(batch.columns[name], sizes, strict=True)):
            is_open = row not in faults and isinstance(data, bytes)
            if is_open and (reason := self._unloadable(data, size, counts)):
                faults[row] = f"field '{name}': {reason}. {_REMEDY}"

    def _unloadable(self, data: bytes, size: tuple[int, int], counts: Counter[str]) -> str | None:
        if not data.startswith(jpeg.SIGNATURE):
            kind = (image_suffix(data) or ".not JPEG")[1:].upper()
            return f"it is {kind}, for which FFCV silently gives an earlier image"
        try:
            header = jpeg.parse_jpeg(data)
        except SampleError as error:
            return error.cause
        if header.components == 4:
            return "it is a CMYK JPEG, for which FFCV silently gives an earlier image"
        if not header.portable:
            return "it is a kind of JPEG that FFCV does not decode reliably"
        if (header.height, header.width) != size:
            return f"it is {header.height}x{header.width}, and FFCV is told {size[0]}x{size[1]}"
        counts["turned"] += header.orientation != 1
        return None

    def after(self, findings: Findings, counts: Counter[str]) -> None:
        if turned := counts["turned"]:
            some = counted(turned, "JPEG has", "JPEGs have")
            findings.warnings.append(
                findings.placed(f"{some} an EXIF orientation, which FFCV ignores. {_REMEDY}")
            )
