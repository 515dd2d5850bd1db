"""Gluon datasets over anything that converter reads. mxnet is imported on first use.

Import this before mxnet: it restores the one NumPy name without which mxnet 1.9.1 fails to import.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from converter.errors import UsageError, install_command
from converter.loaders._arguments import RATIO, SCALE, SIZE, Arguments, Normalize, Size
from converter.loaders._help import listing_shared_arguments
from converter.options import LOADER_OPTIONS, listing_options
from converter.options.keywords import LoaderKeywords
from converter.process import numpy_bool  # noqa: F401

if TYPE_CHECKING:
    from converter.loaders._gluon import GluonDataset

__all__ = ["dataset"]


@listing_options(LOADER_OPTIONS)
@listing_shared_arguments
def dataset(
    path: Any,
    size: Size = SIZE,
    fields: Sequence[str] | None = None,
    task_label: int | None = None,
    *,
    fit: str = "crop",
    normalize: Normalize = None,
    flip: bool | float = False,
    scale: tuple[float, float] = SCALE,
    ratio: tuple[float, float] = RATIO,
    crop_ratio: float = 1.0,
    seed: int = 0,
    views: Sequence[Mapping[str, Any]] | None = None,
    mask_fill: int = 0,
    min_visibility: float | None = None,
    pad_boxes: bool = False,
    with_geometry: bool = False,
    as_dict: bool = False,
    tokenizer: Any = None,
    max_tokens: int | None = None,
    drop_text: float = 0.0,
    image_transform: Callable[[Any], Any] | None = None,
    **options: Unpack[LoaderKeywords],
) -> GluonDataset:
    """A Dataset that Gluon's DataLoader batches, with worker processes or threads.

    A sample is a tuple with one item for each field, then `task_label` if given; a single item comes bare.
    Images are float32 CHW. `image_transform` gets each as a PIL image.
    Each draw of a sample gets new random choices, and `set_epoch(n)` gives the next pass those of an epoch.

    >>> for images in DataLoader(dataset("unlabelled.rec", normalize="imagenet"), batch_size=64):
    ...     features = net.features(images)
    """
    arguments = Arguments(**locals())
    try:
        import_module("mxnet")
    except (ImportError, OSError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"mxnet cannot be imported ({cause}). It needs NumPy 1: in converter's source folder, "
            f"run {install_command('gluon')}. `converter doctor` tells more."
        ) from error
    from converter.loaders._gluon import GluonDataset

    return GluonDataset(arguments)
