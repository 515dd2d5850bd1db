"""The step of a plan that turns each sample's image into a vector, and carries its other fields along."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from converter.errors import SampleError, UsageError
from converter.options import Options
from converter.process.features.extractor import Extractor
from converter.process.images.cells import open_picture
from converter.process.preparer import Preparer
from converter.schema.batches import Batch, ImageEncodings, Indices, Prepared
from converter.schema.fields import Field, Schema

FIELD = "features"


class FeatureStep:
    def __init__(
        self,
        schema: Schema,
        options: Options,
        encodings: ImageEncodings,
        extractor: Extractor,
        keep_images: bool,
    ) -> None:
        if schema.image is None:
            raise UsageError(
                f"The source has no image field; it has {schema}. "
                "If a column holds images, say so with --field '*' --field image=COLUMN:image."
            )
        if FIELD in schema:
            raise UsageError(
                f"The source has a field {FIELD!r} already. Rename it or leave it out with --field."
            )
        self._image, self._background, self._extractor = schema.image.name, options.background, extractor
        self._carried = schema if keep_images else _without_pictures(schema)
        self._preparer = Preparer(self._carried, options, encodings)

        vectors = Field(FIELD, "array", extractor.dtype, extractor.shape)
        others = list(self._preparer.schema)
        # Loaders yield fields in order, and the first is the model's input.
        self.schema = Schema([*others, vectors] if keep_images else [vectors, *others])
        self.about = self._preparer.about | {FIELD: {"image": self._image, **extractor.to_json()}}
        self.warnings = [*extractor.warnings, *self._preparer.warnings]
        if pictures := ", ".join(f.name for f in schema.of_type("image", "mask") if f != schema.image):
            kept = "" if keep_images else " Without --keep-images no image or mask is stored."
            self.warnings.append(
                f"The features are those of {self._image!r}, the first image field, and not of {pictures}. "
                f"--field changes the order.{kept}"
            )
        self._range = options.pixel_range
        self.rows_per_task: int | None = extractor.batch_size
        self.workers: int | None = extractor.workers

    def __call__(
        self, batch: Batch, positions: Indices, *, budget: int, watch: Callable[[int], None]
    ) -> Prepared:
        """Takes the whole batch whatever the budget: the batch size bounds memory here."""
        rejects: dict[int, SampleError] = {}
        images = {}
        for row, cell in enumerate(batch.columns[self._image]):
            watch(row)
            try:
                images[row] = self._extractor.model.preprocessing(
                    open_picture(cell, self._range), self._background
                )
            except SampleError as error:
                rejects[row] = error.at(field=self._image)
        vectors = self._extractor(list(images.values()))
        rows = np.fromiter(images, np.int64, len(images))

        finite = np.isfinite(vectors).all(axis=tuple(range(1, vectors.ndim)))
        remedy = "Check the model."
        if vectors.dtype == np.float16:
            remedy = "Leave out --float16, or add --l2." if vectors.ndim == 2 else "Leave out --float16."
        rejects |= dict.fromkeys(
            rows[~finite].tolist(), SampleError("its vector holds NaN or infinity", remedy, field=FIELD)
        )
        rows, vectors = rows[finite], vectors[finite]

        carried = Batch(batch.keys, {name: batch.columns[name] for name in self._carried.names}).take(rows)
        done = Prepared(carried, 0)
        if len(rows):
            done = self._preparer(
                carried, positions[rows], budget=sys.maxsize, watch=lambda row: watch(int(rows[row]))
            )
        rejects |= {int(rows[row]): error for row, error in done.rejects.items()}
        columns = {**done.batch.columns, FIELD: np.delete(vectors, list(done.rejects), axis=0)}
        return Prepared(Batch(done.batch.keys, columns), len(batch), rejects, done.counts)


def _without_pictures(schema: Schema) -> Schema:
    return Schema(
        replace(field, follows=None) if field.boxes else field
        for field in schema
        if not field.kind.is_picture
    )
