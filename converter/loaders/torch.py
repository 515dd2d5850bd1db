"""A PyTorch loader and datasets over anything that converter reads. torch is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from converter.errors import require
from converter.loaders._arguments import RATIO, SCALE, SIZE, Arguments, Normalize, Size
from converter.loaders._help import listing_batch_arguments, listing_shared_arguments
from converter.options import LOADER_OPTIONS, listing_options
from converter.options.keywords import LoaderKeywords

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

    from converter.loaders._torch import TorchDataset
    from converter.loaders._torch_loader import TorchLoader

__all__ = ["dataset", "loader", "mixed_loader"]


# Its own `shuffle` takes the place of that option.
@listing_options(tuple(name for name in LOADER_OPTIONS if name != "shuffle"))
@listing_shared_arguments
@listing_batch_arguments
def loader(  # type: ignore[misc]
    path: Any,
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
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    **options: Unpack[LoaderKeywords],
) -> TorchLoader:
    """Batches from a local dataset or a bucket, with one item for each field. It needs no compiler.

    Each pass is a new epoch, which the ranks share. `state_dict` and `load_state_dict` resume within one.
    Shards in a bucket are fetched ahead into `cache_dir`, which keeps at most `cache_size`, by default 50GB.

    >>> for images, labels in loader("train.beton", 256, size=224, fit="random", flip=True, shuffle=True):
    ...     ...
    """
    arguments = Arguments(**locals())
    require("torch", "torch", "torch.loader")
    from converter.loaders._torch_loader import TorchLoader

    return TorchLoader(arguments)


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
    transform: Callable[[Any], Any] | None = None,
    **options: Unpack[LoaderKeywords],
) -> TorchDataset:
    """A Dataset that the default DataLoader batches, with `.targets`, `.classes` and `.balanced(count)`.

    A sample is a tuple with one item for each field, then `task_label` if given; a single item comes bare.
    Images are float32 CHW, and pass through `transform` last. `image_transform` gets each as a PIL image.
    Each draw of a sample gets new random choices, and `set_epoch(n)` gives the next pass those of an epoch.

    >>> loader = DataLoader(dataset("photos/", size=224, normalize="imagenet"), batch_size=64)
    """
    arguments = Arguments(**locals())
    require("torch", "torch", "torch.dataset")
    from converter.loaders._torch import TorchDataset

    return TorchDataset(arguments)


def mixed_loader(
    datasets: Sequence[Any],
    batch_sizes: int | Sequence[int],
    *,
    shuffle: bool = False,
    seed: int = 0,
    until: str = "longest",
    distributed: bool | None = None,
    **options: Any,
) -> DataLoader[Any]:
    """A DataLoader whose batches hold `batch_sizes[i]` samples of `datasets[i]`, which may be any datasets.

    Those whose samples cannot share a batch are refused here, with the difference. A pass ends with the
    longest dataset, while the others start over, or with the "shortest". The ranks of a running process
    group share each pass, unless `distributed` is False. `options` go to DataLoader.
    """
    require("torch", "torch", "torch.mixed_loader")
    from converter.loaders._mixing import mix

    return mix(datasets, batch_sizes, shuffle, seed, until, distributed, **options)
