"""The epochs that Accelerate, and so the Trainer, gives our datasets.

It calls `set_epoch` over the user's own call, again with the same number after a pass that was broken off,
and not at all on several ranks under the Trainer, where a resumed run would then repeat its first crops.
"""

from __future__ import annotations

import sys
from typing import Any

from converter.loaders._dataset import SampleDataset


def follow_accelerate() -> None:
    """Wraps its loader's `set_epoch`, if it has been imported. Other datasets are treated as before."""
    shard = getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderShard", None)
    if shard is None or shard.set_epoch.__module__ == __name__:
        return
    stock = shard.set_epoch

    def set_epoch(loader: Any, epoch: int) -> None:
        data = loader.dataset
        if not isinstance(data, SampleDataset):
            stock(loader, epoch)
            return
        vars(data)["set_epoch"] = lambda _: None
        try:
            stock(loader, epoch)
        finally:
            del vars(data)["set_epoch"]
        data._samples.epoch.suggest(epoch)

    shard.set_epoch = set_epoch
