"""What a PyTorch or Gluon dataset reads, and the options that it passes on to `converter.open`."""

from __future__ import annotations

import difflib
from typing import Any

from converter.dataset.samples import Samples, open_samples
from converter.errors import UsageError
from converter.loaders._arguments import Arguments
from converter.options import ALIASES, LOADER_OPTIONS, OPTIONS

_OF_DATA_LOADERS = ("batch_size", "drop_last", "num_workers")
_OF_FFCV = (
    "batches_ahead", "buckets", "channels_last", "device", "distributed", "dtype", "indices", "mixup",
    "operations", "order", "os_cache",
)  # fmt: skip


def open_source(arguments: Arguments) -> Samples:
    source, options = arguments["path"], arguments["options"]
    for name, value in options.items():
        _check_option(name, value, arguments)
    if isinstance(source, Samples) and not options:
        return source
    # The seed is also that of per_class.
    return open_samples(source, seed=arguments["seed"], **options)


def _check_option(name: str, value: Any, arguments: Arguments) -> None:
    if name == "on_error" and value == "skip":
        raise UsageError(
            'A dataset with a fixed length cannot skip samples. Convert it with on_error="skip".'
        )
    if name == "background":
        raise UsageError("Transparency is shown on white here. For another colour, convert with background=.")
    if name in _OF_DATA_LOADERS or (name == "shuffle" and isinstance(value, bool)):
        raise UsageError(f"A dataset gives single samples. Give {name}={value!r} to the DataLoader.")
    if name in _OF_FFCV:
        raise UsageError(f"{name} is an argument of ffcv.loader alone. A dataset gives single samples.")
    if name not in OPTIONS and name not in ALIASES:
        known = [each for each in (*arguments, *LOADER_OPTIONS) if each != "options"]
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The arguments are: {', '.join(known)}."
        raise UsageError(f"A dataset has no argument {name!r}. {hint}")
