"""A transformed Dataset or an IterableDataset: the user's code makes each row, so Arrow cannot tell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter.options import Options
from converter.readers.base import Source
from converter.readers.huggingface import arrays
from converter.readers.huggingface import features as mapping
from converter.readers.huggingface.cells import ImagePaths
from converter.readers.huggingface.source import renumber
from converter.readers.python.layout import Refine
from converter.readers.python.snapshots import snapshot
from converter.readers.python.sources import open_objects
from converter.records import Batch, Indices
from converter.schema import Field

_COMPARED_CLASSES = 64


class _Rows(Source):
    format = "huggingface"
    shareable = False

    def __init__(self, inner: Source, places: Mapping[str, list[int]], warnings: list[str]) -> None:
        """`places` move class ids to the list that all splits share."""
        self._inner, self._places = inner, places
        self.schema, self.length, self.warnings = inner.schema, inner.length, [*inner.warnings, *warnings]

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._moved(self._inner.read(indices, columns))

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self._inner.estimated_bytes(indices)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return map(self._moved, self._inner.stream(columns))

    def _moved(self, batch: Batch) -> Batch:
        for name in self._places.keys() & batch.columns.keys():
            batch.columns[name] = [renumber(cell, self._places[name]) for cell in batch.columns[name]]
        return batch


def open_rows(
    dataset: Any, all_splits: Sequence[mapping.Features], paths: ImagePaths, options: Options
) -> Source:
    features = mapping.features_json(dataset.features)
    types = {each.name: each.type for each in dataset.features.arrow_schema} if features else {}
    classes = {
        name: mapping.merged_classes(mapping.class_names(each.get(name)) for each in all_splits)
        for name in features
        if mapping.class_names(features[name])
    }
    no_values = mapping.Probe(lambda name, most: [], lambda name, items: False)
    declared = {field.name: field for field in mapping.map_columns(types, features, classes, no_values)[0]}
    warnings = []
    if hasattr(dataset, "data"):
        labels = [name for name, field in declared.items() if field.type == "class"]
        declared = {name: declared[name] for name in labels if _keeps_labels(dataset, name)}
        warnings += [
            f"The transform changes the labels in {name!r}, so the Dataset's class names are not stored. "
            "Give the right ones with --classes."
            for name in labels
            if name not in declared
        ]
    elif features:
        dataset = dataset.with_format(None).cast(type(dataset.features).from_dict(_undecoded(features)))
    inner = open_objects(dataset, options.schema, refine=_refiner(declared, types), fetch=paths)
    places = {
        name: moved
        for name in classes.keys() & declared.keys() & set(inner.schema.names)
        if (moved := mapping.renumbering(mapping.class_names(features[name]), classes[name]))
    }
    return _Rows(inner, places, warnings)


def _undecoded(feature: Any) -> Any:
    if isinstance(feature, list):
        return list(map(_undecoded, feature))
    if not isinstance(feature, dict):
        return feature
    if mapping.kind_of(feature) in ("Image", "Audio", "Video", "Pdf", "Nifti"):
        return feature | {"decode": False}
    return {name: _undecoded(inner) for name, inner in feature.items()}


def _keeps_labels(dataset: Any, name: str) -> bool:
    """Whether the transform leaves the class ids alone, tried on a row of each of many classes."""
    column = dataset.with_format("arrow")[name][:].combine_chunks().fill_null(-1)
    labels, rows = np.unique(arrays.numbers(column), return_index=True)
    step = len(rows) // _COMPARED_CLASSES + 1
    for label, row in zip(labels[::step].tolist(), rows[::step].tolist(), strict=True):
        try:
            if label >= 0 and snapshot(dataset[row].get(name, label)) != label:
                return False
        except Exception:  # Reading the sample reports it.
            continue
    return True


def _refiner(declared: Mapping[str, Field], types: Mapping[str, Any]) -> Refine:
    """The features decide, except where values tell more: masks, image files and lists of one length."""

    def refine(inferred: Field) -> Field:
        field = declared.get(inferred.name, inferred)
        if field.type in ("image", "bytes") and inferred.type in ("image", "mask"):
            return inferred
        if field.type == "class" and inferred.type not in ("int", "json"):
            return inferred
        if field.type == "json" and not field.classes and inferred.type == "array":
            axes, items = arrays.list_axes(types[field.name])
            return replace(inferred, dtype=arrays.number_dtype(items)) if axes else field
        return field

    return refine
