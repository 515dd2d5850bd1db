"""PyTorch datasets over anything that converter reads. torch is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from converter.errors import require
from converter.loaders._arguments import RATIO, SCALE, DefaultSize, Normalize, Size
from converter.loaders._help import listing_shared_arguments
from converter.options import LOADER_OPTIONS, listing_options
from converter.options.keywords import LoaderKeywords

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

    from converter.loaders._torch import TorchDataset

__all__ = ["dataset", "mixed_loader"]


_SIZE = DefaultSize(224)


@listing_options(LOADER_OPTIONS)
@listing_shared_arguments
def dataset(
    path: Any,
    size: Size = _SIZE,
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
    Call `set_epoch(n)` before each pass, for new random choices.

    >>> loader = DataLoader(dataset("photos/", size=224, normalize="imagenet"), batch_size=64)
    """
    arguments = dict(locals())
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
    **options: Any,
) -> DataLoader[Any]:
    """A DataLoader whose batches hold `batch_sizes[i]` samples of `datasets[i]`, which may be any datasets.

    Those whose samples cannot share a batch are refused here, with the difference. A pass ends with the
    longest dataset, while the others start over, or with the "shortest". `options` go to DataLoader.
    """
    require("torch", "torch", "torch.mixed_loader")
    from converter.loaders._mixing import mix

    return mix(datasets, batch_sizes, shuffle, seed, until, **options)
