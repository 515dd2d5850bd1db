"""All loaders behind one call, for the tests of what they share."""

import numpy as np
import pytest

from converter.loaders import ffcv, gluon, torch
from tests.judges import import_mxnet

KINDS = [
    pytest.param("ffcv", marks=pytest.mark.ffcv),
    pytest.param("torch.loader", marks=pytest.mark.needs("torch")),
    pytest.param("torch", marks=pytest.mark.needs("torch")),
    pytest.param("gluon", marks=pytest.mark.gluon),
]
DATASETS = KINDS[2:]
LOADERS = [
    pytest.param(ffcv.loader, id="ffcv", marks=pytest.mark.ffcv),
    pytest.param(torch.loader, id="torch", marks=pytest.mark.needs("torch")),
]


class Loading:
    """`data` has `.size` and `set_epoch`, and `loader` gives the batches."""

    def __init__(self, kind, path, batch_size=4, workers=0, **options):
        if kind in ("ffcv", "torch.loader"):
            make = ffcv.loader if kind == "ffcv" else torch.loader
            self.data = self.loader = make(path, batch_size, num_workers=workers, **options)
        elif kind == "torch":
            from torch.utils.data import DataLoader

            self.data = torch.dataset(path, **options)
            self.loader = DataLoader(
                self.data, batch_size, num_workers=workers, persistent_workers=workers > 0
            )
        else:
            self.data = gluon.dataset(path, **options)
            self.loader = import_mxnet().gluon.data.DataLoader(self.data, batch_size, num_workers=workers)

    def batches(self, epoch=0):
        """With NumPy arrays for tensors. At least two fields must be loaded."""
        self.data.set_epoch(epoch)
        return [as_numpy(batch) for batch in self.loader]

    def samples(self, epoch=0):
        """A list of items for each sample, with a tuple for an item that has views."""
        return [
            [_row(item, row) for item in batch]
            for batch in self.batches(epoch)
            for row in range(len(batch[0][0] if isinstance(batch[0], tuple) else batch[0]))
        ]


def on_each_rank(ranks, make):
    import torch.distributed
    import torch.testing._internal.distributed.fake_pg

    store = torch.distributed.HashStore()
    for rank in range(ranks):
        torch.distributed.init_process_group("fake", rank=rank, world_size=ranks, store=store)
        try:
            made = make()
        finally:
            torch.distributed.destroy_process_group()
        yield made


def as_numpy(item):
    if isinstance(item, (list, tuple)):
        return (tuple if isinstance(item, tuple) else list)(map(as_numpy, item))
    if hasattr(item, "asnumpy"):
        return item.asnumpy()
    return np.asarray(item) if hasattr(item, "shape") else item


def _row(item, row):
    has_views = isinstance(item, tuple) and not isinstance(item[0], str)
    return tuple(view[row] for view in item) if has_views else item[row]
