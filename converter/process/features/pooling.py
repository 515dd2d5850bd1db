"""From a layer's output to what is stored for each image: one vector, or the output as it is."""

from __future__ import annotations

import math
from typing import NamedTuple

from converter.errors import UsageError
from converter.process.features.preprocessing import Floats

_FEW_CHANNELS = 32
"""An autoencoder's latents have 4 to 32 channels, and a network made for pooling has hundreds."""


class Pooling(NamedTuple):
    kind: str
    """`mean`, `max`, `cls`, `flatten`, or `none` for what is a vector already or keeps its shape."""
    axes: tuple[int, ...] = ()
    keeps_shape: bool = False

    @classmethod
    def choose(cls, wanted: str, shape: tuple[int, ...], layer: str) -> Pooling:
        """For a layer that gives `shape` for each image: a vector, tokens by width, or a map."""
        if wanted == "none":
            return cls("none", keeps_shape=len(shape) > 1)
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
            choices = "flatten or none" if len(shape) > 3 else "mean, max, flatten or none"
            raise UsageError(
                f"--pool {wanted} does not suit {layer}, of shape {shape}. Give --pool {choices}."
            )
        channels_last = shape[0] == shape[1] != shape[2]
        return cls("mean" if wanted == "auto" else wanted, (1, 2) if channels_last else (2, 3))

    def averages_to_few(self, pooled_shape: tuple[int, ...]) -> bool:
        return self.kind == "mean" and pooled_shape[0] <= _FEW_CHANNELS

    def __call__(self, outputs: Floats) -> Floats:
        if self.keeps_shape:
            return outputs
        if self.kind == "cls":
            outputs = outputs[:, 0]
        elif self.kind == "mean":
            outputs = outputs.mean(self.axes)
        elif self.kind == "max":
            outputs = outputs.max(self.axes)
        return outputs.reshape(len(outputs), -1)
