"""Mixup: each image and its label blended with the one before it in the batch."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from converter.errors import SampleError, UsageError
from converter.loaders._arguments import Arguments
from converter.loaders._batch import StoredBatch
from converter.loaders._random import Draws
from converter.schema.fields import Field, Schema


class Mixup:
    def __init__(
        self, arguments: Arguments, schema: Schema, fields: Sequence[Field], largest: Callable[[Field], int]
    ) -> None:
        alpha: Any = arguments.mixup
        if isinstance(alpha, bool) or not isinstance(alpha, numbers.Real) or not 0 < float(alpha) < math.inf:
            raise UsageError(
                f"mixup cannot be {alpha!r}: give the alpha of its beta distribution, such as 0.2."
            )
        self._alpha, self._seed = float(alpha), arguments.seed
        labels = labels_in(schema, fields)
        if not labels or not any(field.type == "image" for field in fields):
            raise UsageError(
                f"mixup needs an image and a label, and the fields are {', '.join(map(str, fields))}."
            )
        for field in fields:
            if schema.image_of(field):
                raise UsageError(f"mixup cannot blend {field.name!r}. Leave it out with fields=.")
        self.classes = {label.name: _class_count(label, largest) for label in labels}
        """For each label, the length of its one-hot row; None for one that is blended as it is."""

    def images(self, draws: Draws, images: torch.Tensor) -> torch.Tensor:
        return images.lerp_(images.roll(1, 0), 1 - self._weight(draws))

    def labels(self, batch: StoredBatch, field: Field, labels: Any) -> Any:
        classes = self.classes[field.name]
        if classes is not None:
            if labels.min() < 0 or labels.max() >= classes:
                row = int(((labels < 0) | (labels >= classes)).argmax())
                cause = f"its label is {labels[row]}, and mixup needs one from 0 to {classes - 1}"
                raise SampleError(cause, "Leave such samples out with indices=.", batch.key(row), field.name)
            labels = labels[:, None] == np.arange(classes)
        weight, rows = self._weight(batch.draws), labels.astype(np.float32)
        return weight * rows + (1 - weight) * np.roll(rows, 1, axis=0)

    def _weight(self, draws: Draws) -> float:
        random = np.random.default_rng([self._seed, draws.epochs[0], draws.indices[0]])
        return float(random.beta(self._alpha, self._alpha))


def labels_in(schema: Schema, fields: Sequence[Field]) -> list[Field]:
    return [field for field in fields if field.type == "class" or field == schema.label]


def _class_count(label: Field, largest: Callable[[Field], int]) -> int | None:
    if label.type not in ("class", "int", "bool"):
        return None
    return max(largest(label), 1) + 1 if label.classes is None else len(label.classes)
