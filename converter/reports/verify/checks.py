"""The checks of samples that hold for every format."""

from __future__ import annotations

from collections import Counter
from typing import Any

from converter.dataset.format_table import formats_called, writer_class
from converter.errors import SampleError
from converter.process.images import decode_exact, decode_mask, decode_rgb, image_size
from converter.process.images.jpeg import check_jpeg
from converter.process.values import coerce, is_image
from converter.readers.base import Source
from converter.reports.verify.result import Findings
from converter.schema.batches import Batch, Indices
from converter.schema.fields import Field
from converter.storage.formats import jpeg

BATCH_BYTES = 8 << 20
NO_CHECKSUMS = "converter did not write this file, so it has no checksums, and a changed value can go unseen."

Faults = dict[int, str]
"""What is wrong with some rows of a batch."""


class Checks:
    """The checks of every format. A subclass adds what its own loaders need.

    Workers call `samples`, which must change nothing in this object.
    """

    def __init__(self, source: Source, deep: bool) -> None:
        self.source, self.deep = source, deep

    @property
    def has_checksums(self) -> bool:
        return False

    @property
    def has_keys(self) -> bool:
        """Whether the keys name samples of whatever the dataset was made from."""
        return True

    def before(self, findings: Findings) -> None:
        """Check the dataset as a whole."""
        findings.warnings += self.source.warnings
        manifest = self.source.manifest
        if (
            manifest
            and formats_called(manifest.format)
            and not writer_class("", manifest.format).has_checksums
        ):
            findings.warnings.append(
                "A .tar or a folder holds no checksums, so a changed value can go unseen without --source."
            )

    def after(self, findings: Findings, counts: Counter[str]) -> None:
        """Report the sum of what `samples` has counted."""

    def samples(self, indices: Indices, batch: Batch, counts: Counter[str]) -> Faults:
        faults: Faults = {}
        for field in self.source.schema:
            column = batch.columns[field.name]
            # What matches its checksum is what the writer checked.
            is_trusted = self.has_checksums and not self.deep
            if isinstance(column, list):
                # Except for a JPEG's coded data, which not every version of the writer looked at.
                has_images = field.type == "image" or (not is_trusted and _holds_images(field, column))
                for row, cell in enumerate(column):
                    try:
                        if isinstance(cell, SampleError):
                            faults.setdefault(row, cell.reason)
                        elif has_images and row not in faults:
                            self._check_image(field, cell)
                    except SampleError as error:
                        faults[row] = error.at(field=field.name).reason
                if has_images:
                    continue
            if not is_trusted:
                for row, problem in coerce(field, column).errors.items():
                    faults.setdefault(row, problem.reason)
        return faults

    def _check_image(self, field: Field, cell: Any) -> None:
        if field.type == "mask" and (self.deep or not is_image(cell)):
            decode_mask(cell)
        elif self.deep and field.type == "image":
            decode_rgb(cell, pixel_range="own")
        elif self.deep:
            decode_exact(cell)
        elif isinstance(cell, bytes) and cell.startswith(jpeg.SIGNATURE):
            check_jpeg(cell, jpeg.parse_jpeg(cell))
        elif not self.has_checksums:
            image_size(cell)


def _holds_images(field: Field, column: list[Any]) -> bool:
    return field.kind.is_picture or (field.kind.is_array and any(map(is_image, column)))
