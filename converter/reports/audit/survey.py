"""One pass over a dataset, keeping about 300 bytes of each sample, and a second look at some."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.jobs.progress import showing_progress
from converter.options import Options
from converter.process.images import decode_rgb
from converter.process.values import coerce
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.reports.audit.detail import DETAIL, detail_of
from converter.reports.audit.pictures import TRAITS, Pictures
from converter.reports.labels import class_names, counted_label
from converter.reports.scanning import scan
from converter.schema.batches import Batch, Indices
from converter.schema.fields import Field, Schema, followers
from converter.storage.cores import usable_cpus


@dataclass
class Measurements:
    """The readable samples, in order, and the sums over them."""

    keys: list[str] = field(default_factory=list)
    labels: list[tuple[str, ...]] = field(default_factory=list)
    traits: list[NDArray[Any]] = field(default_factory=list)
    positions: list[Indices] = field(default_factory=list)
    details: list[NDArray[Any]] = field(default_factory=list)
    """One for each sample, if the source cannot be read again."""
    histogram: NDArray[np.int64] = field(default_factory=lambda: np.zeros(3 * 256, np.int64))
    text_lengths: dict[str, Counter[int]] = field(default_factory=dict)
    unreadable: list[SampleError] = field(default_factory=list)

    def extend(self, other: Measurements) -> None:
        self.keys += other.keys
        self.labels += other.labels
        self.traits += other.traits
        self.positions += other.positions
        self.details += other.details
        self.histogram += other.histogram
        self.unreadable += other.unreadable
        for name, lengths in other.text_lengths.items():
            self.text_lengths.setdefault(name, Counter()).update(lengths)


def survey(name: str, source: Source, options: Options) -> Measurements:
    schema = source.schema
    wanted = [schema.image, counted_label(schema), *schema.of_type("text")]
    for boxes in [each for each in schema if each.boxes]:
        wanted += [boxes, *followers(schema, boxes)]
    fields = [each for each in schema if each in wanted]
    columns = [each.name for each in fields]
    # Users' own objects may give a sample once only, or another one each time.
    keep_details = source.length is None or not source.shareable
    work = partial(_survey_batch, schema, fields, options, keep_details)
    whole = Measurements()
    with showing_progress(name, source.length, 0, options.quiet) as show:
        for part in scan(source, columns, work, options.workers or usable_cpus(), 128):
            whole.extend(part)
            show(len(whole.keys) + len(whole.unreadable))
    return whole


def details(name: str, source: Source, found: Measurements, rows: Indices, options: Options) -> NDArray[Any]:
    """Those of some readable samples. They are too large to keep for all, so these are read again."""
    image, result, done = source.schema.image, np.zeros(len(rows), DETAIL), 0
    if image is None or not len(rows):
        return result
    if found.details:
        return np.concatenate([found.details[row] for row in rows])

    def work(_: Indices, batch: Batch) -> NDArray[Any]:
        cells = coerce(image, batch.columns[image.name]).column
        return np.concatenate([detail_of(_pixels(cell, options)) for cell in cells])

    picked = Picked(source, np.concatenate(found.positions)[rows])
    with showing_progress(f"{name}, look-alikes", len(rows), 0, options.quiet) as show:
        for part in scan(picked, [image.name], work, options.workers or usable_cpus(), 128):
            result[done : done + len(part)] = part
            show(done := done + len(part))
    return result


def _pixels(cell: Any, options: Options) -> NDArray[np.uint8]:
    return decode_rgb(cell, background=options.background, pixel_range=options.pixel_range or "own")


def _survey_batch(
    schema: Schema, fields: list[Field], options: Options, keep_details: bool, indices: Indices, batch: Batch
) -> Measurements:
    values = {each.name: coerce(each, batch.columns[each.name]) for each in fields}
    image, label = schema.image, counted_label(schema)
    found = Measurements(text_lengths={each.name: Counter() for each in schema.of_type("text")})
    pictures, digests, readable = Pictures(), [], []
    for row, key in enumerate(batch.keys):
        try:
            for name, column in values.items():
                if row in column.errors:
                    raise column.errors[row].at(field=name)
            texts = [values[name].column[row] for name in found.text_lengths]
            if image:
                pixels = _pixels(values[image.name].column[row], options)
                pictures.add(pixels)
                if keep_details:
                    found.details.append(detail_of(pixels))
            else:
                digests.append(xxhash.xxh3_128_digest(ascii(texts).encode()))
        except SampleError as error:
            found.unreadable.append(error.at(key))
            continue
        readable.append(row)
        found.keys.append(key)
        found.labels.append(tuple(class_names(label, values[label.name].column[row])) if label else ())
        for lengths, text in zip(found.text_lengths.values(), texts, strict=True):
            lengths[len(text)] += 1
    if image:
        traits, found.histogram = pictures.finish()
    else:
        traits = np.zeros(len(digests), TRAITS)
        traits["digest"] = digests
    found.traits.append(traits)
    found.positions.append(indices[readable])
    return found
