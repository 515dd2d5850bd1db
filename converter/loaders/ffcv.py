"""FFCV loaders whose decoders follow from a file's schema. ffcv is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypedDict

from typing_extensions import Unpack

from converter.errors import UsageError
from converter.loaders._arguments import RATIO, SCALE, SIZE, Arguments, Normalize, Size
from converter.loaders._help import listing_batch_arguments, listing_shared_arguments
from converter.storage.cores import tbb_would_hang

if TYPE_CHECKING:
    from converter.loaders._ffcv.decoders import BorderPad, PadDecoder
    from converter.loaders._ffcv.files import BetonFiles, Paths
    from converter.loaders._ffcv.loader import SchemaLoader

__all__ = ["BorderPad", "PadDecoder", "loader", "pipelines"]

if tbb_would_hang():
    os.environ.setdefault("NUMBA_THREADING_LAYER_PRIORITY", "omp tbb workqueue")


@listing_shared_arguments
@listing_batch_arguments
def loader(
    path: Paths,
    batch_size: int,
    size: Size = SIZE,
    fit: str = "crop",
    shuffle: bool = False,
    drop_last: bool = False,
    fields: Sequence[str] | None = None,
    tokenizer: Any = None,
    max_tokens: int | None = None,
    drop_text: float = 0.0,
    seed: int = 0,
    *,
    normalize: Normalize = None,
    flip: bool | float = False,
    scale: tuple[float, float] = SCALE,
    ratio: tuple[float, float] = RATIO,
    crop_ratio: float = 1.0,
    views: Sequence[Mapping[str, Any]] | None = None,
    mask_fill: int = 0,
    min_visibility: float | None = None,
    pad_boxes: bool = False,
    with_geometry: bool = False,
    as_dict: bool = False,
    dtype: Any = None,
    channels_last: bool = False,
    mixup: float | None = None,
    device: Any = None,
    operations: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    order: str | None = None,
    buckets: Sequence[tuple[int, int]] | None = None,
    indices: Sequence[int] | None = None,
    distributed: bool | None = None,
    num_workers: int | None = None,
    os_cache: bool = True,
    batches_ahead: int = 3,
) -> SchemaLoader:
    """An FFCV Loader over a `.beton`, or a list or set of shards. It yields one item for each field.

    Batches own their memory, and errors raise in the caller. `operations` may begin with FFCV's own.

    >>> for images, labels in loader("train.beton", 256, size=224, fit="random", flip=True, shuffle=True):
    ...     ...
    """
    arguments = Arguments(**locals())
    files = _open(path)
    from converter.loaders._ffcv.loader import SchemaLoader

    return SchemaLoader(files, arguments)


class _PipelineKeywords(TypedDict, total=False):
    fields: Sequence[str] | None
    tokenizer: Any
    max_tokens: int | None
    drop_text: float
    seed: int
    normalize: Normalize
    flip: bool | float
    scale: tuple[float, float]
    ratio: tuple[float, float]
    crop_ratio: float
    views: Sequence[Mapping[str, Any]] | None
    mask_fill: int
    min_visibility: float | None
    pad_boxes: bool
    dtype: Any
    channels_last: bool
    mixup: float | None
    device: Any
    operations: Sequence[Any] | Mapping[str, Sequence[Any]] | None


@listing_shared_arguments
def pipelines(
    path: Paths, size: Size = SIZE, fit: str = "crop", **options: Unpack[_PipelineKeywords]
) -> dict[str, Any]:
    """The `pipelines` argument for a stock Loader of your own. It may serve several Loaders in turn.

    It also takes dtype, channels_last, mixup, device and operations, as `loader` does. To change the size
    between epochs, set the `output_size` of a pipeline's `decoder`.
    """
    known = list(_PipelineKeywords.__annotations__)
    for name in options:
        if name not in known:
            raise UsageError(f"pipelines has no option {name!r}. Choose from: {', '.join(known)}.")
    files = _open(path)
    if len(files.paths) > 1:
        raise UsageError("A stock Loader reads one file. Ask for each shard's pipelines, or use ffcv.loader.")
    from converter.loaders._ffcv.batches import FfcvBatchMaker
    from converter.loaders._ffcv.pipelines import pipeline_specs
    from converter.loaders._ffcv.stock_errors import hand_errors_to_the_caller

    hand_errors_to_the_caller()
    return pipeline_specs(FfcvBatchMaker(files, Arguments(path, size=size, fit=fit, **options)))


def _open(path: Paths) -> BetonFiles:
    _require()
    from converter.loaders._ffcv.files import BetonFiles

    return BetonFiles(path)


def _require() -> None:
    try:
        import_module("ffcv")
    except (ImportError, OSError) as error:
        raise UsageError(
            f"ffcv cannot be imported ({error}). `converter doctor` prints the command that fixes it."
        ) from error


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require()
    from converter.loaders._ffcv import decoders

    return getattr(decoders, name)
