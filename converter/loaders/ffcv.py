"""FFCV loaders whose decoders follow from a file's schema. ffcv is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from converter.cores import tbb_would_hang
from converter.errors import UsageError

if TYPE_CHECKING:
    from converter.loaders._arguments import Normalize, Size
    from converter.loaders._ffcv.files import Files, Paths
    from converter.loaders._ffcv.images import BorderPad, PadDecoder
    from converter.loaders._ffcv.loader import SchemaLoader

__all__ = ["BorderPad", "PadDecoder", "loader", "pipelines"]

if tbb_would_hang():
    os.environ.setdefault("NUMBA_THREADING_LAYER_PRIORITY", "omp tbb workqueue")


def loader(
    path: Paths,
    batch_size: int,
    size: Size = 600,
    fit: str = "pad",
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
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    crop_ratio: float = 1.0,
    device: Any = None,
    operations: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    indices: Sequence[int] | None = None,
    distributed: bool = False,
    num_workers: int | None = None,
    os_cache: bool = True,
    batches_ahead: int = 3,
) -> SchemaLoader:
    """An FFCV Loader over a `.beton`, or a list or set of shards. It yields one item for each field.

    `fit` is "pad", "crop", "stretch" or "random" (a random-resized crop). With `tokenizer`, a text's item is
    `(input_ids, attention_mask, dropped)`. Batches own their memory, and errors raise in the caller.

    >>> for images, labels in loader("train.beton", 256, size=224, fit="random", flip=True, shuffle=True):
    ...     ...
    """
    files = _open(path)
    from converter.loaders._ffcv.loader import SchemaLoader
    from converter.loaders._ffcv.pipelines import build

    specs = build(
        files, size=size, fit=fit, fields=fields, tokenizer=tokenizer, max_tokens=max_tokens,
        drop_text=drop_text, seed=seed, normalize=normalize, flip=flip, scale=scale, ratio=ratio,
        crop_ratio=crop_ratio, device=device, operations=operations,
    )  # fmt: skip
    return SchemaLoader(
        files, specs, batch_size, shuffle=shuffle, drop_last=drop_last, seed=seed, indices=indices,
        distributed=distributed, num_workers=num_workers, os_cache=os_cache, batches_ahead=batches_ahead,
    )  # fmt: skip


def pipelines(path: Paths, size: Size = 600, fit: str = "pad", **options: Any) -> dict[str, Any]:
    """The `pipelines` argument for a stock Loader of your own. It may serve several Loaders in turn.

    The options are those of `loader` that decide values: fields, tokenizer, max_tokens, drop_text, seed,
    normalize, flip, scale, ratio, crop_ratio, device and operations.
    """
    files = _open(path)
    if len(files.paths) > 1:
        raise UsageError("A stock Loader reads one file. Ask for each shard's pipelines, or use ffcv.loader.")
    from inspect import signature

    from converter.loaders._ffcv.pipelines import build

    known = [name for name in signature(build).parameters if name != "files"]
    for name in options:
        if name not in known:
            raise UsageError(f"pipelines has no option {name!r}. Choose from: {', '.join(known)}.")
    defaults: dict[str, Any] = {name: signature(loader).parameters[name].default for name in known}
    defaults.update(options, size=size, fit=fit)
    return build(files, **defaults)


def _open(path: Paths) -> Files:
    _require()
    from converter.loaders._ffcv.files import Files

    return Files(path)


def _require() -> None:
    try:
        import_module("ffcv")
    except (ImportError, OSError) as error:
        raise UsageError(
            f"ffcv cannot be imported ({error}). `converter doctor` prints the command that mends it."
        ) from error


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require()
    from converter.loaders._ffcv import images

    return getattr(images, name)
