"""From a layer's output to one vector for each image."""

from __future__ import annotations

import math
from typing import NamedTuple

from converter.errors import UsageError
from converter.features.preprocessing import Floats


class Pooling(NamedTuple):
    kind: str
    """`mean`, `max`, `cls`, `flatten`, or `none` for what is a vector already."""
    axes: tuple[int, ...] = ()

    @classmethod
    def choose(cls, wanted: str, shape: tuple[int, ...], layer: str) -> Pooling:
        """For a layer that gives `shape` for each image: a vector, tokens by width, or a map."""
        if sum(side > 1 for side in shape) <= 1:
            if wanted not in ("auto", "flatten") and len(shape) < 2:
                raise UsageError(
                    f"{layer} is a vector already. Leave out --pool, or give an earlier --layer."
                )
            return cls("none")
        if wanted == "flatten":
            return cls("flatten")
        if len(shape) == 2:
            # Patches fill a square, so any token beyond them is a class token.
            has_class_token = math.isqrt(shape[0]) ** 2 != shape[0]
            return cls(("cls" if has_class_token else "mean") if wanted == "auto" else wanted, (1,))
        if len(shape) > 3 or wanted == "cls":
            choices = "flatten" if len(shape) > 3 else "mean, max or flatten"
            raise UsageError(
                f"--pool {wanted} does not suit {layer}, of shape {shape}. Give --pool {choices}."
            )
        channels_last = shape[0] == shape[1] != shape[2]
        return cls("mean" if wanted == "auto" else wanted, (1, 2) if channels_last else (2, 3))

    def __call__(self, outputs: Floats) -> Floats:
        if self.kind == "cls":
            outputs = outputs[:, 0]
        elif self.kind == "mean":
            outputs = outputs.mean(self.axes)
        elif self.kind == "max":
            outputs = outputs.max(self.axes)
        return outputs.reshape(len(outputs), -1)
