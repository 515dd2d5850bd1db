"""Labels by name, which is how people read them and how datasets are compared."""

from typing import Any

import numpy as np

from converter.process.boxes import box_classes, class_holder
from converter.schema.fields import Field, Schema

UNLABELLED = "(unlabelled)"


def class_names(label: Field, value: Any) -> list[str]:
    """The classes that a label stands for; none if it is not made of classes."""
    if label.type in ("class", "int", "bool"):
        numbers = [int(value)]
    elif label.boxes == "mxnet" or (label.type == "ragged" and label.follows and not label.boxes):
        numbers = sorted(set(box_classes(label, np.asarray(value)).tolist()))
    elif label.type == "array" and label.classes:
        numbers = np.flatnonzero(np.ravel(value) > 0).tolist()
    else:
        return []
    return [class_name(label, number) for number in numbers]


def class_name(label: Field, number: int) -> str:
    names = label.classes or ()
    return UNLABELLED if number == -1 else names[number] if 0 <= number < len(names) else str(number)


def counted_label(schema: Schema) -> Field | None:
    """The field whose classes the reports count: the one that `Schema.classes` names, if any does."""
    label, of_boxes = schema.label, class_holder(schema)
    if label and of_boxes and label.classes is None and of_boxes.classes is not None:
        return of_boxes
    return label or of_boxes
