"""What the PyTorch and Gluon datasets have in common."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any, SupportsIndex

from typing_extensions import Self

from converter.loaders._arguments import Size, checked_whole
from converter.loaders._samples import LoadedSamples


class SampleDataset:
    def __init__(self, samples: LoadedSamples) -> None:
        self._samples = samples
        self.schema, self.classes = samples.data.schema, samples.data.classes
        self.fields = [field.name for field in samples.fields]

    @cached_property
    def targets(self) -> list[Any] | None:
        """Each sample's main label, as in torchvision; None for label-free data. No image is read."""
        labels = self._samples.labels()
        return None if labels is None else list(labels.tolist())

    @property
    def size(self) -> Size:
        """The size of the images. Set it between epochs, or for the next `set_epoch`."""
        size: Size = self._samples.size
        return size

    @size.setter
    def size(self, size: Size) -> None:
        self._samples.epoch.resize(self._samples.views.checked_new_size(size))
        self._samples.size = size

    def set_epoch(self, epoch: int) -> None:
        """Give the next pass the crops, flips and texts of this epoch. Each pass gets new ones anyway."""
        self._samples.epoch.start(checked_whole("epoch", epoch, 0))

    def balanced(self, count: int, seed: int = 0) -> Self:
        """A random subset with as many of each class as of any other, until a class runs out."""
        subset = copy.copy(self)
        subset._samples = self._samples.balanced(count, seed)
        vars(subset).pop("targets", None)
        return subset

    def key(self, index: SupportsIndex) -> str:
        """What a person can find a sample by."""
        return self._samples.data.key(self._samples.position(index))

    def __len__(self) -> int:
        return len(self._samples)
