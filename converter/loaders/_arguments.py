"""A loader's arguments, and the checks that they pass before any work starts."""

from __future__ import annotations

import logging
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from converter.errors import UsageError
from converter.options import values as option_values
from converter.schema.fields import Field, Schema


class Statistics(Protocol):
    @property
    def mean(self) -> Any: ...

    @property
    def std(self) -> Any: ...


Size: TypeAlias = int | str | tuple[int, int] | None
Normalize: TypeAlias = str | tuple[Any, Any] | Statistics | None

FITS = ("crop", "pad", "stretch", "random", "letterbox")
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class DefaultSize(int):
    """A default that can be told from the same number given by the caller."""


SIZE = DefaultSize(224)


@dataclass(frozen=True, eq=False)
class Arguments:
    """What a loader or a dataset was called with. What it does not take keeps the default of all loaders."""

    path: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of `converter.open`."""
    fields: Sequence[str] | None = None
    as_dict: bool = False
    task_label: int | None = None
    seed: int = 0

    size: Size = SIZE
    fit: str = "crop"
    scale: tuple[float, float] = SCALE
    ratio: tuple[float, float] = RATIO
    crop_ratio: float = 1.0
    flip: bool | float = False
    normalize: Normalize = None
    views: Sequence[Mapping[str, Any]] | None = None
    mask_fill: int = 0
    min_visibility: float | None = None
    pad_boxes: bool = False
    with_geometry: bool = False

    tokenizer: Any = None
    max_tokens: int | None = None
    drop_text: float = 0.0

    image_transform: Callable[[Any], Any] | None = None
    transform: Callable[[Any], Any] | None = None
    operations: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None
    dtype: Any = None
    channels_last: bool = False
    mixup: float | None = None
    device: Any = None

    batch_size: int = 1
    shuffle: bool = False
    order: str | None = None
    drop_last: bool = False
    buckets: Sequence[tuple[int, int]] | None = None
    indices: Sequence[int] | None = None
    distributed: bool | None = None

    num_workers: int | None = None
    batches_ahead: int = 3
    os_cache: bool = True
    cache_dir: str | os.PathLike[str] | None = None
    cache_size: int | str | None = None

    def image_arguments(self) -> list[str]:
        """The names of those that were given and bear on images alone."""
        given = {
            "size": self.size is not None and not isinstance(self.size, DefaultSize),
            "fit": self.fit != "crop",
            "crop_ratio": self.crop_ratio != 1,
            "flip": bool(self.flip),
            "channels_last": self.channels_last,
            "with_geometry": self.with_geometry,
            "mask_fill": self.mask_fill != 0,
        }
        others = ("normalize", "views", "dtype", "buckets", "image_transform", "transform")
        given |= {name: getattr(self, name) is not None for name in others}
        return [name for name, is_given in given.items() if is_given]


def warn(message: str) -> None:
    logging.getLogger("converter").warning(message)


def chosen_fields(schema: Schema, names: Sequence[str] | str | None) -> list[Field]:
    if names is None:
        return list(schema)
    names = [names] if isinstance(names, str) else list(names)
    known = ", ".join(map(repr, schema.names))
    for name in names:
        if name not in schema and "=" in str(name):
            raise UsageError(
                f"A loader's fields= only chooses fields. To rename one, give it converter.open(path, "
                f"fields={names!r}) in place of the path."
            )
        if name not in schema:
            raise UsageError(f"There is no field {name!r}. Choose from: {known}.")
    if not names or len(set(names)) < len(names):
        raise UsageError(f"fields must name at least one field, and each only once. Choose from: {known}.")
    return [schema[name] for name in names]


def checked_size(size: Any) -> tuple[int, int]:
    try:
        return option_values.size(size)
    except ValueError as error:
        raise UsageError(f"size cannot be {size!r}: {error}.") from None


def checked_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise UsageError(f"{name} cannot be {value!r}: choose from {', '.join(choices)}.")
    return str(value)


def checked_whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) < 2**63:
        raise UsageError(f"{name} cannot be {value!r}: give a whole number of at least {least}.")
    return int(value)


def checked_bytes(name: str, value: Any) -> int:
    try:
        return int(str(option_values.shard_size(value)).removesuffix("B"))
    except ValueError:
        raise UsageError(
            f'{name} cannot be {value!r}: give a number of bytes, or text such as "200GB".'
        ) from None


def checked_share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise UsageError(f"{name} cannot be {value!r}: give a number from 0 to 1.")
    return float(value)


def checked_range(name: str, value: Any, limit: float) -> tuple[float, float]:
    try:
        least, most = map(float, value)
    except (TypeError, ValueError):
        least = most = math.nan
    if not 0 < least <= most <= limit:
        raise UsageError(f"{name} cannot be {value!r}: give (least, most), above 0 and at most {limit}.")
    return least, most


def channel_scaling(normalize: Normalize) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`shift` and `divisor`, both 3x1x1, such that an image is `(uint8 - shift) / divisor`."""
    pair: Any = normalize
    if normalize is None:
        pair = (0, 1)
    elif isinstance(normalize, str) and normalize == "imagenet":
        pair = _IMAGENET
    elif hasattr(normalize, "mean") and hasattr(normalize, "std") and not callable(pair.mean):
        pair = (pair.mean, pair.std)
    try:
        mean, std = (np.broadcast_to(np.asarray(part, dtype=np.float64).ravel(), 3) for part in pair)
    except (TypeError, ValueError):
        raise UsageError(
            f'normalize cannot be {normalize!r}: give "imagenet", (mean, std) with one or three numbers '
            "each, or an object with .mean and .std."
        ) from None
    if not (np.all(np.abs(mean) <= 1) and np.all(std > 0) and np.all(np.isfinite(std))):
        raise UsageError(
            f"normalize cannot have the mean {mean.tolist()} and std {std.tolist()}: give both for pixels "
            "from 0 to 1 (divide by 255), with a std above 0."
        )
    shift, divisor = ((255 * part).astype(np.float32).reshape(3, 1, 1) for part in (mean, std))
    return shift, divisor
