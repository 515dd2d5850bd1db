"""What `inspect` learns from a few samples, spread over a dataset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from converter.errors import SampleError
from converter.process.boxes import box_classes
from converter.process.values import coerce
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Indices
from converter.schema.fields import Field
from converter.storage.formats.signatures import image_suffix

SAMPLES_WEIGHED = 100_000
_LABELS_READ = 100_000
_IMAGES_READ = 128
_IMAGE_BYTES = 32 << 20
_RECORD_BYTES = 256 << 20


@dataclass(frozen=True)
class ImageSizes:
    """Of the images that were looked at, which are spread over the dataset."""

    looked_at: int
    heights: tuple[int, ...]
    """Least, median and most."""
    widths: tuple[int, ...]
    encodings: Mapping[str, int]

    def __str__(self) -> str:
        least, median, most = (f"{h}x{w}" for h, w in zip(self.heights, self.widths, strict=True))
        sizes = least if least == most else f"{least} to {most}, median {median}"
        encodings = ", ".join(f"{count:,} {name}" for name, count in self.encodings.items())
        return f"{sizes} (height x width; looked at {encodings})"


def spread(length: int, most: int, runs: int = 1000) -> Indices:
    """At most `most` indices from all over a dataset, in runs, so that they take few reads."""
    if length <= most:
        return np.arange(length, dtype=np.int64)
    runs = min(runs, most)
    return (np.arange(runs)[:, None] * length // runs + np.arange(most // runs)).ravel().astype(np.int64)


def count_classes(source: Source, label: Field, length: int) -> tuple[dict[int, int], bool]:
    """The samples, or the objects, of each class; and whether that is an estimate."""
    # A label from the user's own dataset object costs a whole sample.
    indices = spread(length, _IMAGES_READ if source.format == "python" else _LABELS_READ)
    if label.type == "ragged":
        if source.format == "recordio" and not label.boxes:
            # So do the labels of boxes, which lie behind a record's image.
            indices = spread(length, source.count_within(indices, _RECORD_BYTES))
        found = []
        for batch in Picked(source, indices).stream([label.name]):
            labels = coerce(label, batch.columns[label.name])
            found += [
                box_classes(label, each) for row, each in enumerate(labels.column) if row not in labels.errors
            ]
        numbers = np.concatenate([np.zeros(0, np.int64), *found])
    else:
        labels = coerce(label, source.read(indices, [label.name]).columns[label.name])
        numbers = np.delete(labels.column, list(labels.errors))
    values, counts = np.unique(numbers, return_counts=True)
    scaled = np.rint(counts * (length / len(indices))).astype(np.int64)
    return dict(zip(values.tolist(), scaled.tolist(), strict=True)), len(indices) < length


def image_sizes(source: Source, length: int, faults: list[SampleError]) -> dict[str, ImageSizes]:
    names = [each.name for each in source.schema.of_type("image")]
    if not names:
        return {}
    from converter.process.images import image_size

    reach = length if source.cheap_to_shuffle else min(length, _IMAGES_READ)
    indices = spread(reach, _IMAGES_READ)
    indices = spread(reach, source.count_within(indices, _IMAGE_BYTES))
    batch = source.read(indices[: source.count_within(indices, 2 * _IMAGE_BYTES)], names)
    described = {}
    for name in names:
        sizes, encodings = [], Counter[str]()
        for key, cell in zip(batch.keys, batch.columns[name], strict=True):
            try:
                sizes.append(image_size(cell))
            except SampleError as error:
                faults.append(error.at(key, name))
                continue
            suffix = (image_suffix(cell) or ".other") if isinstance(cell, bytes) else ".raw"
            encodings[suffix[1:].replace("jpg", "jpeg")] += 1
        if sizes:
            heights, widths = np.sort(sizes, axis=0)[[0, len(sizes) // 2, -1]].T.tolist()
            described[name] = ImageSizes(
                len(sizes), tuple(heights), tuple(widths), dict(encodings.most_common())
            )
    return described
