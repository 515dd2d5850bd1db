"""A transformed Dataset or an IterableDataset: the user's code makes each row, so Arrow cannot tell."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter.options import Options
from converter.readers.base import Source
from converter.readers.huggingface import arrays
from converter.readers.huggingface import features as mapping
from converter.readers.huggingface.cells import ImagePaths
from converter.readers.python.snapshots import snapshot
from converter.readers.python.sources import open_objects
from converter.schema import class_lists
from converter.schema.fields import Field

_COMPARED_CLASSES = 64


def open_rows(
    dataset: Any, all_splits: Sequence[mapping.Features], paths: ImagePaths, options: Options
) -> Source:
    features = mapping.features_json(dataset.features)
    types = {each.name: each.type for each in dataset.features.arrow_schema} if features else {}
    classes = {
        name: class_lists.merged(mapping.class_names(each.get(name)) for each in all_splits)
        for name in features
        if mapping.class_names(features[name])
    }
    no_values = mapping.ColumnProbe(lambda name, most: [], lambda name, items: False)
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
    source = open_objects(dataset, options.replace(parallel=False))
    source.format, source.warnings, source.fetch = "huggingface", warnings, paths
    source.untyped = {
        name: column._replace(declared=_declared(declared.get(name), types.get(name), features.get(name)))
        for name, column in source.untyped.items()
    }
    source.renumbered = {
        name: places
        for name in classes.keys() & declared.keys()
        if (places := class_lists.renumbering(mapping.class_names(features[name]), classes[name]))
    }
    return source


def _declared(field: Field | None, kind: Any, feature: Any) -> Field | None:
    if field is None or field.type != "json" or field.classes:
        return field
    if mapping.holds_unknown_files(kind, feature):
        return None
    axes, items = arrays.list_axes(kind)
    return replace(field, dtype=arrays.number_dtype(items)) if axes else field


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
