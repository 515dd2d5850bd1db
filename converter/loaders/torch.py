"""PyTorch datasets over anything that converter reads. torch is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from converter.errors import require
from converter.keywords import LoaderKeywords
from converter.options import LOADER_OPTIONS, listing_options

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

    from converter.loaders._arguments import Normalize, Size
    from converter.loaders._torch import TorchDataset

__all__ = ["dataset", "mixed_loader"]


@listing_options(LOADER_OPTIONS)
def dataset(
    path: Any,
    size: Size = 224,
    fields: Sequence[str] | None = None,
    task_label: int | None = None,
    *,
    fit: str = "crop",
    normalize: Normalize = None,
    transform: Callable[[Any], Any] | None = None,
    **options: Unpack[LoaderKeywords],
) -> TorchDataset:
    """A Dataset that the default DataLoader batches, with `.targets`, `.classes` and `.balanced(count)`.

    A sample is a tuple with one item for each field, then `task_label` if given; a single item comes bare.
    Images are float32 CHW, and pass through `transform` last. `options` are those of `converter.open`.

    >>> loader = DataLoader(dataset("photos/", size=224, normalize="imagenet"), batch_size=64)
    """
    require("torch", "torch", "torch.dataset")
    from converter.loaders._samples import Samples
    from converter.loaders._torch import TorchDataset

    return TorchDataset(Samples(path, size, fields, fit, normalize, task_label, options), transform)


def mixed_loader(
    datasets: Sequence[Any],
    batch_sizes: int | Sequence[int],
    *,
    shuffle: bool = False,
    seed: int = 0,
    until: str = "longest",
    **options: Any,
) -> DataLoader[Any]:
    """A DataLoader whose batches hold `batch_sizes[i]` samples of `datasets[i]`, which may be any datasets.

    Those whose samples cannot share a batch are refused here, with the difference. A pass ends with the
    longest dataset, while the others start over, or with the "shortest". `options` go to DataLoader.
    """
    require("torch", "torch", "torch.mixed_loader")
    from converter.loaders._torch import mix

    return mix(datasets, batch_sizes, shuffle, seed, until, **options)
