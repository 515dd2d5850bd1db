"""Mixup: each image and its label blended with the one before it in the batch."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ffcv.transforms import ImageMixup, LabelMixup

from converter.errors import SampleError, UsageError
from converter.loaders._arguments import warn
from converter.loaders._batch import StoredBatch
from converter.loaders._ffcv.files import Files
from converter.schema.fields import Field, Schema


class Mixup:
    def __init__(self, alpha: Any, seed: int, files: Files, fields: Sequence[Field]) -> None:
        if isinstance(alpha, bool) or not isinstance(alpha, numbers.Real) or not 0 < float(alpha) < math.inf:
            raise UsageError(
                f"mixup cannot be {alpha!r}: give the alpha of its beta distribution, such as 0.2."
            )
        self._alpha, self._seed = float(alpha), seed
        labels = _labels(files.schema, fields)
        if not labels or not any(field.type == "image" for field in fields):
            raise UsageError(
                f"mixup needs an image and a label, and the fields are {', '.join(map(str, fields))}."
            )
        for field in fields:
            if files.schema.image_of(field):
                raise UsageError(f"mixup cannot blend {field.name!r}. Leave it out with fields=.")
        self.classes = {label.name: _class_count(files, label) for label in labels}
        """For each label, the length of its one-hot row; None for one that is blended as it is."""

    def images(self, batch: StoredBatch, images: torch.Tensor) -> torch.Tensor:
        return images.lerp_(images.roll(1, 0), 1 - self._weight(batch))

    def labels(self, batch: StoredBatch, field: Field, labels: Any) -> Any:
        classes = self.classes[field.name]
        if classes is not None:
            if labels.min() < 0 or labels.max() >= classes:
                row = int(((labels < 0) | (labels >= classes)).argmax())
                cause = f"its label is {labels[row]}, and mixup needs one from 0 to {classes - 1}"
                raise SampleError(cause, "Leave such samples out with indices=.", batch.key(row), field.name)
            labels = labels[:, None] == np.arange(classes)
        weight, rows = self._weight(batch), labels.astype(np.float32)
        return weight * rows + (1 - weight) * np.roll(rows, 1, axis=0)

    def _weight(self, batch: StoredBatch) -> float:
        random = np.random.default_rng([self._seed, batch.epoch, batch.indices[0]])
        return float(random.beta(self._alpha, self._alpha))


def _labels(schema: Schema, fields: Sequence[Field]) -> list[Field]:
    return [field for field in fields if field.type == "class" or field == schema.label]


def _class_count(files: Files, label: Field) -> int | None:
    if label.type not in ("class", "int", "bool"):
        return None
    if label.classes is not None:
        return len(label.classes)
    return int(files.cells(label.name).max(initial=1)) + 1


def check_mixup_pair(
    schema: Schema, operations: Sequence[tuple[Field, Sequence[Any]]], has_mixup: bool
) -> None:
    """FFCV's ImageMixup and LabelMixup blend alike only if they are set alike, in every view of the image."""

    def settings(field_operations: Sequence[Any], kind: type[Any]) -> tuple[Any, ...]:
        return tuple((each.alpha, each.same_lambda) for each in field_operations if isinstance(each, kind))

    mixed = {field for field, each in operations if settings(each, ImageMixup) or settings(each, LabelMixup)}
    if not mixed:
        return
    if has_mixup:
        raise UsageError("mixup= takes the place of ImageMixup and LabelMixup. Leave those out.")
    fields = [field for field, _ in operations]
    labels = [field for field in mixed if field.type != "image"] or _labels(schema, fields)
    images = [field for field in mixed if field.type == "image"]
    if not labels:
        warn("ImageMixup blends the images, and no label is loaded to be blended with them.")
        return
    found = {
        settings(each, ImageMixup if field.type == "image" else LabelMixup)
        for field, each in operations
        if field in images or field in labels
    }
    if not images or len(found) > 1 or len(found.pop()) != 1:
        raise UsageError(
            "ImageMixup and LabelMixup work only as a pair, with the same alpha and same_lambda. Give "
            f"mixup=ALPHA, or ImageMixup in the image's operations and LabelMixup in {labels[0].name!r}'s."
        )
