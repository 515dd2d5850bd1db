"""Labels by name, which is how people read them and how datasets are compared."""

from typing import Any

import numpy as np

from converter.schema import Field

UNLABELLED = "(unlabelled)"


def class_names(label: Field, value: Any) -> list[str]:
    """The classes that a label stands for; none if it is not made of classes."""
    if label.type in ("class", "int", "bool"):
        numbers = [int(value)]
    elif label.boxes == "mxnet":
        numbers = sorted({int(number) for number in np.asarray(value)[:, 0] if np.isfinite(number)})
    elif label.type == "array" and label.classes:
        numbers = np.flatnonzero(np.ravel(value) > 0).tolist()
    else:
        return []
    names = label.classes or ()
    return [
        UNLABELLED if number == -1 else names[number] if 0 <= number < len(names) else str(number)
        for number in numbers
    ]
