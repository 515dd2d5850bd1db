"""Noticing that a Python source passes on the samples of `converter.open`, which loses what they were."""

from collections.abc import Mapping
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np


class OpenedSamples:
    WARNING = (
        "These samples come from converter.open, as plain values: their keys and class names are lost, and "
        "their images are decoded and stored uncompressed. To keep all that, give the dataset itself as the "
        "source, and your code as map=, or a filter as where=."
    )
    reads = 0
    """How many such samples have been given out."""
    _images: ClassVar[WeakValueDictionary[int, Any]] = WeakValueDictionary()

    @classmethod
    def note(cls, sample: Mapping[str, Any]) -> None:
        cls.reads += 1
        for value in sample.values():
            if type(value) is np.ndarray:
                cls._images[id(value)] = value

    @classmethod
    def are_in(cls, source: Any) -> bool:
        """Whether a list begins with one, or with a sample that holds its image."""
        first = source[0] if isinstance(source, (list, tuple)) and source else ()
        values = first.values() if isinstance(first, Mapping) else first if isinstance(first, tuple) else ()
        return any(id(value) in cls._images for value in values)
